"""An overlay's change that fails or is killed at any step leaves the old view or the new one."""

import signal
from functools import partial
from itertools import count

import pytest
from support.faults import (
    FaultInjector,
    FaultyBackend,
    KillInjector,
    PersistentFaultInjector,
    TornWriteInjector,
)
from support.overlay_changes import CHANGES, exclude_reader, remove_times, snapshot_view
from support.processes import fork_child, wait_for_child

import vfs
from vfs.testing import plant, plant_on_host, unprivileged


@pytest.fixture(params=CHANGES)
def change(request):
    """Each scenario in `CHANGES`."""
    return CHANGES[request.param]


@pytest.fixture
def make_host_upper(temporary_directory):
    """Yield a factory of empty `Host` backends, while running as an unprivileged user."""
    counter = count()
    temporary_directory.chmod(0o777)
    with unprivileged():
        yield lambda: vfs.Host(plant_on_host(temporary_directory / str(next(counter)), {}))


class FaultTrial:
    """An overlay of `upper` on `lower`, which share the injector `faults`, set up for `change`."""

    def __init__(self, change, lower, upper, faults):
        self.change, self.lower, self.upper, self.faults = change, lower, upper, faults
        self.overlay = vfs.Overlay(FaultyBackend(lower, faults), upper=FaultyBackend(upper, faults))
        self.fs = vfs.FileSystem({"/": self.overlay})
        self.reader = change.start(self.fs)
        self.old_view = self.snapshot_view()
        self.result = None

    def snapshot_view(self):
        """Return the current view of the filesystem and of the open file."""
        return snapshot_view(self.fs, self.reader)

    def run(self, step=None):
        """Run the change with a fault at `step`. Return whether it succeeded."""
        self.faults.schedule_fault(step)
        try:
            self.result = self.change.run(self.fs, self.reader)  # keeps a returned handle open
        except vfs.UnexpectedError:
            return False
        finally:
            self.faults.disable_faults()
        return True

    def reopen(self):
        """Return a filesystem on a new overlay, which has only what the upper has stored."""
        return vfs.FileSystem({"/": vfs.Overlay(self.lower, upper=self.upper)})

    def close(self):
        """Close the overlay, and assert that no file of its layers is still open."""
        self.fs.close()
        self.overlay.close()
        assert self.faults.open_files == 0


def iter_trials(change, make_upper, injector_type):
    """Yield the step numbers 1, 2, 3..., each with a new `FaultTrial` of `change`."""
    lower = plant(vfs.Memory(), change.tree, change.modes)
    for step in count(1):
        trial = FaultTrial(change, lower, make_upper(), injector_type())
        yield step, trial
        trial.close()


def iter_failed_trials(change, make_upper, injector_type):
    """Fail each step of `change`. Yield the trial, whether it succeeded, and the fault's name."""
    for step, trial in iter_trials(change, make_upper, injector_type):
        has_returned = trial.run(step)
        if not trial.faults.failed_call:
            assert has_returned
            assert step > 1
            print(f"{step - 1} fault points")
            return
        yield trial, has_returned, f"step {step}, {trial.faults.failed_call}"


def retry_change(change, fs):
    """Run `change` on the reopened `fs`, and return the resulting view without times."""
    with fs:
        change.run(fs, fs.open(change.open_path, "rb") if change.open_path else None)
        return remove_times(snapshot_view(fs))


@pytest.mark.parametrize("injector_type", [FaultInjector, PersistentFaultInjector])
@pytest.mark.parametrize("upper", ["memory", "host"])
def test_failed_step_leaves_the_old_or_the_new_view(change, make_host_upper, upper, injector_type):
    new_view = change.result()
    for trial, has_returned, fault_description in iter_failed_trials(
        change, make_host_upper if upper == "host" else vfs.Memory, injector_type
    ):
        if not has_returned:
            assert trial.snapshot_view() == trial.old_view, fault_description
            assert trial.run(), fault_description
        assert remove_times(trial.snapshot_view()) == new_view, fault_description


@pytest.mark.parametrize("injector_type", [FaultInjector, PersistentFaultInjector])
def test_reopening_after_a_failed_step_gives_the_same_view(change, make_host_upper, injector_type):
    new_view = exclude_reader(change.result())
    for trial, has_returned, fault_description in iter_failed_trials(
        change, make_host_upper, injector_type
    ):
        trial.close()
        fs = trial.reopen()
        if has_returned:
            assert remove_times(snapshot_view(fs)) == new_view, fault_description
        else:
            assert snapshot_view(fs) == exclude_reader(trial.old_view), fault_description
            assert retry_change(change, fs) == new_view, fault_description


@pytest.mark.parametrize("injector_type", [KillInjector, TornWriteInjector])
def test_reopening_after_a_kill_gives_the_old_or_the_new_view(
    change, make_host_upper, injector_type
):
    new_view = exclude_reader(change.result())
    for step, trial in iter_trials(change, make_host_upper, injector_type):
        exit_code = wait_for_child(fork_child(partial(trial.run, step)))
        assert exit_code in (0, -signal.SIGKILL)
        fs = trial.reopen()
        view = snapshot_view(fs)
        if exit_code and view == exclude_reader(trial.old_view):
            assert retry_change(change, fs) == new_view, f"step {step}"
            # Records that were stored after a torn line must load too.
            view = snapshot_view(trial.reopen())
        assert remove_times(view) == new_view, f"step {step}"
        if not exit_code:
            break
    assert step > 1
    print(f"{step - 1} kill points")
