"""Messages with descriptors between the caller and its helper processes."""

import marshal
import os
import socket
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

_HEADER = struct.Struct("=I")
_ANCILLARY_BYTES = socket.CMSG_SPACE(253 * 4)  # The kernel passes at most 253 descriptors.


def send_message(channel: socket.socket, message: Any, fds: Sequence[int] = ()) -> None:
    """Send `message`, which `marshal` must support, and copies of `fds` on the stream `channel`."""
    payload = marshal.dumps(message)
    data = _HEADER.pack(len(payload)) + payload
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))]
    size = channel.sendmsg([data], rights if fds else [], socket.MSG_NOSIGNAL)
    if size < len(data):
        channel.sendall(data[size:], socket.MSG_NOSIGNAL)


def receive_message(channel: socket.socket) -> tuple[Any, list[int]]:
    """Return the next message on `channel` and its descriptors. The message is None at EOF."""
    fds: list[int] = []
    try:
        header, rights, _, _ = channel.recvmsg(
            _HEADER.size, _ANCILLARY_BYTES, socket.MSG_CMSG_CLOEXEC
        )
        fds = [fd for _, _, data in rights for fd in memoryview(data).cast("i")]
        if header:
            (size,) = _HEADER.unpack(header)
            payload = b""
            while len(payload) < size and (chunk := channel.recv(size - len(payload))):
                payload += chunk
            if len(payload) == size:
                return marshal.loads(payload), fds
    except ConnectionError:
        pass
    close_fds(fds)
    return None, []


def describe_error(error: Exception) -> tuple[str, int | None, str, str | None]:
    """Return the message that reports `error`: "error", its errno, its text and its filename."""
    if isinstance(error, OSError) and error.errno:
        filename = os.fsdecode(error.filename) if isinstance(error.filename, str | bytes) else None
        return "error", error.errno, error.strerror or "", filename
    return "error", None, str(error) if type(error) is RuntimeError else repr(error), None


def close_fds(fds: Iterable[int]) -> None:
    """Close each of `fds`."""
    for fd in fds:
        os.close(fd)


def fork_server(
    serve: Callable[[socket.socket], None], kept_fds: Iterable[int] = ()
) -> tuple[int, socket.socket]:
    """Fork a child that keeps only `kept_fds` and calls `serve` with a new socket.

    Return its pid and the other end of that socket.
    """
    own_end, child_end = socket.socketpair()
    with child_end:
        if not (pid := os.fork()):
            try:
                _close_other_fds([child_end.fileno(), *kept_fds])
                serve(child_end)
            finally:
                os._exit(0)
    return pid, own_end


def _close_other_fds(kept_fds: Iterable[int]) -> None:
    """Close every descriptor except the standard streams and `kept_fds`."""
    # On some builds, `os.closerange` makes one system call for each number.
    for fd in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *kept_fds}:
        with suppress(OSError):  # One of them was the listing's own.
            os.close(fd)
