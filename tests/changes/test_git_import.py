"""`import_commits` keeps a guest's commits, and trusts nothing else in its repository."""

import os
import zlib

import pytest
from support.guest_git import FORMAT_OPTIONS, SharedRepository

import vfs

pytestmark = pytest.mark.programs

COMMIT = "echo guest > a; git commit -qam guest; git rev-parse HEAD"


@pytest.fixture
def shared(temporary_directory):
    """Return a `SharedRepository`."""
    return SharedRepository(temporary_directory / "repo")


def assert_rejected(shared, pattern):
    """Assert that importing from `shared` raises an error with `pattern` and writes nothing."""
    before = shared.read_files()
    with pytest.raises(vfs.GitError, match=pattern):
        vfs.import_commits(shared.overlay)
    assert shared.read_files() == before


@pytest.mark.parametrize("options", FORMAT_OPTIONS)
def test_a_commit_is_imported_once_and_nothing_else_changes(temporary_directory, options):
    shared = SharedRepository(temporary_directory / "repo", options)
    commit = shared.run_guest(COMMIT)
    before, old_refs = shared.read_files(), shared.run_user("git for-each-ref")
    (imported,) = vfs.import_commits(shared.overlay)
    assert (imported.ref, imported.commit) == (f"refs/vfs/main-{commit[:12]}", commit)
    assert imported.source == "main"
    after = shared.read_files()
    assert all(after[path] == before[path] for path in before if "reftable" not in path)
    assert shared.run_user("git for-each-ref refs/heads") == old_refs
    assert shared.run_user(f"git fsck --strict; git show {imported.ref}:a") == "guest"
    vfs.commit(shared.overlay)
    assert vfs.import_commits(shared.overlay) == []
    amended = shared.run_guest("git commit -q --amend -m other; git rev-parse HEAD")
    assert [each.commit for each in vfs.import_commits(shared.overlay)] == [amended]
    assert shared.run_user(f"git rev-parse {imported.ref}") == commit


@pytest.mark.parametrize("options", FORMAT_OPTIONS)
def test_every_stash_entry_of_the_guest_is_imported(temporary_directory, options):
    shared = SharedRepository(temporary_directory / "repo", options)
    shared.run_user("echo old > b; git stash -q; echo edited > a; echo notes > untracked")
    shared.mount()
    shared.run_guest("git stash -qu; echo second > b; git stash -q")
    refs = {each.source: each.ref for each in vfs.import_commits(shared.overlay)}
    assert refs.keys() == {"stash@{0}", "stash@{1}"}
    vfs.commit(shared.overlay)
    assert not (shared.root / "untracked").exists()
    script = f"git stash apply -q {refs['stash@{1}']}; cat a untracked; git stash list | wc -l"
    assert shared.run_user(script).split() == ["edited", "notes", "1"]
    assert vfs.import_commits(shared.overlay) == []


def test_tags_branches_and_a_detached_head_are_imported_after_gc(shared):
    shared.run_user("git tag old; git branch other")
    shared.run_guest(
        "git tag light; git checkout -qb topic/x; git commit -q --allow-empty -m 1;"
        "git tag -am note v1; git checkout -q --detach; git commit -q --allow-empty -m 2; git gc -q"
    )
    imported = {each.source: each.commit for each in vfs.import_commits(shared.overlay)}
    assert imported.keys() == {"light", "topic/x", "v1", "HEAD"}
    assert imported["v1"] == imported["topic/x"]
    assert vfs.import_commits(shared.overlay) == []


def test_the_first_commit_of_an_unborn_branch_is_imported(shared):
    shared.run_user("rm -rf .git; git init -q -b main")
    commit = shared.run_guest("git add .; git commit -qm x; git rev-parse HEAD")
    assert [each.commit for each in vfs.import_commits(shared.overlay)] == [commit]


def test_a_shallow_clone_accepts_commits(shared):
    shared.run_user("git commit -q --allow-empty -m 2; git clone -q --depth 1 file://$PWD clone")
    shared.mount("clone")
    commit = shared.run_guest(COMMIT)
    assert [each.commit for each in vfs.import_commits(shared.overlay)] == [commit]


def test_git_is_not_needed_if_the_guest_made_no_commit(shared, monkeypatch):
    shared.run_guest("echo x > a; git status")
    shared.run_user("git commit -q --amend -m other")
    monkeypatch.setenv("PATH", "")
    assert vfs.import_commits(shared.overlay) == []
    assert vfs.import_commits(vfs.Overlay(vfs.Memory())) == []


def test_commits_that_have_no_destination_raise(shared, monkeypatch):
    shared.run_guest(COMMIT)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert_rejected(shared, "cannot run the git program")
    shared.run_user("rm -rf .git")
    shared.mount()
    shared.run_guest("git init -q")
    assert vfs.import_commits(shared.overlay) == []
    shared.run_guest("git add .; git commit -qm x")
    assert_rejected(shared, "not a host directory in a Git repository")


def test_nested_repositories_and_submodules_are_imported(shared):
    shared.run_user(
        "git clone -q . nested; git -c protocol.file.allow=always submodule -q add $PWD lib/module"
    )
    shared.run_guest(
        "git clone -q --no-local . unchanged; git init -q -b main new;"
        "for name in nested lib/module new; do git -C $name commit -q --allow-empty -m $name; done"
    )
    imported = vfs.import_commits(shared.overlay)
    assert [
        (each.source, shared.run_user(f"git -C {each.repository} log -1 --format=%s {each.ref}"))
        for each in imported
    ] == [("main", "lib/module"), ("main", "nested"), ("new/.git:main", "new")]


@pytest.mark.parametrize("revision", ["HEAD", "HEAD^{tree}", "HEAD:a"])
@pytest.mark.parametrize("fault", ["missing", "garbage", "wrong content", "symlink"])
def test_a_damaged_object_is_rejected(shared, revision, fault):
    object_id = shared.run_guest(f"{COMMIT} > /dev/null; git rev-parse {revision}")
    path = f".git/objects/{object_id[:2]}/{object_id[2:]}"
    content = zlib.decompress(shared.fs.read_file(path))
    shared.fs.unlink(path)
    if fault == "symlink":
        (shared.root.parent / "canary").write_bytes(zlib.compress(content))
        shared.overlay.symlink(path, vfs.Link(str(shared.root.parent / "canary")))
    elif fault != "missing":
        wrong = zlib.compress(content[:-2] + bytes([content[-2] ^ 1]) + content[-1:])
        shared.fs.write_file(path, b"garbage" if fault == "garbage" else wrong)
    assert_rejected(shared, "cannot import the guest's commits from '.git'")


def test_a_tree_with_a_git_directory_is_rejected(shared):
    shared.run_guest(
        "tree=$(printf '040000 tree %s\\t.GIT\\n' $(git rev-parse HEAD:sub) | git mktree);"
        "git branch bad $(git commit-tree -m x $tree)"
    )
    assert_rejected(shared, "hasDotgit")


def test_the_guests_alternates_are_not_read(shared):
    canary = SharedRepository(shared.root.parent / "canary")
    secret = canary.run_user("echo secret > a; git commit -qam secret; git rev-parse HEAD")
    shared.fs.write_file(".git/objects/info/alternates", f"{canary.root}/.git/objects\n")
    shared.fs.write_file(".git/commondir", f"{canary.root}/.git\n")
    shared.fs.write_file(".git/refs/heads/stolen", secret + "\n")
    assert_rejected(shared, "missing or corrupt")


def test_no_hook_or_setting_runs_a_program(shared, monkeypatch):
    canary, hook = shared.root.parent / "canary", shared.root.parent / "reference-transaction"
    hook.write_text(f"#!/bin/sh\ntouch {canary}\n")
    hook.chmod(0o755)
    settings = f"git config core.hooksPath {hook.parent}; git config core.fsmonitor {hook}"
    shared.run_guest(
        f"{COMMIT}; {settings}; git config filter.x.clean {hook};"
        "echo '* filter=x' > .gitattributes; echo more > b"
    )
    shared.run_user(settings)
    monkeypatch.setenv("GIT_DIR", str(canary))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(canary))
    assert len(vfs.import_commits(shared.overlay)) == 1
    vfs.export_branch(shared.overlay, shared.root, "result", message="x")
    assert not canary.exists()


def test_odd_ref_names_stay_in_one_directory(shared):
    commit = shared.run_guest(COMMIT)
    for name in ["--force", "a b\ncreate x", "..x", "\x1b[2J", "é", "\udcff", "x" * 255]:
        shared.overlay.write_file(f".git/refs/heads/{name}", commit.encode(), 0, None)
    imported = vfs.import_commits(shared.overlay)
    assert all(each.source.isprintable() for each in imported)
    assert sorted(os.listdir(shared.root / ".git/refs/vfs")) == sorted(
        each.ref.removeprefix("refs/vfs/") for each in imported
    )
    shared.run_user("git fsck --strict")


@pytest.mark.parametrize("name", ["refs/heads/main", "refs/heads", "HEAD", "objects"])
def test_a_symlink_in_the_git_directory_is_not_followed(shared, name):
    shared.run_guest(f"{COMMIT}; mv .git/{name} moved; ln -s /work/moved .git/{name}")
    assert_rejected(shared, "not a regular file|missing or corrupt")


def test_the_size_limit_applies_to_inflated_objects(shared, monkeypatch):
    shared.run_guest("head -c 1000000 /dev/zero > a; git commit -qam zeros")
    monkeypatch.setattr("vfs.changes.git.quarantine.MAX_IMPORTED_BYTES", 100_000)
    assert_rejected(shared, "exceed the limit")


@pytest.mark.skipif(os.geteuid() != 0, reason="changing the owner needs root")
def test_another_users_repository_needs_safe_directory(shared, monkeypatch):
    shared.run_guest(COMMIT)
    shared.run_user("chown -R 1234:1234 .")
    config = shared.root.parent / "gitconfig"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    assert_rejected(shared, "safe.directory")
    config.write_text(f"[safe]\ndirectory = {shared.root}\n")
    assert len(vfs.import_commits(shared.overlay)) == 1
    vfs.export_branch(shared.overlay, shared.root, "result", message="x")
    assert shared.run_user("find . ! -uid 1234") == ""


@pytest.mark.parametrize("options", FORMAT_OPTIONS)
def test_commits_left_by_a_checkout_or_a_reset_are_imported(temporary_directory, options):
    shared = SharedRepository(temporary_directory / "repo", options)
    shared.run_user("git commit -q --allow-empty -m user; git reset -q HEAD~")
    shared.mount()
    shared.run_guest(
        "record() { git commit -q --allow-empty -m $1; }; git checkout -q --detach;"
        "record ancestor; git checkout -q main; git checkout -q -; record detached;"
        "git switch -q main; record reset; git reset -q --hard HEAD~;"
        "record amended; git commit -q --allow-empty --amend -m final; git gc -q"
    )
    refs = " ".join(each.ref for each in vfs.import_commits(shared.overlay))
    subjects = shared.run_user(f"for ref in {refs}; do git log -1 --format=%s $ref; done")
    assert sorted(subjects.split()) == ["detached", "final", "reset"]
    assert vfs.import_commits(shared.overlay) == []


def test_a_packed_ref_name_is_never_used_as_a_host_path(shared):
    commit = shared.run_guest(COMMIT)
    shared.run_guest(f"echo '{commit} refs/../../../canary' >> .git/packed-refs")
    (shared.root.parent / "canary").write_text(commit)
    assert [each.source for each in vfs.import_commits(shared.overlay)] == ["main"]


@pytest.mark.parametrize("options", FORMAT_OPTIONS)
@pytest.mark.parametrize("command", ["merge", "rebase"])
def test_autostash_of_a_stopped_operation_is_imported(temporary_directory, options, command):
    shared = SharedRepository(temporary_directory / "repo", options)
    shared.run_user(
        "git switch -qc other; echo other > a; git commit -qam other; git switch -q main;"
        "echo main > a; git commit -qam main; echo uncommitted > b"
    )
    shared.mount()
    assert shared.run_guest(f"git {command} --autostash other >/dev/null 2>&1 || cat b") == "b"
    (imported,) = vfs.import_commits(shared.overlay)
    assert shared.run_user(f"git show {imported.ref}:b") == "uncommitted"


@pytest.mark.parametrize("options", FORMAT_OPTIONS)
@pytest.mark.parametrize("script", ["echo later > a", "rm a; git gc -q"])
def test_content_that_only_the_index_has_is_imported(temporary_directory, options, script):
    shared = SharedRepository(temporary_directory / "repo", options)
    shared.run_guest("echo staged > a; git add a; git update-index --split-index")
    assert vfs.import_commits(shared.overlay) == []
    shared.run_guest(script)
    (imported,) = vfs.import_commits(shared.overlay)
    assert imported.source == "index"
    output = shared.run_user(f"git fsck --strict; git show {imported.ref}:a {imported.ref}~:a")
    assert output.split() == ["staged", "a"]
    assert vfs.import_commits(shared.overlay) == []


def test_index_of_a_submodule_and_a_worktree_is_imported_only_if_needed(shared):
    shared.run_user(
        "git -c protocol.file.allow=always submodule -q add $PWD module; git worktree add -q tree"
    )
    shared.run_guest(f"{COMMIT}; echo later > a; cd module; echo staged > b; git add b")
    assert [each.source for each in vfs.import_commits(shared.overlay)] == ["main"]
    shared.run_guest("rm module/b; git worktree add -q new; cd new; echo new > b; git add b; rm b")
    assert {
        each.source: shared.run_user(f"git -C {each.repository} show {each.ref}:b")
        for each in vfs.import_commits(shared.overlay)
    } == {"worktrees/new/index": "new", "index": "staged"}


def test_tagged_commit_in_a_new_clone_is_imported(shared):
    commit = shared.run_guest(f"git clone -q --no-local . clone; cd clone; {COMMIT}; git tag v1")
    assert {each.commit for each in vfs.import_commits(shared.overlay)} == {commit}
