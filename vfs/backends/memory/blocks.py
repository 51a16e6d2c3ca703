"""Block-based file content, so that the cost of a write does not depend on the file size."""

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

BLOCK_BYTES: Final = 64 * 1024


class BlockSource:
    """Immutable file content that is outside the process's memory, and is read on demand."""

    def read_block(self, index: int) -> bytes:
        """Return the block at `index`, which may lack trailing zeros."""
        raise NotImplementedError

    def list_indexes(self) -> list[int]:
        """Return the indexes of the blocks that are not holes."""
        raise NotImplementedError


@final
@mypyc_attr(acyclic=True)
class BlockBuffer:
    """Mutable file content, stored as modified blocks on top of the immutable bytes `base`.

    A range that is in neither a block nor `base` reads as zeros. In a result of `wrap_source`,
    `source` replaces `base`.
    """

    def __init__(self, base: bytes) -> None:
        self.size: i64 = len(base)
        self._base = base
        self._base_size: i64 = len(base)
        self.source: BlockSource | None = None
        # A block may be shorter than `BLOCK_BYTES`. Only those in `_owned_blocks` may be mutated,
        # because a fork shares the others.
        self._blocks: dict[int, bytes | bytearray] = {}
        self._owned_blocks: dict[int, bytearray] = {}
        self._peak_count: i64 = 0

    @staticmethod
    def wrap_source(source: BlockSource, size: i64) -> BlockBuffer:
        """Return a buffer with the first `size` bytes of `source`, without reading any."""
        buffer = BlockBuffer(b"")
        buffer.source = source
        buffer.size = size
        buffer._base_size = size
        return buffer

    def clone(self) -> BlockBuffer:
        """Return a copy that shares every block. The original must not be modified afterwards."""
        copy = BlockBuffer(self._base)
        copy.size = self.size
        copy._base_size = self._base_size
        copy.source = self.source
        copy._peak_count = self._peak_count
        copy._blocks = self._blocks.copy()
        return copy

    def read(self, offset: i64, size: i64) -> bytes:
        """Return up to `size` bytes starting at `offset`."""
        end = min(offset + size, self.size)
        chunks: list[bytes | bytearray] = []
        while offset < end:
            start = offset % BLOCK_BYTES
            length = min(BLOCK_BYTES - start, end - offset)
            chunk = self._read_block(offset // BLOCK_BYTES, start, length)
            chunks.append(chunk)
            if len(chunk) < length:
                chunks.append(bytes(length - len(chunk)))
            offset += length
        return b"".join(chunks)

    def write(self, offset: i64, data: bytes) -> None:
        """Write `data` at `offset`, extending the content if necessary."""
        size: i64 = len(data)
        written_bytes: i64 = 0
        while written_bytes < size:
            index = (offset + written_bytes) // BLOCK_BYTES
            start = (offset + written_bytes) % BLOCK_BYTES
            length = min(BLOCK_BYTES - start, size - written_bytes)
            chunk = data[written_bytes : written_bytes + length]
            if length == BLOCK_BYTES:
                self._blocks[index] = chunk
                self._owned_blocks.pop(index, None)
            else:
                _patch_block(self._get_writable_block(index), start, chunk)
            written_bytes += length
        self.size = max(self.size, offset + size)

    def truncate(self, size: i64) -> None:
        """Shrink the content to `size` bytes, or extend it with zeros."""
        if size < self.size:
            last_index = size // BLOCK_BYTES
            self._peak_count = max(self._peak_count, len(self._blocks))
            truncated_indexes = range(last_index + 1, self.size // BLOCK_BYTES + 1)
            for index in (
                truncated_indexes
                if len(truncated_indexes) < len(self._blocks)
                else list(self._blocks)
            ):
                if index > last_index:
                    self._blocks.pop(index, None)
                    self._owned_blocks.pop(index, None)
            # A dict does not shrink when keys are deleted, so rebuild a mostly empty one.
            if len(self._blocks) * 4 < self._peak_count:
                self._blocks = dict(self._blocks.items())
                self._owned_blocks = dict(self._owned_blocks.items())
                self._peak_count = 0
            if last_index in self._blocks:
                del self._get_writable_block(last_index)[size % BLOCK_BYTES :]
            self._base_size = min(self._base_size, size)
            # Free the truncated part of the base, or `max_bytes` would not bound memory use.
            if self._base_size < len(self._base) // 2:
                self._base = self._base[: self._base_size]
        self.size = size

    def list_unshared_indexes(self, other: BlockBuffer) -> list[int]:
        """Return the sorted indexes of the blocks that may differ in `other`. Nothing is read."""
        indexes = {
            index
            for index in self._blocks.keys() | other._blocks.keys()
            if self._blocks.get(index) is not other._blocks.get(index)
        }
        has_same_base = self._base is other._base and self.source is other.source
        if not has_same_base or self._base_size != other._base_size:
            start = min(self._base_size, other._base_size) if has_same_base else 0
            indexes.update(self._list_base_indexes(start), other._list_base_indexes(start))
        return sorted(indexes)

    def has_same_content(self, other: BlockBuffer) -> bool:
        """Return whether `other` has the same bytes."""
        return self.size == other.size and all(
            self.read(index * BLOCK_BYTES, BLOCK_BYTES)
            == other.read(index * BLOCK_BYTES, BLOCK_BYTES)
            for index in self.list_unshared_indexes(other)
        )

    def _list_base_indexes(self, offset: int) -> list[int]:
        """Return the indexes of the base's blocks from the one that contains `offset`."""
        indexes = range(offset // BLOCK_BYTES, (int(self._base_size) - 1) // BLOCK_BYTES + 1)
        if self.source is None:
            return list(indexes)
        return [index for index in self.source.list_indexes() if index in indexes]

    def _read_block(self, index: i64, start: i64, length: i64) -> bytes | bytearray:
        """Return up to `length` stored bytes at offset `start` of block `index`, unpadded."""
        block = self._blocks.get(index)
        if block is not None:
            return block[start : start + length]
        offset = index * BLOCK_BYTES + start
        if self.source is not None and offset < self._base_size:
            end = start + min(length, self._base_size - offset)
            return self.source.read_block(index)[start:end]
        return self._base[offset : min(offset + length, self._base_size)]

    def _get_writable_block(self, index: i64) -> bytearray:
        """Return block `index` for mutation, copying it first unless this buffer owns it."""
        block = self._owned_blocks.get(index)
        if block is None:
            block = bytearray(self._read_block(index, 0, BLOCK_BYTES))
            self._blocks[index] = self._owned_blocks[index] = block
        return block


def _patch_block(block: bytearray, start: i64, chunk: bytes) -> None:
    """Write `chunk` into `block` at offset `start`, filling any gap with zeros."""
    if start > len(block):
        block.extend(bytes(start - len(block)))
    if start == len(block):
        block.extend(chunk)
    else:
        block[start : start + len(chunk)] = chunk
