"""Random call sequences for the property tests, and a `Guest` that runs them."""

import contextlib
import tempfile
from pathlib import Path
from random import Random
from stat import S_IFDIR

import attrs
from hypothesis import event, note, settings
from hypothesis import strategies as st

import vfs
from vfs.testing import calls
from vfs.testing.calls import Call, get_error_name
from vfs.testing.kernel import KernelFileSystem
from vfs.testing.snapshots import grant_owner_access, summarize_stats

# More levels than the `..` components of any generated path and symlink can ascend, so that a call
# stays in the test's temporary directory even if confinement is broken.
PADDING = "up/" * 16


@attrs.frozen
class HandleStep:
    """A step that runs `call` on an open handle, selected by `index` modulo the handle count."""

    index: int
    call: Call


def scale_examples(factor):
    """Return settings with the profile's `max_examples` multiplied by `factor`."""
    return settings(max_examples=int(settings().max_examples * factor))


def generate_sequences(factories, min_length):
    """Return a strategy for lists of at least `min_length` steps from `factories`.

    Each factory takes a seed. Repeat a factory to increase its probability.
    """
    step = calls.seeds().map(lambda seed: Random(str(seed)).choice(factories)(seed))
    # Hypothesis favours short lists, but most bugs need several calls to reproduce.
    return st.lists(step, min_size=min_length, max_size=2 * min_length)


def make_handle_step(seed):
    """Return the `HandleStep` that `seed` determines."""
    return HandleStep(seed, calls.make_handle_call(seed))


def generate_steps(*extra_factories):
    """Return a strategy for sequences of all calls and of the steps from `extra_factories`."""
    factories = [calls.make_read_call, calls.make_open_call, make_handle_step]
    return generate_sequences([*factories, *[calls.make_write_call] * 3, *extra_factories], 24)


@contextlib.contextmanager
def make_temporary_directory():
    """Yield a host directory for one example. A fixture would be shared by all of a test's."""
    with tempfile.TemporaryDirectory(prefix="vfs-test-") as directory:
        temporary_directory = Path(directory, PADDING).resolve()
        temporary_directory.mkdir(parents=True)
        try:
            yield temporary_directory
        finally:
            grant_owner_access(KernelFileSystem(str(temporary_directory)))


def list_existing_paths(fs, root):
    """Return the file type of `root` and of each listable descendant in `fs`, by absolute path."""
    file_types, stack = {root: S_IFDIR}, [root]
    while stack:
        directory = stack.pop()
        with contextlib.suppress(vfs.PermissionDeniedError):
            for entry in fs.readdir(directory, with_file_types=True):
                file_types[f"{directory}/{entry.name}"] = entry.mode
                if entry.is_dir():
                    stack.append(f"{directory}/{entry.name}")
    return file_types


def normalize_result(result):
    """Return the part of `result` that is equal in two filesystems with the same history."""
    if isinstance(result, OSError):
        return type(result), result.errno
    if isinstance(result, vfs.FileHandle):
        return result.fd
    return summarize_stats(result) if isinstance(result, vfs.Stats) else result


class Guest:
    """Runs the steps of a sequence on `fs`, and stores the handles that they open."""

    def __init__(self, fs):
        self.fs = fs
        self.handles = []

    def run_step(self, step, paths):
        """Run `step` with its path arguments derived from `paths`. Return its result or error."""
        if not isinstance(step, HandleStep):
            call, target = step.resolve_paths(paths), self.fs
        elif self.handles:
            call, target = step.call, self.handles[step.index % len(self.handles)]
        else:
            return None
        note(f"{'fs' if target is self.fs else target}.{call}")
        result = call.capture_result(target)
        event(get_error_name(result) or f"{type(target).__name__}.{call.name} succeeded")
        if isinstance(result, vfs.FileHandle):
            self.handles.append(result)
        elif call.name == "mkdtemp" and not get_error_name(result):
            self.fs.rmdir(result)  # Its random name would make the sequence nondeterministic.
            return result[:-6]
        return result
