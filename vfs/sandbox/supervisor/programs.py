"""Start a program from the launcher, and find and kill the processes of one command.

Each command has its own UTS namespace. A process cannot leave it, so it identifies the command's
descendants even after they have detached themselves.
"""

import ctypes
import os
import signal
import time
from contextlib import suppress
from errno import EACCES, ENOENT, ENOTDIR
from stat import S_ISREG

from vfs.sandbox import syscalls

_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_OPAQUE_STRUCT_BYTES = 1024  # More than any C library needs for the types of `posix_spawn`.
_SHEBANG_BYTES = 256


def spawn_program(
    argv: list[bytes], environment: dict[bytes, bytes], fds: dict[int, int], terminal: str | None
) -> int:
    """Start `argv` with `environment` in a new session, and return its pid.

    `fds` maps each of its descriptors to one of this process. If `terminal` is a path, that is its
    controlling terminal and its standard streams.
    """
    _check_program(argv[0], environment.get(b"PATH", b"/bin:/usr/bin"))
    # Until `execve`, /proc/self/exe of the child is the host's Python, on a writable mount. So the
    # child must not resolve a path that the guest controls, and runs a system program first.
    prefix = [b"/usr/bin/env", b"--"]
    if b"=" in argv[0] or argv[0] == b"-":  # `env` would not take this for a program.
        prefix += b"/usr/bin/nice", b"-n0", b"--"
    variables = [name + b"=" + value for name, value in environment.items()]
    # Some builds of Python lack the `setsid` option of `os.posix_spawn`.
    libc, pid = syscalls.load_libc(), ctypes.c_int()
    actions = ctypes.create_string_buffer(_OPAQUE_STRUCT_BYTES)
    libc.posix_spawn_file_actions_init(actions)
    try:
        if terminal is not None:
            fds, path = fds | {0: 0, 1: 0, 2: 0}, terminal.encode()
            _check_status(libc.posix_spawn_file_actions_addopen(actions, 0, path, os.O_RDWR, 0))
        for target, source in fds.items():
            _check_status(libc.posix_spawn_file_actions_adddup2(actions, source, target))
        arrays = _make_array([*prefix, *argv]), _make_array(variables)
        _check_status(
            libc.posix_spawn(ctypes.byref(pid), prefix[0], actions, _make_attributes(), *arrays)
        )
    finally:
        libc.posix_spawn_file_actions_destroy(actions)
    return pid.value


def _make_attributes() -> ctypes.Array[ctypes.c_char]:
    """Return spawn attributes for a new session in which no signal is blocked or ignored."""
    libc, attributes = syscalls.load_libc(), ctypes.create_string_buffer(_OPAQUE_STRUCT_BYTES)
    libc.posix_spawnattr_init(attributes)
    libc.posix_spawnattr_setsigdefault(attributes, b"\xff" * _OPAQUE_STRUCT_BYTES)
    _check_status(libc.posix_spawnattr_setflags(attributes, _SETSIGDEF | _SETSIGMASK | _SETSID))
    return attributes


def _make_array(strings: list[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    """Return `strings` as a C array that ends with a null pointer."""
    return (ctypes.c_char_p * (len(strings) + 1))(*strings)


def _check_status(error_number: int) -> None:
    """Raise the `OSError` for `error_number` unless it is 0."""
    if error_number:
        raise OSError(error_number, os.strerror(error_number))


def _check_program(name: bytes, search_path: bytes) -> None:
    """Raise the `OSError` of `execvp` if `name` is not an executable in `search_path`."""
    directories = [b""] if b"/" in name or not name else search_path.split(b":")
    error_number = ENOENT
    for directory in directories:
        try:
            path = os.path.join(directory, name)
            _check_executable(path)
            if interpreter := _read_interpreter(path):
                _check_executable(interpreter)
            return
        except OSError as error:
            if error.errno and (len(directories) == 1 or error.errno not in {ENOENT, ENOTDIR}):
                error_number = error.errno
    reason = os.strerror(error_number)
    if error_number == ENOENT:
        reason += " in the sandbox (a program outside /usr needs a toolchain)"
    raise OSError(error_number, reason, name)


def _check_executable(path: bytes) -> None:
    """Raise `OSError` unless `path` is a regular file with execute permission."""
    if not (S_ISREG(os.stat(path).st_mode) and os.access(path, os.X_OK, effective_ids=True)):
        raise OSError(EACCES, os.strerror(EACCES))


def _read_interpreter(path: bytes) -> bytes | None:
    """Return the interpreter in the `#!` line of the file at `path`, if it has one."""
    with suppress(OSError):
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            line = os.read(fd, _SHEBANG_BYTES).partition(b"\n")[0].partition(b"\0")[0]
        finally:
            os.close(fd)
        if line.startswith(b"#!"):
            return line[2:].replace(b"\t", b" ").strip(b" ").partition(b" ")[0]
    return None


def signal_processes(proc_fd: int, namespace_id: int, signal_number: int) -> bool:
    """Signal each process of the sandbox's `proc_fd` that is in the UTS namespace `namespace_id`.

    Return whether there was one. With SIGKILL as `signal_number`, wait until none is left. With 0,
    only search.
    """
    ignored_names = {"1"}
    member_names: set[str] = set()
    while True:
        # A process that exits during the scan may have forked one that the listing lacks.
        is_complete, is_waiting = True, False
        for name in filter(str.isdigit, set(os.listdir(proc_fd)) - ignored_names):
            is_member = _signal_member(proc_fd, name, namespace_id, signal_number)
            if is_member and signal_number != signal.SIGKILL:
                return True
            is_complete &= is_member is False
            is_waiting |= bool(is_member) and name in member_names
            (member_names if is_member else ignored_names).add(name)
        if is_complete:
            return bool(member_names)
        if is_waiting:
            time.sleep(0.0005)


def _signal_member(proc_fd: int, name: str, namespace_id: int, signal_number: int) -> bool | None:
    """Send `signal_number` to the process `name` of `proc_fd` if it is in `namespace_id`.

    Return whether it is, or None if it has exited.
    """
    with suppress(OSError):
        process_fd = os.open(name, os.O_DIRECTORY, dir_fd=proc_fd)
        try:
            actual_id = _read_namespace_id(process_fd)
            if actual_id == namespace_id:
                syscalls.pidfd_send_signal(process_fd, signal_number)
            return None if actual_id is None else actual_id == namespace_id
        except PermissionError:
            # It runs a system program that it may not read, which must not hide it from a timeout.
            syscalls.pidfd_send_signal(process_fd, signal_number)
        finally:
            os.close(process_fd)
    return None


def _read_namespace_id(process_fd: int) -> int | None:
    """Return the UTS namespace of the process directory `process_fd`, or None if it has exited."""
    with suppress(FileNotFoundError):
        return os.stat("ns/uts", dir_fd=process_fd).st_ino
    tasks_fd = os.open("task", os.O_DIRECTORY, dir_fd=process_fd)  # The main thread has exited.
    try:
        for _ in range(3):  # A thread may start another and exit.
            for name in os.listdir(tasks_fd):
                with suppress(FileNotFoundError):
                    return os.stat(f"{name}/ns/uts", dir_fd=tasks_fd).st_ino
    finally:
        os.close(tasks_fd)
    return None
