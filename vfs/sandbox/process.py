"""`Process`, a command that runs in the background of a session."""

import os
import select
import signal
import subprocess
import termios
from collections.abc import Callable, Sequence
from contextlib import suppress
from errno import EIO, EPIPE
from math import inf
from threading import Condition, Lock, RLock, get_ident
from time import monotonic

from vfs.sandbox.command import KILL_TIMEOUT_SECONDS, Command
from vfs.sandbox.output import OutputCallback

MAX_BUFFERED_BYTES = 2**20
_KILLED_EXIT_CODE = 128 + signal.SIGKILL
_INPUT_POLL_SECONDS = 0.05
_END_OF_FILE_CHARACTER = b"\x04"


class ProcessMonitor:
    """Reads the output and status of `command`, on a thread that does not keep its session alive.

    The output goes to `on_output`, or else to `buffers`, which keep the last `max_bytes` each.
    `close_session` is called if the command cannot be killed.
    """

    def __init__(
        self,
        command: Command,
        on_output: OutputCallback | None,
        max_bytes: int,
        close_session: Callable[[], None],
    ) -> None:
        self.command = command
        self.lock = RLock()
        self.changed = Condition(self.lock)
        self.input_lock = Lock()
        self.buffers = {"stdout": bytearray(), "stderr": bytearray()}
        self.dropped_bytes = dict.fromkeys(self.buffers, 0)  # Since the last read.
        self.exit_code: int | None = None
        self.is_finished = False
        self.error: BaseException | None = None
        self.thread_id: int | None = None
        self._on_output = on_output
        self._max_bytes = max_bytes
        self._close_session = close_session

    def watch_command(self) -> None:
        """Collect output until every process of the command has exited."""
        command = self.command
        self.thread_id = get_ident()
        try:
            command.transfer_data(self._add_chunk, lambda: command.exit_code is not None)
            command.flush_output(self._add_chunk)
            self._update_status(command.exit_code, False)
            if not command.transfer_data(self._add_chunk, lambda: False):
                self._close_session()
            command.flush_output(self._add_chunk)
        except BaseException as error:
            self.error = error
        finally:
            with self.input_lock:
                command.close()
            code = command.exit_code
            self._update_status(_KILLED_EXIT_CODE if code is None else code, True)

    def wait_until(self, predicate: Callable[[], object], timeout: float | None) -> bool:
        """Wait up to `timeout` seconds for `predicate` to hold, and return whether it does."""
        with self.lock:
            return bool(self.changed.wait_for(predicate, None if timeout == inf else timeout))

    def _update_status(self, exit_code: int | None, is_finished: bool) -> None:
        """Publish `exit_code` and `is_finished` to waiting threads."""
        with self.lock:
            self.exit_code, self.is_finished = exit_code, is_finished
            self.changed.notify_all()

    def _add_chunk(self, stream_name: str, data: bytes) -> None:
        """Forward or buffer `data` from `stream_name`. An exception kills the command."""
        if stream_name not in self.buffers:  # A background shell's state is not kept.
            return
        if self._on_output is not None:
            try:
                self._on_output(stream_name, data)
            except BaseException as error:
                self.error, self._on_output = error, None
                self.command.request_kill()
            return
        with self.lock:
            buffer = self.buffers[stream_name]
            buffer += data
            excess_bytes = max(0, len(buffer) - self._max_bytes)
            del buffer[:excess_bytes]
            self.dropped_bytes[stream_name] += excess_bytes
            self.changed.notify_all()


class Process:
    """A background command, which `Session.start_process` returns. Threads may share it.

    `args` is its `argv` or script. `monitor` reads its output, and `import_changes` brings the
    files that it wrote to the filesystem.
    """

    def __init__(
        self, args: Sequence[str], monitor: ProcessMonitor, import_changes: Callable[[], None]
    ) -> None:
        self.args = args
        self.returncode: int | None = None
        self._monitor = monitor
        self._command = monitor.command
        self._import_changes = import_changes
        self._owner_pid = os.getpid()

    def poll(self) -> int | None:
        """Return the exit code, or None if the program is running.

        Once it returns a code, the filesystem holds what the program wrote.
        """
        self._check_owner()
        if self.returncode is None and self._monitor.exit_code is not None:
            self._import_changes()
            self.returncode = self._monitor.exit_code
        if self.returncode is not None and (error := self._monitor.error) is not None:
            self._monitor.error = None
            raise error
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        """Wait for the program to exit, and return its exit code as `poll` does.

        After `timeout` seconds, raise `subprocess.TimeoutExpired` and leave it running.
        """
        self._check_owner()
        self._monitor.wait_until(lambda: self._monitor.exit_code is not None, timeout)
        if (exit_code := self.poll()) is None:
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return exit_code

    def kill(self) -> None:
        """Kill the program and all its descendants, and wait until they have exited."""
        self._check_owner()
        self._command.request_kill()
        if self._monitor.thread_id != get_ident():  # `on_output` may call this method.
            self._monitor.wait_until(lambda: self._monitor.is_finished, 2 * KILL_TIMEOUT_SECONDS)
            self._import_changes()
            self.returncode = self._monitor.exit_code

    def send_signal(self, signal_number: int) -> None:
        """Send `signal_number` to the program's process group, unless the program has exited."""
        self._check_owner()
        if signal_number not in signal.valid_signals():
            raise ValueError(f"signal_number is not a valid signal: {signal_number!r}")
        self._command.send_control(int(signal_number))

    def read_output(self, timeout: float | None = 0, *, stream: str = "stdout") -> bytes:
        """Return the bytes of `stream`, "stdout" or "stderr", that no earlier call returned.

        If there are none, wait up to `timeout` seconds for some or for the command's last process
        to exit. None waits without a limit. If the buffer overflowed, the first line says so.
        """
        self._check_owner()
        monitor = self._monitor
        if stream not in monitor.buffers:
            raise ValueError(f"stream must be 'stdout' or 'stderr', not {stream!r}")
        buffer = monitor.buffers[stream]
        with monitor.lock:
            monitor.wait_until(lambda: buffer or monitor.is_finished, timeout)
            dropped_bytes, monitor.dropped_bytes[stream] = monitor.dropped_bytes[stream], 0
            notice = b"[%d earlier bytes of output were dropped]\n" % dropped_bytes
            return (notice if dropped_bytes else b"") + buffer.take_bytes()

    def write_input(self, data: bytes, timeout: float | None = None) -> None:
        """Write all of `data` to the program's stdin, and block while that is full.

        Raise `BrokenPipeError` if it is closed, and `subprocess.TimeoutExpired` after `timeout`
        seconds, when part of `data` may have been written.
        """
        self._check_owner()
        if isinstance(data, str):
            raise TypeError("data must be bytes, not str")
        unsent_data = memoryview(data).cast("B")
        deadline = inf if timeout is None else monotonic() + timeout
        stdin = self._command.stdin
        while unsent_data:
            with self._monitor.input_lock:
                try:
                    if stdin is None or stdin.closed or self._command.is_released:
                        raise OSError(EIO, "")
                    unsent_data = unsent_data[stdin.write(unsent_data) or 0 :]
                except OSError as error:
                    if error.errno != EIO:  # This is how a terminal reports that it is closed.
                        raise
                    raise BrokenPipeError(EPIPE, "the stdin of the process is closed") from None
                poller = select.poll()
                poller.register(stdin, select.POLLOUT)
            if unsent_data:
                if monotonic() >= deadline:
                    raise subprocess.TimeoutExpired(self.args, timeout or 0)
                poller.poll(_INPUT_POLL_SECONDS * 1000)  # Another thread may close `stdin`.

    def close_input(self) -> None:
        """Close the program's stdin. On a terminal, send the end-of-file character instead."""
        self._check_owner()
        if self._command.terminal_size is not None:
            with suppress(BrokenPipeError):
                self.write_input(_END_OF_FILE_CHARACTER)
        elif self._command.stdin is not None:
            with self._monitor.input_lock:
                self._command.stdin.close()

    def resize_terminal(self, rows: int, columns: int) -> None:
        """Set the terminal's size to `rows` and `columns`, which sends SIGWINCH."""
        self._check_owner()
        if self._command.terminal_size is None:
            raise ValueError("the process has no terminal: start it with pty=True")
        # This takes no lock, because a signal handler may call it during `write_input`.
        with suppress(ValueError, termios.error):  # The command has ended.
            if self._command.stdin is not None:
                termios.tcsetwinsize(self._command.stdin, (rows, columns))

    def _check_owner(self) -> None:
        """Raise `RuntimeError` in a forked child."""
        if os.getpid() != self._owner_pid:
            raise RuntimeError("a Process cannot be used in a forked child")
