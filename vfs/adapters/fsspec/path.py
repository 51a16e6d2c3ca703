"""The universal-pathlib class for `vfs://` paths."""

from collections.abc import Mapping
from typing import Any, Self

from fsspec import register_implementation
from upath import UPath

from vfs.adapters.fsspec.filesystem import VirtualFileSystem
from vfs.manifest.build import Manifest

# universal-pathlib warns about a protocol whose entry point fsspec has not loaded yet.
register_implementation("vfs", VirtualFileSystem, clobber=True)


class _ComparableManifest(Manifest):
    """A `Manifest` with value equality, because paths are compared by their storage options."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Manifest) and vars(self) == vars(other)


class VirtualPath(UPath):
    """The class of `UPath("vfs:///a", fs=fs)` and `UPath("vfs:///a", manifest=...)`."""

    __slots__ = ()

    @classmethod
    def _transform_init_args(
        cls, args: tuple[Any, ...], protocol: str, storage_options: dict[str, Any]
    ) -> tuple[tuple[Any, ...], str, dict[str, Any]]:
        """Return the arguments, with any manifest in `storage_options` parsed to a `Manifest`."""
        # The path may be opened later in another working directory, so resolve relative roots now.
        manifest = storage_options.get("manifest")
        if manifest is not None and not isinstance(manifest, Manifest):
            storage_options = storage_options | {"manifest": _ComparableManifest(manifest)}
        return args, protocol, storage_options

    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Mapping[str, Any]) -> Any:
        """Create the adapter from `storage_options`, with the checks that apply to a URL."""
        return VirtualFileSystem(**{**storage_options, "from_url": True})

    def is_symlink(self) -> bool:
        """Return whether this path is a symlink."""
        return bool(self.fs.islink(self.path))

    def readlink(self) -> Self:
        """Return the target of this symlink as a path."""
        return self.with_segments(self.fs.filesystem.readlink(self.path))
