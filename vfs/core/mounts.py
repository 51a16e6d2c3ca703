"""The tree of mount points. The resolver reads it without a lock."""

from collections.abc import Iterator
from errno import EROFS
from itertools import count
from typing import Final, final

from librt.threading import Lock
from mypy_extensions import i64

from vfs._util.locks import acquire_or_raise
from vfs._util.paths import basename, find_component_end, is_within
from vfs.constants import S_IFDIR
from vfs.core.backend import Backend, ChangeWatcher, Forks
from vfs.core.file import BytesFile, File
from vfs.core.stats import Stats
from vfs.core.types import Listing
from vfs.errors import make_os_error, raise_typed


@final
class Mount:
    """A `backend` mounted at the path `prefix`, with the device number `dev`.

    `prefix` is "" for the root, so that a slash can always be appended.
    """

    def __init__(self, prefix: str, backend: Backend, dev: int) -> None:
        self.prefix: Final = prefix
        self.backend: Final = backend
        self.dev: Final = dev


@final
class MountPoint:
    """A node of the mount tree under `parent`. `prefix` is a mount's path or an ancestor of one."""

    def __init__(self, prefix: str, parent: MountPoint | None) -> None:
        self.prefix: Final = prefix
        self.parent: Final = parent
        self.children: Final[dict[str, MountPoint]] = {}
        self.synthetic_mount: Mount | None = None


@final
class Lineage:
    """What a mount tree shares with all of its forks. `lock` serializes their changes."""

    def __init__(self) -> None:
        self.lock: Final = Lock()
        self.device_ids: Final[Iterator[int]] = count(1)
        self.last_version: i64 = 0


@final
class _Snapshot(ChangeWatcher):
    """Holds `mounts`, which nothing modifies, for as long as they equal the ones of its tree."""

    def __init__(self, mounts: dict[str, Mount]) -> None:
        self.mounts: dict[str, Mount] | None = mounts

    def handle_change(self) -> None:
        self.mounts = None


@final
class MountTree:
    """A trie of mount points, so that the cost of a lookup is independent of the mount count.

    A fork has the `lineage` of its parent, and only the mounts reachable from `fork_root`. It
    shares the parent's nodes below `root`, and its `version`, until either tree changes. Within a
    lineage, trees with the same `version` have the same mount points. A change takes a new version
    both before and after, so that no fork has the version of an intermediate state.
    """

    def __init__(
        self, lineage: Lineage | None = None, fork_root: str = "", root: MountPoint | None = None
    ) -> None:
        self.lineage: Final = Lineage() if lineage is None else lineage
        self.fork_root: Final = fork_root
        self.root = MountPoint("", None) if root is None else root
        self.version: i64 = 0
        self._owns_points = root is None
        self._mounts: dict[str, Mount] = {}
        # The last one added to `_mounts`, which a mount cache entry finds without a dict lookup.
        self._latest_mount: Mount | None = None
        # The snapshot from which each mount that `_mounts` lacks is forked on first use.
        self._pending_mounts: dict[str, Mount] | None = None
        self._pending_forks: Forks | None = None
        self._snapshot: _Snapshot | None = None

    def find_longest_prefix(self, path: str) -> MountPoint:
        """Return the deepest node at or above `path`, which is normalized and absolute."""
        point = self.root
        length: i64 = len(path)
        start: i64 = 1
        while start < length and len(point.children) > 0:
            end = find_component_end(path, start)
            child = point.children.get(path[start:end])
            if child is None:
                break
            point = child
            start = end + 1
        return point

    def find_enclosing_mount(self, point: MountPoint) -> Mount | None:
        """Return the mount at `point` or at its nearest ancestor that has one, or None."""
        while (mount := self.get_mount(point.prefix)) is None and point.parent is not None:
            point = point.parent
        return mount

    def get_mount(self, prefix: str) -> Mount | None:
        """Return the mount at exactly `prefix`, or None if there is none."""
        mount = self._latest_mount
        if mount is not None and mount.prefix is prefix:
            return mount
        is_pending = self._pending_mounts is not None  # Another thread may fork the last one.
        mount = self._mounts.get(prefix)
        return self._fork_pending_mount(prefix) if mount is None and is_pending else mount

    def list_prefixes(self) -> list[str]:
        """Return the sorted paths of all mounts."""
        return sorted(self._pending_mounts or self._mounts)

    def list_reachable_mounts(self, root: str) -> list[Mount]:
        """Return the mounts that serve the paths at and below `root`."""
        self._fork_pending_mounts()
        enclosing_mount = self.find_enclosing_mount(self.find_longest_prefix(root))
        return [
            m
            for m in list(self._mounts.values())
            if m is enclosing_mount or is_within(m.prefix, root)
        ]

    def fork(self, root: str) -> MountTree:
        """Return a tree with a fork of each mount reachable from `root`. Each keeps its `dev`.

        While no backend changes, the forks of this tree share one snapshot of them all.
        """
        if root != self.fork_root:
            other = MountTree(self.lineage, root)
            for mount in _fork_mounts(self.list_reachable_mounts(root)).values():
                other.add_mount(mount.prefix, mount.backend, mount.dev)
            return other
        lock = self.lineage.lock
        acquire_or_raise(lock)
        try:
            other = MountTree(self.lineage, root, self.root)
            other.version, self._owns_points = self.version, False
            other._pending_mounts = None if self._snapshot is None else self._snapshot.mounts
            if other._pending_mounts is not None:
                return other
        finally:
            lock.release()
        return self._fork_with_new_snapshot(other)

    def _fork_with_new_snapshot(self, other: MountTree) -> MountTree:
        """Give forks of all mounts to `other`, a new tree with this one's nodes, and return it."""
        self._fork_pending_mounts()
        mounts = list(self._mounts.values())
        forked_mounts = _fork_mounts(mounts)
        snapshot = _Snapshot(forked_mounts)
        is_watched = True
        for mount in mounts:
            fork = forked_mounts[mount.prefix].backend
            is_watched = is_watched and _watch_stack(mount.backend, fork, snapshot)
        acquire_or_raise(self.lineage.lock)
        is_current = other.version == self.version
        self._snapshot = snapshot if is_watched and is_current else None
        self.lineage.lock.release()
        if not is_current:  # Another thread has changed the mount table.
            return self.fork(self.fork_root)
        if is_watched:
            other._pending_mounts = forked_mounts
        else:
            other._mounts, snapshot.mounts = forked_mounts, None
        return other

    def _fork_pending_mount(self, prefix: str) -> Mount | None:
        """Return the mount at `prefix` or None, after forking it from the snapshot if needed."""
        acquire_or_raise(self.lineage.lock)
        try:
            mount, pending_mounts = self._mounts.get(prefix), self._pending_mounts
            if mount is not None or pending_mounts is None:
                return mount
            if (source := pending_mounts.get(prefix)) is None:
                return None
            forks = self._pending_forks = self._pending_forks or Forks()
            mount = self._latest_mount = self._mounts[prefix] = _fork_mount(source, forks)
            if len(self._mounts) == len(pending_mounts):
                # The order decides which of two paths to one backend is listed first.
                if len(pending_mounts) > 1:
                    self._mounts = {each: self._mounts[each] for each in pending_mounts}
                self._pending_mounts, self._pending_forks = None, None
            return mount
        finally:
            self.lineage.lock.release()

    def _fork_pending_mounts(self) -> None:
        """Fork every mount that is still only in the snapshot."""
        if (pending_mounts := self._pending_mounts) is not None:
            for prefix in pending_mounts:
                self._fork_pending_mount(prefix)

    def add_mount(self, prefix: str, backend: Backend, dev: int = 0) -> None:
        """Mount `backend` at `prefix`, replacing any mount there. A `dev` of 0 allocates one."""
        self._fork_pending_mounts()
        with self.lineage.lock:
            self._record_change()
            _add_points(self._get_writable_root(), prefix)
            mount = Mount(prefix, backend, dev or next(self.lineage.device_ids))
            self._latest_mount = self._mounts[prefix] = mount
            self._record_change()

    def remove_mount(self, prefix: str) -> bool:
        """Unmount `prefix` and prune the unused nodes. Return False if it is not a mount point."""
        self._fork_pending_mounts()
        with self.lineage.lock:
            if prefix not in self._mounts:
                return False
            self._record_change()
            self._get_writable_root()
            self._latest_mount = None
            del self._mounts[prefix]
            point = self.find_longest_prefix(prefix)
            while point.parent is not None and not (point.children or point.prefix in self._mounts):
                del point.parent.children[basename(point.prefix)]
                point = point.parent
            self._record_change()
            return True

    def _get_writable_root(self) -> MountPoint:
        """Return `root`, after replacing the nodes that a fork shares. Hold the lock."""
        if not self._owns_points:
            root = MountPoint("", None)
            for prefix in self._mounts:
                _add_points(root, prefix)
            self.root, self._owns_points = root, True
        return self.root

    def _record_change(self) -> None:
        """Take a new `version`, and drop the snapshot. Hold the lock."""
        self.lineage.last_version += 1
        self.version, self._snapshot = self.lineage.last_version, None

    def get_synthetic_mount(self, point: MountPoint) -> Mount:
        """Return the mount of an empty read-only directory for `point`, creating it on first use.

        It serves an ancestor of a mount point that no backend has a directory for.
        """
        acquire_or_raise(self.lineage.lock)
        try:
            if point.synthetic_mount is None:
                point.synthetic_mount = Mount(
                    point.prefix, _SyntheticDirectory(), next(self.lineage.device_ids)
                )
            return point.synthetic_mount
        finally:
            self.lineage.lock.release()


def _add_points(root: MountPoint, prefix: str) -> None:
    """Create the missing nodes on the path from `root` to `prefix`."""
    point = root
    for name in prefix.split("/")[1:]:
        if name not in point.children:
            point.children[name] = MountPoint(f"{point.prefix}/{name}", point)
        point = point.children[name]


def _fork_mounts(mounts: list[Mount]) -> dict[str, Mount]:
    """Return a fork of each of `mounts`, by prefix."""
    forks = Forks()
    return {mount.prefix: _fork_mount(mount, forks) for mount in mounts}


def _fork_mount(mount: Mount, forks: Forks) -> Mount:
    """Return `mount` with the fork of its backend from `forks`."""
    try:
        return Mount(mount.prefix, forks.get_or_fork(mount.backend, False), mount.dev)
    except OSError as error:
        raise_typed(error, mount.prefix or "/")


def _watch_stack(backend: Backend, fork: Backend, watcher: ChangeWatcher) -> bool:
    """Return whether `watcher` learns when `backend` or a part of it departs from its `fork`."""
    while backend is not fork:
        if not backend.watch_changes(fork, watcher):
            return False
        parts = backend.parts()
        if len(parts) != 1:
            return len(parts) == 0
        backend, fork = parts[0], fork.parts()[0]
    return True


@final
class _SyntheticDirectory(Backend):
    """A backend that consists of one empty read-only directory."""

    def lstat(self, path: str) -> Stats | None:
        return None if path else Stats(S_IFDIR | 0o555, ino=1)

    def scandir(self, path: str) -> Listing:
        self.existing(path)
        return Listing([], {})

    def open(self, path: str, flags: i64, mode: int | None) -> File:
        return BytesFile(b"", self.check_reading(path, flags))

    def make_unsupported_error(self) -> OSError:
        return make_os_error(EROFS)


UNRESOLVED_MOUNT: Final = Mount("", _SyntheticDirectory(), 0)
"""The placeholder for `ResolvingPath.mount` until a mount is selected."""
