"""`load`: build a `Memory` or an `Overlay` from an archive of `save`, or from an ordinary tar."""

import os
from io import TextIOBase
from typing import overload

from vfs.backends.memory.backend import Memory
from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.changes import OverlayChanges
from vfs.core.backend import Backend, validate_backend
from vfs.errors import FilesystemError, raise_typed
from vfs.persistence.archive.loader import ArchiveLoader
from vfs.persistence.archive.stream import Readable


@overload
def load(
    file: str | os.PathLike[str] | Readable,
    *,
    lower: None = None,
    max_bytes: int | None = ...,
    max_entries: int | None = ...,
) -> Memory: ...
@overload
def load(
    file: str | os.PathLike[str] | Readable,
    *,
    lower: Backend,
    max_bytes: int | None = ...,
    max_entries: int | None = ...,
) -> Overlay: ...
def load(
    file: str | os.PathLike[str] | Readable,
    *,
    lower: Backend | None = None,
    max_bytes: int | None = 1_073_741_824,
    max_entries: int | None = 1_000_000,
) -> Memory | Overlay:
    """Return a `Memory` with the tree of an archive or, with `lower`, an `Overlay` of it.

    `file` is a host path or a binary file, which is read to its end. It holds what `save` wrote or
    an ordinary tar, plain or compressed by gzip, bzip2, xz or zstd. A saved overlay requires
    `lower`. `max_bytes` and `max_entries` are the limits of the `Memory`, during the load and
    afterwards.
    """
    memory = Memory(max_bytes=max_bytes, max_entries=max_entries)
    has_lower = lower is not None
    if has_lower:
        validate_backend(lower, "lower")
    if isinstance(file, str | os.PathLike):
        loader = _load_path(os.fspath(file), memory, has_lower)
    elif hasattr(file, "read") and not isinstance(file, TextIOBase):
        loader = _load_file(file, memory, has_lower)
    else:
        raise TypeError(f"file must be a path or a binary file, not {type(file).__name__}")
    if lower is None:
        return memory
    overlay = Overlay(lower, upper=memory)
    if loader.kind == "overlay":
        OverlayChanges(overlay).restore_metadata(loader.metadata)
        OverlayChanges(overlay).set_annotations(frozenset(), "".join(loader.attachment_chunks))
    else:
        OverlayChanges(overlay).infer_metadata(loader.builder.implicit_inodes)
    return overlay


def _load_file(file: Readable, memory: Memory, has_lower: bool) -> ArchiveLoader:
    """Load `file` into `memory` and return the loader. A saved overlay requires `has_lower`."""
    loader = ArchiveLoader(file, memory, has_lower)
    loader.load_members()
    return loader


def _load_path(path: str, memory: Memory, has_lower: bool) -> ArchiveLoader:
    """Call `_load_file` on the host file `path`, and convert its `OSError` to a typed error."""
    try:
        with open(path, "rb", buffering=0) as file:
            return _load_file(file, memory, has_lower)
    except FilesystemError:
        raise
    except OSError as error:
        raise_typed(error, path)
