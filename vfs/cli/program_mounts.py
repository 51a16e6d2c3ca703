"""Surround the default mount with the rest of its repository, so that Git works in programs."""

import os
from collections.abc import Callable
from functools import partial
from posixpath import join, normpath
from typing import Final

import vfs
from vfs.cli.context import CommandContext
from vfs.cli.filters import GuestFilter, list_private_patterns
from vfs.cli.mounts import DEFAULT_MOUNT

_REPOSITORY_ROOT: Final = "/repository"


def build_program_filesystem(
    context: CommandContext, fs: vfs.FileSystem
) -> tuple[vfs.FileSystem, str, Callable[[], None]]:
    """Return the filesystem for programs, the default mount's path in it, and a rescan function.

    That is `fs`, the guest's filesystem in `context`, unless it has an enclosing repository. Then
    the Git directory is added under an overlay, and the rest of the working tree read-only, in
    the same relative positions as on the host. The function hides the secrets that have appeared.
    """
    repository, git_overlay = context.enclosing_repository, context.git_overlay
    if repository is None or git_overlay is None or _matches_git_directory(context.hide_patterns):
        return fs, DEFAULT_MOUNT, partial(context.guest_filter.apply_filters, context.guest_fs)
    base = os.path.commonpath([repository.top_level, repository.common_directory])
    workspace_path, top_level_path, git_path = (
        normpath(join(_REPOSITORY_ROOT, os.path.relpath(directory, base)))
        for directory in (repository.directory, repository.top_level, repository.common_directory)
    )
    git_backend: vfs.Backend = git_overlay
    if patterns := list_private_patterns(repository.common_directory, context.state_path):
        git_backend = vfs.Filtered(git_backend, hide=patterns)
    if _matches_git_directory(context.read_only_patterns):
        git_backend = vfs.ReadOnly(git_backend)
    outer_paths = {top_level_path} - {workspace_path}
    outer_mounts = {path: vfs.ReadOnly(vfs.Host(repository.top_level)) for path in outer_paths}
    outer_fs = vfs.FileSystem(outer_mounts)
    options = context.hide_patterns, (), context.allow_secrets, context.state_path
    outer_filter = GuestFilter(outer_mounts, *options)
    outer_filter.apply_filters(outer_fs, workspace_path)
    mounts = {git_path: git_backend, workspace_path: fs.mounts[DEFAULT_MOUNT]}
    mounts |= {path: outer_fs.mounts[path] for path in outer_paths}
    root = vfs.Memory()
    vfs.FileSystem({"/": root}).raw.symlink(workspace_path[1:], DEFAULT_MOUNT)
    program_fs = vfs.FileSystem({"/": vfs.ReadOnly(root), **mounts}, cwd=workspace_path)

    def hide_new_secrets() -> None:
        """Scan the whole working tree again, and replace the mounts whose filters have changed."""
        context.guest_filter.apply_filters(context.guest_fs)
        outer_filter.apply_filters(outer_fs, workspace_path)
        backends = {workspace_path: context.guest_fs.mounts[DEFAULT_MOUNT]}
        backends |= {path: outer_fs.mounts[path] for path in outer_paths}
        for path, backend in backends.items():
            if program_fs.mounts[path] is not backend:
                program_fs.mounts.mount(path, backend)

    return program_fs, workspace_path, hide_new_secrets


def _matches_git_directory(patterns: list[str]) -> bool:
    """Return whether the gitignore `patterns` match the files of a `.git` directory."""
    memory = vfs.Memory()
    memory.mkdir(".git", None)
    memory.write_file(".git/HEAD", b"", 0, None)
    return not vfs.FileSystem({"/": vfs.Filtered(memory, hide=patterns)}).exists("/.git/HEAD")
