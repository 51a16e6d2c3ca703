"""The configurations of vfs that are measured. They use only the public API and its defaults."""

from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import attrs
from program_inputs import commit_working_directory
from subject import Subject

import vfs
from vfs.adapters.aio import AsyncFileSystem

MEMORY = Subject(
    "vfs",
    vfs.FileSystem,
    {
        "stat": "fs.stat(path)",
        "exists": "fs.exists(path)",
        "read": "fs.read_file(path)",
        "create": "fs.write_file(path, data)",
        "overwrite": "fs.write_file(path, data)",
        "append": "fs.append_file(path, data)",
        "open": "fs.open(path, mode)",
        "unlink": "fs.unlink(path)",
        "list": "fs.readdir(path)",
        "walk": "sum(len(files) for _, _, files in fs.walk(path))",
        "mkdir": "fs.mkdir(path, recursive=True)",
        "remove": "fs.rm(path, recursive=True)",
        "rename_file": "fs.rename(old, new)",
        "rename_dir": "fs.rename(old, new)",
        "symlink": "fs.symlink(target, path)",
        "resolve": "fs.mounts.resolve(path)",
        "fork": "fs.fork() is not fs",
        "fork_read": "fs.fork().read_file(path)",
        "fork_write": "fs.fork().write_file(path, data)",
        "checkpoint": "(fs.write_file(path, data), fs.fork()) is not fs",
    },
)


def make_home_view() -> vfs.FileSystem:
    """Return an in-memory filesystem whose working directory is `/home/agent`."""
    fs = vfs.FileSystem()
    return fs.at(fs.mkdir("/home/agent", recursive=True))


def make_mounted_filesystem(mount_points: list[str]) -> vfs.FileSystem:
    """Return a filesystem with a new `Memory` at each of `mount_points`."""
    return vfs.FileSystem({mount_point: vfs.Memory() for mount_point in mount_points})


def make_large_filesystem(file_count: int) -> vfs.FileSystem:
    """Return a filesystem with `file_count` empty files, which no workload accesses."""
    fs = vfs.FileSystem({"/": vfs.Memory(max_entries=None)})
    for start in range(0, file_count, 100):
        directory = fs.mkdir(f"/crowd/{start // 10_000}/{start}", recursive=True)
        for index in range(100):
            fs.write_file(f"{directory}/file{index}", b"")
    return fs


def make_modified_overlay(change_count: int) -> vfs.FileSystem:
    """Return an overlay on the working directory with `change_count` changes.

    Half are additions and half are deletions, all of files that no workload accesses.
    """
    build_directory = Path(mkdtemp(dir="work/project0")).resolve().relative_to(Path.cwd())
    deleted_paths = [
        build_directory / f"unit{index // 100}" / f"{index}.o" for index in range(change_count // 2)
    ]
    for path in deleted_paths:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    fs = vfs.FileSystem({"/": vfs.Overlay(vfs.Host("."))})
    for path in deleted_paths:
        fs.unlink(path)
        fs.write_file(path.with_suffix(".log"), b"built")
    return fs


RELATIVE_PATHS = attrs.evolve(MEMORY, make_filesystem=make_home_view, path_prefix="")
TENFOLD_FILES = attrs.evolve(MEMORY, file_count=10 * MEMORY.file_count)
THOUSAND_FILES = attrs.evolve(MEMORY, name="1000_files", file_count=1000)
MILLION_FILES = attrs.evolve(
    THOUSAND_FILES, name="vfs", make_filesystem=partial(make_large_filesystem, 999_000)
)
MEMORY_WITH_TMPFS = attrs.evolve(MEMORY, needs_tmpfs_cwd=True)
ASYNC_MEMORY = attrs.evolve(
    MEMORY,
    make_filesystem=lambda: AsyncFileSystem(vfs.FileSystem()),
    calls={name: f"await {call}" for name, call in MEMORY.calls.items()},
)
HOST = attrs.evolve(
    MEMORY,
    name="vfs_host",
    make_filesystem=lambda: vfs.FileSystem({"/": vfs.Host(".")}),
    is_on_tmpfs=True,
)
OBSERVED = attrs.evolve(MEMORY, make_filesystem=lambda: vfs.FileSystem(on_event=lambda event: None))
# An overlay on each kind of lower, which has the files of the working directory.
LOWERS = {
    name: attrs.evolve(
        HOST,
        make_filesystem=lambda make=make: vfs.FileSystem({"/mnt": vfs.Overlay(make())}),
        path_prefix="/mnt/",
    )
    for name, make in {
        "live": lambda: vfs.Host("."),
        "cached": lambda: vfs.Cached(vfs.Host(".")),
        "git": lambda: vfs.Git(commit_working_directory()),
    }.items()
}
OVERLAYS = {
    change_count: attrs.evolve(HOST, make_filesystem=partial(make_modified_overlay, change_count))
    for change_count in (10, 100_000)
}
