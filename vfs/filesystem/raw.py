"""`FileSystem.raw`: low-level operations that real programs need beyond the guest API."""

import os
from typing import Final

from vfs.core import operations, symlinks
from vfs.core.context import ResolutionContext
from vfs.core.resolving_path import LOOKUP_ENTRY, LOOKUP_FOLLOW, LOOKUP_NO_FOLLOW, ResolvingPath
from vfs.core.types import Usage
from vfs.filesystem import arguments


class Raw:
    """Timestamp, usage and verbatim symlink operations on paths in `context`.

    Path resolution and permission checks are the same as in `FileSystem`.
    """

    def __init__(self, context: ResolutionContext) -> None:
        self._context: Final = context

    def set_times(
        self,
        path: str | os.PathLike[str],
        atime_ns: int | None = None,
        mtime_ns: int | None = None,
        *,
        follow: bool = True,
    ) -> None:
        """Set the access time of `path` to `atime_ns` and its modification time to `mtime_ns`.

        None leaves a timestamp unchanged. A final symlink is followed if `follow` is true.
        """
        attributes = arguments.make_time_attributes(atime_ns, mtime_ns)
        resolving_path = ResolvingPath(
            self._context, path, LOOKUP_FOLLOW if follow else LOOKUP_NO_FOLLOW
        )
        operations.set_attributes(resolving_path, attributes, follow)

    def usage(self, path: str | os.PathLike[str] = ".") -> Usage | None:
        """Return the usage of the mount that contains `path`, or None if it is not tracked."""
        resolving_path = ResolvingPath(self._context, path, LOOKUP_FOLLOW)
        resolving_path.stat()
        return resolving_path.backend.usage()

    def symlink(self, target: str | os.PathLike[str], path: str | os.PathLike[str]) -> None:
        """Create a symlink at `path` that stores `target` verbatim.

        A relative `target` is resolved against the symlink's parent directory.
        """
        validated_target = symlinks.validate_raw_target(target)
        symlinks.create_symlink(ResolvingPath(self._context, path, LOOKUP_ENTRY), validated_target)

    def readlink(self, path: str | os.PathLike[str]) -> str:
        """Return the verbatim target of the symlink `path`, but never an absolute host path."""
        return symlinks.read_raw_target(ResolvingPath(self._context, path, LOOKUP_NO_FOLLOW))
