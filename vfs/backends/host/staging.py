"""The interface through which a commit creates entries in a `Host` and swaps them into place."""

import os
import sys
import time
from contextlib import suppress
from errno import ENODATA, EOPNOTSUPP
from stat import S_IFMT, S_IRWXG, S_IRWXO, S_ISGID, S_IXUSR
from typing import Final, final

from vfs.backends.host.backend import Host
from vfs.backends.host.entry import SAFE_PERMISSION_BITS, HostEntry
from vfs.backends.host.reopen import get_proc_path, has_procfs
from vfs.backends.host.root import O_DIRECTORY, O_NOFOLLOW, O_PATH
from vfs.backends.host.syscalls import exchange_entries, rename_noreplace, sync_filesystem
from vfs.core.file import File, copy_content
from vfs.errors import BusyError, LinkFound

_ACCESS_ACL: Final = "system.posix_acl_access"
_DEFAULT_ACL: Final = "system.posix_acl_default"
# These grant privileges to the old content or vouch for it, so new content must not get them.
_CONTENT_BOUND_ATTRIBUTES: Final = ("security.capability", "security.ima", "security.evm")
_LOCK_TIMEOUT_SECONDS: Final = 60
_LOCK_POLL_SECONDS: Final = 0.01

type ExtendedAttributes = dict[str, bytes]
"""The values of an entry's extended attributes by name. They include its ACLs."""


@final
class HostStaging:
    """Creates, swaps and syncs entries of `host`. Only the kernel checks permissions.

    Under root, a new entry gets the owner of its directory.
    """

    def __init__(self, host: Host) -> None:
        self._host: Final = host
        self._root: Final = host._root
        self._is_root_user: Final = os.geteuid() == 0

    def lock_directory(self) -> int:
        """Wait for other processes' commits to this directory, and return an fd to close after.

        Return -1 if the directory cannot be locked, and raise `BusyError` after a minute.
        """
        import fcntl  # Windows lacks it

        try:
            fd = self._root.open("", os.O_RDONLY | O_DIRECTORY)
        except PermissionError:
            return -1
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        try:
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    time.sleep(_LOCK_POLL_SECONDS)
                    continue
                except OSError:
                    pass  # NFS does not lock directories
                return fd
            raise BusyError("another process has held the target directory's lock for a minute")
        except BaseException:
            os.close(fd)
            raise

    def create_file(
        self,
        path: str,
        source: File,
        mode: int,
        follows_umask: bool,
        template: str | ExtendedAttributes,
        mtime_ns: int,
        should_sync: bool,
    ) -> os.stat_result:
        """Create `path` with the content of `source` and `mtime_ns`, and return its stat.

        It gets `mode` or, if it `follows_umask`, only the executable bit of `mode`. It gets the
        owner and extended attributes of the file at the path `template`, if there is one.
        `template` may instead be the extended attributes themselves.
        `should_sync` makes it durable. On Linux it has no name until it is complete.
        """
        creation_mode = (0o777 if mode & S_IXUSR else 0o666) if follows_umask else 0o600
        with HostEntry(self._root, path) as entry:
            fd = entry.create_tmpfile(creation_mode)
            is_unnamed = fd >= 0
            if not is_unnamed:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                fd = os.open(entry.name, flags, creation_mode, dir_fd=entry.directory_fd)
            file = self._host._make_file(fd, None)
            try:
                copy_content(source, file, source.stat().size)
                if is_unnamed:  # before the chown, which may take away the right to link it
                    entry.link_tmpfile(fd)
                mode = self._copy_metadata(template, entry, fd, mode)
                if not follows_umask:
                    os.fchmod(fd, mode & SAFE_PERMISSION_BITS)
                os.utime(fd, ns=(mtime_ns, mtime_ns))
                if should_sync:
                    os.fsync(fd)
                return os.fstat(fd)
            finally:
                file.close()

    def create_directory(
        self, path: str, mode: int, follows_umask: bool, template: str | ExtendedAttributes
    ) -> os.stat_result:
        """Create the directory `path` and return its stat.

        `mode`, `follows_umask` and `template` are as for `create_file`.
        """
        with HostEntry(self._root, path) as entry:
            os.mkdir(entry.name, 0o777 if follows_umask else 0o700, dir_fd=entry.directory_fd)
            fd = self._root.open(path, os.O_RDONLY | O_DIRECTORY)
            try:
                mode = self._copy_metadata(template, entry, fd, mode)
                if not follows_umask:
                    os.fchmod(fd, mode & SAFE_PERMISSION_BITS | os.fstat(fd).st_mode & S_ISGID)
                return os.fstat(fd)
            finally:
                os.close(fd)

    def create_symlink(self, path: str, target: str) -> os.stat_result:
        """Create a symlink to `target` at `path`, and return its stat."""
        with HostEntry(self._root, path) as entry:
            os.symlink(target, entry.name, dir_fd=entry.directory_fd)
            self._inherit_owner(entry)
            return entry.stat()

    def set_owner(self, path: str, uid: int, gid: int) -> None:
        """Give the new entry `path` this `uid` and `gid`, if the process may."""
        with HostEntry(self._root, path) as entry:
            _try_chown(entry, uid, gid)

    def read_extended_attributes(self, path: str) -> ExtendedAttributes | None:
        """Return the readable extended attributes of `path`, or None if they are unavailable."""
        if sys.platform != "linux" or not has_procfs():
            return None
        try:
            fd = self._root.open(path, O_PATH | O_NOFOLLOW)
        except FileNotFoundError, PermissionError:
            return None
        try:
            return _read_extended_attributes(get_proc_path(fd))
        finally:
            os.close(fd)

    def move_entry(self, old: str, new: str) -> None:
        """Rename `old` to `new`. Raise EEXIST if `new` exists."""
        with HostEntry(self._root, old) as source, HostEntry(self._root, new, source) as target:
            rename_noreplace(source, target)

    def exchange_entries(self, staged_path: str, path: str, spare_path: str) -> None:
        """Swap `staged_path` and `path`. `spare_path` is an unused name beside them."""
        with (
            HostEntry(self._root, staged_path) as staged,
            HostEntry(self._root, path, staged) as target,
            HostEntry(self._root, spare_path, staged) as spare,
        ):
            exchange_entries(staged, target, spare)

    def sync_directories(self, paths: set[str], whole_filesystem: bool) -> None:
        """Make the directories at `paths` durable, or each `whole_filesystem` that holds one."""
        synced_devices: set[int] = set()
        for path in paths:
            try:
                fd = self._root.open(path, os.O_RDONLY | O_DIRECTORY)
            except FileNotFoundError, NotADirectoryError, LinkFound, PermissionError:
                continue  # the commit removed or replaced it, or its new mode forbids reading
            try:
                if not whole_filesystem:
                    os.fsync(fd)
                elif (device_id := os.fstat(fd).st_dev) not in synced_devices:
                    synced_devices.add(device_id)
                    sync_filesystem(fd)
            finally:
                os.close(fd)

    def _inherit_owner(self, entry: HostEntry) -> None:
        """Under root, give the new `entry` the owner and group of its directory."""
        if self._is_root_user:
            parent = os.fstat(entry.directory_fd)
            if parent.st_uid or parent.st_gid:
                _try_chown(entry, parent.st_uid, parent.st_gid)

    def _copy_metadata(
        self, template: str | ExtendedAttributes, entry: HostEntry, fd: int, mode: int
    ) -> int:
        """Give the new `entry`, open as `fd`, the owner and extended attributes of `template`.

        Unless that is the path of an entry of the same type, call `_inherit_owner`. Return `mode`,
        without extra rights for the group if the template's group could not be kept.
        """
        if not isinstance(template, str):
            _write_extended_attributes(fd, template)
            self._inherit_owner(entry)
            return mode
        source = None
        with suppress(LinkFound, NotADirectoryError):
            source = self._root.lstat(template) if template else None
        staged = None if source is None else os.fstat(fd)
        if source is None or staged is None or S_IFMT(source.st_mode) != S_IFMT(staged.st_mode):
            self._inherit_owner(entry)
            return mode
        _write_extended_attributes(fd, self.read_extended_attributes(template))
        if source.st_gid != staged.st_gid:
            try:
                os.fchown(fd, -1, source.st_gid)
            except OSError:
                mode &= ~S_IRWXG | (mode & S_IRWXO) << 3
        if source.st_uid != staged.st_uid:
            with suppress(OSError):  # only root can give a file away
                os.fchown(fd, source.st_uid, -1)
        return mode


def _try_chown(entry: HostEntry, uid: int, gid: int) -> None:
    """Give `entry` this `uid` and `gid`, unless the process or the filesystem may not."""
    with suppress(OSError):
        os.chown(entry.name, uid, gid, dir_fd=entry.directory_fd, follow_symlinks=False)


def _read_extended_attributes(path: str | int) -> ExtendedAttributes | None:
    """Return the extended attributes of the host path or fd `path`, or None if unsupported."""
    if sys.platform != "linux":
        return None
    try:
        names = os.listxattr(path)
    except OSError as error:
        if error.errno != EOPNOTSUPP:
            raise
        return None
    attributes: ExtendedAttributes = {}
    for name in names:
        if name not in _CONTENT_BOUND_ATTRIBUTES:
            try:
                attributes[name] = os.getxattr(path, name)
            except OSError as error:
                _raise_unless_denied(name, error)
    return attributes


def _write_extended_attributes(fd: int, attributes: ExtendedAttributes | None) -> None:
    """Give the new entry `fd` these `attributes`, unless None, and no other ACL."""
    if sys.platform != "linux" or attributes is None:
        return
    for name in _read_extended_attributes(fd) or {}:
        if name in (_ACCESS_ACL, _DEFAULT_ACL) and name not in attributes:
            os.removexattr(fd, name)  # inherited from the directory's default ACL
    # The ACL comes last, since it sets the mode, and the others need write permission.
    for name in sorted(attributes, key=_ACCESS_ACL.__eq__):
        try:
            os.setxattr(fd, name, attributes[name])
        except OSError as error:
            _raise_unless_denied(name, error)


def _raise_unless_denied(name: str, error: OSError) -> None:
    """Raise `error` unless it only denies access to the attribute `name`, which is not the ACL."""
    if name == _ACCESS_ACL or not (isinstance(error, PermissionError) or error.errno == ENODATA):
        raise error
