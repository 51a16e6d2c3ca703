"""`Quarantine`: a temporary repository in which the guest's objects are verified.

Only object files, reftables and indexes are copied into it, under names that are checked here. Its
configuration is ours, and its only alternate is the host repository.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Final, final

from vfs.changes.git import lfs
from vfs.changes.git.command import GitError, join_records, run_git, split_records
from vfs.changes.git.directory import GitDirectory
from vfs.changes.git.location import Repository, parse_object_types
from vfs.constants import O_RDONLY
from vfs.core.file import CHUNK_BYTES

MAX_IMPORTED_BYTES: Final = 4 << 30
MAX_IMPORTED_OBJECTS: Final = 1_000_000
# A few bytes of a delta can ask Git to allocate any amount of memory.
_MAX_ALLOCATION_BYTES: Final = 1 << 30
_POINTER_BATCH_SIZE: Final = 20_000
_LOOSE_OBJECT: Final = r"objects/[0-9a-f]{2}/[0-9a-f]{38}(?:[0-9a-f]{24})?"


@final
class Quarantine:
    """A new bare repository in `directory`, created with the `git init` options `options`."""

    def __init__(self, directory: str, *options: str) -> None:
        self._directory = Path(directory)
        self._options = options
        self._copied_bytes = 0
        self.run("init", "--quiet", "--bare", "--template=", *options)

    def run(
        self,
        *arguments: str,
        stdin: bytes | IO[bytes] = b"",
        variables: Mapping[str, str] | None = None,
    ) -> bytes:
        """Run Git on this repository with `arguments`, the input `stdin` and more `variables`."""
        variables = dict(variables or {}) | {
            "GIT_DIR": str(self._directory),
            "GIT_ALLOC_LIMIT": str(_MAX_ALLOCATION_BYTES),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        return run_git(str(self._directory), *arguments, stdin=stdin, variables=variables)

    def read_lines(self, *arguments: str, lines: list[str] | None = None) -> list[str]:
        """Return the lines that Git prints for `arguments` and the input `lines`."""
        return split_records(self.run(*arguments, stdin=join_records(lines or [], "\n")), "\n")

    def read_object_types(self, object_ids: list[str]) -> dict[str, str]:
        """Return the type of each of `object_ids` that exists."""
        return parse_object_types(self.read_lines("cat-file", "--batch-check", lines=object_ids))

    def copy_objects(self, source: GitDirectory) -> None:
        """Copy the loose objects and packs of `source`. The packs are indexed again."""
        for name in source.list_entries("objects"):
            if re.fullmatch(_LOOSE_OBJECT, name):
                self._copy_file(source, name, name)
            elif re.fullmatch(r"objects/pack/[^/.][^/]*\.pack", name) and self._copy_file(
                source, name, "incoming"
            ):
                with (self._directory / "incoming").open("rb") as pack:
                    self.run("index-pack", "--stdin", stdin=pack)

    def copy_tables(self, source: GitDirectory) -> None:
        """Replace this repository's reftable stack with that of `source`."""
        names = source.list_tables()
        for name in names:
            if not self._copy_file(source, f"reftable/{name}", f"reftable/{name}"):
                raise GitError("", f"the reftable {name!r} is missing")
        (self._directory / "reftable/tables.list").write_bytes(join_records(names, "\n"))

    def copy_index(self, source: GitDirectory) -> None:
        """Replace this repository's index with that of `source`."""
        for name in "index", *source.list_shared_indexes():
            self._copy_file(source, name, name)

    def borrow_objects(self, repository: Repository) -> None:
        """Make the objects of the host's `repository` readable here."""
        (self._directory / "host").symlink_to(f"{repository.common_directory}/objects")
        (self._directory / "objects/info/alternates").write_text("../host\n")
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{repository.common_directory}/shallow", self._directory / "shallow")

    def transfer_objects(
        self, source: GitDirectory, repository: Repository, object_ids: list[str]
    ) -> None:
        """Add to `repository` all that `object_ids` need, or nothing if any of it is invalid.

        The Git LFS objects that they point to are copied first, from the guest's `source`.
        """
        known_ids = {*repository.read_refs().values(), repository.read_head()[1]} - {""}
        revisions = [*object_ids, *(f"^{object_id}" for object_id in known_ids)]
        list_objects = "rev-list", "--objects", "--no-object-names", "--stdin"
        new_ids = self.read_lines(*list_objects, lines=revisions)
        sizes = self.read_lines("cat-file", "--batch-check=%(objectsize)", lines=new_ids)
        size = sum(int(size) for size in sizes if size.isdigit())
        if len(new_ids) > MAX_IMPORTED_OBJECTS or size > MAX_IMPORTED_BYTES:
            raise GitError(
                "",
                f"{len(new_ids)} objects of {size} bytes exceed the limit of "
                f"{MAX_IMPORTED_OBJECTS} objects or {MAX_IMPORTED_BYTES} bytes",
            )
        if not new_ids:
            return
        (name,) = self.read_lines("pack-objects", "--quiet", "outgoing", lines=new_ids)
        pack_path = self._directory / f"outgoing-{name}.pack"
        # Here a file's name may lie about its content. Indexing the pack computes the real ids,
        # so connectivity is checked in a repository that has nothing else of the guest's.
        with open_quarantine(*self._options) as verifier, pack_path.open("rb") as pack:
            verifier.borrow_objects(repository)
            verifier.run("index-pack", "--stdin", "--strict", stdin=pack)
            verifier.read_lines(*list_objects, "--quiet", lines=revisions)
        storage = lfs.find_storage(repository)
        if lfs.list_source_directories(source, storage):
            entries = zip(new_ids, map(int, sizes), strict=True)
            small_ids = [object_id for object_id, size in entries if size <= lfs.MAX_POINTER_BYTES]
            lfs.import_objects(source, repository, storage, self._find_lfs_ids(small_ids))
        with pack_path.open("rb") as pack:
            repository.run("index-pack", "--stdin", stdin=pack)

    def _find_lfs_ids(self, object_ids: list[str]) -> set[str]:
        """Return the Git LFS objects that the pointers among the small `object_ids` name."""
        lfs_ids: set[str] = set()
        for batch in batched(object_ids, _POINTER_BATCH_SIZE, strict=False):
            output = self.run("cat-file", "--batch", stdin=join_records(list(batch), "\n"))
            lfs_ids.update(lfs.list_pointer_ids(output))
        return lfs_ids

    def _copy_file(self, source: GitDirectory, name: str, new_name: str) -> bool:
        """Copy `name` of `source` to `new_name` here. Return False unless it is a regular file."""
        path = source.get_path(name)
        stats = source.backend.lstat_or_none(path)
        if stats is None or not stats.is_file():
            return False
        self._copied_bytes += stats.size
        if self._copied_bytes > MAX_IMPORTED_BYTES:
            raise GitError("", f"the object files exceed the limit of {MAX_IMPORTED_BYTES} bytes")
        target = self._directory / new_name
        target.parent.mkdir(exist_ok=True)
        with closing(source.backend.open(path, O_RDONLY, None)) as file, target.open("wb") as copy:
            for offset in range(0, stats.size, CHUNK_BYTES):
                copy.write(file.read(offset, CHUNK_BYTES))
        return True


@contextmanager
def open_quarantine(*options: str) -> Iterator[Quarantine]:
    """Yield a `Quarantine` with the `git init` options `options`, and remove it afterwards."""
    with TemporaryDirectory(prefix="vfs-git-") as directory:
        yield Quarantine(directory, *options)
