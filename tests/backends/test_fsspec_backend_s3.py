"""Tests `Fsspec` over s3fs, against moto's S3 server on loopback."""

import asyncio
import gzip
import logging
import os
import traceback
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import ClassVar

import pytest

import vfs
from vfs.testing import DIR, BackendTests, contents, plant

pytestmark = pytest.mark.programs

BUCKET_NUMBERS = count()


@pytest.fixture(scope="module")
def s3():
    """An `S3FileSystem` connected to a moto server on loopback, with no real credentials."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            key for key in os.environ if key.startswith("AWS_") or key.lower().endswith("_proxy")
        ]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setattr(logging.getLogger("werkzeug"), "disabled", True)
        from moto.server import ThreadedMotoServer
        from s3fs import S3FileSystem

        moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        moto.start()
        endpoint = f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
        yield S3FileSystem(key="dummy", secret="dummy", endpoint_url=endpoint)
        moto.stop()


def get_moto_backend():
    """Return moto's in-process S3 state."""
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.s3.models import s3_backends

    return s3_backends[DEFAULT_ACCOUNT_ID]["aws"]


class Bucket:
    """A new bucket with `files` under the prefix `root`, which `fs` mounts through `s3`."""

    def __init__(self, s3, files):
        self.name = f"bucket-{next(BUCKET_NUMBERS)}"
        self.server = get_moto_backend()
        self.server.create_bucket(self.name, "us-east-1")
        for name, data in files.items():
            self.put_object(name, data)
        self.backend = vfs.Fsspec(s3, f"s3://{self.name}/root")
        self.fs = vfs.FileSystem({"/": self.backend})

    def put_object(self, name, data):
        """Store `data` as `name` directly in moto, without a request."""
        self.server.put_object(self.name, f"root/{name}", data)

    def list_keys(self):
        """Return the sorted keys relative to the prefix, without a request."""
        return sorted(key.removeprefix("root/") for key in self.server.get_bucket(self.name).keys)


@pytest.fixture
def requests(s3, monkeypatch):
    """A list that records the operation name and the arguments of each later request."""
    recorded_requests = []
    original = s3._get_s3_method_kwargs

    def record_request(method, *args, **arguments):
        recorded_requests.append((method.__name__, arguments))
        return original(method, *args, **arguments)

    monkeypatch.setattr(s3, "_get_s3_method_kwargs", record_request)
    return recorded_requests


class TestS3(BackendTests):
    links = modes = inodes = directory_renames = False

    response_cache: ClassVar = {}

    @pytest.fixture(autouse=True)
    def cache_read_requests(self, s3, monkeypatch):
        """Cache each read response until a key that the request covers changes.

        The contract tests read the whole tree thousands of times, and moto is slow.
        """
        from fsspec.asyn import sync

        def call_with_cache(name, **arguments):
            if name not in ("list_objects_v2", "get_object"):
                return original(name, **arguments)
            cache_key = make_cache_key(**arguments)
            response = self.response_cache.get(cache_key)
            if response is None:
                response = original(name, **arguments)
                if "Body" in response:
                    data = sync(s3.loop, response["Body"].read)
                    response["Body"] = SimpleNamespace(read=partial(asyncio.sleep, 0, data))
                if make_cache_key(**arguments) == cache_key:
                    self.response_cache[cache_key] = response
            return response

        def make_cache_key(**arguments):
            """Return the request's `arguments` with the name and ETag of each object it covers."""
            keys = get_moto_backend().get_bucket(arguments.pop("Bucket")).keys
            prefix = arguments.get("Key", arguments.get("Prefix"))
            objects = [keys.get(key) for key in sorted(dict.keys(keys)) if key.startswith(prefix)]
            return repr(arguments), *((item.name, item.etag) for item in objects if item)

        self.s3, original = s3, s3.call_s3
        monkeypatch.setattr(s3, "call_s3", call_with_cache)

    def make_backend(self, tree, temporary_directory):
        return Bucket(self.s3, tree).backend


def test_paginated_listing_is_complete_and_deleted_in_batches(s3, requests):
    names = [f"{index:04}" for index in range(1005)]
    bucket = Bucket(s3, {"d/z/x": b"", **{f"d/{name}": b"" for name in names}})
    assert bucket.fs.readdir("d") == [*names, "z"]
    requests.clear()
    bucket.fs.rm("d", recursive=True)
    assert bucket.list_keys() == []
    assert len(requests) < 20


def test_special_characters_in_a_name_are_literal(s3):
    names = ["*", "[ab]", "?", "s3::b", "a#b", "%2e%2e", "..\\x", "~", "a ", "a+b", "a&b=<c>"]
    bucket = Bucket(s3, {"a": b"1"})
    for name in names:
        bucket.fs.write_file(name, name)
        bucket.fs.rename(name, f"{name}2")
        assert bucket.fs.read_file(f"{name}2", "utf8") == name
    assert bucket.list_keys() == bucket.fs.readdir("/") == sorted(["a", *(f"{n}2" for n in names)])
    bucket.fs.unlink("*2")
    assert len(bucket.list_keys()) == len(names)


@pytest.mark.parametrize("name", ["a?versionId=1", "a\r", "\udcff"], ids=ascii)
def test_unsafe_key_is_rejected(s3, name):
    bucket = Bucket(s3, {"a": b"1"})
    assert not bucket.fs.exists(name)
    with pytest.raises(vfs.InvalidPathError):
        bucket.fs.write_file(name, b"2")
    assert contents(bucket.fs) == {"a": b"1"}


def test_unnormalized_keys_are_neither_listed_nor_deleted(s3):
    hidden_keys = ["d/../up", "d/./dot", "d//empty"]
    bucket = Bucket(s3, dict.fromkeys(["d/visible", *hidden_keys], b""))
    assert contents(bucket.fs) == {"d/visible": b""}
    with pytest.raises(vfs.DirectoryNotEmptyError):
        bucket.fs.rm("d", recursive=True)
    assert bucket.list_keys() == ["d/", *hidden_keys]


@pytest.mark.parametrize("sibling_count", [0, 20])
def test_directory_shadows_a_file_with_the_same_name(s3, sibling_count):
    siblings = {f"a.{index}": b"" for index in range(sibling_count)}
    fs = Bucket(s3, {"a": b"file", "a/b": b"1", **siblings}).fs
    assert contents(fs) == {"a/b": b"1", **siblings}


def test_directories_persist_and_listings_are_not_cached(s3):
    bucket = Bucket(s3, {"a/file": b"", "b/c/file": b""})
    assert len(s3.ls(f"{bucket.name}/root")) == len(bucket.fs.readdir("/")) == 2
    bucket.put_object("late", b"1")
    assert bucket.fs.readdir("/") == ["a", "b", "late"]
    bucket.fs.unlink("a/file")
    bucket.fs.rm("b/c", recursive=True)
    assert contents(bucket.fs) == {"a": DIR, "b": DIR, "late": b"1"}


def test_exclusive_creation_raises_eexist_in_a_race_with_another_client(s3, monkeypatch):
    bucket = Bucket(s3, {})
    original = s3._get_s3_method_kwargs

    def write_after_other_client(method, *arguments, **options):
        if method.__name__ == "put_object":
            bucket.put_object("a", b"theirs")
        return original(method, *arguments, **options)

    monkeypatch.setattr(s3, "_get_s3_method_kwargs", write_after_other_client)
    with pytest.raises(vfs.AlreadyExistsError):
        bucket.fs.write_file("a", b"ours", exclusive=True)
    assert bucket.fs.read_file("a") == b"theirs"


def test_reads_are_ranged_and_never_mix_two_versions(s3, requests):
    data = bytes(range(256)) * 4096
    bucket = Bucket(s3, {"a": data})
    with bucket.fs.open("a", "rb") as file:
        requests.clear()
        assert b"".join(iter(lambda: file.read(1000), b"")) == data
        assert file.pread(3, 1) == data[1:4]
        ranges = ["0-65535", "65536-327679", "327680-1048575", "1-65536"]
        assert [arguments["Range"] for _, arguments in requests] == [f"bytes={r}" for r in ranges]
        bucket.put_object("a", data[::-1])
        with pytest.raises(vfs.UnexpectedError) as exc_info:
            file.pread(1, 500_000)
    assert exc_info.value.code == "ESTALE"


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("stat", ["d/e/a"], 1),
        ("stat", ["d/e"], 1),
        ("exists", ["d/e/new"], 2),
        ("readdir", ["d/e"], 1),
        ("read_file", ["d/e/a"], 2),
        ("write_file", ["d/e/a", b""], 4),
        ("write_file", ["d/e/new", b""], 3),
        ("unlink", ["d/e/a"], 3),
        ("rename", ["d/e/a", "d/e/new"], 8),
    ],
)
def test_request_count_per_call(s3, requests, name, arguments, expected):
    fs = Bucket(s3, {"d/e/a": b"1"}).fs
    requests.clear()
    getattr(fs, name)(*arguments)
    assert len(requests) == expected


def test_request_count_per_committed_file(s3, requests):
    bucket = Bucket(s3, {"a": b"1"})
    overlay = vfs.Overlay(bucket.backend)
    for name, max_request_count in [("a", 7), ("new", 5)]:
        vfs.FileSystem({"/": overlay}).write_file(name, b"longer")
        requests.clear()
        vfs.commit(overlay)
        assert len(requests) <= max_request_count


GROUPS = "http://acs.amazonaws.com/groups/global"
ACLS = {
    "private": {"ACL": "private"},
    "public": {"ACL": "public-read"},
    "grants": {
        "GrantRead": f'id="abc", uri="{GROUPS}/AuthenticatedUsers"',
        "GrantReadACP": 'id="d"',
    },
}


@pytest.mark.parametrize("acl", ACLS.values(), ids=ACLS)
def test_edit_rename_and_commit_preserve_the_acl(s3, acl):
    def read_grants(name):
        response = s3.call_s3("get_object_acl", Bucket=bucket.name, Key=f"root/{name}")
        return sorted(map(repr, response["Grants"]))

    bucket = Bucket(s3, {"other": b"1"})
    s3.call_s3("put_object", Bucket=bucket.name, Key="root/a", Body=b"1", **acl)
    expected = read_grants("a")
    bucket.fs.write_file("a", b"2")
    bucket.fs.append_file("a", b"3")
    bucket.fs.rename("a", "b")
    overlay = plant(vfs.Overlay(bucket.backend), {"b": b"4", "other": b"5"})
    vfs.commit(overlay)
    assert read_grants("b") == expected


def test_commit_reads_no_acl_in_a_bucket_that_has_disabled_them(s3, requests):
    files = {str(index): b"1" for index in range(5)}
    bucket = Bucket(s3, files)
    controls = {"Rules": [{"ObjectOwnership": "BucketOwnerEnforced"}]}
    s3.call_s3("put_bucket_ownership_controls", Bucket=bucket.name, OwnershipControls=controls)
    bucket.fs.write_file("0", b"2")
    vfs.commit(plant(vfs.Overlay(bucket.backend), dict.fromkeys(files, b"3")))
    assert [name for name, _ in requests].count("get_object_acl") == 1
    assert not [key for _, options in requests for key in options if key.startswith(("ACL", "Gr"))]


def test_gzip_encoding_is_kept_only_for_gzip_content(s3):
    bucket = Bucket(s3, {})
    request = {"Bucket": bucket.name, "Key": "root/a"}
    s3.call_s3("put_object", Body=gzip.compress(b"1"), ContentEncoding="gzip", **request)
    for data, expected in (gzip.compress(b"2"), "gzip"), (b"3", None):
        bucket.fs.write_file("a", data)
        assert s3.call_s3("head_object", **request).get("ContentEncoding") == expected


def test_commit_applies_changes_and_detects_conflicts(s3):
    bucket = Bucket(s3, {"a": b"1", "old/x": b"2"})
    overlay = vfs.Overlay(bucket.backend)
    fs = vfs.FileSystem({"/": overlay})
    fs.append_file("a", b"!")
    fs.rename("old", "new")
    fs.chmod("new", 0o700)
    bucket.put_object("a", b"9")
    with pytest.raises(vfs.ConflictError):
        vfs.commit(overlay)
    vfs.commit(overlay, force=True)
    assert (contents(bucket.fs), list(vfs.diff(overlay))) == ({"a": b"1!", "new/x": b"2"}, [])


def test_error_does_not_reveal_the_bucket_or_endpoint(s3):
    bucket = Bucket(s3, {})
    bucket.server.delete_bucket(bucket.name)
    with pytest.raises(vfs.NotFoundError) as exc_info:
        bucket.fs.readdir("/")
    output = "".join(traceback.format_exception(exc_info.value)) + repr(bucket.backend)
    assert bucket.name not in output
    assert "127.0.0.1" not in output
