"""Handlers for the FUSE requests that concern directory entries and attributes.

Each public method is named after an opcode. It takes the inode that the request addresses and the
request body. It returns the reply body, or None if the request has no reply.
"""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from errno import EACCES, EEXIST, EINVAL, ENOSPC, ENOTEMPTY, EPERM, EROFS, ESTALE, EXDEV
from itertools import count
from os import W_OK, X_OK
from stat import S_IFLNK, S_IFMT, S_IFREG, S_ISFIFO, S_ISREG, S_ISSOCK
from time import monotonic, time_ns

import attrs

from vfs import FileHandle, Stats, constants
from vfs._util.paths import decode_path, encode_path
from vfs.adapters.fuse import protocol
from vfs.adapters.fuse.hard_links import HardLinks, is_link_intact
from vfs.adapters.fuse.inode_map import EntryKey, FuseInode, InodeMap, compute_inode_number
from vfs.adapters.fuse.page_cache import PageCache
from vfs.adapters.fuse.tree import ExportedTree
from vfs.errors import FilesystemError, NotFoundError, make_os_error

_NS_PER_SECOND = 10**9
_CACHE_TIMEOUT_SECONDS = 10**6
# For missing names, and for the entries of a backend that does not report its changes.
_SHORT_TIMEOUT_SECONDS = 1
MAX_VIRTUAL_INODES = 4096
_VIRTUAL_DEVICE_ID = -2
_MAX_SPARE_COPY_BYTES = 1 << 20
# Programs size their buffers by `st_blksize`, and each write is a round trip to the server.
_IO_BLOCK_BYTES = 64 * 1024


class InodeOperations:
    """The handlers for requests on `tree` that need no open file.

    Every entry is reported as owned by `owner_ids`, a uid and a gid. If `use_cache` is true, the
    kernel caches entries and attributes. Notifications are written to `device_fd`.
    `on_directory` is called with each new directory inode, before the kernel learns of it.
    """

    def __init__(
        self, tree: ExportedTree, owner_ids: tuple[int, int], use_cache: bool, device_fd: int
    ) -> None:
        self.page_cache = PageCache(device_fd)
        self.hard_links = HardLinks(tree)
        self.on_directory: Callable[[FuseInode], None] = lambda _: None
        self.tree = tree
        self._fs = tree.fs
        self._owner_ids = owner_ids
        self._cache_timeout = _CACHE_TIMEOUT_SECONDS if use_cache else 0
        # Node ID 0 is a negative entry for LOOKUP, and means "no attributes" for READDIRPLUS.
        entry_header = protocol.ENTRY_OUT.pack(0, _SHORT_TIMEOUT_SECONDS if use_cache else 0, 0)
        self._empty_entry = entry_header + bytes(protocol.ATTR.size)
        self._expiry_times: OrderedDict[EntryKey, float] = OrderedDict()
        self._virtual_inodes: list[FuseInode] = []
        self._virtual_inode_numbers = count(1)
        self._open_files: dict[int, FileHandle] = {}
        self.inodes = InodeMap()

    def lookup(self, parent: FuseInode, body: bytes) -> bytes:
        """Return the entry in `parent` for the name in `body`, or a negative entry."""
        name = decode_path(body[:-1])
        try:
            return self.look_up_entry(parent, name)
        except NotFoundError:
            parent.detach_child(name)
            self._record_expiry(parent, name)
            return self._empty_entry

    def look_up_entry(self, parent: FuseInode, name: str) -> bytes:
        """Count a lookup of `name` in `parent` and return its entry, or raise `NotFoundError`."""
        try:
            stats = self.tree.lstat(parent.get_child_path(name))
        except NotFoundError:
            child = parent.children.get(name)
            if child is None or not child.is_virtual:
                raise
            return self.register_entry(parent, name, child.stats)
        if (child := parent.children.get(name)) is not None:
            if child.aliases and not is_link_intact(self.tree, child, (parent, name)):
                parent.detach_child(name)
            elif child.aliases:
                stats = self.stat_inode(child)
            elif child.is_virtual or child.parent is None:
                parent.detach_child(name)
        return self.register_entry(parent, name, stats)

    def forget(self, inode: FuseInode, body: bytes) -> None:
        """Decrease the lookup count of `inode` by the count in `body`."""
        self.inodes.forget_lookups(inode.node_id, *protocol.U64.unpack(body))

    def batch_forget(self, _: FuseInode, body: bytes) -> None:
        """Decrease the lookup count of each inode that `body` lists."""
        for node_id, lookup_count in protocol.FORGET_ONE.iter_unpack(body[protocol.U64.size :]):
            self.inodes.forget_lookups(node_id, lookup_count)

    def getattr(self, inode: FuseInode, _: bytes) -> bytes:
        """Return the attributes of `inode`, or raise ESTALE if its file type has changed."""
        stats = inode.stats = self.stat_inode(inode)
        inode.cached_size = stats.size
        timeout = self._get_timeout(inode)
        return protocol.ATTR_OUT.pack(timeout) + self.pack_attributes(inode, stats)

    def stat_inode(self, inode: FuseInode) -> Stats:
        """Return the `Stats` of `inode`, or raise ESTALE if its path has another file type."""
        if inode.is_virtual:
            return inode.stats
        if inode.handles:
            stats = self.page_cache.stat_open_inode(inode)
            if inode.time_overrides is not None:
                stats.atime_ns, stats.mtime_ns = inode.time_overrides
            return stats
        stats = self.tree.lstat(inode.get_path())
        if S_IFMT(stats.mode) != inode.file_type:
            raise make_os_error(ESTALE)  # The kernel then repeats the lookup.
        return stats

    def access(self, inode: FuseInode, body: bytes) -> bytes:
        """Raise EACCES unless `inode` permits the access mode in `body`."""
        (mode,) = protocol.MODE_IN.unpack(body)
        if inode.is_virtual or (inode.handles and inode.parent is None):
            is_allowed = self.stat_inode(inode).mode >> 6 & mode == mode
        else:
            is_allowed = self.tree.can_access(inode.get_path(), mode)
        if not is_allowed:
            raise make_os_error(EACCES)
        return b""

    def statfs(self, inode: FuseInode, _: bytes) -> bytes:
        """Return the size and the free space of the mount that contains `inode`."""
        try:
            path = inode.get_path()
        except OSError:  # The entry was unlinked.
            path = self._fs.cwd
        return protocol.STATFS_OUT.pack(
            *attrs.astuple(self.tree.measure_capacity(path)),
            protocol.PAGE_BYTES,
            protocol.MAX_NAME_BYTES,
            protocol.PAGE_BYTES,
        )

    def readlink(self, inode: FuseInode, _: bytes) -> bytes:
        """Return the target of the symlink `inode`."""
        return encode_path(self.tree.readlink(inode.get_path()))

    def symlink(self, parent: FuseInode, body: bytes) -> bytes:
        """Create a symlink in `parent` with the name and target in `body`; return its entry."""
        name, target = decode_path(body[:-1]).split("\0")
        path = self._get_writable_path(parent, name)
        self.tree.symlink(target, path)
        return self.register_entry(parent, name, self.tree.lstat(path))

    def mkdir(self, parent: FuseInode, body: bytes) -> bytes:
        """Create a directory in `parent` with the mode and name in `body`; return its entry."""
        name = decode_path(body[protocol.MODE_IN.size : -1])
        path = self._get_writable_path(parent, name)
        self._fs.mkdir(path, mode=protocol.MODE_IN.unpack_from(body)[0] & 0o7777)
        return self.register_entry(parent, name, self.tree.lstat(path))

    def mknod(self, parent: FuseInode, body: bytes) -> bytes:
        """Create a file, FIFO or socket in `parent` with the mode and name in `body`.

        Return its entry. Raise EPERM for a device.
        """
        (mode,) = protocol.MKNOD_IN.unpack_from(body)
        name = decode_path(body[protocol.MKNOD_IN.size : -1])
        if S_ISFIFO(mode) or S_ISSOCK(mode):
            return self._create_virtual_inode(parent, name, mode)
        if not S_ISREG(mode):
            raise make_os_error(EPERM)
        path = self._get_writable_path(parent, name)
        self._fs.write_file(path, b"", permissions=mode & 0o7777, exclusive=True)
        return self.register_entry(parent, name, self.tree.lstat(path))

    def link(self, parent: FuseInode, body: bytes) -> bytes:
        """Give the inode in `body` the name in `body` in `parent`, and return the new entry.

        A symlink is copied. Raise EXDEV across mounts, and EPERM for a file that cannot be changed.
        """
        inode = self.inodes[protocol.U64.unpack_from(body)[0]]
        name = decode_path(body[protocol.U64.size : -1])
        source_path, path = inode.get_path(), self._get_writable_path(parent, name)
        if inode.file_type not in (S_IFREG, S_IFLNK):
            raise make_os_error(EPERM)
        if self.stat_inode(inode).dev != self.stat_inode(parent).dev:
            raise make_os_error(EXDEV)
        if inode.file_type == S_IFLNK:
            self.tree.raw.symlink(self.tree.raw.readlink(source_path), path)
        elif self.tree.allows_entry(source_path):
            self.hard_links.add_alias(inode, parent, name)
        else:
            raise make_os_error(EPERM if self.tree.allows_entry(path) else EROFS)
        return self.look_up_entry(parent, name)

    def unlink(self, parent: FuseInode, body: bytes) -> bytes:
        """Remove the entry that `body` names from `parent`. It is not a directory."""
        name = decode_path(body[:-1])
        path, child = self._get_writable_path(parent, name), parent.children.get(name)
        if child is not None and child.is_virtual:
            self._check_virtual_change(parent, name)
            child.stats.nlink = 0
        elif not self._prepare_removal(parent, name):
            self._fs.unlink(path)
        parent.remove_child(name)
        return b""

    def rmdir(self, parent: FuseInode, body: bytes) -> bytes:
        """Remove the empty directory that `body` names from `parent`."""
        name = decode_path(body[:-1])
        self._check_no_virtual_children(parent, name)
        self._fs.rmdir(self._get_writable_path(parent, name))
        parent.remove_child(name)
        return b""

    def rename(self, parent: FuseInode, body: bytes) -> bytes:
        """Rename an entry of `parent`. `body` holds the new parent's node ID and both names."""
        new_parent_id = protocol.U64.unpack_from(body)[0]
        return self._rename_entry(parent, new_parent_id, body[protocol.U64.size :], 0)

    def rename2(self, parent: FuseInode, body: bytes) -> bytes:
        """Rename an entry of `parent` like `rename`, with the `renameat2` flags in `body`."""
        new_parent_id, flags = protocol.RENAME2_IN.unpack_from(body)
        return self._rename_entry(parent, new_parent_id, body[protocol.RENAME2_IN.size :], flags)

    def _rename_entry(
        self, parent: FuseInode, new_parent_id: int, names: bytes, flags: int
    ) -> bytes:
        """Move an entry from `parent` to the directory `new_parent_id`; return an empty reply.

        `names` holds the old and the new name, each terminated by NUL. Raise EINVAL if `flags` has
        any bit other than `RENAME_NOREPLACE`.
        """
        if flags & ~protocol.RENAME_NOREPLACE:
            raise make_os_error(EINVAL)
        old_name, new_name = decode_path(names[:-1]).split("\0")
        new_parent = self.inodes[new_parent_id]
        new_path = self._get_writable_path(new_parent, new_name)
        old_path = self._get_writable_path(parent, old_name)
        inode, replaced_inode = parent.children.get(old_name), new_parent.children.get(new_name)
        self._check_no_virtual_children(new_parent, new_name)
        was_transferred = not flags and self._prepare_removal(new_parent, new_name)
        try:
            if inode is None or not inode.is_virtual:
                self._fs.rename(old_path, new_path, exclusive=bool(flags))
            else:
                self._check_virtual_change(parent, old_name)
                self._check_virtual_change(new_parent, new_name)
                if self._has_entry(new_path):
                    if flags:
                        raise make_os_error(EEXIST)
                    self._fs.unlink(new_path)
        except OSError:
            if was_transferred and replaced_inode is not None:
                self.hard_links.add_alias(replaced_inode, new_parent, new_name)
            raise
        parent.move_child(old_name, new_parent, new_name)
        if old_name == "index.lock":  # Git has written its index, which `HEAD` must keep matching.
            self.tree.pin_repositories()
        return b""

    def _has_entry(self, path: str) -> bool:
        """Return whether `path` exists, without following a final symlink."""
        try:
            self._fs.lstat(path)
        except NotFoundError:
            return False
        return True

    def _get_writable_path(self, parent: FuseInode, name: str) -> str:
        """Return the path of `name` in `parent`, or raise EROFS if either is synthetic."""
        return self.tree.check_writable(parent.get_child_path(name))

    def _prepare_removal(self, parent: FuseInode, name: str) -> bool:
        """Keep the file `name` in `parent` reachable through its other links or its handles.

        Return whether that has already removed `name` from the filesystem.
        """
        inode = parent.children.get(name)
        if inode is None or (parent, name) in inode.aliases:
            return False
        if inode.aliases and self.hard_links.promote_alias(inode):
            return True
        if inode.handles and inode.spare_handle is None:
            # In an overlay, opening a file for writing copies it up.
            is_cheap = inode.writer_ids or inode.cached_size <= _MAX_SPARE_COPY_BYTES
            for flags in (constants.O_RDWR, constants.O_RDONLY) if is_cheap else ():
                with suppress(FilesystemError):
                    if not self._is_unlinked(inode):
                        path = inode.get_path()
                        inode.spare_handle = self._fs.open(path, flags | constants.O_NOFOLLOW)
                    break
        return False

    def _is_unlinked(self, inode: FuseInode) -> bool:
        """Return whether `inode` is open and its path no longer refers to it."""
        if not inode.handles:
            return False
        try:
            return compute_inode_number(self.tree.lstat(inode.get_path())) != inode.inode_number
        except OSError as error:
            if error.errno != ESTALE and not isinstance(error, NotFoundError):
                raise
            return True

    def _create_virtual_inode(self, parent: FuseInode, name: str, mode: int) -> bytes:
        """Create the FIFO or socket `name` with `mode` in `parent`, and return its entry.

        The kernel implements its I/O. Raise ENOSPC if there are already `MAX_VIRTUAL_INODES`.
        """
        if self._has_entry(self._check_virtual_change(parent, name)):
            raise make_os_error(EEXIST)
        if len(self._virtual_inodes) >= MAX_VIRTUAL_INODES:
            self._virtual_inodes = [inode for inode in self._virtual_inodes if inode.parent]
            if len(self._virtual_inodes) >= MAX_VIRTUAL_INODES:
                raise make_os_error(ENOSPC)
        stats = Stats(mode, ino=next(self._virtual_inode_numbers), dev=_VIRTUAL_DEVICE_ID)
        stats.atime_ns = stats.mtime_ns = stats.ctime_ns = time_ns()
        parent.detach_child(name)
        entry = self.register_entry(parent, name, stats)
        parent.children[name].is_virtual = True
        self._virtual_inodes.append(parent.children[name])
        return entry

    def _check_virtual_change(self, parent: FuseInode, name: str) -> str:
        """Return the path of `name` in `parent`, or raise if no file could be created there."""
        path = self._get_writable_path(parent, name)
        if not self.tree.allows_entry(path):
            raise make_os_error(EROFS)
        if not self.tree.can_access(parent.get_path(), W_OK | X_OK):
            raise make_os_error(EACCES)
        return path

    def _check_no_virtual_children(self, parent: FuseInode, name: str) -> None:
        """Raise ENOTEMPTY if `name` in `parent` is a directory with a FIFO or a socket in it."""
        child = parent.children.get(name)
        if child is not None and child.list_virtual_names():
            raise make_os_error(ENOTEMPTY)

    def register_entry(self, parent: FuseInode, name: str, stats: Stats) -> bytes:
        """Count a lookup of `name` in `parent`, and return its `fuse_entry_out` with `stats`."""
        child = parent.children.get(name)
        if child is not None and self.page_cache.is_superseded(child):
            parent.detach_child(name)
        inode = self.inodes.register_lookup(parent, name, stats)
        if inode is not child and stats.is_dir():
            self.on_directory(inode)
        timeout = self._get_timeout(inode)
        header = protocol.ENTRY_OUT.pack(inode.node_id, timeout, timeout)
        return header + self.pack_attributes(inode, stats)

    def list_expiring_entries(self) -> list[EntryKey]:
        """Return the entries, missing ones too, that the kernel has cached with a short timeout."""
        now = monotonic()
        return [key for key, expiry_time in self._expiry_times.items() if expiry_time > now]

    def _get_timeout(self, inode: FuseInode) -> int:
        """Return the number of seconds for which the kernel may cache `inode` from now."""
        parent = inode.parent
        if self._cache_timeout and parent is not None and (parent.is_expiring or inode.is_expiring):
            self._record_expiry(parent, inode.name)
            return _SHORT_TIMEOUT_SECONDS
        return self._cache_timeout

    def _record_expiry(self, parent: FuseInode, name: str) -> None:
        """Record that the kernel caches `name` in `parent` with the short timeout from now."""
        now, expiry_times = monotonic(), self._expiry_times
        # The kernel starts its timer only when the program receives the reply.
        expiry_times[parent, name] = now + 2 * _SHORT_TIMEOUT_SECONDS
        expiry_times.move_to_end((parent, name))
        while next(iter(expiry_times.values())) < now:
            expiry_times.popitem(last=False)

    def pack_attributes(self, inode: FuseInode, stats: Stats) -> bytes:
        """Return the `stats` of `inode` encoded as a `fuse_attr`."""
        atime_ns, mtime_ns, ctime_ns = stats.atime_ns, stats.mtime_ns, stats.ctime_ns
        uid, gid = self._owner_ids
        return protocol.ATTR.pack(
            compute_inode_number(stats),
            stats.size,
            stats.blocks,
            atime_ns // _NS_PER_SECOND,
            mtime_ns // _NS_PER_SECOND,
            ctime_ns // _NS_PER_SECOND,
            atime_ns % _NS_PER_SECOND,
            mtime_ns % _NS_PER_SECOND,
            ctime_ns % _NS_PER_SECOND,
            stats.mode,
            # A directory's link count omits its mount points, and 1 tells `find` not to rely on it.
            1 if stats.is_dir() else stats.nlink + len(inode.aliases),
            uid,
            gid,
            _IO_BLOCK_BYTES,
        )
