"""The resources of a session: its driver, supervisor and sandbox. Only its worker uses them."""

import logging
import os
import re
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import Any

import attrs

from vfs import FileSystem, Overlay
from vfs.backends.traversal import find_overlays
from vfs.changes.git.consistency import pin_repository, prepare_repository
from vfs.core.observation import unobserved_reads
from vfs.errors import CapabilityUnavailableError
from vfs.sandbox import bubblewrap
from vfs.sandbox.cgroups import find_parent_cgroup
from vfs.sandbox.command import Command
from vfs.sandbox.connection import (
    Supervisor,
    create_socket_pair,
    find_parent_directory,
    receive_result,
)
from vfs.sandbox.driver import Driver, get_guest_ids, get_host_ids
from vfs.sandbox.layout import HOME, SandboxLayout
from vfs.sandbox.supervisor.channel import close_fds
from vfs.sandbox.supervisor.namespaces import BARRIER_FD
from vfs.sandbox.worker import SessionClosedError

# In the order of preference. Each module is imported only if its driver is tried.
DRIVER_CLASSES = {
    "overlayfs": ("vfs.sandbox.overlayfs", "OverlayfsDriver"),
    "fuse": ("vfs.sandbox.fuse_driver", "FuseDriver"),
}
_SEND_TIMEOUT_SECONDS = 10


@attrs.frozen
class SessionOptions:
    """The arguments of `Session` that configure its sandbox."""

    driver: str
    network: bool
    env: Mapping[str, str]
    toolchains: Iterable[str | os.PathLike[str]]
    max_processes: int | None
    max_memory_bytes: int | None
    around_sync: Callable[[], AbstractContextManager[object]]
    # Whether its only command starts at once, and so needs no exchange after the mounts are made.
    is_single_command: bool


class Runtime:
    """The sandbox on `fs` with `options`. `layout` and `driver` are set once it is open."""

    layout: SandboxLayout
    driver: Driver
    _supervisor: Supervisor
    _launcher: socket.socket
    _root_fd: int

    def __init__(self, fs: FileSystem, options: SessionOptions) -> None:
        self._fs = fs
        self._options = options
        self._stack: ExitStack | None = None
        self._threads: list[Thread] = []

    def open(self) -> None:
        """Start the sandbox with the first driver that works."""
        options = self._options
        program = bubblewrap.find_bubblewrap()
        cgroup = None if options.max_memory_bytes is None else find_parent_cgroup()
        reasons = []
        with unobserved_reads(), ExitStack() as stack:
            supervisor_arguments = program, find_parent_directory(self._fs), cgroup
            self._request_supervisor(stack, *supervisor_arguments)
            ids = get_guest_ids(self._fs)
            self.layout = SandboxLayout(self._fs, options.network, options.toolchains, ids=ids)
            self.layout.build_environment(options.env)  # This validates it.
            for name in DRIVER_CLASSES if options.driver == "auto" else [options.driver]:
                try:
                    self._create_driver(name)
                except CapabilityUnavailableError as error:
                    reasons.append(f"{name}: {error}")
                    continue
                self._start_sandbox()
                if options.is_single_command:
                    self._prepare_repositories()
                try:
                    self.driver.mount(self._supervisor, stack)
                except CapabilityUnavailableError as error:
                    reasons.append(f"{name}: {error}")
                    stack.close()
                    self._request_supervisor(stack, *supervisor_arguments)
                    continue
                except RuntimeError as error:  # `_start_sandbox` has failed.
                    raise bubblewrap.make_setup_error(str(error)) from None
                self._resume_sandbox(stack, ids)
                self._stack = stack.pop_all()
                return
        raise CapabilityUnavailableError(f"no sandbox driver can be used. {'. '.join(reasons)}")

    def start_command(self, command: Command) -> None:
        """Bring the latest files to programs, and start `command`."""
        if not self._options.is_single_command:
            self.sync_files()
        command.send_request(self._launcher, self._root_fd)
        self.driver.finish_command_start()

    def start_thread(self, thread: Thread) -> None:
        """Start `thread`, which must end once the sandbox has stopped."""
        self._threads = [*filter(Thread.is_alive, self._threads), thread]
        thread.start()

    def sync_files(self) -> None:
        """Exchange changes in both directions."""
        with self._options.around_sync(), unobserved_reads():
            self.driver.import_changes()
            self._pin_repositories()
            self._prepare_repositories()
            self.driver.export_changes()

    def import_changes(self) -> None:
        """Bring what programs have written to the filesystem."""
        with self._options.around_sync(), unobserved_reads():
            self.driver.import_changes()
            self._pin_repositories()

    def has_processes(self) -> bool:
        """Return whether the sandbox's `/proc` lists a process other than its init."""
        names = os.listdir(f"/proc/self/fd/{self._root_fd}/proc")
        return any(name.isdigit() and name != "1" for name in names)

    def take_notices(self) -> list[str]:
        """Remove and return the driver's notices. Any thread may call it."""
        notices = []
        with suppress(IndexError):
            while True:
                notices.append(self.driver.notices.pop(0))
        return notices

    def close(self) -> None:
        """Kill every program, import the last changes, and release all resources."""
        stack, self._stack = self._stack, None
        if stack is not None:
            with unobserved_reads(), stack:
                self._stop_sandbox()
                try:
                    with self._options.around_sync():
                        self.driver.import_last_changes()
                        self._pin_repositories()
                except SessionClosedError as error:
                    self.driver.notices.append(f"the last changes may be lost: {error}")
            if not self._options.is_single_command:  # That command's stderr gets them.
                self.log_notices()

    def log_notices(self) -> None:
        """Log the notices that no command has reported."""
        for notice in self.take_notices():
            logging.getLogger("vfs.sandbox").warning("%s", notice)

    def join_threads(self) -> None:
        """Wait for the threads of background processes, after `close`. Any thread may call it."""
        for thread in self._threads:
            with suppress(RuntimeError):  # It is the current thread.
                thread.join()

    def _prepare_repositories(self) -> None:
        """Make the repositories of every overlay consistent for the next command."""
        for overlay in self._list_overlays():
            prepare_repository(overlay)

    def _pin_repositories(self) -> None:
        """Pin the repositories to which programs have written."""
        for overlay in self._list_overlays():
            pin_repository(overlay)

    def _list_overlays(self) -> Iterable[Overlay]:
        """Return each overlay of the filesystem once."""
        overlays = find_overlays(self._fs.mounts.reachable()).values()
        return {id(overlay): overlay for overlay in overlays}.values()

    def _create_driver(self, name: str) -> None:
        """Set `driver` to the one called `name`, or raise `CapabilityUnavailableError`."""
        module_name, class_name = DRIVER_CLASSES[name]
        driver_class: type[Driver] = getattr(import_module(module_name), class_name)
        driver_class.check_available()
        self.driver = driver_class(self._fs, self.layout)
        self.driver.around_sync = self._options.around_sync

    def _request_supervisor(
        self, stack: ExitStack, program: str, directory: str, cgroup: str | None
    ) -> None:
        """Request a supervisor below `directory` and `cgroup`, which exits when `stack` closes.

        `program` is the path of bubblewrap.
        """
        with _raising_setup_errors():
            self._supervisor = Supervisor((program, get_host_ids()), directory, cgroup)
        stack.callback(self._supervisor.close)

    def _start_sandbox(self) -> None:
        """Send bubblewrap its options, so that it sets up the rest while the driver mounts."""
        with _raising_setup_errors():
            self._supervisor.wait_until_ready()
        directory = self._supervisor.directory
        bind_sources, bind_options = bubblewrap.build_bind_arguments(
            self.layout.toolchains.bind_sources, directory
        )
        options = [*bubblewrap.ISOLATION_OPTIONS, *["--share-net"] * self._options.network]
        # Bubblewrap reads this file to its end, and the tmpfs at `HOME` then covers it.
        mounts = ["--file", str(BARRIER_FD), f"{HOME}/barrier"]
        mounts += self.driver.build_mount_options(directory)
        system_options = self.layout.system_options
        options += mounts + system_options if self.driver.binds_root else system_options + mounts
        options += *self.layout.mount_options, *bind_options
        options += "--remount-ro", "/dev", *self.driver.final_options
        bind_sources |= {path: path for path in self.layout.system_directories}
        arguments = options, directory, bind_sources, get_host_ids()[1]
        self._supervisor.post("namespaces.start_sandbox", *arguments)

    def _resume_sandbox(self, stack: ExitStack, guest_ids: tuple[int, int]) -> None:
        """Complete the sandbox, which lasts until `stack` closes. Programs run as `guest_ids`."""
        settings: dict[str, Any] = {
            "host_ids": get_host_ids(),
            "guest_ids": guest_ids,
            "umask": _read_umask(),
            "network": self._options.network,
            "intercepts_renames": self.driver.intercepts_renames,
            "max_processes": self._options.max_processes,
            "max_memory_bytes": self._options.max_memory_bytes,
            "cgroup": self._supervisor.cgroup,
        }
        self._launcher, remote_end = create_socket_pair()
        stack.enter_context(self._launcher)
        fds: list[int] = []
        stack.callback(close_fds, fds)
        stack.callback(self._stop_sandbox)
        with _raising_setup_errors(), remote_end:
            self._supervisor.call("namespaces.resume_sandbox", settings, fds=[remote_end.fileno()])
        self.driver.finish_mount()
        with _raising_setup_errors():
            fds += receive_result(self._launcher)[1]
        self._launcher.settimeout(_SEND_TIMEOUT_SECONDS)
        self._root_fd = fds[0]
        self.driver.attach(fds[0], fds[1] if self.driver.intercepts_renames else None)

    def _stop_sandbox(self) -> None:
        """Kill every program and wait until they have exited, unless that was done."""
        if self._launcher.fileno() >= 0:
            with self._launcher, suppress(SessionClosedError):
                self._supervisor.call("namespaces.stop_sandbox")
                self._supervisor.is_stopped = True


@contextmanager
def _raising_setup_errors() -> Iterator[None]:
    """Replace a helper process's error in the block with one that names the likely remedy."""
    try:
        yield
    except CapabilityUnavailableError:
        raise
    except (OSError, RuntimeError) as error:
        raise bubblewrap.make_setup_error(str(error)) from None


def _read_umask() -> int:
    """Return the umask of this process, without changing it as `os.umask` would."""
    match = re.search(rb"\nUmask:\s*(\d+)", Path("/proc/self/status").read_bytes())
    return int(match[1], 8) if match else 0o022
