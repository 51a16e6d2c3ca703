"""Behavior specific to `Host`: special files, set-ID bits, disk space and descriptors."""

import contextlib
import errno
import gc
import os
import select
import socket
import stat
import sys
import tracemalloc

import pytest
from support.assertions import assert_raises_unchanged, assert_unchanged, capture_result
from support.calls import CALLS, find_unexpected_results
from support.environment import run_python
from support.stacks import make_filesystem

import vfs
from vfs.testing import DIR, Symlink, contents, host_contents, plant_on_host


def count_open_descriptors():
    """Return the number of file descriptors that this process has open."""
    return len(os.listdir("/dev/fd"))


def test_confinement_is_reported(temporary_directory):
    assert vfs.Host(temporary_directory).confinement in ("openat2", "walk")
    assert vfs.Host(temporary_directory, confinement="walk").confinement == "walk"


@pytest.mark.skipif(sys.platform != "linux", reason="needs seccomp")
@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.EPERM], ids=errno.errorcode.get)
def test_confinement_falls_back_to_walk_if_openat2_is_unavailable(
    temporary_directory, error_number
):
    program = """
        import ctypes, struct, sys, vfs
        NO_NEW_PRIVS, SECCOMP, FILTER, OPENAT2 = 38, 22, 2, 437
        rules = [
            (0x20, 0, 0, 0),  # load the number of the system call
            (0x15, 0, 1, OPENAT2),  # skip a rule unless it is openat2
            (0x06, 0, 0, 0x50000 | int(sys.argv[2])),  # fail with this errno
            (0x06, 0, 0, 0x7FFF0000),  # allow
        ]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
        program = struct.pack("HP", len(rules), ctypes.addressof(code))
        prctl = ctypes.CDLL(None).prctl
        if prctl(NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(SECCOMP, FILTER, program, 0, 0):
            print("no seccomp")
            sys.exit()
        host = vfs.Host(sys.argv[1])
        print(host.confinement, vfs.FileSystem({"/": host}).read_file("dir/file", "utf8"))
    """
    output = run_python(
        program, plant_on_host(temporary_directory / "box", {"dir/file": b"text"}), error_number
    )
    if output == "no seccomp":
        pytest.skip("this system does not support seccomp filters")
    assert output == "walk text"


def test_root_may_be_relative_or_a_symlink(temporary_directory, monkeypatch):
    root = plant_on_host(temporary_directory / "box", {"file": b"text", "sub": DIR})
    (temporary_directory / "alias").symlink_to("box")
    monkeypatch.chdir(temporary_directory)
    fs = make_filesystem(vfs.Host("./alias"))
    monkeypatch.chdir(root / "sub")
    fs.symlink("file", "link")
    assert fs.read_file("link") == (root / "link").read_bytes() == b"text"


def test_writes_are_immediately_visible_on_the_host(host):
    fs = host.make_filesystem({"old": b"old", "deleted/file": b""})
    fs.rename("old", "caf\udcff")
    fs.rm("deleted", recursive=True)
    with fs.open("open", "wb") as handle:
        handle.write(b"unflushed")
        assert host_contents(host.root) == {"caf\udcff": b"old", "open": b"unflushed"}
    assert b"caf\xff" in os.listdir(bytes(host.root))


def test_host_state_is_not_cached(host_backed_stack):
    fs = host_backed_stack.make_filesystem({"dir/file": b"old"})
    assert (contents(fs), fs.exists("dir/new")) == ({"dir/file": b"old"}, False)
    (host_backed_stack.root / "dir").rename(host_backed_stack.root / "moved")
    plant_on_host(host_backed_stack.root / "dir", {"file": b"changed", "new": b""})
    assert contents(fs) == {"moved/file": b"old", "dir/file": b"changed", "dir/new": b""}


def make_socket(path):
    """Create a Unix socket file at `path`."""
    with contextlib.chdir(path.parent), socket.socket(socket.AF_UNIX) as server:
        server.bind(path.name)


SPECIAL_FILES = {"fifo": (os.mkfifo, stat.S_IFIFO), "socket": (make_socket, stat.S_IFSOCK)}


@pytest.mark.parametrize("file_type", SPECIAL_FILES)
def test_special_files_can_be_listed_and_removed_but_not_opened(host_backed_stack, file_type):
    create_special_file, type_bits = SPECIAL_FILES[file_type]
    fs = host_backed_stack.make_filesystem(
        {"existing_file": b"existing_file", "link": Symlink("special")}
    )
    create_special_file(host_backed_stack.root / "special")
    call_names = ["read_file", "write_file", "append_file", "copy_file from", "copy_file onto"]
    call_names += ["open r", "open r+b", "open wb", "open ab", "open O_TRUNC", "truncate"]
    with assert_unchanged(fs):
        assert not find_unexpected_results(fs, "special", vfs.UnsupportedError, call_names)
        assert not find_unexpected_results(fs, "link", vfs.UnsupportedError, call_names)
        assert not find_unexpected_results(
            fs, "special", vfs.NotDirectoryError, ["readdir", "rmdir"]
        )
    assert stat.S_IFMT(fs.stat("special").mode) == type_bits
    for metadata in (fs.stat("special"), fs.readdir(".", with_file_types=True)[-1]):
        predicates = [name for name in dir(metadata) if name.startswith("is_")]
        assert len(predicates) == 7
        assert [name for name in predicates if getattr(metadata, name)()] == [f"is_{file_type}"]
    assert list(fs.walk(".")) == [(".", [], ["existing_file", "link", "special"])]
    fs.rm("special")
    assert fs.readdir(".") == ["existing_file", "link"]


def test_fifo_is_never_copied_up(temporary_directory):
    root = plant_on_host(temporary_directory / "box", {"dir/a": b"a", "dir/z": b"z"})
    os.mkfifo(root / "dir/pipe")
    fs = make_filesystem(vfs.Overlay(vfs.Host(root)))
    for change in (lambda: fs.chmod("dir/pipe", 0o600), lambda: fs.rename("dir", "moved")):
        with assert_raises_unchanged(fs, vfs.UnsupportedError):
            change()
    fs.rm("dir", recursive=True)
    assert contents(fs) == {}


def test_set_id_bits_are_never_set(host):
    fs = host.make_filesystem({"changed": b"", "open_for_read": b""})
    fs.write_file("/source", b"", permissions=0o6755)
    fs.copy_file("/source", "copied")
    fs.write_file("written", b"", permissions=0o6755)
    fs.open("opened", "wb", permissions=0o6755).close()
    fs.mkdir("dir", mode=0o6755)
    fs.chmod("changed", 0o6755)
    with fs.open("open_for_read", "rb") as handle:
        handle.chmod(0o6755)
    assert {stat.S_IMODE(path.stat().st_mode) for path in host.root.iterdir()} == {0o755}


def write_through_handle(fs, path):
    """Write to `path` in `fs` through a file handle."""
    with fs.open(path, "r+b") as handle:
        handle.write(b"new")


@pytest.mark.parametrize("call", ["write_file", "append_file", "truncate", "open wb", "handle"])
def test_set_id_bits_are_cleared_on_writing(host, call):
    fs = host.make_filesystem({"tool": b"text"}, {"tool": 0o6755})
    (write_through_handle if call == "handle" else CALLS[call].run)(fs, "tool")
    assert stat.S_IMODE((host.root / "tool").stat().st_mode) == 0o755


@pytest.mark.parametrize("confinement", [{}, {"confinement": "walk"}], ids=["default", "walk"])
def test_exceeding_max_file_bytes_raises_efbig(temporary_directory, confinement):
    root = plant_on_host(temporary_directory / "box", {"file": b"x" * 10})
    fs = make_filesystem(vfs.Host(root, max_file_bytes=10, **confinement))
    with fs.open("file", "r+b") as handle, fs.open("file", "ab") as appender:
        for grow_file in (
            lambda: fs.write_file("file", b"y" * 11),
            lambda: fs.write_file("new", b"y" * 11),
            lambda: fs.append_file("new", b"y" * 11),
            lambda: fs.append_file("file", b"y"),
            lambda: fs.truncate("file", 11),
            lambda: handle.pwrite(b"yy", 9),
            lambda: handle.truncate(11),
            lambda: appender.write(b"y"),
        ):
            with assert_raises_unchanged(fs, vfs.QuotaExceededError, "EFBIG") as exception_info:
                grow_file()
            assert "max_file_bytes" in str(exception_info.value)
    fs.write_file("new", b"y" * 10)
    assert host_contents(root) == {"file": b"x" * 10, "new": b"y" * 10}


@pytest.mark.parametrize(
    ("call", "name"), [("write_file", "file"), ("write_file", "new"), ("append_file", "file")]
)
def test_failed_write_preserves_the_old_content(host, call, name):
    host.make_filesystem({"file": b"old"})
    program = """
        import resource, sys, vfs
        root, confinement, call, name = sys.argv[1:]
        options = {"confinement": "walk"} if confinement == "walk" else {}
        fs = vfs.FileSystem({"/": vfs.Host(root, **options)})
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        try:
            getattr(fs, call)(name, b"x" * 100_000)
        except vfs.QuotaExceededError as error:
            print(error.code)
    """
    assert run_python(program, host.root, host.base.confinement, call, name) == "EFBIG"
    assert host_contents(host.root) == {"file": b"old"}


def test_large_write_does_not_copy_its_data(host):
    fs = host.make_filesystem({"file": b"old"})
    data = bytes(4 << 20)
    tracemalloc.start()
    try:
        fs.write_file("file", data)
        fs.write_file("new", data)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_no_call_leaks_a_descriptor(host_backed_stack):
    tree = {
        "existing_file": b"",
        "a/b/file": b"text",
        "link": Symlink("a/b"),
        "out": Symlink("../box-2"),
    }
    fs = host_backed_stack.make_filesystem(tree)
    gc.collect()
    initial_count = count_open_descriptors()
    for path in ("link/file", "a/b/file/x", "a/b/missing/x", "out/x", "a/b/new", "a/b"):
        for call in CALLS.values():
            capture_result(call.run, fs, path)
    assert count_open_descriptors() == initial_count


def test_host_closes_its_descriptors_when_closed_or_garbage_collected(temporary_directory):
    gc.collect()
    initial_count = count_open_descriptors()
    closed_host, unreferenced_host = vfs.Host(temporary_directory), vfs.Host(temporary_directory)
    assert count_open_descriptors() > initial_count
    closed_host.close()
    closed_host.close()
    del unreferenced_host
    gc.collect()
    assert count_open_descriptors() == initial_count


def test_closed_host_never_uses_a_reused_descriptor(host, canary):
    fs = host.make_filesystem({"canary": b"inside"})
    host.base.close()
    reused_fd = os.open(canary.directory, os.O_RDONLY)
    try:
        with canary.assert_unchanged():
            for name in ("read_file", "write_file", "unlink", "chmod", "stat"):
                with pytest.raises(vfs.FilesystemError):
                    CALLS[name].run(fs, "canary")
    finally:
        os.close(reused_fd)


def test_fifo_is_rejected_without_being_opened(host_backed_stack):
    fs = host_backed_stack.make_filesystem()
    os.mkfifo(host_backed_stack.root / "pipe")
    reader_fd = os.open(host_backed_stack.root / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    try:
        with pytest.raises(vfs.UnsupportedError):
            fs.write_file("pipe", b"text")
        # If a writer had opened and closed the FIFO, the reader would now get POLLHUP.
        poll = select.poll()
        poll.register(reader_fd)
        assert poll.poll(0) == []
    finally:
        os.close(reader_fd)
