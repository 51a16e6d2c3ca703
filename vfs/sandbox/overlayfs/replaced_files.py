"""Keep what programs write to a file that an export has replaced or removed."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from errno import EAGAIN
from stat import S_ISREG

import attrs

from vfs._util.paths import dirname
from vfs.sandbox.overlayfs.tree import ConfinedTree, is_vanished

# An `open` that has resolved its path but has not returned yet is invisible to a lease.
_GRACE_PERIOD_SECONDS = 0.5
_MAX_IDLE_FILE_COUNT = 64


@attrs.define
class ReplacedFile:
    """The unlinked file `fd` that was at `path`. `fs` has got its size and mtime `version`.

    `copy_path` is where its later versions are stored.
    """

    path: str
    fd: int
    version: tuple[int, int]
    copy_path: str | None = None
    release_time: float = attrs.Factory(lambda: time.monotonic() + _GRACE_PERIOD_SECONDS)

    def is_written(self) -> bool:
        """Return whether a program has written to the file since `version`."""
        return get_version(os.fstat(self.fd)) != self.version

    def is_idle(self) -> bool:
        """Return whether the file has no writer, and no write that `fs` lacks."""
        try:
            _set_lease(self.fd, fcntl.F_RDLCK)
            fcntl.fcntl(self.fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError as error:
            if error.errno == EAGAIN:
                return False
        return not self.is_written()


class ReplacedFiles:
    """The files that exports have unlinked from `merged`, whose upper is `upper`.

    Each stays open until no program can write to it any more.
    """

    def __init__(self, upper: ConfinedTree, merged: ConfinedTree) -> None:
        self._upper, self._merged = upper, merged
        self._recent_files: list[ReplacedFile] = []
        self._busy_files: list[ReplacedFile] = []

    def close(self) -> None:
        """Close every file."""
        files, self._recent_files, self._busy_files = self._recent_files + self._busy_files, [], []
        for file in files:
            os.close(file.fd)

    @contextmanager
    def track_removal(
        self, directory_fd: int, path: str, stat: os.stat_result, current_path: str | None = None
    ) -> Iterator[None]:
        """Return a context in which to unlink or overwrite `path` in the overlay's `directory_fd`.

        `stat` is of the version that `fs` knows. `current_path` is where it was renamed to, if so.
        """
        if not S_ISREG(stat.st_mode):
            yield
            return
        current_path, is_in_upper = current_path or path, True
        try:  # A descriptor of the overlay would keep the directory from being looked up again.
            with self._upper.open_directory(dirname(path)) as upper_fd:
                fd = self._upper.open_file(upper_fd, current_path, os.O_RDONLY)
        except OSError as error:
            if not is_vanished(error):
                raise
            fd, is_in_upper = self._merged.open_file(directory_fd, current_path, os.O_RDONLY), False
        file, is_kept = ReplacedFile(path, fd, get_version(stat)), False
        try:
            yield
            if is_in_upper:  # With another link, it is imported under that name.
                is_kept = S_ISREG((new_stat := os.fstat(fd)).st_mode) and not new_stat.st_nlink
            else:  # No program can copy it up after its removal.
                is_kept = not file.is_idle()
        finally:
            if not is_kept:
                os.close(fd)
        if is_kept:
            self._recent_files.append(file)
            if len(self._recent_files) > _MAX_IDLE_FILE_COUNT:
                self._release_file(self._recent_files.pop(0))

    def release_idle_files(self) -> None:
        """Close the files that are idle and past their grace period."""
        files, self._busy_files = self._busy_files, []
        while self._recent_files and self._recent_files[0].release_time < time.monotonic():
            files.append(self._recent_files.pop(0))
        for file in files:
            self._release_file(file)

    def list_written_files(self) -> list[ReplacedFile]:
        """Return the files that have a write that `fs` lacks."""
        return [file for file in self._busy_files + self._recent_files if file.is_written()]

    def _release_file(self, file: ReplacedFile) -> None:
        """Close `file` if it is idle, and otherwise keep it."""
        if file.is_idle():
            os.close(file.fd)
        else:
            self._busy_files.append(file)


def get_version(stat: os.stat_result) -> tuple[int, int]:
    """Return the size and the mtime in `stat`, which a write changes and a rename does not."""
    return stat.st_size, stat.st_mtime_ns


def try_lease(fd: int) -> bool:
    """Return whether nothing else has the file `fd` open. If so, opening it waits for its close."""
    with suppress(OSError):
        _set_lease(fd, fcntl.F_WRLCK)
        return True
    return False


def _set_lease(fd: int, lease_type: int) -> None:
    """Take a lease of `lease_type` on the file `fd`."""
    # The default signal for a broken lease, SIGIO, would end this process.
    fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(fd, fcntl.F_SETLEASE, lease_type)
