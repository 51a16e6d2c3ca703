"""Handlers for INIT and for the FUSE requests that involve an open file or directory."""

import os
from contextlib import suppress
from errno import EACCES, EINVAL, ESTALE
from itertools import count
from stat import S_IFDIR, S_IRUSR

from vfs import FileHandle, constants
from vfs._util.paths import decode_path, encode_path
from vfs.adapters.fuse import protocol
from vfs.adapters.fuse.attribute_operations import AttributeOperations
from vfs.adapters.fuse.inode_map import FuseInode, compute_inode_number, get_change_signature
from vfs.adapters.fuse.listing import DOT_ENTRIES, DirectoryListing
from vfs.adapters.fuse.page_cache import is_writing
from vfs.adapters.fuse.tree import ExportedTree
from vfs.errors import (
    FilesystemError,
    NotFoundError,
    make_os_error,
)

_MAX_BACKGROUND_REQUESTS = 64


class FuseOperations(AttributeOperations):
    """The handlers for all supported requests. The kernel implements file locks between programs.

    `InodeOperations` describes `tree`, `owner_ids`, `use_cache` and `device_fd`. The server sets
    `thread_id` to the thread that made the current request.
    """

    def __init__(
        self, tree: ExportedTree, owner_ids: tuple[int, int], use_cache: bool, device_fd: int
    ) -> None:
        super().__init__(tree, owner_ids, use_cache, device_fd)
        self.thread_id = 0
        self._append_handle_ids: set[int] = set()
        self._flushed_handle_ids: set[int] = set()
        self._handle_ids = count(1)
        self._direct_io_flag = 0
        self._directory_flags = protocol.KEEP_CACHE | protocol.CACHE_DIR if use_cache else 0

    def has_open_files(self) -> bool:
        """Return whether the kernel has yet to release a file."""
        return bool(self._open_files)

    def close_open_files(self) -> None:
        """Close the files that programs have left open, ignoring errors."""
        self.hard_links.update_all_copies()
        spare_handles = [inode.spare_handle for inode in self.inodes.values() if inode.spare_handle]
        for file in (*self._open_files.values(), *spare_handles):
            with suppress(FilesystemError):
                file.close()
        self._open_files.clear()

    def init(self, _: FuseInode, body: bytes) -> bytes:
        """Return the protocol version, the limits and the subset of the flags in `body` to use."""
        _minor_version, max_readahead, kernel_flags = protocol.INIT_IN.unpack_from(body)
        if kernel_flags & protocol.INIT_EXT:
            kernel_flags |= protocol.U32.unpack_from(body, protocol.INIT_IN.size)[0] << 32
        flags = protocol.ASYNC_READ | protocol.ATOMIC_O_TRUNC | protocol.BIG_WRITES
        flags |= protocol.DO_READDIRPLUS | protocol.MAX_PAGES
        # Before Linux 6.6, mmap requires the page cache. A new size or mtime invalidates it.
        flags |= protocol.AUTO_INVAL_DATA | protocol.INIT_EXT | protocol.DIRECT_IO_ALLOW_MMAP
        flags &= kernel_flags
        if flags & protocol.DIRECT_IO_ALLOW_MMAP:
            self._direct_io_flag = protocol.DIRECT_IO
        high_flags, low_flags = divmod(flags, 1 << 32)
        return protocol.INIT_OUT.pack(
            protocol.MAJOR,
            protocol.MINOR,
            max_readahead,
            low_flags,
            _MAX_BACKGROUND_REQUESTS,
            _MAX_BACKGROUND_REQUESTS,
            protocol.MAX_WRITE_BYTES,
            1,
            protocol.MAX_WRITE_BYTES // protocol.PAGE_BYTES,
            high_flags,
        )

    def open(self, inode: FuseInode, body: bytes) -> bytes:
        """Open `inode` with the flags in `body`, and return the new handle."""
        flags = _translate_open_flags(protocol.U32.unpack_from(body)[0])
        if self._cache_timeout:
            result = self.page_cache.open_file(self._fs, inode, flags, self.thread_id)
        elif self._is_unlinked(inode):
            result = None
        else:
            result = self._fs.open(inode.get_path(), flags), False
        file, keeps_cache = result or (self._reopen_unlinked(inode, flags), False)
        if flags & constants.O_TRUNC:
            self._record_write(inode, file)
        return self._register_handle(inode, file, flags, keeps_cache)

    def _reopen_unlinked(self, inode: FuseInode, flags: int) -> FileHandle:
        """Return a handle of `inode`, which has no path, that permits the access in `flags`.

        Raise ESTALE if it has none.
        """
        needs_reading, needs_writing = not flags & constants.O_WRONLY, is_writing(flags)
        for file in filter(None, (inode.spare_handle, *inode.handles)):
            if (file.readable() or not needs_reading) and (file.writable() or not needs_writing):
                if "a" in file.mode and needs_writing and not flags & constants.O_APPEND:
                    continue
                if needs_writing:
                    self.page_cache.drop_version(inode)
                if flags & constants.O_TRUNC:
                    file.truncate(0)
                return file
        raise make_os_error(ESTALE)

    def create(self, parent: FuseInode, body: bytes) -> bytes:
        """Create and open the file that `body` names in `parent`; return its entry and handle."""
        request_flags, mode = protocol.CREATE_IN.unpack_from(body)
        name = decode_path(body[protocol.CREATE_IN.size : -1])
        flags = _translate_open_flags(request_flags) | constants.O_CREAT
        if request_flags & os.O_EXCL:
            flags |= constants.O_EXCL
        path = self._get_writable_path(parent, name)
        file = self._fs.open(path, flags, permissions=mode & 0o7777)
        entry = self.register_entry(parent, name, file.stat())
        inode = parent.children[name]
        inode.signature = get_change_signature(inode.stats)
        self.page_cache.drop_version(inode)
        return entry + self._register_handle(inode, file, flags)

    def read(self, inode: FuseInode, body: bytes) -> bytes:
        """Return the data of `inode` for the handle, offset and size in `body`."""
        handle_id, offset, size, _read_flags, _open_flags = protocol.IO_IN.unpack(body)
        return self.page_cache.read_range(inode, self._open_files[handle_id], offset, size)

    def write(self, inode: FuseInode, body: bytes) -> bytes:
        """Write the data in `body` to an open handle of `inode`, and return the byte count."""
        handle_id, offset, size, write_flags, open_flags = protocol.IO_IN.unpack_from(body)
        file, data = self._open_files[handle_id], body[protocol.IO_IN.size :]
        inode.cached_size = max(inode.cached_size, offset + size)
        if open_flags & os.O_APPEND and not write_flags & protocol.WRITE_CACHE:
            offset = file.stat().size  # The size that the kernel has cached may be stale.
        elif handle_id in self._append_handle_ids and offset != file.stat().size:
            # The program has cleared O_APPEND, which a `FileHandle` cannot do, so reopen the file.
            flags = constants.O_WRONLY | constants.O_NOFOLLOW
            if self._is_unlinked(inode):
                file = self._reopen_unlinked(inode, flags)
            else:
                with self._fs.open(inode.get_path(), flags) as reopened_file:
                    reopened_file.pwrite(data, offset)
                data = b""
        file.pwrite(data, offset)
        self._record_write(inode, file)
        if open_flags & os.O_DSYNC:  # The kernel sends no FSYNC after a write in direct I/O mode.
            file.sync()
            self.tree.notify_sync()
        return protocol.WRITE_OUT.pack(size)

    def _record_write(self, inode: FuseInode, file: FileHandle) -> None:
        """Record that a program has changed the content of `inode` through `file`."""
        inode.signature, inode.time_overrides = get_change_signature(file.stat()), None
        self.hard_links.mark_modified(inode)

    def fsync(self, inode: FuseInode, body: bytes) -> bytes:
        """Synchronize the handle in `body`, or only its data if `body` requests that."""
        handle_id, is_data_only = protocol.FSYNC_IN.unpack_from(body)
        file = self._open_files[handle_id]
        self.hard_links.update_copies(inode)
        (file.datasync if is_data_only else file.sync)()
        self.tree.notify_sync()
        return b""

    def flush(self, inode: FuseInode, body: bytes) -> bytes:
        """Upload and copy the writes to the handle in `body`, so that `close` reports a failure."""
        self.hard_links.update_copies(inode)
        handle_id = protocol.U64.unpack_from(body)[0]
        if handle_id in self._flushed_handle_ids:  # Before Linux 5.16, NOFLUSH is ignored.
            self._open_files[handle_id].sync()
        return b""

    def fsyncdir(self, _: FuseInode, body: bytes) -> bytes:
        """Report that a program has synchronized a directory."""
        self.tree.notify_sync()
        return b""

    def release(self, inode: FuseInode, body: bytes) -> bytes:
        """Close the handle of `inode` that `body` identifies."""
        (handle_id,) = protocol.U64.unpack_from(body)
        file = self._open_files.pop(handle_id, None)
        if file is None:  # A replay opened it.
            return b""
        self._append_handle_ids.discard(handle_id)
        self._flushed_handle_ids.discard(handle_id)
        inode.handles.remove(file)
        if inode.writer_ids:
            inode.writer_ids = tuple(other for other in inode.writer_ids if other != handle_id)
        if not inode.handles:
            self.page_cache.drop_snapshot(inode)
            spare_handle, inode.spare_handle, inode.time_overrides = inode.spare_handle, None, None
            if spare_handle is not None:
                spare_handle.close()
        if file not in inode.handles and file is not inode.spare_handle:
            file.close()
        if inode.aliases:
            self.hard_links.update_copies(inode)
        return b""

    def opendir(self, inode: FuseInode, _: bytes) -> bytes:
        """Return a stateless handle for the directory `inode`; raise EACCES if it is unreadable."""
        flags = 0 if inode.is_expiring else self._directory_flags
        # Check now, because the kernel may list it from its cache without another request. A
        # directory that was listed stays readable until its mode changes.
        if (
            not (flags and inode.listing is not None and inode.signature[2] & S_IRUSR)
            and inode.parent is not None
            and not self.tree.can_access(inode.get_path(), os.R_OK)
        ):
            raise make_os_error(EACCES)
        if inode.listing is not None and inode.listing.is_stale:
            flags &= ~protocol.KEEP_CACHE
            inode.listing.is_stale = False
        return protocol.OPEN_OUT.pack(0, flags)

    def readdirplus(self, inode: FuseInode, body: bytes) -> bytes:
        """Return the entries of the directory `inode` that fit the offset and size in `body`."""
        _handle_id, start_offset, remaining_bytes, _read_flags, _open_flags = protocol.IO_IN.unpack(
            body
        )
        path = inode.get_path()
        listing = inode.listing or DirectoryListing()
        if start_offset == 0 or inode.listing is None:
            names = self.tree.readdir(path)
            if virtual_names := inode.list_virtual_names():
                names = sorted({*names, *virtual_names})
            listing.replace_names(names)
            inode.listing = listing
        records: list[bytes] = []
        for name, offset in listing.iter_entries_after(start_offset):
            encoded_name = encode_path(name)
            padding = -len(encoded_name) % 8
            size = len(self._empty_entry) + protocol.DIRENT.size + len(encoded_name) + padding
            if size > remaining_bytes:
                break
            try:
                entry, inode_number, dirent_type = self._look_up_dirent(inode, path, name)
            except NotFoundError:
                continue
            dirent = protocol.DIRENT.pack(inode_number, offset, len(encoded_name), dirent_type)
            records += entry, dirent, encoded_name, bytes(padding)
            remaining_bytes -= size
        return b"".join(records)

    def releasedir(self, _: FuseInode, body: bytes) -> bytes:
        """Return an empty reply, because a directory handle holds no state."""
        return b""

    def _look_up_dirent(
        self, parent: FuseInode, parent_path: str, name: str
    ) -> tuple[bytes, int, int]:
        """Return the `fuse_entry_out`, inode number and `d_type` of `name` in `parent`.

        `parent_path` is the path of `parent`. Raise `NotFoundError` if `name` was removed.
        """
        child = parent.children.get(name)
        if child is not None and self._cache_timeout and not parent.is_expiring:
            # The kernel has already cached the attributes.
            return self._empty_entry, child.inode_number, child.file_type >> 12
        if name in DOT_ENTRIES:
            stats = self.tree.lstat(parent_path if name == "." else os.path.dirname(parent_path))
            return self._empty_entry, compute_inode_number(stats), S_IFDIR >> 12
        try:
            entry = self.look_up_entry(parent, name)
        except NotFoundError:
            raise
        except FilesystemError:
            # Report only the name, as for a directory without search permission.
            return self._empty_entry, 1, 0
        child = parent.children[name]
        return entry, child.inode_number, child.file_type >> 12

    def _register_handle(
        self, inode: FuseInode, file: FileHandle, flags: int, keeps_cache: bool = False
    ) -> bytes:
        """Record that `inode` is open as `file` with `flags`, and return the `fuse_open_out`.

        Unless `keeps_cache` is true, the kernel drops the cached pages of `inode`.
        """
        handle_id = next(self._handle_ids)
        if flags & constants.O_APPEND and "a" in file.mode:
            self._append_handle_ids.add(handle_id)
        self._open_files[handle_id] = file
        inode.handles.append(file)
        inode.was_opened = True
        file_flags = protocol.NOFLUSH | (protocol.KEEP_CACHE if keeps_cache else 0)
        if is_writing(flags):
            inode.writer_ids += (handle_id,)
            if inode.aliases:
                file_flags &= ~protocol.NOFLUSH
            if self.tree.defers_writes(file.name):
                self._flushed_handle_ids.add(handle_id)
                file_flags &= ~protocol.NOFLUSH
        # A file that is being written has no version, so nothing would validate its cached pages.
        if inode.writer_ids or not self._cache_timeout:
            file_flags |= self._direct_io_flag
        return protocol.OPEN_OUT.pack(handle_id, file_flags)


def _translate_open_flags(request_flags: int) -> int:
    """Return the `vfs.constants` open flags for the kernel's `request_flags`."""
    if request_flags & os.O_WRONLY and request_flags & os.O_RDWR:
        raise make_os_error(EINVAL)  # Linux's access mode for neither reading nor writing.
    flags = request_flags & os.O_ACCMODE | constants.O_NOFOLLOW
    if request_flags & os.O_TRUNC:
        flags |= constants.O_TRUNC
    # A readable file may be memory-mapped, and its pages are then written back at fixed offsets.
    if request_flags & (os.O_APPEND | os.O_ACCMODE) == os.O_APPEND | os.O_WRONLY:
        flags |= constants.O_APPEND
    return flags
