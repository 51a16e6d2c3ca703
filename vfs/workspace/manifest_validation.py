"""Reducing a repository's npm manifests to names and versions before an installer reads them.

Installers have network access, so no manifest may select an option, a source, or code to run.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, Final

import vfs
from vfs._util.paths import normalize_path
from vfs.workspace.captured_resource import decode_definition_file
from vfs.workspace.errors import DefinitionError
from vfs.workspace.source import translate_filesystem_errors

BUN_LOCK_NAME: Final = "bun.lock"
NPM_SECTIONS: Final = ("dependencies", "devDependencies", "optionalDependencies")

_LOCK_FILE_NAMES: Final = (BUN_LOCK_NAME, "npm-shrinkwrap.json", "package-lock.json")
_ALLOWED_MANIFEST_KEYS: Final = (
    *NPM_SECTIONS,
    *("peerDependencies", "peerDependenciesMeta", "overrides"),
)
# An allowlist, because npm reads more keys of a lock entry than it writes, such as a URL in
# `_resolved`.
_ALLOWED_LOCK_KEYS: Final = (
    *("name", "version", "integrity", "bin", "engines", "os", "cpu", "libc"),
    *("dev", "optional", "devOptional", "peer", "inBundle", "bundleDependencies", "hasShrinkwrap"),
    *_ALLOWED_MANIFEST_KEYS,
)
_ALLOWED_BUN_KEYS: Final = (
    *("optionalPeers", "os", "cpu", "libc", "bin", "binDir", "bundled"),
    *_ALLOWED_MANIFEST_KEYS,
)
_NAME: Final = r"(@[\w-][\w.-]*/)?[\w-][\w.-]*"
_RANGE_OR_TAG: Final = r"(?!\.)(?!.*\.(tgz|tar|gz)\s*$)[\w\s.*|<>=^~+-]*"
# A range or a tag, optionally of another registry package. npm treats the rest as a path or URL.
_SPECIFIER_PATTERN: Final = re.compile(
    rf"(npm:{_NAME}@?)?{_RANGE_OR_TAG}|\${_NAME}", re.ASCII | re.IGNORECASE
)
_PACKAGE_PATH_PATTERN: Final = re.compile(
    rf"|node_modules/{_NAME}(/node_modules/{_NAME})*", re.ASCII
)
_BUN_KEY_PATTERN: Final = re.compile(rf"{_NAME}(/{_NAME})*", re.ASCII)
_BUN_VERSION_PATTERN: Final = re.compile(
    rf"(?!-){_NAME}@\d+\.\d+\.\d+(?!.*\.(tgz|tar|gz)$)([-+][\w.+-]+)?", re.ASCII | re.IGNORECASE
)
# `bun.lock` is JSON with comments and trailing commas. Group 1 is a string, which stays as it is.
_STRING: Final = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT_PATTERN: Final = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA_PATTERN: Final = re.compile(rf"{_STRING}|,(?=\s*[}}\]])", re.DOTALL)


def read_json_manifest(fs: vfs.FileSystem, file_name: str) -> dict[str, Any]:
    """Parse `file_name` in `fs`, which is `package.json` or a lock file. Return {} if missing."""
    with translate_filesystem_errors("packages.npm"):
        data = fs.read_file(file_name) if fs.exists(file_name) else b""
    return parse_json_manifest(file_name, decode_definition_file("packages.npm", file_name, data))


def parse_json_manifest(file_name: str, text: str) -> dict[str, Any]:
    """Return the object in `text`, the content of `file_name`, or raise `DefinitionError`."""
    if file_name == BUN_LOCK_NAME:
        for pattern in _COMMENT_PATTERN, _TRAILING_COMMA_PATTERN:
            text = pattern.sub(r"\1", text)
    try:
        manifest = json.loads(text or "{}")
        if isinstance(manifest, dict) and all(
            isinstance(manifest.get(section, {}), dict) for section in NPM_SECTIONS
        ):
            return manifest
        reason = "the top-level value and each dependency section must be objects"
    except (ValueError, RecursionError) as error:
        reason = str(error)
    raise DefinitionError("packages.npm", f"{file_name} is invalid: {reason}")


def build_npm_project(pins: Mapping[str, str], fs: vfs.FileSystem) -> dict[str, Any]:
    """Return sanitized copies of the `package.json` and lock file in the cwd of `fs`, by name.

    The versions in `pins` override the manifest's. The result is empty if there is no dependency.
    """
    original = read_json_manifest(fs, "package.json")
    manifest = {
        key: _validate_specifiers("package.json", original[key])
        for key in _ALLOWED_MANIFEST_KEYS
        if original.get(key)
    }
    for section in manifest.keys() & set(NPM_SECTIONS):
        manifest[section] = {
            name: specifier for name, specifier in manifest[section].items() if name not in pins
        }
    manifest["dependencies"] = manifest.get("dependencies", {}) | dict(pins)
    if not any(manifest.get(section) for section in NPM_SECTIONS):
        return {}
    lock_name = next((name for name in _LOCK_FILE_NAMES if fs.exists(name)), None)
    if lock_name is None:
        if fs.exists("bun.lockb"):
            rule = "bun.lockb is binary: convert it with bun install --save-text-lockfile"
            raise DefinitionError("packages.npm", rule)
        return {"package.json": manifest}
    lock = read_json_manifest(fs, lock_name)
    if lock_name != BUN_LOCK_NAME:
        return {"package.json": manifest, lock_name: _sanitize_lock(lock_name, lock)}
    if original.get("patchedDependencies"):
        raise DefinitionError("packages.npm", "package.json: patchedDependencies is unsupported")
    if resolutions := original.get("resolutions"):
        manifest["resolutions"] = _validate_specifiers("package.json", resolutions)
    return {"package.json": manifest, lock_name: sanitize_bun_lock(lock)}


def sanitize_bun_lock(lock: Mapping[str, Any]) -> dict[str, Any]:
    """Return `lock`, the content of a `bun.lock`, without its URLs and unknown keys.

    Raise `DefinitionError` if an entry does not come from a registry.
    """
    workspaces, packages = lock.get("workspaces"), lock.get("packages", {})
    if not isinstance(workspaces, dict) or not isinstance(packages, dict):
        rule = f"{BUN_LOCK_NAME} is invalid: workspaces and packages must be objects"
        raise DefinitionError("packages.npm", rule)
    if other_workspaces := workspaces.keys() - {""}:
        raise make_source_error(BUN_LOCK_NAME, min(other_workspaces))
    sanitized = {key: lock[key] for key in ("lockfileVersion", "configVersion") if key in lock}
    sanitized["workspaces"] = {"": _sanitize_bun_metadata(workspaces.get("", {}))}
    if "overrides" in lock:
        sanitized["overrides"] = _validate_specifiers(BUN_LOCK_NAME, lock["overrides"])
    sanitized["packages"] = {}
    for key, entry in packages.items():
        match entry:
            case [str(version), str(), metadata, str(integrity)] if _BUN_KEY_PATTERN.fullmatch(
                key
            ) and _BUN_VERSION_PATTERN.fullmatch(version):
                metadata = _sanitize_bun_metadata(metadata)
                sanitized["packages"][key] = [version, "", metadata, integrity]
            case _:
                raise make_source_error(BUN_LOCK_NAME, {key: entry})
    return sanitized


def list_optional_packages(lock: Mapping[str, Any]) -> set[str]:
    """Return the registry names of the optional dependencies in the sanitized bun `lock`."""
    dependents = [lock["workspaces"][""], *(entry[2] for entry in lock["packages"].values())]
    overrides = lock.get("overrides", {})
    return {
        match[1] if (match := re.match(f"npm:({_NAME})", str(overrides.get(name, value)))) else name
        for metadata in dependents
        for name, value in metadata.get("optionalDependencies", {}).items()
    }


def _sanitize_bun_metadata(metadata: object) -> dict[str, Any]:
    """Return the known keys of `metadata`, which describes one package in a `bun.lock`."""
    if not isinstance(metadata, dict) or normalize_path(str(metadata.get("binDir"))) is None:
        raise make_source_error(BUN_LOCK_NAME, metadata)
    for key in metadata.keys() & set(_ALLOWED_MANIFEST_KEYS):
        _validate_specifiers(BUN_LOCK_NAME, metadata[key])
    return {key: value for key, value in metadata.items() if key in _ALLOWED_BUN_KEYS}


def _sanitize_lock(file_name: str, lock: Mapping[str, Any]) -> dict[str, Any]:
    """Return `lock`, the content of `file_name`, without its URLs and unknown keys.

    The result pins versions and checksums in the operator's registry. Raise `DefinitionError` if
    an entry does not come from a registry.
    """
    packages = lock.get("packages")
    if not isinstance(packages, dict):
        raise DefinitionError("packages.npm", f"{file_name} must be from npm 7 or later")
    sanitized = {}
    for package_path, entry in packages.items():
        if not _PACKAGE_PATH_PATTERN.fullmatch(package_path) or not isinstance(entry, dict):
            raise make_source_error(file_name, package_path)
        if not str(entry.pop("resolved", "https:")).startswith(("https:", "http:")):
            raise make_source_error(file_name, package_path)
        # Without a URL npm fetches `name@version`, which it would also parse as a URL.
        if package_path and "name" in entry and not re.fullmatch(_NAME, str(entry["name"]), re.A):
            raise make_source_error(file_name, entry["name"])
        for key in entry.keys() & {"version", *_ALLOWED_MANIFEST_KEYS}:
            _validate_specifiers(file_name, entry[key])
        sanitized[package_path] = {
            key: value for key, value in entry.items() if key in _ALLOWED_LOCK_KEYS
        }
    return {"lockfileVersion": 3, "packages": sanitized}


def _validate_specifiers(file_name: str, value: Any) -> Any:
    """Return the JSON `value` from `file_name` if each leaf is a boolean or a registry specifier.

    Otherwise raise `DefinitionError`.
    """
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            stack += item.values()
        elif not isinstance(item, bool) and not (
            isinstance(item, str) and _is_registry_specifier(item)
        ):
            raise make_source_error(file_name, item)
    return value


def _is_registry_specifier(specifier: str) -> bool:
    """Return whether npm resolves `specifier` in the registry, rather than as a path or URL."""
    return len(specifier) < 1000 and _SPECIFIER_PATTERN.fullmatch(specifier.strip()) is not None


def make_source_error(file_name: str, value: object) -> DefinitionError:
    """Return the error for a `value` in `file_name` that names a source outside the registry."""
    rule = "may name registry versions, but no path, workspace, repository or URL"
    return DefinitionError("packages.npm", f"{file_name} {rule}: {value!s:.200}")
