"""Reading the text of a workbook."""

import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.chart import BarChart
from openpyxl.comments import Comment
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH
from support.xlsx import (
    SHEET_PART,
    make_workbook,
    make_xlsx_with_rows,
    replace_in_part,
    serialize_workbook,
)

from vfs.documents import office
from vfs.documents.plain import DocumentError
from vfs.documents.xlsx import text
from vfs.documents.xlsx.number_formats import NumberFormat
from vfs.documents.xlsx.template import fill_template
from vfs.documents.xlsx.text import extract_text

pytestmark = pytest.mark.filterwarnings("error")


def test_sheets_are_tables_under_their_names():
    workbook = make_workbook(A1="Country", B1="Note", C1="Rate", A3="a|b\nc", C3=20)
    workbook.create_sheet("Old").sheet_state = "hidden"
    assert extract_text(serialize_workbook(workbook)) == (
        "## Data\n| Row | A | B | C |\n| 1 | Country | Note | Rate |\n| 3 | a\\|b c |  | 20 |\n"
        "\n## Old (hidden)\n"
    )


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (1.1 * 3, "General", "3.3"),
        (-5, "#,##0.00;[Red]-#,##0.00", "-5.00"),
        (0.07, "0%", "7%"),
        (0.1234, "0%", "12% [exact: 12.34%]"),
        (7, '0"%"', "7%"),
        (7, r'0\% "days"', "7% days"),
        (2134, "00000", "02134"),
        (12.5, '0.0"%"', "12.5%"),
        (-5, "0;[Red]0", "-5"),
        (3, ";;;", "3 (hidden)"),
        (2.5, "0.0 m", "2.5 m"),
        (1 / 3, "# ?/?", "1/3"),
        (1234567, '0.0,,"M"', "1.2M [exact: 1234567]"),
        (99999, "0.0E+00", "1.0E+05 [exact: 99999]"),
        (0.5000001, "mm:ss.00", "12:00:00.009"),
        (True, "General", "TRUE"),
        (False, "General", "FALSE"),
        (45351, "d/m/yy", "2024-02-29"),
        (45351.5, "[$-409]d-mmm h:mm", "2024-02-29T12:00:00"),
        (0.75, "h:mm", "18:00:00"),
        (1.5, "[h]:mm", "36:00:00"),
        (1e10, "yyyy", "10000000000"),
        (-3, "yyyy", "-3"),
        ("=B1*2", "General", "=B1*2"),
        ("#N/A", "General", "#N/A"),
        ("a_x0042_c_xD800_", "General", "aBc_xD800_"),
    ],
)
def test_values_are_formatted_by_number_format(value, number_format, expected):
    workbook = make_workbook(A1=value)
    workbook.active["A1"].number_format = number_format
    assert extract_text(serialize_workbook(workbook)).endswith(f"| 1 | {expected} |\n")


def test_dates_use_the_1904_epoch():
    workbook = make_workbook(A1=datetime.date(2024, 2, 29))
    workbook.epoch = MAC_EPOCH
    assert "| 2024-02-29 |" in extract_text(serialize_workbook(workbook))


def test_formula_is_read_as_its_cached_result_or_its_text():
    data = make_xlsx_with_rows(
        '<row><c><f t="shared" si="0" ref="A1:A2">B1+$B$1</f><v>4</v></c></row>'
        '<row><c><f t="shared" si="0"/></c><c t="str"><f>""</f><v/></c><c><v>1</v></c></row>'
    )
    assert extract_text(data).endswith("| Row | A | C |\n| 1 | 4 |  |\n| 2 | =B2+$B$1 | 1 |\n")


@pytest.mark.parametrize("dimension", ["A1", "A1:XFD1048576"])
def test_declared_dimension_is_ignored(dimension):
    data = serialize_workbook(make_workbook(B2="near", XFD1048576="far"))
    assert extract_text(replace_in_part(data, SHEET_PART, "B2:XFD1048576", dimension)) == (
        "## Data\n| Row | B | XFD |\n| 2 | near |  |\n| 1048576 |  | far |\n"
    )


def test_sparse_sheet_is_listed_cell_by_cell():
    cells = {f"{get_column_letter(index)}{index}": index for index in range(1, 100)}
    lines = extract_text(serialize_workbook(make_workbook(**cells))).splitlines()
    assert lines[1:] == [f"{name}: {value}" for name, value in cells.items()]


@pytest.mark.parametrize(
    "rows",
    ['<row r="x"/>', '<row><c t="s"><v>9</v></c></row>', "<row><c><v>x</v></c></row>", "<row>"],
)
def test_corrupt_sheet_is_rejected(rows):
    with pytest.raises(DocumentError, match="corrupt"):
        extract_text(make_xlsx_with_rows(rows))


@pytest.mark.parametrize("data", [b"", b"PK\3\4 truncated", office.pack_parts({"a": b""})])
def test_non_xlsx_file_is_rejected(data):
    with pytest.raises(DocumentError, match="corrupt"):
        extract_text(data)


@pytest.mark.parametrize(("module", "message"), [(office, "unpacks to"), (text, "text is over")])
def test_size_limits_are_enforced(monkeypatch, module, message):
    monkeypatch.setattr(module, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(DocumentError, match=message):
        extract_text(serialize_workbook(make_workbook(A1="x" * 60, A2="x" * 60)))


def test_document_type_declaration_is_rejected():
    data = make_xlsx_with_rows("<row><c><v>1&e;</v></c></row>")
    with pytest.raises(DocumentError, match="declares a document type"):
        extract_text(
            replace_in_part(
                data, SHEET_PART, "<worksheet", '<!DOCTYPE a [<!ENTITY e "0">]><worksheet'
            )
        )


@given(
    st.lists(st.sampled_from([*'0#?.,%/;"\\_*@ 8-', "E+", "General", "[>1]", "[$€-1]"])),
    st.floats(),
)
def test_any_number_format_gives_text(tokens, value):
    assert NumberFormat("".join(tokens)).format_number(repr(value))


@pytest.mark.parametrize(
    "part", ["xl/styles.xml", "xl/workbook.xml", SHEET_PART, "xl/_rels/workbook.xml.rels"]
)
def test_part_names_match_in_any_letter_case(part):
    parts = office.unpack_parts(
        serialize_workbook(make_workbook(A1=datetime.date(2024, 3, 4), B1="{name}"))
    )
    parts[part.title()] = parts.pop(part)
    filled = fill_template(office.pack_parts(parts), {"name": "x"})
    assert extract_text(filled).endswith("| 1 | 2024-03-04 | x |\n")


def test_fonts_hidden_cells_and_annotations_are_marked():
    power = CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "6"))
    workbook = make_workbook(A1=power, B1=19, C1="old", D1="ü", E1="A7", A2="draft")
    sheet = workbook.active
    sheet["B1"].font = sheet["C1"].font = Font(strike=True)
    sheet["D1"].font = Font(name="Wingdings")
    sheet["E1"].number_format = '"No. "@'
    sheet["B1"].comment = Comment("Until\n2020", "Ann")
    sheet.row_dimensions[2].hidden = sheet.column_dimensions["C"].hidden = True
    sheet.add_chart(BarChart())
    assert extract_text(serialize_workbook(workbook)).splitlines()[2:] == [
        "| 1 | 10⁶ | ~~19~~ | ~~old~~ | ✓ | No. A7 |",
        "| 2 | draft |  |  |  |  |",
        "[Hidden rows: 2]",
        "[Hidden columns: C]",
        "[Comment on B1: Until 2020]",
        "[Chart, not read]",
    ]


@pytest.mark.parametrize(
    "code",
    ["0", "#,##0", "0.00", '#,##0.00" kg"', "[$€-407] #,##0.000_);(0)", "[Red]* 0.0  x", "0.0%"],
)
def test_trailing_zeros_of_a_stored_number_do_not_change_its_text(code):
    number_format = NumberFormat(code)
    for value in "0.0", "7", "007", "0.5", "1234.56", "999999999.125", "1234567890123", "-1.5":
        padded_value = value + "." * ("." not in value) + "0" * 9
        assert number_format.format_number(value) == number_format.format_number(padded_value)
