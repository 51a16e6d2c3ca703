"""The `Filtered` backend: hidden entries, read-only entries, renames, nesting and commit."""

import itertools
import os
import threading

import pytest
from support.assertions import assert_raises_unchanged, assert_unchanged, capture_result
from support.calls import CALLS, find_unexpected_results
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.constants import O_CREAT, O_RDONLY, R_OK, W_OK
from vfs.testing import DIR, Symlink, contents, host_contents, plant, plant_on_host

CREATE_CALLS = {
    *["write_file", "write_file exclusive", "append_file", "mkdir", "mkdir recursive"],
    *["open wb", "open ab", "open xb", "open O_CREAT", "symlink", "raw.symlink"],
    *["rename onto", "copy_file onto", "copy_file exclusive"],
}
PROJECT_TREE = {
    "existing_file": b"existing_file",
    "app/.env": b"secret",
    "app/main": b"main",
    "lib/.git/config": b"config",
    "lib/.git/empty": DIR,
    "lib/code": b"code",
}


def make_filtered(inner, **patterns):
    """Return `inner` filtered by `patterns`, by default hiding .env and protecting .git."""
    return vfs.Filtered(inner, **patterns or {"hide": [".env"], "read_only": [".git"]})


# Hidden entries

HIDDEN_ENTRIES = {
    "file": b"secret",
    "dir/x": b"secret",
    "unsearchable/x": b"secret",
    "link": Symlink("open"),
}


@pytest.mark.parametrize(
    "hide", [["h/*"], ["/h/*", "!h/*/", "dir/", "unsearchable/", "none/"]], ids=len
)
def test_every_call_returns_the_same_result_for_any_hidden_entry(stack, hide):
    tree = {"existing_file": b"", "open/x": b"", "out": Symlink("h/file")}
    tree |= {f"h/{path}": entry for path, entry in HIDDEN_ENTRIES.items()}
    tree |= {"h/link": Symlink("../open"), "h/escape": Symlink("../../.."), "to": Symlink("h")}
    inner = stack.make_backend(tree, {"h/unsearchable": 0})
    fs = make_filesystem(make_filtered(inner, hide=hide))
    non_raising_results = {"exists": False, "access": False, "rm force": None}

    def get_expected_result(call):
        return (
            vfs.PermissionDeniedError
            if call in CREATE_CALLS
            else non_raising_results.get(call, vfs.NotFoundError)
        )

    with assert_unchanged(make_filesystem(inner)):
        for name in ("file", "dir", "unsearchable", "link", "escape", "none"):
            assert find_unexpected_results(fs, f"h/{name}", get_expected_result) == {}, name
            assert (
                find_unexpected_results(
                    fs, f"to/{name.upper()}", get_expected_result, ["stat", "write_file"]
                )
                == {}
            )
            for suffix in ("x", "x/y", ".."):
                calls = [call for call in CALLS if call != "mkdir recursive"]
                descendant_results = find_unexpected_results(
                    fs, f"h/{name}/{suffix}", vfs.NotFoundError, calls
                )
                assert descendant_results == non_raising_results, (name, suffix)
        assert fs.readdir("h") == []
        assert capture_result(fs.read_file, "out") is vfs.NotFoundError
        assert capture_result(fs.write_file, "out", b"") is vfs.PermissionDeniedError


def test_ancestor_errors_are_the_same_for_hidden_and_visible_names(stack):
    fs = make_filesystem(
        make_filtered(
            stack.make_backend(
                {"existing_file": b"", "unsearchable/.env": b""}, {"unsearchable": 0}
            )
        )
    )
    # Under root, a `Host` lets some calls look into a directory that cannot be searched.
    directories = (
        ["existing_file", "none"]
        if stack.starts_on_host
        else ["existing_file", "none", "unsearchable"]
    )
    for directory, call in itertools.product(directories, CALLS):
        if call != "mkdir recursive":
            hidden_result, visible_result = (
                capture_result(CALLS[call].run, fs, f"{directory}/{name}") for name in (".env", "x")
            )
            assert hidden_result == visible_result, (directory, call)


def test_directory_pattern_does_not_hide_a_file_or_symlink(stack):
    tree = {"a/secret": b"file", "b/secret": Symlink("../a"), "c/secret/x": b"", "d": DIR}
    fs = make_filesystem(make_filtered(stack.make_backend(tree), hide=["secret/"]))
    fs.write_file("new", b"new")
    fs.rename("new", "b/secret/secret")
    fs.rename("a", "e")
    assert fs.read_file("e/secret") == b"new"
    assert capture_result(fs.stat, "e/secret/x") is vfs.NotDirectoryError
    for path in ("c/secret", "d/secret"):
        assert (
            find_unexpected_results(
                fs, path, vfs.PermissionDeniedError, ["write_file", "mkdir", "symlink"]
            )
            == {}
        )


def test_allowlist_permits_creating_directories(stack):
    fs = make_filesystem(
        make_filtered(stack.make_backend({"a/x.py": b"", "a/y": b""}), hide=["*", "!*/", "!*.py"])
    )
    fs.mkdir("b/c", recursive=True)
    fs.write_file("b/c/z.py", b"")
    assert contents(fs) == {"a/x.py": b"", "b/c/z.py": b""}
    assert capture_result(fs.write_file, "b/y", b"") is vfs.PermissionDeniedError


def test_recursive_removal_skips_only_hidden_entries(stack):
    hidden_entries = {"tree/a/.env": b"1", "tree/m/n/.env/x": b"2", "tree/z/.ENV": Symlink("x")}
    inner = stack.make_backend(
        {**hidden_entries, "tree/a/x": b"", "tree/b/c/x": b"", "tree/x": b"", "e": DIR}
    )
    fs = make_filesystem(make_filtered(inner))
    assert (
        capture_result(lambda: fs.rm("tree", recursive=True, force=True))
        is vfs.DirectoryNotEmptyError
    )
    assert contents(make_filesystem(inner)) == {**hidden_entries, "e": DIR}
    for call in (lambda: fs.rmdir("tree/a"), lambda: fs.rename("e", "tree/a")):
        with assert_raises_unchanged(make_filesystem(inner), vfs.DirectoryNotEmptyError):
            call()
    backend = make_filtered(inner)
    assert [backend.conceals(path) for path in ("tree", "tree/a", "e")] == [False, True, False]
    assert make_filtered(backend, hide=[]).conceals("tree/a")


# Read-only entries


def test_read_only_match_behaves_like_the_read_only_backend(stack):
    inner = stack.make_backend(
        {**PROJECT_TREE, "to": Symlink("lib/.git"), "lib/.git/l": Symlink("config")}
    )
    fs, reference = make_filesystem(make_filtered(inner)), make_filesystem(vfs.ReadOnly(inner))
    paths = ["lib/.git", "lib/.git/config", "lib/.git/empty", "to/config", "to/l"]
    with assert_unchanged(make_filesystem(inner)):
        for path, call in itertools.product(paths, sorted(CALLS.keys() - {"copy_file from"})):
            run = CALLS[call].run
            if call != "readdir with types":
                assert capture_result(run, fs, path) == capture_result(run, reference, path), (
                    path,
                    call,
                )
        for path in ("lib/.git/new", "lib/.GIT", "app/.Git", "to/new"):
            assert find_unexpected_results(fs, path, vfs.PermissionDeniedError, CREATE_CALLS) == {}
    assert fs.access("to/config", R_OK)
    assert not fs.access("to/config", W_OK)
    assert fs.access("lib/code", W_OK)
    with assert_raises_unchanged(fs, vfs.PermissionDeniedError, "EROFS"):
        fs.write_file("lib/.git/config", b"")
    with pytest.raises(vfs.PermissionDeniedError):
        fs.rm("lib", recursive=True)
    assert fs.read_file("lib/.git/config") == b"config"


@pytest.mark.parametrize("flags", [O_RDONLY, O_RDONLY | O_CREAT])
def test_handle_cannot_modify_a_read_only_match(stack, flags):
    fs = make_filesystem(make_filtered(stack.make_backend(PROJECT_TREE)))
    with fs.open("lib/.git/config", flags) as handle:
        assert handle.read() == b"config"
        for change in (lambda: handle.chmod(0o600), lambda: handle.chown(os.getuid(), -1)):
            with assert_raises_unchanged(fs, vfs.PermissionDeniedError, "EROFS"):
                change()


def test_read_only_symlink_is_immutable_but_its_target_is_writable(stack):
    fs = make_filesystem(
        make_filtered(stack.make_backend({".git": Symlink("existing_file"), "existing_file": b""}))
    )
    fs.write_file(".git", b"new")
    assert fs.read_file("existing_file") == b"new"
    assert (
        find_unexpected_results(
            fs,
            ".git",
            vfs.PermissionDeniedError,
            ["unlink", "rename from", "rename onto", "lchown"],
        )
        == {}
    )


# Symlinks, copies and renames


def test_symlink_or_copy_cannot_bypass_the_patterns(stack):
    inner = stack.make_backend(PROJECT_TREE)
    fs = make_filesystem(make_filtered(inner))
    for directory in ("/", f"{MOUNT}/"):
        fs.symlink("app/.env", f"{directory}hidden")
        fs.symlink("lib/.git/config", f"{directory}read_only")
        with assert_unchanged(make_filesystem(inner)):
            assert capture_result(fs.copy_file, f"{directory}hidden", "copy") is vfs.NotFoundError
            assert (
                capture_result(fs.copy_file, "existing_file", f"{directory}hidden")
                is vfs.PermissionDeniedError
            )
            assert (
                capture_result(fs.copy_file, "existing_file", f"{directory}read_only")
                is vfs.PermissionDeniedError
            )


@pytest.mark.parametrize("option_name", ["hide", "read_only"])
def test_rename_cannot_move_an_entry_from_or_to_a_matching_path(stack, option_name):
    tree = {"a/b/key": b"", "c/b/key": b"", "d/b/other": b"", "e/sub": Symlink("..")}
    inner = stack.make_backend(tree, {"c/b": 0o300} if os.geteuid() == 0 else {})
    fs = make_filesystem(
        make_filtered(inner, **{option_name: ["/a/b/key", "/new/b/key", "/new/sub/"]})
    )
    for old, new in [("a", "z"), ("a/b", "z"), ("c", "new"), ("c", "NEW"), ("e", "new")]:
        with assert_raises_unchanged(make_filesystem(inner), vfs.PermissionDeniedError):
            fs.rename(old, new)
    fs.rename("c", "z")
    fs.rename("d", "new")
    with (
        fs.open("z/b/key", "r+b"),
        assert_raises_unchanged(make_filesystem(inner), vfs.PermissionDeniedError),
    ):
        fs.rename("z/b/key", "new/b/key")


class RenameHookBackend(vfs.Backend):
    """A wrapper of `inner` that calls `before_rename` after a rename's check, before its move."""

    def __init__(self, inner, before_rename):
        self.before_rename = before_rename
        self.inner = inner

    def lstat(self, path):
        return self.inner.lstat(path)

    def scandir(self, path):
        return self.inner.scandir(path)

    def open(self, path, flags, mode):
        return self.inner.open(path, flags, mode)

    def mkdir(self, path, mode):
        self.inner.mkdir(path, mode)

    def symlink(self, path, link):
        self.inner.symlink(path, link)

    def install(self, path, source, mode):
        self.inner.install(path, source, mode)

    def rename(self, old, new):
        if old == "old":
            self.before_rename()
        self.inner.rename(old, new)


@pytest.mark.parametrize(
    "create",
    [
        lambda backend: backend.write_file("old/key", b"", 0, None),
        lambda backend: backend.write_file_in("old", "key", b"", 0, None),
        lambda backend: backend.open("old/key", O_CREAT, None).close(),
        lambda backend: backend.mkdir("old/key", None),
        lambda backend: backend.symlink("old/key", vfs.Link("x")),
        lambda backend: backend.rename("existing_file", "old/key"),
        lambda backend: backend.owner().install("old/key", vfs.Link("x"), 0o777),
    ],
    ids=["write_file", "write_file_in", "open", "mkdir", "symlink", "rename", "install"],
)
def test_concurrent_create_is_serialized_with_a_directory_rename(create):
    def attempt_create():
        with pytest.raises(FileNotFoundError):
            create(backend)

    def start_thread():
        thread.start()
        thread.join(0.05)  # without the lock, the thread would finish within this timeout

    thread, memory = threading.Thread(target=attempt_create), vfs.Memory()
    plant(memory, {"old": DIR, "existing_file": b""})
    backend = make_filtered(RenameHookBackend(memory, start_thread), read_only=["/new/key"])
    backend.rename("old", "new")
    thread.join()
    assert memory.scandir("new").names == []


# Nesting, diff and commit

NESTINGS = {
    "privileged view": lambda inner: make_filtered(inner).owner(),
    "over an overlay": lambda inner: make_filtered(vfs.Overlay(inner)),
    "fork": lambda inner: make_filtered(vfs.Overlay(inner)).fork(),
    "under read-only": lambda inner: vfs.ReadOnly(make_filtered(inner)),
    "twice": lambda inner: make_filtered(make_filtered(inner, hide=[".env"]), read_only=[".git"]),
    "upper": lambda inner: vfs.Overlay(vfs.Memory(), upper=make_filtered(inner)),
}


@pytest.mark.parametrize("wrap_backend", NESTINGS.values(), ids=NESTINGS)
def test_patterns_apply_in_every_nesting(stack, wrap_backend):
    fs = make_filesystem(wrap_backend(stack.make_backend(PROJECT_TREE)))
    assert contents(fs) == {path: data for path, data in PROJECT_TREE.items() if path != "app/.env"}
    for path in ("app/.env", "lib/.git/config"):
        assert (
            find_unexpected_results(
                fs, path, vfs.PermissionDeniedError, ["write_file", "rename onto"]
            )
            == {}
        )
    assert (
        capture_result(fs.rename, "app", "moved")
        is capture_result(fs.rename, "lib", "moved")
        is vfs.PermissionDeniedError
    )


def test_upper_persists_its_journal_even_if_a_pattern_matches_it(host):
    lower, upper = (
        plant(vfs.Memory(), {"a": b"", "b": b""}),
        make_filtered(host.make_backend(), hide=[".*"]),
    )
    with vfs.Overlay(lower, upper=upper) as overlay:
        make_filesystem(overlay).rm("a")
    with vfs.Overlay(lower, upper=upper) as overlay:
        assert make_filesystem(overlay).readdir(".") == ["b"]
    assert (
        capture_result(make_filesystem(upper).open, upper.get_journal_name(), "ab")
        is vfs.PermissionDeniedError
    )


def test_parts_usage_and_identity_delegate_to_the_inner_backend():
    inner = plant(vfs.Memory(), PROJECT_TREE)
    backend = make_filtered(inner)
    assert backend.inner is inner
    assert backend.parts() == [inner]
    assert backend.usage() == inner.usage()
    fs = vfs.FileSystem({"/": inner, "/filtered": backend})
    assert (
        capture_result(fs.copy_file, "/existing_file", "/filtered/existing_file")
        is vfs.InvalidPathError
    )
    with pytest.raises(FileNotFoundError):
        backend.identity("app/.env")


def test_fork_is_independent_and_its_diff_omits_hidden_entries(temporary_directory):
    backend = make_filtered(plant(vfs.Memory(), PROJECT_TREE))
    fs = make_filesystem(backend)
    earlier_fs = fs.fork()
    fs.write_file("existing_file", b"new")
    make_filesystem(backend.inner).write_file("app/.env", b"changed")
    assert earlier_fs.read_file("existing_file") == b"existing_file"
    assert [change.path for change in vfs.diff(fs, since=earlier_fs)] == [f"{MOUNT}/existing_file"]
    assert "app/.env" not in backend.differences(earlier_fs.mounts[MOUNT])
    assert "app/main" in backend.differences(make_filtered(backend.inner, hide=["main"]))
    with pytest.raises(vfs.UnsupportedError):
        make_filtered(vfs.Host(temporary_directory)).fork()


@pytest.mark.parametrize(
    "change",
    [
        lambda fs: fs.write_file("app/.env", b"mine"),
        lambda fs: fs.mkdir("new/.ENV", recursive=True),
        lambda fs: fs.write_file("lib/.git/config", b"mine"),
        lambda fs: fs.chmod("lib/.git", 0o700),
        lambda fs: fs.rm("lib", recursive=True),
        lambda fs: fs.rename("lib", "moved"),
        lambda fs: (
            fs.rm("existing_file"),
            fs.mkdir("existing_file"),
            fs.write_file("existing_file/.env", b""),
        ),
    ],
    ids=["hidden", "new", "read_only", "chmod", "remove", "rename", "below a file"],
)
@pytest.mark.parametrize("use_into", [False, True])
def test_commit_to_a_matching_path_raises_before_writing(temporary_directory, change, use_into):
    host = vfs.Host(plant_on_host(temporary_directory / "box", PROJECT_TREE))
    overlay = vfs.Overlay(host if use_into else make_filtered(host))
    fs = make_filesystem(overlay)
    fs.write_file("a", b"first")
    fs.write_file("z", b"last")
    change(fs)
    with assert_raises_unchanged(make_filesystem(host), vfs.PermissionDeniedError):
        vfs.commit(
            overlay, into=make_filtered(host) if use_into else None, force=True, include_git=True
        )


def test_commit_preserves_hidden_entries_and_can_use_a_hidden_staging_name(stack):
    inner = stack.make_backend(PROJECT_TREE)
    overlay = vfs.Overlay(make_filtered(inner, hide=[".*"]))
    fs = make_filesystem(overlay)
    fs.rename("app", "moved")
    assert [change.path for change in vfs.commit(overlay).skipped] == ["app"]
    expected = {**PROJECT_TREE, "moved/main": b"main"}
    del expected["app/main"]
    assert contents(make_filesystem(inner)) == expected


def test_commit_cannot_replace_a_directory_that_contains_hidden_entries(host):
    overlay = vfs.Overlay(make_filtered(host.make_backend(PROJECT_TREE)))
    fs = make_filesystem(overlay)
    fs.rm("app", recursive=True)
    fs.write_file("app", b"")
    with pytest.raises(vfs.ConflictError):
        vfs.commit(overlay, force=True)
    assert host_contents(host.root) == PROJECT_TREE


def test_install_checks_the_final_path(stack):
    inner = stack.make_backend(PROJECT_TREE)
    for path in ("app/.env", ".env", "lib/.git/config", "lib/.git/new"):
        with (
            assert_unchanged(make_filesystem(inner)),
            pytest.raises(OSError, match=r"not permitted|Read-only"),
        ):
            make_filtered(inner).owner().install(path, vfs.Link("existing_file"), 0o777)


@pytest.mark.parametrize("pattern", ["app/.vscode/tasks.json", "**/.vscode/*", "app/.vscode/**"])
def test_symlink_cannot_be_an_ancestor_of_a_read_only_path(pattern):
    fs = vfs.FileSystem({"/": vfs.Filtered(vfs.Memory(), read_only=[pattern])})
    fs.mkdir("app")
    fs.symlink("/mine", "app/link")
    for call in (
        lambda: fs.symlink("/mine", "app/.vscode"),
        lambda: fs.rename("app/link", "app/.vscode"),
    ):
        with pytest.raises(vfs.PermissionDeniedError):
            call()
    assert fs.readdir("app") == ["link"]
