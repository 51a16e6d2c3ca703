"""Reading the text of Word documents."""

import io
import zipfile

import pytest
from support.docx import (
    NAMESPACES,
    join_blocks,
    make_content_control,
    make_docx,
    make_note,
    make_note_reference,
    make_paragraph,
    make_run,
    make_table,
    make_text_box,
    replace_in_parts,
)

from vfs.documents import office
from vfs.documents.docx.text import extract_text
from vfs.documents.plain import DocumentError

DELETED = "<w:del><w:r><w:delText>old</w:delText><w:tab/></w:r></w:del>"
TAB_STOP = '<w:pPr><w:tabs><w:tab w:pos="9"/></w:tabs></w:pPr>'
SPAN = '<w:tcPr><w:gridSpan w:val="2"/></w:tcPr>'


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (join_blocks(make_paragraph("sp", "lit"), "", "ž & <"), "split\n\nž & <"),
        (
            make_paragraph(TAB_STOP, "a", "<w:r><w:tab/><w:br/><w:noBreakHyphen/></w:r>", "b"),
            "a\t\n-b",
        ),
        (make_table(["a", join_blocks("b", "c")], ["", "d"]), "| a | b c |\n|  | d |"),
        (make_table([SPAN + make_paragraph("a"), "b"]), "| a | | b |"),
        (make_table(["a", make_table(["b", "c"]) + make_paragraph()]), "| a | | b | c | |"),
        (make_paragraph("a", make_text_box("boxed"), "b"), "a\nboxed\nb"),
        (make_content_control(make_paragraph("a", make_content_control(make_run("b")))), "ab"),
        (make_paragraph(DELETED, f"<w:ins>{make_run('new')}</w:ins>"), "new"),
        (
            make_paragraph(
                f"<w:moveFrom>{make_run('a')}</w:moveFrom>", f"<w:moveTo>{make_run('b')}</w:moveTo>"
            ),
            "b",
        ),
        (make_paragraph("<w:pPr><w:rPr><w:del/></w:rPr></w:pPr>", "a") + make_paragraph("b"), "ab"),
        (make_table(["a"], ["b"]).replace("<w:tr>", "<w:tr><w:trPr><w:del/></w:trPr>", 1), "| b |"),
        (make_paragraph("<w:r><w:instrText>PAGE</w:instrText></w:r>", "1"), "1"),
        ("<w:altChunk/>", "[An embedded document was not read]"),
        ("<w:p>" * 250 + make_run("deep") + "</w:p>" * 250, "deep"),
    ],
    ids=range(14),
)
def test_body_text_is_extracted(body, expected):
    assert extract_text(make_docx(body)) == expected


def test_other_parts_are_found_by_their_relationships():
    data = make_docx(
        make_paragraph("a", make_note_reference(2), make_note_reference(2, "endnote")),
        main_part="other",
        header="top",
        footer="bottom",
        footnotes=make_note(0, "") + make_note(2, "foot"),
        endnotes=make_note(2, "end", "endnote"),
    )
    data = replace_in_parts(data, b'"header.xml"', b'"/word/../word/header.xml"')
    assert extract_text(data).split("\n\n") == [
        "a[^2][^e2]",
        "[Header]\ntop",
        "[Footer]\nbottom",
        "[^2]: foot",
        "[^e2]: end",
    ]


STRICT_NAMESPACE = b"http://purl.oclc.org/ooxml/wordprocessingml/main"
INVALID_DOCUMENTS = {
    "corrupt": b"not a zip",
    "not a Word document": office.pack_parts({"a.txt": b""}),
    "is not a Word": replace_in_parts(make_docx("a"), b"w:document", b"w:workbook"),
    "Strict": replace_in_parts(make_docx("a"), NAMESPACES["w"].encode(), STRICT_NAMESPACE),
    "gone.xml is missing": replace_in_parts(
        make_docx("a", header="b"), b'"header.xml"', b'"gone.xml"'
    ),
    "corrupt: word/document.xml": make_docx("<w:p>"),
}


@pytest.mark.parametrize("message", INVALID_DOCUMENTS)
def test_invalid_docx_error_states_the_reason(message):
    with pytest.raises(DocumentError, match=message):
        extract_text(INVALID_DOCUMENTS[message])


def test_only_the_parts_with_text_are_decompressed():
    parts = office.unpack_parts(make_docx("<w:p><w:r><w:t>text</w:t></w:r></w:p>"))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, part in (parts | {"word/media/a.png": b"picture"}).items():
            archive.writestr(name, part)
    data = buffer.getvalue()
    assert extract_text(data.replace(b"picture", b"corrupt")) == "text"
    with pytest.raises(DocumentError, match="corrupt: Bad CRC"):
        extract_text(data.replace(b">text<", b">test<"))
