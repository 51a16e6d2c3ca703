"""Measurements that require a new process.

As a script, this prints the resident bytes per fork, or per empty file of the named subject.
"""

import gc
import os
import subprocess
import sys
import timeit
from pathlib import Path
from posixpath import dirname

import attrs
import peers
import vfs_subjects
from subject import Subject
from tree import BenchmarkTree

REPEAT_COUNT = 15
FILES_PER_DIRECTORY = 100
FORK_COUNT = 10_000


def run_python(*arguments: str) -> float:
    """Run a new interpreter with `arguments` and this `sys.path`. Return the number it prints."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return float(subprocess.check_output([sys.executable, "-P", *arguments], env=env))


def measure_import_seconds(subject: Subject) -> float:
    """Return the minimum time to import `subject`, excluding interpreter startup."""
    code = f"from time import perf_counter as t; s = t(); import {subject.name}; print(t() - s)"
    return min(run_python("-c", code) for _ in range(REPEAT_COUNT))


def measure_startup_seconds(subject: Subject) -> float:
    """Return the minimum time of `vfs ls` if `subject` is vfs, or else of an empty script."""
    script = Path(sys.executable).with_name("vfs")
    command = [script, "ls"] if subject.name == "vfs" else [sys.executable, "-c", ""]
    benchmark_directory = Path(__file__).parent

    def run_command() -> None:
        """Run the command, and check that only `vfs ls` lists this directory."""
        output = subprocess.check_output(command, cwd=benchmark_directory)
        assert (b"rows.py" in output) == (subject.name == "vfs")

    return min(timeit.repeat(run_command, number=1, repeat=REPEAT_COUNT))


def measure_empty_file_bytes(subject: Subject) -> float:
    """Return the resident bytes per empty file in `subject`, including native allocations."""
    return run_python(__file__, subject.name)


def measure_fork_bytes(subject: Subject) -> float:
    """Return the resident bytes per fork after one small write. `subject` is unused."""
    return run_python(__file__, "forks")


def measure_forks_in_process() -> float:
    """Create `FORK_COUNT` forks with one write each, and return the resident bytes per fork."""
    tree = BenchmarkTree(vfs_subjects.TENFOLD_FILES)
    tree.create_files(tree.files)
    paths = tree.take_paths(FORK_COUNT)
    initial_bytes = get_resident_bytes()
    forks = [tree.fs.fork() for _ in paths]
    for fork, path in zip(forks, paths, strict=True):
        fork.write_file(path + ".new", b"small")  # This also copies the parent directory.
    added_bytes = get_resident_bytes() - initial_bytes
    assert [fork.exists(paths[0] + ".new") for fork in forks[:2]] == [True, False]
    return added_bytes / FORK_COUNT


def get_resident_bytes() -> int:
    """Collect garbage, and return the resident set size of this process."""
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def measure_files_in_process(subject: Subject) -> float:
    """Fill `subject` with empty files, and return the resident bytes per file."""
    tree = BenchmarkTree(attrs.evolve(subject, file_count=0))
    initial_bytes = get_resident_bytes()
    for start in range(0, subject.max_file_count, FILES_PER_DIRECTORY):
        paths = [subject.make_path(index) for index in range(start, start + FILES_PER_DIRECTORY)]
        if "mkdir" in subject.calls:
            tree.run_calls("mkdir", [dirname(paths[0])])
        tree.run_calls("create", paths, [b""] * FILES_PER_DIRECTORY)
    added_bytes = get_resident_bytes() - initial_bytes
    assert tree.run_calls("walk", ["work"]) == [subject.max_file_count]
    return added_bytes / subject.max_file_count


if __name__ == "__main__":
    subjects = {subject.name: subject for subject in (vfs_subjects.MEMORY, *peers.IN_MEMORY)}
    print(
        measure_forks_in_process()
        if sys.argv[1] == "forks"
        else measure_files_in_process(subjects[sys.argv[1]])
    )
