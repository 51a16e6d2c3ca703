"""Finding the paths that a command changed, for its result."""

from collections import Counter
from contextlib import suppress
from posixpath import dirname
from typing import Final

import vfs
from vfs.adapters.tools.output import escape_surrogates
from vfs.errors import escape_unprintable

MAX_LISTED_PATHS: Final = 50


class ChangeTracker:
    """Compares `fs` with its state at construction. A writable `Host` cannot be compared."""

    def __init__(self, fs: vfs.FileSystem) -> None:
        self._untracked_paths: list[str] = []
        self._root = fs.mounts.root
        self._backends: dict[str, tuple[vfs.Backend, vfs.Backend]] = {}
        for path, backend in fs.mounts.reachable().items():
            try:
                self._backends[path] = backend, backend.fork()
            except vfs.UnsupportedError:
                self._untracked_paths.append(path)

    def describe_changes(self) -> tuple[list[str], list[str]]:
        """Return up to `MAX_LISTED_PATHS` changed paths, and lines that describe them.

        An added or deleted directory stands for its entries, and `.git` is left out.
        """
        changes = self._list_changes()
        roots: dict[str, str] = {}  # the outermost added or deleted directory around each entry
        for change in changes:
            parent_root = roots.get(dirname(change.path))
            if parent_root is not None or (change.is_dir and change.kind != "modified"):
                roots[change.path] = parent_root or change.path
        entry_counts = Counter(roots.values())
        changes = [
            change for change in changes if roots.get(change.path, change.path) == change.path
        ]
        paths, lines = [], []
        for change in changes[:MAX_LISTED_PATHS]:
            entry_count = entry_counts[change.path] - 1
            noun = "entry" if entry_count == 1 else "entries"
            suffix = f"/ ({entry_count} {noun})" if entry_count > 0 else "/" * change.is_dir
            paths.append(escape_surrogates(change.path))
            lines.append(f"{change.kind} {escape_unprintable(change.path)}{suffix}")
        if len(changes) > MAX_LISTED_PATHS:
            lines.append(f"[Truncated: {len(changes) - MAX_LISTED_PATHS} more paths changed.]")
        lines += [f"[Changes in {path} are not tracked.]" for path in self._untracked_paths]
        return paths, lines

    def _list_changes(self) -> list[vfs.Change]:
        """Return the changes in the tracked mounts, sorted by path."""
        current, earlier = (
            vfs.FileSystem({path: pair[index] for path, pair in self._backends.items()} or None)
            for index in (0, 1)
        )
        prefix = self._root.rstrip("/") + "/"
        with suppress(OSError):
            return [
                each for each in vfs.diff(current, since=earlier) if each.path.startswith(prefix)
            ]
        self._untracked_paths += self._backends
        return []
