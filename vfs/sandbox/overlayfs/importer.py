"""Apply the changes in the kernel's upper directory to the `FileSystem`.

A program may still be changing the upper. Whatever an import misses or reads half-written causes
another event, so the next import corrects it.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from errno import ENOENT, EPERM, EROFS
from stat import S_IMODE, S_ISCHR, S_ISDIR, S_ISGID, S_ISLNK, S_ISREG, S_ISUID

from vfs._util.paths import basename, dirname, include_ancestors, is_within, join
from vfs.core.stats import Stats
from vfs.errors import FilesystemError, make_os_error
from vfs.filesystem.filesystem import FileSystem
from vfs.sandbox.overlayfs.conflicts import ConflictResolver
from vfs.sandbox.overlayfs.content import copy_sparse_file, read_content
from vfs.sandbox.overlayfs.source import SourceTree, has_prefix_in
from vfs.sandbox.overlayfs.tree import get_signature, is_vanished, is_whiteout
from vfs.sandbox.overlayfs.upper import UpperIndex, is_copied_up, is_opaque_directory

_MAX_FOLLOWED_RENAMES = 1000


class Importer:
    """One import of the changes in `index` into the privileged `fs`, whose mount is `live`.

    Entries at `covered_paths` are ignored, and `conflicts` handles what Python changed too.
    Afterwards `failures` has the error for each path that could not be stored, and
    `created_paths` the files that programs created although `fs` now had an entry there.
    `stored_files` has the mode, size and mtime of each file and symlink that was stored.
    """

    def __init__(
        self,
        fs: FileSystem,
        live: SourceTree,
        index: UpperIndex,
        covered_paths: Collection[str],
        conflicts: ConflictResolver,
    ) -> None:
        self.stored_files: dict[str, tuple[int, int, int]] = {}
        self._removed_paths: set[str] = set()
        self.created_paths: list[str] = []
        self.failures: dict[str, OSError] = {}
        self._fs, self._raw = fs, fs.raw
        self._live = live
        self._prefix = live.get_virtual_path("").rstrip("/") + "/"
        self._index, self._tree = index, index.tree
        self._covered_paths = covered_paths
        self._conflicts = conflicts
        self._is_rescan = False
        self._pending: dict[str, set[str]] = {}
        # At and below these paths, `fs` must lose whatever the upper does not have.
        self._moved_paths: set[str] = set()
        self._rename_targets: set[str] = set()
        self._new_directories: set[str] = set()
        self._visited_directories: dict[str, os.stat_result] = {}
        self._changed_inodes: set[int] = set()

    def import_changes(self, renames: list[tuple[str, str]]) -> None:
        """Import all pending changes. `renames` has the renames that programs have attempted."""
        index = self._index
        self._pending, index.pending = index.pending, {}
        self._is_rescan, index.needs_rescan = index.needs_rescan, False
        try:
            self._replay_renames(renames)
            self._visit_directories()
            self._import_other_links()
            self._retry_after_deletions()
            for path, stat in reversed(self._visited_directories.items()):
                try:
                    self._store_attributes(path, stat, self._live.lstat(path))
                except OSError as error:
                    self.failures.setdefault(path, error)
        except BaseException:
            index.needs_rescan = True
            raise
        finally:
            self._tree.restore_modes()

    def is_imported(self, path: str, stats: Stats | None) -> bool:
        """Return whether `stats`, which `fs` has at `path`, are what this import left there."""
        is_renamed = self._rename_targets and has_prefix_in(path, self._rename_targets)
        if is_renamed and self._index.get_signature(path) is None:
            return not self._conflicts.has_changed(path)  # a program has moved it again
        if stats is None:
            return has_prefix_in(path, self._removed_paths) and not self._conflicts.has_changed(
                path
            )
        if stats.is_dir():
            return path in self._visited_directories and not self._conflicts.has_changed(path)
        return self.stored_files.get(path) == (stats.mode, stats.size, stats.mtime_ns)

    def _replay_renames(self, renames: list[tuple[str, str]]) -> None:
        """Repeat in `fs` those of `renames` that succeeded, so that it records them as moves."""
        for position, (old, new) in enumerate(renames):
            stats = self._live.lstat(old)
            if stats is None or not (old in self._rename_targets or self._has_left(old)):
                continue
            if self._conflicts.has_changed_subtree(old) or self._conflicts.has_changed_subtree(new):
                continue
            if not self._has_arrived(new, stats, renames, position):
                continue
            with suppress(FilesystemError):  # the entries are then copied
                for directory in sorted(include_ancestors({dirname(new)})):
                    if self._live.lstat(directory) is None:
                        self._fs.mkdir(self._prefix + directory)
                        self._mark_moved(directory)
                self._fs.rename(self._prefix + old, self._prefix + new)
                self._rename_targets.add(new)
                self._removed_paths.add(old)
                self._mark_moved(old)
                self._mark_moved(new)

    def _mark_moved(self, path: str) -> None:
        """Have `path`, which a replayed rename has changed in `fs`, made equal to the upper's."""
        self._index.forget_path(path)
        self._pending.setdefault(dirname(path), set()).add(basename(path))
        self._moved_paths.add(path)

    def _has_left(self, path: str) -> bool:
        """Return whether the entry that `fs` has at `path` is no longer there for programs."""
        stat, signature = self._tree.lstat(path), self._index.get_signature(path)
        if signature is not None:
            return stat is None or stat.st_ino != signature[0]
        if stat is not None:
            return not S_ISDIR(stat.st_mode) or self._index.is_opaque(path)
        while path := dirname(path):
            if self._index.get_signature(path) or self._tree.lstat(path):
                return path in self._moved_paths or self._has_left(path)
        return False

    def _has_arrived(
        self, path: str, stats: Stats, renames: list[tuple[str, str]], position: int
    ) -> bool:
        """Return whether the upper has an entry of the type in `stats` at `path`.

        It may also be where one of `renames` after `position` has moved it.
        """
        later_renames = iter(renames[position + 1 : position + _MAX_FOLLOWED_RENAMES])
        while (stat := self._tree.lstat(path)) is None or is_whiteout(stat):
            old, new = next((pair for pair in later_renames if is_within(path, pair[0])), ("", ""))
            if not old:
                return False
            path = new + path[len(old) :]
        signature = self._index.get_signature(path)
        is_new = signature is None or signature[0] != stat.st_ino
        return is_new and S_ISDIR(stat.st_mode) == stats.is_dir()

    def _visit_directories(self) -> None:
        """Import the pending names of each directory, parents first."""
        for root in [""] if self._is_rescan else sorted(self._pending):
            if root in self._visited_directories or self._index.get_entries(root) is None:
                continue
            stack = [(root, self._is_rescan)]
            while stack:
                directory, is_listed = stack.pop()
                try:
                    with self._tree.open_directory(directory) as fd:
                        stack += self._visit_directory(fd, directory, is_listed)
                except OSError as error:
                    if not is_vanished(error):
                        self.failures[directory] = error
                    else:  # a program may rename it back before the next import
                        self._index.invalidate_directory(directory)

    def _visit_directory(self, fd: int, directory: str, is_listed: bool) -> list[tuple[str, bool]]:
        """Import the pending names of `directory`, which is open as `fd`, or all if `is_listed`.

        Return the subdirectories that have to be listed.
        """
        entries = self._index.get_entries(directory)
        directory_stat, signature = os.fstat(fd), self._index.get_signature(directory)
        if entries is None or (signature is not None and signature[0] != directory_stat.st_ino):
            self._index.invalidate_directory(directory)
            return []
        reported_names = self._pending.get(directory, set())
        names = reported_names
        if is_listed:
            self._index.add_watch(fd, directory)
            names = {*os.listdir(fd), *entries, *reported_names}
        is_moved = directory in self._moved_paths
        if is_moved:
            names = names | set(self._live.list_names(directory))
        self._visited_directories[directory] = directory_stat
        subdirectories: list[tuple[str, bool]] = []
        for name in names:
            path = f"{directory}/{name}" if directory else name
            if path in self._covered_paths:
                continue
            try:
                stat = os.stat(name, dir_fd=fd, follow_symlinks=False)
            except FileNotFoundError:
                stat = None
            signature = entries.get(name)
            try:
                if stat is None or is_whiteout(stat):
                    was_deleted = signature is not None and S_ISCHR(signature[1])
                    is_gone = stat or signature or is_moved or path in self._moved_paths
                    if is_gone and not was_deleted:
                        self._remove_entry(path)
                    self._index.forget_path(path)
                elif S_ISDIR(stat.st_mode):
                    is_new = signature is None or signature[0] != stat.st_ino
                    if is_new:
                        self._store_directory(path, is_moved)
                    if is_new or self._is_rescan:
                        subdirectories.append((path, True))
                    elif path not in self._pending:
                        self._visited_directories[path] = stat
                # A write through a mapping may leave the signature unchanged.
                elif name in reported_names or signature != get_signature(stat):
                    if signature is not None and signature[0] != stat.st_ino:
                        self._index.forget_path(path)
                    stat = self._store_entry(fd, directory, path, stat)
            except OSError as error:
                if isinstance(error, FilesystemError) or not is_vanished(error):
                    self.failures[path] = error
                continue
            if stat is not None:
                self._index.record_entry(directory, name, stat)
        return subdirectories

    def _store_directory(self, path: str, is_in_moved_directory: bool) -> None:
        """Make `path` a directory in `fs`. Replace the existing one if a program has."""
        is_replaced = self._index.get_signature(path) is not None
        self._index.forget_path(path)
        stats = None if dirname(path) in self._new_directories else self._live.lstat(path)
        if stats is not None and stats.is_dir():
            if is_in_moved_directory or path in self._moved_paths:
                self._moved_paths.add(path)
                return
            if not is_replaced:
                with self._tree.open_directory(path) as fd:
                    if not is_opaque_directory(fd):
                        return
        if stats is not None and not stats.is_dir() and self._conflicts.has_changed(path):
            self._conflicts.move_aside(path)
        elif stats is not None:
            try:
                self._remove_entry(path)
            except OSError:
                if not stats.is_dir():
                    raise
            if self._live.lstat(path) is not None:  # it holds hidden entries, or Python's changes
                self._moved_paths.add(path)
                return
        self._create_parent(path)
        self._fs.mkdir(self._prefix + path)
        self._new_directories.add(path)

    def _store_entry(
        self, directory_fd: int, directory: str, path: str, stat: os.stat_result
    ) -> os.stat_result:
        """Store the non-directory `path` in `directory`, which is open as `directory_fd`.

        `stat` gives its type. Return the stat of the version that was stored.
        """
        stats = None if directory in self._new_directories else self._live.lstat(path)
        if (
            stats
            and path not in self.stored_files
            and path not in self._moved_paths  # A replayed rename may have created this directory.
            and not has_prefix_in(path, self._rename_targets)
        ):
            self._conflicts.detect_concurrent_write(path, stats)
        if S_ISREG(stat.st_mode):
            fd = self._tree.open_file(directory_fd, path, os.O_RDONLY)
            try:
                return self._store_file(fd, directory, path, stat, stats)
            finally:
                os.close(fd)
        if not S_ISLNK(stat.st_mode):  # FIFOs and sockets stay in the upper
            if stats is not None:
                self._remove_entry(path)
            return stat
        try:
            target = os.readlink(basename(path), dir_fd=directory_fd)
        except OSError:  # it was replaced
            raise make_os_error(ENOENT) from None
        if stats is None or not stats.is_symlink() or self._live.readlink(path) != target:
            self._clear_path(path, stats)
            self._raw.symlink(target, self._prefix + path)
        self._raw.set_times(self._prefix + path, stat.st_atime_ns, stat.st_mtime_ns, follow=False)
        if (stats := self._live.lstat(path)) is not None:
            self.stored_files[path] = stats.mode, stats.size, stats.mtime_ns
        return stat

    def _store_file(
        self, fd: int, directory: str, path: str, stat: os.stat_result, stats: Stats | None
    ) -> os.stat_result:
        """Store the open file `fd`, which had `stat`, at `path` in `directory`.

        `fs` has `stats` there. Return the stat of the version that was stored.
        """
        content, stat = read_content(fd, stat)
        self._changed_inodes.add(stat.st_ino)
        if stats and not self._index.get_signature(path) and not is_copied_up(fd):
            self.created_paths.append(path)
        virtual_path, mode = self._prefix + path, S_IMODE(stat.st_mode)
        if stats is not None and stats.is_file() and self._conflicts.has_changed(path):
            if self._conflicts.merge_file(path, content, mode):
                return stat
            stats = self._live.lstat(path)
        elif directory not in self._new_directories and not (stats and stats.is_file()):
            self._clear_path(path, stats)
            stats = None
        if content is None:
            copy_sparse_file(fd, stat, self._fs, virtual_path, stats is None)
        else:
            self._fs.write_file(virtual_path, content, permissions=mode)
        # A write clears the set-ID bits.
        if mode & (S_ISUID | S_ISGID) or (stats is not None and S_IMODE(stats.mode) != mode):
            self._fs.chmod(virtual_path, mode)
        self._raw.set_times(virtual_path, stat.st_atime_ns, stat.st_mtime_ns)
        self.stored_files[path] = stat.st_mode, stat.st_size, stat.st_mtime_ns
        return stat

    def _clear_path(self, path: str, stats: Stats | None) -> None:
        """Prepare for a new entry at `path`, where `fs` has `stats`."""
        if stats is None:
            self._create_parent(path)
        elif self._conflicts.has_changed_subtree(path):
            self._conflicts.move_aside(path)
        else:
            self._remove_entry(path)

    def _create_parent(self, path: str) -> None:
        """Create the ancestors of `path` that Python or the host has removed or replaced."""
        directory = dirname(path)
        if directory and directory not in self._new_directories:
            stats = self._live.lstat(directory)
            if stats is not None and stats.is_dir():
                return
            for ancestor in sorted(include_ancestors({directory})):
                stats = self._live.lstat(ancestor)
                if stats is not None and not stats.is_dir():
                    self._conflicts.move_aside(ancestor)
                if stats is None or not stats.is_dir():
                    self._fs.mkdir(self._prefix + ancestor)

    def _remove_entry(self, path: str) -> None:
        """Remove `path` from `fs`, except for what Python has changed at or below it."""
        stack = [path]
        while stack:
            path = stack.pop()
            stats = self._live.lstat(path)
            if stats is None:
                continue
            if not self._conflicts.has_changed_subtree(path):
                self._fs.rm(self._prefix + path, recursive=True, force=True)
                self._removed_paths.add(path)
            elif stats.is_dir():
                stack += [join(path, name) for name in self._live.list_names(path)]
            else:
                self._conflicts.report_kept(path)

    def _store_attributes(self, path: str, stat: os.stat_result, stats: Stats | None) -> None:
        """Give the directory `path`, which has `stats` in `fs`, the mode and times in `stat`."""
        if stats is None or not stats.is_dir():
            return
        virtual_path, mode = self._live.get_virtual_path(path), self._tree.get_mode(stat)
        if mode != S_IMODE(stats.mode) and not self._conflicts.has_changed_mode(path):
            self._fs.chmod(virtual_path, mode)
        if stats.mtime_ns != stat.st_mtime_ns and not self._conflicts.has_changed(path):
            with suppress(FilesystemError):  # a read-only directory may have writable entries
                self._raw.set_times(virtual_path, None, stat.st_mtime_ns)

    def _import_other_links(self) -> None:
        """Import the other names of each changed file that has hard links."""
        paths = self._index.list_hard_links(self._changed_inodes)
        paths += self._index.take_remaining_links()  # The event may be for the removed name.
        self._import_again([path for path in paths if path not in self.stored_files])

    def _retry_after_deletions(self) -> None:
        """Import again what exceeded the quota, since later deletions may have made room."""
        paths = [path for path, error in self.failures.items() if error.errno not in (EPERM, EROFS)]
        if paths and (self.stored_files or self._removed_paths):
            for path in paths:
                del self.failures[path]
            self._import_again(paths)

    def _import_again(self, paths: list[str]) -> None:
        """Import `paths`, whose directories may have been visited already."""
        self._pending, self._is_rescan = {}, False
        self._new_directories.clear()
        self._moved_paths.clear()
        for path in filter(None, paths):
            self._pending.setdefault(dirname(path), set()).add(basename(path))
        visited, self._visited_directories = self._visited_directories, {}
        self._visit_directories()
        self._visited_directories = visited | self._visited_directories
