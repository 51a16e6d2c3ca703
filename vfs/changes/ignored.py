"""Finding the changes that a backend's gitignore files match."""

from vfs._util.paths import dirname, include_ancestors
from vfs.backends.traversal import unwrap_filters
from vfs.changes.change_set import EntryPair
from vfs.changes.git.repository import list_tracked_paths
from vfs.changes.ignore_index import IgnoreIndex
from vfs.changes.snapshot import is_directory
from vfs.core.backend import Backend


def find_ignored_paths(target: Backend, pairs: list[EntryPair]) -> set[str]:
    """Return the paths of `pairs` that are untracked and gitignored in `target`."""
    if not pairs:
        return set()
    backend = unwrap_filters(target)[1]  # Git reads a `.gitignore` that the guest cannot see
    index = IgnoreIndex(backend)
    matches = [pair for pair in pairs if index.is_ignored(pair.path, _is_directory_change(pair))]
    # A file that the user has deleted is still tracked, so a missing one is a candidate too.
    candidates = [
        pair
        for pair in matches
        if _is_file_change(pair) and index.has_directory(dirname(pair.path))
    ]
    tracked_paths = list_tracked_paths(backend, [pair.path for pair in candidates])
    if tracked_paths is None:
        tracked_paths = {pair.path for pair in candidates if pair.old}
    return {pair.path for pair in matches} - include_ancestors(tracked_paths)


def _is_directory_change(pair: EntryPair) -> bool:
    """Return whether the new entry of `pair` is a directory, or for a deletion the old one."""
    return is_directory(pair.new or pair.old)


def _is_file_change(pair: EntryPair) -> bool:
    """Return whether the old entry of `pair`, or else the new one, has a type that Git tracks."""
    return not is_directory(pair.old or pair.new)
