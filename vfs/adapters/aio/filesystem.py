"""`AsyncFileSystem`, which runs a call inline if all mounts are in memory, or else in a thread.

Each method contains both branches, because a shared helper would double the latency of a call.
"""

from asyncio import to_thread
from collections.abc import AsyncIterator, Buffer
from functools import partial
from typing import Any, Literal, Self, overload

from vfs import Dirent, FileHandle, FileSystem, MountTable, Stats
from vfs.adapters.aio.streams import AsyncFileHandle, AsyncTextFile, OpenContextManager
from vfs.filesystem.filesystem import StrPath
from vfs.filesystem.streams import BinaryMode, TextMode


class AsyncFileSystem:
    """An asynchronous wrapper of `fs`. Each method behaves like that of `FileSystem`.

    Cancelling a call that runs in a thread does not stop it.
    """

    def __init__(self, fs: FileSystem) -> None:
        self.fs = fs
        self.mounts: MountTable = fs.mounts
        self.cwd: str = fs.cwd

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the filesystem and its open handles, as `FileSystem.close` does.

        This always runs in a thread, because a handle may belong to an unmounted backend.
        """
        await to_thread(self.fs.close)

    async def at(self, path: StrPath) -> AsyncFileSystem:
        """Return a view whose working directory is `path`."""
        call = self.fs.at
        return AsyncFileSystem(call(path) if self.mounts.in_memory else await to_thread(call, path))

    async def within(self, path: StrPath) -> AsyncFileSystem:
        """Return a view that is confined to the directory `path`."""
        call = self.fs.within
        return AsyncFileSystem(call(path) if self.mounts.in_memory else await to_thread(call, path))

    async def fork(self) -> AsyncFileSystem:
        """Return an independent copy of the filesystem."""
        fork = self.fs.fork
        return AsyncFileSystem(fork() if self.mounts.in_memory else await to_thread(fork))

    async def restore(self, checkpoint: AsyncFileSystem | FileSystem) -> None:
        """Roll the filesystem back to `checkpoint`, one of its forks."""
        fork = checkpoint.fs if isinstance(checkpoint, AsyncFileSystem) else checkpoint
        if self.mounts.in_memory:
            return self.fs.restore(fork)
        return await to_thread(self.fs.restore, fork)

    @overload
    def open(
        self,
        path: StrPath,
        mode: TextMode = ...,
        *,
        encoding: str | None = None,
        permissions: int | None = None,
    ) -> OpenContextManager[AsyncTextFile]: ...
    @overload
    def open(
        self,
        path: StrPath,
        mode: BinaryMode | int,
        *,
        encoding: None = None,
        permissions: int | None = None,
    ) -> OpenContextManager[AsyncFileHandle]: ...
    def open(
        self,
        path: StrPath,
        mode: str | int = "r",
        *,
        encoding: str | None = None,
        permissions: int | None = None,
    ) -> OpenContextManager[AsyncTextFile] | OpenContextManager[AsyncFileHandle]:
        """Open `path` in `mode`. Await the result, or use it in `async with`.

        `encoding` applies to a text mode, and `permissions` to a new file.
        """

        async def open_file() -> Any:
            """Open the file, and wrap it in the matching asynchronous class."""
            call = partial(self.fs.open, path, mode, encoding=encoding, permissions=permissions)
            is_inline = self.mounts.in_memory
            file = call() if is_inline else await to_thread(call)
            if isinstance(file, FileHandle):
                return AsyncFileHandle(file, is_inline)
            return AsyncTextFile(file, is_inline)

        return OpenContextManager(open_file)

    async def walk(self, path: StrPath) -> AsyncIterator[tuple[str, list[str], list[str]]]:
        """Yield `(directory, subdirectories, files)` for each directory at or below `path`."""
        iterator = self.fs.walk(path)
        while (
            item := next(iterator, None)
            if self.mounts.in_memory
            else await to_thread(next, iterator, None)
        ):
            yield item

    @overload
    async def read_file(
        self, path: StrPath, encoding: None = None, *, errors: str = ...
    ) -> bytes: ...
    @overload
    async def read_file(self, path: StrPath, encoding: str, *, errors: str = ...) -> str: ...
    async def read_file(
        self, path: StrPath, encoding: str | None = None, *, errors: str = "strict"
    ) -> bytes | str:
        """Return the content of `path`, as text if `encoding` is set, with the handler `errors`."""
        if self.mounts.in_memory:
            return self.fs.read_file(path, encoding, errors=errors)
        return await to_thread(lambda: self.fs.read_file(path, encoding, errors=errors))

    async def write_file(
        self,
        path: StrPath,
        data: str | Buffer,
        encoding: str | None = None,
        *,
        permissions: int | None = None,
        exclusive: bool = False,
    ) -> None:
        """Replace the content of `path` with `data`. See `FileSystem.write_file` for options."""
        if self.mounts.in_memory:
            return self.fs.write_file(
                path, data, encoding, permissions=permissions, exclusive=exclusive
            )
        return await to_thread(
            self.fs.write_file, path, data, encoding, permissions=permissions, exclusive=exclusive
        )

    async def append_file(
        self,
        path: StrPath,
        data: str | Buffer,
        encoding: str | None = None,
        *,
        permissions: int | None = None,
        exclusive: bool = False,
    ) -> None:
        """Append `data` to the file `path`. See `FileSystem.append_file` for options."""
        if self.mounts.in_memory:
            return self.fs.append_file(
                path, data, encoding, permissions=permissions, exclusive=exclusive
            )
        return await to_thread(
            self.fs.append_file, path, data, encoding, permissions=permissions, exclusive=exclusive
        )

    @overload
    async def readdir(
        self, path: StrPath, *, recursive: bool = False, with_file_types: Literal[False] = False
    ) -> list[str]: ...
    @overload
    async def readdir(
        self, path: StrPath, *, recursive: bool = False, with_file_types: Literal[True]
    ) -> list[Dirent]: ...
    @overload
    async def readdir(
        self, path: StrPath, *, recursive: bool = False, with_file_types: bool
    ) -> list[str] | list[Dirent]: ...
    async def readdir(
        self, path: StrPath, *, recursive: bool = False, with_file_types: bool = False
    ) -> list[str] | list[Dirent]:
        """List `path`, with descendants if `recursive`, as `Dirent`s if `with_file_types`."""
        if self.mounts.in_memory:
            return self.fs.readdir(path, recursive=recursive, with_file_types=with_file_types)
        return await to_thread(
            lambda: self.fs.readdir(path, recursive=recursive, with_file_types=with_file_types)
        )

    async def truncate(self, path: StrPath, length: int = 0) -> None:
        """Truncate or zero-extend the file `path` to `length` bytes."""
        if self.mounts.in_memory:
            return self.fs.truncate(path, length)
        return await to_thread(self.fs.truncate, path, length)

    async def copy_file(
        self, source: StrPath, destination: StrPath, *, exclusive: bool = False
    ) -> None:
        """Copy the file `source` to `destination`, which must not exist if `exclusive`."""
        if self.mounts.in_memory:
            return self.fs.copy_file(source, destination, exclusive=exclusive)
        return await to_thread(self.fs.copy_file, source, destination, exclusive=exclusive)

    async def stat(self, path: StrPath) -> Stats:
        """Return the `Stats` of `path`, following a final symlink."""
        if self.mounts.in_memory:
            return self.fs.stat(path)
        return await to_thread(self.fs.stat, path)

    async def lstat(self, path: StrPath) -> Stats:
        """Return the `Stats` of `path`, without following a final symlink."""
        if self.mounts.in_memory:
            return self.fs.lstat(path)
        return await to_thread(self.fs.lstat, path)

    async def exists(self, path: StrPath) -> bool:
        """Return whether `path` exists, following symlinks."""
        if self.mounts.in_memory:
            return self.fs.exists(path)
        return await to_thread(self.fs.exists, path)

    async def access(self, path: StrPath, mode: int = 0) -> bool:
        """Return whether `path` exists and permits the `R_OK`, `W_OK` and `X_OK` in `mode`."""
        if self.mounts.in_memory:
            return self.fs.access(path, mode)
        return await to_thread(self.fs.access, path, mode)

    async def chmod(self, path: StrPath, mode: int) -> None:
        """Set the permission bits of `path` to `mode`."""
        if self.mounts.in_memory:
            return self.fs.chmod(path, mode)
        return await to_thread(self.fs.chmod, path, mode)

    async def chown(self, path: StrPath, uid: int, gid: int) -> None:
        """Set the owner of `path` to `uid` and `gid`, following a final symlink."""
        if self.mounts.in_memory:
            return self.fs.chown(path, uid, gid)
        return await to_thread(self.fs.chown, path, uid, gid)

    async def lchown(self, path: StrPath, uid: int, gid: int) -> None:
        """Set the owner of `path` to `uid` and `gid`, without following a final symlink."""
        if self.mounts.in_memory:
            return self.fs.lchown(path, uid, gid)
        return await to_thread(self.fs.lchown, path, uid, gid)

    async def mkdir(
        self, path: StrPath, *, recursive: bool = False, mode: int | None = None
    ) -> str:
        """Create the directory `path` with `mode`, and its missing ancestors if `recursive`."""
        if self.mounts.in_memory:
            return self.fs.mkdir(path, recursive=recursive, mode=mode)
        return await to_thread(self.fs.mkdir, path, recursive=recursive, mode=mode)

    async def mkdtemp(self, prefix: StrPath) -> str:
        """Create a directory named `prefix` plus a random suffix, and return its path."""
        if self.mounts.in_memory:
            return self.fs.mkdtemp(prefix)
        return await to_thread(self.fs.mkdtemp, prefix)

    async def rm(self, path: StrPath, *, recursive: bool = False, force: bool = False) -> None:
        """Remove `path`, with its descendants if `recursive`. `force` ignores a missing path."""
        if self.mounts.in_memory:
            return self.fs.rm(path, recursive=recursive, force=force)
        return await to_thread(self.fs.rm, path, recursive=recursive, force=force)

    async def rmdir(self, path: StrPath) -> None:
        """Remove the empty directory `path`."""
        if self.mounts.in_memory:
            return self.fs.rmdir(path)
        return await to_thread(self.fs.rmdir, path)

    async def unlink(self, path: StrPath) -> None:
        """Remove the file or symlink `path`."""
        if self.mounts.in_memory:
            return self.fs.unlink(path)
        return await to_thread(self.fs.unlink, path)

    async def rename(self, old: StrPath, new: StrPath, *, exclusive: bool = False) -> None:
        """Rename `old` to `new`, which must not exist if `exclusive` is true."""
        if self.mounts.in_memory:
            return self.fs.rename(old, new, exclusive=exclusive)
        return await to_thread(self.fs.rename, old, new, exclusive=exclusive)

    async def symlink(self, target: StrPath, path: StrPath) -> None:
        """Create a symlink at `path` that points to `target`."""
        if self.mounts.in_memory:
            return self.fs.symlink(target, path)
        return await to_thread(self.fs.symlink, target, path)

    async def readlink(self, path: StrPath) -> str:
        """Return the target of the symlink `path`."""
        if self.mounts.in_memory:
            return self.fs.readlink(path)
        return await to_thread(self.fs.readlink, path)
