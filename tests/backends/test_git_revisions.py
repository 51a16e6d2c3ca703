"""Tests which repositories and revisions `Git` can open."""

import shutil

import pytest
from support.git_samples import LAYOUTS, get_git_output, get_loose_path, replace_file
from support.repositories import commit_tree, make_repository, run_git

import vfs


@pytest.fixture(scope="module")
def history_repo(tmp_path_factory):
    """A repository with branches, nested tags, a merge, and both packed and loose refs."""
    repo = make_repository(tmp_path_factory.mktemp("git"), {"file": b"1"})
    run_git(repo, "tag", "light")
    run_git(repo, "branch", "config")
    second_hash = commit_tree(repo, {"file": b"2"})
    run_git(repo, "tag", "-am", "Tag", "v1")
    run_git(repo, "tag", "-am", "Tag of a tag", "nested", "v1")
    run_git(repo, "gc", "--quiet")
    commit_tree(repo, {"file": b"3"})
    run_git(repo, "branch", "v1")
    run_git(repo, "tag", "blob", "HEAD:file")
    merge = get_git_output(
        repo, "commit-tree", "-m", "Merge", "-p", "HEAD", "-p", second_hash, "HEAD^{tree}"
    )
    run_git(repo, "update-ref", "HEAD", merge)
    run_git(repo, "update-ref", "refs/remotes/origin/HEAD", second_hash)
    return repo


def test_revisions_resolve_as_in_git_rev_parse(history_repo):
    first_hash, head_hash, tag = get_git_output(
        history_repo, "rev-parse", "light", "HEAD", "nested"
    ).split()
    revs = [
        *("HEAD", "@", "main", "refs/heads/main", "heads/v1", "config", "origin"),
        *("light", "v1", "nested", "v1^{}", "v1^{commit}~", "v1^0"),
        *(
            first_hash,
            first_hash.upper(),
            first_hash[:7],
            head_hash[:4],
            head_hash[:9] + "^",
            tag,
            tag[:8],
        ),
        *("HEAD~", "HEAD~0", "HEAD~3", "HEAD^", "HEAD^^", "HEAD^2", "HEAD^2~1", "HEAD~1^"),
    ]
    expected = get_git_output(
        history_repo, "rev-parse", *[rev + "^{commit}" for rev in revs]
    ).split()
    assert [vfs.Git(history_repo, rev).commit for rev in revs] == expected


@pytest.mark.parametrize(
    "rev",
    [
        *("", "nothing", "0" * 40, "abc", "abcdef", "HEAD~4", "HEAD^3", "~", "HEAD^{tree}"),
        *("HEAD:file", "blob", "refs", "index", "../.git/HEAD", "a\0b", "\ud800", "x" * 300),
    ],
    ids=ascii,
)
def test_invalid_revision_error_names_the_revision(history_repo, rev):
    with pytest.raises(ValueError, match="revision") as exc_info:
        vfs.Git(history_repo, rev)
    assert repr(rev) in str(exc_info.value)


def test_short_hash_must_identify_one_commit(repo):
    head_path = get_loose_path(repo, "HEAD")
    short_hash = (head_path.parent.name + head_path.name)[:6]
    colliding_path = head_path.with_name(head_path.name[:4].ljust(38, "0"))
    shutil.copy(get_loose_path(repo, "HEAD:README"), colliding_path)
    assert vfs.Git(repo, short_hash).commit == head_path.parent.name + head_path.name
    replace_file(colliding_path, get_loose_path(repo, "HEAD~").read_bytes())
    with pytest.raises(ValueError, match=f"'{short_hash}' is ambiguous"):
        vfs.Git(repo, short_hash)


def test_missing_parent_in_shallow_clone_raises_value_error(repo):
    with pytest.raises(ValueError, match="'HEAD~1'"):
        vfs.Git(LAYOUTS["shallow"](repo), "HEAD~1")


def test_repository_without_commits_raises_value_error(temporary_directory):
    run_git(temporary_directory, "init", "--quiet")
    with pytest.raises(ValueError, match=r"'HEAD'.*no commits"):
        vfs.Git(temporary_directory)


def test_invalid_repository_argument_is_rejected(repo):
    (repo / "one/.git").write_text("gitdir: ../missing\n")
    (repo / "two/.git").write_text("invalid")
    for path in (repo.parent, repo / "bin", repo / "README", repo / "one", repo / "two"):
        with pytest.raises(vfs.InvalidPathError, match="not a Git repository") as exc_info:
            vfs.Git(path)
        assert exc_info.value.path == str(path)
    with pytest.raises(vfs.NotFoundError):
        vfs.Git(repo / "missing")
    for arguments in [(3,), (repo, None)]:
        with pytest.raises(TypeError):
            vfs.Git(*arguments)


def test_unknown_repository_format_raises_unsupported_error(repo):
    run_git(repo, "config", "core.repositoryformatversion", "2")
    with pytest.raises(vfs.UnsupportedError, match="repository format"):
        vfs.Git(repo)


def test_corrupt_refs_raise_unexpected_error(repo):
    (repo / ".git/packed-refs").write_text("invalid\n")
    with pytest.raises(vfs.UnexpectedError, match="refs are corrupt"):
        vfs.Git(repo, "other")
