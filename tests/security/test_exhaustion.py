"""When disk space or descriptors are exhausted, a change raises a typed error and has no effect."""

import gc
import os
import re
import resource
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
from support.overlay_changes import CHANGES, remove_times, snapshot_view
from support.processes import list_open_descriptors, mount_tmpfs, run_in_child
from support.stacks import HOST_STACKS, Stack

import vfs
from vfs.testing import DIR, host_contents, unprivileged

HOST_WRITING_STACKS = [*HOST_STACKS, "overlay-into-host"]
# The changes that must fail at least once under every kind of limit.
ALLOCATING_CHANGES = {"write", "append", "append under a reader"}


@contextmanager
def limit_free_blocks(directory, remaining_count):
    """Fill the filesystem of `directory` until `remaining_count` blocks are free."""
    with tempfile.TemporaryFile(dir=directory) as filler:
        disk_stats = os.statvfs(directory)
        os.posix_fallocate(
            filler.fileno(), 0, (disk_stats.f_bavail - remaining_count) * disk_stats.f_frsize
        )
        yield


@contextmanager
def limit_free_inodes(directory, remaining_count):
    """Fill the filesystem of `directory` until `remaining_count` inodes are free."""
    with tempfile.TemporaryDirectory(dir=directory) as filler:
        for index in range(os.statvfs(directory).f_favail - remaining_count):
            os.mkdir(f"{filler}/{index}")
        yield


@contextmanager
def set_resource_limit(resource_id, value):
    """Set the soft limit of `resource_id` to `value` within the context."""
    previous_limits = resource.getrlimit(resource_id)
    resource.setrlimit(resource_id, (value, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource_id, previous_limits)


def limit_file_size(directory, remaining_count):
    """Limit the file size to a value that grows with `remaining_count`.

    Small limits truncate lines of an overlay's journal, and large limits truncate a file.
    """
    return set_resource_limit(resource.RLIMIT_FSIZE, remaining_count**4 + 30 * remaining_count)


@contextmanager
def limit_free_descriptors(directory, remaining_count):
    """Open `directory` repeatedly until `remaining_count` descriptors are free."""
    filler_fds = []
    with set_resource_limit(resource.RLIMIT_NOFILE, list_open_descriptors()[-1] + 32):
        with suppress(OSError):
            while True:
                filler_fds.append(os.open(directory, os.O_RDONLY))
        for _ in range(remaining_count):
            os.close(filler_fds.pop())
        try:
            yield
        finally:
            for fd in filler_fds:
                os.close(fd)


def snapshot_state(stack, fs, reader):
    """Return what a failed call must not change: the view, host files and open descriptors."""
    snapshot = snapshot_view(fs, reader)
    if stack.name in HOST_STACKS:
        # Creating and then removing an entry updates the mtime of its directory. Other programs
        # may be modifying that directory too, so a `Host` must not restore the mtime.
        snapshot |= {
            name: value for name, value in remove_times(snapshot).items() if value[0] == DIR
        }
    host_files = host_contents(stack.temporary_directory)
    for name in host_files:
        if name.endswith(".vfs-overlay"):  # a failed change, like a read, may record a baseline
            host_files[name] = re.sub(rb'\["(baseline|content)".*\n', b"", host_files[name])
    return {**snapshot, "on the host": host_files, "descriptors": list_open_descriptors()}


def count_failures(
    temporary_directory, stack_name, change, limit_resource, expected_code, has_hard_link=False
):
    """Return how many times `change` fails as `limit_resource` leaves 0, 1, 2... units free.

    Assert that each failure has `expected_code` and changes nothing.
    """
    expected_view = change.result()
    temporary_directory.chmod(0o777)
    # Collecting an earlier iteration's backends would free descriptors. This is a child process.
    gc.disable()
    for remaining_count in count():
        with unprivileged(), tempfile.TemporaryDirectory(dir=temporary_directory) as directory:
            stack = Stack(stack_name, Path(directory))
            fs = vfs.FileSystem({"/": stack.make_backend(change.tree, change.modes)})
            if has_hard_link:
                os.link(stack.root / "a/b/f", stack.temporary_directory / "hard_link")
            reader = change.start(fs)
            initial_state = snapshot_state(stack, fs, reader)
            try:
                with limit_resource(temporary_directory, remaining_count):
                    change.run(fs, reader)
            except vfs.QuotaExceededError as error:
                error_code = error.code
            else:
                assert remove_times(snapshot_view(fs, reader)) == expected_view, (
                    f"{remaining_count} remaining"
                )
                return remaining_count
            assert error_code == expected_code
            assert snapshot_state(stack, fs, reader) == initial_state, (
                f"{remaining_count} remaining"
            )
            change.run(fs, reader)
            assert remove_times(snapshot_view(fs, reader)) == expected_view, (
                f"{remaining_count} remaining"
            )
            fs.close()


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("stack_name", HOST_WRITING_STACKS)
def test_full_disk_raises_enospc_and_changes_nothing(temporary_directory, stack_name, name):
    def run_scenario():
        mount_tmpfs(temporary_directory)
        limit_functions = limit_free_blocks, limit_free_inodes
        return sum(
            count_failures(temporary_directory, stack_name, CHANGES[name], limit_resource, "ENOSPC")
            for limit_resource in limit_functions
        )

    assert run_in_child(run_scenario) or name not in ALLOCATING_CHANGES


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("stack_name", HOST_WRITING_STACKS)
def test_file_size_limit_raises_efbig_and_changes_nothing(temporary_directory, stack_name, name):
    failure_count = run_in_child(
        lambda: count_failures(
            temporary_directory, stack_name, CHANGES[name], limit_file_size, "EFBIG"
        )
    )
    assert failure_count or name not in ALLOCATING_CHANGES


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("stack_name", [*HOST_WRITING_STACKS, "overlay-host"])
def test_descriptor_exhaustion_raises_emfile_and_changes_nothing(
    temporary_directory, stack_name, name
):
    change = CHANGES[name]
    failure_count = run_in_child(
        lambda: count_failures(
            temporary_directory, stack_name, change, limit_free_descriptors, "EMFILE"
        )
    )
    assert failure_count or name not in ALLOCATING_CHANGES


@pytest.mark.parametrize("name", ["append", "chmod"])
@pytest.mark.parametrize(
    ("limit_resource", "expected_code"),
    [(limit_free_blocks, "ENOSPC"), (limit_file_size, "EFBIG"), (limit_free_descriptors, "EMFILE")],
)
def test_exhaustion_while_breaking_a_hard_link_changes_nothing(
    host, temporary_directory, limit_resource, expected_code, name
):
    change = CHANGES[name]._replace(modes=None)

    def run_scenario():
        if limit_resource is limit_free_blocks:
            mount_tmpfs(temporary_directory)
        return count_failures(
            temporary_directory,
            host.name,
            change,
            limit_resource,
            expected_code,
            has_hard_link=True,
        )

    assert run_in_child(run_scenario) > 0


@pytest.mark.parametrize("old_content", [None, b"old" * 2**17], ids=["new", "existing"])
@pytest.mark.parametrize("is_host", [False, True], ids=["memory", "host"])
def test_large_copy_without_space_changes_nothing(temporary_directory, is_host, old_content):
    def run_scenario():
        if is_host:
            mount_tmpfs(temporary_directory)
        backend = vfs.Host(temporary_directory) if is_host else vfs.Memory(max_bytes=2**20)
        fs = vfs.FileSystem({"/": vfs.Memory(), "/small": backend})
        fs.write_file("/large", b"new" * 2**21)
        if old_content is not None:
            fs.write_file("/small/copy", old_content)
        with pytest.raises(vfs.QuotaExceededError):
            fs.copy_file("/large", "/small/copy")
        contents = [fs.read_file(f"/small/{name}") for name in fs.readdir("/small")]
        assert contents == ([] if old_content is None else [old_content])

    run_in_child(run_scenario)
