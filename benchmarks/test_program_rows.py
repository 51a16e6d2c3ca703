"""One test for each row of programs, whose subjects alternate so that load affects all alike."""

from contextlib import ExitStack
from time import perf_counter

import pytest
import rows
from program_runners import UnavailableError
from programs import Inputs

import vfs

MIN_ROUND_COUNT = 3
ROW_SECONDS = 12  # A row whose first rounds take less gets more rounds. Memory needs only one.


@pytest.fixture(scope="module")
def inputs():
    """Yield the inputs that the rows share."""
    with ExitStack() as exit_stack:
        yield Inputs(exit_stack)


@pytest.mark.parametrize("row", rows.PROGRAM_ROWS, ids=lambda row: row.name)
def test_sandbox(inputs, row_measurements, skip_messages, row):
    """Keep the minimum of each subject of `row`. Add each one that cannot run to the messages."""
    probes = {}
    for name, make_probe in row.subjects.items():
        try:
            probe = make_probe(inputs)
            row_measurements[name], probes[name] = probe(), probe
        except (UnavailableError, vfs.CapabilityUnavailableError) as error:
            skip_messages.append(f"{row.name}: skipped {name}: {error}")
    if rows.OURS not in probes:
        pytest.skip(f"{row.name} cannot run here")
    deadline, round_count = perf_counter() + ROW_SECONDS, 1
    while not row.is_memory and (round_count < MIN_ROUND_COUNT or perf_counter() < deadline):
        round_count += 1
        for name, probe in probes.items():
            row_measurements[name] = min(row_measurements[name], probe())
