"""Opening paths beneath a directory without following symlinks, by `openat2` or by a walk."""

import ctypes
import os
import sys
import time
from collections.abc import Callable
from errno import EBUSY, EINVAL, ELOOP, EMLINK, ENOENT, ENOSYS, ENOTDIR
from stat import S_ISLNK
from typing import Final, final

from vfs._util.paths import basename, dirname, find_unnormalized_component
from vfs.backends.host.descriptor import SharedDescriptor
from vfs.backends.host.reopen import create_reopener
from vfs.errors import (
    InvalidPathError,
    LinkFound,
    PathEscapesAuthorityError,
    UnsupportedError,
    make_os_error,
)

# Looked up by name, since Windows has none of them and only Linux has `O_PATH`.
O_PATH: Final[int] = getattr(os, "O_PATH", 0)
O_DIRECTORY: Final[int] = getattr(os, "O_DIRECTORY", 0)
O_NOFOLLOW: Final[int] = getattr(os, "O_NOFOLLOW", 0)
_O_CLOEXEC: Final[int] = getattr(os, "O_CLOEXEC", 0)
# Opening a FIFO or a terminal by mistake must not block or acquire a controlling terminal.
O_NONBLOCK_NOCTTY: Final[int] = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOCTTY", 0)
O_PARENT: Final = O_PATH | O_DIRECTORY
_O_PATH_NOFOLLOW: Final = O_PATH | O_NOFOLLOW

_SYS_OPENAT2: Final = 437
_OPENAT2_REGULAR: Final = 1 << 32  # since Linux 7.2: reject a non-regular file before opening it
_RESOLVE_NO_SYMLINKS: Final = 0x04
_RESOLVE_BENEATH: Final = 0x08
_OPEN_HOW_BYTES: Final = 24
_ENCODING: Final = sys.getfilesystemencoding()
_IS_UTF8: Final = _ENCODING == "utf-8"
_LEASE_TIMEOUT_SECONDS: Final = 50  # By default, Linux revokes a lease after 45 seconds.
_LEASE_POLL_SECONDS: Final = 0.01

_syscall: Final[Callable[..., int] | None] = (
    ctypes.CDLL(None, use_errno=True).syscall if sys.platform == "linux" else None
)
_get_errno: Final = ctypes.get_errno
_fstat: Final = os.fstat
_close: Final = os.close
_open_how_cache: Final[dict[int, bytes]] = {}


class OpenValidator:
    """The precondition that an entry must satisfy for `HostRoot.open_checked` to open it."""

    def validate(self, path: str, host_stat: os.stat_result) -> None:
        """Raise an error unless the entry at `path`, described by `host_stat`, may be opened."""
        raise NotImplementedError


@final
class HostRoot:
    """The open directory `path`, and the only source of descriptors for entries beneath it.

    `confinement` is "openat2", "walk" or "auto", as for `Host`.
    """

    def __init__(self, path: str, confinement: str) -> None:
        fd = os.open(path, O_PARENT)
        self.descriptor: Final = SharedDescriptor(fd)
        self._reopener: Final = create_reopener()
        self.root_stat: Final = os.fstat(fd)
        self.device_id: Final = self.root_stat.st_dev
        self.uses_openat2: Final = confinement != "walk" and _probe_openat2(fd, O_PARENT) == 0
        if confinement == "openat2" and not self.uses_openat2:
            raise UnsupportedError(
                path, "confinement is 'openat2', but the system call is unavailable or blocked"
            )
        # A kernel that supports the flag rejects the directory. An older one fails with EINVAL.
        probe_errno = _probe_openat2(fd, _OPENAT2_REGULAR) if self.uses_openat2 else 0
        self._has_regular_flag: Final = probe_errno not in (0, EINVAL)

    def open(self, path: str, flags: int) -> int:
        """Open the existing entry `path` with the host `flags`, and return its fd.

        Raise ENOENT if it is missing, and `LinkFound` if a component is a symlink.
        """
        fd = self._try_open(path, flags)
        if fd < 0:
            raise make_os_error(ENOENT)
        return fd

    def open_checked(
        self, path: str, flags: int, validator: OpenValidator
    ) -> tuple[int, os.stat_result]:
        """Open `path` with the host `flags` if `validator` accepts it. Return its fd and stat.

        Wait for another process to release a lease on the file, and raise EBUSY after a timeout.
        """
        deadline = 0.0
        while True:
            try:
                return self.open_checked_nowait(path, flags, validator)
            except BlockingIOError:  # The kernel has asked the holder to release its lease.
                deadline = deadline or time.monotonic() + _LEASE_TIMEOUT_SECONDS
            if time.monotonic() >= deadline:
                raise make_os_error(EBUSY)
            time.sleep(_LEASE_POLL_SECONDS)

    def open_checked_nowait(
        self, path: str, flags: int, validator: OpenValidator
    ) -> tuple[int, os.stat_result]:
        """Do `open_checked(path, flags, validator)`, but raise EAGAIN if the file has a lease.

        Opening a FIFO or a device has side effects, and opening a file for writing notifies its
        watchers, so the kernel or `validator` rejects the entry before it is opened for I/O.
        """
        can_open_directly = self._has_regular_flag and not flags & (os.O_WRONLY | os.O_RDWR)
        fd = self._open_regular(path, flags) if can_open_directly else -1
        reopener = self._reopener if fd < 0 else None
        if reopener is not None:
            fd = self.open(path, _O_PATH_NOFOLLOW)
        elif fd < 0:
            if (existing_stat := self.lstat(path)) is not None:
                validator.validate(path, existing_stat)
            fd = self.open(path, flags)
        try:
            host_stat = _fstat(fd)
            validator.validate(path, host_stat)
        except BaseException:
            _close(fd)
            raise
        if reopener is None:
            return fd, host_stat
        try:
            return reopener.reopen(fd, flags), host_stat
        finally:
            _close(fd)

    def close(self) -> None:
        """Close the descriptors of the root directory and of /proc/self/fd."""
        self.descriptor.close()
        if self._reopener is not None:
            self._reopener.close()

    def lstat(self, path: str) -> os.stat_result | None:
        """Return the stat of `path` without following a symlink, or None if it is missing."""
        # Without `O_PATH` an entry cannot be opened just for `fstat`, so stat it in its parent.
        can_open_entry = O_PATH != 0 or not path
        fd = (
            self._try_open(path, _O_PATH_NOFOLLOW)
            if can_open_entry
            else self._try_open(dirname(path), O_PARENT)
        )
        if fd < 0:
            return None
        try:
            if can_open_entry:
                return _fstat(fd)
            check_normalized(path)
            return os.stat(basename(path), dir_fd=fd, follow_symlinks=False)
        except FileNotFoundError:
            return None
        finally:
            _close(fd)

    def _open_regular(self, path: str, flags: int) -> int:
        """Open the regular file `path` with `flags` in one `openat2` call, and return its fd.

        Raise ENOENT if it is missing. Return -1 on any other failure, so that the slow path can
        determine the error.
        """
        if not path:
            return -1
        check_normalized(path)
        with self.descriptor as root_fd:
            fd = _openat2(root_fd, path, flags | _OPENAT2_REGULAR)
            is_missing = fd < 0 and _get_errno() == ENOENT
        if is_missing:
            raise make_os_error(ENOENT)
        return fd

    def _open_root(self, root_fd: int, flags: int) -> int:
        """Return a new fd for the root directory `root_fd`, opened with `flags`."""
        if self._reopener is None:
            return os.open(".", flags, dir_fd=root_fd)
        return self._reopener.reopen(root_fd, flags)  # unlike ".", this needs no search permission

    def _try_open(self, path: str, flags: int) -> int:
        """Open `path` with `flags` as `open` does, but return -1 if it is missing.

        This avoids an exception for the frequent lookup misses of an overlay.
        """
        root_fd = self.descriptor.acquire()
        try:
            if not path:
                return os.dup(root_fd) if flags & O_PATH else self._open_root(root_fd, flags)
            check_normalized(path)
            if self.uses_openat2:
                fd = _openat2(root_fd, path, flags)
                if fd >= 0 or _get_errno() == ENOENT:
                    return fd
                # Fall back to the walk, which identifies the symlink component, and also works
                # after EINTR or under a seccomp filter that was installed later.
            return _open_by_walk(root_fd, path, flags)
        except FileNotFoundError:
            return -1
        finally:
            self.descriptor.release()


def check_normalized(path: str) -> None:
    """Raise `PathEscapesAuthorityError` unless `path` is normalized and relative.

    Rejecting `..`, a leading slash and NUL here means that a bug in a caller cannot escape the
    root. Raise `InvalidPathError` if the host cannot encode `path`.
    """
    if find_unnormalized_component(path, 0) >= 0:
        raise PathEscapesAuthorityError()
    if not _IS_UTF8:
        check_encodable(path)


def check_encodable(path: str) -> None:
    """Raise `InvalidPathError` unless the locale's filesystem encoding can encode `path`."""
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        reason = f"the filesystem encoding {_ENCODING} cannot encode it (set PYTHONUTF8=1)"
        raise InvalidPathError("", reason) from None


def _open_component(directory_fd: int, name: str, flags: int, path: str) -> int:
    """Open `name` in `directory_fd` with `flags`. Raise `LinkFound(path)` if it is a symlink."""
    try:
        return os.open(name, flags | O_NOFOLLOW, dir_fd=directory_fd)
    except OSError as error:
        # For a symlink, Linux reports ENOTDIR with `O_DIRECTORY`, and FreeBSD always EMLINK.
        if error.errno in (ELOOP, EMLINK) or (
            error.errno == ENOTDIR and _is_symlink(directory_fd, name)
        ):
            raise LinkFound(path) from None
        raise


def _is_symlink(directory_fd: int, name: str) -> bool:
    """Return whether `name` in `directory_fd` is a symlink."""
    return S_ISLNK(os.stat(name, dir_fd=directory_fd, follow_symlinks=False).st_mode)


def _open_by_walk(root_fd: int, path: str, flags: int) -> int:
    """Open `path` beneath `root_fd` with `flags`, one component at a time. Return its fd."""
    current_fd = root_fd
    start = 0
    while True:
        end = path.find("/", start)
        try:
            if end < 0:
                return _open_component(current_fd, path[start:], flags, path)
            child_fd = _open_component(current_fd, path[start:end], O_PARENT, path[:end])
        finally:
            if current_fd != root_fd:
                os.close(current_fd)
        current_fd = child_fd
        start = end + 1


def _openat2(root_fd: int, path: str, flags: int) -> int:
    """Open `path` beneath `root_fd` with `flags` by `openat2`, without following symlinks.

    Return the fd, or -1 with the error available from `ctypes.get_errno`.
    """
    open_how = _open_how_cache.get(flags)
    if open_how is None:
        fields = (flags | _O_CLOEXEC, 0, _RESOLVE_BENEATH | _RESOLVE_NO_SYMLINKS)
        open_how = _open_how_cache[flags] = bytes((ctypes.c_uint64 * 3)(*fields))
    encoded_path = path.encode() if path.isascii() else path.encode(_ENCODING, "surrogateescape")
    assert _syscall is not None
    return _syscall(_SYS_OPENAT2, root_fd, encoded_path, open_how, _OPEN_HOW_BYTES)


def _probe_openat2(root_fd: int, flags: int) -> int:
    """Return the errno of opening `root_fd` itself by `openat2` with `flags`, or 0 on success.

    A seccomp filter that blocks the call returns ENOSYS or EPERM.
    """
    if _syscall is None:
        return ENOSYS
    fd = _openat2(root_fd, ".", flags)
    if fd < 0:
        return _get_errno()
    os.close(fd)
    return 0
