"""`merge_lower`: bring the lower's edits into an overlay, so that its guest can resolve them."""

from contextlib import ExitStack
from stat import S_IFMT

from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.records import Baseline
from vfs.changes.change_set import EntryPair
from vfs.changes.plan import Plan
from vfs.changes.review import OverlayReview, get_view_root, list_overlays, lock_overlays
from vfs.changes.skipping import is_git_path
from vfs.changes.snapshot import EntrySnapshot
from vfs.core.types import get_time_ns
from vfs.errors import raise_typed
from vfs.filesystem.filesystem import FileSystem


def merge_lower(overlay: Overlay | FileSystem) -> list[str]:
    """Merge the lower's edits into `overlay`, and return the sorted paths that need attention.

    For a `FileSystem` this covers all its overlays, by absolute path. Where edits to a text file
    overlap, the overlay's file gets conflict markers. A file that one side edited and the other
    deleted is kept. Other conflicts, such as in a binary file, stay until they are discarded or
    forced. The lower is not written.
    """
    if not isinstance(overlay, Overlay | FileSystem):
        raise TypeError(f"overlay must be an Overlay or a FileSystem, not {type(overlay).__name__}")
    conflicting_paths: list[str] = []
    try:
        with ExitStack() as stack:
            for review in lock_overlays(list_overlays(overlay), stack):
                paths = _merge_overlay(review, get_view_root(overlay, review.prefix))
                conflicting_paths += [review.prefix + path for path in paths]
    except OSError as error:
        raise_typed(error, "")
    return sorted(conflicting_paths)


def _merge_overlay(review: OverlayReview, root: str) -> set[str]:
    """Merge the lower into the changes of `review` below `root`. Return the conflicting paths."""
    start_time_ns = get_time_ns()
    changes = review.changes
    review.compare_layers()
    review.select_paths({root})
    pairs = {pair.path: pair for pair in review.selected_pairs if not is_git_path(pair.path)}
    plan = Plan(changes, changes.lower, list(pairs.values()), False, True)
    conflicting_paths: set[str] = set()
    restored_paths: set[str] = set()
    for path in sorted(plan.conflicts | plan.merged_entries.keys()):
        pair = pairs.get(path)
        if pair is not None and pair.old is not None and pair.new is not None:
            if _merge_entry(review, plan, pair):
                continue
        elif pair is not None and pair.old is None:  # the lower has deleted it
            changes.set_baselines({path: None})
        elif path not in changes.entries and not _has_replaced_ancestor(review, path):
            restored_paths.add(path)
        conflicting_paths.add(path)
    changes.set_baselines({path: None for path, new in review.equal_entries.items() if not new})
    # Copies that the guest did not change would go on hiding the lower's edits.
    review.drop_changes(set())
    if restored_paths:
        changes.discard_paths(restored_paths)
    changes.set_epoch(start_time_ns)
    return conflicting_paths


def _merge_entry(review: OverlayReview, plan: Plan, pair: EntryPair) -> bool:
    """Merge the lower's entry in `pair` into the upper's, with the bases that `plan` has found.

    Return whether the result is free of conflicts. If they cannot be merged, nothing changes.
    """
    changes, path, current, new = review.changes, pair.path, pair.old, pair.new
    assert current is not None
    assert new is not None
    if S_IFMT(current.stats.mode) != S_IFMT(new.stats.mode):
        return False
    baseline = changes.get_baseline(path)
    is_clean = True
    if not current.has_same_content(new) and not _has_only_new_mode(current, baseline):
        base = plan.merger.find_base(path)
        result = plan.merger.merge_files(path, current, new, base or b"")
        if result is None:
            return False
        is_clean = result[1] and base is not None
        changes.replace_content(path, result[0])
    if baseline is not None and baseline.mode == new.stats.mode != current.stats.mode:
        changes.set_mode(path, current.stats.mode)
    changes.set_baselines({path: current.to_baseline(current.stats.mode)})
    return is_clean


def _has_only_new_mode(current: EntrySnapshot, baseline: Baseline | None) -> bool:
    """Return whether the lower's entry `current` has the content that `baseline` describes."""
    return baseline is not None and not baseline.is_unseen() and current.matches_baseline(baseline)


def _has_replaced_ancestor(review: OverlayReview, path: str) -> bool:
    """Return whether the upper of `review` has a file or a symlink at an ancestor of `path`."""
    while path := path.rpartition("/")[0]:
        stats = review.changes.entries.get(path)
        if stats is not None:
            return not stats.is_dir()
    return False
