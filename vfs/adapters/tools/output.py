"""Format tool output for a model: text of bounded size, and error messages with hints."""

from collections.abc import Iterable
from itertools import islice
from typing import Final

import vfs

MAX_OUTPUT_LENGTH: Final = 100_000  # In bytes for file content, and otherwise in characters.

_MAX_LINE_LENGTH: Final = 10_000
_ERROR_HINTS: Final[dict[type, str]] = {
    vfs.NotFoundError: "search_files finds a path, and create_directory creates a missing parent",
    vfs.IsDirectoryError: "list_directory lists its entries",
    vfs.PathEscapesAuthorityError: "list_allowed_directories lists the accessible directories",
    vfs.PermissionDeniedError: "the path is read-only or protected",
}


def format_page(lines: Iterable[str], offset: int = 0, hint: str = "") -> str:
    """Skip `offset` of `lines`, and join as many of the rest as fit in `MAX_OUTPUT_LENGTH`.

    If a line does not fit, stop consuming `lines` and append a truncation notice. The notice
    contains `hint`, or by default the offset of the next page.
    """
    page_lines: list[str] = []
    remaining_length = MAX_OUTPUT_LENGTH
    for line in map(truncate_line, islice(lines, offset, None)):
        remaining_length -= len(line) + 1
        if remaining_length < 0:
            next_offset = offset + len(page_lines)
            hint = hint or f"Repeat the call with offset={next_offset} for the rest"
            position = f"after {next_offset} lines, at {MAX_OUTPUT_LENGTH} characters"
            page_lines.append(f"[Truncated {position}. {hint}.]")
            break
        page_lines.append(line)
    return "\n".join(page_lines)


def truncate_line(line: str) -> str:
    """Return `line`, truncated with a notice if it is longer than `_MAX_LINE_LENGTH`."""
    excess_length = len(line) - _MAX_LINE_LENGTH
    if excess_length <= 0:
        return line
    return f"{line[:_MAX_LINE_LENGTH]}[Truncated: {excess_length} more characters.]"


def decode_content(data: bytes) -> str:
    """Decode `data` as UTF-8, replacing invalid bytes with U+FFFD."""
    return data.decode("utf-8", "replace")


def escape_surrogates(text: str) -> str:
    """Return `text` with surrogates as backslash escapes, because JSON parsers reject them.

    Surrogates occur in filenames that are not UTF-8.
    """
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def format_error(error: Exception) -> str:
    """Return the message of `error`, truncated and escaped, with the hint for its type, if any."""
    hint = _ERROR_HINTS.get(type(error))
    return escape_surrogates(truncate_line(f"{error} ({hint})" if hint else str(error)))
