"""Parsing gitignore patterns into segments, each of which matches one component of a path."""

from collections.abc import Iterable
from typing import Final, final

from mypy_extensions import i64

from vfs._util.gitignore.globs import Glob

# The flags that patterns set on an entry.
HIDDEN: Final = 1
READ_ONLY: Final = 2


@final
class PatternSegment:
    """One component of a pattern, as `glob`. It is tried at every depth if `is_floating`.

    A pattern's last segment has its `flag`. Any other has 0, and leads to the next in the list.
    """

    def __init__(self, glob: Glob, is_floating: bool) -> None:
        self.glob: Final = glob
        self.is_floating: Final = is_floating
        self.flag: i64 = 0
        self.is_negated = False
        self.is_directory_only = False


def validate_patterns(value: object, name: str) -> list[str]:
    """Return `value` as a list of strings, or raise `TypeError` about the argument `name`."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list of patterns, not {type(value).__name__}")
    lines: list[object] = list(value)
    for line in lines:
        if not isinstance(line, str):
            raise TypeError(f"a pattern in {name} must be a str, not {type(line).__name__}")
    return [str(line) for line in lines]


def parse_patterns(lines: list[str], flag: i64) -> list[PatternSegment]:
    """Return the segments of the patterns in `lines`, which set `flag`, in order."""
    segments: list[PatternSegment] = []
    for line in lines:
        # Any line may have been the first of its file, and so start with a byte order flag.
        text = trim_trailing_spaces(line.removeprefix("\ufeff").rstrip("\r\n"))
        if text and not text.startswith("#"):
            try:
                segments += _parse_pattern(text, flag)
            except ValueError as error:
                raise ValueError(f"invalid pattern {line!r}: {error}") from None
    return segments


def trim_trailing_spaces(text: str) -> str:
    """Return `text` without its trailing spaces, except for one that is escaped."""
    trimmed_text = text.rstrip(" ")
    backslash_count = len(trimmed_text) - len(trimmed_text.rstrip("\\"))
    return text[: len(trimmed_text) + backslash_count % 2]


def _parse_pattern(text: str, flag: i64) -> list[PatternSegment]:
    """Return the segments of the pattern `text`, which sets `flag`.

    Raise `ValueError` if it can match nothing. Git accepts that, but here it could expose a secret.
    """
    if "\n" in text or "\0" in text:
        raise ValueError("it must be one line, without NUL")
    body = text.removeprefix("!").removesuffix("/")
    components = body.removeprefix("/").split("/")
    if "" in components or "." in components or ".." in components:
        raise ValueError("a component is empty, '.' or '..'")
    segments = [
        PatternSegment(Glob(name), is_floating)
        for name, is_floating in resolve_globstars(components, "/" in body)
    ]
    last_segment = segments[-1]
    last_segment.flag = flag
    last_segment.is_negated = text.startswith("!")
    last_segment.is_directory_only = text.endswith("/")
    return segments


def resolve_globstars(components: list[str], is_anchored: bool) -> list[tuple[str, bool]]:
    """Return each of `components` other than `**`, with whether it may match at any depth.

    The first one may unless `is_anchored`. A final `**` matches every name at any depth.
    """
    segments: list[tuple[str, bool]] = []
    is_floating = not is_anchored
    for component in components:
        if not _is_globstar(component):
            segments.append((component, is_floating))
        is_floating = _is_globstar(component)
    if is_floating:
        segments.append(("*", True))
    return segments


def _is_globstar(name: str) -> bool:
    """Return whether `name` consists of two or more asterisks."""
    return len(name) > 1 and not name.strip("*")
