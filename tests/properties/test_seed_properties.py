"""The seed validation rules agree with a naive implementation of their specification."""

import re

import pytest
from hypothesis import event, example, given
from hypothesis import strategies as st
from support.assertions import assert_raises_unchanged, capture_result
from support.sequences import make_temporary_directory, scale_examples
from support.stacks import Stack

import vfs
from vfs.testing import DIR, Symlink, contents, strategies
from vfs.testing.trees import list_entries, remove_implied_directories

FORBIDDEN_COMPONENTS = [
    ".",
    "..",
    ".git",
    ".eigenpal",
    ".eigenpal-resources",
    "node_modules",
    "eigenpal_modules",
]
ENTRIES = st.sampled_from([b"", b"other", DIR, Symlink("b"), Symlink("missing")])
TREES = st.fixed_dictionaries({}, optional=dict.fromkeys(["a", "b/a", "a.txt"], ENTRIES))


def is_valid_seed_path(path):
    """Return whether the specification allows `path` as the path of a seed file."""
    return len(path) <= 512 and all(
        re.fullmatch(r"[A-Za-z0-9_.-]+", component)
        and component.lower() not in FORBIDDEN_COMPONENTS
        for component in path.split("/")
    )


def iter_expected_errors(files, existing_entries):
    """Yield the error class of each rule that seeding `files` over `existing_entries` violates."""
    size = sum(len((path + text).encode()) for path, text in files.items())
    if len(files) > 100 or size > 262_144:
        yield vfs.QuotaExceededError
    for path, text in files.items():
        ancestors = [path[:index] for index, character in enumerate(path) if character == "/"]
        if not is_valid_seed_path(path) or any(parent in files for parent in ancestors):
            yield vfs.InvalidPathError
        if any(isinstance(existing_entries.get(prefix), Symlink) for prefix in [*ancestors, path]):
            yield vfs.InvalidPathError
        elif any(isinstance(existing_entries.get(parent), bytes) for parent in ancestors):
            yield vfs.NotDirectoryError
        elif existing_entries.get(path, text.encode()) != text.encode():
            yield vfs.AlreadyExistsError


@scale_examples(8)
@given(strategies.seed_paths())
@example("a/" * 255 + "aa")
@example("a/" * 256 + "a")
@example("a\n")
def test_check_seed_path_rejects_exactly_the_invalid_paths(path):
    event("valid", is_valid_seed_path(path))
    assert capture_result(vfs.check_seed_path, path) is (
        None if is_valid_seed_path(path) else vfs.InvalidPathError
    )


@pytest.mark.parametrize("stack_name", ["memory", "overlay-into-host"])
@scale_examples(1)
@given(tree=TREES, files=strategies.seed_maps())
@example(tree={}, files={"ab": "é" * (2**17 - 1)})
@example(tree={}, files={"a": "", "ab": "é" * (2**17 - 1)})
@example(tree={}, files={"a/b/a": "", "a": ""})
@example(tree={"a": DIR}, files={"a/a/a": ""})
@example(tree={"a": b""}, files={"a": "", "b/a": ""})
@example(tree={"a": b""}, files={"b/a": "", "a/b": ""})
@example(tree={"a": Symlink("b"), "b/a": b""}, files={"a.txt": "", "a/b": ""})
def test_seed_writes_every_file_or_raises_error_of_violated_rule(stack_name, tree, files):
    with make_temporary_directory() as temporary_directory:
        fs = Stack(stack_name, temporary_directory).make_filesystem(tree)
        existing_entries = {path: entry for path, _, entry in list_entries(fs, ".")}
        if errors := tuple(iter_expected_errors(files, existing_entries)):
            with assert_raises_unchanged(fs, errors) as exception_info:
                vfs.seed(fs, files)
            event("rejected", exception_info.type.__name__)
        else:
            vfs.seed(fs, files)
            event("seeded", min(len(files), 3))
            seeded = {path: text.encode() for path, text in files.items()}
            assert contents(fs) == remove_implied_directories({**existing_entries, **seeded})
