"""No race lets a call escape a host root. Set VFS_SOAK=1 to run many more iterations."""

import os
import stat
import sys
import threading
from contextlib import closing
from functools import partial

import pytest
from support.assertions import capture_result
from support.processes import run_concurrently, run_in_child
from support.races import RACED_CALLS, RACES, RaceHarness
from support.stacks import make_filesystem

import vfs
from vfs.testing import host_contents, plant_on_host

IS_SOAK_RUN = os.environ.get("VFS_SOAK") == "1"
CALLS_PER_RACE = 200_000 // len(RACES) + 1 if IS_SOAK_RUN else 150
# On a busy machine two processes seldom run at once, so a test repeats until they overlap.
MAX_ROUNDS = 1000

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs renameat2 and inotify")


@needs_linux
@pytest.mark.parametrize("race", RACES)
def test_no_call_escapes_while_an_escaping_symlink_is_swapped_in(host_backed_stack, race):
    host_backed_stack.make_backend()
    host = host_backed_stack.base
    make_backend = (
        partial(vfs.Overlay, host) if host_backed_stack.name == "overlay-host" else lambda: host
    )
    call_names = list(RACED_CALLS) * (40 if IS_SOAK_RUN else 4)
    with closing(RaceHarness(host_backed_stack.root)) as harness:
        counts = harness.counts
        for _ in range(MAX_ROUNDS):
            assert harness.find_escapes(make_backend, RACES[race], call_names) == []
            if counts["calls"] >= CALLS_PER_RACE and counts["succeeded"] and counts["rejected"]:
                break
    print(f"{host_backed_stack.name}, {race}: {dict(counts)}")
    assert counts["succeeded"] > 0
    assert counts["rejected"] > 0


class CheckThenUseBackend(vfs.Backend):
    """A backend with a TOCTOU race: it checks that a path is beneath `root`, and then uses it."""

    def __init__(self, root):
        self.root = root

    def resolve_and_check(self, path):
        """Return the resolved host path of `path`, or raise if it is outside the root."""
        resolved_path = (self.root / path).resolve()
        if not resolved_path.is_relative_to(self.root):
            raise vfs.PathEscapesAuthorityError()
        os.sched_yield()  # let the swapping process run if only one core is free
        return resolved_path

    def lstat(self, path):
        try:
            host_stat = self.resolve_and_check(path).stat()
        except FileNotFoundError:
            return None
        return vfs.Stats(host_stat.st_mode, host_stat.st_size, mtime_ns=host_stat.st_mtime_ns)

    def scandir(self, path):
        return vfs.Listing(os.listdir(self.resolve_and_check(path)), {})

    def read_file(self, path, limit):
        return self.resolve_and_check(path).read_bytes()

    def write_file(self, path, data, flags, mode):
        self.resolve_and_check(path).write_bytes(data)

    def mkdir(self, path, mode):
        self.resolve_and_check(path).mkdir()

    def setattr(self, path, attributes, follow):
        self.resolve_and_check(path).chmod(attributes.mode)


@needs_linux
@pytest.mark.parametrize(
    ("name", "race"),
    [
        ("read_file", "parent of a file"),
        ("readdir", "final component, a directory"),
        ("stat", "parent of a file"),
        ("exists", "parent of an entry that exists only outside"),
        ("write_file", "final component, a file"),
        ("chmod", "final component, a file"),
        ("mkdir", "parent of a missing entry"),
    ],
)
def test_harness_detects_a_backend_with_a_toctou_race(temporary_directory, name, race):
    root = plant_on_host(temporary_directory / "box", {})
    with closing(RaceHarness(root)) as harness:
        find_escapes = partial(
            harness.find_escapes, partial(CheckThenUseBackend, root), RACES[race], [name] * 50
        )
        assert any(find_escapes() for _ in range(MAX_ROUNDS))


def chmod_by_handle(fs, path):
    """Change the mode of `path` through a read handle."""
    with fs.open(path, "rb") as handle:
        handle.chmod(0o700)


def mkdir_with_mode(fs, path):
    """Create the directory `path` with an explicit mode, and remove it."""
    fs.mkdir(path, mode=0o700)
    fs.rmdir(path)


HARD_LINK_OPERATIONS = [
    *(RACED_CALLS[name].run for name in ("write_file", "append_file", "open wb", "truncate")),
    *(RACED_CALLS[name].run for name in ("chmod", "raw.set_times")),
    chmod_by_handle,
    mkdir_with_mode,
]


def snapshot_directory(directory):
    """Return the content, mode and mtime of each file in `directory`, by name."""
    return {
        path.name: (path.read_bytes(), stat.filemode(path.stat().st_mode), path.stat().st_mtime_ns)
        for path in directory.iterdir()
    }


def test_concurrent_renames_of_hard_links_never_modify_the_outside_files(host, temporary_directory):
    # Each file has one link in the root, so unlinking it drops the outside file's link count to 1.
    names = [str(index) for index in range(200)]
    outside_directory = plant_on_host(
        temporary_directory / "box-2", dict.fromkeys(names, b"secret")
    )
    initial_snapshot = snapshot_directory(outside_directory)

    def run_scenario(attempt):
        host.builds = attempt  # each attempt needs its own root, and a child's count is lost
        fs = host.make_filesystem()
        for name in names:
            os.link(outside_directory / name, host.root / name)
        remaining_names = list(names)

        def rename_links():
            while remaining_names:
                for name in remaining_names[-1:]:
                    if capture_result(fs.rename, name, "target") is None:
                        remaining_names.remove(name)
                capture_result(fs.unlink, "target")

        def repeat_call(call):
            saw_hard_link = False
            while remaining_names:
                capture_result(call, fs, "target")
                saw_hard_link |= capture_result(fs.read_file, "target") == b"secret"
            return saw_hard_link

        return any(
            run_concurrently(
                rename_links,
                rename_links,
                *(partial(repeat_call, call) for call in HARD_LINK_OPERATIONS),
            )
        )

    assert any(run_in_child(partial(run_scenario, attempt)) for attempt in range(MAX_ROUNDS))
    assert snapshot_directory(outside_directory) == initial_snapshot


def race_with_close(call, close, decoy_path, flags):
    """Return the results of `call` in three threads while a fourth calls `close`.

    The fourth thread then opens `decoy_path` with `flags` to reuse the freed descriptors.
    """
    started, reused = threading.Event(), threading.Event()

    def repeat_call():
        results = set()
        while True:
            is_last_iteration = reused.is_set()
            results.add(capture_result(call))
            started.set()
            if is_last_iteration:
                return results

    def close_and_reuse_fds():
        try:
            started.wait()
            close()
            return [os.open(decoy_path, flags) for _ in range(8)]
        finally:
            reused.set()

    decoy_fds, *results = run_concurrently(
        close_and_reuse_fds, repeat_call, repeat_call, repeat_call
    )
    for fd in decoy_fds:
        os.close(fd)
    return set().union(*results)


def test_closing_a_handle_never_redirects_a_call_to_another_file(stack, canary):
    def use_handle(handle):
        handle.pwrite(b"inside", 0)
        handle.chmod(0o600)
        return handle.pread(6, 0)

    def run_scenario():
        fs = stack.make_filesystem({"f": b"inside"})
        for _ in range(60):
            handle = fs.open("f", "r+b")
            results = race_with_close(
                partial(use_handle, handle), handle.close, canary.path, os.O_RDWR
            )
            assert results == {b"inside", vfs.BadDescriptorError}

    initial_snapshot = snapshot_directory(canary.directory)
    run_in_child(run_scenario)
    assert snapshot_directory(canary.directory) == initial_snapshot


def test_closing_a_host_never_redirects_a_call_to_another_directory(host, canary):
    def use_filesystem(fs):
        fs.write_file("new", b"")
        return fs.read_file("canary")

    def run_scenario():
        for _ in range(60):
            backend = host.make_backend({"canary": b"inside"})
            call = partial(use_filesystem, make_filesystem(backend))
            results = race_with_close(call, backend.close, canary.directory, os.O_RDONLY)
            assert results == {b"inside", vfs.BadDescriptorError}

    run_in_child(run_scenario)
    assert host_contents(canary.directory) == {"canary": b"secret"}
