"""The subclasses of `FileSystem` and `Raw` that report each call to `on_event`.

Each override runs the base method on a temporary, unobserved instance with a `RecordingContext`.
The overrides are written out because compiled callers bypass methods that are added at run time.
They inherit their docstrings, and those of overloaded methods return `Any` to match every overload.
"""

from collections.abc import Buffer, Callable, Iterator
from typing import Any, ClassVar, Final, final, override

from vfs.core.context import ResolutionContext
from vfs.core.stats import Stats
from vfs.core.types import Usage
from vfs.filesystem.events import EventRecorder, Listener
from vfs.filesystem.filesystem import FileSystem, StrPath
from vfs.filesystem.raw import Raw


@final
class ObservedFileSystem(FileSystem):
    """A `FileSystem` that calls `on_event` with an `Event` after each call that takes a path."""

    _supports_events: ClassVar[bool] = True

    def _call_with_event[T](
        self, method: Callable[..., T], *arguments: object, **options: object
    ) -> T:
        """Return the result of `method` for `arguments` and `options`, and report its event."""
        recorder = EventRecorder(self._descriptor_table.on_event, self._context, method.__name__)
        delegate = FileSystem.__new__(FileSystem)
        delegate._descriptor_table = self._descriptor_table
        delegate._view_id = self._view_id
        delegate._is_confined = self._is_confined
        delegate._context = recorder.context
        delegate._mounts = None
        return recorder.run_method(method, delegate, arguments, options)

    @override
    def _allocate_view(self) -> FileSystem:
        return FileSystem.__new__(ObservedFileSystem)

    @property
    @override
    def raw(self) -> Raw:
        return ObservedRaw(self._context, self._descriptor_table.on_event)

    @override
    def at(self, path: StrPath) -> FileSystem:
        return self._create_view(
            self._call_with_event(FileSystem.at, path)._context, self._is_confined
        )

    @override
    def within(self, path: StrPath) -> FileSystem:
        return self._create_view(self._call_with_event(FileSystem.within, path)._context, True)

    @override
    def read_file(
        self, path: StrPath, encoding: str | None = None, *, errors: str = "strict"
    ) -> Any:
        # Without the annotation, compiled code checks the result against the first overload.
        method: Callable[..., object] = FileSystem.read_file
        return self._call_with_event(method, path, encoding, errors=errors)

    @override
    def write_file(
        self,
        path: StrPath,
        data: str | Buffer,
        encoding: str | None = None,
        *,
        permissions: int | None = None,
        exclusive: bool = False,
    ) -> None:
        return self._call_with_event(
            FileSystem.write_file,
            path,
            data,
            encoding,
            permissions=permissions,
            exclusive=exclusive,
        )

    @override
    def append_file(
        self,
        path: StrPath,
        data: str | Buffer,
        encoding: str | None = None,
        *,
        permissions: int | None = None,
        exclusive: bool = False,
    ) -> None:
        return self._call_with_event(
            FileSystem.append_file,
            path,
            data,
            encoding,
            permissions=permissions,
            exclusive=exclusive,
        )

    @override
    def open(
        self,
        path: StrPath,
        mode: str | int = "r",
        *,
        encoding: str | None = None,
        permissions: int | None = None,
    ) -> Any:
        return self._call_with_event(
            FileSystem.open, path, mode, encoding=encoding, permissions=permissions
        )

    @override
    def truncate(self, path: StrPath, length: int = 0) -> None:
        return self._call_with_event(FileSystem.truncate, path, length)

    @override
    def copy_file(self, source: StrPath, destination: StrPath, *, exclusive: bool = False) -> None:
        return self._call_with_event(FileSystem.copy_file, source, destination, exclusive=exclusive)

    @override
    def stat(self, path: StrPath) -> Stats:
        return self._call_with_event(FileSystem.stat, path)

    @override
    def lstat(self, path: StrPath) -> Stats:
        return self._call_with_event(FileSystem.lstat, path)

    @override
    def exists(self, path: StrPath) -> bool:
        return self._call_with_event(FileSystem.exists, path)

    @override
    def access(self, path: StrPath, mode: int = 0) -> bool:
        return self._call_with_event(FileSystem.access, path, mode)

    @override
    def chmod(self, path: StrPath, mode: int) -> None:
        return self._call_with_event(FileSystem.chmod, path, mode)

    @override
    def chown(self, path: StrPath, uid: int, gid: int) -> None:
        return self._call_with_event(FileSystem.chown, path, uid, gid)

    @override
    def lchown(self, path: StrPath, uid: int, gid: int) -> None:
        return self._call_with_event(FileSystem.lchown, path, uid, gid)

    @override
    def readdir(
        self, path: StrPath, *, recursive: bool = False, with_file_types: bool = False
    ) -> Any:
        return self._call_with_event(
            FileSystem.readdir, path, recursive=recursive, with_file_types=with_file_types
        )

    @override
    def walk(self, path: StrPath) -> Iterator[tuple[str, list[str], list[str]]]:
        return self._call_with_event(FileSystem.walk, path)

    @override
    def mkdir(self, path: StrPath, *, recursive: bool = False, mode: int | None = None) -> str:
        return self._call_with_event(FileSystem.mkdir, path, recursive=recursive, mode=mode)

    @override
    def mkdtemp(self, prefix: StrPath) -> str:
        return self._call_with_event(FileSystem.mkdtemp, prefix)

    @override
    def rm(self, path: StrPath, *, recursive: bool = False, force: bool = False) -> None:
        return self._call_with_event(FileSystem.rm, path, recursive=recursive, force=force)

    @override
    def rmdir(self, path: StrPath) -> None:
        return self._call_with_event(FileSystem.rmdir, path)

    @override
    def unlink(self, path: StrPath) -> None:
        return self._call_with_event(FileSystem.unlink, path)

    @override
    def rename(self, old: StrPath, new: StrPath, *, exclusive: bool = False) -> None:
        return self._call_with_event(FileSystem.rename, old, new, exclusive=exclusive)

    @override
    def symlink(self, target: StrPath, path: StrPath) -> None:
        return self._call_with_event(FileSystem.symlink, target, path)

    @override
    def readlink(self, path: StrPath) -> str:
        return self._call_with_event(FileSystem.readlink, path)


@final
class ObservedRaw(Raw):
    """A `Raw` for `context` that calls `on_event` with an `Event` after each call."""

    def __init__(self, context: ResolutionContext, on_event: Listener | None) -> None:
        super().__init__(context)
        self._on_event: Final = on_event

    def _call_with_event[T](
        self, method: Callable[..., T], *arguments: object, **options: object
    ) -> T:
        """Return the result of `method` for `arguments` and `options`, and report its event."""
        recorder = EventRecorder(self._on_event, self._context, "raw." + method.__name__)
        return recorder.run_method(method, Raw(recorder.context), arguments, options)

    @override
    def set_times(
        self,
        path: StrPath,
        atime_ns: int | None = None,
        mtime_ns: int | None = None,
        *,
        follow: bool = True,
    ) -> None:
        return self._call_with_event(Raw.set_times, path, atime_ns, mtime_ns, follow=follow)

    @override
    def usage(self, path: StrPath = ".") -> Usage | None:
        return self._call_with_event(Raw.usage, path)

    @override
    def symlink(self, target: StrPath, path: StrPath) -> None:
        return self._call_with_event(Raw.symlink, target, path)

    @override
    def readlink(self, path: StrPath) -> str:
        return self._call_with_event(Raw.readlink, path)
