"""Reading the text of PDF files."""

import io
import os
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pypdf
import pytest
from support.environment import run_python

from vfs.documents.pdf import client
from vfs.documents.pdf import text as pdf
from vfs.documents.plain import DocumentError

SCANNED_PAGE = b"BI /W 1 /H 1 /BPC 8 /CS /G ID x EI"
RESOURCES = b"/Resources << /Font << /F 3 0 R >> /XObject << /X 4 0 R >> >>"


def make_text_content(text):
    """Return a content stream that shows `text`."""
    return b"BT /F 12 Tf 20 100 Td (%s) Tj ET" % text


def make_stream(content, entries=b""):
    """Return a compressed stream object of `content`, with the extra dictionary `entries`."""
    compressed = zlib.compress(content, 1)
    dictionary = b"<< /Filter /FlateDecode /Length %d %s >>" % (len(compressed), entries)
    return b"%s\nstream\n%s\nendstream" % (dictionary, compressed)


def make_pdf(*contents, form=b"", character_map=b"", copies=1, extra_objects=None):
    """Return a PDF with a page for each of `contents`, all repeated `copies` times.

    The pages can draw `form` as /X, and their font uses `character_map`.
    `extra_objects` maps object numbers to bodies that replace or follow the generated objects.
    """
    kids = b"".join(b"%d 0 R " % (6 + 2 * index) for index in range(len(contents))) * copies
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [%s] /Count %d /MediaBox [0 0 600 200] %s >>"
        % (kids, len(contents) * copies, RESOURCES),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /ToUnicode 5 0 R >>",
        make_stream(form, b"/Subtype /Form /BBox [0 0 200 200] " + RESOURCES),
        make_stream(character_map),
    ]
    for content in contents:
        page = b"<< /Type /Page /Parent 2 0 R /Contents %d 0 R >>" % (len(objects) + 2)
        objects += [page, make_stream(content)]
    for object_number, body in sorted((extra_objects or {}).items()):
        objects[object_number - 1 : object_number] = [body]
    data, xref_table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for object_number, body in enumerate(objects, 1):
        xref_table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (object_number, body)
    trailer = b"trailer\n<< /Root 1 0 R /Size %d >>\n" % (len(objects) + 1)
    return data + xref_table + trailer + b"startxref\n%d\n%%%%EOF\n" % len(data)


def make_form(content, child_number=4, font_number=3):
    """Return a form of `content` whose /X is object `child_number` and /F is `font_number`."""
    resources = b"/Font << /F %d 0 R >> /XObject << /X %d 0 R >>" % (font_number, child_number)
    return make_stream(
        content, b"/Subtype /Form /BBox [0 0 200 200] /Resources << %s >>" % resources
    )


def make_nested_pdf(depth, innermost_content, draw_count=1):
    """Return a PDF with `depth` nested forms, each of which draws the next `draw_count` times."""
    object_numbers = [4, *range(8, 7 + depth)]
    forms = {
        object_number: make_form(b"/X Do " * draw_count, child_number)
        for object_number, child_number in pairwise(object_numbers)
    }
    return make_pdf(
        b"/X Do", extra_objects=forms | {object_numbers[-1]: make_form(innermost_content)}
    )


def make_encrypted_pdf(password):
    """Return a one-page PDF that is encrypted with the user password `password`."""
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(make_pdf(make_text_content(b"locked"))))
    writer.encrypt(password, "owner", algorithm="RC4-128")
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def test_pages_and_forms_are_read_in_order():
    assert (
        pdf.extract_text(
            make_pdf(make_text_content(b"one"), b"/X Do", form=make_text_content(b"two"))
        )
        == "one\n\ntwo"
    )


def test_page_without_text_is_replaced_by_a_note():
    text = pdf.extract_text(
        make_pdf(make_text_content(b"one"), SCANNED_PAGE, make_text_content(b"three"))
    )
    assert text == "one\n\n[Page 2 has no text layer: it is blank or needs OCR]\n\nthree"


def test_the_empty_password_is_tried():
    assert pdf.extract_text(make_encrypted_pdf("")) == "locked"


def test_lone_surrogate_is_replaced():
    character_map = b"2 beginbfchar\n<61> <D800>\n<62> <0062>\nendbfchar"
    assert (
        pdf.extract_text(make_pdf(make_text_content(b"ab"), character_map=character_map))
        == "\ufffdb"
    )


def test_repairs_are_not_printed(capfd):
    assert pdf.extract_text(b"junk" + make_pdf(make_text_content(b"one"))) == "one"
    assert capfd.readouterr() == ("", "")


def make_whitespace(mebibytes):
    """Return `mebibytes` MiB of spaces."""
    return b" " * (mebibytes << 20)


INVALID_PDFS = {
    "scan": (lambda: make_pdf(SCANNED_PAGE, SCANNED_PAGE), "needs OCR"),
    "empty": (lambda: b"", "corrupt"),
    "truncated": (lambda: make_pdf(make_text_content(b"one"))[:200], "corrupt"),
    "no pages": (lambda: make_pdf(), "corrupt"),
    "password": (lambda: make_encrypted_pdf("secret"), "has a password"),
    "pages": (lambda: make_pdf(SCANNED_PAGE, copies=2001), "over 2000 pages"),
    "stream": (lambda: make_pdf(make_whitespace(80)), "over 64 MiB"),
    "form": (lambda: make_pdf(b"/X Do", form=make_whitespace(80)), "over 64 MiB"),
    "form depth": (lambda: make_nested_pdf(33, make_text_content(b"a")), "over 32 levels"),
    "cyclic form": (lambda: make_pdf(b"/X Do", form=b"/X Do"), "in a cycle"),
    "skipped form": (lambda: make_nested_pdf(101, make_text_content(b"a")), "over 32 levels"),
    "exponential draws": (lambda: make_nested_pdf(30, b"", draw_count=2), "over 64 MiB"),
}


@pytest.mark.parametrize(("make_data", "message"), INVALID_PDFS.values(), ids=INVALID_PDFS)
def test_invalid_pdf_error_states_the_reason(monkeypatch, make_data, message):
    monkeypatch.setattr(pdf, "MAX_MEMORY_BYTES", 64 << 20)
    with pytest.raises(DocumentError, match=message):
        pdf.extract_text(make_data())


def test_forms_are_read_at_the_maximum_depth():
    assert pdf.extract_text(make_nested_pdf(32, make_text_content(b"a"))) == "a"


def test_every_draw_of_a_form_is_read():
    assert (
        pdf.extract_text(
            make_pdf(b"/X Do 1 0 0 1 0 -14 cm " * 6000, form=make_text_content(b"a"))
        ).split()
        == ["a"] * 6000
    )


def test_a_form_without_resources_inherits_them():
    form = make_stream(make_text_content(b"a"), b"/Subtype /Form /BBox [0 0 200 200]")
    character_map = b"1 beginbfchar\n<61> <0062>\nendbfchar"
    assert (
        pdf.extract_text(make_pdf(b"/X Do", character_map=character_map, extra_objects={4: form}))
        == "b"
    )


def test_images_and_missing_xobjects_are_skipped():
    image = make_stream(make_whitespace(9), b"/Subtype /Image")
    content = b"/X Do /Missing Do [1] Do Do " + make_text_content(b"a")
    assert pdf.extract_text(make_pdf(content, extra_objects={4: image})) == "a"


def test_cpu_time_is_bounded(monkeypatch):
    monkeypatch.setattr(pdf, "MAX_CPU_SECONDS", 1)
    with pytest.raises(DocumentError, match="over 1 seconds"):
        pdf.extract_text(make_pdf(b"q Q " * 1_000_000, copies=2000))


def test_text_expanded_by_a_character_map_is_bounded(monkeypatch):
    monkeypatch.setattr(pdf, "MAX_MEMORY_BYTES", 64 << 20)
    character_map = b"1 beginbfchar\n<61> <%s>\nendbfchar" % (b"0062" * 100)
    assert (
        pdf.extract_text(make_pdf(make_text_content(b"a"), character_map=character_map))
        == "b" * 100
    )
    with pytest.raises(DocumentError, match="over 64 MiB"):
        pdf.extract_text(make_pdf(make_text_content(b"a" * 30_000), character_map=character_map))


def draw_texts(*items):
    """Return a content stream that shows each `(x, y, text)` of `items` in that order."""
    return b" ".join(
        b"BT /F 12 Tf %d %d Td (%s) Tj ET" % (x, y, text.encode()) for x, y, text in items
    )


LEFT_COLUMN = [(20, 100, "The left column has a sentence that"), (20, 86, "ends here.")]
RIGHT_COLUMN = [(300, 100, "The right column has another one"), (300, 86, "that ends too.")]
LAYOUTS = {
    "right to left": (draw_texts((100, 100, "200"), (20, 100, "50")), "50 200"),
    "in one operator": (b"BT /F 12 Tf 100 100 Td [(200) 8000 (50)] TJ ET", "50 200"),
    "long line": (
        b"BT /F 12 Tf 20 100 Td (%s) Tj 4 Ts (6) Tj ET" % (b"ab " * 600 + b"10"),
        "ab " * 600 + "10⁶",
    ),
    "bottom to top": (draw_texts((20, 50, "second"), (20, 100, "first")), "first\nsecond"),
    "table by column": (
        draw_texts((20, 100, "Net"), (20, 86, "Tax"), (99, 100, "50"), (99, 86, "10")),
        "Net 50\nTax 10",
    ),
    "columns": (
        draw_texts(*LEFT_COLUMN, *RIGHT_COLUMN),
        "\n".join(text for _, _, text in LEFT_COLUMN + RIGHT_COLUMN),
    ),
    "superscript": (b"BT /F 12 Tf 20 100 Td (10) Tj /F 8 Tf 4 Ts (6) Tj ET", "10⁶"),
    "subscript": (b"BT /F 12 Tf 20 99 Td (H) Tj -3 Ts (2) Tj 0 Ts (O) Tj ET", "H₂O"),
    "strike-through": (make_text_content(b"1920%") + b" 20 104 m 33 104 l S", "~~19~~20%"),
    "underline": (make_text_content(b"1920%") + b" 20 98 m 33 98 l S", "1920%"),
    "table border": (draw_texts((20, 100, "1"), (20, 86, "2")) + b" 14 97 m 33 97 l S", "1\n2"),
    "fraction": (draw_texts((20, 100, "1"), (20, 86, "2")) + b" 20 97 m 27 97 l S", "(1/2)"),
    "rotated": (b"0 1 -1 0 200 0 cm " + draw_texts((99, 100, "200"), (20, 100, "50")), "50 200"),
    "small image": (
        make_text_content(b"Signed:") + b" 60 0 0 12 70 98 cm " + SCANNED_PAGE,
        "Signed: [Image, not read]",
    ),
    "tiled image": (
        make_text_content(b"Scan")
        + b" 300 0 0 8 0 0 cm"
        + b" 1 0 0 1 0 1 cm %s" % SCANNED_PAGE * 8,
        "Scan\n[Image, not read]",
    ),
    "image": (
        make_text_content(b"Scan") + b" 300 0 0 80 0 0 cm " + SCANNED_PAGE,
        "Scan\n[Image, not read]",
    ),
}


@pytest.mark.parametrize(("content", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_text_is_read_as_it_is_displayed(content, expected):
    assert pdf.extract_text(make_pdf(content)) == expected


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (b"/Widget /FT /Tx /T (dose) /V (5 mg)", "Dose [dose: 5 mg]"),
        (b"/Widget /FT /Tx /T (f1) /TU (Dose) /V <FEFF003500B5>", "Dose [Dose: 5µ]"),
        (b"/Widget /FT /Tx /T (pin) /Ff 8192 /V (1234)", "Dose [pin: (password)]"),
        (b"/Widget /FT /Btn /T (paid) /V /Yes /AS /Yes", "Dose [paid: ☒]"),
        (b"/Widget /FT /Btn /T (paid) /AS /Off", "Dose [paid: ☐]"),
        (b"/Widget /FT /Ch /T (unit) /Opt [[(1) (g)] [(2) (kg)]] /V (2)", "Dose [unit: kg]"),
        (b"/Widget /FT /Ch /T (unit) /Opt [(g) (kg) (t)] /V [(g) (t)]", "Dose [unit: g, t]"),
        (b"/FreeText /Contents (Now 7 mg)", "Dose [Note: Now 7 mg]"),
        (b"/Text /Contents (Check this)", "Dose [Comment: Check this]"),
        (b"/Text /Contents (Hidden) /F 2", "Dose"),
        (b"/Stamp /Name /Approved", "Dose [Stamp: Approved]"),
        (b"/Ink", "Dose [Handwriting, not read]"),
        (b"/StrikeOut /QuadPoints [20 110 50 110 20 98 50 98]", "~~Dose~~"),
    ],
)
def test_fields_and_annotations_are_read_in_position(entries, expected):
    objects = {
        1: b"<< /Type /Catalog /Pages 2 0 R /AcroForm << /Fields [8 0 R] >> >>",
        6: b"<< /Type /Page /Parent 2 0 R /Contents 7 0 R /Annots [8 0 R] >>",
        8: b"<< /Type /Annot /Rect [60 96 160 112] /Subtype %s >>" % entries,
    }
    content = draw_texts((20, 100, "Dose"), (20, 50, "End"))
    assert pdf.extract_text(make_pdf(content, extra_objects=objects)) == f"{expected}\nEnd"


def get_server_pid():
    """Read a PDF, and return the pid of the fork server that has read it."""
    assert pdf.extract_text(make_pdf(make_text_content(b"a"))) == "a"
    return client._idle_servers[-1].pid


def test_server_is_reused_and_replaced_after_it_is_killed():
    pid = get_server_pid()
    assert get_server_pid() == pid
    os.killpg(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert get_server_pid() != pid


def test_limits_and_failures_apply_to_one_document(monkeypatch):
    large_pdf = make_pdf(make_whitespace(80) + make_text_content(b"large"))
    for data in make_pdf(make_text_content(b"a")), large_pdf, make_whitespace(80):
        with monkeypatch.context() as patch, suppress(DocumentError):
            patch.setattr(pdf, "MAX_MEMORY_BYTES", 64 << 20)
            assert pdf.extract_text(data) == "a"
        assert pdf.extract_text(large_pdf) == "large"


def get_worker_pid():
    """Read a PDF, and return the pid of the fork server's child."""
    pid = get_server_pid()
    return Path(f"/proc/{pid}/task/{pid}/children").read_text()


@pytest.mark.parametrize(
    "make_data",
    [
        lambda: b"not a PDF",
        lambda: make_pdf(make_whitespace(80) + make_text_content(b"a")),
        lambda: make_pdf(make_text_content(b"a" * 4000), copies=400),
    ],
    ids=["error", "memory", "cpu"],
)
def test_worker_is_reused_until_it_fails_or_uses_many_resources(make_data):
    client._clear_pool()
    pid = get_worker_pid()
    assert get_worker_pid() == pid
    with suppress(DocumentError):
        pdf.extract_text(make_data())
    assert get_worker_pid() != pid


def test_threads_get_their_own_results():
    texts = [str(index) * 20 for index in range(40)]
    files = [make_pdf(make_text_content(text.encode())) for text in texts]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(pdf.extract_text, files)) == texts


def test_forked_process_has_its_own_server_and_none_outlives_the_program():
    source = """
        import os, sys, warnings
        from test_pdf import get_server_pid
        warnings.simplefilter("error", ResourceWarning)
        pid = get_server_pid()
        if not os.fork():
            sys.exit(get_server_pid() == pid)
        assert os.wait()[1] == 0 and get_server_pid() == pid
        print(pid)
    """
    with pytest.raises(ProcessLookupError):
        os.kill(int(run_python(source)), 0)
