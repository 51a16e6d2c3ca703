"""Inflates objects with bounded allocation, even if the declared size is too large or too small."""

import zlib
from io import BytesIO
from typing import Any, Final, final

from vfs.errors import UnexpectedError

BLOCK_BYTES: Final = 4 << 20
_MAX_INPUT_BYTES: Final = 32 << 10
# This many compressed bytes contain a deflate block's code tables and the object header after them.
_HEADER_INPUT_BYTES: Final = 1024
_MAX_HEADER_BYTES: Final = 32


@final
class InflateStream:
    """Random access to the content of the zlib stream at offset `start` in `source`.

    The content is the `size` inflated bytes that follow the first `header_size`. The stream caches
    the last block, and a checkpoint of zlib's state at the start of each block, so that a read can
    seek backward. It needs no lock: at worst, a race inflates a block twice.
    """

    def __init__(self, source: memoryview, start: int, header_size: int, size: int) -> None:
        self._source: Final = source
        self._header_size: Final = header_size
        self._inflated_size: Final = header_size + size
        self._checkpoints: Final[dict[int, tuple[Any, int]]] = {0: (zlib.decompressobj(), start)}
        self._cached_block = -1, b""

    def read(self, offset: int, size: int) -> bytes:
        """Return up to `size` bytes of the content, starting at `offset`."""
        offset += self._header_size
        end = min(offset + size, self._inflated_size)
        output = BytesIO()
        while offset < end:
            start = offset % BLOCK_BYTES
            chunk = self._read_block(offset // BLOCK_BYTES)[start : start + end - offset]
            if len(chunk) == size:
                return chunk
            offset += output.write(chunk)
        return output.getvalue()

    def _read_block(self, block_index: int) -> bytes:
        """Return the block `block_index`, inflating from the nearest checkpoint if necessary."""
        index, block = self._cached_block
        while index != block_index:
            index = min(block_index, len(self._checkpoints) - 1)
            state, input_offset = self._checkpoints[index]
            inflater = state.copy()
            remaining_bytes = self._inflated_size - index * BLOCK_BYTES
            block, input_offset = _inflate_exactly(
                inflater,
                self._source,
                input_offset,
                min(remaining_bytes, BLOCK_BYTES),
                remaining_bytes <= BLOCK_BYTES,
            )
            self._checkpoints[index + 1] = inflater, input_offset
        self._cached_block = index, block
        return block


def inflate_content(source: memoryview, start: int, header_size: int, size: int) -> bytes:
    """Inflate the zlib stream at `start` in `source`. Return `size` bytes after `header_size`."""
    if size > BLOCK_BYTES:
        return InflateStream(source, start, header_size, size).read(0, size)
    data = _inflate_exactly(zlib.decompressobj(), source, start, header_size + size, True)[0]
    return data[header_size:]


def inflate_header(source: memoryview, start: int) -> bytes:
    """Return up to `_MAX_HEADER_BYTES` inflated bytes of the zlib stream at `start` in `source`."""
    try:
        return zlib.decompressobj().decompress(
            source[start : start + _HEADER_INPUT_BYTES], _MAX_HEADER_BYTES
        )
    except zlib.error:
        raise make_corruption_error() from None


def _inflate_exactly(
    inflater: Any, source: memoryview, input_offset: int, size: int, is_last: bool
) -> tuple[bytes, int]:
    """Inflate `size` bytes with `inflater`, reading `source` from `input_offset`.

    Return the bytes and the next input offset. If `is_last`, the stream must end after them.
    """
    chunks: list[bytes] = []
    # Requesting one extra byte makes zlib reach the end of the stream and verify its checksum.
    extra_bytes = int(is_last)
    remaining_bytes = size + extra_bytes
    while remaining_bytes and not inflater.eof:
        # The input is limited because zlib copies the part that it does not consume.
        input_size = min(remaining_bytes + _HEADER_INPUT_BYTES, _MAX_INPUT_BYTES)
        compressed = source[input_offset : input_offset + input_size]
        try:
            chunk: bytes = inflater.decompress(compressed, remaining_bytes)
        except zlib.error:
            raise make_corruption_error() from None
        if not chunk and not compressed and not inflater.eof:
            raise make_corruption_error()
        chunks.append(chunk)
        remaining_bytes -= len(chunk)
        input_offset += len(compressed) - len(inflater.unconsumed_tail)
    if remaining_bytes != extra_bytes:
        raise make_corruption_error()
    return b"".join(chunks), input_offset


def make_corruption_error() -> UnexpectedError:
    """Return the error for an object that cannot be decoded."""
    return UnexpectedError("", "a Git object is corrupt")
