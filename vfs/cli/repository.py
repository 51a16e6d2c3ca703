"""Find the repository of a directory whose Git directory lies outside it."""

import os
import pwd
import re
from contextlib import suppress
from pathlib import Path
from typing import Self

from vfs.changes.git.command import GitError
from vfs.changes.git.location import Repository, find_enclosing_repository, follow_pointer


class EnclosingRepository:
    """The repository of a subdirectory, a linked worktree or a submodule, from `repository`.

    `directory` is in the working tree at `top_level`, and `common_directory` has the objects.
    """

    def __init__(self, repository: Repository) -> None:
        self.directory = repository.root
        self.top_level = repository.top_level
        self.common_directory = repository.common_directory

    @classmethod
    def find(cls, directory: str) -> Self | None:
        """Return the repository of the host `directory`, if programs need it and may see it."""
        if os.path.isfile(f"{directory}/.git/HEAD"):
            return None
        repository = find_enclosing_repository(directory)
        try:
            if repository is None or not _is_safe_to_show(repository) or _is_ignored(repository):
                return None
            return cls(repository)
        except OSError:
            return None


def _is_ignored(repository: Repository) -> bool:
    """Return whether `repository` ignores its `root`, which is then no part of that project."""
    if not repository.prefix:
        return False
    path = os.fsencode(f"./{repository.prefix[:-1]}\0")
    arguments = "--no-literal-pathspecs", "check-ignore", "-z", "--stdin"
    with suppress(GitError):  # The host's Git may be missing, or may distrust the owner.
        return bool(repository.run(*arguments, stdin=path, success_codes=(0, 1)))
    return False


def _contains_home_directory(directory: str) -> bool:
    """Return whether `directory` is or contains the home directory of this user or of its owner."""
    homes = [os.path.expanduser("~")]
    for uid in os.geteuid(), os.stat(directory).st_uid:
        with suppress(KeyError):
            homes.append(pwd.getpwuid(uid).pw_dir)
    return any(Path(home).resolve().is_relative_to(directory) for home in homes if home)


def _is_safe_to_show(repository: Repository) -> bool:
    """Return whether `repository` is the project that its `root` belongs to."""
    root, top_level = Path(repository.root), repository.top_level
    common_directory = Path(repository.common_directory)
    if root.is_relative_to(common_directory) or common_directory.is_relative_to(root):
        return False
    # A repository of dotfiles would expose the whole home directory.
    if repository.prefix and _contains_home_directory(top_level):
        return False
    # Anyone can create /tmp/.git.
    if os.lstat(f"{top_level}/.git").st_uid not in (root.stat().st_uid, os.geteuid()):
        return False
    if not (common_directory / "objects").is_dir() or os.path.islink(f"{top_level}/.git"):
        return False
    # An archive or a guest can supply a `.git` file, so the Git directory must point back to it.
    git_directory = repository.git_directory
    if git_directory != repository.common_directory:
        return (
            Path(git_directory).parent == common_directory / "worktrees"
            and follow_pointer(git_directory, "gitdir", "") == f"{top_level}/.git"
        )
    if git_directory == f"{top_level}/.git":
        return True
    config = os.fsdecode((common_directory / "config").read_bytes())
    match = re.search(r'(?m)^\s*worktree\s*=\s*"?(.+?)"?\s*$', config)
    return match is not None and os.path.realpath(common_directory / match[1]) == top_level
