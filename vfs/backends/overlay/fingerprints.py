"""Fingerprints, which identify the content of an entry.

A fingerprint is a content hash, which is valid on any machine, or for a large file a *stat
signature* of its inode number, size and times, which can be computed without reading the file.
"""

from typing import Final

from vfs._util.hashing import hash_bytes, hash_chunks
from vfs._util.paths import encode_path
from vfs.constants import O_RDONLY
from vfs.core.backend import Backend
from vfs.core.containment import make_symlink_relative
from vfs.core.file import iter_chunks
from vfs.core.stats import Stats
from vfs.core.types import Link

_STAT_SIGNATURE_PREFIX: Final = "stamp "


def compute_fingerprint(backend: Backend, path: str, stats: Stats, hash_content: bool) -> str:
    """Return the fingerprint of `path` in `backend`, whose `stats` are given.

    It is empty for a directory. A readable regular file has a content hash if `hash_content` is
    true, and any other file has a stat signature.
    """
    if stats.is_dir():
        return ""
    if stats.is_symlink():
        return compute_symlink_fingerprint(path, backend.readlink(path))
    if stats.is_file() and hash_content:
        try:
            return hash_file(backend, path)
        except PermissionError:
            return format_stat_signature(stats)
    return format_stat_signature(stats)


def format_stat_signature(stats: Stats) -> str:
    """Return the stat signature of `stats`, which changes whenever the entry does."""
    return f"{_STAT_SIGNATURE_PREFIX}{stats.ino} {stats.size} {stats.mtime_ns} {stats.ctime_ns}"


def is_stat_signature(fingerprint: str) -> bool:
    """Return whether `fingerprint` is a stat signature."""
    return fingerprint.startswith(_STAT_SIGNATURE_PREFIX)


def compute_symlink_fingerprint(path: str, symlink: Link) -> str:
    """Return the fingerprint of `symlink` at `path`: a hash of its target, made relative."""
    target = make_symlink_relative(path, symlink).text
    return "link " + hash_bytes(encode_path(target))


def hash_file(backend: Backend, path: str) -> str:
    """Return the hexadecimal SHA-256 of the file at `path` in `backend`."""
    file = backend.open(path, O_RDONLY, None)
    try:
        return hash_chunks(iter_chunks(file))
    finally:
        file.close()
