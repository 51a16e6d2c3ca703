"""Resolving the properties that a run or a paragraph inherits from Word's styles."""

from collections.abc import Iterable
from functools import cache
from itertools import chain
from typing import Final

from vfs.documents.docx.package import TRACKED_DELETIONS, VALUE, Element, W

# Maps the local name of a property to its value.
type Properties = dict[str, str]

FALSE_VALUES: Final = ("0", "false", "off")

_MAX_STYLE_DEPTH: Final = 32
_RUN_PROPERTIES: Final = ("rStyle", "vertAlign", "position", "strike", "dstrike", "vanish")
_BLOCK_PROPERTIES: Final = ("pStyle", "numPr", "gridSpan", "gridBefore")
_PROPERTY_NAMES: Final[dict[object, str]] = {
    W + name: name for name in (*_RUN_PROPERTIES, *_BLOCK_PROPERTIES, "rFonts", "numId", "ilvl")
}
_PROPERTY_TAGS: Final = [W + name for name in (*_RUN_PROPERTIES, *_BLOCK_PROPERTIES, "rFonts")]


def extract_properties(root: Element) -> dict[Element, Properties]:
    """Return the formatting under `root` that affects text, by run, paragraph, row or cell.

    A row or a paragraph mark that is a tracked deletion has the property "del". Filtering in lxml
    is much faster than visiting each formatting element.
    """
    by_owner: dict[Element, Properties] = {}
    for node in root.iter(*_PROPERTY_TAGS, *TRACKED_DELETIONS):
        if node.tag in TRACKED_DELETIONS:
            container = next(node.iterancestors(f"{W}pPr", f"{W}trPr"), None)
            properties = {"del": "1"}
        else:
            container, properties = node.getparent(), read_properties((node,))
        if container is not None and (owner := container.getparent()) is not None:
            existing = by_owner.setdefault(owner, properties)
            existing |= properties
    return by_owner


def read_properties(container: Iterable[Element] | None) -> Properties:
    """Return the properties that affect text in `container`, a `w:rPr` or `w:pPr` element."""
    properties = {}
    for node in () if container is None else container:
        name = _PROPERTY_NAMES.get(node.tag)
        if name is None:
            continue
        if name == "rFonts":
            if font := node.get(f"{W}asciiTheme") or node.get(f"{W}ascii") or node.get(f"{W}hAnsi"):
                properties["font"] = font
        elif name == "numPr":
            properties |= read_properties(node[:2])
        else:
            properties[name] = node.get(VALUE, "1")
    return properties


class StyleSheet:
    """The styles in `root`, the root element of the styles part, if the document has one."""

    def __init__(self, root: Element | None) -> None:
        styles = () if root is None else root.iterchildren(f"{W}style")
        self._styles = {style.get(f"{W}styleId", ""): style for style in styles}
        self._read_style = cache(_read_style)
        self._cache: dict[str | None, Properties] = {}

    def resolve_style(self, style_id: str | None) -> Properties:
        """Return the properties of the style `style_id`, including those of its base styles."""
        if style_id not in self._cache:
            properties: Properties = {}
            current_id = style_id
            for _ in range(_MAX_STYLE_DEPTH):
                if current_id is None or current_id not in self._styles:
                    break
                current_id, own_properties = self._read_style(self._styles[current_id])
                properties = own_properties | properties
            self._cache[style_id] = properties
        return self._cache[style_id]


def _read_style(style: Element) -> tuple[str | None, Properties]:
    """Return the id of the base style of `style` or None, and its own properties."""
    base_id = next((node.get(VALUE, "") for node in style.iterchildren(f"{W}basedOn")), None)
    containers = style.iterchildren(f"{W}rPr", f"{W}pPr")
    return base_id, read_properties(chain.from_iterable(containers))
