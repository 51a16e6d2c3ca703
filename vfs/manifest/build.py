"""Validation of a manifest and construction of its backends and `FileSystem`."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final

import vfs
from vfs import Backend, FileSystem, Filtered, Host, ManifestError, Memory, Overlay, ReadOnly
from vfs.extras import import_extra
from vfs.manifest.binds import parse_binds
from vfs.manifest.files import read_mapping
from vfs.manifest.schema import NESTED_BACKEND_KEYS, validate_manifest

type ManifestSource = str | os.PathLike[str] | Mapping[str, Any]


def from_manifest(
    source: ManifestSource, *, environ: Mapping[str, str] | None = None
) -> FileSystem:
    """Return the filesystem that `source` describes: a TOML, JSON or HCL file, or a mapping.

    Operator binds are read from `environ` only if it is passed. Raise `ManifestError` if the
    manifest or a bind is invalid.
    """
    return Manifest(source, environ).open()


class Manifest:
    """The validated manifest from `source`, with the operator binds from `environ`.

    It contains only plain data with absolute host paths, so it can be pickled.
    """

    def __init__(self, source: ManifestSource, environ: Mapping[str, str] | None = None) -> None:
        if isinstance(source, Mapping):
            self._location_prefix, base_directory = "", os.getcwd()
        else:
            path = os.fspath(source)
            self._location_prefix, base_directory = (
                f"{path}: ",
                os.path.dirname(os.path.join(os.getcwd(), path)),
            )
            source = read_mapping(path)
        with self._locate_errors(""):
            self._options = validate_manifest(source, base_directory)
        mounts = self._options.pop("mounts") or [{"path": "/", "backend": {"kind": "memory"}}]
        self._mounts = {f"filesystem.mounts[{index}]": mount for index, mount in enumerate(mounts)}
        self._mounts |= parse_binds(environ or {})

    def open(self, **factories: Callable[..., Backend]) -> FileSystem:
        """Return a new filesystem with new backends. `factories` overrides constructors by kind."""
        options = dict(self._options)
        cwd = options.pop("cwd", "/")
        with self._locate_errors("filesystem"):
            fs = FileSystem(**options)
        fs.mounts.unmount("/")
        for location, mount in self._mounts.items():
            backend = self._create_backend(
                f"{location}.backend", mount["backend"], {**_BACKEND_FACTORIES, **factories}
            )
            with self._locate_errors(f"{location}.path"):
                fs.mounts.mount(mount["path"], backend)
        with self._locate_errors("filesystem.cwd"):
            return fs.at(cwd)

    def _create_backend(
        self,
        location: str,
        table: Mapping[str, Any],
        factories: Mapping[str, Callable[..., Backend]],
    ) -> Backend:
        """Create the backend that `table` describes, and those nested in it, with `factories`.

        `factories` maps each kind to its constructor. Errors are reported at `location`.
        """
        options = {
            key: self._create_backend(f"{location}.{key}", value, factories)
            if key in NESTED_BACKEND_KEYS
            else value
            for key, value in table.items()
            if key != "kind"
        }
        with self._locate_errors(f"{location}.root" if "root" in options else location):
            return factories[table["kind"]](**options)

    @contextmanager
    def _locate_errors(self, location: str) -> Iterator[None]:
        """Re-raise errors from the block as a `ManifestError` at `location` in the manifest file.

        A `ManifestError` keeps its own location, and gains only the file name.
        """
        try:
            yield
        except ManifestError as error:
            raise ManifestError(self._location_prefix + error.location, error.reason) from None
        except (OSError, ValueError, TypeError) as error:
            raise ManifestError(self._location_prefix + location, str(error)) from None


def _create_fsspec_backend(url: str, options: Mapping[str, Any] | None = None) -> Backend:
    """Return an `Fsspec` backend for `url`, opened with the storage `options`."""
    return vfs.Fsspec(*import_extra("fsspec", "fsspec").url_to_fs(url, **options or {}))


_BACKEND_FACTORIES: Final[Mapping[str, Callable[..., Backend]]] = {
    "memory": Memory,
    "host": Host,
    "read_only": ReadOnly,
    "cached": vfs.Cached,
    "overlay": Overlay,
    "filtered": Filtered,
    "git": lambda **options: vfs.Git(**options),  # defers the lazy import until first use
    "fsspec": _create_fsspec_backend,
}
