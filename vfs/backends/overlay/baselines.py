"""Recording baselines: the lower's entries as the guest last read them before it changed them."""

from contextlib import suppress
from typing import Final, final

from vfs._util.hashing import hash_bytes
from vfs._util.merge import is_text
from vfs._util.paths import basename, dirname, join
from vfs.backends.overlay.fingerprints import (
    compute_fingerprint,
    compute_symlink_fingerprint,
    format_stat_signature,
    hash_file,
    is_stat_signature,
)
from vfs.backends.overlay.journal import Journal
from vfs.backends.overlay.metadata import (
    MAX_BASELINE_BYTES,
    MAX_BASELINE_FILE_BYTES,
    Metadata,
    count_content_bytes,
)
from vfs.backends.overlay.records import MISSING_FINGERPRINT, Baseline, BaselineState
from vfs.core.backend import Backend
from vfs.core.file import File
from vfs.core.observation import are_reads_unobserved
from vfs.core.stats import Stats
from vfs.core.types import Link, get_time_ns
from vfs.errors import QuotaExceededError

# A file that has just changed can change again within one tick of the host's clock and keep its
# stat signature (git's "racily clean" case). FAT has the longest tick, two seconds.
_RACY_WINDOW_NS: Final = 2_000_000_000
_MAX_RACY_HASHED_BYTES: Final = 64 << 20
# Files that the guest has not changed leave half of the budget to those that it has.
_MAX_UNCHANGED_CONTENT_BYTES: Final = MAX_BASELINE_BYTES // 2
# The guest can read any number of missing paths, and no quota counts their baselines.
_MAX_MISSING_COMPONENTS: Final = 100_000
_MISSING_BASELINE: Final = Baseline(BaselineState.READ, MISSING_FINGERPRINT)


@final
class Baselines:
    """Records the baselines of the entries of `lower` in `metadata` and in `journal`.

    A changed path without a baseline did not exist in the lower. If `is_cached`, the guest reads
    the lower through a cache, so it may miss a recent change as a program may.
    """

    def __init__(
        self, lower: Backend, metadata: Metadata, journal: Journal, is_cached: bool
    ) -> None:
        self._lower: Final = lower
        self._metadata: Final = metadata
        self._journal: Final = journal
        self._is_cached: Final = is_cached

    def record_read(self, path: str, content: bytes | Link | File | None) -> None:
        """Make the `content` that the guest has read or opened the baseline of `path`.

        None stands for an entry that was not found.
        """
        existing = self._metadata.baselines.get(path)
        if existing is not None and existing.is_changed():
            return
        if isinstance(content, File) and (size := content.stat().size) <= MAX_BASELINE_FILE_BYTES:
            content = content.read(0, size)
        baseline: Baseline | None = None
        if isinstance(content, bytes) and existing is not None and content == existing.content:
            return
        if isinstance(content, bytes) and len(content) <= MAX_BASELINE_FILE_BYTES:
            baseline = Baseline(BaselineState.READ, hash_bytes(content), 0, content)
        elif isinstance(content, Link):
            baseline = Baseline(BaselineState.READ, compute_symlink_fingerprint(path, content))
        elif content is not None:
            baseline = self.capture_baseline(path, self._lower.existing(path), BaselineState.READ)
        elif self._metadata.missing_component_count < _MAX_MISSING_COMPONENTS:
            baseline = _MISSING_BASELINE
        self.set_baseline(path, baseline)
        self._journal.try_flush()

    def record_write(self, path: str, stats: Stats | None = None) -> None:
        """Complete the baseline of the lower's `path`, before it is copied up or whited out.

        `stats` are the lower's unmapped `Stats`, if the caller has them.
        """
        existing = self._metadata.baselines.get(path)
        if existing is not None and existing.is_changed():
            stats = None
        elif stats is None:
            stats = self._lower.lstat_or_none(path)
        if stats is not None:
            if existing is None and not stats.is_dir() and self._may_have_aliases(path, stats):
                existing = self._find_alias_baseline(path, stats)
            self.set_baseline(path, self._complete_baseline(path, stats, existing))
        self._journal.flush()

    def record_if_identical(self, path: str, upper: Backend) -> None:
        """Record a baseline if the lower has gained the same entry at `path` as `upper` has."""
        existing = self._metadata.baselines.get(path)
        has_baseline = existing is not None and not existing.is_missing()
        lower_stats = None if has_baseline else self._lower.lstat_or_none(path)
        upper_stats = None if lower_stats is None else upper.lstat_or_none(path)
        if lower_stats is not None and upper_stats is not None:
            is_same_size = upper_stats.size == lower_stats.size
            fingerprint = compute_fingerprint(upper, path, upper_stats, is_same_size)
            if (
                lower_stats.is_dir()
                if upper_stats.is_dir()
                else self._has_fingerprint(path, lower_stats, fingerprint)
            ):
                self.set_baseline(
                    path, self.capture_baseline(path, lower_stats, BaselineState.CHANGED)
                )
                self._journal.flush()

    def mark_unchanged(self, path: str) -> None:
        """Record that the guest's change to `path` was dropped.

        The guest may still rely on a file as it knew it, until it reads it again.
        """
        baseline = self._metadata.baselines.get(path)
        if baseline is not None and baseline.is_changed():
            known = Baseline(BaselineState.COMMITTED, baseline.fingerprint, 0, baseline.content)
            is_known = baseline.fingerprint != "" and not baseline.is_unseen()
            self.set_baseline(path, known if is_known else None)

    def set_baseline(self, path: str, baseline: Baseline | None) -> None:
        """Set the `baseline` of `path`, or remove it if None, and queue that for the journal.

        Its content is retained only if it is text and within the limits.
        """
        existing = self._metadata.baselines.get(path)
        if baseline is not None and baseline.content is not None:
            limit = MAX_BASELINE_BYTES if baseline.is_changed() else _MAX_UNCHANGED_CONTENT_BYTES
            size = len(baseline.content)
            if (
                size > MAX_BASELINE_FILE_BYTES
                or self._metadata.content_bytes - count_content_bytes(existing) + size > limit
                or not is_text(baseline.content)
            ):
                baseline = baseline.with_content(None)
        if baseline != existing:
            self._metadata.set_baseline(path, baseline)
            self._journal.queue_baseline(path, baseline)

    def capture_baseline(self, path: str, stats: Stats, state: BaselineState) -> Baseline:
        """Return a baseline in `state` for the lower's `path`, which has `stats`, as it is now.

        A large file gets a stat signature, unless it changed within the racy window.
        """
        content = None
        if stats.is_file() and stats.size <= MAX_BASELINE_FILE_BYTES:
            with suppress(PermissionError, QuotaExceededError):
                content = self._lower.read_file(path, MAX_BASELINE_FILE_BYTES)
        if content is None:
            is_racy = get_time_ns() - stats.ctime_ns < _RACY_WINDOW_NS
            should_hash = is_racy and stats.size <= _MAX_RACY_HASHED_BYTES
            fingerprint = compute_fingerprint(self._lower, path, stats, should_hash)
        else:
            fingerprint = hash_bytes(content)
        mode = 0 if state is BaselineState.READ else stats.mode
        epoch_ns = self._metadata.epoch.time_ns if state is BaselineState.UNSEEN else 0
        return Baseline(state, fingerprint, mode, content, epoch_ns)

    def to_content_hash(self, path: str, baseline: Baseline) -> Baseline:
        """Return `baseline` with a content hash in place of its stat signature.

        Return it unchanged unless the lower's `path` is readable and still has that signature.
        """
        signature = baseline.fingerprint
        if is_stat_signature(signature):
            with suppress(PermissionError):
                if self._has_stat_signature(path, signature):
                    content_hash = hash_file(self._lower, path)
                    if self._has_stat_signature(path, signature):
                        return Baseline(
                            baseline.state, content_hash, baseline.mode, None, baseline.epoch_ns
                        )
        return baseline

    def _complete_baseline(self, path: str, stats: Stats, existing: Baseline | None) -> Baseline:
        """Return the baseline for a first change to the lower's `path`, which has `stats`.

        `existing` is the baseline from an earlier read or commit, if there is one.
        """
        is_program = are_reads_unobserved()
        is_recent = stats.ctime_ns > self._metadata.epoch.time_ns and not stats.is_dir()
        if existing is not None and existing.is_missing() and (is_program or stats.is_dir()):
            existing = None  # a program follows the epoch, and a directory has no content to lose
        if existing is None or (
            is_program and not is_recent and existing.state is BaselineState.COMMITTED
        ):
            is_unseen = is_recent and (is_program or self._is_cached)
            state = BaselineState.UNSEEN if is_unseen else BaselineState.CHANGED
            return self.capture_baseline(path, stats, state)
        current = self.capture_baseline(path, stats, BaselineState.CHANGED)
        if current.fingerprint == existing.fingerprint or self._has_fingerprint(
            path, stats, existing.fingerprint
        ):
            return current
        return Baseline(BaselineState.OUTDATED, existing.fingerprint, stats.mode, existing.content)

    def _may_have_aliases(self, path: str, stats: Stats) -> bool:
        """Return whether another spelling of the lower's `path`, with `stats`, may have a baseline.

        A case-sensitive directory is probed only once for an overlay and all of its forks.
        """
        if not path.isascii():
            return True  # The lower may normalize Unicode without folding case.
        known_directories = self._metadata.case_sensitive_directories
        if (
            dirname(path) in known_directories
            or self._metadata.baselines.is_empty()
            or self._lower.is_plain()
        ):
            return False
        ancestor = path
        while ancestor and basename(ancestor).swapcase() == basename(ancestor):
            ancestor = dirname(ancestor)
        directory = dirname(ancestor)
        if not ancestor or directory in known_directories:
            return False
        alias = join(directory, basename(ancestor).swapcase()) + path[len(ancestor) :]
        # The probe proves nothing if another process has just replaced the file.
        if self._has_inode(alias, stats) or not self._has_inode(path, stats):
            return True
        known_directories.add(directory)
        return False

    def _find_alias_baseline(self, path: str, stats: Stats) -> Baseline | None:
        """Return the baseline that the lower's `path`, with `stats`, has under another spelling.

        If several differ and none is current, the result has no content, so it cannot be merged.
        """
        result: Baseline | None = None
        for alias in self._metadata.list_spellings(path):
            baseline = self._metadata.baselines.get(alias)
            if baseline is None or baseline.is_unseen() or not self._has_inode(alias, stats):
                continue
            if self._has_fingerprint(path, stats, baseline.fingerprint):
                return baseline
            if result is None:
                result = baseline
            elif result.fingerprint != baseline.fingerprint:
                result = result.with_content(None)
        return result

    def _has_inode(self, path: str, stats: Stats) -> bool:
        """Return whether the lower's `path` exists and has the inode number in `stats`."""
        try:
            other_stats = self._lower.lstat_or_none(path)
        except PermissionError:
            return False
        return other_stats is not None and other_stats.ino == stats.ino != 0

    def _has_stat_signature(self, path: str, signature: str) -> bool:
        """Return whether the lower's `path` exists and has the stat signature `signature`."""
        stats = self._lower.lstat_or_none(path)
        return stats is not None and format_stat_signature(stats) == signature

    def _has_fingerprint(self, path: str, stats: Stats, fingerprint: str) -> bool:
        """Return whether the lower's `path`, whose `stats` are given, matches `fingerprint`."""
        return fingerprint == compute_fingerprint(
            self._lower, path, stats, not is_stat_signature(fingerprint)
        )
