"""Helpers for the sandbox tests."""

import time
from contextlib import suppress
from pathlib import Path

from vfs.sandbox import run, runtime


def force_driver(monkeypatch, driver):
    """Make `driver` the only one that "auto" can choose, until `monkeypatch` is undone."""
    monkeypatch.setattr(runtime, "DRIVER_CLASSES", {driver: runtime.DRIVER_CLASSES[driver]})


def find_processes(marker):
    """Return the `cmdline` path of each host process whose command line contains `marker`."""
    matching_paths = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            matching_paths += [path] * (marker.encode() in path.read_bytes())
    return matching_paths


def wait_until(predicate):
    """Poll `predicate` until it holds, and fail after 30 seconds."""
    deadline = time.monotonic() + 30
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def run_shell(fs, script, *arguments, **options):
    """Run the shell `script` with `arguments` on `fs`, assert success, and return its stdout."""
    result = run(fs, ["sh", "-ec", script, "sh", *arguments], **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()
