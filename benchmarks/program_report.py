"""The results table of the rows that run programs."""

from statistics import geometric_mean

import rows
from report import Measurements, format_comparison
from rows import OTHER_SANDBOXES, OURS, ProgramRow

HEADER = ("row", "ours", "against", "theirs", *OTHER_SANDBOXES, "ratio", "target", "")
LINE_FORMAT = "{:<24}{:>11}  {:<12}{:>11}{:>16}{:>11}{:>15}{:>16}  {}"


def format_measurement(row: ProgramRow, value: float | None) -> str:
    """Format `value` in the unit of `row`. Return "" for None."""
    if value is None:
        return ""
    return f"{value / 1e6:,.0f} MB" if row.is_memory else f"{value * 1e3:,.1f} ms"


def format_cells(row: ProgramRow, values: dict[str, float]) -> tuple[str, ...]:
    """Return the table cells of `row`, whose measurements by subject are `values`."""
    base_name = list(row.subjects)[1]
    names = OURS, base_name, *OTHER_SANDBOXES
    ours, *others = (format_measurement(row, values.get(name)) for name in names)
    comparison = format_comparison(values[base_name] / values[OURS], 1 / row.max_ratio)
    if row.is_memory:
        comparison = [cell.replace("slower", "larger") for cell in comparison]
    return row.name, ours, base_name, *others, *comparison


def compute_mean_speedup(measurements: Measurements, names: set[str]) -> float | None:
    """Return the mean speedup of the file-heavy `measurements` over the best of `names`, if any."""
    speedups = []
    for row in rows.FILE_HEAVY_ROWS:
        values = measurements.get(row.name, {})
        if OURS not in values or not names & values.keys():
            return None
        speedups.append(min(values[name] for name in names & values.keys()) / values[OURS])
    return geometric_mean(speedups)


def format_table(measurements: Measurements) -> list[str]:
    """Return a line for each row of programs in `measurements`, and for each geometric mean."""
    lines = [
        format_cells(row, measurements[row.name])
        for row in rows.PROGRAM_ROWS
        if OURS in measurements.get(row.name, {})
    ]
    for label, names, target in [
        ("disk", {"disk"}, 1 / rows.MAX_PROGRAM_MEAN_SLOWDOWN),
        ("best peer", set(OTHER_SANDBOXES), rows.MIN_PROGRAM_MEAN_SPEEDUP),
    ]:
        if speedup := compute_mean_speedup(measurements, names):
            comparison = format_comparison(speedup, target)
            lines.append(("programs, geometric mean", "", label, "", "", "", *comparison))
    return [LINE_FORMAT.format(*line).rstrip() for line in (HEADER, *lines)] if lines else []
