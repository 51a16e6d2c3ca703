"""Permission bits and ownership. The owner bits apply to every process user, including root."""

import os

import pytest
from support.assertions import assert_raises_unchanged, assert_unchanged, get_permissions
from support.calls import CALLS, find_unexpected_results

import vfs
from vfs import PermissionDeniedError
from vfs.constants import F_OK, R_OK, W_OK, X_OK
from vfs.testing import DIR, Symlink, contents

CREATORS = {
    "write_file": lambda fs, mode: fs.write_file("file", b"text", permissions=mode),
    "append_file": lambda fs, mode: fs.append_file("file", b"text", permissions=mode),
    "open": lambda fs, mode: fs.open("file", "wb", permissions=mode).close(),
}


def test_default_modes(stack):
    fs = stack.make_filesystem()
    fs.write_file("written", b"")
    fs.append_file("appended", b"")
    fs.open("opened", "w").close()
    fs.mkdir("dir")
    assert {get_permissions(fs, name) for name in ("written", "appended", "opened")} == {0o644}
    assert get_permissions(fs, "dir") == get_permissions(fs, ".") == 0o755


@pytest.mark.parametrize("umask", [0o077, 0o002], ids=oct)
def test_umask_applies_only_on_the_host(stack, umask):
    fs = stack.make_filesystem()
    os.umask(umask)
    fs.write_file("file", b"")
    fs.mkdir("dir")
    expected = (0o666 & ~umask, 0o777 & ~umask) if stack.writes_to_host else (0o644, 0o755)
    assert (get_permissions(fs, "file"), get_permissions(fs, "dir")) == expected


@pytest.mark.parametrize("mode", [0o777, 0o400, 0], ids=oct)
def test_explicit_mode_ignores_the_umask(stack, mode):
    fs = stack.make_filesystem()
    for create in CREATORS.values():
        create(fs, mode)
        assert get_permissions(fs, "file") == mode
        fs.unlink("file")
    fs.mkdir("dir", mode=mode)
    assert get_permissions(fs, "dir") == mode


@pytest.mark.parametrize("creator", CREATORS)
def test_explicit_mode_applies_only_on_creation(stack, creator):
    fs = stack.make_filesystem({"file": b""}, {"file": 0o640})
    CREATORS[creator](fs, 0o777)
    assert get_permissions(fs, "file") == 0o640


@pytest.mark.parametrize("mode", [0o444, 0o077, 0o500], ids=oct)
def test_writing_a_file_requires_the_owner_write_bit(stack, mode):
    fs = stack.make_filesystem({"existing_file": b"", "file": b"text"}, {"file": mode})
    call_names = ["write_file", "append_file", "truncate", "copy_file onto"]
    call_names += ["open r+b", "open wb", "open ab", "open O_CREAT", "open O_TRUNC"]
    with assert_unchanged(fs):
        assert not find_unexpected_results(fs, "file", PermissionDeniedError, call_names)


@pytest.mark.parametrize("mode", [0o200, 0o077], ids=oct)
def test_reading_a_file_requires_the_owner_read_bit(stack, mode):
    fs = stack.make_filesystem({"file": b"text"}, {"file": mode})
    with assert_unchanged(fs):
        assert not find_unexpected_results(
            fs, "file", PermissionDeniedError, ["read_file", "open r", "open r+b"]
        )
    assert fs.stat("file").size == 4


def test_write_only_file_is_writable(stack):
    fs = stack.make_filesystem({"file": b"text"})
    fs.chmod("file", 0o200)
    fs.write_file("file", b"new")
    fs.append_file("file", b"!")
    fs.chmod("file", 0o400)
    assert fs.read_file("file") == b"new!"


def test_unlink_and_rename_ignore_the_file_mode(stack):
    fs = stack.make_filesystem({"a": b"a", "b": b"b", "c": b"c"}, dict.fromkeys("abc", 0o444))
    fs.rename("a", "b")
    fs.unlink("c")
    assert contents(fs) == {"b": b"a"}


def test_creating_or_removing_entries_requires_the_directory_write_bit(stack):
    fs = stack.make_filesystem(
        {"existing_file": b"", "dir/file": b"text", "dir/sub": DIR}, {"dir": 0o577}
    )
    creating_calls = ["write_file", "append_file", "open wb", "open xb", "mkdir", "mkdir recursive"]
    creating_calls += ["symlink", "raw.symlink", "rename onto", "copy_file onto"]
    removing_calls = ["rm", "rm force", "rm recursive", "rename from"]
    with assert_unchanged(fs):
        assert not find_unexpected_results(fs, "dir/new", PermissionDeniedError, creating_calls)
        assert not find_unexpected_results(
            fs, "dir/file", PermissionDeniedError, [*removing_calls, "unlink", "rename onto"]
        )
        assert not find_unexpected_results(
            fs, "dir/sub", PermissionDeniedError, [*removing_calls, "rmdir"]
        )
        assert not find_unexpected_results(
            fs, "dir", PermissionDeniedError, ["mkdtemp", "rm recursive"]
        )


def test_eexist_and_enoent_take_precedence_over_eacces(stack):
    fs = stack.make_filesystem({"existing_file": b"", "dir/sub": DIR}, {"dir": 0o555})
    with assert_unchanged(fs):
        assert not find_unexpected_results(
            fs, "dir/sub", vfs.AlreadyExistsError, ["mkdir", "open xb", "symlink"]
        )
        assert not find_unexpected_results(
            fs, "dir/gone", vfs.NotFoundError, ["unlink", "rmdir", "rename from"]
        )
        fs.mkdir("dir/sub", recursive=True)


def test_files_in_a_directory_without_the_write_bit_can_be_edited(stack):
    fs = stack.make_filesystem({"dir/sub/file": b"text"}, {"dir": 0o555, "dir/sub": 0o555})
    fs.append_file("dir/sub/file", b"!")
    fs.chmod("dir/sub/file", 0o600)
    assert contents(fs) == {"dir/sub/file": b"text!"}
    assert get_permissions(fs, "dir") == get_permissions(fs, "dir/sub") == 0o555


def test_moving_a_directory_to_another_parent_requires_its_write_bit(stack):
    fs = stack.make_filesystem({"dir": DIR, "other": DIR}, {"dir": 0o555})
    with assert_raises_unchanged(fs, PermissionDeniedError):
        fs.rename("dir", "other/dir")
    fs.rename("dir", "renamed")
    assert fs.readdir(".") == ["other", "renamed"]


def test_recursive_rm_fails_at_an_unwritable_directory(stack):
    fs = stack.make_filesystem({"tree/locked/file": b"text"}, {"tree/locked": 0o555})
    with pytest.raises(PermissionDeniedError):
        fs.rm("tree", recursive=True)
    assert contents(fs) == {"tree/locked/file": b"text"}


def test_directory_without_the_read_bit_is_searchable_but_not_listable(stack):
    fs = stack.make_filesystem({"dir/file": b"text"}, {"dir": 0o300})
    assert not find_unexpected_results(
        fs, "dir", PermissionDeniedError, ["readdir", "readdir with types", "walk"]
    )
    fs.write_file("dir/new", fs.read_file("dir/file"))
    assert fs.read_file("dir/new") == b"text"


@pytest.mark.parametrize(
    "wrap", [lambda b: b, vfs.ReadOnly, vfs.Overlay], ids=["unwrapped", "read_only", "overlay"]
)
def test_removing_search_permission_from_an_ancestor_applies_immediately(wrap):
    memory = vfs.Memory()
    fs = vfs.FileSystem({"/": memory, "/view": wrap(memory)})
    fs.mkdir("a/b/c", recursive=True)
    fs.write_file("a/b/c/file", b"text")
    assert fs.read_file("view/a/b/c/file") == b"text"
    fs.chmod("a", 0o600)
    for path in ("view/a/b/c/file", "view/a/../a"):
        with pytest.raises(PermissionDeniedError):
            fs.stat(path)
    fs.chmod("a", 0o700)
    assert fs.read_file("view/a/b/c/file") == b"text"


def test_chmod_does_not_affect_an_open_handle(stack):
    fs = stack.make_filesystem({"file": b"text"})
    with fs.open("file", "r+b") as handle:
        fs.chmod("file", 0)
        handle.write(b"T")
        handle.truncate(3)
        assert handle.pread(9, 0) == b"Tex"


@pytest.mark.parametrize("bits", range(8))
def test_access_reads_the_owner_bits(stack, bits):
    mode = bits << 6 | 0o077
    fs = stack.make_filesystem({"file": b"", "dir": DIR}, {"file": mode, "dir": mode})
    for name in ("file", "dir"):
        assert [fs.access(name, requested) for requested in range(8)] == [
            bits & requested == requested for requested in range(8)
        ]


def test_access_to_a_missing_path_is_false(stack):
    fs = stack.make_filesystem()
    assert [fs.access("missing", requested) for requested in (F_OK, R_OK, W_OK, X_OK)] == [
        False
    ] * 4


def test_chmod_follows_symlinks_and_preserves_the_file_type(stack):
    fs = stack.make_filesystem({"file": b"", "link": Symlink("file")})
    fs.chmod("link", 0o751)
    fs.chmod(".", 0o1700)
    assert (fs.stat("file").mode, fs.stat(".").mode) == (0o100751, 0o41700)
    assert fs.lstat("link").mode == 0o120777


def test_memory_stores_ownership_without_affecting_guest_access():
    fs = vfs.FileSystem()
    fs.write_file("file", b"", permissions=0o600)
    fs.symlink("file", "link")
    fs.chown("link", 11, 12)
    fs.lchown("link", 21, 22)
    fs.chown("file", -1, 13)
    with fs.open("file", "r+b") as handle:
        handle.chown(14, -1)
    assert (fs.stat("file").uid, fs.stat("file").gid) == (14, 13)
    assert (fs.lstat("link").uid, fs.lstat("link").gid) == (21, 22)


def test_host_chown_to_another_owner_raises_eperm(host):
    fs = host.make_filesystem({"existing_file": b"", "link": Symlink("existing_file")})
    uid, gid = fs.stat("existing_file").uid, fs.stat("existing_file").gid
    for ids in ((uid + 1, gid), (uid, gid + 1)):
        with assert_raises_unchanged(fs, PermissionDeniedError, "EPERM"):
            fs.chown("existing_file", *ids)
        with assert_raises_unchanged(fs, PermissionDeniedError, "EPERM"):
            fs.lchown("link", *ids)
        with (
            fs.open("existing_file", "r+b") as handle,
            assert_raises_unchanged(fs, PermissionDeniedError, "EPERM"),
        ):
            handle.chown(*ids)
    with assert_unchanged(fs):
        CALLS["chown"].run(fs, "existing_file")
        fs.chown("existing_file", -1, -1)
