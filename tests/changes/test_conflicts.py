"""`commit` never overwrites someone else's change."""

import os
import unicodedata
from contextlib import suppress

import pytest
from support.processes import run_concurrently
from support.projects import TREE, Project, make_host_edit
from support.stacks import make_filesystem

import vfs
from vfs.backends.overlay.changes import OverlayChanges
from vfs.core.backend import get_staging_path
from vfs.testing import Symlink, contents, host_contents, plant, plant_on_host

READS = {
    "read_file": lambda fs: fs.read_file("file"),
    "open": lambda fs: fs.open("file").close(),
    "through a symlink": lambda fs: fs.read_file("link"),
    "copy_file": lambda fs: fs.copy_file("file", "/copy"),
}


@pytest.mark.parametrize("read", READS)
def test_host_edit_between_guest_read_and_write_is_a_conflict(project, read):
    READS[read](project.fs)
    project.restart()
    (project.root / "file").write_bytes(b"user")
    project.fs.write_file("file", b"guest")
    project.fs.write_file("another", b"")
    assert project.assert_commit_raises(vfs.ConflictError) == ["file"]
    assert project.commit(force=True) == ["another", "file"]
    assert (project.root / "file").read_bytes() == b"guest"


def retarget_symlink(root):
    """Change the target of the symlink in the host directory `root`."""
    (root / "link").unlink()
    (root / "link").symlink_to("elsewhere")


CONFLICTS = {
    "both edit": (lambda fs: fs.append_file("file", b"!"), make_host_edit("file"), ["file"]),
    "both add": (lambda fs: fs.write_file("new", b"guest"), make_host_edit("new"), ["new"]),
    "edit and delete": (
        lambda fs: fs.truncate("file"),
        lambda root: (root / "file").unlink(),
        ["file"],
    ),
    "delete and edit": (lambda fs: fs.unlink("file"), make_host_edit("file"), ["file"]),
    "edit and chmod": (
        lambda fs: fs.truncate("file"),
        lambda root: (root / "file").chmod(0o600),
        ["file"],
    ),
    "both chmod": (
        lambda fs: fs.chmod("dir", 0o777),
        lambda root: (root / "dir").chmod(0o700),
        ["dir"],
    ),
    "replace and edit": (lambda fs: fs.rename("link", "file"), make_host_edit("file"), ["file"]),
    "a symlink": (lambda fs: fs.unlink("link"), retarget_symlink, ["link"]),
    "below a removal": (
        lambda fs: fs.rm("dir", recursive=True),
        make_host_edit("dir/sub/deep"),
        ["dir/sub/deep"],
    ),
    "below a rename": (
        lambda fs: fs.rename("dir", "new"),
        make_host_edit("dir/sub/deep"),
        ["dir/sub/deep"],
    ),
    "added to a removal": (
        lambda fs: fs.rm("dir", recursive=True),
        make_host_edit("dir/late"),
        ["dir/late"],
    ),
}


@pytest.mark.parametrize("name", CONFLICTS)
def test_conflict_raises_before_any_write(project, name):
    guest_change, user_change, paths = CONFLICTS[name]
    project.fs.write_file("a first change", b"")
    guest_change(project.fs)
    project.restart()
    user_change(project.root)
    assert project.assert_commit_raises(vfs.ConflictError) == paths


def test_conflict_error_lists_every_path(project):
    for name in ("file", "dir/inner"):
        project.fs.write_file(name, b"guest")
        make_host_edit(name)(project.root)
    with pytest.raises(vfs.ConflictError, match=r"^conflict with other changes: dir/inner, file$"):
        project.commit()


def test_identical_content_is_not_a_conflict(project):
    project.fs.write_file("file", b"user")
    project.fs.unlink("link")
    project.fs.write_file("dir/inner", b"guest")
    make_host_edit("file")(project.root)
    (project.root / "link").unlink()
    (project.root / "dir/inner").unlink()
    (project.root / "dir/inner").write_bytes(b"inner")
    assert project.commit() == ["dir/inner"]


@pytest.mark.parametrize("edited", [False, True])
def test_large_file_is_compared_by_stat_signature(temporary_directory, edited):
    project = Project(temporary_directory, False, {"large": b""})
    os.truncate(project.root / "large", 65 << 20)
    os.utime(project.root / "large", (1, 1))
    project.fs.unlink("large")
    if edited:
        with open(project.root / "large", "r+b") as file:
            file.write(b"user")
        assert project.assert_commit_raises(vfs.ConflictError) == ["large"]
    else:
        assert project.commit() == ["large"]


@pytest.mark.parametrize("edited", [False, True])
def test_committing_one_hard_link_of_a_large_file_keeps_the_other_baseline_valid(
    temporary_directory, has_persistent_upper, edited
):
    project = Project(temporary_directory, has_persistent_upper, {"a": b""})
    os.truncate(project.root / "a", 65 << 20)
    os.link(project.root / "a", project.root / "b")
    for name in "ab":
        project.fs.unlink(name)
    assert project.commit(paths=["a"]) == ["a"]
    project.restart()
    if edited:
        with open(project.root / "b", "r+b") as file:
            file.write(b"user")
        with pytest.raises(vfs.ConflictError):
            project.commit()
    else:
        assert project.commit() == ["b"]


def test_force_does_not_remove_entries_missing_from_the_diff(project):
    project.fs.rm("dir", recursive=True)
    make_host_edit("dir/sub/late")(project.root)
    changes = vfs.commit(project.overlay, force=True)
    assert [change.path for change in changes.skipped] == ["dir", "dir/sub"]
    expected = {"file": b"text", "link": Symlink("file"), "dir/sub/late": b"user"}
    assert host_contents(project.root) == contents(project.fs) == expected


def test_force_does_not_replace_a_directory_with_entries_missing_from_the_diff(project):
    project.fs.rm("dir", recursive=True)
    project.fs.write_file("dir", b"")
    make_host_edit("dir/late")(project.root)
    assert project.assert_commit_raises(vfs.ConflictError, force=True) == ["dir", "dir/late"]


def test_only_one_concurrent_fork_commits_the_same_path(temporary_directory):
    project = Project(temporary_directory, False)

    def prepare_commit(index):
        fork = project.fs.fork()
        fork.write_file("file", f"attempt {index}")
        overlay = fork.mounts[fork.cwd]

        def commit():
            try:
                return vfs.commit(overlay) and f"attempt {index}"
            except vfs.ConflictError:
                return None

        return commit

    (committed_content,) = filter(None, run_concurrently(*map(prepare_commit, range(8))))
    assert project.fs.read_file("file", "utf8") == committed_content


class CaseInsensitiveBackend(vfs.Backend):
    """A case-insensitive view of `inner`, with only the calls that planning a commit needs."""

    def __init__(self, inner):
        self.inner = inner

    def lstat(self, path):
        return self.inner.lstat(unicodedata.normalize("NFC", path.lower()))

    def open(self, path, flags, mode):
        return self.inner.open(unicodedata.normalize("NFC", path.lower()), flags, mode)

    def access(self, path, bits):
        return True


def test_case_only_rename_conflicts_on_a_case_insensitive_target():
    overlay = vfs.Overlay(plant(vfs.Memory(), TREE))
    make_filesystem(overlay).rename("file", "FILE")
    with pytest.raises(vfs.ConflictError, match="file"):
        vfs.commit(overlay, into=CaseInsensitiveBackend(overlay.lower), force=True)


def test_two_versions_of_one_file_conflict_on_a_case_insensitive_target():
    overlay = vfs.Overlay(plant(vfs.Memory(), {"file": b"old", "FILE": b"old"}))
    plant(overlay, {"file": b"first", "FILE": b"second"})
    with pytest.raises(vfs.ConflictError) as error:
        vfs.commit(overlay, into=CaseInsensitiveBackend(overlay.lower), force=True)
    assert error.value.paths == ("FILE", "file")
    assert len(vfs.commit(overlay)) == 2


SPELLINGS = [("readme", "README"), ("README", "Readme"), ("d/1", "D/1"), ("\xe9", "e\u0301")]


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(("read_path", "write_path"), SPELLINGS)
def test_read_sets_the_baseline_for_every_spelling(read_path, write_path, exists):
    host = plant(vfs.Memory(), {"other": b"", "d/2": b""})
    if exists:
        plant(host, {read_path.lower(): b"old"})
    overlay = vfs.Overlay(CaseInsensitiveBackend(host))
    fs = make_filesystem(overlay)
    with suppress(vfs.NotFoundError):
        fs.read_file(read_path)
    plant(host, {read_path.lower(): b"user"})
    fs.write_file(write_path, b"guest")
    with pytest.raises(vfs.ConflictError) as error:
        vfs.commit(overlay)
    assert error.value.paths == (write_path,)


@pytest.mark.parametrize(
    ("reads_again", "expected"), [(False, b"user\n2\n3\nguest\n"), (True, b"1\n2\n3\nguest\n")]
)
def test_latest_read_of_any_spelling_is_the_merge_base(reads_again, expected):
    host = plant(vfs.Memory(), {"readme": b"1\n2\n3\n4\n", "other": b""})
    overlay = vfs.Overlay(CaseInsensitiveBackend(host))
    fs = make_filesystem(overlay)
    fs.read_file("readme")
    fs.write_file("OTHER", b"")
    plant(host, {"readme": b"user\n2\n3\n4\n"})
    if reads_again:
        fs.read_file("Readme")
    fs.write_file("README", b"1\n2\n3\nguest\n")
    vfs.merge_lower(overlay)
    assert fs.read_file("README") == expected


def test_spellings_of_two_files_have_separate_baselines():
    host = plant(vfs.Memory(), {"readme": b"one", "README": b"two"})
    fs = make_filesystem(vfs.Overlay(host))
    fs.read_file("readme")
    fs.write_file("README", b"guest")
    vfs.commit(fs)
    assert contents(make_filesystem(host)) == {"readme": b"one", "README": b"guest"}


@pytest.mark.parametrize("reads_again", [False, True])
def test_committed_content_is_the_baseline_until_the_next_read(project, reads_again):
    project.fs.write_file("file", b"first turn")
    project.commit()
    make_host_edit("file")(project.root)
    project.restart()
    if reads_again:
        project.fs.read_file("file")
    project.fs.write_file("file", b"second turn")
    assert (
        project.commit() if reads_again else project.assert_commit_raises(vfs.ConflictError)
    ) == ["file"]


def test_guest_can_make_more_changes_after_a_partial_commit(temporary_directory):
    root = plant_on_host(temporary_directory / "box", {"a": b"old"})
    overlay = vfs.Overlay(vfs.Host(root, max_file_bytes=10))
    fs = make_filesystem(plant(overlay, {"a": b"new", "b": b"", "c": b"one", "z": bytes(11)}))
    with pytest.raises(vfs.QuotaExceededError):
        vfs.commit(overlay)
    plant(overlay, {"a": b"old", "c": b"two", "z": b""})
    fs.unlink("b")
    vfs.commit(overlay)
    assert host_contents(root) == {"a": b"old", "c": b"two", "z": b""}


def test_writing_back_what_was_read_keeps_the_host_edit(project):
    content = project.fs.read_file("file")
    make_host_edit("file")(project.root)
    project.fs.write_file("file", content)
    assert project.assert_commit_raises(vfs.ConflictError, merge=False) == ["file"]
    assert vfs.diff(project.overlay) == project.commit() == []
    assert (project.root / "file").read_bytes() == project.fs.read_file("file") == b"user"


def test_directory_created_on_both_sides_keeps_the_host_mode(project):
    host_modes = {"private": 0o700, "shared": 0o775, "chosen": 0o700}
    for name, mode in host_modes.items():
        project.fs.write_file(project.fs.mkdir(name) + "/file", b"")
        (project.root / name).mkdir()
        (project.root / name).chmod(mode)
    project.fs.chmod("chosen", 0o755)
    assert project.assert_commit_raises(vfs.ConflictError) == ["chosen"]
    assert project.commit(paths=["private", "shared"]) == ["private/file", "shared/file"]
    assert {name: (project.root / name).stat().st_mode & 0o777 for name in host_modes} == host_modes


def test_target_with_another_umask_keeps_its_modes(project, temporary_directory):
    project.fs.write_file("file", b"guest")
    project.fs.rm("dir", recursive=True)
    other_root = plant_on_host(
        temporary_directory / "other", TREE, {"file": 0o664, "dir": 0o775, "dir/inner": 0o664}
    )
    project.commit(into=vfs.Host(other_root))
    assert (host_contents(other_root), (other_root / "file").stat().st_mode) == (
        contents(project.fs),
        0o100664,
    )


@pytest.mark.parametrize("renames", [False, True])
def test_fork_can_remove_a_shared_change_that_another_fork_committed(temporary_directory, renames):
    project = Project(temporary_directory, False)
    project.fs.write_file(project.fs.mkdir("out") + "/file", b"both")
    fork = project.fs.fork()
    project.commit()
    fork.rename("out", "moved") if renames else fork.rm("out", recursive=True)
    vfs.commit(fork.mounts[fork.cwd])
    assert not (project.root / "out").exists()


def test_staging_name_is_never_committed(project):
    staging_path = get_staging_path("file")
    project.fs.rename("dir", staging_path)
    project.fs.write_file("file", b"guest")
    assert project.commit(include_protected=True) == ["file"]
    assert host_contents(project.root) == TREE | {"file": b"guest"}
    assert project.fs.read_file(f"{staging_path}/inner") == b"inner"


def test_renaming_a_file_keeps_a_host_directory_created_at_its_old_path(project):
    project.fs.write_file("both", b"guest")
    (project.root / "both").mkdir()
    make_host_edit("both/late")(project.root)
    project.fs.rename("both", "moved")
    vfs.commit(project.overlay, force=True)
    assert (project.root / "both/late").read_bytes() == b"user"


@pytest.mark.parametrize("path", ["new", "missing/new"])
@pytest.mark.parametrize("read", ["read_file", "open"])
def test_file_created_after_a_failed_read_is_a_conflict(project, path, read):
    with pytest.raises(vfs.NotFoundError):
        getattr(project.fs, read)(path)
    project.restart()
    (project.root / path).parent.mkdir(exist_ok=True)
    (project.root / path).write_bytes(b"user\n")
    project.fs.write_file(path, b"guest\n")
    project.restart()
    assert project.assert_commit_raises(vfs.ConflictError) == [path]
    assert vfs.merge_lower(project.overlay) == [path]
    assert b"user\n" in project.fs.read_file(path)


def test_failed_read_causes_no_conflict_unless_an_unread_file_is_replaced(project):
    for path in "created", "reread", "directory":
        with pytest.raises(vfs.NotFoundError):
            project.fs.read_file(path)
    (project.root / "reread").write_bytes(b"user")
    (project.root / "directory").mkdir()
    project.fs.read_file("reread")
    paths = ["created", "directory/file", "reread"]
    for path in paths:
        project.fs.write_file(path, b"guest")
    assert project.commit() == paths


def test_baselines_of_missing_paths_are_bounded():
    overlay = vfs.Overlay(vfs.Memory())
    for index in range(150):
        with pytest.raises(FileNotFoundError):
            overlay.read_file(f"{index}{'/a' * 999}", 1)
    assert len(OverlayChanges(overlay).snapshot_metadata().baselines.to_dict()) == 100
