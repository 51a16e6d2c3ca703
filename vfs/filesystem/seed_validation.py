"""Validation of seed paths and content, which needs no filesystem."""

from collections.abc import Mapping
from typing import Final

from vfs._util.paths import dirname
from vfs.errors import InvalidPathError, QuotaExceededError

MAX_SEED_PATH_LENGTH: Final = 512
MAX_SEED_COUNT: Final = 100
MAX_SEED_BYTES: Final = 256 * 1024

_ALLOWED_CHARACTERS: Final = frozenset(
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-/"
)
_MANAGED_DIRECTORIES: Final = frozenset(
    [".git", ".eigenpal", ".eigenpal-resources", "node_modules", "eigenpal_modules"]
)


def check_seed_path(path: str) -> None:
    """Raise `InvalidPathError`, naming the violated rule, unless `path` is a valid seed path."""
    violated_rule = _find_violated_rule(_require_str(path, "a seed path"))
    if violated_rule:
        raise InvalidPathError(path, f"a seed path {violated_rule}")


def validate_seeds(files: object) -> dict[str, bytes]:
    """Validate `files`, a mapping of seed path to text, and return the UTF-8 content by path.

    Raise `InvalidPathError` for an invalid path or one nested under another seed file, and
    `QuotaExceededError` if `MAX_SEED_COUNT` or `MAX_SEED_BYTES` is exceeded.
    """
    if not isinstance(files, Mapping):
        raise TypeError(f"seed files must be a mapping, not {type(files).__name__}")
    if len(files) > MAX_SEED_COUNT:
        raise QuotaExceededError("", f"at most {MAX_SEED_COUNT} seed files, not {len(files)}")
    encoded_files: dict[str, bytes] = {}
    remaining_bytes = MAX_SEED_BYTES
    for path in files:
        check_seed_path(_require_str(path, "a seed path"))
        # Each character encodes to at least one byte, so this prefix suffices to detect overflow.
        data = _require_str(files[path], f"the content of the seed {path}")[
            : remaining_bytes + 1
        ].encode()
        remaining_bytes -= len(path) + len(data)
        if remaining_bytes < 0:
            raise QuotaExceededError(
                "", f"at most {MAX_SEED_BYTES} bytes of seed paths and content"
            )
        encoded_files[path] = data
    for path in encoded_files:
        ancestor = dirname(path)
        while ancestor:
            if ancestor in encoded_files:
                raise InvalidPathError(path, f"the ancestor {ancestor} is also a seed file")
            ancestor = dirname(ancestor)
    return encoded_files


def _require_str(value: object, label: str) -> str:
    """Return `value` if it is a `str`. Otherwise raise a `TypeError` that starts with `label`."""
    if not isinstance(value, str):
        raise TypeError(f"{label} must be str, not {type(value).__name__}")
    return value


def _find_violated_rule(path: str) -> str:
    """Return a description of the first rule that `path` violates, or "" if it is valid."""
    if not path:
        return "cannot be empty"
    if len(path) > MAX_SEED_PATH_LENGTH:
        return f"has at most {MAX_SEED_PATH_LENGTH} characters"
    if not _ALLOWED_CHARACTERS.issuperset(path):
        return "has only ASCII letters, digits, '_', '.', '-' and '/'"
    if path.startswith("/"):
        return "must be relative, not absolute"
    for component in path.split("/"):
        if not component:
            return "has no empty segment, from a doubled or trailing slash"
        if component in (".", ".."):
            return "has no '.' or '..' segment"
        if component.lower() in _MANAGED_DIRECTORIES:
            return f"cannot use the managed directory {component}"
    return ""
