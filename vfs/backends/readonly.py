"""The `ReadOnly` backend, a wrapper that rejects every write to another backend."""

from errno import EROFS
from typing import Final, final

from mypy_extensions import i64

from vfs.constants import O_RDONLY, W_OK
from vfs.core.backend import Backend, ChangeWatcher, Forks, validate_backend
from vfs.core.file import File
from vfs.core.stats import Stats
from vfs.core.types import Link, Listing, Usage
from vfs.errors import make_os_error


class ReadOnly(Backend):
    """A view of `inner` in which every write raises EROFS, including through a file handle.

    `stat` reports the unmodified permission bits of `inner`.
    """

    # Only the read operations are forwarded, so a method added to `Backend` is rejected by default.

    def __init__(self, inner: Backend) -> None:
        self._inner: Final = validate_backend(inner, "inner")

    @property
    def inner(self) -> Backend:
        """The wrapped backend."""
        return self._inner

    def lstat(self, path: str) -> Stats | None:
        return self._inner.lstat(path)

    def scandir(self, path: str) -> Listing:
        return self._inner.scandir(path)

    def readlink(self, path: str) -> Link:
        return self._inner.readlink(path)

    def open(self, path: str, flags: i64, mode: int | None) -> File:
        if flags != O_RDONLY:
            self.check_reading(path, flags)
        return _ReadOnlyFile(self._inner.open(path, O_RDONLY, None))

    def read_file(self, path: str, limit: int) -> bytes:
        return self._inner.read_file(path, limit)

    def access(self, path: str, bits: int) -> bool:
        return not bits & W_OK and self._inner.access(path, bits)

    def identity(self, path: str) -> tuple[int, int]:
        return self._inner.identity(path)

    def owner(self) -> Backend:
        return ReadOnly(self._inner.owner())

    def usage(self) -> Usage | None:
        return self._inner.usage()

    def parts(self) -> list[Backend]:
        return [self._inner]

    def conceals(self, path: str) -> bool:
        return self._inner.conceals(path)

    def forked(self, forks: Forks, read_only: bool) -> Backend:
        return ReadOnly(forks.get_or_fork(self._inner, True))

    def watch_changes(self, fork: Backend, watcher: ChangeWatcher) -> bool:
        return True  # This wrapper has no state of its own.

    def check_restore(self, snapshot: Backend) -> None:
        """Accept `snapshot`, because this wrapper has no state of its own."""

    def differences(self, earlier: Backend) -> set[str]:
        return self._inner.differences(earlier._inner if isinstance(earlier, ReadOnly) else earlier)

    def make_unsupported_error(self) -> OSError:
        return make_os_error(EROFS)

    def __repr__(self) -> str:
        return f"ReadOnly({self._inner!r})"


@final
class _ReadOnlyFile(File):
    """A view of the open file `inner` in which every write raises EROFS."""

    def __init__(self, inner: File) -> None:
        self._inner: Final = inner

    def read(self, offset: int, size: int) -> bytes:
        return self._inner.read(offset, size)

    def stat(self) -> Stats:
        return self._inner.stat()

    def close(self) -> None:
        self._inner.close()

    def make_unsupported_error(self) -> OSError:
        return make_os_error(EROFS)
