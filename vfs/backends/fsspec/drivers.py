"""Selects the `Store` driver for a filesystem, and defines the memory driver."""

import stat
from errno import ENOTDIR
from typing import Any, final

from vfs._util.paths import dirname, join
from vfs.backends.fsspec.archive import ArchiveStore, TarStore, ZipStore
from vfs.backends.fsspec.cloud import AzureStore, GcsStore
from vfs.backends.fsspec.generic import GenericStore
from vfs.backends.fsspec.posix import LocalStore, SftpStore
from vfs.backends.fsspec.s3 import S3Store
from vfs.backends.fsspec.store import (
    ObjectStore,
    Store,
    StoreEntry,
    parse_info,
    parse_timestamp,
)
from vfs.errors import make_os_error


def create_store(filesystem: Any, root: str) -> Store:
    """Return the driver for `root` in `filesystem`. `root` is any path or URL that it accepts."""
    class_names = _list_class_names(filesystem)
    if "AbstractFileSystem" not in class_names:
        type_name = type(filesystem).__name__
        raise TypeError(f"filesystem must be an fsspec filesystem, not {type_name}")
    while "DirFileSystem" in class_names:
        filesystem, root = filesystem.fs, filesystem._join(root)
        class_names = _list_class_names(filesystem)
    # `_strip_protocol` drops a leading "./", which is part of a member's name in an archive.
    has_dot_prefix = root.split("://")[-1].partition("/")[0] == "."
    root = filesystem._strip_protocol(root)
    if "S3FileSystem" in class_names:
        return S3Store(filesystem, root)
    if "GCSFileSystem" in class_names:
        return GcsStore(filesystem, root, True)
    if "AzureBlobFileSystem" in class_names:
        return AzureStore(filesystem, root, True)
    if "ZipFileSystem" in class_names:
        return ZipStore(filesystem, root, has_dot_prefix)
    if "TarFileSystem" in class_names:
        return TarStore(filesystem, root, has_dot_prefix)
    if "AbstractArchiveFileSystem" in class_names:
        return ArchiveStore(filesystem, root, False)
    if "MemoryFileSystem" in class_names:
        return _MemoryStore(filesystem, root or "/", True)
    if "LocalFileSystem" in class_names:
        return LocalStore(filesystem, root, True)
    if "SFTPFileSystem" in class_names:
        return SftpStore(filesystem, root, True)
    # A wrapper is read-only: it hides the inner filesystem, so no safe way to write is known.
    is_wrapper = hasattr(filesystem, "fs") or hasattr(filesystem, "sync_fs")
    return GenericStore(filesystem, root, not is_wrapper and _can_remove_files(filesystem))


def _list_class_names(filesystem: Any) -> list[str]:
    """Return the class names in the MRO of `filesystem`.

    Drivers are selected by name, because importing a class would require its optional package.
    """
    return [base.__name__ for base in type(filesystem).__mro__]


def _can_remove_files(filesystem: Any) -> bool:
    """Return whether `filesystem` implements removal. fsspec has no other sign of writability."""
    for base in type(filesystem).__mro__:
        is_abstract = base.__module__ in ("fsspec.spec", "fsspec.asyn")
        for method_name in ("_rm", "_rm_file", "rm_file"):
            if not is_abstract and method_name in vars(base):
                return True
    return False


@final
class _MemoryStore(ObjectStore):
    """The driver for `MemoryFileSystem`.

    As on S3, the root need not exist. Unlike on S3, a file shadows a directory with the same name.
    """

    def check_root(self) -> None:
        if self.call_method("isfile", self.root):
            raise make_os_error(ENOTDIR)

    def is_unsafe_path(self, path: str) -> bool:
        return False

    def stat_entry(self, path: str) -> StoreEntry | None:
        key = self.get_key(path)
        try:
            if self.call_method("isfile", key):  # `info` would scan every key.
                size = self.call_method("ls", key, detail=True)[0]["size"]
                # A listing has only the creation time, which an overwrite does not change.
                mtime_ns = parse_timestamp(self.call_method("modified", key))
                return StoreEntry(stat.S_IFREG, size, mtime_ns)
            return parse_info(self.call_method("info", key))
        except FileNotFoundError:
            return None

    def list_children(self, path: str) -> dict[str, StoreEntry]:
        try:
            children = super().list_children(path)
        except FileNotFoundError:
            return {}
        for name, entry in children.items():
            is_directory = entry.file_type == stat.S_IFDIR
            if is_directory and self.call_method("isfile", self.get_key(join(path, name))):
                children[name] = self.stat_entry(join(path, name)) or entry
        return children

    def mkdir(self, path: str) -> None:
        # fsspec requires the parent, and a root without entries may not exist.
        if not dirname(path) and not self.call_method("isdir", self.root):
            self.call_method("makedirs", self.root, exist_ok=True)
        super().mkdir(path)
