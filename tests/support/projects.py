"""A host directory under an overlay, for the tests of commit."""

import pickle

import pytest

import vfs
from support.assertions import assert_unchanged
from support.stacks import make_filesystem
from vfs.testing import Symlink, host_contents, plant_on_host

TREE = {"file": b"text", "dir/inner": b"inner", "dir/sub/deep": b"deep", "link": Symlink("file")}


class Project:
    """An overlay on a host directory that contains `tree` with `modes`.

    The upper is a `Host` in `temporary_directory` if `has_persistent_upper`, and otherwise a
    `Memory`.
    """

    def __init__(self, temporary_directory, has_persistent_upper, tree=TREE, modes=None):
        self.root = plant_on_host(temporary_directory / "box", tree, modes)
        self.upper = (
            vfs.Host(plant_on_host(temporary_directory / "upper", {}))
            if has_persistent_upper
            else None
        )
        self.overlay = vfs.Overlay(vfs.Host(self.root), upper=self.upper)
        self.fs = make_filesystem(self.overlay)

    def restart(self):
        """Replace the overlay with a new one on the same host upper, or else with a fork."""
        if self.upper:
            self.overlay = vfs.Overlay(vfs.Host(self.root), upper=self.upper)
        else:
            self.overlay = self.overlay.fork()
        self.fs = make_filesystem(self.overlay)

    def commit(self, **options):
        """Commit with `options`, and return the committed paths."""
        return [change.path for change in vfs.commit(self.overlay, **options)]

    def assert_commit_raises(self, error_type, **options):
        """Assert that a commit raises `error_type` and changes nothing. Return its `paths`."""
        before = host_contents(self.root)
        with assert_unchanged(self.fs), pytest.raises(error_type) as raised:
            vfs.commit(self.overlay, **options)
        assert host_contents(self.root) == before
        return list(getattr(pickle.loads(pickle.dumps(raised.value)), "paths", [raised.value.path]))


def make_host_edit(path):
    """Return a function that overwrites `path` below a host directory, as a user would."""
    return lambda root: (root / path).write_bytes(b"user")
