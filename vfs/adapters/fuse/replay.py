"""Handlers for a replay, in which another process repeats external changes through the mount.

The kernel reports to file watchers only the operations that pass through it. So after Python or the
host has changed the filesystem, a trusted process removes, creates or truncates the same paths, and
these handlers report success without changing anything. That also updates the kernel's directory
entries. A FUSE notification could do the latter, but it waits uninterruptibly for a directory lock
that a program may hold until the server replies, so a killed server might never exit.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from errno import ENOENT
from stat import S_IFREG

from vfs import Stats
from vfs._util.paths import decode_path
from vfs.adapters.fuse import protocol
from vfs.adapters.fuse.inode_map import EntryKey, FuseInode
from vfs.adapters.fuse.operations import FuseOperations
from vfs.adapters.fuse.protocol import Opcode
from vfs.errors import make_os_error

type Handler = Callable[[FuseInode, bytes], bytes | None]

_MISSING_ENTRY = bytes(protocol.ENTRY_OUT.size + protocol.ATTR.size)


class ReplayOperations:
    """The handlers that replace those of `operations` for the thread that performs a replay.

    That thread looks up the secret name `token` before and after its work. `removals` holds the
    inode, if there is one, of each entry that it has yet to remove, and `creations` the entries
    that it has yet to create.
    """

    def __init__(self, operations: FuseOperations) -> None:
        self.token = b""
        self.removals: dict[EntryKey, FuseInode | None] = {}
        self.creations: set[EntryKey] = set()
        self._operations = operations
        self._thread_id: int | None = None
        self._handlers: dict[int, Handler] = {
            Opcode.LOOKUP: self._look_up,
            Opcode.UNLINK: self._remove,
            Opcode.RMDIR: self._remove,
            Opcode.MKNOD: lambda parent, body: self._create(parent, body[protocol.MKNOD_IN.size :]),
            Opcode.MKDIR: lambda parent, body: self._create(parent, body[protocol.MODE_IN.size :]),
            Opcode.SYMLINK: self._create,
            Opcode.OPEN: self._open,
            Opcode.SETATTR: self._truncate,
        }

    def begin_replay(self) -> str:
        """Return a new token, with which a thread identifies itself."""
        self.token, self._thread_id = os.urandom(16).hex().encode(), None
        return self.token.decode()

    def end_replay(self) -> set[str]:
        """Return the current paths of the entries that the replay left stale, and forget them."""
        stale_keys = [key for key, inode in self.removals.items() if inode is not None]
        stale_keys += self.creations.intersection(self._operations.list_expiring_entries())
        self.token, self.removals, self.creations = b"", {}, set()
        paths: set[str] = set()
        for parent, name in stale_keys:
            with suppress(OSError):  # The directory was removed.
                paths.add(parent.get_child_path(name))
        return paths

    def select_handler(self, opcode: int, thread_id: int, body: bytes) -> Handler | None:
        """Return the handler for `opcode` with `body` if `thread_id` is replaying, or else None."""
        if opcode == Opcode.LOOKUP and body[:-1] == self.token:
            if self._thread_id is None:
                self._thread_id = thread_id
            else:
                self._thread_id = -1
            return lambda _parent, _body: _MISSING_ENTRY
        return self._handlers.get(opcode) if thread_id == self._thread_id else None

    def _look_up(self, parent: FuseInode, body: bytes) -> bytes:
        """Return the entry that `body` names in `parent` as it was before the change, uncached."""
        name = decode_path(body[:-1])
        key, inode = (parent, name), parent.children.get(name)
        if key in self.removals and self.removals[key] is inode:
            if inode is None:  # The kernel has the name only in a listing.
                inode = self._operations.inodes.register_lookup(parent, name, Stats(S_IFREG))
                self.removals[key] = inode
            else:
                inode.lookup_count += 1
            stats = inode.stats.copy()
            stats.size = inode.cached_size
            header = protocol.ENTRY_OUT.pack(inode.node_id, 0, 0)
            return header + self._operations.pack_attributes(inode, stats)
        if key in self.creations and inode is None:
            return _MISSING_ENTRY
        self.creations.discard(key)
        return self._operations.lookup(parent, body)

    def _remove(self, parent: FuseInode, body: bytes) -> bytes:
        """Forget the entry that `body` names in `parent`, unless a program has replaced it."""
        name = decode_path(body[:-1])
        if parent.children.get(name) not in (None, self.removals.pop((parent, name), None)):
            raise make_os_error(ENOENT)
        parent.remove_child(name)
        return b""

    def _create(self, parent: FuseInode, names: bytes) -> bytes:
        """Return the existing entry of `parent` whose name is the first of `names`."""
        name = decode_path(names.partition(b"\0")[0])
        self.creations.discard((parent, name))
        return self._operations.look_up_entry(parent, name)

    def _open(self, _: FuseInode, body: bytes) -> bytes:
        """Return a handle that refers to no file, whatever the flags in `body`."""
        return protocol.OPEN_OUT.pack(0, protocol.KEEP_CACHE | protocol.NOFLUSH)

    def _truncate(self, inode: FuseInode, _: bytes) -> bytes:
        """Return the current attributes of `inode`, uncached and with its previous mtime.

        The kernel drops cached pages for a new mtime only if that arrives through GETATTR.
        """
        stats = self._operations.stat_inode(inode).copy()
        stats.mtime_ns, inode.cached_size = inode.stats.mtime_ns, stats.size
        return protocol.ATTR_OUT.pack(0) + self._operations.pack_attributes(inode, stats)
