"""Test the commands, shell state and background processes of a `Session`."""

import os
import signal
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.sandbox import find_processes, wait_until
from support.stacks import make_filesystem

import vfs
from vfs.sandbox import CancellationToken, CommandCancelledError, Session, SessionClosedError

pytestmark = pytest.mark.programs


@pytest.fixture
def session(mount_parent_directory):
    """Yield a session on an empty in-memory filesystem."""
    with Session(make_filesystem(vfs.Memory())) as session:
        yield session


def read_until(process, expected):
    """Return the output of `process` up to and including the bytes `expected`."""
    output = b""
    while expected not in output:
        chunk = process.read_output(timeout=30)
        assert chunk, output
        output += chunk
    return output


def test_scratch_files_and_servers_persist(driver):
    fs = make_filesystem(vfs.Memory())
    with Session(fs, driver=driver) as session:
        assert session.driver == driver
        server = session.start_process(["python3", "-u", "-m", "http.server", "-b", "127.0.0.1"])
        read_until(server, b"Serving")
        session.run_shell("echo a > ~/a; echo b > /tmp/b; echo c > c")
        assert fs.read_file("c") == b"c\n"
        fs.write_file("c", "new\n")
        request = "exec 3<>/dev/tcp/127.0.0.1/8000; printf 'GET /c\\r\\n\\r\\n' >&3; cat ~/a /tmp/b"
        assert session.run_shell(f"{request} - <&3").stdout == b"a\nb\nnew\n"
    assert server.wait() == 128 + signal.SIGKILL
    with pytest.raises(SessionClosedError):
        session.run(["true"])


def test_run_applies_cwd_env_and_merge_stderr(session):
    session.fs.mkdir("d")
    session.fs.write_file("d/a=b", "#!/bin/sh\npwd; echo $A >&2\n")
    session.fs.chmod("d/a=b", 0o755)
    result = session.run(["./a=b"], cwd="d", env={"A": "1"}, merge_stderr=True)
    assert (result.stdout, result.stderr) == (b"/project/d\n1\n", b"")
    for start in session.run, session.start_process:
        with pytest.raises(FileNotFoundError, match="/project/missing"):
            start(["true"], cwd="missing")
        with pytest.raises(FileNotFoundError, match="no-program"):
            start(["no-program"])


def test_background_child_neither_delays_result_nor_blocks_on_output(session):
    script = "(until [ -e go ]; do sleep .01; done; head -c 999999 /dev/zero && : > done) & echo a"
    assert session.run_shell(script).stdout == b"a\n"
    assert session.run_shell(": > go; until [ -e done ]; do sleep .01; done").returncode == 0
    assert session.run(["sh", "-c", "yes & exit 3"], max_output_bytes=0).returncode == 3


def test_timeout_kills_only_its_own_process_tree(session):
    kept, killed = uuid.uuid4().hex, uuid.uuid4().hex
    session.run(["sh", "-c", f"setsid sh -c 'sleep 600; :' {kept} &"])
    # The second daemon keeps changing its pid.
    daemons = f"(setsid sh -c 'sleep 600; :' {killed} &); setsid sh -c 'f() {{ f & }}; f' {killed}"
    with pytest.raises(subprocess.TimeoutExpired) as error_info:
        session.run_shell(f"echo up; : > written; {daemons}; sleep 600", timeout=1)
    assert (error_info.value.stdout, session.fs.exists("written")) == (b"up\n", True)
    assert (len(find_processes(kept)), find_processes(killed)) == (1, [])


def test_session_survives_killing_every_process(session):
    session.run_shell("kill -9 -1; kill -9 1; kill -STOP 1")
    assert session.run(["echo", "a"]).stdout == b"a\n"


def test_long_command_blocks_no_other_and_can_be_cancelled(session):
    token, has_started = CancellationToken(), threading.Event()
    options = {"cancellation": token, "on_output": lambda *_: has_started.set()}
    with ThreadPoolExecutor(4) as pool:
        slow = pool.submit(session.run_shell, "cd /; echo; sleep 600", **options)
        assert has_started.wait(30)
        list(pool.map(session.run_shell, [f"export V{index}={index}" for index in range(6)]))
        token.cancel()
        with pytest.raises(CommandCancelledError):
            slow.result(30)
    assert session.run_shell("echo $V0$V1$V2$V3$V4$V5 $PWD").stdout == b"012345 /project\n"
    with pytest.raises(CommandCancelledError):
        session.run(["touch", "late"], cancellation=token)
    assert not session.fs.exists("late")


def test_close_ends_command_of_another_thread(session):
    has_started = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(
            session.run_shell, ": > a; echo; sleep 600", on_output=lambda *_: has_started.set()
        )
        assert has_started.wait(30)
        session.close()
        with pytest.raises(SessionClosedError):
            slow.result(30)
    assert session.fs.exists("a")


@pytest.mark.parametrize(
    ("ending", "exit_code"),
    [
        ("true", 0),
        ("exit 3", 3),
        ("false; exit", 1),
        ("exec sh -c 'exit 4'", 4),
        ("if then", 2),
        ("set -eu; false", 1),
        ("trap : EXIT", 0),
        ("trap : EXIT; exit 5", 5),
        ("exec >/dev/null 2>&1 <&-; (cd /; exec true)", 0),
    ],
)
def test_shell_state_carries_over(session, ending, exit_code):
    script = f"mkdir 'a b'; cd 'a b'; export A=$'1\\n\\xff=' C=; B=2; unset LANG\n{ending}"
    assert session.run_shell(script).returncode == exit_code
    result = session.run_shell('echo "$PWD|$A|${B-no}|${C-no}|${LANG-no}"; cd -')
    assert (result.stdout, result.stderr) == (b"/project/a b|1\n\xff=|no||no\n/project\n", b"")


def test_shell_overrides_apply_to_one_script(session):
    session.run_shell("mkdir -p a/b; cd a; export A=1")
    assert session.run_shell("echo $PWD $A", cwd="b", env={"A": "2"}).stdout == b"/project/a/b 2\n"
    process = session.start_shell_process("echo $PWD $A; cd /", pty=True)
    assert (process.wait(30), process.read_output()) == (0, b"/project/a 1\r\n")
    assert session.run(["pwd"]).stdout == b"/project\n"
    session.run_shell("rm -r ../a")
    result = session.run_shell("pwd")
    assert (result.stdout, b"cannot enter" in result.stderr) == (b"/project\n", True)


def test_shell_accepts_large_scripts_and_odd_bytes(session):
    script = f"cat; echo '\udcff\udcc3' # {'x' * 300_000}\nmissing"
    result = session.run_shell(script, input=b"\0in")
    assert result.stdout == b"\0in\xff\xc3\n"
    assert result.stderr == b"bash: line 2: missing: command not found\n"
    session.run_shell("export LARGE=$(printf %200000s)")
    assert session.run_shell("echo a").stdout == b"a\n"
    with pytest.raises(ValueError, match="NUL"):
        session.run_shell("echo \0")


def test_process_exchanges_input_and_output(session):
    process = session.start_process(["sh", "-c", "tee copy; echo end >&2"], merge_stderr=False)
    process.write_input(b"a\n")
    assert (process.read_output(30), process.read_output(), process.poll()) == (b"a\n", b"", None)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0)
    process.close_input()
    assert (process.wait(30), process.read_output(stream="stderr")) == (0, b"end\n")
    assert session.fs.read_file("copy") == b"a\n"
    with pytest.raises(BrokenPipeError):
        process.write_input(b"b")


def test_process_output_is_bounded(session):
    process = session.start_process(["seq", "100000"], max_output_bytes=7)
    assert process.wait(30) == 0
    assert process.read_output() == b"[588888 earlier bytes of output were dropped]\n100000\n"


def test_process_callback_error_kills_it_and_surfaces(session):
    process = session.start_process(["yes"], on_output=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        process.wait(30)
    assert process.wait() == 128 + signal.SIGKILL


def test_kill_reaches_descendants_of_exited_process(session):
    marker = uuid.uuid4().hex
    process = session.start_process(
        ["sh", "-c", f"setsid sh -c 'sleep 600; :' {marker} >&- 2>&- &"]
    )
    assert process.wait(30) == 0
    wait_until(lambda: find_processes(marker))
    process.kill()
    assert (find_processes(marker), process.returncode) == ([], 0)
    sleeper = session.start_process(["sleep", "600"])
    with pytest.raises(subprocess.TimeoutExpired):
        sleeper.write_input(bytes(2**21), timeout=0)
    sleeper.send_signal(signal.SIGTERM)
    assert sleeper.wait(30) == 128 + signal.SIGTERM


def test_terminal_has_job_control_and_size(session):
    shell = session.start_process(["bash", "--norc"], pty=True, terminal_size=(30, 100))
    shell.write_input(b"stty size </dev/tty\n")
    read_until(shell, b"30 100")
    shell.resize_terminal(40, 120)
    shell.write_input(b"sh -c 'stty size; exec sleep 600'\n")
    read_until(shell, b"40 120")
    shell.write_input(b"\x1a")
    read_until(shell, b"Stopped")
    shell.write_input(b"kill -9 %1; sh -c 'echo $((6 * 7))up; exec sleep 600'\n")
    read_until(shell, b"42up")
    shell.write_input(b"\x03")
    read_until(shell, b"^C")
    shell.write_input(b"exit\n")
    assert shell.wait(30) == 128 + signal.SIGINT


def test_finished_commands_release_their_descriptors(session):
    def count_streams():
        paths = map(os.path.realpath, Path("/proc/self/fd").iterdir())
        return sum(any(kind in path for kind in ("pipe:", "socket:", "/pts/")) for path in paths)

    stream_count = count_streams()
    for pty in False, True:
        session.run_shell("true")
        session.start_process(["true"], pty=pty).wait(30)
    wait_until(lambda: count_streams() <= stream_count)


def test_around_sync_encloses_each_exchange(mount_parent_directory):
    fs, states = make_filesystem(vfs.Memory()), []

    @contextmanager
    def record_state():
        yield
        states.append(fs.exists("a"))

    with Session(fs, around_sync=record_state) as session:
        session.run(["touch", "a"])
    assert states == [False, True, True]


@pytest.mark.parametrize(
    ("options", "error_type"),
    [
        ({"driver": "other"}, ValueError),
        ({"max_processes": 0}, ValueError),
        ({"max_memory_bytes": "1G"}, TypeError),
    ],
)
def test_invalid_session_options_are_rejected(options, error_type):
    with pytest.raises(error_type, match=next(iter(options))):
        Session(vfs.FileSystem(), **options)
