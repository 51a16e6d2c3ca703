"""The two layers of an overlay and the rules that merge them. Callers hold `OverlayState.lock`.

An upper entry always takes precedence. A whiteout hides the lower at and below its path, even if
the upper has a directory there, so it also does the job of an opaque directory in overlayfs.
"""

from contextlib import suppress
from errno import ENOENT, ENOTEMPTY, EPERM
from typing import Final, final

from librt.threading import Lock
from mypy_extensions import i64

from vfs._util.path_trie import PathTrie, TrieNode, build_path_set
from vfs._util.paths import is_within, join
from vfs.backends.cached import Cached
from vfs.backends.overlay.baselines import Baselines
from vfs.backends.overlay.journal import NULL_JOURNAL, FileJournal, Journal
from vfs.backends.overlay.metadata import Metadata
from vfs.backends.overlay.records import CREATED, EpochRecord, SourceRecord, UndoRecord
from vfs.constants import S_IRWXU, S_IXUSR, W_OK
from vfs.core.backend import Backend
from vfs.core.file import File
from vfs.core.permissions import DAC_OVERRIDE, PERMISSION_BITS, check_directory, is_default_mode
from vfs.core.stats import Stats
from vfs.core.types import Attributes, Listing, get_time_ns
from vfs.errors import make_os_error

_HASHED_INO_BASE: Final = 1 << 61


@final
class OverlayState:
    """The state that an overlay of `upper` on `lower` shares with its privileged view.

    The attributes `lower` and `upper` are privileged views. If the layers are forks, `parent` is
    the state that they were forked from. Opening a persistent upper loads its journal and rolls
    back an interrupted copy-up.
    """

    def __init__(self, lower: Backend, upper: Backend, parent: OverlayState | None) -> None:
        self.lock: Final = Lock()
        # Only the guest's reads use a cache. Copy-up, diff and commit use the backend below it.
        self.cache: Final[Cached | None] = (
            lower if isinstance(lower, Cached) else None if parent is None else parent.cache
        )
        self.lower: Final = (lower.inner if isinstance(lower, Cached) else lower).owner()
        self.upper: Final = upper.owner()
        self.journal_name: Final = upper.get_journal_name()
        file_journal = (
            None if self.journal_name is None else FileJournal(self.upper, self.journal_name)
        )
        self.journal: Final[Journal] = file_journal or NULL_JOURNAL
        self.metadata: Final[Metadata] = Metadata(None if parent is None else parent.metadata)
        self.baselines: Final = Baselines(
            self.lower, self.metadata, self.journal, self.cache is not None
        )
        # The inode number that each copied entry had in the lower.
        self.origins: PathTrie[int] = PathTrie() if parent is None else parent.origins.fork()
        # See vfs.changes.annotations.
        self.seed_paths: frozenset[str] = frozenset() if parent is None else parent.seed_paths
        self.attachment: str = "" if parent is None else parent.attachment
        # The thread that holds the lock for a diff, a commit or a save, or 0.
        self.reviewing_thread = 0
        # Commit keeps the upper entries of these files, so that later writes are not lost.
        self.open_upper_files: Final[set[File]] = set()
        # The undo records of a copy-up that is in progress, or whose rollback has failed.
        self.undo_log: list[UndoRecord] = []
        if parent is None:
            self.metadata.epoch = EpochRecord(
                self._limit_epoch(get_time_ns()), _identify_lower(self.lower)
            )
        if file_journal is not None:
            self.metadata.assign(file_journal.metadata)
            if self.metadata.epoch != file_journal.metadata.epoch and self.metadata.epoch.lower_ino:
                file_journal.queue_record(self.metadata.epoch)
            file_journal.metadata = Metadata()
            self.undo_log = file_journal.undo_log
            self.roll_back()
            file_journal.try_flush()
        self.root_mode: int = (
            parent.root_mode if parent else upper.existing("").mode & PERMISSION_BITS
        )

    def assign(self, source: OverlayState) -> None:
        """Take the metadata and the origins of the fork `source`, whose layers are restored too."""
        self.metadata.assign(source.metadata)
        self.metadata.epoch = source.metadata.epoch
        self.origins = source.origins.fork()
        self.undo_log = []

    @property
    def has_persistent_upper(self) -> bool:
        """Whether the upper outlives the process, as a `Host` does, and so has a journal."""
        return self.journal_name is not None

    def is_reserved(self, path: str) -> bool:
        """Return whether `path` is at or below the journal, which guests cannot see or create."""
        return self.journal_name is not None and is_within(path, self.journal_name)

    def check_not_reserved(self, path: str) -> None:
        """Raise `EPERM` if `path`, which is about to be created, is the name of the journal."""
        if path == self.journal_name:
            raise make_os_error(EPERM)

    def is_whiteout(self, path: str) -> bool:
        """Return whether the lower is hidden at `path`, by a whiteout or by the journal's name."""
        return self.metadata.whiteouts.has_prefix_of(path) or self.is_reserved(path)

    def add_whiteout(self, path: str) -> TrieNode[bool] | None:
        """Hide the lower at and below `path`. Return the replaced subtree of whiteouts."""
        if not self.upper.access("", W_OK):
            raise self.upper.make_unsupported_error()
        self.journal.add_whiteout(path)
        replaced_subtree = self.metadata.whiteouts.pop_subtree(path)
        self.metadata.whiteouts.set(path, True)
        return replaced_subtree

    def remove_whiteout(self, path: str, replaced_subtree: TrieNode[bool] | None) -> None:
        """Undo the last `add_whiteout`, which was at `path` and returned `replaced_subtree`."""
        self.journal.remove_whiteout(path)
        self.metadata.whiteouts.set_subtree(path, replaced_subtree)

    def replace_whiteouts(self, paths: list[str]) -> None:
        """Atomically replace all whiteouts with those at `paths`."""
        self.journal.replace_whiteouts(paths)
        self.metadata.whiteouts = build_path_set(paths)

    def lstat_upper(self, upper: Backend, path: str) -> Stats | None:
        """Return the unmapped `Stats` of `path` in `upper`, a view of the upper, or None.

        Every call on the overlay starts here, so this first retries a failed rollback.
        """
        if len(self.undo_log) > 0:
            self.roll_back()
        return None if self.is_reserved(path) else upper.lstat(path)

    def lstat_upper_in(self, upper: Backend, directory: str, name: str) -> Stats | None:
        """Call `lstat_upper` with `upper` on the entry `name` in `directory`."""
        if len(self.undo_log) > 0 or self.has_persistent_upper:
            return self.lstat_upper(upper, join(directory, name))
        return upper.lstat_in(directory, name)

    def lstat_lower(self, lower: Backend, path: str, override_bits: i64) -> Stats | None:
        """Return the unmapped `Stats` of `path` in `lower`, a view of the lower, or None.

        The result is None under a whiteout, but an upper entry at `path` is ignored. If `lower`
        raises, the ancestors are checked in the merged view with `override_bits`.
        """
        if self.is_whiteout(path):
            return None
        try:
            return lower.lstat(path)
        except OSError:
            # The ancestor that failed in the lower may be covered by a searchable upper directory.
            self._check_ancestors(path, override_bits)
        return self.lower.lstat_or_none(path)

    def map_upper_stats(self, path: str, stats: Stats) -> Stats:
        """Convert the upper's `stats` of `path` to the overlay's, in place, and return them."""
        return map_upper_stats(stats, self.origins.get(path))

    def list_merged_directory(self, path: str, lower: Backend | None = None) -> Listing:
        """Return the merged entries of the directory `path`, without the journal.

        `lower` is a view of the lower to list in place of the privileged one.
        """
        listing = self._list_visible_lower(path, lower or self.lower)
        if listing is None or self.upper.lstat(path) is not None:
            upper_listing = self.upper.scandir(path)
            listing = upper_listing if listing is None else upper_listing.merge_with_lower(listing)
        return (
            listing
            if path or self.journal_name is None
            else listing.exclude_names({self.journal_name})
        )

    def check_empty(self, path: str) -> None:
        """Raise `ENOTEMPTY` if the directory `path` has entries in the merged view."""
        listing = self._list_visible_lower(path, self.lower)
        if (listing is None or not listing.names) and self.upper.lstat(path) is not None:
            # A host upper may not let us read it, and then the removal itself finds out.
            with suppress(PermissionError):
                listing = self.upper.scandir(path)
        if listing is not None and listing.names:
            raise make_os_error(ENOTEMPTY)

    def exclude_whiteouts(self, path: str, listing: Listing) -> Listing:
        """Return the lower's `listing` of the directory `path` without the whited-out names."""
        node = self.metadata.whiteouts.find_node(path)
        if node is None:
            return listing
        return listing.exclude_names({name for name, child in node.children.items() if child.value})

    def _list_visible_lower(self, path: str, lower: Backend) -> Listing | None:
        """Return the visible entries of `path` in `lower`, or None if no directory is visible."""
        lower_stats = self.lstat_lower(lower, path, DAC_OVERRIDE)
        if lower_stats is None or not lower_stats.is_dir():
            return None
        return self.exclude_whiteouts(path, lower.scandir(path))

    def _check_ancestors(self, path: str, override_bits: i64) -> None:
        """Raise if an ancestor of `path` in the merged view is not a searchable directory.

        `override_bits` are the permission bits that the caller has regardless of modes.
        """
        separator_index = path.find("/")
        while separator_index >= 0:
            directory = path[:separator_index]
            stats = self.upper.lstat(directory) or self.lower.lstat_or_none(directory)
            if stats is None:
                return
            check_directory(directory, stats.mode, S_IXUSR, override_bits)
            separator_index = path.find("/", separator_index + 1)

    # The epoch, and what is known about the history of each upper entry

    def set_epoch(self, time_ns: int) -> None:
        """Record that changes to the lower before `time_ns` are known to the guest."""
        self.metadata.epoch = EpochRecord(self._limit_epoch(time_ns), self.metadata.epoch.lower_ino)
        self.journal.queue_record(self.metadata.epoch)

    def _limit_epoch(self, time_ns: int) -> int:
        """Return `time_ns`, or the earlier time from which the cache may hide changes."""
        return time_ns if self.cache is None else min(time_ns, self.cache.start_time_ns)

    def set_source(self, path: str, source: str | None) -> None:
        """Set the `source` of the upper entry `path`, or remove it if None."""
        self.metadata.sources.set(path, source)
        if self.has_persistent_upper:
            self.journal.queue_record(SourceRecord(path, source))

    def record_explicit_mode(self, path: str, mode: int | None) -> None:
        """Record that the guest gave `path` this `mode`, if it could be mistaken for a default."""
        if (
            path
            and mode is not None
            and is_default_mode(mode)
            and self.metadata.sources.get(path) is None
        ):
            self.set_source(path, "")
            self.journal.try_flush()

    def record_rename(self, old: str, new: str, lower_paths: list[str]) -> None:
        """Move the origins and sources from `old` to `new`.

        `lower_paths` are the paths at and below `old` that were visible in the lower.
        """
        self.origins.set_subtree(new, self.origins.pop_subtree(old))
        sources = self.metadata.sources
        # An editor saves by renaming over a file, which then continues that file's history.
        replaced_source = sources.get(new)
        if self.has_persistent_upper:
            for path in sources.to_dict(new):
                self.journal.queue_record(SourceRecord(path, None))
            for path, source in sources.to_dict(old).items():
                self.journal.queue_record(SourceRecord(new + path[len(old) :], source))
                self.journal.queue_record(SourceRecord(path, None))
        sources.set_subtree(new, sources.pop_subtree(old))
        for path in lower_paths:
            if not sources.get(new + path[len(old) :]):
                self.set_source(new + path[len(old) :], path)
        if replaced_source and not sources.get(new):
            self.set_source(new, replaced_source)
        self.journal.try_flush()

    def forget_entry(self, path: str) -> None:
        """Drop the origin and the source of `path`, which the upper no longer has."""
        self.origins.pop_subtree(path)
        if self.metadata.sources.get(path) is not None:
            self.set_source(path, None)

    # The undo log of a copy-up

    def log_undo_record(self, record: UndoRecord) -> None:
        """Log `record` before its step is taken, for a rollback after a failure or a crash."""
        self.journal.add_undo_record(record)
        self.undo_log.append(record)

    def grant_owner_access(self, path: str, stats: Stats) -> None:
        """Add `S_IRWXU` to the upper's `path` until `commit_copy_up` restores its `stats`."""
        self.log_undo_record(make_restore_record(path, stats))
        if stats.mode & S_IRWXU != S_IRWXU:
            self.upper.setattr(path, Attributes(stats.mode & PERMISSION_BITS | S_IRWXU), False)

    def roll_back(self) -> None:
        """Undo the steps in `undo_log`. If this raises, the next call on the overlay retries it."""
        records = self.undo_log
        for record in records:
            stats = None if record.mode == CREATED else self.upper.lstat(record.path)
            if stats is not None and stats.mode & S_IRWXU != S_IRWXU:
                self.upper.setattr(record.path, Attributes(record.mode | S_IRWXU), False)
        for record in reversed(records):
            stats = self.upper.lstat(record.path) if record.mode == CREATED else None
            if stats is not None and stats.is_dir():
                self.upper.rmdir(record.path)
            elif stats is not None:
                self.upper.unlink(record.path)
        self.commit_copy_up()

    def commit_copy_up(self) -> None:
        """Restore the modes and times in `undo_log`, deepest entry first, and clear the log."""
        if not self.undo_log:
            return
        for record in reversed(self.undo_log):
            stats = None if record.mode == CREATED else self.upper.lstat(record.path)
            if stats is not None and record != make_restore_record(record.path, stats):
                attributes = Attributes(record.mode, None, None, record.atime_ns, record.mtime_ns)
                self.upper.setattr(record.path, attributes, False)
        self.journal.clear_undo_log()
        self.undo_log = []


def _identify_lower(lower: Backend) -> int:
    """Return the `lower_ino` of an epoch for `lower`.

    It is the inode number of a host directory, -1 for a remote store, and 0 for a backend that does
    not outlive the process, whose epoch is not stored.
    """
    if lower.is_plain():
        return -1
    device_id, ino = lower.identity("")
    return ino if device_id > 0 else 0


def map_upper_stats(stats: Stats, origin: int | None) -> Stats:
    """Convert the upper's `stats` to the overlay's, in place, and return them.

    A copied entry keeps `origin`, its even inode number. If that is None, it gets an odd number.
    """
    return _map_stats(stats, stats.ino * 2 + 1 if origin is None else origin)


def map_lower_stats(path: str, stats: Stats) -> Stats:
    """Convert the lower's `stats` of `path` to the overlay's, in place, and return them."""
    return _map_stats(stats, map_lower_inode(path, stats))


def map_lower_inode(path: str, stats: Stats) -> int:
    """Return the overlay's inode number, which is even, for the lower's `path` with `stats`."""
    ino = stats.ino
    if stats.nlink > 1 and not stats.is_dir():  # hard links are separate files here
        ino = hash((ino, path)) % _HASHED_INO_BASE + _HASHED_INO_BASE
    return ino * 2


def _map_stats(stats: Stats, ino: int) -> Stats:
    """Return `stats` with the inode number `ino`, normalizing the fields that a copy-up changes."""
    stats.ino = ino
    stats.nlink = min(stats.nlink, 1)
    if stats.is_dir():
        stats.size = 0
    return stats


def make_restore_record(path: str, stats: Stats) -> UndoRecord:
    """Return the undo record that gives `path` the mode and times of `stats`."""
    return UndoRecord(path, stats.mode & PERMISSION_BITS, stats.atime_ns, stats.mtime_ns)


def require_stats(stats: Stats | None) -> Stats:
    """Return `stats`, or raise `ENOENT` if it is None."""
    if stats is None:
        raise make_os_error(ENOENT)
    return stats
