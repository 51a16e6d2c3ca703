"""Reading the refs that a guest has written, in either storage format."""

import re
from itertools import pairwise
from typing import Final

import attrs

from vfs.changes.git.command import GitError
from vfs.changes.git.directory import OBJECT_ID
from vfs.changes.git.guest import GuestRepository
from vfs.changes.git.quarantine import open_quarantine

REFLOG_PREFIX: Final = "HEAD@{"

# The reflog messages of the commands that create a commit, and of those that only move `HEAD`.
_CREATION_MESSAGE: Final = (
    r"(commit|cherry-pick|revert|am)\b|.*\((pick|continue|reword|squash|fixup)\): |.*: Merge made "
)
_MOVE_MESSAGE: Final = r"(checkout|reset): "
# While a merge or a rebase is stopped, only these name the stash of the uncommitted changes.
_AUTOSTASH_NAMES: Final = "MERGE_AUTOSTASH", "rebase-apply/autostash", "rebase-merge/autostash"

type _Refs = tuple[dict[str, str], list[str], list[tuple[str, str]], str]
"""The refs, the stash commits, the reflog of `HEAD` with the newest entry first, and its commit."""


@attrs.frozen
class GuestRefs:
    """The object id of each of the `refs` that a guest may have changed, by name.

    The names include a detached "HEAD", each "stash@{N}" and autostash, and a "HEAD@{N}" for each
    new commit that a checkout or a reset left. `head` is the commit of `HEAD`, or "" if there is
    none. `created_ids` are the commits that the reflog shows to be made in this repository.
    """

    refs: dict[str, str]
    head: str
    created_ids: set[str]


def read_guest_refs(guest: GuestRepository) -> GuestRefs:
    """Return the refs that `guest` may have changed."""
    is_reftable = guest.merged.uses_reftable()
    refs, stashes, reflog, head = _read_reftable(guest) if is_reftable else _read_files(guest)
    if (stash := refs.pop("refs/stash", None)) and stash not in stashes:
        stashes.insert(0, stash)
    refs |= {f"stash@{{{index}}}": commit for index, commit in enumerate(stashes)}
    for prefix in "", *(f"worktrees/{name}/" for name in guest.upper.list_worktrees()):
        for name in _AUTOSTASH_NAMES:
            if re.fullmatch(OBJECT_ID, value := guest.upper.read_text(prefix + name)):
                refs[prefix + name] = value
    created_ids = {commit for commit, message in reflog if re.match(_CREATION_MESSAGE, message)}
    unnamed_ids = created_ids - set(refs.values())
    for index, ((_, message), (commit, _)) in enumerate(pairwise(reflog), 1):
        if commit in unnamed_ids and re.match(_MOVE_MESSAGE, message):
            unnamed_ids.remove(commit)
            refs[f"{REFLOG_PREFIX}{index}}}"] = commit
    return GuestRefs(refs, head, created_ids)


def _read_files(guest: GuestRepository) -> _Refs:
    """Return the refs and reflogs of `guest`, from the files format."""
    upper, merged = guest.upper, guest.merged
    packed_refs = upper.read_packed_refs()
    refs = {name: value for name, value in packed_refs.items() if merged.read_file(name) is None}
    names = [name for name in upper.list_entries("refs") if not name.endswith(".lock")]
    worktree_names = upper.list_entries("worktrees")
    names += [name for name in worktree_names if re.fullmatch("worktrees/[^/]+/HEAD", name)]
    names += upper.list_entries("HEAD")
    for name in [*names, *upper.list_entries("packed-refs"), *upper.list_entries("logs/refs")]:
        if not upper.backend.existing(upper.get_path(name)).is_file():
            raise GitError("", f"{name!r} is not a regular file")
    for name in names:
        value = upper.read_text(name)
        if re.fullmatch(OBJECT_ID, value.lower()):
            refs[name] = value.lower()
        elif not value.startswith("ref:"):
            raise GitError("", f"the ref {name!r} does not contain an object id")
    head = merged.read_head()
    stashes = [commit for commit, _ in upper.read_reflog("logs/refs/stash")]
    return refs, stashes, upper.read_reflog("logs/HEAD"), "" if head is None else head[1]


def _read_reftable(guest: GuestRepository) -> _Refs:
    """Return the refs and reflogs of `guest`, from the reftable format."""
    if not guest.upper.uses_reftable():
        return {}, [], [], ""
    names = guest.merged.list_tables()
    # Only version 2 of the table format, in the byte after the magic number, can name SHA-256.
    header = (guest.merged.read_file(f"reftable/{names[0]}") or b"") if names else b""
    object_format = "sha256" if header[4:5] == b"\2" and header[24:28] == b"s256" else "sha1"
    with open_quarantine(f"--object-format={object_format}", "--ref-format=reftable") as quarantine:
        quarantine.copy_tables(guest.merged)
        quarantine.copy_objects(guest.upper)
        if repository := guest.find_host_repository():
            quarantine.borrow_objects(repository)
        arguments = "for-each-ref", "--include-root-refs", "--format=%(refname) %(objectname)"
        entries = (line.rsplit(" ", 1) for line in quarantine.read_lines(*arguments))
        prefixes = "refs/", "HEAD", *_AUTOSTASH_NAMES
        refs = {name: value for name, value in entries if name.startswith(prefixes)}
        head = refs.get("HEAD", "")
        if head and quarantine.read_lines("rev-parse", "--symbolic-full-name", "HEAD") != ["HEAD"]:
            del refs["HEAD"]
        has_stash = "refs/stash" in refs
        stashes = quarantine.read_lines("rev-list", "-g", "refs/stash", "--") if has_stash else []
        log_arguments = "log", "-g", "--format=%H %gs", "HEAD", "--"
        entries = (
            line.split(" ", 1) for line in (quarantine.read_lines(*log_arguments) if head else [])
        )
        reflog = [(commit, message) for commit, message in entries]
    return refs, stashes, reflog, head
