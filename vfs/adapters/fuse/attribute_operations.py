"""The handler for SETATTR, which changes the size, the mode and the timestamps of an inode."""

from errno import EPERM
from stat import S_IFLNK
from time import time_ns

from vfs.adapters.fuse import protocol
from vfs.adapters.fuse.inode_map import FuseInode, get_change_signature
from vfs.adapters.fuse.inode_operations import InodeOperations
from vfs.errors import make_os_error

_MAX_TIMESTAMP_NS = 2**63 - 1
# A ctime that is further than this from the present is not the time of the last change.
_MAX_CLOCK_SKEW_NS = 10**9


class AttributeOperations(InodeOperations):
    """`InodeOperations` with the handler for SETATTR."""

    def setattr(self, inode: FuseInode, body: bytes) -> bytes:
        """Apply the size, mode and timestamps in `body` to `inode`, and return its attributes.

        Raise EPERM if the request would change the uid or the gid.
        """
        valid_fields, handle_id, size, atime, mtime, atime_nsec, mtime_nsec, mode, uid, gid = (
            protocol.SETATTR_IN.unpack(body)
        )
        if (valid_fields & protocol.SET_UID and uid != self._owner_ids[0]) or (
            valid_fields & protocol.SET_GID and gid != self._owner_ids[1]
        ):
            raise make_os_error(EPERM)
        if valid_fields & protocol.SET_SIZE:
            self._truncate(inode, size, handle_id if valid_fields & protocol.SET_HANDLE else None)
        if valid_fields & protocol.SET_MODE:
            self._chmod(inode, mode & 0o7777)
        if valid_fields & (protocol.SET_ATIME | protocol.SET_MTIME):
            atime_ns = _convert_timespec(atime, atime_nsec)
            mtime_ns = _convert_timespec(mtime, mtime_nsec)
            if valid_fields & (protocol.SET_ATIME_NOW | protocol.SET_MTIME_NOW):
                now_ns = self._read_backend_clock(inode)
                atime_ns = now_ns if valid_fields & protocol.SET_ATIME_NOW else atime_ns
                mtime_ns = now_ns if valid_fields & protocol.SET_MTIME_NOW else mtime_ns
            self._set_times(
                inode,
                atime_ns if valid_fields & protocol.SET_ATIME else None,
                mtime_ns if valid_fields & protocol.SET_MTIME else None,
            )
        reply = self.getattr(inode, body)
        inode.signature = get_change_signature(inode.stats)
        self.hard_links.mark_modified(inode)
        if not inode.writer_ids:
            self.hard_links.update_copies(inode)
        return reply

    def _truncate(self, inode: FuseInode, size: int, handle_id: int | None) -> None:
        """Set the length of `inode` to `size`, through the handle `handle_id` unless it is None."""
        self.page_cache.drop_version(inode)
        inode.time_overrides = None
        if handle_id is not None:
            self._open_files[handle_id].truncate(size)
        elif inode.spare_handle is not None and self._is_unlinked(inode):
            inode.spare_handle.truncate(size)
        else:
            self._fs.truncate(inode.get_path(), size)

    def _chmod(self, inode: FuseInode, mode: int) -> None:
        """Set the permission bits of `inode` to `mode`, or raise EPERM if it is a symlink."""
        if inode.file_type == S_IFLNK:
            raise make_os_error(EPERM)  # `chmod` would follow the symlink.
        if inode.is_virtual:
            inode.stats.mode = inode.file_type | mode
        elif inode.handles:
            inode.handles[-1].chmod(mode)
        else:
            self._fs.chmod(self.tree.check_writable(inode.get_path()), mode)

    def _set_times(self, inode: FuseInode, atime_ns: int | None, mtime_ns: int | None) -> None:
        """Set the timestamps of `inode` to `atime_ns` and `mtime_ns`. None leaves one unchanged."""
        if not inode.is_virtual and not self._is_unlinked(inode):
            path = self.tree.check_writable(inode.get_path())
            self.tree.raw.set_times(path, atime_ns, mtime_ns, follow=False)
            return
        stats = self.stat_inode(inode)  # The filesystem sets timestamps only by path.
        stats.atime_ns = stats.atime_ns if atime_ns is None else atime_ns
        stats.mtime_ns = stats.mtime_ns if mtime_ns is None else mtime_ns
        inode.time_overrides = stats.atime_ns, stats.mtime_ns

    def _read_backend_clock(self, inode: FuseInode) -> int:
        """Return the current time on the clock that stamps the writes to `inode`.

        The time in the request is from the kernel's coarse clock, which lags behind that of a
        `Memory`, and this process's clock is ahead of that of a `Host`. So rewrite the atime, and
        read the ctime that the backend assigns to that change.
        """
        self._set_times(inode, self.stat_inode(inode).atime_ns, None)
        ctime_ns, now_ns = self.stat_inode(inode).ctime_ns, time_ns()
        has_backend = not inode.is_virtual and inode.time_overrides is None
        return ctime_ns if has_backend and abs(now_ns - ctime_ns) < _MAX_CLOCK_SKEW_NS else now_ns


def _convert_timespec(seconds: int, nanoseconds: int) -> int:
    """Return `seconds` plus `nanoseconds` in nanoseconds, clamped to a signed 64-bit integer."""
    return max(-_MAX_TIMESTAMP_NS, min(seconds * 10**9 + nanoseconds, _MAX_TIMESTAMP_NS))
