"""The open file of the `Memory` backend."""

from errno import EBADF
from typing import Final, cast, final

from mypy_extensions import i64

from vfs.backends.memory.inodes import FileInode
from vfs.backends.memory.store import InodeReference, MemoryStore
from vfs.core.file import File
from vfs.core.stats import Stats
from vfs.core.types import Attributes
from vfs.errors import make_os_error


@final
class MemoryFile(File):
    """An open file in `store`, whose inode `reference` keeps allocated.

    It stores the inode index instead of the inode, because the store replaces an inode with a copy
    on the first write after a fork.
    """

    def __init__(self, store: MemoryStore, reference: InodeReference) -> None:
        self._store: Final = store
        self._reference: Final = reference

    def read(self, offset: int, size: int) -> bytes:
        with self._store.lock:
            return cast(FileInode, self._store.table.get_inode(self._get_index())).read(
                offset, size
            )

    def stat(self) -> Stats:
        store = self._store
        with store.lock:
            stats = store.stat(self._get_index())
            if store.is_unlinked(self._reference.inode_index):
                stats.nlink = 0
            return stats

    def write(self, offset: int, data: bytes) -> None:
        with self._store.lock:
            self._store.write(self._get_index(), offset, data)

    def append(self, data: bytes) -> int:
        store = self._store
        with store.lock:
            inode_index = self._get_index()
            size = store.table.get_inode(inode_index).size
            store.write(inode_index, size, data)
            return size + len(data)

    def truncate(self, size: int) -> None:
        with self._store.lock:
            self._store.truncate(self._get_index(), size)

    def setattr(self, attributes: Attributes) -> None:
        with self._store.lock:
            self._store.setattr(self._get_index(), attributes)

    def close(self) -> None:
        self._store.close_reference(self._reference)

    def _get_index(self) -> i64:
        """Return the inode index, or raise EBADF if the file is closed. Requires the lock."""
        self._store.free_closed_inodes()
        # After `close`, another file may reuse the inode index.
        if self._reference.is_closed:
            raise make_os_error(EBADF)
        return self._reference.inode_index
