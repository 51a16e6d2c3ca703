"""Workloads that read a small and a large PDF, DOCX and XLSX through a workspace's tools."""

import io
import zipfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from openpyxl import Workbook
from subject import Subject
from tree import Batch, BenchmarkTree
from workloads import Round

from vfs.workspace import Knowledge, Workspace

LINES_PER_PAGE = 50
PAGE_COUNTS = {"small": 1, "large": 100}
SENTENCE = "The supplier delivers the goods within thirty days of the order"
OPEN_XML = "http://schemas.openxmlformats.org"

READER = Subject("reader", dict, {}, file_count=0, is_on_tmpfs=True)


def make_pdf(labels: list[str]) -> bytes:
    """Return a PDF with a line for each of `labels`."""
    page_starts = range(0, len(labels), LINES_PER_PAGE)
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(page_starts)))
    inherited_entries = "/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(page_starts)}{inherited_entries}>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for start in page_starts:
        content = "".join(
            f"BT /F 11 Tf 50 {800 - 15 * index} Td ({SENTENCE} {label}) Tj ET\n"
            for index, label in enumerate(labels[start : start + LINES_PER_PAGE])
        )
        objects.append(f"<</Type/Page/Parent 2 0 R/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(content)}>>\nstream\n{content}\nendstream")
    text, xref_table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        xref_table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    trailer = f"trailer\n<</Root 1 0 R/Size {len(objects) + 1}>>\nstartxref\n{len(text)}\n%%EOF\n"
    return (text + xref_table + trailer).encode()


def make_docx(labels: list[str]) -> bytes:
    """Return a DOCX with a styled paragraph of two runs for each of `labels`."""
    body = "".join(
        '<w:p><w:pPr><w:pStyle w:val="Normal"/><w:jc w:val="both"/></w:pPr>'
        f'<w:r><w:t xml:space="preserve">{SENTENCE} </w:t></w:r>'
        f'<w:r><w:rPr><w:b/><w:sz w:val="22"/></w:rPr><w:t>{label}</w:t></w:r></w:p>'
        for label in labels
    )
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "_rels/.rels",
            f'<Relationships xmlns="{OPEN_XML}/package/2006/relationships"><Relationship Id="a" '
            f'Type="{OPEN_XML}/officeDocument/2006/relationships/officeDocument" '
            'Target="word/document.xml"/></Relationships>',
        )
        archive.writestr(
            "word/document.xml",
            f'<w:document xmlns:w="{OPEN_XML}/wordprocessingml/2006/main"><w:body>{body}</w:body>'
            "</w:document>",
        )
    return buffer.getvalue()


def make_xlsx(labels: list[str]) -> bytes:
    """Return an XLSX with a row of two numbers and two strings for each of `labels`."""
    workbook = Workbook()
    for index, label in enumerate(labels, 1):
        workbook.active.append([index, index * 1.25, SENTENCE, label])
        workbook.active.cell(index, 2).number_format = "#,##0.00"
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


@cache
def make_document(make_file: Callable[[list[str]], bytes], page_count: int) -> tuple[bytes, str]:
    """Return the file of `page_count` pages from `make_file`, and the label of its last line."""
    labels = [f"item{index}" for index in range(page_count * LINES_PER_PAGE)]
    return make_file(labels), labels[-1]


def read_document(suffix: str, page_count: int, tree: BenchmarkTree, batch_size: int) -> Round:
    """Time the first `resource_read` of a `suffix` file of `page_count` pages.

    Each of the `batch_size` reads has its own definition, which caches the text. `tree` is ignored.
    """
    data, last_label = make_document(FILE_FACTORIES[suffix], page_count)
    arguments = {"resource": "a", "path": f"a.{suffix}"}
    with TemporaryDirectory() as directory:
        Path(directory, arguments["path"]).write_bytes(data)
        resources = {"a": Knowledge(directory, name="A")}
        toolboxes = [Workspace(resources=resources).open().tools for _ in range(batch_size)]
    yield Batch(lambda: [tools.call("resource_read", arguments) for tools in toolboxes], batch_size)
    assert toolboxes[-1].call("resource_search", {"resource": "a", "query": last_label})["matches"]


FILE_FACTORIES = {"pdf": make_pdf, "docx": make_docx, "xlsx": make_xlsx}
WORKLOADS = {
    f"{suffix}_{size}": partial(read_document, suffix, page_count)
    for suffix in FILE_FACTORIES
    for size, page_count in PAGE_COUNTS.items()
}
