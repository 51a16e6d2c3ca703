"""Extracting the text of a workbook: each sheet as a table with row numbers and column letters."""

from collections.abc import Iterator
from functools import cache
from typing import Final

from openpyxl.utils import get_column_letter

from vfs.documents.notation import PLAIN_STYLE, TextStyle, render_spans
from vfs.documents.office import MAX_UNPACKED_BYTES
from vfs.documents.plain import DocumentError
from vfs.documents.xlsx.annotations import iter_annotations
from vfs.documents.xlsx.formulas import SharedFormulaResolver
from vfs.documents.xlsx.styles import CellFormat, read_cell_formats, read_font_style
from vfs.documents.xlsx.workbook import (
    Element,
    Sheet,
    Workbook,
    translate_corruption_errors,
    unescape_string,
)

# A sheet whose table would have more cells than this for each value is listed cell by cell.
_MAX_CELLS_PER_VALUE: Final = 30
_DEFAULT_FORMAT: Final = CellFormat()
_TRUE_VALUES: Final = ("1", "true")


def extract_text(data: bytes) -> str:
    """Return each sheet of the XLSX `data` under its name, without empty rows and columns."""
    with translate_corruption_errors():
        workbook = Workbook(data)
        reader = _CellTextReader(workbook)
        sections = []
        annotations: dict[Sheet, list[str]] = {sheet: [] for sheet in workbook.sheets}
        for sheet, line in iter_annotations(workbook):
            annotations[sheet].append(line)
        for sheet in workbook.sheets:
            rows = list(reader.iter_rows(sheet))
            heading = f"## {sheet.name}{' (hidden)' * sheet.is_hidden}"
            sections.append(
                "\n".join(
                    [heading, *_format_rows(rows), *reader.hidden_notes, *annotations[sheet], ""]
                )
            )
        return "\n".join(sections)


class _CellTextReader:
    """Reads the cells of `workbook` as text, up to a total length of `MAX_UNPACKED_BYTES`."""

    def __init__(self, workbook: Workbook) -> None:
        self._workbook = workbook
        self._text_tag = workbook.namespace + "t"
        self._shared_strings = [
            self._render_string(string, PLAIN_STYLE) for string in workbook.shared_strings
        ]
        self._render_shared_string = cache(
            lambda index, style: self._render_string(workbook.shared_strings[index], style)
        )
        self._formats = read_cell_formats(workbook)
        # A line for the hidden rows and one for the hidden columns of the last sheet read.
        self.hidden_notes: list[str] = []
        self._value_tag = workbook.namespace + "v"
        self._formula_tag = workbook.namespace + "f"
        self._inline_string_tag = workbook.namespace + "is"
        # The text needs its own limit, because many cells can share one long string or formula.
        self._remaining_length = MAX_UNPACKED_BYTES

    def iter_rows(self, sheet: Sheet) -> Iterator[tuple[int, dict[int, str]]]:
        """Yield the number of each non-empty row of `sheet`, and its cells' text by column."""
        formulas = SharedFormulaResolver()
        hidden_rows, hidden_columns = [], None
        remaining_length = self._remaining_length
        for row_number, row in self._workbook.stream_rows(sheet):
            if hidden_columns is None:
                hidden_columns = _list_hidden_columns(row)
            texts = {}
            for column, cell in self._workbook.iter_cells(row):
                if text := self._read_cell(cell, formulas, row_number, column):
                    texts[column] = text
                    remaining_length -= len(text)
                    if remaining_length < 0:
                        limit = f"{MAX_UNPACKED_BYTES >> 20} MiB"
                        raise DocumentError(f"the extracted text is over {limit}")
            if texts:
                if row.get(b"hidden") in _TRUE_VALUES:
                    hidden_rows.append(str(row_number))
                yield row_number, texts
        self._remaining_length = remaining_length
        self.hidden_notes = [
            f"[Hidden {kind}: {', '.join(names)}]"
            for kind, names in (("rows", hidden_rows), ("columns", hidden_columns))
            if names
        ]

    def _render_string(self, string: Element, style: TextStyle) -> str:
        """Return the shared or inline `string`. A run without its own font has `style`."""
        if style is PLAIN_STYLE and len(string) == 1 and (node := string[0]).tag == self._text_tag:
            text = node.text or ""
            is_plain = "_x" not in text and "|" not in text and text.isprintable()
            return text if is_plain else _escape_cell_text(unescape_string(text))
        spans = []
        for node in self._workbook.list_runs(string):
            font = node.getprevious()
            has_font = font is not None and str(font.tag).endswith("}rPr")
            run_style = read_font_style(font) if font is not None and has_font else style
            spans.append((run_style, unescape_string(node.text or "")))
        return _escape_cell_text(render_spans(spans))

    def _read_cell(
        self, cell: Element, formulas: SharedFormulaResolver, row: int, column: int
    ) -> str:
        """Return the value of `cell`, at `row` and `column`, as text.

        For a formula without a cached result, return the formula as `formulas` resolves it.
        """
        raw_value = formula = string = None
        for child in cell[:]:  # A slice is faster than an iterator.
            tag = child.tag
            if tag == self._value_tag:
                raw_value = child.text or ""
            elif tag == self._inline_string_tag:
                string = child
            elif tag == self._formula_tag:
                formula = child
                formulas.record_formula(formula, row, column)
        # lxml looks a bytes key up faster, because it need not encode it.
        cell_format = self._formats.get(cell.get(b"s", "0"), _DEFAULT_FORMAT)
        style = cell_format.text_style
        cell_type = cell.get(b"t", "n") if string is None else "inlineStr"
        if string is not None:
            text = self._render_string(string, style)
        elif not raw_value:
            if formula is None or (raw_value == "" and cell_type == "str"):
                return ""
            return _escape_cell_text("=" + formulas.resolve_formula(formula, row, column))
        elif cell_type == "s" and style is PLAIN_STYLE:
            text = self._shared_strings[int(raw_value)]
        elif cell_type == "s":
            text = self._render_shared_string(int(raw_value), style)
        else:
            if cell_type == "n":
                text = cell_format.format_number(raw_value).replace("|", "\\|")
            elif cell_type == "b":
                text = "TRUE" if raw_value in _TRUE_VALUES else "FALSE"
            else:
                text = _escape_cell_text(unescape_string(raw_value))
            if style is not PLAIN_STYLE:
                text = render_spans([(style, text)])
            if cell_type != "str":
                return text
        return cell_format.format_string(text) if cell_format.format_string and text else text


def _list_hidden_columns(row: Element) -> list[str]:
    """Return the hidden columns, such as "B" or "D:F", of the sheet that contains `row`."""
    return [
        ":".join(dict.fromkeys(get_column_letter(int(node.attrib[key])) for key in ("min", "max")))
        for node in row.getroottree().iterfind("{*}cols/{*}col")
        if node.get("hidden") in _TRUE_VALUES
    ]


def _escape_cell_text(text: str) -> str:
    """Return `text` on one line, with the column separator "|" escaped."""
    return " ".join(text.splitlines()).replace("|", "\\|")


def _format_rows(rows: list[tuple[int, dict[int, str]]]) -> Iterator[str]:
    """Yield the lines of a table of `rows`, or lists of `B7: value` items if they are sparse."""
    columns = sorted(set[int]().union(*[texts for _, texts in rows]))
    if len(rows) * len(columns) > _MAX_CELLS_PER_VALUE * sum(len(texts) for _, texts in rows):
        for row_number, texts in rows:
            yield " | ".join(
                f"{get_column_letter(column)}{row_number}: {text}" for column, text in texts.items()
            )
    elif rows:
        blanks = [""] * len(columns)
        yield f"| Row | {' | '.join(map(get_column_letter, columns))} |"
        for row_number, texts in rows:
            line = " | ".join(map(texts.get, columns, blanks, strict=True))
            yield f"| {row_number} | {line} |"
