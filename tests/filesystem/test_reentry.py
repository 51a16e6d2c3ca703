"""Test that save, diff, commit, fork and restore never deadlock in a signal handler or a child."""

import io
import os
import signal
import sys
import threading
from contextlib import suppress

import pytest
from support.environment import run_python
from support.processes import fork_child, run_in_child, wait_for_child

import vfs
from vfs.testing import plant, plant_on_host

KINDS = ["memory", "overlay-memory", "overlay-host", "overlay-into-host", "filtered"]
DEADLOCK_TIMEOUT_SECONDS = 120


class Project:
    """A filesystem on the backend stack `kind`, with host directories in `directory`."""

    def __init__(self, kind, directory):
        if kind in ("memory", "overlay-memory"):
            self.lower = plant(vfs.Memory(), {"a": b"a"})
        else:
            self.lower = vfs.Host(plant_on_host(directory / "lower", {"a": b"a"}))
        upper = None
        if kind == "overlay-into-host":
            upper = vfs.Host(plant_on_host(directory / "upper", {}))
        self.backend = self.lower if kind == "memory" else vfs.Overlay(self.lower, upper=upper)
        is_filtered = kind == "filtered"
        mounted = vfs.Filtered(self.backend, hide=[".env"]) if is_filtered else self.backend
        self.fs = vfs.FileSystem({"/mounts/project": mounted}, cwd="/mounts/project")
        self.checkpoint = None if upper else self.fs.fork()
        self.sibling = vfs.Overlay(self.lower)

    def make_calls(self):
        """Make ordinary calls that together take every lock of the stack."""
        with self.fs.open("a", "r+b") as file:
            file.write(b"b")
        self.fs.rename("a", "b")
        self.fs.rename("b", "a")
        self.fs.stat("/mounts")
        vfs.FileSystem({"/": self.lower}).write_file("direct", b"")
        vfs.commit(self.fs)

    def list_review_calls(self):
        """Return the calls that a handler makes."""
        calls = [
            lambda: vfs.save(self.backend, io.BytesIO()),
            lambda: vfs.diff(self.fs),
            lambda: vfs.commit(self.fs),
            lambda: vfs.commit(self.sibling),
            self.fs.fork,
        ]
        if self.checkpoint is not None:
            calls += [lambda: vfs.diff(self.fs, since=self.checkpoint), self.restore_fork]
        return calls

    def restore_fork(self):
        """Restore a new fork, which takes the locks of a restore and changes nothing."""
        self.fs.restore(self.fs.fork())

    def review(self, calls):
        """Make each of `calls`, which may fail only because the stack is busy or cannot fork."""
        for call in calls:
            with suppress(vfs.BusyError, vfs.UnsupportedError):
                call()


@pytest.mark.parametrize("kind", KINDS)
def test_handler_finishes_or_raises_at_every_locked_line(kind, temporary_directory):
    def interrupt_each_line():
        signal.alarm(DEADLOCK_TIMEOUT_SECONDS)
        project = Project(kind, temporary_directory)
        visited_lines = set()

        def trace_line(frame, event, _):
            # A trace function runs between two bytecodes, as a signal handler does.
            location = frame.f_code, frame.f_lineno
            module_name = frame.f_globals["__name__"]
            if not module_name.startswith(("vfs.backends", "vfs.core.mounts", "vfs.changes.com")):
                return None
            if event == "line" and location not in visited_lines:
                visited_lines.add(location)
                project.review(project.list_review_calls())
            return trace_line

        sys.settrace(trace_line)
        project.make_calls()
        sys.settrace(None)
        vfs.commit(project.fs)
        return project.lower.read_file("a", 9)

    assert run_in_child(interrupt_each_line) == b"b"


@pytest.mark.parametrize("kind", KINDS)
def test_timer_signal_handler_finishes_or_raises(kind, temporary_directory):
    def interrupt_by_timer():
        signal.alarm(DEADLOCK_TIMEOUT_SECONDS)
        project = Project(kind, temporary_directory)
        signal_numbers = []
        project.review(project.list_review_calls())  # resolves the lazy imports

        def handle_signal(signal_number, _):
            project.review(project.list_review_calls())
            signal_numbers.append(signal_number)
            signal.setitimer(signal.ITIMER_PROF, 0.001)

        signal.signal(signal.SIGPROF, handle_signal)
        signal.setitimer(signal.ITIMER_PROF, 0.001)
        while len(signal_numbers) < 30:
            project.make_calls()
        signal.signal(signal.SIGPROF, signal.SIG_IGN)

    run_in_child(interrupt_by_timer)


@pytest.mark.parametrize("kind", KINDS)
def test_child_finishes_or_raises_when_forked_during_other_threads_calls(kind, temporary_directory):
    def fork_repeatedly():
        signal.alarm(DEADLOCK_TIMEOUT_SECONDS)
        sys.setswitchinterval(1e-5)
        project = Project(kind, temporary_directory)
        is_finished = threading.Event()

        def make_calls():
            while not is_finished.is_set():
                project.make_calls()

        def review_in_child():
            signal.alarm(DEADLOCK_TIMEOUT_SECONDS)
            target = vfs.Memory()
            calls = project.list_review_calls()
            # Two processes must not write to one `Host` upper.
            calls[2] = lambda: vfs.commit(project.sibling, into=target)
            project.review(calls[2:] if kind == "overlay-into-host" else calls)

        thread = threading.Thread(target=make_calls)
        thread.start()
        try:
            return [wait_for_child(fork_child(review_in_child)) for _ in range(15)]
        finally:
            is_finished.set()
            thread.join()

    assert run_in_child(fork_repeatedly) == [0] * 15


@pytest.mark.programs
def test_child_commits_when_forked_during_other_threads_first_import():
    source = """
        import os, signal, sys, threading, vfs

        is_importing, is_forking = threading.Event(), threading.Event()

        class PausingFinder:
            def find_spec(self, name, *_):
                if name == "vfs.changes.change":  # A compiled module would bypass the finder.
                    is_importing.set()
                    is_forking.wait()

        sys.meta_path.insert(0, PausingFinder())
        os.register_at_fork(before=is_forking.set)
        threading.Thread(target=lambda: vfs.commit(vfs.Overlay(vfs.Memory()))).start()
        is_importing.wait()
        if os.fork() == 0:
            signal.alarm(60)
            vfs.commit(vfs.Overlay(vfs.Memory()))
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(source) == "0"


def test_child_commits_when_forked_during_other_threads_commit(temporary_directory):
    def fork_during_commit():
        signal.alarm(DEADLOCK_TIMEOUT_SECONDS)
        project = Project("overlay-host", temporary_directory)
        project.fs.write_file("parent", b"")
        is_prepared, is_forking = threading.Event(), threading.Event()

        def wait_for_fork(*_):
            is_prepared.set()
            is_forking.wait()

        def commit_in_child():
            project.fs.write_file("child", b"")
            vfs.commit(project.fs)

        thread = threading.Thread(target=lambda: vfs.commit(project.fs, on_prepared=wait_for_fork))
        thread.start()
        is_prepared.wait()
        os.register_at_fork(before=is_forking.set)
        exit_code = wait_for_child(fork_child(commit_in_child))
        thread.join()
        return exit_code, project.lower.scandir("").names

    assert run_in_child(fork_during_commit) == (0, ["a", "child", "parent"])
