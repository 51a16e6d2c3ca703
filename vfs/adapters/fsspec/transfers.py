"""Executes and validates the steps of a copy, a move or a download."""

import os
from collections.abc import Callable
from pathlib import Path
from posixpath import basename, dirname
from typing import Any

from vfs import CrossBackendRenameError, FileSystem, NotFoundError, PathEscapesAuthorityError
from vfs.adapters.fsspec.selection import TransferStep


def create_with_parents[T](
    fs: FileSystem, path: str, create: Callable[[], T], source: str | None = None
) -> T:
    """Return `create()`, which creates `path` in `fs`. On ENOENT, create its parents and retry.

    If `source`, the path that `create` reads, is missing, raise the error and create nothing.
    """
    try:
        return create()
    except NotFoundError:
        if source is not None:
            fs.lstat(source)
        if not dirname(path):
            raise
    fs.mkdir(dirname(path), recursive=True)
    return create()


def copy_entry(fs: FileSystem, step: TransferStep) -> None:
    """Copy the entry of `step` in `fs`. A directory is created empty, and a symlink recreated."""
    source, target = step.source, step.target
    if step.file_type == "directory":
        fs.mkdir(target, recursive=True)
    elif step.file_type == "link":
        symlink = fs.raw.readlink(source)
        # The symlink is staged and renamed, so an existing `target` survives if it is rejected.
        staging_path = f"{target.removesuffix(basename(target))}.link-{os.urandom(8).hex()}"
        create_with_parents(fs, target, lambda: fs.raw.symlink(symlink, staging_path))
        try:
            fs.rename(staging_path, target)
        finally:
            fs.rm(staging_path, force=True)
    else:
        create_with_parents(fs, target, lambda: fs.copy_file(source, target), source)


def move_entry(fs: FileSystem, source: str, target: str) -> None:
    """Rename `source` to `target` in `fs`. Across mounts, copy all entries, then remove them."""
    try:
        return create_with_parents(fs, target, lambda: fs.rename(source, target), source)
    except CrossBackendRenameError:
        pass
    entries: dict[str, Any] = {"": fs.lstat(source)}  # By the path suffix after `source`.
    if entries[""].is_dir():
        for entry in fs.readdir(source, recursive=True, with_file_types=True):
            entries[f"{entry.parent_path}/{entry.name}"[len(source) :]] = entry
    for suffix, entry in entries.items():
        file_type = "directory" if entry.is_dir() else "link" if entry.is_symlink() else "file"
        copy_entry(fs, TransferStep(source + suffix, target + suffix, file_type))
    for suffix in reversed(entries):
        fs.rm(source + suffix)


def move_entries(fs: FileSystem, steps: list[TransferStep]) -> None:
    """Move the entries of `steps` in `fs`, except those already moved with their directory.

    In `steps`, each directory must precede its descendants.
    """
    moved_directories: set[str] = set()
    for step in steps:
        if dirname(step.source) not in moved_directories:
            move_entry(fs, step.source, step.target)
        if step.file_type == "directory":
            moved_directories.add(step.source)


def check_containment(steps: list[TransferStep], roots: list[str]) -> None:
    """Raise `PathEscapesAuthorityError` if a host target in `steps` resolves outside `roots`.

    Both a `..` component and a symlink on the host can cause this.
    """
    real_roots = {Path(os.path.realpath(root)) for root in roots}
    for step in steps:
        real_target = Path(os.path.realpath(step.target))
        if real_roots.isdisjoint([real_target, *real_target.parents]):
            raise PathEscapesAuthorityError(step.source)
