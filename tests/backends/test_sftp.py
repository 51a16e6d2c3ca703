"""Tests `Fsspec` against OpenSSH's SFTP server."""

import os
from contextlib import closing
from pathlib import Path
from tempfile import mkdtemp

import pytest
from support.proxies import TcpProxy
from support.servers import SftpServer

import vfs
from vfs.testing import Symlink, contents, host_contents, plant, plant_on_host

pytestmark = pytest.mark.programs


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(SftpServer(tmp_path_factory.mktemp("sftp"))) as server:
        yield server


@pytest.fixture(scope="module")
def sftp(server):
    filesystem = server.connect()
    yield filesystem
    filesystem.client.close()


def make_root(server, tree, modes=None):
    """Return a new directory of `server` with `tree`, whose entries have `modes`."""
    return plant_on_host(Path(mkdtemp(dir=server.directory), "root"), tree, modes or {})


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o755], ids=oct)
def test_overwrite_preserves_the_mode(server, sftp, mode):
    names = ["written", "appended", "opened", "committed"]
    root = make_root(server, dict.fromkeys(names, b"old"), dict.fromkeys(names, mode))
    overlay = vfs.Overlay(vfs.Fsspec(sftp, root))
    fs = vfs.FileSystem({"/": overlay.lower, "/draft": overlay})
    fs.write_file("written", b"old!")
    fs.append_file("appended", b"!")
    with fs.open("opened", "ab") as file:
        file.write(b"!")
    fs.append_file("/draft/committed", b"!")
    vfs.commit(overlay)
    assert host_contents(root) == dict.fromkeys(names, b"old!")
    assert {(root / name).stat().st_mode & 0o777 for name in names} == {mode}


def test_commit_creates_renames_and_removes_directories(server, sftp):
    root = make_root(server, {"old/a": b"1", "gone/b": b"2"})
    overlay = plant(vfs.Overlay(vfs.Fsspec(sftp, root)), {"new/deep/c": b"3"})
    fs = vfs.FileSystem({"/": overlay})
    fs.rename("old", "moved")
    fs.rm("gone", recursive=True)
    fs.mkdir("empty")
    expected = contents(fs)
    vfs.commit(overlay)
    assert host_contents(root) == expected


def test_symlink_and_fifo_are_not_opened(server, sftp):
    root = make_root(server, {"link": Symlink("../canary")})
    (root.parent / "canary").write_bytes(b"canary")
    os.mkfifo(root / "fifo")
    fs = vfs.FileSystem({"/": vfs.Fsspec(sftp, root)})
    with pytest.raises(vfs.PathEscapesAuthorityError):
        fs.read_file("link")
    with pytest.raises(vfs.UnsupportedError):
        fs.read_file("fifo")


def test_reading_handle_never_mixes_two_versions(server, sftp):
    root = make_root(server, {"a": b"1" * 200_000})
    with vfs.FileSystem({"/": vfs.Fsspec(sftp, root)}).open("a", "rb") as file:
        assert file.read(1) == b"1"
        (root / "a").write_bytes(b"2" * 300_000)
        with pytest.raises(vfs.UnexpectedError) as exc_info:
            file.pread(1, 150_000)
    assert exc_info.value.code == "ESTALE"


def test_disconnect_during_a_write_preserves_the_old_content(server):
    root = make_root(server, {"a": b"old"}, {"a": 0o600})
    with TcpProxy(server.port) as proxy:
        filesystem = server.connect(proxy.port)
        fs = vfs.FileSystem({"/": vfs.Fsspec(filesystem, root)})
        proxy.remaining_bytes = 200_000
        with pytest.raises(vfs.UnexpectedError):
            fs.write_file("a", bytes(1_000_000))
        filesystem.client.close()
    assert (root / "a").read_bytes() == b"old"
    assert {path.stat().st_mode & 0o777 for path in root.iterdir()} == {0o600}
