"""`EntrySnapshot`: the old or the new entry of a change, as it was when it was examined."""

from contextlib import closing
from typing import Final, final

from mypy_extensions import mypyc_attr

from vfs._util.hashing import hash_bytes
from vfs._util.paths import encode_path
from vfs.backends.overlay.fingerprints import (
    compute_fingerprint,
    format_stat_signature,
    is_stat_signature,
)
from vfs.backends.overlay.metadata import MAX_BASELINE_FILE_BYTES
from vfs.backends.overlay.records import Baseline, BaselineState
from vfs.constants import O_RDONLY
from vfs.core.backend import Backend
from vfs.core.containment import make_symlink_relative
from vfs.core.file import CHUNK_BYTES, BytesFile, File
from vfs.core.permissions import UNLIMITED
from vfs.core.stats import Stats
from vfs.core.types import get_time_ns
from vfs.errors import ConflictError, raise_typed


@final
@mypyc_attr(acyclic=True)
class EntrySnapshot:
    """The entry with `stats` at `path` of `backend`, which is a privileged view.

    `symlink` is None for other entries. If it is anchored to its mount, it is made relative.
    `content` is that of a file once it is cached, and `backend` is then no longer read.
    `extended_attributes` is set by a commit that removes them from a host directory.
    """

    def __init__(self, backend: Backend, path: str, stats: Stats) -> None:
        self.backend: Final = backend
        self.path: Final = path
        self.stats: Final = stats
        self.symlink: Final = (
            make_symlink_relative(path, backend.readlink(path)) if stats.is_symlink() else None
        )
        self.content: bytes | None = None
        self.extended_attributes: dict[str, bytes] | None = None
        self._fingerprint: str | None = None

    def with_content(self, content: bytes, mode: int) -> EntrySnapshot:
        """Return a snapshot of a regular file at the same path, with `content`, `mode` and now."""
        stats = Stats(mode, len(content), mtime_ns=get_time_ns())
        snapshot = EntrySnapshot(self.backend, self.path, stats)
        snapshot.content = content
        return snapshot

    def cache_content(self) -> None:
        """Cache the file's content, so that `read_content` works after the file changes."""
        try:
            self.content = self._read_file()
        except PermissionError:
            pass  # only a patch needs the content, and `read_content` raises then

    def read_content(self) -> bytes:
        """Return a file's content or a symlink's target.

        Raise `ConflictError` if the file is not cached and has changed since the snapshot.
        """
        if self.symlink is not None:
            return encode_path(self.symlink.text)
        if self.content is not None:
            return self.content
        try:
            data = self._read_file() if self._is_unchanged() else b""
            if self._is_unchanged():
                return data
        except OSError as error:
            raise_typed(error, self.path)
        raise ConflictError.from_paths([self.path])

    def open_content(self) -> File:
        """Return an open file with the content of this regular file."""
        if self.content is None:
            return self.backend.open(self.path, O_RDONLY, None)
        return BytesFile(self.content, Stats(self.stats.mode, len(self.content)))

    def is_restorable(self) -> bool:
        """Return whether the entry can be created again from this snapshot alone."""
        return self.content is not None or self.symlink is not None or self.stats.is_dir()

    def get_fingerprint(self) -> str:
        """Return the fingerprint, which is a content hash if the file is readable."""
        if self._fingerprint is None:
            if self.content is None:
                self._fingerprint = compute_fingerprint(self.backend, self.path, self.stats, True)
            else:
                self._fingerprint = hash_bytes(self.content)
        return self._fingerprint

    def to_baseline(self, mode: int) -> Baseline:
        """Return the baseline of a changed path whose lower entry has this content and `mode`."""
        if self.stats.is_file() and self.stats.size <= MAX_BASELINE_FILE_BYTES:
            self.cache_content()
        return Baseline(BaselineState.CHANGED, self.get_fingerprint(), mode, self.content)

    def is_readable(self) -> bool:
        """Return whether the file can be opened, which a host may deny even to its owner."""
        try:
            self.backend.open(self.path, O_RDONLY, None).close()
        except PermissionError:
            return False
        return True

    def matches_baseline(self, baseline: Baseline) -> bool:
        """Return whether the content is what the fingerprint of `baseline` identifies."""
        if is_stat_signature(baseline.fingerprint):
            return baseline.fingerprint == format_stat_signature(self.stats)
        return baseline.fingerprint == self.get_fingerprint()

    def has_same_content(self, other: EntrySnapshot) -> bool:
        """Return whether `other`, of the same type, has equal content; False if unreadable."""
        if self.symlink is not None and other.symlink is not None:
            return self.symlink.text == other.symlink.text
        if not self.stats.is_file() or self.stats.size != other.stats.size:
            return self.stats.is_dir() or (not self.stats.is_file() and self.stats == other.stats)
        try:
            return self._has_same_bytes(other)
        except PermissionError:
            return False

    def _read_file(self) -> bytes:
        """Return the cached content of the file, or else read its current content."""
        return (
            self.backend.read_file(self.path, UNLIMITED) if self.content is None else self.content
        )

    def _has_same_bytes(self, other: EntrySnapshot) -> bool:
        """Return whether the file `other`, which has the same size, has the same bytes."""
        if self.stats.size <= CHUNK_BYTES:
            return self._read_file() == other._read_file()
        with closing(self.open_content()) as file, closing(other.open_content()) as other_file:
            for offset in range(0, self.stats.size, CHUNK_BYTES):
                size = min(CHUNK_BYTES, self.stats.size - offset)
                if file.read(offset, size) != other_file.read(offset, size):
                    return False
        return True

    def _is_unchanged(self) -> bool:
        """Return whether the entry still has the stat signature that it had in the snapshot."""
        stats = self.backend.lstat_or_none(self.path)
        return stats is not None and format_stat_signature(stats) == format_stat_signature(
            self.stats
        )


def snapshot_entry(backend: Backend, path: str) -> EntrySnapshot | None:
    """Return a snapshot of `path` in `backend`, or None if it does not exist."""
    stats = backend.lstat_or_none(path)
    return None if stats is None else EntrySnapshot(backend, path, stats)


def is_same_entry(
    old: EntrySnapshot | None, new: EntrySnapshot | None, ignored_bits: int = 0
) -> bool:
    """Return whether `old` and `new` have equal type, content and mode, except `ignored_bits`."""
    if old is None or new is None:
        return old is new
    are_symlinks = old.symlink is not None and new.symlink is not None
    has_same_mode = (old.stats.mode ^ new.stats.mode) & ~ignored_bits == 0
    return (are_symlinks or has_same_mode) and old.has_same_content(new)


def is_directory(snapshot: EntrySnapshot | None) -> bool:
    """Return whether `snapshot` is not None and is a directory."""
    return snapshot is not None and snapshot.stats.is_dir()
