"""Operations on a `ResolvingPath`. Each calls the backend, and retries after every symlink."""

from errno import EBUSY, EEXIST, EISDIR, ENOENT, ENOTDIR, ENOTEMPTY, EXDEV

from mypy_extensions import i64

from vfs.constants import S_IFDIR, S_IWUSR
from vfs.core.containment import check_rename_containment
from vfs.core.file import File
from vfs.core.resolving_path import ResolvingPath
from vfs.core.types import Attributes, Listing
from vfs.errors import CrossBackendRenameError, InvalidPathError, LinkFound, make_os_error


def access(resolving_path: ResolvingPath, bits: int) -> bool:
    """Return whether the mode and the backend of `resolving_path` allow the access `bits`.

    `bits` combines `R_OK`, `W_OK` and `X_OK`.
    """
    while (resolving_path.stat().mode >> 6) & bits == bits:
        try:
            return resolving_path.backend.access(resolving_path.path, bits)
        except OSError as error:
            resolving_path.handle_error(error)
    return False


def scandir(resolving_path: ResolvingPath) -> Listing:
    """Return the entries of the directory at `resolving_path`, including its mount points."""
    while True:
        try:
            listing = resolving_path.backend.scandir_in(
                resolving_path.directory, resolving_path.name
            )
            break
        except OSError as error:
            resolving_path.handle_error(error)
    point = resolving_path.point
    if point is None or not point.children:
        return listing
    return Listing([], dict.fromkeys(point.children, S_IFDIR)).merge_with_lower(listing)


def open_file(resolving_path: ResolvingPath, flags: i64, mode: int | None) -> File:
    """Open the regular file at `resolving_path` with `flags`. A new file gets `mode`."""
    while True:
        try:
            return resolving_path.backend.open(resolving_path.path, flags, mode)
        except OSError as error:
            resolving_path.handle_error(error)


def read_file(resolving_path: ResolvingPath, limit: int) -> bytes:
    """Return the content of the file at `resolving_path`, which must not exceed `limit` bytes."""
    while True:
        try:
            return resolving_path.backend.read_file_in(
                resolving_path.directory, resolving_path.name, limit
            )
        except OSError as error:
            resolving_path.handle_error(error)


def write_file(resolving_path: ResolvingPath, data: bytes, flags: i64, mode: int | None) -> None:
    """Write `data` to `resolving_path`, with `flags` and `mode` as in `Backend.write_file`."""
    while True:
        try:
            return resolving_path.backend.write_file_in(
                resolving_path.directory, resolving_path.name, data, flags, mode
            )
        except OSError as error:
            resolving_path.handle_error(error)


def truncate(resolving_path: ResolvingPath, size: int) -> None:
    """Set the length of the file at `resolving_path` to `size`, padding with zeros if it grows."""
    while True:
        try:
            return resolving_path.backend.truncate(resolving_path.path, size)
        except OSError as error:
            resolving_path.handle_error(error)


def set_attributes(resolving_path: ResolvingPath, attributes: Attributes, follow: bool) -> None:
    """Apply `attributes` to `resolving_path`, following a final symlink only if `follow`."""
    while True:
        try:
            return resolving_path.backend.setattr(resolving_path.path, attributes, follow)
        except OSError as error:
            resolving_path.handle_error(error)


def mkdir(resolving_path: ResolvingPath, mode: int | None) -> None:
    """Create a directory with `mode` at `resolving_path`."""
    while not resolving_path.final_dot_component and not resolving_path.is_mount_point_or_root():
        try:
            return resolving_path.backend.mkdir(resolving_path.path, mode)
        except OSError as error:
            resolving_path.handle_error(error)
    resolving_path.raise_error(make_os_error(EEXIST))


def unlink(resolving_path: ResolvingPath) -> None:
    """Remove the entry at `resolving_path`, which must not be a directory."""
    if resolving_path.final_dot_component:
        resolving_path.raise_error(make_os_error(EISDIR))
    while not resolving_path.is_mount_point_or_root():
        if resolving_path.must_be_directory:
            resolving_path.raise_error(
                make_os_error(EISDIR if resolving_path.stat().is_dir() else ENOTDIR)
            )
        try:
            return resolving_path.backend.unlink(resolving_path.path)
        except OSError as error:
            resolving_path.handle_error(error)
    resolving_path.raise_error(make_os_error(EBUSY))


def rmdir(resolving_path: ResolvingPath, recursive: bool) -> None:
    """Remove the directory at `resolving_path`, which must be empty unless `recursive`."""
    if resolving_path.final_dot_component == ".":
        resolving_path.raise_error(InvalidPathError("", "a directory cannot be removed as '.'"))
    if resolving_path.final_dot_component:
        resolving_path.raise_error(make_os_error(ENOTEMPTY))
    while not resolving_path.is_mount_point_or_root():
        try:
            return (
                resolving_path.backend.remove_tree(resolving_path.path)
                if recursive
                else resolving_path.backend.rmdir(resolving_path.path)
            )
        except OSError as error:
            resolving_path.handle_error(error)
    resolving_path.raise_error(make_os_error(EBUSY))


def rename(old: ResolvingPath, new: ResolvingPath, exclusive: bool = False) -> None:
    """Rename `old` to `new`, which must not exist if `exclusive` is true.

    Raise `CrossBackendRenameError` if they are in different mounts.
    """
    if old.mount is not new.mount or not _is_ordinary_entry(old) or not _is_ordinary_entry(new):
        _check_rename(old, new)
    while True:
        try:
            if len(old.context.root) > len(old.mount.prefix):
                _check_view_containment(old, new)
            if exclusive:
                return old.backend.rename_exclusive(old.path, new.path)
            return old.backend.rename_in(old.directory, old.name, new.directory, new.name)
        except LinkFound:
            old.count_symlink()
        except OSError as error:
            if error.errno == EXDEV:  # the paths cross a mount point of the host
                old.raise_error(CrossBackendRenameError("", new.get_display_path()))
            (new if _is_valid_rename_source(old) else old).raise_error(error)
        _check_rename(old, new)


def _check_view_containment(old: ResolvingPath, new: ResolvingPath) -> None:
    """Check that renaming `old` to `new` points no symlink outside the root of their view.

    That root must be strictly inside the mount of `old`.
    """
    prefix = old.mount.prefix
    check_rename_containment(
        old.backend.owner(), old.path, new.path, old.context.root[len(prefix) + 1 :], prefix
    )


def _is_ordinary_entry(resolving_path: ResolvingPath) -> bool:
    """Return whether `resolving_path` ends in an ordinary name, without a trailing slash.

    A final `.` or `..`, a mount point, an ancestor of one and the view's root are not ordinary.
    """
    return not (
        resolving_path.must_be_directory
        or resolving_path.final_dot_component
        or resolving_path.is_mount_point_or_root()
    )


def _check_rename(old: ResolvingPath, new: ResolvingPath) -> None:
    """Resolve the parents of `old` and `new`, and run the VFS-level checks in Linux's order."""
    old.resolve_parent()
    new.resolve_parent()
    for resolving_path in (old, new):
        if resolving_path.final_dot_component or resolving_path.is_mount_point_or_root():
            resolving_path.raise_error(make_os_error(EBUSY))
    if old.mount is not new.mount:
        old.raise_error(CrossBackendRenameError("", new.get_display_path()))
    if (old.must_be_directory or new.must_be_directory) and not old.stat().is_dir():
        (old if old.must_be_directory else new).raise_error(make_os_error(ENOTDIR))


def _is_valid_rename_source(resolving_path: ResolvingPath) -> bool:
    """Return whether `resolving_path` exists and its parent directory is writable.

    If so, the error of a failed rename names the destination instead of this source.
    """
    try:
        resolving_path.backend.existing(resolving_path.path)
        return resolving_path.backend.existing(resolving_path.directory).mode & S_IWUSR != 0
    except OSError:
        return False


def check_new_name(resolving_path: ResolvingPath) -> None:
    """Check that the form of `resolving_path` allows creating a non-directory there.

    Raise EEXIST for a final `.` or `..`, a mount point, an ancestor of one or the view's root. For
    a trailing slash, raise EEXIST if the entry exists and ENOENT otherwise.
    """
    if resolving_path.final_dot_component or resolving_path.is_mount_point_or_root():
        resolving_path.raise_error(make_os_error(EEXIST))
    if resolving_path.must_be_directory:
        resolving_path.raise_error(
            make_os_error(ENOENT if resolving_path.stat_or_none() is None else EEXIST)
        )
