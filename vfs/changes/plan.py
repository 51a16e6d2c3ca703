"""Planning a commit: compute the steps for its target and find every conflict, without writing."""

from errno import EPERM, EROFS
from stat import S_IFDIR, S_IFMT, S_ISDIR
from typing import Final, final

from vfs._util.gitignore.globs import fold_case
from vfs._util.hashing import hash_bytes
from vfs._util.paths import include_ancestors, join
from vfs.backends.overlay.changes import LockedChanges
from vfs.backends.traversal import unwrap_filters
from vfs.changes.change_set import EntryPair
from vfs.changes.checkout import CheckoutContents, is_git_snapshot
from vfs.changes.merging import FileMerger
from vfs.changes.snapshot import EntrySnapshot, is_directory, is_same_entry, snapshot_entry
from vfs.constants import S_IRUSR, S_IRWXU, S_IXUSR
from vfs.core.backend import Backend
from vfs.core.permissions import (
    PERMISSION_BITS,
    SET_ID_BITS,
    TEMPORARY_DIRECTORY_MODE,
    WRITE_AND_SEARCH_BITS,
    is_default_mode,
)
from vfs.errors import UnsupportedError, make_os_error, raise_typed

# Two checkouts of the same files differ in these bits if their umasks do.
_UMASK_BITS: Final = 0o022


@final
class Plan:
    """The steps that apply `selected_changes`, from the overlay's `changes`, to `target`.

    `conflicts` has every path that prevents this. `force` accepts entries that differ from their
    baselines. With `merge`, `merged_entries` has the files in which both sides' edits are combined.

    `steps` pairs each current entry of the target with its replacement, sorted by path.
    `retained_directories` are deleted directories that must stay, since they contain entries that
    the diff did not show. `directory_modes` has the final modes of directories that an interrupted
    commit left with a temporary one.
    """

    def __init__(
        self,
        changes: LockedChanges,
        target: Backend,
        selected_changes: list[EntryPair],
        force: bool,
        merge: bool,
    ) -> None:
        self.target: Final = target
        self.force: Final = force
        self.steps: Final[list[EntryPair]] = []
        self.retained_directories: Final[set[str]] = set()
        self.directory_modes: Final[dict[str, int]] = {}
        # Where modes differ only in umask bits: the target's, unless the guest chose one.
        self._mode_overrides: Final[dict[str, int]] = {}
        self.merged_entries: Final[dict[str, EntrySnapshot]] = {}
        self.merger: Final = FileMerger(changes, selected_changes)
        self._changes: Final = changes
        self._merge: Final = merge
        # The paths at which merging gives what the target already has.
        self._redundant_paths: Final[set[str]] = set()
        # The mode bits that the target does not store.
        self._ignored_mode_bits: Final = PERMISSION_BITS if target.is_plain() else 0
        self._selected_changes: Final = {pair.path: pair for pair in selected_changes}
        removals = [pair.path for pair in selected_changes if not pair.new]
        self._paths_by_casefold: Final = {
            fold_case(path): path for path in changes.entries if removals
        }
        self._moved_entries: Final = {
            changes.get_source(pair.path): pair.new for pair in selected_changes if removals
        }
        self._checkout: Final = (
            CheckoutContents(target, {pair.path: pair.new for pair in selected_changes})
            if target is not changes.lower and is_git_snapshot(changes.lower)
            else None
        )
        self.conflicts: Final[set[str]] = set()
        ancestors = include_ancestors({pair.path for pair in selected_changes if pair.new})
        for path in reversed(sorted([*changes.entries, *removals])[1:]):
            try:
                if path in self._selected_changes:
                    self._plan_change(self._selected_changes[path])
                elif changes.entries[path].is_dir():
                    self._plan_unchanged_directory(path, path in ancestors)
            except OSError as error:
                raise_typed(error, path)
        self.steps.reverse()
        self._reject_aliased_files()

    def check_allowed(self) -> None:
        """Raise if the target is read-only at a step, or cannot store one of its symlinks."""
        filters = unwrap_filters(self.target)[0]
        for step in self.steps:
            try:
                if not self.target.allows(step.path, is_directory(step.new or step.old)):
                    raise make_os_error(EROFS)
                if step.new and step.new.symlink:
                    if self._ignored_mode_bits:
                        raise UnsupportedError(
                            "", f"the target cannot store the symlink {step.path}"
                        )
                    if not all([each.allows_symlink(step.path) for each in filters]):
                        raise make_os_error(EPERM)
            except OSError as error:
                raise_typed(error, step.path)

    def get_mode(self, step: EntryPair) -> int:
        """Return the mode for the new entry of `step`, before any umask applies."""
        assert step.new is not None
        return self._mode_overrides.get(step.path, step.new.stats.mode)

    def follows_umask(self, step: EntryPair) -> bool:
        """Return whether `step` creates an entry whose mode the guest neither chose nor moved."""
        old, new = step.old, step.new
        return (
            new is not None
            and (old is None or S_IFMT(old.stats.mode) != S_IFMT(new.stats.mode))
            and self._has_default_mode(new)
        )

    def get_source(self, step: EntryPair) -> str:
        """Return the lower path that the new entry of `step` was moved from, or ""."""
        return self._changes.get_source(step.path) or ""

    def mark_if_retained(self, pair: EntryPair) -> EntryPair:
        """Return `pair`, or a skipped copy if it deletes one of `retained_directories`."""
        if pair.path in self.retained_directories and pair.path not in self.conflicts:
            pair = EntryPair(pair.path, pair.old, pair.new)
            pair.reason = "protected"
        return pair

    def resolve_pair(self, pair: EntryPair) -> EntryPair | None:
        """Return `pair` with its merged content, or None if the target already includes it."""
        if pair.path in self._redundant_paths:
            return None
        merged = self.merged_entries.get(pair.path)
        return pair if merged is None else EntryPair(pair.path, pair.old, merged)

    def _plan_change(self, change: EntryPair) -> None:
        """Add the step that applies `change`, or record its conflict, unless it is applied."""
        path, new = change.path, change.new
        current = change.old
        if self.target is not self._changes.lower:
            current = snapshot_entry(self.target, path)
        if is_same_entry(current, self._convert_for_target(new), self._ignored_mode_bits):
            return
        baseline = self._changes.get_baseline(path)
        target_entry = current
        if current and self._checkout and not (baseline and current.matches_baseline(baseline)):
            current = self._checkout.to_blob(current, change.old)
        if current and new and baseline is None and self._is_created_alike(current, new):
            self._redundant_paths.add(path)
            return
        is_mode_unchanged = new is not None and (
            baseline.mode == new.stats.mode if baseline else new.stats.is_dir()
        )
        if not self._is_expected_state(path, current, new) and not _is_already_applied(
            current, new
        ):
            merged = self._merge_entries(path, current, new) if self._merge else None
            if merged is not None:
                new = self.merged_entries[path] = merged
                if is_same_entry(current, merged, _UMASK_BITS if is_mode_unchanged else 0):
                    self._redundant_paths.add(path)
                    return
            elif not self.force:
                self.conflicts.add(path)
        if target_entry and not new and self._is_case_alias(target_entry):
            self.conflicts.add(path)
        if (
            is_directory(current)
            and not is_directory(new)
            and not self._check_directory_emptied(path, new)
        ):
            self.retained_directories.add(path)
            return
        if current and new and _are_modes_equivalent(current.stats.mode, new.stats.mode):
            self._mode_overrides[path] = (current if is_mode_unchanged else new).stats.mode
        self.steps.append(EntryPair(path, target_entry, self._convert_for_target(new)))

    def _convert_for_target(self, new: EntrySnapshot | None) -> EntrySnapshot | None:
        """Return the entry `new` as the target stores it, which differs in some Git checkouts."""
        return self._checkout.to_file(new) if new and self._checkout else new

    def _plan_unchanged_directory(self, path: str, is_required: bool) -> None:
        """Plan for the directory `path`, which the guest did not change.

        It `is_required` in the target if a selected change is below it.
        """
        stats = self._changes.entries[path]
        is_restricted = stats.mode & WRITE_AND_SEARCH_BITS != WRITE_AND_SEARCH_BITS
        current = self.target.lstat_or_none(path) if is_required or is_restricted else None
        if current is None:
            if is_required:
                directory = EntrySnapshot(self._changes.upper, path, stats)
                self.steps.append(EntryPair(path, None, directory))
        elif not current.is_dir():
            if is_required:
                self.conflicts.add(path)
        elif is_restricted and current.mode == stats.mode | TEMPORARY_DIRECTORY_MODE:
            self.directory_modes[path] = stats.mode & PERMISSION_BITS

    def _has_default_mode(self, new: EntrySnapshot) -> bool:
        """Return whether the upper entry `new` has the mode that it was created with by default."""
        is_searchable = not new.stats.is_dir() or new.stats.mode & S_IXUSR != 0
        return (
            is_default_mode(new.stats.mode)
            and is_searchable
            and self._changes.get_source(new.path) is None
        )

    def _is_created_alike(self, current: EntrySnapshot, new: EntrySnapshot) -> bool:
        """Return whether `current` differs from the guest's `new` entry only as a umask could."""
        return self._has_default_mode(new) and (
            (current.stats.mode ^ new.stats.mode) & S_IRWXU == 0
            and is_same_entry(current, new, PERMISSION_BITS)
        )

    def _merge_entries(
        self, path: str, current: EntrySnapshot | None, new: EntrySnapshot | None
    ) -> EntrySnapshot | None:
        """Return the clean merge of the target's `current` and the guest's `new` file at `path`."""
        baseline, base = self._changes.get_baseline(path), self.merger.find_base(path)
        if current is None or new is None or baseline is None or base is None:
            return None
        modes = baseline.mode, int(new.stats.mode)
        if not any([_matches_mode(current, mode, self._ignored_mode_bits) for mode in modes]):
            return None
        result = self.merger.merge_files(path, current, new, base)
        return new.with_content(result[0], new.stats.mode) if result and result[1] else None

    def _is_expected_state(
        self, path: str, current: EntrySnapshot | None, new: EntrySnapshot | None
    ) -> bool:
        """Return whether the target's `current` entry matches the baseline of `path`.

        The intermediate states of an interrupted commit of `new` also match.
        """
        baseline = self._changes.get_baseline(path)
        was_directory = baseline is not None and S_ISDIR(baseline.mode)
        if current is None:
            return baseline is None or was_directory != is_directory(new)
        if current.stats.is_dir() and not was_directory:
            return new is not None and _matches_mode(current, new.stats.mode)
        if baseline is None or not _matches_mode(current, baseline.mode, self._ignored_mode_bits):
            return False
        if baseline.is_unseen() or baseline.is_outdated():
            # The guest may have chmodded the entry, or a program moved it, with the edits in it.
            successor = new or (self._moved_entries.get(path) if baseline.is_unseen() else None)
            if successor is not None and is_same_entry(current, successor, PERMISSION_BITS):
                return True
        if baseline.is_unseen():
            base = self.merger.find_base(path)
            return base is not None and current.get_fingerprint() == hash_bytes(base)
        if current.matches_baseline(baseline):
            return True
        hashed_baseline = self._changes.to_content_hash(path, baseline)
        return hashed_baseline is not baseline and current.matches_baseline(hashed_baseline)

    def _check_directory_emptied(self, path: str, new: EntrySnapshot | None) -> bool:
        """Return whether the commit deletes every entry of the target's directory `path`.

        Other entries are never removed. They are recorded as conflicts unless the commit is forced
        and `new`, the directory's replacement, is None.
        """
        children = [join(path, name) for name in self.target.scandir(path).names]
        unselected_children = [child for child in children if child not in self._selected_changes]
        if not self.force or new:
            self.conflicts.update(unselected_children)
        if (
            not unselected_children
            and self.retained_directories.isdisjoint(children)
            and not self.target.conceals(path)
        ):
            return True
        if new:
            self.conflicts.add(path)
        return False

    def _reject_aliased_files(self) -> None:
        """Record a conflict where two steps replace one file of a case-insensitive target."""
        paths_by_inode: dict[int, str] = {}
        for step in self.steps:
            old = step.old
            if old and old.stats.ino and old.stats.nlink == 1 and not old.stats.is_dir():
                path = paths_by_inode.setdefault(old.stats.ino, step.path)
                if path != step.path and fold_case(path) == fold_case(step.path):
                    self.conflicts.update([path, step.path])

    def _is_case_alias(self, removed: EntrySnapshot) -> bool:
        """Return whether `removed` is an entry that the guest keeps under another letter case.

        That happens only in a case-insensitive target.
        """
        alias_path = self._paths_by_casefold.get(fold_case(removed.path))
        stats = None if alias_path is None else self.target.lstat_or_none(alias_path)
        return stats is not None and stats.ino == removed.stats.ino != 0


def _are_modes_equivalent(mode: int, other_mode: int, ignored_bits: int = 0) -> bool:
    """Return whether `mode` and `other_mode` are equal except for umask bits and `ignored_bits`."""
    return (mode ^ other_mode) & ~(_UMASK_BITS | ignored_bits) == 0


def _matches_mode(current: EntrySnapshot, mode: int, ignored_bits: int = 0) -> bool:
    """Return whether the mode of `current` is equivalent to `mode`, except for `ignored_bits`.

    A directory with the temporary mode that a commit sets before or after `mode` also matches.
    """
    current_mode = int(current.stats.mode)
    if S_ISDIR(mode) and current_mode & TEMPORARY_DIRECTORY_MODE == TEMPORARY_DIRECTORY_MODE:
        return (
            _are_modes_equivalent(current_mode, mode | TEMPORARY_DIRECTORY_MODE, ignored_bits)
            or current_mode & ~SET_ID_BITS == S_IFDIR | TEMPORARY_DIRECTORY_MODE
        )
    return _are_modes_equivalent(
        current_mode, mode, PERMISSION_BITS if current.symlink else ignored_bits
    )


def _is_already_applied(current: EntrySnapshot | None, new: EntrySnapshot | None) -> bool:
    """Return whether `current` is what an earlier run of the commit wrote for `new`.

    The host may have cleared the set-id bits, or may deny reading the file.
    """
    if current is None or new is None or not _matches_mode(current, new.stats.mode, SET_ID_BITS):
        return False
    if new.stats.is_file() and not new.stats.mode & S_IRUSR and not current.is_readable():
        return current.stats.size == new.stats.size
    return current.has_same_content(new)
