"""Find the paths of a `FileSystem` that may have changed, in time that follows the changes.

A `Memory` and an `Overlay` are compared with a fork, and host directories are watched by inotify.
"""

import ctypes
import os
from contextlib import suppress
from posixpath import join

from vfs import Backend, FileSystem, Filtered, Git, Host, Memory, Overlay, ReadOnly
from vfs._util.paths import encode_path
from vfs.core.backend import Forks
from vfs.core.traversal import iter_backends
from vfs.errors import FilesystemError, UnsupportedError
from vfs.sandbox import syscalls
from vfs.sandbox.overlayfs.inotify import DirectoryWatcher

_TRACKED_CLASSES = Memory, Host, Overlay, Filtered, ReadOnly, Git
# The `f_type` of the filesystems on which inotify misses the changes that another machine makes:
# NFS, SMB, CIFS, SMB2, FUSE and virtiofs, 9P, Ceph, AFS, Lustre, VirtualBox, GFS2 and OCFS2.
_REMOTE_FILESYSTEM_TYPES = frozenset(
    [
        *(0x6969, 0x517B, 0xFF534D42, 0xFE534D42, 0x65735546, 0x01021997, 0x00C36400),
        *(0x6B414653, 0x0BD00BD0, 0x786F4256, 0x01161970, 0x7461636F),
    ]
)
_STATFS_WORD_COUNT = 32


class ChangeFeed:
    """The changes to the current `mounts` of `fs`. A new mount table needs a new feed."""

    def __init__(self, fs: FileSystem) -> None:
        self.mounts = fs.mounts.reachable()
        self._fs = fs
        self._feeds = {path: _MountFeed(backend) for path, backend in self.mounts.items()}

    def close(self) -> None:
        """Stop watching the host."""
        for feed in self._feeds.values():
            for _, watcher in feed.watchers:
                watcher.close()

    def watch_directory(self, path: str) -> bool:
        """Start reporting the entries of the directory `path`; return whether that works."""
        try:
            mount_path, relative_path = self._fs.mounts.resolve(path)
        except FilesystemError:  # It only leads to mounts.
            return True
        return mount_path in self._feeds and self._feeds[mount_path].watch_directory(relative_path)

    def read_changes(self) -> tuple[set[str], set[str]]:
        """Return the paths that may have changed since the last call, and such whole subtrees."""
        paths: set[str] = set()
        subtrees: set[str] = set()
        for mount_path, feed in self._feeds.items():
            for results, changes in zip((paths, subtrees), feed.read_changes(), strict=True):
                results.update(join(mount_path, path) if path else mount_path for path in changes)
        return paths, subtrees


class _MountFeed:
    """The changes to one mounted `backend`, by relative path."""

    def __init__(self, backend: Backend) -> None:
        parts = list(iter_backends([backend]))
        self._is_tracked = all(isinstance(part, _TRACKED_CLASSES) for part in parts)
        hosts = [part for part in parts if isinstance(part, Host) and self._is_tracked]
        self.watchers = [(host, DirectoryWatcher()) for host in hosts]
        self._checkpoints: dict[Backend, Backend] = {}
        stack = [backend] if self._is_tracked else []
        while stack:
            part = stack.pop()
            try:
                self._checkpoints[part] = Forks().get_or_fork(part, False)
            except UnsupportedError:  # It writes to a `Host`.
                stack += part.parts()

    def watch_directory(self, path: str) -> bool:
        """Watch the directory `path` in each `Host` that has it. Return whether that suffices."""
        try:
            return self._is_tracked and all(
                _watch_host_directory(host, watcher, path) for host, watcher in self.watchers
            )
        except OSError:
            return False

    def read_changes(self) -> tuple[set[str], set[str]]:
        """Return the paths that may have changed since the last call, and such whole subtrees."""
        paths: set[str] = set()
        subtrees: set[str] = set()
        for part, checkpoint in self._checkpoints.items():
            try:
                self._checkpoints[part] = fork = Forks().get_or_fork(part, False)
                paths |= fork.differences(checkpoint)
            except OSError:
                subtrees.add("")
        for host, watcher in self.watchers:
            names_by_directory, needs_rescan = watcher.read_changes()
            journal_name = host.get_journal_name() or "/"  # It holds an overlay's whiteouts.
            root_names = names_by_directory.get("", ())
            if needs_rescan or any(name.startswith(journal_name) for name in root_names):
                subtrees.add("")
            paths.update(names_by_directory)
            for directory, names in names_by_directory.items():
                subtrees.update(join(directory, name) for name in names)
        return paths, subtrees


def _watch_host_directory(host: Host, watcher: DirectoryWatcher, path: str) -> bool:
    """Add the directory `path` of `host`, if it has one, to `watcher`.

    Return False if its changes could go unreported.
    """
    stats = host.lstat_or_none(path)
    if stats is None or not stats.is_dir():
        return True  # The watch on an ancestor reports its creation.
    with suppress(OSError):
        host_path = join(os.fsencode(host.directory), encode_path(path))
        fd = os.open(host_path, os.O_PATH | os.O_DIRECTORY)
        try:
            host_stat = os.fstat(fd)
            statfs_words = (ctypes.c_ulong * _STATFS_WORD_COUNT)()
            syscalls.check_result(syscalls.load_libc().fstatfs(fd, statfs_words))
            # The high bits of `ino` identify a nested filesystem. The root may have been moved.
            if (host_stat.st_dev, host_stat.st_ino) == (stats.dev, stats.ino % 2**64):
                watcher.add_watch(fd, path)
                return statfs_words[0] not in _REMOTE_FILESYSTEM_TYPES
        finally:
            os.close(fd)
    return False
