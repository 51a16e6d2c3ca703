"""The host directories that programs are timed on. Each function fills an empty `directory`."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

from subject import make_source_path

DISK_DIRECTORY = "/var/tmp"
# With fixed dates, every subject creates the same commit.
GIT_ENVIRONMENT = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "A", "EMAIL": "a@example.invalid", "DATE": "@0 +0000"}.items()
} | {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
COMMIT_SCRIPT = "git init -q -b main && git add . && git commit -q -m all && git rev-parse HEAD"
PYTHON_PACKAGES = ["attrs", "click", "pytest"]
NODE_PACKAGES = {"express": "5.1.0", "lodash": "4.17.21"}
MODULE_COUNT = 40

TEST_MODULE = """\
import json, pathlib, pytest

@pytest.mark.parametrize("size", range(10))
def test_round_trip(size):
    path = pathlib.Path("output", f"{__name__}_{size}.json")
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps([*range(size)]))
    assert len(json.loads(path.read_text())) == size
"""
C_MODULE = """\
#include <stdio.h>
#include <stdlib.h>
__attribute__((constructor)) static void print_index(void) { printf("%d\\n", abs(INDEX)); }
"""
MAKEFILE = "main: $(patsubst %.c,%.o,$(wildcard *.c))\n"


@cache
def commit_working_directory() -> str:
    """Commit the working directory's `work` in a new bare repository there, and return its path."""
    repository = os.path.abspath("work.git")
    script = "git init -q --bare && git --work-tree=. add work && git --work-tree=. commit -qm all"
    environment = os.environ | GIT_ENVIRONMENT | {"GIT_DIR": repository}
    subprocess.check_call(f"{script} && git repack -qad", shell=True, env=environment)
    return repository


def copy_standard_library(directory: Path) -> None:
    """Copy the standard library's sources to `directory`/lib, without its tests.

    The files keep their old timestamps, because Git rereads racily clean files.
    """
    ignore = shutil.ignore_patterns("__pycache__", "site-packages", "test", "config-*", "*.so")
    shutil.copytree(sysconfig.get_path("stdlib"), directory / "lib", ignore=ignore)


def create_repository(directory: Path) -> None:
    """Commit about 2,500 files in `directory`, and then modify one.

    They are three copies of the standard library, since not every installation has its tests.
    """
    for subdirectory in directory, directory / "lib/second", directory / "lib/third":
        copy_standard_library(subdirectory)
    environment = os.environ | GIT_ENVIRONMENT
    subprocess.check_output(COMMIT_SCRIPT, shell=True, cwd=directory, env=environment)
    (directory / "lib/this.py").write_text("modified\n")


def download_wheels(directory: Path) -> None:
    """Download `PYTHON_PACKAGES` and their dependencies to `directory`/wheels."""
    constraints = Path(__file__).parents[1] / "constraints.txt"
    options = "--constraint", constraints, "--dest", directory / "wheels"
    subprocess.check_output([sys.executable, "-m", "pip", "download", *options, *PYTHON_PACKAGES])


def create_node_project(directory: Path) -> None:
    """Create a lock file and a cache for `NODE_PACKAGES` in `directory`."""
    (directory / "package.json").write_text(json.dumps({"dependencies": NODE_PACKAGES}))
    # Without the URLs in the lock file, `npm ci` would need the same registry settings.
    options = "--cache=cache", "--ignore-scripts", "--omit-lockfile-registry-resolved=false"
    subprocess.check_output(["npm", "install", "--no-audit", *options], cwd=directory)
    shutil.rmtree(directory / "node_modules")


def create_test_suite(directory: Path) -> None:
    """Write `MODULE_COUNT` test modules to `directory`. Each test writes and reads a file."""
    for index in range(MODULE_COUNT):
        (directory / f"test_{index}.py").write_text(TEST_MODULE)


def create_c_project(directory: Path) -> None:
    """Write a makefile and `MODULE_COUNT` C modules to `directory`."""
    (directory / "Makefile").write_text(MAKEFILE)
    (directory / "main.c").write_text("int main(void) { return 0; }\n")
    for index in range(MODULE_COUNT):
        (directory / f"module{index}.c").write_text(C_MODULE.replace("INDEX", str(index)))


def create_empty_files(file_count: int, directory: Path) -> None:
    """Create `file_count` empty files below `directory`."""
    paths = [directory / make_source_path(index) for index in range(file_count)]
    for parent in {path.parent for path in paths}:
        parent.mkdir(parents=True)
    for path in paths:
        path.touch()
