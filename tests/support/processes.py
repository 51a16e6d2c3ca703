"""Child processes and threads, for tests that are killed, may hang, or set process-wide limits."""

import ctypes
import faulthandler
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

CHILD_TIMEOUT_SECONDS = 300
CLONE_NEWNS = 0x20000
MS_REC_PRIVATE = 0x44000


def fork_child(function):
    """Fork a child process that runs `function` and exits, and return its pid."""
    with warnings.catch_warnings():
        # The only other thread is pytest-xdist's, and a child uses none of its locks.
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        pid = os.fork()
    if pid:
        return pid
    try:
        # On a deadlock, SIGALRM prints every thread's stack and then terminates the child.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        faulthandler.register(signal.SIGALRM, sys.__stderr__, chain=True)
        signal.alarm(CHILD_TIMEOUT_SECONDS)
        function()
        os._exit(0)
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(1)


def wait_for_child(pid):
    """Wait for the child `pid`. Return its exit code, or the negated number of its fatal signal."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def run_in_child(function):
    """Run `function` in a child process, and return its result.

    Fail the test if `function` raises or times out, and skip the test if it skips.
    """
    read_fd, write_fd = os.pipe()

    def send_result():
        """Run `function`, and write its pickled status and result to the pipe."""
        try:
            result = "returned", function()
        except pytest.skip.Exception as skipped:
            result = "skipped", skipped.msg
        except BaseException:
            result = "failed", traceback.format_exc()
        with open(write_fd, "wb") as pipe:
            pickle.dump(result, pipe)

    pid = fork_child(send_result)
    os.close(write_fd)
    with open(read_fd, "rb") as pipe:
        message = pipe.read()
    exit_code = wait_for_child(pid)
    if exit_code == -signal.SIGALRM:
        pytest.fail(f"deadlock: the child did not exit within {CHILD_TIMEOUT_SECONDS} seconds")
    if exit_code:
        pytest.fail(f"the child exited with code {exit_code}")
    status, value = pickle.loads(message)
    if status == "skipped":
        pytest.skip(value)
    if status == "failed":
        pytest.fail(value, pytrace=False)
    return value


def mount_tmpfs(directory):
    """Mount a 1 MiB tmpfs on `directory` in a new mount namespace. Call this only in a child."""
    libc = ctypes.CDLL(None, use_errno=True)
    options = b"size=1m,nr_inodes=256"
    if (
        sys.platform != "linux"
        or libc.unshare(CLONE_NEWNS)
        or libc.mount(None, b"/", None, ctypes.c_ulong(MS_REC_PRIVATE), None)
        or libc.mount(b"tmpfs", os.fsencode(directory), b"tmpfs", ctypes.c_ulong(0), options)
    ):
        is_required = os.environ.get("CI") == "true" and os.geteuid() == 0
        reason = os.strerror(ctypes.get_errno())
        (pytest.fail if is_required else pytest.skip)(
            f"cannot mount a private tmpfs on {directory}: {reason}"
        )


def run_concurrently(*functions):
    """Run `functions` in one thread each with a minimal switch interval. Return their results."""
    barrier = threading.Barrier(len(functions))

    def run_after_barrier(function):
        """Wait until every thread has started, and then call `function`."""
        barrier.wait()
        return function()

    previous_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(len(functions)) as pool:
            return list(pool.map(run_after_barrier, functions))
    finally:
        sys.setswitchinterval(previous_interval)


def list_open_descriptors():
    """Return the sorted host file descriptors that the process has open."""
    return sorted(map(int, os.listdir("/dev/fd")))
