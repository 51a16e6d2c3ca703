"""The files and the lazily started sandbox that an integration gives to an agent."""

import asyncio
import errno
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from threading import Lock, Thread
from typing import TYPE_CHECKING, Any, Concatenate, Self, TypedDict
from uuid import uuid4

import vfs
from vfs.core.traversal import iter_backends
from vfs.integrations._scratch import ScratchView
lazy from vfs import sandbox

if TYPE_CHECKING:
    from vfs.sandbox.output import OutputCallback


class SessionOptions(TypedDict, total=False):
    """The keyword arguments of `vfs.sandbox.Session`."""

    driver: str
    network: bool
    env: Mapping[str, str] | None
    toolchains: Iterable[str | os.PathLike[str]]
    max_processes: int | None
    max_memory_bytes: int | None


class Environment:
    """`fs` with the private `scratch_directories`, and a `Session` with `options` on demand."""

    def __init__(
        self,
        fs: vfs.FileSystem,
        options: SessionOptions,
        scratch_directories: Iterable[str] = ("/tmp",),
    ) -> None:
        self._options = validate_options(options)
        self._view = ScratchView(fs, scratch_directories)
        self._session: sandbox.Session | None = None
        # The session while it may have processes, which file operations must synchronize with.
        self._active_session: sandbox.Session | None = None
        self._user_count = 0
        self._lock = Lock()
        self.fs = fs
        self.id = uuid4().hex
        self.cwd = self._view.cwd
        self.is_closed = False

    @contextmanager
    def use_session(self) -> Iterator[sandbox.Session]:
        """Yield the session, to start a program in it. Raise `SessionClosedError` if closed."""
        with self._lock:
            if self.is_closed:
                raise sandbox.SessionClosedError("the sandbox was closed")
            fs = self._view.get_filesystem()
            if self._session is None:
                self._session = sandbox.Session(fs, **self._options)
            self._user_count += 1
            self._active_session = self._session
        try:
            yield self._session
        finally:
            with self._lock:
                self._user_count -= 1

    def close(self) -> None:
        """Kill every program and store its last changes in the filesystem."""
        with self._lock:
            self.is_closed = True
            if self._session is not None:
                self._session.close()
            self._active_session = None

    def access_files[**P, T](
        self,
        function: Callable[Concatenate[vfs.FileSystem, str, P], T],
        path: str,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Return `function(fs, path, *args, **kwargs)`, coherently with any running program."""
        fs = self._view.get_filesystem(path)
        if self._active_session is None:
            return function(fs, path, *args, **kwargs)
        self._sync_files()
        try:
            return function(fs, path, *args, **kwargs)
        finally:
            self._sync_files()

    async def access_files_async[**P, T](
        self,
        function: Callable[Concatenate[vfs.FileSystem, str, P], T],
        path: str,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Call `access_files` with `function`, `path`, `args` and `kwargs`, without blocking."""
        if self._active_session is None and self.fs.mounts.in_memory:
            return function(self._view.get_filesystem(path), path, *args, **kwargs)
        return await asyncio.to_thread(partial(self.access_files, function, path, *args, **kwargs))

    def is_local(self) -> bool:
        """Return whether a file operation waits for nothing but memory and host directories."""
        backends = iter_backends(self.fs.mounts.reachable().values())
        return self._active_session is None and all(
            isinstance(backend, vfs.Memory | vfs.Host) or backend.parts() for backend in backends
        )

    def run_command(self, argv: Sequence[str], on_output: OutputCallback, **options: Any) -> int:
        """Run `argv` with the `options` of `Session.run`, and return its exit code.

        `on_output` receives the output, or the reason why the program could not start.
        """
        try:
            with self.use_session() as session:
                return session.run(argv, on_output=on_output, **options).returncode
        except OSError as error:
            if error.filename != argv[0]:
                raise
            exit_code, message = describe_start_error(error)
            on_output("stderr", message)
            return exit_code

    def _sync_files(self) -> None:
        """Exchange changes with the programs. Once none is left, later calls do nothing."""
        with self._lock, suppress(sandbox.SessionClosedError):
            if (session := self._active_session) is not None:
                # In this order, the exchange includes the last writes of a program that exits.
                is_idle = not self._user_count and not session.has_processes()
                session.sync_files()
                if is_idle:
                    self._active_session = None


class EnvironmentOwner:
    """A backend that ends the sandbox of its `_environment` on `close` or after a `with` block."""

    _environment: Environment

    def close(self) -> None:
        """Kill the agent's programs. Their changes stay in the filesystem."""
        self._environment.close()

    def __enter__(self) -> Self:
        """Return the backend."""
        return self

    def __exit__(self, *exception_info: object) -> None:
        """Close the backend, regardless of `exception_info`."""
        self.close()

    async def __aenter__(self) -> Self:
        """Return the backend."""
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        """Close the backend in a thread, regardless of `exception_info`."""
        await run_in_thread(self.close)


def describe_start_error(error: OSError) -> tuple[int, bytes]:
    """Return a shell's exit code and message for a program that failed to start with `error`."""
    message = os.fsencode(f"{error.filename}: {error.strerror}\n")
    return 127 if error.errno == errno.ENOENT else 126, message


def validate_options(options: SessionOptions) -> SessionOptions:
    """Return a copy of `options`. Raise `TypeError` for a name that `Session` would reject."""
    names = SessionOptions.__optional_keys__
    if unknown_names := sorted(options.keys() - names):
        raise TypeError(f"unknown option {unknown_names[0]!r}: expected one of {sorted(names)}")
    return options.copy()


async def run_in_thread[T](
    function: Callable[[], T], on_cancel: Callable[[], object] = lambda: None
) -> T:
    """Return `function()` from a new thread, since long calls would exhaust the loop's pool.

    On cancellation, call `on_cancel` and wait for `function` to return, so that it has no effect
    after this call has ended.
    """
    result: Future[T] = Future()
    finished: Future[None] = Future()

    def run_function() -> None:
        """Store the outcome of `function`, and wake the event loop."""
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)
        finished.set_result(None)

    waiter = asyncio.wrap_future(finished)
    Thread(target=run_function, name="vfs-integration", daemon=True).start()
    try:
        await asyncio.shield(waiter)
    except asyncio.CancelledError:
        on_cancel()
        while not waiter.done():
            with suppress(asyncio.CancelledError):
                await asyncio.shield(waiter)
        raise
    return result.result()


async def run_cancellable[T](function: Callable[..., T]) -> T:
    """Return `function(cancellation=token)` from a thread. Cancelling the task cancels `token`."""
    token = sandbox.CancellationToken()
    return await run_in_thread(partial(function, cancellation=token), token.cancel)
