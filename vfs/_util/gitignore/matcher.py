"""Matching paths against the patterns of `Filtered`. No result depends on a filesystem.

A path is matched one component at a time, and each component against each segment at most once.
"""

from typing import Final, final

from mypy_extensions import i64

from vfs._util.gitignore.globs import fold_case
from vfs._util.gitignore.patterns import HIDDEN, READ_ONLY, PatternSegment, parse_patterns
from vfs._util.paths import basename, dirname

# The approximate size of the cache, and the overhead of one entry.
_CACHE_BYTES: Final = 4 << 20
_ENTRY_BYTES: Final = 100


@final
class MatchState:
    """The `directory_flags` of a path if it is a directory, and its `file_flags` otherwise.

    `possible_flags` has those that it or an ancestor has as either type. `segment_indexes` selects
    the segments to try on its children. Paths with equal values share one instance.
    """

    def __init__(
        self, file_flags: i64, directory_flags: i64, possible_flags: i64, segment_indexes: list[int]
    ) -> None:
        self.file_flags: Final = file_flags
        self.directory_flags: Final = directory_flags
        self.possible_flags: Final = possible_flags
        self.segment_indexes: Final = segment_indexes
        self.children: Final[dict[str, MatchState]] = {}
        self.unmatched_child: MatchState | None = None

    def get_flags(self, is_directory: bool) -> i64:
        """Return the flags of an entry whose type `is_directory` gives."""
        return self.directory_flags if is_directory else self.file_flags


@final
class Matcher:
    """The patterns `hide` and `read_only`. It needs no lock, since a race only repeats work."""

    def __init__(self, hide: list[str], read_only: list[str]) -> None:
        self.hide: Final = hide
        self.read_only: Final = read_only
        self._segments: Final[list[PatternSegment]] = parse_patterns(hide, HIDDEN) + parse_patterns(
            read_only, READ_ONLY
        )
        self._initial_indexes: Final = [
            index
            for index in range(len(self._segments))
            if not index or self._segments[index - 1].flag
        ]
        self._directories: dict[str, MatchState] = {}
        self._interned_states: dict[tuple[int, ...], MatchState] = {}
        self._cached_bytes: i64 = 0

    def match_path(self, path: str) -> MatchState:
        """Return the state of the normalized relative `path`. No pattern matches the root."""
        return self.match_in_directory(dirname(path), basename(path))

    def match_in_directory(self, directory: str, name: str) -> MatchState:
        """Return the state of `name` in `directory`, or of `directory` if `name` is empty."""
        state = self._directories.get(directory)
        if state is None:
            state = self._match_directory(directory)
        return self.match_child(state, name) if name else state

    def match_child(self, parent: MatchState, name: str) -> MatchState:
        """Return the state of `name` in a directory whose state is `parent`."""
        state = parent.children.get(name)
        if state is None:
            state = parent.children[name] = self._match_name(parent, name)
            self._count_cache_entry(len(name))
        return state

    def has_partial_match(self, parent: MatchState, state: MatchState) -> bool:
        """Return whether the name with `state` in `parent` matched a non-final segment."""
        return any(
            index not in parent.segment_indexes or not self._segments[index].is_floating
            for index in state.segment_indexes
        )

    def _match_directory(self, directory: str) -> MatchState:
        """Compute, cache and return the state of the path `directory`."""
        state = (
            self.match_path("") if directory else self._intern_state(0, 0, 0, self._initial_indexes)
        )
        for name in directory.split("/") if directory else list[str]():
            state = self.match_child(state, name)
        self._directories[directory] = state
        self._count_cache_entry(len(directory))
        return state

    def _match_name(self, parent: MatchState, name: str) -> MatchState:
        """Compute the state of `name` in a directory whose state is `parent`."""
        folded_name, is_ascii = fold_case(name), name.isascii()
        matched_indexes: list[int] = []
        for index in parent.segment_indexes:
            glob = self._segments[index].glob
            if glob.matches(folded_name) or (not is_ascii and glob.matches_unfolded(name)):
                matched_indexes.append(index)
        if matched_indexes:
            return self._apply_matches(parent, matched_indexes)
        if parent.unmatched_child is None:
            parent.unmatched_child = self._apply_matches(parent, matched_indexes)
        return parent.unmatched_child

    def _apply_matches(self, parent: MatchState, matched_indexes: list[int]) -> MatchState:
        """Return the state of a child of `parent` that matches the segments `matched_indexes`."""
        next_indexes = {
            index for index in parent.segment_indexes if self._segments[index].is_floating
        }
        file_flags: i64 = 0
        directory_flags: i64 = 0
        for index in matched_indexes:  # in order, so the last pattern wins
            segment = self._segments[index]
            flag = segment.flag
            if not flag:
                next_indexes.add(index + 1)
            directory_flags = (
                directory_flags & ~flag if segment.is_negated else directory_flags | flag
            )
            if not segment.is_directory_only:
                file_flags = file_flags & ~flag if segment.is_negated else file_flags | flag
        inherited_flags = parent.directory_flags  # no negation clears these
        return self._intern_state(
            file_flags | inherited_flags,
            directory_flags | inherited_flags,
            parent.possible_flags | file_flags | directory_flags,
            sorted(next_indexes),
        )

    def _intern_state(
        self, file_flags: int, directory_flags: int, possible_flags: int, indexes: list[int]
    ) -> MatchState:
        """Return the one `MatchState` with the three flag values and the segment `indexes`."""
        key = tuple([file_flags, directory_flags, possible_flags] + indexes)
        state = self._interned_states.get(key)
        if state is None:
            state = MatchState(file_flags, directory_flags, possible_flags, indexes)
            self._interned_states[key] = state
            self._count_cache_entry(16 * len(key))
        return state

    def _count_cache_entry(self, key_bytes: i64) -> None:
        """Count a cache entry with a key of `key_bytes`, and clear the cache if it is full."""
        self._cached_bytes += key_bytes + _ENTRY_BYTES
        if self._cached_bytes > _CACHE_BYTES:
            evicted_states = self._interned_states.copy()
            self._directories, self._interned_states, self._cached_bytes = {}, {}, 0
            for state in evicted_states.values():  # break their reference cycles
                state.children.clear()
