"""No path escapes a mount. Each escape is tried on every call and stack, with a canary outside."""

import contextlib
import os

import pytest
from support.assertions import (
    assert_raises_unchanged,
    assert_unchanged,
    capture_result,
    get_permissions,
)
from support.calls import CALLS, find_unexpected_results
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.testing import DIR, Symlink, contents, host_contents

TRAVERSAL_PATHS = [
    "..",
    "../box-2/canary",
    "../box-2/new",
    "/../box-2/canary",
    ".//..//box-2/",
    "dir/../../box-2/canary",
    "to_root/../box-2/canary",
    "../box/existing_file",
]

# Each pair is a symlink target and a path suffix to resolve through the symlink.
# `{}` stands for the parent directory of the host root.
RELATIVE_SYMLINKS = [
    ("../box-2/canary", "x"),
    ("../box-2", "canary"),
    ("../box-2", "new"),
    ("../box-2/missing", "x"),
    ("..", "box-2/canary"),
    ("dir/../../box-2", "canary"),
    ("to_root/../box-2", "canary"),
    ("../box", "existing_file"),
]
ABSOLUTE_SYMLINKS = [
    ("{}/box-2/canary", "x"),
    ("{}/box-2", "canary"),
    ("{}/box-2/missing", "x"),
    ("{}/box/../box-2", "canary"),
    ("{}", "box-2/canary"),
]

TREE = {"existing_file": b"existing_file", "dir": DIR, "to_root": Symlink(".")}
FOLLOWING_CALLS = [name for name, call in CALLS.items() if call.follows_symlink]
CREATE_CALLS = ["write_file exclusive", "open xb", "copy_file exclusive", "mkdir", "symlink"]


@pytest.mark.parametrize("path", TRAVERSAL_PATHS)
def test_no_call_traverses_above_the_root(stack, canary, path):
    fs = vfs.FileSystem({"/": stack.make_backend(TREE)})
    with canary.assert_unchanged(), assert_unchanged(fs):
        assert not find_unexpected_results(fs, path, vfs.PathEscapesAuthorityError)


@pytest.mark.parametrize("path", TRAVERSAL_PATHS)
def test_no_call_traverses_out_of_a_confined_view(stack, canary, path):
    fs = stack.make_filesystem(TREE)
    fs.mkdir("/box-2")
    fs.write_file("/box-2/canary", b"virtual")
    with canary.assert_unchanged(), assert_unchanged(fs):
        assert not find_unexpected_results(fs.within(MOUNT), path, vfs.PathEscapesAuthorityError)


def test_host_path_of_the_canary_resolves_as_a_virtual_path(stack, canary):
    fs = vfs.FileSystem({"/": stack.make_backend(TREE)})
    with canary.assert_unchanged():
        assert capture_result(fs.read_file, canary.path) is vfs.NotFoundError
        assert capture_result(fs.write_file, canary.path, b"new") is vfs.NotFoundError
        for call in CALLS.values():
            assert capture_result(call.run, fs, str(canary.path)) != b"secret"


def assert_symlink_is_never_followed(stack, canary, target, suffix):
    """Assert that no call follows a symlink to `target`, alone or with `suffix` appended."""
    fs = stack.make_filesystem({**TREE, "out": Symlink(target), "to_out": Symlink("out")})
    fs.mkdir("/box-2")
    fs.write_file("/box-2/canary", b"virtual")
    with canary.assert_unchanged(), assert_unchanged(fs):
        assert not find_unexpected_results(fs, f"out/{suffix}", vfs.PathEscapesAuthorityError)
        assert not find_unexpected_results(
            fs, "out", vfs.PathEscapesAuthorityError, [*FOLLOWING_CALLS, "readlink"]
        )
        assert not find_unexpected_results(
            fs, "to_out", vfs.PathEscapesAuthorityError, FOLLOWING_CALLS
        )
        assert not find_unexpected_results(fs, "out", vfs.AlreadyExistsError, CREATE_CALLS)


@pytest.mark.parametrize(("target", "suffix"), RELATIVE_SYMLINKS)
def test_no_call_follows_a_relative_symlink_out_of_its_mount(stack, canary, target, suffix):
    assert_symlink_is_never_followed(stack, canary, target, suffix)


@pytest.mark.parametrize(("target", "suffix"), ABSOLUTE_SYMLINKS)
def test_no_call_follows_an_absolute_host_symlink_out_of_the_root(
    host_backed_stack, canary, target, suffix
):
    assert_symlink_is_never_followed(
        host_backed_stack, canary, target.format(host_backed_stack.temporary_directory), suffix
    )


@pytest.mark.parametrize("target", ["../box-2/canary", "../box-2", "../box-2/missing"])
def test_escaping_symlink_can_be_listed_renamed_replaced_and_removed(stack, canary, target):
    symlinks = dict.fromkeys(["a", "b", "c", "d"], Symlink(target))
    fs = stack.make_filesystem(
        {"existing_file": b"existing_file", "tree/deep": Symlink(f"../{target}"), **symlinks}
    )
    with canary.assert_unchanged():
        assert fs.readdir(".", recursive=True) == [*symlinks, "existing_file", "tree", "tree/deep"]
        assert [directory for directory, _, _ in fs.walk(".")] == [".", "./tree"]
        assert fs.lstat("a").is_symlink()
        fs.raw.set_times("a", 1, 1, follow=False)
        fs.rename("a", "moved")
        assert (
            capture_result(fs.stat, "moved")
            is capture_result(fs.readlink, "moved")
            is vfs.PathEscapesAuthorityError
        )
        fs.unlink("moved")
        fs.rm("b")
        fs.rm("c", recursive=True)
        fs.rm("tree", recursive=True)
        fs.rename("existing_file", "d")
    assert contents(fs) == {"d": b"existing_file"}


def test_absolute_escaping_symlink_is_still_rejected_after_a_rename(host_backed_stack, canary):
    fs = host_backed_stack.make_filesystem({"dir/out": Symlink(str(canary.path))})
    fs.mkdir(canary.directory, recursive=True)
    fs.write_file(canary.path, b"virtual")
    with canary.assert_unchanged():
        fs.rename("dir", "moved")
        fs.rename("moved/out", "moved/link")
        assert (
            capture_result(fs.read_file, "moved/link")
            is capture_result(fs.readlink, "moved/link")
            is vfs.PathEscapesAuthorityError
        )
        with contextlib.suppress(vfs.PathEscapesAuthorityError):
            assert str(canary.directory) not in fs.raw.readlink("moved/link")
        fs.rm("moved", recursive=True)
    assert contents(fs) == {}


@pytest.mark.parametrize(("old", "new"), [("a/b/link", "link"), ("a/b", "b"), ("a/b", "empty")])
def test_host_rejects_a_rename_that_makes_a_symlink_escape(host, old, new):
    fs = host.make_filesystem({"a/b/link": Symlink("../../x"), "x": b"inside", "empty": DIR})
    with assert_raises_unchanged(fs, vfs.PathEscapesAuthorityError):
        fs.rename(old, new)


def test_host_allows_a_rename_that_keeps_symlinks_inside(host):
    fs = host.make_filesystem({"a/b/c/link": Symlink("../x"), "a/b/x": b"inside"})
    fs.rename("a/b", "b")
    assert fs.read_file("b/c/link") == b"inside"


def test_host_allows_renaming_a_symlink_that_already_escapes(host):
    fs = host.make_filesystem({"a/b/link": Symlink("../../../box-2")})
    fs.rename("a/b", "b")
    assert fs.lstat("b/link").is_symlink()


def test_memory_symlink_that_escapes_after_a_rename_is_not_followed():
    fs = make_filesystem(vfs.Memory())
    fs.write_file("/x", b"another mount")
    fs.mkdir("a")
    fs.raw.symlink("../x", "a/link")
    fs.rename("a/link", "link")
    assert capture_result(fs.read_file, "link") is vfs.PathEscapesAuthorityError


def test_escaping_symlink_that_replaces_a_directory_between_calls_is_not_followed(
    host_backed_stack, canary
):
    fs = host_backed_stack.make_filesystem(
        {"existing_file": b"existing_file", "dir/canary": b"inside"}
    )
    view = fs.at("dir")
    assert fs.read_file("dir/canary") == view.read_file("canary") == b"inside"
    (host_backed_stack.root / "dir").rename(host_backed_stack.root / "moved")
    (host_backed_stack.root / "dir").symlink_to(canary.directory)
    with canary.assert_unchanged():
        assert not find_unexpected_results(fs, "dir/canary", vfs.PathEscapesAuthorityError)
        assert capture_result(view.read_file, "canary") is vfs.PathEscapesAuthorityError


def test_root_remains_the_directory_opened_at_construction(host_backed_stack, canary):
    fs = host_backed_stack.make_filesystem({"canary": b"inside"})
    host_backed_stack.root.rename(host_backed_stack.temporary_directory / "moved")
    host_backed_stack.root.symlink_to(canary.directory)
    with canary.assert_unchanged():
        assert fs.read_file("canary") == b"inside"
        fs.write_file("canary", b"changed")
        fs.write_file("new", b"new")
    assert contents(fs) == {"canary": b"changed", "new": b"new"}


def make_handle_operation(mode, operation):
    """Return a function that opens the hard link with `mode` and passes it to `operation`."""

    def run_operation(fs):
        with fs.open("hard_link", mode) as handle:
            operation(handle)

    return run_operation


HARD_LINK_CHANGES = {
    "write_file": (lambda fs: fs.write_file("hard_link", b"new"), b"new", 0o644),
    "append_file": (lambda fs: fs.append_file("hard_link", b"!"), b"secret!", 0o644),
    "truncate": (lambda fs: fs.truncate("hard_link", 3), b"sec", 0o644),
    "chmod": (lambda fs: fs.chmod("hard_link", 0o600), b"secret", 0o600),
    "set_times": (lambda fs: fs.raw.set_times("hard_link", 1, 1), b"secret", 0o644),
    "copy_file": (lambda fs: fs.copy_file("existing_file", "hard_link"), b"existing_file", 0o644),
    "O_TRUNC": (make_handle_operation(os.O_RDONLY | os.O_TRUNC, lambda handle: None), b"", 0o644),
    "handle write": (
        make_handle_operation("r+b", lambda handle: handle.write(b"S")),
        b"Secret",
        0o644,
    ),
    "handle truncate": (
        make_handle_operation("ab", lambda handle: handle.truncate(1)),
        b"s",
        0o644,
    ),
    "handle chmod": (
        make_handle_operation("rb", lambda handle: handle.chmod(0o600)),
        b"secret",
        0o600,
    ),
}


@pytest.mark.parametrize("change_name", HARD_LINK_CHANGES)
def test_modifying_a_hard_link_does_not_affect_the_other_links(
    host_backed_stack, canary, change_name
):
    change, expected_data, expected_mode = HARD_LINK_CHANGES[change_name]
    fs = host_backed_stack.make_filesystem({"existing_file": b"existing_file"})
    os.link(canary.path, host_backed_stack.root / "hard_link")
    with canary.assert_unchanged():
        change(fs)
    assert contents(fs) == {"existing_file": b"existing_file", "hard_link": expected_data}
    assert get_permissions(fs, "hard_link") == expected_mode


@pytest.mark.parametrize("path", ["/outer/box", "/outer", "/"])
def test_removing_a_host_mount_or_its_parent_removes_nothing(host, path):
    fs = vfs.FileSystem({"/": vfs.Memory()})
    fs.mkdir("/outer")
    fs.write_file("/outer/a", b"sorts first")
    fs.mounts.mount("/outer/box", host.make_backend({"file": b"text"}))
    with assert_raises_unchanged(fs, vfs.BusyError):
        fs.rm(path, recursive=True, force=True)
    assert host_contents(host.root) == {"file": b"text"}
