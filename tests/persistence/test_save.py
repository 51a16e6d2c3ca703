"""`save`, and `load` of what it wrote."""

import io
import os
import signal
import stat
import tarfile
import tempfile
import threading
import tracemalloc
from pathlib import Path

import pytest
from support.archives import (
    get_metadata,
    load_from_bytes,
    remove_atimes,
    run_tar,
    save_to_bytes,
    snapshot_entries,
)
from support.processes import fork_child, run_concurrently, run_in_child, wait_for_child

import vfs
from vfs import Attributes, Link
from vfs.testing import DIR, Symlink, contents, host_contents, plant, plant_on_host
from vfs.testing.users import unprivileged

DEEP_PATH = "/".join(["é" * 127] * 15)
NAMES = ["\udcff", "é", "e\u0301", "a\nb=c", " ", "-x", "n" * 100, "n" * 255, DEEP_PATH + "/f"]
SPECIAL_LOOKING_NAMES = [
    ".vfs-overlay",
    ".wh.a",
    "pax",
    "pax_global_header",
    "@LongLink",
    "BZh91AY&SY",
]
SYMLINKS = {
    "relative": Link("dir/../bytes"),
    "escaping": Link("../canary"),
    "dir/mount": Link("bytes", "mount"),
    "top": Link("", "mount"),
    "root": Link("/elsewhere/\udcff", "root"),
    "outside": Link("/project/bytes", "outside"),
    "long": Link(DEEP_PATH),
}


def make_varied_memory():
    """Return a `Memory` with unusual names, contents, symlinks and attributes."""
    tree = {name: name.encode("utf-8", "surrogateescape") for name in NAMES + SPECIAL_LOOKING_NAMES}
    tree |= {"bytes": bytes(range(256)), "block": bytes(1024), "none": b"", "dir/empty": DIR}
    memory = plant(vfs.Memory(), {**tree, "mode_0/f": b"f", "large": os.urandom(1 << 20) + b"x"})
    for path, symlink in SYMLINKS.items():
        memory.symlink(path, symlink)
    with vfs.FileSystem({"/": memory}).open("large", "r+b") as file:
        file.pwrite(b"changed in place", 70_000)
    for path, attributes in {
        "bytes": Attributes(0o6751, 2**32 - 2, 2**21, 2**63 - 1, 1_500_000_000_000_000_001),
        "none": Attributes(0, 7, 8, -(2**63) + 1, 10**9),
        "outside": Attributes(None, 9, 10, -1, 10**18),
        "mode_0/f": Attributes(0),
        "mode_0": Attributes(0),
        "": Attributes(0o1700, 1, 2, 3, 4 * 10**9),
    }.items():
        memory.setattr(path, attributes, False)
    return memory


def test_memory_round_trips():
    memory = make_varied_memory()
    memory.setattr("block", Attributes(mtime_ns=-1_500_000_000), False)
    memory.setattr("dir", Attributes(mtime_ns=2**63 - 1), False)
    copy = load_from_bytes(save_to_bytes(memory))
    assert isinstance(copy, vfs.Memory)
    assert snapshot_entries(copy) == snapshot_entries(memory)
    assert copy.usage() == memory.usage()
    assert save_to_bytes(copy) == save_to_bytes(memory)


@pytest.mark.parametrize("name", ["escaping", "outside"])
def test_escaping_symlink_still_raises_after_a_round_trip(name):
    fs = vfs.FileSystem(
        {"/": vfs.Memory(), "/project": load_from_bytes(save_to_bytes(make_varied_memory()))}
    )
    fs.write_file("/canary", b"secret")
    with pytest.raises(vfs.PathEscapesAuthorityError):
        fs.read_file(f"/project/{name}")


def test_paths_round_trip_at_header_length_boundaries():
    lengths = [*range(97, 103), *range(985, 995)]
    names = [("d" * 199 + "/") * (n // 200) + "f" * (n % 200) for n in lengths]
    memory = plant(vfs.Memory(), dict.fromkeys(names, b"") | {n + "_": DIR for n in names})
    assert snapshot_entries(load_from_bytes(save_to_bytes(memory))) == snapshot_entries(memory)
    with tarfile.open(fileobj=io.BytesIO(save_to_bytes(memory))) as tar_file:
        assert set(names) < set(tar_file.getnames())


def test_tar_extracts_without_warnings_or_escaping_symlinks(temporary_directory):
    memory = make_varied_memory()
    memory.remove_tree(DEEP_PATH[:127])  # with the directory's own path it would be too long
    for path in ("mode_0", "mode_0/f", "none"):
        memory.owner().setattr(path, Attributes(0o500), False)
    run_tar(
        "-x", "--no-same-owner", "-C", temporary_directory, "-f", "-", data=save_to_bytes(memory)
    )
    entries = host_contents(temporary_directory)
    files = {p: e[0] for p, e in snapshot_entries(memory).items() if isinstance(e[0], bytes)}
    assert {path: entry for path, entry in entries.items() if isinstance(entry, bytes)} == files
    assert entries["dir/mount"] == Symlink("../bytes")
    assert {entries[name] for name in ("escaping", "root", "outside")} == {
        Symlink("/dev/null/vfs-link")
    }
    assert (temporary_directory / "bytes").stat().st_mtime_ns == 1_500_000_000_000_000_001
    assert b"mode_0/f\n" in run_tar("-tf", "-", data=save_to_bytes(make_varied_memory()))


def test_overlay_round_trips_with_its_changes(overlay):
    backend = overlay.make_backend(
        {"d/s/f": b"f", "e/a": b"a", "kept": b"k", "read": b"r", "x": b"x"}
    )
    fs = vfs.FileSystem({"/": backend})
    fs.rm("d", recursive=True)
    fs.mkdir("d/s", recursive=True)
    fs.rename("e", "moved")
    fs.symlink("/kept", "link")
    fs.read_file("read")
    fs.append_file("x", b"y")
    resumed = load_from_bytes(save_to_bytes(backend), lower=backend.lower)
    assert remove_atimes(snapshot_entries(resumed)) == remove_atimes(snapshot_entries(backend))
    assert get_metadata(resumed) == get_metadata(backend)
    assert vfs.diff(resumed) == vfs.diff(backend)
    assert resumed.upper.scandir("").names == ["d", "link", "moved", "x"]


def test_any_backend_can_be_the_upper():
    upper = vfs.Overlay(plant(vfs.Memory(), {"a/b": b"b", "c": b"c"}))
    backend = vfs.Overlay(plant(vfs.Memory(), {"gone": b""}), upper=upper)
    backend.unlink("gone")
    backend.write_file("a/new", bytes(3 << 20), 0, None)
    assert snapshot_entries(
        load_from_bytes(save_to_bytes(backend), lower=backend.lower)
    ) == snapshot_entries(backend)


def test_special_file_in_the_upper_raises_with_its_path(temporary_directory):
    os.mkfifo(temporary_directory / "pipe")
    with pytest.raises(vfs.UnsupportedError, match="pipe"):
        save_to_bytes(vfs.Overlay(vfs.Memory(), upper=vfs.Host(temporary_directory)))


def test_baselines_match_a_copy_of_the_lower_and_detect_conflicts():
    tree = {"large": bytes(65 << 20), "read": b"old"}  # too large to hash when it is removed
    backend = vfs.Overlay(plant(vfs.Memory(), tree))
    backend.unlink("large")
    backend.read_file("read", 9)
    lower_copy = plant(vfs.Memory(), {**tree, "read": b"the user's"})
    resumed = load_from_bytes(save_to_bytes(backend), lower=lower_copy)
    resumed.write_file("read", b"the guest's", 0, None)
    with pytest.raises(vfs.ConflictError) as raised:
        vfs.commit(resumed)
    assert raised.value.paths == ("read",)


def test_records_span_several_comments():
    lower = plant(vfs.Memory(), {f"{'é' * 100}{n}": b"" for n in range(1000)})
    backend = vfs.Overlay(lower)
    for name in lower.scandir("").names:
        backend.unlink(name)
    assert get_metadata(load_from_bytes(save_to_bytes(backend), lower=lower)) == get_metadata(
        backend
    )
    assert set(run_tar("-tf", "-", data=save_to_bytes(backend)).split()) == {b"./"}
    with pytest.raises(vfs.QuotaExceededError, match="max_entries is 999"):
        load_from_bytes(save_to_bytes(backend), lower=lower, max_entries=999)


def test_unprivileged_user_saves_a_host_upper_with_mode_0():
    lower = plant(vfs.Memory(), {"d/f": b"old"})
    load_from_bytes(save_to_bytes(lower))  # `nobody` may not be able to import it
    with unprivileged(), tempfile.TemporaryDirectory() as directory:
        backend = vfs.Overlay(lower, upper=vfs.Host(directory))
        fs = vfs.FileSystem({"/": backend})
        fs.write_file("d/f", b"new")
        for path in ("d/f", "d", "/"):
            fs.chmod(path, 0)
        entries = snapshot_entries(load_from_bytes(save_to_bytes(backend), lower=lower))
        assert stat.S_IMODE(os.stat(directory).st_mode) == 0
    assert {path: entry[:2] for path, entry in entries.items()} == {
        "": (None, "0o40000"),
        "d": (None, "0o40000"),
        "d/f": (b"new", "0o100000"),
    }


@pytest.mark.slow
def test_tree_of_depth_300000_raises_invalid_path_error():
    def run_scenario():
        memory, nested_path = plant(vfs.Memory(), {"a": DIR}), "b" + "/d" * 999
        for _ in range(300):
            memory.make_directories(nested_path, None)
            memory.rename("a", f"{nested_path}/d")
            memory.rename("b", "a")
        for backend in (memory, vfs.Overlay(vfs.Memory(), upper=memory)):
            with pytest.raises(vfs.InvalidPathError, match="exceeds 4095 bytes"):
                save_to_bytes(backend)

    run_in_child(run_scenario)


def test_invalid_arguments_raise(temporary_directory):
    with pytest.raises(vfs.UnsupportedError, match="only a Memory or an Overlay"):
        vfs.save(vfs.Host(temporary_directory), temporary_directory / "out")
    with pytest.raises(TypeError, match=r"must be a vfs\.Backend|Backend object expected"):
        vfs.save(vfs.FileSystem(), temporary_directory / "out")
    for file in (io.StringIO(), 3, b"bytes"):
        with pytest.raises(TypeError, match="a path or a binary file"):
            vfs.save(vfs.Memory(), file)
        with pytest.raises(TypeError, match="a path or a binary file"):
            vfs.load(file)
    with pytest.raises(ValueError, match="pass its lower"):
        load_from_bytes(save_to_bytes(vfs.Overlay(vfs.Memory())))
    with pytest.raises(vfs.NotFoundError, match="missing/out"):
        vfs.save(vfs.Memory(), temporary_directory / "missing/out")
    with pytest.raises(vfs.IsDirectoryError):
        vfs.load(temporary_directory)
    assert os.listdir(temporary_directory) == []


class ShortIoFile:
    """An unseekable file that reads and writes at most 300 bytes per call."""

    def __init__(self):
        self.data = bytearray()

    def write(self, data):
        self.data += data[:300]
        return len(data[:300])

    def read(self, size):
        data = bytes(self.data[: min(size, 300)])
        del self.data[: len(data)]
        return data


def test_save_and_load_support_unseekable_files_and_short_io():
    memory, file = plant(vfs.Memory(), {"a/b": os.urandom(5000)}), ShortIoFile()
    vfs.save(memory, file)
    assert snapshot_entries(vfs.load(file)) == snapshot_entries(memory)


def test_new_file_is_private_and_an_existing_one_keeps_its_mode_and_symlink(temporary_directory):
    path, symlink = temporary_directory / "saved.tar", temporary_directory / "link"
    vfs.save(vfs.Memory(), path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o664)
    symlink.symlink_to(path)
    vfs.save(plant(vfs.Memory(), {"f": b"f"}), str(symlink))
    assert stat.S_IMODE(path.stat().st_mode) == 0o664
    assert vfs.load(path).scandir("").names == ["f"]
    assert sorted(os.listdir(temporary_directory)) == ["link", "saved.tar"]


def test_named_pipe_is_written_and_not_replaced(temporary_directory):
    os.mkfifo(path := temporary_directory / "pipe")
    memory = plant(vfs.Memory(), {"f": b"f"})
    _, copy = run_in_child(
        lambda: run_concurrently(
            lambda: vfs.save(memory, path), lambda: snapshot_entries(vfs.load(path))
        )
    )
    assert copy == snapshot_entries(memory)
    assert path.is_fifo()


@pytest.mark.parametrize("killed", [False, True])
def test_interrupted_save_leaves_the_previous_file(temporary_directory, killed):
    resource = pytest.importorskip("resource")
    path = plant_on_host(temporary_directory / "box", {"saved.tar": b"earlier"}) / "saved.tar"
    memory = plant(vfs.Memory(), {"f": bytes(1 << 20)})

    def run_scenario():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
        with pytest.raises(vfs.QuotaExceededError):
            vfs.save(memory, path)

    assert wait_for_child(fork_child(run_scenario)) == (-signal.SIGXFSZ if killed else 0)
    assert path.read_bytes() == b"earlier"
    assert killed or os.listdir(path.parent) == ["saved.tar"]


@pytest.mark.parametrize("is_overlay", [False, True])
def test_concurrent_writes_do_not_block_or_appear_in_the_archive(is_overlay):
    tree, lower = {"a": bytes(1 << 20), "z": b"z"}, plant(vfs.Memory(), {"low": b""})
    backend = plant(vfs.Overlay(lower) if is_overlay else vfs.Memory(), tree)
    before, fs = snapshot_entries(backend), vfs.FileSystem({"/": backend})

    def modify_tree():
        fs.rm("low", force=True)
        fs.append_file("z", b"more")

    class InterferingFile(io.BytesIO):
        def write(self, data):
            thread = threading.Thread(target=modify_tree, daemon=True)
            thread.start()
            thread.join(60)
            assert not thread.is_alive()
            return super().write(data)

    vfs.save(backend, file := InterferingFile())
    assert (
        snapshot_entries(load_from_bytes(file.getvalue(), lower=lower if is_overlay else None))
        == before
    )


def test_host_file_modified_during_a_save_is_a_conflict(temporary_directory):
    backend = plant(
        vfs.Overlay(vfs.Memory(), upper=vfs.Host(temporary_directory)), {"f": bytes(2 << 20)}
    )

    class InterferingFile(io.BytesIO):
        def write(self, data):
            Path(temporary_directory, "f").write_bytes(b"short")

    with pytest.raises(vfs.ConflictError):
        vfs.save(backend, InterferingFile())


def test_large_file_is_saved_if_no_thread_can_start(monkeypatch):
    def fail_to_start(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    memory = plant(vfs.Memory(), {"large": os.urandom(3 << 20)})
    expected = save_to_bytes(memory)
    monkeypatch.setattr(threading.Thread, "start", fail_to_start)
    assert save_to_bytes(memory) == expected


def test_save_and_load_make_no_second_copy_of_content(temporary_directory):
    size = 32 << 20
    memory = plant(vfs.Memory(), {"large": bytes(size)})
    load_from_bytes(save_to_bytes(vfs.Memory()))
    tracemalloc.start()
    try:
        vfs.save(memory, temporary_directory / "saved.tar")
        assert tracemalloc.get_traced_memory()[1] < size // 8
        copy = vfs.load(temporary_directory / "saved.tar")
        assert tracemalloc.get_traced_memory()[1] < size * 1.25
    finally:
        tracemalloc.stop()
    assert contents(vfs.FileSystem({"/": copy})) == {"large": bytes(size)}
