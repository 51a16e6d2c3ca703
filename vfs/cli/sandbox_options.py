"""The options that configure a sandbox session, for every command that runs programs."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Final

import click

from vfs.cli.quota import parse_size

_NAMES: Final = ("driver", "network", "env", "toolchains", "max_processes", "max_memory_bytes")


def add_sandbox_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the sandbox options to `command`, which gets them as the argument `session_options`.

    That is a dictionary of keyword arguments for `vfs.sandbox.Session`.
    """

    @click.option("--network", is_flag=True, help="Let programs use the network.")
    @click.option(
        "--env",
        "-e",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_parse_assignments,
        help="Set an environment variable.",
    )
    @click.option(
        "--toolchain",
        "toolchains",
        multiple=True,
        type=click.Path(exists=True, file_okay=False),
        help="Bind-mount a host directory read-only, and prepend its bin directory to PATH.",
    )
    @click.option(
        "--driver",
        type=click.Choice(["auto", "overlayfs", "fuse"]),
        default="auto",
        show_default=True,
        help="How the files are mounted for programs.",
    )
    @click.option(
        "--max-processes",
        type=click.IntRange(1),
        default=1024,
        show_default=True,
        metavar="COUNT",
        help="Limit the number of processes and threads.",
    )
    @click.option(
        "--max-memory",
        "max_memory_bytes",
        metavar="SIZE",
        callback=parse_size,
        help="Limit the memory of all programs, such as to 2G. This needs a delegated cgroup.",
    )
    @wraps(command)
    def invoke_command(*arguments: Any, **options: Any) -> None:
        """Call `command` with `arguments` and `options`, with the sandbox options grouped."""
        session_options = {name: options.pop(name) for name in _NAMES}
        command(*arguments, session_options=session_options, **options)

    return invoke_command


def _parse_assignments(
    context: click.Context, parameter: click.Parameter, assignments: Sequence[str]
) -> dict[str, str]:
    """Return the variables in `assignments`, the values of `parameter`. `context` is unused."""
    for assignment in assignments:
        if "=" not in assignment:
            raise click.BadParameter(f"{assignment} is not NAME=VALUE", param_hint="--env")
    return dict(assignment.split("=", 1) for assignment in assignments)
