"""Run one command on a host directory in vfs, in bare bubblewrap, or in another sandbox.

Each runner times everything from the creation of its sandbox to its removal, and leaves the
directory as it was.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import attrs
from program_inputs import DISK_DIRECTORY, GIT_ENVIRONMENT

import vfs

MOUNT_PATH = "/mnt"  # It exists on the host, so bubblewrap can bind a directory there.
ENVIRONMENT = {
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PATH": vfs.sandbox.PATH,
    **GIT_ENVIRONMENT,
}


class UnavailableError(Exception):
    """A subject is not installed, or cannot run a command."""


@attrs.frozen
class Outcome:
    """The duration and output of a command, and the size of each file that it created."""

    seconds: float
    stdout: bytes
    created_sizes: dict[str, int]


type Runner = Callable[[Path, Sequence[str], Sequence[str]], Outcome]
"""Takes the directory, the command, and the toolchain directories that the command needs."""


def make_overlay_filesystem(directory: Path) -> vfs.FileSystem:
    """Return a filesystem with an overlay of `directory` as its working directory."""
    return vfs.FileSystem({MOUNT_PATH: vfs.Overlay(vfs.Host(directory))}, cwd=MOUNT_PATH)


def run_in_vfs(directory: Path, argv: Sequence[str], toolchains: Sequence[str]) -> Outcome:
    """Run `argv` with `toolchains` on an overlay of `directory`, including the import."""
    start = perf_counter()
    fs = make_overlay_filesystem(directory)
    result = vfs.sandbox.run(fs, argv, env=ENVIRONMENT, toolchains=toolchains)
    seconds = perf_counter() - start
    assert result.returncode == 0, result.stderr
    upper = vfs.FileSystem({"/": fs.mounts[MOUNT_PATH].upper})
    stats = {
        path: upper.lstat(path)
        for parent, _, names in upper.walk("/")
        for name in names
        if not os.path.lexists(directory / (path := f"{parent}/{name}".lstrip("/")))
    }
    sizes = {path: each.size for path, each in stats.items() if each.is_file()}
    return Outcome(seconds, result.stdout, sizes)


def run_bubblewrap(directory: Path, argv: Sequence[str], toolchains: Sequence[str] = ()) -> bytes:
    """Run `argv` with `toolchains` in `directory` under bare bubblewrap, and return its stdout."""
    command = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    command += "--tmpfs", "/tmp", "--bind", directory, MOUNT_PATH, "--chdir", MOUNT_PATH
    for toolchain in toolchains:
        command += "--ro-bind", toolchain, toolchain
    search_path = ":".join([*(f"{each}/bin" for each in toolchains), ENVIRONMENT["PATH"]])
    return subprocess.check_output([*command, *argv], env=ENVIRONMENT | {"PATH": search_path})


def run_on_disk(directory: Path, argv: Sequence[str], toolchains: Sequence[str]) -> Outcome:
    """Run `argv` with `toolchains` in `directory` itself, and remove what it creates."""
    old_paths = set(directory.rglob("*"))
    start = perf_counter()
    stdout = run_bubblewrap(directory, argv, toolchains)
    seconds = perf_counter() - start
    new_paths = set(directory.rglob("*")) - old_paths
    sizes = _get_file_sizes(directory, new_paths)
    for path in sorted(new_paths, reverse=True):
        (os.rmdir if path.is_dir(follow_symlinks=False) else os.unlink)(path)
    return Outcome(seconds, stdout, sizes)


def run_in_fuse_overlayfs(
    directory: Path, argv: Sequence[str], toolchains: Sequence[str]
) -> Outcome:
    """Run `argv` with `toolchains` under bubblewrap, on fuse-overlayfs over `directory`."""
    if not (shutil.which("fuse-overlayfs") and os.access("/dev/fuse", os.R_OK | os.W_OK)):
        raise UnavailableError("install fuse-overlayfs, and run as a user who can open /dev/fuse")
    with TemporaryDirectory(dir=DISK_DIRECTORY) as parent:
        upper, work, merged = (Path(parent, name) for name in ("upper", "work", "merged"))
        for path in upper, work, merged:
            path.mkdir()
        options = f"lowerdir={directory},upperdir={upper},workdir={work}"
        start = perf_counter()
        subprocess.run(["fuse-overlayfs", "-o", options, merged], check=True, capture_output=True)
        try:
            stdout = run_bubblewrap(merged, argv, toolchains)
        finally:
            subprocess.check_call(["fusermount3", "-u", merged])
        seconds = perf_counter() - start
        sizes = _get_file_sizes(upper, set(upper.rglob("*")) - set(upper.rglob(".wh.*")))
    return Outcome(seconds, stdout, _omit_existing(directory, sizes))


def run_in_sandlock(directory: Path, argv: Sequence[str], toolchains: Sequence[str]) -> Outcome:
    """Run `argv` on a sandlock branch of `directory`. `toolchains` are readable anyway."""
    python = os.environ.get("SANDLOCK_PYTHON", sys.executable)
    script = Path(__file__).with_name("sandlock_runner.py")
    request = json.dumps([str(directory), argv, ENVIRONMENT])
    result = subprocess.run([python, "-I", script, request], capture_output=True, text=True)
    if result.returncode:
        raise UnavailableError(result.stderr.strip().rpartition("\n")[2])
    seconds, stdout, sizes = json.loads(result.stdout)
    return Outcome(seconds, os.fsencode(stdout), _omit_existing(directory, sizes))


def _get_file_sizes(directory: Path, paths: set[Path]) -> dict[str, int]:
    """Return the size of each regular file in `paths`, by its path relative to `directory`."""
    files = [path for path in paths if path.is_file(follow_symlinks=False)]
    return {str(path.relative_to(directory)): path.stat().st_size for path in files}


def _omit_existing(directory: Path, sizes: dict[str, int]) -> dict[str, int]:
    """Return `sizes` without the paths that exist in `directory`."""
    return {path: size for path, size in sizes.items() if not os.path.lexists(directory / path)}
