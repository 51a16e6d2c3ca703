"""Keep one mount of a `FileSystem` and its overlay in the kernel equal."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from errno import EBUSY, ENOTEMPTY, EPERM, EROFS
from itertools import filterfalse, islice
from stat import S_ISDIR

from vfs._util.paths import dirname, include_ancestors, make_conflict_path, normalize_path
from vfs.changes.creations import mark_as_created
from vfs.core.backend import Backend, Forks
from vfs.errors import FilesystemError, escape_unprintable
from vfs.filesystem.filesystem import FileSystem
from vfs.sandbox.connection import Supervisor
from vfs.sandbox.driver import get_host_ids
from vfs.sandbox.overlayfs.conflicts import ConflictResolver
from vfs.sandbox.overlayfs.exporter import Exporter
from vfs.sandbox.overlayfs.importer import Importer
from vfs.sandbox.overlayfs.lower import CLOCK_REALTIME_COARSE, Lower, mount_lower
from vfs.sandbox.overlayfs.mask import MaskLayer
from vfs.sandbox.overlayfs.source import SourceTree, get_stats_signature, has_prefix_in
from vfs.sandbox.overlayfs.stack import BackendStack, iter_matches
from vfs.sandbox.overlayfs.tree import Signature, get_signature, is_whiteout
lazy from vfs.sandbox.overlayfs.rescue import RejectedEntry, iter_upper_entries

_MAX_CLOCK_LAG_NS = 20_000_000
_MAX_LOCK_COUNT = 1000
# Closing an inotify instance takes several milliseconds, which a session of one command saves.
_UNWATCHED_EXCHANGE_COUNT = 4
_MAX_UNWATCHED_ENTRIES = 1000
# After programs have created this many entries, they are imported while the programs still run.
_MIN_EARLY_IMPORT_ENTRIES = 100


class SynchronizedMount:
    """The directory `subpath` of the mount at `prefix`, whose backend has the parts `stack`.

    Programs see it at each of `mount_paths`, with `synthetic_entries` in place of its own entries.
    `notices` collects the messages about conflicts and about what could not be stored.
    """

    def __init__(self, stack: BackendStack, prefix: str, subpath: str, notices: list[str]) -> None:
        self.stack = stack
        self.mount_paths: list[str] = []
        self.synthetic_entries: dict[str, str | None] = {}
        self.notices = notices
        self._has_reverted_changes = False
        self.live = SourceTree(stack.backend.owner(), prefix, subpath)
        self._owner_ids = get_host_ids() if os.geteuid() == 0 else None
        self._base, self._base_core = self._take_snapshot()
        # The paths that await an export, each with the snapshot that programs last got it from.
        self._unexported: dict[str, SourceTree] = {}
        self._failures: dict[str, str] = {}
        self._covered_paths: set[str] = set()
        self._rename_errors: dict[str, int] | None = None
        self._exchange_count = 0
        self._imported_inode_count = 0
        self._early_paths: set[str] = set()
        self._has_rejected_late_write = False
        self._frozen_missing_paths: set[str] = set()
        # The hidden paths that need a whiteout in the upper, since the mask may not apply.
        self._unmasked_paths: set[str] = set()

    def mount(
        self, supervisor: Supervisor, exit_stack: ExitStack, name: str, parent_directory: str
    ) -> None:
        """Mount the overlay `name` through `supervisor`. The first refresh fills it.

        `exit_stack` closes it. A mirror is created in `parent_directory`.
        """
        self._lower: Lower
        self._lower, paths = mount_lower(
            self.stack, self.live, supervisor, exit_stack, name, parent_directory, self._owner_ids
        )
        self.kernel = self._lower.kernel
        self._mask = MaskLayer(self.kernel.mask, self.synthetic_entries, self._owner_ids)
        self._covered_paths = {*self.synthetic_entries, *self._find_missing_ancestors(self.live)}
        self._unexported = dict.fromkeys({"", *paths}, self._base)
        self.kernel.index.needs_rescan = False

    def replace_stack(self, stack: BackendStack) -> None:
        """Serve `stack`, which differs from the current one only in its outer filters."""
        paths = self._lower.replace_stack(stack)
        self.stack = stack
        self.live = SourceTree(stack.backend.owner(), self.live.prefix, self.live.subpath)
        self._unexported = dict.fromkeys(paths, self._base) | self._unexported

    def has_rejected_changes(self) -> bool:
        """Return whether the backend has rejected a program's change that it still lacks."""
        return self._has_reverted_changes or self._has_rejected_late_write or bool(self._failures)

    def iter_rejected_entries(self) -> Iterator[RejectedEntry]:
        """Yield the files and symlinks that the backend has rejected, with their virtual paths."""
        for path, source in iter_upper_entries(self.kernel.index.tree, self._failures):
            yield self.live.get_virtual_path(path), source
        for number, file in enumerate(self.kernel.replaced_files.list_written_files(), 1):
            yield self.live.get_virtual_path(make_conflict_path(file.path, number)), file.fd

    def has_many_new_entries(self) -> bool:
        """Return whether `import_early` is worth its cost."""
        new_count = self.kernel.count_inodes() - self._imported_inode_count
        return self.stack.quota is not None and new_count >= _MIN_EARLY_IMPORT_ENTRIES

    def has_python_changes(self) -> bool:
        """Return whether the backend may have changed since the last exchange."""
        return bool(self.stack.core.differences(self._base_core))

    def has_host_changes(self, open_paths: Iterable[str]) -> bool:
        """Return whether the host has changed the root, or the absolute `open_paths`."""
        return self._lower.has_host_changes(self._select_paths(open_paths))

    def freeze_paths(self, paths: list[str]) -> None:
        """Keep those of `paths` that are missing now missing for programs, after a refresh."""
        self._frozen_missing_paths = {
            path
            for path in paths
            if self.live.lstat(path) is None and self.live.lstat(dirname(path)) is not None
        }

    def import_changes(self, fs: FileSystem) -> None:
        """Apply what programs have changed to the privileged `fs`."""
        if self.stack.quota is None:
            return
        index = self.kernel.index
        self._exchange_count += 1
        self._imported_inode_count = self.kernel.count_inodes()
        if (
            self._exchange_count > _UNWATCHED_EXCHANGE_COUNT
            or self._imported_inode_count > _MAX_UNWATCHED_ENTRIES
        ):
            self.kernel.start_watching()
        index.read_events()
        for path in self._failures:
            index.add_pending(path)
        index.add_written_files(self._early_paths)
        if index.has_pending():
            self._report_failures(self._import_pending(fs, self.kernel.take_renames()).failures)
            index.tree.restore_modes()
        self._early_paths.clear()
        self._import_late_writes(fs)

    def import_last_changes(self, fs: FileSystem) -> None:
        """Import into `fs`, including the writes for which `add_written_files` would search."""
        if self._exchange_count > 1:  # Otherwise no process has outlived a watched import.
            self.kernel.index.needs_rescan = True
        self.import_changes(fs)

    def import_early(self, fs: FileSystem) -> None:
        """Do part of the next `import_changes` into `fs` while programs run, on another core.

        It does nothing after a rename, which could be imported as a copy and a removal.
        """
        self._imported_inode_count = self.kernel.count_inodes()
        with self.kernel.pause_renames() as has_renames:
            if has_renames:
                return
            self.kernel.start_watching()
            importer = self._import_pending(fs, [])
        self._early_paths.update(importer.stored_files)
        for path in filter(None, importer.failures):  # The programs may yet remove the cause.
            self.kernel.index.add_pending(path)
        self.kernel.index.tree.restore_modes()

    def _import_pending(self, fs: FileSystem, renames: list[tuple[str, str]]) -> Importer:
        """Import the pending changes and `renames` into `fs`, and return the importer."""
        index = self.kernel.index
        index.read_events()
        if index.needs_rescan:  # Signatures do not show every write to a file that was still open.
            for path in self._early_paths:
                index.add_pending(path)
        self._collect_python_changes()
        conflicts = ConflictResolver(fs, self.live, self._base, self._unexported)
        importer = Importer(fs, self.live, index, self._covered_paths, conflicts)
        importer.import_changes(renames)
        if created_paths := set(importer.created_paths) - {new for _, new in renames}:
            for overlay in self.stack.overlays[:1]:
                mark_as_created(overlay, list(map(self.live.get_backend_path, created_paths)))
        self.notices += conflicts.notices
        # The programs now have the versions that the import has stored, and any other difference
        # from the last snapshot is a concurrent call or a side effect of the import.
        old_base, old_core = self._base, self._base_core
        self._base, self._base_core = self._take_snapshot()
        for path in self.live.select_paths(self._base_core.differences(old_core)):
            if importer.is_imported(path, self._base.lstat(path)):
                self._unexported.pop(path, None)
            elif path not in self._unexported and not index.has_changed(path):
                self._unexported[path] = old_base
        return importer

    def _import_late_writes(self, fs: FileSystem) -> None:
        """Store in `fs` what programs have written to the files that exports have unlinked."""
        conflicts = ConflictResolver(fs, self.live, self._base, self._unexported)
        was_rejected, is_rejected = self._has_rejected_late_write, False
        for file in self.kernel.replaced_files.list_written_files():
            try:
                conflicts.store_late_write(file)
            except OSError as error:
                is_rejected = True
                if not was_rejected:
                    self._add_notice(file.path, f"the change was not stored: {_explain(error)}")
        self._has_rejected_late_write = is_rejected
        self.notices += conflicts.notices
        self.kernel.replaced_files.release_idle_files()

    def export_changes(self, is_refreshed: bool, open_paths: Iterable[str] = ()) -> None:
        """Show programs what Python has changed, and if `is_refreshed`, what the host has.

        `open_paths` are the absolute paths that programs are using.
        """
        self._collect_python_changes()
        if not (is_refreshed or self._unexported):
            return
        kernel = self.kernel
        locks = self._find_locks()
        kernel.release_locks(locks)
        try:
            if is_refreshed:
                hidden_paths = self._lower.find_hidden_paths()
                paths = self._mask.update_entries(
                    self.live, hidden_paths | self._frozen_missing_paths
                )
                paths |= self._lower.refresh(self._select_paths(open_paths))
                self._unmasked_paths = set(filterfalse(self._mask.is_reliable, hidden_paths))
                paths |= {
                    path
                    for path in hidden_paths
                    if not kernel.index.tree.lstat(path)
                    and (
                        path in self._unmasked_paths
                        or self.live.lstat(path)
                        or kernel.merged.lstat(path)
                    )
                }
                kernel.merged.restore_modes()
                kernel.index.tree.restore_modes()
                self._unexported = dict.fromkeys(paths, self._base) | self._unexported
                self._register_renames({*hidden_paths, *locks})
            if self._unexported:
                self._write_unexported()
        finally:
            kernel.acquire_locks(locks)
            if self.stack.quota is not None:
                kernel.limit_space(self.stack.quota)

    def _find_missing_ancestors(self, source: SourceTree) -> set[str]:
        """Return the ancestors of the synthetic entries that are not directories in `source`."""
        paths = include_ancestors(set(map(dirname, self.synthetic_entries)))
        return {path for path in paths if not ((stats := source.lstat(path)) and stats.is_dir())}

    def _select_paths(self, absolute_paths: Iterable[str]) -> set[str]:
        """Return those of `absolute_paths` that are in this mount, relative to it."""
        prefixes = [path.rstrip("/") + "/" for path in self.mount_paths]
        paths = {
            normalize_path(path[len(prefix) :])
            for path in absolute_paths
            for prefix in prefixes
            if path.startswith(prefix)
        }
        return {path for path in paths if path and not has_prefix_in(path, self.synthetic_entries)}

    def _take_snapshot(self) -> tuple[SourceTree, Backend]:
        """Return a fork of the mount, and the fork of its core."""
        forks = Forks()
        backend = forks.get_or_fork(self.stack.backend, True)
        source = SourceTree(backend.owner(), self.live.prefix, self.live.subpath)
        return source, forks.get_or_fork(self.stack.core, True)

    def _collect_python_changes(self) -> None:
        """Add what differs from the last snapshot to the unexported paths, and take a new one."""
        old_base, old_core = self._base, self._base_core
        self._base, self._base_core = self._take_snapshot()
        for path in self.live.select_paths(self._base_core.differences(old_core)):
            self._unexported.setdefault(path, old_base)

    def _write_unexported(self) -> None:
        """Export the unexported paths, except those that a program has changed since the import."""
        index = self.kernel.index
        kept_paths = self._covered_paths | self._find_missing_ancestors(self._base)
        blocked_paths = include_ancestors(set(self._failures))
        deferred: dict[str, SourceTree] = {}
        paths: set[str] = set()
        for path, base in self._unexported.items():
            if has_prefix_in(path, self.synthetic_entries) or path in kept_paths:
                continue
            stat = index.tree.lstat(path)
            if stat is not None and S_ISDIR(stat.st_mode):
                stats = self._base.lstat(path) if path in blocked_paths else None
                is_deferred = path in blocked_paths and not (stats and stats.is_dir())
            else:
                has_changed = (stat and get_signature(stat)) != index.get_signature(path)
                is_deferred = self.stack.quota is not None and has_changed
            if is_deferred:
                deferred[path] = base
            else:
                paths.add(path)
        index.tree.restore_modes()
        if self.stack.quota is not None and paths - {""}:
            sizes = [stats.size if stats else 0 for stats in map(self._base.lstat, paths)]
            self.kernel.limit_space(self.stack.quota, sizes)
        writer = Exporter(self._base, self.kernel, self._owner_ids)
        with self._lower.exporting(paths, self._base):
            writer.write_paths(paths, kept_paths | deferred.keys())
            writer.add_whiteouts(paths & self._unmasked_paths)
        writer.record_changes()
        self._imported_inode_count += len(writer.written_paths)
        bases, self._unexported = self._unexported, deferred
        for path in writer.skipped_paths:  # a program wrote to it during the export
            deferred[path] = bases.get(path, self._base)
        for path, error in writer.failures.items():
            if not isinstance(error, FileNotFoundError | PermissionError):
                # Until a retry succeeds, a program's edit of the old version is a conflict.
                deferred[path] = bases.get(path, self._base)
                self._add_notice(
                    path, f"programs do not see its current version: {_explain(error)}"
                )
        _wait_for_clock({stats.mtime_ns for stats in writer.written_stats.values() if stats})

    def _find_locks(self) -> dict[str, Signature | None]:
        """Return the paths that programs must not change, with the signatures of the files."""
        if self.stack.quota is None:
            return {}
        locks: dict[str, Signature | None] = dict.fromkeys(
            path for path in self._covered_paths if dirname(path) not in self._covered_paths
        )
        for matcher in self.stack.lock_matchers:
            # The import rejects what the kernel does not, so the count can be bounded.
            for path in islice(iter_matches(self._base, matcher), _MAX_LOCK_COUNT):
                if (stats := self._base.lstat(path)) is not None:
                    locks[path] = None if stats.is_dir() else get_stats_signature(stats)
        return locks

    def _register_renames(self, filtered_paths: set[str]) -> None:
        """Forbid renaming the ancestors of `filtered_paths` and of the mount points."""
        errors = dict.fromkeys(include_ancestors(filtered_paths - self._lower.missing_paths), EPERM)
        errors |= dict.fromkeys(include_ancestors(self._covered_paths), EBUSY)
        if errors != self._rename_errors and self.stack.quota is not None:
            self.kernel.register_renames(self.mount_paths, errors)
            self._rename_errors = errors

    def _report_failures(self, failures: Mapping[str, OSError]) -> None:
        """Report the new ones among the import's `failures`, and decide which to retry."""
        old_failures, self._failures = self._failures, {}
        for path, error in failures.items():
            reason = _explain(error)
            if old_failures.get(path) != reason:
                self._add_notice(path, f"the change was not stored: {reason}")
            if error.errno in (EROFS, EPERM, ENOTEMPTY) and self._can_revert(path):
                # A filter has rejected it, so programs get the stored version back.
                self._has_reverted_changes = True
                with suppress(OSError):
                    self.kernel.index.record_path(path)
                self._unexported.setdefault(path, self._base)
            else:
                self._failures[path] = reason

    def _can_revert(self, path: str) -> bool:
        """Return whether exporting the stored entry at `path` would overwrite no program's data."""
        stats, stat = self._base.lstat(path), self.kernel.index.tree.lstat(path)
        return stats is not None and (
            stat is None or is_whiteout(stat) or (stats.is_dir() and S_ISDIR(stat.st_mode))
        )

    def _add_notice(self, path: str, message: str) -> None:
        """Add the notice `message` about `path`."""
        notice = f"{escape_unprintable(self.live.get_virtual_path(path))}: {message}"
        if notice not in self.notices[-1:]:
            self.notices.append(notice)


def _explain(error: OSError) -> str:
    """Return the cause of `error`, without any host path."""
    return str(error) if isinstance(error, FilesystemError) else os.strerror(error.errno or EPERM)


def _wait_for_clock(mtimes_ns: set[int]) -> None:
    """Wait until the kernel gives new files a later time than each recent one of `mtimes_ns`.

    Python's clock is up to one tick ahead of the one that the kernel uses for files.
    """
    limit_ns = time.clock_gettime_ns(CLOCK_REALTIME_COARSE) + _MAX_CLOCK_LAG_NS
    newest_ns = max((mtime_ns for mtime_ns in mtimes_ns if mtime_ns < limit_ns), default=0)
    deadline_ns = time.monotonic_ns() + _MAX_CLOCK_LAG_NS
    while (
        time.clock_gettime_ns(CLOCK_REALTIME_COARSE) < newest_ns
        and time.monotonic_ns() < deadline_ns
    ):
        time.sleep(0.0005)
