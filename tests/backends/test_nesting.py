"""Backends nest in any combination and still behave as a single filesystem."""

import itertools

import pytest
from support.assertions import assert_unchanged, capture_result, get_permissions
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.testing import DIR, Symlink, contents

TREE = {
    "a/b/deep": b"deep",
    "a/file": b"file",
    "deleted/x/y": b"",
    "script": b"run",
    "link": Symlink("a/file"),
    "out": Symlink("../box-2"),
}

WRAPPERS = {
    "overlay": lambda inner, stack: vfs.Overlay(inner),
    "over-readonly": lambda inner, stack: vfs.Overlay(vfs.ReadOnly(vfs.ReadOnly(inner))),
    "host-upper": lambda inner, stack: vfs.Overlay(inner, upper=stack.make_host({})),
    "overlay-upper": lambda inner, stack: vfs.Overlay(inner, upper=vfs.Overlay(vfs.Memory())),
    "as-upper": lambda inner, stack: vfs.Overlay(vfs.Memory(), upper=inner),
}


@pytest.mark.parametrize(
    ("inner_wrapper", "outer_wrapper"), list(itertools.product(WRAPPERS, repeat=2))
)
def test_writes_through_two_nested_wrappers(stack, inner_wrapper, outer_wrapper):
    inner = WRAPPERS[inner_wrapper](stack.make_backend(TREE, {"script": 0o755}), stack)
    fs = make_filesystem(inner)
    inode = fs.stat("a/b/deep").ino
    fs.rm("deleted", recursive=True)
    fs.append_file("link", b" 1")
    fs.rename("a/b", "b")
    assert fs.stat("b/deep").ino == inode

    fs = make_filesystem(WRAPPERS[outer_wrapper](inner, stack))
    with fs.open("script", "rb") as reader:
        fs.append_file("script", b" 2")
        assert reader.read() == b"run 2"
    fs.mkdir("deleted/x", recursive=True)
    fs.rename("b", "a/moved")
    fs.unlink("link")
    fs.symlink("a/file", "link")
    fs.append_file("link", b" 2")
    assert capture_result(fs.stat, "out") is vfs.PathEscapesAuthorityError
    fs.unlink("out")
    assert contents(fs) == {
        "a/moved/deep": b"deep",
        "a/file": b"file 1 2",
        "deleted/x": DIR,
        "script": b"run 2",
        "link": Symlink(f"{MOUNT}/a/file"),
    }
    assert get_permissions(fs, "script") == 0o755


def test_stacked_overlays_isolate_each_level(stack):
    levels = [stack.make_backend({"log": b"", "file0": b""})]
    for depth in range(1, 9):
        levels.append(vfs.Overlay(levels[-1]))
        with assert_unchanged(make_filesystem(levels[-2])):
            make_filesystem(levels[-1]).append_file("log", str(depth))
            make_filesystem(levels[-1]).rename(f"file{depth - 1}", f"file{depth}")
    for depth, level in enumerate(levels):
        assert contents(make_filesystem(level)) == {"log": b"12345678"[:depth], f"file{depth}": b""}
