"""Workloads that compare each integration with its framework's own local backend.

Every subject gets the same tree of 100 files in 10 directories. All calls go through the interface
that the framework's agents use, and so include its overhead.
"""

import asyncio
import io
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import mkdtemp

from agents import set_tracing_disabled
from agents.sandbox import Manifest
from agents.sandbox.sandboxes import UnixLocalSandboxClient
from deepagents.backends import FilesystemBackend
from pydantic_ai.workspaces import LocalWorkspaceBackend, Workspace
from pydantic_monty import Monty, MountDir
from subject import Subject
from tree import Batch, BenchmarkTree
from workloads import Round

import vfs
from vfs.integrations.deepagents import VfsBackend
from vfs.integrations.monty import VfsOS
from vfs.integrations.openai_agents import VfsSandboxClient
from vfs.integrations.pydantic_ai import VfsWorkspaceBackend

TEXT = "value = compute(first, second)\n" * 32 + "marker\n"
FILES = [f"package{index // 10}/file{index}.py" for index in range(100)]
NAMESPACE = {"BytesIO": io.BytesIO, "Path": Path, "TEXT": TEXT, "DATA": TEXT.encode()}
# For each framework and operation, an expression in `backend`, `root` and `path`, and its value.
CALLS = {
    "pydantic": {
        "read": ("await backend.read_text(path)", TEXT),
        "write": ("await backend.write_text(path, TEXT)", None),
        "stat": ("(await backend.stat(path)).size", len(TEXT)),
        "list": ("len(await backend.list_dir(root))", 10),
    },
    "deepagents": {
        "read": ("backend.read(path).file_data['content']", TEXT),
        "write": ("backend.write(path, TEXT).error", None),
        "edit": ("backend.edit(path, 'marker', 'marker').occurrences", 1),
        "list": ("len(backend.ls(root).entries)", 10),
        "glob": ("len(backend.glob('*0.py', root).matches)", 10),
        "grep": ("len(backend.grep('marker', root).matches)", 100),
    },
    "openai": {
        "read": ("(await backend.read(Path(path))).read()", TEXT.encode()),
        "write": ("await backend.write(Path(path), BytesIO(DATA))", None),
        "list": ("len(await backend.ls(root))", 10),
    },
    "monty": {
        "read": ("Path(path).read_text()", TEXT),
        "write": ("Path(path).write_text(TEXT)", len(TEXT)),
        "stat": ("Path(path).stat().st_size", len(TEXT)),
        "list": ("len(list(Path(root).iterdir()))", 10),
    },
}


class FrameworkBackend:
    """The backend of `framework` on `storage`, which is "memory", "overlay" or "local"."""

    def __init__(self, framework: str, storage: str) -> None:
        self.root = mkdtemp(dir=os.getcwd())
        self._stack = ExitStack()
        self.close = self._stack.close
        self._runner = self._stack.enter_context(asyncio.Runner())
        lower = vfs.Memory() if storage == "memory" else vfs.Host(self.root)
        vfs.seed(vfs.FileSystem({"/": lower}), dict.fromkeys(FILES, TEXT))
        backend = vfs.Overlay(lower) if storage == "overlay" else lower
        self._fs = None if storage == "local" else vfs.FileSystem({self.root: backend})
        self._framework = framework
        self._backend = getattr(self, f"_open_{framework}")()

    def compile_batch(self, expression: str, paths: list[str]) -> Callable[[], list]:
        """Return a function that evaluates `expression` for each of `paths`."""
        source = f"[{expression} for path in paths]"
        variables = {"root": self.root, "paths": paths, "TEXT": TEXT}
        if self._framework == "monty":
            return partial(self._backend, source, inputs=variables)
        namespace = NAMESPACE | variables | {"backend": self._backend}
        exec(f"async def run_batch(): return {source}", namespace)
        return lambda: self._runner.run(namespace["run_batch"]())

    def _open_pydantic(self) -> Workspace:
        """Return a workspace of pydantic-ai."""
        fs = self._fs
        return Workspace(VfsWorkspaceBackend(fs) if fs else LocalWorkspaceBackend(self.root))

    def _open_deepagents(self) -> object:
        """Return a backend of deepagents. The local one is in its faster, unconfined mode."""
        fs = self._fs
        return VfsBackend(fs) if fs else FilesystemBackend(self.root, virtual_mode=False)

    def _open_openai(self) -> object:
        """Return a started session of openai-agents."""
        set_tracing_disabled(True)
        client = VfsSandboxClient(self._fs) if self._fs else UnixLocalSandboxClient()
        session = self._runner.run(client.create(manifest=Manifest(root=self.root)))
        self._runner.run(session.start())
        self._stack.callback(lambda: self._runner.run(session.aclose()))
        return session

    def _open_monty(self) -> Callable:
        """Return a function that evaluates source in a Monty session."""
        enter = self._stack.enter_context
        session = enter(enter(Monty()).checkout(limits={"max_suspensions": 10**9}))
        session.feed_run("from pathlib import Path")
        if self._fs:
            return partial(session.feed_run, os=VfsOS(self._fs))
        mount = MountDir(host_path=self.root, virtual_path=self.root, mode="read-write")
        return partial(session.feed_run, mount=enter(mount))


def call_backend(expression: str, expected: object, tree: BenchmarkTree, batch_size: int) -> Round:
    """Time `batch_size` evaluations of `expression` in `tree`, which must each give `expected`."""
    paths = [f"{tree.fs.root}/{name}" for name in islice(cycle(FILES), batch_size)]
    results = yield Batch(tree.fs.compile_batch(expression, paths), batch_size)
    assert results == [expected] * batch_size


def iter_rows() -> Iterator[tuple[str, Callable, Subject, Subject, float]]:
    """Yield the name, workload, subject, peer and minimum speedup of each row."""
    for framework, calls in CALLS.items():
        memory, overlay, local = (
            Subject(
                storage,
                partial(FrameworkBackend, framework, storage),
                {},
                file_count=0,
                is_on_tmpfs=True,
            )
            for storage in ("memory", "overlay", "local")
        )
        for operation, call in calls.items():
            for subject, min_speedup in (memory, 2), (overlay, 1):
                name = f"{framework}_{operation}_{subject.name}"
                yield name, partial(call_backend, *call), subject, local, min_speedup
