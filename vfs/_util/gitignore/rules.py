"""The gitignore patterns that apply in one directory, with exactly git's semantics.

`Matcher` guards secrets, so it ignores letter case and rejects a pattern that matches nothing.
These rules predict what git does, so they do neither.
"""

from typing import Final, final

from vfs._util.gitignore.globs import GitGlob, split_components
from vfs._util.gitignore.patterns import resolve_globstars, trim_trailing_spaces
from vfs._util.paths import encode_path


@final
class _Segment:
    """The `glob` for one component of `pattern`, which applies at any depth if `is_floating`.

    `successor` is the segment for the next component, or None for the last one.
    """

    def __init__(
        self, pattern: str, glob: GitGlob, is_floating: bool, successor: _Segment | None
    ) -> None:
        self.glob: Final = glob
        self.is_floating: Final = is_floating
        self.successor: Final = successor
        self.is_negated: Final = pattern.startswith("!")
        self.is_directory_only: Final = pattern.endswith("/")


@final
class IgnoreRules:
    """The `segments` to try on the names in a directory, in order of increasing precedence.

    `ignores_case` is the setting `core.ignorecase`.
    """

    def __init__(self, segments: list[_Segment], ignores_case: bool) -> None:
        self._segments: Final = segments
        self._ignores_case: Final = ignores_case
        self._matches_by_name: Final[dict[str, list[_Segment]]] = {}
        self._unmatched_rules: IgnoreRules | None = None

    def with_file(self, content: bytes) -> IgnoreRules:
        """Return these rules followed by those of the gitignore file with `content`."""
        segments: list[_Segment] = []
        for line in content.removeprefix(b"\xef\xbb\xbf").decode("latin-1").split("\n"):
            pattern = trim_trailing_spaces(line.removesuffix("\r").partition("\0")[0])
            segment = _parse_pattern(pattern, self._ignores_case)
            if segment is not None:
                segments.append(segment)
        return IgnoreRules(self._segments + segments, self._ignores_case) if segments else self

    def is_ignored(self, name: str, is_directory: bool) -> bool:
        """Return whether the rules ignore the entry `name`, whose type `is_directory` gives."""
        for segment in reversed(self._find_matches(name)):
            if segment.successor is None and (is_directory or not segment.is_directory_only):
                return not segment.is_negated
        return False

    def enter_directory(self, name: str) -> IgnoreRules:
        """Return the rules that the subdirectory `name` inherits."""
        matches = {segment for segment in self._find_matches(name) if segment.successor}
        if not matches and self._unmatched_rules is not None:
            return self._unmatched_rules
        inherited: dict[_Segment, None] = {}
        for segment in self._segments:
            if segment.is_floating:
                inherited[segment] = None
            if segment.successor is not None and segment in matches:
                inherited[segment.successor] = None
        segments = list(inherited)
        rules = self if segments == self._segments else IgnoreRules(segments, self._ignores_case)
        if not matches:
            self._unmatched_rules = rules
        return rules

    def _find_matches(self, name: str) -> list[_Segment]:
        """Return the segments whose globs match `name`, in order."""
        matches = self._matches_by_name.get(name)
        if matches is None:
            text = name if name.isascii() else encode_path(name).decode("latin-1")
            lowercase_text = text.lower()
            matches = [each for each in self._segments if each.glob.matches(text, lowercase_text)]
            self._matches_by_name[name] = matches
        return matches


def _parse_pattern(pattern: str, ignores_case: bool) -> _Segment | None:
    """Return the first segment of `pattern`, or None if it is a comment or can match nothing.

    The globs match in any letter case if `ignores_case`.
    """
    body = pattern.removeprefix("!").removesuffix("/")
    components = split_components(body.removeprefix("/"))
    if pattern.startswith("#") or "" in components:
        return None
    segment: _Segment | None = None
    for component, is_floating in reversed(resolve_globstars(components, "/" in body)):
        segment = _Segment(pattern, GitGlob(component, ignores_case), is_floating, segment)
    return segment
