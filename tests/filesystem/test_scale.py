"""Very deep and very wide trees, and threads."""

import contextlib
import inspect
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.assertions import capture_result
from support.environment import run_python
from support.stacks import make_filesystem

import vfs
from vfs.testing import DIR, contents

DEPTH = 150


@contextlib.contextmanager
def limit_recursion():
    """Lower the recursion limit so that recursing `DEPTH` levels raises `RecursionError`."""
    previous_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + DEPTH - 50)
    try:
        yield
    finally:
        sys.setrecursionlimit(previous_limit)


def test_nothing_recurses_on_the_depth_of_a_tree(stack):
    deep_suffix = "/d" * DEPTH
    fs = stack.make_filesystem({f"old{deep_suffix}": DIR})
    with limit_recursion():
        fs.mkdir(f"new{deep_suffix}", recursive=True)
        fs.rename("old", "new/moved")
        assert sum(1 for _ in fs.walk("new/moved")) == DEPTH + 1
        assert len(fs.readdir("new/moved", recursive=True)) == DEPTH
        fs.rm("new", recursive=True)
    assert fs.readdir(".") == []


def test_tree_deeper_than_the_path_limit_is_processed_or_rejected(stack):
    fs = stack.make_filesystem()
    fs.mkdir("root")
    for _ in range(30):
        fs.mkdir("next")
        fs.rename("root", "next/" + "d" * 200)
        fs.rename("next", "root")
    walk_result = capture_result(lambda: len(list(fs.walk("root"))))
    readdir_result = capture_result(lambda: len(fs.readdir("root", recursive=True)))
    assert walk_result in (31, vfs.InvalidPathError)
    assert readdir_result in (30, vfs.InvalidPathError)
    rm_result = capture_result(lambda: fs.rm("root", recursive=True))
    assert (rm_result, fs.readdir(".")) in ((None, []), (vfs.InvalidPathError, ["root"]))


@pytest.mark.slow
def test_tree_of_depth_300000_is_walked_removed_and_freed_without_a_crash():
    program = """
        import contextlib, gc, vfs

        def make_deep_tree(depth):
            fs = vfs.FileSystem()
            fs.mkdir("/a")
            for _ in range(depth // 2):
                fs.mkdir("/b")
                fs.rename("/a", "/b/d")
                fs.mkdir("/a")
                fs.rename("/b", "/a/d")
            return fs

        fs = make_deep_tree(300_000)
        with contextlib.suppress(vfs.InvalidPathError):
            for _ in fs.walk("/"):
                pass
        fs.rm("/a", recursive=True)
        print(fs.readdir("/"))
        fs = make_deep_tree(30_000)
        del fs
        gc.collect()
    """
    assert run_python(program) == "[]"


@pytest.mark.parametrize("wrap", [lambda b: b, vfs.Overlay], ids=["memory", "overlay"])
def test_allocation_of_small_calls_is_independent_of_the_file_count(wrap):
    def measure_peak_memory(file_count):
        fs = make_filesystem(wrap(vfs.Memory()))
        fs.mkdir("large")
        fs.mkdir("small")
        for n in range(file_count):
            fs.write_file(f"large/{n}", b"")
        tracemalloc.start()
        try:
            assert not fs.exists("large/missing")
            fs.write_file("small/new", b"")
            assert fs.readdir("small") == ["new"]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory(20_000) < measure_peak_memory(0) + 20_000


def test_threads_share_one_filesystem(stack):
    fs = stack.make_filesystem({"log": b""})

    def write_files(name):
        for n in range(25):
            fs.mkdir(f"shared/{n}", recursive=True)
            with fs.open(f"shared/{n}/{name}.tmp", "xb") as handle:
                handle.write(name.encode())
            fs.rename(f"shared/{n}/{name}.tmp", f"shared/{n}/{name}")
            fs.append_file("log", name)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_files, "abcd"))
    assert sorted(fs.read_file("log", "ascii")) == sorted("abcd" * 25)
    assert contents(fs, "shared") == {f"{n}/{c}": c.encode() for n in range(25) for c in "abcd"}
