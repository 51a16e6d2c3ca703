"""The fork server: a program that reads PDFs in a child process with resource limits.

PDFium has no limits of its own and is not thread-safe. The server loads it once and never reads a
request, so every child starts from the same state. A new child takes longer to fault its memory in
than to read a short PDF, so it is replaced only after an error or once it has used many resources.

A request on stdin is a JSON line with the size of the PDF and the limits, and then the PDF. The
response on stdout is a JSON line with `pages` or `error`. If a child fails, the server exits with
128 plus its signal, or with its exit status.
"""

import json
import os
import resource
import signal
import sys
import time
from typing import Any, Final, NoReturn

import pypdfium2_raw as pdfium

from .worker import ExtractionError, read_document

# A child exits once it has used this much, since its usage counts towards the next PDF's limits.
_MAX_REUSE_CPU_SECONDS: Final = 0.25
_MAX_REUSE_GROWTH_KIB: Final = 32 << 10
# Reading this makes PDFium index the system's fonts, which each child would otherwise repeat.
_WARM_UP_PDF: Final = b"""%PDF-1.4
1 0 obj <</Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Count 1/Kids[3 0 R]>> endobj
3 0 obj <</Type/Page/Contents 4 0 R/Resources<</Font<</F<</Type/Font/BaseFont/Serif>>>>>>>> endobj
4 0 obj <</Length 20>> stream
BT /F 9 Tf (a) Tj ET
endstream endobj
trailer <</Root 1 0 R>>"""


def run_server() -> NoReturn:
    """Fork each child in advance, until one fails or finds the end of stdin."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, exit statuses are lost.
    pdfium.FPDF_InitLibrary()
    list(read_document(_WARM_UP_PDF, 1))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The client reads it only for a failed start.
    exit_code = 0
    while not exit_code:
        if not (pid := os.fork()):
            _run_child()
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    os._exit(128 - exit_code if exit_code < 0 else exit_code)


def _run_child() -> NoReturn:
    """Answer requests, and exit. Running out of memory aborts the process, as in PDFium."""
    try:
        max_resident_kib = _get_peak_resident_kib() + _MAX_REUSE_GROWTH_KIB
        while header := sys.stdin.buffer.readline():
            response = _handle_request(*json.loads(header))
            sys.stdout.write(json.dumps(response) + "\n")
            sys.stdout.flush()
            if (
                "error" in response
                or time.process_time() > _MAX_REUSE_CPU_SECONDS
                or _get_peak_resident_kib() > max_resident_kib
            ):
                os._exit(0)
            del response
    except MemoryError:
        os.abort()
    finally:
        os._exit(1)


def _get_peak_resident_kib() -> int:
    """Return the peak resident set size of this process."""
    size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return size >> 10 if sys.platform == "darwin" else size


def _handle_request(
    size: int, max_pages: int, max_memory_bytes: int, max_cpu_seconds: int
) -> dict[str, Any]:
    """Return the response for the PDF of `size` bytes on stdin.

    `max_pages`, `max_memory_bytes` and `max_cpu_seconds` are its limits.
    """
    for kind, limit in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_DATA, max_memory_bytes),
        (resource.RLIMIT_CPU, max_cpu_seconds),
    ):
        hard_limit = resource.getrlimit(kind)[1]
        if hard_limit == resource.RLIM_INFINITY or limit < hard_limit:
            resource.setrlimit(kind, (limit, hard_limit))
    try:
        return {"pages": list(read_document(sys.stdin.buffer.read(size), max_pages))}
    except MemoryError:
        raise
    except ExtractionError as error:
        return {"error": str(error)}
    except Exception as error:
        return {"error": f"the PDF reader failed: {error!r:.300}"}
