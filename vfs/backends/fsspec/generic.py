"""The driver for a filesystem of which only the fsspec interface is known."""

from contextlib import ExitStack, suppress
from typing import Any, Final

from vfs._util.paths import basename, dirname
from vfs.backends.fsspec.store import DIRECTORY_ENTRY, Store, StoreEntry, make_staging_path
from vfs.errors import UnsupportedError

_MAX_BACKUP_BYTES: Final = 1 << 30


class GenericStore(Store):
    """The driver for `root` in `filesystem`, which can be changed if `is_writable`.

    As on Google Cloud Storage and Azure, a directory may exist only while it has a file below it.
    """

    def __init__(self, filesystem: Any, root: str, is_writable: bool) -> None:
        super().__init__(filesystem, root, is_writable)
        self._implied_directories: Final[set[str]] = set()
        self._scope_count = 0

    def imply_directories(self, stack: ExitStack) -> None:
        self._scope_count += 1
        stack.callback(self._leave_scope)

    def can_store_empty_directories(self) -> bool:
        path = make_staging_path("")
        try:
            super().mkdir(path)
        except UnsupportedError:
            return False
        except OSError:
            return True  # Only a store with real directories can deny creating one.
        self.call_method("rmdir", self.get_key(path))
        return True

    def stat_entry(self, path: str) -> StoreEntry | None:
        try:
            return super().stat_entry(path)
        except FileNotFoundError:  # The parent has vanished with its last file.
            return None

    def list_children(self, path: str) -> dict[str, StoreEntry]:
        children: dict[str, StoreEntry] = {}
        try:
            children = super().list_children(path)
        except FileNotFoundError:
            if path and path not in self._implied_directories:
                raise
        for directory in self._implied_directories:
            if dirname(directory) == path:
                children.setdefault(basename(directory), DIRECTORY_ENTRY)
        return children

    def write_content(self, path: str, data: bytes, old: StoreEntry | None) -> None:
        """Write `data` to `path`. If that fails, restore the file `old`, or remove the new one."""
        if old is not None and old.size > _MAX_BACKUP_BYTES:
            raise UnsupportedError(
                "", f"the store cannot safely replace a file of over {_MAX_BACKUP_BYTES} bytes"
            )
        backup = self.read_range(path, old, 0, old.size) if old and old.size else b""
        try:
            super().write_content(path, data, old)
        except BaseException:
            with suppress(OSError):
                if old is None:
                    self.call_method("rm_file", self.get_key(path))
                else:
                    super().write_content(path, backup, old)
            raise

    def mkdir(self, path: str) -> None:
        try:
            super().mkdir(path)
        except UnsupportedError:
            if not self._scope_count:
                raise
            self._implied_directories.add(path)

    def rmdir(self, path: str) -> None:
        if path in self._implied_directories:
            self._implied_directories.remove(path)
        else:
            self.call_method("rmdir", self.get_key(path))
        if self.stat_entry(path) is not None:
            # `rmdir` did nothing, and the directory is a marker object from another program.
            with suppress(OSError):
                self.call_method("rm_file", self.get_key(path) + "/")
            if self.stat_entry(path) is not None:
                raise UnsupportedError("", "the store cannot remove the empty directory")
        self.restore_directory(dirname(path))

    def _leave_scope(self) -> None:
        """End one scope of `imply_directories`. The last one forgets the directories."""
        self._scope_count -= 1
        if not self._scope_count:
            self._implied_directories.clear()
