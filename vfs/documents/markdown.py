"""Markdown templates, with fields such as `{{supplier}}` and `{{customer.name}}`."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Final

from vfs.documents.plain import DocumentError, decode_text, normalize_newlines
from vfs.documents.values import MAX_FILLED_BYTES, format_value, make_too_large_error, resolve_value

_TAG_PATTERN: Final = re.compile(
    r"(\{\{[^{}\n]*+(?:\}\})?|\{%.{0,80}?(?:%\}|$|(?<=.{82})))", re.MULTILINE
)
_FIELD_PATTERN: Final = re.compile(r"\{\{\s*([\w-]+(?:\.[\w-]+)*)\s*\}\}")
_INLINE_MARKUP_PATTERN: Final = re.compile(r"[\\`*\[\]<|~]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)")
# Matches up to a character that is markup only at the start of a line.
_BLOCK_MARKUP_PATTERN: Final = re.compile(
    r"^ *(?:\d{1,9}(?=[.)](?:\s|$))|(?=[>=]|#+(?:\s|$)|[-+](?!\w)))", re.MULTILINE
)
_HEADING_PATTERN: Final = re.compile(r"#{1,6}[ \t]")
# Indentation that would start a code block.
_CODE_INDENT_PATTERN: Final = re.compile(r"^(?: {4}| {0,3}\t)[ \t]*", re.MULTILINE)


def list_placeholders(data: bytes) -> list[str]:
    """Return the field names of the template `data`, in order of first use."""
    return list(dict.fromkeys(_parse_template(data)[1::2]))


def fill_template(data: bytes, values: Mapping[str, Any]) -> bytes:
    """Return the template `data` with `values` in its fields, escaped to render literally."""
    segments = _parse_template(data)
    line_kinds = _classify_lines("x".join(segments[::2]))
    line_index = 0
    size, fence, is_in_span = 0, "", False
    for index in range(1, len(segments), 2):
        name = segments[index]
        fence, is_in_span = _advance_code_state(segments[index - 1], fence, is_in_span)
        text = normalize_newlines(format_value(name, resolve_value(name, [values])))
        segments[index] = (
            _validate_code_value(name, text, fence) if fence or is_in_span else _escape_markup(text)
        )
        line_index += segments[index - 1].count("\n")
        if line_index in line_kinds and not fence:
            segments[index] = segments[index].replace("\n", "<br>")
            if is_in_span and line_kinds[line_index] == "row":
                segments[index] = segments[index].replace("|", "\\|")
        size += len(segments[index])
        if size > MAX_FILLED_BYTES:
            raise make_too_large_error()
    return "".join(segments).encode()


def _parse_template(data: bytes) -> list[str]:
    """Split the template `data` into literal text at even indexes and field names at odd ones."""
    segments = _TAG_PATTERN.split(decode_text(data))
    for index in range(1, len(segments), 2):
        field = _FIELD_PATTERN.fullmatch(segments[index])
        if field is None:
            raise DocumentError(f"unsupported tag {segments[index]!r:.100}: write {{{{name}}}}")
        segments[index] = field[1]
    return segments


def _classify_lines(text: str) -> dict[int, str]:
    """Return "row" or "heading" by the index of each line of `text` that a newline would split."""
    kinds = {}
    is_in_table = False
    lines = [line.strip(" \t>") for line in text.split("\n")]
    for index, (line, next_line) in enumerate(pairwise([*lines, ""])):
        is_delimiter = "|" in next_line and "-" in next_line and not next_line.strip("|-: \t")
        is_in_table = bool(line) and (is_in_table or is_delimiter)
        if _HEADING_PATTERN.match(line):
            kinds[index] = "heading"
        elif is_in_table or line.startswith("|"):
            kinds[index] = "row"
    return kinds


def _advance_code_state(text: str, fence: str, is_in_span: bool) -> tuple[str, bool]:
    """Return the values of `fence` and `is_in_span` after `text`, given those before it.

    `fence` is the delimiter of the open code block or "", and `is_in_span` is whether a code span
    is open.
    """
    for token in re.findall(r"^ {0,3}(?:```+|~~~+)|\\.|`+|\n", text, re.MULTILINE):
        delimiter = token.strip(" ")
        if len(delimiter) >= 3 and delimiter.startswith(fence):
            fence, is_in_span = "" if fence else delimiter, False
        elif delimiter[0] != "\\":
            is_in_span = delimiter != "\n" and not is_in_span
    return fence, is_in_span


def _escape_markup(text: str) -> str:
    """Return `text` with its Markdown syntax escaped and its code block indentation removed."""
    text = _CODE_INDENT_PATTERN.sub("", text)
    return _BLOCK_MARKUP_PATTERN.sub(r"\g<0>\\", _INLINE_MARKUP_PATTERN.sub(r"\\\g<0>", text))


def _validate_code_value(name: str, text: str, fence: str) -> str:
    """Return `text`, the value of the field `name`, unless it would end the enclosing code.

    Code has no escapes, so that case raises `DocumentError`. `fence` is "" in a code span.
    """
    if fence in text if fence else "`" in text or "\n" in text:
        raise DocumentError(f"the value for {name!r} would end the code span or block around it")
    return text
