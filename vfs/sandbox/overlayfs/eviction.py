"""Remove entries from the kernel's upper once `fs` takes them from the host directory again.

That follows a commit, a discard or a restore. Without it, later edits on the host would not show.
"""

import os
from contextlib import ExitStack, suppress
from stat import S_ISDIR, S_ISREG

from vfs.sandbox.overlayfs.kernel import KernelOverlay
from vfs.sandbox.overlayfs.replaced_files import try_lease
from vfs.sandbox.overlayfs.tree import OPAQUE_ATTRIBUTE, is_whiteout


def evict_paths(paths: set[str], kernel: KernelOverlay) -> None:
    """Remove `paths` from the upper of `kernel`, except for the entries that programs are using."""
    index, merged, drop_caches = kernel.index, kernel.merged, kernel.drop_caches
    upper = index.tree
    directory_inodes: dict[str, int] = {}
    try:
        for path in sorted(paths, reverse=True):
            with suppress(OSError):  # the entry stays, and the caller updates it
                stat = upper.lstat(path)
                if stat is not None and not S_ISDIR(stat.st_mode):
                    _evict_entry(path, stat, kernel)
                elif stat is not None and (merged_stat := merged.lstat(path)) is not None:
                    directory_inodes[path] = merged_stat.st_ino
                    with upper.open_directory(path, 0o700) as fd:
                        os.removexattr(fd, OPAQUE_ATTRIBUTE)
    finally:
        merged.restore_modes()
        upper.restore_modes()
    drop_caches()
    try:
        for path, inode in directory_inodes.items():
            # A directory gets a new inode number from each lookup. If it has kept its number, a
            # program is using it, and could create nothing in it after its removal from the upper.
            with suppress(OSError):
                merged_stat = merged.lstat(path)
                if merged_stat is not None and merged_stat.st_ino != inode:
                    with upper.open_parent(path) as (fd, name):
                        os.rmdir(name, dir_fd=fd)
                    index.forget_path(path)
    finally:
        merged.restore_modes()
        upper.restore_modes()
    if directory_inodes:
        drop_caches()


def _evict_entry(path: str, stat: os.stat_result, kernel: KernelOverlay) -> None:
    """Remove the non-directory `path`, which has `stat`, from the upper of `kernel`."""
    index, merged = kernel.index, kernel.merged
    if not is_whiteout(stat):
        with merged.open_parent(path) as (directory_fd, name), ExitStack() as stack:
            if S_ISREG(stat.st_mode):
                fd = merged.open_file(directory_fd, path, os.O_RDONLY)
                stack.callback(os.close, fd)
                if not try_lease(fd) or index.has_new_content(path):
                    return
            with kernel.replaced_files.track_removal(directory_fd, path, stat):
                os.unlink(name, dir_fd=directory_fd)  # notifies watchers, and may leave a whiteout
    index.forget_path(path)
    remaining_stat = index.tree.lstat(path)
    if remaining_stat is not None and is_whiteout(remaining_stat):
        with index.tree.open_parent(path) as (directory_fd, name):
            os.unlink(name, dir_fd=directory_fd)
