"""Building and loading the workbooks of the XLSX tests."""

import io

import openpyxl

from vfs.documents.office import pack_parts, unpack_parts

SHEET_PART = "xl/worksheets/sheet1.xml"
NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"


def make_workbook(**cells):
    """Return an openpyxl workbook with one sheet, "Data", that has the values `cells`."""
    workbook = openpyxl.Workbook()
    workbook.active.title = "Data"
    for name, value in cells.items():
        workbook.active[name] = value
    return workbook


def serialize_workbook(workbook):
    """Return the XLSX file for the openpyxl `workbook`."""
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def load_workbook(data, **options):
    """Load the XLSX file `data` with openpyxl and its `options`."""
    return openpyxl.load_workbook(io.BytesIO(data), **options)


def replace_in_part(data, part, old, new):
    """Return the XLSX file `data` with `old`, which must occur, replaced by `new` in `part`."""
    parts = unpack_parts(data)
    assert old.encode() in parts[part]
    parts[part] = parts[part].replace(old.encode(), new.encode())
    return pack_parts(parts)


def make_xlsx_with_rows(rows, trailing_xml=""):
    """Return an XLSX file whose sheet has the XML `rows`, followed by `trailing_xml`."""
    xml = f'<worksheet xmlns="{NAMESPACE}"><sheetData>{rows}</sheetData>{trailing_xml}</worksheet>'
    return pack_parts(
        unpack_parts(serialize_workbook(make_workbook())) | {SHEET_PART: xml.encode()}
    )


def make_inline_cell(cell, text):
    """Return the XML of the cell named `cell` with the inline string `text`."""
    return f'<c r="{cell}" t="inlineStr"><is><t>{text}</t></is></c>'
