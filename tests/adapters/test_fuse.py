"""Test that host programs and Python share one tree and its restrictions through a FUSE mount."""

import ctypes
import errno
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support.environment import get_python_environment, require_sandbox

import vfs
from vfs.adapters.fuse import device, mount, mounting
from vfs.sandbox import runtime
from vfs.testing import plant, plant_on_host

requires_programs = pytest.mark.programs


@pytest.fixture
def mount_point(temporary_directory):
    """Yield a directory to mount on, and assert that no mount, thread or descriptor leaks."""
    require_sandbox("fuse")
    directory = temporary_directory / "mount point,1"
    directory.mkdir()
    initial_threads, initial_fds = threading.enumerate(), list_special_fds()
    yield directory
    assert not is_mounted(directory)
    assert threading.enumerate() == initial_threads
    assert list_special_fds() <= initial_fds


def list_special_fds():
    """Return the open descriptors that are neither regular files nor directories."""
    paths = Path("/proc/self/fd").iterdir()
    return {path for path in paths if path.exists() and not (path.is_file() or path.is_dir())}


def is_mounted(directory):
    """Return whether `directory` is a mount point."""
    return str(directory).replace(" ", r"\040") in Path("/proc/self/mounts").read_text()


def run_shell(directory, script):
    """Run the shell `script` in the host's `directory`, and return its stdout."""
    return subprocess.check_output(["sh", "-ec", script], cwd=directory, timeout=60, text=True)


def capture_errno_name(function, *arguments):
    """Assert that `function(*arguments)` raises `OSError`, and return the name of its errno."""
    with pytest.raises(OSError) as error_info:  # noqa: PT011
        function(*arguments)
    return errno.errorcode[error_info.value.errno]


@requires_programs
def test_program_changes_are_visible_to_python(stack, mount_point):
    fs = stack.make_filesystem({"old/a": b"a", "gone": b""})
    with mount(fs, mount_point):
        run_shell(
            mount_point / "project",
            "mv old new; echo b >> new/a; rm gone; chmod 600 new/a; truncate -s 2 new/a;"
            "touch -d @1000.5 new/a; mkdir -m 700 d e; rmdir e; ln -s new/a link; sync new/a",
        )
    assert fs.readdir(".", recursive=True) == ["d", "link", "new", "new/a"]
    assert fs.read_file("link") == b"ab"
    assert (fs.stat("new/a").mode, fs.stat("new/a").mtime) == (0o100600, 1000.5)
    assert (fs.stat("d").mode, fs.raw.readlink("link")) == (0o40700, "new/a")


@requires_programs
def test_python_writes_are_visible_immediately(stack, mount_point):
    fs = stack.make_filesystem({"a": b"one"})
    root = mount_point / "project"
    with (
        mount(fs, mount_point),
        open(root / "a", "rb", 0) as file,
        open(root / "a", "ab", 0) as log,
    ):
        assert (file.read(), os.listdir(root), (root / "b").exists()) == (b"one", ["a"], False)
        fs.write_file("a", "two")
        fs.write_file("b", "")
        assert os.pread(file.fileno(), 9, 0) == b"two"
        assert (sorted(os.listdir(root)), (root / "b").exists()) == (["a", "b"], True)
        fs.append_file("a", "+")
        log.write(b"!")
        fs.rename("b", "a")
        assert ((root / "a").read_bytes(), os.pread(file.fileno(), 9, 0)) == (b"", b"two+!")
        fs.rm("a")
        fs.mkdir("a")
        assert (root / "a").is_dir()


@requires_programs
def test_unlinked_open_file_stays_usable_and_leaves_no_temporary_entry(mount_point):
    overlay = vfs.Overlay(plant(vfs.Memory(), {"a": b"old"}))
    with (
        mount(vfs.FileSystem({"/": overlay}), mount_point),
        open(mount_point / "a", "r+b", 0) as file,
    ):
        os.unlink(mount_point / "a")
        file.write(b"newer")
        file.truncate(4)
        os.fchmod(file.fileno(), 0o600)
        stats = os.fstat(file.fileno())
        assert (stats.st_size, stats.st_nlink, stats.st_mode) == (4, 0, 0o100600)
        assert os.pread(file.fileno(), 9, 0) == b"newe"
        assert [(change.kind, change.path) for change in vfs.diff(overlay)] == [("deleted", "a")]


@requires_programs
def test_mmap_and_file_locks_work(mount_point):
    fs = vfs.FileSystem()
    script = """if True:
        import mmap, sqlite3, subprocess, sys
        with open("mapped", "a+b", 0) as file:
            file.write(b"abc")
            with mmap.mmap(file.fileno(), 0) as mapping:
                mapping[1:2] = b"X"
        first = sqlite3.connect("db")
        print(*first.execute("pragma journal_mode=wal").fetchone())
        first.execute("begin exclusive")
        other = "import sqlite3; sqlite3.connect('db', timeout=0).execute('begin exclusive')"
        print(b"locked" in subprocess.run([sys.executable, "-c", other], stderr=-1).stderr)
    """
    with mount(fs, mount_point):
        assert (
            subprocess.check_output([sys.executable, "-c", script], cwd=mount_point)
            == b"wal\nTrue\n"
        )
    assert fs.read_file("mapped") == b"aXc"


@requires_programs
def test_o_append_can_be_cleared(stack, mount_point):
    fs = stack.make_filesystem({"a": b"hello"})
    with mount(fs, mount_point), open(mount_point / "project/a", "ab", 0) as file:
        fcntl.fcntl(file, fcntl.F_SETFL, 0)
        os.pwrite(file.fileno(), b"J", 0)
    assert fs.read_file("a") == b"Jello"


@requires_programs
def test_futimes_does_not_modify_replacement_file(stack, mount_point):
    fs = stack.make_filesystem({"a": b"", "b": b""})
    with mount(fs, mount_point), open(mount_point / "project/a", "rb", 0) as file:
        fs.rename("b", "a")
        os.utime(file.fileno(), (77, 77))
    assert fs.stat("a").mtime != 77


@requires_programs
def test_invalid_access_mode_raises_einval_without_logging(mount_point, caplog):
    with mount(vfs.FileSystem(), mount_point):
        (mount_point / "a").touch()
        assert capture_errno_name(os.open, mount_point / "a", os.O_WRONLY | os.O_RDWR) == "EINVAL"
    assert not caplog.records


@requires_programs
def test_renameat2_supports_noreplace_and_rejects_exchange(mount_point):
    fs = vfs.FileSystem({"/": plant(vfs.Memory(), {"a": b"a", "b": b"b"})})
    libc = ctypes.CDLL(None, use_errno=True)

    def call_renameat2(new_name, flags):
        result = libc.renameat2(
            0, bytes(mount_point / "a"), 0, bytes(mount_point / new_name), flags
        )
        return ctypes.get_errno() if result else 0

    with mount(fs, mount_point):
        assert [call_renameat2("b", 1), call_renameat2("b", 2), call_renameat2("c", 1)] == [
            errno.EEXIST,
            errno.EINVAL,
            0,
        ]
    assert (fs.read_file("b"), fs.read_file("c")) == (b"b", b"a")


@requires_programs
def test_quotas_filters_and_permissions_are_enforced(mount_point):
    tree = {"a": b"a", ".env": b"secret"}
    mounts = {
        "/limited": vfs.Memory(max_bytes=10_000),
        "/read-only": vfs.ReadOnly(plant(vfs.Memory(), tree)),
        "/filtered": vfs.Filtered(plant(vfs.Memory(), tree), hide=[".env"]),
    }
    limited, read_only, filtered = (mount_point / path[1:] for path in mounts)
    with mount(vfs.FileSystem(mounts), mount_point):
        (limited / "a").write_bytes(bytes(5001))
        usage = os.statvfs(limited)
        assert (usage.f_blocks - usage.f_bfree, usage.f_files - usage.f_ffree) == (2, 1)
        assert len({(root / "a").stat().st_ino for root in (limited, read_only, filtered)}) == 3
        assert capture_errno_name((limited / "b").write_bytes, bytes(6000)) == "ENOSPC"
        assert capture_errno_name((read_only / "a").write_bytes, b"") == "EROFS"
        assert not os.access(read_only / "a", os.W_OK)
        assert capture_errno_name((filtered / ".env").read_bytes) == "ENOENT"
        assert os.listdir(filtered) == ["a"]
        assert capture_errno_name(os.rename, limited / "a", filtered / "b") == "EXDEV"
        assert capture_errno_name(os.link, limited / "a", limited / "c") == "ENOSPC"
        assert capture_errno_name(os.mkfifo, read_only / "c") == "EROFS"
        assert capture_errno_name(os.chown, limited / "a", os.getuid() + 1, -1) == "EPERM"
        (limited / "a").chmod(0)
        assert capture_errno_name((limited / "a").read_bytes) == "EACCES"


@requires_programs
def test_unusual_names_long_listing_and_large_file_round_trip(mount_point):
    fs = vfs.FileSystem()
    names = sorted([b"\xff\n\x01", "é".encode(), b"n" * 255, *(b"%d" % n for n in range(1500))])
    data = os.urandom(3 * 2**20 + 1)
    with mount(fs, mount_point):
        for name in names:
            os.mknod(bytes(mount_point) + b"/" + name)
        assert sorted(os.listdir(bytes(mount_point))) == names
        assert capture_errno_name(os.mkdir, mount_point / ("n" * 256)) == "ENAMETOOLONG"
        (mount_point / "0").write_bytes(data)
        assert (mount_point / "0").read_bytes() == data == fs.read_file("0")
    assert fs.exists("\udcff\n\x01")


@requires_programs
def test_absolute_symlinks_are_rerooted_in_both_directions(mount_point, canary):
    fs = vfs.FileSystem({"/": plant(vfs.Memory(), {"a": b"a"})})
    fs.symlink("/a", "ours")
    with mount(fs, mount_point):
        assert os.readlink(mount_point / "ours") == str(mount_point / "a")
        assert os.lstat(mount_point / "ours").st_size == len(bytes(mount_point / "a"))
        os.symlink(mount_point / "a", mount_point / "theirs")
        assert capture_errno_name(os.symlink, canary.path, mount_point / "out") == "EPERM"
    assert fs.readlink("theirs") == "/a"


@requires_programs
def test_symlinks_cannot_escape_to_canary(mount_point, canary, temporary_directory):
    host_root = plant_on_host(temporary_directory / "box", {})
    (host_root / "absolute").symlink_to(canary.path)
    (host_root / "relative").symlink_to("../../box-2/canary")
    fs = vfs.FileSystem({"/": vfs.Memory(), "/box": vfs.Host(host_root)})
    fs.mkdir("/d/e", recursive=True)
    symlinks = {
        "climbs": "../box-2/canary",
        "above": "/../box-2/canary",
        "spelled": str(canary.path),
        "d/top": "..",
        "through": "d/top/../box-2/canary",
        "missing": "later/../box-2/canary",
        "d/e/moved": "../box-2/canary",
    }
    for path, target in symlinks.items():
        fs.raw.symlink(target, path)
    with mount(fs, mount_point), canary.assert_unchanged():
        os.symlink(".", mount_point / "later")
        os.rename(mount_point / "d/e/moved", mount_point / "moved")
        for path in {*symlinks, "moved", "box/absolute", "box/relative"} - {"d/top", "d/e/moved"}:
            assert (mount_point / path).is_symlink()
            assert capture_errno_name((mount_point / path).read_bytes) in ("EACCES", "ENOENT"), path


@requires_programs
def test_view_keeps_its_paths_and_hides_other_entries(mount_point):
    fs = vfs.FileSystem({"/": plant(vfs.Memory(), {"jobs/7/a": b"", "jobs/8/b": b"", "c": b""})})
    with mount(fs.within("/jobs/7"), mount_point):
        assert run_shell(mount_point, "touch jobs/7/new; find . | sort").split() == [
            *(".", "./jobs", "./jobs/7", "./jobs/7/a", "./jobs/7/new")
        ]
        assert capture_errno_name(os.stat, mount_point / "jobs/8") == "ENOENT"
        assert capture_errno_name(os.mkdir, mount_point / "jobs/9") == "EROFS"


@requires_programs
def test_event_callback_exception_becomes_eio(mount_point, caplog):
    def on_event(event):
        if event.path == "/bad":
            raise RuntimeError("listener")

    with mount(vfs.FileSystem(on_event=on_event), mount_point):
        assert capture_errno_name(os.stat, mount_point / "bad") == "EIO"
        assert os.listdir(mount_point) == []
    assert "listener" in caplog.text


@requires_programs
def test_exception_unmounts_and_closes_open_files(mount_point):
    fs = vfs.FileSystem(max_open=1)
    handlers = list(map(signal.getsignal, signal.valid_signals()))
    open_fds = []

    def raise_inside_mount():
        with mount(fs, mount_point):
            assert list(map(signal.getsignal, signal.valid_signals())) == handlers
            open_fds.append(os.open(mount_point / "a", os.O_CREAT | os.O_WRONLY))
            raise KeyError

    with pytest.raises(KeyError):
        raise_inside_mount()
    assert capture_errno_name(os.write, open_fds[0], b"late") == "ENOTCONN"
    os.close(open_fds[0])
    fs.open("a").close()


@requires_programs
def test_external_unmount_is_tolerated(mount_point):
    with mount(vfs.FileSystem(), mount_point):
        subprocess.run(["fusermount3", "-u", mount_point], check=True)


@requires_programs
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_killed_server_is_unmounted_despite_surviving_forked_child(mount_point, signal_number):
    script = """if True:
        import os, sys, vfs
        from vfs.adapters.fuse import mount
        with mount(vfs.FileSystem(), sys.argv[1]):
            if os.fork() == 0:
                print(os.listdir(sys.argv[1]), flush=True)
            sys.stdin.read()
    """
    command = [sys.executable, "-P", "-c", script, mount_point]
    with subprocess.Popen(command, stdin=-1, stdout=-1, env=get_python_environment()) as server:
        assert server.stdout.readline() == b"[]\n"
        assert is_mounted(mount_point)
        server.send_signal(signal_number)
        assert server.wait() == -signal_number
        for _ in range(3000):
            if is_mounted(mount_point):
                time.sleep(0.01)
        assert not is_mounted(mount_point)


@requires_programs
def test_server_process_can_execute_program_from_mount(
    mount_point, temporary_directory, monkeypatch
):
    monkeypatch.setattr(subprocess, "_USE_POSIX_SPAWN", True)
    (temporary_directory / "other").mkdir()
    first_mount = mount(vfs.FileSystem(), temporary_directory / "other")
    fs = vfs.FileSystem()
    fs.write_file("hello", "#!/bin/sh\necho hello\n", permissions=0o755)
    first_mount.__enter__()
    with mount(fs, mount_point):
        first_mount.__exit__(None, None, None)
        assert subprocess.check_output([mount_point / "hello"], close_fds=False) == b"hello\n"
    assert subprocess._USE_POSIX_SPAWN


@requires_programs
def test_invalid_mount_points_are_rejected(mount_point, temporary_directory):
    host_fs = vfs.FileSystem({"/a": vfs.ReadOnly(vfs.Overlay(vfs.Host(temporary_directory)))})
    with pytest.raises(ValueError, match="in a host directory"), mount(host_fs, mount_point):
        pass
    (temporary_directory / "below").mkdir()
    with (
        pytest.raises(ValueError, match="in a host"),
        mount(host_fs.within("/a/below"), mount_point),
    ):
        pass
    host_fs.mounts.unmount("/a")
    with pytest.raises(FileNotFoundError), mount(vfs.FileSystem(), mount_point / "missing"):
        pass
    with pytest.raises(NotADirectoryError), mount(vfs.FileSystem(), __file__):
        pass


@pytest.mark.parametrize(
    ("has_fusermount", "device_name", "expected_hint"),
    [
        (False, "device", "install the package fuse3"),
        (True, "missing", "load the module fuse"),
        (True, "device", "not permitted here: denied"),
    ],
)
def test_unavailable_fuse_error_names_missing_requirement(
    temporary_directory, monkeypatch, has_fusermount, device_name, expected_hint
):
    (temporary_directory / "device").touch()
    if has_fusermount:
        (temporary_directory / "fusermount3").write_text("#!/bin/sh\necho denied >&2; exit 1\n")
        (temporary_directory / "fusermount3").chmod(0o755)
    monkeypatch.setenv("PATH", str(temporary_directory))
    monkeypatch.setattr(device, "DEVICE_PATH", str(temporary_directory / device_name))
    expect_error = pytest.raises(vfs.CapabilityUnavailableError, match=expected_hint)
    with expect_error, mount(vfs.FileSystem(), temporary_directory):
        pass


@requires_programs
def test_on_sync_runs_before_reply_and_its_failure_is_the_programs_error(mount_point):
    fs, contents = vfs.FileSystem(), []

    def record_content():
        contents.append(fs.read_file("a"))
        if contents[-1] == b"123":
            raise OSError(errno.ENOSPC, "full")

    with mount(fs, mount_point, on_sync=record_content), open(mount_point / "a", "ab", 0) as file:
        file.write(b"1")
        os.fsync(file.fileno())
        run_shell(mount_point, "sync .; printf 2 | dd of=a seek=1 bs=1 oflag=dsync status=none")
        assert contents == [b"1", b"1", b"12"]
        file.write(b"3")
        assert capture_errno_name(os.fdatasync, file.fileno()) == "ENOSPC"


@requires_programs
def test_statvfs_reports_quota_or_disk(mount_point, temporary_directory):
    host = vfs.Host(plant_on_host(temporary_directory / "host", {"a": b"a"}))
    upper = vfs.Memory(max_bytes=2**20, max_entries=10)
    fs = vfs.FileSystem({"/overlay": vfs.Filtered(vfs.Overlay(host, upper=upper)), "/host": host})
    fs.write_file("/overlay/b", bytes(8192))
    assert (upper.max_bytes, vfs.Memory(max_bytes=None).max_bytes) == (2**20, None)
    with mount(fs, mount_point):
        usage = os.statvfs(mount_point / "overlay")
        assert (usage.f_blocks, usage.f_bavail, usage.f_files, usage.f_ffree) == (256, 254, 10, 9)
        disk_bytes = shutil.disk_usage(temporary_directory).total
        assert shutil.disk_usage(mount_point / "host").total == disk_bytes


@requires_programs
def test_repositories_are_prepared_and_pinned_also_after_failure(mount_point, monkeypatch):
    calls = []
    for module in mounting, runtime:
        monkeypatch.setattr(module, "prepare_repository", lambda o: calls.append(("prepare", o)))
        monkeypatch.setattr(module, "pin_repository", lambda o: calls.append(("pin", o)))
    overlay = vfs.Overlay(vfs.Memory())
    fs = vfs.FileSystem({"/a": vfs.Filtered(overlay), "/b": overlay})
    with pytest.raises(KeyError), mount(fs, mount_point):
        raise KeyError
    with pytest.raises(FileNotFoundError):
        vfs.sandbox.run(fs, ["missing-program"], driver="fuse")
    # A session of one command prepares when it opens. It pins after the command and when it closes.
    mount_calls, session_calls = ["prepare", "pin"], ["prepare", "pin", "pin"]
    assert calls == [(name, overlay) for name in mount_calls + session_calls]


@requires_programs
def test_close_reports_failed_upload(mount_point, temporary_directory):
    local = pytest.importorskip("fsspec.implementations.local")

    class FailingStore(local.LocalFileSystem):
        is_full = False

        def _open(self, path, mode="rb", **options):
            if self.is_full and mode != "rb":
                raise OSError(errno.ENOSPC, "full")
            return super()._open(path, mode, **options)

    store = FailingStore(skip_instance_cache=True)
    root = plant_on_host(temporary_directory / "store", {"a": b""})
    with mount(vfs.FileSystem({"/": vfs.Fsspec(store, str(root))}), mount_point):
        fd = os.open(mount_point / "a", os.O_WRONLY)
        os.write(fd, b"work")
        store.is_full = True
        assert capture_errno_name(os.close, fd) == "ENOSPC"


@requires_programs
def test_inode_numbers_are_distinct_as_doubles(mount_point):
    with mount(vfs.FileSystem({"/": plant(vfs.Memory(), dict.fromkeys("abcd", b""))}), mount_point):
        assert len({float(path.stat().st_ino) for path in mount_point.iterdir()}) == 4
