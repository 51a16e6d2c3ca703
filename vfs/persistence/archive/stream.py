"""The byte stream of an archive: sequential, decompressed if necessary, and without short reads."""

import zlib
from importlib import import_module
from io import BytesIO
from typing import Final, Protocol, final

from mypy_extensions import i64

from vfs.errors import UnsupportedError
from vfs.persistence.archive import layout
from vfs.persistence.archive.layout import BLOCK_BYTES, make_corruption_error, make_truncation_error

_CHUNK_BYTES: Final = 128 << 10
_DECOMPRESSORS_BY_MAGIC: Final = {
    b"\x1f\x8b": "compression.gzip",
    b"BZh": "compression.bz2",
    b"\xfd7zXZ\0": "compression.lzma",
    b"\x28\xb5\x2f\xfd": "compression.zstd",
}
_ZIP_MAGIC: Final = b"PK\x03\x04"


class Readable(Protocol):
    """A binary file to load from."""

    def read(self, size: int, /) -> bytes:
        """Return at most `size` bytes, or no bytes at the end of the file."""


@final
class _PeekedFile:
    """A wrapper of `file` that reads its first block ahead, into `head`."""

    def __init__(self, file: Readable) -> None:
        self._file: Final = file
        self.head = b""
        while len(self.head) < BLOCK_BYTES and (data := file.read(BLOCK_BYTES - len(self.head))):
            self.head += data

    def read(self, size: int) -> bytes:
        """Return at most `size` bytes, from `head` until that is consumed."""
        if not self.head:
            return bytes(self._file.read(size))
        data, self.head = self.head[:size], self.head[size:]
        return data


@final
class ArchiveStream:
    """The decompressed bytes of the tar `file`, with their CRC-32 while `is_checksumming`."""

    def __init__(self, file: Readable) -> None:
        peeked_file = _PeekedFile(file)
        self._file: Readable = peeked_file
        self._decompression_errors: tuple[type[Exception], ...] = ()
        self._chunk = b""
        self._position: i64 = 0
        self._marked_position: i64 = -1
        self._checksummed_position: i64 = 0
        self.is_checksumming = True
        self._crc = 0
        self._marked_crc = 0
        if not is_header(peeked_file.head):  # a first member's name can look like a magic number
            self._select_decompressor(peeked_file)

    def read_exactly(self, size: i64) -> bytes:
        """Return the next `size` bytes. Raise `UnexpectedError` if the archive ends first."""
        start = self._position
        if size <= len(self._chunk) - start:
            self._position += size
            return self._chunk[start : start + size]
        # `BytesIO` grows only as bytes arrive, and `getvalue` returns them without a copy.
        buffer = BytesIO()
        while size > 0:
            if self.is_exhausted():
                raise make_truncation_error()
            chunk = self.read_exactly(min(size, len(self._chunk) - self._position))
            buffer.write(chunk)
            size -= len(chunk)
        return buffer.getvalue()

    def read_padded(self, size: i64) -> bytes:
        """Return the next `size` bytes, and skip the padding of their last block."""
        data = self.read_exactly(size)
        self.read_exactly(-size & (BLOCK_BYTES - 1))
        return data

    def mark_position(self) -> None:
        """Mark the current position for `get_marked_crc`."""
        self._marked_position = self._position

    def get_marked_crc(self) -> int:
        """Return the CRC-32 of all bytes before the last marked position."""
        if self._marked_position >= 0:
            self._update_crc(self._marked_position)
            self._marked_crc, self._marked_position = self._crc, -1
        return self._marked_crc

    def is_exhausted(self) -> bool:
        """Return whether no byte is left, reading the next chunk if the current one is consumed."""
        if self._position == len(self._chunk):
            self.get_marked_crc()
            self._update_crc(self._position)
            self._chunk = self._read_chunk()
            self._position = self._checksummed_position = 0
        return len(self._chunk) == 0

    def _update_crc(self, end: i64) -> None:
        """Add the current chunk's bytes before the offset `end` to the running CRC-32."""
        if self.is_checksumming:
            self._crc = zlib.crc32(
                memoryview(self._chunk)[self._checksummed_position : end], self._crc
            )
        self._checksummed_position = end

    def _read_chunk(self) -> bytes:
        """Return the next decompressed chunk, which is empty at the end of the file."""
        try:
            return self._file.read(_CHUNK_BYTES)
        except EOFError:
            raise make_truncation_error() from None
        except self._decompression_errors as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise make_corruption_error(f"decompression failed ({error})") from None

    def _select_decompressor(self, peeked_file: _PeekedFile) -> None:
        """Read through a decompressor if `peeked_file` starts with its magic number. Reject zip."""
        head = peeked_file.head
        if head.startswith(_ZIP_MAGIC):
            raise UnsupportedError("", "the file is zip, not tar, gzip, bzip2, xz or zstd")
        for magic, module_name in _DECOMPRESSORS_BY_MAGIC.items():
            if head.startswith(magic):
                module = import_module(module_name)  # Python can be built without some of them
                self._file = module.open(peeked_file)
                error_type = getattr(module, "LZMAError", getattr(module, "ZstdError", zlib.error))
                self._decompression_errors = (OSError, error_type)


def is_header(block: bytes) -> bool:
    """Return whether `block` is a complete tar header with a correct checksum."""
    if len(block) != BLOCK_BYTES:
        return False
    # The low half of Adler-32 is 1 plus the sum of the bytes, and half a block cannot overflow it.
    checksum: i64 = (zlib.adler32(block[:256]) & 0xFFFF) + (zlib.adler32(block[256:]) & 0xFFFF) - 2
    for index in range(i64(layout.CHECKSUM_OFFSET), layout.TYPE_OFFSET):
        checksum += 32 - i64(block[index])
    return checksum == parse_octal(block, layout.CHECKSUM_OFFSET, layout.TYPE_OFFSET)


def parse_octal(block: bytes, start: i64, end: i64) -> i64:
    """Return the octal number in `block[start:end]`, or -1 if the field is malformed."""
    value: i64 = 0
    for index in range(start, end):
        byte: i64 = block[index]
        if 48 <= byte < 56:
            value = value * 8 + byte - 48
        elif byte == 0:
            break
        elif byte != 32:
            return -1
    return value
