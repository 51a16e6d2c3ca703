"""Write a sandbox's `/etc` to a host directory that the sessions of this process share.

A copy can omit single files, and needs one bind mount where the originals would need dozens.
"""

import atexit
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Final

from vfs import FileSystem
from vfs.adapters.fuse.mounting import is_inside_host_mount
from vfs.errors import CapabilityUnavailableError
from vfs.sandbox import etc
from vfs.sandbox.network_settings import iter_certificate_entries
from vfs.sandbox.supervisor import directories

# `TMPDIR` is not a candidate, because the uid that programs run as may be unable to reach it.
_PARENT_CANDIDATES: Final = ("/dev/shm", "/tmp", "/var/tmp")

# The directory of each snapshot, by everything that determines its content.
_snapshots: Final[dict[object, str]] = {}


def get_etc_snapshot(
    fs: FileSystem, ids: tuple[int, int], home: str, network: bool, certificates: Mapping[str, str]
) -> str:
    """Return a host directory with the content of `/etc`, which the guest of `fs` cannot write.

    `ids`, `home` and `network` are as for `iter_generated_entries`, and `certificates` is as for
    `iter_certificate_entries`. A new snapshot is written if one of its top-level sources changed.
    """
    parent = _select_parent(fs)
    paths = etc.list_host_paths(network)
    sources = [f"{etc.HOST_DIRECTORY}/{path}" for path in (*paths, "hosts")]
    versions = tuple(map(_get_version, [*sources, *certificates.values()]))
    key = os.getpid(), parent, ids, home, network, tuple(certificates.items()), versions
    directory = _snapshots.get(key)
    if directory is None or not os.path.isdir(directory):
        entries = chain(
            *map(etc.iter_host_entries, paths),
            etc.iter_generated_entries(ids, home, network),
            iter_certificate_entries(certificates),
        )
        directories.reclaim_directories(parent)
        directory = _snapshots[key] = _write_snapshot(parent, entries)
    return directory


def _select_parent(fs: FileSystem) -> str:
    """Return a directory for snapshots that this process can write and the guest of `fs` cannot."""
    for candidate in _PARENT_CANDIDATES:
        if os.access(candidate, os.W_OK) and not is_inside_host_mount(
            fs, Path(candidate).resolve(), writable_only=True
        ):
            return candidate
    candidates = ", ".join(_PARENT_CANDIDATES)
    raise CapabilityUnavailableError(f"one of {candidates} must be writable and outside every Host")


def _get_version(path: str) -> tuple[int, int] | None:
    """Return a value that changes with the host's `path`, or None if it does not exist."""
    try:
        stats = os.stat(path)
    except OSError:
        return None
    return stats.st_ino, stats.st_ctime_ns


def _write_snapshot(parent: str, entries: Iterable[etc.EtcEntry]) -> str:
    """Write `entries` to a new directory in `parent`, and return it. It is removed at exit."""
    directory, _ = directories.create_directory(parent)  # The lock is held until the process exits.
    atexit.register(_remove_own_snapshot, directory, os.getpid())
    created_paths = {""}

    def create_directory(path: str) -> None:
        """Create the relative `path` and its ancestors, with a mode that ignores the umask."""
        if path not in created_paths:
            create_directory(os.path.dirname(path))
            os.mkdir(f"{directory}/{path}")  # It fails on a symlink, which is thus never followed.
            os.chmod(f"{directory}/{path}", 0o755)
            created_paths.add(path)

    for path, content in entries:
        with suppress(FileExistsError):  # The sources overlap.
            create_directory(os.path.dirname(path))
            if isinstance(content, str):
                os.symlink(content, f"{directory}/{path}")
                continue
            with open(f"{directory}/{path}", "xb") as file:
                os.fchmod(file.fileno(), 0o755 if content.startswith(b"#!") else 0o644)
                file.write(content)
    os.chmod(directory, 0o755)
    return directory


def _remove_own_snapshot(directory: str, pid: int) -> None:
    """Remove `directory`, unless this process is a fork of its creator `pid`."""
    if os.getpid() == pid:
        directories.remove_directory(directory)
