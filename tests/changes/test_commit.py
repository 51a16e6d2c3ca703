"""`commit` applies the guest's changes, and drops them from the overlay."""

import os

import pytest
from support.assertions import assert_unchanged
from support.projects import TREE, Project, make_host_edit
from support.stacks import make_filesystem

import vfs
from vfs.testing import DIR, Symlink, contents, host_contents, plant, plant_on_host, unprivileged


def test_commit_applies_the_view_to_the_lower_and_empties_the_upper(overlay):
    backend = overlay.make_backend(TREE)
    fs = make_filesystem(backend)
    fs.rename("dir", "moved")
    fs.write_file("dir", b"now a file", permissions=0o751)
    fs.unlink("file")
    fs.mkdir("file/empty", recursive=True)
    view, changes = contents(fs), vfs.diff(backend)
    assert vfs.commit(backend) == changes
    assert contents(make_filesystem(overlay.base)) == contents(fs) == view
    assert fs.stat("dir").mode == 0o100751
    assert vfs.diff(backend) == vfs.commit(backend) == []
    assert set(backend.upper.scandir("").names) <= {".vfs-overlay"}


def test_overlay_sees_host_changes_after_a_commit(project):
    project.fs.write_file("file", b"guest")
    project.fs.unlink("dir/inner")
    project.commit()
    for name in ("file", "dir/inner"):
        (project.root / name).write_bytes(b"user")
    project.restart()
    project.fs.append_file("file", b"!")
    assert project.commit() == ["file"]
    assert [project.fs.read_file(name) for name in ("file", "dir/inner")] == [b"user!", b"user"]


def test_file_that_is_open_across_a_commit_loses_no_write(project):
    project.fs.mkdir("logs")
    with project.fs.open("logs/run", "wb") as log:
        log.write(b"one")
        assert project.commit() == ["logs", "logs/run"]
        assert vfs.diff(project.overlay) == []
        log.write(b" two")
    assert project.commit() == ["logs/run"]
    assert (project.root / "logs/run").read_bytes() == b"one two"


def test_commit_does_not_follow_a_parent_replaced_by_a_symlink(project, canary):
    project.fs.write_file("dir/sub/canary", b"guest")
    (project.root / "dir/sub/deep").unlink()
    (project.root / "dir/sub").rmdir()
    (project.root / "dir/sub").symlink_to(canary.directory)
    with canary.assert_unchanged():
        assert project.assert_commit_raises(vfs.ConflictError, force=True) == ["dir/sub"]


def test_commit_leaves_other_hard_links_unchanged(project, canary):
    for name in ("one", "two"):
        os.link(canary.path, project.root / name)
        project.fs.write_file(name, b"guest")
    with canary.assert_unchanged():
        assert project.commit() == ["one", "two"]


def test_commit_skips_git_directories_by_default(temporary_directory, has_persistent_upper):
    project = Project(
        temporary_directory,
        has_persistent_upper,
        {".git/config": b"", "sub/.git": b"gitdir", "sub/a": b""},
    )
    project.fs.write_file(".git/hook", b"#!/bin/sh")
    project.fs.rm("sub", recursive=True)
    view = contents(project.fs)
    changes = vfs.commit(project.overlay)
    assert [change.path for change in changes.skipped] == [".git/hook", "sub", "sub/.git"]
    assert host_contents(project.root) == {".git/config": b"", "sub/.git": b"gitdir"}
    project.restart()
    assert contents(project.fs) == view
    assert project.commit(include_git=True) == [".git/hook", "sub", "sub/.git"]
    assert host_contents(project.root) == view


def test_mount_anchored_symlink_is_committed_as_relative(project):
    for target, name in [("dir/inner", "dir/sub/up"), ("dir/sub", "down"), (".", "dir/top")]:
        project.fs.symlink(target, name)
    project.commit()
    targets = [os.readlink(project.root / name) for name in ("dir/sub/up", "down", "dir/top")]
    assert targets == ["../inner", "dir/sub", ".."]


def test_commit_raises_if_a_symlink_would_escape(temporary_directory, canary):
    tree = {"a/b/l": Symlink("../../x"), "out": Symlink(str(canary.directory)), "file": b""}
    project = Project(temporary_directory, False, tree)
    project.fs.write_file("file", b"guest")
    project.fs.rename("a/b/l", "moved")
    project.fs.symlink("/", "absolute")
    project.fs.raw.symlink("out/canary", "through")
    project.fs.raw.symlink("a/b/../..", "after a name")
    project.fs.raw.symlink("a/missing", "harmless")
    escaping_paths = ["absolute", "after a name", "moved", "through"]
    assert project.assert_commit_raises(vfs.PathEscapesAuthorityError, force=True) == escaping_paths
    project.commit(allow_outside_links=True)
    assert [os.readlink(project.root / name) for name in ("moved", "absolute")] == ["../../x", "/"]


@pytest.mark.parametrize("text", ["later/out/canary", "later/../sibling"])
def test_commit_raises_if_an_existing_symlink_would_begin_to_escape(
    temporary_directory, canary, text
):
    tree = {"out": Symlink(str(canary.directory)), "old": Symlink(text), "dir/file": b""}
    project = Project(temporary_directory, False, tree)
    project.fs.raw.symlink("dir", "later")
    assert project.commit() == ["later"]
    project.fs.unlink("later")
    project.fs.raw.symlink(".", "later")
    assert project.assert_commit_raises(vfs.PathEscapesAuthorityError) == ["later"]
    with pytest.raises(vfs.PathEscapesAuthorityError, match="later"):
        vfs.diff(project.overlay).patch()


def test_paths_selects_changes_and_retains_the_rest(project):
    project.fs.mkdir("new/deep", recursive=True)
    for name in ("new/deep/a", "new/b", "file"):
        project.fs.write_file(name, b"guest")
    project.fs.rm("dir", recursive=True)
    view = contents(project.fs)
    committed_paths = project.commit(paths=["./new/deep/a", "dir/sub/"])
    assert committed_paths == ["dir/sub", "dir/sub/deep", "new", "new/deep", "new/deep/a"]
    project.restart()
    assert contents(project.fs) == view
    assert project.commit(paths=[]) == []
    assert project.commit(paths=["."]) == ["dir", "dir/inner", "file", "new/b"]
    assert host_contents(project.root) == view


def test_invalid_paths_argument_raises(project):
    project.fs.unlink("file")
    assert project.assert_commit_raises(vfs.NotFoundError, paths=["file", "typo"]) == ["typo"]
    assert project.assert_commit_raises(vfs.PathEscapesAuthorityError, paths=["../file"]) == [
        "../file"
    ]
    with pytest.raises(TypeError, match="list"):
        project.commit(paths="file")


def test_commit_into_another_backend_leaves_the_lower_and_the_overlay_unchanged(
    project, temporary_directory
):
    project.fs.append_file("dir/inner", b"!")
    project.fs.unlink("link")
    other_root = plant_on_host(temporary_directory / "other", TREE)
    for _ in range(2):
        with assert_unchanged(project.fs):
            assert project.commit(into=vfs.Host(other_root)) == ["dir/inner", "link"]
    assert (host_contents(other_root), host_contents(project.root)) == (contents(project.fs), TREE)
    empty = vfs.Memory()
    assert project.assert_commit_raises(vfs.ConflictError, into=empty) == ["dir/inner"]
    project.commit(into=empty, force=True)
    assert contents(make_filesystem(empty)) == {"dir/inner": b"inner!"}


def test_commit_to_a_read_only_lower_requires_into():
    memory = plant(vfs.Memory(), TREE)
    overlay = vfs.Overlay(vfs.ReadOnly(memory))
    make_filesystem(overlay).unlink("file")
    with pytest.raises(vfs.PermissionDeniedError, match="file"):
        vfs.commit(overlay)
    with pytest.raises(ValueError, match="itself"):
        vfs.commit(overlay, into=vfs.Overlay(overlay))
    assert len(vfs.commit(overlay, into=memory)) == 1
    assert (memory.lstat("file"), vfs.diff(overlay)) == (None, [])


def test_diff_and_commit_work_with_restrictive_modes(temporary_directory, has_persistent_upper):
    temporary_directory.chmod(0o777)
    with unprivileged():
        project = Project(
            temporary_directory, has_persistent_upper, TREE, {"dir": 0o555, "dir/sub": 0o555}
        )
        project.fs.write_file("dir/inner", b"guest")
        project.fs.mkdir("new")
        project.fs.write_file("new/secret", b"guest")
        for name in ("new/secret", "new", "file"):
            project.fs.chmod(name, 0)
        assert b"+guest" in vfs.diff(project.overlay).patch()
        assert project.fs.stat("new").mode == 0o40000
        assert project.commit() == ["dir/inner", "file", "new", "new/secret"]
        modes = [(project.root / name).stat().st_mode for name in ("dir", "file", "new")]
        assert modes == [0o40555, 0o100000, 0o40000]
        assert (project.root / "dir/inner").read_bytes() == b"guest"
        assert vfs.diff(project.overlay) == []


def test_discard_makes_the_lower_visible_again(project):
    project.fs.read_file("file")
    project.fs.rename("dir", "moved")
    project.fs.mkdir("locked/inner", recursive=True)
    project.fs.chmod("locked", 0)
    with project.fs.open("new", "w+b") as handle:
        project.fs.chmod(".", 0)
        project.overlay.discard()
        handle.write(b"kept by the handle")
    assert project.fs.readdir(".") == ["dir", "file", "link"]
    project.restart()
    assert contents(project.fs, "dir") == {"inner": b"inner", "sub/deep": b"deep"}
    make_host_edit("file")(project.root)
    project.fs.unlink("file")
    project.fs.mkdir("empty")
    assert project.commit() == ["empty", "file"]
    assert host_contents(project.root)["empty"] == DIR


def test_filtered_target_is_checked_with_the_type_of_each_entry():
    memory = plant(vfs.Memory(), {"a.py": b"", "cache": b"a file"})
    overlay = vfs.Overlay(vfs.Filtered(memory, hide=["*", "!*/", "!*.py", "!cache", "cache/"]))
    fs = make_filesystem(overlay)
    fs.write_file(fs.mkdir("new") + "/b.py", b"")
    assert len(vfs.commit(overlay)) == 2
    fs.unlink("a.py")
    fs.unlink("cache")
    fs.mkdir("cache")
    with (
        assert_unchanged(make_filesystem(memory)),
        pytest.raises(vfs.PermissionDeniedError, match="cache"),
    ):
        vfs.commit(overlay)


def test_copied_up_setgid_directory_is_not_a_change(temporary_directory, has_persistent_upper):
    project = Project(temporary_directory, has_persistent_upper, TREE, {"dir": 0o2775})
    project.fs.write_file("dir/inner", b"guest")
    assert project.commit() == ["dir/inner"]


def test_commit_rejects_a_symlink_through_a_hidden_entry(temporary_directory, canary):
    root = plant_on_host(temporary_directory / "box", {".venv": Symlink(str(canary.directory))})
    overlay = vfs.Overlay(vfs.Filtered(vfs.Host(root), hide=[".venv"]))
    make_filesystem(overlay).symlink(".venv/canary", "link")
    with pytest.raises(vfs.PathEscapesAuthorityError, match="link"):
        vfs.commit(overlay)


def test_removed_tree_is_listed_once_after_a_restart(project):
    project.fs.rm("dir", recursive=True)
    project.restart()
    assert project.commit() == ["dir", "dir/inner", "dir/sub", "dir/sub/deep"]


def test_excluded_changes_are_skipped_and_retained():
    before = {"app.py": b"1", "old/app.pyc": b"", "old/app.py": b"", "cache": b"a file"}
    lower = plant(vfs.Memory(), before)
    overlay = vfs.Overlay(lower)
    fs = make_filesystem(overlay)
    checkpoint = fs.fork()
    fs.rm("old", recursive=True)
    fs.unlink("cache")
    plant(overlay, {"app.py": b"2", "cache/a/b": b"", "new/x.PYC": b"", "new/keep.pyc": b""})
    view, exclude = contents(fs), ["\ufeff# made by tools\r\n", "*.pyc", "!keep.pyc", "cache/"]
    expected_paths = ["app.py", "new", "new/keep.pyc", "old/app.py"]
    assert [c.path for c in vfs.diff(overlay, exclude=exclude)] == expected_paths
    changes_since_fork = vfs.diff(fs, since=checkpoint, exclude=exclude)
    assert [c.path for c in changes_since_fork] == [f"{fs.cwd}/{path}" for path in expected_paths]
    committed = vfs.commit(overlay, exclude=exclude)
    assert [c.path for c in committed] == expected_paths
    after = {"app.py": b"2", "old/app.pyc": b"", "cache": b"a file", "new/keep.pyc": b""}
    assert (contents(make_filesystem(lower)), contents(fs)) == (after, view)
    assert vfs.commit(overlay) == committed.skipped
    assert contents(make_filesystem(lower)) == view


def test_directory_with_an_excluded_entry_is_not_replaced_by_a_file():
    overlay = vfs.Overlay(plant(vfs.Memory(), {"b/x.pyc": b""}))
    make_filesystem(overlay).rm("b", recursive=True)
    committed = vfs.commit(plant(overlay, {"a": b"", "b": b""}), exclude=["*.pyc"])
    assert [[c.path for c in part] for part in (committed, committed.skipped)] == [
        ["a"],
        ["b", "b/x.pyc"],
    ]


def test_mode_of_an_unsearchable_directory_is_applied_or_conflicts(temporary_directory):
    temporary_directory.chmod(0o777)
    with unprivileged():
        root = plant_on_host(temporary_directory / "box", {"d": DIR})
        (root / "d").chmod(0o666)
        overlay = vfs.Overlay(vfs.Host(root))
        make_filesystem(overlay).chmod("d", 0o600)
        vfs.commit(overlay)
        assert (root / "d").stat().st_mode == 0o40600
        make_filesystem(overlay).chmod("d", 0o644)
        (root / "d").chmod(0o640)
        with pytest.raises(vfs.ConflictError):
            vfs.commit(overlay)


def test_commit_replaces_a_directory_tree_with_a_symlink(temporary_directory):
    root = plant_on_host(temporary_directory / "root", {"a/b/c": b"", "other": b""})
    overlay = vfs.Overlay(vfs.Host(root))
    fs = make_filesystem(overlay)
    fs.rm("a", recursive=True)
    fs.symlink("other", "a")
    vfs.commit(overlay)
    assert os.readlink(root / "a") == "other"
    assert not vfs.diff(overlay)
