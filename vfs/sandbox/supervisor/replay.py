"""Repeat external changes through a FUSE mount, as `vfs.adapters.fuse.replay` describes."""

import os
from contextlib import suppress
from stat import S_IFDIR, S_IFLNK, S_IFREG

_DIRECTORY_FLAGS = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


def replay_steps(
    _: list[int], mount_point: str, token: str, steps: list[tuple[str, bytes, int]]
) -> tuple[None, list[int]]:
    """Perform `steps` below `mount_point`, between two lookups of the name `token`.

    Each step is an action, an absolute virtual path and a file type. One that fails is skipped.
    """
    os.path.lexists(f"{mount_point}/{token}")
    try:
        for action, path, file_type in steps:
            *directory_names, name = path.split(b"/")[1:]
            with suppress(OSError):
                directory_fd = _open_directory(mount_point, directory_names)
                try:
                    _perform_step(action, directory_fd, name, file_type)
                finally:
                    os.close(directory_fd)
    finally:
        os.path.lexists(f"{mount_point}/{token}")
    return None, []


def _open_directory(mount_point: str, names: list[bytes]) -> int:
    """Open the directory with the components `names` below `mount_point`, following no symlink."""
    fd = os.open(mount_point, _DIRECTORY_FLAGS)
    for name in names:
        parent_fd = fd
        try:
            fd = os.open(name, _DIRECTORY_FLAGS, dir_fd=parent_fd)
        finally:
            os.close(parent_fd)
    return fd


def _perform_step(action: str, directory_fd: int, name: bytes, file_type: int) -> None:
    """Apply `action` to the entry `name`, of `file_type`, in the directory `directory_fd`."""
    if action == "remove":
        (os.rmdir if file_type == S_IFDIR else os.unlink)(name, dir_fd=directory_fd)
    elif file_type == S_IFDIR:
        os.mkdir(name, dir_fd=directory_fd)
    elif file_type == S_IFLNK:
        os.symlink(".", name, dir_fd=directory_fd)
    else:
        if action == "create":
            with suppress(FileExistsError):
                os.mknod(name, file_type | 0o600, dir_fd=directory_fd)
        if file_type == S_IFREG:
            fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_fd)
            try:
                os.ftruncate(fd, 0)
            finally:
                os.close(fd)
