"""`StoreSession`: the interface through which a diff or a commit reduces requests to a store."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Final, final

from vfs._util.paths import dirname, include_ancestors
from vfs.backends.fsspec.backend import Fsspec
from vfs.backends.fsspec.s3 import S3Store
from vfs.backends.fsspec.s3_batch import S3Batch, current_batches
from vfs.backends.fsspec.s3_client import MAX_CONCURRENCY, call_concurrently
from vfs.constants import S_IFDIR, S_IFREG

_MAX_CONCURRENT_FILE_BYTES: Final = 8 << 20
_MAX_PREFETCHED_BYTES: Final = 256 << 20
# A listing is abandoned for single lookups once it has needed a page for this many paths.
_PATHS_PER_PAGE: Final = 20


@final
class StoreSession:
    """The current thread's use of `backend` for the changes at `paths`, until `stack` closes.

    On S3 it lists and downloads in advance, and runs calls concurrently. A file may be part of
    those if it has at most `max_concurrent_file_bytes`.
    """

    def __init__(self, backend: Fsspec, paths: Iterable[str], stack: ExitStack) -> None:
        store = backend._store
        self.backend: Final = backend
        self.max_concurrent_file_bytes: Final = min(
            _MAX_CONCURRENT_FILE_BYTES, backend._inode_table.max_buffer_bytes // MAX_CONCURRENCY
        )
        self._store: Final = store
        self._locks: Final = backend._locks
        self._stack: Final = stack
        self._s3: Final = store if isinstance(store, S3Store) else None
        batches = current_batches.get() or {}
        self._batch: Final = batches.get(id(store)) or S3Batch()
        if self._s3 is not None:
            token = current_batches.set(batches | {id(store): self._batch})
            stack.callback(current_batches.reset, token)
            # A call that needs what could not be fetched repeats the request, and names its path.
            with suppress(OSError):
                paths = list(paths)
                self._load_entries(self._s3, paths)
                self._load_contents(self._s3, paths)

    def can_store_empty_directories(self) -> bool:
        """Return whether the store keeps a directory that has no file below it."""
        with self._locks.lock_paths():
            return self._store.can_store_empty_directories()

    def suspend_cache(self) -> None:
        """Send the thread's calls to the store itself, until `begin_writes`."""
        self._batch.is_active = False

    def begin_writes(self, paths: list[str], is_forced: bool) -> None:
        """Look up `paths` again. Changing one then fails with ESTALE if it differs from that.

        `is_forced` disables the condition.
        """
        with self._locks.lock_paths():
            self._store.imply_directories(self._stack)
        if self._s3 is not None:
            self._batch.is_active, self._batch.is_forced = True, is_forced
            self._batch.clear_entries()
            self._load_entries(self._s3, paths)

    def end_writes(self) -> None:
        """Write the markers of the new directories that are still empty."""
        if self._s3 is not None:
            paths = self._batch.list_unmarked_directories()
            self.run_calls([partial(self._s3.write_marker, path) for path in paths])
            self._batch.pending_directories.clear()

    def inherit_metadata(self, path: str, source: str) -> None:
        """Give a new file at `path` the headers and tags of the file `source`, if it exists."""
        entry = None if self._s3 is None else self._s3.find_entry(source)
        if self._s3 is not None and entry is not None and entry.file_type == S_IFREG:
            self._batch.inherited_headers[path] = self._s3.read_headers(source, entry)

    def run_calls(self, calls: list[Callable[[], Any]]) -> list[Any]:
        """Return the results of `calls`, which run concurrently if the store allows it."""
        return call_concurrently(calls, 1 if self._s3 is None else MAX_CONCURRENCY)

    def _load_entries(self, store: S3Store, paths: list[str]) -> None:
        """Cache the entries of `store` at `paths` and at their ancestors, one depth at a time."""
        batch = self._batch
        levels: dict[int, dict[str, list[str]]] = {}
        for path in include_ancestors(set(paths)):
            if path and store.is_valid_path(path):
                levels.setdefault(path.count("/"), {}).setdefault(dirname(path), []).append(path)
        for depth in sorted(levels):
            groups = levels[depth]
            self.run_calls([partial(self._load_listing, store, *item) for item in groups.items()])
            unknown_paths = [
                path for group in groups.values() for path in group if not batch.has_entry(path)
            ]
            self.run_calls([partial(store.stat_entry, path) for path in unknown_paths])

    def _load_listing(self, store: S3Store, directory: str, paths: list[str]) -> None:
        """Cache the listing of `directory` in `store`, if that is cheaper than finding `paths`."""
        batch = self._batch
        entry = store.find_entry(directory)
        if entry is None or entry.file_type != S_IFDIR:
            batch.listings[directory] = {}
        elif directory not in batch.listings:
            listing = store.list_directory(directory, 1 + len(paths) // _PATHS_PER_PAGE)
            if listing is not None:
                batch.listings[directory] = listing

    def _load_contents(self, store: S3Store, paths: list[str]) -> None:
        """Cache the content and the headers of the small files at `paths` in `store`."""
        calls: list[Callable[[], Any]] = []
        remaining_bytes = _MAX_PREFETCHED_BYTES
        for path in paths:
            entry = store.find_entry(path)
            if (
                entry is not None
                and entry.file_type == S_IFREG
                and entry.size <= min(remaining_bytes, _MAX_CONCURRENT_FILE_BYTES)
            ):
                remaining_bytes -= entry.size
                calls.append(partial(store.cache_object, self._batch, path, entry))
        if len(calls) > 1:
            store.metadata.detect_acl_support()
        self.run_calls(calls)
