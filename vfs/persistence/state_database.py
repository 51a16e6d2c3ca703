"""The SQLite connection of a state file: its transactions, its errors and its pins.

SQLite's write-ahead log would sync less often, but it leaves stored changes in a second file, and
needs shared memory, which a container or a network filesystem may not provide.
"""

import os
import sqlite3
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any, Final

from vfs.errors import BusyError, QuotaExceededError, UnexpectedError, raise_typed

if sys.platform == "linux":
    import fcntl

_BUSY_TIMEOUT_SECONDS: Final = 60
_BATCH_ROW_COUNT: Final = 512
_PIN_OFFSET: Final = 1 << 40  # SQLite locks 512 bytes at 1 GiB
_FLOCK: Final = struct.Struct("hhqqi4x")  # l_type, l_whence, l_start, l_len and l_pid


class Database:
    """A connection to the database at `path`, which any thread may use.

    A pin tells other processes that this one still reads the blocks that were live at the sequence
    number `pinned_sequence`. It is a lock on one byte, so that it ends when the process is killed.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.pinned_sequence: int | None = None
        self._lock = Lock()
        try:
            # SQLite would make the file world-readable.
            self._descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise_typed(error, path)
        try:
            with self.translate_errors():
                if os.fstat(self._descriptor).st_size == 1:  # SQLite would treat it as empty
                    raise ValueError("file is not a database")
                self._connection = sqlite3.connect(
                    os.path.realpath(path),  # ":memory:" and "file:x" are special names
                    timeout=_BUSY_TIMEOUT_SECONDS,
                    isolation_level=None,
                    check_same_thread=False,
                )
        except BaseException:
            os.close(self._descriptor)
            raise

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        """Run `statement` with `parameters`, and return its rows."""
        with self._lock:
            return self._connection.execute(statement, parameters).fetchall()

    def query_value(self, statement: str, *parameters: object) -> Any:
        """Return the first value that `statement` selects with `parameters`, or None."""
        rows = self.execute(statement, *parameters)
        return rows[0][0] if rows else None

    def iter_rows(self, statement: str, *parameters: object) -> Iterator[Any]:
        """Yield the rows that `statement` selects with `parameters`, without holding them all."""
        with self._lock:
            cursor = self._connection.execute(statement, parameters)
        try:
            while True:
                with self._lock:
                    rows = cursor.fetchmany(_BATCH_ROW_COUNT)
                if not rows:
                    return
                yield from rows
        finally:
            with suppress(sqlite3.ProgrammingError):  # the connection is closed
                cursor.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the write lock during the block. Commit, or roll back if the block raises."""
        try:
            with self.translate_errors():
                self.execute("BEGIN IMMEDIATE")
            yield
            with self.translate_errors():
                self.execute("COMMIT")
        except BaseException:
            # This fails if SQLite has already rolled back, or leaves that to the next reader.
            with suppress(sqlite3.Error):
                self.execute("ROLLBACK")
            raise

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise the block's SQLite errors and format errors as a `FilesystemError`."""
        try:
            yield
        except (sqlite3.Error, ValueError, TypeError, OverflowError) as error:
            reason = f"the state file: {error}"
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_FULL:
                    raise QuotaExceededError(self.path, reason) from None
                case sqlite3.SQLITE_BUSY:
                    raise BusyError(self.path, reason) from None
            raise UnexpectedError(self.path, reason) from None

    def set_pin(self, sequence: int | None) -> None:
        """Replace this connection's pin with one at `sequence`, or remove it if None."""
        self.pinned_sequence = sequence
        if sys.platform == "linux":
            self._request_lock(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, 0, 0)
            if sequence is not None:
                self._request_lock(fcntl.F_OFD_SETLK, fcntl.F_RDLCK, sequence, 1)

    def is_pinned(self, start: int, end: int) -> bool:
        """Return whether any connection has a pin at `start` or later, and before `end`."""
        is_pinned = self.pinned_sequence is not None and start <= self.pinned_sequence < end
        if sys.platform == "linux" and not is_pinned:
            lock_type = self._request_lock(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, end - start)
            is_pinned = lock_type != fcntl.F_UNLCK
        return is_pinned

    def close(self) -> None:
        """Close the connection and remove its pin. A second call does nothing."""
        with self._lock:
            self._connection.close()
            if self._descriptor >= 0:
                os.close(self._descriptor)
            self._descriptor, self.pinned_sequence = -1, None

    def _request_lock(self, command: int, lock_type: int, start: int, length: int) -> int:
        """Run the fcntl `command` with `lock_type` on `length` pins from `start`, or all if 0.

        Return the resulting `l_type`.
        """
        request = _FLOCK.pack(lock_type, os.SEEK_SET, _PIN_OFFSET + start, length, 0)
        try:
            return int(_FLOCK.unpack(fcntl.fcntl(self._descriptor, command, request))[0])
        except OSError as error:
            raise_typed(error, self.path)
