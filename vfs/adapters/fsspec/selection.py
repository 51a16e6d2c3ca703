"""Selects the entries of a bulk operation, and computes the target path of each.

A path that exists is never treated as a glob pattern. The functions accept any fsspec filesystem,
because `put` selects from the local one.
"""

from glob import has_magic
from posixpath import basename, join
from typing import Any

import attrs
from fsspec import AbstractFileSystem
from fsspec.utils import other_paths

from vfs import NotFoundError
from vfs.adapters.fsspec.operations import stringify_path


@attrs.frozen
class TransferStep:
    """The transfer of one entry from `source` to `target`.

    `file_type` is fsspec's name for the type. It is "link" only if the symlink is not followed.
    """

    source: str
    target: str
    file_type: str


def is_path_list(paths: object) -> bool:
    """Return whether `paths` is a list or tuple of paths, rather than a single path."""
    return isinstance(paths, list | tuple)


def ensure_list(paths: Any) -> list[Any]:
    """Return `paths`, which is a single path or several, as a list."""
    return list(paths) if is_path_list(paths) else [paths]


def pair_paths(sources: Any, targets: Any) -> list[tuple[Any, Any]]:
    """Pair each of `sources` with its item in `targets`, or with `targets` as one directory."""
    if is_path_list(targets):
        return list(zip(sources, targets, strict=True))
    return [(source, join(stringify_path(targets) or ".", "")) for source in sources]


def is_pattern(fs: AbstractFileSystem, path: str) -> bool:
    """Return whether `path` contains wildcards and does not exist literally in `fs`."""
    return has_magic(path) and not fs.lexists(path)


def select_entries(
    fs: AbstractFileSystem, path: str, recursive: bool, maxdepth: int | None
) -> dict[str, str]:
    """Return the file types of the entries in `fs` that `path` names or matches, by sorted path.

    If `recursive`, descendants up to `maxdepth` are included. A symlink is followed if `path`
    names it literally, or matches it without `recursive`.
    """
    if not is_pattern(fs, path):
        file_types = {path: fs.info(path)["type"]}
    else:
        file_types = _extract_file_types(fs.glob(path, maxdepth=maxdepth, detail=True))
        if not file_types:
            raise NotFoundError(path)
        if not recursive:
            file_types = {
                match: _resolve_file_type(fs, match, file_type)
                for match, file_type in file_types.items()
            }
        maxdepth = maxdepth and maxdepth - 1
    if recursive and maxdepth != 0:
        for root in [match for match, file_type in file_types.items() if file_type == "directory"]:
            infos = fs.find(root, maxdepth=maxdepth, withdirs=True, detail=True)
            file_types |= _extract_file_types(infos)
            file_types[root] = "directory"
    return dict(sorted(file_types.items()))


def _resolve_file_type(fs: AbstractFileSystem, path: str, file_type: str) -> str:
    """Return `file_type`, or if it is "link", the type of the target of `path` in `fs`."""
    return str(fs.info(path)["type"]) if file_type == "link" else file_type


def _extract_file_types(infos: dict[str, dict[str, Any]]) -> dict[str, str]:
    """Return the file type of each path in `infos`, with "link" for every symlink."""
    return {path: "link" if info.get("islink") else info["type"] for path, info in infos.items()}


def resolve_target(source: str, fs: AbstractFileSystem, target: Any) -> str:
    """Return the path in `fs` to which `source` is transferred.

    It is a child of `target` if that is a directory or ends in a slash, and otherwise `target`.
    """
    path: str = fs._strip_protocol(target)
    if stringify_path(target).endswith("/") or fs.isdir(path):
        name = basename(source)
        return path if name in ("", ".", "..") else join(path, name)
    return path


def plan_transfer(
    source_fs: AbstractFileSystem,
    sources: Any,
    target_fs: AbstractFileSystem,
    targets: Any,
    recursive: bool,
    maxdepth: int | None,
) -> list[TransferStep]:
    """Return the steps that transfer `sources` in `source_fs` to `targets` in `target_fs`.

    `recursive`, `maxdepth` and trailing slashes follow fsspec's rules. Each directory precedes
    its descendants.
    """
    if is_path_list(sources):
        return [
            step
            for source, target in pair_paths(sources, targets)
            for step in plan_transfer(source_fs, source, target_fs, target, recursive, maxdepth)
        ]
    root = source_fs._strip_protocol(sources)
    file_types = select_entries(source_fs, root, recursive, maxdepth)
    if not recursive or maxdepth is not None:
        file_types = {
            path: file_type for path, file_type in file_types.items() if file_type != "directory"
        }
    if not file_types:
        return []
    if is_path_list(targets):
        target_paths = [target_fs._strip_protocol(target) for target in targets]
    elif is_pattern(source_fs, root):
        target_paths = other_paths(
            [*file_types], target_fs._strip_protocol(targets), exists=len(file_types) == 1
        )
    else:
        if stringify_path(sources).endswith("/"):  # This selects only the directory's contents.
            target_root = target_fs._strip_protocol(targets)
        else:
            target_root = resolve_target(root, target_fs, targets)
        prefix_length = len(join(root, ""))
        target_paths = [
            target_root if path == root else join(target_root, path[prefix_length:])
            for path in file_types
        ]
    return [
        TransferStep(path, target_path, file_types[path])
        for path, target_path in zip(file_types, target_paths, strict=True)
    ]
