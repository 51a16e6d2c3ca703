"""Compares the `Git` backend with the `git` program."""

import errno
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.environment import run_python
from support.git_samples import (
    LAYOUTS,
    SAMPLE_TREE,
    SIMILAR_FILES,
    get_git_output,
    get_loose_path,
    make_cloner,
    mount_repository,
    repack_repository,
    write_object,
)
from support.repositories import COMMIT_TIME, commit_tree, make_repository, run_git

import vfs
from vfs.constants import R_OK, W_OK, X_OK
from vfs.testing import BackendTests, Symlink, contents, dump, host_contents


def check_against_git(repo):
    """Assert that `Git(repo)` has the paths, modes, sizes and contents that `git` reports."""
    lines = run_git(repo, "ls-tree", "-r", "-l", "-z", "HEAD").split(b"\0")[:-1]
    expected_rows = {
        os.fsdecode(path): row.split() for row, path in (line.split(b"\t", 1) for line in lines)
    }
    object_ids = b"".join(row[2] + b"\n" for row in expected_rows.values())
    blobs = run_git(repo, "cat-file", "--batch=", input=object_ids)
    backend = vfs.Git(repo)
    assert backend.commit == get_git_output(repo, "rev-parse", "HEAD")
    for path, (mode, _, _, size) in expected_rows.items():
        stats = backend.lstat(path)  # This precedes the read, so the size comes from a header.
        assert (stats.mode, stats.size) == (int(mode, 8) | stats.is_symlink() * 0o777, int(size))
    actual_contents = contents(vfs.FileSystem({"/": backend}))
    assert actual_contents.keys() == expected_rows.keys()
    data = [
        item.text.encode() if isinstance(item, Symlink) else item
        for item in map(actual_contents.get, expected_rows)
    ]
    assert b"".join(b"\n%s\n" % blob for blob in data) == blobs


class TestContract(BackendTests):
    writable = False

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def packed_repository(cls, tmp_path_factory):
        """Create one packed repository for all tests of the class."""
        cls.repo = repack_repository(make_repository(tmp_path_factory.mktemp("git"), cls().tree))

    def make_backend(self, tree, temporary_directory):
        return vfs.Git(self.repo)


# Layouts


@pytest.mark.parametrize("layout", LAYOUTS)
def test_backend_matches_git_output(repo, layout):
    check_against_git(LAYOUTS[layout](repo))


def test_packed_layout_has_delta_chains(repo):
    (index,) = repack_repository(repo).glob(".git/objects/pack/*.idx")
    assert "chain length = 3" in get_git_output(repo, "verify-pack", "--stat-only", index)


def test_alternates_may_be_relative_and_cyclic(repo):
    clone = make_cloner("--shared")(repo)
    (clone / ".git/objects/info/alternates").write_text("# note\n\n../../../repo/.git/objects\n")
    (repo / ".git/objects/info/alternates").write_text(f"{clone}/.git/objects\n")
    assert contents(mount_repository(clone)) == SAMPLE_TREE | SIMILAR_FILES


@pytest.mark.parametrize("is_packed", [False, True])
def test_commit_is_unaffected_by_edits_commits_and_gc(repo, is_packed):
    fs = mount_repository(repack_repository(repo) if is_packed else repo)
    pinned_commit = fs.mounts["/"].commit
    (repo / "README").write_text("not committed")
    assert fs.read_file("README") == mount_repository(repo).read_file("README") == b"hello\n"
    commit_tree(repo, {"README": b"later"})
    run_git(repo, "gc", "--quiet", "--prune=now")
    assert not get_loose_path(repo, "HEAD~:v/0").exists()
    assert fs.stat("v/0").size == len(SIMILAR_FILES["v/0"])
    assert (contents(fs), fs.mounts["/"].commit) == (SAMPLE_TREE | SIMILAR_FILES, pinned_commit)


def test_relative_repository_path_is_resolved_once(repo, monkeypatch):
    monkeypatch.chdir(repo)
    fs = mount_repository(".")
    monkeypatch.chdir(repo.parent)
    assert fs.read_file("README") == b"hello\n"


# Entries


def test_stats_are_stable_and_identical_subtrees_have_distinct_inodes(sample_repo):
    fs = mount_repository(sample_repo)
    snapshot = dump(fs)
    assert snapshot == dump(mount_repository(sample_repo))
    assert len({fs.lstat(path or "/").ino for path in snapshot}) == len(snapshot)
    assert fs.stat("README").ino != mount_repository(sample_repo, "HEAD~").stat("README").ino
    for stats in map(fs.stat, ("/", "bin", "README")):
        assert {stats.atime, stats.mtime, stats.ctime, stats.birthtime} == {COMMIT_TIME}


def test_modifications_raise_erofs(sample_repo):
    fs = mount_repository(sample_repo)
    with fs.open("README", "rb") as handle:
        for modify in (
            lambda: fs.write_file("README", "x"),
            lambda: fs.mkdir("new"),
            lambda: handle.chmod(0o600),
        ):
            with pytest.raises(vfs.PermissionDeniedError) as exc_info:
                modify()
            assert exc_info.value.errno == errno.EROFS
    assert [fs.access("README", bits) for bits in (R_OK, W_OK, X_OK)] == [True, False, False]
    assert fs.access("bin/run", X_OK)


def test_symlinks_cannot_escape_the_mount(temporary_directory):
    (temporary_directory / "canary").write_text("secret")
    symlink_targets = {
        "absolute": str(temporary_directory / "canary"),
        "parent": "../canary",
        "inner": "dir/file",
    }
    tree = {"dir/file": b"inside"} | {
        name: Symlink(target) for name, target in symlink_targets.items()
    }
    backend = vfs.Git(make_repository(temporary_directory / "repo", tree))
    fs = vfs.FileSystem({"/": vfs.Memory(), "/repo": backend}, cwd="/repo")
    assert fs.read_file("inner") == b"inside"
    assert backend.readlink("absolute").anchor == "outside"
    for name in ("absolute", "parent"):
        with pytest.raises(vfs.PathEscapesAuthorityError):
            fs.read_file(name)


def test_backend_runs_no_filters_and_does_not_write_to_the_repository(repo):
    commit_tree(repo, {".gitattributes": b"* filter=mark eol=crlf\n", "README": b"hello\n"})
    run_git(repo, "replace", "HEAD", "HEAD~2")
    run_git(repo, "replace", "HEAD:README", write_object(repo, "blob", b"replaced"))
    for key in ("filter.mark.smudge", "core.fsmonitor"):
        run_git(repo, "config", key, f"touch {repo}/ran")
    before = host_contents(repo)
    assert mount_repository(repo).read_file("README") == b"hello\n"
    assert host_contents(repo) == before


# Sharing and closing


def test_concurrent_reads_succeed_during_a_repack(repo):
    fs = mount_repository(repo)
    with ThreadPoolExecutor(4) as pool:
        repack_future = pool.submit(repack_repository, repo)
        while not repack_future.done():
            assert list(pool.map(fs.read_file, SIMILAR_FILES)) == list(SIMILAR_FILES.values())
        repack_future.result()
        assert list(pool.map(contents, [fs] * 8)) == [SAMPLE_TREE | SIMILAR_FILES] * 8


def test_forks_share_the_backend(sample_repo):
    fs = mount_repository(sample_repo)
    assert fs.fork().mounts["/"] is fs.mounts["/"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("use_garbage_collection", [False, True])
def test_closing_unmaps_the_packs(repo, use_garbage_collection):
    def is_pack_mapped():
        """Return whether this process maps a file of the repository."""
        with open("/proc/self/maps") as maps:
            return str(repo) in maps.read()

    fs = mount_repository(repack_repository(repo))
    assert contents(fs) == SAMPLE_TREE | SIMILAR_FILES
    assert is_pack_mapped()
    if use_garbage_collection:
        del fs
        gc.collect()
    else:
        fs.mounts["/"].close()
        with pytest.raises(vfs.BadDescriptorError):
            fs.read_file("README")
    assert not is_pack_mapped()


def test_overlay_can_be_diffed_and_committed_into_the_checkout(temporary_directory):
    tree = SAMPLE_TREE | {"large": bytes(2 << 20)}
    repo = make_repository(temporary_directory / "repo", tree, ["bin/run"])
    overlay = vfs.Overlay(vfs.Git(repo))
    fs = vfs.FileSystem({"/": overlay})
    for path in ("bin/run", "large", "new"):
        fs.append_file(path, "more\n")
    fs.rm("two", recursive=True)
    run_git(repo, "apply", "--check", input=vfs.diff(overlay).patch())
    with pytest.raises(vfs.PermissionDeniedError):
        vfs.commit(overlay)
    (repo / "bin/run").write_text("concurrent edit")
    with pytest.raises(vfs.ConflictError) as exc_info:
        vfs.commit(overlay, into=vfs.Host(repo))
    assert exc_info.value.paths == ("bin/run",)
    run_git(repo, "checkout", "bin/run")
    vfs.commit(overlay, into=vfs.Host(repo))
    status = run_git(repo, "status", "--porcelain").decode().splitlines()
    assert status == [" M bin/run", " M large", " D two/same/file", "?? new"]
    assert (repo / "large").read_bytes() == tree["large"] + b"more\n"


def test_dulwich_is_required_only_to_open_a_repository():
    source = """
        import sys, vfs
        sys.modules["dulwich"] = None
        try:
            vfs.Git(".")
        except ModuleNotFoundError as error:
            print(error)
    """
    assert "install sandbox-vfs[git]" in run_python(source)
