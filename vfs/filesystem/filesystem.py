"""`FileSystem`, whose methods validate their arguments, resolve paths and call backends."""

import io
import os
from collections.abc import Buffer, Iterator, Mapping
from typing import ClassVar, Literal, Self, cast, overload

from mypy_extensions import i64, mypyc_attr

from vfs._util import paths
from vfs.constants import O_APPEND, O_EXCL
from vfs.core import operations, restore, symlinks
from vfs.core.backend import Backend
from vfs.core.context import ResolutionContext, fspath_str
from vfs.core.permissions import validate_integer, validate_limit
from vfs.core.resolving_path import (
    LOOKUP_CREATE,
    LOOKUP_ENTRY,
    LOOKUP_FOLLOW,
    LOOKUP_NO_FOLLOW,
    ResolvingPath,
)
from vfs.core.stats import Dirent, Stats
from vfs.core.types import Attributes
from vfs.errors import (
    BusyError,
    FilesystemError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    SymlinkLoopError,
)
from vfs.filesystem import arguments, copy, streams, tree_operations
from vfs.filesystem.events import Listener, discard_lookups
from vfs.filesystem.file_description import DescriptorTable, ViewId
from vfs.filesystem.handle import FileHandle
from vfs.filesystem.mount_table import MountTable, create_context
from vfs.filesystem.raw import Raw
from vfs.filesystem.streams import BinaryMode, TextMode

type StrPath = str | os.PathLike[str]


@mypyc_attr(weakrefs=True)
class FileSystem:
    """A POSIX filesystem composed of `mounts`, a mapping of absolute path to backend.

    Without `mounts`, one `Memory` is mounted at `/`. Relative paths are resolved against `cwd`,
    which must exist. At most `max_open` handles can be open at once, and one call reads at most
    `max_read_bytes`; None disables either limit. `on_event` is called with an `Event` after each
    call that takes a path. Instances are thread-safe.
    """

    _supports_events: ClassVar[bool] = False

    def __new__(
        cls,
        mounts: Mapping[str, Backend] | None = None,
        *,
        cwd: StrPath = "/",
        max_open: int | None = 1024,
        max_read_bytes: int | None = 1_073_741_824,
        on_event: Listener | None = None,
    ) -> Self:
        """Allocate an `ObservedFileSystem` if `on_event` is set, otherwise an instance of `cls`."""
        if on_event is None or cls is not FileSystem:
            return object.__new__(cls)
        from vfs.filesystem.observed import ObservedFileSystem  # that module imports this one

        return cast(Self, FileSystem.__new__(ObservedFileSystem))

    def __init__(
        self,
        mounts: Mapping[str, Backend] | None = None,
        *,
        cwd: StrPath = "/",
        max_open: int | None = 1024,
        max_read_bytes: int | None = 1_073_741_824,
        on_event: Listener | None = None,
    ) -> None:
        if on_event is not None and not callable(on_event):
            raise TypeError(f"on_event must be callable, not {type(on_event).__name__}")
        if on_event is not None and not self._supports_events:
            raise TypeError(f"on_event is not supported by the subclass {type(self).__name__}")
        limits = (
            validate_limit(max_open, "max_open"),
            validate_limit(max_read_bytes, "max_read_bytes"),
        )
        self._descriptor_table = DescriptorTable(limits[0], limits[1], on_event)
        self._view_id = ViewId(None)
        self._is_confined = False
        self._context = create_context(mounts, cwd)
        self._mounts: MountTable | None = None  # created lazily, since most views never use it

    @property
    def cwd(self) -> str:
        """The absolute path of the working directory, with symlinks resolved."""
        return self._context.cwd or "/"

    @property
    def mounts(self) -> MountTable:
        """The mount table."""
        if self._mounts is None:
            self._mounts = MountTable(self._context, self._is_confined)
        return self._mounts

    @property
    def max_open(self) -> int:
        """The limit on open handles, which is very large if it was disabled."""
        return self._descriptor_table.max_open

    @property
    def max_read_bytes(self) -> int:
        """The limit on one read, which is very large if it was disabled."""
        return self._descriptor_table.max_read_bytes

    @property
    def on_event(self) -> Listener | None:
        """The function that receives the events, if there is one."""
        return self._descriptor_table.on_event

    @property
    def raw(self) -> Raw:
        """Low-level operations for real programs: timestamps, usage and verbatim symlinks."""
        return Raw(self._context)

    def at(self, path: StrPath) -> FileSystem:
        """Return a view of the same files whose working directory is `path`."""
        context = self._context
        directory = tree_operations.resolve_directory(context, path)
        return self._create_view(
            ResolutionContext(context.mounts, directory, context.root), self._is_confined
        )

    def within(self, path: StrPath) -> FileSystem:
        """Return a view that is confined to the directory `path`, its working directory.

        Unlike with chroot, absolute paths are the same in the view as in this filesystem.
        """
        directory = tree_operations.resolve_directory(self._context, path)
        return self._create_view(
            ResolutionContext(self._context.mounts, directory, directory), True
        )

    def fork(self) -> FileSystem:
        """Return an independent copy, in time that does not depend on the number of files.

        Open handles are not inherited. A host directory that is only read is shared. Raise
        `UnsupportedError` if a mount writes to a host directory.
        """
        table = self._descriptor_table
        fork = self._create_view(self._context.fork(), self._is_confined, True)
        fork._descriptor_table = DescriptorTable(
            table.max_open, table.max_read_bytes, table.on_event
        )
        return fork

    def restore(self, checkpoint: FileSystem) -> None:
        """Roll the files and the mount table back to `checkpoint`, a fork of this filesystem.

        Views and mounted backends see the restored state, and `checkpoint` stays independent. The
        time does not depend on the number of files. If this raises, nothing has changed. Raise
        `BusyError` while a handle is open, and `PermissionDeniedError` in a view from `within` if
        the mount table, or a mount that extends outside the view, would change.
        """
        if not isinstance(checkpoint, FileSystem):
            raise TypeError(f"checkpoint must be a FileSystem, not {type(checkpoint).__name__}")
        context = self._context
        restore.check_checkpoint(context, checkpoint._context)
        device_ids = {mount.dev for mount in context.mounts.list_reachable_mounts(context.root)}
        for description in self._descriptor_table.descriptions.copy().values():
            if not context.root or description.dev in device_ids:
                raise BusyError(description.path)
        restore.restore_mounts(context, checkpoint._context, self._is_confined)

    def close(self) -> None:
        """Close the handles opened through this filesystem and its views. Backends stay open."""
        for description in self._descriptor_table.descriptions.copy().values():
            if description.view_id.derives_from(self._view_id):
                description.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        # The address is included because fsspec caches wrappers by the `repr` of their options.
        return f"<FileSystem cwd={self.cwd!r} mounts={len(self.mounts)} at {hex(id(self))}>"

    def _allocate_view(self) -> FileSystem:
        """Return an uninitialized instance of the class that views and forks of this one have."""
        return FileSystem.__new__(FileSystem)

    def _create_view(
        self, context: ResolutionContext, is_confined: bool, is_fork: bool = False
    ) -> FileSystem:
        """Return a view of `context` that shares the handles and limits of this filesystem.

        If `is_confined` is true, the view's mount table is read-only. If `is_fork` is true, the
        view does not derive from this one.
        """
        view = self._allocate_view()
        view._descriptor_table = self._descriptor_table
        view._view_id = ViewId(None if is_fork else self._view_id)
        view._is_confined = is_confined
        view._context = context
        view._mounts = None
        return view

    # Content

    @overload
    def read_file(self, path: StrPath, encoding: None = None, *, errors: str = ...) -> bytes: ...
    @overload
    def read_file(self, path: StrPath, encoding: str, *, errors: str = ...) -> str: ...
    def read_file(
        self, path: StrPath, encoding: str | None = None, *, errors: str = "strict"
    ) -> bytes | str:
        """Return the content of the file `path`: bytes, or text if `encoding` is given.

        `errors` is the decoding error handler. Line endings are never translated.
        """
        codec_name = None if encoding is None else arguments.validate_decoding(encoding, errors)
        data = operations.read_file(
            ResolvingPath(self._context, path, LOOKUP_FOLLOW), self._descriptor_table.max_read_bytes
        )
        return data if codec_name is None else arguments.decode_content(data, codec_name, errors)

    def write_file(
        self,
        path: StrPath,
        data: str | Buffer,
        encoding: str | None = None,
        *,
        permissions: int | None = None,
        exclusive: bool = False,
    ) -> None:
        """Write `data` to the file `path`, creating it or replacing its content.

        A string is encoded with `encoding` (default UTF-8). `permissions` applies only to a new
        file. If `exclusive` is true, raise `AlreadyExistsError` if `path` exists.
        """
        self._write_bytes(path, arguments.encode_content(data, encoding), 0, permissions, exclusive)

    def append_file(
        self,
        path: StrPath,
        data: str | Buffer,
        encoding: str | None = None,
        *,
        permissions: int | None = None,
        exclusive: bool = False,
    ) -> None:
        """Append `data` to the file `path`, creating it if it does not exist.

        `encoding`, `permissions` and `exclusive` have the same meaning as in `write_file`.
        """
        self._write_bytes(
            path, arguments.encode_content(data, encoding), O_APPEND, permissions, exclusive
        )

    def _write_bytes(
        self, path: object, data: bytes, flags: i64, mode: object, exclusive: bool
    ) -> None:
        """Write `data` to `path`. `flags` is 0 or `O_APPEND`, and `exclusive` adds `O_EXCL`.

        `mode` is the permission bits of a new file, or None for the backend's default.
        """
        bits = arguments.parse_optional_permission_bits(mode)
        resolving_path = ResolvingPath(
            self._context, path, LOOKUP_CREATE if exclusive else LOOKUP_CREATE | LOOKUP_FOLLOW
        )
        operations.write_file(resolving_path, data, flags | O_EXCL if exclusive else flags, bits)

    @overload
    def open(
        self,
        path: StrPath,
        mode: TextMode = ...,
        *,
        encoding: str | None = None,
        permissions: int | None = None,
    ) -> io.TextIOWrapper: ...
    @overload
    def open(
        self,
        path: StrPath,
        mode: BinaryMode | int,
        *,
        encoding: None = None,
        permissions: int | None = None,
    ) -> FileHandle: ...
    @overload
    def open(
        self,
        path: StrPath,
        mode: str | int,
        *,
        encoding: str | None = None,
        permissions: int | None = None,
    ) -> FileHandle | io.TextIOWrapper: ...
    def open(
        self,
        path: StrPath,
        mode: str | int = "r",
        *,
        encoding: str | None = None,
        permissions: int | None = None,
    ) -> FileHandle | io.TextIOWrapper:
        """Open the file `path` with `mode`, a mode string of the builtin `open` or `O_*` flags.

        Return a `FileHandle` if `mode` contains `b` or is an integer, and otherwise a text stream
        in `encoding` (default UTF-8). The modes `wx` and `ax` are `w` and `a` for a file that must
        not exist. `permissions` applies only to a new file.
        """
        flags = arguments.parse_open_flags(mode)
        codec_name = streams.get_text_encoding(mode, encoding)
        bits = arguments.parse_optional_permission_bits(permissions)
        description = self._descriptor_table.open(self._context, path, flags, bits, self._view_id)
        return streams.create_stream(description, mode, codec_name)

    def truncate(self, path: StrPath, length: int = 0) -> None:
        """Truncate or zero-extend the file `path` to `length` bytes."""
        size = arguments.validate_file_size(
            length, "length", paths.collapse_separators(self._context.make_absolute(path))
        )
        operations.truncate(ResolvingPath(self._context, path, LOOKUP_FOLLOW), size)

    def copy_file(self, source: StrPath, destination: StrPath, *, exclusive: bool = False) -> None:
        """Copy the content and permission bits of the file `source` to `destination`.

        The paths may be on different mounts. If `exclusive` is true, raise `AlreadyExistsError` if
        `destination` exists.
        """
        copy.copy_file(self._context, source, destination, exclusive)

    # Metadata

    def stat(self, path: StrPath) -> Stats:
        """Return the metadata of `path`, following symlinks."""
        resolving_path = ResolvingPath(self._context, path, LOOKUP_FOLLOW)
        stats = resolving_path.stat()
        stats.dev = resolving_path.mount.dev
        return stats

    def lstat(self, path: StrPath) -> Stats:
        """Return the metadata of `path`, without following a final symlink."""
        resolving_path = ResolvingPath(self._context, path, LOOKUP_NO_FOLLOW)
        stats = resolving_path.stat()
        stats.dev = resolving_path.mount.dev
        if stats.is_symlink():
            stats.size = symlinks.get_visible_size(resolving_path)
        return stats

    def exists(self, path: StrPath) -> bool:
        """Return whether `path` exists, following symlinks.

        `NotFoundError` and `NotDirectoryError` result in False. Other errors are raised.
        """
        try:
            return ResolvingPath(self._context, path, LOOKUP_FOLLOW).stat_or_none() is not None
        except NotFoundError, NotDirectoryError:
            return False

    def access(self, path: StrPath, mode: int = 0) -> bool:
        """Return whether `path` exists and permits `mode`, like `os.access`.

        `mode` is `F_OK` or a combination of `R_OK`, `W_OK` and `X_OK`. `PathEscapesAuthorityError`
        is raised, not converted to False.
        """
        bits = validate_integer(mode, "mode", 0, 7)
        try:
            return operations.access(ResolvingPath(self._context, path, LOOKUP_FOLLOW), bits)
        except NotFoundError, NotDirectoryError, PermissionDeniedError, SymlinkLoopError:
            return False

    def chmod(self, path: StrPath, mode: int) -> None:
        """Set the permission bits of `path` to `mode`, following symlinks."""
        attributes = Attributes(arguments.parse_permission_bits(mode))
        operations.set_attributes(
            ResolvingPath(self._context, path, LOOKUP_FOLLOW), attributes, True
        )

    def chown(self, path: StrPath, uid: int, gid: int) -> None:
        """Set the owner of `path` to `uid` and its group to `gid`, following symlinks.

        An ID of -1 is left unchanged. The IDs never affect permission checks.
        """
        attributes = arguments.make_owner_attributes(uid, gid)
        operations.set_attributes(
            ResolvingPath(self._context, path, LOOKUP_FOLLOW), attributes, True
        )

    def lchown(self, path: StrPath, uid: int, gid: int) -> None:
        """Set the `uid` and `gid` of `path` like `chown`, without following a final symlink."""
        attributes = arguments.make_owner_attributes(uid, gid)
        operations.set_attributes(
            ResolvingPath(self._context, path, LOOKUP_NO_FOLLOW), attributes, False
        )

    # Directories

    @overload
    def readdir(
        self, path: StrPath, *, recursive: bool = False, with_file_types: Literal[False] = False
    ) -> list[str]: ...
    @overload
    def readdir(
        self, path: StrPath, *, recursive: bool = False, with_file_types: Literal[True]
    ) -> list[Dirent]: ...
    @overload
    def readdir(
        self, path: StrPath, *, recursive: bool = False, with_file_types: bool
    ) -> list[str] | list[Dirent]: ...
    def readdir(
        self, path: StrPath, *, recursive: bool = False, with_file_types: bool = False
    ) -> list[str] | list[Dirent]:
        """Return the sorted names in the directory `path`, or `Dirent`s if `with_file_types`.

        If `recursive` is true, list all descendants by their paths relative to `path`. The
        traversal crosses mounts and does not follow symlinks.
        """
        if not recursive and not with_file_types:
            return operations.scandir(
                ResolvingPath(self._context, path, LOOKUP_FOLLOW)
            ).names.copy()
        entries = tree_operations.list_entries(self._context, fspath_str(path), recursive)
        names = sorted(entries)
        return [entries[name] for name in names] if with_file_types else names

    def walk(self, path: StrPath) -> Iterator[tuple[str, list[str], list[str]]]:
        """Yield `(directory, subdirectories, files)` for the tree at `path`, like `os.walk`.

        Names are sorted and errors are raised. Remove a name from `subdirectories` to skip it.
        """
        return tree_operations.walk(self._context, fspath_str(path))

    def mkdir(self, path: StrPath, *, recursive: bool = False, mode: int | None = None) -> str:
        """Create the directory `path` with the permission bits `mode`; return its absolute path.

        If `recursive` is true, also create missing parents, and accept an existing directory.
        """
        bits = arguments.parse_optional_permission_bits(mode)
        if recursive:
            return tree_operations.make_directories(self._context, path, bits)
        return tree_operations.make_directory(self._context, path, bits)

    def mkdtemp(self, prefix: StrPath) -> str:
        """Create a directory with mode 0o700, and return its absolute path.

        Its path is `prefix` followed by six random letters or digits.
        """
        return tree_operations.make_temporary_directory(self._context, fspath_str(prefix))

    # Directory entries

    def rm(self, path: StrPath, *, recursive: bool = False, force: bool = False) -> None:
        """Remove the file, symlink or directory `path`. A final symlink is not followed.

        A directory must be empty unless `recursive` is true. `force` suppresses `NotFoundError` and
        no other error.
        """
        tree_operations.remove_entry(self._context, path, recursive, force)

    def rmdir(self, path: StrPath) -> None:
        """Remove the empty directory `path`."""
        operations.rmdir(ResolvingPath(self._context, path, LOOKUP_ENTRY), False)

    def unlink(self, path: StrPath) -> None:
        """Remove the file or symlink `path`."""
        operations.unlink(ResolvingPath(self._context, path, LOOKUP_ENTRY))

    def rename(self, old: StrPath, new: StrPath, *, exclusive: bool = False) -> None:
        """Atomically rename `old` to `new` in one mount, replacing a file or empty directory.

        If `exclusive` is true, raise `AlreadyExistsError` if `new` exists.
        """
        source = ResolvingPath(self._context, old, LOOKUP_ENTRY)
        try:
            destination = ResolvingPath(self._context, new, LOOKUP_ENTRY)
        except FilesystemError:
            source.resolve_parent()  # as on Linux, an error in `old` takes precedence
            raise
        operations.rename(source, destination, exclusive)

    def symlink(self, target: StrPath, path: StrPath) -> None:
        """Create a symlink at `path` that points to `target`.

        A relative `target` is joined to the working directory and stored as an absolute path.
        """
        absolute_target = symlinks.make_absolute_target(self._context, target)
        discard_lookups(self._context)
        symlinks.create_symlink(ResolvingPath(self._context, path, LOOKUP_ENTRY), absolute_target)

    def readlink(self, path: StrPath) -> str:
        """Return the target of the symlink `path` as an absolute path."""
        resolving_path = ResolvingPath(self._context, path, LOOKUP_NO_FOLLOW)
        return resolving_path.resolve_symlink_target(symlinks.read_symlink(resolving_path))
