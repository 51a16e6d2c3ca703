"""The spawner, which forks one supervisor for each session and cleans up after it."""

import _thread
import gc
import os
import resource
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from functools import partial

from vfs.sandbox import syscalls
from vfs.sandbox.supervisor import directories, seccomp
from vfs.sandbox.supervisor.channel import (
    close_fds,
    describe_error,
    fork_server,
    receive_message,
    send_message,
)
from vfs.sandbox.supervisor.namespaces import MIN_DESCRIPTOR_LIMIT
from vfs.sandbox.supervisor.server import serve_session

# A spare supervisor is forked after this long without an event, which excludes a process that
# exits after its one session. A host whose mounts keep changing gets new ones only for a while.
_SPARE_DELAY_MS = 5
_SPARE_RENEWAL_SECONDS = 60


def serve_caller() -> None:
    """Serve the socket on stdin until it closes or the caller exits, and all sessions have ended.

    The process detaches itself, so that the caller has no child to wait for.
    """
    caller_pidfd = syscalls.pidfd_open(os.getppid())
    if os.fork():
        os._exit(0)
    os.setresgid(*[os.getegid()] * 3)
    os.setresuid(*[os.geteuid()] * 3)
    os.umask(0o022)
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, MIN_DESCRIPTOR_LIMIT), hard_limit))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    requests = socket.socket(fileno=os.dup(0))
    # What every supervisor needs is computed once, here.
    for intercepts_renames in False, True:
        seccomp.build_filter(os.uname().machine, intercepts_renames)
    for name in "mount", "prctl", "capset":
        getattr(syscalls.load_libc(), name)
    __import__("vfs.sandbox.supervisor.renames")  # And `mounts`, for the overlayfs driver.
    gc.freeze()
    os.dup2(sys.stdout.fileno(), 0)
    os.dup2(sys.stdout.fileno(), 2)  # Until now, the caller could read a traceback.
    send_message(requests, "ready")
    _Spawner(requests, caller_pidfd).serve_requests()


class _Spawner:
    """Starts a supervisor for each message on `requests`, until `caller_pidfd` is readable."""

    def __init__(self, requests: socket.socket, caller_pidfd: int) -> None:
        self._requests = requests
        self._caller_pidfd = caller_pidfd
        self._poller = select.poll()
        # By pidfd: the supervisor's pid, its channel, and the lock of each of its directories.
        self._sessions: dict[int, tuple[int, socket.socket, dict[str, int]]] = {}
        # By a supervisor's pid, the descriptors to close after its session is released.
        self._deferred_fds: dict[int, list[int]] = {}
        # The pid and socket of a supervisor that was forked in advance and has no session yet.
        self._spare: tuple[int, socket.socket] | None = None
        # The path of bubblewrap and the ids that it runs as, from the latest request.
        self._bubblewrap: tuple[str, tuple[int, int]] = "", (0, 0)

    def serve_requests(self) -> None:
        """Handle requests and exits of supervisors until no more of either can occur."""
        caller_fds = {self._requests.fileno(), self._caller_pidfd}
        spare_deadline = 0.0
        mounts_fd = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._poller.register(mounts_fd, select.POLLPRI)
        for caller_fd in caller_fds:
            self._poller.register(caller_fd, select.POLLIN)
        while caller_fds or self._sessions:
            needs_spare = caller_fds and self._spare is None and time.monotonic() < spare_deadline
            events = dict(self._poller.poll(_SPARE_DELAY_MS if needs_spare else None))
            fd = mounts_fd if mounts_fd in events else next(iter(events), None)
            if fd is None:
                try:
                    self._spare = self._fork_supervisor()
                except OSError:  # The next request tries again, and reports it.
                    spare_deadline = 0
            elif fd == mounts_fd:  # The spare has an outdated copy of the host's mounts.
                self._discard_spare()
            elif fd in self._sessions:
                self._poller.unregister(fd)
                pid, channel, locks = self._sessions.pop(fd)
                # If it was killed just after bubblewrap had forked, that child would wait forever.
                with suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                os.close(fd)
                _release_session(channel, locks)
                spare_deadline = time.monotonic() + _SPARE_RENEWAL_SECONDS
                if fds := self._deferred_fds.pop(pid):  # The next session must not wait for this.
                    _thread.start_new_thread(close_fds, (fds,))
            elif fd == self._caller_pidfd or not self._handle_request():
                while caller_fds:
                    self._poller.unregister(caller_fds.pop())
                self._discard_spare()

    def _handle_request(self) -> bool:
        """Give the next request to a supervisor. Return False if the socket has closed.

        A request that is a pid instead brings descriptors to hold for that supervisor.
        """
        request, fds = receive_message(self._requests)
        if request is None:
            return False
        if isinstance(request, int):
            if request in self._deferred_fds:
                self._deferred_fds[request] += fds
            else:
                close_fds(fds)
            return True
        bubblewrap, parents = request
        if bubblewrap != self._bubblewrap or self._has_spare_failed():
            self._discard_spare()
            self._bubblewrap = bubblewrap
        channel = socket.socket(fileno=fds[0])
        locks: dict[str, int] = {}
        try:
            locks.update(directories.create_directory(parent) for parent in parents)
            (pid, assignments), self._spare = self._spare or self._fork_supervisor(), None
        except OSError as error:
            with suppress(OSError):
                send_message(channel, describe_error(error))
            _release_session(channel, locks)
            return True
        with assignments, suppress(OSError):  # If it was killed, the caller sees EOF and retries.
            send_message(assignments, [*locks], [channel.fileno(), *locks.values()])
        pidfd = syscalls.pidfd_open(pid)
        self._sessions[pidfd], self._deferred_fds[pid] = (pid, channel, locks), []
        self._poller.register(pidfd, select.POLLIN)
        for parent in parents:
            directories.reclaim_directories(parent)
        return True

    def _fork_supervisor(self) -> tuple[int, socket.socket]:
        """Fork a supervisor. Return its pid, and the socket on which it awaits its session."""
        serve = partial(serve_session, self._caller_pidfd, *self._bubblewrap)
        return fork_server(serve, [self._caller_pidfd])

    def _has_spare_failed(self) -> bool:
        """Return whether the spare supervisor has shut down its socket, or has been killed."""
        if self._spare is not None:
            with suppress(BlockingIOError):
                return not self._spare[1].recv(1, socket.MSG_DONTWAIT)
        return False

    def _discard_spare(self) -> None:
        """Make the spare supervisor exit, if there is one."""
        if self._spare is not None:
            (pid, assignments), self._spare = self._spare, None
            assignments.close()
            os.waitpid(pid, 0)


def _release_session(channel: socket.socket, locks: dict[str, int]) -> None:
    """Remove the directories in `locks`, and then close `channel`, for which the caller waits."""
    for path in locks:
        directories.remove_directory(path)
    close_fds(locks.values())
    channel.close()
