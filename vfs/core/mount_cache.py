"""A cache from a path's directory prefix to its mount and its directory in that mount.

On a hit, a lookup parses only the final component. With a dict, each call would have to slice the
prefix out of its path and hash it, which took a third of the call's time. This open-addressing
table hashes the path's bytes in place. An entry that finds no free slot evicts another, so no
choice of names can slow a lookup.
"""

from typing import Final, final

from librt.strings import read_i64_le
from mypy_extensions import i64

from vfs._util.paths import MAX_NAME_BYTES, find_basename_start

_MAX_SLOTS: Final = 65536
_SLOTS_PER_ENTRY: Final = 4  # also the maximum number of probes before an eviction
_HASH_MULTIPLIER: Final = 0x1E3779B97F4A7C15
_HASH_MASK: Final = 0xFFFFFFFF


@final
class MountCacheEntry:
    """Maps the caller's `path_prefix` to `directory` in the mount at `mount_prefix`.

    The mapping depends only on `path_prefix` and the mount tree's `version`, so it survives any
    change to a file, and forks share it. `symlink_hint` is the backend path of a symlink that the
    previous call found at `directory` or at one of its ancestors. The next call checks that first.
    """

    def __init__(self, path_prefix: str, mount_prefix: str, directory: str, version: i64) -> None:
        self.encoded: Final = (
            path_prefix.encode()
            if path_prefix.isascii()
            else path_prefix.encode("utf-8", "surrogatepass")
        )
        self.hash_code: Final = _compute_hash(self.encoded, len(self.encoded))
        self.length: Final[i64] = len(path_prefix)
        self.version: Final = version
        self.mount_prefix: Final = mount_prefix
        self.directory: Final = directory
        self.symlink_hint: str | None = None


@final
class MountCache:
    """A bounded hash table of `MountCacheEntry` objects. Threads share it without a lock."""

    def __init__(self) -> None:
        self._table: list[MountCacheEntry | None] = [None]
        self._entry_count: i64 = 0

    def get_entry(self, path: str, version: i64) -> MountCacheEntry | None:
        """Return the entry for the directory prefix of `path` at mount tree `version`, or None.

        Also return None if `path` is long, or its final component is unnormalized or too long.
        """
        if len(path) > 2 * MAX_NAME_BYTES:
            return None
        try:
            encoded = path.encode()
        except UnicodeEncodeError:
            return None
        start = find_basename_start(encoded)
        if start < 0:
            return None
        table = self._table
        entry = table[_find_slot(table, _compute_hash(encoded, start))]
        if entry is None or entry.version != version or len(entry.encoded) != start:
            return None
        return entry if encoded.startswith(entry.encoded) else None

    def add_entry(self, entry: MountCacheEntry) -> None:
        """Insert `entry`. A full table grows, or is cleared if it has `_MAX_SLOTS` slots."""
        table = self._table
        self._entry_count += 1
        if self._entry_count * _SLOTS_PER_ENTRY > len(table):
            retained = (
                [item for item in table if item is not None] if len(table) < _MAX_SLOTS else []
            )
            table = [None] * min(len(table) * 16, _MAX_SLOTS)
            for old_entry in retained:
                table[_find_slot(table, old_entry.hash_code)] = old_entry
            self._table, self._entry_count = table, len(retained) + 1
        table[_find_slot(table, entry.hash_code)] = entry


def _find_slot(table: list[MountCacheEntry | None], hash_code: i64) -> i64:
    """Return the index in `table` of the entry with `hash_code`, or the index to insert it at."""
    mask: i64 = len(table) - 1
    probe_count: i64 = 0
    while probe_count < _SLOTS_PER_ENTRY:
        entry = table[(hash_code + probe_count) & mask]
        if entry is None or entry.hash_code == hash_code:
            break
        probe_count += 1
    return (hash_code + probe_count) & mask


def _compute_hash(encoded: bytes, size: i64) -> i64:
    """Return a hash of the first `size` bytes of `encoded`, read in 8-byte words from the end."""
    hash_code = size
    while size >= 8:
        size -= 8
        hash_code = _mix_bits(hash_code ^ read_i64_le(encoded, size))
    while size > 0:
        size -= 1
        hash_code = hash_code * 31 + i64(encoded[size])
    return _mix_bits(hash_code)


def _mix_bits(value: i64) -> i64:
    """Return a 32-bit multiplicative hash of `value`."""
    value *= _HASH_MULTIPLIER
    return (value ^ value >> 32) & _HASH_MASK
