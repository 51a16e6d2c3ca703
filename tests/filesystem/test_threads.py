"""Eight threads on one filesystem lose no write, leak no descriptor and never deadlock."""

import gc
import threading
from collections import Counter
from functools import partial

import pytest
from support.assertions import capture_result
from support.processes import list_open_descriptors, run_concurrently, run_in_child

import vfs
from vfs.testing import contents

THREADS = range(8)
ROUNDS = range(25)
MAX_OPEN = 640  # sufficient even if no handle is garbage-collected until the last round


@pytest.fixture
def run_in_threads(stack):
    """Return a function that runs `run_worker(fs, thread_index)` in every thread, over `tree`.

    It returns the results and the final tree, and checks that no descriptor has leaked. It runs in
    a child process, which can be killed if it deadlocks.
    """

    def run_and_check_leaks(tree, run_worker):
        gc.freeze()  # otherwise each collection would traverse all of pytest's objects
        fs = stack.make_filesystem({**tree, "probe": b""}, max_open=MAX_OPEN)
        initial_fds = list_open_descriptors()
        results = run_concurrently(
            *(partial(run_worker, fs, thread_index) for thread_index in THREADS)
        )
        gc.collect()
        assert list_open_descriptors() == initial_fds
        handles = [fs.open("probe", "rb") for _ in range(MAX_OPEN)]
        assert [handle.fd for handle in handles] == list(range(3, 3 + MAX_OPEN))
        fs.close()
        fs.unlink("probe")
        return results, contents(fs)

    return lambda tree, run_worker: run_in_child(partial(run_and_check_leaks, tree, run_worker))


def format_line(thread_index, round_index):
    """Return the line that thread `thread_index` writes in round `round_index`."""
    return b"%d %d\n" % (thread_index, round_index)


def test_concurrent_appends_are_all_written_in_per_thread_order(run_in_threads):
    def run_worker(fs, thread_index):
        with fs.open("d/log", "ab") as handle:
            append = handle.write if thread_index % 2 else partial(fs.append_file, "d/log")
            for round_index in ROUNDS:
                append(format_line(thread_index, round_index))

    _, tree = run_in_threads({"d/log": b"first\n"}, run_worker)
    first, *lines = tree["d/log"].splitlines(keepends=True)
    assert first == b"first\n"
    by_thread = sorted(lines, key=lambda text: text[0])
    assert by_thread == [
        format_line(thread_index, round_index) for thread_index in THREADS for round_index in ROUNDS
    ]


def test_appends_that_race_to_create_or_copy_up_a_file_are_all_written(run_in_threads):
    def run_worker(fs, thread_index):
        for round_index in ROUNDS:
            with fs.open(f"d{round_index}/s/old", "rb") as reader:
                fs.append_file(f"d{round_index}/s/old", b"%d" % thread_index)
                assert b"%d" % thread_index in reader.read()
            fs.append_file(f"d{round_index}/s/new", b"%d" % thread_index)

    _, tree = run_in_threads({f"d{round_index}/s/old": b"-" for round_index in ROUNDS}, run_worker)
    assert {name: bytes(sorted(data)) for name, data in tree.items()} == {
        **{f"d{round_index}/s/old": b"-01234567" for round_index in ROUNDS},
        **{f"d{round_index}/s/new": b"01234567" for round_index in ROUNDS},
    }


def test_writes_through_one_handle_do_not_overlap(run_in_threads):
    shared_handles = []
    barrier = threading.Barrier(len(THREADS))

    def run_worker(fs, thread_index):
        if thread_index == 0:
            shared_handles.append(fs.open("f", "wb"))
        barrier.wait()
        for round_index in ROUNDS:
            shared_handles[0].write(format_line(thread_index, round_index))
        barrier.wait()
        shared_handles[0].close()

    _, tree = run_in_threads({"f": b"old"}, run_worker)
    assert Counter(tree["f"].splitlines(keepends=True)) == Counter(
        format_line(thread_index, round_index) for thread_index in THREADS for round_index in ROUNDS
    )


def test_each_thread_keeps_its_own_files_in_shared_directories(run_in_threads):
    def run_worker(fs, thread_index):
        for round_index in ROUNDS:
            fs.mkdir(f"d/{round_index}/s", recursive=True)
            fs.write_file(f"d/{thread_index}.tmp", format_line(thread_index, round_index))
            fs.rename(f"d/{thread_index}.tmp", f"d/{round_index}/s/{thread_index}")
            assert str(thread_index) in fs.readdir(f"d/{round_index}/s")
        fs.unlink(f"d/{thread_index}.old")

    _, tree = run_in_threads({f"d/{thread_index}.old": b"" for thread_index in THREADS}, run_worker)
    assert tree == {
        f"d/{n}/s/{thread_index}": format_line(thread_index, n)
        for thread_index in THREADS
        for n in ROUNDS
    }


def test_each_rename_and_exclusive_create_succeeds_in_exactly_one_thread(run_in_threads):
    def run_worker(fs, thread_index):
        created_files = {}
        for round_index in ROUNDS:
            rename_result = capture_result(
                fs.rename, f"d{round_index}", f"d{round_index}-{thread_index}"
            )
            assert rename_result in (None, vfs.NotFoundError)
            if rename_result is None:
                created_files[f"d{round_index}-{thread_index}/f"] = b"moved"
            create_result = capture_result(
                partial(fs.write_file, exclusive=True), f"f{round_index}", b"%d" % thread_index
            )
            assert create_result in (None, vfs.AlreadyExistsError)
            if create_result is None:
                created_files[f"f{round_index}"] = b"%d" % thread_index
        return created_files

    created_by_thread, tree = run_in_threads(
        {f"d{round_index}/f": b"moved" for round_index in ROUNDS}, run_worker
    )
    assert sum(map(len, created_by_thread)) == 2 * len(ROUNDS)
    assert tree == {
        name: data for created_files in created_by_thread for name, data in created_files.items()
    }


def test_replacement_by_rename_is_atomic_for_readers(run_in_threads):
    versions = [b"%d" % thread_index * 5000 for thread_index in THREADS]

    def run_worker(fs, thread_index):
        for _ in ROUNDS:
            fs.write_file(f"d/{thread_index}", versions[thread_index])
            fs.rename(f"d/{thread_index}", "d/f")
            assert fs.read_file("d/f") in versions

    _, tree = run_in_threads({"d/f": versions[0]}, run_worker)
    assert tree in [{"d/f": version} for version in versions]


def test_garbage_collector_can_close_handles_during_other_calls(run_in_threads):
    def run_worker(fs, thread_index):
        for round_index in ROUNDS:
            # A collection then starts at a different point of each call, with locks held or not.
            gc.set_threshold(1 + round_index, 1, 1)
            cycle = [fs.open(f"d/{round_index}", "rb"), fs.open(f"d/{round_index}", "r")]
            cycle.append(cycle)
            cycle.append(fs.open(f"d/{round_index}", "ab"))
            del cycle
            fs.append_file(f"d/{round_index}", b"x")
            if round_index % 5 == 4:
                gc.collect()

    _, tree = run_in_threads({f"d/{round_index}": b"" for round_index in ROUNDS}, run_worker)
    assert tree == {f"d/{round_index}": b"x" * len(THREADS) for round_index in ROUNDS}
