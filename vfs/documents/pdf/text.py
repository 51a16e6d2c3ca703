"""Extracting the text layer, the form fields and the annotations of a PDF."""

import re
from typing import Final

from vfs.documents.pdf.client import read_pages
from vfs.documents.pdf.layout import Fragment, render_page
from vfs.documents.pdf.shapes import Shape, apply_shapes
from vfs.documents.plain import DocumentError

MAX_PAGES: Final = 2000
MAX_MEMORY_BYTES: Final = 512 << 20
MAX_CPU_SECONDS: Final = 30

# Some programs store one picture as many strips or tiles.
_REPEATED_IMAGE_PATTERN: Final = re.compile(r"(\[Image, not read\])(?:\s\1){3,}")


def extract_text(data: bytes) -> str:
    """Return the text of the PDF `data`, with a marker for each page that has no text layer.

    Raise `DocumentError` if it is corrupt, has a password, exceeds a limit or has no text at all.
    """
    pages = [
        apply_shapes(list(map(Fragment._make, fragments)), list(map(Shape._make, shapes)))
        for fragments, shapes in read_pages(data, MAX_PAGES, MAX_MEMORY_BYTES, MAX_CPU_SECONDS)
    ]
    if not pages:
        raise DocumentError("the file is corrupt: it has no pages")
    if not any(pages):
        raise DocumentError("the file has no text layer: a scanned document needs OCR first")
    blocks = []
    for page_number, fragments in enumerate(pages, 1):
        lines = [_REPEATED_IMAGE_PATTERN.sub(r"\1", render_page(fragments))] if fragments else []
        if all(fragment.is_marker for fragment in fragments):
            lines.insert(0, f"[Page {page_number} has no text layer: it is blank or needs OCR]")
        blocks.append("\n".join(lines))
    # A font's character map can produce lone surrogates, which UTF-8 cannot encode.
    return "\n\n".join(blocks).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
