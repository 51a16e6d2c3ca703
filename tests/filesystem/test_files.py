"""Whole-file operations: read, write, append, truncate and copy."""

import array

import pytest
from support.assertions import assert_raises_unchanged, get_permissions
from support.stacks import MOUNT

import vfs
from vfs.testing import DIR, Symlink, contents

EVERY_BYTE = bytes(range(256))


@pytest.mark.parametrize("size", [0, 1, 256, 65_536, 65_537, 3_000_001])
def test_bytes_round_trip(stack, size):
    data = (EVERY_BYTE * (size // 256 + 1))[:size]
    fs = stack.make_filesystem()
    fs.write_file("file", data)
    assert type(fs.read_file("file")) is bytes
    assert fs.read_file("file") == data
    assert fs.stat("file").size == size


def test_writing_replaces_the_whole_content_of_the_same_file(stack):
    fs = stack.make_filesystem({"file": b"a long text"})
    inode = fs.stat("file").ino
    for data in (b"short", b"a much longer text", b""):
        fs.write_file("file", data)
        assert fs.read_file("file") == data
    assert fs.stat("file").ino == inode


@pytest.mark.parametrize("method_name", ["write_file", "append_file"])
@pytest.mark.parametrize(
    "data",
    [bytearray(b"abcd"), memoryview(b"abcd"), memoryview(b"abcd")[::2], array.array("I", [1, 2])],
    ids=["bytearray", "memoryview", "strided", "array"],
)
def test_any_buffer_can_be_written(stack, method_name, data):
    fs = stack.make_filesystem()
    getattr(fs, method_name)("file", data)
    assert fs.read_file("file") == bytes(data)
    assert fs.stat("file").size == len(bytes(data))


@pytest.mark.parametrize("method_name", ["write_file", "append_file"])
def test_a_buffer_is_copied(stack, method_name):
    fs = stack.make_filesystem()
    data = bytearray(b"text")
    getattr(fs, method_name)("file", data)
    data[:] = b"changed and grown"
    assert fs.read_file("file") == b"text"


def test_bytes_already_read_do_not_change(stack):
    fs = stack.make_filesystem({"file": b"one"})
    fs.append_file("file", b" two")
    data = fs.read_file("file")
    fs.append_file("file", b" three")
    assert data == b"one two"


def test_append_creates_then_extends(stack):
    fs = stack.make_filesystem({"old": b"1"})
    for name in ("old", "new", "new"):
        fs.append_file(name, "2")
    assert contents(fs) == {"old": b"12", "new": b"22"}


@pytest.mark.parametrize("method_name", ["write_file", "append_file"])
def test_exclusive_writes_only_create(stack, method_name):
    fs = stack.make_filesystem({"old": b"old"})
    getattr(fs, method_name)("new", b"new", exclusive=True)
    assert fs.read_file("new") == b"new"
    with assert_raises_unchanged(fs, vfs.AlreadyExistsError):
        getattr(fs, method_name)("old", b"new", exclusive=True)


@pytest.mark.parametrize(
    ("arguments", "data"), [((), b""), ((2,), b"te"), ((4,), b"text"), ((6,), b"text\0\0")]
)
def test_truncate_shrinks_or_zero_extends(stack, arguments, data):
    fs = stack.make_filesystem({"file": b"text"})
    fs.truncate("file", *arguments)
    assert fs.read_file("file") == data


def test_truncated_bytes_read_as_zeros_after_extension(stack):
    fs = stack.make_filesystem({"file": b"x" * 200_000})
    fs.truncate("file", 1)
    fs.truncate("file", 200_000)
    assert fs.read_file("file") == b"x" + bytes(199_999)


def test_a_copy_is_independent_and_keeps_the_permission_bits(stack):
    fs = stack.make_filesystem({"script": b"run", "old": b"a longer text"}, {"script": 0o775})
    fs.copy_file("script", "new")
    fs.copy_file("script", "old")
    fs.append_file("new", b"!")
    assert contents(fs) == {"script": b"run", "new": b"run!", "old": b"run"}
    assert get_permissions(fs, "new") == get_permissions(fs, "old") == 0o775


def test_a_read_only_file_can_be_copied(stack):
    fs = stack.make_filesystem({"file": b"text"}, {"file": 0o400})
    fs.copy_file("file", "copy")
    assert (fs.read_file("copy"), get_permissions(fs, "copy")) == (b"text", 0o400)


def test_copy_across_mounts_ignores_max_read_bytes(stack):
    data = EVERY_BYTE * 12_000
    fs = stack.make_filesystem({"file": data}, max_read_bytes=1000)
    fs.copy_file("file", "/there")
    fs.copy_file("/there", "back")
    assert vfs.FileSystem({"/": fs.mounts[MOUNT]}).read_file("back") == data


def test_an_exclusive_copy_only_creates(stack):
    fs = stack.make_filesystem({"file": b"text", "old": b"old"})
    fs.copy_file("file", "new", exclusive=True)
    assert fs.read_file("new") == b"text"
    with assert_raises_unchanged(fs, vfs.AlreadyExistsError):
        fs.copy_file("file", "old", exclusive=True)


@pytest.mark.parametrize("alias_path", ["file", "./dir/../file", "link", "/again/file"])
def test_a_file_is_not_copied_onto_itself(stack, alias_path):
    fs = stack.make_filesystem({"file": b"text", "dir": DIR, "link": Symlink("file")})
    fs.mounts.mount("/again", fs.mounts[MOUNT])
    with assert_raises_unchanged(fs, vfs.InvalidPathError):
        fs.copy_file("file", alias_path)
    with assert_raises_unchanged(fs, vfs.InvalidPathError):
        fs.copy_file(alias_path, "file")


def test_a_file_is_not_copied_onto_itself_from_a_read_only_view(stack):
    fs = stack.make_filesystem({"file": b"text"})
    fs.mounts.mount("/view", vfs.ReadOnly(fs.mounts[MOUNT]))
    with assert_raises_unchanged(fs, vfs.InvalidPathError):
        fs.copy_file("/view/file", "file")


@pytest.mark.parametrize("wrap", [lambda b: b, vfs.ReadOnly, vfs.Overlay], ids=["bare", "ro", "ov"])
def test_a_file_is_not_copied_onto_itself_from_a_second_host_backend(host, wrap):
    fs = host.make_filesystem({"dir/file": b"text"})
    fs.mounts.mount("/again", wrap(vfs.Host(host.root / "dir")))
    with assert_raises_unchanged(fs, vfs.InvalidPathError):
        fs.copy_file("/again/file", "dir/file")


def test_equal_inode_numbers_in_two_backends_are_not_one_file():
    fs = vfs.FileSystem({"/a": vfs.Memory(), "/b": vfs.Memory()})
    fs.write_file("/a/file", b"a")
    fs.write_file("/b/file", b"b")
    fs.copy_file("/a/file", "/b/file")
    assert fs.read_file("/b/file") == b"a"


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("missing", vfs.NotFoundError),
        ("dir", vfs.IsDirectoryError),
        ("secret", vfs.PermissionDeniedError),
    ],
)
def test_invalid_source_leaves_the_destination_unchanged(stack, source, error):
    fs = stack.make_filesystem({"dir": DIR, "secret": b"", "old": b"old"}, {"secret": 0o200})
    with assert_raises_unchanged(fs, error):
        fs.copy_file(source, "old")
