"""The reader for loose objects, each of which is stored in its own file."""

from typing import Final, final

from vfs.backends.git.object_reader import (
    OBJ_BLOB,
    OBJ_COMMIT,
    OBJ_TAG,
    OBJ_TREE,
    GitObject,
    ObjectReader,
    check_size,
    map_file,
)
from vfs.backends.git.stream import (
    InflateStream,
    inflate_content,
    inflate_header,
    make_corruption_error,
)

_TYPES_BY_NAME: Final = {
    b"commit": OBJ_COMMIT,
    b"tree": OBJ_TREE,
    b"blob": OBJ_BLOB,
    b"tag": OBJ_TAG,
}


@final
class LooseObjectReader(ObjectReader):
    """A reader for the loose object in the file `path`.

    The file is one zlib stream that contains the type, a space, the size, a NUL and the content.
    """

    def __init__(self, path: str) -> None:
        view = memoryview(map_file(path))
        header, terminator, _ = inflate_header(view, 0).partition(b"\0")
        type_name, _, size_digits = header.partition(b" ")
        if not terminator or type_name not in _TYPES_BY_NAME or not size_digits.isdigit():
            raise make_corruption_error()
        self._view: Final = view
        self._object_type: Final = _TYPES_BY_NAME[type_name]
        self._size: Final = int(size_digits)
        self._header_size: Final = len(header) + 1

    def get_size(self) -> int:
        return self._size

    def read_object(self, limit: int) -> GitObject:
        check_size(self._size, limit)
        return self._object_type, inflate_content(self._view, 0, self._header_size, self._size)

    def open_stream(self) -> InflateStream | None:
        if self._object_type != OBJ_BLOB:
            return None
        return InflateStream(self._view, 0, self._header_size, self._size)
