"""Give programs hard links on a filesystem that has none.

The names of a linked file share one kernel inode, whose I/O goes to the file at its primary path.
The filesystem holds a copy at each other name, called an alias, which is updated after a program
changes the file. A name that Python or the host changes becomes a separate file.
"""

import logging
from contextlib import suppress

from vfs import Stats
from vfs.adapters.fuse.inode_map import EntryKey, FuseInode, get_change_signature
from vfs.adapters.fuse.tree import ExportedTree
from vfs.errors import UnsupportedError

_logger = logging.getLogger("vfs.fuse")


class HardLinks:
    """The operations that keep the copies of the linked files in `tree` up to date."""

    def __init__(self, tree: ExportedTree) -> None:
        self._tree = tree
        self._modified_inodes: set[FuseInode] = set()

    def add_alias(self, inode: FuseInode, parent: FuseInode, name: str) -> None:
        """Link the regular file `inode` to the new `name` in `parent`."""
        source_path, path = inode.get_path(), parent.get_child_path(name)
        stats = self._tree.lstat(source_path)
        try:
            self._tree.fs.copy_file(source_path, path, exclusive=True)
            copy_stats = self._copy_times(stats, path)
        except OSError as error:
            if not isinstance(error, FileExistsError):
                with suppress(OSError):
                    self._tree.fs.unlink(path)
            raise
        if not inode.aliases:
            inode.signature = get_change_signature(stats)
        parent.attach_alias(name, inode, get_change_signature(copy_stats))

    def promote_alias(self, inode: FuseInode) -> bool:
        """Move the file `inode` over one of its copies, and return whether that was possible.

        This removes its primary path, and its open handles stay valid.
        """
        for parent, name in inode.aliases:
            with suppress(OSError):
                path = parent.get_child_path(name)
                if inode.parent and is_link_intact(self._tree, inode, (parent, name)):
                    self._tree.fs.rename(inode.get_path(), path)
                    inode.parent.move_child(inode.name, parent, name)
                    return True
        return False

    def mark_modified(self, inode: FuseInode) -> None:
        """Record that the copies of `inode`, if it has any, are out of date."""
        if inode.aliases:
            self._modified_inodes.add(inode)

    def update_copies(self, inode: FuseInode) -> None:
        """Copy `inode` to each of its intact aliases, if it was modified since the last copy."""
        if inode not in self._modified_inodes:
            return
        fs = self._tree.fs
        for parent, name in list(inode.aliases):
            if is_link_intact(self._tree, inode, (parent, name)):
                source_path, path = inode.get_path(), parent.get_child_path(name)
                try:
                    if not fs.lstat(path).mode & 0o200:
                        fs.chmod(path, 0o600)
                    fs.copy_file(source_path, path)
                    self._copy_times(fs.lstat(source_path), path)
                finally:
                    inode.aliases[parent, name] = get_change_signature(fs.lstat(path))
        self._modified_inodes.discard(inode)

    def update_all_copies(self) -> None:
        """Call `update_copies` for each modified inode, and log the failures."""
        for inode in list(self._modified_inodes):
            try:
                self.update_copies(inode)
            except OSError as error:
                _logger.warning("a hard link keeps its earlier content: %s", error)
        self._modified_inodes.clear()

    def _copy_times(self, stats: Stats, path: str) -> Stats:
        """Give the file `path` the timestamps in `stats`, and return its new `Stats`."""
        with suppress(UnsupportedError):  # An object store assigns its own.
            self._tree.raw.set_times(path, stats.atime_ns, stats.mtime_ns, follow=False)
        return self._tree.lstat(path)


def is_link_intact(tree: ExportedTree, inode: FuseInode, key: EntryKey) -> bool:
    """Return whether only programs have changed the primary path of `inode` and its name `key`."""
    try:
        if get_change_signature(tree.lstat(inode.get_path())) != inode.signature:
            return False
        if key not in inode.aliases:
            return True
        stats = tree.lstat(key[0].get_child_path(key[1]))
    except OSError:
        return False
    return get_change_signature(stats) == inode.aliases[key]
