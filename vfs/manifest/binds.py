"""Operator binds: host directories that are mounted through environment variables."""

import os
import re
from collections.abc import Mapping
from typing import Any, Final

from vfs import ManifestError
from vfs.manifest.schema import validate_backend_table

_VARIABLE_PREFIX: Final = "AGENT__FILESYSTEM__BINDS__"
_VARIABLE_SUFFIX_PATTERN: Final = re.compile(r"([0-9]{1,9})__(PATH|ROOT|READONLY|FOLLOW_SYMLINKS)")
_BOOLEANS: Final = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def parse_binds(environ: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Return a mount table for each bind in `environ`, in index order, keyed by variable prefix.

    Raise `ManifestError` if a bind variable is unknown, missing or invalid.
    """
    fields_by_index: dict[int, dict[str, str]] = {}
    for name, value in environ.items():
        if name.upper().startswith(_VARIABLE_PREFIX):
            match = _VARIABLE_SUFFIX_PATTERN.fullmatch(name.upper().removeprefix(_VARIABLE_PREFIX))
            if match is None:
                expected_suffix = "an index and __PATH, __ROOT, __READONLY or __FOLLOW_SYMLINKS"
                raise ManifestError(
                    name, f"unknown variable; the prefix must be followed by {expected_suffix}"
                )
            fields_by_index.setdefault(int(match[1]), {})[match[2]] = value
    mounts = {}
    for index, fields in sorted(fields_by_index.items()):
        location = f"{_VARIABLE_PREFIX}{index}"
        mounts[location] = _make_mount_table(location, fields)
    return mounts


def _make_mount_table(location: str, fields: Mapping[str, str]) -> dict[str, Any]:
    """Return the manifest's mount table for the bind at `location`, built from its `fields`."""
    for key in ("PATH", "ROOT"):
        if not fields.get(key):
            raise ManifestError(f"{location}__{key}", "required variable is missing or empty")
    follow_symlinks, read_only = (
        _parse_boolean(location, fields, key) for key in ("FOLLOW_SYMLINKS", "READONLY")
    )
    table = {"kind": "host", "root": fields["ROOT"], "follow_symlinks": follow_symlinks}
    host_table = validate_backend_table(location, table, os.getcwd())
    return {
        "path": fields["PATH"],
        "backend": {"kind": "read_only", "inner": host_table} if read_only else host_table,
    }


def _parse_boolean(location: str, fields: Mapping[str, str], key: str) -> bool:
    """Return `fields[key]` of the bind at `location` as a boolean, or False if it is absent."""
    text = fields.get(key, "false").strip().lower()
    if text not in _BOOLEANS:
        raise ManifestError(f"{location}__{key}", f"value must be true or false, not {text!r:.80}")
    return _BOOLEANS[text]
