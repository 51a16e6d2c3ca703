"""Scenarios for what a commit writes, skips and imports."""

import os
import resource
import struct
import subprocess

import pytest
from support.command_line import (
    list_changes,
    run_cli,
    run_script,
    run_vfs,
    write_files,
)
from support.environment import require_program
from support.repositories import run_git

from vfs.testing import host_contents, plant_on_host

pytestmark = pytest.mark.programs


def list_imported_refs(checkout):
    """Return the refs under `refs/vfs` in `checkout`."""
    return run_git(checkout, "for-each-ref", "--format=%(refname)", "refs/vfs").decode().split()


def test_guest_stash_is_imported(checkout):
    write_files(checkout, {"main.c": b"uncommitted\n", "notes": b"untracked\n"})
    stderr = run_script("git stash -u", "--commit").stderr
    (ref,) = list_imported_refs(checkout)
    assert ref in stderr
    assert run_git(checkout, "show", f"{ref}:main.c") == b"uncommitted\n"
    assert run_git(checkout, "show", f"{ref}^3:notes") == b"untracked\n"


def test_guest_commit_is_imported(checkout):
    (checkout / "main.c").write_text("two\n")
    run_script("git commit -am x", "--commit")
    (ref,) = list_imported_refs(checkout)
    assert run_git(checkout, "show", "--format=%s", "--name-only", ref) == b"x\n\nmain.c\n"


def test_guest_commit_does_not_revert_user_commit(checkout, state):
    run_script("git status", state)
    (checkout / "main.c").write_text("user\n")
    run_git(checkout, "commit", "-am", "user")
    script = "echo > new; git add new; git commit -qm guest; git show --format= --name-only"
    assert run_script(script, state).stdout == "new\n"


def test_move_into_excluded_directory_keeps_source(checkout):
    run_script("mkdir archive; mv main.c archive/", "--commit", "--exclude=archive/")
    assert run_git(checkout, "status", "--porcelain") == b""
    assert "/workspace/archive/main.c" in list_changes()


def test_rejection_in_second_mount_changes_neither(checkout, temporary_directory):
    other = plant_on_host(temporary_directory / "other", {})
    run_script("mv /a/main.c /b/", "--mount=/a=.", f"--mount=/b={other}")
    (other / "main.c").write_text("user\n")
    run_vfs("commit", exit_code=3)
    assert run_git(checkout, "status", "--porcelain") == b""
    assert host_contents(other) == {"main.c": b"user\n"}


def test_failed_write_during_commit_changes_nothing(checkout):
    run_script("echo two > main.c; head -c 3000000 /dev/zero > zeros")
    limit = 2_000_000, 2_000_000
    run_vfs(
        "commit", exit_code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    assert run_git(checkout, "status", "--porcelain") == b""
    assert list(list_changes()) == ["/workspace/main.c", "/workspace/zeros"]


def test_undo_restores_deleted_untracked_file(checkout):
    (checkout / "notes.txt").write_text("only copy\n")
    run_vfs("run", "--commit", "--", "rm", "notes.txt")
    assert not (checkout / "notes.txt").exists()
    run_vfs("undo")
    assert (checkout / "notes.txt").read_text() == "only copy\n"


def test_output_of_failed_command_is_not_committed(checkout, state):
    run_script("printf ha > half; exit 1", state, exit_code=1)
    run_vfs("run", state, "--commit", "--", "true")
    assert not (checkout / "half").exists()
    assert list_changes(state) == {"/workspace/half": "added"}


def test_ignored_directory_is_skipped(checkout):
    run_script("mkdir -p .venv/bin; ln -s /usr/bin/python3 .venv/bin/python; echo two > main.c")
    assert ".venv" not in run_vfs("diff").stdout
    result = run_vfs("commit")
    assert result.stdout == "modified /workspace/main.c\n"
    assert "skipped 3 changes that Git ignores" in result.stderr
    run_cli("commit", "--include-ignored", "--exclude=python")
    assert os.listdir(".venv/bin") == []


@pytest.mark.parametrize(
    ("script", "path"),
    [
        (
            "mkdir -p src/objects src/refs; echo 'ref: refs/heads/m' > src/HEAD; echo > src/config",
            "src/config",
        ),
        ("mkdir .husky; echo true > .husky/pre-commit", ".husky/pre-commit"),
    ],
    ids=["embedded repository", "hooks path"],
)
def test_protected_path_is_skipped(checkout, script, path):
    run_git(checkout, "config", "core.hooksPath", ".husky")
    assert "--include-protected" in run_script(script, "--commit").stderr
    assert not (checkout / path).exists()
    run_cli("commit", "--include-protected")
    assert (checkout / path).exists()


def test_make_rebuilds_after_commit(checkout):
    (checkout / "Makefile").write_text("main.o: main.c\n\tcp main.c main.o\n")
    run_script("cp main.c main.o; sleep 0.02; echo two > main.c", "--commit")
    subprocess.run([require_program("make")], check=True)
    assert (checkout / "main.o").read_text() == "two\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change the owner of a file")
def test_replaced_file_keeps_owner_acl_and_extended_attribute(checkout):
    # The tag, permissions and id of: the owner, the user 7, the group, the mask, and others.
    entries = [(1, 6, -1), (2, 6, 7), (4, 4, -1), (16, 6, -1), (32, 4, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    attributes = {"system.posix_acl_access": acl, "user.note": b"text"}
    os.chown("main.c", 1000, 1234)
    try:
        for name, value in attributes.items():
            os.setxattr("main.c", name, value)
    except OSError as error:
        pytest.skip(f"the filesystem has no extended attributes: {error}")
    run_script("sed -i s/one/two/ main.c", "--commit")
    stats = os.stat("main.c")
    assert ((checkout / "main.c").read_text(), stats.st_uid, stats.st_gid) == ("two\n", 1000, 1234)
    assert {name: os.getxattr("main.c", name) for name in attributes} == attributes
