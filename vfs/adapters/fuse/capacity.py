"""Compute the size and the free space that `df` shows for a mount."""

import os
from contextlib import suppress

import attrs

from vfs import Backend, Host, Memory
from vfs._util.paths import is_within
from vfs.adapters.fuse.protocol import PAGE_BYTES
from vfs.backends.traversal import iter_write_targets

# Reported where there is no limit or it is unknown: some programs do not start without free space.
_UNLIMITED_COUNT = 1 << 28


@attrs.frozen
class Capacity:
    """The counts of `statvfs`, with blocks of `PAGE_BYTES`."""

    block_count: int = _UNLIMITED_COUNT
    free_block_count: int = _UNLIMITED_COUNT
    available_block_count: int = _UNLIMITED_COUNT
    inode_count: int = _UNLIMITED_COUNT
    free_inode_count: int = _UNLIMITED_COUNT


def measure_capacity(backend: Backend, mount_point: str) -> Capacity:
    """Return the capacity of the `Memory` or the disk that stores the writes to `backend`.

    `mount_point` is the host directory that this thread serves and so must not access, or "".
    """
    max_bytes = max_entries = None
    for target in iter_write_targets([backend]):
        if isinstance(target, Memory):
            max_bytes, max_entries = target.max_bytes, target.max_entries
        elif isinstance(target, Host) and not (
            mount_point and is_within(target.directory, mount_point)
        ):
            with suppress(OSError):  # The directory was renamed.
                return _measure_disk(target.directory)
    used_bytes, entry_count = backend.usage() or (0, 0)
    used_blocks = -(-used_bytes // PAGE_BYTES)
    free_blocks = _UNLIMITED_COUNT if max_bytes is None else (max_bytes - used_bytes) // PAGE_BYTES
    free_inodes = _UNLIMITED_COUNT if max_entries is None else max_entries - entry_count
    return Capacity(
        used_blocks + free_blocks, free_blocks, free_blocks, entry_count + free_inodes, free_inodes
    )


def _measure_disk(directory: str) -> Capacity:
    """Return the capacity of the host filesystem that contains `directory`."""
    disk = os.statvfs(directory)
    return Capacity(
        disk.f_blocks * disk.f_frsize // PAGE_BYTES,
        disk.f_bfree * disk.f_frsize // PAGE_BYTES,
        disk.f_bavail * disk.f_frsize // PAGE_BYTES,
        disk.f_files,
        disk.f_ffree,
    )
