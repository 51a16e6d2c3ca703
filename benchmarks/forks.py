"""Workloads that fork a filesystem. Each fork is also freed within the timing."""

from tree import BenchmarkTree, make_content
from workloads import Round, check_contents, make_unique_paths


def fork_filesystem(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time `batch_size` forks of the filesystem of `tree`."""
    assert all((yield tree.make_batch("fork", [""] * batch_size)))


def fork_and_read(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time `batch_size` forks of `tree`, each of which reads one file."""
    paths = tree.take_paths(batch_size)
    check_contents((yield tree.make_batch("fork_read", paths)), paths)


def fork_and_overwrite(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time `batch_size` forks of `tree`, each of which overwrites one file."""
    paths = tree.take_paths(batch_size)
    yield tree.make_batch("fork_write", paths, map(make_content, make_unique_paths(paths)))
    check_contents(tree.run_calls("read", paths), paths)


def fork_and_create(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time `batch_size` forks of `tree`, each of which creates one file."""
    paths = make_unique_paths(tree.take_paths(batch_size))
    yield tree.make_batch("fork_write", paths, map(make_content, paths))
    assert not any(tree.run_calls("exists", paths))


def overwrite_and_fork(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time `batch_size` checkpoints of `tree`, each a write to one file and then a fork."""
    paths = tree.take_paths(batch_size)
    assert all((yield tree.make_batch("checkpoint", paths, map(make_content, paths))))
    check_contents(tree.run_calls("read", paths), paths)
