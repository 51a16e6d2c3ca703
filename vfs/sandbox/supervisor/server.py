"""The main loop of a supervisor, which runs functions of this package for the caller."""

import os
import select
import socket
import sys
from contextlib import suppress

from vfs.sandbox.supervisor import mounts, namespaces
from vfs.sandbox.supervisor.channel import close_fds, describe_error, receive_message, send_message


def serve_session(
    caller_pidfd: int, program: str, host_ids: tuple[int, int], assignments: socket.socket
) -> None:
    """Wait for a session on `assignments`, and answer its calls until it or `caller_pidfd` ends.

    The assignment has the session's private directory and any cgroup, with the channel to the
    caller and the locks of both attached. The bubblewrap `program` runs as `host_ids`.
    """
    os.setpgid(0, 0)
    is_root = os.geteuid() == 0
    namespaces.fork_launcher()
    try:
        error_message = None
        try:
            namespaces.enter_private_namespaces()
            namespaces.spawn_bubblewrap(program, host_ids)
        except OSError as error:
            error_message = describe_error(error)
        if is_root:  # Root's projects usually belong to root, and the mapping is cached.
            with suppress(OSError):
                mounts.open_id_mapping((0, 0), host_ids)
        if error_message is not None or not namespaces.wait_for_message(assignments):
            assignments.shutdown(socket.SHUT_WR)  # If this is a spare, the spawner replaces it.
        paths, fds = receive_message(assignments)
        assignments.close()
        if paths is not None and error_message is not None:
            send_message(socket.socket(fileno=fds[0]), error_message)
        elif paths is not None:
            _serve_channel(socket.socket(fileno=fds[0]), caller_pidfd, *paths)
    finally:
        namespaces.reap_children()


def _serve_channel(
    channel: socket.socket, caller_pidfd: int, directory: str, cgroup: str | None = None
) -> None:
    """Report `directory` and `cgroup` on `channel`, and answer until it or `caller_pidfd` ends."""
    poller = select.poll()
    poller.register(channel, select.POLLIN)
    poller.register(caller_pidfd, select.POLLIN)
    send_message(channel, ("result", (os.getpid(), directory, cgroup)))
    pending_errors: list[Exception] = []
    while caller_pidfd not in dict(poller.poll()) and _answer_call(channel, pending_errors):
        pass


def _answer_call(channel: socket.socket, pending_errors: list[Exception]) -> bool:
    """Run the next call on `channel` and send its result. Return False if it has closed.

    The exception of a call that expects no reply waits in `pending_errors` and fails the next one.
    """
    request, fds = receive_message(channel)
    if request is None:
        return False
    qualified_name, arguments, expects_reply = request
    module_name, _, function_name = f"{__package__}.{qualified_name}".rpartition(".")
    result_fds: list[int] = []
    try:
        if pending_errors:
            raise RuntimeError(str(pending_errors.pop()))
        __import__(module_name)
        result, result_fds = getattr(sys.modules[module_name], function_name)(fds, *arguments)
        reply: tuple[object, ...] = "result", result
    except Exception as error:
        reply = describe_error(error)
        if not expects_reply:
            pending_errors.append(error)
    if expects_reply:
        send_message(channel, reply, result_fds)
    close_fds({*fds, *result_fds})
    return True
