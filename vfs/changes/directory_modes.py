"""The modes of a commit's directories, set last because a read-only one cannot be filled."""

from collections.abc import Callable
from contextlib import suppress
from errno import EACCES
from typing import Final, final

from vfs._util.paths import dirname
from vfs.constants import S_IRWXU
from vfs.core.backend import Backend
from vfs.core.permissions import PERMISSION_BITS, TEMPORARY_DIRECTORY_MODE
from vfs.core.types import Attributes
from vfs.errors import raise_typed


@final
class DirectoryModes:
    """Defers the modes of directories in `target`. `final_modes` has those to set, by path."""

    def __init__(self, target: Backend, final_modes: dict[str, int]) -> None:
        self._target: Final = target
        self.final_modes: Final = final_modes.copy()
        self.original_modes: Final[dict[str, int]] = {}

    def call_with_access(self, path: str, function: Callable[[], object]) -> None:
        """Call `function`, which changes the entry `path`, granting access to its parent if needed.

        A typed error names `path`.
        """
        try:
            try:
                function()
            except PermissionError as error:
                directory = dirname(path)
                mode = self._target.existing(directory).mode & PERMISSION_BITS
                if error.errno != EACCES or not directory or mode & S_IRWXU == S_IRWXU:
                    raise
                self.original_modes.setdefault(directory, mode)
                self._target.setattr(directory, Attributes(mode | TEMPORARY_DIRECTORY_MODE), False)
                function()
        except OSError as error:
            raise_typed(error, path)

    def set_final_modes(self) -> None:
        """Give each directory that still exists its final or original mode, deepest first."""
        modes = {**self.original_modes, **self.final_modes}
        for path in sorted(modes, reverse=True):
            try:
                self._set_mode(path, modes[path])
            except OSError as error:
                raise_typed(error, path)

    def restore_original_modes(self) -> None:
        """Take back the access that was granted, as far as possible."""
        for path in sorted(self.original_modes, reverse=True):
            with suppress(OSError):
                self._set_mode(path, self.original_modes[path])

    def _set_mode(self, path: str, mode: int) -> None:
        """Set the `mode` of `path`, if it is a directory and the target stores modes."""
        stats = None if self._target.is_plain() else self._target.lstat_or_none(path)
        if stats is not None and stats.is_dir():
            self._target.setattr(path, Attributes(mode), False)
