"""`GitDirectory`: reading refs from a Git directory in a backend, without Git and without trust."""

import re
from collections.abc import Iterable
from typing import Final, final

from vfs._util.paths import decode_path, join
from vfs.core.backend import Backend, list_subtree

OBJECT_ID: Final = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_MAX_FILE_BYTES: Final = 256 << 20
_MAX_SYMBOLIC_DEPTH: Final = 5
_COMMON_NAMES: Final = ("lfs", "logs", "objects", "packed-refs", "refs", "reftable", "worktrees")

type Head = tuple[str, str]
"""The ref that `HEAD` resolves to, or "HEAD" if detached, and its commit, or "" if unborn."""


@final
class GitDirectory:
    """The Git directory at `path` of `backend`. No symlink is followed.

    If `worktree` is set, `HEAD`, the index and the like are those of that linked worktree.
    """

    def __init__(self, backend: Backend, path: str, worktree: str = "") -> None:
        self.backend = backend
        self.path = path
        self._own_path = join(path, f"worktrees/{worktree}") if worktree else path

    def get_path(self, name: str) -> str:
        """Return the path in the backend of the entry `name`."""
        return join(self.path if name.partition("/")[0] in _COMMON_NAMES else self._own_path, name)

    def has_entry(self, name: str) -> bool:
        """Return whether the entry `name` exists."""
        return self.backend.lstat_or_none(self.get_path(name)) is not None

    def read_file(self, name: str) -> bytes | None:
        """Return the content of `name`, or None unless it is a regular file."""
        path = self.get_path(name)
        stats = self.backend.lstat_or_none(path)
        is_file = stats is not None and stats.is_file()
        return self.backend.read_file(path, _MAX_FILE_BYTES) if is_file else None

    def read_text(self, name: str) -> str:
        """Return the content of `name` without surrounding whitespace, or "" if it is no file."""
        return decode_path(self.read_file(name) or b"").strip()

    def list_entries(self, name: str) -> list[str]:
        """Return the names of `name` and of everything below it, except for directories."""
        paths = list_subtree(self.backend, self.get_path(name))
        start = len(self.get_path(name)) - len(name)
        return sorted(path[start:] for path in paths if not self.backend.existing(path).is_dir())

    def list_shared_indexes(self) -> list[str]:
        """Return the names of the files that a split index may refer to."""
        names = self.backend.scandir(self._own_path).names
        return [name for name in names if re.fullmatch(rf"sharedindex\.{OBJECT_ID}", name)]

    def get_format_option(self) -> str:
        """Return the `git init` option for the hash function that the object files are named by."""
        is_sha256 = any(re.search("[0-9a-f]{62}", name) for name in self.list_entries("objects"))
        return f"--object-format={'sha256' if is_sha256 else 'sha1'}"

    def list_worktrees(self) -> list[str]:
        """Return the names of the linked worktrees."""
        path = self.get_path("worktrees")
        is_present = _is_directory(self.backend, path)
        return self.backend.scandir(path).list_directories() if is_present else []

    def uses_reftable(self) -> bool:
        """Return whether the refs are stored in the reftable format."""
        return self.has_entry("reftable/tables.list")

    def list_tables(self) -> list[str]:
        """Return the file names in the reftable stack that are safe as a path component."""
        names = self.read_text("reftable/tables.list").split()
        return [name for name in names if re.fullmatch(r"\w[\w.-]{0,200}", name, re.ASCII)]

    def read_packed_refs(self) -> dict[str, str]:
        """Return the object id of each ref in `packed-refs` whose name is safe as a path."""
        matches = re.findall(rf"(?m)^({OBJECT_ID}) (refs/.+)$", self.read_text("packed-refs"))
        return {name: object_id for object_id, name in matches if is_ref_path(name)}

    def read_reflog(self, name: str) -> list[tuple[str, str]]:
        """Return the new commit and the message of each entry of the log `name`, newest first."""
        pattern = rf"(?m)^{OBJECT_ID} ({OBJECT_ID}) [^\t\n]*\t?(.*)$"
        return re.findall(pattern, self.read_text(name))[::-1]

    def read_head(self) -> Head | None:
        """Return what `HEAD` resolves to, or None if it is malformed or in a reftable."""
        name = "HEAD"
        for _ in range(_MAX_SYMBOLIC_DEPTH):
            value = self.read_text(name)
            if not value and name != "HEAD":
                # One search is much faster than parsing every ref.
                before, found, _ = (self.read_text("packed-refs") + "\n").partition(f" {name}\n")
                value = before[before.rfind("\n") + 1 :] if found else ""
                if not value:
                    return name, ""
            if re.fullmatch(OBJECT_ID, value):
                return name, value
            name = value.removeprefix("ref:").strip()
            if not is_ref_path(name):
                break
        return None


def is_ref_path(name: str) -> bool:
    """Return whether `name` is a normalized path below `refs/` with no hidden component."""
    return re.fullmatch(r"refs(/[^/.\0\n][^/\0\n]{0,254}){1,64}", name) is not None


def list_git_directories(upper: Backend, candidates: Iterable[str]) -> list[str]:
    """Return those of `candidates` that are directories of `upper`, with their submodules'."""
    paths = [path for path in candidates if _is_directory(upper, path)]
    stack = [join(path, "modules") for path in paths]
    while stack:
        directory = stack.pop()
        if not _is_directory(upper, directory):
            continue
        for name in upper.scandir(directory).list_directories():
            path = f"{directory}/{name}"
            markers = "HEAD", "index", "objects", "refs", "reftable"
            if any(upper.lstat_or_none(f"{path}/{marker}") for marker in markers):
                paths.append(path)
                stack.append(f"{path}/modules")
            else:  # a submodule's name may have slashes
                stack.append(path)
    return sorted(paths)


def _is_directory(backend: Backend, path: str) -> bool:
    """Return whether `path` is a directory of `backend`."""
    stats = backend.lstat_or_none(path)
    return stats is not None and stats.is_dir()
