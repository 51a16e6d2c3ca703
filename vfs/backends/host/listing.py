"""Listing of a host directory."""

import os
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG

from vfs.backends.host.root import O_DIRECTORY, HostRoot
from vfs.constants import S_IRUSR
from vfs.core.permissions import check_permission
from vfs.core.types import Listing


def list_directory(root: HostRoot, path: str, override_bits: int) -> Listing:
    """Return the entries of the directory `path` beneath `root`.

    Raise EACCES unless its mode or `override_bits` grants read permission.
    """
    file_names: list[str] = []
    file_types: dict[str, int] = {}
    fd = root.open(path, os.O_RDONLY | O_DIRECTORY)
    try:
        check_permission(os.fstat(fd).st_mode, S_IRUSR, override_bits)
        with os.scandir(fd) as entries:
            for entry in entries:
                file_type = _get_file_type(entry)
                if file_type == S_IFREG:
                    file_names.append(entry.name)
                elif file_type:
                    file_types[entry.name] = file_type
    finally:
        os.close(fd)
    return Listing(file_names, file_types)


def _get_file_type(entry: os.DirEntry[str]) -> int:
    """Return the `S_IFMT` bits of `entry`, or 0 if it was removed concurrently.

    No system call is needed if the directory entry records the type.
    """
    if entry.is_file(follow_symlinks=False):
        return S_IFREG
    if entry.is_dir(follow_symlinks=False):
        return S_IFDIR
    if entry.is_symlink():
        return S_IFLNK
    try:
        return S_IFMT(entry.stat(follow_symlinks=False).st_mode)
    except FileNotFoundError:
        return 0
