"""Parsing of a TOML, JSON or HCL file into a mapping."""

import io
import json
import tomllib
from os.path import splitext
from typing import Any, Final

from vfs import ManifestError
lazy from vfs.manifest.hcl import parse_filesystem_block

MAX_FILE_BYTES: Final = 8 << 20


def read_mapping(path: str) -> dict[str, Any]:
    """Parse the file `path` according to its suffix. For HCL, only `filesystem` is parsed.

    Raise `ManifestError` if the file is too large or malformed.
    """
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    try:
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"file size exceeds {MAX_FILE_BYTES >> 20} MiB")
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()  # Universal newlines.
        content = _parse_text(splitext(path)[1].lower(), text)
        if not isinstance(content, dict):
            raise ValueError("top-level value must be an object")
    except UnicodeDecodeError:
        raise ManifestError(path, "file is not UTF-8: save it as UTF-8") from None
    except ValueError as error:
        raise ManifestError(path, str(error)) from None
    except RecursionError:
        raise ManifestError(path, "values are nested too deeply") from None
    return content


def _parse_text(suffix: str, text: str) -> object:
    """Parse `text` in the format that the file name `suffix` selects."""
    if suffix == ".toml":
        return tomllib.loads(text)
    if suffix == ".json":
        return _parse_json(text)
    if suffix in (".acl", ".hcl"):
        return parse_filesystem_block(text)
    raise ValueError("file name must end in .toml, .json, .acl or .hcl")


def _parse_json(text: str) -> object:
    """Parse `text` as JSON. Raise `ValueError` for a syntax error, a comment or a duplicate key."""
    try:
        return json.loads(text, object_pairs_hook=_build_unique_dict)
    except json.JSONDecodeError as error:
        if not text.startswith(("//", "/*", "#"), error.pos):
            raise
        raise ValueError(
            f"line {error.lineno}: JSON has no comments: use TOML for comments"
        ) from None


def _build_unique_dict(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Return `pairs` as a dict. Raise `ValueError` if a key occurs twice."""
    result: dict[str, object] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"duplicate key {key!r}")
        result[key] = value
    return result
