"""Word templates, compared with docxtemplater and converted by LibreOffice."""

import base64
import json
import random
import subprocess

import pytest
from support.docx import (
    BOLD,
    join_blocks,
    make_bookmark,
    make_docx,
    make_note,
    make_note_reference,
    make_paragraph,
    make_run,
    make_table,
    make_text_box,
)
from support.environment import require_program
from support.libreoffice import convert_with_libreoffice

from vfs.documents.docx.template import fill_template, list_placeholders
from vfs.documents.docx.text import extract_text
from vfs.documents.pdf import text as pdf

pytestmark = pytest.mark.programs

DATA = {
    "who": "A & B <{who}>",
    "lines": "one\ntwo",
    "rate": 0.25,
    "yes": True,
    "no": False,
    "zero": 0,
    "blank": "",
    "null": None,
    "none": [],
    "empty": {},
    "inner": {"who": "inner"},
    "items": [{"who": "first", "no": True}, {"who": "second", "rate": 3.0}, {}],
    "words": ["x", "y"],
}
FIELDS = ["{who}", "{lines}", "{rate}", "{no}", "{#words}{.},{/words}", "text", " ", "é"]
SECTIONS = ["items", "items", "yes", "no", "zero", "blank", "null", "none", "empty", "inner", "who"]
TEMPLATES = [
    make_docx("{who}: {rate} {yes} {zero}{blank} {lines}"),
    *(make_docx(f"{{#{name}}}+{{who}}{{/}}{{^{name}}}-{{/}}") for name in SECTIONS),
    make_docx("a", "{#items}", "{who}", "{#words}", "{.}", "{/words}", "{/items}", "b"),
    make_docx("a", "{#items} ", "{who}", "{/items}", "b"),
    make_docx("a{#items}b", "{who}", "c{/items}d"),
    make_docx("a{#no}b", make_table(["c"]), "d{/no}e"),
    make_docx("{#items}{#words}", "{.}", "{/words}{/items}", "b"),
    make_docx(make_table(["h", "i"], ["a{#items}{who}", "{rate}{/items}b"]), "c"),
    make_docx(make_table(["{#items}", "a"], ["{who}", "b"], ["c", "{/items}"]), "d"),
    make_docx(make_table(["{#none}a", "{/none}"]), "b"),
    make_docx(make_table([join_blocks("{#none}", "a", "{/none}"), "b"]), "c"),
    make_docx(
        make_paragraph("{#items}", make_text_box("{who}"), "{/items}"),
        header="{who}",
        footer="{#yes}a{/yes}",
    ),
    make_docx(make_paragraph("a", make_note_reference(1)), footnotes=make_note(1, "{who}")),
]


def run_command(*command, **options):
    """Run `command`, assert that it succeeds, and return its stdout."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


class TemplateGenerator:
    """Generates random templates from `seed`, with paragraphs split into runs at random."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def generate_tag_pair(self):
        """Return the opening and the closing tag of a random loop or condition."""
        name = self.random.choice(SECTIONS)
        return f"{{{self.random.choice('###^')}{name}}}", f"{{/{self.random.choice([name, ''])}}}"

    def generate_text(self, depth=2):
        """Return random fields and literal text, with loops nested up to `depth` levels."""
        children = self.random.choices(FIELDS, k=self.random.randrange(3))
        if depth and self.random.random() < 0.3:
            children.append(self.generate_text(depth - 1).join(self.generate_tag_pair()))
        return "".join(children)

    def generate_paragraph(self, text):
        """Return a paragraph with `text` split into runs of random length and formatting."""
        children = []
        while text:
            size = self.random.choice([1, 2, 5, 40])
            children.append(make_run(text[:size], self.random.choice(["", BOLD])))
            children.append(self.random.choice(["", "", '<w:proofErr w:type="spellEnd"/>']))
            text = text[size:]
        return make_paragraph(*children)

    def generate_block(self, depth):
        """Return random paragraphs and tables, with loops nested up to `depth` levels."""
        kind = self.random.choice(["plain", "alone", "across", "rows"]) if depth else "plain"
        if kind == "plain":
            return self.generate_paragraph(self.generate_text())
        opening, closing = self.generate_tag_pair()
        if kind != "alone":
            opening, closing = (
                "a" + opening + self.generate_text(),
                self.generate_text() + closing + "b",
            )
        first, last = self.generate_paragraph(opening), self.generate_paragraph(closing)
        body = "".join(self.generate_block(depth - 1) for _ in range(self.random.randint(1, 2)))
        if kind != "rows":
            return first + body + last
        rows = self.random.choice([[[first, body, last]], [[first, body], ["c", last]]])
        return make_table(*rows) + make_paragraph("d")


def test_filled_text_agrees_with_docxtemplater(oracles):
    templates = TEMPLATES + [
        make_docx("top", TemplateGenerator(seed).generate_block(3), "end") for seed in range(300)
    ]
    jobs = json.dumps([[base64.b64encode(template).decode(), DATA] for template in templates])
    results = json.loads(run_command(require_program("node"), oracles / "fill_docx.js", input=jobs))
    for template, result in zip(templates, results, strict=True):
        assert extract_text(fill_template(template, DATA)) == extract_text(
            base64.b64decode(result)
        ), extract_text(template)


INVOICE = make_docx(
    make_paragraph(make_run("Invoice from {suppl", BOLD), "ier}"),
    "{address}",
    make_table(
        ["Item", "Amount"],
        [make_paragraph("{#items}{name}", make_note_reference(2)), "{amount}{/items}"],
    ),
    make_table(["{#paid}Paid", "in full{/paid}"]),
    "{#items}",
    make_paragraph(make_bookmark("Start"), make_text_box("Box {name}"), make_bookmark("End")),
    "{/items}",
    "{^paid}Due now{/paid}",
    header="Header {supplier}",
    footer="Footer {supplier}",
    footnotes='<w:footnote w:id="0" w:type="separator"><w:p/></w:footnote>'
    '<w:footnote w:id="1" w:type="continuationSeparator"><w:p/></w:footnote>'
    + make_note(2, "Note {supplier}"),
)
ORDER = {
    "supplier": "R&D <Ltd>",
    "address": "Line one\nLine two",
    "items": [{"name": "Bolts", "amount": 12.5}, {"name": "Nuts", "amount": 7}],
    "paid": False,
}


def test_libreoffice_round_trips_templates_and_filled_documents(temporary_directory):
    [resaved] = convert_with_libreoffice(temporary_directory, "docx", "docx", template=INVOICE)
    assert list_placeholders(resaved) == list_placeholders(INVOICE)
    filled = {"ours": fill_template(INVOICE, ORDER), "theirs": fill_template(resaved, ORDER)}
    pdf_files = convert_with_libreoffice(temporary_directory, "docx", "pdf", **filled)
    for text in [*map(extract_text, filled.values()), *map(pdf.extract_text, pdf_files)]:
        for phrase in (
            "Invoice from R&D <Ltd>",
            "Header R&D",
            "Footer R&D",
            "Box Bolts",
            "Box Nuts",
        ):
            assert text.count(phrase) == 1, text
        assert text.count("Note R&D") == 2
        assert all(phrase in text for phrase in ("Line one\nLine two", "12.5", "Due now"))
        assert not any(phrase in text for phrase in ("Paid", "{", "}"))
