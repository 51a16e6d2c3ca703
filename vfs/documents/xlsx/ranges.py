"""Rewriting the row references outside cells: in names, merges, rules, charts and drawings."""

import re
from functools import partial
from html import escape, unescape
from typing import Final

from lxml import etree

from vfs.documents.xlsx.cells import TemplateCell
from vfs.documents.xlsx.references import ReferenceRewriter, RowMapping, parse_range
from vfs.documents.xlsx.workbook import (
    Element,
    OutputBudget,
    Sheet,
    Workbook,
    get_local_name,
    remove_element,
)

_RANGE_ATTRIBUTES: Final = ("ref", "sqref", "fmlaRange")
_CELL_ATTRIBUTES: Final = ("location", "textlink", "fmlaLink", "fmlaGroup", "fmlaTxbx")
_FORMULA_ELEMENTS: Final = tuple(
    "{*}" + name for name in ("f", "formula", "formula1", "formula2", "calculatedColumnFormula")
)
_SHAPE_DATA_PATTERN: Final = re.compile(
    rb"<(\w+:|)ClientData\b.*?(?:</\1ClientData>|\Z)", re.DOTALL
)
_SHAPE_ROW_PATTERN: Final = re.compile(rb"(?<=[<:]Row>)\s*\d+")
_SHAPE_ANCHOR_PATTERN: Final = re.compile(rb"(?<=[<:]Anchor>)(?:\s*\d+\s*,){7}")
_SHAPE_REFERENCE_PATTERN: Final = re.compile(rb"(<(?:\w+:)?Fmla(?:Link|Range|Group|Txbx)>)([^<]*)")
_MERGE_BYTES: Final = 40


def rewrite_sheet_references(workbook: Workbook, sheet: Sheet, rewriter: ReferenceRewriter) -> None:
    """Apply `rewriter` to the references in `sheet` of `workbook`, except cells and merges."""
    root = workbook.get_root(sheet.part)
    for hyperlink in workbook.list_hyperlinks(sheet):
        if (target := hyperlink.get("Target", "")).startswith("#"):
            hyperlink.set("Target", "#" + rewriter.rewrite_formula(target[1:]))
    for section in root.iterchildren("{*}*"):
        if get_local_name(section) not in ("sheetData", "sheetViews", "mergeCells"):
            _rewrite_rule_formulas(section, rewriter)
            _rewrite_attributes(section, rewriter)
            _shift_anchors(section, rewriter.row_mapping)
    for page_break in root.iterfind("{*}rowBreaks/{*}brk"):
        page_break.set("id", str(rewriter.row_mapping.get_last_row(int(page_break.get("id", 0)))))


def rewrite_merges(
    root: Element, rewriter: ReferenceRewriter, cells: list[TemplateCell], budget: OutputBudget
) -> None:
    """Repeat each merge in the sheet `root` that is within a repeated row, and rewrite the others.

    The copies are charged to `budget`. Raise `DocumentError` if one of `cells` has a column tag and
    starts a merge of several rows.
    """
    mapping = rewriter.row_mapping
    column_cells = {(cell.row, cell.column): cell for cell in cells if cell.column_tags}
    for merges in root.iterchildren("{*}mergeCells") if column_cells else ():
        for merge in merges.findall("{*}mergeCell"):
            area = merge.attrib["ref"]
            start, end = parse_range(area)[0], parse_range(area)[-1]
            if start.row == end.row:
                remove_element(merge)
                first_row = mapping.get_first_row(start.row)
                for row in range(first_row, mapping.get_last_row(start.row) + 1):
                    budget.charge_bytes(_MERGE_BYTES)
                    etree.SubElement(
                        merges, merge.tag, ref=f"{start.column}{row}:{end.column}{row}"
                    )
            elif cell := column_cells.get((start.row, start.column_number)):
                raise cell.text.make_error(f"a table column cannot be merged across rows ({area})")
            else:
                merge.set("ref", rewriter.rewrite_ranges(area))
        merges.set("count", str(len(merges)))


def rewrite_part_references(
    workbook: Workbook, kind: str, part: str, rewriter: ReferenceRewriter
) -> None:
    """Apply `rewriter` to `part` of `workbook`, which a sheet refers to with the type `kind`."""
    if kind == "vmlDrawing":
        # VML parts are often not well-formed XML, so they are edited with regular expressions.
        shift_shape = partial(_shift_vml_shape, rewriter)
        workbook.parts[part] = _SHAPE_DATA_PATTERN.sub(shift_shape, workbook.parts[part])
    elif kind in ("comments", "threadedComment"):
        for comment in workbook.get_root(part).iterfind(".//*[@ref]"):
            comment.set("ref", rewriter.rewrite_formula(comment.attrib["ref"]))
    elif kind in ("chart", "chartEx"):
        for source in workbook.get_root(part).iter("{*}f"):
            is_title = any(get_local_name(node) == "tx" for node in source.iterancestors())
            rewrite = rewriter.rewrite_formula if is_title else rewriter.rewrite_ranges
            source.text = rewrite(source.text or "")
    elif kind in ("drawing", "table", "ctrlProp", "pivotTable"):
        root = workbook.get_root(part)
        _rewrite_rule_formulas(root, rewriter)
        _rewrite_attributes(root, rewriter)
        _shift_anchors(root, rewriter.row_mapping)


def rewrite_workbook_references(workbook: Workbook, row_mappings: dict[str, RowMapping]) -> None:
    """Apply `row_mappings` to the defined names, print areas and pivot sources of `workbook`."""
    for name in workbook.root.iter("{*}definedName"):
        name.text = ReferenceRewriter(row_mappings, "").rewrite_ranges(name.text or "")
    for part in workbook.list_related_parts(workbook.main_part, "pivotCacheDefinition"):
        for source in workbook.get_root(part).iter("{*}worksheetSource"):
            _rewrite_attributes(source, ReferenceRewriter(row_mappings, source.get("sheet", "")))


def invalidate_caches(workbook: Workbook) -> None:
    """Make the charts and pivot tables of `workbook` reread their source cells on load."""
    for _, relationship in workbook.iter_sheet_relationships():
        if relationship.kind == "chart":
            for source in list(workbook.get_root(relationship.part).iter("{*}f")):
                # For a range in another workbook, the cache is the only copy of the data.
                if "[" not in (source.text or ""):
                    for cache in list(source.itersiblings("{*}*")):
                        if get_local_name(cache).endswith("Cache"):
                            remove_element(cache)
    for part in workbook.list_related_parts(workbook.main_part, "pivotCacheDefinition"):
        if workbook.get_root(part).find(".//{*}worksheetSource") is not None:
            workbook.get_root(part).set("refreshOnLoad", "1")


def _rewrite_attributes(section: Element, rewriter: ReferenceRewriter) -> None:
    """Apply `rewriter` to the reference attributes, `sqref`s and totals formulas in `section`."""
    for element in section.iter("{*}*"):
        name = get_local_name(element)
        for attribute, value in element.items():
            if attribute in _RANGE_ATTRIBUTES:
                element.set(attribute, rewriter.rewrite_ranges(value))
            elif attribute in _CELL_ATTRIBUTES or (name, attribute) == ("cfvo", "val"):
                element.set(attribute, rewriter.rewrite_formula(value))
        if name == "sqref":
            # A sparkline is drawn in exactly one cell, so its reference must not expand.
            is_sparkline = any(
                get_local_name(node) == "sparkline" for node in element.iterancestors()
            )
            rewrite = rewriter.rewrite_formula if is_sparkline else rewriter.rewrite_ranges
            element.text = rewrite(element.text or "")
        elif name == "totalsRowFormula":
            element.text = rewriter.rewrite_formula(element.text or "")


def _rewrite_rule_formulas(section: Element, rewriter: ReferenceRewriter) -> None:
    """Apply `rewriter` to the formulas of the formats, validations and tables in `section`.

    A rule's formula is relative to the first of its cells, so call this before
    `_rewrite_attributes` moves those cells.
    """
    for formula in section.iter(*_FORMULA_ELEMENTS):
        if not formula.text:
            continue
        anchor_row, is_list = 0, False
        for ancestor in formula.iterancestors():
            if get_local_name(ancestor) == "table":
                anchor_row = parse_range(ancestor.attrib["ref"])[0].row
                anchor_row += int(ancestor.get("headerRowCount", 1))
            elif area := ancestor.get("sqref") or ancestor.findtext("{*}sqref"):
                anchor_row = parse_range(area.split()[0])[0].row
                is_list = ancestor.get("type") == "list"
                break
        repeated_row = anchor_row if anchor_row in rewriter.row_mapping.repeat_counts else 0
        formula.text = rewriter.rewrite_formula(formula.text, repeated_row, expand_cells=is_list)


def _shift_anchors(section: Element, mapping: RowMapping) -> None:
    """Shift the drawing anchors in `section`, whose rows are 0-based, according to `mapping`."""
    for start in section.iter("{*}from"):
        anchor, start_row = start.getparent(), start.find("{*}row")
        if anchor is None or start_row is None:
            continue
        offset = mapping.count_inserted_before(int(start_row.text or 0) + 1)
        has_two_cells = get_local_name(anchor) == "twoCellAnchor"
        is_resized = has_two_cells and anchor.get("editAs") in (None, "twoCell")
        for row in anchor.iterfind("{*}*/{*}row"):
            index = int(row.text or 0)
            row.text = str(mapping.get_first_row(index + 1) - 1 if is_resized else index + offset)


def _shift_vml_shape(rewriter: ReferenceRewriter, shape: re.Match[bytes]) -> bytes:
    """Return the VML `shape` of a comment or control, with `rewriter` applied to it.

    The rows of its position are 0-based.
    """
    mapping = rewriter.row_mapping
    row = _SHAPE_ROW_PATTERN.search(shape[0])

    def shift_anchor(anchor: re.Match[bytes]) -> bytes:
        """Return the coordinates in `anchor` with the top and bottom rows shifted equally."""
        coordinates = [int(coordinate) for coordinate in anchor[0].split(b",")[:7]]
        offset = mapping.count_inserted_before((int(row[0]) if row else coordinates[2]) + 1)
        coordinates[2] += offset
        coordinates[6] += offset
        return b"".join(b"%d," % coordinate for coordinate in coordinates) if offset else anchor[0]

    def rewrite_reference(match: re.Match[bytes]) -> bytes:
        """Return the start tag and the rewritten linked cell or input range in `match`."""
        rewrite = rewriter.rewrite_ranges if b"Range" in match[1] else rewriter.rewrite_formula
        formula = rewrite(unescape(match[2].decode(errors="surrogateescape")))
        return match[1] + escape(formula, quote=False).encode(errors="surrogateescape")

    shifted = _SHAPE_ANCHOR_PATTERN.sub(shift_anchor, shape[0])
    shifted = _SHAPE_REFERENCE_PATTERN.sub(rewrite_reference, shifted)
    return _SHAPE_ROW_PATTERN.sub(
        lambda match: b"%d" % (mapping.get_first_row(int(match[0]) + 1) - 1), shifted
    )
