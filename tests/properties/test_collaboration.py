"""No line disappears while a guest and a user share a repository. VFS_SOAK=1 takes more steps."""

import os
import sys
from collections import Counter

import pytest
from support.collaboration import STEP_WEIGHTS, Collaboration
from support.command_collaboration import CommandCollaboration
from support.environment import require_program, require_sandbox

import vfs
from vfs.adapters.fuse.page_cache import PageCache
from vfs.sandbox import fuse_driver

pytestmark = pytest.mark.programs

IS_SOAK_RUN = os.environ.get("VFS_SOAK") == "1"
STEP_COUNT = 250
SEEDS_PER_BATCH = 100 if IS_SOAK_RUN else 2
BATCH_COUNT = 8 if IS_SOAK_RUN else 2  # 200,000 steps in a soak run
COMMAND_STEP_COUNT = 100 if IS_SOAK_RUN else 30

# Each puts a fault into the `vfs` command's process.
COMMAND_FAULTS = {
    "commits are not imported": "import vfs; vfs.import_commits = lambda overlay: []",
    "uncommitted work is discarded": (
        "from vfs.cli import automatic_state, run_changes;"
        "run_changes.RunChanges._retain_state = "
        "lambda self, path, rows: automatic_state.delete_state(path)"
    ),
}


@pytest.fixture(autouse=True)
def require_programs():
    """Require Git and the sandbox."""
    require_program("git")
    require_sandbox("fuse")


def run_seeds(directory, seeds):
    """Run a `Collaboration` for each of `seeds` below `directory`, and count the outcomes."""
    outcome_counts = Counter()
    for seed in seeds:
        (directory / str(seed)).mkdir()
        machine = Collaboration(directory / str(seed), seed, STEP_WEIGHTS)
        machine.run_steps(STEP_COUNT)
        outcome_counts += machine.outcome_counts
    return outcome_counts


@pytest.mark.parametrize("batch_index", range(BATCH_COUNT))
def test_no_line_is_lost_through_the_library(temporary_directory, batch_index):
    seeds = range(batch_index * SEEDS_PER_BATCH, (batch_index + 1) * SEEDS_PER_BATCH)
    outcome_counts = run_seeds(temporary_directory, seeds)
    print(f"{len(seeds) * STEP_COUNT} steps: {dict(outcome_counts)}")
    assert {"commit", "conflict", "merged file", "conflict markers"} <= outcome_counts.keys()


@pytest.mark.parametrize("seed", range(4 if IS_SOAK_RUN else 1))
def test_no_line_is_lost_through_the_command(temporary_directory, monkeypatch, seed):
    machine = CommandCollaboration(temporary_directory, seed)
    monkeypatch.chdir(machine.root)
    machine.run_steps(COMMAND_STEP_COUNT)
    print(f"{COMMAND_STEP_COUNT} steps: {dict(machine.outcome_counts)}")
    assert {"exit code 0", "exit code 143"} <= machine.outcome_counts.keys()


@pytest.mark.parametrize("fault", COMMAND_FAULTS)
def test_machine_detects_a_fault_in_the_command(temporary_directory, monkeypatch, fault):
    script = f"{COMMAND_FAULTS[fault]}; from vfs.cli.main import main; main()"
    machine = CommandCollaboration(
        temporary_directory, 0, command=[sys.executable, "-P", "-c", script]
    )
    monkeypatch.chdir(machine.root)
    with pytest.raises(AssertionError, match=r"^lost \["):
        machine.run_steps(100)


def test_machine_detects_a_stale_cached_size(temporary_directory, monkeypatch):
    monkeypatch.setattr(PageCache, "validate_open", lambda *_: True)
    monkeypatch.setattr(fuse_driver, "POLL_INTERVAL_SECONDS", 600)  # A poll would mask the fault.
    with pytest.raises(AssertionError, match="stale or truncated file"):
        run_seeds(temporary_directory, range(10))


def test_machine_detects_a_patch_against_the_current_lower(temporary_directory, monkeypatch):
    diff = vfs.diff

    def diff_against_lower(overlay):
        """Return the changes of `overlay`, with a patch that turns its lower into it."""
        since = vfs.FileSystem({"/": vfs.Overlay(overlay.lower)})
        return diff(vfs.FileSystem({"/": overlay}), since=since)

    def apply_diff(machine, path, apply_diff=Collaboration.apply_diff):
        with monkeypatch.context() as patch:
            patch.setattr(vfs, "diff", diff_against_lower)
            apply_diff(machine, path)

    monkeypatch.setattr(Collaboration, "apply_diff", apply_diff)
    with pytest.raises(AssertionError, match=r"^lost \[.*apply_diff \S+\n"):
        run_seeds(temporary_directory, range(10))
