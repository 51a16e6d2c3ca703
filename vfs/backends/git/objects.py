"""A repository's object database, which finds an object by ID whether it is loose or packed."""

import os
from contextlib import suppress
from errno import EBADF
from threading import Lock
from typing import Any, Final, final

from vfs.backends.git.cache import GenerationalCache
from vfs.backends.git.loose import LooseObjectReader
from vfs.backends.git.object_reader import OBJ_BLOB, OBJ_TREE, GitObject, ObjectReader
from vfs.backends.git.pack import Pack, PackedObjectReader
from vfs.backends.git.stream import InflateStream, make_corruption_error
from vfs.core.permissions import make_file_too_large_error
from vfs.errors import UnexpectedError, make_os_error

_BASE_CACHE_BYTES: Final = 96 << 20  # Git's default for `core.deltaBaseCacheLimit`.
_MAX_PARSED_BYTES: Final = 64 << 20  # Enough for a tree with over a million entries.
_MAX_LOOKUP_ATTEMPTS: Final = 3


@final
class ObjectDatabase:
    """The packs and loose objects in the object directory `directory` and in its alternates.

    `object_format` is dulwich's description of the hash algorithm. Object IDs are binary. Methods
    that read an object raise `UnexpectedError` if it is missing or corrupt.
    """

    def __init__(self, directory: str, object_format: Any) -> None:
        self.id_length: Final[int] = object_format.oid_length
        self._object_format: Final = object_format
        self._empty_tree_id: Final[bytes] = object_format.hash_func(b"tree 0\0").digest()
        self._directories: Final = _list_object_directories(directory)
        self._base_cache: Final[GenerationalCache[int, GitObject]] = GenerationalCache(
            _BASE_CACHE_BYTES
        )
        self._lock: Final = Lock()  # Serializes updates of the pack list. Readers do not take it.
        self._packs_by_stem: dict[str, Pack] = {}
        self._packs: list[Pack] = []
        self._next_cache_key_offset = 0
        self._is_closed = False
        self._scan_packs()

    def has_object(self, object_id: bytes) -> bool:
        """Return whether the object `object_id` is stored."""
        return self._find_reader(object_id) is not None

    def get_size(self, object_id: bytes) -> int:
        """Return the content size of the object `object_id`, without inflating the content."""
        return self._require_reader(object_id).get_size()

    def read_blob(self, object_id: bytes, limit: int) -> bytes:
        """Return the content of the blob `object_id`. Raise EFBIG if it exceeds `limit` bytes."""
        return _extract_content(self._require_reader(object_id).read_object(limit), OBJ_BLOB)

    def open_stream(self, object_id: bytes) -> InflateStream | None:
        """Return a stream of the object `object_id`, or None if it is a delta or not a blob."""
        return self._require_reader(object_id).open_stream()

    def read_object(self, object_id: bytes) -> GitObject:
        """Return the type and content of `object_id`. Raise EFBIG above `_MAX_PARSED_BYTES`."""
        if object_id == self._empty_tree_id:  # Git recognizes the empty tree without storing it.
            return OBJ_TREE, b""
        reader = self._require_reader(object_id)
        if reader.get_size() > _MAX_PARSED_BYTES:
            raise make_file_too_large_error(
                "the maximum size in bytes of a Git tree, commit or tag", _MAX_PARSED_BYTES
            )
        return reader.read_object(_MAX_PARSED_BYTES)

    def read_content(self, object_id: bytes, expected_type: int) -> bytes:
        """Return the content that `read_object` reads for `object_id`, of `expected_type`."""
        return _extract_content(self.read_object(object_id), expected_type)

    def find_ids_with_prefix(self, prefix: str) -> set[bytes]:
        """Return the object IDs that start with `prefix`: four or more lowercase hex digits."""
        object_ids = {
            object_id for pack in self._packs for object_id in pack.find_ids_with_prefix(prefix)
        }
        for directory in self._directories:
            for filename in _list_directory(f"{directory}/{prefix[:2]}"):
                if filename.startswith(prefix[2:]) and len(filename) + 2 == 2 * self.id_length:
                    object_ids.add(bytes.fromhex(prefix[:2] + filename))
        return object_ids

    def close(self) -> None:
        """Release the packs. A read in progress keeps its pack mapped until it finishes."""
        with self._lock:
            self._is_closed = True
            self._packs_by_stem, self._packs = {}, []
            self._base_cache.clear()

    def _require_reader(self, object_id: bytes) -> ObjectReader:
        """Return a reader for `object_id`, or raise `UnexpectedError` if it is missing."""
        reader = self._find_reader(object_id)
        if reader is None:
            raise UnexpectedError("", f"the Git object {object_id.hex()} is missing")
        return reader

    def _find_reader(self, object_id: bytes) -> ObjectReader | None:
        """Return a reader for `object_id`, or None if it is missing.

        A miss rescans the packs and retries, because a repack may have moved the object.
        """
        for _ in range(_MAX_LOOKUP_ATTEMPTS):
            for pack in self._packs:
                if offset := pack.find_offset(object_id):
                    return PackedObjectReader(pack, offset)
            self._check_open()
            hex_id = object_id.hex()
            for directory in self._directories:
                try:
                    return LooseObjectReader(f"{directory}/{hex_id[:2]}/{hex_id[2:]}")
                except FileNotFoundError:
                    pass
            self._scan_packs()
        return None

    def _check_open(self) -> None:
        """Raise EBADF if the database is closed."""
        if self._is_closed:
            raise make_os_error(EBADF)

    def _scan_packs(self) -> None:
        """Update the pack list from disk. A repack writes its new pack before it deletes files."""
        with self._lock:
            self._check_open()
            packs: dict[str, Pack] = {}
            for directory in self._directories:
                for filename in _list_directory(f"{directory}/pack"):
                    if filename.endswith(".idx"):
                        stem = f"{directory}/pack/{filename[:-4]}"
                        if pack := self._packs_by_stem.get(stem) or self._open_pack(stem):
                            packs[stem] = pack
            # The largest pack is searched first, because it is the most likely to have an object.
            self._packs_by_stem, self._packs = (
                packs,
                sorted(packs.values(), key=lambda pack: -pack.file_size),
            )

    def _open_pack(self, stem: str) -> Pack | None:
        """Open the pack whose path without extension is `stem`, or return None if it is unusable.

        As in Git, a missing or corrupt pack makes only its own objects unavailable.
        """
        try:
            pack = Pack(stem, self._object_format, self._base_cache, self._next_cache_key_offset)
        except FileNotFoundError, UnexpectedError:
            return None
        self._next_cache_key_offset += pack.file_size
        return pack


def _extract_content(git_object: GitObject, expected_type: int) -> bytes:
    """Return the content of `git_object`. A type other than `expected_type` is corruption."""
    if git_object[0] != expected_type:
        raise make_corruption_error()
    return git_object[1]


def _list_directory(directory: str) -> list[str]:
    """Return the names in the host directory `directory`, or an empty list if it is missing."""
    try:
        return os.listdir(directory)
    except FileNotFoundError:
        return []


def _unquote_path(line: bytes) -> str:
    """Return the path in `line` of an alternates file, which may be a C string literal."""
    if len(line) > 1 and line.startswith(b'"') and line.endswith(b'"'):
        with suppress(UnicodeError):
            line = line[1:-1].decode("unicode_escape").encode("latin-1")
    return os.fsdecode(line)


def _list_object_directories(primary_directory: str) -> list[str]:
    """Return the real paths of `primary_directory` and, transitively, of its alternates."""
    directories: list[str] = []
    stack = [primary_directory]
    while stack:
        directory = os.path.realpath(stack.pop())
        if directory in directories:
            continue
        directories.append(directory)
        try:
            with open(f"{directory}/info/alternates", "rb") as file:
                lines = [_unquote_path(line) for line in file.read().splitlines()]
        except FileNotFoundError:
            continue
        stack += [os.path.join(directory, line) for line in lines if line and line[0] != "#"]
    return directories
