"""Comparison of two forks of a `Memory`, based on the inodes that they no longer share."""

from typing import Final, final

from vfs._util.paths import MAX_PATH_BYTES, join_checked, make_path_too_long_error
from vfs._util.sharded_dict import diff_keys
from vfs.backends.memory.inode_table import InodeTable
from vfs.backends.memory.inodes import DirectoryInode
from vfs.backends.memory.store import ROOT_INDEX


def compare_tables(old_table: InodeTable, new_table: InodeTable) -> tuple[set[str], list[str]]:
    """Return the changed paths and the replaced paths between `old_table` and `new_table`.

    A changed path has a modified inode. At a replaced path, the entire subtree may differ.
    """
    changed_paths: set[str] = set()
    replaced_paths: list[str] = []
    path_index = _PathIndex(new_table)
    for inode_index in new_table.list_changed_indexes(old_table):
        path = path_index.find_path(inode_index)
        if path is None:
            continue
        changed_paths.add(path)
        old_inode, new_inode = old_table.get_inode(inode_index), new_table.get_inode(inode_index)
        if isinstance(old_inode, DirectoryInode) and isinstance(new_inode, DirectoryInode):
            replaced_paths += [
                join_checked(path, name) for name in diff_keys(old_inode.entries, new_inode.entries)
            ]
        elif isinstance(old_inode, DirectoryInode) or isinstance(new_inode, DirectoryInode):
            replaced_paths.append(path)
    return changed_paths, replaced_paths


@final
class _PathIndex:
    """A reverse lookup from an inode index of `table` to its path, through the parent indexes."""

    def __init__(self, table: InodeTable) -> None:
        self._table: Final = table
        self._child_names: Final[dict[int, dict[int, str]]] = {}

    def find_path(self, inode_index: int) -> str | None:
        """Return the path of `inode_index`, or None for an unlinked file that is still open."""
        path = ""
        while inode_index != ROOT_INDEX:
            parent_index = self._table.get_inode(inode_index).parent_index
            name = self._get_child_names(parent_index).get(inode_index)
            if name is None:
                return None
            path = f"{name}/{path}" if path else name
            if len(path) > MAX_PATH_BYTES:
                raise make_path_too_long_error(path)
            inode_index = parent_index
        return path

    def _get_child_names(self, inode_index: int) -> dict[int, str]:
        """Return the entry names of the directory at `inode_index`, keyed by child inode index."""
        if inode_index not in self._child_names:
            inode = self._table.find_inode(inode_index)
            entries = inode.entries if isinstance(inode, DirectoryInode) else {}
            self._child_names[inode_index] = {
                child_index: name for name, child_index in entries.items()
            }
        return self._child_names[inode_index]
