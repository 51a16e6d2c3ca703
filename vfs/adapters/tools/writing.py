"""The tools that create, move and delete entries."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import RLock
from typing import Final

import vfs
from vfs.adapters.toolbox import ToolError

# Without this lock, one move could rename the placeholder that reserves another's destination.
_move_lock: Final = RLock()


def write_file(fs: vfs.FileSystem, path: str, content: str) -> str:
    """Create or overwrite the file `path` with `content`, and return a confirmation."""
    fs.write_file(path, content)
    return f"Successfully wrote to {path}"


def create_directory(fs: vfs.FileSystem, path: str) -> str:
    """Create the directory `path` and any missing parents, and return a confirmation."""
    fs.mkdir(path, recursive=True)
    return f"Successfully created directory {path}"


def delete_path(fs: vfs.FileSystem, path: str, recursive: bool) -> str:
    """Delete `path`, and return a confirmation. A nonempty directory requires `recursive`."""
    try:
        fs.rm(path, recursive=recursive)
    except vfs.DirectoryNotEmptyError as error:
        hint = (
            "the remaining entries are protected"
            if recursive
            else "recursive=true deletes its contents"
        )
        raise ToolError(f"{error} ({hint})") from None
    return f"Successfully deleted {path}"


def move_file(fs: vfs.FileSystem, source: str, destination: str) -> str:
    """Move `source` to `destination`, which must not exist, and return a confirmation.

    Only a regular file can move between mounts. It is copied and then unlinked.
    """
    try:
        with _move_lock:
            stats = fs.lstat(source)
            with _reserve_destination(fs, destination, stats.is_dir()):
                fs.rename(source, destination)
    except vfs.AlreadyExistsError:
        hint = "choose another destination, or delete this one first"
        raise ToolError(f"Destination already exists: {destination} ({hint})") from None
    except vfs.CrossBackendRenameError as error:
        if not stats.is_file():
            hint = "only files move between mounts: use create_directory, move each file, then"
            raise ToolError(f"{error} ({hint} delete_path)") from None
        _copy_and_unlink_file(fs, source, destination)
    return f"Successfully moved {source} to {destination}"


@contextmanager
def _reserve_destination(fs: vfs.FileSystem, path: str, is_dir: bool) -> Iterator[None]:
    """Reserve `path` with a placeholder file, so that a rename overwrites no other writer's file.

    `is_dir` states whether the source of the rename is a directory. Raise `AlreadyExistsError` if
    `path` exists. If the block raises, the placeholder is removed.
    """
    if is_dir or path.endswith("/"):  # Only an empty directory can be replaced: a check suffices.
        with suppress(vfs.NotFoundError):
            fs.lstat(path)
            raise vfs.AlreadyExistsError(path)
        yield
        return
    # With mode 0, another writer gets an error instead of writing a file that is then replaced.
    fs.write_file(path, b"", permissions=0, exclusive=True)
    try:
        yield
    except BaseException:
        with suppress(vfs.FilesystemError):
            # After a partial rename in an object store, `path` may hold the only copy of the data.
            if not fs.lstat(path).size:
                fs.unlink(path)
        raise


def _copy_and_unlink_file(fs: vfs.FileSystem, source: str, destination: str) -> None:
    """Copy `source` to the new file `destination` and unlink it. On failure, remove the copy."""
    try:
        fs.copy_file(source, destination, exclusive=True)
        fs.unlink(source)
    except vfs.AlreadyExistsError:
        raise  # `destination` belongs to another writer, and must not be removed.
    except vfs.FilesystemError:
        with suppress(vfs.FilesystemError):
            fs.unlink(destination)
        raise
