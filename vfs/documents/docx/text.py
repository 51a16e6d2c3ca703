"""Extracting the text of a DOCX as Word displays it, with its tracked changes accepted."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Final

from vfs.documents import office
from vfs.documents.docx.equations import M, render_math
from vfs.documents.docx.numbering import ListNumbering
from vfs.documents.docx.package import (
    CELL,
    ID,
    PARAGRAPH,
    ROW,
    RUN,
    TEXT,
    TEXT_BOX,
    TRACKED_DELETIONS,
    VALUE,
    Element,
    Story,
    W,
    parse_stories,
)
from vfs.documents.docx.styles import FALSE_VALUES, Properties, StyleSheet, extract_properties
from vfs.documents.notation import (
    PLAIN_STYLE,
    SCRIPTS_BY_ALIGNMENT,
    TextStyle,
    decode_symbols,
    render_spans,
    select_symbol_font,
)
from vfs.documents.plain import DocumentError

type _Span = tuple[TextStyle, str]
# The style and the font of a run and whether that is a symbol font, or None if the run is hidden.
type _RunFormat = tuple[TextStyle, str, bool] | None
# The properties of a paragraph style, and the format of a run that has none of its own.
type _ParagraphStyle = tuple[Properties, _RunFormat]

_ALTERNATE_CONTENT: Final = (
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}AlternateContent"
)
_EQUATION: Final = f"{M}oMath"
_TEXT_ELEMENTS: Final = (TEXT, f"{M}t")
_INLINE_CONTAINERS: Final = frozenset(
    W + name for name in ("ins", "moveTo", "hyperlink", "smartTag", "fldSimple")
)
_RUN_PROPERTIES: Final = f"{W}rPr"
_SKIPPED_ELEMENTS: Final = frozenset(
    W + name for name in ("rPr", "pPr", "tcPr", "trPr", "tblPr", "tblGrid", "sdtPr", "rt")
).union(TRACKED_DELETIONS)
_REPLACEMENT_TEXT: Final = {
    f"{W}tab": "\t",
    f"{W}ptab": "\t",
    f"{W}br": "\n",
    f"{W}cr": "\n",
    f"{W}noBreakHyphen": "-",
    f"{W}altChunk": "[An embedded document was not read]\n",
}
_GRAPHIC_ELEMENTS: Final = (f"{W}drawing", f"{W}pict", f"{W}object")
# By the local name of a descendant of a graphic. The first match applies.
_GRAPHIC_LABELS: Final = {
    "control": "Form control",
    "OLEObject": "Embedded object",
    "chart": "Chart",
    "relIds": "Diagram",
    "blip": "Image",
    "imagedata": "Image",
}
_NOTE_PREFIXES: Final = {f"{W}footnote": "", f"{W}endnote": "e", f"{W}comment": "c"}
_REFERENCE_PREFIXES: Final = {f"{tag}Reference": prefix for tag, prefix in _NOTE_PREFIXES.items()}
# A run that is moved by at least 2 points reads as a script. The unit is half a point.
_OFFSET_PATTERN: Final = re.compile(r"(-?)(?:[4-9]|[1-9]\d+|[2-9][\d.]*pt)")
_NO_PROPERTIES: Final[Properties] = {}
_DEFAULT_PARAGRAPH_STYLE: Final[_ParagraphStyle] = (_NO_PROPERTIES, (PLAIN_STYLE, "", False))
_MAX_COLUMNS: Final = 63  # Word's own limit.


def extract_text(data: bytes) -> str:
    """Return the text of the DOCX `data`: the body, then the headers, footers, notes and comments.

    Each paragraph and each table row is one line.
    """
    parts = office.unpack_parts(data)
    stories = parse_stories(parts)

    def parse_related_part(kind: str) -> Element | None:
        """Return the root of the main part's related part of type `kind`, or None."""
        names = office.find_related_parts(parts, stories[0].part_name, kind).values()
        return next((office.parse_part(parts, name) for name in names if name in parts), None)

    if (comments := parse_related_part("comments")) is not None:
        stories.append(Story("comments", "", comments))
    renderer = _TextRenderer(parse_related_part)
    try:
        blocks = [block for story in stories for block in renderer.iter_blocks(story)]
    except RecursionError:
        raise DocumentError("the file is corrupt: its elements are nested too deeply") from None
    return "\n\n".join(filter(None, dict.fromkeys(blocks)))


class _TextRenderer:
    """Renders the stories of one document. `parse_part` returns its part of a type, or None."""

    def __init__(self, parse_part: Callable[[str], Element | None]) -> None:
        self._parse_part = parse_part
        self._properties: dict[Element, Properties] = {}
        self._paragraph_style, self._paragraph_format = _DEFAULT_PARAGRAPH_STYLE
        self._paragraph_styles: dict[str | None, _ParagraphStyle] = {None: _DEFAULT_PARAGRAPH_STYLE}

    @cached_property
    def _styles(self) -> StyleSheet:
        """The styles of the document."""
        return StyleSheet(self._parse_part("styles"))

    @cached_property
    def _numbering(self) -> ListNumbering:
        """The counters of the document's lists."""
        return ListNumbering(self._parse_part("numbering"))

    def iter_blocks(self, story: Story) -> Iterator[str]:
        """Yield the text of `story`: the body, a labelled header or footer, or each note."""
        self._properties = extract_properties(story.root)
        if story.kind == "body":
            yield self._render_children(story.root).strip("\n")
        elif story.kind in ("header", "footer"):
            if text := self._render_children(story.root).strip():
                yield f"[{story.kind.title()}]\n{text}"
        else:
            for note in story.root.iterchildren(*_NOTE_PREFIXES):
                if text := self._render_children(note).strip():
                    author = note.get(f"{W}author")
                    label = f"Comment by {author}: " if author else ""
                    yield f"[^{_NOTE_PREFIXES[str(note.tag)]}{note.get(ID)}]: {label}{text}"

    def _render_children(self, element: Element) -> str:
        """Return the concatenated text of the children of `element`."""
        spans: list[_Span] = []
        self._append_spans(element[:], spans)
        for style, _ in spans:
            if style is not PLAIN_STYLE:
                return render_spans(spans)
        return "".join([text for _, text in spans])

    def _append_spans(self, children: Iterable[Element], spans: list[_Span]) -> None:
        """Append the style and the text of each of `children` to `spans`."""
        for child in children:
            tag = child.tag
            if tag == RUN:
                self._append_run(child, spans)
            elif tag == PARAGRAPH:
                spans.append((PLAIN_STYLE, self._render_paragraph(child)))
            elif tag in _SKIPPED_ELEMENTS:
                continue
            elif tag in _INLINE_CONTAINERS:
                self._append_spans(child, spans)
            else:
                text = self._render_element(child)
                # An equation must not merge with an adjacent number: 2 and 1/2 is not 21/2.
                if tag == _EQUATION and _has_adjacent_digit(child, spans):
                    text = f"({text})"
                spans.append((PLAIN_STYLE, text))

    def _append_run(self, run: Element, spans: list[_Span]) -> None:
        """Append the content of `run` to `spans`, unless it is hidden."""
        run_format = self._paragraph_format
        if own := self._properties.get(run):
            inherited = self._paragraph_style | self._styles.resolve_style(own.get("rStyle"))
            run_format = _get_run_format(inherited | own)
        if run_format is None:
            return
        style, font, has_symbols = run_format
        for child in run[:]:  # A slice is faster than an iterator.
            tag = child.tag
            if tag == _RUN_PROPERTIES:
                continue
            if tag == TEXT:
                text = child.text or ""
                if has_symbols or not text.isascii():
                    text = decode_symbols(text, font)
                spans.append((style, text))
            else:
                is_character = tag in (f"{W}sym", f"{W}noBreakHyphen")
                spans.append((style if is_character else PLAIN_STYLE, self._render_element(child)))

    def _render_paragraph(self, paragraph: Element) -> str:
        """Return the list label, the text and the line ending of `paragraph`."""
        outer = self._paragraph_style, self._paragraph_format
        label, ending = "", "\n"
        properties = self._properties.get(paragraph, _NO_PROPERTIES)
        style, run_format = self._resolve_paragraph_style(properties.get("pStyle"))
        if "del" in properties:
            ending = ""
        elif "numId" in properties or "numId" in style:
            label = self._numbering.advance_label(style | properties)
        self._paragraph_style, self._paragraph_format = style, run_format
        text = self._render_children(paragraph)
        self._paragraph_style, self._paragraph_format = outer
        return label + text + ending

    def _resolve_paragraph_style(self, style_id: str | None) -> _ParagraphStyle:
        """Return the paragraph style `style_id`, which is cached."""
        if style_id not in self._paragraph_styles:
            properties = self._styles.resolve_style(style_id)
            self._paragraph_styles[style_id] = properties, _get_run_format(properties)
        return self._paragraph_styles[style_id]

    def _render_element(self, element: Element) -> str:
        """Return the text of `element` and its descendants, with line and cell separators."""
        tag = str(element.tag)
        if tag == CELL:
            line = " ".join(filter(None, self._render_children(element).split("\n")))
            column_count = _get_column_count(self._properties.get(element), "gridSpan")
            return f" {line}" + " |" * max(column_count, 1)
        if tag == ROW:
            properties = self._properties.get(element, _NO_PROPERTIES)
            if "del" in properties:
                return ""
            skipped_count = _get_column_count(properties, "gridBefore")
            return f"|{' |' * skipped_count}{self._render_children(element)}\n"
        if tag in _TEXT_ELEMENTS:
            return element.text or ""
        if tag in _SKIPPED_ELEMENTS:
            return ""
        if tag in _REPLACEMENT_TEXT:
            return _REPLACEMENT_TEXT[tag]
        if tag in _REFERENCE_PREFIXES:
            return f"[^{_REFERENCE_PREFIXES[tag]}{element.get(ID)}]"
        if tag == f"{W}sym":
            return _render_symbol(element)
        if tag == f"{W}ffData":
            return _render_form_field(element)
        if tag == _ALTERNATE_CONTENT:
            return next(filter(None, map(self._render_children, element)), "")
        if tag.startswith(M):
            return render_math(element, self._render_element)
        text = self._render_children(element) if len(element) else ""
        if tag == f"{W}sdt":
            return _render_content_control(element, text)
        if tag in _GRAPHIC_ELEMENTS:
            return text or _describe_graphic(element)
        return "\n" + text if tag == TEXT_BOX else text


def _get_run_format(properties: Properties) -> _RunFormat:
    """Return the format of a run that has `properties`."""
    if properties.get("vanish", "0") not in FALSE_VALUES:
        return None
    script = SCRIPTS_BY_ALIGNMENT.get(properties.get("vertAlign", ""), "")
    if "position" in properties and (offset := _OFFSET_PATTERN.fullmatch(properties["position"])):
        script = script or ("_" if offset[1] else "^")
    is_struck = (
        properties.get("strike", "0") not in FALSE_VALUES
        or properties.get("dstrike", "0") not in FALSE_VALUES
    )
    style = TextStyle(script, is_struck) if script or is_struck else PLAIN_STYLE
    font = properties.get("font", "")
    return style, font, bool(select_symbol_font(font))


def _has_adjacent_digit(equation: Element, spans: list[_Span]) -> bool:
    """Return whether a digit ends the preceding `spans`, or starts the node after `equation`."""
    before = next((text for _, text in spans[:-10:-1] if text), "")
    after = next(
        (
            node.text
            for sibling in islice(equation.itersiblings(), 10)
            for node in sibling.iter(*_TEXT_ELEMENTS)
        ),
        "",
    )
    return before[-1:].isdigit() or (after or "")[:1].isdigit()


def _render_symbol(symbol: Element) -> str:
    """Return the character that the `w:sym` element `symbol` displays, or a marker."""
    code = symbol.get(f"{W}char", "")
    if not re.fullmatch("(?![dD][89a-fA-F]..)[0-9a-fA-F]{2,4}", code) or int(code, 16) < 0x20:
        return "[Unknown symbol]"
    return decode_symbols(chr(int(code, 16)), symbol.get(f"{W}font", ""))


def _render_form_field(field: Element) -> str:
    """Return the state of the legacy check box or list `field`. A text field's text follows it."""
    values = {
        str(node.tag).removeprefix(W): node.get(VALUE, "1")
        for node in field.iter(f"{W}checked", f"{W}default", f"{W}result")
    }
    if field.find(f"{W}checkBox") is not None:
        return "☐" if values.get("checked", values.get("default", "0")) in FALSE_VALUES else "☒"
    entries = {str(i): node.get(VALUE, "") for i, node in enumerate(field.iter(f"{W}listEntry"))}
    return entries.get(values.get("result", values.get("default", "0")), "")


def _render_content_control(control: Element, text: str) -> str:
    """Return `text`, the content of `control`, marked if it is a prompt and not an answer."""
    checked = control.find(f"{W}sdtPr/{{*}}checkbox/{{*}}checked")
    if checked is not None and not text.strip():
        return ("☐" if set(checked.values()) & set(FALSE_VALUES) else "☒") + text
    flag = control.find(f"{W}sdtPr/{W}showingPlcHdr")
    if flag is None or flag.get(VALUE) in FALSE_VALUES or control.find(f"*/{CELL}") is not None:
        return text
    content = text.rstrip("\n")
    return f"[Not filled in: {content}]{text[len(content) :]}"


def _describe_graphic(graphic: Element) -> str:
    """Return a marker for the picture or object `graphic`, or "" if it is only a shape."""
    if word_art := graphic.xpath("string(.//*[local-name()='textpath']/@string)"):
        return f"[{word_art}]"
    for name, label in _GRAPHIC_LABELS.items():
        if graphic.find(f".//{{*}}{name}") is not None:
            description = " ".join(graphic.xpath("string(.//@descr | .//@alt)").split())
            return f"[{label}, not read{description and ': '}{description}]"
    return ""


def _get_column_count(properties: Properties | None, name: str) -> int:
    """Return the count in the property `name` of `properties`, or else 0."""
    digits = properties.get(name, "")[:3] if properties else ""
    return min(int(digits), _MAX_COLUMNS) if digits.isdecimal() else 0
