"""The locks that serialize calls to a store. Acquire path locks before the locks of open inodes."""

from contextlib import ExitStack
from threading import RLock
from typing import Any, Final, final
from weakref import WeakKeyDictionary

from vfs.backends.fsspec.s3 import S3Store
from vfs.backends.fsspec.store import Store

_STRIPE_COUNT: Final = 256
_locks_by_filesystem: Final[WeakKeyDictionary[Any, Any]] = WeakKeyDictionary()


@final
class PathLocks:
    """The locks for `store`: striped by path on S3, and otherwise one for the whole filesystem.

    The single lock prevents a guest from renaming a symlink into a path between its check and its
    use. It also means that the fsspec filesystem need not be thread-safe.
    """

    def __init__(self, store: Store) -> None:
        is_parallel = isinstance(store, S3Store)
        self.filesystem_lock: Final[Any] = (
            None if is_parallel else _locks_by_filesystem.setdefault(store.filesystem, RLock())
        )
        self._stripes: Final = [RLock() for _ in range(_STRIPE_COUNT if is_parallel else 0)]

    def lock_paths(self, *paths: str) -> Any:
        """Return a context manager in which no other thread can modify `paths`.

        Enter it immediately, because striped locks are already acquired when this returns.
        """
        if self.filesystem_lock is not None:
            return self.filesystem_lock
        indexes = sorted({hash(path) % _STRIPE_COUNT for path in paths})
        return acquire_locks([self._stripes[index] for index in indexes])


def acquire_locks(locks: list[Any]) -> Any:
    """Acquire `locks` in order, and return a context manager that releases them on exit."""
    with ExitStack() as stack:
        for lock in locks:
            stack.enter_context(lock)
        return stack.pop_all()
