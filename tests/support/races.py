"""Calls made while a second process repeatedly swaps an entry with an escaping symlink."""

import ctypes
import os
import signal
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import attrs

import vfs
from support.assertions import capture_result
from support.calls import CALLS, Call
from support.processes import fork_child, wait_for_child
from vfs.testing import Symlink, plant_on_host

# Outside the root, this value is in the file content, listings, symlink target and mtimes.
SENTINEL = 1_234_567_890_000_000_000
OUTSIDE_TREE = {
    "file": b"%d" % SENTINEL,
    f"directory/{SENTINEL}": b"",
    "link": Symlink(str(SENTINEL)),
    f"{SENTINEL}": b"",
}
OUTSIDE_ONLY_PATH = f"tree/x/{SENTINEL}"


def stat_tree(fs, path):
    """Stat each entry below `path` except `y`, so that only a swap can cause an escape error."""
    os.sched_yield()  # let the swapping process run if only one core is free
    names = [name for name in fs.readdir(path, recursive=True) if not name.startswith("y")]
    return [fs.stat(f"{path}/{name}").mtime_ns for name in names]


RACED_CALLS = {
    **CALLS,
    "stat": Call(lambda fs, path: fs.stat(path).mtime_ns),
    "lstat": Call(lambda fs, path: fs.lstat(path).mtime_ns),
    "stat the tree": Call(stat_tree),
}

RENAME_EXCHANGE = 2
IN_ALL_EVENTS = 0xFFF


@attrs.frozen
class RaceScenario:
    """Calls receive `path`, while `tree/x` in `tree` is swapped with a symlink to `target`.

    `target` is relative to the outside directory.
    """

    path: str
    tree: dict
    target: str = ""


RACES = {
    "parent of a file": RaceScenario("tree/x/file", {"tree/x/file": b"inside"}),
    "parent of a directory": RaceScenario("tree/x/directory", {"tree/x/directory/f": b"inside"}),
    "parent of a symlink": RaceScenario(
        "tree/x/link", {"tree/x/link": Symlink("../../existing_file")}
    ),
    "parent of a missing entry": RaceScenario("tree/x/new", {"tree/x/f": b"inside"}),
    "parent of an entry that exists only outside": RaceScenario(
        OUTSIDE_ONLY_PATH, {"tree/x/f": b"inside"}
    ),
    "final component, a file": RaceScenario("tree/x", {"tree/x": b"inside"}, "file"),
    "final component, a directory": RaceScenario("tree/x", {"tree/x/f": b"inside"}, "directory"),
    "final component, a dangling symlink": RaceScenario("tree/x", {"tree/x": b"inside"}, "new"),
    "below a tree": RaceScenario("tree", {"tree/x/file": b"inside"}),
}


class RaceHarness:
    """The host directory `root` to mount, and a watched sibling that no call may access.

    inotify reports every open, read, listing, modification and creation in the sibling. It does not
    report `stat`, so results are also searched for `SENTINEL`.
    """

    def __init__(self, root):
        self.root = root
        self.outside_directory = plant_on_host(root.with_name("box-2"), OUTSIDE_TREE)
        for path in [self.outside_directory, *self.outside_directory.rglob("*")]:
            os.utime(path, ns=(SENTINEL, SENTINEL), follow_symlinks=False)
        self.counts = Counter()
        self._libc = ctypes.CDLL(None)
        self._inotify_fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        for path in (self.outside_directory, self.outside_directory / "directory"):
            assert self._libc.inotify_add_watch(self._inotify_fd, bytes(path), IN_ALL_EVENTS) >= 0

    def close(self):
        """Close the inotify descriptor."""
        os.close(self._inotify_fd)

    def find_escapes(self, make_backend, race, call_names):
        """Run each of `call_names` once during `race`, and describe the calls that escaped."""
        escapes = []
        # Replaced trees stay here until the swapper stops, because removing them would race too.
        with (
            tempfile.TemporaryDirectory(dir=self.root.parent) as staging_directory,
            self._run_swapper(),
        ):
            needs_reset = True
            for index, call_name in enumerate(call_names):
                if needs_reset:
                    self._reset_tree(race, Path(staging_directory, str(index)))
                backend = make_backend()
                fs = vfs.FileSystem({"/": backend}, cwd="/work")
                result = capture_result(RACED_CALLS[call_name].run, fs, race.path)
                has_failed = isinstance(result, type)
                modifies_host = RACED_CALLS[call_name].is_write or call_name == "copy_file from"
                modifies_host &= not isinstance(backend, vfs.Overlay)
                # A call may fail partway, which matters if the path must not exist in the root.
                needs_reset = modifies_host and (not has_failed or race.path == OUTSIDE_ONLY_PATH)
                self.counts["calls"] += 1
                self.counts["succeeded"] += not has_failed
                self.counts["rejected"] += result is vfs.PathEscapesAuthorityError
                if self._has_inotify_events() or _is_information_leak(race, call_name, result):
                    escapes.append(f"{call_name}: {result!r}")
        return escapes

    def _reset_tree(self, race, staging_path):
        """Build a new `work` at `staging_path` and rename it in, without pausing the swapper."""
        symlink = Symlink(str(self.outside_directory / race.target))
        plant_on_host(
            staging_path, {**race.tree, "tree/y": symlink, "existing_file": b"existing_file"}
        )
        with suppress(FileNotFoundError):
            (self.root / "work").rename(f"{staging_path}-old")
        staging_path.rename(self.root / "work")

    def _has_inotify_events(self):
        """Return whether the outside directory was accessed since the previous check."""
        try:
            return bool(os.read(self._inotify_fd, 1 << 20))
        except BlockingIOError:
            return False

    @contextmanager
    def _run_swapper(self):
        """Run a child process that swaps `x` and `y` continuously within the context."""
        read_fd, write_fd = os.pipe()

        def swap_entries():
            root_fd = os.open(self.root, os.O_RDONLY)
            parent_pid = os.getppid()
            os.write(write_fd, b"!")
            while os.getppid() == parent_pid:
                self._libc.renameat2(
                    root_fd, b"work/tree/x", root_fd, b"work/tree/y", RENAME_EXCHANGE
                )

        pid = fork_child(swap_entries)
        try:
            os.close(write_fd)
            assert os.read(read_fd, 1)
            yield
        finally:
            os.close(read_fd)
            os.kill(pid, signal.SIGKILL)
            wait_for_child(pid)


def _is_information_leak(race, call_name, result):
    """Return whether the `result` of `call_name` reveals anything about the outside directory."""
    # A recursive `mkdir` also raises this error for an ancestor.
    reports_existence = result is vfs.AlreadyExistsError and call_name != "mkdir recursive"
    if race.path == OUTSIDE_ONLY_PATH and (reports_existence or result is True):
        return True
    return str(SENTINEL) in repr(result).replace(OUTSIDE_ONLY_PATH, "")
