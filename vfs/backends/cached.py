"""The `Cached` backend, a read-only view that keeps what it has read in memory."""

import os
from typing import Final, final

from librt.threading import Lock
from mypy_extensions import i64

from vfs._util.paths import dirname, is_within
from vfs.backends.readonly import ReadOnly
from vfs.constants import O_RDONLY
from vfs.core.backend import Backend, Forks
from vfs.core.context import normalize_paths
from vfs.core.file import BytesFile, File
from vfs.core.permissions import UNLIMITED, validate_integer
from vfs.core.stats import Stats
from vfs.core.types import Link, Listing, get_time_ns

# The approximate memory of an entry with its `Stats`, and of one name in a listing.
_ENTRY_BYTES: Final = 500
_NAME_BYTES: Final = 80
# A larger file would evict too much. It is read from the inner backend each time.
_MAX_FILE_FRACTION: Final = 8


@final
class _CacheEntry:
    """What is known about one path. `stats` is None if it is missing or `has_stats` is false."""

    def __init__(self) -> None:
        self.has_stats = False
        self.stats: Stats | None = None
        self.listing: Listing | None = None
        self.link: Link | None = None
        self.content: bytes | None = None
        self.byte_count = 0


@final
class Cached(ReadOnly):
    """A read-only view of `inner`, which the caller declares unchanging.

    Metadata, listings, misses and content are kept in about `max_bytes` of memory, which forks
    share. A commit of an `Overlay` on it checks and writes `inner` itself.
    """

    def __init__(self, inner: Backend, *, max_bytes: int = 268_435_456) -> None:
        super().__init__(inner)
        self._max_bytes: Final = validate_integer(max_bytes, "max_bytes", 0, UNLIMITED)
        self._entries: dict[str, _CacheEntry] = {}
        self._byte_count = 0
        # A result is stored only if no invalidation happened while it was read.
        self._generation: i64 = 0
        # While this stays the same, all reads of one file or symlink return the same content.
        self.content_version: i64 = 0
        self._lock: Final = Lock()
        # No cached value is older than this.
        self.start_time_ns = get_time_ns()

    def invalidate(self, path: str | os.PathLike[str] | None = None) -> None:
        """Drop what is cached at and below `path`, and for its ancestors. None drops everything.

        `path` is relative to the root of this backend.
        """
        root = "" if path is None else normalize_paths([path]).pop()
        with self._lock:
            self._generation += 1
            self.content_version += 1
            if not root:
                self._entries, self._byte_count, self.start_time_ns = {}, 0, get_time_ns()
                return
            stale_paths = [each for each in self._entries if is_within(each, root)]
            while root:
                root = dirname(root)
                stale_paths.append(root)
            for stale_path in stale_paths:
                self._evict_entry(stale_path)

    def lstat(self, path: str) -> Stats | None:
        entry = self._entries.get(path)
        if entry is not None and entry.has_stats:
            stats = entry.stats
        else:
            generation = self._generation
            stats = self._inner.lstat(path)
            with self._lock:
                entry = self._reserve_entry(path, 0, generation)
                entry.stats, entry.has_stats = stats, True
        return None if stats is None else stats.copy()

    def scandir(self, path: str) -> Listing:
        entry = self._entries.get(path)
        listing = None if entry is None else entry.listing
        if listing is None:
            generation = self._generation
            listing = self._inner.scandir(path)
            byte_count = sum([_NAME_BYTES + len(name) for name in listing.names])
            with self._lock:
                self._reserve_entry(path, byte_count, generation).listing = listing
        return listing

    def readlink(self, path: str) -> Link:
        entry = self._entries.get(path)
        link = None if entry is None else entry.link
        if link is None:
            generation = self._generation
            link = self._inner.readlink(path)
            with self._lock:
                entry = self._reserve_entry(path, len(link.text), generation)
                if entry.link is not None:
                    self.content_version += 1
                entry.link = link
        return link

    def read_file(self, path: str, limit: int) -> bytes:
        entry = self._entries.get(path)
        content = None if entry is None else entry.content
        if content is None or len(content) > limit:
            generation = self._generation
            content = self._inner.read_file(path, limit)
            with self._lock:
                entry = self._reserve_entry(path, len(content), generation)
                if entry.content is not None:
                    self.content_version += 1
                entry.content = content
                if entry.stats is None or entry.stats.size != len(content):
                    entry.has_stats = False
        return content

    def open(self, path: str, flags: i64, mode: int | None) -> File:
        max_file_bytes = self._max_bytes // _MAX_FILE_FRACTION
        stats = self.lstat_or_none(path) if flags == O_RDONLY else None
        if stats is not None and stats.is_file() and stats.size <= max_file_bytes:
            content = self.read_file(path, max_file_bytes)
            stats.size = len(content)
            return BytesFile(content, stats)
        file = super().open(path, flags, mode)
        with self._lock:
            self.content_version += 1
        return file

    def forked(self, forks: Forks, read_only: bool) -> Backend:
        inner = forks.get_or_fork(self._inner, True)
        return self if inner is self._inner else Cached(inner, max_bytes=self._max_bytes)

    def apply_restore(self, snapshot: Backend) -> None:
        self.invalidate()

    def __repr__(self) -> str:
        return f"Cached({self._inner!r})"

    def _reserve_entry(self, path: str, byte_count: int, generation: i64) -> _CacheEntry:
        """Return the entry of `path`, with room for `byte_count` more bytes. Hold the lock.

        The entry is not stored if it is too large, or if `generation` is no longer current.
        """
        byte_count += 0 if path in self._entries else _ENTRY_BYTES + len(path)
        if generation != self._generation or byte_count > self._max_bytes // _MAX_FILE_FRACTION:
            self.content_version += 1
            return _CacheEntry()
        entry = self._entries.setdefault(path, _CacheEntry())
        entry.byte_count += byte_count
        self._byte_count += byte_count
        if self._byte_count > self._max_bytes:  # Evict the oldest half at once, in linear time.
            self.content_version += 1
            for old_path in list(self._entries):
                if self._byte_count > self._max_bytes // 2:
                    self._evict_entry(old_path)
        return entry

    def _evict_entry(self, path: str) -> None:
        """Remove the entry of `path`, if there is one. Hold the lock."""
        entry = self._entries.pop(path, None)
        if entry is not None:
            self._byte_count -= entry.byte_count
