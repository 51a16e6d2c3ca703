"""What a diff or a commit learns from the host repository."""

import os
import time

import pytest
from support.guest_git import FORMAT_OPTIONS, SharedRepository

import vfs
from vfs.changes.git.config import read_config
from vfs.changes.git.location import find_repository
from vfs.changes.git.repository import (
    list_tracked_paths,
    read_tracked_contents,
)

pytestmark = pytest.mark.programs


@pytest.fixture
def shared(temporary_directory):
    """Return a `SharedRepository`."""
    return SharedRepository(temporary_directory / "repo")


def start_epoch():
    """Return a time that is between the ctimes of earlier and of later changes."""
    epoch_ns = time.time_ns()
    time.sleep(0.02)  # the kernel stamps files with a coarser clock
    return epoch_ns


def test_a_directory_outside_a_repository_starts_no_process(temporary_directory, monkeypatch):
    monkeypatch.setattr("subprocess.run", None)
    for backend in vfs.Memory(), vfs.Host(temporary_directory):
        assert list_tracked_paths(backend, ["a"]) is None
        assert read_tracked_contents(backend, {"a": 1}) == {}


@pytest.mark.parametrize("padding_count", [0, 200])
def test_tracked_paths_are_literal_and_come_from_the_innermost_repository(shared, padding_count):
    shared.run_user("git clone -q . sub/nested")
    paths = ["c", "*", ":(bad", "nested/a", "nested/c", *map(str, range(padding_count))]
    assert list_tracked_paths(vfs.Host(shared.root / "sub"), paths) == {"c", "nested/a"}


def test_the_configuration_is_cached_until_a_file_changes(shared, monkeypatch):
    repository = find_repository(vfs.Host(shared.root / "sub"))
    shared.run_user("git config include.path ../sub/settings; git config core.hooksPath outside")
    assert read_config(repository).values["core.hookspath"] == "outside"
    with monkeypatch.context() as patch:
        patch.setattr("subprocess.run", None)
        (included_path,) = read_config(repository).includes
    assert os.path.realpath(included_path) == str(shared.root / "sub/settings")
    shared.run_user("git config --unset core.hooksPath")
    assert "core.hookspath" not in read_config(repository).values
    shared.run_user("git config --file sub/settings core.hooksPath .husky")
    assert read_config(repository).values["core.hookspath"] == ".husky"


@pytest.mark.skipif(os.geteuid() != 0, reason="changing the owner needs root")
def test_another_users_hooks_are_found_but_their_index_is_not_read(shared, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    shared.run_user("git config core.hooksPath .husky; chown -R 1234 .")
    assert read_config(find_repository(shared.overlay.lower)).values["core.hookspath"] == ".husky"
    assert list_tracked_paths(shared.overlay.lower, ["a"]) is None


@pytest.mark.parametrize("options", FORMAT_OPTIONS)
def test_a_later_blob_is_never_the_base(temporary_directory, options):
    shared = SharedRepository(temporary_directory / "repo", options)
    time.sleep(1.02 - time.time() % 1)  # the reflog has whole seconds
    epochs = dict.fromkeys(["a", "b", "sub/c", "new"], start_epoch())
    expected = {"a": b"a\n", "b": b"b\n", "sub/c": b"c\n"}
    shared.run_user("echo user | tee a b new; git add b new")
    assert read_tracked_contents(shared.overlay.lower, epochs) == expected
    time.sleep(1.02 - time.time() % 1)
    shared.run_user("git commit -qm user")
    assert read_tracked_contents(shared.overlay.lower, epochs) == expected


@pytest.mark.parametrize("prefix", ["", "GIT_COMMITTER_DATE='1700000000 +0000'"])
def test_a_commit_at_an_uncertain_time_is_never_the_base(shared, prefix):
    epochs = {"a": start_epoch()}
    shared.run_user(f"echo user > a; {prefix} git commit -qam user")
    assert read_tracked_contents(shared.overlay.lower, epochs) in ({}, {"a": b"a\n"})


def test_the_base_has_the_files_line_endings_and_no_filter_runs(shared):
    shared.run_user(
        "printf 'a text eol=crlf\\nb text eol=crlf\\nc filter=x\\n' > .gitattributes;"
        "rm a; git checkout -q a; git config filter.x.smudge 'touch canary'"
    )
    epochs = dict.fromkeys(["a", "b", "sub/c"], start_epoch())
    assert read_tracked_contents(shared.overlay.lower, epochs) == {"a": b"a\r\n", "b": b"b\n"}
    assert not (shared.root / "canary").exists()
