"""`Overlay`: the `Backend` interface over an upper and a lower layer.

Each change has exactly one step that is visible to the guest, and the steps before it do not alter
the merged view. A failure or a crash at any point therefore leaves either the old view or the new
one.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from errno import EBUSY, EEXIST, ENOENT
from typing import cast, final

from librt.threading import Lock
from mypy_extensions import i64

from vfs._util.locks import acquire_or_raise
from vfs._util.path_trie import PathTrie
from vfs._util.paths import basename, dirname, join
from vfs.backends.memory.backend import Memory
from vfs.backends.overlay.copy_up import CopyUpTransaction, find_readers
from vfs.backends.overlay.file import LowerFile, UpperFile
from vfs.backends.overlay.lower import LowerView
from vfs.backends.overlay.state import OverlayState, map_lower_inode, map_lower_stats, require_stats
from vfs.backends.overlay.upper import discard_all_changes, discard_paths, scan_upper
from vfs.constants import (
    O_APPEND,
    O_CREAT,
    O_TRUNC,
    O_WRONLY,
    S_IRUSR,
    S_IXUSR,
    W_OK,
)
from vfs.core.backend import Backend, Forks, list_subtree, validate_backend
from vfs.core.context import normalize_paths
from vfs.core.file import File
from vfs.core.observation import are_reads_unobserved
from vfs.core.permissions import (
    DAC_OVERRIDE,
    NO_OVERRIDE,
    WRITE_AND_SEARCH_BITS,
    check_directory,
    check_open,
    check_permission,
    check_remove,
    check_rename,
    has_write_intent,
)
from vfs.core.stats import Stats
from vfs.core.traversal import check_not_interrupted
from vfs.core.types import Attributes, Link, Listing, Usage, get_time_ns
from vfs.errors import LinkFound, UnsupportedError, make_os_error, raise_typed


class Overlay(Backend):
    """A writable view of `lower` that stores every change in `upper`, by default a new `Memory`.

    The lower is never written, and reading copies nothing to the upper.
    """

    def __init__(self, lower: Backend, *, upper: Backend | None = None) -> None:
        self._lower = validate_backend(lower, "lower")
        self._upper = Memory() if upper is None else validate_backend(upper, "upper")
        self._state = _create_state(lower, self._upper)
        self._readers: set[LowerFile] = set()
        self._override_bits: i64 = NO_OVERRIDE
        self._lower_view = LowerView(lower, self._state, NO_OVERRIDE)

    @property
    def lower(self) -> Backend:
        """The layer that is only read."""
        return self._lower

    @property
    def upper(self) -> Backend:
        """The layer that stores the changes."""
        return self._upper

    def owner(self) -> Backend:
        state = self._state
        return _OverlayView(state.lower, state.upper, state, self._readers, DAC_OVERRIDE)

    def get_journal_name(self) -> str | None:
        """Return a journal name that differs from this overlay's own, or None if it has none."""
        journal_name = self._state.journal_name
        return None if journal_name is None else journal_name + "+"

    def usage(self) -> Usage | None:
        """Return the usage of the upper."""
        return self._upper.usage()

    def discard(self, paths: Iterable[str | os.PathLike[str]] | None = None) -> None:
        """Drop the changes at and below `paths`, or all changes, so that the lower shows again.

        `paths` are relative to the overlay's root. Open files act as if they were unlinked.
        """
        state = self._state
        selected_paths = {""} if paths is None else normalize_paths(paths)
        try:
            with state.lock:
                if "" in selected_paths:
                    discard_all_changes(state)
                    return
                state.roll_back()
                try:
                    discard_paths(state, scan_upper(state), selected_paths)
                finally:
                    state.commit_copy_up()
        except OSError as error:
            raise_typed(error, "")

    def parts(self) -> list[Backend]:
        return [self._lower, self._upper]

    def allows(self, path: str, is_directory: bool) -> bool:
        return not self._state.is_reserved(path) and self._upper.allows(path, is_directory)

    def conceals(self, path: str) -> bool:
        with self._state.lock:
            return self._is_in_upper(path) and self._upper.conceals(path)

    def forked(self, forks: Forks, read_only: bool) -> Backend:
        state = self._state
        if not state.has_persistent_upper:
            acquire_or_raise(state.lock)
            try:
                state.roll_back()
                lower = forks.get_or_fork(self._lower, True)
                upper = forks.get_or_fork(self._upper, read_only)
                if upper is not self._upper:
                    return _OverlayView(
                        lower, upper, OverlayState(lower, upper, state), set(), self._override_bits
                    )
            finally:
                state.lock.release()
        check_not_interrupted([self])
        return super().forked(forks, read_only)

    def is_fork_of(self, other: Backend) -> bool:
        # The caller also compares the layers.
        return isinstance(other, Overlay) and not self._state.has_persistent_upper

    def check_restore(self, snapshot: Backend) -> None:
        if self._readers or self._state.open_upper_files:
            raise make_os_error(EBUSY)

    def apply_restore(self, snapshot: Backend) -> None:
        self._state.assign(cast(Overlay, snapshot)._state)

    def list_locks(self) -> list[Lock]:
        return [self._state.lock]

    def differences(self, earlier: Backend) -> set[str]:
        if earlier is self or not isinstance(earlier, Overlay):
            return super().differences(earlier)
        paths = self._upper.differences(earlier._upper) | self._lower.differences(earlier._lower)
        for path in self._snapshot_whiteouts().diff_paths(earlier._snapshot_whiteouts()):
            # After a commit of the deletion, the lower no longer has `path`.
            paths.update([path], list_subtree(self._state.lower, path))
        return paths

    def close(self) -> None:
        """Close the journal in a `Host` upper. The layers stay open."""
        self._state.journal.close()

    def lstat(self, path: str) -> Stats | None:
        with self._state.lock:
            return self._lstat_merged(path)

    def lstat_in(self, directory: str, name: str) -> Stats | None:
        with self._state.lock:
            upper_stats = self._state.lstat_upper_in(self._upper, directory, name)
            return self._merge_stats(join(directory, name), upper_stats)

    def scandir(self, path: str) -> Listing:
        state = self._state
        with state.lock:
            stats = state.lstat_upper(self._upper, path)
            if stats is None:
                return self._lower_view.scandir(path)
            check_directory(path, stats.mode, S_IRUSR, self._override_bits)
            if state.cache is not None:
                with suppress(OSError):  # A cache has the guest's permissions.
                    return state.list_merged_directory(path, self._lower)
            return state.list_merged_directory(path)

    def readlink(self, path: str) -> Link:
        with self._state.lock:
            if self._is_in_upper(path):
                return self._upper.readlink(path)
            return self._lower_view.readlink(path)

    def access(self, path: str, bits: int) -> bool:
        state = self._state
        with state.lock:
            if self._is_in_upper(path):
                return self._upper.access(path, bits)
            return state.upper.access("", bits & W_OK) and state.lower.access(path, bits & ~W_OK)

    def identity(self, path: str) -> tuple[int, int]:
        with self._state.lock:
            return (self._upper if self._is_in_upper(path) else self._state.lower).identity(path)

    def read_file(self, path: str, limit: int) -> bytes:
        return self.read_file_in(dirname(path), basename(path), limit)

    def read_file_in(self, directory: str, name: str, limit: int) -> bytes:
        with self._state.lock:
            if self._state.lstat_upper_in(self._upper, directory, name) is not None:
                return self._upper.read_file_in(directory, name, limit)
            return self._lower_view.read_file(join(directory, name), limit)

    def write_file(self, path: str, data: bytes, flags: i64, mode: int | None) -> None:
        with self._state.lock:
            if self._is_in_upper(path):
                self._upper.write_file(path, data, flags, mode)
                return
            content = None if flags & O_APPEND else data
            with self._begin_copy_up() as transaction:
                existed = self._prepare_file(transaction, path, flags | O_WRONLY | O_CREAT, content)
                if content is None or not existed:
                    self._upper.write_file(path, data, flags, mode)
                transaction.commit()
            if not existed:
                self._record_creation_mode(path, mode)

    def truncate(self, path: str, size: int) -> None:
        with self._state.lock, self._begin_copy_up() as transaction:
            if not self._is_in_upper(path):
                self._prepare_file(transaction, path, O_WRONLY, None if size else b"")
            self._upper.truncate(path, size)
            transaction.commit()

    def open(self, path: str, flags: i64, mode: int | None) -> File:
        state = self._state
        with state.lock:
            if self._is_in_upper(path):
                file = self._upper.open(path, flags, mode)
            elif has_write_intent(flags) or (
                flags & O_CREAT and self._lower_view.lstat(path) is None
            ):
                with self._begin_copy_up() as transaction:
                    content = b"" if flags & O_TRUNC else None
                    existed = self._prepare_file(transaction, path, flags, content)
                    file = transaction.close_on_rollback(self._upper.open(path, flags, mode))
                    transaction.commit()
                if not existed:
                    self._record_creation_mode(path, mode)
            else:
                file, stats = self._lower_view.open(path, flags)
                ino = map_lower_inode(path, stats)
                return LowerFile(state, file, ino, path, self._readers, self._copy_up_open_file)
            state.open_upper_files.add(file)
            return UpperFile(state, file, state.origins.get(path), path)

    def mkdir(self, path: str, mode: int | None) -> None:
        with self._state.lock, self._begin_copy_up() as transaction:
            self._prepare_new_entry(transaction, path)
            self._upper.mkdir(path, mode)
            self._record_creation_mode(path, mode)

    def symlink(self, path: str, link: Link) -> None:
        with self._state.lock, self._begin_copy_up() as transaction:
            self._prepare_new_entry(transaction, path)
            self._upper.symlink(path, link)

    def unlink(self, path: str) -> None:
        self._remove_entry(path, False)

    def rmdir(self, path: str) -> None:
        self._remove_entry(path, True)

    def rename(self, old: str, new: str) -> None:
        self._rename_entry(old, new, False)

    def rename_exclusive(self, old: str, new: str) -> None:
        self._rename_entry(old, new, True)

    def _rename_entry(self, old: str, new: str, exclusive: bool) -> None:
        """Rename `old` to `new`. If `exclusive` is true, raise EEXIST if `new` exists."""
        state = self._state
        with state.lock:
            old_parent_mode = self._get_parent_mode(old)
            new_parent_mode = (
                old_parent_mode if dirname(old) == dirname(new) else self._get_parent_mode(new)
            )
            lower_stats = self._lstat_lower(old)
            source_stats = require_stats(state.lstat_upper(self._upper, old) or lower_stats)
            target_stats = self._lstat_merged(new)
            if exclusive and target_stats is not None:
                raise make_os_error(EEXIST)
            if old == new:
                return
            state.check_not_reserved(new)
            replaced_mode = 0 if target_stats is None else target_stats.mode
            check_rename(
                old,
                new,
                old_parent_mode,
                new_parent_mode,
                source_stats.mode,
                replaced_mode,
                self._override_bits,
            )
            replaces_directory = target_stats is not None and target_stats.is_dir()
            if replaces_directory:
                state.check_empty(new)
            needs_target_whiteout = source_stats.is_dir() and self._lstat_lower(new) is not None
            lower_paths: list[str] = []
            with self._begin_copy_up() as transaction:
                transaction.record_baselines(dirname(new) if target_stats is None else new)
                if lower_stats is not None:
                    transaction.cache_lower_stats(old, lower_stats)
                    lower_paths = transaction.record_tree_baselines(old)
                    transaction.copy_up_descendants(lower_paths)
                transaction.copy_up(new if replaces_directory else dirname(new))
                transaction.commit()
                if lower_stats is not None:
                    transaction.add_whiteout(old)
                if needs_target_whiteout:
                    transaction.add_whiteout(new)
                self._upper.rename(old, new)
            if target_stats is not None:
                self._mark_readers_unlinked(new, target_stats)
            state.record_rename(old, new, lower_paths)

    def setattr(self, path: str, attributes: Attributes, follow: bool) -> None:
        with self._state.lock:
            upper_stats = self._state.lstat_upper(self._upper, path)
            stats = require_stats(upper_stats or self._lstat_for_copy_up(path))
            if stats.is_symlink() and follow:
                raise LinkFound(path)
            with self._begin_copy_up() as transaction:
                if upper_stats is None:
                    transaction.cache_lower_stats(path, stats)
                transaction.copy_up(path)
                transaction.commit()
                self._state.upper.setattr(path, attributes, False)
            self._state.record_explicit_mode(path, attributes.mode)

    def __repr__(self) -> str:
        return f"Overlay({self._lower!r}, upper={self._upper!r})"

    def _snapshot_whiteouts(self) -> PathTrie[bool]:
        """Return a copy of the whiteouts. The caller must not hold the lock."""
        acquire_or_raise(self._state.lock)
        try:
            return self._state.metadata.whiteouts.fork()
        finally:
            self._state.lock.release()

    def _lstat_merged(self, path: str) -> Stats | None:
        """Return the `Stats` of `path` in the merged view, or None if it does not exist."""
        return self._merge_stats(path, self._state.lstat_upper(self._upper, path))

    def _merge_stats(self, path: str, upper_stats: Stats | None) -> Stats | None:
        """Return the result of `_lstat_merged` for `path`, given its unmapped `upper_stats`."""
        if upper_stats is not None:
            return self._state.map_upper_stats(path, upper_stats)
        stats = self._lower_view.lstat(path)
        return None if stats is None else map_lower_stats(path, stats)

    def _is_in_upper(self, path: str) -> bool:
        """Return whether the upper has an entry at `path`."""
        return self._state.lstat_upper(self._upper, path) is not None

    def _lstat_lower(self, path: str) -> Stats | None:
        """Return the lower's unmapped `Stats` of `path`, or None if it is missing or whited out.

        Permissions are ignored, and so is any upper entry at `path`.
        """
        return self._state.lstat_lower(self._state.lower, path, DAC_OVERRIDE)

    def _lstat_for_copy_up(self, path: str) -> Stats | None:
        """Return the lower's `Stats` of `path` if the caller sees it, bypassing a stale cache."""
        stats = self._lower_view.lstat(path)
        return stats if stats is None or self._state.cache is None else self._lstat_lower(path)

    def _get_parent_mode(self, path: str) -> i64:
        """Return the mode of the parent of `path`. Raise unless it is a searchable directory."""
        directory = dirname(path)
        mode = require_stats(self._lstat_merged(directory)).mode
        check_directory(directory, mode, S_IXUSR, self._override_bits)
        return mode

    def _record_creation_mode(self, path: str, mode: int | None) -> None:
        """Record the `mode` of the new entry `path` as explicit, unless a program created it.

        A program always passes a mode, from which the kernel has removed its umask.
        """
        if mode is not None and not are_reads_unobserved():
            self._state.record_explicit_mode(path, mode)

    def _begin_copy_up(self) -> CopyUpTransaction:
        """Return a new copy-up transaction, for use in a `with` block."""
        return CopyUpTransaction(self._state, self._readers)

    def _prepare_new_entry(self, transaction: CopyUpTransaction, path: str) -> None:
        """Raise `EEXIST` if `path` exists, and otherwise copy up its parent in `transaction`."""
        if self._lstat_merged(path) is not None:
            raise make_os_error(EEXIST)
        self._prepare_parent(transaction, path)

    def _prepare_parent(self, transaction: CopyUpTransaction, path: str) -> None:
        """Check that `path` may be created, copy up its parent, and commit `transaction`."""
        check_permission(self._get_parent_mode(path), WRITE_AND_SEARCH_BITS, self._override_bits)
        self._state.check_not_reserved(path)
        transaction.copy_up(dirname(path))
        transaction.commit()

    def _prepare_file(
        self, transaction: CopyUpTransaction, path: str, flags: i64, content: bytes | None
    ) -> bool:
        """Prepare the upper, which lacks `path`, to open it with `flags`.

        If the lower has the file, copy it up in `transaction`, with `content` as its data unless
        that is None, and return True. The caller then commits after its own change, so that a crash
        rolls back both. Otherwise copy up the parent and return False, or raise `ENOENT` without
        `O_CREAT`.
        """
        stats = self._lstat_for_copy_up(path)
        if stats is not None:
            check_open(path, stats.mode, flags, self._override_bits)
            transaction.cache_lower_stats(path, stats)
            transaction.copy_up(path, content)
        elif flags & O_CREAT:
            self._prepare_parent(transaction, path)
        else:
            raise make_os_error(ENOENT)
        return stats is not None

    def _copy_up_open_file(self, file: LowerFile) -> bool:
        """Copy up the open `file`. Return False if the host has replaced or removed it."""
        stats = self._lstat_lower(file.path)
        if stats is None or map_lower_inode(file.path, stats) != file.ino:
            return False
        with self._begin_copy_up() as transaction:
            transaction.make_ancestors_searchable(file.path)
            transaction.copy_up(file.path)
            transaction.commit()
        return True

    def _remove_entry(self, path: str, is_directory: bool) -> None:
        """Remove `path`, with the semantics of rmdir if `is_directory` and of unlink otherwise."""
        state = self._state
        with state.lock:
            parent_mode = self._get_parent_mode(path)
            upper_stats, lower_stats = state.lstat_upper(self._upper, path), self._lstat_lower(path)
            stats = require_stats(upper_stats or lower_stats)
            check_remove(parent_mode, stats.mode, is_directory, self._override_bits)
            if is_directory:
                state.check_empty(path)
            if lower_stats is not None:
                with self._begin_copy_up() as transaction:
                    if upper_stats is not None:
                        state.baselines.record_if_identical(path, state.upper)
                    transaction.cache_lower_stats(path, lower_stats)
                    transaction.record_baselines(path)
                    transaction.copy_up(dirname(path))
                    transaction.commit()
                    state.add_whiteout(path)
            if upper_stats is None:
                self._mark_readers_unlinked(path, map_lower_stats(path, stats))
                with suppress(OSError):  # the entry is removed, so the call has succeeded
                    state.upper.setattr(dirname(path), Attributes(mtime_ns=get_time_ns()), False)
            elif is_directory:
                self._upper.rmdir(path)
            else:
                self._upper.unlink(path)
            state.forget_entry(path)
            state.journal.try_flush()

    def _mark_readers_unlinked(self, path: str, stats: Stats) -> None:
        """Tell the open lower files at `path`, whose merged `stats` are given, of its removal."""
        stats.nlink = 0
        for reader in find_readers(self._readers, path, stats.ino):
            reader.mark_unlinked(stats)


@final
class _OverlayView(Overlay):
    """An `Overlay` that uses an existing `state` and its open `readers`: a view or a fork.

    `lower` and `upper` are its layers, and `override_bits` are the permission bits that it has
    regardless of modes.
    """

    def __init__(
        self,
        lower: Backend,
        upper: Backend,
        state: OverlayState,
        readers: set[LowerFile],
        override_bits: i64,
    ) -> None:
        self._lower = lower
        self._upper = upper
        self._state = state
        self._readers = readers
        self._override_bits = override_bits
        self._lower_view = LowerView(lower, state, override_bits)


def _create_state(lower: Backend, upper: Backend) -> OverlayState:
    """Return the state of a new overlay. Raise if `upper` cannot be the upper of `lower`."""
    if upper.is_plain():
        raise UnsupportedError("", f"{upper!r} cannot be an upper: it stores no modes or whiteouts")
    try:
        identity = upper.identity("")
        if upper is lower or (identity[0] != 0 and identity == lower.identity("")):
            raise ValueError(
                f"upper and lower must be different directories, but both are {upper!r}"
            )
        return OverlayState(lower, upper, None)
    except OSError as error:
        raise_typed(error, upper.get_journal_name() or "")
