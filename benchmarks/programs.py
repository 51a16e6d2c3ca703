"""Workloads that run programs in the sandbox.

A subject is a function of an `Inputs` that returns a `Probe`. Each call of the probe measures one
round, and checks its result outside the timing.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import attrs
import program_inputs
import program_runners
from program_runners import Outcome, Runner, UnavailableError, make_overlay_filesystem

import vfs

type Probe = Callable[[], float]
type ProgramSubject = Callable[[Inputs], Probe]

CHANGED_FILE_COUNT = 30_000
STATE_FILE_BYTES = 10_000
# It creates `argv[1]` files of `argv[2]` random bytes, 100 in each directory.
WRITE_FILES_SOURCE = """
import os, sys
for index in range(int(sys.argv[1])):
    os.makedirs(f"new/{index // 100}", exist_ok=True)
    with open(f"new/{index // 100}/{index}", "wb") as file:
        file.write(os.urandom(int(sys.argv[2])))
"""
# A child's peak counts its parent's memory before `exec`, so the parent must be small.
PEAK_MEMORY_SOURCE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Inputs:
    """Creates each input once for all rows. `exit_stack` removes them."""

    def __init__(self, exit_stack: ExitStack) -> None:
        self.exit_stack = exit_stack
        self.get_directory = cache(self._create_directory)

    def _create_directory(self, fill: Callable, *arguments: object) -> Path:
        """Return a new directory on the disk, after `fill(*arguments, directory)`."""
        temporary_directory = TemporaryDirectory(dir=program_inputs.DISK_DIRECTORY)
        directory = Path(self.exit_stack.enter_context(temporary_directory))
        fill(*arguments, directory)
        return directory


@attrs.frozen
class Command:
    """`script`, run in the directory that `fill` creates, with the host's `programs`.

    Its output includes `expected_output`, and it creates at least `min_file_count` files.
    """

    script: str
    fill: Callable[[Path], None] = program_inputs.create_repository
    expected_output: bytes = b""
    min_file_count: int = 0
    programs: Sequence[str] = ()

    def make_subject(self, runner: Runner) -> ProgramSubject:
        """Return the subject that runs this command with `runner`."""
        return partial(self._make_probe, runner)

    def _make_probe(self, runner: Runner, inputs: Inputs) -> Probe:
        """Return a probe that requires the same result from `runner` as from the disk."""
        toolchains = [find_toolchain(program) for program in self.programs]
        argv = ["sh", "-c", self.script] if "&&" in self.script else self.script.split()
        arguments = inputs.get_directory(self.fill), argv, toolchains
        expected = program_runners.run_on_disk(*arguments)
        assert self.expected_output in expected.stdout
        assert len(expected.created_sizes) >= self.min_file_count

        def measure_command() -> float:
            """Return the seconds of one run."""
            outcome: Outcome = runner(*arguments)
            assert sorted(outcome.stdout.splitlines()) == sorted(expected.stdout.splitlines())
            assert outcome.created_sizes == expected.created_sizes
            return outcome.seconds

        return measure_command


TRUE = Command("true")
STATUS = Command("git status --porcelain", expected_output=b" M lib/this.py\n")
GREP = Command("grep -rl import lib", expected_output=b"lib/os.py\n")
FIND = Command("find . -type f -size +8k", expected_output=b"lib/os.py\n")
COPY = Command("cp -r lib copy", min_file_count=2_000)
COMMIT = Command(program_inputs.COMMIT_SCRIPT, program_inputs.copy_standard_library, b"\n", 500)
PIP_INSTALL = Command(
    "python -m pip install -q --no-index --no-compile --find-links wheels --target packages "
    + " ".join(program_inputs.PYTHON_PACKAGES),
    program_inputs.download_wheels,
    min_file_count=400,
    programs=["python"],
)
NPM_CI = Command(
    "npm ci --offline --cache=cache --silent --no-audit --no-update-notifier --logs-max=0",
    program_inputs.create_node_project,
    min_file_count=1_000,
    programs=["npm"],
)
TEST_SUITE = Command(
    "python -m pytest -qq --disable-plugin-autoload",
    program_inputs.create_test_suite,
    b"[100%]",
    10 * program_inputs.MODULE_COUNT,
    ["python"],
)
C_BUILD = Command(
    "make -s && ./main", program_inputs.create_c_project, b"39\n", program_inputs.MODULE_COUNT
)


def find_toolchain(program: str) -> str:
    """Return the host directory whose `bin` has `program`. "python" is this environment's."""
    if program == "python":
        return sys.prefix
    if (path := shutil.which(program)) is None:
        raise UnavailableError(f"install {program}")
    return str(Path(path).parents[1])


def time_call(function: Callable[[], object], expected: object) -> float:
    """Return the seconds that `function` takes, and check that it returns `expected`."""
    start = perf_counter()
    result = function()
    seconds = perf_counter() - start
    assert result == expected
    return seconds


def make_session_probe(changed_file_count: int, inputs: Inputs) -> Probe:
    """Return a probe of `true` in a session that has written `changed_file_count` files."""
    fs = make_overlay_filesystem(inputs.get_directory(TRUE.fill))
    session = inputs.exit_stack.enter_context(vfs.sandbox.Session(fs, toolchains=[sys.prefix]))
    session.run(["python", "-c", WRITE_FILES_SOURCE, str(changed_file_count), "10"])
    assert sum(not change.is_dir for change in vfs.diff(fs)) == changed_file_count
    return partial(time_call, lambda: session.run(["true"]).returncode, 0)


def make_opening_probe(file_count: int, inputs: Inputs) -> Probe:
    """Return a probe of opening a session over `file_count` host files."""
    directory = inputs.get_directory(program_inputs.create_empty_files, file_count)
    last_path = program_inputs.make_source_path(file_count - 1)

    def measure_opening() -> float:
        """Return the seconds until a new session is open."""
        start = perf_counter()
        with vfs.sandbox.Session(make_overlay_filesystem(directory)) as session:
            seconds = perf_counter() - start
            assert session.run(["test", "-f", last_path]).returncode == 0
        return seconds

    return measure_opening


def run_with_state(directory: Path, *arguments: str, wrapper: Sequence[str] = ()) -> bytes:
    """Return the stdout of `vfs run` with `arguments` and the state in `directory`.

    `wrapper` is a command that starts it.
    """
    command = Path(sys.executable).with_name("vfs"), "run", "--state", directory / "state"
    return subprocess.run(
        [*wrapper, *command, *arguments],
        cwd=directory / "project",
        env=os.environ | {"XDG_STATE_HOME": str(directory / "user")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    ).stdout


def create_state(file_count: int, directory: Path) -> None:
    """Create an empty project in `directory`, and a state file with `file_count` new files."""
    (directory / "project").mkdir()
    command = "python", "-c", WRITE_FILES_SOURCE, str(file_count), str(STATE_FILE_BYTES)
    run_with_state(directory, "--toolchain", sys.prefix, "--", *command)
    listing = run_with_state(directory, "--", "find", "-size", f"{STATE_FILE_BYTES}c")
    assert len(listing.splitlines()) == file_count


def make_state_time_probe(file_count: int, inputs: Inputs) -> Probe:
    """Return a probe of the seconds of `vfs run -- true` on a state with `file_count` files."""
    directory = inputs.get_directory(create_state, file_count)
    return partial(time_call, partial(run_with_state, directory, "--", "true"), b"")


def make_state_memory_probe(file_count: int, inputs: Inputs) -> Probe:
    """Return a probe of the peak resident bytes of that command, for `file_count` files."""
    directory = inputs.get_directory(create_state, file_count)
    wrapper = sys.executable, "-S", "-c", PEAK_MEMORY_SOURCE
    return lambda: float(run_with_state(directory, "--", "true", wrapper=wrapper))
