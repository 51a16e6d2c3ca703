"""Test which changes count as gitignored, with `git check-ignore` as the oracle."""

import os
import random

import pytest
from support.host_trees import add_host_entries
from support.repositories import make_repository, run_git

import vfs
from vfs.changes.ignore_index import IgnoreIndex
from vfs.testing import Symlink, plant

NAMES = ["a", "A", "b", "ab", "a.c", "é", "É", "a b", "a ", "#a", "!a", "[a", "z", "-", "\udce9"]
GLOBS = [
    *NAMES,
    *["*", "*", "**", "**", "***", "?", "??", "a*", "*.c", "*b*", "", ".", "..", "a\\", "a\\ "],
    *["[ab]", "[!a]", "[^a-b]", "[z-a]", "[a/]", "[]a]", "[a-]", "[[:upper:]]", "[[:bad:]]"],
    *["[[:alpha:]]*", "\\#a", "\\!a", "\\[a", "[é]?", "a\t", "a\0b", "a\\/b"],
]


def generate_gitignore(generator):
    """Return the content of a gitignore file, drawn from the random `generator`."""
    lines = [
        generator.choice(["", "", "!"])
        + generator.choice(["", "", "/"])
        + "/".join(generator.choices(GLOBS, k=generator.choice([1, 1, 2, 3])))
        + generator.choice(["", "", "/", "  "])
        for _ in range(generator.randrange(8))
    ]
    return os.fsencode(
        generator.choice(["", "\ufeff"]) + generator.choice(["\n", "\r\n"]).join(lines)
    )


def list_ignored_changes(lower, tree, deleted_paths=()):
    """Write `tree` and remove `deleted_paths` over `lower`; return the ignored changes' paths."""
    overlay = vfs.Overlay(lower)
    fs = vfs.FileSystem({"/": overlay})
    for path in deleted_paths:
        fs.rm(path, recursive=True)
    for path, content in tree.items():
        fs.mkdir("/" + os.path.dirname(path), recursive=True)
        fs.write_file(path, content)
    skipped = vfs.diff(overlay, gitignore=True).skipped
    return [change.path for change in skipped if change.reason == "ignored"]


@pytest.mark.programs
@pytest.mark.parametrize("ignores_case", [False, True])
def test_generated_trees_agree_with_check_ignore(temporary_directory, ignores_case):
    root = make_repository(temporary_directory / "repo", {})
    run_git(root, "config", "core.ignorecase", str(ignores_case))
    add_host_entries(root, {".git/info/exclude": b"z\n*.c\n"})
    generator = random.Random(ignores_case)
    entries = {}
    for tree_number in range(150):
        directories = [f"tree{tree_number}"]
        (root / directories[0]).mkdir()
        for _ in range(25):
            path = f"{generator.choice(directories)}/{generator.choice(NAMES)}"
            if path not in entries:
                entries[path] = generator.random() < 0.4
                if entries[path]:
                    (root / path).mkdir()
                    directories.append(path)
                else:
                    (root / path).touch()
        for directory in directories[:3]:
            (root / directory / ".gitignore").write_bytes(generate_gitignore(generator))
    output = run_git(root, "check-ignore", "--stdin", "-z", input=os.fsencode("\0".join(entries)))
    expected_paths = set(os.fsdecode(output).split("\0")[:-1])
    assert 0.1 < len(expected_paths) / len(entries) < 0.9
    index = IgnoreIndex(vfs.Host(root))
    assert {path for path in entries if index.is_ignored(path, entries[path])} == expected_paths
    scanned_paths = {path for path, _ in index.iter_listings() if "/" in path}
    assert scanned_paths == {path for path in entries if entries[path]} - expected_paths
    for directory in [path for path in entries if entries[path]][:150]:
        index = IgnoreIndex(vfs.Host(root / directory))
        for path, is_dir in entries.items():
            if path.startswith(directory + "/"):
                is_ignored = index.is_ignored(path[len(directory) + 1 :], is_dir)
                assert is_ignored == (path in expected_paths), path


@pytest.mark.programs
def test_tracked_files_and_their_directories_are_not_ignored(temporary_directory):
    tree = {".gitignore": b"dist/\n*.log\n", "dist/sub/a": b"", "a.log": b"", "gone.log": b""}
    root = make_repository(temporary_directory / "repo", tree)
    add_host_entries(root, {"untracked.log": b""})
    (root / "gone.log").unlink()
    paths = ["a.log", "gone.log", "untracked.log", "dist/new"]
    ignored_paths = list_ignored_changes(vfs.Host(root), dict.fromkeys(paths, b"1"), ["dist/sub"])
    assert ignored_paths == ["dist/new", "untracked.log"]


@pytest.mark.programs
def test_nested_repository_has_its_own_rules_and_index(temporary_directory):
    root = make_repository(temporary_directory / "repo", {".gitignore": b"*.c\n"})
    make_repository(root / "sub", {".gitignore": b"*.o\n", "tracked.o": b""})
    add_host_entries(root, {"sub/.git/info/exclude": b"local\n"})
    tree = dict.fromkeys(["a.c", "sub/a.c", "sub/a.o", "sub/local", "sub/tracked.o"], b"1")
    assert list_ignored_changes(vfs.Host(root), tree) == ["a.c", "sub/a.o", "sub/local"]


@pytest.mark.programs
def test_linked_worktree_uses_the_common_exclude_file(temporary_directory):
    root = make_repository(temporary_directory / "repo", {"a": b""})
    add_host_entries(root, {".git/info/exclude": b"local\n"})
    run_git(root, "worktree", "add", "../linked")
    lower = vfs.Host(temporary_directory / "linked")
    assert list_ignored_changes(lower, {"local": b"", "b": b""}) == ["local"]


def test_guests_gitignore_files_have_no_effect():
    lower = plant(vfs.Memory(), {".gitignore": b"*.o\n"})
    tree = {".gitignore": b"*.c\n", "a.o": b"", "a.c": b"", "d/.gitignore": b"*", "d/b": b""}
    assert list_ignored_changes(lower, tree) == ["a.o"]


def test_existing_file_counts_as_tracked_without_a_repository():
    lower = plant(vfs.Memory(), {".gitignore": b"out/\n", "out/old": b""})
    assert list_ignored_changes(lower, {"out/old": b"1", "out/new": b""}) == ["out/new"]


def test_settings_are_read_from_any_backend_even_if_hidden():
    tree = {".git/info/exclude": b"*.o\n", ".git/config": b"[core]\r\n\tignoreCase = true\r\n"}
    lower = vfs.Filtered(plant(vfs.Memory(), tree), hide=[".git"])
    assert list_ignored_changes(lower, {"A.O": b"", "a.c": b""}) == ["A.O"]


def test_gitignore_that_is_a_symlink_or_a_directory_is_not_read():
    tree = {".gitignore": Symlink("rules"), "rules": b"*\n", "d/.gitignore/x": b""}
    assert list_ignored_changes(plant(vfs.Memory(), tree), {"a": b"", "d/a": b""}) == []


def test_commit_leaves_a_virtual_environment_in_the_overlay(temporary_directory):
    add_host_entries(temporary_directory, {".gitignore": b".venv/\n", "app.py": b"1\n"})
    overlay = vfs.Overlay(vfs.Host(temporary_directory))
    fs = vfs.FileSystem({"/": overlay})
    fs.mkdir(".venv/bin", recursive=True)
    fs.symlink("/usr/bin/python3", ".venv/bin/python")
    fs.write_file("app.py", "2\n")
    assert [change.path for change in vfs.commit(overlay, gitignore=True)] == ["app.py"]
    assert not (temporary_directory / ".venv").exists()
    assert fs.lstat(".venv/bin/python").is_symlink()
