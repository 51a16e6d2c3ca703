"""An SVG bar chart of the speedups of a run."""

from math import log

from report import Measurements, compute_speedup, find_best_peer
from rows import MEMORY_ROWS

ROW_NAMES = [*(row.name for row in MEMORY_ROWS), "host_stat", "host_read", "host_write"]
TICKS = (1, 2, 5, 10, 20)
LEFT_MARGIN, TOP_MARGIN, ROW_HEIGHT, PIXELS_PER_DOUBLING = 170, 52, 22, 80


def compute_x(ratio: float) -> float:
    """Return the x coordinate of `ratio` on the logarithmic axis."""
    return LEFT_MARGIN + PIXELS_PER_DOUBLING * log(ratio, 2)


def render_text(x: float, y: float, text: str, anchor: str = "start") -> str:
    """Return an SVG element that shows `text` at (`x`, `y`) with the `text-anchor` `anchor`."""
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>'


def render_svg(measurements: Measurements) -> str | None:
    """Return the chart of `measurements`, or None if a row in `ROW_NAMES` has no speedup."""
    ratios = {name: compute_speedup(measurements.get(name, {})) for name in ROW_NAMES}
    if not all(ratios.values()):
        return None
    width = compute_x(max(*TICKS, *ratios.values())) + 150
    bottom = TOP_MARGIN + ROW_HEIGHT * len(ROW_NAMES)
    title = "Times faster than the best other library at each operation (log scale)"
    elements = ['<rect width="100%" height="100%" fill="white"/>', render_text(12, 22, title)]
    for tick in TICKS:
        x = compute_x(tick)
        elements.append(f'<path d="M{x:.0f} {TOP_MARGIN - 4}V{bottom}" stroke="#ddd"/>')
        elements.append(render_text(x, TOP_MARGIN - 9, f"{tick}x", "middle"))
    for index, (name, ratio) in enumerate(ratios.items()):
        x, y = compute_x(ratio), TOP_MARGIN + ROW_HEIGHT * index
        color = "#2563a8" if name.startswith("memory") else "#2f8f6b"
        label = f"{ratio:.1f}x {find_best_peer(measurements[name])}"
        elements += [
            render_text(LEFT_MARGIN - 8, y + 13, name.replace("_", " "), "end"),
            f'<path d="M{LEFT_MARGIN} {y + 9}H{x:.0f}" stroke="{color}" stroke-width="15"/>',
            render_text(max(x, LEFT_MARGIN) + 6, y + 13, label),
        ]
    size = f'width="{width:.0f}" height="{bottom + 10}"'
    font = 'font-family="sans-serif" font-size="12"'
    start_tag = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([start_tag, *elements, "</svg>\n"])
