"""Define the system directories, scratch directories and environment of a sandboxed program.

Bubblewrap's mount points are synthetic entries that the driver provides, so no entry that a guest
creates, earlier or concurrently, can redirect a bind mount.
"""

import os
from collections.abc import Iterable, Mapping
from posixpath import dirname

from vfs import FileSystem
from vfs.errors import FilesystemError
from vfs.sandbox.etc import HOSTNAME as HOSTNAME
from vfs.sandbox.etc_snapshot import get_etc_snapshot
from vfs.sandbox.host_paths import link_host_paths
from vfs.sandbox.network_settings import read_network_settings
from vfs.sandbox.toolchains import Toolchains

PATH = "/usr/local/bin:/usr/bin:/bin"
SCRATCH_BYTES = 512 * 2**20
USER_ID = 1000
HOME = "/dev/shm"

_SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_RESERVED_DIRECTORIES = ("/etc", "/dev", "/proc")
# Bytecode files would appear in every diff, and a commit would write unreviewed code to the host.
_DEFAULT_ENVIRONMENT = {"HOME": HOME, "LANG": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": "1"}
_TMPFS_OPTIONS = ("--perms", "1777", "--size", str(SCRATCH_BYTES), "--tmpfs")


class SandboxLayout:
    """The directory layout for a session on `fs`, with the host directories `toolchains`.

    If `network` is true, programs get the host's resolver, certificate and proxy settings. `ids`
    are their uid and gid. `system_options` and then `mount_options` are for bubblewrap. The former
    bind the host's `system_directories`, and depend on no mount of `fs` except `/`.
    `synthetic_entries` is for the driver, and maps each path to a symlink target, or to None for a
    directory.
    """

    def __init__(
        self,
        fs: FileSystem,
        network: bool,
        toolchains: Iterable[str | os.PathLike[str]],
        ids: tuple[int, int] = (USER_ID, USER_ID),
    ) -> None:
        self.ids = ids
        mount_prefixes = tuple(f"{path}/" for path in fs.mounts)
        self._has_nested_mounts = any(path.startswith(mount_prefixes) for path in fs.mounts)
        guest_paths = (*fs.mounts, fs.cwd)
        for path in guest_paths:
            if _get_top_level_directory(path) in _SYSTEM_DIRECTORIES + _RESERVED_DIRECTORIES:
                raise ValueError(f"{path} is in a system directory, which hides it from programs")
        self.synthetic_entries: dict[str, str | None] = dict.fromkeys(_RESERVED_DIRECTORIES)
        self.system_options = ["--proc", "/proc", "--dev", "/dev"]
        self.system_directories: list[str] = []
        self.mount_options = [*_TMPFS_OPTIONS, HOME]
        self._network_variables, certificates = read_network_settings() if network else ({}, {})
        etc_directory = get_etc_snapshot(fs, ids, HOME, network, certificates)
        self.system_options += "--ro-bind", etc_directory, "/etc"
        for path, symlink_target in find_system_directories().items():
            self.synthetic_entries[path] = symlink_target
            if symlink_target is None:
                self.system_directories.append(path)
                self.system_options += "--ro-bind", path, path
        self._temporary_directory = "/tmp"
        self._scratch_prefixes: tuple[str, ...] = (f"{HOME}/",)
        if not (fs.cwd.startswith("/tmp/") or _is_directory(fs, "/tmp")):
            self.synthetic_entries["/tmp"] = None
            self._scratch_prefixes += ("/tmp/",)
            self.mount_options += *_TMPFS_OPTIONS, "/tmp"
        elif not _can_write_tmp(fs):
            self._temporary_directory = HOME
        required_paths = (*guest_paths, *_RESERVED_DIRECTORIES, "/tmp")
        self.toolchains = Toolchains(fs, toolchains, required_paths, _SYSTEM_DIRECTORIES)
        symlinks, covered_directories = link_host_paths(fs, self.toolchains)
        symlinks |= self.toolchains.symlinks
        for path in covered_directories:
            self.mount_options += "--size", "4096", "--tmpfs", path
            self._scratch_prefixes += (f"{path}/",)
        for path in self.toolchains.bind_sources:
            if _get_top_level_directory(path) in _RESERVED_DIRECTORIES:
                raise ValueError(f"toolchain {path} is in a directory reserved by the sandbox")
            self._add_synthetic_entry(fs, path, None)
        for path, target in symlinks.items():
            self._add_symlink(fs, path, target)

    def _add_symlink(self, fs: FileSystem, path: str, target: str) -> None:
        """Show a symlink to `target` at `path` of `fs`, unless it would redirect a mount."""
        if any(f"{each}/".startswith(f"{path}/") for each in self.synthetic_entries):
            return
        if path.startswith(self._scratch_prefixes):
            self.mount_options += "--symlink", target, path
        elif _get_top_level_directory(path) not in _RESERVED_DIRECTORIES:
            self._add_synthetic_entry(fs, path, target)

    def _add_synthetic_entry(self, fs: FileSystem, path: str, target: str | None) -> None:
        """Add a symlink to `target`, or a directory, at `path`, and the ancestors `fs` lacks."""
        self.synthetic_entries[path] = target
        while (path := dirname(path)) != "/":
            if not _is_directory(fs, path):
                self.synthetic_entries[path] = None

    def build_environment(self, overrides: Mapping[str, str]) -> dict[str, str]:
        """Return the default environment with `overrides`, and the toolchains first in `PATH`.

        Raise `TypeError` or `ValueError` if `overrides` has an invalid name or value.
        """
        for name, value in overrides.items():
            if not isinstance(name, str) or not isinstance(value, str):
                types = f"{type(name).__name__} to {type(value).__name__}"
                raise TypeError(f"env must map str to str, but {name!r} maps {types}")
            if not name or "=" in name or "\0" in name + value:
                raise ValueError(f"illegal environment variable in env: {name!r}")
        search_path = ":".join([*self.toolchains.bin_directories, overrides.get("PATH", PATH)])
        defaults = {**_DEFAULT_ENVIRONMENT, "TMPDIR": self._temporary_directory}
        defaults |= self._network_variables
        if self._has_nested_mounts:  # Otherwise Git would stop its search at a mount point.
            defaults["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
        if self.ids[0] == 0:  # Otherwise tar would call chown, which fails without capabilities.
            defaults["TAR_OPTIONS"] = "--no-same-owner"
        bin_directories = *self.toolchains.bin_directories, "/usr/local/bin"
        if any(os.path.exists(f"{directory}/git") for directory in bin_directories):
            defaults["GIT_CONFIG_SYSTEM"] = "/etc/gitconfig"  # That Git looks under its prefix.
        return {**defaults, **overrides, "PATH": search_path}


def find_system_directories() -> dict[str, str | None]:
    """Map each system directory on the host to its symlink target, or to None if it has none."""
    return {
        path: os.readlink(path) if os.path.islink(path) else None
        for path in _SYSTEM_DIRECTORIES
        if os.path.isdir(path)
    }


def _get_top_level_directory(path: str) -> str:
    """Return the absolute `path` truncated after its first component."""
    return "/" + path.split("/")[1]


def _is_directory(fs: FileSystem, path: str) -> bool:
    """Return whether `path` is a directory in `fs`, without following a final symlink."""
    try:
        return fs.lstat(path).is_dir()
    except FilesystemError:
        return False


def _can_write_tmp(fs: FileSystem) -> bool:
    """Return whether the guest can create entries in the `/tmp` of `fs`."""
    try:
        return fs.access("/tmp", os.W_OK | os.X_OK)
    except FilesystemError:
        return False
