"""Read the content of a file that a program may be changing."""

import os
from collections.abc import Iterator
from errno import EISDIR, ENOENT, ESPIPE
from stat import S_IMODE, S_ISREG

from vfs.core.file import CHUNK_BYTES
from vfs.errors import QuotaExceededError, make_os_error
from vfs.filesystem.filesystem import FileSystem

_MAX_READ_ATTEMPTS = 3
_MAX_WHOLE_FILE_BYTES = 64 << 20


def read_content(fd: int, stat: os.stat_result) -> tuple[bytes | None, os.stat_result]:
    """Return the content of the file `fd`, or None if it is large, and the stat of that version.

    `stat` is from before the file was opened. Raise ENOENT if it is no longer a regular file.
    """
    attempt_count = 0
    while True:
        try:
            is_small = stat.st_size <= _MAX_WHOLE_FILE_BYTES
            content = os.pread(fd, stat.st_size, 0) if is_small else None
        except OSError as error:
            raise (make_os_error(ENOENT) if error.errno in (EISDIR, ESPIPE) else error) from None
        new_stat = os.fstat(fd)
        if new_stat.st_ctime_ns == stat.st_ctime_ns and new_stat[:7] == stat[:7]:
            return content, new_stat
        if not S_ISREG(new_stat.st_mode):
            raise make_os_error(ENOENT)
        attempt_count += 1
        if attempt_count == _MAX_READ_ATTEMPTS:
            return content, stat  # so that a rescan sees the later write
        stat = new_stat


def iter_extents(fd: int, size: int) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and data of each chunk in the first `size` bytes of `fd`, except holes."""
    offset = 0
    while offset < size:
        try:
            offset = os.lseek(fd, offset, os.SEEK_DATA)
            end = min(os.lseek(fd, offset, os.SEEK_HOLE), offset + CHUNK_BYTES, size)
        except OSError:  # only a hole remains
            return
        if offset < end:
            yield offset, os.pread(fd, end - offset, offset)
        offset = max(offset, end)


def copy_sparse_file(
    fd: int, stat: os.stat_result, fs: FileSystem, path: str, is_new: bool
) -> None:
    """Copy the file `fd`, which has `stat`, to `path` in `fs`, where nothing exists if `is_new`."""
    with fs.open(path, os.O_WRONLY | os.O_CREAT, permissions=S_IMODE(stat.st_mode)) as file:
        try:
            file.truncate(stat.st_size)  # checks the quota before anything is lost
        except QuotaExceededError:
            if is_new:
                fs.unlink(path)
            raise
        file.truncate(0)
        file.truncate(stat.st_size)
        for offset, data in iter_extents(fd, stat.st_size):
            file.seek(offset)
            file.write(data)
