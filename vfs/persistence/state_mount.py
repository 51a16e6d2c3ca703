"""Loading one mount from the state file, and storing what differs from its last snapshot."""

from typing import Final, NamedTuple, final

from vfs.backends.memory.backend import Memory
from vfs.backends.memory.blocks import BlockBuffer
from vfs.backends.memory.bulk import TreeEntry, TreeSnapshot
from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.changes import OverlayChanges
from vfs.backends.overlay.metadata import Metadata
from vfs.persistence.state_blocks import NO_EXTENTS
from vfs.persistence.state_records import MountRecords


class Snapshot(NamedTuple):
    """The `tree` of a `Memory` or of an overlay's upper, and the overlay's `metadata`."""

    tree: TreeSnapshot
    metadata: Metadata


@final
class StoredMount:
    """`backend`, with the `snapshot` of it that was last loaded or stored.

    `extents` says where the files of `snapshot` were stored, by path. It lacks a file whose row got
    other content in a merge.
    """

    def __init__(self, backend: Overlay | Memory) -> None:
        self.backend: Final = backend
        self.snapshot = Snapshot(TreeSnapshot(Memory()), Metadata())
        self.extents: dict[str, str] = {}

    def take_snapshot(self) -> Snapshot:
        """Return the current state of the backend, in constant time."""
        if isinstance(self.backend, Memory):
            return Snapshot(TreeSnapshot(self.backend), Metadata())
        tree, metadata = OverlayChanges(self.backend).snapshot_memory_upper()
        return Snapshot(tree, metadata)

    def is_empty(self) -> bool:
        """Return whether the backend has no entry but its root, and no whiteout."""
        snapshot = self.take_snapshot()
        return snapshot.tree.is_empty() and not snapshot.metadata.whiteouts.to_dict()

    def load_records(self, records: MountRecords) -> None:
        """Replace the state of the backend with `records`, unless the mount was never stored."""
        self.snapshot, self.extents = Snapshot(TreeSnapshot(Memory()), Metadata()), {}
        if not records.has_any_row():
            return
        metadata = records.load_metadata()
        if isinstance(self.backend, Memory):
            self.extents = records.load_entries(self.backend)
            self.snapshot = self.take_snapshot()
            return
        upper = self.backend.upper
        assert isinstance(upper, Memory)
        self.backend.discard()
        self.extents = records.load_entries(upper)
        OverlayChanges(self.backend).restore_metadata(metadata)
        self.snapshot = self.take_snapshot()
        epoch = self.snapshot.metadata.epoch
        if metadata.epoch.time_ns == 0 or metadata.epoch.lower_ino != epoch.lower_ino:
            records.set_record(epoch)  # the file has version 1's records, or the directory is new


@final
class MountUpdate:
    """The changes of `mount` from its snapshot `old` to the present `new`, to go into `records`.

    `paths` are the paths whose entries may differ, parents first. `needs_reload` is set if the
    backend may refer to blocks that the update frees.
    """

    def __init__(self, mount: StoredMount, records: MountRecords) -> None:
        self.mount: Final = mount
        self.records: Final = records
        self.old: Final = mount.snapshot
        self.new: Final = mount.take_snapshot()
        self.paths: Final = sorted(self.new.tree.diff_paths(self.old.tree))
        self.needs_reload = False
        self._new_extents: Final[dict[str, str]] = {}
        # The path in `old` whose blocks each file may reuse. No two files have the same one.
        self.old_paths: Final[dict[str, str]] = {}
        self._match_files()

    def write_changes(self) -> None:
        """Write all changes. The rows must still be those of `old`."""
        records, old, new = self.records, self.old.metadata, self.new.metadata
        for path in self.paths:
            entry = self.new.tree.find_entry(path)
            if entry is None:
                records.delete_row("entry", path)
            else:
                self.write_entry(path, entry, True)
        for path in new.whiteouts.diff_paths(old.whiteouts):
            records.set_whiteout(path, bool(new.whiteouts.get(path)))
        for path in new.baselines.diff_paths(old.baselines):
            records.set_baseline(path, new.baselines.get(path))
        for path in new.sources.diff_paths(old.sources):
            records.set_source(path, new.sources.get(path))
        if new.epoch != old.epoch:
            records.set_record(new.epoch)

    def write_entry(self, path: str, entry: TreeEntry, can_reuse_blocks: bool) -> None:
        """Store `entry`, which has the payload of `path` in `new`.

        With `can_reuse_blocks`, the row of its old path must have had its known extents.
        """
        content = entry.payload
        if not isinstance(content, BlockBuffer):
            self.records.set_entry(path, entry, None)
            return
        old_path = self.old_paths.get(path) if can_reuse_blocks else None
        old_content = None if old_path is None else _find_content(self.old.tree, old_path)
        old_extents = NO_EXTENTS if old_path is None else self.mount.extents[old_path]
        if content.source is not None and (
            old_content is None or old_content.source is not content.source
        ):
            self.needs_reload = True
        extents = self.records.blocks.write_content(content, old_content, old_extents)
        self.records.set_entry(path, entry, extents)
        self._new_extents[path] = extents

    def advance_snapshot(self) -> None:
        """Make `new` the snapshot of the mount, after the transaction has been committed."""
        for path in self.paths:
            self.mount.extents.pop(path, None)
        self.mount.extents.update(self._new_extents)
        self.mount.snapshot = self.new

    def _match_files(self) -> None:
        """Fill `old_paths`: match files by inode number, and the remaining ones by path."""
        unmatched_paths: dict[int, str] = {}
        for path in self.paths:
            entry = self.old.tree.find_entry(path) if path in self.mount.extents else None
            if entry is not None:
                unmatched_paths[entry.stats.ino] = path
        for path in self.paths if unmatched_paths else []:
            entry = self.new.tree.find_entry(path)
            if entry is not None and entry.stats.is_file() and entry.stats.ino in unmatched_paths:
                self.old_paths[path] = unmatched_paths.pop(entry.stats.ino)
        for path in unmatched_paths.values():
            self.old_paths.setdefault(path, path)


def _find_content(tree: TreeSnapshot, path: str) -> BlockBuffer | None:
    """Return the content of `path` in `tree`, or None if it is not a file."""
    entry = tree.find_entry(path)
    payload = None if entry is None else entry.payload
    return payload if isinstance(payload, BlockBuffer) else None
