"""Snapshots of the guest-visible state of a tree, taken from a filesystem or from its oracle."""

import stat
from typing import Any, Final

import attrs

import vfs
from vfs.testing.kernel import KernelFileSystem

SENTINEL_MTIME_NS: Final = 0

_READ_AND_SEARCH_BITS: Final = 0o500


@attrs.frozen
class StatSummary:
    """The stat fields that a filesystem and its oracle must agree on.

    `size` is 0 unless the entry is a regular file. `is_linked` is whether `nlink` is positive.
    """

    mode: int
    size: int
    is_linked: bool


@attrs.frozen
class ObservedEntry:
    """One entry of a snapshot.

    `content` is a file's bytes, a symlink's target, or None for a directory or an unreadable file.
    """

    summary: StatSummary
    content: bytes | str | None
    ino: int
    mtime_ns: int


type TreeSnapshot = dict[str, ObservedEntry]


def get_stat_field(stats: Any, name: str) -> int:
    """Return the field `name`, such as "mode", of `stats`: a `Stats` or an `os.stat_result`."""
    return int(getattr(stats, name if isinstance(stats, vfs.Stats) else "st_" + name))


def summarize_stats(stats: Any) -> StatSummary:
    """Return the `StatSummary` of `stats`, which is a `Stats` or an `os.stat_result`."""
    mode = get_stat_field(stats, "mode")
    size = get_stat_field(stats, "size") if stat.S_ISREG(mode) else 0
    return StatSummary(mode, size, get_stat_field(stats, "nlink") > 0)


def take_snapshot(fs: vfs.FileSystem | KernelFileSystem) -> TreeSnapshot:
    """Return each reachable entry of `fs` by absolute path, with "" for the root."""
    snapshot: TreeSnapshot = {}
    stack = [""]
    while stack:
        path = stack.pop()
        stats = fs.lstat(path or "/")
        mode = get_stat_field(stats, "mode")
        content: bytes | str | None = None
        if stat.S_ISLNK(mode):
            content = fs.raw.readlink(path)
        elif stat.S_ISREG(mode) and mode & stat.S_IRUSR:
            content = fs.read_file(path)
        elif stat.S_ISDIR(mode) and mode & _READ_AND_SEARCH_BITS == _READ_AND_SEARCH_BITS:
            stack += [f"{path}/{name}" for name in fs.readdir(path or "/")]
        snapshot[path] = ObservedEntry(
            summarize_stats(stats),
            content,
            get_stat_field(stats, "ino"),
            get_stat_field(stats, "mtime_ns"),
        )
    return snapshot


def reset_mtimes(oracle: KernelFileSystem, snapshot: TreeSnapshot) -> None:
    """Set the `mtime` of each entry in `snapshot` to `SENTINEL_MTIME_NS` in `oracle`.

    The next update of a timestamp is then detectable regardless of the clock's resolution.
    """
    times = (SENTINEL_MTIME_NS, SENTINEL_MTIME_NS)
    for path, entry in snapshot.items():
        if entry.mtime_ns != SENTINEL_MTIME_NS:
            oracle.os.utime(oracle.root + path, ns=times, follow_symlinks=False)


def grant_owner_access(fs: vfs.FileSystem | KernelFileSystem) -> None:
    """Add `S_IRWXU` to the mode of every file and directory in `fs`."""
    stack = ["/"]
    while stack:
        path = stack.pop()
        mode = get_stat_field(fs.lstat(path), "mode")
        if not stat.S_ISLNK(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
            fs.chmod(path, stat.S_IMODE(mode) | stat.S_IRWXU)
        if stat.S_ISDIR(mode):
            stack += [f"{path.rstrip('/')}/{name}" for name in fs.readdir(path)]
