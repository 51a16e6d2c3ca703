"""Shared formulas, and the cached results of formulas."""

from bisect import bisect_left, bisect_right

from vfs.documents.xlsx.references import CellReference, parse_range, translate_formula
from vfs.documents.xlsx.workbook import Element, Workbook, remove_element

# The schema requires calcPr to follow these elements.
_ELEMENTS_BEFORE_CALC_PR = ("sheets", "functionGroups", "externalReferences", "definedNames")


class SharedFormulaResolver:
    """Expands the shared formulas of one sheet, which must be recorded in document order."""

    def __init__(self) -> None:
        self._definitions: dict[str | None, tuple[str, int, int]] = {}

    def record_formula(self, formula: Element, row: int, column: int) -> None:
        """Record `formula`, at `row` and `column`, if it defines a shared formula."""
        if formula.get("t") == "shared" and formula.text:
            self._definitions[formula.get("si")] = formula.text, row, column

    def resolve_formula(self, formula: Element, row: int, column: int) -> str:
        """Return the text of `formula`, translated to `row` and `column` if it is shared."""
        if formula.text or formula.get("t") != "shared":
            return formula.text or ""
        text, origin_row, origin_column = self._definitions[formula.get("si")]
        return translate_formula(text, row - origin_row, column - origin_column)


def _clear_value(cell: Element) -> None:
    """Remove the value of `cell`, and keep its style and formula."""
    for value in list(cell.iterchildren("{*}v", "{*}is")):
        cell.remove(value)
    cell.attrib.pop("t", "")
    cell.attrib.pop("vm", "")


def clear_cached_results(workbook: Workbook, root: Element) -> None:
    """Clear the cached result of every formula in the sheet of `workbook` whose root is `root`."""
    array_ranges: list[list[CellReference]] = []
    for formula in root.iter(workbook.namespace + "f"):
        if (cell := formula.getparent()) is not None:
            _clear_value(cell)
        if formula.get("t") in ("array", "dataTable") and ":" in formula.get("ref", ""):
            array_ranges.append(parse_range(formula.attrib["ref"]))
    if not array_ranges:
        return
    # Only the first cell of an array has the formula.
    rows = {number: dict(workbook.iter_cells(row)) for number, row in workbook.iter_rows(root)}
    row_numbers = sorted(rows)
    columns = {row_number: sorted(cells) for row_number, cells in rows.items()}
    for start, end in array_ranges:
        for row_number in _select_range(row_numbers, start.row, end.row):
            for column in _select_range(
                columns[row_number], start.column_number, end.column_number
            ):
                _clear_value(rows[row_number][column])


def request_recalculation(workbook: Workbook) -> None:
    """Mark `workbook` for a full recalculation on load, and remove its calculation chain."""
    properties = workbook.root.find(workbook.namespace + "calcPr")
    if properties is None:
        properties = workbook.root.makeelement(workbook.namespace + "calcPr")
        for name in _ELEMENTS_BEFORE_CALC_PR:
            for predecessor in workbook.root.findall(workbook.namespace + name):
                predecessor.addnext(properties)
    properties.set("fullCalcOnLoad", "1")
    for part in workbook.list_related_parts(workbook.main_part, "calcChain"):
        del workbook.parts[part]
        relationships = workbook.get_root(workbook.parts.get_relationships_name(workbook.main_part))
        types = workbook.get_root(workbook.parts.resolve_name("[Content_Types].xml"))
        for entry in [*relationships, *types]:
            is_override = entry.get("PartName", "").lower() == f"/{part.lower()}"
            if entry.get("Type", "").endswith("/calcChain") or is_override:
                remove_element(entry)


def _select_range(sorted_numbers: list[int], low: int, high: int) -> list[int]:
    """Return the items of `sorted_numbers` from `low` to `high`, inclusive."""
    return sorted_numbers[bisect_left(sorted_numbers, low) : bisect_right(sorted_numbers, high)]
