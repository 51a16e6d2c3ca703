"""Pairing the tags of loops and conditions, and moving their markers around the repeated XML.

Afterwards the XML between a pair can be omitted or repeated, and the part stays well-formed.
"""

from typing import Final

from lxml import etree

from vfs.documents.docx.package import (
    CELL,
    PARAGRAPH,
    ROW,
    TABLE,
    TEXT,
    Element,
    W,
    get_parent,
    iter_run_children,
    remove_element,
)
from vfs.documents.docx.tags import DocxTag, hoist_marker, is_marker
from vfs.documents.plain import DocumentError

MAX_LOOP_DEPTH: Final = 32

_BLANK_ELEMENTS: Final = {f"{W}rPr", f"{W}tab", f"{W}lastRenderedPageBreak"}
_DRAWING_ELEMENTS: Final = (f"{W}drawing", f"{W}pict", f"{W}object")


def position_markers(root: Element, tags: list[DocxTag]) -> None:
    """Move the markers of the loops in `tags` to the boundaries of what they repeat in `root`.

    Raise `DocumentError` if the loops do not nest, or if two of them repeat the same row.
    """
    ordered = [tags[int(marker.text or "")] for marker in root.iter(etree.ProcessingInstruction)]
    loop_end_by_row: dict[Element, int] = {}
    for start, end in sorted(_pair_tags(ordered)):
        opening, closing = ordered[start], ordered[end]
        rows = _position_pair(opening, closing)
        if any(loop_end_by_row.get(row, end) < start for row in rows):
            raise DocumentError(f"{opening} would repeat a row that another loop repeats")
        loop_end_by_row.update(dict.fromkeys(rows, end))


def _pair_tags(tags: list[DocxTag]) -> list[tuple[int, int]]:
    """Return the indexes in `tags` of each opening tag and its closing tag.

    Raise `DocumentError` if they are unbalanced or nested deeper than `MAX_LOOP_DEPTH`.
    """
    pairs, stack = [], []
    for index, tag in enumerate(tags):
        if tag.sigil in ("#", "^"):
            stack.append(index)
            if len(stack) > MAX_LOOP_DEPTH:
                raise DocumentError(f"{tag} is nested over {MAX_LOOP_DEPTH} levels deep")
        elif tag.sigil == "/":
            if not stack:
                raise DocumentError(f"{tag} has no opening tag")
            start = stack.pop()
            if tag.name not in ("", tags[start].name):
                raise DocumentError(f"{tags[start]} is closed by {tag}")
            pairs.append((start, index))
    if stack:
        raise DocumentError(f"{tags[stack[-1]]} is never closed")
    return pairs


def _position_pair(opening: DocxTag, closing: DocxTag) -> list[Element]:
    """Move the markers of `opening` and `closing` to the same depth of the tree.

    Return the first and the last table row that the loop repeats, or [] if it repeats no rows.
    """
    start, end = opening.marker, closing.marker
    end_ancestors = list(end.iterancestors())
    common_ancestors = [node for node in start.iterancestors() if node in end_ancestors]
    nearest_ancestor = common_ancestors[0]
    first_paragraph, last_paragraph = _get_paragraph(start), _get_paragraph(end)
    container = next(
        (node for node in common_ancestors if node.tag in (PARAGRAPH, CELL, ROW, TABLE)),
        nearest_ancestor,
    )
    if first_paragraph is last_paragraph:
        _hoist_into(nearest_ancestor, start)
        _hoist_into(nearest_ancestor, end)
    elif container.tag in (ROW, TABLE):
        rows = [
            container if container.tag == ROW else _find_child_containing(nearest_ancestor, marker)
            for marker in (start, end)
        ]
        rows[0].addprevious(start)
        rows[1].addnext(end)
        return rows
    elif get_parent(first_paragraph) is get_parent(last_paragraph):
        _hoist_into(first_paragraph, start)
        _hoist_into(last_paragraph, end)
        if _has_only_marker(first_paragraph, start) and _has_only_marker(last_paragraph, end):
            _move_out_of_paragraph(first_paragraph, start, is_opening=True)
            _move_out_of_paragraph(last_paragraph, end, is_opening=False)
    else:
        containers = "the same table, text box, note or content control"
        raise DocumentError(f"{opening} and {closing} must be in {containers}")
    return []


def _get_paragraph(marker: Element) -> Element:
    """Return the innermost paragraph that contains `marker`."""
    return next(marker.iterancestors(PARAGRAPH))


def _find_child_containing(ancestor: Element, descendant: Element) -> Element:
    """Return the child of `ancestor` that contains `descendant`."""
    return next(node for node in descendant.iterancestors() if node.getparent() is ancestor)


def _hoist_into(ancestor: Element, marker: Element) -> None:
    """Hoist `marker` until it is a child of `ancestor`."""
    while get_parent(marker) is not ancestor:
        hoist_marker(marker)


def _has_only_marker(paragraph: Element, marker: Element) -> bool:
    """Return whether `paragraph` has no text and no marker other than `marker`."""
    return not any(is_marker(node) and node is not marker for node in paragraph) and not any(
        is_marker(node) or (node.tag == TEXT and node.text) for node in iter_run_children(paragraph)
    )


def _move_out_of_paragraph(paragraph: Element, marker: Element, *, is_opening: bool) -> None:
    """Make `marker` a sibling of `paragraph`, and remove `paragraph` if it is then blank.

    The loop includes `paragraph` if it has a drawing, or if it has a break and `is_opening`.
    """
    repeated_elements = (*_DRAWING_ELEMENTS, *([f"{W}br"] if is_opening else []))
    is_repeated = any(True for _ in paragraph.iter(*repeated_elements))
    if is_repeated == is_opening:
        paragraph.addprevious(marker)
    else:
        paragraph.addnext(marker)
    is_blank = all(
        node.tag in _BLANK_ELEMENTS or node.tag == TEXT for node in iter_run_children(paragraph)
    )
    if is_blank and next(paragraph.iter(f"{W}sectPr", "{*}oMath"), None) is None:
        remove_element(paragraph)
