"""The object types, the reader interface and the helpers shared by loose and packed objects."""

from mmap import ACCESS_READ, mmap
from typing import Final

from vfs.backends.git.stream import InflateStream, make_corruption_error
from vfs.core.permissions import make_file_too_large_error

# The values are the type codes of the pack format.
OBJ_COMMIT: Final = 1
OBJ_TREE: Final = 2
OBJ_BLOB: Final = 3
OBJ_TAG: Final = 4

# The type code and the content of an object.
type GitObject = tuple[int, bytes]


class ObjectReader:
    """A reader for one stored object. It remains usable if a repack deletes the object's file."""

    def get_size(self) -> int:
        """Return the size of the content in bytes, reading only headers."""
        raise NotImplementedError

    def read_object(self, limit: int) -> GitObject:
        """Return the type and the content. Raise EFBIG if the content exceeds `limit` bytes."""
        raise NotImplementedError

    def open_stream(self) -> InflateStream | None:
        """Return a stream of the content, or None for a delta or an object that is not a blob."""
        raise NotImplementedError


def map_file(path: str) -> mmap:
    """Map the file `path` into memory, read-only. An empty file is reported as corrupt.

    The mapping is closed when its last reference is dropped, so never while a reader uses it.
    """
    with open(path, "rb", 0) as file:
        try:
            return mmap(file.fileno(), 0, access=ACCESS_READ)
        except ValueError:  # An empty file cannot be mapped.
            raise make_corruption_error() from None


def check_size(size: int, limit: int) -> None:
    """Raise EFBIG if `size` exceeds `limit`, which is the value of `max_read_bytes`."""
    if size > limit:
        raise make_file_too_large_error("max_read_bytes", limit)
