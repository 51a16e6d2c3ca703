"""Repeated rows in an XLSX template, and the references that are rewritten for them."""

import re
import subprocess

import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.formatting.rule import FormulaRule
from openpyxl.styles import Font, PatternFill
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.pagebreak import Break
from openpyxl.worksheet.table import Table
from support.environment import require_program
from support.xlsx import (
    SHEET_PART,
    load_workbook,
    make_inline_cell,
    make_workbook,
    make_xlsx_with_rows,
    replace_in_part,
    serialize_workbook,
)

from vfs.documents import office
from vfs.documents.office import pack_parts, unpack_parts
from vfs.documents.plain import DocumentError
from vfs.documents.xlsx.references import ReferenceRewriter, RowMapping
from vfs.documents.xlsx.template import fill_template, list_placeholders
from vfs.documents.xlsx.text import extract_text

ITEMS = [
    {"name": "Bolts <M6>", "count": 2, "price": 1.5},
    {"name": "=Nuts_x000D_", "count": 10, "price": 2},
    {"name": "Washers", "count": 1, "price": 7},
]
ORDER = {"supplier": "Acme & Co", "items": ITEMS}
DRAWING_PART = "xl/drawings/drawing1.xml"
TEXT_BOX = """<twoCellAnchor xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main">
<from><col>0</col><colOff>0</colOff><row>6</row><rowOff>0</rowOff></from>
<to><col>3</col><colOff>0</colOff><row>8</row><rowOff>0</rowOff></to>
<sp><nvSpPr><cNvPr id="9" name="Box"/><cNvSpPr txBox="1"/></nvSpPr>
<spPr><a:prstGeom prst="rect"/></spPr><txBody><a:bodyPr/>
<a:p><a:r><a:t>Pay {sup</a:t></a:r><a:r><a:t>plier}</a:t></a:r></a:p></txBody></sp>
<clientData/></twoCellAnchor>"""


@pytest.fixture(scope="module")
def invoice():
    """An XLSX template with a repeated row and every kind of reference to rows."""
    workbook = make_workbook(A1="Invoice from {supplier}")
    sheet = workbook.active
    sheet.append(["Item", "Count", "Price", "Amount", "So far"])
    tags = [f"{{table:items.{name}}}" for name in ITEMS[0]]
    sheet.append([*tags, "=B3*C3", "=SUM(D$3:D3)", "note"])
    sheet.append(["Total", None, None, "=SUM(D3:D3)"])
    sheet.append(["Terms"])
    sheet["A3"].font = Font(bold=True)
    sheet.row_dimensions[3].height = 30
    sheet.column_dimensions["A"].width = 20
    for area in ("A1:E1", "F3:G3", "A4:C4"):
        sheet.merge_cells(area)
    sheet["A5"].hyperlink = "#Data!D4"
    sheet["A5"].hyperlink.location = "Data!D4"
    sheet["D4"].comment = Comment("Net", "")
    yellow = PatternFill(bgColor="FFFF00")
    sheet.conditional_formatting.add("D3", FormulaRule(["SUM($D3:$D3)>$D$4/2"], fill=yellow))
    sheet.add_data_validation(DataValidation("list", "$A$3", sqref="B3 B5"))
    sheet.add_table(Table(displayName="Items", ref="A2:E3"))
    sheet.row_breaks.append(Break(30))
    sheet.print_area = "A1:H30"
    sheet.oddFooter.center.text = "{supplier}"
    workbook.defined_names["Amounts"] = DefinedName("Amounts", attr_text="Data!$D$3")
    chart = BarChart()
    chart.add_data(Reference(sheet, 4, 2, 4, 3), titles_from_data=True)
    chart.set_categories(Reference(sheet, 1, 3, 1, 3))
    sheet.add_chart(chart, "A11")
    workbook.create_sheet("Summary").append(["=Data!D4*2", "=SUM(Amounts)", "=SUM(Items[Count])"])
    return replace_in_part(
        serialize_workbook(workbook), DRAWING_PART, "</wsDr>", TEXT_BOX + "</wsDr>"
    )


def make_rewriter():
    """Return a rewriter for the sheet "Data", whose row 5 has three copies."""
    return ReferenceRewriter({"data": RowMapping({5: 3}), "it's (2)": RowMapping({1: 2})}, "Data")


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("A4+A5+$A$6+a7", "A4+A5+$A$8+a9"),
        ("SUM(A5:A5,$B$4:$B$5,A5:A6,A6:A9)", "SUM(A5:A7,$B$4:$B$7,A5:A8,A8:A11)"),
        ("SUM(A5)+SUM(A5*2,ABS(A5))+A5", "SUM(A5:A7)+SUM(A5*2,ABS(A5))+A5"),
        ("SUM(5:5,$6:$7,A:A,A5:A1048576)", "SUM(5:7,$8:$9,A:A,A5:A1048576)"),
        ("DATA!A6+Other!A6+'It''s (2)'!A6", "DATA!A8+Other!A6+'It''s (2)'!A7"),
        ("SUM(Data!A5:Data!A5)+A6#", "SUM(Data!A5:Data!A7)+A8#"),
        ('"A6 "" A6"&LOG10(A6)&T6[[#All],[A6]]', '"A6 "" A6"&LOG10(A8)&T6[[#All],[A6]]'),
        ("[1]Data!A6+1E6+ZZZ6+my.A6+Q6!A6+A6", "[1]Data!A6+1E6+ZZZ6+my.A6+Q6!A6+A8"),
    ],
)
def test_references_are_rewritten(formula, expected):
    assert make_rewriter().rewrite_formula(formula) == expected


def test_formulas_in_a_repeated_row_are_filled_down():
    workbook = make_workbook(A2="{table:a}", B2='=B1+A2/A$3+SUM(A$2:A$2,A2:C2)+Other!A2&"<A2"')
    sheet = load_workbook(fill_template(serialize_workbook(workbook), {"a": [1, 2]})).active
    assert sheet["B2"].value == '=B1+A2/A$4+SUM(A$2:A$3,A2:C2)+Other!A2&"<A2"'
    assert sheet["B3"].value == '=B2+A3/A$4+SUM(A$2:A$3,A3:C3)+Other!A3&"<A2"'


def test_all_references_follow_repeated_rows(invoice):
    data = fill_template(invoice, ORDER)
    workbook, parts = load_workbook(data), unpack_parts(data)
    sheet = workbook.active
    assert [cell.value for cell in sheet[5]][:6] == [
        "Washers",
        1,
        7,
        "=B5*C5",
        "=SUM(D$3:D5)",
        "note",
    ]
    assert (sheet["A5"].font.b, sheet.row_dimensions[5].height) == (True, 30)
    assert (sheet["D6"].value, workbook["Summary"]["A1"].value) == ("=SUM(D3:D5)", "=Data!D6*2")
    assert str(sheet.merged_cells) == "A1:E1 A6:C6 F3:G3 F4:G4 F5:G5"
    assert (sheet["A7"].hyperlink.location, sheet["A7"].hyperlink.target) == ("Data!D6", "#Data!D6")
    assert sheet["D6"].comment.text == "Net"
    assert sheet.conditional_formatting["D3:D5"][0].formula == ["SUM($D3:$D3)>$D$6/2"]
    [rule] = sheet.data_validations.dataValidation
    assert (str(rule.sqref), rule.formula1) == ("B3:B5 B7", "$A$3:$A$5")
    assert (sheet.tables["Items"].ref, sheet.tables["Items"].autoFilter.ref) == ("A2:E5", "A2:E5")
    assert sheet.row_breaks.brk[0].id == 32
    assert sheet.print_area == "'Data'!$A$1:$H$32"
    assert workbook.defined_names["Amounts"].attr_text == "Data!$D$3:$D$5"
    assert b'<dimension ref="A1:G7"' in parts[SHEET_PART]
    assert re.findall(rb"<row>(\d+)", parts[DRAWING_PART]) == [b"12", b"8", b"10"]
    assert b"Pay Acme &amp; Co<" in parts[DRAWING_PART]
    assert b"Row>5<" in parts["xl/drawings/commentsDrawing1.vml"]
    sources = re.findall(rb"!([^<]*)</f>", parts["xl/charts/chart1.xml"])
    assert sources == [b"D2", b"$A$3:$A$5", b"$D$3:$D$5"]


def test_adjacent_stacked_and_empty_tables_are_filled():
    workbook = make_workbook(A1="{table:a}", B1="#{table:o.b.x.y}", A2="{table:c.x}", B2="=1/A2")
    workbook.active.append(["{table:a}", "{n}"])
    workbook.active.append(["=SUM(A1:A1,A2:A2,A3:A3)"])
    data = fill_template(
        serialize_workbook(workbook), {"a": [1, 2], "o": {"b": [{"x": {"y": 5}}]}, "c": [], "n": 0}
    )
    assert list(load_workbook(data).active.values) == [
        (1, "#5"),
        (2, None),
        (None, None),
        (1, 0),
        (2, 0),
        ("=SUM(A1:A2,A3:A3,A4:A5)", None),
    ]


def test_cached_results_of_shared_and_array_formulas_are_cleared():
    data = make_xlsx_with_rows(
        f"<row>{make_inline_cell('A1', '{table:a}')}"
        '<c><f t="shared" si="0" ref="B1:B2">A1*2</f><v>7</v></c>'
        '<c><f t="array" ref="C1">SUM(A1:B1*2)</f><v>7</v></c></row>'
        '<row><c r="B2"><f t="shared" si="0"/><v>7</v></c>'
        '<c><f t="array" ref="C2:C3">A1:A1</f><v>7</v></c></row><row><c r="C3"><v>7</v></c></row>'
    )
    filled = fill_template(data, {"a": [1, 2]})
    sheet = load_workbook(filled).active
    assert [cell.value for cell in sheet["B"]] == ["=A1*2", "=A2*2", "=A3*2", None]
    arrays = [(cell.value.ref, cell.value.text) for cell in sheet["C"][1:3]]
    assert arrays == [("C2", "=SUM(A2:B2*2)"), ("C3:C4", "=A1:A2")]
    assert b"<v>7" not in unpack_parts(filled)[SHEET_PART]
    with pytest.raises(DocumentError, match="C1:C2: an array formula of several rows"):
        fill_template(replace_in_part(data, SHEET_PART, 'ref="C1"', 'ref="C1:C2"'), {"a": [1, 2]})


def test_calculation_chain_is_removed():
    data = replace_in_part(
        serialize_workbook(make_workbook(A1="{a}")), "xl/workbook.xml", "<calcPr", "<oleSize"
    )
    relationship = '<Relationship Id="c" Type="x/calcChain" Target="calcChain.xml"/></Rel'
    data = replace_in_part(data, "xl/_rels/workbook.xml.rels", "</Rel", relationship)
    entry = '<Override PartName="/xl/calcChain.xml"/></Types'
    data = replace_in_part(data, "[Content_Types].xml", "</Types", entry)
    parts = unpack_parts(
        fill_template(pack_parts(unpack_parts(data) | {"xl/calcChain.xml": b"<a/>"}), {"a": 1})
    )
    assert "calcChain" not in repr(parts)
    assert b'<calcPr fullCalcOnLoad="1"/><oleSize' in parts["xl/workbook.xml"]


def test_blank_row_beyond_the_row_limit_is_removed():
    data = make_xlsx_with_rows(
        f'<row>{make_inline_cell("A1", "{table:a}")}</row><row r="1048576" ht="9"/>'
    )
    rows = re.findall(
        rb'<row r="(\d+)', unpack_parts(fill_template(data, {"a": [1, 2]}))[SHEET_PART]
    )
    assert rows == [b"1", b"2"]


def test_column_merged_across_rows_is_rejected():
    workbook = make_workbook(A1="{table:a}")
    workbook.active.merge_cells("A1:A2")
    with pytest.raises(DocumentError, match="cell A1: a table column cannot be merged"):
        fill_template(serialize_workbook(workbook), {"a": [1, 2]})


@pytest.mark.programs
def test_libreoffice_recalculates_filled_workbooks(invoice, tmp_path):
    def resave_with_libreoffice(**files):
        """Return each of `files` after LibreOffice has loaded and saved it."""
        for name, data in files.items():
            (tmp_path / f"{name}.xlsx").write_bytes(data)
        command = [require_program("soffice"), f"-env:UserInstallation={tmp_path.as_uri()}/profile"]
        command += ["--headless", "--convert-to", "xlsx", "--outdir", "out"]
        command += [f"{name}.xlsx" for name in files]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=120)
        return [(tmp_path / "out" / f"{name}.xlsx").read_bytes() for name in files]

    [resaved_template] = resave_with_libreoffice(template=invoice)
    assert list_placeholders(resaved_template) == [
        "supplier",
        "items.name",
        "items.count",
        "items.price",
    ]
    *filled_files, empty = resave_with_libreoffice(
        ours=fill_template(invoice, ORDER),
        theirs=fill_template(resaved_template, ORDER),
        empty=fill_template(resaved_template, ORDER | {"items": []}),
    )
    for data in filled_files:
        text = extract_text(data)
        assert "| 4 | =Nuts_x000D_ | 10 | 2 | 20 | 23 | note |" in text
        assert "| 6 | Total |  |  | 30 |" in text
        assert "| 1 | 60 | 30 | 13 |" in text
        assert b"Acme &amp; Co" in unpack_parts(data)[DRAWING_PART]
    assert "| 4 | Total |  |  | 0 |" in extract_text(empty)


def test_references_of_an_old_style_form_control_move():
    workbook = make_workbook(A1="{table:a}", B2="linked")
    workbook.active["B2"].comment = Comment("It gives the sheet a VML part", "A")
    parts = office.unpack_parts(serialize_workbook(workbook))
    name = "xl/drawings/commentsDrawing1.vml"
    parts[name] = (
        b"<xml><x:ClientData><x:FmlaLink>$B$2</x:FmlaLink><x:FmlaRange>$A$1:$A$1</x:FmlaRange>"
        b"<x:FmlaTxbx>'R&amp;D'!$B$2</x:FmlaTxbx></x:ClientData></xml>"
    )
    filled = office.unpack_parts(fill_template(office.pack_parts(parts), {"a": [1, 2, 3]}))
    assert re.findall(rb">([^<]+)", filled[name]) == [b"$B$4", b"$A$1:$A$3", b"'R&amp;D'!$B$2"]
