"""`diff` reports what the guest changed, and nothing else."""

import os

import pytest
from support.faults import FaultInjector, FaultyBackend
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.testing import DIR, Symlink, plant, plant_on_host

TREE = {"file": b"text", "dir/inner": b"inner", "dir/sub/deep": b"deep", "link": Symlink("file")}
SUBTREE_SUFFIXES = ["", "/inner", "/sub", "/sub/deep"]


def get_kinds_by_path(changes):
    """Return the kind of each of `changes` by path."""
    return {change.path: change.kind for change in changes}


def replace_directory(fs):
    """Replace the directory "dir" of `fs` with a file."""
    fs.rm("dir", recursive=True)
    fs.write_file("dir", b"now a file")


def recreate_directory(fs):
    """Remove the directory "dir" of `fs`, and recreate it with only one of its files."""
    fs.rm("dir", recursive=True)
    fs.mkdir("dir")
    fs.write_file("dir/inner", b"inner")


EDITS = {
    "nothing": (lambda fs: fs.read_file("file"), {}),
    "written back": (lambda fs: fs.write_file("dir/inner", b"inner"), {}),
    "opened to write": (lambda fs: fs.open("file", "r+b").close(), {}),
    "touched": (lambda fs: fs.raw.set_times("file", 1, 1), {}),
    "made and removed": (lambda fs: fs.rmdir(fs.mkdir("dir/new")), {}),
    "moved and back": (lambda fs: (fs.rename("dir", "x"), fs.rename("x", "dir")), {}),
    "symlink made absolute": (lambda fs: (fs.unlink("link"), fs.symlink("file", "link")), {}),
    "same size": (lambda fs: fs.write_file("file", b"TEXT"), {"file": "modified"}),
    "mode": (lambda fs: fs.chmod("file", 0o755), {"file": "modified"}),
    "directory mode": (lambda fs: fs.chmod("dir", 0o700), {"dir": "modified"}),
    "added": (lambda fs: fs.write_file("dir/sub/new", b""), {"dir/sub/new": "added"}),
    "directories": (lambda fs: fs.mkdir("a/b", recursive=True), {"a": "added", "a/b": "added"}),
    "deleted": (lambda fs: fs.unlink("dir/inner"), {"dir/inner": "deleted"}),
    "retargeted": (lambda fs: (fs.unlink("link"), fs.symlink("dir", "link")), {"link": "modified"}),
    "renamed": (
        lambda fs: fs.rename("dir", "new"),
        {
            f"{root}{suffix}": kind
            for root, kind in [("dir", "deleted"), ("new", "added")]
            for suffix in SUBTREE_SUFFIXES
        },
    ),
    "rebuilt": (recreate_directory, {"dir/sub": "deleted", "dir/sub/deep": "deleted"}),
    "kind": (
        replace_directory,
        {f"dir{suffix}": "deleted" if suffix else "modified" for suffix in SUBTREE_SUFFIXES},
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_diff_of_an_overlay_is_sorted_by_path(overlay, name):
    backend = overlay.make_backend(TREE)
    edit, expected = EDITS[name]
    edit(make_filesystem(backend))
    assert list(get_kinds_by_path(vfs.diff(backend)).items()) == sorted(expected.items())


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.parametrize("use_overlay", [False, True])
def test_diff_of_a_filesystem_lists_changes_since_a_fork(use_overlay, name):
    backend = plant(vfs.Memory(), TREE)
    fs = make_filesystem(vfs.Overlay(backend) if use_overlay else backend)
    checkpoint = fs.fork()
    edit, expected = EDITS[name]
    edit(fs)
    changes = vfs.diff(fs, since=checkpoint)
    assert get_kinds_by_path(changes) == {
        f"{MOUNT}/{path}": kind for path, kind in expected.items()
    }


def test_change_set_is_a_sequence_of_changes():
    overlay = vfs.Overlay(plant(vfs.Memory(), TREE))
    assert vfs.diff(overlay) == []
    fs = make_filesystem(overlay)
    fs.chmod("file", 0o600)
    fs.mkdir("new")
    changes = vfs.diff(overlay)
    assert changes == [
        ("modified", "file", False, 0o100644, 0o100600),
        ("added", "new", True, 0, 0o40755),
    ]
    assert (len(changes), changes[-1].is_dir, changes[:1]) == (2, True, (changes[0],))
    assert repr(changes) == "ChangeSet([('modified', 'file'), ('added', 'new')])"


@pytest.mark.parametrize("name", [".git", ".GIT", "sub/.Git"])
def test_git_directory_is_skipped_unless_include_git(name):
    overlay = vfs.Overlay(plant(vfs.Memory(), {f"{name}/config": b"", "sub": DIR}))
    fs = make_filesystem(overlay)
    fs.write_file(f"{name}/hook", b"#!/bin/sh")
    fs.write_file(".gitignore", b"")
    changes = vfs.diff(overlay)
    assert (list(get_kinds_by_path(changes)), get_kinds_by_path(changes.skipped)) == (
        [".gitignore"],
        {f"{name}/hook": "added"},
    )
    assert b"hook" not in changes.patch()
    assert b"hook" in vfs.diff(overlay, include_git=True).patch()


def test_diff_omits_host_changes(temporary_directory):
    root = plant_on_host(temporary_directory / "box", TREE)
    overlay = vfs.Overlay(vfs.Host(root))
    fs = make_filesystem(overlay)
    fs.write_file("file", fs.read_file("file"))
    fs.rm("dir/sub", recursive=True)
    (root / "file").write_bytes(b"the user's")
    (root / "dir").chmod(0o700)
    (root / "dir/sub/late").write_bytes(b"")
    assert get_kinds_by_path(vfs.diff(overlay)) == {"dir/sub": "deleted", "dir/sub/deep": "deleted"}


def test_patch_is_unaffected_by_later_changes(overlay):
    backend = overlay.make_backend(TREE)
    fs = make_filesystem(backend)
    fs.write_file("file", b"first\n")
    changes = vfs.diff(backend)
    patch = changes.patch()
    assert vfs.commit(backend).patch() == patch
    fs.write_file("file", b"second\n")
    assert changes.patch() == patch


def test_patch_raises_if_a_large_file_changed_after_the_diff():
    overlay = vfs.Overlay(vfs.Memory())
    fs = make_filesystem(overlay)
    fs.write_file("large", bytes(9 << 20))
    changes = vfs.diff(overlay)
    fs.append_file("large", b"more")
    with pytest.raises(vfs.ConflictError, match="large"):
        changes.patch()


def test_diff_includes_added_and_removed_mounts():
    fs = vfs.FileSystem({"/": plant(vfs.Memory(), TREE), "/old": plant(vfs.Memory(), {"a": b""})})
    checkpoint = fs.fork()
    fs.mounts.unmount("/old")
    fs.mounts.mount("/dir/sub", plant(vfs.Memory(), {"b": b""}))
    assert get_kinds_by_path(vfs.diff(fs, since=checkpoint)) == {
        "/dir/sub/b": "added",
        "/dir/sub/deep": "deleted",
        "/old": "deleted",
        "/old/a": "deleted",
    }


def test_diff_of_a_view_includes_only_its_subtree():
    fs = vfs.FileSystem({"/": plant(vfs.Memory(), TREE)})
    checkpoint = fs.fork()
    fs.unlink("/file")
    fs.unlink("/dir/inner")
    assert get_kinds_by_path(vfs.diff(fs.within("/dir"), since=checkpoint)) == {
        "/dir/inner": "deleted"
    }


def test_removed_special_file_is_listed_and_never_opened(temporary_directory):
    os.mkfifo(temporary_directory / "pipe")
    overlay = vfs.Overlay(vfs.Host(temporary_directory))
    make_filesystem(overlay).unlink("pipe")
    changes = vfs.commit(overlay)
    assert (get_kinds_by_path(changes), changes.patch(), os.listdir(temporary_directory)) == (
        {"pipe": "deleted"},
        b"",
        [],
    )


class CallCounter(FaultInjector):
    """Counts the calls on a backend, and injects no fault."""

    call_count = 0

    def call(self, method, *arguments):
        self.call_count += 1
        return method(*arguments)


def test_lower_call_count_is_independent_of_unrelated_entries():
    def count_calls(unrelated_count):
        tree = {**TREE, **{f"dir/sub/{index}/file": b"" for index in range(unrelated_count)}}
        counter = CallCounter()
        overlay = vfs.Overlay(FaultyBackend(plant(vfs.Memory(), tree), counter))
        fs = make_filesystem(overlay)
        fs.append_file("dir/sub/deep", b"!")
        fs.unlink("dir/inner")
        assert len(vfs.diff(overlay)) == len(vfs.commit(overlay)) == 2
        return counter.call_count

    assert count_calls(0) == count_calls(500)


def test_memory_differences_returns_only_changed_paths():
    memory = plant(vfs.Memory(), {f"dir/{index}/file": b"" for index in range(1000)})
    earlier = memory.fork()
    plant(memory, {"dir/700/file": b"changed"})
    assert memory.differences(earlier) == {"dir/700/file"}


def test_tree_deeper_than_the_path_limit_raises_invalid_path_error():
    overlay = vfs.Overlay(vfs.Memory())
    fs = vfs.FileSystem({"/": overlay})
    checkpoint = fs.fork()
    name = "a" * 200
    fs.mkdir(name)
    for _ in range(30):
        fs.mkdir("b")
        fs.rename(name, f"b/{name}")
        fs.rename("b", name)
    for operation in (lambda: vfs.diff(overlay), lambda: vfs.diff(fs, since=checkpoint)):
        with pytest.raises(vfs.InvalidPathError, match="exceeds 4095 bytes"):
            operation()
    overlay.discard()
    assert fs.readdir("/") == []


@pytest.mark.parametrize("source", [vfs.Memory(), "/workspace", None])
def test_unsupported_source_raises_type_error(source):
    for operation in (vfs.diff, vfs.commit):
        with pytest.raises(TypeError, match="Overlay"):
            operation(source)
