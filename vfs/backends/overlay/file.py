"""The open files of an overlay. A lower file switches to the upper when it is copied up."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final, final

from vfs.backends.overlay.state import OverlayState, map_upper_stats
from vfs.core.file import File
from vfs.core.stats import Stats
from vfs.core.types import Attributes


class UpperFile(File):
    """The file `inner` of the upper of `state`, which was opened at `path`.

    `ino` is the overlay inode number that the file had before its copy-up, or None if it had none.
    """

    def __init__(self, state: OverlayState, inner: File, ino: int | None, path: str) -> None:
        self.path: Final = path
        self._state: Final = state
        self.inner = inner
        self.ino: Final = ino

    def read(self, offset: int, size: int) -> bytes:
        return self.inner.read(offset, size)

    def stat(self) -> Stats:
        return map_upper_stats(self.inner.stat(), self.ino)

    def write(self, offset: int, data: bytes) -> None:
        self.inner.write(offset, data)

    def append(self, data: bytes) -> int:
        return self.inner.append(data)

    def truncate(self, size: int) -> None:
        self.inner.truncate(size)

    def setattr(self, attributes: Attributes) -> None:
        self.inner.setattr(attributes)
        if attributes.mode is not None:
            with self._state.lock:
                self._state.record_explicit_mode(self.path, attributes.mode)

    def sync(self, data_only: bool) -> None:
        self.inner.sync(data_only)
        self._state.journal.sync()

    def close(self) -> None:
        self._state.open_upper_files.discard(self.inner)
        self.inner.close()


@final
class LowerFile(UpperFile):
    """The file `inner`, opened for reading at `path` while only the lower of `state` had it.

    `ino` is its overlay inode number. It is a member of `readers` until it is copied up, unlinked
    or closed. The callback `copy_up` copies it up and returns whether it could.
    """

    def __init__(
        self,
        state: OverlayState,
        inner: File,
        ino: int,
        path: str,
        readers: set[LowerFile],
        copy_up: Callable[[LowerFile], bool],
    ) -> None:
        super().__init__(state, inner, ino, path)
        self._readers: Final = readers
        self._copy_up: Final = copy_up
        self._is_copied_up = False
        self._is_closed = False
        self._unlinked_stats: Stats | None = None
        readers.add(self)

    def switch_to_upper(self, upper_file: File) -> None:
        """Close the lower's file and use its copy, `upper_file`, from now on."""
        self._readers.discard(self)
        lower_file = self.inner
        self._state.open_upper_files.add(upper_file)
        self.inner = upper_file
        self._is_copied_up = True
        with suppress(OSError):  # the change has succeeded, and this file was only read
            lower_file.close()
        if self._is_closed:  # another thread closed it meanwhile, without taking the lock
            super().close()

    def mark_unlinked(self, stats: Stats) -> None:
        """Record that the path was unlinked, so that the attributes now exist only in `stats`.

        All readers of the file share that one `Stats` object.
        """
        self._readers.discard(self)
        self._unlinked_stats = stats

    def read(self, offset: int, size: int) -> bytes:
        with self._state.lock:
            return self.inner.read(offset, size)

    def stat(self) -> Stats:
        with self._state.lock:
            return super().stat() if self._unlinked_stats is None else self._unlinked_stats.copy()

    def setattr(self, attributes: Attributes) -> None:
        with self._state.lock:
            if self._unlinked_stats is not None:
                attributes.apply(self._unlinked_stats)
            elif self._is_copied_up or self._copy_up(self):
                self.inner.setattr(attributes)
            else:
                stats = super().stat()
                attributes.apply(stats)
                self.mark_unlinked(stats)

    def sync(self, data_only: bool) -> None:
        if self._is_copied_up:
            super().sync(data_only)

    def close(self) -> None:
        self._is_closed = True
        self._readers.discard(self)
        super().close()
