"""Open files. A handle refers to the file, not to its path."""

import array
import gzip
import io
import os
import pickle
import tarfile
import zipfile

import pytest
from support.assertions import assert_raises_unchanged, get_permissions
from support.stacks import MOUNT

import vfs
from vfs.testing import contents


def test_read_seek_and_tell(stack):
    with stack.make_filesystem({"file": b"0123456789"}).open("file", "rb") as handle:
        assert isinstance(handle, io.BufferedIOBase)
        assert (handle.read(0), handle.read(3), handle.tell()) == (b"", b"012", 3)
        assert (handle.seek(2, os.SEEK_CUR), handle.read1(2)) == (5, b"56")
        assert (handle.seek(-2, os.SEEK_END), handle.read(None), handle.read()) == (8, b"89", b"")
        assert (handle.seek(50), handle.read(), handle.read(1), handle.tell()) == (50, b"", b"", 50)


def test_seek_rejects_a_negative_position_or_invalid_whence(stack):
    with stack.make_filesystem({"file": b"text"}).open("file", "rb") as handle:
        handle.seek(1)
        for arguments in ((-1,), (-2, os.SEEK_CUR), (-5, os.SEEK_END), (0, 9)):
            with pytest.raises((ValueError, vfs.InvalidPathError)):
                handle.seek(*arguments)
        assert handle.tell() == 1


def test_buffers_are_counted_in_bytes(stack):
    numbers = array.array("I", [1, 2, 3])
    with stack.make_filesystem().open("file", "w+b") as handle:
        assert handle.write(numbers) == 12
        handle.seek(0)
        target = array.array("I", [9] * 4)
        assert (handle.readinto(target), handle.readinto(target)) == (12, 0)
    assert target.tolist() == [1, 2, 3, 9]


def test_readline_and_iteration_split_on_newlines(stack):
    lines = [b"one\n", b"\n", b"a\rb\r\n", b"x" * 200_000 + b"\n", *[b"row\n"] * 3000, b"end"]
    with stack.make_filesystem({"file": b"".join(lines)}).open("file", "rb") as handle:
        assert list(handle) == lines
        assert handle.readline() == b""
        handle.seek(0)
        assert [handle.readline(size) for size in (0, 2, 50)] == [b"", b"on", b"e\n"]
        assert (handle.tell(), handle.read(2)) == (4, b"\na")


def test_write_after_readline_starts_at_the_next_line(stack):
    fs = stack.make_filesystem({"file": b"one\ntwo\n"})
    with fs.open("file", "r+b") as handle:
        handle.readline()
        handle.writelines([b"T", b"W"])
        assert handle.readline() == b"o\n"
    assert fs.read_file("file") == b"one\nTWo\n"


def test_readline_sees_what_was_written_since_the_last_line(stack):
    fs = stack.make_filesystem({"file": b"one\ntwo\nthree\n"})
    with fs.open("file", "rb") as reader, fs.open("file", "r+b") as writer:
        assert reader.readline() == b"one\n"
        writer.pwrite(b"TWO", 4)
        assert reader.readline() == b"TWO\n"
        fs.truncate("file", 8)
        assert reader.readline() == b""


def test_line_iteration_tracks_the_position_and_sees_writes_through_its_handle(stack):
    fs = stack.make_filesystem({"file": b"one\ntwo\nthree\nfour\nfive\n"})
    with fs.open("file", "r+b") as handle:
        assert (next(handle), handle.tell(), handle.read(1)) == (b"one\n", 4, b"t")
        assert next(handle) == b"wo\n"
        handle.pwrite(b"THREE", 8)
        assert next(handle) == b"THREE\n"
        handle.truncate(16)
        assert list(handle) == [b"fo"]
        handle.seek(0)
        assert next(handle) == b"one\n"
        fs.write_file("file", b"new\n")
        handle.seek(0)
        assert list(handle) == [b"new\n"]


@pytest.mark.parametrize("method", ["read", "readline"])
def test_read_discards_the_read_ahead_buffer(method):
    fs = vfs.FileSystem()
    fs.write_file("file", b"old\n" * 3)
    with fs.open("file", "rb") as handle:
        next(handle)
        fs.write_file("file", b"new\n" * 3)
        assert [getattr(handle, method)(4), next(handle)] == [b"new\n"] * 2


def test_pread_and_pwrite_do_not_change_the_position(stack):
    with stack.make_filesystem({"file": b"0123456789"}).open("file", "r+b") as handle:
        handle.seek(1)
        assert handle.pwrite(b"ab", 4) == 2
        assert (handle.pread(4, 3), handle.pread(9, 8), handle.pread(1, 50)) == (
            b"3ab6",
            b"89",
            b"",
        )
        assert handle.tell() == 1


def test_write_past_the_end_zero_extends_unless_it_is_empty(stack):
    fs = stack.make_filesystem({"file": b"a"})
    with fs.open("file", "r+b") as handle:
        handle.seek(3)
        handle.write(b"b")
        assert handle.pwrite(b"", 50) == 0
    assert fs.read_file("file") == b"a\0\0b"


def test_truncate_defaults_to_the_position_and_does_not_move_it(stack):
    with stack.make_filesystem({"file": b"0123456789"}).open("file", "r+b") as handle:
        handle.seek(4)
        assert (handle.truncate(), handle.stat().size) == (4, 4)
        assert (handle.truncate(2), handle.tell(), handle.pread(9, 0)) == (2, 4, b"01")


def test_read_file_and_write_file_on_a_handle(stack):
    fs = stack.make_filesystem()
    with fs.open("file", "wb") as handle:
        handle.write_file("caf\u00e9")
        handle.sync()
        handle.datasync()
    with fs.open("file", "rb") as first, fs.open("file", "rb") as second:
        assert (first.read_file(), second.read_file("utf8")) == (b"caf\xc3\xa9", "caf\u00e9")


def test_stat_and_chmod(stack):
    fs = stack.make_filesystem({"file": b"text"})
    with fs.open("file", "rb") as handle:
        handle.chmod(0o600)
        for name in ("mode", "size", "ino", "dev", "nlink", "mtime_ns"):
            assert getattr(handle.stat(), name) == getattr(fs.stat("file"), name), name
    assert get_permissions(fs, "file") == 0o600


def test_descriptors_are_virtual_and_start_at_three(stack):
    fs = stack.make_filesystem({"file": b""})
    with fs.open("file", "rb") as first, fs.open("file", "rb") as second:
        assert (first.fd, second.fd) == (3, 4)
        with pytest.raises(io.UnsupportedOperation):
            first.fileno()


def test_two_handles_have_separate_positions_and_coherent_content(stack):
    fs = stack.make_filesystem({"file": b"......"})
    with fs.open("file", "r+b") as first, fs.open("file", "r+b") as second:
        first.write(b"abc")
        assert (second.tell(), second.read(4)) == (0, b"abc.")
        second.write(b"XY")
        assert (first.read(), fs.read_file("file")) == (b".XY", b"abc.XY")


def test_an_append_handle_always_writes_at_the_current_end(stack):
    fs = stack.make_filesystem({"file": b"old"})
    with fs.open("file", "a+b") as handle:
        assert handle.tell() == 3
        handle.seek(0)
        handle.write(b"1")
        fs.append_file("file", b"2")
        handle.write(b"3")
        assert (fs.read_file("file"), handle.tell()) == (b"old123", 6)
        fs.truncate("file", 1)
        handle.write(b"4")
        assert (fs.read_file("file"), handle.tell()) == (b"o4", 2)


@pytest.mark.parametrize("mode", ["rb", "r+b"])
def test_a_handle_follows_its_file_through_renames(stack, mode):
    fs = stack.make_filesystem({"dir/file": b"old"})
    with fs.open("dir/file", mode) as handle:
        fs.rename("dir", "moved")
        fs.rename("moved/file", "file")
        fs.append_file("file", b"!")
        handle.chmod(0o600)
        assert handle.read() == b"old!"
    assert get_permissions(fs, "file") == 0o600


@pytest.mark.parametrize("mode", ["rb", "r+b"])
@pytest.mark.parametrize("removal", ["unlink", "rename over", "remove the parent"])
def test_handle_keeps_a_removed_file_and_never_modifies_its_replacement(stack, mode, removal):
    fs = stack.make_filesystem({"dir/file": b"old", "other": b""})
    with fs.open("dir/file", mode) as handle:
        if removal == "unlink":
            fs.unlink("dir/file")
        elif removal == "rename over":
            fs.rename("other", "dir/file")
        else:
            fs.rm("dir", recursive=True)
            fs.mkdir("dir")
        fs.write_file("dir/file", b"successor")
        assert (handle.stat().nlink, handle.stat().size) == (0, 3)
        assert handle.stat().ino != fs.stat("dir/file").ino
        handle.chmod(0o600)
        assert handle.stat().mode == 0o100600
        if handle.writable():
            handle.pwrite(b"O", 0)
        assert handle.read() == (b"Old" if handle.writable() else b"old")
    assert contents(fs, "dir") == {"file": b"successor"}
    assert get_permissions(fs, "dir/file") == 0o644


def test_a_read_handle_sees_a_rewrite_by_path(stack):
    fs = stack.make_filesystem({"file": b"old text"})
    with fs.open("file", "rb") as handle:
        assert handle.read(2) == b"ol"
        inode = handle.stat().ino
        fs.write_file("file", b"NEW")
        assert (handle.read(), handle.stat().size, handle.stat().ino) == (b"W", 3, inode)


def test_a_handle_outlives_its_mount(stack):
    fs = stack.make_filesystem({"file": b"text"})
    with fs.open("file", "rb") as handle:
        fs.mounts.unmount(MOUNT)
        assert handle.read() == b"text"


READ_OPERATIONS = {
    "read": lambda handle: handle.read(),
    "read nothing": lambda handle: handle.read(0),
    "read1": lambda handle: handle.read1(1),
    "readinto": lambda handle: handle.readinto(bytearray(1)),
    "readline": lambda handle: handle.readline(),
    "pread": lambda handle: handle.pread(1, 0),
    "read_file": lambda handle: handle.read_file(),
}
WRITE_OPERATIONS = {
    "write": lambda handle: handle.write(b"x"),
    "write nothing": lambda handle: handle.write(b""),
    "pwrite": lambda handle: handle.pwrite(b"x", 0),
    "write_file": lambda handle: handle.write_file(b"x"),
    "truncate": lambda handle: handle.truncate(0),
}
MODE_INDEPENDENT_OPERATIONS = {
    "seek": lambda handle: handle.seek(0),
    "tell": lambda handle: handle.tell(),
    "stat": lambda handle: handle.stat(),
    "chmod": lambda handle: handle.chmod(0o600),
    "chown": lambda handle: handle.chown(-1, -1),
    "sync": lambda handle: handle.sync(),
    "datasync": lambda handle: handle.datasync(),
}


@pytest.mark.parametrize(
    ("mode", "operations"), [("rb", WRITE_OPERATIONS), ("ab", READ_OPERATIONS)], ids=["rb", "ab"]
)
def test_operation_not_permitted_by_the_open_mode_raises_ebadf(stack, mode, operations):
    fs = stack.make_filesystem({"file": b"text"})
    with fs.open("file", mode) as handle:
        for operation in operations.values():
            with assert_raises_unchanged(fs, vfs.BadDescriptorError, "EBADF") as caught:
                operation(handle)
            assert isinstance(caught.value, io.UnsupportedOperation)


def test_closed_handle_raises_ebadf_even_if_its_descriptor_is_reused(stack):
    fs = stack.make_filesystem({"file": b"text"})
    closed_handle = fs.open("file", "r+b")
    closed_handle.close()
    with fs.open("file", "r+b") as new_handle:
        closed_handle.close()
        assert closed_handle.closed
        for operation in (
            READ_OPERATIONS | WRITE_OPERATIONS | MODE_INDEPENDENT_OPERATIONS
        ).values():
            with assert_raises_unchanged(fs, vfs.BadDescriptorError) as caught:
                operation(closed_handle)
            assert str(caught.value).startswith("bad file descriptor 3")
        assert new_handle.read() == b"text"


def test_closing_the_filesystem_closes_its_handles_and_nothing_else(stack):
    backend = stack.make_backend({"file": b"text"})
    other = vfs.FileSystem({"/": backend})
    with other.open("file", "rb") as unrelated:
        with vfs.FileSystem({"/": backend}) as fs:
            open_files = [fs.open("file", "rb"), fs.open("file"), fs.at("/").open("file", "rb")]
            open_files.append(fs.within("/").open("file", "rb"))
        assert [file.closed for file in open_files] == [True] * 4
        assert unrelated.read() == fs.read_file("file") == b"text"


def test_closing_the_filesystem_loses_no_text(stack):
    fs = stack.make_filesystem()
    file = fs.open("file", "w")
    file.write("text")
    fs.close()
    assert fs.read_file("file") == b"text"


def test_handle_works_with_zipfile(stack):
    fs = stack.make_filesystem()
    for mode, name in (("w", "one"), ("a", "two")):
        with (
            fs.open("a.zip", "wb" if mode == "w" else "r+b") as handle,
            zipfile.ZipFile(handle, mode, zipfile.ZIP_DEFLATED) as archive,
        ):
            archive.writestr(name, name * 1000)
    with fs.open("a.zip", "rb") as handle, zipfile.ZipFile(handle) as archive:
        assert [archive.read(name) for name in archive.namelist()] == [b"one" * 1000, b"two" * 1000]


@pytest.mark.parametrize("mode_suffix", [":", ":gz", "|gz"])
def test_handle_works_with_tarfile(stack, mode_suffix):
    fs = stack.make_filesystem({"file": b"text"})
    member = tarfile.TarInfo("member")
    member.size = 4
    with (
        fs.open("a.tar", "wb") as handle,
        tarfile.open(fileobj=handle, mode=f"w{mode_suffix}") as archive,
        fs.open("file", "rb") as source,
    ):
        archive.addfile(member, source)
    with fs.open("a.tar", "rb") as handle, tarfile.open(fileobj=handle) as archive:
        assert archive.extractfile("member").read() == b"text"


def test_handle_works_with_gzip_and_pickle(stack):
    fs = stack.make_filesystem()
    value = {"rows": list(range(1000))}
    with fs.open("a.gz", "wb") as handle, gzip.GzipFile(fileobj=handle, mode="wb") as file:
        pickle.dump(value, file)
    fs.write_file("a.pickle", gzip.decompress(fs.read_file("a.gz")))
    with fs.open("a.pickle", "rb") as handle:
        assert pickle.load(handle) == value
