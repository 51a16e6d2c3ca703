"""Carrying the guest's staged changes over to the host's new `HEAD`."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from vfs._util.paths import dirname, include_ancestors
from vfs.changes.git.command import join_records, split_records
from vfs.changes.git.location import Repository
from vfs.changes.git.quarantine import Quarantine

type TreeEntry = tuple[str, str]
"""A mode and an object id. The mode of a missing entry is `MISSING_MODE`."""

MISSING_MODE = "000000"


def list_differences(
    repository: Repository | Quarantine, *arguments: str, index_path: str | None = None
) -> dict[str, TreeEntry]:
    """Return the new entry of each path that the diff command `arguments` finds in `repository`.

    `index_path` replaces the repository's index. An unmerged path has the mode "".
    """
    variables = {} if index_path is None else {"GIT_INDEX_FILE": index_path}
    options = "--raw", "-z", "--no-renames", "--ignore-submodules=dirty"
    records = split_records(
        repository.run(arguments[0], *options, *arguments[1:], "--", variables=variables)
    )
    differences: dict[str, TreeEntry] = {}
    for info, path in zip(records[::2], records[1::2], strict=True):
        _, mode, _, object_id, status = info.split()
        differences[path] = "" if status == "U" else mode, object_id
    return differences


def update_index(
    repository: Repository | Quarantine, index_path: str, entries: dict[str, TreeEntry]
) -> None:
    """Store `entries`, by path, in the index file `index_path` of `repository`."""
    records = [f"{mode} {object_id}\t{path}" for path, (mode, object_id) in sorted(entries.items())]
    variables = {"GIT_INDEX_FILE": index_path}
    arguments = "update-index", "-z", "--index-info"
    repository.run(*arguments, stdin=join_records(records), variables=variables)


def get_tree(repository: Repository | Quarantine, commit: str | None) -> str:
    """Return `commit`, or if there is none the id of the empty tree in `repository`."""
    return commit or repository.read_lines("hash-object", "-t", "tree", "--stdin")[0]


def build_index(repository: Repository, commit: str) -> bytes:
    """Return an index file with the tree of `commit` in `repository`."""
    with TemporaryDirectory(prefix="vfs-git-") as directory:
        path = f"{directory}/index"
        tree = get_tree(repository, commit)
        repository.run("read-tree", tree, variables={"GIT_INDEX_FILE": path})
        return Path(path).read_bytes()


def rebase_index(repository: Repository, index: bytes, old: str, new: str) -> bytes | None:
    """Return the index of `repository` plus what the guest's `index` stages over the commit `old`.

    Return b"" if that adds nothing, and None if it overlaps the changes from `old` to `new`.
    """
    old, new = get_tree(repository, old), get_tree(repository, new)
    committed = list_differences(repository, "diff-tree", "-r", old, new)
    with TemporaryDirectory(prefix="vfs-git-") as directory:
        path = f"{directory}/index"
        Path(path).write_bytes(index)
        options = "--cached", "--ita-invisible-in-index"
        staged = list_differences(repository, "diff-index", *options, old, index_path=path)
        if any(not mode for mode, _ in staged.values()):
            return None
        overlapping = [name for name in staged if committed.get(name, staged[name]) != staged[name]]
        # If the host has the blob, the user had staged it, and has now committed a later version.
        object_ids = [staged[name][1] for name in overlapping]
        if len(repository.read_object_types(object_ids)) < len(set(object_ids)):
            return None
        staged = {name: entry for name, entry in staged.items() if name not in committed}
        if _has_file_above(staged, committed) or _has_file_above(committed, staged):
            return None
        if not staged:
            return b""
        os.unlink(path)
        with suppress(FileNotFoundError):
            shutil.copy2(f"{repository.git_directory}/index", path)
        update_index(repository, path, staged)
        return Path(path).read_bytes()


def _has_file_above(files: dict[str, TreeEntry], others: dict[str, TreeEntry]) -> bool:
    """Return whether one of `files` exists where an entry of `others` needs a directory."""
    parents = {dirname(path) for path, (mode, _) in others.items() if mode != MISSING_MODE}
    return any(files[path][0] != MISSING_MODE for path in include_ancestors(parents) & files.keys())
