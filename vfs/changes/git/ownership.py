"""Keeping another user's repository usable after root has added objects and refs to it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

from vfs.changes.git.location import Repository

_WRITTEN_DIRECTORIES: Final = "objects", "refs", "logs", "reftable", "lfs"


@contextmanager
def preserve_ownership(repository: Repository) -> Iterator[None]:
    """Under root, give the owner of `repository` the entries that the `with` block creates."""
    owner = os.stat(repository.common_directory)
    if owner.st_uid == 0 or os.geteuid() != 0:
        yield
        return
    old_entries = {entry for entry, _, _ in _iter_root_entries(repository)}
    try:
        yield
    finally:
        for entry, name, descriptor in _iter_root_entries(repository):
            if entry not in old_entries:
                os.chown(name, owner.st_uid, owner.st_gid, dir_fd=descriptor, follow_symlinks=False)


def _iter_root_entries(repository: Repository) -> Iterator[tuple[tuple[str, int], str, int]]:
    """Yield the path and inode, name and parent descriptor of root's entries in `repository`."""
    for directory, directories, files, descriptor in os.fwalk(repository.common_directory):
        if directory == repository.common_directory:
            directories[:] = [name for name in directories if name in _WRITTEN_DIRECTORIES]
        for name in [*directories, *files]:
            with suppress(FileNotFoundError):
                stats = os.lstat(name, dir_fd=descriptor)
                if stats.st_uid == 0:
                    yield (f"{directory}/{name}", stats.st_ino), name, descriptor
