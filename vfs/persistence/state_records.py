"""The rows of one mount in the state file: the entries of its `Memory`, and an overlay's records.

A row's `kind` is "entry" or the kind of a record, and its `fields` are the rest of that record.
"""

import json
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Final, NamedTuple, final

from vfs._util.paths import decode_path, encode_path
from vfs.backends.memory.backend import Memory
from vfs.backends.memory.blocks import BlockBuffer
from vfs.backends.memory.bulk import TreeEntry, TreeLoader
from vfs.backends.overlay.metadata import MAX_BASELINE_BYTES, Metadata
from vfs.backends.overlay.records import (
    Baseline,
    BaselineRecord,
    ContentRecord,
    Record,
    SourceRecord,
    WhiteoutRecord,
    decode_record,
    encode_record,
    validate_record_path,
)
from vfs.core.stats import Stats
from vfs.core.types import Link
from vfs.persistence.state_blocks import NO_EXTENTS, BlockStore, StoredContent

_KEY: Final = "mount = ? AND kind = ? AND path = ?"
# "0" is the character after "/".
_SUBTREE: Final = "mount = ? AND kind = 'entry' AND path > ? AND path < ?"


class StoredEntry(NamedTuple):
    """An `entry` as the state file has it. `extents` is None unless it is a file."""

    entry: TreeEntry
    extents: str | None


@final
class MountRecords:
    """The rows of the mount at the path `mount`, with content in `blocks`, during a transaction.

    `has_changes` says whether any row was written or deleted.
    """

    def __init__(self, blocks: BlockStore, mount: bytes) -> None:
        self.blocks: Final = blocks
        self.has_changes = False
        self._database: Final = blocks.database
        self._mount: Final = mount

    def has_row(self, kind: str, path: str) -> bool:
        """Return whether there is a row of `kind` for `path`."""
        return bool(self._select_row(kind, path))

    def has_any_row(self) -> bool:
        """Return whether the mount has ever been stored."""
        query = "SELECT 1 FROM records WHERE mount = ? LIMIT 1"
        return bool(self._database.execute(query, self._mount))

    # Entries

    def load_entries(self, memory: Memory) -> dict[str, str]:
        """Replace the entries of `memory` without reading content. Return the extents by path."""
        loader = TreeLoader(memory)
        extents_by_path: dict[str, str] = {}
        query = (
            "SELECT path, fields, extents FROM records"
            " WHERE mount = ? AND kind = 'entry' ORDER BY path"
        )
        for encoded_path, fields, extents in self._database.iter_rows(query, self._mount):
            path = validate_record_path(decode_path(encoded_path)) if encoded_path else ""
            loader.add_entry(path, self._decode_entry(fields, extents))
            if extents is not None:
                extents_by_path[path] = extents
        return extents_by_path

    def find_entry(self, path: str) -> StoredEntry | None:
        """Return the entry at `path`, or None if there is none."""
        for fields, extents in self._select_row("entry", path):
            return StoredEntry(self._decode_entry(fields, extents), extents)
        return None

    def set_entry(self, path: str, entry: TreeEntry, extents: str | None) -> None:
        """Store `entry` at `path`. If it is a file, `extents` has its content."""
        stats, payload = entry.stats, entry.payload
        fields: list[object] = [stats.mode, stats.uid, stats.gid, stats.atime_ns, stats.mtime_ns]
        if isinstance(payload, Link):
            fields += [payload.text, payload.anchor]
        elif payload is not None:
            fields.append(payload.size)
        self._replace_row("entry", path, fields, extents)

    def has_children(self, path: str) -> bool:
        """Return whether there are entries below `path`, which is not the root."""
        prefix = encode_path(path)
        query = f"SELECT 1 FROM records WHERE {_SUBTREE} LIMIT 1"
        return bool(self._database.execute(query, self._mount, prefix + b"/", prefix + b"0"))

    def move_entries(self, old_path: str, new_path: str) -> None:
        """Move the entries at and below `old_path` to the unused `new_path`."""
        old, new = encode_path(old_path), encode_path(new_path)
        query = f"SELECT path FROM records WHERE {_SUBTREE}"
        rows = self._database.execute(query, self._mount, old + b"/", old + b"0")
        for path in [old] + [row[0] for row in rows]:
            statement = f"UPDATE records SET path = ? WHERE {_KEY}"
            self._database.execute(statement, new + path[len(old) :], self._mount, "entry", path)
        self.has_changes = True

    def _decode_entry(self, encoded_fields: str, extents: str | None) -> TreeEntry:
        """Return the entry of a row with `encoded_fields` and `extents`. Raise if it is invalid."""
        mode, uid, gid, atime_ns, mtime_ns, *rest = json.loads(encoded_fields)
        payload: BlockBuffer | Link | None = None
        size = 0
        if S_ISREG(mode) and extents is not None and len(rest) == 1 and rest[0] >= 0:
            size = int(rest[0])
            payload = BlockBuffer.wrap_source(StoredContent(self.blocks, extents), size)
        elif S_ISLNK(mode) and len(rest) == 2:
            payload = Link(str(rest[0]), rest[1])
        elif not S_ISDIR(mode):
            raise ValueError(f"an entry is malformed: {encoded_fields:.200}")
        stats = Stats(mode, size, 0, 1, int(uid), int(gid), int(atime_ns), int(mtime_ns))
        return TreeEntry(stats, payload)

    # An overlay's metadata

    def load_metadata(self) -> Metadata:
        """Return all of the overlay's metadata."""
        metadata = Metadata()
        # Two ranges of the primary key exclude the entries without reading them.
        for operator in ("<", ">"):
            query = f"SELECT * FROM records WHERE mount = ? AND kind {operator} 'entry'"
            for _, kind, path, fields, extents in self._database.iter_rows(query, self._mount):
                self._apply_row(metadata, kind, decode_path(path), fields, extents)
        return metadata

    def find_baseline(self, path: str) -> Baseline | None:
        """Return the baseline of `path` with its content, or None if there is none."""
        metadata = Metadata()
        for fields, extents in self._select_row("baseline", path):
            self._apply_row(metadata, "baseline", path, fields, extents)
        return metadata.baselines.get(path)

    def set_baseline(self, path: str, baseline: Baseline | None) -> None:
        """Store the `baseline` of `path` with its content, or delete it if None."""
        if baseline is None:
            self.delete_row("baseline", path)
        elif baseline.content is None:
            self.set_record(BaselineRecord(path, baseline))
        else:
            extents = self.blocks.write_content(BlockBuffer(baseline.content), None, NO_EXTENTS)
            self.set_record(BaselineRecord(path, baseline), extents)

    def set_whiteout(self, path: str, exists: bool) -> None:
        """Store a whiteout at `path`, or delete it unless it `exists`."""
        if exists:
            self.set_record(WhiteoutRecord(path))
        else:
            self.delete_row("mask", path)

    def set_source(self, path: str, source: str | None) -> None:
        """Store the `source` of `path`, or delete it if None."""
        if source is None:
            self.delete_row("source", path)
        else:
            self.set_record(SourceRecord(path, source))

    def set_record(self, record: Record, extents: str | None = None) -> None:
        """Store `record`. For a baseline that retains content, `extents` has that."""
        fields = encode_record(record)
        self._replace_row(str(fields[0]), str(fields[1]), fields[2:], extents)

    def _apply_row(
        self, metadata: Metadata, kind: str, path: str, fields: str, extents: str | None
    ) -> None:
        """Apply the row of `kind` for `path`, with `fields` and `extents`, to `metadata`."""
        metadata.apply_record(decode_record([kind, path, *json.loads(fields)]))
        if extents is not None:
            # A baseline's content is text, so it has no holes.
            source = StoredContent(self.blocks, extents)
            chunks = [source.read_block(index) for index in source.list_indexes()]
            content = b"".join(chunks)
            # Concurrent processes can together store more than one overlay may retain.
            if metadata.content_bytes + len(content) <= MAX_BASELINE_BYTES:
                metadata.apply_record(ContentRecord(path, content))

    # Rows

    def delete_row(self, kind: str, path: str) -> None:
        """Delete the row of `kind` for `path`, if there is one."""
        for _, extents in self._select_row(kind, path):
            statement = f"DELETE FROM records WHERE {_KEY}"
            self._database.execute(statement, self._mount, kind, encode_path(path))
            self.blocks.add_references(extents, -1)
            self.has_changes = True

    def _replace_row(self, kind: str, path: str, fields: list[object], extents: str | None) -> None:
        """Store `fields` and `extents` as the row of `kind` for `path`."""
        for _, old_extents in self._select_row(kind, path):
            self.blocks.add_references(old_extents, -1)
        encoded_fields = json.dumps(fields)
        statement = "REPLACE INTO records VALUES (?, ?, ?, ?, ?)"
        self._database.execute(
            statement, self._mount, kind, encode_path(path), encoded_fields, extents
        )
        self.blocks.add_references(extents, 1)
        self.has_changes = True

    def _select_row(self, kind: str, path: str) -> list[tuple[str, str | None]]:
        """Return the fields and extents of the row of `kind` for `path`, in a list of 0 or 1."""
        query = f"SELECT fields, extents FROM records WHERE {_KEY}"
        return self._database.execute(query, self._mount, kind, encode_path(path))
