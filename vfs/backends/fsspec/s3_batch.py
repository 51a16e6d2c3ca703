"""`S3Batch`: what one diff or commit has learned about an S3 store, so that it asks only once."""

from contextvars import ContextVar
from threading import Lock
from typing import Any, Final, final

from vfs._util.paths import basename, dirname, include_ancestors
from vfs.backends.fsspec.store import DIRECTORY_ENTRY, StoreEntry
from vfs.constants import S_IFDIR


@final
class S3Batch:
    """A write-through cache for the thread that reviews changes, and for its worker threads.

    While `is_active`, lookups use the cache and writes are conditional on it. With `is_forced`,
    files are replaced whatever their version.
    """

    def __init__(self) -> None:
        self.is_active = True
        self.is_forced = False
        self.entries: Final[dict[str, StoreEntry | None]] = {}
        # Complete listings as they were first read. `entries` has the later changes.
        self.listings: Final[dict[str, dict[str, StoreEntry]]] = {}
        # These two are keyed by path and ETag.
        self.contents: Final[dict[tuple[str, str], bytes]] = {}
        self.headers: Final[dict[tuple[str, str], dict[str, Any]]] = {}
        # The headers for files that do not exist, by path: those of a move's source or of a
        # deleted file that a rollback restores.
        self.inherited_headers: Final[dict[str, dict[str, Any]]] = {}
        # New directories, which need no marker if an object is written below them.
        self.pending_directories: Final[set[str]] = set()
        self.marked_directories: Final[set[str]] = set()
        self.written_paths: Final[set[str]] = set()
        self.marker_lock: Final = Lock()

    def has_entry(self, path: str) -> bool:
        """Return whether `get_entry` knows `path`."""
        return path in self.entries or dirname(path) in self.listings or self._is_orphan(path)

    def get_entry(self, path: str) -> StoreEntry | None:
        """Return the cached entry at `path`, or None if it does not exist."""
        if path in self.entries:
            return self.entries[path]
        return self.listings.get(dirname(path), {}).get(basename(path))

    def add_directory(self, path: str) -> None:
        """Record the new directory `path`, whose marker is deferred."""
        self.entries[path] = DIRECTORY_ENTRY
        self.pending_directories.add(path)

    def list_unmarked_directories(self) -> list[str]:
        """Return the new directories that no other new entry implies."""
        parents = {dirname(path) for path in self.written_paths | self.pending_directories}
        return sorted(self.pending_directories - include_ancestors(parents))

    def clear_entries(self) -> None:
        """Forget all entries, and the directories that have not been written."""
        self.entries.clear()
        self.listings.clear()
        self.pending_directories.clear()
        self.written_paths.clear()

    def _is_orphan(self, path: str) -> bool:
        """Return whether the parent of `path` is known to be missing, a file or new."""
        parent = dirname(path)
        if not parent or (parent not in self.entries and dirname(parent) not in self.listings):
            return False
        entry = self.get_entry(parent)
        return entry is None or entry.file_type != S_IFDIR or parent in self.pending_directories


# The batches of the current thread, by the `id` of their store.
current_batches: Final[ContextVar[dict[int, S3Batch] | None]] = ContextVar(
    "current_batches", default=None
)
