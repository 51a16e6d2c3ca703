"""Restoring the invariants that Word requires, after loops have repeated or omitted elements."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import count
from typing import Final

from lxml import etree

from vfs.documents.docx.package import (
    CELL,
    ID,
    PARAGRAPH,
    ROW,
    TABLE,
    TEXT_BOX,
    Element,
    Story,
    W,
    remove_element,
)
from vfs.documents.values import MAX_FILLED_BYTES, make_too_large_error

# Each of these must end in a paragraph.
_BLOCK_CONTAINERS: Final = (
    CELL,
    TEXT_BOX,
    *(W + name for name in ("body", "hdr", "ftr", "footnote", "endnote")),
)
_TRACKED_CHANGES: Final = [
    W + name
    for name in ("ins", "del", "moveFrom", "moveTo", "rPrChange", "pPrChange", "trPrChange")
]
_PARAGRAPH_ID: Final = "{http://schemas.microsoft.com/office/word/2010/wordml}paraId"


def repair_stories(stories: list[Story]) -> None:
    """Repair the notes, blocks, ranges and ids of `stories` in place. The first is the body."""
    roots = [story.root for story in stories]
    for story in stories:
        if story.kind in ("footnotes", "endnotes"):
            _synchronize_notes(roots[0], story.root, W + story.kind.removesuffix("s"))
    for root in roots:
        _repair_blocks(root)
        _deduplicate_ranges(root, f"{W}bookmarkStart", f"{W}bookmarkEnd")
        _deduplicate_ranges(root, f"{W}commentRangeStart", f"{W}commentRangeEnd")
        for reference in _iter_duplicates(list(root.iter(f"{W}commentReference")), ID):
            remove_element(reference)
    _renumber_duplicates(_find_elements(roots, "{*}docPr"), "id")
    _renumber_duplicates(_find_elements(roots, ID), f"{W}val")  # The ids of content controls.
    annotations = _find_elements(
        roots, *_TRACKED_CHANGES, f"{W}bookmarkStart", f"{W}commentRangeStart"
    )
    _renumber_duplicates(annotations, ID, _TRACKED_CHANGES)
    for element in _iter_duplicates(_find_elements(roots, PARAGRAPH, ROW), _PARAGRAPH_ID):
        del element.attrib[_PARAGRAPH_ID]


def _find_elements(roots: list[Element], *tags: str) -> list[Element]:
    """Return the elements under `roots` that have one of the XML `tags`, in document order."""
    return [element for root in roots for element in root.iter(*tags)]


def _iter_duplicates(elements: list[Element], attribute: str) -> Iterator[Element]:
    """Yield each of `elements` whose value of `attribute` equals that of an earlier one."""
    seen_values = set()
    for element in elements:
        value = element.get(attribute)
        if value is not None and value in seen_values:
            yield element
        seen_values.add(value)


def _generate_unused_ids(elements: list[Element], attribute: str) -> Iterator[str]:
    """Return an iterator of the ids from "1" upwards that none of `elements` has in `attribute`."""
    used_ids = {element.get(attribute) for element in elements}
    return (candidate for candidate in map(str, count(1)) if candidate not in used_ids)


def _renumber_duplicates(
    elements: list[Element], attribute: str, only_tags: list[str] | None = None
) -> None:
    """Assign an unused id to each of `elements` whose `attribute` duplicates an earlier one.

    If `only_tags` is given, change only the elements with one of those XML tags.
    """
    unused_ids = _generate_unused_ids(elements, attribute)
    for element in _iter_duplicates(elements, attribute):
        if only_tags is None or element.tag in only_tags:
            element.set(attribute, next(unused_ids))


def _synchronize_notes(body: Element, notes_root: Element, note_tag: str) -> None:
    """Give `notes_root` one `note_tag` element for each reference in `body`, in the same order.

    LibreOffice pairs notes with references by their order.
    """
    notes = {
        note.get(ID): note
        for note in notes_root.iterchildren(note_tag)
        if note.get(f"{W}type") in (None, "normal")
    }
    for note in notes.values():
        notes_root.remove(note)
    unused_ids = _generate_unused_ids(list(notes_root), ID)
    references = [node for node in body.iter(f"{note_tag}Reference") if node.get(ID) in notes]
    sizes = {note_id: len(etree.tostring(note)) for note_id, note in notes.items()}
    if sum(sizes[reference.get(ID)] for reference in references) > MAX_FILLED_BYTES:
        raise make_too_large_error()
    for reference in references:
        note, new_id = deepcopy(notes[reference.get(ID)]), next(unused_ids)
        note.set(ID, new_id)
        reference.set(ID, new_id)
        notes_root.append(note)


def _repair_blocks(root: Element) -> None:
    """Remove the tables without rows under `root`, and end each block container in a paragraph."""
    for table in list(root.iter(TABLE)):
        if next(table.iter(ROW), None) is None:
            remove_element(table)
    for container in list(root.iter(*_BLOCK_CONTAINERS)):
        if not _has_final_paragraph(container):
            paragraph = etree.SubElement(container, PARAGRAPH)
            for section in container.findall(f"{W}sectPr"):
                section.addprevious(paragraph)


def _has_final_paragraph(container: Element) -> bool:
    """Return whether the last block in `container` is a paragraph, inside any content control."""
    for block in reversed(container):
        if block.tag in (f"{W}sdt", f"{W}sdtContent", f"{W}customXml"):
            return _has_final_paragraph(block)
        if block.tag in (PARAGRAPH, TABLE):
            return block.tag == PARAGRAPH
    return False


def _deduplicate_ranges(root: Element, start_tag: str, end_tag: str) -> None:
    """Keep only the first `start_tag` and the next `end_tag` for each id under `root`.

    Remove a start without an end, and an end without a start.
    """
    starts: dict[str | None, Element] = {}
    closed_ids = set()
    for element in list(root.iter(start_tag, end_tag)):
        range_id = element.get(ID)
        if element.tag == start_tag and range_id not in starts:
            starts[range_id] = element
        elif element.tag == end_tag and range_id in starts and range_id not in closed_ids:
            closed_ids.add(range_id)
        else:
            remove_element(element)
    for range_id in starts.keys() - closed_ids:
        remove_element(starts[range_id])
