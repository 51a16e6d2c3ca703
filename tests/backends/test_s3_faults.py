"""Tests `Fsspec` against a real S3 server, behind a proxy that injects faults."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.proxies import HttpProxy, make_error_response, make_response
from support.servers import BUCKET, connect_s3, make_s3_root, run_s3_server

import vfs
from vfs.testing import DIR, contents, plant

pytestmark = pytest.mark.programs

HEADERS = {
    "ContentType": "text/csv",
    "CacheControl": "max-age=60",
    "ContentDisposition": "attachment",
    "ContentLanguage": "de",
    "Metadata": {"owner": "finance"},
}
FILES = {f"d{index % 3}/{index}": b"%d" % index for index in range(90)}


@pytest.fixture(scope="module")
def server():
    """The port of the server, and a client that bypasses the proxy."""
    with run_s3_server() as port:
        yield port, connect_s3(port)


class Store:
    """A new prefix that `fs` mounts through `proxy`, and that the client `other` also edits."""

    def __init__(self, proxy, other):
        self.proxy, self.other, self.root = proxy, other, make_s3_root()
        # Without botocore's retries, the backend cannot rely on their count.
        self.s3 = connect_s3(proxy.port, retries={"max_attempts": 0})
        self.backend = vfs.Fsspec(self.s3, self.root)
        self.fs = vfs.FileSystem({"/": self.backend})
        self.overlay = vfs.Overlay(self.backend)
        self.draft = vfs.FileSystem({"/": self.overlay})

    def put_object(self, name, data, **options):
        """Write `data` to `name` with `options`, as another client."""
        self.other.pipe_file(f"{self.root}/{name}", data, **options)

    def put_tagged_object(self, name):
        """Write `name` with `HEADERS` and a tag, as another client."""
        self.put_object(name, b"old", Tagging="team=a%20b", **HEADERS)

    def read_objects(self):
        """Return the content of each object by name, except directory markers."""
        self.other.invalidate_cache()
        keys = [key for key in self.other.find(self.root) if not key.endswith("/")]
        objects = self.other.cat(keys) if keys else {}
        return {key.removeprefix(f"{self.root}/"): data for key, data in objects.items()}

    def assert_tagged(self, name):
        """Assert that `name` has what `put_tagged_object` gives an object."""
        request = {"Bucket": BUCKET, "Key": f"{self.root.partition('/')[2]}/{name}"}
        head = self.other.call_s3("head_object", **request)
        assert {header: head.get(header) for header in HEADERS} == HEADERS
        tags = self.other.call_s3("get_object_tagging", **request)["TagSet"]
        assert tags == [{"Key": "team", "Value": "a b"}]

    def edit_before(self, method, name, data):
        """Let another client write `data` to `name` just before a `method` request for it."""

        def respond(request, forward):
            self.put_object(name, data)
            return forward()

        self.proxy.inject(match_request(method, name), respond)


@pytest.fixture
def store(server):
    with HttpProxy(server[0]) as proxy:
        yield Store(proxy, server[1])


def match_request(method, name):
    """Return a predicate for the requests with `method` for the object `name`."""
    return lambda request: request.method == method and request.target.endswith(f"/{name}")


def is_conditional(request):
    """Return whether `request` has a condition on an ETag."""
    return request.get_header("(?:If-None-Match|If-Match|x-amz-copy-source-if-match)")


def fail_with(status, code):
    """Return a fault that answers with `status` and `code`, and does not forward the request."""
    return lambda request, forward: make_error_response(status, code)


def fail_after_forwarding(request, forward):
    forward()
    return make_error_response(500, "InternalError")


def disconnect_after_forwarding(request, forward):
    forward()


# Listings


def inject_empty_pages(proxy):
    """Start every listing through `proxy` with an empty page that is truncated."""
    page = (
        "<ListBucketResult><IsTruncated>true</IsTruncated><KeyCount>0</KeyCount>"
        "<NextContinuationToken>injected</NextContinuationToken></ListBucketResult>"
    )
    first_pages = []

    def respond(request, forward):
        if "continuation-token=injected" in request.target:
            return first_pages.pop()
        if "continuation-token" in request.target:
            return forward()
        first_pages.append(forward())
        return make_response(200, page)

    proxy.inject(lambda request: "list-type" in request.target, respond, -1)


def test_empty_truncated_page_is_followed(store):
    for name in ("log", "d/x", *(f"d.{index}" for index in range(9))):
        store.put_object(name, b"old")
    inject_empty_pages(store.proxy)
    store.fs.append_file("log", b"new")
    assert store.read_objects()["log"] == b"oldnew"
    assert (store.fs.stat("d").is_dir(), store.fs.readdir("d")) == (True, ["x"])
    with pytest.raises(vfs.DirectoryNotEmptyError):
        store.fs.rmdir("d")


@pytest.mark.parametrize("token", ["", "<NextContinuationToken>a</NextContinuationToken>"])
def test_listing_that_cannot_be_continued_is_an_error(store, token):
    page = f"<ListBucketResult><IsTruncated>true</IsTruncated>{token}</ListBucketResult>"
    store.proxy.inject(lambda request: True, lambda *_: make_response(200, page), -1)
    with pytest.raises(vfs.UnexpectedError):
        store.fs.append_file("log", b"new")


def test_directory_bucket_is_unsupported(store):
    with pytest.raises(vfs.UnsupportedError, match="directory bucket"):
        vfs.Fsspec(store.s3, "data--use1-az4--x-s3")


# Metadata


def write_through_handle(store):
    with store.fs.open("a", "r+b") as file:
        file.write(b"n")


def commit_edit(store):
    store.draft.write_file("a", b"new")
    vfs.commit(store.overlay)


@pytest.mark.parametrize(
    "edit",
    [
        lambda store: store.fs.write_file("a", b"new"),
        lambda store: store.fs.append_file("a", b"new"),
        write_through_handle,
        commit_edit,
    ],
    ids=["write", "append", "handle", "commit"],
)
def test_edit_preserves_headers_metadata_and_tags(store, edit):
    store.put_tagged_object("a")
    edit(store)
    assert store.read_objects()["a"] != b"old"
    store.assert_tagged("a")


def test_edit_preserves_metadata_without_the_right_to_download(store):
    store.put_tagged_object("a")
    store.proxy.inject(match_request("GET", "a"), fail_with(403, "AccessDenied"), -1)
    store.proxy.inject(match_request("GET", "a?acl"), fail_with(403, "AccessDenied"), -1)
    store.fs.write_file("a", b"new")
    assert store.read_objects() == {"a": b"new"}
    store.assert_tagged("a")


def test_rename_preserves_headers_metadata_and_tags(store):
    store.put_tagged_object("a")
    store.fs.rename("a", "b")
    store.draft.rename("b", "c")
    vfs.commit(store.overlay)
    assert store.read_objects() == {"c": b"old"}
    store.assert_tagged("c")


def test_multipart_upload_and_copy_preserve_metadata(store):
    store.put_tagged_object("a")
    data = bytes(range(256)) * (400 << 10)
    store.fs.append_file("a", data)
    store.fs.rename("a", "b")
    assert sum("partNumber" in request.target for request in store.proxy.requests) == 6
    assert store.read_objects() == {"b": b"old" + data}
    store.assert_tagged("b")


# Retries and conditions


@pytest.mark.parametrize("fault_count", [2, -1])
def test_truncated_body_is_retried_and_never_returned(store, fault_count):
    def truncate_body(request, forward):
        response = forward()
        response.body = response.body[:10]
        return response

    store.put_object("a", b"x" * 1000)
    store.proxy.inject(match_request("GET", "a"), truncate_body, fault_count)
    if fault_count < 0:
        with pytest.raises(vfs.UnexpectedError):
            store.fs.read_file("a")
    else:
        assert store.fs.read_file("a") == b"x" * 1000


@pytest.mark.parametrize("max_attempts", [0, 2])
@pytest.mark.parametrize(
    "fault",
    [
        fail_after_forwarding,
        disconnect_after_forwarding,
        fail_with(409, "ConditionalRequestConflict"),
    ],
    ids=["500", "disconnect", "409"],
)
def test_retried_conditional_write_is_applied_once(store, fault, max_attempts):
    s3 = connect_s3(store.proxy.port, retries={"max_attempts": max_attempts, "mode": "standard"})
    fs = vfs.FileSystem({"/": vfs.Fsspec(s3, store.root)})
    store.proxy.inject(match_request("PUT", "a"), fault)
    fs.write_file("a", b"1", exclusive=True)
    store.proxy.inject(match_request("PUT", "a"), fault)
    fs.append_file("a", b"2")
    assert store.read_objects() == {"a": b"12"}


def test_server_without_conditional_requests_is_usable(store):
    store.proxy.inject(is_conditional, fail_with(501, "NotImplemented"), -1)
    store.fs.write_file("a", b"1", exclusive=True)
    with store.fs.open("b", "wb") as file:
        file.write(b"2")
    store.fs.append_file("a", b"!")
    store.fs.rename("a", "c")
    with pytest.raises(vfs.AlreadyExistsError):
        store.fs.write_file("b", b"3", exclusive=True)
    assert contents(store.fs) == {"b": b"2", "c": b"1!"}


def test_exclusive_creation_loses_a_race_even_with_equal_content(store):
    store.edit_before("PUT", "lock", b"")
    with pytest.raises(vfs.AlreadyExistsError):
        store.fs.write_file("lock", b"", exclusive=True)


def test_concurrent_appends_from_several_clients_are_all_kept(store):
    clients = [vfs.FileSystem({"/": vfs.Fsspec(store.s3, store.root)}) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda fs: [fs.append_file("log", b"x") for _ in range(4)], clients))
    assert store.read_objects() == {"log": b"x" * 12}


def test_handle_does_not_overwrite_another_clients_write(store):
    store.put_object("a", b"old")
    file = store.fs.open("a", "ab")
    file.write(b"ours")
    file.flush()
    store.put_object("a", b"theirs")
    with pytest.raises(vfs.UnexpectedError) as exc_info:
        file.close()
    assert (exc_info.value.code, store.read_objects()) == ("ESTALE", {"a": b"theirs"})


# Commits


def test_commit_sends_about_one_request_for_each_new_file(store):
    files = {f"{name}.{copy}": data for name, data in FILES.items() for copy in range(3)}
    overlay = plant(vfs.Overlay(vfs.Memory()), {**files, "empty/nested": DIR})
    vfs.commit(overlay, into=store.backend)
    assert len(store.proxy.requests) < len(files) * 1.4
    assert store.read_objects() == files
    assert store.fs.readdir("empty") == ["nested"]


@pytest.mark.parametrize("name", ["d2/89", "changed"])
def test_edit_during_a_commit_is_a_conflict_and_is_rolled_back(store, name):
    old_files = {"changed": b"old", "z": b"old"}
    plant(store.backend, old_files)
    overlay = plant(vfs.Overlay(plant(vfs.Memory(), old_files)), FILES)
    for path in old_files:
        vfs.FileSystem({"/": overlay}).write_file(path, b"new")
    store.edit_before("PUT", name, b"you")
    with pytest.raises(vfs.ConflictError) as exc_info:
        vfs.commit(overlay, into=store.backend)
    assert list(exc_info.value.paths) == [name]
    assert store.read_objects() == {"changed": b"old", "z": b"old", name: b"you"}
    vfs.commit(overlay, into=store.backend, force=True)
    assert store.read_objects() == {**FILES, "changed": b"new", "z": b"new"}


def test_commit_checks_each_file_if_the_server_has_no_conditions(store):
    def edit_other_file(request, forward):
        store.put_object("d2/89", b"theirs")
        return forward()

    overlay = plant(vfs.Overlay(vfs.Memory()), FILES)
    store.proxy.inject(is_conditional, fail_with(501, "NotImplemented"), -1)
    store.proxy.inject(match_request("PUT", "d0/0"), edit_other_file)
    with pytest.raises(vfs.ConflictError):
        vfs.commit(overlay, into=store.backend)
    assert store.read_objects() == {"d2/89": b"theirs"}


def test_edit_of_the_same_size_after_planning_is_a_conflict(store):
    store.put_object("a", b"old")
    store.draft.unlink("a")
    with pytest.raises(vfs.ConflictError):
        vfs.commit(store.overlay, on_prepared=lambda changes: store.put_object("a", b"you"))
    assert store.read_objects() == {"a": b"you"}


def test_failed_commit_restores_deleted_and_replaced_entries(store):
    for name in ("d/a", "file", "old/x", "z"):
        store.put_tagged_object(name)
    before = contents(store.fs)
    for path in ("d", "file", "old", "z"):
        store.draft.rm(path, recursive=True)
    plant(store.overlay, {"d": b"file", "file/x": b"nested", "new/empty": DIR})
    expected = contents(store.draft)
    store.proxy.inject(match_request("DELETE", "z"), fail_with(403, "AccessDenied"))
    with pytest.raises(PermissionError):
        vfs.commit(store.overlay)
    assert contents(store.fs) == before
    for name in before:
        store.assert_tagged(name)
    vfs.commit(store.overlay)
    assert contents(store.fs) == expected
