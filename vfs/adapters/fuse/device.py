"""Obtain a mounted `/dev/fuse` descriptor from `fusermount3`, and guarantee the unmount."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import attrs

from vfs.errors import CapabilityUnavailableError
from vfs.extras import find_program

DEVICE_PATH = "/dev/fuse"

# The helper process mounts, and unmounts at EOF on its stdin, which also occurs if this process is
# killed. A line of input tells it that the filesystem is already unmounted. The `auto_unmount`
# option is no substitute: it first probes the directory, and unmounts only if the probe fails in
# one particular way.
_UNMOUNT_HELPER_SCRIPT = """
trap '' HUP INT TERM
"$0" -o "$1" -- "$2" || exit
read -r line || exec "$0" -u -z -- "$2"
"""

# A forked child that kept these descriptors open would keep the mount alive without a server.
_close_on_fork_fds: set[int] = set()


@attrs.frozen
class FuseConnection:
    """The `/dev/fuse` descriptor of a mount, and the socket to its unmount helper."""

    device_fd: int
    helper_socket: socket.socket


def require_fuse() -> str:
    """Return the path of `fusermount3`; raise `CapabilityUnavailableError` if FUSE is unusable."""
    if sys.platform != "linux":
        raise CapabilityUnavailableError(f"FUSE mounts require Linux, not {sys.platform}")
    fusermount_path = find_program("fusermount3", "fuse3")
    check_device()
    return fusermount_path


def check_device() -> None:
    """Raise `CapabilityUnavailableError` unless this process can open the FUSE device."""
    try:
        os.close(os.open(DEVICE_PATH, os.O_RDWR))
    except OSError as error:
        hint = "load the module fuse, and let this user or container open the device"
        message = f"{DEVICE_PATH} cannot be opened ({error.strerror}): {hint}"
        raise CapabilityUnavailableError(message) from None


@contextmanager
def open_connection(mount_point: str, mount_options: str) -> Iterator[FuseConnection]:
    """Mount FUSE on `mount_point` with the comma-separated `mount_options`, and unmount on exit.

    After the unmount, programs that still use the mount get errors. Raise
    `CapabilityUnavailableError` if `fusermount3` fails.
    """
    command = ["/bin/sh", "-c", _UNMOUNT_HELPER_SCRIPT, require_fuse(), mount_options, mount_point]
    parent_socket, child_socket = socket.socketpair()
    with ExitStack() as stack:
        stack.enter_context(parent_socket)
        with child_socket:
            helper = subprocess.Popen(
                command,
                stdin=child_socket.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env={"_FUSE_COMMFD": "0"},
                start_new_session=True,
            )
        stack.enter_context(helper)
        stack.callback(_send_eof, parent_socket)
        stack.enter_context(close_on_fork(parent_socket.fileno()))
        fds = _receive_fds(parent_socket)
        if not fds:
            reason = os.fsdecode(helper.communicate()[1]).strip()
            raise CapabilityUnavailableError(f"FUSE mounts are not permitted here: {reason}")
        stack.callback(os.close, fds[0])
        stack.enter_context(close_on_fork(fds[0]))
        yield FuseConnection(fds[0], parent_socket)


def _send_eof(helper_socket: socket.socket) -> None:
    """Shut down the write side of `helper_socket`, which makes the helper unmount."""
    with suppress(OSError):
        helper_socket.shutdown(socket.SHUT_WR)


def _receive_fds(helper_socket: socket.socket) -> list[int]:
    """Return the descriptors in the next message on `helper_socket`, or an empty list at EOF."""
    # `socket.recv_fds` ignores its flags, and the descriptor must never be inheritable.
    ancillary_data = helper_socket.recvmsg(1, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC)[1]
    return [int.from_bytes(data, sys.byteorder) for _, _, data in ancillary_data]


@contextmanager
def close_on_fork(fd: int) -> Iterator[None]:
    """Prevent children that are forked inside the block from inheriting the file open at `fd`."""
    _close_on_fork_fds.add(fd)
    try:
        yield
    finally:
        _close_on_fork_fds.discard(fd)


def _replace_fds_after_fork() -> None:
    """Replace each close-on-fork descriptor with an unconnected socket.

    The descriptor numbers must stay valid, because objects in the child still close them.
    """
    while _close_on_fork_fds:
        with socket.socket(socket.AF_UNIX) as placeholder:
            os.dup2(placeholder.fileno(), _close_on_fork_fds.pop(), inheritable=False)


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_replace_fds_after_fork)
