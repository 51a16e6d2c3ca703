"""The commands `run` and `shell`, which run programs and keep or commit their changes."""

import errno
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final
lazy from subprocess import TimeoutExpired

import click

import vfs
from vfs.cli.commit import commit_overlays
from vfs.cli.context import CommandContext, pass_command_context
from vfs.cli.output import make_stream_writer, print_diagnostic, print_patch
from vfs.cli.quota import describe_exhausted_quotas
from vfs.cli.review import add_selection_options, compare_overlays
from vfs.cli.sandbox_options import add_sandbox_options
from vfs.cli.signals import SignalInterrupt, ignore_signals, raise_on_signals
lazy from vfs.cli import terminal
lazy from vfs.cli.run_changes import RunChanges
lazy from vfs.sandbox import Session
lazy from vfs.sandbox.output import OutputCallback

EXIT_TIMEOUT: Final = 124
EXIT_CANNOT_EXECUTE: Final = 126
EXIT_NOT_FOUND: Final = 127

type _Runner = Callable[[Session, Sequence[str], OutputCallback], int]
"""Runs a command in a session, passes its output to a callback, and returns its exit code."""


def _add_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `run` and `shell` share to `command`."""
    for decorator in (
        pass_command_context,
        add_selection_options,
        add_sandbox_options,
        click.option(
            "--cwd", metavar="PATH", help="The working directory.  [default: the first mount]"
        ),
        click.option("--patch", is_flag=True, help="Also print the changes as a patch."),
        click.option("--commit", is_flag=True, help="Commit the changes if the exit code is 0."),
    ):
        command = decorator(command)
    return command


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=3600, show_default=True)
@click.option(
    "--stdin/--no-stdin",
    default=None,
    help="Pass standard input to the command.  [default: unless it is a terminal]",
)
@_add_run_options
def run_program(
    context: CommandContext, timeout: float, stdin: bool | None, **options: Any
) -> None:
    """Run COMMAND in the sandbox, keep its changes, and exit with its exit code."""
    fd = terminal.get_stdin_fd()
    if stdin is False or (stdin is None and fd is not None and os.isatty(fd)):
        fd = None
    _run_and_report(context, partial(_run_with_pipes, fd, timeout), make_stream_writer(), **options)


@click.command("shell")
@_add_run_options
def run_shell(context: CommandContext, **options: Any) -> None:
    """Start an interactive shell in the sandbox, and keep and list its changes when it exits."""
    command = ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"]
    fd = terminal.get_stdin_fd()
    if fd is None or not os.isatty(fd):
        runner = partial(_run_with_pipes, fd, None)
        _run_and_report(context, runner, make_stream_writer(), command, **options)
    else:
        defaults = {"TERM": os.environ.get("TERM") or "xterm", "PS1": "(vfs) $PWD $ "}
        options["session_options"]["env"] = defaults | options["session_options"]["env"]
        _run_and_report(context, partial(_run_on_terminal, fd), _write_raw, command, **options)


def _run_and_report(
    context: CommandContext,
    runner: _Runner,
    write_chunk: OutputCallback,
    command: Sequence[str],
    commit: bool,
    patch: bool,
    allow_outside_links: bool,
    cwd: str | None,
    session_options: Mapping[str, Any],
    **selection: Any,
) -> None:
    """Run `command` in `context` with `runner`, keep its changes, and exit with its exit code.

    `write_chunk` prints its output. The other parameters are the values of the options.
    """
    vfs.diff(vfs.FileSystem(), **selection)  # Reject an invalid pattern before the command runs.
    driver = session_options["driver"]
    vfs.sandbox.check(driver)
    context.requires_same_directory = True
    changes = RunChanges(context, command, selection)
    try:
        with changes.track_command(partial(_can_observe, driver, commit)) as fs:
            config = context.mount_config
            first_mount = config.mounts[0][0] if config.mounts and not config.is_default else "."
            open_session = partial(Session, fs.at(cwd or first_mount), **session_options)
            changes.exit_code = _run_in_sandbox(context, open_session, runner, command, write_chunk)
        if patch:
            with context.open_transaction():
                all_changes = compare_overlays(context, **selection)[0]
                patch_text = all_changes.patch(allow_outside_links=allow_outside_links)
            print_patch(patch_text)
        if commit and changes.exit_code:
            print_diagnostic(
                f"nothing is committed: the command exited with code {changes.exit_code}"
            )
        elif commit and context.overlays:
            paths = changes.list_committable_paths()
            commit_overlays(
                context, paths, False, allow_outside_links=allow_outside_links, **selection
            )
            changes.is_committed = True
    finally:
        changes.finish_run()
    sys.exit(changes.exit_code)


def _can_observe(driver: str, commit: bool) -> bool:
    """Return whether to observe a program's file calls, given the options `driver` and `commit`.

    That needs FUSE, so the automatic driver does it only if a commit depends on the result.
    """
    if driver == "auto" and commit:
        with suppress(vfs.CapabilityUnavailableError):
            vfs.sandbox.check("fuse")
            return True
    return driver == "fuse"


def _run_in_sandbox(
    context: CommandContext,
    open_session: Callable[[], Session],
    runner: _Runner,
    command: Sequence[str],
    write_chunk: OutputCallback,
) -> int:
    """Run `command` with `runner` in the result of `open_session`, and return its exit code.

    `write_chunk` prints the output. The quotas of `context` that were reached are reported.
    """
    no_space_message = os.strerror(errno.ENOSPC).lower().encode()
    has_no_space = False

    def forward_output(stream_name: str, data: bytes) -> None:
        """Write `data` to the stream `stream_name`, and note whether it reports ENOSPC."""
        nonlocal has_no_space
        has_no_space |= no_space_message in data.lower()
        write_chunk(stream_name, data)

    try:
        try:
            raise_on_signals()
            with open_session() as session:
                try:
                    exit_code = runner(session, command, forward_output)
                finally:
                    ignore_signals()  # Closing the session imports the last changes.
            # The rest must not be committed: it may be the first half of a move.
            return exit_code or int(session.has_rejected_changes())
        finally:
            ignore_signals()
            for message in describe_exhausted_quotas(context.memories, has_no_space):
                print_diagnostic(message)
    except SignalInterrupt as interrupt:
        return interrupt.exit_code
    except TimeoutExpired as error:
        print_diagnostic(f"the command timed out after {error.timeout:g} seconds; see --timeout")
        return EXIT_TIMEOUT
    except OSError as error:
        if error.filename != command[0] or isinstance(error, vfs.FilesystemError):
            raise
        print_diagnostic(f"{command[0]}: {error.strerror}")
        return EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else EXIT_CANNOT_EXECUTE


def _run_with_pipes(
    input_fd: int | None,
    timeout: float | None,
    session: Session,
    command: Sequence[str],
    on_output: OutputCallback,
) -> int:
    """Run `command` in `session` for up to `timeout` seconds, and return its exit code.

    It reads from `input_fd`, and its output goes to `on_output`.
    """
    process = session.start_process(command, on_output=on_output, merge_stderr=False)
    with terminal.forward_input(process, input_fd):
        return process.wait(timeout)


def _run_on_terminal(
    fd: int, session: Session, command: Sequence[str], on_output: OutputCallback
) -> int:
    """Run the shell `command` in `session` on a PTY, and return its exit code.

    The PTY gets the input and the size of the terminal `fd`, and its output goes to `on_output`.
    """
    size = terminal.get_terminal_size(fd)
    with terminal.enter_raw_mode(fd):
        process = session.start_process(command, pty=True, on_output=on_output, terminal_size=size)
        with terminal.forward_resizes(process, fd), terminal.forward_input(process, fd):
            return process.wait()


def _write_raw(stream_name: str, data: bytes) -> None:
    """Write `data` to stdout with its control sequences. `stream_name` is unused."""
    click.echo(data, nl=False)
