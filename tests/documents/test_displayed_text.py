"""Documents read as they are displayed, with LibreOffice and pdftotext as the references."""

import csv
import re
import subprocess
from unicodedata import normalize

import pytest
from support.docx import (
    make_content_control,
    make_docx,
    make_paragraph,
    make_run,
    make_table,
    replace_in_parts,
)
from support.environment import require_program
from support.libreoffice import convert_with_libreoffice
from support.xlsx import make_workbook, serialize_workbook

from vfs.documents import office
from vfs.documents.formats import extract_text

SUPERSCRIPT = '<w:vertAlign w:val="superscript"/>'


def make_styled_run(text, properties):
    """Return a run with `text` and the run properties `properties`."""
    return make_run(text, f"<w:rPr>{properties}</w:rPr>")


def make_symbol(font, code):
    """Return a run with the character `code` of the symbol font `font`."""
    return f'<w:r><w:sym w:font="{font}" w:char="{code}"/></w:r>'


def make_math(name, **arguments):
    """Return the math element `name` with `arguments`, each of which is text or a math element."""
    children = "".join(
        f"<m:{key}>{value if '<m:' in value else f'<m:r><m:t>{value}</m:t></m:r>'}</m:{key}>"
        for key, value in arguments.items()
    )
    return f"<m:{name}>{children}</m:{name}>"


def make_equation(name, **arguments):
    """Return an equation that consists of the math element `name` with `arguments`."""
    return f"<m:oMath>{make_math(name, **arguments)}</m:oMath>"


def make_legacy_field(instruction, data):
    """Return the runs of the legacy form field `instruction` with the field data `data`."""
    return (
        f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:name w:val="f"/>{data}</w:ffData>'
        f"</w:fldChar></w:r><w:r><w:instrText> {instruction} </w:instrText></w:r>"
        '<w:r><w:fldChar w:fldCharType="end"/></w:r>'
    )


def make_list_item(text, level, list_id=1):
    """Return a paragraph with `text` at `level` of the list `list_id`."""
    numbering = f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{list_id}"/></w:numPr>'
    return make_paragraph(f"<w:pPr>{numbering}</w:pPr>", text)


STYLES = (
    f'<w:style w:type="character" w:styleId="Up"><w:name w:val="Up"/><w:rPr>{SUPERSCRIPT}</w:rPr>'
    '</w:style><w:style w:type="character" w:styleId="Power"><w:name w:val="Power"/>'
    '<w:basedOn w:val="Up"/></w:style>'
)
NUMBERING = (
    '<w:abstractNum w:abstractNumId="0">'
    + "".join(
        f'<w:lvl w:ilvl="{index}"><w:start w:val="1"/><w:numFmt w:val="{style}"/>'
        f'<w:lvlText w:val="{label}"/></w:lvl>'
        for index, (style, label) in enumerate([("upperRoman", "%1."), ("lowerLetter", "%1(%2)")])
    )
    + '</w:abstractNum><w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    '<w:num w:numId="2"><w:abstractNumId w:val="0"/><w:lvlOverride w:ilvl="0">'
    '<w:startOverride w:val="9"/></w:lvlOverride></w:num>'
)
# The children of a paragraph by its expected text. These read the same in a DOCX and in its PDF.
TEXT_SAMPLES = {
    "5 µg": ["5 ", make_symbol("Symbol", "F06D"), "g"],
    "x ≤ 3": ["x ", make_symbol("Symbol", "F0A3"), " 3"],
    "10⁶ cells": ["10", make_styled_run("6", SUPERSCRIPT), " cells"],
    "10⁻¹² m": ["10", *(make_styled_run(part, SUPERSCRIPT) for part in ("-1", "2")), " m"],
    "4 m²": ["4 m", make_styled_run("2", '<w:rStyle w:val="Power"/>')],
    "2^(n+1)": ["2", make_styled_run("n+1", SUPERSCRIPT)],
    "1st": ["1", make_styled_run("st", SUPERSCRIPT)],
    "H₂O": ["H", make_styled_run("2", '<w:vertAlign w:val="subscript"/>'), "O"],
    "VAT ~~19~~20%": ["VAT ", make_styled_run("19", "<w:strike/>"), "20%"],
    "kept": [make_styled_run("kept", '<w:strike w:val="0"/>')],
}
CHECK_BOX = '<w:checkBox><w:sizeAuto/><w:default w:val="{}"/>{}</w:checkBox>'
OBJECT_SAMPLES = {
    "1/2": [make_equation("f", num="1", den="2")],
    "2(1/2)": ["2", make_equation("f", num="1", den="2")],
    "(a+b)/(x²)": [make_equation("f", num="a+b", den=make_math("sSup", e="x", sup="2"))],
    "³√(8)": [make_equation("rad", deg="3", e="8")],
    "☒ Yes": [make_legacy_field("FORMCHECKBOX", CHECK_BOX.format(0, "<w:checked/>")), " Yes"],
    "☐ No": [make_legacy_field("FORMCHECKBOX", CHECK_BOX.format(0, "")), " No"],
    "Unit: kg": [
        "Unit: ",
        make_legacy_field(
            "FORMDROPDOWN",
            '<w:ddList><w:result w:val="1"/><w:listEntry w:val="g"/><w:listEntry w:val="kg"/>'
            "</w:ddList>",
        ),
    ],
}
OTHER_SAMPLES = {
    "7 µm": ["7 ", make_styled_run("m", '<w:rFonts w:ascii="Symbol"/>'), "m"],
    "☑": [make_symbol("Wingdings", "F0FE")],
    "[Symbol 0x21 in Wingdings]": [make_symbol("Wingdings", "F021")],
    "[Symbol 0x41 in an unknown font]": ["\uf041"],
    "10³": ["10", make_styled_run("3", '<w:position w:val="6"/>')],
    "shown": ["shown", make_styled_run("hidden", "<w:vanish/>")],
    "now": [make_styled_run("now", "<w:rPrChange><w:rPr><w:strike/></w:rPr></w:rPrChange>")],
    "[Not filled in: Name]": [make_content_control(make_run("Name"), "<w:showingPlcHdr/>")],
    "☒": [make_content_control("", '<w14:checkbox><w14:checked w14:val="1"/></w14:checkbox>')],
    "∫₀¹ x": [make_equation("nary", sub="0", sup="1", e="x")],
    "[Image, not read: A map]": [
        '<w:r><w:drawing><wp:docPr descr="A map"/><a:blip/></w:drawing></w:r>'
    ],
}
SAMPLES = TEXT_SAMPLES | OBJECT_SAMPLES | OTHER_SAMPLES
LIST_ITEMS = {"I. a": (0,), "I(a) b": (1,), "I(b) c": (1,), "II. d": (0,), "II(a) e": (1,)}
LIST_ITEMS["IX. f"] = (0, 2)
LIST_BODY = [make_list_item(text[-1], *position) for text, position in LIST_ITEMS.items()]


def make_sample_docx(samples, *blocks):
    """Return a DOCX with a paragraph for each of `samples`, followed by `blocks`."""
    paragraphs = [make_paragraph(*children) for children in samples.values()]
    return make_docx(*paragraphs, *blocks, styles=STYLES, numbering=NUMBERING)


def strip_notation(text):
    """Return `text` without white space and without the notation for formatting."""
    text = re.sub(r"[\^_]\((.*?)\)", r"\1", normalize("NFKC", text))
    return re.sub(r"~~|[\s|]", "", text).replace("\u2212", "-")


@pytest.mark.parametrize("expected", SAMPLES)
def test_docx_paragraph_reads_as_displayed(expected):
    assert extract_text("a.docx", make_sample_docx({expected: SAMPLES[expected]})) == expected


def test_docx_comments_and_part_names_in_other_letter_case():
    comment = f'<w:comment w:id="1" w:author="Ann">{make_paragraph("Why?")}</w:comment>'
    body = make_paragraph("a", '<w:r><w:commentReference w:id="1"/></w:r>')
    parts = office.unpack_parts(make_docx(body, comments=comment))
    data = office.pack_parts({name.upper(): part for name, part in parts.items()})
    assert extract_text("a.docx", data) == "a[^c1]\n\n[^c1]: Comment by Ann: Why?"


@pytest.mark.programs
def test_docx_saved_by_libreoffice_agrees_with_its_text_export(temporary_directory):
    documents = {
        "text": make_sample_docx(TEXT_SAMPLES, *LIST_BODY),
        "objects": make_sample_docx(OBJECT_SAMPLES),
    }
    saved = convert_with_libreoffice(temporary_directory, "docx", "docx", **documents)
    text, objects = (extract_text("a.docx", data) for data in saved)
    assert text.splitlines() == [*TEXT_SAMPLES, *LIST_ITEMS]
    assert extract_text("a.docx", documents["text"]) == text
    assert objects.splitlines() == [*OBJECT_SAMPLES]
    [export] = convert_with_libreoffice(
        temporary_directory, "docx", "txt:Text (encoded):UTF8", text=saved[0]
    )
    # The export has the code of a symbol font's character, and not the character.
    reference = export.decode("utf-8-sig").translate({0xF06D: "µ", 0xF0A3: "≤"})
    assert strip_notation(text) == strip_notation(reference)


@pytest.mark.programs
def test_pdf_saved_by_libreoffice_agrees_with_pdftotext(temporary_directory):
    prose = " ".join(f"This is sentence {index} of a text in columns." for index in range(130))
    check_box = "<w14:checkbox><w14:checked w14:val='1'/></w14:checkbox>"
    documents = {
        "text": make_sample_docx(TEXT_SAMPLES, *LIST_BODY, make_table(["50", "200"], ["6", "7"])),
        "columns": replace_in_parts(
            make_docx(prose), b"<w:sectPr>", b'<w:sectPr><w:cols w:num="2"/>'
        ),
        "objects": make_sample_docx(
            OBJECT_SAMPLES, make_paragraph("Paid ", make_content_control(make_run("☒"), check_box))
        ),
    }
    files = convert_with_libreoffice(temporary_directory, "docx", "pdf", **documents)
    text, columns, objects = (extract_text("a.pdf", data) for data in files)
    assert text.splitlines() == [*TEXT_SAMPLES, *LIST_ITEMS, "50 200", "6 7"]
    assert columns.split() == prose.split()
    assert objects.splitlines() == [
        *["(1/2)", "2 (1/2)", "((a+b)/(x²))", "³√8"],
        *["☒ Yes", "☐ No", "Unit: kg", "Paid ☒"],
    ]
    for data, actual, option in [(files[0], text, "-layout"), (files[1], columns, "-nopgbrk")]:
        command = [require_program("pdftotext"), option, "-", "-"]
        reference = subprocess.run(command, input=data, capture_output=True, check=True).stdout
        reference = reference.decode().translate({0xF06D: "µ", 0xF0A3: "≤"})
        assert strip_notation(actual) == strip_notation(reference)


NUMBER_FORMATS = [
    "00000",
    '0.0"%"',
    "0.0%",
    "#,##0",
    "#,##0.00;[Red](#,##0.00)",
    "[$€-409]#,##0.00",
    '#,##0.000" kg"',
    '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)',
    "0.00E+00",
    "##0.0E+0",
    "# ??/??",
    "# ?/8",
    '#,##0.0,"k"',
    "000\\-00\\-0000",
    '[>1000]0.0,"k";[<0]"minus "0;0.00',
    '\\+0.0;\\-0.0;"none"',
    'General" m²"',
    "0.0#",
]


@pytest.mark.programs
def test_number_formats_agree_with_libreoffice(temporary_directory):
    workbook = make_workbook()
    for number_format in NUMBER_FORMATS:
        workbook.active.append([2134, 12.5, -1234.567, 0, 0.075, 2.675, 999.9996, 123456789])
        for cell in workbook.active[workbook.active.max_row]:
            cell.number_format = number_format
    data = serialize_workbook(workbook)
    [saved] = convert_with_libreoffice(temporary_directory, "xlsx", "xlsx", numbers=data)
    [export] = convert_with_libreoffice(
        temporary_directory, "xlsx", "csv:Text - txt - csv (StarCalc):44,34,76,,,1033", numbers=data
    )
    rows = csv.reader(export.decode().splitlines())
    expected = [[" ".join(cell.split()) for cell in row] for row in rows]
    for file in (data, saved):
        lines = re.sub(r" \[exact: .*?\]", "", extract_text("a.xlsx", file)).splitlines()[2:]
        assert [line.strip("| ").split(" | ")[1:] for line in lines] == expected
