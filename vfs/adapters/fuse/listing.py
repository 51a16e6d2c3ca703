"""Assign `readdir` offsets that stay stable while entries are added and removed."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter

DOT_ENTRIES = (".", "..")


class DirectoryListing:
    """The names in one directory with their offsets, shared by all readers and the kernel's cache.

    New names get lower offsets than existing ones, so a reader that creates an entry for each
    entry that it reads still terminates. If the listing `is_stale`, the kernel must drop its copy.
    """

    def __init__(self) -> None:
        self._offsets: dict[str, int] = {}
        self._sorted_entries: list[tuple[str, int]] = []
        self._lowest_offset = 2**62
        self.is_stale = False

    def __contains__(self, name: str) -> bool:
        return name in self._offsets

    def __iter__(self) -> Iterator[str]:
        return iter(self._offsets)

    def replace_names(self, names: list[str]) -> None:
        """Set the content of the listing to `names`. A name already listed keeps its offset."""
        added_names = [name for name in names if name not in self._offsets]
        self._lowest_offset -= len(added_names)
        offsets = {name: self._lowest_offset + index for index, name in enumerate(added_names)}
        current_names = set(names)
        offsets.update(entry for entry in self._offsets.items() if entry[0] in current_names)
        self._offsets, self._sorted_entries = offsets, list(offsets.items())

    def discard_name(self, name: str) -> None:
        """Release the offset of `name`, which was removed from the directory."""
        self._offsets.pop(name, None)
        if len(self._sorted_entries) > 2 * len(self._offsets):
            self._sorted_entries = list(self._offsets.items())

    def iter_entries_after(self, start_offset: int) -> Iterator[tuple[str, int]]:
        """Yield `(name, offset)` for each offset above `start_offset`, dot entries included.

        Some of the names may have been removed from the directory.
        """
        for offset, name in enumerate(DOT_ENTRIES, 1):
            if offset > start_offset:
                yield name, offset
        start_index = bisect_right(self._sorted_entries, start_offset, key=itemgetter(1))
        indices = range(start_index, len(self._sorted_entries))
        yield from map(self._sorted_entries.__getitem__, indices)
