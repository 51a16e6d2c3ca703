"""The seccomp listener for the renames of programs on overlayfs.

Without privilege, overlayfs answers EXDEV to renaming a directory that a lower layer has. The
listener first replaces such a directory with an equal one that only the upper has, and then lets
the call continue. It also logs each rename, so that the import can repeat it.

A program can change the call's arguments after they were read. That only makes the preparation
useless: the kernel checks the call itself, and the importer verifies the log.
"""

import _thread
import fcntl
import os
import select
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from errno import EDQUOT, ENOENT, ENOSPC, ENOTEMPTY, EXDEV
from itertools import count
from stat import S_IMODE, S_ISDIR

from vfs.sandbox.supervisor.mounts import (
    RESOLVE_IN_ROOT,
    RESOLVE_NO_MAGICLINKS,
    Reply,
    open_beneath,
)
from vfs.sandbox.syscalls import RENAME_EXCHANGE, RENAME_NOREPLACE, renameat2

_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_IOCTL_RECEIVE, _IOCTL_SEND, _IOCTL_SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_FLAG_CONTINUE = _FLAG_SYNC_WAKE_UP = 1
_AT_FDCWD = -100
# The numbers on x86-64, and on the architectures with the generic table.
_SYS_RENAME, _SYS_RENAMEAT2 = 82, (316, 276)
_MAX_PATH_BYTES = 4096
_MAX_LOGGED_RENAMES = 100_000
_MAX_MOVE_ATTEMPTS = 100
_MAX_CONFLICT_STEM_BYTES = 230
_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class _Overlay:
    """The overlay in `directory`, which programs see at each of `mount_paths`."""

    def __init__(self, directory: str, mount_paths: list[str]) -> None:
        self.upper_fd = os.open(f"{directory}/upper", os.O_PATH)
        self.device_id = os.stat(f"{directory}/merged").st_dev
        self.prefixes = sorted((path.rstrip("/") + "/" for path in mount_paths), reverse=True)
        self.errors_by_path: dict[str, int] = {}
        self.renames: list[tuple[str, str]] = []


_overlays: dict[str, _Overlay] = {}
# Held while a directory is replaced, so that an import starts before or after that.
_lock = threading.Lock()
_pause_lock = threading.Lock()


def register_overlay(
    fds: list[int], directory: str, mount_paths: list[str], errors_by_path: dict[str, int]
) -> Reply:
    """Serve the overlay in `directory`, which programs see at `mount_paths`.

    Renaming a directory in `errors_by_path` fails with that errno.
    """
    with _lock:
        if directory not in _overlays:
            _overlays[directory] = _Overlay(directory, mount_paths)
        _overlays[directory].errors_by_path = errors_by_path
    return None, []


def take_renames(fds: list[int], directory: str) -> tuple[list[tuple[str, str]], list[int]]:
    """Return and clear the log of the overlay in `directory`."""
    with _lock:
        overlay = _overlays[directory]
        renames, overlay.renames = overlay.renames, []
    return renames, []


def pause_renames(fds: list[int], directory: str) -> tuple[bool, list[int]]:
    """Make renames wait for `resume_renames`. Return whether `directory` has any in its log."""
    _pause_lock.acquire()
    return bool(directory in _overlays and _overlays[directory].renames), []


def resume_renames(fds: list[int]) -> Reply:
    """Undo `pause_renames`."""
    _pause_lock.release()
    return None, []


def start_listener(fds: list[int]) -> Reply:
    """Start serving `fds`: the root directory of the sandbox, and its seccomp listener."""
    root_fd, listener_fd = map(os.dup, fds)
    with suppress(OSError):  # an optimization of Linux 6.6
        fcntl.ioctl(listener_fd, _IOCTL_SET_FLAGS, _FLAG_SYNC_WAKE_UP)
    _thread.start_new_thread(_serve_listener, (root_fd, listener_fd))
    return None, []


def _serve_listener(root_fd: int, listener_fd: int) -> None:
    """Answer the calls on `listener_fd`, whose paths are in `root_fd`, until no program is left."""
    poller = select.poll()
    poller.register(listener_fd, select.POLLIN)
    while poller.poll()[0][1] & select.POLLIN:
        buffer = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(listener_fd, _IOCTL_RECEIVE, buffer)
        except OSError:  # a signal has interrupted the call
            continue
        call_id, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
        try:
            with _pause_lock, _lock:
                error_number = _prepare_rename(root_fd, pid, number, arguments)
        except OSError as error:
            error_number = error.errno if error.errno in (ENOSPC, EDQUOT) else 0
        except RecursionError, OverflowError, ValueError:
            error_number = 0
        flags = 0 if error_number else _FLAG_CONTINUE
        with suppress(OSError):
            fcntl.ioctl(listener_fd, _IOCTL_SEND, _RESPONSE.pack(call_id, 0, -error_number, flags))


def _prepare_rename(root_fd: int, pid: int, number: int, arguments: list[int]) -> int:
    """Prepare the system call `number` with `arguments`, of the thread `pid` in `root_fd`.

    Return the errno that it must fail with, or 0.
    """
    if number == _SYS_RENAME:
        arguments = [_AT_FDCWD, arguments[0], _AT_FDCWD, arguments[1]]
    is_exchange = number in _SYS_RENAMEAT2 and arguments[4] & RENAME_EXCHANGE
    with ExitStack() as stack:
        memory_fd = stack.enter_context(_closing(os.open(f"/proc/{pid}/mem", os.O_RDONLY)))
        entries: list[tuple[_Overlay, int, str, str]] = []
        for directory_fd, address in arguments[0:2], arguments[2:4]:
            parent, name = _read_path(pid, memory_fd, directory_fd, address)
            resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS
            fd = open_beneath(root_fd, parent, os.O_PATH | os.O_DIRECTORY, resolve)
            location = _locate_entry(stack.enter_context(_closing(fd)), name)
            if location is None or (entries and location[0] is not entries[0][0]):
                return 0
            entries.append((location[0], fd, name, location[1]))
        (overlay, _, _, old), (_, _, _, new) = entries
        if old == new or new.startswith(old + "/"):
            return 0
        for _, fd, name, path in entries if is_exchange else entries[:1]:
            stat = os.stat(name, dir_fd=fd, follow_symlinks=False)
            if S_ISDIR(stat.st_mode) and path in overlay.errors_by_path:
                return overlay.errors_by_path[path]
            if S_ISDIR(stat.st_mode) and _has_lower(overlay, path, stat):
                _replace_directory(fd, name)
        if not is_exchange and len(overlay.renames) < _MAX_LOGGED_RENAMES:
            overlay.renames.append((old, new))
    return 0


def _read_path(pid: int, memory_fd: int, directory_fd: int, address: int) -> tuple[str, str]:
    """Return the absolute parent and the name of the path at `address` in `memory_fd`.

    A relative path starts at the descriptor `directory_fd` of the thread `pid`.
    """
    path = os.fsdecode(os.pread(memory_fd, _MAX_PATH_BYTES, address).partition(b"\0")[0])
    if not path.startswith("/"):
        directory_fd = (directory_fd + 2**31) % 2**32 - 2**31
        link = "cwd" if directory_fd == _AT_FDCWD else f"fd/{directory_fd}"
        path = f"{os.readlink(f'/proc/{pid}/{link}')}/{path}"
    parent, _, name = path.rstrip("/").rpartition("/")
    return parent or "/", name


def _locate_entry(directory_fd: int, name: str) -> tuple[_Overlay, str] | None:
    """Return the overlay of the entry `name` in `directory_fd` and its path there, or None."""
    if name in ("", ".", ".."):
        return None
    device_id = os.fstat(directory_fd).st_dev
    for overlay in _overlays.values():
        if overlay.device_id == device_id:
            path = f"{os.readlink(f'/proc/self/fd/{directory_fd}').rstrip('/')}/{name}"
            for prefix in overlay.prefixes:
                if path.startswith(prefix):
                    return overlay, path[len(prefix) :]
    return None


def _has_lower(overlay: _Overlay, path: str, stat: os.stat_result) -> bool:
    """Return whether a lower layer of `overlay` has the directory `path`, which has `stat`."""
    try:
        os.close(open_beneath(overlay.upper_fd, path, os.O_PATH))
    except FileNotFoundError:
        return True
    return stat.st_nlink == 1  # how overlayfs reports a merged directory


def _replace_directory(parent_fd: int, name: str) -> None:
    """Replace the directory `name` in `parent_fd` with an equal one that only the upper has."""
    staging_name = f".vfs-commit-{os.urandom(8).hex()}"
    with ExitStack() as stack:
        source_fd = stack.enter_context(_closing(os.open(name, _DIRECTORY_FLAGS, dir_fd=parent_fd)))
        stat = os.fstat(source_fd)
        os.mkdir(staging_name, 0o700, dir_fd=parent_fd)
        target_fd = stack.enter_context(
            _closing(os.open(staging_name, _DIRECTORY_FLAGS, dir_fd=parent_fd))
        )
        try:
            os.fchown(target_fd, stat.st_uid, stat.st_gid)
            for attempts_left in reversed(range(_MAX_MOVE_ATTEMPTS)):
                _move_entries(source_fd, target_fd, is_source_newer=True)
                os.fchmod(target_fd, S_IMODE(stat.st_mode))
                os.utime(target_fd, ns=(stat.st_atime_ns, stat.st_mtime_ns))
                try:
                    os.rename(staging_name, name, src_dir_fd=parent_fd, dst_dir_fd=parent_fd)
                    return
                except OSError as error:  # another process may have created an entry meanwhile
                    if error.errno != ENOTEMPTY or not attempts_left:
                        raise
        except BaseException:
            _move_entries(target_fd, source_fd, is_source_newer=False)
            os.rmdir(staging_name, dir_fd=parent_fd)
            raise


def _move_entries(source_fd: int, target_fd: int, is_source_newer: bool) -> None:
    """Move every entry of the directory `source_fd` to `target_fd`, which copies it up.

    A process may have created a name again after it was moved. The older of the two entries then
    gets another name, and that is the target's if `is_source_newer`.
    """
    for name in os.listdir(source_fd):
        try:
            _move_entry(source_fd, name, target_fd, name)
        except FileExistsError:
            stem = os.fsdecode(os.fsencode(name)[:_MAX_CONFLICT_STEM_BYTES])
            for number in count(1):
                with suppress(FileExistsError):
                    older_fd = target_fd if is_source_newer else source_fd
                    _move_entry(older_fd, name, target_fd, f"{stem}.conflict-{number}")
                    break
            if is_source_newer:
                _move_entry(source_fd, name, target_fd, name)


def _move_entry(source_fd: int, name: str, target_fd: int, new_name: str) -> None:
    """Move `name`, if it still exists in `source_fd`, to the unused `new_name` in `target_fd`."""
    try:
        renameat2(source_fd, name, target_fd, new_name, RENAME_NOREPLACE)
    except OSError as error:
        if error.errno == EXDEV:
            _replace_directory(source_fd, name)
            renameat2(source_fd, name, target_fd, new_name, RENAME_NOREPLACE)
        elif error.errno != ENOENT:
            raise


@contextmanager
def _closing(fd: int) -> Iterator[int]:
    """Yield `fd`, and close it afterwards."""
    try:
        yield fd
    finally:
        os.close(fd)
