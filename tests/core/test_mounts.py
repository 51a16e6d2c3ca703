"""The mount table, and how mounts appear in the tree."""

from collections.abc import Mapping

import pytest
from support.assertions import assert_raises_unchanged, assert_unchanged, get_permissions
from support.calls import find_unexpected_results

import vfs
from vfs.testing import DIR, Symlink, contents, plant


def make_named_backend(name):
    """Return a `Memory` backend whose file "name" contains `name`."""
    return plant(vfs.Memory(), {"name": name.encode()})


@pytest.mark.parametrize(
    ("path", "mount", "relative_path"),
    [
        ("/", "/", ""),
        ("/x/y", "/", "x/y"),
        ("/a", "/a", ""),
        ("/a/b", "/a", "b"),
        ("/ab", "/", "ab"),
        ("/a/b/c", "/a/b/c", ""),
        ("/a/b/cd/e", "/a", "b/cd/e"),
        ("/a/b/c/d/e", "/a/b/c", "d/e"),
    ],
)
def test_resolve_selects_the_longest_prefix_of_whole_components(path, mount, relative_path):
    for order in (["/", "/a", "/a/b/c"], ["/a/b/c", "/a", "/"]):
        fs = vfs.FileSystem({point: vfs.Memory() for point in order})
        assert fs.mounts.resolve(path) == (mount, relative_path)


def test_mount_table_is_a_mapping():
    backends = {"/": vfs.Memory(), "/a": vfs.Memory()}
    mounts = vfs.FileSystem(backends).mounts
    assert isinstance(mounts, vfs.MountTable)
    assert isinstance(mounts, Mapping)
    assert (dict(mounts), len(mounts), "/a" in mounts, "/b" in mounts) == (backends, 2, True, False)
    with pytest.raises(KeyError):
        mounts["/a/b"]
    mounts.unmount("/a")
    assert (list(mounts), list(backends)) == (["/"], ["/", "/a"])


def test_mounting_on_the_same_path_replaces_the_mount():
    fs = vfs.FileSystem({"/a": make_named_backend("first")})
    assert fs.read_file("/a/name") == b"first"
    fs.mounts.mount("/a/", make_named_backend("second"))
    assert (fs.read_file("/a/name"), list(fs.mounts)) == (b"second", ["/a"])
    fs.mounts.unmount("/a")
    assert fs.readdir("/") == []


@pytest.mark.parametrize("path", ["relative", "", "/a\0", "/..", "/" + "n" * 256], ids=ascii)
def test_mount_rejects_an_invalid_path(path):
    fs = vfs.FileSystem()
    with assert_raises_unchanged(fs, (vfs.FilesystemError, ValueError)):
        fs.mounts.mount(path, vfs.Memory())
    assert list(fs.mounts) == ["/"]


def test_unmount_rejects_a_path_that_is_not_a_mount_point():
    fs = vfs.FileSystem({"/a/b": vfs.Memory()})
    with assert_raises_unchanged(fs, (vfs.NotFoundError, vfs.InvalidPathError)):
        fs.mounts.unmount("/a")


@pytest.mark.parametrize("hidden", [{"a": b"file"}, {"a/old": b""}, {"a": Symlink("x")}], ids=str)
def test_a_mount_hides_an_entry_of_its_name_until_it_is_unmounted(stack, hidden):
    fs = vfs.FileSystem({"/": stack.make_backend(hidden), "/a": make_named_backend("mounted")})
    assert contents(fs) == {"a/name": b"mounted"}
    assert [(e.name, e.is_dir()) for e in fs.readdir("/", with_file_types=True)] == [("a", True)]
    fs.mounts.unmount("/a")
    assert contents(fs) == hidden


def test_single_nested_mount_is_reachable_from_the_root(stack):
    fs = vfs.FileSystem({"/x/y/z": stack.make_backend({"file": b""})})
    assert fs.readdir("/") == ["x"]
    assert fs.readdir("/", recursive=True) == ["x", "x/y", "x/y/z", "x/y/z/file"]
    assert list(fs.walk("/")) == [
        ("/", ["x"], []),
        ("/x", ["y"], []),
        ("/x/y", ["z"], []),
        ("/x/y/z", [], ["file"]),
    ]
    assert fs.at("/x").read_file("y/z/../z/file") == b""
    assert not fs.exists("/x/other")
    assert len({(fs.stat(path).dev, fs.stat(path).ino) for path in ("/", "/x", "/x/y")}) == 3


@pytest.mark.parametrize("with_root", [False, True])
def test_missing_ancestors_are_read_only_directories(stack, with_root):
    root = {"/": stack.make_backend()} if with_root else {}
    fs = vfs.FileSystem(
        {**root, "/x/y/z": plant(vfs.Memory(), {"existing_file": b""})}, cwd="/x/y/z"
    )
    creating_calls = [
        "write_file",
        "open wb",
        "mkdir",
        "mkdir recursive",
        "symlink",
        "copy_file onto",
    ]
    with assert_unchanged(fs):
        for path in ("/x", "/x/y"):
            assert fs.stat(path).mode == 0o40555
            assert fs.access(path, vfs.constants.R_OK | vfs.constants.X_OK)
            assert not fs.access(path, vfs.constants.W_OK)
            assert not find_unexpected_results(
                fs, f"{path}/new", vfs.PermissionDeniedError, creating_calls
            )
            assert not find_unexpected_results(
                fs, path, vfs.PermissionDeniedError, ["chmod", "raw.set_times"]
            )
            assert not find_unexpected_results(
                fs, path, vfs.IsDirectoryError, ["read_file", "write_file"]
            )
            assert not find_unexpected_results(
                fs, path, vfs.AlreadyExistsError, ["mkdir", "symlink", "open xb"]
            )
            assert fs.mkdir(path, recursive=True) == path
    fs.mounts.unmount("/x/y/z")
    assert fs.readdir("/") == []


def test_existing_ancestor_keeps_its_entries_and_mode(stack):
    fs = vfs.FileSystem(
        {"/": stack.make_backend({"x/a": b"", "x/z": b""}), "/x/m": make_named_backend("mounted")}
    )
    fs.write_file("/x/new", b"")
    assert (fs.readdir("/x"), get_permissions(fs, "/x")) == (["a", "m", "new", "z"], 0o755)


@pytest.mark.parametrize("entry", [b"file", Symlink("other")], ids=["file", "link"])
def test_mount_is_reachable_if_its_ancestor_is_not_a_directory(stack, entry):
    tree = {"x": entry, "other/file": b"text"}
    fs = vfs.FileSystem({"/": stack.make_backend(tree), "/x/m": make_named_backend("mounted")})
    assert contents(fs) == {"x/m/name": b"mounted", "other/file": b"text"}


def test_dot_dot_at_a_mount_root_resolves_to_the_parent_mount(stack):
    fs = vfs.FileSystem(
        {
            "/": make_named_backend("root"),
            "/a": stack.make_backend(),
            "/b": make_named_backend("sibling"),
        }
    )
    assert fs.read_file("/a/../name") == b"root"
    assert fs.at("/a").read_file("../b/name") == b"sibling"


def test_relative_symlink_resolves_into_the_mount_over_its_target(stack):
    tree = {"inner/name": b"hidden", "link": Symlink("inner/name")}
    fs = vfs.FileSystem({"/": stack.make_backend(tree), "/inner": make_named_backend("mounted")})
    assert fs.read_file("link") == b"mounted"


@pytest.mark.parametrize("path", ["/real/gap/m", "/real/gap", "/real", "/real/", "/here/real"])
def test_mount_points_and_their_ancestors_are_busy(stack, path):
    tree = {"existing_file": b"", "real/file": b"", "empty": DIR, "here": Symlink(".")}
    fs = vfs.FileSystem({"/": stack.make_backend(tree), "/real/gap/m": vfs.Memory()})
    with assert_unchanged(fs):
        call_names = ["rm", "rm recursive", "rm force", "rmdir", "rename from"]
        assert not find_unexpected_results(fs, path, vfs.BusyError, call_names)
    with assert_raises_unchanged(fs, vfs.BusyError):
        fs.rename("/empty", path)


def test_string_prefix_of_a_mount_point_is_not_busy():
    fs = vfs.FileSystem({"/": plant(vfs.Memory(), {"a/file": b""}), "/ab/m": vfs.Memory()})
    fs.rm("/a", recursive=True)
    assert fs.readdir("/") == ["ab"]


def test_each_mount_has_its_own_device_number(stack):
    shared = stack.make_backend()
    fs = vfs.FileSystem({"/": stack.make_backend(), "/a": shared, "/b": shared})
    fs.mounts.mount("/gone", vfs.Memory())
    fs.mounts.unmount("/gone")
    fs.mounts.mount("/c", vfs.ReadOnly(shared))
    assert len({fs.stat(path).dev for path in fs.mounts}) == 4


def test_lookup_works_with_ten_thousand_mounts():
    even, odd = make_named_backend("even"), make_named_backend("odd")
    fs = vfs.FileSystem({f"/m/{n}": odd if n % 2 else even for n in range(10_000)})
    assert len(fs.readdir("/m")) == 10_000
    assert (fs.read_file("/m/9999/name"), fs.read_file("/m/998/name")) == (b"odd", b"even")


def test_unmount_prunes_ancestors_only_up_to_the_enclosing_mount():
    fs = vfs.FileSystem({"/a": vfs.Memory(), "/a/b/c": vfs.Memory()})
    fs.mounts.unmount("/a/b/c")
    assert fs.readdir("/", recursive=True) == ["a"]
