"""The state of a `Memory`: its inodes, its quota accounting and its open files."""

import os
import sys
from typing import Final, cast, final

from librt.threading import Lock
from mypy_extensions import i32, i64, mypyc_attr, u32

from vfs._util.paths import find_component_end
from vfs.backends.memory.blocks import BlockBuffer
from vfs.backends.memory.inode_table import InodeTable
from vfs.backends.memory.inodes import DirectoryInode, FileInode, Inode
from vfs.constants import S_IFDIR, S_IFMT, S_IXGRP, S_IXUSR
from vfs.core.backend import allocate_device_id
from vfs.core.permissions import SET_ID_BITS, check_directory
from vfs.core.stats import Stats
from vfs.core.types import Attributes, Listing, get_time_ns
from vfs.errors import QuotaExceededError

ROOT_INDEX: Final = 0

_CACHE_BYTES: Final = 8 << 20
_CACHE_ENTRY_BYTES: Final = 100
_SMALL_FILE_BYTES: Final = 1024
_S_ISUID: Final = 0o4000


@final
@mypyc_attr(acyclic=True)
class InodeReference:
    """An open file's reference to the inode at `inode_index`, which keeps it after an unlink."""

    def __init__(self, inode_index: i64) -> None:
        self.inode_index: Final = inode_index
        self.is_closed = False


@final
class _OpenInodes:
    """The `references` of a store by inode index, and the indexes of the unlinked ones among them.

    `closed_references` await their removal. Most forks open no file, and so never create this.
    """

    def __init__(self) -> None:
        self.references: Final[dict[int, set[InodeReference]]] = {}
        self.closed_references: Final[list[InodeReference]] = []
        self.unlinked_indexes: Final[set[int]] = set()


@final
class MemoryStore:
    """A directory tree, limited to `max_bytes` and `max_entries`: a fork of `source`, or empty.

    Callers must hold `lock`, except for `close_reference`. The store enforces the quotas, and
    search permission during lookup. The caller checks all other permissions.
    """

    def __init__(self, max_bytes: i64, max_entries: i64, source: MemoryStore | None) -> None:
        self.lock: Final = Lock()
        self.table: Final[InodeTable] = InodeTable(None if source is None else source.table)
        self.max_bytes: Final = max_bytes
        self.max_entries: Final = max_entries
        self.used_bytes: i64 = 0
        self.entry_count: i64 = 0
        self._device_id: Final = allocate_device_id()
        self.lineage_id = self._device_id  # the same in all forks
        self._uid: u32 = 0
        self._gid: u32 = 0
        # The directories that the guest can search, by path. A hit makes a lookup two dict probes.
        # Forks share it, since each invalidates its own reference before it changes a directory.
        self._path_cache: dict[str, DirectoryInode] = {} if source is None else source._path_cache
        self._path_cache_bytes: i64 = 0 if source is None else source._path_cache_bytes
        # The directories that the guest has found missing since an entry was last added. An overlay
        # looks in its upper for every directory of the lower.
        self._missing_paths: set[str] | None = None
        self._open_inodes: _OpenInodes | None = None

    def create_root(self) -> None:
        """Create the empty root directory, owned by the effective user of the process."""
        if sys.platform != "win32":
            self._uid, self._gid = os.geteuid(), os.getegid()
        self._register_inode(DirectoryInode(S_IFDIR | 0o755, get_time_ns()))

    def fork(self) -> MemoryStore:
        """Return a copy-on-write store with the same tree and no open files."""
        other = MemoryStore(self.max_bytes, self.max_entries, self)
        other.used_bytes, other.entry_count = self.used_bytes, self.entry_count
        other._uid, other._gid = self._uid, self._gid
        other.lineage_id = self.lineage_id
        if self._open_inodes is not None:
            for inode_index in self._open_inodes.unlinked_indexes:
                other.release_inode(inode_index)
        return other

    def assign(self, source: MemoryStore) -> None:
        """Replace the tree with that of the fork `source`. No file that differs may be open."""
        self.table.assign(source.table)
        self.used_bytes, self.entry_count = source.used_bytes, source.entry_count
        self.invalidate_path_cache()

    # Lookup

    def find_directory(self, path: str, override_bits: i64) -> DirectoryInode | None:
        """Return the directory at `path`, or None if it or an ancestor is missing.

        Raise as `check_directory` does unless every component is a directory that is searchable
        with `override_bits`.
        """
        directory = self._path_cache.get(path)
        if directory is not None:
            return directory
        if self._missing_paths is not None and path in self._missing_paths:
            return None
        # The next lookup is often for a sibling, so cache the parent directory too.
        separator_index: i64 = path.rfind("/")
        if separator_index < 0:
            return self._walk_path(self.table.get_inode(ROOT_INDEX), path, 0, override_bits, True)
        parent_path = path[:separator_index]
        directory = self._path_cache.get(parent_path)
        if directory is None:
            directory = self._walk_path(
                self.table.get_inode(ROOT_INDEX), parent_path, 0, override_bits, True
            )
            if directory is None:
                if self._missing_paths is not None and parent_path in self._missing_paths:
                    self._cache_lookup(path, None)
                return None
        return self._walk_path(
            directory, path, separator_index + 1, override_bits, parent_path in self._path_cache
        )

    def _walk_path(
        self, inode: Inode, path: str, start: i64, override_bits: i64, is_cacheable: bool
    ) -> DirectoryInode | None:
        """Resolve `path[start:]` from `inode`, with the results and errors of `find_directory`.

        `is_cacheable` says that the guest can reach `inode`. The result is cached only if the guest
        can also search every remaining component.
        """
        path_length: i64 = len(path)
        directory: DirectoryInode | None
        while True:
            if not isinstance(inode, DirectoryInode) or inode.mode & S_IXUSR == 0:
                check_directory(path[: max(start - 1, 0)], i64(inode.mode), S_IXUSR, override_bits)
                is_cacheable = False
            directory = parent_directory = cast(DirectoryInode, inode)
            if start >= path_length:
                break
            end = find_component_end(path, start)
            inode_index = parent_directory.get_child_index(path[start:end])
            if inode_index is None:
                directory = None
                break
            inode = self.table.get_inode(inode_index)
            start = end + 1
        if is_cacheable:
            self._cache_lookup(path, directory)
        return directory

    def _cache_lookup(self, path: str, directory: DirectoryInode | None) -> None:
        """Record that the guest finds `directory` at `path`, or nothing if it is None."""
        self._path_cache_bytes += len(path) + _CACHE_ENTRY_BYTES
        if self._path_cache_bytes > _CACHE_BYTES:
            self.invalidate_path_cache()
        if directory is not None:
            self._path_cache[path] = directory
        elif self._missing_paths is None:
            self._missing_paths = {path}
        else:
            self._missing_paths.add(path)

    def get_listing(self, directory: DirectoryInode) -> Listing:
        """Return the sorted entries of `directory`, and update its cached listing."""
        changed_names = directory.changed_names
        listing = directory.listing
        if listing is None:
            file_types = {
                name: int(inode.mode & S_IFMT)
                for name, inode in self.list_non_regular_children(directory).items()
            }
            names = list(directory.entries)
            listing = Listing(
                [name for name in names if name not in file_types] if file_types else names,
                file_types,
            )
        elif len(changed_names) > 0:
            listing = listing.apply_changes(
                {name: self._get_child_type(directory, name) for name in changed_names}
            )
        directory.listing = listing
        directory.changed_names = ()
        return listing

    def _get_child_type(self, directory: DirectoryInode, name: str) -> int:
        """Return the `S_IFMT` bits of `name` in `directory`, or 0 if it does not exist."""
        inode_index = directory.get_child_index(name)
        return 0 if inode_index is None else int(self.table.get_inode(inode_index).mode & S_IFMT)

    def list_non_regular_children(self, directory: DirectoryInode) -> dict[str, Inode]:
        """Return the inodes of the subdirectories and symlinks in `directory`, by name."""
        children: dict[str, Inode] = {}
        remaining_count = directory.subdirectory_count + directory.symlink_count
        for name, inode_index in directory.entries.items():
            if remaining_count == 0:
                break
            inode = self.table.get_inode(inode_index)
            if not isinstance(inode, FileInode):
                children[name] = inode
                remaining_count -= 1
        return children

    def invalidate_path_cache(self) -> None:
        """Clear the path cache.

        This is required after a directory is renamed, removed, copied or made unsearchable.
        """
        self._path_cache, self._missing_paths = {}, None
        self._path_cache_bytes = 0

    def stat(self, inode_index: i64) -> Stats:
        """Return the `Stats` of the inode at `inode_index`, with `nlink` as if it is linked."""
        inode = self.table.get_inode(inode_index)
        nlink: i64 = 1
        if isinstance(inode, DirectoryInode):
            nlink = 2 + inode.subdirectory_count
        return Stats(
            i64(inode.mode),
            inode.size,
            inode_index + 1,
            nlink,
            int(inode.uid),
            int(inode.gid),
            inode.atime_ns,
            inode.mtime_ns,
            inode.ctime_ns,
            inode.birthtime_ns,
            self._device_id,
            0,
        )

    # Namespace changes

    def get_writable_inode(self, inode_index: i64) -> Inode:
        """Return the inode at `inode_index`, copying it first if a fork shares it."""
        inode = self.table.get_inode(inode_index)
        if inode.generation != self.table.generation:
            inode = inode.clone(self.table.generation)
            self.table.set_inode(inode_index, inode)
            if isinstance(inode, DirectoryInode):
                self.invalidate_path_cache()
        return inode

    def create_inode(self, parent_directory: DirectoryInode, name: str, inode: Inode) -> i64:
        """Add the new `inode` to `parent_directory` as `name`, and return its index.

        Raise `QuotaExceededError` if it would exceed a limit.
        """
        self.free_closed_inodes()
        self.reserve_quota(inode.size, 1)
        inode.parent_index = parent_directory.inode_index
        inode_index = self._register_inode(inode)
        self.add_entry(parent_directory, name, inode_index, i64(inode.mode), inode.ctime_ns)
        return inode_index

    def add_entry(
        self, parent_directory: DirectoryInode, name: str, inode_index: i64, mode: i64, time_ns: i64
    ) -> None:
        """Link the inode at `inode_index` into `parent_directory` under the unused `name`.

        `mode` is the mode of the inode, and `time_ns` the new mtime and ctime of the directory.
        """
        self._get_writable_directory(parent_directory, time_ns).add_child(name, inode_index, mode)
        self._missing_paths = None

    def remove_entry(
        self, parent_directory: DirectoryInode, name: str, mode: i64, time_ns: i64
    ) -> None:
        """Remove `name` from `parent_directory` without releasing its inode.

        `mode` is the mode of the inode, and `time_ns` the new mtime and ctime of the directory.
        """
        self._get_writable_directory(parent_directory, time_ns).remove_child(name, mode)
        if mode & S_IFMT == S_IFDIR:
            self.invalidate_path_cache()

    def release_inode(self, inode_index: i64) -> None:
        """Free the unlinked inode at `inode_index`, or defer that while it is open."""
        if self._open_inodes is not None and inode_index in self._open_inodes.references:
            self._open_inodes.unlinked_indexes.add(inode_index)
            return
        self.used_bytes -= self.table.get_inode(inode_index).size
        self.entry_count -= 1
        self.table.remove_inode(inode_index)

    def reserve_quota(self, byte_delta: i64, entry_delta: i64) -> None:
        """Add `byte_delta` and `entry_delta`, which may be negative, to the usage counters.

        Call this before allocating. Raise `QuotaExceededError` if a limit would be exceeded.
        """
        if byte_delta > self.max_bytes - self.used_bytes:
            raise QuotaExceededError("", f"max_bytes is {self.max_bytes}")
        if entry_delta > self.max_entries - self.entry_count:
            raise QuotaExceededError("", f"max_entries is {self.max_entries}")
        self.used_bytes += byte_delta
        self.entry_count += entry_delta

    def _register_inode(self, inode: Inode) -> i64:
        """Give `inode` the default owner, add it to the table, and return its index."""
        inode.uid = self._uid
        inode.gid = self._gid
        inode_index = self.table.add_inode(inode)
        if isinstance(inode, DirectoryInode):
            inode.inode_index = inode_index
        return inode_index

    def _get_writable_directory(self, directory: DirectoryInode, time_ns: i64) -> DirectoryInode:
        """Return an unshared version of `directory`, with its mtime and ctime set to `time_ns`."""
        if directory.generation != self.table.generation:
            directory = cast(DirectoryInode, self.get_writable_inode(directory.inode_index))
        directory.mtime_ns = directory.ctime_ns = time_ns
        return directory

    # Inode changes

    def replace_content(self, inode_index: i64, data: bytes) -> None:
        """Replace the content of the file at `inode_index` with `data`."""
        self._resize_file(inode_index, len(data)).data = data

    def write(self, inode_index: i64, offset: i64, data: bytes) -> None:
        """Write `data` at `offset` in the file at `inode_index`."""
        length: i64 = len(data)
        if length == 0:
            return
        size = self.table.get_inode(inode_index).size
        inode = self._resize_file(inode_index, max(size, offset + length))
        old_data = inode.data
        if offset == 0 and length >= size:
            inode.data = data
        elif (
            offset == size
            and size + length <= _SMALL_FILE_BYTES
            and not isinstance(old_data, BlockBuffer)
        ):
            inode.data = old_data + data
        else:
            inode.get_block_buffer().write(offset, data)

    def truncate(self, inode_index: i64, size: i64) -> None:
        """Shrink the file at `inode_index` to `size` bytes, or extend it with zeros."""
        old_size = self.table.get_inode(inode_index).size
        inode = self._resize_file(inode_index, size)
        if size == 0:
            inode.data = b""
        elif size != old_size:
            inode.get_block_buffer().truncate(size)

    def setattr(self, inode_index: i64, attributes: Attributes) -> None:
        """Apply the mode, owner and times in `attributes` to the inode at `inode_index`."""
        inode = self.get_writable_inode(inode_index)
        stats = self.stat(inode_index)
        attributes.apply(stats)
        inode.mode, inode.uid, inode.gid = i32(stats.mode), stats.uid, stats.gid
        inode.atime_ns, inode.mtime_ns, inode.ctime_ns = (
            stats.atime_ns,
            stats.mtime_ns,
            get_time_ns(),
        )
        if isinstance(inode, DirectoryInode) and not inode.mode & S_IXUSR:
            self.invalidate_path_cache()

    def _resize_file(self, inode_index: i64, size: i64) -> FileInode:
        """Return the file at `inode_index`, unshared and with metadata for a write to `size` bytes.

        Reserve the quota, set the size and times, and clear the set-ID bits. The caller must then
        update the content.
        """
        inode = cast(FileInode, self.table.get_inode(inode_index))
        self.reserve_quota(size - inode.size, 0)
        if inode.generation != self.table.generation:
            inode = cast(FileInode, self.get_writable_inode(inode_index))
        inode.size = size
        inode.mtime_ns = inode.ctime_ns = get_time_ns()
        if inode.mode & SET_ID_BITS:  # as Linux does for an unprivileged writer
            inode.mode &= ~(SET_ID_BITS if inode.mode & S_IXGRP else _S_ISUID)
        return inode

    # Open files

    def acquire_reference(self, inode_index: i64) -> InodeReference:
        """Return a new reference that keeps the inode at `inode_index` allocated until closed."""
        reference = InodeReference(inode_index)
        self._get_open_inodes().references.setdefault(inode_index, set()).add(reference)
        return reference

    def has_open_files(self) -> bool:
        """Return whether any file is open."""
        self.free_closed_inodes()
        return len(self._get_open_inodes().references) > 0

    def is_unlinked(self, inode_index: i64) -> bool:
        """Return whether the inode at `inode_index` is open but has no directory entry."""
        return inode_index in self._get_open_inodes().unlinked_indexes

    def close_reference(self, reference: InodeReference) -> None:
        """Close `reference`. The caller must not hold the lock, and this never blocks on it."""
        reference.is_closed = True
        self._get_open_inodes().closed_references.append(reference)
        if self.lock.acquire(False):
            try:
                self.free_closed_inodes()
            finally:
                self.lock.release()

    def free_closed_inodes(self) -> None:
        """Drop the closed references, and free the unlinked inodes that have none left.

        An operation that allocates calls this first, so that all of the free quota is available.
        """
        open_inodes = self._open_inodes
        while open_inodes is not None and len(open_inodes.closed_references) > 0:
            reference = open_inodes.closed_references.pop()
            references = open_inodes.references.get(reference.inode_index)
            if references is None or reference not in references:
                continue
            references.remove(reference)
            if not references:
                del open_inodes.references[reference.inode_index]
                if reference.inode_index in open_inodes.unlinked_indexes:
                    open_inodes.unlinked_indexes.remove(reference.inode_index)
                    self.release_inode(reference.inode_index)

    def _get_open_inodes(self) -> _OpenInodes:
        """Return the record of the open inodes, creating it on first use."""
        if self._open_inodes is None:
            self._open_inodes = _OpenInodes()
        return self._open_inodes
