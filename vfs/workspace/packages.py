"""Validating the package names and versions that a definition pins."""

import re
from collections.abc import Mapping
from typing import Final

import attrs
lazy from packaging.utils import canonicalize_name

from vfs.workspace.errors import DefinitionError, make_type_error

MAX_PACKAGES: Final = 32

_NUMBER: Final = r"(0|[1-9]\d{0,14})"
_PRERELEASE: Final = rf"({_NUMBER}|\d*[A-Za-z-][A-Za-z0-9-]*)"
_NPM_NAME: Final = r"[a-z0-9][a-z0-9_.-]*"


@attrs.frozen
class _PinSyntax:
    """An ecosystem's patterns for names and versions, each with its description for errors."""

    name_pattern: str
    name_rule: str
    version_pattern: str
    version_rule: str


_PIN_SYNTAX: Final = {
    "python": _PinSyntax(
        r"[A-Za-z0-9][A-Za-z0-9_.-]*",
        "starts with a letter or digit, followed by letters, digits, '_', '.' or '-'",
        r"\d+(\.\d+){1,3}",
        "two to four numbers, such as 3.1.5",
    ),
    "npm": _PinSyntax(
        rf"(@{_NPM_NAME}/)?{_NPM_NAME}",
        "is in lower case, and may start with @scope/",
        rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(-{_PRERELEASE}(\.{_PRERELEASE})*)?",
        "three numbers and an optional prerelease, such as 10.6.0 or 1.0.0-beta.1",
    ),
}


@attrs.frozen
class PackagePins:
    """Exact versions by package name. The names in `python` are normalized as pip does."""

    python: Mapping[str, str]
    npm: Mapping[str, str]

    @property
    def is_empty(self) -> bool:
        """Whether no package is pinned."""
        return not self.python and not self.npm


def validate_packages(packages: object) -> PackagePins:
    """Return the pins in the argument `packages`, or raise `DefinitionError` if it is invalid."""
    if not isinstance(packages, Mapping) or not set(packages) <= set(_PIN_SYNTAX):
        raise DefinitionError("packages", "must be a mapping with the keys 'python' and 'npm' only")
    pins = PackagePins(
        python=_validate_pins("python", packages.get("python", {})),
        npm=_validate_pins("npm", packages.get("npm", {})),
    )
    if (package_count := len(pins.python) + len(pins.npm)) > MAX_PACKAGES:
        rule = f"must list at most {MAX_PACKAGES} for Python and npm together, not {package_count}"
        raise DefinitionError("packages", rule)
    return pins


def _validate_pins(ecosystem: str, pins: object) -> dict[str, str]:
    """Check `pins` against the syntax of `ecosystem`, and return them with normalized names."""
    if not isinstance(pins, Mapping):
        raise make_type_error(f"packages.{ecosystem}", "a mapping of name to version", pins)
    syntax = _PIN_SYNTAX[ecosystem]
    versions: dict[str, str] = {}
    for name, version in pins.items():
        field = f"packages.{ecosystem}.{name!s:.214}"
        if not _matches_pattern(syntax.name_pattern, name):
            raise DefinitionError(field, f"a name {syntax.name_rule}")
        if not _matches_pattern(syntax.version_pattern, version):
            rule = f"version {version!r:.214} must be exact: {syntax.version_rule}"
            raise DefinitionError(field, rule)
        key = canonicalize_name(name) if ecosystem == "python" else name
        if key in versions:
            rule = f"pip normalizes this name to {key}, which is already listed"
            raise DefinitionError(field, rule)
        versions[key] = version
    return versions


def _matches_pattern(pattern: str, value: object) -> bool:
    """Return whether `value` is a string of at most 214 characters that matches `pattern`."""
    # 214 is npm's limit on a name, which is far longer than any real name or version.
    return isinstance(value, str) and len(value) <= 214 and bool(re.fullmatch(pattern, value, re.A))
