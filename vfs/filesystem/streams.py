"""Construction of the binary or text stream that `FileSystem.open` returns."""

import io
from typing import Literal

from vfs.filesystem.arguments import normalize_encoding
from vfs.filesystem.file_description import FileDescription
from vfs.filesystem.handle import FileHandle, TextStream

type BinaryMode = Literal[
    "rb", "wb", "ab", "xb", "r+b", "w+b", "a+b", "x+b", "rb+", "wb+", "ab+", "xb+"
]
type TextMode = Literal[
    "r", "w", "a", "x", "r+", "w+", "a+", "x+", "rt", "wt", "at", "wx", "wx+", "ax", "ax+"
]


def get_text_encoding(mode: str | int, encoding: str | None) -> str | None:
    """Return the canonical name of `encoding` if `mode` is a text mode, or None if it is binary.

    Raise `ValueError` if `encoding` is "hex" or "base64", or is given with a binary `mode`.
    """
    if isinstance(mode, int) or "b" in mode:
        if encoding is not None:
            raise ValueError(f"encoding must be None for binary mode {mode!r}, not {encoding!r}")
        return None
    codec_name = normalize_encoding(encoding)
    if codec_name in ("hex", "base64"):
        raise ValueError(
            f"encoding {codec_name!r} requires read_file or write_file, not a text stream"
        )
    return codec_name


def create_stream(
    description: FileDescription, mode: str | int, encoding: str | None
) -> FileHandle | io.TextIOWrapper:
    """Return a `FileHandle` for `description`, wrapped in a text stream if `encoding` is set.

    `mode` is the argument of `open`. With an append mode string, the position starts at the end.
    """
    handle = FileHandle(description, _format_binary_mode(description, mode))
    if description.is_append_mode and isinstance(mode, str):
        handle.seek(0, io.SEEK_END)
    if encoding is None:
        return handle
    text_stream = TextStream(handle, encoding, description.max_read_bytes)
    text_stream.mode = str(mode)  # type: ignore[misc]
    return text_stream


def _format_binary_mode(description: FileDescription, mode: str | int) -> str:
    """Return the `mode` attribute that the builtin `open` would set for `description` and `mode`.

    gzip and pandas inspect this attribute.
    """
    if description.is_append_mode and description.writable:
        return "ab+" if description.readable else "ab"
    if description.readable:
        return "rb+" if description.writable else "rb"
    return "xb" if isinstance(mode, str) and "x" in mode else "wb"
