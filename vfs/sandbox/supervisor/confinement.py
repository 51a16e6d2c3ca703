"""Move the launcher into the sandbox, and apply the restrictions that programs inherit."""

import ctypes
import os
import resource
import signal
import struct
from errno import EINVAL

from vfs.sandbox import syscalls

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 1, 4, 24, 38
_CAPABILITY_VERSION = 0x20080522
# CAP_SYS_PTRACE identifies the processes of a command, and CAP_SYS_ADMIN creates their namespace.
_LAUNCHER_CAPABILITIES = 1 << 19 | 1 << 21
_SANDBOX_NAMESPACES = (
    os.CLONE_NEWUSER | os.CLONE_NEWNS | os.CLONE_NEWPID | os.CLONE_NEWIPC | os.CLONE_NEWUTS
)
_CLONE_NEWCGROUP = 0x02000000


def write_file(path: str, text: str, directory_fd: int | None = None) -> None:
    """Write `text` to the existing kernel file `path`, which is relative to `directory_fd`."""
    fd = os.open(path, os.O_WRONLY, dir_fd=directory_fd)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)


def write_id_maps(proc_fd: int, inner_ids: tuple[int, int], outer_ids: tuple[int, int]) -> None:
    """Map the uid and gid `inner_ids` to `outer_ids` for the process directory `proc_fd`."""
    write_file("setgroups", "deny", proc_fd)
    for name, inner_id, outer_id in zip(("uid_map", "gid_map"), inner_ids, outer_ids, strict=True):
        write_file(name, f"{inner_id} {outer_id} 1", proc_fd)


def join_cgroup(cgroup: str, max_bytes: int) -> None:
    """Limit the memory and swap of `cgroup` to `max_bytes`, and move this process into it."""
    if os.path.exists(f"{cgroup}/memory.max"):
        limits = {"memory.max": max_bytes, "memory.swap.max": 0}
    else:
        limits = {"memory.limit_in_bytes": max_bytes, "memory.memsw.limit_in_bytes": max_bytes}
    for index, (name, limit) in enumerate(limits.items()):
        if index == 0 or os.path.exists(f"{cgroup}/{name}"):  # Swap accounting is optional.
            write_file(f"{cgroup}/{name}", str(limit))
    write_file(f"{cgroup}/cgroup.procs", "0")


def drop_host_privileges(host_ids: tuple[int, int]) -> None:
    """Switch to the uid and gid `host_ids`, and under root, drop the supplementary groups."""
    if os.geteuid() == 0:
        os.setgroups([])
        os.setresgid(*[host_ids[1]] * 3)
        os.setresuid(*[host_ids[0]] * 3)
    syscalls.prctl(_PR_SET_DUMPABLE, 1)  # Otherwise, root would own this process's `uid_map`.


def enter_sandbox(
    init_pidfd: int, guest_ids: tuple[int, int], has_network: bool, max_processes: int | None
) -> None:
    """Enter the namespaces of `init_pidfd`, and a user namespace below them with `guest_ids`.

    From there, programs cannot trace the init process, which has no seccomp filter, and the kernel
    counts their processes against `max_processes` apart from the user's others. If `has_network`,
    the sandbox has no network namespace of its own.
    """
    proc_fd = os.open("/proc/self", os.O_PATH)
    os.setns(init_pidfd, _SANDBOX_NAMESPACES | (0 if has_network else os.CLONE_NEWNET))
    os.unshare(os.CLONE_NEWUSER | _CLONE_NEWCGROUP)
    write_id_maps(proc_fd, guest_ids, (0, 0))
    os.close(proc_fd)
    if max_processes is not None:
        hard_limit = resource.getrlimit(resource.RLIMIT_NPROC)[1] % 2**64
        limit = min(max_processes + 1, hard_limit, 2**31)  # The launcher counts too.
        resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
    _drop_capabilities()
    syscalls.prctl(_PR_SET_NO_NEW_PRIVS, 1)
    syscalls.prctl(_PR_SET_DUMPABLE, 0)  # A child shares this memory until it calls `execve`.
    syscalls.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _drop_capabilities() -> None:
    """Keep only the launcher's capabilities, and let no program gain any, even with uid 0."""
    prctl, zero = syscalls.load_libc().prctl, ctypes.c_ulong(0)
    capability = 0
    while prctl(_PR_CAPBSET_DROP, ctypes.c_ulong(capability), zero, zero, zero) == 0:
        capability += 1
    if ctypes.get_errno() != EINVAL:  # EINVAL follows the last capability.
        syscalls.check_result(-1)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    sets = struct.pack("6I", _LAUNCHER_CAPABILITIES, _LAUNCHER_CAPABILITIES, 0, 0, 0, 0)
    syscalls.check_result(syscalls.load_libc().capset(header, sets))
