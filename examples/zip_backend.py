"""A read-only backend over a zip archive that you trust: `Zip(ZipFile("docs.zip"))`."""

import errno
from pathlib import PurePosixPath
from zipfile import ZipFile

import vfs
from vfs.constants import S_IFDIR, S_IFREG


class Zip(vfs.Backend):
    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        self.entries = {PurePosixPath(): vfs.Stats(S_IFDIR | 0o755, ino=1)}
        for member in archive.infolist():
            path = PurePosixPath(member.filename)
            for entry_path in (path, *path.parents):
                stats = vfs.Stats(S_IFDIR | 0o755, ino=len(self.entries) + 1)
                if entry_path == path and not member.is_dir():
                    stats.mode, stats.size = S_IFREG | 0o644, member.file_size
                self.entries.setdefault(entry_path, stats)

    def lstat(self, path: str) -> vfs.Stats | None:
        key = PurePosixPath(path)
        if any(parent in self.entries and self.entries[parent].is_file() for parent in key.parents):
            raise OSError(errno.ENOTDIR, f"an ancestor of path {path!r} is a file")
        return self.entries[key].copy() if key in self.entries else None

    def scandir(self, path: str) -> vfs.Listing:
        if not self.existing(path).is_dir():
            raise OSError(errno.ENOTDIR, f"path {path!r} is a file")
        parent = PurePosixPath(path)
        children = [key for key in self.entries if key.parent == parent != key]
        directories = {key.name: S_IFDIR for key in children if self.entries[key].is_dir()}
        files = [key.name for key in children if key.name not in directories]
        return vfs.Listing(files, directories)

    def open(self, path: str, flags: int, mode: int | None) -> vfs.File:
        stats = self.check_reading(path, flags)
        return vfs.BytesFile(self.archive.read(path), stats)
