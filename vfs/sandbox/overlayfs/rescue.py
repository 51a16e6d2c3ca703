"""Save the files that the `FileSystem` has rejected, before the session discards its upper."""

import io
import logging
import os
import tarfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG
from tempfile import mkstemp

from vfs._util.paths import basename, dirname, join
from vfs._util.state_directory import create_subdirectory, get_state_directory
from vfs.adapters.fuse.mounting import is_inside_host_mount
from vfs.filesystem.filesystem import FileSystem
from vfs.sandbox.connection import find_parent_directory
from vfs.sandbox.overlayfs.content import iter_extents
from vfs.sandbox.overlayfs.tree import ConfinedTree

# A virtual path, and the descriptor of a file or the target of a symlink.
type RejectedEntry = tuple[str, int | str]

_ARCHIVE_PREFIX = "vfs-rejected-"
_MAX_ARCHIVE_COUNT = 10


def iter_upper_entries(upper: ConfinedTree, roots: Iterable[str]) -> Iterator[RejectedEntry]:
    """Yield the files and symlinks at and below `roots` in `upper`, with relative paths.

    Each descriptor is valid until the next entry is requested.
    """
    stack, visited_paths = sorted(roots, reverse=True), set[str]()
    while stack:
        path = stack.pop()
        if path in visited_paths:
            continue
        visited_paths.add(path)
        # One path that is too long must not keep the others from being saved.
        with suppress(OSError), upper.open_directory(dirname(path)) as directory_fd:
            mode = os.lstat(basename(path) or ".", dir_fd=directory_fd).st_mode
            if S_ISDIR(mode):
                stack += [join(path, name) for name in upper.list_names(path)]
            elif S_ISLNK(mode):
                yield path, os.readlink(basename(path), dir_fd=directory_fd)
            elif S_ISREG(mode):
                fd = upper.open_file(directory_fd, path, os.O_RDONLY)
                try:
                    yield path, fd
                finally:
                    os.close(fd)


def save_entries(fs: FileSystem, entries: Iterable[RejectedEntry]) -> None:
    """Write `entries` to a new tar archive outside every `Host` of `fs`, and log its path."""
    logger = logging.getLogger("vfs.sandbox")
    try:
        directory = _create_directory(fs)
        fd, path = mkstemp(".tar", f"{_ARCHIVE_PREFIX}{time.time_ns()}-", directory)
        try:
            with open(fd, "wb") as file, tarfile.open(fileobj=file, mode="w") as archive:
                for virtual_path, source in entries:
                    _add_entry(archive, virtual_path.lstrip("/"), source)
                is_empty = not archive.getmembers()
        except OSError:
            os.unlink(path)  # A truncated archive must not keep the disk full.
            raise
    except OSError as error:
        logger.warning("the files that were not stored could not be saved: %s", error)
        return
    if is_empty:
        os.unlink(path)
        return
    logger.warning("the files that were not stored are saved in %s; `tar -xf` extracts them", path)
    for old_path in sorted(Path(directory).glob(f"{_ARCHIVE_PREFIX}*"))[:-_MAX_ARCHIVE_COUNT]:
        with suppress(OSError):
            old_path.unlink()


def _create_directory(fs: FileSystem) -> str:
    """Return a directory for archives that the guest of `fs` cannot reach."""
    state_directory = Path(get_state_directory())
    ancestor = next(filter(Path.exists, (state_directory, *state_directory.parents)))
    with suppress(OSError):
        if not is_inside_host_mount(fs, ancestor):
            return create_subdirectory("rescued")
    return find_parent_directory(fs)


def _add_entry(archive: tarfile.TarFile, name: str, source: int | str) -> None:
    """Add `source`, a file's descriptor or a symlink's target, to `archive` as `name`.

    Holes and further hard links take no space, so the archive is bounded as the upper is.
    """
    if isinstance(source, str):
        member = tarfile.TarInfo(name)
        member.type, member.linkname = tarfile.SYMTYPE, source
        archive.addfile(member)
        return
    with open(source, "rb", closefd=False) as file:
        member = archive.gettarinfo(arcname=name, fileobj=file)
        member.mode = member.mode & 0o755 | 0o600
        member.uid, member.gid, member.uname, member.gname = os.geteuid(), os.getegid(), "", ""
        if member.size <= os.fstat(source).st_blocks * 512:
            file.seek(0)
            archive.addfile(member, file)
            return
    # This is version 1.0 of GNU tar's sparse format, which `tarfile` reads but does not write.
    extents = [*iter_extents(source, member.size), (member.size, b"")]
    sparse_map = f"{len(extents)}\n" + "".join(f"{start}\n{len(data)}\n" for start, data in extents)
    header = sparse_map.encode() + bytes(-len(sparse_map) % tarfile.BLOCKSIZE)
    content = b"".join([header, *(data for _, data in extents)])
    fields = {"major": "1", "minor": "0", "name": name, "realsize": str(member.size)}
    member.pax_headers = {f"GNU.sparse.{key}": value for key, value in fields.items()}
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))
