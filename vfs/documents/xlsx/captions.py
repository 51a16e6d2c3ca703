"""Template tags outside cells: in headers, footers, text boxes, chart titles and comments."""

import re
from collections.abc import Iterator
from typing import Final
from urllib.parse import unquote

from vfs.documents.plain import DocumentError
from vfs.documents.xlsx.tags import (
    FIELD_PATTERN,
    MAX_TEXT_LENGTH,
    TemplateData,
    TemplateText,
    format_tag_value,
)
from vfs.documents.xlsx.workbook import (
    Element,
    Workbook,
    escape_string,
    get_local_name,
    unescape_string,
)

_HEADER_LOCATION: Final = "a header or footer"
_MAX_HEADER_LENGTH: Final = 255
_DRAWING_LOCATIONS: Final = {
    "drawing": "a text box",
    "chartUserShapes": "a text box",
    "chart": "a chart",
}
_XML_SPACE: Final = "{http://www.w3.org/XML/1998/namespace}space"
# A font size code ends at the first non-digit, so a value that starts with a digit would extend it.
_FONT_SIZE_BEFORE_TAG_PATTERN: Final = re.compile(r"(?<!&)((?:&&)*+&\d++)(?=\{)")


class Caption:
    """Text with tags in the elements `runs`, outside the cells of the sheet `sheet_name`.

    `location` describes where the text is, for error messages, and also selects its escaping.
    """

    def __init__(self, sheet_name: str, location: str, runs: list[Element]) -> None:
        self._runs = runs
        self._is_header = location == _HEADER_LOCATION
        self._has_escapes = location not in _DRAWING_LOCATIONS.values()
        texts = [run.text or "" for run in runs]
        if self._is_header:
            texts = [_FONT_SIZE_BEFORE_TAG_PATTERN.sub(r"\1 ", text) for text in texts]
        if self._has_escapes:
            texts = [unescape_string(text) for text in texts]
        self.text = TemplateText(texts, f"sheet {sheet_name!r}, {location}")
        for tag in self.text.tags:
            if tag.is_column:
                raise self.text.make_error(f"{{table:{tag.name}}} is allowed only in a cell")

    def fill_tags(self, data: TemplateData) -> int:
        """Replace the tags in place with values from `data`, and return the new size in bytes."""
        max_length = _MAX_HEADER_LENGTH if self._is_header else MAX_TEXT_LENGTH
        try:
            texts = {tag: format_tag_value(tag, data.get_value(tag, 0)) for tag in self.text.tags}
            if self._is_header:
                texts = {tag: text.replace("&", "&&") for tag, text in texts.items()}
            filled_runs = self.text.render_runs(texts, max_length)
        except DocumentError as error:
            raise self.text.make_error(error) from None
        for run, text in zip(self._runs, filled_runs, strict=True):
            run.text = escape_string(text) if self._has_escapes else text
            if self._has_escapes and text != text.strip() and get_local_name(run) != "text":
                run.set(_XML_SPACE, "preserve")
        return sum(len(text.encode()) for text in filled_runs)


def iter_captions(workbook: Workbook) -> Iterator[tuple[str, Caption]]:
    """Yield the sheet name and the `Caption` of each text with tags outside `workbook`'s cells.

    Raise `DocumentError` for a tag in a location that cannot be filled.
    """
    for sheet_name, location, runs in _iter_caption_runs(workbook):
        if any("{" in (run.text or "") for run in runs):
            yield sheet_name, Caption(sheet_name, location, runs)


def _iter_caption_runs(workbook: Workbook) -> Iterator[tuple[str, str, list[Element]]]:
    """Yield the sheet name, location and runs of each fillable text outside `workbook`'s cells.

    Raise `DocumentError` for a tag in a location that cannot be filled.
    """
    for sheet in workbook.sheets:
        root = workbook.get_root(sheet.part)
        _reject_tags(sheet.name, "the sheet name", sheet.name)
        for element in root.iter("{*}dataValidation", "{*}hyperlink"):
            for attribute in ("prompt", "promptTitle", "error", "errorTitle", "tooltip"):
                _reject_tags(sheet.name, "a pop-up message", element.get(attribute, ""))
        for hyperlink in workbook.list_hyperlinks(sheet):
            _reject_tags(sheet.name, "a hyperlink target", unquote(hyperlink.get("Target", "")))
        for group in root.iter("{*}headerFooter"):
            for header in group.iterchildren("{*}*"):
                yield sheet.name, _HEADER_LOCATION, [header]
    for sheet, relationship in workbook.iter_sheet_relationships():
        kind, part = relationship.kind, relationship.part
        if kind in _DRAWING_LOCATIONS:
            for paragraph in workbook.get_root(part).iter("{*}p"):
                yield sheet.name, _DRAWING_LOCATIONS[kind], paragraph.findall("{*}r/{*}t")
        elif kind in ("comments", "threadedComment"):
            for comment in workbook.get_root(part).iter("{*}comment", "{*}threadedComment"):
                location = f"the comment on {comment.get('ref')}"
                for text in comment.iterchildren("{*}text"):
                    yield sheet.name, location, workbook.list_runs(text) or [text]
        elif kind == "table":
            for column in workbook.get_root(part).iter("{*}tableColumn"):
                _reject_tags(sheet.name, "the heading of an Excel table", column.get("name", ""))


def _reject_tags(sheet_name: str, location: str, text: str) -> None:
    """Raise `DocumentError`, naming `sheet_name` and `location`, if `text` contains a tag."""
    if tag := FIELD_PATTERN.search(text):
        message = f"sheet {sheet_name!r}: the tag {tag[0]} cannot be filled in {location}"
        raise DocumentError(message)
