"""A state machine for differential testing of a `FileSystem` against a host directory."""

import os
import stat
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any, ClassVar, Final, Self

import attrs
from hypothesis import currently_in_test_context, note
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import vfs
from vfs.testing import calls, strategies
from vfs.testing.calls import Call, get_error_name
from vfs.testing.kernel import KernelFileSystem, KernelHandle
from vfs.testing.snapshots import (
    SENTINEL_MTIME_NS,
    ObservedEntry,
    TreeSnapshot,
    grant_owner_access,
    reset_mtimes,
    summarize_stats,
    take_snapshot,
)
from vfs.testing.trees import Modes, Symlink, Tree, plant, plant_on_host
from vfs.testing.users import unprivileged

_MAX_HANDLES: Final = 6
# Greater than every timestamp that a generated call sets, and less than the current time.
_MIN_CURRENT_TIME_NS: Final = 10**12


class FileSystemMachine(RuleBasedStateMachine):
    """A state machine that compares results, errno values and the whole tree with those of Linux.

    Subclass it, override `make_backend`, and run its `TestCase`. Calls run as an unprivileged user.
    `call_counts` counts the calls made so far by method name and error name.
    """

    call_counts: ClassVar[Counter[tuple[str, str | None]]] = Counter()

    # Whether the backend rejects a symlink or a rename after which a host program could follow a
    # symlink out of the root.
    rejects_escaping_symlinks: ClassVar[bool] = False
    # Whether a call must update `mtime` exactly where Linux does.
    compares_mtimes: ClassVar[bool] = True

    def make_backend(self, tree: Tree, modes: Modes, scratch: Path) -> vfs.Backend:
        """Return a writable backend that contains `tree` with the permission bits in `modes`.

        The backend may use the host directory `scratch`.
        """
        return plant(vfs.Memory(), tree, modes)

    def make_oracle(self, tree: Tree, modes: Modes, scratch: Path) -> KernelFileSystem:
        """Return the reference filesystem, with `tree` and `modes`, in the directory `scratch`."""
        return KernelFileSystem(str(plant_on_host(scratch / "kernel", tree, modes)))

    def __init__(self) -> None:
        super().__init__()
        self.handles: list[tuple[vfs.FileHandle, KernelHandle]] = []
        self.snapshot: TreeSnapshot = {}
        self._entries_by_oracle_inode: dict[int, ObservedEntry] = {}
        self._max_target_length = 0
        with unprivileged():
            self.temporary_directory = tempfile.TemporaryDirectory(prefix="vfs-machine-")

    @initialize(data=st.data(), tree=strategies.trees())
    def initialize_tree(self, data: st.DataObject, tree: Tree) -> None:
        """Create the filesystem and the oracle from `tree`, with modes drawn from `data`."""
        self.create_filesystems(tree, data.draw(strategies.modes_of(tree)))

    def create_filesystems(self, tree: Tree, modes: Modes) -> None:
        """Create the filesystem and the oracle from `tree` and `modes`.

        To run a sequence without Hypothesis, call this and then `run_path_call` in a `with` block.
        """
        directory = Path(self.temporary_directory.name).resolve()
        for entry in tree.values():
            if isinstance(entry, Symlink):
                self._record_symlink_target(entry.text)
        with unprivileged():
            self.oracle = self.make_oracle(tree, modes, directory)
            self.fs = vfs.FileSystem({"/": self.make_backend(tree, modes, directory)})
            self._compare_trees()

    @rule(seed=calls.seeds())
    def run_seeded_call(self, seed: int) -> None:
        """Run the call that `seed` determines, on a path or on one of the open handles."""
        selector, seed = seed % 20, seed // 20
        if selector < 4 and self.handles:
            self.run_handle_call(seed % len(self.handles), calls.make_handle_call(seed))
        elif selector < 6:
            self.run_path_call(calls.make_open_call(seed))
        elif selector < 10:
            self.run_path_call(calls.make_read_call(seed))
        else:
            self.run_path_call(calls.make_write_call(seed))

    def run_random_calls(self, seed: object, count: int) -> None:
        """Run `count` calls derived from `repr(seed)`.

        Different seeds yield independent sequences, whereas Hypothesis's examples share calls.
        """
        random = Random(repr(seed))
        for _ in range(count):
            self.run_seeded_call(random.getrandbits(48))

    def run_handle_call(self, index: int, call: Call) -> None:
        """Run `call` on both handles of `handles[index]`, and compare the results and the trees.

        The handles may be closed, and their file may be unlinked.
        """
        _log_step(f"handles[{index}].{call}")
        handle, oracle_handle = self.handles[index]
        with unprivileged():
            self._compare_results(
                call, call.capture_result(handle), call.capture_result(oracle_handle)
            )
            self._compare_trees(call)

    def run_path_call(self, call: Call) -> None:
        """Run `call` on the filesystem and the oracle, and compare the results and the trees."""
        call = call.resolve_paths(
            {path: entry.summary.mode for path, entry in self.snapshot.items()}
        )
        _log_step(f"fs.{call}")
        if call.name.endswith("symlink"):
            self._record_symlink_target(call.arguments[0])
        with unprivileged():
            removal_call = self._resolve_recursive_removal(call)
            actual = call.capture_result(self.fs)
            if self._is_documented_difference(call, actual):
                self.call_counts[call.name, "documented"] += 1
            else:
                expected = _make_oracle_call(call, actual).capture_result(self.oracle)
                self._compare_results(call, actual, expected)
            if removal_call and get_error_name(actual) == "EACCES":
                self._complete_removal(removal_call)
            self._compare_trees(call)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.teardown()

    def teardown(self) -> None:
        """Compare the entries that modes made unreadable, and remove the temporary directory."""
        with unprivileged():
            try:
                if self.snapshot and sys.exception() is None:
                    grant_owner_access(self.fs)
                    grant_owner_access(self.oracle)
                    self._compare_trees()
            finally:
                while self.handles:
                    self._close_oldest_handles()
                if os.path.isdir(self.temporary_directory.name):
                    grant_owner_access(KernelFileSystem(self.temporary_directory.name))
                self.temporary_directory.cleanup()

    def _compare_results(self, call: Call, actual: Any, expected: Any) -> None:
        """Assert that `actual`, the result or error of `call`, matches the oracle's `expected`.

        If both are handles, add them to `handles`.
        """
        actual_error, expected_error = get_error_name(actual), get_error_name(expected)
        self.call_counts[call.name, actual_error] += 1
        if isinstance(actual, OSError):
            assert isinstance(actual, vfs.FilesystemError), repr(actual)
        if isinstance(actual, vfs.FileHandle) and isinstance(expected, KernelHandle):
            self.handles.append((actual, expected))
            if len(self.handles) > _MAX_HANDLES:
                self._close_oldest_handles()
        elif actual_error or expected_error:
            assert actual_error == expected_error, f"{call}: got {actual!r}, expected {expected!r}"
            error_text = f"{actual!r} {vars(actual)} {actual.__context__}"
            assert self.temporary_directory.name not in error_text
        elif call.name in ("mkdir", "mkdtemp"):
            assert str(actual).startswith("/"), f"{call}: got {actual!r}, expected an absolute path"
        elif isinstance(actual, vfs.Stats):
            assert summarize_stats(actual) == summarize_stats(expected), (
                f"{call}: got {actual!r}, expected {expected!r}"
            )
        else:
            assert actual == expected, f"{call}: got {actual!r:.300}, expected {expected!r:.300}"

    def _record_symlink_target(self, target: str) -> None:
        """Update the maximum length of a symlink target with that of `target`."""
        self._max_target_length = max(self._max_target_length, len(target))

    def _close_oldest_handles(self) -> None:
        """Remove the first pair from `handles`, and close both of its handles."""
        for handle in self.handles.pop(0):
            handle.close()

    def _compare_trees(self, call: Call | None = None) -> None:
        """Assert that the filesystem matches the oracle after `call`, and update `snapshot`."""
        previous = self.snapshot
        self.snapshot = {}  # Prevents `teardown` from repeating a failure of this comparison.
        actual, expected = take_snapshot(self.fs), take_snapshot(self.oracle)
        assert actual.keys() == expected.keys(), (
            f"after {call}: got paths {list(actual)}, expected {list(expected)}"
        )
        for path, entry in actual.items():
            oracle_entry = expected[path]
            assert entry.summary == oracle_entry.summary, (
                f"after {call}: {path} has {entry.summary}, expected {oracle_entry.summary}"
            )
            assert entry.content == oracle_entry.content, (
                f"after {call}: the content of {path} differs from the oracle's"
            )
        assert len({entry.ino for entry in actual.values()}) == len(actual), (
            f"after {call}: two entries have the same inode number"
        )
        self._compare_inodes_and_mtimes(call, previous, actual, expected)
        reset_mtimes(self.oracle, expected)
        self._entries_by_oracle_inode = {
            oracle_entry.ino: actual[path] for path, oracle_entry in expected.items()
        }
        self.snapshot = actual

    def _compare_inodes_and_mtimes(
        self,
        call: Call | None,
        previous: TreeSnapshot,
        actual: TreeSnapshot,
        expected: TreeSnapshot,
    ) -> None:
        """Assert that `call` preserved inode numbers, and updated `mtime` only where Linux did.

        `previous` and `actual` are the filesystem before and after `call`, and `expected` is the
        oracle after it. Do nothing if `call` is None or `previous` is empty.
        """
        if call is None or not previous:
            return
        for path, oracle_entry in expected.items():
            old_entry, entry = self._entries_by_oracle_inode.get(oracle_entry.ino), actual[path]
            if old_entry is None:
                continue
            assert entry.ino == old_entry.ino, (
                f"after {call}: {path} has inode number {entry.ino}, expected {old_entry.ino}"
            )
            # Whether truncating a file to its current size updates `mtime` varies by filesystem.
            is_unspecified = call.name == "truncate" and entry.summary == old_entry.summary
            if is_unspecified or not self.compares_mtimes:
                continue
            message = f"after {call}: {path} has mtime_ns {entry.mtime_ns}, expected"
            if oracle_entry.mtime_ns == SENTINEL_MTIME_NS:
                assert entry.mtime_ns == old_entry.mtime_ns, f"{message} {old_entry.mtime_ns}"
            elif call.name == "raw.set_times":
                assert entry.mtime_ns == oracle_entry.mtime_ns, f"{message} {oracle_entry.mtime_ns}"
            else:
                assert entry.mtime_ns > _MIN_CURRENT_TIME_NS, f"{message} the current time"

    def _resolve_recursive_removal(self, call: Call) -> Call | None:
        """Return None unless `call` is a recursive `rm`, and otherwise a call that can repeat it.

        The path of a directory is resolved, because `call` may remove a symlink in that path.
        """
        if call.name != "rm" or ("recursive", True) not in call.options:
            return None
        with suppress(OSError):
            path = self._resolve_host_path(call.arguments[0]).removeprefix(self.oracle.root)
            if stat.S_ISDIR(self.oracle.lstat(call.arguments[0]).st_mode):
                return attrs.evolve(call, arguments=(path or "/",))
        return call

    def _resolve_host_path(self, path: str) -> str:
        """Return the oracle's host path for `path`, with its parent directory resolved."""
        directory, name = os.path.split(self.oracle.get_host_path(path, False).rstrip("/"))
        return os.path.join(str(self.oracle.os.path.realpath(directory)), name)

    def _complete_removal(self, call: Call) -> None:
        """Grant owner access in both filesystems, and repeat the failed recursive removal `call`.

        The entries that a failed removal leaves depend on its traversal order, so the trees cannot
        be compared until it has completed.
        """
        while self.handles:
            self._close_oldest_handles()
        for fs in (self.fs, self.oracle):
            grant_owner_access(fs)
        self._compare_results(call, call.capture_result(self.fs), call.capture_result(self.oracle))
        self.snapshot = {}

    def _is_documented_difference(self, call: Call, result: object) -> bool:
        """Return whether `result` of `call` is an error documented as a difference from Linux."""
        error_name = get_error_name(result)
        if call.name == "mkdtemp":  # The length of the name is checked before any lookup.
            name = os.fsencode(os.path.basename(call.arguments[0]))
            if len(name) + 6 > 255:
                return error_name == "ENAMETOOLONG"
        if error_name == "ENAMETOOLONG":  # The path limit applies after symlinks are expanded.
            return self._max_target_length > 100
        if not self.rejects_escaping_symlinks:
            return False
        if call.name == "raw.symlink":
            return error_name == "escape" and ".." in call.arguments[0].split("/")
        if call.name != "rename" or error_name not in ("escape", "EACCES"):
            return False
        return self._can_rename_cause_escape(*call.arguments)

    def _can_rename_cause_escape(self, old_path: str, new_path: str) -> bool:
        """Return whether renaming `old_path` to `new_path` could make a symlink escape the root.

        That requires a shallower `new_path`, and a subtree that contains a symlink with `..` or an
        unlistable directory, which could contain one.
        """
        try:
            source = self._resolve_host_path(old_path)
            destination = self._resolve_host_path(new_path)
        except OSError:
            return False
        subtree_root = source.removeprefix(self.oracle.root)
        return destination.count("/") < source.count("/") and any(
            (path == subtree_root or path.startswith(subtree_root + "/"))
            and (
                (stat.S_ISDIR(entry.summary.mode) and entry.summary.mode & 0o500 != 0o500)
                or (isinstance(entry.content, str) and ".." in entry.content.split("/"))
            )
            for path, entry in self.snapshot.items()
        )


def _log_step(line: str) -> None:
    """Add `line` to the failure report if a Hypothesis test is running."""
    if currently_in_test_context():
        note(line)


def _make_oracle_call(call: Call, result: object) -> Call:
    """Return `call`, or for `mkdtemp` a `mkdir` call with the random suffix found in `result`."""
    if call.name != "mkdtemp":
        return call
    suffix = result[-6:] if isinstance(result, str) else "XXXXXX"
    return Call("mkdir", (call.arguments[0] + suffix,), (("mode", 0o700),))
