"""Access to a directory that programs may be changing, confined as a `Host` is."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from errno import ELOOP, ENOENT, ENOTDIR
from stat import S_IMODE, S_IRWXU, S_ISCHR, S_ISDIR, S_ISLNK

from vfs._util.paths import basename, dirname, join
from vfs.backends.host.reopen import get_proc_path
from vfs.backends.host.root import HostRoot
from vfs.errors import LinkFound, make_os_error

# The entry may have become a symlink or a FIFO since its type was checked.
SAFE_OPEN_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
OPAQUE_ATTRIBUTE = "user.overlay.opaque"

type Signature = tuple[int, int, int, int, int]


def get_signature(stat: os.stat_result) -> Signature:
    """Return the inode number, mode, size, mtime and ctime in `stat`."""
    if S_ISCHR(stat.st_mode):  # whiteouts are hard links of one inode, whose ctime keeps changing
        return 0, stat.st_mode, 0, 0, 0
    return stat.st_ino, stat.st_mode, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def is_whiteout(stat: os.stat_result) -> bool:
    """Return whether `stat` describes a whiteout. A program can create no other device."""
    return S_ISCHR(stat.st_mode)


def is_vanished(error: OSError) -> bool:
    """Return whether `error` means that a component of the path was removed or replaced."""
    return isinstance(error, LinkFound) or error.errno in (ENOENT, ENOTDIR, ELOOP)


class ConfinedTree:
    """The host directory at `path`. No method follows a symlink or leaves the directory.

    Without privilege, the modes that a program set would deny access. Such a directory gets owner
    permission until `restore_modes`, and `get_mode` reports its original mode meanwhile.
    """

    def __init__(self, path: str) -> None:
        self._root = HostRoot(path, "auto")
        self._is_privileged = os.geteuid() == 0
        # A descriptor and the original mode, by device and inode number.
        self._grants: dict[tuple[int, int], tuple[int, int]] = {}

    def close(self) -> None:
        """Close the directory."""
        self.restore_modes()
        self._root.close()

    def lstat(self, path: str) -> os.stat_result | None:
        """Return the stat of `path`, or None if it is missing or below a non-directory."""
        try:
            try:
                return self._root.lstat(path)
            except PermissionError:
                self.grant_access(dirname(path))
                return self._root.lstat(path)
        except OSError as error:
            if is_vanished(error):
                return None
            raise

    def get_mode(self, stat: os.stat_result) -> int:
        """Return the permission bits in `stat`, without those that `grant_access` added."""
        grant = self._grants.get((stat.st_dev, stat.st_ino)) if self._grants else None
        return S_IMODE(stat.st_mode) if grant is None else grant[1]

    @contextmanager
    def open_directory(self, path: str, required_bits: int = 0o500) -> Iterator[int]:
        """Yield a descriptor for the directory `path`, with the owner's `required_bits` granted."""
        try:
            fd = self._root.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except PermissionError:
            self.grant_access(path)
            fd = self._root.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if not self._is_privileged and os.fstat(fd).st_mode & required_bits != required_bits:
                self._grant_entry(path, required_bits)
            yield fd
        finally:
            os.close(fd)

    @contextmanager
    def open_unchanged(self, path: str) -> Iterator[int]:
        """Yield a descriptor for the directory `path`, without granting any permission."""
        fd = self._root.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield fd
        finally:
            os.close(fd)

    def open_path(self, path: str) -> int:
        """Return an `O_PATH` descriptor for `path`, which may be a symlink."""
        return self._root.open(path, os.O_PATH | os.O_NOFOLLOW)

    @contextmanager
    def open_parent(self, path: str) -> Iterator[tuple[int, str]]:
        """Yield a descriptor for the writable parent of `path`, and the last component."""
        with self.open_directory(dirname(path), S_IRWXU) as fd:
            yield fd, basename(path)

    def open_file(self, directory_fd: int, path: str, flags: int) -> int:
        """Open `path`, whose parent is `directory_fd`, with `flags`. Return the descriptor."""
        name = path[path.rfind("/") + 1 :]
        try:
            return os.open(name, flags | SAFE_OPEN_FLAGS, dir_fd=directory_fd)
        except PermissionError:
            with self._open_inode(path) as (fd, stat):
                os.chmod(get_proc_path(fd), S_IMODE(stat.st_mode) | 0o600)
                try:
                    return os.open(name, flags | SAFE_OPEN_FLAGS, dir_fd=directory_fd)
                finally:
                    os.chmod(get_proc_path(fd), S_IMODE(stat.st_mode))

    def list_names(self, path: str) -> list[str]:
        """Return the names in the directory `path`."""
        with self.open_directory(path) as fd:
            return os.listdir(fd)

    def set_mode(self, path: str, mode: int) -> None:
        """Give `path` the permission bits `mode`. Raise ELOOP if it is a symlink."""
        with self._open_inode(path) as (fd, stat):
            if (stat.st_dev, stat.st_ino) in self._grants:
                self._grants[stat.st_dev, stat.st_ino] = (
                    self._grants[stat.st_dev, stat.st_ino][0],
                    mode,
                )
            else:
                os.chmod(get_proc_path(fd), mode)

    def remove_tree(
        self, path: str, unlink: Callable[[int, str, os.stat_result], None] | None = None
    ) -> None:
        """Remove the entry `path`, with everything below it.

        `unlink` removes each non-directory, given its parent's descriptor, its path and its stat.
        """
        stack = [(path, False)]
        while stack:
            path, is_emptied = stack.pop()
            stat = self.lstat(path)
            if stat is None:
                continue
            if S_ISDIR(stat.st_mode) and not is_emptied:
                stack.append((path, True))
                stack += [(join(path, name), False) for name in self.list_names(path)]
                continue
            with self.open_parent(path) as (directory_fd, name):
                if is_emptied or unlink is None:
                    (os.rmdir if is_emptied else os.unlink)(name, dir_fd=directory_fd)
                else:
                    unlink(directory_fd, path, stat)

    def grant_access(self, path: str) -> None:
        """Make the directory `path` and its ancestors readable and searchable."""
        directory = ""
        self._grant_entry(directory, 0o500)
        for name in path.split("/") if path else ():
            directory = join(directory, name)
            self._grant_entry(directory, 0o500)

    def restore_modes(self) -> None:
        """Take back the permission that was granted."""
        while self._grants:
            _, (fd, mode) = self._grants.popitem()
            with suppress(OSError):
                os.chmod(get_proc_path(fd), mode)
            os.close(fd)

    def _grant_entry(self, path: str, bits: int) -> None:
        """Add the permission `bits` to `path` until `restore_modes`."""
        with self._open_inode(path) as (fd, stat):
            if stat.st_mode & bits != bits:
                os.chmod(get_proc_path(fd), S_IMODE(stat.st_mode) | bits)
                if (stat.st_dev, stat.st_ino) not in self._grants:
                    self._grants[stat.st_dev, stat.st_ino] = os.dup(fd), S_IMODE(stat.st_mode)

    @contextmanager
    def _open_inode(self, path: str) -> Iterator[tuple[int, os.stat_result]]:
        """Yield an `O_PATH` descriptor for `path` and its stat. Raise ELOOP for a symlink."""
        fd = self.open_path(path)
        try:
            stat = os.fstat(fd)
            if S_ISLNK(stat.st_mode):
                raise make_os_error(ELOOP)
            yield fd, stat
        finally:
            os.close(fd)
