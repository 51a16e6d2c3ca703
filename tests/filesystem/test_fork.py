"""A fork is an independent filesystem that shares only read-only state."""

import tracemalloc

import pytest
from support.assertions import assert_unchanged
from support.processes import run_concurrently
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.testing import Symlink, contents, dump, plant, plant_on_host

TREE = {"file": b"text", "dir/inner": b"inner", "link": Symlink("dir")}


@pytest.fixture(params=["memory", "over memory", "over host", "over overlay", "into overlay"])
def fs(request, temporary_directory):
    """Return a filesystem that contains `TREE`, on each forkable backend stack."""
    host = vfs.Host(plant_on_host(temporary_directory / "box", TREE))
    return make_filesystem(
        {
            "memory": plant(vfs.Memory(), TREE),
            "over memory": vfs.Overlay(plant(vfs.Memory(), TREE)),
            "over host": vfs.Overlay(host),
            "over overlay": vfs.Overlay(vfs.Overlay(host)),
            "into overlay": vfs.Overlay(host, upper=vfs.Overlay(vfs.Memory())),
        }[request.param]
    )


def modify_tree(fs):
    """Append to, rename, unlink and create entries in `fs`."""
    fs.append_file("file", b"!")
    fs.rename("dir", "moved")
    fs.unlink("link")
    fs.write_file("/top", b"new")


def test_fork_starts_equal_and_is_isolated_in_both_directions(fs):
    fs.append_file("dir/inner", b"?")
    fork, other = fs.fork(), fs.fork()
    assert (fork.cwd, dump(fork), fork.stat(".").dev) == (MOUNT, dump(fs), fs.stat(".").dev)
    with assert_unchanged(fs), assert_unchanged(other):
        modify_tree(fork)
    with assert_unchanged(fork), assert_unchanged(other):
        modify_tree(fs)
    assert contents(fs) == contents(fork) == {"file": b"text!", "moved/inner": b"inner?"}


@pytest.mark.parametrize("mode", ["rb", "r+b"])
def test_fork_does_not_inherit_open_handles(fs, mode):
    handle = fs.open("file", mode)
    with fs.fork() as fork:
        fork.write_file("file", b"fork")
        assert fork.open("file", "rb").fd == handle.fd
        handle.chmod(0o600)
    fs.append_file("file", b"!")
    assert handle.read() == b"text!"
    assert (fork.read_file("file"), fork.stat("file").mode) == (b"fork", 0o100644)


def test_fork_has_an_independent_mount_table(fs):
    fork = fs.fork()
    fork.mounts.mount("/extra", vfs.Memory())
    fs.mounts.unmount(MOUNT)
    assert (list(fs.mounts), list(fork.mounts)) == (["/"], ["/", "/extra", MOUNT])
    assert len({fork.stat(path).dev for path in fork.mounts}) == 3


def test_backend_mounted_twice_is_forked_once():
    memory = vfs.Memory()
    fs = vfs.FileSystem({"/a": memory, "/b": vfs.ReadOnly(memory), "/c": vfs.Overlay(memory)})
    fork = fs.fork()
    fork.write_file("/a/forked", b"")
    fs.write_file("/a/original", b"")
    assert [fork.readdir(path) for path in fork.mounts] == [["forked"]] * 3


def test_fork_sees_later_changes_to_a_read_only_host_directory(temporary_directory):
    host = vfs.Host(temporary_directory)
    fork = vfs.FileSystem({"/a": vfs.ReadOnly(host), "/b": vfs.Overlay(host)}).fork()
    (temporary_directory / "late").write_bytes(b"")
    assert fork.readdir("/a") == fork.readdir("/b") == ["late"]


@pytest.mark.parametrize("as_upper", [False, True])
def test_a_mount_that_writes_to_the_host_cannot_be_forked(temporary_directory, as_upper):
    host = vfs.Host(temporary_directory)
    backend = vfs.Overlay(vfs.Memory(), upper=host) if as_upper else host
    fs = vfs.FileSystem({"/a": vfs.ReadOnly(backend), "/b": backend})
    with pytest.raises(vfs.UnsupportedError, match="put an Overlay over it: /b") as caught:
        fs.fork()
    assert str(temporary_directory) not in str(caught.value)
    with pytest.raises(vfs.UnsupportedError):
        backend.fork()
    fs.mounts.mount("/b", vfs.Overlay(backend))
    assert fs.fork().readdir("/b") == []


def test_fork_of_a_confined_view_is_confined(temporary_directory):
    fs = vfs.FileSystem({"/": plant(vfs.Memory(), TREE), "/host": vfs.Host(temporary_directory)})
    fork = fs.within("/dir").fork()
    fork.write_file("inner", b"changed")
    assert fs.read_file("/dir/inner") == b"inner"
    with pytest.raises(vfs.PathEscapesAuthorityError):
        fork.read_file("/file")
    with pytest.raises(vfs.PermissionDeniedError):
        fork.mounts.mount("/dir/more", vfs.Memory())


def test_fork_has_the_same_limits_and_separate_usage():
    fs = vfs.FileSystem({"/": vfs.Memory(max_bytes=10)}, max_open=1)
    with fs.open("/file", "wb") as handle:
        handle.write(b"12345")
        fork = fs.fork()
        handle.write(b"12345")
        with fork.open("/file", "ab") as fork_handle:
            fork_handle.write(b"12345")
            for exceed_limit in (lambda: fork_handle.write(b"6"), lambda: fork.open("/file")):
                with pytest.raises(vfs.QuotaExceededError):
                    exceed_limit()


def test_escaping_symlink_is_rejected_in_a_fork(temporary_directory, canary):
    root = plant_on_host(temporary_directory / "box", {"out": Symlink(str(canary.path))})
    fs = make_filesystem(vfs.Overlay(vfs.Host(root)))
    fs.rename("out", "moved")
    with pytest.raises(vfs.PathEscapesAuthorityError):
        fs.fork().read_file("moved")


def test_rename_is_atomic_with_respect_to_fork(fs):
    def rename_repeatedly():
        for _ in range(100):
            fs.rename("dir", "moved")
            fs.rename("moved", "dir")

    _, forks = run_concurrently(rename_repeatedly, lambda: [fs.fork() for _ in range(200)])
    for fork in forks:
        (name,) = {"dir", "moved"} & set(fork.readdir("."))
        assert fork.read_file(f"{name}/inner") == b"inner"


def test_large_file_blocks_are_copy_on_write(fs):
    with fs.open("large", "w+b") as handle:
        handle.pwrite(b"before", 200_000)
        fork = fs.fork()
        handle.pwrite(b"after!", 200_000)
    fork.append_file("large", b"?")
    assert [filesystem.read_file("large")[199_999:] for filesystem in (fs, fork)] == [
        b"\0after!",
        b"\0before?",
    ]


@pytest.mark.parametrize("backend_type", ["memory", "overlay"])
def test_forks_of_a_large_directory_are_isolated_and_share_most_memory(backend_type):
    names = {f"wide/{index}" for index in range(5000)}
    backend = plant(vfs.Memory(), dict.fromkeys(names, b""))
    fs = make_filesystem(backend if backend_type == "memory" else vfs.Overlay(backend))
    for name in names:
        fs.read_file(name)  # an overlay records a baseline for each file read
    fs.fork().unlink("wide/0")
    forks = [fs.fork() for _ in range(20)]
    tracemalloc.start()
    try:
        for index, fork in enumerate(forks):
            fork.rename(f"wide/{index}", f"wide/new{index}")
        assert tracemalloc.get_traced_memory()[0] < 40_000 * len(forks)
    finally:
        tracemalloc.stop()
    for index in (3, 4):
        listed_paths = {f"wide/{name}" for name in forks[index].readdir("wide")}
        assert listed_paths ^ names == {f"wide/{index}", f"wide/new{index}"}
        changes = [(c.kind, c.path) for c in vfs.diff(forks[index], since=fs)]
        directory = f"{MOUNT}/wide"
        assert changes == [
            ("deleted", f"{directory}/{index}"),
            ("added", f"{directory}/new{index}"),
        ]
    for name in forks[5].readdir("wide"):
        forks[5].unlink(f"wide/{name}")
    forks[5].rmdir("wide")
    forks[6].rm("wide", recursive=True)
    assert {f"wide/{name}" for name in fs.readdir("wide")} == names
