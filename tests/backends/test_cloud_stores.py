"""Tests `Fsspec` over gcsfs and adlfs, against emulators on loopback."""

import os
import socket
import sys
from base64 import b64encode
from functools import partial
from urllib.parse import urlsplit

import pytest
from fsspec.asyn import sync
from support.environment import require_program
from support.proxies import HttpProxy
from support.servers import BUCKET, LOOPBACK, find_free_ports, run_server

import vfs
from vfs.testing import plant

pytestmark = pytest.mark.programs

HEADERS = {"cache_control": "max-age=60", "content_disposition": "inline", "content_language": "de"}
METADATA = {"owner": "finance"}
AZURE_KEY = b64encode(b"dummy").decode()


def connect_gcs(port):
    """Return an anonymous `GCSFileSystem` for `port`."""
    from gcsfs.core import GCSFileSystem  # The default subclass also contacts a gRPC endpoint.

    return GCSFileSystem(project="test", token="anon", endpoint_url=f"http://{LOOPBACK}:{port}")


def connect_azure(port):
    """Return an `AzureBlobFileSystem` for `port` with dummy credentials."""
    from adlfs import AzureBlobFileSystem

    endpoint = f"http://{LOOPBACK}:{port}/test"
    return AzureBlobFileSystem(
        connection_string=f"AccountName=test;AccountKey={AZURE_KEY};BlobEndpoint={endpoint}"
    )


def check_port(port):
    """Raise `OSError` unless a server listens on `port`."""
    socket.create_connection((LOOPBACK, port)).close()


@pytest.fixture(scope="module")
def gcs(tmp_path_factory):
    """An anonymous `GCSFileSystem` for an emulator that has `BUCKET`."""
    [port] = find_free_ports(1)
    options = [f"--host={LOOPBACK}", f"--port={port}", "--in-memory", f"--default-bucket={BUCKET}"]
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", *options]
    with run_server(command, tmp_path_factory.mktemp("gcs"), partial(check_port, port)):
        yield connect_gcs(port)


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    """An `AzureBlobFileSystem` for an Azurite server that has the container `BUCKET`."""
    [port] = find_free_ports(1)
    command = [
        *(require_program("azurite-blob"), f"--blobHost={LOOPBACK}", f"--blobPort={port}"),
        *("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"),
    ]
    environment = {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"test:{AZURE_KEY}"}
    directory = tmp_path_factory.mktemp("azure")
    with run_server(command, directory, partial(check_port, port), env=environment):
        store = connect_azure(port)
        store.mkdir(BUCKET)
        yield store


def edit_file(store):
    """Change the file "a" of `store` in each way, and assert that its content follows."""
    backend = vfs.Fsspec(store, BUCKET)
    fs = vfs.FileSystem({"/": backend})
    fs.write_file("a", b"1")
    vfs.commit(plant(vfs.Overlay(backend), {"a": b"2", "d/new": b"new"}))
    fs.append_file("a", b"3")
    with fs.open("a", "ab") as file:
        file.write(b"4")
    assert (fs.read_file("a"), fs.read_file("d/new")) == (b"234", b"new")
    store.invalidate_cache()


def test_edit_on_gcs_preserves_headers_and_metadata(gcs):
    options = {"content_type": "text/csv", "metadata": METADATA, "fixed_key_metadata": HEADERS}
    gcs.pipe_file(f"{BUCKET}/a", b"old", **options)
    edit_file(gcs)
    info = gcs.info(f"{BUCKET}/a")
    fields = ["contentType", "metadata", "cacheControl", "contentDisposition", "contentLanguage"]
    assert [info.get(field) for field in fields] == ["text/csv", METADATA, *HEADERS.values()]


def test_edit_on_azure_preserves_headers_metadata_tags_and_tier(azure):
    from azure.storage.blob import ContentSettings, StandardBlobTier

    client = azure.service_client.get_blob_client(BUCKET, "a")
    options = {
        "metadata": METADATA,
        "tags": {"a": "b"},
        "standard_blob_tier": StandardBlobTier.COOL,
    }
    settings = ContentSettings("text/csv", **HEADERS)
    sync(azure.loop, client.upload_blob, b"old", content_settings=settings, **options)
    edit_file(azure)
    blob = sync(azure.loop, client.get_blob_properties)
    assert {name: blob.content_settings[name] for name in HEADERS} == HEADERS
    assert blob.content_settings.content_type == "text/csv"
    assert (blob.metadata, blob.blob_tier) == (METADATA, "Cool")
    assert sync(azure.loop, client.get_blob_tags) == {"a": "b"}


@pytest.mark.parametrize("name", ["existing", "new"])
def test_append_on_azure_keeps_a_concurrent_write(azure, name):
    def write_before_forwarding(request, forward):
        azure.pipe_file(f"{BUCKET}/{name}", b"theirs")
        return forward()

    azure.pipe_file(f"{BUCKET}/existing", b"old")
    port = urlsplit(azure.service_client.url).port
    with HttpProxy(port) as proxy:
        proxy.inject(lambda request: request.method == "PUT", write_before_forwarding)
        fs = vfs.FileSystem({"/": vfs.Fsspec(connect_azure(proxy.port), BUCKET)})
        fs.append_file(name, b"+ours")
        assert fs.read_file(name) == b"theirs+ours"


def test_append_on_gcs_keeps_a_concurrent_write(gcs, monkeypatch):
    def write_and_reject(key, data, **options):
        """Act as the service would after another write. The emulator ignores conditions."""
        monkeypatch.undo()
        assert options["if_generation_match"] == gcs.info(key)["generation"]
        gcs.pipe_file(key, b"theirs")
        raise FileExistsError

    gcs.pipe_file(f"{BUCKET}/log", b"old")
    fs = vfs.FileSystem({"/": vfs.Fsspec(gcs, BUCKET)})
    monkeypatch.setattr(gcs, "pipe_file", write_and_reject)
    fs.append_file("log", b"+ours")
    assert fs.read_file("log") == b"theirs+ours"
