"""Workloads for diff, commit and save. A change set has 100 files for any tree size."""

import io
import os
import subprocess
import tarfile
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from program_inputs import DISK_DIRECTORY
from subject import Subject, make_source_path
from tree import Batch, BenchmarkTree, make_content
from workloads import Round, check_contents, make_unique_paths

import vfs

MODIFIED_FILE_COUNT = 100
ARCHIVE_PATH = "saved.tar"
NEW_FILES = [make_source_path(index) for index in range(10_000)]

# Each round creates its own files, and `is_on_tmpfs` stops the fixture from creating others.
COMMIT = Subject("commit", dict, {}, file_count=0, is_on_tmpfs=True)
RSYNC = Subject("rsync", dict, {}, file_count=0, is_on_tmpfs=True)


def modify_files(tree: BenchmarkTree, fs: vfs.FileSystem) -> list[str]:
    """Overwrite `MODIFIED_FILE_COUNT` files of `tree` in `fs`, and return their sorted paths."""
    paths = sorted(tree.take_paths(MODIFIED_FILE_COUNT))
    for path, source in zip(paths, make_unique_paths(paths), strict=True):
        fs.write_file(path, make_content(source))
    return paths


def diff_fork(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time one diff of a modified fork against the filesystem of `tree`."""
    fs = tree.fs.fork()
    paths = modify_files(tree, fs)
    changes = yield Batch(partial(vfs.diff, fs, since=tree.fs), 1)
    assert [change.path[1:] for change in changes] == paths


def make_overlay_workload(operation):
    """Return a workload that times `operation`, which is `vfs.diff` or `vfs.commit`."""

    def run_round(tree: BenchmarkTree, batch_size: int) -> Round:
        """Time one call of `operation` on a modified overlay whose lower is `tree`."""
        overlay = vfs.Overlay(tree.fs.mounts["/"])
        paths = modify_files(tree, vfs.FileSystem({"/": overlay}))
        changes = yield Batch(partial(operation, overlay), 1)
        assert [change.path for change in changes] == paths
        tree.run_calls("overwrite", paths, map(make_content, paths))

    return run_round


diff_overlay = make_overlay_workload(vfs.diff)
commit_overlay = make_overlay_workload(vfs.commit)


def save_archive(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time archiving `tree` to the tmpfs with `vfs.save` or `tar`.

    `tar` gets only the source directory, because other rows leave files on the tmpfs.
    """
    if isinstance(tree.fs, vfs.FileSystem):
        yield Batch(partial(vfs.save, tree.fs.mounts["/"], ARCHIVE_PATH), 1)
    else:
        yield Batch(
            partial(subprocess.check_call, ["tar", "cf", ARCHIVE_PATH, "work/project0/src"]), 1
        )
    with tarfile.open(ARCHIVE_PATH) as archive:
        files = {member.name: member for member in archive if member.isfile()}
        assert files.keys() >= set(tree.files)
        paths = tree.take_paths(MODIFIED_FILE_COUNT)
        check_contents([archive.extractfile(files[path]).read() for path in paths], paths)
    Path(ARCHIVE_PATH).unlink()


def commit_new_files(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time durably writing `NEW_FILES` to the disk, with `vfs.commit` or with `rsync --fsync`.

    `rsync` reads them from the tmpfs, as the commit reads them from memory.
    """
    with TemporaryDirectory(dir=".") as source, TemporaryDirectory(dir=DISK_DIRECTORY) as target:
        is_rsync = tree.subject is RSYNC
        fs = vfs.FileSystem({"/": vfs.Host(source) if is_rsync else vfs.Overlay(vfs.Host(target))})
        for path in NEW_FILES:
            fs.mkdir(os.path.dirname(path), recursive=True)
            fs.write_file(path, make_content(path))
        os.sync()
        if is_rsync:
            command = ["rsync", "--archive", "--fsync", f"{source}/", target]
            yield Batch(partial(subprocess.check_call, command), 1)
        else:
            yield Batch(partial(vfs.commit, fs), 1)
        check_contents([Path(target, path).read_bytes() for path in NEW_FILES], NEW_FILES)


def measure_program_read_bytes(subject: Subject) -> float:
    """Return how many bytes a program adds to a saved overlay by reading 100,000 files."""
    lower = vfs.FileSystem()
    for index in range(100_000):
        directory = lower.mkdir(f"/{index // 1000}", recursive=True)
        lower.write_file(f"{directory}/{index}", b"text\n")
    overlay = vfs.Overlay(lower.mounts["/"])
    vfs.save(overlay, before := io.BytesIO())
    fs = vfs.FileSystem({"/repo": overlay}, cwd="/repo")
    try:
        result = vfs.sandbox.run(fs, ["grep", "-rh", "text"])
    except vfs.CapabilityUnavailableError as error:
        pytest.skip(str(error))
    assert len(result.stdout.split()) == 100_000
    vfs.save(overlay, after := io.BytesIO())
    return after.tell() - before.tell()
