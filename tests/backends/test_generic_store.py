"""Tests `Fsspec` over a store that has no directories of its own."""

import pytest
from fsspec import AbstractFileSystem

import vfs
from vfs.testing import DIR, plant


class FlatFileSystem(AbstractFileSystem):
    """As in gcsfs and adlfs, `mkdir` and `rmdir` do nothing, and an empty prefix is not found.

    The next write to `failing_key` truncates it and raises.
    """

    cachable = False

    def __init__(self, objects):
        super().__init__()
        self.objects = {f"bucket/{name}": data for name, data in objects.items()}
        self.failing_key = None

    def ls(self, path, detail=True):
        entries = {}
        for key, data in self.objects.items():
            if key.startswith(f"{path}/"):
                name, slash, _ = key[len(path) + 1 :].partition("/")
                entry_type = "directory" if slash else "file"
                entries[name] = {"name": f"{path}/{name}", "type": entry_type, "size": len(data)}
        if not entries and path != "bucket":
            raise FileNotFoundError(path)
        return list(entries.values())

    def info(self, path):
        return {"name": path, "type": "directory"}

    def cat_file(self, path, start, end):
        return self.objects[path][start:end]

    def pipe_file(self, path, data):
        if path == self.failing_key:
            self.objects[path], self.failing_key = data[:1], None
            raise ConnectionError
        self.objects[path] = data

    def rm_file(self, path):
        del self.objects[path]

    def read_objects(self):
        """Return the content of each object by its name in the bucket."""
        return {key.removeprefix("bucket/"): data for key, data in self.objects.items()}


def test_commit_creates_and_removes_directories():
    store = FlatFileSystem({"old/deep/a": b"1", "marked/": b"", "file": b"2", "dir/b": b"3"})
    overlay = vfs.Overlay(vfs.Fsspec(store, "bucket"))
    fs = vfs.FileSystem({"/": overlay})
    fs.rename("old", "new")
    for path in ("marked", "file", "dir"):
        fs.rm(path, recursive=True)
    plant(overlay, {"file/c": b"4", "dir": b"5"})
    assert not vfs.commit(overlay).skipped
    assert store.read_objects() == {"new/deep/a": b"1", "file/c": b"4", "dir": b"5"}
    assert not vfs.diff(overlay)


def test_empty_directory_stays_in_the_overlay():
    store = FlatFileSystem({})
    overlay = plant(vfs.Overlay(vfs.Fsspec(store, "bucket")), {"d/a": b"1", "d/empty": DIR})
    skipped = vfs.commit(overlay).skipped
    assert [(change.path, change.reason) for change in skipped] == [("d/empty", "unsupported")]
    vfs.FileSystem({"/": overlay}).write_file("d/empty/b", b"2")
    vfs.commit(overlay)
    assert store.read_objects() == {"d/a": b"1", "d/empty/b": b"2"}


@pytest.mark.parametrize("name", ["z", "new/b"])
def test_failed_write_is_rolled_back(name):
    store = FlatFileSystem({"z": b"old"})
    overlay = plant(vfs.Overlay(vfs.Fsspec(store, "bucket")), {"new/a": b"1", "new/b": b"22"})
    vfs.FileSystem({"/": overlay}).write_file("z", b"new")
    store.failing_key = f"bucket/{name}"
    with pytest.raises(vfs.UnexpectedError):
        vfs.commit(overlay)
    assert store.read_objects() == {"z": b"old"}


def test_recursive_removal_handles_vanishing_directories():
    store = FlatFileSystem({"a/b/c/file": b"", "a/b/other": b"", "kept": b""})
    vfs.FileSystem({"/": vfs.Fsspec(store, "bucket")}).rm("a/b", recursive=True)
    assert store.read_objects() == {"kept": b""}
