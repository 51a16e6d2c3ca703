"""No sequence of calls accesses a hidden entry of `Filtered`, or modifies a read-only one.

To show that nothing hidden is read, a sequence runs on two filesystems whose hidden entries differ
in type and content, and must return the same results on both (noninterference).
"""

import os
import re
from random import Random
from stat import S_IFDIR, S_IFREG

import pytest
from hypothesis import given
from support.sequences import (
    Guest,
    generate_steps,
    list_existing_paths,
    make_temporary_directory,
    normalize_result,
    scale_examples,
)
from support.stacks import MOUNT, Stack, make_filesystem

import vfs
from vfs.core.backend import list_subtree
from vfs.testing import DIR, Symlink
from vfs.testing.calls import Call

HIDE_PATTERNS = [".env", "/app/key", "vault/", "/new/file"]
READ_ONLY_PATTERNS = [".git", "/lib/**/lock", "/new/sub"]
# The same patterns, implemented independently of the matcher. A directory's path ends in a slash.
HIDDEN_REGEX = re.compile(r"(?is)(.*/)?\.env(/.*)?|(app/key|new/file)(/.*)?|(.*/)?vault/.*")
READ_ONLY_REGEX = re.compile(r"(?is)(.*/)?\.git(/.*)?|lib/(.*/)?lock(/.*)?|new/sub(/.*)?")

SHARED_TREE = {
    ".git/config": b"config",
    ".git/empty": DIR,
    "lib/deep/lock": b"lock",
    "app/file": b"text",
    "free/file": b"text",
    "open/sub": DIR,
    "to-app": Symlink("app"),
    "to-key": Symlink("app/key"),
    "to-lock": Symlink("lib/deep/lock"),
}
HIDDEN_TREES = [
    {".env": b"one", "app/key/file": b"one", "vault/file": b"one", "box/.env": Symlink("../app")},
    {".env/file": b"second", "app/key": Symlink("../free"), "box/.env": b"second"},
]
FILES = [".env", ".ENV/file", "app/key", "to-app/KEY", "to-key/file", "vault/file", "box/.env/file"]
DIRECTORIES = [".env", "app/key", "vault", "box/.env", ".GIT", "new", "new/sub", "lib/lock"]
TARGET_PATHS = {f"{MOUNT}/{path}": S_IFREG for path in FILES}
TARGET_PATHS |= {f"{MOUNT}/{path}/": S_IFDIR for path in DIRECTORIES}


def make_ancestor_call(seed):
    """Return a rename or removal of a protected entry's ancestor, which is otherwise rare."""
    random = Random(seed)
    directories = ["app", "lib", "lib/deep", "box", "free", "open", "new", "new"]
    old_path, new_path = random.sample(directories, 2)
    if random.random() < 0.2:
        return Call("rm", (old_path,), (("recursive", True),))
    return Call("rename", (old_path, new_path))


def make_hidden_read_call(seed):
    """Return a call that reads a hidden entry directly."""
    random = Random(seed)
    name = random.choice(["read_file", "readlink", "raw.readlink", "readdir", "lstat"])
    return Call(name, (random.choice([".env", "app/key", "box/.env", "vault"]),))


def snapshot_protected_entries(backend):
    """Return the content and metadata of each hidden or read-only entry of `backend` by path."""
    privileged_view, snapshot = backend.owner(), {}
    for path in list_subtree(privileged_view, ""):
        stats = privileged_view.lstat(path)
        match_path = path + "/" * stats.is_dir()
        if HIDDEN_REGEX.fullmatch(match_path) or READ_ONLY_REGEX.fullmatch(match_path):
            data = privileged_view.read_file(path, 1 << 20) if stats.is_file() else None
            snapshot[path] = data, stats.mode, stats.ino, stats.uid, stats.mtime_ns, stats.ctime_ns
    return snapshot


def normalize_filtered_result(result):
    """Return the part of `result` that must not depend on hidden entries."""
    # A directory's `nlink` counts hidden subdirectories, and `usage` counts all stored entries.
    if isinstance(result, vfs.Stats) and result.is_dir():
        return result.mode
    return None if isinstance(result, vfs.Usage) else normalize_result(result)


@pytest.mark.parametrize("stack_name", ["memory", "overlay-memory"])
@scale_examples(0.4)
@given(sequence=generate_steps(make_ancestor_call, make_hidden_read_call))
def test_filters_are_enforced_in_memory(stack_name, sequence):
    assert_filters_enforced(stack_name, sequence)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can bypass the modes that a guest sets")
@pytest.mark.parametrize("stack_name", ["host-walk", "overlay-host"])
@scale_examples(0.1)
@given(sequence=generate_steps(make_ancestor_call, make_hidden_read_call))
def test_filters_are_enforced_on_host(stack_name, sequence):
    assert_filters_enforced(stack_name, sequence)


def assert_filters_enforced(stack_name, sequence):
    """Assert that `sequence` reads or lists no hidden entry, and changes no protected entry."""
    with make_temporary_directory() as temporary_directory:
        stack = Stack(stack_name, temporary_directory)
        backends = [stack.make_backend({**SHARED_TREE, **tree}) for tree in HIDDEN_TREES]
        fs, control_fs = (
            make_filesystem(vfs.Filtered(backend, hide=HIDE_PATTERNS, read_only=READ_ONLY_PATTERNS))
            for backend in backends
        )
        with fs, control_fs:
            guest, control_guest = Guest(fs), Guest(control_fs)
            before = [snapshot_protected_entries(backend) for backend in backends]
            for step in sequence:
                listed_paths = list_existing_paths(fs, MOUNT)
                for path, file_type in listed_paths.items():
                    match_path = path[len(MOUNT) + 1 :] + "/" * (file_type == S_IFDIR)
                    assert not HIDDEN_REGEX.fullmatch(match_path)
                paths = TARGET_PATHS | listed_paths
                actual = normalize_filtered_result(guest.run_step(step, paths))
                assert actual == normalize_filtered_result(control_guest.run_step(step, paths))
            assert [snapshot_protected_entries(backend) for backend in backends] == before
