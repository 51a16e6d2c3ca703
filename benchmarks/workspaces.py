"""Workloads that compare a workspace with `git worktree add` on a repository of 50,000 files.

The repository is packed. Both it and git's checkout are on the tmpfs.
"""

import os
import random
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import attrs
from subject import Subject, make_source_path
from tree import Batch, BenchmarkTree
from workloads import Round

import vfs
from vfs.workspace import Workspace

FILE_COUNT = 50_000
COMMIT_COUNT = 40
EDITS_PER_COMMIT = 1_000
GIT_ENVIRONMENT = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


@attrs.frozen
class Repository:
    """The Git repository at `path`. `files` holds the contents of its last commit by path."""

    path: str
    files: dict[str, bytes]


def run_git(repo: str, *arguments: str, data: bytes | None = None) -> None:
    """Run git with `arguments` in `repo`, with `data` as its stdin."""
    subprocess.run(["git", "-C", repo, *arguments], input=data, env=GIT_ENVIRONMENT, check=True)


def generate_history() -> Iterator[dict[str, bytes]]:
    """Yield the files that each commit writes, which are slices of the standard library."""
    generator = random.Random(0)
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    source = b"".join(module.read_bytes() for module in modules)

    def slice_source(size: int) -> bytes:
        """Return `size` bytes from a random offset in the standard library's source."""
        start = generator.randrange(len(source) - size)
        return source[start : start + size]

    files = {
        make_source_path(index): slice_source(int(generator.lognormvariate(7.6, 1)))
        for index in range(FILE_COUNT)
    }
    yield dict(files)
    paths = list(files)
    generator.shuffle(paths)
    for _ in range(COMMIT_COUNT):
        # A few files change often, which produces long delta chains.
        edited_paths = [
            paths[int(FILE_COUNT * generator.random() ** 3)] for _ in range(EDITS_PER_COMMIT)
        ]
        for path in edited_paths:
            offset = generator.randrange(len(files[path]))
            files[path] = (
                files[path][:offset]
                + slice_source(generator.randrange(1, 80))
                + files[path][offset + 40 :]
            )
        yield {path: files[path] for path in edited_paths}


@cache
def create_repository() -> Repository:
    """Create the packed repository in the working directory, and return it."""
    repo = Repository(os.path.abspath("repository"), {})
    stream = []
    for commit_files in generate_history():
        repo.files.update(commit_files)
        stream.append(b"commit refs/heads/main\ncommitter A <a@example.invalid> 1 +0000\ndata 0\n")
        for path, data in commit_files.items():
            stream.append(b"M 644 inline %s\ndata %d\n%s\n" % (path.encode(), len(data), data))
    run_git(".", "init", "--quiet", "--initial-branch=main", repo.path)
    run_git(repo.path, "fast-import", "--quiet", data=b"".join(stream))
    run_git(repo.path, "repack", "--quiet", "-adf")  # Recompute deltas as git normally would.
    return repo


WORKSPACE = Subject("workspace", create_repository, {}, file_count=0, is_on_tmpfs=True)
WORKTREE = Subject("git_worktree", create_repository, {}, file_count=0, is_on_tmpfs=True)


def add_worktree(repo: Repository) -> Round:
    """Time `git worktree add` for `repo`."""
    worktree_path = Path("checkout").absolute()
    yield Batch(
        partial(run_git, repo.path, "worktree", "add", "--quiet", "--detach", str(worktree_path)), 1
    )
    assert all((worktree_path / path).read_bytes() == data for path, data in repo.files.items())
    shutil.rmtree(worktree_path)
    run_git(repo.path, "worktree", "prune")


def compare_with_worktree(
    workload: Callable[[Repository, int], Round],
) -> Callable[[BenchmarkTree, int], Round]:
    """Return a workload that runs `add_worktree` for `WORKTREE`, and otherwise `workload`."""
    return lambda tree, batch_size: (
        add_worktree(tree.fs) if tree.subject is WORKTREE else workload(tree.fs, batch_size)
    )


def define_workspace(repo: Repository) -> Workspace:
    """Return a workspace definition with a filesystem over `repo`."""
    return Workspace(repo=repo.path).with_filesystem()


def check_last_file(repo: Repository, fs: vfs.FileSystem) -> None:
    """Assert that the last file of `repo` has the expected content in `fs`."""
    path = make_source_path(FILE_COUNT - 1)
    assert fs.read_file(path) == repo.files[path]


def map_files(repo: Repository, call: Callable[[vfs.FileSystem, str], object]) -> dict[str, object]:
    """Return `call(fs, path)` for each file of `repo`, in a new workspace with empty caches."""
    with define_workspace(repo).open() as run:
        fs, prefix_length = run.fs, len(run.fs.cwd) + 1
        paths = (f"{directory}/{name}" for directory, _, names in fs.walk(fs.cwd) for name in names)
        return {path[prefix_length:]: call(fs, path) for path in paths}


@compare_with_worktree
def define_and_open(repo: Repository, batch_size: int) -> Round:
    """Time defining and opening `batch_size` workspaces over `repo`."""
    runs = yield Batch(
        lambda: [define_workspace(repo).open() for _ in range(batch_size)], batch_size
    )
    check_last_file(repo, runs[-1].fs)


@compare_with_worktree
def reopen_workspace(repo: Repository, batch_size: int) -> Round:
    """Time opening one workspace definition over `repo` `batch_size` times."""
    definition = define_workspace(repo)
    runs = yield Batch(lambda: [definition.open() for _ in range(batch_size)], batch_size)
    check_last_file(repo, runs[-1].fs)


@compare_with_worktree
def read_all_files(repo: Repository, batch_size: int) -> Round:
    """Time opening a workspace over `repo` and reading every file."""
    results = yield Batch(partial(map_files, repo, vfs.FileSystem.read_file), 1)
    assert results == repo.files


@compare_with_worktree
def stat_all_files(repo: Repository, batch_size: int) -> Round:
    """Time opening a workspace over `repo` and a stat of every file."""
    results = yield Batch(partial(map_files, repo, vfs.FileSystem.stat), 1)
    assert results.keys() == repo.files.keys()
    assert all(results[path].size == len(data) for path, data in repo.files.items())
