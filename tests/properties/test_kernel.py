"""Differential tests that run random call sequences on each backend stack and on the kernel."""

import sys

import attrs
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pyfakefs.fake_filesystem import FakeFilesystem
from pyfakefs.fake_os import FakeOsModule

import vfs
from vfs.constants import O_CREAT, O_EXCL, O_NOFOLLOW, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY, S_IFDIR
from vfs.testing import DIR, FileSystemMachine, Symlink, calls, plant, plant_on_host, strategies
from vfs.testing.calls import Call
from vfs.testing.kernel import KernelFileSystem

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="compares with Linux")


def make_host(temporary_directory, name, tree, modes=None, **options):
    """Return a `Host` over the new subdirectory `name`, which contains `tree` with `modes`."""
    return vfs.Host(plant_on_host(temporary_directory / name, tree, modes), **options)


class HostMachine(FileSystemMachine):
    """Tests a `Host` with the default confinement."""

    rejects_escaping_symlinks = True

    def make_backend(self, tree, modes, temporary_directory):
        return make_host(temporary_directory, "root", tree, modes)


class HostWalkMachine(HostMachine):
    """Tests a `Host` with `confinement="walk"`."""

    def make_backend(self, tree, modes, temporary_directory):
        return make_host(temporary_directory, "root", tree, modes, confinement="walk")


class MemoryLowerMachine(FileSystemMachine):
    """Tests an overlay whose lower is a `Memory`."""

    def make_backend(self, tree, modes, temporary_directory):
        return vfs.Overlay(plant(vfs.Memory(), tree, modes))


class HostLowerMachine(FileSystemMachine):
    """Tests an overlay whose lower is a `Host`."""

    def make_backend(self, tree, modes, temporary_directory):
        return vfs.Overlay(make_host(temporary_directory, "lower", tree, modes))


class OverlayLowerMachine(FileSystemMachine):
    """Tests an overlay whose lower is an overlay, with half of the entries in each layer."""

    def make_backend(self, tree, modes, temporary_directory):
        entries = list(tree.items())
        lower = vfs.Overlay(make_host(temporary_directory, "lower", dict(entries[::2])))
        return vfs.Overlay(plant(lower, dict(entries[1::2]), modes))


class HostUpperMachine(FileSystemMachine):
    """Tests an overlay whose upper is a `Host`."""

    rejects_escaping_symlinks = True

    def make_backend(self, tree, modes, temporary_directory):
        return vfs.Overlay(
            plant(vfs.Memory(), tree, modes), upper=make_host(temporary_directory, "upper", {})
        )


class OverlayUpperMachine(FileSystemMachine):
    """Tests an overlay whose upper is an overlay."""

    def make_backend(self, tree, modes, temporary_directory):
        return vfs.Overlay(plant(vfs.Memory(), tree, modes), upper=vfs.Overlay(vfs.Memory()))


MACHINES = [
    FileSystemMachine,
    HostMachine,
    HostWalkMachine,
    MemoryLowerMachine,
    HostLowerMachine,
    OverlayLowerMachine,
    HostUpperMachine,
    OverlayUpperMachine,
]
CALLS_PER_TREE = 100


def run_machine(machine_class, factor, links=True):
    """Run `machine_class` on `factor` times the profile's example count. Return the call counts."""

    @settings(max_examples=int(settings().max_examples * factor), phases=[Phase.generate])
    @given(st.data(), strategies.trees(links=links), calls.seeds())
    def run_example(data, tree, seed):
        """Run `CALLS_PER_TREE` calls from `seed` on `tree`."""
        with machine_class() as machine:
            machine.initialize_tree(data, tree)
            machine.run_random_calls((tree, seed), CALLS_PER_TREE)

    before = machine_class.call_counts.copy()
    run_example()
    return machine_class.call_counts - before


@pytest.mark.parametrize("machine_class", MACHINES)
@pytest.mark.slow
def test_backend_matches_kernel(machine_class):
    counts = run_machine(machine_class, 1)
    print(f"{machine_class.__name__}: {counts.total()} calls compared with the kernel")
    assert {name for name, error in counts if error is None} >= {"rename", "rmdir", "pwrite"}
    assert {error for _, error in counts} >= {"EACCES", "ELOOP", "ENOTEMPTY", "escape"}


TestStateMachine = MemoryLowerMachine.TestCase
TestStateMachine.settings = settings(max_examples=10)


def test_machine_detects_backend_that_differs_from_kernel():
    class EntryLimitedMachine(FileSystemMachine):
        def make_backend(self, tree, modes, temporary_directory):
            return plant(vfs.Memory(max_entries=len(tree)), tree, modes)

    with pytest.raises(AssertionError, match="limit exceeded"):
        run_machine(EntryLimitedMachine, 0.1)


TREE = {
    "existing_file": b"existing_file",
    "file": b"text",
    "dir/inner": b"inner",
    "dir/sub": DIR,
    "to_file": Symlink("file"),
    "to_sub": Symlink("dir/sub"),
    "dangling": Symlink("missing"),
    "loop": Symlink("loop"),
}
EDGE_CASE_PATHS = [
    *(
        name + suffix
        for name in ("file", "dir", "dir/sub", "missing")
        for suffix in ("", "/", "/.")
    ),
    *(name + suffix for name in ("to_file", "to_sub", "dangling", "loop") for suffix in ("", "/")),
    *("file/..", "dir/sub/..", "dir/../file", "to_sub/.", "to_sub/new", "to_sub/../inner", "/"),
]


def make_all_calls(path):
    """Return one call of each kind on `path`."""
    unary_methods = [
        "read_file",
        "stat",
        "lstat",
        "readdir",
        "mkdir",
        "rm",
        "rmdir",
        "unlink",
        "readlink",
    ]
    flags = [O_RDONLY, O_RDWR, O_TRUNC, O_NOFOLLOW, O_WRONLY | O_CREAT, O_CREAT | O_EXCL]
    return [
        *(Call(name, (path,)) for name in [*unary_methods, "raw.readlink"]),
        *(Call(name, (path, b"new")) for name in ("write_file", "append_file")),
        *(Call("open", (path, flag)) for flag in flags),
        *(Call(name, (path, "missing_file")) for name in ("rename", "copy_file")),
        *(
            Call(name, ("existing_file", path))
            for name in ("rename", "copy_file", "symlink", "raw.symlink")
        ),
        *(Call(name, (path, 4)) for name in ("access", "truncate")),
        Call("write_file", (path, b"new"), (("exclusive", True),)),
        Call("chmod", (path, 0o700)),
        Call("raw.set_times", (path, 1, 1)),
    ]


@pytest.mark.parametrize("path", EDGE_CASE_PATHS)
@pytest.mark.parametrize(
    "machine_class", [FileSystemMachine, HostMachine, HostWalkMachine, HostLowerMachine]
)
def test_every_call_on_edge_case_path_matches_kernel(machine_class, path):
    remaining_calls = make_all_calls(path)
    total = machine_class.call_counts.total() + len(remaining_calls)
    while remaining_calls:
        with machine_class() as machine:
            machine.create_filesystems(TREE, {})
            initial_snapshot = machine.snapshot
            while remaining_calls and machine.snapshot == initial_snapshot:
                machine.run_path_call(remaining_calls.pop())
    assert machine_class.call_counts.total() == total


class PyfakefsMachine(FileSystemMachine):
    """Uses pyfakefs as a second oracle for the calls on which it agrees with Linux.

    That excludes symlinks, dot components, modes and timestamps. It also excludes `rename`, because
    pyfakefs has a different error precedence when two errors apply.
    """

    compares_mtimes = False
    SKIPPED_METHODS = (
        *("open", "access", "chmod", "chown", "lchown", "truncate"),
        *("symlink", "readlink", "set_times", "rename"),
    )

    def make_oracle(self, tree, modes, temporary_directory):
        oracle = KernelFileSystem("/root", FakeOsModule(FakeFilesystem()))
        oracle.os.umask(0o022)
        oracle.os.mkdir(oracle.root)
        for path, entry in tree.items():
            if entry == DIR:
                oracle.mkdir(path)
            else:
                oracle.write_file(path, entry)
        return oracle

    def make_backend(self, tree, modes, temporary_directory):
        return plant(vfs.Memory(), tree)

    def run_path_call(self, call):
        paths = [argument for argument in call.arguments if isinstance(argument, calls.DerivedPath)]
        has_simple_paths = all(path.template == "*" or path.file_type == S_IFDIR for path in paths)
        if has_simple_paths and call.name.removeprefix("raw.") not in self.SKIPPED_METHODS:
            supported_options = [
                (key, value) for key, value in call.options if not isinstance(value, int)
            ]
            super().run_path_call(attrs.evolve(call, options=tuple(supported_options)))


def test_memory_matches_pyfakefs():
    assert run_machine(PyfakefsMachine, 0.5, links=False).total() > 500
