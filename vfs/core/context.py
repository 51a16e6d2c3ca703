"""The state against which one view of a filesystem resolves its paths."""

import os
from collections.abc import Iterable
from typing import Final

from vfs._util.paths import normalize_path, validate_path
from vfs.core.mount_cache import MountCache
from vfs.core.mounts import MountTree
from vfs.errors import NotFoundError, PathEscapesAuthorityError


class ResolutionContext:
    """The `mounts`, working directory `cwd` and confinement `root` of a view (Linux `fs_struct`).

    `cwd` and `root` are absolute and contain no symlinks. "" stands for the filesystem root. If
    `source` is given, it has the same `cwd` and `root`, and both contexts share one mount cache.
    """

    def __init__(
        self, mounts: MountTree, cwd: str, root: str, source: ResolutionContext | None = None
    ) -> None:
        self.mounts: Final = mounts
        self.cwd: Final = cwd
        self.root: Final = root
        self.mount_cache: Final[MountCache] = MountCache() if source is None else source.mount_cache
        self.records_lookups = False
        self._cwd_prefix: Final[str] = cwd + "/" if source is None else source._cwd_prefix

    def fork(self) -> ResolutionContext:
        """Return a context with the same `cwd` and `root` on a fork of `mounts`."""
        mounts = self.mounts.fork(self.root)
        source = self if mounts.version == self.mounts.version else None
        return ResolutionContext(mounts, self.cwd, self.root, source)

    def make_absolute(self, path: object) -> str:
        """Return `path` joined to `cwd`, not normalized. Raise `NotFoundError` if it is empty."""
        path_string = fspath_str(path)
        if len(path_string) == 0:
            raise NotFoundError("")
        if ord(path_string[0]) == ord("/"):
            return path_string
        # Many programs prefix every path with "./". Stripping it keeps the path normalized.
        return self._cwd_prefix + (
            path_string[2:]
            if path_string.startswith("./") and path_string[2:].strip("/")
            else path_string
        )

    def record_lookup(self, lookup: object) -> None:
        """Receive each new `ResolvingPath` as `lookup`, if `records_lookups` is true."""


def fspath_str(path: object) -> str:
    """Return `path` as a `str`. Raise `TypeError` unless it is a `str` or `os.PathLike[str]`."""
    if isinstance(path, str):
        return path
    path_string: object = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(path_string, str):
        raise TypeError(f"path must be str or os.PathLike[str], not {type(path_string).__name__}")
    return path_string


def normalize_paths(paths: Iterable[str | os.PathLike[str]]) -> set[str]:
    """Return the backend `paths` in normalized form. Raise if one is empty or escapes the root."""
    if isinstance(paths, str):
        raise TypeError(f"paths must be a list of paths, not the string {paths!r}")
    normalized_paths: set[str] = set()
    for path in map(fspath_str, paths):
        normalized_path = normalize_path(validate_path(path))
        if normalized_path is None or not path:
            raise PathEscapesAuthorityError(path) if path else NotFoundError("")
        normalized_paths.add(normalized_path)
    return normalized_paths
