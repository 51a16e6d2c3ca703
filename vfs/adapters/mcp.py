"""Serve the file and command tools over MCP, on standard input and output."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from importlib import metadata
from typing import Any, Final

import anyio
from anyio.to_thread import run_sync
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

import vfs
from vfs.adapters.toolbox import JsonObject
from vfs.adapters.tools import CommandTools, FileTools, ToolError
from vfs.adapters.tools.output import escape_surrogates

ContextManagerFactory = Callable[[], AbstractContextManager[object]]

_MAX_CONCURRENT_COMMANDS: Final = 64


def serve(
    fs: vfs.FileSystem,
    *,
    around: ContextManagerFactory = nullcontext,
    commands: CommandTools | None = None,
) -> None:
    """Serve `FileTools(fs)`, and `commands` if given, until standard input reaches EOF.

    Calls of file tools are serialized in a worker thread. Each runs entirely inside
    `with around():`, and its response is sent after that block has exited. If `around` raises, the
    response is an error. Each call of a command tool has its own thread, outside `around`.
    """
    anyio.run(_run_server, fs, around, commands)


async def _run_server(
    fs: vfs.FileSystem, around: ContextManagerFactory, commands: CommandTools | None
) -> None:
    """Run the MCP server for `fs` and `commands`, with each file tool call inside `around()`."""
    file_tools, file_limiter = FileTools(fs), anyio.CapacityLimiter(1)
    command_limiter = anyio.CapacityLimiter(_MAX_CONCURRENT_COMMANDS)
    command_schemas = [] if commands is None else commands.schemas
    command_names = {schema["name"] for schema in command_schemas}

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        """Return the schema of every tool."""
        return types.ListToolsResult.model_validate({"tools": file_tools.schemas + command_schemas})

    def call_file_tool(name: str, arguments: JsonObject) -> JsonObject:
        """Return the result of the file tool `name` for `arguments`."""
        if commands is not None:
            commands.sync_files()  # A background process may have written.
        with around():
            try:
                return file_tools.call(name, arguments)
            except ToolError as error:  # Exit the block normally, which keeps the earlier writes.
                tool_error = error
        raise tool_error

    async def call_tool(context: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        """Execute `call` in a worker thread, and return its result."""
        if commands is None or call.name not in command_names:
            result = await run_sync(_execute_call, call_file_tool, call, limiter=file_limiter)
        else:
            cancellation = vfs.sandbox.CancellationToken()
            execute = partial(
                _execute_call, partial(commands.call, cancellation=cancellation), call
            )
            try:
                result = await run_sync(execute, abandon_on_cancel=True, limiter=command_limiter)
            except BaseException:
                cancellation.cancel()
                raise
        return types.CallToolResult.model_validate(result)

    server: Server[Any] = Server(
        "sandbox-vfs",
        version=_get_package_version(),
        instructions=escape_surrogates(f"Relative paths start at {fs.cwd}."),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server() as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())


def _execute_call(
    call_tool: Callable[[str, JsonObject], JsonObject], call: types.CallToolRequestParams
) -> JsonObject:
    """Run `call` with `call_tool`, and return an MCP result, also after an error."""
    try:
        result = call_tool(call.name, call.arguments or {})
        content = result["content"]
    except ToolError as error:
        return _make_error_result(escape_surrogates(str(error)))
    except Exception as error:
        # Only log the details, because they may include a host path, such as the state file's.
        logging.getLogger(__name__).exception("%s failed", call.name)
        reason = f"the server failed with {type(error).__name__}, and has logged the details"
        return _make_error_result(f"{reason}. Changes may be lost: check them before retrying")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {"content": blocks, "structuredContent": result}


def _make_error_result(message: str) -> JsonObject:
    """Return an MCP tool result that reports the error `message`."""
    return {"content": [{"type": "text", "text": message}], "isError": True}


def _get_package_version() -> str:
    """Return the installed version of sandbox-vfs, or "unknown" if it is not installed."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("sandbox-vfs")
    return "unknown"
