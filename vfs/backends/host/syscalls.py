"""The Linux calls of a commit that `os` lacks, each with a fallback for other systems."""

import ctypes
import os
import sys
from errno import EEXIST, EINVAL, ENOSYS, EOPNOTSUPP
from typing import Any, Final

from vfs.backends.host.entry import HostEntry
from vfs.errors import make_os_error

_RENAME_NOREPLACE: Final = 1
_RENAME_EXCHANGE: Final = 2

_libc: Final[Any] = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
_renameat2: Final[Any] = getattr(_libc, "renameat2", None)


def rename_noreplace(source: HostEntry, target: HostEntry) -> None:
    """Rename `source` to `target`. Raise EEXIST if `target` exists."""
    if not _try_rename(source, target, _RENAME_NOREPLACE):
        if target.get_mode():
            raise make_os_error(EEXIST)
        _rename(source, target)


def exchange_entries(staged: HostEntry, target: HostEntry, spare: HostEntry) -> None:
    """Swap the entries `staged` and `target`, using the unused name `spare` if necessary.

    Without `RENAME_EXCHANGE`, as on NFS, `target` is briefly missing unless both are files.
    """
    if _try_rename(staged, target, _RENAME_EXCHANGE):
        return
    try:
        os.link(
            target.name,
            spare.name,
            src_dir_fd=target.directory_fd,
            dst_dir_fd=spare.directory_fd,
            follow_symlinks=False,
        )
        try:
            _rename(staged, target)
        except OSError:
            os.unlink(spare.name, dir_fd=spare.directory_fd)
            raise
    except OSError:
        _rename(target, spare)
        try:
            _rename(staged, target)
        except OSError:
            _rename(spare, target)
            raise
    _rename(spare, staged)


def sync_filesystem(fd: int) -> None:
    """Wait until everything written to the filesystem that holds `fd` is on durable storage."""
    if _libc is None:
        os.sync()
    elif _libc.syncfs(fd) < 0:
        raise make_os_error(ctypes.get_errno())


def _try_rename(source: HostEntry, target: HostEntry, flags: int) -> bool:
    """Call `renameat2` from `source` to `target`. Return False if `flags` are not supported."""
    if _renameat2 is None:
        return False
    source_name, target_name = os.fsencode(source.name), os.fsencode(target.name)
    if _renameat2(source.directory_fd, source_name, target.directory_fd, target_name, flags) == 0:
        return True
    error_number = ctypes.get_errno()
    if error_number in (EINVAL, ENOSYS, EOPNOTSUPP):
        return False
    raise make_os_error(error_number)


def _rename(source: HostEntry, target: HostEntry) -> None:
    """Rename `source` to `target`, replacing it."""
    os.rename(
        source.name, target.name, src_dir_fd=source.directory_fd, dst_dir_fd=target.directory_fd
    )
