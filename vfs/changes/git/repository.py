"""What a diff or a commit asks about the Git repository that a backend belongs to.

Each function returns nothing if the backend is not a host directory in a repository, or if Git is
missing or fails.
"""

import os
from collections.abc import Iterable
from contextlib import suppress

from vfs._util.paths import dirname, join
from vfs.backends.traversal import find_host_directory
from vfs.changes.git.command import GitError, split_records
from vfs.changes.git.location import Repository, find_enclosing_repository, find_repository
from vfs.core.backend import Backend
from vfs.core.observation import unobserved_reads
lazy from vfs.changes.git.merge_base import make_pathspecs, read_earlier_contents


def list_tracked_paths(backend: Backend, paths: list[str]) -> set[str] | None:
    """Return those of `paths` in `backend` that are in Git's index, or None if that is unknown."""
    groups = group_by_repository(backend, paths)
    if not groups:
        return None if find_repository(backend) is None else set()
    tracked_paths: set[str] = set()
    for repository, names in groups:
        try:
            output = repository.run("ls-files", "-z", *make_pathspecs(repository, names))
        except GitError:
            return None
        tracked_paths.update(names[name] for name in split_records(output) if name in names)
    return tracked_paths


def read_tracked_contents(lower: Backend, epochs: dict[str, int]) -> dict[str, bytes]:
    """Return, for each path of `lower` in `epochs`, a Git blob from before its time in `epochs`.

    The blob has the line endings of the working tree. A path is omitted if its blob is not
    certain, is larger than 4 MiB, or needs a filter other than Git LFS.
    """
    contents: dict[str, bytes] = {}
    for repository, names in group_by_repository(lower, epochs):
        with suppress(OSError):
            blobs = read_earlier_contents(repository, {name: epochs[names[name]] for name in names})
            contents |= {names[name]: blob for name, blob in blobs.items()}
    return contents


def group_by_repository(
    backend: Backend, paths: Iterable[str]
) -> list[tuple[Repository, dict[str, str]]]:
    """Return the innermost repository of each of `paths` in `backend`, with its paths.

    Each dictionary maps a path from the top of that repository to the path in `backend`.
    """
    root = find_host_directory(backend)
    if root is None:
        return []
    owners = {"": ""}
    paths_by_owner: dict[str, list[str]] = {}
    with unobserved_reads():
        for path in filter(None, paths):
            unknown_directories: list[str] = []
            directory = dirname(path)
            while directory not in owners:
                unknown_directories.append(directory)
                directory = dirname(directory)
            owner = owners[directory]
            for directory in reversed(unknown_directories):
                with suppress(OSError):
                    if backend.lstat_or_none(join(directory, ".git")) is not None:
                        owner = directory
                owners[directory] = owner
            paths_by_owner.setdefault(owner, []).append(path)
    groups: list[tuple[Repository, dict[str, str]]] = []
    for owner, owned_paths in paths_by_owner.items():
        if repository := find_enclosing_repository(os.path.join(root, owner)):
            start = len(owner) + 1 if owner else 0
            names = {repository.prefix + path[start:]: path for path in owned_paths}
            groups.append((repository, names))
    return groups
