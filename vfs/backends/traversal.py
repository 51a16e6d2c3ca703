"""Traversals of a backend stack that follow the guest's writes through the wrapper backends."""

from collections.abc import Iterable, Iterator, Mapping

from vfs.backends.filtered.backend import Filtered
from vfs.backends.host.backend import Host
from vfs.backends.overlay.backend import Overlay
from vfs.backends.readonly import ReadOnly
from vfs.core.backend import Backend
from vfs.core.traversal import iter_backends


def iter_write_targets(backends: Iterable[Backend]) -> Iterator[Backend]:
    """Yield each of `backends` and every part that a write to it can reach.

    The traversal skips the lower of an `Overlay` and the inner backend of a `ReadOnly`.
    """
    return iter_backends(backends, _get_written_parts)


def _get_written_parts(backend: Backend) -> list[Backend]:
    """Return the parts that `backend` forwards writes to."""
    if isinstance(backend, Overlay):
        return [backend.upper]
    return [] if isinstance(backend, ReadOnly) else backend.parts()


def unwrap_filters(backend: Backend) -> tuple[list[Filtered], Backend]:
    """Return the outer `Filtered` wrappers of `backend`, outermost first, and what they wrap."""
    filters: list[Filtered] = []
    while isinstance(backend, Filtered):
        filters.append(backend)
        backend = backend.inner
    return filters, backend


def find_overlays(mounts: Mapping[str, Backend]) -> dict[str, Overlay]:
    """Return the `Overlay` that receives the guest's writes in each of `mounts`, by mount path.

    A mount is included if its backend is an `Overlay`, directly or inside `Filtered` wrappers.
    Pass `fs.mounts`, or `fs.mounts.reachable()` to include a mount above the root of a view.
    """
    overlays: dict[str, Overlay] = {}
    for mount_path, backend in mounts.items():
        _, inner = unwrap_filters(backend)
        if isinstance(inner, Overlay):
            overlays[mount_path] = inner
    return overlays


def get_lowest_layer(backend: Backend) -> Backend:
    """Return the backend below the overlays that `backend` consists of, or else `backend`."""
    inner = backend
    while isinstance(inner := unwrap_filters(inner)[1], Overlay | ReadOnly):
        if isinstance(inner, Overlay):
            backend = inner = inner.lower
        else:
            inner = inner.inner
    return backend


def find_host_directory(backend: Backend) -> str | None:
    """Return the directory of the `Host` that `backend` is, or shows filtered or read-only."""
    while isinstance(backend, Filtered | ReadOnly):
        backend = backend.inner
    return backend.directory if isinstance(backend, Host) else None
