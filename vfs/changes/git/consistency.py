"""Keeping the repository that a guest sees consistent while the host's changes.

Once the guest has written to a Git directory, its `HEAD`, branch and index are all pinned in the
upper, and the host's `HEAD` at that time is recorded as the *base*. Before a later command, the
three move to the host's new `HEAD` together if that loses nothing, and otherwise stay.
"""

from contextlib import suppress
from typing import Final

from vfs._util.hashing import hash_bytes
from vfs._util.paths import decode_path, encode_path, join
from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.changes import OverlayChanges
from vfs.backends.overlay.records import Baseline, BaselineState
from vfs.backends.traversal import find_host_directory
from vfs.changes.git.directory import Head, is_ref_path, list_git_directories
from vfs.changes.git.guest import GuestRepository, is_git_directory
from vfs.changes.snapshot import snapshot_entry
from vfs.core.observation import unobserved_reads
from vfs.core.types import Attributes
from vfs.errors import LinkFound
lazy from vfs.changes.git.staged import build_index, get_tree, list_differences, rebase_index

# The base is the baseline of this name, which no file has. So it is forked, saved and discarded
# with the Git directory, but is never a change.
_BASE_NAME: Final = "vfs-base"
_TABLE_LIST: Final = "reftable/tables.list"
_OPERATION_MARKERS: Final = (
    "index.lock",
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "BISECT_LOG",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
)
_MAX_CACHED_HEADS: Final = 256
_MAX_SEARCHED_DIRECTORIES: Final = 64
_MAX_LISTED_DIRECTORY_BYTES: Final = 16 << 10

# The host's `HEAD` when the running command started, by `OverlayChanges.state_id`.
_starting_heads: Final[dict[int, Head | None]] = {}
# The host's `HEAD` that programs see even after it moves, by `OverlayChanges.state_id` and the
# path of that `HEAD`.
_frozen_heads: Final[dict[int, dict[str, Head]]] = {}
# Only Git can read a reftable. The key is the list of tables, whose names are random.
_reftable_heads: Final[dict[bytes | None, Head]] = {}


def prepare_repository(overlay: Overlay) -> None:
    """Make each repository in `overlay` consistent. Call it before a program starts.

    It raises no `OSError`: a repository that cannot be updated stays as the guest left it.
    """
    with unobserved_reads(), suppress(OSError, LinkFound):
        root = GuestRepository(overlay, ".git")
        _store_bounded(_starting_heads, root.changes.state_id, root.lower.read_head())
        for guest in _list_changed_repositories(overlay):
            with suppress(OSError, LinkFound):
                _pin_head(guest, None)
                _follow_host(guest)


def pin_repository(overlay: Overlay) -> None:
    """Pin `HEAD` and the index of each changed repository in `overlay`, after a program wrote."""
    with unobserved_reads(), suppress(OSError, LinkFound):
        starting_head = _starting_heads.pop(OverlayChanges(overlay).state_id, None)
        for guest in _list_changed_repositories(overlay):
            with suppress(OSError, LinkFound):
                _pin_head(guest, starting_head if guest.path == ".git" else None)


def freeze_head(overlay: Overlay, path: str = ".git", worktree: str = "") -> list[str]:
    """Record that programs see the host's `HEAD` in `overlay` as it is now, until `release_head`.

    It is that of the Git directory `path`, or of its linked `worktree`. Return the paths of the
    files that the caller must keep unchanged for programs. A driver that learns of a write only
    later needs this, since it cannot tell which index the program had read.
    """
    with unobserved_reads(), suppress(OSError, LinkFound):
        guest = GuestRepository(overlay, path, worktree)
        if (head := _read_host_head(guest)) is not None:
            get_path = guest.lower.get_path
            _frozen_heads.setdefault(guest.changes.state_id, {})[get_path("HEAD")] = head
            return list(map(get_path, ("index", "HEAD", head[0], "packed-refs", _TABLE_LIST)))
    return []


def find_other_repositories(overlay: Overlay) -> list[tuple[str, str]]:
    """Return the `path` and `worktree` for `freeze_head` of each repository but the root's `.git`.

    These are the submodules of the host directory below `overlay`, and its nested repositories
    among the directories nearest its root.
    """
    if find_host_directory(overlay.lower) is None:
        return []
    lower = OverlayChanges(overlay).lower
    with unobserved_reads(), suppress(OSError, LinkFound):
        if is_git_directory(overlay):
            names = GuestRepository(overlay, "").lower.list_worktrees()
            return [("", name) for name in ["", *names[:_MAX_SEARCHED_DIRECTORIES]]]
        directories = [""]
        for directory in directories:
            if "/" in directory or len(directories) > _MAX_SEARCHED_DIRECTORIES:
                break
            with suppress(OSError, LinkFound):
                if lower.existing(directory).size <= _MAX_LISTED_DIRECTORY_BYTES:
                    names = lower.scandir(directory).list_directories()
                    directories += [join(directory, name) for name in names if name != ".git"]
        candidates = [join(each, ".git") for each in directories[: _MAX_SEARCHED_DIRECTORIES + 1]]
        paths: list[str] = []
        for candidate in candidates:
            with suppress(OSError, LinkFound):
                paths += list_git_directories(lower, [candidate])
        return [(path, "") for path in paths if path != ".git"][:_MAX_SEARCHED_DIRECTORIES]
    return []


def release_head(overlay: Overlay) -> None:
    """Undo `freeze_head` for `overlay`."""
    _frozen_heads.pop(OverlayChanges(overlay).state_id, None)


def _list_changed_repositories(overlay: Overlay) -> list[GuestRepository]:
    """Return the lower's repositories in `overlay` that the guest has written to."""
    upper = OverlayChanges(overlay).upper
    if is_git_directory(overlay):
        root = GuestRepository(overlay, "")
        if not upper.scandir("").names:
            return []
        # The reftable stacks of linked worktrees are not pinned.
        names = [] if root.lower.uses_reftable() else root.upper.list_worktrees()
        guests = [GuestRepository(overlay, "", name) for name in names] or [root]
        return [guest for guest in guests if guest.lower.has_entry("HEAD")]
    paths = list_git_directories(upper, _list_git_candidates(overlay))
    # A command such as `git status` leaves the directory empty, after it has removed its lock file.
    guests = [GuestRepository(overlay, path) for path in paths if upper.scandir(path).names]
    return [guest for guest in guests if guest.lower.has_entry("HEAD")]


def _list_git_candidates(overlay: Overlay) -> list[str]:
    """Return the `.git` directories in the upper of `overlay` whose parents the lower has too.

    Only a host directory is searched for nested repositories, since only there can `HEAD` move.
    """
    changes = OverlayChanges(overlay)
    if find_host_directory(changes.lower) is None:
        return [".git"]
    paths, stack = [], [""]
    while stack:
        directory = stack.pop()
        with suppress(OSError, LinkFound):  # another thread may remove the directory
            names = changes.upper.scandir(directory).list_directories()
            if names and changes.lower.lstat_or_none(directory) is not None:
                paths += [join(directory, ".git")] if ".git" in names else []
                stack += [join(directory, name) for name in names if name != ".git"]
    return paths


def _pin_head(guest: GuestRepository, starting_head: Head | None) -> None:
    """Copy up what `guest` still shares with the host, as it was at the base.

    If no base is recorded, it is the host's `HEAD`, or `starting_head` if that has moved since the
    guest wrote its index.
    """
    if not guest.merged.has_entry("HEAD"):
        return
    is_reftable = guest.lower.uses_reftable()
    if is_reftable:
        _pin_tables(guest)
    base = _read_base(guest)
    if base is None:
        base = _read_host_head(guest)
        if starting_head not in {None, base} and _has_outdated_index(guest):
            base = starting_head
        frozen_heads = _frozen_heads.get(guest.changes.state_id, {})
        base = frozen_heads.get(guest.lower.get_path("HEAD"), base)
        if base is None:
            return
        _write_base(guest, base)
    if not is_reftable:
        _pin_refs(guest, base)
    if not guest.upper.has_entry("index") and guest.merged.has_entry("index"):
        if _read_host_head(guest) == base:
            _copy_up(guest, "index")
        elif repository := guest.find_host_repository():
            guest.write_file("index", build_index(repository, base[1]))


def _has_outdated_index(guest: GuestRepository) -> bool:
    """Return whether the host's index has changed since `guest` got its own."""
    path = guest.merged.get_path("index")
    baseline = guest.changes.snapshot_metadata().baselines.get(path)
    current = snapshot_entry(guest.changes.lower, path)
    return guest.upper.has_entry("index") and not (
        baseline and current and current.matches_baseline(baseline)
    )


def _pin_refs(guest: GuestRepository, base: Head) -> None:
    """Give `guest` its own `HEAD` and branch file, with the values of `base` if it has none."""
    base_ref, base_commit = base
    if not guest.upper.has_entry("HEAD"):
        guest.write_line("HEAD", base_commit if base_ref == "HEAD" else f"ref: {base_ref}")
    head = guest.merged.read_head()
    if head is None or not head[1] or guest.upper.has_entry(head[0]):
        return
    ref, commit = head
    has_packed_ref = guest.upper.has_entry("packed-refs") and not guest.merged.has_entry(ref)
    if ref == base_ref and not has_packed_ref:
        commit = base_commit
    if commit:
        guest.write_line(ref, commit)
    elif guest.merged.has_entry(ref):  # the branch was unborn
        guest.merged.backend.unlink(guest.merged.get_path(ref))


def _pin_tables(guest: GuestRepository) -> None:
    """Give `guest` its own reftable stack, because the host deletes the tables that it compacts."""
    names = guest.merged.list_tables()
    if not _has_changed_tables(guest):
        for name in "tables.list", *names:
            _copy_up(guest, f"reftable/{name}")
        return
    # A commit drops the copies that equal the lower's files, so these get other names.
    new_names = list(names)
    baselines = guest.changes.snapshot_metadata().baselines
    for index, name in enumerate(names):
        path = f"reftable/{name}"
        if guest.lower.has_entry(path) or baselines.get(guest.merged.get_path(path)) is not None:
            new_names[index] = name.removesuffix(".ref") + "-vfs.ref"
            guest.write_file(f"reftable/{new_names[index]}", guest.merged.read_file(path) or b"")
    if new_names != names:
        guest.write_line(_TABLE_LIST, "\n".join(new_names))


def _has_changed_tables(guest: GuestRepository) -> bool:
    """Return whether the guest has updated a ref in the reftable stack of `guest`."""
    content = guest.upper.read_file(_TABLE_LIST)
    baseline = guest.changes.snapshot_metadata().baselines.get(guest.merged.get_path(_TABLE_LIST))
    return content is not None and (baseline is None or baseline.fingerprint != hash_bytes(content))


def _follow_host(guest: GuestRepository) -> None:
    """Move `guest` to the host's `HEAD`, unless that would lose a commit or a staged change."""
    base, host_head = _read_base(guest), _read_host_head(guest)
    if base is None or host_head is None or host_head == base:
        return
    if any(map(guest.upper.has_entry, _OPERATION_MARKERS)):
        return
    if guest.lower.uses_reftable():
        head, pinned_names = None if _has_changed_tables(guest) else base, ["reftable"]
    else:
        head, pinned_names = guest.merged.read_head(), ["HEAD", base[0]]
    repository = guest.find_host_repository()
    if head is None or repository is None or head[0] != base[0]:
        return
    if host_head[0] not in {"HEAD", base[0]} and guest.upper.read_text(host_head[0]) not in {
        "",
        host_head[1],
    }:
        return  # the guest has its own version of the branch that the user switched to
    if head != base and not _has_host_adopted(guest, base[1], head[1], host_head[1]):
        return
    index = guest.upper.read_file("index")
    index = rebase_index(repository, index, head[1], host_head[1]) if index else b""
    if index is None:
        return
    if index:
        guest.write_file("index", index)
    names = [*pinned_names, _BASE_NAME, *([] if index else ["index"])]
    guest.overlay.discard(
        guest.merged.get_path(name)
        for name in names
        if name == _BASE_NAME or guest.upper.has_entry(name) or guest.lower.has_entry(name)
    )
    if host_head[1] and guest.upper.has_entry("packed-refs"):
        guest.write_line(*host_head)
    _write_base(guest, host_head)  # The frozen `HEAD` is still that of the last command.
    _pin_head(guest, None)


def _has_host_adopted(guest: GuestRepository, base: str, commit: str, host_commit: str) -> bool:
    """Return whether `host_commit` includes what the guest committed from `base` to `commit`."""
    repository = guest.find_host_repository()
    if not (repository and commit and host_commit and repository.read_object_types([commit])):
        return False
    if base and not repository.read_lines("rev-list", "-1", commit, f"^{base}", "--"):
        return False  # the guest went back to an earlier commit
    if not repository.read_lines("rev-list", "-1", commit, f"^{host_commit}", "--"):
        return True
    changed = list_differences(repository, "diff-tree", "-r", get_tree(repository, base), commit)
    different = list_differences(repository, "diff-tree", "-r", commit, host_commit)
    is_referenced = repository.read_lines("for-each-ref", "--count=1", f"--contains={commit}")
    return bool(is_referenced) and changed.keys().isdisjoint(different)


def _read_host_head(guest: GuestRepository) -> Head | None:
    """Return the `HEAD` of the lower of `guest`, if it can be read."""
    tables = guest.lower.read_file(_TABLE_LIST)
    if tables is None:
        return guest.lower.read_head()
    if tables not in _reftable_heads and (repository := guest.find_host_repository()):
        _store_bounded(_reftable_heads, tables, repository.read_head())
    return _reftable_heads.get(tables)


def _read_base(guest: GuestRepository) -> Head | None:
    """Return the base of `guest`, if one is recorded. A loaded archive may hold any value."""
    baseline = guest.changes.snapshot_metadata().baselines.get(guest.merged.get_path(_BASE_NAME))
    if baseline is None or baseline.content is None:
        return None
    ref, _, commit = decode_path(baseline.content).partition("\n")
    is_valid = (ref == "HEAD" or is_ref_path(ref)) and not commit.strip("0123456789abcdef")
    return (ref, commit) if is_valid else None


def _write_base(guest: GuestRepository, base: Head) -> None:
    """Record `base` as the base of `guest`."""
    content = encode_path("\n".join(base))
    baseline = Baseline(BaselineState.READ, hash_bytes(content), 0, content)
    with guest.changes.lock() as changes:
        changes.set_baselines({guest.merged.get_path(_BASE_NAME): baseline})


def _copy_up(guest: GuestRepository, name: str) -> None:
    """Copy the file `name` of `guest` to the upper, with its times, unless it is there."""
    if not guest.upper.has_entry(name):
        guest.merged.backend.setattr(guest.merged.get_path(name), Attributes(), False)


def _store_bounded[KeyT, ValueT](cache: dict[KeyT, ValueT], key: KeyT, value: ValueT) -> None:
    """Store `value` under `key` in `cache`, which is emptied first if it is full."""
    if len(cache) >= _MAX_CACHED_HEADS:
        cache.clear()
    cache[key] = value
