"""The `ReadOnly` backend."""

import pytest
from support.assertions import assert_raises_unchanged, assert_unchanged
from support.calls import CALLS, find_unexpected_results
from support.stacks import make_filesystem

import vfs
from vfs.constants import O_CREAT, O_RDONLY, R_OK, W_OK, X_OK
from vfs.testing import DIR, Symlink, contents, dump

TREE = {
    "existing_file": b"existing_file",
    "file": b"text",
    "dir/inner": b"",
    "empty": DIR,
    "link": Symlink("file"),
}
CREATE_CALLS = ["write_file exclusive", "open xb", "copy_file exclusive", "symlink", "raw.symlink"]
CREATE_CALLS += ["mkdir", "mkdir recursive"]
DIRECTORY_WRITE_CALLS = ["rmdir", "mkdtemp"]
FILE_WRITE_CALLS = [
    name
    for name, call in CALLS.items()
    if call.is_write and name not in CREATE_CALLS + DIRECTORY_WRITE_CALLS
]


@pytest.fixture
def fs(stack):
    """Return a filesystem with a `ReadOnly` view of `TREE` as its working directory."""
    return make_filesystem(vfs.ReadOnly(stack.make_backend(TREE, {"file": 0o755})))


def test_reads_succeed_and_stat_reports_the_inner_mode(fs):
    assert contents(fs) == TREE
    assert fs.stat("link").mode == 0o100755
    assert fs.access("file", R_OK | X_OK)
    assert not any(fs.access(path, W_OK) for path in ("file", "dir", "."))
    fs.copy_file("file", "/copy")
    fs.append_file("/copy", b"!")
    assert fs.read_file("/copy") == b"text!"


def test_every_write_raises_permission_denied(fs):
    with assert_unchanged(fs):
        assert not find_unexpected_results(fs, "file", vfs.PermissionDeniedError, FILE_WRITE_CALLS)
        assert not find_unexpected_results(fs, "link", vfs.PermissionDeniedError, FILE_WRITE_CALLS)
        assert not find_unexpected_results(
            fs, "new", vfs.PermissionDeniedError, [*CREATE_CALLS, "write_file", "append_file"]
        )
        assert not find_unexpected_results(
            fs,
            "empty",
            vfs.PermissionDeniedError,
            [*DIRECTORY_WRITE_CALLS, "rm", "chmod", "rename from"],
        )
        assert not find_unexpected_results(fs, "dir", vfs.PermissionDeniedError, ["rm recursive"])
    with assert_raises_unchanged(fs, vfs.PermissionDeniedError, "EROFS"):
        fs.open("new", O_RDONLY | O_CREAT)


def test_creating_an_existing_path_raises_eexist(fs):
    with assert_unchanged(fs):
        assert not find_unexpected_results(fs, "file", vfs.AlreadyExistsError, CREATE_CALLS)
        fs.mkdir("dir", recursive=True)


def test_read_handle_rejects_writes(fs):
    with fs.open("file", "rb") as handle:
        for change in (lambda: handle.chmod(0o600), lambda: handle.chown(1, 1)):
            with assert_raises_unchanged(fs, vfs.PermissionDeniedError, "EROFS"):
                change()
        for change in (lambda: handle.write(b"x"), lambda: handle.truncate(0)):
            with assert_raises_unchanged(fs, vfs.BadDescriptorError):
                change()
        assert handle.read() == b"text"


def test_symlink_from_a_writable_mount_does_not_allow_writes(fs):
    fs.symlink("file", "/symlink")
    call_names = [name for name in FILE_WRITE_CALLS if CALLS[name].follows_symlink]
    with assert_unchanged(fs):
        assert not find_unexpected_results(fs, "/symlink", vfs.PermissionDeniedError, call_names)


def test_view_reflects_changes_to_the_inner_backend(stack):
    backend = stack.make_backend(TREE)
    fs = vfs.FileSystem({"/rw": backend, "/ro": vfs.ReadOnly(backend)})
    assert fs.read_file("/ro/file") == b"text"
    fs.write_file("/rw/file", b"changed")
    fs.rename("/rw/dir", "/rw/moved")
    assert dump(fs, "/ro") == dump(fs, "/rw")


def test_mount_below_a_read_only_mount_is_writable(fs):
    fs.mounts.mount(f"{fs.cwd}/dir", vfs.Memory())
    fs.write_file("dir/new", b"new")
    assert contents(fs, "dir") == {"new": b"new"}
