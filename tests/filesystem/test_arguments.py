"""Invalid arguments raise `TypeError` or `ValueError` before the filesystem is modified."""

import pytest
from support.assertions import assert_raises_unchanged

import vfs
from vfs.constants import O_CREAT, O_RDWR, O_TRUNC, O_WRONLY

INVALID_MODES = ["", "b", "+", "q", "rw", "wa", "rx", "ww", "wbt", "w++", "W", "w ", "rU"]
INVALID_FLAGS = [-1, O_WRONLY | O_RDWR | O_TRUNC, O_WRONLY | O_TRUNC | O_CREAT | 0o200000, 2**70]

INVALID_CALLS = {
    TypeError: {
        "data None": lambda fs: fs.write_file("file", None),
        "data a number": lambda fs: fs.write_file("file", 5),
        "data a list": lambda fs: fs.append_file("new", [1, 2]),
        "encoding a number": lambda fs: fs.write_file("file", "text", 8),
        "permissions text": lambda fs: fs.write_file("new", b"", permissions="644"),
        "mode None": lambda fs: fs.open("file", None),
        "mode bytes": lambda fs: fs.open("file", b"w"),
        "mkdir mode text": lambda fs: fs.mkdir("new/dir", recursive=True, mode="755"),
        "chmod text": lambda fs: fs.chmod("file", "644"),
        "chmod float": lambda fs: fs.chmod("file", 420.0),
        "chmod None": lambda fs: fs.chmod("file", None),
        "chown text": lambda fs: fs.chown("file", "root", "root"),
        "length float": lambda fs: fs.truncate("file", 1.0),
        "access text": lambda fs: fs.access("file", "r"),
        "prefix None": lambda fs: fs.mkdtemp(None),
        "times text": lambda fs: fs.raw.set_times("file", "now", "now"),
        "unknown option": lambda fs: fs.rm("file", recurse=True),
    },
    ValueError: {
        "permissions negative": lambda fs: fs.write_file("new", b"", permissions=-1),
        "permissions huge": lambda fs: fs.open("file", "w", permissions=2**70),
        "mkdir mode negative": lambda fs: fs.mkdir("new/dir", recursive=True, mode=-1),
        "chmod negative": lambda fs: fs.chmod("file", -1),
        "chown negative": lambda fs: fs.chown("file", -2, -2),
        "chown huge": lambda fs: fs.chown("file", 2**70, 0),
        "length negative": lambda fs: fs.truncate("file", -1),
        "access bits": lambda fs: fs.access("file", 8),
        "times huge": lambda fs: fs.raw.set_times("file", 2**100, 2**100),
        "binary with an encoding": lambda fs: fs.open("file", "wb", encoding="utf8"),
        "flags with an encoding": lambda fs: fs.open("file", O_RDWR | O_TRUNC, encoding="utf8"),
        "a hex text stream": lambda fs: fs.open("file", "w", encoding="hex"),
    },
}


@pytest.mark.parametrize(
    ("error", "case"), [(error, case) for error, cases in INVALID_CALLS.items() for case in cases]
)
def test_invalid_argument_raises_without_side_effects(stack, error, case):
    fs = stack.make_filesystem({"file": b"text"})
    with assert_raises_unchanged(fs, error):
        INVALID_CALLS[error][case](fs)


def test_invalid_open_mode_or_flags_raise_value_error(stack):
    fs = stack.make_filesystem({"file": b"text"})
    for mode in INVALID_MODES + INVALID_FLAGS:
        for path in ("file", "new"):
            with assert_raises_unchanged(fs, ValueError):
                fs.open(path, mode)


def test_invalid_handle_argument_raises_without_side_effects(stack):
    fs = stack.make_filesystem({"file": b"text"})
    with fs.open("file", "r+b") as handle:
        for error, call in (
            (TypeError, lambda: handle.write("text")),
            (TypeError, lambda: handle.write(5)),
            (TypeError, lambda: handle.write_file(None)),
            (TypeError, lambda: handle.read("1")),
            (TypeError, lambda: handle.seek(1.5)),
            (TypeError, lambda: handle.readinto(b"fixed")),
            (ValueError, lambda: handle.write_file("\ud800")),
            (ValueError, lambda: handle.pwrite(b"x", -1)),
            (ValueError, lambda: handle.pread(1, -1)),
            (ValueError, lambda: handle.truncate(-1)),
            (ValueError, lambda: handle.chmod(-1)),
        ):
            with assert_raises_unchanged(fs, error):
                call()
        assert handle.tell() == 0


INVALID_CONSTRUCTOR_CALLS = {
    "mount of a string": (TypeError, lambda root: vfs.FileSystem({"/": str(root)})),
    "mount of a class": (TypeError, lambda root: vfs.FileSystem({"/": vfs.Memory})),
    "read-only of a string": (TypeError, lambda root: vfs.ReadOnly(str(root))),
    "overlay of a string": (TypeError, lambda root: vfs.Overlay(str(root))),
    "upper of a string": (TypeError, lambda root: vfs.Overlay(vfs.Memory(), upper=str(root))),
    "max_bytes text": (TypeError, lambda root: vfs.Memory(max_bytes="1G")),
    "max_bytes negative": (ValueError, lambda root: vfs.Memory(max_bytes=-1)),
    "max_entries negative": (ValueError, lambda root: vfs.Memory(max_entries=-1)),
    "max_open negative": (ValueError, lambda root: vfs.FileSystem(max_open=-1)),
    "max_read_bytes negative": (ValueError, lambda root: vfs.FileSystem(max_read_bytes=-1)),
    "max_file_bytes negative": (ValueError, lambda root: vfs.Host(root, max_file_bytes=-1)),
    "unknown confinement": (ValueError, lambda root: vfs.Host(root, confinement="none")),
}


@pytest.mark.parametrize("case", INVALID_CONSTRUCTOR_CALLS)
def test_invalid_constructor_argument_raises(temporary_directory, case):
    error, construct = INVALID_CONSTRUCTOR_CALLS[case]
    with pytest.raises(error):
        construct(temporary_directory)


def test_non_mapping_seeds_and_unknown_symlink_anchor_are_rejected():
    with pytest.raises(TypeError, match=r"(?i)mapping"):
        vfs.seed(vfs.FileSystem(), [("name", "text")])
    with pytest.raises(ValueError, match="anchor"):
        vfs.Link("text", "elsewhere")
