"""Breaking hard links, so that a write is not visible through a link outside the root."""

import os
import sys
from contextlib import suppress
from stat import S_ISDIR
from typing import Final, final

from librt.threading import Lock

from vfs.backends.host.entry import SAFE_PERMISSION_BITS, HostEntry, write_all
from vfs.core.file import CHUNK_BYTES


@final
class _NamespaceLock:
    """The lock that serializes namespace changes. All `Host`s share it, since roots may overlap.

    Without it, a guest could unlink a hard link just after it was opened, so that the file outside
    the root appears to have a single link. A guest could also rename a directory during a symlink
    containment check, which would invalidate the check.
    """

    def __init__(self) -> None:
        self.lock = Lock()

    def reset(self) -> None:
        """Replace the lock in a forked child, where the thread that held it does not exist."""
        self.lock = Lock()


namespace_lock: Final = _NamespaceLock()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=namespace_lock.reset)


def has_multiple_links(host_stat: os.stat_result) -> bool:
    """Return whether `host_stat` describes a non-directory with more than one hard link."""
    return host_stat.st_nlink > 1 and not S_ISDIR(host_stat.st_mode)


def break_hard_link(entry: HostEntry, source_fd: int, size: int) -> None:
    """Atomically replace `entry` with a copy of the first `size` bytes of `source_fd`.

    Do nothing if `entry` no longer refers to the same file as `source_fd`.
    """
    host_stat = os.fstat(source_fd)
    directory_fd = entry.directory_fd
    temporary_name = f".vfs-{os.urandom(8).hex()}"
    target_fd = os.open(
        temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory_fd
    )
    try:
        _copy_file(source_fd, target_fd, size, host_stat)
        with namespace_lock.lock:
            if os.path.samestat(entry.stat(), host_stat):
                os.rename(
                    temporary_name, entry.name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd
                )
    finally:
        os.close(target_fd)
        with namespace_lock.lock, suppress(FileNotFoundError):
            os.unlink(temporary_name, dir_fd=directory_fd)


def _copy_file(source_fd: int, target_fd: int, size: int, host_stat: os.stat_result) -> None:
    """Copy `size` bytes from `source_fd` to `target_fd`, and apply the metadata in `host_stat`."""
    os.ftruncate(target_fd, size)
    for offset in range(0, size, CHUNK_BYTES):
        data = os.pread(source_fd, min(CHUNK_BYTES, size - offset), offset)
        if data != bytes(len(data)):  # skip zero chunks to keep the file sparse
            write_all(target_fd, data, offset)
    with suppress(PermissionError):  # only root can change the owner
        os.fchown(target_fd, host_stat.st_uid, host_stat.st_gid)
    os.fchmod(target_fd, host_stat.st_mode & SAFE_PERMISSION_BITS)
    os.utime(target_fd, ns=(host_stat.st_atime_ns, host_stat.st_mtime_ns))
