"""`Cached` answers from memory, and a commit through it never overwrites a host edit."""

import tracemalloc
from contextlib import suppress
from random import Random

import pytest
from support.collaboration import find_tags
from support.environment import require_sandbox

import vfs
from vfs.testing import Symlink, plant, plant_on_host


@pytest.fixture
def root(temporary_directory):
    """Return a host directory with a few entries."""
    return plant_on_host(
        temporary_directory / "root", {"d/a": b"1\n", "b": b"1\n", "l": Symlink("b")}
    )


def mount_overlay(lower):
    """Return a filesystem with an overlay on `lower` at the root."""
    return vfs.FileSystem({"/": vfs.Overlay(lower)})


def read_view(fs):
    """Return one result of each kind that is cached, from `fs`."""
    with fs.open("b", "rb") as file:
        return (
            fs.stat("d/a").size,
            fs.readdir("d"),
            fs.exists("d/new"),
            file.read(),
            fs.readlink("l"),
        )


def test_results_last_until_they_are_invalidated_and_forks_share_them(root):
    cache = vfs.Cached(vfs.Host(root))
    fs = mount_overlay(cache)
    assert read_view(fs) == (2, ["a"], False, b"1\n", "/b")
    for name in "d/a", "d/new", "b":
        (root / name).write_text("longer\n")
    (root / "l").unlink()
    (root / "l").symlink_to("d")
    assert read_view(fs.fork()) == (2, ["a"], False, b"1\n", "/b")
    cache.invalidate("d/new")
    assert read_view(fs) == (2, ["a", "new"], True, b"1\n", "/b")
    cache.invalidate("d")
    assert read_view(fs) == (7, ["a", "new"], True, b"1\n", "/b")
    cache.invalidate()
    assert read_view(fs) == (7, ["a", "new"], True, b"longer\n", "/d")


def test_commit_undo_and_redo_show_in_the_view(root):
    fs = mount_overlay(vfs.Cached(vfs.Host(root)))
    fs.write_file("b", fs.read_file("b") + b"2\n")
    changes = vfs.commit(fs)
    for expected in b"1\n2\n", b"1\n", b"1\n2\n":
        assert fs.read_file("b") == (root / "b").read_bytes() == expected
        changes = vfs.undo_commit(changes)


def test_memory_stays_within_max_bytes(temporary_directory):
    names = [str(number) for number in range(400)]
    root = plant_on_host(temporary_directory / "root", dict.fromkeys(names, bytes(20_000)))
    fs = vfs.FileSystem({"/": vfs.Cached(vfs.Host(root), max_bytes=2**20)})
    tracemalloc.start()
    try:
        assert all(len(fs.read_file(name)) == 20_000 for name in names)
        assert not any(fs.exists(f"missing{number}") for number in range(10_000))
        assert tracemalloc.get_traced_memory()[1] < 1.5 * 2**20
    finally:
        tracemalloc.stop()


def test_restore_of_a_memory_below_the_cache_shows():
    memory = plant(vfs.Memory(), {"a": b"old"})
    fs = mount_overlay(vfs.Cached(memory))
    checkpoint = fs.fork()
    fs.write_file("a", "new")
    vfs.commit(fs)
    assert (fs.read_file("a"), checkpoint.read_file("a")) == (b"new", b"old")
    fs.restore(checkpoint)
    assert fs.read_file("a") == b"old"


def test_manifest_kind(root):
    backend = {"kind": "cached", "inner": {"kind": "host", "root": str(root)}, "max_bytes": 10_000}
    fs = vfs.from_manifest({"filesystem": {"mounts": [{"path": "/", "backend": backend}]}})
    assert isinstance(fs.mounts["/"], vfs.Cached)
    with pytest.raises(vfs.PermissionDeniedError):
        fs.write_file("b", "")


@pytest.mark.programs
def test_programs_run_on_it(root, driver):
    require_sandbox(driver)
    fs = vfs.FileSystem({"/w": vfs.Overlay(vfs.Cached(vfs.Host(root)))}, cwd="/w")
    assert vfs.sandbox.run(fs, ["sh", "-c", "cat d/a >>b"], driver=driver).returncode == 0
    vfs.commit(fs)
    assert (root / "b").read_text() == "1\n1\n"


def test_commit_through_a_stale_cache_never_overwrites_a_host_edit(temporary_directory):
    assert sum(run_random_steps(temporary_directory / str(seed), seed) for seed in range(40)) > 40


def run_random_steps(directory, seed):
    """Let a user and a guest edit `directory` as `seed` selects, and count the commits."""
    random, names = Random(seed), ["a", "b", "c"]
    root = plant_on_host(directory, {"a": b"1\n2\n3\n4\n", "b": b"1\n"})
    cache = vfs.Cached(vfs.Host(root), max_bytes=random.choice([5000, 2**20]))
    fs = mount_overlay(cache)
    unseen_tags = set()  # the user's lines that the guest has not read
    commit_count = 0
    for step_index in range(80):
        name, action = random.choice(names), random.randrange(8)
        file = root / name
        if action == 0:
            with file.open("a") as stream:
                print(f"<u{step_index}>", file=stream)
            while file.stat().st_ctime_ns <= cache.start_time_ns:  # The kernel's clock is coarser.
                file.touch()
            unseen_tags.add(b"<u%d>" % step_index)
        with suppress(vfs.NotFoundError, vfs.ConflictError):
            if action == 1:
                content = fs.read_file(name)
                unseen_tags -= find_tags(content)
                fs.write_file(name, b"guest\n" + content)
            elif action == 2:
                fs.write_file(name, "guest\n") if fs.exists(name) else fs.append_file(name, "new\n")
            elif action == 7:
                fs.chmod(name, 0o755)
            elif action == 3:
                fs.unlink(name)
            elif action == 4:
                fs = mount_overlay(cache) if random.random() < 0.5 else fs.fork()
            elif action == 5:
                fs.mounts["/"].discard()
            elif action == 6:
                commit_count += bool(vfs.commit(fs))
                host_tags = find_tags(b"".join(path.read_bytes() for path in root.iterdir()))
                assert unseen_tags <= host_tags, f"seed {seed}, step {step_index}"
                unseen_tags.clear()  # The commit has invalidated the cache.
    return commit_count


def test_read_after_invalidation_refreshes_baseline(root):
    cache = vfs.Cached(vfs.Host(root))
    fs = mount_overlay(cache)
    assert fs.read_file("b") == fs.read_file("b") == b"1\n"
    (root / "b").write_bytes(b"2\n")
    cache.invalidate("b")
    fs.write_file("b", fs.read_file("b").replace(b"2", b"3"))
    vfs.commit(fs)
    assert (root / "b").read_bytes() == b"3\n"


def test_listing_of_changed_directory_agrees_with_cached_stat(root):
    fs = mount_overlay(vfs.Cached(vfs.Host(root)))
    assert (fs.readdir("d"), fs.exists("d/late")) == (["a"], False)
    fs.write_file("d/own", b"")
    (root / "d/late").touch()
    assert (fs.readdir("d"), fs.exists("d/late")) == (["a", "own"], False)


@pytest.mark.parametrize("uses_handle", [False, True])
@pytest.mark.parametrize("is_too_large", [False, True])
def test_read_that_misses_the_cache_refreshes_baseline(root, is_too_large, uses_handle):
    fs = mount_overlay(vfs.Cached(vfs.Host(root), max_bytes=20_000))
    padding = b"\0" * (5000 if is_too_large else 1)
    for version in b"1", b"2":
        (root / "b").write_bytes(version + padding)
        if uses_handle:
            fs.open("b", "rb").close()
        else:
            assert fs.read_file("b") == version + padding
        for number in range(0 if is_too_large else 100):  # These entries evict the file.
            fs.exists(f"missing{number}")
    (root / "b").write_bytes(b"1" + padding)
    fs.write_file("b", b"2 and more")
    with pytest.raises(vfs.ConflictError):
        vfs.commit(fs)
