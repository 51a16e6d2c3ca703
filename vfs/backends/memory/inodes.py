"""The inodes of a `Memory`.

No inode references another, so the cyclic garbage collector does not have to track them.
"""

from typing import Final, final

from mypy_extensions import i32, i64, mypyc_attr, u32

from vfs._util.paths import get_byte_length
from vfs._util.sharded_dict import ShardableDict, delete_item, get_item, set_item, shard_if_large
from vfs.backends.memory.blocks import BlockBuffer
from vfs.constants import S_IFDIR, S_IFLNK, S_IFMT
from vfs.core.types import ANCHOR_MOUNT, Link, Listing

_MAX_CHANGED_NAMES: Final = 16


@mypyc_attr(acyclic=True)
class Inode:
    """The metadata common to all inodes: `mode`, `size`, the owner and the timestamps.

    Every timestamp starts at `time_ns`. Only the table with the same `generation` may modify the
    inode.
    """

    def __init__(self, mode: i64, time_ns: i64, size: i64) -> None:
        # Four 32-bit fields keep a `FileInode` at 96 bytes.
        self.generation: u32 = 0
        self.mode = i32(mode)
        self.uid: u32 = 0
        self.gid: u32 = 0
        self.size = size
        self.parent_index: i64 = 0  # the inode index of the parent directory
        self.atime_ns = time_ns
        self.mtime_ns = time_ns
        self.ctime_ns = time_ns
        self.birthtime_ns = time_ns

    def copy_content(self) -> Inode:
        """Return a new inode of the same type, mode and content. `clone` copies the rest."""
        raise NotImplementedError

    def clone(self, generation: u32) -> Inode:
        """Return a copy that the table with `generation` may modify."""
        copy = self.copy_content()
        copy.generation = generation
        copy.size = self.size
        copy.parent_index = self.parent_index
        copy.atime_ns = self.atime_ns
        copy.mtime_ns = self.mtime_ns
        copy.ctime_ns = self.ctime_ns
        copy.uid = self.uid
        copy.gid = self.gid
        return copy


@final
@mypyc_attr(acyclic=True)
class FileInode(Inode):
    """A regular file whose content `data` is `bytes` until a part of it is modified."""

    def __init__(self, mode: i64, time_ns: i64, data: bytes) -> None:
        super().__init__(mode, time_ns, len(data))
        self.data: bytes | BlockBuffer = data

    def read(self, offset: i64, size: i64) -> bytes:
        """Return up to `size` bytes starting at `offset`."""
        data = self.data
        if isinstance(data, BlockBuffer):
            return data.read(offset, size)
        return data if offset == 0 and size >= self.size else data[offset : offset + size]

    def get_block_buffer(self) -> BlockBuffer:
        """Return the content as a mutable `BlockBuffer`, converting it on first use."""
        if not isinstance(self.data, BlockBuffer):
            self.data = BlockBuffer(self.data)
        return self.data

    def copy_content(self) -> Inode:
        copy = FileInode(i64(self.mode), self.birthtime_ns, b"")
        copy.data = self.data.clone() if isinstance(self.data, BlockBuffer) else self.data
        return copy


@final
@mypyc_attr(acyclic=True)
class SymlinkInode(Inode):
    """A symlink whose target is `link`."""

    def __init__(self, mode: i64, time_ns: i64, link: Link) -> None:
        # The size of a mount-anchored target includes the leading slash that `link.text` omits.
        super().__init__(mode, time_ns, get_byte_length(link.text) + (link.anchor == ANCHOR_MOUNT))
        self.link: Final = link

    def copy_content(self) -> Inode:
        return SymlinkInode(i64(self.mode), self.birthtime_ns, self.link)


@final
@mypyc_attr(acyclic=True)
class DirectoryInode(Inode):
    """A directory. `entries` maps names to inode indexes, and `inode_index` is its own index.

    `listing` caches the most recent listing, and `changed_names` has the names added or removed
    since then. Forks share an inode without sharing a lock, so read `changed_names` before
    `listing` and write it after `listing`.
    """

    def __init__(self, mode: i64, time_ns: i64) -> None:
        super().__init__(mode, time_ns, 0)
        self.inode_index: i64 = 0
        self.subdirectory_count: i64 = 0
        self.symlink_count: i64 = 0
        self.entries: ShardableDict[int] = {}
        self.listing: Listing | None = None
        self.changed_names: tuple[str, ...] = ()
        self._peak_count: i64 = 0

    def get_child_index(self, name: str) -> int | None:
        """Return the inode index of the entry `name`, or None if it does not exist."""
        return get_item(self.entries, name)

    def add_child(self, name: str, inode_index: i64, mode: i64) -> None:
        """Add the entry `name` for the inode at `inode_index`, whose mode is `mode`."""
        set_item(self.entries, name, int(inode_index))
        self._record_change(name, mode, 1)

    def remove_child(self, name: str, mode: i64) -> None:
        """Remove the entry `name`, whose inode has `mode`."""
        entry_count: i64 = len(self.entries)
        self._peak_count = max(self._peak_count, entry_count)
        delete_item(self.entries, name)
        # A dict does not shrink when keys are deleted, so rebuild a mostly empty one.
        if entry_count * 4 + 8 < self._peak_count:
            self.entries = dict(self.entries.items())
            self._peak_count = entry_count
        self._record_change(name, mode, -1)

    def _record_change(self, name: str, mode: i64, count_delta: i64) -> None:
        """Add `count_delta` to the counter for the type in `mode`, and mark `name` as changed.

        Discard the cached listing if more than `_MAX_CHANGED_NAMES` names have changed.
        """
        if mode & S_IFMT == S_IFDIR:
            self.subdirectory_count += count_delta
        elif mode & S_IFMT == S_IFLNK:
            self.symlink_count += count_delta
        if self.listing is None:
            return
        if len(self.changed_names) < _MAX_CHANGED_NAMES:
            self.changed_names += (name,)
        else:
            self.listing, self.changed_names = None, ()

    def copy_content(self) -> Inode:
        copy = DirectoryInode(i64(self.mode), self.birthtime_ns)
        copy.inode_index = self.inode_index
        copy.subdirectory_count = self.subdirectory_count
        self.entries = shard_if_large(self.entries)
        copy.entries = self.entries.copy()
        copy.symlink_count = self.symlink_count
        copy._peak_count = self._peak_count
        copy.changed_names = self.changed_names
        copy.listing = self.listing
        return copy
