"""Make entries of a host directory equal to those of a `SourceTree`."""

import fcntl
import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from stat import S_IFMT, S_IMODE, S_IRWXU, S_ISDIR, S_ISLNK, S_ISREG

from vfs._util.merge import is_text
from vfs._util.paths import basename, dirname, join
from vfs.constants import O_RDONLY
from vfs.core.backend import STAGING_PREFIX
from vfs.core.file import CHUNK_BYTES, File
from vfs.core.stats import Stats
from vfs.sandbox.overlayfs.replaced_files import get_version, try_lease
from vfs.sandbox.overlayfs.source import SourceTree
from vfs.sandbox.overlayfs.tree import SAFE_OPEN_FLAGS, ConfinedTree
from vfs.sandbox.syscalls import RENAME_NOREPLACE, renameat2

STAGING_NAME = STAGING_PREFIX + "export"
_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | SAFE_OPEN_FLAGS


class TreeWriter:
    """Copies entries from `source` to `tree`. New ones get the uid and gid `owner_ids`, if given.

    `written_paths` has the paths that were changed, and `failures` the error for each that could
    not be. `written_stats` has the `Stats` that each non-directory was given, or None if it was
    removed.
    """

    def __init__(
        self, source: SourceTree, tree: ConfinedTree, owner_ids: tuple[int, int] | None
    ) -> None:
        self.written_paths: list[str] = []
        self.written_stats: dict[str, Stats | None] = {}
        self.failures: dict[str, OSError] = {}
        self._source, self._tree = source, tree
        self._owner_ids = owner_ids
        self._directories: dict[str, Stats] = {}
        self._new_directories: set[str] = set()
        self._parent: tuple[str, int] | None = None
        self._parent_stack = ExitStack()

    def write_paths(self, paths: Iterable[str], covered_paths: Iterable[str] = ()) -> None:
        """Update each of `paths`, and fill each directory that this creates.

        The entries at `covered_paths` are left as they are.
        """
        visited_paths = set(covered_paths)
        stack = sorted(paths, reverse=True)
        try:
            while stack:
                path = stack.pop()
                if path in visited_paths:
                    continue
                visited_paths.add(path)
                try:
                    stack += self._write_entry(path)
                except OSError as error:
                    self.failures[path] = error
            for path in sorted(self._directories, reverse=True):
                with suppress(OSError):  # a program has removed it
                    self._write_directory_attributes(path, self._directories[path])
        finally:
            self._close_parent()
            self._tree.restore_modes()

    def _write_entry(self, path: str) -> list[str]:
        """Update the entry `path`. Return the paths that must be updated next."""
        stats = self._source.lstat(path)
        if stats is not None and not (stats.is_file() or stats.is_dir() or stats.is_symlink()):
            return []
        stat = None if dirname(path) in self._new_directories else self._tree.lstat(path)
        if stat is not None and not self._can_replace(path, stat):
            return []
        if stat is None and stats is not None and dirname(path) not in self._directories:
            parent_stat = self._tree.lstat(dirname(path))
            if parent_stat is None or not S_ISDIR(parent_stat.st_mode):
                return self._write_missing_ancestors(path)
        if stat is not None and (stats is None or S_ISDIR(stat.st_mode) != stats.is_dir()):
            self._note_change(path)
            self._close_parent()
            self._tree.remove_tree(path, self._unlink_entry)
            stat = None
        if stats is None:
            return []
        if stats.is_dir():
            self._directories[path] = stats
            if stat is not None:
                return []
            self._note_change(path)
            directory_fd, name = self._open_parent(path)
            os.mkdir(name, 0o700, dir_fd=directory_fd)
            self.written_stats.pop(path, None)
            self._set_owner(directory_fd, name)
            self._new_directories.add(path)
            return [join(path, name) for name in self._source.list_names(path)]
        if stats.is_symlink():
            self._write_symlink(path, stats, stat)
        else:
            file = self._source.backend.open(self._source.get_backend_path(path), O_RDONLY, None)
            try:
                self._write_file(path, file, stat)
            finally:
                file.close()
        return []

    def _write_missing_ancestors(self, path: str) -> list[str]:
        """Create the topmost missing ancestor of `path`. Return the paths to update next."""
        ancestor = dirname(path)
        while (stat := self._tree.lstat(dirname(ancestor))) is None or not S_ISDIR(stat.st_mode):
            ancestor = dirname(ancestor)
        paths = self._write_entry(ancestor)
        while paths:
            paths += self._write_entry(paths.pop())
        return []

    def _write_symlink(self, path: str, stats: Stats, stat: os.stat_result | None) -> None:
        """Write the symlink `path` with `stats` over the entry that has `stat`."""
        target = self._source.readlink(path)
        directory_fd, name = self._open_parent(path)
        is_equal = (
            stat is not None
            and S_ISLNK(stat.st_mode)
            and os.readlink(name, dir_fd=directory_fd) == target
        )
        if is_equal and stat is not None and stat.st_mtime_ns == stats.mtime_ns:
            return
        self._note_change(path)
        if not is_equal:
            if stat is not None:
                self._unlink_entry(directory_fd, path, stat)
            os.symlink(target, name, dir_fd=directory_fd)
            self._set_owner(directory_fd, name)
        times = stats.atime_ns, stats.mtime_ns
        os.utime(name, ns=times, dir_fd=directory_fd, follow_symlinks=False)
        self.written_stats[path] = stats

    def _write_file(self, path: str, file: File, stat: os.stat_result | None) -> None:
        """Write the open `file` to `path`, over the entry that has `stat`."""
        stats = file.stat()
        directory_fd, name = self._open_parent(path)
        is_file = stat is not None and S_ISREG(stat.st_mode)
        if stat and is_file and self._update_in_place(directory_fd, path, file, stats, stat):
            return
        self._note_change(path)
        # Under another name until it is complete, unless no program can be reading yet.
        is_staged = dirname(path) not in self._new_directories
        staging_name = STAGING_NAME if is_staged else name
        if is_staged:
            with suppress(FileNotFoundError):
                os.unlink(staging_name, dir_fd=directory_fd)
        fd = os.open(staging_name, _CREATE_FLAGS, 0o600, dir_fd=directory_fd)
        try:
            if self._owner_ids is not None:
                os.fchown(fd, *self._owner_ids)
            _copy_content(file, fd)
            _write_attributes(fd, stats)
            if is_staged:
                self._install_file(directory_fd, path, stat)
        except BaseException:
            with suppress(OSError):
                os.unlink(staging_name, dir_fd=directory_fd)
            raise
        finally:
            os.close(fd)
        self.written_stats[path] = stats

    def _update_in_place(
        self, directory_fd: int, path: str, file: File, stats: Stats, stat: os.stat_result
    ) -> bool:
        """Give the file `path` in `directory_fd`, which has `stat`, the `stats` and data of `file`.

        That keeps its inode, which watchers and open descriptors refer to. Return False, and change
        nothing, if a program could then read a mix of two versions.
        """
        if stat.st_size == stats.size:
            fd = self._tree.open_file(directory_fd, path, os.O_RDONLY)
            try:
                if S_IFMT(os.fstat(fd).st_mode) == S_IFMT(stats.mode) and _is_equal(file, fd):
                    if (stat.st_mode, stat.st_mtime_ns) != (stats.mode, stats.mtime_ns):
                        if stat.st_nlink > 1:
                            return False
                        self._finish_update(path, file, stats, fd)
                    return True
            finally:
                os.close(fd)
        if stat.st_nlink > 1 or max(stat.st_size, stats.size) > CHUNK_BYTES:
            return False
        content = file.read(0, CHUNK_BYTES)
        if not is_text(content):  # a lease does not reveal that a library is mapped
            return False
        fd = self._tree.open_file(directory_fd, path, os.O_RDWR | os.O_APPEND)
        try:
            self.written_paths.append(path)
            old_content = os.pread(fd, CHUNK_BYTES, 0)
            is_append = content.startswith(old_content)
            if not is_append and not try_lease(fd):
                return False
            if get_version(os.fstat(fd)) != get_version(stat):
                self._report_concurrent_write(path)
                return True
            if is_append:  # A program may append at the same time.
                _write_all(fd, content[len(old_content) :], 0)
            else:
                fcntl.fcntl(fd, fcntl.F_SETFL, 0)
                _write_all(fd, content, 0)
                os.ftruncate(fd, len(content))
            self._finish_update(path, file, stats, fd)
            return True
        finally:
            os.close(fd)

    def _finish_update(self, path: str, file: File, stats: Stats, fd: int) -> None:
        """Give `stats` to `path`, which is open as `fd` and should have the content of `file`."""
        self.written_paths.append(path)
        _write_attributes(fd, stats)
        self.written_stats[path] = stats
        if not _is_equal(file, fd):  # The new mtime has concealed a program's write.
            self._report_concurrent_write(path)

    def _can_replace(self, path: str, stat: os.stat_result) -> bool:
        """Return whether the entry at `path`, which has `stat`, may be changed."""
        return True

    def _report_concurrent_write(self, path: str) -> None:
        """Handle a write that a program has made to the file `path` during its update."""

    def _unlink_entry(self, directory_fd: int, path: str, stat: os.stat_result) -> None:
        """Remove the non-directory `path`, which has `stat`, from its parent `directory_fd`."""
        os.unlink(basename(path), dir_fd=directory_fd)
        self.written_stats[path] = None

    def _install_file(self, directory_fd: int, path: str, stat: os.stat_result | None) -> None:
        """Rename the staging file in `directory_fd` to `path`, over the entry that has `stat`."""
        flags = RENAME_NOREPLACE if stat is None else 0
        renameat2(directory_fd, STAGING_NAME, directory_fd, basename(path), flags)

    def _open_parent(self, path: str) -> tuple[int, str]:
        """Return a descriptor for the parent of `path`, valid until the next call, and its name."""
        directory, _, name = path.rpartition("/")
        if self._parent is None or self._parent[0] != directory:
            self._close_parent()
            fd = self._parent_stack.enter_context(self._tree.open_directory(directory, S_IRWXU))
            self._parent = directory, fd
        return self._parent[1], name

    def _close_parent(self) -> None:
        """Close the descriptor that `_open_parent` has returned."""
        self._parent = None
        self._parent_stack.close()

    def _write_directory_attributes(self, path: str, stats: Stats) -> None:
        """Give the directory `path` the mode and times of `stats`."""
        with self._tree.open_directory(path) as fd:
            stat = os.fstat(fd)
            has_mode = self._tree.get_mode(stat) == S_IMODE(stats.mode)
            if not has_mode or stat.st_mtime_ns != stats.mtime_ns:
                self.written_paths.append(path)
                os.utime(fd, ns=(stats.atime_ns, stats.mtime_ns))
            if not has_mode:
                self._tree.set_mode(path, S_IMODE(stats.mode))

    def _note_change(self, path: str) -> None:
        """Record that `path` is created, replaced or removed, which changes its parent's mtime."""
        self.written_paths.append(path)
        directory = dirname(path)
        if directory not in self._directories:
            stats = self._source.lstat(directory)
            if stats is not None and stats.is_dir():
                self._directories[directory] = stats

    def _set_owner(self, directory_fd: int, name: str) -> None:
        """Give the new entry `name` in `directory_fd` to the user that programs run as."""
        if self._owner_ids is not None:
            os.chown(name, *self._owner_ids, dir_fd=directory_fd, follow_symlinks=False)


def _write_attributes(fd: int, stats: Stats) -> None:
    """Give the file `fd` the mode and times of `stats`."""
    os.fchmod(fd, S_IMODE(stats.mode))
    os.utime(fd, ns=(stats.atime_ns, stats.mtime_ns))


def _is_equal(file: File, fd: int) -> bool:
    """Return whether `file` and the host file `fd` have the same content."""
    offset = 0
    while (data := file.read(offset, CHUNK_BYTES)) == os.pread(fd, len(data) or 1, offset):
        if not data:
            return True
        offset += len(data)
    return False


def _copy_content(file: File, fd: int) -> None:
    """Copy the content of `file` to the empty host file `fd`. Chunks of zeros become holes."""
    offset = 0
    while len(data := file.read(offset, CHUNK_BYTES)) == CHUNK_BYTES:
        if data.count(0) < CHUNK_BYTES:
            _write_all(fd, data, offset)
        offset += CHUNK_BYTES
    _write_all(fd, data, offset)
    if offset:
        os.ftruncate(fd, offset + len(data))


def _write_all(fd: int, data: bytes, offset: int) -> None:
    """Write all of `data` to `fd` at `offset`."""
    while data:
        written_bytes = os.pwrite(fd, data, offset)
        data, offset = data[written_bytes:], offset + written_bytes
