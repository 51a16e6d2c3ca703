"""Creates repositories with the `git` program, ignoring the user's configuration."""

import os
import shutil
import subprocess
from pathlib import Path

from vfs.testing import plant_on_host

COMMIT_TIME = 1_700_000_000


def run_git(root, *args, input=None):
    """Run `git` with `args` and the standard input `input` in `root`, and return its output."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    environment |= {"XDG_CONFIG_HOME": os.devnull}  # Hides the default ignore and attribute files.
    for role in ("AUTHOR", "COMMITTER"):
        environment[f"GIT_{role}_NAME"] = "Test"
        environment[f"GIT_{role}_EMAIL"] = "test@example.invalid"
        environment[f"GIT_{role}_DATE"] = f"{COMMIT_TIME} +0000"
    process = subprocess.run(
        ["git", *args], cwd=root, env=environment, input=input, capture_output=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def make_repository(root, tree, executable=()):
    """Create a repository in `root` with `tree` as the only commit of `main`, and return `root`."""
    root = Path(root)
    root.mkdir(parents=True, exist_ok=True)
    run_git(root, "init", "--quiet", "--template=", "--initial-branch=main")
    commit_tree(root, tree, executable)
    return root


def commit_tree(root, tree, executable=()):
    """Replace the checkout in `root` with `tree`, commit it and return the hash.

    The paths in `executable` get mode 0o755. Git omits empty directories.
    """
    root = Path(root)
    for path in root.iterdir():
        if path.name != ".git":
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    staging_directory = plant_on_host(root / ".staging", tree, dict.fromkeys(executable, 0o755))
    for path in list(staging_directory.iterdir()):
        path.rename(root / path.name)
    staging_directory.rmdir()
    # With an empty index, Git cannot mistake a rewritten file for unchanged by its size and mtime.
    run_git(root, "read-tree", "--empty")
    run_git(root, "add", "--all", "--force")
    run_git(root, "commit", "--quiet", "--allow-empty", "--message=Change")
    return run_git(root, "rev-parse", "HEAD").decode().strip()
