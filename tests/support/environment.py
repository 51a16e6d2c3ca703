"""The programs, directories and interpreter that tests use."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import vfs

REPOSITORY_ROOT = Path(__file__).parents[2]
DATA_DIRECTORY = REPOSITORY_ROOT / "tests/data"


def require_program(name):
    """Return the path of the program `name`. If it is missing, skip the test, or fail in CI."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
    return path


def require_reftable():
    """Skip the test if the `git` program has no reftable format, or fail in CI."""
    usage = subprocess.run([require_program("git"), "init", "-h"], capture_output=True, text=True)
    if "--ref-format" not in usage.stdout + usage.stderr:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Git is older than 2.45")


def require_sandbox(driver="auto"):
    """Skip the test if `driver` is unavailable. Fail in CI, unless only root can use it there."""
    try:
        vfs.sandbox.check(driver)
    except vfs.CapabilityUnavailableError as error:
        is_required = os.environ.get("CI") == "true" and (os.geteuid() == 0 or driver != "fuse")
        (pytest.fail if is_required else pytest.skip)(str(error))


def get_python_environment():
    """Return environment variables with which a new interpreter imports the same `vfs`."""
    search_path = os.pathsep.join([str(Path(vfs.__file__).parent.parent), *sys.path])
    return {**os.environ, "PYTHONPATH": search_path}


def run_python(source, *arguments):
    """Run `source` with `arguments` in a new interpreter, and return its stripped stdout."""
    result = subprocess.run(
        [sys.executable, "-P", "-c", textwrap.dedent(source), *map(str, arguments)],
        env=get_python_environment(),
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
