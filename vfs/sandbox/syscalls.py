"""Linux system calls that `os` and `signal` expose only on some builds of Python.

A build has them only if the C library and kernel headers on its build machine did, which those of
conda-forge do not. Calling the running C library works on every build.
"""

import ctypes
import os
from functools import cache
from typing import Final

# These have no wrapper before glibc 2.36. The numbers are the same on x86-64 and AArch64.
_SYS_PIDFD_SEND_SIGNAL: Final = 424
_SYS_PIDFD_OPEN: Final = 434
_MFD_CLOEXEC: Final = 1

RENAME_NOREPLACE: Final = 1
RENAME_EXCHANGE: Final = 2


def memfd_create(name: str) -> int:
    """Return a close-on-exec descriptor for a new anonymous file, which `/proc` lists as `name`."""
    return check_result(load_libc().memfd_create(name.encode(), _MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    """Return a close-on-exec descriptor that becomes readable when the process `pid` exits."""
    return invoke_syscall(_SYS_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, signal_number: int) -> None:
    """Send `signal_number` to the process that `pidfd` refers to."""
    invoke_syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, signal_number, 0, 0)


def mount(source: str, target: str, filesystem_type: str, flags: int, data: str = "") -> None:
    """Mount `source` on `target`, with the `filesystem_type`, `flags` and `data` of mount(2)."""
    strings = map(os.fsencode, (source, target, filesystem_type))
    if load_libc().mount(*strings, ctypes.c_ulong(flags), os.fsencode(data)) < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number), target)


def renameat2(old_fd: int, old_name: str, new_fd: int, new_name: str, flags: int) -> None:
    """Rename `old_name` in the directory `old_fd` to `new_name` in `new_fd`, with `flags`."""
    old, new = os.fsencode(old_name), os.fsencode(new_name)
    check_result(load_libc().renameat2(old_fd, old, new_fd, new, flags))


def prctl(option: int, argument: int) -> None:
    """Set the process attribute `option` to `argument`."""
    check_result(load_libc().prctl(option, *map(ctypes.c_ulong, (argument, 0, 0, 0))))


@cache
def load_libc() -> ctypes.CDLL:
    """Return the C library of this process."""
    return ctypes.CDLL(None, use_errno=True)


def invoke_syscall(syscall_number: int, *arguments: object) -> int:
    """Return the result of the system call `syscall_number`.

    Integers in `arguments` are passed as C longs, and bytes and `ctypes` buffers as pointers.
    """
    values = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    return check_result(load_libc().syscall(ctypes.c_long(syscall_number), *values))


def check_result(result: int) -> int:
    """Return `result`, or raise the `OSError` for the current errno if it is negative."""
    if result < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return result
