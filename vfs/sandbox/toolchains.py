"""Validate toolchains: host directories that are bind-mounted read-only at their own paths."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

from vfs import FileSystem
from vfs.adapters.fuse.mounting import is_inside_host_mount
from vfs.sandbox.virtual_environments import find_base_interpreter, is_virtual_environment


class Toolchains:
    """The bind mounts, symlinks and `PATH` entries that give `fs` the host `directories`.

    `bind_sources` maps each path to bind-mount to its real path, `symlinks` maps paths to targets,
    and `bin_directories` is prepended to `PATH`. A toolchain that would hide one of
    `required_paths` raises `ValueError`. A toolchain inside one of `system_directories` is already
    visible and needs no bind mount.
    """

    def __init__(
        self,
        fs: FileSystem,
        directories: Iterable[str | os.PathLike[str]],
        required_paths: Iterable[str],
        system_directories: Iterable[str],
    ) -> None:
        if isinstance(directories, str | bytes | os.PathLike):
            raise TypeError(f"toolchains must be a list of directories, not {directories!r}")
        self._fs = fs
        self._required_paths = tuple(required_paths)
        self._system_directories = tuple(system_directories)
        self.paths = ["/" + os.path.abspath(os.fsdecode(path)).lstrip("/") for path in directories]
        self.bin_directories = [
            f"{path}/bin" for path in self.paths if os.path.isdir(f"{path}/bin")
        ]
        self.bind_sources: dict[str, str] = {}
        self.symlinks: dict[str, str] = {}
        for path in sorted(self.paths):
            os.close(os.open(path, os.O_DIRECTORY))
            if ":" in path:
                raise ValueError(f"a toolchain path cannot contain a colon: {path}")
            self._add_directory(path)
        for path in filter(is_virtual_environment, self.paths):
            self.add_base_interpreter(path)

    def add_base_interpreter(self, environment: str) -> None:
        """Add the Python installation of the virtual environment at the host path `environment`.

        Raise `ValueError` if there is none that is safe to add.
        """
        directories, symlinks = find_base_interpreter(self._fs, environment, self.is_visible)
        for path in directories:
            self._add_directory(path)
        for path, target in symlinks.items():
            if not self.is_visible(path):
                self._check_required_paths(path)
                self.symlinks[path] = target

    def is_visible(self, path: str) -> bool:
        """Return whether the host's `path` is in a system directory or a bind mount."""
        roots = (*self._system_directories, *self.bind_sources)
        return f"{path}/".startswith(tuple(f"{root}/" for root in roots))

    def _add_directory(self, path: str) -> None:
        """Bind-mount the host directory `path`, unless it is already visible."""
        self._check_required_paths(path)
        if not self.is_visible(path):
            _check_toolchain_path(self._fs, path)
            self.bind_sources[path] = os.path.realpath(path)

    def _check_required_paths(self, path: str) -> None:
        """Raise `ValueError` if an entry at `path` would hide a required path."""
        for required_path in self._required_paths:
            if PurePath(required_path).is_relative_to(path):
                raise ValueError(f"toolchain {path} would hide {required_path}")


def _check_toolchain_path(fs: FileSystem, toolchain: str) -> None:
    """Raise `ValueError` if the guest of `fs` could redirect the host path `toolchain`.

    A redirected bind mount could expose a secret, or files that `fs` hides.
    """
    directory, components = Path("/"), toolchain.split("/")[::-1]
    while components:
        next_path = Path(os.path.normpath(directory / components.pop()))
        if next_path == directory:
            continue
        # The bind mount uses the path, which a guest could change after this check.
        if is_inside_host_mount(fs, directory, writable_only=True):
            raise ValueError(f"toolchain {toolchain} is inside a Host that the guest can write")
        if not next_path.is_symlink():
            directory = next_path
        elif is_inside_host_mount(fs, directory):  # A commit or a clone may have created it.
            raise ValueError(f"toolchain {toolchain} resolves through a symlink in a Host")
        else:
            components += reversed(next_path.readlink().parts)
