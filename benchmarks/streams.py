"""Workloads on one large file. A round times the whole file, excluding the `open` call."""

from functools import cache, partial

from tree import Batch, BenchmarkTree
from workloads import Round

PATH = "work/stream"
CHUNK_BYTES = 64 * 1024
CHUNK_COUNT = 1024
LINE_COUNT = 100_000


@cache
def make_large_content() -> bytes:
    """Return 64 MiB in which each chunk repeats the low byte of its index."""
    return b"".join(bytes([index % 256]) * CHUNK_BYTES for index in range(CHUNK_COUNT))


def make_log_lines() -> list[bytes]:
    """Return `LINE_COUNT` distinct lines of 32 bytes."""
    return [b"%31d\n" % index for index in range(LINE_COUNT)]


def write_chunks(file, chunks) -> None:
    """Write each of `chunks` to `file`, and close it."""
    with file:
        for chunk in chunks:
            file.write(chunk)


def sample_chunks(file) -> list[tuple[int, int]]:
    """Read `file` in chunks and close it. Return the length and last byte of each chunk."""
    with file:
        return [(len(chunk), chunk[-1]) for chunk in iter(partial(file.read, CHUNK_BYTES), b"")]


def check_and_unlink(tree: BenchmarkTree, expected: bytes) -> None:
    """Assert that the file `PATH` in `tree` contains `expected`, and remove it."""
    assert tree.run_calls("read", [PATH]) == [expected]
    tree.run_calls("unlink", [PATH])


def write_large_file(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time writing a 64 MiB file in `tree` in 64 KiB chunks."""
    data = make_large_content()
    # Slice inside the timed region, so that a filesystem that retains chunks pays to allocate them.
    chunks = (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
    (file,) = tree.run_calls("open", [PATH], ["wb"])
    yield Batch(partial(write_chunks, file, chunks), 1)
    check_and_unlink(tree, data)


def read_large_file(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time reading a 64 MiB file in `tree` in 64 KiB chunks."""
    tree.run_calls("create", [PATH], [make_large_content()])
    (file,) = tree.run_calls("open", [PATH], ["rb"])
    samples = yield Batch(partial(sample_chunks, file), 1)
    assert samples == [(CHUNK_BYTES, index % 256) for index in range(CHUNK_COUNT)]
    tree.run_calls("unlink", [PATH])


def append_by_handle(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time appending `LINE_COUNT` lines to a file in `tree` through one handle."""
    lines = make_log_lines()
    (file,) = tree.run_calls("open", [PATH], ["ab"])
    yield Batch(partial(write_chunks, file, lines), 1)
    check_and_unlink(tree, b"".join(lines))


def append_by_path(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time appending `LINE_COUNT` lines to a file in `tree`, with one call by path for each."""
    lines = make_log_lines()
    yield Batch(tree.make_batch("append", [PATH] * LINE_COUNT, lines).run, 1)
    check_and_unlink(tree, b"".join(lines))
