"""The tools that list directories and report metadata."""

import json
import time
from collections.abc import Iterator
from itertools import chain, pairwise
from posixpath import join

import vfs
from vfs.adapters.tools.output import format_page
from vfs.adapters.tools.walking import DirectoryWalker


def list_allowed_directories(fs: vfs.FileSystem, offset: int = 0) -> str:
    """Return the mount paths of `fs`, and its root if it is a view, skipping `offset` lines."""
    directories = sorted({fs.mounts.root} - {"/"} | {*fs.mounts})
    return format_page(["Allowed directories:", *directories], offset)


def list_directory(fs: vfs.FileSystem, path: str, offset: int = 0) -> str:
    """Return the type and name of each entry in the directory `path`, skipping `offset` lines."""
    entries = fs.readdir(path, with_file_types=True)
    return format_page((f"{_get_type_label(entry)} {entry.name}" for entry in entries), offset)


def list_directory_with_sizes(fs: vfs.FileSystem, path: str, sort_by: str, offset: int = 0) -> str:
    """Return the entries of the directory `path` with sizes and totals, skipping `offset` lines.

    `sort_by` is "name", or "size" for descending size.
    """
    rows = [
        (entry, _get_size_or_zero(fs, join(path, entry.name)))
        for entry in fs.readdir(path, with_file_types=True)
    ]
    if sort_by == "size":
        rows.sort(key=lambda row: -row[1])
    else:
        rows.sort(key=lambda row: (row[0].name.casefold(), row[0].name.swapcase()))
    lines = (
        f"{_get_type_label(entry)} {entry.name:<30} "
        + ("" if entry.is_dir() else f"{_format_size(size):>10}")
        for entry, size in rows
    )
    file_sizes = [size for entry, size in rows if not entry.is_dir()]
    footer = [
        "",
        f"Total: {len(file_sizes)} files, {len(rows) - len(file_sizes)} directories",
        f"Combined size: {_format_size(sum(file_sizes))}",
    ]
    return format_page(chain(lines, footer), offset)


def get_directory_tree(
    fs: vfs.FileSystem, path: str, exclude_patterns: list[str], offset: int = 0
) -> str:
    """Return the tree below `path` as indented JSON, skipping `offset` lines.

    Entries that match `exclude_patterns` are omitted. A pattern without `*` applies at any depth.
    """
    exclude_globs = [glob if "*" in glob else f"**/{glob}" for glob in exclude_patterns]
    walker = DirectoryWalker(fs, path, exclude_globs)
    return walker.format_results(_iter_json_lines(walker), offset)


def get_file_info(fs: vfs.FileSystem, path: str) -> str:
    """Return the size, timestamps, type and permissions of `path`, one on each line."""
    stats = fs.stat(path)
    fields = {
        "size": stats.size,
        "created": _format_timestamp(stats.birthtime),
        "modified": _format_timestamp(stats.mtime),
        "accessed": _format_timestamp(stats.atime),
        "isDirectory": json.dumps(stats.is_dir()),
        "isFile": json.dumps(stats.is_file()),
        "permissions": f"{stats.mode & 0o777:03o}",
    }
    return "\n".join(f"{name}: {value}" for name, value in fields.items())


def _iter_json_lines(walker: DirectoryWalker) -> Iterator[str]:
    """Yield the lines of the JSON tree of the entries in `walker`.

    The `json` module is unsuitable, because it needs the entire tree in advance and recurses.
    """
    entries = ((relative_path.count("/") + 1, entry) for _, relative_path, entry in walker)
    for (depth, entry), (next_depth, _) in pairwise(chain([(0, None)], entries, [(0, None)])):
        if entry is None:
            yield "[" if next_depth else "[]"
            continue
        indent = "    " * depth
        yield indent[2:] + "{"
        yield f'{indent}"name": {json.dumps(entry.name, ensure_ascii=False)},'
        if entry.is_dir():
            yield f'{indent}"type": "directory",'
            yield f'{indent}"children": ' + ("[" if next_depth > depth else "[]")
        else:
            yield f'{indent}"type": "file"'
        for level in range(depth, max(next_depth - 1, 0), -1):
            yield ("    " * level)[2:] + ("}," if level == next_depth else "}")
            if level > next_depth:
                yield "    " * (level - 1) + "]"


def _get_type_label(entry: vfs.Dirent) -> str:
    """Return "[DIR]" if `entry` is a directory, and otherwise "[FILE]"."""
    return "[DIR]" if entry.is_dir() else "[FILE]"


def _get_size_or_zero(fs: vfs.FileSystem, path: str) -> int:
    """Return the size of `path` in bytes, or 0 if `stat` fails."""
    try:
        return fs.stat(path).size
    except vfs.FilesystemError:
        return 0


def _format_size(size: int) -> str:
    """Return `size`, a byte count, in B, KB, MB, GB or TB, which are powers of 1024."""
    exponent = min(4, (size.bit_length() - 1) // 10)
    if exponent < 1:
        return f"{size} B"
    hundredths = (size * 200 // 1024**exponent + 1) // 2  # Round half up, as JavaScript does.
    return f"{hundredths / 100:.2f} {' KMGT'[exponent]}B"


def _format_timestamp(seconds: float) -> str:
    """Return the Unix time `seconds` in UTC, in the format of JavaScript's `Date.toString`."""
    date_format = "%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)"
    return time.strftime(date_format, time.gmtime(seconds))
