"""Test that `FileSystem.restore` rolls every mount back to a checkpoint, in place."""

import asyncio
import random
import tracemalloc
from contextlib import suppress

import pytest
from support.processes import run_concurrently

import vfs
from vfs.adapters.aio import AsyncFileSystem
from vfs.testing import plant, plant_on_host

TREE = {"a": b"a", "d/a": b"da", "d/d/b": b"ddb"}


def make_memory():
    """Return a `Memory` that contains `TREE`."""
    return plant(vfs.Memory(), TREE)


def read_tree(fs):
    """Return the mode, inode number, mtime and content of each entry in the mounts of `fs`."""
    tree = {}
    for mount_path in fs.mounts:
        for name in fs.readdir(mount_path, recursive=True):
            path = f"{mount_path.rstrip('/')}/{name}"
            stats = fs.lstat(path)
            content = fs.read_file(path) if stats.is_file() else None
            tree[path] = stats.mode, stats.ino, stats.mtime_ns, content
    return tree


def make_random_change(fs, generator):
    """Make one change in `fs` that `generator` selects. It may fail."""
    mount_path = generator.choice(list(fs.mounts))
    path, other_path = (
        "/".join([mount_path, *generator.choices("abd", k=generator.randint(1, 3))])
        for _ in range(2)
    )
    changes = [
        lambda: fs.write_file(path, generator.randbytes(3)),
        lambda: fs.append_file(path, generator.randbytes(2000)),
        lambda: fs.mkdir(path, recursive=True),
        lambda: fs.rm(path, recursive=True),
        lambda: fs.rename(path, other_path),
        lambda: fs.chmod(path, generator.choice([0o700, 0o755])),
    ]
    with suppress(vfs.FilesystemError):
        generator.choice(changes)()


def list_changed_paths(old_tree, new_tree):
    """Return the paths whose mode or content differs between two results of `read_tree`."""
    old, new = ({path: entry[::3] for path, entry in t.items()} for t in (old_tree, new_tree))
    return {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}


@pytest.mark.parametrize("seed", range(12))
def test_random_history_of_forks_and_restores_matches_model(seed, temporary_directory):
    generator, shared = random.Random(seed), make_memory()
    mounts = {
        "/memory": shared,
        "/read-only": vfs.ReadOnly(shared),
        "/host": vfs.Overlay(vfs.Host(plant_on_host(temporary_directory / "host", TREE))),
        "/nested": vfs.Filtered(vfs.Overlay(vfs.Overlay(make_memory())), hide=["b/b"]),
    }
    filesystems = [vfs.FileSystem(mounts)]
    filesystems.append(filesystems[0].fork())
    trees = [read_tree(fs) for fs in filesystems]
    for _ in range(30):
        index, other_index = generator.sample(range(len(filesystems)), 2)
        fs, checkpoint = filesystems[index], filesystems[other_index]
        assert (read_tree(fs), read_tree(checkpoint)) == (trees[index], trees[other_index])
        changed_paths = {change.path for change in vfs.diff(fs, since=checkpoint)}
        assert changed_paths == list_changed_paths(trees[other_index], trees[index])
        if generator.random() < 0.4:
            fs.restore(checkpoint)
            assert read_tree(fs) == trees[other_index]
            assert not vfs.diff(fs, since=checkpoint)
            assert list(vfs.diff(fs)) == list(vfs.diff(checkpoint))
            assert fs.raw.usage("/memory") == checkpoint.raw.usage("/memory")
        for _ in range(generator.randrange(12)):
            make_random_change(fs, generator)
        trees[index] = read_tree(fs)
        if generator.random() < 0.2:
            filesystems.append(fs.fork())
            trees.append(trees[index])
    assert all(filesystems[0].mounts[path] is backend for path, backend in mounts.items())


def test_views_and_backends_see_restored_baselines(temporary_directory):
    root = plant_on_host(temporary_directory / "host", TREE)
    overlay = vfs.Overlay(vfs.Host(root))
    fs = vfs.FileSystem({"/": overlay})
    view = fs.within("/d")
    fs.write_file("a", "guest")
    checkpoint = fs.fork()
    overlay.discard()
    (root / "a").write_bytes(b"user")
    fs.rm("d", recursive=True)
    fs.restore(checkpoint)
    assert view.read_file("a") == b"da"
    assert [(change.path, change.conflict) for change in vfs.diff(overlay)] == [("a", True)]


@pytest.mark.parametrize("is_other_filesystem", [False, True])
@pytest.mark.parametrize("make_backend", [make_memory, lambda: vfs.Overlay(make_memory())])
def test_open_handle_raises_busy_and_no_mount_changes(make_backend, is_other_filesystem):
    fs = vfs.FileSystem({"/first": make_memory(), "/second": make_backend()})
    checkpoint = fs.fork()
    fs.write_file("/first/new", "")
    fs.write_file("/second/new", "")
    expected = read_tree(fs)
    opener = vfs.FileSystem(dict(fs.mounts)) if is_other_filesystem else fs.at("/first")
    with opener.open("/second/a"), pytest.raises(vfs.BusyError, match="/second"):
        fs.restore(checkpoint)
    assert read_tree(fs) == expected
    with checkpoint.open("/second/a"):
        fs.restore(checkpoint)
    assert not fs.exists("/first/new")


def test_unchanged_shared_lower_may_be_open_elsewhere():
    lower = make_memory()
    fs = vfs.FileSystem({"/": vfs.Overlay(lower)})
    checkpoint = fs.fork()
    fs.rm("a")
    with vfs.FileSystem({"/": vfs.Overlay(lower)}).open("a") as file:
        fs.restore(checkpoint)
        assert file.read() == fs.read_file("a", "utf8") == "a"


def test_invalid_checkpoint_is_rejected():
    fs = vfs.FileSystem({"/": make_memory()})
    for checkpoint in vfs.FileSystem(), fs, fs.at("d"):
        with pytest.raises(ValueError, match="not a fork of this filesystem"):
            fs.restore(checkpoint)
    with pytest.raises(ValueError, match="confined to /d"):
        fs.restore(fs.within("d").fork())
    with pytest.raises(TypeError, match=r"FileSystem.*Memory"):
        fs.restore(vfs.Memory())


def test_mount_table_is_restored_and_unmounted_backends_are_unchanged(temporary_directory):
    shared, added = make_memory(), make_memory()
    fs = vfs.FileSystem({"/kept": shared, "/removed": vfs.ReadOnly(shared), "/b": make_memory()})
    checkpoint, expected = fs.fork(), read_tree(fs)
    fs.mounts.unmount("/removed")
    fs.mounts.mount("/b", added)
    fs.mounts.mount("/added", vfs.Host(temporary_directory))
    fs.write_file("/b/new", "work")
    fs.restore(checkpoint)
    assert read_tree(fs) == expected
    assert added.read_file("new", 9) == b"work"
    fs.write_file("/kept/later", "")
    fs.write_file("/b/later", "")
    assert fs.exists("/removed/later")
    assert read_tree(checkpoint) == expected


def test_confined_view_restores_only_whole_mounts_inside_it():
    fs = vfs.FileSystem({"/": make_memory(), "/job": make_memory()})
    checkpoint = fs.fork()
    fs.rm("/a")
    fs.rm("/job/a")
    with pytest.raises(vfs.PermissionDeniedError):
        fs.within("/d").restore(checkpoint)
    with fs.open("/d/a"):
        fs.within("/job").restore(checkpoint)
    assert (fs.exists("/a"), fs.exists("/job/a")) == (False, True)
    fs.mounts.mount("/job/added", vfs.Memory())
    with pytest.raises(vfs.PermissionDeniedError, match="/job/added"):
        fs.within("/job").restore(checkpoint)
    private_view = fs.within("/d").fork()
    private_view.rm("a")
    private_view.restore(checkpoint)
    assert private_view.exists("a")


def test_custom_backend_is_shared_or_must_implement_restore():
    class Shared(vfs.Backend):
        def lstat(self, path):
            return None if path else vfs.Stats(0o40755)

    class Forkable(Shared):
        def forked(self, forks, read_only):
            return Forkable()

    fs = vfs.FileSystem({"/": make_memory(), "/custom": Shared()})
    checkpoint, expected_backend = fs.fork(), fs.mounts["/custom"]
    fs.mounts.mount("/custom", Shared())
    fs.restore(checkpoint)
    assert fs.mounts["/custom"] is expected_backend
    fs.mounts.mount("/custom", Forkable())
    checkpoint = fs.fork()
    fs.rm("a")
    with pytest.raises(vfs.UnsupportedError, match="cannot be restored"):
        fs.restore(checkpoint)
    assert not fs.exists("a")


def test_restore_allocates_nothing_per_file():
    fs = vfs.FileSystem({"/": vfs.Overlay(vfs.Memory())})
    for index in range(5000):
        fs.write_file(str(index), b"")
    checkpoint = fs.fork()
    fs.rm("0")
    tracemalloc.start()
    try:
        fs.restore(checkpoint)
        assert tracemalloc.get_traced_memory()[1] < 20_000
    finally:
        tracemalloc.stop()


def test_concurrent_writes_and_restores_keep_usage_exact():
    inner = vfs.Overlay(make_memory())
    fs = vfs.FileSystem({"/inner": inner, "/outer": vfs.Overlay(inner), "/memory": make_memory()})
    checkpoint = fs.fork()

    def restore_repeatedly():
        for _ in range(100):
            fs.restore(checkpoint)

    def write_repeatedly():
        generator = random.Random(0)
        for _ in range(1000):
            make_random_change(fs, generator)

    run_concurrently(restore_repeatedly, restore_repeatedly, write_repeatedly)
    assert fs.raw.usage("/memory").entries == len(fs.readdir("/memory", recursive=True))


def test_async_restore_accepts_async_checkpoint():
    async def restore_fork():
        fs = AsyncFileSystem(vfs.FileSystem())
        checkpoint = await fs.fork()
        await fs.write_file("a", "")
        await fs.restore(checkpoint)
        return await fs.readdir("/")

    assert asyncio.run(restore_fork()) == []
