"""File copying, within one mount or between two."""

from contextlib import suppress
from errno import EEXIST

from vfs.constants import O_CREAT, O_EXCL, O_RDONLY, O_WRONLY
from vfs.core import operations
from vfs.core.context import ResolutionContext
from vfs.core.file import File, copy_content, read_if_small
from vfs.core.permissions import PERMISSION_BITS
from vfs.core.resolving_path import LOOKUP_CREATE, LOOKUP_FOLLOW, ResolvingPath
from vfs.core.stats import Stats
from vfs.core.types import Attributes
from vfs.errors import (
    InvalidPathError,
    PermissionDeniedError,
    QuotaExceededError,
    UnsupportedError,
    make_os_error,
)


def copy_file(
    context: ResolutionContext, source: object, destination: object, exclusive: bool
) -> None:
    """Copy the content and permission bits of the file `source` to `destination`.

    Raise `AlreadyExistsError` if `exclusive` is true and `destination` exists, and
    `InvalidPathError` if both paths refer to the same file.
    """
    source_path = ResolvingPath(context, source, LOOKUP_FOLLOW)
    source_stats = source_path.stat()
    source_file = operations.open_file(source_path, O_RDONLY, None)
    try:
        destination_path = ResolvingPath(
            context, destination, LOOKUP_CREATE if exclusive else LOOKUP_CREATE | LOOKUP_FOLLOW
        )
        destination_stats = destination_path.stat_or_none()
        if destination_stats is not None and exclusive:
            destination_path.raise_error(make_os_error(EEXIST))
        if destination_stats is not None and _is_same_file(
            source_path, source_stats, destination_path, destination_stats
        ):
            destination_path.raise_error(
                InvalidPathError("", "source and destination are the same file")
            )
        flags = O_EXCL if exclusive else 0
        try:
            data = read_if_small(source_file, source_stats.size)  # a single write is atomic
        except OSError as error:
            source_path.raise_error(error)
        if data is None:
            try:
                _copy_streamed(source_file, source_stats, destination_path, flags)
            except QuotaExceededError:
                if destination_stats is None:
                    _remove_if_empty(destination_path)
                raise
        else:
            operations.write_file(
                destination_path, data, flags, source_stats.mode & PERMISSION_BITS
            )
        if destination_stats is not None and destination_stats.mode != source_stats.mode:
            # The mode of another user's host file, or of an object in a store, cannot be changed.
            with suppress(PermissionDeniedError, UnsupportedError):
                operations.set_attributes(
                    destination_path, Attributes(source_stats.mode & PERMISSION_BITS), True
                )
    finally:
        source_file.close()


def _remove_if_empty(path: ResolvingPath) -> None:
    """Remove the file `path`, which a failed copy created, unless it has been written since."""
    with suppress(OSError):
        if path.stat().size == 0:
            operations.unlink(path)


def _is_same_file(
    source_path: ResolvingPath,
    source_stats: Stats,
    destination_path: ResolvingPath,
    destination_stats: Stats,
) -> bool:
    """Return whether `source_path` and `destination_path` refer to the same file.

    Within one mount, compare the inode numbers in `source_stats` and `destination_stats`. Across
    mounts, compare the results of `Backend.identity`.
    """
    if source_path.mount is destination_path.mount:
        return source_stats.ino == destination_stats.ino != 0
    try:
        source_identity, destination_identity = (
            source_path.backend.identity(source_path.path),
            destination_path.backend.identity(destination_path.path),
        )
    except OSError:
        return False  # one file was removed concurrently, which the copy itself reports
    return source_identity == destination_identity and source_identity[0] != 0


def _copy_streamed(
    source_file: File, source_stats: Stats, destination_path: ResolvingPath, flags: int
) -> None:
    """Copy `source_file` to `destination_path` in chunks.

    The destination is opened with the additional `flags`. If it does not exist, it is created with
    the permission bits in `source_stats`.
    """
    # Without `O_TRUNC`, an undetected copy onto the same file overwrites each byte with itself.
    destination_file = operations.open_file(
        destination_path, flags | O_WRONLY | O_CREAT, source_stats.mode & PERMISSION_BITS
    )
    try:
        copy_content(source_file, destination_file, source_stats.size)
    except OSError as error:
        destination_path.raise_error(error)
    finally:
        destination_file.close()
