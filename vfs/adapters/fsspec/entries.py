"""The adapter methods that take one literal path: metadata, listings, content and directories."""

import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from posixpath import basename, dirname, join
from typing import Any, NoReturn

from fsspec.transaction import Transaction

from vfs import NotDirectoryError, NotFoundError, UnsupportedError
from vfs.adapters.fsspec import operations
from vfs.adapters.fsspec.operations import InfoDict, read_range, strip_protocol
from vfs.adapters.fsspec.sharing import PicklableFileSystem
from vfs.adapters.fsspec.transfers import create_with_parents


def validate_maxdepth(maxdepth: int | None) -> None:
    """Raise `ValueError`, as fsspec does, if `maxdepth` is less than 1."""
    if maxdepth is not None and maxdepth < 1:
        raise ValueError(f"maxdepth must be at least 1, not {maxdepth}")


def _reject_transaction(*_: object) -> NoReturn:
    """Raise `UnsupportedError`, because the adapter does not support transactions."""
    raise UnsupportedError("", "transactions are not supported: write to an Overlay and commit it")


class _UnsupportedTransaction(Transaction):  # type: ignore[misc]
    """A transaction that raises `UnsupportedError` when it is started."""

    start = _reject_transaction


class LiteralPathFileSystem(PicklableFileSystem):
    """The base class of `VirtualFileSystem` with the methods that take one literal path.

    Of these, only `glob` expands a pattern.
    """

    protocol = "vfs"
    root_marker = "/"
    transaction_type = _UnsupportedTransaction
    start_transaction = _reject_transaction

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        """Return `path`, or each item of a list `path`, without protocol or trailing slash."""
        if isinstance(path, list):
            return [strip_protocol(item) for item in path]
        return strip_protocol(path)

    @classmethod
    def _parent(cls, path: Any) -> str:
        """Return the parent directory of `path`, which is "." for a single relative component."""
        return dirname(strip_protocol(path)) or "."

    # Metadata. The base class's predicates return False for every error, including an escape.

    def info(self, path: Any, **_: Any) -> InfoDict:
        """Return the metadata of `path`, following a final symlink."""
        return operations.get_info(self.filesystem, strip_protocol(path), True)

    def exists(self, path: Any, **_: Any) -> bool:
        """Return whether `path` exists, following symlinks."""
        return self.filesystem.exists(strip_protocol(path) or ".")

    def lexists(self, path: Any, **_: Any) -> bool:
        """Return whether `path` exists, without following a final symlink."""
        return operations.stat_or_none(self.filesystem, path, False) is not None

    def isdir(self, path: Any) -> bool:
        """Return whether `path` is a directory, following symlinks."""
        stats = operations.stat_or_none(self.filesystem, path, True)
        return stats is not None and stats.is_dir()

    def isfile(self, path: Any) -> bool:
        """Return whether `path` is a regular file, following symlinks."""
        stats = operations.stat_or_none(self.filesystem, path, True)
        return stats is not None and stats.is_file()

    def islink(self, path: Any) -> bool:
        """Return whether `path` is a symlink, regardless of its target."""
        stats = operations.stat_or_none(self.filesystem, path, False)
        return stats is not None and stats.is_symlink()

    def created(self, path: Any) -> datetime:
        """Return the creation time of `path` in UTC."""
        return datetime.fromtimestamp(self.info(path)["created"], UTC)

    def modified(self, path: Any) -> datetime:
        """Return the modification time of `path` in UTC."""
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    # Listings

    def ls(self, path: Any, detail: bool = True, **_: Any) -> list[Any]:
        """List the directory or file `path`, as metadata if `detail` and otherwise as paths."""
        path = strip_protocol(path)
        try:
            paths = operations.list_children(self.filesystem, path)
        except NotDirectoryError:
            if not self.exists(path):
                raise
            paths = [path]
        return operations.collect_infos(self.filesystem, paths) if detail else paths

    def find(
        self,
        path: Any,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        _for_glob: bool = False,
        **_: Any,
    ) -> Any:
        """List the paths up to `maxdepth` levels below `path`, without following symlinks there.

        Directories are included if `withdirs`. If `detail`, return metadata by path. With
        `_for_glob`, that metadata tells only whether each descendant is a directory.
        """
        validate_maxdepth(maxdepth)
        fs, path = self.filesystem, strip_protocol(path)
        if self.isdir(path):
            roots = [path] if withdirs and path else []
            descendants = operations.list_descendants(fs, path, maxdepth, withdirs)
        else:
            roots, descendants = [path] if self.exists(path) else [], {}
        if not detail:
            return roots + sorted(descendants)
        root_infos = {root: self.info(root) for root in roots}
        if _for_glob:
            return root_infos | descendants
        infos = operations.collect_infos(fs, sorted(descendants))
        return root_infos | {info["name"]: info for info in infos}

    def glob(
        self, path: Any, maxdepth: int | None = None, detail: bool = False, **options: Any
    ) -> Any:
        """Return the matches of the pattern `path` within `maxdepth`, with metadata if `detail`."""
        # The base class filters the result of `find`, and always requests every entry's metadata.
        return super().glob(path, maxdepth, detail=detail, _for_glob=not detail, **options)

    def walk(
        self,
        path: Any,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: str | Callable[[OSError], object] = "omit",
        detail: bool = False,
        **_: Any,
    ) -> Iterator[tuple[str, Any, Any]]:
        """Yield `(directory, subdirectories, files)` for each directory at or below `path`.

        The parameters are fsspec's, except that `on_error="omit"` suppresses only `NotFoundError`.
        """
        validate_maxdepth(maxdepth)
        # An item is a directory and its depth, or a deferred bottom-up result with a depth of 0.
        stack: list[tuple[Any, int]] = [(strip_protocol(path), 1)]
        while stack:
            directory, depth = stack.pop()
            if not depth:
                yield directory
                continue
            try:
                listing = self._partition_directory(directory, detail)
            except OSError as error:
                if callable(on_error):
                    on_error(error)
                elif on_error == "raise" or not isinstance(error, NotFoundError):
                    raise
                continue
            if topdown:
                yield directory, *listing
            else:
                stack.append(((directory, *listing), 0))
            if depth != maxdepth:
                stack += [(join(directory, name), depth + 1) for name in reversed(listing[0])]

    def _partition_directory(self, directory: str, detail: bool) -> tuple[Any, Any]:
        """Return the subdirectories and the other entries of `directory`.

        Each is a list of names, or a dictionary of metadata by name if `detail`.
        """
        if not detail and self.isdir(directory):
            return operations.partition_children(self.filesystem, directory)
        directories: dict[str, InfoDict] = {}
        files: dict[str, InfoDict] = {}
        for info in self.ls(directory):
            name = "" if info["name"] == directory else basename(info["name"])
            (directories if info["type"] == "directory" else files)[name] = info
        return (directories, files) if detail else (list(directories), list(files))

    def du(
        self,
        path: Any,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        **_: Any,
    ) -> int | dict[str, int]:
        """Return the sizes of `find(path, maxdepth, withdirs)` by path, or their sum if `total`."""
        infos = self.find(path, maxdepth, withdirs, detail=True)
        sizes: dict[str, int] = {name: info["size"] for name, info in infos.items()}
        return sum(sizes.values()) if total else sizes

    # Content

    def cat_file(
        self, path: Any, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        """Return the slice `start:end` of the content of the file `path`."""
        return read_range(self.filesystem, path, start, end)

    def pipe_file(self, path: Any, value: Any, mode: str = "overwrite", **_: Any) -> None:
        """Write `value` to `path`, creating its parents. `mode="create"` requires a new file."""
        if mode not in ("overwrite", "create"):
            raise ValueError(f"mode must be 'overwrite' or 'create', not {mode!r}")
        fs, path = self._get_writable_filesystem(), strip_protocol(path)
        create_with_parents(
            fs, path, lambda: fs.write_file(path, value, exclusive=mode == "create")
        )

    def open(self, path: Any, mode: str = "rb", *arguments: Any, **options: Any) -> Any:
        """Open `path` in `mode`. fsspec handles text modes, `arguments` and `options`."""
        if arguments or options or "b" not in mode:
            return super().open(path, mode, *arguments, **options)
        # No wrapper is needed, so this avoids the overhead of the base class.
        return self._open(strip_protocol(path), mode)

    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **_: Any) -> Any:
        """Open `path` in the binary `mode`, creating a new file's parents. Require `autocommit`."""
        if not autocommit:
            _reject_transaction()
        fs = self.filesystem if mode == "rb" else self._get_writable_filesystem()
        if "r" not in mode:
            return create_with_parents(fs, path, lambda: fs.open(path, mode))
        file: Any = fs.open(path, mode)
        file.size = file.stat().size  # fsspec's helpers expect this attribute on a readable file.
        return file

    def touch(self, path: Any, truncate: bool = True, **_: Any) -> None:
        """Create the file `path`. If it exists, empty it if `truncate`, or else set its times."""
        if truncate or not self.exists(path):
            self.open(path, "wb" if truncate else "ab").close()
        else:
            now_ns = time.time_ns()
            self._get_writable_filesystem().raw.set_times(strip_protocol(path), now_ns, now_ns)

    # Directory entries

    def mkdir(self, path: Any, create_parents: bool = True, **_: Any) -> None:
        """Create the new directory `path`, and its missing ancestors if `create_parents`."""
        fs, path = self._get_writable_filesystem(), strip_protocol(path)
        if create_parents:
            create_with_parents(fs, path, lambda: fs.mkdir(path))
        else:
            fs.mkdir(path)

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        """Create the directory `path` and its ancestors. It may already exist if `exist_ok`."""
        if exist_ok:
            self._get_writable_filesystem().mkdir(strip_protocol(path) or ".", recursive=True)
        else:
            self.mkdir(path)

    def rmdir(self, path: Any) -> None:
        """Remove the empty directory `path`."""
        self._get_writable_filesystem().rmdir(strip_protocol(path))

    def rm_file(self, path: Any) -> None:
        """Remove the file or symlink `path`."""
        self._get_writable_filesystem().unlink(strip_protocol(path))
