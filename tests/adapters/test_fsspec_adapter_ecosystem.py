"""Tests pandas, pyarrow, universal-pathlib and Dask with the fsspec adapter."""

import json
import os
import pickle
import subprocess
import sys
import tomllib
from pathlib import Path

import fsspec
import pytest
from support.environment import REPOSITORY_ROOT

import vfs
from vfs.adapters.fsspec import VirtualFileSystem

pytestmark = [pytest.mark.programs, pytest.mark.filterwarnings("error::UserWarning")]

ROWS = {"n": [1, 2, 3, 4], "kind": ["a", "a", "b", "b"]}


@pytest.fixture(autouse=True)
def manifest(temporary_directory, monkeypatch):
    """The relative path of a manifest that mounts the relative host directory `data`."""
    # A source checkout has no installed entry points.
    fsspec.register_implementation("vfs", VirtualFileSystem, clobber=True)
    monkeypatch.chdir(temporary_directory)
    (temporary_directory / "data").mkdir()
    mounts = [{"path": "/data", "backend": {"kind": "host", "root": "data"}}]
    (temporary_directory / "vfs.json").write_text(json.dumps({"filesystem": {"mounts": mounts}}))
    return "vfs.json"


@pytest.fixture(params=["fs", "manifest"])
def options(request, manifest):
    """Storage options with either a live filesystem or a manifest."""
    fs = vfs.FileSystem({"/data": vfs.Memory()})
    return {"fs": fs} if request.param == "fs" else {"manifest": manifest}


@pytest.fixture
def path_class():
    """`UPath`, with the `vfs` protocol registered."""
    from upath import UPath, registry

    from vfs.adapters.fsspec.path import VirtualPath

    # A source checkout has no installed entry points.
    registry.register_implementation("vfs", VirtualPath, clobber=True)
    return UPath


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_pandas_csv(options, name):
    import pandas

    url = f"vfs://data/new/{name}"
    pandas.DataFrame(ROWS).to_csv(url, index=False, storage_options=options)
    assert pandas.read_csv(url, storage_options=options).to_dict("list") == ROWS
    with VirtualFileSystem(**options).open(url, "r", compression="infer") as file:
        assert pandas.read_csv(file).to_dict("list") == ROWS


@pytest.mark.parametrize("partitions", [None, ["kind"]])
def test_pandas_parquet(options, partitions):
    import pandas

    filesystem_keywords = {"filesystem": VirtualFileSystem(**options)}
    for path, keywords in [
        ("vfs://data/u", {"storage_options": options}),
        ("/data/o", filesystem_keywords),
    ]:
        pandas.DataFrame(ROWS).to_parquet(path, partition_cols=partitions, **keywords)
        assert pandas.read_parquet(path, **keywords).to_dict("list") == ROWS
        assert filesystem_keywords["filesystem"].isdir(f"{path}/kind=a") == bool(partitions)


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
@pytest.mark.parametrize("path", ["/data/set", "data/set"])
def test_pyarrow_datasets(options, file_format, path):
    import pyarrow
    from pyarrow import dataset

    keywords = {"format": file_format, "filesystem": VirtualFileSystem(**options)}
    for _ in range(2):
        dataset.write_dataset(
            pyarrow.table(ROWS),
            path,
            partitioning=["kind"],
            partitioning_flavor="hive",
            existing_data_behavior="delete_matching",
            **keywords,
        )
    assert dataset.dataset(path, partitioning="hive", **keywords).to_table().to_pydict() == ROWS


def test_universal_pathlib(path_class, options):
    root = path_class("vfs://data", **options)
    (root / "a/b").mkdir(parents=True)
    (root / "a/b/f.txt").write_text("text")
    renamed_path = (root / "a/b/f.txt").rename(root / "a/g.txt")
    assert renamed_path == path_class("vfs:///data/a/g.txt", **options)
    assert renamed_path == path_class("/data/a/g.txt", protocol="vfs", **options)
    assert (renamed_path.read_text(), renamed_path.stat().st_size) == ("text", 4)
    assert (str(renamed_path), renamed_path.parts) == (
        "vfs:///data/a/g.txt",
        ("/", "data", "a", "g.txt"),
    )
    assert [str(path.relative_to(root)) for path in root.rglob("*.txt")] == ["a/g.txt"]
    assert [path.name for path in renamed_path.parent.iterdir()] == ["b", "g.txt"]
    root.fs.filesystem.symlink(renamed_path.path, "/data/link")
    renamed_path.unlink()
    assert ((root / "link").is_symlink(), (root / "link").readlink()) == (True, renamed_path)
    with pytest.raises(vfs.PathEscapesAuthorityError):
        (root / "../..").exists()


def test_path_is_picklable_only_with_a_manifest(
    path_class, manifest, temporary_directory, monkeypatch
):
    path = path_class("vfs://data/f", manifest=manifest)
    monkeypatch.chdir(temporary_directory / "data")
    pickle.loads(pickle.dumps(path)).write_text("1")
    assert (temporary_directory / "data/f").read_text() == "1"
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(path_class("vfs://f", fs=vfs.FileSystem()))
    with pytest.raises(vfs.UnsupportedError, match="memory"):
        path_class("vfs://f", manifest={"filesystem": {}}).write_text("lost")


def test_path_without_a_url_rejects_a_private_manifest(path_class):
    with pytest.raises(vfs.UnsupportedError, match="memory"):
        path_class("/f", protocol="vfs", manifest={"filesystem": {}}).write_text("lost")


def run_script(script, temporary_directory):
    """Run `script` with the project's entry points installed, and return its standard output."""
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))
    groups = project["project"]["entry-points"]
    (metadata := temporary_directory / "sandbox_vfs-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: sandbox-vfs\nVersion: 0\n")
    lines = [f"[{group}]\nvfs = {entries['vfs']}\n" for group, entries in groups.items()]
    (metadata / "entry_points.txt").write_text("".join(lines))
    (temporary_directory / "script.py").write_text(script)
    paths = os.pathsep.join([str(temporary_directory), str(Path(vfs.__file__).parent.parent)])
    process = subprocess.run(
        [sys.executable, "script.py"],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


UPATH_SCRIPT = """
import warnings, upath
warnings.simplefilter("error")
path = upath.UPath("vfs://data/f", manifest="vfs.json")
path.write_text("1")
print(type(path).__name__, path.parent.path)
"""


def test_entry_points_register_the_path_class(temporary_directory):
    assert run_script(UPATH_SCRIPT, temporary_directory) == "VirtualPath /data\n"


CLUSTER_SCRIPT = """
import os, socket, sys

def assert_loopback(event, arguments):
    if event in ("socket.bind", "socket.connect") and arguments[0].family != socket.AF_UNIX:
        assert arguments[1][0] == "127.0.0.1", (event, arguments[1])

sys.addaudithook(assert_loopback)  # This also runs in the workers, which import this file.

import dask.dataframe, pandas, pytest, vfs
from distributed import Client, LocalCluster

if __name__ == "__main__":
    options = {"storage_options": {"manifest": "vfs.json"}}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", local_directory=os.path.abspath("tmp"),
        dashboard_address=None, worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster, Client(cluster) as client:
        client.run(os.chdir, os.path.abspath("data"))
        frame = dask.dataframe.from_pandas(pandas.DataFrame({"n": range(100)}), npartitions=4)
        frame.to_csv("vfs://data/csv/*.csv", index=False, **options)
        loaded_frame = dask.dataframe.read_csv("vfs://data/csv/*.csv", **options)
        (loaded_frame * 2).to_parquet("vfs://data/parquet", **options)
        print(dask.dataframe.read_parquet("vfs://data/parquet", **options).n.sum().compute())
        with pytest.raises(TypeError, match="serialize"):
            frame.to_csv("vfs://lost/*.csv", storage_options={"fs": vfs.FileSystem()})
"""


def test_dask_cluster_shares_one_manifest(temporary_directory):
    assert run_script(CLUSTER_SCRIPT, temporary_directory) == "9900\n"
    assert len(list((temporary_directory / "data/parquet").iterdir())) == 4
