"""Copies of backends on the host's disk, which serve as the lower layer of many sessions."""

import os
import threading
import weakref
from collections import deque
from contextlib import closing

from vfs._util.paths import join
from vfs.backends.host.backend import Host
from vfs.core.backend import Backend, Forks
from vfs.sandbox.overlayfs.source import SourceTree, get_stats_signature
from vfs.sandbox.overlayfs.stack import BackendStack
from vfs.sandbox.overlayfs.tree import ConfinedTree, Signature
from vfs.sandbox.overlayfs.writer import TreeWriter
from vfs.sandbox.supervisor.directories import create_directory, remove_directory

_MAX_CACHED_MIRRORS = 4
# Each session writes the differences again, so past this count a new mirror is cheaper.
_MAX_DIFFERENCE_COUNT = 1000

_cached_mirrors: deque[Mirror] = deque(maxlen=_MAX_CACHED_MIRRORS)
_lock = threading.Lock()


class Mirror:
    """A copy of `source`, which is `snapshot` without hidden entries, in `parent_directory`.

    It never changes, and is removed with its last reference. `key` has what else must be equal for
    a session to use it, and `owner_ids` are the uid and gid of its entries under root.
    """

    def __init__(
        self,
        source: SourceTree,
        snapshot: Backend,
        key: object,
        parent_directory: str,
        owner_ids: tuple[int, int] | None,
    ) -> None:
        self.snapshot, self.key = snapshot, key
        self.signatures = scan_signatures(source) if isinstance(snapshot, Host) else {}
        private_directory, lock_fd = create_directory(parent_directory)
        weakref.finalize(self, _remove_mirror, private_directory, lock_fd, os.getpid())
        os.chmod(private_directory, 0o700)
        self.directory = f"{private_directory}/lower"
        os.mkdir(self.directory)
        if owner_ids is not None:
            os.chown(self.directory, *owner_ids)
        with closing(ConfinedTree(self.directory)) as tree:
            writer = TreeWriter(source, tree, owner_ids)
            writer.write_paths(source.list_names(""))
        for error in writer.failures.values():
            if not isinstance(error, PermissionError | FileNotFoundError):
                raise error


def get_mirror(
    stack: BackendStack,
    location: SourceTree,
    parent_directory: str,
    owner_ids: tuple[int, int] | None,
) -> tuple[Mirror, set[str]]:
    """Return a mirror of the bottom of `stack` at `location`, and the paths that differ from it.

    A new mirror is created in `parent_directory`, and belongs to `owner_ids` under root.
    """
    snapshot = Forks().get_or_fork(stack.bottom, True)
    source = SourceTree(stack.filter_bottom(snapshot), location.prefix, location.subpath)
    key = source.prefix, source.subpath, stack.hide_patterns, parent_directory, os.getpid()
    with _lock:
        for mirror in reversed(_cached_mirrors):
            is_related = mirror.snapshot is snapshot or snapshot.is_fork_of(mirror.snapshot)
            if mirror.key != key or not is_related or not os.path.isdir(mirror.directory):
                continue
            paths = source.select_paths(snapshot.differences(mirror.snapshot))
            if isinstance(snapshot, Host):
                paths = diff_signatures(mirror.signatures, scan_signatures(source))
            if len(paths) <= _MAX_DIFFERENCE_COUNT:
                return mirror, paths
        mirror = Mirror(source, snapshot, key, parent_directory, owner_ids)
        _cached_mirrors.append(mirror)
        return mirror, set()


def scan_signatures(source: SourceTree) -> dict[str, Signature]:
    """Return the signature of every entry in `source`, by path."""
    signatures: dict[str, Signature] = {}
    stack = [""]
    while stack:
        path = stack.pop()
        if (stats := source.lstat(path)) is not None:
            signatures[path] = get_stats_signature(stats)
            if stats.is_dir():
                stack += [join(path, name) for name in source.list_names(path)]
    return signatures


def diff_signatures(old: dict[str, Signature], new: dict[str, Signature]) -> set[str]:
    """Return the paths whose signatures differ between `old` and `new`."""
    return {path for path, _ in old.items() ^ new.items()}


def _remove_mirror(directory: str, lock_fd: int, pid: int) -> None:
    """Remove `directory` if this is the process `pid` that created it, and close `lock_fd`."""
    if os.getpid() == pid:
        remove_directory(directory)
    os.close(lock_fd)
