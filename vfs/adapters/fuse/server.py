"""The thread that reads FUSE requests, dispatches them and writes the replies."""

import logging
import os
import select
from collections.abc import Callable
from errno import EIO, ENODEV, ENOENT, ENOSYS, ENOTSUP, errorcode
from io import FileIO
from threading import Lock, Thread

from vfs.adapters.fuse import protocol
from vfs.adapters.fuse.inode_map import FuseInode
from vfs.adapters.fuse.operations import FuseOperations
from vfs.adapters.fuse.replay import ReplayOperations
from vfs.core.observation import unobserved_reads

_logger = logging.getLogger("vfs.fuse")


class FuseServer(Thread):
    """A thread that dispatches the requests on `device_fd` to `operations`, one at a time.

    It holds `lock` during each request. The requests of a replay go to `replay` instead.
    """

    def __init__(self, device_fd: int, operations: FuseOperations) -> None:
        super().__init__(name="vfs-fuse", daemon=True)
        self.is_unmounted = False
        self._device_fd = device_fd
        self.operations = operations
        self._handlers: dict[int, Callable[[FuseInode, bytes], bytes | None]] = {
            opcode.value: getattr(operations, opcode.name.lower()) for opcode in protocol.Opcode
        }
        self.lock = Lock()
        self.replay = ReplayOperations(operations)
        self._is_stopping = False
        self._wakeup_fd = os.eventfd(0)

    def stop(self) -> None:
        """Wait for the current request to complete, join the thread and close all open files."""
        self._is_stopping = True
        os.eventfd_write(self._wakeup_fd, 1)
        if self.is_alive():
            self.join()
        os.close(self._wakeup_fd)
        with unobserved_reads():
            self.operations.close_open_files()

    def run(self) -> None:
        """Serve the requests, as calls of a program: their reads record no baselines."""
        with unobserved_reads():
            self._serve_requests()

    def _serve_requests(self) -> None:
        """Handle requests until `stop` is called or the filesystem is unmounted."""
        os.set_blocking(self._device_fd, False)
        read_request = FileIO(self._device_fd, closefd=False).readinto
        poller = select.poll()
        poller.register(self._device_fd, select.POLLIN)
        poller.register(self._wakeup_fd, select.POLLIN)
        buffer = memoryview(bytearray(protocol.MAX_WRITE_BYTES + protocol.PAGE_BYTES))
        while not self._is_stopping:
            try:
                size = read_request(buffer)
            except OSError as error:
                if error.errno == ENOENT:  # The request was interrupted.
                    continue
                self.is_unmounted = error.errno == ENODEV
                return
            if size:
                with self.lock:
                    self._handle_request(buffer, buffer[protocol.IN_HEADER.size : size].tobytes())
            else:
                poller.poll()

    def _handle_request(self, header: memoryview, body: bytes) -> None:
        """Call the handler for the opcode in `header` with `body`, and send its reply or errno."""
        opcode, request_id, node_id, thread_id = protocol.IN_HEADER.unpack_from(header)
        self.operations.thread_id = thread_id
        handler = self._handlers.get(opcode)
        if self.replay.token:
            handler = self.replay.select_handler(opcode, thread_id, body) or handler
        reply: bytes | None = b""
        error_number = ENOSYS
        if handler is not None:
            try:
                inode = self.operations.inodes[node_id or protocol.ROOT_ID]
                reply, error_number = handler(inode, body), 0
            except OSError as error:
                error_number = error.errno if error.errno and error.errno in errorcode else EIO
                if error_number == ENOSYS:
                    error_number = ENOTSUP  # After ENOSYS, the kernel stops sending this opcode.
            except BaseException:  # From a backend or a callback. The program still needs a reply.
                _logger.exception("%s failed", protocol.Opcode(opcode).name)
                error_number = EIO
        if reply is not None:
            try:
                protocol.send_message(self._device_fd, -error_number, request_id, reply)
            except OSError:
                pass  # The request was interrupted, or the filesystem was unmounted.
