"""Resolving a path as a host program would, to find out what the user's symlinks point to."""

from typing import Final, final

from vfs._util.paths import dirname, is_within, join
from vfs.backends.host.backend import Host
from vfs.backends.traversal import find_host_directory
from vfs.core.backend import Backend
from vfs.core.types import ANCHOR_DIRECTORY, ANCHOR_MOUNT, Link

_MAX_SYMLINKS: Final = 40


@final
class SymlinkResolver:
    """Resolves paths in `tree`, in which the directory `root` is the root of `backend`.

    For a host directory `tree` is the whole host, since a symlink may leave the directory and
    return to it. Never pass a path that the guest has chosen, unless it exists in `backend`.
    """

    def __init__(self, backend: Backend) -> None:
        host_directory = find_host_directory(backend)
        self._host: Final = None if host_directory is None else Host("/")
        self.tree: Final = backend if self._host is None else self._host.owner()
        self.root: Final = (host_directory or "").lstrip("/")

    def close(self) -> None:
        """Close the descriptor of the host's root directory."""
        if self._host is not None:
            self._host.close()

    def resolve_path(self, path: str, visited_paths: set[str]) -> str | None:
        """Return the real path of `path`, which need not exist, or None if it has none.

        Add each entry that the resolution passes through to `visited_paths`.
        """
        real_path, symlink_count = "", 0
        names = path.split("/")[::-1]
        while names:
            name = names.pop()
            if name == "..":
                real_path = dirname(real_path)
            elif name not in ("", "."):
                real_path = join(real_path, name)
                visited_paths.add(real_path)
                symlink = self._read_symlink(real_path)
                if symlink is None:
                    continue
                symlink_count += 1
                is_relative = symlink.anchor == ANCHOR_DIRECTORY
                if symlink_count > _MAX_SYMLINKS or not (
                    is_relative or symlink.anchor == ANCHOR_MOUNT
                ):
                    return None
                real_path = dirname(real_path) if is_relative else ""
                names += symlink.text.split("/")[::-1]
        return real_path

    def to_backend_path(self, path: str) -> str | None:
        """Return `path` of `tree` relative to the backend, or None if it is outside."""
        return path[len(self.root) :].lstrip("/") if is_within(path, self.root) else None

    def _read_symlink(self, path: str) -> Link | None:
        """Return the symlink at `path`, or None if there is none."""
        try:
            return None if self.tree.is_plain() else self.tree.readlink(path)
        except OSError:
            return None
