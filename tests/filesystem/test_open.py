"""`open`: mode strings, numeric flags and text streams."""

import csv
import io
import json

import pytest
from support.assertions import assert_raises_unchanged

import vfs
from vfs.constants import O_APPEND, O_CREAT, O_EXCL, O_NOFOLLOW, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY
from vfs.testing import DIR, Symlink, contents

# Equivalent modes; whether they read, write and create; and the content of a file "old" after
# writing "N", or None if opening an existing file fails.
MODES = [
    (["r", "rt", "rb", "br", O_RDONLY], True, False, False, b"old"),
    (["r+", "r+b", "rb+", O_RDWR], True, True, False, b"Nld"),
    (["w", "wt", "wb", O_WRONLY | O_CREAT | O_TRUNC], False, True, True, b"N"),
    (["w+", "w+b", O_RDWR | O_CREAT | O_TRUNC], True, True, True, b"N"),
    (["a", "ab", O_WRONLY | O_CREAT | O_APPEND], False, True, True, b"oldN"),
    (["a+", "a+b", O_RDWR | O_CREAT | O_APPEND], True, True, True, b"oldN"),
    (["x", "xb", "wx", "ax", "wxb", O_WRONLY | O_CREAT | O_EXCL], False, True, True, None),
    (["x+", "x+b", "wx+", "ax+", O_RDWR | O_CREAT | O_EXCL], True, True, True, None),
    ([O_WRONLY, O_WRONLY | O_NOFOLLOW, O_WRONLY | O_EXCL], False, True, False, b"Nld"),
    ([O_WRONLY | O_CREAT], False, True, True, b"Nld"),
    ([O_WRONLY | O_APPEND], False, True, False, b"oldN"),
    ([O_RDONLY | O_CREAT], True, False, True, b"old"),
    ([O_RDONLY | O_TRUNC], True, False, False, b""),
]


@pytest.mark.parametrize("case", MODES, ids=lambda case: str(case[0][0]))
def test_each_mode_reads_writes_and_creates_as_specified(stack, case):
    equivalent_modes, is_readable, is_writable, can_create, expected_content = case
    for mode in equivalent_modes:
        fs = stack.make_filesystem({"old": b"old"})
        is_binary = isinstance(mode, int) or "b" in mode

        if can_create:
            fs.open("new", mode).close()
            assert fs.read_file("new") == b""
        else:
            with assert_raises_unchanged(fs, vfs.NotFoundError):
                fs.open("new", mode)

        if expected_content is None:
            with assert_raises_unchanged(fs, vfs.AlreadyExistsError):
                fs.open("old", mode)
        with fs.open("other" if expected_content is None else "old", mode) as file:
            assert isinstance(file, vfs.FileHandle if is_binary else io.TextIOBase)
            assert (file.readable(), file.writable(), file.seekable()) == (
                is_readable,
                is_writable,
                True,
            )
            if is_writable:
                assert file.write(b"N" if is_binary else "N") == 1
        assert fs.read_file("old") == (b"old" if expected_content is None else expected_content)


def test_ax_appends(stack):
    fs = stack.make_filesystem()
    with fs.open("file", "ax+") as file:
        file.write("one")
        file.seek(0)
        file.write("two")
    assert fs.read_file("file") == b"onetwo"


@pytest.mark.parametrize("mode", ["r", "rb", "r+", "w", "a", O_RDONLY, O_RDONLY | O_CREAT])
def test_opening_a_directory_raises_eisdir(stack, mode):
    fs = stack.make_filesystem({"dir": DIR})
    for path in ("dir", ".", "/"):
        with assert_raises_unchanged(fs, vfs.IsDirectoryError):
            fs.open(path, mode)


def test_nofollow_rejects_a_symlink_only_in_the_final_component(stack):
    fs = stack.make_filesystem(
        {
            "dir/file": b"text",
            "to_dir": Symlink("dir"),
            "link": Symlink("dir/file"),
            "dangling": Symlink("x"),
        }
    )
    for path in ("link", "dangling"):
        with assert_raises_unchanged(fs, vfs.SymlinkLoopError):
            fs.open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW)
    with fs.open("to_dir/file", O_RDONLY | O_NOFOLLOW) as handle:
        assert handle.read() == b"text"


def test_the_default_is_a_utf8_text_stream_for_reading(stack):
    with stack.make_filesystem({"file": "5 \u20ac\nnext".encode()}).open("file") as file:
        assert list(file) == ["5 \u20ac\n", "next"]
        with pytest.raises(io.UnsupportedOperation):
            file.write("text")


def test_text_streams_translate_no_newlines(stack):
    text = "unix\nwindows\r\nmac\rend"
    fs = stack.make_filesystem()
    with fs.open("file", "w") as file:
        file.write(text)
    assert fs.read_file("file") == text.encode()
    with fs.open("file") as file:
        assert file.read() == text
        file.seek(0)
        assert file.readlines()[:2] == ["unix\n", "windows\r\n"]


@pytest.mark.parametrize(("name", "codec"), [("utf-16", "utf-16"), ("binary", "latin-1")])
def test_text_streams_take_an_encoding(stack, name, codec):
    fs = stack.make_filesystem()
    for mode in ("w", "a"):
        with fs.open("file", mode, encoding=name) as file:
            file.write("caf\u00e9")
    assert fs.read_file("file") == "caf\u00e9caf\u00e9".encode(codec)
    with fs.open("file", encoding=name) as file:
        assert file.read() == "caf\u00e9caf\u00e9"


def test_text_streams_seek_with_characters_that_span_buffer_boundaries(stack):
    text = "\u20ac" * 5000
    with stack.make_filesystem({"file": text.encode()}).open("file") as file:
        head = file.read(2731)
        position = file.tell()
        tail = file.read()
        file.seek(position)
        assert (head + tail, file.read()) == (text, tail)


def test_csv_and_json_take_text_streams(stack):
    fs = stack.make_filesystem()
    with fs.open("rows.csv", "w") as file:
        csv.writer(file).writerow(["a", "b\nc"])
    with fs.open("rows.csv") as source, fs.open("rows.json", "w") as file:
        json.dump(list(csv.reader(source)), file)
    assert contents(fs) == {"rows.csv": b'a,"b\nc"\r\n', "rows.json": b'[["a", "b\\nc"]]'}
