"""Tests the guarantees that the fsspec adapter adds to those of fsspec's base class."""

import os

import pytest

import vfs
from vfs.adapters.fsspec import VirtualFileSystem
from vfs.testing import host_contents, plant_on_host


@pytest.fixture
def events():
    return []


@pytest.fixture
def fs(events):
    return vfs.FileSystem({"/": vfs.Memory(), "/other": vfs.Memory()}, on_event=events.append)


@pytest.fixture
def adapter(fs):
    return VirtualFileSystem(fs)


@pytest.fixture
def wildcard_named_files(adapter):
    """Create a file whose name, read as a glob pattern, matches its sibling."""
    adapter.pipe({"/d/[a].txt": b"literal", "/d/a.txt": b"plain"})


@pytest.fixture
def symlink_tree(fs, adapter):
    """Create /tree with cyclic, external, dangling and relative symlinks."""
    adapter.pipe({"/tree/sub/f": b"f", "/kept/k": b"kept"})
    fs.symlink("/tree", "/tree/sub/up")
    fs.symlink("/kept", "/tree/out")
    fs.symlink("/nowhere", "/tree/dangling")
    fs.raw.symlink("sub/f", "/tree/relative")


def test_paths_are_urls_absolute_or_relative_to_the_working_directory(fs, adapter):
    adapter.pipe_file("vfs://work/d/f", b"1")
    assert adapter.ls("vfs:///work/d/", detail=False) == ["/work/d/f"]
    relative_adapter = VirtualFileSystem(fs.at("/work"))
    assert relative_adapter.find("d") == relative_adapter.glob("*/f") == ["d/f"]
    assert relative_adapter.cat("d/f") == b"1"
    assert not relative_adapter.exists("vfs://d/f")


def test_mapper_creates_parents_relative_to_the_working_directory(fs):
    fs.mkdir("/work")
    VirtualFileSystem(fs.at("/work")).get_mapper("store")["d/key"] = b"1"
    assert fs.read_file("/work/store/d/key") == b"1"
    assert not fs.exists("/store")


def test_ranges_have_slice_semantics(adapter):
    data = b"0123456789"
    adapter.pipe_file("/f", data)
    bounds = [None, -20, -3, 0, 4, 10, 20]
    for start in bounds:
        for end in bounds:
            assert adapter.cat_file("/f", start, end) == data[start:end]
    assert adapter.read_block("/f", 8, 5) == b"89"


def test_exclusive_creation_does_not_follow_a_dangling_symlink(fs, adapter):
    fs.symlink("/target", "/link")
    with pytest.raises(vfs.AlreadyExistsError):
        adapter.pipe_file("/link", b"", mode="create")
    with pytest.raises(vfs.AlreadyExistsError):
        adapter.open("/link", "xb")
    assert not fs.exists("/target")


def test_directories_and_touch(fs, adapter):
    with pytest.raises(vfs.NotFoundError):
        adapter.mkdir("/a/b", create_parents=False)
    adapter.makedirs("/a/b")
    with pytest.raises(vfs.AlreadyExistsError):
        adapter.makedirs("/a/b")
    adapter.pipe_file("/a/f", b"kept")
    fs.raw.set_times("/a/f", 0, 0)
    assert adapter.modified("/a/f").year == 1970
    adapter.touch("/a/f", truncate=False)
    assert (adapter.cat("/a/f"), adapter.modified("/a/f").year > 1970) == (b"kept", True)
    with pytest.raises(vfs.DirectoryNotEmptyError):
        adapter.rm("/a")


def test_transactions_raise_unsupported_error(adapter):
    with pytest.raises(vfs.UnsupportedError, match="transactions"), adapter.transaction:
        pass
    with pytest.raises(vfs.UnsupportedError, match="transactions"):
        adapter.start_transaction()
    with pytest.raises(vfs.UnsupportedError, match="transactions"):
        adapter.open("/f", "wb", autocommit=False)
    assert not adapter.exists("/f")
    adapter.touch("/f")


@pytest.mark.usefixtures("wildcard_named_files")
class TestLiteralNames:
    def test_cat(self, adapter):
        assert adapter.cat("/d/[a].txt") == b"literal"
        assert adapter.cat(["/d/[a].txt"]) == {"/d/[a].txt": b"literal"}
        assert adapter.cat("/d/[ab].txt") == {"/d/a.txt": b"plain"}

    @pytest.mark.parametrize("path", ["/d/[a].txt", ["/d/[a].txt"], "/d/???.txt"])
    @pytest.mark.parametrize("recursive", [False, True])
    def test_rm(self, adapter, path, recursive):
        adapter.rm(path, recursive=recursive)
        assert adapter.find("/d") == ["/d/a.txt"]

    @pytest.mark.parametrize("method_name", ["copy", "mv"])
    @pytest.mark.parametrize("target", ["/new", "/other/new"])
    def test_copy_and_mv(self, adapter, method_name, target):
        getattr(adapter, method_name)("/d/[a].txt", target)
        assert (adapter.cat(target), adapter.cat("/d/a.txt")) == (b"literal", b"plain")
        assert adapter.exists("/d/[a].txt") == (method_name == "copy")

    def test_get_and_put(self, adapter, temporary_directory):
        adapter.get("/d/[a].txt", str(temporary_directory / "[b]"))
        assert host_contents(temporary_directory) == {"[b]": b"literal"}
        (temporary_directory / "b").write_bytes(b"plain")
        adapter.put(temporary_directory / "[b]", "/back")
        assert adapter.cat("/back") == b"literal"


PATH_OPERATIONS = {
    **{
        name: lambda adapter, path, name=name: getattr(adapter, name)(path)
        for name in ("exists", "lexists", "isdir", "isfile", "info", "ls", "find", "du", "cat")
    },
    "walk": lambda adapter, path: list(adapter.walk(path)),
    "glob": lambda adapter, path: adapter.glob(f"{path}/*"),
    "omit": lambda adapter, path: adapter.cat([path], on_error="omit"),
    "pipe": lambda adapter, path: adapter.pipe(path, b"new"),
    "open": lambda adapter, path: adapter.open(path, "wb"),
    "rm": lambda adapter, path: adapter.rm(path, recursive=True),
    "copy": lambda adapter, path: adapter.copy(path, "/new", recursive=True),
    "mv": lambda adapter, path: adapter.mv(path, "/new"),
}


@pytest.mark.parametrize("method_name", PATH_OPERATIONS)
@pytest.mark.parametrize("path", ["/../box-2/canary", "/out/canary"])
def test_escaping_path_raises_path_escapes_authority_error(
    method_name, path, temporary_directory, canary
):
    (temporary_directory / "box").mkdir()
    (temporary_directory / "box/out").symlink_to(canary.directory)
    adapter = VirtualFileSystem(vfs.FileSystem({"/": vfs.Host(temporary_directory / "box")}))
    assert [(info["type"], info["destination"]) for info in adapter.ls("/")] == [("link", None)]
    with canary.assert_unchanged(), pytest.raises(vfs.PathEscapesAuthorityError):
        PATH_OPERATIONS[method_name](adapter, path)


def test_walk_omits_only_missing_directories(fs, adapter):
    adapter.pipe({"/a/b/f": b"", "/a/c/g": b""})
    assert list(adapter.walk("/missing")) == []
    assert [directory for directory, _, _ in adapter.walk("/a", topdown=False)] == [
        "/a/b",
        "/a/c",
        "/a",
    ]
    assert list(adapter.walk("/a", maxdepth=1)) == [("/a", ["b", "c"], [])]
    assert next(adapter.walk("/a/b", detail=True))[2] == {"f": adapter.info("/a/b/f")}
    fs.chmod("/a/b", 0)
    with pytest.raises(vfs.PermissionDeniedError):
        list(adapter.walk("/a"))
    errors = []
    assert [directory for directory, _, _ in adapter.walk("/a", on_error=errors.append)] == [
        "/a",
        "/a/c",
    ]
    assert [error.path for error in errors] == ["/a/b"]


def test_walk_handles_a_tree_deeper_than_the_recursion_limit():
    adapter = VirtualFileSystem(vfs.FileSystem())
    adapter.touch("/d" * 1010 + "/f")
    assert len(list(adapter.walk("/d"))) == 1010


@pytest.mark.usefixtures("symlink_tree")
class TestSymlinks:
    def test_info_follows_symlinks_and_ls_does_not(self, adapter):
        info = adapter.info("/tree/out")
        assert (info["type"], info["islink"], info["destination"]) == ("directory", True, "/kept")
        assert [entry["type"] for entry in adapter.ls("/tree")] == [
            "link",
            "link",
            "link",
            "directory",
        ]
        assert (adapter.exists("/tree/dangling"), adapter.lexists("/tree/dangling")) == (
            False,
            True,
        )

    def test_recursive_reads_do_not_follow_symlinks(self, adapter):
        names = ["dangling", "out", "relative", "sub/f", "sub/up"]
        assert adapter.find("/tree") == [f"/tree/{name}" for name in names]
        assert [directory for directory, _, _ in adapter.walk("/tree")] == ["/tree", "/tree/sub"]
        assert adapter.glob("/tree/**/[fk]") == ["/tree/sub/f"]
        assert adapter.cat("/tree", recursive=True) == {"/tree/sub/f": b"f"}
        assert list(adapter.du("/tree", total=False)) == adapter.find("/tree")

    @pytest.mark.parametrize("path", ["/tree", "/tree/*", "/tree/**", "/tree/out", "/tree/out/"])
    @pytest.mark.parametrize("maxdepth", [None, 5])
    def test_rm_preserves_symlink_targets(self, adapter, path, maxdepth):
        adapter.rm(path, recursive=True, maxdepth=maxdepth)
        assert not adapter.lexists("/tree/out")
        assert adapter.cat("/kept/k") == b"kept"

    @pytest.mark.parametrize("method_name", ["copy", "mv"])
    @pytest.mark.parametrize("source", ["/tree", "/tree/*"])
    def test_copy_and_mv_preserve_symlinks(self, fs, adapter, method_name, source):
        before = fs.readdir("/tree", recursive=True)
        getattr(adapter, method_name)(source, "/other/new", recursive=True)
        assert fs.readdir("/other/new", recursive=True) == before
        assert fs.readlink("/other/new/relative") == "/other/new/sub/f"
        assert fs.readlink("/other/new/out") == "/kept"
        assert (adapter.find("/tree") == []) == (method_name == "mv")

    def test_get_skips_symlinks(self, adapter, temporary_directory):
        adapter.get("/tree/", str(temporary_directory), recursive=True)
        assert sorted(path.name for path in temporary_directory.rglob("*")) == ["f", "sub"]


def test_put_skips_the_symlinks_in_a_host_tree(adapter, temporary_directory, canary):
    host_root = plant_on_host(temporary_directory / "box", {"f": b"f"})
    (host_root / "directory").symlink_to(canary.directory)
    (host_root / "file").symlink_to(canary.path)
    adapter.put(str(host_root), "/up", recursive=True)
    assert adapter.find("/up", withdirs=True) == ["/up", "/up/f"]


@pytest.mark.parametrize(("target", "expected_path"), [("/new", "/new"), ("/into", "/into/d")])
def test_mv_within_a_mount_is_one_rename(fs, adapter, events, target, expected_path):
    adapter.pipe({"/d/sub/f": b"f", "/into/g": b"g"})
    events.clear()
    adapter.mv("/d", target, recursive=True)
    changes = [event for event in events if event.operation not in ("exists", "stat")]
    assert [(event.operation, event.path, event.other_path) for event in changes] == [
        ("rename", "/d", expected_path)
    ]


def test_missing_source_creates_nothing(fs, adapter):
    for call in (adapter.mv, adapter.copy, adapter.cp_file):
        with pytest.raises(vfs.NotFoundError, match="/missing"):
            call("/missing", "/new/name")
    assert not fs.exists("/new")


def test_mv_across_mounts_removes_nothing_if_a_copy_fails(fs, adapter):
    fs.mounts.mount("/small", vfs.Memory(max_bytes=4))
    files = {"/d/a": b"1", "/d/b": b"too long"}
    adapter.pipe(files)
    with pytest.raises(vfs.QuotaExceededError):
        adapter.mv("/d", "/small/d", recursive=True)
    assert adapter.cat("/d/*") == files


def test_mv_into_itself_through_another_mount_preserves_the_data(fs, adapter):
    fs.mounts.mount("/alias", fs.mounts["/other"])
    adapter.pipe("/other/d/f", b"f")
    with pytest.raises(vfs.DirectoryNotEmptyError):
        adapter.mv("/other/d", "/alias/d/sub", recursive=True)
    assert adapter.cat("/other/d/sub/f") == b"f"


@pytest.mark.parametrize("source", ["/d/sub/..", "/d/sub/../", "/d/sub/../*", "/d/."])
def test_get_with_dot_components_writes_only_inside_the_target(
    adapter, temporary_directory, source
):
    adapter.pipe({"/d/f": b"f", "/d/sub/g": b"g"})
    (temporary_directory / "into").mkdir()
    adapter.get(source, str(temporary_directory / "into"), recursive=True)
    assert os.listdir(temporary_directory) == ["into"]
    assert sorted(os.listdir(temporary_directory / "into")) == ["f", "sub"]


@pytest.mark.parametrize("name", ["directory/canary", "file"])
def test_get_does_not_write_through_an_escaping_host_symlink(
    adapter, temporary_directory, canary, name
):
    (output_directory := temporary_directory / "into").mkdir()
    (output_directory / "directory").symlink_to(canary.directory)
    (output_directory / "file").symlink_to(canary.path)
    adapter.pipe({"/d/a": b"a", f"/d/{name}": b"new"})
    with canary.assert_unchanged(), pytest.raises(vfs.PathEscapesAuthorityError):
        adapter.get("/d/", str(output_directory), recursive=True)
    assert not (output_directory / "a").exists()


def test_glob_isfile_and_isdir_make_no_extra_calls(adapter, events):
    adapter.pipe({f"/d/{index}": b"" for index in range(20)})
    events.clear()
    assert adapter.glob("/d/7*") == ["/d/7"]
    assert {event.path for event in events} == {"/d"}
    events.clear()
    assert (adapter.isfile("/d/7"), adapter.isdir("/d"), len(events)) == (True, True, 2)
