"""The `Backend` base class, which defines the storage contract, and helpers that use it."""

from collections.abc import Iterator
from contextlib import suppress
from errno import EEXIST, ENOENT, ENOTEMPTY
from itertools import count
from typing import Final, Self, cast, final

from librt.threading import Lock
from mypy_extensions import i64, mypyc_attr

from vfs._util.hashing import hash_bytes
from vfs._util.paths import basename, dirname, encode_path, join, join_checked
from vfs.constants import O_APPEND, O_CREAT, O_EXCL, O_RDONLY, O_WRONLY, S_IFDIR, W_OK
from vfs.core.file import File, copy_and_sync, read_to_end
from vfs.core.permissions import (
    DAC_OVERRIDE,
    NO_OVERRIDE,
    check_open,
    has_write_intent,
    make_not_symlink_error,
)
from vfs.core.stats import Stats
from vfs.core.types import Attributes, Link, Listing, Usage
from vfs.errors import LinkFound, UnsupportedError, make_os_error

STAGING_PREFIX: Final = ".vfs-commit-"

_device_ids: Final[Iterator[int]] = count(-1, -1)


@mypyc_attr(allow_interpreted_subclasses=True)
class Backend:
    """The storage behind a mount.

    A read-only backend implements `lstat`, `scandir`, `open` and, if it has symlinks, `readlink`.

    Paths are normalized and relative. "" is the root, which is never created, removed or renamed. A
    backend never follows a symlink. If an ancestor of the path is a symlink, or the entry itself is
    one and the call needs its target, the backend raises `LinkFound` before any side effect.

    A call that fails raises an `OSError` with the errno that Linux uses, and changes nothing. The
    owner permission bits are enforced, except in the privileged view that `owner` returns. Every
    method must be thread-safe.
    """

    # Reading. Every backend implements these, and `readlink` if it has symlinks.

    def lstat(self, path: str) -> Stats | None:
        """Return a new `Stats` for `path`, or None if it or an ancestor does not exist."""
        raise self.make_unsupported_error()

    def scandir(self, path: str) -> Listing:
        """Return the entries of the directory `path`."""
        raise self.make_unsupported_error()

    def open(self, path: str, flags: i64, mode: int | None) -> File:
        """Open the regular file `path`. A new file gets exactly `mode`, or a default if it is None.

        `flags` are the `O_*` flags of `vfs.constants`, except `O_NOFOLLOW`. `O_EXCL` is passed only
        together with `O_CREAT`.
        """
        raise self.make_unsupported_error()

    def readlink(self, path: str) -> Link:
        """Return the symlink stored at `path`. The default suits a backend without symlinks."""
        self.existing(path)
        raise make_not_symlink_error()

    # Writing. A writable backend implements these.

    def mkdir(self, path: str, mode: int | None) -> None:
        """Create the directory `path` with exactly `mode`, or with a default if it is None."""
        raise self._make_creation_error(path)

    def symlink(self, path: str, link: Link) -> None:
        """Create a symlink at `path` that stores `link`."""
        raise self._make_creation_error(path)

    def unlink(self, path: str) -> None:
        """Remove the entry at `path`, which must not be a directory."""
        raise self._make_change_error(path)

    def rmdir(self, path: str) -> None:
        """Remove the empty directory `path`."""
        raise self._make_change_error(path)

    def rename(self, old: str, new: str) -> None:
        """Rename `old` to `new` atomically, replacing a file or an empty directory at `new`."""
        self._make_change_error(old)
        raise self._make_change_error(new)

    def rename_exclusive(self, old: str, new: str) -> None:
        """Rename `old` to `new`, or raise EEXIST if `new` exists.

        The default is not atomic: it replaces an entry that is created during the call.
        """
        if self.lstat(old) is not None and self.lstat(new) is not None:
            raise make_os_error(EEXIST)
        self.rename(old, new)

    def setattr(self, path: str, attributes: Attributes, follow: bool) -> None:
        """Apply `attributes` (mode, ownership, timestamps) to `path`.

        If `path` is a symlink, raise `LinkFound` if `follow` is true, and otherwise change the
        symlink itself.
        """
        if self.existing(path).is_symlink() and follow:
            raise LinkFound(path)
        raise self.make_unsupported_error()

    def access(self, path: str, bits: int) -> bool:
        """Return whether the backend allows the access `bits` on `path`, ignoring its mode.

        `bits` combines `R_OK`, `W_OK` and `X_OK`. The default denies `W_OK`, so a writable backend
        must override it.
        """
        return not bits & W_OK

    # Optional fast paths. An override must return the same results as the default.

    def lstat_or_none(self, path: str) -> Stats | None:
        """Return `lstat(path)`, or None if an ancestor of `path` is a file or a symlink."""
        try:
            return self.lstat(path)
        except LinkFound, NotADirectoryError:
            return None

    def read_file(self, path: str, limit: int) -> bytes:
        """Return the content of the file `path`. Raise EFBIG if it exceeds `limit` bytes."""
        file = self.open(path, O_RDONLY, None)
        try:
            return read_to_end(file, 0, file.stat().size, limit)
        finally:
            file.close()

    def write_file(self, path: str, data: bytes, flags: i64, mode: int | None) -> None:
        """Replace the content of `path` with `data`, creating the file with `mode` if needed.

        `flags` may contain `O_APPEND`, to append instead, and `O_EXCL`, to require a new file.
        """
        file = None
        if not flags & O_EXCL:
            try:
                file = self.open(path, flags | O_WRONLY, None)
            except FileNotFoundError:
                pass
        is_created = file is None
        if file is None:
            file = self.open(path, flags | O_WRONLY | O_CREAT, mode)
        try:
            if flags & O_APPEND:
                file.append(data)
            else:
                file.replace(data)
        except OSError:
            if is_created and file.stat().size == 0:
                self.unlink(path)
            raise
        finally:
            file.close()

    def truncate(self, path: str, size: int) -> None:
        """Set the length of the file `path` to `size` bytes, padding with zeros if it grows."""
        file = self.open(path, O_WRONLY, None)
        try:
            file.truncate(size)
        finally:
            file.close()

    def make_directories(self, path: str, mode: int | None) -> bool:
        """Create the directory `path` with `mode`, and its missing ancestors, and return True.

        A backend may instead change nothing and return False. The caller then uses `mkdir`.
        """
        return False

    def remove_tree(self, path: str) -> None:
        """Remove the directory `path` recursively. A failure may leave it partly removed."""
        stack = [(path, False)]
        while stack:
            directory, is_emptied = stack.pop()
            try:
                self.rmdir(directory)
            except OSError as error:
                if is_emptied or error.errno != ENOTEMPTY:
                    raise
                stack.append((directory, True))
                listing = self.scandir(directory)
                for name in listing.names:
                    if listing.file_types.get(name) == S_IFDIR:
                        stack.append((join_checked(directory, name), False))
                    else:
                        self.unlink(join_checked(directory, name))

    # Optional fast paths for split paths. The resolver holds each path as a directory and a name,
    # so a backend that would split the path again can accept the most frequent calls in that form.

    def lstat_in(self, directory: str, name: str) -> Stats | None:
        """Call `lstat` on the entry `name` in `directory`."""
        return self.lstat(join(directory, name))

    def scandir_in(self, directory: str, name: str) -> Listing:
        """Call `scandir` on the entry `name` in `directory`."""
        return self.scandir(join(directory, name))

    def read_file_in(self, directory: str, name: str, limit: int) -> bytes:
        """Call `read_file` on the entry `name` in `directory`, with `limit`."""
        return self.read_file(join(directory, name), limit)

    def write_file_in(
        self, directory: str, name: str, data: bytes, flags: i64, mode: int | None
    ) -> None:
        """Call `write_file` on the entry `name` in `directory`, with the remaining arguments."""
        self.write_file(join(directory, name), data, flags, mode)

    def rename_in(self, old_directory: str, old: str, new_directory: str, new: str) -> None:
        """Call `rename` on the entries `old` in `old_directory` and `new` in `new_directory`."""
        self.rename(join(old_directory, old), join(new_directory, new))

    # The privileged view, for a backend that enforces mode bits.

    def owner(self) -> Backend:
        """Return the privileged view: the same storage without permission checks.

        Copy-up, diff and commit use this view.
        """
        return self

    # Forking and composition.

    def fork(self) -> Self:
        """Return an independent copy in constant time. Open files remain with this backend."""
        return Forks().get_or_fork(self, False)

    def forked(self, forks: Forks, read_only: bool) -> Backend:
        """Return the backend that replaces this one in a fork.

        A composite backend obtains the forks of its parts from `forks`. The default returns `self`
        if `read_only` is true or the backend is not writable, and otherwise raises
        `UnsupportedError`.
        """
        if read_only or not self.owner().access("", W_OK):
            return self
        raise UnsupportedError("", f"{self!r} cannot be forked: put an Overlay over it")

    def watch_changes(self, fork: Backend, watcher: ChangeWatcher) -> bool:
        """Notify `watcher` before this backend's own state next changes, and return True.

        Return False if that is not supported, or if the state already differs from `fork`.
        """
        return False

    def differences(self, earlier: Backend) -> set[str]:
        """Return a superset of the paths that were added, removed or modified since `earlier`."""
        if earlier is self:
            return set()
        return {*list_subtree(self.owner(), ""), *list_subtree(earlier.owner(), "")}

    def parts(self) -> list[Backend]:
        """Return the backends that this backend directly wraps."""
        return []

    # Restoring a checkpoint. Each method covers this backend's own state, not that of its parts.

    def is_fork_of(self, other: Backend) -> bool:
        """Return whether this backend and `other` descend from one backend through forks.

        The default assumes so if both have the same class and that class overrides `forked`.
        """
        backend_class = type(self)
        return backend_class is type(other) and backend_class.forked is not Backend.forked

    def check_restore(self, snapshot: Backend) -> None:
        """Raise unless `apply_restore(snapshot)` can run: EBUSY if a file is open."""
        raise UnsupportedError("", f"{self!r} cannot be restored: use the checkpoint's fork()")

    def apply_restore(self, snapshot: Backend) -> None:
        """Take the state of `snapshot`, a fork that nothing else uses. This must not fail."""

    def list_locks(self) -> list[Lock]:
        """Return the locks of this backend's calls. They are held for the two methods above."""
        return []

    # Commit.

    def install(self, path: str, source: File | Link, mode: int) -> None:
        """Atomically create or replace `path` with a copy of `source`.

        A file gets `mode`, and a symlink is stored unchanged. Only commit calls this method; no
        guest call reaches it. It removes the staging entry that an interrupted call left.
        """
        staging_path = get_staging_path(path)
        with suppress(FileNotFoundError):
            self.unlink(staging_path)
        try:
            self.create_staging_entry(staging_path, source, mode)
            self.rename(staging_path, path)
        except BaseException:
            with suppress(OSError):
                self.unlink(staging_path)
            raise

    def create_staging_entry(self, path: str, source: File | Link, mode: int) -> None:
        """Copy `source` to the new entry `path`, which `install` renames. A file gets `mode`."""
        if isinstance(source, Link):
            self.symlink(path, source)
        else:
            copy_and_sync(self.open(path, O_WRONLY | O_CREAT | O_EXCL, 0o600), source, mode)

    def allows(self, path: str, is_directory: bool) -> bool:
        """Return whether an entry may be created or removed at `path`, which need not exist.

        `is_directory` gives the type of that entry.
        """
        return self.access("", W_OK)

    def conceals(self, path: str) -> bool:
        """Return whether the directory `path` contains entries that `scandir` omits."""
        return False

    def is_plain(self) -> bool:
        """Return whether only names and content are stored, so commit omits modes and symlinks."""
        return False

    # Storage identity, usage and persistence.

    def identity(self, path: str) -> tuple[int, int]:
        """Return the `dev` and `ino` of the storage behind `path`, identical through every mount.

        A `dev` of 0 means that the identity is unknown.
        """
        stats = self.existing(path)
        return stats.dev, stats.ino

    def usage(self) -> Usage | None:
        """Return the bytes and entries in use, or None if the backend does not track them."""
        return None

    def get_journal_name(self) -> str | None:
        """Return the name of the journal that stores an overlay's whiteouts if this is its upper.

        Return None if this backend is not persistent.
        """
        return None

    # Lifecycle.

    def close(self) -> None:
        """Release the resources that this backend opened. Backends passed to it stay open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Helpers for subclasses.

    def existing(self, path: str) -> Stats:
        """Return `lstat(path)`. Raise ENOENT if `path` does not exist."""
        stats = self.lstat(path)
        if stats is None:
            raise make_os_error(ENOENT)
        return stats

    def check_reading(self, path: str, flags: i64) -> Stats:
        """Run the checks of `open(path, flags)` for a read-only backend, and return the `Stats`."""
        if flags & O_CREAT and self.lstat(path) is None:
            raise self._make_change_error(path)
        stats = self.existing(path)
        check_open(
            path, stats.mode, flags, DAC_OVERRIDE if has_write_intent(flags) else NO_OVERRIDE
        )
        if has_write_intent(flags):
            raise self.make_unsupported_error()
        return stats

    def make_unsupported_error(self) -> OSError:
        """Return the error to raise for an operation that this backend does not support."""
        return UnsupportedError("", "the backend does not implement this operation")

    def _make_change_error(self, path: str) -> OSError:
        """Return the error for an unsupported change to `path`. Lookup errors are raised first."""
        # The lookup raises `LinkFound` for a symlink in `path`, which may lead to a writable mount.
        if self.lstat(path) is None:
            self.existing(dirname(path))
        return self.make_unsupported_error()

    def _make_creation_error(self, path: str) -> OSError:
        """Return the error for an unsupported creation of `path`, which is EEXIST if it exists."""
        return self._make_change_error(path) if self.lstat(path) is None else make_os_error(EEXIST)


class ChangeWatcher:
    """Something that stays valid until a backend changes. See `Backend.watch_changes`."""

    def handle_change(self) -> None:
        """Become invalid. The backend may hold its lock, so this must not block."""


@final
class Forks:
    """The memo of one fork operation, so that a backend with several uses is forked only once."""

    def __init__(self) -> None:
        self._forks_by_id: Final[dict[int, Backend]] = {}

    def find_fork(self, backend: Backend) -> Backend | None:
        """Return the fork of `backend`, or None if it has none yet."""
        return self._forks_by_id.get(id(backend))

    def set_fork(self, backend: Backend, fork: Backend) -> None:
        """Use the existing backend `fork` as the fork of `backend`."""
        self._forks_by_id[id(backend)] = fork

    def get_or_fork[BackendT: Backend](self, backend: BackendT, read_only: bool) -> BackendT:
        """Return the fork of `backend`, creating it on first use.

        `read_only` is true if this use never writes to `backend`.
        """
        fork = self._forks_by_id.get(id(backend))
        if fork is None:
            fork = backend.forked(self, read_only)
            # A shared backend is not memoized: another use may write to it and need a real fork.
            if fork is not backend:
                self._forks_by_id[id(backend)] = fork
        return cast(BackendT, fork)


def list_subtree(backend: Backend, root: str) -> list[str]:
    """Return `root` and every path below it in `backend`, or nothing if `root` does not exist."""
    stats = backend.lstat_or_none(root)
    paths = [] if stats is None else [root]
    stack = [root] if stats is not None and stats.is_dir() else []
    while stack:
        directory = stack.pop()
        listing = backend.scandir(directory)
        paths += [join_checked(directory, name) for name in listing.names]
        stack += [join(directory, name) for name in listing.list_directories()]
    return paths


def get_staging_path(path: str) -> str:
    """Return the path beside `path` at which a commit builds its replacement.

    It depends only on the name, so that a second run finds what an interrupted one left.
    """
    name_hash = hash_bytes(encode_path(basename(path)))
    return join(dirname(path), STAGING_PREFIX + name_hash[:20])


def validate_backend(value: object, name: str) -> Backend:
    """Return `value` if it is a `Backend`. Otherwise raise `TypeError` for the parameter `name`."""
    if not isinstance(value, Backend):
        raise TypeError(f"{name} must be a vfs.Backend, not {type(value).__name__}")
    return value


def allocate_device_id() -> int:
    """Return a `dev` for `identity` that no other backend or host device uses."""
    return next(_device_ids)
