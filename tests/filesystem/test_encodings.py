"""Text encoding and decoding in whole-file operations."""

import pytest
from support.assertions import assert_raises_unchanged

import vfs


@pytest.mark.parametrize(
    ("encoding", "text", "data"),
    [
        ("utf8", "5 \u20ac", b"5 \xe2\x82\xac"),
        ("UTF-8", "a\r\nb\rc\n", b"a\r\nb\rc\n"),
        ("utf-8", "\ufeffmark", b"\xef\xbb\xbfmark"),
        ("utf-8-sig", "mark", b"\xef\xbb\xbfmark"),
        ("utf-16-le", "a\n", b"a\0\n\0"),
        ("ascii", "text", b"text"),
        ("latin1", "\u00e9", b"\xe9"),
        ("cp1252", "\u20ac", b"\x80"),
        ("binary", "\0\x80\xff", b"\0\x80\xff"),
        ("hex", "00ff10", b"\0\xff\x10"),
        ("hex", "", b""),
        ("base64", "+/8=", b"\xfb\xff"),
        ("base64", "AAAA" * 30, bytes(90)),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_text_round_trips_through_the_expected_bytes(encoding, text, data):
    fs = vfs.FileSystem()
    fs.write_file("written", text, encoding)
    fs.append_file("appended", text, encoding)
    with fs.open("handle", "wb") as handle:
        handle.write_file(text, encoding)
    assert [fs.read_file(name) for name in fs.readdir(".")] == [data] * 3
    assert fs.read_file("written", encoding) == text
    with fs.open("handle", "rb") as handle:
        assert handle.read_file(encoding) == text


def test_text_is_utf8_by_default(stack):
    fs = stack.make_filesystem()
    fs.write_file("file", "\u20ac\n")
    fs.append_file("file", "\u00e9\r\n")
    assert fs.read_file("file") == b"\xe2\x82\xac\n\xc3\xa9\r\n"


def test_decoding_is_strict_by_default():
    fs = vfs.FileSystem()
    fs.write_file("file", b"a\xff")
    with pytest.raises(UnicodeDecodeError):
        fs.read_file("file", "utf8")
    assert fs.read_file("file", "utf8", errors="replace") == "a\ufffd"
    assert fs.read_file("file", "utf8", errors="surrogateescape") == "a\udcff"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a\ud800", None),
        ("a\udcff", "utf8"),
        ("\u00e9", "ascii"),
        ("\u20ac", "binary"),
        ("abc", "hex"),
        ("zz", "hex"),
        ("QUJ", "base64"),
        ("QU*JD", "base64"),
        ("\u00e9", "base64"),
    ],
    ids=ascii,
)
def test_unencodable_text_modifies_no_file(stack, text, encoding):
    fs = stack.make_filesystem({"old": b"old"})
    for call in (fs.write_file, fs.append_file):
        for path in ("old", "new"):
            with assert_raises_unchanged(fs, ValueError):
                call(path, text, encoding)


@pytest.mark.parametrize("encoding", ["no-such-codec", "", "rot13", "zlib"])
def test_unknown_encoding_modifies_no_file(stack, encoding):
    fs = stack.make_filesystem({"old": b"old", "empty": b""})
    for call in (
        lambda: fs.read_file("old", encoding),
        lambda: fs.read_file("empty", encoding),
        lambda: fs.write_file("old", "text", encoding),
        lambda: fs.append_file("new", "", encoding),
        lambda: fs.open("old", "w", encoding=encoding),
    ):
        with assert_raises_unchanged(fs, ValueError) as caught:
            call()
        assert isinstance(caught.value, LookupError)
