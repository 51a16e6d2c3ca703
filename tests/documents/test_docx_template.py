"""Filling Word templates. test_docx_programs.py compares the ordinary cases with docxtemplater."""

import re

import pytest
from support.docx import (
    BOLD,
    join_blocks,
    make_bookmark,
    make_content_control,
    make_docx,
    make_note,
    make_note_reference,
    make_paragraph,
    make_run,
    make_table,
    make_text_box,
    query_xpath,
    replace_in_parts,
)

from vfs.documents.docx import repair, template
from vfs.documents.docx.template import fill_template, list_placeholders
from vfs.documents.docx.text import extract_text
from vfs.documents.plain import DocumentError

DATA = {
    "who": "Acme",
    "customer": {"name": "Globex"},
    "items": [{"name": "a", "tags": [1, 2.5]}, {"name": "b", "tags": []}],
    "yes": True,
    "no": False,
    "null": None,
}
PAGE_BREAK = '<w:r><w:br w:type="page"/></w:r>'


def make_hyperlink(text):
    """Return an internal hyperlink with `text`."""
    return f'<w:hyperlink w:anchor="mark">{make_run(text)}</w:hyperlink>'


FILL_CASES = [
    ("{ who } {customer.name} {#customer}{name}{/}", "Acme Globex Globex"),
    ("{#items}{name}{#tags}({.}){/tags}{^tags}-{who}{/};{/items}", "a(1)(2.5);b-Acme;"),
    ("{#null}a{/null}{^null}b{/null}", "b"),
    (
        make_paragraph("a{", '<w:proofErr w:type="spellStart"/>', "wh", "o", "}b{w", "ho}"),
        "aAcmebAcme",
    ),
    (join_blocks("{#items}", "{name}", "{/items}"), "a\nb"),
    (join_blocks("<{#items}{name}", "-{/items}>"), "<a\n-b\n->"),
    (make_table(["{#items}{name}", "{who}{/items}"]), "| a | Acme |\n| b | Acme |"),
    (make_table(["{#items}{name}"], ["-{/items}"]), "| a |\n| - |\n| b |\n| - |"),
    (make_table(["{#items}{#tags}{name}", "{.}{/}{/}"]), "| a | 1 |\n| a | 2.5 |"),
    (make_paragraph(make_hyperlink("<{#items}{name}"), ",{/items}>"), "<a,b,>"),
    (make_paragraph("{#items}", make_content_control(make_run("{name}{/items}!"))), "ab!"),
    (make_paragraph(make_text_box("{#items}", "{name}", "{/items}")), "a\nb"),
    (make_paragraph("{wh", "<w:del><w:r><w:delText>}</w:delText></w:r></w:del>", "o}"), "Acme"),
    (make_paragraph("<w:r><w:instrText>{@x}</w:instrText><?tag 0?></w:r>", "{who}"), "Acme"),
]


@pytest.mark.parametrize(("body", "expected"), FILL_CASES, ids=range(len(FILL_CASES)))
def test_fill_produces_the_expected_text(body, expected):
    assert extract_text(fill_template(make_docx(body), DATA)) == expected


def test_every_part_is_filled():
    notes = {"footnotes": make_note(1, "{who}"), "endnotes": make_note(1, "{who}", "endnote")}
    body = make_paragraph(
        make_note_reference(1), make_note_reference(1, "endnote"), make_text_box("{who}")
    )
    data = fill_template(make_docx(body, header="{who}", footer="{who}", **notes), DATA)
    assert extract_text(data).count("Acme") == 5
    assert query_xpath(data, "//mc:Fallback//w:t/text()") == ["Acme"]


def test_any_namespace_prefix_is_supported():
    data = make_docx("{v}")
    for old, new in [(b"<w:", b"<"), (b"</w:", b"</"), (b"xmlns:w=", b"xmlns=")]:
        data = replace_in_parts(data, old, new)
    assert extract_text(fill_template(data, {"v": "a\nb"})) == "a\nb"


def test_formatting_is_preserved():
    body = make_paragraph(make_run("{#items}{na", BOLD), "me}, {/items}", make_run(" end", BOLD))
    data = fill_template(make_docx(body), DATA)
    assert query_xpath(data, "//w:r[w:rPr/w:b]/w:t/text()") == ["a", "b", " end"]
    assert query_xpath(data, "//w:r[not(w:rPr)]/w:t/text()") == [", ", ", "]
    assert query_xpath(data, "//w:t[not(@xml:space='preserve')]") == []


def test_values_are_escaped_as_text():
    text = "</w:t><b> &amp; {who} {#no} <?tag 0?> ]]> \U0001f600"
    data = fill_template(make_docx("{v}"), {"v": text + "\r\n\tb\rc"})
    assert extract_text(data) == text + "\n\tb\nc"
    assert (len(query_xpath(data, "//w:br")), len(query_xpath(data, "//w:tab"))) == (2, 1)


def test_emptied_block_containers_retain_a_paragraph():
    omitted_block = join_blocks("{#no}", "a", "{/no}")
    omitted_table = make_table(["{#no}", "{/no}"])
    data = fill_template(
        make_docx(
            make_table([omitted_block, make_content_control(omitted_block)]),
            omitted_table,
            header=omitted_block,
        ),
        DATA,
    )
    assert len(query_xpath(data, "//w:tbl")) == 1
    assert len(query_xpath(data, "//w:tc/w:p")) == 2
    assert len(query_xpath(data, "/w:hdr/w:p", "header")) == 1
    assert len(query_xpath(data, "//w:body/w:p/following-sibling::w:sectPr")) == 1


@pytest.mark.parametrize(
    ("opening", "closing", "xpath", "count"),
    [
        (PAGE_BREAK, "", "//w:br", 2),
        ("", PAGE_BREAK, "//w:br", 1),
        ("", make_text_box("a"), "//w:drawing", 2),
        ("<w:pPr><w:sectPr/></w:pPr>", "", "//w:p//w:sectPr", 1),
    ],
    ids=range(4),
)
def test_loop_tag_paragraph_is_retained_if_it_has_other_content(opening, closing, xpath, count):
    data = fill_template(
        make_docx(
            make_paragraph(opening, "{#items}"), "{name}", make_paragraph(closing, "{/items}")
        ),
        DATA,
    )
    assert len(query_xpath(data, xpath)) == count


def test_repeated_ids_become_unique():
    children = [
        make_bookmark("Start"),
        make_text_box("a"),
        make_content_control(make_run("b")),
        make_bookmark("End"),
    ]
    comment = '<w:r><w:commentReference w:id="3"/></w:r>'
    body = make_paragraph(*children, f'<w:ins w:id="1">{make_run("c")}</w:ins>', comment)
    body = body.replace("<w:p>", '<w:p w14:paraId="0000000A">', 1)
    data = fill_template(
        make_docx("{#items}", body, "{/items}", header=make_paragraph(make_text_box("d"))), DATA
    )
    assert query_xpath(data, "//wp:docPr/@id") + query_xpath(data, "//wp:docPr/@id", "header") == [
        *"123"
    ]
    assert query_xpath(data, "//w:id/@w:val") == ["7", "1"]
    assert query_xpath(data, "//w:ins/@w:id") == ["1", "2"]
    for xpath in ("w:bookmarkStart", "w:bookmarkEnd", "w:commentReference", "@w14:paraId"):
        assert len(query_xpath(data, f"//{xpath}")) == 1


def test_unpaired_bookmark_is_removed():
    data = fill_template(
        make_docx(make_paragraph(make_bookmark("Start"), "{#no}", make_bookmark("End"), "{/no}")),
        DATA,
    )
    assert query_xpath(data, "//w:bookmarkStart") == []


def test_notes_are_repeated_and_removed_with_their_references():
    body = make_paragraph(
        "{#no}", make_note_reference(1), "{/no}{#items}{name}", make_note_reference(2), "{/items}"
    )
    data = fill_template(
        make_docx(body, footnotes=make_note(1, "hidden") + make_note(2, "shown")), DATA
    )
    assert extract_text(data) == "a[^1]b[^2]\n\n[^1]: shown\n\n[^2]: shown"


def test_filled_content_control_is_unbound():
    bound = "<w:showingPlcHdr/><w:dataBinding/>"
    data = fill_template(
        make_docx(
            make_paragraph(
                make_content_control(make_run("{who}"), bound),
                make_content_control(make_run("title"), bound),
            )
        ),
        DATA,
    )
    assert query_xpath(data, "//w:sdt[.//w:dataBinding or .//w:showingPlcHdr]//w:t/text()") == [
        "title"
    ]


def test_placeholders_are_qualified_by_their_loops():
    body = make_paragraph(
        "{b}", make_text_box("{a.x}"), "{#items}{name}{#tags}{.}{/}{/}{^items}{c}{/}{b}"
    )
    names = ["b", "a.x", "items", "items.name", "items.tags", "c", "top"]
    assert list_placeholders(make_docx(body, header="{top}")) == names


UNSUPPORTED_TAGS = [
    "{@raw}",
    "{%image}",
    "{-w:p items}",
    "{=< >=}",
    "{a + b}",
    "{a|upper}",
    "{}",
    "{#}",
]
MALFORMED_TEMPLATES = [
    *((tag, f"unsupported tag {tag!r}") for tag in UNSUPPORTED_TAGS),
    ("{#items}", "{#items} is never closed"),
    ("{/items}", "{/items} has no opening tag"),
    ("{#a}{^b}{/a}{/b}", "{^b} is closed by {/a}"),
    (join_blocks("{who", "}"), "'{who' has no closing brace"),
    ("{a {b}", "'{a ' has no closing brace"),
    ("who}", "'who}' has no opening brace"),
    (join_blocks("{#a}", make_table(["{/a}"])), "{#a} and {/a} must be in the same table"),
    (make_table(["{#a}"]) + make_table(["{/a}"]), "{#a} and {/a} must be in the same table"),
    (make_table(["{#a}", "{/a}{#b}", "{/b}"]), "{#b} would repeat a row"),
    ("{#a}" * 33 + "{/}" * 33, "{#a} is nested over 32 levels deep"),
]


@pytest.mark.parametrize(
    ("body", "message"), MALFORMED_TEMPLATES, ids=range(len(MALFORMED_TEMPLATES))
)
def test_malformed_template_is_rejected(body, message):
    with pytest.raises(DocumentError, match=f"in the footer, .*{re.escape(message)}"):
        list_placeholders(make_docx(footer=body))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{gone}", "no value for 'gone'"),
        ("{null}", "no value for 'null'"),
        ("{#gone}{/}", "no value for 'gone'"),
        ("{^gone}{/}", "no value for 'gone'"),
        ("{#items}{#tags}{gone}{/}{/}", "no value for 'gone', at items[0].tags[0]"),
        ("{items}", "'items' must be a string"),
        ("{bell}", "'bell' contains U+0007"),
        ("{half}", "'half' cannot be written"),
    ],
)
def test_invalid_data_is_rejected(body, message):
    with pytest.raises(DocumentError, match=re.escape(message)):
        fill_template(make_docx(body), {**DATA, "bell": "\a", "half": "\ud800"})


def test_loops_without_output_are_bounded(monkeypatch):
    monkeypatch.setattr(template, "MAX_STEPS", 1000)
    with pytest.raises(DocumentError, match="over 1,000 tags"):
        fill_template(make_docx("{#n}" * 5 + "{/}" * 5), {"n": [1] * 1000})


def test_output_is_bounded():
    with pytest.raises(DocumentError, match="over 64 MiB"):
        fill_template(make_docx("{#n}{#n}" + "x" * 10_000 + "{/}{/}"), {"n": [1] * 1000})


def test_copies_of_notes_are_bounded(monkeypatch):
    monkeypatch.setattr(repair, "MAX_FILLED_BYTES", 10_000)
    with pytest.raises(DocumentError, match="would be over"):
        fill_template(
            make_docx(
                make_paragraph("{#n}", make_note_reference(1), "{/}"),
                footnotes=make_note(1, "x" * 1000),
            ),
            {"n": [1] * 20},
        )


def test_oversized_value_is_rejected():
    with pytest.raises(DocumentError, match="too long"):
        fill_template(make_docx("{v}"), {"v": "x" * 10_000_001})
