"""The drivers for Google Cloud Storage and Azure Blob Storage, which keep an object's metadata.

An upload to either replaces the object atomically, together with its metadata.
"""

from errno import EIO, ESTALE
from importlib import import_module
from typing import Any, Final, final

from vfs.backends.fsspec.generic import GenericStore
from vfs.backends.fsspec.store import StoreEntry, call_redacted, has_stale_encoding, is_same_version
from vfs.constants import S_IFREG
from vfs.errors import make_os_error

# The keys of gcsfs's `fixed_key_metadata`, by the name of the property in the JSON API.
_GCS_HEADERS: Final = {
    "cacheControl": "cache_control",
    "contentDisposition": "content_disposition",
    "contentEncoding": "content_encoding",
    "contentLanguage": "content_language",
    "customTime": "custom_time",
}
_AZURE_ONLINE_TIERS: Final = ("Hot", "Cool", "Cold")


class CloudStore(GenericStore):
    """The base of the drivers for stores whose uploads can be conditional on a version."""

    def put_file(
        self,
        path: str,
        data: bytes,
        old: StoreEntry | None,
        is_conditional: bool,
        is_append: bool = False,
    ) -> StoreEntry:
        current = self.stat_entry(path)
        if is_conditional and not is_same_version(current, old):
            raise make_os_error(ESTALE)
        try:
            self.upload_file(path, data, current, is_conditional)
        except OSError:
            entry = self.stat_entry(path) if is_conditional else current
            if is_same_version(entry, current):
                raise
            # The clients retry silently, so `data` may be there from an earlier attempt.
            is_unknown = is_append and entry is not None and self._has_prefix(path, entry, data)
            raise make_os_error(EIO if is_unknown else ESTALE) from None
        return self.stat_entry(path) or StoreEntry(S_IFREG, len(data))

    def upload_file(
        self, path: str, data: bytes, old: StoreEntry | None, is_conditional: bool
    ) -> None:
        """Write `data` to `path` with the metadata of `old`, the file that is there, if any.

        If `is_conditional`, raise `OSError` if `path` is no longer `old`.
        """
        raise NotImplementedError

    def _has_prefix(self, path: str, entry: StoreEntry, data: bytes) -> bool:
        """Return whether the file `path`, whose metadata is `entry`, starts with `data`."""
        if not 0 < len(data) <= entry.size:
            return False
        return bool(
            self.call_method("cat_file", self.get_key(path), start=0, end=len(data)) == data
        )


@final
class GcsStore(CloudStore):
    """The driver for gcsfs. It keeps the headers, the metadata and the KMS key."""

    def upload_file(
        self, path: str, data: bytes, old: StoreEntry | None, is_conditional: bool
    ) -> None:
        key = self.get_key(path)
        info = {} if old is None else self.call_method("info", key)
        headers = {name: info[field] for field, name in _GCS_HEADERS.items() if info.get(field)}
        if has_stale_encoding(headers.get("content_encoding"), data):
            del headers["content_encoding"]
        self.call_method(
            "pipe_file",
            key,
            data,
            content_type=info.get("contentType") or "application/octet-stream",
            metadata=info.get("metadata"),
            fixed_key_metadata=headers,
            if_generation_match=(old.version if old else 0) if is_conditional else None,
            # An object reports a version of the key, but an upload names the key.
            kms_key_name=info.get("kmsKeyName", "").partition("/cryptoKeyVersions/")[0] or None,
        )


@final
class AzureStore(CloudStore):
    """The driver for adlfs. It keeps the headers, metadata, tags, tier and encryption scope."""

    def upload_file(
        self, path: str, data: bytes, old: StoreEntry | None, is_conditional: bool
    ) -> None:
        key = self.get_key(path)
        if old is None:
            self.call_method("pipe_file", key, data, overwrite=not is_conditional)
        else:
            call_redacted(self._replace_blob, key, data, old.version if is_conditional else "")
            self.call_method("invalidate_cache")

    def _replace_blob(self, key: str, data: bytes, etag: str) -> None:
        """Replace the content of the blob `key` with `data`, if it has `etag` or that is empty.

        adlfs cannot set a blob's metadata, so this uses its client.
        """
        from fsspec.asyn import sync

        container, name, _ = self.filesystem.split_path(key)
        client = self.filesystem.service_client.get_blob_client(container, name)
        blob = sync(self.filesystem.loop, client.get_blob_properties)
        settings = blob.content_settings
        settings.content_md5 = None
        if has_stale_encoding(settings.content_encoding, data):
            settings.content_encoding = None
        options: dict[str, Any] = {"content_settings": settings, "metadata": blob.metadata}
        if etag:
            conditions = import_module("azure.core").MatchConditions
            options.update(etag=etag, match_condition=conditions.IfNotModified)
        if blob.encryption_scope:
            options["encryption_scope"] = blob.encryption_scope
        if blob.blob_tier in _AZURE_ONLINE_TIERS and not blob.blob_tier_inferred:
            tiers = import_module("azure.storage.blob").StandardBlobTier
            options["standard_blob_tier"] = tiers(blob.blob_tier)
        if blob.tag_count:
            try:
                options["tags"] = sync(self.filesystem.loop, client.get_blob_tags)
            except Exception as error:
                if getattr(error, "status_code", 0) != 403:  # Tags have their own permission.
                    raise
        sync(self.filesystem.loop, client.upload_blob, data, overwrite=True, **options)
