"""Rejecting the commit of a symlink that host tools would follow out of the target."""

from contextlib import suppress
from typing import Final, final

from vfs._util.paths import dirname, join
from vfs.changes.change_set import EntryPair
from vfs.constants import S_IRWXU
from vfs.core.backend import Backend
from vfs.core.containment import is_target_beneath
from vfs.core.context import ResolutionContext
from vfs.core.mounts import MountTree
from vfs.core.permissions import DAC_OVERRIDE, check_directory
from vfs.core.resolving_path import LOOKUP_FOLLOW, ResolvingPath
from vfs.core.stats import Stats
from vfs.core.types import ANCHOR_DIRECTORY, ANCHOR_OUTSIDE, ANCHOR_ROOT, Link
from vfs.errors import FilesystemError, LinkFound, PathEscapesAuthorityError
from vfs.filesystem import tree_operations


def find_escaping_symlinks(target: Backend, selected_changes: list[EntryPair]) -> list[str]:
    """Return the paths of the new symlinks in `selected_changes` that would escape `target`.

    A symlink can escape by its own target or through other symlinks. One to a directory also
    counts if a symlink that `target` already has would begin to escape.
    """
    symlinks = {
        pair.path: pair.new.symlink for pair in selected_changes if pair.new and pair.new.symlink
    }
    if not symlinks:
        return []
    context = _make_context(target, selected_changes)
    paths = [
        path
        for path, symlink in symlinks.items()
        if has_escaping_target(path, symlink) or _resolves_outside(context, path)
    ]
    if paths or target.is_plain():
        return paths
    # Only this case reads the whole target.
    paths = [path for path in symlinks if tree_operations.is_directory(context, path)]
    if paths:
        old_context = _make_context(target, [])
        for path in _list_symlinks(target):
            if _resolves_outside(context, path) and not _resolves_outside(old_context, path):
                return paths
    return []


def has_escaping_target(path: str, symlink: Link) -> bool:
    """Return whether the target of `symlink` at `path` escapes the root by its text alone."""
    return symlink.anchor != ANCHOR_DIRECTORY or not is_target_beneath(
        symlink.text, path.count("/")
    )


def _make_context(target: Backend, selected_changes: list[EntryPair]) -> ResolutionContext:
    """Return a context that resolves paths in `target` as it would be after `selected_changes`."""
    mounts = MountTree()
    mounts.add_mount("", _PostCommitView(target, selected_changes))
    return ResolutionContext(mounts, "", "")


def _list_symlinks(target: Backend) -> list[str]:
    """Return the paths of the symlinks in the readable directories of `target`, except `.git`."""
    paths: list[str] = []
    stack = [""]
    while stack:
        directory = stack.pop()
        with suppress(OSError, LinkFound):
            listing = target.scandir(directory)
            paths += [join(directory, name) for name in listing.list_symlinks()]
            names = listing.list_directories()
            stack += [join(directory, name) for name in names if name != ".git"]
    return paths


def _resolves_outside(context: ResolutionContext, path: str) -> bool:
    """Return whether `path` resolves outside the root of `context`."""
    try:
        ResolvingPath(context, path, LOOKUP_FOLLOW).stat_or_none()
    except FilesystemError as error:  # a dangling or looping symlink does not escape
        return isinstance(error, PathEscapesAuthorityError)
    return False


@final
class _PostCommitView(Backend):
    """`target` as it would be after `selected_changes`, with only the calls for path resolution."""

    def __init__(self, target: Backend, selected_changes: list[EntryPair]) -> None:
        self._target: Final = target
        self._new_entries: Final = {pair.path: pair.new for pair in selected_changes}
        self._checked_directories: Final = {""}

    def lstat(self, path: str) -> Stats | None:
        unchecked_directories = [dirname(path)]
        while unchecked_directories[-1] not in self._checked_directories:
            unchecked_directories.append(dirname(unchecked_directories[-1]))
        for directory in reversed(unchecked_directories[:-1]):
            stats = self._lstat_entry(directory)
            if stats is not None:  # the commit creates a parent that the target lacks
                check_directory(directory, stats.mode, 0, DAC_OVERRIDE)
            self._checked_directories.add(directory)
        return self._lstat_entry(path)

    def readlink(self, path: str) -> Link:
        new = self._new_entries.get(path)
        symlink = new.symlink if new and new.symlink else self._target.readlink(path)
        return Link(symlink.text, ANCHOR_OUTSIDE) if symlink.anchor == ANCHOR_ROOT else symlink

    def _lstat_entry(self, path: str) -> Stats | None:
        """Return `Stats` with the post-commit type of `path`, or None if it would not exist.

        Raise `PathEscapesAuthorityError` if the target may be hiding an entry at `path`.
        """
        new = self._new_entries.get(path)
        stats = (
            self._target.lstat_or_none(path)
            if path not in self._new_entries
            else new.stats
            if new
            else None
        )
        allows = self._target.allows
        if stats is None and not (allows(path, True) and allows(path, False)):
            raise PathEscapesAuthorityError()  # it may be a hidden symlink, with any target
        # Modes must not stop the lookup, since the user who follows the symlink may be root.
        return None if stats is None else Stats(stats.mode | S_IRWXU)
