"""One test for each row and subject. A wrong result fails the test; a missed target does not."""

from functools import partial

import pytest
import report
import rows
import timing

import vfs

# A peer that is slower than the best peer by more than this factor skips the remaining passes.
MAX_PEER_SLOWDOWN = 4


def parametrize_subjects(table: list[rows.Row]):
    """Return a mark that parametrizes `row` and `name` over each subject of the rows in `table`."""
    cases = [
        pytest.param(row, name, id=f"{row.name}-{name}") for row in table for name in row.subjects
    ]
    return pytest.mark.parametrize(("row", "name"), cases)


@parametrize_subjects(rows.TIMED_ROWS)
def test_timed(benchmark, tree_factory, row_measurements, skip_messages, row, name, pass_index):
    """Time the subject `name` of `row`, and keep the minimum over all passes."""
    if row.max_pass_count is not None and pass_index >= row.max_pass_count:
        pytest.skip(f"{row.name} runs in {row.max_pass_count} passes")
    if name in row_measurements and name != rows.OURS:
        best_seconds = row_measurements[report.find_best_peer(row_measurements)]
        if row_measurements[name] > MAX_PEER_SLOWDOWN * best_seconds:
            pytest.skip(f"{name} is more than {MAX_PEER_SLOWDOWN}x slower than the best peer")
    benchmark.group = row.name
    workload = partial(row.workload, tree_factory(row.subjects[name]))
    try:
        seconds = timing.measure_fastest_round(benchmark, workload)
    except vfs.CapabilityUnavailableError as error:
        if (message := f"{row.name}: skipped: {error}") not in skip_messages:
            skip_messages.append(message)
        pytest.skip(message)
    row_measurements[name] = min(seconds, row_measurements.get(name, seconds))


@parametrize_subjects(rows.SUBPROCESS_ROWS)
def test_new_process(row_measurements, row, name):
    """Measure the subject `name` of `row` in a subprocess."""
    row_measurements[name] = row.workload(row.subjects[name])
