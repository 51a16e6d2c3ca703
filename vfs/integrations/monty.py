"""pydantic-monty's operating system interface, for untrusted Python on a `FileSystem`."""

# ruff: noqa: E402 - `import_extra` first names the extra if the framework is missing.

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, override

import vfs
from vfs.extras import import_extra
from vfs.integrations._files import find_stats, resolve_path

import_extra("pydantic_monty", "pydantic-monty")

from pydantic_monty import AbstractOS, MontyFileHandle, OsFunction, StatResult

__all__ = ["VfsOS"]

type _File = PurePosixPath | MontyFileHandle


class VfsOS(AbstractOS):
    """Serves Monty's `pathlib`, `os` and `open` from `fs`. Code sees only the variables `env`."""

    def __init__(self, fs: vfs.FileSystem, *, env: Mapping[str, str] | None = None) -> None:
        if not isinstance(fs, vfs.FileSystem):
            raise TypeError(f"fs must be a FileSystem, not {type(fs).__name__}")
        self.fs = fs
        self._env = dict(env or {})

    @override
    def dispatch(
        self,
        function_name: OsFunction,
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None = None,
        *,
        is_async: bool = False,
    ) -> Any:
        """Call the method for `function_name` with `args`, `kwargs` and `is_async`."""
        if function_name == "Path.iterdir" and type(self).path_iterdir is VfsOS.path_iterdir:
            # Monty also accepts names, and making path objects would double the time of a listing.
            return self.fs.readdir(args[0])
        return super().dispatch(function_name, args, kwargs, is_async=is_async)

    @override
    def path_exists(self, path: PurePosixPath) -> bool:
        """Return whether `path` leads to an accessible entry."""
        return find_stats(self.fs, str(path)) is not None

    @override
    def path_is_file(self, path: PurePosixPath) -> bool:
        """Return whether `path` leads to a regular file."""
        return (stats := find_stats(self.fs, str(path))) is not None and stats.is_file()

    @override
    def path_is_dir(self, path: PurePosixPath) -> bool:
        """Return whether `path` leads to a directory."""
        return (stats := find_stats(self.fs, str(path))) is not None and stats.is_dir()

    @override
    def path_is_symlink(self, path: PurePosixPath) -> bool:
        """Return whether `path` is a symlink."""
        return (stats := find_stats(self.fs, str(path), False)) is not None and stats.is_symlink()

    @override
    def path_open(self, path: PurePosixPath, mode: str) -> MontyFileHandle:
        """Check, create or truncate `path` as `mode` requires, and return Monty's handle."""
        handle = MontyFileHandle(str(path), mode)  # It rejects a bad mode before any change.
        self.fs.open(path, handle.mode.replace("b", "") + "b").close()
        return handle

    @override
    def path_create_exclusive(
        self, path: PurePosixPath, mode: str, *, permissions: int
    ) -> MontyFileHandle:
        """Create the new file `path` with `permissions`, and return a handle in `mode`."""
        handle = MontyFileHandle(str(path), mode)
        self.fs.write_file(path, b"", permissions=permissions & 0o755, exclusive=True)
        return handle

    @override
    def path_read_text(self, path: _File) -> str:
        """Return the UTF-8 text of `path`, with its line endings unchanged."""
        return self.path_read_bytes(path).decode()

    @override
    def path_read_bytes(self, path: _File) -> bytes:
        """Return the content of `path`."""
        return self.fs.read_file(_get_path(path))

    @override
    def path_write_text(self, path: _File, data: str) -> int:
        """Replace the content of `path` with `data`, and return the character count."""
        self.fs.write_file(_get_path(path), data)
        return len(data)

    @override
    def path_write_bytes(self, path: _File, data: bytes) -> int:
        """Replace the content of `path` with `data`, and return the byte count."""
        self.fs.write_file(_get_path(path), data)
        return len(data)

    @override
    def path_append_text(self, path: _File, data: str) -> int:
        """Append `data` to `path`, and return the character count."""
        self.fs.append_file(_get_path(path), data)
        return len(data)

    @override
    def path_append_bytes(self, path: _File, data: bytes) -> int:
        """Append `data` to `path`, and return the byte count."""
        self.fs.append_file(_get_path(path), data)
        return len(data)

    @override
    def path_write_bytes_at(self, path: _File, offset: int, data: bytes) -> int:
        """Write `data` at `offset` of `path`, which Monty forbids to be past the end."""
        with self.fs.open(_get_path(path), vfs.constants.O_WRONLY) as file:
            size = file.stat().size
            if offset < 0 or (data and offset > size):
                raise ValueError(f"offset must be from 0 to the file's size, {size}, not {offset}")
            file.pwrite(data, offset)
        return len(data)

    @override
    def path_mkdir(self, path: PurePosixPath, parents: bool, exist_ok: bool) -> None:
        """Create the directory `path`, with `parents` and `exist_ok` as in `pathlib`."""
        try:
            self.fs.mkdir(path)
        except vfs.NotFoundError:
            if not parents:
                raise
            self.fs.mkdir(path, recursive=True)
        except vfs.FilesystemError:
            if not (exist_ok and self.path_is_dir(path)):
                raise

    @override
    def path_unlink(self, path: PurePosixPath) -> None:
        """Remove the file or symlink `path`."""
        self.fs.unlink(path)

    @override
    def path_rmdir(self, path: PurePosixPath) -> None:
        """Remove the empty directory `path`."""
        self.fs.rmdir(path)

    @override
    def path_iterdir(self, path: PurePosixPath) -> list[PurePosixPath]:
        """Return the paths of the entries of the directory `path`."""
        return [path / name for name in self.fs.readdir(path)]

    @override
    def path_stat(self, path: PurePosixPath) -> StatResult:
        """Return the metadata of the entry that `path` leads to."""
        stats = self.fs.stat(path)
        identity = stats.mode, stats.ino, stats.dev, stats.nlink, stats.uid, stats.gid
        return StatResult(*identity, stats.size, stats.atime, stats.mtime, stats.ctime)

    @override
    def path_rename(self, path: PurePosixPath, target: PurePosixPath) -> None:
        """Rename `path` to `target`."""
        self.fs.rename(path, target)

    @override
    def path_resolve(self, path: PurePosixPath) -> str:
        """Return the absolute `path` without symlinks."""
        return resolve_path(self.fs, str(path))

    @override
    def path_absolute(self, path: PurePosixPath) -> str:
        """Return `path` joined to the working directory."""
        return str(self.fs.cwd / path)

    @override
    def getenv(self, key: str, default: str | None = None) -> str | None:
        """Return the variable `key` of `env`, or `default`."""
        return self._env.get(key, default)

    @override
    def get_environ(self) -> dict[str, str]:
        """Return a copy of `env`."""
        return dict(self._env)


def _get_path(file: _File) -> str:
    """Return the path of `file`, which is a path or an open file."""
    return file.path if isinstance(file, MontyFileHandle) else str(file)
