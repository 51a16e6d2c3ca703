"""`export_branch` commits an overlay's changes to a new branch."""

import pytest
from support.guest_git import FORMAT_OPTIONS, SharedRepository

import vfs

pytestmark = pytest.mark.programs


@pytest.fixture
def shared(temporary_directory):
    """Return a `SharedRepository`."""
    return SharedRepository(temporary_directory / "repo")


def export_changes(shared, branch="result", **options):
    """Export `shared` to `branch` with `options`, and return how that differs from `HEAD`."""
    commit = vfs.export_branch(shared.overlay, shared.root, branch, message="Result", **options)
    assert shared.run_user(f"git fsck --no-dangling; git rev-parse {branch}") == commit
    return shared.run_user(f"git diff --name-status --no-renames HEAD {branch}").split()


@pytest.mark.parametrize("options", FORMAT_OPTIONS)
def test_only_the_guests_changes_are_exported(temporary_directory, options):
    shared = SharedRepository(temporary_directory / "repo", options)
    shared.run_user("echo user > b; git add b; echo '*.log' > .gitignore")
    shared.run_guest(
        "echo guest > a; chmod +x a; rm -r sub; ln -s a sub; touch x.log .mcp.json; mkdir empty"
    )
    before = shared.read_files()
    assert export_changes(shared) == ["M", "a", "A", "sub", "D", "sub/c"]
    after = shared.read_files()
    assert all(after[path] == before[path] for path in before if "reftable" not in path)
    modes = shared.run_user("git ls-tree --format='%(objectmode)' result")
    assert modes.split() == ["100755", "100644", "120000"]
    options = {"include_protected": True, "gitignore": False, "exclude": ["sub", "a"]}
    assert export_changes(shared, "all", **options) == ["A", ".mcp.json", "A", "x.log"]


def test_the_guests_commits_are_the_parents(shared):
    commit = shared.run_guest(
        "echo 1 > a; echo 1 > b; touch new .mcp.json; git add .; git commit -qm guest;"
        "git rev-parse HEAD; echo b > b; rm new; echo 2 > sub/c"
    )
    assert export_changes(shared) == ["M", "a", "M", "sub/c"]
    assert shared.run_user("git rev-parse result^") == commit


def test_no_empty_commit_follows_the_guests(shared):
    commit = shared.run_guest("echo 1 > a; git commit -qam guest; git rev-parse HEAD")
    for branch in "first", "second":
        assert vfs.export_branch(shared.overlay, shared.root, branch, message="x") == commit


def test_a_subdirectory_of_a_linked_worktree_keeps_its_prefix(shared):
    shared.run_user("git worktree add -q ../linked")
    shared.root = shared.root.parent / "linked"
    shared.run_user("echo user > a; git commit -qam user")
    shared.mount("sub")
    shared.fs.write_file("c", "guest\n")
    assert export_changes(shared) == ["M", "sub/c"]


def test_an_unborn_branch_gives_a_root_commit(shared):
    shared.run_user("rm -rf .git; git init -q -b main")
    shared.fs.write_file("new", "guest\n")
    with pytest.raises(vfs.GitError, match="already exists"):
        vfs.export_branch(shared.overlay, shared.root, "main", message="x")
    vfs.export_branch(shared.overlay, shared.root, "result", message="x")
    assert shared.run_user("git ls-tree --name-only result") == "new"


def test_line_endings_follow_the_hosts_attributes(shared):
    shared.run_user("echo 'a text eol=crlf' > .gitattributes")
    for name in "a", "b":
        shared.fs.write_file(name, "x\r\n")
    export_changes(shared)
    assert shared.run_user("git cat-file -s result:a; git cat-file -s result:b") == "2\n3"


def test_a_users_commit_is_not_reverted(shared):
    shared.fs.write_file("a", "guest\n")
    shared.run_user("echo user > a")
    assert export_changes(shared, "uncommitted") == ["M", "a"]
    shared.run_user("git commit -qam user")
    with pytest.raises(vfs.ConflictError):
        export_changes(shared)


@pytest.mark.parametrize("branch", ["", "a..b", "-f", "HEAD", "a b", "a\nb", "a//b", "a\0"])
def test_an_invalid_branch_name_is_rejected(shared, branch):
    with pytest.raises(ValueError, match="not a valid Git branch name"):
        export_changes(shared, branch)


def test_what_git_cannot_store_is_an_error(shared):
    with pytest.raises(vfs.GitError, match="'main' already exists"):
        export_changes(shared, "main")
    with pytest.raises(vfs.GitError, match="not in the working tree"):
        vfs.export_branch(shared.overlay, shared.root.parent, "result", message="x")
    shared.fs.write_file("git~1", "x")
    with pytest.raises(vfs.GitError, match="does not accept the path 'git~1'"):
        export_changes(shared, include_protected=True)
    shared.run_user(
        "git -c protocol.file.allow=always submodule -q add $PWD module; git commit -qm module"
    )
    shared.fs.write_file("module/a", "x")
    with pytest.raises(vfs.GitError, match="inside the submodule 'module'"):
        export_changes(shared)
    assert shared.run_user("git branch --list result") == ""


def test_paths_committed_only_through_the_index_are_checked(shared):
    shared.run_user("echo user > .envrc; git add .envrc; git commit -qm user")
    shared.mount()
    shared.run_guest(
        "blob=$(printf ../canary | git hash-object -w --stdin);"
        "git update-index --cacheinfo 100644,$blob,.envrc --cacheinfo 120000,$blob,a"
        " --cacheinfo 100644,$blob,b; git commit -qm guest"
    )
    assert export_changes(shared) == ["M", "b"]
    assert export_changes(shared, "all", include_protected=True) == ["M", ".envrc", "M", "b"]
