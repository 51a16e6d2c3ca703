"""Reading the characters, annotations and shapes of a PDF with PDFium.

This runs in a child of the fork server. To start quickly, it does not import `vfs`.
"""

import ctypes
import math
from collections.abc import Callable, Iterator
from itertools import pairwise, repeat
from typing import Any, Final

import pypdfium2_raw as pdfium

from .characters import bind_unchecked, iter_origins, read_characters, replace_controls

# The left, bottom, right and top edge.
type _Box = tuple[float, float, float, float]
# The fields of `layout.Fragment`.
type _Fragment = tuple[str, int, float, float, float, float, str, bool]
# The fields of `shapes.Shape`.
type _Shape = tuple[str, float, float, float, float]
# The angle, font size, x and baseline of a character.
type _Placement = tuple[int, float, float, float]
type _Page = tuple[list[_Fragment], list[_Shape]]

_MAX_FORM_DEPTH: Final = 32  # PDFium silently skips forms at a depth of about 40.
_MIN_IMAGE_SIDE: Final = 6  # In points. A thinner image is a line or a spacer.
# These are called for each page object or each fragment.
_get_object: Final = bind_unchecked(pdfium.FPDFPage_GetObject, pdfium.FPDF_PAGEOBJECT)
_get_object_type: Final = bind_unchecked(pdfium.FPDFPageObj_GetType, ctypes.c_int)
_get_matrix: Final = bind_unchecked(pdfium.FPDFText_GetMatrix, None)
_get_font_size: Final = bind_unchecked(pdfium.FPDFText_GetFontSize, ctypes.c_double)
_get_loose_box: Final = bind_unchecked(pdfium.FPDFText_GetLooseCharBox, None)
_has_map_error: Final = bind_unchecked(pdfium.FPDFText_HasUnicodeMapError, ctypes.c_int)
_matrix: Final = pdfium.FS_MATRIX()
_rect: Final = pdfium.FS_RECTF()
_MATRIX_POINTER: Final = ctypes.byref(_matrix)
_RECT_POINTER: Final = ctypes.byref(_rect)
_ANNOTATION_LABELS: Final = {
    pdfium.FPDF_ANNOT_FREETEXT: "Note",
    pdfium.FPDF_ANNOT_STAMP: "Stamp",
    pdfium.FPDF_ANNOT_INK: "Handwriting, not read",
    pdfium.FPDF_ANNOT_FILEATTACHMENT: "Attachment, not read",
    pdfium.FPDF_ANNOT_CARET: "Insertion",
}


class ExtractionError(Exception):
    """The PDF cannot be read. The message is for the user."""


def read_document(data: bytes, max_pages: int) -> Iterator[_Page]:
    """Yield each page of the PDF `data`, which may have `max_pages` pages.

    After an error the document stays open, so the process must not read another.
    """
    document = pdfium.FPDF_LoadMemDocument64(data, len(data), None)
    if not document:
        if pdfium.FPDF_GetLastError() in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            raise ExtractionError("the file has a password: save it without one")
        raise ExtractionError("the file is corrupt, or is not a PDF")
    if pdfium.FPDF_GetFormType(document) == pdfium.FORMTYPE_XFA_FULL:
        raise ExtractionError("the file is a dynamic XFA form: print it to a new PDF")
    page_count = pdfium.FPDF_GetPageCount(document)
    if page_count > max_pages:
        raise ExtractionError(f"the file is too large to read: it has over {max_pages} pages")
    callbacks = pdfium.FPDF_FORMFILLINFO(version=1)
    form = pdfium.FPDFDOC_InitFormFillEnvironment(document, callbacks)
    for index in range(page_count):
        page = pdfium.FPDF_LoadPage(document, index)
        if not page:
            raise ExtractionError(f"the file is corrupt: page {index + 1} cannot be read")
        yield _PageReader(page, form).read_page()
        pdfium.FPDF_ClosePage(page)
    pdfium.FPDFDOC_ExitFormFillEnvironment(form)
    pdfium.FPDF_CloseDocument(document)


class _PageReader:
    """Reads the text and the annotations of `page`. `form` is the document's form handle."""

    def __init__(self, page: Any, form: Any) -> None:
        self._page = page
        self._form = form
        self._text_page = pdfium.FPDFText_LoadPage(page)
        self._text_pointer = ctypes.byref(self._text_page.contents)
        # The horizontal extent of each line that could strike text through, by its rounded y.
        self._rules: dict[int, list[tuple[float, float]]] = {}
        self._markers: list[_Fragment] = []
        self._shapes: list[_Shape] = []

    def read_page(self) -> _Page:
        """Return the page's text in drawing order, then its markers; and its shapes."""
        count = pdfium.FPDFPage_CountObjects(self._page)
        self._scan_objects(map(_get_object, repeat(self._page), range(count)), [])
        image_count = len(self._markers)
        for index in range(pdfium.FPDFPage_GetAnnotCount(self._page)):
            if annotation := pdfium.FPDFPage_GetAnnot(self._page, index):
                self._scan_annotation(annotation)
                pdfium.FPDFPage_CloseAnnot(annotation)
        fragments = list(self._iter_text_fragments())
        pdfium.FPDFText_ClosePage(self._text_page)
        if not fragments and len(self._markers) == image_count:
            return [], []
        return fragments + self._markers, self._shapes

    def _scan_objects(self, objects: Iterator[Any], matrices: list[Any]) -> None:
        """Record the rules and images in `objects`, which are inside forms with `matrices`."""
        if len(matrices) > _MAX_FORM_DEPTH:
            reason = f"its forms are nested over {_MAX_FORM_DEPTH} levels deep or in a cycle"
            raise ExtractionError(f"the file is too large to read: {reason}")
        edges = [ctypes.c_float() for _ in range(4)]
        for item in objects:
            kind = _get_object_type(item)
            if kind == pdfium.FPDF_PAGEOBJ_FORM:
                pdfium.FPDFPageObj_GetMatrix(item, matrix := pdfium.FS_MATRIX())
                count = pdfium.FPDFFormObj_CountObjects(item)
                children = (pdfium.FPDFFormObj_GetObject(item, i) for i in range(count))
                self._scan_objects(children, [matrix, *matrices])
            elif kind != pdfium.FPDF_PAGEOBJ_TEXT and pdfium.FPDFPageObj_GetBounds(item, *edges):
                box = (edges[0].value, edges[1].value, edges[2].value, edges[3].value)
                for matrix in matrices:
                    box = _transform_box(box, matrix)
                width, height = box[2] - box[0], box[3] - box[1]
                if kind == pdfium.FPDF_PAGEOBJ_IMAGE and min(width, height) >= _MIN_IMAGE_SIDE:
                    self._add_marker("[Image, not read]", box)
                elif kind == pdfium.FPDF_PAGEOBJ_PATH and height <= 3 < width:
                    self._add_rule(box)
                    self._shapes.append(("rule", *box))
                elif kind == pdfium.FPDF_PAGEOBJ_PATH and 3 < width < 22 and 3 < height < 22:
                    is_square = width > 6 and abs(width - height) < 1 and _is_outline(item)
                    self._shapes.append(("square" if is_square else "mark", *box))

    def _add_rule(self, box: _Box) -> None:
        """Record a horizontal line through the middle of `box`."""
        if math.isfinite(y := (box[1] + box[3]) / 2):
            self._rules.setdefault(round(y), []).append((box[0], box[2]))

    def _add_marker(self, text: str, box: _Box) -> None:
        """Record `text` as a marker on the first line of `box`."""
        angle = 90 * pdfium.FPDFPage_GetRotation(self._page)
        left, bottom, right, top = _rotate_box(box, angle)
        baseline = max((bottom + top) / 2 - 4, top - 16)
        self._markers.append((text, angle, left, right, baseline, 0, "", False))

    def _scan_annotation(self, annotation: Any) -> None:
        """Record the text of `annotation` and the lines that it draws, unless it is hidden."""
        kind = pdfium.FPDFAnnot_GetSubtype(annotation)
        hidden_flags = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW
        if pdfium.FPDFAnnot_GetFlags(annotation) & hidden_flags:
            return
        pdfium.FPDFAnnot_GetRect(annotation, rect := pdfium.FS_RECTF())
        box = (rect.left, min(rect.bottom, rect.top), rect.right, max(rect.bottom, rect.top))
        if kind == pdfium.FPDF_ANNOT_STRIKEOUT:
            count = pdfium.FPDFAnnot_CountAttachmentPoints(annotation)
            for index in range(count):
                quad = pdfium.FS_QUADPOINTSF()
                pdfium.FPDFAnnot_GetAttachmentPoints(annotation, index, quad)
                xs = (quad.x1, quad.x2, quad.x3, quad.x4)
                self._add_rule((min(xs), quad.y1, max(xs), quad.y3))
            if not count:
                self._add_rule(box)
        if kind == pdfium.FPDF_ANNOT_WIDGET:
            if text := self._describe_field(annotation):
                self._add_marker(text, box)
        elif kind not in (pdfium.FPDF_ANNOT_POPUP, pdfium.FPDF_ANNOT_LINK):
            keys = [b"Contents", *[b"Subj", b"Name"] * (kind == pdfium.FPDF_ANNOT_STAMP)]
            texts = (_read_string(pdfium.FPDFAnnot_GetStringValue, annotation, key) for key in keys)
            label = _ANNOTATION_LABELS.get(kind, "Comment")
            if text := next(filter(None, texts), ""):
                self._add_marker(f"[{label}: {text}]", box)
            elif kind in _ANNOTATION_LABELS:
                self._add_marker(f"[{label}]", box)

    def _describe_field(self, widget: Any) -> str:
        """Return the name and the value of the form field `widget`, or its check box."""
        field = (self._form, widget)
        kind = pdfium.FPDFAnnot_GetFormFieldType(*field)
        if kind < 0:  # The document's form does not list this widget.
            value = _read_string(pdfium.FPDFAnnot_GetStringValue, widget, b"V")
            return value and f"[Field: {value}]"
        if kind == pdfium.FPDF_FORMFIELD_PUSHBUTTON:
            return ""
        if kind in (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON):
            state = _read_string(pdfium.FPDFAnnot_GetStringValue, widget, b"AS")
            state = state or _read_string(pdfium.FPDFAnnot_GetFormFieldValue, *field)
            value = "☐" if state in ("", "Off") else "☒"
        elif kind == pdfium.FPDF_FORMFIELD_SIGNATURE:
            value = "signed" * pdfium.FPDFAnnot_HasKey(widget, b"V")
        elif pdfium.FPDFAnnot_GetFormFieldFlags(*field) & pdfium.FPDF_FORMFLAG_TEXT_PASSWORD:
            value = "(password)"
        else:
            value = ", ".join(
                _read_string(pdfium.FPDFAnnot_GetOptionLabel, *field, index)
                for index in range(pdfium.FPDFAnnot_GetOptionCount(*field))
                if pdfium.FPDFAnnot_IsOptionSelected(*field, index)
            ) or _read_string(pdfium.FPDFAnnot_GetFormFieldValue, *field)
        name = _read_string(pdfium.FPDFAnnot_GetFormFieldAlternateName, *field)
        name = name or _read_string(pdfium.FPDFAnnot_GetFormFieldName, *field)
        return f"[{name or 'Field'}: {value}]"

    def _iter_text_fragments(self) -> Iterator[_Fragment]:
        """Yield each sequence of adjacent characters that share a baseline."""
        characters = read_characters(self._text_page)
        page_text = replace_controls(characters)
        is_ascii = characters.isascii()
        first_index = last_index = -1
        cosine = sine = size = baseline = last_x = 0.0
        rules: list[tuple[float, float]] = []
        was_struck = is_isolated = False
        placement: _Placement = (0, 0, 0, 0)
        plain_baseline = math.nan  # It equals no coordinate.
        min_step = max_step = 0.0
        for index, origin_x, origin_y in iter_origins(self._text_page, characters):
            # The common case of the checks below: upright text continues on its baseline.
            if (
                origin_y == plain_baseline
                and min_step < origin_x - last_x < max_step
                and (is_ascii or characters[index] < "\u0590")
            ):
                last_index, last_x = index, origin_x
                continue
            code = ord(characters[index])
            x = origin_x * cosine + origin_y * sine
            y = origin_y * cosine - origin_x * sine
            is_symbol = 0xF020 <= code <= 0xF0FF
            if code < 0x590 or is_symbol:
                is_adjacent = abs(y - baseline) < size / 20 and -0.3 < (x - last_x) / size < 1.6
            elif code < 0x900 or 0xFB1D <= code <= 0xFEFC:  # Right-to-left, in logical order.
                is_adjacent = abs(y - baseline) < size / 20
            elif code >= 0x2E80 and abs(x - last_x) < size / 4 and 0 < baseline - y < 1.1 * size:
                is_adjacent, baseline, plain_baseline = True, y, math.nan  # Vertical writing.
            else:
                is_adjacent = abs(y - baseline) < size / 20 and -1 < (x - last_x) / size < 1.6
            is_struck = bool(rules) and _is_covered(x + size / 5, rules)
            if not is_adjacent or is_symbol or is_isolated or is_struck != was_struck:
                if first_index >= 0:
                    text = page_text[first_index:index]
                    yield self._make_fragment(text, placement, first_index, last_index, was_struck)
                first_index, is_isolated = index, is_symbol
                angle, size, x, baseline = placement = self._get_placement(
                    index, origin_x, origin_y
                )
                cosine, sine = math.cos(math.radians(angle)), math.sin(math.radians(angle))
                rules = [] if angle else self._list_rules(baseline, size)
                was_struck = bool(rules) and _is_covered(x + size / 5, rules)
                plain_baseline = math.nan if angle or rules or is_symbol else baseline
                min_step, max_step = -0.3 * size, 1.6 * size
            last_index, last_x = index, x
        if first_index >= 0:
            text = page_text[first_index:]
            yield self._make_fragment(text, placement, first_index, last_index, was_struck)

    def _list_rules(self, baseline: float, size: float) -> list[tuple[float, float]]:
        """Return the rules that cross text with `baseline` and the font size `size`."""
        if not self._rules or not math.isfinite(baseline + size):
            return []
        ys = range(round(baseline + 0.18 * size), round(baseline + 0.48 * min(size, 200)) + 1)
        return [rule for y in ys for rule in self._rules.get(y, ())]

    def _get_placement(self, index: int, x: float, y: float) -> _Placement:
        """Return the angle, font size, x and baseline of the character at `index`.

        Its origin, `x` and `y`, is rotated so that the character is upright.
        """
        _get_matrix(self._text_pointer, index, _MATRIX_POINTER)
        a, b, c, d = _matrix.a, _matrix.b, _matrix.c, _matrix.d
        size = _get_font_size(self._text_pointer, index) * math.hypot(c, d)
        if not b and a > 0:
            return 0, abs(size) or 1, x, y
        degrees = math.degrees(math.atan2(b, a))
        angle = round(degrees) % 360 if math.isfinite(degrees) else 0
        left, baseline, _, _ = _rotate_box((x, y, x, y), angle)
        return angle, abs(size) or 1, left, baseline

    def _make_fragment(
        self, text: str, placement: _Placement, first_index: int, last_index: int, is_struck: bool
    ) -> _Fragment:
        """Return the fragment with `text`, the characters from `first_index` to `last_index`.

        `placement` is that of the first character, and `is_struck` is strike-through.
        """
        page = self._text_pointer
        angle, size, left, baseline = placement
        _get_loose_box(page, last_index, _RECT_POINTER)
        right = _rect.right
        if angle:
            right = _rotate_box((_rect.left, _rect.bottom, right, _rect.top), angle)[2]
        font = ""
        if "\uf020" <= text[0] <= "\uf0ff":
            name = ctypes.create_string_buffer(256)
            pdfium.FPDFText_GetFontInfo(page, first_index, name, len(name), None)
            font = name.value.decode(errors="replace").rpartition("+")[2]
        elif _has_map_error(page, first_index) or _has_map_error(page, last_index):
            text = f"[Unknown encoding: {text.strip()}] "
        return text, angle, min(left, right), max(left, right), baseline, size, font, is_struck


def _is_outline(path: Any) -> bool:
    """Return whether `path` is a stroked, upright rectangle."""
    fill_mode, is_stroked = ctypes.c_int(), ctypes.c_int()
    pdfium.FPDFPath_GetDrawMode(path, fill_mode, is_stroked)
    if not is_stroked.value or pdfium.FPDFPath_CountSegments(path) != 5:
        return False
    x, y = ctypes.c_float(), ctypes.c_float()
    points = []
    for index in range(5):
        pdfium.FPDFPathSegment_GetPoint(pdfium.FPDFPath_GetPathSegment(path, index), x, y)
        points.append((x.value, y.value))
    return all(first[0] == second[0] or first[1] == second[1] for first, second in pairwise(points))


def _is_covered(x: float, rules: list[tuple[float, float]]) -> bool:
    """Return whether `x` is between the ends of one of `rules`."""
    return any(left <= x <= right for left, right in rules)


def _transform_box(box: _Box, matrix: Any) -> _Box:
    """Return the bounds of two opposite corners of `box` after the transformation `matrix`."""
    xs = [matrix.a * x + matrix.c * y + matrix.e for x, y in (box[:2], box[2:])]
    ys = [matrix.b * x + matrix.d * y + matrix.f for x, y in (box[:2], box[2:])]
    return min(xs), min(ys), max(xs), max(ys)


def _rotate_box(box: _Box, angle: int) -> _Box:
    """Return `box` rotated clockwise about the origin by `angle` degrees."""
    if not angle:
        return box
    cosine, sine = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return _transform_box(box, pdfium.FS_MATRIX(cosine, -sine, sine, cosine, 0, 0))


def _read_string(function: Callable[..., int], *arguments: object) -> str:
    """Return, on one line, the UTF-16 string that `function` writes when given `arguments`."""
    size = function(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    function(*arguments, buffer, size)
    return " ".join(bytes(buffer)[:-2].decode("utf-16-le", "replace").split())
