"""Tests `Fsspec` over fsspec's memory, local and archive filesystems."""

import errno
import io
import os
import tarfile
import threading
import time
import traceback
import zipfile

import pytest
from fsspec import AbstractFileSystem
from fsspec.archive import AbstractArchiveFileSystem
from fsspec.asyn import get_loop, sync
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.implementations.tar import TarFileSystem
from fsspec.implementations.zip import ZipFileSystem

import vfs
from vfs.testing import DIR, BackendTests, Symlink, contents, host_contents, plant, plant_on_host

SPECIAL_NAMES = [
    "*",
    "[ab]",
    "?",
    "a::b",
    "file:x",
    "a#b",
    "%2e%2e",
    "..\\x",
    "~",
    "a ",
    " a",
    "a.",
]


def make_memory_filesystem(files=None):
    """Return an isolated `MemoryFileSystem` with `files` below /root."""
    store = MemoryFileSystem(global_store=False, skip_instance_cache=True)
    for name, data in (files or {}).items():
        store.pipe_file(f"/root/{name}", data)
    return store


def mount_store(store, root="/root", **options):
    """Return a `FileSystem` that mounts `Fsspec(store, root, **options)` at the root."""
    return vfs.FileSystem({"/": vfs.Fsspec(store, root, **options)})


def make_zip_filesystem(files):
    """Return a `ZipFileSystem` with `files`. "<NUL>" in a name becomes NUL bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    data = buffer.getvalue().replace(b"<NUL>", b"\0" * 5)
    return ZipFileSystem(io.BytesIO(data), skip_instance_cache=True)


def make_tar_filesystem(files):
    """Return a `TarFileSystem` with `files`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return TarFileSystem(io.BytesIO(buffer.getvalue()), skip_instance_cache=True)


class UnknownFileSystem(AbstractFileSystem):
    """A filesystem without a dedicated driver. As on sftp, only `ls` reports symlinks."""

    cachable = False
    root_marker = "/"
    local = LocalFileSystem()

    def info(self, path):
        return {**self.local.info(path), "islink": False}

    def ls(self, path, detail):
        return [
            {"name": entry.path, "type": "link"} if entry.is_symlink() else self.info(entry.path)
            for entry in os.scandir(path)
        ]

    def _open(self, path, mode, **options):
        return self.local.open(path, mode)

    def _rm(self, path):
        os.unlink(path)


class StoreContractTests(BackendTests):
    """The backend contract tests for a store without symlinks, modes or stable inode numbers."""

    __test__ = False
    links = modes = inodes = False


class TestMemory(StoreContractTests):
    __test__ = True
    directory_renames = False

    def make_backend(self, tree, temporary_directory):
        return vfs.Fsspec(make_memory_filesystem(tree), "/root")


class TestLocal(StoreContractTests):
    __test__ = True

    def make_backend(self, tree, temporary_directory):
        return vfs.Fsspec(LocalFileSystem(), plant_on_host(temporary_directory / "root", tree))


class TestZip(StoreContractTests):
    __test__ = True
    writable = False

    def make_backend(self, tree, temporary_directory):
        return vfs.Fsspec(
            make_zip_filesystem({f"parent/{name}": data for name, data in tree.items()}), "parent"
        )


# Confinement


@pytest.mark.parametrize("name", SPECIAL_NAMES)
@pytest.mark.parametrize("store_type", ["memory", "local"])
def test_special_characters_in_a_name_are_literal(store_type, name, temporary_directory):
    tree = {"a": b"1", "b": b"2"}
    if store_type == "memory":
        fs = mount_store(make_memory_filesystem(tree))
    else:
        fs = mount_store(LocalFileSystem(), plant_on_host(temporary_directory / "root", tree))
    fs.write_file("new", b"3")
    fs.rename("new", name)
    assert contents(fs) == {**tree, name: b"3"}
    fs.rm(name, recursive=True)
    assert contents(fs) == tree


@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_unsafe_name_is_not_passed_to_an_unknown_store(name, temporary_directory):
    fs = mount_store(
        UnknownFileSystem(), plant_on_host(temporary_directory / "root", {name: b"kept", "a": b""})
    )
    assert (fs.readdir("/"), fs.exists(name)) == (["a"], False)
    with pytest.raises(vfs.InvalidPathError):
        fs.write_file(name, b"")
    assert host_contents(temporary_directory / "root") == {name: b"kept", "a": b""}


@pytest.mark.parametrize(
    "make_arguments",
    [
        lambda root: (LocalFileSystem(), root),
        lambda root: (DirFileSystem(str(root), LocalFileSystem()), ""),
        lambda root: (UnknownFileSystem(), root),
    ],
    ids=["local", "dir", "remote"],
)
def test_symlinks_cannot_escape_the_root(make_arguments, temporary_directory):
    outside = plant_on_host(temporary_directory / "outside", {"canary": b"secret"})
    symlink_targets = {
        "dir": "../outside",
        "file": "../outside/canary",
        "dangling": "../outside/new",
    }
    root = plant_on_host(
        temporary_directory / "root",
        {name: Symlink(target) for name, target in symlink_targets.items()},
    )
    fs = mount_store(*make_arguments(root))
    for path in ("dir/canary", "dir/new", "file", "dangling"):
        for call in (fs.read_file, fs.stat, fs.readdir, lambda path: fs.write_file(path, b"x")):
            with pytest.raises(vfs.PathEscapesAuthorityError):
                call(path)
    for name in symlink_targets:
        assert fs.lstat(name).is_symlink()
        fs.rm(name, recursive=True)
    assert (fs.readdir("/"), host_contents(outside)) == ([], {"canary": b"secret"})


def test_backend_rejects_parent_components(temporary_directory):
    plant_on_host(temporary_directory / "parent", {"canary": b"secret", "root": DIR})
    backend = vfs.Fsspec(LocalFileSystem(), temporary_directory / "parent/root")
    with pytest.raises(FileNotFoundError):
        backend.read_file("../canary", 99)


def test_wrapper_filesystem_is_read_only(temporary_directory):
    root = plant_on_host(temporary_directory / "root", {"a": b"1"})
    fs = mount_store(AsyncFileSystemWrapper(LocalFileSystem(), asynchronous=False), root)
    assert fs.read_file("a") == b"1"
    with pytest.raises(vfs.PermissionDeniedError):
        fs.write_file("a", b"x")


def test_unnormalized_members_are_hidden():
    unnormalized_names = ["../up", "/absolute", "./dot", "d//e", "d/../f", "nul<NUL>x", "x" * 256]
    files = {
        "both": b"file",
        "both/in": b"1",
        "d/ok": b"2",
        **dict.fromkeys(unnormalized_names, b"no"),
    }
    assert contents(mount_store(make_zip_filesystem(files), "")) == {"both/in": b"1", "d/ok": b"2"}


@pytest.mark.parametrize("make_archive", [make_zip_filesystem, make_tar_filesystem])
def test_unnormalized_member_does_not_replace_or_add_entries(make_archive):
    files = {"d/a": b"1", **dict.fromkeys(["d//a", "/d/a", "./d/a", "d/./a", "/e/b"], b"no")}
    assert contents(mount_store(make_archive(files), "")) == {"d/a": b"1"}


@pytest.mark.parametrize("make_archive", [make_zip_filesystem, make_tar_filesystem])
def test_members_with_a_dot_prefix_are_reachable(make_archive):
    for root in ("", "."):
        assert contents(mount_store(make_archive({"./d/a": b"1"}), root)) == {"d/a": b"1"}
    for root in ("d", "./d"):
        assert contents(mount_store(make_archive({"./d/a": b"1"}), root)) == {"a": b"1"}
    assert contents(mount_store(make_archive({"./a": b"1", "b": b"2"}), ".")) == {"a": b"1"}


def test_other_archive_format_is_read_through_fsspec():
    class OtherArchive(AbstractArchiveFileSystem):
        cachable = False

        def _get_dirs(self):
            self.dir_cache = {
                "d": {"name": "d", "type": "directory", "size": 0},
                "d/a": {"name": "d/a", "type": "file", "size": 3},
            }

        def _open(self, path, **options):
            return io.BytesIO(path.encode())

    assert contents(mount_store(OtherArchive(), "")) == {"d/a": b"d/a"}
    assert contents(mount_store(OtherArchive(), "d")) == {"a": b"d/a"}


def test_root_is_relative_to_a_directory_filesystem():
    store = DirFileSystem("/root", make_memory_filesystem({"d/a": b"1", "b": b"2"}))
    assert contents(mount_store(store, "d")) == {"a": b"1"}


def test_tar_is_read_only_and_its_symlinks_are_not_followed(temporary_directory):
    tree = {
        "secret": b"no",
        "parent/a": b"1",
        "parent/empty": DIR,
        "parent/link": Symlink("../secret"),
    }
    with tarfile.open(temporary_directory / "t.tar.gz", "w:gz") as archive:
        archive.add(plant_on_host(temporary_directory / "tree", tree), ".")
    fs = mount_store(TarFileSystem(str(temporary_directory / "t.tar.gz")), "./parent")
    assert contents(fs) == {"a": b"1", "empty": DIR, "link": None}
    with pytest.raises(vfs.PathEscapesAuthorityError):
        fs.read_file("link")
    with pytest.raises(vfs.PermissionDeniedError):
        fs.write_file("a", b"")


@pytest.mark.parametrize(
    ("store_error_type", "expected_error_type"),
    [
        (RuntimeError, vfs.UnexpectedError),
        (PermissionError, vfs.PermissionDeniedError),
        (NotImplementedError, vfs.UnsupportedError),
    ],
)
def test_store_error_details_are_redacted(store_error_type, expected_error_type):
    def raise_error(path, **options):
        raise store_error_type(f"key=hunter{2} {path}")

    store = make_memory_filesystem({"a": b"1"})
    store.cat_file = raise_error
    fs = mount_store(store)
    with pytest.raises(expected_error_type) as exc_info:
        fs.read_file("a")
    assert "hunter2" not in "".join(traceback.format_exception(exc_info.value))
    assert repr(fs.mounts["/"]) == "Fsspec(MemoryFileSystem)"


def test_invalid_root_is_rejected(temporary_directory):
    with pytest.raises(vfs.NotFoundError):
        vfs.Fsspec(LocalFileSystem(), temporary_directory / "missing")
    with pytest.raises(vfs.NotDirectoryError):
        vfs.Fsspec(make_zip_filesystem({"a": b""}), "a")
    with pytest.raises(TypeError):
        vfs.Fsspec("s3://bucket", "")


# POSIX semantics


def test_directory_remains_after_its_last_entry_is_removed():
    fs = mount_store(make_memory_filesystem({"a/file": b"", "b/file": b"", "c/d/file": b""}))
    fs.unlink("a/file")
    fs.rename("b/file", "file")
    fs.rm("c/d", recursive=True)
    assert contents(fs) == {"a": DIR, "b": DIR, "c": DIR, "file": b""}


def test_implied_ancestors_remain_after_the_only_file_is_removed():
    fs = mount_store(make_memory_filesystem({"a/b/c/file": b""}))
    fs.unlink("a/b/c/file")
    assert contents(fs) == {"a/b/c": DIR}


@pytest.mark.parametrize("root", ["/", "/missing/root"])
def test_mkdir_works_in_an_empty_memory_store(root):
    fs = mount_store(make_memory_filesystem(), root)
    fs.mkdir("a")
    assert contents(fs) == {"a": DIR}


def test_overwrite_in_memory_updates_the_modification_time():
    store = make_memory_filesystem({"a": b"old"})
    fs = mount_store(store)
    with fs.open("a", "rb") as reader:
        assert reader.read() == b"old"
        previous_mtime_ns = fs.stat("a").mtime_ns
        time.sleep(0.02)
        store.pipe_file("/root/a", b"new")
        assert fs.stat("a").mtime_ns > previous_mtime_ns
        with fs.open("a", "rb") as second_reader:
            assert second_reader.read() == b"new"


def test_closing_on_the_event_loop_thread_uploads_from_another_thread():
    store = make_memory_filesystem({"a": b"old"})
    pipe_file, is_uploaded = store.pipe_file, threading.Event()

    async def upload_file(path, data):
        pipe_file(path, data)
        is_uploaded.set()

    async def close_file():
        file.close()

    file = mount_store(store).open("a", "wb")
    file.write(b"new")
    store.pipe_file = lambda path, data: sync(get_loop(), upload_file, path, data)
    sync(get_loop(), close_file, timeout=10)
    assert is_uploaded.wait(10)
    assert store.cat_file("/root/a") == b"new"


def test_mkdir_raises_if_the_store_has_no_empty_directories(temporary_directory):
    with pytest.raises(vfs.UnsupportedError, match="does not support empty directories"):
        mount_store(UnknownFileSystem(), temporary_directory).mkdir("new")


def test_writes_are_uploaded_on_sync_and_close():
    store = make_memory_filesystem({"a": b"old"})
    fs = mount_store(store)
    with fs.open("a", "wb") as file:
        file.write(b"one")
        assert (fs.read_file("a"), store.cat_file("/root/a")) == (b"one", b"old")
        file.sync()
        file.write(b"two")
        assert (fs.stat("a").size, store.cat_file("/root/a")) == (6, b"one")
    assert store.cat_file("/root/a") == b"onetwo"


def test_open_file_follows_a_rename_and_is_not_recreated_after_unlink():
    fs = mount_store(make_memory_filesystem({"a": b"a", "b": b"b", "c": b"c", "d": b"d"}))
    with fs.open("a", "ab") as moved, fs.open("b", "ab") as replaced, fs.open("c", "ab") as removed:
        for file in (moved, replaced, removed):
            file.write(b"!")
        fs.rename("a", "b")
        fs.unlink("c")
    with fs.open("d", "rb") as reader:
        fs.write_file("d", b"longer")
        assert reader.read() == b"longer"
    assert contents(fs) == {"b": b"a!", "d": b"longer"}


def test_failed_upload_raises_and_preserves_the_old_content(temporary_directory):
    class FullDiskFileSystem(LocalFileSystem):
        def pipe_file(self, path, data):
            super().pipe_file(path, data[:1])
            if data:
                raise OSError(errno.ENOSPC, path)

    fs = mount_store(
        FullDiskFileSystem(), plant_on_host(temporary_directory / "root", {"a": b"old"})
    )
    reader, file = fs.open("a", "rb"), fs.open("a", "wb")
    file.write(b"new")
    for call in (file.sync, file.close, lambda: fs.append_file("a", b"new")):
        with pytest.raises(vfs.QuotaExceededError):
            call()
    assert contents(fs) == {"a": b"old"}
    reader.close()


def test_replaced_host_file_preserves_its_mode(temporary_directory):
    root = plant_on_host(temporary_directory / "root", {"a": b"old"}, {"a": 0o600})
    mount_store(LocalFileSystem(), root).write_file("a", b"new")
    assert (root / "a").stat().st_mode & 0o777 == 0o600


def test_open_files_share_max_buffer_bytes():
    fs = mount_store(make_memory_filesystem(), max_buffer_bytes=10)
    with fs.open("b", "wb") as second:
        with fs.open("a", "wb") as first:
            first.write(b"x" * 6)
            with pytest.raises(vfs.QuotaExceededError, match="max_buffer_bytes"):
                second.truncate(5)
        second.truncate(10)
    assert contents(fs) == {"a": b"x" * 6, "b": bytes(10)}


def test_modes_are_fixed_and_ignored_by_copy_and_create():
    source = plant(vfs.Memory(), {"run": b"new"}, {"run": 0o755})
    fs = vfs.FileSystem(
        {"/": source, "/store": vfs.Fsspec(make_memory_filesystem({"run": b"old"}), "/root")}
    )
    fs.copy_file("/run", "/store/run")
    fs.write_file("/store/private", b"", permissions=0o600)
    assert fs.read_file("/store/run") == b"new"
    assert fs.stat("/store/run").mode == fs.stat("/store/private").mode == 0o100644
    with pytest.raises(vfs.UnsupportedError):
        fs.chmod("/store/run", 0o755)


# Overlays


def test_forks_share_the_backend_only_if_it_is_read_only():
    backend = vfs.Fsspec(make_memory_filesystem({"a": b"1"}), "/root")
    for shared_backend in (
        vfs.ReadOnly(backend),
        vfs.Overlay(backend),
        vfs.Fsspec(make_zip_filesystem({"a": "1"}), ""),
    ):
        assert vfs.FileSystem({"/": shared_backend}).fork().read_file("a") == b"1"
    with pytest.raises(vfs.UnsupportedError, match="Overlay"):
        vfs.FileSystem({"/": backend}).fork()


@pytest.mark.parametrize("wrap_backend", [lambda backend: backend, vfs.Filtered])
def test_backend_is_rejected_as_an_upper(wrap_backend):
    with pytest.raises(vfs.UnsupportedError, match="cannot be an upper"):
        vfs.Overlay(vfs.Memory(), upper=wrap_backend(vfs.Fsspec(make_memory_filesystem(), "/root")))


def test_commit_ignores_modes_and_leaves_an_empty_diff():
    store = make_memory_filesystem({"a": b"1", "same": b"2", "old/x": b"3", "kept/y": b"4"})
    overlay = vfs.Overlay(vfs.Fsspec(store, "/root"))
    fs = vfs.FileSystem({"/": overlay})
    fs.write_file("a", b"changed")
    fs.rename("old", "new")
    fs.mkdir("empty")
    for path in ("a", "same", "new", "kept", "empty"):
        fs.chmod(path, 0o500)
    expected = contents(fs)
    vfs.commit(overlay)
    assert (contents(mount_store(store)), list(vfs.diff(overlay))) == (expected, [])


def test_commit_into_a_store_conflicts_on_content_but_not_on_modes():
    store = make_memory_filesystem({"run": b"1"})
    overlay = vfs.Overlay(plant(vfs.Memory(), {"run": b"1"}, {"run": 0o755}))
    vfs.FileSystem({"/": overlay}).write_file("run", b"2")
    for _ in range(2):
        vfs.commit(overlay, into=vfs.Fsspec(store, "/root"))
        assert store.cat_file("/root/run") == b"2"
    store.pipe_file("/root/run", b"3")
    with pytest.raises(vfs.ConflictError):
        vfs.commit(overlay, into=vfs.Fsspec(store, "/root"))


def test_commit_with_a_symlink_writes_nothing():
    store = make_memory_filesystem()
    overlay = plant(vfs.Overlay(vfs.Fsspec(store, "/root")), {"a": b"", "z": Symlink("a")})
    with pytest.raises(vfs.UnsupportedError, match="link z"):
        vfs.commit(overlay)
    assert not store.store


def test_memory_file_shadows_a_directory_and_is_read_without_a_scan(monkeypatch):
    store = make_memory_filesystem()
    with store.transaction:  # Outside a transaction, fsspec rejects the second write.
        store.pipe_file("/root/a/b", b"hidden")
        store.pipe_file("/root/a", b"text")
    assert store.cat_file("/root/a/b") == b"hidden"
    fs = vfs.FileSystem({"/": vfs.Fsspec(store, "/root")})
    assert contents(fs) == {"a": b"text"}
    monkeypatch.setattr(store, "info", None)
    assert fs.read_file("a") == b"text"
