"""The `Filtered` backend, which applies gitignore patterns to another backend.

Patterns match the resolved path, because a backend never receives a path through a symlink. The
remaining checks ensure that no matching entry is created, and that no entry is renamed to or from a
matching path.
"""

from collections.abc import Iterable
from errno import ENOENT, ENOTEMPTY, EPERM, EROFS
from typing import final

from librt.threading import Lock
from mypy_extensions import i64

from vfs._util.gitignore.matcher import Matcher, MatchState
from vfs._util.gitignore.patterns import HIDDEN, READ_ONLY, validate_patterns
from vfs._util.paths import dirname, is_within, join, join_checked
from vfs.backends.readonly import ReadOnly
from vfs.constants import O_CREAT, S_IFDIR, S_IFLNK, W_OK
from vfs.core.backend import Backend, ChangeWatcher, Forks, validate_backend
from vfs.core.file import File
from vfs.core.stats import Stats
from vfs.core.types import Attributes, Link, Listing, Usage
from vfs.errors import make_os_error


class Filtered(Backend):
    """A view of `inner` that omits matches of `hide` and rejects writes to matches of `read_only`.

    Both are lines of a gitignore file at the backend's root, and are matched case-insensitively.
    """

    # Only checked operations are forwarded, so a method added to `Backend` is rejected by default.

    def __init__(
        self, inner: Backend, *, hide: Iterable[str] = (), read_only: Iterable[str] = ()
    ) -> None:
        self._inner = validate_backend(inner, "inner")
        self._matcher = Matcher(
            validate_patterns(hide, "hide"), validate_patterns(read_only, "read_only")
        )
        # Every call that creates, removes or renames an entry holds this from check to change.
        self._namespace_lock = Lock()
        self._is_privileged = False

    @property
    def inner(self) -> Backend:
        """The wrapped backend."""
        return self._inner

    @property
    def hide(self) -> list[str]:
        """The patterns of the hidden paths."""
        return self._matcher.hide.copy()

    @property
    def read_only(self) -> list[str]:
        """The patterns of the read-only paths."""
        return self._matcher.read_only.copy()

    def lstat(self, path: str) -> Stats | None:
        return self._lstat_visible(path, self._matcher.match_path(path))

    def lstat_in(self, directory: str, name: str) -> Stats | None:
        match_state = self._matcher.match_in_directory(directory, name)
        if match_state.possible_flags & HIDDEN:
            return self._lstat_visible(join(directory, name), match_state)
        return self._inner.lstat_in(directory, name)

    def scandir(self, path: str) -> Listing:
        listing = self._check_read(path).scandir(path)
        hidden_names = self._find_hidden_names(path, listing)
        return listing.exclude_names(hidden_names) if hidden_names else listing

    def conceals(self, path: str) -> bool:
        inner = self._check_read(path)
        return bool(self._find_hidden_names(path, inner.scandir(path))) or inner.conceals(path)

    def readlink(self, path: str) -> Link:
        return self._check_read(path).readlink(path)

    def identity(self, path: str) -> tuple[int, int]:
        return self._check_read(path).identity(path)

    def read_file(self, path: str, limit: int) -> bytes:
        return self._check_read(path).read_file(path, limit)

    def read_file_in(self, directory: str, name: str, limit: int) -> bytes:
        if self._matcher.match_in_directory(directory, name).possible_flags & HIDDEN:
            return self.read_file(join(directory, name), limit)
        return self._inner.read_file_in(directory, name, limit)

    def access(self, path: str, bits: int) -> bool:
        match_state = self._matcher.match_path(path)
        if (
            match_state.possible_flags
            and match_state.get_flags(self.existing(path).is_dir())
            and bits & W_OK
        ):
            return False
        return self._inner.access(path, bits)

    def allows(self, path: str, is_directory: bool) -> bool:
        match_state = self._matcher.match_path(path)
        if match_state.possible_flags:
            stats = self._inner.lstat_or_none(path)
            if stats is not None and match_state.get_flags(stats.is_dir()):
                return False
            is_new = stats is None or stats.is_dir() != is_directory
            # This is the same rule as in `_check_create`.
            if is_new and match_state.directory_flags | match_state.get_flags(is_directory):
                return False
        return self._inner.allows(path, is_directory)

    def open(self, path: str, flags: i64, mode: int | None) -> File:
        if not flags & O_CREAT:
            return self._check_write(path).open(path, flags, mode)
        with self._namespace_lock:
            if self._is_privileged and path == self.get_journal_name():  # an overlay's journal
                return self._inner.open(path, flags, mode)
            return self._check_create(path, False).open(path, flags, mode)

    def write_file(self, path: str, data: bytes, flags: i64, mode: int | None) -> None:
        with self._namespace_lock:
            self._check_create(path, False).write_file(path, data, flags, mode)

    def write_file_in(
        self, directory: str, name: str, data: bytes, flags: i64, mode: int | None
    ) -> None:
        if self._matcher.match_in_directory(directory, name).possible_flags:
            self.write_file(join(directory, name), data, flags, mode)
        else:
            with self._namespace_lock:
                self._inner.write_file_in(directory, name, data, flags, mode)

    def truncate(self, path: str, size: int) -> None:
        self._check_write(path).truncate(path, size)

    def setattr(self, path: str, attributes: Attributes, follow: bool) -> None:
        self._check_write(path).setattr(path, attributes, follow)

    def mkdir(self, path: str, mode: int | None) -> None:
        with self._namespace_lock:
            self._check_create(path, True).mkdir(path, mode)

    def symlink(self, path: str, link: Link) -> None:
        with self._namespace_lock:
            self._check_symlink(path).symlink(path, link)

    def install(self, path: str, source: File | Link, mode: int) -> None:
        with self._namespace_lock:
            inner = (
                self._check_symlink(path)
                if isinstance(source, Link)
                else self._check_create(path, False)
            )
            inner.install(path, source, mode)

    def allows_symlink(self, path: str) -> bool:
        """Return whether `path` may be a symlink: it must not lead to a matching path."""
        matcher = self._matcher
        parent_state, state = matcher.match_path(dirname(path)), matcher.match_path(path)
        return not matcher.has_partial_match(parent_state, state)

    def unlink(self, path: str) -> None:
        with self._namespace_lock:
            self._check_write(path).unlink(path)

    def rmdir(self, path: str) -> None:
        with self._namespace_lock:
            self._check_write(path).rmdir(path)

    def remove_tree(self, path: str) -> None:
        """Remove the directory `path` and every visible entry below it.

        Unlike the default, continue past a directory that still contains hidden entries, and raise
        ENOTEMPTY at the end.
        """
        directories: list[str] = []
        stack = [path]
        while stack:
            directory = stack.pop()
            if not self._try_rmdir(directory):
                directories.append(directory)
                listing = self.scandir(directory)
                for name in listing.names:
                    if listing.file_types.get(name) == S_IFDIR:
                        stack.append(join_checked(directory, name))
                    else:
                        self.unlink(join_checked(directory, name))
        if not all([self._try_rmdir(directory) for directory in reversed(directories)]):
            raise make_os_error(ENOTEMPTY)

    def rename(self, old: str, new: str) -> None:
        self._rename_entry(old, new, False)

    def rename_exclusive(self, old: str, new: str) -> None:
        self._rename_entry(old, new, True)

    def _rename_entry(self, old: str, new: str, exclusive: bool) -> None:
        """Rename `old` to `new`. If `exclusive` is true, raise EEXIST if `new` exists."""
        with self._namespace_lock:
            source_stats = self._lstat_requiring_parent(old)
            if source_stats is None:
                # Linux resolves both parent directories before it looks up the source.
                self._lstat_requiring_parent(new)
                raise make_os_error(ENOENT)
            inner = self._inner
            if self._check_create(new, source_stats.is_dir()) is not inner:
                raise self.make_unsupported_error()
            if self._matcher.match_path(old).get_flags(source_stats.is_dir()):
                raise self.make_unsupported_error()
            if source_stats.is_symlink():
                self._check_symlink(new)
            if source_stats.is_dir() and not is_within(new, old):
                self._check_subtree_rename(old, new)
            if exclusive:
                inner.rename_exclusive(old, new)
            else:
                inner.rename(old, new)

    def owner(self) -> Backend:
        return _FilteredView(self._inner.owner(), self._matcher, self._namespace_lock, True)

    def is_plain(self) -> bool:
        return self._inner.is_plain()

    def get_journal_name(self) -> str | None:
        return self._inner.get_journal_name()

    def usage(self) -> Usage | None:
        """Return the usage of `inner`, including hidden entries."""
        return self._inner.usage()

    def parts(self) -> list[Backend]:
        return [self._inner]

    def forked(self, forks: Forks, read_only: bool) -> Backend:
        inner = forks.get_or_fork(self._inner, read_only)
        return (
            self
            if inner is self._inner
            else _FilteredView(inner, self._matcher, Lock(), self._is_privileged)
        )

    def is_fork_of(self, other: Backend) -> bool:
        return isinstance(other, Filtered) and other._matcher is self._matcher

    def watch_changes(self, fork: Backend, watcher: ChangeWatcher) -> bool:
        return True  # This wrapper has no state of its own.

    def check_restore(self, snapshot: Backend) -> None:
        """Accept `snapshot`, because this wrapper has no state of its own."""

    def list_locks(self) -> list[Lock]:
        return [self._namespace_lock]

    def differences(self, earlier: Backend) -> set[str]:
        if not isinstance(earlier, Filtered) or earlier._matcher.hide != self._matcher.hide:
            return super().differences(earlier)
        current_view, earlier_view = self.owner(), earlier.owner()
        return {
            path
            for path in self._inner.differences(earlier._inner)
            if not self._matcher.match_path(path).possible_flags & HIDDEN
            or current_view.lstat_or_none(path)
            or earlier_view.lstat_or_none(path)
        }

    def make_unsupported_error(self) -> OSError:
        return make_os_error(EROFS)

    def __repr__(self) -> str:
        hide, read_only = self._matcher.hide, self._matcher.read_only
        return f"Filtered({self._inner!r}, hide={hide!r}, read_only={read_only!r})"

    # Visibility

    def _lstat_visible(self, path: str, match_state: MatchState) -> Stats | None:
        """Return the `Stats` of `path`, or None if it is missing or `match_state` hides it."""
        try:
            stats = self._inner.lstat(path)
        except OSError:
            # The error would reveal that a hidden ancestor is a file, a symlink or unsearchable.
            if match_state.possible_flags & HIDDEN and self._has_hidden_ancestor(path):
                return None
            raise
        return None if stats is None or match_state.get_flags(stats.is_dir()) & HIDDEN else stats

    def _has_hidden_ancestor(self, path: str) -> bool:
        """Return whether an ancestor of `path` is hidden, or matches `hide` and is missing.

        A lookup error that occurs before the first hidden ancestor propagates.
        """
        directory, match_state = "", self._matcher.match_path("")
        for name in path.split("/")[:-1]:
            directory, match_state = (
                join(directory, name),
                self._matcher.match_child(match_state, name),
            )
            if (match_state.file_flags | match_state.directory_flags) & HIDDEN:
                stats = self._inner.lstat(directory)
                if stats is None or match_state.get_flags(stats.is_dir()) & HIDDEN:
                    return True
        return False

    def _lstat_requiring_parent(self, path: str) -> Stats | None:
        """Return `lstat(path)`, but raise ENOENT if the parent directory is missing or hidden."""
        stats = self.lstat(path)
        if stats is None:
            self.existing(dirname(path))
        return stats

    def _find_hidden_names(self, path: str, listing: Listing) -> set[str]:
        """Return the hidden names in `listing`, the inner listing of the directory `path`."""
        matcher = self._matcher
        directory_state = matcher.match_path(path)
        hidden_names = {
            name
            for name in listing.files
            if matcher.match_child(directory_state, name).file_flags & HIDDEN
        }
        for name, file_type in listing.file_types.items():
            if matcher.match_child(directory_state, name).get_flags(file_type == S_IFDIR) & HIDDEN:
                hidden_names.add(name)
        return hidden_names

    # Access checks

    def _check_read(self, path: str) -> Backend:
        """Return the backend to forward a read of `path` to. Raise ENOENT if it is hidden."""
        if self._matcher.match_path(path).possible_flags & HIDDEN:
            self.existing(path)
        return self._inner

    def _check_write(self, path: str) -> Backend:
        """Return the backend to forward a write to the existing `path` to.

        That is a `ReadOnly` wrapper if `path` matches `read_only`. Raise ENOENT if it is hidden.
        """
        match_state = self._matcher.match_path(path)
        if (
            match_state.possible_flags
            and match_state.get_flags(self.existing(path).is_dir()) & READ_ONLY
        ):
            return ReadOnly(self._inner)
        return self._inner

    def _check_create(self, path: str, is_directory: bool) -> Backend:
        """Return the backend for a call that creates `path`, as a directory if `is_directory`.

        If `path` is visible already, behave as `_check_write`. Otherwise raise EPERM if it matches
        `hide`, and EROFS if it matches `read_only`.
        """
        match_state = self._matcher.match_path(path)
        if not match_state.possible_flags:
            return self._inner
        if self._lstat_requiring_parent(path) is not None:
            return self._check_write(path)
        # A non-directory may not use a name that matches as a directory either. Success would
        # reveal that no hidden directory exists, and a symlink could replace a read-only one.
        match_flags = match_state.directory_flags | match_state.get_flags(is_directory)
        if match_flags & HIDDEN or (not match_flags and self._inner.lstat(path) is not None):
            raise make_os_error(EPERM)
        if match_flags:
            raise self.make_unsupported_error()
        return self._inner

    def _check_symlink(self, path: str) -> Backend:
        """Return the backend for a call that creates a symlink at `path`, as `_check_create` does.

        Also raise EPERM if `path` could be an ancestor of a matching path, because host programs
        would follow the symlink.
        """
        inner = self._check_create(path, False)
        if not self.allows_symlink(path):
            self._lstat_requiring_parent(path)
            raise make_os_error(EPERM)
        return inner

    def _check_subtree_rename(self, old: str, new: str) -> None:
        """Raise EPERM if any descendant of `old` matches a pattern, now or below `new`."""
        matcher, inner = self._matcher, self._inner.owner()
        stack = [(old, matcher.match_path(old), matcher.match_path(new))]
        while stack:
            directory, old_state, new_state = stack.pop()
            if not old_state.segment_indexes and not new_state.segment_indexes:
                continue
            listing = inner.scandir(directory)
            for name in listing.names:
                old_child_state, new_child_state = (
                    matcher.match_child(old_state, name),
                    matcher.match_child(new_state, name),
                )
                is_directory = listing.file_types.get(name) == S_IFDIR
                match_flags = old_child_state.get_flags(is_directory) | new_child_state.get_flags(
                    is_directory
                )
                if (
                    match_flags
                    or new_child_state.directory_flags & ~old_child_state.directory_flags
                ):
                    raise make_os_error(EPERM)
                is_symlink = listing.file_types.get(name) == S_IFLNK
                if is_symlink and matcher.has_partial_match(new_state, new_child_state):
                    raise make_os_error(EPERM)
                if is_directory:
                    stack.append((join_checked(directory, name), old_child_state, new_child_state))

    def _try_rmdir(self, directory: str) -> bool:
        """Remove `directory` and return True, or return False if it is not empty."""
        try:
            self.rmdir(directory)
        except OSError as error:
            if error.errno != ENOTEMPTY:
                raise
            return False
        return True


@final
class _FilteredView(Filtered):
    """A `Filtered` on `inner` that reuses a compiled `matcher` and the given `namespace_lock`.

    `is_privileged` is true for the view that `owner` returns.
    """

    def __init__(
        self, inner: Backend, matcher: Matcher, namespace_lock: Lock, is_privileged: bool
    ) -> None:
        self._inner = inner
        self._matcher = matcher
        self._namespace_lock = namespace_lock
        self._is_privileged = is_privileged
