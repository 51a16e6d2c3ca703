"""A commit that fails or is killed at any step leaves complete files, and a rerun finishes it."""

import os
import signal
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from support.faults import FaultInjector, FaultyBackend, PersistentFaultInjector
from support.overlay_changes import remove_times, snapshot_view
from support.processes import fork_child, wait_for_child

import vfs
from vfs.testing import DIR, Symlink, host_contents, plant, plant_on_host, unprivileged

OLD_CONTENT, NEW_CONTENT = b"old" * 1000, b"new bytes" * 2000
SYSTEM_CALLS = (
    "pwrite write ftruncate link symlink rename unlink mkdir rmdir chmod utime fsync close"
)
TREE = {
    "edited": OLD_CONTENT,
    "becomes a directory": OLD_CONTENT,
    "becomes a file/inner": OLD_CONTENT,
    "locked/edited": OLD_CONTENT,
    "gone/deep": OLD_CONTENT,
    "link": Symlink("edited"),
}


def edit_tree(fs):
    """Make one change of each kind to `TREE` in `fs`."""
    for name in ("edited", "locked/edited"):
        fs.write_file(name, NEW_CONTENT)
    fs.unlink("becomes a directory")
    fs.rename("gone", "becomes a directory")
    fs.chmod("becomes a directory", 0o500)
    fs.rm("becomes a file", recursive=True)
    fs.write_file("becomes a file", b"small")
    fs.unlink("link")
    fs.symlink("locked", "link")


@pytest.fixture
def iter_projects(temporary_directory):
    """Yield a generator function of steps, lower roots and uppers, as an unprivileged user."""

    def iter_layers(has_persistent_upper):
        for step in count(1):
            root = plant_on_host(temporary_directory / f"{step}", TREE, {"locked": 0o555})
            upper = (
                vfs.Host(plant_on_host(temporary_directory / f"{step} upper", {}))
                if has_persistent_upper
                else None
            )
            yield step, root, upper

    temporary_directory.chmod(0o777)
    with unprivileged():
        yield iter_layers


def check_second_run(overlay, root, expected, fault_description):
    """Assert that `root` has no partial file, and that committing `overlay` gives `expected`."""
    assert set(host_contents(root).values()) <= {
        *(OLD_CONTENT, NEW_CONTENT, b"small", DIR),
        *(Symlink("edited"), Symlink("locked")),
    }, fault_description
    vfs.commit(overlay)
    for backend in (vfs.Host(root), overlay):
        assert remove_times(snapshot_view(vfs.FileSystem({"/": backend}))) == expected, (
            fault_description
        )
    assert vfs.diff(overlay) == [], fault_description


def make_edited_overlay(lower, upper):
    """Return an edited overlay of `upper` on `lower`, and the view expected after its commit."""
    overlay = vfs.Overlay(lower, upper=upper)
    fs = vfs.FileSystem({"/": overlay})
    edit_tree(fs)
    return overlay, {**remove_times(snapshot_view(fs)), "link": (Symlink("locked"), "0o120777")}


def kill_at_step(step):
    """Kill this process before system call number `step`, counting those in `SYSTEM_CALLS`."""
    call_counter = count(1)

    def wrap_with_kill(function):
        def call(*arguments, **options):
            if next(call_counter) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        return call

    for name in SYSTEM_CALLS.split():
        setattr(os, name, wrap_with_kill(getattr(os, name)))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a partial staging file is visible")
@pytest.mark.parametrize("has_persistent_upper", [False, True])
@pytest.mark.slow
def test_rerun_finishes_a_killed_commit(iter_projects, has_persistent_upper):
    for step, root, upper in iter_projects(has_persistent_upper):
        overlay, expected = make_edited_overlay(vfs.Host(root), upper)
        exit_code = wait_for_child(fork_child(lambda: (kill_at_step(step), vfs.commit(overlay))))  # noqa: B023
        assert exit_code in (0, -signal.SIGKILL)
        if has_persistent_upper:
            overlay = vfs.Overlay(vfs.Host(root), upper=upper)
        check_second_run(overlay, root, expected, f"step {step}")
        if not exit_code:
            break
    assert step > 30
    print(f"{step - 1} kill points")


@pytest.mark.parametrize("injector_type", [FaultInjector, PersistentFaultInjector])
def test_rerun_finishes_a_failed_commit(iter_projects, injector_type):
    for step, root, _ in iter_projects(False):
        faults = injector_type()
        host = FaultyBackend(vfs.Host(root), faults)
        overlay, expected = make_edited_overlay(host, None)
        faults.schedule_fault(step)
        try:
            vfs.commit(overlay)
        except vfs.UnexpectedError:
            assert faults.failed_call
        faults.disable_faults()
        assert faults.open_files == 0
        for staging_path in root.rglob(
            ".vfs-commit-*"
        ):  # `FaultyBackend` leaves partial staging files
            staging_path.is_symlink() or staging_path.write_bytes(NEW_CONTENT)
        check_second_run(overlay, root, expected, f"step {step}, {faults.failed_call}")
        if not faults.failed_call:
            break
    assert step > 3 * len(TREE)


@pytest.mark.parametrize("mode", [0, 0o644])
@pytest.mark.parametrize("inner", ["dir/file", "new/sub/file"])
def test_rerun_enters_a_directory_that_a_killed_commit_made_unsearchable(
    temporary_directory, inner, mode
):
    temporary_directory.chmod(0o777)
    unsearchable_paths = sorted(Path(inner).parents[:-1])
    with unprivileged():
        for step in count(1):
            root = plant_on_host(temporary_directory / f"{step}", {"dir/file": OLD_CONTENT})
            upper = vfs.Host(plant_on_host(temporary_directory / f"{step} upper", {}))
            overlay = plant(vfs.Overlay(vfs.Host(root), upper=upper), {inner: NEW_CONTENT})
            plant(overlay, {}, {str(path): mode for path in unsearchable_paths})
            exit_code = wait_for_child(
                fork_child(lambda: (kill_at_step(step), vfs.commit(overlay)))  # noqa: B023
            )
            overlay = vfs.Overlay(vfs.Host(root), upper=upper)
            vfs.commit(overlay)
            assert vfs.diff(overlay) == []
            for path in unsearchable_paths:
                assert (root / path).stat().st_mode == 0o40000 | mode, step
                (root / path).chmod(0o700)
            assert (root / inner).read_bytes() == NEW_CONTENT
            if not exit_code:
                break


def test_rerun_enters_a_directory_that_a_failed_commit_made_unsearchable(temporary_directory):
    temporary_directory.chmod(0o777)
    tree = {"dir/a": NEW_CONTENT, "dir/b": NEW_CONTENT}
    with unprivileged():
        for step in count(1):
            root, faults = plant_on_host(temporary_directory / f"{step}", {}), FaultInjector()
            overlay = plant(vfs.Overlay(FaultyBackend(vfs.Host(root), faults)), tree, {"dir": 0})
            faults.schedule_fault(step)
            with suppress(vfs.UnexpectedError):
                vfs.commit(overlay)
            faults.disable_faults()
            vfs.commit(overlay)
            assert (root / "dir").stat().st_mode == 0o40000, step
            (root / "dir").chmod(0o700)
            assert host_contents(root) == tree, step
            if not faults.failed_call:
                break


class ConcurrentEditInjector(FaultInjector):
    """Overwrites the host file `path`, as a user would, whenever the commit renames a file."""

    def __init__(self, path):
        super().__init__()
        self.path = path

    def call(self, method, *arguments):
        if method.__name__ == "rename":
            self.path.write_bytes(b"the user's")
        return method(*arguments)


def test_host_edit_during_a_commit_is_preserved(temporary_directory):
    root = plant_on_host(temporary_directory / "box", TREE)
    overlay, _ = make_edited_overlay(
        FaultyBackend(vfs.Host(root), ConcurrentEditInjector(root / "locked/edited")), None
    )
    with pytest.raises(vfs.ConflictError, match="locked/edited"):
        vfs.commit(overlay)
    assert (root / "locked/edited").read_bytes() == b"the user's"
