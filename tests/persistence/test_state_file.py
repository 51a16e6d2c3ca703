"""Test the state file: what it holds, how much it writes, what it erases, and how it fails."""

import errno
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from random import Random
from threading import Thread

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.environment import DATA_DIRECTORY, get_python_environment
from support.sequences import (
    Guest,
    generate_steps,
    list_existing_paths,
    make_temporary_directory,
    scale_examples,
)
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.backends.overlay.changes import OverlayChanges
from vfs.core.backend import list_subtree
from vfs.persistence.state_file import StateFile
from vfs.testing import Symlink, host_contents, plant, plant_on_host, strategies

BLOCK_BYTES = 64 << 10
LINES = b"".join(b"line %d\n" % number for number in range(9))
TOKEN = b"ghp_0123456789abcdefghij"


class Client:
    """What one command has: the state file at `path`, attached to `backend`, and `fs` on that."""

    def __init__(self, path, backend):
        self.backend = backend
        self.fs = vfs.FileSystem({"/w": backend}, cwd="/w")
        self.state = StateFile(str(path))
        self.state.attach({"/w": backend}, {}, False)


@pytest.fixture
def path(temporary_directory):
    """Return the path of a state file that does not exist yet."""
    return temporary_directory / "state"


@pytest.fixture
def root(temporary_directory):
    """Return the host directory below the overlays."""
    return plant_on_host(temporary_directory / "root", {"a": LINES, "dir/b": b"b\n"})


@pytest.fixture
def connect(path, root):
    """Yield a function that returns a new `Client`, by default with an overlay of `root`."""
    with ExitStack() as stack:

        def create_client(backend=None):
            client = Client(path, backend or vfs.Overlay(vfs.Host(root)))
            stack.callback(client.state.close)
            return client

        yield create_client
    if path.exists():
        assert_blocks_are_referenced_once(path)


@pytest.fixture
def transact(connect):
    """Return a context manager that yields the filesystem of a new client in a transaction."""

    @contextmanager
    def open_transaction(backend=None):
        client = connect(backend)
        with closing(client.state), client.state.transaction():
            yield client.fs

    return open_transaction


def assert_blocks_are_referenced_once(path):
    """Assert that each block of the state file at `path` has one record, or is marked garbage."""
    with closing(sqlite3.connect(path)) as database:
        runs = database.execute("SELECT first_id, count FROM garbage").fetchall()
        for (extents,) in database.execute("SELECT extents FROM records WHERE extents NOT NULL"):
            runs += [run[1:] for run in json.loads(extents)]
        block_ids = [row[0] for row in database.execute("SELECT id FROM blocks ORDER BY id")]
    assert block_ids == sorted(first + offset for first, count in runs for offset in range(count))


def snapshot_backend(backend):
    """Return the entries of a `Memory` or of an overlay's upper, and the overlay's metadata."""
    records = []
    if isinstance(backend, vfs.Overlay):
        records = list(OverlayChanges(backend).snapshot_metadata().iter_records())
        backend = backend.upper
    memory, entries = backend.owner(), {}
    for entry_path in list_subtree(memory, ""):
        stats = memory.lstat(entry_path)
        payload = memory.readlink(entry_path) if stats.is_symlink() else None
        if stats.is_file():
            payload = memory.read_file(entry_path, 2**30)
        entries[entry_path] = (stats.mode, stats.uid, stats.atime_ns, stats.mtime_ns, payload)
    return entries, records


def read_io_counter(name):
    """Return the counter `name` of this process's system calls, such as "wchar"."""
    lines = Path("/proc/self/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)[name])


def edit_line(fs, number, text):
    """Replace the line with `number` in the file "a" of `fs` with `text`."""
    fs.write_file("a", fs.read_file("a").replace(b"line %d" % number, text))


def make_random_bytes(size):
    """Return `size` reproducible bytes that have no repeated block."""
    return Random(size).randbytes(size)


# What the file holds


@scale_examples(0.4)
@given(strategies.trees(), generate_steps(), st.booleans(), st.booleans())
def test_file_holds_backend_after_any_calls(tree, sequence, is_overlay, should_reload):
    lower = plant(vfs.Memory(), {**tree, "dir/sub/file": b"text"})
    writer, reader = (vfs.Overlay(lower) if is_overlay else vfs.Memory() for _ in range(2))
    with make_temporary_directory() as directory, make_filesystem(writer) as fs:
        guest = Guest(fs)
        for start in range(0, len(sequence), 4):
            if should_reload or start == 0:
                state = Client(directory / "state", writer).state
            with state.transaction():
                for step in sequence[start : start + 4]:
                    guest.run_step(step, list_existing_paths(fs, MOUNT))
                expected = snapshot_backend(writer)
            with closing(Client(directory / "state", reader).state) as other, other.transaction():
                assert snapshot_backend(reader) == expected
            if should_reload:
                for handle in guest.handles:
                    handle.close()
                state.close()
        state.close()
        assert_blocks_are_referenced_once(directory / "state")


@scale_examples(0.4)
@given(strategies.trees(), generate_steps(), st.randoms(use_true_random=False))
def test_interleaved_stores_keep_what_each_client_changed_last(tree, sequence, random):
    lower = plant(vfs.Memory(), {**tree, "dir/sub/file": b"text"})
    with make_temporary_directory() as directory, ExitStack() as stack:
        clients = [Client(directory / "state", vfs.Overlay(lower)) for _ in range(3)]
        for client in clients:
            stack.callback(client.state.close)
        *writers, reader = clients
        guests = [Guest(stack.enter_context(make_filesystem(each.backend))) for each in writers]
        with writers[0].state.transaction():
            plant(writers[0].backend, {"dir/sub/file": b"stored", "new/file": b"stored too"})
        for writer in writers:
            stack.enter_context(writer.state.detached())
        for step in sequence:
            index = random.randrange(2)
            before = snapshot_backend(writers[index].backend)[0]
            guests[index].run_step(step, list_existing_paths(guests[index].fs, MOUNT))
            notices = writers[index].state.store()
            with reader.state.transaction():
                stored = snapshot_backend(reader.backend)[0]
                if random.random() < 0.1:
                    reader.backend.discard()
            for name, entry in snapshot_backend(writers[index].backend)[0].items():
                if name not in before or before[name][-1] != entry[-1]:
                    is_merged = any(notice.endswith("merged") for notice in notices)
                    assert stored[name][-1] == entry[-1] or is_merged
        assert_blocks_are_referenced_once(directory / "state")


@pytest.mark.parametrize("seed", range(4))
def test_partial_writes_truncations_and_renames_match_a_model(connect, transact, seed):
    random, client = Random(seed), connect(vfs.Memory())
    name, model = "0", bytearray()
    for step in range(1, 40):
        if random.random() < 0.4:
            client = connect(vfs.Memory())
        with client.state.transaction():
            for _ in range(random.randint(1, 3)):
                offset = max(random.randrange(5) * BLOCK_BYTES + random.choice([-9, 0, 9]), 0)
                with client.fs.open(name, "r+b" if client.fs.exists(name) else "wb") as handle:
                    model.extend(bytes(max(offset - len(model), 0)))
                    if random.random() < 0.4:
                        handle.truncate(offset)
                        del model[offset:]
                    else:
                        size = random.choice([1, 20, BLOCK_BYTES])
                        data = random.choice([bytes, random.randbytes])(size)
                        handle.seek(offset)
                        handle.write(data)
                        model[offset : offset + size] = data
            if random.random() < 0.3:
                client.fs.rename(name, name := str(step))
        with transact(vfs.Memory()) as fs:
            assert fs.read_file(name) == model


def test_metadata_of_host_overlay_is_stored_with_epoch_of_first_command(connect, root):
    first = connect()
    with first.state.transaction():
        epoch = OverlayChanges(first.backend).snapshot_metadata().epoch
    second = connect()
    with second.state.transaction():
        edit_line(second.fs, 1, b"guest")
        second.fs.rename("dir/b", "moved")
    third = connect()
    with third.state.transaction():
        metadata = OverlayChanges(third.backend).snapshot_metadata()
        assert snapshot_backend(third.backend) == snapshot_backend(second.backend)
    assert metadata.epoch == epoch
    assert metadata.baselines.get("a").content == LINES
    assert metadata.sources.get("moved") == "dir/b"
    assert metadata.whiteouts.to_dict() == {"dir/b": True}


def test_sparse_file_of_a_terabyte_takes_little_space(transact, path):
    with transact(vfs.Memory(max_bytes=None)) as fs, fs.open("sparse", "wb") as handle:
        handle.seek(10**12)
        handle.write(b"end")
    assert path.stat().st_size < 4 * BLOCK_BYTES
    with transact(vfs.Memory(max_bytes=None)) as fs, fs.open("sparse", "rb") as handle:
        handle.seek(10**12 - 2)
        assert handle.read(9) == b"\0\0end"


def test_file_may_exceed_sqlite_length_limit(connect, transact):
    client, content = connect(), make_random_bytes(1 << 20)
    client.state._database._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 2 * BLOCK_BYTES)
    with client.state.transaction():
        client.fs.write_file("large", content)
    with transact() as fs:
        assert fs.read_file("large") == content


def test_state_over_quota_can_be_read_and_reduced(transact):
    with transact(vfs.Memory()) as fs:
        fs.write_file("large", b"x" * 100)
    with transact(vfs.Memory(max_bytes=10)) as fs:
        assert fs.read_file("large") == b"x" * 100
        with pytest.raises(vfs.QuotaExceededError, match="max_bytes is 10"):
            fs.write_file("new", b"x")
        fs.unlink("large")
        fs.write_file("new", b"x")


def test_settings_and_is_empty(connect, path):
    client = connect()
    state = client.state
    assert path.stat().st_mode & 0o777 == 0o600
    state.set_setting("mounts", {"/w": ["\udcff", 1]})
    with state.transaction():
        client.fs.read_file("a")
        assert state.is_empty()
        client.fs.unlink("a")
        assert not state.is_empty()
        state.set_setting("failed", [])
    with closing(StateFile(str(path))) as other:
        assert other.get_setting("mounts") == {"/w": ["\udcff", 1]}
        assert other.get_setting("failed") == []
        assert not other.is_empty()
        other.set_setting("failed", None)
    assert state.get_setting("failed") is None


def test_attach_rejects_missing_mount_and_other_directory(transact, path, root):
    with transact() as fs:
        fs.unlink("a")
    backends = {"/w": vfs.Overlay(vfs.Host(root))}
    with closing(StateFile(str(path))) as state:
        for other_backends in ({}, {"/w": vfs.Memory()}):
            with pytest.raises(vfs.UnexpectedError, match="overlay at /w, which is missing"):
                state.attach(other_backends, {}, False)
        state.attach(backends, {"/w": "/old"}, False)
        with pytest.raises(vfs.UnexpectedError, match="it is for /old, not /new"):
            state.attach(backends, {"/w": "/new"}, False)
        state.attach(backends, {"/w": "/new"}, True)
        state.attach(backends, {"/w": "/new"}, False)


@pytest.mark.parametrize("version", [1, 2])
def test_sample_opens_whole(temporary_directory, version):
    sample = shutil.copy(DATA_DIRECTORY / f"formats/state-{version}.sqlite", temporary_directory)
    binary = b"\xff\x1b[2J\n"
    root = plant_on_host(temporary_directory / "root", {"a.txt": b"one\n", "dir/b": binary})
    overlay = vfs.Overlay(vfs.Host(root))
    StateFile(sample).close()
    assert_blocks_are_referenced_once(sample)
    with closing(StateFile(sample)) as state:
        state.attach({"/workspace": overlay}, {}, False)
        with state.transaction():
            vfs.commit(overlay)
    assert host_contents(root) == {
        "a.txt": b"two\n",
        "moved/b": binary,
        "new link": Symlink("a.txt"),
    }
    with closing(sqlite3.connect(sample)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
        assert database.execute("PRAGMA auto_vacuum").fetchone() == (1,)


def test_failed_migration_leaves_version_1_rows(temporary_directory):
    sample = shutil.copy(DATA_DIRECTORY / "formats/state-1.sqlite", temporary_directory)
    with closing(sqlite3.connect(sample, isolation_level=None)) as database:
        database.execute("INSERT INTO records VALUES (x'2f', 'entry', x'7a', 'damaged', x'')")
        before = list(database.iterdump())
        with pytest.raises(vfs.UnexpectedError, match="the state file"):
            StateFile(sample)
        assert list(database.iterdump()) == before
        assert database.execute("PRAGMA user_version").fetchone() == (1,)


# I/O and erasure

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="requires /proc and OFD locks")


@requires_linux
@pytest.mark.parametrize("should_reload", [False, True])
def test_io_is_proportional_to_change(connect, transact, should_reload):
    content, client = make_random_bytes((20 << 20) + 100), connect()
    with client.state.transaction():
        client.fs.mkdir("old")
        client.fs.write_file("old/large", content)
    for change in [
        lambda fs: None,
        lambda fs: fs.append_file("old/large", b"x" * 30),
        lambda fs: fs.chmod("old/large", 0o700),
        lambda fs: fs.rename("old/large", "old/renamed"),
        lambda fs: fs.rename("old", "new"),
    ]:
        client = connect() if should_reload else client
        before = read_io_counter("rchar"), read_io_counter("wchar")
        with client.state.transaction():
            change(client.fs)
        assert read_io_counter("rchar") - before[0] < 1 << 20
        assert read_io_counter("wchar") - before[1] < 6 * BLOCK_BYTES
    with transact() as fs:
        assert fs.read_file("new/renamed") == content + b"x" * 30


def test_transaction_without_changes_writes_nothing(transact, path):
    with transact() as fs:
        edit_line(fs, 1, b"guest")
    before = path.read_bytes()
    with transact() as fs:
        fs.read_file("a")
    assert path.read_bytes() == before


@pytest.mark.parametrize("operation", ["discard", "commit"])
def test_dropped_content_is_freed(connect, path, operation):
    client = connect()
    with client.state.transaction():
        client.fs.write_file("large", b"\0" + TOKEN * 200_000)
    with client.state.transaction():
        client.backend.discard() if operation == "discard" else vfs.commit(client.backend)
    assert path.stat().st_size < BLOCK_BYTES
    assert TOKEN not in path.read_bytes()
    assert sorted(os.listdir(path.parent)) == ["root", "state"]


def test_discarded_small_files_are_erased_among_retained_ones(connect, path):
    client, random = connect(), Random(0)
    tokens = {f"file{index}": b"token-%04d;" % index for index in range(600)}
    with client.state.transaction():
        for name, token in tokens.items():
            client.fs.write_file(name, token * random.choice([1, 5, 40, 400]))
    discarded_tokens = []
    while tokens:
        names = random.sample(sorted(tokens), 100)
        with client.state.transaction():
            client.backend.discard(names)
        discarded_tokens += map(tokens.pop, names)
        data = path.read_bytes()
        assert [token for token in discarded_tokens if token in data] == []


@requires_linux
def test_detached_client_reads_discarded_content_until_it_closes(connect, transact, path):
    with transact() as fs:
        fs.write_file("secret", TOKEN)
    running, other = connect(), connect()
    with running.state.detached():
        with other.state.transaction():
            other.backend.discard()
            other.fs.write_file("secret", b"other content")
        assert running.fs.read_file("secret") == TOKEN
    running.state.close()
    assert TOKEN not in path.read_bytes()


def test_reading_erased_content_outside_transaction_raises(connect, transact, path):
    with transact() as fs:
        fs.write_file("file", b"first")
    idle = connect()
    with idle.state.transaction():
        pass
    for content in (b"", b"other"):
        with transact() as fs:
            fs.write_file("file", content)
    with pytest.raises(vfs.UnexpectedError, match="no longer has this content") as raised:
        idle.fs.read_file("file")
    assert (raised.value.errno, raised.value.path) == (errno.ESTALE, "/w/file")


# Concurrent changes


@pytest.mark.parametrize("is_stored", [False, True])
def test_edits_to_one_text_file_are_merged(connect, transact, root, is_stored):
    with transact() as fs:
        if is_stored:
            edit_line(fs, 0, b"line 0 again")
    running = connect()
    with running.state.detached():
        edit_line(running.fs, 2, b"ours")
        with transact() as fs:
            edit_line(fs, 5, b"theirs")
            fs.chmod("a", 0o755)
        expected_notices = ["/w/a: another command also changed it; the changes are merged"]
        assert running.state.store() == expected_notices
        edit_line(running.fs, 8, b"ours again")
    assert running.state.notices == expected_notices
    with running.state.transaction():
        vfs.commit(running.backend)
    assert (root / "a").read_bytes().splitlines()[2::3] == [b"ours", b"theirs", b"ours again"]
    assert (root / "a").stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ({"a": b"1"}, {"a": b"2"}, {"a": b"1", "a.conflict-1": b"2"}),
        ({"x": b"\0a"}, {"x": b"\0b"}, {"x": b"\0a", "x.conflict-1": b"\0b"}),
        ({"x": b"1"}, {"x/y": b"2"}, {"x": b"1", "x.conflict-1/y": b"2"}),
        ({"x/y": b"1"}, {"x": b"2"}, {"x/y": b"1", "x.conflict-1": b"2"}),
        ({"x": Symlink("a")}, {"x": b"2"}, {"x": Symlink("a"), "x.conflict-1": b"2"}),
        ({"x" * 255: b"1"}, {"x" * 255: b"2"}, {"x" * 255: b"1", "x" * 244 + ".conflict-1": b"2"}),
    ],
)
def test_conflicting_versions_are_both_kept(connect, root, ours, theirs, expected):
    running, other = connect(), connect()
    before = host_contents(root)
    with running.state.detached():
        plant(running.backend, ours)
        with other.state.transaction():
            plant(other.backend, theirs)
    (notice,) = running.state.notices
    assert notice.endswith(".conflict-1")
    with running.state.transaction():
        vfs.commit(running.backend)
    assert host_contents(root) == {**before, **expected}


@pytest.mark.parametrize("is_ours_deleted", [False, True])
@pytest.mark.parametrize("is_stored", [False, True])
def test_change_survives_concurrent_deletion(connect, transact, root, is_ours_deleted, is_stored):
    with transact() as fs:
        if is_stored:
            fs.write_file("dir/b", b"stored\n")
    actions = [lambda fs: fs.write_file("dir/b", b"new\n"), lambda fs: fs.rm("dir", recursive=True)]
    running = connect()
    with running.state.detached():
        actions[is_ours_deleted](running.fs)
        with transact() as fs:
            actions[not is_ours_deleted](fs)
    assert [notice.split(":")[0] for notice in running.state.notices] == ["/w/dir/b"]
    with running.state.transaction():
        vfs.commit(running.backend)
    assert host_contents(root) == {"a": LINES, "dir/b": b"new\n"}


@requires_linux
@pytest.mark.parametrize("is_commit_first", [False, True])
def test_work_continues_from_concurrent_commit(connect, transact, root, is_commit_first):
    content = make_random_bytes(3 * BLOCK_BYTES)
    with transact() as fs:
        edit_line(fs, 1, b"reverted later")
        fs.mkdir("new")
        for name in ("new/log", "new/deleted", "new/old", "untouched"):
            fs.write_file(name, content)
    running = connect()

    def commit_state():
        with transact() as fs:
            vfs.commit(fs)

    with running.state.detached():
        if is_commit_first:
            commit_state()
        running.fs.write_file("a", LINES)
        running.fs.append_file("new/log", b"more")
        running.fs.unlink("new/deleted")
        running.fs.rename("new/old", "new/renamed")
        if not is_commit_first:
            commit_state()
    assert running.state.notices == []
    commit_state()
    assert host_contents(root) == {
        "a": LINES,
        "dir/b": b"b\n",
        "new/log": content + b"more",
        "new/renamed": content,
        "untouched": content,
    }


@requires_linux
def test_concurrent_discard_drops_only_what_was_not_changed_again(connect, transact, root):
    with transact() as fs:
        fs.mkdir("new")
        for name in ("a", "dir/b", "new/log", "new/dropped"):
            fs.write_file(name, b"stored\n")
    running, other = connect(), connect()
    with running.state.detached():
        with other.state.transaction():
            other.backend.discard()
        running.fs.append_file("new/log", b"more\n")
        running.fs.unlink("a")
    with running.state.transaction():
        vfs.commit(running.backend)
    assert host_contents(root) == {"dir/b": b"b\n", "new/log": b"stored\nmore\n"}


def test_threads_store_while_others_write_and_read(connect, transact):
    content = make_random_bytes(4 * BLOCK_BYTES)
    with transact() as fs:
        fs.write_file("stored", content)
    running = connect()

    def append_lines(name):
        for _ in range(15):
            running.fs.append_file(name, running.fs.read_file("stored")[-2:])
            running.state.store()

    with running.state.detached():
        threads = [Thread(target=append_lines, args=[name]) for name in "xyz"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    with transact() as fs:
        assert [fs.read_file(name) for name in "xyz"] == [content[-2:] * 15] * 3


WRITER_PROGRAM = """
import itertools, sys, vfs
from vfs.persistence.state_file import StateFile
path, name = sys.argv[1:]
memory, state = vfs.Memory(), StateFile(path)
fs = vfs.FileSystem({"/": memory})
state.attach({"/w": memory}, {}, False)
with state.detached():
    for count in itertools.count(1):
        fs.append_file(f"/{name}", name.encode() * 50_000)
        fs.write_file(f"/{name}.count", str(count))
        assert state.store() == []
        print(count, flush=True)
        sys.stdin.readline()
"""


@pytest.mark.programs
def test_two_processes_keep_acknowledged_stores_after_sigkill(transact, path):
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-c", WRITER_PROGRAM, path, name],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    bufsize=0,
                    env=get_python_environment(),
                )
            )
            for name in "xy"
        ]
        for process in processes:
            stack.callback(process.kill)
        for count in range(1, 11):
            for process in processes:
                assert int(process.stdout.readline()) == count
            for process in processes:
                process.stdin.write(b"\n" * (1 if count < 10 else 1000))
        while not Path(f"{path}-journal").exists():  # wait until a store is in progress
            assert all(process.poll() is None for process in processes)
    assert [process.returncode for process in processes] == [-signal.SIGKILL] * 2
    with transact(vfs.Memory()) as fs:
        for name in "xy":
            count = int(fs.read_file(f"{name}.count"))
            assert count >= 10
            assert fs.read_file(name) == name.encode() * 50_000 * count


# Failures


def test_full_disk_keeps_stored_changes_and_store_can_be_retried(connect, transact):
    running = connect()
    with running.state.detached():
        running.fs.write_file("file", b"stored")
        running.state.store()
        running.state._database.execute("PRAGMA max_page_count = 100")
        running.fs.write_file("file", make_random_bytes(1 << 20))
        with pytest.raises(vfs.QuotaExceededError, match="disk is full"):
            running.state.store()
        with transact() as fs:
            assert fs.read_file("file") == b"stored"
        running.state._database.execute("PRAGMA max_page_count = 100000")
    with transact() as fs:
        assert fs.read_file("file") == make_random_bytes(1 << 20)


def test_failed_transaction_drops_its_changes_and_settings(connect):
    client = connect()
    with client.state.transaction():
        client.fs.write_file("file", b"stored")
    client.state._database.execute("PRAGMA max_page_count = 100")
    with pytest.raises(vfs.QuotaExceededError), client.state.transaction():  # noqa: PT012
        client.state.set_setting("name", 1)
        client.fs.write_file("file", make_random_bytes(1 << 20))
    with client.state.transaction():
        assert client.fs.read_file("file") == b"stored"
    assert client.state.get_setting("name") is None


@pytest.mark.parametrize("method", ["transaction", "detached"])
def test_changes_are_stored_after_exception(connect, transact, method):
    client = connect()
    with pytest.raises(ValueError, match="from the block"), getattr(client.state, method)():  # noqa: PT012
        client.fs.write_file("file", b"kept")
        raise ValueError("from the block")
    with transact() as fs:
        assert fs.read_file("file") == b"kept"


@pytest.mark.parametrize("content", [b"not a database, but the user's notes\n" * 9, b"x"])
def test_other_file_is_rejected_and_unmodified(path, content):
    path.write_bytes(content)
    with pytest.raises(vfs.UnexpectedError, match="not a database"):
        StateFile(str(path))
    assert path.read_bytes() == content
