"""`Repository`: where a host directory's repository is, found without starting a process."""

import os
from collections.abc import Mapping
from typing import IO, final

from vfs._util.paths import decode_path
from vfs.backends.traversal import find_host_directory
from vfs.changes.git.command import GitError, join_records, run_git, split_records
from vfs.core.backend import Backend


@final
class Repository:
    """The host repository of the directory `root`, whose working tree starts at `top_level`.

    `prefix` is the path from `top_level` to `root`, empty or ending in a slash. `git_directory`
    and `common_directory` differ in a linked worktree.
    """

    def __init__(self, top_level: str, root: str) -> None:
        self.top_level = top_level
        self.root = root
        self.prefix = "" if root == top_level else os.path.relpath(root, top_level) + "/"
        self.git_directory = follow_pointer(top_level, ".git", "gitdir: ") or f"{top_level}/.git"
        self.common_directory = (
            follow_pointer(self.git_directory, "commondir", "") or self.git_directory
        )

    def run(
        self,
        *arguments: str,
        stdin: bytes | IO[bytes] = b"",
        variables: Mapping[str, str] | None = None,
        success_codes: tuple[int, ...] = (0,),
    ) -> bytes:
        """Call `run_git` in `top_level` with `arguments`, `stdin`, `variables`, `success_codes`.

        Git discovers the repository itself, so that it applies `safe.directory`.
        """
        ceiling = {"GIT_CEILING_DIRECTORIES": os.path.dirname(self.top_level)}
        return run_git(
            self.top_level,
            *arguments,
            stdin=stdin,
            variables=ceiling | dict(variables or {}),
            success_codes=success_codes,
        )

    def read_lines(self, *arguments: str, stdin: bytes = b"") -> list[str]:
        """Return the lines that Git prints for `arguments` and the input `stdin`."""
        return split_records(self.run(*arguments, stdin=stdin), "\n")

    def resolve_revision(self, revision: str) -> str | None:
        """Return the object id of `revision`, or None if it does not exist."""
        output = self.run("rev-parse", "--quiet", "--verify", revision, success_codes=(0, 1))
        return output.decode().strip() or None

    def read_head(self) -> tuple[str, str]:
        """Return the current branch's ref, or "HEAD" if detached, and its commit, or ""."""
        output = self.run("symbolic-ref", "--quiet", "HEAD", success_codes=(0, 1))
        return decode_path(output).strip() or "HEAD", self.resolve_revision("HEAD") or ""

    def read_refs(self) -> dict[str, str]:
        """Return the object id of every ref, by name."""
        lines = self.read_lines("for-each-ref", "--format=%(objectname) %(refname)")
        return {name: object_id for object_id, name in (line.split(" ", 1) for line in lines)}

    def read_object_types(self, object_ids: list[str]) -> dict[str, str]:
        """Return the type of each of `object_ids` that exists."""
        stdin = join_records(object_ids, "\n")
        return parse_object_types(self.read_lines("cat-file", "--batch-check", stdin=stdin))

    def get_format_option(self) -> str:
        """Return the `git init` option that selects this repository's hash function."""
        return "--object-format=" + self.read_lines("rev-parse", "--show-object-format")[0]


def parse_object_types(lines: list[str]) -> dict[str, str]:
    """Return the type of each existing object in the `lines` of `git cat-file --batch-check`."""
    return {fields[0]: fields[1] for fields in map(str.split, lines) if len(fields) == 3}


def find_repository(backend: Backend) -> Repository | None:
    """Return the repository that contains `backend`, if that is a host directory in one."""
    directory = find_host_directory(backend)
    return None if directory is None else find_enclosing_repository(directory)


def find_enclosing_repository(directory: str) -> Repository | None:
    """Return the repository of the nearest `.git` at or above `directory`, on its filesystem."""
    root = top_level = os.path.realpath(directory)
    try:
        device = os.stat(root).st_dev
        while not (os.path.isfile(f"{top_level}/.git/HEAD") or os.path.isfile(f"{top_level}/.git")):
            parent = os.path.dirname(top_level)
            if parent == top_level or os.stat(parent).st_dev != device:
                return None
            top_level = parent
    except OSError:
        return None
    return Repository(top_level, root)


def require_repository(directory: str) -> Repository:
    """Return the repository that contains `directory`. Raise `GitError` if there is none."""
    repository = find_enclosing_repository(directory)
    if repository is None:
        raise GitError("", f"{directory!r} is not in the working tree of a Git repository")
    return repository


def follow_pointer(directory: str, name: str, prefix: str) -> str | None:
    """Return the path that follows `prefix` in the file `name` of `directory`, if it is a file."""
    path = os.path.join(directory, name)
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            target = os.fsdecode(file.read(8192)).rstrip("\r\n").removeprefix(prefix)
        return os.path.realpath(os.path.join(directory, target))
    except OSError, ValueError:
        return None
