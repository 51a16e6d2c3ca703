"""Baselines, merging on commit, `merge_lower`, and a diff that never reverts the user's edits."""

import subprocess

import pytest
from support.archives import get_metadata, load_from_bytes, save_to_bytes
from support.environment import require_sandbox
from support.projects import Project
from support.repositories import run_git

import vfs
from vfs.backends.overlay.metadata import MAX_BASELINE_FILE_BYTES
from vfs.core.observation import unobserved_reads
from vfs.testing import host_contents

TEXT = b"".join(b"line %d\n" % number for number in range(1, 101))
GUEST_TEXT = TEXT.replace(b"line 1\n", b"guest\n")
USER_TEXT = TEXT.replace(b"line 99\n", b"user\n")
MERGED_TEXT = GUEST_TEXT.replace(b"line 99\n", b"user\n")
TREE = {"text": TEXT, "binary": b"\0" + TEXT, "dir/a": b"a\n", "dir/b": b"b\n"}


@pytest.fixture
def project(temporary_directory, has_persistent_upper):
    return Project(temporary_directory, has_persistent_upper, TREE)


def edit_on_both_sides(project, user_text=USER_TEXT, user_first=False):
    """Have the guest edit line 1 of `text` as first read, and the user write `user_text`."""
    project.fs.read_file("text")
    if user_first:
        (project.root / "text").write_bytes(user_text)
    project.restart()
    project.fs.write_file("text", GUEST_TEXT)
    (project.root / "text").write_bytes(user_text)
    project.restart()


def apply_patch(project):
    """Run `git apply` on the project's patch in its host directory, and return the exit code."""
    patch = vfs.diff(project.overlay).patch()
    return subprocess.run(["git", "apply"], cwd=project.root, input=patch).returncode


@pytest.mark.parametrize("user_first", [False, True])
def test_commit_merges_edits_that_do_not_overlap(project, user_first):
    edit_on_both_sides(project, user_first=user_first)
    assert project.assert_commit_raises(vfs.ConflictError, merge=False) == ["text"]
    assert [change.conflict for change in vfs.diff(project.overlay)] == [False]
    changes = vfs.commit(project.overlay)
    assert [change.path for change in changes.merged] == ["text"]
    assert (project.root / "text").read_bytes() == project.fs.read_file("text") == MERGED_TEXT


@pytest.mark.parametrize("user_line", [b"line 3\n", b"line 99\n"])
def test_patch_applies_beside_the_users_edit(project, user_line):
    edit_on_both_sides(project, TEXT.replace(user_line, b"user\n"))
    assert apply_patch(project) == 0
    assert (project.root / "text").read_bytes() == GUEST_TEXT.replace(user_line, b"user\n")


CONFLICTS = {
    "overlapping edits": ("text", lambda fs: fs.write_file("text", b"guest\n" + TEXT[7:-9])),
    "deleted": ("text", lambda fs: fs.unlink("text")),
    "binary": ("binary", lambda fs: fs.write_file("binary", b"\0" + GUEST_TEXT)),
    "both added": ("new", lambda fs: fs.write_file("new", GUEST_TEXT)),
}


@pytest.mark.parametrize("name", CONFLICTS)
def test_conflicting_patch_is_rejected_and_has_no_line_of_the_user(project, name):
    path, edit_as_guest = CONFLICTS[name]
    edit_as_guest(project.fs)
    (project.root / path).write_bytes(TREE.get(path, TEXT).replace(b"line 99\n", b"user\n"))
    before = host_contents(project.root)
    changes = vfs.diff(project.overlay)
    assert [(change.path, change.conflict) for change in changes] == [(path, True)]
    assert b"user" not in changes.patch()
    assert apply_patch(project) != 0
    assert host_contents(project.root) == before
    assert project.assert_commit_raises(vfs.ConflictError) == [path]


def test_reading_again_refreshes_the_baseline(project):
    project.fs.read_file("text")
    (project.root / "text").write_bytes(b"user\n")
    project.fs.write_file("text", project.fs.read_file("text").upper())
    assert project.commit(merge=False) == ["text"]
    assert (project.root / "text").read_bytes() == b"USER\n"


def test_failed_read_lets_the_guest_recreate_a_deleted_file(project):
    project.fs.read_file("text")
    (project.root / "text").unlink()
    with pytest.raises(vfs.NotFoundError):
        project.fs.read_file("text")
    project.fs.write_file("text", b"again")
    assert project.commit() == ["text"]


def test_stale_write_after_a_merged_commit_keeps_the_users_edit(project):
    edit_on_both_sides(project)
    project.commit()
    project.restart()
    project.fs.write_file("text", GUEST_TEXT.replace(b"line 50\n", b"again\n"))
    project.commit()
    assert (project.root / "text").read_bytes() == MERGED_TEXT.replace(b"line 50\n", b"again\n")


def test_append_after_the_users_append_keeps_both(project):
    project.fs.read_file("text")
    (project.root / "text").write_bytes(TEXT + b"user\n")
    project.fs.append_file("text", b"guest\n")
    project.commit()
    assert (project.root / "text").read_bytes() == TEXT + b"user\nguest\n"
    project.fs.write_file("text", GUEST_TEXT)  # the guest has still not seen the user's line
    project.commit()
    assert (project.root / "text").read_bytes() == GUEST_TEXT + b"user\nguest\n"


@pytest.mark.parametrize(
    "prefix", [b"", b"\xff\x01\xc3\xa9\r\n" * 60_000], ids=["small", "chunked"]
)
def test_baseline_content_survives_save_and_load(temporary_directory, prefix):
    project = Project(temporary_directory, False, {"text": prefix + TEXT})
    project.fs.write_file("text", prefix + GUEST_TEXT)
    overlay = load_from_bytes(save_to_bytes(project.overlay), lower=vfs.Host(project.root))
    (project.root / "text").write_bytes(prefix + USER_TEXT)
    vfs.commit(overlay)
    assert (project.root / "text").read_bytes() == prefix + MERGED_TEXT


def test_content_past_the_limit_is_a_conflict(project):
    padding = b"x" * MAX_BASELINE_FILE_BYTES + b"\n"
    (project.root / "text").write_bytes(TEXT + padding)
    project.fs.write_file("text", GUEST_TEXT + padding)
    (project.root / "text").write_bytes(USER_TEXT + padding)
    assert project.assert_commit_raises(vfs.ConflictError) == ["text"]


def test_merge_lower_writes_markers_that_the_guest_resolves(project):
    edit_on_both_sides(project, USER_TEXT.replace(b"line 1\n", b"first\n"))
    before = host_contents(project.root)
    assert vfs.merge_lower(project.overlay) == ["text"]
    assert host_contents(project.root) == before
    project.restart()
    markers = b"<<<<<<< guest\nguest\n=======\nfirst\n>>>>>>> host\n"
    assert project.fs.read_file("text") == USER_TEXT.replace(b"line 1\n", markers)
    project.fs.write_file("text", MERGED_TEXT)
    assert project.commit(merge=False) == ["text"]
    assert (project.root / "text").read_bytes() == MERGED_TEXT


def test_merge_lower_keeps_a_file_that_one_side_deleted_and_the_other_edited(project):
    project.fs.rm("dir", recursive=True)
    project.fs.write_file("text", GUEST_TEXT)
    project.fs.write_file("binary", b"\0guest")
    (project.root / "dir/a").write_bytes(b"user\n")
    (project.root / "dir/late").write_bytes(b"late\n")
    (project.root / "text").unlink()
    (project.root / "binary").write_bytes(b"\0user")
    expected_paths = ["binary", "dir/a", "dir/late", "text"]
    assert vfs.merge_lower(project.fs) == [f"{project.fs.cwd}/{path}" for path in expected_paths]
    project.restart()
    assert project.assert_commit_raises(vfs.ConflictError) == ["binary"]
    project.overlay.discard(["binary"])
    assert project.commit() == ["dir/b", "text"]
    expected = {"binary": b"\0user", "dir/a": b"user\n", "dir/late": b"late\n", "text": GUEST_TEXT}
    assert host_contents(project.root) == expected


def test_merge_lower_takes_the_users_mode_and_drops_unchanged_copies(project):
    project.fs.write_file("text", GUEST_TEXT)
    project.fs.write_file("dir/a", b"a\n")
    (project.root / "text").chmod(0o600)
    (project.root / "dir/a").write_bytes(b"user\n")
    assert vfs.merge_lower(project.overlay) == []
    assert project.fs.read_file("dir/a") == b"user\n"
    assert project.commit() == ["text"]
    assert (project.root / "text").stat().st_mode == 0o100600


def test_discard_restores_only_the_selected_paths(project):
    project.fs.rm("dir", recursive=True)
    project.fs.write_file("text", GUEST_TEXT)
    project.fs.write_file("new", b"")
    with pytest.raises(vfs.NotFoundError):
        project.overlay.discard(["new", "missing"])
    project.overlay.discard(["dir/a", "./new"])
    project.restart()
    assert project.fs.readdir(".", recursive=True) == ["binary", "dir", "dir/a", "text"]
    assert project.commit() == ["dir/b", "text"]


def test_discard_below_a_replaced_directory_raises_enotdir(project):
    project.fs.rm("dir", recursive=True)
    project.fs.write_file("dir", b"guest")
    with pytest.raises(vfs.NotDirectoryError):
        project.overlay.discard(["dir/a"])
    assert project.fs.read_file("dir") == b"guest"


@pytest.mark.parametrize("operation", ["commit", "merge_lower"])
def test_program_may_change_a_file_edited_before_the_last_commit_or_merge(project, operation):
    (project.root / "text").write_bytes(USER_TEXT)
    getattr(vfs, operation)(project.overlay)
    project.restart()
    with unobserved_reads():
        project.fs.write_file("text", b"program\n")
    assert project.commit() == ["text"]


def run_script(project, script):
    """Run the shell `script` in a sandbox on the project's filesystem."""
    vfs.sandbox.run(project.fs, ["sh", "-ec", script]).check_returncode()


@pytest.mark.programs
@pytest.mark.parametrize("is_tracked", [False, True])
@pytest.mark.parametrize("is_stale", [False, True])
def test_program_never_overwrites_an_edit_that_it_may_not_have_seen(project, is_tracked, is_stale):
    require_sandbox()
    if is_tracked:
        run_git(project.root, "init", "--quiet")
        run_git(project.root, "add", "text")
        vfs.commit(project.overlay)
    run_script(project, "grep -q line text; cp text copy")
    assert get_metadata(project.overlay)[1] == {}
    (project.root / "text").write_bytes(USER_TEXT)
    project.restart()
    run_script(project, "sed 1cguest copy > text" if is_stale else "sed -i 1cguest text")
    project.restart()
    assert b"-user" not in vfs.diff(project.overlay).patch()
    if is_tracked:
        project.commit()
        assert (project.root / "text").read_bytes() == MERGED_TEXT
    else:
        assert project.assert_commit_raises(vfs.ConflictError) == ["text"]


@pytest.mark.programs
def test_program_can_move_and_chmod_a_file_that_the_user_has_just_edited(project):
    require_sandbox()
    for name in "text", "binary":
        (project.root / name).write_bytes(b"\0user")
    run_script(project, "mv text moved; chmod +x binary")
    assert project.commit() == ["binary", "moved", "text"]
    assert (project.root / "moved").read_bytes() == b"\0user"


def test_patch_rejects_a_symlink_that_commit_rejects(temporary_directory):
    project = Project(temporary_directory, False)
    project.fs.symlink("/", "outward")
    changes = vfs.diff(project.overlay)
    with pytest.raises(vfs.PathEscapesAuthorityError) as raised:
        changes.patch()
    assert list(raised.value.paths) == project.assert_commit_raises(vfs.PathEscapesAuthorityError)
    assert b"new file mode 120000" in changes.patch(allow_outside_links=True)


def test_forced_commit_makes_the_guests_version_the_baseline(project):
    edit_on_both_sides(project, b"user\n", user_first=True)
    project.commit(force=True)
    project.fs.write_file("text", TEXT)
    assert project.commit() == ["text"]


def test_discard_keeps_what_the_guest_has_read(project):
    project.fs.read_file("dir/a")
    (project.root / "dir/a").write_bytes(b"user\n")
    project.overlay.discard(["dir"])
    project.fs.write_file("dir/a", b"guest\n")
    assert project.assert_commit_raises(vfs.ConflictError) == ["dir/a"]


def test_file_deleted_on_both_sides_can_be_created_after_a_merge(project):
    project.fs.unlink("text")
    (project.root / "text").unlink()
    assert vfs.merge_lower(project.overlay) == []
    project.fs.write_file("text", b"again")
    assert project.commit() == ["text"]


def test_line_copied_up_by_an_append_stays_unseen_after_a_merging_commit(temporary_directory):
    file, text = temporary_directory / "a", "".join(f"{number}\n" for number in range(20))
    file.write_text(text)
    fs = vfs.FileSystem({"/": vfs.Overlay(vfs.Host(temporary_directory))})
    fs.read_file("a")
    file.write_text(text.replace("\n5\n", "\n5\nfirst edit\n"))
    fs.append_file("a", "appended\n")
    file.write_text(file.read_text().replace("\n10\n", "\n10\nsecond edit\n"))
    vfs.commit(fs)
    fs.write_file("a", "overwritten\n" + text)
    vfs.commit(fs)
    assert {"overwritten", "first edit", "second edit"} <= set(file.read_text().splitlines())
