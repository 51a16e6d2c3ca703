"""Python's standard library under an overlay, compared with the same calls on a host copy."""

import os
import shutil
import stat
import subprocess
import sysconfig
import zlib
from pathlib import Path

import pytest
from support.environment import require_sandbox
from support.stacks import MOUNT, make_filesystem

import vfs

STDLIB_DIRECTORY = Path(sysconfig.get_path("stdlib"))
EXCLUDED_NAMES = {"site-packages", "__pycache__"}


def snapshot_tree(walk, lstat, read, root):
    """Return the mode, size and CRC-32 of each entry below `root`, using the given functions."""
    tree = {}
    for parent, directories, files in walk(root):
        directories[:] = [name for name in directories if name not in EXCLUDED_NAMES]
        for name in directories + files:
            path = f"{parent}/{name}"
            mode = lstat(path)
            data = read(path) if stat.S_ISREG(mode) else b""
            tree[path.removeprefix(f"{root}/")] = (mode, len(data), zlib.crc32(data))
    return tree


def snapshot_host(root):
    """Return the snapshot of the host directory `root`."""
    return snapshot_tree(
        os.walk, lambda path: os.lstat(path).st_mode, lambda path: Path(path).read_bytes(), root
    )


def snapshot_guest(fs):
    """Return the snapshot of the mount in `fs`."""
    return snapshot_tree(fs.walk, lambda path: fs.lstat(path).mode, fs.read_file, MOUNT)


class HostDirectory:
    """The calls that `edit_sources` makes, executed by the operating system below `root`."""

    def __init__(self, root):
        self.root = root

    def open(self, path, mode):
        return (self.root / path).open(mode)

    def write_file(self, path, data):
        (self.root / path).write_bytes(data)

    def truncate(self, path, length):
        os.truncate(self.root / path, length)

    def chmod(self, path, mode):
        (self.root / path).chmod(mode)

    def mkdir(self, path):
        (self.root / path).mkdir()

    def rename(self, old, new):
        (self.root / old).rename(self.root / new)

    def copy_file(self, source, destination):
        shutil.copy(self.root / source, self.root / destination)

    def unlink(self, path):
        (self.root / path).unlink()

    def rm(self, path, recursive):
        shutil.rmtree(self.root / path)


def edit_sources(fs, sources):
    """Apply each kind of change to some of the files `sources`, and move packages, in `fs`."""
    for path in sources[0::40]:
        fs.write_file(path, b"# rewritten\n")
    for path in sources[1::40]:
        with fs.open(path, "ab") as file:
            file.write(b"# appended\n")
    for path in sources[2::40]:
        with fs.open(path, "r+b") as file:
            file.readline()
            file.write(b"# patched")
    for path in sources[3::40]:
        fs.truncate(path, 100)
    for path in sources[4::40]:
        fs.chmod(path, 0o700)
    for path in sources[5::40]:
        fs.rename(path, f"{path}.old")
    for path in sources[6::40]:
        fs.copy_file(path, f"{path}.copy")
    for path in sources[7::40]:
        fs.unlink(path)
    fs.mkdir("vendored")
    fs.rename("email", "vendored/mail")
    fs.rm("xml", recursive=True)
    fs.mkdir("xml")
    fs.mkdir("xml/dom")
    fs.rename("json", "xml/etree")
    fs.rm("vendored/mail/mime", recursive=True)


def test_overlay_edits_match_a_host_copy_and_leave_the_standard_library_unchanged(
    temporary_directory,
):
    if not STDLIB_DIRECTORY.stat().st_mode & stat.S_IWUSR:
        pytest.skip("this installation's files lack the owner's write bit")
    original = snapshot_host(str(STDLIB_DIRECTORY))
    sources = sorted(
        path for path, (mode, _, _) in original.items() if stat.S_ISREG(mode) and path[-3:] == ".py"
    )
    assert len(sources) > 400
    copy = temporary_directory / "copy"
    shutil.copytree(
        STDLIB_DIRECTORY, copy, symlinks=True, ignore=shutil.ignore_patterns(*EXCLUDED_NAMES)
    )

    # Run on the copy first, so that a broken overlay cannot corrupt the installation.
    edit_sources(make_filesystem(vfs.Overlay(vfs.Host(copy))), sources)
    assert snapshot_host(str(copy)) == original

    upper = vfs.Memory()
    fs = make_filesystem(vfs.Overlay(vfs.Host(STDLIB_DIRECTORY), upper=upper))
    assert snapshot_guest(fs) == original
    assert upper.usage().bytes == 0

    edit_sources(fs, sources)
    edit_sources(HostDirectory(copy), sources)
    assert snapshot_guest(fs) == snapshot_host(str(copy)) != original
    assert snapshot_host(str(STDLIB_DIRECTORY)) == original


@pytest.mark.programs
def test_edits_by_calls_and_by_programs_are_diffed_and_committed(temporary_directory):
    require_sandbox()
    project, expected, patched = (
        temporary_directory / "project",
        temporary_directory / "expected",
        temporary_directory / "patched",
    )
    for copy in project, expected, patched:
        for package in "email", "json", "xml":
            shutil.copytree(
                STDLIB_DIRECTORY / package,
                copy / package,
                copy_function=shutil.copyfile,
                ignore=shutil.ignore_patterns(*EXCLUDED_NAMES),
            )
    original = snapshot_host(str(project))
    script = "grep -rl Header email | xargs sed -i s/Header/Heading/ && mv xml/dom xml/tree"
    overlay = vfs.Overlay(vfs.Host(project))
    fs = make_filesystem(overlay)
    for tree in fs, HostDirectory(expected):
        tree.write_file("email/added.py", b"Header = 1\n")
        tree.unlink("json/tool.py")
    vfs.sandbox.run(fs, ["sh", "-c", script]).check_returncode()
    subprocess.check_call(script, shell=True, cwd=expected)
    assert snapshot_host(str(project)) == original

    subprocess.run(["git", "apply"], input=vfs.diff(overlay).patch(), cwd=patched, check=True)
    assert snapshot_host(str(patched)) == snapshot_host(str(expected)) != original

    for directory in project, expected:  # the user edits another file meanwhile
        (directory / "json/scanner.py").write_text("# edited by the user\n")
    vfs.commit(overlay)
    assert snapshot_host(str(project)) == snapshot_host(str(expected))
    assert not vfs.diff(overlay)
