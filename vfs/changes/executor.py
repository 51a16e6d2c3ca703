"""Applying a commit's plan, so that a failure can be rolled back and a crash resumed."""

from contextlib import closing, suppress
from functools import partial
from typing import Final

from vfs.changes.change_set import EntryPair, select_paths_within
from vfs.changes.directory_modes import DirectoryModes
from vfs.changes.plan import Plan
from vfs.changes.snapshot import EntrySnapshot, is_directory, is_same_entry, snapshot_entry
from vfs.constants import S_IFMT, S_IRWXU
from vfs.core.permissions import PERMISSION_BITS, TEMPORARY_DIRECTORY_MODE
from vfs.core.stats import Stats
from vfs.core.types import Attributes
from vfs.errors import ConflictError, UnsupportedError


class PlanExecutor:
    """The phases of applying `plan`. `mtimes` maps a file's mtime in the upper to its new one.

    After `stage_steps`, `modes` has the mode that each new entry has in the end, by path.
    """

    def __init__(self, plan: Plan, mtimes: dict[int, int]) -> None:
        self.plan: Final = plan
        self.mtimes: Final = mtimes
        self.directories: Final = DirectoryModes(plan.target, plan.directory_modes)
        self.modes: Final = {step.path: plan.get_mode(step) for step in plan.steps if step.new}

    def stage_steps(self) -> None:
        """Do all that can be done without changing the entries of the target."""

    def apply_steps(self) -> None:
        """Change the entries of the target, in a way that `roll_back` can reverse."""
        raise NotImplementedError

    def roll_back(self) -> set[str]:
        """Reverse what has been done. Return the paths at which the new entry had to remain."""
        raise NotImplementedError

    def finish_steps(self) -> None:
        """Do what cannot be reversed, once every mount has been applied."""
        self.directories.set_final_modes()

    def order_steps(self) -> tuple[list[EntryPair], list[EntryPair], list[EntryPair]]:
        """Return the removals that are in the way, the writes, and the other removals.

        Removals come last, so that a renamed file always exists under one of its paths. The
        exception is the content of a directory that a file or a symlink replaces.
        """
        writes = [step for step in self.plan.steps if step.new]
        removals = [step for step in reversed(self.plan.steps) if not step.new]
        replaced_directories = {step.path for step in writes if replaces_directory(step)}
        blocking_paths = select_paths_within(removals, replaced_directories)
        return (
            [step for step in removals if step.path in blocking_paths],
            writes,
            [step for step in removals if step.path not in blocking_paths],
        )

    def check_unchanged(self, step: EntryPair, stats: Stats | None) -> None:
        """Raise `ConflictError` unless `stats` describe the entry that `step` was planned for.

        A long commit gives a user time to edit a file. A forced commit accepts any other file.
        """
        planned_stats = None if step.old is None else step.old.stats
        if is_directory(step.old) or (self.plan.force and not (stats and stats.is_dir())):
            return
        if get_stat_signature(stats) != get_stat_signature(planned_stats):
            raise ConflictError.from_paths([step.path])


class DirectExecutor(PlanExecutor):
    """Applies each step with the target's own calls, and rolls back from the cached old content."""

    def __init__(self, plan: Plan, mtimes: dict[int, int]) -> None:
        super().__init__(plan, mtimes)
        self.target = plan.target
        self._started_steps: Final[list[EntryPair]] = []
        self._applied_paths: Final[set[str]] = set()

    def apply_steps(self) -> None:
        blocking_removals, writes, removals = self.order_steps()
        for step in blocking_removals + writes + removals:
            self.apply_step(step)

    def apply_step(self, step: EntryPair) -> None:
        """Apply `step`, with access to its parent directory. A typed error names its path."""
        self.directories.call_with_access(step.path, partial(self._apply_step, step))

    def revert_steps(self, steps: list[EntryPair]) -> None:
        """Reverse `steps`, in their order, as far as possible."""
        for step in steps:
            self.try_revert_step(step)

    def try_revert_step(self, step: EntryPair) -> None:
        """Reverse `step`, with access to its parent directory, and ignore a failure."""
        with suppress(OSError):
            self.directories.call_with_access(step.path, partial(self._revert_step, step))

    def roll_back(self) -> set[str]:
        self.directories.final_modes.clear()
        self.revert_steps(self._started_steps[::-1])
        self.directories.original_modes.update(self.directories.final_modes)
        self.directories.restore_original_modes()
        return self._applied_paths

    def _apply_step(self, step: EntryPair) -> None:
        """Check that the entry of `step` is as planned, and replace it."""
        target, new = self.target, step.new
        if not is_directory(step.old):
            self.check_unchanged(step, target.lstat_or_none(step.path))
        self._started_steps.append(step)
        self._write_entry(step.path, step.old, new, self.modes.get(step.path, 0))
        self._applied_paths.add(step.path)
        if new is not None and new.stats.is_file() and not target.is_plain():
            mtime_ns = self.mtimes[new.stats.mtime_ns]
            with suppress(UnsupportedError):
                target.setattr(step.path, Attributes(None, None, None, mtime_ns, mtime_ns), False)

    def _revert_step(self, step: EntryPair) -> None:
        """Restore the old entry of `step`, unless it is lost or someone has edited the new one."""
        old, current = step.old, snapshot_entry(self.target, step.path)
        if is_directory(old) and is_directory(current):
            self._applied_paths.discard(step.path)  # its mode has not been set yet
        elif (old is None or old.is_restorable()) and (
            current is None or is_same_entry(current, step.new, PERMISSION_BITS)
        ):
            self._write_entry(step.path, current, old, 0 if old is None else old.stats.mode)
            self._applied_paths.discard(step.path)

    def _write_entry(
        self, path: str, old: EntrySnapshot | None, new: EntrySnapshot | None, mode: int
    ) -> None:
        """Replace the target's entry `old` at `path` with `new`, which gets `mode`.

        None stands for no entry.
        """
        target = self.target
        if is_directory(old) and not is_directory(new):
            target.rmdir(path)
        elif old and not is_directory(old) and (not new or is_directory(new)):
            target.unlink(path)
        if new is None:
            return
        mode &= ~S_IFMT
        if new.symlink is not None:
            target.install(path, new.symlink, mode)
        elif not new.stats.is_dir():
            with closing(new.open_content()) as source:
                target.install(path, source, mode)
        else:
            if not is_directory(old):
                target.mkdir(path, get_creation_mode(mode))
            if is_directory(old) or get_creation_mode(mode) != mode:
                self.directories.final_modes[path] = mode


def replaces_directory(step: EntryPair) -> bool:
    """Return whether `step` puts a file or a symlink where a directory is."""
    return step.new is not None and is_directory(step.old) and not is_directory(step.new)


def get_creation_mode(mode: int) -> int:
    """Return the mode with which to create and fill a directory whose final mode is `mode`."""
    return mode if mode & S_IRWXU == S_IRWXU else mode | TEMPORARY_DIRECTORY_MODE


def get_stat_signature(stats: Stats | None) -> tuple[int, ...]:
    """Return the fields of `stats` that reveal a modification, or () if it is None."""
    # `ctime` is omitted: a rename changes it, and so does replacing another hard link of the file.
    return () if stats is None else (stats.mode, stats.ino, stats.size, stats.mtime_ns)
