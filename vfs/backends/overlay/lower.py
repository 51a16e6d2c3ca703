"""Reading entries that only the lower has, and recording their baselines. Callers hold the lock.

A read goes directly to the lower. The merged view is checked only if that raises, since an upper
directory may cover the ancestor that caused the error.
"""

from typing import Final, final

from mypy_extensions import i64

from vfs.backends.overlay.state import OverlayState, require_stats
from vfs.constants import O_RDONLY, S_IRUSR
from vfs.core.backend import Backend
from vfs.core.file import File
from vfs.core.observation import are_reads_unobserved
from vfs.core.permissions import NO_OVERRIDE, check_directory, check_open
from vfs.core.stats import Stats
from vfs.core.types import Link, Listing

_UNCACHED: Final = -1


@final
class LowerView:
    """Reads `lower` with the caller's `override_bits`, at paths that the upper of `state` lacks."""

    def __init__(self, lower: Backend, state: OverlayState, override_bits: i64) -> None:
        self._lower: Final = lower
        self._state: Final = state
        self._override_bits: Final = override_bits

    def lstat(self, path: str) -> Stats | None:
        """Return the lower's unmapped `Stats` of `path`, or None if it is missing or whited out."""
        return self._state.lstat_lower(self._lower, path, self._override_bits)

    def scandir(self, path: str) -> Listing:
        """Return the visible entries of the directory `path`."""
        state = self._state
        if not state.is_whiteout(path):
            try:
                return state.exclude_whiteouts(path, self._lower.scandir(path))
            except OSError:
                pass  # retry below with the checks of the merged view
        check_directory(path, require_stats(self.lstat(path)).mode, S_IRUSR, self._override_bits)
        return state.list_merged_directory(path)

    def readlink(self, path: str) -> Link:
        """Return the symlink at `path`, and record its baseline."""
        symlink = None
        version = self._get_cache_version()
        if not self._state.is_whiteout(path):
            try:
                symlink = self._lower.readlink(path)
            except OSError:
                pass  # retry below with the checks of the merged view
        if symlink is None:
            version = _UNCACHED
            require_stats(self.lstat(path))
            symlink = self._state.lower.readlink(path)
        self._record_read(path, symlink, version)
        return symlink

    def read_file(self, path: str, limit: int) -> bytes:
        """Return the content of `path`, of at most `limit` bytes, and record its baseline."""
        data = None
        version = self._get_cache_version()
        if not self._state.is_whiteout(path):
            try:
                data = self._lower.read_file(path, limit)
            except OSError:
                pass  # retry below with the checks of the merged view
        if data is None:
            version = _UNCACHED
            data = self._get_lower_for_open(path, O_RDONLY).read_file(path, limit)
        self._record_read(path, data, version)
        return data

    def open(self, path: str, flags: i64) -> tuple[File, Stats]:
        """Open `path` with read-only `flags`. Return the file and the lower's unmapped `Stats`."""
        file = None
        version = self._get_cache_version()
        if flags == O_RDONLY and not self._state.is_whiteout(path):
            try:
                file = self._lower.open(path, O_RDONLY, None)
            except OSError:
                pass  # retry below with the checks of the merged view
        if file is None:
            version = _UNCACHED
            file = self._get_lower_for_open(path, flags).open(path, O_RDONLY, None)
        try:
            self._record_read(path, file, version)
            return file, file.stat()
        except BaseException:
            file.close()
            raise

    def _get_lower_for_open(self, path: str, flags: i64) -> Backend:
        """Return the privileged lower, after checking `path` and `flags` in the merged view."""
        stats = self.lstat(path)
        if stats is None and not self._state.is_reserved(path):
            self._record_read(path, None, _UNCACHED)
        check_open(path, require_stats(stats).mode, flags, self._override_bits)
        return self._state.lower

    def _get_cache_version(self) -> i64:
        """Return the `content_version` of the lower's cache, or `_UNCACHED` if there is none."""
        cache = self._state.cache
        return _UNCACHED if cache is None else cache.content_version

    def _record_read(self, path: str, content: bytes | Link | File | None, version: i64) -> None:
        """Record the `content` at `path` as its baseline, if the guest itself has read it.

        `version` is that of the cache before the read, or `_UNCACHED` if the read bypassed it.
        """
        state = self._state
        versions = state.metadata.read_versions
        if version != _UNCACHED and versions.get(path) == self._get_cache_version():
            return  # The cache has returned the same content as last time.
        if self._override_bits == NO_OVERRIDE and not are_reads_unobserved():
            state.baselines.record_read(path, content)
            if version != _UNCACHED:
                versions[path] = version
