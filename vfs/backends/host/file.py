"""The open file of the `Host` backend."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from errno import EDQUOT, ENOSPC
from typing import Final, final

from vfs.backends.host.descriptor import SharedDescriptor
from vfs.backends.host.entry import (
    SAFE_PERMISSION_BITS,
    check_owner_unchanged,
    has_mode_or_times,
    set_attributes,
    write_all,
)
from vfs.backends.host.stats import convert_stat
from vfs.core.file import File
from vfs.core.permissions import SET_ID_BITS, make_file_too_large_error
from vfs.core.stats import Stats
from vfs.core.types import Attributes

_SECTOR_BYTES: Final = 512
_SMALL_READ_BYTES: Final = 1 << 16


@final
class HostFile(File):
    """An open regular file that owns `fd` and cannot grow beyond `max_file_bytes`.

    `root_device_id` is the `st_dev` of the backend's root. `reopen_unshared` is set if the file had
    multiple hard links when it was opened for reading, and returns an fd for a private copy.
    `setattr` calls it regardless of the current link count, because the file keeps its other name
    after it is unlinked here.
    """

    def __init__(
        self,
        fd: int,
        root_device_id: int,
        max_file_bytes: int,
        reopen_unshared: Callable[[], int] | None,
    ) -> None:
        self._descriptor = SharedDescriptor(fd)
        self._root_device_id: Final = root_device_id
        self._max_file_bytes: Final = max_file_bytes
        self._reopen_unshared = reopen_unshared

    def read(self, offset: int, size: int) -> bytes:
        descriptor = self._descriptor
        fd = descriptor.acquire()
        try:
            first_read_size = size
            # Allocating a large buffer costs more than an `fstat` for the file size.
            if size > _SMALL_READ_BYTES:
                first_read_size = min(
                    size, max(_SMALL_READ_BYTES, os.fstat(fd).st_size - offset + 1)
                )
            data = os.pread(fd, first_read_size, offset)
            # `st_size` may be wrong, and Linux transfers slightly less than 2 GiB per call.
            while min(first_read_size, 1 << 30) <= len(data) < size:
                chunk = os.pread(fd, size - len(data), offset + len(data))
                if not chunk:
                    break
                data += chunk
            return data
        finally:
            descriptor.release()

    def stat(self) -> Stats:
        with self._descriptor as fd:
            return convert_stat(os.fstat(fd), self._root_device_id)

    def write(self, offset: int, data: bytes) -> None:
        if data:
            with self._descriptor as fd:
                self._write_data(fd, self._prepare_write(fd, offset + len(data)), offset, data)

    def replace(self, data: bytes) -> None:
        with self._descriptor as fd:
            host_stat = self._prepare_write(fd, len(data))
            self._write_data(fd, host_stat, 0, data)
            if len(data) < host_stat.st_size or not data:
                os.ftruncate(fd, len(data))

    def append(self, data: bytes) -> int:
        with self._descriptor as fd:
            host_stat = self._prepare_write(fd, 0)
            size = host_stat.st_size
            self._check_size(size + len(data))
            written_bytes = 0
            os.lseek(fd, size, os.SEEK_SET)  # for a file that was opened without O_APPEND
            try:
                while written_bytes < len(data):
                    written_bytes += os.write(
                        fd, memoryview(data)[written_bytes:] if written_bytes else data
                    )
            except OSError:
                if written_bytes:
                    os.ftruncate(fd, os.lseek(fd, 0, os.SEEK_CUR) - written_bytes)
                _restore_times(fd, host_stat)
                raise
            return os.lseek(fd, 0, os.SEEK_CUR) if data else size

    def truncate(self, size: int) -> None:
        with self._descriptor as fd:
            self._prepare_write(fd, size)
            os.ftruncate(fd, size)

    def setattr(self, attributes: Attributes) -> None:
        reopen_unshared = self._reopen_unshared
        if attributes.uid is not None or attributes.gid is not None:
            with self._descriptor as fd:
                check_owner_unchanged(attributes, os.fstat(fd))
        if not has_mode_or_times(attributes):
            return
        if reopen_unshared is not None:
            # The old descriptor is closed when the last call that uses it releases it.
            self._descriptor = SharedDescriptor(reopen_unshared())
            self._reopen_unshared = None
        with self._descriptor as fd:
            set_attributes(fd, attributes, os.fstat(fd))

    def sync(self, data_only: bool) -> None:
        with self._descriptor as fd:
            if data_only and sys.platform == "linux":
                os.fdatasync(fd)
            else:
                os.fsync(fd)

    def close(self) -> None:
        self._descriptor.close()

    def _check_size(self, size: int) -> None:
        """Raise EFBIG if `size` exceeds `max_file_bytes`."""
        if size > self._max_file_bytes:
            raise make_file_too_large_error("max_file_bytes", self._max_file_bytes)

    def _prepare_write(self, fd: int, end_offset: int) -> os.stat_result:
        """Check `end_offset` against the size limit and clear the set-ID bits of `fd`.

        Return the stat of `fd` from before the change.
        """
        self._check_size(end_offset)
        host_stat = os.fstat(fd)
        if host_stat.st_mode & SET_ID_BITS:  # the kernel keeps these bits when root writes
            os.fchmod(fd, host_stat.st_mode & SAFE_PERMISSION_BITS)
        return host_stat

    def _write_data(self, fd: int, host_stat: os.stat_result, offset: int, data: bytes) -> None:
        """Write `data` at `offset` to `fd`, whose current stat is `host_stat`.

        New space is allocated before any existing byte is overwritten, so that a full disk leaves
        the file unchanged.
        """
        size = host_stat.st_size
        overwrite_bytes = max(0, min(len(data), size - offset))
        if overwrite_bytes and host_stat.st_blocks * _SECTOR_BYTES < size:
            _allocate_range(fd, offset, overwrite_bytes)
        if overwrite_bytes < len(data):
            try:
                write_all(
                    fd,
                    memoryview(data)[overwrite_bytes:] if overwrite_bytes else data,
                    offset + overwrite_bytes,
                )
            except OSError:
                os.ftruncate(fd, size)
                _restore_times(fd, host_stat)
                raise
        if overwrite_bytes:
            write_all(
                fd,
                memoryview(data)[:overwrite_bytes] if overwrite_bytes < len(data) else data,
                offset,
            )


def _restore_times(fd: int, host_stat: os.stat_result) -> None:
    """Reset the atime and mtime of `fd` to those of `host_stat`, if permitted."""
    # This fails on another user's file, and must not replace the caller's original error.
    with suppress(PermissionError):
        os.utime(fd, ns=(host_stat.st_atime_ns, host_stat.st_mtime_ns))


def _allocate_range(fd: int, offset: int, size: int) -> None:
    """Allocate disk blocks for any holes in the `size` bytes of `fd` at `offset`, if supported."""
    if sys.platform != "darwin":
        try:
            os.posix_fallocate(fd, offset, size)
        except OSError as error:
            # Any other errno means that preallocation is unsupported.
            if error.errno in (ENOSPC, EDQUOT):
                raise
