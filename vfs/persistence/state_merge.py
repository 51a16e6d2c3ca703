"""Storing a mount's changes in a state file that another process has changed meanwhile.

For each path, "base" is what this process last loaded or stored, "ours" is what it has now, and
"theirs" is what the file has. The process's own view never changes, since a program is using it.
"""

from hashlib import sha256
from stat import S_IFMT
from typing import Final, final

from vfs._util.merge import is_text, merge_cleanly
from vfs._util.paths import include_ancestors, make_conflict_path
from vfs.backends.memory.blocks import BLOCK_BYTES, BlockBuffer
from vfs.backends.memory.bulk import TreeEntry
from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.changes import OverlayChanges
from vfs.backends.overlay.fingerprints import compute_fingerprint, compute_symlink_fingerprint
from vfs.backends.overlay.metadata import MAX_BASELINE_FILE_BYTES
from vfs.backends.overlay.records import Baseline, BaselineState
from vfs.core.backend import Backend
from vfs.core.stats import Stats
from vfs.core.types import Link
from vfs.errors import escape_unprintable
from vfs.persistence.state_blocks import NO_EXTENTS
from vfs.persistence.state_mount import MountUpdate
from vfs.persistence.state_records import StoredEntry

_DELETED_AND_CHANGED: Final = "one command deleted it and another changed it; it is kept"


@final
class MountMerger:
    """Writes `update` to the rows of the mount at `mount_path`, keeping other processes' changes.

    `notices` has a message for each path that both changed.
    """

    def __init__(self, update: MountUpdate, mount_path: str) -> None:
        self.notices: Final[list[str]] = []
        self._update: Final = update
        self._records: Final = update.records
        self._mount_path: Final = mount_path
        self._old: Final = update.old.metadata
        self._new: Final = update.new.metadata
        backend = update.mount.backend
        self._lower: Final[Backend | None] = (
            OverlayChanges(backend).lower if isinstance(backend, Overlay) else None
        )
        self._intact_paths: Final[set[str]] = set()  # theirs has the blocks of the base
        self._settled_paths: Final[set[str]] = set()  # the baseline and the source are final
        self._committed_deletions: Final[set[str]] = set()

    def write_changes(self) -> None:
        """Write the entries and the metadata that this process has changed."""
        update = self._update
        self._intact_paths.update([path for path in update.paths if self._has_base_blocks(path)])
        present_paths = {
            path for path in update.paths if update.new.tree.find_entry(path) is not None
        }
        for path in update.paths[::-1]:
            base = update.old.tree.find_entry(path)
            ours = update.new.tree.find_entry(path)
            if base is not None and ours is None:
                self._merge_deletion(path, base)
        # A commit, a discard or a deletion may have removed the ancestors.
        for path in sorted(present_paths | include_ancestors(present_paths)):
            ours = update.new.tree.find_entry(path)
            assert ours is not None
            self._merge_entry(path, update.old.tree.find_entry(path), ours)
        self._merge_metadata()

    # Entries

    def _merge_deletion(self, path: str, base: TreeEntry) -> None:
        """Delete the entry at `path`, unless theirs has changed since it was `base`."""
        stored = self._records.find_entry(path)
        if stored is None:
            if self._settle_metadata(path, base, False):
                self._records.set_whiteout(path, True)
                self._committed_deletions.add(path)
        elif not self._is_unchanged(path, base, stored):
            self._report(path, _DELETED_AND_CHANGED)
            self._settled_paths.add(path)
        elif self._records.has_children(path):
            self._settled_paths.add(path)
        else:
            self._records.delete_row("entry", path)

    def _merge_entry(self, path: str, base: TreeEntry | None, ours: TreeEntry) -> None:
        """Store `ours`, which was `base`, at `path`, and keep what theirs has changed there."""
        stored = self._records.find_entry(path)
        if stored is None:
            is_committed = self._settle_metadata(path, base, True)
            if ours.payload is not None and not is_committed:
                if base is not None:
                    self._report(path, "another command removed it, but this one's change is kept")
                elif self._is_newly_hidden(path):
                    self._report(path, _DELETED_AND_CHANGED)
            self._write_ours(path, ours)
            return
        theirs = stored.entry
        merged_stats = self._merge_stats(path, base, ours.stats, theirs.stats)
        if ours.payload is not None and theirs.payload is None and self._records.has_children(path):
            self._keep_both(path, base, ours)
        elif self._is_unchanged(path, base, stored) or _has_same_payload(ours, theirs):
            self._write_ours(path, TreeEntry(merged_stats, ours.payload))
        elif base is not None and base.payload is not None and _has_same_payload(base, ours):
            # This process has changed only the attributes.
            if S_IFMT(ours.stats.mode) == S_IFMT(theirs.stats.mode):
                entry = TreeEntry(merged_stats, theirs.payload)
                self._records.set_entry(path, entry, stored.extents)
            self._settled_paths.add(path)
        elif not self._merge_text(path, base, TreeEntry(merged_stats, ours.payload), theirs):
            self._keep_both(path, base, ours)

    def _merge_stats(self, path: str, base: TreeEntry | None, ours: Stats, theirs: Stats) -> Stats:
        """Return `ours` with the mode and owner of `theirs`, where only that differs from `base`.

        Without `base`, the baseline of `path` has the original mode.
        """
        if S_IFMT(ours.mode) != S_IFMT(theirs.mode):
            return ours
        baseline = self._new.baselines.get(path)
        base_mode = base.stats.mode if base is not None else baseline.mode if baseline else 0
        mode = theirs.mode if ours.mode == base_mode else ours.mode
        has_base_owner = base is None or (base.stats.uid, base.stats.gid) == (ours.uid, ours.gid)
        owner = theirs if has_base_owner else ours
        return Stats(mode, 0, 0, 1, owner.uid, owner.gid, ours.atime_ns, ours.mtime_ns)

    def _merge_text(
        self, path: str, base: TreeEntry | None, ours: TreeEntry, theirs: TreeEntry
    ) -> bool:
        """Store the merge of `ours` and `theirs` at `path` if it is clean. Return whether it is.

        The common ancestor is `base`, or else the baseline.
        """
        baseline = self._new.baselines.get(path)
        base_text = None if base is None else _read_text(base)
        if base is None and baseline is not None and not baseline.is_unseen():
            base_text = baseline.content
        our_text, their_text = _read_text(ours), _read_text(theirs)
        if base_text is None or our_text is None or their_text is None:
            return False
        merged_text = merge_cleanly(base_text, our_text, their_text)
        if merged_text is None:
            return False
        content = BlockBuffer(merged_text)
        extents = self._records.blocks.write_content(content, None, NO_EXTENTS)
        self._records.set_entry(path, TreeEntry(ours.stats, content), extents)
        self._settled_paths.add(path)
        self._report(path, "another command also changed it; the changes are merged")
        return True

    def _keep_both(self, path: str, base: TreeEntry | None, ours: TreeEntry) -> None:
        """Move theirs from `path` to an unused name, and store `ours`, which was `base`."""
        copy_path, number = path, 0
        while self._is_path_used(copy_path):
            number += 1
            copy_path = make_conflict_path(path, number)
        self._records.move_entries(path, copy_path)
        self._settle_metadata(path, base, True)
        self._write_ours(path, ours)
        self._report(
            path, f"another command also changed it; its version is {self._format_path(copy_path)}"
        )

    def _write_ours(self, path: str, ours: TreeEntry) -> None:
        """Store `ours` at `path`, with the blocks of its base if the file still has them."""
        old_path = self._update.old_paths.get(path)
        self._update.write_entry(path, ours, old_path in self._intact_paths)
        if old_path in self._committed_deletions:
            self._records.set_source(path, old_path)

    def _is_unchanged(self, path: str, base: TreeEntry | None, stored: StoredEntry) -> bool:
        """Return whether theirs at `path`, which is `stored`, has the payload of `base`."""
        return base is not None and (
            path in self._intact_paths or _has_same_payload(base, stored.entry)
        )

    def _has_base_blocks(self, path: str) -> bool:
        """Return whether theirs at `path` is a file with the extents and the size of the base."""
        extents = self._update.mount.extents.get(path)
        stored = None if extents is None else self._records.find_entry(path)
        if stored is None or stored.extents != extents:
            return False
        base = self._update.old.tree.find_entry(path)
        return base is not None and base.stats.size == stored.entry.stats.size

    def _is_path_used(self, path: str) -> bool:
        """Return whether ours, theirs or the lower has an entry at `path`."""
        return (
            self._records.has_row("entry", path)
            or self._update.new.tree.find_entry(path) is not None
            or self._update.old.tree.find_entry(path) is not None
            or self._lstat_lower(path) is not None
        )

    def _is_newly_hidden(self, path: str) -> bool:
        """Return whether another process has deleted the lower's `path`."""
        return (
            self._new.baselines.get(path) is not None
            and not self._old.whiteouts.has_prefix_of(path)
            and any(self._records.has_row("mask", each) for each in include_ancestors({path}))
        )

    # Metadata

    def _settle_metadata(self, path: str, base: TreeEntry | None, has_entry: bool) -> bool:
        """Store our baseline and source of `path`, where theirs has no entry that remains.

        Return whether `base` has been committed. It is then the baseline, since ours derives from
        it. `has_entry` says whether ours has an entry at `path`.
        """
        if self._lower is None or not path:
            return False
        self._settled_paths.add(path)
        committed = None if base is None else self._find_committed_baseline(path, base)
        baseline = committed or self._new.baselines.get(path)
        if has_entry or baseline is not None:
            self._records.set_baseline(path, baseline)
        source = self._new.sources.get(path)
        is_obsolete = committed is not None and source == self._old.sources.get(path)
        self._records.set_source(path, None if is_obsolete else source)
        return committed is not None

    def _find_committed_baseline(self, path: str, base: TreeEntry) -> Baseline | None:
        """Return a baseline that describes `base` if it was committed to `path`, or else None."""
        stats = self._lstat_lower(path)
        if self._lower is None or stats is None or S_IFMT(stats.mode) != S_IFMT(base.stats.mode):
            return None
        fingerprint = _compute_entry_fingerprint(path, base)
        theirs = self._records.find_baseline(path)
        is_marked = theirs is not None and theirs.state is BaselineState.COMMITTED
        if not is_marked and fingerprint != compute_fingerprint(self._lower, path, stats, True):
            return None
        return Baseline(BaselineState.CHANGED, fingerprint, stats.mode, _read_text(base))

    def _merge_metadata(self) -> None:
        """Write our changes to the whiteouts, baselines, sources and epoch."""
        records, old, new = self._records, self._old, self._new
        baseline_paths = set(new.baselines.diff_paths(old.baselines))
        for path in new.whiteouts.diff_paths(old.whiteouts):
            exists = bool(new.whiteouts.get(path))
            records.set_whiteout(path, exists)
            if exists:  # a deletion needs its baselines, which a discard may have removed
                baseline_paths.update(new.baselines.to_dict(path))
        for path in sorted(baseline_paths - self._settled_paths):
            self._merge_baseline(path)
        for path in new.sources.diff_paths(old.sources):
            if path not in self._settled_paths:
                records.set_source(path, new.sources.get(path))
        if new.epoch != old.epoch:
            records.set_record(new.epoch)

    def _merge_baseline(self, path: str) -> None:
        """Store our baseline of `path`, unless another process's change depends on theirs."""
        ours, theirs = self._new.baselines.get(path), self._records.find_baseline(path)
        stored = self._records.find_entry(path)
        if stored is not None and self._update.new.tree.find_entry(path) is None:
            if stored.entry.payload is not None and ours is not None and ours.is_changed():
                self._report(path, _DELETED_AND_CHANGED)
        elif theirs != ours and (
            theirs is None or not theirs.is_changed() or theirs == self._old.baselines.get(path)
        ):
            self._records.set_baseline(path, ours)

    def _lstat_lower(self, path: str) -> Stats | None:
        """Return the `Stats` of the lower's `path`, or None if it is missing or inaccessible."""
        try:
            return None if self._lower is None else self._lower.lstat_or_none(path)
        except OSError:
            return None

    def _report(self, path: str, message: str) -> None:
        """Add the notice `message` about `path`."""
        self.notices.append(f"{self._format_path(path)}: {message}")

    def _format_path(self, path: str) -> str:
        """Return the printable absolute form of `path`."""
        return escape_unprintable(f"{self._mount_path.rstrip('/')}/{path}")


def _has_same_payload(first: TreeEntry, second: TreeEntry) -> bool:
    """Return whether the entries `first` and `second` have the same type and content."""
    content, other_content = first.payload, second.payload
    if isinstance(content, BlockBuffer) and isinstance(other_content, BlockBuffer):
        return content.has_same_content(other_content)
    return content == other_content


def _read_text(entry: TreeEntry) -> bytes | None:
    """Return the content of `entry` if it is a text file small enough to merge, or else None."""
    content = entry.payload
    if not isinstance(content, BlockBuffer) or content.size > MAX_BASELINE_FILE_BYTES:
        return None
    data = content.read(0, content.size)
    return data if is_text(data) else None


def _compute_entry_fingerprint(path: str, entry: TreeEntry) -> str:
    """Return the fingerprint that `entry` would have at `path` in the lower."""
    content = entry.payload
    if content is None:
        return ""
    if isinstance(content, Link):
        return compute_symlink_fingerprint(path, content)
    digest = sha256()
    for offset in range(0, content.size, BLOCK_BYTES):
        digest.update(content.read(offset, BLOCK_BYTES))
    return digest.hexdigest()
