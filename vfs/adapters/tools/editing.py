"""The `edit_file` tool. It operates on bytes, so content outside an edit is preserved exactly."""

import re
from codecs import BOM_UTF8
from posixpath import join
from time import monotonic

import vfs
from vfs._util import line_diff
from vfs.adapters.toolbox import JsonObject, ToolError
from vfs.adapters.tools.diffs import iter_diff_lines
from vfs.adapters.tools.indentation import check_exact_match, reindent_text
from vfs.adapters.tools.output import format_page
from vfs.adapters.tools.reading import read_entire_file
from vfs.adapters.tools.text_files import (
    convert_from_utf8,
    convert_to_utf8,
    find_wide_encoding,
    normalize_newlines,
)
from vfs.adapters.tools.walking import TIMEOUT_SECONDS
from vfs.core.observation import unobserved_reads


def edit_file(fs: vfs.FileSystem, path: str, edits: list[JsonObject], dry_run: bool) -> str:
    """Apply `edits` in order to the file `path`, and return the diff in a code fence.

    The file is not written if `dry_run` is true, or if an edit fails with `ToolError`.
    """
    with unobserved_reads():  # A dry run or an error does not show the guest the file.
        stored_content = read_entire_file(fs, path)
    old_content, new_content = _apply_edits(stored_content, edits)
    if not dry_run and new_content != old_content:
        # This read records the baseline, so the edits must apply to what it returns.
        if (current_content := read_entire_file(fs, path)) != stored_content:
            old_content, new_content = _apply_edits(current_content, edits)
        encoding = find_wide_encoding(current_content)
        fs.write_file(path, convert_from_utf8(new_content, encoding) if encoding else new_content)
    lines = iter_diff_lines(
        join(fs.cwd, path), normalize_newlines(old_content), normalize_newlines(new_content)
    )
    diff = format_page(lines, hint="Only this diff is truncated, and no edit is omitted")
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", diff))])
    return f"{fence}diff\n{diff}\n{fence}\n\n"


def _apply_edits(content: bytes, edits: list[JsonObject]) -> tuple[bytes, bytes]:
    """Return `content` as UTF-8, before and after `edits`. Raise `ToolError` if one fails."""
    if encoding := find_wide_encoding(content):
        content = convert_to_utf8(content, encoding)
    buffer = _EditBuffer(content)
    deadline = monotonic() + TIMEOUT_SECONDS  # Each edit searches the entire file.
    for edit_number, edit in enumerate(edits, 1):
        try:
            if monotonic() > deadline:
                reason = f"the timeout of {TIMEOUT_SECONDS} seconds expired"
                raise ToolError(f"{reason}: pass fewer edits per call")
            buffer.replace_text(edit["oldText"].encode(), edit["newText"].encode())
        except ToolError as error:
            location = f"edit {edit_number} of {len(edits)}"
            raise ToolError(f"Nothing was changed. In {location}, {error}") from None
    return content, buffer.to_bytes()


class _EditBuffer:
    """The file content `data` with LF newlines. Its BOM and line endings are stored separately."""

    def __init__(self, data: bytes) -> None:
        self._bom = BOM_UTF8 if data.startswith(BOM_UTF8) else b""
        self._text = self._normalize_text(data)
        # The list stays empty for a file without carriage returns, which needs no conversion.
        self._line_endings: list[bytes] = re.findall(rb"\r?\n", data) if b"\r" in data else []

    def to_bytes(self) -> bytes:
        """Return the content with its BOM and line endings restored."""
        if not self._line_endings:
            return self._bom + self._text
        pairs = zip(self._text.split(b"\n"), [*self._line_endings, b""], strict=True)
        return self._bom + b"".join([line + ending for line, ending in pairs])

    def replace_text(self, old_text: bytes, new_text: bytes) -> None:
        """Replace the only occurrence of `old_text` with `new_text`.

        Without an exact match, match whole lines and ignore their surrounding whitespace. Raise
        `ToolError` if `old_text` is empty, is not found or occurs more than once.
        """
        text = self._text
        old_text, new_text = self._normalize_text(old_text), self._normalize_text(new_text)
        if old_text.endswith(b"\r") and old_text not in text:  # It ends in the middle of a CRLF.
            old_text, new_text = old_text[:-1], new_text.removesuffix(b"\r")
        if not old_text:
            raise ToolError("oldText is empty: include an adjacent line, or use write_file")
        start = _find_unique_match(text, old_text)
        if start < 0:
            start, old_text, new_text = _match_ignoring_whitespace(text, old_text, new_text)
        else:
            check_exact_match(text, start, old_text, new_text)
        if self._line_endings:
            self._update_line_endings(text.count(b"\n", 0, start), old_text, new_text)
        self._text = text[:start] + new_text + text[start + len(old_text) :]

    def _normalize_text(self, data: bytes) -> bytes:
        """Return `data` without this file's BOM, and with CRLF converted to LF."""
        return normalize_newlines(data.removeprefix(self._bom))

    def _update_line_endings(self, line_index: int, old_text: bytes, new_text: bytes) -> None:
        """Update the line endings for replacing `old_text` at `line_index` with `new_text`.

        An unchanged or replaced line keeps its ending. An inserted line copies an adjacent one's.
        """
        endings = self._line_endings
        edits = line_diff.compute_edits(old_text.split(b"\n")[:-1], new_text.split(b"\n")[:-1])
        for old_start, old_end, new_start, new_end in reversed(edits):
            start, end = line_index + old_start, line_index + old_end
            line_count = new_end - new_start
            adjacent_ending = endings[min(start, len(endings) - 1)] if endings else b"\n"
            endings[start:end] = (endings[start:end] + [adjacent_ending] * line_count)[:line_count]


def _find_unique_match(text: bytes, old_text: bytes) -> int:
    """Return the offset of `old_text` in `text`, or -1. Raise `ToolError` if it is not unique."""
    first_offset = text.find(old_text)
    if first_offset >= 0 and (second_offset := text.find(old_text, first_offset + 1)) >= 0:
        first_line = text.count(b"\n", 0, first_offset) + 1
        second_line = text.count(b"\n", 0, second_offset) + 1
        reason = f"oldText occurs more than once, first at lines {first_line} and {second_line}"
        raise ToolError(f"{reason}: include more of the surrounding text")
    return first_offset


def _match_ignoring_whitespace(
    text: bytes, old_text: bytes, new_text: bytes
) -> tuple[int, bytes, bytes]:
    """Find the lines of `old_text` in `text`, ignoring the whitespace around each line.

    Return the offset of the match, the matched text, and `new_text` reindented to fit it. Raise
    `ToolError` unless there is exactly one match.
    """
    lines, old_lines = text.split(b"\n"), old_text.removesuffix(b"\n").split(b"\n")
    stripped_text = _join_stripped_lines(lines)
    stripped_offset = _find_unique_match(stripped_text, _join_stripped_lines(old_lines))
    if stripped_offset < 0:
        hint = "read the file again and copy the text exactly"
        if "\ufffd".encode() in old_text:
            hint = "U+FFFD replaces a byte that is not UTF-8, so include only the adjacent text"
        raise ToolError(f"oldText was not found: {hint}")
    line_index = stripped_text.count(b"\n", 0, stripped_offset)
    matched_lines = lines[line_index : line_index + len(old_lines)]
    start = sum(map(len, lines[:line_index])) + line_index
    end = start + len(b"\n".join(matched_lines)) + old_text.endswith(b"\n")
    return start, text[start:end], reindent_text(text, new_text, old_lines, matched_lines)


def _join_stripped_lines(lines: list[bytes]) -> bytes:
    """Return `lines` stripped of whitespace, with a newline before, between and after them."""
    return b"\n%b\n" % b"\n".join(map(bytes.strip, lines))
