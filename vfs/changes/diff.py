"""`diff`: find the changes in an overlay, or in a filesystem since one of its forks."""

from collections.abc import Iterable
from contextlib import ExitStack
from stat import S_ISREG
from typing import Final, final

from vfs._util.path_trie import build_path_set
from vfs._util.paths import dirname, is_within
from vfs.backends.overlay.backend import Overlay
from vfs.changes.change_set import ChangeSet, EntryPair, cache_contents, get_pair_path
from vfs.changes.plan import Plan
from vfs.changes.review import OverlayReview, get_view_root, list_overlays, lock_overlays
from vfs.changes.skipping import SkipRules, mark_dependents
from vfs.changes.snapshot import EntrySnapshot, is_directory, is_same_entry, snapshot_entry
from vfs.changes.store_executor import open_store_session
from vfs.changes.symlink_escape import find_escaping_symlinks, has_escaping_target
from vfs.core.backend import list_subtree
from vfs.core.traversal import check_not_interrupted
from vfs.errors import raise_typed
from vfs.filesystem.filesystem import FileSystem


def diff(
    source: Overlay | FileSystem,
    *,
    since: FileSystem | None = None,
    include_git: bool = False,
    include_protected: bool = False,
    gitignore: bool = False,
    exclude: Iterable[str] = (),
) -> ChangeSet:
    """Return what the guest has changed in the overlay `source`, or in a filesystem's overlays.

    With `since`, an earlier fork of the filesystem `source`, return all that differs from it. An
    overlay's paths are relative to its root, and a filesystem's are absolute.

    These go to `.skipped`: paths with a `.git` component unless `include_git`, and paths that match
    `exclude`, the lines of a gitignore file. Without `since`, so do files that host tools execute
    unasked unless `include_protected`, and with `gitignore` the untracked files that Git ignores.
    """
    rules = SkipRules(exclude, include_git, include_protected, gitignore)
    try:
        if isinstance(source, Overlay | FileSystem) and since is None:
            return _diff_overlays(source, rules)
        if isinstance(source, FileSystem) and since is not None:
            return _diff_since(source, since, rules)
    except OSError as error:
        raise_typed(error, "")
    raise TypeError(
        "source must be an Overlay without since, or a FileSystem; "
        f"got source={type(source).__name__}, since={type(since).__name__}"
    )


def _diff_overlays(source: Overlay | FileSystem, rules: SkipRules) -> ChangeSet:
    """Return what committing the overlays of `source` under `rules` would do."""
    pairs: list[EntryPair] = []
    skipped: list[EntryPair] = []
    merged: list[EntryPair] = []
    escaping_paths: list[str] = []
    with ExitStack() as stack:
        reviews = lock_overlays(list_overlays(source), stack)
        for review in reviews:
            open_store_session(review, stack)
            review.compare_layers()
            review.select_paths({get_view_root(source, review.prefix)})
        rules.mark_reviews(reviews)
        for review in reviews:
            prefix, included_pairs = review.prefix, review.list_included_pairs()
            cache_contents(included_pairs)
            plan = Plan(review.changes, review.target, included_pairs, False, True)
            for pair in _describe_changes(review, plan, included_pairs):
                (pairs if pair.reason is None else skipped).append(pair.with_prefix(prefix))
                if pair.path in plan.merged_entries:
                    merged.append(pairs[-1])
            skipped += [pair.with_prefix(prefix) for pair in review.selected_pairs if pair.reason]
            paths = find_escaping_symlinks(review.target, included_pairs)
            escaping_paths += [prefix + path for path in paths]
    result = ChangeSet(
        sorted(pairs, key=get_pair_path),
        sorted(skipped, key=get_pair_path),
        sorted(merged, key=get_pair_path),
    )
    result._escaping_paths = escaping_paths
    result._targets = {review.prefix: review.target for review in reviews}
    return result


def _describe_changes(review: OverlayReview, plan: Plan, pairs: list[EntryPair]) -> list[EntryPair]:
    """Return `pairs` of `review` as `plan` resolves them, without anyone else's edits.

    A merged file is compared with the lower's, and a conflicting one with its base.
    """
    conflicts = build_path_set(plan.conflicts)
    # An entry that someone added to a deleted directory is not a change of the guest.
    blocked_directories = {dirname(path) for path in plan.conflicts - {pair.path for pair in pairs}}
    described_pairs: list[EntryPair] = []
    for pair in pairs:
        described = plan.resolve_pair(pair)
        if described is None:
            continue
        if pair.path in plan.conflicts:
            described = _compare_with_base(review, plan, pair)
        described.conflict = len(plan.conflicts) > 0 and (
            conflicts.has_prefix_of(pair.path)
            or (pair.path in blocked_directories and not pair.new)
        )
        described_pairs.append(described if plan.conflicts else plan.mark_if_retained(described))
    return described_pairs


def _compare_with_base(review: OverlayReview, plan: Plan, pair: EntryPair) -> EntryPair:
    """Return the conflicting `pair` of `review` with the base that `plan` found as its old side."""
    baseline = review.changes.get_baseline(pair.path)
    if pair.new is not None and (baseline is None or not baseline.is_changed()):
        return EntryPair(pair.path, None, pair.new)
    base, side = plan.merger.find_base(pair.path), pair.old or pair.new
    if side is not None and base is not None and baseline is not None and S_ISREG(baseline.mode):
        return EntryPair(pair.path, side.with_content(base, baseline.mode), pair.new)
    pair.has_patch = all([each is None or is_directory(each) for each in (pair.old, pair.new)])
    return pair


def _diff_since(source: FileSystem, since: FileSystem, rules: SkipRules) -> ChangeSet:
    """Return how `source` differs from its earlier fork `since`, skipping paths by `rules`."""
    pairs = _diff_filesystems(since, source)
    rules.mark_by_path(pairs)
    mark_dependents(pairs)
    included_pairs = [pair for pair in pairs if pair.reason is None]
    cache_contents(included_pairs)
    result = ChangeSet(included_pairs, [pair for pair in pairs if pair.reason], [])
    result._targets = {
        path.rstrip("/") + "/": backend for path, backend in source.mounts.reachable().items()
    }
    result._escaping_paths = [
        pair.path
        for pair in included_pairs
        if pair.new and pair.new.symlink and has_escaping_target(pair.new.path, pair.new.symlink)
    ]
    return result


def _diff_filesystems(earlier: FileSystem, later: FileSystem) -> list[EntryPair]:
    """Return the entries that differ between `earlier` and `later`, sorted by absolute path."""
    check_not_interrupted(
        [*earlier.mounts.reachable().values(), *later.mounts.reachable().values()]
    )
    old_tree, new_tree = _PrivilegedTree(earlier), _PrivilegedTree(later)
    candidates: set[str] = set()
    for mount_path in old_tree.backends.keys() | new_tree.backends.keys():
        old_backend, new_backend = (
            old_tree.backends.get(mount_path),
            new_tree.backends.get(mount_path),
        )
        try:
            if old_backend is None or new_backend is None:
                candidates.update(
                    old_tree.list_subtree(mount_path), new_tree.list_subtree(mount_path)
                )
            else:
                candidates.update(
                    [
                        _join_virtual_path(mount_path, path)
                        for path in new_backend.differences(old_backend)
                    ]
                )
        except OSError as error:
            raise_typed(error, mount_path or "/")
    pairs: list[EntryPair] = []
    for virtual_path in sorted(candidates):
        if is_within(virtual_path, new_tree.root) and is_within(virtual_path, old_tree.root):
            try:
                pair = EntryPair(
                    virtual_path or "/",
                    old_tree.snapshot_entry(virtual_path),
                    new_tree.snapshot_entry(virtual_path),
                )
                if not is_same_entry(pair.old, pair.new):
                    pairs.append(pair)
            except OSError as error:
                raise_typed(error, virtual_path or "/")
    return pairs


@final
class _PrivilegedTree:
    """The privileged view of `fs`, by absolute paths without symlinks ("" is the root)."""

    def __init__(self, fs: FileSystem) -> None:
        self.root: Final = fs.mounts.root.rstrip("/")
        self.backends: Final = {
            path.rstrip("/"): backend for path, backend in fs.mounts.reachable().items()
        }
        self._max_mount_length: Final = max([0, *map(len, self.backends)])

    def snapshot_entry(self, virtual_path: str) -> EntrySnapshot | None:
        """Return a snapshot of the entry at `virtual_path`, or None if it does not exist."""
        mount_path = virtual_path
        if len(mount_path) > self._max_mount_length:
            mount_path = dirname(mount_path[: self._max_mount_length + 1])
        while mount_path and mount_path not in self.backends:
            mount_path = dirname(mount_path)
        backend = self.backends.get(mount_path)
        return (
            None
            if backend is None
            else snapshot_entry(backend.owner(), virtual_path[len(mount_path) + 1 :])
        )

    def list_subtree(self, virtual_path: str) -> list[str]:
        """Return the absolute paths at and below `virtual_path` in the mount that contains it."""
        root = self.snapshot_entry(virtual_path)
        if root is None:
            return []
        return [
            _join_virtual_path(virtual_path, path[len(root.path) :].lstrip("/"))
            for path in list_subtree(root.backend, root.path)
        ]


def _join_virtual_path(prefix: str, path: str) -> str:
    """Return the absolute `prefix` joined with the relative `path`, which may be empty."""
    return f"{prefix}/{path}" if path else prefix
