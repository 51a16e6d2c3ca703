"""Tests that a copy of an fsspec adapter either accesses the same files or is rejected."""

import copy
import os
import pickle
import tomllib
from importlib.metadata import EntryPoint

import fsspec
import pytest
from support.environment import REPOSITORY_ROOT

import vfs
from vfs.adapters.fsspec import VirtualFileSystem

MEMORY = {"kind": "memory"}
HOST = {"kind": "host", "root": "data"}
PRIVATE_BACKENDS = {
    "memory": MEMORY,
    "overlay": {"kind": "overlay", "lower": HOST},
    "filtered": {"kind": "filtered", "inner": MEMORY},
    "memory store": {"kind": "fsspec", "url": "memory://adapter-sharing"},
    "host upper": {"kind": "overlay", "lower": MEMORY, "upper": HOST},
}


def make_manifest(backend):
    """Return a manifest that mounts the backend definition `backend` at /data."""
    return {"filesystem": {"mounts": [{"path": "/data", "backend": backend}]}}


@pytest.fixture(autouse=True)
def data_directory(temporary_directory, monkeypatch):
    """Register the `vfs` protocol, and create `data` in a new working directory."""
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))
    target = project["project"]["entry-points"]["fsspec.specs"]["vfs"]
    # A source checkout has no installed entry points.
    fsspec.register_implementation("vfs", EntryPoint("vfs", target, "").load(), clobber=True)
    monkeypatch.chdir(temporary_directory)
    (temporary_directory / "data").mkdir()
    return temporary_directory / "data"


def test_two_adapters_share_no_state():
    for make_options in (
        lambda: {"fs": vfs.FileSystem()},
        lambda: {"manifest": make_manifest(MEMORY)},
    ):
        first, second = (fsspec.filesystem("vfs", **make_options()) for _ in range(2))
        first.pipe("/data/f", b"")
        assert not second.exists("/data/f")
        assert first != second
        assert first.__dask_tokenize__() != second.__dask_tokenize__()


def test_two_filesystems_behind_a_caching_url_share_no_state(temporary_directory):
    filesystems = {name: vfs.FileSystem() for name in "ab"}
    cache = {"cache_storage": str(temporary_directory / "cache")}
    for name, fs in filesystems.items():
        with fsspec.open(f"simplecache::vfs://{name}", "wb", vfs={"fs": fs}, simplecache=cache):
            pass
    assert [fs.readdir("/") for fs in filesystems.values()] == [["a"], ["b"]]


@pytest.mark.parametrize("options", [{}, {"fs": "/"}, {"fs": vfs.FileSystem(), "manifest": {}}])
def test_constructor_requires_either_fs_or_manifest(options):
    with pytest.raises(TypeError, match="either"):
        VirtualFileSystem(**options)


def test_unpickled_adapter_opens_the_same_mounts_from_any_directory(data_directory, monkeypatch):
    adapter = VirtualFileSystem(manifest=make_manifest(HOST))
    monkeypatch.chdir(data_directory)
    unpickled = pickle.loads(pickle.dumps(adapter))
    unpickled.pipe("/data/f", b"1")
    assert (data_directory / "f").read_bytes() == adapter.cat("/data/f") == b"1"
    assert (unpickled, unpickled.__dask_tokenize__()) == (adapter, adapter.__dask_tokenize__())


def test_read_only_memory_mount_is_picklable():
    adapter = VirtualFileSystem(
        manifest=make_manifest({"kind": "read_only", "inner": PRIVATE_BACKENDS["overlay"]})
    )
    assert pickle.loads(pickle.dumps(adapter)).isdir("/data")


@pytest.mark.parametrize("kind", PRIVATE_BACKENDS)
def test_private_mount_rejects_pickling_and_urls(kind):
    adapter = VirtualFileSystem(manifest=make_manifest(PRIVATE_BACKENDS[kind]))
    for copy_adapter in (pickle.dumps, copy.deepcopy):
        with pytest.raises(TypeError, match="the mount /data"):
            copy_adapter(adapter)
    with pytest.raises(vfs.UnsupportedError, match="the mount /data"):
        fsspec.open("vfs://data/f", "wb", manifest=make_manifest(PRIVATE_BACKENDS[kind]))
    with fsspec.open("vfs://data/f", "wb", **adapter.storage_options) as file:
        file.write(b"1")
    assert adapter.cat("/data/f") == b"1"
    adapter.rm("/data/f")  # fsspec's memory store is global and persists after the test.


def test_live_filesystem_is_not_picklable(data_directory):
    with pytest.raises(TypeError, match="live filesystem"):
        pickle.dumps(VirtualFileSystem(vfs.FileSystem({"/": vfs.Host(data_directory)})))


def test_changing_mounts_prevents_pickling_and_changes_the_token(temporary_directory):
    adapter = VirtualFileSystem(manifest=make_manifest(HOST))
    token = adapter.__dask_tokenize__()
    adapter.filesystem.mounts.mount("/data", vfs.Host(temporary_directory))
    with pytest.raises(TypeError, match="mounts have changed"):
        pickle.dumps(adapter)
    assert adapter.__dask_tokenize__() != token


def test_to_json_raises_type_error():
    with pytest.raises(TypeError, match="no JSON form"):
        VirtualFileSystem(manifest=make_manifest(HOST)).to_json()


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize(("backend", "is_rejected"), [(MEMORY, True), (HOST, False)])
def test_forked_process_can_read_but_writes_only_to_persistent_mounts(backend, is_rejected):
    adapter = VirtualFileSystem(manifest=make_manifest(backend))
    adapter.pipe("/data/f", b"1")
    if not (child_pid := os.fork()):
        exit_code = 2
        try:
            content = adapter.cat("/data/f")
            try:
                adapter.pipe("/data/g", content)
                exit_code = 0
            except vfs.UnsupportedError:
                exit_code = 1
        finally:
            os._exit(exit_code)
    assert os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == is_rejected
    assert adapter.exists("/data/g") != is_rejected
