"""Reading what an S3 upload would reset: an object's headers, metadata, tags and ACL."""

from base64 import b64encode
from contextlib import suppress
from errno import ESTALE
from typing import Any, Final, final
from urllib.parse import quote, urlencode

from vfs.backends.fsspec.s3_client import S3Client, is_same_etag
from vfs.backends.fsspec.store import StoreEntry
from vfs.errors import make_os_error

WRITE_ID_NAME: Final = "vfs-write-id"

_PRESERVED_HEADERS: Final = (
    *("CacheControl", "ContentDisposition", "ContentEncoding", "ContentLanguage", "ContentType"),
    *("Expires", "StorageClass", "WebsiteRedirectLocation"),
)
_KMS_HEADERS: Final = ("ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled")
# The permission WRITE has no effect on an object, and `PutObject` has no option for it.
_GRANT_OPTIONS: Final = {
    "FULL_CONTROL": "GrantFullControl",
    "READ": "GrantRead",
    "READ_ACP": "GrantReadACP",
    "WRITE_ACP": "GrantWriteACP",
}
_GRANTEE_KEYS: Final = {"URI": "uri", "ID": "id", "EmailAddress": "emailAddress"}
_PUBLIC_READ_GRANT: Final = ("READ", 'uri="http://acs.amazonaws.com/groups/global/AllUsers"')


@final
class S3MetadataReader:
    """Builds the upload options that preserve an object's metadata, with requests by `client`.

    The options that are set on the s3fs filesystem `filesystem` take precedence.
    """

    def __init__(self, client: S3Client, filesystem: Any) -> None:
        self._client: Final = client
        self._filesystem: Final = filesystem
        self._has_acls: bool | None = None  # None until the bucket has been asked.

    def detect_acl_support(self) -> None:
        """Ask once whether the bucket has disabled ACLs, which saves a request for each object."""
        if self._has_acls is None:
            self._has_acls = True
            with suppress(OSError):  # The setting may be missing, unsupported or denied.
                response = self._client.send_request("get_bucket_ownership_controls")
                rules = response.get("OwnershipControls", {}).get("Rules", [])
                self._has_acls = {"ObjectOwnership": "BucketOwnerEnforced"} not in rules

    def request_headers(self, key: str, entry: StoreEntry, must_match: bool) -> dict[str, Any]:
        """Return the options for `key`. If `must_match`, raise ESTALE unless it is `entry`."""
        try:
            # Unlike HEAD, GET counts the tags on every server, which usually saves a request.
            response = self._client.download_range(key, entry.version, 0, min(entry.size, 1))[1]
        except OSError:  # The object has changed, is archived, or may not be read.
            response = None
        try:
            if response is None:
                response = {**self._client.read_optional("head_object", key), "TagCount": 1}
            if not must_match or is_same_etag(response.get("ETag", entry.version), entry.version):
                return self.build_headers(key, response)
        except FileNotFoundError:
            if not must_match:
                return {}
        raise make_os_error(ESTALE)

    def build_headers(self, key: str, response: Any) -> dict[str, Any]:
        """Return the options for `key`, given the `response` to a GET request for it."""
        headers = {name: response[name] for name in _PRESERVED_HEADERS if response.get(name)}
        headers["Metadata"] = {
            name: value if value.isascii() else f"=?UTF-8?B?{b64encode(value.encode()).decode()}?="
            for name, value in response.get("Metadata", {}).items()
            if name.lower() != WRITE_ID_NAME
        }
        if headers.get("ContentEncoding") == "aws-chunked":  # It describes the earlier upload.
            del headers["ContentEncoding"]
        if headers.get("StorageClass") in ("GLACIER", "DEEP_ARCHIVE"):  # These cannot be read.
            del headers["StorageClass"]
        defaults = self._filesystem.s3_additional_kwargs
        if response.get("SSEKMSKeyId") and "ServerSideEncryption" not in defaults:
            headers |= {name: response[name] for name in _KMS_HEADERS if name in response}
        if response.get("TagCount"):
            tagging = self._client.read_optional("get_object_tagging", key)
            if tags := [(tag["Key"], tag["Value"]) for tag in tagging.get("TagSet", [])]:
                headers["Tagging"] = urlencode(tags, quote_via=quote)
        # S3 rejects a request that has both a canned ACL and grants.
        if self._has_acls is not False and not {"ACL", *_GRANT_OPTIONS.values()} & set(defaults):
            headers |= _build_acl_options(self._client.read_optional("get_object_acl", key))
        return {name: value for name, value in headers.items() if name not in defaults}


def _build_acl_options(acl: Any) -> dict[str, str]:
    """Return the upload options that reproduce the `GetObjectAcl` response `acl`.

    An ACL that only gives the owner full control needs none. A bucket that has disabled ACLs
    reports that one for every object, and would reject the options.
    """
    grants = {
        (grant["Permission"], grantee)
        for grant in acl.get("Grants", [])
        if grant.get("Permission") in _GRANT_OPTIONS
        and (grantee := _format_grantee(grant.get("Grantee", {})))
    }
    extra_grants = grants - {("FULL_CONTROL", _format_grantee(acl.get("Owner", {})))}
    if not extra_grants:
        return {}
    if extra_grants == {_PUBLIC_READ_GRANT}:  # Some servers implement only the canned ACLs.
        return {"ACL": "public-read"}
    grantees: dict[str, list[str]] = {}
    for permission, grantee in sorted(grants):
        grantees.setdefault(_GRANT_OPTIONS[permission], []).append(grantee)
    return {option: ", ".join(values) for option, values in grantees.items()}


def _format_grantee(grantee: Any) -> str:
    """Return `grantee` as a grant header names it, or "" if it has no identifier."""
    names = (f'{name}="{grantee[key]}"' for key, name in _GRANTEE_KEYS.items() if grantee.get(key))
    return next(names, "")
