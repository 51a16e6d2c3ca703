"""Keeping the effects of one commit from blocking the next, which resumes or follows it."""

from contextlib import ExitStack, suppress

from vfs._util.paths import join
from vfs.backends.overlay.changes import LockedChanges
from vfs.backends.overlay.fingerprints import format_stat_signature
from vfs.changes.change_set import EntryPair
from vfs.constants import S_IXUSR
from vfs.core.backend import Backend
from vfs.core.permissions import PERMISSION_BITS, TEMPORARY_DIRECTORY_MODE
from vfs.core.types import Attributes


def grant_directory_access(target: Backend, changes: LockedChanges, exit_stack: ExitStack) -> None:
    """Make directories of `target` searchable that an earlier run of `changes` made unsearchable.

    Their modes are restored when `exit_stack` closes.
    """
    for path, upper_stats in changes.entries.items():
        if (
            path
            and upper_stats.is_dir()
            and not upper_stats.mode & S_IXUSR
            and _is_unsearchable(target, path)
        ):
            mode = target.existing(path).mode & PERMISSION_BITS
            if mode == upper_stats.mode & PERMISSION_BITS:
                target.setattr(path, Attributes(mode | TEMPORARY_DIRECTORY_MODE), False)
                exit_stack.callback(_restore_mode, target, path, mode)


def _is_unsearchable(target: Backend, directory: str) -> bool:
    """Return whether this process is denied lookups in `directory` of `target`."""
    try:
        target.lstat_or_none(join(directory, "any"))
    except PermissionError:
        return True
    return False


def _restore_mode(target: Backend, directory: str, mode: int) -> None:
    """Set the `mode` of `directory` in `target`, unless permission is denied."""
    with suppress(PermissionError):  # the commit has set this mode and then restricted the parent
        target.setattr(directory, Attributes(mode), False)


def hash_hard_link_baselines(steps: list[EntryPair], changes: LockedChanges) -> None:
    """Give content hashes to the baselines in `changes` of hard-linked files that `steps` replace.

    Replacing one hard link of a file changes the stat signature of its other links.
    """
    linked_stats = [step.old.stats for step in steps if step.old and step.old.stats.nlink > 1]
    signatures = {format_stat_signature(stats) for stats in linked_stats if stats.is_file()}
    if signatures:
        changes.replace_stat_signatures(signatures)
