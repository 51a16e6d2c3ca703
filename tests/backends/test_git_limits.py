"""Tests that `Git` uses bounded memory, regardless of an object's actual or declared size."""

import random
import tracemalloc
import zlib
from contextlib import contextmanager

import pytest
from support.git_samples import (
    LAYOUTS,
    SIMILAR_FILES,
    get_git_output,
    get_loose_path,
    mount_repository,
    overwrite_pack_entry,
    repack_repository,
    replace_file,
)
from support.repositories import make_repository

import vfs
from vfs.backends.git.cache import GenerationalCache

LARGE_SIZE = 4 << 20


@contextmanager
def assert_peak_memory_below(max_bytes):
    """Assert that the peak allocation in the `with` block is below `max_bytes`."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < max_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", ["loose", "packed"])
def test_stat_and_size_check_do_not_inflate_a_large_file(temporary_directory, layout):
    tree = {"base": bytes(LARGE_SIZE) + b"more", "delta": bytes(LARGE_SIZE)}
    fs = mount_repository(
        LAYOUTS[layout](make_repository(temporary_directory, tree)), max_read_bytes=LARGE_SIZE - 1
    )
    with assert_peak_memory_below(LARGE_SIZE / 8):
        for name, data in tree.items():
            assert fs.stat(name).size == len(data)
            with fs.open(name, "rb") as handle:
                for read in (handle.read, lambda name=name: fs.read_file(name)):
                    with pytest.raises(vfs.QuotaExceededError):
                        read()
    with fs.open("base", "rb") as handle:
        handle.seek(LARGE_SIZE)
        assert handle.read() == b"more"


@pytest.mark.parametrize("layout", ["loose", "packed"])
def test_open_file_is_inflated_block_by_block(temporary_directory, layout):
    data = b"".join(bytes([n]) * (LARGE_SIZE // 32) for n in range(256))
    fs = mount_repository(LAYOUTS[layout](make_repository(temporary_directory, {"file": data})))
    offsets = [0, len(data) - 9, len(data), *range(LARGE_SIZE - 20, len(data), LARGE_SIZE)]
    random.Random(0).shuffle(offsets)
    with fs.open("file", "rb") as handle, assert_peak_memory_below(len(data) * 0.6):
        for offset in offsets:
            assert handle.pread(40, offset) == data[offset : offset + 40]
    assert fs.read_file("file") == data


@pytest.mark.parametrize("declared_size", [100_000, LARGE_SIZE + 1, 8 * LARGE_SIZE + 1])
def test_incorrect_declared_size_is_rejected_with_bounded_memory(repo, declared_size):
    stream = zlib.compress(b"blob %d\0" % declared_size + bytes(8 * LARGE_SIZE), 1)
    replace_file(get_loose_path(repo, "HEAD:README"), stream)
    fs = mount_repository(repo)
    with assert_peak_memory_below(declared_size * 4 + 500_000), pytest.raises(vfs.UnexpectedError):
        fs.read_file("README")


def test_oversized_tree_or_commit_is_rejected_before_inflation(repo):
    replace_file(get_loose_path(repo, "HEAD:bin"), zlib.compress(b"tree %d\0" % (2**26 + 1)))
    with pytest.raises(vfs.QuotaExceededError, match=r"Git tree.* 67108864"):
        mount_repository(repo).readdir("bin")
    replace_file(get_loose_path(repo, "HEAD~"), zlib.compress(b"commit %d\0" % (2**26 + 1)))
    with pytest.raises(vfs.QuotaExceededError):
        vfs.Git(repo, "HEAD~")


def test_small_delta_does_not_inflate_an_oversized_base(repo):
    repack_repository(repo)
    overwrite_pack_entry(
        repo,
        "HEAD:v/0",
        b"\x74" + bytes.fromhex(get_git_output(repo, "rev-parse", "HEAD:v/9")),
        b"\6\1\1a",
    )
    # This header declares a blob of 512 MiB plus one byte.
    overwrite_pack_entry(repo, "HEAD:v/9", b"\xb1\x80\x80\x80\x10", b"")
    with pytest.raises(vfs.QuotaExceededError, match=r"Git delta.* 536870912"):
        mount_repository(repo).read_file("v/0")


def test_read_limit_applies_to_a_cached_base(repo):
    backend = vfs.Git(repack_repository(repo))
    for path, data in [*SIMILAR_FILES.items()] * 2:
        assert backend.read_file(path, len(data)) == data
        with pytest.raises(vfs.QuotaExceededError):
            backend.read_file(path, len(data) - 1)


def test_cache_retains_only_the_most_recent_values():
    cache = GenerationalCache(100)
    for key in range(1000):
        cache.put(key, "value", 10)
    assert [key for key in range(1000) if cache.get(key)] == list(range(990, 1000))
