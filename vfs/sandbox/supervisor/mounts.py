"""The mount calls of the overlayfs driver.

Each overlay has a tmpfs of its own. In it, `lower`, `mask`, `upper` and `work` are the layers, and
`merged` is the overlay. Beside it, with the suffix `-view`, is a bind mount of `merged` for
programs, with read-only mounts over its locked paths.
"""

import ctypes
import os
import signal
import struct
from errno import ESTALE
from functools import cache

from vfs.sandbox import syscalls

type Reply = tuple[None, list[int]]

RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, RESOLVE_BENEATH, RESOLVE_IN_ROOT = 2, 4, 8, 16

_SYS_OPEN_TREE, _SYS_MOVE_MOUNT, _SYS_OPENAT2, _SYS_MOUNT_SETATTR = 428, 429, 437, 442
_MS_NOSUID_NODEV, _MS_REMOUNT, _MS_BIND, _MS_PRIVATE = 0x6, 0x20, 0x1000, 0x40000
_MNT_DETACH = 2
_AT_EMPTY_PATH, _AT_SYMLINK_NOFOLLOW, _OPEN_TREE_CLONE = 0x1000, 0x100, 1
_MOVE_MOUNT_EMPTY_PATHS = 0x44
_MOUNT_ATTR_RDONLY, _MOUNT_ATTR_IDMAP = 0x1, 0x100000
_CHILD_STACK_BYTES = 16384
_MAX_ID = 2**32 - 1
# Every feature that ties an upper entry to a lower inode is off, since the lower may change.
_OVERLAY_OPTIONS = "userxattr,xino=off,index=off,metacopy=off"

# The read-only mounts, by the overlay's directory and the locked path.
_lock_fds: dict[tuple[str, str], int] = {}


def create_overlay(
    fds: list[int],
    directory: str,
    lower: tuple[str, int, int] | None,
    owner_ids: tuple[int, int] | None,
) -> Reply:
    """Mount an overlay in `directory`. Return descriptors for `mask`, `upper` and `merged`.

    `lower` is the path, device and inode number of the lower layer, or None for an empty one. Under
    root, `owner_ids` are the uid and gid that the layers' owner appears as.
    """
    os.makedirs(directory, exist_ok=True)  # A new tmpfs covers an attempt that failed.
    try:  # Large folios make writing and reading a file about a tenth faster.
        syscalls.mount("tmpfs", directory, "tmpfs", _MS_NOSUID_NODEV, "mode=755,huge=within_size")
    except OSError:  # The kernel has no transparent huge pages.
        syscalls.mount("tmpfs", directory, "tmpfs", _MS_NOSUID_NODEV, "mode=755")
    syscalls.mount("", directory, "", _MS_PRIVATE, "")  # Only the view propagates to the sandbox.
    for name in "lower", "mask", "upper", "work", "merged":
        os.mkdir(f"{directory}/{name}", 0o700)
    # Overlayfs only logs a warning if its upper lacks these attributes, as tmpfs did before 6.6.
    os.setxattr(f"{directory}/work", "user.probe", b"")
    if owner_ids is not None:
        os.chown(f"{directory}/upper", *owner_ids)
    if lower is not None:
        _bind_lower(lower, f"{directory}/lower", owner_ids)
    options = (
        f"lowerdir={directory}/mask:{directory}/lower,upperdir={directory}/upper,"
        f"workdir={directory}/work,{_OVERLAY_OPTIONS}"
    )
    syscalls.mount("vfs", f"{directory}/merged", "overlay", _MS_NOSUID_NODEV, options)
    syscalls.mount(f"{directory}/merged", f"{directory}-view", "", _MS_BIND, "")
    return None, [os.open(f"{directory}/{name}", os.O_PATH) for name in ("mask", "upper", "merged")]


def drop_caches(fds: list[int], directory: str) -> Reply:
    """Make the overlay in `directory` look up again every entry that is not in use."""
    syscalls.mount("", f"{directory}/merged", "", _MS_REMOUNT | _MS_NOSUID_NODEV, "")
    return None, []


def resize_upper(fds: list[int], directory: str, block_count: int, inode_count: int) -> Reply:
    """Limit the tmpfs at `directory` to `block_count` pages and `inode_count` inodes."""
    options = f"nr_blocks={block_count},nr_inodes={inode_count}"
    syscalls.mount("", directory, "", _MS_REMOUNT | _MS_NOSUID_NODEV, options)
    return None, []


def lock_paths(fds: list[int], directory: str, paths: list[str]) -> Reply:
    """Make `paths` read-only for the programs on the overlay in `directory`, if they exist."""
    view_fd = os.open(f"{directory}-view", os.O_PATH)
    try:
        for path in paths:
            try:
                fd = open_beneath(view_fd, path or ".", os.O_PATH | os.O_NOFOLLOW)
            except OSError:
                continue
            try:
                _lock_fds[directory, path] = _attach_copy(fd, fd, _MOUNT_ATTR_RDONLY, 0)
            finally:
                os.close(fd)
    finally:
        os.close(view_fd)
    return None, []


def unlock_paths(fds: list[int], directory: str, paths: list[str]) -> Reply:
    """Undo `lock_paths` for `directory` and `paths`."""
    for path in paths:
        if (fd := _lock_fds.pop((directory, path), None)) is not None:
            # This fails if the entry was removed, which has unmounted it.
            syscalls.load_libc().umount2(f"/proc/self/fd/{fd}".encode(), _MNT_DETACH)
            os.close(fd)
    return None, []


def open_beneath(
    root_fd: int, path: str, flags: int, resolve: int = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS
) -> int:
    """Open `path` in `root_fd` with `flags` and the `resolve` flags of `openat2`."""
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, resolve)
    return syscalls.invoke_syscall(_SYS_OPENAT2, root_fd, os.fsencode(path), how, len(how))


def _bind_lower(
    lower: tuple[str, int, int], mount_point: str, owner_ids: tuple[int, int] | None
) -> None:
    """Bind `lower` read-only at `mount_point`, with its owner mapped to `owner_ids` if given."""
    source_fd = os.open(lower[0], os.O_PATH | os.O_DIRECTORY)
    target_fd = os.open(mount_point, os.O_PATH)
    try:
        stat = os.fstat(source_fd)
        if (stat.st_dev, stat.st_ino) != lower[1:]:
            raise OSError(ESTALE, "the lower directory was moved")
        attributes, namespace_fd = _MOUNT_ATTR_RDONLY, 0
        if owner_ids not in (None, (stat.st_uid, stat.st_gid)):
            attributes |= _MOUNT_ATTR_IDMAP
            namespace_fd = open_id_mapping((stat.st_uid, stat.st_gid), owner_ids)
        os.close(_attach_copy(source_fd, target_fd, attributes, namespace_fd))
    finally:
        os.close(source_fd)
        os.close(target_fd)


def _attach_copy(source_fd: int, target_fd: int, attributes: int, namespace_fd: int) -> int:
    """Bind `source_fd` at `target_fd` with the mount `attributes`. Return the mount's descriptor.

    `namespace_fd` is the user namespace of an idmapped mount.
    """
    flags = _OPEN_TREE_CLONE | _AT_EMPTY_PATH | _AT_SYMLINK_NOFOLLOW | os.O_CLOEXEC
    fd = syscalls.invoke_syscall(_SYS_OPEN_TREE, source_fd, b"", flags)
    try:
        request = struct.pack("QQQQ", attributes, 0, 0, namespace_fd)
        syscalls.invoke_syscall(_SYS_MOUNT_SETATTR, fd, b"", _AT_EMPTY_PATH, request, len(request))
        syscalls.invoke_syscall(_SYS_MOVE_MOUNT, fd, b"", target_fd, b"", _MOVE_MOUNT_EMPTY_PATHS)
    except OSError:
        os.close(fd)
        raise
    return fd


@cache
def open_id_mapping(disk_ids: tuple[int, int], owner_ids: tuple[int, int]) -> int:
    """Return a user namespace that swaps the uid and gid `disk_ids` with `owner_ids`."""
    # The child only calls `pause`, so it can share this memory, which is faster than `fork`.
    libc, stack = syscalls.load_libc(), ctypes.create_string_buffer(_CHILD_STACK_BYTES)
    flags = os.CLONE_NEWUSER | os.CLONE_VM | signal.SIGCHLD
    pid = libc.clone(libc.pause, ctypes.byref(stack, len(stack) // 2), flags, None)
    syscalls.check_result(pid)
    try:
        for name, disk_id, owner_id in zip(
            ("uid_map", "gid_map"), disk_ids, owner_ids, strict=True
        ):
            fd = os.open(f"/proc/{pid}/{name}", os.O_WRONLY)
            try:
                os.write(fd, _format_swap(disk_id, owner_id))
            except PermissionError:  # a container has only some of the ids
                os.write(fd, f"{disk_id} {owner_id} 1".encode())
            finally:
                os.close(fd)
        return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _format_swap(first_id: int, second_id: int) -> bytes:
    """Return an id map that swaps `first_id` with `second_id` and keeps every other id."""
    low, high = sorted((first_id, second_id))
    ranges = {(low, high, 1), (high, low, 1), (0, 0, low), (low + 1, low + 1, high - low - 1)}
    ranges.add((high + 1, high + 1, _MAX_ID - high - 1))
    return "".join(f"{a} {b} {count}\n" for a, b, count in ranges if count > 0).encode()
