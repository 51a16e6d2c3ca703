"""The commands that inspect files: ls, tree, cat and resolve."""

import stat
import time
from collections.abc import Iterator
from posixpath import join
from typing import Any, Final

import click

import vfs
from vfs.cli.context import CommandContext, json_option, pass_command_context
from vfs.cli.output import make_stream_writer, print_json, print_lines

_CHUNK_BYTES: Final = 1 << 18
_MAX_DISPLAYED_SYMLINKS: Final = 40
_TYPE_NAMES: Final = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}


@click.command("ls")
@click.argument("path", default=".")
@click.option("-l", "--long", "long_format", is_flag=True, help="Show modes, sizes and times.")
@json_option
@pass_command_context
def list_directory(context: CommandContext, path: str, long_format: bool, as_json: bool) -> None:
    """List the directory PATH."""
    fs = context.guest_fs
    with context.open_transaction():
        is_file = not fs.stat(path).is_dir()
        names = [path] if is_file else fs.readdir(path)
        rows = [
            {"name": name} | _describe_entry(fs, name if is_file else join(path, name))
            for name in (names if long_format or as_json else [])
        ]
    if as_json:
        print_json(rows)
    else:
        print_lines(map(_format_long_row, rows) if long_format else names)


@click.command("tree")
@click.argument("path", default=".")
@click.option(
    "-L", "--depth", "max_depth", type=click.IntRange(1), help="Descend at most this many levels."
)
@json_option
@pass_command_context
def print_tree(context: CommandContext, path: str, max_depth: int | None, as_json: bool) -> None:
    """List the directory PATH recursively, without following symlinks."""
    fs = context.guest_fs
    with context.open_transaction():
        entries = _walk_tree(fs, fs.readdir(path, with_file_types=True), max_depth)
        if as_json:
            paths = (_get_entry_path(entry) for _, entry in entries)
            print_json([{"path": path} | _describe_entry(fs, path) for path in paths])
            return
        print_lines([path])
        print_lines(prefix + _format_tree_entry(fs, entry) for prefix, entry in entries)


@click.command("cat")
@click.argument("paths", nargs=-1, required=True)
@pass_command_context
def print_files(context: CommandContext, paths: tuple[str, ...]) -> None:
    """Print the content of the files at PATHS."""
    write_chunk = make_stream_writer()
    for path in paths:
        # End the transaction before printing, because a pager would otherwise block a server.
        with context.open_transaction():
            file = context.guest_fs.open(path, "rb")
        with file:
            while data := file.read(_CHUNK_BYTES):
                write_chunk("stdout", data)


@click.command("resolve")
@click.argument("path")
@json_option
@pass_command_context
def resolve_path(context: CommandContext, path: str, as_json: bool) -> None:
    """Show the mount, symlink target and error of each step in resolving PATH."""
    events: list[vfs.Event] = []
    steps: list[dict[str, Any]] = []
    fs = vfs.FileSystem(context.guest_fs.mounts, cwd=context.fs.cwd, on_event=events.append)
    try:
        with context.open_transaction():
            for prefix in _list_path_prefixes(join(fs.cwd, path) if path else ""):
                for _ in range(_MAX_DISPLAYED_SYMLINKS):
                    step: dict[str, Any] = {"path": prefix}
                    steps.append(step)
                    mode = fs.lstat(prefix).mode
                    step |= {"resolved": events[-1].resolved, "type": _get_type_name(mode)}
                    step["mount"] = _find_mount_path(fs, step["resolved"])
                    if not stat.S_ISLNK(mode):
                        break
                    prefix = step["target"] = fs.readlink(prefix)
                else:
                    fs.stat(prefix)
            fs.stat(path)
    except vfs.FilesystemError as error:
        if steps:
            steps[-1] |= {"refusal": str(error), "code": error.code}
        raise
    finally:
        if as_json:
            print_json(steps)
        else:
            print_lines(map(_format_resolution_step, steps))


def _list_path_prefixes(path: str) -> list[str]:
    """Return "/" and each prefix of the absolute `path` that ends with a component."""
    components = path.split("/")
    return [
        "/".join(components[: index + 1]) or "/"
        for index, component in enumerate(components)
        if component or not index
    ]


def _find_mount_path(fs: vfs.FileSystem, path: str) -> str | None:
    """Return the path of the mount of `fs` that contains `path`, or None if there is none."""
    try:
        return fs.mounts.resolve(path)[0]
    except vfs.NotFoundError:  # `path` is a synthetic ancestor of a mount point.
        return None


def _format_resolution_step(step: dict[str, Any]) -> str:
    """Return the line that `vfs resolve` prints for `step`."""
    parts = []
    if "type" in step:
        parts.append(step["type"] + (f" to {step['target']}" if "target" in step else ""))
        parts += [f"at {step['resolved']}"] * (step["resolved"] != step["path"])
        parts.append(f"in mount {step['mount']}" if step["mount"] else "above the mounts")
    parts += [f"error: {step['refusal']}"] if "refusal" in step else []
    return f"{step['path']}: {', '.join(parts)}"


def _walk_tree(
    fs: vfs.FileSystem, root_entries: list[vfs.Dirent], max_depth: int | None
) -> Iterator[tuple[str, vfs.Dirent]]:
    """Yield `root_entries` and their descendants in preorder, down to `max_depth` levels.

    Each item is the line-drawing prefix of an entry and the entry.
    """
    stack = [("", root_entries[::-1])]
    while stack:
        indent, entries = stack[-1]
        if not entries:
            stack.pop()
            continue
        entry = entries.pop()
        yield indent + ("├── " if entries else "└── "), entry
        if entry.is_dir() and len(stack) != max_depth:
            children = fs.readdir(_get_entry_path(entry), with_file_types=True)[::-1]
            stack.append((indent + ("│   " if entries else "    "), children))


def _get_entry_path(entry: vfs.Dirent) -> str:
    """Return the parent path of `entry` joined with its name."""
    return join(entry.parent_path, entry.name)


def _get_type_name(mode: int) -> str:
    """Return "file", "directory", "link" or "special" for the file type in `mode`."""
    return _TYPE_NAMES.get(stat.S_IFMT(mode), "special")


def _describe_entry(fs: vfs.FileSystem, path: str) -> dict[str, Any]:
    """Return the type, mode, size and mtime of `path` in `fs` as a JSON object.

    A symlink also has a `target`, which is None if the guest cannot read it.
    """
    stats = fs.lstat(path)
    type_name = _get_type_name(stats.mode)
    row = {"type": type_name, "mode": stats.mode, "size": stats.size, "mtime": stats.mtime}
    try:
        return row | {"target": fs.readlink(path)} if stats.is_symlink() else row
    except vfs.FilesystemError:
        return row | {"target": None}


def _format_symlink_target(row: dict[str, Any]) -> str:
    """Return " -> TARGET" if `row` describes a symlink, and otherwise an empty string."""
    return f" -> {row['target'] or '(inaccessible)'}" if "target" in row else ""


def _format_tree_entry(fs: vfs.FileSystem, entry: vfs.Dirent) -> str:
    """Return the name of `entry`, followed by its target in `fs` if it is a symlink."""
    if not entry.is_symlink():
        return entry.name
    return entry.name + _format_symlink_target(_describe_entry(fs, _get_entry_path(entry)))


def _format_long_row(row: dict[str, Any]) -> str:
    """Return the line that `vfs ls --long` prints for `row`."""
    mtime = time.strftime("%Y-%m-%d %H:%M", time.localtime(row["mtime"]))
    name = row["name"] + _format_symlink_target(row)
    return f"{stat.filemode(row['mode'])} {row['size']:>10} {mtime} {name}"
