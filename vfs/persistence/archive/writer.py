"""Writing members as a pax tar. `tarfile` is not used, since it is far slower than tar itself."""

import json
from collections.abc import Callable
from threading import Thread
from typing import Final, final
from zlib import crc32

from librt.strings import BytesWriter
from mypy_extensions import i64, u8

from vfs._util.paths import (
    MAX_PATH_BYTES,
    encode_path,
    get_byte_length,
    is_short_ascii,
    validate_path,
)
from vfs.core.containment import is_symlink_beneath_root, make_symlink_relative
from vfs.core.permissions import PERMISSION_BITS
from vfs.core.stats import Stats
from vfs.core.types import Link
from vfs.persistence.archive import layout
from vfs.persistence.archive.layout import BLOCK_BYTES, NS_PER_SECOND

_BUFFER_BYTES: Final = 128 << 10
_MIN_THREADED_BYTES: Final = 2 << 20
_MAX_COMMENT_BYTES: Final = 512 << 10  # some tars reject an extended header over 1 MiB
_MAX_NAME_BYTES: Final = 100
_MAX_ID: Final = 0o7777777
_MAX_NUMBER: Final = 0o77777777777
_ASCII_ZERO: Final = 48
# No path can exist below a device, so a symlink that tar extracts with this target never resolves.
_INERT_TARGET: Final = "/dev/null/vfs-link"

_BLANK_NUMERIC_FIELDS: Final = b"0000000\0" * 3 + b"00000000000\0" * 2 + b"000000\0 "
_BLANK_HEADER: Final = (
    bytes(layout.MODE_OFFSET) + _BLANK_NUMERIC_FIELDS + bytes(101) + layout.USTAR_MAGIC
).ljust(BLOCK_BYTES, b"\0")
_BLANK_CHECKSUM: Final = sum(_BLANK_HEADER) - sum(_BLANK_NUMERIC_FIELDS[-8:]) + sum(b" " * 8)
_PADDING: Final = [bytes(size) for size in range(BLOCK_BYTES)]


@final
class ArchiveWriter:
    """Passes `write` the bytes of an archive of this `kind`, whose root has `root_stats`.

    The archive is complete after `finish`.
    """

    def __init__(self, write: Callable[[bytes], object], kind: str, root_stats: Stats) -> None:
        self._write: Final = write
        self._root_stats: Final = root_stats
        self._buffer: Final = BytesWriter()
        self._crc = 0
        self._records = [json.dumps(["version", layout.VERSION, kind])]
        self._records_size = 0
        self._flush_records()

    def add_record(self, record: list[object]) -> None:
        """Add the JSON list `record`, which belongs to no entry."""
        encoded_record = json.dumps(record)
        self._records.append(encoded_record)
        self._records_size += len(encoded_record)
        if self._records_size > _MAX_COMMENT_BYTES:
            self._flush_records()

    def add_directory(self, path: str, stats: Stats) -> None:
        """Add the directory `path` with `stats`."""
        self._write_member(_encode_member_name(path) + b"/", layout.TYPE_DIRECTORY, stats, b"", b"")

    def add_symlink(self, path: str, stats: Stats, symlink: Link) -> None:
        """Add `symlink` at `path` with `stats`.

        The header gets a target that stays inside the tree, and a record stores the actual one.
        """
        tar_target = make_symlink_relative(path, symlink).text
        if (
            not is_symlink_beneath_root(path, symlink)
            or get_byte_length(tar_target) > MAX_PATH_BYTES
        ):
            tar_target = _INERT_TARGET
        records = (
            []
            if symlink == Link(tar_target)
            else [json.dumps(["link", symlink.anchor, symlink.text])]
        )
        pax_fields = (
            _encode_pax_field(b"comment", layout.encode_comment(records)) if records else b""
        )
        encoded_target = encode_path(tar_target)
        self._write_member(
            _encode_member_name(path), layout.TYPE_SYMLINK, stats, encoded_target, pax_fields
        )

    def add_file(self, path: str, stats: Stats) -> None:
        """Add the header of the file `path` with `stats`. `write_content` must follow."""
        self._write_member(_encode_member_name(path), layout.TYPE_FILE, stats, b"", b"")

    def write_content(self, data: bytes) -> None:
        """Write the file's next `data`, which must be whole blocks unless it ends the file."""
        size: i64 = len(data)
        if size < _BUFFER_BYTES:
            self._buffer.write(data)
        else:
            self._flush_buffer()
            self._write_with_crc(data)
        self._buffer.write(_PADDING[-size & (BLOCK_BYTES - 1)])
        if len(self._buffer) >= _BUFFER_BYTES:
            self._flush_buffer()

    def finish(self) -> None:
        """Write the queued records, the end record with the checksum, and the end blocks."""
        if self._records:
            self._flush_records()
        self._flush_buffer()
        self.add_record(["end", self._crc])
        self._flush_records()
        self._buffer.write(bytes(2 * BLOCK_BYTES))
        self._flush_buffer()

    def _flush_records(self) -> None:
        """Write the queued records as the comment of a member for the root directory."""
        pax_fields = _encode_pax_field(b"comment", layout.encode_comment(self._records))
        self._write_member(b"./", layout.TYPE_DIRECTORY, self._root_stats, b"", pax_fields)
        self._records, self._records_size = [], 0

    def _write_member(
        self, name: bytes, kind: i64, stats: Stats, target: bytes, pax_fields: bytes
    ) -> None:
        """Write the pax header and the ustar header of the member `name`, of type `kind`.

        `stats` has its attributes, `target` is a symlink's target, and `pax_fields` are additional
        encoded lines for the pax header.
        """
        if len(self._buffer) >= _BUFFER_BYTES:
            self._flush_buffer()
        buffer = self._buffer
        size: i64 = stats.size if kind == layout.TYPE_FILE else 0
        uid: i64 = stats.uid
        gid: i64 = stats.gid
        if len(name) > _MAX_NAME_BYTES:
            pax_fields += _encode_pax_field(b"path", name)
        if len(target) > _MAX_NAME_BYTES:
            pax_fields += _encode_pax_field(b"linkpath", target)
        if uid > _MAX_ID or gid > _MAX_ID or size > _MAX_NUMBER:
            for key, value in ((b"uid", uid), (b"gid", gid), (b"size", size)):
                pax_fields += _encode_pax_field(key, str(value).encode())
            uid = gid = size = 0

        start = _begin_header(buffer)
        _write_pax_time(buffer, b"30 atime=", b"31 atime=-", stats.atime_ns)
        _write_pax_time(buffer, b"30 mtime=", b"31 mtime=-", stats.mtime_ns)
        buffer.write(pax_fields)
        length: i64 = len(buffer) - start - BLOCK_BYTES
        buffer.write(_PADDING[-length & (BLOCK_BYTES - 1)])
        checksum = _write_string(buffer, start, b"pax") + _write_octal(
            buffer, start + layout.MTIME_OFFSET, length
        )
        _finish_header(buffer, start, layout.TYPE_EXTENDED, checksum)

        start = _begin_header(buffer)
        checksum = _write_string(buffer, start, name) + _write_string(
            buffer, start + layout.LINKNAME_OFFSET, target
        )
        checksum += _write_octal(buffer, start + layout.UID_OFFSET, stats.mode & PERMISSION_BITS)
        checksum += _write_octal(buffer, start + layout.GID_OFFSET, uid) + _write_octal(
            buffer, start + layout.SIZE_OFFSET, gid
        )
        checksum += _write_octal(buffer, start + layout.MTIME_OFFSET, size)
        checksum += _write_octal(
            buffer,
            start + layout.CHECKSUM_OFFSET,
            min(stats.mtime_ns // NS_PER_SECOND, _MAX_NUMBER),
        )
        _finish_header(buffer, start, kind, checksum)

    def _flush_buffer(self) -> None:
        """Write the buffered bytes, and empty the buffer."""
        self._write_with_crc(self._buffer.getvalue())
        self._buffer.truncate(0)

    def _write_with_crc(self, data: bytes) -> None:
        """Write `data` to the output, and add it to the CRC-32."""
        # The CRC of a large file takes half as long as writing it, and neither holds the GIL.
        crc_thread = (
            _start_thread(self._update_crc, data) if len(data) >= _MIN_THREADED_BYTES else None
        )
        self._write(data)
        if crc_thread is None:
            self._update_crc(data)
        else:
            crc_thread.join()

    def _update_crc(self, data: bytes) -> None:
        """Add `data` to the running CRC-32."""
        self._crc = crc32(data, self._crc)


def _start_thread(function: Callable[[bytes], None], data: bytes) -> Thread | None:
    """Return a started thread that calls `function(data)`, or None if none can be started."""
    thread = Thread(target=function, args=(data,))
    try:
        thread.start()
    except RuntimeError:  # the interpreter is exiting, or the thread limit is reached
        return None
    return thread


def _encode_member_name(path: str) -> bytes:
    """Return `path` as bytes. Raise `InvalidPathError` if it is too long."""
    if is_short_ascii(path):
        return path.encode()
    return encode_path(validate_path(path))


def _encode_pax_field(key: bytes, value: bytes) -> bytes:
    """Return the pax header line for `key` and `value`. Its length counts its own digits."""
    size = len(key) + len(value) + 3
    size += len(str(size + len(str(size))))
    return b"%d %b=%b\n" % (size, key, value)


def _write_pax_time(
    buffer: BytesWriter, positive_prefix: bytes, negative_prefix: bytes, time_ns: i64
) -> None:
    """Append the pax line for `time_ns` to `buffer`, after the prefix that matches its sign."""
    buffer.write(negative_prefix if time_ns < 0 else positive_prefix)
    buffer.write(b"0000000000.000000000\n")
    point_index: i64 = len(buffer) - 11
    index = point_index + 9
    remaining = -time_ns if time_ns < 0 else time_ns
    while remaining > 0:
        buffer[index] = u8(_ASCII_ZERO + remaining % 10)
        remaining //= 10
        index -= 2 if index == point_index + 1 else 1


# A header starts blank. Each function that fills a field returns what that adds to its checksum.


def _begin_header(buffer: BytesWriter) -> i64:
    """Append a blank header to `buffer`, and return its offset."""
    start: i64 = len(buffer)
    buffer.write(_BLANK_HEADER)
    return start


def _write_string(buffer: BytesWriter, start: i64, text: bytes) -> i64:
    """Copy up to 100 bytes of `text` to the offset `start` of `buffer`, and return their sum."""
    checksum: i64 = 0
    for index in range(i64(min(len(text), _MAX_NAME_BYTES))):
        byte: i64 = text[index]
        buffer[start + index] = u8(byte)
        checksum += byte
    return checksum


def _write_octal(buffer: BytesWriter, end: i64, value: i64) -> i64:
    """Write `value` to the NUL-terminated field of `buffer` that ends before the offset `end`.

    Return the sum of its octal digits. A negative `value` leaves the field zero.
    """
    checksum: i64 = 0
    index = end - 2
    while value > 0:
        buffer[index] = u8(_ASCII_ZERO + (value & 7))
        checksum += value & 7
        value >>= 3
        index -= 1
    return checksum


def _finish_header(buffer: BytesWriter, start: i64, kind: i64, checksum: i64) -> None:
    """Set the type `kind` and the checksum of the header at the offset `start` of `buffer`.

    `checksum` is what the other fields have added to that of a blank header.
    """
    buffer[start + layout.TYPE_OFFSET] = u8(kind)
    _write_octal(buffer, start + layout.TYPE_OFFSET - 1, checksum + kind + _BLANK_CHECKSUM)
