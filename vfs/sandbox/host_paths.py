"""Make the host paths that a project has recorded in its own files lead to its mount.

The scripts and editable installs of a virtual environment name the project's host directory, and
the `.git` file of a linked worktree names the repository's. A symlink at that path in the sandbox
exposes nothing new, since it resolves in the `FileSystem`.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from posixpath import join
from typing import Final

from vfs import FileSystem, Filtered
from vfs.adapters.fuse.mounting import is_inside_host_mount
from vfs.backends.traversal import find_host_directory, get_lowest_layer
from vfs.core.traversal import iter_backends
from vfs.errors import FilesystemError
from vfs.sandbox.toolchains import Toolchains
from vfs.sandbox.virtual_environments import is_virtual_environment

_ENVIRONMENT_NAMES: Final = (".venv", "venv", "env")
_MAX_DIRECTORY_ENTRIES: Final = 256
# Containers often have the project at /usr/src/app.
_SYSTEM_PROJECT_PATTERN: Final = (
    r"(?s)/usr/(local/)?+(?!local$|share$|(s?bin|lib\w*|include)(/|$)).+"
)


def link_host_paths(fs: FileSystem, toolchains: Toolchains) -> tuple[dict[str, str], list[str]]:
    """Return the symlinks that the mounts of `fs` need, and the directories to cover with a tmpfs.

    The latter are projects below `/usr`, whose hidden files would otherwise be readable.
    Also add the base interpreter of each project's own virtual environment to `toolchains`.
    """
    mount_paths = {
        directory: mount_path
        for mount_path, backend in fs.mounts.items()
        if (directory := find_host_directory(get_lowest_layer(backend)))
    }
    recorded_directories = list(filter(is_virtual_environment, toolchains.paths))
    git_directories = list(filter(_has_worktrees, mount_paths))
    recorded_directories += git_directories
    for directory, mount_path in mount_paths.items():
        if git_directories and os.path.isfile(f"{directory}/.git"):
            recorded_directories.append(directory)
        for name in _ENVIRONMENT_NAMES:
            environment = f"{directory}/{name}"
            if is_virtual_environment(environment) and _is_listed(fs, join(mount_path, name)):
                recorded_directories.append(directory)
                is_own = _contains_any(os.path.realpath(directory), [os.path.realpath(environment)])
                if is_own and not is_inside_host_mount(fs, Path(directory), writable_only=True):
                    with suppress(ValueError):  # Most commands do not use the environment.
                        toolchains.add_base_interpreter(environment)
    symlinks: dict[str, str] = {}
    covered_directories: list[str] = []
    for directory, mount_path in sorted(mount_paths.items()):
        is_recorded = _contains_any(directory, recorded_directories)
        if any(_contains_any(path, [directory]) for path in (*symlinks, *covered_directories)):
            continue
        if not re.fullmatch(_SYSTEM_PROJECT_PATTERN, directory):
            if is_recorded:
                symlinks |= _link_directory(fs, directory, mount_path, toolchains)
        elif is_recorded or _has_filter(fs):
            covered_directories.append(directory)
            for name in _list_names(fs, mount_path):
                symlinks[f"{directory}/{name}"] = join(mount_path, name)
    return symlinks, covered_directories


def _link_directory(
    fs: FileSystem, host_path: str, target: str, toolchains: Toolchains
) -> dict[str, str]:
    """Return symlinks that lead from `host_path` to `target` in `fs`, around the `toolchains`."""
    if toolchains.is_visible(host_path) or _contains_any(host_path, [*fs.mounts, fs.cwd]):
        return {}
    if _is_listed(fs, host_path):
        return {}
    if not _contains_any(host_path, toolchains.bind_sources):
        return {host_path: target}
    symlinks: dict[str, str] = {}
    for name in _list_names(fs, target):
        symlinks |= _link_directory(fs, f"{host_path}/{name}", join(target, name), toolchains)
    return symlinks


def _list_names(fs: FileSystem, directory: str) -> list[str]:
    """Return the first names in `directory` of `fs`, or none if it cannot be listed."""
    try:
        return fs.readdir(directory)[:_MAX_DIRECTORY_ENTRIES]
    except FilesystemError:
        return []


def _has_filter(fs: FileSystem) -> bool:
    """Return whether any backend of `fs` is a `Filtered`."""
    return any(isinstance(part, Filtered) for part in iter_backends(fs.mounts.values()))


def _has_worktrees(directory: str) -> bool:
    """Return whether the host's `directory` is a Git directory with linked worktrees."""
    return os.path.isdir(f"{directory}/worktrees") and os.path.isfile(f"{directory}/HEAD")


def _contains_any(directory: str, paths: Iterable[str]) -> bool:
    """Return whether any of the absolute `paths` is `directory` or lies below it."""
    return any(f"{path}/".startswith(join(directory, "")) for path in paths)


def _is_listed(fs: FileSystem, path: str) -> bool:
    """Return whether `fs` has an entry at `path`."""
    try:
        fs.lstat(path)
    except FilesystemError:
        return False
    return True
