"""Test the commands that show files, and the errors and output of all commands."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest
from support.command_line import (
    CONTROL_CHARACTER_NAME,
    TREE,
    VFS_COMMAND,
    run_cli,
    store_changes,
)
from support.environment import get_python_environment

from vfs.testing import host_contents


def run_on_terminal(*arguments):
    """Run `vfs` with `arguments` on a pseudoterminal, and return its output."""
    master_fd, slave_fd = pty.openpty()
    command = [*VFS_COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stdout=slave_fd, stderr=slave_fd, env=get_python_environment()):
        os.close(slave_fd)
        output = b""
        with suppress(OSError), open(master_fd, "rb", 0) as terminal:
            while data := terminal.read(4096):
                output += data
    return output


def test_ls_tree_and_cat_default_to_current_directory(root):
    assert run_cli("ls").stdout == "a.txt\ndir\nlink\nout\n"
    assert run_cli("tree").stdout == (
        ".\n├── a.txt\n├── dir\n│   └── b\n├── link -> /workspace/dir\n└── out -> (inaccessible)\n"
    )
    assert "b\n" not in run_cli("tree", "-L", 1).stdout
    assert run_cli("ls", "-l", "a.txt").stdout.startswith("-rw-r--r--          4 20")
    assert run_cli("cat", "a.txt", "link/b").stdout_bytes == TREE["a.txt"] + TREE["dir/b"]
    rows = json.loads(run_cli("ls", "--json").stdout)
    assert [row["type"] for row in rows] == ["file", "directory", "link", "link"]
    assert [row["path"] for row in json.loads(run_cli("tree", "dir", "--json").stdout)] == ["dir/b"]


def test_mount_options_are_accepted_before_or_after_subcommand(root):
    mounts = ["--mount", f"/a={root}/dir:ro", "--mount", f"/b/c={root}/dir:rw"]
    expected = ".\n├── a\n│   └── b\n└── b\n    └── c\n        └── b\n"
    assert (
        run_cli(*mounts, "tree").stdout
        == run_cli(*mounts[:2], "tree", *mounts[2:]).stdout
        == expected
    )


def test_resolve_prints_each_step(root):
    assert run_cli("resolve", "link/../out/x", exit_code=1).stdout.splitlines() == [
        "/: directory, above the mounts",
        "/workspace: directory, in mount /workspace",
        "/workspace/link: link to /workspace/dir, in mount /workspace",
        "/workspace/dir: directory, in mount /workspace",
        "/workspace/link/..: directory, at /workspace, in mount /workspace",
        (
            "/workspace/link/../out: link, at /workspace/out, in mount /workspace, "
            "error: path escapes authority: /workspace/link/../out"
        ),
    ]
    assert (
        json.loads(run_cli("resolve", "link/b", "--json").stdout)[-1]["resolved"]
        == "/workspace/dir/b"
    )
    (root / "loop").symlink_to("loop")
    assert (
        json.loads(run_cli("resolve", "loop", "--json", exit_code=1).stdout)[-1]["code"] == "ELOOP"
    )


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["cat", "out/x"], 1, "path escapes authority: /workspace/out/x"),
        (["ls", CONTROL_CHARACTER_NAME], 1, r"path not found: /workspace/\x1b[2J[red]\n"),
        (["tree", "a.txt"], 1, "not a directory"),
        (["ls", "--mount", "/a=missing"], 1, "path not found: missing"),
        (["ls", "--mount", "dir"], 2, "dir is not /PATH=DIR"),
        (["ls", "--mount", "/a=.", "--manifest", "a.toml"], 2, "not both"),
        (["ls", "--manifest", "missing.toml"], 1, "missing.toml"),
        (["ls", "--state", "a.txt"], 1, "not a database"),
        (["diff", "--mount", "/a=.:ro"], 2, "no overlay is mounted"),
        (["diff", "/elsewhere"], 2, "no overlay is mounted at /elsewhere"),
        (["serve"], 2, "--state FILE or --discard"),
        (["serve", "--discard", "--state", "s"], 2, "--discard, not both"),
        (["ls", "--max-bytes", "lots"], 2, "lots is not a size"),
        (["ls", "--hide", "a/../b"], 1, "a/../b"),
        (["commit", "--branch", "b"], 2, "--branch NAME and -m TEXT"),
        (["undo"], 1, "nothing to undo"),
        (["undo", "--redo"], 1, "nothing to redo"),
        (["comit"], 2, "Did you mean"),
        (["check"], 2, "pass FILE or --manifest"),
        (["nonsense"], 2, "No such command"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_prints_one_line_and_sets_exit_code(root, arguments, exit_code, message):
    result = run_cli(*arguments, exit_code=exit_code)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert message in result.stderr
    assert host_contents(root) == TREE


def test_terminal_output_is_colored_and_guest_escape_sequences_are_escaped(
    root, temporary_directory
):
    state = ["--state", temporary_directory / "state"]
    store_changes(state[1], root, {CONTROL_CHARACTER_NAME: b"", "a.txt": b"\x1b[2J\n"})
    patch = run_on_terminal(*state, "diff")
    assert b"\x1b[32m+\\x1b[2J" in patch
    assert b"Comparing" in patch
    for output in (
        patch,
        run_on_terminal(*state, "cat", "dir/b"),
        run_cli(*state, "tree").stdout_bytes,
    ):
        assert b"\\x1b[2J" in output
        assert b"\x1b[2J" not in output


@pytest.mark.parametrize(
    ("name", "text", "exit_code", "message"),
    [
        ("a.toml", "[filesystem]", 0, "a.toml: a valid manifest for /"),
        ("a.toml", "[filesystem]\nmount = 1", 1, "a.toml: filesystem.mount: unknown key"),
        ("a.toml", '\ufeff# seeds\r\n"a/b.txt" = "é"\r\n', 0, "a valid seed map for a/b.txt"),
        ("a.toml", 'b.txt = ""', 1, "quoted in TOML"),
        ("a.json", '\ufeff{"filesystem": "text"}\r\n', 0, "a valid seed map for filesystem"),
        ("a.json", '{"my é.txt": ""}', 1, "a.json: path is invalid: a seed path has only ASCII"),
        ("a.json", '{"a": "", "a/b": ""}', 1, "the ancestor a is also a seed file"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_check_distinguishes_manifest_from_seed_map(root, name, text, exit_code, message):
    (root / name).write_bytes(text.encode())
    assert message in run_cli("check", name, exit_code=exit_code).output
