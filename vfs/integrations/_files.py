"""File operations that the frameworks need and that take several `FileSystem` calls."""

from contextlib import suppress
from posixpath import dirname, join, normpath, split
from typing import Final
from uuid import uuid4

import vfs

_MAX_SYMLINKS: Final = 40


def read_file(fs: vfs.FileSystem, path: str) -> bytes:
    """Return the content of the file `path`."""
    return fs.read_file(path)


def write_file(fs: vfs.FileSystem, path: str, data: bytes | str) -> None:
    """Write `data` to the file `path`, and create its missing parents."""
    try:
        fs.write_file(path, data)
    except vfs.NotFoundError:
        create_parents(fs, path)
        fs.write_file(path, data)


def create_parents(fs: vfs.FileSystem, path: str) -> None:
    """Create the missing ancestors of `path`."""
    fs.mkdir(dirname(path) or ".", recursive=True)


def find_stats(fs: vfs.FileSystem, path: str, follow_symlinks: bool = True) -> vfs.Stats | None:
    """Return the `Stats` of `path`, or None if the lookup fails. See `follow_symlinks` of `os`."""
    try:
        return fs.stat(path) if follow_symlinks else fs.lstat(path)
    except vfs.FilesystemError:
        return None


def list_entries(
    fs: vfs.FileSystem, path: str, follow_symlinks: bool = True
) -> list[tuple[str, str, vfs.Stats | None]]:
    """Return each entry of directory `path`: name, path, and `find_stats` for `follow_symlinks`."""
    prefix = join(fs.cwd, path, "")
    return [
        (name, prefix + name, find_stats(fs, prefix + name, follow_symlinks))
        for name in fs.readdir(path)
    ]


def resolve_path(fs: vfs.FileSystem, path: str) -> str:
    """Return the absolute `path` without symlinks, keeping missing components as they are.

    The resolver does the work for the longest prefix that is a directory.
    """
    path = join(fs.cwd, path)
    missing_names: list[str] = []
    for _ in range(_MAX_SYMLINKS):
        while True:
            with suppress(vfs.NotFoundError, vfs.NotDirectoryError):
                directory = fs.at(path).cwd
                break
            parent, name = split(path.rstrip("/"))
            try:
                path = join(parent, fs.raw.readlink(join(parent, name)))
            except vfs.NotFoundError, vfs.NotDirectoryError, vfs.InvalidPathError:
                missing_names.append(name)
                path = parent
        path = normpath(join(directory, *reversed(missing_names)))
        if ".." not in missing_names:
            return path
        missing_names.clear()  # After `missing/..`, the path may contain another symlink.
    raise vfs.SymlinkLoopError(path)


def move_entry(fs: vfs.FileSystem, source: str, destination: str) -> None:
    """Move `source` to `destination`, also between mounts, and create missing parents."""
    create_parents(fs, destination)
    try:
        fs.rename(source, destination)
    except vfs.CrossBackendRenameError:
        copy_entry(fs, source, destination)
        fs.rm(source, recursive=True)


def copy_entry(fs: vfs.FileSystem, source: str, destination: str) -> None:
    """Copy the tree `source` with its symlinks and modes. `destination` changes in one step."""
    create_parents(fs, destination)
    staging_path = join(dirname(destination), f".vfs-copy-{uuid4().hex}")
    pending, directory_modes = [(source, staging_path)], []
    try:
        while pending:
            old_path, new_path = pending.pop()
            stats = fs.lstat(old_path)
            if stats.is_symlink():
                fs.raw.symlink(fs.raw.readlink(old_path), new_path)
            elif stats.is_dir():
                pending += [(join(old_path, n), join(new_path, n)) for n in fs.readdir(old_path)]
                directory_modes.append((fs.mkdir(new_path), stats.mode & 0o777))
            else:
                fs.copy_file(old_path, new_path)
        for path, mode in reversed(directory_modes):
            fs.chmod(path, mode)
        fs.rename(staging_path, destination)
    except BaseException:
        with suppress(vfs.FilesystemError):
            fs.rm(staging_path, recursive=True)
        raise
