"""An asyncio adapter for `FileSystem`."""

from vfs.adapters.aio.filesystem import AsyncFileSystem
from vfs.adapters.aio.streams import AsyncFileHandle, AsyncTextFile

__all__ = ["AsyncFileHandle", "AsyncFileSystem", "AsyncTextFile"]
