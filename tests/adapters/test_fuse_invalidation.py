"""Test that a FUSE session keeps the kernel's caches, and invalidates what others change."""

import os
import random
from contextlib import suppress

import pytest
from support.environment import require_sandbox
from support.stacks import Stack

import vfs
from vfs.sandbox import Session, fuse_changes, fuse_driver
from vfs.testing import plant

pytestmark = pytest.mark.programs

WATCHER_SCRIPT = """if True:
    import ctypes, os, struct
    libc, kinds = ctypes.CDLL(None), {2: "modify", 256: "create", 512: "delete"}
    fd = libc.inotify_init()
    libc.inotify_add_watch(fd, b".", sum(kinds))
    print(*os.listdir())
    while True:
        data = os.read(fd, 4096)
        while data:
            _, mask, _, size = struct.unpack_from("iIII", data)
            print(kinds[mask & 0xFFF], data[16 : 16 + size].rstrip(b"\\0").decode())
            data = data[16 + size :]
"""


@pytest.fixture(autouse=True)
def require_fuse():
    """Require the FUSE driver."""
    require_sandbox("fuse")


def run_script(session, script):
    """Run the shell `script` in `session`, assert success, and return its stdout."""
    result = session.run(["sh", "-ec", script], timeout=30)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


def read_until(process, suffix):
    """Return the output of `process` up to and including `suffix`."""
    output = b""
    while not output.endswith(suffix):
        chunk = process.read_output(timeout=20)
        assert chunk, output
        output += chunk
    return output.decode()


def describe_tree(fs):
    """Return the lines that `find` prints for the working directory of `fs`."""
    lines = []
    for path in fs.readdir(".", recursive=True):
        stats = fs.lstat(path)
        lines.append(f"{path} {stats.mode & 0o777:o} {stats.size if stats.is_file() else ''}")
        if stats.is_file():
            lines.append(f"./{path}:{fs.read_file(path, 'utf-8')}")
    return sorted(lines)


def change_randomly(generator, fs, paths):
    """Apply one random change among `paths` to `fs`, which may reject it."""
    path, other_path = generator.sample(paths, 2)
    text = str(generator.randrange(10 ** generator.randint(1, 3)))
    with suppress(vfs.FilesystemError):
        generator.choice(
            [
                lambda: fs.write_file(path, text),
                lambda: fs.append_file(path, text),
                lambda: fs.mkdir(path, recursive=True),
                lambda: fs.rm(path, recursive=True),
                lambda: fs.rename(path, other_path),
                lambda: fs.chmod(path, generator.choice([0o700, 0o755])),
            ]
        )()


@pytest.mark.parametrize(
    "variant", ["memory", "overlay", "host", "host-upper", "untracked", "polling"]
)
def test_each_command_sees_every_earlier_change(temporary_directory, monkeypatch, variant):
    interval = 0.001 if variant == "polling" else 600
    monkeypatch.setattr(fuse_driver, "POLL_INTERVAL_SECONDS", interval)
    if variant == "untracked":
        monkeypatch.setattr(fuse_changes, "_TRACKED_CLASSES", ())
    for name in "lower", "upper":
        (temporary_directory / name).mkdir()
    host = vfs.Host(temporary_directory / "lower")
    upper = vfs.Host(temporary_directory / "upper") if variant == "host-upper" else None
    backend = {"memory": vfs.Memory(), "host": host}.get(variant) or vfs.Overlay(host, upper=upper)
    fs, host_fs = vfs.FileSystem({"/w": backend}, cwd="/w"), vfs.FileSystem({"/": host})
    paths = ["a", "b", "c", "a/a", "a/b", "b/a", "b/b", "a/a/a", "b/a/a"]
    script = (
        f"ls -d {' '.join(paths)} >/dev/null 2>&1 || true; find . -mindepth 1"
        r" -type f -printf '%P %m %s\n' -exec grep -H '' {} + -o -printf '%P %m \n'"
    )
    generator = random.Random(variant)
    with Session(fs, driver="fuse") as session:
        for _ in range(25):
            for _ in range(4):
                change_randomly(generator, generator.choice([fs, host_fs]), paths)
            if isinstance(backend, vfs.Overlay) and generator.random() < 0.1:
                with suppress(vfs.NotFoundError, vfs.NotDirectoryError):
                    backend.discard([generator.choice(paths)])
            assert sorted(run_script(session, script).splitlines()) == describe_tree(fs)
            own_paths = " ".join(generator.sample(paths, 2))
            session.run(["sh", "-c", f"{generator.choice(['mv', 'cp -r', 'rm -r'])} {own_paths}"])


def test_restore_commit_and_new_mount_are_seen(temporary_directory):
    fs = Stack("overlay-host", temporary_directory).make_filesystem({"a": b"1"})
    checkpoint = fs.fork()
    with Session(fs, driver="fuse") as session:
        assert run_script(session, "echo 22 > a; touch b; ls") == "a\nb\n"
        fs.restore(checkpoint)
        assert run_script(session, "ls; stat -c %s a; mkdir d; echo 3 > d/c") == "a\n1\n"
        vfs.commit(fs)
        fs.mounts.mount("/project/e", plant(vfs.Memory(), {"f": b"4"}))
        assert run_script(session, "cat */*") == "3\n4"


def test_warm_command_asks_only_about_changed_files():
    events = []
    memory = plant(vfs.Memory(), {f"d/{index}": b"" for index in range(50)})
    fs = vfs.FileSystem({"/w": memory}, cwd="/w", on_event=events.append)
    with Session(fs, driver="fuse") as session:
        run_script(session, "stat -c %s d/*")
        fs.write_file("d/7", "123")
        events.clear()
        assert run_script(session, "stat -c %s d/* | sort -u") == "0\n3\n"
        assert {event.path for event in events if event.path.startswith("/w/d/")} == {"/w/d/7"}


@pytest.mark.parametrize("writer", ["python", "host"])
def test_watcher_hears_external_changes_and_own_changes_once(temporary_directory, writer):
    stack = Stack("overlay-host", temporary_directory)
    stack.make_filesystem({"a": b"1"})
    host = vfs.Host(stack.root)
    fs = vfs.FileSystem({"/w": vfs.Filtered(vfs.Overlay(host), hide=[".env"])}, cwd="/w")
    writer_fs = fs if writer == "python" else vfs.FileSystem({"/": host})
    with Session(fs, driver="fuse") as session:
        watcher = session.start_process(["python3", "-uc", WATCHER_SCRIPT])
        assert read_until(watcher, b"\n") == "a\n"
        writer_fs.append_file("a", "2")
        assert read_until(watcher, b"\n") == "modify a\n"
        (stack.root / ".env").touch()
        writer_fs.mkdir("b")
        assert read_until(watcher, b"\n") == "create b\n"
        run_script(session, "echo 1 > c")
        session.sync_files()
        writer_fs.unlink("a")
        assert read_until(watcher, b"delete a\n") == "create c\nmodify c\ndelete a\n"


def test_running_command_sees_new_host_file_and_size(temporary_directory):
    stack = Stack("overlay-host", temporary_directory)
    script = "ls -l; echo ready; until ls | grep -q b && test -s a; do sleep 0.01; done"
    with Session(stack.make_filesystem({"a": b""}), driver="fuse") as session:
        process = session.start_process(["sh", "-c", script])
        read_until(process, b"ready\n")
        for name in "ab":
            (stack.root / name).write_bytes(b"1")
        assert process.wait(timeout=20) == 0


def test_file_open_for_writing_reads_current_host_content(temporary_directory, monkeypatch):
    monkeypatch.setattr(fuse_driver, "POLL_INTERVAL_SECONDS", 600)
    stack = Stack("host-walk", temporary_directory)
    script = "import os; fd = os.open('a', 2)\nwhile 1: print(os.pread(fd, 9, 0)); input()"
    with Session(stack.make_filesystem({"a": b"old"}), driver="fuse") as session:
        process = session.start_process(["python3", "-uc", script])
        assert read_until(process, b"\n") == "b'old'\n"
        stats = (stack.root / "a").stat()
        (stack.root / "a").write_bytes(b"new")
        os.utime(stack.root / "a", ns=(stats.st_atime_ns, stats.st_mtime_ns))
        process.write_input(b"\n")
        assert read_until(process, b"\n") == "b'new'\n"


def test_new_command_sees_file_that_background_process_holds_open():
    fs = vfs.FileSystem({"/w": plant(vfs.Memory(), {"a": b"old\n"})}, cwd="/w")
    with Session(fs, driver="fuse") as session:
        process = session.start_process(["sh", "-c", "exec 3<a; echo ready; read x; cat <&3"])
        read_until(process, b"ready\n")
        run_script(session, "echo 1 > b; ln b c; mkfifo p")
        fs.write_file("a", "the new one\n")
        fs.write_file("b", "22\n")
        assert run_script(session, "stat -c %s a b c; test -p p; cat c") == "12\n3\n2\n1\n"
        process.write_input(b"\n")
        assert read_until(process, b"\n") == "old\n"
