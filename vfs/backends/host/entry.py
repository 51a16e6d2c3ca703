"""Host directory entries, addressed by a parent directory fd and a name, and their attributes."""

import os
import sys
from errno import EACCES, EEXIST, EOPNOTSUPP, EPERM
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Final, Self, final

from vfs._util.paths import basename, dirname
from vfs.backends.host.reopen import get_proc_path, has_procfs
from vfs.backends.host.root import O_PARENT, HostRoot, check_normalized
from vfs.constants import S_IXUSR
from vfs.core.permissions import WRITE_AND_SEARCH_BITS, check_permission, make_special_file_error
from vfs.core.types import Attributes
from vfs.errors import make_os_error

SAFE_PERMISSION_BITS: Final = 0o1777  # excludes setuid and setgid


@final
class HostEntry:
    """The entry at `path` beneath `root`, as a `name` in the open parent `directory_fd`.

    The entry need not exist. A `with` block closes `directory_fd`. If the entry `sibling` has the
    same parent directory, its fd is borrowed instead of opening another.
    """

    def __init__(self, root: HostRoot, path: str, sibling: HostEntry | None = None) -> None:
        check_normalized(path)
        self.path: Final = path
        self.name: Final = basename(path)
        parent_path = dirname(path)
        borrowed_fd = (
            sibling.directory_fd
            if sibling is not None and dirname(sibling.path) == parent_path
            else -1
        )
        self.is_fd_borrowed: Final = borrowed_fd >= 0
        self.directory_fd: Final[int] = (
            borrowed_fd if self.is_fd_borrowed else root.open(parent_path, O_PARENT)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        if not self.is_fd_borrowed:
            os.close(self.directory_fd)

    def stat(self) -> os.stat_result:
        """Return the stat of the entry, without following a symlink."""
        return os.stat(self.name, dir_fd=self.directory_fd, follow_symlinks=False)

    def get_mode(self) -> int:
        """Return the mode of the entry, or 0 if it does not exist."""
        try:
            return self.stat().st_mode
        except FileNotFoundError:
            return 0

    def get_directory_mode(self, override_bits: int) -> int:
        """Return the mode of the parent directory.

        Raise EACCES unless the mode or `override_bits` grants search permission. The kernel skips
        this check for the root user.
        """
        mode = os.fstat(self.directory_fd).st_mode
        check_permission(mode, S_IXUSR, override_bits)
        return mode

    def check_creatable(self, override_bits: int) -> None:
        """Check that the parent directory's mode, with `override_bits`, allows creating the entry.

        If it does not, raise EEXIST if the entry exists, or else EACCES.
        """
        effective_mode = self.get_directory_mode(override_bits) | override_bits
        if effective_mode & WRITE_AND_SEARCH_BITS != WRITE_AND_SEARCH_BITS:
            raise make_os_error(EEXIST if self.get_mode() else EACCES)

    def create_file(self, flags: int, mode: int | None) -> int:
        """Create the entry as a new file opened with `flags`, and return its fd.

        The file gets `mode` without the set-ID bits. If `mode` is None, the umask determines it.
        """
        flags |= os.O_CREAT | os.O_EXCL
        fd = os.open(self.name, flags, 0o666 if mode is None else 0o600, dir_fd=self.directory_fd)
        if mode is not None:
            try:
                os.fchmod(fd, mode & SAFE_PERMISSION_BITS)
            except OSError:
                os.close(fd)
                os.unlink(self.name, dir_fd=self.directory_fd)
                raise
        return fd

    def create_tmpfile(self, mode: int) -> int:
        """Return the fd of an `O_TMPFILE` file with `mode` in the parent, or -1 if unsupported."""
        if sys.platform == "linux" and has_procfs():
            try:
                return os.open(".", os.O_TMPFILE | os.O_WRONLY, mode, dir_fd=self.directory_fd)
            except OSError as error:
                if error.errno != EOPNOTSUPP:
                    raise
        return -1

    def link_tmpfile(self, fd: int) -> None:
        """Link the `O_TMPFILE` file `fd` into the parent directory under the entry's name."""
        os.link(get_proc_path(fd), self.name, dst_dir_fd=self.directory_fd)


def check_supported_type(mode: int) -> None:
    """Raise `UnsupportedError` if `mode` is that of a FIFO, a socket or a device."""
    if not (S_ISREG(mode) or S_ISDIR(mode) or S_ISLNK(mode)):
        raise make_special_file_error()


def check_owner_unchanged(attributes: Attributes, host_stat: os.stat_result) -> None:
    """Raise EPERM if `attributes` sets a uid or gid that differs from that of `host_stat`."""
    uid, gid = attributes.uid, attributes.gid
    if uid not in (None, host_stat.st_uid) or gid not in (None, host_stat.st_gid):
        raise make_os_error(EPERM)


def has_mode_or_times(attributes: Attributes) -> bool:
    """Return whether `attributes` sets the mode, the atime or the mtime."""
    return not (attributes.mode is None and attributes.atime_ns is attributes.mtime_ns is None)


def merge_times(attributes: Attributes, host_stat: os.stat_result) -> tuple[int, int]:
    """Return the atime and mtime of `attributes`, taking an unset one from `host_stat`."""
    atime_ns, mtime_ns = attributes.atime_ns, attributes.mtime_ns
    return (
        host_stat.st_atime_ns if atime_ns is None else atime_ns,
        host_stat.st_mtime_ns if mtime_ns is None else mtime_ns,
    )


def set_attributes(
    fd_or_path: int | str, attributes: Attributes, host_stat: os.stat_result
) -> None:
    """Apply the mode and times in `attributes` to `fd_or_path`, an fd or its path in /proc.

    `host_stat` supplies a time that `attributes` leaves unset. The set-ID bits are never set.
    """
    if attributes.mode is not None:
        os.chmod(fd_or_path, attributes.mode & SAFE_PERMISSION_BITS)
    if attributes.atime_ns is not None or attributes.mtime_ns is not None:
        os.utime(fd_or_path, ns=merge_times(attributes, host_stat))


def write_all(fd: int, data: bytes | memoryview, offset: int) -> None:
    """Write all of `data` to `fd` at `offset`, continuing after a short write."""
    written_bytes = os.pwrite(fd, data, offset)
    while written_bytes < len(data):
        written_bytes += os.pwrite(fd, memoryview(data)[written_bytes:], offset + written_bytes)
