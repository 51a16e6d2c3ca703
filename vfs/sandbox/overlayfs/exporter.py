"""Write changes to the kernel's overlay without losing what programs write at the same time."""

import os
from contextlib import suppress
from errno import EEXIST, ENOTEMPTY
from stat import S_IFCHR, S_IFMT, S_ISREG
from typing import override

from vfs._util.paths import basename, dirname, include_ancestors, join
from vfs.core.stats import Stats
from vfs.sandbox.overlayfs.kernel import KernelOverlay
from vfs.sandbox.overlayfs.source import SourceTree
from vfs.sandbox.overlayfs.tree import Signature
from vfs.sandbox.overlayfs.writer import STAGING_NAME, TreeWriter
from vfs.sandbox.syscalls import RENAME_EXCHANGE, renameat2


class Exporter(TreeWriter):
    """One export from `source` to the overlay `kernel`, whose new entries belong to `owner_ids`.

    `skipped_paths` has the paths that a program changed meanwhile, so that an import must go first.
    """

    def __init__(
        self, source: SourceTree, kernel: KernelOverlay, owner_ids: tuple[int, int] | None
    ) -> None:
        super().__init__(source, kernel.merged, owner_ids)
        self.skipped_paths: set[str] = set()
        self._kernel = kernel
        self._index, self._replaced_files = kernel.index, kernel.replaced_files

    def add_whiteouts(self, paths: set[str]) -> None:
        """Add a whiteout to the upper at each of `paths`, to hide an entry that the host adds."""
        upper, merged = self._index.tree, self._tree
        for path in paths:
            with suppress(OSError), merged.open_parent(path) as (merged_fd, name):
                stat = os.fstat(merged_fd)
                times = stat.st_atime_ns, stat.st_mtime_ns
                self.written_paths.append(dirname(path))
                os.utime(merged_fd, ns=times)  # copies the directory up
                if os.fstat(merged_fd).st_nlink == 1:  # Otherwise it has no lower layer.
                    with upper.open_parent(path) as (upper_fd, _):
                        os.mknod(name, S_IFCHR, 0, dir_fd=upper_fd)
                    self.written_paths.append(path)
                    os.utime(merged_fd, ns=times)
            upper.restore_modes()
            merged.restore_modes()
        if paths:
            self._kernel.drop_caches()

    def record_changes(self) -> None:
        """Record the written entries in the index, so that no import takes them for a program's."""
        index = self._index
        for path, error in list(self.failures.items()):
            if error.errno in (EEXIST, ENOTEMPTY):  # a program has created an entry
                del self.failures[path]
                self.skipped_paths.add(path)
        try:
            for path in sorted(include_ancestors(set(self.written_paths))):
                with suppress(OSError):  # a program has removed it, so an event follows
                    index.record_path(path)
                if path in self.written_stats and not _matches_stats(
                    index.get_signature(path), self.written_stats[path]
                ):
                    self.skipped_paths.add(path)
            for path in self.skipped_paths.intersection(self.written_paths):
                index.invalidate_entry(path)
            index.drop_unchanged()
        finally:
            index.tree.restore_modes()

    @override
    def _can_replace(self, path: str, stat: os.stat_result) -> bool:
        if S_ISREG(stat.st_mode) and self._index.has_new_content(path):
            self.skipped_paths.add(path)
            return False
        return True

    @override
    def _report_concurrent_write(self, path: str) -> None:
        self.skipped_paths.add(path)

    @override
    def _unlink_entry(self, directory_fd: int, path: str, stat: os.stat_result) -> None:
        if self._can_replace(path, stat):
            with self._replaced_files.track_removal(directory_fd, path, stat):
                super()._unlink_entry(directory_fd, path, stat)

    @override
    def _install_file(self, directory_fd: int, path: str, stat: os.stat_result | None) -> None:
        track_removal = self._replaced_files.track_removal
        if stat is None:
            super()._install_file(directory_fd, path, stat)
        elif self._index.tree.lstat(path) is None:  # an exchange would copy the old file up
            with track_removal(directory_fd, path, stat):
                super()._install_file(directory_fd, path, stat)
        else:
            # This also catches a file that a program has just renamed to `path`. In this order of
            # the names, a watcher's last event for `path` is its arrival.
            renameat2(directory_fd, basename(path), directory_fd, STAGING_NAME, RENAME_EXCHANGE)
            with track_removal(directory_fd, path, stat, join(dirname(path), STAGING_NAME)):
                os.unlink(STAGING_NAME, dir_fd=directory_fd)


def _matches_stats(signature: Signature | None, stats: Stats | None) -> bool:
    """Return whether `signature` is of an entry that was given `stats`, or removed if None."""
    if signature is None or not signature[0]:  # missing, or a whiteout
        return stats is None
    _, mode, size, mtime_ns, _ = signature
    if stats is not None and stats.is_symlink():
        return (S_IFMT(mode), mtime_ns) == (S_IFMT(stats.mode), stats.mtime_ns)
    return stats is not None and (mode, size, mtime_ns) == (stats.mode, stats.size, stats.mtime_ns)
