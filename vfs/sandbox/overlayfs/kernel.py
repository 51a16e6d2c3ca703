"""The caller's handle on one overlay that the supervisor has mounted."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import cast

from vfs.backends.host.reopen import get_proc_path
from vfs.backends.memory.backend import Memory
from vfs.sandbox.connection import Supervisor
from vfs.sandbox.overlayfs.replaced_files import ReplacedFiles
from vfs.sandbox.overlayfs.tree import ConfinedTree, Signature
from vfs.sandbox.overlayfs.upper import UpperIndex
from vfs.sandbox.worker import SessionClosedError

_UNLIMITED_COUNT = 1 << 28
# For the whiteouts, extended attributes and temporary files of overlayfs itself.
_RESERVED_INODE_COUNT = 8
_MAX_UNSTORED_INODES = 1_000_000


class KernelOverlay:
    """An overlay that `supervisor` mounts in `directory`, and whose descriptors `stack` closes.

    `lower` is the path, device and inode number of its lower layer, or None for an empty one.
    Under root, programs run as `owner_ids`.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        stack: ExitStack,
        directory: str,
        lower: tuple[str, int, int] | None,
        owner_ids: tuple[int, int] | None,
    ) -> None:
        self.directory = directory
        self._supervisor = supervisor
        _, fds = supervisor.call("mounts.create_overlay", directory, lower, owner_ids)
        for fd in fds:
            stack.callback(os.close, fd)
        supervisor.defer_release(fds[2:])
        self._upper_fd = fds[1]
        self.mask = ConfinedTree(get_proc_path(fds[0]))
        stack.callback(self.mask.close)
        self.index = UpperIndex(ConfinedTree(get_proc_path(fds[1])))
        stack.callback(self.index.close)
        self.merged = ConfinedTree(get_proc_path(fds[2]))
        stack.callback(self.merged.close)
        self.replaced_files = ReplacedFiles(self.index.tree, self.merged)
        stack.callback(self.replaced_files.close)
        self._limits = 0, 0
        self._exported_block_count = 0
        self._locks: dict[str, Signature | None] = {}

    def start_watching(self) -> None:
        """Watch the upper with inotify, whose slow release is left to the spawner."""
        if fds := self.index.start_watching():
            self._supervisor.defer_release(fds)

    def drop_caches(self) -> None:
        """Make the kernel look up again every entry that is not in use."""
        self._supervisor.call("mounts.drop_caches", self.directory)

    def register_renames(self, mount_paths: list[str], errors_by_path: dict[str, int]) -> None:
        """Serve the renames below `mount_paths`. Those of `errors_by_path` fail with its errno."""
        self._supervisor.call(
            "renames.register_overlay", self.directory, mount_paths, errors_by_path
        )

    def take_renames(self) -> list[tuple[str, str]]:
        """Return the renames that programs have attempted since the last call."""
        try:
            renames, _ = self._supervisor.call("renames.take_renames", self.directory)
        except SessionClosedError:  # The upper is still open, so its entries can be copied.
            return []
        return cast(list[tuple[str, str]], renames)

    @contextmanager
    def pause_renames(self) -> Iterator[bool]:
        """Make renames wait during the block. Yield whether `take_renames` would return any."""
        has_renames, _ = self._supervisor.call("renames.pause_renames", self.directory)
        try:
            yield has_renames
        finally:
            self._supervisor.call("renames.resume_renames")

    def count_inodes(self) -> int:
        """Return about how many entries the upper has."""
        disk = os.fstatvfs(self._upper_fd)
        return disk.f_files - disk.f_ffree

    def limit_space(self, quota: Memory, sizes: Sequence[int] = ()) -> None:
        """Leave the upper the free space of `quota`, and room to export entries of `sizes`."""
        disk, usage = os.fstatvfs(self._upper_fd), quota.usage()
        export_block_count = sum(size // disk.f_frsize + 1 for size in sizes)
        self._exported_block_count += export_block_count
        block_count = inode_count = _UNLIMITED_COUNT
        if quota.max_bytes is not None:
            used_count = disk.f_blocks - disk.f_bfree
            free_count = -((usage.bytes - quota.max_bytes) // disk.f_frsize)
            # What `quota` has rejected must not make room for more at every exchange.
            max_count = -(-quota.max_bytes // disk.f_frsize) + usage.entries
            free_count = min(free_count, max_count + self._exported_block_count - used_count)
            block_count = max(1, used_count + max(0, free_count) + export_block_count)
        if quota.max_entries is not None:
            used_count = disk.f_files - disk.f_ffree
            free_count = quota.max_entries - usage.entries
            free_count = min(free_count, quota.max_entries + _MAX_UNSTORED_INODES - used_count)
            inode_count = used_count + max(0, free_count) + 2 * len(sizes) + _RESERVED_INODE_COUNT
        if (block_count, inode_count) != self._limits:
            self._limits = block_count, inode_count
            with suppress(OSError):  # a program has just used more, within the previous limits
                self._supervisor.call("mounts.resize_upper", self.directory, *self._limits)

    def release_locks(self, locks: dict[str, Signature | None]) -> None:
        """Unlock each path whose signature is not the one in `locks`, so that it can change."""
        paths = {path for path, _ in self._locks.items() - locks.items()}
        if paths:
            self._supervisor.call("mounts.unlock_paths", self.directory, sorted(paths))
            self._locks = {path: locks[path] for path in self._locks.keys() - paths}

    def acquire_locks(self, locks: dict[str, Signature | None]) -> None:
        """Make the paths of `locks` read-only for programs, after `release_locks(locks)`."""
        if paths := sorted(locks.keys() - self._locks.keys()):
            self._supervisor.call("mounts.lock_paths", self.directory, paths)
            self._locks = locks
