"""The peer filesystems, each with its fastest comparable call for every operation."""

import os
import warnings
from contextlib import ExitStack
from operator import attrgetter, itemgetter
from posixpath import basename

import attrs
import bashkit
import dmemfs
import obstore
import pydantic_monty
import pytest
import sandfs
from fsspec.implementations.memory import MemoryFileSystem
from program_inputs import commit_working_directory
from pyfakefs.fake_filesystem import FakeFilesystem
from pyfakefs.fake_os import FakeOsModule
from subject import Subject

with warnings.catch_warnings(action="ignore"):  # `fs` imports the deprecated `pkg_resources`.
    from fs.memoryfs import MemoryFS
    from fs.mountfs import MountFS


def read_and_close(file):
    """Read `file` to its end, close it, and return the data."""
    with file:
        return file.read()


def write_and_close(file, data):
    """Write `data` to `file` and close it."""
    with file:
        file.write(data)


def count_bashkit_files(fs, path):
    """Return the number of files below `path` in the bashkit filesystem `fs`."""
    return sum(
        count_bashkit_files(fs, f"{path}/{entry['name']}")
        if entry["metadata"]["file_type"] == "directory"
        else 1
        for entry in fs.read_dir(path)
    )


def make_bashkit_mounts(mount_points):
    """Return a bashkit filesystem with a new in-memory mount at each of `mount_points`."""
    shell = bashkit.Bash()
    for mount_point in mount_points:
        shell.mount(mount_point, bashkit.FileSystem())
    return shell.fs()


BASHKIT = Subject(
    "bashkit",
    bashkit.FileSystem,
    {
        "stat": "fs.stat(path)",
        "exists": "fs.exists(path)",
        "read": "fs.read_file(path)",
        "create": "fs.write_file(path, data)",
        "overwrite": "fs.write_file(path, data)",
        "unlink": "fs.remove(path)",
        "list": "fs.read_dir(path)",
        "walk": "walk(fs, path)",
        "mkdir": "fs.mkdir(path, True)",
        "remove": "fs.remove(path, True)",
        "rename_file": "fs.rename(old, new)",
        "rename_dir": "fs.rename(old, new)",
    },
    {"walk": count_bashkit_files},
    get_size=itemgetter("size"),
    get_name=itemgetter("name"),
    max_file_count=9_000,  # bashkit rejects the 10,000th file.
)


def has_obstore_key(store, key):
    """Return whether `store` has an object at `key`."""
    try:
        obstore.head(store, key)
    except FileNotFoundError:
        return False
    return True


def list_obstore_keys(store, prefix):
    """Return the keys below `prefix` in `store`."""
    return [entry["path"] for entry in obstore.list(store, prefix).collect()]


def rename_obstore_prefix(store, old_prefix, new_prefix):
    """Rename each key below `old_prefix` in `store` to the same key below `new_prefix`."""
    for key in list_obstore_keys(store, old_prefix):
        obstore.rename(store, key, new_prefix + key.removeprefix(old_prefix))


OBSTORE = Subject(
    "obstore",
    obstore.store.MemoryStore,
    {
        "stat": "obstore.head(fs, path)",
        "exists": "exists(fs, path)",
        "read": "obstore.get(fs, path).bytes()",
        "create": "obstore.put(fs, path, data, use_multipart=False)",
        "overwrite": "obstore.put(fs, path, data, use_multipart=False)",
        "unlink": "obstore.delete(fs, path)",
        "list": "obstore.list_with_delimiter(fs, path)['objects']",
        "walk": "len(obstore.list(fs, path).collect())",
        "remove": "obstore.delete(fs, keys(fs, path))",
        "rename_file": "obstore.rename(fs, old, new)",
        "rename_dir": "move(fs, old, new)",
    },
    {
        "obstore": obstore,
        "exists": has_obstore_key,
        "keys": list_obstore_keys,
        "move": rename_obstore_prefix,
    },
    get_size=itemgetter("size"),
    get_name=lambda entry: basename(entry["path"]),
    path_prefix="",
)

DMEMFS = Subject(
    "dmemfs",
    dmemfs.MemoryFileSystem,
    {
        "stat": "fs.stat(path)",
        "exists": "fs.exists(path)",
        "read": "fs.export_as_bytesio(path).getvalue()",
        "create": "write(fs.open(path, 'wb'), data)",
        "overwrite": "write(fs.open(path, 'wb'), data)",
        "unlink": "fs.remove(path)",
        "list": "fs.listdir(path)",
        "walk": "sum(len(files) for _, _, files in fs.walk(path))",
        "mkdir": "fs.mkdir(path, True)",
        "remove": "fs.rmtree(path)",
        "rename_file": "fs.rename(old, new)",
        "rename_dir": "fs.rename(old, new)",
    },
    {"write": write_and_close},
    get_size=itemgetter("size"),
)


def make_pyfilesystem_mounts(mount_points):
    """Return a `MountFS` with a new `MemoryFS` at each of `mount_points`."""
    fs = MountFS()
    for mount_point in mount_points:
        fs.mount(mount_point, MemoryFS())
    return fs


PYFILESYSTEM = Subject(
    "pyfilesystem",
    MemoryFS,
    {
        "stat": "fs.getinfo(path, ('details',))",
        "exists": "fs.exists(path)",
        "read": "fs.readbytes(path)",
        "create": "fs.writebytes(path, data)",
        "overwrite": "fs.writebytes(path, data)",
        "unlink": "fs.remove(path)",
        "list": "fs.listdir(path)",
        "walk": "sum(len(step.files) for step in fs.walk(path))",
        "mkdir": "fs.makedirs(path, recreate=True)",
        "remove": "fs.removetree(path)",
        "rename_file": "fs.move(old, new)",
        "rename_dir": "fs.movedir(old, new, create=True)",
    },
)

FSSPEC = Subject(
    "fsspec",
    lambda: MemoryFileSystem(global_store=False, skip_instance_cache=True),
    {
        "stat": "fs.info(path)",
        "exists": "fs.exists(path)",
        "read": "fs.cat_file(path)",
        "create": "fs.pipe_file(path, data)",
        "overwrite": "fs.pipe_file(path, data)",
        "unlink": "fs.rm_file(path)",
        "list": "fs.ls(path, detail=False)",
        "walk": "len(fs.find(path))",
        "mkdir": "fs.makedirs(path, exist_ok=True)",
        "remove": "fs.rm(path, recursive=True)",
        "rename_file": "fs.mv(old, new)",
        "rename_dir": "fs.mv(old, new, recursive=True)",
    },
    get_size=itemgetter("size"),
    get_name=basename,
    max_file_count=10_000,  # Each creation scans every key, so the total time is quadratic.
)


PYFAKEFS = Subject(
    "pyfakefs",
    FakeFilesystem,
    {
        "stat": "fs.stat(path)",
        "exists": "fs.exists(path)",
        "read": "fs.get_object(path).byte_contents",
        "create": "fs.create_file(path, contents=data)",
        "overwrite": "fs.get_object(path).set_contents(data)",
        "unlink": "fs.remove_object(path)",
        "list": "fs.listdir(path)",
        "walk": "sum(len(files) for _, _, files in Os(fs).walk(path))",
        "mkdir": "fs.makedirs(path, 0o755, exist_ok=True)",
        "remove": "fs.remove_object(path)",
        "rename_file": "fs.rename(old, new)",
        "rename_dir": "fs.rename(old, new)",
    },
    {"Os": FakeOsModule},
    get_size=attrgetter("st_size"),
    max_file_count=10_000,  # More files take too long to create.
)


def count_sandfs_files(fs, path):
    """Return the number of files below `path` in the sandfs workspace `fs`."""
    return sum(
        count_sandfs_files(fs, f"{path}/{entry.name}") if entry.kind == "dir" else 1
        for entry in fs.list(path)
    )


def make_sandfs_mounts(sources):
    """Return a sandfs workspace with each of `sources` mounted at its key."""
    workspace = sandfs.Workspace()
    for mount_point, source in sources.items():
        workspace.mount(mount_point, source)
    return workspace


def make_sandfs_memory_mounts(mount_points):
    """Return a sandfs workspace with a new in-memory mount at each of `mount_points`."""
    return make_sandfs_mounts({path: sandfs.MemorySource({}) for path in mount_points})


SANDFS = Subject(
    "sandfs",
    sandfs.Workspace,
    {
        "stat": "fs.stat(path)",
        "exists": "fs.exists(path)",
        "read": "fs.read(path)",
        "create": "fs.write(path, data)",
        "overwrite": "fs.write(path, data)",
        "unlink": "fs.remove(path)",
        "list": "fs.list(path)",
        "walk": "walk(fs, path)",
        "mkdir": "fs.mkdir(path, parents=True)",
        "remove": "fs.remove(path, recursive=True)",
        "rename_file": "fs.move(old, new)",
        "rename_dir": "fs.move(old, new)",
        "symlink": "fs.symlink(path, target)",
        "fork": "fs.fork() is not fs",
        "fork_read": "fs.fork().read(path)",
        "fork_write": "fs.fork().write(path, data)",
        "checkpoint": "(fs.write(path, data), fs.fork()) is not fs",
    },
    {"walk": count_sandfs_files},
    get_name=attrgetter("name"),
)
# sandfs caches a source, and never sees a later change to it.
SANDFS_DIRECTORY = attrs.evolve(
    SANDFS,
    make_filesystem=lambda: make_sandfs_mounts({"/mnt": sandfs.DirSource(os.getcwd())}),
    path_prefix="/mnt/",
    is_on_tmpfs=True,
)
SANDFS_GIT = attrs.evolve(
    SANDFS_DIRECTORY,
    make_filesystem=lambda: make_sandfs_mounts(
        {"/mnt": sandfs.GitSource(commit_working_directory())}
    ),
)

IN_MEMORY = (SANDFS, BASHKIT, OBSTORE, DMEMFS, PYFILESYSTEM, FSSPEC, PYFAKEFS)


class MontySession:
    """A Monty session whose mount of the working directory only interpreted code can access."""

    def __init__(self):
        exit_stack = ExitStack()
        self.close = exit_stack.close
        mount = pydantic_monty.MountDir(host_path=".", virtual_path="/host", mode="read-write")
        self._mount = exit_stack.enter_context(mount)
        pool = exit_stack.enter_context(pydantic_monty.Monty())
        self._session = exit_stack.enter_context(pool.checkout(limits={"max_suspensions": 10**9}))
        self._session.feed_run("from pathlib import Path")

    def run_source(self, source, batch):
        """Evaluate `source` in the session with the variable `batch`, and return the result."""
        return self._session.feed_run(source, inputs={"batch": batch}, mount=self._mount)


MONTY = Subject(
    "monty",
    MontySession,
    {
        "stat": "Path(path).stat().st_size",
        "read": "Path(path).read_bytes()",
        "overwrite": "Path(path).write_bytes(data)",
    },
    get_size=int,
    path_prefix="/host/",
    is_on_tmpfs=True,
    is_interpreted=True,
)


def make_bashkit_host():
    """Return bashkit's filesystem for the working directory, or skip if bashkit rejects it."""
    try:
        return bashkit.FileSystem.real(os.getcwd(), writable=True)
    except Exception as error:
        if "sensitive" not in str(error):
            raise
        pytest.skip(f"bashkit does not mount {os.getcwd()}: pass --tmpfs with another directory")


BASHKIT_HOST = attrs.evolve(
    BASHKIT,
    make_filesystem=make_bashkit_host,
    is_on_tmpfs=True,
)

# The other peers follow a host symlink out of their root.
CONFINED = (BASHKIT_HOST, MONTY)

# Relative paths give the kernel as many components to look up as the other subjects have.
KERNEL = Subject(
    "kernel",
    lambda: None,
    {
        "stat": "os.stat(path)",
        "read": "read(open(path, 'rb'))",
        "create": "write(open(path, 'wb', 0), data)",
        "overwrite": "write(open(path, 'wb', 0), data)",
        "append": "write(open(path, 'ab', 0), data)",
        "open": "open(path, mode, 0)",  # Unbuffered: each write reaches the file, as in vfs.
        "unlink": "os.unlink(path)",
        "mkdir": "os.makedirs(path, exist_ok=True)",
        "symlink": "os.symlink(target, path)",
    },
    {"os": os, "read": read_and_close, "write": write_and_close},
    get_size=attrgetter("st_size"),
    path_prefix="",
    is_on_tmpfs=True,
)

BUFFERED = attrs.evolve(KERNEL, name="buffered", calls={**KERNEL.calls, "open": "open(path, mode)"})
PYTHON = attrs.evolve(KERNEL, name="python")
TAR = attrs.evolve(KERNEL, name="tar")
