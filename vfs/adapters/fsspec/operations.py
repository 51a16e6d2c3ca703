"""The adapter's hot paths for reading and listing, with results in fsspec's formats.

A returned path starts with the path that the caller passed, so it may be relative.
"""

import os
from posixpath import join
from typing import Any, Final

from vfs import FileSystem, NotDirectoryError, NotFoundError, PathEscapesAuthorityError, Stats

# An fsspec metadata dictionary.
type InfoDict = dict[str, Any]

_DIRECTORY_INFO: Final[InfoDict] = {"type": "directory"}
_NON_DIRECTORY_INFO: Final[InfoDict] = {"type": "other"}


def strip_protocol(path_or_url: Any) -> str:
    """Return `path_or_url` as a path without a trailing slash. A `vfs://` URL is absolute."""
    path = path_or_url if isinstance(path_or_url, str) else stringify_path(path_or_url)
    if path.startswith("vfs://"):
        path = "/" + path[6:].lstrip("/")
    return (path.rstrip("/") or "/") if path.endswith("/") else path


def stringify_path(path_like: Any) -> str:
    """Return `path_like` as a `str`. A `UPath` is not `os.PathLike`, so its `path` is used."""
    if isinstance(path_like, str):
        return path_like
    path: str = os.fspath(getattr(path_like, "path", path_like))
    return path


def read_range(fs: FileSystem, path_or_url: object, start: int | None, end: int | None) -> bytes:
    """Return the slice `start:end` of the content of the file `path_or_url` in `fs`."""
    if start is None and end is None:
        return fs.read_file(strip_protocol(path_or_url))
    with fs.open(strip_protocol(path_or_url), "rb") as file:
        start_offset, end_offset, _ = slice(start, end).indices(file.stat().size)
        return file.pread(max(end_offset - start_offset, 0), start_offset)


def stat_or_none(fs: FileSystem, path_or_url: object, follow_symlinks: bool) -> Stats | None:
    """Return the `Stats` of `path_or_url` in `fs`, or None if it is missing. Raise other errors.

    A final symlink is followed if `follow_symlinks`.
    """
    path = strip_protocol(path_or_url) or "."
    try:
        return fs.stat(path) if follow_symlinks else fs.lstat(path)
    except NotFoundError, NotDirectoryError:
        return None


def get_info(fs: FileSystem, path: str, follow_symlinks: bool) -> InfoDict:
    """Return the metadata of `path` in `fs`.

    If `follow_symlinks`, a symlink is reported with the type, size and times of its target.
    """
    stats = fs.lstat(path or ".")
    if not stats.is_symlink():
        return _make_info(path, stats, False)
    info = _make_info(path, fs.stat(path) if follow_symlinks else stats, True)
    try:
        info["destination"] = fs.readlink(path)
    except PathEscapesAuthorityError:
        info["destination"] = None  # An escaping symlink can be listed, but not read.
    return info


def _make_info(path: str, stats: Stats, is_symlink: bool) -> InfoDict:
    """Return the metadata for `path` from `stats`, with "islink" set to `is_symlink`."""
    if stats.is_file():
        file_type = "file"
    elif stats.is_dir():
        file_type = "directory"
    else:
        file_type = "link" if stats.is_symlink() else "other"
    return {
        "name": path,
        "size": 0 if stats.is_dir() else stats.size,
        "type": file_type,
        "islink": is_symlink,
        "mode": stats.mode,
        "ino": stats.ino,
        "mtime": stats.mtime,
        "created": stats.birthtime,
    }


def collect_infos(fs: FileSystem, paths: list[str]) -> list[InfoDict]:
    """Return the metadata of the `paths` that still exist in `fs`, without following symlinks."""
    infos = []
    for path in paths:
        try:
            infos.append(get_info(fs, path, False))
        except NotFoundError:
            pass
    return infos


def list_children(fs: FileSystem, path: str) -> list[str]:
    """Return the path of each entry in the directory `path` of `fs`."""
    prefix = join(path, "")
    return [prefix + name for name in fs.readdir(path or ".")]


def list_descendants(
    fs: FileSystem, root: str, maxdepth: int | None, include_directories: bool
) -> dict[str, InfoDict]:
    """Return the paths up to `maxdepth` levels below `root` in `fs`, without following symlinks.

    Directories are included if `include_directories`. Each path maps to metadata that has only a
    "type", which is "directory" or "other".
    """
    descendants: dict[str, InfoDict] = {}
    stack = [(root, 1)]
    while stack:
        directory, depth = stack.pop()
        prefix = join(directory, "")
        for entry in fs.readdir(directory or ".", with_file_types=True):
            path = prefix + entry.name
            if include_directories or not entry.is_dir():
                descendants[path] = _DIRECTORY_INFO if entry.is_dir() else _NON_DIRECTORY_INFO
            if entry.is_dir() and depth != maxdepth:
                stack.append((path, depth + 1))
    return descendants


def partition_children(fs: FileSystem, path: str) -> tuple[list[str], list[str]]:
    """Return the subdirectory names and the other names, including symlinks, in `path` of `fs`."""
    entries = fs.readdir(path or ".", with_file_types=True)
    return (
        [entry.name for entry in entries if entry.is_dir()],
        [entry.name for entry in entries if not entry.is_dir()],
    )
