"""A custom backend in plain Python that implements only the four read methods."""

import errno
import os
import pickle
import stat

import pytest
from support.assertions import assert_raises_unchanged, assert_unchanged, capture_result
from support.calls import CALLS, find_unexpected_results
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.testing import DIR, Symlink, contents

TREE = {
    "": DIR,
    "existing_file": b"existing_file",
    "dir": DIR,
    "dir/file": b"one\ntwo\n",
    "link": Symlink("dir"),
    "out": Symlink("../box-2"),
}


class DictBackend(vfs.Backend):
    """Serves `tree`, which must list every directory, and records the paths passed to `lstat`."""

    def __init__(self, tree):
        self.tree = tree
        self.inodes = {path: inode for inode, path in enumerate(tree, 1)}
        self.lstat_paths = []

    def lstat(self, path):
        self.lstat_paths.append(path)
        names = path.split("/")
        for parent in ("/".join(names[:depth]) for depth in range(1, len(names))):
            if isinstance(self.tree.get(parent), Symlink):
                raise vfs.LinkFound(parent)
            if isinstance(self.tree.get(parent), bytes):
                raise OSError(errno.ENOTDIR, "not a directory")
        if path not in self.tree:
            return None
        entry = self.tree[path]
        size = len(entry) if isinstance(entry, bytes) else 0
        return vfs.Stats(self.get_mode(entry), size=size, ino=self.inodes[path])

    def get_mode(self, entry):
        """Return the mode for `entry`, a value of the tree."""
        if isinstance(entry, int):
            return entry | 0o644
        return 0o40755 if entry == DIR else 0o120777 if isinstance(entry, Symlink) else 0o100644

    def scandir(self, path):
        stats = self.existing(path)
        if stats.is_symlink():
            raise vfs.LinkFound(path)
        if not stats.is_dir():
            raise OSError(errno.ENOTDIR, "not a directory")
        file_types = {
            os.path.basename(name): stat.S_IFMT(self.get_mode(entry))
            for name, entry in self.tree.items()
            if name and os.path.dirname(name) == path
        }
        files = [name for name, file_type in file_types.items() if file_type == stat.S_IFREG]
        return vfs.Listing(files, {name: file_types[name] for name in file_types.keys() - files})

    def readlink(self, path):
        if not self.existing(path).is_symlink():
            raise OSError(errno.EINVAL, "not a symlink")
        return vfs.Link(self.tree[path].text)

    def open(self, path, flags, mode):
        stats = self.check_reading(path, flags)
        return vfs.BytesFile(self.tree[path], stats)


def test_read_only_calls_work_on_a_minimal_backend():
    fs = make_filesystem(DictBackend(TREE))
    assert fs.readdir(".", recursive=True) == ["dir", "dir/file", "existing_file", "link", "out"]
    assert list(fs.walk("link")) == [("link", [], ["file"])]
    assert fs.readlink("link") == f"{MOUNT}/dir"
    assert fs.read_file("link/../link/file") == b"one\ntwo\n"
    with fs.open("link/file") as file:
        assert list(file) == ["one\n", "two\n"]
    fs.copy_file("existing_file", "/copy")
    assert fs.read_file("/copy") == b"existing_file"
    assert not fs.access("existing_file", vfs.constants.W_OK)


def test_unimplemented_operations_raise_unsupported_error():
    fs = make_filesystem(DictBackend(TREE))
    modifying_calls = ["write_file", "append_file", "open r+b", "open O_TRUNC", "truncate", "chmod"]
    modifying_calls += [
        "chown",
        "raw.set_times",
        "unlink",
        "rm",
        "rm force",
        "rename from",
        "rename onto",
    ]
    creating_calls = [
        "write_file",
        "open xb",
        "mkdir",
        "mkdir recursive",
        "symlink",
        "copy_file onto",
    ]
    with assert_unchanged(fs):
        assert not find_unexpected_results(fs, "link/file", vfs.UnsupportedError, modifying_calls)
        assert not find_unexpected_results(fs, "link/new", vfs.UnsupportedError, creating_calls)
        assert not find_unexpected_results(
            fs, "dir", vfs.UnsupportedError, ["rmdir", "rm recursive", "mkdtemp"]
        )
    with assert_raises_unchanged(fs, vfs.UnsupportedError, "ENOTSUP") as caught:
        fs.mkdir("new")
    assert str(caught.value).startswith("operation is unsupported: ")


def test_resolver_confines_a_custom_backend():
    assert not find_unexpected_results(
        make_filesystem(DictBackend(TREE)), "out/canary", vfs.PathEscapesAuthorityError
    )


def test_backend_receives_only_normalized_relative_paths():
    backend = DictBackend(TREE)
    fs = make_filesystem(backend)
    for path in ("./dir//file", "dir/../dir/.", "link/../dir/", "../project", "out/x", "dir/a\0"):
        for call in CALLS.values():
            capture_result(call.run, fs, path)
    names = {name for path in backend.lstat_paths if path for name in path.split("/")}
    assert "file" in names
    assert not names & {"", ".", "..", "a\0", "project", "box-2"}


@pytest.mark.parametrize("call", ["stat", "lstat", "exists"])
def test_lookup_without_symlinks_makes_one_backend_call(call):
    backend = DictBackend(TREE)
    fs = make_filesystem(backend)
    backend.lstat_paths.clear()
    CALLS[call].run(fs, "dir/file")
    assert backend.lstat_paths == ["dir/file"]


def test_overlay_makes_a_read_only_backend_writable():
    fs = make_filesystem(vfs.Overlay(vfs.ReadOnly(DictBackend(TREE))))
    fs.append_file("link/file", b"three\n")
    fs.rename("dir", "moved")
    fs.unlink("out")
    assert contents(fs) == {
        "existing_file": b"existing_file",
        "moved/file": b"one\ntwo\nthree\n",
        "link": Symlink("dir"),
    }


def test_overlay_lstat_calls_are_independent_of_unrelated_lower_files():
    def record_lstat_paths(file_count):
        """Return the paths that an overlay stats in a lower with `file_count` unrelated files."""
        backend = DictBackend(
            {**TREE, "unrelated": DIR, **{f"unrelated/{n}": b"" for n in range(file_count)}}
        )
        fs = make_filesystem(vfs.Overlay(backend))
        assert not fs.exists("unrelated/missing")
        fs.write_file("dir/new", b"")
        assert fs.readdir("dir") == ["file", "new"]
        return backend.lstat_paths

    assert record_lstat_paths(100_000) == record_lstat_paths(0)


@pytest.mark.parametrize(
    ("bits", "predicate"), [(stat.S_IFCHR, "is_char_device"), (stat.S_IFBLK, "is_block_device")]
)
def test_devices_are_listed_but_cannot_be_read(bits, predicate):
    fs = make_filesystem(DictBackend({"": DIR, "device": bits}))
    assert getattr(fs.stat("device"), predicate)()
    assert getattr(fs.readdir(".", with_file_types=True)[0], predicate)()
    assert capture_result(fs.read_file, "device") is vfs.UnsupportedError


@pytest.mark.parametrize(
    ("code", "error_class"),
    [
        ("EIO", vfs.UnexpectedError),
        ("ESTALE", vfs.UnexpectedError),
        ("EPERM", vfs.PermissionDeniedError),
        ("EROFS", vfs.PermissionDeniedError),
        ("ENOSPC", vfs.QuotaExceededError),
        ("EMFILE", vfs.QuotaExceededError),
        ("ENAMETOOLONG", vfs.InvalidPathError),
    ],
)
def test_backend_errors_become_typed_errors_without_backend_paths(code, error_class):
    error_number = getattr(errno, code)

    class FailingBackend(DictBackend):
        """Fails every `open` with an error that names a private path."""

        def open(self, path, flags, mode):
            raise OSError(error_number, os.strerror(error_number), "/private/store")

    with pytest.raises(error_class) as caught:
        make_filesystem(FailingBackend(TREE)).read_file("existing_file")
    error = caught.value
    assert (error.errno, error.code, error.path) == (error_number, code, f"{MOUNT}/existing_file")
    assert "/private" not in repr((str(error), error, error.args))
    assert error.__cause__ is error.__context__ is None
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
    if error_class is vfs.UnexpectedError:
        assert str(error).startswith("unexpected filesystem error: ")
