"""The reader for pack files.

dulwich searches the index and applies deltas. This module decodes the entries, because dulwich
cannot report an object's size without inflating it, and its reader is not thread-safe.
"""

import struct
from typing import Any, Final, final

from mypy_extensions import i64, mypyc_attr

from vfs.backends.git.cache import GenerationalCache
from vfs.backends.git.object_reader import OBJ_BLOB, GitObject, ObjectReader, check_size, map_file
from vfs.backends.git.stream import (
    InflateStream,
    inflate_content,
    inflate_header,
    make_corruption_error,
)
from vfs.core.permissions import make_file_too_large_error
from vfs.extras import import_extra

_OBJ_OFS_DELTA: Final = 6
_OBJ_REF_DELTA: Final = 7
_MAX_ENTRY_HEADER_BYTES: Final = 48
_MAX_CACHED_BASE_BYTES: Final = 1 << 23
_CACHE_OVERHEAD_BYTES: Final = 200
# A delta, its base and its result are all held in memory in full. By default, Git does not
# deltify a file above this size.
_MAX_DELTA_BYTES: Final = 512 << 20


@final
@mypyc_attr(acyclic=True)
class _PackEntry:
    """The decoded header of a pack entry of `object_type`.

    The zlib stream at `data_offset` inflates to `size` bytes. If `base_offset` is not 0, those
    bytes are a delta against the entry at that offset.
    """

    def __init__(self, object_type: i64, size: i64, data_offset: i64, base_offset: i64) -> None:
        self.object_type: Final = object_type
        self.size: Final = size
        self.data_offset: Final = data_offset
        self.base_offset: Final = base_offset


@final
class Pack:
    """A pack file and its index, whose common path without extension is `stem`.

    Both files are memory-mapped, so they remain readable after a repack deletes them, and are
    closed with their last reader. `object_format` is dulwich's description of the hash algorithm.
    All packs share `base_cache`, the cache of delta bases. This pack's keys in it are entry
    offsets plus `cache_key_offset`.
    """

    def __init__(
        self,
        stem: str,
        object_format: Any,
        base_cache: GenerationalCache[int, GitObject],
        cache_key_offset: int,
    ) -> None:
        dulwich_pack = import_extra("dulwich.pack", "git")
        with open(stem + ".idx", "rb") as index_file:
            try:
                index = dulwich_pack.load_pack_index_file(
                    index_file.name, index_file, object_format
                )
            except AssertionError, KeyError, ValueError, struct.error:
                raise make_corruption_error() from None
        mapping = map_file(stem + ".pack")
        self._index: Final = index
        self._mapping: Final = mapping
        self._view: Final = memoryview(mapping)
        self._id_length: Final[i64] = object_format.oid_length
        self._apply_delta_unchecked: Final = dulwich_pack.apply_delta
        self._delta_error_type: Final = import_extra("dulwich.errors", "git").ApplyDeltaError
        self._base_cache: Final = base_cache
        self._cache_key_offset: Final = cache_key_offset
        self.file_size: Final = len(mapping)

    def find_offset(self, object_id: bytes) -> int:
        """Return the offset of the object with the binary ID `object_id`, or 0 if it is absent."""
        try:
            offset: int = self._index.object_offset(object_id)
        except KeyError:
            return 0
        except AssertionError, TypeError, ValueError, struct.error:
            raise make_corruption_error() from None
        return offset

    def find_ids_with_prefix(self, prefix: str) -> list[bytes]:
        """Return the binary object IDs whose hexadecimal form starts with `prefix`."""
        candidates = self._index.iter_prefix(bytes.fromhex(prefix[:4]))
        return [object_id for object_id in candidates if object_id.hex().startswith(prefix)]

    def get_size(self, offset: int) -> int:
        """Return the content size of the object at `offset`, reading only headers."""
        entry = self._parse_entry(offset)
        if not entry.base_offset:
            return entry.size
        return _parse_result_size(inflate_header(self._view, entry.data_offset))

    def open_stream(self, offset: int) -> InflateStream | None:
        """Return a stream of the object at `offset`, or None if it is a delta or not a blob."""
        entry = self._parse_entry(offset)
        if entry.object_type != OBJ_BLOB:
            return None
        return InflateStream(self._view, entry.data_offset, 0, entry.size)

    def read_object(self, offset: int, limit: int) -> GitObject:
        """Return the object at `offset`, with deltas applied. Raise EFBIG above `limit` bytes."""
        deltas: dict[int, _PackEntry] = {}  # By offset, in order from the object to its base.
        while (base := self._base_cache.get(self._cache_key_offset + offset)) is None:
            entry = self._parse_entry(offset)
            if entry.base_offset or deltas:
                _check_delta_size(entry.size)
            if not entry.base_offset:
                if not deltas:
                    check_size(entry.size, limit)
                data = inflate_content(self._view, entry.data_offset, 0, entry.size)
                base = entry.object_type, data
                if deltas:
                    self._cache_base(offset, base[0], base[1])
                break
            if not deltas:
                check_size(self.get_size(offset), limit)
            deltas[offset] = entry
            offset = entry.base_offset
            if offset in deltas:
                raise make_corruption_error()
        object_type, data = base
        while deltas:
            offset, entry = deltas.popitem()
            data = self._apply_delta(
                data, inflate_content(self._view, entry.data_offset, 0, entry.size)
            )
            if deltas:
                self._cache_base(offset, object_type, data)
        check_size(len(data), limit)
        return object_type, data

    def _apply_delta(self, base: bytes, delta: bytes) -> bytes:
        """Return the result of applying `delta` to `base`, after validating its declared size."""
        # dulwich allocates the size that a delta declares. In a valid delta, no byte produces
        # more output than the size of the base.
        if _parse_result_size(delta) // len(delta) > len(base):
            raise make_corruption_error()
        _check_delta_size(_parse_result_size(delta))
        try:
            return b"".join(self._apply_delta_unchecked(base, delta))
        except self._delta_error_type:
            raise make_corruption_error() from None

    def _cache_base(self, offset: int, object_type: int, data: bytes) -> None:
        """Cache `object_type` and `data` as the delta base at `offset`, unless it is too large."""
        if len(data) <= _MAX_CACHED_BASE_BYTES:
            weight = len(data) + _CACHE_OVERHEAD_BYTES
            self._base_cache.put(self._cache_key_offset + offset, (object_type, data), weight)

    def _parse_entry(self, offset: int) -> _PackEntry:
        """Decode the header of the entry at `offset`."""
        header = self._mapping[offset : offset + _MAX_ENTRY_HEADER_BYTES]
        if not header:
            raise make_corruption_error()
        first_byte: i64 = header[0]
        object_type = first_byte >> 4 & 7
        size = first_byte & 15
        position: i64 = 1
        if first_byte & 128:
            size |= _decode_size(header, position) << 4
            position = _find_varint_end(header, position)
        base_offset: i64 = 0
        if object_type == _OBJ_OFS_DELTA:
            base_offset = offset - _decode_base_distance(header, position)
            position = _find_varint_end(header, position)
        elif object_type == _OBJ_REF_DELTA:
            base_offset = self.find_offset(header[position : position + self._id_length])
            position += self._id_length
        if object_type >= _OBJ_OFS_DELTA and base_offset <= 0:
            raise make_corruption_error()
        return _PackEntry(object_type, size, offset + position, base_offset)


@final
class PackedObjectReader(ObjectReader):
    """A reader for the object at `offset` in `pack`."""

    def __init__(self, pack: Pack, offset: int) -> None:
        self._pack: Final = pack
        self._offset: Final = offset

    def get_size(self) -> int:
        return self._pack.get_size(self._offset)

    def read_object(self, limit: int) -> GitObject:
        return self._pack.read_object(self._offset, limit)

    def open_stream(self) -> InflateStream | None:
        return self._pack.open_stream(self._offset)


def _check_delta_size(size: int) -> None:
    """Raise EFBIG if `size`, of a delta or its base or result, exceeds `_MAX_DELTA_BYTES`."""
    if size > _MAX_DELTA_BYTES:
        raise make_file_too_large_error(
            "the maximum size in bytes of a Git delta, its base or its result", _MAX_DELTA_BYTES
        )


# A varint stores seven bits in each byte. The high bit is set if another byte follows.


def _find_varint_end(data: bytes, start: i64) -> i64:
    """Return the index in `data` after the varint at `start`, which may have at most 8 bytes."""
    position = start
    while position < len(data) and position < start + 8:
        position += 1
        if data[position - 1] < 128:
            return position
    raise make_corruption_error()


def _decode_size(data: bytes, start: i64) -> i64:
    """Decode the size at `start` in `data`, which is a little-endian varint."""
    value: i64 = 0
    position = _find_varint_end(data, start)
    while position > start:
        position -= 1
        value = value << 7 | data[position] & 127
    return value


def _decode_base_distance(data: bytes, start: i64) -> i64:
    """Decode the distance from an offset delta back to its base, at `start` in `data`.

    It is a big-endian varint. Each continuation adds one, so every value has a single encoding.
    """
    value: i64 = -1
    for position in range(start, _find_varint_end(data, start)):
        value = (value + 1) << 7 | data[position] & 127
    return value


def _parse_result_size(delta: bytes) -> i64:
    """Return the result size that `delta` declares. It follows the size of the base."""
    return _decode_size(delta, _find_varint_end(delta, 0))
