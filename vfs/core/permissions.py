"""Permission and file type checks, with Linux's errors and their precedence.

Every backend uses these checks, which depend only on modes and paths. A check's `override_bits` are
permission bits that the caller has regardless of the mode.
"""

from errno import EACCES, EEXIST, EFBIG, EISDIR, ENOTDIR, ENOTEMPTY
from typing import Final

from mypy_extensions import i64

from vfs._util.paths import dirname, is_within
from vfs.constants import (
    O_CREAT,
    O_EXCL,
    O_RDONLY,
    O_TRUNC,
    O_WRONLY,
    S_IFDIR,
    S_IFLNK,
    S_IFMT,
    S_IFREG,
    S_IRUSR,
    S_IRWXU,
    S_IWUSR,
)
from vfs.errors import (
    InvalidPathError,
    LinkFound,
    QuotaExceededError,
    UnsupportedError,
    make_os_error,
)

O_ACCMODE: Final = 0o3
PERMISSION_BITS: Final = 0o7777
SET_ID_BITS: Final = 0o6000
WRITE_AND_SEARCH_BITS: Final = 0o300
# The mode of a directory while it is being created or a commit writes in it. The sticky bit tells
# the next commit that a killed process left this mode, and that no user chose it.
TEMPORARY_DIRECTORY_MODE: Final = 0o1700
UNLIMITED: Final = 2**62 - 1
MAX_TIME: Final = 2**63 - 1

# Values for `override_bits`: the guest has none, and the privileged view has every owner bit.
NO_OVERRIDE: Final = 0
DAC_OVERRIDE: Final = S_IRWXU


def check_permission(mode: i64, bits: i64, override_bits: i64) -> None:
    """Raise EACCES unless `mode` and `override_bits` together contain the owner `bits`."""
    if (mode | override_bits) & bits != bits:
        raise make_os_error(EACCES)


def has_write_intent(flags: i64) -> bool:
    """Return whether opening an existing file with `flags` can modify it."""
    return flags & (O_ACCMODE | O_TRUNC) != O_RDONLY


def can_open(mode: i64, flags: i64) -> bool:
    """Return True if `check_open` is certain to accept `mode` and `flags`.

    This fast path lets the caller skip building the path. False is inconclusive.
    """
    bits = S_IFMT | S_IRUSR | S_IWUSR
    return mode & bits == S_IFREG | S_IRUSR | S_IWUSR and not flags & O_EXCL


def check_open(path: str, mode: i64, flags: i64, override_bits: i64) -> None:
    """Check that the existing entry `path` is a regular file whose `mode` allows `flags`.

    Raise EEXIST for `O_EXCL`, `LinkFound` for a symlink, EISDIR for a directory, ENOTSUP for a
    special file, and EACCES if `mode` and `override_bits` lack a required permission.
    """
    if flags & O_EXCL:
        raise make_os_error(EEXIST)
    file_type = mode & S_IFMT
    if file_type == S_IFLNK:
        raise LinkFound(path)
    if file_type == S_IFDIR and (has_write_intent(flags) or flags & O_CREAT):
        raise make_os_error(EISDIR)
    if flags & O_ACCMODE != O_WRONLY:
        check_permission(mode, S_IRUSR, override_bits)
    if has_write_intent(flags):
        check_permission(mode, S_IWUSR, override_bits)
    if file_type != S_IFREG:
        raise make_os_error(EISDIR) if file_type == S_IFDIR else make_special_file_error()


def check_directory(path: str, mode: i64, bits: i64, override_bits: i64) -> None:
    """Check that `path`, which has `mode`, is a directory with the owner permission `bits`.

    Raise `LinkFound` for a symlink, ENOTDIR for any other non-directory, and EACCES if `mode` and
    `override_bits` lack one of `bits`.
    """
    file_type = mode & S_IFMT
    if file_type != S_IFDIR:
        raise LinkFound(path) if file_type == S_IFLNK else make_os_error(ENOTDIR)
    check_permission(mode, bits, override_bits)


def check_remove(parent_mode: i64, mode: i64, is_directory: bool, override_bits: i64) -> None:
    """Check that an entry with `mode` may be removed from a directory with `parent_mode`.

    Raise EACCES unless `parent_mode` and `override_bits` allow writing and searching. Then raise
    ENOTDIR or EISDIR if the entry's type does not match `is_directory`.
    """
    check_permission(parent_mode, WRITE_AND_SEARCH_BITS, override_bits)
    if is_directory != (mode & S_IFMT == S_IFDIR):
        raise make_os_error(ENOTDIR if is_directory else EISDIR)


def check_rename(
    old: str,
    new: str,
    old_parent_mode: i64,
    new_parent_mode: i64,
    source_mode: i64,
    target_mode: i64,
    override_bits: i64,
) -> None:
    """Check that `old` may be renamed to the different path `new`.

    `source_mode` and `target_mode` are the modes of the two entries, and `old_parent_mode` and
    `new_parent_mode` those of their parents. `target_mode` is 0 if `new` does not exist. The caller
    must still check that a directory at `new` is empty.
    """
    if is_within(new, old):
        raise InvalidPathError("", "a directory cannot be moved into itself")
    if is_within(old, new):
        raise make_os_error(ENOTEMPTY)
    is_directory = source_mode & S_IFMT == S_IFDIR
    check_permission(old_parent_mode, WRITE_AND_SEARCH_BITS, override_bits)
    check_remove(new_parent_mode, target_mode or source_mode, is_directory, override_bits)
    if (
        is_directory
        and (source_mode | override_bits) & S_IWUSR == 0
        and dirname(old) != dirname(new)
    ):
        raise make_os_error(EACCES)  # its `..` entry would change


def can_rename(
    old_parent_mode: i64, new_parent_mode: i64, source_mode: i64, target_mode: i64
) -> bool:
    """Return True if `check_rename` is certain to accept these four modes.

    This fast path lets the caller skip building the paths. False is inconclusive.
    """
    return (
        old_parent_mode & new_parent_mode & WRITE_AND_SEARCH_BITS == WRITE_AND_SEARCH_BITS
        and source_mode & S_IFMT != S_IFDIR
        and target_mode & S_IFMT != S_IFDIR
    )


def make_special_file_error() -> UnsupportedError:
    """Return the error for opening or copying a FIFO, a socket or a device."""
    return UnsupportedError("", "FIFOs, sockets and devices are not supported")


def make_not_symlink_error() -> InvalidPathError:
    """Return the error for `readlink` on an entry that is not a symlink."""
    return InvalidPathError("", "it is not a symbolic link")


def make_file_too_large_error(name: str, limit: int) -> QuotaExceededError:
    """Return the EFBIG error for a size that exceeds `limit`, the value of the option `name`."""
    return QuotaExceededError("", f"{name} is {limit}", EFBIG)


def validate_integer(value: object, name: str, minimum: int, maximum: int) -> int:
    """Return `value` if it is an `int` from `minimum` to `maximum`, inclusive.

    Otherwise raise `TypeError` or `ValueError` for the parameter `name`.
    """
    if not isinstance(value, int):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if not minimum <= value <= maximum:
        raise ValueError(f"{name} must be from {minimum} to {maximum}, not {value}")
    return value


def validate_limit(value: object, name: str) -> int:
    """Return `value`, the limit option `name`, as a non-negative `int`. None gives `UNLIMITED`."""
    return UNLIMITED if value is None else validate_integer(value, name, 0, UNLIMITED)


def is_default_mode(mode: int) -> bool:
    """Return whether the permission bits of `mode` are what the usual umask, 0o022, leaves."""
    return mode & PERMISSION_BITS == 0o644 or mode & PERMISSION_BITS == 0o755
