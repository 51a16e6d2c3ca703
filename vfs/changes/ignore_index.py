"""The gitignore rules of a backend, for each of its directories."""

import os
from collections.abc import Iterator
from typing import Final, final

from vfs._util.gitignore.rules import IgnoreRules
from vfs._util.paths import basename, dirname, join
from vfs.backends.filtered.backend import Filtered
from vfs.backends.overlay.backend import Overlay
from vfs.backends.traversal import find_host_directory
from vfs.changes.git.location import Repository, find_enclosing_repository
from vfs.changes.repository_settings import (
    RepositorySettings,
    read_backend_file,
    read_backend_settings,
    read_host_file,
    read_host_settings,
)
from vfs.core.backend import Backend
from vfs.core.types import Listing


@final
class IgnoreIndex:
    """The gitignore rules of `backend`, read on demand and cached for each directory.

    A nested repository has only its own rules. Whether Git tracks a path is not considered.
    `runs_git` is as for `read_host_settings`.
    """

    def __init__(self, backend: Backend, runs_git: bool = True) -> None:
        self._runs_git: Final = runs_git
        self._backend: Final = backend
        # The rules of an ignored directory are None: no pattern can include one of its entries.
        self._rules: Final[dict[str, IgnoreRules | None]] = {"": self._load_root_rules()}
        self._directory_existence: Final = {"": True}

    def is_ignored(self, path: str, is_dir: bool) -> bool:
        """Return whether `path`, whose type `is_dir` gives, or one of its ancestors is ignored."""
        rules = self._get_rules(dirname(path))
        return rules is None or (path != "" and rules.is_ignored(basename(path), is_dir))

    def has_directory(self, path: str) -> bool:
        """Return whether `path` is a directory in the backend."""
        existence = self._directory_existence
        exists = existence.get(path)
        if exists is None:
            exists = existence.get(dirname(path), True) and self._has_entry(path, True)
            existence[path] = exists
        return exists

    def iter_listings(self, include_ignored_roots: bool = False) -> Iterator[tuple[str, Listing]]:
        """Yield the root and each readable directory that is not ignored, with its listing.

        `.git` is skipped, and symlinks are not followed. `include_ignored_roots` adds the ignored
        directories whose parents are not ignored.
        """
        # An ignored root was mounted on purpose, so the rules that ignore it are left out.
        root_rules = self._rules[""] or self._add_gitignore(IgnoreRules([], False), "")
        stack: list[tuple[str, IgnoreRules | None]] = [("", root_rules)]
        while stack:
            directory, rules = stack.pop()
            try:
                listing = self._backend.scandir(directory)
            except OSError:
                continue
            yield directory, listing
            if rules is None:
                continue
            if directory and (".git" in listing.names or ".gitignore" in listing.files):
                rules = self._load_rules(rules, directory)
            for name in listing.list_directories():
                child_rules = _enter_directory(rules, name)
                if name != ".git" and (child_rules is not None or include_ignored_roots):
                    stack.append((join(directory, name), child_rules))

    def _get_rules(self, directory: str) -> IgnoreRules | None:
        """Return the rules for the names in `directory`, or None if it is ignored."""
        unloaded_directories: list[str] = []
        while directory not in self._rules:
            unloaded_directories.append(directory)
            directory = dirname(directory)
        rules = self._rules[directory]
        for path in reversed(unloaded_directories):
            rules = _enter_directory(rules, basename(path))
            if rules is not None and self.has_directory(path):
                rules = self._load_rules(rules, path)
            self._rules[path] = rules
        return rules

    def _load_root_rules(self) -> IgnoreRules | None:
        """Return the root's rules with those of the directories above, or None if it is ignored."""
        backend = self._backend
        while isinstance(backend, Overlay | Filtered):
            backend = backend.lower if isinstance(backend, Overlay) else backend.inner
        repository = _find_repository(backend, "")
        if repository is None:
            return self._load_rules(IgnoreRules([], False), "")
        rules = _create_rules(read_host_settings(repository, self._runs_git))
        directory = repository.top_level
        for name in repository.prefix.split("/")[:-1]:
            path = join(directory, ".gitignore")
            content = b"" if os.path.islink(path) else read_host_file(path)
            inherited_rules = _enter_directory(rules.with_file(content), name)
            if inherited_rules is None:
                return None
            rules, directory = inherited_rules, join(directory, name)
        return self._add_gitignore(rules, "")

    def _load_rules(self, inherited_rules: IgnoreRules, directory: str) -> IgnoreRules:
        """Return the rules for the existing `directory`, which inherits `inherited_rules`."""
        if not self._has_entry(join(directory, ".git"), False):
            return self._add_gitignore(inherited_rules, directory)
        repository = _find_repository(self._backend, directory)
        if repository is None:
            settings = read_backend_settings(self._backend, directory)
        elif repository.prefix:  # Git does not accept this `.git`
            return self._add_gitignore(inherited_rules, directory)
        else:
            settings = read_host_settings(repository, self._runs_git)
        return self._add_gitignore(_create_rules(settings), directory)

    def _add_gitignore(self, rules: IgnoreRules, directory: str) -> IgnoreRules:
        """Return `rules` followed by those of the `.gitignore` in `directory`, if it has one."""
        return rules.with_file(read_backend_file(self._backend, join(directory, ".gitignore")))

    def _has_entry(self, path: str, requires_directory: bool) -> bool:
        """Return whether `path` is accessible, and a directory if `requires_directory`."""
        try:
            stats = self._backend.lstat_or_none(path)
        except OSError:
            return False
        return stats is not None and (stats.is_dir() or not requires_directory)


def _find_repository(backend: Backend, directory: str) -> Repository | None:
    """Return the repository of the existing `directory` of `backend`, if that is on the host."""
    root = find_host_directory(backend)
    return None if root is None else find_enclosing_repository(join(root, directory))


def _create_rules(settings: RepositorySettings) -> IgnoreRules:
    """Return the rules that `settings` give to the top level, before its `.gitignore`."""
    return IgnoreRules([], settings.ignores_case()).with_file(settings.exclude)


def _enter_directory(rules: IgnoreRules | None, name: str) -> IgnoreRules | None:
    """Return what the directory `name` inherits from `rules`, or None if it is ignored."""
    return None if rules is None or rules.is_ignored(name, True) else rules.enter_directory(name)
