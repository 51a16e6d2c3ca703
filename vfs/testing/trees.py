"""File trees as values, which can be written to a backend or a host directory and read back.

A tree maps relative paths to `bytes`, `DIR` or a `Symlink`. Parent directories are implied.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Final, Literal, NamedTuple

import vfs

DIR: Final = "directory"

_MAX_READ_BYTES: Final = 2**26
_READ_AND_SEARCH_BITS: Final = 0o500


class Symlink(NamedTuple):
    """A symlink in a tree. `text` is its target, as stored."""

    text: str


type TreeEntry = bytes | Literal["directory"] | Symlink
type Tree = Mapping[str, TreeEntry]
type Modes = Mapping[str, int]


def plant[BackendT: vfs.Backend](
    backend: BackendT, tree: Tree, modes: Modes | None = None
) -> BackendT:
    """Write `tree` into `backend`, set the permission bits in `modes`, and return `backend`."""
    fs = vfs.FileSystem({"/": backend})
    for path, entry in tree.items():
        fs.mkdir(path if entry == DIR else os.path.dirname(path) or ".", recursive=True)
        if isinstance(entry, Symlink):
            fs.raw.symlink(entry.text, path)
        elif isinstance(entry, bytes):
            fs.write_file(path, entry)
    for path, mode in _sort_children_first(modes):
        fs.chmod(path, mode)
    return backend


def plant_on_host(root: Path, tree: Tree, modes: Modes | None = None) -> Path:
    """Create the host directory `root`, write `tree` into it, apply `modes`, and return `root`.

    This does not use the library, so tests can rely on it as a reference.
    """
    root.mkdir()
    for relative_path, entry in tree.items():
        path = root / relative_path
        (path if entry == DIR else path.parent).mkdir(parents=True, exist_ok=True)
        if isinstance(entry, Symlink):
            path.symlink_to(entry.text)
        elif isinstance(entry, bytes):
            path.write_bytes(entry)
    for relative_path, mode in _sort_children_first(modes):
        (root / relative_path).chmod(mode)
    return root


def list_entries(
    fs: vfs.FileSystem, root: str
) -> Iterator[tuple[str, vfs.Stats, TreeEntry | None]]:
    """Yield the relative path, `Stats` and value of each reachable entry below `root` in `fs`.

    The value is None if the entry is unreadable, a special file, or a file of 64 MiB or more.
    """
    stack = [""]
    while stack:
        prefix = stack.pop()
        for name in fs.readdir(f"{root}/{prefix}"):
            path = f"{root}/{prefix}{name}"
            stats = fs.lstat(path)
            entry: TreeEntry | None = None
            if stats.is_dir():
                entry = DIR
                if stats.mode & _READ_AND_SEARCH_BITS == _READ_AND_SEARCH_BITS:
                    stack.append(f"{prefix}{name}/")
            elif stats.is_symlink():
                with suppress(vfs.PathEscapesAuthorityError):
                    entry = Symlink(fs.raw.readlink(path))
            elif stats.is_file() and stats.mode & 0o400 and stats.size < _MAX_READ_BYTES:
                entry = fs.read_file(path)
            yield prefix + name, stats, entry


def contents(fs: vfs.FileSystem, top: str = ".") -> dict[str, TreeEntry | None]:
    """Return the tree below the directory `top` in `fs`, with None for an unreadable entry."""
    return remove_implied_directories({path: entry for path, _, entry in list_entries(fs, top)})


def host_contents(root: Path) -> dict[str, TreeEntry | None]:
    """Return the tree below the host directory `root`, read without the library."""
    tree: dict[str, TreeEntry | None] = {}
    for directory, directory_names, file_names in os.walk(root):
        for path in (Path(directory, name) for name in directory_names + file_names):
            relative_path = str(path.relative_to(root))
            if path.is_symlink():
                tree[relative_path] = Symlink(os.readlink(path))
            else:
                tree[relative_path] = DIR if path.is_dir() else path.read_bytes()
    return remove_implied_directories(tree)


def dump(fs: vfs.FileSystem, top: str = "/") -> dict[str, tuple[object, ...]]:
    """Return the state of `top` and its descendants in `fs`, by path relative to `top`.

    The state is what a failed call must not change: content, mode, size, inode number, uid, gid and
    `mtime`.
    """
    return {
        path: (entry, oct(stats.mode), stats.size, stats.ino, stats.uid, stats.gid, stats.mtime_ns)
        for path, stats, entry in [("", fs.stat(top), DIR), *list_entries(fs, top)]
    }


def remove_implied_directories(tree: Mapping[str, TreeEntry | None]) -> dict[str, TreeEntry | None]:
    """Return a copy of `tree` without the directories with descendants, as `contents` does."""
    ancestors = {str(parent) for path in tree for parent in PurePosixPath(path).parents}
    return {path: entry for path, entry in tree.items() if path not in ancestors}


def _sort_children_first(modes: Modes | None) -> list[tuple[str, int]]:
    """Return the items of `modes` with each path before its ancestors, which may deny search."""
    return sorted((modes or {}).items(), reverse=True)
