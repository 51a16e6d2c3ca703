"""After any sequence of calls, `load` restores the backend that was passed to `save`."""

import pytest
from hypothesis import given
from support.archives import (
    get_metadata,
    load_from_bytes,
    remove_atimes,
    save_to_bytes,
    snapshot_entries,
)
from support.sequences import (
    Guest,
    generate_steps,
    list_existing_paths,
    make_temporary_directory,
    scale_examples,
)
from support.stacks import MOUNT, Stack, make_filesystem

import vfs
from vfs.testing import Symlink, strategies

FILES = {"file": b"text", "dir/file": b"inner" * 9, "dir/sub/a": b"deep", "link": Symlink("dir")}


@pytest.mark.parametrize("stack_name", ["memory", "overlay-memory", "overlay-host"])
@scale_examples(0.3)
@given(tree=strategies.trees(), sequence=generate_steps())
def test_save_and_load_round_trip_preserves_state(stack_name, tree, sequence):
    with make_temporary_directory() as temporary_directory:
        backend = Stack(stack_name, temporary_directory).make_backend({**tree, **FILES})
        with make_filesystem(backend) as fs:
            guest = Guest(fs)
            for step in sequence:
                guest.run_step(step, list_existing_paths(fs, MOUNT))
            data = save_to_bytes(backend)
        if stack_name == "memory":
            loaded = load_from_bytes(data)
            assert snapshot_entries(loaded) == snapshot_entries(backend)
            assert loaded.usage() == backend.usage()
        else:
            loaded = load_from_bytes(data, lower=backend.lower)
            assert snapshot_entries(loaded.upper) == snapshot_entries(backend.upper)
            assert remove_atimes(snapshot_entries(loaded)) == remove_atimes(
                snapshot_entries(backend)
            )
            assert get_metadata(loaded) == get_metadata(backend)
            assert vfs.diff(loaded) == vfs.diff(backend)
        assert save_to_bytes(loaded) == data
