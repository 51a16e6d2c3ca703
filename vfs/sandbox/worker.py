"""A thread that runs calls out of the reach of `KeyboardInterrupt`."""

import _thread
from collections.abc import Callable
from queue import SimpleQueue
from threading import Lock

_RECHECK_SECONDS = 0.5


class SessionClosedError(ValueError):
    """The session was closed, or its sandbox was killed."""


class Signal:
    """A one-time event. Unlike `threading.Event`, an interrupted `wait` cannot corrupt it."""

    def __init__(self) -> None:
        self.is_set = False
        self._lock = Lock()
        self._lock.acquire()

    def set(self) -> None:
        """Wake every waiter. Call it once."""
        self.is_set = True
        self._lock.release()

    def wait(self) -> None:
        """Block until `set` has been called."""
        # An interrupted waiter may keep the lock, so the others also check the flag periodically.
        while not self.is_set:
            if self._lock.acquire(timeout=_RECHECK_SECONDS):
                self._lock.release()


class Worker:
    """Runs calls one at a time on its own thread, and finally `on_stop`.

    Python raises `KeyboardInterrupt` only in the main thread, so a call is never left half done.
    """

    def __init__(self, on_stop: Callable[[], None]) -> None:
        self._on_stop = on_stop
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread_id: int | None = None
        self._is_accepting = True
        self._stopped = Signal()
        self._stop_errors: list[BaseException] = []

    def start(self) -> None:
        """Start the thread."""
        # An interrupt inside `threading.Thread.start` can leave the new thread blocked forever.
        self._thread_id = _thread.start_new_thread(self._run_calls, ())

    def call[ResultT](self, function: Callable[[], ResultT]) -> ResultT:
        """Return the result of `function`. Raise `SessionClosedError` if the worker has stopped."""
        if _thread.get_ident() == self._thread_id and self._is_accepting:
            raise RuntimeError("a session cannot be used from a callback of its own filesystem")
        results: list[ResultT] = []
        errors: list[BaseException] = []
        done = Signal()

        def run_function() -> None:
            """Store the result or the exception of `function`."""
            try:
                self._check_accepting()
                results.append(function())
            except BaseException as error:
                errors.append(error)
            done.set()

        self._calls.put(run_function)
        if not self._is_accepting and not done.is_set:  # The thread may never see this call.
            self._check_accepting()
        done.wait()
        if errors:
            raise errors.pop()
        return results.pop()

    def request_stop(self) -> None:
        """Stop after the pending calls. This does not block, so a finalizer may call it."""
        self._calls.put(None)

    def stop(self) -> None:
        """Stop after the pending calls, wait for `on_stop`, and raise its exception once."""
        self.request_stop()
        if self._thread_id not in {None, _thread.get_ident()}:
            self._stopped.wait()
        if self._stop_errors:
            raise self._stop_errors.pop()

    def _check_accepting(self) -> None:
        """Raise `SessionClosedError` if the worker has stopped."""
        if not self._is_accepting:
            raise SessionClosedError("the session is closed")

    def _run_calls(self) -> None:
        """Run calls until a stop is requested, and then reject the remaining ones."""
        while (function := self._calls.get()) is not None:
            function()
            del function  # It may refer to the session, which must remain collectable.
        self._is_accepting = False
        try:
            self._on_stop()
        except BaseException as error:
            self._stop_errors.append(error)
        while not self._calls.empty():
            if (function := self._calls.get()) is not None:
                function()
        self._stopped.set()
