"""The description of a filesystem under test, which is either vfs or a peer library."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

import attrs

CallLoop = Callable[[Any, list], list]

# The variables that the expression of each operation may use, in addition to `fs`.
PARAMETERS = {
    "stat": "path",
    "exists": "path",
    "read": "path",
    "create": "path, data",
    "overwrite": "path, data",
    "append": "path, data",
    "open": "path, mode",
    "unlink": "path",
    "list": "path",
    "walk": "path",  # Evaluates to the number of files below `path`.
    "mkdir": "path",  # Also creates missing parents.
    "remove": "path",  # Removes recursively.
    "rename_file": "old, new",
    "rename_dir": "old, new",
    "symlink": "target, path",
    "resolve": "path",
    "fork": "_",
    "fork_read": "path",
    "fork_write": "path, data",
    "checkpoint": "path, data",  # Overwrites `path`, and then forks.
}


def make_source_path(index: int) -> str:
    """Return the path of file number `index`, which has six components.

    There are 100 files in a module, 1,000 in a package and 10,000 in a project.
    """
    project, package, module = index // 10_000, index // 1_000 % 10, index // 100 % 10
    return f"work/project{project}/src/package{package}/module{module}/file{index % 100}.py"


def run_coroutine(coroutine) -> Any:
    """Return the result of `coroutine`, which must not suspend, without starting an event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError(f"coroutine {coroutine!r} suspended: an in-memory call used a thread")


@attrs.frozen(eq=False)
class Subject:
    """A filesystem under test, its fastest comparable call for each operation, and its files.

    `calls` maps operations to source expressions, as in `timeit`, so that all subjects run in the
    same loop and none needs a wrapper function for keyword arguments.
    """

    name: str
    make_filesystem: Callable[[], Any]
    calls: Mapping[str, str]
    namespace: dict[str, Any] = attrs.Factory(dict)  # The globals of the expressions.
    get_size: Callable[[Any], int] = attrgetter("size")  # Takes the result of "stat".
    get_name: Callable[[Any], str] = str  # Takes an element of the result of "list".
    path_prefix: str = "/"
    file_count: int = 10_000
    max_file_count: int = 100_000
    make_path: Callable[[int], str] = make_source_path
    is_on_tmpfs: bool = False  # It serves the working directory, which already has the files.
    needs_tmpfs_cwd: bool = False  # It only requires the working directory to be on the tmpfs.
    is_interpreted: bool = False  # `fs.run_source(source, batch)` runs the loop.

    def compile_loop(self, operation: str) -> CallLoop:
        """Return a function of `(fs, batch)` that runs `operation` for each item of `batch`."""
        source = f"[{self.calls[operation]} for {PARAMETERS[operation]} in batch]"
        if "await " in source:
            definitions = {}
            exec(f"async def run_loop(fs, batch): return {source}", self.namespace, definitions)
            return lambda fs, batch: run_coroutine(definitions["run_loop"](fs, batch))
        if self.is_interpreted:
            return lambda fs, batch: fs.run_source(source, batch)
        return eval(f"lambda fs, batch: {source}", self.namespace)

    def format_path(self, path: str) -> str:
        """Return `path_prefix + path` as a new string with no cached hash, like a real argument."""
        return (self.path_prefix + path).encode().decode()
