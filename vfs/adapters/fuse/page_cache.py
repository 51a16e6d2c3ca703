"""Keep the kernel's cached size and pages of each file consistent with one version of it.

The user may change a host file at any time, and the kernel is not told. So each OPEN compares the
file with what the kernel has cached. If they differ, the inode is detached and the reply is ESTALE,
after which the kernel repeats the lookup and the OPEN with a new inode. Programs that have the old
inode open keep reading the old version.
"""

from contextlib import suppress
from errno import EISDIR, ELOOP, ENOENT, ENOTDIR, ESTALE

from vfs import FileHandle, FileSystem, Stats, constants
from vfs.adapters.fuse import protocol
from vfs.adapters.fuse.file_version import FileVersion
from vfs.adapters.fuse.inode_map import FuseInode, compute_inode_number
from vfs.errors import make_os_error

MAX_SNAPSHOT_FILE_BYTES = 16 << 20
_MAX_SNAPSHOT_BYTES = 256 << 20
_PREFILL_BYTES = 64 * 1024
# The errors of an open which show that the kernel's entry for a regular file is out of date.
_STALE_ENTRY_ERRNOS = frozenset([ESTALE, ENOENT, EISDIR, ENOTDIR, ELOOP])


class PageCache:
    """The state of the kernel's cache for the connection `device_fd`.

    An inode that is only read has a `version`, and while it is open a snapshot of that version's
    content, within the limits. An inode that is open for writing has neither.
    """

    def __init__(self, device_fd: int) -> None:
        self._device_fd = device_fd
        self._snapshots: dict[FuseInode, bytes] = {}
        self._snapshot_bytes = 0
        # By thread ID, the inode whose OPEN got ESTALE. The kernel retries only once.
        self._stale_inodes: dict[int, FuseInode] = {}

    def open_file(
        self, fs: FileSystem, inode: FuseInode, flags: int, thread_id: int
    ) -> tuple[FileHandle, bool] | None:
        """Open `inode` in `fs` with `flags`. Return it, and whether its cached pages are valid.

        Raise ESTALE if the thread `thread_id` must look the file up again. Return None if that led
        to the same stale `inode`, which means that it is being reopened through /proc.
        """
        stale_inode = self._stale_inodes.pop(thread_id, None)
        if stale_inode is inode or inode.last_parent is None:
            return None
        is_retry = stale_inode is not None and stale_inode.name == inode.name
        try:
            # Another thread's OPEN may have detached the inode since this thread's lookup.
            file = fs.open(
                inode.last_parent.get_child_path(inode.name) if is_retry else inode.get_path(),
                flags,
            )
            try:
                return file, self.validate_open(inode, file, flags, is_retry)
            except BaseException:
                file.close()
                raise
        except OSError as error:
            if is_retry or error.errno not in _STALE_ENTRY_ERRNOS:
                raise
        self._stale_inodes[thread_id] = inode
        if inode.parent is not None:
            inode.parent.detach_child(inode.name)
        raise make_os_error(ESTALE)

    def validate_open(self, inode: FuseInode, file: FileHandle, flags: int, is_retry: bool) -> bool:
        """Return whether the cached pages of `inode` are valid for `file`, opened with `flags`.

        Raise ESTALE if `file` needs a new inode, unless `is_retry` says that it already got one.
        """
        stats = file.stat()
        if not self._is_current(inode, file, stats, flags):
            if not is_retry:
                raise make_os_error(ESTALE)
            if not inode.handles:  # Otherwise share their version, which postdates the first OPEN.
                self.drop_version(inode)
        if flags & constants.O_TRUNC:
            inode.cached_size = 0
        elif (stats.size, stats.ctime_ns) != (inode.cached_size, inode.stats.ctime_ns):
            self.invalidate_attributes(inode)
        if inode.writer_ids or is_writing(flags):
            self.drop_version(inode)
            return False
        version = inode.version = inode.version or FileVersion(stats)
        if inode not in self._snapshots and version.served_bytes < version.stats.size:
            self._take_snapshot(inode, version, file)
        # Prefill only on the first open: later, a read that is waiting for this thread may have
        # locked the pages.
        if not inode.was_opened:
            self._prefill_pages(inode, file)
            return True
        return version.served_bytes > 0  # Until then, the pages may be an earlier version's.

    def read_range(self, inode: FuseInode, file: FileHandle, offset: int, size: int) -> bytes:
        """Return up to `size` bytes at `offset` of the version of `inode`, open as `file`."""
        version = inode.version
        if version is None:
            return file.pread(size, offset)
        snapshot = self._snapshots.get(inode)
        if snapshot is None:
            data = version.read_range(file, offset, size)
            if version.stats.size != inode.cached_size:
                self.invalidate_attributes(inode)
        else:
            data = snapshot[offset : offset + size]
        version.served_bytes += len(data)
        return data

    def stat_open_inode(self, inode: FuseInode) -> Stats:
        """Return the `Stats` of the open `inode`, with the size and mtime of its version."""
        file, version = inode.handles[-1], inode.version
        stats = file.stat()
        if version is not None and not self._revalidate(inode, version, file, stats, False):
            stats.size, stats.mtime_ns = version.stats.size, version.stats.mtime_ns
        return stats

    def is_superseded(self, inode: FuseInode) -> bool:
        """Return whether programs have `inode` open at a version that was overwritten."""
        version = inode.version
        if version is None or not inode.handles:
            return False
        file = inode.handles[-1]
        return not self._revalidate(inode, version, file, file.stat(), False)

    def drop_version(self, inode: FuseInode) -> None:
        """Make the readers of `inode` see its current content, because a program is changing it."""
        inode.version = None
        self.drop_snapshot(inode)

    def drop_snapshot(self, inode: FuseInode) -> None:
        """Free the snapshot of `inode`, if it has one."""
        self._snapshot_bytes -= len(self._snapshots.pop(inode, b""))

    def _is_current(self, inode: FuseInode, file: FileHandle, stats: Stats, flags: int) -> bool:
        """Return whether `inode` can represent `file`, opened with `flags`, which has `stats`."""
        if compute_inode_number(stats) != inode.inode_number:
            return False
        if flags & constants.O_TRUNC or inode.writer_ids:
            return True  # A new inode would not share the writers' file locks and mappings.
        version = inode.version
        if version is None:
            return stats.size == inode.cached_size
        if is_writing(flags):  # `file` may be unreadable, and a copy-up has changed its ctime.
            return stats.size == inode.cached_size and (
                not inode.handles or stats.mtime_ns == version.stats.mtime_ns
            )
        return stats.size == inode.cached_size and self._revalidate(
            inode, version, file, stats, version.is_racy
        )

    def _revalidate(
        self, inode: FuseInode, version: FileVersion, file: FileHandle, stats: Stats, is_racy: bool
    ) -> bool:
        """Return whether `file`, which has `stats`, still has the `version` of `inode`.

        If `is_racy` is true, compare the content even if `stats` shows no change.
        """
        if version.has_signature(stats) and not is_racy:
            return not version.is_superseded
        old_size = version.stats.size
        if not version.revalidate(file, stats):
            return False
        if stats.size != old_size and inode in self._snapshots:
            self._take_snapshot(inode, version, file)
        return True

    def _take_snapshot(self, inode: FuseInode, version: FileVersion, file: FileHandle) -> None:
        """Store the content of `file` as the snapshot of `inode`, if it is `version` and fits."""
        self.drop_snapshot(inode)
        max_bytes = min(MAX_SNAPSHOT_FILE_BYTES, _MAX_SNAPSHOT_BYTES - self._snapshot_bytes)
        if version.stats.size <= max_bytes and not version.is_superseded:
            with suppress(OSError):  # The READ request will report the error.
                if (snapshot := version.read_snapshot(file)) is not None:
                    self._snapshots[inode] = snapshot
                    self._snapshot_bytes += len(snapshot)

    def _prefill_pages(self, inode: FuseInode, file: FileHandle) -> None:
        """Store the start of `file` in the page cache of `inode`, which saves a READ request."""
        with suppress(OSError):  # The READ request will report the error.
            if data := self.read_range(inode, file, 0, _PREFILL_BYTES):
                header = protocol.STORE_OUT.pack(inode.node_id, 0, len(data))
                protocol.send_message(self._device_fd, protocol.NOTIFY_STORE, 0, header + data)

    def invalidate_attributes(self, inode: FuseInode) -> None:
        """Make the kernel request the attributes of `inode` again."""
        # The negative offset leaves the pages alone. Locking them could deadlock this thread.
        body = protocol.INVAL_INODE_OUT.pack(inode.node_id, -1, 0)
        with suppress(FileNotFoundError):  # The kernel has evicted the inode.
            protocol.send_message(self._device_fd, protocol.NOTIFY_INVAL_INODE, 0, body)


def is_writing(flags: int) -> bool:
    """Return whether a file that is opened with `flags` is truncated or can be written."""
    return bool(flags & (constants.O_WRONLY | constants.O_RDWR | constants.O_TRUNC))
