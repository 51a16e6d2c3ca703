"""Where `save` writes: a caller's file object, or a host path that is replaced atomically."""

import os
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from vfs.core.file import CHUNK_BYTES


class Writable(Protocol):
    """A binary file to save to."""

    def write(self, data: Any, /) -> object:
        """Write the bytes-like `data`. After a short write, return the number of bytes written."""


def write_all(file: Writable, data: bytes) -> None:
    """Write all of `data` to `file`, which may be unbuffered and make short writes."""
    view, offset = memoryview(data), 0
    while offset < len(data):
        # Write in chunks, or a compressing `file` would hold a second copy of large data.
        chunk = view[offset : offset + CHUNK_BYTES]
        written_count = file.write(chunk)
        offset += written_count if isinstance(written_count, int) else len(chunk)


def write_atomically(path: str, write_content: Callable[[Writable], None]) -> None:
    """Atomically replace the host file `path` with what `write_content` writes to its argument.

    A new file has mode 0o600, and an existing one keeps its mode. A special file is written in
    place.
    """
    try:
        old_stats = os.stat(path)
    except FileNotFoundError:
        old_stats = None
    if old_stats is not None and not stat.S_ISREG(
        old_stats.st_mode
    ):  # do not replace a pipe or a device
        with open(path, "wb") as stream:
            write_content(stream)
        return
    path = os.path.realpath(path)
    fd, temporary_path = tempfile.mkstemp(prefix=".vfs-save-", dir=os.path.dirname(path))
    try:
        with open(fd, "wb", buffering=0) as file:
            write_content(file)
            if old_stats is not None and sys.platform != "win32":
                with suppress(OSError):  # only root may change the owner of a file
                    os.fchown(fd, -1, old_stats.st_gid)
                    os.fchown(fd, old_stats.st_uid, -1)
                os.fchmod(fd, stat.S_IMODE(old_stats.st_mode))
            os.fsync(fd)
        os.replace(temporary_path, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary_path)
        raise
