"""The construction, identity and pickling of an adapter. A copy that loses writes is rejected."""

import os
from typing import Any, NoReturn, Self
from uuid import uuid4

from fsspec import AbstractFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from vfs import Backend, FileSystem, Fsspec, Memory, Overlay, UnsupportedError
from vfs.backends.traversal import iter_write_targets
from vfs.manifest.build import Manifest, ManifestSource


def describe_private_mount(fs: FileSystem) -> str | None:
    """Return why another instance of the mounts of `fs` would not see its writes, or None."""
    for path, mount_backend in fs.mounts.items():
        for backend in iter_write_targets([mount_backend]):
            if _is_in_memory(backend):
                return f"the mount {path} stores its writes in this process's memory"
            if isinstance(backend, Overlay) and not isinstance(backend.upper, Memory):
                return f"the mount {path} is an overlay, whose upper only one instance can use"
    return None


def _is_in_memory(backend: Backend) -> bool:
    """Return whether `backend` is a `Memory`, or an `Fsspec` over a `MemoryFileSystem`."""
    store = backend.filesystem if isinstance(backend, Fsspec) else backend
    while hasattr(store, "fs"):  # fsspec's wrappers store the inner filesystem in `fs`.
        store = store.fs
    return isinstance(store, Memory | MemoryFileSystem)


class PicklableFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """The base class of `VirtualFileSystem` that constructs, compares and pickles it.

    It wraps `fs` or opens `manifest`. If `from_url`, a manifest with a private mount is rejected.
    """

    cachable = False  # fsspec keys its cache by `repr`, which two filesystems can share.

    def __init__(
        self,
        fs: FileSystem | None = None,
        *,
        manifest: ManifestSource | Manifest | None = None,
        from_url: bool = False,
    ) -> None:
        super().__init__()
        if manifest is not None and fs is None:
            manifest = manifest if isinstance(manifest, Manifest) else Manifest(manifest)
            fs = manifest.open()
            if from_url and (reason := describe_private_mount(fs)):
                hint = 'pass {"fs": vfs.from_manifest(...)} as the storage options'
                raise UnsupportedError("", f"each URL reopens its manifest, but {reason}: {hint}")
        elif manifest is not None or not isinstance(fs, FileSystem):
            raise TypeError("pass either fs, which must be a vfs.FileSystem, or manifest")
        self.filesystem: FileSystem = fs
        self._manifest = manifest
        self._initial_mounts = dict(fs.mounts) if manifest else {}
        self._token = uuid4().hex
        self._creator_pid = os.getpid()

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, Any]:
        """Return the constructor options that fsspec adds when it opens the URL `path`."""
        return {"from_url": True}

    def _get_writable_filesystem(self) -> FileSystem:
        """Return the filesystem. Raise `UnsupportedError` if a forked child would lose writes."""
        if self._creator_pid != os.getpid() and (reason := describe_private_mount(self.filesystem)):
            raise UnsupportedError("", f"a write in a forked process would be lost: {reason}")
        return self.filesystem

    def _has_changed_mounts(self) -> bool:
        """Return whether the adapter has a manifest and its mounts changed after it was opened."""
        return self._manifest is not None and self._initial_mounts != dict(self.filesystem.mounts)

    def _get_unpicklable_reason(self) -> str | None:
        """Return why the adapter cannot be recreated from a manifest, or None if it can."""
        if self._manifest is None:
            return "it was created from a live filesystem, not with manifest="
        if self._has_changed_mounts():
            return "its mounts have changed since its manifest was opened"
        return describe_private_mount(self.filesystem)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the manifest and the token, or raise `TypeError` if that would lose state."""
        if reason := self._get_unpicklable_reason():
            raise TypeError(f"cannot pickle this {type(self).__name__}: {reason}")
        return self._reopen_manifest, (self._manifest, self._token)

    @classmethod
    def _reopen_manifest(cls, manifest: Manifest, token: str) -> Self:
        """Return an adapter for `manifest` that has `token`, the identity of the pickled one."""
        adapter = cls(manifest=manifest)
        adapter._token = token
        return adapter

    def to_dict(self, *, include_password: bool = True) -> NoReturn:
        """Raise `TypeError`, because an adapter has no JSON form. `to_json` raises it too."""
        raise TypeError(
            f"a {type(self).__name__} has no JSON form: create it with manifest= and pickle it"
        )

    @property
    def _fs_token(self) -> str:
        """The token by which fsspec compares and hashes the adapter."""
        return self._token

    def __dask_tokenize__(self) -> object:
        """Return the adapter's identity for Dask, which includes any changed mounts."""
        mounts = self.filesystem.mounts.items() if self._has_changed_mounts() else ()
        return self._token, [(path, id(backend)) for path, backend in mounts]

    # Libraries recreate a filesystem from `storage_options` and `storage_args`, so these must refer
    # to the same files. fsspec assigns the original constructor arguments, which might not.

    @property
    def storage_options(self) -> dict[str, Any]:
        """The options with which a `vfs://` URL accesses this adapter's files."""
        if self._get_unpicklable_reason():
            return {"fs": self.filesystem}
        return {"manifest": self._manifest}

    @storage_options.setter
    def storage_options(self, value: object) -> None:
        """Ignore the `value` that fsspec assigns."""

    storage_args = property(lambda self: (), lambda self, value: None)
