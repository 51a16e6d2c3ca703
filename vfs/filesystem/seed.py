"""Creation of seed files, with rollback on failure."""

from collections.abc import Mapping
from contextlib import suppress

from vfs._util.paths import join
from vfs.core.stats import Stats
from vfs.errors import (
    AlreadyExistsError,
    FilesystemError,
    InvalidPathError,
    NotDirectoryError,
    NotFoundError,
)
from vfs.filesystem.filesystem import FileSystem
from vfs.filesystem.seed_validation import validate_seeds


def seed(fs: FileSystem, files: Mapping[str, str]) -> None:
    """Create `files`, a mapping of path to text, and their parents, relative to `fs.cwd`.

    If any entry fails, the entries already created are removed. An existing file with identical
    content is accepted. Any other existing file raises `AlreadyExistsError`.
    """
    plan: dict[str, bytes | None] = {}
    for path, data in validate_seeds(files).items():
        _add_to_plan(fs, path, data, plan)
    created_paths: list[str] = []
    try:
        for path, content in plan.items():
            if content is None:
                fs.mkdir(path)
            else:
                fs.write_file(path, content, exclusive=True)
            created_paths.append(path)
    except BaseException:
        for path in reversed(created_paths):
            with suppress(FilesystemError):
                fs.rm(path)
        raise


def _add_to_plan(
    fs: FileSystem, seed_path: str, data: bytes, plan: dict[str, bytes | None]
) -> None:
    """Add the missing parents of `seed_path`, and then the file with `data`, to `plan`.

    `plan` maps each absolute path to its content, or to None for a directory. Raise an error if an
    existing entry in `fs` conflicts.
    """
    path = fs.cwd
    components = seed_path.split("/")
    for component in components[:-1]:
        path = join(path, component)
        stats = None if path in plan else _lstat_rejecting_symlink(fs, path)
        if stats is None:
            plan[path] = None
        elif not stats.is_dir():
            raise NotDirectoryError(path)
    path = join(path, components[-1])
    stats = _lstat_rejecting_symlink(fs, path)
    if stats is None:
        plan[path] = data
    elif not stats.is_file() or stats.size != len(data) or fs.read_file(path) != data:
        raise AlreadyExistsError(path)


def _lstat_rejecting_symlink(fs: FileSystem, path: str) -> Stats | None:
    """Return `fs.lstat(path)`, or None if missing. Raise `InvalidPathError` for a symlink."""
    try:
        stats = fs.lstat(path)
    except NotFoundError:
        return None
    if stats.is_symlink():
        raise InvalidPathError(path, "no component of a seed path may be a symbolic link")
    return stats
