"""Keeping content that the guest has staged and that exists only in its index."""

import hashlib
import os
from contextlib import closing
from typing import Final

from vfs._util.paths import basename, dirname, join
from vfs.backends.traversal import find_host_directory
from vfs.changes.git.command import GitError, split_records
from vfs.changes.git.guest import GuestRepository
from vfs.changes.git.location import Repository
from vfs.changes.git.quarantine import Quarantine, open_quarantine
from vfs.changes.git.staged import get_tree, list_differences, update_index
from vfs.changes.snapshot import snapshot_entry
from vfs.core.file import iter_chunks

_IDENTITY_OPTIONS: Final = "-c", "user.name=vfs", "-c", "user.email=vfs@localhost"


def find_superseded_blobs(guest: GuestRepository) -> set[str]:
    """Return the blobs in the index of `guest` that it may have made and that their files lack.

    The host's repository is not opened, so the result includes blobs that are also committed.
    """
    if not guest.upper.has_entry("index") or not (names := guest.upper.list_entries("objects")):
        return set()
    loose_ids = {name.removeprefix("objects/").replace("/", "") for name in names}
    has_packs = any(name.endswith(".pack") for name in names)
    with open_quarantine(guest.upper.get_format_option()) as quarantine:
        quarantine.copy_index(guest.merged)
        try:
            records = split_records(quarantine.run("ls-files", "-z", "--stage", "--sparse"))
        except GitError:  # the guest's Git cannot read this index either
            return set()
    working_tree = _find_working_tree(guest)
    blob_ids: set[str] = set()
    for record in records:
        info, name = record.split("\t", 1)
        mode, blob_id, stage = info.split()
        if not mode.startswith("100") or stage != "0" or not (has_packs or blob_id in loose_ids):
            continue
        if (
            working_tree is None
            or not {"", ".", ".."}.isdisjoint(name.split("/"))
            or _is_superseded(guest, join(working_tree, name), blob_id, blob_id in loose_ids)
        ):
            blob_ids.add(blob_id)
    return blob_ids


def commit_index(
    guest: GuestRepository,
    quarantine: Quarantine,
    repository: Repository,
    head: str,
    blob_ids: set[str],
) -> str | None:
    """Return a new commit in `quarantine` with what `guest` has staged over its commit `head`.

    Return None unless that includes one of `blob_ids` that the host's `repository` lacks.
    """
    blob_ids = blob_ids - repository.read_object_types(list(blob_ids)).keys()
    if not blob_ids:
        return None
    quarantine.copy_index(guest.merged)
    base = get_tree(quarantine, head)
    options = "--cached", "--ita-invisible-in-index"
    differences = list_differences(quarantine, "diff-index", *options, base)
    entries = {path: entry for path, entry in differences.items() if entry[0]}
    if blob_ids.isdisjoint(blob_id for _, blob_id in entries.values()):
        return None
    quarantine.run("read-tree", base)
    update_index(quarantine, "index", entries)
    (tree,) = quarantine.read_lines("write-tree")
    arguments = "commit-tree", "-m", "Staged changes", *(["-p", head] if head else []), tree
    return quarantine.read_lines(*_IDENTITY_OPTIONS, *arguments)[0]


def _find_working_tree(guest: GuestRepository) -> str | None:
    """Return the path of the working tree of `guest` in its overlay, or None if it is elsewhere."""
    if basename(guest.path) == ".git" and not guest.worktree:
        return dirname(guest.path)
    root, repository = find_host_directory(guest.changes.lower), guest.find_host_repository()
    if root is None or repository is None:
        return None
    path = os.path.relpath(repository.top_level, os.path.realpath(root))
    return None if path.partition("/")[0] in (".", "..") else path


def _is_superseded(guest: GuestRepository, path: str, blob_id: str, is_new: bool) -> bool:
    """Return whether `path` in the overlay of `guest` lacks the content of the blob `blob_id`.

    Unless the blob `is_new`, a file that the guest has not written is assumed to have it.
    """
    entry = snapshot_entry(guest.merged.backend, path)
    if entry is None or not entry.stats.is_file():
        return True
    if not is_new and guest.changes.upper.lstat_or_none(path) is None:
        return False
    digest = hashlib.new(
        "sha1" if len(blob_id) == 40 else "sha256", b"blob %d\0" % entry.stats.size
    )
    with closing(entry.open_content()) as file:
        for chunk in iter_chunks(file):
            digest.update(chunk)
    return digest.hexdigest() != blob_id
