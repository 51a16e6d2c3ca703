"""Arranging the text fragments of a PDF page in reading order.

Text is read by position, from the top and from the left. The exception is wrapped text beside
other text, such as columns and table cells, where the drawing order is the reading order.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Final, NamedTuple

from vfs.documents.notation import TextStyle, render_spans

_RIGHT_TO_LEFT_PATTERN: Final = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_SPACES_PATTERN: Final = re.compile("  +")
_MIN_PROSE_LENGTH: Final = 30


class Fragment(NamedTuple):
    """The `text` between `left` and `right` on `baseline`, in a frame rotated by `angle` degrees.

    `size` is the font size, or 0 for a marker. `font` is set only for a symbol font's character.
    """

    text: str
    angle: int
    left: float
    right: float
    baseline: float
    size: float
    font: str
    is_struck: bool

    @property
    def is_marker(self) -> bool:
        """Whether this describes an image, a form field or an annotation."""
        return not self.size


def render_page(fragments: list[Fragment]) -> str:
    """Return the text of `fragments`, which are in drawing order. Rotated text comes last."""
    by_angle: dict[int, list[Fragment]] = {}
    for fragment in fragments:
        by_angle.setdefault(fragment.angle, []).append(fragment)
    groups = list(by_angle.values())
    if len(groups) > 1:
        groups.sort(key=lambda group: -sum(len(item.text) for item in group))
    return "\n".join(
        render_row(row)
        for group in groups
        for section in _split_sections(group)
        for row in _group_rows(sorted(section, key=lambda item: -item.baseline))
    )


def _group_rows(fragments: list[Fragment]) -> Iterator[list[Fragment]]:
    """Yield each sequence of consecutive `fragments` that are on one line, with their scripts."""
    row: list[Fragment] = []
    for fragment in fragments:
        if not row:
            anchor = fragment
        smaller, larger = anchor.size or 10, fragment.size or 10
        if smaller > larger:
            smaller, larger = larger, smaller
        if abs(fragment.baseline - anchor.baseline) > min(0.6 * larger, 0.95 * smaller):
            yield row
            row, anchor = [], fragment
        elif fragment.size > anchor.size:
            anchor = fragment
        row.append(fragment)
    if row:
        yield row


def _split_sections(fragments: list[Fragment]) -> list[list[Fragment]]:
    """Split `fragments` wherever the drawing order moves up to a new column of wrapped text.

    Each marker joins the section of the nearest line.
    """
    baselines = [item.baseline for item in fragments if item.size]
    if len(baselines) == len(fragments) and baselines == sorted(baselines, reverse=True):
        return [fragments]
    rows = list(_group_rows([item for item in fragments if not item.is_marker]))
    lines = [
        max(row, key=attrgetter("size"))._replace(
            text="".join(item.text for item in row).strip(),
            left=min(item.left for item in row),
            right=max(item.right for item in row),
        )
        for row in rows
    ]
    sections: list[list[Fragment]] = [[]]
    positions = []
    paragraph_start = 0
    for index, line in enumerate(lines):
        previous = lines[max(index - 1, 0)]
        if line.baseline > previous.baseline and line.left >= previous.left + previous.size:
            is_next_cell = abs(line.baseline - lines[paragraph_start].baseline) < line.size / 2
            if is_next_cell or any(map(_is_wrapped, pairwise(lines[index : index + 4]))):
                sections.append([])
        if not _is_wrapped((previous, line)):
            paragraph_start = index
        sections[-1] += rows[index]
        positions.append((line.baseline, line.left, len(sections) - 1))
    positions.sort()
    for marker in filter(attrgetter("is_marker"), fragments):
        index = bisect_left(positions, (marker.baseline,))
        nearest = min(
            positions[max(index - 4, 0) : index + 4],
            key=lambda item: (abs(item[0] - marker.baseline) // 8, abs(item[1] - marker.left)),
            default=(0, 0, 0),
        )
        sections[nearest[2]].append(marker)
    return sections


def _is_wrapped(lines: tuple[Fragment, Fragment]) -> bool:
    """Return whether the second of `lines` appears to continue a sentence from the first."""
    first, second = lines
    return (
        0 < first.baseline - second.baseline < 2.5 * first.size
        and second.left < first.right
        and not first.text.endswith(":")
        and (
            (len(first.text) >= _MIN_PROSE_LENGTH and second.left < first.left + 2 * first.size)
            or (" " in first.text and second.text[:1].islower())
        )
    )


def render_row(row: list[Fragment]) -> str:
    """Return the text of the fragments in `row`, from left to right, with scripts marked."""
    if len(row) == 1 and (only := row[0]).text.isascii() and not (only.font or only.is_struck):
        text = only.text.strip()
        return _SPACES_PATTERN.sub(" ", text) if "  " in text else text
    row.sort(key=attrgetter("left"))
    text = "".join(fragment.text for fragment in row)
    if 2 * len(_RIGHT_TO_LEFT_PATTERN.findall(text)) > len(text.replace(" ", "")):
        # Reverse the order of the words, but not of consecutive left-to-right fragments.
        groups = groupby(row, lambda item: bool(_RIGHT_TO_LEFT_PATTERN.search(item.text)))
        ordered = [list(group)[:: -1 if is_reversed else 1] for is_reversed, group in groups]
        return " ".join(" ".join(item.text for group in ordered[::-1] for item in group).split())
    spans: list[tuple[TextStyle, str]] = []
    base = previous = row[0]
    for fragment, following in zip(row, [*row[1:], row[-1]], strict=True):
        gap = fragment.left - previous.right
        unit = max(fragment.size, previous.size)
        is_marker = fragment.is_marker or previous.is_marker
        if spans and (is_marker or not -0.5 * unit < gap < 0.15 * unit):
            spans[-1] = spans[-1][0], spans[-1][1].rstrip(" ") + " "
        elif spans and gap < 0.05 * unit:
            spans[-1] = spans[-1][0], spans[-1][1].rstrip(" ")
        script = _get_script(fragment, base) if gap < 0.5 * unit else ""
        if not script and fragment.size < 0.9 * following.size:
            is_prefix = following.left - fragment.right < 0.5 * following.size
            script = _get_script(fragment, following) if is_prefix else ""
        if not script:
            base = fragment
        spans.append((TextStyle(script, fragment.is_struck, fragment.font), fragment.text))
        previous = fragment
    return _SPACES_PATTERN.sub(" ", render_spans(spans)).strip()


def _get_script(fragment: Fragment, base: Fragment) -> str:
    """Return "^" if `fragment` is a superscript of `base`, "_" if a subscript, or else ""."""
    if fragment.is_marker or fragment.size > base.size * 1.01:
        return ""
    threshold = base.size * (0.07 if fragment.size < 0.9 * base.size else 0.2)
    rise = fragment.baseline - base.baseline
    return "^" if rise > threshold else "_" if rise < -threshold else ""
