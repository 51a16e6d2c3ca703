"""Identify the version of a file that programs are reading, and detect when it is overwritten."""

from errno import ESTALE
from time import time_ns
from zlib import crc32

from vfs import FileHandle, Stats
from vfs.errors import make_os_error

_BLOCK_BYTES = 64 * 1024
# A second write within one tick of the host's clock may leave the timestamps unchanged.
_RACY_WINDOW_NS = 50_000_000


class FileVersion:
    """The content of a file as it was when it had `stats`.

    It stores a checksum of each block that was read. If the file changes but still has those
    blocks, as after `touch` or an append, the version follows it. Otherwise it `is_superseded`.
    `served_bytes` counts the bytes that were sent to the kernel.
    """

    __slots__ = (
        *("_checksums", "_is_append_only", "is_racy"),
        *("is_superseded", "served_bytes", "stats"),
    )

    def __init__(self, stats: Stats) -> None:
        self._set_stats(stats)
        self.is_superseded = False
        self.served_bytes = 0
        self._is_append_only = False
        self._checksums: dict[int, tuple[int, int]] = {}  # block offset: length, CRC-32

    def has_signature(self, stats: Stats) -> bool:
        """Return whether `stats` has the inode number, size and timestamps of this version."""
        return get_signature(stats) == get_signature(self.stats)

    def revalidate(self, file: FileHandle, stats: Stats) -> bool:
        """Return whether `file`, which now has `stats`, still contains this version's blocks."""
        if self.is_superseded or stats.ino != self.stats.ino:
            return False
        has_grown = stats.size > self.stats.size
        offsets = list(self._checksums)
        if has_grown and self._is_append_only:
            # Checking every block after each append to a log would take quadratic time.
            offsets = offsets[:1] + offsets[-1:]
        self.is_superseded = stats.size < self.stats.size or not all(
            self._has_block(file, offset) for offset in offsets
        )
        if not self.is_superseded:
            self._is_append_only = has_grown
            self._set_stats(stats)
        return not self.is_superseded

    def read_snapshot(self, file: FileHandle) -> bytes | None:
        """Return the whole content from `file`, or None if `file` no longer has this version."""
        data = file.pread(self.stats.size, 0)
        if not self.has_signature(file.stat()):
            return None
        self._record_blocks(0, data)
        return data

    def read_range(self, file: FileHandle, offset: int, size: int) -> bytes:
        """Return up to `size` bytes at `offset` of `file`. Raise ESTALE if it was overwritten."""
        skipped_bytes = offset % _BLOCK_BYTES
        start = offset - skipped_bytes
        length = -(-(skipped_bytes + size) // _BLOCK_BYTES) * _BLOCK_BYTES
        data = file.pread(length, start)
        stats = file.stat()
        if self.is_superseded or not self.has_signature(stats):
            if not self.revalidate(file, stats):
                raise make_os_error(ESTALE)
            data = file.pread(length, start)
        self._record_blocks(start, data)
        return data[skipped_bytes : skipped_bytes + size]

    def _set_stats(self, stats: Stats) -> None:
        """Store `stats`, and whether a later write could leave them unchanged."""
        self.stats = stats
        self.is_racy = abs(time_ns() - stats.ctime_ns) < _RACY_WINDOW_NS

    def _has_block(self, file: FileHandle, offset: int) -> bool:
        """Return whether the block of `file` at `offset` has its recorded checksum."""
        length, checksum = self._checksums[offset]
        return crc32(file.pread(length, offset)) == checksum

    def _record_blocks(self, offset: int, data: bytes) -> None:
        """Record the checksums of `data`, which starts at the block boundary `offset`."""
        view = memoryview(data)
        for index in range(0, len(data), _BLOCK_BYTES):
            block = view[index : index + _BLOCK_BYTES]
            self._checksums[offset + index] = len(block), crc32(block)


def get_signature(stats: Stats) -> tuple[int, int, int, int]:
    """Return the fields of `stats` of which at least one changes with the file's content."""
    return stats.ino, stats.size, stats.mtime_ns, stats.ctime_ns
