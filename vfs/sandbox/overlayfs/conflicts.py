"""Keep both versions of an entry that Python and a program changed between two exchanges."""

import os
from errno import EPERM
from itertools import count
from stat import S_IFMT, S_IMODE

from vfs._util.merge import merge_cleanly
from vfs._util.paths import dirname, include_ancestors, make_conflict_path
from vfs.backends.overlay.fingerprints import hash_file
from vfs.backends.overlay.metadata import MAX_BASELINE_FILE_BYTES
from vfs.core.stats import Stats
from vfs.errors import escape_unprintable, make_os_error
from vfs.filesystem.filesystem import FileSystem
from vfs.sandbox.overlayfs.content import copy_sparse_file
from vfs.sandbox.overlayfs.replaced_files import ReplacedFile, get_version
from vfs.sandbox.overlayfs.source import SourceTree, get_stats_signature


class ConflictResolver:
    """Resolves conflicts in the mount `live` of the privileged `fs`.

    `bases` has each path that Python may have changed before `snapshot` was taken, with the earlier
    snapshot that programs got it from. `notices` gets a message for each conflict.
    """

    def __init__(
        self, fs: FileSystem, live: SourceTree, snapshot: SourceTree, bases: dict[str, SourceTree]
    ) -> None:
        self.notices: list[str] = []
        self._fs, self._live, self._bases = fs, live, bases
        self._snapshot = snapshot
        self._written_paths: set[str] | None = None

    def detect_concurrent_write(self, path: str, stats: Stats) -> None:
        """Count `path`, which now has `stats`, as changed if they differ from the snapshot's."""
        if path not in self._bases:
            old = self._snapshot.lstat(path)
            if old is None or get_stats_signature(old) != get_stats_signature(stats):
                self._bases[path] = self._snapshot
                self._written_paths = None

    def has_changed(self, path: str) -> bool:
        """Return whether Python may have changed `path`."""
        return path in self._bases

    def has_changed_mode(self, path: str) -> bool:
        """Return whether Python has changed the mode of `path`."""
        if path not in self._bases:
            return False
        old, new = self._bases[path].lstat(path), self._live.lstat(path)
        return old is not None and new is not None and old.mode != new.mode

    def has_changed_subtree(self, path: str) -> bool:
        """Return whether Python has written an entry at or below `path`."""
        if self._written_paths is None:
            self._written_paths = include_ancestors(set(filter(self._is_written, self._bases)))
        return path in self._written_paths

    def merge_file(self, path: str, content: bytes | None, mode: int) -> bool:
        """Combine the file `path` with a program's `content` and `mode`, and return True.

        Otherwise return False, after moving Python's version aside if the program's would lose it.
        `content` is None for a large file.
        """
        if not self._is_written(path):
            return False
        base = self._bases[path].read_small_file(path, MAX_BASELINE_FILE_BYTES)
        ours = self._live.read_small_file(path, MAX_BASELINE_FILE_BYTES)
        merged = content if content == ours else None
        if merged is None and base is not None and ours is not None and content is not None:
            merged = merge_cleanly(base, content, ours)
        if merged is None:
            self.move_aside(path)
            return False
        virtual_path = self._live.get_virtual_path(path)
        if merged != ours:
            self._fs.write_file(virtual_path, merged)
        if merged not in (ours, content):
            self._report(path, "the application also changed it; the changes are merged")
        if not self.has_changed_mode(path) and S_IMODE(self._fs.lstat(virtual_path).mode) != mode:
            self._fs.chmod(virtual_path, mode)
        return True

    def move_aside(self, path: str) -> None:
        """Rename Python's entry at `path` to an unused name."""
        virtual_copy_path = self._live.get_virtual_path(self._find_unused_path(path))
        self._fs.rename(self._live.get_virtual_path(path), virtual_copy_path)
        copy_name = escape_unprintable(virtual_copy_path)
        self._report(path, f"the application also changed it; its version is {copy_name}")

    def store_late_write(self, file: ReplacedFile) -> None:
        """Store under another name what a program wrote to `file` after Python had replaced it."""
        if not self._live.backend.allows(self._live.get_backend_path(file.path), False):
            raise make_os_error(EPERM)  # The copy would evade a filter.
        stats = self._live.lstat(file.copy_path) if file.copy_path else None
        is_new = stats is None or (stats.size, stats.mtime_ns) != file.version
        copy_path = (not is_new and file.copy_path) or self._find_unused_path(file.path)
        virtual_path, stat = self._live.get_virtual_path(copy_path), os.fstat(file.fd)
        self._fs.mkdir(self._live.get_virtual_path(dirname(copy_path)), recursive=True)
        copy_sparse_file(file.fd, stat, self._fs, virtual_path, is_new)
        self._fs.raw.set_times(virtual_path, None, stat.st_mtime_ns)
        file.copy_path, file.version = copy_path, get_version(stat)
        if is_new:
            message = "a program wrote to the version that the application had replaced or removed"
            self._report(file.path, f"{message}; that is {escape_unprintable(virtual_path)}")

    def report_kept(self, path: str) -> None:
        """Report that a program deleted `path`, which stays because Python changed it."""
        self._report(path, "a program deleted it and the application changed it; it is kept")

    def _find_unused_path(self, path: str) -> str:
        """Return an unused path for another version of `path`."""
        candidates = (make_conflict_path(path, number) for number in count(1))
        return next(each for each in candidates if self._live.lstat(each) is None)

    def _is_written(self, path: str) -> bool:
        """Return whether `path` exists, and differs from the base in more than its location."""
        old, new = self._bases[path].lstat(path), self._live.lstat(path)
        if new is None or old is None or S_IFMT(old.mode) != S_IFMT(new.mode):
            return new is not None
        if new.is_dir():
            return False
        if new.is_symlink():
            return self._bases[path].readlink(path) != self._live.readlink(path)
        if old.size != new.size or old.mode != new.mode:
            return True
        # A commit changes the times, but not the content.
        backend_path = self._live.get_backend_path(path)
        return hash_file(self._bases[path].backend, backend_path) != hash_file(
            self._live.backend, backend_path
        )

    def _report(self, path: str, message: str) -> None:
        """Add the notice `message` about `path`."""
        self.notices.append(f"{escape_unprintable(self._live.get_virtual_path(path))}: {message}")
