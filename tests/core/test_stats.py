"""The fields that `stat` reports, and the values of `vfs.constants`."""

import os
import stat
import sys
import time

import pytest
from support.stacks import MOUNT

import vfs
from vfs.testing import DIR, Symlink
from vfs.testing.trees import list_entries

TREE = {"file": b"text", "dir/inner": b"", "empty": DIR, "link": Symlink("file")}
OLD_TIME_NS = 1_000_000_000_123_456_789


def test_exactly_one_file_type_predicate_is_true(stack):
    fs = stack.make_filesystem(TREE)

    def list_true_predicates(stats):
        """Return the names of the `is_*` methods of `stats` that return True."""
        return [name for name in dir(stats) if name.startswith("is_") and getattr(stats, name)()]

    assert isinstance(fs.stat("file"), vfs.Stats)
    assert (
        list_true_predicates(fs.stat("file"))
        == list_true_predicates(fs.stat("link"))
        == ["is_file"]
    )
    assert list_true_predicates(fs.stat("dir")) == ["is_dir"]
    assert list_true_predicates(fs.lstat("link")) == ["is_symlink"]


def test_stat_reports_the_fields_of_a_regular_file(stack):
    stats = stack.make_filesystem({"file": bytes(range(250)) * 20}).stat("file")
    assert (stats.mode, stats.size, stats.nlink, stats.rdev) == (0o100644, 5000, 1, 0)
    assert stats.blksize > 0
    assert stats.blocks > 0
    assert all(type(value) is int for value in (stats.ino, stats.dev, stats.uid, stats.gid))
    for name in ("atime", "mtime", "ctime", "birthtime"):
        nanoseconds = getattr(stats, f"{name}_ns")
        assert type(nanoseconds) is int
        assert nanoseconds > OLD_TIME_NS
        assert getattr(stats, name) == pytest.approx(nanoseconds / 1e9, abs=1e-5)


def test_stat_of_a_host_file_matches_the_host(host_backed_stack):
    stats = host_backed_stack.make_filesystem(TREE).stat("file")
    host_stats = (host_backed_stack.root / "file").stat()
    for name in ("mode", "size", "nlink", "uid", "gid", "atime_ns", "mtime_ns", "ctime_ns"):
        assert getattr(stats, name) == getattr(host_stats, f"st_{name}"), name


def test_stats_are_a_snapshot(stack):
    fs = stack.make_filesystem(TREE)
    fs.append_file("file", b"!")
    stats = fs.stat("file")
    fs.append_file("file", b"!")
    fs.chmod("file", 0o600)
    assert (stats.size, stats.mode) == (5, 0o100644)


def test_no_two_files_in_a_mount_share_an_inode_number(stack):
    fs = stack.make_filesystem({f"old{n}/file": b"" for n in range(10)})
    for n in range(10):
        fs.mkdir(f"new{n}")
        fs.copy_file(f"old{n}/file", f"new{n}/file")
    fs.append_file("old0/file", b"!")
    fs.rename("old1", "moved")
    fs.mkdir("old1")
    all_stats = [fs.stat("."), *(stats for _, stats, _ in list_entries(fs, "."))]
    assert len({stats.ino for stats in all_stats}) == len(all_stats) == 42
    assert {stats.dev for stats in all_stats} == {fs.stat(MOUNT).dev}


def test_set_times_sets_each_time_to_the_nanosecond(stack):
    fs = stack.make_filesystem(TREE)
    for name in ("file", "dir", "."):
        fs.raw.set_times(name, OLD_TIME_NS, OLD_TIME_NS + 1)
        fs.raw.set_times(name, mtime_ns=OLD_TIME_NS + 2)
        assert (fs.stat(name).atime_ns, fs.stat(name).mtime_ns) == (OLD_TIME_NS, OLD_TIME_NS + 2)
        fs.raw.set_times(name, atime_ns=0)
        assert (fs.stat(name).atime_ns, fs.stat(name).mtime_ns) == (0, OLD_TIME_NS + 2)


def test_set_times_follows_a_symlink_unless_follow_is_false(stack):
    fs = stack.make_filesystem(TREE)
    fs.raw.set_times("link", 1, 1)
    fs.raw.set_times("link", 2, 2, follow=False)
    assert (fs.stat("file").mtime_ns, fs.lstat("link").mtime_ns) == (1, 2)


# Each operation, and the paths whose mtime it updates.
CHANGES = {
    "read": (lambda fs: (fs.read_file("file"), fs.readdir("dir")), []),
    "open without writing": (lambda fs: fs.open("dir/inner", "ab").close(), []),
    "chmod": (lambda fs: fs.chmod("dir/inner", 0o600), []),
    "write": (lambda fs: fs.write_file("dir/inner", b"new"), ["dir/inner"]),
    "append": (lambda fs: fs.append_file("file", b"new"), ["file"]),
    "truncate": (lambda fs: fs.truncate("file", 1), ["file"]),
    "create": (lambda fs: fs.write_file("dir/new", b""), ["dir"]),
    "mkdir": (lambda fs: fs.mkdir("dir/new"), ["dir"]),
    "symlink": (lambda fs: fs.symlink("file", "dir/new"), ["dir"]),
    "unlink": (lambda fs: fs.unlink("dir/inner"), ["dir"]),
    "rmdir": (lambda fs: fs.rmdir("empty"), ["."]),
    "rename": (lambda fs: fs.rename("dir/inner", "empty/inner"), ["dir", "empty"]),
}


@pytest.mark.parametrize("case", CHANGES)
def test_operation_updates_only_the_expected_mtimes(stack, case):
    change, expected_paths = CHANGES[case]
    names = [".", "dir", "dir/inner", "empty", "file"]
    fs = stack.make_filesystem(TREE)
    base = vfs.FileSystem({"/": stack.base})
    for name in names[1:]:
        base.raw.set_times(name, OLD_TIME_NS, OLD_TIME_NS)
    fs.raw.set_times(".", OLD_TIME_NS, OLD_TIME_NS)
    change(fs)
    assert [
        n for n in names if fs.exists(n) and fs.stat(n).mtime_ns != OLD_TIME_NS
    ] == expected_paths


def test_chmod_updates_ctime_but_not_birthtime():
    fs = vfs.FileSystem()
    fs.write_file("file", b"")
    before = fs.stat("file")
    while time.time_ns() < before.ctime_ns + 20_000_000:
        time.sleep(0.005)
    fs.chmod("file", 0o600)
    assert fs.stat("file").ctime_ns > before.ctime_ns
    assert fs.stat("file").birthtime_ns == before.birthtime_ns


@pytest.mark.skipif(sys.platform != "linux", reason="compares with Linux")
def test_constants_have_the_values_of_linux():
    flags = ["RDONLY", "WRONLY", "RDWR", "CREAT", "EXCL", "TRUNC", "APPEND", "NOFOLLOW"]
    os_names = [*(f"O_{flag}" for flag in flags), "F_OK", "R_OK", "W_OK", "X_OK"]
    stat_names = [
        f"S_IF{file_type}" for file_type in ("REG", "DIR", "LNK", "IFO", "SOCK", "CHR", "BLK")
    ]
    stat_names += [f"S_I{bit}{user_class}" for bit in "RWX" for user_class in ("USR", "GRP", "OTH")]
    stat_names += ["S_IRWXU", "S_IRWXG", "S_IRWXO"]
    expected = {name: getattr(os, name) for name in os_names}
    expected |= {name: getattr(stat, name) for name in stat_names}
    expected["S_IFMT"] = 0o170000
    expected["O_NOFOLLOW"] = 0o400000  # x86-64's value; the kernel's differs by architecture
    assert {name: getattr(vfs.constants, name) for name in expected} == expected
