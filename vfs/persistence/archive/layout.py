"""The layout of a tar header, and the pax comments in which this library stores its records."""

import json
from errno import EIO
from typing import Final

from vfs.errors import UnexpectedError

VERSION: Final = 2

BLOCK_BYTES: Final = 512

# The offsets of a header's fields. Each ends where the next begins.
NAME_OFFSET: Final = 0
MODE_OFFSET: Final = 100
UID_OFFSET: Final = 108
GID_OFFSET: Final = 116
SIZE_OFFSET: Final = 124
MTIME_OFFSET: Final = 136
CHECKSUM_OFFSET: Final = 148
TYPE_OFFSET: Final = 156
LINKNAME_OFFSET: Final = 157
MAGIC_OFFSET: Final = 257
PREFIX_OFFSET: Final = 345
PREFIX_END_OFFSET: Final = 500

USTAR_MAGIC: Final = b"ustar\x0000"

# The values of the type field.
TYPE_FILE: Final = 48
TYPE_HARD_LINK: Final = 49
TYPE_SYMLINK: Final = 50
TYPE_DIRECTORY: Final = 53
TYPE_EXTENDED: Final = 120

NS_PER_SECOND: Final = 1_000_000_000

# Records are stored in comments, which every tar silently skips and which reserve no file name.
_COMMENT_PREFIX: Final = b"sandbox-vfs "


def encode_comment(records: list[str]) -> bytes:
    """Return the pax comment that holds `records`, each of which is JSON text."""
    return _COMMENT_PREFIX + ("[" + ", ".join(records) + "]").encode()


def decode_comment(comment: bytes) -> list[object]:
    """Return the records in the pax `comment`, or an empty list if another program wrote it."""
    if not comment.startswith(_COMMENT_PREFIX + b"["):
        return []
    try:
        records: list[object] = json.loads(comment[len(_COMMENT_PREFIX) :])
    except ValueError, RecursionError:
        raise make_corruption_error("a comment is not JSON") from None
    return records


def make_corruption_error(reason: str, path: str = "") -> UnexpectedError:
    """Return the error for an archive that is corrupt for `reason`, at the member `path`."""
    return UnexpectedError(path, f"the archive is corrupt, because {reason}", EIO)


def make_truncation_error() -> UnexpectedError:
    """Return the error for an archive that ends early."""
    return UnexpectedError("", "the archive is truncated", EIO)
