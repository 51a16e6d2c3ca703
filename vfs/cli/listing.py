"""List changes by virtual path, with their conflicts, merges and reasons for being skipped."""

from collections.abc import Iterable, Sequence
from posixpath import join
from typing import Any, Final

from vfs.cli.output import (
    MAX_LISTED_PATHS,
    format_count,
    print_diagnostic,
    print_json,
    print_lines,
)
lazy from vfs import Change, ChangeSet

type Row = dict[str, Any]

_SKIP_DESCRIPTIONS: Final = {
    "ignored": ("that Git ignores", "--include-ignored includes them"),
    "protected": ("that host tools would execute", "--include-protected includes them"),
    "git": ("under .git", "--include-git includes them"),
    "excluded": ("excluded by --exclude or PATHS", "commit without those to include them"),
    "unsupported": ("that the store cannot keep", "a directory needs a file there"),
    "too_large": ("too large to retain for the opposite command", "--force includes them"),
}


class ChangeListing:
    """The JSON objects for `changes`, whose paths are absolute or relative to `base_path`.

    `rows` has the included changes and `skipped_rows` the others. Each names the longest of
    `mount_paths` that contains it.
    """

    def __init__(self, changes: ChangeSet, mount_paths: Iterable[str], base_path: str) -> None:
        self._mount_paths = sorted(mount_paths, key=len, reverse=True)
        self._base_path = base_path
        self._merged_paths = {change.path for change in changes.merged}
        self.rows = [self._build_row(change) for change in changes]
        self.skipped_rows = [self._build_row(change) for change in changes.skipped]

    def print_changes(self, as_json: bool, **extra_fields: object) -> None:
        """Print the changes to stdout, with `extra_fields` if `as_json` is true."""
        if as_json:
            print_json({"changes": self.rows, "skipped": self.skipped_rows, **extra_fields})
            return
        print_lines(map(format_row, self.rows))
        report_skipped_rows(self.skipped_rows)

    def _build_row(self, change: Change) -> Row:
        """Return the JSON object for `change`."""
        path = join(self._base_path, change.path)
        mount_path = next(each for each in self._mount_paths if is_within(path, each))
        return change._asdict() | {
            "path": path,
            "mount": mount_path,
            "conflict": change.conflict,
            "merged": change.path in self._merged_paths,
            "reason": change.reason,
        }


def is_within(path: str, ancestor: str) -> bool:
    """Return whether the absolute `path` is `ancestor` or lies below it."""
    return f"{path}/".startswith(ancestor.rstrip("/") + "/")


def format_row(row: Row) -> str:
    """Return the line for `row`: its kind, its path, and whether it conflicts or is merged."""
    marker = " (conflict)" if row["conflict"] else " (merged)" if row["merged"] else ""
    return f"{row['kind']:<8} {row['path']}{'/' * row['is_dir']}{marker}"


def report_rows(rows: Sequence[Row]) -> None:
    """Print the first of `rows` to stderr, and the count of the others."""
    for row in rows[:MAX_LISTED_PATHS]:
        print_diagnostic("  " + format_row(row))
    if len(rows) > MAX_LISTED_PATHS:
        print_diagnostic(f"  and {len(rows) - MAX_LISTED_PATHS} more")


def report_skipped_rows(rows: Sequence[Row], verb: str = "skipped") -> None:
    """Print to stderr, after `verb`, the count of `rows` by reason and how to include them."""
    for reason, (description, hint) in _SKIP_DESCRIPTIONS.items():
        paths = [row["path"] for row in rows if row["reason"] == reason]
        if paths:
            example = f"{'such as ' * (len(paths) > 1)}{paths[0]}"
            print_diagnostic(f"{verb} {format_count(paths)} {description} ({example}); {hint}")
