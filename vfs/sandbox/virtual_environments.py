"""Find the base interpreter of a Python virtual environment, without trusting its files.

`pyvenv.cfg` selects the installation, and a commit does not write it by default. The symlinks in
`bin`, which a guest may have written, must agree with it. In any case only the program and library
directories of a Python installation outside every `Host` are exposed.
"""

import os
import re
import sys
from collections.abc import Callable
from glob import glob
from pathlib import Path
from typing import Final

from vfs import FileSystem, Host
from vfs.adapters.fuse.mounting import is_inside_host_mount
from vfs.core.traversal import iter_backends
from vfs.sandbox.etc import read_regular_file
lazy from vfs.changes.git.repository import list_tracked_paths

_MAX_SYMLINK_COUNT: Final = 40
# The prefix may be a directory such as ~/.local, whose other entries are private.
_INSTALLATION_DIRECTORIES: Final = ("bin", "lib", "lib64", "include")
_CONDA_DIRECTORIES: Final = ("ssl", "share/zoneinfo", "share/terminfo")


def is_virtual_environment(directory: str) -> bool:
    """Return whether the host's `directory` is a virtual environment."""
    return os.path.isfile(f"{directory}/pyvenv.cfg")


def find_base_interpreter(
    fs: FileSystem, environment: str, is_visible: Callable[[str], bool]
) -> tuple[list[str], dict[str, str]]:
    """Return the host directories and symlinks that the virtual `environment` needs to run.

    `is_visible` says whether programs already see a host path. Raise `ValueError` if the base
    interpreter is not in a Python installation, or if the guest of `fs` could have created that.
    """
    config = os.fsdecode(read_regular_file(f"{environment}/pyvenv.cfg")).removeprefix("\ufeff")
    home_match = re.search(r"(?mi)^\s*home\s*=\s*(/[^\0\r\n]*?)\s*$", config)
    symlinks: dict[str, str] = {}
    home = _resolve_path(home_match[1], symlinks) if home_match else None
    interpreter = _resolve_path(f"{os.path.realpath(environment)}/bin/python", symlinks)
    is_copy = interpreter.startswith(f"{os.path.realpath(environment)}/")
    bin_directory = home if is_copy else os.path.dirname(interpreter)
    if bin_directory is None:
        return [], {}
    prefix = os.path.dirname(bin_directory)
    subject = f"the base interpreter of the virtual environment {environment}"
    if not os.path.exists(bin_directory if is_copy else interpreter):
        raise ValueError(f"{subject} does not exist: {bin_directory if is_copy else interpreter}")
    directories: list[str] = []
    if not is_visible(bin_directory):
        hint = "if you trust it, add that directory as a toolchain"
        if not _is_installation(bin_directory):
            raise ValueError(f"{subject} is in {prefix}, which is no Python installation; {hint}")
        if not (is_copy or _has_interpreter(home, interpreter)):
            raise ValueError(f"{subject} is in {prefix}, which pyvenv.cfg does not name; {hint}")
        if is_inside_host_mount(fs, Path(bin_directory)):
            raise ValueError(f"{subject} is in {prefix}, which is inside a Host; {hint}")
        is_conda = os.path.isdir(f"{prefix}/conda-meta")
        paths = [
            f"{prefix}/{name}" for name in _INSTALLATION_DIRECTORIES + _CONDA_DIRECTORIES * is_conda
        ]
        directories = [
            path
            for path in paths
            if os.path.isdir(path)
            and os.path.realpath(path) == path
            and not is_inside_host_mount(fs, Path(path))
        ]
        # A bind mount of a directory above a `Host` would bypass its filters.
        for host in iter_backends(fs.mounts.values()):
            if isinstance(host, Host) and any(
                map(Path(host.directory).is_relative_to, directories)
            ):
                raise ValueError(f"{subject} is in {prefix}, which contains a Host; {hint}")
        if prefix != os.path.realpath(sys.base_prefix) and _is_from_repository(environment):
            raise ValueError(f"{subject} is in {prefix}, but Git tracks pyvenv.cfg; {hint}")
    # Other symlinks would reveal their targets, or replace entries of `fs`.
    return directories, {
        path: target
        for path, target in symlinks.items()
        if os.path.realpath(path) in (interpreter, bin_directory, prefix)
        or prefix.startswith(f"{os.path.realpath(path)}/")
        if not is_inside_host_mount(fs, Path(path).parent)
    }


def _has_interpreter(home: str | None, interpreter: str) -> bool:
    """Return whether the real directory `home` has the real path `interpreter`, or a link to it."""
    return home is not None and (
        home == os.path.dirname(interpreter)
        or any(os.path.realpath(path) == interpreter for path in Path(home).glob("py*"))
    )


def _is_from_repository(environment: str) -> bool:
    """Return whether Git tracks the `pyvenv.cfg` of `environment`, as after a merge or a clone."""
    with Host(environment) as host:
        return bool(list_tracked_paths(host, ["pyvenv.cfg"]))


def _is_installation(bin_directory: str) -> bool:
    """Return whether `bin_directory` has an interpreter, with a standard library beside it."""
    prefix, name = os.path.split(bin_directory)
    return name == "bin" and any(
        os.path.realpath(path := f"{prefix}/{landmark}") == path
        and os.path.isfile(f"{bin_directory}/{landmark.split('/')[1]}")
        for landmark in glob("lib*/py*[0-9]*/os.py", root_dir=prefix)
    )


def _resolve_path(path: str, symlinks: dict[str, str]) -> str:
    """Return the real path of the absolute `path`, and add each traversed symlink to `symlinks`."""
    directory, components, symlink_count = "/", path.split("/")[::-1], 0
    while components:
        next_path = os.path.normpath(os.path.join(directory, components.pop()))
        if not os.path.islink(next_path):
            directory = next_path
        elif (symlink_count := symlink_count + 1) > _MAX_SYMLINK_COUNT:
            raise ValueError(f"{path} has too many levels of symlinks")
        else:
            symlinks[next_path] = os.path.realpath(next_path)
            components += reversed(Path(next_path).readlink().parts)
    return directory
