"""Fixtures and Hypothesis profiles shared by the whole suite."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support.agent_jobs import AgentJob, disable_telemetry  # noqa: E402
from support.assertions import Canary  # noqa: E402
from support.environment import DATA_DIRECTORY, require_program, require_sandbox  # noqa: E402
from support.git_samples import make_sample  # noqa: E402
from support.projects import Project  # noqa: E402
from support.stacks import HOST_STACKS, OVERLAY_STACKS, STACKS, Stack  # noqa: E402

from vfs.sandbox.connection import Supervisor  # noqa: E402
from vfs.sandbox.supervisor.directories import remove_directory  # noqa: E402
from vfs.testing import plant_on_host  # noqa: E402

# A test that needs more or fewer examples scales `settings().max_examples`, so that it follows
# the `soak` profile too.
COMMON_SETTINGS = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", max_examples=50, derandomize=True, **COMMON_SETTINGS)
settings.register_profile(
    "soak", max_examples=1500, derandomize=False, print_blob=True, **COMMON_SETTINGS
)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)
disable_telemetry()


@pytest.fixture(autouse=True)
def fixed_umask():
    """Set the umask to 0o022, because it determines the modes of new host files."""
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory, monkeypatch):
    """Point `XDG_STATE_HOME` at a new path, so that no command uses the user's state directory."""
    directory = tmp_path_factory.getbasetemp() / f"state-{uuid.uuid4().hex}"
    monkeypatch.setenv("XDG_STATE_HOME", str(directory))
    return directory


@pytest.fixture
def temporary_directory():
    """Yield an empty host directory, and remove it afterwards regardless of its modes."""
    with tempfile.TemporaryDirectory(prefix="vfs-test-") as directory:
        yield Path(directory).resolve()


@pytest.fixture(scope="session")
def oracles(tmp_path_factory):
    """Return a copy of `tests/data/oracles`, with its npm packages installed."""
    directory = tmp_path_factory.mktemp("oracles")
    shutil.copytree(DATA_DIRECTORY / "oracles", directory, dirs_exist_ok=True)
    command = [require_program("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(command, cwd=directory, timeout=300, check=True)
    return directory


@pytest.fixture(scope="session")
def sample_repo(tmp_path_factory):
    """Return the sample Git repository, which all tests share and none may modify."""
    return make_sample(tmp_path_factory.mktemp("git"))


@pytest.fixture
def repo(sample_repo, temporary_directory):
    """Return a copy of the sample repository, which the test may modify."""
    return shutil.copytree(sample_repo, temporary_directory / "repo", symlinks=True)


@pytest.fixture
def canary(temporary_directory):
    """Return a `Canary` in `temporary_directory`."""
    return Canary(temporary_directory)


@pytest.fixture(params=STACKS)
def stack(request, temporary_directory):
    """Parametrize the test over every backend stack."""
    return Stack(request.param, temporary_directory)


@pytest.fixture(params=OVERLAY_STACKS)
def overlay(request, temporary_directory):
    """Parametrize the test over the stacks that are overlays."""
    return Stack(request.param, temporary_directory)


@pytest.fixture(params=HOST_STACKS)
def host(request, temporary_directory):
    """Parametrize the test over a `Host` with each confinement mechanism."""
    return Stack(request.param, temporary_directory)


@pytest.fixture(params=[*HOST_STACKS, "overlay-host"])
def host_backed_stack(request, temporary_directory):
    """Parametrize the test over the stacks whose initial tree is in a host directory."""
    return Stack(request.param, temporary_directory)


@pytest.fixture(params=[False, True], ids=["memory upper", "host upper"])
def has_persistent_upper(request):
    """Parametrize the test over an upper in memory (False) and on the host (True)."""
    return request.param


@pytest.fixture
def project(temporary_directory, has_persistent_upper):
    """Return a `Project` with each kind of upper."""
    return Project(temporary_directory, has_persistent_upper)


@pytest.fixture
def mount_parent_directory(monkeypatch):
    """Yield the parent directory of the sandbox's mount points.

    The test must leave no session's directory in it, and must leak no thread.
    """
    require_sandbox()
    directory = Path(f"/tmp/vfs-test-{uuid.uuid4().hex}")
    directory.mkdir(0o755)
    monkeypatch.setattr("vfs.sandbox.connection._MOUNT_PARENT_CANDIDATES", (str(directory),))
    threads, supervisors = threading.enumerate(), []
    monkeypatch.setattr(
        "vfs.sandbox.runtime.Supervisor",
        lambda *arguments: supervisors.append(Supervisor(*arguments)) or supervisors[-1],
    )
    yield directory
    assert not [supervisor for supervisor in supervisors if os.path.exists(supervisor.directory)]
    remove_directory(str(directory))  # The copy of a lower lasts as long as its backend.
    assert threading.enumerate() == threads


@pytest.fixture(params=["overlayfs", "fuse"])
def driver(request, mount_parent_directory):
    """Return the name of each sandbox driver, and require that it works."""
    require_sandbox(request.param)
    return request.param


@pytest.fixture
def toolchain(temporary_directory):
    """Return a directory that contains `bin/hello`, and whose parent has mode 0o700."""
    (temporary_directory / "private").mkdir(0o700)
    root = plant_on_host(
        temporary_directory / "private/kit", {"bin/hello": b"#!/bin/sh\necho hello\n"}
    )
    (root / "bin/hello").chmod(0o755)
    (root.parent / "beside").touch()
    return root


@pytest.fixture(scope="session")
def anyio_backend():
    """Run asynchronous tests on asyncio."""
    return "asyncio"


@pytest.fixture
def job(temporary_directory):
    """Return an `AgentJob` in `temporary_directory`."""
    return AgentJob(temporary_directory)


@pytest.fixture
def forbid_sessions(monkeypatch):
    """Fail the test if it starts a sandbox."""
    monkeypatch.setattr("vfs.sandbox.Session", lambda *_, **__: pytest.fail("a session started"))
