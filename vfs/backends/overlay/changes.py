"""The one interface through which other packages read, drop or restore an overlay's changes.

The changes are the entries of the upper, and the `Metadata`.
"""

from collections.abc import Iterator
from contextlib import suppress
from threading import get_ident
from typing import Final, Self, final

from vfs._util.locks import acquire_or_raise, make_reentry_error
from vfs._util.paths import dirname, include_ancestors
from vfs.backends.memory.backend import Memory
from vfs.backends.memory.bulk import TreeSnapshot
from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.metadata import Metadata
from vfs.backends.overlay.records import Baseline, BaselineRecord, Record
from vfs.backends.overlay.state import OverlayState
from vfs.backends.overlay.upper import discard_paths, retain_changes, scan_upper
from vfs.core.backend import list_subtree
from vfs.core.file import BytesFile
from vfs.core.permissions import PERMISSION_BITS
from vfs.core.stats import Stats
from vfs.core.traversal import check_not_interrupted
from vfs.core.types import Attributes
from vfs.errors import raise_typed


@final
class OverlayChanges:
    """The changes of `overlay`. `lower` and `upper` are the privileged views of its layers."""

    def __init__(self, overlay: Overlay) -> None:
        self._state: Final = overlay._state
        # The same for every view of one overlay.
        self.state_id: Final = id(self._state)
        self.lower: Final = self._state.lower
        self.upper: Final = self._state.upper

    def lock(self) -> LockedChanges:
        """Return a context manager that blocks the overlay's calls and lists its changes."""
        return LockedChanges(self)

    def set_annotations(self, seed_paths: frozenset[str], attachment: str) -> None:
        """Set the overlay's `seed_paths` and `attachment`."""
        self._state.seed_paths, self._state.attachment = seed_paths, attachment

    def get_attachment(self) -> str:
        """Return the text that is saved with the overlay's changes."""
        return self._state.attachment

    def snapshot_metadata(self) -> Metadata:
        """Return a copy of the metadata, in constant time. The caller must not hold the lock."""
        _acquire_lock(self._state)
        try:
            return Metadata(self._state.metadata)
        finally:
            _release_lock(self._state)

    def snapshot_memory_upper(self) -> tuple[TreeSnapshot, Metadata]:
        """Return a consistent copy of the upper, which must be a `Memory`, and of the metadata."""
        assert isinstance(self.upper, Memory)
        _acquire_lock(self._state)
        try:
            self._state.roll_back()
            return TreeSnapshot(self.upper), Metadata(self._state.metadata)
        finally:
            _release_lock(self._state)

    def restore_metadata(self, metadata: Metadata) -> None:
        """Replace the metadata with a copy of `metadata`. The upper must not be persistent."""
        with self._state.lock:
            self._state.metadata.assign(metadata)

    def infer_metadata(self, implicit_inodes: set[int]) -> None:
        """Record the baselines and whiteouts that writing the upper's entries now would have left.

        Upper directories whose numbers are in `implicit_inodes` get the lower's attributes.
        """
        state = self._state
        for path in list_subtree(self.upper, "")[1:]:
            try:
                stats = None if state.is_whiteout(path) else self.lower.lstat_or_none(path)
                if stats is None:
                    continue
                upper_stats = self.upper.existing(path)
                state.baselines.record_write(path)
                if upper_stats.is_dir() != stats.is_dir():
                    for hidden_path in list_subtree(self.lower, path):
                        state.baselines.record_write(hidden_path)
                    state.add_whiteout(path)
                elif upper_stats.ino in implicit_inodes:
                    mode = stats.mode & PERMISSION_BITS
                    attributes = Attributes(
                        mode, stats.uid, stats.gid, stats.atime_ns, stats.mtime_ns
                    )
                    self.upper.setattr(path, attributes, False)
            except OSError as error:
                raise_typed(error, path)

    def iter_portable_records(self, metadata: Metadata) -> Iterator[Record]:
        """Yield the records of `metadata`, with content hashes in place of stat signatures."""
        for record in metadata.iter_records():
            if isinstance(record, BaselineRecord) and record.baseline is not None:
                baseline = self._state.baselines.to_content_hash(record.path, record.baseline)
                yield BaselineRecord(record.path, baseline)
            else:
                yield record


@final
class LockedChanges:
    """In a `with` block, holds the lock of the overlay that `changes` belongs to.

    `entries` then has the `Stats` of each upper entry by path, parents first and "" for the root,
    and every entry can be read whatever its mode.
    """

    def __init__(self, changes: OverlayChanges) -> None:
        self._state: Final = changes._state
        self.lower: Final = changes.lower
        self.upper: Final = changes.upper
        self.has_persistent_upper: Final = self._state.has_persistent_upper
        self.cache: Final = self._state.cache
        self.seed_paths: Final = self._state.seed_paths
        self.entries: Final[dict[str, Stats]] = {}
        self._open_inodes: Final[set[int]] = set()

    def __enter__(self) -> Self:
        _acquire_lock(self._state)
        try:
            self._state.roll_back()
            for file in self._state.open_upper_files.copy():
                with suppress(OSError):  # another thread has just closed the file
                    self._open_inodes.add(file.stat().ino)
            self.entries.update(scan_upper(self._state))
        except BaseException:
            self.__exit__(None, None, None)
            raise
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        try:
            self._state.commit_copy_up()
        finally:
            _release_lock(self._state)

    def snapshot_metadata(self) -> Metadata:
        """Return a copy of the metadata, in constant time."""
        return Metadata(self._state.metadata)

    def get_baseline(self, path: str) -> Baseline | None:
        """Return the baseline of `path`, or None if the guest has not seen it in the lower."""
        baseline = self._state.metadata.baselines.get(path)
        return None if baseline is None or baseline.is_missing() else baseline

    def get_source(self, path: str) -> str | None:
        """Return the value of `Metadata.sources` for the upper entry `path`."""
        return self._state.metadata.sources.get(path)

    def to_content_hash(self, path: str, baseline: Baseline) -> Baseline:
        """Return `baseline` with a content hash, if the lower's `path` has its stat signature."""
        return self._state.baselines.to_content_hash(path, baseline)

    def replace_stat_signatures(self, signatures: set[str]) -> None:
        """Give a content hash to each baseline whose fingerprint is one of `signatures`."""
        state = self._state
        for path, baseline in state.metadata.baselines.to_dict().items():
            if baseline.fingerprint in signatures:
                state.baselines.set_baseline(path, state.baselines.to_content_hash(path, baseline))
        state.journal.flush()

    def list_deleted_paths(self) -> list[str]:
        """Return the lower's paths that the guest has deleted and not created again."""
        metadata = self._state.metadata
        return [
            path
            for root in metadata.whiteouts.to_dict()
            if not root or not metadata.whiteouts.has_prefix_of(dirname(root))
            for path, baseline in metadata.baselines.to_dict(root).items()
            if baseline.is_changed() and path not in self.entries
        ]

    def set_baselines(self, baselines: dict[str, Baseline | None]) -> None:
        """Store the `baselines`, by path. None removes a path's baseline."""
        self._state.commit_copy_up()
        for path, baseline in baselines.items():
            self._state.baselines.set_baseline(path, baseline)
        self._state.journal.flush()

    def set_epoch(self, time_ns: int) -> None:
        """Record that changes to the lower before `time_ns` are known to the guest."""
        if self.cache is not None:
            self.cache.invalidate()
        self._state.set_epoch(time_ns)
        self._state.journal.flush()

    def replace_content(self, path: str, content: bytes) -> None:
        """Give the upper's file `path` this `content`. Its open handles see the change."""
        stats = self.entries[path]
        if self.has_persistent_upper and stats.ino not in self._open_inodes:
            # A process that is killed during a write in place would leave neither version.
            with suppress(PermissionError):
                source = BytesFile(content, Stats(stats.mode, len(content)))
                self.upper.install(path, source, stats.mode & PERMISSION_BITS)
                return
        if self.has_persistent_upper:
            self._state.grant_owner_access(path, stats)
        self.upper.write_file(path, content, 0, None)

    def set_mode(self, path: str, mode: int) -> None:
        """Give the upper's `path` the permission bits of `mode`, if it still exists."""
        self._state.commit_copy_up()
        with suppress(FileNotFoundError, PermissionError):
            self.upper.setattr(path, Attributes(mode & PERMISSION_BITS), False)

    def discard_paths(self, paths: set[str]) -> None:
        """Drop the changes at and below `paths`, as `Overlay.discard` does."""
        discard_paths(self._state, scan_upper(self._state), paths)

    def retain_changes(self, retained_paths: set[str], whiteouts: list[str]) -> None:
        """Drop all changes except those at `retained_paths`, the `whiteouts` and open files."""
        state = self._state
        open_paths = {
            path for path, stats in self.entries.items() if stats.ino in self._open_inodes
        }
        retained_paths = include_ancestors(retained_paths | open_paths)
        touched_paths = [path for path in [*self.entries, *self.list_deleted_paths()] if path]
        retain_changes(state, self.entries, retained_paths, whiteouts)
        for path in touched_paths:
            if path not in retained_paths:
                state.baselines.mark_unchanged(path)
        if state.has_persistent_upper and not retained_paths:  # compact the journal
            state.journal.clear()
            for record in state.metadata.iter_records():
                state.journal.queue_record(record)
        state.journal.flush()


def _acquire_lock(state: OverlayState) -> None:
    """Acquire the lock of `state`. Raise `BusyError` if an interrupted call holds it."""
    if state.reviewing_thread == get_ident():
        raise make_reentry_error()
    check_not_interrupted([state.lower, state.upper])
    acquire_or_raise(state.lock)
    state.reviewing_thread = get_ident()


def _release_lock(state: OverlayState) -> None:
    """Release the lock of `state`, which `_acquire_lock` acquired."""
    state.reviewing_thread = 0
    state.lock.release()
