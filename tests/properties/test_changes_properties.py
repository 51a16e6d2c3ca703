"""After any sequence of calls, forks, diffs and commits agree with naive copies and comparisons."""

import os
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sequences import (
    Guest,
    generate_steps,
    list_existing_paths,
    make_temporary_directory,
    normalize_result,
    scale_examples,
)
from support.stacks import MOUNT, OVERLAY_STACKS, Stack, make_filesystem

import vfs
from vfs.core.backend import list_subtree
from vfs.core.containment import make_symlink_relative
from vfs.testing import plant, strategies

FILES = {"file": b"text", "dir/file": b"inner", "dir/sub/a": b"deep"}


def snapshot_backend(backend):
    """Return the mode and content of each entry of `backend`, read through the privileged view.

    The content of a symlink is the target that `commit` would write.
    """
    privileged_view, snapshot = backend.owner(), {}
    for path in list_subtree(privileged_view, "")[1:]:
        stats = privileged_view.lstat(path)
        content = privileged_view.read_file(path, 2**30) if stats.is_file() else None
        if stats.is_symlink():
            content = make_symlink_relative(path, privileged_view.readlink(path)).text
        snapshot[path] = stats.mode, content
    return snapshot


def diff_snapshots(old, new):
    """Return the kind of change for each path that differs between snapshots `old` and `new`."""
    kinds = {(True, False): "deleted", (False, True): "added", (True, True): "modified"}
    paths = sorted(old.keys() | new.keys())
    return {
        path: kinds[path in old, path in new] for path in paths if old.get(path) != new.get(path)
    }


def get_change_kinds(changes, prefix=""):
    """Return the kind of each of `changes` below `prefix`, by path without `prefix`."""
    return {
        change.path[len(prefix) :]: change.kind
        for change in changes
        if change.path.startswith(prefix)
    }


def make_initial_filesystem(use_overlay, tree):
    """Return a filesystem with `tree` in a `Memory`, under an `Overlay` if `use_overlay`."""
    backend = plant(vfs.Memory(), tree)
    return make_filesystem(vfs.Overlay(backend) if use_overlay else backend)


def run_step(fs, step):
    """Run `step` on `fs`, close any handle that it opens, and return the normalized result."""
    with fs:
        return normalize_result(Guest(fs).run_step(step, list_existing_paths(fs, MOUNT)))


@pytest.mark.parametrize("use_overlay", [False, True])
@scale_examples(0.3)
@given(tree=strategies.trees(), sequence=generate_steps(), seed=st.integers())
def test_nested_forks_are_isolated(use_overlay, tree, sequence, seed):
    tree, random = {**tree, **FILES}, Random(seed)
    forks = [(make_initial_filesystem(use_overlay, tree), [])]
    for step in sequence * 2:
        fs, history = random.choice(forks)
        if random.random() < 0.2:
            forks.append((fs.fork(), history.copy()))
        history.append((step, run_step(fs, step)))
    snapshots = [snapshot_backend(fs.mounts[MOUNT]) for fs, _ in forks]
    for (fs, history), snapshot in zip(forks, snapshots, strict=True):
        replay_fs = make_initial_filesystem(use_overlay, tree)
        for step, expected in history:
            assert run_step(replay_fs, step) == expected
        assert snapshot == snapshot_backend(replay_fs.mounts[MOUNT])
        index = random.randrange(len(forks))
        changes = vfs.diff(fs, since=forks[index][0], include_git=True)
        assert get_change_kinds(changes, MOUNT + "/") == diff_snapshots(snapshots[index], snapshot)


def grant_read_access_on_host(stack_name, backend):
    """Make all of `backend` readable, because without root a host enforces modes in `owner()`."""
    if stack_name != "overlay-memory" and os.geteuid():
        privileged_view, stack = backend.owner(), [""]
        while stack:
            path = stack.pop()
            stats = privileged_view.lstat(path)
            if not stats.is_symlink():
                privileged_view.setattr(path, vfs.Attributes(stats.mode & 0o777 | 0o500), False)
            if stats.is_dir():
                stack += [os.path.join(path, name) for name in privileged_view.scandir(path).names]


@pytest.mark.parametrize("stack_name", OVERLAY_STACKS)
@scale_examples(0.4)
@given(tree=strategies.trees(), sequence=generate_steps(), seed=st.integers())
def test_commit_makes_lower_equal_overlay_and_diff_empty(stack_name, tree, sequence, seed):
    random = Random(seed)
    options = {"include_git": True, "allow_outside_links": True}
    with make_temporary_directory() as temporary_directory:
        overlay = Stack(stack_name, temporary_directory).make_backend({**tree, **FILES})
        with make_filesystem(overlay) as fs:
            guest = Guest(fs)
            for step_count, step in enumerate(sequence, 1):
                guest.run_step(step, list_existing_paths(fs, MOUNT))
                if step_count % 8 and step_count < len(sequence):
                    continue
                grant_read_access_on_host(stack_name, overlay)
                snapshot = snapshot_backend(overlay)
                changes = get_change_kinds(vfs.diff(overlay, include_git=True))
                assert changes == diff_snapshots(snapshot_backend(overlay.lower), snapshot)
                selected_paths = random.sample(sorted(changes), len(changes) // 2)
                result = vfs.commit(overlay, paths=selected_paths, **options)
                committed = get_change_kinds(result)
                assert set(selected_paths) <= committed.keys() | {c.path for c in result.skipped}
                for change in result.skipped:  # the source of a move, or a directory that holds one
                    assert (change.kind != "added", change.reason) == (True, "excluded")
                assert snapshot_backend(overlay) == snapshot
                if random.random() < 0.5 or step_count == len(sequence):
                    assert committed | get_change_kinds(vfs.commit(overlay, **options)) == changes
                    assert snapshot_backend(overlay.lower) == snapshot_backend(overlay) == snapshot
                    assert vfs.diff(overlay, include_git=True) == []
