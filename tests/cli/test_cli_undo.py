"""Test `vfs undo`, and commits and undos that are interrupted."""

import os
import signal
import subprocess
import sys

import pytest
from support.command_line import (
    TREE,
    list_changes,
    open_state,
    run_cli,
    store_changes,
    write_files,
)
from support.environment import get_python_environment

import vfs
from vfs.testing import host_contents

OLD_FILES = {f"file{number}": b"old" for number in range(4)}
NEW_FILES = dict.fromkeys(OLD_FILES, b"new")

# Runs the command, and sends it the signal in argv[1] once it has replaced one of `OLD_FILES`.
INTERRUPTED_COMMAND_SOURCE = """
import os, sys
from vfs.cli.main import main

def list_inode_numbers():
    return [os.stat(f"file{number}").st_ino for number in range(4)]

signal_number, inode_numbers = int(sys.argv.pop(1)), list_inode_numbers()
is_sent = False

def check_progress(event, arguments):
    global is_sent
    if not is_sent and list_inode_numbers() != inode_numbers:
        is_sent = True
        os.kill(os.getpid(), signal_number)

sys.addaudithook(check_progress)
main()
"""


def run_interrupted(signal_number, *arguments):
    """Run `vfs` with `arguments`, send it `signal_number` midway, and return its exit code."""
    command = [sys.executable, "-P", "-c", INTERRUPTED_COMMAND_SOURCE, str(signal_number)]
    return subprocess.run([*command, *arguments], env=get_python_environment()).returncode


@pytest.fixture
def commit_files(root, temporary_directory, state):
    """Return a function that writes a tree as the guest and commits it."""

    def commit_tree(tree):
        store_changes(temporary_directory / "state", root, tree)
        run_cli("commit", state)

    return commit_tree


def test_undo_steps_back_and_redo_steps_forward(root, commit_files):
    commit_files({"a.txt": b"two\n"})
    commit_files({"a.txt": b"three\n", "new/c": b""})
    commit_files({})
    trees = [TREE, TREE | {"a.txt": b"two\n"}, host_contents(root)]
    for options, index in [([], 1), ([], 0), (["--redo"], 1), (["--redo"], 2), ([], 1)]:
        run_cli("undo", *options)
        assert host_contents(root) == trees[index]


def test_forced_undo_retains_the_edit_that_it_overwrites(root, commit_files):
    commit_files({"a.txt": b"guest\n"})
    (root / "a.txt").write_bytes(b"user\n")
    assert "`vfs undo --force`" in run_cli("undo", exit_code=3).stderr
    run_cli("undo", "--force")
    assert host_contents(root) == TREE
    run_cli("undo", "--redo")
    assert (root / "a.txt").read_bytes() == b"user\n"


def test_ten_commits_can_be_undone(root, commit_files):
    for number in range(12):
        commit_files({"a.txt": b"%d" % number})
    for _ in range(10):
        run_cli("undo")
    assert "nothing to undo" in run_cli("undo", exit_code=1).stderr
    assert (root / "a.txt").read_bytes() == b"1"


def test_file_too_large_to_restore_is_reported(root, temporary_directory, state):
    with open("large", "wb") as file:
        file.truncate(257 << 20)
    store_changes(temporary_directory / "state", root, {"large": b""})
    assert (
        "too large for `vfs undo` to restore: /workspace/large" in run_cli("commit", state).stderr
    )


def test_large_added_file_is_undone_and_redone(root, temporary_directory, state):
    overlay, size = vfs.Overlay(vfs.Host(root)), 257 << 20
    overlays = {"/workspace": overlay}
    with open_state(temporary_directory / "state", overlays) as file, file.transaction():
        overlay.write_file("large", b"start", 0, None)
        overlay.truncate("large", size)
    run_cli("commit", state)
    run_cli("undo")
    assert host_contents(root) == TREE
    run_cli("undo", "--redo")
    with open("large", "rb") as large_file:
        assert (large_file.read(5), os.path.getsize("large")) == (b"start", size)


def test_undo_restores_the_extended_attributes_of_a_deleted_file(root, temporary_directory, state):
    os.setxattr("a.txt", "user.note", b"\xff")
    overlay = vfs.Overlay(vfs.Host(root))
    overlays = {"/workspace": overlay}
    with open_state(temporary_directory / "state", overlays) as file, file.transaction():
        overlay.unlink("a.txt")
    run_cli("commit", state)
    run_cli("undo")
    assert os.getxattr("a.txt", "user.note") == b"\xff"


@pytest.mark.programs
def test_terminated_commit_rolls_back_and_leaves_no_record(root, temporary_directory, state):
    store_changes(temporary_directory / "state", write_files(root, OLD_FILES), NEW_FILES)
    assert run_interrupted(signal.SIGTERM, "commit", state) == 128 + signal.SIGTERM
    assert (host_contents(root), len(list_changes(state))) == (TREE | OLD_FILES, len(NEW_FILES))
    assert "nothing to undo" in run_cli("undo", exit_code=1).stderr


@pytest.mark.programs
def test_killed_commit_and_undo_are_finished_and_count_once(root, temporary_directory, state):
    store_changes(temporary_directory / "state", write_files(root, OLD_FILES), NEW_FILES)
    for arguments, expected_files in [(["commit", state], NEW_FILES), (["undo"], OLD_FILES)]:
        assert run_interrupted(signal.SIGKILL, *arguments) == -signal.SIGKILL
        assert {(root / name).read_bytes() for name in OLD_FILES} == {b"old", b"new"}
        run_cli(*arguments)
        assert host_contents(root) == TREE | expected_files
    run_cli("undo", "--redo")
    assert host_contents(root) == TREE | NEW_FILES
