"""The tools that read files. Their memory use is bounded by the size of their output."""

from base64 import b64encode
from posixpath import join, splitext
from typing import Final
from urllib.parse import quote

import vfs
from vfs._util.paths import encode_path
from vfs.adapters.toolbox import JsonObject, ToolError
from vfs.adapters.tools.output import MAX_OUTPUT_LENGTH, decode_content, format_error
from vfs.adapters.tools.text_files import MAX_FILE_BYTES, TextReader, create_reader

_CHUNK_BYTES: Final = 1 << 20
_MIN_BYTES_PER_FILE: Final = 200
_MIME_TYPES: Final = {
    **{f".{name}": f"image/{name}" for name in ("bmp", "gif", "jpeg", "png", "webp")},
    **{f".{name}": f"audio/{name}" for name in ("flac", "ogg", "wav")},
    ".jpg": "image/jpeg",
    ".mp3": "audio/mpeg",
    ".svg": "image/svg+xml",
}


def read_text_file(
    fs: vfs.FileSystem, path: str, head: int = 0, tail: int = 0, line: int = 1, offset: int = 0
) -> str:
    """Return the text of the file `path`, from line number `line` counted from byte `offset`.

    A nonzero `head` limits the result to that many lines. A nonzero `tail` selects that many lines
    from the end instead, and cannot be combined with the other options.
    """
    if tail and (head or offset or line > 1):
        raise ToolError("tail cannot be combined with head, line or offset")
    with fs.open(path, "rb") as file:
        reader = create_reader(file)
        if tail:
            return _read_tail(reader, tail)
        return _read_head(reader, _skip_lines(reader, offset, line - 1), head, MAX_OUTPUT_LENGTH)


def read_multiple_files(fs: vfs.FileSystem, paths: list[str]) -> str:
    """Return the text, or the error, of each file in `paths`. They share one output limit."""
    sections, remaining_length = [], MAX_OUTPUT_LENGTH
    for path in paths:
        try:
            with fs.open(path, "rb") as file:
                max_bytes = max(remaining_length, _MIN_BYTES_PER_FILE)
                text = _read_head(create_reader(file), 0, 0, max_bytes)
                sections.append(f"{path}:\n{text}\n")
        except (vfs.FilesystemError, ToolError) as error:
            sections.append(f"{path}: Error - {format_error(error)}")
        remaining_length -= len(sections[-1])
    return "\n---\n".join(sections)


def read_media_file(fs: vfs.FileSystem, path: str) -> list[JsonObject]:
    """Return a list of one MCP content block that holds the file `path` in base64."""
    data = b64encode(read_entire_file(fs, path)).decode()
    mime_type = _MIME_TYPES.get(splitext(path)[1].lower())
    if mime_type:
        return [{"type": mime_type.split("/")[0], "data": data, "mimeType": mime_type}]
    uri = "file://" + quote(encode_path(join(fs.cwd, path)))
    resource = {"uri": uri, "mimeType": "application/octet-stream", "blob": data}
    return [{"type": "resource", "resource": resource}]


def read_entire_file(fs: vfs.FileSystem, path: str) -> bytes:
    """Return the content of the file `path`; raise `ToolError` if it exceeds `MAX_FILE_BYTES`."""
    if fs.stat(path).size <= MAX_FILE_BYTES:  # Opening a rejected file would record its baseline.
        with fs.open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) <= MAX_FILE_BYTES:
            return data
    reason = f"{path} exceeds this tool's limit of {MAX_FILE_BYTES} bytes"
    raise ToolError(f"{reason}; read_text_file and search_content accept any size")


def _skip_lines(reader: TextReader, offset: int, line_count: int) -> int:
    """Return the byte offset in `reader` that is `line_count` lines after `offset`.

    Raise `ToolError` if the file ends first.
    """
    while line_count and (data := reader.pread(_CHUNK_BYTES, offset)):
        newline_count = data.count(b"\n")
        if newline_count >= line_count:
            return offset + len(data) - len(data.split(b"\n", line_count)[-1])
        offset, line_count = offset + len(data), line_count - newline_count
    if line_count:
        raise ToolError(f"line is {line_count} past the end of the file")
    return offset


def _read_head(reader: TextReader, start: int, line_count: int, max_bytes: int) -> str:
    """Return `line_count` lines of `reader` from the byte offset `start`, or all lines if it is 0.

    Text that exceeds `max_bytes` is truncated, and ends with a notice that has the next offset.
    """
    data = reader.pread(max_bytes + 1, start)
    if line_count and len(lines := data.split(b"\n", line_count)) > line_count:
        return decode_content(b"\n".join(lines[:line_count]))
    if len(data) <= max_bytes:
        return decode_content(data.removesuffix(b"\n") if line_count else data)
    line_end = data.rfind(b"\n", max_bytes // 2, max_bytes) + 1
    end = line_end or _find_character_boundary(data, max_bytes - 3)
    byte_range = f"bytes {start} to {start + end} of {reader.size}"
    hint = f"Call read_text_file with offset={start + end} for the rest"
    return f"{decode_content(data[:end])}\n[Truncated to {byte_range}. {hint}.]"


def _read_tail(reader: TextReader, line_count: int) -> str:
    """Return the last `line_count` lines of `reader`, after a notice if they are truncated."""
    size = reader.size
    start = max(0, size - MAX_OUTPUT_LENGTH)
    data, notice = reader.pread(MAX_OUTPUT_LENGTH, start), ""
    if len(lines := data.rsplit(b"\n", line_count)) > line_count:
        data = data[len(lines[0]) + 1 :]
    elif start:
        line_start = data.find(b"\n", 0, MAX_OUTPUT_LENGTH // 2) + 1
        skipped_bytes = line_start or _find_character_boundary(data, 0)
        hint = "Call read_text_file with a lower offset for the preceding text"
        notice = f"[Truncated to bytes {start + skipped_bytes} to {size}. {hint}.]\n"
        data = data[skipped_bytes:]
    return notice + decode_content(data.replace(b"\r\n", b"\n"))


def _find_character_boundary(data: bytes, offset: int) -> int:
    """Return the first index in `data` at or after `offset` that starts a UTF-8 character.

    Return `offset` if the next four bytes are all continuation bytes.
    """
    candidates = enumerate(data[offset : offset + 4], offset)
    return next((index for index, byte in candidates if byte >> 6 != 0b10), offset)
