"""The behaviour that code written for the agentc:fs filesystem relies on."""

import pytest
from support.assertions import assert_raises_unchanged
from support.stacks import MOUNT

import vfs
from vfs.testing import DIR, Symlink, contents, host_contents, plant, plant_on_host

TREE = {"file": b"text", "dir/inner": b"inner", "locked": b"locked"}


def test_each_mount_path_serves_its_backend(temporary_directory):
    root = plant_on_host(temporary_directory / "box", {"name": b"host"})
    memory = plant(vfs.Memory(), {"name": b"memory"})
    fs = vfs.FileSystem(
        {
            "/memory": memory,
            "/host": vfs.Host(root),
            "/memory-view": vfs.ReadOnly(memory),
            "/host-view": vfs.ReadOnly(vfs.Host(root)),
            "/both": vfs.Overlay(vfs.Host(root), upper=plant(vfs.Memory(), {"more": b"upper"})),
        }
    )
    assert contents(fs) == {
        "memory/name": b"memory",
        "host/name": b"host",
        "memory-view/name": b"memory",
        "host-view/name": b"host",
        "both/name": b"host",
        "both/more": b"upper",
    }


def test_the_default_filesystem_is_empty_memory_and_not_the_host(canary):
    fs = vfs.FileSystem()
    assert fs.cwd == "/"
    assert fs.readdir("/") == []
    assert list(fs.mounts) == ["/"]
    assert isinstance(fs.mounts["/"], vfs.Memory)
    with canary.assert_unchanged():
        assert not fs.exists(canary.path)
        fs.mkdir(canary.directory, recursive=True)
        fs.write_file(canary.path, b"virtual")


def test_two_default_filesystems_share_nothing():
    vfs.FileSystem().write_file("file", b"")
    assert vfs.FileSystem().readdir("/") == []


def test_host_mount_exposes_its_directory_and_no_ancestor(host, canary):
    fs = host.make_filesystem({"file": b"text"})
    assert fs.readdir("..") == ["project"]
    assert not fs.exists("../box-2/canary")
    assert contents(fs, "/") == {"project/file": b"text"}
    fs.write_file("new", b"new")
    assert host_contents(host.root) == {"file": b"text", "new": b"new"}


def test_only_the_forward_slash_is_a_separator(stack):
    fs = stack.make_filesystem({"dir": DIR})
    fs.write_file("dir\\file", b"one")
    fs.write_file("C:\\..\\file", b"two")
    assert contents(fs) == {"dir": DIR, "dir\\file": b"one", "C:\\..\\file": b"two"}


def test_absolute_paths_start_at_the_root_and_relative_ones_at_the_working_directory(stack):
    fs = stack.make_filesystem({"file": b"in the mount"})
    fs.write_file("/file", b"at the root")
    assert fs.read_file("file") == fs.read_file(f"{MOUNT}/file") == b"in the mount"
    assert fs.read_file("/file") == fs.read_file("../file") == b"at the root"


ERROR_CASES = {
    "path not found: ": (vfs.NotFoundError, lambda fs: fs.read_file("missing")),
    "path already exists: ": (vfs.AlreadyExistsError, lambda fs: fs.mkdir("dir")),
    "path is not a directory: ": (vfs.NotDirectoryError, lambda fs: fs.read_file("file/x")),
    "path is a directory: ": (vfs.IsDirectoryError, lambda fs: fs.read_file("dir")),
    "permission denied: ": (vfs.PermissionDeniedError, lambda fs: fs.write_file("locked", b"")),
    "path escapes authority: ": (vfs.PathEscapesAuthorityError, lambda fs: fs.stat("/..")),
    "cannot rename across mounted backends: ": (
        vfs.CrossBackendRenameError,
        lambda fs: fs.rename("file", "/file"),
    ),
}


@pytest.mark.parametrize("message", ERROR_CASES)
def test_each_error_category_has_its_message_prefix(stack, message):
    error, trigger_error = ERROR_CASES[message]
    fs = stack.make_filesystem(TREE, {"locked": 0o444})
    with assert_raises_unchanged(fs, error) as caught:
        trigger_error(fs)
    assert str(caught.value).startswith(message)


def test_a_read_only_mount_denies_permission(stack):
    fs = vfs.FileSystem({"/": vfs.ReadOnly(stack.make_backend(TREE))})
    with assert_raises_unchanged(fs, vfs.PermissionDeniedError) as caught:
        fs.write_file("file", b"new")
    assert str(caught.value).startswith("permission denied: /file")


def test_symlink_target_is_joined_to_the_working_directory_at_creation(stack):
    fs = stack.make_filesystem({"file": b"top", "dir/file": b"beside the link"})
    fs.symlink("file", "dir/link")
    assert fs.readlink("dir/link") == f"{MOUNT}/file"
    assert fs.at("dir").readlink("link") == f"{MOUNT}/file"
    assert fs.at("dir").read_file("link") == b"top"


def test_readdir_is_sorted(stack):
    fs = stack.make_filesystem({"m": b"", "z": DIR, "b": b""})
    fs.write_file("n", b"")
    fs.mkdir("a")
    assert fs.readdir(".") == ["a", "b", "m", "n", "z"]


@pytest.mark.parametrize("recursive", [False, True])
@pytest.mark.parametrize("target", ["file", "dir", "missing"])
def test_rm_removes_a_symlink_and_keeps_its_target(stack, target, recursive):
    fs = stack.make_filesystem({**TREE, "link": Symlink(target)})
    fs.rm("link", recursive=recursive)
    assert contents(fs) == TREE


def test_mkdir_and_mkdtemp_return_the_created_path(stack):
    fs = stack.make_filesystem()
    assert fs.mkdir("one") == f"{MOUNT}/one"
    assert fs.mkdir("two/three", recursive=True) == f"{MOUNT}/two/three"
    created_path = fs.mkdtemp("one/t-")
    assert [f"{MOUNT}/one/{name}" for name in fs.readdir("one")] == [created_path]


@pytest.mark.parametrize(
    "name", ["link", "utimes", "futimes", "realpath", "statfs", "watch", "cp", "opendir"]
)
def test_deliberately_omitted_calls_are_absent(name):
    fs = vfs.FileSystem()
    with fs.open("file", "wb") as handle:
        assert not any(hasattr(namespace, name) for namespace in (vfs, fs, handle))
