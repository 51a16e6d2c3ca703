"""The pool of fork servers that read PDF files. Each server handles one request at a time."""

import atexit
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import IO, Any, Final, cast

from vfs.documents.plain import DocumentError

_MAX_IDLE_SERVERS: Final = 4
# The subprocess imports this package as a top-level package, after the standard library.
_SERVER_SOURCE: Final = (
    "import sys; sys.path += sys.argv[1:]; from pdf.server import run_server; run_server()"
)
# By default glibc returns each page's buffers to the kernel, which doubles PDFium's time.
_MALLOC_ENVIRONMENT: Final = dict.fromkeys(
    ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(4 << 20)
)
_PDFIUM_SPEC: Final = find_spec("pypdfium2_raw")
if _PDFIUM_SPEC is None or _PDFIUM_SPEC.origin is None:
    raise ModuleNotFoundError(name="pypdfium2")
_SERVER_PATH: Final = [
    os.path.dirname(os.path.dirname(os.path.abspath(path)))
    for path in (__file__, _PDFIUM_SPEC.origin)
]

_idle_servers: Final[list[subprocess.Popen[bytes]]] = []


def read_pages(data: bytes, max_pages: int, max_memory_bytes: int, max_cpu_seconds: int) -> Any:
    """Return the fragments and the shapes of each page of the PDF `data`.

    Raise `DocumentError` if it is invalid, or exceeds `max_pages`, `max_memory_bytes` or
    `max_cpu_seconds`.
    """
    header = json.dumps([len(data), max_pages, max_memory_bytes, max_cpu_seconds]).encode()
    server = _acquire_server()
    stdin, stdout, stderr = cast(list[IO[bytes]], [server.stdin, server.stdout, server.stderr])
    try:
        with suppress(BrokenPipeError):
            stdin.writelines([header, b"\n", data])
            stdin.flush()
        response = stdout.readline()
        if not response.endswith(b"\n"):
            stderr_text = stderr.read().decode(errors="replace")
            raise _make_exit_error(server.wait(), stderr_text, max_memory_bytes, max_cpu_seconds)
    except BaseException:
        _stop_server(server)
        raise
    if len(_idle_servers) < _MAX_IDLE_SERVERS:
        _idle_servers.append(server)
    else:
        _stop_server(server)
    result = json.loads(response, parse_constant=lambda _: 0.0)  # No NaN coordinates.
    if "error" in result:
        raise DocumentError(result["error"])
    return result["pages"]


def _acquire_server() -> subprocess.Popen[bytes]:
    """Remove a running server from the pool and return it, or start one."""
    with suppress(IndexError):
        while (server := _idle_servers.pop()).poll() is not None:
            _stop_server(server)
        return server
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _SERVER_SOURCE, *_SERVER_PATH],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd="/",
        env=os.environ | _MALLOC_ENVIRONMENT,
        start_new_session=True,
    )


def _stop_server(server: subprocess.Popen[bytes]) -> None:
    """Kill `server` and its child if this process owns it, and close its pipes."""
    # After `os.fork`, `poll` reports that the parent's servers have exited.
    with suppress(OSError), server:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)


def _clear_pool() -> None:
    """Remove and stop every idle server."""
    with suppress(IndexError):
        while True:
            _stop_server(_idle_servers.pop())


def _make_exit_error(
    exit_code: int, stderr_text: str, max_memory_bytes: int, max_cpu_seconds: int
) -> DocumentError:
    """Return the error for a server that ended with `exit_code` and `stderr_text`.

    `max_memory_bytes` and `max_cpu_seconds` are the limits of the request.
    """
    if exit_code == 128 + signal.SIGXCPU:
        reason = f"extraction takes over {max_cpu_seconds} seconds of CPU time"
        return DocumentError(f"the file is too large to read: {reason}")
    if exit_code > 128:
        reason = f"extraction crashed or needs over {max_memory_bytes >> 20} MiB of memory"
        return DocumentError(f"the file is corrupt or too large to read: {reason}")
    return DocumentError(f"the PDF reader failed with status {exit_code}: {stderr_text[-300:]}")


atexit.register(_clear_pool)
os.register_at_fork(after_in_child=_clear_pool)
