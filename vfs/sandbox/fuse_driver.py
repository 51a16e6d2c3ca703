"""The driver that serves a session's filesystem through FUSE, with the kernel's caches enabled."""

import logging
import os
from contextlib import ExitStack, suppress
from threading import Event, Lock, Thread
from time import thread_time
from typing import override

from vfs import FileSystem
from vfs._util.paths import encode_path
from vfs.adapters.fuse import device
from vfs.adapters.fuse.inode_map import FuseInode
from vfs.adapters.fuse.invalidation import InvalidationPass, ReplayStep
from vfs.adapters.fuse.mounting import has_aliased_mounts
from vfs.adapters.fuse.operations import FuseOperations
from vfs.adapters.fuse.protocol import ROOT_ID
from vfs.adapters.fuse.server import FuseServer
from vfs.adapters.fuse.tree import ExportedTree
from vfs.core.observation import unobserved_reads
from vfs.errors import CapabilityUnavailableError, FilesystemError
from vfs.sandbox.connection import Supervisor
from vfs.sandbox.driver import Driver, get_host_ids
from vfs.sandbox.fuse_changes import ChangeFeed

POLL_INTERVAL_SECONDS = 0.05
# After a slow poll, wait this many times its processor time before the next one.
_POLL_BACKOFF_FACTOR = 10
# A replay misses an entry whose directory a program renames meanwhile.
_MAX_REPLAY_ATTEMPTS = 3

_logger = logging.getLogger("vfs.fuse")


class FuseDriver(Driver):
    """A driver whose programs read and write `fs` directly, through a server thread.

    Before each command, and from a polling thread in between, it invalidates the kernel's copies of
    what Python and the host have changed.
    """

    name = "fuse"

    @classmethod
    @override
    def check_available(cls) -> None:
        device.check_device()

    @override
    def build_mount_options(self, directory: str) -> list[str]:
        self._mount_point = f"{directory}/fuse"
        return ["--bind", self._mount_point, "/"]

    @override
    def mount(self, supervisor: Supervisor, stack: ExitStack) -> None:
        self._supervisor, self._stack = supervisor, stack
        self._export_lock = Lock()
        self._unchecked_subtrees: set[str] = set()
        device_fd = self._mount_device()
        tree = ExportedTree(self.fs, "", self.layout.synthetic_entries)
        # The kernel would cache an aliased file once per path, and miss writes through the other.
        use_cache = not has_aliased_mounts(self.fs)
        operations = FuseOperations(tree, get_host_ids(), use_cache, device_fd)
        operations.on_directory = self._watch_directory
        self._open_feed()
        stack.callback(lambda: self._feed.close())
        self._watch_directory(operations.inodes[ROOT_ID])
        self._server = FuseServer(device_fd, operations)
        stack.callback(self._server.stop)
        self._server.start()

    @override
    def attach(self, root_fd: int, listener_fd: int | None) -> None:
        is_closing = Event()
        thread = Thread(target=self._poll_changes, args=[is_closing], name="vfs-poll", daemon=True)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(is_closing.set)

    @override
    def export_changes(self) -> None:
        for _ in range(_MAX_REPLAY_ATTEMPTS):
            if self._invalidate_caches(is_complete=True):
                return

    @override
    def import_changes(self) -> None:
        if self._server.operations.has_open_files():
            # The kernel releases a file after `close` has returned, but ahead of later requests.
            # Wait for that, since an open handle would make `fs.restore` fail.
            with self._export_lock, suppress(OSError):
                self._replay_steps([])
        with self._server.lock:  # All other writes went straight to `fs`.
            self._server.operations.hard_links.update_all_copies()

    def _mount_device(self) -> int:
        """Mount FUSE in the supervisor, and return a descriptor that closes with the session."""
        uid, gid = get_host_ids()
        options = f"rootmode=40000,user_id={uid},group_id={gid},allow_other"
        try:
            _, (device_fd,) = self._supervisor.call(
                "namespaces.mount_fuse", self._mount_point, options
            )
        except OSError as error:
            message = f"FUSE mounts are not permitted here: {error.strerror}"
            raise CapabilityUnavailableError(message) from None
        self._stack.callback(os.close, device_fd)
        self._stack.enter_context(device.close_on_fork(device_fd))
        return device_fd

    def _open_feed(self) -> None:
        """Start tracking the current mounts of `fs`."""
        self._feed = ChangeFeed(self.fs)
        # Checking the caches is not the guest's doing, so it must not reach `on_event`.
        unobserved_fs = FileSystem(self._feed.mounts)
        if self.fs.mounts.root != "/":
            try:
                unobserved_fs = unobserved_fs.within(self.fs.mounts.root)
            except FilesystemError:  # The view's directory is gone.
                unobserved_fs = self.fs
        self._unobserved_tree = ExportedTree(unobserved_fs, "", self.layout.synthetic_entries)

    def _watch_directory(self, inode: FuseInode) -> None:
        """Track the changes in the directory `inode`, or else let its cached entries expire."""
        with suppress(OSError):  # It was removed.
            inode.is_expiring = not self._feed.watch_directory(inode.get_path())

    def _poll_changes(self, is_closing: Event) -> None:
        """Invalidate the caches periodically, until `is_closing` is set."""
        duration = 0.0
        with unobserved_reads():
            while not is_closing.wait(max(POLL_INTERVAL_SECONDS, _POLL_BACKOFF_FACTOR * duration)):
                start_time = thread_time()
                try:
                    self._invalidate_caches(is_complete=False)
                except Exception:  # The next command repeats the check, and raises.
                    _logger.debug("invalidation failed", exc_info=True)
                duration = thread_time() - start_time

    def _invalidate_caches(self, is_complete: bool) -> bool:
        """Invalidate what has changed, and return whether no stale entry remains.

        If `is_complete` is false, entries that expire in a moment are left alone.
        """
        server = self._server
        with self._export_lock:
            # If this raises, the changes that were read are lost, so everything must be checked.
            subtrees, self._unchecked_subtrees = self._unchecked_subtrees, {"/"}
            with server.lock:
                if self.fs.mounts.reachable() != self._feed.mounts:
                    old_feed = self._feed
                    self._open_feed()
                    old_feed.close()
                    subtrees.add("/")
                paths, changed_subtrees = self._feed.read_changes()
                invalidation = InvalidationPass(server, self._unobserved_tree)
                invalidation.check_paths(paths, subtrees | changed_subtrees, is_complete)
            steps = invalidation.steps
            self._unchecked_subtrees = self._replay_steps(steps) if steps else set()
            return not self._unchecked_subtrees

    def _replay_steps(self, steps: list[ReplayStep]) -> set[str]:
        """Have the supervisor perform `steps`, and return the paths that are still stale."""
        encoded_steps = [
            (action, encode_path(path), file_type) for action, path, file_type in steps
        ]
        token = self._server.replay.begin_replay()
        try:
            self._supervisor.call("replay.replay_steps", self._mount_point, token, encoded_steps)
        finally:
            with self._server.lock:
                stale_paths = self._server.replay.end_replay()
        return stale_paths
