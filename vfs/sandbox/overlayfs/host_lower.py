"""Decide whether a host directory can be the kernel's lower layer as it is."""

import os
import re
from collections import deque
from contextlib import closing, suppress
from itertools import islice
from stat import S_ISDIR, S_ISLNK

from vfs._util.paths import join
from vfs.backends.host.backend import Host
from vfs.sandbox.overlayfs.source import SourceTree
from vfs.sandbox.overlayfs.tree import ConfinedTree

# Start-up must not depend on the size of the tree, so only the entries nearest the root are seen.
_MAX_SURVEYED_ENTRIES = 256


def survey_host(host: Host, subpath: str, is_writable: bool) -> list[str] | None:
    """Return the symlinks near the root of the directory `subpath` in `host`.

    Return None if overlayfs would not show that directory as `host` does: a filesystem is mounted
    in it, or programs would lack the access to an entry that its mode gives its owner. They also
    need to write if `is_writable`.
    """
    directory = os.path.join(host.directory, subpath).rstrip("/") or "/"
    if _has_mounts_below(directory):
        return None
    symlinks: list[str] = []
    remaining_count = _MAX_SURVEYED_ENTRIES
    queue = deque([""])
    with closing(ConfinedTree(directory)) as tree:
        root_stat = os.stat(directory)
        root_ids = root_stat.st_uid, root_stat.st_gid
        if not _is_usable(root_stat, root_stat, is_writable):
            return None
        while queue and remaining_count:
            path = queue.popleft()
            with suppress(OSError), tree.open_unchanged(path) as fd, os.scandir(fd) as entries:
                for entry in islice(entries, remaining_count):
                    remaining_count -= 1
                    stat = entry.stat(follow_symlinks=False)
                    # The result for the root also holds for each entry with the same owner.
                    is_foreign = (stat.st_uid, stat.st_gid) != root_ids
                    if is_foreign and not _is_usable(stat, root_stat, is_writable):
                        return None
                    if S_ISDIR(stat.st_mode):
                        queue.append(join(path, entry.name))
                    elif S_ISLNK(stat.st_mode):
                        symlinks.append(join(path, entry.name))
    return symlinks


def folds_case(source: SourceTree) -> bool:
    """Return whether the host directory `source` may find an entry under another spelling.

    A whiteout would then hide only one spelling.
    """
    names = source.list_names("")
    name = next((name for name in names if name.isascii() and name.swapcase() != name), None)
    if name is None:
        return bool(names)
    return name.swapcase() not in names and source.lstat(name.swapcase()) is not None


def _is_usable(stat: os.stat_result, root_stat: os.stat_result, is_writable: bool) -> bool:
    """Return whether programs can use the entry with `stat` below the directory with `root_stat`.

    They need to change it if `is_writable`.
    """
    if os.geteuid() != 0:
        return not is_writable or (stat.st_uid, stat.st_gid) == (os.geteuid(), os.getegid())
    is_public = stat.st_mode >> 6 & 0o5 == stat.st_mode & 0o5
    return stat.st_uid == root_stat.st_uid or (is_public and not is_writable)


def _has_mounts_below(directory: str) -> bool:
    """Return whether a filesystem is mounted below `directory`, which overlayfs would omit."""
    prefix = os.fsencode(directory.rstrip("/") + "/")
    escaped_prefix = re.sub(rb"[ \t\n\\]", lambda match: b"\\%03o" % match[0][0], prefix)
    with open("/proc/self/mountinfo", "rb") as file:
        return any(line.split(b" ")[4].startswith(escaped_prefix) for line in file)
