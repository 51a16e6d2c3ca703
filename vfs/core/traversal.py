"""Traversal of a backend stack: a backend and, transitively, the backends that it wraps."""

from collections.abc import Callable, Iterable, Iterator
from threading import current_thread, main_thread

from vfs._util.locks import acquire_or_raise
from vfs.core.backend import Backend


def iter_backends(
    backends: Iterable[Backend], get_parts: Callable[[Backend], list[Backend]] | None = None
) -> Iterator[Backend]:
    """Yield each of `backends` and its parts at any depth, in depth-first preorder.

    Siblings are yielded in reverse order, and a shared backend is yielded once for each use.
    `get_parts` returns the parts of a backend to descend into; the default is `Backend.parts`.
    """
    stack = list(backends)
    while stack:
        backend = stack.pop()
        yield backend
        stack += backend.parts() if get_parts is None else get_parts(backend)


def check_not_interrupted(backends: Iterable[Backend]) -> None:
    """Raise `BusyError` if an interrupted call holds a lock of `backends` or of their parts.

    That call cannot continue before a signal handler returns, or ever in a forked child. So after
    this check, the caller's ordinary calls on `backends` cannot wait for it.
    """
    if current_thread() is main_thread():
        for backend in iter_backends(backends):
            for lock in backend.list_locks():
                acquire_or_raise(lock)
                lock.release()
