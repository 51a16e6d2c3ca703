"""A reference-counted host file descriptor."""

import os
from errno import EBADF
from typing import Final, final

from librt.threading import Lock
from mypy_extensions import i64

from vfs._util.locks import acquire_or_raise
from vfs.errors import make_os_error


@final
class SharedDescriptor:
    """The owner of `fd`, which closes it only when no thread is using it.

    Otherwise a concurrent `close` would let the kernel reuse the number for another file during a
    call. A `with` block acquires and releases a reference.
    """

    def __init__(self, fd: int) -> None:
        self._fd: Final = fd
        self._lock: Final = Lock()
        self._reference_count: i64 = 1
        self._is_open = True

    def __enter__(self) -> int:
        return self.acquire()

    def acquire(self) -> int:
        """Return the fd, which stays valid until `release`. Raise EBADF after `close`."""
        acquire_or_raise(self._lock)
        try:
            if not self._is_open:
                raise make_os_error(EBADF)
            self._reference_count += 1
        finally:
            self._lock.release()
        return self._fd

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self.release()

    def close(self) -> None:
        """Reject further `acquire` calls, and close the fd once every reference is released."""
        with self._lock:
            was_open = self._is_open
            self._is_open = False
        if was_open:
            self.release()

    def __del__(self) -> None:
        self.close()

    def release(self) -> None:
        """Release one reference, and close the fd if it was the last."""
        with self._lock:
            self._reference_count -= 1
            is_last_reference = self._reference_count == 0
        if is_last_reference:
            os.close(self._fd)
