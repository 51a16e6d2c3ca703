"""Parsing the template tags in text that is split into runs, and resolving their values."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, Final, NamedTuple

from vfs.documents.plain import DocumentError
from vfs.documents.values import (
    format_value,
    make_missing_value_error,
    reject_double_braces,
    resolve_value,
)
from vfs.documents.xlsx.workbook import INVALID_XML_PATTERN

MAX_TEXT_LENGTH: Final = 32_767

FIELD_PATTERN: Final = re.compile(r"\{\s*+(table:\s*+)?([\w-]++(?:\.[\w-]++)*+)\s*+\}")
_BRACES_PATTERN: Final = re.compile(r"\{[^{}]*+\}?")
# The value of a column tag past the end of its list.
BLANK: Final = sentinel("BLANK")


class XlsxTag(NamedTuple):
    """The tag `{name}`, or `{table:name}` if `is_column`.

    It is a tuple because it is hashed for every filled cell.
    """

    name: str
    is_column: bool


class TemplateText:
    """The strings `runs`, parsed into literal text and tags. Errors name `location`.

    A tag that spans several runs belongs to the run in which it starts.
    """

    def __init__(self, runs: Sequence[str], location: str) -> None:
        self.location = location
        self.runs: list[list[str | XlsxTag]] = [[] for _ in runs]
        self.tags: list[XlsxTag] = []
        text, run_ends, offset = "".join(runs), list(accumulate(map(len, runs))), 0
        try:
            reject_double_braces(text)
        except DocumentError as error:
            raise self.make_error(error) from None
        for match in [*_BRACES_PATTERN.finditer(text), None]:
            start = match.start() if match else len(text)
            while offset < start:
                run_index = bisect_right(run_ends, offset)
                self.runs[run_index].append(text[offset : min(start, run_ends[run_index])])
                offset = min(start, run_ends[run_index])
            if match:
                self.tags.append(self._parse_tag(match[0]))
                self.runs[bisect_right(run_ends, start)].append(self.tags[-1])
                offset = match.end()
        self.is_single_tag = FIELD_PATTERN.fullmatch(text.strip()) is not None

    def _parse_tag(self, source: str) -> XlsxTag:
        """Parse the tag `source`, or raise `DocumentError` if it is unclosed or unsupported."""
        match = FIELD_PATTERN.fullmatch(source)
        if match is None:
            problem = "unsupported" if source.endswith("}") else "unclosed"
            raise self.make_error(
                f"{problem} tag {source!r:.100}: write {{name}} or {{table:list.name}}"
            )
        return XlsxTag(match[2], bool(match[1]))

    def make_error(self, reason: object) -> DocumentError:
        """Return an error whose message is this text's location followed by `reason`."""
        return DocumentError(f"{self.location}: {reason}")

    def render_runs(
        self, texts: Mapping[XlsxTag, str], max_length: int = MAX_TEXT_LENGTH
    ) -> list[str]:
        """Return the text of each run, with each tag replaced by its entry in `texts`.

        Raise `DocumentError` if the total exceeds `max_length` UTF-16 code units.
        """
        runs = [
            [segment if isinstance(segment, str) else texts[segment] for segment in run]
            for run in self.runs
        ]
        # Measure before joining, because a tag can occur thousands of times.
        remaining_length = max_length
        for run in runs:
            for segment in run:
                remaining_length -= len(segment.encode("utf-16-le")) // 2
                if remaining_length < 0:
                    name = max(texts, key=lambda tag: len(texts[tag])).name
                    message = f"{name!r} makes the text over {max_length:,} characters long"
                    raise DocumentError(message)
        return ["".join(run) for run in runs]


class TemplateData:
    """Resolves tags against `values`, and caches the list that each column tag refers to."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._columns: dict[str, tuple[Sequence[Any], str]] = {}

    def get_value(self, tag: XlsxTag, index: int) -> Any:
        """Return the value of `tag` in the copy `index` of its row, or `BLANK` past its list."""
        if not tag.is_column:
            return resolve_value(tag.name, [self._values])
        items, item_path = self.get_column(tag.name)
        if index >= len(items):
            return BLANK
        try:
            return resolve_value(item_path, [items[index]])
        except DocumentError:
            raise make_missing_value_error(tag.name) from None

    def get_column(self, name: str) -> tuple[Sequence[Any], str]:
        """Return the list that the dotted `name` starts with, and the value's name in each item."""
        if name not in self._columns:
            self._columns[name] = self._find_column(name)
        return self._columns[name]

    def _find_column(self, name: str) -> tuple[Sequence[Any], str]:
        """Follow the dotted `name` to the first list, and return it with the rest of `name`.

        The rest is "." if the list is the last component. Raise `DocumentError` without a list.
        """
        components = name.split(".")
        scope: Any = self._values
        for depth, component in enumerate(components, 1):
            if component not in scope:
                raise make_missing_value_error(name)
            scope = scope[component]
            if isinstance(scope, list | tuple):
                return scope, ".".join(components[depth:]) or "."
            if not isinstance(scope, Mapping):
                break
        raise DocumentError(f"the data has no list for the column {name!r}")


def format_tag_value(tag: XlsxTag, value: Any) -> str:
    """Return the `value` of `tag` as text, or raise `DocumentError` if XML cannot represent it."""
    text = "" if value is BLANK else format_value(tag.name, value)
    if invalid := INVALID_XML_PATTERN.search(text):
        code_point = f"U+{ord(invalid[0]):04X}"
        raise DocumentError(f"the value for {tag.name!r} contains {code_point}, which XML forbids")
    return text
