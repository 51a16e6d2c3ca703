"""Bulk access to a `Memory`: the one interface through which other packages read or build its tree.

The classes work on inodes directly, which avoids a path lookup and a lock for each entry.
"""

from collections.abc import Iterator
from typing import Final, NamedTuple, final

from mypy_extensions import i32, i64, u32

from vfs._util.paths import basename, dirname, join
from vfs.backends.memory.backend import Memory, _MemoryView
from vfs.backends.memory.blocks import BlockBuffer
from vfs.backends.memory.inodes import DirectoryInode, FileInode, Inode, SymlinkInode
from vfs.backends.memory.store import ROOT_INDEX
from vfs.constants import S_IFDIR, S_IFLNK, S_IFREG
from vfs.core.permissions import DAC_OVERRIDE
from vfs.core.stats import Stats
from vfs.core.types import Link, get_time_ns
from vfs.errors import NotDirectoryError

# A file's content, whole or in chunks; a symlink's target; or None for a directory.
type Payload = bytes | Iterator[bytes] | Link | None

_CHUNK_BYTES: Final = 64 << 10  # one block of a file, which can be read without joining


class TreeEntry(NamedTuple):
    """An entry with `stats`. `payload` is a file's content, a symlink's target, or None."""

    stats: Stats
    payload: BlockBuffer | Link | None


@final
class TreeSnapshot:
    """A snapshot of the tree of `memory` at construction. Later writes do not affect it."""

    def __init__(self, memory: Memory) -> None:
        self._store: Final = memory._fork_store()

    def diff_paths(self, earlier: TreeSnapshot) -> set[str]:
        """Return the paths whose entries may differ in `earlier`, a related or empty snapshot."""
        view = _MemoryView(self._store, DAC_OVERRIDE)
        return view.differences(_MemoryView(earlier._store, DAC_OVERRIDE))

    def is_empty(self) -> bool:
        """Return whether the root is the only entry."""
        return self._store.entry_count == 0

    def find_entry(self, path: str) -> TreeEntry | None:
        """Return the entry at `path`, whose payload must not be modified, or None."""
        inode_index: int | None = ROOT_INDEX
        inode = self._store.table.get_inode(ROOT_INDEX)
        for name in path.split("/") if path else []:
            inode_index = inode.get_child_index(name) if isinstance(inode, DirectoryInode) else None
            if inode_index is None:
                return None
            inode = self._store.table.get_inode(inode_index)
        assert inode_index is not None
        stats = self._store.stat(inode_index)
        if isinstance(inode, FileInode):
            data = inode.data
            return TreeEntry(stats, BlockBuffer(data) if isinstance(data, bytes) else data)
        return TreeEntry(stats, inode.link if isinstance(inode, SymlinkInode) else None)

    def iter_entries(self) -> Iterator[tuple[str, Stats, Payload]]:
        """Yield the path, `Stats` and payload of each entry, depth first from the root."""
        store = self._store
        stack = [("", ROOT_INDEX)]
        while stack:
            directory_path, directory_index = stack.pop()
            directory = store.table.get_inode(directory_index)
            assert isinstance(directory, DirectoryInode)
            yield directory_path, store.stat(directory_index), None
            subdirectories: list[tuple[str, int]] = []
            for name in sorted(directory.entries):
                path, inode_index = join(directory_path, name), directory.entries[name]
                inode = store.table.get_inode(inode_index)
                if isinstance(inode, FileInode):
                    content = inode.data if isinstance(inode.data, bytes) else _iter_chunks(inode)
                    yield path, store.stat(inode_index), content
                elif isinstance(inode, SymlinkInode):
                    yield path, store.stat(inode_index), inode.link
                else:
                    subdirectories.append((path, inode_index))
            stack += subdirectories[::-1]


def _iter_chunks(inode: FileInode) -> Iterator[bytes]:
    """Yield the content of the file `inode`, one block at a time."""
    for offset in range(0, inode.size, _CHUNK_BYTES):
        yield inode.read(offset, _CHUNK_BYTES)


@final
class TreeLoader:
    """A loader that removes the entries of `memory`, and then adds entries, parents first.

    It may exceed the quotas, so that stored data can always be read and deleted. Nothing else may
    use `memory` meanwhile. Its open files act as if they were unlinked.
    """

    def __init__(self, memory: Memory) -> None:
        owner = memory.owner()
        listing = owner.scandir("")
        for name in listing.names:
            if listing.file_types.get(name) == S_IFDIR:
                owner.remove_tree(name)
            else:
                owner.unlink(name)
        self._store: Final = memory._store
        root = self._store.get_writable_inode(ROOT_INDEX)
        assert isinstance(root, DirectoryInode)
        self._directories: Final = {"": root}
        self._time_ns: Final = get_time_ns()

    def add_entry(self, path: str, entry: TreeEntry) -> None:
        """Add `entry` at the unused `path`, or give its attributes to the root if `path` is empty.

        Raise `ValueError` if the parent directory is missing.
        """
        stats, payload = entry.stats, entry.payload
        inode: Inode
        if isinstance(payload, BlockBuffer):
            file = FileInode(S_IFREG, self._time_ns, b"")
            file.data = payload
            file.size = payload.size
            inode = file
        elif payload is not None:
            inode = SymlinkInode(S_IFLNK, self._time_ns, payload)
        elif path:
            inode = self._directories[path] = DirectoryInode(S_IFDIR, self._time_ns)
        else:
            inode = self._directories[""]
        if inode is not self._directories[""]:
            parent_path, _, name = path.rpartition("/")
            parent = self._directories.get(parent_path)
            if parent is None or not name:
                raise ValueError(f"the entry {path!r:.200} has no parent directory")
            inode.parent_index = parent.inode_index
            parent.add_child(name, self._store._register_inode(inode), stats.mode)
            self._store.used_bytes += inode.size
            self._store.entry_count += 1
        self._store.invalidate_path_cache()
        inode.mode, inode.uid, inode.gid = i32(stats.mode), u32(stats.uid), u32(stats.gid)
        inode.atime_ns, inode.mtime_ns = stats.atime_ns, stats.mtime_ns


@final
class TreeBuilder:
    """A builder that adds entries to the empty `memory` in any order.

    Nothing else may use `memory` during the build. `implicit_inodes` contains the inode numbers of
    the directories that were created only as parents of other entries.
    """

    def __init__(self, memory: Memory) -> None:
        self._store: Final = memory._store
        self.max_bytes: Final = self._store.max_bytes
        self.max_entries: Final = self._store.max_entries
        self.implicit_inodes: Final[set[int]] = set()
        self._time_ns: Final = get_time_ns()
        self._cached_path = ""
        self._cached_directory = self._get_root()
        self._last_inode: Inode = self._cached_directory

    def add_entry(self, path: str, payload: bytes | Link | None) -> bool:
        """Create the file, symlink or directory that `payload` describes at `path`.

        Replace an existing entry, except a non-empty directory. Return whether `path` is new.
        """
        if isinstance(payload, bytes):
            return self._add_inode(path, FileInode(S_IFREG, self._time_ns, payload))
        if payload is None:
            return self._add_inode(path, DirectoryInode(S_IFDIR, self._time_ns))
        return self._add_inode(path, SymlinkInode(S_IFLNK | 0o777, self._time_ns, payload))

    def add_copy(self, path: str, source_path: str) -> bool:
        """Create a copy of the entry at `source_path` at `path`, sharing its content.

        Replace an existing entry as `add_entry` does, and return whether `path` is new. Raise
        `KeyError` if `source_path` is missing or a directory.
        """
        inode_index = self._ensure_directory(dirname(source_path)).get_child_index(
            basename(source_path)
        )
        inode = None if inode_index is None else self._store.table.get_inode(inode_index)
        if inode is None or isinstance(inode, DirectoryInode):
            raise KeyError(source_path)
        return self._add_inode(path, inode.clone(inode.generation))

    def set_attributes(self, mode: i64, uid: i64, gid: i64, atime_ns: i64, mtime_ns: i64) -> None:
        """Set the permission bits `mode`, the owner and the times of the entry added last."""
        inode = self._last_inode
        if not isinstance(inode, SymlinkInode):
            inode.mode = i32((S_IFDIR if isinstance(inode, DirectoryInode) else S_IFREG) | mode)
        inode.uid, inode.gid = u32(uid), u32(gid)
        inode.atime_ns, inode.mtime_ns = atime_ns, mtime_ns

    def _add_inode(self, path: str, inode: Inode) -> bool:
        """Store `inode` at `path`, and return whether `path` is new.

        If both `inode` and the existing entry are directories, keep the existing one. Raise
        `NotDirectoryError` if a non-directory would replace the root or a non-empty directory.
        """
        store = self._store
        directory, name = self._ensure_directory(dirname(path)), basename(path)
        old_index = directory.get_child_index(name) if path else ROOT_INDEX
        old_inode = None if old_index is None else store.table.get_inode(old_index)
        if isinstance(old_inode, DirectoryInode):
            self.implicit_inodes.discard(old_inode.inode_index + 1)
            if isinstance(inode, DirectoryInode):
                self._last_inode = old_inode
                return False
            if old_inode.entries or not path:
                raise NotDirectoryError(path or ".")
        if old_index is not None and old_inode is not None:
            store.remove_entry(directory, name, i64(old_inode.mode), directory.mtime_ns)
            store.release_inode(old_index)
        self._link_inode(directory, name, inode)
        self._last_inode = inode
        return old_inode is None

    def _ensure_directory(self, path: str) -> DirectoryInode:
        """Return the directory at `path`, creating it and its ancestors if they are missing."""
        if path != self._cached_path:  # siblings usually arrive together
            directory = self._get_root()
            components = path.split("/") if path else []
            for depth, name in enumerate(components):
                inode_index = directory.get_child_index(name)
                if inode_index is None:
                    implicit_directory = DirectoryInode(S_IFDIR | 0o755, self._time_ns)
                    inode_index = self._link_inode(directory, name, implicit_directory)
                    self.implicit_inodes.add(inode_index + 1)
                inode = self._store.table.get_inode(inode_index)
                if not isinstance(inode, DirectoryInode):
                    raise NotDirectoryError("/".join(components[: depth + 1]))
                directory = inode
            self._cached_path, self._cached_directory = path, directory
        return self._cached_directory

    def _get_root(self) -> DirectoryInode:
        """Return the inode of the root directory."""
        root = self._store.table.get_inode(ROOT_INDEX)
        assert isinstance(root, DirectoryInode)
        return root

    def _link_inode(self, directory: DirectoryInode, name: str, inode: Inode) -> i64:
        """Add `inode` to `directory` as `name`, keeping the directory's mtime. Return its index."""
        mtime_ns = directory.mtime_ns
        inode_index = self._store.create_inode(directory, name, inode)
        directory.mtime_ns = mtime_ns
        return inode_index
