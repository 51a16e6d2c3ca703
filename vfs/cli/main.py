"""The command group with its error handling and exit codes, and the command check."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any, Final

import click

import vfs
from vfs.cli.context import CommandContext, json_option, pass_command_context
from vfs.cli.output import EXIT_CONFLICT, print_diagnostic, print_json, print_lines
from vfs.cli.signals import SignalInterrupt
from vfs.errors import OutsideLinkError
lazy from vfs.manifest.files import read_mapping
lazy from vfs.workspace.agent.check import check_agent

EXIT_FAILURE: Final = 1

# The module and the function of each command. Only the one that runs is imported.
_COMMANDS: Final = {
    "ls": ("browse", "list_directory"),
    "tree": ("browse", "print_tree"),
    "cat": ("browse", "print_files"),
    "resolve": ("browse", "resolve_path"),
    "run": ("run", "run_program"),
    "shell": ("run", "run_shell"),
    "runs": ("review", "list_runs"),
    "diff": ("review", "show_diff"),
    "merge": ("review", "merge_changes"),
    "discard": ("review", "discard_changes"),
    "commit": ("commit", "commit_changes"),
    "undo": ("commit", "undo_commit"),
    "serve": ("servers", "serve_tools"),
    "mount": ("servers", "mount_filesystem"),
}


class _CommandGroup(click.Group):
    """A command group that reports each expected error as one line and an exit code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the sorted names of the commands. `ctx` is unused."""
        return sorted([*self.commands, *_COMMANDS])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return the command `cmd_name`, or None if there is none. `ctx` is unused."""
        # Click suggests a similar name from the commands that are loaded.
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            module_name, function_name = _COMMANDS[name]
            self.add_command(getattr(import_module(f"vfs.cli.{module_name}"), function_name))
        return self.commands.get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        """Invoke the subcommand in `ctx`. On an expected error, print it and exit."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click exits without a message.
        except click.ClickException as error:
            print_diagnostic(error.format_message())
            sys.exit(error.exit_code)
        except SignalInterrupt as interrupt:
            print_diagnostic(f"{interrupt}; run the command again to finish")
            sys.exit(interrupt.exit_code)
        except vfs.ConflictError as error:
            print_diagnostic(f"{error}; run the command again")
            sys.exit(EXIT_CONFLICT)
        except OutsideLinkError as error:
            hint = "--exclude PATTERN skips such symlinks, and --allow-outside-links accepts them"
            print_diagnostic(f"{error}; {hint}")
            sys.exit(EXIT_FAILURE)
        except (OSError, ValueError, ImportError, vfs.CapabilityUnavailableError) as error:
            print_diagnostic(str(error))
            sys.exit(EXIT_FAILURE)


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sandbox-vfs")
@pass_command_context
def main(context: CommandContext) -> None:
    """Inspect, serve and review a confined virtual filesystem.

    `vfs run -- COMMAND` runs a program on an overlay of this directory. `vfs diff` shows what it
    changed, `vfs commit` applies that, and `vfs undo` reverses the commit.

    The exit code is 1 for a failure, 2 for a usage error and 3 for a conflict.
    """


@main.command("check")
@click.argument("file", required=False)
@click.option("--commit", metavar="REVISION", help="Check an agent as this commit has it.")
@json_option
@pass_command_context
def check_file(
    context: CommandContext, file: str | None, commit: str | None, as_json: bool
) -> None:
    """Validate FILE: a manifest, a TOML or JSON map of seed files, or an agent.ts."""
    file = file or context.manifest_path
    if file is None:
        raise click.UsageError("pass FILE or --manifest to select the file to check")
    if file.lower().endswith((".ts", ".mts", ".js", ".mjs")):
        _check_agent_file(file, commit, as_json)
        return
    if commit is not None:
        raise click.UsageError("--commit applies only to an agent's TypeScript file")
    document = read_mapping(file)
    if file == context.manifest_path or isinstance(document.get("filesystem"), Mapping):
        kind, paths = "manifest", list(vfs.from_manifest(file, environ=os.environ).mounts)
    else:
        kind, paths = "seed map", sorted(document)
        _check_seed_map(file, document)
    if as_json:
        print_json({"kind": kind, "paths": paths})
    else:
        print_lines([f"{file}: a valid {kind} for {', '.join(paths) or 'no files'}"])


def _check_agent_file(file: str, commit: str | None, as_json: bool) -> None:
    """Validate the agent `file` at `commit`, and print its aliases, as JSON if `as_json`."""
    aliases = check_agent(file, commit)
    if as_json:
        print_json({"kind": "agent", "aliases": aliases})
    else:
        print_lines([f"{file}: a valid agent with {', '.join(aliases) or 'no resources'}"])


def _check_seed_map(file: str, seed_map: Mapping[str, Any]) -> None:
    """Raise a `ManifestError` that names `file` if `seed_map` has an invalid path or content."""
    for path, content in seed_map.items():
        if not isinstance(content, str):
            reason = f"seed content must be a string, not {type(content).__name__}"
            hint = "a seed path must be quoted in TOML, and a manifest needs a filesystem table"
            raise vfs.ManifestError(f"{file}: {path}", f"{reason}; {hint}")
    try:
        vfs.seed(vfs.FileSystem(), seed_map)
    except (vfs.FilesystemError, UnicodeError) as error:
        raise vfs.ManifestError(file, str(error)) from None
