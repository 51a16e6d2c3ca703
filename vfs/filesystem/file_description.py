"""Open file descriptions and the descriptor table: the compiled part of a file handle."""

from errno import EMFILE
from heapq import heappop, heappush
from typing import Final, NoReturn, final

from librt.threading import Lock
from mypy_extensions import i64

from vfs.constants import O_APPEND, O_CREAT, O_EXCL, O_NOFOLLOW, O_RDONLY, O_WRONLY
from vfs.core import operations
from vfs.core.context import ResolutionContext
from vfs.core.file import CHUNK_BYTES, File, read_to_end
from vfs.core.permissions import O_ACCMODE, UNLIMITED, make_file_too_large_error
from vfs.core.resolving_path import LOOKUP_CREATE, LOOKUP_FOLLOW, ResolvingPath
from vfs.core.stats import Stats
from vfs.core.types import Attributes
from vfs.errors import BadDescriptorError, InvalidPathError, QuotaExceededError, raise_typed
from vfs.filesystem.arguments import to_bytes, validate_file_size
from vfs.filesystem.events import Event, Listener, call_listener, discard_lookups

_FIRST_FD: Final = 3
_INITIAL_LINE_READ_BYTES: Final = 256
_READ_AHEAD_BYTES: Final = 8192


@final
class ViewId:
    """The identity of a view that derives from the view `parent`, or from none."""

    def __init__(self, parent: ViewId | None) -> None:
        self.parent: Final = parent
        self.depth: Final[int] = 0 if parent is None else parent.depth + 1

    def derives_from(self, ancestor: ViewId) -> bool:
        """Return whether this view is `ancestor` or derives from it, directly or not."""
        view_id = self
        while view_id.depth > ancestor.depth and view_id.parent is not None:
            view_id = view_id.parent
        return view_id is ancestor


@final
class DescriptorTable:
    """The open files of a filesystem by descriptor, shared with its views.

    It also holds the limits `max_open` and `max_read_bytes`, and the listener `on_event`.
    """

    def __init__(self, max_open: int, max_read_bytes: int, on_event: Listener | None) -> None:
        self.on_event: Final = on_event
        self.max_open: Final = max_open
        self.max_read_bytes: Final = max_read_bytes
        self.descriptions: Final[dict[int, FileDescription]] = {}
        self._free_fds: Final[list[int]] = []
        self._allocated_count = 0
        self._lock: Final = Lock()

    def open(
        self,
        context: ResolutionContext,
        path: object,
        flags: i64,
        mode: int | None,
        view_id: ViewId,
    ) -> FileDescription:
        """Open `path` in `context` with `flags`, and allocate a descriptor for it.

        `mode` is the permission bits of a new file. `view_id` identifies the view that opens it. If
        `max_open` files are open, raise `QuotaExceededError` before anything is created or
        truncated.
        """
        follow_flag = 0 if flags & (O_NOFOLLOW | O_EXCL) else LOOKUP_FOLLOW
        resolving_path = ResolvingPath(
            context, path, follow_flag | LOOKUP_CREATE if flags & O_CREAT else follow_flag
        )
        fd = self._allocate_descriptor(resolving_path)
        try:
            file = operations.open_file(resolving_path, flags & ~O_NOFOLLOW, mode)
        except BaseException:
            self.free_descriptor(fd)
            raise
        description = self.descriptions[fd] = FileDescription(
            self, fd, file, flags, resolving_path, view_id
        )
        return description

    def free_descriptor(self, fd: int) -> None:
        """Make `fd` available for reuse. This takes no lock, because a finalizer may call it."""
        heappush(self._free_fds, fd)

    def _allocate_descriptor(self, resolving_path: ResolvingPath) -> int:
        """Return the lowest free descriptor, or raise EMFILE for `resolving_path`."""
        with self._lock:
            if self._free_fds:
                return heappop(self._free_fds)
            if self._allocated_count < self.max_open:
                self._allocated_count += 1
                return _FIRST_FD + self._allocated_count - 1
        discard_lookups(resolving_path.context)
        resolving_path.raise_error(QuotaExceededError("", f"max_open is {self.max_open}", EMFILE))


@final
class FileDescription:
    """An open file description: `file` with its position and its open `flags`.

    Each operation is checked against `flags`, and errors name the virtual path from
    `resolving_path`. `fd` is the descriptor in `table`, and `view_id` identifies the view that
    opened the file.
    """

    def __init__(
        self,
        table: DescriptorTable,
        fd: int,
        file: File,
        flags: i64,
        resolving_path: ResolvingPath,
        view_id: ViewId,
    ) -> None:
        self.fd: Final = fd
        self.path: Final = resolving_path.get_display_path()
        self.view_id: Final = view_id
        self.readable: Final = flags & O_ACCMODE != O_WRONLY
        self.writable: Final = flags & O_ACCMODE != O_RDONLY
        self.is_append_mode: Final = flags & O_APPEND != 0
        self.max_read_bytes: Final = table.max_read_bytes
        self.closed = False
        self._resolved_path: Final = (
            None if table.on_event is None else resolving_path.get_resolved_path()
        )
        self._table: Final = table
        self._file: Final = file
        self.dev: Final = resolving_path.mount.dev
        self._position = 0
        # The read-ahead buffer of `read_next_line`, and the file offset of its first byte.
        self._read_ahead = b""
        self._read_ahead_offset = 0
        self._lock: Final = Lock()
        # `list.pop` is atomic, so only one of several concurrent `close` calls proceeds.
        self._unclosed_fd: Final = [fd]

    def close(self) -> None:
        """Close the file and free its descriptor. Subsequent calls do nothing."""
        try:
            fd = self._unclosed_fd.pop()
        except IndexError:
            return
        self.closed = True
        del self._table.descriptions[fd]
        self._table.free_descriptor(fd)
        try:
            self._file.close()
        except OSError as error:
            raise_typed(error, self.path)

    def check_access(self, is_allowed: bool) -> None:
        """Raise `BadDescriptorError` if the file is closed or `is_allowed` is false."""
        if self.closed or not is_allowed:
            raise BadDescriptorError(self.path, str(self.fd))

    def read(self, size: int) -> bytes:
        """Read up to `size` bytes, or to the end if `size` is negative; advance the position."""
        with self._lock:
            data = self.read_at(self._position, size)
            self._position += len(data)
            return data

    def read_at(self, offset: int, size: int) -> bytes:
        """Read up to `size` bytes at `offset`, or to the end if `size` is negative.

        The position is unchanged. Raise `QuotaExceededError` if the result would exceed
        `max_read_bytes`.
        """
        self.check_access(self.readable)
        self._read_ahead = b""
        limit = self.max_read_bytes
        try:
            if 0 <= size <= CHUNK_BYTES and size <= limit:
                return self._file.read(offset, size)
            remaining_bytes = max(0, self._file.stat().size - offset)
            if size < 0 or size > remaining_bytes:
                data = read_to_end(self._file, offset, remaining_bytes, limit)
                return data if size < 0 else data[:size]
            if size > limit:
                raise make_file_too_large_error("max_read_bytes", limit)
            return self._file.read(offset, size)
        except OSError as error:
            self._raise_error(error)

    def readline(self, size: int) -> bytes:
        """Read one line, of at most `size` bytes unless `size` is negative.

        Raise `QuotaExceededError` if the result would exceed `max_read_bytes`.
        """
        self.check_access(self.readable)
        limit = self.max_read_bytes
        max_length = limit + 1 if size < 0 else min(size, limit + 1)
        self._read_ahead = b""  # this call must observe writes made through other handles
        chunk_size, length = _INITIAL_LINE_READ_BYTES, 0
        with self._lock:
            try:
                # Find the line's end first, so that a line over the limit is never held in memory.
                while True:
                    data = self._file.read(
                        self._position + length, min(chunk_size, max_length - length)
                    )
                    end = data.find(b"\n") + 1
                    length += end if end > 0 else len(data)
                    if end > 0 or len(data) < chunk_size:
                        break
                    chunk_size = min(chunk_size * 4, CHUNK_BYTES)
                if length > limit:
                    raise make_file_too_large_error("max_read_bytes", limit)
                is_single_chunk = chunk_size == _INITIAL_LINE_READ_BYTES
                line = data[:length] if is_single_chunk else self._file.read(self._position, length)
            except OSError as error:
                self._raise_error(error)
            self._position += len(line)
            return line

    def read_next_line(self) -> bytes:
        """Read the next line for iteration, using the read-ahead buffer.

        Any other read, write, truncation or seek on this description discards the buffer.
        """
        self.check_access(self.readable)
        with self._lock:
            buffer, start = self._read_ahead, self._position - self._read_ahead_offset
            end = buffer.find(b"\n", start) + 1
            if end == 0:
                size = min(_READ_AHEAD_BYTES, self.max_read_bytes)
                buffer, start = self.read_at(self._position, size), 0
                self._read_ahead, self._read_ahead_offset = buffer, self._position
                end = buffer.find(b"\n") + 1
            if end > 0:
                self._position += end - start
                return buffer[start:end]
        return self.readline(-1)

    def write(self, buffer: object) -> int:
        """Write `buffer` at the position, or at the end in append mode, and return its size."""
        data = to_bytes(buffer)
        with self._lock:
            self._position = self.write_at(self._position, data)
        return len(data)

    def write_at(self, offset: int, data: bytes) -> int:
        """Write `data` at `offset`, or at the end in append mode, and return the end offset."""
        self.check_access(self.writable)
        if len(data) == 0:
            return offset
        self._read_ahead = b""
        try:
            if self.is_append_mode:
                return self._file.append(data)
            end = validate_file_size(offset + len(data), "offset", self.path)
            self._file.write(offset, data)
        except OSError as error:
            self._raise_error(error)
        return end

    def seek(self, offset: int, whence: int) -> int:
        """Set the position to `offset` relative to `whence`, and return the new position.

        `whence` is 0 for the start of the file, 1 for the current position and 2 for the end.
        """
        self.check_access(True)
        if whence not in (0, 1, 2):
            raise ValueError(f"whence must be 0, 1 or 2, not {whence}")
        with self._lock:
            start = 0 if whence == 0 else self._position if whence == 1 else self.stat().size
            if not 0 <= start + offset <= UNLIMITED:
                raise InvalidPathError(self.path, f"seek position must be from 0 to {UNLIMITED}")
            if start + offset != self._position or whence != 1:
                self._position, self._read_ahead = start + offset, b""
            return self._position

    def truncate(self, size: object) -> int:
        """Truncate or zero-extend the file to `size` bytes, and return that size."""
        self.check_access(self.writable)
        length = validate_file_size(size, "size", self.path)
        self._read_ahead = b""
        try:
            self._file.truncate(length)
        except OSError as error:
            self._raise_error(error)
        return length

    def stat(self) -> Stats:
        """Return the file's `Stats`, with the device ID of its mount."""
        self.check_access(True)
        try:
            stats = self._file.stat()
        except OSError as error:
            self._raise_error(error)
        stats.dev = self.dev
        return stats

    def setattr(self, attributes: Attributes) -> None:
        """Apply the mode or the owner in `attributes` to the file, and emit an event.

        The event is needed because these changes are allowed regardless of the open flags.
        """
        operation = "handle.chown" if attributes.mode is None else "handle.chmod"
        try:
            self.check_access(True)
            try:
                self._file.setattr(attributes)
            except OSError as error:
                self._raise_error(error)
        except BaseException as raised_error:
            self._emit_event(operation, raised_error)
            raise
        self._emit_event(operation, None)

    def _emit_event(self, operation: str, error: BaseException | None) -> None:
        """Pass an event for `operation` and its `error` to the listener, if there is one."""
        on_event = self._table.on_event
        if on_event is not None:
            call_listener(on_event, Event(operation, self.path, self._resolved_path, error))

    def sync(self, data_only: bool) -> None:
        """Flush the content, and the metadata unless `data_only` is true, to durable storage."""
        self.check_access(True)
        try:
            self._file.sync(data_only)
        except OSError as error:
            self._raise_error(error)

    def _raise_error(self, error: OSError) -> NoReturn:
        """Raise `error` with the file's virtual path, or EBADF if the file is now closed."""
        # Another thread may have closed the file during the call.
        raise_typed(BadDescriptorError("", str(self.fd)) if self.closed else error, self.path)
