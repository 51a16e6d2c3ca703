"""The commands that leave the host unchanged: diff, merge, discard and runs."""

import os
import time
from collections.abc import Callable, Sequence
from posixpath import join, normpath, relpath
from typing import Any, Final
lazy import shlex

import click

import vfs
from vfs.cli.context import CommandContext, json_option, pass_command_context
from vfs.cli.filters import get_lowest_layer
from vfs.cli.listing import ChangeListing, Row, format_row, is_within, report_skipped_rows
from vfs.cli.output import (
    EXIT_CONFLICT,
    format_count,
    format_paths,
    print_diagnostic,
    print_json,
    print_lines,
    print_patch,
    show_spinner,
)
lazy from vfs.cli.automatic_state import list_states
lazy from vfs.cli.failed_changes import forget_failed_paths
lazy from vfs.cli.known_secrets import scan_secrets

# The setting that lists the files into which `vfs merge` has written conflict markers.
UNRESOLVED_SETTING: Final = "unresolved"


def add_selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to `command` that select which changes a diff or a commit includes."""
    for option in (
        click.option(
            "--allow-outside-links",
            is_flag=True,
            help="Accept symlinks that point outside the directory.",
        ),
        click.option("--include-git", is_flag=True, help="Include the changes under .git."),
        click.option(
            "--include-protected",
            is_flag=True,
            help="Include files that host tools execute, such as hooks.",
        ),
        click.option(
            "--include-ignored",
            "gitignore",
            is_flag=True,
            callback=lambda context, parameter, value: not value,
            help="Include untracked files that Git ignores.",
        ),
        click.option(
            "--exclude",
            "-x",
            multiple=True,
            metavar="PATTERN",
            help="Exclude the paths that match a gitignore pattern.",
        ),
    ):
        command = option(command)
    return command


@click.command("diff")
@click.argument("mount_path", metavar="[MOUNT]", required=False)
@click.option(
    "--summary", is_flag=True, help="List the changes, including directories, without a patch."
)
@add_selection_options
@json_option
@pass_command_context
def show_diff(
    context: CommandContext,
    mount_path: str | None,
    summary: bool,
    as_json: bool,
    allow_outside_links: bool,
    **options: Any,
) -> None:
    """Print the changes in MOUNT, or in every overlay, as a patch for git apply."""
    mount_path = mount_path and (mount_path.rstrip("/") or "/")
    select_state(context, mount_path)
    with context.open_transaction(), show_spinner("Comparing"):
        changes, listing = compare_overlays(context, mount_path, **options)
        is_listed = summary or as_json
        patch = b"" if is_listed else changes.patch(allow_outside_links=allow_outside_links)
    if is_listed:
        listing.print_changes(as_json)
    else:
        print_patch(patch)
        report_skipped_rows(listing.skipped_rows)
    conflicting_paths = [row["path"] for row in listing.rows if row["conflict"]]
    if conflicting_paths and not as_json:
        print_diagnostic(describe_conflict(context, conflicting_paths))


@click.command("merge")
@json_option
@pass_command_context
def merge_changes(context: CommandContext, as_json: bool) -> None:
    """Merge your edits into the guest's changes, and list the conflicts."""
    select_state(context)
    with context.open_transaction(), show_spinner("Merging"):
        if not context.allow_secrets:
            _check_no_secret_merged(context)
        paths = vfs.merge_lower(context.fs)
    if paths:
        earlier_paths = context.get_setting(UNRESOLVED_SETTING) or []
        context.set_setting(UNRESOLVED_SETTING, sorted({*earlier_paths, *paths}))
    if as_json:
        print_json({"conflicts": paths})
    else:
        print_lines(f"conflict {path}" for path in paths)
    if paths:
        print_diagnostic(describe_resolution(context))
        raise SystemExit(EXIT_CONFLICT)
    if not as_json:
        print_diagnostic(f"merged without conflicts; {context.format_command('commit')} is next")


@click.command("discard")
@click.argument("paths", nargs=-1)
@click.option("--dry-run", "-n", is_flag=True, help="Only list what would be discarded.")
@json_option
@pass_command_context
def discard_changes(
    context: CommandContext, paths: tuple[str, ...], dry_run: bool, as_json: bool
) -> None:
    """Erase all changes, or those at and below PATHS, and list them."""
    select_state(context)
    roots = resolve_paths(context, paths) or ["/"]
    with context.open_transaction():
        try:
            rows = list_all_changes(context)
        except vfs.FilesystemError as error:  # Unreadable changes must still be discarded.
            rows = []
            print_diagnostic(f"the changes cannot be listed: {error}")
        else:
            for root in roots if paths else []:
                if root not in context.overlays and not _select_rows(rows, [root]):
                    raise ValueError(f"{root} has no changes, so nothing was discarded")
        rows = _select_rows(rows, roots)
        if not dry_run:
            _discard_paths(context, roots)
    if not dry_run:
        forget_failed_paths(context, [row["path"] for row in rows])
    if as_json:
        print_json({"changes": rows, "skipped": []})
        return
    print_lines(map(format_row, rows))
    if rows and dry_run:
        print_diagnostic(f"would discard {format_count(rows)}")
    elif rows:
        print_diagnostic(
            f"discarded {format_count(rows)} of the guest permanently; the host is unchanged"
        )


@click.command("runs")
@json_option
@pass_command_context
def list_runs(context: CommandContext, as_json: bool) -> None:
    """List the runs whose changes are kept for this directory, latest first."""
    states = list_states(context.primary_directory if context.has_mount_options else None)
    states = [state for state in states if not state.is_empty]
    if as_json:
        names = "path", "end_time", "command", "exit_code"
        print_json([{name: getattr(state, name) for name in names} for state in states])
        return
    for state in states:
        end_time = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(state.end_time))
        status = f" (exit code {state.exit_code})" if state.exit_code else ""
        print_lines([f"{end_time}  {state.command}{status}", f"    --state {state.path}"])
    if not states:
        _report_missing_state(context.primary_directory)


def select_state(context: CommandContext, mount_path: str | None = None) -> None:
    """Make `context` use the latest automatic state file, unless `--state` names one.

    Raise `UsageError` if that file is missing, or if no overlay is mounted, at `mount_path` if set.
    """
    if context.state_path is None:
        _select_latest_state(context)
    elif not os.path.exists(context.state_path):
        raise click.UsageError(f"the state file {context.state_path} does not exist")
    if mount_path and mount_path not in context.overlays:
        raise click.UsageError(
            f"no overlay is mounted at {mount_path}; MOUNT is one of: {', '.join(context.overlays)}"
        )
    if not context.overlays:
        raise click.UsageError("no overlay is mounted, so no changes are tracked")
    if context.state_path is None and context.overlays.keys() <= context.memories.keys():
        _report_missing_state(context.primary_directory)


def compare_overlays(
    context: CommandContext, mount_path: str | None = None, **options: Any
) -> tuple[vfs.ChangeSet, ChangeListing]:
    """Return `vfs.diff` with `options` for `mount_path`, or all of `context`, and its listing.

    The paths of a single overlay's changes are relative to it, as `git apply` needs them.
    """
    if mount_path is None and len(context.overlays) == 1:
        (mount_path,) = context.overlays
    changes = vfs.diff(context.overlays[mount_path] if mount_path else context.fs, **options)
    return changes, ChangeListing(changes, context.overlays, mount_path or "/")


def list_all_changes(context: CommandContext) -> list[Row]:
    """Return every change in the overlays of `context`, including those that a commit skips."""
    return compare_overlays(context, include_git=True, include_protected=True)[1].rows


def resolve_paths(context: CommandContext, paths: Sequence[str]) -> list[str]:
    """Return `paths` as absolute virtual paths. They start in the overlay if `context` has one.

    Raise `UsageError` for a path that neither lies in an overlay nor contains one.
    """
    base_path = next(iter(context.overlays)) if len(context.overlays) == 1 else context.fs.cwd
    absolute_paths = ["/" + normpath(join(base_path, path)).lstrip("/") for path in paths]
    for path in absolute_paths:
        if not any(is_within(path, each) or is_within(each, path) for each in context.overlays):
            mount_paths = ", ".join(context.overlays)
            raise click.UsageError(f"no overlay is mounted at {path}, only at {mount_paths}")
    return absolute_paths


def describe_conflict(context: CommandContext, paths: Sequence[str]) -> str:
    """Return the message for conflicts at `paths` in `context`, with the commands that help."""
    return (
        f"conflict with other changes: {format_paths(paths)}; "
        f"{context.format_command('merge')} combines both versions, "
        f"{context.format_command('discard PATH')} keeps yours, and "
        f"{context.format_command('commit --force')} takes the guest's"
    )


def describe_resolution(context: CommandContext) -> str:
    """Return the message that says how to resolve the conflict markers in `context`."""
    state_option = f" --state {shlex.quote(context.state_path)}" if context.state_path else ""
    return (
        f"edit the conflicts with `vfs run{state_option} -- COMMAND` and commit; or "
        f"{context.format_command('commit --force PATH')} writes the file as it is, with any "
        f"markers, and {context.format_command('discard PATH')} keeps your version"
    )


def _check_no_secret_merged(context: CommandContext) -> None:
    """Raise if merging would copy a hidden secret from the host into an overlay of `context`."""
    changes = vfs.diff(context.fs, include_protected=True)
    paths = {change.path for change in changes if change.conflict and change.kind != "deleted"}
    paths.update(change.path for change in changes.merged)
    secret_paths = [
        join(mount_path, path)
        for mount_path, overlay in context.overlays.items()
        if paths and context.host_directories[mount_path]
        for path in scan_secrets(get_lowest_layer(overlay), context.host_directories[mount_path])
        if join(mount_path, path) in paths
    ]
    if secret_paths:
        raise ValueError(
            f"merging would copy secrets into the guest's changes: {format_paths(secret_paths)}; "
            f"{context.format_command('discard PATH')} keeps your version, and --allow-secrets "
            "merges them"
        )


def _select_latest_state(context: CommandContext) -> None:
    """Make `context` use the latest automatic state file of its directory, if there is one."""
    if context.has_mount_options and not context.stored_backends:
        return
    states = list_states(context.primary_directory if context.has_mount_options else None)
    if not states:
        return
    latest, *earlier_states = states
    context.state_path, context.is_state_implicit = latest.path, True
    if latest.exit_code and not latest.is_empty:
        print_diagnostic(
            f"these changes are from `{latest.command}`, which exited with code {latest.exit_code}"
        )
    if earlier_states := [state for state in earlier_states if not state.is_empty]:
        count = format_count(earlier_states, "earlier run")
        print_diagnostic(f"using the latest run, `{latest.command}`; `vfs runs` lists {count}")


def _report_missing_state(directory: str) -> None:
    """Say that `directory` has no automatic state, and name the nearest ancestor that has one."""
    hint = "`vfs run` keeps them, and --state FILE selects a state file"
    ancestor = directory
    while ancestor != (ancestor := os.path.dirname(ancestor)):
        if not all(state.is_empty for state in list_states(ancestor)):
            hint = f"run this command in {ancestor}, which has some"
            break
    print_diagnostic(f"no run has uncommitted changes for {directory}; {hint}")


def _select_rows(rows: Sequence[Row], roots: Sequence[str]) -> list[Row]:
    """Return those of `rows` that are at or below any of `roots`."""
    return [row for row in rows if any(is_within(row["path"], root) for root in roots)]


def _discard_paths(context: CommandContext, roots: Sequence[str]) -> None:
    """Discard the changes in `context` at and below the absolute paths `roots`."""
    for mount_path, overlay in context.overlays.items():
        if any(is_within(mount_path, root) for root in roots):
            overlay.discard()
        elif paths := [relpath(root, mount_path) for root in roots if is_within(root, mount_path)]:
            overlay.discard(paths)
