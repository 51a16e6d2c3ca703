"""Computing the automatic numbers of Word's lists and headings."""

import re
from functools import cache
from typing import Final

from vfs.documents.docx.package import VALUE, Element, W
from vfs.documents.docx.styles import Properties, read_properties
from vfs.documents.notation import decode_symbols

_LEVEL_COUNT: Final = 9
_MAX_LABEL_LENGTH: Final = 100
_ROMAN_NUMERALS: Final = tuple(
    zip(
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        ["m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"],
        strict=True,
    )
)


class ListNumbering:
    """The counters of the lists in `root`, the root element of the numbering part, if any."""

    def __init__(self, root: Element | None) -> None:
        self._read_level = cache(_read_level)
        self._find_levels = cache(_find_levels)
        # The `w:abstractNum` and the `w:num` element of each list.
        self._lists: dict[str, tuple[Element | None, Element]] = {}
        # Lists with the same abstract definition share their counters.
        self._counters: dict[Element, dict[int, int]] = {}
        self._pending_starts: dict[tuple[str, int], int] = {}
        if root is None:
            return
        definitions = {
            node.get(f"{W}abstractNumId"): node for node in root.iterchildren(f"{W}abstractNum")
        }
        by_style = {node.get(VALUE): node.getparent() for node in root.iter(f"{W}styleLink")}
        style_links = {node.getparent(): node.get(VALUE) for node in root.iter(f"{W}numStyleLink")}
        for node in root.iterchildren(f"{W}num"):
            list_id = node.get(f"{W}numId", "")
            definition = definitions.get(_read_values(node).get("abstractNumId"))
            if style := style_links.get(definition):
                definition = by_style.get(style)
            self._lists[list_id] = definition, node
            for override in node.iterchildren(f"{W}lvlOverride"):
                if start := _read_values(override).get("startOverride"):
                    index = _parse_count(override.get(f"{W}ilvl", ""))
                    self._pending_starts[list_id, index] = _parse_count(start)

    def advance_label(self, properties: Properties) -> str:
        """Count a paragraph with `properties`, and return its label with a space, or ""."""
        list_id = properties.get("numId", "")
        if list_id not in self._lists:
            return ""
        definition, instance = self._lists[list_id]
        levels = self._find_levels(definition) | self._find_levels(instance)
        style_id = properties.get("pStyle", "")

        def get_level(index: int) -> Properties:
            """Return the properties of the list's level `index`, or {} if it has none."""
            return self._read_level(levels.get(index))

        linked = (index for index in levels if get_level(index).get("pStyle") == style_id)
        index = next(linked, 0) if "ilvl" not in properties else _parse_count(properties["ilvl"])
        if index not in levels:
            return ""
        level = get_level(index)
        counters = self._counters.setdefault(instance if definition is None else definition, {})
        for outer in range(index):
            counters.setdefault(outer, _parse_count(get_level(outer).get("start", "")))
        count = counters[index] + 1 if index in counters else _parse_count(level.get("start", ""))
        counters[index] = self._pending_starts.pop((list_id, index), count)
        for inner in list(counters):
            if index < inner and index < _parse_count(get_level(inner).get("lvlRestart", "9")):
                del counters[inner]

        def format_counter(match: re.Match[str]) -> str:
            """Return the counter of the level that the placeholder in `match` refers to."""
            source = int(match[1]) - 1
            style = "" if "isLgl" in level else get_level(source).get("numFmt", "")
            return _format_count(counters.get(source, 1), style)

        label = level.get("lvlText", "")[:_MAX_LABEL_LENGTH]
        if level.get("numFmt") == "bullet":
            label = decode_symbols(label, level.get("font", ""))
            return f"{label if len(label) == 1 else '•'} "
        label = re.sub("%([1-9])", format_counter, label)[:_MAX_LABEL_LENGTH]
        return label and f"{label} "


def _read_values(element: Element) -> Properties:
    """Return the `w:val` of each child of `element` by the child's local name."""
    return {str(child.tag).removeprefix(W): child.get(VALUE, "") for child in element[:]}


def _find_levels(element: Element | None) -> dict[int, Element]:
    """Return each list level of `element` and its overrides by its index, or {} for None."""
    parents = () if element is None else (element, *element.iterchildren(f"{W}lvlOverride"))
    return {
        index: level
        for parent in parents
        for level in parent.iterchildren(f"{W}lvl")
        if (index := _parse_count(level.get(f"{W}ilvl", ""))) < _LEVEL_COUNT
    }


def _read_level(level: Element | None) -> Properties:
    """Return the properties of the list level `level`, or {} for None."""
    if level is None:
        return {}
    return _read_values(level) | read_properties(next(level.iterchildren(f"{W}rPr"), None))


def _parse_count(text: str) -> int:
    """Return `text` as a non-negative integer, or 0 if it is not one."""
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _format_count(count: int, style: str) -> str:
    """Return `count` in Word's number format `style`, or in digits if `style` is unknown."""
    if style == "none":
        return ""
    text = f"{count:02}" if style == "decimalZero" else str(count)
    if style.endswith("erLetter") and 0 < count < 800:
        text = chr(ord("a") + (count - 1) % 26) * ((count + 25) // 26)
    elif style.endswith("Roman") and 0 < count < 4000:
        text = ""
        for value, numeral in _ROMAN_NUMERALS:
            repeat_count, count = divmod(count, value)
            text += numeral * repeat_count
    return text.upper() if style.startswith("upper") else text
