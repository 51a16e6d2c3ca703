"""The `Git` backend: a read-only view of one commit, loaded lazily and without a checkout."""

import os
from errno import ENOENT, EROFS
from typing import Final, final

from mypy_extensions import i64

from vfs._util.paths import MAX_PATH_BYTES, basename, decode_path, dirname, join
from vfs.backends.git.objects import ObjectDatabase
from vfs.backends.git.repository import open_commit
from vfs.backends.git.stream import BLOCK_BYTES, InflateStream, make_corruption_error
from vfs.backends.git.trees import TreeEntry, TreeLoader
from vfs.constants import O_RDONLY, S_IFLNK, S_IFMT, S_IFREG
from vfs.core.backend import Backend, allocate_device_id
from vfs.core.context import fspath_str
from vfs.core.file import File
from vfs.core.permissions import NO_OVERRIDE, UNLIMITED, check_open, make_not_symlink_error
from vfs.core.stats import Stats
from vfs.core.types import ANCHOR_DIRECTORY, ANCHOR_OUTSIDE, Link, Listing
from vfs.errors import make_os_error


@final
class Git(Backend):
    """A read-only backend with the files of the commit `rev` in the repository `repo`.

    `repo` is the root directory of a checkout, a linked worktree or a bare repository. `rev` is
    resolved once, by the constructor, and objects are read on first use. The backend never writes
    to the repository, and runs none of its hooks or filters.
    """

    def __init__(self, repo: str | os.PathLike[str], rev: str = "HEAD") -> None:
        if not isinstance(rev, str):
            raise TypeError(f"rev must be a str, not {type(rev).__name__}")
        path = os.path.abspath(fspath_str(repo))
        database, commit = open_commit(path, rev)
        self._repository_path: Final = path
        self._database: Final = database
        self._commit: Final = commit
        self._commit_time_ns: Final[i64] = commit.time_ns
        self._tree_loader: Final = TreeLoader(database, commit.tree_id)
        self._device_id: Final = allocate_device_id()

    @property
    def commit(self) -> str:
        """The full hexadecimal hash of the commit."""
        return self._commit.object_id.hex()

    def lstat(self, path: str) -> Stats | None:
        return self.lstat_in(dirname(path), basename(path))

    def lstat_in(self, directory: str, name: str) -> Stats | None:
        entry = self._find_entry(directory, name)
        if entry is None:
            return None
        if entry.size < 0:
            entry.size = self._database.get_size(entry.object_id)
        time_ns = self._commit_time_ns
        return Stats(entry.mode, entry.size, entry.ino, 1, 0, 0, time_ns, time_ns, time_ns, time_ns)

    def scandir(self, path: str) -> Listing:
        tree = self._tree_loader.find_tree(path)
        if tree is None:
            raise make_os_error(ENOENT)
        return tree.get_listing()

    def readlink(self, path: str) -> Link:
        entry = self._require_entry(dirname(path), basename(path))
        if entry.mode & S_IFMT != S_IFLNK:
            raise make_not_symlink_error()
        if not 0 < self._database.get_size(entry.object_id) <= MAX_PATH_BYTES:
            raise make_corruption_error()
        target = decode_path(self._read_blob(entry, UNLIMITED))
        if "\0" in target:
            raise make_corruption_error()
        return Link(target, ANCHOR_OUTSIDE if target.startswith("/") else ANCHOR_DIRECTORY)

    def open(self, path: str, flags: i64, mode: int | None) -> File:
        stats = self.check_reading(path, flags)
        entry = self._require_entry(dirname(path), basename(path))
        return _BlobFile(self._database, entry.object_id, stats)

    def read_file(self, path: str, limit: int) -> bytes:
        return self.read_file_in(dirname(path), basename(path), limit)

    def read_file_in(self, directory: str, name: str, limit: int) -> bytes:
        entry = self._require_entry(directory, name)
        if entry.mode & S_IFMT != S_IFREG:
            check_open(join(directory, name), entry.mode, O_RDONLY, NO_OVERRIDE)
        return self._read_blob(entry, limit)

    def identity(self, path: str) -> tuple[int, int]:
        return self._device_id, self._require_entry(dirname(path), basename(path)).ino

    def make_unsupported_error(self) -> OSError:
        """Return an EROFS error, because a commit cannot be modified."""
        return make_os_error(EROFS)

    def close(self) -> None:
        """Release the packs and clear the caches. Later reads of objects raise EBADF."""
        self._database.close()
        self._tree_loader.clear_cache()

    def _find_entry(self, directory: str, name: str) -> TreeEntry | None:
        """Return the entry `name` in `directory`, or None. An empty `name` selects the root."""
        tree = self._tree_loader.find_tree(directory)
        if tree is None:
            return None
        return tree.entries.get(name) if name else self._tree_loader.root_entry

    def _require_entry(self, directory: str, name: str) -> TreeEntry:
        """Return the entry `name` in `directory`, or raise ENOENT."""
        entry = self._find_entry(directory, name)
        if entry is None:
            raise make_os_error(ENOENT)
        return entry

    def _read_blob(self, entry: TreeEntry, limit: int) -> bytes:
        """Return the content of `entry` and cache its size. Raise EFBIG above `limit` bytes."""
        data = self._database.read_blob(entry.object_id, limit)
        entry.size = len(data)
        return data

    def __repr__(self) -> str:
        return f"Git({self._repository_path!r}, {self.commit!r})"


@final
class _BlobFile(File):
    """An open file with the content of the blob `object_id` in `database`, and with `stats`.

    Nothing is inflated before the first read, so the caller can first reject the file by its size.
    """

    def __init__(self, database: ObjectDatabase, object_id: bytes, stats: Stats) -> None:
        self._database: Final = database
        self._object_id: Final = object_id
        self._stats: Final = stats
        self._data: bytes | InflateStream | None = None

    def read(self, offset: int, size: int) -> bytes:
        data = self._data
        if data is None:
            is_large = self._stats.size > BLOCK_BYTES
            stream = self._database.open_stream(self._object_id) if is_large else None
            data = self._data = stream or self._database.read_blob(self._object_id, UNLIMITED)
        return data[offset : offset + size] if isinstance(data, bytes) else data.read(offset, size)

    def stat(self) -> Stats:
        return self._stats.copy()

    def close(self) -> None:
        self._data = None

    def make_unsupported_error(self) -> OSError:
        """Return an EROFS error, because a blob cannot be modified."""
        return make_os_error(EROFS)
