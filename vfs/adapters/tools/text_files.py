"""Reading a text file as UTF-8, also if a byte order mark says that it is UTF-16 or UTF-32."""

import codecs
from collections.abc import Callable
from typing import Final

import attrs

import vfs
from vfs.adapters.toolbox import ToolError

MAX_FILE_BYTES: Final = 8 << 20

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_WIDE_ENCODINGS: Final = {
    codecs.BOM_UTF32_LE: "UTF-32-LE",
    codecs.BOM_UTF32_BE: "UTF-32-BE",
    codecs.BOM_UTF16_LE: "UTF-16-LE",
    codecs.BOM_UTF16_BE: "UTF-16-BE",
}
WIDE_BOMS: Final = tuple(_WIDE_ENCODINGS)


@attrs.frozen
class TextReader:
    """UTF-8 content of `size` bytes. `pread` takes a byte count and an offset."""

    pread: Callable[[int, int], bytes]
    size: int


def create_reader(file: vfs.FileHandle) -> TextReader:
    """Return a reader for the text of `file`. Raise `ToolError` if it cannot be converted."""
    size = file.stat().size
    encoding = find_wide_encoding(file.pread(4, 0))
    if encoding is None:
        return TextReader(file.pread, size)
    if size > MAX_FILE_BYTES:
        raise ToolError(f"the file is {encoding}, which is read only up to {MAX_FILE_BYTES} bytes")
    data = convert_to_utf8(file.pread(size, 0), encoding)
    return TextReader(lambda byte_count, offset: data[offset : offset + byte_count], len(data))


def find_wide_encoding(data: bytes) -> str | None:
    """Return the UTF-16 or UTF-32 encoding whose byte order mark `data` starts with, if any."""
    return next((name for bom, name in _WIDE_ENCODINGS.items() if data.startswith(bom)), None)


def convert_to_utf8(data: bytes, encoding: str) -> bytes:
    """Return `data`, which is in `encoding`, as UTF-8 without its byte order mark."""
    try:
        return data.decode(encoding)[1:].encode()
    except UnicodeDecodeError as error:
        reason = f"the file starts as {encoding}, but byte {error.start} is invalid"
        raise ToolError(f"{reason}: read_media_file reads binary files") from None


def convert_from_utf8(data: bytes, encoding: str) -> bytes:
    """Return the UTF-8 `data` in `encoding`, after a byte order mark."""
    return ("\ufeff" + data.decode()).encode(encoding)


def normalize_newlines(data: bytes) -> bytes:
    """Return `data` with CRLF converted to LF."""
    # Searching for one byte is much faster than searching for two.
    return data.replace(b"\r\n", b"\n") if b"\r" in data else data
