"""Tests `Git` on each ref format and repository extension, against `git rev-parse`."""

import random

import pytest
from support.environment import require_reftable
from support.git_samples import get_git_output
from support.repositories import commit_tree, make_repository, run_git

import vfs

pytestmark = pytest.mark.programs


def init_repository(root, *options):
    """Create a repository in `root` with `options`, and return the hashes of its two commits."""
    require_reftable()
    root.mkdir()
    run_git(root, "init", "--quiet", "--template=", "--initial-branch=main", *options)
    return commit_tree(root, {"a": b"1"}), commit_tree(root, {"a": b"2"})


def assert_resolves_as_git(root, *revs):
    """Assert that each of `revs` is the same commit for `Git` and for `git` in `root`."""
    expected = get_git_output(root, "rev-parse", *[rev + "^{commit}" for rev in revs]).split()
    assert [vfs.Git(root, rev).commit for rev in revs] == expected


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
@pytest.mark.parametrize("ref_format", ["files", "reftable"])
def test_refs_resolve_as_in_git(temporary_directory, ref_format, object_format):
    root, linked = temporary_directory / "repo", temporary_directory / "linked"
    old, new = init_repository(
        root, f"--ref-format={ref_format}", f"--object-format={object_format}"
    )
    run_git(root, "worktree", "add", "--quiet", "-b", "side", str(linked), new)
    run_git(linked, "update-ref", "refs/worktree/own", old)
    run_git(root, "update-ref", "refs/worktree/own", new)
    run_git(root, "tag", "-am", "Tag", "v1", old)
    run_git(root, "fetch", "--quiet", ".", "side")
    names = [f"branch-{index:03}" for index in range(200)]
    updates = [f"update refs/heads/{name} {old}\n" for name in [*names, "main"]]
    run_git(root, "update-ref", "--stdin", input="".join(updates).encode())
    run_git(root, "branch", "--delete", "--force", names.pop(100))
    revs = ["HEAD", "main", "side", "v1", "refs/worktree/own", *names[::9]]
    for _ in range(2):
        assert_resolves_as_git(root, "FETCH_HEAD", *revs)
        assert_resolves_as_git(linked, "main-worktree/HEAD", "worktrees/linked/HEAD", *revs)
        with pytest.raises(ValueError, match="unknown revision"):
            vfs.Git(root, "branch-100")
        run_git(root, "pack-refs", "--all")


def test_reftable_with_small_blocks_and_a_multilevel_index(temporary_directory):
    root = temporary_directory / "repo"
    hashes = init_repository(root, "--ref-format=reftable")
    names = [f"refs/tags/{index:04}" for index in range(3000)]
    updates = "".join(f"create {name} {hashes[index % 2]}\n" for index, name in enumerate(names))
    run_git(root, "-c", "reftable.blockSize=256", "update-ref", "--stdin", input=updates.encode())
    assert_resolves_as_git(root, "HEAD", names[-1], *names[::101])


def test_corrupt_reftable_gives_a_commit_or_a_typed_error(temporary_directory):
    root = temporary_directory / "repo"
    init_repository(root, "--ref-format=reftable")
    run_git(root, "pack-refs")
    (table,) = (root / ".git/reftable").glob("*.ref")
    original, generator, errors = table.read_bytes(), random.Random(0), set()
    for index in range(len(original)):
        changed = original[:index] + generator.randbytes(1) + original[index + 1 :]
        for data in (changed, original[:index]):
            table.write_bytes(data)
            try:
                vfs.Git(root).close()
            except (vfs.UnexpectedError, vfs.UnsupportedError, ValueError) as error:
                errors.add(type(error))
    assert errors == {vfs.UnexpectedError, vfs.UnsupportedError, ValueError}


@pytest.mark.parametrize(
    ("version", "setting", "is_readable"),
    [
        (1, "partialClone = origin", True),
        (1, "preciousObjects = true", True),
        (1, "refStorage = files", True),
        (0, "unknown = true", True),
        (1, "unknown = true", False),
        (1, "objectFormat = blake3", False),
        (1, "refStorage = reftable:///elsewhere", False),
        (0, "objectFormat = sha256", False),
        (2, "noop = true", False),
    ],
)
def test_extension_is_read_or_unsupported(temporary_directory, version, setting, is_readable):
    root = make_repository(temporary_directory / "repo", {"a": b"1"})
    config = f"[core]\nrepositoryformatversion = {version}\n[extensions]\n{setting}\n"
    (root / ".git/config").write_text(config)
    if is_readable:
        assert_resolves_as_git(root, "HEAD")
    else:
        with pytest.raises(vfs.UnsupportedError, match="unknown Git repository format"):
            vfs.Git(root)


def test_quoted_alternate_and_symlinked_head(temporary_directory):
    make_repository(temporary_directory / "sourcé", {"a": b"1"})
    run_git(temporary_directory, "clone", "--quiet", "--shared", "sourcé", "clone")
    root = temporary_directory / "clone"
    (root / ".git/objects/info/alternates").write_text('"../../../sourc\\303\\251/.git/objects"\n')
    run_git(root, "pack-refs", "--all")
    (root / ".git/HEAD").unlink()
    (root / ".git/HEAD").symlink_to("refs/heads/main")
    assert_resolves_as_git(root, "HEAD")
