"""Template data: resolving a field's value and formatting it as text."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import isfinite
from typing import Any, Final

from vfs.documents.plain import DocumentError

MAX_FILLED_BYTES: Final = 64 << 20


def resolve_value(name: str, scopes: Sequence[Any]) -> Any:
    """Return the value of the dotted `name` from the last of `scopes` that defines it.

    A scope defines `name` if it has the whole name or its first component as a key. The name "."
    is the last scope itself. Raise `DocumentError` if there is no value.
    """
    if name == ".":
        return scopes[-1]
    components = name.split(".")
    for scope in reversed(scopes):
        if isinstance(scope, Mapping) and name in scope:
            return scope[name]
        if isinstance(scope, Mapping) and components[0] in scope:
            for component in components:
                if not isinstance(scope, Mapping) or component not in scope:
                    raise make_missing_value_error(name)
                scope = scope[component]
            return scope
    raise make_missing_value_error(name)


def make_missing_value_error(name: str) -> DocumentError:
    """Return the error for the field `name`, for which the data has no value."""
    return DocumentError(f"the data has no value for {name!r}")


def format_value(name: str, value: Any) -> str:
    """Return `value` as text: a boolean as in JSON, and a number without an exponent.

    Raise `DocumentError` for the field `name` unless `value` is a string, a finite number or a
    boolean. None counts as a missing value.
    """
    if value is None:
        raise make_missing_value_error(name)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and isfinite(value):
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    if not isinstance(value, str | int):
        raise DocumentError(f"the value for {name!r} must be a string, a number or a boolean")
    try:
        str(value).encode()
    except ValueError:
        raise DocumentError(f"the value for {name!r} cannot be written as UTF-8 text") from None
    return str(value)


def reject_double_braces(text: str) -> None:
    """Raise `DocumentError` if `text`, from an Office template, has a tag such as `{{name}}`."""
    if "{{" in text and (match := re.search(r"\{\{([^{}]{0,100})\}\}", text)):
        raise DocumentError(
            f"the tag {match[0]!r} has double braces, which only Markdown templates use: "
            f"write {{{match[1].strip()}}}"
        )


def make_too_large_error() -> DocumentError:
    """Return the error for a filled document that exceeds `MAX_FILLED_BYTES`."""
    return DocumentError(f"the filled document would be over {MAX_FILLED_BYTES >> 20} MiB")
