"""Conversion of an `os.stat_result` to `Stats`."""

import os
from typing import cast

from mypy_extensions import i64

from vfs.constants import S_IFMT, S_IFREG
from vfs.core.permissions import MAX_TIME, UNLIMITED
from vfs.core.stats import Stats


def convert_stat(host_stat: os.stat_result, root_device_id: int) -> Stats:
    """Return `host_stat` as `Stats`. `root_device_id` is the `st_dev` of the backend's root."""
    # Use the tuple indexes that `stat_result` documents: an index compiles to a load, whereas an
    # attribute compiles to a lookup.
    fields = cast(tuple[int, ...], host_stat)
    mode, ino, dev = fields[0], fields[1], fields[2]
    mtime_ns, ctime_ns = _clamp_time(host_stat.st_mtime_ns), _clamp_time(host_stat.st_ctime_ns)
    return Stats(
        mode,
        fields[6],
        # A filesystem mounted inside the root has its own inode numbers, which could collide.
        ino if dev == root_device_id else dev << 64 | ino,
        fields[3],
        fields[4],
        fields[5],
        _clamp_time(host_stat.st_atime_ns),
        mtime_ns,
        ctime_ns,
        min(mtime_ns, ctime_ns),  # `os.stat` has no birth time on Linux
        dev,
        0 if mode & S_IFMT == S_IFREG else host_stat.st_rdev,
    )


def _clamp_time(time_ns: int) -> i64:
    """Clamp the host timestamp `time_ns` to the range of a signed 64-bit integer."""
    if -UNLIMITED <= time_ns <= UNLIMITED:  # a comparison of machine words
        return time_ns
    return max(-MAX_TIME, min(time_ns, MAX_TIME))
