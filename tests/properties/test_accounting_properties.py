"""After any sequence of calls, `usage()` is correct, and a failed call has changed nothing."""

import os
from stat import S_IFREG

import pytest
from hypothesis import event, given
from hypothesis import strategies as st
from support.sequences import (
    Guest,
    generate_steps,
    list_existing_paths,
    make_temporary_directory,
    scale_examples,
)
from support.stacks import MOUNT, STACKS, Stack, make_filesystem

import vfs
from vfs.testing import Symlink, dump, plant, plant_on_host, strategies
from vfs.testing.calls import Call, DerivedPath, get_error_name

FILES = {"file": b"text", "dir/file": b"inner" * 9, "dir/sub/a": b"deep", "link": Symlink("dir")}
# Pairs of remaining bytes and remaining entries.
FREE_SPACE = st.tuples(st.sampled_from([0, 3, 50, 1500, 100_000]), st.integers(0, 4))


def make_limited_memory(tree, modes, free_space):
    """Return a `Memory` with `tree` and `modes` whose limits leave exactly `free_space`."""
    remaining_bytes, remaining_entries = free_space
    usage = plant(vfs.Memory(), tree).usage()
    memory = vfs.Memory(
        max_bytes=usage.bytes + remaining_bytes, max_entries=usage.entries + remaining_entries
    )
    return plant(memory, tree, modes)


def compute_usage(memory, handles=()):
    """Count the bytes and entries in `memory` and in the unlinked files of the open `handles`."""
    privileged_view, sizes, stack = memory.owner(), [], [""]
    while stack:
        directory = stack.pop()
        for name in privileged_view.scandir(directory).names:
            path = os.path.join(directory, name)
            stats = privileged_view.lstat(path)
            if stats.is_symlink():
                target = privileged_view.readlink(path)
                prefix = "/" if target.anchor == "mount" else ""
                sizes.append(len(os.fsencode(prefix + target.text)))
            else:
                sizes.append(stats.size if stats.is_file() else 0)
                stack += [path] * stats.is_dir()
    open_stats = [handle.stat() for handle in handles if not handle.closed]
    unlinked_sizes = {stats.ino: stats.size for stats in open_stats if stats.nlink == 0}
    event(f"an unlinked file is open: {bool(unlinked_sizes)}")
    return sum(sizes) + sum(unlinked_sizes.values()), len(sizes) + len(unlinked_sizes)


def make_open_call(seed):
    """Return a call that opens one of two regular files, selected by `seed`."""
    return Call("open", (DerivedPath(seed % 2, "*", S_IFREG), "r+b"))


def make_unlink_call(seed):
    """Return a call that unlinks one of the files that `make_open_call` opens."""
    return Call("unlink", (DerivedPath(seed % 2, "*", S_IFREG),))


@scale_examples(0.8)
@given(
    tree=strategies.trees(),
    free_space=st.none() | FREE_SPACE,
    sequence=generate_steps(make_open_call, make_unlink_call),
)
def test_memory_usage_equals_computed_usage(tree, free_space, sequence):
    tree = {**tree, **FILES}
    memory = (
        make_limited_memory(tree, None, free_space) if free_space else plant(vfs.Memory(), tree)
    )
    with make_filesystem(memory) as fs:
        guest, device = Guest(fs), fs.stat(MOUNT).dev  # `..` can reach another mount.
        for step in sequence:
            guest.run_step(step, list_existing_paths(fs, MOUNT))
            handles = [
                handle
                for handle in guest.handles
                if not handle.closed and handle.stat().dev == device
            ]
            assert memory.usage() == compute_usage(memory, handles)
        fork = memory.fork()
    assert memory.usage() == fork.usage() == compute_usage(memory) == compute_usage(fork)


@scale_examples(0.4)
@given(
    tree=strategies.trees(),
    free_space=st.none() | FREE_SPACE,
    sequence=generate_steps(make_open_call, make_unlink_call),
)
def test_overlay_usage_equals_upper_usage_after_files_are_closed(tree, free_space, sequence):
    upper = make_limited_memory({}, None, free_space) if free_space else vfs.Memory()
    overlay = vfs.Overlay(plant(vfs.Memory(), {**tree, **FILES}), upper=upper)
    with make_filesystem(overlay) as fs:
        guest = Guest(fs)
        for step in sequence:
            guest.run_step(step, list_existing_paths(fs, MOUNT))
    assert overlay.usage() == compute_usage(upper)


def make_limited_backend(stack_name, temporary_directory, tree, modes, free_space):
    """Return the backend `stack_name` with `tree`, `modes`, and limits set by `free_space`."""
    remaining_bytes, _ = free_space
    root = temporary_directory / "box"
    if stack_name == "memory":
        return make_limited_memory(tree, modes, free_space)
    if stack_name == "host":
        return vfs.Host(plant_on_host(root, tree, modes), max_file_bytes=remaining_bytes)
    if stack_name == "overlay":
        upper = make_limited_memory({}, None, free_space)
    else:
        # The limit also applies to the journal: its header fits, but few whiteout records do.
        upper = vfs.Host(plant_on_host(root, {}), max_file_bytes=100 + remaining_bytes)
    return vfs.Overlay(plant(vfs.Memory(), tree, modes), upper=upper)


def assert_failed_calls_change_nothing(backend, sequence):
    """Run `sequence` on `backend`, and assert that no failed atomic call changes its state."""
    privileged_fs = make_filesystem(backend.owner())

    def get_state():
        """Return the entries and the usage of `backend`."""
        try:
            return dump(privileged_fs, MOUNT), backend.usage()
        except vfs.PermissionDeniedError:  # Only root can list a host directory with any mode.
            return backend.lstat("").mode, backend.usage()

    with make_filesystem(backend) as fs:
        guest, before = Guest(fs), get_state()
        for step in sequence:
            error_name = get_error_name(guest.run_step(step, list_existing_paths(fs, MOUNT)))
            after = get_state()
            if error_name and not is_non_atomic(step):
                assert after == before, step
            before = after


def is_non_atomic(step):
    """Return whether `step` is a recursive `rm` or `mkdir`, which can fail after a change."""
    is_recursive = isinstance(step, Call) and dict(step.options).get("recursive")
    return is_recursive and step.name in ("rm", "mkdir")


@pytest.mark.parametrize("stack_name", STACKS)
@scale_examples(0.2)
@given(data=st.data(), tree=strategies.trees(max_size=6), sequence=generate_steps())
def test_failed_call_changes_nothing(stack_name, data, tree, sequence):
    modes = data.draw(strategies.modes_of(tree))
    with make_temporary_directory() as temporary_directory:
        backend = Stack(stack_name, temporary_directory).make_backend({**tree, **FILES}, modes)
        assert_failed_calls_change_nothing(backend, sequence)


@pytest.mark.parametrize("stack_name", ["memory", "host", "overlay", "overlay-into-host"])
@scale_examples(0.3)
@given(
    data=st.data(),
    tree=strategies.trees(max_size=6),
    free_space=FREE_SPACE,
    sequence=generate_steps(),
)
def test_call_that_exceeds_limit_changes_nothing(stack_name, data, tree, free_space, sequence):
    modes = data.draw(strategies.modes_of(tree))
    with make_temporary_directory() as temporary_directory:
        backend = make_limited_backend(
            stack_name, temporary_directory, {**tree, **FILES}, modes, free_space
        )
        assert_failed_calls_change_nothing(backend, sequence)
