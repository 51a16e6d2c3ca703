"""A subject's filesystem, and the files that the workloads operate on."""

import random
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import cycle, islice
from posixpath import dirname

import attrs
from subject import PARAMETERS, Subject

FILE_BYTES = 1024


@attrs.frozen
class Batch:
    """One timed round: `run` does the work, which counts as `operation_count` operations."""

    run: Callable[[], object]
    operation_count: int


def make_content(path: str) -> bytes:
    """Return `FILE_BYTES` bytes unique to `path`, so that reading the wrong file fails a check."""
    return path.encode().ljust(FILE_BYTES)


def shuffle_paths(paths: Iterable[str], seed: int = 0) -> list[str]:
    """Return `paths` in a pseudorandom order that `seed` determines."""
    shuffled_paths = sorted(paths)
    random.Random(seed).shuffle(shuffled_paths)
    return shuffled_paths


class BenchmarkTree:
    """A filesystem of `subject`. Methods take relative paths, and format them for `subject`."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.fs = subject.make_filesystem()
        file_count = min(subject.file_count, subject.max_file_count)
        self.files = shuffle_paths(map(subject.make_path, range(file_count)))
        self.directories = shuffle_paths({dirname(path) for path in self.files})
        self.is_warm = False  # Whether every file has been read.
        self._file_cycle = cycle(self.files)
        self._compile_loop = cache(subject.compile_loop)

    def create_files(self, paths: list[str]) -> None:
        """Create a file at each of `paths`, and its parent directories.

        The order differs from that of `take_paths`, because equal orders would favour CPU caches.
        """
        if "mkdir" in self.subject.calls:
            self.run_calls("mkdir", sorted({dirname(path) for path in paths}))
        paths = shuffle_paths(paths, seed=1)
        self.run_calls("create", paths, map(make_content, paths))

    def take_paths(self, count: int) -> list[str]:
        """Return the next `count` paths from an infinite cycle over the shuffled files."""
        return list(islice(self._file_cycle, count))

    def make_batch(self, operation: str, *columns: Iterable) -> Batch:
        """Return a batch of `operation` calls. Each of `columns` holds one parameter's values."""
        formatted_columns = [
            list(column if name in ("data", "mode") else map(self.subject.format_path, column))
            for name, column in zip(PARAMETERS[operation].split(", "), columns, strict=True)
        ]
        items = (
            formatted_columns[0]
            if len(columns) == 1
            else list(zip(*formatted_columns, strict=True))
        )
        return Batch(partial(self._compile_loop(operation), self.fs, items), len(items))

    def run_calls(self, operation: str, *columns: Iterable) -> list:
        """Run the batch for `operation` and `columns` untimed, and return the results."""
        return self.make_batch(operation, *columns).run()
