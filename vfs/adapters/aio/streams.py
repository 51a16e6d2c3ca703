"""Asynchronous wrappers of open files."""

import io
from asyncio import to_thread
from collections.abc import Awaitable, Buffer, Callable, Generator
from threading import Lock
from typing import IO, Any, Self, overload

from vfs import FileHandle, Stats


class _AsyncStream[DataT: (bytes, str)]:
    """An asynchronous wrapper of the open file `file`. Iterating over it yields lines.

    Methods run on the event loop's thread if `is_inline`, and otherwise in a worker thread.
    """

    def __init__(self, file: Any, is_inline: bool) -> None:
        self.file = file
        self._typed_file: IO[DataT] = file
        self._is_inline = is_inline
        self._lock = Lock()  # A text stream is not thread-safe.

    @property
    def closed(self) -> bool:
        """Whether the file has been closed."""
        return bool(self.file.closed)

    async def read(self, size: int = -1) -> DataT:
        """Read up to `size` bytes or characters, or to the end of the file if `size` is -1."""
        return await self._run_method(self._typed_file.read, size)

    async def readline(self, size: int = -1) -> DataT:
        """Read one line, of at most `size` bytes or characters unless `size` is -1."""
        return await self._run_method(self._typed_file.readline, size)

    async def seek(self, offset: int, whence: int = 0) -> int:
        """Set the file position to `offset` relative to `whence`, and return the new position."""
        return await self._run_method(self._typed_file.seek, offset, whence)

    async def tell(self) -> int:
        """Return the file position."""
        return await self._run_method(self._typed_file.tell)

    async def truncate(self, size: int | None = None) -> int:
        """Truncate or zero-extend the file to `size` bytes, by default to the file position."""
        return await self._run_method(self._typed_file.truncate, size)

    async def flush(self) -> None:
        """Flush the file. This has no effect, because writes are not buffered."""
        self.file.flush()

    async def close(self) -> None:
        """Close the file."""
        await self._run_method(self.file.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> DataT:
        if line := await self.readline():
            return line
        raise StopAsyncIteration

    async def _run_method[T](self, method: Callable[..., T], *arguments: object) -> T:
        """Return `method(*arguments)`, called inline or in a worker thread."""
        if self._is_inline:
            return method(*arguments)

        def call_with_lock() -> T:
            """Call `method` while holding the stream's lock."""
            with self._lock:
                return method(*arguments)

        return await to_thread(call_with_lock)


class AsyncTextFile(_AsyncStream[str]):
    """The file that `AsyncFileSystem.open` returns for a text mode."""

    file: io.TextIOWrapper

    async def write(self, text: str) -> int:
        """Write all of `text`, and return the number of characters."""
        return await self._run_method(self.file.write, text)


class AsyncFileHandle(_AsyncStream[bytes]):
    """The file that `AsyncFileSystem.open` returns for a binary mode. It wraps a `FileHandle`."""

    file: FileHandle

    @property
    def fd(self) -> int:
        """The virtual file descriptor."""
        return self.file.fd

    @overload
    async def read_file(self, encoding: None = None, *, errors: str = ...) -> bytes: ...
    @overload
    async def read_file(self, encoding: str, *, errors: str = ...) -> str: ...
    async def read_file(
        self, encoding: str | None = None, *, errors: str = "strict"
    ) -> bytes | str:
        """Read to the end of the file, as text if `encoding` is set, with the handler `errors`."""
        return await self._run_method(lambda: self.file.read_file(encoding, errors=errors))

    async def write(self, data: Buffer) -> int:
        """Write `data` at the file position, and return the number of bytes."""
        return await self._run_method(self.file.write, data)

    async def write_file(self, data: str | Buffer, encoding: str | None = None) -> None:
        """Write `data` at the file position. Text is encoded with `encoding`, by default UTF-8."""
        return await self._run_method(self.file.write_file, data, encoding)

    async def pread(self, size: int, offset: int) -> bytes:
        """Read up to `size` bytes at `offset`, without changing the file position."""
        return await self._run_method(self.file.pread, size, offset)

    async def pwrite(self, data: Buffer, offset: int) -> int:
        """Write `data` at `offset` without changing the file position. Return the byte count."""
        return await self._run_method(self.file.pwrite, data, offset)

    async def stat(self) -> Stats:
        """Return the `Stats` of the file."""
        return await self._run_method(self.file.stat)

    async def chmod(self, mode: int) -> None:
        """Set the file's permission bits to `mode`."""
        return await self._run_method(self.file.chmod, mode)

    async def chown(self, uid: int, gid: int) -> None:
        """Set the file's owner to `uid` and `gid`."""
        return await self._run_method(self.file.chown, uid, gid)

    async def sync(self) -> None:
        """Flush the file's content and metadata to storage."""
        return await self._run_method(self.file.sync)

    async def datasync(self) -> None:
        """Flush the file's content to storage."""
        return await self._run_method(self.file.datasync)


class OpenContextManager[StreamT: _AsyncStream[Any]]:
    """An awaitable that calls `open_file`. In `async with`, it also closes the file on exit."""

    def __init__(self, open_file: Callable[[], Awaitable[StreamT]]) -> None:
        self._open_file = open_file

    def __await__(self) -> Generator[Any, None, StreamT]:
        return self._open_file().__await__()

    async def __aenter__(self) -> StreamT:
        self._stream = await self._open_file()
        return self._stream

    async def __aexit__(self, *exception_info: object) -> None:
        await self._stream.close()
