"""A commit over several mounts, and its undo, change everything or nothing."""

import errno
import os
import signal
import sys
from itertools import count

import pytest
from support.faults import FaultInjector, FaultyBackend
from support.processes import fork_child, mount_tmpfs, run_in_child, wait_for_child

import vfs
from vfs.testing import DIR, Symlink, contents, host_contents, plant, plant_on_host, unprivileged

LINES = b"".join(b"%d\n" % number for number in range(9))
TREES = {
    "/a": {
        "edited": b"old",
        "merged": LINES,
        "moved": b"moved between mounts",
        "becomes a directory": b"file",
        "link": Symlink("edited"),
    },
    "/b": {"becomes a file/sub/inner": b"inner", "locked/edited": b"old", "gone/deep": b"deep"},
}
SYSTEM_CALLS = "pwrite ftruncate link symlink unlink mkdir rmdir chmod fchmod utime fsync close"


class TwoMounts:
    """Overlays on two host directories in `directory`, each with changes of every kind."""

    def __init__(self, directory, has_persistent_upper=False, wrap=lambda host: host):
        self.directory, self.wrap = directory, wrap
        self.has_persistent_upper = has_persistent_upper
        directory.mkdir()
        for mount_path, tree in TREES.items():
            plant_on_host(directory / mount_path[1:], tree)
            (directory / f"upper {mount_path[1:]}").mkdir()
        (directory / "b/locked").chmod(0o555)
        fs = self.fs = self.open_filesystem()
        for path in "/a/edited", "/b/locked/edited":
            fs.write_file(path, b"new")
        fs.write_file("/a/merged", b"guest\n" + LINES)
        (directory / "a/merged").write_bytes(LINES + b"user\n")
        fs.copy_file("/a/moved", "/b/moved")
        for path in "/a/moved", "/a/link", "/a/becomes a directory", "/b/becomes a file", "/b/gone":
            fs.rm(path, recursive=True)
        fs.symlink("/a/merged", "/a/link")
        fs.write_file(fs.mkdir("/a/becomes a directory/sub", recursive=True) + "/file", b"new")
        fs.chmod("/a/becomes a directory/sub", 0o500)
        fs.write_file("/b/becomes a file", b"new")

    def open_filesystem(self):
        """Return a filesystem of new overlays, which find their changes in persistent uppers."""
        mounts = {}
        for name in "ab":
            upper = (
                vfs.Host(self.directory / f"upper {name}") if self.has_persistent_upper else None
            )
            mounts[f"/{name}"] = vfs.Overlay(
                self.wrap(vfs.Host(self.directory / name)), upper=upper
            )
        return vfs.FileSystem(mounts)

    def snapshot_hosts(self):
        """Return the content and the mode of every entry in both host directories."""
        return {
            f"{name}/{path}": (content, (self.directory / name / path).lstat().st_mode)
            for name in "ab"
            for path, content in list_all_entries(self.directory / name).items()
        }


def list_all_entries(root):
    """Return `host_contents(root)`, with the directories that are not empty too."""
    directories = {str(path.relative_to(root)): DIR for path in root.rglob("*") if path.is_dir()}
    return directories | host_contents(root)


@pytest.fixture
def iter_projects(temporary_directory):
    """Yield a generator function of steps with a new `TwoMounts` each, as an unprivileged user."""
    TwoMounts(temporary_directory / "imports")
    vfs.undo_commit(vfs.commit(TwoMounts(temporary_directory / "warm-up").fs))
    temporary_directory.chmod(0o777)
    with unprivileged():
        yield lambda **options: (
            (step, TwoMounts(temporary_directory / str(step), **options)) for step in count(0)
        )


def inject_fault(monkeypatch, step, raise_fault):
    """Call `raise_fault` at system call number `step`. Return a list that then has its name."""
    call_counter, failed_calls = count(1), []

    def wrap_function(name, function):
        def call(*arguments, **options):
            if next(call_counter) == step:
                failed_calls.append(name)
                if name == "close":  # Linux closes the descriptor even if it reports an error
                    function(*arguments)
                raise_fault()
            return function(*arguments, **options)

        return call

    for name in SYSTEM_CALLS.split():
        monkeypatch.setattr(os, name, wrap_function(name, getattr(os, name)))
    return failed_calls


def raise_enospc():
    """Raise the error of a full disk."""
    raise OSError(errno.ENOSPC, "injected fault")


def raise_interrupt():
    """Raise what SIGINT raises."""
    raise KeyboardInterrupt


def prepare_operation(project, operation):
    """Return a function that runs `operation` on `project`: "commit", or "undo" after a commit."""
    if operation == "commit":
        return lambda: vfs.commit(project.fs)
    changes = vfs.commit(project.fs)
    return lambda: vfs.undo_commit(changes)


@pytest.mark.parametrize("raise_fault", [raise_enospc, raise_interrupt])
@pytest.mark.parametrize("operation", ["commit", "undo"])
@pytest.mark.slow
def test_failure_at_any_step_leaves_the_old_tree_or_finishes(iter_projects, operation, raise_fault):
    rollback_count = 0
    for step, project in iter_projects():
        run_operation = prepare_operation(project, operation)
        old_tree, old_view = project.snapshot_hosts(), contents(project.fs, "/")
        with pytest.MonkeyPatch.context() as monkeypatch:
            failed_calls = inject_fault(monkeypatch, step, raise_fault)
            try:
                run_operation()
            except vfs.QuotaExceededError, KeyboardInterrupt:
                assert failed_calls
        if step == 0:
            new_tree = project.snapshot_hosts()
            continue
        assert project.snapshot_hosts() in (old_tree, new_tree), (step, failed_calls)
        if project.snapshot_hosts() == old_tree:
            assert contents(project.fs, "/") == old_view
            rollback_count += 1
        run_operation()
        assert project.snapshot_hosts() == new_tree, (step, failed_calls)
        assert vfs.diff(project.fs) == []
        if not failed_calls:
            break
    assert rollback_count > 40


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux swaps two entries atomically")
@pytest.mark.parametrize("operation", ["commit", "undo"])
@pytest.mark.slow
def test_rerun_finishes_after_a_kill_at_any_step(iter_projects, operation, has_persistent_upper):
    for step, project in iter_projects(has_persistent_upper=has_persistent_upper):
        run_operation = prepare_operation(project, operation)

        def run_until_killed(step=step, run_operation=run_operation):
            inject_fault(pytest.MonkeyPatch(), step, lambda: os.kill(os.getpid(), signal.SIGKILL))
            run_operation()

        exit_code = wait_for_child(fork_child(run_until_killed))
        if step == 0:
            new_tree = project.snapshot_hosts()
            continue
        assert exit_code in (0, -signal.SIGKILL)
        if has_persistent_upper:
            project.fs = project.open_filesystem()
        run_operation()
        assert project.snapshot_hosts() == new_tree, step
        assert vfs.diff(project.fs) == []
        if exit_code == 0:
            break
    assert step > 60


def test_failure_in_a_target_without_staging_is_rolled_back(iter_projects):
    faults, rollback_count = FaultInjector(), 0
    for step, project in iter_projects(wrap=lambda host: FaultyBackend(host, faults)):
        old_tree, is_prepared = project.snapshot_hosts(), []
        faults.failed_call = None

        def schedule_fault(changes, step=step, is_prepared=is_prepared):
            is_prepared.append(True)
            faults.schedule_fault(step)

        try:
            vfs.commit(project.fs, on_prepared=schedule_fault if step else None)
        except vfs.UnexpectedError:
            assert is_prepared
        faults.disable_faults()
        if step == 0:
            new_tree = project.snapshot_hosts()
            continue
        assert project.snapshot_hosts() in (old_tree, new_tree), (step, faults.failed_call)
        rollback_count += project.snapshot_hosts() == old_tree
        if not faults.failed_call:
            break
    assert rollback_count > 30


def test_undo_restores_every_mount_and_can_be_undone(temporary_directory):
    project = TwoMounts(temporary_directory / "project")
    old_tree = project.snapshot_hosts()
    changes = vfs.commit(project.fs)
    new_tree = project.snapshot_hosts()
    assert new_tree["a/merged"][0] == b"guest\n" + LINES + b"user\n"
    assert [change.path for change in changes.merged] == ["/a/merged"]
    undone_changes = vfs.undo_commit(changes)
    assert project.snapshot_hosts() == old_tree
    assert [change.path for change in undone_changes] == [change.path for change in changes]
    vfs.undo_commit(undone_changes)
    assert project.snapshot_hosts() == new_tree


@pytest.mark.parametrize("path", ["a/edited", "a/moved", "a/becomes a directory/late"])
def test_undo_of_a_path_edited_since_is_a_conflict(temporary_directory, path):
    project = TwoMounts(temporary_directory / "project")
    changes = vfs.commit(project.fs)
    (project.directory / path).write_bytes(b"user")
    tree = project.snapshot_hosts()
    with pytest.raises(vfs.ConflictError) as raised:
        vfs.undo_commit(changes)
    assert f"/{path}" in raised.value.paths
    assert project.snapshot_hosts() == tree


def test_undo_rejects_the_result_of_a_diff():
    with pytest.raises(ValueError, match="not of diff"):
        vfs.undo_commit(vfs.diff(vfs.Overlay(vfs.Memory())))


def test_undo_leaves_a_moved_file_that_is_too_large_to_retain():
    lower = plant(vfs.Memory(), {"large": b"", "small": b"small"})
    lower.truncate("large", 257 << 20)
    fs = vfs.FileSystem({"/": vfs.Overlay(lower)})
    fs.rename("large", "moved")
    fs.unlink("small")
    undone_changes = vfs.undo_commit(vfs.commit(fs))
    assert {change.path: change.reason for change in undone_changes.skipped} == {
        "/large": "too_large",
        "/moved": "too_large",
    }
    assert lower.scandir("").names == ["moved", "small"]


@pytest.mark.parametrize("rejection", ["conflict", "symlink", "late edit"])
def test_rejection_in_the_second_mount_changes_neither(temporary_directory, rejection):
    project = TwoMounts(temporary_directory / "project")
    trees = []

    def edit_as_user(changes=None):
        (project.directory / "b/gone/deep").write_bytes(b"user")

    if rejection == "symlink":
        project.fs.symlink("/a/edited", "/b/link")
    if rejection == "conflict":
        edit_as_user()
    trees.append(project.snapshot_hosts())
    with pytest.raises((vfs.ConflictError, vfs.PathEscapesAuthorityError)) as raised:
        vfs.commit(project.fs, on_prepared=edit_as_user)
    assert raised.value.paths == ("/b/link" if rejection == "symlink" else "/b/gone/deep",)
    assert project.snapshot_hosts() | {"b/gone/deep": None} == trees[0] | {"b/gone/deep": None}
    assert project.fs.read_file("/b/moved") == b"moved between mounts"


def test_full_disk_changes_neither_file(temporary_directory):
    def run_scenario():
        mount_tmpfs(temporary_directory)
        tree = {"first": b"old", "second": b"old"}
        root = plant_on_host(temporary_directory / "root", tree)
        disk = os.statvfs(root)
        new_tree = {"first": b"new", "second": b"x" * (disk.f_bavail * disk.f_frsize)}
        overlay = plant(vfs.Overlay(vfs.Host(root)), new_tree)
        with pytest.raises(vfs.QuotaExceededError, match="second"):
            vfs.commit(overlay)
        assert host_contents(root) == tree
        assert contents(vfs.FileSystem({"/": overlay})) == new_tree

    run_in_child(run_scenario)


MOVES = {
    "renamed": lambda fs: fs.rename("data.csv", "archive/data.csv"),
    "renamed twice and edited": lambda fs: (
        fs.rename("data.csv", "between"),
        fs.rename("between", "archive/data.csv"),
        fs.write_file("temporary", b"edited"),
        fs.rename("temporary", "archive/data.csv"),
    ),
    "copied": lambda fs: (fs.copy_file("data.csv", "archive/data.csv"), fs.unlink("data.csv")),
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("options", [{"exclude": ["archive/"]}, {"paths": ["data.csv"]}])
def test_source_of_a_move_stays_if_its_destination_is_skipped(project, name, options):
    (project.root / "data.csv").write_bytes(b"data")
    project.fs.mkdir("archive")
    MOVES[name](project.fs)
    project.restart()
    changes = vfs.commit(project.overlay, **options)
    assert changes == []
    assert (changes.skipped[-1].path, changes.skipped[-1].reason) == ("data.csv", "excluded")
    assert (project.root / "data.csv").read_bytes() == b"data"
    assert project.commit() == ["archive", "archive/data.csv", "data.csv"]


def test_source_stays_if_the_destination_in_another_mount_is_skipped(temporary_directory):
    project = TwoMounts(temporary_directory / "project")
    changes = vfs.commit(project.fs, paths=["/a"])
    assert [change.path for change in changes.skipped] == ["/a/moved"]
    assert (project.directory / "a/moved").exists()


def test_view_commits_only_what_it_can_reach(project):
    for path in "file", "dir/inner":
        project.fs.write_file(path, b"guest")
    view = project.fs.within("dir")
    assert [c.path for c in vfs.diff(view)] == [f"{view.cwd}/inner"]
    assert [c.path for c in vfs.commit(view, paths=["."])] == [f"{view.cwd}/inner"]
    assert project.commit() == ["file"]


def test_overlays_that_are_layers_of_each_other_are_rejected():
    inner = vfs.Overlay(vfs.Memory())
    with pytest.raises(ValueError, match="as a layer"):
        vfs.commit(vfs.FileSystem({"/a": inner, "/b": vfs.Overlay(inner)}))


def test_recreated_sources_of_a_chain_of_moves_stay(project):
    project.fs.rename("file", project.fs.mkdir("archive") + "/file")
    project.fs.rename("dir/inner", "file")
    assert project.commit(exclude=["archive/"]) == []


def test_edit_is_committed_although_its_backup_is_skipped(project):
    project.fs.rename("file", "file.bak")
    project.fs.write_file("file", b"edited")
    assert project.commit(exclude=["*.bak"]) == ["file"]


def test_discarding_the_destination_of_a_move_restores_its_source(project):
    project.fs.rename("dir", "moved")
    project.restart()
    project.overlay.discard(["moved"])
    assert project.commit() == []


def test_move_onto_an_identical_file_reaches_another_target():
    overlay = vfs.Overlay(plant(vfs.Memory(), {"a": b"same", "b": b"same"}))
    overlay.rename("a", "b")
    target = plant(vfs.Memory(), {"a": b"same"})
    with pytest.raises(vfs.ConflictError):
        vfs.commit(overlay, into=target)
    vfs.commit(overlay, into=target, force=True)
    assert contents(vfs.FileSystem({"/": target})) == {"b": b"same"}


def test_undo_keeps_the_destination_of_a_move_that_it_cannot_restore():
    lower = plant(vfs.Memory(), {"deleted": b"", "source": b""})
    lower.truncate("deleted", 127 << 20)
    lower.truncate("source", 130 << 20)
    fs = vfs.FileSystem({"/": vfs.Overlay(lower)})
    fs.unlink("deleted")
    fs.rename("source", "moved")
    vfs.undo_commit(vfs.commit(fs))
    assert lower.scandir("").names == ["deleted", "moved"]


def test_paths_reach_nested_mounts_and_an_overlay_mounted_twice():
    outer, inner = vfs.Overlay(vfs.Memory()), vfs.Overlay(vfs.Memory())
    fs = vfs.FileSystem({"/a": outer, "/a/nested": inner, "/z": outer}, cwd="/a")
    for path in "first", "second", "nested/file":
        fs.write_file(path, b"")
    assert [change.path for change in vfs.commit(fs, paths=["/z/first"])] == ["/a/first"]
    assert [c.path for c in vfs.commit(fs, paths=["."])] == ["/a/nested/file", "/a/second"]


def test_two_overlays_on_one_directory_cannot_assemble_a_repository(temporary_directory):
    first, second = (vfs.Overlay(vfs.Host(temporary_directory)) for _ in range(2))
    plant(first, {"src/HEAD": b"ref: refs/heads/main\n", "src/config": b""})
    plant(second, {"src/objects": DIR, "src/refs": DIR})
    assert vfs.commit(vfs.FileSystem({"/a": first, "/b": second})) == []


def test_names_with_one_crc_are_committed_together(project):
    plant(project.overlay, {"plumless": b"1", "buckeroo": b"2"})
    assert project.commit() == ["buckeroo", "plumless"]
