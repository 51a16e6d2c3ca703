"""`on_event` receives one event for each call, with the path that the call acted on."""

import copy
import gc
import inspect
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePosixPath

import pytest
from support.assertions import capture_result
from support.calls import CALLS
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs import Event
from vfs.constants import O_APPEND, O_CREAT, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY
from vfs.core.context import ResolutionContext
from vfs.testing import plant


def make_backend():
    """Return a `Memory` with files and with valid, looping, escaping and dangling symlinks."""
    backend = plant(vfs.Memory(), {"existing_file": b"1", "real/file": b"2", "real/sub/deep": b"3"})
    fs = make_filesystem(backend)
    symlinks = {"link": "real", "down": "real/sub", "last": "real/file", "loop": "loop"}
    for path, target in {**symlinks, "out": "../x", "broken": "missing/../real"}.items():
        fs.raw.symlink(target, path)
    return backend


@pytest.fixture
def events():
    """Return the list that collects the events of the `fs` fixture."""
    return []


@pytest.fixture
def fs(events):
    """Return a filesystem that appends its events to `events`."""
    return make_filesystem(make_backend(), on_event=events.append)


def pop_single_event(events):
    """Assert that `events` has exactly one event, and remove and return it."""
    (event,) = events
    events.clear()
    return event


# The expected `Event.resolved` for each path, or None if resolution does not complete.
RESOLVED_PATHS = {
    "real/file": "real/file",
    "link/file": "real/file",
    "link/sub": "real/sub",
    "link/new": "real/new",
    "down/../file": "real/file",
    "./link//sub/../new": "real/new",
    "out/file": None,
    "loop/file": None,
    "broken/file": None,
    "../../file": None,
}


def capture_event_paths(name, backend, path):
    """Run `CALLS[name]` on `path` in `backend`; return its event's display and resolved paths."""
    events = []
    fs = make_filesystem(backend, on_event=events.append)
    raised = None
    try:
        CALLS[name].run(fs, path)
    except vfs.FilesystemError as error:
        raised = error
    event = pop_single_event(
        events[1:] if "chown" in name else events
    )  # the chown cases call `stat` first
    assert event.operation == name.split()[0]
    assert event.error is raised
    if name in ("rename onto", "copy_file onto", "copy_file exclusive"):
        assert (event.path, event.resolved) == (f"{MOUNT}/existing_file", f"{MOUNT}/existing_file")
        return event.other_path, event.other_resolved
    return event.path, event.resolved


@pytest.mark.parametrize("wrap", [lambda b: b, vfs.Overlay, vfs.ReadOnly], ids=["rw", "ov", "ro"])
@pytest.mark.parametrize("name", [name for name in CALLS if name != "mkdtemp"])
def test_each_call_emits_one_event_with_its_resolved_path(name, wrap):
    for path, expected_path in RESOLVED_PATHS.items():
        display_path, resolved = capture_event_paths(name, wrap(make_backend()), path)
        assert display_path == str(PurePosixPath(MOUNT, path))
        if (name, path) == ("mkdir recursive", "broken/file"):
            expected_path = "broken"
        assert resolved == (expected_path and f"{MOUNT}/{expected_path}"), path


@pytest.mark.parametrize("name", [name for name in CALLS if name != "mkdtemp"])
def test_listener_does_not_change_results(name):
    for path in [*RESOLVED_PATHS, "last", "link/", ""]:
        unobserved, observed = (
            make_filesystem(make_backend()),
            make_filesystem(make_backend(), on_event=id),
        )
        assert capture_result(CALLS[name].run, observed, path) == capture_result(
            CALLS[name].run, unobserved, path
        )
        assert observed.readdir(".", recursive=True) == unobserved.readdir(".", recursive=True)


def test_call_table_covers_every_method():
    fs = vfs.FileSystem()
    names = {*dir(fs), *[f"raw.{name}" for name in dir(fs.raw) if name[0] != "_"]}
    missing = {name for name in names if name[0] != "_"} - {name.split()[0] for name in CALLS}
    properties = {"cwd", "max_open", "max_read_bytes", "mounts", "on_event", "raw"}
    assert missing == {"close", "fork", "restore", *properties}


def test_final_symlink_is_resolved_only_if_the_call_follows_it(fs, events):
    assert fs.read_file("last", "utf8") == "2"
    fs.lstat("last")
    fs.lstat("out")
    fs.readlink("last")
    fs.stat("link/")
    expected_paths = ["real/file", "last", "out", "last", "real"]
    assert [event.resolved for event in events] == [
        f"{MOUNT}/{expected_path}" for expected_path in expected_paths
    ]


def test_events_contain_no_host_path(host_backed_stack, events):
    fs = host_backed_stack.make_filesystem({"d/f": b""}, on_event=events.append)
    (host_backed_stack.root / "l").symlink_to(host_backed_stack.root / "d")
    fs.write_file("l/f", b"1")
    assert pop_single_event(events) == Event("write_file", f"{MOUNT}/l/f", f"{MOUNT}/d/f", None)


def test_resolved_is_not_looked_up_afterwards(fs, events):
    fs.raw.symlink(".", "real/self")
    events.clear()
    fs.rename("link/self/self", "link/self/moved")
    paths = ["link/self/self", "real/self", "link/self/moved", "real/moved"]
    event = pop_single_event(events)
    assert [*event[1:3], *event[4:6]] == [f"{MOUNT}/{path}" for path in paths]


def test_a_rename_that_fails_on_its_source_has_no_resolved_destination(fs, events):
    assert capture_result(fs.rename, "missing/a", "link/b") is vfs.NotFoundError
    assert pop_single_event(events)[4:6] == (f"{MOUNT}/link/b", None)


def test_symlink_events_include_the_target(fs, events):
    fs.symlink("link/file", "a")
    fs.raw.symlink("link/file", "b")
    assert [event[4:6] for event in events] == [(f"{MOUNT}/link/file", None), ("link/file", None)]


def test_mkdtemp_and_mkdir_events_include_the_created_path(fs, events):
    created_path = fs.mkdtemp("link/t-")
    assert pop_single_event(events) == Event(
        "mkdtemp", created_path, created_path.replace("link", "real"), None
    )
    fs.mkdir("link/a/b/c", recursive=True)
    assert pop_single_event(events).resolved == f"{MOUNT}/real/a/b/c"


def test_fspath_is_called_once(fs, events):
    class ChangingPath:
        values = iter(["first", "second"])

        def __fspath__(self):
            return next(self.values)

    fs.write_file(ChangingPath(), b"")
    assert pop_single_event(events)[1:3] == (f"{MOUNT}/first", f"{MOUNT}/first")


def test_call_rejected_before_resolution_has_no_resolved_path(events):
    fs = make_filesystem(make_backend(), max_open=0, on_event=events.append)
    for call in [
        lambda: fs.open("last"),
        lambda: fs.open("last", "?"),
        lambda: fs.truncate("last", -1),
        lambda: fs.stat(""),
        lambda: fs.stat("\0"),
    ]:
        with pytest.raises((OSError, ValueError)) as raised:
            call()
        assert pop_single_event(events)[2:4] == (None, raised.value)


@pytest.mark.parametrize(
    ("mode", "flags"),
    [
        ("rb", O_RDONLY),
        ("r+", O_RDWR),
        ("a", O_WRONLY | O_CREAT | O_APPEND),
        (O_TRUNC, O_TRUNC),
    ],
)
def test_open_event_includes_the_flags(fs, events, mode, flags):
    with fs.open("last", mode) as handle:
        handle.read() if handle.readable() else handle.write("x")
    assert pop_single_event(events) == Event(
        "open", f"{MOUNT}/last", f"{MOUNT}/real/file", None, flags=flags
    )


def test_chmod_and_chown_on_a_read_only_handle_emit_events(fs, events):
    with fs.open("last", "rb") as handle:
        handle.chmod(0o600)
        handle.chown(1, 1)
    with pytest.raises(vfs.BadDescriptorError) as raised:
        handle.chmod(0o644)
    paths = f"{MOUNT}/last", f"{MOUNT}/real/file"
    assert events[1:] == [
        Event("handle.chmod", *paths, None),
        Event("handle.chown", *paths, None),
        Event("handle.chmod", *paths, raised.value),
    ]


def test_walk_event_includes_an_error_raised_during_iteration(fs, events):
    fs.chmod("real/sub", 0)
    events.clear()
    iterator = fs.walk("link")
    next(iterator)
    with pytest.raises(vfs.PermissionDeniedError) as raised:
        next(iterator)
    assert list(iterator) == []
    assert pop_single_event(events) == Event("walk", f"{MOUNT}/link", f"{MOUNT}/real", raised.value)


def test_an_unfinished_walk_reports_once(fs, events):
    for _ in fs.walk("link"):
        break
    assert pop_single_event(events) == Event("walk", f"{MOUNT}/link", f"{MOUNT}/real", None)
    iterator = fs.walk("link")
    iterator.close()
    assert list(iterator) == []
    del iterator
    assert pop_single_event(events) == Event("walk", f"{MOUNT}/link", None, None)


def test_views_and_forks_inherit_the_callback(fs, events):
    for view in [fs.at("link"), fs.within("link"), fs.fork().at("real"), fs.within("link").fork()]:
        events.clear()
        view.raw.usage("file")
        view.exists("file")
        assert [event.path for event in events] == [f"{MOUNT}/real/file"] * 2


def test_handles_still_belong_to_their_view(fs):
    view = fs.within("real")
    outer, inner = fs.open("existing_file"), view.open("file")
    view.close()
    assert (outer.closed, inner.closed) == (False, True)
    fs.close()
    assert outer.closed


def test_the_callback_may_use_the_filesystem(stack):
    def log_event(event):
        if event.path != f"{MOUNT}/log":
            fs.append_file("log", event.operation + " ")

    fs = stack.make_filesystem({"f": b""}, on_event=log_event)
    fs.rename("f", "g")
    with fs.open("g", "rb") as handle:
        handle.chmod(0o600)
    with suppress(vfs.NotFoundError):
        fs.unlink("f")
    assert fs.read_file("log") == b"rename open handle.chmod unlink "


def test_an_exception_from_the_callback_propagates_and_leaks_no_handle():
    def raise_for_path(event):
        if event.path == "/a":
            raise KeyError(event.operation)

    fs = vfs.FileSystem(max_open=1, on_event=raise_for_path)
    with pytest.raises(KeyError, match="open") as raised:
        fs.open("a", "w")
    fs.open("b", "w").close()
    assert (fs.readdir("/"), raised.type) == (["a", "b"], KeyError)


def test_each_thread_gets_its_own_events():
    thread_state = threading.local()
    fs = make_filesystem(make_backend(), on_event=lambda event: thread_state.events.append(event))

    def write_files(thread_index):
        thread_state.events = []
        for _ in range(500):
            fs.write_file(f"link/{thread_index}", b"")
        return [event.resolved for event in thread_state.events]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write_files, range(4))) == [
            [f"{MOUNT}/real/{n}"] * 500 for n in range(4)
        ]


def test_observed_call_leaks_no_context():
    def count_contexts():
        gc.collect()
        return sum(issubclass(type(item), ResolutionContext) for item in gc.get_objects())

    fs = make_filesystem(make_backend(), on_event=id)
    initial_count = count_contexts()
    fs.stat("last")
    next(fs.walk("."))
    capture_result(fs.stat, "loop")
    assert count_contexts() == initial_count


def test_the_callback_must_be_callable():
    with pytest.raises(TypeError, match="on_event must be callable"):
        vfs.FileSystem(on_event=[])


def test_observed_methods_have_the_base_parameters_and_docstrings(fs):
    def describe_method(method):
        parameters = inspect.signature(method).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters], inspect.getdoc(method)

    unobserved = vfs.FileSystem()
    for observed, base in [(fs, unobserved), (fs.raw, unobserved.raw)]:
        assert isinstance(observed, type(base))
        for name in dir(base):
            if not name.startswith("_") and callable(method := getattr(base, name)):
                assert describe_method(getattr(observed, name)) == describe_method(method)


def test_an_observed_filesystem_supports_copies_and_weak_references(fs, events):
    assert weakref.ref(fs)() is fs
    copy.copy(fs).exists("existing_file")
    assert pop_single_event(events).operation == "exists"


def test_calls_from_compiled_code_are_reported(fs, events):
    vfs.seed(fs, {"seeded": ""})
    assert f"{MOUNT}/seeded" in [event.resolved for event in events]


def test_a_subclass_rejects_on_event():
    class Subclass(vfs.FileSystem):
        pass

    with pytest.raises(TypeError, match=r"on_event is not supported|cannot inherit from compiled"):
        Subclass(on_event=id)
