"""Rendering a sheet with its rows repeated and renumbered.

Copying elements for each item would be slow. Instead, each varying value is replaced by a marker,
the sheet is serialized once, and the text of a repeated row is written once for each item with its
markers substituted.
"""

import re
from collections.abc import Callable
from functools import partial
from uuid import uuid4

from lxml import etree
from openpyxl.utils import get_column_letter

from vfs.documents.office import serialize_part
from vfs.documents.plain import DocumentError
from vfs.documents.xlsx.cells import TemplateCell, escape_xml
from vfs.documents.xlsx.formulas import SharedFormulaResolver
from vfs.documents.xlsx.references import MAX_ROWS, ReferenceRewriter, parse_range
from vfs.documents.xlsx.tags import TemplateData
from vfs.documents.xlsx.workbook import Element, OutputBudget, Sheet, Workbook, remove_element


class SheetRenderer:
    """Renders `sheet` of `workbook` with the row mapping of `rewriter`, within `budget`.

    It leaves markers in the sheet's tree.
    """

    def __init__(
        self, workbook: Workbook, sheet: Sheet, rewriter: ReferenceRewriter, budget: OutputBudget
    ) -> None:
        self._workbook = workbook
        self._sheet = sheet
        self._rewriter = rewriter
        self._budget = budget
        self._root = workbook.get_root(sheet.part)
        self._marker_prefix = uuid4().hex
        self._marker_callbacks: list[Callable[[int], str]] = []
        self._repeat_counts: list[int] = []
        self._shared_formulas = SharedFormulaResolver()

    def renumber_rows(self, empty_rows: set[int]) -> None:
        """Renumber the rows and rewrite their formulas. Remove the formulas in `empty_rows`."""
        mapping = self._rewriter.row_mapping
        for row_number, row in list(self._workbook.iter_rows(self._root)):
            if row_number + mapping.count_inserted_before(row_number) > MAX_ROWS:
                # The row has only formatting, which LibreOffice often puts on the last row.
                remove_element(row)
                continue
            first_row = mapping.get_first_row(row_number)
            is_repeated = row_number in mapping.repeat_counts
            row_label = str(first_row)
            if is_repeated:
                self._mark_repeated_row(row, mapping.repeat_counts[row_number])
                row_label = self._create_marker(partial(_fill_down, [first_row]))
            if is_repeated or first_row != row_number:
                row.set("r", row_label)
            for column, cell in self._workbook.iter_cells(row):
                if is_repeated or first_row != row_number:
                    cell.set("r", get_column_letter(column) + row_label)
                for formula in list(cell.iterchildren(self._workbook.namespace + "f")):
                    self._rewrite_formula(formula, row_number, column)
                    if row_number in empty_rows:
                        cell.remove(formula)

    def render_xml(self, cells: list[TemplateCell], data: TemplateData) -> bytes:
        """Return the sheet's XML with its rows repeated and its `cells` filled from `data`."""
        for cell in cells:
            first_row = self._rewriter.row_mapping.get_first_row(cell.row)
            marker = self._create_marker(partial(cell.render_xml, data, first_row))
            if (row := cell.element.getparent()) is not None:
                row.replace(cell.element, etree.Comment(marker))
        output = []
        marker_pattern = re.compile(rf"(?:<!--)?{self._marker_prefix}(\d+);(?:-->)?")
        # The sections at odd indexes are repeated rows. The others are written once.
        sections = serialize_part(self._root).decode().split(f"<!--{self._marker_prefix}-->")
        for section_index, section in enumerate(sections):
            leading_text, *segments = marker_pattern.split(section)
            substitutions = [
                (self._marker_callbacks[int(marker_index)], trailing_text)
                for marker_index, trailing_text in zip(segments[::2], segments[1::2], strict=True)
            ]
            for index in range(self._repeat_counts[section_index // 2] if section_index % 2 else 1):
                chunks = [leading_text.encode()]
                self._budget.charge_bytes(len(chunks[0]))
                for callback, trailing_text in substitutions:
                    chunks.append((callback(index) + trailing_text).encode())
                    self._budget.charge_bytes(len(chunks[-1]))
                output.append(b"".join(chunks))
        return b"".join(output)

    def _create_marker(self, callback: Callable[[int], str]) -> str:
        """Return a marker that is rendered as `callback(index)` in the copy `index` of its row."""
        self._marker_callbacks.append(callback)
        return f"{self._marker_prefix}{len(self._marker_callbacks) - 1};"

    def _mark_repeated_row(self, row: Element, repeat_count: int) -> None:
        """Delimit `row` with comments, so that it is rendered `repeat_count` times."""
        row.addprevious(etree.Comment(self._marker_prefix))
        row.addnext(etree.Comment(self._marker_prefix))
        self._repeat_counts.append(repeat_count)

    def _rewrite_formula(self, formula: Element, row: int, column: int) -> None:
        """Rewrite the references of `formula`, which is at the template's `row` and `column`."""
        self._shared_formulas.record_formula(formula, row, column)
        text = self._shared_formulas.resolve_formula(formula, row, column)
        if formula.get("t") == "shared":
            # Unshare it: its cells may no longer have the same offsets from what they refer to.
            self._budget.charge_bytes(len(text))
            for attribute in ("t", "si", "ref"):
                formula.attrib.pop(attribute, "")
        for attribute in ("r1", "r2"):
            if attribute in formula.attrib:
                formula.set(attribute, self._rewriter.rewrite_formula(formula.attrib[attribute]))
        area = formula.get("ref")
        if row not in self._rewriter.row_mapping.repeat_counts:
            formula.text = self._rewriter.rewrite_formula(text) or None
            if area:
                formula.set("ref", self._rewriter.rewrite_formula(area))
            return
        formula.text = self._create_formula_marker(text, row)
        if area and parse_range(area)[-1].row != row:
            location = f"sheet {self._sheet.name!r}, cells {area}"
            raise DocumentError(f"{location}: an array formula of several rows cannot repeat")
        if area:
            formula.set("ref", self._create_formula_marker(area, row))

    def _create_formula_marker(self, formula: str, row: int) -> str:
        """Return a marker that is rendered as `formula` filled down the copies of `row`."""
        segments = [
            escape_xml(segment) if isinstance(segment, str) else segment
            for segment in self._rewriter.iter_segments(formula, row)
        ]
        return self._create_marker(partial(_fill_down, segments))


def _fill_down(segments: list[str | int], row_offset: int) -> str:
    """Join `segments`, adding `row_offset` to each integer, which is a relative row number."""
    return "".join(
        [
            segment if isinstance(segment, str) else str(min(segment + row_offset, MAX_ROWS))
            for segment in segments
        ]
    )
