"""Test that a session leaves nothing behind, however it or its caller ends."""

import gc
import os
import random
import shutil
import signal
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from support.environment import run_python
from support.sandbox import find_processes, wait_until
from support.stacks import make_filesystem

import vfs
from vfs.sandbox import Session, SessionClosedError, run
from vfs.sandbox.supervisor.directories import create_directory

pytestmark = pytest.mark.programs
INTERRUPT_COUNT = int(os.environ.get("VFS_INTERRUPT_COUNT", "40"))


def count_resources():
    """Return the numbers of this process's descriptors, threads and mounts."""
    mounts = Path("/proc/self/mountinfo").read_text()
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), mounts.count("vfs")


def get_parent_pid(pid):
    """Return the pid of the parent of the process `pid`."""
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def list_descendants(pid):
    """Return the pids of the descendants of the process `pid`."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [each for child in children for each in (child, *list_descendants(child))]


def call_with_interrupt(function, event_index):
    """Call `function`, interrupt it at its call or return `event_index`, and count the events."""
    event_count = 0

    def handle_event(frame, event, argument):
        nonlocal event_count
        # Python runs signal handlers when a function starts and after a call returns.
        if event in {"call", "c_return"}:
            event_count += 1
            if event_count == event_index:
                raise KeyboardInterrupt

    sys.setprofile(handle_event)
    try:
        function()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return event_count


# Python only reports an interrupt that arrives inside a finalizer.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_interrupt_at_any_point_leaks_nothing(driver, mount_parent_directory):
    fs, marker = make_filesystem(vfs.Memory()), uuid.uuid4().hex

    def run_command():
        run(fs, ["sh", "-c", "(sleep 600; :) & echo a > a; echo b", marker], driver=driver)

    run_command()
    event_count = call_with_interrupt(run_command, 0)
    expected, directories = count_resources(), set(mount_parent_directory.iterdir())
    generator = random.Random(0)
    for _ in range(INTERRUPT_COUNT):
        call_with_interrupt(run_command, generator.randint(1, event_count))
        assert set(mount_parent_directory.iterdir()) == directories
    wait_until(lambda: all(map(int.__le__, count_resources(), expected, strict=True)))
    assert not find_processes(marker)


def test_garbage_collection_closes_session(driver):
    fs, marker = make_filesystem(vfs.Memory()), uuid.uuid4().hex
    session = Session(fs, driver=driver)
    directory = session._runtime._supervisor.directory
    process = session.start_process(["sh", "-c", ": > a; echo; sleep 600; :", marker])
    assert process.read_output(30) == b"\n"
    worker, runtime = session._worker, session._runtime
    del session
    gc.collect()
    assert process.poll() is None
    del process
    gc.collect()
    wait_until(lambda: not os.path.exists(directory))
    assert (find_processes(marker), fs.exists("a")) == ([], True)
    worker.stop()
    runtime.join_threads()


def test_killed_helpers_are_replaced(driver):
    with Session(vfs.FileSystem(), driver=driver) as session:
        os.kill(get_parent_pid(session._runtime._supervisor.pid), signal.SIGKILL)
        assert session.run(["echo"]).stdout == b"\n"
    with Session(vfs.FileSystem(), driver=driver) as session:
        process = session.start_process(["sleep", "600"])
        os.kill(session._runtime._supervisor.pid, signal.SIGKILL)
        assert process.wait(30) == 128 + signal.SIGKILL
        with pytest.raises(SessionClosedError):
            session.run(["echo"])
    assert run(vfs.FileSystem(), ["echo"], driver=driver).stdout == b"\n"


def kill_spare_process(index):
    """Kill the next spare supervisor, its launcher or its bubblewrap, for `index` 0, 1 or 2.

    Return the pids of the spare and of the killed process.
    """
    with Session(vfs.FileSystem()) as session:
        supervisor_pid = session._runtime._supervisor.pid
        spawner_pid = get_parent_pid(supervisor_pid)
    wait_until(lambda: not os.path.exists(f"/proc/{supervisor_pid}"))
    pids = []

    def try_kill():
        with suppress(OSError):  # A mount on the host makes the spawner replace its spare.
            pids[:] = map(int, list_descendants(spawner_pid))
            if len(pids) == 3 and Path(f"/proc/{pids[2]}/comm").read_text() == "bwrap\n":
                os.kill(pids[index], signal.SIGKILL)
                return True
        return False

    wait_until(try_kill)
    return pids[0], pids[index]


def get_group_states(group_id):
    """Return the state of each process in the process group `group_id` by pid, without zombies."""
    states = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, actual_group_id, *_ = path.read_text().rpartition(")")[2].split()
            if int(actual_group_id) == group_id and state != "Z":
                states[int(path.parent.name)] = state
    return states


def wait_for_empty_group(group_id):
    """Wait until the process group `group_id` has only zombies."""
    # One scan misses a child whose parent forks and exits after /proc was listed.
    wait_until(lambda: not (get_group_states(group_id) or get_group_states(group_id)))


def test_killed_spare_leaves_no_process(mount_parent_directory):
    spare_pid, _ = kill_spare_process(0)
    wait_for_empty_group(spare_pid)


@pytest.mark.parametrize("index", range(3), ids=["spare", "launcher", "bubblewrap"])
def test_session_opens_after_idle_helper_was_killed(mount_parent_directory, index):
    spare_pid, killed_pid = kill_spare_process(index)
    wait_until(lambda: killed_pid not in get_group_states(spare_pid))
    wait_until(lambda: get_group_states(spare_pid).get(spare_pid, "S") == "S")
    with Session(vfs.FileSystem()) as session:
        assert session.run(["echo"]).stdout == b"\n"


def test_killed_spawner_and_supervisor_leave_no_blocked_bubblewrap(
    mount_parent_directory, monkeypatch
):
    # The child stands for that of a bubblewrap which is killed just after it has forked.
    wrapper, supervisors = mount_parent_directory / "bwrap", []
    wrapper.write_text(f'#!/bin/sh\n/bin/sleep 60 &\nexec {shutil.which("bwrap")} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setattr("vfs.sandbox.bubblewrap.find_bubblewrap", lambda: str(wrapper))

    def kill_helpers(self, supervisor, stack):
        supervisors.append(supervisor)
        wait_until(lambda: len(list_descendants(supervisor.pid)) == 4)
        os.kill(get_parent_pid(supervisor.pid), signal.SIGKILL)
        os.kill(supervisor.pid, signal.SIGKILL)
        raise ValueError("the helpers were killed")

    monkeypatch.setattr("vfs.sandbox.overlayfs.OverlayfsDriver.mount", kill_helpers)
    with pytest.raises(ValueError, match="the helpers were killed"):
        Session(vfs.FileSystem(), driver="overlayfs")
    wrapper.unlink()
    wait_for_empty_group(supervisors[0].pid)


def test_changes_are_imported_after_supervisor_was_killed(driver):
    fs = make_filesystem(vfs.Memory())
    with Session(fs, driver=driver) as session:
        process = session.start_process(["sh", "-c", "echo 1 > a; mv a b; echo; sleep 600"])
        assert process.read_output(30) == b"\n"
        os.kill(session._runtime._supervisor.pid, signal.SIGKILL)
    assert (fs.readdir("."), fs.read_file("b")) == (["b"], b"1\n")


def test_session_gets_current_resource_limits_and_umask(driver):
    source = """
        import os, resource, sys, vfs
        for limits, umask in ((900, 900), 0o22), ((500, 900), 0o77), ((64, 900), 0), ((64, 64), 0):
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
            os.umask(umask)
            try:
                with vfs.sandbox.Session(vfs.FileSystem(), driver=sys.argv[1]) as session:
                    print(*session.run_shell("ulimit -n; umask").stdout.decode().split())
            except vfs.CapabilityUnavailableError as error:
                print(error)
    """
    assert run_python(source, driver).splitlines() == [
        "900 0022",
        "500 0077",
        "256 0000",
        "the hard limit on open files (RLIMIT_NOFILE) is 64, and the sandbox needs 256",
    ]


@pytest.mark.parametrize("kills_supervisor", [False, True])
def test_failed_mount_leaves_no_bubblewrap(mount_parent_directory, monkeypatch, kills_supervisor):
    pids = []

    def fail_mount(self, supervisor, stack):
        wait_until(lambda: len(list_descendants(supervisor.pid)) == 3)  # The last is the init.
        pids.extend(list_descendants(supervisor.pid))
        if kills_supervisor:
            os.kill(supervisor.pid, signal.SIGKILL)
        raise vfs.CapabilityUnavailableError("the kernel refused")

    monkeypatch.setattr("vfs.sandbox.overlayfs.OverlayfsDriver.mount", fail_mount)
    with pytest.raises(vfs.CapabilityUnavailableError, match="the kernel refused"):
        Session(vfs.FileSystem(), driver="overlayfs")
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}/cwd") for pid in pids))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount")
def test_session_sees_host_mount_made_after_previous_session(temporary_directory):
    source = """
        import os, subprocess, sys, time
        os.unshare(os.CLONE_NEWNS)  # Nothing below is visible outside this process.
        subprocess.check_call(["mount", "--make-rprivate", "/"])
        import vfs
        for text in "first", "second", "third":
            subprocess.check_call(["mount", "-t", "tmpfs", "project", sys.argv[1]])
            with open(f"{sys.argv[1]}/file", "w") as file:
                file.write(text)
            fs = vfs.FileSystem({"/project": vfs.Overlay(vfs.Host(sys.argv[1]))})
            argv = ["cat", f"{sys.argv[1]}/file"]
            print(vfs.sandbox.run(fs, argv, toolchains=[sys.argv[1]]).stdout.decode())
            time.sleep(0.1)  # The next supervisor is forked meanwhile.
    """
    assert run_python(source, temporary_directory).split() == ["first", "second", "third"]


def test_only_abandoned_directories_are_reclaimed(mount_parent_directory, canary):
    (abandoned, abandoned_fd), (locked, locked_fd) = (
        create_directory(str(mount_parent_directory)) for _ in range(2)
    )
    os.makedirs(f"{abandoned}/a/b")
    os.symlink(canary.directory, f"{abandoned}/a/symlink")
    os.chmod(f"{abandoned}/a", 0)
    os.close(abandoned_fd)
    with canary.assert_unchanged():
        run(vfs.FileSystem(), ["true"])
    assert not os.path.exists(abandoned)
    os.rmdir(locked)
    os.close(locked_fd)


def test_forked_child_gets_own_sessions_and_leaves_parents_open(driver):
    source = """
        import os, sys, warnings, vfs
        warnings.simplefilter("ignore")
        session = vfs.sandbox.Session(vfs.FileSystem(), driver=sys.argv[1])
        process = session.start_process(["cat"])
        if not os.fork():
            try:
                session.run(["true"])
            except RuntimeError as error:
                print("forked child" in str(error))
            session.close()
            print(vfs.sandbox.run(vfs.FileSystem(), ["echo"], driver=sys.argv[1]).stdout)
            sys.exit()
        os.wait()
        process.close_input()
        print(process.wait(30), session.run(["echo"]).stdout)
    """
    assert run_python(source, driver).splitlines() == ["True", r"b'\n'", r"0 b'\n'"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its uid")
def test_caller_that_drops_root_gets_unprivileged_sandbox(mount_parent_directory):
    source = """
        import os, vfs
        run_id = lambda: vfs.sandbox.run(vfs.FileSystem(), ["id", "-u"]).stdout.decode().strip()
        print(run_id())
        os.setgroups([])
        os.setgid(65534)
        os.setuid(65534)
        try:
            print(run_id())
        except vfs.CapabilityUnavailableError as error:
            print("unreadable" if "must be able to run" in str(error) else error)
    """
    assert run_python(source).split() in (["1000", "65534"], ["1000", "unreadable"])
