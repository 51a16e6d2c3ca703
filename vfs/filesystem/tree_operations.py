"""Operations that list, create or remove directory trees. All are iterative, not recursive."""

import os
from collections.abc import Iterator
from errno import ENOTDIR
from typing import Final

from vfs._util import paths
from vfs.constants import S_IFDIR, S_IFLNK, S_IFREG
from vfs.core import operations
from vfs.core.context import ResolutionContext
from vfs.core.resolving_path import (
    LOOKUP_ENTRY,
    LOOKUP_FOLLOW,
    LOOKUP_NO_FOLLOW,
    LOOKUP_NORMALIZED,
    ResolvingPath,
)
from vfs.core.stats import Dirent
from vfs.core.types import Listing
from vfs.errors import (
    AlreadyExistsError,
    FilesystemError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    SymlinkLoopError,
    make_os_error,
)
from vfs.filesystem.events import discard_lookups

_SUFFIX_CHARACTERS: Final = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_MAX_MKDTEMP_ATTEMPTS: Final = 100


def list_entries(context: ResolutionContext, root: str, recursive: bool) -> dict[str, Dirent]:
    """Return the entries of the directory `root`, keyed by their paths relative to `root`.

    If `recursive` is true, include all descendants, without following symlinks.
    """
    entries_by_path: dict[str, Dirent] = {}
    stack = [""]
    while stack:
        relative_directory = stack.pop()
        directory = paths.join(root, relative_directory) if relative_directory else root
        listing = operations.scandir(
            ResolvingPath(
                context, directory, LOOKUP_NO_FOLLOW if relative_directory else LOOKUP_FOLLOW
            )
        )
        for name in listing.names:
            file_type = listing.file_types.get(name, S_IFREG)
            path = paths.join(relative_directory, name)
            entries_by_path[path] = Dirent(name, directory, file_type)
            if recursive and file_type == S_IFDIR:
                stack.append(path)
    return entries_by_path


def walk(context: ResolutionContext, root: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield `(directory, subdirectories, files)` for the tree at `root`, like `os.walk`.

    A symlink to a directory is listed in `subdirectories`, but is not traversed.
    """
    stack = [root]
    lookup_flags = LOOKUP_FOLLOW
    while stack:
        directory = stack.pop()
        try:
            listing = operations.scandir(ResolvingPath(context, directory, lookup_flags))
        except SymlinkLoopError:
            if lookup_flags == LOOKUP_FOLLOW:
                raise
            continue
        lookup_flags = LOOKUP_NO_FOLLOW
        directories, files = _partition_listing(context, directory, listing)
        yield directory, directories, files
        for name in reversed(directories):
            stack.append(paths.join(directory, name))


def _partition_listing(
    context: ResolutionContext, directory: str, listing: Listing
) -> tuple[list[str], list[str]]:
    """Return the sorted subdirectory names and other names in the `listing` of `directory`.

    A symlink to a directory counts as a subdirectory.
    """
    directories, files = listing.list_directories().copy(), listing.files.copy()
    if len(directories) < len(listing.file_types):
        for name, file_type in listing.file_types.items():
            if file_type == S_IFLNK and is_directory(context, paths.join(directory, name)):
                directories.append(name)
            elif file_type != S_IFDIR:
                files.append(name)
        directories.sort()
        files.sort()
    return directories, files


def is_directory(context: ResolutionContext, path: str) -> bool:
    """Return whether `path` resolves to a directory in `context`. Any error results in False."""
    try:
        return ResolvingPath(context, path, LOOKUP_FOLLOW).stat().is_dir()
    except FilesystemError:
        return False


def resolve_directory(context: ResolutionContext, path: object) -> str:
    """Return the resolved virtual path of `path`. Raise ENOTDIR if it is not a directory."""
    resolving_path = ResolvingPath(context, path, LOOKUP_FOLLOW)
    if not resolving_path.stat().is_dir():
        resolving_path.raise_error(make_os_error(ENOTDIR))
    return resolving_path.virtual_path


def make_directory(context: ResolutionContext, path: object, mode: int | None) -> str:
    """Create the directory `path` with the permission bits `mode`; return its absolute path."""
    resolving_path = ResolvingPath(context, path, LOOKUP_ENTRY)
    operations.mkdir(resolving_path, mode)
    return _format_created_path(resolving_path)


def make_directories(context: ResolutionContext, path: object, mode: int | None) -> str:
    """Create the directory `path` and its missing parents, and return its absolute path.

    As with `mkdir -p`, `mode` applies only to the last directory, which may already exist.
    """
    absolute_path = paths.validate_path(context.make_absolute(path))
    # Confined views skip this fast path: a backend would also create ancestors of the view's root.
    if paths.find_unnormalized_component(absolute_path, 1) < 0 and not context.root:
        resolving_path = ResolvingPath(context, absolute_path, LOOKUP_ENTRY | LOOKUP_NORMALIZED)
        try:
            if (
                not resolving_path.is_mount_point_or_root()
                and resolving_path.backend.make_directories(resolving_path.path, mode)
            ):
                return absolute_path
        except OSError as error:
            resolving_path.raise_error(error)
    # Ascend to the first existing ancestor, then create each directory on the way down.
    requested_path = paths.collapse_separators(absolute_path)
    stack = [requested_path]
    is_ascending = True
    while stack:
        try:
            _ensure_directory(context, stack[-1], mode if len(stack) == 1 else None)
        except NotFoundError:
            if not is_ascending or not paths.dirname(stack[-1]):
                raise
            stack.append(paths.dirname(stack[-1]))
        else:
            is_ascending = False
            stack.pop()
    return _format_created_path(ResolvingPath(context, requested_path, LOOKUP_ENTRY))


def _ensure_directory(context: ResolutionContext, path: str, mode: int | None) -> None:
    """Create the directory `path` with `mode`, unless `path` already resolves to a directory."""
    discard_lookups(context)
    try:
        operations.mkdir(ResolvingPath(context, path, LOOKUP_ENTRY), mode)
    except AlreadyExistsError:
        try:
            if ResolvingPath(context, path, LOOKUP_FOLLOW).stat().is_dir():
                return
        except NotFoundError, NotDirectoryError, PermissionDeniedError:
            pass  # a dangling symlink, which conflicts like a regular file
        raise


def _format_created_path(resolving_path: ResolvingPath) -> str:
    """Return the display path of `resolving_path`, or its resolved path if that contains `..`."""
    display_path = resolving_path.get_display_path()
    return (
        display_path
        if paths.find_unnormalized_component(display_path, 1) < 0
        else resolving_path.virtual_path or "/"
    )


def make_temporary_directory(context: ResolutionContext, prefix: str) -> str:
    """Create a directory with mode 0o700, and return its absolute path.

    Its path is `prefix` followed by six random letters or digits.
    """
    attempt_count = 1
    while True:
        suffix = "".join(
            [_SUFFIX_CHARACTERS[byte % len(_SUFFIX_CHARACTERS)] for byte in os.urandom(6)]
        )
        discard_lookups(context)
        try:
            return make_directory(context, prefix + suffix, 0o700)
        except AlreadyExistsError:
            if attempt_count == _MAX_MKDTEMP_ATTEMPTS:
                raise
        attempt_count += 1


def remove_entry(context: ResolutionContext, path: object, recursive: bool, force: bool) -> None:
    """Remove the entry `path` of any type, and its descendants if `recursive` is true.

    If `force` is true, suppress `NotFoundError`.
    """
    try:
        resolving_path = ResolvingPath(context, path, LOOKUP_ENTRY)
        if resolving_path.stat().is_dir():
            operations.rmdir(resolving_path, recursive)
        else:
            operations.unlink(resolving_path)
    except NotFoundError:
        if not force:
            raise
