"""Shared helpers for the workspace tests."""

import contextlib
from itertools import count

import pytest

from vfs.testing import plant_on_host
from vfs.workspace import DefinitionError, Workspace

_directory_counter = count()


def make_directory(temporary_directory, tree, modes=None):
    """Create a new subdirectory of `temporary_directory` with `tree` and `modes`, and return it."""
    return plant_on_host(temporary_directory / f"directory{next(_directory_counter)}", tree, modes)


def open_resource_run(temporary_directory, kind, tree, **options):
    """Return a run with `tree` as the `kind` resource "it", and a function to call tools on it."""
    run = Workspace(
        resources={"it": kind(make_directory(temporary_directory, tree), name="It", **options)}
    ).open()
    return run, lambda tool, **arguments: run.tools.call(tool, {"resource": "it", **arguments})


@contextlib.contextmanager
def raises_definition_error(field, rule):
    """Assert that the block raises a `DefinitionError` for `field` that matches `rule`."""
    with pytest.raises(DefinitionError, match=rule) as error_info:
        yield
    assert str(error_info.value).startswith(f"{field}: ")
