"""File content in the state file: immutable blocks, and the extents that refer to them.

Extents are a JSON list of `[block index, block id, block count]`. An id is never reused, so a
reader gets either the bytes that it expects or an error. At most one record refers to a block.
"""

import json
from bisect import bisect_right
from errno import ESTALE
from typing import Final, final

from vfs.backends.memory.blocks import BLOCK_BYTES, BlockBuffer, BlockSource
from vfs.errors import FilesystemError, UnexpectedError, raise_typed
from vfs.persistence.state_database import Database

NO_EXTENTS: Final = "[]"

_ZERO_BLOCK: Final = bytes(BLOCK_BYTES)


@final
class BlockStore:
    """The blocks of `database`. Every method but `read_block` requires a transaction.

    `sequence` is the last number that was given to a block or to a transaction with changes.
    """

    def __init__(self, database: Database) -> None:
        self.database: Final = database
        self.sequence = 0
        self._page_bytes = 0
        self._reference_deltas: dict[int, int] = {}
        self._cached_block = (0, b"")

    def begin_transaction(self) -> None:
        """Read `sequence`, and forget what a transaction that was rolled back has done."""
        self.sequence = int(self.database.query_value("SELECT value FROM sequence"))
        self._page_bytes = int(self.database.query_value("PRAGMA page_size"))
        self._reference_deltas = {}

    def read_block(self, block_id: int) -> bytes:
        """Return the block with `block_id`. Raise ESTALE if it has been erased."""
        cached_id, cached_data = self._cached_block
        if cached_id == block_id:
            return cached_data
        data = self.database.query_value("SELECT data FROM blocks WHERE id = ?", block_id)
        if not isinstance(data, bytes):
            raise UnexpectedError("", "the state file no longer has this content", ESTALE)
        self._cached_block = (block_id, data)
        return data

    def write_content(
        self, content: BlockBuffer, old_content: BlockBuffer | None, old_extents: str
    ) -> str:
        """Store `content` and return its extents.

        Equal blocks are taken from `old_content`, which is stored at `old_extents`. The record that
        has those must be replaced in this transaction.
        """
        block_ids = _expand_extents(old_extents)
        previous = BlockBuffer(b"") if old_content is None else old_content
        for index in content.list_unshared_indexes(previous):
            data = content.read(index * BLOCK_BYTES, BLOCK_BYTES)
            if _ZERO_BLOCK.startswith(data):
                block_ids.pop(index, None)
            elif index not in block_ids or data != previous.read(index * BLOCK_BYTES, BLOCK_BYTES):
                block_ids[index] = self._write_block(data)
        return json.dumps(_group_runs(block_ids), separators=(",", ":"))

    def add_references(self, extents: str | None, delta: int) -> None:
        """Add `delta` to the number of records that refer to each block of `extents`."""
        for block_id in _expand_extents(extents or NO_EXTENTS).values():
            self._reference_deltas[block_id] = self._reference_deltas.get(block_id, 0) + delta

    def finish_changes(self) -> None:
        """Give the changes a sequence number, and mark the blocks that they freed as garbage."""
        self.sequence += 1
        self.database.execute("UPDATE sequence SET value = ?", self.sequence)
        freed_ids = {key: key for key, delta in self._reference_deltas.items() if delta < 0}
        for _, first_id, count in _group_runs(freed_ids):
            self.database.execute(
                "INSERT INTO garbage VALUES (?, ?, ?)", first_id, count, self.sequence
            )
        self._reference_deltas = {}

    def erase_garbage(self) -> None:
        """Delete the garbage that no process has pinned. This must end the transaction."""
        database = self.database
        for first_id, count, sequence in database.execute("SELECT * FROM garbage"):
            if not database.is_pinned(first_id, sequence):
                database.execute("DELETE FROM garbage WHERE first_id = ?", first_id)
                # The commit overwrites or truncates every free page. Zeroing them first would copy
                # them to the journal, for which a full disk has no space.
                database.execute("PRAGMA secure_delete = FAST")
                try:
                    statement = "DELETE FROM blocks WHERE id >= ? AND id < ?"
                    database.execute(statement, first_id, first_id + count)
                finally:
                    database.execute("PRAGMA secure_delete = ON")

    def _write_block(self, data: bytes) -> int:
        """Store `data` as a new block that no record refers to yet, and return its id."""
        # When SQLite rebalances a b-tree, it can leave copies of a row's first bytes in unused
        # space, despite `secure_delete`. The padding moves all of `data` to overflow pages. The
        # formula is from "B-tree Pages" in https://sqlite.org/fileformat2.html.
        min_local_bytes = (self._page_bytes - 12) * 32 // 255 - 23
        padding_bytes = min_local_bytes + -len(data) % (self._page_bytes - 4)
        self.sequence += 1
        statement = "INSERT INTO blocks VALUES (?, zeroblob(?), ?)"
        self.database.execute(statement, self.sequence, padding_bytes, data)
        self._reference_deltas[self.sequence] = -1
        return self.sequence


@final
class StoredContent(BlockSource):
    """The content at `extents` in `blocks`, which may be read outside a transaction."""

    def __init__(self, blocks: BlockStore, extents: str) -> None:
        self._blocks: Final = blocks
        self._extents: Final = extents
        self._runs: list[list[int]] | None = None

    def read_block(self, index: int) -> bytes:
        try:
            with self._blocks.database.translate_errors():
                if self._runs is None:
                    self._runs = json.loads(self._extents)
                runs = self._runs or []
                run_index = bisect_right(runs, index, key=_get_first_index) - 1
                if run_index < 0:
                    return b""
                first_index, first_id, count = runs[run_index]
                offset = index - first_index
                return self._blocks.read_block(first_id + offset) if offset < count else b""
        except FilesystemError as error:
            error.filename = ""  # the guest must not learn the host path of the state file
            raise_typed(error, "")

    def list_indexes(self) -> list[int]:
        return list(_expand_extents(self._extents))


def _get_first_index(run: list[int]) -> int:
    """Return the block index at which the extent `run` starts."""
    return run[0]


def _expand_extents(extents: str) -> dict[int, int]:
    """Return the block ids of `extents`, by block index."""
    block_ids: dict[int, int] = {}
    if extents != NO_EXTENTS:
        for first_index, first_id, count in json.loads(extents):
            for offset in range(count):
                block_ids[first_index + offset] = first_id + offset
    return block_ids


def _group_runs(block_ids: dict[int, int]) -> list[list[int]]:
    """Return the shortest list of extents for `block_ids`, which is keyed by block index."""
    runs: list[list[int]] = []
    for index in sorted(block_ids):
        block_id = block_ids[index]
        if runs and index - runs[-1][0] == runs[-1][2] and block_id - runs[-1][1] == runs[-1][2]:
            runs[-1][2] += 1
        else:
            runs.append([index, block_id, 1])
    return runs
