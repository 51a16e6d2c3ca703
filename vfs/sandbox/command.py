"""One command of a session: its request to the launcher, its streams and its control socket."""

import fcntl
import os
import select
import socket
import struct
import subprocess
import termios
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from errno import EIO
from io import FileIO
from math import inf
from threading import RLock
from time import monotonic

from vfs.sandbox import syscalls
from vfs.sandbox.connection import close_on_fork, create_socket_pair, make_remote_error
from vfs.sandbox.driver import get_host_ids
from vfs.sandbox.output import OutputCallback
from vfs.sandbox.supervisor.channel import receive_message, send_message
from vfs.sandbox.supervisor.launcher import SCRIPT_FD, STATE_FD

# If the launcher takes longer than this to kill a command, the whole session is closed instead.
KILL_TIMEOUT_SECONDS = 10.0
_CHUNK_BYTES = 65536
_MAX_POLL_SECONDS = 1.0  # Another thread may set an earlier deadline.
_MAX_TERMINAL_BUFFER_BYTES = 2**17
_TIOCGPTN, _TIOCSPTLCK, _TIOCGPTPEER = 0x80045430, 0x40045431, 0x5441


class CommandCancelledError(subprocess.SubprocessError):
    """The command `cmd` was cancelled. `stdout` and `stderr` hold its output until then."""

    def __init__(self, cmd: object, stdout: bytes = b"", stderr: bytes = b"") -> None:
        super().__init__(cmd, stdout, stderr)
        self.cmd, self.stdout, self.stderr = cmd, stdout, stderr

    def __str__(self) -> str:
        """Return a message that names the command."""
        return f"Command {self.cmd!r} was cancelled"


class CancellationToken:
    """Cancels the commands that get it as `cancellation`, from any thread."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._commands: set[Command] = set()

    def cancel(self) -> None:
        """Kill those commands without waiting. Their calls raise `CommandCancelledError`."""
        self.is_cancelled = True
        for command in self._commands.copy():
            command.request_kill()


class Command:
    """The program `argv`, to be started in `cwd` with `environment`.

    `merge_stderr` sends stderr to stdout. If `terminal_size` holds rows and columns, the streams
    are a terminal. A `script` is passed to a shell, which reports back on the stream "state". The
    control socket of a command that `is_background` stays open while it has any process.
    """

    def __init__(
        self,
        argv: Sequence[str],
        cwd: str,
        environment: Mapping[str, str],
        *,
        merge_stderr: bool,
        terminal_size: tuple[int, int] | None = None,
        script: bytes | None = None,
        is_background: bool = False,
    ) -> None:
        if terminal_size is not None:
            environment = {"TERM": "xterm-256color", **environment}
        self._request: dict[str, object] = {
            "argv": [*map(os.fsencode, argv)],
            "cwd": os.fsencode(cwd),
            "environment": {
                os.fsencode(name): os.fsencode(value)
                for name, value in {**environment, "PWD": cwd}.items()
            },
            "terminal": None,
            "is_background": is_background,
        }
        self.merge_stderr = merge_stderr
        self._script = script
        self.terminal_size = terminal_size
        self.stdin: FileIO | None = None
        self.has_started = False
        self.exit_code: int | None = None
        self.is_released = False  # The launcher has closed the control socket, or has exited.
        self.kill_deadline = inf
        self._control: socket.socket | None = None
        self._outputs: dict[int, tuple[str, FileIO]] = {}
        self._files: list[FileIO | socket.socket] = []
        self._is_closed = False
        self._lock = RLock()  # The cleanup after an interrupt may find it still held.

    def send_request(self, launcher: socket.socket, root_fd: int) -> None:
        """Create the streams and ask `launcher` to start the program, unless it was killed.

        `root_fd` is the sandbox's root directory.
        """
        with self._lock, ExitStack() as child_stack:
            if self._is_closed or self.kill_deadline < inf:
                self.is_released = True
                return
            control, remote_end = create_socket_pair()
            self._files.append(control)
            fds = [child_stack.enter_context(remote_end).fileno()]
            child_fds = self._create_pipes(child_stack)
            if self.terminal_size is not None:
                child_fds[0] = self._create_terminal(child_stack, root_fd, self.terminal_size)
            fds += child_fds.values()
            if not self._request["is_background"]:
                fds += self._outputs  # The launcher drains them after this process has stopped.
            request = self._request | {"targets": [*child_fds], "fd_count": len(fds)}
            try:
                send_message(launcher, request, fds)
            except ConnectionError, TimeoutError:
                launcher.shutdown(socket.SHUT_WR)  # Part of the message may have been sent.
                self.is_released = True
            else:
                self._control = control

    def wait_for_start(self) -> None:
        """Wait for the launcher's first reply, and raise `OSError` if the program cannot start."""
        if self._control is not None:
            self._read_status(self._control)

    def transfer_data(
        self,
        on_output: OutputCallback,
        is_done: Callable[[], bool],
        deadline: float = inf,
        input_data: bytes | None = None,
    ) -> bool:
        """Pass output to `on_output` and read the status until `is_done` or the command's release.

        Return False if `deadline` or the kill deadline passes first. If `input_data` is not None,
        it is sent to stdin, which is then closed. Raise `OSError` if the program cannot start.
        """
        if self._control is None:
            return True
        poller = select.poll()
        for fd in (*self._outputs, self._control.fileno()):
            poller.register(fd, select.POLLIN)
        unsent_input = memoryview(input_data or b"")
        if input_data and self.stdin is not None:
            poller.register(self.stdin, select.POLLOUT)
        elif input_data is not None and self.stdin is not None:
            self.stdin.close()
        while not (self.is_released or is_done()):
            remaining_seconds = min(deadline, self.kill_deadline) - monotonic()
            for fd, _ in poller.poll(max(0, min(remaining_seconds, _MAX_POLL_SECONDS)) * 1000):
                if fd == self._control.fileno():
                    self._read_status(self._control)
                elif fd in self._outputs:
                    if self._forward_chunk(fd, on_output) == 0:
                        poller.unregister(fd)
                elif self.stdin is not None:
                    try:
                        unsent_input = unsent_input[self.stdin.write(unsent_input) or 0 :]
                    except BrokenPipeError:
                        unsent_input = unsent_input[:0]
                    if not unsent_input:
                        poller.unregister(fd)
                        self.stdin.close()
            if remaining_seconds <= 0:
                return self.is_released or is_done()
        return True

    def flush_output(self, on_output: OutputCallback) -> None:
        """Pass what the streams hold now to `on_output`, however much is written meanwhile."""
        for fd in list(self._outputs):
            remaining_bytes = _MAX_TERMINAL_BUFFER_BYTES
            if self.terminal_size is None:
                (remaining_bytes,) = struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))
            while remaining_bytes > 0 and (size := self._forward_chunk(fd, on_output)):
                remaining_bytes -= size

    def send_control(self, message: int | str) -> None:
        """Send `message`, a signal number or "detach", unless the command has ended."""
        with self._lock, suppress(OSError):
            if self._control is not None:
                send_message(self._control, message)

    def request_kill(self) -> None:
        """Ask the launcher to kill every process of the command. Any thread may call it."""
        with self._lock, suppress(OSError):
            self.kill_deadline = min(self.kill_deadline, monotonic() + KILL_TIMEOUT_SECONDS)
            if self._control is not None:
                self._control.shutdown(socket.SHUT_WR)

    def wait_for_release(self) -> bool:
        """After `request_kill`, wait until the processes have exited. Return False on a timeout."""
        if self._control is None or self._control.fileno() < 0 or self.is_released:
            return True
        poller = select.poll()
        poller.register(self._control, select.POLLRDHUP)
        return bool(poller.poll(max(0, self.kill_deadline - monotonic()) * 1000))

    def close(self) -> None:
        """Close the streams and the control socket, which kills a command that is not detached."""
        with self._lock:
            self._is_closed = True
            for file in self._files:
                file.close()

    def _read_status(self, control: socket.socket) -> None:
        """Record the launcher's next message on `control`, or raise the error that it reports."""
        match receive_message(control)[0]:
            case ("started",):
                self.has_started = True
            case ("exited", exit_code):
                self.exit_code = exit_code
            case ("error", error_number, text, filename):
                raise make_remote_error(error_number, text, filename)
            case _:
                self.is_released = True

    def _forward_chunk(self, fd: int, on_output: OutputCallback) -> int | None:
        """Pass one chunk from `fd` to `on_output`, and return its size: 0 at EOF, None if empty."""
        stream_name, file = self._outputs[fd]
        try:
            chunk = file.read(_CHUNK_BYTES)
        except OSError as error:
            if error.errno != EIO:  # This is how a terminal reports EOF.
                raise
            chunk = b""
        if chunk:
            on_output(stream_name, chunk)
        return None if chunk is None else len(chunk)

    def _create_pipes(self, child_stack: ExitStack) -> dict[int, int]:
        """Return the program's descriptors by number. They close with `child_stack`."""
        stream_names = {}
        if self.terminal_size is None:
            stream_names = {0: "stdin", 1: "stdout"} | ({} if self.merge_stderr else {2: "stderr"})
        child_fds = {}
        if self._script is not None:
            stream_names[STATE_FD] = "state"
            child_fds[SCRIPT_FD] = syscalls.memfd_create("script")
            with open(child_fds[SCRIPT_FD], "wb", closefd=False) as script_file:
                child_stack.callback(os.close, child_fds[SCRIPT_FD])
                script_file.write(self._script)
                script_file.seek(0)
        for target, stream_name in stream_names.items():
            read_fd, write_fd = os.pipe()
            reader, writer = close_on_fork(FileIO(read_fd)), close_on_fork(FileIO(write_fd, "w"))
            own_end, child_end = (reader, writer) if target else (writer, reader)
            self._files.append(own_end)
            child_fds[target] = child_stack.enter_context(child_end).fileno()
            os.set_blocking(own_end.fileno(), False)
            os.fchown(read_fd, *get_host_ids())  # Otherwise, opening /dev/stdout would fail.
            if target:
                self._outputs[read_fd] = stream_name, reader
            else:
                self.stdin = writer
        if 1 in child_fds:
            child_fds.setdefault(2, child_fds[1])
        return child_fds

    def _create_terminal(self, child_stack: ExitStack, root_fd: int, size: tuple[int, int]) -> int:
        """Open a terminal of `size` below `root_fd`, and return its slave until `child_stack` ends.

        The launcher holds the slave until the program has opened it, so the master sees no EOF.
        """
        flags = os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC
        master_fd = os.open("dev/pts/ptmx", flags | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=root_fd)
        master = close_on_fork(FileIO(master_fd))
        self._files.append(master)
        self._outputs[master_fd] = "stdout", master
        self.stdin = close_on_fork(FileIO(os.dup(master_fd), "w"))
        self._files.append(self.stdin)
        fcntl.ioctl(master_fd, _TIOCSPTLCK, bytes(4))
        termios.tcsetwinsize(master_fd, size)
        (number,) = struct.unpack("I", fcntl.ioctl(master_fd, _TIOCGPTN, bytes(4)))
        self._request["terminal"] = f"/dev/pts/{number}"
        slave_fd = fcntl.ioctl(master_fd, _TIOCGPTPEER, flags)
        child_stack.callback(os.close, slave_fd)
        os.fchown(slave_fd, *get_host_ids())
        return slave_fd
