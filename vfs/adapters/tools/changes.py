"""The `show_changes` tool, which lists the guest's changes in the mounted overlays."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from posixpath import join
from stat import S_IRUSR, S_ISDIR, S_ISLNK, S_ISREG
from typing import Final

import attrs

import vfs
from vfs.adapters.toolbox import ToolError
from vfs.adapters.tools.diffs import iter_diff_lines
from vfs.adapters.tools.output import format_page
from vfs.adapters.tools.text_files import MAX_FILE_BYTES
from vfs.backends.traversal import unwrap_filters
from vfs.constants import R_OK
from vfs.core.observation import unobserved_reads

_REASON_LABELS: Final = {"git": "under .git", "ignored": "gitignored", "protected": "protected"}


@attrs.frozen
class _PendingChange:
    """A `change` at the virtual `path`, which a commit skips by default if it has a `reason`.

    `read_contents` returns its old and new content, or None if they cannot be shown. It is itself
    None for a change that is only counted.
    """

    path: str
    change: vfs.Change
    reason: str | None
    read_contents: Callable[[], tuple[bytes, bytes] | None] | None


def show_changes(
    fs: vfs.FileSystem, summary: bool, include_ignored: bool, path: str = "", offset: int = 0
) -> str:
    """Return a list of the overlays' changes at and below `path`, skipping `offset` lines.

    The diffs follow the list unless `summary` is true. An empty `path` selects all changes. Those
    that are gitignored or under `.git` are only counted, unless `include_ignored` is true.
    """
    prefix = join(*fs.mounts.resolve(path), "") if path else join(fs.mounts.root, "")
    with unobserved_reads():
        changes = [
            pending
            for mount_path, backend in fs.mounts.reachable().items()
            if prefix.startswith(join(mount_path, "")) or mount_path.startswith(prefix)
            if include_ignored or not mount_path.endswith("/.git")
            for pending in _iter_visible_changes(mount_path, backend, include_ignored)
            if f"{pending.path}/".startswith(prefix)
            and fs.mounts.resolve(pending.path)[0] == mount_path
        ]
        if not changes:
            return "No changes are pending in an overlay"
        changes.sort(key=lambda pending: pending.path)
        return format_page(_iter_lines(fs, changes, summary), offset)


def _iter_lines(fs: vfs.FileSystem, changes: list[_PendingChange], summary: bool) -> Iterator[str]:
    """Yield the list of `changes` in `fs` and a count of the rest, then diffs unless `summary`."""
    for pending in changes:
        if pending.read_contents:
            change = pending.change
            yield f"{change.kind} {pending.path}{'/' * change.is_dir}{_format_notes(pending)}"
    counts = Counter(pending.reason for pending in changes if not pending.read_contents)
    if counts:
        reasons = [f"{counts[key]} {label}" for key, label in _REASON_LABELS.items() if counts[key]]
        yield (
            f"[Skipped changes that are not committed by default: {', '.join(reasons)}. "
            "Set includeIgnored=true to show them.]"
        )
    for pending in [] if summary else changes:
        yield from _iter_change_diff(fs, pending)


def _iter_visible_changes(
    mount_path: str, backend: vfs.Backend, include_ignored: bool
) -> Iterator[_PendingChange]:
    """Yield the changes in the overlay `backend` that all its filters would allow a guest to make.

    `mount_path` is where it is mounted, and `include_ignored` is as in `show_changes`. Yield
    nothing if `backend` is not an overlay, with or without filters.
    """
    filters, overlay = unwrap_filters(backend)
    if not isinstance(overlay, vfs.Overlay):
        return
    privileged_filters = [filtered.owner() for filtered in filters]
    lower_fs = vfs.FileSystem({"/": overlay.lower})
    try:
        changes = vfs.diff(overlay, gitignore=True)
        reasons = {change.path: change.reason for change in changes.skipped}
        if reasons and (include_ignored or "protected" in reasons.values()):
            # Only a change that is not skipped is compared with its baseline.
            changes = vfs.diff(
                overlay,
                include_git=include_ignored,
                include_protected=True,
                gitignore=not include_ignored,
            )
        for index, change in enumerate([*changes, *changes.skipped]):
            is_dir_values = {S_ISDIR(mode) for mode in (change.old_mode, change.new_mode) if mode}
            if all(
                filtered.allows(change.path, is_dir)
                for filtered in privileged_filters
                for is_dir in is_dir_values
            ):
                yield _PendingChange(
                    join(mount_path, change.path),
                    change,
                    change.reason or reasons.get(change.path),
                    None if change.reason else partial(_read_contents, lower_fs, changes, index),
                )
    except OSError:  # The original error may name a hidden path.
        raise ToolError(f"the changes in {mount_path} cannot be read") from None


def _read_contents(
    lower_fs: vfs.FileSystem, changes: vfs.ChangeSet, index: int
) -> tuple[bytes, bytes] | None:
    """Return the old and new content of `changes[index]`, or None if they cannot be shown.

    A diff reads with privileges, so check that a guest could read the old file in `lower_fs`.
    """
    change = changes[index]
    if S_ISREG(change.old_mode):
        try:
            lower_fs.lstat(change.path)
            is_readable = lower_fs.access(change.path, R_OK)
        except vfs.NotFoundError:  # Someone else has deleted it, and the baseline remains.
            is_readable = True
        if not (is_readable and change.old_mode & S_IRUSR):
            return None
    return changes._read_file_contents(index, MAX_FILE_BYTES)


def _format_notes(pending: _PendingChange) -> str:
    """Return the suffixes that mark `pending` as a symlink, mode change, conflict or skipped."""
    old_mode, new_mode = pending.change.old_mode, pending.change.new_mode
    notes = []
    if S_ISLNK(old_mode) or S_ISLNK(new_mode):
        notes.append("link")  # The target is omitted, because it may be a host path.
    elif old_mode and new_mode and old_mode != new_mode:
        notes.append(f"mode {old_mode:o} to {new_mode:o}")
    if pending.change.conflict:
        notes.append("conflict: someone else has changed it too")
    if pending.reason:
        notes.append(f"{_REASON_LABELS[pending.reason]}: not committed by default")
    return "".join(f" ({note})" for note in notes)


def _iter_change_diff(fs: vfs.FileSystem, pending: _PendingChange) -> Iterator[str]:
    """Yield the diff lines of `pending` in `fs`, or one line that says why there are none."""
    if pending.read_contents is None:
        return
    try:
        is_readable = not S_ISREG(pending.change.new_mode) or fs.access(pending.path, R_OK)
        contents = pending.read_contents() if is_readable else None
    except OSError:
        contents = None
    if contents is None:
        conflict_cause = ", or its baseline is unknown" * pending.change.conflict
        yield f"No diff for {pending.path}: it is too large or unreadable{conflict_cause}"
    elif any(b"\0" in content for content in contents):
        yield f"No diff for {pending.path}: it is binary"
    elif contents[0] != contents[1]:
        yield from iter_diff_lines(pending.path, *contents)
