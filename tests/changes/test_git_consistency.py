"""A guest's index stays paired with its `HEAD` while the user works in the host repository."""

import io

import pytest
from support.guest_git import FORMAT_OPTIONS, SharedRepository

import vfs
from vfs.backends.overlay.changes import OverlayChanges
from vfs.changes.git.consistency import pin_repository, prepare_repository

pytestmark = pytest.mark.programs

USER_COMMIT = "echo user > b; git commit -qam user; git rev-parse HEAD"
LIST_COMMITTED = "git commit -qm guest; git show --format= --name-only"


@pytest.fixture
def shared(temporary_directory):
    """Return a `SharedRepository`."""
    return SharedRepository(temporary_directory / "repo")


@pytest.mark.parametrize("options", FORMAT_OPTIONS)
@pytest.mark.parametrize("script", ["touch a; git status", "echo guest > a; git add a"])
def test_the_guest_commits_on_top_of_the_users_commit(temporary_directory, options, script):
    shared = SharedRepository(temporary_directory / "repo", options)
    shared.run_guest(script)
    commit = shared.run_user(USER_COMMIT)
    staging = "" if "add" in script else "echo guest > a; git add -A;"
    output = shared.run_guest(f"{staging} {LIST_COMMITTED}; git rev-parse HEAD^; git status -s")
    assert output.split() == ["a", commit]


@pytest.mark.parametrize(
    "user_script", ["git gc -q", "git checkout -qb topic", "git checkout -q --detach"]
)
def test_staged_changes_follow_the_host_after_a_commit_and_a_reload(shared, user_script):
    shared.run_user("git pack-refs --all")
    shared.run_guest("echo guest > a; git add a; git rm -q sub/c")
    vfs.commit(shared.overlay)
    archive = io.BytesIO()
    vfs.save(shared.overlay, archive)
    archive.seek(0)
    shared.overlay = vfs.load(archive, lower=vfs.Host(shared.root))
    shared.fs = vfs.FileSystem({"/work": shared.overlay}, cwd="/work")
    commit = shared.run_user(f"echo user > b; git commit -qm user b; {user_script}; git log -1")
    assert shared.run_guest("git log -1") == commit
    assert shared.run_guest(LIST_COMMITTED).split() == ["a", "sub/c"]


def test_overlapping_staged_changes_keep_the_old_head(shared):
    commit = shared.run_guest("echo guest > b; git add b; git rev-parse HEAD")
    shared.run_user(USER_COMMIT)
    assert shared.run_guest("git rev-parse HEAD; git show :b").split() == [commit, "guest"]


def test_what_the_user_had_staged_does_not_revert_their_commit(shared):
    shared.run_user("echo draft > b; git add b")
    shared.run_guest("touch a; git status")
    commit = shared.run_user(USER_COMMIT)
    assert shared.run_guest("git rev-parse HEAD; git status -s") == commit


@pytest.mark.parametrize("options", FORMAT_OPTIONS)
def test_the_guest_keeps_its_commit_until_the_user_adopts_it(temporary_directory, options):
    shared = SharedRepository(temporary_directory / "repo", options)
    commit = shared.run_guest("echo guest > a; git commit -qam guest; git rev-parse HEAD")
    vfs.import_commits(shared.overlay)
    vfs.commit(shared.overlay)
    shared.run_user("git checkout -qb topic; git commit -q --allow-empty -m user; git gc -q")
    assert shared.run_guest("git rev-parse HEAD; git status -s") == commit


@pytest.mark.parametrize("adoption", ["git reset -q {ref}", "git commit -qam same"])
def test_the_guest_follows_the_host_once_the_user_has_its_changes(shared, adoption):
    shared.run_guest("echo guest > a; git commit -qam guest")
    (imported,) = vfs.import_commits(shared.overlay)
    vfs.commit(shared.overlay)
    commit = shared.run_user(f"{adoption.format(ref=imported.ref)}; {USER_COMMIT}")
    assert shared.run_guest("git rev-parse HEAD; git status -s") == commit


def test_the_guest_keeps_a_branch_that_it_created_or_reset(shared):
    shared.run_user("git commit -q --allow-empty -m second")
    commit = shared.run_guest("git reset -q --soft HEAD^; git rev-parse HEAD")
    vfs.commit(shared.overlay)
    shared.run_user(USER_COMMIT)
    assert shared.run_guest("git rev-parse HEAD; git diff --cached --name-only") == commit


def test_an_unborn_branch_follows_the_first_commit(shared):
    shared.run_user("rm -rf .git; git init -q -b main")
    shared.run_guest("git add a")
    shared.run_user("git add b; git commit -qm user")
    assert shared.run_guest(f"{LIST_COMMITTED}; git ls-files").split() == ["a", "a", "b"]


def test_a_user_commit_during_a_command_is_not_reverted_by_the_next(shared):
    commits = []
    shared.run_guest(
        "touch a; git status > /dev/null; printf ready; until [ -e done ]; do sleep 0.05; done",
        on_output=lambda *_: commits.append(shared.run_user(f"{USER_COMMIT}; touch done")),
    )
    assert shared.run_guest("git rev-parse HEAD; git status -suno") == commits[0]


def test_nested_repositories_and_submodules_follow_the_host(shared):
    shared.run_user(
        "git clone -q . 1/2/3/4; git -c protocol.file.allow=always submodule -q add $PWD module"
    )
    shared.run_guest("for name in 1/2/3/4 module; do (cd $name; echo guest > a; git add a); done")
    for name in "1/2/3/4", "module":
        commit = shared.run_user(f"cd {name}; {USER_COMMIT}")
        output = shared.run_guest(f"cd {name}; {LIST_COMMITTED}; git rev-parse HEAD^")
        assert output.split() == ["a", commit]


def test_an_untouched_repository_gets_no_change_baseline_or_process(shared, monkeypatch):
    monkeypatch.setattr("subprocess.run", None)
    prepare_repository(shared.overlay)
    pin_repository(shared.overlay)
    assert shared.overlay.upper.scandir("").names == []
    assert OverlayChanges(shared.overlay).snapshot_metadata().baselines.to_dict() == {}


@pytest.mark.parametrize(
    ("name", "content"),
    [("index", "garbage"), ("HEAD", "ref: refs/../../a"), ("refs/heads/main", "ref: HEAD")],
)
def test_a_malformed_repository_is_left_as_it_is(shared, name, content):
    shared.fs.write_file(f".git/{name}", content)
    pin_repository(shared.overlay)
    shared.run_user(USER_COMMIT)
    prepare_repository(shared.overlay)
    assert shared.fs.read_file(f".git/{name}") == content.encode()
    assert vfs.diff(shared.overlay) == []


def test_a_user_commit_during_a_command_is_not_reverted_by_that_command(shared):
    def commit_on_host(*_):
        """Commit as the user, and let the guest continue."""
        shared.run_user(f"{USER_COMMIT}; touch done")

    shared.run_guest(
        "echo guest > a; git add a; printf ready; until [ -e done ]; do sleep 0.05; done;"
        "git commit -qm guest",
        on_output=commit_on_host,
    )
    assert shared.run_guest("git show --format= --name-only") == "a"
