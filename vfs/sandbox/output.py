"""Capture a program's output up to a limit, or forward it to a callback."""

import os
import subprocess
from collections.abc import Callable, Sequence

OutputCallback = Callable[[str, bytes], object]

MAX_OUTPUT_BYTES = 16 * 2**20


class Completed(subprocess.CompletedProcess[bytes]):
    """A `CompletedProcess` whose `truncated` is true if its output exceeded `max_output_bytes`."""

    truncated = False


class OutputCollector:
    """Buffers the first `max_bytes` of each stream, or everything if `max_bytes` is None.

    If `on_output` is not None, it receives the data instead and nothing is buffered.
    """

    def __init__(self, max_bytes: int | None, on_output: OutputCallback | None) -> None:
        if max_bytes is not None and max_bytes < 0:
            raise ValueError(f"max_output_bytes cannot be negative: {max_bytes}")
        self.is_truncated = False
        self._max_bytes = max_bytes
        self._on_output = on_output
        self._buffers = {"stdout": bytearray(), "stderr": bytearray()}

    def add_chunk(self, stream_name: str, data: bytes) -> None:
        """Buffer or forward `data` from `stream_name`, which is "stdout" or "stderr"."""
        if self._on_output is not None:
            self._on_output(stream_name, data)
            return
        buffer = self._buffers[stream_name]
        buffer += data
        if self._max_bytes is not None and len(buffer) > self._max_bytes:
            del buffer[self._max_bytes :]
            self.is_truncated = True

    def get_streams(self) -> tuple[bytes, bytes]:
        """Return stdout and stderr. If either was truncated, stderr ends with a notice."""
        notice = f"\n[output was truncated at {self._max_bytes} bytes]\n" * self.is_truncated
        return bytes(self._buffers["stdout"]), bytes(self._buffers["stderr"]) + notice.encode()

    def make_result(self, args: Sequence[str | os.PathLike[str]], exit_code: int) -> Completed:
        """Return the result of the command `args`, which exited with `exit_code`."""
        result = Completed(args, exit_code, *self.get_streams())
        result.truncated = self.is_truncated
        return result
