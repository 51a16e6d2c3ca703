"""Reading a repository's configuration, cached until one of its files changes."""

import os
from typing import Final, final

from vfs.changes.git.command import GitError, run_git, split_records
from vfs.changes.git.location import Repository

_MAX_CACHED_CONFIGS: Final = 64
_configs: Final[dict[tuple[str, ...], Config]] = {}


@final
class Config:
    """The configuration of `repository`.

    `values` has the last value of each key, which is lowercase except for its subsection.
    `includes` has the path of each included file, even if it is missing or its condition is false.
    """

    def __init__(self, repository: Repository) -> None:
        self.values: dict[str, str] = {}
        self.includes: list[str] = []
        self._signatures = {path: _read_signature(path) for path in _list_root_files(repository)}
        # Listing settings executes none of them. Another user's repository is listed too, because
        # its owner's Git will run the hooks that they name.
        variables = {"GIT_DIR": repository.git_directory}
        arguments = "config", "--list", "--null", "--show-origin"
        records = split_records(run_git(repository.top_level, *arguments, variables=variables))
        for origin, entry in zip(records[::2], records[1::2], strict=True):
            if not origin.startswith("file:"):
                continue
            path = os.path.join(repository.top_level, origin.removeprefix("file:"))
            key, separator, value = entry.partition("\n")
            self.values[key] = value if separator else "true"
            if key.startswith(("include.", "includeif.")) and key.endswith(".path"):
                self.includes.append(os.path.join(os.path.dirname(path), os.path.expanduser(value)))
                self._watch_file(self.includes[-1])
            self._watch_file(path)

    def is_current(self) -> bool:
        """Return whether no file of this configuration has changed since it was read."""
        return all(_read_signature(path) == old for path, old in self._signatures.items())

    def is_enabled(self, key: str, default: bool) -> bool:
        """Return whether `key` has a value other than false, or `default` if it has none."""
        value = self.values.get(key)
        return default if value is None else value.lower() not in {"false", "no", "off", "0", ""}

    def _watch_file(self, path: str) -> None:
        """Make `is_current` depend on the file `path`."""
        if path not in self._signatures:
            self._signatures[path] = _read_signature(path)


def read_config(repository: Repository) -> Config | None:
    """Return the configuration of `repository`, or None if Git is missing or cannot read it."""
    key = repository.git_directory, *_list_root_files(repository)
    config = _configs.get(key)
    if config is None or not config.is_current():
        try:
            config = Config(repository)
        except GitError:
            return None
        if len(_configs) >= _MAX_CACHED_CONFIGS:
            _configs.clear()
        _configs[key] = config
    return config


def _list_root_files(repository: Repository) -> list[str]:
    """Return the files that select the configuration of `repository`, which need not exist."""
    home = os.environ.get("HOME", "")
    return [
        f"{repository.common_directory}/config",
        f"{repository.git_directory}/config.worktree",
        f"{repository.git_directory}/HEAD",  # for includeIf "onbranch:"
        f"{repository.git_directory}/reftable/tables.list",
        os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
        os.environ.get("GIT_CONFIG_GLOBAL", f"{home}/.gitconfig"),
        f"{os.environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git/config",
    ]


def _read_signature(path: str) -> tuple[int, int, int] | None:
    """Return a value that changes when the file `path` does, or None if it is inaccessible."""
    try:
        stats = os.stat(path)
    except OSError:
        return None
    return stats.st_ino, stats.st_size, stats.st_ctime_ns
