"""`VirtualFileSystem` and its bulk methods, which accept glob patterns, lists and trees."""

from typing import Any

from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.implementations.local import LocalFileSystem

from vfs import NotFoundError, PathEscapesAuthorityError
from vfs.adapters.fsspec import transfers
from vfs.adapters.fsspec.entries import LiteralPathFileSystem, validate_maxdepth
from vfs.adapters.fsspec.operations import strip_protocol
from vfs.adapters.fsspec.selection import (
    TransferStep,
    ensure_list,
    is_path_list,
    is_pattern,
    pair_paths,
    plan_transfer,
    resolve_target,
    select_entries,
)


class VirtualFileSystem(LiteralPathFileSystem):
    """An fsspec filesystem with the protocol `vfs`, over `fs` or a new instance of `manifest`.

    `manifest` is a file path, a mapping or a `Manifest`. The attribute `filesystem` is the
    underlying `FileSystem`. An adapter can be pickled only if it was created from `manifest` and
    no mount stores its writes in memory. `from_url` is passed by fsspec itself.
    """

    def expand_path(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any
    ) -> list[str]:
        """Return the sorted paths that `path` selects: a literal path, a pattern or a list.

        If `recursive`, include descendants up to `maxdepth`. Raise `NotFoundError` for no match.
        """
        validate_maxdepth(maxdepth)
        paths: set[str] = set()
        for item in map(strip_protocol, ensure_list(path)):
            if recursive:
                paths.update(select_entries(self, item, True, maxdepth))
            else:
                paths.update(self.glob(item, maxdepth) if is_pattern(self, item) else [item])
        if not paths and path:
            raise NotFoundError(strip_protocol(ensure_list(path)[0]))
        return sorted(paths)

    def cat(
        self, path: Any, recursive: bool = False, on_error: str = "raise", **options: Any
    ) -> Any:
        """Return the content of `path`, or contents by path for a list, pattern or tree.

        `recursive` reads the regular files of a tree. `on_error` is "raise", "return" or "omit",
        which still raises `PathEscapesAuthorityError`. `options` are passed to `cat_file`.
        """
        if recursive:
            trees = [
                select_entries(self, strip_protocol(item), True, None) for item in ensure_list(path)
            ]
            paths = [
                entry_path
                for tree in trees
                for entry_path, file_type in tree.items()
                if file_type == "file"
            ]
        else:
            paths = self.expand_path(path)
        if not is_path_list(path) and paths == [strip_protocol(path)]:
            return self.cat_file(path, **options)
        contents: dict[str, bytes | OSError] = {}
        for file_path in paths:
            try:
                contents[file_path] = self.cat_file(file_path, **options)
            except OSError as error:
                if on_error == "return":
                    contents[file_path] = error
                elif on_error == "raise" or isinstance(error, PathEscapesAuthorityError):
                    raise
        return contents

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        """Remove the entries that `path` selects, with descendants to `maxdepth` if `recursive`."""
        validate_maxdepth(maxdepth)
        fs = self._get_writable_filesystem()
        paths: set[str] = set()
        for item in map(strip_protocol, ensure_list(path)):
            if is_pattern(self, item) or (maxdepth and not self.islink(item)):
                paths.update(self.expand_path(item, recursive and bool(maxdepth), maxdepth))
            else:
                paths.add(item)
        for entry_path in sorted(paths, reverse=True):
            fs.rm(entry_path, recursive=recursive and not maxdepth)

    def cp_file(self, path1: Any, path2: Any, **_: Any) -> None:
        """Copy the file `path1` to `path2`. A directory is created without its contents."""
        step = TransferStep(strip_protocol(path1), strip_protocol(path2), self.info(path1)["type"])
        transfers.copy_entry(self._get_writable_filesystem(), step)

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **_: Any,
    ) -> None:
        """Copy the entries that `path1` selects to `path2`, down to `maxdepth` if `recursive`.

        With `on_error="ignore"`, an entry whose copy raises `NotFoundError` is skipped.
        """
        validate_maxdepth(maxdepth)
        fs = self._get_writable_filesystem()
        for step in plan_transfer(self, path1, self, path2, recursive, maxdepth):
            try:
                transfers.copy_entry(fs, step)
            except NotFoundError:
                if on_error != "ignore":
                    raise

    def mv(
        self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any
    ) -> None:
        """Move the entries that `path1` selects to `path2`. See `copy` for the other parameters.

        Within a mount, even a directory takes one rename. Across mounts, this copies and removes.
        """
        validate_maxdepth(maxdepth)
        fs = self._get_writable_filesystem()
        if is_path_list(path1):
            for source, target in pair_paths(path1, path2):
                self.mv(source, target, recursive, maxdepth)
            return
        source = strip_protocol(path1)
        if is_pattern(self, source) or (maxdepth and not self.islink(source)):
            transfers.move_entries(fs, plan_transfer(self, path1, self, path2, recursive, maxdepth))
        elif source != strip_protocol(path2) or not self.lexists(source):
            transfers.move_entry(fs, source, resolve_target(source, self, path2))

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        """Copy `rpath` to the host path `lpath`, skipping the symlinks in a tree.

        Raise `PathEscapesAuthorityError` before writing if a target resolves outside `lpath`.
        """
        validate_maxdepth(maxdepth)
        local_fs = LocalFileSystem()
        steps = _exclude_symlinks(plan_transfer(self, rpath, local_fs, lpath, recursive, maxdepth))
        roots = [local_fs._strip_protocol(root) for root in ensure_list(lpath)]
        transfers.check_containment(steps, roots)
        sources, targets = [step.source for step in steps], [step.target for step in steps]
        super().get(sources, targets, callback=callback, **options)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        """Copy the host path `lpath` to `rpath`, skipping the symlinks in a tree."""
        validate_maxdepth(maxdepth)
        local_fs = LocalFileSystem()
        steps = _exclude_symlinks(plan_transfer(local_fs, lpath, self, rpath, recursive, maxdepth))
        sources, targets = [step.source for step in steps], [step.target for step in steps]
        super().put(sources, targets, callback=callback, **options)


def _exclude_symlinks(steps: list[TransferStep]) -> list[TransferStep]:
    """Return the `steps` that do not transfer a symlink."""
    return [step for step in steps if step.file_type != "link"]
