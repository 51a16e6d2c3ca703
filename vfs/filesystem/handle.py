"""`FileHandle` and `TextStream`. Not compiled, because mypyc cannot subclass `io` classes."""

import io
from collections.abc import Buffer
from operator import index
from typing import overload

from vfs.core.permissions import make_file_too_large_error
from vfs.core.stats import Stats
from vfs.core.types import Attributes
from vfs.errors import raise_typed
from vfs.filesystem import arguments
from vfs.filesystem.file_description import FileDescription


class FileHandle(io.BufferedIOBase):
    """An open binary file, as returned by `FileSystem.open`.

    It wraps the open file `description`, and `mode` is its mode string. Writes are unbuffered, and
    only iteration over lines reads ahead. The handle refers to the file, not to its path, so it
    stays valid after rename, unlink and copy-up.
    """

    def __init__(self, description: FileDescription, mode: str) -> None:
        self._description = description
        self.mode = mode
        self.name = description.path

    @property
    def fd(self) -> int:
        """The descriptor in the handle's filesystem, from 3. It is not a host descriptor."""
        return self._description.fd

    @property
    def closed(self) -> bool:
        """Whether the handle, or the filesystem that opened it, has been closed."""
        return self._description.closed

    def close(self) -> None:
        """Close the handle. Closing it again does nothing."""
        self._description.close()

    def flush(self) -> None:
        """Check that the handle is open. There is nothing to flush, as writes are unbuffered."""
        self._description.check_access(True)

    def readable(self) -> bool:
        """Return whether the handle was opened for reading."""
        self._description.check_access(True)
        return self._description.readable

    def writable(self) -> bool:
        """Return whether the handle was opened for writing."""
        self._description.check_access(True)
        return self._description.writable

    def seekable(self) -> bool:
        """Return True, because every open handle is seekable."""
        self._description.check_access(True)
        return True

    def read(self, size: int | None = -1, /) -> bytes:
        """Read up to `size` bytes from the position, or to the end if it is negative or None."""
        return self._description.read(-1 if size is None else index(size))

    def read1(self, size: int = -1, /) -> bytes:
        """Read up to `size` bytes, exactly as `read` does."""
        return self.read(size)

    def readline(self, size: int | None = -1, /) -> bytes:
        """Read one line, of at most `size` bytes unless `size` is negative or None."""
        return self._description.readline(-1 if size is None else index(size))

    def __next__(self) -> bytes:
        line = self._description.read_next_line()
        if not line:
            raise StopIteration
        return line

    def write(self, data: Buffer, /) -> int:
        """Write all of `data` at the position, or at the end in append mode; return its size."""
        return self._description.write(data)

    def seek(self, offset: int, whence: int = 0, /) -> int:
        """Set the position to `offset` relative to `whence`, and return the new position."""
        return self._description.seek(index(offset), index(whence))

    def tell(self) -> int:
        """Return the current position."""
        return self._description.seek(0, 1)

    def truncate(self, size: int | None = None, /) -> int:
        """Truncate or zero-extend the file to `size` (default: the position); return the size."""
        return self._description.truncate(self.tell() if size is None else size)

    def pread(self, size: int, offset: int) -> bytes:
        """Read up to `size` bytes at `offset`, without changing the position."""
        if index(size) < 0:
            raise ValueError(f"size must be non-negative, not {size}")
        return self._description.read_at(
            arguments.validate_file_size(offset, "offset", self.name), index(size)
        )

    def pwrite(self, data: Buffer, offset: int) -> int:
        """Write `data` at `offset`, or at the end in append mode, and return its size.

        The position is unchanged.
        """
        content = arguments.to_bytes(data)
        self._description.write_at(
            arguments.validate_file_size(offset, "offset", self.name), content
        )
        return len(content)

    @overload
    def read_file(self, encoding: None = None, *, errors: str = "strict") -> bytes: ...
    @overload
    def read_file(self, encoding: str, *, errors: str = "strict") -> str: ...
    def read_file(self, encoding: str | None = None, *, errors: str = "strict") -> bytes | str:
        """Read from the position to the end: bytes, or text if `encoding` is given.

        `errors` is the decoding error handler.
        """
        if encoding is None:
            return self.read()
        codec_name = arguments.validate_decoding(encoding, errors)
        return arguments.decode_content(self.read(), codec_name, errors)

    def write_file(self, data: str | Buffer, encoding: str | None = None) -> None:
        """Write `data` at the position. A string is encoded with `encoding` (default UTF-8)."""
        self.write(arguments.encode_content(data, encoding))

    def stat(self) -> Stats:
        """Return the file's `Stats`. `nlink` is 0 if the file has been removed."""
        return self._description.stat()

    def chmod(self, mode: int) -> None:
        """Set the file's permission bits to `mode`."""
        self._description.setattr(Attributes(arguments.parse_permission_bits(mode)))

    def chown(self, uid: int, gid: int) -> None:
        """Set the file's owner to `uid` and its group to `gid`. An ID of -1 is left unchanged."""
        self._description.setattr(arguments.make_owner_attributes(uid, gid))

    def sync(self) -> None:
        """Flush the content and the metadata to durable storage, if the backend has any."""
        self._description.sync(False)

    def datasync(self) -> None:
        """Flush the content, but not the metadata, to durable storage, if the backend has any."""
        self._description.sync(True)

    def __repr__(self) -> str:
        return f"<FileHandle fd={self.fd} name={self.name!r} mode={self.mode!r}>"


class TextStream(io.TextIOWrapper):
    """A text stream in `encoding` over `handle`, with lines limited to `max_read_bytes`.

    The limit is enforced here because one line is assembled from many reads of `handle`.
    """

    def __init__(self, handle: FileHandle, encoding: str, max_read_bytes: int) -> None:
        # With `write_through`, a finalizer has nothing to flush and `close` loses no data.
        super().__init__(handle, encoding, newline="", write_through=True)
        self._max_read_bytes = max_read_bytes

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        """Read one line, of at most `size` characters unless `size` is negative.

        Raise `QuotaExceededError` if the line exceeds the limit. The position is then inside it.
        """
        limit, size = self._max_read_bytes, index(size)
        line = io.TextIOWrapper.readline(self, size if 0 <= size <= limit else limit + 1)
        if len(line) > limit:
            raise_typed(make_file_too_large_error("max_read_bytes", limit), self.name)
        return line
