"""Applying a plan to a host directory: stage every new entry, and only then rename.

A new entry is built under the staging name beside its path, and a new directory is filled there.
Each rename leaves the old entry under that staging name, so a rollback only renames and needs no
free space. The old entries are removed once every mount has been applied.
"""

from contextlib import closing, suppress
from errno import EEXIST, ENOENT, ENOTEMPTY
from functools import partial
from typing import Final, final

from vfs._util.paths import basename, dirname, join
from vfs.backends.host.backend import Host
from vfs.backends.host.staging import ExtendedAttributes, HostStaging
from vfs.backends.overlay.changes import LockedChanges
from vfs.changes.change_set import EntryPair
from vfs.changes.executor import PlanExecutor, get_creation_mode, replaces_directory
from vfs.changes.plan import Plan
from vfs.changes.snapshot import is_directory
from vfs.constants import S_IFMT, S_IRWXU
from vfs.core.backend import Backend, get_staging_path
from vfs.core.permissions import PERMISSION_BITS
from vfs.errors import ConflictError

# With more steps, one `syncfs` is much faster than an `fsync` for each.
_MAX_FSYNC_STEPS: Final = 256
_SPARE_SUFFIX: Final = "~"


@final
class _Swap:
    """The rename between the path of `step` and `staging_path`.

    `staged_ino` is the inode number of the new entry, or 0 if there is none yet.
    """

    def __init__(self, step: EntryPair, staging_path: str) -> None:
        self.step: Final = step
        self.staging_path: Final = staging_path
        self.staged_ino = 0
        self.staged_mtime_ns = 0
        self.is_started = False
        # The staged entries below `staging_path`, parents first.
        self.descendants: Final[list[str]] = []


@final
class HostExecutor(PlanExecutor):
    """Applies `plan` to `host`, which is its target without filters.

    An undo passes `restored_attributes`, by path. A new entry then gets the owner that it has in
    the upper.
    """

    def __init__(
        self,
        plan: Plan,
        mtimes: dict[int, int],
        host: Host,
        restored_attributes: dict[str, ExtendedAttributes] | None,
    ) -> None:
        super().__init__(plan, mtimes)
        self._host: Final = host
        self._staging: Final = HostStaging(host)
        self._restores_owners: Final = restored_attributes is not None
        self._restored_attributes: Final = restored_attributes or {}
        self._syncs_filesystem: Final = len(plan.steps) > _MAX_FSYNC_STEPS
        self._swaps: Final[list[_Swap]] = []
        # These receive the files of a directory that a file or a symlink replaces.
        self._spare_directories: Final[list[str]] = []
        self._deleted_directories: Final[list[str]] = []

    def stage_steps(self) -> None:
        blocking_removals, writes, removals = self.order_steps()
        self._plan_blocking_removals(blocking_removals, writes)
        staged_directories: dict[str, tuple[_Swap, str]] = {}
        for step in writes:
            if is_directory(step.old) and is_directory(step.new):
                self.directories.final_modes[step.path] = self.modes[step.path] & PERMISSION_BITS
                continue
            parent = staged_directories.get(dirname(step.path))
            if parent is None:
                swap = _Swap(step, get_staging_path(step.path))
                location = swap.staging_path
                self._swaps.append(swap)
            else:
                swap, location = parent[0], join(parent[1], basename(step.path))
                swap.descendants.append(location)
            self.directories.call_with_access(
                step.path, partial(self._stage_entry, step, location, swap)
            )
            if is_directory(step.new):
                staged_directories[step.path] = swap, location
        for step in removals:
            if is_directory(step.old):
                self._deleted_directories.append(step.path)
            else:
                self._swaps.append(_Swap(step, get_staging_path(step.path)))
        for step in self.plan.steps:
            if step.old and not step.old.symlink and not self._keeps_attributes(step):
                step.old.extended_attributes = self._staging.read_extended_attributes(step.path)
        paths = {location for _, location in staged_directories.values()}
        if self._syncs_filesystem:
            paths.update([dirname(swap.staging_path) for swap in self._swaps])
        self._staging.sync_directories(paths, self._syncs_filesystem)

    def apply_steps(self) -> None:
        for swap in self._swaps:
            self.directories.call_with_access(swap.step.path, partial(self._apply_swap, swap))

    def roll_back(self) -> set[str]:
        remaining_paths: set[str] = set()
        for swap in reversed(self._swaps):
            try:
                if swap.is_started:
                    self._revert_swap(swap)
            except OSError:
                if self._is_applied(swap):
                    remaining_paths.add(swap.step.path)
            else:
                with suppress(OSError):  # the next commit removes what is left
                    self._remove_staged_entries(swap)
        for path in self._spare_directories:
            with suppress(OSError):
                self._host.rmdir(path)
        self.directories.restore_original_modes()
        return remaining_paths

    def finish_steps(self) -> None:
        directories = self.directories
        for swap in self._swaps:
            if swap.step.old is not None and not is_directory(swap.step.old):
                with suppress(FileNotFoundError):  # a forced commit may have found no old entry
                    self._host.unlink(swap.staging_path)
        for path in self._spare_directories + self._deleted_directories:
            directories.call_with_access(path, partial(self._remove_if_empty, path))
        super().finish_steps()
        paths = {dirname(step.path) for step in self.plan.steps} | directories.final_modes.keys()
        self._staging.sync_directories(paths, self._syncs_filesystem)

    def _plan_blocking_removals(self, removals: list[EntryPair], writes: list[EntryPair]) -> None:
        """Add the swaps for the `removals` that empty the directories which `writes` replace."""
        spare_paths = {
            step.path: _get_spare_path(step.path) for step in writes if replaces_directory(step)
        }
        for path, spare_path in spare_paths.items():
            self._spare_directories.append(spare_path)
            self.directories.call_with_access(path, partial(self._host.mkdir, spare_path, S_IRWXU))
        for index, step in enumerate(removals):
            ancestor = dirname(step.path)
            while ancestor not in spare_paths:
                ancestor = dirname(ancestor)
            self._swaps.append(_Swap(step, join(spare_paths[ancestor], str(index))))

    def _keeps_attributes(self, step: EntryPair) -> bool:
        """Return whether the new entry of `step` gets the old one's owner and attributes."""
        old, new = step.old, step.new
        if old is None or new is None or (old.stats.mode ^ new.stats.mode) & S_IFMT:
            return False
        is_moved = self.plan.get_source(step) not in ("", step.path)
        return is_directory(old) or not (is_moved or step.path in self._restored_attributes)

    def _stage_entry(self, step: EntryPair, location: str, swap: _Swap) -> None:
        """Create the new entry of `step` at `location`, which belongs to `swap`."""
        new, mode = step.new, self.modes[step.path] & PERMISSION_BITS
        assert new is not None
        follows_umask = self.plan.follows_umask(step)
        template: str | ExtendedAttributes = self._restored_attributes.get(
            step.path, self.plan.get_source(step) or (step.path if step.old else "")
        )
        if new.symlink is not None:
            stat = self._staging.create_symlink(location, new.symlink.text)
        elif new.stats.is_dir():
            stat = self._staging.create_directory(
                location, get_creation_mode(mode), follows_umask, template
            )
        else:
            with closing(new.open_content()) as source:
                stat = self._staging.create_file(
                    location,
                    source,
                    mode,
                    follows_umask,
                    template,
                    self.mtimes[new.stats.mtime_ns],
                    not self._syncs_filesystem,
                )
        if self._restores_owners and not self._keeps_attributes(step):
            self._staging.set_owner(location, new.stats.uid, new.stats.gid)
        if new.stats.is_dir() and get_creation_mode(mode) != mode:
            self.directories.final_modes[step.path] = mode
        else:
            self.modes[step.path] = stat.st_mode
        if swap.step is step:
            swap.staged_ino, swap.staged_mtime_ns = stat.st_ino, stat.st_mtime_ns

    def _apply_swap(self, swap: _Swap) -> None:
        """Move the old entry of `swap` to its staging path, and the new one into its place."""
        step, staging_path = swap.step, swap.staging_path
        path, stats = step.path, self._host.lstat_or_none(step.path)
        self.check_unchanged(step, stats)
        swap.is_started = True
        try:
            if is_directory(step.old):
                self._host.rmdir(path)
                stats = None
            if stats is not None and step.new is not None:
                self._staging.exchange_entries(staging_path, path, _get_spare_path(path))
            elif stats is not None:
                self._staging.move_entry(path, staging_path)
            elif step.new is not None:
                self._staging.move_entry(staging_path, path)
        except OSError as error:
            if error.errno in (EEXIST, ENOENT, ENOTEMPTY):
                raise ConflictError.from_paths([path]) from None
            raise
        if stats is not None:  # this also catches an edit made just before the rename
            self.check_unchanged(step, self._host.lstat_or_none(staging_path))

    def _revert_swap(self, swap: _Swap) -> None:
        """Reverse whatever `_apply_swap` has done for `swap`. Raise if the new entry was edited."""
        step, staging_path = swap.step, swap.staging_path
        stats = self._host.lstat_or_none(step.path)
        if step.new is not None and stats is not None and stats.ino == swap.staged_ino:
            if stats.is_file() and stats.mtime_ns != swap.staged_mtime_ns:
                raise ConflictError.from_paths([step.path])
            if self._host.lstat_or_none(staging_path) is None:
                self._staging.move_entry(step.path, staging_path)
            else:
                self._staging.exchange_entries(staging_path, step.path, _get_spare_path(step.path))
        elif step.new is None and self._host.lstat_or_none(staging_path) is not None:
            self._staging.move_entry(staging_path, step.path)
        if step.old and step.old.stats.is_dir() and self._host.lstat_or_none(step.path) is None:
            mode = step.old.stats.mode & PERMISSION_BITS
            self._staging.create_directory(step.path, get_creation_mode(mode), False, "")
            self.directories.original_modes.setdefault(step.path, mode)

    def _is_applied(self, swap: _Swap) -> bool:
        """Return whether the path of `swap` is known to have its new entry, or to be deleted."""
        with suppress(OSError):
            stats = self._host.lstat_or_none(swap.step.path)
            return swap.staged_ino == (0 if stats is None else stats.ino)
        return False

    def _remove_staged_entries(self, swap: _Swap) -> None:
        """Remove the new entries of `swap` from its staging path, but never an old one."""
        stats = None if swap.step.new is None else self._host.lstat_or_none(swap.staging_path)
        if stats is not None and (not swap.is_started or stats.ino == swap.staged_ino):
            for path in reversed([swap.staging_path, *swap.descendants]):
                stats = self._host.lstat_or_none(path)
                if stats is not None and stats.is_dir():
                    self._remove_if_empty(path)
                elif stats is not None:
                    self._host.unlink(path)
            if swap.is_started and self._host.lstat_or_none(swap.staging_path) is not None:
                # Someone added an entry while the new directory was in place.
                self._staging.move_entry(swap.staging_path, swap.step.path)

    def _remove_if_empty(self, path: str) -> None:
        """Remove the directory `path`, unless someone has just added an entry to it."""
        try:
            self._host.rmdir(path)
        except OSError as error:
            if error.errno not in (ENOENT, ENOTEMPTY):
                raise


def remove_leftovers(host: Backend, changes: LockedChanges) -> None:
    """Remove from `host` what an interrupted commit of `changes` left under staging names.

    A leftover is a copy of the guest's entry, or an old entry that the commit had replaced.
    """
    missing_directories: set[str] = set()
    for path in sorted([*changes.entries, *changes.list_deleted_paths()])[1:]:
        stats = changes.entries.get(path)
        if dirname(path) in missing_directories:
            missing_directories.add(path)
            continue
        with suppress(PermissionError):  # a commit grants itself access before it stages
            if stats is not None and stats.is_dir() and host.lstat_or_none(path) is None:
                missing_directories.add(path)
            staging_path = get_staging_path(path)
            for leftover in staging_path, staging_path + _SPARE_SUFFIX:
                stats = host.lstat_or_none(leftover)
                if stats is None:
                    continue
                if stats.is_dir():
                    host.remove_tree(leftover)
                else:
                    host.unlink(leftover)


def _get_spare_path(path: str) -> str:
    """Return the second staging path of `path`."""
    return get_staging_path(path) + _SPARE_SUFFIX
