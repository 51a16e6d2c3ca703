"""The results table of a run."""

from statistics import geometric_mean

from rows import MEAN_SPEEDUP_TARGET, MEMORY_ROWS, OURS, SUBPROCESS_ROWS, TIMED_ROWS, Row

Measurements = dict[str, dict[str, float]]  # By row name, then by subject name.

HEADER = ("row", "ours", "against", "theirs", "ratio", "target", "")
LINE_FORMAT = "{:<24}{:>10}  {:<13}{:>9}{:>18}{:>16}  {}"


def find_best_peer(row_measurements: dict[str, float]) -> str | None:
    """Return the name of the peer with the lowest value in `row_measurements`, or None."""
    return min(row_measurements.keys() - {OURS}, key=row_measurements.get, default=None)


def compute_speedup(row_measurements: dict[str, float]) -> float | None:
    """Return the best peer's value in `row_measurements` divided by vfs's, or None if unknown."""
    peer = find_best_peer(row_measurements)
    if peer and OURS in row_measurements:
        return row_measurements[peer] / row_measurements[OURS]
    return None


def format_measurement(row: Row, value: float | None) -> str:
    """Format `value` as bytes or as a duration, depending on `row`. Return "" for None."""
    if value is None:
        return ""
    if row.max_bytes is not None:
        return f"{value:,.0f} B"
    if value < 1e-4:
        return f"{value * 1e9:,.0f} ns"
    return f"{value * 1e3:,.3f} ms" if value < 0.01 else f"{value * 1e3:,.1f} ms"


def format_comparison(ratio: float | None, target: float | None) -> tuple[str, str, str]:
    """Return the cells for the speedup `ratio`, its `target`, and whether the target is met."""
    if ratio is None:
        return "", "", ""
    ratio_cell = f"{ratio:.2f}x faster" if ratio >= 1 else f"{1 / ratio:.2f}x slower"
    if target is None:
        return ratio_cell, "", ""
    target_cell = f">= {target:g}x faster" if target >= 1 else f"<= {1 / target:g}x slower"
    return ratio_cell, target_cell, format_status(ratio >= target)


def format_status(is_met: bool) -> str:
    """Return "met" if `is_met` is True, and otherwise "MISSED"."""
    return "met" if is_met else "MISSED"


def format_cells(row: Row, row_measurements: dict[str, float]) -> tuple[str, ...]:
    """Return the table cells of `row`, whose values by subject are `row_measurements`."""
    value, peer = row_measurements.get(OURS), find_best_peer(row_measurements)
    if row.max_bytes is not None and value is not None:
        comparison = "", f"<= {row.max_bytes} B", format_status(value <= row.max_bytes)
    else:
        comparison = format_comparison(compute_speedup(row_measurements), row.min_speedup)
    peer_cell = format_measurement(row, row_measurements.get(peer))
    return row.name, format_measurement(row, value), peer or "", peer_cell, *comparison


def format_table(measurements: Measurements) -> list[str]:
    """Return a line for each row in `measurements`, and the mean if all of `MEMORY_ROWS` ran."""
    lines = [HEADER]
    ratios = [compute_speedup(measurements.get(row.name, {})) for row in MEMORY_ROWS]
    for row in TIMED_ROWS + SUBPROCESS_ROWS:
        if measurements.get(row.name):
            lines.append(format_cells(row, measurements[row.name]))
        if row is MEMORY_ROWS[-1] and all(ratios):
            mean_cells = format_comparison(geometric_mean(ratios), MEAN_SPEEDUP_TARGET)
            lines.append(("memory, geometric mean", "", "", "", *mean_cells))
    return [LINE_FORMAT.format(*line).rstrip() for line in lines] if lines[1:] else []
