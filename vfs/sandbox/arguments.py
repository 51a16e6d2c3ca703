"""Validate the arguments of sessions and commands."""

import os
import posixpath
from collections.abc import Sequence

type StrPath = str | os.PathLike[str]


def validate_argv(argv: Sequence[StrPath]) -> list[str]:
    """Return `argv` as a list of strings. Reject a single string, NUL and an empty sequence."""
    if isinstance(argv, str | bytes):
        hint = "for a shell command, use ['sh', '-c', script]"
        raise TypeError(f"argv must be a list of arguments, not {type(argv).__name__}; {hint}")
    arguments = [os.fsdecode(argument) for argument in argv]
    if not arguments:
        raise ValueError("argv is empty")
    if any("\0" in argument for argument in arguments):
        raise ValueError("argv contains a NUL character")
    return arguments


def validate_input(input: bytes | None) -> bytes:
    """Return a copy of the buffer `input`, or empty bytes for None."""
    if isinstance(input, str):
        raise TypeError("input must be bytes, not str")
    return b"" if input is None else bytes(memoryview(input))


def validate_limit(name: str, value: object, minimum: int = 1, is_optional: bool = True) -> None:
    """Check that `value` of `name` is an integer from `minimum`, or None if it `is_optional`."""
    if value is None and is_optional:
        return
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if value < minimum:
        requirement = f"must be at least {minimum}" if minimum else "cannot be negative"
        raise ValueError(f"{name} {requirement}: {value}")


def resolve_directory(base: str, cwd: StrPath | None) -> str:
    """Return the absolute path of `cwd`, which is relative to `base` and defaults to it."""
    path = base if cwd is None else posixpath.join(base, os.fsdecode(cwd))
    if "\0" in path:
        raise ValueError("cwd contains a NUL character")
    return path if ".." in path.split("/") else posixpath.normpath(path)
