"""Parsing cell references, and rewriting them when rows are repeated.

openpyxl's translator moves only relative references, and its tokenizer rejects spill ranges, so
this module scans formulas itself.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Final

import attrs
from openpyxl.utils import column_index_from_string, get_column_letter

MAX_ROWS: Final = 1_048_576
MAX_COLUMNS: Final = 16_384

_COLUMN: Final = r"\$?[A-Za-z]{1,3}"
_ROW: Final = r"\$?[0-9]{1,7}"
_WORD: Final = r"""[^\s!"'(),;:+\-*/^&=<>{}\[\]%@#$]"""
_QUOTED: Final = r"'(?:[^']|'')*+'?+"
_TOKEN_PATTERN: Final = re.compile(
    rf"""
      "[^"]*+"?
    | (?:(?P<sheet>{_QUOTED}|(?:\[\d++\])?{_WORD}++(?::{_WORD}++)?)!)?
      (?P<area>{_COLUMN}{_ROW}(?::{_COLUMN}{_ROW})?|{_ROW}:{_ROW}|{_COLUMN}:{_COLUMN})
      (?!{_WORD}|[(\[!])
    | {_QUOTED}
    | \[(?:'.|[^\[\]]|\[(?:'.|[^\]])*+\]?)*+\]?
    | (?P<call>{_WORD}*+)\( | \) | {_WORD}++
    """,
    re.VERBOSE,
)
_REFERENCE_PATTERN: Final = re.compile(r"(\$?[A-Za-z]+)?(\$?)([0-9]*)")
# These treat a single cell as a range of one, so that reference expands as a range does.
_AGGREGATE_FUNCTIONS: Final = frozenset(
    ("SUM", "SUBTOTAL", "AVERAGE", "COUNT", "COUNTA", "MIN", "MAX", "MEDIAN", "PRODUCT")
)


@attrs.frozen
class CellReference:
    """One endpoint of a range.

    `column` has the letters with any "$", and is "" for a whole row. `row_prefix` is "$" if the row
    is absolute, and otherwise "". `row` is 0 for a whole column.
    """

    column: str
    row_prefix: str
    row: int

    @property
    def column_number(self) -> int:
        """The 1-based number of the column, or 0 for a whole row."""
        return column_index_from_string(self.column.lstrip("$")) if self.column else 0


class RowMapping:
    """Maps a sheet's template rows to output rows, given `repeat_counts` by template row."""

    def __init__(self, repeat_counts: Mapping[int, int]) -> None:
        self.repeat_counts = repeat_counts
        self._repeated_rows = sorted(repeat_counts)
        self._offsets = [0, *accumulate(repeat_counts[row] - 1 for row in self._repeated_rows)]

    def get_first_row(self, row: int) -> int:
        """Return the output row of the first copy of the template `row`, clamped to `MAX_ROWS`."""
        return min(row + self.count_inserted_before(row), MAX_ROWS)

    def get_last_row(self, row: int) -> int:
        """Return the output row of the last copy of the template `row`, clamped to `MAX_ROWS`."""
        return min(row + self.count_inserted_before(row + 1), MAX_ROWS)

    def count_inserted_before(self, row: int) -> int:
        """Return the number of rows that repetition inserts before the template `row`."""
        return self._offsets[bisect_left(self._repeated_rows, row)]


_IDENTITY_MAPPING: Final = RowMapping({})


class ReferenceRewriter:
    """Rewrites the formulas and ranges on the sheet `sheet_name` according to `row_mappings`.

    The keys of `row_mappings` are sheet names in lower case.
    """

    def __init__(self, row_mappings: Mapping[str, RowMapping], sheet_name: str) -> None:
        self._row_mappings = row_mappings
        self.row_mapping = row_mappings.get(sheet_name.lower(), _IDENTITY_MAPPING)

    def rewrite_formula(
        self, formula: str, repeated_row: int = 0, expand_cells: bool = False
    ) -> str:
        """Return `formula` with its references mapped to output rows.

        `repeated_row` is the formula's own row if that row repeats, and otherwise 0. If
        `expand_cells` is true, a reference to one repeated cell outside any function call expands
        to the range of its copies.
        """
        return "".join(map(str, self.iter_segments(formula, repeated_row, expand_cells)))

    def rewrite_ranges(self, ranges: str) -> str:
        """Return `ranges` mapped to output rows, with each repeated cell expanded to its copies."""
        return self.rewrite_formula(ranges, expand_cells=True)

    def iter_segments(
        self, formula: str, repeated_row: int = 0, expand_cells: bool = False
    ) -> Iterator[str | int]:
        """Yield the rewritten `formula` in segments, with an integer for each relative row number.

        A fill-down increments those integers. For `repeated_row` and `expand_cells`, see
        `rewrite_formula`.
        """
        offset = 0
        for token, endpoints, function in _iter_references(formula):
            if not endpoints[0].row:
                continue
            yield formula[offset : token.start("area")]
            offset = token.end()
            mapping = self._get_row_mapping(token["sheet"])
            own_row = repeated_row if mapping is self.row_mapping else 0
            is_filled_down = repeated_row and not endpoints[0].row_prefix
            is_expandable = function in _AGGREGATE_FUNCTIONS or (expand_cells and function == "")
            if len(endpoints) == 1 and is_expandable and not is_filled_down:
                endpoints *= 1 + (mapping.repeat_counts.get(endpoints[0].row, 1) > 1)
            # In Data!A1:Data!A5 the second endpoint is scanned as a separate reference.
            is_range_end = formula[token.start() - 1 : token.start()] == ":"
            for index, endpoint in enumerate(endpoints):
                is_bottom = is_range_end or (
                    len(endpoints) == 2 and index == (endpoints[0].row <= endpoints[1].row)
                )
                if is_bottom and (endpoint.row_prefix or endpoint.row != own_row):
                    row = mapping.get_last_row(endpoint.row)
                else:
                    row = mapping.get_first_row(endpoint.row)
                yield ":" * index + endpoint.column + endpoint.row_prefix
                yield str(row) if endpoint.row_prefix else row
        yield formula[offset:]

    def _get_row_mapping(self, sheet_name: str | None) -> RowMapping:
        """Return the mapping for the possibly quoted `sheet_name`, or this sheet's if None."""
        if sheet_name is None:
            return self.row_mapping
        name = sheet_name[1:-1].replace("''", "'") if sheet_name[0] == "'" else sheet_name
        return self._row_mappings.get(name.lower(), _IDENTITY_MAPPING)


def parse_range(area: str) -> list[CellReference]:
    """Return the one or two endpoints of `area`, such as `A1` or `$A$1:B2`."""
    endpoints = []
    for endpoint in area.split(":", 1):
        match = _REFERENCE_PATTERN.fullmatch(endpoint)
        if match is None:
            raise ValueError(f"{area!r} is not a range")
        endpoints.append(CellReference(match[1] or "", match[2], int(match[3] or 0)))
    return endpoints


def translate_formula(formula: str, row_offset: int, column_offset: int) -> str:
    """Return `formula` as copied to the cell `row_offset` rows down and `column_offset` right.

    Relative references wrap around at the edges of the sheet.
    """
    offset = 0
    segments: list[str] = []
    for token, endpoints, _ in _iter_references(formula):
        translated = []
        for endpoint in endpoints:
            column, row = endpoint.column, endpoint.row
            if column and column[0] != "$":
                column_number = (endpoint.column_number + column_offset - 1) % MAX_COLUMNS + 1
                column = get_column_letter(column_number)
            if row and not endpoint.row_prefix:
                row = (row + row_offset - 1) % MAX_ROWS + 1
            translated.append(f"{column}{endpoint.row_prefix}{row or ''}")
        segments += formula[offset : token.start("area")], ":".join(translated)
        offset = token.end()
    return "".join(segments) + formula[offset:]


def _iter_references(
    formula: str,
) -> Iterator[tuple[re.Match[str], list[CellReference], str | None]]:
    """Yield the match, the endpoints and the enclosing function of each reference in `formula`.

    The function is its upper-case name if the reference is a whole argument, "" outside any
    function call, and None if the reference is next to an operator.
    """
    call_stack = [""]
    for token in _TOKEN_PATTERN.finditer(formula):
        if token["area"]:
            endpoints = parse_range(token["area"])
            if all(end.row <= MAX_ROWS and end.column_number <= MAX_COLUMNS for end in endpoints):
                previous_character = formula[token.start() - 1 : token.start()]
                next_character = formula[token.end() : token.end() + 1]
                is_whole_argument = previous_character in "(, " and next_character in ",) "
                yield token, endpoints, call_stack[-1] if is_whole_argument else None
        elif token["call"] is not None:
            call_stack.append(token["call"].upper())
        elif token[0] == ")" and len(call_stack) > 1:
            call_stack.pop()
