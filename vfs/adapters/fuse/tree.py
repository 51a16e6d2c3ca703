"""Present a `FileSystem` to programs, with translated symlink targets and synthetic entries."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from errno import EPERM, EROFS
from posixpath import basename, dirname, normpath
from stat import S_IFDIR, S_IFLNK

from vfs import Backend, FileSystem, Host, Stats
from vfs._util.paths import encode_path
from vfs.adapters.fuse.capacity import Capacity, measure_capacity
from vfs.backends.traversal import find_overlays
from vfs.changes.git.consistency import pin_repository
from vfs.core.containment import is_target_beneath
from vfs.core.observation import observed_reads
from vfs.core.traversal import iter_backends
from vfs.core.types import ANCHOR_OUTSIDE
from vfs.errors import FilesystemError, NotFoundError, PathEscapesAuthorityError, make_os_error


class ExportedTree:
    """The view of `fs` that programs get through FUSE.

    `mount_prefix` is the host path at which programs see the root of `fs`, or "" if it is their
    own root directory. `synthetic_entries` maps each path to a symlink target, or to None for a
    directory. These entries are read-only, and hide the entries of `fs` at the same paths. The
    ancestors of the root of a `within` view are also synthetic. `on_sync` is called whenever a
    program synchronizes a file or a directory.
    """

    def __init__(
        self,
        fs: FileSystem,
        mount_prefix: str,
        synthetic_entries: Mapping[str, str | None],
        on_sync: Callable[[], object] | None = None,
    ) -> None:
        self._on_sync = on_sync
        self.fs = fs
        self.raw = fs.raw
        self._mount_prefix = mount_prefix
        self._view_root = ancestor = fs.mounts.root
        self.synthetic_entries = dict(synthetic_entries)
        while ancestor != "/":
            ancestor = dirname(ancestor)
            self.synthetic_entries[ancestor] = None

    def lstat(self, path: str) -> Stats:
        """Return the `Stats` of `path`. A symlink's size is that of its translated target."""
        if path in self.synthetic_entries:
            mode = S_IFDIR | 0o555 if self.synthetic_entries[path] is None else S_IFLNK | 0o777
            stats = Stats(mode, ino=list(self.synthetic_entries).index(path) + 1, dev=-1)
        else:
            try:
                stats = self.fs.lstat(path)
            except PathEscapesAuthorityError:
                raise NotFoundError(path) from None  # Paths outside a view appear not to exist.
        if stats.is_symlink():
            if any(entry_path.startswith(path + "/") for entry_path in self.synthetic_entries):
                raise NotFoundError(path)  # A symlink must not redirect a synthetic entry's path.
            try:
                stats.size = len(encode_path(self.readlink(path)))
            except PathEscapesAuthorityError:
                stats.size = 0
        return stats

    def readdir(self, path: str) -> list[str]:
        """Return the names in the directory `path`, including those of synthetic entries."""
        names = [] if path in self.synthetic_entries else self.fs.readdir(path)
        extra_names = {
            basename(entry_path)
            for entry_path in (*self.synthetic_entries, self._view_root)
            if entry_path != "/" and dirname(entry_path) == path
        }
        return sorted(extra_names.union(names)) if extra_names else names

    def can_access(self, path: str, mode: int) -> bool:
        """Return whether `path` permits the access `mode`, as `os.access` does."""
        return not mode & os.W_OK if path in self.synthetic_entries else self.fs.access(path, mode)

    def measure_capacity(self, path: str) -> Capacity:
        """Return the size and the free space of the mount that contains `path`."""
        backend = self._find_backend(path)
        return Capacity() if backend is None else measure_capacity(backend, self._mount_prefix)

    def defers_writes(self, path: str) -> bool:
        """Return whether `path` is in an object store, where a write is uploaded only later."""
        backend = self._find_backend(path)
        return backend is not None and backend.is_plain()

    def allows_entry(self, path: str) -> bool:
        """Return whether the filters and the backend allow a change to a file at `path`."""
        backend = self._find_backend(path)
        return backend is not None and backend.allows(self.fs.mounts.resolve(path)[1], False)

    def _find_backend(self, path: str) -> Backend | None:
        """Return the backend of the mount that contains `path`, or None if it is in no mount."""
        mounts = self.fs.mounts
        with suppress(FilesystemError, KeyError):
            return mounts.reachable()[mounts.resolve(path)[0]]
        return None

    def notify_sync(self) -> None:
        """Call `on_sync`, if there is one."""
        if self._on_sync is not None:
            with observed_reads():
                self._on_sync()

    def pin_repositories(self) -> None:
        """Pin `HEAD` in each repository to which a program has written."""
        for overlay in find_overlays(self.fs.mounts.reachable()).values():
            pin_repository(overlay)

    def check_writable(self, path: str) -> str:
        """Return `path`, or raise EROFS if it is synthetic or in a synthetic directory."""
        parent_path = path[: path.rfind("/")] or "/"
        if path in self.synthetic_entries or (
            parent_path in self.synthetic_entries and path != self._view_root
        ):
            raise make_os_error(EROFS)
        return path

    def readlink(self, path: str) -> str:
        """Return a target for the symlink `path` that the kernel resolves inside the tree."""
        if target := self.synthetic_entries.get(path):
            return target
        if not self._mount_prefix:
            return self._read_confined_target(path)
        resolved_target = self.fs.readlink(path)  # Raises if the guest may not follow the symlink.
        target = self.raw.readlink(path)
        if target.startswith("/"):
            is_beneath_root = is_target_beneath(target, 0)
            return self._mount_prefix + (target if is_beneath_root else resolved_target)
        if is_target_beneath(target, path.count("/") - 1):
            return target
        return self._mount_prefix + resolved_target

    def _read_confined_target(self, path: str) -> str:
        """Return the stored target of the symlink `path`, for a program whose root is the tree.

        No target can escape that root. Raise `PathEscapesAuthorityError` if the target would reveal
        the directory of a `Host`, or an absolute virtual path outside a view.
        """
        mounts = self.fs.mounts
        try:
            target = self.raw.readlink(path)
            if not target.startswith(".."):
                return target
        except PathEscapesAuthorityError:
            mount_path, relative_path = mounts.resolve(path)
            link = mounts.reachable()[mount_path].readlink(relative_path)
            if link.anchor != ANCHOR_OUTSIDE:
                raise
            target = link.text
        normalized_target = "/" + normpath(target).lstrip("/")
        for backend in iter_backends(mounts.reachable().values()):
            directory = backend.directory if isinstance(backend, Host) else "/"
            if directory != "/" and (
                normalized_target.startswith(directory)
                or any(f"{directory}/" in f"{text}/" for text in (target, normalized_target))
            ):
                self.fs.readlink(path)  # A target that the guest may follow is no host path.
        return target

    def symlink(self, target: str, path: str) -> None:
        """Create a symlink at `path`, removing the mount prefix from an absolute `target`.

        Raise EPERM if an absolute `target` is outside the mount point.
        """
        if self._mount_prefix and target.startswith("/"):
            if not (target + "/").startswith(self._mount_prefix + "/"):
                raise make_os_error(EPERM)  # `readlink` would return a different target.
            target = target[len(self._mount_prefix) :] or "/"
        self.raw.symlink(target, path)
