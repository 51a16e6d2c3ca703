"""The `Memory` backend, which implements `Backend` on a `MemoryStore` under the store's lock."""

from errno import EBUSY, EEXIST, ENOENT, ENOTEMPTY
from typing import Final, cast, final

from librt.threading import Lock
from mypy_extensions import i64

from vfs._util.locks import acquire_or_raise
from vfs._util.paths import basename, dirname, join
from vfs.backends.memory.compare import compare_tables
from vfs.backends.memory.file import MemoryFile
from vfs.backends.memory.inodes import DirectoryInode, FileInode, Inode, SymlinkInode
from vfs.backends.memory.store import ROOT_INDEX, MemoryStore
from vfs.constants import (
    O_APPEND,
    O_CREAT,
    O_RDONLY,
    O_TRUNC,
    O_WRONLY,
    S_IFDIR,
    S_IFLNK,
    S_IFREG,
    S_IRUSR,
    S_IRWXU,
    S_IXUSR,
)
from vfs.core.backend import Backend, ChangeWatcher, Forks, list_subtree
from vfs.core.file import File
from vfs.core.permissions import (
    DAC_OVERRIDE,
    NO_OVERRIDE,
    UNLIMITED,
    WRITE_AND_SEARCH_BITS,
    can_open,
    can_rename,
    check_directory,
    check_open,
    check_permission,
    check_remove,
    check_rename,
    make_file_too_large_error,
    make_not_symlink_error,
    validate_limit,
)
from vfs.core.stats import Stats
from vfs.core.types import Attributes, Link, Listing, Usage, get_time_ns
from vfs.errors import LinkFound, make_os_error

_MISSING: Final = -1
_DEFAULT_FILE_MODE: Final = 0o644
_DEFAULT_DIRECTORY_MODE: Final = 0o755


class Memory(Backend):
    """A filesystem in memory that stores at most `max_bytes` bytes and `max_entries` entries.

    Pass None to disable either limit. Symlink targets count against the limits, and so do unlinked
    files that are still open.
    """

    def __init__(
        self, *, max_bytes: int | None = 1_073_741_824, max_entries: int | None = 1_000_000
    ) -> None:
        self._store = MemoryStore(
            validate_limit(max_bytes, "max_bytes"), validate_limit(max_entries, "max_entries"), None
        )
        self._override_bits: i64 = NO_OVERRIDE
        self._store.create_root()

    @property
    def max_bytes(self) -> int | None:
        """The limit on the bytes of all files and symlinks, or None if there is none."""
        return None if self._store.max_bytes == UNLIMITED else int(self._store.max_bytes)

    @property
    def max_entries(self) -> int | None:
        """The limit on the number of entries, or None if there is none."""
        return None if self._store.max_entries == UNLIMITED else int(self._store.max_entries)

    def usage(self) -> Usage:
        """Return the byte and entry counts that `max_bytes` and `max_entries` limit."""
        store = self._store
        with store.lock:
            store.free_closed_inodes()
            return Usage(store.used_bytes, store.entry_count)

    def forked(self, forks: Forks, read_only: bool) -> Backend:
        return _MemoryView(self._fork_store(), self._override_bits)

    def watch_changes(self, fork: Backend, watcher: ChangeWatcher) -> bool:
        store = self._store
        acquire_or_raise(store.lock)
        store.table.replace_watcher(watcher)
        store.lock.release()
        return store.table.shares_all_pages(cast(Memory, fork)._store.table)

    def differences(self, earlier: Backend) -> set[str]:
        if not isinstance(earlier, Memory):
            return super().differences(earlier)
        old_store, new_store = earlier._fork_store(), self._fork_store()
        changed_paths, replaced_paths = compare_tables(old_store.table, new_store.table)
        for view in (_MemoryView(old_store, DAC_OVERRIDE), _MemoryView(new_store, DAC_OVERRIDE)):
            for path in replaced_paths:
                changed_paths.update(list_subtree(view, path))
        return changed_paths

    def is_fork_of(self, other: Backend) -> bool:
        return isinstance(other, Memory) and other._store.lineage_id == self._store.lineage_id

    def check_restore(self, snapshot: Backend) -> None:
        store = self._store
        # Another filesystem may be reading this backend, which is harmless if nothing changes.
        if store.has_open_files() and not store.table.shares_all_pages(
            cast(Memory, snapshot)._store.table
        ):
            raise make_os_error(EBUSY)

    def apply_restore(self, snapshot: Backend) -> None:
        self._store.assign(cast(Memory, snapshot)._store)

    def list_locks(self) -> list[Lock]:
        return [self._store.lock]

    def owner(self) -> Backend:
        return _MemoryView(self._store, DAC_OVERRIDE)

    def access(self, path: str, bits: int) -> bool:
        return True

    def lstat(self, path: str) -> Stats | None:
        return self.lstat_in(dirname(path), basename(path))

    def lstat_in(self, directory: str, name: str) -> Stats | None:
        store = self._store
        with store.lock:
            inode_index = self._find_index(directory, name)
            return None if inode_index == _MISSING else store.stat(inode_index)

    def scandir(self, path: str) -> Listing:
        return self.scandir_in(dirname(path), basename(path))

    def scandir_in(self, directory: str, name: str) -> Listing:
        store = self._store
        with store.lock:
            inode = store.table.get_inode(_require_index(self._find_index(directory, name)))
            if not isinstance(inode, DirectoryInode) or not inode.mode & S_IRUSR:
                check_directory(
                    join(directory, name), i64(inode.mode), S_IRUSR, self._override_bits
                )
            return store.get_listing(cast(DirectoryInode, inode))

    def readlink(self, path: str) -> Link:
        with self._store.lock:
            inode = self._store.table.get_inode(self._get_index(path))
            if not isinstance(inode, SymlinkInode):
                raise make_not_symlink_error()
            return inode.link

    def read_file(self, path: str, limit: int) -> bytes:
        return self.read_file_in(dirname(path), basename(path), limit)

    def read_file_in(self, directory: str, name: str, limit: int) -> bytes:
        with self._store.lock:
            inode = self._get_file_for_open(
                self._find_index(directory, name), directory, name, O_RDONLY
            )
            if inode.size > limit:
                raise make_file_too_large_error("max_read_bytes", limit)
            return inode.read(0, inode.size)

    def write_file(self, path: str, data: bytes, flags: i64, mode: int | None) -> None:
        self.write_file_in(dirname(path), basename(path), data, flags, mode)

    def write_file_in(
        self, directory: str, name: str, data: bytes, flags: i64, mode: int | None
    ) -> None:
        store = self._store
        with store.lock:
            if len(name) == 0:
                self._get_file_for_open(ROOT_INDEX, directory, name, flags | O_WRONLY)
            parent_directory = self._get_directory(directory)
            inode_index = _get_child_index(parent_directory, name)
            if inode_index == _MISSING:
                self._create_inode(parent_directory, name, _make_file_inode(mode, data))
                return
            inode = self._get_file_for_open(inode_index, directory, name, flags | O_WRONLY)
            store.free_closed_inodes()
            if flags & O_APPEND:
                store.write(inode_index, inode.size, data)
            else:
                store.replace_content(inode_index, data)

    def open(self, path: str, flags: i64, mode: int | None) -> File:
        store = self._store
        directory, name = dirname(path), basename(path)
        with store.lock:
            inode_index = self._find_index(directory, name)
            if inode_index == _MISSING and flags & O_CREAT:
                inode_index = self._create_inode(
                    self._get_directory(directory), name, _make_file_inode(mode, b"")
                )
            else:
                self._get_file_for_open(inode_index, directory, name, flags)
                if flags & O_TRUNC:
                    store.truncate(inode_index, 0)
            return MemoryFile(store, store.acquire_reference(inode_index))

    def mkdir(self, path: str, mode: int | None) -> None:
        self._create_exclusive(path, _make_directory_inode(mode, get_time_ns()))

    def symlink(self, path: str, link: Link) -> None:
        self._create_exclusive(path, SymlinkInode(S_IFLNK | 0o777, get_time_ns(), link))

    def make_directories(self, path: str, mode: int | None) -> bool:
        store = self._store
        components = path.split("/")
        with store.lock:
            inode = store.table.get_inode(ROOT_INDEX)
            time_ns: i64 = 0
            for depth, name in enumerate(components):
                if not isinstance(inode, DirectoryInode) or not inode.mode & S_IXUSR:
                    return False
                inode_index = _get_child_index(inode, name)
                if inode_index == _MISSING:
                    time_ns = time_ns or get_time_ns()
                    new_directory = _make_directory_inode(
                        mode if depth == len(components) - 1 else None, time_ns
                    )
                    inode_index = self._create_inode(inode, name, new_directory)
                inode = store.table.get_inode(inode_index)
            return isinstance(inode, DirectoryInode)

    def unlink(self, path: str) -> None:
        self._remove_path(path, False)

    def rmdir(self, path: str) -> None:
        self._remove_path(path, True)

    def remove_tree(self, path: str) -> None:
        store = self._store
        with store.lock:
            parent_directory = self._get_directory(dirname(path))
            inode_index = self._get_index(path)
            mode = i64(store.table.get_inode(inode_index).mode)
            check_remove(i64(parent_directory.mode), mode, True, self._override_bits)
            directories = self._list_removable_directories(inode_index)
            if directories:
                store.remove_entry(parent_directory, basename(path), mode, get_time_ns())
                for inode in directories:
                    for child_index in inode.entries.values():
                        store.release_inode(child_index)
                store.release_inode(inode_index)
                return
        super().remove_tree(path)

    def rename(self, old: str, new: str) -> None:
        self.rename_in(dirname(old), basename(old), dirname(new), basename(new))

    def rename_exclusive(self, old: str, new: str) -> None:
        self._rename_entry(dirname(old), basename(old), dirname(new), basename(new), True)

    def rename_in(self, old_directory: str, old: str, new_directory: str, new: str) -> None:
        self._rename_entry(old_directory, old, new_directory, new, False)

    def _rename_entry(
        self, old_directory: str, old: str, new_directory: str, new: str, exclusive: bool
    ) -> None:
        """Move `old` in `old_directory` to `new` in `new_directory`, a new name if `exclusive`."""
        store = self._store
        with store.lock:
            old_parent = self._get_directory(old_directory)
            new_parent = (
                old_parent if new_directory is old_directory else self._get_directory(new_directory)
            )
            inode_index = _require_index(_get_child_index(old_parent, old))
            replaced_index = _get_child_index(new_parent, new)
            if exclusive and replaced_index != _MISSING:
                raise make_os_error(EEXIST)
            if inode_index == replaced_index:
                return
            mode = i64(store.table.get_inode(inode_index).mode)
            replaced_mode: i64 = 0
            if replaced_index != _MISSING:
                replaced_mode = i64(store.table.get_inode(replaced_index).mode)
            old_parent_mode, new_parent_mode = i64(old_parent.mode), i64(new_parent.mode)
            if not can_rename(old_parent_mode, new_parent_mode, mode, replaced_mode):
                paths = join(old_directory, old), join(new_directory, new)
                check_rename(
                    paths[0],
                    paths[1],
                    old_parent_mode,
                    new_parent_mode,
                    mode,
                    replaced_mode,
                    self._override_bits,
                )
            time_ns = get_time_ns()
            if replaced_index != _MISSING:
                self._unlink_inode(new_parent, new, replaced_index, time_ns)
            store.remove_entry(old_parent, old, mode, time_ns)
            store.add_entry(new_parent, new, inode_index, mode, time_ns)
            moved_inode = store.get_writable_inode(inode_index)
            moved_inode.ctime_ns, moved_inode.parent_index = time_ns, new_parent.inode_index

    def setattr(self, path: str, attributes: Attributes, follow: bool) -> None:
        with self._store.lock:
            inode_index = self._get_index(path)
            if follow and isinstance(self._store.table.get_inode(inode_index), SymlinkInode):
                raise LinkFound(path)
            self._store.setattr(inode_index, attributes)

    def __repr__(self) -> str:
        return f"<Memory: {self._store.entry_count} entries, {self._store.used_bytes} bytes>"

    def _fork_store(self) -> MemoryStore:
        """Return a copy-on-write fork of the store. The caller must not hold the lock."""
        store = self._store
        acquire_or_raise(store.lock)
        try:
            return store.fork()
        finally:
            store.lock.release()

    def _find_index(self, directory: str, name: str) -> i64:
        """Return the inode index of `name` in the path `directory`, or `_MISSING`.

        An empty `name` means the root.
        """
        if len(name) == 0:
            return ROOT_INDEX
        parent_directory = self._store.find_directory(directory, self._override_bits)
        if parent_directory is None:
            return _MISSING
        return _get_child_index(parent_directory, name)

    def _get_index(self, path: str) -> i64:
        """Return the inode index of `path`. Raise ENOENT if it does not exist."""
        return _require_index(self._find_index(dirname(path), basename(path)))

    def _get_directory(self, path: str) -> DirectoryInode:
        """Return the searchable directory at `path`. Raise ENOENT if it does not exist."""
        directory = self._store.find_directory(path, self._override_bits)
        if directory is None:
            raise make_os_error(ENOENT)
        return directory

    def _get_file_for_open(
        self, inode_index: i64, directory: str, name: str, flags: i64
    ) -> FileInode:
        """Return the file at `inode_index`, after checking that it can be opened with `flags`.

        `directory` and `name` give the path for a `LinkFound` error. Raise ENOENT if `inode_index`
        is `_MISSING`.
        """
        inode = self._store.table.get_inode(_require_index(inode_index))
        if not can_open(i64(inode.mode), flags):
            check_open(join(directory, name), i64(inode.mode), flags, self._override_bits)
        return cast(FileInode, inode)

    def _create_inode(self, directory: DirectoryInode, name: str, inode: Inode) -> i64:
        """Add `inode` as the unused `name` if `directory` is writable, and return its index."""
        check_permission(i64(directory.mode), WRITE_AND_SEARCH_BITS, self._override_bits)
        return self._store.create_inode(directory, name, inode)

    def _create_exclusive(self, path: str, inode: Inode) -> None:
        """Add the new `inode` at `path`. Raise EEXIST if `path` exists."""
        with self._store.lock:
            directory = self._get_directory(dirname(path))
            name = basename(path)
            if _get_child_index(directory, name) != _MISSING:
                raise make_os_error(EEXIST)
            self._create_inode(directory, name, inode)

    def _remove_path(self, path: str, is_directory: bool) -> None:
        """Remove `path`, with the semantics of `rmdir` if `is_directory`, or else of `unlink`."""
        with self._store.lock:
            directory = self._get_directory(dirname(path))
            name = basename(path)
            inode_index = _require_index(_get_child_index(directory, name))
            mode = i64(self._store.table.get_inode(inode_index).mode)
            check_remove(i64(directory.mode), mode, is_directory, self._override_bits)
            self._unlink_inode(directory, name, inode_index, get_time_ns())

    def _unlink_inode(
        self, directory: DirectoryInode, name: str, inode_index: i64, time_ns: i64
    ) -> None:
        """Remove `name` from `directory` at `time_ns`, and release its inode at `inode_index`.

        Raise ENOTEMPTY if the inode is a directory with entries.
        """
        inode = self._store.table.get_inode(inode_index)
        if isinstance(inode, DirectoryInode) and inode.entries:
            raise make_os_error(ENOTEMPTY)
        self._store.remove_entry(directory, name, i64(inode.mode), time_ns)
        self._store.release_inode(inode_index)

    def _list_removable_directories(self, inode_index: i64) -> list[DirectoryInode]:
        """Return every directory of the subtree at `inode_index`.

        Return an empty list if the mode of any of them would stop a recursive removal partway.
        """
        directories: list[DirectoryInode] = []
        stack = [self._store.table.get_inode(inode_index)]
        while stack:
            inode = stack.pop()
            if isinstance(inode, DirectoryInode):
                if (i64(inode.mode) | self._override_bits) & S_IRWXU != S_IRWXU:
                    return []
                directories.append(inode)
                stack.extend(self._store.list_non_regular_children(inode).values())
        return directories


@final
class _MemoryView(Memory):
    """A `Memory` on an existing `store`, whose permission checks add `override_bits`."""

    def __init__(self, store: MemoryStore, override_bits: i64) -> None:
        self._store = store
        self._override_bits = override_bits


def _get_child_index(directory: DirectoryInode, name: str) -> i64:
    """Return the inode index of `name` in `directory`, or `_MISSING`.

    Only the root has an empty name, and it is its own parent.
    """
    inode_index = directory.get_child_index(name)
    if inode_index is not None:
        return inode_index
    if len(name) == 0:
        return ROOT_INDEX
    return _MISSING


def _require_index(inode_index: i64) -> i64:
    """Return `inode_index`. Raise ENOENT if it is `_MISSING`."""
    if inode_index == _MISSING:
        raise make_os_error(ENOENT)
    return inode_index


def _make_file_inode(mode: int | None, data: bytes) -> FileInode:
    """Return a new file inode that contains `data`, with `mode`, or 0o644 if it is None."""
    return FileInode(S_IFREG | (_DEFAULT_FILE_MODE if mode is None else mode), get_time_ns(), data)


def _make_directory_inode(mode: int | None, time_ns: i64) -> DirectoryInode:
    """Return a new directory inode created at `time_ns`, with `mode`, or 0o755 if it is None."""
    return DirectoryInode(S_IFDIR | (_DEFAULT_DIRECTORY_MODE if mode is None else mode), time_ns)
