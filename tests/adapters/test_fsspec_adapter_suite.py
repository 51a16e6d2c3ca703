"""Runs fsspec's abstract test suite on the adapter."""

import pytest
from fsspec.tests import abstract

import vfs
from vfs.adapters.fsspec import VirtualFileSystem


class TestSuite(
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
    abstract.AbstractFixtures,
):
    @pytest.fixture
    def fs(self):
        return VirtualFileSystem(vfs.FileSystem())

    @pytest.fixture
    def fs_path(self, fs):
        return fs.filesystem.mkdir("/data")
