"""Reopening an `O_PATH` descriptor for I/O through /proc, after its file has been validated."""

import os
import sys
from typing import Final, final

from vfs.backends.host.descriptor import SharedDescriptor

_PROC_FD_DIRECTORY: Final = "/proc/self/fd"
_open: Final = os.open

# The length counts process forks. A child inherits a descriptor for its parent's /proc/self/fd,
# which it must not use.
_fork_markers: Final[list[None]] = []
if sys.platform == "linux":
    os.register_at_fork(after_in_child=lambda: _fork_markers.append(None))


@final
class Reopener:
    """An open descriptor for /proc/self/fd, which halves the cost of reopening a file."""

    def __init__(self) -> None:
        self._proc_descriptor: Final = SharedDescriptor(os.open(_PROC_FD_DIRECTORY, os.O_RDONLY))
        self._fork_count: Final = len(_fork_markers)

    def reopen(self, fd: int, flags: int) -> int:
        """Return a new fd, opened with `flags`, for the same file as `fd`."""
        if self._fork_count != len(_fork_markers):
            return _open(get_proc_path(fd), flags)
        directory_fd = self._proc_descriptor.acquire()
        try:
            return _open(str(fd), flags, dir_fd=directory_fd)
        finally:
            self._proc_descriptor.release()

    def close(self) -> None:
        """Close the descriptor for /proc/self/fd."""
        self._proc_descriptor.close()


def create_reopener() -> Reopener | None:
    """Return a new `Reopener`, or None if the system is not Linux or /proc is not mounted."""
    return Reopener() if has_procfs() else None


def has_procfs() -> bool:
    """Return whether the system is Linux with /proc mounted, which `get_proc_path` requires."""
    return sys.platform == "linux" and os.path.isdir(_PROC_FD_DIRECTORY)


def get_proc_path(fd: int) -> str:
    """Return the path in /proc through which the file of `fd` can be reopened or modified."""
    return f"{_PROC_FD_DIRECTORY}/{fd}"
