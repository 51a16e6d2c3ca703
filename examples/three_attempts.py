"""Apply three fixes to separate forks, test each in the sandbox, commit one, and resume another.

This requires the sandbox, and pytest in the interpreter that runs the script.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import vfs
from vfs.adapters.tools import FileTools

PROJECT_FILES = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\n"
    "def test_positive():\n    assert add(2, 3) == 5\n\n"
    "def test_negative():\n    assert add(-2, -3) == -5\n",
}


def replace_text(fs: vfs.FileSystem, old_text: str, new_text: str) -> None:
    """Replace `old_text` with `new_text` in `calc.py` in `fs`, using a model's tool call."""
    edits = [{"oldText": old_text, "newText": new_text}]
    FileTools(fs).call("edit_file", {"path": "calc.py", "edits": edits})


def run_tests(fs: vfs.FileSystem) -> str:
    """Run pytest and return its summary. A fork of `fs` keeps its caches out of the diff."""
    toolchains = [sys.prefix, sys.base_prefix]  # The virtual environment and its base interpreter.
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = vfs.sandbox.run(fs.fork(), ["pytest", "-q"], toolchains=toolchains, env=env)
    return result.stdout.decode().splitlines()[-1].partition(" in ")[0]


with TemporaryDirectory() as temporary_directory:
    project = Path(temporary_directory, "project")
    archive_path = Path(temporary_directory, "attempt.tar")
    project.mkdir()
    vfs.seed(vfs.FileSystem({"/": vfs.Host(project)}), PROJECT_FILES)

    base_fs = vfs.FileSystem({"/workspace": vfs.Overlay(vfs.Host(project))}, cwd="/workspace")
    attempts = {fix: base_fs.fork() for fix in ("a * b", "a + b", "abs(a) + abs(b)")}
    for fix, attempt in attempts.items():
        replace_text(attempt, "a - b", fix)
        print(f"try     {fix}: {run_tests(attempt)}")

    vfs.save(attempts["abs(a) + abs(b)"].mounts["/workspace"], archive_path)

    passing_overlay = attempts["a + b"].mounts["/workspace"]
    print(vfs.diff(passing_overlay).patch().decode(), end="")
    print("commit ", *(change.path for change in vfs.commit(passing_overlay)))

    # This could run in another process, or on another machine with the same files.
    overlay = vfs.load(archive_path, lower=vfs.Host(project))
    resumed_fs = vfs.FileSystem({"/workspace": overlay}, cwd="/workspace")
    replace_text(resumed_fs, "abs(a) + abs(b)", "sum([a, b])")
    print(f"resume  sum([a, b]): {run_tests(resumed_fs)}")
