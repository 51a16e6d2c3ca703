"""The generic drivers for fsspec filesystems, which use only calls that expand no glob pattern.

Every `path` is relative to the root of the store. A `key` is a path as fsspec spells it.
"""

import errno
import re
from contextlib import ExitStack, suppress
from datetime import datetime
from secrets import token_hex
from typing import Any, Final, NamedTuple

from vfs._util.paths import (
    MAX_NAME_BYTES,
    basename,
    dirname,
    find_unnormalized_component,
    get_byte_length,
    join,
)
from vfs.constants import S_IFDIR, S_IFIFO, S_IFLNK, S_IFREG
from vfs.errors import UnsupportedError, make_os_error

# Characters that some store interprets as a glob, URL syntax, a separator, a drive or a home
# directory.
_UNSAFE_PATH_PATTERN: Final = re.compile(
    r"[*?\[\]#%\\:\x00-\x1f\x7f\ud800-\udfff]|(^|/)[~ ]|[ .](/|$)"
)
_FILE_TYPES: Final = {"file": S_IFREG, "directory": S_IFDIR, "link": S_IFLNK}
_TIMESTAMP_KEYS: Final = ("mtime", "LastModified", "last_modified", "updated", "created")
_ERRNOS_BY_EXCEPTION: Final = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    PermissionError: errno.EACCES,
    NotImplementedError: errno.ENOTSUP,
}
# Other errno values are unreliable. For example, s3fs reports an expired token as EINVAL.
_TRUSTED_ERRNOS: Final = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EROFS,
    errno.ENOTEMPTY,
    errno.ENAMETOOLONG,
    errno.ESTALE,
)


class StoreEntry(NamedTuple):
    """The metadata of a path. `version` changes with the content, or is empty if unsupported."""

    file_type: int
    size: int = 0
    mtime_ns: int = 0
    version: str = ""


DIRECTORY_ENTRY: Final = StoreEntry(S_IFDIR)


class Store:
    """The base of the drivers, for the directory `root` in the fsspec filesystem `filesystem`.

    It assumes that `filesystem` may follow symlinks and may not be thread-safe. The caller must
    check each path with `lookup_path`, and enforce `is_writable` and POSIX semantics.
    """

    def __init__(self, filesystem: Any, root: str, is_writable: bool) -> None:
        self.filesystem: Final = filesystem
        self.root: Final = root
        self.is_writable: Final = is_writable
        self.root_prefix: Final = root.rstrip("/") + "/" if root else ""

    def check_root(self) -> None:
        """Raise `OSError` if the root cannot be used as a directory."""
        if parse_info(self.call_method("info", self.root)).file_type == S_IFREG:
            raise make_os_error(errno.ENOTDIR)

    def get_key(self, path: str) -> str:
        """Return the fsspec path for `path`."""
        return self.root_prefix + path if path else self.root

    def is_valid_path(self, path: str) -> bool:
        """Return whether `path` is normalized and the store interprets it literally."""
        return (
            is_addressable(path)
            and not self.is_unsafe_path(path)
            and self.call_method("_strip_protocol", self.get_key(path)) == self.get_key(path)
        )

    def is_unsafe_path(self, path: str) -> bool:
        """Return whether the store could misinterpret `path`, for example as a glob pattern."""
        return _UNSAFE_PATH_PATTERN.search(path) is not None

    def lookup_path(self, path: str) -> tuple[str, StoreEntry | None]:
        """Look up `path`, and return the path where the lookup stopped and its entry or None.

        The lookup stops at the first ancestor that is missing or not a directory, or at `path`.
        """
        reached_path = ""
        entry: StoreEntry | None = DIRECTORY_ENTRY
        for component in path.split("/") if path else []:
            reached_path = join(reached_path, component)
            entry = self.stat_entry(reached_path) if self.is_valid_path(reached_path) else None
            if entry is None or entry.file_type != S_IFDIR:
                break
        return reached_path, entry

    def find_entry(self, path: str) -> StoreEntry | None:
        """Return the entry at `path`, or None if the lookup fails at any component."""
        reached_path, entry = self.lookup_path(path)
        return entry if reached_path == path else None

    def stat_entry(self, path: str) -> StoreEntry | None:
        """Return the entry at `path` or None, without validating `path` or its ancestors."""
        # `info` is unsuitable: sftp's implementation follows a symlink without reporting it.
        return self.list_children(dirname(path)).get(basename(path))

    def list_children(self, path: str) -> dict[str, StoreEntry]:
        """Return the entries of the directory `path` by name, including invalid names."""
        self.call_method("invalidate_cache", self.get_key(path))
        prefix = (self.get_key(path).rstrip("/") + "/").lstrip("/")
        children: dict[str, StoreEntry] = {}
        for info in self.call_method("ls", self.get_key(path), detail=True):
            key = str(info["name"]).strip("/")
            if key.startswith(prefix) and key != prefix:
                add_child(children, key[len(prefix) :], parse_info(info))
        return children

    def list_if_directory(self, path: str) -> dict[str, StoreEntry] | None:
        """Return `list_children(path)`, or None if `path` is not a directory."""
        entry = self.find_entry(path)
        is_directory = entry is not None and entry.file_type == S_IFDIR
        return self.list_children(path) if is_directory else None

    def read_range(self, path: str, entry: StoreEntry, start: int, end: int) -> bytes:
        """Return bytes `start:end` of the file `path`, where `start < end <= entry.size`.

        Raise ESTALE if the file is no longer `entry`.
        """
        # One more byte shows whether a read of the whole file is complete, without a lookup.
        is_whole = end - start == entry.size
        key, read_end = self.get_key(path), end + 1 if is_whole else end
        data = bytes(self.call_method("cat_file", key, start=start, end=read_end))
        if len(data) != end - start or not (
            is_whole or is_same_version(self.stat_entry(path), entry)
        ):
            raise make_os_error(errno.ESTALE)
        return data

    def put_file(
        self,
        path: str,
        data: bytes,
        old: StoreEntry | None,
        is_conditional: bool,
        is_append: bool = False,
    ) -> StoreEntry:
        """Write `data` to `path`, where the caller has found `old`, and return the new entry.

        If `is_conditional`, raise ESTALE if someone else has changed `path` since. `is_append`
        means that the write must take effect exactly once.
        """
        current = self.stat_entry(path)
        if is_conditional and not is_same_version(current, old):
            raise make_os_error(errno.ESTALE)
        self.write_content(path, data, current)
        return self.stat_entry(path) or StoreEntry(S_IFREG, len(data))

    def write_content(self, path: str, data: bytes, old: StoreEntry | None) -> None:
        """Create the file `path` with `data`, or replace its entry `old`."""
        self.call_method("pipe_file", self.get_key(path), data)

    def imply_directories(self, stack: ExitStack) -> None:
        """Until `stack` closes, keep in memory the empty directories that the store drops."""

    def can_store_empty_directories(self) -> bool:
        """Return whether a directory persists without a file below it."""
        return True

    def mkdir(self, path: str) -> None:
        """Create the directory `path`, or raise `UnsupportedError` if it does not persist."""
        self.call_method("mkdir", self.get_key(path), create_parents=False)
        if self.stat_entry(path) is None:
            raise UnsupportedError("", "the store does not support empty directories")

    def rmdir(self, path: str) -> None:
        """Remove the empty directory `path`, and preserve its parent."""
        self.call_method("rmdir", self.get_key(path))
        self.restore_directory(dirname(path))

    def delete_files(self, paths: list[str]) -> None:
        """Delete `paths`, one or more files in the same directory, and preserve that directory."""
        for path in paths:
            self.call_method("rm_file", self.get_key(path))
        self.restore_directory(dirname(paths[0]))

    def move_entry(self, old: str, new: str, entry: StoreEntry) -> None:
        """Move `entry` from `old` to `new`. An interruption leaves it at `old` or at both paths."""
        if entry.file_type != S_IFREG:
            raise UnsupportedError("", "the store can rename only regular files")
        self.call_method("cp_file", self.get_key(old), self.get_key(new))
        self.delete_files([old])

    def call_method(self, method_name: str, *arguments: object, **options: object) -> Any:
        """Call the filesystem's `method_name` with `arguments` and `options`. Redact any error."""
        return call_redacted(getattr(self.filesystem, method_name), *arguments, **options)

    def restore_directory(self, directory: str) -> None:
        """Recreate `directory` and each ancestor that only the removed entry implied."""
        missing_directories: list[str] = []
        while directory and self.stat_entry(directory) is None:
            missing_directories.append(directory)
            directory = dirname(directory)
        with suppress(UnsupportedError):
            for missing_directory in reversed(missing_directories):
                self.mkdir(missing_directory)


class ObjectStore(Store):
    """A store in which an entry implies its ancestors, so that one `stat_entry` call finds it."""

    def lookup_path(self, path: str) -> tuple[str, StoreEntry | None]:
        missing_path, entry = path, self.find_entry(path)
        while entry is None:
            missing_path, path = path, dirname(path)
            entry = self.find_entry(path)
        if missing_path != path and entry.file_type == S_IFDIR:
            return missing_path, None
        return path, entry

    def find_entry(self, path: str) -> StoreEntry | None:
        if not path:
            return DIRECTORY_ENTRY
        return self.stat_entry(path) if self.is_valid_path(path) else None


def call_redacted(function: Any, *arguments: object, **options: object) -> Any:
    """Return `function(*arguments, **options)`, or raise an `OSError` that has only an errno.

    The original exception is not chained, because its message may reveal a URL or credentials.
    """
    try:
        return function(*arguments, **options)
    except Exception as error:
        error_number = _get_errno(error)
    raise make_os_error(error_number)


def _get_errno(error: Exception) -> int:
    """Return the errno that corresponds to `error`, or EIO if it is not recognized."""
    for exception_type, error_number in _ERRNOS_BY_EXCEPTION.items():
        if isinstance(error, exception_type):
            return error_number
    if isinstance(error, OSError) and error.errno in _TRUSTED_ERRNOS:
        return error.errno
    return errno.EIO


def is_same_version(first: StoreEntry | None, second: StoreEntry | None) -> bool:
    """Return whether `first` and `second` describe the same content, or are both None."""
    if first is not None and second is not None and first.version:
        return first.version.strip('"') == second.version.strip('"')
    return first == second


def has_stale_encoding(content_encoding: str | None, data: bytes) -> bool:
    """Return whether an object's `content_encoding` is gzip although its new `data` is not."""
    return content_encoding == "gzip" and not data.startswith(b"\x1f\x8b")


def make_staging_path(directory: str) -> str:
    """Return a random path in `directory` for a temporary entry."""
    return join(directory, f".vfs-upload-{token_hex(8)}")


def is_addressable(path: str) -> bool:
    """Return whether `path` is normalized and no component exceeds `MAX_NAME_BYTES`."""
    return find_unnormalized_component(path, 0) < 0 and (
        get_byte_length(path) <= MAX_NAME_BYTES
        or max(map(get_byte_length, path.split("/"))) <= MAX_NAME_BYTES
    )


def add_child(children: dict[str, StoreEntry], name: str, entry: StoreEntry) -> None:
    """Add `entry` to `children` as `name`. A directory shadows a file with the same name."""
    if entry.file_type == S_IFDIR or name not in children:
        children[name] = entry


def parse_info(info: Any) -> StoreEntry:
    """Convert the fsspec metadata dictionary `info` to a `StoreEntry`."""
    if info.get("islink") or info.get("linkname"):
        return StoreEntry(S_IFLNK)
    file_type = _FILE_TYPES.get(info["type"], S_IFIFO)
    if file_type != S_IFREG:
        return StoreEntry(file_type)
    timestamps = [info[key] for key in _TIMESTAMP_KEYS if info.get(key)]
    mtime_ns = parse_timestamp(timestamps[0]) if timestamps else 0
    version = str(info.get("generation") or info.get("etag") or "")  # For GCS, and for Azure.
    return StoreEntry(file_type, int(info.get("size") or 0), mtime_ns, version)


def parse_timestamp(timestamp: Any) -> int:
    """Convert `timestamp` to nanoseconds since the epoch, or return 0 if it is invalid.

    `timestamp` is an ISO 8601 string, a `datetime` or a number of seconds.
    """
    try:
        parsed = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
        time_ns = int(float(parsed.timestamp() if isinstance(parsed, datetime) else parsed) * 1e9)
    except TypeError, ValueError, OverflowError:
        return 0
    return time_ns if abs(time_ns) < 2**62 else 0
