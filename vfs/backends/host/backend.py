"""The `Host` backend, in which each operation is a system call on one entry beneath the root."""

import os
from collections.abc import Callable
from errno import EEXIST, EINVAL, ENOENT, EPERM
from functools import partial
from stat import S_ISLNK
from typing import Final, final

from librt.threading import Lock
from mypy_extensions import i64

from vfs.backends.host.entry import (
    HostEntry,
    check_owner_unchanged,
    check_supported_type,
    has_mode_or_times,
    merge_times,
    set_attributes,
)
from vfs.backends.host.file import HostFile
from vfs.backends.host.hard_links import break_hard_link, has_multiple_links, namespace_lock
from vfs.backends.host.listing import list_directory
from vfs.backends.host.reopen import get_proc_path
from vfs.backends.host.root import (
    O_NONBLOCK_NOCTTY,
    O_PATH,
    HostRoot,
    OpenValidator,
    check_encodable,
)
from vfs.backends.host.stats import convert_stat
from vfs.backends.host.symlinks import SymlinkCodec
from vfs.backends.host.syscalls import rename_noreplace
from vfs.constants import O_APPEND, O_CREAT, O_EXCL, O_RDONLY, O_TRUNC, O_WRONLY
from vfs.core.backend import Backend
from vfs.core.containment import check_rename_containment, is_symlink_beneath_root
from vfs.core.context import fspath_str
from vfs.core.file import File, copy_and_sync, read_to_end
from vfs.core.permissions import (
    DAC_OVERRIDE,
    NO_OVERRIDE,
    O_ACCMODE,
    TEMPORARY_DIRECTORY_MODE,
    WRITE_AND_SEARCH_BITS,
    can_rename,
    check_open,
    check_permission,
    check_remove,
    check_rename,
    has_write_intent,
    make_file_too_large_error,
    make_not_symlink_error,
    validate_limit,
)
from vfs.core.stats import Stats
from vfs.core.types import Attributes, Link, Listing
from vfs.errors import (
    LinkFound,
    PathEscapesAuthorityError,
    UnsupportedError,
    make_os_error,
    raise_typed,
)

_MAX_ATTEMPTS: Final = 16


class Host(Backend):
    """A backend for the host directory `root`, with no access to anything outside it.

    The directory is opened at construction, so renaming or replacing `root` later does not redirect
    the backend. No file may grow beyond `max_file_bytes`. `confinement` selects the path resolution
    mechanism: "openat2", "walk", or "auto" for the first of these that is available.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        max_file_bytes: int | None = 68_719_476_736,
        confinement: str = "auto",
    ) -> None:
        path = fspath_str(root)
        if confinement not in ("auto", "openat2", "walk"):
            raise ValueError(
                f"confinement must be 'auto', 'openat2' or 'walk', not {confinement!r}"
            )
        if os.name != "posix":
            raise UnsupportedError(path, "Host needs a POSIX system")
        self._max_file_bytes = validate_limit(max_file_bytes, "max_file_bytes")
        self._override_bits: i64 = NO_OVERRIDE
        self._root = _open_root(path, confinement)
        self._symlink_codec = SymlinkCodec(path, self._root.root_stat)

    @property
    def confinement(self) -> str:
        """The path resolution mechanism in use: "openat2" or "walk"."""
        return "openat2" if self._root.uses_openat2 else "walk"

    @property
    def directory(self) -> str:
        """The real path that the root directory had when it was opened."""
        return self._symlink_codec.real_root or "/"

    def close(self) -> None:
        """Close the descriptor of the root directory. Open files remain usable."""
        self._root.close()

    def owner(self) -> Backend:
        return _PrivilegedHost(self)

    def list_locks(self) -> list[Lock]:
        return [namespace_lock.lock]

    def get_journal_name(self) -> str | None:
        return ".vfs-overlay"

    def lstat(self, path: str) -> Stats | None:
        host_stat = self._root.lstat(path)
        return None if host_stat is None else convert_stat(host_stat, self._root.device_id)

    def scandir(self, path: str) -> Listing:
        return list_directory(self._root, path, self._override_bits)

    def readlink(self, path: str) -> Link:
        if not path:
            raise make_not_symlink_error()
        with HostEntry(self._root, path) as entry:
            try:
                target = os.readlink(entry.name, dir_fd=entry.directory_fd)
            except OSError as error:
                raise make_not_symlink_error() if error.errno == EINVAL else error from None
        return self._symlink_codec.decode_target(target)

    def access(self, path: str, bits: int) -> bool:
        # Ask the kernel, which accounts for other users' files and read-only filesystems.
        if self._override_bits == DAC_OVERRIDE or not bits:
            return True
        if not path:
            with self._root.descriptor as root_fd:
                # Without search permission "." cannot be resolved, so only the mode bits decide.
                is_allowed = partial(os.access, ".", dir_fd=root_fd, effective_ids=True)
                return is_allowed(bits) or not is_allowed(os.F_OK)
        with HostEntry(self._root, path) as entry:
            return os.access(
                entry.name,
                bits,
                dir_fd=entry.directory_fd,
                effective_ids=True,
                follow_symlinks=False,
            )

    def read_file(self, path: str, limit: int) -> bytes:
        fd, host_stat = self._open_checked(path, O_RDONLY)
        file = self._make_file(fd, None)
        try:
            return read_to_end(file, 0, host_stat.st_size, limit)
        finally:
            file.close()

    def write_file(self, path: str, data: bytes, flags: i64, mode: int | None) -> None:
        if len(data) > self._max_file_bytes:
            raise make_file_too_large_error("max_file_bytes", self._max_file_bytes)
        super().write_file(path, data, flags, mode)

    def open(self, path: str, flags: i64, mode: int | None) -> File:
        if not flags & O_CREAT or not path:
            return self._open_existing(path, flags)
        # Another process may create or remove the file between the two attempts to open it.
        for _ in range(_MAX_ATTEMPTS):
            try:
                with HostEntry(self._root, path) as entry:
                    entry.check_creatable(self._override_bits)
                    return self._make_file(
                        entry.create_file(_convert_open_flags(flags), mode), None
                    )
            except FileExistsError:
                if flags & O_EXCL:
                    raise
            try:
                return self._open_existing(path, flags)
            except FileNotFoundError:
                pass
        raise make_os_error(EEXIST)

    def mkdir(self, path: str, mode: int | None) -> None:
        with namespace_lock.lock, HostEntry(self._root, path) as entry:
            entry.check_creatable(self._override_bits)
            os.mkdir(
                entry.name,
                0o777 if mode is None else TEMPORARY_DIRECTORY_MODE,
                dir_fd=entry.directory_fd,
            )
            try:
                if mode is not None and not self._try_set_attributes(path, Attributes(mode)):
                    raise make_os_error(EPERM)
            except OSError:
                os.rmdir(entry.name, dir_fd=entry.directory_fd)
                raise

    def symlink(self, path: str, link: Link) -> None:
        with namespace_lock.lock, HostEntry(self._root, path) as entry:
            entry.check_creatable(self._override_bits)
            if self._override_bits == NO_OVERRIDE and not is_symlink_beneath_root(path, link):
                raise make_os_error(EEXIST) if entry.get_mode() else PathEscapesAuthorityError()
            target = self._symlink_codec.encode_target(path, link)
            check_encodable(target)
            os.symlink(target, entry.name, dir_fd=entry.directory_fd)

    def unlink(self, path: str) -> None:
        with namespace_lock.lock:
            self._remove_entry(path, False)

    def rmdir(self, path: str) -> None:
        self._remove_entry(path, True)

    def rename(self, old: str, new: str) -> None:
        self._rename_entry(old, new, False)

    def rename_exclusive(self, old: str, new: str) -> None:
        self._rename_entry(old, new, True)

    def _rename_entry(self, old: str, new: str, exclusive: bool) -> None:
        """Rename `old` to `new`. If `exclusive` is true, raise EEXIST if `new` exists."""
        override_bits = self._override_bits
        with namespace_lock.lock, HostEntry(self._root, old) as old_entry:
            old_parent_mode = old_entry.get_directory_mode(override_bits)
            with HostEntry(self._root, new, old_entry) as new_entry:
                new_parent_mode = (
                    old_parent_mode
                    if new_entry.is_fd_borrowed
                    else new_entry.get_directory_mode(override_bits)
                )
                mode = old_entry.stat().st_mode
                if exclusive and new_entry.get_mode():
                    raise make_os_error(EEXIST)
                if old != new:
                    # When `can_rename` is true, the kernel's own checks are sufficient.
                    if not can_rename(old_parent_mode, new_parent_mode, mode, 0):
                        check_rename(
                            old,
                            new,
                            old_parent_mode,
                            new_parent_mode,
                            mode,
                            new_entry.get_mode(),
                            override_bits,
                        )
                    check_rename_containment(
                        self.owner(), old, new, "", self._symlink_codec.real_root
                    )
                if exclusive:
                    rename_noreplace(old_entry, new_entry)
                    return
                os.rename(
                    old_entry.name,
                    new_entry.name,
                    src_dir_fd=old_entry.directory_fd,
                    dst_dir_fd=new_entry.directory_fd,
                )

    def setattr(self, path: str, attributes: Attributes, follow: bool) -> None:
        if not follow or not has_mode_or_times(attributes):
            host_stat = self._root.lstat(path)
            if host_stat is None:
                raise make_os_error(ENOENT)
            is_symlink = S_ISLNK(host_stat.st_mode)
            if is_symlink and follow:
                raise LinkFound(path)
            check_owner_unchanged(attributes, host_stat)
            if not has_mode_or_times(attributes):
                return
            if is_symlink:
                self._set_symlink_times(path, attributes)
                return
        for _ in range(_MAX_ATTEMPTS):
            try:
                with namespace_lock.lock:
                    if self._try_set_attributes(path, attributes):
                        return
            except BlockingIOError:  # Wait for the lease without the lock.
                os.close(_PrivilegedHost(self)._open_checked(path, O_RDONLY)[0])
                continue
            self._break_hard_link(path, True)
        raise make_os_error(EPERM)

    def create_staging_entry(self, path: str, source: File | Link, mode: int) -> None:
        with HostEntry(self._root, path) as entry:
            entry.check_creatable(self._override_bits)
            if isinstance(source, Link):
                os.symlink(source.text, entry.name, dir_fd=entry.directory_fd)
                return
            fd = entry.create_tmpfile(0o600)
            if fd < 0:
                super().create_staging_entry(path, source, mode)
                return
            try:
                copy_and_sync(self._make_file(os.dup(fd), None), source, mode)
                entry.link_tmpfile(fd)
            finally:
                os.close(fd)

    def __repr__(self) -> str:
        return f"<Host, confined by {self.confinement}>"

    def _make_file(self, fd: int, reopen_unshared: Callable[[], int] | None) -> HostFile:
        """Return a `HostFile` that owns `fd`. See `HostFile` for `reopen_unshared`."""
        return HostFile(fd, self._root.device_id, self._max_file_bytes, reopen_unshared)

    def _open_checked(self, path: str, flags: i64) -> tuple[int, os.stat_result]:
        """Open the existing regular file `path` with `flags`, and return its fd and stat.

        This checks the permissions, but does not truncate the file or break a hard link.
        """
        return self._root.open_checked(
            path, _convert_open_flags(flags), _OpenFlagsValidator(flags, self._override_bits)
        )

    def _open_with_lock(self, path: str, flags: i64) -> tuple[int, os.stat_result]:
        """Do `_open_checked(path, flags)` under `namespace_lock`, but wait for a lease outside."""
        validator = _OpenFlagsValidator(flags, self._override_bits)
        try:
            with namespace_lock.lock:
                return self._root.open_checked_nowait(path, _convert_open_flags(flags), validator)
        except BlockingIOError:
            pass
        # While this is open, no conflicting lease is granted.
        fd = self._open_checked(path, flags)[0]
        try:
            with namespace_lock.lock:
                return self._open_checked(path, flags)
        finally:
            os.close(fd)

    def _open_unshared(self, path: str, flags: i64) -> int:
        """Open `path` with `flags` and return its fd, first breaking any hard link to it.

        Raise EPERM if the link count is still not 1 after `_MAX_ATTEMPTS` attempts.
        """
        for _ in range(_MAX_ATTEMPTS):
            fd, host_stat = self._open_with_lock(path, flags)
            if host_stat.st_nlink == 1:
                return fd
            os.close(fd)
            self._break_hard_link(path, not flags & O_TRUNC)
        raise make_os_error(EPERM)

    def _open_existing(self, path: str, flags: i64) -> File:
        """Open the existing file `path` with `flags`, breaking a hard link if they allow writes."""
        if not has_write_intent(flags):
            fd, host_stat = self._open_with_lock(path, flags)
            has_single_link = host_stat.st_nlink == 1
            return self._make_file(
                fd, None if has_single_link else partial(self._reopen_unshared, path, host_stat)
            )
        file = self._make_file(self._open_unshared(path, flags), None)
        try:
            if flags & O_TRUNC:
                file.truncate(0)
        except BaseException:
            file.close()
            raise
        return file

    def _reopen_unshared(self, path: str, opened_stat: os.stat_result) -> int:
        """Return a read-only fd for `path`, after breaking any hard link to it.

        Raise EPERM if `path` is no longer the file that `opened_stat` describes.
        """
        host_stat = self._root.lstat(path)
        if host_stat is None or not os.path.samestat(host_stat, opened_stat):
            raise make_os_error(EPERM)
        return self._open_unshared(path, O_RDONLY)

    def _break_hard_link(self, path: str, keep_content: bool) -> None:
        """Replace `path` with a private copy if it has multiple hard links.

        The copy is empty unless `keep_content` is true. Raise EFBIG if it would be larger than
        `max_file_bytes`.
        """
        fd, host_stat = _PrivilegedHost(self)._open_checked(path, O_RDONLY)
        try:
            size = host_stat.st_size if keep_content else 0
            if size > self._max_file_bytes:
                raise make_file_too_large_error("max_file_bytes", self._max_file_bytes)
            if has_multiple_links(host_stat):
                with HostEntry(self._root, path) as entry:
                    break_hard_link(entry, fd, size)
        finally:
            os.close(fd)

    def _remove_entry(self, path: str, is_directory: bool) -> None:
        """Remove `path` with `rmdir` if `is_directory`, or else with `unlink`."""
        with HostEntry(self._root, path) as entry:
            parent_mode = entry.get_directory_mode(self._override_bits)
            try:
                check_permission(parent_mode, WRITE_AND_SEARCH_BITS, self._override_bits)
                if is_directory:
                    os.rmdir(entry.name, dir_fd=entry.directory_fd)
                else:
                    os.unlink(entry.name, dir_fd=entry.directory_fd)
            except PermissionError:  # on Linux, other errors take precedence
                check_remove(parent_mode, entry.stat().st_mode, is_directory, self._override_bits)
                raise

    def _try_set_attributes(self, path: str, attributes: Attributes) -> bool:
        """Apply `attributes` to the file or directory `path`, and return True.

        Return False, and change nothing, if it has multiple hard links.
        """
        validator = _SetattrValidator(attributes)
        fd_or_path: int | str
        try:
            fd, host_stat = self._root.open_checked_nowait(
                path, os.O_RDONLY | O_NONBLOCK_NOCTTY, validator
            )
            fd_or_path = fd
        except PermissionError as error:
            if not O_PATH or error.errno == EPERM:
                raise
            # The mode denies reading, but `chmod` and `utime` do not need read permission.
            fd, host_stat = self._root.open_checked(path, O_PATH, validator)
            fd_or_path = get_proc_path(fd)
        try:
            if has_multiple_links(host_stat):
                return False
            set_attributes(fd_or_path, attributes, host_stat)
            return True
        finally:
            os.close(fd)

    def _set_symlink_times(self, path: str, attributes: Attributes) -> None:
        """Set the times of the symlink `path` from `attributes`. Raise EPERM if hard-linked."""
        with namespace_lock.lock, HostEntry(self._root, path) as entry:
            host_stat = entry.stat()
            if has_multiple_links(host_stat):
                raise make_os_error(EPERM)
            times = merge_times(attributes, host_stat)
            os.utime(entry.name, ns=times, dir_fd=entry.directory_fd, follow_symlinks=False)


@final
class _PrivilegedHost(Host):
    """A view of `host` that leaves permission checks to the kernel and allows any symlink."""

    def __init__(self, host: Host) -> None:
        self._max_file_bytes = host._max_file_bytes
        self._override_bits = DAC_OVERRIDE
        self._root = host._root
        self._symlink_codec = host._symlink_codec


@final
class _OpenFlagsValidator(OpenValidator):
    """A validator that accepts a regular file whose mode, with `override_bits`, permits `flags`."""

    def __init__(self, flags: i64, override_bits: i64) -> None:
        self._flags: Final = flags
        self._override_bits: Final = override_bits

    def validate(self, path: str, host_stat: os.stat_result) -> None:
        check_open(path, host_stat.st_mode, self._flags, self._override_bits)


@final
class _SetattrValidator(OpenValidator):
    """A validator that accepts a file or directory to which `attributes` may be applied.

    The entry must not be unlinked, and `attributes` must not change its owner.
    """

    def __init__(self, attributes: Attributes) -> None:
        self._attributes: Final = attributes

    def validate(self, path: str, host_stat: os.stat_result) -> None:
        if S_ISLNK(host_stat.st_mode):
            raise LinkFound(path)
        check_owner_unchanged(self._attributes, host_stat)
        check_supported_type(host_stat.st_mode)
        if host_stat.st_nlink == 0:
            raise make_os_error(ENOENT)


def _open_root(path: str, confinement: str) -> HostRoot:
    """Open the directory `path` as a `HostRoot` with `confinement`, raising typed errors."""
    try:
        return HostRoot(path, confinement)
    except OSError as error:
        raise_typed(error, path)


def _convert_open_flags(flags: i64) -> int:
    """Convert the `vfs.constants` open `flags` to flags for `os.open`.

    `O_TRUNC` is omitted, because truncation must wait until the file is known to be safe to modify.
    """
    access_mode = flags & O_ACCMODE
    if access_mode == O_RDONLY and not flags & O_TRUNC:
        return os.O_RDONLY | O_NONBLOCK_NOCTTY
    append_flag = os.O_APPEND if flags & O_APPEND else 0
    return (os.O_WRONLY if access_mode == O_WRONLY else os.O_RDWR) | append_flag | O_NONBLOCK_NOCTTY
