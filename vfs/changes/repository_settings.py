"""The Git settings that decide which paths are ignored and which are protected."""

import os
import re
from typing import Final, final

from vfs._util.paths import decode_path, join
from vfs.changes.git.config import read_config
from vfs.changes.git.location import Repository
from vfs.core.backend import Backend

_MAX_FILE_BYTES: Final = 16 << 20
_SETTING: Final = re.compile(
    r'^[ \t]*(ignorecase|hookspath|fsmonitor|path)[ \t]*=[ \t]*"?([^"#;\r\n]*)',
    re.IGNORECASE | re.MULTILINE,
)


@final
class RepositorySettings:
    """The settings of the repository whose working tree starts at `top_level`.

    Paths are absolute for a repository on the host, and otherwise relative to its backend.
    `values` is keyed as in "core.hookspath", `config_paths` has every configuration file, even a
    missing one, and `exclude` is the content of `info/exclude`.
    """

    def __init__(self, top_level: str, common_directory: str, exclude: bytes) -> None:
        self.top_level: Final = top_level
        self.common_directory: Final = common_directory
        self.exclude: Final = exclude
        self.values: dict[str, str] = {}
        self.config_paths = [join(common_directory, "config")]

    def ignores_case(self) -> bool:
        """Return whether `core.ignorecase` is true."""
        value = self.values.get("core.ignorecase", "")
        return value.lower() not in ("", "false", "no", "off", "0")


def read_host_settings(repository: Repository, runs_git: bool = True) -> RepositorySettings:
    """Return the settings of `repository`, as the `git` program reports them.

    Unless `runs_git` is true, read only its own configuration file, which is much faster.
    """
    exclude = read_host_file(f"{repository.common_directory}/info/exclude")
    settings = RepositorySettings(repository.top_level, repository.common_directory, exclude)
    settings.config_paths.append(f"{repository.git_directory}/config.worktree")
    if not runs_git:
        _parse_config(settings, read_host_file(settings.config_paths[0]))
    elif (config := read_config(repository)) is not None:
        settings.values = config.values
        settings.config_paths += config.includes
    return settings


def read_backend_settings(backend: Backend, top_level: str) -> RepositorySettings:
    """Return the settings in `top_level/.git` of `backend`, in which `git` cannot be run.

    Included files are listed but not read.
    """
    git_directory = join(top_level, ".git")
    exclude = read_backend_file(backend, f"{git_directory}/info/exclude")
    settings = RepositorySettings(top_level, git_directory, exclude)
    _parse_config(settings, read_backend_file(backend, f"{git_directory}/config"))
    return settings


def _parse_config(settings: RepositorySettings, content: bytes) -> None:
    """Add the values and included paths of the configuration file `content` to `settings`."""
    for match in _SETTING.finditer(decode_path(content)):
        name, value = match[1].lower(), match[2].strip()
        if name == "path":
            settings.config_paths.append(os.path.join(settings.common_directory, value))
        else:
            settings.values[f"core.{name}"] = value


def read_backend_file(backend: Backend, path: str) -> bytes:
    """Return the content of `path` in `backend`, or nothing unless it is a readable file."""
    try:
        return backend.read_file(path, _MAX_FILE_BYTES)
    except OSError:
        return b""


def read_host_file(path: str) -> bytes:
    """Return the content of the host's `path`, or nothing unless it is a readable file."""
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            return file.read(_MAX_FILE_BYTES)
    except OSError:
        return b""
