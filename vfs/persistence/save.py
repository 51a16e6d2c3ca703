"""`save`: write a `Memory`, or an overlay's changes, as a tar archive."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from io import TextIOBase

from vfs.backends.memory.backend import Memory
from vfs.backends.memory.bulk import Payload, TreeSnapshot
from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.changes import LockedChanges, OverlayChanges
from vfs.backends.overlay.records import CONTENT_CHUNK_BYTES, encode_record
from vfs.constants import O_RDONLY
from vfs.core.backend import Backend, validate_backend
from vfs.core.file import CHUNK_BYTES
from vfs.core.permissions import make_special_file_error
from vfs.core.stats import Stats
from vfs.core.types import Link
from vfs.errors import ConflictError, FilesystemError, UnsupportedError, raise_typed
from vfs.persistence.archive.writer import ArchiveWriter
from vfs.persistence.atomic_write import Writable, write_all, write_atomically


def save(backend: Backend, file: str | os.PathLike[str] | Writable) -> None:
    """Write `backend`, a `Memory` or the changes of an `Overlay`, as a tar for `load` or `tar`.

    `file` is a host path, which is replaced atomically, or a binary file, which stays open.
    """
    if not isinstance(validate_backend(backend, "backend"), Memory | Overlay):
        reason = f"only a Memory or an Overlay can be saved, not {type(backend).__name__}"
        raise UnsupportedError("", reason)
    try:
        if isinstance(file, str | os.PathLike):
            write_atomically(os.fspath(file), partial(_write_archive, backend))
        elif hasattr(file, "write") and not isinstance(file, TextIOBase):
            _write_archive(backend, file)
        else:
            raise TypeError(f"file must be a path or a binary file, not {type(file).__name__}")
    except FilesystemError:
        raise
    except OSError as error:
        if error.errno is None:  # such as a file that is not open for writing
            raise
        raise_typed(error, os.fspath(file) if isinstance(file, str | os.PathLike) else "")


def _write_archive(backend: Backend, file: Writable) -> None:
    """Write the archive of `backend`, which is a `Memory` or an `Overlay`, to `file`."""
    write = partial(write_all, file)
    if isinstance(backend, Memory):
        _write_entries(write, "memory", TreeSnapshot(backend).iter_entries()).finish()
    elif isinstance(backend, Overlay):
        _write_overlay(write, OverlayChanges(backend))


def _write_overlay(write: Callable[[bytes], object], changes: OverlayChanges) -> None:
    """Pass `write` an archive of the upper entries and the metadata of `changes`."""
    if isinstance(changes.upper, Memory):
        tree, metadata = changes.snapshot_memory_upper()
        writer = _write_entries(write, "overlay", tree.iter_entries())
    else:
        with changes.lock() as locked:
            metadata = locked.snapshot_metadata()
            writer = _write_entries(write, "overlay", _iter_upper_entries(locked))
    for record in changes.iter_portable_records(metadata):
        writer.add_record(encode_record(record))
    attachment = changes.get_attachment()
    for offset in range(0, len(attachment), CONTENT_CHUNK_BYTES):
        writer.add_record(["attachment", attachment[offset : offset + CONTENT_CHUNK_BYTES]])
    writer.finish()


def _write_entries(
    write: Callable[[bytes], object], kind: str, entries: Iterator[tuple[str, Stats, Payload]]
) -> ArchiveWriter:
    """Start an archive of this `kind` on `write`, add `entries`, and return its writer.

    `entries` start with the root and are depth first, since tar finishes a directory when it sees a
    member outside it.
    """
    writer = ArchiveWriter(write, kind, next(entries)[1])
    for path, stats, payload in entries:
        if isinstance(payload, bytes):
            writer.add_file(path, stats)
            writer.write_content(payload)
        elif payload is None:
            writer.add_directory(path, stats)
        elif isinstance(payload, Link):
            writer.add_symlink(path, stats, payload)
        else:
            writer.add_file(path, stats)
            for chunk in payload:
                writer.write_content(chunk)
    return writer


def _iter_upper_entries(changes: LockedChanges) -> Iterator[tuple[str, Stats, Payload]]:
    """Yield the path, `Stats` and payload of each upper entry of `changes`."""
    for path, stats in changes.entries.items():
        if stats.is_dir():
            yield path, stats, None
        elif stats.is_symlink():
            yield path, stats, changes.upper.readlink(path)
        elif stats.is_file():
            yield path, stats, _iter_file_chunks(changes.upper, path, stats)
        else:
            raise_typed(make_special_file_error(), path)


def _iter_file_chunks(backend: Backend, path: str, stats: Stats) -> Iterator[bytes]:
    """Yield the content of `path` in `backend`. Raise `ConflictError` if `stats` go stale."""
    with closing(backend.open(path, O_RDONLY, None)) as file:
        for offset in range(0, stats.size, CHUNK_BYTES):
            yield file.read(offset, min(CHUNK_BYTES, stats.size - offset))
        # The overlay's lock blocks neither the host's programs nor open files.
        final_stats = file.stat()
        if final_stats.size != stats.size or final_stats.mtime_ns != stats.mtime_ns:
            raise ConflictError.from_paths([path])
