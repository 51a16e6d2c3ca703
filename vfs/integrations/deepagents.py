"""deepagents' backends: `VfsBackend` for files, and `VfsSandbox` for files and commands."""

# ruff: noqa: E402 - `import_extra` first names the extra if the framework is missing.

from functools import partial
from subprocess import TimeoutExpired
from threading import Lock
from typing import Any, ClassVar, Final, Unpack, override

import vfs
from vfs.adapters.toolbox import ToolError
from vfs.adapters.tools.command_output import BoundedOutput
from vfs.extras import import_extra
from vfs.integrations import _files
from vfs.integrations._environment import (
    Environment,
    EnvironmentOwner,
    SessionOptions,
    run_cancellable,
)

import_extra("deepagents", "deepagents")

from deepagents.backends import FilesystemBackend
from deepagents.backends.protocol import (
    BackendProtocol,
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    SandboxBackendProtocol,
    WriteResult,
)

from vfs.integrations import _deepagents_files

__all__ = ["VfsBackend", "VfsSandbox"]

# The middleware offloads long results, old messages and media to the last three.
_SCRATCH_DIRECTORIES: Final = ("/tmp", "/large_tool_results", "/conversation_history", "/blobs")
_DEFAULT_TIMEOUT_SECONDS: Final = 120
_TIMEOUT_EXIT_CODE: Final = 124
_MAX_OUTPUT_BYTES: Final = 2**20
# A model's bad argument becomes the `error` of a result, because an exception would end the run.
_ARGUMENT_ERRORS: Final = (vfs.FilesystemError, ToolError, ValueError)
_ERROR_CODES: Final = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
    NotADirectoryError: "invalid_path",
    vfs.InvalidPathError: "invalid_path",
}


# The framework's `permissions` resolve symlinks only for an instance of `FilesystemBackend`. A
# virtual subclass is one, and inherits none of the methods that access the host.
@FilesystemBackend.register
class VfsBackend(BackendProtocol):
    """The file tools of a deep agent on `fs`. The inherited async methods call these in threads."""

    # Beside a host shell, the system prompt names `cwd` as the host directory of such a route.
    virtual_mode: ClassVar[bool] = True
    cwd: ClassVar[str] = "(no host path, so use the file tools)"

    _directory_suffix: ClassVar[str] = "/"
    _max_binary_bytes: ClassVar[int] = 32 * 2**20

    def __init__(self, fs: vfs.FileSystem) -> None:
        self._set_environment(fs, {})

    def _set_environment(self, fs: vfs.FileSystem, options: SessionOptions) -> None:
        """Initialize the backend for `fs`, with the sandbox `options`."""
        self._environment = Environment(fs, options, _SCRATCH_DIRECTORIES)
        self._access_files = self._environment.access_files
        self._edit_lock = Lock()  # A model's parallel edits of one file run in several threads.

    def _real_path(self, key: str) -> str:
        """Return the path `key` without symlinks, for the framework's `permissions`."""
        return self._access_files(_files.resolve_path, key)

    @override
    def ls(self, path: str) -> LsResult:
        """Return the entries of the directory `path`."""
        try:
            entries = self._access_files(_files.list_entries, path)
        except _ARGUMENT_ERRORS as error:
            return LsResult(error=str(error))
        make_info, suffix = _deepagents_files.make_file_info, self._directory_suffix
        return LsResult(entries=[make_info(path, stats, suffix) for _, path, stats in entries])

    @override
    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        """Return `limit` lines of `file_path` from the line index `offset`, or a media file."""
        try:
            return self._access_files(
                _deepagents_files.read_file, file_path, offset, limit, self._max_binary_bytes
            )
        except _ARGUMENT_ERRORS as error:
            return ReadResult(error=str(error))

    @override
    def write(self, file_path: str, content: str) -> WriteResult:
        """Create or replace `file_path` with `content`, and create its missing parents."""
        try:
            self._access_files(_files.write_file, file_path, content)
        except _ARGUMENT_ERRORS as error:
            return WriteResult(error=f"Error: {error}")
        return WriteResult(path=file_path)

    @override
    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        """Replace `old_string` in `file_path` with `new_string`: once, unless `replace_all`."""
        try:
            with self._edit_lock:
                return self._access_files(
                    _deepagents_files.edit_file, file_path, old_string, new_string, replace_all
                )
        except _ARGUMENT_ERRORS as error:
            return EditResult(error=f"Error: {error}")

    @override
    def delete(self, file_path: str) -> DeleteResult:
        """Remove `file_path` recursively."""
        try:
            self._access_files(lambda fs, path: fs.rm(path, recursive=True), file_path)
        except _ARGUMENT_ERRORS as error:
            return DeleteResult(error=f"Error: {error}")
        return DeleteResult(path=file_path)

    @override
    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        """Return the files that match `pattern` below `path` or the working directory."""
        try:
            return self._access_files(_deepagents_files.find_files, path or ".", pattern)
        except _ARGUMENT_ERRORS as error:
            return GlobResult(error=str(error))

    @override
    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
        ignore_case: bool = False,
    ) -> GrepResult:
        """Return up to `max_count` lines with the text `pattern`, in `path` or the working one.

        `glob` selects the files, and `ignore_case` makes the comparison case-insensitive.
        """
        try:
            return self._access_files(
                _deepagents_files.search_files, path or ".", pattern, glob, max_count, ignore_case
            )
        except _ARGUMENT_ERRORS as error:
            return GrepResult(error=str(error))

    @override
    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        """Write each absolute path and content in `files`, and return a response for each."""
        responses = []
        for path, content in files:
            try:
                self._access_files(_files.write_file, _require_absolute_path(path), content)
                responses.append(FileUploadResponse(path))
            except vfs.FilesystemError as error:
                responses.append(FileUploadResponse(path, _get_error_code(error)))
        return responses

    @override
    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        """Return the content or the error for each of the absolute `paths`."""
        responses = []
        for path in paths:
            try:
                content = self._access_files(_files.read_file, _require_absolute_path(path))
                responses.append(FileDownloadResponse(path, content))
            except vfs.FilesystemError as error:
                responses.append(FileDownloadResponse(path, error=_get_error_code(error)))
        return responses


class VfsSandbox(VfsBackend, SandboxBackendProtocol, EnvironmentOwner):
    """A `VfsBackend` on `fs` whose first command starts a `vfs.sandbox.Session` with `options`."""

    # deepagents' sandboxes differ from its file backends in these two values.
    _directory_suffix = ""
    _max_binary_bytes = 500 * 1024

    def __init__(self, fs: vfs.FileSystem, **options: Unpack[SessionOptions]) -> None:
        self._set_environment(fs, options)

    @property
    @override
    def id(self) -> str:
        """The unique identifier of this sandbox."""
        return self._environment.id

    @override
    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run `command` in a new Bash. `timeout` defaults to 120 seconds, and 0 disables it."""
        return self._run_script(command, timeout)

    @override
    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Call `execute` with `command` and `timeout`. Cancellation kills the command."""
        return await run_cancellable(partial(self._run_script, command, timeout))

    def _run_script(self, script: str, timeout: int | None, **options: Any) -> ExecuteResponse:
        """Run `script` with `timeout` and the `options` of `Session.run`."""
        if "\0" in script:
            return ExecuteResponse("Error: the command contains a NUL character", 1)
        timeout = _DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout
        output = BoundedOutput(_MAX_OUTPUT_BYTES)
        try:
            exit_code = self._environment.run_command(
                ["bash", "-c", script],
                lambda stream_name, data: output.append(data),
                timeout=timeout or None,
                merge_stderr=True,
                **options,
            )
        except TimeoutExpired:
            output.append(f"\n[The command was killed after {timeout} seconds.]".encode())
            exit_code = _TIMEOUT_EXIT_CODE
        return ExecuteResponse(output.format_text(), exit_code, output.is_truncated)


def _require_absolute_path(path: str) -> str:
    """Return `path`. Raise `InvalidPathError` if it is relative, as the protocol requires."""
    if not path.startswith("/"):
        raise vfs.InvalidPathError(path, "it must be absolute")
    return path


def _get_error_code(error: vfs.FilesystemError) -> str:
    """Return deepagents' code for `error`, or its message if there is none."""
    codes = (code for kind, code in _ERROR_CODES.items() if isinstance(error, kind))
    return next(codes, str(error))
