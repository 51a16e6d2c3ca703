"""Installing a definition's packages once, into memory backends that each run forks.

pip, npm and bun need the operator's settings, so they can read the host filesystem. They can write
only to their own temporary directory.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final

import vfs
from vfs import sandbox
from vfs.core.backend import list_subtree
from vfs.extras import find_program
from vfs.workspace.conflicts import find_sandbox_python
from vfs.workspace.errors import DefinitionError
from vfs.workspace.manifest_validation import (
    BUN_LOCK_NAME,
    build_npm_project,
    list_optional_packages,
    make_source_error,
    parse_json_manifest,
    sanitize_bun_lock,
)
from vfs.workspace.packages import PackagePins
from vfs.workspace.requirements import RequirementsFile
from vfs.workspace.source import translate_filesystem_errors

PYTHON_MODULES_PATH: Final = "/workspace/python_modules"
NODE_MODULES_PATH: Final = "/workspace/node_modules"
PACKAGE_ENVIRONMENT: Final = {
    "PYTHONPATH": PYTHON_MODULES_PATH,
    "PATH": f"{sandbox.PATH}:{PYTHON_MODULES_PATH}/bin:{NODE_MODULES_PATH}/.bin",
}
INSTALL_TIMEOUT_SECONDS: Final = 900
MAX_INSTALLED_BYTES: Final = 4 << 30

_PIP_OPTIONS: Final = "--quiet --no-input --only-binary=:all: --no-cache-dir"
_PIP_INSTALL_OPTIONS: Final = "--no-user --prefix= --root=/ --target=out"
# Each overrides a setting of the operator that would leave the result incomplete or elsewhere.
_NPM_OPTIONS: Final = (
    "--ignore-scripts --install-links=false --no-audit --no-fund --no-global --location=project"
    " --prefix=. --no-dry-run --package-lock --save --bin-links --install-strategy=hoisted"
    " --include=dev --include=optional --include=peer"
    # A registry package may depend on a Git repository, which npm would build, or on a path or URL.
    " --git=false --allow-git=none --allow-file=none --allow-directory=none --allow-remote=none"
)
_BUN_OPTIONS: Final = "--ignore-scripts --no-progress --linker=hoisted --backend=copyfile"
_BUN_UNCACHED_MANIFEST_PATTERN: Final = re.compile(r'no cached manifest for "([^"]+)"')
_BUN_UNCACHED_SOURCE_PATTERN: Final = re.compile(r'--offline: .*"([^"]+)" is not in the cache')
_BWRAP_OPTIONS: Final = (
    "--ro-bind / / --dev /dev --proc /proc --unshare-all --share-net --cap-drop ALL"
    " --die-with-parent --new-session"
)
_ENVIRONMENT: Final = {
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_REQUIRE_VENV": "0",
    "PIP_DRY_RUN": "0",
    "PIP_NO_DEPS": "0",
    "PIP_LOG": os.devnull,
    "GIT_ALLOW_PROTOCOL": "none",
}
_STDERR_TAIL_LINES: Final = 12
_CONCURRENT_LOOKUPS: Final = 8


class _InstallDirectory:
    """The temporary directory `path`, in which installers run. Errors name `field`."""

    def __init__(self, field: str, path: Path) -> None:
        self.field = field
        self.path = path
        self._deadline = time.monotonic() + INSTALL_TIMEOUT_SECONDS

    def write_json_files(self, contents: Mapping[str, Any]) -> None:
        """Write each of `contents` as JSON to the file that its key names."""
        for name, content in contents.items():
            (self.path / name).write_text(json.dumps(content))

    def run_command(self, *command: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run `command` under bubblewrap.

        Raise `DefinitionError` on a timeout, or on a failure if `check` is true.
        """
        path = str(self.path)
        cache_variables = dict.fromkeys(
            ["npm_config_cache", "BUN_INSTALL_CACHE_DIR"], f"{path}/cache"
        )
        try:
            result = subprocess.run(
                ["bwrap", *_BWRAP_OPTIONS.split(), "--bind", path, path, "--chdir", path, *command],
                env={**os.environ, **_ENVIRONMENT, **cache_variables, "TMPDIR": path},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=self._deadline - time.monotonic(),
            )
        except subprocess.TimeoutExpired:
            rule = f"installation timed out after {INSTALL_TIMEOUT_SECONDS} seconds"
            raise DefinitionError(self.field, rule) from None
        if check and result.returncode:
            lines = result.stderr.splitlines()[-_STDERR_TAIL_LINES:]
            raise DefinitionError(self.field, f"installation failed: {' '.join(lines)}")
        return result


def install_packages(packages: PackagePins, fs: vfs.FileSystem) -> dict[str, vfs.Memory]:
    """Install `packages` and the dependencies of the manifests in the working directory of `fs`.

    Return the backends that hold the installed files, by mount path.
    """
    requirements, npm_project = read_manifests(packages, fs)
    mounts: dict[str, vfs.Memory] = {}
    if packages.python or any(not line.is_constraint for line in requirements.lines):
        with _create_install_directory("packages.python") as directory:
            _install_with_pip(directory, packages.python, requirements)
            mounts[PYTHON_MODULES_PATH] = _copy_to_memory(directory.path / "out")
    if npm_project:
        with _create_install_directory("packages.npm") as directory:
            directory.write_json_files(npm_project)
            (_install_with_bun if BUN_LOCK_NAME in npm_project else _install_with_npm)(directory)
            mounts[NODE_MODULES_PATH] = _copy_to_memory(directory.path / "node_modules")
    return mounts


def read_manifests(
    packages: PackagePins, fs: vfs.FileSystem
) -> tuple[RequirementsFile, dict[str, Any]]:
    """Return the requirements and the npm project for `packages` and the cwd of `fs`.

    Raise `DefinitionError` if a manifest cannot be installed.
    """
    with translate_filesystem_errors("packages.python"):
        requirements = RequirementsFile(fs)
    requirements.check_errors()
    return requirements, build_npm_project(packages.npm, fs)


@contextmanager
def _create_install_directory(field: str) -> Iterator[_InstallDirectory]:
    """Yield a temporary directory for the packages in `field`."""
    with TemporaryDirectory(prefix="vfs-install-") as path, translate_filesystem_errors(field):
        yield _InstallDirectory(field, Path(path).resolve())


def _install_with_pip(
    directory: _InstallDirectory, pins: Mapping[str, str], requirements: RequirementsFile
) -> None:
    """Install `pins` and `requirements` into the subdirectory "out" of `directory`."""
    pip = [sys.executable, "-P", "-m", "pip"] if find_spec("pip") else []
    pip = [*(pip or [find_program("pip3", "python3-pip")]), "--python", find_sandbox_python()]
    options = [*_PIP_OPTIONS.split(), *["--pre"] * requirements.allows_prereleases]
    constraints = [line for line in requirements.lines if line.is_constraint]
    required_lines = [line for line in requirements.lines if not line.is_constraint]
    for name, lines in ("constraints.txt", constraints), ("requirements.txt", required_lines):
        (directory.path / name).write_text("\n".join(line.format_with_hashes() for line in lines))
    sources = ["-c", "constraints.txt", "-r", "requirements.txt"]
    if pins and any(line.hashes for line in requirements.lines):
        # Once one requirement has a hash, pip demands one for all. So verify those separately.
        directory.run_command(*pip, "download", *options, "--dest=wheels", *sources)
        text = "\n".join(str(line.requirement) for line in constraints)
        (directory.path / "constraints.txt").write_text(text)
        sources = ["-c", "constraints.txt", *map(str, directory.path.glob("wheels/*.whl"))]
    sources += [f"{name}=={version}" for name, version in pins.items()]
    directory.run_command(*pip, "install", *options, *_PIP_INSTALL_OPTIONS.split(), *sources)


def _install_with_npm(directory: _InstallDirectory) -> None:
    """Install the npm project in `directory`."""
    command = [find_program("npm", "npm"), "install", *_NPM_OPTIONS.split()]
    # npm takes a resolved tarball on another origin than the registry's for a URL dependency, but
    # accepts it if it has to ask the registry for the address of a locked version.
    directory.run_command(*command, "--package-lock-only", "--omit-lockfile-registry-resolved")
    directory.run_command(*command, "--no-package-lock-only")


def _install_with_bun(directory: _InstallDirectory) -> None:
    """Install the bun project in `directory`, whose lock may lack the definition's pins."""
    bun = find_program("bun", "bun from npm")
    command = [bun, "install", *_BUN_OPTIONS.split()]
    lock = _resolve_with_bun(directory, bun)
    directory.write_json_files({BUN_LOCK_NAME: lock})
    try:
        directory.run_command(*command, "--frozen-lockfile")
    except DefinitionError:
        # Without an address bun assumes npmjs.org's layout, which not every registry has.
        def set_tarball_url(entry: list[Any]) -> None:
            """Store the registry's address of the package in the lock's `entry`."""
            entry[1] = directory.run_command(bun, "info", entry[0], "dist.tarball").stdout.strip()

        with ThreadPoolExecutor(_CONCURRENT_LOOKUPS) as executor:
            list(executor.map(set_tarball_url, lock["packages"].values()))
        directory.write_json_files({BUN_LOCK_NAME: lock})
        directory.run_command(*command, "--frozen-lockfile")


def _resolve_with_bun(directory: _InstallDirectory, bun: str) -> dict[str, Any]:
    """Return the sanitized lock that the program `bun` completes for the project in `directory`.

    bun cannot be told to reject a URL, and would download it while resolving. So it resolves
    offline, and after each attempt the registry manifests that it lacked are added to its cache.
    """
    if "--offline" not in directory.run_command(bun, "install", "--help").stdout:
        raise DefinitionError(directory.field, "bun is too old: it lacks install --offline")
    command = [bun, "install", *_BUN_OPTIONS.split(), "--lockfile-only", "--offline"]
    lock_path = directory.path / BUN_LOCK_NAME
    original_lock = json.loads(lock_path.read_text())
    requested_names: set[str] = set()
    while True:
        directory.write_json_files({BUN_LOCK_NAME: original_lock})
        result = directory.run_command(*command, check=False)
        reason = " ".join(result.stderr.split())[-500:]
        if "ignoring lockfile" in result.stderr.lower():
            raise DefinitionError(directory.field, f"bun cannot read {BUN_LOCK_NAME}: {reason}")
        if match := _BUN_UNCACHED_SOURCE_PATTERN.search(result.stderr):
            raise make_source_error("a package", match[1])
        if result.returncode:
            names = set(_BUN_UNCACHED_MANIFEST_PATTERN.findall(result.stderr))
            if names <= requested_names:
                if names:
                    reason = f"bun could not get {', '.join(sorted(names)):.500} from the registry"
                raise DefinitionError(directory.field, f"installation failed: {reason}")
        else:
            lock = sanitize_bun_lock(parse_json_manifest(BUN_LOCK_NAME, lock_path.read_text()))
            # Offline, bun silently omits an optional dependency whose manifest it lacks.
            names = list_optional_packages(lock)
            if lock == original_lock or names <= requested_names:
                return lock
        _cache_bun_manifests(directory, bun, names - requested_names)
        requested_names |= names


def _cache_bun_manifests(directory: _InstallDirectory, bun: str, names: set[str]) -> None:
    """Add the registry manifests of the packages `names` to the cache of `bun` in `directory`.

    `bun outdated` downloads the manifests of a project's dependencies, and resolves nothing.
    """
    manifest = {"optionalDependencies": dict.fromkeys(names, "0.0.0")}
    packages = {name: [f"{name}@0.0.0", "", {}, ""] for name in names}
    lock = {"lockfileVersion": 1, "workspaces": {"": manifest}, "packages": packages}
    (directory.path / "lookup").mkdir(exist_ok=True)
    directory.write_json_files({"lookup/package.json": manifest, f"lookup/{BUN_LOCK_NAME}": lock})
    directory.run_command(bun, "outdated", "--cwd=lookup")


def _copy_to_memory(root: Path) -> vfs.Memory:
    """Return a memory backend with a copy of the host directory `root`."""
    memory = vfs.Memory(max_bytes=MAX_INSTALLED_BYTES)
    root.mkdir(exist_ok=True)  # Environment markers may have excluded every package.
    with vfs.Host(root) as host:
        for path in list_subtree(host, "")[1:]:
            stats = host.existing(path)
            if stats.is_symlink():
                memory.symlink(path, host.readlink(path))
            elif stats.is_dir():
                memory.mkdir(path, None)
            else:
                mode = 0o755 if stats.mode & 0o100 else 0o644
                memory.write_file(path, host.read_file(path, MAX_INSTALLED_BYTES), 0, mode)
                # Cached Python bytecode is valid only while its source keeps its mtime.
                memory.setattr(path, vfs.Attributes(mtime_ns=stats.mtime_ns), False)
    return memory
