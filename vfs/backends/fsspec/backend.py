"""The `Fsspec` backend, which enforces POSIX semantics on a store that lacks most of them."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from errno import ENOENT, ENOTDIR, ENOTEMPTY, EROFS, ESTALE
from functools import partial
from random import random
from typing import Any, Final, final

from mypy_extensions import i64

from vfs._util.paths import join, join_checked
from vfs.backends.fsspec.drivers import create_store
from vfs.backends.fsspec.file import OpenInodeTable, make_stats
from vfs.backends.fsspec.locks import PathLocks, acquire_locks
from vfs.backends.fsspec.store import StoreEntry, is_same_version
from vfs.constants import (
    O_APPEND,
    O_CREAT,
    O_EXCL,
    O_RDONLY,
    O_TRUNC,
    O_WRONLY,
    S_IFDIR,
    S_IFLNK,
    S_IFREG,
    W_OK,
)
from vfs.core import permissions
from vfs.core.backend import Backend, allocate_device_id
from vfs.core.context import fspath_str
from vfs.core.file import File, read_to_end
from vfs.core.permissions import (
    DAC_OVERRIDE,
    check_open,
    has_write_intent,
    make_file_too_large_error,
)
from vfs.core.stats import Stats
from vfs.core.types import ANCHOR_OUTSIDE, Link, Listing
from vfs.errors import InvalidPathError, LinkFound, UnsupportedError, make_os_error, raise_typed

_MAX_ATTEMPTS: Final = 16
_RETRY_DELAY_SECONDS: Final = 0.05


@final
class Fsspec(Backend):
    """A backend for the directory `root` in the fsspec filesystem `filesystem`.

    `filesystem` may be an object store or an archive, for example. Modes are fixed, and symlinks
    are never followed. A file that is open for writing is buffered in memory until it is synced or
    closed. `max_buffer_bytes` limits the total size of these buffers.
    """

    def __init__(
        self,
        filesystem: Any,
        root: str | os.PathLike[str],
        *,
        max_buffer_bytes: int | None = 2**30,
    ) -> None:
        limit = permissions.validate_limit(max_buffer_bytes, "max_buffer_bytes")
        try:
            store = create_store(filesystem, fspath_str(root))
            store.check_root()
        except OSError as error:
            raise_typed(error, "the root of the store")
        locks = PathLocks(store)
        self._store: Final = store
        self._locks: Final = locks
        self._inode_table: Final = OpenInodeTable(store, limit, locks.filesystem_lock)
        self._device_id: Final = allocate_device_id()

    @property
    def filesystem(self) -> Any:
        """The fsspec filesystem that stores the files."""
        return self._store.filesystem

    def lstat(self, path: str) -> Stats | None:
        with self._locks.lock_paths():
            reached_path, entry = self._store.lookup_path(path)
        if entry is not None and reached_path != path:
            raise _make_ancestor_error(reached_path, entry)
        return self._make_current_stats(path, entry)

    def lstat_or_none(self, path: str) -> Stats | None:
        with self._locks.lock_paths():
            return self._make_current_stats(path, self._store.find_entry(path))

    def scandir(self, path: str) -> Listing:
        with self._locks.lock_paths():
            file_types = self._filter_visible_children(path, self._list_directory(path))
        return Listing(
            [name for name, file_type in file_types.items() if file_type == S_IFREG],
            {name: file_type for name, file_type in file_types.items() if file_type != S_IFREG},
        )

    def readlink(self, path: str) -> Link:
        """Return a placeholder for the symlink `path`, anchored outside so it is never followed."""
        if not self.existing(path).is_symlink():
            raise permissions.make_not_symlink_error()
        return Link("/unknown", ANCHOR_OUTSIDE)

    def open(self, path: str, flags: i64, mode: int | None) -> File:
        with self._locks.lock_paths(path), self._lock_open_inodes([path]):
            return _retry_if_stale(partial(self._open_file, path, flags))

    def read_file(self, path: str, limit: int) -> bytes:
        # Without the lock, a write between the lookup and the download would make the read fail.
        with self._locks.lock_paths(path):
            return _retry_if_stale(partial(self._read_file, path, limit))

    def write_file(self, path: str, data: bytes, flags: i64, mode: int | None) -> None:
        with self._locks.lock_paths(path):
            # An open file may have buffered writes, which a second attempt would drop.
            if path in self._inode_table.inodes:
                self._write_file(path, data, flags)
            else:
                _retry_if_stale(partial(self._write_file, path, data, flags))

    def install(self, path: str, source: File | Link, mode: int) -> None:
        """Upload the file `source` to `path`. `mode` is ignored, and a symlink is unsupported."""
        if isinstance(source, Link):
            raise self._make_change_error(path)
        size = source.stat().size
        self._inode_table.reserve_bytes(size)
        try:
            data = read_to_end(source, 0, size, self._inode_table.max_buffer_bytes)
            with self._locks.lock_paths(path):
                entry = self._lookup_for_write(path)
                permissions.check_remove(
                    0, S_IFREG if entry is None else entry.file_type, False, DAC_OVERRIDE
                )
                self._put_file(path, data, entry, False)
        finally:
            self._inode_table.reserve_bytes(-size)

    def mkdir(self, path: str, mode: int | None) -> None:
        with self._locks.lock_paths(path):
            self._lookup_for_open(path, O_CREAT | O_EXCL)
            self._store.mkdir(path)

    def unlink(self, path: str) -> None:
        with self._locks.lock_paths(path):
            self._check_removable(path, False)
            self._delete_files([path])

    def rmdir(self, path: str) -> None:
        with self._locks.lock_paths(path):
            self._check_removable(path, True)
            self._check_empty(path)
            self._store.rmdir(path)

    def remove_tree(self, path: str) -> None:
        with self._locks.lock_paths(path), ExitStack() as stack:
            self._check_removable(path, True)
            self._store.imply_directories(stack)
            directories = [path]
            for directory in directories:
                children = self._store.list_children(directory)
                types = self._filter_visible_children(directory, children)
                directories += [
                    join_checked(directory, name) for name in types if types[name] == S_IFDIR
                ]
                if files := [join(directory, name) for name in types if types[name] != S_IFDIR]:
                    self._delete_files(files)
            for directory in reversed(directories):
                self._check_empty(directory)
                self._store.rmdir(directory)

    def rename(self, old: str, new: str) -> None:
        """Move `old` to `new`. Unless the store has a native rename, this copies and deletes."""
        with self._locks.lock_paths(old, new):
            source, target = self._lookup_for_write(old, False), self._lookup_for_write(new)
            if source is None:
                raise make_os_error(ENOENT)
            if old == new:
                return
            permissions.check_rename(
                old, new, 0, 0, source.file_type, target.file_type if target else 0, DAC_OVERRIDE
            )
            if target is not None and target.file_type == S_IFDIR:
                self._check_empty(new)
            moved_inodes = self._inode_table.find_inodes(old, source.file_type == S_IFDIR)
            replaced_inodes = self._inode_table.find_inodes(new, source.file_type == S_IFDIR)
            with acquire_locks([inode.lock for inode in moved_inodes + replaced_inodes]):
                self._store.move_entry(old, new, source)
                for inode in replaced_inodes:
                    self._inode_table.set_path(inode, None)
                for inode in moved_inodes:
                    self._inode_table.set_path(inode, new + (inode.path or "")[len(old) :])
                    if source.file_type == S_IFREG and is_same_version(inode.stored_entry, source):
                        inode.stored_entry = self._require_entry(new)  # A copy is a new version.

    def access(self, path: str, bits: int) -> bool:
        return self._store.is_writable or not bits & W_OK

    def identity(self, path: str) -> tuple[int, int]:
        return self._device_id, self.existing(path).ino

    def allows(self, path: str, is_directory: bool) -> bool:
        return self._store.is_writable and self._store.is_valid_path(path)

    def conceals(self, path: str) -> bool:
        with self._locks.lock_paths():
            children = self._store.list_if_directory(path) or {}
            return len(self._filter_visible_children(path, children)) < len(children)

    def is_plain(self) -> bool:
        return True

    def make_unsupported_error(self) -> OSError:
        """Return `UnsupportedError` if the store is writable, and an EROFS error otherwise."""
        if self._store.is_writable:
            return UnsupportedError(
                "",
                "the store does not support setting modes, owners or times, or creating symlinks",
            )
        return make_os_error(EROFS)

    def __repr__(self) -> str:
        return f"Fsspec({type(self._store.filesystem).__name__})"

    def _make_current_stats(self, path: str, entry: StoreEntry | None) -> Stats | None:
        """Return the `Stats` of `entry` at `path`, including buffered writes. None gives None."""
        if entry is None:
            return None
        inode = self._inode_table.inodes.get(path)
        is_buffered = inode is not None and inode.is_dirty and entry.file_type == S_IFREG
        return make_stats(path, inode.entry if inode is not None and is_buffered else entry)

    def _lookup_entry(self, path: str) -> StoreEntry | None:
        """Return the entry at `path`, or None if only the final component is missing.

        Raise ENOENT, ENOTDIR or `LinkFound` if an ancestor is missing, a file or a symlink.
        """
        reached_path, entry = self._store.lookup_path(path)
        if reached_path != path:
            if entry is None:
                raise make_os_error(ENOENT)
            raise _make_ancestor_error(reached_path, entry)
        return entry

    def _require_entry(self, path: str) -> StoreEntry:
        """Return the entry at `path`, or raise ENOENT."""
        entry = self._lookup_entry(path)
        if entry is None:
            raise make_os_error(ENOENT)
        return entry

    def _list_directory(self, path: str) -> dict[str, StoreEntry]:
        """Return all entries of `path` by name, or raise an error if it is not a directory."""
        children = self._store.list_if_directory(path)
        if children is None:
            permissions.check_directory(path, self._require_entry(path).file_type, 0, DAC_OVERRIDE)
        return children or {}

    def _filter_visible_children(
        self, path: str, children: dict[str, StoreEntry]
    ) -> dict[str, int]:
        """Return the file types of the `children` of the directory `path` that have valid names."""
        return {
            name: entry.file_type
            for name, entry in children.items()
            if name and "/" not in name and self._store.is_valid_path(join(path, name))
        }

    def _lookup_for_write(self, path: str, may_create: bool = True) -> StoreEntry | None:
        """Check that `path` can be modified, or created if `may_create`. Return any entry there."""
        entry = self._lookup_entry(path)
        self._check_writable(path, may_create and entry is None)
        return entry

    def _lookup_for_open(self, path: str, flags: i64) -> StoreEntry | None:
        """Check that `path` can be opened with `flags`. Return its entry, or None if it is new."""
        entry = self._lookup_entry(path) if flags & O_CREAT else self._require_entry(path)
        if entry is not None:
            check_open(path, entry.file_type, flags, DAC_OVERRIDE)
        if entry is None or has_write_intent(flags):
            self._check_writable(path, entry is None)
        return entry

    def _check_removable(self, path: str, is_directory: bool) -> None:
        """Check that `path` can be removed by `rmdir` if `is_directory`, or else by `unlink`."""
        permissions.check_remove(0, self._require_entry(path).file_type, is_directory, DAC_OVERRIDE)
        self._check_writable(path, False)

    def _check_writable(self, path: str, is_new: bool) -> None:
        """Raise EROFS for a read-only store, or `InvalidPathError` if a new `path` is invalid.

        `is_new` tells whether the operation would create `path`.
        """
        if not self._store.is_writable:
            raise self.make_unsupported_error()
        if is_new and not self._store.is_valid_path(path):
            raise InvalidPathError("", "the path is not a valid key in the store")

    def _check_empty(self, path: str) -> None:
        """Raise ENOTEMPTY if the directory `path` has any entry, even one with an invalid name."""
        if self._store.list_children(path):
            raise make_os_error(ENOTEMPTY)

    def _lock_open_inodes(self, paths: list[str]) -> Any:
        """Lock the files open at `paths`, and return a context manager that unlocks them."""
        return acquire_locks(
            [inode.lock for path in paths for inode in self._inode_table.find_inodes(path, False)]
        )

    def _open_file(self, path: str, flags: i64) -> File:
        """Open `path` with `flags`. Raise ESTALE if another client creates it meanwhile."""
        entry = self._lookup_for_open(path, flags)
        if entry is None:
            self._put_file(path, b"", None, True)
        file = self._inode_table.open_file(
            path, entry or self._require_entry(path), has_write_intent(flags)
        )
        if entry is not None and flags & O_TRUNC:
            file.truncate(0)
        return file

    def _read_file(self, path: str, limit: int) -> bytes:
        """Return the content of `path`, up to `limit` bytes. Raise ESTALE if it changes."""
        if path in self._inode_table.inodes:
            return Backend.read_file(self, path, limit)
        entry = self._require_entry(path)
        check_open(path, entry.file_type, O_RDONLY, DAC_OVERRIDE)
        if entry.size > limit:
            raise make_file_too_large_error("max_read_bytes", limit)
        return self._store.read_range(path, entry, 0, entry.size) if entry.size else b""

    def _write_file(self, path: str, data: bytes, flags: int) -> None:
        """Write `data` to `path` by `flags`. Raise ESTALE if that would lose another's write."""
        entry = self._lookup_for_open(path, flags | O_WRONLY | O_CREAT)
        if entry is None or not flags & O_APPEND:
            self._put_file(path, data, entry, bool(flags & (O_EXCL | O_APPEND)))
        else:
            with closing(self._inode_table.open_file(path, entry, True)) as file:
                file.append(data)

    def _put_file(
        self, path: str, data: bytes, old: StoreEntry | None, is_conditional: bool
    ) -> None:
        """Call `Store.put_file(path, data, old, is_conditional)`, and reset any open inode."""
        with self._lock_open_inodes([path]):
            self._store.put_file(path, data, old, is_conditional)
            for inode in self._inode_table.find_inodes(path, False):
                inode.reset_buffers(self._require_entry(path))

    def _delete_files(self, paths: list[str]) -> None:
        """Delete `paths`, which share a directory, and mark their open inodes as unlinked."""
        with self._lock_open_inodes(paths):
            self._store.delete_files(paths)
            for path in paths:
                for inode in self._inode_table.find_inodes(path, False):
                    self._inode_table.set_path(inode, None)


def _retry_if_stale[ResultT](function: Callable[[], ResultT]) -> ResultT:
    """Return `function()`, and call it again after ESTALE, up to `_MAX_ATTEMPTS` times in all."""
    for attempt in range(_MAX_ATTEMPTS - 1):
        try:
            return function()
        except OSError as error:
            if error.errno != ESTALE:
                raise
        time.sleep(random() * _RETRY_DELAY_SECONDS * attempt)
    return function()


def _make_ancestor_error(path: str, entry: StoreEntry) -> OSError:
    """Return `LinkFound` if `entry`, the ancestor at `path`, is a symlink, or else ENOTDIR."""
    return LinkFound(path) if entry.file_type == S_IFLNK else make_os_error(ENOTDIR)
