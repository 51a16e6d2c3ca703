"""XLSX templates, with tags such as `{supplier}` and `{table:items.name}`."""

from collections.abc import Mapping
from typing import Any

from vfs.documents.xlsx import ranges
from vfs.documents.xlsx.captions import iter_captions
from vfs.documents.xlsx.cells import TemplateCell, iter_template_cells
from vfs.documents.xlsx.formulas import clear_cached_results, request_recalculation
from vfs.documents.xlsx.references import MAX_ROWS, ReferenceRewriter, RowMapping
from vfs.documents.xlsx.rows import SheetRenderer
from vfs.documents.xlsx.tags import TemplateData
from vfs.documents.xlsx.workbook import OutputBudget, Sheet, Workbook, translate_corruption_errors


def list_placeholders(data: bytes) -> list[str]:
    """Return the field names of the template `data`, sheet by sheet, with those in cells first."""
    with translate_corruption_errors():
        workbook = Workbook(data)
        texts_by_sheet = {
            sheet.name: [cell.text for cell in cells]
            for sheet, cells in iter_template_cells(workbook)
        }
        for sheet_name, caption in iter_captions(workbook):
            texts_by_sheet[sheet_name].append(caption.text)
    names = (tag.name for texts in texts_by_sheet.values() for text in texts for tag in text.tags)
    return list(dict.fromkeys(names))


def fill_template(data: bytes, values: Mapping[str, Any]) -> bytes:
    """Return the XLSX template `data` filled from `values`, with a row for each table item."""
    with translate_corruption_errors():
        return _fill_workbook(Workbook(data), TemplateData(values))


def _fill_workbook(workbook: Workbook, data: TemplateData) -> bytes:
    """Fill `workbook` in place from `data`, update its references, and return the XLSX file."""
    budget = OutputBudget()
    cells = dict(iter_template_cells(workbook))
    for _, caption in list(iter_captions(workbook)):
        budget.charge_bytes(caption.fill_tags(data))
    item_counts = {
        sheet: _count_items_by_row(workbook, sheet, cells[sheet], data) for sheet in workbook.sheets
    }
    row_mappings = {
        sheet.name.lower(): RowMapping({row: max(count, 1) for row, count in counts.items()})
        for sheet, counts in item_counts.items()
        if counts
    }
    rendered_parts = {}
    for sheet in workbook.sheets:
        root, rewriter = workbook.get_root(sheet.part), ReferenceRewriter(row_mappings, sheet.name)
        renderer = SheetRenderer(workbook, sheet, rewriter, budget)
        clear_cached_results(workbook, root)
        if row_mappings:
            ranges.rewrite_sheet_references(workbook, sheet, rewriter)
            ranges.rewrite_merges(root, rewriter, cells[sheet], budget)
            renderer.renumber_rows({row for row, count in item_counts[sheet].items() if not count})
        if cells[sheet]:
            rendered_parts[sheet.part] = renderer.render_xml(cells[sheet], data)
    if row_mappings:
        ranges.rewrite_workbook_references(workbook, row_mappings)
        for sheet, relationship in workbook.iter_sheet_relationships():
            rewriter = ReferenceRewriter(row_mappings, sheet.name)
            ranges.rewrite_part_references(workbook, relationship.kind, relationship.part, rewriter)
    ranges.invalidate_caches(workbook)
    request_recalculation(workbook)
    return workbook.serialize_package(rendered_parts)


def _count_items_by_row(
    workbook: Workbook, sheet: Sheet, cells: list[TemplateCell], data: TemplateData
) -> dict[int, int]:
    """Return the length of the longest list in `data` for each row of `cells` with column tags.

    Raise `DocumentError` if repeating those rows would extend `sheet` beyond `MAX_ROWS`.
    """
    counts_by_cell = {cell: cell.count_items(data) for cell in cells if cell.column_tags}
    counts_by_row: dict[int, int] = {}
    for cell, count in counts_by_cell.items():
        counts_by_row[cell.row] = max(count, counts_by_row.get(cell.row, 0))
    if counts_by_cell:
        rows = workbook.iter_rows(workbook.get_root(sheet.part))
        last_row = max(number for number, row in rows if any(len(element) for element in row))
        if last_row + sum(count - 1 for count in counts_by_row.values() if count) > MAX_ROWS:
            longest = max(counts_by_cell, key=counts_by_cell.__getitem__)
            name = longest.column_tags[0].name
            raise longest.text.make_error(f"{name!r} extends the sheet beyond {MAX_ROWS:,} rows")
    return counts_by_row
