"""Store and report what one `vfs run` changes, separately from what its state held before."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from posixpath import basename, join
from typing import Any

import vfs
from vfs._util.state_directory import create_subdirectory
from vfs.cli.automatic_state import (
    create_state_path,
    delete_state,
    is_automatic_state,
    prune_states,
    record_run,
)
from vfs.cli.context import CommandContext
from vfs.cli.failed_changes import FailedPaths, list_unaffected_paths
from vfs.cli.listing import ChangeListing, Row, report_rows, report_skipped_rows
from vfs.cli.output import format_count, format_paths, print_diagnostic
from vfs.cli.program_mounts import build_program_filesystem
from vfs.cli.review import compare_overlays, list_all_changes


class RunChanges:
    """The changes of `command` in `context`. `selection` holds the options for `vfs.diff`.

    The caller sets `exit_code` when the command ends, and `is_committed` after a commit.
    """

    def __init__(
        self, context: CommandContext, command: Sequence[str], selection: Mapping[str, Any]
    ) -> None:
        self._context = context
        self._command = command
        self._selection = selection
        self.exit_code = 1
        self.is_committed = False
        self._is_stored = False
        self._has_git_changes = False
        # The command's own changes by path, or None if the state held nothing before.
        self._own_rows: dict[str, Row] | None = None
        self._failed_paths: set[str] = set()
        if context.state_path is None and context.stored_backends:
            context.state_path = create_state_path(context.primary_directory)
            context.is_state_implicit = True

    @contextmanager
    def track_command(self, can_observe: Callable[[], bool]) -> Iterator[vfs.FileSystem]:
        """Yield the filesystem for the command, and store its changes even if the block raises.

        `can_observe` says whether an event listener may find the failed files that are replaced.
        """
        context = self._context
        fs = context.prepare_guest()
        error: BaseException | None = None
        with store_or_rescue(context):
            failed = FailedPaths(context)
            checkpoint = None if context.is_state_implicit else self._select_stored_mounts().fork()
            earlier_versions = self._stat_persistent_changes()
            fs, workspace_path, _ = build_program_filesystem(context, fs)
            git_fs = vfs.FileSystem({"/": context.git_overlay} if context.git_overlay else None)
            git_checkpoint = git_fs.fork()
            is_observed = bool(failed.paths) and can_observe()
            if is_observed:
                listener = partial(failed.observe_event, workspace_path=workspace_path)
                fs = vfs.FileSystem(fs.mounts, cwd=fs.cwd, on_event=listener)
            try:
                yield fs
            except BaseException as raised_error:  # It must not be taken for a failed store.
                error = raised_error
            try:
                if checkpoint is not None or earlier_versions:
                    self._find_own_rows(checkpoint, earlier_versions)
                if not is_observed and self._own_rows:
                    failed.include_moved_files(self._own_rows.values())
                self._has_git_changes = _has_git_changes(git_fs, git_checkpoint)
                if self.exit_code:
                    failed.paths |= self._list_own_paths()
                failed.store_paths()
            except OSError as raised_error:  # The changes must still be stored.
                error = error or raised_error
        self._is_stored = True
        # Without a state file, nothing records whether an earlier command failed.
        has_record = context.state_path is not None and not context.is_state_implicit
        self._failed_paths = failed.paths if has_record else set(earlier_versions)
        if error is not None:
            raise error

    def list_committable_paths(self) -> list[str] | None:
        """Return the paths to commit, or None for all. Report what failed commands have left."""
        if not self._failed_paths:
            return None
        with self._context.open_transaction():
            listing = compare_overlays(self._context, **self._selection)[1]
        rows = listing.rows + listing.skipped_rows
        omitted_paths = {row["path"] for row in rows} & self._failed_paths
        if paths := [row["path"] for row in listing.rows if row["path"] in omitted_paths]:
            print_diagnostic(
                f"not committed, since an earlier command left them: {format_paths(paths)}; "
                f"{self._context.format_command('commit')} includes them"
            )
        return list_unaffected_paths(rows, omitted_paths) if omitted_paths else None

    def finish_run(self) -> None:
        """Retain the automatic state file if it holds anything, and report what is kept."""
        context = self._context
        if not self._is_stored:
            if context.is_state_implicit and context.state_path and context.state_file.is_empty():
                delete_state(context.state_path)
            return
        is_automatic = context.state_path is not None and is_automatic_state(context.state_path)
        listing = None
        # The diff covers the whole state, so it is skipped if none of its rows would be used.
        if context.overlays and (is_automatic or self._own_rows != {}):
            with context.open_transaction():
                listing = compare_overlays(context, **self._selection)[1]
        rows, skipped_rows = (listing.rows, listing.skipped_rows) if listing else ([], [])
        skipped_rows = _omit_index_refresh(skipped_rows)
        if context.state_path is not None and is_automatic:
            self._retain_state(context.state_path, rows + skipped_rows)
        self._report_changes(rows, skipped_rows)

    def _retain_state(self, path: str, rows: Sequence[Row]) -> None:
        """Record the run in the automatic state file `path`, or delete it if it holds nothing.

        `rows` are the changes in its overlays.
        """
        context = self._context
        has_files = any(
            memory.usage().entries
            for mount_path, memory in context.memories.items()
            if mount_path not in context.overlays
        )
        has_files |= self._has_git_changes and not self.is_committed
        rows = [row for row in rows if row["mount"] in context.memories]
        if context.is_state_implicit and not rows and not has_files:
            delete_state(path)
            context.state_path = None
            return
        reasons = ("ignored", "git") if self.is_committed else ("ignored",)
        is_disposable = not has_files and all(row["reason"] in reasons for row in rows)
        record_run(context.state_file, self._command, self.exit_code, is_disposable)
        prune_states(context.primary_directory, os.path.realpath(path))

    def _report_changes(self, rows: list[Row], skipped_rows: list[Row]) -> None:
        """Print the command's own changes among the pending `rows` and `skipped_rows`."""
        context = self._context
        if self._own_rows is not None:
            own_rows = self._own_rows
            skipped_rows = _omit_index_refresh(
                [row for row in skipped_rows if row["path"] in own_rows]
            )
            pending_rows = {row["path"]: row for row in rows}
            rows = [row for row in rows if row["path"] in own_rows]
            if not self.is_committed:  # The command may have reverted an earlier change.
                skipped_paths = {row["path"] for row in skipped_rows}
                rows = [
                    pending_rows.get(path, row)
                    for path, row in own_rows.items()
                    if path not in skipped_paths and "/.git/" not in f"{path}/"
                ]
        if rows or skipped_rows:
            location = f" in {context.state_path}" if context.state_path else ""
            print_diagnostic(f"kept {format_count(rows + skipped_rows)}{location}")
        report_rows(rows)
        if not self.is_committed:
            if self._has_git_changes:
                print_diagnostic(
                    f"kept the changes to the Git directory in {context.state_path}; "
                    f"{context.format_command('commit')} imports Git commits"
                )
            report_skipped_rows(skipped_rows, "  a commit skips")
            if rows or skipped_rows:
                print_diagnostic(
                    f"{context.format_command('diff')} shows the changes, "
                    f"and {context.format_command('commit')} applies them"
                    + " and imports Git commits"
                    * any(row["reason"] == "git" for row in skipped_rows)
                )

    def _select_stored_mounts(self) -> vfs.FileSystem:
        """Return a filesystem with only the overlays that have a `Memory` upper."""
        context = self._context
        overlays = {
            path: each for path, each in context.overlays.items() if path in context.memories
        }
        return vfs.FileSystem(overlays or None)

    def _stat_persistent_changes(self) -> dict[str, object]:
        """Return a version of each changed path in the overlays whose upper is not a `Memory`."""
        versions: dict[str, object] = {}
        for mount_path, overlay in self._context.overlays.items():
            if mount_path not in self._context.memories:
                for change in vfs.diff(overlay, include_git=True, include_protected=True):
                    stats = None if change.is_dir else overlay.owner().lstat_or_none(change.path)
                    version = change.new_mode, stats and (stats.size, stats.mtime_ns)
                    versions[join(mount_path, change.path)] = version
        return versions

    def _find_own_rows(
        self, checkpoint: vfs.FileSystem | None, earlier_versions: Mapping[str, object]
    ) -> None:
        """Find the changes since `checkpoint` and since `earlier_versions` were taken."""
        context = self._context
        rows: list[Row] = []
        if checkpoint is not None:
            changes = vfs.diff(self._select_stored_mounts(), since=checkpoint, include_git=True)
            rows += ChangeListing(changes, context.overlays, "/").rows
        versions = self._stat_persistent_changes()
        if versions or checkpoint is None:
            rows += [
                row
                for row in list_all_changes(context)
                if versions.get(row["path"]) != earlier_versions.get(row["path"])
                or (checkpoint is None and row["mount"] in context.memories)
            ]
        self._own_rows = {row["path"]: row for row in rows}

    def _list_own_paths(self) -> set[str]:
        """Return the paths that the command has changed."""
        if self._own_rows is not None:
            return set(self._own_rows)
        return {row["path"] for row in list_all_changes(self._context)}


@contextmanager
def store_or_rescue(context: CommandContext) -> Iterator[None]:
    """Run the block in `context.open_detached()`. If the store fails, save the work as archives."""
    has_ended = False
    try:
        with context.open_detached():
            yield
            has_ended = True
    except OSError:
        for mount_path, backend in context.stored_backends.items() if has_ended else []:
            _rescue_backend(mount_path, backend)
        raise


def _has_git_changes(git_fs: vfs.FileSystem, checkpoint: vfs.FileSystem) -> bool:
    """Return whether more than an index has changed in `git_fs` since `checkpoint`."""
    diff = partial(vfs.diff, git_fs, include_git=True, include_protected=True)
    new_paths = {each.path for each in diff(since=checkpoint) if basename(each.path) != "index"}
    return bool(new_paths) and any(change.path in new_paths for change in diff())


def _omit_index_refresh(rows: list[Row]) -> list[Row]:
    """Return `rows`, or none if they only change Git's index, which even `git status` does."""
    return [] if all(row["path"].endswith("/.git/index") for row in rows) else rows


def _rescue_backend(mount_path: str, backend: vfs.Backend) -> None:
    """Save `backend`, which is at `mount_path`, in the state or the temporary directory."""
    for get_directory in (partial(create_subdirectory, "rescued"), tempfile.gettempdir):
        with suppress(OSError):
            fd, path = tempfile.mkstemp(".tar", "vfs-changes-", get_directory())
            os.close(fd)
            try:
                vfs.save(backend, path)
            except OSError:
                os.unlink(path)
                raise
            print_diagnostic(
                f"the state file was not written, so the changes in {mount_path} were saved to "
                f"{path}; `tar` and `vfs.load` read it"
            )
            return
    print_diagnostic(f"the new changes in {mount_path} are lost: no disk accepted them")
