"""`MountTable`, the application's interface to the mounts of a filesystem."""

import os
from collections.abc import Iterator, Mapping
from errno import EPERM
from typing import Final, final

from vfs._util import paths
from vfs.backends.memory.backend import Memory
from vfs.core.backend import Backend, validate_backend
from vfs.core.context import ResolutionContext, fspath_str
from vfs.core.mounts import MountTree
from vfs.core.traversal import iter_backends
from vfs.errors import (
    InvalidPathError,
    NotFoundError,
    PathEscapesAuthorityError,
    PermissionDeniedError,
)
from vfs.filesystem.tree_operations import resolve_directory


@final
class MountTable(Mapping[str, Backend]):
    """A mapping of mount path to backend, for the mounts at or under the root of `context`.

    `is_read_only` disables `mount` and `unmount`. It is true in a view from `within`.
    """

    def __init__(self, context: ResolutionContext, is_read_only: bool) -> None:
        self._context: Final = context
        self._is_read_only: Final = is_read_only
        self._in_memory_cache = (-1, False)

    @property
    def in_memory(self) -> bool:
        """Whether every reachable mount is memory-backed, so that no call blocks on I/O."""
        mounts = self._context.mounts
        version, is_in_memory = self._in_memory_cache
        if version != mounts.version:
            version = mounts.version
            backends = iter_backends(self.reachable().values())
            is_in_memory = all(
                [isinstance(backend, Memory) for backend in backends if not backend.parts()]
            )
            self._in_memory_cache = version, is_in_memory
        return is_in_memory

    @property
    def root(self) -> str:
        """The directory that a view from `within` is confined to, or "/" if it is unconfined."""
        return self._context.root or "/"

    def reachable(self) -> dict[str, Backend]:
        """Return the backend of each mount that serves an accessible path, by mount path.

        In a confined view, one of the mount paths may be an ancestor of `root`.
        """
        mounts = self._context.mounts.list_reachable_mounts(self._context.root)
        return {mount.prefix or "/": mount.backend for mount in mounts}

    def mount(self, path: str | os.PathLike[str], backend: Backend) -> None:
        """Mount `backend` at the absolute `path`, replacing any existing mount at that path."""
        prefix = self._validate_mount_path(path)
        self._context.mounts.add_mount(prefix, validate_backend(backend, "a mount"))

    def unmount(self, path: str | os.PathLike[str]) -> None:
        """Remove the mount at `path`. Its backend and its open files remain usable."""
        prefix = self._validate_mount_path(path)
        if not self._context.mounts.remove_mount(prefix):
            raise NotFoundError(prefix or "/")

    def resolve(self, path: str | os.PathLike[str]) -> tuple[str, str]:
        """Return the path of the mount that contains `path`, and `path` relative to that mount.

        Resolution is lexical: symlinks are not followed.
        """
        context = self._context
        absolute_path = paths.validate_path(context.make_absolute(path))
        if paths.find_unnormalized_component(absolute_path, 1) >= 0:
            normalized_path = paths.normalize_path(absolute_path)
            if normalized_path is None:
                raise PathEscapesAuthorityError(paths.collapse_separators(absolute_path))
            absolute_path = "/" + normalized_path
        if not paths.is_within(absolute_path, context.root):
            raise PathEscapesAuthorityError(absolute_path)
        mount = context.mounts.find_enclosing_mount(
            context.mounts.find_longest_prefix(absolute_path)
        )
        if mount is None:
            raise NotFoundError(absolute_path)
        return mount.prefix or "/", absolute_path[len(mount.prefix) + 1 :]

    def __getitem__(self, path: str) -> Backend:
        prefix = path.rstrip("/") if path else "."
        mount = self._context.mounts.get_mount(prefix)
        if mount is None or not paths.is_within(prefix, self._context.root):
            raise KeyError(path)
        return mount.backend

    def __iter__(self) -> Iterator[str]:
        return iter(self._list_mount_paths())

    def __len__(self) -> int:
        return len(self._list_mount_paths())

    def __repr__(self) -> str:
        return f"MountTable({dict(self)!r})"

    def _list_mount_paths(self) -> list[str]:
        """Return the sorted paths of the mounts at or under `root`."""
        root = self._context.root
        return [p or "/" for p in self._context.mounts.list_prefixes() if paths.is_within(p, root)]

    def _validate_mount_path(self, path: object) -> str:
        """Validate `path` for `mount` or `unmount`, and return its prefix ("" for the root).

        Raise `PermissionDeniedError` if the table is read-only, and `InvalidPathError` if `path` is
        relative or contains `..`.
        """
        mount_path = paths.validate_path(fspath_str(path))
        if self._is_read_only:
            raise PermissionDeniedError(mount_path, "", EPERM)
        if not mount_path.startswith("/") or ".." in mount_path.split("/"):
            raise InvalidPathError(
                mount_path, "a mount path must be absolute and must not contain '..'"
            )
        return paths.collapse_separators(mount_path).rstrip("/")


def create_context(mounts: Mapping[str, Backend] | None, cwd: object) -> ResolutionContext:
    """Return the context of a new filesystem with `mounts` and the working directory `cwd`.

    If `mounts` is None or empty, a new `Memory` is mounted at `/`.
    """
    context = ResolutionContext(MountTree(), "", "")
    table = MountTable(context, False)
    if mounts is not None and not isinstance(mounts, Mapping):
        raise TypeError(f"mounts must be a mapping of path to backend, not {type(mounts).__name__}")
    for path, backend in (mounts or {"/": Memory()}).items():
        table.mount(path, backend)
    return (
        context
        if cwd == "/"
        else ResolutionContext(context.mounts, resolve_directory(context, cwd), "")
    )
