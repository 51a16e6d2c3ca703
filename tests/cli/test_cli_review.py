"""Test `vfs diff`, `commit`, `merge` and `discard` on a state file."""

import json
import shutil
import subprocess

import pytest
from support.command_line import (
    TREE,
    list_changes,
    run_cli,
    run_script,
    run_vfs,
    store_changes,
    write_files,
)
from support.environment import require_program
from support.repositories import run_git

from vfs.testing import Symlink, host_contents


def test_changes_persist_between_commands_until_committed(root, temporary_directory):
    state = ["--state", temporary_directory / "state"]
    store_changes(state[1], root, {"a.txt": b"two\n", "new/c": b"", ".git/hook": b""})
    assert (run_cli(*state, "cat", "a.txt").stdout, state[1].stat().st_mode) == ("two\n", 0o100600)
    assert "no run has uncommitted changes" in run_cli("diff").stderr
    diff_result = run_cli(*state, "diff")
    assert diff_result.stderr == (
        "vfs: skipped 2 changes under .git (such as /workspace/.git); --include-git includes them\n"
    )
    copy = shutil.copytree(root, temporary_directory / "copy", symlinks=True)
    subprocess.run(
        [require_program("git"), "apply"], input=diff_result.stdout_bytes, cwd=copy, check=True
    )
    assert (
        run_cli(*state, "commit", "new").stdout
        == "added    /workspace/new/\nadded    /workspace/new/c\n"
    )
    result = json.loads(run_cli(*state, "commit", "--json").stdout)
    assert [len(result[key]) for key in ("changes", "skipped")] == [1, 2]
    assert host_contents(root) == host_contents(copy) == TREE | {"a.txt": b"two\n", "new/c": b""}
    assert "/workspace/.git/hook" in run_cli(*state, "discard").stdout
    assert run_cli(*state, "diff", "--summary", "--include-git").output == ""


def test_read_baseline_persists_to_next_command(root, temporary_directory):
    state = ["--state", temporary_directory / "state"]
    run_cli(*state, "cat", "a.txt")
    (root / "a.txt").write_bytes(b"user")
    store_changes(state[1], root, {"a.txt": b"guest"})
    stderr = run_cli(*state, "commit", exit_code=3).stderr
    assert stderr.startswith("vfs: conflict with other changes: /workspace/a.txt; ")
    for name, suffix in [("merge", ""), ("discard", " PATH"), ("commit", " --force")]:
        assert f"`vfs {name} --state {state[1]}{suffix}`" in stderr
    run_cli(*state, "commit", "--force", "/workspace/a.txt")
    assert (root / "a.txt").read_bytes() == b"guest"


def test_multiple_overlays_are_distinguished_and_none_is_dropped(root, temporary_directory):
    state = temporary_directory / "state"
    store_changes(state, root, {"new": b""}, "/a", ["/b"])
    mounts = ["--state", state, "--mount", "/a=.", "--mount", "/b=dir"]
    assert run_cli(*mounts, "diff").stdout.startswith("diff --git a/a/new ")
    assert run_cli(*mounts, "diff", "/a").stdout.startswith("diff --git a/new ")
    result = run_cli("--state", state, "--mount", "/b=dir", "ls", exit_code=1)
    assert "at /a, which is missing" in result.stderr
    assert run_cli(*mounts, "commit", "/a/new").stdout == "added    /a/new\n"


def test_diff_and_commit_skip_excluded_paths(root, temporary_directory):
    store_changes(temporary_directory / "state", root, {"new.py": b"", "new.pyc": b""})
    options = "--state", temporary_directory / "state", "--exclude", "*.pyc"
    for result in (run_cli("diff", "--summary", *options), run_cli("commit", *options)):
        assert result.stdout == "added    /workspace/new.py\n"
        assert result.stderr == (
            "vfs: skipped 1 change excluded by --exclude or PATHS (/workspace/new.pyc); "
            "commit without those to include them\n"
        )
    assert list(root.glob("new*")) == [root / "new.py"]


def test_listings_mark_conflicts_and_merges(root, temporary_directory, state):
    write_files(root, {"both": b"1\n2\n3\n4\n5\n"})
    store_changes(
        temporary_directory / "state", root, {"both": b"g\n2\n3\n4\n5\n", "a.txt": b"g\n"}
    )
    write_files(root, {"both": b"1\n2\n3\n4\nu\n", "a.txt": b"user\n"})
    assert run_cli(state, "diff", "--summary").stdout == (
        "modified /workspace/a.txt (conflict)\nmodified /workspace/both (merged)\n"
    )
    rows = json.loads(run_cli(state, "diff", "--json").stdout)["changes"]
    assert [(row["conflict"], row["merged"]) for row in rows] == [(True, False), (False, True)]
    run_cli(state, "discard", "a.txt")
    assert run_cli(state, "commit").stdout == "modified /workspace/both (merged)\n"
    assert host_contents(root) == TREE | {"both": b"g\n2\n3\n4\nu\n", "a.txt": b"user\n"}


def test_conflict_markers_are_not_committed_until_resolved(root, temporary_directory, state):
    store_changes(temporary_directory / "state", root, {"a.txt": b"guest\n"})
    (root / "a.txt").write_bytes(b"user\n")
    assert run_cli(state, "merge", exit_code=3).stdout == "conflict /workspace/a.txt\n"
    assert {"guest", "user", "======="} < set(run_cli(state, "cat", "a.txt").stdout.split())
    assert "unresolved conflict markers" in run_cli(state, "commit", exit_code=3).stderr
    assert (root / "a.txt").read_bytes() == b"user\n"
    store_changes(temporary_directory / "state", root, {"a.txt": b"both\n"})
    run_cli(state, "commit")
    assert (root / "a.txt").read_bytes() == b"both\n"


def test_discard_erases_only_the_named_paths(root, temporary_directory, state):
    store_changes(temporary_directory / "state", root, {"a.txt": b"", "new/c": b"", "newer": b""})
    assert "has no changes" in run_cli(state, "discard", "new", "typo", exit_code=1).stderr
    assert "only at /workspace" in run_cli(state, "discard", "../etc", exit_code=2).stderr
    assert "would discard 4 changes" in run_cli(state, "discard", "--dry-run").stderr
    result = run_cli(state, "discard", "./new/")
    assert result.stdout == "added    /workspace/new/\nadded    /workspace/new/c\n"
    assert "discarded 2 changes of the guest permanently" in result.stderr
    assert list(list_changes(state)) == ["/workspace/a.txt", "/workspace/newer"]
    run_cli(state, "discard", "/workspace")
    assert (list_changes(state), host_contents(root)) == ({}, TREE)


def test_patch_with_outside_symlink_needs_option(root, temporary_directory, state):
    store_changes(temporary_directory / "state", root, {"up": Symlink("../..")})
    assert "--allow-outside-links" in run_cli(state, "diff", exit_code=1).stderr
    assert "+../.." in run_cli(state, "diff", "--allow-outside-links").stdout


@pytest.mark.programs
def test_commit_to_branch_leaves_working_tree_unchanged(checkout):
    run_script("echo two > main.c; echo log > build.log; mkdir .venv; echo > .venv/x")
    result = run_vfs("commit", "--branch", "attempt", "-m", "Try it", "-x", "*.log")
    assert "--include-ignored" in result.stderr
    assert run_git(checkout, "status", "--porcelain") == b""
    assert (
        run_git(checkout, "show", "--format=%s", "--name-only", "attempt") == b"Try it\n\nmain.c\n"
    )
    assert "exists" in run_cli("commit", "--branch", "attempt", "-m", "x", exit_code=1).stderr
