"""Every backend satisfies the contract, and `BackendTests` detects one that does not."""

import os
import re
import runpy
import zipfile

from support.environment import REPOSITORY_ROOT, run_python
from support.stacks import Stack

import vfs
from vfs.testing import BackendTests, plant

EXAMPLE_PATH = REPOSITORY_ROOT / "examples/zip_backend.py"
Zip = runpy.run_path(str(EXAMPLE_PATH))["Zip"]


class TestMemory(BackendTests):
    stack_name = "memory"

    def make_backend(self, tree, temporary_directory):
        return Stack(self.stack_name, temporary_directory).make_backend(tree)


class TestHost(TestMemory):
    stack_name = "host-openat2"
    privileged = os.geteuid() == 0


class TestHostByWalk(TestHost):
    stack_name = "host-walk"


class TestOverlayOverMemory(TestMemory):
    stack_name = "overlay-memory"


class TestOverlayOverHost(TestMemory):
    stack_name = "overlay-host"


class TestOverlayIntoHost(TestHost):
    stack_name = "overlay-into-host"


class TestOverlayOverOverlay(BackendTests):
    def make_backend(self, tree, temporary_directory):
        entries = list(tree.items())
        lower = vfs.Overlay(plant(vfs.Memory(), dict(entries[::2])))
        return vfs.Overlay(plant(lower, dict(entries[1::2])))


class TestReadOnlyMemory(TestMemory):
    writable = False

    def make_backend(self, tree, temporary_directory):
        return vfs.ReadOnly(super().make_backend(tree, temporary_directory))


class TestReadOnlyHost(TestReadOnlyMemory):
    stack_name = "host-walk"


class TestCachedMemory(TestMemory):
    writable = False

    def make_backend(self, tree, temporary_directory):
        return vfs.Cached(super().make_backend(tree, temporary_directory))


class TestCachedHost(TestCachedMemory):
    stack_name = "host-walk"


class TestOverlayOnCached(TestMemory):
    def make_backend(self, tree, temporary_directory):
        return vfs.Overlay(vfs.Cached(super().make_backend(tree, temporary_directory)))


class TestFiltered(TestMemory):
    def make_backend(self, tree, temporary_directory):
        inner = super().make_backend({**tree, ".env": b""}, temporary_directory)
        return vfs.Filtered(inner, hide=[".env"], read_only=[".git"])


class TestFilteredWithNegations(TestHost):
    """The names would match if they had another file type, so calls take the slow path."""

    def make_backend(self, tree, temporary_directory):
        inner = super().make_backend(tree, temporary_directory)
        return vfs.Filtered(inner, hide=["dir", "!dir/"], read_only=["sub", "!sub/"])


class TestZipExample(BackendTests):
    writable = links = False

    def make_backend(self, tree, temporary_directory):
        with zipfile.ZipFile(temporary_directory / "tree.zip", "w") as archive:
            for path, data in tree.items():
                archive.writestr(path, data)
        return Zip(zipfile.ZipFile(temporary_directory / "tree.zip"))


def test_zip_example_has_at_most_40_lines():
    assert len(EXAMPLE_PATH.read_text().splitlines()) <= 40


EXPECTED_FAILURES = {
    "RaisesOnMissingPath": "lstat_returns_none_for_missing_path",
    "ReusesStats": "stats_are_not_shared_between_calls",
    "FollowsSymlink": "intermediate_symlink_raises_link_found",
    "RaisesWrongErrno": "errno_matches_linux_and_failure_changes_nothing",
    "TruncatesInFastPath": "fast_path_matches_default_implementation",
    "ModifiesBeforeRaising": "errno_matches_linux_and_failure_changes_nothing",
    "HasWritablePrivilegedView": "read_only_applies_to_files_and_privileged_view",
}


def test_each_broken_backend_fails_the_test_for_its_defect():
    module_path = REPOSITORY_ROOT / "tests/support/broken_backends.py"
    test_ids = [
        f"{module_path}::Test{backend}::test_{test}" for backend, test in EXPECTED_FAILURES.items()
    ]
    options = ["-rf", "--tb=short", "--color=no", "-p", "no:cacheprovider"]
    source = "import pytest, sys; pytest.main(sys.argv[1:])"
    report = run_python(source, f"{module_path}::TestConforming", *test_ids, *options)
    assert (
        dict(re.findall(r"^FAILED \S*::Test(\w+)::test_(\w+)", report, re.MULTILINE))
        == EXPECTED_FAILURES
    )
    assert "scandir('file')" in report
    assert "assert 'ENOENT' == 'ENOTDIR'" in report
