"""Define `CommandTools`, which let a model run commands and background processes in a session."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from itertools import count
from subprocess import TimeoutExpired
from threading import Lock
from typing import Any, Final

from vfs.adapters.toolbox import JsonObject, Tool, Toolbox, ToolError, make_object_schema
from vfs.adapters.tools.changed_paths import ChangeTracker
from vfs.adapters.tools.command_output import BoundedOutput
from vfs.adapters.tools.output import escape_surrogates, format_error
lazy from vfs.sandbox import CancellationToken, CommandCancelledError, Process, Session

MAX_OUTPUT_BYTES: Final = 30_000
MAX_PROCESS_COUNT: Final = 64

_STARTUP_SECONDS: Final = 0.5
_INPUT_TIMEOUT_SECONDS: Final = 10
_cancellation: Final[ContextVar[CancellationToken | None]] = ContextVar(
    "cancellation", default=None
)

_COMMAND_PARAMETER: Final = {
    "command": {"type": "string", "maxLength": 1_000_000, "description": "Shell text"}
}
_PROCESS_PARAMETER: Final = {
    "processId": {"type": "integer", "description": "The id that start_process returned"}
}
_OUTPUT_SCHEMA: Final = make_object_schema(
    {
        "content": {"type": "string"},
        "exitCode": {"type": ["integer", "null"], "description": "Null if it has not exited"},
        "changedPaths": {"type": "array", "items": {"type": "string"}},
        "processId": {"type": "integer"},
    },
    ("changedPaths", "processId"),
)


def _make_timeout_parameter(description: str, default: int, maximum: int) -> JsonObject:
    """Return the `timeout` parameter with `description`, `default` and `maximum`."""
    schema = {"type": "number", "minimum": 0, "maximum": maximum, "default": default}
    return {"timeout": schema | {"description": description}}


def _make_flag_parameter(name: str, description: str) -> JsonObject:
    """Return the boolean parameter `name` with `description`, which defaults to false."""
    return {name: {"type": "boolean", "default": False, "description": description}}


class CommandTools(Toolbox):
    """The command tools for `session`, which may also be a function that opens it on first use.

    Threads may share them, and a long call does not block the others.
    """

    def __init__(self, session: Session | Callable[[], Session]) -> None:
        self._open_session = session if callable(session) else None
        self._session = None if callable(session) else session
        self._processes: dict[int, Process] = {}
        self._process_ids = count(1)
        self._lock = Lock()
        create_tool = self._create_tool
        super().__init__(
            [
                create_tool(
                    self._run_command,
                    "Run a shell command in the sandbox and wait for it. The result has its "
                    "output, its exit code and the paths that it changed. The working directory "
                    "and exported variables carry over. For a server, use start_process.",
                    _COMMAND_PARAMETER
                    | _make_timeout_parameter("Seconds after which it is killed", 120, 3600),
                ),
                create_tool(
                    self._start_process,
                    "Start a shell command in the background, such as a server, and get its id and "
                    "first output. Later commands can reach it on localhost.",
                    _COMMAND_PARAMETER
                    | _make_flag_parameter("pty", "Give it a terminal, for an interactive program"),
                ),
                create_tool(
                    self._read_process_output,
                    "Get the new output of a background process, and its exit code if any.",
                    _PROCESS_PARAMETER
                    | _make_timeout_parameter("Seconds to wait if there is no output yet", 1, 60),
                ),
                create_tool(
                    self._write_process_input,
                    "Send text to a background process, and get its new output. End a line with a "
                    "newline.",
                    _PROCESS_PARAMETER
                    | {"input": {"type": "string"}}
                    | _make_flag_parameter("close", "Close its input afterwards"),
                ),
                create_tool(
                    self._kill_process,
                    "Kill a background process with its children, and get its remaining output.",
                    _PROCESS_PARAMETER,
                ),
            ]
        )

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any],
        *,
        cancellation: CancellationToken | None = None,
    ) -> JsonObject:
        """Run the tool `name` with `arguments`. Cancelling `cancellation` kills a `run_command`."""
        with _cancellation.set(cancellation):
            return super().call(name, arguments)

    def sync_files(self) -> None:
        """Exchange changes with the background processes, if the session is open."""
        if self._session is not None:
            self._session.sync_files()

    def close(self) -> None:
        """Close the session if these tools opened it. A later call opens another."""
        with self._lock:
            session = None
            if self._open_session is not None:
                session, self._session, self._processes = self._session, None, {}
        if session is not None:
            session.close()

    def _create_tool(
        self, handler: Callable[..., JsonObject], description: str, parameters: JsonObject
    ) -> Tool:
        """Return the tool that is named after `handler`, with `description` and `parameters`."""
        name = handler.__name__.removeprefix("_")
        is_read_only = name == "read_process_output"
        annotations = {"readOnlyHint": is_read_only, "destructiveHint": not is_read_only}
        extra_fields = {"outputSchema": _OUTPUT_SCHEMA, "annotations": annotations}
        return Tool(
            name, description, parameters, partial(_call_handler, handler), (), extra_fields
        )

    def _get_session(self) -> Session:
        """Return the session, and open it if necessary."""
        with self._lock:
            if self._session is None:
                assert self._open_session is not None
                self._session = self._open_session()
            return self._session

    def _get_process(self, process_id: int) -> Process:
        """Return the process with `process_id`, or raise `ToolError`."""
        with self._lock:
            if process_id not in self._processes:
                known_ids = ", ".join(map(str, self._processes)) or "none"
                raise ToolError(f"unknown processId {process_id}; the processes are: {known_ids}")
            return self._processes[process_id]

    def _run_command(self, command: str, timeout: float) -> JsonObject:
        """Run the shell text `command` for up to `timeout` seconds, and describe the result."""
        session, output = self._get_session(), BoundedOutput(MAX_OUTPUT_BYTES)
        tracker = ChangeTracker(session.fs)
        exit_code: int | None = None
        try:
            exit_code = session.run_shell(
                command,
                timeout=timeout,
                on_output=lambda _, chunk: output.append(chunk),
                merge_stderr=True,
                cancellation=_cancellation.get(),
            ).returncode
            status = f"[Exit code {exit_code}]"
        except TimeoutExpired:
            hint = "Raise timeout, or use start_process"
            status = f"[Timed out after {timeout:g} seconds, and killed. {hint}.]"
        except CommandCancelledError:
            status = "[Cancelled, and killed.]"
        except OSError as error:  # For example, the changes exceed a quota.
            raise ToolError(_format_content(output, f"[{format_error(error)}]")) from None
        changed_paths, lines = tracker.describe_changes()
        content = _format_content(output, status, *lines)
        return {"content": content, "exitCode": exit_code, "changedPaths": changed_paths}

    def _start_process(self, command: str, pty: bool) -> JsonObject:
        """Start the shell text `command`, on a terminal if `pty`, and describe the process."""
        session = self._get_session()
        with self._lock:
            exited_ids = [key for key, each in self._processes.items() if each.poll() is not None]
            if len(self._processes) >= MAX_PROCESS_COUNT:
                if not exited_ids:
                    raise ToolError(f"{MAX_PROCESS_COUNT} processes are running: kill one first")
                del self._processes[exited_ids[0]]
            process_id = next(self._process_ids)
            process = self._processes[process_id] = session.start_shell_process(command, pty=pty)
        with suppress(TimeoutExpired):  # Report a command that fails at once.
            process.wait(_STARTUP_SECONDS)
        return self._read_process_output(process_id, 0)

    def _read_process_output(self, process_id: int, timeout: float) -> JsonObject:
        """Describe the process `process_id`, after waiting up to `timeout` seconds for output."""
        process, output = self._get_process(process_id), BoundedOutput(MAX_OUTPUT_BYTES)
        output.append(process.read_output(timeout))
        exit_code = process.poll()
        output.append(process.read_output())  # An exited process has no more output after this.
        self.sync_files()
        state = "is running" if exit_code is None else f"has exited with code {exit_code}"
        content = _format_content(output, f"[Process {process_id} {state}]")
        return {"content": content, "exitCode": exit_code, "processId": process_id}

    def _write_process_input(self, process_id: int, input: str, close: bool) -> JsonObject:
        """Send `input` to the process `process_id`, then EOF if `close`, and describe it."""
        process = self._get_process(process_id)
        self.sync_files()
        try:
            process.write_input(input.encode(), _INPUT_TIMEOUT_SECONDS)
        except TimeoutExpired, TimeoutError:
            raise ToolError(f"process {process_id} has not read all of its input") from None
        except BrokenPipeError:
            raise ToolError(f"the input of process {process_id} is closed") from None
        if close:
            process.close_input()
        return self._read_process_output(process_id, _STARTUP_SECONDS)

    def _kill_process(self, process_id: int) -> JsonObject:
        """Kill the process `process_id` with its descendants, and describe it."""
        process = self._get_process(process_id)
        process.kill()
        process.wait()
        return self._read_process_output(process_id, 0)


def _call_handler(handler: Callable[..., JsonObject], /, **arguments: Any) -> JsonObject:
    """Call `handler` with the tool's `arguments`, and convert its errors to `ToolError`."""
    if "processId" in arguments:
        arguments["process_id"] = int(arguments.pop("processId"))
    try:
        return handler(**arguments)
    except (OSError, ValueError) as error:
        raise error if isinstance(error, ToolError) else ToolError(format_error(error)) from None


def _format_content(output: BoundedOutput, *lines: str) -> str:
    """Return the text of `output`, followed by `lines`."""
    text = output.format_text().removesuffix("\n")
    return escape_surrogates("\n".join([text, *lines] if text else lines))
