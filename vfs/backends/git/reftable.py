"""The reader for refs in the reftable format. dulwich's stops after a table's first block."""

import os
from mmap import mmap
from typing import Final, final
from zlib import crc32

from vfs.backends.git.object_reader import map_file
from vfs.errors import UnexpectedError, UnsupportedError

SYMREF_PREFIX: Final = b"ref: "

_HEADER_BYTES_BY_VERSION: Final = {1: 24, 2: 28}
_ID_LENGTHS: Final = {b"sha1": 20, b"s256": 32}
_FOOTER_FIELD_BYTES: Final = 44  # Five offsets and a CRC-32, which follow a copy of the header.
_MAX_VARINT_BYTES: Final = 10
_MAX_OPEN_ATTEMPTS: Final = 20
_DELETION: Final = 0
_SYMREF: Final = 3


@final
class ReftableStack:
    """A snapshot of the tables in `directory`, whose object IDs have `id_length` bytes."""

    def __init__(self, directory: str, id_length: int) -> None:
        self._tables: Final = _open_tables(directory, id_length)

    def read_ref(self, name: bytes) -> bytes:
        """Return the ref `name` as a loose ref file spells it, or b"" if it does not exist."""
        for table in reversed(self._tables):
            value = table.find_ref(name)
            if value is not None:
                return value
        return b""


@final
class _Table:
    """The table in the file `path`, whose object IDs must have `id_length` bytes."""

    def __init__(self, path: str, id_length: int) -> None:
        data = map_file(path)
        if data[:4] != b"REFT" or len(data) < 5:
            raise make_corrupt_refs_error()
        header_size = _HEADER_BYTES_BY_VERSION.get(data[4])
        if header_size is None:
            raise UnsupportedError("", f"unknown Git reftable version {data[4]}")
        footer_offset = len(data) - header_size - _FOOTER_FIELD_BYTES
        footer = data[footer_offset:]
        if (
            footer_offset < header_size
            or footer[:header_size] != data[:header_size]
            or crc32(footer[:-4]) != int.from_bytes(footer[-4:])
            or _ID_LENGTHS.get(data[24:header_size] or b"sha1") != id_length
        ):
            raise make_corrupt_refs_error()
        self._data: Final = data
        self._header_size: Final = header_size
        self._footer_offset: Final = footer_offset
        self._id_length: Final = id_length

    def find_ref(self, name: bytes) -> bytes | None:
        """Return the value of the ref `name`, b"" if this table deletes it, or None if absent."""
        candidate: _Block | None = None
        for block in self._list_ref_blocks():
            if block.read_first_name() > name:
                break
            candidate = block
        return None if candidate is None else candidate.find_ref(name)

    def _list_ref_blocks(self) -> list[_Block]:
        """Return the ref blocks, which precede all other blocks and are sorted by name."""
        data, blocks = self._data, []
        block_size = int.from_bytes(data[5:8])
        # The length of the first block includes the file header.
        start, type_offset = 0, self._header_size
        while type_offset < self._footer_offset and data[type_offset] not in b"iog":
            end = start + int.from_bytes(data[type_offset + 1 : type_offset + 4])
            if data[type_offset] != ord("r") or not type_offset + 4 < end <= self._footer_offset:
                raise make_corrupt_refs_error()
            records_end = end - 2 - 3 * int.from_bytes(data[end - 2 : end])
            blocks.append(_Block(data, type_offset + 4, records_end, self._id_length))
            is_padded = end < self._footer_offset and data[end] == 0
            start = type_offset = max(end, start + block_size) if is_padded else end
        return blocks


@final
class _Block:
    """The ref records at offsets `start:end` of `data`, with object IDs of `id_length` bytes."""

    def __init__(self, data: mmap, start: int, end: int, id_length: int) -> None:
        self._data: Final = data
        self._start: Final = start
        self._end: Final = end
        self._id_length: Final = id_length
        self._offset = start

    def read_first_name(self) -> bytes:
        """Return the name of the first ref."""
        self._offset = self._start
        return self._read_record(b"")[0]

    def find_ref(self, name: bytes) -> bytes | None:
        """Return the value of the ref `name`, b"" for a deletion, or None if it has no record."""
        self._offset, record_name = self._start, b""
        while self._offset < self._end:
            record_name, value = self._read_record(record_name)
            if record_name == name:
                return value
        return None

    def _read_record(self, previous_name: bytes) -> tuple[bytes, bytes]:
        """Return the name and value of the next record, which follows the ref `previous_name`."""
        prefix_length = self._read_varint()
        suffix_length, value_type = divmod(self._read_varint(), 8)
        if prefix_length > len(previous_name):
            raise make_corrupt_refs_error()
        name = previous_name[:prefix_length] + self._read_bytes(suffix_length)
        self._read_varint()  # The update index.
        if value_type == _DELETION:
            return name, b""
        if value_type == _SYMREF:
            return name, SYMREF_PREFIX + self._read_bytes(self._read_varint())
        if value_type > _SYMREF:
            raise UnsupportedError("", f"unknown Git reftable value type {value_type}")
        # Type 1 is an object ID. Type 2 adds the ID that a tag peels to.
        object_ids = self._read_bytes(value_type * self._id_length)
        return name, object_ids[: self._id_length].hex().encode()

    def _read_varint(self) -> int:
        """Return the next integer, in the encoding of a pack's delta offsets."""
        value = -1
        for _ in range(_MAX_VARINT_BYTES):
            byte = self._read_bytes(1)[0]
            value = (value + 1) << 7 | byte & 0x7F
            if byte < 0x80:
                return value
        raise make_corrupt_refs_error()

    def _read_bytes(self, size: int) -> bytes:
        """Return the next `size` bytes."""
        start = self._offset
        if start + size > self._end:
            raise make_corrupt_refs_error()
        self._offset = start + size
        return self._data[start : start + size]


def _open_tables(directory: str, id_length: int) -> list[_Table]:
    """Open the tables in `directory`, oldest first. Their object IDs have `id_length` bytes."""
    for _ in range(_MAX_OPEN_ATTEMPTS):
        try:
            with open(f"{directory}/tables.list", "rb") as file:
                names = file.read().split()
        except FileNotFoundError:
            return []
        if any([b"/" in name or b"\0" in name for name in names]):
            break
        try:
            return [_Table(f"{directory}/{os.fsdecode(name)}", id_length) for name in names]
        except FileNotFoundError:
            pass  # A compaction has replaced the list and deleted a table.
    raise make_corrupt_refs_error()


def make_corrupt_refs_error() -> UnexpectedError:
    """Return the error for refs that cannot be decoded."""
    return UnexpectedError("", "the Git refs are corrupt")
