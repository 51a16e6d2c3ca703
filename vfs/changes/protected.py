"""Finding the changes to files that host tools execute without being asked."""

import os
from contextlib import closing, suppress
from typing import Final, final

from vfs._util.path_trie import PathTrie
from vfs._util.paths import basename, dirname, include_ancestors, is_within, join, normalize_path
from vfs.backends.traversal import find_host_directory, unwrap_filters
from vfs.changes.change_set import EntryPair
from vfs.changes.git.location import find_enclosing_repository
from vfs.changes.ignore_index import IgnoreIndex
from vfs.changes.protected_names import HOOK_NAMES, PROTECTED_NAMES, fold_path, has_protected_name
from vfs.changes.repository_settings import read_backend_settings, read_host_settings
from vfs.changes.snapshot import is_directory
from vfs.changes.symlink_resolver import SymlinkResolver
from vfs.core.backend import Backend
from vfs.core.stats import Stats

# The entries by which Git's discovery recognizes a Git directory.
_SIGNATURE_NAMES: Final = ("HEAD", "commondir", "objects", "refs")
_FOLDED_SIGNATURE_NAMES: Final = {name.lower() for name in _SIGNATURE_NAMES}
_GIT_ENTRY_NAMES: Final = (
    *_SIGNATURE_NAMES,
    *("config", "config.worktree", "description", "gitdir", "hooks", "index", "info", "logs"),
    *("modules", "packed-refs", "reftable", "worktrees"),
)
_GIT_PROBE_NAMES: Final = [".git", "HEAD"]
_PROBE_NAMES: Final = _GIT_PROBE_NAMES + sorted({name.split("/")[0] for name in PROTECTED_NAMES})
_CONFIG_FILE_NAMES: Final = {basename(name).lstrip(".") for name in PROTECTED_NAMES} - {"config"}
# Looking up each name does not depend on a directory's size, but one listing is usually faster.
_MAX_PROBED_DIRECTORIES: Final = 16
_MAX_SYMLINK_SEARCH_DEPTH: Final = 3


def find_protected_paths(target: Backend, pairs: list[EntryPair]) -> set[str]:
    """Return the paths of `pairs` that would make a host tool run the guest's code in `target`."""
    if not pairs:
        return set()
    backend = unwrap_filters(target)[1]  # host tools also read what the guest cannot see
    folded_paths = [fold_path(pair.path) for pair in pairs]
    with closing(SymlinkResolver(backend)) as resolver:
        locations = _ProtectedLocations(backend, resolver)
        locations.add_repository("")
        locations.inspect_directories(_select_directories(backend, pairs, folded_paths))
        locations.add_new_git_directories(pairs, folded_paths)
    return {
        pair.path
        for pair, folded_path in zip(pairs, folded_paths, strict=True)
        if locations.is_protected(pair, folded_path)
    }


def _select_directories(
    backend: Backend, pairs: list[EntryPair], folded_paths: list[str]
) -> list[str]:
    """Return the sorted directories of `backend` whose entries may protect one of `pairs`.

    These are the ancestors of the changes. A changed file whose name in `folded_paths` is like
    `tasks.json` may be the target of a symlink anywhere, which is worth a scan of the tree.
    """
    directories = include_ancestors({dirname(pair.path) for pair in pairs}) | {""}
    if not backend.is_plain() and any(
        basename(folded_path).lstrip(".") in _CONFIG_FILE_NAMES and not is_directory(pair.new)
        for pair, folded_path in zip(pairs, folded_paths, strict=True)
    ):
        for directory, listing in IgnoreIndex(backend).iter_listings():
            if any(name.startswith(".") for name in listing.file_types):
                directories.add(directory)
    return sorted(directories)


@final
class _ProtectedLocations:
    """The paths of `backend` that are protected for a reason other than their names.

    `resolver` follows the symlinks that exist in `backend`.
    """

    def __init__(self, backend: Backend, resolver: SymlinkResolver) -> None:
        self._backend: Final = backend
        self._resolver: Final = resolver
        self._folded_roots: Final = PathTrie[bool]()
        # A symlink at one of these paths redirects the lookup of a protected location.
        self._folded_lookup_paths: Final[set[str]] = set()
        self._real_paths: Final[set[str]] = set()

    def is_protected(self, pair: EntryPair, folded_path: str) -> bool:
        """Return whether the change `pair`, whose path folds to `folded_path`, is protected."""
        new_symlink = pair.new.symlink if pair.new else None
        is_symlink = new_symlink is not None or bool(pair.old and pair.old.symlink)
        if has_protected_name(folded_path, is_symlink):
            return True
        if is_symlink and folded_path in self._folded_lookup_paths:
            return True
        if new_symlink is not None:  # a host tool that writes to it would write to its target
            target = fold_path(normalize_path(join(dirname(pair.path), new_symlink.text)) or "")
            if has_protected_name(target, True) or self._folded_roots.has_prefix_of(target):
                return True
        return self._folded_roots.has_prefix_of(folded_path)

    def add_repository(self, directory: str) -> None:
        """Protect the hooks and configuration of the repository of the existing `directory`."""
        host_root = find_host_directory(self._backend)
        if host_root is None:
            settings = read_backend_settings(self._backend, directory)
        elif repository := find_enclosing_repository(join(host_root, directory)):
            settings = read_host_settings(repository)
        else:
            return
        paths = [join(settings.common_directory, "hooks"), *settings.config_paths]
        for key in ("core.hookspath", "core.fsmonitor"):
            value = settings.values.get(key, "")
            if value.lower() in ("", "true", "false"):
                continue
            path = os.path.join(settings.top_level, os.path.expanduser(value))
            if normalize_path(path) == settings.top_level.lstrip("/"):
                paths += [join(path, name) for name in HOOK_NAMES]
            else:
                paths.append(path)
            if basename(path.rstrip("/")) == "_":  # Husky's hooks run the scripts in the parent
                paths.append(dirname(path.rstrip("/")))
        for path in paths:
            if host_root is not None or not path.startswith("/"):
                self._add_location(path)

    def inspect_directories(self, directories: list[str]) -> None:
        """Protect what the entries of the sorted `directories`, which need not exist, refer to."""
        missing_directories: set[str] = set()
        for directory in directories:
            if dirname(directory) in missing_directories or not self._has_directory(directory):
                missing_directories.add(directory)
                continue
            names = _GIT_PROBE_NAMES if self._backend.is_plain() else _PROBE_NAMES
            if len(directories) > _MAX_PROBED_DIRECTORIES:
                with suppress(OSError):
                    entries = {name.lower() for name in self._backend.scandir(directory).names}
                    names = [name for name in names if name.lower() in entries]
            for name in names:
                if self._lstat_entry(join(directory, name)) is not None:
                    self._inspect_entry(directory, name)

    def add_new_git_directories(self, pairs: list[EntryPair], folded_paths: list[str]) -> None:
        """Protect each Git directory that `pairs`, with `folded_paths`, would complete.

        In a directory that exists, only Git's own entries are protected.
        """
        added_names: dict[str, set[str]] = {}
        directories: set[str] = set()
        for pair, folded_path in zip(pairs, folded_paths, strict=True):
            name = basename(folded_path)
            is_signature = name in _FOLDED_SIGNATURE_NAMES and pair.new is not None
            if is_signature and not (name == "head" and is_directory(pair.new)):
                added_names.setdefault(dirname(folded_path), set()).add(name)
                directories.add(dirname(pair.path))
        for directory in directories:
            folded_directory = fold_path(directory)
            if self._is_git_directory(directory, added_names[folded_directory]):
                roots = [join(folded_directory, name.lower()) for name in _GIT_ENTRY_NAMES]
                for root in roots if self._has_directory(directory) else [folded_directory]:
                    self._folded_roots.set(root, True)

    def _inspect_entry(self, directory: str, name: str) -> None:
        """Protect what the existing entry `name` of `_PROBE_NAMES` in `directory` refers to."""
        if name == ".git":
            self.add_repository(directory)
            return
        if name != "HEAD":
            locations = [each for each in PROTECTED_NAMES if is_within(each, name)]
        elif self._is_git_directory(directory, set()):
            self._folded_roots.set(fold_path(directory), True)
            locations = ["config", "hooks"]
        else:
            return
        for location in locations:
            self._add_location(join(self._resolver.root, join(directory, location)))

    def _is_git_directory(self, directory: str, added_names: set[str]) -> bool:
        """Return whether Git may accept `directory` once it also has the folded `added_names`.

        Contents, types and deletions are disregarded: Git accepts an executable file as `objects`,
        a later commit can supply a symlink's target, and a deletion may be skipped.
        """
        names = set(added_names)
        for name in _SIGNATURE_NAMES:
            stats = self._lstat_entry(join(directory, name))
            if stats is not None and not (name == "HEAD" and stats.is_dir()):
                names.add(name.lower())
        return "head" in names and ("commondir" in names or {"objects", "refs"} <= names)

    def _add_location(self, location: str) -> None:
        """Protect the real path of `location` in the resolver's tree, and its symlinks' targets."""
        resolver = self._resolver
        lookup_paths: set[str] = set()
        pending_paths = [location]
        while pending_paths:
            path = pending_paths.pop()
            real_path = resolver.resolve_path(path, lookup_paths)
            if real_path is None or real_path in self._real_paths:
                continue
            contains_root = is_within(resolver.root, real_path)
            if contains_root and path != location:
                continue  # a symlink to the project does not make all its files executable
            self._real_paths.add(real_path)
            root = "" if contains_root else resolver.to_backend_path(real_path)
            if root is not None:
                self._folded_roots.set(fold_path(root), True)
            pending_paths += _list_symlinks(resolver.tree, real_path)
        for path in lookup_paths:
            self._folded_lookup_paths.add(fold_path(resolver.to_backend_path(path) or ""))

    def _has_directory(self, path: str) -> bool:
        """Return whether `path` is a directory in the backend."""
        stats = self._lstat_entry(path)
        return stats is not None and stats.is_dir()

    def _lstat_entry(self, path: str) -> Stats | None:
        """Return the `Stats` of `path` in the backend, or None if it is missing or inaccessible."""
        try:
            return self._backend.lstat_or_none(path)
        except OSError:
            return None


def _list_symlinks(backend: Backend, root: str) -> list[str]:
    """Return the symlinks of `backend` up to `_MAX_SYMLINK_SEARCH_DEPTH` levels below `root`."""
    symlinks: list[str] = []
    stack = [] if backend.is_plain() else [(root, 1)]
    while stack:
        directory, depth = stack.pop()
        try:
            listing = backend.scandir(directory)
        except OSError:
            continue
        symlinks += [join(directory, name) for name in listing.list_symlinks()]
        if depth < _MAX_SYMLINK_SEARCH_DEPTH:
            stack += [(join(directory, name), depth + 1) for name in listing.list_directories()]
    return symlinks
