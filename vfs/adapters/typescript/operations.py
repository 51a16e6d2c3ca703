"""The host side of `agentc:fs`. Each request is an operation name followed by its arguments.

The guest can tamper with its side of the bridge, so this module does not rely on its validation.
"""

import errno
import posixpath
import struct
from collections.abc import Callable
from operator import index
from typing import Any

from vfs import (
    BadDescriptorError,
    DirectoryNotEmptyError,
    FileHandle,
    FileSystem,
    FilesystemError,
    PermissionDeniedError,
    QuotaExceededError,
    Stats,
    UnsupportedError,
)
from vfs.adapters.typescript import text
from vfs.adapters.typescript.text import normalize_escapes
from vfs.constants import O_APPEND, O_CREAT, O_EXCL, O_TRUNC, O_WRONLY

MAX_OPEN = 1024
_ENTRY_OVERHEAD_BYTES = 64  # estimated memory for each directory entry, excluding its name
_STATS_STRUCT = struct.Struct("<14d")
_REPLACE_FLAGS = O_WRONLY | O_CREAT | O_TRUNC
_APPEND_FLAGS = O_WRONLY | O_CREAT | O_APPEND
_COPYFILE_EXCL, _COPYFILE_FICLONE, _COPYFILE_FICLONE_FORCE = 1, 2, 4
_O_DSYNC = 0o10000
_O_SYNC = 0o4000000 | _O_DSYNC  # as on Linux
# The members of the guest's `constants` that `vfs.constants` lacks.
ADDITIONAL_CONSTANTS = {
    "O_DSYNC": _O_DSYNC,
    "O_SYNC": _O_SYNC,
    "COPYFILE_EXCL": _COPYFILE_EXCL,
    "COPYFILE_FICLONE": _COPYFILE_FICLONE,
    "COPYFILE_FICLONE_FORCE": _COPYFILE_FICLONE_FORCE,
}


class HostOperations:
    """The operations of one component on `fs`, and the component's open files.

    A result is None, bytes, a file's text, or a list. One read or directory listing is limited to
    `max_bytes`.
    """

    def __init__(self, fs: FileSystem, max_bytes: int) -> None:
        self._fs = fs
        self._max_bytes = max_bytes
        self._handles: dict[int, FileHandle] = {}
        self._synchronous_fds: set[int] = set()
        self._handlers: dict[str, Callable[..., object]] = {
            "access": self._access,
            "chmod": lambda path, mode: fs.chmod(normalize_escapes(path), mode),
            "chown": lambda path, uid, gid: fs.chown(normalize_escapes(path), uid, gid),
            "close": self._close_descriptor,
            "copyFile": self._copy_file,
            "fchmod": lambda fd, mode: self._get_handle(fd).chmod(mode),
            "fchown": lambda fd, uid, gid: self._get_handle(fd).chown(uid, gid),
            "fdatasync": lambda fd: self._get_handle(fd).datasync(),
            "fstat": lambda fd: _pack_stats(self._get_handle(fd).stat()),
            "fsync": lambda fd: self._get_handle(fd).sync(),
            "ftruncate": lambda fd, length: [self._get_handle(fd).truncate(length)],
            "lchown": lambda path, uid, gid: fs.lchown(normalize_escapes(path), uid, gid),
            "lstat": lambda path: _pack_stats(fs.lstat(normalize_escapes(path))),
            "mkdir": lambda path, recursive, mode: [
                fs.mkdir(normalize_escapes(path), recursive=recursive, mode=mode)
            ],
            "mkdtemp": lambda path, encoding: [
                text.decode_name(fs.mkdtemp(normalize_escapes(path)), encoding)
            ],
            "open": self._open_descriptor,
            "read": self._read,
            "readdir": self._readdir,
            "readFile": self._read_file,
            "readlink": lambda path, encoding: [
                text.decode_name(fs.readlink(normalize_escapes(path)), encoding)
            ],
            "rename": lambda old, new: fs.rename(normalize_escapes(old), normalize_escapes(new)),
            "rm": lambda path, recursive, force: fs.rm(
                normalize_escapes(path), recursive=recursive, force=force
            ),
            "rmdir": self._rmdir,
            "stat": lambda path: _pack_stats(fs.stat(normalize_escapes(path))),
            "symlink": lambda target, path: fs.symlink(
                normalize_escapes(target), normalize_escapes(path)
            ),
            "truncate": lambda path, length: fs.truncate(normalize_escapes(path), length),
            "unlink": lambda path: fs.unlink(normalize_escapes(path)),
            "write": self._write,
            "writeFile": self._write_file,
        }

    def run_request(self, request: list[Any]) -> object:
        """Run `request`, `[operation, *arguments]`, and return its result or an error dict."""
        try:
            name, *arguments = request
            if name not in self._handlers:
                raise ValueError("unknown operation")
            return self._handlers[name](*arguments)
        except FilesystemError as error:
            node_errno = -error.errno
            return {
                "message": str(error),
                "code": error.code,
                "errno": node_errno,
                "path": error.path,
            }
        except (TypeError, ValueError) as error:
            return {"message": str(error), "code": "ERR_INVALID_ARG_VALUE"}

    def close(self) -> None:
        """Close the files that the guest left open."""
        while self._handles:
            self._handles.popitem()[1].close()

    def _get_handle(self, fd: int) -> FileHandle:
        """Return the handle for `fd`, or raise EBADF if this component does not have it open."""
        handle = self._handles.get(fd)
        if handle is None:
            raise BadDescriptorError("", str(fd))
        return handle

    def _check_size(self, size: int) -> None:
        """Raise EFBIG if `size` exceeds `max_bytes`."""
        if size > self._max_bytes:
            reason = f"a component reads at most {self._max_bytes} bytes at once"
            raise QuotaExceededError("", reason, errno.EFBIG)

    def _access(self, path: str, mode: int) -> None:
        """Raise an error unless `path` exists and permits the access `mode`."""
        if not self._fs.access(normalize_escapes(path), mode):
            self._fs.stat(normalize_escapes(path))  # raises the specific error, if there is one
            raise PermissionDeniedError(posixpath.join(self._fs.cwd, normalize_escapes(path)))

    def _copy_file(self, source: str, destination: str, mode: int) -> None:
        """Copy the file `source` to `destination`. `mode` holds `COPYFILE_*` flags."""
        if mode & _COPYFILE_FICLONE_FORCE:
            raise UnsupportedError("", "COPYFILE_FICLONE_FORCE")
        exclusive = bool(mode & _COPYFILE_EXCL)
        self._fs.copy_file(
            normalize_escapes(source), normalize_escapes(destination), exclusive=exclusive
        )

    def _rmdir(self, path: str, recursive: bool) -> None:
        """Remove the directory `path`, which must be empty unless `recursive` is true."""
        try:
            self._fs.rmdir(normalize_escapes(path))
        except DirectoryNotEmptyError:
            if not recursive:
                raise
            self._fs.rm(normalize_escapes(path), recursive=True)

    def _readdir(
        self, path: str, encoding: str, recursive: bool, with_file_types: bool
    ) -> list[Any]:
        """List the directory `path`, or all its descendants if `recursive` is true.

        Return `[names]` in `encoding`, or `[names, modes, parents]` if `with_file_types` is true.
        Columns are faster to parse than rows.
        """
        path = normalize_escapes(path)
        if recursive:
            # Each entry repeats its parent's path, so check the size before building the listing.
            size = 0
            for parent, directories, files in self._fs.walk(path):
                size += _estimate_listing_bytes(directories + files, parent)
                self._check_size(size)
        if not with_file_types:
            names = self._fs.readdir(path, recursive=recursive)
            self._check_size(_estimate_listing_bytes(names, ""))
            return [_decode_names(names, encoding)]
        entries = self._fs.readdir(path, recursive=recursive, with_file_types=True)
        names = [entry.name for entry in entries]
        self._check_size(_estimate_listing_bytes(names, path))
        parents = [entry.parent_path for entry in entries] if recursive else None
        return [
            _decode_names(names, encoding),
            [entry.mode for entry in entries],
            parents or [path],
        ]

    def _open_handle(self, path: str, flags: int, mode: int | None) -> FileHandle:
        """Open `path` with `flags` and the creation `mode`, without registering the handle."""
        return self._fs.open(normalize_escapes(path), index(flags) & ~_O_SYNC, permissions=mode)

    def _open_descriptor(self, path: str, flags: int, mode: int | None) -> list[int]:
        """Open `path` with `flags` and the creation `mode`, register it, and return `[fd]`."""
        if len(self._handles) >= MAX_OPEN:
            raise QuotaExceededError("", f"a component can open {MAX_OPEN} files", errno.EMFILE)
        handle = self._open_handle(path, flags, mode)
        self._handles[handle.fd] = handle
        if flags & _O_SYNC:
            self._synchronous_fds.add(handle.fd)
        return [handle.fd]

    def _close_descriptor(self, fd: int) -> None:
        """Unregister and close the descriptor `fd`."""
        handle = self._get_handle(fd)
        del self._handles[fd]
        self._synchronous_fds.discard(fd)
        handle.close()

    def _read(self, fd: int, size: int, position: int | None) -> bytes:
        """Read up to `size` bytes from `fd` at `position`, or at its current position if None.

        `size` is clamped to `max_bytes`.
        """
        handle, size = self._get_handle(fd), min(max(size, 0), self._max_bytes)
        return handle.read(size) if position is None else handle.pread(size, position)

    def _write(self, fd: int, position: int | None, encoding: str, data: bytes) -> list[int]:
        """Write `data` in `encoding` to `fd`, and return `[byte_count]`.

        If `position` is None, write at the descriptor's current position.
        """
        handle, data = self._get_handle(fd), text.encode_content(data, encoding)
        byte_count = handle.write(data) if position is None else handle.pwrite(data, position)
        if fd in self._synchronous_fds:
            handle.sync()
        return [byte_count]

    def _read_file(self, file: str | int, flags: int, encoding: str) -> bytes | str:
        """Read `file`, a descriptor or a path to open with `flags`, to its end in `encoding`."""
        if isinstance(file, int):
            return self._read_to_end(self._get_handle(file), encoding)
        with self._open_handle(file, flags, None) as handle:
            return self._read_to_end(handle, encoding)

    def _read_to_end(self, handle: FileHandle, encoding: str) -> bytes | str:
        """Read `handle` from its position to the end, and decode the content with `encoding`."""
        self._check_size(handle.stat().size - handle.tell())
        return text.decode_content(handle.read(), encoding)

    def _write_file(
        self, file: str | int, flags: int, mode: int | None, encoding: str, data: bytes
    ) -> None:
        """Write `data` in `encoding` to `file`, a descriptor or a path.

        A path is opened with `flags` and the creation `mode`. If `flags` has `O_SYNC`, the file is
        synced afterwards.
        """
        data = text.encode_content(data, encoding)
        if isinstance(file, int):
            self._get_handle(file).write(data)
            if flags & _O_SYNC or file in self._synchronous_fds:
                self._get_handle(file).sync()
        elif flags & ~O_EXCL in (_REPLACE_FLAGS, _APPEND_FLAGS):
            # Unlike `open` followed by `write`, these keep the old content if they fail.
            write = self._fs.append_file if flags & O_APPEND else self._fs.write_file
            write(normalize_escapes(file), data, permissions=mode, exclusive=bool(flags & O_EXCL))
        else:
            with self._open_handle(file, flags, mode) as handle:
                handle.write(data)
                if flags & _O_SYNC:
                    handle.sync()


def _decode_names(names: list[str], encoding: str) -> list[str]:
    """Return each of the file names `names` as a string in `encoding`."""
    return names if encoding == "utf8" else [text.decode_name(name, encoding) for name in names]


def _estimate_listing_bytes(names: list[str], parent: str) -> int:
    """Return the estimated memory size of a listing of `names` in the directory `parent`."""
    return sum(map(len, names)) + len(names) * (len(parent) + _ENTRY_OVERHEAD_BYTES)


def _pack_stats(stats: Stats) -> bytes:
    """Pack `stats` as the doubles that the `Stats` constructor in `js/entries.js` takes.

    Encoding them as JSON would take longer than the rest of the call.
    """
    return _STATS_STRUCT.pack(
        *(
            stats.dev,
            stats.mode,
            stats.nlink,
            stats.uid,
            stats.gid,
            stats.rdev,
            stats.blksize,
            stats.ino,
            stats.size,
            stats.blocks,
        ),
        *(stats.atime * 1000, stats.mtime * 1000, stats.ctime * 1000, stats.birthtime * 1000),
    )
