"""The tags of an XLSX template, and the values that they take."""

import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.comments import Comment
from support.xlsx import (
    NAMESPACE,
    SHEET_PART,
    load_workbook,
    make_workbook,
    serialize_workbook,
)

from vfs.documents import values
from vfs.documents.office import pack_parts, unpack_parts
from vfs.documents.plain import DocumentError
from vfs.documents.xlsx.template import fill_template, list_placeholders
from vfs.documents.xlsx.text import extract_text


def test_placeholders_are_listed_in_order_of_first_use():
    workbook = make_workbook(B1="{z} { a.b }", A2="{table:items.name}", B2="{z}", C2='="{no}"')
    workbook.active.oddFooter.left.text = "{page}"
    workbook.create_sheet()["A1"] = "{last}"
    assert list_placeholders(serialize_workbook(workbook)) == [
        "z",
        "a.b",
        "items.name",
        "page",
        "last",
    ]


@pytest.mark.parametrize(
    ("value", "expected_value", "expected_type"),
    [
        (12.5, 12.5, "n"),
        (1e-20, 1e-20, "n"),
        (-(2**53), -(2**53), "n"),
        (2**53 + 1, "9007199254740993", "s"),
        (False, False, "b"),
        ("", None, "n"),
        *[
            (text, text, "s")
            for text in ("007", "=1+1", "+1", "-1", "@A1", "<b>&amp;", "{a.b}", " a\r\nb ")
        ],
    ],
)
def test_single_tag_cell_gets_the_value_type_and_keeps_its_style(
    value, expected_value, expected_type
):
    workbook = make_workbook(A1="{a.b}")
    workbook.active["A1"].number_format = "0.00"
    cell = load_workbook(fill_template(serialize_workbook(workbook), {"a": {"b": value}})).active[
        "A1"
    ]
    assert (cell.value, cell.data_type, cell.number_format) == (
        expected_value,
        expected_type,
        "0.00",
    )


def test_escape_sequences_in_values_are_literal():
    data = fill_template(
        serialize_workbook(make_workbook(A1="{a}{b} {n} {t}")),
        {"a": "_x00", "b": "0D_", "n": 2.0, "t": True},
    )
    assert b">_x005F_x000D_ 2 true<" in unpack_parts(data)[SHEET_PART]
    assert "| _x000D_ 2 true |" in extract_text(data)


def test_tag_spanning_runs_uses_the_font_of_the_first_run():
    bold, italic = InlineFont(b=True), InlineFont(i=True)
    rich = CellRichText("To ", TextBlock(bold, "{sup"), "pli", TextBlock(italic, "er}, thanks"))
    data = fill_template(serialize_workbook(make_workbook(A1=rich)), {"supplier": "Acme"})
    start, name, end = load_workbook(data, rich_text=True).active["A1"].value
    assert (start, name.text, end.text) == ("To ", "Acme", ", thanks")
    assert (name.font.b, end.font.i) == (True, True)


def test_sheet_with_namespace_prefixes_and_implicit_cell_names_is_filled():
    xml = (
        f'<x:worksheet xmlns:x="{NAMESPACE}"><x:sheetData><x:row><x:c/><x:c t="inlineStr"><x:is>'
        "<x:t>{table:a}</x:t></x:is></x:c></x:row><x:row><x:c><x:v>9</x:v></x:c></x:row>"
        "</x:sheetData></x:worksheet>"
    )
    data = fill_template(
        pack_parts(unpack_parts(serialize_workbook(make_workbook())) | {SHEET_PART: xml.encode()}),
        {"a": ["x", 2]},
    )
    assert list(load_workbook(data).active.values) == [(None, "x"), (None, 2), (9, None)]


def test_headers_and_comments_are_filled():
    workbook = make_workbook()
    workbook.active.oddHeader.left.text = "{a}"
    workbook.active.oddHeader.left.size = 9
    workbook.active["A1"].comment = Comment("For {a}", "")
    data = fill_template(serialize_workbook(workbook), {"a": "3 R&D"})
    assert b">&amp;L&amp;9 3 R&amp;&amp;D<" in unpack_parts(data)[SHEET_PART]
    assert load_workbook(data).active["A1"].comment.text == "For 3 R&D"
    with pytest.raises(DocumentError, match="header or footer: 'a' makes the text over 255"):
        fill_template(serialize_workbook(workbook), {"a": "x" * 255})


def test_tag_in_an_unsupported_location_is_rejected():
    workbook = make_workbook()
    workbook.active.oddHeader.left.text = "{table:a}"
    with pytest.raises(DocumentError, match="only in a cell"):
        list_placeholders(serialize_workbook(workbook))
    workbook.active["A1"].hyperlink = "orders/%7Bid%7D.pdf"
    with pytest.raises(DocumentError, match="cannot be filled in a hyperlink target"):
        list_placeholders(serialize_workbook(workbook))
    workbook.active.title = "{month}"
    with pytest.raises(DocumentError, match="cannot be filled in the sheet name"):
        list_placeholders(serialize_workbook(workbook))


@pytest.mark.parametrize("tag", ["{image:logo}", "{#loop}", "{/loop}", "{@raw}", "{}", "{open"])
def test_malformed_tag_is_rejected(tag):
    problem = "unsupported" if tag.endswith("}") else "unclosed"
    with pytest.raises(DocumentError, match="sheet 'Data', cell B3: ") as error_info:
        list_placeholders(serialize_workbook(make_workbook(B3=f"See {tag}")))
    assert f"{problem} tag {tag!r}" in str(error_info.value)


@pytest.mark.parametrize(
    ("tag", "data", "message"),
    [
        ("{a}", {}, "no value for 'a'"),
        ("{a}", {"a": None}, "no value for 'a'"),
        ("{a}", {"a": [1]}, "'a' must be"),
        ("{a}", {"a": float("nan")}, "'a' must be"),
        ("{a}", {"a": "\x01"}, r"'a' contains U\+0001"),
        ("{a}", {"a": "\ud800"}, "'a' cannot be written"),
        ("x{a}", {"a": "x" * 32_767}, "'a' makes the text over 32,767"),
        ("{a}", {"a": "😀" * 16_384}, "'a' makes the text over 32,767"),
        ("{table:a.b}", {}, "no value for 'a.b'"),
        ("{table:a.b}", {"a": 1}, "no list for the column 'a.b'"),
        ("{table:a.b}", {"a": [{"b": 1}, {}], "b": 1}, r"no value for 'a.b' \(item 2\)"),
        ("{table:a}", {"a": [0] * 1_048_575}, "'a' extends the sheet beyond 1,048,576 rows"),
    ],
)
def test_invalid_value_is_rejected(tag, data, message):
    with pytest.raises(DocumentError, match=f"sheet 'Data', cell B3: .*{message}"):
        fill_template(serialize_workbook(make_workbook(B3=tag)), data)


def test_the_output_is_bounded(monkeypatch):
    monkeypatch.setattr(values, "MAX_FILLED_BYTES", 1 << 20)
    with pytest.raises(DocumentError, match="would be over"):
        fill_template(serialize_workbook(make_workbook(A1="{table:a}")), {"a": ["x" * 30_000] * 40})


def test_unmodified_parts_keep_their_bytes_and_output_is_deterministic():
    workbook = make_workbook(A1="{table:a}")
    workbook.create_sheet()["A1"] = "still"
    data = serialize_workbook(workbook)
    filled = fill_template(data, {"a": [1, 2]})
    changed = {
        name for name, part in unpack_parts(filled).items() if part != unpack_parts(data)[name]
    }
    assert changed == {SHEET_PART}
    assert filled == fill_template(data, {"a": [1, 2]})
