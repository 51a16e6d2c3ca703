"""The `File` base class for a backend's open files, and helpers that read and copy them.

All I/O is positional. The file offset belongs to the handle.
"""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import mypyc_attr

from vfs.core.permissions import make_file_too_large_error
from vfs.core.stats import Stats
from vfs.core.types import Attributes
from vfs.errors import UnsupportedError

CHUNK_BYTES: Final = 1 << 20


@mypyc_attr(allow_interpreted_subclasses=True)
class File:
    """An open regular file. It refers to the inode, not to a path, and threads may share it.

    A read-only file implements `read` and `stat`. The handle has already rejected the calls that
    the open flags do not allow. A write is applied completely or not at all.
    """

    def read(self, offset: int, size: int) -> bytes:
        """Return up to `size` bytes from `offset`. A short read occurs only at end of file."""
        raise self.make_unsupported_error()

    def stat(self) -> Stats:
        """Return a new `Stats` for the file. Its `nlink` is 0 after the file is unlinked."""
        raise self.make_unsupported_error()

    def write(self, offset: int, data: bytes) -> None:
        """Write `data` at `offset`. A gap between the old end and `offset` reads as zeros."""
        raise self.make_unsupported_error()

    def append(self, data: bytes) -> int:
        """Append `data` atomically, and return the offset just past it."""
        raise self.make_unsupported_error()

    def truncate(self, size: int) -> None:
        """Set the file's length to `size` bytes, padding with zeros if it grows."""
        raise self.make_unsupported_error()

    def replace(self, data: bytes) -> None:
        """Replace the file's entire content with `data`."""
        # Truncating first would lose the old bytes if the write failed.
        self.write(0, data)
        self.truncate(len(data))

    def setattr(self, attributes: Attributes) -> None:
        """Apply `attributes` (mode, ownership, timestamps) to the file."""
        raise self.make_unsupported_error()

    def sync(self, data_only: bool) -> None:
        """Flush the file to durable storage, if the backend has any.

        With `data_only`, metadata need not be flushed, as in `fdatasync`.
        """

    def close(self) -> None:
        """Release the file. This must be idempotent and never block: a finalizer may call it."""

    def make_unsupported_error(self) -> OSError:
        """Return the error to raise for an operation that this file does not support."""
        return UnsupportedError("", "the backend does not implement this file operation")


@final
class BytesFile(File):
    """A read-only `File` with the content `data` and the metadata `stats`, both in memory."""

    def __init__(self, data: bytes, stats: Stats) -> None:
        self._data = data
        self._stats = stats

    def read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size]

    def stat(self) -> Stats:
        return self._stats.copy()


def read_to_end(file: File, offset: int, expected_size: int, limit: int) -> bytes:
    """Return the content of `file` from `offset` to its end.

    `expected_size` is an estimate of the result's length. Raise `QuotaExceededError` if the
    estimate or the result exceeds `limit` bytes.
    """
    if expected_size > limit:
        raise make_file_too_large_error("max_read_bytes", limit)
    # Requesting one extra byte detects the end of the file without a second call.
    data = file.read(offset, expected_size + 1)
    if len(data) == expected_size:
        return data
    chunks = [data]
    total_bytes = len(data)
    while data and total_bytes <= limit:
        data = file.read(offset + total_bytes, CHUNK_BYTES)
        chunks.append(data)
        total_bytes += len(data)
    if total_bytes > limit:
        raise make_file_too_large_error("max_read_bytes", limit)
    return b"".join(chunks)


def read_if_small(file: File, size: int) -> bytes | None:
    """Return the content of `file`, whose expected length is `size`, with a single read.

    Return None if `size` exceeds `CHUNK_BYTES` or the file is longer than `size`.
    """
    if size > CHUNK_BYTES:
        return None
    data = file.read(0, size + 1)
    return data if len(data) <= size else None


def copy_content(source: File, target: File, size: int) -> None:
    """Replace the content of `target` with that of `source`, whose expected length is `size`."""
    content = read_if_small(source, size)
    if content is not None:
        target.replace(content)  # `Memory` stores a single `bytes` object without copying it
        return
    # The part that needs new space goes first, so that running out of it keeps the old content.
    old_size = target.stat().size
    overwritten_size = min(old_size, size)
    try:
        if size > old_size:
            target.truncate(size)  # fails before any copying if `size` exceeds the target's limit
        end = _copy_range(source, target, overwritten_size, None)
    except OSError:
        target.truncate(old_size)
        raise
    offset = _copy_range(source, target, 0, overwritten_size)
    target.truncate(offset if offset < overwritten_size else end)


def iter_chunks(file: File) -> Iterator[bytes]:
    """Yield the content of `file` in pieces of at most `CHUNK_BYTES`."""
    offset = 0
    while data := file.read(offset, CHUNK_BYTES):
        yield data
        offset += len(data)
        if len(data) < CHUNK_BYTES:
            return


def _copy_range(source: File, target: File, offset: int, end: int | None) -> int:
    """Copy `source` to `target` from `offset` up to `end`, if any, and return where it stopped."""
    while end is None or offset < end:
        data = source.read(offset, CHUNK_BYTES if end is None else min(CHUNK_BYTES, end - offset))
        if not data:
            break
        target.write(offset, data)
        offset += len(data)
    return offset


def copy_and_sync(target: File, source: File, mode: int) -> None:
    """Copy `source` to the new file `target`, set its `mode`, sync it and close it."""
    try:
        copy_content(source, target, source.stat().size)
        target.setattr(Attributes(mode))
        target.sync(False)
    finally:
        target.close()
