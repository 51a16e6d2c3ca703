"""Extracting what a sheet displays outside its cells: comments, text boxes and form controls."""

from collections.abc import Iterator
from typing import Final

from lxml import etree

from vfs.documents.xlsx.workbook import Element, Sheet, Workbook

_UNREAD_LABELS: Final = {
    "chart": "Chart",
    "chartEx": "Chart",
    "image": "Image",
    "oleObject": "Embedded object",
    "diagramData": "Diagram",
    "control": "Form control",
}


def iter_annotations(workbook: Workbook) -> Iterator[tuple[Sheet, str]]:
    """Yield each sheet of `workbook` with one line for each item that is outside its cells."""
    for sheet, relationship in workbook.iter_sheet_relationships():
        if relationship.kind in _UNREAD_LABELS:
            yield sheet, f"[{_UNREAD_LABELS[relationship.kind]}, not read]"
        elif relationship.kind == "comments":
            for comment in workbook.get_root(relationship.part).iter("{*}comment"):
                text = " ".join("".join(map(workbook.get_text, comment)).split())
                yield sheet, f"[Comment on {comment.get('ref')}: {text}]"
        elif relationship.kind == "drawing":
            for body in workbook.get_root(relationship.part).iter("{*}txBody"):
                if text := _join_paragraphs(body):
                    yield sheet, f"[Text box: {text}]"
        elif relationship.kind == "vmlDrawing":
            for line in _iter_check_boxes(workbook.parts[relationship.part]):
                yield sheet, line


def _join_paragraphs(body: Element) -> str:
    """Return the text of the DrawingML text `body` on one line."""
    nodes = body.iter("{*}p", "{*}br", "{*}t")
    return " ".join("".join(node.text or " " for node in nodes).split())


def _iter_check_boxes(data: bytes) -> Iterator[str]:
    """Yield the row, state and caption of each check box and option button in the VML `data`."""
    # Excel writes VML that is not well-formed, such as an unclosed `<br>`.
    root = etree.fromstring(
        data or b"<xml/>", etree.XMLParser(recover=True, resolve_entities=False)
    )
    for shape in () if root is None else root.iterfind("{*}shape"):
        control = shape.find(".//{*}ClientData")
        if control is not None and control.get("ObjectType") in ("Checkbox", "Radio"):
            state = "☒" if control.findtext("{*}Checked", "").strip() == "1" else "☐"
            caption = shape.xpath(
                "*[local-name()='textbox']//text()[not(ancestor::*[local-name()='ClientData'])]"
            )
            anchor = control.findtext("{*}Anchor", "").split(",")
            location = f" in row {int(anchor[2]) + 1}" if len(anchor) > 2 else ""
            yield f"[Check box{location}: {' '.join([state, *''.join(caption).split()])}]"
