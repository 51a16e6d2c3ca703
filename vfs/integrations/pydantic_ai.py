"""pydantic-ai's workspace backend, with files and commands on a `FileSystem`."""

# ruff: noqa: E402 - `import_extra` first names the extra if the framework is missing.

from collections.abc import Mapping, Sequence
from functools import partial
from posixpath import basename
from subprocess import TimeoutExpired
from typing import Final, Unpack
from weakref import WeakValueDictionary

import vfs
from vfs._util.paths import is_within
from vfs.extras import import_extra
from vfs.integrations import _files
from vfs.integrations._environment import (
    Environment,
    EnvironmentOwner,
    SessionOptions,
    run_cancellable,
)
lazy from vfs.sandbox import SessionClosedError

import_extra("pydantic_ai", "pydantic-ai")

from pydantic_ai.workspaces.protocol import (
    CommandResult,
    FileEntry,
    WorkspaceCommand,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
    validate_timeout,
)

__all__ = ["VfsWorkspaceBackend"]

_MAX_OUTPUT_BYTES: Final = 10 * 2**20  # The limit of pydantic-ai's local backend.
_environments: WeakValueDictionary[WorkspaceRef, Environment] = WeakValueDictionary()


class VfsWorkspaceBackend(EnvironmentOwner):
    """A workspace on `fs`. Its first command starts a `vfs.sandbox.Session` with `options`.

    With the `ref` of an open backend on `fs` in this process, it shares that backend's sandbox.
    """

    def __init__(
        self,
        fs: vfs.FileSystem,
        *,
        ref: WorkspaceRef | None = None,
        **options: Unpack[SessionOptions],
    ) -> None:
        self._ref = ref
        self._environment = Environment(fs, options)
        if ref is not None:
            self._environment.close()
            if (environment := _environments.get(ref)) is not None and environment.fs is fs:
                self._environment = environment

    @property
    def ref(self) -> WorkspaceRef | None:
        """The identity of the workspace, or None before the first operation."""
        return self._ref

    async def working_dir(self) -> str:
        """Return the directory in which commands start."""
        return self._get_environment().cwd

    async def read_bytes(self, path: str) -> bytes:
        """Return the content of the file `path`."""
        return await self._get_environment().access_files_async(_files.read_file, path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        """Write `data` to the file `path`, and create its missing parents."""
        await self._get_environment().access_files_async(_files.write_file, path, data)

    async def stat(self, path: str) -> FileEntry:
        """Return the metadata of the entry that `path` leads to."""
        stats = await self._get_environment().access_files_async(lambda fs, _: fs.stat(path), path)
        return _make_entry(basename(path), path, stats)

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        """Return the entries of the directory `path`, sorted by name."""
        entries = await self._get_environment().access_files_async(_files.list_entries, path)
        return [_make_entry(*entry) for entry in entries]

    async def make_dir(self, path: str) -> None:
        """Create the directory `path` and its missing parents."""
        await self._get_environment().access_files_async(
            lambda fs, _: fs.mkdir(path, recursive=True), path
        )

    async def remove(self, path: str) -> None:
        """Remove `path` recursively. Raise `ValueError` if it contains the working directory."""
        await self._get_environment().access_files_async(_remove_entry, path, self._environment.cwd)

    async def exists(self, path: str) -> bool:
        """Return whether `path` leads to an accessible entry."""
        return await self._get_environment().access_files_async(_files.find_stats, path) is not None

    async def realpath(self, path: str) -> str:
        """Return the absolute `path` without symlinks."""
        return await self._get_environment().access_files_async(_files.resolve_path, path)

    async def move(self, src: str, dst: str) -> None:
        """Move `src` to `dst`, and create the missing parents of `dst`."""
        await self._get_environment().access_files_async(_files.move_entry, src, dst)

    async def copy(self, src: str, dst: str) -> None:
        """Copy the file or tree `src` to `dst`, and create the missing parents of `dst`."""
        await self._get_environment().access_files_async(_files.copy_entry, src, dst)

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        """Call `run_in_directory` with `command`, `shell`, `env` and `timeout` in `working_dir`."""
        cwd = self._environment.cwd
        return await self.run_in_directory(command, cwd=cwd, shell=shell, env=env, timeout=timeout)

    async def run_in_directory(
        self,
        command: WorkspaceCommand,
        *,
        cwd: str,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        """Run `command` in `cwd` with the extra variables `env`, for at most `timeout` seconds.

        `command` is a script for `sh` if `shell` is true, and otherwise a sequence of arguments.
        """
        validate_timeout(timeout)
        if isinstance(command, str) != shell:
            raise TypeError("command must be a str with shell=True, and a sequence without it")
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        output = _CompleteOutput()
        run_command = partial(self._get_environment().run_command, argv, output.add_chunk)
        try:
            code = await run_cancellable(partial(run_command, cwd=cwd, env=env, timeout=timeout))
        except TimeoutExpired:
            message = f"the command exceeded its timeout of {timeout} seconds"
            raise WorkspaceTimeoutError(message, **output.decode_streams()) from None
        except SessionClosedError as error:
            raise WorkspaceUnavailableError(str(error)) from None
        self._get_environment()  # If `close` killed the command, its exit code is no result.
        return CommandResult(exit_code=code, **output.decode_streams())

    def _get_environment(self) -> Environment:
        """Return the environment and set `ref`. Raise `WorkspaceUnavailableError` if closed."""
        environment = self._environment
        if environment.is_closed:
            reason = "was closed, or its ref belongs to another process or FileSystem"
            raise WorkspaceUnavailableError(f"the workspace {reason}")
        if self._ref is None:
            self._ref = WorkspaceRef(provider="vfs", id=environment.id)
            _environments[self._ref] = environment
        return environment


class _CompleteOutput:
    """A command's output, which pydantic-ai requires to be complete or an error."""

    def __init__(self) -> None:
        self._streams = {"stdout": bytearray(), "stderr": bytearray()}

    def add_chunk(self, stream_name: str, data: bytes) -> None:
        """Append `data` to `stream_name`. Past the limit, raise an error that kills the command."""
        if sum(map(len, self._streams.values())) + len(data) > _MAX_OUTPUT_BYTES:
            message = f"the command's output exceeded {_MAX_OUTPUT_BYTES} bytes"
            raise WorkspaceOutputLimitError(
                message, limit=_MAX_OUTPUT_BYTES, **self.decode_streams()
            )
        self._streams[stream_name] += data

    def decode_streams(self) -> dict[str, str]:
        """Return the text of each stream by name."""
        return {name: data.decode(errors="replace") for name, data in self._streams.items()}


def _make_entry(name: str, path: str, stats: vfs.Stats | None) -> FileEntry:
    """Return the entry for `name` at `path`. `stats` is None for a broken symlink."""
    is_dir = stats is not None and stats.is_dir()
    size = None if stats is None or is_dir else stats.size
    return FileEntry(name=name, path=path, is_dir=is_dir, size=size)


def _remove_entry(fs: vfs.FileSystem, path: str, cwd: str) -> None:
    """Remove `path` from `fs` recursively, unless it is `cwd` or an ancestor of it."""
    if is_within(cwd, path.rstrip("/")) or (
        fs.lstat(path).is_dir() and is_within(cwd, fs.at(path).cwd.rstrip("/"))
    ):
        raise ValueError(f"cannot remove {path}: it contains the working directory {cwd}")
    fs.rm(path, recursive=True)
