"""Recognizing the lines on a PDF page that are part of its text: fraction bars and check boxes."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from vfs.documents.notation import parenthesize_operand
from vfs.documents.pdf.layout import Fragment, render_row


class Shape(NamedTuple):
    """A path's bounds. `kind` is "rule" (a horizontal line), "square" (an outline) or "mark"."""

    kind: str
    left: float
    bottom: float
    right: float
    top: float


class _RowIndex[T]:
    """Finds `items`, which are pairs of a y coordinate and a value, by that coordinate."""

    def __init__(self, items: Iterator[tuple[float, T]]) -> None:
        self._rows: dict[int, list[T]] = {}
        for y, item in items:
            row = self._rows.setdefault(int(y), [])
            if len(row) < 200:  # This bounds the time of a query in a dense drawing.
                row.append(item)

    def iter_between(self, bottom: float, top: float) -> Iterator[T]:
        """Yield the values from about `bottom` to `top`, but at most 50 points above `bottom`."""
        for y in range(int(bottom), int(min(top, bottom + 50)) + 1):
            yield from self._rows.get(y, ())


def apply_shapes(fragments: list[Fragment], shapes: list[Shape]) -> list[Fragment]:
    """Return `fragments` with each fraction merged and a marker for each check box in `shapes`."""
    if not shapes:
        return fragments
    return [*_merge_fractions(fragments, shapes), *_iter_check_boxes(fragments, shapes)]


def _merge_fractions(fragments: list[Fragment], shapes: list[Shape]) -> list[Fragment]:
    """Replace the consecutive `fragments` above and below a bar in `shapes` with one fragment."""
    rules = _RowIndex((shape.top, shape) for shape in shapes if shape.kind == "rule")
    merged: list[Fragment] = []
    index = 0
    while index < len(fragments):
        below = fragments[index]
        above = merged[-1] if merged else below
        bars = rules.iter_between(below.baseline + below.size / 2, above.baseline)
        is_stacked = not below.angle and 0 < above.baseline - below.baseline < 2 * below.size
        for bar in bars if is_stacked else ():
            numerator = _take_operand(merged[:-40:-1], bar, 1)[::-1]
            denominator = _take_operand(fragments[index : index + 40], bar, -1)
            if _is_fraction(numerator, denominator, bar):
                del merged[-len(numerator) :]
                index += len(denominator)
                operands = (
                    parenthesize_operand(render_row(row)) for row in (numerator, denominator)
                )
                baseline = bar.top - 0.3 * below.size
                text = f"({'/'.join(operands)})"
                merged.append(
                    Fragment(text, 0, bar.left, bar.right, baseline, below.size, "", False)
                )
                break
        else:
            merged.append(below)
            index += 1
    return merged


def _take_operand(fragments: list[Fragment], bar: Shape, direction: int) -> list[Fragment]:
    """Return the leading `fragments` just above `bar`, or just below it if `direction` is -1."""
    return list(
        takewhile(
            lambda item: (
                bar.left - 1 <= item.left
                and item.right <= bar.right + 1
                and 0.15 * item.size < direction * (item.baseline - bar.top) < 1.5 * item.size
            ),
            fragments,
        )
    )


def _is_fraction(numerator: list[Fragment], denominator: list[Fragment], bar: Shape) -> bool:
    """Return whether `numerator` and `denominator` are centred on `bar`, and one of them spans it.

    A table's border is wider than its text.
    """
    if not numerator or not denominator:
        return False
    margins = [
        (min(item.left for item in row) - bar.left, bar.right - max(item.right for item in row))
        for row in (numerator, denominator)
    ]
    tolerance = denominator[0].size / 4
    return min(map(max, margins)) < tolerance and all(
        abs(left - right) < tolerance for left, right in margins
    )


def _iter_check_boxes(fragments: list[Fragment], shapes: list[Shape]) -> Iterator[Fragment]:
    """Yield a marker for each square in `shapes` that is on a line of `fragments`.

    A square that contains text or a form field has no marker, because those give its state.
    """
    texts = _RowIndex((item.baseline, item) for item in fragments if not item.angle)
    marks = _RowIndex((shape.bottom, shape) for shape in shapes if shape.kind == "mark")
    for square in dict.fromkeys(shape for shape in shapes if shape.kind == "square"):
        line = list(texts.iter_between(square.bottom - 2, square.top - 2))
        centre = (square.left + square.right) / 2
        if line and not any(item.left <= centre <= item.right for item in line):
            is_checked = any(
                square.left < (mark.left + mark.right) / 2 < square.right
                for mark in marks.iter_between(square.bottom - 3, square.top - 3)
            )
            text = "☒" if is_checked else "☐"
            yield Fragment(text, 0, square.left, square.right, line[0].baseline, 0, "", False)
