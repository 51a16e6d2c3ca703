"""Utilities for testing backends and path handling. They require the extra `testing`."""

# ruff: noqa: E402

from importlib.util import find_spec

if find_spec("hypothesis") is None or find_spec("pytest") is None:
    raise ModuleNotFoundError(
        "vfs.testing requires hypothesis and pytest: install sandbox-vfs[testing]"
    )

import pytest

# Assertion rewriting, which prints the operands of a failed assertion, must precede the import.
pytest.register_assert_rewrite("vfs.testing.contract")

from vfs.testing import strategies
from vfs.testing.contract import BackendTests
from vfs.testing.machine import FileSystemMachine
from vfs.testing.trees import DIR, Symlink, contents, dump, host_contents, plant, plant_on_host
from vfs.testing.users import unprivileged

__all__ = [
    "DIR",
    "BackendTests",
    "FileSystemMachine",
    "Symlink",
    "contents",
    "dump",
    "host_contents",
    "plant",
    "plant_on_host",
    "strategies",
    "unprivileged",
]
