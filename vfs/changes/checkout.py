"""What a commit or a patch must know about the Git repository that it reads or writes."""

import re
from contextlib import suppress
from typing import Final, final

from vfs.backends.git.backend import Git
from vfs.backends.host.backend import Host
from vfs.backends.overlay.backend import Overlay
from vfs.changes.git.location import find_repository
from vfs.changes.snapshot import EntrySnapshot, snapshot_entry
from vfs.core.backend import Backend

_MAX_CONVERTED_FILE_BYTES: Final = 64 << 20
_SHA256_SETTING_PATTERN: Final = rb'(?im)^\s*(?:\[extensions\]\s*)?objectformat\s*=\s*"?sha256'


@final
class CheckoutContents:
    """The conversions for committing `new_entries`, by path, from over a `Git` into `target`.

    A `Git` lower has blobs, while a checkout may have other line endings or another encoding, or
    the object in place of a Git LFS pointer.
    """

    def __init__(self, target: Backend, new_entries: dict[str, EntrySnapshot | None]) -> None:
        from vfs.changes.git.conversion import CheckoutConverter

        converter = CheckoutConverter(target, list(new_entries))
        old_files = _read_files({path: snapshot_entry(target, path) for path in converter.paths})
        new_blobs = _read_files({path: new_entries[path] for path in converter.paths})
        self._converter: Final = converter
        self._new_entries: Final = new_entries
        self._new_lfs_ids: set[str] | None = None
        self._old_files: Final = old_files
        self._old_blobs: Final = converter.convert_to_blobs(old_files)
        self._new_blobs: Final = new_blobs
        self._new_files: Final = converter.convert_to_checkout(new_blobs)

    def to_blob(self, current: EntrySnapshot, old: EntrySnapshot | None) -> EntrySnapshot:
        """Return the target's entry `current` with the content that Git would store for it.

        `old` is the lower's entry at that path.
        """
        if (pointer := self._find_lfs_pointer(current, old)) is not None:
            return current.with_content(pointer, current.stats.mode)
        blob = self._old_blobs.get(current.path)
        if blob is None or current.read_content() != self._old_files[current.path]:
            return current
        return current.with_content(blob, current.stats.mode)

    def to_file(self, new: EntrySnapshot) -> EntrySnapshot:
        """Return the guest's or the merged entry `new` with the content that Git checks out."""
        path = new.path
        if path not in self._new_blobs:
            return new
        blob, content = new.read_content(), self._new_files[path]
        if blob != self._new_blobs[path]:
            content = self._converter.convert_to_checkout({path: blob})[path]
        return new if content == blob else new.with_content(content, new.stats.mode)

    def _find_lfs_pointer(self, current: EntrySnapshot, old: EntrySnapshot | None) -> bytes | None:
        """Return the content of `old` if it is the Git LFS pointer to the file `current`.

        Return None if a new entry has that pointer. The guest then edited or moved the pointer's
        text, which must not replace the file.
        """
        from vfs.changes.git.lfs import MAX_POINTER_BYTES, list_pointer_ids

        if old is None or old.stats.size > MAX_POINTER_BYTES or not current.stats.is_file():
            return None
        pointer = _read_files({"": old}).get("", b"")
        object_ids = list_pointer_ids(pointer)
        if not object_ids or object_ids != [current.get_fingerprint()]:
            return None
        if self._new_lfs_ids is None:
            self._new_lfs_ids = {
                object_id
                for entry in self._new_entries.values()
                for object_id in list_pointer_ids(_read_files({"": entry}).get("", b""))
            }
        return None if object_ids[0] in self._new_lfs_ids else pointer


def is_git_snapshot(lower: Backend) -> bool:
    """Return whether the files of `lower` come from a `Git` backend."""
    return isinstance(_find_origin(lower), Git)


def find_object_format(backend: Backend) -> str:
    """Return the hash algorithm of the repository behind `backend`, or "sha1" if it has none."""
    origin = _find_origin(backend)
    if isinstance(origin, Git):
        return "sha256" if len(origin.commit) == 64 else "sha1"
    repository = None if origin is None else find_repository(origin)
    if repository is not None:
        with suppress(OSError), open(f"{repository.common_directory}/config", "rb") as file:
            if re.search(_SHA256_SETTING_PATTERN, file.read()):
                return "sha256"
    return "sha1"


def _find_origin(backend: Backend) -> Backend | None:
    """Return the first `Git` or `Host` that `backend` is or wraps, ignoring uppers."""
    stack = [backend]
    while stack:
        part = stack.pop()
        if isinstance(part, Git | Host):
            return part
        stack += [part.lower] if isinstance(part, Overlay) else part.parts()[::-1]
    return None


def _read_files(entries: dict[str, EntrySnapshot | None]) -> dict[str, bytes]:
    """Return the content of the regular files in `entries` that are within the size limit."""
    contents: dict[str, bytes] = {}
    for path, entry in entries.items():
        if entry and entry.stats.is_file() and entry.stats.size <= _MAX_CONVERTED_FILE_BYTES:
            with suppress(PermissionError):
                contents[path] = entry.read_content()
    return contents
