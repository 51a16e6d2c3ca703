"""The parts of a DOCX that contain text, and the names of their WordprocessingML elements."""

from collections.abc import Iterator
from typing import Final

import attrs
from lxml import etree

from vfs.documents import office
from vfs.documents.plain import DocumentError

type Element = etree.Element

# The namespace that Word writes with the prefix "w".
W: Final = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
PARAGRAPH: Final = f"{W}p"
RUN: Final = f"{W}r"
TEXT: Final = f"{W}t"
TABLE: Final = f"{W}tbl"
ROW: Final = f"{W}tr"
CELL: Final = f"{W}tc"
TEXT_BOX: Final = f"{W}txbxContent"
VALUE: Final = f"{W}val"
ID: Final = f"{W}id"
TRACKED_DELETIONS: Final = (f"{W}del", f"{W}moveFrom")


@attrs.frozen
class Story:
    """A part that contains text, with its parsed `root` element. "Story" is Word's term.

    `kind` is "body", "header", "footer", "footnotes", "endnotes" or "comments".
    """

    kind: str
    part_name: str
    root: Element


def parse_stories(parts: office.PartMap) -> list[Story]:
    """Parse the stories in `parts`: the body, then the headers, footers, footnotes and endnotes.

    Raise `DocumentError` if `parts` are not a Word document, or are in Strict Open XML.
    """
    main_part = next(iter(office.find_related_parts(parts, "", "officeDocument").values()), None)
    if main_part is None:
        raise DocumentError("the file is not a Word document")
    root = office.parse_part(parts, main_part)
    if root.tag == "{http://purl.oclc.org/ooxml/wordprocessingml/main}document":
        raise DocumentError("the file is in the Strict Open XML format: save it as a Word Document")
    if root.tag != f"{W}document":
        raise DocumentError("the file is not a Word document")
    stories = {main_part: Story("body", main_part, root)}
    for kind in ("header", "footer", "footnotes", "endnotes"):
        for name in office.find_related_parts(parts, main_part, kind).values():
            if name not in stories:
                stories[name] = Story(kind, name, office.parse_part(parts, name))
    return list(stories.values())


def iter_run_children(element: Element) -> Iterator[Element]:
    """Yield the children of each run under `element`, without entering drawings or deletions."""
    for child in element:
        if child.tag == RUN:
            yield from child
        elif child.tag not in TRACKED_DELETIONS and child.tag != PARAGRAPH:
            yield from iter_run_children(child)


def get_parent(element: Element) -> Element:
    """Return the parent of `element`, which must not be the root."""
    parent = element.getparent()
    assert parent is not None
    return parent


def remove_element(element: Element) -> None:
    """Remove `element`, which must not be the root, from its parent."""
    get_parent(element).remove(element)
