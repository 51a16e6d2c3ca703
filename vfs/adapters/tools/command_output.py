"""A bounded buffer for a command's output, which keeps its start and its end."""

from vfs.adapters.tools.output import decode_content


class BoundedOutput:
    """The first and the last `max_bytes // 2` bytes of an output stream."""

    def __init__(self, max_bytes: int) -> None:
        self._half_bytes = max_bytes // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._omitted_bytes = 0

    @property
    def is_truncated(self) -> bool:
        """Whether any output was dropped."""
        return self._omitted_bytes > 0

    def append(self, data: bytes) -> None:
        """Add `data` to the end of the output."""
        head_bytes = self._half_bytes - len(self._head)
        self._head += data[:head_bytes]
        self._tail += data[head_bytes:]
        excess_bytes = max(0, len(self._tail) - self._half_bytes)
        del self._tail[:excess_bytes]
        self._omitted_bytes += excess_bytes

    def format_text(self) -> str:
        """Return the output as text, with a notice in place of what was dropped."""
        if not self._omitted_bytes:
            return decode_content(bytes(self._head + self._tail))
        notice = f"[Truncated: {self._omitted_bytes} bytes are omitted here.]"
        return f"{decode_content(bytes(self._head))}\n{notice}\n{decode_content(bytes(self._tail))}"
