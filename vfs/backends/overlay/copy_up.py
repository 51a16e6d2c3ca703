"""Copy-up: atomically copying entries from the lower to the upper without changing the view."""

from contextlib import suppress
from typing import Final, Self, final

from vfs._util.path_trie import TrieNode
from vfs._util.paths import dirname, include_ancestors, join_checked
from vfs.backends.overlay.file import LowerFile
from vfs.backends.overlay.records import CREATED, UndoRecord
from vfs.backends.overlay.state import (
    OverlayState,
    make_restore_record,
    map_lower_inode,
    require_stats,
)
from vfs.constants import O_CREAT, O_EXCL, O_RDONLY, O_WRONLY, S_IRWXU, S_IXUSR
from vfs.core.file import File, copy_content
from vfs.core.permissions import PERMISSION_BITS, make_special_file_error
from vfs.core.stats import Stats
from vfs.core.types import Attributes


@final
class CopyUpTransaction:
    """A context manager that copies up entries of `state`, and rolls them back on an exception.

    In the `with` block, copy the entries, call `commit`, and then make the change. Directories that
    receive copies stay writable until `commit` sets their modes and times. On success, each of the
    open `readers` whose file was copied switches to the copy.
    """

    def __init__(self, state: OverlayState, readers: set[LowerFile]) -> None:
        self._state: Final = state
        self._readers: Final = readers
        self._lower_stats_cache: Final[dict[str, Stats]] = {}
        self._writable_directories: Final[set[str]] = set()
        self._committed_records: list[UndoRecord] = []
        self._origins: Final[list[tuple[str, int]]] = []
        self._reader_copies: Final[list[tuple[LowerFile, File]]] = []
        self._opened_files: Final[list[File]] = []
        self._added_whiteouts: Final[list[tuple[str, TrieNode[bool] | None]]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        """Roll back if there is an `error`, and otherwise publish the origins and the copies."""
        # Under a whiteout only the copies are visible, so keep them if it cannot be removed.
        if error_type is not None and self._remove_whiteouts():
            self._roll_back()
            return
        for path, ino in self._origins:
            self._state.origins.set(path, ino)
        for reader, file in self._reader_copies:
            reader.switch_to_upper(file)

    def cache_lower_stats(self, path: str, stats: Stats) -> None:
        """Cache the lower's unmapped `stats` of `path`, to avoid a second lstat."""
        self._lower_stats_cache[path] = stats

    def copy_up(self, path: str, content: bytes | None = None) -> None:
        """Copy up `path` and its ancestors, unless the upper has them.

        If `content` is not None, it replaces the data of a copied file.
        """
        for missing_path in self.record_baselines(path):
            self._copy_entry(missing_path, content)

    def make_ancestors_searchable(self, path: str) -> None:
        """Grant search permission on the upper's ancestors of `path` until `commit`.

        A host upper enforces their modes, but a call on an open file must work regardless of them.
        """
        for directory in ["", *sorted(include_ancestors({dirname(path)}))]:
            stats = self._state.upper.lstat(directory)
            if stats is not None and not stats.mode & S_IXUSR:
                self._make_directory_writable(directory)

    def record_baselines(self, path: str) -> list[str]:
        """Record the baselines of what `copy_up(path)` would copy. Return the paths, root first."""
        missing_paths: list[str] = []
        while self._state.upper.lstat(path) is None:
            self._state.baselines.record_write(path, self._lstat_lower(path))
            missing_paths.append(path)
            path = dirname(path)
        return missing_paths[::-1]

    def record_tree_baselines(self, root: str) -> list[str]:
        """Record the baselines of the lower's subtree at `root`, and return its visible paths.

        Call this before any undo record is logged, so that baselines are stored before copies are.
        """
        state = self._state
        self.record_baselines(root)
        visible_paths: list[str] = []
        stack = [root]
        while stack:
            path = stack.pop()
            lower_stats = self._lstat_lower(path)
            if lower_stats is None:
                continue
            should_descend = not state.is_whiteout(path)
            if should_descend:
                visible_paths.append(path)
            with suppress(PermissionError):  # `copy_up_descendants` gains access and retries
                upper_stats = state.upper.lstat_or_none(path)
                if upper_stats is not None:
                    state.baselines.record_if_identical(path, state.upper)
                    should_descend = upper_stats.is_dir()
                elif should_descend:
                    state.baselines.record_write(path, lower_stats)
            if should_descend and lower_stats.is_dir():
                stack += [
                    join_checked(path, name) for name in state.lower.scandir(path).names[::-1]
                ]
        return visible_paths

    def copy_up_descendants(self, paths: list[str]) -> None:
        """Copy up the subtree whose `paths`, root first, `record_tree_baselines` returned."""
        self.copy_up(paths[0])
        for path in paths[1:]:
            directory = dirname(path)
            if directory not in self._writable_directories:
                upper_stats = self._state.upper.lstat_or_none(directory)
                if upper_stats is None or not upper_stats.is_dir():
                    continue
                self._make_directory_writable(directory)
            self.copy_up(path)

    def close_on_rollback(self, file: File) -> File:
        """Return the upper's `file`, after registering it to be closed on rollback."""
        self._opened_files.append(file)
        return file

    def commit(self) -> None:
        """Set the final modes and times. The copies then survive a crash, but not an exception."""
        records = self._state.undo_log
        self._state.commit_copy_up()
        self._committed_records += records

    def add_whiteout(self, path: str) -> None:
        """Add a whiteout at `path`, whose subtree has been copied up. A rollback removes it."""
        self._added_whiteouts.append((path, self._state.add_whiteout(path)))

    def _remove_whiteouts(self) -> bool:
        """Remove the whiteouts that this transaction added. Return whether that succeeded."""
        try:
            for path, replaced_subtree in reversed(self._added_whiteouts):
                self._state.remove_whiteout(path, replaced_subtree)
        except OSError:
            return False
        return True

    def _roll_back(self) -> None:
        """Close the registered files and remove the copies, including committed ones."""
        # The caller gets the original error. The next call retries a rollback that fails here.
        for file in self._opened_files:
            with suppress(OSError):
                file.close()
        state = self._state
        records = self._committed_records
        with suppress(OSError):
            # Log the modes first, so that a partial log removes no copy without restoring them.
            restorations = [record for record in records if record.mode != CREATED]
            for record in restorations + [record for record in records if record.mode == CREATED]:
                state.log_undo_record(record)
        if records:
            state.undo_log = records
        with suppress(OSError):
            state.roll_back()

    def _lstat_lower(self, path: str) -> Stats | None:
        """Return the lower's unmapped `Stats` of `path`, cached, or None if it does not exist."""
        stats = self._lower_stats_cache.get(path)
        if stats is None and (stats := self._state.lower.lstat_or_none(path)) is not None:
            self._lower_stats_cache[path] = stats
        return stats

    def _make_directory_writable(self, directory: str) -> None:
        """Give the owner full access to the upper's `directory` until `commit`."""
        if directory not in self._writable_directories:
            self._state.grant_owner_access(directory, self._state.upper.existing(directory))
            self._writable_directories.add(directory)

    def _copy_entry(self, path: str, content: bytes | None) -> None:
        """Copy the single entry `path`, whose parent the upper has. Raise for a special file.

        If `content` is not None, it replaces the data of a regular file.
        """
        state = self._state
        upper = state.upper
        stats = require_stats(self._lstat_lower(path))
        if not (stats.is_file() or stats.is_dir() or stats.is_symlink()):
            raise make_special_file_error()
        self._make_directory_writable(dirname(path))
        state.log_undo_record(UndoRecord(path, CREATED, 0, 0))
        if stats.is_dir():
            state.log_undo_record(make_restore_record(path, stats))
            self._writable_directories.add(path)
            upper.mkdir(path, S_IRWXU)
        elif stats.is_symlink():
            upper.symlink(path, state.lower.readlink(path))
            upper.setattr(path, Attributes(None, None, None, stats.atime_ns, stats.mtime_ns), False)
        else:
            self._copy_file(path, stats, content)
        self._origins.append((path, map_lower_inode(path, stats)))
        try:
            upper.setattr(path, Attributes(None, stats.uid, stats.gid), False)
        except PermissionError:
            return  # a `Host` upper may not change the uid or gid

    def _copy_file(self, path: str, stats: Stats, content: bytes | None) -> None:
        """Copy the regular file `path` with its `stats`, and open the copy for its readers.

        If `content` is not None, write it instead of the lower's data.
        """
        state = self._state
        target = state.upper.open(path, O_WRONLY | O_CREAT | O_EXCL, 0o600)
        try:
            for reader in find_readers(self._readers, path, map_lower_inode(path, stats)):
                upper_file = self.close_on_rollback(state.upper.open(path, O_RDONLY, None))
                self._reader_copies.append((reader, upper_file))
            if content is None:
                source = state.lower.open(path, O_RDONLY, None)
                try:
                    copy_content(source, target, stats.size)
                finally:
                    source.close()
            mode = stats.mode & PERMISSION_BITS
            target.setattr(Attributes(mode, None, None, stats.atime_ns, stats.mtime_ns))
            if content is not None:
                target.replace(content)
        finally:
            target.close()


def find_readers(readers: set[LowerFile], path: str, ino: int) -> list[LowerFile]:
    """Return the `readers` that have the lower's `path` open with the inode number `ino`."""
    # A copy, since closing a file takes it out of the set without the lock.
    return [file for file in readers.copy() if file.path == path and file.ino == ino]
