"""A `FileSystem` as an fsspec filesystem, for pandas, pyarrow, Dask and universal-pathlib."""

from vfs.extras import import_extra

import_extra("fsspec", "fsspec")

from vfs.adapters.fsspec.filesystem import VirtualFileSystem  # noqa: E402

__all__ = ["VirtualFileSystem"]
