"""Map the kernel's FUSE node IDs to inodes and their virtual paths."""

from errno import ESTALE
from itertools import count
from stat import S_IFDIR, S_IFMT

from vfs import FileHandle, Stats
from vfs.adapters.fuse.file_version import FileVersion
from vfs.adapters.fuse.listing import DirectoryListing
from vfs.adapters.fuse.protocol import ROOT_ID
from vfs.errors import make_os_error

type EntryKey = tuple[FuseInode, str]  # A parent directory and a name in it.
type ChangeSignature = tuple[int, int, int]  # The size, the mtime and the mode.


class FuseInode:
    """An entry that the kernel refers to by `node_id`, with the `stats` that it last received.

    After it is unlinked or replaced, it has no `parent` and is reachable only through `handles`.
    `writer_ids` identifies the handles that can change it. `cached_size` is the kernel's value, and
    `version` is the content of its cached pages, if that is known. `signature` is the last state
    that programs caused or were notified of.

    `aliases` holds its other hard links, each with the signature of its copy in the filesystem, or
    None if the link is broken. An inode that `is_virtual` is a FIFO or a socket that only programs
    see. The kernel caches the entries of a directory that `is_expiring` only briefly.
    """

    __slots__ = (
        *("aliases", "cached_size", "children", "file_type", "handles", "inode_number"),
        *("is_expiring", "is_virtual", "last_parent", "listing", "lookup_count", "name"),
        *("node_id", "parent", "signature", "spare_handle", "stats", "time_overrides"),
        *("version", "was_opened", "writer_ids"),
    )

    def __init__(self, node_id: int, stats: Stats) -> None:
        self.node_id = node_id
        self.stats = stats
        self.signature = get_change_signature(stats)
        self.file_type = S_IFMT(stats.mode)
        self.inode_number = self.lookup_count = self.cached_size = 0
        self.name = ""
        self.parent: FuseInode | None = None
        self.last_parent: FuseInode | None = None  # stays set after a detach
        self.children: dict[str, FuseInode] = {}
        self.aliases: dict[EntryKey, ChangeSignature | None] = {}
        self.handles: list[FileHandle] = []
        self.writer_ids: tuple[int, ...] = ()
        # Opened just before an unlink, for a program that reopens the file through /proc.
        self.spare_handle: FileHandle | None = None
        # The atime and mtime that a program set after the file lost its path.
        self.time_overrides: tuple[int, int] | None = None
        self.listing: DirectoryListing | None = None
        self.was_opened = self.is_virtual = self.is_expiring = False
        self.version: FileVersion | None = None

    def get_path(self) -> str:
        """Return the virtual path, or raise ESTALE if this inode or an ancestor is detached."""
        inode, path = self, ""
        while inode.parent is not None:
            inode, path = inode.parent, f"/{inode.name}{path}"
        if inode.node_id != ROOT_ID:
            raise make_os_error(ESTALE)
        return path or "/"

    def get_child_path(self, name: str) -> str:
        """Return the virtual path of `name` in this directory."""
        return f"/{name}" if self.node_id == ROOT_ID else f"{self.get_path()}/{name}"

    def attach_child(self, name: str, child: FuseInode) -> None:
        """Store `child` under `name`, and detach any inode that had that name."""
        self.detach_child(name)
        self.children[name] = child
        child.parent, child.last_parent, child.name = self, self, name

    def detach_child(self, name: str) -> FuseInode | None:
        """Detach and return the child inode `name`, or return None if there is none."""
        child = self.children.pop(name, None)
        if child is not None:
            if (self, name) in child.aliases:
                del child.aliases[self, name]
            else:
                child.parent = None
        return child

    def attach_alias(self, name: str, child: FuseInode, signature: ChangeSignature | None) -> None:
        """Store `child` under the additional `name`, whose copy of the file has `signature`."""
        self.detach_child(name)
        self.children[name] = child
        child.aliases[self, name] = signature

    def move_child(self, name: str, new_parent: FuseInode, new_name: str) -> None:
        """Move the child `name`, if there is one, to `new_name` in `new_parent`."""
        child = self.children.get(name)
        if child is not None and (self, name) in child.aliases:
            new_parent.attach_alias(new_name, child, child.aliases[self, name])
            self.remove_child(name)
        elif self.remove_child(name) is not None and child is not None:
            new_parent.attach_child(new_name, child)

    def list_virtual_names(self) -> list[str]:
        """Return the names of the FIFOs and sockets that programs created in this directory."""
        return [name for name, child in self.children.items() if child.is_virtual]

    def remove_child(self, name: str) -> FuseInode | None:
        """Remove `name` from the directory listing, and return the result of `detach_child`."""
        if self.listing is not None:
            self.listing.discard_name(name)
        return self.detach_child(name)


class InodeMap(dict[int, FuseInode]):
    """The inodes by node ID. An inode stays until the kernel has forgotten all its lookups.

    A FIFO, a socket, a file with hard links and their ancestors stay longer, because they could not
    be restored from the filesystem.
    """

    def __init__(self) -> None:
        super().__init__({ROOT_ID: FuseInode(ROOT_ID, Stats(S_IFDIR))})
        self._node_ids = count(ROOT_ID + 1)

    def register_lookup(self, parent: FuseInode, name: str, stats: Stats) -> FuseInode:
        """Increment the lookup count of `name` in `parent`, and return its inode.

        Call this for each entry that is sent to the kernel. A new inode is allocated if the name
        has none, or if `stats` shows that the name now refers to a different file.
        """
        inode = parent.children.get(name)
        file_type, inode_number = S_IFMT(stats.mode), compute_inode_number(stats)
        # Python code may have replaced the file while a program has the old one open.
        if (
            inode is None
            or inode.file_type != file_type
            or (inode.handles and compute_inode_number(inode.handles[0].stat()) != inode_number)
        ):
            inode = FuseInode(next(self._node_ids), stats)
            self[inode.node_id] = inode
            parent.attach_child(name, inode)
        inode.inode_number = inode_number
        inode.stats, inode.cached_size = stats, stats.size
        inode.lookup_count += 1
        return inode

    def forget_lookups(self, node_id: int, lookup_count: int) -> None:
        """Subtract `lookup_count` from the count of inode `node_id`, and drop the inode at zero."""
        inode = self[node_id]
        inode.lookup_count -= lookup_count
        while inode.lookup_count <= 0 and inode.node_id != ROOT_ID and not inode.children:
            parent = inode.parent
            if parent is not None and (inode.is_virtual or inode.aliases):
                return
            self.pop(inode.node_id, None)
            if parent is None:
                return
            parent.detach_child(inode.name)
            inode = parent

    def find_inode(self, path: str) -> FuseInode | None:
        """Return the inode at the normalized virtual `path`, or None if there is none."""
        inode: FuseInode | None = self[ROOT_ID]
        for name in path.split("/"):
            if name and inode is not None:
                inode = inode.children.get(name)
        return inode


def get_change_signature(stats: Stats) -> ChangeSignature:
    """Return the fields of `stats` that an edit changes, but a rename or a copy-up does not."""
    return stats.size, stats.mtime_ns, stats.mode


def compute_inode_number(stats: Stats) -> int:
    """Return the `st_ino` that programs see for `stats`.

    Programs see a single device, so each mount's inode numbers get a large offset of their own.
    The result fits in a double, since Node.js would otherwise round distinct numbers to one.
    """
    return (stats.ino + stats.dev * 0x9E3779B97F4A7C15) & (2**53 - 1)
