"""Fitting the indentation of an edit's new text to the file."""

import re
from bisect import bisect_right
from itertools import pairwise
from typing import Final

from vfs.adapters.toolbox import ToolError
from vfs.adapters.tools.text_files import MAX_FILE_BYTES

_DEFAULT_LEVEL_WIDTH: Final = 4
_MAX_LEVEL_WIDTH: Final = 8
_BLOCK_OPENERS: Final = (b":", b"{", b"(", b"[")


def check_exact_match(text: bytes, start: int, old_text: bytes, new_text: bytes) -> None:
    """Raise `ToolError` if it is unclear how to indent `new_text`.

    `old_text` is at the offset `start` of `text`. If it is one line that omits some of its
    indentation, the later lines of `new_text` may omit that too.
    """
    omitted_indent = text[text.rfind(b"\n", 0, start) + 1 : start]
    new_lines = [line for line in new_text.split(b"\n") if line.strip()]
    is_one_line = old_text.strip() and b"\n" not in old_text.rstrip()
    if not omitted_indent.isspace() or not is_one_line or len(new_lines) < 2:
        return
    first_indent, second_indent = omitted_indent + _get_indent(old_text), _get_indent(new_lines[1])
    is_nested = new_lines[0].rstrip().endswith(_BLOCK_OPENERS)
    if not second_indent.startswith(first_indent) or (is_nested and second_indent == first_indent):
        raise ToolError(
            f"oldText omits part of its line's indentation, {first_indent.decode()!r:.100}, so "
            "that of newText is ambiguous: start both at the beginning of the line"
        )


def reindent_text(
    text: bytes, new_text: bytes, old_lines: list[bytes], matched_lines: list[bytes]
) -> bytes:
    """Return `new_text` with the indentation that `matched_lines` of `text` use for `old_lines`.

    A line that is indented like one of `old_lines` gets the indentation of that line's match. Any
    other line keeps its number of levels from the nearest of them. Raise `ToolError` if the file
    would exceed `MAX_FILE_BYTES`.
    """
    indent_pairs = [
        (_get_indent(old_line), _get_indent(matched_line))
        for old_line, matched_line in zip(old_lines, matched_lines, strict=True)
        if old_line.strip()
    ]
    indent_map = dict(reversed(indent_pairs)) or {b"": b""}
    lines = new_text.split(b"\n")
    edit_level = _find_level([*old_lines, *lines])
    file_level = _find_file_level(text, indent_map, edit_level)
    known_indents = sorted(indent_map, key=len)
    remaining_bytes = MAX_FILE_BYTES - len(text) + sum(map(len, matched_lines))
    for index, line in enumerate(lines):
        if not line.strip():
            continue
        indent = _get_indent(line)
        old_line = old_lines[index] if index < len(old_lines) else b""
        if old_line.strip() and indent == _get_indent(old_line):
            indent = _get_indent(matched_lines[index])
        elif indent in indent_map:
            indent = indent_map[indent]
        else:
            base = known_indents[max(bisect_right(known_indents, len(indent), key=len) - 1, 0)]
            level_count, alignment = divmod(len(indent) - len(base), len(edit_level))
            kept_length = len(indent_map[base]) + min(level_count, 0) * len(file_level)
            indent = indent_map[base][: max(kept_length, 0)]
            indent += file_level * level_count + b" " * alignment
        remaining_bytes -= len(indent)
        if remaining_bytes < 0:
            raise ToolError(f"indenting newText would exceed the {MAX_FILE_BYTES}-byte limit")
        lines[index] = indent + line.lstrip()
    return b"\n".join(lines)


def _find_level(lines: list[bytes]) -> bytes:
    """Return one level of the indentation in `lines`: a tab, or their smallest step in spaces."""
    indents = {_get_indent(line) for line in lines if line.strip()}
    if any(indent.startswith(b"\t") for indent in indents):
        return b"\t"
    steps = [deeper - width for width, deeper in pairwise(sorted(set(map(len, indents))))]
    level_widths = [step for step in steps if 1 < step <= _MAX_LEVEL_WIDTH]
    return b" " * min(level_widths, default=_DEFAULT_LEVEL_WIDTH)


def _find_file_level(text: bytes, indent_map: dict[bytes, bytes], edit_level: bytes) -> bytes:
    """Return what stands for `edit_level` in `text`. `indent_map` has the known correspondences."""
    nearby_indents = b"".join(indent_map.values()) or b"".join(re.findall(rb"\n([ \t])", text))
    if nearby_indents.count(b"\t") > nearby_indents.count(b" ") or any(
        indent.startswith(b"\t") for indent in indent_map.values()
    ):
        return b"\t"
    for indent, matched_indent in indent_map.items():
        deeper_indent = indent_map.get(indent + edit_level, b"")
        if len(deeper_indent) > len(matched_indent):
            return deeper_indent[len(matched_indent) :]
    return _find_level(text.split(b"\n")) if edit_level == b"\t" and nearby_indents else edit_level


def _get_indent(line: bytes) -> bytes:
    """Return the leading whitespace of `line`."""
    return line[: len(line) - len(line.lstrip())]
