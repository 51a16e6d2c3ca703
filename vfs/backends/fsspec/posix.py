"""The drivers for local and SFTP filesystems, which have modes, owners and an atomic rename."""

import os
import shutil
import stat
from contextlib import suppress
from errno import ENOTDIR
from typing import Any, final

from vfs._util.paths import dirname, join
from vfs.backends.fsspec.store import (
    Store,
    StoreEntry,
    call_redacted,
    is_addressable,
    make_staging_path,
)
from vfs.errors import make_os_error


class _PosixStore(Store):
    """The driver for a filesystem that renames atomically but overwrites files in place.

    It writes a staging file and renames it, so that a failed write preserves the old content.
    fsspec's `info` is unsuitable: it follows symlinks, or reports a FIFO as a file.
    """

    def get_syscalls(self) -> Any:
        """Return an object with the functions `stat`, `lstat`, `chmod` and `chown` of `os`."""
        raise NotImplementedError

    def rename(self, old: str, new: str) -> None:
        """Rename `old` to `new` atomically."""
        raise NotImplementedError

    def copy_extended_attributes(self, source: str, destination: str) -> None:
        """Give the file `destination` the extended attributes of `source`, where there are any."""

    def check_root(self) -> None:
        if not stat.S_ISDIR(call_redacted(self.get_syscalls().stat, self.root or ".").st_mode):
            raise make_os_error(ENOTDIR)

    def stat_entry(self, path: str) -> StoreEntry | None:
        stat_result = self._lstat_path(path)
        return None if stat_result is None else _make_entry(stat_result)

    def write_content(self, path: str, data: bytes, old: StoreEntry | None) -> None:
        staging_path = make_staging_path(dirname(path))
        try:
            # The mode is set before the content is written, so private data is never exposed.
            stat_result = self._lstat_path(path)
            if stat_result is not None and stat.S_ISREG(stat_result.st_mode):
                super().write_content(staging_path, b"", None)
                self.copy_extended_attributes(path, staging_path)
                self._copy_permissions(stat_result, staging_path)
            super().write_content(staging_path, data, None)
            self.rename(staging_path, path)
        except BaseException:
            with suppress(OSError):
                self.call_method("rm_file", self.get_key(staging_path))
            raise

    def move_entry(self, old: str, new: str, entry: StoreEntry) -> None:
        """Rename `old` to `new` atomically. `entry` may have any file type."""
        self.rename(old, new)

    def _lstat_path(self, path: str) -> Any:
        """Return the stat result of `path`, or None if it does not exist."""
        try:
            return call_redacted(self.get_syscalls().lstat, self.get_key(path))
        except FileNotFoundError:
            return None

    def _copy_permissions(self, stat_result: Any, path: str) -> None:
        """Give the file `path` the mode in `stat_result`, and its owner and group if permitted."""
        syscalls, key, mode = self.get_syscalls(), self.get_key(path), stat_result.st_mode & 0o777
        current = self._lstat_path(path)
        if (current.st_uid, current.st_gid) != (stat_result.st_uid, stat_result.st_gid):
            for uid in (stat_result.st_uid, current.st_uid):
                try:
                    call_redacted(syscalls.chown, key, uid, stat_result.st_gid)
                except OSError:
                    continue
                break
            else:  # The file has another group now, which gets no more access than others have.
                mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        call_redacted(syscalls.chmod, key, mode)


@final
class LocalStore(_PosixStore):
    """The driver for `LocalFileSystem`. It calls `os`, since fsspec's `mv` is not atomic."""

    def get_syscalls(self) -> Any:
        return os

    def is_valid_path(self, path: str) -> bool:
        return is_addressable(path) if os.name == "posix" else super().is_valid_path(path)

    def list_children(self, path: str) -> dict[str, StoreEntry]:
        names = call_redacted(os.listdir, self.get_key(path))
        children = {name: self.stat_entry(join(path, name)) for name in names}
        return {name: entry for name, entry in children.items() if entry is not None}

    def copy_extended_attributes(self, source: str, destination: str) -> None:
        call_redacted(shutil.copystat, self.get_key(source), self.get_key(destination))
        call_redacted(os.utime, self.get_key(destination))

    def rename(self, old: str, new: str) -> None:
        call_redacted(os.replace, self.get_key(old), self.get_key(new))


@final
class SftpStore(_PosixStore):
    """The driver for `SFTPFileSystem`, which calls its paramiko client."""

    def get_syscalls(self) -> Any:
        return self.filesystem.ftp

    def list_children(self, path: str) -> dict[str, StoreEntry]:
        results = call_redacted(self.filesystem.ftp.listdir_attr, self.get_key(path) or ".")
        return {result.filename: _make_entry(result) for result in results}

    def rename(self, old: str, new: str) -> None:
        self.call_method("mv", self.get_key(old), self.get_key(new))


def _make_entry(stat_result: Any) -> StoreEntry:
    """Convert `stat_result`, from `os` or from paramiko, to a `StoreEntry`."""
    file_type = stat.S_IFMT(stat_result.st_mode)
    if not stat.S_ISREG(file_type):
        return StoreEntry(file_type)
    mtime_ns = getattr(stat_result, "st_mtime_ns", None) or int(stat_result.st_mtime or 0) * 10**9
    return StoreEntry(file_type, stat_result.st_size, mtime_ns)
