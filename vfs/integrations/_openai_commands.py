"""The commands of an openai-agents session: those that run to completion, and interactive ones."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import TimeoutExpired
from threading import Event
from time import monotonic
from typing import Final, override

from agents.sandbox.errors import ExecTimeoutError, ExecTransportError
from agents.sandbox.session import BaseSandboxSession, pty_types
from agents.sandbox.session.pty_types import PtyExecUpdate
from agents.sandbox.types import ExecResult, User

from vfs.adapters.tools.command_output import BoundedOutput
from vfs.integrations._environment import (
    Environment,
    describe_start_error,
    run_cancellable,
    run_in_thread,
)
lazy from vfs.sandbox import Process
lazy from vfs.sandbox.output import MAX_OUTPUT_BYTES, OutputCollector

_MAX_UPDATE_BYTES: Final = 2**20
_POLL_SECONDS: Final = 0.05


class CommandSession(BaseSandboxSession):
    """The command methods of a session, which run in the sandbox of `_environment`.

    `_processes` holds each unfinished interactive process, and whether it has a terminal.
    """

    _environment: Environment
    _processes: dict[int, tuple[Process, bool]]

    @override
    def supports_pty(self) -> bool:
        """Return True, so that a command can outlast one tool call."""
        return True

    @override
    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: str | User | None
    ) -> list[str]:
        """Return the arguments that run `command` with `shell`. `user` must be None."""
        reject_user(user)
        return super()._prepare_exec_command(*command, shell=shell, user=None)

    @override
    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None
    ) -> ExecResult:
        """Run the arguments `command` in the workspace root, for at most `timeout` seconds."""
        output = OutputCollector(MAX_OUTPUT_BYTES, None)
        run_command = partial(
            self._environment.run_command,
            list(map(str, command)),
            output.add_chunk,
            cwd=self.state.manifest.root,
            env=await self.state.manifest.environment.resolve(),
            timeout=timeout,
        )
        try:
            exit_code = await run_cancellable(run_command)
        except TimeoutExpired as error:
            raise ExecTimeoutError(command=command, timeout_s=timeout, cause=error) from error
        stdout, stderr = output.get_streams()
        return ExecResult(stdout=stdout, stderr=stderr, exit_code=exit_code)

    @override
    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        """Start `command` with `shell`, and return `max_output_tokens` of its first output.

        Wait `yield_time_s` for it to exit. With `tty` it has a terminal and accepts input. As in
        the local client, `timeout` is unused. `user` must be None.
        """
        argv = self._prepare_exec_command(*command, shell=shell, user=user)
        manifest, cancelled = self.state.manifest, Event()
        env = await manifest.environment.resolve()
        wait_ms = pty_types.clamp_pty_yield_time_ms(
            10_000 if yield_time_s is None else int(yield_time_s * 1000)
        )

        def start_process() -> PtyExecUpdate:
            """Start the process and collect its output. Kill it if the call is cancelled."""
            if len(self._processes) >= pty_types.PTY_PROCESSES_MAX:
                self._discard_exited_processes(argv)
            try:
                with self._environment.use_session() as session:
                    process = session.start_process(argv, pty=tty, cwd=manifest.root, env=env)
            except OSError as error:
                if error.filename != argv[0]:
                    raise
                exit_code, message = describe_start_error(error)
                return PtyExecUpdate(None, message, exit_code, None)
            if not tty:
                process.close_input()
            process_id = pty_types.allocate_pty_process_id(set(self._processes))
            self._processes[process_id] = process, tty
            update = self._collect_output(
                process_id, process, wait_ms, max_output_tokens, cancelled
            )
            if cancelled.is_set():
                process.kill()
                self._processes.pop(process_id, None)
            return update

        return await run_in_thread(start_process, cancelled.set)

    @override
    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        """Send `chars` to the process `session_id`, and wait `yield_time_s` for it to exit.

        Return up to `max_output_tokens` of its new output.
        """
        process, has_terminal = self._resolve_pty_session_entry(
            pty_processes=self._processes, session_id=session_id
        )
        if chars and not has_terminal:
            raise RuntimeError("stdin is not available for this process")  # The tool compares it.
        wait_ms = pty_types.resolve_pty_write_yield_time_ms(
            yield_time_ms=int((yield_time_s or 0) * 1000), input_empty=not chars
        )
        cancelled = Event()

        def write_input() -> PtyExecUpdate:
            """Write the input, unless the process has exited, and collect the output."""
            try:
                with suppress(BrokenPipeError):
                    process.write_input(chars.encode(), wait_ms / 1000)
            except TimeoutExpired:
                message = b"[The process is not reading its input, so part of it was not sent.]"
                return PtyExecUpdate(session_id, message, None, None)
            return self._collect_output(session_id, process, wait_ms, max_output_tokens, cancelled)

        return await run_in_thread(write_input, cancelled.set)

    @override
    async def pty_terminate_all(self) -> None:
        """Kill every interactive process."""
        while self._processes:
            _, (process, _) = self._processes.popitem()
            await run_in_thread(process.kill)

    def _discard_exited_processes(self, argv: list[str]) -> None:
        """Free the entries of exited processes for `argv`. Raise an error if there are none."""
        for process_id, (process, _) in list(self._processes.items()):
            if process.poll() is not None:
                self._processes.pop(process_id, None)
        if len(self._processes) >= pty_types.PTY_PROCESSES_MAX:
            message = f"the limit of {pty_types.PTY_PROCESSES_MAX} running commands is reached"
            raise ExecTransportError(command=argv, message=message)

    def _collect_output(
        self,
        process_id: int,
        process: Process,
        wait_ms: int,
        max_tokens: int | None,
        cancelled: Event,
    ) -> PtyExecUpdate:
        """Return up to `max_tokens` of the new output of `process`, whose id is `process_id`.

        Return when it exits, after `wait_ms` milliseconds, or when `cancelled` is set.
        """
        output, deadline = BoundedOutput(_MAX_UPDATE_BYTES), monotonic() + wait_ms / 1000
        exit_code = None
        while exit_code is None and monotonic() < deadline and not cancelled.is_set():
            data = process.read_output(_POLL_SECONDS)
            output.append(data)
            with suppress(TimeoutExpired):
                exit_code = process.wait(0 if data else _POLL_SECONDS)
        output.append(process.read_output())
        text, token_count = pty_types.truncate_text_by_tokens(output.format_text(), max_tokens)
        if exit_code is None:
            return PtyExecUpdate(process_id, text.encode(), None, token_count)
        self._processes.pop(process_id, None)
        return PtyExecUpdate(None, text.encode(), exit_code, token_count)


def reject_user(user: str | User | None) -> None:
    """Raise `ValueError` unless `user` is None, because the sandbox has a single account."""
    if user is not None:
        raise ValueError(f"user must be None, not {user!r}: the sandbox has a single account")
