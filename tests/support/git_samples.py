"""The sample repository of the `Git` tests, its layouts, and helpers that corrupt it."""

import random
import zlib

import vfs
from support.repositories import commit_tree, make_repository, run_git
from vfs.testing import Symlink

SAMPLE_TREE = {
    "README": b"hello\n",
    "empty": b"",
    "bin/run": b"#!/bin/sh\n",
    "one/same/file": b"same",
    "two/same/file": b"same",
    "odd/\udcff\n\\ é": bytes(range(256)),
    "one/up": Symlink("../README"),
}
RANDOM_TEXT = random.Random(0).randbytes(20_000).hex().encode()
# Each file differs slightly from the previous one, so Git packs them as delta chains.
SIMILAR_FILES = {f"v/{n}": RANDOM_TEXT[n * 400 : n * 400 + 20_000 - n] for n in range(40)}


def make_sample(root):
    """Create a repository in `root` with two commits and only loose objects."""
    repo = make_repository(root, {"README": b"first\n"})
    commit_tree(repo, SAMPLE_TREE | SIMILAR_FILES, ["bin/run"])
    return repo


def mount_repository(repo, rev="HEAD", **options):
    """Return a `FileSystem` with `options` that mounts `rev` of `repo` at the root."""
    return vfs.FileSystem({"/": vfs.Git(repo, rev)}, **options)


def get_git_output(repo, *args, input=None):
    """Run `git` with `args` in `repo`, and return its output as stripped text."""
    return run_git(repo, *args, input=input).decode().strip()


def write_object(repo, object_type, data):
    """Write `data` to `repo` as an unvalidated object of `object_type`, and return its hash."""
    return get_git_output(
        repo, "hash-object", "-w", "--literally", "--stdin", "-t", object_type, input=data
    )


def write_tree(repo, entries):
    """Write a tree of `(mode, name, hash)` `entries` to `repo`, and return its hash."""
    data = b"".join(
        b"%o %s\0%s" % (mode, name, bytes.fromhex(hex_id)) for mode, name, hex_id in entries
    )
    return write_object(repo, "tree", data)


def write_commit(repo, tree):
    """Write a commit of `tree`, without a committer, to `repo`, and return its hash."""
    return write_object(repo, "commit", f"tree {tree}\n\nCrafted\n".encode())


def get_loose_path(repo, rev):
    """Return the path of the loose object `rev` in `repo`."""
    hex_id = get_git_output(repo, "rev-parse", rev)
    return repo / ".git/objects" / hex_id[:2] / hex_id[2:]


def replace_file(path, data):
    """Replace the file `path`, which may be read-only, with one that contains `data`."""
    path.unlink()
    path.write_bytes(data)


def overwrite_pack_entry(repo, rev, header, content):
    """Overwrite the entry of `rev` in the only pack of `repo` with `header` and `content`."""
    (index,) = repo.glob(".git/objects/pack/*.idx")
    rows = [
        line.split()
        for line in get_git_output(repo, "show-index", input=index.read_bytes()).splitlines()
    ]
    offset = {row[1]: int(row[0]) for row in rows}[get_git_output(repo, "rev-parse", rev)]
    pack, entry = index.with_suffix(".pack"), header + zlib.compress(content)
    pack_data = pack.read_bytes()
    replace_file(pack, pack_data[:offset] + entry + pack_data[offset + len(entry) :])


def repack_repository(repo, *settings):
    """Repack `repo` into one pack with the Git configuration `settings`, and return `repo`."""
    run_git(repo, *[arg for setting in settings for arg in ("-c", setting)], "repack", "-adfq")
    return repo


def make_cloner(*options, scheme=""):
    """Return a function that clones a repository with `options` and the URL `scheme`."""

    def clone_repository(repo):
        run_git(repo, "clone", "--quiet", *options, f"{scheme}{repo}", "../clone")
        return repo.parent / "clone"

    return clone_repository


def add_worktree(repo):
    """Add a linked worktree to `repo`, advance `main`, and return the worktree's path."""
    run_git(repo, "worktree", "add", "--quiet", "../linked")
    commit_tree(repo, {"main": b"later commit"})
    return repo.parent / "linked"


def make_sha256_repository(repo):
    """Create a SHA-256 repository beside `repo`, with packed and loose objects."""
    run_git(repo, "init", "--quiet", "--object-format=sha256", "../sha256")
    commit_tree(repo.parent / "sha256", SIMILAR_FILES)
    commit_tree(
        repack_repository(repo.parent / "sha256", "repack.useDeltaBaseOffset=false"),
        SAMPLE_TREE | SIMILAR_FILES,
    )
    return repo.parent / "sha256"


LAYOUTS = {
    "loose": lambda repo: repo,
    "packed": repack_repository,
    "ref deltas": lambda repo: repack_repository(repo, "repack.useDeltaBaseOffset=false"),
    "version 1 index": lambda repo: repack_repository(repo, "pack.indexVersion=1"),
    "uncompressed": lambda repo: repack_repository(repo, "pack.compression=0"),
    "git directory": lambda repo: repo / ".git",
    "bare": make_cloner("--bare", "--no-local"),
    "alternates": make_cloner("--shared"),
    "shallow": make_cloner("--depth=1", scheme="file://"),
    "worktree": add_worktree,
    "sha256": make_sha256_repository,
    "sha256 alternates": lambda repo: make_cloner("--shared")(make_sha256_repository(repo)),
}
