"""Test what the command hides from the guest or makes read-only."""

import json
import re

import pytest
from support.command_line import (
    RawMcpClient,
    list_changes,
    run_cli,
    run_script,
    start_vfs,
    store_changes,
    write_files,
)

PRIVATE_KEY = b"-----BEGIN PRIVATE KEY-----\n"


@pytest.mark.parametrize("directory", ["[a]*", "!a ", "#a\\", "a\nb", "caf\udce9", "É"])
def test_secret_is_hidden_by_its_literal_path(root, directory):
    write_files(root, {f"{directory}/k.pem": PRIVATE_KEY, "a/k.pem": b"certificate"})
    result = run_cli("cat", f"{directory}/k.pem", exit_code=1)
    assert ("--allow-secrets" in result.stderr, result.stdout) == (True, "")
    assert run_cli("cat", "a/k.pem").stdout == "certificate"
    assert run_cli("cat", "--allow-secrets", f"{directory}/k.pem").stdout_bytes == PRIVATE_KEY


@pytest.mark.parametrize("mode", ["", ":ro", ":rw"])
def test_every_command_hides_secrets_in_every_kind_of_mount(root, mode):
    (root / ".env").write_text("TOKEN=1")
    options = f"--mount=/a=.{mode}", "--hide=!.env"
    for command in ("ls", "tree"):
        assert ".env" not in run_cli(*options, command, "/a").stdout
    for command in ("cat", "resolve", "ls"):
        assert "path not found" in run_cli(*options, command, "/a/.env", exit_code=1).stderr


def test_secret_stays_hidden_after_its_directory_is_gitignored(root):
    write_files(root, {"a/file": b"", "a/b/.env": b"TOKEN=1"})
    run_cli("ls")
    (root / ".gitignore").write_text("a/\n")
    assert run_cli("cat", "a/b/.env", exit_code=1).stdout == ""


def test_manifest_mount_hides_secrets_below_its_own_filter(root):
    inner = {"kind": "overlay", "lower": {"kind": "host", "root": "."}}
    mount = {"path": "/", "backend": {"kind": "filtered", "inner": inner, "hide": ["dir"]}}
    manifest = json.dumps({"filesystem": {"mounts": [mount]}}).encode()
    write_files(root, {".env": b"", "m.json": manifest})
    assert run_cli("--manifest=m.json", "ls").stdout.split() == ["a.txt", "link", "m.json", "out"]


@pytest.mark.programs
def test_server_hides_secret_that_appears_later(root):
    with start_vfs("serve", "--discard") as server:
        client = RawMcpClient(server)
        assert client.call_tool("read_text_file", path="a.txt") == (False, "one\n")
        (root / ".env.local").write_text("TOKEN=1")
        assert client.call_tool("read_text_file", path=".env.local")[0]
        assert not client.call_tool("write_file", path="new", content="text")[0]
        assert "new" in client.call_tool("show_changes")[1]


@pytest.mark.programs
def test_hide_and_read_only_apply_to_programs(checkout):
    script = "cat lines.txt || echo hidden; echo x > main.c || echo locked; echo x > new"
    result = run_script(script, "--hide=*.txt", "--read-only=*.c", "--commit")
    assert result.stdout == "hidden\nlocked\nadded    /workspace/new\n"


@pytest.mark.programs
def test_guest_change_to_secret_can_be_committed(checkout, state):
    (checkout / ".env.test").write_text("old\n")
    run_script("echo new > .env.test", state, "--allow-secrets")
    assert run_script("echo made > .env.new; ls -A | grep env", state).stdout == ".env.new\n"
    assert list(list_changes(state)) == ["/workspace/.env.new", "/workspace/.env.test"]
    run_cli("commit", state)
    assert (checkout / ".env.test").read_text() == "new\n"


@pytest.mark.programs
def test_state_directory_inside_mount_is_hidden(checkout, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(checkout / "state"))
    run_script("echo x > new")
    assert run_script("ls -A state; mkdir state/sandbox-vfs", exit_code=1).stdout == ""
    assert list_changes() == {"/workspace/new": "added"}


@pytest.mark.programs
def test_move_onto_a_hidden_path_is_not_committed_by_half(checkout):
    (checkout / ".env").write_text("TOKEN=1")
    run_script("mv main.c .env", "--commit", exit_code=1)
    assert [(checkout / name).read_text() for name in ("main.c", ".env")] == ["one\n", "TOKEN=1"]


def test_merge_does_not_copy_a_secret_into_the_guests_changes(root, temporary_directory, state):
    store_changes(temporary_directory / "state", root, {".env": b"GUEST=1\n"})
    write_files(root, {".env": b"TOKEN=secret\n"})
    assert "--allow-secrets" in run_cli("merge", state, exit_code=1).stderr
    assert b"TOKEN" not in (temporary_directory / "state").read_bytes()
    run_cli("merge", state, "--allow-secrets", exit_code=3)
    assert "TOKEN" in run_cli("cat", state, "--allow-secrets", ".env").stdout


def test_state_file_keeps_and_extends_hide_patterns(root, state):
    write_files(root, {"one.key1": b"", "two.key1": b"", "three.key2": b""})

    def list_keys(*options):
        """Return the key files that `ls` shows with `options`."""
        names = run_cli("ls", "/workspace", state, *options).stdout.split()
        return [name for name in names if ".key" in name]

    assert list_keys("--hide=*.key1") == list_keys() == ["three.key2"]
    assert list_keys("--hide=*.key2") == list_keys("--mount=/workspace=.") == []
    assert "path not found" in run_cli("cat", state, "one.key1", exit_code=1).stderr
    assert list_keys("--hide=!one.key1") == list_keys() == ["one.key1"]
    assert list_keys("--hide=*.key1") == list_keys() == []


def test_state_file_does_not_keep_an_invalid_pattern(root, state):
    run_cli("ls", state)
    assert "a/../b" in run_cli("diff", state, "--hide=a/../b", exit_code=1).stderr
    assert "a.txt" in run_cli("ls", state).stdout


@pytest.mark.programs
@pytest.mark.parametrize("is_automatic", [False, True])
def test_later_run_keeps_the_filters_of_its_state_file(checkout, state, is_automatic):
    options = [] if is_automatic else [state]
    result = run_script("echo x > new", "--hide=*.txt", "--read-only=*.c", *options)
    state = "--state=" + re.search("kept 1 change in (.*)", result.stderr)[1]
    script = "cat lines.txt || echo hidden; echo x > main.c || echo locked"
    assert run_script(script, state).stdout == "hidden\nlocked\n"
