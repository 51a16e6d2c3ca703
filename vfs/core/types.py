"""The value types that the resolver and the backends exchange."""

from bisect import bisect_left
from typing import Final, NamedTuple, final

from librt.time import time
from mypy_extensions import i64, mypyc_attr

from vfs.constants import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG
from vfs.core.stats import Stats

# The base that a symlink target is relative to. See `Link`.
ANCHOR_DIRECTORY: Final = "directory"
ANCHOR_MOUNT: Final = "mount"
ANCHOR_ROOT: Final = "root"
ANCHOR_OUTSIDE: Final = "outside"


@final
@mypyc_attr(acyclic=True)
class Link:
    """A stored symlink: its target `text`, and the `anchor` that `text` is relative to.

    The anchor "directory" is the symlink's parent directory, and "mount" is the backend's root.
    With either, the target must not leave the mount. "root" marks an absolute virtual path.
    "outside" marks a host path, which is never followed and never shown to the guest.
    """

    def __init__(self, text: str, anchor: str = "directory") -> None:
        if anchor not in (ANCHOR_DIRECTORY, ANCHOR_MOUNT, ANCHOR_ROOT, ANCHOR_OUTSIDE):
            raise ValueError(f"anchor must be directory, mount, root or outside, not {anchor!r}")
        self.text: Final = text
        self.anchor: Final = anchor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Link) and self.text == other.text and self.anchor == other.anchor

    def __hash__(self) -> int:
        return hash((self.text, self.anchor))

    def __repr__(self) -> str:
        return f"Link({self.text!r}, {self.anchor!r})"


@final
@mypyc_attr(acyclic=True)
class Listing:
    """The sorted entries of one directory. A backend may cache a listing and return it again.

    `files` lists the names of the regular files, and is sorted in place. `others` maps every other
    name to its file type bits, and is stored as `file_types`. `names` lists all entries.
    """

    def __init__(self, files: list[str], others: dict[str, int]) -> None:
        files.sort()
        self.files: Final = files
        self.file_types: Final = others
        self.names: Final = sorted(files + list(others)) if others else files
        self._directories: list[str] | None = None

    def list_directories(self) -> list[str]:
        """Return the sorted names of the subdirectories."""
        if self._directories is None:
            self._directories = sorted(
                [name for name, file_type in self.file_types.items() if file_type == S_IFDIR]
            )
        return self._directories

    def list_symlinks(self) -> list[str]:
        """Return the names of the symlinks."""
        return [name for name, file_type in self.file_types.items() if file_type == S_IFLNK]

    def exclude_names(self, names: set[str]) -> Listing:
        """Return a copy of this listing without the entries in `names`."""
        others = {
            name: file_type for name, file_type in self.file_types.items() if name not in names
        }
        return Listing([name for name in self.files if name not in names], others)

    def apply_changes(self, kinds: dict[str, int]) -> Listing:
        """Return a copy with the file type bits that `kinds` gives by name. 0 removes the entry."""
        files, others = self.files.copy(), self.file_types.copy()
        for name, file_type in kinds.items():
            index = bisect_left(files, name)
            if index < len(files) and files[index] == name:
                del files[index]
            others.pop(name, None)
            if file_type == S_IFREG:
                files.insert(index, name)
            elif file_type:
                others[name] = file_type
        return Listing(files, others)

    def merge_with_lower(self, lower: Listing) -> Listing:
        """Return the union of this listing and `lower`. This listing takes precedence."""
        visible_lower = lower.exclude_names(set(self.names))
        return Listing(
            self.files + visible_lower.files, {**self.file_types, **visible_lower.file_types}
        )


@final
@mypyc_attr(acyclic=True)
class Attributes:
    """The `mode`, `uid`, `gid` and timestamps for `setattr`. None leaves a field unchanged."""

    def __init__(
        self,
        mode: int | None = None,
        uid: int | None = None,
        gid: int | None = None,
        atime_ns: int | None = None,
        mtime_ns: int | None = None,
    ) -> None:
        self.mode: Final = mode
        self.uid: Final = uid
        self.gid: Final = gid
        self.atime_ns: Final = atime_ns
        self.mtime_ns: Final = mtime_ns

    def apply(self, stats: Stats) -> None:
        """Copy the fields that are not None into `stats`, preserving its file type bits."""
        if self.mode is not None:
            stats.mode = stats.mode & S_IFMT | self.mode
        if self.uid is not None:
            stats.uid = self.uid
        if self.gid is not None:
            stats.gid = self.gid
        if self.atime_ns is not None:
            stats.atime_ns = self.atime_ns
        if self.mtime_ns is not None:
            stats.mtime_ns = self.mtime_ns


class Usage(NamedTuple):
    """A backend's usage: the `bytes` of its files and symlinks, and its non-root `entries`."""

    bytes: int
    entries: int


def get_time_ns() -> i64:
    """Return the current time in nanoseconds. Unlike `time.time_ns`, it compiles to a C call."""
    return i64(time() * 1e6) * 1000
