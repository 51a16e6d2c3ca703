"""Limits on the size of one request. Each is checked before anything is allocated."""

import gc
import os
import sys
import tracemalloc

import pytest
from support.assertions import assert_raises_unchanged
from support.stacks import TIB

import vfs


@pytest.mark.parametrize("size", [TIB, 2**63, 2**70])
def test_exceeding_the_file_size_limit_raises(stack, size):
    fs = stack.make_filesystem({"file": b"text"})
    with assert_raises_unchanged(fs, vfs.QuotaExceededError):
        fs.truncate("file", size)
    with fs.open("file", "r+b") as handle:
        with assert_raises_unchanged(fs, vfs.QuotaExceededError):
            handle.truncate(size)
        with assert_raises_unchanged(fs, vfs.QuotaExceededError):
            handle.pwrite(b"x", size)
        handle.seek(TIB)
        with assert_raises_unchanged(fs, vfs.QuotaExceededError):
            handle.write(b"x")
        assert handle.tell() == TIB


@pytest.mark.parametrize("size", [TIB, sys.maxsize])
def test_oversized_read_of_a_small_file_returns_its_content(stack, size):
    with stack.make_filesystem({"file": b"one\ntwo"}).open("file", "rb") as handle:
        assert handle.pread(size, 4) == b"two"
        assert handle.pread(1, TIB) == b""
        assert handle.readline(size) == b"one\n"
        assert handle.read(size) == b"two"


def test_huge_sparse_host_file_is_readable_only_in_chunks(host_backed_stack):
    fs = host_backed_stack.make_filesystem({"huge": b"head"}, max_read_bytes=2**20)
    os.truncate(host_backed_stack.root / "huge", TIB)
    with assert_raises_unchanged(fs, vfs.QuotaExceededError):
        vfs.FileSystem(dict(fs.mounts), cwd=fs.cwd).read_file("huge")
    with fs.open("huge", "rb") as handle:
        for read in (handle.read, handle.read_file, handle.readline, lambda: handle.read(TIB)):
            with pytest.raises(vfs.QuotaExceededError):
                read()
        assert (handle.read(4), handle.pread(9, TIB - 2)) == (b"head", b"\0\0")
    with fs.open("huge") as text_stream:
        assert text_stream.readline(2) == "he"
        for read in (
            text_stream.readline,
            text_stream.readlines,
            text_stream.__next__,
            lambda: text_stream.readline(TIB),
        ):
            with pytest.raises(vfs.QuotaExceededError):
                read()
    with assert_raises_unchanged(fs, vfs.QuotaExceededError):
        fs.append_file("huge", b"x")
    fs.write_file("huge", b"small")
    assert fs.read_file("huge") == b"small"


def test_line_over_the_limit_is_rejected_without_buffering():
    fs = vfs.FileSystem(max_read_bytes=2**26)
    with fs.open("huge", "w+b") as handle:
        handle.truncate(2**27)
        tracemalloc.start()
        try:
            with pytest.raises(vfs.QuotaExceededError):
                handle.readline()
            assert tracemalloc.get_traced_memory()[1] < 2**23
        finally:
            tracemalloc.stop()
        assert (handle.tell(), len(handle.readline(256)), len(handle.readline(1280))) == (
            0,
            256,
            1280,
        )


def test_patch_rejects_a_huge_file_without_reading_it(temporary_directory):
    (temporary_directory / "huge").touch()
    os.truncate(temporary_directory / "huge", TIB)
    overlay = vfs.Overlay(vfs.Host(temporary_directory))
    vfs.FileSystem({"/": overlay}).unlink("huge")
    with pytest.raises(vfs.QuotaExceededError, match="patch") as caught:
        vfs.diff(overlay).patch()
    assert caught.value.path == "huge"


def test_max_read_bytes_limits_each_read(stack):
    fs = stack.make_filesystem({"fits": b"x" * 100, "over": b"x" * 101}, max_read_bytes=100)
    assert len(fs.read_file("fits")) == 100
    with pytest.raises(vfs.QuotaExceededError, match=r"^limit exceeded: .*max_read_bytes.*100"):
        fs.read_file("over")
    with fs.open("over") as text_stream, pytest.raises(vfs.QuotaExceededError):
        text_stream.read()
    with fs.open("over", "rb") as handle:
        for read in (handle.read, handle.readline, lambda: handle.pread(101, 0)):
            with pytest.raises(vfs.QuotaExceededError):
                read()
        assert (handle.read(1), len(handle.read())) == (b"x", 100)


def test_max_open_raises_emfile_before_modifying_the_file(stack):
    fs = stack.make_filesystem({"file": b"text"}, max_open=2)
    with fs.open("file", "rb") as first, fs.open("file"):
        for path in ("file", "new"):
            with assert_raises_unchanged(fs, vfs.QuotaExceededError, "EMFILE") as caught:
                fs.open(path, "wb")
        assert "max_open" in str(caught.value)
        first.close()
        with fs.open("file", "rb") as third:
            assert third.read() == b"text"


def test_1024_files_may_be_open_by_default():
    with vfs.FileSystem() as fs:
        handles = [fs.open("file", "ab") for _ in range(1024)]
        assert len({handle.fd for handle in handles}) == 1024
        with pytest.raises(vfs.QuotaExceededError):
            fs.open("file", "rb")


def test_failed_open_leaks_no_descriptor(stack):
    fs = stack.make_filesystem({"file": b"text"}, max_open=1)
    with pytest.raises(vfs.NotFoundError):
        fs.open("missing")
    with pytest.raises(LookupError):
        fs.open("file", encoding="no-such-codec")
    with fs.open("file") as file:
        assert file.read() == "text"


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_garbage_collected_handle_frees_its_descriptor():
    fs = vfs.FileSystem(max_open=1)
    fs.open("file", "w").write("text")
    gc.collect()
    with fs.open("file") as file:
        assert file.read() == "text"
