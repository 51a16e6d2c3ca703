"""Private host directories, which any later session removes once their lock is released."""

import fcntl
import os
from contextlib import suppress

_PREFIX = "vfs-session-"
_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def create_directory(parent: str) -> tuple[str, int]:
    """Create a directory with mode 0o700 in `parent`, and return its path and its lock."""
    while True:
        path = f"{parent}/{_PREFIX}{os.urandom(8).hex()}"
        os.mkdir(path, 0o700)
        # Another process may reclaim the directory before it is locked.
        with suppress(FileNotFoundError):
            lock_fd = os.open(path, _DIRECTORY_FLAGS)
            fcntl.flock(lock_fd, fcntl.LOCK_EX)
            if os.path.exists(path):
                return path, lock_fd
            os.close(lock_fd)


def reclaim_directories(parent: str) -> None:
    """Remove each of this user's private directories in `parent` that no process has locked."""
    with suppress(OSError):
        for path in [f"{parent}/{name}" for name in os.listdir(parent) if name.startswith(_PREFIX)]:
            with suppress(OSError):
                lock_fd = os.open(path, _DIRECTORY_FLAGS)
                try:
                    if os.fstat(lock_fd).st_uid == os.geteuid():
                        fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        remove_directory(path)
                finally:
                    os.close(lock_fd)


def remove_directory(path: str) -> None:
    """Remove the tree at `path` regardless of its modes and depth, without following a symlink.

    No program may still be using it. Errors are ignored: a later session tries again.
    """
    with suppress(OSError):
        os.rmdir(path)  # This is the only way to remove a cgroup.
        return
    with suppress(OSError):
        fd = os.open(path, _DIRECTORY_FLAGS)
        try:
            stack = [_remove_files(fd)]
            while stack[-1] or len(stack) > 1:
                is_descending = bool(stack[-1])
                if is_descending:
                    os.chmod(stack[-1][-1], 0o700, dir_fd=fd)
                name = stack[-1][-1] if is_descending else ".."
                fd, previous_fd = os.open(name, _DIRECTORY_FLAGS, dir_fd=fd), fd
                os.close(previous_fd)
                if is_descending:
                    stack.append(_remove_files(fd))
                else:
                    stack.pop()
                    os.rmdir(stack[-1].pop(), dir_fd=fd)
        finally:
            os.close(fd)
        os.rmdir(path)


def _remove_files(directory_fd: int) -> list[str]:
    """Unlink the entries of `directory_fd` except its subdirectories, and return their names."""
    subdirectories = []
    for name in os.listdir(directory_fd):
        try:
            os.unlink(name, dir_fd=directory_fd)
        except IsADirectoryError:
            subdirectories.append(name)
    return subdirectories
