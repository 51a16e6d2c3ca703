"""The command-line options, fixtures and terminal summary of the benchmarks."""

import gc
from contextlib import ExitStack, chdir
from functools import cache
from inspect import iscoroutinefunction
from tempfile import TemporaryDirectory

import pytest

import vfs

pytest.register_assert_rewrite(
    "changes",
    "documents",
    "forks",
    "integrations",
    "programs",
    "program_runners",
    "stores",
    "streams",
    "tools",
    "typescript",
    "workloads",
    "workspaces",
)

import chart  # noqa: E402
import peers  # noqa: E402
import program_report  # noqa: E402
import report  # noqa: E402
from rows import OURS  # noqa: E402
from subject import Subject  # noqa: E402
from tree import BenchmarkTree  # noqa: E402

MEASUREMENTS = pytest.StashKey[report.Measurements]()
SKIP_MESSAGES = pytest.StashKey[list[str]]()
CACHE_KEY = "benchmarks/figures"


def pytest_addoption(parser):
    """Add `--tmpfs`, `--passes` and `--best` to `parser`."""
    parser.addoption("--tmpfs", default="/dev/shm", help="a directory on a tmpfs")
    parser.addoption("--passes", type=int, default=4, help="number of passes over the timed rows")
    parser.addoption("--best", action="store_true", help="run only each row's best peer so far")


def pytest_configure(config):
    """Reject an uncompiled `vfs`, and set the reporting options in `config`."""
    if not vfs.COMPILED:
        raise pytest.UsageError(f"{vfs.__file__} is not compiled: use `make bench`")
    config.option.reportchars = "fE"  # Skips are expected, so do not list them.
    config.option.benchmark_quiet = True  # --benchmark-verbose restores the plugin's own table.
    config.stash[MEASUREMENTS] = {}
    config.stash[SKIP_MESSAGES] = []


def pytest_generate_tests(metafunc):
    """Repeat the timed test `metafunc` in each pass, so that temporary load cannot skew a row."""
    if "benchmark" in metafunc.fixturenames:
        passes = range(metafunc.config.getoption("passes"))
        metafunc.parametrize("pass_index", passes, ids="pass{}".format, scope="session")


def pytest_collection_modifyitems(config, items):
    """With `--best` in `config`, remove from `items` the peers that were slower in earlier runs."""
    if not config.getoption("best"):
        return
    cached_measurements = config.cache.get(CACHE_KEY, {})

    def is_slower_peer(item):
        """Return whether `item` tests a peer that has a cached measurement and is not the best."""
        row, name = item.callspec.params["row"], item.callspec.params.get("name")
        values = cached_measurements.get(row.name, {})
        return name in values and name not in (OURS, report.find_best_peer(values))

    config.hook.pytest_deselected(items=list(filter(is_slower_peer, items)))
    items[:] = [item for item in items if not is_slower_peer(item)]


def pytest_terminal_summary(terminalreporter, config):
    """Print the table to `terminalreporter`, write the chart, and update the cache of `config`."""
    measurements = config.stash[MEASUREMENTS]
    if not measurements:
        return
    terminalreporter.section("time per operation, in the fastest round")
    lines = *report.format_table(measurements), *program_report.format_table(measurements)
    for line in *lines, *config.stash[SKIP_MESSAGES]:
        terminalreporter.line(line, red=line.endswith("MISSED"))
    if svg := chart.render_svg(measurements):
        (config.rootpath / "docs/speed.svg").write_text(svg)
    cached_measurements = config.cache.get(CACHE_KEY, {})
    merged = {
        row: cached_measurements.get(row, {}) | values for row, values in measurements.items()
    }
    config.cache.set(CACHE_KEY, cached_measurements | merged)


@pytest.fixture
def row_measurements(pytestconfig, row) -> dict[str, float]:
    """Return the mutable mapping from subject name to measurement for `row` in this run."""
    return pytestconfig.stash[MEASUREMENTS].setdefault(row.name, {})


@pytest.fixture
def skip_messages(pytestconfig) -> list[str]:
    """Return the mutable list of the reasons why subjects were skipped, for the summary."""
    return pytestconfig.stash[SKIP_MESSAGES]


@pytest.fixture(scope="session")
def tree_factory(pytestconfig):
    """Yield a function that returns a subject's tree, which is built once and shared by rows."""
    with ExitStack() as exit_stack:

        @cache
        def enter_tmpfs() -> None:
            """Change to a new directory on the tmpfs, and create the files in it."""
            directory = TemporaryDirectory(dir=pytestconfig.getoption("tmpfs"))
            exit_stack.enter_context(chdir(exit_stack.enter_context(directory)))
            tree = BenchmarkTree(peers.KERNEL)
            tree.create_files(tree.files)

        @cache
        def build_tree(subject: Subject) -> BenchmarkTree:
            """Return the populated tree of `subject`."""
            if subject.is_on_tmpfs or subject.needs_tmpfs_cwd:
                enter_tmpfs()
            tree = BenchmarkTree(subject)
            if not subject.is_on_tmpfs:
                tree.create_files(tree.files)
            if hasattr(tree.fs, "close") and not iscoroutinefunction(tree.fs.close):
                exit_stack.callback(tree.fs.close)
            gc.freeze()  # Otherwise each subject's garbage collections would scan every tree.
            return tree

        yield build_tree
