"""Workloads for the basic operations.

A workload is a generator that runs one round. It yields a batch of at most `batch_size` calls to be
timed, and receives their results. It then checks the results and restores the tree.
"""

from collections.abc import Callable, Generator
from itertools import count
from posixpath import dirname
from typing import Any

from tree import FILE_BYTES, Batch, BenchmarkTree, make_content

Round = Generator[Batch, Any]
Workload = Callable[[BenchmarkTree, int], Round]

PROJECT = "work/project0"
suffix_counter = count()


def make_unique_paths(paths: list[str]) -> list[str]:
    """Return each of `paths` with a suffix that no earlier call has used."""
    return [f"{path}.{next(suffix_counter)}" for path in paths]


def check_contents(results: list, sources: list[str]) -> None:
    """Assert that each of `results` is the content generated for its path in `sources`."""
    assert list(map(bytes, results)) == list(map(make_content, sources))


def repeat_workload(workload: Workload, tree: BenchmarkTree, batch_size: int) -> Round:
    """Time `workload` with `batch_size` after every file of `tree` has been read once."""
    if not tree.is_warm:
        tree.is_warm = True
        tree.run_calls("list", tree.directories)
        for operation in "stat", "read":
            tree.run_calls(operation, tree.files)
    return workload(tree, batch_size)


def stat_paths(tree: BenchmarkTree, paths: list[str]) -> Round:
    """Time a stat of each of `paths` in `tree`."""
    results = yield tree.make_batch("stat", paths)
    assert list(map(tree.subject.get_size, results)) == [FILE_BYTES] * len(paths)


def stat_files(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time a stat of `batch_size` files in `tree`."""
    return stat_paths(tree, tree.take_paths(batch_size))


def check_missing_files(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time an existence check of `batch_size` missing paths in `tree`."""
    results = yield tree.make_batch("exists", make_unique_paths(tree.take_paths(batch_size)))
    assert results == [False] * batch_size


def read_files(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time reading `batch_size` whole files in `tree`."""
    paths = tree.take_paths(batch_size)
    check_contents((yield tree.make_batch("read", paths)), paths)


def overwrite_files(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time replacing the content of `batch_size` files in `tree`."""
    paths = tree.take_paths(batch_size)
    sources = make_unique_paths(paths)
    yield tree.make_batch("overwrite", paths, map(make_content, sources))
    check_contents(tree.run_calls("read", paths), sources)
    tree.run_calls("overwrite", paths, map(make_content, paths))


def create_files(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time creating `batch_size` files in existing directories of `tree`."""
    paths = make_unique_paths(tree.take_paths(batch_size))
    yield tree.make_batch("create", paths, map(make_content, paths))
    check_contents(tree.run_calls("read", paths), paths)
    tree.run_calls("unlink", paths)


def list_directories(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time listing `batch_size` directories of 100 files in `tree`."""
    listings = yield tree.make_batch("list", map(dirname, tree.take_paths(batch_size)))
    check_listings(tree, listings)


def check_listings(tree: BenchmarkTree, listings: list) -> None:
    """Assert that each of `listings` from `tree` has the 100 file names of a module."""
    expected = sorted(f"file{index}.py" for index in range(100))
    assert all(sorted(map(tree.subject.get_name, listing)) == expected for listing in listings)


def rename_files(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time renaming `batch_size` files in `tree`, each within its directory."""
    old_paths = tree.take_paths(batch_size)
    new_paths = make_unique_paths(old_paths)
    yield tree.make_batch("rename_file", old_paths, new_paths)
    assert not any(tree.run_calls("exists", old_paths))
    check_contents(tree.run_calls("read", new_paths), old_paths)
    tree.run_calls("rename_file", new_paths, old_paths)


def rename_directories(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time renaming `batch_size` directories of 1,000 files in `tree`, but at most 9."""
    old_paths = [f"{PROJECT}/src/package{index}" for index in range(min(batch_size, 9))]
    new_paths = make_unique_paths(old_paths)
    yield tree.make_batch("rename_dir", old_paths, new_paths)
    assert not any(tree.run_calls("exists", old_paths))
    assert tree.run_calls("walk", new_paths) == [1_000] * len(new_paths)
    tree.run_calls("rename_dir", new_paths, old_paths)
    # Repopulate the caches, so that the next rename has entries to invalidate.
    assert all(tree.run_calls("exists", [f"{path}/file0.py" for path in tree.directories[:100]]))


def create_directories(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time creating `batch_size` chains of four nested directories in `tree`."""
    tree.run_calls("mkdir", ["work/out"])
    paths = [f"{path}/one/two/three" for path in make_unique_paths(["work/out/run"] * batch_size)]
    yield tree.make_batch("mkdir", paths)
    assert all(tree.run_calls("exists", paths))
    tree.run_calls("remove", ["work/out"])


def walk_project(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time one walk over a project of up to 10,000 files in `tree`."""
    counts = yield tree.make_batch("walk", [PROJECT])
    assert counts == [min(len(tree.files), 10_000)]


def remove_package(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time one recursive removal of a package of 1,000 files from `tree`."""
    package = dirname(dirname(tree.take_paths(1)[0]))
    files = [f"{package}/module{index // 100}/file{index % 100}.py" for index in range(1_000)]
    yield tree.make_batch("remove", [package])
    assert not any(tree.run_calls("exists", [package, *files[::100]]))
    tree.create_files(files)


def invalidate_listings(tree: BenchmarkTree, directories: list[str]) -> None:
    """Invalidate cached listings of `directories` in `tree` by creating and removing a file."""
    paths = [f"{directory}/new" for directory in directories]
    tree.run_calls("create", paths, map(make_content, paths))
    tree.run_calls("unlink", paths)


def list_modified_directories(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time listing up to `batch_size` directories in `tree` that were just modified."""
    directories = tree.directories[:batch_size]
    invalidate_listings(tree, directories)
    check_listings(tree, (yield tree.make_batch("list", directories)))


def walk_modified_project(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time one walk over a project in `tree` whose leaf directories were just modified."""
    invalidate_listings(tree, tree.directories)
    yield from walk_project(tree, batch_size)


def stat_uncached_paths(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time a stat of up to `batch_size` files in `tree` whose parents are in no cache.

    The top-level directory gets a new name first, and each file is in a different directory.
    """
    (new_root,) = make_unique_paths(["work"])
    paths = {
        dirname(path): new_root + path.removeprefix("work") for path in tree.take_paths(batch_size)
    }
    tree.run_calls("rename_dir", ["work"], [new_root])
    yield from stat_paths(tree, list(paths.values()))
    tree.run_calls("rename_dir", [new_root], ["work"])


def stat_symlink_paths(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time a stat of `batch_size` files in `tree` through a symlink to a directory."""
    tree.run_calls("symlink", [PROJECT], ["current"])
    yield from stat_paths(
        tree, [path.replace(PROJECT, "current") for path in tree.take_paths(batch_size)]
    )
    tree.run_calls("unlink", ["current"])


def stat_dotdot_paths(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time a stat of `batch_size` files in `tree` by paths that contain `..`."""
    paths = [path.replace("/src/", "/src/package0/../") for path in tree.take_paths(batch_size)]
    return stat_paths(tree, paths)


def resolve_mounts(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time `mounts.resolve` on `batch_size` paths in `tree`."""
    paths = tree.take_paths(batch_size)
    results = yield tree.make_batch("resolve", paths)
    for path, (mount_point, relative_path) in zip(paths, results, strict=True):
        assert (mount_point, relative_path) == (f"/{dirname(dirname(path))}", path.split("/", 2)[2])
