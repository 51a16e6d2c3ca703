"""Usage accounting, quotas and memory consumption of the `Memory` backend."""

import random
import tracemalloc

import pytest
from support.assertions import assert_raises_unchanged
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.testing import contents


def get_usage(memory):
    """Return the byte and entry counts of `memory`, excluding those of an empty backend."""
    return memory.usage().bytes, memory.usage().entries - vfs.Memory().usage().entries


def test_usage_tracks_every_change():
    memory = vfs.Memory()
    fs = vfs.FileSystem({"/": memory})
    for change, expected in (
        (lambda: fs.mkdir("a/b", recursive=True), (0, 2)),
        (lambda: fs.write_file("a/b/f", b"x" * 10), (10, 3)),
        (lambda: fs.append_file("a/b/f", b"x" * 5), (15, 3)),
        (lambda: fs.write_file("a/b/f", b"x" * 4), (4, 3)),
        (lambda: fs.copy_file("a/b/f", "g"), (8, 4)),
        (lambda: fs.truncate("g", 100), (104, 4)),
        (lambda: fs.rename("g", "a/b/f"), (100, 3)),
        (lambda: fs.raw.symlink("caf\u00e9", "a/link"), (105, 4)),
        (lambda: fs.rm("a", recursive=True), (0, 0)),
    ):
        change()
        assert get_usage(memory) == expected


def test_raw_usage_reports_the_mount_that_contains_the_path(temporary_directory):
    fs = make_filesystem(vfs.Memory())
    fs.mounts.mount("/host", vfs.Host(temporary_directory))
    fs.write_file("file", b"text")
    assert fs.raw.usage("file").bytes == fs.raw.usage(MOUNT).bytes == 4
    assert fs.raw.usage(".").entries == fs.mounts[MOUNT].usage().entries
    assert fs.raw.usage("/").bytes == 0
    assert fs.raw.usage("/host") is None


GROWTH_OPERATIONS = {
    "overwrite": lambda fs, extra_bytes: fs.write_file("file", b"y" * (60 + extra_bytes)),
    "create": lambda fs, extra_bytes: fs.write_file("new", b"y" * extra_bytes),
    "append": lambda fs, extra_bytes: fs.append_file("file", b"y" * extra_bytes),
    "append to a new file": lambda fs, extra_bytes: fs.append_file("new", b"y" * extra_bytes),
    "truncate": lambda fs, extra_bytes: fs.truncate("file", 60 + extra_bytes),
    "symlink target": lambda fs, extra_bytes: fs.raw.symlink("t" * extra_bytes, "link"),
}


@pytest.mark.parametrize("operation", GROWTH_OPERATIONS)
def test_exceeding_max_bytes_raises_enospc(operation):
    memory = vfs.Memory(max_bytes=100)
    fs = vfs.FileSystem({"/": memory})
    fs.write_file("file", b"x" * 60)
    with assert_raises_unchanged(fs, vfs.QuotaExceededError, "ENOSPC") as exception_info:
        GROWTH_OPERATIONS[operation](fs, 41)
    assert "max_bytes" in str(exception_info.value)
    assert "100" in str(exception_info.value)
    assert get_usage(memory) == (60, 1)
    GROWTH_OPERATIONS[operation](fs, 40)
    assert memory.usage().bytes == 100


def test_full_backend_allows_writes_that_allocate_nothing():
    fs = make_filesystem(vfs.Memory(max_bytes=4))
    fs.write_file("file", b"text")
    fs.write_file("file", b"TEXT")
    with fs.open("file", "r+b") as handle:
        handle.write(b"n")
        with assert_raises_unchanged(fs, vfs.QuotaExceededError):
            handle.write(b"four")
    fs.rename("file", "moved")
    assert contents(fs) == {"moved": b"nEXT"}


@pytest.mark.parametrize("call", ["write_file", "open xb", "mkdir", "symlink", "copy_file"])
def test_exceeding_max_entries_raises_enospc(call):
    memory = vfs.Memory(max_entries=3)
    fs = make_filesystem(memory)
    while memory.usage().entries < 3:
        fs.write_file(f"file{len(fs.readdir('.'))}", b"")
    create = {
        "write_file": lambda: fs.write_file("new", b""),
        "open xb": lambda: fs.open("new", "xb").close(),
        "mkdir": lambda: fs.mkdir("new"),
        "symlink": lambda: fs.symlink("file0", "new"),
        "copy_file": lambda: fs.copy_file("file0", "new"),
    }[call]
    with assert_raises_unchanged(fs, vfs.QuotaExceededError, "ENOSPC") as exception_info:
        create()
    assert "max_entries" in str(exception_info.value)
    fs.unlink("file1")
    create()
    assert memory.usage().entries == 3


def test_unlinked_file_uses_quota_until_its_last_handle_closes():
    memory = vfs.Memory(max_bytes=10)
    fs = make_filesystem(memory)
    with fs.open("file", "wb") as writer:
        with fs.open("file", "rb"):
            fs.unlink("file")
            writer.write(b"x" * 10)
        assert get_usage(memory) == (10, 1)
        with assert_raises_unchanged(fs, vfs.QuotaExceededError):
            fs.write_file("other", b"x")
    assert get_usage(memory) == (0, 0)


def test_default_max_bytes_is_one_gibibyte():
    fs = vfs.FileSystem()
    fs.write_file("file", b"")
    with pytest.raises(vfs.QuotaExceededError, match=r"1,?073,?741,?824"):
        fs.truncate("file", 2**30 + 1)


def test_none_disables_the_limits():
    fs = make_filesystem(vfs.Memory(max_bytes=None, max_entries=None))
    fs.write_file("file", b"text")
    assert contents(fs) == {"file": b"text"}
    with assert_raises_unchanged(fs, vfs.QuotaExceededError):
        fs.truncate("file", 2**70)


def test_small_writes_into_a_large_file_do_not_copy_it():
    size = 2**23
    fs = vfs.FileSystem()
    fs.write_file("file", bytes(size))
    with fs.open("file", "r+b") as handle:

        def edit_file():
            fs.append_file("file", b"tail")
            handle.pwrite(b"middle", size // 2)
            assert handle.pread(6, size // 2) == b"middle"

        # The first edits may convert the file to its writable form.
        edit_file()
        edit_file()
        tracemalloc.start()
        try:
            for _ in range(50):
                edit_file()
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak_bytes < size // 8


def measure_retained_bytes(function):
    """Return the number of bytes that `function` allocates and does not free."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_emptied_directory_frees_its_memory():
    fs = vfs.FileSystem()

    def create_and_unlink_files(directory):
        fs.mkdir(directory)
        for index in range(2000):
            fs.write_file(f"{directory}/{index}", b"")
        for index in range(2000):
            fs.unlink(f"{directory}/{index}")

    assert (
        measure_retained_bytes(
            lambda: [create_and_unlink_files(f"/{index}") for index in range(10)]
        )
        < 200_000
    )


def test_truncated_file_frees_its_memory():
    fs = vfs.FileSystem()

    def write_sparse_and_truncate():
        with fs.open("/file", "wb") as handle:
            for index in range(5000):
                handle.pwrite(b"x", index << 16)
            handle.truncate(1)

    assert measure_retained_bytes(write_sparse_and_truncate) < 20_000


def test_write_clears_set_id_bits_as_linux_does():
    fs = vfs.FileSystem()
    for initial_mode, expected_mode in ((0o6755, 0o755), (0o6744, 0o2744)):
        fs.write_file(oct(initial_mode), b"", permissions=initial_mode)
        fs.append_file(oct(initial_mode), b"!")
        assert fs.stat(oct(initial_mode)).mode & 0o7777 == expected_mode


def test_closed_file_raises_ebadf_after_its_inode_is_reused():
    memory = vfs.Memory()
    file = memory.open("old", vfs.constants.O_RDWR | vfs.constants.O_CREAT, None)
    file.close()
    memory.unlink("old")
    memory.write_file("new", b"another's", 0, None)
    with pytest.raises(OSError, match="Bad file descriptor"):
        file.read(0, 10)


@pytest.mark.parametrize("unsearchable_path", ["a", "a/b", "a/b/c"])
def test_privileged_lookup_does_not_cache_an_unsearchable_directory_for_the_guest(
    unsearchable_path,
):
    memory = vfs.Memory()
    fs = make_filesystem(memory)
    fs.mkdir("a/b/c", recursive=True)
    fs.write_file("a/b/c/file", b"secret")
    fs.chmod(unsearchable_path, 0o600)
    for _ in range(2):
        assert memory.owner().read_file("a/b/c/file", 100) == b"secret"
        with assert_raises_unchanged(fs, vfs.PermissionDeniedError):
            fs.read_file("a/b/c/file")


@pytest.mark.parametrize("change_count", [1, 5, 40])
def test_cached_listing_reflects_later_changes(change_count):
    rng, fs, file_types = random.Random(change_count), vfs.FileSystem(), {}
    create_functions = {
        "file": lambda path: fs.write_file(path, b""),
        "dir": lambda path: fs.mkdir(path),
    }
    create_functions["symlink"] = lambda path: fs.symlink("nowhere", path)
    for _ in range(50):
        earlier_fs, names = fs, sorted(file_types)
        fs = fs.fork()
        for name in rng.choices("abcdefghij", k=change_count):
            if file_types.pop(name, None):
                fs.rm(name)
            if file_type := rng.choice([None, *create_functions]):
                create_functions[file_type](name)
                file_types[name] = file_type
        entries = fs.readdir("/", with_file_types=True)
        assert [entry.name for entry in entries] == sorted(file_types)
        assert all(getattr(entry, f"is_{file_types[entry.name]}")() for entry in entries)
        assert earlier_fs.readdir("/") == names
