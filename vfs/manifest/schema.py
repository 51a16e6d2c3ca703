"""The manifest schema. Validation also makes host paths absolute."""

import os
from collections.abc import Mapping
from typing import Any, Final

from vfs import ManifestError

MAX_DEPTH: Final = 32

_LIMIT_TYPES: Final = (int, type(None))
_PATH_TYPES: Final = (str, os.PathLike)
# Maps each key of a table to its allowed types. A key with the prefix "?" is optional.
_TableSchema = Mapping[str, type | tuple[type, ...]]
_FILESYSTEM_SCHEMA: Final[_TableSchema] = {
    "?mounts": list,
    "?cwd": str,
    "?max_open": _LIMIT_TYPES,
    "?max_read_bytes": _LIMIT_TYPES,
}
_MOUNT_SCHEMA: Final[_TableSchema] = {"path": str, "backend": Mapping}
_BACKEND_SCHEMAS: Final[Mapping[str, _TableSchema]] = {
    "memory": {"?max_bytes": _LIMIT_TYPES, "?max_entries": _LIMIT_TYPES},
    "host": {
        "root": _PATH_TYPES,
        "?follow_symlinks": bool,
        "?max_file_bytes": _LIMIT_TYPES,
        "?confinement": str,
    },
    "read_only": {"inner": Mapping},
    "cached": {"inner": Mapping, "?max_bytes": int},
    "overlay": {"lower": Mapping, "?upper": Mapping},
    "filtered": {"inner": Mapping, "?hide": list, "?read_only": list},
    "git": {"repo": _PATH_TYPES, "?rev": str},
    "fsspec": {"url": str, "?options": Mapping},
}
_TYPE_DESCRIPTIONS: Final = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    list: "a list",
}
NESTED_BACKEND_KEYS: Final = ("inner", "lower", "upper")


def validate_manifest(manifest: Mapping[str, Any], base_directory: str) -> dict[str, Any]:
    """Validate `manifest` and return its `filesystem` table. Raise `ManifestError` if invalid.

    Relative host paths are joined to `base_directory`.
    """
    if "filesystem" not in manifest:
        raise ManifestError(
            "filesystem", f"required key is missing; the keys are {list(manifest)!r:.200}"
        )
    filesystem = _validate_table("filesystem", manifest["filesystem"], _FILESYSTEM_SCHEMA)
    mounts = []
    for index, mount in enumerate(filesystem.get("mounts", [])):
        location = f"filesystem.mounts[{index}]"
        mount = _validate_table(location, mount, _MOUNT_SCHEMA)
        mounts.append(
            mount
            | {
                "backend": validate_backend_table(
                    f"{location}.backend", mount["backend"], base_directory
                )
            }
        )
    return filesystem | {"mounts": mounts}


def validate_backend_table(
    location: str, raw_table: Mapping[str, Any], base_directory: str
) -> dict[str, Any]:
    """Return a validated copy of `raw_table`, the backend table at `location`.

    Nested backends are validated recursively, and relative host paths are joined to
    `base_directory`.
    """
    if location.count(".") > MAX_DEPTH:
        raise ManifestError(location, f"backend nesting depth exceeds {MAX_DEPTH}")
    kind = raw_table.get("kind")
    if not isinstance(kind, str) or kind not in _BACKEND_SCHEMAS:
        problem = "required key is missing" if kind is None else f"unknown kind {kind!r:.80}"
        raise ManifestError(
            f"{location}.kind", f"{problem}; the kinds are {', '.join(_BACKEND_SCHEMAS)}"
        )
    table = _validate_table(location, raw_table, {"kind": str, **_BACKEND_SCHEMAS[kind]})
    if table.pop("follow_symlinks", False):
        reason = "symlinks that leave the root are never followed: mount their target instead"
        raise ManifestError(f"{location}.follow_symlinks", reason)
    for key in table.keys() & {"root", "repo"}:
        if not table[key]:
            raise ManifestError(f"{location}.{key}", "path is empty")
        table[key] = os.path.join(base_directory, os.path.expanduser(table[key]))
    if "url" in table and "://" not in table["url"]:
        raise ManifestError(
            f"{location}.url", "URL must include a protocol, as in s3://bucket/prefix"
        )
    for key in table.keys() & set(NESTED_BACKEND_KEYS):
        table[key] = validate_backend_table(f"{location}.{key}", table[key], base_directory)
    return table


def _validate_table(location: str, raw_table: object, schema: _TableSchema) -> dict[str, Any]:
    """Return `raw_table` as a dict if it matches `schema`. Report errors under `location`."""
    if not isinstance(raw_table, Mapping):
        raise ManifestError(location, "value must be a table")
    types_by_key = {key.lstrip("?"): expected_types for key, expected_types in schema.items()}
    for key, value in raw_table.items():
        if key not in types_by_key:
            raise ManifestError(
                f"{location}.{key}", f"unknown key; the keys are {', '.join(types_by_key)}"
            )
        expected_types = types_by_key[key]
        if not isinstance(value, expected_types) or isinstance(value, bool) != (
            expected_types is bool
        ):
            description = _TYPE_DESCRIPTIONS.get(
                expected_types[0] if isinstance(expected_types, tuple) else expected_types,
                "a table",
            )
            raise ManifestError(
                f"{location}.{key}", f"value must be {description}, not {value!r:.80}"
            )
    for key in schema:
        if not key.startswith("?") and key not in raw_table:
            raise ManifestError(f"{location}.{key}", "required key is missing")
    return dict(raw_table)
