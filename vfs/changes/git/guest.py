"""`GuestRepository`: one Git directory of an overlay, in each of its layers."""

import os
from typing import final

from vfs._util.paths import dirname, encode_path
from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.changes import OverlayChanges
from vfs.backends.traversal import find_host_directory
from vfs.changes.git.command import run_git
from vfs.changes.git.directory import GitDirectory
from vfs.changes.git.location import Repository, find_enclosing_repository, follow_pointer


@final
class GuestRepository:
    """The Git directory at `path` of `overlay`. Use it inside `unobserved_reads`.

    `merged` is what the guest sees, `upper` is what it wrote, and `lower` is the host's. `path`
    is "" if the overlay is of the Git directory itself. `worktree` names a linked worktree.
    """

    def __init__(self, overlay: Overlay, path: str, worktree: str = "") -> None:
        self.overlay = overlay
        self.path = path
        self.worktree = worktree
        self.changes = OverlayChanges(overlay)
        self.merged = GitDirectory(overlay.owner(), path, worktree)
        self.upper = GitDirectory(self.changes.upper, path, worktree)
        self.lower = GitDirectory(self.changes.lower, path, worktree)

    def find_host_repository(self) -> Repository | None:
        """Return the host repository whose Git directory is `lower`, if there is one."""
        root = find_host_directory(self.changes.lower)
        if root is None or not self.lower.has_entry("HEAD"):
            return None
        git_directory = os.path.normpath(os.path.join(os.path.realpath(root), self.path))
        if self.worktree:
            return _find_worktree(git_directory, self.worktree)
        top_level = os.path.dirname(git_directory)
        if os.path.basename(git_directory) != ".git":  # a submodule
            arguments = "config", "--file", f"{git_directory}/config", "core.worktree"
            output = run_git("/", *arguments, success_codes=(0, 1))
            top_level = os.path.join(git_directory, os.fsdecode(output).removesuffix("\n"))
        repository = find_enclosing_repository(top_level)
        if repository and repository.git_directory == git_directory:
            return repository
        # A bare repository is reached through any of its worktrees.
        names = self.lower.list_worktrees()
        return next(filter(None, (_find_worktree(git_directory, name) for name in names)), None)

    def write_file(self, name: str, content: bytes) -> None:
        """Give the guest's file `name` this `content`, and create its missing ancestors."""
        backend, path = self.merged.backend, self.merged.get_path(name)
        missing_directories: list[str] = []
        directory = dirname(path)
        while backend.lstat_or_none(directory) is None:
            missing_directories.append(directory)
            directory = dirname(directory)
        for directory in reversed(missing_directories):
            backend.mkdir(directory, None)
        backend.write_file(path, content, 0, None)

    def write_line(self, name: str, line: str) -> None:
        """Give the guest's file `name` the single `line`."""
        self.write_file(name, encode_path(line + "\n"))


def is_git_directory(overlay: Overlay) -> bool:
    """Return whether the lower of `overlay` is itself a Git directory on the host."""
    root = find_host_directory(overlay.lower)
    names = "HEAD", "objects", "refs"
    return root is not None and all(os.path.exists(f"{root}/{name}") for name in names)


def _find_worktree(common_directory: str, name: str) -> Repository | None:
    """Return the linked worktree `name` of the host's `common_directory`, if it exists."""
    git_directory = f"{common_directory}/worktrees/{name}"
    git_file = follow_pointer(git_directory, "gitdir", "")
    repository = find_enclosing_repository(os.path.dirname(git_file)) if git_file else None
    return repository if repository and repository.git_directory == git_directory else None
