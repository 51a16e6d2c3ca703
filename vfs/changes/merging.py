"""Merging the guest's version of a file with the target's, against the best known base."""

from typing import Final, final

from vfs._util.hashing import hash_bytes
from vfs._util.merge import is_text, merge_text
from vfs.backends.overlay.changes import LockedChanges
from vfs.backends.overlay.metadata import MAX_BASELINE_FILE_BYTES
from vfs.changes.change_set import EntryPair
from vfs.changes.git.repository import read_tracked_contents
from vfs.changes.snapshot import EntrySnapshot

# Time and memory grow with the number of lines, which the guest chooses.
_MAX_MERGED_LINES: Final = 250_000


@final
class FileMerger:
    """Finds the base of each of `pairs`, which belong to `changes`, and merges against it."""

    def __init__(self, changes: LockedChanges, pairs: list[EntryPair]) -> None:
        self._changes: Final = changes
        epochs: dict[str, int] = {}
        for pair in pairs:
            baseline = changes.get_baseline(pair.path)
            if baseline is not None and baseline.is_unseen():
                epochs[pair.path] = baseline.epoch_ns
        self._tracked_contents: Final = (
            read_tracked_contents(changes.lower, epochs) if epochs else {}
        )

    def find_base(self, path: str) -> bytes | None:
        """Return the content that the guest's `path` is known to descend from, if any."""
        baseline = self._changes.get_baseline(path)
        if baseline is None:
            return None
        if baseline.is_unseen():
            return self._tracked_contents.get(path)
        content = baseline.content
        # A crash may have truncated the stored content.
        is_intact = content is not None and hash_bytes(content) == baseline.fingerprint
        return content if is_intact else None

    def merge_files(
        self, path: str, current: EntrySnapshot | None, new: EntrySnapshot | None, base: bytes
    ) -> tuple[bytes, bool] | None:
        """Merge the target's `current` and the guest's `new` entry at `path` against `base`.

        Return the content, and whether it is free of conflict markers. Return None unless all
        three are text files within the size limit.
        """
        host_content, guest_content = _read_text(current), _read_text(new)
        if host_content is None or guest_content is None or not _is_mergeable(base):
            return None
        baseline = self._changes.get_baseline(path)
        if (
            baseline is not None
            and (baseline.is_outdated() or baseline.is_unseen())
            and guest_content.startswith(host_content)
            and base
            and not base.startswith(host_content)
        ):
            return guest_content, True  # the guest appended to the version with the other edits
        result = merge_text(base, guest_content, host_content)
        return result.content, result.conflict_count == 0


def _read_text(snapshot: EntrySnapshot | None) -> bytes | None:
    """Return the content of `snapshot` if it is a readable text file within the size limit."""
    if (
        snapshot is None
        or not snapshot.stats.is_file()
        or snapshot.stats.size > MAX_BASELINE_FILE_BYTES
    ):
        return None
    snapshot.cache_content()
    content = snapshot.content
    return content if content is not None and _is_mergeable(content) else None


def _is_mergeable(content: bytes) -> bool:
    """Return whether `content` is text within the limits on size and lines."""
    return (
        len(content) <= MAX_BASELINE_FILE_BYTES
        and is_text(content)
        and content.count(b"\n") <= _MAX_MERGED_LINES
    )
