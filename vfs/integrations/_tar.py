"""Plain tar archives of a directory, in which frameworks exchange a workspace."""

import io
import tarfile
from collections.abc import Callable
from posixpath import join

import vfs
from vfs.core.observation import unobserved_reads
from vfs.integrations._files import create_parents, find_stats


def create_archive(fs: vfs.FileSystem, root: str, is_skipped: Callable[[str], bool]) -> bytes:
    """Return the entries below `root` as a tar archive, unless `is_skipped` for their names."""
    buffer = io.BytesIO()
    with unobserved_reads(), tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in fs.readdir(root, recursive=True):
            if is_skipped(name):
                continue
            path = join(root, name)
            stats, member = fs.lstat(path), tarfile.TarInfo(name)
            member.mode, member.mtime = stats.mode & 0o777, int(stats.mtime)
            if stats.is_file():
                data = fs.read_file(path)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
            elif stats.is_dir():
                member.type = tarfile.DIRTYPE
                archive.addfile(member)
            elif stats.is_symlink():
                member.type, member.linkname = tarfile.SYMTYPE, fs.raw.readlink(path)
                archive.addfile(member)
    return buffer.getvalue()


def extract_archive(fs: vfs.FileSystem, root: str, data: bytes) -> None:
    """Write the directories, files and symlinks of the tar archive `data`, confined to `root`."""
    fs = fs.within(root)
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            if member.isdir():
                fs.mkdir(member.name, recursive=True)
                continue
            create_parents(fs, member.name)
            stats = find_stats(fs, member.name, False)
            if stats is not None and (stats.is_symlink() or member.issym()):
                fs.unlink(member.name)
            if member.issym():
                fs.raw.symlink(member.linkname, member.name)
            elif (file := archive.extractfile(member)) is not None:
                fs.write_file(member.name, file.read())
                fs.chmod(member.name, member.mode & 0o777)
