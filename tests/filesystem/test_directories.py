"""Creating, listing, walking and removing directories."""

import os
import re

import pytest
from support.assertions import assert_raises_unchanged, assert_unchanged, get_permissions
from support.stacks import MOUNT

import vfs
from vfs.testing import DIR, Symlink, contents, plant_on_host

TREE = {
    "a/x": b"",
    "a/y/z": b"",
    "a-b": b"",
    "a.c/d": DIR,
    "a0": b"",
    "dangling": Symlink("missing"),
    "to_a": Symlink("a"),
    "to_file": Symlink("a0"),
}


def test_listings_are_sorted_by_code_point(stack):
    names = [".dot", "10", "9", "B", "_", "a", "\u00e9", "\udcff", "\uffee", "\U0001f600"]
    fs = stack.make_filesystem(dict.fromkeys(reversed(names), b""))
    assert fs.readdir(".") == names
    assert [entry.name for entry in fs.readdir(".", with_file_types=True)] == names


def test_readdir_returns_a_copy(stack):
    fs = stack.make_filesystem({"file": b""})
    fs.readdir(".").clear()
    assert fs.readdir(".") == ["file"]


def test_recursive_readdir_sorts_whole_paths_and_does_not_follow_symlinks(stack):
    assert stack.make_filesystem(TREE).readdir(".", recursive=True) == [
        *["a", "a-b", "a.c", "a.c/d", "a/x", "a/y", "a/y/z", "a0"],
        *["dangling", "to_a", "to_file"],
    ]


def test_readdir_and_walk_follow_a_symlink_argument(stack):
    fs = stack.make_filesystem(TREE)
    assert fs.readdir("to_a", recursive=True) == ["x", "y", "y/z"]
    assert list(fs.walk("to_a")) == [("to_a", ["y"], ["x"]), ("to_a/y", [], ["z"])]


def test_dirents_report_their_file_type_without_following_symlinks(stack):
    fs = stack.make_filesystem({"dir": DIR, "file": b"", "link": Symlink("dir")})
    assert [
        (entry.name, entry.parent_path, entry.is_dir(), entry.is_file(), entry.is_symlink())
        for entry in fs.readdir(MOUNT, with_file_types=True)
    ] == [
        ("dir", MOUNT, True, False, False),
        ("file", MOUNT, False, True, False),
        ("link", MOUNT, False, False, True),
    ]


def test_recursive_dirents_have_their_parent_path(stack):
    listing = stack.make_filesystem(TREE).readdir("a", recursive=True, with_file_types=True)
    assert all(isinstance(entry, vfs.Dirent) for entry in listing)
    assert [(entry.parent_path, entry.name) for entry in listing] == [
        ("a", "x"),
        ("a", "y"),
        ("a/y", "z"),
    ]


@pytest.mark.parametrize("root", [".", "a", "a/", "./a/y"])
def test_walk_matches_a_sorted_os_walk(stack, temporary_directory, monkeypatch, root):
    fs = stack.make_filesystem(TREE)
    monkeypatch.chdir(plant_on_host(temporary_directory / "real", TREE))
    expected = []
    for path, directories, files in os.walk(root):
        directories.sort()
        expected.append((path, list(directories), sorted(files)))
    assert list(fs.walk(root)) == expected


def test_walk_can_be_pruned(stack):
    visited = []
    for path, directories, _ in stack.make_filesystem(TREE).walk("."):
        visited.append(path)
        directories[:] = [name for name in directories if name != "a"]
    assert visited == [".", "./a.c", "./a.c/d"]


def test_walk_lists_directories_lazily(stack):
    fs = stack.make_filesystem({"dir": DIR})
    walk = fs.walk(".")
    next(walk)
    fs.write_file("dir/late", b"")
    assert list(walk) == [("./dir", [], ["late"])]


def test_walk_and_recursive_listings_raise_on_an_unreadable_directory(stack):
    fs = stack.make_filesystem({"closed/file": b""}, {"closed": 0o300})
    with pytest.raises(vfs.PermissionDeniedError):
        list(fs.walk("."))
    with pytest.raises(vfs.PermissionDeniedError):
        fs.readdir(".", recursive=True)


def test_walk_terminates_on_a_symlink_to_an_ancestor(stack):
    fs = stack.make_filesystem({"dir/up": Symlink(".."), "loop": Symlink("loop")})
    assert list(fs.walk(".")) == [(".", ["dir"], ["loop"]), ("./dir", ["up"], [])]
    assert fs.readdir(".", recursive=True) == ["dir", "dir/up", "loop"]


@pytest.mark.parametrize("path", ["new", "./new/", f"{MOUNT}//new"])
def test_mkdir_returns_a_normalized_absolute_path(stack, path):
    assert stack.make_filesystem().mkdir(path) == f"{MOUNT}/new"


@pytest.mark.parametrize("path", ["a", "a/y/", "to_a", ".", MOUNT, "/", "a/.."])
def test_recursive_mkdir_accepts_a_directory_that_exists(stack, path):
    fs = stack.make_filesystem(TREE)
    with assert_unchanged(fs):
        fs.mkdir(path, recursive=True, mode=0o700)
    with assert_raises_unchanged(fs, vfs.AlreadyExistsError):
        fs.mkdir(path)


@pytest.mark.parametrize("path", ["a0", "to_file", "dangling"])
def test_recursive_mkdir_raises_eexist_for_a_non_directory(stack, path):
    fs = stack.make_filesystem(TREE)
    with assert_raises_unchanged(fs, vfs.AlreadyExistsError):
        fs.mkdir(path, recursive=True)


def test_recursive_mkdir_resolves_symlinks_and_dot_components(stack):
    fs = stack.make_filesystem({"dir": DIR, "link": Symlink("dir")})
    fs.mkdir("link/a/./b/", recursive=True)
    fs.mkdir("c/../d", recursive=True)
    assert contents(fs) == {"dir/a/b": DIR, "link": Symlink("dir"), "c": DIR, "d": DIR}


def test_recursive_mkdir_applies_mode_to_the_last_directory_only(stack):
    fs = stack.make_filesystem()
    fs.mkdir("a/b", recursive=True, mode=0o500)
    assert (get_permissions(fs, "a"), get_permissions(fs, "a/b")) == (0o755, 0o500)


@pytest.mark.parametrize(
    ("prefix", "expected_prefix"),
    [("tmp/job-", "tmp/job-"), ("tmp/", "tmp/"), (f"{MOUNT}/tmp", "tmp"), ("tmp/.", "tmp/.")],
)
def test_mkdtemp_appends_six_letters_or_digits(stack, prefix, expected_prefix):
    fs = stack.make_filesystem({"tmp": DIR})
    created_paths = {fs.mkdtemp(prefix) for _ in range(10)}
    assert len(created_paths) == 10
    for path in created_paths:
        assert re.fullmatch(re.escape(f"{MOUNT}/{expected_prefix}") + "[A-Za-z0-9]{6}", path)
        assert (fs.readdir(path), get_permissions(fs, path)) == ([], 0o700)


def test_mkdtemp_suffix_counts_towards_the_name_length_limit(stack):
    fs = stack.make_filesystem()
    assert fs.exists(fs.mkdtemp("n" * 249))
    with assert_raises_unchanged(fs, vfs.InvalidPathError):
        fs.mkdtemp("n" * 250)


def test_rm_removes_a_file_or_an_empty_directory(stack):
    fs = stack.make_filesystem({"file": b"", "empty": DIR, "full/file": b""})
    fs.rm("file")
    fs.rm("empty")
    assert contents(fs) == {"full/file": b""}


@pytest.mark.parametrize("recursive", [False, True])
def test_rm_force_suppresses_enoent(stack, recursive):
    fs = stack.make_filesystem()
    with assert_raises_unchanged(fs, vfs.NotFoundError):
        fs.rm("missing", recursive=recursive)
    with assert_unchanged(fs):
        fs.rm("missing", recursive=recursive, force=True)


def test_rm_force_suppresses_no_other_error(stack):
    fs = stack.make_filesystem({"full/file": b""}, {"full": 0o555})
    with assert_raises_unchanged(fs, vfs.DirectoryNotEmptyError):
        fs.rm("full", force=True)
    with assert_raises_unchanged(fs, vfs.PermissionDeniedError):
        fs.rm("full/file", force=True)


def test_recursive_rm_removes_the_tree_without_following_symlinks(stack):
    retained_files = {"kept/file": b"text", "tree2": b""}
    fs = stack.make_filesystem(
        {**retained_files, "tree/a/b": b"", "tree/c": DIR, "tree/link": Symlink("../kept")}
    )
    fs.write_file("tree/a/new", b"")
    fs.rm("tree/", recursive=True)
    assert contents(fs) == retained_files


def test_recursive_rm_removes_a_single_file(stack):
    fs = stack.make_filesystem({"file": b""})
    fs.rm("file", recursive=True)
    assert contents(fs) == {}


@pytest.mark.parametrize("path", ["a/.", "a/y/.."])
def test_recursive_rm_rejects_a_final_dot_component(stack, path):
    fs = stack.make_filesystem(TREE)
    with assert_raises_unchanged(fs, (vfs.InvalidPathError, vfs.DirectoryNotEmptyError)):
        fs.rm(path, recursive=True)


def test_path_can_be_reused_for_another_file_type(stack):
    fs = stack.make_filesystem({"name/sub/file": b"old", "other/sub/file": b"other"})
    assert fs.read_file("name/sub/file") == b"old"
    fs.rm("name", recursive=True)
    fs.write_file("name", b"")
    with assert_raises_unchanged(fs, vfs.NotDirectoryError):
        fs.read_file("name/sub/file")
    fs.unlink("name")
    fs.symlink("other", "name")
    assert fs.read_file("name/sub/file") == b"other"
    fs.unlink("name")
    fs.mkdir("name")
    assert not fs.exists("name/sub/file")
