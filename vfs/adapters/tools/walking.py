"""Traverse a directory tree for the tools, skipping unreadable entries and enforcing a timeout."""

from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import Final

import vfs
from vfs.adapters.tools.output import format_page
from vfs.adapters.tools.patterns import compile_glob_predicate

TIMEOUT_SECONDS: Final = 30


class DirectoryWalker:
    """A preorder traversal of the entries below `root` in `fs` that does not follow symlinks.

    Entries that match `exclude_globs` are omitted. A directory is entered only if `should_descend`
    returns true for its path. Both use paths relative to `root`.
    """

    def __init__(
        self,
        fs: vfs.FileSystem,
        root: str,
        exclude_globs: Iterable[str],
        should_descend: Callable[[str], bool] = lambda relative_path: True,
    ) -> None:
        self._fs = fs
        self._root = root
        self._is_excluded = compile_glob_predicate(exclude_globs)
        self._should_descend = should_descend
        self._deadline = monotonic() + TIMEOUT_SECONDS
        self._timeout_path = ""
        self.error_count = 0
        self.first_error = ""

    def __iter__(self) -> Iterator[tuple[str, str, vfs.Dirent]]:
        """Yield the absolute path, the path relative to the root and the `Dirent` of each entry."""
        root = self._fs.at(self._root).cwd
        root_prefix = root.rstrip("/") + "/"
        stack = [("", self._iter_entries(root))]
        while stack:
            parent_prefix, entries = stack.pop()
            for entry in entries:
                relative_path = parent_prefix + entry.name
                path = root_prefix + relative_path
                if self.has_timed_out(path):
                    return
                if self._is_excluded(relative_path):
                    continue
                yield path, relative_path, entry
                if entry.is_dir() and self._should_descend(relative_path):
                    try:
                        children = self._iter_entries(path)
                        stack += (parent_prefix, entries), (relative_path + "/", children)
                        break
                    except vfs.FilesystemError as error:
                        self.record_error(error)

    def has_timed_out(self, path: str) -> bool:
        """Return whether the deadline has passed, and record `path` the first time that it has."""
        if not self._timeout_path and monotonic() > self._deadline:
            self._timeout_path = path
        return bool(self._timeout_path)

    def record_error(self, error: vfs.FilesystemError) -> None:
        """Count an entry that was skipped because of `error`, and keep the first message."""
        self.error_count += 1
        self.first_error = self.first_error or str(error)

    def format_results(self, lines: Iterable[str], offset: int) -> str:
        """Return the page of `lines` at `offset`, with notices for any errors and a timeout."""
        text = format_page(lines, offset) or ("No more lines" if offset else "No matches found")
        if self.error_count:
            text += f"\n[Skipped {self.error_count} unreadable. First error: {self.first_error}]"
        if self._timeout_path:
            hint = "Use a narrower path, more excludePatterns or a simpler pattern"
            position = f"after {TIMEOUT_SECONDS} seconds, at {self._timeout_path}"
            text += f"\n[Timed out {position}. {hint}.]"
        return text

    def _iter_entries(self, path: str) -> Iterator[vfs.Dirent]:
        """Read the directory `path` immediately, and return an iterator over its entries."""
        return iter(self._fs.readdir(path, with_file_types=True))
