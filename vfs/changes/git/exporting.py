"""`export_branch`: turn an overlay's changes into a commit on a new branch."""

import os
from collections.abc import Iterable
from pathlib import Path
from stat import S_IXUSR
from tempfile import TemporaryDirectory
from typing import Final

from vfs._util.paths import dirname, encode_path, include_ancestors
from vfs.backends.overlay.backend import Overlay
from vfs.changes.change_set import ChangeSet, EntryPair
from vfs.changes.diff import diff
from vfs.changes.git.command import GitError, join_records, split_records
from vfs.changes.git.guest import GuestRepository
from vfs.changes.git.guest_refs import read_guest_refs
from vfs.changes.git.location import Repository, find_repository, require_repository
from vfs.changes.git.merge_base import needs_filter, read_attributes
from vfs.changes.git.ownership import preserve_ownership
from vfs.changes.git.quarantine import open_quarantine
from vfs.changes.git.staged import MISSING_MODE, TreeEntry, get_tree, list_differences, update_index
from vfs.changes.protected import find_protected_paths
from vfs.changes.snapshot import EntrySnapshot, snapshot_entry
from vfs.core.observation import unobserved_reads
from vfs.errors import ConflictError, OutsideLinkError

_SUBMODULE_MODE: Final = "160000"
_SYMLINK_MODE: Final = "120000"
_DEFAULT_IDENTITY: Final = {"NAME": "vfs", "EMAIL": "vfs@localhost"}

type _Files = dict[str, EntrySnapshot | None]


def export_branch(
    overlay: Overlay,
    repo: str | os.PathLike[str],
    branch: str,
    *,
    message: str,
    include_protected: bool = False,
    gitignore: bool = True,
    exclude: Iterable[str] = (),
    allow_outside_links: bool = False,
) -> str:
    """Create `branch` in the host repository `repo` with the changes of `overlay`.

    Return the id of its commit, which has `message`. The parent is the guest's `HEAD` if the guest
    made commits, and otherwise the host's. If no change remains after the guest's commits, the
    branch points to the last of them. The working tree, index, `HEAD` and overlay do not change.

    `include_protected`, `gitignore` and `exclude` are as for `diff`, and `allow_outside_links` is
    as for `commit`. Raise `GitError` if `branch` exists, and `ConflictError` if the commit would
    revert one of the user's.
    """
    if not isinstance(overlay, Overlay):
        raise TypeError(f"overlay must be an Overlay, not {type(overlay).__name__}")
    if not message.strip() or "\0" in message:
        raise ValueError(f"message must be text that is not blank, not {message!r}")
    repository = require_repository(os.fspath(repo))
    lower_repository = find_repository(overlay.lower)
    is_lower = False
    if lower_repository is not None and lower_repository.top_level == repository.top_level:
        repository, is_lower = lower_repository, True
    ref = _validate_branch(repository, branch)
    changes = diff(
        overlay, include_protected=include_protected, gitignore=gitignore, exclude=exclude
    )
    if changes._escaping_paths and not allow_outside_links:
        raise OutsideLinkError.from_paths(changes._escaping_paths)
    guest = GuestRepository(overlay, ".git")
    with unobserved_reads(), preserve_ownership(repository):
        host_commit = repository.read_head()[1]
        guest_commit = _import_head(repository, guest, host_commit)
        parent = guest_commit or host_commit
        entries = _read_tree(repository, parent)
        updates = _store_changes(repository, changes, entries)
        if guest_commit:
            corrections = _correct_commits(
                repository, guest, changes, parent, host_commit, include_protected
            )
            updates = corrections | updates
        else:
            _check_conflicts(repository, changes, entries, is_lower)
        tree = _write_tree(repository, parent, updates)
        is_complete = guest_commit and tree == repository.resolve_revision(f"{parent}^{{tree}}")
        commit = guest_commit if is_complete else _write_commit(repository, tree, parent, message)
        command = encode_path(f"create {ref} {commit}\n")
        repository.run("update-ref", "--no-deref", "--stdin", stdin=command)
    return commit


def _validate_branch(repository: Repository, branch: str) -> str:
    """Return the ref of `branch`. Raise unless it is a valid name that `repository` lacks."""
    ref = f"refs/heads/{branch}"
    if (
        branch in {"HEAD", "@"}
        or branch.startswith("-")
        or "\0" in branch
        or repository.run("check-ref-format", "--normalize", ref, success_codes=(0, 1))
        != encode_path(ref + "\n")
    ):
        raise ValueError(f"branch is not a valid Git branch name: {branch!r}")
    if ref in repository.read_refs() or ref == repository.read_head()[0]:
        raise GitError("", f"the branch {branch!r} already exists: choose another name")
    return ref


def _import_head(repository: Repository, guest: GuestRepository, host_commit: str) -> str:
    """Copy the `HEAD` of `guest` to `repository` and return it, if the guest made that commit.

    Otherwise, or if `host_commit` already includes it, return "".
    """
    has_objects = guest.upper.has_entry("objects") and not repository.prefix
    commit = read_guest_refs(guest).head if has_objects else ""
    if commit in {"", host_commit}:
        return ""
    with open_quarantine(repository.get_format_option()) as quarantine:
        quarantine.copy_objects(guest.upper)
        if not quarantine.read_object_types([commit]) and repository.read_object_types([commit]):
            return ""
        quarantine.borrow_objects(repository)
        quarantine.transfer_objects(guest.upper, repository, [commit])
    exclusions = [f"^{host_commit}"] if host_commit else []
    return commit if repository.read_lines("rev-list", "-1", commit, *exclusions, "--") else ""


def _read_tree(repository: Repository, commit: str) -> dict[str, TreeEntry]:
    """Return the entries of `commit` in `repository` by path. It is "" on an unborn branch."""
    records = split_records(repository.run("ls-tree", "-rz", commit)) if commit else []
    entries = (record.split("\t", 1) for record in records)
    return {path: (info.split()[0], info.split()[2]) for info, path in entries}


def _store_changes(
    repository: Repository, changes: ChangeSet, entries: dict[str, TreeEntry]
) -> dict[str, TreeEntry]:
    """Store the new files of `changes` in `repository`, and return the updates to `entries`."""
    pairs = {
        repository.prefix + pair.path: pair
        for pair in changes._pairs
        if _get_file(pair.old) or _get_file(pair.new)
    }
    for path in include_ancestors({dirname(path) for path in pairs}):
        if entries.get(path, ("", ""))[0] == _SUBMODULE_MODE:
            raise GitError(
                "", f"a branch cannot hold the changes inside the submodule {path!r}: exclude it"
            )
    updates = _hash_files(repository, {path: pair.new for path, pair in pairs.items()}, "-w")
    for path, pair in pairs.items():
        # The filesystem may not store the executable bit, or the user may have changed it.
        has_same_mode = pair.old and pair.new and pair.old.stats.mode == pair.new.stats.mode
        mode = entries.get(path, ("", ""))[0]
        if has_same_mode and mode.startswith("100") and updates[path][0].startswith("100"):
            updates[path] = mode, updates[path][1]
    return updates


def _correct_commits(
    repository: Repository,
    guest: GuestRepository,
    changes: ChangeSet,
    commit: str,
    host: str,
    include_protected: bool,
) -> dict[str, TreeEntry]:
    """Return updates to the paths that `guest` committed up to `commit`, but that are no changes.

    A path that `changes` skips gets its version from the merge base with the commit `host`. A
    path that the guest has since restored or removed gets its current version.

    The guest can commit a path without writing its file, which `diff` then never examines. Such a
    path is reverted too if it became a symlink, or is protected without `include_protected`.
    """
    output = repository.run("merge-base", commit, host, success_codes=(0, 1)) if host else b""
    base = get_tree(repository, output.decode().strip())
    originals = list_differences(repository, "diff-tree", "-r", commit, base)
    skipped_paths = {change.path for change in changes.skipped}
    committed = _read_tree(repository, commit)
    files: _Files = {}
    unexamined_pairs: list[EntryPair] = []
    for path in originals.keys() - skipped_paths - {change.path for change in changes}:
        current = snapshot_entry(guest.merged.backend, path)
        if guest.changes.upper.lstat_or_none(path) or (
            current is None and committed.get(path, ("", ""))[0] != _SUBMODULE_MODE
        ):
            files[path] = current
        elif current is not None:
            unexamined_pairs.append(EntryPair(path, current, current))
            if committed.get(path, ("", ""))[0] == _SYMLINK_MODE and (
                not current.symlink
                or repository.run("cat-file", "blob", committed[path][1]) != current.read_content()
            ):
                skipped_paths.add(path)
    if not include_protected:
        skipped_paths |= find_protected_paths(guest.changes.lower, unexamined_pairs)
    files = {path: file for path, file in files.items() if not (file and file.stats.is_dir())}
    reverted = {path: entry for path, entry in originals.items() if path in skipped_paths}
    return reverted | _hash_files(repository, files, "-w")


def _check_conflicts(
    repository: Repository, changes: ChangeSet, entries: dict[str, TreeEntry], is_lower: bool
) -> None:
    """Raise `ConflictError` if one of `changes` would revert a committed entry of `entries`.

    Unless `repository` `is_lower`, every change must start from the committed version.
    """
    pairs = [pair for pair in changes._pairs if pair.conflict or not is_lower]
    bases = _hash_files(repository, {repository.prefix + pair.path: pair.old for pair in pairs})
    paths = [
        pair.path
        for pair in pairs
        if (path := repository.prefix + pair.path) in entries
        and (not pair.has_patch or entries[path][1] != bases[path][1])
    ]
    if paths:
        raise ConflictError.from_paths(paths)


def _hash_files(repository: Repository, files: _Files, *options: str) -> dict[str, TreeEntry]:
    """Return the entry of each of `files`, as `git hash-object` with `options` computes it.

    The attributes and filters of the host's `repository` apply, as in `git add`.
    """
    missing_entry = MISSING_MODE, "0" * len(get_tree(repository, None))
    entries = dict.fromkeys(files, missing_entry)
    attributes = read_attributes(repository, list(files))
    modes: dict[str, str] = {}
    with TemporaryDirectory(prefix="vfs-git-") as directory:
        for path, snapshot in files.items():
            if (file := _get_file(snapshot)) is None:
                continue
            content = file.read_content()
            file_mode = "100755" if file.stats.mode & S_IXUSR else "100644"
            mode = _SYMLINK_MODE if file.symlink else file_mode
            if not file.symlink and (b"\r" in content or needs_filter(attributes[path])):
                arguments = "hash-object", *options, f"--path={path}", "--stdin"
                entries[path] = mode, repository.read_lines(*arguments, stdin=content)[0]
            else:  # one process hashes all files that need no conversion
                Path(directory, str(len(modes))).write_bytes(content)
                modes[path] = mode
        stdin = join_records([f"{directory}/{index}" for index in range(len(modes))], "\n")
        arguments = "hash-object", *options, "--no-filters", "--stdin-paths"
        object_ids = repository.read_lines(*arguments, stdin=stdin)
    return entries | dict(zip(modes, zip(modes.values(), object_ids, strict=True), strict=True))


def _get_file(snapshot: EntrySnapshot | None) -> EntrySnapshot | None:
    """Return `snapshot` if it is a regular file or a symlink, which Git can store."""
    return snapshot if snapshot and (snapshot.stats.is_file() or snapshot.symlink) else None


def _write_tree(repository: Repository, parent: str, updates: dict[str, TreeEntry]) -> str:
    """Store the tree of the commit `parent` with `updates` in `repository`, and return its id."""
    with TemporaryDirectory(prefix="vfs-git-") as directory:
        variables = {"GIT_INDEX_FILE": f"{directory}/index"}
        repository.run("read-tree", get_tree(repository, parent), variables=variables)
        update_index(repository, variables["GIT_INDEX_FILE"], updates)
        tree = repository.run("write-tree", variables=variables).decode().strip()
    entries = _read_tree(repository, tree)
    for path, (mode, _) in updates.items():
        if mode != MISSING_MODE and path not in entries:  # `update-index` only warns
            raise GitError("", f"Git does not accept the path {path!r}: rename or exclude it")
    return tree


def _write_commit(repository: Repository, tree: str, parent: str, message: str) -> str:
    """Store a commit of `tree` with `parent`, if any, and `message`, and return its id."""
    variables = {
        f"GIT_{role}_{field}": value
        for role in ("AUTHOR", "COMMITTER")
        if not repository.run("var", f"GIT_{role}_IDENT", success_codes=(0, 128))
        for field, value in _DEFAULT_IDENTITY.items()
    }
    arguments = "commit-tree", "--no-gpg-sign", *(["-p", parent] if parent else []), tree
    stdin = encode_path(message.rstrip("\n") + "\n")
    return repository.run(*arguments, stdin=stdin, variables=variables).decode().strip()
