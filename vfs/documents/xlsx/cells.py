"""Finding the cells that contain template tags, and rendering them with their values."""

from collections.abc import Iterator
from html import escape
from typing import Final

from lxml import etree
from openpyxl.utils import get_column_letter

from vfs.documents.plain import DocumentError
from vfs.documents.xlsx.tags import BLANK, TemplateData, TemplateText, format_tag_value
from vfs.documents.xlsx.workbook import (
    Element,
    OutputBudget,
    Sheet,
    Workbook,
    escape_string,
    get_local_name,
    unescape_string,
)

# A double cannot represent every integer above this.
_MAX_EXACT_INTEGER: Final = 2**53
# The approximate memory use of a parsed tag or run.
_TAG_BYTES: Final = 200


class TemplateCell:
    """The cell `element` at `row` and `column` of `sheet`, whose text elements `runs` have tags."""

    def __init__(
        self, sheet: Sheet, row: int, column: int, element: Element, runs: list[Element]
    ) -> None:
        self.row, self.column, self.element = row, column, element
        self._column_letter = get_column_letter(column)
        location = f"sheet {sheet.name!r}, cell {self._column_letter}{row}"
        self.text = TemplateText([unescape_string(run.text or "") for run in runs], location)
        self.column_tags = [tag for tag in self.text.tags if tag.is_column]
        self._prefix = _get_namespace_prefix(element)
        self._style_attribute = f' s="{int(element.get("s", 0))}"'
        self._run_wrappers = [_build_run_wrapper(run, self._prefix) for run in runs]

    def count_items(self, data: TemplateData) -> int:
        """Return the length of the longest list in `data` that the cell's column tags refer to."""
        try:
            return max(len(data.get_column(tag.name)[0]) for tag in self.column_tags)
        except DocumentError as error:
            raise self.text.make_error(error) from None

    def render_xml(self, data: TemplateData, first_row: int, index: int) -> str:
        """Return the cell's XML, filled from `data`, for the copy `index` of its row.

        The copy with index 0 has the row number `first_row`.
        """
        try:
            content = self._render_content(data, index)
        except DocumentError as error:
            item_suffix = f" (item {index + 1})" if self.column_tags else ""
            raise self.text.make_error(f"{error}{item_suffix}") from None
        prefix, reference = self._prefix, f"{self._column_letter}{first_row + index}"
        return f'<{prefix}c r="{reference}"{self._style_attribute}{content}</{prefix}c>'

    def _render_content(self, data: TemplateData, index: int) -> str:
        """Return the XML for the item `index` of `data`, from the type attribute to the end tag.

        The result closes the cell's start tag, and does not include its end tag.
        """
        prefix, text = self._prefix, self.text
        if text.is_single_tag:
            tag = text.tags[0]
            value = data.get_value(tag, index)
            if value is BLANK:
                return ">"
            if isinstance(value, bool):
                return f' t="b"><{prefix}v>{value:d}</{prefix}v>'
            texts = {tag: format_tag_value(tag, value)}
            if isinstance(value, float) or (
                isinstance(value, int) and abs(value) <= _MAX_EXACT_INTEGER
            ):
                return f"><{prefix}v>{value}</{prefix}v>"
        elif self.column_tags and index >= self.count_items(data):
            return ">"
        else:
            texts = {
                tag: format_tag_value(tag, data.get_value(tag, index))
                for tag in dict.fromkeys(text.tags)
            }
        runs = zip(text.render_runs(texts), self._run_wrappers, strict=True)
        body = "".join(
            [start + escape_xml(escape_string(run)) + end for run, (start, end) in runs if run]
        )
        return f' t="inlineStr"><{prefix}is>{body}</{prefix}is>' if body else ">"


def iter_template_cells(workbook: Workbook) -> Iterator[tuple[Sheet, list[TemplateCell]]]:
    """Yield each sheet of `workbook` with the list of its cells that contain tags."""
    namespace = workbook.namespace
    shared_runs = {
        index: workbook.list_runs(string)
        for index, string in enumerate(workbook.shared_strings)
        if "{" in workbook.get_text(string)
    }
    budget = OutputBudget()  # Many cells can share one long string.
    for sheet in workbook.sheets:
        cells = []
        for row_number, row in workbook.iter_rows(workbook.get_root(sheet.part)):
            for column, cell in workbook.iter_cells(row):
                cell_type, runs = cell.get("t"), None
                if cell_type == "s":
                    runs = shared_runs.get(int(cell.findtext(namespace + "v") or -1))
                elif cell_type == "inlineStr":
                    string = cell.find(namespace + "is")
                    if string is not None and "{" in workbook.get_text(string):
                        runs = workbook.list_runs(string)
                elif cell_type == "str" and cell.find(namespace + "f") is None:
                    values = cell.iterfind(namespace + "v")
                    runs = [value for value in values if "{" in (value.text or "")]
                if runs:
                    cells.append(TemplateCell(sheet, row_number, column, cell, runs))
                    budget.charge_bytes(sum(len(run.text or "") for run in runs))
                    budget.charge_bytes(_TAG_BYTES * (len(cells[-1].text.tags) + len(runs)))
        yield sheet, cells


def escape_xml(text: str) -> str:
    """Return `text` as XML character data. A literal CR would be parsed as LF, so escape it too."""
    return escape(text, quote=False).replace("\r", "&#13;")


def _get_namespace_prefix(element: Element) -> str:
    """Return the namespace prefix of `element` with its colon, or "" if it has none."""
    return f"{element.prefix}:" if element.prefix else ""


def _build_run_wrapper(run: Element, prefix: str) -> tuple[str, str]:
    """Return the XML before and after the text of `run`, with its font and namespace `prefix`."""
    start, end = f'<{prefix}t xml:space="preserve">', f"</{prefix}t>"
    parent = run.getparent()
    if parent is None or get_local_name(parent) != "r":
        return start, end
    font = "".join(
        etree.tostring(element, encoding="unicode", with_tail=False)
        for element in parent.iterchildren("{*}rPr")
    )
    return f"<{prefix}r>{font}{start}", f"{end}</{prefix}r>"
