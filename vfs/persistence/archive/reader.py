"""Parsing the members of a ustar, GNU or pax tar.

`tarfile` treats a truncated or corrupt header as the end of the archive, reads extended headers of
any size, and recurses over consecutive ones. The headers are therefore parsed here.
"""

from typing import Final, final

from mypy_extensions import i64

from vfs._util.paths import decode_path
from vfs.core.permissions import MAX_TIME, PERMISSION_BITS, UNLIMITED
from vfs.errors import QuotaExceededError, UnsupportedError
from vfs.persistence.archive import layout
from vfs.persistence.archive.layout import BLOCK_BYTES, NS_PER_SECOND, make_corruption_error
from vfs.persistence.archive.stream import ArchiveStream, is_header, parse_octal

_TYPE_OLD_FILE: Final = 0
_TYPE_CONTIGUOUS: Final = 55
_TYPE_LONG_LINK: Final = 75
_TYPE_LONG_NAME: Final = 76
_TYPE_SPARSE: Final = 83
_TYPE_LABEL: Final = 86
_TYPE_GLOBAL: Final = 103

_MAX_ID: Final = 2**32 - 1
_MAX_EXTENSION_BYTES: Final = 1 << 20
_INITIAL_BUDGET_BYTES: Final = 16 << 20
_FIELD_COST_BYTES: Final = 32
_SUPPORTED_KEYS: Final = {
    b"path",
    b"linkpath",
    b"size",
    b"uid",
    b"gid",
    b"atime",
    b"mtime",
    b"comment",
}
_END_BLOCK: Final = bytes(BLOCK_BYTES)


@final
class ArchiveMember:
    """The header `block` with its extended `fields` applied. Only a regular file has a `size`."""

    def __init__(self, block: bytes, fields: dict[bytes, bytes]) -> None:
        self.name: Final = decode_path(fields.get(b"path") or _parse_name(block))
        kind: i64 = block[layout.TYPE_OFFSET]
        if kind == _TYPE_OLD_FILE or kind == _TYPE_CONTIGUOUS or kind == layout.TYPE_FILE:
            kind = layout.TYPE_DIRECTORY if self.name.endswith("/") else layout.TYPE_FILE
        self.kind: Final = kind
        self.target = ""
        if kind == layout.TYPE_SYMLINK or kind == layout.TYPE_HARD_LINK:
            self.target = decode_path(
                fields.get(b"linkpath")
                or _parse_string(block, layout.LINKNAME_OFFSET, layout.MAGIC_OFFSET)
            )
        self.mode: Final = (
            _parse_bounded_number(block, layout.MODE_OFFSET, layout.UID_OFFSET, None, UNLIMITED)
            & PERMISSION_BITS
        )
        self.uid: Final = _parse_bounded_number(
            block, layout.UID_OFFSET, layout.GID_OFFSET, fields.get(b"uid"), _MAX_ID
        )
        self.gid: Final = _parse_bounded_number(
            block, layout.GID_OFFSET, layout.SIZE_OFFSET, fields.get(b"gid"), _MAX_ID
        )
        self.size: i64 = 0
        if kind == layout.TYPE_FILE:
            self.size = _parse_bounded_number(
                block, layout.SIZE_OFFSET, layout.MTIME_OFFSET, fields.get(b"size"), UNLIMITED
            )
        mtime, atime = fields.get(b"mtime"), fields.get(b"atime")
        self.mtime_ns: Final = _parse_pax_time(mtime) if mtime else _parse_header_mtime(block)
        self.atime_ns: Final = _parse_pax_time(atime) if atime else self.mtime_ns
        self.comment: Final = fields.get(b"comment", b"")


@final
class ArchiveReader:
    """Reads the headers in `stream`, within a budget of 16 MiB plus what `increase_budget` adds.

    The budget ends an unbounded sequence of headers that add no entry.
    """

    def __init__(self, stream: ArchiveStream) -> None:
        self._stream: Final = stream
        self._global_fields: Final[dict[bytes, bytes]] = {}
        self._budget_bytes: i64 = _INITIAL_BUDGET_BYTES
        self._has_read_header = False

    def increase_budget(self, size: i64) -> None:
        """Allow `size` more bytes of headers."""
        self._budget_bytes += size

    def read_member(self) -> ArchiveMember | None:
        """Return the next member, or None at a valid end. The caller reads a file's content."""
        self._stream.mark_position()
        fields = self._global_fields.copy()
        has_extension = False
        while True:
            block = self._read_block()
            if block == _END_BLOCK:
                if has_extension:
                    raise make_corruption_error("an extended header has no member")
                self._check_end()
                return None
            if not is_header(block):
                raise make_corruption_error(
                    "a header has a wrong checksum"
                    if self._has_read_header
                    else "it is not a tar file"
                )
            self._has_read_header = True
            kind: i64 = block[layout.TYPE_OFFSET]
            has_extension = kind != _TYPE_GLOBAL and kind != _TYPE_LABEL
            if kind == layout.TYPE_EXTENDED:
                self._parse_extension(self._read_extension(block), fields)
            elif kind == _TYPE_GLOBAL:
                self._parse_extension(self._read_extension(block), self._global_fields)
                fields.update(self._global_fields)
            elif kind == _TYPE_LONG_NAME or kind == _TYPE_LONG_LINK:
                long_name = self._read_extension(block).partition(b"\0")[0]
                fields[b"path" if kind == _TYPE_LONG_NAME else b"linkpath"] = long_name
            elif kind == _TYPE_SPARSE:
                raise _make_sparse_error()
            elif kind != _TYPE_LABEL:
                return ArchiveMember(block, fields)

    def _read_block(self) -> bytes:
        """Return the next block, and charge it to the budget."""
        self._consume_budget(BLOCK_BYTES)
        return self._stream.read_exactly(BLOCK_BYTES)

    def _consume_budget(self, size: i64) -> None:
        """Subtract `size` bytes from the budget. Raise `QuotaExceededError` if it is exceeded."""
        self._budget_bytes -= size
        if self._budget_bytes < 0:
            raise QuotaExceededError("", "the archive has far more metadata than its entries need")

    def _check_end(self) -> None:
        """Raise unless the first end block is followed by one or more others and nothing else."""
        # Reading to the end of the file also makes a decompressor verify its checksum.
        while self._read_block() == _END_BLOCK:
            if self._stream.is_exhausted():
                return
        raise make_corruption_error("data follows an end block")

    def _read_extension(self, block: bytes) -> bytes:
        """Return the data of the extended header whose header is `block`."""
        size = _parse_bounded_number(
            block, layout.SIZE_OFFSET, layout.MTIME_OFFSET, None, UNLIMITED
        )
        if size > _MAX_EXTENSION_BYTES:
            raise QuotaExceededError(
                "", f"an extended header has {size} bytes, over the limit of {_MAX_EXTENSION_BYTES}"
            )
        self._consume_budget(size)
        return self._stream.read_padded(size)

    def _parse_extension(self, data: bytes, fields: dict[bytes, bytes]) -> None:
        """Add the supported "length key=value" lines of the extended header `data` to `fields`."""
        start: i64 = 0
        size: i64 = len(data)
        while start < size:
            self._consume_budget(_FIELD_COST_BYTES)
            space_index = _find_byte(data, 32, start, size)
            end = start + _parse_decimal(data, start, space_index)
            equals_index = _find_byte(data, 61, space_index, min(end, size))
            if end > size or equals_index >= end or data[end - 1] != 10:
                raise make_corruption_error("an extended header is malformed")
            key = data[space_index + 1 : equals_index]
            if key in _SUPPORTED_KEYS:
                fields[key] = data[equals_index + 1 : end - 1]
            elif key.startswith(b"GNU.sparse."):
                raise _make_sparse_error()
            start = end


def _make_sparse_error() -> UnsupportedError:
    """Return the error for a sparse member."""
    return UnsupportedError("", "the archive has a sparse member, so create it without --sparse")


def _find_byte(data: bytes, byte: i64, start: i64, end: i64) -> i64:
    """Return the index of the first `byte` in `data[start:end]`, or `end` if there is none."""
    while start < end and i64(data[start]) != byte:
        start += 1
    return start


def _parse_string(block: bytes, start: i64, end: i64) -> bytes:
    """Return the NUL-terminated string in `block[start:end]`."""
    return block[start : _find_byte(block, 0, start, end)]


def _parse_name(block: bytes) -> bytes:
    """Return the member name in the header `block`, including its ustar prefix."""
    name = _parse_string(block, layout.NAME_OFFSET, layout.MODE_OFFSET)
    if block[layout.PREFIX_OFFSET] and block[layout.MAGIC_OFFSET :].startswith(layout.USTAR_MAGIC):
        return _parse_string(block, layout.PREFIX_OFFSET, layout.PREFIX_END_OFFSET) + b"/" + name
    return name


def _make_number_error() -> OSError:
    """Return the error for a numeric field that is malformed or out of range."""
    return make_corruption_error("a number is malformed or out of range")


def _parse_decimal(data: bytes, start: i64, end: i64) -> i64:
    """Return the decimal number in `data[start:end]`. Raise unless it is 1 to 18 digits."""
    if not 0 < end - start <= 18:
        raise _make_number_error()
    value: i64 = 0
    for index in range(start, end):
        digit = i64(data[index]) - 48
        if not 0 <= digit <= 9:
            raise _make_number_error()
        value = value * 10 + digit
    return value


def _parse_numeric_field(block: bytes, start: i64, end: i64) -> int:
    """Return the number in `block[start:end]`: octal or, if its high bit is set, GNU base 256."""
    if block[start] >= 0x80:
        value = int.from_bytes(block[start + 1 : end], "big")
        return value if block[start] == 0x80 else value - (1 << 8 * int(end - start - 1))
    value = parse_octal(block, start, end)
    if value < 0:
        raise _make_number_error()
    return value


def _parse_bounded_number(
    block: bytes, start: i64, end: i64, pax_value: bytes | None, max_value: int
) -> i64:
    """Return the decimal `pax_value` or, without one, the number in `block[start:end]`.

    Raise unless it is between 0 and `max_value`.
    """
    value = (
        int(_parse_decimal(pax_value, 0, len(pax_value)))
        if pax_value
        else _parse_numeric_field(block, start, end)
    )
    if not 0 <= value <= max_value:
        raise _make_number_error()
    return value


def _parse_header_mtime(block: bytes) -> i64:
    """Return the modification time in the header `block`, in nanoseconds."""
    return _to_nanoseconds(
        _parse_numeric_field(block, layout.MTIME_OFFSET, layout.CHECKSUM_OFFSET), 0
    )


def _parse_pax_time(text: bytes) -> i64:
    """Return the pax timestamp `text`, which is in decimal seconds, in nanoseconds."""
    size: i64 = len(text)
    is_negative = text[0] == 45
    point_index = _find_byte(text, 46, 0, size)
    end = min(size, point_index + 10)
    fraction_ns = _parse_decimal(text, point_index + 1, end) if end > point_index + 1 else 0
    for _ in range(end, point_index + 10):
        fraction_ns *= 10
    time_ns = _to_nanoseconds(_parse_decimal(text, i64(is_negative), point_index), fraction_ns)
    return -time_ns if is_negative else time_ns


def _to_nanoseconds(seconds: int, fraction_ns: int) -> i64:
    """Return `seconds` plus `fraction_ns` in nanoseconds. Raise if that is out of range."""
    time_ns = seconds * NS_PER_SECOND + fraction_ns
    if not -MAX_TIME <= time_ns <= MAX_TIME:
        raise _make_number_error()
    return time_ns
