"""Time and peak memory per entry as a tree grows, with the garbage collector enabled.

A value that grows tenfold with the size indicates superlinear work. Time is CPU time. Memory is the
peak growth of the resident set, which only Linux reports.
"""

import argparse
import ctypes
import gc
import itertools
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import vfs

FANOUT = 100


def make_paths(shape: str, size: int) -> tuple[list[str], list[str]]:
    """Return the directories and the `size` unsorted files for `shape`, "flat" or "tree"."""
    indexes = [index * 7919 % size for index in range(size)]
    if shape == "flat":
        return ["/top"], [f"/top/file{index}" for index in indexes]
    directories = [
        f"/top/d{index // FANOUT}/d{index % FANOUT}" for index in range(size // FANOUT + 1)
    ]
    return directories, [f"{directories[index // FANOUT]}/file{index}" for index in indexes]


def run_operations(kind: str, shape: str, size: int):
    """Run each operation on a `kind` backend with `size` files in `shape`, then yield its name.

    Yield None after a step that must not be measured.
    """
    directories, files = make_paths(shape, size)
    memory = vfs.Memory(max_entries=None)
    lower = vfs.Memory(max_entries=None) if kind == "Overlay" else None
    backend = memory if lower is None else vfs.Overlay(lower, upper=memory)
    fs = vfs.FileSystem({"/": backend})
    empty_fork = fs.fork()
    yield None
    for path in directories:
        fs.mkdir(path, recursive=True)
    for path in files:
        fs.write_file(path, b"one line\n")
    yield "create"
    for path in files:
        fs.stat(path)
    yield "stat"
    assert sum(len(names) for _, _, names in fs.walk("/")) == size
    yield "walk"
    assert len(fs.readdir("/", recursive=True)) > size
    yield "recursive readdir"
    fs.fork().write_file(files[0] + ".new", b"")
    yield "fork, then a write"
    changes = vfs.diff(fs, since=empty_fork) if lower is None else vfs.diff(backend)
    yield "diff"
    assert changes.patch().count(b"+one line\n") == size
    yield "patch"
    del changes
    with tempfile.TemporaryFile() as archive:
        yield None
        vfs.save(backend, archive)
        yield "save"
        archive.seek(0)
        loaded = vfs.load(archive, lower=lower, max_entries=None)
        yield "load"
    del loaded
    yield None
    if lower is not None:
        assert len(vfs.commit(backend)) > size
        yield "commit"
    fs.rm("/top", recursive=True)
    yield "recursive remove"


def read_status_bytes(field: str) -> int:
    """Return the memory counter `field` of `/proc/self/status`, in bytes."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def measure_operations(kind: str, shape: str, size: int) -> dict[str, str]:
    """Return the table cell of each operation of `run_operations(kind, shape, size)` by name."""
    # Without `malloc_trim`, an operation would reuse resident memory that the previous one freed.
    trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", lambda pad: None)
    cells, initial_bytes, start_ns = {}, 0, 0
    for name in run_operations(kind, shape, size):
        elapsed_ns = time.process_time_ns() - start_ns
        added_bytes = max(0, read_status_bytes("VmHWM") - initial_bytes)
        if name:
            cells[name] = f"{elapsed_ns / size:,.0f} ns, {added_bytes / size:,.0f} B"
        gc.collect()
        trim_heap(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
        initial_bytes, start_ns = read_status_bytes("VmRSS"), time.process_time_ns()
    return cells


def main() -> None:
    """Print a Markdown table for each backend and shape, with a column for each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 100_000, 1_000_000])
    sizes = parser.parse_args().sizes
    if not vfs.COMPILED:
        print("This build is not compiled.")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for kind, shape in itertools.product(["Memory", "Overlay"], ["tree", "flat"]):
            columns = [pool.apply(measure_operations, (kind, shape, size)) for size in sizes]
            print(f"\n| {kind}, {shape}".ljust(22), *[f"| {size:>20,}" for size in sizes], "|")
            print("|---" * (len(sizes) + 1) + "|")
            for name in columns[0]:
                print(
                    f"| {name:19}",
                    *[f"| {column[name]:>20}" for column in columns],
                    "|",
                    flush=True,
                )


if __name__ == "__main__":
    main()
