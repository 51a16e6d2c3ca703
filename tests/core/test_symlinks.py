"""Symbolic links: how they are stored, read and followed."""

import os

import pytest
from support.assertions import assert_raises_unchanged, assert_unchanged
from support.calls import CALLS, find_unexpected_results
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.testing import DIR, Symlink, contents


@pytest.mark.parametrize(
    ("target", "expected_target"),
    [
        ("file", f"{MOUNT}/file"),
        ("./dir//x", f"{MOUNT}/dir/x"),
        ("missing/../file", f"{MOUNT}/file"),
        ("to_sub/../file", f"{MOUNT}/file"),
        ("../project/file", f"{MOUNT}/file"),
        (f"{MOUNT}/caf\u00e9", f"{MOUNT}/caf\u00e9"),
        (".", MOUNT),
    ],
)
def test_target_is_lexically_normalized_and_stored_as_absolute(stack, target, expected_target):
    fs = stack.make_filesystem({"dir/sub": DIR, "to_sub": Symlink("dir/sub")})
    fs.symlink(target, "dir/link")
    assert fs.readlink("dir/link") == expected_target
    assert fs.lstat("dir/link").size == len(expected_target.encode())


@pytest.mark.parametrize(
    ("target", "error"),
    [
        ("", vfs.NotFoundError),
        ("a\0b", vfs.InvalidPathError),
        ("a/" * 2048, vfs.InvalidPathError),
        (b"file", TypeError),
    ],
    ids=["empty", "NUL", "too long", "bytes"],
)
def test_symlink_rejects_an_invalid_target(stack, target, error):
    fs = stack.make_filesystem()
    with assert_raises_unchanged(fs, error):
        fs.symlink(target, "link")
    with assert_raises_unchanged(fs, error):
        fs.raw.symlink(target, "link")


@pytest.mark.parametrize("target", ["../box-2", "/..", "a/../../box-2"])
def test_symlink_rejects_a_target_above_the_root(stack, target):
    fs = vfs.FileSystem({"/": stack.make_backend()})
    with assert_raises_unchanged(fs, vfs.PathEscapesAuthorityError):
        fs.symlink(target, "link")


def test_new_symlink_keeps_its_target_after_rename(stack):
    fs = stack.make_filesystem({"a/b": DIR, "file": b"text"})
    fs.symlink("file", "a/b/link")
    fs.rename("a/b", "b")
    fs.rename("b/link", "link")
    assert (fs.readlink("link"), fs.read_file("link")) == (f"{MOUNT}/file", b"text")


def test_relative_symlink_resolves_from_its_parent_directory(stack):
    fs = stack.make_filesystem({"file": b"top", "dir/file": b"near", "dir/up": Symlink("../file")})
    fs.raw.symlink("./file", "dir/near")
    assert (fs.read_file("dir/near"), fs.read_file("dir/up")) == (b"near", b"top")
    assert (fs.raw.readlink("dir/near"), fs.raw.readlink("dir/up")) == ("./file", "../file")
    assert (fs.readlink("dir/near"), fs.readlink("dir/up")) == (
        f"{MOUNT}/dir/file",
        f"{MOUNT}/file",
    )
    assert fs.lstat("dir/up").size == len(fs.readlink("dir/up"))
    fs.rename("dir/near", "near")
    assert fs.read_file("near") == b"top"


def test_relative_symlink_resolves_from_its_physical_parent(stack):
    fs = stack.make_filesystem(
        {"a/b/up": Symlink("../file"), "a/file": b"text", "to_b": Symlink("a/b")}
    )
    assert fs.read_file("to_b/up") == b"text"
    assert fs.readlink("to_b/up") == f"{MOUNT}/a/file"


def test_trailing_slash_in_a_target_requires_a_directory(stack):
    fs = stack.make_filesystem({"file": b"text"})
    fs.raw.symlink("file/", "link")
    with assert_raises_unchanged(fs, vfs.NotDirectoryError):
        fs.read_file("link")


def test_absolute_host_target_inside_the_root_reads_as_a_virtual_path(host_backed_stack):
    target = str(host_backed_stack.temporary_directory / "box/dir/file")
    fs = host_backed_stack.make_filesystem({"dir/file": b"text", "link": Symlink(target)})
    for name in ("link", "moved"):
        fs.rename("link", name)
        assert fs.read_file(name) == b"text"
        assert fs.readlink(name) == fs.raw.readlink(name) == f"{MOUNT}/dir/file"
        assert fs.lstat(name).size == len(f"{MOUNT}/dir/file")


def test_host_programs_can_follow_a_new_host_symlink(host):
    host.make_filesystem({"file": b"text"}).symlink("file", "link")
    assert os.readlink(host.root / "link") == str(host.root / "file")
    remounted = vfs.FileSystem({"/elsewhere": host.base})
    assert remounted.readlink("/elsewhere/link") == "/elsewhere/file"


@pytest.mark.parametrize("target", ["/other", "..", "/project-2/file", "/"])
def test_host_symlink_rejects_a_target_in_another_mount(host, target):
    fs = host.make_filesystem()
    with assert_raises_unchanged(fs, vfs.PathEscapesAuthorityError):
        fs.symlink(target, "link")


def test_raw_symlink_on_a_host_rejects_an_absolute_target_outside_the_root(host, canary):
    fs = host.make_filesystem()
    with assert_raises_unchanged(fs, vfs.PathEscapesAuthorityError):
        fs.raw.symlink(str(canary.path), "link")


def test_memory_symlink_may_target_any_mount(stack):
    fs = stack.make_filesystem({"dir/file": b"text"})
    fs.symlink("dir", "/to_dir")
    fs.append_file("/to_dir/file", b"!")
    assert contents(fs) == {"dir/file": b"text!"}
    assert fs.stat("/to_dir/..").dev == fs.stat(MOUNT).dev


def test_symlink_in_a_memory_overlay_may_target_any_mount():
    fs = make_filesystem(vfs.Overlay(vfs.Memory()))
    fs.write_file("/file", b"text")
    fs.symlink("/file", "link")
    assert fs.read_file("link") == b"text"


def test_dangling_symlink_fails_exclusive_creation_but_not_a_write(stack):
    fs = stack.make_filesystem({"existing_file": b"", "link": Symlink("target")})
    creating_calls = ["write_file exclusive", "open xb", "copy_file exclusive", "mkdir", "symlink"]
    with assert_unchanged(fs):
        assert not fs.exists("link")
        assert not find_unexpected_results(fs, "link", vfs.AlreadyExistsError, creating_calls)
    fs.write_file("link", b"new")
    assert contents(fs) == {"existing_file": b"", "link": Symlink("target"), "target": b"new"}


def test_readlink_does_not_follow_the_component_before_a_final_dot(stack):
    fs = stack.make_filesystem({"dir": DIR, "inner": Symlink("dir"), "outer": Symlink("inner/.")})
    assert fs.readlink("outer") == "/project/inner"


def test_every_call_that_follows_a_symlink_loop_raises_eloop(stack):
    fs = stack.make_filesystem(
        {"existing_file": b"", "ping": Symlink("pong"), "pong": Symlink("ping")}
    )
    call_names = [name for name, call in CALLS.items() if call.follows_symlink and name != "access"]
    with assert_unchanged(fs):
        assert not find_unexpected_results(fs, "ping", vfs.SymlinkLoopError, call_names)


def test_symlink_chain_limit_is_40(stack):
    chain = {f"link{n}": Symlink(f"link{n - 1}") for n in range(1, 42)}
    fs = stack.make_filesystem({"link0": b"end", **chain})
    assert fs.read_file("link40") == b"end"
    with assert_raises_unchanged(fs, vfs.SymlinkLoopError):
        fs.read_file("link41")


@pytest.mark.parametrize("segment", ["here/", "down/../"])
def test_symlink_limit_applies_to_the_whole_lookup(stack, segment):
    fs = stack.make_filesystem(
        {"file": b"end", "dir": DIR, "here": Symlink("."), "down": Symlink("dir")}
    )
    assert fs.read_file(segment * 40 + "file") == b"end"
    with assert_raises_unchanged(fs, vfs.SymlinkLoopError):
        fs.read_file(segment * 41 + "file")


def test_exponential_symlink_expansion_raises_eloop(stack):
    tree = {f"link{n}": Symlink(f"link{n - 1}/link{n - 1}") for n in range(1, 40)}
    fs = stack.make_filesystem({"link0": Symlink("."), **tree})
    with pytest.raises(vfs.SymlinkLoopError):
        fs.stat("link39")


def test_readlink_of_a_non_symlink_raises_einval(stack):
    fs = stack.make_filesystem({"file": b""})
    for path in ("file", MOUNT, "/"):
        with assert_raises_unchanged(fs, vfs.InvalidPathError, "EINVAL"):
            fs.readlink(path)
