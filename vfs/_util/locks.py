"""Acquiring a lock that a signal handler or a forked child could otherwise wait on forever."""

import os
import sys
import threading
import time
from typing import Final, final

from librt.threading import Lock

from vfs.errors import BusyError

_TIMEOUT_SECONDS: Final = 60
_POLL_SECONDS: Final = 0.001

# Registered here and not on first use, which could fall between the hooks of another thread's fork.
_process_lock: Final = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(
        before=_process_lock.acquire,
        after_in_parent=_process_lock.release,
        after_in_child=_process_lock.release,
    )


def acquire_or_raise(lock: Lock) -> None:
    """Acquire `lock`, or raise `BusyError` if its owner may never release it.

    Only the main thread is at risk: it runs signal handlers, which can interrupt the owner, and it
    is the only thread of a forked child. It raises at once if there is no other thread, and
    otherwise after `_TIMEOUT_SECONDS`.
    """
    if lock.acquire(False):
        return
    if threading.current_thread() is not threading.main_thread():
        lock.acquire()
        return
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        # Read before the attempt, since the owner may release the lock and exit in between.
        is_last_attempt = threading.active_count() == 1 or time.monotonic() > deadline
        if lock.acquire(False):
            return
        if is_last_attempt:
            raise make_reentry_error()
        time.sleep(_POLL_SECONDS)


def acquire_all(locks: list[Lock]) -> None:
    """Acquire all of `locks`, which are distinct, or raise as `acquire_or_raise` does.

    It never waits while it holds one, so their order does not matter.
    """
    held_locks: list[Lock] = []
    while len(held_locks) < len(locks):
        for lock in locks:
            if held_locks and lock is held_locks[0]:
                continue
            if not lock.acquire(False):
                release_all(held_locks)
                acquire_or_raise(lock)
                held_locks = [lock]
                break
            held_locks.append(lock)


def release_all(locks: list[Lock]) -> None:
    """Release each of `locks`."""
    for lock in locks:
        lock.release()


@final
class ProcessLock:
    """A context manager that admits one thread of the process, and delays `os.fork` meanwhile.

    Entering raises `BusyError` in a signal handler that interrupted the owner, and in the main
    thread after `_TIMEOUT_SECONDS`. All instances exclude each other's threads.
    """

    def __init__(self) -> None:
        self._lock: Final = _process_lock
        self._is_entered = False

    def __enter__(self) -> None:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if not self._lock.acquire(True, _TIMEOUT_SECONDS if is_main_thread else -1):
            raise make_reentry_error()
        if self._is_entered:
            self._lock.release()
            raise make_reentry_error()
        self._is_entered = True

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self._is_entered = False
        self._lock.release()


def make_reentry_error() -> BusyError:
    """Return the error for a backend whose lock belongs to an interrupted call."""
    return BusyError("a backend is locked by a call that a signal handler or a fork interrupted")
