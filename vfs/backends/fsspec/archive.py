"""The drivers for archives. Each builds an index once, as fsspec scans all members per listing.

Zip and tar members are read through `zipfile` and `tarfile`. fsspec normalizes their names, so
that a member named `/a` or `./a` would appear as `a`, and replace the member with that name.
"""

from datetime import UTC, datetime
from typing import Any, Final, NamedTuple, final

from vfs._util.paths import MAX_PATH_BYTES, basename, dirname
from vfs.backends.fsspec.store import (
    DIRECTORY_ENTRY,
    ObjectStore,
    StoreEntry,
    add_child,
    call_redacted,
    is_addressable,
    parse_info,
    parse_timestamp,
)
from vfs.constants import S_IFDIR, S_IFIFO, S_IFLNK, S_IFREG
from vfs.errors import UnsupportedError


class ArchiveMember(NamedTuple):
    """An archive member. `handle` is the argument for `ArchiveStore.open_member`."""

    name: str
    entry: StoreEntry
    handle: Any


class ArchiveStore(ObjectStore):
    """A read-only driver for the members below `root` in the archive filesystem `filesystem`.

    Member names must start with `./` if `has_dot_prefix` is true, or if all of them do.
    """

    def __init__(self, filesystem: Any, root: str, has_dot_prefix: bool) -> None:
        super().__init__(filesystem, root, False)
        mode = getattr(filesystem, "mode", "r")
        if mode != "r":
            raise UnsupportedError("", f"an archive filesystem must have mode 'r', not {mode!r}")
        self._directories: Final[dict[str, dict[str, StoreEntry]]] = {"": {}}
        self._handles: Final[dict[str, Any]] = {}
        self._stream: Any = None
        self._stream_path = ""
        members: list[ArchiveMember] = call_redacted(self.list_members)
        prefix = self.root_prefix
        if has_dot_prefix or all(member.name.partition("/")[0] == "." for member in members):
            prefix = "./" + prefix
        # The last member with a name replaces the earlier ones.
        for name, member in {member.name: member for member in members}.items():
            path = name[len(prefix) :]
            if name.startswith(prefix) and len(path) <= MAX_PATH_BYTES and is_addressable(path):
                self._index_entry(path, member.entry)
                self._handles[path] = member.handle

    def list_members(self) -> list[ArchiveMember]:
        """Return the members in archive order, without a trailing slash in their names."""
        infos = self.filesystem.find(self.root, withdirs=True, detail=True)
        return [
            ArchiveMember(name.rstrip("/"), parse_info(info), name) for name, info in infos.items()
        ]

    def open_member(self, handle: Any) -> Any:
        """Return a seekable binary stream of the member with this `handle`."""
        return self.filesystem.open(handle, "rb")

    def check_root(self) -> None:
        if self.root and not self._directories[""]:
            super().check_root()

    def is_valid_path(self, path: str) -> bool:
        return is_addressable(path)

    def list_children(self, path: str) -> dict[str, StoreEntry]:
        return self._directories.get(path, {})

    def read_range(self, path: str, entry: StoreEntry, start: int, end: int) -> bytes:
        # The last member stays open. Otherwise each range would be decompressed from offset 0.
        if self._stream_path != path:
            self._stream = call_redacted(self.open_member, self._handles[path])
        self._stream_path = ""  # If the read fails, the next one reopens the member.
        call_redacted(self._stream.seek, start)
        data = bytes(call_redacted(self._stream.read, end - start))
        self._stream_path = path
        return data

    def _index_entry(self, path: str, entry: StoreEntry) -> None:
        """Add `entry` to the index at `path`, together with any missing ancestor directories."""
        while path:
            siblings = self._directories.setdefault(dirname(path), {})
            existing_entry = siblings.get(basename(path))
            if existing_entry is not None and existing_entry.file_type == S_IFDIR:
                return
            add_child(siblings, basename(path), entry)
            path, entry = dirname(path), DIRECTORY_ENTRY


@final
class ZipStore(ArchiveStore):
    """The driver for a `ZipFileSystem`, which reads through its `zipfile.ZipFile`."""

    def list_members(self) -> list[ArchiveMember]:
        return [
            ArchiveMember(info.filename.rstrip("/"), _make_zip_entry(info), info)
            for info in self.filesystem.zip.infolist()
            if "\0" not in info.orig_filename  # zipfile truncates `filename` at a NUL.
        ]

    def open_member(self, handle: Any) -> Any:
        return self.filesystem.zip.open(handle)


@final
class TarStore(ArchiveStore):
    """The driver for a `TarFileSystem`, which reads through its `tarfile.TarFile`."""

    def list_members(self) -> list[ArchiveMember]:
        return [
            ArchiveMember(info.name.rstrip("/"), _make_tar_entry(info), info)
            for info in self.filesystem.tar.getmembers()
        ]

    def open_member(self, handle: Any) -> Any:
        return self.filesystem.tar.extractfile(handle)


def _make_zip_entry(info: Any) -> StoreEntry:
    """Convert the `ZipInfo` `info` to an entry. Its date is read as UTC, or as 0 if invalid."""
    if info.is_dir():
        return DIRECTORY_ENTRY
    year, month, day, hour, minute, second = info.date_time
    try:
        mtime_ns = parse_timestamp(datetime(year, month, day, hour, minute, second, tzinfo=UTC))
    except ValueError:
        mtime_ns = 0
    return StoreEntry(S_IFREG, info.file_size, mtime_ns)


def _make_tar_entry(info: Any) -> StoreEntry:
    """Convert the `TarInfo` `info` to an entry. A hard link is reported as a symlink."""
    if info.issym() or info.islnk():
        return StoreEntry(S_IFLNK)
    if info.isreg():
        return StoreEntry(S_IFREG, info.size, parse_timestamp(info.mtime))
    return DIRECTORY_ENTRY if info.isdir() else StoreEntry(S_IFIFO)
