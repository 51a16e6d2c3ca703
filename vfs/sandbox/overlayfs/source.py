"""The entries of one mount of a `FileSystem`, as programs should see them."""

from collections.abc import Collection

import attrs

from vfs._util.paths import dirname, is_within, join
from vfs.core.backend import Backend
from vfs.core.stats import Stats
from vfs.core.types import ANCHOR_MOUNT, Listing
from vfs.errors import LinkFound
from vfs.sandbox.overlayfs.tree import Signature


@attrs.frozen
class SourceTree:
    """The directory `subpath` of the privileged `backend`, which is mounted at `prefix`.

    `prefix` is "" for the root. The paths of all methods are relative to `subpath`.
    """

    backend: Backend
    prefix: str
    subpath: str

    def get_backend_path(self, path: str) -> str:
        """Return the path in `backend` of `path`."""
        return join(self.subpath, path) if path else self.subpath

    def get_virtual_path(self, path: str) -> str:
        """Return the absolute path of `path`."""
        return f"{self.prefix}/{self.get_backend_path(path)}".rstrip("/") or "/"

    def select_paths(self, backend_paths: Collection[str]) -> set[str]:
        """Return those of `backend_paths` that are in this tree, relative to it."""
        if not self.subpath:
            return set(backend_paths)
        start = len(self.subpath) + 1
        return {path[start:] for path in backend_paths if is_within(path, self.subpath)}

    def lstat(self, path: str) -> Stats | None:
        """Return the `Stats` of `path`, or None if it is missing or the host denies access."""
        try:
            return self.backend.lstat_or_none(self.get_backend_path(path) if self.subpath else path)
        except PermissionError:
            return None

    def scandir(self, path: str) -> Listing:
        """Return the entries of the directory `path`, or none if it is gone or access is denied."""
        try:
            return self.backend.scandir(self.get_backend_path(path))
        except PermissionError, FileNotFoundError, NotADirectoryError, LinkFound:
            return Listing([], {})

    def list_names(self, path: str) -> list[str]:
        """Return the names of `scandir(path)`."""
        return self.scandir(path).names

    def readlink(self, path: str) -> str:
        """Return the target that the kernel should store for the symlink `path`."""
        link = self.backend.readlink(self.get_backend_path(path))
        if link.anchor != ANCHOR_MOUNT:
            return link.text
        return f"{self.prefix}/{link.text}" if link.text else self.prefix or "/"

    def read_small_file(self, path: str, max_bytes: int) -> bytes | None:
        """Return the content of `path` if it is a file of at most `max_bytes`, or else None."""
        stats = self.lstat(path)
        if stats is None or not stats.is_file() or stats.size > max_bytes:
            return None
        return self.backend.read_file(self.get_backend_path(path), max_bytes)


def get_stats_signature(stats: Stats) -> Signature:
    """Return the inode number, mode, size, mtime and ctime in `stats`."""
    return stats.ino, stats.mode, stats.size, stats.mtime_ns, stats.ctime_ns


def has_prefix_in(path: str, roots: Collection[str]) -> bool:
    """Return whether the relative `path` or one of its ancestors is in `roots`."""
    while path and roots:
        if path in roots:
            return True
        path = dirname(path)
    return False
