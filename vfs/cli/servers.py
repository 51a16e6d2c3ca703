"""The commands that serve the filesystem until they are stopped: serve and mount."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from threading import Lock
from typing import Any, Final

import click

import vfs
from vfs.cli.context import CommandContext, pass_command_context
from vfs.cli.listing import report_rows
from vfs.cli.output import format_count, print_diagnostic
from vfs.cli.quota import describe_exhausted_quotas
from vfs.cli.review import list_all_changes
from vfs.cli.sandbox_options import add_sandbox_options
from vfs.cli.signals import TERMINATION_SIGNALS, ignore_signals, raise_on_signals
from vfs.extras import import_extra
lazy from vfs.adapters import fuse
lazy from vfs.adapters.tools import CommandTools
lazy from vfs.cli.program_mounts import build_program_filesystem
lazy from vfs.cli.run_changes import store_or_rescue

_STORE_INTERVAL_SECONDS: Final = 2
# A scan for secrets precedes every tool call, unless it is slow. It then takes at most this
# fraction of the server's time.
_SLOW_SCAN_SECONDS: Final = 0.25
_MAX_SCAN_TIME_FRACTION: Final = 0.1

_discard_option: Final = click.option(
    "--discard", is_flag=True, help="Discard the overlays' changes on exit."
)


@click.command("serve")
@click.option("--commands", is_flag=True, help="Add tools that run programs in the sandbox.")
@_discard_option
@add_sandbox_options
@pass_command_context
def serve_tools(
    context: CommandContext, commands: bool, discard: bool, session_options: dict[str, Any]
) -> None:
    """Serve the file tools over MCP, on standard input and output."""
    _prepare_server(context, discard)
    mcp_adapter = import_extra("vfs.adapters.mcp", "mcp")
    config = context.mount_config
    fs = context.guest_fs.at(config.mounts[0][0] if config.mounts else ".")
    hide_new_secrets: Callable[[], None]
    hide_new_secrets = partial(context.guest_filter.apply_filters, context.guest_fs)
    if commands:
        vfs.sandbox.check(session_options["driver"])
        fs, _, hide_new_secrets = build_program_filesystem(context, fs)
    next_scan_time = 0.0
    reported_messages: set[str] = set()
    call_lock = Lock()

    @contextmanager
    def wrap_call() -> Iterator[None]:
        """Hide the secrets that have appeared, and run the block in a transaction."""
        nonlocal next_scan_time
        with call_lock:
            start_time = time.monotonic()
            if start_time >= next_scan_time:
                hide_new_secrets()
                if (duration := time.monotonic() - start_time) > _SLOW_SCAN_SECONDS:
                    next_scan_time = start_time + duration / _MAX_SCAN_TIME_FRACTION
            with context.open_transaction():
                yield
            _report_once(describe_exhausted_quotas(context.memories, False), reported_messages)

    # Set up before any client connects, so that a wrong option is a usage error.
    stack, command_tools = ExitStack(), None
    if commands:
        # Programs also read and write between calls, which other commands must not disturb.
        stack.enter_context(context.open_detached())
        session = vfs.sandbox.Session(fs, around_sync=wrap_call, **session_options)
        command_tools = CommandTools(stack.enter_context(session))

    def handle_shutdown(signal_number: int = 0, frame: object = None) -> None:
        """Report any unsaved changes, and then terminate with `signal_number` unless it is 0."""
        ignore_signals()  # Another signal must not interrupt or repeat the report.
        try:
            stack.close()
            if context.state_path is None:
                _report_changes(context)
        finally:
            if signal_number:  # An exception would wait for the thread that reads stdin.
                signal.signal(signal_number, signal.SIG_DFL)
                signal.raise_signal(signal_number)

    for handled_signal in TERMINATION_SIGNALS:
        signal.signal(handled_signal, handle_shutdown)
    try:
        mcp_adapter.serve(fs, around=wrap_call, commands=command_tools)
    finally:
        handle_shutdown()


@click.command("mount")
@click.argument("directory", type=click.Path(exists=True, file_okay=False))
@_discard_option
@pass_command_context
def mount_filesystem(context: CommandContext, directory: str, discard: bool) -> None:
    """Mount the filesystem on the host's DIRECTORY through FUSE, until interrupted."""
    _prepare_server(context, discard)
    reported_messages: set[str] = set()

    def store_changes() -> None:
        """Write the changes so far to the state file, if there is one."""
        if context.state_path is not None:
            _report_once(context.state_file.store(), reported_messages)

    raise_on_signals()
    with (
        store_or_rescue(context),
        suppress(KeyboardInterrupt),
        fuse.mount(context.guest_fs, directory, on_sync=store_changes),
    ):
        print_diagnostic(f"mounted on {directory}; press Ctrl-C to unmount")
        while True:
            time.sleep(_STORE_INTERVAL_SECONDS)
            _report_once(describe_exhausted_quotas(context.memories, False), reported_messages)
            try:
                store_changes()
            except OSError as error:  # The next store retries.
                _report_once([str(error)], reported_messages)
    with context.open_transaction():
        _report_changes(context)


def _prepare_server(context: CommandContext, discard: bool) -> None:
    """Prepare `context` for a guest. Raise `UsageError` if its changes would be lost by accident.

    `discard` is the value of `--discard`, which cannot be combined with `--state`.
    """
    context.requires_same_directory = True
    if discard and context.state_path:
        raise click.UsageError("pass --state or --discard, not both")
    if not discard and not context.state_path and context.overlays.keys() & context.memories.keys():
        raise click.UsageError("an overlay's changes would be lost: pass --state FILE or --discard")
    context.prepare_guest()


def _report_once(messages: list[str], reported_messages: set[str]) -> None:
    """Print those of `messages` that are not in `reported_messages`, and add them to it."""
    for message in messages:
        if message not in reported_messages:
            reported_messages.add(message)
            print_diagnostic(message)


def _report_changes(context: CommandContext) -> None:
    """Print the changes of each overlay of `context`, and whether they are kept or discarded."""
    all_rows = list_all_changes(context)
    for mount_path in context.overlays:
        rows = [row for row in all_rows if row["mount"] == mount_path]
        summary = f"{format_count(rows)} in {mount_path}"
        if rows and context.state_path is None and mount_path in context.memories:
            print_diagnostic(f"discarded {summary}; --state FILE would keep them")
        elif rows:
            print_diagnostic(f"kept {summary} for {context.format_command('commit')}")
        report_rows(rows)
