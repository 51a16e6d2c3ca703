"""`SharedRepository`: a host repository that a user and a sandboxed guest both work in."""

import os
import shutil
import subprocess
from pathlib import Path

import vfs
from support.environment import require_reftable, require_sandbox
from support.sandbox import run_shell

GIT_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.invalid",
}
FORMAT_OPTIONS = ["", "--object-format=sha256", "--ref-format=reftable"]


class SharedRepository:
    """A repository in `root`, created with `init_options`, with the files a, b and sub/c."""

    def __init__(self, root, init_options=""):
        self.root = root
        root.mkdir()
        if "reftable" in init_options:
            require_reftable()
        self.run_user(
            f"git init -q --template= -b main {init_options}; mkdir sub;"
            "echo a > a; echo b > b; echo c > sub/c; git add .; git commit -qm first"
        )
        self.mount()

    def mount(self, subdirectory=""):
        """Start a new overlay on `subdirectory` of the repository."""
        self.overlay = vfs.Overlay(vfs.Host(self.root / subdirectory))
        self.fs = vfs.FileSystem({"/work": self.overlay}, cwd="/work")

    def run_user(self, script):
        """Run the shell `script` on the host, and return its stripped output."""
        result = subprocess.run(
            ["sh", "-ec", script],
            cwd=self.root,
            env={"PATH": os.environ["PATH"], **GIT_VARIABLES},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def run_guest(self, script, **options):
        """Run the shell `script` in the sandbox with `options`, and return its stripped output."""
        require_sandbox()
        # The guest runs the same programs as the user, wherever they are installed.
        programs = filter(None, map(shutil.which, ["git", "git-lfs"]))
        prefixes = {Path(program).resolve().parent.parent for program in programs}
        toolchains = sorted(prefix for prefix in prefixes if not prefix.is_relative_to("/usr"))
        output = run_shell(self.fs, script, env=GIT_VARIABLES, toolchains=toolchains, **options)
        return output.strip()

    def read_files(self):
        """Return the content of every host file, including those in `.git`, by relative path."""
        paths = [path for path in self.root.rglob("*") if path.is_file()]
        return {str(path.relative_to(self.root)): path.read_bytes() for path in paths}
