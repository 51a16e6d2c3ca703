"""Git LFS pointers and the objects that they name, handled without the `git-lfs` program."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import closing, suppress
from secrets import token_hex
from typing import Final

from vfs._util.hashing import hash_bytes
from vfs.backends.host.backend import Host
from vfs.changes.git.command import GitError
from vfs.changes.git.directory import GitDirectory
from vfs.changes.git.location import Repository
from vfs.constants import O_RDONLY
from vfs.core.file import File, iter_chunks

MAX_POINTER_BYTES: Final = 1024

_DEFAULT_STORAGE: Final = "lfs"
_POINTER_PATTERN: Final = (
    rb"(?m)^version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n(?:ext-.*\n)*"
    rb"oid sha256:([0-9a-f]{64})\r?$"
)


def list_pointer_ids(data: bytes) -> list[str]:
    """Return the SHA-256 that each pointer in `data` names."""
    return [object_id.decode() for object_id in re.findall(_POINTER_PATTERN, data)]


def find_storage(repository: Repository) -> str:
    """Return the LFS directory of `repository`, absolute or relative to its common directory."""
    output = repository.run("config", "lfs.storage", success_codes=(0, 1))
    return os.path.normpath(os.fsdecode(output).removesuffix("\n") or _DEFAULT_STORAGE)


def read_object(repository: Repository, pointer: bytes, max_bytes: int) -> bytes | None:
    """Return the object of `pointer` in `repository`, if it is intact and within `max_bytes`."""
    for object_id in list_pointer_ids(pointer)[:1]:
        name = _get_object_name(find_storage(repository), object_id)
        with suppress(OSError), open(os.path.join(repository.common_directory, name), "rb") as file:
            content = file.read(max_bytes + 1)
            if len(content) <= max_bytes and hash_bytes(content) == object_id:
                return content
    return None


def list_source_directories(source: GitDirectory, storage: str) -> list[str]:
    """Return the LFS directories in the guest's `source`, given the host's `storage`.

    The guest does not see the host's global configuration, so it may have used the default.
    """
    names = {name for name in (storage, _DEFAULT_STORAGE) if not name.startswith(("/", "."))}
    return [name for name in sorted(names) if source.has_entry(f"{name}/objects")]


def import_objects(
    source: GitDirectory, repository: Repository, storage: str, object_ids: Iterable[str]
) -> None:
    """Copy those of `object_ids` that `source` has, and the `storage` of `repository` lacks.

    Raise `GitError` if the content of one does not have that SHA-256.
    """
    directory = os.path.join(repository.common_directory, storage)
    source_directories = list_source_directories(source, storage)
    for object_id in object_ids:
        for name in source_directories:
            path = source.get_path(_get_object_name(name, object_id))
            stats = source.backend.lstat_or_none(path)
            if stats and stats.is_file():
                with closing(source.backend.open(path, O_RDONLY, None)) as file:
                    _store_object(file, directory, object_id)


def _store_object(file: File, directory: str, object_id: str) -> None:
    """Verify `file` and store it as `object_id` in the LFS `directory`, unless that exists."""
    path = _get_object_name(directory, object_id)
    if os.path.lexists(path):
        return
    parent, staging_name = os.path.dirname(path), f".vfs-{token_hex(8)}"
    os.makedirs(parent, exist_ok=True)
    try:
        with open(f"{parent}/{staging_name}", "xb") as copy:
            digest = hashlib.sha256()
            for chunk in iter_chunks(file):
                digest.update(chunk)
                copy.write(chunk)
            if digest.hexdigest() != object_id:
                raise GitError("", f"the Git LFS object {object_id} is corrupt")
            copy.flush()
            os.fsync(copy.fileno())
        with Host(parent) as host, suppress(FileExistsError):
            host.rename_exclusive(staging_name, object_id)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(f"{parent}/{staging_name}")


def _get_object_name(directory: str, object_id: str) -> str:
    """Return the path of `object_id` in the LFS `directory`."""
    return f"{directory}/objects/{object_id[:2]}/{object_id[2:4]}/{object_id}"
