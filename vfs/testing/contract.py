"""`BackendTests`: the backend contract as a pytest suite."""

import os
import stat
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from threading import Barrier
from types import SimpleNamespace
from typing import ClassVar, Final

import pytest

import vfs
from vfs.constants import O_APPEND, O_CREAT, O_EXCL, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY, R_OK, W_OK
from vfs.testing.calls import Call
from vfs.testing.methods import (
    FAST_PATH_CASES,
    FILES,
    METHOD_CASES,
    READ_LIMIT,
    SYMLINKS,
    TEST_PATHS,
    capture_status,
    capture_status_and_result,
)
from vfs.testing.trees import DIR, Symlink, Tree, TreeEntry, contents, dump, plant

_UNSUPPORTED_STATUSES: Final = ("EROFS", "ENOTSUP")
_THREAD_COUNT: Final = 4
_WRITES_PER_THREAD: Final = 25

type _BackendFactory = Callable[[], vfs.Backend]


class BackendTests:
    """A pytest suite that checks a backend against the `Backend` contract.

    Subclass it under a name that starts with `Test`, and implement `make_backend`. Set the flag of
    each feature that the backend lacks to False. A change that requires such a feature must then
    raise EROFS or ENOTSUP.
    """

    # Whether the backend supports any change.
    writable: ClassVar[bool] = True
    # Whether the backend stores symlinks.
    links: ClassVar[bool] = True
    # Whether modes and timestamps can be set, and the modes are then enforced.
    modes: ClassVar[bool] = True
    # Whether a file keeps its inode number and its open files when it is renamed or removed.
    inodes: ClassVar[bool] = True
    # Whether a directory can be renamed.
    directory_renames: ClassVar[bool] = True
    # Whether the privileged view `owner()` bypasses mode checks. On the host, this requires root.
    privileged: ClassVar[bool] = True

    def make_backend(self, tree: Tree, scratch: Path) -> vfs.Backend:
        """Return a new backend that contains `tree`. It may use the empty directory `scratch`."""
        raise NotImplementedError

    @property
    def tree(self) -> Tree:
        """The initial tree of each test, which has symlinks only if `links` is True."""
        return {**FILES, **SYMLINKS} if self.links else FILES

    @pytest.fixture
    def backend_factory(self, tmp_path: Path) -> Iterator[_BackendFactory]:
        """Yield a factory of backends that contain `tree`, and close them after the test.

        Each backend gets its own directory in `tmp_path`.
        """
        with ExitStack() as exit_stack:
            yield lambda: exit_stack.enter_context(
                self.make_backend(self.tree, Path(mkdtemp(dir=tmp_path)))
            )

    @pytest.fixture
    def backend(self, backend_factory: _BackendFactory) -> vfs.Backend:
        """Return a backend from `backend_factory`, which contains `tree`."""
        return backend_factory()

    def _require_flags(self, *flags: str) -> None:
        """Skip the test unless each class attribute named in `flags` is True."""
        for flag in flags:
            if not getattr(self, flag):
                pytest.skip(f"{flag} is False")

    # Every method

    @pytest.mark.parametrize("name", METHOD_CASES)
    def test_errno_matches_linux_and_failure_changes_nothing(
        self, backend_factory: _BackendFactory, name: str
    ) -> None:
        """Check that the case `name` raises Linux's errno and has no effect when it fails."""
        case, backend = METHOD_CASES[name], backend_factory()
        is_supported = all(getattr(self, flag) for flag in case.required_flags)
        for path in (*TEST_PATHS, *(["link", "dir/sibling", "dangling"] if self.links else [])):
            call, expected = case.make_call(path), case.get_expected_status(path)
            before = dump(_mount_backend(backend))
            actual = capture_status(call, backend)
            if path == "dir" and name.endswith(" from") and not self.directory_renames:
                assert actual in _UNSUPPORTED_STATUSES, call
            elif is_supported or expected.startswith("LinkFound"):
                assert actual == expected, call
            else:
                assert actual in {expected, *_UNSUPPORTED_STATUSES} - {"ok"}, call
            if actual == "ok" and case.required_flags:
                backend = backend_factory()
            else:
                assert dump(_mount_backend(backend)) == before, call

    @pytest.mark.parametrize("name", METHOD_CASES)
    def test_intermediate_symlink_raises_link_found(self, backend: vfs.Backend, name: str) -> None:
        """Check that the case `name` raises `LinkFound` at an intermediate symlink."""
        self._require_flags("links")
        before = dump(_mount_backend(backend))
        for symlink_path in SYMLINKS:
            for suffix in ("file", "sub", "new", "back", "sub/deep", "new/x"):
                call = METHOD_CASES[name].make_call(f"{symlink_path}/{suffix}")
                assert capture_status(call, backend) == f"LinkFound({symlink_path})", call
        assert dump(_mount_backend(backend)) == before

    @pytest.mark.parametrize("name", FAST_PATH_CASES)
    def test_fast_path_matches_default_implementation(
        self, backend_factory: _BackendFactory, name: str
    ) -> None:
        """Check that the fast path `name` behaves like the default implementation in `Backend`."""
        case, backend, reference = FAST_PATH_CASES[name], backend_factory(), backend_factory()
        default_method = partial(getattr(vfs.Backend, case.name), reference)
        for path in ("dir/file", "dir/sub/deep", "dir/new", "dir/sibling", "dir/sub", *TEST_PATHS):
            call = case.make_call(path)
            default_target = SimpleNamespace(**{case.name: default_method})
            expected = capture_status_and_result(call, default_target)
            assert capture_status_and_result(call, backend) == expected, call
            assert contents(_mount_backend(backend)) == contents(_mount_backend(reference)), call

    def test_make_directories_is_atomic(self, backend: vfs.Backend) -> None:
        """Check that `make_directories` creates either every missing directory or none."""
        for path in ("file", "file/x", *(["link/new", "dangling/x"] if self.links else [])):
            before = dump(_mount_backend(backend))
            call = Call("make_directories", (path, None))
            assert capture_status_and_result(call, backend) != ("ok", True), path
            assert dump(_mount_backend(backend)) == before, path
        created = {"dir/a/b": DIR} if backend.make_directories("dir/a/b", None) else {}
        assert contents(_mount_backend(backend)) == {**self.tree, **created}
        assert self.writable or not created

    # Reading

    def test_lstat_returns_none_for_missing_path(self, backend: vfs.Backend) -> None:
        """Check that `lstat` returns None for a missing path."""
        for path in ("missing", "missing/x/y", "dir/missing", "di", "dir/fil", "FILE"):
            assert backend.lstat(path) is None, path

    def test_stats_have_file_type_size_and_unique_inode(self, backend: vfs.Backend) -> None:
        """Check each entry's type and size, and that inode numbers and identities are unique."""
        tree = self._get_tree_with_directories()
        for path, entry in tree.items():
            stats = backend.existing(path)
            assert stat.S_IFMT(stats.mode) == _get_file_type(entry), path
            assert not isinstance(entry, bytes) or stats.size == len(entry), path
        assert len({backend.existing(path).ino for path in tree}) == len(tree)
        assert len({backend.identity(path) for path in tree}) == len(tree)

    def test_stats_are_not_shared_between_calls(self, backend: vfs.Backend) -> None:
        """Check that mutating a returned `Stats` does not affect later results."""
        for path in ("", "dir", "file"):
            backend.existing(path).size = 12345
            assert backend.existing(path).size != 12345, path
        with closing(backend.open("file", O_RDONLY, None)) as file:
            file.stat().size = 12345
            assert 12345 not in (file.stat().size, backend.existing("file").size)

    def test_scandir_returns_sorted_names_and_file_types(self, backend: vfs.Backend) -> None:
        """Check `names`, `files` and `file_types` in the `Listing` of every directory."""
        tree = self._get_tree_with_directories()
        for directory in (path for path in tree if tree[path] == DIR):
            children = [path for path in tree if path and os.path.dirname(path) == directory]
            types = {os.path.basename(path): _get_file_type(tree[path]) for path in children}
            listing = backend.scandir(directory)
            assert listing.names == sorted(types)
            assert listing.files == sorted(name for name in types if types[name] == stat.S_IFREG)
            assert listing.file_types == {
                name: file_type for name, file_type in types.items() if file_type != stat.S_IFREG
            }

    def test_readlink_returns_stored_target(self, backend: vfs.Backend) -> None:
        """Check that `readlink` returns each target verbatim, with the anchor "directory"."""
        self._require_flags("links")
        assert {path: Symlink(backend.readlink(path).text) for path in SYMLINKS} == SYMLINKS
        assert {backend.readlink(path).anchor for path in SYMLINKS} == {"directory"}

    def test_file_reads_at_offsets(self, backend: vfs.Backend) -> None:
        """Check `File.read` at offsets before and past the end of the file, and `File.stat`."""
        data = bytes(range(256)) * 300
        with closing(backend.open("dir/sub/deep", O_RDONLY, None)) as file:
            for offset in (65530, 0, len(data) - 1, 7, len(data), READ_LIMIT):
                for size in (0, 1, 10, READ_LIMIT):
                    assert file.read(offset, size) == data[offset : offset + size], (offset, size)
            stats = backend.existing("dir/sub/deep")
            assert (file.stat().size, file.stat().ino) == (stats.size, stats.ino)
            file.close()  # `close` must be idempotent: `closing` calls it again.

    def test_read_file_enforces_limit(self, backend: vfs.Backend) -> None:
        """Check that `read_file` raises EFBIG only if the file is larger than `limit`."""
        assert backend.read_file("other", 5) == b"other"
        assert capture_status(Call("read_file", ("other", 4)), backend) == "EFBIG"

    def test_access_reports_writability(self, backend: vfs.Backend) -> None:
        """Check that `access` grants `R_OK`, and grants `W_OK` only if `writable` is True."""
        for path in ("", "file", "dir"):
            assert backend.access(path, R_OK), path
            assert backend.access(path, W_OK) == self.writable, path

    # Writing

    def test_read_only_applies_to_files_and_privileged_view(self, backend: vfs.Backend) -> None:
        """Check that a read-only `backend` rejects writes through a `File` and `owner()`."""
        if self.writable:
            pytest.skip("writable is True")
        before = dump(_mount_backend(backend))
        with closing(backend.open("file", O_RDONLY, None)) as file:
            for call in (
                Call("write", (0, b"x")),
                Call("append", (b"x",)),
                Call("truncate", (0,)),
                Call("replace", (b"x",)),
                Call("setattr", (vfs.Attributes(0o600),)),
            ):
                assert capture_status(call, file) in _UNSUPPORTED_STATUSES, call
        write_cases = [case for case in METHOD_CASES.values() if case.required_flags]
        for call in (case.make_call(path) for case in write_cases for path in TEST_PATHS):
            assert capture_status(call, backend.owner()) != "ok", call
        assert dump(_mount_backend(backend)) == before

    def test_file_writes_at_offsets(self, backend: vfs.Backend) -> None:
        """Check `File.write`, `truncate` and `replace`, and that holes read as zero bytes."""
        self._require_flags("writable")
        with closing(backend.open("other", O_RDWR, None)) as file:
            file.write(1, b"T")
            file.write(7, b"gap")
            assert file.read(0, 99) == backend.read_file("other", READ_LIMIT) == b"oTher\0\0gap"
            file.truncate(2)
            file.truncate(4)
            assert (file.read(0, 99), file.stat().size) == (b"oT\0\0", 4)
            file.replace(b"x")
            file.sync(False)
        assert backend.read_file("other", READ_LIMIT) == b"x"

    @pytest.mark.parametrize("flags", [O_WRONLY | O_APPEND, O_WRONLY], ids=["append", "wronly"])
    def test_append_writes_at_end_of_file(self, backend: vfs.Backend, flags: int) -> None:
        """Check that `File.append` writes at the end, whether or not `flags` has `O_APPEND`."""
        self._require_flags("writable")
        with closing(backend.open("other", flags, None)) as file:
            assert [file.append(b"!"), file.append(b"?")] == [6, 7]
        assert backend.read_file("other", READ_LIMIT) == b"other!?"

    def test_open_truncates_only_with_o_trunc(self, backend: vfs.Backend) -> None:
        """Check that `O_TRUNC` empties an existing file and `O_CREAT` does not."""
        self._require_flags("writable")
        backend.open("other", O_WRONLY | O_CREAT, None).close()
        backend.open("file", O_WRONLY | O_TRUNC, None).close()
        assert contents(_mount_backend(backend)) == {**self.tree, "file": b""}

    def test_open_file_remains_valid_after_rename_and_unlink(self, backend: vfs.Backend) -> None:
        """Check that an open file refers to its inode and not to its path."""
        self._require_flags("writable", "inodes")
        inode_number = backend.existing("file").ino
        with (
            closing(backend.open("file", O_RDONLY, None)) as reader,
            closing(backend.open("file", O_RDWR, None)) as writer,
        ):
            backend.rename("file", "dir/moved")
            writer.replace(b"moved")
            assert backend.read_file("dir/moved", READ_LIMIT) == b"moved"
            assert backend.existing("dir/moved").ino == inode_number
            backend.unlink("dir/moved")
            backend.write_file("dir/moved", b"another", 0, None)
            writer.write(5, b" and unlinked")
            assert (reader.read(0, 99), reader.stat().nlink) == (b"moved and unlinked", 0)
        assert backend.read_file("dir/moved", READ_LIMIT) == b"another"

    def test_directory_rename_replaces_only_empty_directory(self, backend: vfs.Backend) -> None:
        """Check the result of renaming a directory to each kind of destination."""
        self._require_flags("writable", "directory_renames")
        backend.mkdir("empty", None)
        errors = {"dir-2": "ENOTEMPTY", "file": "ENOTDIR", "dir/sub/inside": "EINVAL"}
        actual = {path: capture_status(Call("rename", ("dir", path)), backend) for path in errors}
        assert actual == errors
        backend.rename("dir", "dir")
        backend.rename("dir", "empty")
        expected = {path.replace("dir/", "empty/"): entry for path, entry in self.tree.items()}
        assert contents(_mount_backend(backend)) == expected
        assert backend.lstat("dir/sub/deep") is None

    def test_recreated_directory_is_empty(self, backend: vfs.Backend) -> None:
        """Check that the entries of a removed directory do not reappear after `mkdir`."""
        self._require_flags("writable")
        assert backend.lstat("dir/sub/deep") is not None
        backend.remove_tree("dir")
        backend.mkdir("dir", None)
        assert backend.scandir("dir").names == []
        assert backend.lstat("dir/sub/deep") is None

    def test_symlink_preserves_target_and_anchor(self, backend: vfs.Backend) -> None:
        """Check that `readlink` returns the `Link` that was passed to `symlink`."""
        self._require_flags("writable", "links")
        for target in (vfs.Link("../file"), vfs.Link("dir/file", "mount")):
            backend.symlink("dir/new", target)
            assert backend.readlink("dir/new") == target
            backend.unlink("dir/new")
        assert contents(_mount_backend(backend)) == self.tree

    # Permissions

    def test_modes_and_timestamps_are_set_exactly(self, backend: vfs.Backend) -> None:
        """Check that explicit modes ignore the umask and that unset attributes are preserved."""
        self._require_flags("writable", "modes")
        backend.mkdir("new", 0o777)
        backend.write_file("new/a", b"", 0, 0o666)
        backend.write_file("new/a", b"", 0, 0o600)
        backend.open("new/b", O_WRONLY | O_CREAT, 0o400).close()
        backend.setattr("file", vfs.Attributes(0o751, mtime_ns=10**9), True)
        backend.setattr("file", vfs.Attributes(atime_ns=0), True)
        expected = {"new": 0o777, "new/a": 0o666, "new/b": 0o400, "file": 0o751}
        assert {path: stat.S_IMODE(backend.existing(path).mode) for path in expected} == expected
        assert backend.existing("file").mtime_ns == 10**9

    @pytest.mark.parametrize(
        ("restricted_path", "mode", "path", "names"),
        [
            ("file", 0o200, "file", ["open", "open rdwr", "read_file", "read_file_in"]),
            ("file", 0o400, "file", ["open rdwr", "open trunc", "write_file", "truncate"]),
            ("dir", 0o300, "dir", ["scandir"]),
            ("dir", 0o500, "dir/new", ["open creat", "write_file", "mkdir", "rename onto"]),
            ("dir", 0o500, "dir/file", ["unlink", "rename from", "rename_in from"]),
        ],
    )
    def test_owner_permission_bits_are_enforced(
        self, backend: vfs.Backend, restricted_path: str, mode: int, path: str, names: list[str]
    ) -> None:
        """Check that the cases `names` raise EACCES on `path` if `restricted_path` has `mode`."""
        self._require_flags("writable", "modes")
        backend.setattr(restricted_path, vfs.Attributes(mode | 0o077), True)
        actual = {
            name: capture_status(METHOD_CASES[name].make_call(path), backend) for name in names
        }
        backend.setattr(restricted_path, vfs.Attributes(0o700), True)
        assert actual == dict.fromkeys(names, "EACCES")
        assert contents(_mount_backend(backend)) == self.tree

    def test_privileged_view_shares_storage(self, backend: vfs.Backend) -> None:
        """Check that `backend` and `backend.owner()` observe each other's changes."""
        privileged_view = backend.owner()
        if self.writable:
            backend.write_file("by the guest", b"", 0, None)
            privileged_view.unlink("file")
        assert dump(_mount_backend(privileged_view)) == dump(_mount_backend(backend))
        assert privileged_view.identity("dir") == backend.identity("dir")

    def test_only_privileged_view_bypasses_permissions(self, backend: vfs.Backend) -> None:
        """Check that `backend.owner()` can read entries with mode 0, and `backend` cannot."""
        self._require_flags("writable", "modes", "privileged")
        for path in ("dir/file", "dir"):
            backend.setattr(path, vfs.Attributes(0), True)
        assert "file" in backend.owner().scandir("dir").names
        assert backend.owner().read_file("dir/file", READ_LIMIT) == b"inner"
        assert capture_status(METHOD_CASES["read_file"].make_call("dir/file"), backend) == "EACCES"

    # Concurrency

    def test_concurrent_reads_return_correct_data(self, backend: vfs.Backend) -> None:
        """Check concurrent reads, by path and through one shared `File`."""

        def check_reads(thread_index: int) -> None:
            """Read every `_THREAD_COUNT`th offset, starting at `thread_index`."""
            for offset in range(thread_index, 256, _THREAD_COUNT):
                assert shared_file.read(offset, 1) == bytes([offset])
                assert backend.read_file("dir/file", READ_LIMIT) == b"inner"

        with closing(backend.open("dir/sub/deep", O_RDONLY, None)) as shared_file:
            _run_in_threads(check_reads)

    def test_append_and_exclusive_create_are_atomic(self, backend: vfs.Backend) -> None:
        """Check that threads lose no append, and that one `O_EXCL` create succeeds per path."""
        self._require_flags("writable")

        def write_files(thread_index: int) -> int:
            """Append `thread_index` and create files. Return how many creates succeeded."""
            created_count = 0
            for index in range(_WRITES_PER_THREAD):
                backend.write_file("dir-2/é b", bytes([thread_index]), O_APPEND, None)
                create_call = Call("write_file", (f"dir/sub/{index}", b"", O_EXCL, None))
                created_count += capture_status(create_call, backend) == "ok"
            return created_count

        assert sum(_run_in_threads(write_files)) == _WRITES_PER_THREAD
        expected = sorted([*range(_THREAD_COUNT)] * _WRITES_PER_THREAD)
        assert sorted(backend.read_file("dir-2/é b", READ_LIMIT)) == expected

    # Through a `FileSystem`

    def test_mounted_reads_match_memory(self, backend: vfs.Backend) -> None:
        """Check that `FileSystem` reads return the same results on `backend` as on `Memory`."""
        fs, reference = _mount_backend(backend), _mount_backend(plant(vfs.Memory(), self.tree))
        assert contents(fs) == self.tree
        for prefix in (".", "missing", "dir", *self.tree):
            for path in (prefix, f"{prefix}/", f"{prefix}/file", f"{prefix}/../file"):
                for name in ("stat", "lstat", "exists", "read_file", "readlink", "readdir", "walk"):
                    call = Call(name, (path,))
                    actual = capture_status_and_result(call, fs)
                    assert actual == capture_status_and_result(call, reference), call

    def test_mounted_writes_match_memory(self, backend: vfs.Backend) -> None:
        """Check that `FileSystem` writes have the same effect on `backend` as on `Memory`."""
        self._require_flags("writable")
        self._assert_writes_match_memory(backend, self.directory_renames)

    def test_backend_works_as_overlay_lower(self, backend: vfs.Backend) -> None:
        """Check that an `Overlay` over `backend` accepts writes and leaves `backend` unchanged."""
        before = dump(_mount_backend(backend))
        self._assert_writes_match_memory(vfs.Overlay(backend), True)
        assert dump(_mount_backend(backend)) == before

    def _assert_writes_match_memory(self, backend: vfs.Backend, directory_renames: bool) -> None:
        """Run the same writes on `backend` and on `Memory`, and compare results and contents.

        The writes rename a directory only if `directory_renames` is True.
        """
        fs, reference = _mount_backend(backend), _mount_backend(plant(vfs.Memory(), self.tree))
        for call in (
            Call("append_file", ("link/back", b"three\n")),
            Call("write_file", ("dangling", b"created")),
            Call("write_file", ("out", b"rejected")),
            Call("mkdir", ("link/a/b",), (("recursive", True),)),
            Call("copy_file", ("dir/sub/deep", "link/a/copy")),
            Call("truncate", ("dir/sub/deep", 3)),
            Call("rename", ("dir" if directory_renames else "dir/file", "dir-2/moved")),
            Call("rename", ("other", "file")),
            Call("rmdir", ("dir-2",)),
            Call("rm", ("dir-2",), (("recursive", True),)),
        ):
            actual = capture_status_and_result(call, fs)
            assert actual == capture_status_and_result(call, reference), call
            assert contents(fs) == contents(reference), call

    def _get_tree_with_directories(self) -> dict[str, TreeEntry]:
        """Return `tree` with explicit entries for the root and the implied parent directories."""
        return {"": DIR, **dict.fromkeys(map(os.path.dirname, self.tree), DIR), **self.tree}


def _mount_backend(backend: vfs.Backend) -> vfs.FileSystem:
    """Return a filesystem with `backend` mounted at its working directory, `/mount`."""
    return vfs.FileSystem({"/mount": backend}, cwd="/mount")


def _get_file_type(entry: TreeEntry) -> int:
    """Return the `S_IFMT` value of `entry`."""
    if isinstance(entry, Symlink):
        return stat.S_IFLNK
    return stat.S_IFDIR if entry == DIR else stat.S_IFREG


def _run_in_threads[T](function: Callable[[int], T]) -> list[T]:
    """Call `function(thread_index)` in `_THREAD_COUNT` concurrent threads. Return the results."""
    barrier = Barrier(_THREAD_COUNT)
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        return list(pool.map(lambda _: function(barrier.wait()), range(_THREAD_COUNT)))
