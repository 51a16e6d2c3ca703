"""Rename: which entries it may replace, which errors it raises, and what it preserves."""

import pytest
from support.assertions import assert_raises_unchanged, assert_unchanged, get_permissions
from support.stacks import MOUNT

import vfs
from vfs.testing import DIR, Symlink, contents

TREE = {
    "a/b/deep": b"deep",
    "empty": DIR,
    "full/file": b"full",
    "file": b"file",
    "other": b"other",
    "to_b": Symlink("a/b"),
}


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("a", "a/c", "EINVAL"),
        ("a", "a/b", "EINVAL"),
        ("a", "a/b/c", "EINVAL"),
        ("a", "to_b/c", "EINVAL"),
        ("a", "file", "ENOTDIR"),
        ("a", "to_b", "ENOTDIR"),
        ("file", "new/", "ENOTDIR"),
        ("file", "file/x", "ENOTDIR"),
        ("file", "empty", "EISDIR"),
        ("file", "full", "EISDIR"),
        ("to_b", "empty", "EISDIR"),
        ("a", "full", "ENOTEMPTY"),
        ("a/b", "a", "ENOTEMPTY"),
        ("a/b/deep", "a", "ENOTEMPTY"),
        ("missing", "missing", "ENOENT"),
        ("missing", "file", "ENOENT"),
        ("a", "missing/a", "ENOENT"),
        ("file", "/file", "EXDEV"),
        ("a", "../a", "EXDEV"),
    ],
)
def test_invalid_rename_raises_the_expected_errno(stack, old, new, code):
    fs = stack.make_filesystem(TREE)
    with assert_raises_unchanged(fs, vfs.FilesystemError, code):
        fs.rename(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [("file", "file"), ("a", "a/"), ("to_b", "to_b"), ("a/b/deep", "to_b/deep")],
)
def test_renaming_onto_itself_does_nothing(stack, old, new):
    fs = stack.make_filesystem(TREE)
    with assert_unchanged(fs):
        fs.rename(old, new)


def test_a_file_replaces_a_file_and_keeps_its_identity(stack):
    fs = stack.make_filesystem({"new": b"new", "old": b"old"}, {"new": 0o755})
    before = fs.stat("new")
    with fs.open("old", "rb") as replaced:
        fs.rename("new", "old")
        assert replaced.read() == b"old"
    after = fs.stat("old")
    assert contents(fs) == {"old": b"new"}
    assert (after.ino, after.mode, after.mtime_ns) == (before.ino, before.mode, before.mtime_ns)


@pytest.mark.parametrize("new", ["ab", "empty", "empty/"])
def test_renaming_a_directory_moves_its_descendants(stack, new):
    fs = stack.make_filesystem(
        {"a/b/deep": b"deep", "a/link": Symlink("b/deep"), "empty": DIR}, {"a/b": 0o500}
    )
    inode = fs.stat("a/b/deep").ino
    fs.rename("a", new)
    assert contents(fs, new) == {"b/deep": b"deep", "link": Symlink("b/deep")}
    assert (fs.stat(f"{new}/link").ino, get_permissions(fs, f"{new}/b")) == (inode, 0o500)
    assert not fs.exists("a")
    assert not fs.exists("a/b/deep")


def test_renaming_a_directory_ignores_the_modes_of_its_descendants(stack):
    fs = stack.make_filesystem({"a/unsearchable/file": b"text"})
    fs.chmod("a/unsearchable/file", 0)
    fs.chmod("a/unsearchable", 0)
    fs.rename("a", "b")
    fs.chmod("b/unsearchable", 0o700)
    fs.chmod("b/unsearchable/file", 0o600)
    assert contents(fs) == {"b/unsearchable/file": b"text"}


def test_swapping_two_directories_swaps_their_contents(stack):
    fs = stack.make_filesystem({"a/sub/one": b"1", "b/sub/two": b"2"})
    assert fs.read_file("a/sub/one") + fs.read_file("b/sub/two") == b"12"
    fs.rename("a", "temporary")
    fs.rename("b", "a")
    fs.rename("temporary", "b")
    assert contents(fs) == {"a/sub/two": b"2", "b/sub/one": b"1"}
    assert not fs.exists("a/sub/one")


def test_dot_dot_follows_a_moved_directory(stack):
    fs = stack.make_filesystem(TREE)
    fs.rename("a/b", "full/b")
    assert fs.read_file("full/b/../file") == b"full"


def test_rename_between_two_mounts_of_one_backend_raises_exdev(stack):
    fs = stack.make_filesystem(TREE)
    fs.mounts.mount("/again", fs.mounts[MOUNT])
    with assert_raises_unchanged(fs, vfs.CrossBackendRenameError):
        fs.rename("file", "/again/moved")


def test_rename_compares_mounts_after_resolving_symlinks(stack):
    fs = stack.make_filesystem({"file": b"text", "dir": DIR})
    fs.symlink("dir", "/to_dir")
    fs.write_file("/outside", b"")
    fs.rename("file", "/to_dir/file")
    assert contents(fs) == {"dir/file": b"text"}
    with assert_raises_unchanged(fs, vfs.CrossBackendRenameError):
        fs.rename("/outside", "/to_dir/outside")
