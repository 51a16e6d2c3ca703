"""`Component`, which serializes calls into a TypeScript module and enforces their timeout."""

import contextvars
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import partial
from importlib.resources import files
from typing import Any, Self

from vfs import FileSystem, Memory, ReadOnly
from vfs.adapters.typescript.engine import QUICKJS_PROGRAM, STRIPPER_PROGRAM, strip_types
from vfs.adapters.typescript.errors import (
    ComponentError,
    MissingExportError,
    TimeLimitError,
    UncaughtError,
    UnsettledError,
)
from vfs.adapters.typescript.guest import MODULE_NAME, Guest
from vfs.adapters.typescript.wasm import WasmInstance, compile_program, create_engine

_MIN_MEMORY, _MAX_MEMORY = 2**23, 2**31

# Takes a module's name and its TypeScript, and returns its JavaScript.
type TypeStripper = Callable[[str, bytes], bytes]
# An `ImportHook` whose first argument is a stripper that is subject to the component's limits.
type ModuleLoader = Callable[[TypeStripper, str, str], tuple[str, bytes]]


def declarations() -> str:
    """Return the content of a `.d.ts` file that declares the module `agentc:fs`."""
    return files("vfs.adapters.typescript").joinpath("agentc-fs.d.ts").read_text("utf-8")


class Component:
    """The sandboxed TypeScript module `source`, which can access only `fs`, as `agentc:fs`.

    The constructor evaluates the module's top level. That evaluation and each call are limited to
    `timeout` seconds, and the module's memory to `max_memory` bytes. Exceeding a limit closes the
    component. Calls from different threads are serialized.
    """

    _loader: ModuleLoader | None = None

    def __init__(
        self, source: str, fs: FileSystem, *, timeout: float = 10.0, max_memory: int = 2**28
    ) -> None:
        if not isinstance(source, str):
            raise TypeError(f"source must be str, not {type(source).__name__}")
        if not isinstance(fs, FileSystem):
            raise TypeError(f"fs must be a FileSystem, not {type(fs).__name__}")
        if not 0 < timeout <= threading.TIMEOUT_MAX:
            raise ValueError(f"timeout must be a positive number of seconds: {timeout}")
        if not _MIN_MEMORY <= max_memory <= _MAX_MEMORY:
            raise ValueError(
                f"max_memory must be from {_MIN_MEMORY} to {_MAX_MEMORY}: {max_memory}"
            )
        self._timeout = timeout
        self._lock = threading.Lock()
        self._worker: threading.Thread | None = None
        self._engine = engine = create_engine()
        self._resources = resources = ExitStack()
        self._finalizer = weakref.finalize(self, resources.close)
        self._finalizer.atexit = False  # a daemon thread may still be running a call at exit
        source_bytes, stripper_code, quickjs_code = (
            source.encode(),
            compile_program(STRIPPER_PROGRAM),
            compile_program(QUICKJS_PROGRAM),
        )

        def strip_module(name: str, typescript: bytes) -> bytes:
            """Return the JavaScript for the source `typescript` of the module `name`."""
            return strip_types(
                WasmInstance(engine, stripper_code, max_memory, {}), name, typescript
            )

        import_hook = None if self._loader is None else partial(self._loader, strip_module)

        def start_guest() -> Guest:
            """Strip the types from the source, and return a new `Guest` that has loaded it."""
            script = strip_module(MODULE_NAME, source_bytes)
            guest = Guest(engine, quickjs_code, fs, max_memory)
            resources.callback(guest.close)
            guest.load_module(script, import_hook)
            return guest

        self._guest = self._run_with_timeout(start_guest, ())

    def call(self, export: str, /, *arguments: object) -> Any:
        """Call the exported function named `export` with `arguments`; return its awaited result.

        The arguments and the result are JSON values, which may contain bytes at any depth.
        """
        if not isinstance(export, str):
            raise TypeError(f"export must be str, not {type(export).__name__}")
        request = self._guest.encode_request(export, arguments)
        with self._get_call_lock():
            if not self._finalizer.alive:
                raise ComponentError("the component is closed")
            recoverable_errors = (MissingExportError, UncaughtError, UnsettledError)
            return self._run_with_timeout(
                lambda: self._guest.call_export(request), recoverable_errors
            )

    def close(self) -> None:
        """Wait for any running call, then free the memory and close the guest's open files."""
        with self._get_call_lock():
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _get_call_lock(self) -> threading.Lock:
        """Return the lock that serializes calls. Raise `ComponentError` on reentrant use."""
        if threading.current_thread() is self._worker:
            raise ComponentError("a component cannot be used from inside its own call")
        return self._lock

    def _run_with_timeout[T](
        self, task: Callable[[], T], recoverable_errors: tuple[type[Exception], ...]
    ) -> T:
        """Run `task` in a worker thread and return its result, or raise `TimeLimitError`.

        The calling thread stays free to enforce the timeout and to handle signals. Any exception
        that is not one of `recoverable_errors` stops the guest and closes the component.
        """
        future: Future[T] = Future()

        def run_task() -> None:
            """Store the result or the exception of `task` in `future`."""
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)

        worker = self._worker = threading.Thread(
            target=contextvars.copy_context().run, args=[run_task]
        )
        worker.start()
        try:
            if not wait([future], self._timeout).done:
                raise TimeLimitError(f"the component exceeded timeout={self._timeout} seconds")
            return future.result()
        except recoverable_errors:
            raise
        except BaseException:
            # If this wait is also interrupted, the garbage collector frees the memory instead.
            self._finalizer.detach()
            while worker.is_alive():
                # Repeated, because an instance that is still being created misses an increment.
                self._engine.increment_epoch()
                worker.join(0.01)
            self._resources.close()
            raise


class LinkedComponent(Component):
    """The module `source`, which has no files and can import only what `loader` returns.

    An exception from `loader` stops the guest and propagates to the caller.
    """

    def __init__(self, source: str, loader: ModuleLoader) -> None:
        self._loader = loader
        super().__init__(source, FileSystem({"/": ReadOnly(Memory())}))
