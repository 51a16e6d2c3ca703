"""Test how the command uses the file of `--state`."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from support.command_line import TREE, list_changes, open_state, run_cli, store_changes
from support.environment import DATA_DIRECTORY

import vfs
from vfs.cli.context import CommandContext
from vfs.testing import Symlink, host_contents, plant, plant_on_host


def test_state_file_inside_mount_is_hidden_from_guest(root):
    for mount in ("/a=.", "/a=.:rw"):
        options = ["--state", f"dir/[{len(mount)}] state", "--mount", mount]
        assert options[1][4:] not in run_cli(*options, "ls", "/a/dir").stdout
        assert (root / options[1]).exists()


@pytest.mark.parametrize("suffix", ["-journal", "-wal", "-shm"])
def test_guest_cannot_create_sqlite_auxiliary_files(root, suffix):
    context = CommandContext()
    context.state_path, context.mount_specs = "state", ["/a=.:rw"]
    with pytest.raises(vfs.FilesystemError):
        context.fs.write_file(f"/a/state{suffix}", "pages")


@pytest.mark.parametrize("name", [":memory:", "file:state"])
def test_state_file_name_is_not_interpreted_by_sqlite(root, name):
    store_changes(name, root, {"new": b""})
    assert "/workspace/new" in run_cli("--state", name, "diff", "--summary").stdout
    assert (root / name).stat().st_size


def test_open_state_file_sees_commit_by_another_command(root, temporary_directory):
    overlay = vfs.Overlay(vfs.Host(root))
    with open_state(temporary_directory / "state", {"/workspace": overlay}) as state:
        for text in (b"first", b"second"):
            with state.transaction():
                assert vfs.diff(overlay) == []
                plant(overlay, {"a.txt": text})
            run_cli("--state", temporary_directory / "state", "commit")
            assert (root / "a.txt").read_bytes() == text


def test_cat_releases_state_file_lock_before_printing(root, temporary_directory, monkeypatch):
    def write_chunk(stream_name, data):
        with closing(sqlite3.connect(temporary_directory / "state", timeout=0)) as other:
            other.execute("BEGIN IMMEDIATE")

    monkeypatch.setattr("vfs.cli.browse.make_stream_writer", lambda: write_chunk)
    run_cli("--state", temporary_directory / "state", "cat", "a.txt")


def test_newer_or_foreign_state_file_is_rejected_and_unmodified(root, temporary_directory):
    store_changes(temporary_directory / "state", root, {"new": b""})
    for pragma, message in [
        ("user_version", "has version 99"),
        ("application_id", "another program"),
    ]:
        with closing(sqlite3.connect(temporary_directory / "state")) as database:
            database.execute(f"PRAGMA {pragma} = 99")
        before = (temporary_directory / "state").read_bytes()
        assert (
            message
            in run_cli("--state", temporary_directory / "state", "discard", exit_code=1).stderr
        )
        assert (temporary_directory / "state").read_bytes() == before


def test_state_file_rejects_other_directory_without_moved_option(
    root, temporary_directory, monkeypatch
):
    state = temporary_directory / "state"
    store_changes(state, root, {"new": b"text"})
    run_cli("diff", "--state", state)
    monkeypatch.chdir(root / "dir")
    assert (
        f"it is for {root}, not {root}/dir"
        in run_cli("commit", "--state", state, exit_code=1).stderr
    )
    assert not (root / "dir/new").exists()
    run_cli("diff", "--state", state, "--moved")
    run_cli("commit", "--state", state)
    assert (root / "dir/new").read_bytes() == b"text"


@pytest.mark.parametrize("command", ["diff", "commit", "discard", "merge", "undo"])
def test_missing_state_file_is_usage_error(root, command):
    assert "typo does not exist" in run_cli(command, "--state", "typo", exit_code=2).stderr
    assert not (root / "typo").exists()


def test_version_1_state_file_can_be_committed(root, temporary_directory):
    state = shutil.copy(DATA_DIRECTORY / "formats/state-1.sqlite", temporary_directory)
    run_cli("--state", state, "commit")
    expected = {"a.txt": b"two\n", "moved/b": TREE["dir/b"], "new link": Symlink("a.txt")}
    assert host_contents(root) == {**expected, "link": TREE["link"], "out": TREE["out"]}


def test_state_file_records_its_mounts(root, temporary_directory, state, monkeypatch):
    store_changes(temporary_directory / "state", root, {"new": b"text"}, "/a", ["/b"])
    run_cli(state, "--mount", "/a=.", "--mount", "/b=dir", "ls")
    monkeypatch.chdir(plant_on_host(temporary_directory / "elsewhere", {}))
    assert list_changes(state) == {"/a/new": "added"}
    run_cli(state, "commit")
    assert host_contents(root) == TREE | {"new": b"text"}
    run_cli(state, "undo")
    assert host_contents(root) == TREE


def test_state_file_from_someone_else_cannot_mount_other_directories(root, temporary_directory):
    other = plant_on_host(temporary_directory / "other", {"private": b""})
    run_cli("--state", other / "state", "--mount", f"/a={other}:rw", "ls")
    shutil.copy(other / "state", root)
    result = run_cli("--state", "state", "ls", "/a", exit_code=2)
    assert (result.stdout, f"pass --mount=/a={other}:rw" in result.stderr) == ("", True)
