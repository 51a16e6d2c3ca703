"""The inode table: pages of inodes that forks share until one of them writes."""

from typing import Final, cast, final

from mypy_extensions import i64, mypyc_attr, u32

from vfs.backends.memory.inodes import DirectoryInode, FileInode, Inode
from vfs.core.backend import ChangeWatcher

# A first write after a fork copies one page, one group of pages, and the list of groups.
_PAGE_BITS: Final = 6
_GROUP_BITS: Final = 2 * _PAGE_BITS
_PAGE_MASK: Final = (1 << _PAGE_BITS) - 1
_END_OF_FREE_LIST: Final = -1


@final
@mypyc_attr(acyclic=True)
class _PageGroup:
    """Consecutive `pages`, which only the table with the same `generation` may modify.

    It must first copy each page whose bit in `owned_mask` is not set. An item of a page is an inode
    or, in a free slot, the index of the next free slot.
    """

    def __init__(self, generation: u32, pages: list[list[object]]) -> None:
        self.generation: Final = generation
        self.pages: Final = pages
        self.owned_mask: i64 = 0


@final
class InodeTable:
    """A copy-on-write array of inodes, addressed by inode index.

    A group or inode whose `generation` differs from the table's is shared with a fork, and must be
    copied before it is modified. The table starts as a fork of `source`, or else empty.
    """

    def __init__(self, source: InodeTable | None = None) -> None:
        self.generation: u32 = 0
        self._groups: list[_PageGroup] = [] if source is None else source._groups
        self._owns_groups = True
        self._slot_count: i64 = 0
        self._free_list_head: i64 = _END_OF_FREE_LIST
        self._watcher: ChangeWatcher | None = None
        if source is not None:
            self.assign(source)

    def assign(self, source: InodeTable) -> None:
        """Drop the inodes of this table, and make it a fork of `source`.

        Both tables then have a generation that none of the existing pages and inodes has.
        """
        self.replace_watcher(None)
        if source._owns_groups:
            source.generation = u32(int(source.generation) + 1)
        self._groups = source._groups
        self._slot_count = source._slot_count
        self._free_list_head = source._free_list_head
        self._owns_groups = source._owns_groups = False
        # Neither table sees the other's new inodes, so both can use the same generation.
        self.generation = source.generation

    def replace_watcher(self, watcher: ChangeWatcher | None) -> None:
        """Notify the current watcher, and have the first write after a fork notify `watcher`."""
        if self._watcher is not None and self._watcher is not watcher:
            self._watcher.handle_change()
        self._watcher = watcher

    def shares_all_pages(self, other: InodeTable) -> bool:
        """Return whether neither this table nor `other` has changed since they were forked."""
        return self._groups is other._groups

    def get_inode(self, inode_index: i64) -> Inode:
        """Return the inode at the allocated `inode_index`. A fork may share it."""
        inode = self._get_page(inode_index)[inode_index & _PAGE_MASK]
        # In compiled code, `isinstance` of a final class is one comparison, but a cast to the base
        # class is a function call.
        if isinstance(inode, FileInode):
            return inode
        if isinstance(inode, DirectoryInode):
            return inode
        return cast(Inode, inode)

    def set_inode(self, inode_index: i64, inode: Inode) -> None:
        """Replace the inode at `inode_index` with `inode`."""
        self._get_writable_page(inode_index)[inode_index & _PAGE_MASK] = inode

    def add_inode(self, inode: Inode) -> i64:
        """Store the new `inode` in a free slot, and return its index."""
        inode.generation = self.generation
        inode_index = self._free_list_head
        if inode_index == _END_OF_FREE_LIST:
            inode_index = self._slot_count
            self._get_writable_page(inode_index).append(inode)
            self._slot_count += 1
        else:
            items = self._get_writable_page(inode_index)
            self._free_list_head = cast(int, items[inode_index & _PAGE_MASK])
            items[inode_index & _PAGE_MASK] = inode
        return inode_index

    def remove_inode(self, inode_index: i64) -> None:
        """Remove the inode at `inode_index`, and add its slot to the free list."""
        self._get_writable_page(inode_index)[inode_index & _PAGE_MASK] = self._free_list_head
        self._free_list_head = inode_index

    def find_inode(self, inode_index: i64) -> Inode | None:
        """Return the inode at `inode_index`, or None if the slot is free or out of range."""
        item = (
            self._get_page(inode_index)[inode_index & _PAGE_MASK]
            if inode_index < self._slot_count
            else 0
        )
        return item if isinstance(item, Inode) else None

    def list_changed_indexes(self, other: InodeTable) -> list[int]:
        """Return the indexes at which this table and `other` hold two different inodes."""
        inode_indexes: list[int] = []
        start: i64 = 0
        while start < self._slot_count and start < other._slot_count:
            if self._groups[start >> _GROUP_BITS] is other._groups[start >> _GROUP_BITS]:
                start += 1 << _GROUP_BITS
                continue
            page, other_page = self._get_page(start), other._get_page(start)
            if page is not other_page:
                for offset in range(min(len(page), len(other_page))):
                    inode, other_inode = page[offset], other_page[offset]
                    if (
                        inode is not other_inode
                        and isinstance(inode, Inode)
                        and isinstance(other_inode, Inode)
                    ):
                        inode_indexes.append(start + offset)
            start += 1 << _PAGE_BITS
        return inode_indexes

    def _get_page(self, inode_index: i64) -> list[object]:
        """Return the page that has the slot `inode_index`."""
        group = self._groups[inode_index >> _GROUP_BITS]
        return group.pages[inode_index >> _PAGE_BITS & _PAGE_MASK]

    def _get_writable_page(self, inode_index: i64) -> list[object]:
        """Return the page for `inode_index`, copying or allocating it if needed."""
        if not self._owns_groups:
            self.replace_watcher(None)
            self._groups = self._groups.copy()
            self._owns_groups = True
        generation = self.generation
        group_index, page_index = inode_index >> _GROUP_BITS, inode_index >> _PAGE_BITS & _PAGE_MASK
        if group_index == len(self._groups):
            self._groups.append(_PageGroup(generation, []))
        group = self._groups[group_index]
        if group.generation != generation:
            group = self._groups[group_index] = _PageGroup(generation, group.pages.copy())
        if page_index == len(group.pages):
            group.pages.append([])
        page_bit = i64(1) << page_index
        if group.owned_mask & page_bit == 0:
            group.pages[page_index] = group.pages[page_index].copy()
            group.owned_mask |= page_bit
        return group.pages[page_index]
