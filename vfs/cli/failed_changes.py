"""Track the paths that failed commands left in a state, so that `run --commit` omits them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Final

import vfs
from vfs._util.paths import include_ancestors
from vfs.cli.context import CommandContext
from vfs.cli.listing import Row, is_within
from vfs.cli.mounts import DEFAULT_MOUNT

_SETTING_NAME: Final = "failed_paths"


class FailedPaths:
    """The `paths` that hold the output of a failed command, as recorded in `context`.

    A later command clears a path by replacing the file before it has read it.
    """

    def __init__(self, context: CommandContext) -> None:
        self._context = context
        self._recorded_paths = frozenset[str](context.get_setting(_SETTING_NAME) or [])
        self._opened_paths: set[str] = set()
        self.paths = set(self._recorded_paths)

    def observe_event(self, event: vfs.Event, workspace_path: str) -> None:
        """Update `paths` for `event` of a program whose default mount is at `workspace_path`."""
        path, target = (
            DEFAULT_MOUNT + each[len(workspace_path) :]
            if each and is_within(each, workspace_path)
            else each
            for each in (event.resolved, event.other_resolved)
        )
        if event.error is not None or path is None:
            return
        if event.operation == "rename" and target is not None:
            moved_paths = {each for each in self.paths if is_within(each, path)}
            self._clear_path(target)
            self.paths |= {target + each[len(path) :] for each in moved_paths}
        elif path not in self.paths:
            return
        elif event.operation == "open" and not (event.flags or 0) & vfs.constants.O_TRUNC:
            self._opened_paths.add(path)
        elif event.operation in ("open", "unlink"):
            self._clear_path(path)

    def include_moved_files(self, rows: Collection[Row]) -> None:
        """Add the paths to which an unobserved command may have moved one of `paths`.

        `rows` are the changes of that command.
        """
        if any(row["kind"] == "deleted" and row["path"] in self.paths for row in rows):
            self.paths |= {row["path"] for row in rows}

    def store_paths(self) -> None:
        """Record `paths`, together with what other commands have recorded since the start."""
        other_paths = set(self._context.get_setting(_SETTING_NAME) or []) - self._recorded_paths
        self.paths |= other_paths
        self._context.set_setting(_SETTING_NAME, sorted(self.paths) or None)

    def _clear_path(self, path: str) -> None:
        """Remove the replaced `path` from `paths`, unless the command has read its old content."""
        if path not in self._opened_paths:
            self.paths.discard(path)


def forget_failed_paths(context: CommandContext, paths: Iterable[str]) -> None:
    """Record in `context` that `paths` no longer hold the output of a failed command."""
    if failed_paths := context.get_setting(_SETTING_NAME):
        context.set_setting(_SETTING_NAME, sorted({*failed_paths} - {*paths}) or None)


def list_unaffected_paths(rows: Sequence[Row], omitted_paths: set[str]) -> list[str]:
    """Return the paths with which a commit selects all of `rows` but `omitted_paths`."""
    # A directory would select its descendants. The commit adds the parents that it needs.
    blocked_paths = include_ancestors({path[1:] for path in omitted_paths})
    return [row["path"] for row in rows if row["path"][1:] not in blocked_paths]
