"""Working directories, and the views returned by `at` and `within`."""

import tracemalloc

import pytest
from support.assertions import assert_raises_unchanged, assert_unchanged
from support.calls import CALLS, find_unexpected_results
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.testing import Symlink, contents, plant

TREE = {
    "secret": b"secret",
    "jail-2/secret": b"secret",
    "jail/existing_file": b"existing_file",
    "jail/sub/file": b"text",
    "jail/up": Symlink(".."),
    "jail/leak": Symlink("../secret"),
    "jail/near": Symlink("sub/file"),
    "to_sub": Symlink("jail/sub"),
}
VIEW_ROOT = f"{MOUNT}/jail"

VIEW_FACTORIES = {
    "constructor": lambda fs, path: vfs.FileSystem(dict(fs.mounts), cwd=f"{MOUNT}/{path}"),
    "at": lambda fs, path: fs.at(path),
    "within": lambda fs, path: fs.within(path),
}


@pytest.mark.parametrize("view", VIEW_FACTORIES)
def test_a_working_directory_is_resolved_and_must_be_a_directory(stack, view):
    fs = stack.make_filesystem(TREE)
    for path in ("jail/sub", "jail/./sub/", "to_sub", "to_sub/../sub"):
        assert VIEW_FACTORIES[view](fs, path).cwd == f"{VIEW_ROOT}/sub"
    with pytest.raises(vfs.NotFoundError):
        VIEW_FACTORIES[view](fs, "missing")
    with pytest.raises(vfs.NotDirectoryError):
        VIEW_FACTORIES[view](fs, "secret")
    assert fs.cwd == MOUNT


def test_at_shares_the_files_and_does_not_confine(stack):
    fs = stack.make_filesystem(TREE)
    view = fs.at("jail").at("sub")
    view.write_file("new", b"new")
    assert fs.read_file("jail/sub/new") == b"new"
    assert view.read_file("../../secret") == view.read_file(f"{MOUNT}/secret") == b"secret"


def test_at_shares_the_mount_table():
    fs = make_filesystem(vfs.Memory())
    view = fs.at("/")
    fs.mounts.mount("/one", vfs.Memory())
    view.mounts.mount("/two", vfs.Memory())
    assert view.readdir(".") == fs.readdir("/") == ["one", "project", "two"]


def test_within_preserves_absolute_paths(stack):
    fs = stack.make_filesystem(TREE)
    confined = fs.within("jail")
    for path in ("sub/file", f"{VIEW_ROOT}/sub/file", f"/{MOUNT}/./jail/near", "sub/../near"):
        assert confined.read_file(path) == b"text"
    assert confined.mkdir("new") == f"{VIEW_ROOT}/new"
    assert confined.readlink("near") == f"{VIEW_ROOT}/sub/file"
    assert confined.readdir("sub/..") == fs.readdir("jail")


@pytest.mark.parametrize(
    "path",
    [
        "..",
        "../secret",
        "../missing",
        "../jail/existing_file",
        "sub/../../secret",
        "up/secret",
        "/",
        MOUNT,
        f"{MOUNT}/secret",
        f"{MOUNT}/secret/x",
        f"{MOUNT}/missing/x",
        f"{MOUNT}/jail-2/secret",
        f"{MOUNT}/to_sub/file",
        f"{MOUNT}/jail-2/../jail/existing_file",
        f"{VIEW_ROOT}/../secret",
    ],
)
def test_no_call_escapes_a_confined_view(stack, path):
    fs = stack.make_filesystem(TREE)
    with assert_unchanged(fs):
        assert not find_unexpected_results(fs.within("jail"), path, vfs.PathEscapesAuthorityError)


@pytest.mark.parametrize("symlink_path", ["leak", "up", "absolute"])
def test_no_call_follows_a_symlink_out_of_a_confined_view(stack, symlink_path):
    fs = stack.make_filesystem(TREE)
    fs.symlink("secret", "jail/absolute")
    names = [name for name, call in CALLS.items() if call.follows_symlink]
    with assert_unchanged(fs):
        assert not find_unexpected_results(
            fs.within("jail"), symlink_path, vfs.PathEscapesAuthorityError, names
        )
    fs.within("jail").rm(symlink_path)
    assert fs.read_file("secret") == b"secret"


def test_new_symlink_target_must_be_inside_the_view(stack):
    fs = stack.make_filesystem(TREE)
    confined = fs.within("jail")
    for target in ("../secret", f"{MOUNT}/secret", f"{MOUNT}/jail-2", "/"):
        with assert_raises_unchanged(fs, vfs.PathEscapesAuthorityError):
            confined.symlink(target, "link")
        with assert_raises_unchanged(fs, vfs.PathEscapesAuthorityError):
            confined.raw.symlink(target, "link")
    confined.symlink("sub/file", "link")
    assert confined.read_file("link") == fs.read_file("jail/link") == b"text"


def test_views_of_a_confined_view_stay_confined(stack):
    confined = stack.make_filesystem(TREE).within("jail")
    assert confined.at("sub").read_file("../existing_file") == b"existing_file"
    with pytest.raises(vfs.PathEscapesAuthorityError):
        confined.at("sub").read_file("../../secret")
    with pytest.raises(vfs.PathEscapesAuthorityError):
        confined.within("sub").read_file("../existing_file")


def test_replacing_the_view_root_with_a_symlink_does_not_escape(stack):
    fs = stack.make_filesystem(TREE)
    confined = fs.within("jail")
    fs.rename("jail", "was")
    fs.symlink("jail-2", "jail")
    with assert_raises_unchanged(fs, vfs.PathEscapesAuthorityError):
        confined.write_file("secret", b"overwritten")


def test_within_sees_only_the_mounts_below_it_and_cannot_change_them():
    inner = plant(vfs.Memory(), {"file": b"text"})
    fs = make_filesystem(plant(vfs.Memory(), TREE))
    fs.mounts.mount(f"{VIEW_ROOT}/inner", inner)
    fs.mounts.mount(f"{MOUNT}/jail-2", vfs.Memory())
    confined = fs.within("jail")
    assert dict(confined.mounts) == {f"{VIEW_ROOT}/inner": inner}
    assert MOUNT not in confined.mounts
    assert (fs.mounts.root, confined.mounts.root) == ("/", VIEW_ROOT)
    assert confined.mounts.reachable() == {MOUNT: fs.mounts[MOUNT], f"{VIEW_ROOT}/inner": inner}
    assert confined.mounts.get(f"{MOUNT}/jail-2") is None
    assert list(fs.within(f"{VIEW_ROOT}/inner").mounts) == [f"{VIEW_ROOT}/inner"]
    assert contents(confined, "inner") == {"file": b"text"}
    for view in (confined, confined.at("sub")):
        with assert_raises_unchanged(fs, PermissionError):
            view.mounts.mount(f"{VIEW_ROOT}/new", vfs.Memory())
        with assert_raises_unchanged(fs, PermissionError):
            view.mounts.unmount(f"{VIEW_ROOT}/inner")
    with pytest.raises(vfs.PathEscapesAuthorityError):
        confined.mounts.resolve(f"{MOUNT}/jail-2/file")


@pytest.mark.parametrize("view", ["at", "within"])
def test_views_share_the_limits(view):
    fs = vfs.FileSystem(max_open=1, max_read_bytes=3)
    fs.write_file("file", b"text")
    other = VIEW_FACTORIES[view](fs, "/")
    with pytest.raises(vfs.QuotaExceededError):
        other.read_file("file")
    with fs.open("file", "rb"), pytest.raises(vfs.QuotaExceededError):
        other.open("file", "rb")


def test_closing_a_view_keeps_the_handles_of_its_parent_open():
    fs = vfs.FileSystem()
    with fs.open("file", "wb") as outer:
        with fs.at("/") as view:
            inner = view.open("file", "rb")
        assert (inner.closed, outer.closed) == (True, False)


def test_long_chain_of_views_has_constant_size_per_view_and_closes_descendants():
    views = [vfs.FileSystem()]
    for _ in range(15_000):
        views.append(views[-1].at("/"))
    tracemalloc.start()
    try:
        last_view = views[-1].at("/")
        assert tracemalloc.get_traced_memory()[1] < 10_000
    finally:
        tracemalloc.stop()
    early_file, late_file = views[1].open("a", "wb"), last_view.open("a", "wb")
    views[1].at("/").close()
    assert not late_file.closed
    views[2].close()
    assert (early_file.closed, late_file.closed) == (False, True)
    views[0].close()
    assert early_file.closed
