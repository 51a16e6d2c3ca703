"""The metadata that a guest sees for an entry: `Stats` and `Dirent`."""

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from vfs.constants import S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFREG, S_IFSOCK

_BLOCK_BYTES: Final = 512
_FIELDS: Final = (
    *("mode", "size", "ino", "nlink", "uid", "gid"),
    *("atime_ns", "mtime_ns", "ctime_ns", "birthtime_ns", "dev", "rdev"),
)


@mypyc_attr(acyclic=True)
class _FileTypePredicates:
    """A base class with predicates on the file type bits of `mode`."""

    def __init__(self, mode: i64) -> None:
        self.mode = mode

    def is_file(self) -> bool:
        """Return whether the entry is a regular file."""
        return self.mode & S_IFMT == S_IFREG

    def is_dir(self) -> bool:
        """Return whether the entry is a directory."""
        return self.mode & S_IFMT == S_IFDIR

    def is_symlink(self) -> bool:
        """Return whether the entry is a symbolic link."""
        return self.mode & S_IFMT == S_IFLNK

    def is_fifo(self) -> bool:
        """Return whether the entry is a named pipe."""
        return self.mode & S_IFMT == S_IFIFO

    def is_socket(self) -> bool:
        """Return whether the entry is a socket."""
        return self.mode & S_IFMT == S_IFSOCK

    def is_block_device(self) -> bool:
        """Return whether the entry is a block device."""
        return self.mode & S_IFMT == S_IFBLK

    def is_char_device(self) -> bool:
        """Return whether the entry is a character device."""
        return self.mode & S_IFMT == S_IFCHR


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class Stats(_FileTypePredicates):
    """A snapshot of an entry's metadata, with the fields of `struct stat`.

    `mode` contains the file type bits and the permission bits. `size` is in bytes, and the `*_ns`
    fields are nanoseconds since the epoch.
    """

    def __init__(
        self,
        mode: i64,
        size: int = 0,
        ino: int = 0,
        nlink: int = 1,
        uid: int = 0,
        gid: int = 0,
        atime_ns: i64 = 0,
        mtime_ns: i64 = 0,
        ctime_ns: i64 = 0,
        birthtime_ns: i64 = 0,
        dev: int = 0,
        rdev: int = 0,
    ) -> None:
        self.mode = mode
        self.size = size
        self.ino = ino
        self.nlink = nlink
        self.uid = uid
        self.gid = gid
        self.atime_ns = atime_ns
        self.mtime_ns = mtime_ns
        self.ctime_ns = ctime_ns
        self.birthtime_ns = birthtime_ns
        self.dev = dev
        self.rdev = rdev

    @property
    def atime(self) -> float:
        """The time of the last access, in seconds."""
        return _to_seconds(self.atime_ns)

    @property
    def mtime(self) -> float:
        """The time of the last change of content, in seconds."""
        return _to_seconds(self.mtime_ns)

    @property
    def ctime(self) -> float:
        """The time of the last change of content or metadata, in seconds."""
        return _to_seconds(self.ctime_ns)

    @property
    def birthtime(self) -> float:
        """The time of creation, in seconds."""
        return _to_seconds(self.birthtime_ns)

    @property
    def blksize(self) -> int:
        """The preferred I/O block size, in bytes."""
        return 4096

    @property
    def blocks(self) -> int:
        """The size in blocks of 512 bytes."""
        return (self.size + _BLOCK_BYTES - 1) // _BLOCK_BYTES

    def copy(self) -> Stats:
        """Return an independent copy of this `Stats`."""
        return Stats(
            self.mode,
            self.size,
            self.ino,
            self.nlink,
            self.uid,
            self.gid,
            self.atime_ns,
            self.mtime_ns,
            self.ctime_ns,
            self.birthtime_ns,
            self.dev,
            self.rdev,
        )

    def _get_field_values(self) -> tuple[int, ...]:
        """Return the field values in the order of the constructor's parameters."""
        return tuple([getattr(self, name) for name in _FIELDS])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stats) and self._get_field_values() == other._get_field_values()

    def __hash__(self) -> int:
        return hash(self._get_field_values())

    def __reduce__(self) -> tuple[object, ...]:
        return Stats, self._get_field_values()

    def __repr__(self) -> str:
        other_fields = ", ".join([f"{name}={getattr(self, name)}" for name in _FIELDS[1:]])
        return f"Stats(mode={oct(self.mode)}, {other_fields})"


@final
@mypyc_attr(acyclic=True)
class Dirent(_FileTypePredicates):
    """The entry `name` in the directory `parent_path`, with the file type bits `mode`.

    A symlink is described itself, not followed.
    """

    def __init__(self, name: str, parent_path: str, mode: i64) -> None:
        self.mode = mode
        self.name = name
        self.parent_path = parent_path

    def _get_field_values(self) -> tuple[str, str, int]:
        """Return the field values in the order of the constructor's parameters."""
        return self.name, self.parent_path, int(self.mode)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dirent) and self._get_field_values() == other._get_field_values()

    def __hash__(self) -> int:
        return hash(self._get_field_values())

    def __reduce__(self) -> tuple[object, ...]:
        return Dirent, self._get_field_values()

    def __repr__(self) -> str:
        return f"Dirent({self.name!r}, {self.parent_path!r}, {oct(self.mode)})"


def _to_seconds(nanoseconds: i64) -> float:
    """Convert `nanoseconds` to seconds."""
    return int(nanoseconds) / 1e9
