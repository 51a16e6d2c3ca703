"""Produce unified diffs in the format of the reference MCP filesystem server."""

import io
from collections.abc import Iterator
from typing import Final

from vfs._util.line_diff import iter_hunks
from vfs.adapters.tools.output import decode_content

_CONTEXT_LINE_COUNT: Final = 4


def iter_diff_lines(path: str, old_content: bytes, new_content: bytes) -> Iterator[str]:
    """Yield the diff of `path` from `old_content` to `new_content`, as lines without newlines."""
    old_lines, new_lines = io.BytesIO(old_content).readlines(), io.BytesIO(new_content).readlines()
    yield from (f"Index: {path}", "=" * 67, f"--- {path}\toriginal", f"+++ {path}\tmodified")
    for hunk in iter_hunks(old_lines, new_lines, _CONTEXT_LINE_COUNT):
        old_range = _format_range(hunk.old_start, hunk.old_end)
        new_range = _format_range(hunk.new_start, hunk.new_end)
        yield f"@@ -{old_range} +{new_range} @@"
        for line in io.BytesIO(hunk.body):
            yield decode_content(line.removesuffix(b"\n"))


def _format_range(start: int, end: int) -> str:
    """Return the zero-based line range from `start` to `end` as "LINE,COUNT" for a hunk header."""
    return f"{start + (end > start)},{end - start}"
