"""Tests `Git` with missing, corrupt and crafted objects."""

import random
import zlib

import pytest
from support.git_samples import (
    LAYOUTS,
    SIMILAR_FILES,
    get_git_output,
    get_loose_path,
    make_cloner,
    mount_repository,
    overwrite_pack_entry,
    repack_repository,
    replace_file,
    write_commit,
    write_object,
    write_tree,
)
from support.repositories import commit_tree, run_git

import vfs
from vfs.testing import DIR, contents


def test_crafted_tree_lists_only_entries_that_git_would_check_out(repo):
    blob, tree = get_git_output(repo, "rev-parse", "HEAD:README", "HEAD:bin").split()
    unsafe_names = [
        b"..",
        b".",
        b"a/b",
        b"/",
        b"",
        b".git",
        b".GiT",
        b"duplicate",
        b"duplicate",
        b"x" * 256,
    ]
    entries = [(0o40000, name, tree) for name in unsafe_names]
    entries += [(0o100664, b".github", blob), (0o160000, b"module", "1" * 40)]
    entries += [(0o40000, b"none", "4b825dc642cb6eb9a060e54bf8d69288fbee4904")]
    fs = mount_repository(repo, write_commit(repo, write_tree(repo, entries)))
    assert contents(fs) == {".github": b"hello\n", "module": DIR, "none": DIR}
    assert not any(map(fs.exists, ["a/b", ".git", ".GiT/run", "duplicate"]))
    assert (fs.stat(".github").mode, fs.stat("module").mtime) == (0o100644, 0)


def test_corrupt_entry_does_not_affect_its_siblings(repo):
    blob, tree = get_git_output(repo, "rev-parse", "HEAD:README", "HEAD:bin").split()
    entries = [
        (0o40000, b"nul", write_tree(repo, [(0o100644, b"a\0b", blob)])),
        (0o40000, b"truncated", write_object(repo, "tree", b"100644 name\0short")),
        (0o40000, b"blob", blob),
        (0o100644, b"tree", tree),
        (0o120000, b"blank", write_object(repo, "blob", b"")),
        (0o120000, b"zero", write_object(repo, "blob", b"a\0b")),
        (0o120000, b"long", write_object(repo, "blob", b"a" * 4096)),
    ]
    fs = mount_repository(
        repo, write_commit(repo, write_tree(repo, [*entries, (0o100644, b"valid", blob)]))
    )
    for mode, name, _ in entries:
        with pytest.raises(vfs.UnexpectedError, match="corrupt"):
            (fs.readdir if mode == 0o40000 else fs.read_file)(name.decode())
    assert fs.read_file("valid") == b"hello\n"


def test_partial_clone_fails_only_for_missing_objects(repo):
    run_git(repo, "config", "uploadpack.allowFilter", "true")
    fs = mount_repository(make_cloner("--bare", "--filter=blob:limit=1k", scheme="file://")(repo))
    assert fs.read_file("README") == b"hello\n"
    assert len(fs.readdir("v")) == len(SIMILAR_FILES)
    for call in (fs.read_file, fs.stat):
        with pytest.raises(vfs.UnexpectedError, match=r"object \w+ is missing: /v/0$") as exc_info:
            call("v/0")
        assert exc_info.value.__context__ is None


def test_corrupt_loose_object_raises_unexpected_error(repo):
    path = get_loose_path(repo, "HEAD:README")
    headers = [b"blob 5", b"blob 7", b"blob x", b"blub 6", b"blob 999999999"]
    invalid_objects = [zlib.compress(header + b"\0hello\n") for header in headers]
    for data in (b"", b"invalid", path.read_bytes()[:-3], *invalid_objects):
        replace_file(path, data)
        with pytest.raises(vfs.UnexpectedError, match=r"corrupt: /README$"):
            mount_repository(repo).read_file("README")


@pytest.mark.parametrize("layout", ["packed", "ref deltas"])
def test_corrupt_pack_returns_correct_bytes_or_raises_unexpected_error(repo, layout):
    (pack,) = LAYOUTS[layout](repo).glob(".git/objects/pack/*.pack")
    rows = [line.split() for line in get_git_output(repo, "verify-pack", "-v", pack).splitlines()]
    blob_offsets = [int(row[4]) for row in rows if row[1] == "blob"]
    pack_data, rng, failure_count = pack.read_bytes(), random.Random(0), 0
    for offset in blob_offsets:
        data = bytearray(pack_data)
        data[offset + rng.randrange(6)] ^= 1 << rng.randrange(8)
        replace_file(pack, data if offset % 5 else data[:offset])
        with vfs.Git(repo) as backend:
            for path, expected in SIMILAR_FILES.items():
                try:
                    assert backend.read_file(path, 2**30) == expected
                except vfs.UnexpectedError:
                    failure_count += 1
    assert failure_count


@pytest.mark.parametrize(
    ("base", "delta"),
    [("v/0", b"\6\1\1a"), ("README", b"\6" + b"\xff" * 7 + b"\1\1a"), ("README", b"\6\1\5a")],
    ids=["cyclic base", "incorrect size", "truncated"],
)
def test_crafted_delta_raises_unexpected_error(repo, base, delta):
    base = bytes.fromhex(get_git_output(repack_repository(repo), "rev-parse", f"HEAD:{base}"))
    overwrite_pack_entry(repo, "HEAD:v/0", bytes([0x70 | len(delta)]) + base, delta)
    with pytest.raises(vfs.UnexpectedError, match="corrupt"):
        vfs.Git(repo).read_file("v/0", 2**60)


def test_corrupt_index_affects_only_the_objects_of_its_pack(repo):
    (index,) = repack_repository(repo).glob(".git/objects/pack/*.idx")
    commit_tree(repo, {"README": b"hello\n", "new": b"new"})
    for data in (b"", index.read_bytes()[:100], index.read_bytes()[:1100]):
        replace_file(index, data)
        assert mount_repository(repo).read_file("new") == b"new"
        with pytest.raises(vfs.UnexpectedError, match="missing"):
            mount_repository(repo).read_file("README")
