"""Looks up a commit's trees by path, and parses each on first use."""

from binascii import unhexlify
from hashlib import blake2b
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from vfs._util.paths import (
    MAX_NAME_BYTES,
    decode_path,
    dirname,
    encode_path,
    find_component_end,
    find_unnormalized_component,
)
from vfs.backends.git.cache import GenerationalCache
from vfs.backends.git.object_reader import OBJ_TREE
from vfs.backends.git.objects import ObjectDatabase
from vfs.backends.git.stream import make_corruption_error
from vfs.constants import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG, S_IXUSR
from vfs.core.permissions import DAC_OVERRIDE, check_directory
from vfs.core.types import Listing
from vfs.extras import import_extra

_DIRECTORY_MODE: Final = S_IFDIR | 0o755
_MAX_CACHED_ENTRIES: Final = 400_000
_CACHE_OVERHEAD_ENTRIES: Final = 4


@final
@mypyc_attr(acyclic=True)
class TreeEntry:
    """A file, symlink or directory with `mode` and the inode number `ino`.

    `object_id` is the binary ID of its blob or tree, or empty for a submodule.
    """

    def __init__(self, mode: i64, object_id: bytes, ino: int) -> None:
        self.mode: Final = mode
        self.object_id: Final = object_id
        self.ino: Final = ino
        self.size = 0 if mode == _DIRECTORY_MODE else -1  # -1 until the blob's size is first read.


@final
class ParsedTree:
    """A tree object at one path. `entries` maps each visible name to its entry."""

    def __init__(self, entries: dict[str, TreeEntry]) -> None:
        self.entries: Final = entries
        self._listing: Listing | None = None

    def get_listing(self) -> Listing:
        """Return the entries as a `Listing`, which is built on the first call."""
        if self._listing is None:
            files: list[str] = []
            file_types: dict[str, int] = {}
            for name, entry in self.entries.items():
                if entry.mode & S_IFMT == S_IFREG:
                    files.append(name)
                else:
                    file_types[name] = entry.mode & S_IFMT
            self._listing = Listing(files, file_types)
        return self._listing


@final
class TreeLoader:
    """Loads the tree `root_tree_id` and its subtrees from `database`, and caches them by path."""

    def __init__(self, database: ObjectDatabase, root_tree_id: bytes) -> None:
        dulwich_objects = import_extra("dulwich.objects", "git")
        self.root_entry: Final = TreeEntry(_DIRECTORY_MODE, root_tree_id, 1)
        self._database: Final = database
        self._parse_tree: Final = dulwich_objects.parse_tree
        self._format_error_type: Final = import_extra("dulwich.errors", "git").ObjectFormatException
        self._cache: Final[GenerationalCache[str, ParsedTree]] = GenerationalCache(
            _MAX_CACHED_ENTRIES
        )

    def find_tree(self, path: str) -> ParsedTree | None:
        """Return the tree at `path`, or None if `path` or an ancestor is missing.

        Raise `LinkFound` if a component is a symlink, and ENOTDIR if it is a file.
        """
        prefix = path
        tree = self._cache.get(prefix)
        while tree is None:
            if prefix:
                prefix = dirname(prefix)
                tree = self._cache.get(prefix)
            else:
                tree = self._load_tree("", self.root_entry)
        while len(prefix) < len(path):
            start = len(prefix) + 1 if prefix else 0
            prefix = path[: find_component_end(path, start)]
            entry = tree.entries.get(prefix[start:])
            if entry is None:
                return None
            check_directory(prefix, entry.mode, 0, DAC_OVERRIDE)
            tree = self._load_tree(prefix, entry)
        return tree

    def clear_cache(self) -> None:
        """Evict every parsed tree."""
        self._cache.clear()

    def _load_tree(self, path: str, entry: TreeEntry) -> ParsedTree:
        """Read and parse the tree of `entry`, and cache it under `path`. A submodule is empty."""
        data = self._database.read_content(entry.object_id, OBJ_TREE) if entry.object_id else b""
        base_ino = _compute_base_inode(self.root_entry.object_id, path)
        tree = ParsedTree(self._parse_entries(data, base_ino))
        self._cache.put(path, tree, len(tree.entries) + _CACHE_OVERHEAD_ENTRIES)
        return tree

    def _parse_entries(self, data: bytes, ino: int) -> dict[str, TreeEntry]:
        """Parse the tree content `data`, and assign inode numbers starting after `ino`.

        Entries with a duplicate, overlong or unsafe name are omitted.
        """
        try:
            records: list[tuple[bytes, int, bytes]] = list(
                self._parse_tree(data, self._database.id_length)
            )
        except self._format_error_type, ValueError:
            raise make_corruption_error() from None
        entries: dict[str, TreeEntry] = {}
        hidden_names: list[str] = []
        for encoded_name, mode, hex_id in records:
            name = decode_path(encoded_name)
            if name in entries or len(encoded_name) > MAX_NAME_BYTES or not _is_safe_name(name):
                hidden_names.append(name)
            ino += 1
            entries[name] = _make_entry(mode & 0o177777, unhexlify(hex_id), ino)
        for name in hidden_names:
            entries.pop(name, None)
        return entries


def _is_safe_name(name: str) -> bool:
    """Return whether Git would check out an entry called `name`."""
    if len(name) == 4 and name.lower() == ".git":
        return False
    return "/" not in name and find_unnormalized_component(name, 0) < 0


def _make_entry(mode: i64, object_id: bytes, ino: int) -> TreeEntry:
    """Return the entry for `object_id` and `ino`, with `mode` canonicalized as Git does.

    Only the owner's execute bit is significant, and any unknown file type is a submodule.
    """
    file_type = mode & S_IFMT
    if file_type == S_IFREG:
        return TreeEntry(S_IFREG | (0o755 if mode & S_IXUSR else 0o644), object_id, ino)
    if file_type == S_IFLNK:
        return TreeEntry(S_IFLNK | 0o777, object_id, ino)
    return TreeEntry(_DIRECTORY_MODE, object_id if file_type == S_IFDIR else b"", ino)


def _compute_base_inode(root_tree_id: bytes, path: str) -> int:
    """Return the inode number after which the entries of the directory `path` are numbered.

    It is a hash, so no inode table is needed. The hash includes `root_tree_id`, because an overlay
    assumes that files with equal inode numbers, sizes and times have equal content.
    """
    digest = blake2b(root_tree_id + encode_path(path), digest_size=8).digest()
    return int.from_bytes(digest) >> 6  # An overlay reserves the high bits.
