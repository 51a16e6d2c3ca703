"""The caller's connections to its spawner and to the supervisor of each session."""

import atexit
import os
import resource
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from threading import Lock
from typing import Any
from weakref import WeakSet

from vfs import FileSystem
from vfs.adapters.fuse.mounting import is_inside_host_mount
from vfs.errors import CapabilityUnavailableError
from vfs.sandbox.supervisor.channel import receive_message, send_message
from vfs.sandbox.supervisor.directories import remove_directory
from vfs.sandbox.supervisor.namespaces import MIN_DESCRIPTOR_LIMIT
from vfs.sandbox.worker import SessionClosedError

# `TMPDIR` is not a candidate, because the uid that programs run as may be unable to reach it.
_MOUNT_PARENT_CANDIDATES = ("/tmp", "/dev/shm", "/var/tmp")
_RESOURCE_LIMIT_COUNT = 16  # `RLIM_NLIMITS` of Linux.

# Empty modules replace the two parent packages, whose imports would make every fork slower.
_SPAWNER_SOURCE = """
import sys
for name, path in ("vfs", sys.argv[1]), ("vfs.sandbox", sys.argv[1] + "/sandbox"):
    sys.modules[name] = type(sys)(name)
    sys.modules[name].__path__ = [path]
from vfs.sandbox.supervisor.spawner import serve_caller
serve_caller()
"""

_close_on_fork_files: WeakSet[socket.socket | FileIO] = WeakSet()


def close_on_fork[FileT: (socket.socket, FileIO)](file: FileT) -> FileT:
    """Return `file`, and close it in forked children, where it would delay another's EOF."""
    _close_on_fork_files.add(file)
    return file


def create_socket_pair() -> tuple[socket.socket, socket.socket]:
    """Return two connected, blocking sockets that forked children close."""
    first, second = map(close_on_fork, socket.socketpair())
    first.setblocking(True)  # The application may have set a default timeout.
    second.setblocking(True)
    return first, second


def find_parent_directory(fs: FileSystem) -> str:
    """Return a writable host directory for private directories that is in no `Host` of `fs`."""
    for candidate in _MOUNT_PARENT_CANDIDATES:
        path = os.path.realpath(candidate)
        is_writable = os.access(path, os.W_OK, effective_ids=True)
        if is_writable and not is_inside_host_mount(fs, Path(path)):
            return path
    candidates = ", ".join(_MOUNT_PARENT_CANDIDATES)
    raise CapabilityUnavailableError(f"one of {candidates} must be writable and outside every Host")


def receive_result(channel: socket.socket) -> tuple[Any, list[int]]:
    """Return the result and descriptors of the next reply on `channel`, or raise its error."""
    reply, fds = receive_message(channel)
    if reply is None:
        raise ConnectionResetError("a helper process of the sandbox has exited")
    if reply[0] == "error":
        raise make_remote_error(*reply[1:])
    return reply[1], fds


def make_remote_error(error_number: int | None, text: str, filename: str | None) -> Exception:
    """Return the exception that a helper described by `error_number`, `text` and `filename`."""
    return RuntimeError(text) if error_number is None else OSError(error_number, text, filename)


class Supervisor:
    """A new supervisor process, whose private `directory` is created in `parent_directory`.

    `bubblewrap` is the path of that program, and the uid and gid that it runs as. If
    `parent_cgroup` is not None, the session gets its own `cgroup` in it. The constructor only sends
    the request: call `wait_until_ready` next.
    """

    def __init__(
        self,
        bubblewrap: tuple[str, tuple[int, int]],
        parent_directory: str,
        parent_cgroup: str | None = None,
    ) -> None:
        self._lock = Lock()
        self._request = bubblewrap, [parent_directory, *filter(None, [parent_cgroup])]
        self._channel = _spawner.request_supervisor(self._request)
        self.pid: int
        self.directory = ""
        self.cgroup: str | None = None
        self.is_stopped = False  # Whether every program has exited, so `close` need not wait.

    def wait_until_ready(self) -> None:
        """Wait for the process, and set `pid`, `directory` and `cgroup`."""
        try:
            result = receive_result(self._channel)[0]
        except ConnectionError:  # A helper was killed after the request had been sent.
            self._channel.close()
            self._channel = _spawner.request_supervisor(self._request)
            result = receive_result(self._channel)[0]
        self.pid, self.directory, self.cgroup = result

    def defer_release(self, fds: Sequence[int]) -> None:
        """Have the spawner keep copies of `fds` open until just after `close` has returned.

        The last reference to an unmounted filesystem frees its inodes, which takes milliseconds.
        """
        _spawner.send_descriptors(self.pid, fds)

    def call(self, name: str, *arguments: object, fds: Sequence[int] = ()) -> tuple[Any, list[int]]:
        """Run the function `name` in the supervisor, and return its result and new descriptors.

        `name` is relative to the package `supervisor`, such as "namespaces.mount_fuse". The
        function gets a list of copies of `fds`, and then `arguments`. It returns a result and a
        list of descriptors. The supervisor closes the descriptors of both lists afterwards.
        """
        with self._lock:
            try:
                send_message(self._channel, (name, arguments, True), fds)
                return receive_result(self._channel)
            except ConnectionError:
                raise SessionClosedError("the supervisor of the session was killed") from None

    def post(self, name: str, *arguments: object, fds: Sequence[int] = ()) -> None:
        """Like `call` with `name`, `arguments` and `fds`, but do not wait for the function.

        If it raises, the next `call` raises `RuntimeError` instead of running.
        """
        with self._lock, suppress(ConnectionError):
            send_message(self._channel, (name, arguments, False), fds)

    def close(self) -> None:
        """Make the supervisor exit, and wait until its mounts and directories are gone."""
        with self._lock, self._channel:
            if self.cgroup or not self.is_stopped:  # The launcher is in the cgroup too.
                with suppress(OSError):
                    self._channel.shutdown(socket.SHUT_WR)
                    while self._channel.recv(4096):
                        pass
            for path in filter(None, (self.directory, self.cgroup)):
                remove_directory(path)  # This detaches the mounts on it in every namespace.


class _SpawnerConnection:
    """The socket to this process's spawner, which is started on demand."""

    def __init__(self) -> None:
        self.lock = Lock()
        self._channel: socket.socket | None = None
        self._identity: object = None

    def request_supervisor(self, request: object) -> socket.socket:
        """Send `request` for a supervisor to the spawner, and return the channel to it."""
        channel, remote_end = create_socket_pair()
        try:
            with remote_end:
                self._send_request(request, remote_end)
        except BaseException:
            channel.close()
            raise
        return channel

    def _send_request(self, request: object, channel: socket.socket) -> None:
        """Send `request` and `channel` to the spawner, after starting one if needed."""
        identity = _get_process_identity()
        with self.lock:
            if self._channel is not None and identity == self._identity:
                with suppress(OSError):  # The spawner may have been killed.
                    send_message(self._channel, request, [channel.fileno()])
                    return
            if self._channel is not None:
                self._channel.close()
            self._channel, self._identity = _start_spawner(), identity
            send_message(self._channel, request, [channel.fileno()])

    def send_descriptors(self, pid: int, fds: Sequence[int]) -> None:
        """Send `fds` to the spawner, which holds them as long as the supervisor `pid` runs."""
        with self.lock, suppress(OSError):
            if self._channel is not None:
                send_message(self._channel, pid, fds)

    def close(self) -> None:
        """Close the socket, after which the spawner exits with its last session."""
        if self._channel is not None:
            self._channel.close()


def _get_process_identity() -> object:
    """Return the attributes of this process that a spawner inherits and must still share."""
    namespaces = [os.readlink(f"/proc/self/ns/{name}") for name in ("mnt", "net", "user")]
    cgroups = Path("/proc/self/cgroup").read_bytes()
    limits = list(map(resource.getrlimit, range(_RESOURCE_LIMIT_COUNT)))
    return os.getresuid(), os.getresgid(), os.getgroups(), namespaces, cgroups, limits


def _start_spawner() -> socket.socket:
    """Start a spawner, and return its socket once it is ready."""
    if (hard_limit := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) < MIN_DESCRIPTOR_LIMIT:
        raise CapabilityUnavailableError(
            f"the hard limit on open files (RLIMIT_NOFILE) is {hard_limit}, "
            f"and the sandbox needs {MIN_DESCRIPTOR_LIMIT}"
        )
    channel, remote_end = create_socket_pair()
    options = ["-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", *["-B"] * sys.dont_write_bytecode]
    inherited_names = {"LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE"} & os.environ.keys()
    try:
        with remote_end:
            result = subprocess.run(
                [sys.executable, *options, "-c", _SPAWNER_SOURCE, Path(__file__).parents[1]],
                stdin=remote_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env={name: os.environ[name] for name in inherited_names},
                start_new_session=True,
                check=False,
            )
        if receive_message(channel)[0] is not None:
            return channel
        reason = os.fsdecode(result.stderr).strip().rpartition("\n")[2]
    except OSError as error:
        reason = str(error)
    channel.close()
    remedy = "this user must be able to run sys.executable and read the package, on Linux 5.14+"
    raise CapabilityUnavailableError(f"the sandbox's helper cannot start ({reason}): {remedy}")


def _reset_after_fork() -> None:
    """Close the parent's connections in a forked child, which starts its own spawner."""
    _spawner.lock = Lock()
    for file in list(_close_on_fork_files):
        with suppress(OSError):
            file.close()


_spawner = _SpawnerConnection()
atexit.register(_spawner.close)
os.register_at_fork(after_in_child=_reset_after_fork)
