"""`OverlayfsDriver`, which gives each mount of a `FileSystem` an overlay in the kernel."""

import os
import threading
from contextlib import ExitStack, suppress
from itertools import count
from posixpath import dirname

from vfs._util.paths import is_within
from vfs.backends.overlay.backend import Overlay
from vfs.backends.readonly import ReadOnly
from vfs.changes.git.consistency import find_other_repositories, freeze_head, release_head
from vfs.core.backend import Backend
from vfs.core.observation import unobserved_reads
from vfs.errors import CapabilityUnavailableError
from vfs.filesystem.filesystem import FileSystem
from vfs.filesystem.observed import ObservedFileSystem
from vfs.sandbox.connection import Supervisor, find_parent_directory
from vfs.sandbox.driver import Driver
from vfs.sandbox.layout import SandboxLayout
from vfs.sandbox.overlayfs.mount import SynchronizedMount
from vfs.sandbox.overlayfs.open_paths import list_open_paths
from vfs.sandbox.overlayfs.stack import BackendStack
from vfs.sandbox.worker import SessionClosedError
lazy from vfs.sandbox.overlayfs.rescue import save_entries

_POLL_INTERVAL_SECONDS = 0.05
_BUSY_POLL_INTERVAL_SECONDS = 0.01  # While programs are creating many files.
_POLLS_PER_HOST_CHECK = 10


class OverlayfsDriver(Driver):
    """Runs programs on the kernel's overlay filesystem, and exchanges its changes with `fs`.

    `layout` has the sandbox's own directories. A thread exports what Python writes between
    commands, which wakes the watchers in background processes.
    """

    name = "overlayfs"
    intercepts_renames = True

    def __init__(self, fs: FileSystem, layout: SandboxLayout) -> None:
        super().__init__(fs, layout)
        if isinstance(fs, ObservedFileSystem):
            raise CapabilityUnavailableError("on_event needs a server")
        self._backends = fs.mounts.reachable()
        self._stacks = {path: BackendStack(backend) for path, backend in self._backends.items()}
        self._privileged_fs = self._create_privileged_view()
        self._mounts: dict[str, SynchronizedMount] = {}
        self._frozen_fds: list[int] = []
        self._other_repositories: dict[SynchronizedMount, list[tuple[str, str]]] = {}
        self._changed_mounts: list[SynchronizedMount] = []  # by the host
        self._lock = threading.Lock()
        self._is_closed = threading.Event()
        self._thread: threading.Thread | None = None

    @classmethod
    def check_available(cls) -> None:
        """Do nothing: only mounting can tell, since the kernel loads its module on demand."""

    def build_mount_options(self, directory: str) -> list[str]:
        """Return the options that bind the overlays, which `mount` creates in `directory`."""
        root = self.fs.mounts.root
        mounts_by_path: dict[str, SynchronizedMount] = {}
        # A writable alias goes first, because the import writes through the first one's path.
        for path in sorted(self._stacks, key=lambda path: self._stacks[path].quota is None):
            mount_path = path if is_within(path, root.rstrip("/")) else root
            mounts_by_path[mount_path] = self._add_mount(path, mount_path)
        options = self._place_synthetic_entries(mounts_by_path)
        for mount_path, mount in sorted(mounts_by_path.items()):
            backend_stack = self._stacks.get(mount_path, mount.stack)
            bind_option = "--ro-bind" if backend_stack.quota is None else "--bind"
            source = f"{directory}/overlay{self._list_mounts().index(mount)}-view"
            options += bind_option, source, mount_path
        return options

    def mount(self, supervisor: Supervisor, stack: ExitStack) -> None:
        """Mount the overlays through `supervisor`. `stack` closes their descriptors."""
        self._supervisor, self._exit_stack = supervisor, stack
        parent_directory = find_parent_directory(self.fs)
        try:
            for number, mount in enumerate(self._list_mounts()):
                mount.mount(supervisor, stack, f"overlay{number}", parent_directory)
            stack.callback(self._release_repositories)
            if self._has_mount_points():
                self._refresh_mounts(set())
        except OSError as error:
            raise CapabilityUnavailableError(
                f"cannot mount overlayfs ({error.strerror}): it needs Linux 6.6 or later, and "
                "the right to mount in a user namespace"
            ) from error

    def finish_mount(self) -> None:
        """Fill the overlays, unless `mount` had to."""
        if not self._has_mount_points():
            self._refresh_mounts(set())

    def attach(self, root_fd: int, listener_fd: int | None) -> None:
        """Serve the renames on `listener_fd` inside `root_fd`."""
        assert listener_fd is not None
        self._root_fd = root_fd
        self._supervisor.post("renames.start_listener", fds=[root_fd, listener_fd])
        self._exit_stack.callback(self._stop_polling)

    def export_changes(self) -> None:
        """Make everything that Python and the host have written visible to programs."""
        with self._lock:
            self._follow_mount_table()
            self._refresh_mounts(list_open_paths(self._root_fd))

    def finish_command_start(self) -> None:
        """Fix the `HEAD` of each repository that `export_changes` did not know of.

        The first command also starts the thread that exports.
        """
        if self._thread is None:
            thread = threading.Thread(target=self._poll_changes, name="vfs-export", daemon=True)
            thread.start()
            self._thread = thread
        with self._lock:
            for mount in self._list_mounts():
                if overlay := _get_writable_overlay(mount):
                    known = self._other_repositories.get(mount, [])
                    found = self._other_repositories[mount] = find_other_repositories(overlay)
                    for repository in set(found).difference(known):
                        self._hold_paths(mount, freeze_head(overlay, *repository))

    def import_changes(self) -> None:
        """Apply everything that programs have written to `fs`."""
        with self._lock:
            self._exchange_changes()

    def import_last_changes(self) -> None:
        """Import without exporting, and save in an archive what `fs` has rejected."""
        with self._lock:
            mounts = self._list_mounts()
            for mount in mounts:
                mount.import_last_changes(self._privileged_fs)
            if self.has_rejected_changes():
                save_entries(
                    self.fs, (entry for mount in mounts for entry in mount.iter_rejected_entries())
                )

    def has_rejected_changes(self) -> bool:
        """Return whether `fs` lacks a change that succeeded for a program."""
        return any(mount.has_rejected_changes() for mount in self._list_mounts())

    def _list_mounts(self) -> list[SynchronizedMount]:
        """Return each mount once, however many aliases it has."""
        return list(dict.fromkeys(self._mounts.values()))

    def _has_mount_points(self) -> bool:
        """Return whether bubblewrap needs an entry inside one of the overlays."""
        return any(mount.synthetic_entries for mount in self._list_mounts())

    def _add_mount(self, path: str, mount_path: str) -> SynchronizedMount:
        """Return the mount for the backend at `path`, which programs see at `mount_path`."""
        subpath = mount_path[len(path) :].strip("/")
        backend = _unwrap_read_only(self._backends[path])
        mount = next(
            (
                other
                for other in self._mounts.values()
                if _unwrap_read_only(other.stack.backend) is backend
                and other.live.subpath == subpath
            ),
            None,
        ) or SynchronizedMount(self._stacks[path], path.rstrip("/"), subpath, self.notices)
        mount.mount_paths.append(mount_path)
        self._mounts[path] = mount
        return mount

    def _place_synthetic_entries(self, mounts_by_path: dict[str, SynchronizedMount]) -> list[str]:
        """Give each mount point and entry of the layout to its parent in `mounts_by_path`.

        Return the bubblewrap options that create those which are in no mount.
        """
        options: list[str] = []
        entries = self.layout.synthetic_entries | dict.fromkeys(mounts_by_path.keys() - {"/"})
        for path, target in sorted(entries.items()):
            parent = dirname(path)
            while parent != "/" and parent not in mounts_by_path:
                parent = dirname(parent)
            if parent in mounts_by_path:
                mounts_by_path[parent].synthetic_entries[path[len(parent) :].lstrip("/")] = target
            else:
                options += ("--dir", path) if target is None else ("--symlink", target, path)
        self.binds_root = "/" in mounts_by_path
        if not self.binds_root:
            self.final_options += "--remount-ro", "/"
        return options

    def _create_privileged_view(self) -> FileSystem:
        """Return `fs` without the checks of modes, which the kernel has made for programs."""
        backends = {path: backend.owner() for path, backend in self._backends.items()}
        view = FileSystem(backends, max_open=None, max_read_bytes=None)
        return view if self.fs.mounts.root == "/" else view.within(self.fs.mounts.root)

    def _follow_mount_table(self) -> None:
        """Adopt the filters that the mounts of `fs` have now. Raise after any other change."""
        backends = self.fs.mounts.reachable()
        if backends == self._backends:
            return
        stacks = {path: BackendStack(backend) for path, backend in backends.items()}
        for path in backends.keys() | self._backends.keys():
            old, new = self._stacks.get(path), stacks.get(path)
            if old and new and old.backend is new.backend:
                continue
            if (
                not (old and new and old.core is new.core and old.quota is new.quota)
                or len(self._mounts[path].mount_paths) > 1
            ):
                raise CapabilityUnavailableError(
                    f"the mount at {path} has changed since the session was opened: open a new one"
                )
            self._mounts[path].replace_stack(new)
        self._backends, self._stacks = backends, stacks
        self._privileged_fs = self._create_privileged_view()

    def _refresh_mounts(self, open_paths: set[str]) -> None:
        """Show programs the current state of every mount, also at `open_paths`."""
        self._release_repositories()
        frozen_paths = {mount: self._freeze_repositories(mount) for mount in self._list_mounts()}
        for mount, paths in frozen_paths.items():
            mount.export_changes(True, open_paths)
            self._hold_paths(mount, paths)

    def _freeze_repositories(self, mount: SynchronizedMount) -> list[str]:
        """Fix each `HEAD` that programs see in `mount`. Return the files to hold for that."""
        paths: list[str] = []
        if overlay := _get_writable_overlay(mount):
            for repository in (".git", ""), *self._other_repositories.get(mount, []):
                paths += freeze_head(overlay, *repository)
        mount.freeze_paths([path for path in paths if "/refs/heads/" in f"/{path}"])
        return paths

    def _hold_paths(self, mount: SynchronizedMount, paths: list[str]) -> None:
        """Open `paths` in `mount`. The kernel keeps showing an open file that Git replaces."""
        for path in paths:
            with suppress(OSError):
                self._frozen_fds.append(mount.kernel.merged.open_path(path))

    def _exchange_changes(self) -> None:
        """Import what programs have written, and export what Python has."""
        for mount in self._list_mounts():
            mount.import_changes(self._privileged_fs)
        for mount in self._list_mounts():
            mount.export_changes(False)

    def _stop_polling(self) -> None:
        """Stop the thread that exports, and wait for it."""
        self._is_closed.set()
        if self._thread is not None:
            self._thread.join()

    def _poll_changes(self) -> None:
        """Exchange changes whenever Python has written, until the session closes."""
        with unobserved_reads():
            interval = _POLL_INTERVAL_SECONDS
            for poll_count in count(1):
                if self._is_closed.wait(interval):
                    return
                interval = _POLL_INTERVAL_SECONDS
                # The next command repeats an exchange that fails, and reports the error.
                with suppress(OSError, CapabilityUnavailableError, SessionClosedError):
                    if self._has_external_changes(poll_count % _POLLS_PER_HOST_CHECK == 0):
                        with self.around_sync(), self._lock:
                            self._exchange_changes()
                            self._follow_host()
                    for mount in self._list_mounts():
                        if mount.has_many_new_entries():
                            with self.around_sync(), self._lock:
                                mount.import_early(self._privileged_fs)
                            interval = _BUSY_POLL_INTERVAL_SECONDS

    def _has_external_changes(self, checks_host: bool) -> bool:
        """Return whether Python has written or, if `checks_host`, a refresh is due."""
        with self._lock:
            if checks_host:
                for mount in self._list_mounts():
                    mount.kernel.replaced_files.release_idle_files()
                open_paths = self._list_open_paths()
                self._changed_mounts = [
                    mount for mount in self._list_mounts() if mount.has_host_changes(open_paths)
                ]
            return bool(self._changed_mounts) or any(
                mount.has_python_changes() for mount in self._list_mounts()
            )

    def _follow_host(self) -> None:
        """Show running programs the host's changes to the directories that they are using.

        Refreshing without a cause would renumber directories under programs such as `rm -r`.
        """
        while self._changed_mounts:
            self._changed_mounts.pop().export_changes(True, self._list_open_paths())

    def _list_open_paths(self) -> set[str]:
        """Return the paths that programs are using, except for those in a Git directory."""
        return {path for path in list_open_paths(self._root_fd) if "/.git/" not in path}

    def _release_repositories(self) -> None:
        """Let programs see the host's current `HEAD` and index after the next refresh."""
        while self._frozen_fds:
            os.close(self._frozen_fds.pop())
        for mount in self._list_mounts():
            if isinstance(mount.stack.core, Overlay):
                release_head(mount.stack.core)


def _get_writable_overlay(mount: SynchronizedMount) -> Overlay | None:
    """Return the `Overlay` of `mount`, if programs can write to it and see all of it."""
    core = mount.stack.core
    is_writable = mount.stack.quota is not None and not mount.live.subpath
    return core if isinstance(core, Overlay) and is_writable else None


def _unwrap_read_only(backend: Backend) -> Backend:
    """Return `backend` without its outer `ReadOnly` wrappers."""
    while isinstance(backend, ReadOnly):
        backend = backend.inner
    return backend
