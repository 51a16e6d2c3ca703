"""Open files: ranged reads with read-ahead, and a write buffer that is uploaded in full."""

from errno import ESTALE
from hashlib import blake2b
from threading import RLock, Thread, current_thread
from typing import Any, Final, final
from zlib import crc32

from vfs._util.paths import is_within
from vfs.backends.fsspec.store import Store, StoreEntry
from vfs.constants import S_IFDIR, S_IFLNK, S_IFREG
from vfs.core.file import File
from vfs.core.permissions import make_file_too_large_error
from vfs.core.stats import Stats
from vfs.core.types import get_time_ns
from vfs.errors import make_os_error

_MIN_READ_AHEAD_BYTES: Final = 64 << 10
_MAX_READ_AHEAD_BYTES: Final = 4 << 20
_PERMISSIONS_BY_FILE_TYPE: Final = {S_IFDIR: 0o755, S_IFLNK: 0o777}


def make_stats(path: str, entry: StoreEntry) -> Stats:
    """Return the `Stats` of `entry`, with a fixed mode and an inode number hashed from `path`."""
    digest = blake2b(path.encode("utf-8", "surrogatepass"), digest_size=7).digest()
    ino = int.from_bytes(digest) + 1
    mode = entry.file_type | _PERMISSIONS_BY_FILE_TYPE.get(entry.file_type, 0o644)
    mtime_ns = entry.mtime_ns
    # S3 timestamps are whole seconds. Mixing the version into ctime lets commit detect each change.
    ctime_ns = mtime_ns + crc32(entry.version.encode()) % 1_000_000
    return Stats(mode, entry.size, ino, 1, 0, 0, mtime_ns, mtime_ns, ctime_ns, mtime_ns)


@final
class OpenInodeTable:
    """The open inodes of one backend over `store`, by path.

    Their write buffers may total `max_buffer_bytes`. All inodes share `filesystem_lock`, or each
    has its own lock if that is None.
    """

    def __init__(self, store: Store, max_buffer_bytes: int, filesystem_lock: Any) -> None:
        self.store: Final = store
        self.max_buffer_bytes: Final = max_buffer_bytes
        self.inodes: Final[dict[str, OpenInode]] = {}
        self._filesystem_lock: Final = filesystem_lock
        # This is the innermost lock: no thread blocks on anything else while holding it.
        self._lock: Final = RLock()
        self._released_inodes: Final[list[OpenInode]] = []
        self._reserved_bytes = 0

    def open_file(self, path: str, entry: StoreEntry, is_writable: bool) -> StoreFile:
        """Open `path`, whose current metadata is `entry`, for writing too if `is_writable`."""
        with self._lock:
            inode = self.inodes.get(path) or OpenInode(
                self, path, entry, self._filesystem_lock or RLock()
            )
            self.inodes[path] = inode
            file = StoreFile(inode, is_writable)
            inode.open_files.add(file)
        with inode.lock:
            if not inode.is_dirty and inode.entry != entry:
                inode.reset_buffers(entry)
        return file

    def find_inodes(self, root: str, is_directory: bool) -> list[OpenInode]:
        """Return the open inodes below `root` if `is_directory`, or else any inode at `root`."""
        if is_directory:
            return [inode for path, inode in self.inodes.copy().items() if is_within(path, root)]
        inode = self.inodes.get(root)
        return [] if inode is None else [inode]

    def set_path(self, inode: OpenInode, path: str | None) -> None:
        """Move `inode` to `path`, or unlink it if `path` is None. The caller holds `inode.lock`."""
        with self._lock:
            if inode.path is not None:
                del self.inodes[inode.path]
                inode.path = path
                if path is not None:
                    self.inodes[path] = inode

    def reserve_bytes(self, byte_count: int) -> None:
        """Reserve `byte_count` bytes of buffer quota or raise EFBIG. A negative count frees it."""
        with self._lock:
            self._free_closed_inodes()
            if self._reserved_bytes + byte_count > self.max_buffer_bytes:
                raise make_file_too_large_error("max_buffer_bytes", self.max_buffer_bytes)
            self._reserved_bytes += byte_count

    def release_inode(self, inode: OpenInode) -> None:
        """Free `inode` if it has no open files. If the table is locked, defer this, never block."""
        self._released_inodes.append(inode)
        if self._lock.acquire(blocking=False):
            try:
                self._free_closed_inodes()
            finally:
                self._lock.release()

    def _free_closed_inodes(self) -> None:
        """Free each released inode that has no open files. The caller holds the table's lock."""
        while self._released_inodes:
            inode = self._released_inodes.pop()
            if not inode.open_files:
                self.set_path(inode, None)
                self._reserved_bytes -= len(inode.write_buffer or b"")
                inode.write_buffer, inode.read_buffer = None, b""


@final
class OpenInode:
    """The state in `table` that all files open at `path` share. `entry` is the file's metadata.

    The caller of any method must hold `lock`. `path` becomes None when the file is unlinked.
    """

    def __init__(self, table: OpenInodeTable, path: str, entry: StoreEntry, lock: Any) -> None:
        self.table: Final = table
        self.lock: Final = lock
        self.open_files: Final[set[StoreFile]] = set()
        self.path: str | None = path
        self.entry = entry
        # The stored file that the content derives from, which an upload expects to replace.
        self.stored_entry = entry
        self._is_derived = True
        self.write_buffer: bytearray | None = None
        self.is_dirty = False
        self.has_appends = False
        self.read_buffer = b""
        self._read_buffer_offset = 0

    def reset_buffers(self, entry: StoreEntry) -> None:
        """Discard both buffers, because the store now has a new object, described by `entry`."""
        self.table.reserve_bytes(-len(self.write_buffer or b""))
        self.entry, self.write_buffer, self.is_dirty, self.read_buffer = entry, None, False, b""
        self.stored_entry, self._is_derived = entry, True

    def read(self, offset: int, size: int) -> bytes:
        """Return up to `size` bytes at `offset`. Read-ahead grows while reads are sequential."""
        end = min(offset + size, self.entry.size)
        if offset >= end:
            return b""
        if self.write_buffer is not None:
            return bytes(self.write_buffer[offset:end])
        buffer_offset, buffer = self._read_buffer_offset, self.read_buffer
        cached_data, read_ahead = b"", _MIN_READ_AHEAD_BYTES
        if buffer_offset <= offset <= buffer_offset + len(buffer):
            cached_data = buffer[offset - buffer_offset : end - buffer_offset]
            read_ahead = min(max(4 * len(buffer), read_ahead), _MAX_READ_AHEAD_BYTES)
        offset += len(cached_data)
        if offset == end:
            return cached_data
        data = self._fetch_range(offset, min(max(end, offset + read_ahead), self.entry.size))
        self.read_buffer = data[-_MAX_READ_AHEAD_BYTES:]
        self._read_buffer_offset = offset + len(data) - len(self.read_buffer)
        return cached_data + data[: end - offset]

    def resize_buffer(self, size: int) -> bytearray:
        """Truncate or zero-extend the write buffer to `size` bytes, mark it dirty and return it.

        The first call downloads up to `size` bytes of the existing content.
        """
        buffer = self.write_buffer
        old_size = 0 if buffer is None else len(buffer)
        self.table.reserve_bytes(size - old_size)
        try:
            if buffer is None:
                buffer = bytearray(self._fetch_range(0, min(size, self.entry.size)))
            del buffer[size:]
            buffer.extend(bytes(size - len(buffer)))
        except BaseException:
            self.table.reserve_bytes(old_size - size)
            raise
        self.write_buffer, self.is_dirty, self.read_buffer = buffer, True, b""
        self._is_derived = self._is_derived and size > 0
        self.entry = StoreEntry(S_IFREG, size, get_time_ns())
        return buffer

    def write(self, offset: int, data: bytes) -> None:
        """Write `data` at `offset` in the write buffer."""
        if data:
            end = offset + len(data)
            self.resize_buffer(max(end, self.entry.size))[offset:end] = data

    def upload_buffer(self) -> None:
        """Upload the write buffer if it is dirty, unless the file has been unlinked.

        Raise ESTALE if the buffer has part of a version that another client has since replaced.
        """
        if self.is_dirty and self.write_buffer is not None and self.path is not None:
            self.stored_entry = self.table.store.put_file(
                self.path,
                bytes(self.write_buffer),
                self.stored_entry,
                self._is_derived,
                self.has_appends,
            )
            self.is_dirty, self._is_derived, self.has_appends = False, True, False

    def _fetch_range(self, start: int, end: int) -> bytes:
        """Download the bytes `start:end`. Raise ESTALE if the file has been unlinked."""
        if start == end:
            return b""
        if self.path is None:
            raise make_os_error(ESTALE)
        return self.table.store.read_range(self.path, self.stored_entry, start, end)


@final
class StoreFile(File):
    """An open file that refers to `inode`. It can modify the content only if `is_writable`."""

    def __init__(self, inode: OpenInode, is_writable: bool) -> None:
        self._inode: Final = inode
        self._is_writable: Final = is_writable
        self._original_path: Final = inode.path or ""

    def read(self, offset: int, size: int) -> bytes:
        with self._inode.lock:
            return self._inode.read(offset, size)

    def stat(self) -> Stats:
        inode = self._inode
        stats = make_stats(inode.path or self._original_path, inode.entry)
        stats.nlink = 0 if inode.path is None else 1
        return stats

    def write(self, offset: int, data: bytes) -> None:
        with self._get_writable_inode().lock:
            self._inode.write(offset, data)

    def append(self, data: bytes) -> int:
        with self._get_writable_inode().lock:
            self._inode.write(self._inode.entry.size, data)
            self._inode.has_appends = True
            return self._inode.entry.size

    def truncate(self, size: int) -> None:
        with self._get_writable_inode().lock:
            self._inode.resize_buffer(size)

    def sync(self, data_only: bool) -> None:
        """Upload any buffered writes. `data_only` has no effect."""
        with self._inode.lock:
            self._inode.upload_buffer()

    def close(self) -> None:
        """Upload any buffered writes if this file is writable, and release the inode."""
        inode = self._inode
        needs_upload = self._is_writable and inode.is_dirty and self in inode.open_files
        if needs_upload and current_thread().name == "fsspecIO":
            # A finalizer on the thread of fsspec's event loop cannot wait for that loop.
            Thread(target=self.close, daemon=False).start()
            return
        try:
            if needs_upload:
                self.sync(False)
        except OSError:
            # If no other writer can retry the upload, the path reverts to the stored object.
            with inode.lock:
                if sum([file._is_writable for file in inode.open_files.copy()]) == 1:
                    inode.table.set_path(inode, None)
            raise
        finally:
            inode.open_files.discard(self)
            inode.table.release_inode(inode)

    def _get_writable_inode(self) -> OpenInode:
        """Return the inode, or raise an error if this file was not opened for writing."""
        if not self._is_writable:
            raise self.make_unsupported_error()
        return self._inode
