"""Requests to one S3 bucket through s3fs: paging, retries, conditional writes and multipart."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from errno import EIO, ESTALE
from functools import partial
from typing import Any, Final, final

from vfs.backends.fsspec.store import call_redacted
from vfs.errors import make_os_error

MAX_CONCURRENCY: Final = 32
# S3 allows 10,000 parts of 5 MiB to 5 GiB each.
_MAX_PART_COUNT: Final = 10_000
_PART_BYTES: Final = 50 << 20
_PART_CONCURRENCY: Final = 4
_RETRY_DELAY_SECONDS: Final = 0.1
_CONDITION_NAMES: Final = ("IfMatch", "IfNoneMatch")


@final
class RetryState:
    """Whether a write `is_retried`, in which case an earlier attempt may have been applied."""

    def __init__(self) -> None:
        self.is_retried = False


@final
class S3Client:
    """Sends requests for `bucket` through the s3fs filesystem `filesystem`, and redacts errors."""

    def __init__(self, filesystem: Any, bucket: str) -> None:
        self._filesystem: Final = filesystem
        self.bucket: Final = bucket
        # The operations and conditions for which the server has answered 501.
        self._unsupported_conditions: Final[set[tuple[str, str]]] = set()

    def send_request(self, operation: str, **options: Any) -> Any:
        """Call the S3 API `operation` with `options`, and return the response."""
        return call_redacted(self._filesystem.call_s3, operation, Bucket=self.bucket, **options)

    def send_conditional(self, operation: str, state: RetryState, **options: Any) -> Any:
        """Call `operation` with `options`, and raise ESTALE if a condition among them fails.

        A condition that the server does not implement is omitted. A retry is recorded in `state`.
        """
        return call_redacted(self._send_conditional, operation, state, options)

    def read_optional(self, operation: str, key: str) -> Any:
        """Return the response of `operation` for `key`, or {} if it is denied or unsupported."""
        return call_redacted(self._read_optional, operation, key)

    def iter_pages(self, prefix: str, page_size: int) -> Iterator[Any]:
        """Yield the listing of `prefix` up to the next slash, in pages of up to `page_size` keys.

        Any page may be empty, even if more follow.
        """
        options: dict[str, Any] = {"Prefix": prefix, "Delimiter": "/", "MaxKeys": page_size}
        while True:
            page = self.send_request("list_objects_v2", **options)
            yield page
            if not page.get("IsTruncated"):
                return
            token = page.get("NextContinuationToken")
            if not token or token == options.get("ContinuationToken"):
                raise make_os_error(EIO)
            options["ContinuationToken"] = token

    def download_range(self, key: str, etag: str, start: int, end: int) -> tuple[bytes, Any]:
        """Return bytes `start:end` of `key`, and the response. Raise ESTALE without `etag`."""
        from fsspec.asyn import sync

        loop = self._filesystem.loop
        options = {"Range": f"bytes={start}-{end - 1}"} if end else {}
        for attempt in range(self._filesystem.retries):
            time.sleep(_RETRY_DELAY_SECONDS * attempt)
            response = self.send_conditional(
                "get_object", RetryState(), Key=key, IfMatch=etag, **options
            )
            body = response["Body"]
            try:
                if not is_same_etag(response.get("ETag", etag), etag):
                    raise make_os_error(ESTALE)
                with suppress(OSError):  # The body is truncated.
                    data = bytes(call_redacted(sync, loop, body.read))
                    # A server may ignore `Range` and send the whole object.
                    data = data if response.get("ContentRange") else data[start:end]
                    if len(data) == end - start:
                        return data, response
            except BaseException:
                loop.call_soon_threadsafe(body.close)
                raise
            loop.call_soon_threadsafe(body.close)
        raise make_os_error(EIO)

    def upload_object(
        self, key: str, data: bytes, options: dict[str, Any], state: RetryState
    ) -> str:
        """Store `data` as `key` with `options`, and return its ETag. `state` records a retry."""
        if len(data) < 2 * _PART_BYTES:
            response = self.send_conditional("put_object", state, Key=key, Body=data, **options)
            return str(response.get("ETag", ""))
        send_part = partial(self._upload_part, data)
        return self._send_parts(key, len(data), send_part, options, state)

    def copy_object(
        self, source: str, etag: str, size: int, key: str, options: dict[str, Any]
    ) -> None:
        """Copy `source`, which has `etag` and `size`, to `key` with the headers `options`."""
        if size < 2 * _PART_BYTES:
            options = {name: options[name] for name in options if name != "Tagging"}
            copy_source = {"Bucket": self.bucket, "Key": source}
            self.send_request("copy_object", Key=key, CopySource=copy_source, **options)
        else:
            send_part = partial(self._copy_part, source, etag)
            self._send_parts(key, size, send_part, options, RetryState())

    def _send_parts(
        self,
        key: str,
        size: int,
        send_part: Callable[[dict[str, Any], int, int], str],
        options: dict[str, Any],
        state: RetryState,
    ) -> str:
        """Create `key` of `size` bytes by a multipart upload with `options`, and return its ETag.

        `send_part` takes a request and a range, and returns an ETag. `state` records a retry.
        """
        conditions = {name: options[name] for name in options if name in _CONDITION_NAMES}
        headers = {name: options[name] for name in options if name not in conditions}
        response = self.send_request("create_multipart_upload", Key=key, **headers)
        upload = {"Key": key, "UploadId": response["UploadId"]}
        part_size = max(_PART_BYTES, size // _MAX_PART_COUNT + 1)
        calls: list[Callable[[], Any]] = [
            partial(send_part, upload | {"PartNumber": number}, start, min(start + part_size, size))
            for number, start in enumerate(range(0, size, part_size), 1)
        ]
        try:
            etags = call_concurrently(calls, _PART_CONCURRENCY)
            parts = [{"PartNumber": number, "ETag": etag} for number, etag in enumerate(etags, 1)]
            response = self.send_conditional(
                "complete_multipart_upload",
                state,
                MultipartUpload={"Parts": parts},
                **(upload | conditions),
            )
        except BaseException:
            with suppress(OSError):  # S3 keeps and bills the parts of an unfinished upload.
                self.send_request("abort_multipart_upload", **upload)
            raise
        return str(response.get("ETag", ""))

    def _upload_part(self, data: bytes, request: dict[str, Any], start: int, end: int) -> str:
        """Upload `data[start:end]` as the part that `request` names, and return its ETag."""
        return str(self.send_request("upload_part", Body=data[start:end], **request)["ETag"])

    def _copy_part(
        self, source: str, etag: str, request: dict[str, Any], start: int, end: int
    ) -> str:
        """Copy bytes `start:end` of `source` to the part that `request` names. Return its ETag.

        Raise ESTALE unless `source` still has `etag`.
        """
        response = self.send_request(
            "upload_part_copy",
            CopySource={"Bucket": self.bucket, "Key": source},
            CopySourceRange=f"bytes={start}-{end - 1}",
            **request,
        )
        # SeaweedFS rejects every `CopySourceIfMatch` for a source that was uploaded in parts.
        if not is_same_etag(self.send_request("head_object", Key=source)["ETag"], etag):
            raise make_os_error(ESTALE)
        return str(response["CopyPartResult"]["ETag"])

    def _read_optional(self, operation: str, key: str) -> Any:
        """Do `read_optional(operation, key)` without redacting errors."""
        try:
            return self._filesystem.call_s3(operation, Bucket=self.bucket, Key=key)
        except OSError as error:
            if _get_metadata(error).get("HTTPStatusCode") not in (403, 405, 501):
                raise
        return {}

    def _send_conditional(self, operation: str, state: RetryState, options: dict[str, Any]) -> Any:
        """Do `send_conditional(operation, state, **options)` without redacting errors."""
        attempt = 0
        while True:
            request = {
                name: value
                for name, value in options.items()
                if (operation, name) not in self._unsupported_conditions
            }
            conditions = [name for name in _CONDITION_NAMES if name in request]
            try:
                if operation == "get_object" or state.is_retried:
                    return self._filesystem.call_s3(operation, Bucket=self.bucket, **request)
                return self._send_once(operation, request)
            except Exception as error:
                metadata = _get_metadata(error)
                status = metadata.get("HTTPStatusCode", 0)
                if status == 501 and conditions:
                    self._unsupported_conditions.update([(operation, name) for name in conditions])
                    continue
                had_retries = state.is_retried
                state.is_retried = had_retries or metadata.get("RetryAttempts", 0) > 0
                if status == 412:
                    raise make_os_error(ESTALE) from None
                # 409 reports a concurrent write to the key, and asks for another attempt.
                if status == 409 and attempt < self._filesystem.retries:
                    attempt += 1
                    time.sleep(_RETRY_DELAY_SECONDS * attempt)
                elif operation == "get_object" or had_retries or status in (403, 404, 409):
                    raise _translate_error(error) from None
                else:
                    state.is_retried = True

    def _send_once(self, operation: str, options: dict[str, Any]) -> Any:
        """Call `operation` with `options`, without the retries that s3fs does not report."""
        from fsspec.asyn import sync

        filesystem = self._filesystem
        method = getattr(sync(filesystem.loop, filesystem.get_s3, self.bucket), operation)
        arguments = filesystem._get_s3_method_kwargs(method, Bucket=self.bucket, **options)
        return sync(filesystem.loop, method, **arguments)


def is_same_etag(first: str, second: str) -> bool:
    """Return whether the ETags `first` and `second` are equal. Servers differ in their quoting."""
    return first.removeprefix("W/").strip('"') == second.removeprefix("W/").strip('"')


def call_concurrently(calls: list[Callable[[], Any]], thread_count: int) -> list[Any]:
    """Run `calls` in up to `thread_count` threads, and return their results in order.

    After an exception the pending calls are cancelled, and it is raised once the others have ended.
    """
    if len(calls) < 2 or thread_count < 2:
        return [call() for call in calls]
    from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
    from contextvars import copy_context

    pool = ThreadPoolExecutor(thread_count, "vfs-store")
    try:
        futures = [pool.submit(copy_context().run, call) for call in calls]
        wait(futures, return_when=FIRST_EXCEPTION)
    finally:
        pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures if not future.cancelled()]


def _get_metadata(error: BaseException) -> Any:
    """Return the `ResponseMetadata` of `error`, which s3fs may have wrapped, or {}."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    return response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}


def _translate_error(error: Exception) -> Any:
    """Return the built-in exception that s3fs raises for `error`."""
    from s3fs.errors import translate_boto_error

    return translate_boto_error(error)
