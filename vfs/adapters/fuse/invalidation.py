"""Compare what the kernel has cached with the filesystem, and plan the replay that updates it."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from posixpath import split
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG

from vfs import Stats
from vfs.adapters.fuse.hard_links import is_link_intact
from vfs.adapters.fuse.inode_map import (
    EntryKey,
    FuseInode,
    compute_inode_number,
    get_change_signature,
)
from vfs.adapters.fuse.protocol import ROOT_ID
from vfs.adapters.fuse.server import FuseServer
from vfs.adapters.fuse.tree import ExportedTree
from vfs.errors import NotDirectoryError, NotFoundError

type ReplayStep = tuple[str, str, int]  # "remove", "create" or "modify", a path and its file type


class InvalidationPass:
    """One comparison of the caches of `server` with `tree`, during which its lock must be held.

    `tree` shows the same files as the server's tree, but emits no events. Attributes and listings
    are invalidated at once. Directory entries stay stale until `steps` are replayed.
    """

    def __init__(self, server: FuseServer, tree: ExportedTree) -> None:
        self.steps: list[ReplayStep] = []
        self._operations, self._replay = server.operations, server.replay
        self._tree = tree
        self._queue: deque[EntryKey] = deque()
        self._checked_keys: set[EntryKey] = set()
        self._scanned_directories: set[FuseInode] = set()
        self._expiring_names: dict[FuseInode, set[str]] = {}

    def check_paths(self, paths: Iterable[str], subtrees: Iterable[str], is_complete: bool) -> None:
        """Check the entries at `paths`, and those at and below `subtrees`.

        If `is_complete` is true, also check the entries that would otherwise expire in a moment.
        """
        inodes = self._operations.inodes
        for parent, name in self._operations.list_expiring_entries():
            self._expiring_names.setdefault(parent, set()).add(name)
            if is_complete and (
                parent.is_expiring or parent.children.get(name, parent).is_expiring
            ):
                self._queue.append((parent, name))
        for path in sorted({*paths, *subtrees}):
            parent_path, name = split(path)
            if not name:
                self._operations.page_cache.invalidate_attributes(inodes[ROOT_ID])
            elif (directory := inodes.find_inode(parent_path)) and directory.file_type == S_IFDIR:
                self._queue.append((directory, name))
        self._check_queued_entries()
        for path in sorted(subtrees):
            if (directory := inodes.find_inode(path)) and directory.file_type == S_IFDIR:
                self._scan_directory(directory)
                self._check_queued_entries()

    def _check_queued_entries(self) -> None:
        """Check each queued entry once, including those that the checks add."""
        while self._queue:
            key = self._queue.popleft()
            parent = key[0]
            if parent in self._scanned_directories:
                child = parent.children.get(key[1])
                if child is not None and child.file_type == S_IFDIR:
                    self._scan_directory(child)
            if key not in self._checked_keys:
                self._checked_keys.add(key)
                with suppress(OSError):  # An ancestor is detached, or programs get the same error.
                    self._check_entry(*key)

    def _scan_directory(self, directory: FuseInode) -> None:
        """Queue every name in `directory` about which the kernel may have cached something."""
        if directory in self._scanned_directories:
            return
        self._scanned_directories.add(directory)
        self._operations.on_directory(directory)
        names = {*directory.children, *self._expiring_names.get(directory, ())}
        if directory.listing is not None:
            with suppress(OSError):
                names |= set(self._tree.readdir(directory.get_path())) ^ set(directory.listing)
        self._queue.extend((directory, name) for name in sorted(names))

    def _check_entry(self, parent: FuseInode, name: str) -> None:
        """Compare `name` in `parent` with the filesystem, and plan the steps that update it."""
        path, inode = parent.get_child_path(name), parent.children.get(name)
        if path in self._tree.synthetic_entries:
            return
        try:
            stats = self._tree.lstat(path)
        except NotFoundError, NotDirectoryError:
            if inode is not None and inode.is_virtual:
                return
            stats = None
        is_listed = parent.listing is not None and name in parent.listing
        if inode is not None and stats is not None and self._refresh_inode(parent, name, stats):
            if parent.listing is not None and not is_listed:
                parent.listing.is_stale = True
            return
        if inode is not None or (is_listed and stats is None):
            self._plan_removal(parent, name)
        if stats is not None:
            self._replay.creations.add((parent, name))
            self.steps.append(("create", path, S_IFMT(stats.mode)))
        if inode is not None or stats is not None or is_listed:
            self._operations.page_cache.invalidate_attributes(parent)
            if parent.listing is not None:
                parent.listing.is_stale = True

    def _refresh_inode(self, parent: FuseInode, name: str, stats: Stats) -> bool:
        """Update the inode `name` in `parent` to `stats`. Return False if it must be replaced."""
        inode, page_cache = parent.children[name], self._operations.page_cache
        if inode.file_type != S_IFMT(stats.mode) or inode.is_virtual:
            return False
        if inode.aliases:
            is_intact = is_link_intact(self._tree, inode, (parent, name))
            if not is_intact and (parent, name) not in inode.aliases:
                self._queue.extend(inode.aliases)
            return is_intact
        is_same_file = stats.ino == inode.stats.ino
        is_edited = get_change_signature(stats) != inode.signature
        if inode.file_type == S_IFDIR:
            # The inode is kept even for another directory, since it may be a working directory.
            if is_same_file:
                self._operations.on_directory(inode)
            else:
                self._scan_directory(inode)
        elif inode.file_type == S_IFLNK and is_edited:
            return False
        elif inode.handles:
            if inode.handles[-1].stat().ino != stats.ino or page_cache.is_superseded(inode):
                return False
        elif is_edited or not is_same_file:
            page_cache.drop_version(inode)
        if is_edited or not is_same_file or stats.ctime_ns != inode.stats.ctime_ns:
            page_cache.invalidate_attributes(inode)
            stats.dev = inode.stats.dev
            inode.inode_number = compute_inode_number(stats)
        inode.signature = get_change_signature(stats)
        if is_edited and inode.file_type == S_IFREG:
            self.steps.append(("modify", parent.get_child_path(name), S_IFREG))
        return True

    def _plan_removal(self, parent: FuseInode, name: str) -> None:
        """Plan to remove `name` from `parent`, after its descendants."""
        steps: list[ReplayStep] = []
        stack = [(parent, name)]
        while stack:
            key = directory, child_name = stack.pop()
            path, inode = directory.get_child_path(child_name), directory.children.get(child_name)
            if key in self._replay.removals or path in self._tree.synthetic_entries:
                continue
            self._checked_keys.add(key)
            self._replay.removals[key] = inode
            steps.append(("remove", path, S_IFREG if inode is None else inode.file_type))
            if inode is not None:
                stack.extend((inode, descendant_name) for descendant_name in inode.children)
        self.steps += reversed(steps)
