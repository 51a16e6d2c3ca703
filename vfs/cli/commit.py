"""The commands that write to the host: commit and undo."""

import os
import re
from collections.abc import Iterable, Sequence
from posixpath import join
from typing import Any, Final

import click

import vfs
from vfs.changes.git.location import find_repository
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
    show_spinner,
)
from vfs.cli.quota import get_default_max_bytes
from vfs.cli.review import (
    UNRESOLVED_SETTING,
    add_selection_options,
    compare_overlays,
    describe_conflict,
    describe_resolution,
    resolve_paths,
    select_state,
)
from vfs.cli.signals import ignore_signals, raise_on_signals
lazy from vfs.changes.undo import MAX_REDO_BYTES, commit_undo_overlays
lazy from vfs.cli.failed_changes import forget_failed_paths
lazy from vfs.cli.undo_records import RecordKind, UndoRecorder, list_records

_CONFLICT_MARKER_PATTERN: Final = rb"(?m)^<{7} "


class CommandConflictError(click.ClickException):
    """A conflict whose message names the commands that resolve it."""

    exit_code = EXIT_CONFLICT


@click.command("commit")
@click.argument("paths", nargs=-1)
@click.option("--force", is_flag=True, help="Overwrite conflicting changes in the directory.")
@click.option("--branch", metavar="NAME", help="Create this Git branch, and change no file.")
@click.option("--message", "-m", metavar="TEXT", help="The commit message for --branch.")
@add_selection_options
@json_option
@pass_command_context
def commit_changes(
    context: CommandContext,
    paths: tuple[str, ...],
    branch: str | None,
    message: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Write all changes, or those at and below PATHS, to the mounted directories."""
    if (branch is None) != (message is None):
        raise click.UsageError("pass --branch NAME and -m TEXT together")
    context.requires_same_directory = True
    select_state(context)
    absolute_paths = resolve_paths(context, paths)
    if branch is not None and message is not None:
        _export_branch(context, absolute_paths, branch, message, as_json, **options)
    elif not commit_overlays(context, absolute_paths or None, as_json, **options).rows:
        print_diagnostic("no file was committed")


@click.command("undo")
@click.option("--redo", is_flag=True, help="Reverse the latest undo.")
@click.option("--force", is_flag=True, help="Overwrite the files that were edited since.")
@json_option
@pass_command_context
def undo_commit(context: CommandContext, redo: bool, force: bool, as_json: bool) -> None:
    """Restore what the latest commit replaced or deleted. Repeat it to step further back."""
    if context.state_path is not None:
        select_state(context)
    is_selected = context.has_mount_options or context.state_path is not None
    kinds: tuple[RecordKind, RecordKind] = ("redo", "undo") if redo else ("undo", "redo")
    records = list_records(kinds[0], context.primary_directory if is_selected else None)
    if not records:
        raise ValueError(f"there is nothing to {kinds[0]} in {context.primary_directory}")
    rows: list[Row] = []
    skipped_rows: list[Row] = []
    max_retained_bytes = max(MAX_REDO_BYTES, context.max_bytes or get_default_max_bytes())
    raise_on_signals()
    for record in [each for each in records if each.group == records[0].group]:
        recorder = UndoRecorder(kinds[1], record.primary_directory, record.source, record.group)
        try:
            with show_spinner("Restoring"), recorder.guard_commit():
                changes = commit_undo_overlays(
                    record.load_overlays(),
                    record.load_attributes(),
                    force=force,
                    max_retained_bytes=max_retained_bytes,
                    on_prepared=recorder.save_record,
                )
        except vfs.ConflictError as error:
            raise CommandConflictError(
                f"edited since the {'undo' if redo else 'commit'}: {format_paths(error.paths)}; "
                f"`vfs undo{' --redo' * redo} --force` overwrites them, which can be reversed too"
            ) from None
        mount_paths = [prefix.rstrip("/") or "/" for prefix in record.directories]
        listing = ChangeListing(changes, mount_paths, "/")
        rows += listing.rows
        skipped_rows += listing.skipped_rows
        if not listing.skipped_rows:
            record.delete_files()
    if as_json:
        print_json({"changes": rows, "skipped": skipped_rows})
    else:
        print_lines(map(format_row, rows))
        report_skipped_rows(skipped_rows)
    if skipped_rows:
        raise click.ClickException(f"the {kinds[0]} is incomplete")
    if rows:
        print_diagnostic(
            f"{'redid' if redo else 'undid'} {format_count(rows)} in "
            f"{', '.join(records[0].directories.values())}; "
            f"`vfs undo{'' if redo else ' --redo'}` reverses this"
        )
    else:
        print_diagnostic(f"the files were already restored; repeat this to {kinds[0]} the next one")


def commit_overlays(
    context: CommandContext, paths: Sequence[str] | None, as_json: bool, **options: Any
) -> ChangeListing:
    """Import the guest's Git commits, and commit `paths` of `context`, or all if it is None.

    `options` are passed to `vfs.commit`. Return and print the result, as JSON if `as_json`.
    """
    source = os.path.realpath(context.state_path or context.manifest_path or "")
    recorder = UndoRecorder("undo", context.primary_directory, source)
    unresolved_paths = context.get_setting(UNRESOLVED_SETTING) or []
    raise_on_signals()
    with context.open_transaction():
        if not options.get("force"):
            _check_resolved(context, unresolved_paths, paths)
        imported_refs = _import_commits(context, options.get("include_git", False))
        try:
            with show_spinner("Committing"), recorder.guard_commit():
                changes = vfs.commit(
                    context.fs, paths=paths, on_prepared=recorder.save_record, **options
                )
        except vfs.ConflictError as error:
            raise CommandConflictError(describe_conflict(context, error.paths)) from None
        finally:
            ignore_signals()
    listing = ChangeListing(changes, context.overlays, "/")
    forget_failed_paths(context, [row["path"] for row in listing.rows])
    listing.print_changes(as_json, imported=imported_refs)
    return listing


def _import_commits(context: CommandContext, include_git: bool = False) -> list[dict[str, str]]:
    """Import the guest's Git commits in each overlay of `context`, and report and return them.

    If `include_git` is true, an overlay without a host repository is left to the commit.
    """
    imported_refs: list[dict[str, str]] = []
    for mount_path, overlay in context.overlays.items():
        if include_git and find_repository(get_lowest_layer(overlay)) is None:
            continue
        for each in vfs.import_commits(overlay):
            print_diagnostic(f"imported the guest's {each.source}; `git log {each.ref}` shows it")
            imported_refs.append(
                {"ref": each.ref, "commit": each.commit, "source": each.source, "mount": mount_path}
            )
    return imported_refs


def _check_resolved(
    context: CommandContext, unresolved_paths: Iterable[str], roots: Sequence[str] | None
) -> None:
    """Raise if any of `unresolved_paths` in `context`, below `roots`, has a conflict marker."""
    marked_paths: list[str] = []
    for path in unresolved_paths:
        mount_path, relative_path = context.fs.mounts.resolve(path)
        upper = context.overlays[mount_path].upper.owner()
        stats = upper.lstat_or_none(relative_path)
        if (
            (roots is None or any(is_within(path, root) for root in roots))
            and stats is not None
            and stats.is_file()
            and re.search(_CONFLICT_MARKER_PATTERN, upper.read_file(relative_path, stats.size))
        ):
            marked_paths.append(path)
    if marked_paths:
        raise CommandConflictError(
            f"unresolved conflict markers in {format_paths(marked_paths)}; "
            + describe_resolution(context)
        )


def _export_branch(
    context: CommandContext,
    paths: Sequence[str],
    branch: str,
    message: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Create `branch` with `message` from the overlay of `context` that `paths` names, if any.

    `options` select the changes. The result is printed, as JSON if `as_json` is true.
    """
    mount_paths = paths or list(context.overlays)
    if len(mount_paths) != 1 or mount_paths[0] not in context.overlays:
        raise click.UsageError(
            f"--branch takes one whole overlay: pass one of {', '.join(context.overlays)}"
        )
    if options.pop("include_git"):
        raise click.UsageError("a branch cannot contain .git: omit --include-git")
    (mount_path,) = mount_paths
    directory = context.host_directories[mount_path]
    if not directory:
        raise click.UsageError(f"--branch needs a host directory below {mount_path}")
    unresolved_paths = context.get_setting(UNRESOLVED_SETTING) or []
    with context.open_transaction():
        if not options.pop("force"):
            _check_resolved(context, unresolved_paths, mount_paths)
        imported_refs = _import_commits(context)
        overlay = context.overlays[mount_path]
        try:
            commit = vfs.export_branch(overlay, directory, branch, message=message, **options)
        except vfs.ConflictError as error:
            paths = [join(mount_path, path) for path in error.paths]
            raise CommandConflictError(describe_conflict(context, paths)) from None
        del options["allow_outside_links"]
        skipped_rows = compare_overlays(context, mount_path, **options)[1].skipped_rows
    if as_json:
        print_json({"branch": branch, "commit": commit, "imported": imported_refs})
        return
    print_lines([f"created the branch {branch} at {commit}"])
    report_skipped_rows([row for row in skipped_rows if row["reason"] != "git"])
    print_diagnostic(f"the changes are still kept; {context.format_command('discard')} drops them")
