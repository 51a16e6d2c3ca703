"""The records in the state directory with which another process can reverse a commit or an undo.

A record is a directory with one saved overlay for each host directory, a JSON index, and the
extended attributes to restore. An interrupted commit and the one that finishes it leave one record
each, with the same `group`.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, Literal

import attrs

import vfs
from vfs.backends.host.staging import ExtendedAttributes
from vfs.backends.traversal import find_host_directory
from vfs.changes.undo import (
    build_undo_overlays,
    collect_removed_attributes,
    list_unrestorable_pairs,
)
from vfs.cli.output import format_paths, print_diagnostic
from vfs.cli.state_directory import create_entry_path, list_entries, sync_directories

type RecordKind = Literal["undo", "redo"]

MAX_GROUP_COUNT: Final = 10

_SUBDIRECTORY: Final = "undo"
_INDEX_NAME: Final = "index.json"
_ATTRIBUTES_NAME: Final = "attributes.json"
_UNFINISHED_NAME: Final = "unfinished"
_TEMPORARY_SUFFIX: Final = ".tmp"
_ABANDONED_AFTER_SECONDS: Final = 24 * 3600


@attrs.frozen
class UndoRecord:
    """The record at `path`, which reverses a commit to the host `directories`, by path prefix.

    `source` identifies the committed overlays, and `primary_directory` owns the record.
    """

    path: Path
    group: str
    source: str
    primary_directory: str
    directories: Mapping[str, str]

    def load_overlays(self) -> dict[str, vfs.Overlay]:
        """Return the overlays for `commit_undo_overlays`."""
        return {
            prefix: vfs.load(
                self.path / f"{index}.tar",
                lower=vfs.Host(directory),
                max_bytes=None,
                max_entries=None,
            )
            for index, (prefix, directory) in enumerate(self.directories.items())
        }

    def load_attributes(self) -> dict[str, dict[str, ExtendedAttributes]]:
        """Return the extended attributes for `commit_undo_overlays`."""
        encoded = json.loads((self.path / _ATTRIBUTES_NAME).read_bytes())
        return {
            prefix: {
                path: {name: bytes.fromhex(value) for name, value in attributes.items()}
                for path, attributes in entries.items()
            }
            for prefix, entries in encoded.items()
        }

    def delete_files(self) -> None:
        """Delete the record. A process that is killed meanwhile leaves no partial one."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path.rename(self.path.with_suffix(_TEMPORARY_SUFFIX)))


class UndoRecorder:
    """Saves a record of `kind` for one commit. The other parameters are as in `UndoRecord`.

    Without `group`, the record starts a group, unless it continues an interrupted commit.
    """

    def __init__(
        self, kind: RecordKind, primary_directory: str, source: str, group: str | None = None
    ) -> None:
        self._kind: RecordKind = kind
        self._primary_directory = primary_directory
        self._source = source
        self._group = group
        self._overlays: dict[str, vfs.Overlay] = {}
        self.record: UndoRecord | None = None

    @contextmanager
    def guard_commit(self) -> Iterator[None]:
        """Run a block that commits. Delete the record if the commit is rolled back completely."""
        try:
            yield
        except BaseException:
            if self.record is not None and self._is_rolled_back():
                self.record.delete_files()
                self.record = None
            raise
        if self.record is not None:
            (self.record.path / _UNFINISHED_NAME).unlink(missing_ok=True)
            _prune_records(self._kind, self._primary_directory)

    def save_record(self, changes: vfs.ChangeSet) -> None:
        """Durably save what reverses `changes`. This is the `on_prepared` of the commit."""
        unrestorable_paths = [pair.path for pair in list_unrestorable_pairs(changes)]
        if unrestorable_paths:
            paths = format_paths(unrestorable_paths)
            print_diagnostic(f"too large for `vfs undo` to restore: {paths}")
        directories: dict[str, str] = {}
        for prefix, overlay in build_undo_overlays(changes).items():
            if directory := find_host_directory(overlay.lower):
                directories[prefix], self._overlays[prefix] = directory, overlay
            else:
                print_diagnostic(f"`vfs undo` cannot restore {prefix}: it is not a host directory")
        if directories:
            path = Path(create_entry_path(_SUBDIRECTORY, f".{self._kind}", self._primary_directory))
            group = self._group or self._find_interrupted_group() or path.stem
            self.record = UndoRecord(
                path, group, self._source, self._primary_directory, directories
            )
            self._write_record(self.record, changes)

    def _write_record(self, record: UndoRecord, changes: vfs.ChangeSet) -> None:
        """Write the `record` of `changes` under a temporary name, sync it and rename it."""
        directory = record.path.with_suffix(_TEMPORARY_SUFFIX)
        directory.mkdir(0o700)
        try:
            for index, overlay in enumerate(self._overlays.values()):
                vfs.save(overlay, directory / f"{index}.tar")
            (directory / _UNFINISHED_NAME).touch(0o600)
            _write_json(directory / _ATTRIBUTES_NAME, collect_removed_attributes(changes))
            index_fields = attrs.asdict(record, filter=attrs.filters.exclude("path"))
            _write_json(directory / _INDEX_NAME, index_fields)
            sync_directories([str(directory)])
            directory.rename(record.path)
        except BaseException:
            shutil.rmtree(directory, ignore_errors=True)
            raise
        sync_directories(map(str, record.path.parents[:2]))

    def _find_interrupted_group(self) -> str | None:
        """Return the group of the latest record, if its commit of the same source did not end."""
        for record in list_records(self._kind, self._primary_directory)[:1]:
            if record.source == self._source and (record.path / _UNFINISHED_NAME).exists():
                return record.group
        return None

    def _is_rolled_back(self) -> bool:
        """Return whether the host directories are known to be as they were before the commit."""
        try:
            return not any(
                vfs.diff(overlay, include_git=True, include_protected=True)
                for overlay in self._overlays.values()
            )
        except OSError:
            return False


def _write_json(path: Path, value: object) -> None:
    """Durably write `value` to the new private file `path`, with bytes in hexadecimal."""
    path.touch(0o600)
    with path.open("w") as file:
        json.dump(value, file, default=bytes.hex)
        file.flush()
        os.fsync(file.fileno())


def list_records(kind: RecordKind, directory: str | None) -> list[UndoRecord]:
    """Return the records of `kind` for `directory`, as in `list_entries`, newest first."""
    records: list[UndoRecord] = []
    for path in map(Path, list_entries(_SUBDIRECTORY, f".{kind}", directory)):
        try:
            records.append(UndoRecord(path, **json.loads((path / _INDEX_NAME).read_bytes())))
        except (OSError, ValueError, TypeError) as error:
            print_diagnostic(f"skipped the unreadable undo record {path}: {error}")
    return records


def _prune_records(kind: RecordKind, directory: str) -> None:
    """Delete the records of `kind` for `directory` beyond the limit, and abandoned partial ones."""
    records = list_records(kind, directory)
    groups = list(dict.fromkeys(record.group for record in records))[:MAX_GROUP_COUNT]
    for record in records:
        if record.group not in groups:
            record.delete_files()
    for path in list_entries(_SUBDIRECTORY, _TEMPORARY_SUFFIX, directory):
        with suppress(FileNotFoundError):
            if time.time() - os.path.getmtime(path) > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(path)
