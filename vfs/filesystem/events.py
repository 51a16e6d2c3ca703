"""`Event`, and the recording of one event for each observed call.

Each observed call runs in its own `RecordingContext`. The recorded lookups provide the resolved
paths, so no path is resolved again after the call.
"""

import io
from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple, Self, cast, final, override

from vfs._util.paths import collapse_separators
from vfs.core.context import ResolutionContext, fspath_str
from vfs.core.observation import are_reads_unobserved, observed_reads
from vfs.core.resolving_path import ResolvingPath
from vfs.errors import FilesystemError
from vfs.filesystem.arguments import parse_open_flags

_TWO_PATH_OPERATIONS: Final = frozenset(["rename", "copy_file"])
_SYMLINK_OPERATIONS: Final = frozenset(["symlink", "raw.symlink"])
# The constructor of a named tuple is interpreted, and takes as long as a whole `stat`.
_create_tuple: Final[Callable[..., Any]] = tuple.__new__


class Event(NamedTuple):
    """A completed call, as passed to `on_event`. All paths are virtual.

    `operation` is the method name, and `error` is the exception that it raises, or None. `path` is
    the absolute path as error messages show it. `resolved` is the path that the call acted on,
    after resolving symlinks and `..`, or None if resolution did not complete. `other_path` is the
    destination of a rename or a copy, or the target of a new symlink. `other_resolved` is the
    resolved destination. `flags` are the `O_*` flags of an `open`.
    """

    operation: str
    path: str
    resolved: str | None
    error: BaseException | None
    other_path: str | None = None
    other_resolved: str | None = None
    flags: int | None = None


type Listener = Callable[[Event], object]


def call_listener(on_event: Listener, event: Event) -> None:
    """Pass `event` to `on_event`, whose own calls are not those of a program or a search."""
    if not are_reads_unobserved():
        on_event(event)
        return
    with observed_reads():
        on_event(event)


@final
class RecordingContext(ResolutionContext):
    """A copy of `context` for one call, which stores its first two lookups in `lookups`.

    `lookups` is None after the call has finished.
    """

    def __init__(self, context: ResolutionContext) -> None:
        super().__init__(context.mounts, context.cwd, context.root, context)
        self.records_lookups = True
        self.lookups: list[ResolvingPath] | None = []

    @override
    def record_lookup(self, lookup: object) -> None:
        lookups = self.lookups
        if lookups is not None and len(lookups) < 2:
            lookups.append(cast(ResolvingPath, lookup))


def discard_lookups(context: ResolutionContext) -> None:
    """Exclude the lookups that `context` has recorded so far, if any, from the call's event."""
    if isinstance(context, RecordingContext) and context.lookups is not None:
        context.lookups = []


@final
class EventRecorder:
    """Runs one call of `operation` in a copy of `context`, and passes its event to `on_event`."""

    def __init__(
        self, on_event: Listener | None, context: ResolutionContext, operation: str
    ) -> None:
        self.context: Final = RecordingContext(context)
        self._on_event: Final = on_event
        self._operation: Final = operation
        self._path = ""
        self._other_path: str | None = None
        self._flags: int | None = None

    def run_method[T](
        self,
        method: Callable[..., T],
        delegate: object,
        arguments: tuple[Any, ...],
        options: dict[str, Any],
    ) -> T:
        """Return `method(delegate, *arguments, **options)`, and emit its event even if it raises.

        `delegate` must resolve paths in `self.context`. The event of a `walk` is deferred until the
        returned iterator ends.
        """
        try:
            result = method(delegate, *self._capture_arguments(list(arguments)), **options)
        except BaseException as error:
            self.emit_event(error)
            raise
        if self._operation == "walk":
            return cast(T, _ObservedWalk(self, cast(Iterator[object], result)))
        try:
            self.emit_event(None)
        except BaseException:
            if isinstance(result, io.IOBase):  # the caller will not receive the handle
                result.close()
            raise
        return result

    def emit_event(self, error: BaseException | None) -> None:
        """Emit the event, with `error` as its outcome, unless it has already been emitted."""
        # Each lookup refers to the context. The garbage collector cannot detect that cycle.
        lookups, self.context.lookups = self.context.lookups, None
        if lookups is None or self._on_event is None:
            return
        operation = self._operation
        path = lookups[0].get_display_path() if lookups and operation == "mkdtemp" else self._path
        resolved = lookups[0].get_resolved_path() if lookups else None
        other_resolved = (
            lookups[1].get_resolved_path()
            if len(lookups) > 1 and operation in _TWO_PATH_OPERATIONS
            else None
        )
        if isinstance(error, FilesystemError) and error.path == path:
            other_resolved = None  # the first path failed, so the second may be unresolved
        fields = operation, path, resolved, error, self._other_path, other_resolved, self._flags
        call_listener(self._on_event, _create_tuple(Event, fields))

    def _capture_arguments(self, arguments: list[Any]) -> list[Any]:
        """Record the event's paths and flags from `arguments`, and return `arguments`.

        Each path is replaced in place by a `str`, because a `PathLike` may return a different value
        each time it is converted.
        """
        operation = self._operation
        self._path = self._capture_path(arguments, 1 if operation in _SYMLINK_OPERATIONS else 0)
        if operation in _TWO_PATH_OPERATIONS:
            self._other_path = self._capture_path(arguments, 1)
        elif operation == "symlink":
            self._other_path = self._capture_path(arguments, 0)
        elif operation == "raw.symlink":
            self._other_path = arguments[0] = fspath_str(arguments[0])
        elif operation == "open":
            self._flags = parse_open_flags(arguments[1])
        return arguments

    def _capture_path(self, arguments: list[Any], index: int) -> str:
        """Convert `arguments[index]` to `str` in place, and return its absolute display path."""
        path = arguments[index] = fspath_str(arguments[index])
        return collapse_separators(self.context.make_absolute(path)) if path else ""


@final
class _ObservedWalk:
    """Wraps the `walk` iterator `iterator`, and emits the event of `recorder` when it ends.

    The event is also emitted if the iterator raises, is closed or is garbage-collected, even before
    the first iteration.
    """

    def __init__(self, recorder: EventRecorder, iterator: Iterator[object]) -> None:
        self._recorder: Final = recorder
        self._iterator = iterator

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> object:
        try:
            return next(self._iterator)
        except BaseException as error:
            self._recorder.emit_event(None if isinstance(error, StopIteration) else error)
            raise

    def close(self) -> None:
        """Stop the iteration, and emit the event unless it has already been emitted."""
        self._iterator = iter(())
        self._recorder.emit_event(None)

    def __del__(self) -> None:
        self.close()
