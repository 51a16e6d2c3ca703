"""The launcher, which starts the commands of one session inside its sandbox.

Each command has a control socket. The launcher sends ("started",) or an error on it, and later
("exited", code). The caller may send a signal number, or "detach" to leave the remaining processes
running. At EOF the launcher kills them all, and confirms that by closing the socket.
"""

import os
import select
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from vfs.sandbox import syscalls
from vfs.sandbox.supervisor import confinement, programs, seccomp
from vfs.sandbox.supervisor.channel import close_fds, describe_error, receive_message, send_message

# The descriptors on which a shell gets its script and reports its state.
SCRIPT_FD, STATE_FD = 253, 254
_DISCARD_BYTES = 65536


def serve_commands(assignments: socket.socket) -> None:
    """Wait for a sandbox on `assignments`, enter it, and serve the caller's requests.

    The assignment is the settings. Its descriptors are the channel to the caller, the pidfd of the
    sandbox's init, a socket that bubblewrap closes after its last mount, and bubblewrap's stderr.
    The first message on the channel is an error, or has the sandbox's root and any seccomp listener
    attached. `assignments` is readable again only if the supervisor has exited.
    """
    settings, assigned_fds = receive_message(assignments)
    if settings is None:
        _kill_process_group()
    channel_fd, init_pidfd, progress_fd, errors_fd = assigned_fds
    channel = socket.socket(fileno=channel_fd)
    try:
        oom_score_fd = None
        if settings["cgroup"] is not None:
            confinement.join_cgroup(settings["cgroup"], settings["max_memory_bytes"])
            oom_score_fd = os.open("/proc/self/oom_score_adj", os.O_RDWR)
        confinement.drop_host_privileges(settings["host_ids"])
        os.umask(settings["umask"])
        for fd in SCRIPT_FD, STATE_FD:  # No received descriptor may have these numbers.
            os.dup2(0, fd, inheritable=False)
        process_fd = os.open("/proc/self/ns", os.O_PATH)
        if assignments.fileno() in select.select([progress_fd, assignments.fileno()], [], [])[0]:
            _kill_process_group()
        try:
            os.read(progress_fd, 1)  # This raises if bubblewrap has exited before its last mount.
            confinement.enter_sandbox(
                init_pidfd, settings["guest_ids"], settings["network"], settings["max_processes"]
            )
        except OSError:
            if not select.select([errors_fd], [], [], 0)[0]:
                raise
            raise RuntimeError(os.fsdecode(os.read(errors_fd, _DISCARD_BYTES)).strip()) from None
        if select.select([assignments], [], [], 0)[0]:  # Later, the parent-death signal does this.
            _kill_process_group()
        assignments.close()
        close_fds(assigned_fds[1:])
        fds = [os.open("/", os.O_PATH), *seccomp.install_filter(settings["intercepts_renames"])]
        launcher = _Launcher(channel, process_fd, oom_score_fd)
    except Exception as error:
        send_message(channel, describe_error(error))
        return
    send_message(channel, ("result", None), fds)
    close_fds(fds)
    launcher.serve_events()


def _kill_process_group() -> None:
    """Kill this process and bubblewrap, after the supervisor has been killed.

    If bubblewrap has just forked, its child would otherwise wait forever.
    """
    os.killpg(0, signal.SIGKILL)


class _Command:
    """A running command: its `control` socket, and the readers of its output in `output_fds`."""

    def __init__(self, control: socket.socket, output_fds: list[int], is_background: bool) -> None:
        self.control = control
        self.output_fds = output_fds
        self.is_background = is_background
        self.pid: int | None = None
        self.pidfd = self.namespace_fd = -1

    def send_status(self, message: tuple[object, ...]) -> None:
        """Send `message` to the caller, unless it has stopped listening."""
        with suppress(OSError):
            send_message(self.control, message)


class _Launcher:
    """Starts a command for each request on `channel`.

    `namespaces_fd` is this process's `ns` directory, and `oom_score_fd` is its `oom_score_adj`
    file if memory is limited.
    """

    def __init__(self, channel: socket.socket, namespaces_fd: int, oom_score_fd: int | None):
        self._channel = channel
        self._namespaces_fd = namespaces_fd
        self._oom_score_fd = oom_score_fd
        self._proc_fd = os.open("/proc", os.O_DIRECTORY)
        self._poller = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self._add_handler(channel.fileno(), self._start_command)

    def serve_events(self) -> None:
        """Handle events until this process is killed."""
        while True:
            # A handler may close descriptors, so each call returns only one event.
            for fd, _ in self._poller.poll(maxevents=1):
                self._handlers[fd]()

    def _add_handler(self, fd: int, handler: Callable[[], None]) -> None:
        """Call `handler` whenever `fd` is readable."""
        self._handlers[fd] = handler
        self._poller.register(fd, select.EPOLLIN)

    def _remove_handler(self, fd: int) -> None:
        """Stop watching `fd`."""
        del self._handlers[fd]
        self._poller.unregister(fd)

    def _start_command(self) -> None:
        """Start the command of the next request.

        Its descriptors are the control socket, one for each of the request's `targets`, and the
        readers of the output pipes.
        """
        request, fds = receive_message(self._channel)
        if request is None:
            self._remove_handler(self._channel.fileno())
            return
        if len(fds) != request["fd_count"]:  # This process has reached its limit on descriptors.
            close_fds(fds)
            return
        child_fds = dict(zip(request["targets"], fds[1:], strict=False))
        output_fds = fds[1 + len(child_fds) :]
        command = _Command(socket.socket(fileno=fds[0]), output_fds, request["is_background"])
        self._add_handler(fds[0], partial(self._handle_control, command))
        try:
            os.chdir(request["cwd"])
            os.unshare(os.CLONE_NEWUTS)
            command.namespace_fd = os.open("uts", os.O_RDONLY, dir_fd=self._namespaces_fd)
            command.pidfd = os.dup(0)  # Reserve a descriptor, so that `pidfd_open` succeeds.
            try:
                command.pid = self._spawn_program(request, child_fds)
            finally:
                os.close(command.pidfd)
            command.pidfd = syscalls.pidfd_open(command.pid)
        except (OSError, ValueError) as error:
            command.send_status(describe_error(error))
            self._release_command(command)
        else:
            self._add_handler(command.pidfd, partial(self._handle_exit, command))
            command.send_status(("started",))
        finally:
            close_fds(child_fds.values())

    def _spawn_program(self, request: dict[str, Any], child_fds: dict[int, int]) -> int:
        """Start the program of `request` with `child_fds`, and return its pid."""
        arguments = request["argv"], request["environment"], child_fds, request["terminal"]
        if self._oom_score_fd is None:
            return programs.spawn_program(*arguments)
        # At the memory limit, the kernel must kill a program rather than the launcher.
        own_score = os.pread(self._oom_score_fd, 16, 0)
        os.write(self._oom_score_fd, b"1000")
        try:
            return programs.spawn_program(*arguments)
        finally:
            os.write(self._oom_score_fd, own_score)

    def _handle_exit(self, command: _Command) -> None:
        """Report the exit of `command`, and release a background one that has left no process."""
        self._reap_program(command)
        if command.is_background and not self._signal_processes(command, 0):
            self._release_command(command)

    def _handle_control(self, command: _Command) -> None:
        """Act on the next message on the control socket of `command`."""
        message, _ = receive_message(command.control)
        if isinstance(message, int):
            if command.pid is not None:
                with suppress(OSError):
                    os.killpg(command.pid, message)
            return
        if message is None:
            if command.pid is not None:
                with suppress(OSError):
                    os.killpg(command.pid, signal.SIGKILL)
            self._signal_processes(command, signal.SIGKILL)
            self._reap_program(command)
            close_fds(command.output_fds)  # What they hold is left for the caller.
            command.output_fds = []
        self._release_command(command)

    def _signal_processes(self, command: _Command, signal_number: int) -> bool:
        """Send `signal_number` to the processes of `command`, and return whether it has any."""
        namespace_id = os.fstat(command.namespace_fd).st_ino
        return programs.signal_processes(self._proc_fd, namespace_id, signal_number)

    def _reap_program(self, command: _Command) -> None:
        """Wait for the first process of `command`, if it is left, and report its exit code."""
        if command.pid is not None:
            code = os.waitstatus_to_exitcode(os.waitpid(command.pid, 0)[1])
            command.pid = None
            command.send_status(("exited", code if code >= 0 else 128 - code))
            self._remove_handler(command.pidfd)
            os.close(command.pidfd)

    def _release_command(self, command: _Command) -> None:
        """Close the descriptors of `command`, and discard what its processes still write."""
        self._remove_handler(command.control.fileno())
        command.control.close()
        if command.namespace_fd >= 0:
            os.close(command.namespace_fd)
        for fd in command.output_fds:
            self._add_handler(fd, partial(self._discard_output, fd))

    def _discard_output(self, fd: int) -> None:
        """Read from the non-blocking pipe `fd`, and close it at EOF."""
        with suppress(BlockingIOError):
            if not os.read(fd, _DISCARD_BYTES):
                self._remove_handler(fd)
                os.close(fd)
