"""Combine an exported tree, a FUSE connection and a server thread into a mount."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Lock

from vfs import FileSystem, Host
from vfs._util.paths import decode_path
from vfs.adapters.fuse import device
from vfs.adapters.fuse.operations import FuseOperations
from vfs.adapters.fuse.server import FuseServer
from vfs.adapters.fuse.tree import ExportedTree
from vfs.backends.traversal import find_overlays, iter_write_targets
from vfs.changes.git.consistency import pin_repository, prepare_repository
from vfs.core.traversal import iter_backends

_MOUNT_OPTIONS = "fsname=vfs,subtype=vfs,nosuid,nodev,noatime"

# The value of `_USE_POSIX_SPAWN` when each active mount started. The first is the original value.
_saved_spawn_settings: list[bool] = []
_spawn_settings_lock = Lock()


@contextmanager
def mount(
    fs: FileSystem,
    directory: str | os.PathLike[str],
    *,
    on_sync: Callable[[], object] | None = None,
) -> Iterator[Path]:
    """Mount `fs` on the host's `directory` until the block exits, and yield its real path.

    Programs and Python see each other's changes immediately. Absolute symlink targets are
    re-rooted under `directory`. `on_sync` is called in the server's thread before a program's
    `fsync` of a file or a directory returns. If it raises, that call fails with its errno, or EIO.

    Raise `CapabilityUnavailableError` if FUSE is unavailable, and `ValueError` if `directory` is
    inside a `Host` of `fs`.
    """
    if on_sync is not None and not callable(on_sync):
        raise TypeError(f"on_sync must be callable, not {type(on_sync).__name__}")
    device.require_fuse()
    mount_point = Path(directory).resolve(strict=True)
    os.close(os.open(mount_point, os.O_DIRECTORY))
    if is_inside_host_mount(fs, mount_point):  # The server would deadlock on its own requests.
        raise ValueError(f"mount point {mount_point} is in a host directory that fs has mounted")
    tree = ExportedTree(fs, decode_path(bytes(mount_point)), {}, on_sync)
    with (
        _disable_posix_spawn(),
        _keep_repositories_consistent(fs),
        device.open_connection(str(mount_point), _MOUNT_OPTIONS) as connection,
    ):
        operations = FuseOperations(tree, (os.getuid(), os.getgid()), False, connection.device_fd)
        server, server_pid = FuseServer(connection.device_fd, operations), os.getpid()
        try:
            server.start()
            yield mount_point
        finally:
            if os.getpid() == server_pid:  # A forked child may also exit the block.
                server.stop()
                if server.is_unmounted:
                    with suppress(OSError):
                        connection.helper_socket.send(b"\n")


def is_inside_host_mount(fs: FileSystem, directory: Path, *, writable_only: bool = False) -> bool:
    """Return whether the host's `directory` is at or below the root of a `Host` in `fs`.

    If `writable_only` is true, consider only the `Host` backends that the guest's writes reach.
    """
    ancestor_ids = {
        (stats.st_dev, stats.st_ino) for stats in map(os.stat, (directory, *directory.parents))
    }
    backends = fs.mounts.reachable().values()
    parts = iter_write_targets(backends) if writable_only else iter_backends(backends)
    return any(isinstance(part, Host) and part.identity("") in ancestor_ids for part in parts)


def has_aliased_mounts(fs: FileSystem) -> bool:
    """Return whether two mounts of `fs` share a backend, or have `Host`s with the same root."""
    seen_ids: set[object] = set()
    for backend in fs.mounts.reachable().values():
        backend_ids = {
            part.identity("") if isinstance(part, Host) else id(part)
            for part in iter_backends([backend])
        }
        if backend_ids & seen_ids:
            return True
        seen_ids |= backend_ids
    return False


@contextmanager
def _keep_repositories_consistent(fs: FileSystem) -> Iterator[None]:
    """Prepare the Git repository in each overlay of `fs`, and pin it when the block exits."""
    overlays = {id(overlay): overlay for overlay in find_overlays(fs.mounts.reachable()).values()}
    server_pid = os.getpid()
    with ExitStack() as stack:
        for overlay in overlays.values():
            prepare_repository(overlay)
            stack.callback(pin_repository, overlay)
        try:
            yield
        finally:
            if os.getpid() != server_pid:  # A forked child must not write to a `Host` upper.
                stack.pop_all()


@contextmanager
def _disable_posix_spawn() -> Iterator[None]:
    """Prevent `subprocess` from using `posix_spawn` until the block exits.

    That call holds the GIL, and so blocks the server, until the child has started. Despite its
    underscore, `_USE_POSIX_SPAWN` is a documented setting.
    """
    with _spawn_settings_lock:
        _saved_spawn_settings.append(subprocess._USE_POSIX_SPAWN)
        vars(subprocess)["_USE_POSIX_SPAWN"] = False
    try:
        yield
    finally:
        with _spawn_settings_lock:
            vars(subprocess)["_USE_POSIX_SPAWN"] = _saved_spawn_settings.pop()
