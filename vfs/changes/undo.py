"""`undo_commit`: a commit of an overlay whose changes reverse an earlier commit."""

from collections.abc import Callable, Mapping
from typing import Final

from vfs._util.paths import dirname, include_ancestors
from vfs.backends.host.staging import ExtendedAttributes
from vfs.backends.memory.backend import Memory
from vfs.backends.memory.bulk import TreeBuilder
from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.changes import OverlayChanges
from vfs.backends.overlay.metadata import Metadata
from vfs.backends.overlay.records import Baseline, BaselineState
from vfs.changes.change_set import ChangeSet, EntryPair, UndoLog
from vfs.changes.commit import Transaction
from vfs.changes.skipping import SkipRules, mark_dependents
from vfs.changes.snapshot import is_directory
from vfs.constants import S_IFDIR
from vfs.core.permissions import PERMISSION_BITS
from vfs.errors import raise_typed

# An undo removes what the guest wrote, so it retains as much as a default overlay can hold.
MAX_REDO_BYTES: Final = 1 << 30


def undo_commit(changes: ChangeSet, *, force: bool = False) -> ChangeSet:
    """Reverse the commit that returned `changes`, as one transaction, and return what that changed.

    Raise `ConflictError` if a path was edited since, unless `force`. The result can be passed to
    `undo_commit` in turn, which redoes the commit. A file that is too large to be retained for
    either is left as it is, and listed in `.skipped`.
    """
    result = commit_undo_overlays(
        build_undo_overlays(changes), collect_removed_attributes(changes), force=force
    )
    result.skipped += tuple([pair.to_change() for pair in list_unrestorable_pairs(changes)])
    return result


def build_undo_overlays(changes: ChangeSet) -> dict[str, Overlay]:
    """Return, for each target of the commit `changes`, an overlay on it that reverses the commit.

    Each is keyed by the prefix of its reported paths: its mount path and a slash, or "".
    """
    try:
        return {log.prefix: _build_overlay(log, pairs) for log, pairs in _reverse_logs(changes)}
    except OSError as error:
        raise_typed(error, "")


def collect_removed_attributes(changes: ChangeSet) -> dict[str, dict[str, ExtendedAttributes]]:
    """Return the extended attributes that the commit `changes` removed, by prefix and path."""
    return {
        log.prefix: {
            step.path: step.old.extended_attributes
            for step in log.steps
            if step.old is not None and step.old.extended_attributes is not None
        }
        for log in _get_undo_logs(changes)
    }


def commit_undo_overlays(
    overlays: Mapping[str, Overlay],
    attributes: dict[str, dict[str, ExtendedAttributes]],
    *,
    force: bool = False,
    max_retained_bytes: int = MAX_REDO_BYTES,
    on_prepared: Callable[[ChangeSet], object] | None = None,
) -> ChangeSet:
    """Commit the `overlays` from `build_undo_overlays`, or saved copies, and return the changes.

    `attributes` is from `collect_removed_attributes`. Up to `max_retained_bytes` of the replaced
    files are retained for a redo. `force` and `on_prepared` are as for `commit`.
    """
    transaction = Transaction(SkipRules((), True, True, False))
    transaction.force, transaction.on_prepared = force, on_prepared
    transaction.allow_outside_links, transaction.keeps_unrestorable = True, not force
    transaction.restored_attributes = attributes
    transaction.max_retained_bytes = max_retained_bytes
    try:
        return transaction.commit_overlays(list(overlays.items()))
    except OSError as error:
        raise_typed(error, "")


def list_unrestorable_pairs(changes: ChangeSet) -> list[EntryPair]:
    """Return the reversed steps of the commit `changes` that need a file that was not kept."""
    return [
        pair.with_prefix(log.prefix)
        for log, pairs in _reverse_logs(changes)
        for pair in pairs
        if pair.reason is not None
    ]


def _get_undo_logs(changes: object) -> list[UndoLog]:
    """Return the undo logs of `changes`. Raise unless it is the result of a commit."""
    if not isinstance(changes, ChangeSet):
        raise TypeError(f"changes must be a ChangeSet, not {type(changes).__name__}")
    if changes._undo_logs is None:
        raise ValueError("changes must be the result of commit or undo_commit, not of diff")
    return changes._undo_logs


def _reverse_logs(changes: ChangeSet) -> list[tuple[UndoLog, list[EntryPair]]]:
    """Return each undo log of `changes` that has steps, with those steps' old and new swapped.

    A step is skipped if its old file was not retained, or if it may hold that file after a move.
    """
    logs = [log for log in _get_undo_logs(changes) if log.steps]
    lost_files = [
        (log.prefix + step.path, step.old.stats.size)
        for log in logs
        for step in log.steps
        if step.old is not None and not step.old.is_restorable()
    ]
    lost_paths, lost_sizes = {path for path, _ in lost_files}, {size for _, size in lost_files}
    reversed_logs: list[tuple[UndoLog, list[EntryPair]]] = []
    for log in logs:
        pairs = [EntryPair(step.path, step.new, step.old) for step in log.steps]
        for pair in pairs if lost_files else []:
            is_copy = pair.old and pair.old.stats.is_file() and pair.old.stats.size in lost_sizes
            paths = log.prefix + pair.path, log.prefix + log.sources.get(pair.path, "")
            if is_copy or not lost_paths.isdisjoint(paths):
                pair.reason = "too_large"
        mark_dependents(pairs)
        reversed_logs.append((log, pairs))
    return reversed_logs


def _build_overlay(log: UndoLog, reversed_steps: list[EntryPair]) -> Overlay:
    """Return an overlay on the target of `log` with the `reversed_steps` that are not skipped."""
    upper = Memory(max_bytes=None, max_entries=None)
    builder, metadata = TreeBuilder(upper), Metadata()
    pairs = [pair for pair in reversed_steps if pair.reason is None]
    ancestors = include_ancestors({dirname(pair.path) for pair in pairs})
    for path in sorted(ancestors - {pair.path for pair in pairs}):
        mode = log.modes.get(path, S_IFDIR | 0o755)
        builder.add_entry(path, None)
        builder.set_attributes(mode & PERMISSION_BITS, 0, 0, 0, 0)
        metadata.set_baseline(path, Baseline(BaselineState.CHANGED, "", mode))
    for pair in pairs:
        path, committed, original = pair.path, pair.old, pair.new
        if committed is not None:
            baseline = Baseline(BaselineState.CHANGED, committed.get_fingerprint(), log.modes[path])
            metadata.set_baseline(path, baseline)
            if original is None or is_directory(original) != is_directory(committed):
                metadata.whiteouts.set(path, True)
        if original is not None:
            stats = original.stats
            builder.add_entry(path, original.symlink or original.content)
            mode = stats.mode if committed else log.modes.get(path, stats.mode)
            builder.set_attributes(
                mode & PERMISSION_BITS, stats.uid, stats.gid, stats.atime_ns, stats.mtime_ns
            )
            metadata.sources.set(path, "")
    overlay = Overlay(log.target, upper=upper)
    OverlayChanges(overlay).restore_metadata(metadata)
    return overlay
