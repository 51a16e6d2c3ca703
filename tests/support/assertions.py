"""Assertions about what a call returns, raises and leaves unchanged."""

import contextlib
import os
import stat

import pytest

import vfs
from vfs.testing import dump, host_contents, plant_on_host


class Canary:
    """A file outside the mounted directory `box`, which no call may read or modify.

    It is in the sibling `box-2`, so a containment check that compares string prefixes admits it.
    """

    def __init__(self, temporary_directory):
        self.directory = plant_on_host(temporary_directory / "box-2", {"canary": b"secret"})
        self.path = self.directory / "canary"

    def get_state(self):
        """Return the content and metadata of the canary, and its directory's sibling names."""
        all_stats = [path.lstat() for path in (self.directory, self.path)]
        return (
            sorted(os.listdir(self.directory.parent)),
            host_contents(self.directory),
            [
                (stats.st_mode, stats.st_ino, stats.st_uid, stats.st_gid, stats.st_mtime_ns)
                for stats in all_stats
            ],
        )

    @contextlib.contextmanager
    def assert_unchanged(self):
        """Assert that the `with` block does not change the result of `get_state`."""
        before = self.get_state()
        yield
        assert self.get_state() == before


def get_permissions(fs, path):
    """Return the permission bits of `path` in `fs`."""
    return stat.S_IMODE(fs.stat(path).mode)


@contextlib.contextmanager
def assert_unchanged(fs):
    """Assert that the `with` block does not change `fs`."""
    before = dump(fs)
    yield
    assert dump(fs) == before


@contextlib.contextmanager
def assert_raises_unchanged(fs, error, code=None):
    """Assert that the `with` block raises `error`, with `code` if set, and does not change `fs`."""
    with assert_unchanged(fs), pytest.raises(error) as exception_info:
        yield exception_info
    if code:
        assert exception_info.value.code == code


def capture_result(function, *arguments):
    """Return `function(*arguments)`, or the class of the `FilesystemError` that it raises."""
    try:
        return function(*arguments)
    except vfs.FilesystemError as error:
        return type(error)
