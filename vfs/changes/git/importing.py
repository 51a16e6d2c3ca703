"""`import_commits`: keep the guest's commits, tags and stashes in the host repository."""

import re
from typing import Final

import attrs

from vfs._util.paths import basename
from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.changes import OverlayChanges
from vfs.changes.git.command import GitError, join_records
from vfs.changes.git.directory import list_git_directories
from vfs.changes.git.guest import GuestRepository, is_git_directory
from vfs.changes.git.guest_index import commit_index, find_superseded_blobs
from vfs.changes.git.guest_refs import REFLOG_PREFIX, GuestRefs, read_guest_refs
from vfs.changes.git.location import Repository, find_repository
from vfs.changes.git.ownership import preserve_ownership
from vfs.changes.git.quarantine import Quarantine, open_quarantine
from vfs.core.observation import unobserved_reads
from vfs.errors import escape_unprintable

MAX_IMPORTED_REFS: Final = 10_000


@attrs.frozen
class ImportedRef:
    """The new `ref` in the host repository whose working tree is `repository`.

    `commit` is the id that it resolves to, after any tags. `source` is the guest's name for it:
    "HEAD", a branch, a tag, "stash@{0}", "HEAD@{1}", "rebase-merge/autostash" or "index". For a
    repository that the guest created, `source` starts with the path of its Git directory and a
    colon.
    """

    ref: str
    commit: str
    source: str
    repository: str


def import_commits(overlay: Overlay) -> list[ImportedRef]:
    """Copy the commits, tags and stashes that the guest made in `overlay` to the host repository.

    They are verified, with their Git LFS objects, and get new refs under `refs/vfs/`, which are
    returned. Content that exists only in the guest's index becomes a commit too. Nothing that
    exists is changed, and nothing is imported twice. Raise `GitError` if the import fails.
    """
    if not isinstance(overlay, Overlay):
        raise TypeError(f"overlay must be an Overlay, not {type(overlay).__name__}")
    with OverlayChanges(overlay).lock() as changes:
        candidates = [path for path in changes.entries if basename(path) == ".git"]
        candidates += [""] if is_git_directory(overlay) else []
        paths = list_git_directories(changes.upper, candidates)
    imported_refs: list[ImportedRef] = []
    for path in paths:
        try:
            with unobserved_reads():
                imported_refs += _import_repository(GuestRepository(overlay, path))
        except OSError as error:
            raise GitError(
                path,
                f"cannot import the guest's commits from {path!r}: {error}. They are still in the "
                f"overlay: remove the cause and try again, or discard {path!r} to drop them",
            ) from error
    return imported_refs


def _import_repository(guest: GuestRepository) -> list[ImportedRef]:
    """Import the refs that the guest has changed in `guest`, and return the new ones."""
    guest_refs = read_guest_refs(guest)
    refs = _select_changed_refs(guest, guest_refs.refs)
    is_new = not guest.lower.has_entry("HEAD")
    if is_new and (not refs or _is_unchanged_clone(guest, guest_refs, refs)):
        return []
    worktrees = [
        GuestRepository(guest.overlay, guest.path, name) for name in guest.upper.list_worktrees()
    ]
    staged_ids = {each: ids for each in (guest, *worktrees) if (ids := find_superseded_blobs(each))}
    if not refs and not staged_ids:
        return []
    if len(refs) > MAX_IMPORTED_REFS:
        raise GitError("", f"{len(refs)} refs exceed the limit of {MAX_IMPORTED_REFS}")
    repository = find_repository(guest.changes.lower) if is_new else guest.find_host_repository()
    if repository is None:
        raise GitError(
            "", "the lower is not a host directory in a Git repository (`git init` creates one)"
        )
    with open_quarantine(repository.get_format_option()) as quarantine:
        quarantine.copy_objects(guest.upper)
        refs = _select_unsaved_refs(repository, quarantine, refs)
        if not refs and not staged_ids:
            return []
        quarantine.borrow_objects(repository)
        types = quarantine.read_object_types(list(refs.values()))
        for name, object_id in refs.items():
            if object_id not in types:
                raise GitError("", f"the object {object_id} of {name!r} is missing or corrupt")
        refs = _omit_reachable_entries(quarantine, refs)
        for worktree, blob_ids in staged_ids.items():
            _, head = worktree.merged.read_head() or ("", guest_refs.head)
            if commit := commit_index(worktree, quarantine, repository, head, blob_ids):
                refs[f"worktrees/{worktree.worktree}/index" if worktree.worktree else "index"] = (
                    commit
                )
        if not refs:
            return []
        with preserve_ownership(repository):
            quarantine.transfer_objects(guest.upper, repository, list(refs.values()))
            return _create_refs(repository, refs, f"{guest.path}:" if is_new else "")


def _select_changed_refs(guest: GuestRepository, refs: dict[str, str]) -> dict[str, str]:
    """Return those of the `refs` of `guest` that may hold its work, without starting Git."""
    has_objects = guest.upper.has_entry("objects")
    packed_refs = guest.lower.read_packed_refs() if refs else {}
    return {
        name: object_id
        for name, object_id in refs.items()
        if (has_objects or name.startswith("refs/tags/") or not guest.lower.has_entry("HEAD"))
        and not name.startswith(("refs/remotes/", "refs/vfs/"))
        and object_id != (guest.lower.read_text(name) or packed_refs.get(name))
    }


def _is_unchanged_clone(guest: GuestRepository, all_refs: GuestRefs, refs: dict[str, str]) -> bool:
    """Return whether the remote branches or fetched tags in `all_refs` have all of `refs`.

    Both belong to `guest`, which is no clone if it has no remote branch.
    """
    remote_ids = {
        value for name, value in all_refs.refs.items() if name.startswith("refs/remotes/")
    }
    tag_ids = {value for name, value in refs.items() if name.startswith("refs/tags/")}
    object_ids = set(refs.values()) - remote_ids - (tag_ids - all_refs.created_ids)
    if not remote_ids or not object_ids:
        return bool(remote_ids)
    with open_quarantine(guest.upper.get_format_option()) as quarantine:
        quarantine.copy_objects(guest.upper)
        revisions = [*object_ids, *(f"^{object_id}" for object_id in remote_ids)]
        return not quarantine.read_lines(
            "rev-list", "-1", "--ignore-missing", "--stdin", lines=revisions
        )


def _select_unsaved_refs(
    repository: Repository, quarantine: Quarantine, refs: dict[str, str]
) -> dict[str, str]:
    """Return those of `refs` that the guest made and `repository` does not yet retain.

    `quarantine` must have only the guest's objects.
    """
    host_refs = repository.read_refs()
    guest_types = quarantine.read_object_types(list(refs.values()))
    host_types = repository.read_object_types(list(refs.values()))
    # A commit that only the host has is the user's, even if the user has since dropped it.
    shared_ids = [value for value in guest_types if host_types.get(value) == "commit"]
    unsaved_ids = set(refs.values()) - host_types.keys()
    if shared_ids:
        stdin = join_records(shared_ids, "\n")
        unsaved_ids.update(
            repository.read_lines("rev-list", "--stdin", "--not", "--all", stdin=stdin)
        )
        if "refs/stash" in host_refs:
            unsaved_ids.difference_update(repository.read_lines("rev-list", "-g", "refs/stash"))
    # The reflog starts with the user's entries, and may name commits that were pruned.
    new_ids = guest_types.keys() - host_types.keys()
    return {
        name: object_id
        for name, object_id in refs.items()
        if (object_id in new_ids or not name.startswith(REFLOG_PREFIX))
        and _make_ref_name(name, object_id) not in host_refs
        and host_refs.get(name) != object_id
        and (object_id in unsaved_ids or name.startswith("refs/tags/"))
    }


def _omit_reachable_entries(quarantine: Quarantine, refs: dict[str, str]) -> dict[str, str]:
    """Return `refs` without the reflog entries that are ancestors of others in `quarantine`."""
    entry_ids = {value for name, value in refs.items() if name.startswith(REFLOG_PREFIX)}
    if not entry_ids:
        return refs
    revisions = [*entry_ids, *(f"^{value}^@" for value in entry_ids)]
    revisions += [f"^{value}" for value in set(refs.values()) - entry_ids]
    reachable_ids = entry_ids - set(quarantine.read_lines("rev-list", "--stdin", lines=revisions))
    return {name: value for name, value in refs.items() if value not in reachable_ids}


def _create_refs(repository: Repository, refs: dict[str, str], prefix: str) -> list[ImportedRef]:
    """Create a ref in `repository` for each of the guest's `refs`, whose sources get `prefix`."""
    names = {_make_ref_name(name, object_id): name for name, object_id in refs.items()}
    stdin = join_records([f"{refs[name]}^{{}}" for name in names.values()], "\n")
    commits = repository.read_lines("cat-file", "--batch-check=%(objectname)", stdin=stdin)
    commands = [f"create {ref} {refs[name]}" for ref, name in names.items()]
    repository.run("update-ref", "--no-deref", "--stdin", stdin=join_records(commands, "\n"))
    return [
        ImportedRef(
            ref,
            commit,
            escape_unprintable(prefix + re.sub("^refs/(heads|tags)/", "", name)),
            repository.top_level,
        )
        for (ref, name), commit in zip(names.items(), commits, strict=True)
    ]


def _make_ref_name(name: str, object_id: str) -> str:
    """Return the host's ref for the guest's ref `name` at `object_id`.

    It has one component below `refs/vfs/`, so that no ref can be the directory of another.
    """
    name = re.sub(r"^refs/(heads/)?|@\{\d+\}$", "", name)
    label = "-".join(re.findall("[A-Za-z0-9_]+", name))[:100] or "ref"
    return f"refs/vfs/{label}-{object_id[:12]}"
