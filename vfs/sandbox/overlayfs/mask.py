"""The mask: a layer between the kernel's upper and its lower, which programs cannot change.

It has a whiteout for each hidden path, and the mount points and symlinks that the sandbox needs.
"""

import os
from collections.abc import Mapping
from stat import S_IFCHR, S_IMODE

from vfs._util.gitignore.matcher import Matcher
from vfs._util.paths import (
    MAX_NAME_BYTES,
    basename,
    dirname,
    get_byte_length,
    include_ancestors,
    is_within,
    join,
)
from vfs.core.backend import get_staging_path
from vfs.sandbox.overlayfs.source import SourceTree, has_prefix_in
from vfs.sandbox.overlayfs.stack import iter_matches
from vfs.sandbox.overlayfs.tree import ConfinedTree
from vfs.sandbox.syscalls import RENAME_EXCHANGE, renameat2

# A whiteout is None, a symlink is its target, and a directory is its mode and mtime.
type _Entry = tuple[int, int] | str | None

_SYNTHETIC_DIRECTORY = 0o555, 0


class MaskLayer:
    """The mask in `tree`, whose entries belong to `owner_ids` under root.

    `synthetic_entries` maps each path to the target of a symlink, or to None for a directory.
    """

    def __init__(
        self,
        tree: ConfinedTree,
        synthetic_entries: Mapping[str, str | None],
        owner_ids: tuple[int, int] | None,
    ) -> None:
        self._tree = tree
        self._synthetic_entries = synthetic_entries
        self._owner_ids = owner_ids
        self._entries: dict[str, _Entry] = {}
        self._original_paths: set[str] | None = None

    def update_entries(self, source: SourceTree, hidden_paths: set[str]) -> set[str]:
        """Hide `hidden_paths`, with the attributes of their ancestors taken from `source`.

        Return the paths that were hidden or revealed.
        """
        entries: dict[str, _Entry] = dict.fromkeys(hidden_paths)
        for path in include_ancestors(set(map(dirname, [*entries, *self._synthetic_entries]))):
            stats = source.lstat(path)
            is_directory = stats is not None and stats.is_dir()
            entries[path] = (
                (S_IMODE(stats.mode), stats.mtime_ns)
                if stats and is_directory
                else _SYNTHETIC_DIRECTORY
            )
        for path, target in self._synthetic_entries.items():
            entries[path] = target or _SYNTHETIC_DIRECTORY
        if self._original_paths is None:
            self._original_paths = {path for path, entry in entries.items() if entry is not None}
        self._original_paths -= {path for path in self._original_paths if entries.get(path) is None}
        if entries == self._entries:
            return set()
        old_entries, self._entries = self._entries, entries
        kept_paths = {
            path for path in entries if type(old_entries.get(path, 0)) is type(entries[path])
        }
        changed_paths = (old_entries.keys() | entries.keys()) - kept_paths
        try:
            for path in sorted(changed_paths):
                if dirname(path) in changed_paths:
                    continue
                if path not in entries:
                    self._tree.remove_tree(path)
                elif path in old_entries:
                    self._replace_subtree(path)
                else:
                    self._create_subtree(path, path)
        finally:
            self._tree.restore_modes()
        for path, entry in sorted(entries.items(), reverse=True):
            if isinstance(entry, tuple):
                with self._tree.open_directory(path) as fd:
                    os.utime(fd, ns=(entry[1], entry[1]))
                self._tree.set_mode(path, entry[0])
        self._tree.restore_modes()
        return {path for path, entry in entries.items() ^ old_entries.items() if entry is None}

    def is_reliable(self, path: str) -> bool:
        """Return whether the mask has had the parent of `path` since before any program started.

        A directory that was in use when the mask gained it does not have that layer.
        """
        return "/" not in path or dirname(path) in (self._original_paths or ())

    def _replace_subtree(self, path: str) -> None:
        """Replace the entries at and below `path` atomically, so that no hidden one shows."""
        staging_path = get_staging_path(path)
        self._create_subtree(path, staging_path)
        with self._tree.open_parent(path) as (fd, name):
            renameat2(fd, basename(staging_path), fd, name, RENAME_EXCHANGE)
        self._tree.remove_tree(staging_path)

    def _create_subtree(self, root: str, target: str) -> None:
        """Create the entries at and below `root` at the path `target`."""
        for path in sorted(path for path in self._entries if is_within(path, root)):
            self._create_entry(target + path[len(root) :], self._entries[path])

    def _create_entry(self, path: str, entry: _Entry) -> None:
        """Create `entry` at `path`."""
        with self._tree.open_parent(path) as (fd, name):
            if entry is None:
                os.mknod(name, S_IFCHR, 0, dir_fd=fd)
            elif isinstance(entry, str):
                os.symlink(entry, name, dir_fd=fd)
            else:
                os.mkdir(name, 0o700, dir_fd=fd)
            if self._owner_ids is not None:
                os.chown(name, *self._owner_ids, dir_fd=fd, follow_symlinks=False)


def find_hidden_paths(
    host: SourceTree, matchers: list[Matcher], literal_paths: list[str]
) -> set[str]:
    """Return the paths that need a whiteout in the unfiltered `host`.

    These are the entries that `matchers` hide, in any letter case. So that an entry that the host
    gains during a command stays hidden, they also include the first component that is not a
    directory of each of `literal_paths`, in its usual spellings. If the filter shows that entry,
    the caller must export it to the upper.
    """
    paths = {path for matcher in matchers for path in iter_matches(host, matcher)}
    for literal_path in host.select_paths(literal_paths):
        directories = [""]
        for name in literal_path.split("/"):
            spellings = {name, name.lower(), name.upper(), name.title(), name.capitalize()}
            candidates = [join(each, spelling) for each in directories for spelling in spellings]
            directories = []
            for path in candidates:
                stats = host.lstat(path)
                # A directory that cannot be listed may still be searched.
                states = (matcher.match_path(host.get_backend_path(path)) for matcher in matchers)
                if stats and stats.is_dir() and not any(state.get_flags(True) for state in states):
                    directories.append(path)
                elif get_byte_length(basename(path)) <= MAX_NAME_BYTES:
                    paths.add(path)
    return {path for path in paths if path and not has_prefix_in(dirname(path), paths)}
