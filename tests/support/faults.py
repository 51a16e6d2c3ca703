"""Fault injection: a wrapper that fails the n-th call on a backend or on one of its files."""

import os
import signal
from errno import EIO

import vfs


class FaultInjector:
    """Counts the calls on every backend that shares it, and raises EIO from the selected call."""

    def __init__(self):
        self.failed_call = None  # A description of the first call at which a fault was injected.
        self.open_files = 0
        self._remaining_calls = None

    def schedule_fault(self, step):
        """Inject a fault at call number `step`, where the next call is number 1."""
        self._remaining_calls = step

    def disable_faults(self):
        """Disable fault injection."""
        self._remaining_calls = None

    def call(self, method, *arguments):
        """Return `method(*arguments)`, unless a fault is scheduled for this call."""
        if self._remaining_calls is not None and self._is_counted(method.__name__):
            self._remaining_calls -= 1
            if self._is_fault_due(self._remaining_calls):
                self.failed_call = self.failed_call or f"{method.__name__}{arguments!r:.80}"
                self._inject_fault(method, arguments)
        return method(*arguments)

    def _is_counted(self, method_name):
        """Return whether calls of `method_name` count towards the fault."""
        return True

    def _is_fault_due(self, remaining_calls):
        """Return whether to inject a fault when the countdown is at `remaining_calls`."""
        return remaining_calls == 0

    def _inject_fault(self, method, arguments):
        """Inject the fault instead of the call of `method` with `arguments`."""
        raise OSError(EIO, "injected fault")


class PersistentFaultInjector(FaultInjector):
    """Also fails every later call, including cleanup calls, until injection is disabled."""

    def _is_fault_due(self, remaining_calls):
        return remaining_calls <= 0


class KillInjector(FaultInjector):
    """Kills the process before the selected call.

    Read-only calls are not counted: a kill there leaves the same state as one at the next write.
    """

    def _is_counted(self, method_name):
        return method_name not in ("lstat", "scandir", "readlink", "access", "read", "stat")

    def _inject_fault(self, method, arguments):
        os.kill(os.getpid(), signal.SIGKILL)


class TornWriteInjector(KillInjector):
    """Counts only writes to open files, and kills the process after half of the selected write."""

    def _is_counted(self, method_name):
        return method_name in ("write", "append", "replace")

    def _inject_fault(self, method, arguments):
        *leading_arguments, data = arguments
        method(*leading_arguments, data[: len(data) // 2])
        super()._inject_fault(method, arguments)


def _make_proxy_method(name):
    """Return a method that calls the method `name` of `self.inner` through `self.faults`."""
    return lambda self, *arguments: self.faults.call(getattr(self.inner, name), *arguments)


class FaultyBackend(vfs.Backend):
    """A wrapper of the backend `inner` that passes each storage call through `faults`."""

    def __init__(self, inner, faults):
        self.inner = inner
        self.faults = faults

    lstat = _make_proxy_method("lstat")
    scandir = _make_proxy_method("scandir")
    readlink = _make_proxy_method("readlink")
    mkdir = _make_proxy_method("mkdir")
    symlink = _make_proxy_method("symlink")
    unlink = _make_proxy_method("unlink")
    rmdir = _make_proxy_method("rmdir")
    rename = _make_proxy_method("rename")
    setattr = _make_proxy_method("setattr")
    access = _make_proxy_method("access")
    identity = _make_proxy_method("identity")
    read_file = _make_proxy_method("read_file")
    write_file = _make_proxy_method("write_file")
    truncate = _make_proxy_method("truncate")

    def open(self, path, flags, mode):
        return _FaultyFile(self.faults.call(self.inner.open, path, flags, mode), self.faults)

    def owner(self):
        return FaultyBackend(self.inner.owner(), self.faults)

    def get_journal_name(self):
        return self.inner.get_journal_name()

    def usage(self):
        return self.inner.usage()

    def make_unsupported_error(self):
        return self.inner.make_unsupported_error()


class _FaultyFile(vfs.File):
    """A wrapper of the file `inner` that passes each call through `faults`."""

    def __init__(self, inner, faults):
        self.inner = inner
        self.faults = faults
        self.closed = False
        faults.open_files += 1

    read = _make_proxy_method("read")
    stat = _make_proxy_method("stat")
    write = _make_proxy_method("write")
    append = _make_proxy_method("append")
    truncate = _make_proxy_method("truncate")
    replace = _make_proxy_method("replace")
    setattr = _make_proxy_method("setattr")
    sync = _make_proxy_method("sync")

    def close(self):
        if not self.closed:
            self.closed = True
            self.faults.open_files -= 1
            self.inner.close()  # As on Linux, a failed close still releases the file.
            self.faults.call(self.inner.close)
