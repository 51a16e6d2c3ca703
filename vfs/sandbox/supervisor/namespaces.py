"""Create a supervisor's namespaces, and start and stop the sandbox inside them.

A function whose first parameter is `fds` is called through `Supervisor.call`.
"""

import os
import select
import signal
import socket
from contextlib import suppress
from typing import Any

from vfs.sandbox import syscalls
from vfs.sandbox.supervisor.channel import fork_server, send_message
from vfs.sandbox.supervisor.confinement import write_id_maps
from vfs.sandbox.supervisor.launcher import serve_commands

_MS_NOSUID, _MS_NODEV, _MS_NOATIME, _MS_BIND, _MS_REC = 2, 4, 1 << 10, 1 << 12, 1 << 14
_MS_PRIVATE, _MS_SLAVE, _MS_SHARED = 1 << 18, 1 << 19, 1 << 20
_PR_SET_CHILD_SUBREAPER = 36
# As PID 1, this cannot be signalled from inside. Ignoring SIGCHLD makes the kernel reap orphans.
_INIT_COMMAND = ("/usr/bin/env", "--ignore-signal=CHLD", "/bin/cat")
# Bubblewrap reports the pid of its init on the first of these. It reads one byte from the second
# after its last mount, and then closes that. It reads its other options from the third.
_DESCRIPTOR_OPTIONS = ("--info-fd", "--block-fd", "--args")
BARRIER_FD = 255
MIN_DESCRIPTOR_LIMIT = BARRIER_FD + 1

_child_pidfds: list[int] = []
# This process's end of each socket that bubblewrap has, by stream name or option.
_bubblewrap_sockets: dict[str, socket.socket] = {}
_launcher_assignments: socket.socket


def fork_launcher() -> None:
    """Fork the launcher, which waits for `resume_sandbox`."""
    global _launcher_assignments
    pid, _launcher_assignments = fork_server(serve_commands)
    _child_pidfds.append(syscalls.pidfd_open(pid))


def enter_private_namespaces() -> None:
    """Enter a new mount namespace, and a new user namespace unless this process is root."""
    ids = os.geteuid(), os.getegid()
    os.unshare(os.CLONE_NEWNS | (os.CLONE_NEWUSER if ids[0] else 0))
    if ids[0]:
        proc_fd = os.open("/proc/self", os.O_PATH)
        write_id_maps(proc_fd, ids, ids)
        os.close(proc_fd)
    syscalls.mount("", "/", "", _MS_REC | _MS_SLAVE)
    syscalls.prctl(_PR_SET_CHILD_SUBREAPER, 1)


def mount_fuse(fds: list[int], mount_point: str, options: str) -> tuple[None, list[int]]:
    """Mount FUSE on `mount_point` with `options`, and return the device. `fds` is unused."""
    device_fd = os.open("/dev/fuse", os.O_RDWR)
    try:
        flags = _MS_NOSUID | _MS_NODEV | _MS_NOATIME
        syscalls.mount("vfs", mount_point, "fuse.vfs", flags, f"fd={device_fd},{options}")
    except OSError:
        os.close(device_fd)
        raise
    return None, [device_fd]


def spawn_bubblewrap(program: str, host_ids: tuple[int, int]) -> None:
    """Start the bubblewrap `program` as `host_ids`. It waits for the options of `start_sandbox`."""
    child_ends = {}
    for name in "stdin", "stderr", "barrier", *_DESCRIPTOR_OPTIONS:
        _bubblewrap_sockets[name], child_ends[name] = socket.socketpair()
    _bubblewrap_sockets["--block-fd"].send(b"\n")
    # If this process is killed, bubblewrap reads no options. `--as-pid-1` is invalid without them,
    # so it exits before it forks a child, which would wait forever.
    argv = [program, "--as-pid-1"]
    # The init process exits at EOF on its stdin, which no program can reopen.
    targets = {0: child_ends["stdin"], 2: child_ends["stderr"]}
    for name in _DESCRIPTOR_OPTIONS:
        targets[child_ends[name].fileno()] = child_ends[name]
        argv += name, str(child_ends[name].fileno())
    targets[BARRIER_FD] = child_ends["barrier"]
    try:
        _spawn_unprivileged([*argv, "--", *_INIT_COMMAND], targets, host_ids)
    finally:
        for child_end in child_ends.values():
            child_end.close()


def wait_for_message(channel: socket.socket) -> bool:
    """Wait until `channel` is readable or a child exits. Return whether the children all run."""
    poller = select.poll()
    for fd in channel.fileno(), *_child_pidfds:
        poller.register(fd, select.POLLIN)
    return all(fd == channel.fileno() for fd, _ in poller.poll())


def start_sandbox(
    fds: list[int], options: list[str], directory: str, bind_sources: dict[str, str], gid: int
) -> tuple[None, list[int]]:
    """Let bubblewrap, whose group is `gid`, run `options` up to their barrier. `fds` is unused.

    The barrier is an option that reads `BARRIER_FD` until `resume_sandbox` closes it. Meanwhile the
    driver mounts in `directory`, and those mounts propagate to bubblewrap. Each host directory in
    `bind_sources` is first bound at its key, where the host's later mounts do not reach it.
    """
    tmpfs_options = f"mode=710,gid={gid}" if os.geteuid() == 0 else "mode=700"
    syscalls.mount("tmpfs", directory, "tmpfs", _MS_NOSUID | _MS_NODEV, tmpfs_options)
    for source in {each for each in options if each.startswith(f"{directory}/")}:
        os.mkdir(source)  # Bubblewrap resolves every source before its barrier.
    for staging_path, source in bind_sources.items():
        syscalls.mount(source, staging_path, "", _MS_BIND | _MS_REC)
        syscalls.mount("", staging_path, "", _MS_PRIVATE | _MS_REC)
    syscalls.mount("", directory, "", _MS_SHARED)
    if any("\0" in option for option in options):
        raise ValueError("a path contains a NUL character")
    # If it has exited, `resume_sandbox` reports why.
    with _bubblewrap_sockets.pop("--args") as channel, suppress(ConnectionError):
        channel.sendall(os.fsencode("\0".join([*options, ""])))
    return None, []


def resume_sandbox(fds: list[int], settings: dict[str, Any]) -> tuple[None, list[int]]:
    """Let bubblewrap finish, and have the launcher serve the socket in `fds` with `settings`.

    Raise `RuntimeError` if bubblewrap has failed.
    """
    sockets = _bubblewrap_sockets
    try:
        init_pidfd = _track_init()
    except ValueError, ProcessLookupError:
        raise RuntimeError(os.fsdecode(sockets["stderr"].recv(65536)).strip()) from None
    sockets["barrier"].close()
    launcher_fds = [fds[0], init_pidfd, sockets["--block-fd"].fileno(), sockets["stderr"].fileno()]
    send_message(_launcher_assignments, settings, launcher_fds)
    return None, []


def stop_sandbox(fds: list[int]) -> tuple[None, list[int]]:
    """Kill the launcher and every program, and wait for the programs. `fds` is unused."""
    # Killing the init process of a PID namespace kills all the others, and it exits last.
    # The launcher goes first, or it could report that as the exit of a command.
    for pidfd in _child_pidfds:
        with suppress(ProcessLookupError):
            syscalls.pidfd_send_signal(pidfd, signal.SIGKILL)
    poller = select.poll()
    poller.register(_child_pidfds[-1], select.POLLIN)  # After `resume_sandbox`, this is the init.
    with suppress(ChildProcessError):
        while not poller.poll(0):
            os.wait()
    return None, []


def reap_children() -> None:
    """Stop the sandbox, and wait until every descendant has exited."""
    if "--info-fd" in _bubblewrap_sockets and "--args" not in _bubblewrap_sockets:
        # The init exists, and still waits for `resume_sandbox`.
        with suppress(ValueError, OSError):
            _track_init()
    stop_sandbox([])
    with suppress(ChildProcessError):
        while True:
            os.wait()


def _spawn_unprivileged(
    argv: list[str], targets: dict[int, socket.socket], host_ids: tuple[int, int]
) -> None:
    """Start `argv` with the uid and gid `host_ids`, and each socket of `targets` at its key."""
    actions = [(os.POSIX_SPAWN_DUP2, source.fileno(), fd) for fd, source in targets.items()]
    is_root = os.geteuid() == 0
    if is_root:
        os.setgroups([])
        os.setresgid(host_ids[1], host_ids[1], 0)
        os.setresuid(host_ids[0], host_ids[0], 0)  # `execve` overwrites the saved ids.
    try:
        pid = os.posix_spawn(argv[0], argv, {}, file_actions=actions)
    finally:
        if is_root:
            os.setresuid(0, 0, 0)
            os.setresgid(0, 0, 0)
    _child_pidfds.append(syscalls.pidfd_open(pid))


def _track_init() -> int:
    """Add the init to `_child_pidfds` and return its pidfd. Raise if there is none."""
    text = b""
    with _bubblewrap_sockets.pop("--info-fd") as info_reader:
        while b"}" not in text and (chunk := info_reader.recv(4096)):
            text += chunk
    pid = int(text.partition(b'"child-pid":')[2].replace(b",", b" ").strip().partition(b" ")[0])
    _child_pidfds.append(syscalls.pidfd_open(pid))
    return _child_pidfds[-1]
