"""`Session`, one sandbox in which many commands run."""

import atexit
import os
import subprocess
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from math import inf, isnan
from threading import Thread
from time import monotonic
from typing import ClassVar, Self

from vfs import FileSystem
from vfs.sandbox.arguments import (
    StrPath,
    resolve_directory,
    validate_argv,
    validate_input,
    validate_limit,
)
from vfs.sandbox.command import CancellationToken, Command, CommandCancelledError
from vfs.sandbox.output import MAX_OUTPUT_BYTES, Completed, OutputCallback, OutputCollector
from vfs.sandbox.process import MAX_BUFFERED_BYTES, Process, ProcessMonitor
from vfs.sandbox.runtime import DRIVER_CLASSES, Runtime, SessionOptions
from vfs.sandbox.shell import ShellState, StateReport, build_shell_argv
from vfs.sandbox.worker import SessionClosedError, Worker

_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


class Session:
    """A sandbox on `fs`, whose `HOME`, `/tmp`, loopback network and processes last until `close`.

    `driver` is "overlayfs", "fuse" or "auto". `network` shares the host's network, and `env`
    overrides a small default environment. `toolchains` are host directories that programs can
    read, and whose `bin` is prepended to `PATH`. `max_processes`, which counts threads too, and
    `max_memory_bytes` limit all programs together. None disables either limit. The session's own
    thread enters `around_sync()` for each exchange of changes with `fs`.

    Raise `CapabilityUnavailableError` if this machine cannot provide the sandbox. Threads may share
    a session, but a forked child cannot use its parent's.
    """

    _is_single_command: ClassVar[bool] = False

    def __init__(
        self,
        fs: FileSystem,
        *,
        driver: str = "auto",
        network: bool = False,
        env: Mapping[str, str] | None = None,
        toolchains: Iterable[StrPath] = (),
        max_processes: int | None = 1024,
        max_memory_bytes: int | None = None,
        around_sync: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        if not isinstance(fs, FileSystem):
            raise TypeError(f"fs must be a FileSystem, not {type(fs).__name__}")
        if driver not in ("auto", *DRIVER_CLASSES):
            raise ValueError(f"driver must be 'auto', 'overlayfs' or 'fuse', not {driver!r}")
        validate_limit("max_processes", max_processes)
        validate_limit("max_memory_bytes", max_memory_bytes)
        self.fs = fs
        self._env = dict(env or {})
        self._shell = ShellState(fs.cwd)
        self._owner_pid = os.getpid()
        options = SessionOptions(
            driver,
            bool(network),
            self._env,
            toolchains,
            max_processes,
            max_memory_bytes,
            around_sync,
            self._is_single_command,
        )
        self._runtime = Runtime(fs, options)
        self._worker = Worker(self._runtime.close)
        _workers.add(self._worker)
        try:
            weakref.finalize(self, self._worker.request_stop)
            self._worker.start()
            self._worker.call(self._runtime.open)
        except BaseException:
            self._worker.stop()
            raise

    def __enter__(self) -> Self:
        """Return the session."""
        return self

    def __exit__(self, *exception_info: object) -> None:
        """Close the session, regardless of `exception_info`."""
        self.close()

    @property
    def driver(self) -> str:
        """The driver in use: "overlayfs" or "fuse"."""
        return self._runtime.driver.name

    def run(
        self,
        argv: Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: bytes | None = None,
        timeout: float | None = 120,
        max_output_bytes: int | None = MAX_OUTPUT_BYTES,
        on_output: OutputCallback | None = None,
        merge_stderr: bool = False,
        cancellation: CancellationToken | None = None,
    ) -> Completed:
        """Run `argv` as `vfs.sandbox.run` does, but leave its background processes running.

        `cwd` is relative to `fs.cwd`, and `env` overrides the session's. `input`, `timeout`,
        `max_output_bytes` and `on_output` are as for that function. `merge_stderr` sends stderr to
        stdout. Cancelling `cancellation` raises `CommandCancelledError`. That, a timeout and any
        other exception kill the processes of this command, and no others.
        """
        command = Command(
            validate_argv(argv),
            resolve_directory(self.fs.cwd, cwd),
            self._build_environment(env),
            merge_stderr=merge_stderr,
        )
        output = OutputCollector(max_output_bytes, on_output)
        return self._run_command(
            argv, command, output, output.add_chunk, input, timeout, cancellation
        )

    def run_shell(
        self,
        script: str,
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: bytes | None = None,
        timeout: float | None = 120,
        max_output_bytes: int | None = MAX_OUTPUT_BYTES,
        on_output: OutputCallback | None = None,
        merge_stderr: bool = False,
        cancellation: CancellationToken | None = None,
    ) -> Completed:
        """Run `script` in Bash, and keep its working directory and exports for later scripts.

        `cwd` and `env` apply to this script only, and `cwd` is relative to the shell's directory.
        `input`, `timeout`, `max_output_bytes`, `on_output`, `merge_stderr` and `cancellation` are
        as for `run`. A script that is killed changes neither the directory nor the variables.
        """
        directory, environment = self._prepare_shell(script, cwd, env)
        command = Command(
            build_shell_argv(directory, environment),
            "/" if cwd is None else directory,  # An earlier script's directory may be gone.
            environment,
            merge_stderr=merge_stderr,
            script=os.fsencode(script),
        )
        output, report = OutputCollector(max_output_bytes, on_output), StateReport()

        def add_chunk(stream_name: str, data: bytes) -> None:
            """Pass `data` to the collector for `stream_name`."""
            if stream_name == "state":
                report.add_chunk(data)
            else:
                output.add_chunk(stream_name, data)

        result = self._run_command(script, command, output, add_chunk, input, timeout, cancellation)
        self._shell.update(report, directory, environment)
        return result

    def start_process(
        self,
        argv: Sequence[StrPath],
        *,
        pty: bool = False,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        max_output_bytes: int = MAX_BUFFERED_BYTES,
        on_output: OutputCallback | None = None,
        merge_stderr: bool = True,
        terminal_size: tuple[int, int] = (24, 80),
    ) -> Process:
        """Start `argv` in the background, with `cwd` and `env` as for `run`.

        With `pty`, it gets a controlling terminal whose rows and columns are `terminal_size`.
        Without, `merge_stderr` sends stderr to stdout. The last `max_output_bytes` of unread output
        are kept for each stream, unless `on_output` is set, which another thread then calls with
        all of it. Raise `OSError` if the program cannot start.
        """
        arguments = validate_argv(argv)
        command = Command(
            arguments,
            resolve_directory(self.fs.cwd, cwd),
            self._build_environment(env),
            merge_stderr=merge_stderr,
            terminal_size=terminal_size if pty else None,
            is_background=True,
        )
        return self._start_background(arguments, command, max_output_bytes, on_output)

    def start_shell_process(
        self,
        script: str,
        *,
        pty: bool = False,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        max_output_bytes: int = MAX_BUFFERED_BYTES,
        on_output: OutputCallback | None = None,
        merge_stderr: bool = True,
        terminal_size: tuple[int, int] = (24, 80),
    ) -> Process:
        """Start `script` in the background, with the directory and exports of `run_shell`.

        It changes neither. `cwd` and `env` are as for `run_shell`, and `pty`, `max_output_bytes`,
        `on_output`, `merge_stderr` and `terminal_size` are as for `start_process`.
        """
        directory, environment = self._prepare_shell(script, cwd, env)
        command = Command(
            build_shell_argv(directory, environment),
            "/" if cwd is None else directory,
            environment,
            merge_stderr=merge_stderr,
            terminal_size=terminal_size if pty else None,
            script=os.fsencode(script),
            is_background=True,
        )
        return self._start_background(script, command, max_output_bytes, on_output)

    def sync_files(self) -> None:
        """Bring the programs' changes to `fs`, and those of Python and the host to programs."""
        self._check_owner()
        self._worker.call(self._runtime.sync_files)

    def has_rejected_changes(self) -> bool:
        """Return whether a quota or a filter rejected a change after a program had made it."""
        return self._runtime.driver.has_rejected_changes()

    def has_processes(self) -> bool:
        """Return whether any program is running, including one that a command left behind."""
        self._check_owner()
        return self._worker.call(self._runtime.has_processes)

    def close(self) -> None:
        """Kill every program, bring their last changes to `fs`, and remove the sandbox.

        A second call, or one in a forked child, does nothing.
        """
        if os.getpid() == self._owner_pid:
            try:
                self._worker.stop()
            except KeyboardInterrupt:
                self._worker.stop()
                raise
            self._runtime.join_threads()

    def _prepare_shell(
        self, script: str, cwd: StrPath | None, env: Mapping[str, str] | None
    ) -> tuple[str, dict[str, str]]:
        """Validate `script`, and return its directory and environment, given `cwd` and `env`."""
        if not isinstance(script, str):
            raise TypeError(f"script must be str, not {type(script).__name__}")
        if "\0" in script:
            raise ValueError("script contains a NUL character")
        directory = os.path.normpath(resolve_directory(self._shell.cwd, cwd))
        environment = self._shell.apply_variables(self._build_environment(None))
        if env:
            overridden = self._build_environment(env)
            environment |= {name: overridden[name] for name in env}
        return directory, environment

    def _start_background(
        self,
        args: Sequence[str],
        command: Command,
        max_output_bytes: int,
        on_output: OutputCallback | None,
    ) -> Process:
        """Start `command` as the process `args`, with `max_output_bytes` and `on_output`."""
        validate_limit("max_output_bytes", max_output_bytes, minimum=0, is_optional=False)
        monitor = ProcessMonitor(command, on_output, max_output_bytes, self._worker.request_stop)
        thread = Thread(target=monitor.watch_command, name="vfs-process", daemon=True)
        try:
            self._worker.call(partial(self._runtime.start_command, command))
            command.wait_for_start()
            if not command.has_started:
                raise self._make_closed_error()
            self._worker.call(partial(self._runtime.start_thread, thread))
            return Process(args, monitor, self._import_changes)
        except BaseException:
            command.request_kill()
            with suppress(SessionClosedError):
                self._worker.call(lambda: None)  # Now the thread has started, or never will.
            if thread.ident is None:
                self._abort_command(command)
            raise

    def _run_command(
        self,
        args: Sequence[StrPath],
        command: Command,
        output: OutputCollector,
        add_chunk: OutputCallback,
        input: bytes | None,
        timeout: float | None,
        cancellation: CancellationToken | None,
    ) -> Completed:
        """Run `command` with `input`, `timeout` and `cancellation`, and return it as `args`.

        `add_chunk` receives its streams, and passes stdout and stderr to `output`.
        """
        input_data = validate_input(input)
        if timeout is not None and isnan(timeout):
            raise ValueError("timeout cannot be NaN")
        token = cancellation or CancellationToken()
        try:
            token._commands.add(command)
            if token.is_cancelled:
                command.request_kill()
            self._worker.call(partial(self._runtime.start_command, command))
            deadline = inf if timeout is None else monotonic() + timeout
            is_in_time = command.transfer_data(
                add_chunk, lambda: command.exit_code is not None, deadline, input_data
            )
            is_cancelled = token.is_cancelled
            if is_cancelled or not is_in_time:
                command.request_kill()
                command.wait_for_release()
                command.flush_output(add_chunk)
                if is_cancelled:
                    raise CommandCancelledError(args, *output.get_streams())
                raise subprocess.TimeoutExpired(args, timeout or 0, *output.get_streams())
            if command.exit_code is None:
                raise self._make_closed_error()
            command.flush_output(add_chunk)
            command.send_control("detach")
            command.close()
            if self._is_single_command:
                self._worker.stop()  # This imports too.
            else:
                self._import_changes()
            for notice in self._runtime.take_notices():
                stream_name = "stdout" if command.merge_stderr else "stderr"
                add_chunk(stream_name, os.fsencode(f"vfs: {notice}\n"))
        except BaseException:
            self._abort_command(command)
            raise
        finally:
            token._commands.discard(command)
        return output.make_result(args, command.exit_code)

    def _abort_command(self, command: Command) -> None:
        """Kill the processes of `command`, release it, and import what they wrote."""
        command.request_kill()
        try:
            if not command.wait_for_release():
                self.close()
        finally:
            command.close()
        self._import_changes()

    def _import_changes(self) -> None:
        """Bring the programs' changes to `fs`, or wait for a concurrent `close` to do so."""
        try:
            self._worker.call(self._runtime.import_changes)
        except SessionClosedError:
            self._worker.stop()

    def _make_closed_error(self) -> Exception:
        """Close the session, whose launcher has exited, and return the exception for a command."""
        self.close()
        return SessionClosedError("the session was closed, or its sandbox was killed")

    def _build_environment(self, env: Mapping[str, str] | None) -> dict[str, str]:
        """Return the environment of a new command, with the overrides `env`."""
        self._check_owner()
        return self._runtime.layout.build_environment({**self._env, **(env or {})})

    def _check_owner(self) -> None:
        """Raise `RuntimeError` in a forked child."""
        if os.getpid() != self._owner_pid:
            raise RuntimeError("a Session cannot be used in a forked child: open a new one")


def _stop_workers() -> None:
    """Close the sessions that are still open when the interpreter exits."""
    for worker in list(_workers):
        with suppress(Exception):
            worker.stop()


atexit.register(_stop_workers)
os.register_at_fork(after_in_child=_workers.clear)
