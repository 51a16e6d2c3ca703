"""Timing of a workload with pytest-benchmark, in many short rounds."""

from collections.abc import Callable
from time import perf_counter

from workloads import Round

MAX_BATCH_SIZE = 250
ROUND_SECONDS = 0.01  # A slow subject gets smaller batches, so that some rounds are not preempted.
TOTAL_SECONDS = 0.15  # For all rounds, including their setup and checks.


class RoundRunner:
    """Splits each round of `workload` into pytest-benchmark's setup, target and teardown steps."""

    def __init__(self, workload: Callable[[int], Round]) -> None:
        self.workload = workload
        self.batch_size = 1

    def prepare_round(self) -> None:
        """Start a round, and run it until it yields its batch."""
        self.round = self.workload(self.batch_size)
        self.batch = next(self.round)

    def run_batch(self) -> None:
        """Run the batch and store its results. Only this step is timed."""
        self.results = self.batch.run()

    def check_results(self) -> None:
        """Send the results to the workload, which checks them and restores the tree."""
        try:
            self.round.send(self.results)
        except StopIteration:
            del self.results, self.batch  # Otherwise the next round would time their deallocation.
        else:
            raise RuntimeError(f"workload {self.workload!r} yielded more than one batch")

    def calibrate_batch_size(self) -> int:
        """Warm up, set `batch_size`, and return the number of rounds that fit `TOTAL_SECONDS`."""
        while True:
            round_start = perf_counter()
            self.prepare_round()
            batch_start = perf_counter()
            self.run_batch()
            batch_seconds = perf_counter() - batch_start
            target_size = int(ROUND_SECONDS * self.batch.operation_count / batch_seconds)
            self.check_results()
            if min(target_size, MAX_BATCH_SIZE) <= self.batch_size:
                return max(1, int(TOTAL_SECONDS / (perf_counter() - round_start)))
            self.batch_size = min(target_size, MAX_BATCH_SIZE)


def measure_fastest_round(benchmark, workload: Callable[[int], Round]) -> float:
    """Time `workload` with the `benchmark` fixture. Return the minimum seconds per operation.

    The minimum is the best estimate because noise only adds time.
    """
    runner = RoundRunner(workload)
    round_count = runner.calibrate_batch_size()

    def prepare_round() -> None:
        """Prepare a round, and set the count by which pytest-benchmark divides its time."""
        runner.prepare_round()
        benchmark.stats.iterations = runner.batch.operation_count

    benchmark.pedantic(
        runner.run_batch, setup=prepare_round, teardown=runner.check_results, rounds=round_count
    )
    return benchmark.stats["min"]
