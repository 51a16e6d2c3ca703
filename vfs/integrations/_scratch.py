"""Private directories for a framework's temporary files, which stay out of the user's diff."""

from collections.abc import Iterable
from typing import Final

import vfs
from vfs._util.paths import is_within

_MAX_SCRATCH_BYTES: Final = 512 * 2**20


class ScratchView:
    """The files of `fs`, plus a private `Memory` for each of `directories` that `fs` lacks.

    `fs` and its mount table are never modified. `cwd` is the agent's working directory.
    """

    def __init__(self, fs: vfs.FileSystem, directories: Iterable[str]) -> None:
        if not isinstance(fs, vfs.FileSystem):
            raise TypeError(f"fs must be a FileSystem, not {type(fs).__name__}")
        self.cwd = _find_working_directory(fs)
        self._fs = fs
        self._is_confined = fs.mounts.root != "/"
        self._mounts = fs.mounts.reachable()
        self._scratch_mounts: dict[str, vfs.Backend] = {
            path: vfs.Memory(max_bytes=_MAX_SCRATCH_BYTES)
            for path in directories
            if not _has_entry(fs, path)
        }
        if self._is_confined:  # Sharing the mounts would expose what lies outside the view.
            self._view = vfs.FileSystem(self._scratch_mounts)
        else:
            self._view = vfs.FileSystem(
                self._scratch_mounts | self._mounts,
                cwd=self.cwd,
                max_open=fs.max_open,
                max_read_bytes=fs.max_read_bytes,
                on_event=fs.on_event,
            )

    def get_filesystem(self, path: str = "") -> vfs.FileSystem:
        """Return the filesystem that serves `path`, or by default the one for commands."""
        if self._is_confined:
            is_scratch = any(is_within(path, directory) for directory in self._scratch_mounts)
            return self._view if is_scratch else self._fs
        if (mounts := self._fs.mounts.reachable()) != self._mounts:
            self._update_mounts(mounts)
        return self._view

    def _update_mounts(self, mounts: dict[str, vfs.Backend]) -> None:
        """Apply the user's changed mount table, `mounts`, to the view."""
        table, expected_mounts = self._view.mounts, self._scratch_mounts | mounts
        for path, backend in expected_mounts.items():
            if table.get(path) is not backend:
                table.mount(path, backend)
        for path in table.keys() - expected_mounts.keys():
            table.unmount(path)
        self._mounts = mounts


def _find_working_directory(fs: vfs.FileSystem) -> str:
    """Return `fs.cwd`. If that is a root without a mount, prefer `/workspace` or the only mount."""
    paths = list(fs.mounts)
    if fs.cwd != "/" or "/" in paths:
        return fs.cwd
    if "/workspace" in paths:
        return "/workspace"
    return paths[0] if len(paths) == 1 else "/"


def _has_entry(fs: vfs.FileSystem, path: str) -> bool:
    """Return whether a backend of `fs` has an accessible entry at the top-level `path`."""
    if is_within(fs.mounts.root, path):
        return fs.mounts.root != "/"
    try:
        mount_path, relative_path = fs.mounts.resolve(path)
    except vfs.NotFoundError, vfs.PathEscapesAuthorityError:
        return False
    return fs.mounts[mount_path].lstat(relative_path) is not None
