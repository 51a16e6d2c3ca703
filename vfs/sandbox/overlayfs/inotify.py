"""Collect the paths that change in the watched directories of one tree."""

import ctypes
import os
import struct
from functools import cache

from vfs._util.paths import decode_path
from vfs.backends.host.reopen import get_proc_path

_IN_MODIFY, _IN_ATTRIB, _IN_CLOSE_WRITE = 0x2, 0x4, 0x8
_IN_MOVED_FROM, _IN_MOVED_TO, _IN_CREATE, _IN_DELETE = 0x40, 0x80, 0x100, 0x200
_IN_Q_OVERFLOW, _IN_IGNORED, _IN_EXCL_UNLINK = 0x4000, 0x8000, 0x4000000
_NAMESPACE_EVENTS = _IN_MOVED_FROM | _IN_MOVED_TO | _IN_CREATE | _IN_DELETE
_WATCH_MASK = _IN_MODIFY | _IN_ATTRIB | _IN_CLOSE_WRITE | _NAMESPACE_EVENTS | _IN_EXCL_UNLINK
_EVENT_HEADER = struct.Struct("iIII")
_READ_BYTES = 1 << 18
# A program that never stops writing must not keep `read_changes` from returning.
_MAX_READ_COUNT = 64


class DirectoryWatcher:
    """An inotify instance. If the user's limits allow none, every read asks for a rescan."""

    def __init__(self) -> None:
        self.fd: int = _load_libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._is_incomplete = self.fd < 0
        self._paths_by_watch: dict[int, str] = {}

    def close(self) -> None:
        """Close the instance."""
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    def add_watch(self, directory_fd: int, path: str) -> None:
        """Watch `directory_fd`, and report its entries below `path`."""
        proc_path = get_proc_path(directory_fd).encode()
        watch = _load_libc().inotify_add_watch(self.fd, proc_path, _WATCH_MASK)
        if watch < 0:
            self._is_incomplete = True
        else:
            self._paths_by_watch[watch] = path

    def read_changes(self) -> tuple[dict[str, set[str]], bool]:
        """Return the changed names by directory, and whether changes may be missing from them."""
        changes: dict[str, set[str]] = {}
        needs_rescan, self._is_incomplete = self._is_incomplete, self.fd < 0
        for _ in range(_MAX_READ_COUNT if self.fd >= 0 else 0):
            try:
                data = os.read(self.fd, _READ_BYTES)
            except BlockingIOError:
                break
            offset = 0
            while offset < len(data):
                watch, mask, _, length = _EVENT_HEADER.unpack_from(data, offset)
                offset += _EVENT_HEADER.size + length
                if mask & _IN_Q_OVERFLOW:
                    needs_rescan = True
                elif mask & _IN_IGNORED:
                    self._paths_by_watch.pop(watch, None)
                elif (directory := self._paths_by_watch.get(watch)) is not None:
                    names = changes.setdefault(directory, set())
                    if length:
                        names.add(decode_path(data[offset - length : offset].rstrip(b"\0")))
        return changes, needs_rescan


@cache
def _load_libc() -> ctypes.CDLL:
    """Return the C library of this process."""
    return ctypes.CDLL(None)
