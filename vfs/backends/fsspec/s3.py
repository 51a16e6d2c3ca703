"""The S3 driver. It calls the S3 API, as s3fs caches listings and writes no directory markers."""

import re
from contextlib import suppress
from errno import EACCES, EIO, ENOENT, ESTALE
from secrets import token_hex
from typing import Any, Final, final

from vfs._util.paths import dirname, get_byte_length
from vfs.backends.fsspec.s3_batch import S3Batch, current_batches
from vfs.backends.fsspec.s3_client import RetryState, S3Client
from vfs.backends.fsspec.s3_metadata import WRITE_ID_NAME, S3MetadataReader
from vfs.backends.fsspec.store import (
    DIRECTORY_ENTRY,
    ObjectStore,
    StoreEntry,
    has_stale_encoding,
    is_same_version,
    parse_timestamp,
)
from vfs.constants import S_IFREG
from vfs.core.types import get_time_ns
from vfs.errors import UnsupportedError, make_os_error

# s3fs truncates a key at "?versionId=". The other characters do not round-trip in XML or UTF-8.
_UNSAFE_KEY_PATTERN: Final = re.compile(
    r"\?versionId=|[\x00-\x1f\x7f\x85\u2028\ud800-\udfff\ufffe\uffff]"
)
_MAX_KEY_BYTES: Final = 1024
_MAX_PAGE_SIZE: Final = 1000  # For a listing and for a bulk deletion.
_STAT_PAGE_SIZE: Final = 8
_SUPERSEDED_ETAG: Final = '"superseded"'  # It matches no object.
_MAX_PROBE_BYTES: Final = 1 << 20


@final
class S3Store(ObjectStore):
    """The driver for `root`, a bucket or a key prefix in one, in the s3fs filesystem `filesystem`.

    An empty directory is stored as a directory marker: an empty object whose key ends in a slash.
    """

    def __init__(self, filesystem: Any, root: str) -> None:
        super().__init__(filesystem, root, True)
        bucket, key_prefix, _ = filesystem.split_path(root)
        if not bucket or _UNSAFE_KEY_PATTERN.search(root):
            raise ValueError(
                "root must be a bucket name, optionally followed by a valid key prefix"
            )
        if bucket.endswith("--x-s3"):
            raise UnsupportedError("", "an S3 directory bucket does not list its keys in order")
        self._client: Final = S3Client(filesystem, bucket)
        self.metadata: Final = S3MetadataReader(self._client, filesystem)
        self._key_prefix: Final[str] = key_prefix + "/" if key_prefix else ""
        # Whether the server enforces a condition of `PutObject`, by the name of the condition.
        self._enforced_conditions: Final[dict[str, bool]] = {}

    def check_root(self) -> None:
        """Raise `OSError` if the root prefix cannot be listed."""
        next(self._client.iter_pages(self._key_prefix, 1))

    def is_unsafe_path(self, path: str) -> bool:
        """Return whether `path` has unsafe characters or its key would be too long."""
        return (
            _UNSAFE_KEY_PATTERN.search(path) is not None
            or get_byte_length(self._key_prefix + path) >= _MAX_KEY_BYTES
        )

    def stat_entry(self, path: str) -> StoreEntry | None:
        batch = self._get_batch()
        if batch is None:
            return self._request_entry(path)
        if not batch.has_entry(path):
            batch.entries[path] = self._request_entry(path)
        return batch.get_entry(path)

    def list_children(self, path: str) -> dict[str, StoreEntry]:
        return self.list_if_directory(path) or {}

    def list_if_directory(self, path: str) -> dict[str, StoreEntry] | None:
        if path and not self.is_valid_path(path):
            return None
        children = self.list_directory(path, -1)
        if children is not None and (children or not path):
            children.pop("/", None)
            return children
        batch = self._get_batch()
        return {} if batch is not None and path in batch.pending_directories else None

    def list_directory(self, path: str, max_page_count: int) -> dict[str, StoreEntry] | None:
        """Return the entries below `path` by name, and its marker under the name "/".

        Return None if that takes more than `max_page_count` requests. -1 disables the limit.
        """
        prefix = self._key_prefix + path + "/" if path else self._key_prefix
        entries: dict[str, StoreEntry] = {}
        for page_count, page in enumerate(self._client.iter_pages(prefix, _MAX_PAGE_SIZE), 1):
            if page_count == max_page_count and page.get("IsTruncated"):
                return None
            entries.update(_parse_page(page))
        # In sorted order, a directory follows and so replaces the file that it shadows.
        return {
            "/" if key == prefix else key[len(prefix) :].removesuffix("/"): entries[key]
            for key in sorted(entries)
        }

    def read_range(self, path: str, entry: StoreEntry, start: int, end: int) -> bytes:
        """Return bytes `start:end` of `path`. Raise ESTALE if its ETag is not `entry.version`."""
        batch = self._get_batch()
        content = None if batch is None else batch.contents.get((path, entry.version))
        if content is not None:
            return content[start:end]
        return self._client.download_range(self._key_prefix + path, entry.version, start, end)[0]

    def cache_object(self, batch: S3Batch, path: str, entry: StoreEntry) -> None:
        """Download the file `path`, whose metadata is `entry`, and its headers into `batch`."""
        key = self._key_prefix + path
        content, response = self._client.download_range(key, entry.version, 0, entry.size)
        batch.contents[path, entry.version] = content
        batch.headers[path, entry.version] = self.metadata.build_headers(key, response)

    def read_headers(self, path: str, entry: StoreEntry) -> dict[str, Any]:
        """Return the request options that give an object the metadata of `entry` at `path`."""
        return self._get_cached_headers(path, entry) or self._request_headers(path, entry, False)

    def put_file(
        self,
        path: str,
        data: bytes,
        old: StoreEntry | None,
        is_conditional: bool,
        is_append: bool = False,
    ) -> StoreEntry:
        batch = self._get_batch()
        if batch is not None:
            is_conditional = not batch.is_forced
        name, value = ("IfNoneMatch", "*") if old is None else ("IfMatch", old.version)
        # Outside a batch, the caller has just looked `path` up.
        needs_check = batch is not None and not self._enforced_conditions.get(name)
        options: dict[str, Any] | None = {} if batch is None else batch.inherited_headers.get(path)
        if old is not None:
            options = self._get_cached_headers(path, old)
            if not options:  # Requesting them checks the version too.
                options, needs_check = self._request_headers(path, old, is_conditional), False
        if is_conditional and needs_check and not is_same_version(self._request_entry(path), old):
            raise make_os_error(ESTALE)
        headers = options or {"Metadata": {}}
        if has_stale_encoding(headers.get("ContentEncoding"), data):
            headers = {key: headers[key] for key in headers if key != "ContentEncoding"}
        options = headers | ({name: value} if is_conditional else {})
        is_unique = batch is None and is_conditional and (old is None or is_append)
        etag = self._upload_file(path, data, options, is_unique)
        entry = StoreEntry(S_IFREG, len(data), get_time_ns(), etag)
        if batch is not None:
            batch.entries[path] = entry
            batch.headers[path, etag] = headers
            batch.written_paths.add(path)
            if is_conditional and len(batch.written_paths) > 1 and value != etag:
                self._probe_condition(name, path, data, options)
        return entry

    def mkdir(self, path: str) -> None:
        """Write the directory marker for `path`. A batch defers this."""
        batch = self._get_batch()
        if batch is None:
            self.write_marker(path)
        else:
            batch.add_directory(path)

    def write_marker(self, path: str) -> None:
        """Write the directory marker for `path`, unless it is the root."""
        if path:
            self._client.send_request("put_object", Key=self._key_prefix + path + "/", Body=b"")
            self.call_method("invalidate_cache", self.get_key(path))

    def rmdir(self, path: str) -> None:
        self._preserve_directory(dirname(path))
        self._client.send_request("delete_object", Key=self._key_prefix + path + "/")
        self.call_method("invalidate_cache", self.get_key(path))
        if batch := self._get_batch():
            batch.entries[path] = None
            batch.marked_directories.discard(path)
            batch.pending_directories.discard(path)

    def delete_files(self, paths: list[str]) -> None:
        directory, batch = dirname(paths[0]), self._get_batch()
        self._preserve_directory(directory)
        try:
            if batch is not None:
                for path in paths:
                    self._delete_in_batch(batch, path)
            elif len(paths) == 1:
                self._client.send_request("delete_object", Key=self._key_prefix + paths[0])
            else:
                for start in range(0, len(paths), _MAX_PAGE_SIZE):
                    self._delete_objects(paths[start : start + _MAX_PAGE_SIZE])
        finally:
            self.call_method("invalidate_cache", self.get_key(directory))

    def move_entry(self, old: str, new: str, entry: StoreEntry) -> None:
        """Copy `entry` from `old` to `new`, and delete `old` unless it was replaced meanwhile."""
        if entry.file_type != S_IFREG:
            raise UnsupportedError("", "the store can rename only regular files")
        source, destination = self._key_prefix + old, self._key_prefix + new
        headers = self._request_headers(old, entry, True)
        self._client.copy_object(source, entry.version, entry.size, destination, headers)
        self.call_method("invalidate_cache", self.get_key(new))
        self._preserve_directory(dirname(old))
        try:
            self._delete_version(old, entry)
        except OSError as error:
            if error.errno != ESTALE:  # ESTALE is as if the other write had followed the rename.
                raise
        self.call_method("invalidate_cache", self.get_key(old))

    def _get_batch(self) -> S3Batch | None:
        """Return the active batch of the current thread for this store, if it has one."""
        batch = (current_batches.get() or {}).get(id(self))
        return batch if batch is not None and batch.is_active else None

    def _request_entry(self, path: str) -> StoreEntry | None:
        """Ask the server for the entry at `path`, and return it or None."""
        # One page shows both the object and the directory, unless many keys sort between them.
        key = self._key_prefix + path
        entries, is_truncated = self._list_first_entries(key, _STAT_PAGE_SIZE)
        if is_truncated and max(entries) < key + "/" and self._list_first_entries(key + "/", 1)[0]:
            return DIRECTORY_ENTRY
        return DIRECTORY_ENTRY if key + "/" in entries else entries.get(key)

    def _list_first_entries(self, prefix: str, count: int) -> tuple[dict[str, StoreEntry], bool]:
        """Return the first entries with `prefix`, up to `count`, and whether more may follow."""
        for page in self._client.iter_pages(prefix, count):
            if entries := _parse_page(page):
                return entries, bool(page.get("IsTruncated"))
        return {}, False

    def _get_cached_headers(self, path: str, entry: StoreEntry) -> dict[str, Any] | None:
        """Return the headers that the current batch has for `entry` at `path`, if any."""
        batch = self._get_batch()
        return None if batch is None else batch.headers.get((path, entry.version))

    def _request_headers(self, path: str, entry: StoreEntry, must_match: bool) -> dict[str, Any]:
        """Ask the server for the headers of `path`. If `must_match`, it must still be `entry`."""
        return self.metadata.request_headers(self._key_prefix + path, entry, must_match)

    def _upload_file(self, path: str, data: bytes, options: dict[str, Any], is_unique: bool) -> str:
        """Upload `data` to `path` with `options`, and return its ETag.

        Raise ESTALE if a condition fails, unless the cause is an earlier attempt of this upload.
        If `is_unique`, equal content from another client does not count as such an attempt.
        """
        key, state = self._key_prefix + path, RetryState()
        # aiohttp repeats a request after a disconnect without telling its caller.
        write_id = token_hex(16) if is_unique and not options.get("Metadata") else ""
        if write_id:
            options = options | {"Metadata": {WRITE_ID_NAME: write_id}}
        try:
            return self._client.upload_object(key, data, options, state)
        except OSError as error:
            if error.errno not in (ESTALE, ENOENT):
                raise
            if error.errno == ENOENT and "IfMatch" not in options and not state.is_retried:
                raise
        finally:
            self.call_method("invalidate_cache", self.get_key(path))
        entry = self._request_entry(path)
        if entry is not None and entry.file_type == S_IFREG and entry.size >= len(data):
            content, response = self._client.download_range(key, entry.version, 0, len(data))
            if content == data and entry.size > len(data):
                if is_unique and state.is_retried and "IfMatch" in options:
                    return _SUPERSEDED_ETAG  # Another client has appended to the earlier attempt.
            elif content == data and write_id:
                if write_id in response.get("Metadata", {}).values():
                    return entry.version
            elif content == data:
                if is_unique and not state.is_retried:
                    raise make_os_error(EIO)  # It is unknown whose write that is.
                return entry.version
        raise make_os_error(ESTALE)

    def _probe_condition(self, name: str, path: str, data: bytes, options: dict[str, Any]) -> None:
        """Learn once whether the server enforces the condition `name`, which some silently ignore.

        This repeats the upload of `data` to `path` with `options`, whose condition now fails.
        """
        if name not in self._enforced_conditions and len(data) <= _MAX_PROBE_BYTES:
            self._enforced_conditions[name] = False
            try:
                self._client.upload_object(self._key_prefix + path, data, options, RetryState())
            except OSError as error:
                self._enforced_conditions[name] = error.errno == ESTALE

    def _preserve_directory(self, directory: str) -> None:
        """Write the marker of `directory` before an entry is removed, and once in a batch."""
        batch = self._get_batch()
        if batch is None:
            self.write_marker(directory)
            return
        with batch.marker_lock:
            if directory not in batch.marked_directories:
                self.write_marker(directory)
                batch.marked_directories.add(directory)

    def _delete_in_batch(self, batch: S3Batch, path: str) -> None:
        """Delete the file `path`. Raise ESTALE if it is not the version that `batch` has."""
        entry = self.stat_entry(path)
        if entry is None:
            return
        batch.inherited_headers[path] = self.read_headers(path, entry)
        if batch.is_forced:
            self._client.send_request("delete_object", Key=self._key_prefix + path)
        else:
            # Many servers that enforce conditions on uploads ignore them on deletions.
            if not is_same_version(self._request_entry(path) or entry, entry):
                raise make_os_error(ESTALE)
            self._delete_version(path, entry)
        batch.entries[path] = None
        batch.written_paths.discard(path)

    def _delete_version(self, path: str, entry: StoreEntry) -> None:
        """Delete the file `path`. Raise ESTALE if the server finds that it is not `entry`."""
        with suppress(FileNotFoundError):
            self._client.send_conditional(
                "delete_object", RetryState(), Key=self._key_prefix + path, IfMatch=entry.version
            )

    def _delete_objects(self, paths: list[str]) -> None:
        """Delete up to `_MAX_PAGE_SIZE` files `paths` with one request."""
        objects = [{"Key": self._key_prefix + path} for path in paths]
        request = {"Objects": objects, "Quiet": True}
        if errors := self._client.send_request("delete_objects", Delete=request).get("Errors"):
            raise make_os_error(EACCES if errors[0].get("Code") == "AccessDenied" else EIO)


def _parse_page(page: Any) -> dict[str, StoreEntry]:
    """Return the directories and files in the `ListObjectsV2` response `page`, by S3 key."""
    entries: dict[str, StoreEntry] = {
        item["Prefix"]: DIRECTORY_ENTRY for item in page.get("CommonPrefixes", [])
    }
    for item in page.get("Contents", []):
        mtime_ns = parse_timestamp(item.get("LastModified"))
        entries[item["Key"]] = StoreEntry(S_IFREG, item["Size"], mtime_ns, item.get("ETag", ""))
    return entries
