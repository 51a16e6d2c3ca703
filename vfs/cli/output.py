"""Write command output, escaping guest names and content so that they cannot control a terminal."""

import codecs
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Sized
from contextlib import AbstractContextManager, nullcontext
from typing import Final
lazy import json

import click
lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from vfs.errors import escape_unprintable

EXIT_CONFLICT: Final = 3
MAX_LISTED_PATHS: Final = 20

_PATCH_COLORS: Final = {"+": "green", "-": "red", "@": "cyan"}


def print_lines(lines: Iterable[str]) -> None:
    """Print `lines` to stdout, escaped. If the iterator raises, the earlier lines are flushed."""
    stdout = click.open_file("-", "w")
    try:
        stdout.writelines(f"{escape_unprintable(line)}\n" for line in lines)
    finally:
        stdout.flush()


def print_diagnostic(message: str) -> None:
    """Print `message` to stderr as one escaped line with the prefix "vfs: "."""
    click.echo(escape_unprintable(f"vfs: {message}"), err=True)


def format_count(items: Sized, noun: str = "change") -> str:
    """Return the length of `items` followed by `noun`, as in "1 change" or "2 changes"."""
    return f"{len(items)} {noun}{'s' * (len(items) != 1)}"


def format_paths(paths: Sequence[str]) -> str:
    """Return the first of `paths` separated by commas, and the count of the others."""
    omitted_count = len(paths) - MAX_LISTED_PATHS
    return ", ".join(paths[:MAX_LISTED_PATHS]) + f" and {omitted_count} more" * (omitted_count > 0)


def print_json(value: object) -> None:
    """Print `value` to stdout as one line of JSON."""
    click.echo(json.dumps(value))


def escape_for_terminal(text: str) -> str:
    """Return `text` with CRLF converted to LF, and unprintables other than LF and tab escaped."""
    text = text.replace("\r\n", "\n")
    return re.sub(r"[^\n\t]+", lambda match: escape_unprintable(match[0]), text)


def make_stream_writer() -> Callable[[str, bytes], None]:
    """Return a function that writes successive chunks of bytes to "stdout" or "stderr"."""
    decoders = defaultdict[str, codecs.IncrementalDecoder](
        lambda: codecs.getincrementaldecoder("utf-8")("backslashreplace")
    )

    def write_chunk(stream_name: str, data: bytes) -> None:
        """Write `data` to the stream `stream_name`, escaped if that stream is a terminal."""
        is_terminal = getattr(sys, stream_name).isatty()
        output = escape_for_terminal(decoders[stream_name].decode(data)) if is_terminal else data
        click.echo(output, nl=False, err=stream_name == "stderr")

    return write_chunk


def print_patch(patch: bytes) -> None:
    """Print `patch` to stdout: escaped and colored on a terminal, and otherwise unmodified."""
    if not sys.stdout.isatty():
        click.echo(patch, nl=False)
        return
    for line in patch.decode("utf-8", "backslashreplace").split("\n")[:-1]:
        bold = line.startswith("diff --git ") or None
        click.secho(escape_for_terminal(line), fg=_PATCH_COLORS.get(line[:1]), bold=bold)


def show_spinner(description: str) -> AbstractContextManager[object]:
    """Return a context manager that shows a spinner and `description` if stderr is a terminal."""
    if not sys.stderr.isatty():
        return nullcontext()
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    progress = Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    )
    progress.add_task(escape_unprintable(description))
    return progress
