"""`ChangeSet`, which `diff` and `commit` return, and the pairs of entries behind it."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from stat import S_ISDIR
from typing import Final, final, overload

from mypy_extensions import mypyc_attr

from vfs._util.path_trie import build_path_set
from vfs._util.paths import join
from vfs.backends.cached import Cached
from vfs.changes.change import Change, SkipReason
from vfs.changes.checkout import find_object_format
from vfs.changes.patch import format_file_patch, format_unusable_patch
from vfs.changes.snapshot import EntrySnapshot
from vfs.core.backend import Backend
from vfs.errors import OutsideLinkError

# A `ChangeSet` caches this much content, so that its patch survives later changes and the commit.
_MAX_CACHED_FILE_BYTES: Final = 8 << 20
_MAX_CACHED_BYTES: Final = 64 << 20


@final
@mypyc_attr(acyclic=True)
class EntryPair:
    """The `old` and the `new` entry at `path`. Either is None if the entry does not exist.

    `conflict` and `reason` are as in `Change`. `has_patch` is false if a patch from `old` would
    revert someone else's change.
    """

    def __init__(self, path: str, old: EntrySnapshot | None, new: EntrySnapshot | None) -> None:
        self.path: Final = path
        self.old: Final = old
        self.new: Final = new
        self.conflict = False
        self.reason: SkipReason | None = None
        self.has_patch = True

    def to_change(self) -> Change:
        """Return the public `Change` that describes this pair."""
        old_mode = 0 if self.old is None else int(self.old.stats.mode)
        new_mode = 0 if self.new is None else int(self.new.stats.mode)
        change = Change(
            "modified" if old_mode and new_mode else "added" if new_mode else "deleted",
            self.path,
            S_ISDIR(new_mode or old_mode),
            old_mode,
            new_mode,
        )
        if self.conflict or self.reason:
            change.conflict, change.reason = self.conflict, self.reason
        return change

    def with_prefix(self, prefix: str) -> EntryPair:
        """Return this pair with `prefix` in front of its path."""
        if not prefix:
            return self
        pair = EntryPair(prefix + self.path, self.old, self.new)
        pair.conflict, pair.reason, pair.has_patch = self.conflict, self.reason, self.has_patch
        return pair


@final
class UndoLog:
    """The `steps` that a commit applied to `target`, whose paths were reported with `prefix`.

    `modes` has the mode that the commit gave each entry, and that of each read-only parent.
    `sources` has the path each entry was moved from.
    """

    def __init__(
        self,
        prefix: str,
        target: Backend,
        steps: list[EntryPair],
        modes: dict[str, int],
        sources: dict[str, str],
    ) -> None:
        self.prefix: Final = prefix
        self.target: Final = target
        self.steps: Final = steps
        self.modes: Final = modes
        self.sources: Final = sources
        self.cache: Cached | None = None  # of `target`


@final
class ChangeSet(Sequence[Change]):
    """A sequence of changes, sorted by path, which `diff` or `commit` builds from `pairs`.

    `skipped` has the changes that stay in the overlay, each with its `reason`. `merged` has those
    among the changes that are merged with someone else's edits.
    """

    def __init__(
        self, pairs: list[EntryPair], skipped: list[EntryPair], merged: list[EntryPair]
    ) -> None:
        self._pairs: Final = pairs
        self.skipped = tuple([pair.to_change() for pair in skipped])
        self.merged: Final = tuple([pair.to_change() for pair in merged])
        self._escaping_paths: list[str] = []
        # The backends that the changes are for, by the prefix of their paths.
        self._targets: dict[str, Backend] = {}
        self._undo_logs: list[UndoLog] | None = None

    def patch(
        self,
        prefix: str = "",
        *,
        allow_outside_links: bool = False,
        object_format: str | None = None,
    ) -> bytes:
        """Return the changes to files and symlinks for `git apply`, with `prefix` on each path.

        Raise `PathEscapesAuthorityError` if a symlink would point outside its directory, unless
        `allow_outside_links`. `object_format` is the hash algorithm of the repository that takes
        the patch, "sha1" or "sha256". It defaults to that of the repository the files come from.
        """
        if object_format not in (None, "sha1", "sha256"):
            raise ValueError(f"object_format must be 'sha1' or 'sha256', not {object_format!r}")
        if self._escaping_paths and not allow_outside_links:
            raise OutsideLinkError.from_paths(self._escaping_paths)
        root = prefix.strip("/")
        formats = {
            mount_prefix: object_format or find_object_format(self._targets[mount_prefix])
            for mount_prefix in sorted(self._targets, reverse=True)
        }
        output = BytesIO()
        for pair in self._pairs:
            path = join(root, pair.path.lstrip("/"))
            if pair.has_patch:
                matches = [formats[key] for key in formats if pair.path.startswith(key)]
                algorithm = matches[0] if matches else object_format or "sha1"
                output.write(format_file_patch(path, pair.old, pair.new, algorithm))
            else:
                output.write(format_unusable_patch(path))
        return output.getvalue()

    def _read_file_contents(self, index: int, max_bytes: int) -> tuple[bytes, bytes] | None:
        """Return the old and new content of the change at `index`, empty for any other than a file.

        Return None if the old content is unknown or either has more than `max_bytes`.
        """
        pair = self._pairs[index]
        files = [side if side and side.stats.is_file() else None for side in (pair.old, pair.new)]
        if not pair.has_patch or any([file and file.stats.size > max_bytes for file in files]):
            return None
        contents = [file.read_content() if file else b"" for file in files]
        return contents[0], contents[1]

    @overload
    def __getitem__(self, index: int) -> Change: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Change]: ...
    def __getitem__(self, index: int | slice) -> Change | Sequence[Change]:
        if isinstance(index, slice):
            return tuple([pair.to_change() for pair in self._pairs[index]])
        return self._pairs[index].to_change()

    def __iter__(self) -> Iterator[Change]:
        return map(EntryPair.to_change, self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ChangeSet | list | tuple) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return f"ChangeSet({[(change.kind, change.path) for change in self]!r})"


def cache_contents(pairs: list[EntryPair]) -> None:
    """Cache the content of the small files in `pairs`, up to `_MAX_CACHED_BYTES` in total."""
    remaining_bytes = _MAX_CACHED_BYTES
    for pair in pairs:
        for snapshot in [pair.old, pair.new]:
            if (
                snapshot
                and snapshot.stats.is_file()
                and snapshot.stats.size <= min(remaining_bytes, _MAX_CACHED_FILE_BYTES)
            ):
                remaining_bytes -= snapshot.stats.size
                snapshot.cache_content()


def select_paths_within(pairs: list[EntryPair], roots: set[str]) -> set[str]:
    """Return the paths of the `pairs` that are at or below any of `roots`."""
    trie = build_path_set(roots)
    return {pair.path for pair in pairs if roots and trie.has_prefix_of(pair.path)}


def get_pair_path(pair: EntryPair) -> str:
    """Return the path of `pair`, as a sort key."""
    return pair.path
