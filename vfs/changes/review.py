"""`OverlayReview`: the changes of one locked overlay, for a diff, a commit or a merge."""

from contextlib import ExitStack
from typing import Final, final

from vfs._util.paths import dirname, include_ancestors
from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.changes import LockedChanges, OverlayChanges
from vfs.backends.traversal import find_overlays
from vfs.changes.change_set import EntryPair, select_paths_within
from vfs.changes.snapshot import EntrySnapshot, is_directory, is_same_entry, snapshot_entry
from vfs.core.backend import Backend
from vfs.core.permissions import SET_ID_BITS
from vfs.core.traversal import iter_backends
from vfs.errors import NotFoundError, raise_typed
from vfs.filesystem.filesystem import FileSystem


@final
class OverlayReview:
    """The locked `changes` of `overlay`, whose paths are reported with `prefix` in front.

    `target` is the backend that they are meant for. After `compare_layers`, `pairs` has what the
    guest changed, sorted by path, and `equal_entries` has the paths that it touched where the lower
    now has the same entry. `selected_pairs` are those that the caller asked for, skipped or not.
    """

    def __init__(self, prefix: str, overlay: Overlay, changes: LockedChanges) -> None:
        self.prefix: Final = prefix
        self.overlay: Final = overlay
        self.changes: Final = changes
        self.target: Backend = changes.lower
        self.pairs: Final[list[EntryPair]] = []
        self.equal_entries: Final[dict[str, EntrySnapshot | None]] = {}
        self.selected_pairs = self.pairs

    def compare_layers(self) -> None:
        """Fill `pairs` and `equal_entries` by comparing the upper with the lower."""
        changes = self.changes
        # The lower lacks these directories, so their children need no lookup there.
        new_directories: set[str] = set()
        for path in sorted([*changes.entries, *changes.list_deleted_paths()])[1:]:
            try:
                stats = changes.entries.get(path)
                is_new = dirname(path) in new_directories
                old = None if is_new else snapshot_entry(changes.lower, path)
                new = None if stats is None else EntrySnapshot(changes.upper, path, stats)
                if old is None and is_directory(new):
                    new_directories.add(path)
                # The destination of a move must reach the target, whatever the lower has or had.
                is_moved = (
                    new is not None
                    and not is_directory(new)
                    and changes.get_source(path) not in (None, "", path)
                )
                if is_same_entry(old, new) and not (is_moved and self.target is not changes.lower):
                    self.equal_entries[path] = new
                elif new is None or is_moved or not self._matches_baseline(new):
                    self.pairs.append(EntryPair(path, old, new))
            except OSError as error:
                raise_typed(error, self.prefix + path)

    def select_paths(self, requested_paths: set[str]) -> None:
        """Select only the changes at or below `requested_paths`, and their new ancestors.

        Raise `NotFoundError` for a path that neither layer has.
        """
        if "" in requested_paths and len(requested_paths) == 1:
            return
        changes = self.changes
        unknown_paths = requested_paths - changes.entries.keys() - set(changes.list_deleted_paths())
        for path in sorted(unknown_paths):
            if changes.lower.lstat_or_none(path) is None:
                raise NotFoundError(self.prefix + path)
        selected_paths = select_paths_within(self.pairs, requested_paths)
        ancestors = include_ancestors(selected_paths)
        self.selected_pairs = [
            pair
            for pair in self.pairs
            if pair.path in selected_paths
            or (pair.path in ancestors and is_directory(pair.new) and not is_directory(pair.old))
        ]

    def list_included_pairs(self) -> list[EntryPair]:
        """Return the selected changes that are not skipped."""
        return [pair for pair in self.selected_pairs if pair.reason is None]

    def drop_changes(self, dropped_paths: set[str]) -> None:
        """Drop the changes at `dropped_paths` from the overlay, with all that is not a change."""
        remaining_pairs = [pair for pair in self.pairs if pair.path not in dropped_paths]
        hidden_paths = {
            pair.path
            for pair in remaining_pairs
            if pair.old and (not pair.new or is_directory(pair.old) != is_directory(pair.new))
        }
        whiteouts = [path for path in sorted(hidden_paths) if dirname(path) not in hidden_paths]
        self.changes.retain_changes({pair.path for pair in remaining_pairs}, whiteouts)

    def _matches_baseline(self, new: EntrySnapshot) -> bool:
        """Return whether the upper entry `new` still equals its baseline.

        If so, any difference from the lower is someone else's change.
        """
        baseline = self.changes.get_baseline(new.path)
        if baseline is None or baseline.is_outdated():
            return False
        # A `Host` upper clears the set-id bits of a copy.
        mode = baseline.mode & ~SET_ID_BITS if self.changes.has_persistent_upper else baseline.mode
        return new.stats.mode == mode and new.matches_baseline(baseline)


def list_overlays(source: Overlay | FileSystem) -> list[tuple[str, Overlay]]:
    """Return each overlay of `source`, with the prefix that turns its paths into reported ones."""
    if isinstance(source, Overlay):
        return [("", source)]
    overlays = find_overlays(source.mounts.reachable())
    return [(path.rstrip("/") + "/", overlays[path]) for path in sorted(overlays)]


def lock_overlays(overlays: list[tuple[str, Overlay]], stack: ExitStack) -> list[OverlayReview]:
    """Lock each of `overlays` until `stack` closes, and return their reviews by prefix.

    An overlay that is mounted twice is reviewed once. Raise `ValueError` if one is a layer of
    another, since both would be read and written at once.
    """
    unique_overlays: dict[int, tuple[str, Overlay]] = {}
    for prefix, overlay in overlays:
        unique_overlays.setdefault(OverlayChanges(overlay).state_id, (prefix, overlay))
    if len(unique_overlays) > 1:
        for prefix, overlay in unique_overlays.values():
            for part in iter_backends(overlay.parts()):
                if isinstance(part, Overlay) and OverlayChanges(part).state_id in unique_overlays:
                    raise ValueError(
                        f"the overlay at {prefix} has another mounted overlay as a layer: "
                        "pass each overlay separately"
                    )
    reviews: dict[str, OverlayReview] = {}
    for state_id in sorted(unique_overlays):  # one lock order for all threads
        prefix, overlay = unique_overlays[state_id]
        changes = stack.enter_context(OverlayChanges(overlay).lock())
        reviews[prefix] = OverlayReview(prefix, overlay, changes)
    return [reviews[prefix] for prefix in sorted(reviews)]


def get_view_root(source: Overlay | FileSystem, prefix: str) -> str:
    """Return the directory of the overlay at `prefix` that the view `source` is confined to."""
    root = "" if isinstance(source, Overlay) else source.mounts.root
    return root[len(prefix) :] if root.startswith(prefix) else ""
