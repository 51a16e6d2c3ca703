"""The test oracle: the `FileSystem` API, implemented with system calls on a host directory.

It shares no code with the resolver, so that one bug cannot affect both.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, Final

import vfs
from vfs import constants

_MAX_SYMLINKS: Final = 40
_FLAG_NAMES: Final = (
    "O_WRONLY",
    "O_RDWR",
    "O_CREAT",
    "O_EXCL",
    "O_TRUNC",
    "O_APPEND",
    "O_NOFOLLOW",
)
_CREATE_FLAGS: Final = constants.O_WRONLY | constants.O_CREAT


class KernelHandle:
    """The descriptor `fd`, with the methods of `FileHandle` implemented through `os_module`."""

    def __init__(self, os_module: Any, fd: int) -> None:
        self._os = os_module
        self._fd = fd

    def close(self) -> None:
        """Close the descriptor if it is open. Other methods then raise EBADF."""
        if self._fd >= 0:
            self._os.close(self._fd)
        self._fd = -1

    def read(self, size: int) -> bytes:
        """Read up to `size` bytes, or to the end of the file if `size` is negative."""
        return bytes(self._os.read(self._fd, size if size >= 0 else self.stat().st_size + 1))

    def readline(self) -> bytes:
        """Read through the next newline, or to the end of the file."""
        data = self.read(-1)
        line = data[: data.find(b"\n") + 1] or data
        self.seek(len(line) - len(data), os.SEEK_CUR)
        return line

    def pread(self, size: int, offset: int) -> bytes:
        """Read up to `size` bytes at `offset` without changing the file offset."""
        return bytes(self._os.pread(self._fd, size, offset))

    def write(self, data: bytes) -> int:
        """Write `data` at the file offset, and return the number of bytes written."""
        return int(self._os.write(self._fd, data))

    def pwrite(self, data: bytes, offset: int) -> int:
        """Write `data` at `offset`, and return the number of bytes written."""
        return int(self._os.pwrite(self._fd, data, offset))

    def seek(self, offset: int, whence: int) -> int:
        """Set the file offset to `offset` relative to `whence`, and return the new offset."""
        return int(self._os.lseek(self._fd, offset, whence))

    def truncate(self, size: int) -> int:
        """Set the length of the file to `size`, and return `size`."""
        # Without write access, this raises EBADF as `FileHandle` does. `ftruncate` raises EINVAL.
        self._os.write(self._fd, b"")
        self._os.ftruncate(self._fd, size)
        return size

    def stat(self) -> Any:
        """Return the `stat_result` of the file."""
        return self._os.fstat(self._fd)

    def chmod(self, mode: int) -> None:
        """Set the permission bits of the file to `mode`."""
        self._os.fchmod(self._fd, mode)

    def sync(self) -> None:
        """Check only that the descriptor is open: `fsync` has no other observable effect."""
        self.stat()


class KernelFileSystem:
    """The host directory `root` as `/`, accessed through `os_module`, which is `os` or a fake.

    A path that escapes `root` raises `PathEscapesAuthorityError` and reaches no system call.
    """

    def __init__(self, root: str, os_module: Any = os) -> None:
        self.root = root
        self.os = os_module
        self.raw = _KernelRawOperations(self)

    def get_host_path(self, path: str, follow: bool, is_create: bool = False) -> str:
        """Return the host path for the virtual `path`, or raise `PathEscapesAuthorityError`.

        `follow` is whether the call follows a final symlink. `is_create` is whether it has
        `O_CREAT`.
        """
        if self._is_escaping(path, follow, is_create):
            raise vfs.PathEscapesAuthorityError(path)
        return f"{self.root}/{path}" if path.strip("/") else self.root

    def _is_escaping(self, path: str, follow: bool, is_create: bool) -> bool:
        """Return whether resolving `path` applies `..` to the root before it fails or ends.

        `follow` and `is_create` are as for `get_host_path`.
        """
        directory, stack, symlink_count = self.root, _split_reversed_components(path), 0
        while stack and symlink_count <= _MAX_SYMLINKS:
            component = stack.pop()
            try:
                self.os.stat(f"{directory}/.")
                if component == ".." and directory == self.root:
                    return True
                mode = self.os.lstat(f"{directory}/{component}").st_mode
            except OSError:
                return False
            if stat.S_ISLNK(mode) and (stack or follow):
                symlink_count += 1
                target = self.os.readlink(f"{directory}/{component}")
                if is_create and not stack and target.endswith("/"):
                    follow = False  # Linux raises EISDIR before it looks up the final component.
                directory = self.root if target.startswith("/") else directory
                stack += _split_reversed_components(target.removeprefix(self.root))
            else:
                directory = os.path.normpath(f"{directory}/{component}")
        return False

    def open(self, path: str, mode: int, permissions: int | None = None) -> KernelHandle:
        """Open `path` with the `vfs.constants` flags in `mode`. Raise EISDIR for a directory.

        A newly created file gets `permissions`, regardless of the umask.
        """
        flags = sum(getattr(os, name) for name in _FLAG_NAMES if mode & getattr(constants, name))
        has_trailing_slash = path.endswith("/")
        if flags & os.O_CREAT:
            follow = not (has_trailing_slash or flags & (os.O_EXCL | os.O_NOFOLLOW))
        else:
            follow = has_trailing_slash or not flags & os.O_NOFOLLOW
        host_path = self.get_host_path(path, follow, bool(flags & os.O_CREAT))
        existed = self.os.path.exists(host_path)
        handle = KernelHandle(self.os, self.os.open(host_path, flags, 0o644))
        if stat.S_ISDIR(handle.stat().st_mode):
            handle.close()
            raise OSError(errno.EISDIR, f"path {path!r} is a directory")
        if permissions is not None and not existed:
            handle.chmod(permissions)
        return handle

    def _transfer_data(
        self, path: str, flags: int, permissions: int | None, data: bytes | None
    ) -> bytes:
        """Open `path` with `flags` and `permissions`, write `data`, and return it.

        If `data` is None, read and return the whole file instead.
        """
        handle = self.open(path, flags, permissions)
        try:
            if data is None:
                return handle.read(-1)
            handle.write(data)
            return data
        finally:
            handle.close()

    def read_file(self, path: str) -> bytes:
        """Return the content of the file at `path`."""
        return self._transfer_data(path, constants.O_RDONLY, None, None)

    def write_file(
        self, path: str, data: bytes, permissions: int | None = None, exclusive: bool = False
    ) -> None:
        """Replace the content of `path` with `data`. A new file gets `permissions`.

        With `exclusive`, raise EEXIST if `path` exists.
        """
        flags = constants.O_EXCL if exclusive else constants.O_TRUNC
        self._transfer_data(path, _CREATE_FLAGS | flags, permissions, data)

    def append_file(self, path: str, data: bytes) -> None:
        """Append `data` to the file at `path`, creating it if it is missing."""
        self._transfer_data(path, _CREATE_FLAGS | constants.O_APPEND, None, data)

    def truncate(self, path: str, length: int) -> None:
        """Set the size of the file at `path` to `length`."""
        self.os.truncate(self.get_host_path(path, True), length)

    def copy_file(self, source: str, destination: str, exclusive: bool = False) -> None:
        """Copy the content and the permission bits of `source` to `destination`.

        With `exclusive`, raise EEXIST if `destination` exists. Otherwise raise EINVAL if both paths
        refer to the same file.
        """
        data, stats = self.read_file(source), self.stat(source)
        if not exclusive and not destination.endswith("/"):
            host_path = self.get_host_path(destination, True, True)
            if self.os.path.exists(host_path) and self.os.stat(host_path).st_ino == stats.st_ino:
                message = f"source {source!r} and destination {destination!r} are the same file"
                raise OSError(errno.EINVAL, message)
        self.write_file(destination, data, exclusive=exclusive)
        self.chmod(destination, stat.S_IMODE(stats.st_mode))

    def stat(self, path: str) -> Any:
        """Return the `stat_result` of `path`, following a final symlink."""
        return self.os.stat(self.get_host_path(path, True))

    def lstat(self, path: str) -> Any:
        """Return the `stat_result` of `path` without following a final symlink."""
        return self.os.lstat(self.get_host_path(path, path.endswith("/")))

    def exists(self, path: str) -> bool:
        """Return whether `path` exists. Errors other than ENOENT and ENOTDIR propagate."""
        try:
            self.stat(path)
        except FileNotFoundError, NotADirectoryError:
            return False
        return True

    def access(self, path: str, mode: int) -> bool:
        """Return whether the effective user has the permissions in `mode` on `path`."""
        return bool(self.os.access(self.get_host_path(path, True), mode, effective_ids=True))

    def chmod(self, path: str, mode: int) -> None:
        """Set the permission bits of `path` to `mode`."""
        self.os.chmod(self.get_host_path(path, True), mode)

    def chown(self, path: str, uid: int, gid: int) -> None:
        """Set the `uid` and `gid` of `path`, following a final symlink."""
        self.os.chown(self.get_host_path(path, True), uid, gid)

    def lchown(self, path: str, uid: int, gid: int) -> None:
        """Set the `uid` and `gid` of `path` without following a final symlink."""
        self.os.chown(self.get_host_path(path, path.endswith("/")), uid, gid, follow_symlinks=False)

    def readdir(self, path: str, recursive: bool = False) -> list[str]:
        """Return the sorted names in `path` or, with `recursive`, all relative paths below it."""
        if not recursive:
            return sorted(self.os.listdir(self.get_host_path(path, True)))
        relative_paths = []
        for name, entry in self._scan_directory(path).items():
            relative_paths.append(name)
            if entry.is_dir(follow_symlinks=False):
                descendants = self.readdir(f"{path}/{name}", True)
                relative_paths += [f"{name}/{descendant}" for descendant in descendants]
        return sorted(relative_paths)

    def walk(self, path: str) -> Iterator[tuple[str, list[str], list[str]]]:
        """Yield the tuples of `os.walk` for `path` in sorted order. Errors propagate."""
        entries = {
            os.path.join(path, name): entry for name, entry in self._scan_directory(path).items()
        }
        directories = [
            child
            for child, entry in entries.items()
            if entry.is_dir(follow_symlinks=False) or self._is_directory(child)
        ]
        files = [entry.name for child, entry in entries.items() if child not in directories]
        yield path, [entries[child].name for child in directories], files
        for child in directories:
            if not entries[child].is_symlink():
                yield from self.walk(child)

    def _scan_directory(self, path: str) -> dict[str, Any]:
        """Return the `DirEntry` objects of the directory `path` by name, in sorted order."""
        with self.os.scandir(self.get_host_path(path, True)) as entries:
            return {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.name)}

    def _is_directory(self, path: str) -> bool:
        """Return whether `path` resolves to a directory. Return False on any `OSError`."""
        try:
            return stat.S_ISDIR(self.stat(path).st_mode)
        except OSError:
            return False

    def mkdir(self, path: str, recursive: bool = False, mode: int | None = None) -> None:
        """Create the directory `path` with `mode`. With `recursive`, behave like `mkdir -p`."""
        if not recursive:
            self.os.mkdir(self.get_host_path(path, False))
            if mode is not None:
                self.chmod(path, mode)
            return
        absolute_path = PurePosixPath("/", path.lstrip("/"))
        try:
            self._ensure_directory(str(absolute_path), mode)
        except FileNotFoundError:
            self.mkdir(str(absolute_path.parent), True)
            self._ensure_directory(str(absolute_path), mode)

    def _ensure_directory(self, path: str, mode: int | None) -> None:
        """Create the directory `path` with `mode`, unless `path` resolves to a directory."""
        try:
            self.mkdir(path, mode=mode)
        except FileExistsError:
            host_path = self.get_host_path(path, True)
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                self.os.stat(host_path)  # Raise ELOOP for a symlink loop, as `mkdir -p` does.
            if not self._is_directory(path):
                raise

    def unlink(self, path: str) -> None:
        """Remove the file or symlink at `path`."""
        self.os.unlink(self._get_entry_path(path))

    def rmdir(self, path: str) -> None:
        """Remove the empty directory at `path`."""
        self.os.rmdir(self._get_entry_path(path))

    def _get_entry_path(self, path: str) -> str:
        """Return the host path with which to remove or rename `path`. Raise EBUSY for the root."""
        if not path.strip("/"):
            raise OSError(errno.EBUSY, f"path {path!r} is the root, which is a mount point")
        return self.get_host_path(path, False)

    def rm(self, path: str, recursive: bool = False, force: bool = False) -> None:
        """Remove `path` and, with `recursive`, its descendants. With `force`, ignore ENOENT."""
        try:
            mode = self.os.lstat(self._get_entry_path(path).rstrip("/")).st_mode
            (self.rmdir if stat.S_ISDIR(mode) else self.unlink)(path)
        except OSError as error:
            final_component = path.rstrip("/").rpartition("/")[2]
            if recursive and error.errno == errno.ENOTEMPTY and final_component != "..":
                host_path = self.os.path.realpath(self._get_entry_path(path))
                resolved_path = host_path.removeprefix(self.root)
                for name in self.readdir(resolved_path):
                    self.rm(f"{resolved_path}/{name}", True)
                self.rmdir(resolved_path)
            elif not (force and error.errno == errno.ENOENT):
                raise

    def rename(self, old: str, new: str) -> None:
        """Rename the entry at `old` to `new`."""
        # Errors in either parent directory take precedence over errors in a final component.
        for path in (old, new):
            self.get_host_path(path, False)
            if path.strip("/"):
                self.os.stat(os.path.dirname(f"{self.root}/{path}".rstrip("/")) + "/.")
        source, destination = self._get_entry_path(old), self._get_entry_path(new)
        try:
            self.os.rename(source, destination)
        except OSError as error:
            # A non-directory with a trailing slash may also be moved into itself or over its own
            # parent. Which of the two errors takes precedence depends on the version of Linux.
            has_trailing_slash = "/" in (old[-1:], new[-1:])
            is_ambiguous = error.errno in (errno.EINVAL, errno.ENOTEMPTY) and has_trailing_slash
            if is_ambiguous and not stat.S_ISDIR(self.os.lstat(source.rstrip("/")).st_mode):
                message = f"old {old!r} is not a directory, but it or new {new!r} ends in a slash"
                raise OSError(errno.ENOTDIR, message) from None
            raise

    def symlink(self, target: str, path: str) -> None:
        """Create a symlink at `path` to the host path of the virtual path `target`."""
        normalized_target = os.path.normpath(target.lstrip("/"))
        if normalized_target.split("/")[0] == "..":
            raise vfs.PathEscapesAuthorityError(target)
        host_target = os.path.normpath(self.get_host_path(normalized_target, True))
        self.os.symlink(host_target, self.get_host_path(path, False))

    def readlink(self, path: str) -> str:
        """Return the target of the symlink at `path` as an absolute virtual path.

        Join the target to the symlink's resolved directory, and resolve it up to its last `..`.
        """
        target = self.raw.readlink(path)
        directory = self.os.path.realpath(os.path.dirname(self.get_host_path(path, False)))
        absolute_target = os.path.join(directory.removeprefix(self.root) or "/", target)
        components = absolute_target.split("/")
        prefix_length = max(
            (index + 1 for index, component in enumerate(components) if component == ".."),
            default=0,
        )
        host_prefix = self.get_host_path("/".join(components[:prefix_length]), True)
        if self.os.path.isdir(host_prefix):
            resolved_prefix = self.os.path.realpath(host_prefix).removeprefix(self.root)
            absolute_target = "/".join([resolved_prefix, *components[prefix_length:]])
        normalized_target = os.path.normpath(absolute_target.lstrip("/"))
        if normalized_target.split("/")[0] == "..":
            raise vfs.PathEscapesAuthorityError(path)
        return os.path.normpath("/" + normalized_target)


class _KernelRawOperations:
    """The methods of `FileSystem.raw` for the oracle `kernel`."""

    def __init__(self, kernel: KernelFileSystem) -> None:
        self._kernel = kernel
        self._os = kernel.os

    def set_times(self, path: str, atime_ns: int, mtime_ns: int, follow: bool = True) -> None:
        """Set `atime_ns` and `mtime_ns` on `path`. With `follow`, follow a final symlink."""
        host_path = self._kernel.get_host_path(path, follow or path.endswith("/"))
        self._os.utime(host_path, ns=(atime_ns, mtime_ns), follow_symlinks=follow)

    def symlink(self, target: str, path: str) -> None:
        """Create a symlink at `path` that stores `target` verbatim."""
        self._os.symlink(target, self._kernel.get_host_path(path, False))

    def readlink(self, path: str) -> str:
        """Return the stored target of the symlink at `path`, without the host root prefix."""
        target = str(self._os.readlink(self._kernel.get_host_path(path, path.endswith("/"))))
        return target.removeprefix(self._kernel.root) or "/"


def _split_reversed_components(path: str) -> list[str]:
    """Return the non-empty components of `path` in reverse order, for use as a stack."""
    return [component for component in reversed(path.split("/")) if component]
