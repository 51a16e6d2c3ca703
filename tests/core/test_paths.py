"""Path syntax and limits. Each case of `INVALID_PATHS` runs on every call and backend stack."""

import inspect
import os
from pathlib import PurePosixPath

import pytest
from support.assertions import assert_raises_unchanged, assert_unchanged
from support.calls import CALLS, find_unexpected_results
from support.stacks import MOUNT

import vfs
from vfs.testing import DIR, Symlink, contents

TREE = {
    "existing_file": b"existing_file",
    "file": b"text",
    "dir/sub/inner": b"inner",
    "unsearchable/inner": b"inner",
    "to_file": Symlink("file"),
    "to_sub": Symlink("dir/sub"),
    "dangling": Symlink("missing"),
    "ping": Symlink("pong"),
    "pong": Symlink("ping"),
}

INVALID_PATHS = {
    "empty": ("", vfs.NotFoundError),
    "missing parent": ("missing/x", vfs.NotFoundError),
    "dot-dot after a missing directory": ("missing/../file", vfs.NotFoundError),
    "through a dangling symlink": ("dangling/x", vfs.NotFoundError),
    "through a file": ("file/x", vfs.NotDirectoryError),
    "two components below a file": ("file/x/y", vfs.NotDirectoryError),
    "dot-dot after a file": ("file/../file", vfs.NotDirectoryError),
    "through a symlink to a file": ("to_file/x", vfs.NotDirectoryError),
    "through a loop": ("ping/x", vfs.SymlinkLoopError),
    "through an unsearchable directory": ("unsearchable/inner", vfs.PermissionDeniedError),
    "NUL": ("a\0b", vfs.InvalidPathError),
    "NUL after a real name": ("file\0", vfs.InvalidPathError),
    "NUL in a parent": ("dir\0/x", vfs.InvalidPathError),
    "surrogate that escapes no byte": ("\ud800", vfs.InvalidPathError),
    "name of 256 bytes": ("n" * 256, vfs.InvalidPathError),
    "name of 256 bytes in 128 characters": ("\u00e9" * 128, vfs.InvalidPathError),
    "parent of 256 bytes": ("n" * 256 + "/x", vfs.InvalidPathError),
    "path of 4,096 bytes": (MOUNT + "/" * (4092 - len(MOUNT)) + "file", vfs.InvalidPathError),
    "path of a megabyte": ("a/" * 2**19, vfs.InvalidPathError),
}

# For each error, the calls that return a value instead of raising it.
RETURN_VALUES = {
    vfs.NotFoundError: {"exists": False, "access": False, "rm force": None},
    vfs.NotDirectoryError: {"exists": False, "access": False},
    vfs.PermissionDeniedError: {"access": False},
    vfs.SymlinkLoopError: {"access": False},
}


@pytest.mark.parametrize("case", INVALID_PATHS)
def test_every_call_rejects_an_invalid_path_and_changes_nothing(stack, case):
    path, error = INVALID_PATHS[case]
    names = list(CALLS)
    if error is vfs.NotFoundError:
        # Recursive mkdir creates missing parents, and mkdtemp accepts an empty prefix.
        names.remove("mkdir recursive" if path else "mkdtemp")
    if error is vfs.PermissionDeniedError and stack.starts_on_host and os.geteuid() == 0:
        # Root bypasses the kernel's check, and `Host` checks only a directory that it modifies.
        names = ["rm", "rm recursive", "rm force", "unlink", "rename from", "rename onto"]
    fs = stack.make_filesystem(TREE, {"unsearchable": 0o600})
    with assert_unchanged(fs):
        assert not find_unexpected_results(
            fs, path, lambda name: RETURN_VALUES.get(error, {}).get(name, error), names
        )


@pytest.mark.parametrize("path", [None, 3, b"file", ["file"]], ids=repr)
def test_every_call_raises_type_error_for_a_non_string_path(path):
    fs = vfs.FileSystem()
    fs.write_file("existing_file", b"")
    for name, call in CALLS.items():
        if name != "mkdtemp":
            with assert_raises_unchanged(fs, TypeError):
                call.run(fs, path)


def test_every_call_accepts_a_path_object():
    fs = vfs.FileSystem()
    fs.write_file("existing_file", b"")
    path = PurePosixPath("existing_file/x")
    return_values = RETURN_VALUES[vfs.NotDirectoryError]
    assert not find_unexpected_results(
        fs, path, lambda name: return_values.get(name, vfs.NotDirectoryError)
    )


def test_call_table_covers_every_public_method():
    methods = {
        name
        for name in dir(vfs.FileSystem)
        if not name.startswith("_") and inspect.isroutine(getattr(vfs.FileSystem, name))
    }
    assert methods - {name.split()[0] for name in CALLS} <= {"close", "fork", "restore"}


@pytest.mark.parametrize(
    "path",
    [
        "dir/sub/inner",
        "./dir/./sub//inner",
        "dir/sub/../sub/inner",
        "//project///dir/sub/inner",
        "../project/dir/sub/inner",
        "to_sub/inner",
        "to_sub/../sub/inner",
        "to_sub/../../to_sub/inner",
    ],
)
def test_equivalent_paths_resolve_to_the_same_file(stack, path):
    fs = stack.make_filesystem(TREE)
    assert fs.read_file(path) == b"inner"
    assert fs.lstat(path).ino == fs.stat(f"{MOUNT}/dir/sub/inner").ino


def test_dot_dot_after_a_symlink_is_the_parent_of_its_target(stack):
    fs = stack.make_filesystem(TREE)
    assert fs.stat("to_sub/..").ino == fs.stat("dir").ino
    with assert_raises_unchanged(fs, vfs.NotDirectoryError):
        fs.stat("file/..")


@pytest.mark.parametrize(
    ("call", "path", "error"),
    [
        ("rename from", "file/", vfs.NotDirectoryError),
        ("rename from", "to_sub/", vfs.NotDirectoryError),
        ("rmdir", "to_sub/", vfs.NotDirectoryError),
        ("unlink", "to_sub/", vfs.NotDirectoryError),
        ("rm recursive", "to_sub/", vfs.NotDirectoryError),
        ("rm recursive", "file/", vfs.NotDirectoryError),
        ("read_file", "file/", vfs.NotDirectoryError),
        ("write_file", "new/", vfs.IsDirectoryError),
        ("open wb", "new/", vfs.IsDirectoryError),
    ],
)
def test_trailing_slash_requires_a_directory(stack, call, path, error):
    fs = stack.make_filesystem(TREE)
    with assert_raises_unchanged(fs, error):
        CALLS[call].run(fs, path)


def test_trailing_slash_makes_lstat_follow_a_symlink(stack):
    assert stack.make_filesystem(TREE).lstat("to_sub/").is_dir()


def test_names_are_not_unicode_normalized_or_case_folded(stack):
    tree = {"caf\u00e9": b"NFC", "cafe\u0301": b"NFD", "caf\udcff": b"raw", "CAF\u00c9": b"upper"}
    prepopulated, written = stack.make_filesystem(tree), stack.make_filesystem()
    for name, data in tree.items():
        written.write_file(name, data)
    assert contents(prepopulated) == contents(written) == tree


def test_surrogate_escapes_that_form_utf8_do_not_create_an_alias(stack):
    fs = stack.make_filesystem({"\u00e9": b"old"})
    try:
        fs.write_file("\udcc3\udca9", b"new")
    except vfs.InvalidPathError:
        assert contents(fs) == {"\u00e9": b"old"}
    else:
        assert contents(fs) == {"\u00e9": b"new"}


def test_special_characters_in_names_are_literal(stack):
    names = ["...", "..a", " ", "a\nb", "*", "[a]", "~", "-rf", "%2e%2e", ".wh.a", "\U0001f600"]
    fs = stack.make_filesystem()
    for name in names:
        fs.write_file(name, name)
    assert contents(fs) == {name: name.encode() for name in names}


@pytest.mark.parametrize(
    "name", ["n" * 255, "\u20ac" * 85, "\udcff" * 255], ids=["ascii", "three-byte", "raw"]
)
def test_component_length_limit_is_255_bytes(stack, name):
    fs = stack.make_filesystem()
    fs.write_file(name, b"text")
    assert contents(fs) == {name: b"text"}
    with assert_raises_unchanged(fs, vfs.InvalidPathError, "ENAMETOOLONG"):
        fs.write_file(name + "n", b"text")


def test_path_length_limit_is_4095_bytes(stack):
    fs = stack.make_filesystem({"dir": DIR})
    parent = fs.mkdir("/".join(["d" * 200] * 20), recursive=True)
    path = f"{parent}/".ljust(4095, "f")
    fs.write_file(path, b"text")
    assert fs.read_file(path) == b"text"
    with pytest.raises(vfs.InvalidPathError) as caught:
        fs.write_file(path + "f", b"text")
    assert caught.value.code == "ENAMETOOLONG"
    assert len(fs.readdir(parent)) == 1


def test_path_length_limit_counts_bytes_and_expanded_symlinks():
    fs = vfs.FileSystem()
    fs.symlink("/name" * 800, "/link")
    for path in ("/é" * 1400, "/link" + "/more" * 30):
        with assert_raises_unchanged(fs, vfs.InvalidPathError, "ENAMETOOLONG"):
            fs.stat(path)


def test_lookups_are_correct_after_the_caches_overflow():
    fs = vfs.FileSystem()
    shallow = fs.mkdir("/" + "d" * 230)
    deep = fs.mkdir(shallow * 15, recursive=True)
    for directory, count in ((shallow, 17_000), (deep, 2500)):
        for index in range(count):
            fs.write_file(fs.mkdir(f"{directory}/{index}") + "/file", str(index))
        assert fs.read_file(f"{directory}/7/file") == b"7"


@pytest.mark.parametrize("directory", ["", "./", "/dir/", "/\u00e9\u65e5/", "/\udcff/"])
def test_final_component_is_validated_on_a_mount_cache_hit(directory):
    fs = vfs.FileSystem()
    fs.mkdir(directory + "inner", recursive=True)
    fs.write_file(directory + "\u00e9", b"text")
    assert fs.read_file(directory + "\u00e9") == fs.read_file(directory + "\udcc3\udca9") == b"text"
    for name in ("a\0", "\0", "\ud800", "n" * 256, "\u00e9" * 128):
        with pytest.raises(vfs.InvalidPathError):
            fs.write_file(directory + name, b"")
    for name in ("...", ".a", "a.", "n" * 255):
        fs.write_file(directory + name, b"")
    assert fs.readdir(directory + ".") == ["...", ".a", "a.", "inner", "n" * 255, "\u00e9"]
    assert fs.stat(directory + "inner/.") == fs.stat(directory + "inner")
    assert fs.stat(directory + "inner/..") == fs.stat(directory + ".")
