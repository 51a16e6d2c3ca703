"""openai-agents' sandbox client and session, with files and commands on a `FileSystem`."""

# ruff: noqa: E402 - `import_extra` first names the extra if the framework is missing.

import io
import tarfile
from collections.abc import Callable
from pathlib import Path
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG
from typing import Final, Literal, Unpack, override

import vfs
from vfs.extras import import_extra
from vfs.integrations import _files, _tar
from vfs.integrations._environment import (
    Environment,
    SessionOptions,
    run_in_thread,
    validate_options,
)

import_extra("agents", "openai-agents")

from agents.sandbox import Manifest, errors
from agents.sandbox import snapshot as snapshots
from agents.sandbox.files import EntryKind, FileEntry
from agents.sandbox.session import (
    BaseSandboxClient,
    SandboxSession,
    SandboxSessionState,
)
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.snapshot_defaults import default_local_snapshot_base_dir
from agents.sandbox.types import Permissions, User
from agents.sandbox.util.tar_utils import should_skip_tar_member

from vfs.integrations._openai_commands import CommandSession, reject_user

__all__ = ["VfsSandboxClient", "VfsSandboxSession", "VfsSandboxSessionState"]

type _User = str | User | None

_ENTRY_KINDS: Final = {
    S_IFREG: EntryKind.FILE,
    S_IFDIR: EntryKind.DIRECTORY,
    S_IFLNK: EntryKind.SYMLINK,
}


class VfsSandboxSessionState(SandboxSessionState):
    """The serializable state of a session. The files are in the client's `FileSystem`."""

    type: Literal["vfs"] = "vfs"


class VfsSandboxSession(CommandSession):
    """The session with `state` on `fs`, whose sandbox has `options`. Each `user` must be None."""

    def __init__(
        self, fs: vfs.FileSystem, state: SandboxSessionState, options: SessionOptions
    ) -> None:
        self.state = state
        self._options = options
        self._environment = Environment(fs, options)
        self._processes = {}
        self._is_running = False

    @override
    async def _ensure_backend_started(self) -> None:
        """Prepare to start. A restart keeps the files, so it must not apply the manifest again."""
        if self._environment.is_closed:
            self._environment = Environment(self._environment.fs, self._options)
        self._set_start_state_preserved(self.state.workspace_root_ready)

    @override
    async def _after_start(self) -> None:
        """Record that the session has started."""
        self._is_running = True

    @override
    async def _after_start_failed(self) -> None:
        """End any sandbox that applying the manifest has started."""
        await self._shutdown_backend()

    @override
    async def _shutdown_backend(self) -> None:
        """Kill the agent's programs. Their changes stay in the filesystem."""
        self._is_running = False
        await run_in_thread(self._environment.close)

    @override
    async def running(self) -> bool:
        """Return whether the session has started and is not shut down."""
        return self._is_running

    @override
    async def read(self, path: Path, *, user: _User = None) -> io.IOBase:
        """Return a stream with the content of the file `path`, read as `user`."""
        return io.BytesIO(await self._read_path(_files.read_file, path, user))

    @override
    async def _read_bounded(self, path: Path, *, max_bytes: int) -> bytes:
        """Return the first `max_bytes` of the file `path`."""

        def read_prefix(fs: vfs.FileSystem, path: str) -> bytes:
            """Read the start of `path` in `fs`."""
            with fs.open(path, "rb") as file:
                return file.read(min(max_bytes, file.stat().size))

        return await self._read_path(read_prefix, path, None)

    @override
    async def write(self, path: Path, data: io.IOBase, *, user: _User = None) -> None:
        """Write the stream `data` to `path` as `user`, and create its missing parents."""
        content = _read_stream(path, data)
        await self._write_path(lambda fs, path: _files.write_file(fs, path, content), path, user)

    @override
    async def _write_new_file(
        self, path: Path, data: io.IOBase, *, user: _User = None, owner_only: bool = False
    ) -> None:
        """Create `path` with `data` as `user`, with mode 0o600 if `owner_only`.

        Raise `FileExistsError` if it exists.
        """
        content = _read_stream(path, data)

        def create_file(fs: vfs.FileSystem, path: str) -> None:
            """Create `path` and its parents in `fs`."""
            _files.create_parents(fs, path)
            fs.write_file(path, content, permissions=0o600 if owner_only else None, exclusive=True)

        try:
            await self._write_path(create_file, path, user)
        except errors.WorkspaceArchiveWriteError as error:
            if isinstance(error.__cause__, FileExistsError):
                raise error.__cause__ from None
            raise

    @override
    async def _write_with_execute_bits(
        self, path: Path, data: io.IOBase, *, execute_bits: int, checksum: str, user: _User = None
    ) -> None:
        """Write `data` to `path` as `user`, and add `execute_bits`. `checksum` is not needed."""
        await self.write(path, data, user=user)
        await self._write_path(
            lambda fs, path: fs.chmod(path, fs.stat(path).mode & 0o777 | execute_bits), path, user
        )

    @override
    async def ls(self, path: Path | str, *, user: _User = None) -> list[FileEntry]:
        """Return the entries of the directory `path` as `user`, without following symlinks."""
        return await self._read_path(_list_directory, path, user)

    @override
    async def mkdir(self, path: Path | str, *, parents: bool = False, user: _User = None) -> None:
        """Create the directory `path` as `user` if it is missing. `parents` adds ancestors."""

        def create_directory(fs: vfs.FileSystem, path: str) -> None:
            """Create `path` in `fs`."""
            fs.mkdir(path, recursive=parents or fs.exists(path))

        await self._write_path(create_directory, path, user)

    @override
    async def rm(self, path: Path | str, *, recursive: bool = False, user: _User = None) -> None:
        """Remove `path` as `user`. With `recursive`, it may be a tree or missing."""
        await self._write_path(
            lambda fs, path: fs.rm(path, recursive=recursive, force=recursive), path, user
        )

    @override
    async def mv(self, source: Path | str, destination: Path | str, *, user: _User = None) -> None:
        """Move `source` to `destination` as `user`."""
        new_path = str(self.normalize_path(destination, for_write=True))
        await self._write_path(lambda fs, path: _files.move_entry(fs, path, new_path), source, user)

    @override
    async def same_file(
        self,
        left: Path | str,
        right: Path | str,
        *,
        follow_symlinks: bool = True,
        user: _User = None,
    ) -> bool:
        """Return whether `left` and `right` are one file for `user`.

        Without `follow_symlinks`, a symlink equals nothing.
        """
        identities = set()
        for path in left, right:
            stats = await self._read_path(
                lambda fs, path: _files.find_stats(fs, path, follow_symlinks), path, user
            )
            if stats is None or stats.is_symlink():
                return False
            identities.add((stats.dev, stats.ino))
        return len(identities) == 1

    @override
    async def persist_workspace(self) -> io.IOBase:
        """Return a tar archive of the workspace, without the manifest's ephemeral entries."""
        skipped_paths = self._persist_workspace_skip_relpaths()

        def is_skipped(name: str) -> bool:
            """Return whether to omit the member `name`."""
            return should_skip_tar_member(name, skip_rel_paths=skipped_paths, root_name=None)

        data = await self._read_path(
            lambda fs, root: _tar.create_archive(fs, root, is_skipped), ".", None
        )
        return io.BytesIO(data)

    @override
    async def hydrate_workspace(self, data: io.IOBase) -> None:
        """Extract the tar archive `data` into the workspace."""
        content = _read_stream(Path(self.state.manifest.root), data)
        await self._write_path(lambda fs, root: _tar.extract_archive(fs, root, content), ".", None)

    async def _access_files[T](self, function: Callable[[vfs.FileSystem, str], T], path: str) -> T:
        """Call `function` on `path`. As in the SDK's local client, local files need no thread."""
        if self._environment.is_local():
            return self._environment.access_files(function, path)
        return await self._environment.access_files_async(function, path)

    async def _read_path[T](
        self, function: Callable[[vfs.FileSystem, str], T], path: Path | str, user: _User
    ) -> T:
        """Call `function` on the workspace's `path` for `user`, and raise the SDK's read errors."""
        reject_user(user)
        path = self.normalize_path(path)
        try:
            return await self._access_files(function, str(path))
        except vfs.NotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except vfs.FilesystemError as error:
            raise errors.WorkspaceArchiveReadError(path=path, cause=error) from error

    async def _write_path(
        self, function: Callable[[vfs.FileSystem, str], object], path: Path | str, user: _User
    ) -> None:
        """Call `function` on the workspace's `path` for `user`, and raise the SDK's write error."""
        reject_user(user)
        path = self.normalize_path(path, for_write=True)
        try:
            await self._access_files(function, str(path))
        except (vfs.FilesystemError, tarfile.TarError) as error:
            raise errors.WorkspaceArchiveWriteError(
                path=path, cause=error, message=str(error)
            ) from error


class VfsSandboxClient(BaseSandboxClient[None]):
    """Creates sessions on `fs`. The first command of each starts a `Session` with `options`."""

    backend_id = "vfs"
    supports_default_options = True

    def __init__(self, fs: vfs.FileSystem, **options: Unpack[SessionOptions]) -> None:
        self._root = Environment(fs, options).cwd
        self._options = validate_options(options)
        self.fs = fs

    @override
    async def create(
        self,
        *,
        snapshot: snapshots.SnapshotSpec | snapshots.SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        """Return a session for `manifest`, whose default root is the working directory.

        The filesystem keeps the work, so the runner's default `snapshot` is not written, and any
        other raises `ValueError`. `options` must be None.
        """
        if options is not None:
            raise TypeError("options must be None: pass them to VfsSandboxClient")
        if not _is_default_snapshot(snapshot):
            raise ValueError("snapshot is unsupported: store the FileSystem with vfs.save")
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        if any(grant.host_path is not None for grant in manifest.extra_path_grants):
            raise ValueError("a grant's host_path is unsupported: mount it in the FileSystem")
        has_default_root = self._root == "/" and _files.find_stats(self.fs, manifest.root)
        if "root" not in manifest.model_fields_set and not has_default_root:
            manifest = manifest.model_copy(update={"root": self._root})
        snapshot = snapshots.NoopSnapshot(id="vfs")
        return await self.resume(VfsSandboxSessionState(manifest=manifest, snapshot=snapshot))

    @override
    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Return a session with `state` on the current files of the filesystem."""
        if not isinstance(state, VfsSandboxSessionState):
            raise TypeError(f"state must be a VfsSandboxSessionState, not {type(state).__name__}")
        return self._wrap_session(VfsSandboxSession(self.fs, state, self._options))

    @override
    async def delete(self, session: SandboxSession) -> SandboxSession:
        """End the programs of `session`, and return it. The files stay in the filesystem."""
        if await session.running():
            await session.shutdown()
        return session

    @override
    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        """Return the state that `serialize_session_state` stored as `payload`."""
        return self._deserialize_session_state_payload(payload, VfsSandboxSessionState)


def _is_default_snapshot(snapshot: object) -> bool:
    """Return whether `snapshot` stores nothing, or is the one that the runner adds by itself."""
    if isinstance(snapshot, snapshots.LocalSnapshotSpec):
        return snapshot.base_path == default_local_snapshot_base_dir()
    return isinstance(snapshot, snapshots.NoopSnapshot | snapshots.NoopSnapshotSpec | None)


def _read_stream(path: Path, data: io.IOBase) -> bytes:
    """Return the rest of the binary stream `data`, which is the content for `path`."""
    stream = coerce_write_payload(path=path, data=data).stream
    return b"".join(iter(lambda: stream.read(2**20), b""))


def _list_directory(fs: vfs.FileSystem, path: str) -> list[FileEntry]:
    """Return the entries of the directory `path` in `fs`."""
    return [
        FileEntry(
            path=entry_path,
            permissions=Permissions.from_mode(stats.mode),
            owner=str(stats.uid),
            group=str(stats.gid),
            size=stats.size,
            kind=_ENTRY_KINDS.get(S_IFMT(stats.mode), EntryKind.OTHER),
        )
        for _, entry_path, stats in _files.list_entries(fs, path, follow_symlinks=False)
        if stats is not None
    ]
