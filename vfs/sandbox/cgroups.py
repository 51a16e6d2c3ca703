"""Find the cgroup in which a session may create its own, to limit its memory."""

import os
from contextlib import suppress
from pathlib import Path

from vfs.errors import CapabilityUnavailableError

_MOUNT_POINT = Path("/sys/fs/cgroup")


def find_parent_cgroup() -> str:
    """Return the directory of this process's memory cgroup, or of the subtree delegated to it.

    Raise `CapabilityUnavailableError` if no child with a memory limit can be created there.
    """
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):
            # A container may have its own cgroup mounted as the root of the hierarchy.
            hierarchy = _MOUNT_POINT / "memory"
            for directory in hierarchy / path.lstrip("/"), hierarchy:
                if _contains_this_process(directory) and os.access(directory, os.W_OK):
                    return str(directory)
        elif not controllers:
            own = _MOUNT_POINT / path.lstrip("/")
            # In version 2, only the root can have both processes and children with limits.
            directory = own.parent if own != _MOUNT_POINT and _is_delegated(own.parent) else own
            if _enable_memory_controller(directory):
                return str(directory)
    raise CapabilityUnavailableError(
        "max_memory_bytes needs a delegated cgroup with the memory controller: run this process "
        "in a systemd service with Delegate=yes and DelegateSubgroup=main, or omit the limit"
    )


def _contains_this_process(directory: Path) -> bool:
    """Return whether this process is a member of the cgroup at `directory`."""
    with suppress(OSError):
        return str(os.getpid()) in (directory / "cgroup.procs").read_text().split()
    return False


def _is_delegated(directory: Path) -> bool:
    """Return whether systemd has marked the cgroup at `directory` as delegated."""
    with suppress(OSError):
        return os.getxattr(directory, "user.delegate") == b"1"
    return False


def _enable_memory_controller(directory: Path) -> bool:
    """Let new children of the cgroup at `directory` limit memory, and return whether they can."""
    control_file = directory / "cgroup.subtree_control"
    with suppress(OSError):
        if "memory" not in control_file.read_text().split():
            control_file.write_text("+memory")
        return os.access(directory, os.W_OK)
    return False
