"""Connect this process's standard input and terminal to a process in the sandbox."""

import os
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

lazy from vfs.sandbox import Process

_CHUNK_BYTES: Final = 65536


def get_stdin_fd() -> int | None:
    """Return the descriptor of standard input, or None if it is closed or has been replaced."""
    try:
        return sys.stdin.fileno()
    except AttributeError, OSError, ValueError:
        return None


@contextmanager
def forward_input(process: Process, fd: int | None) -> Iterator[None]:
    """Copy from `fd` to `process` during the block, which must end that process.

    The process reads EOF after the end of `fd`, or at once if `fd` is None. Programs never get
    the descriptor itself, through which they could reopen a host file or control the terminal.
    """
    if fd is None:
        process.close_input()
        yield
        return
    stop_reader, stop_writer = os.pipe()

    def copy_input() -> None:
        """Copy until EOF, until `process` stops reading, or until the block ends."""
        poller = select.poll()
        poller.register(fd, select.POLLIN)
        poller.register(stop_reader, select.POLLIN)
        with suppress(OSError, ValueError):
            while stop_reader not in dict(poller.poll()) and (data := os.read(fd, _CHUNK_BYTES)):
                process.write_input(data)
        with suppress(OSError, ValueError):
            process.close_input()
        os.close(stop_reader)

    # It is not joined, because another reader of `fd` can leave it blocked in `read`.
    threading.Thread(target=copy_input, name="vfs-stdin", daemon=True).start()
    try:
        yield
    finally:
        os.close(stop_writer)


def get_terminal_size(fd: int) -> tuple[int, int]:
    """Return the rows and columns of the terminal `fd`, or a default if it has no size."""
    rows, columns = termios.tcgetwinsize(fd)
    return rows or 24, columns or 80


@contextmanager
def enter_raw_mode(fd: int) -> Iterator[None]:
    """Make the terminal `fd` pass every key, including Ctrl-C, through during the block."""
    attributes = tty.setraw(fd, termios.TCSADRAIN)
    try:
        yield
    finally:
        # Unread input is dropped, so the replies to a guest's queries reach no shell of the host.
        with suppress(termios.error):  # The terminal may have hung up.
            termios.tcsetattr(fd, termios.TCSAFLUSH, attributes)


@contextmanager
def forward_resizes(process: Process, fd: int) -> Iterator[None]:
    """Keep the terminal of `process` at the size of the terminal `fd` during the block."""

    def resize_terminal(*_: object) -> None:
        """Copy the current size."""
        with suppress(OSError, ValueError, termios.error):
            process.resize_terminal(*get_terminal_size(fd))

    previous_handler = signal.signal(signal.SIGWINCH, resize_terminal)
    try:
        resize_terminal()
        yield
    finally:
        signal.signal(signal.SIGWINCH, previous_handler)
