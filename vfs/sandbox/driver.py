"""The interface between a `Session` and the mechanism that mounts its `FileSystem`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import ClassVar

from vfs import FileSystem, Host
from vfs.core.traversal import iter_backends
from vfs.sandbox.connection import Supervisor
from vfs.sandbox.layout import SandboxLayout

# Root without capabilities would still own the host's devices and much of /proc, so its programs
# run with this uid and gid. Distributions assign it to no account, whereas daemons share `nobody`.
_UNPRIVILEGED_ID = 65533
_DEFAULT_GUEST_ID = 1000


class Driver(ABC):
    """Provides the mounts of one session on `fs`, around the system directories of `layout`.

    The constructor acquires nothing. It raises `CapabilityUnavailableError` if the driver cannot
    serve `fs`. The session calls every method from one thread, which receives no
    `KeyboardInterrupt`, inside `unobserved_reads`.
    """

    name: ClassVar[str]
    # Whether `rename`, `renameat` and `renameat2` wait for a reply on the seccomp listener.
    intercepts_renames: ClassVar[bool] = False

    def __init__(self, fs: FileSystem, layout: SandboxLayout) -> None:
        self.fs = fs
        self.layout = layout
        # The option of `Session`. A thread of the driver must enter it for each exchange.
        self.around_sync: Callable[[], AbstractContextManager[object]] = nullcontext
        self.binds_root = True  # Whether the options of `build_mount_options` replace `/`.
        self.final_options: list[str] = []  # For bubblewrap, after those of every other mount.
        # Lines for the stderr of the next command that ends, such as a file that was not stored.
        self.notices: list[str] = []

    @classmethod
    @abstractmethod
    def check_available(cls) -> None:
        """Raise `CapabilityUnavailableError` if a quick test shows that mounting would fail."""

    @abstractmethod
    def build_mount_options(self, directory: str) -> list[str]:
        """Return the bubblewrap options that bind at `/` what `mount` will mount in `directory`.

        Each source is directly in `directory`, where the supervisor creates it. Programs must be
        unable to replace the synthetic entries of the layout.
        """

    @abstractmethod
    def mount(self, supervisor: Supervisor, stack: ExitStack) -> None:
        """Mount `fs` as it is now, through `supervisor`, after `build_mount_options`.

        `stack` closes after the last program has exited and its changes are imported, and before
        the supervisor exits. Raise `CapabilityUnavailableError` if the kernel rejects the mounts.
        """

    def finish_mount(self) -> None:  # noqa: B027
        """Do the part of `mount` that bubblewrap does not depend on, while it binds the mounts."""

    def attach(self, root_fd: int, listener_fd: int | None) -> None:  # noqa: B027
        """Receive the sandbox's root directory and seccomp listener, before the first command.

        The session owns `root_fd` and `listener_fd`, which is None unless `intercepts_renames`.
        """

    def finish_command_start(self) -> None:  # noqa: B027
        """Do the work that need not delay a command, while the launcher is starting it."""

    def has_rejected_changes(self) -> bool:
        """Return whether `fs` lacks a change that succeeded for a program. Any thread may ask."""
        return False

    @abstractmethod
    def export_changes(self) -> None:
        """Make everything that Python and the host have written visible to programs."""

    @abstractmethod
    def import_changes(self) -> None:
        """Apply everything that programs have written to `fs`."""

    def import_last_changes(self) -> None:
        """Do as `import_changes`, after the last program has exited."""
        self.import_changes()


def get_host_ids() -> tuple[int, int]:
    """Return the uid and gid that sandboxed programs have on the host."""
    uid = os.geteuid()
    return (_UNPRIVILEGED_ID, _UNPRIVILEGED_ID) if uid == 0 else (uid, os.getegid())


def get_guest_ids(fs: FileSystem) -> tuple[int, int]:
    """Return the uid and gid that programs on `fs` have inside the sandbox.

    They are the caller's. Under root, they are those of the owner of the host directory behind
    `fs.cwd` or else another mount, because Git compares them with the ids in its index.
    """
    if os.geteuid() != 0:
        return get_host_ids()
    mounts = fs.mounts.reachable()
    for path in sorted(mounts, key=lambda path: (f"{fs.cwd}/".startswith(path), path))[::-1]:
        for part in iter_backends([mounts[path]]):
            if isinstance(part, Host):
                with suppress(OSError):
                    stats = os.stat(part.directory)
                    return stats.st_uid, stats.st_gid
    return _DEFAULT_GUEST_ID, _DEFAULT_GUEST_ID
