"""Checking a definition's package versions against the manifests in its working directory."""

import subprocess
from functools import cache
from typing import Final

import nodesemver
from packaging.markers import Marker
from packaging.utils import canonicalize_name

import vfs
from vfs.extras import find_program
from vfs.workspace.errors import DefinitionError
from vfs.workspace.manifest_validation import NPM_SECTIONS, read_json_manifest
from vfs.workspace.packages import PackagePins
from vfs.workspace.requirements import RequirementsFile
from vfs.workspace.source import translate_filesystem_errors

_MAX_RANGE_LENGTH: Final = 1000
# The marker variables that depend on the interpreter. The others describe the machine.
_MARKER_SCRIPT: Final = """
import platform, sys
print("implementation_name", sys.implementation.name)
print("implementation_version", "%d.%d.%d" % sys.implementation.version[:3])
print("platform_python_implementation", platform.python_implementation())
print("python_full_version", platform.python_version())
print("python_version", "%d.%d" % sys.version_info[:2])
"""


def check_manifest_conflicts(packages: PackagePins, fs: vfs.FileSystem) -> None:
    """Raise `DefinitionError` if a manifest in the cwd of `fs` excludes a version in `packages`."""
    with translate_filesystem_errors("packages.python"):
        lines = RequirementsFile(fs).lines if packages.python else []
    for line in lines:
        requirement, name = line.requirement, str(canonicalize_name(line.requirement.name))
        version = packages.python.get(name)
        if (
            version is not None
            and (requirement.url or version not in requirement.specifier)
            and _is_marker_true(requirement.marker)
        ):
            rule = f"{version} conflicts with {requirement!s:.200} in {line.location}"
            raise DefinitionError(f"packages.python.{name}", rule)
    manifest = read_json_manifest(fs, "package.json") if packages.npm else {}
    for section in NPM_SECTIONS:
        for name, specifier in manifest.get(section, {}).items():
            if name in packages.npm and not satisfies_npm_range(packages.npm[name], specifier):
                rule = f"{packages.npm[name]} conflicts with {specifier!s:.200} in package.json"
                raise DefinitionError(f"packages.npm.{name}", rule)


def satisfies_npm_range(version: str, specifier: object) -> bool:
    """Return whether `version` is in the range `specifier`. No tag, path or URL is a range."""
    if not isinstance(specifier, str) or len(specifier) > _MAX_RANGE_LENGTH:
        return False
    return bool(nodesemver.satisfies(version, specifier, loose=True))  # as npm parses a dependency


def find_sandbox_python() -> str:
    """Return the path of the `python3` that programs in the sandbox run."""
    return find_program("python3", "python3", vfs.sandbox.PATH)


def _is_marker_true(marker: Marker | None) -> bool:
    """Return whether a requirement with `marker` applies to the sandbox's Python."""
    try:
        return marker is None or marker.evaluate(_get_marker_variables())
    except ValueError, KeyError, vfs.CapabilityUnavailableError:
        return False  # Installation reports an invalid marker or a missing interpreter.


@cache
def _get_marker_variables() -> dict[str, str]:
    """Return the marker variables of the sandbox's Python, which may not be this one."""
    command = [find_sandbox_python(), "-I", "-S", "-c", _MARKER_SCRIPT]
    output = subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)
    return dict(line.split() for line in output.splitlines())
