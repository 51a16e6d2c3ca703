"""Test that `vfs.sandbox.run` runs real programs on a filesystem and confines them to it."""

import io
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tarfile
import threading
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.environment import get_python_environment, require_program, run_python
from support.sandbox import find_processes, force_driver, run_shell, wait_until
from support.stacks import Stack, make_filesystem

import vfs
from vfs.adapters.fuse import device
from vfs.adapters.fuse.operations import FuseOperations
from vfs.sandbox import bubblewrap, layout, run, runner
from vfs.testing import host_contents, plant, plant_on_host

requires_programs = pytest.mark.programs
only_fuse = pytest.mark.parametrize("driver", ["fuse"], indirect=True)
TREE = {"README": b"hello\n", "src/main.c": b'#include <stdio.h>\nint main() { puts("built"); }\n'}


@pytest.fixture
def fs(driver, monkeypatch):
    """Return an empty in-memory filesystem, on which commands run with each driver."""
    force_driver(monkeypatch, driver)
    return make_filesystem(vfs.Memory())


@pytest.fixture(params=["memory", "overlay-host"])
def project(request, fs, temporary_directory):
    """Yield a filesystem that contains `TREE`, and assert that the host stays unchanged."""
    stack = Stack(request.param, temporary_directory)
    fs = stack.make_filesystem(TREE)
    before = stack.root and host_contents(stack.root)
    yield fs
    assert before == (stack.root and host_contents(stack.root))


def make_daemon_command(final_command, marker):
    """Return an argv that starts a daemon with `marker`, and then runs `final_command`.

    By then, the daemon has its own session and ignores SIGHUP, SIGINT and SIGTERM.
    """
    child = "trap '' HUP INT TERM; : >/tmp/up; sleep 600; :"
    script = f'setsid sh -c "{child}" {marker} & until [ -e /tmp/up ]; do :; done; echo up'
    return ["sh", "-c", f"{script}; {final_command}"]


@requires_programs
def test_git_commits_and_detects_changes(project):
    require_program("git")
    run_shell(
        project, "git init -q -b main; git add .; git -c user.email=a@b.invalid commit -qm one"
    )
    assert run_shell(project, "git status --porcelain; git fsck") == ""
    assert project.read_file(".git/refs/heads/main", "utf8") == run_shell(
        project, "git rev-parse HEAD"
    )
    project.write_file("README", "HELLO\n")
    assert run_shell(project, "git status --porcelain") == " M README\n"


@requires_programs
def test_tar_creates_and_extracts_archive(project):
    run_shell(project, "ln -s ../README src/link; tar czf all.tgz README src; mkdir out")
    run_shell(project, "tar xzf all.tgz -C out; tar dzf all.tgz -C out")
    with tarfile.open(fileobj=io.BytesIO(project.read_file("all.tgz"))) as archive:
        assert archive.extractfile("src/main.c").read() == TREE["src/main.c"]
    assert project.read_file("out/src/link") == b"hello\n"


@requires_programs
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_writes_valid_database(project, journal, temporary_directory):
    require_program("sqlite3")
    script = f"pragma journal_mode={journal}; create table t(x); insert into t values (7); vacuum;"
    assert run_shell(project, "sqlite3 db", input=script.encode()) == f"{journal}\n"
    (temporary_directory / "copy").write_bytes(project.read_file("db"))
    with closing(sqlite3.connect(temporary_directory / "copy")) as copy:
        assert copy.execute("select x from t").fetchall() == [(7,)]


@requires_programs
def test_venv_creates_virtual_environment(project):
    script = "python3 -m venv --without-pip env; env/bin/python -c 'import sys; print(sys.prefix)'"
    assert run_shell(project, script) == "/project/env\n"
    assert b"home = /usr" in project.read_file("env/pyvenv.cfg")


@requires_programs
def test_venv_installs_pip(fs):
    assert "from /project/env/lib/" in run_shell(fs, "python3 -m venv env; env/bin/pip --version")
    assert fs.read_file("env/bin/pip").startswith(b"#!/project/env/bin/python")


@requires_programs
def test_c_compiler_builds_executable(project):
    require_program("cc")
    assert run_shell(project, "cc -o main src/main.c; ./main") == "built\n"
    assert project.read_file("main").startswith(b"\x7fELF")
    assert run(project, ["./main"]).stdout == b"built\n"


@requires_programs
def test_canary_and_hidden_files_are_inaccessible(fs, temporary_directory, canary):
    # Permission bits must not protect the canary, so that only the sandbox does.
    temporary_directory.chmod(0o755)
    stack = Stack("overlay-host", temporary_directory)
    backend = stack.make_backend({"a": b"open", ".env": b"secret"})
    (stack.root / "absolute").symlink_to(canary.path)
    (stack.root / "relative").symlink_to("../box-2/canary")
    fs = make_filesystem(vfs.Filtered(backend, hide=[".env"]))
    script = """
        ln -s "$1" made
        for path in a .env absolute relative made "$1" "../..$1" ../box-2/canary; do
            cat "$path" || true
            echo changed > "$path" || true
        done
    """
    with canary.assert_unchanged():
        assert run_shell(fs, script, canary.path) == "open"
    assert vfs.FileSystem({"/": backend}).read_file(".env") == b"secret"


@requires_programs
def test_top_level_symlinks_do_not_redirect_bind_mounts(fs, temporary_directory, canary):
    temporary_directory.chmod(0o755)
    names = ["usr", "etc", "dev", "proc", "tmp", "bin", "lib", "other"]
    for name in names:
        fs.symlink(canary.directory, f"/{name}")
    with canary.assert_unchanged():
        assert run_shell(fs, "for n; do cat /$n/canary || true; done; touch /tmp/a", *names) == ""
        assert run_shell(fs, "rm /bin || mv /usr /moved || echo fixed") == "fixed\n"
    assert fs.readdir("/") == sorted([*names, "project"])


@requires_programs
def test_filesystem_calls_do_not_replace_system_directories_of_open_session(fs):
    names = ["/usr", "/etc", "/dev", "/lib", "/lib64"]
    plant(fs.mounts["/"], {f"{name[1:]}/a": b"" for name in names})
    with vfs.sandbox.Session(fs) as session:
        for name in names:
            fs.rename(name, f"{name}-moved")
            fs.symlink("project", name)
        assert session.run(["ls", "/etc/passwd", "/dev/null"]).returncode == 0


@requires_programs
def test_network_is_accessible_only_when_enabled(fs):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client_source = (
            f"import socket; socket.create_connection({listener.getsockname()}).send(b'hi')"
        )
        assert b"ConnectionRefusedError" in run(fs, ["python3", "-c", client_source]).stderr
        run(fs, ["python3", "-c", client_source], network=True).check_returncode()
        with listener.accept()[0] as connection:
            assert connection.recv(2) == b"hi"


@requires_programs
def test_environment_and_descriptors_are_not_inherited(fs, monkeypatch, canary):
    monkeypatch.setenv("TOKEN", "secret")
    lines = run(fs, ["env"], env={"LANG": "C", "A": "--b c"}).stdout.decode().splitlines()
    assert dict(line.split("=") for line in lines) == {
        "PATH": vfs.sandbox.PATH,
        "HOME": "/dev/shm",
        "TMPDIR": "/tmp",
        "PWD": "/project",
        "LANG": "C",
        "PYTHONDONTWRITEBYTECODE": "1",
        "A": "--b c",
    }
    with canary.path.open() as file:
        os.set_inheritable(file.fileno(), True)
        assert run_shell(fs, "ls /proc/$$/fd; :").split() == ["0", "1", "2"]


@requires_programs
def test_program_has_no_privileges(fs):
    status = dict(
        line.split(":", 1) for line in run_shell(fs, "cat /proc/self/status").splitlines()
    )
    assert {int(value, 16) for name, value in status.items() if name.startswith("Cap")} == {0}
    assert (int(status["NoNewPrivs"]), int(status["NSsid"]) > 0) == (1, True)
    assert run_shell(fs, "find /usr /etc /dev -maxdepth 0 -writable -o -name etc -empty") == ""
    # Files of unmapped owners show the uid 65534, which is also that of `nobody`.
    script = "find /dev/null /usr /proc/meminfo -maxdepth 0 -uid $(id -u) ! -uid 65534"
    assert run_shell(fs, script) == ""
    names = run_shell(fs, "cut -d: -f1 /etc/passwd; test ! -e /etc/shadow").split()
    assert set(names) == {"root", "nobody"} | (set() if os.geteuid() == 65534 else {"guest"})
    assert b"unshare failed" in run(fs, ["unshare", "--user", "true"]).stderr


@requires_programs
def test_top_level_write_persists_or_fails(fs):
    run_shell(fs, "mkdir /made; echo a > /file; mv /file /made")
    assert fs.read_file("/made/file") == b"a\n"
    rootless = vfs.FileSystem({"/work": vfs.Memory()})
    assert run(rootless, ["touch", "/file"]).returncode == 1


@requires_programs
def test_scratch_directories_are_size_limited_and_per_command(fs):
    script = 'for d in /tmp ~; do ls -A $d; touch $d/a; echo $(($(stat -fc "%b*%S" $d))); done'
    for _ in range(2):
        assert run_shell(fs, script).split() == [str(layout.SCRATCH_BYTES)] * 2
    assert not fs.exists("/tmp")


@requires_programs
def test_virtual_tmp_directory_is_used(fs):
    fs.mkdir("/tmp")
    assert fs.exists(run_shell(fs, "mktemp").strip())
    nested_fs = vfs.FileSystem({"/tmp/work": vfs.Memory()})
    assert run_shell(nested_fs, "touch /tmp/work/a; mktemp").startswith("/dev/shm/")
    assert nested_fs.exists("/tmp/work/a")


@requires_programs
@only_fuse
def test_readdir_skips_no_entry_while_directory_changes(fs):
    plant(fs.mounts["/project"], {f"d/{index:04}": b"" for index in range(2000)})
    script = """
import os
os.listdir("d")
for count, entry in enumerate(os.scandir("d")):
    os.rename(entry, entry.path + "x")
    if count == 10:
        os.listdir("d")
        for name in os.listdir("d"):
            if name.endswith("x"):
                os.unlink("d/" + name)
        os.listdir("d")
"""
    run_shell(fs, 'python3 -c "$1"', script)
    assert fs.readdir("d") == [f"{index:04}x" for index in range(11, 2000)]


@requires_programs
@only_fuse
def test_open_directories_share_one_listing(fs):
    plant(fs.mounts["/project"], {f"{index:04}": b"" for index in range(4000)})
    script = "import os; held = [(s := os.scandir(), next(s)) for _ in range(300)]"
    tracemalloc.start()
    try:
        run_shell(fs, 'python3 -c "$1"', script)
        assert tracemalloc.get_traced_memory()[1] < 6 * 2**20
    finally:
        tracemalloc.stop()


@requires_programs
@only_fuse
def test_small_file_is_prefilled_on_open(fs, monkeypatch):
    monkeypatch.setattr(FuseOperations, "read", None)
    fs.write_file("a", "text")
    assert run_shell(fs, "cat a a") == "texttext"


@requires_programs
def test_files_near_prefill_size_are_read_completely(project):
    data = {str(size): os.urandom(size) for size in (0, 4096, 65535, 65536, 65537, 200_000)}
    for name, content in data.items():
        project.write_file(name, content)
    assert run(project, ["cat", *data, *data]).stdout == b"".join(data.values()) * 2


@requires_programs
def test_cached_directory_requires_read_permission(fs):
    assert run_shell(fs, "mkdir d; touch d/a; ls d; chmod 300 d; ls d || echo no") == "a\nno\n"


@requires_programs
@pytest.mark.parametrize("kind", ["backend", "root"])
@only_fuse
def test_aliased_mounts_stay_coherent(fs, temporary_directory, kind):
    first = vfs.Memory() if kind == "backend" else vfs.Host(temporary_directory)
    second = vfs.ReadOnly(first if kind == "backend" else vfs.Host(temporary_directory))
    fs = vfs.FileSystem({"/a": first, "/b": second}, cwd="/a")
    script = "test ! -e /b/f; echo 1 > f; cat /b/f; echo 2 > f; cat /b/f"
    assert run_shell(fs, script) == "1\n2\n"


@requires_programs
def test_view_hides_entries_outside_its_root(fs):
    fs = vfs.FileSystem({"/": plant(vfs.Memory(), {"jobs/7/a": b"", "jobs/8/b": b""})})
    assert run_shell(fs.within("/jobs/7"), "pwd; ls ..; mv a c; test ! -e ../8") == "/jobs/7\n7\n"
    assert fs.readdir("/jobs/7") == ["c"]


@requires_programs
def test_mount_in_system_directory_is_rejected(fs):
    fs.mounts.mount("/usr/src/app", vfs.Memory())
    with pytest.raises(ValueError, match="/usr/src/app is in a system directory"):
        run(fs, ["true"])


@requires_programs
def test_mount_point_is_not_created_inside_host_backend(fs, mount_parent_directory):
    fs.mounts.mount("/host", vfs.Host(mount_parent_directory))
    with pytest.raises(vfs.CapabilityUnavailableError, match="outside every Host"):
        run(fs, ["true"])


@requires_programs
def test_standard_streams_and_exit_code_are_forwarded(fs):
    data = os.urandom(2**20)
    argv = ["sh", "-c", "cat /dev/stdin; echo bad >/dev/stderr; exit 3"]
    result = run(fs, argv, input=data, timeout=None)
    assert isinstance(result, subprocess.CompletedProcess)
    assert (result.args, result.returncode, result.stderr) == (argv, 3, b"bad\n")
    assert (result.stdout, result.truncated) == (data, False)
    assert run(fs, ["true"], input=data).returncode == 0
    assert run(fs, ["cat"]).stdout == b""
    assert run(fs, ["sh", "-c", "kill -9 $$"]).returncode == 137


@requires_programs
def test_startup_failure_raises_same_error_as_subprocess(fs):
    fs.write_file("plain", "")
    with pytest.raises(FileNotFoundError, match="--version"):
        run(fs, ["--version"])
    with pytest.raises(PermissionError):
        run(fs, ["./plain"])
    for directory in "/project", "/":
        fs.chmod(directory, 0)
        with pytest.raises(PermissionError, match=f"'{directory}'"):
            run(fs, ["true"])
    for options in {"env": {"A": "b\0--share-net"}}, {"env": {"A=": ""}}, {"max_output_bytes": -1}:
        with pytest.raises(ValueError, match=r"illegal|negative"):
            run(fs, ["true"], **options)


@requires_programs
def test_output_is_truncated_without_stopping_program(fs):
    result = run(fs, ["sh", "-c", "yes | head -c 1000000; touch done"], max_output_bytes=4)
    assert (result.stdout, result.truncated, fs.exists("done")) == (b"y\ny\n", True, True)
    assert b"truncated at 4 bytes" in result.stderr


@requires_programs
def test_output_is_streamed_while_program_runs(fs):
    chunks = []

    def record_chunk(stream_name, data):
        chunks.append((stream_name, data))
        if stream_name == "stderr":
            raise KeyError

    with pytest.raises(KeyError):
        run(fs, ["sh", "-c", "echo a; echo b >&2; sleep 600"], on_output=record_chunk)
    assert chunks == [("stdout", b"a\n"), ("stderr", b"b\n")]


@requires_programs
def test_no_process_outlives_command(fs):
    marker = uuid.uuid4().hex

    def send_interrupt(stream_name, data):
        assert find_processes(marker)
        signal.raise_signal(signal.SIGINT)

    assert run(fs, make_daemon_command("exit", marker)).stdout == b"up\n"
    assert not find_processes(marker)
    with pytest.raises(subprocess.TimeoutExpired) as error_info:
        run(fs, make_daemon_command("while :; do echo > busy; done", marker), timeout=2)
    assert (error_info.value.stdout, find_processes(marker)) == (b"up\n", [])
    with pytest.raises(subprocess.TimeoutExpired):
        run(fs, make_daemon_command("wait", marker), timeout=0)
    assert not find_processes(marker)
    with pytest.raises(KeyboardInterrupt):
        run(fs, make_daemon_command("wait", marker), on_output=send_interrupt)
    assert not find_processes(marker)


@requires_programs
@pytest.mark.parametrize("has_toolchain", [False, True])
def test_killed_caller_leaves_no_process_or_directory(
    mount_parent_directory, driver, toolchain, has_toolchain
):
    marker = uuid.uuid4().hex
    script = f"""if True:
        import os, vfs
        vfs.sandbox.connection._MOUNT_PARENT_CANDIDATES = [{str(mount_parent_directory)!r}]
        kill = lambda *_: os.kill(os.getpid(), 9)
        options = dict(on_output=kill, toolchains={[str(toolchain)] * has_toolchain})
        argv = {make_daemon_command("wait", marker)}
        vfs.sandbox.run(vfs.FileSystem(), argv, driver={driver!r}, **options)
    """
    caller = subprocess.run([sys.executable, "-P", "-c", script], env=get_python_environment())
    assert caller.returncode == -signal.SIGKILL
    wait_until(lambda: not find_processes(marker) + find_processes(str(mount_parent_directory)))
    # The next session reclaims what the caller shared between its sessions.
    run(vfs.FileSystem(), ["true"], driver=driver)
    wait_until(lambda: not any(mount_parent_directory.iterdir()))


@requires_programs
def test_threads_run_commands_concurrently(fs):
    fd_count = len(os.listdir("/proc/self/fd"))
    barrier = threading.Barrier(4, timeout=60)

    def run_command(name):
        run_shell(fs, f"echo {name} > {name}; echo", on_output=lambda *_: barrier.wait())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_command, "abcdefgh"))
    assert run_shell(fs, "cat *").split() == list("abcdefgh")
    assert len(os.listdir("/proc/self/fd")) <= fd_count


@pytest.mark.parametrize(("argv", "error_type"), [("ls -l", TypeError), ([], ValueError)])
def test_invalid_argv_is_rejected(argv, error_type):
    with pytest.raises(error_type, match="argv"):
        run(vfs.FileSystem(), argv)


@requires_programs
@pytest.mark.parametrize(
    ("has_bubblewrap", "setting", "expected_hint"),
    [
        (False, "", "install the package bubblewrap"),
        (True, "", r"\(denied\): .* allow unprivileged user namespaces"),
        (True, "apparmor_restrict_unprivileged_userns", r"\(denied\): AppArmor .* Ubuntu 24.04"),
        (True, "seccomp", r"\(denied\): .* Docker's .*seccomp=unconfined"),
    ],
)
def test_unavailable_sandbox_raises_before_any_side_effect(
    mount_parent_directory, temporary_directory, monkeypatch, has_bubblewrap, setting, expected_hint
):
    temporary_directory.chmod(0o755)
    files = {"self/status": b"Name:\nSeccomp:\t%d\n" % (2 * (setting == "seccomp"))}
    files[f"sys/kernel/{setting or 'other'}"] = b"1\n"
    plant_on_host(temporary_directory / "proc", files)
    if has_bubblewrap:
        (temporary_directory / "bwrap").write_text("#!/bin/sh\necho denied >&2; exit 1\n")
        (temporary_directory / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(temporary_directory))
    monkeypatch.setattr(bubblewrap, "_PROC_DIRECTORY", temporary_directory / "proc")
    monkeypatch.setattr(runner, "_working_configurations", set())
    events = []
    with pytest.raises(vfs.CapabilityUnavailableError, match=expected_hint):
        vfs.sandbox.check()
    with pytest.raises(vfs.CapabilityUnavailableError, match=expected_hint):
        run(vfs.FileSystem(on_event=events.append), ["/bin/mkdir", temporary_directory / "ran"])
    assert (events, (temporary_directory / "ran").exists()) == ([], False)


@requires_programs
def test_error_gives_reason_for_each_driver(mount_parent_directory, monkeypatch):
    monkeypatch.setattr(device, "DEVICE_PATH", "/dev/missing")
    pattern = r"overlayfs: .*on_event.*/dev/missing"
    with pytest.raises(vfs.CapabilityUnavailableError, match=pattern):
        vfs.sandbox.Session(vfs.FileSystem(on_event=print))


def test_sandbox_module_is_imported_lazily():
    source = "import sys, vfs; print('vfs.sandbox' in sys.modules, vfs.sandbox.run.__name__)"
    assert run_python(source) == "False run"
