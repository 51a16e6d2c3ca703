"""Test what `vfs run` keeps, lists and commits."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.command_line import list_changes, run_cli, run_script, run_vfs

from vfs.testing import plant_on_host

pytestmark = pytest.mark.programs


def list_runs():
    """Return the paths of the automatic state files of the working directory, latest first."""
    return [Path(run["path"]) for run in json.loads(run_cli("runs", "--json").stdout)]


def test_each_run_starts_from_host_and_only_changes_are_retained(checkout):
    stderr = run_script("echo 1 > first").stderr
    (path,) = list_runs()
    assert (f"kept 1 change in {path}\n" in stderr, path.stat().st_mode) == (True, 0o100600)
    assert run_script("test ! -e first && git status --short").stderr == ""
    run_script("echo 2 > committed", "--commit")
    assert (list_runs(), list_changes()) == ([path], {"/workspace/first": "added"})
    assert os.listdir(path.parent) == [path.name]


def test_repeated_commit_or_discard_does_not_reach_earlier_run(checkout):
    run_script("echo > first")
    run_script("echo > second")
    assert "`vfs runs` lists 1 earlier run" in run_cli("commit").stderr
    assert run_cli("commit").stdout == run_cli("discard").stdout == ""
    assert list_changes("--state", *list_runs()) == {"/workspace/first": "added"}


def test_ten_runs_are_retained_and_ignored_output_is_evicted_first(checkout):
    run_script("echo > oldest")
    (oldest,) = list_runs()
    run_script("mkdir .venv")
    for number in range(8):
        shutil.copy(oldest, oldest.with_name(f"{number}{oldest.name}"))
    assert "deleted" not in run_script("echo > a").stderr
    assert len(list_runs()) == 10
    assert "deleted the uncommitted changes of `sh -c 'echo > oldest'`" in run_script(">b").stderr
    assert len(os.listdir(oldest.parent)) == 10


def test_automatic_state_belongs_to_its_directory(checkout, temporary_directory, monkeypatch):
    monkeypatch.chdir(plant_on_host(temporary_directory / "start", {}))
    run_script("echo > new", f"--mount=/a={checkout}")
    assert list_changes() == {"/a/new": "added"}
    monkeypatch.chdir(checkout / ".git")
    assert f"run this command in {checkout}," in run_cli("diff").stderr
    monkeypatch.chdir(temporary_directory)
    assert list_changes() == {}
    assert list_changes(f"--mount=/a={checkout}") == {"/a/new": "added"}


def test_run_lists_only_its_own_changes(checkout, state):
    run_script("echo > first; echo > removed", state)
    lines = run_script("echo > second; rm removed", state).stderr.splitlines()
    assert lines[1:-1] == [
        "vfs:   deleted  /workspace/removed",
        "vfs:   added    /workspace/second",
    ]
    assert run_script("git status", state).stderr == ""


@pytest.mark.parametrize("driver", ["auto", "overlayfs"])
@pytest.mark.parametrize(
    ("script", "expected_names"),
    [
        ("echo all > out/half", ["half"]),
        ("echo all > out/new; mv out/new out/half", ["half"]),
        ("echo more >> out/half; echo all > out/other", ["other"]),
        ("sed -i s/h/H/ out/half", []),
        ("mv out/half out/renamed", []),
        ("mv out moved", []),
    ],
)
def test_output_of_failed_command_is_committed_only_once_replaced(
    checkout, state, script, expected_names, driver
):
    if driver == "overlayfs" or not os.access("/dev/fuse", os.W_OK):
        # Without FUSE, a replacement cannot be told from an edit.
        expected_names = [name for name in expected_names if name != "half"]
    run_script("mkdir out; printf ha > out/half; rm main.c; exit 1", state, exit_code=1)
    result = run_script(script, state, "--commit", f"--driver={driver}")
    assert "an earlier command left them" in result.stderr
    files = {path.name: path.read_text() for path in checkout.glob("[om]*/*")}
    assert files == dict.fromkeys(expected_names, "all\n")
    assert (checkout / "main.c").exists()
    run_cli("commit", state)
    assert not (checkout / "main.c").exists()


def test_run_commit_omits_earlier_changes_in_host_upper(checkout, temporary_directory):
    upper = {"kind": "host", "root": str(plant_on_host(temporary_directory / "upper", {}))}
    backend = {"kind": "overlay", "lower": {"kind": "host", "root": "checkout"}, "upper": upper}
    manifest = temporary_directory / "manifest.json"
    filesystem = {"cwd": "/w", "mounts": [{"path": "/w", "backend": backend}]}
    manifest.write_text(json.dumps({"filesystem": filesystem}))
    run_script("echo > half; exit 1", "--manifest", manifest, exit_code=1)
    result = run_script("echo > whole", "--manifest", manifest, "--commit")
    assert result.stdout == "added    /w/whole\n"
    assert list_changes("--manifest", manifest) == {"/w/half": "added"}


def test_failed_import_commits_nothing(checkout):
    script = "echo two > main.c; git commit -qam x; "
    script += "rm -f .git/objects/$(git rev-parse HEAD:main.c | sed 's|..|&/|')"
    assert "cannot import" in run_script(script, "--commit", exit_code=1).stderr
    assert (checkout / "main.c").read_text() == "one\n"
    assert list_changes() == {"/workspace/main.c": "modified"}


def test_include_git_commits_a_repository_that_the_guest_created(checkout):
    shutil.rmtree(checkout / ".git")
    identity = "-c user.name=Guest -c user.email=guest@example.invalid"
    run_script(f"git init -q; git add .; git {identity} commit -qm x", "--commit", "--include-git")
    assert (checkout / ".git/HEAD").is_file()


def test_invalid_exclude_pattern_is_rejected_before_command_runs(checkout):
    assert run_vfs("run", "--exclude=a/../b", "echo", "ran", exit_code=1).stdout == ""
