"""Forks share a snapshot, the mount table and the lookup caches, and still stay independent."""

import copy
import gc
import random
import sys
import tracemalloc
from contextlib import suppress

import pytest
from support.processes import run_concurrently

import vfs

MOUNT_POINTS = ["/a", "/b", "/a/nested", "/c/deep"]
RELATIVE_PATHS = ["file", "one/file", "one/two/file"]


class Model:
    """A filesystem, and the expected files of each mount. Aliases share one dict."""

    def __init__(self, fs, files_by_mount):
        self.fs, self.files_by_mount = fs, files_by_mount

    def check_files(self, generator):
        """Compare one mount point only, so that the other mounts stay unused."""
        mount_point = generator.choice(MOUNT_POINTS)
        assert sorted(self.fs.mounts) == sorted(self.files_by_mount)
        for path in RELATIVE_PATHS:
            full_path = f"{mount_point}/{path}"
            actual = self.fs.read_file(full_path) if self.fs.exists(full_path) else None
            assert actual == self.files_by_mount.get(mount_point, {}).get(path)


def apply_random_step(generator, model, data):
    """Change `model` and its filesystem in the same way. A write stores `data`."""
    mount_point, path = generator.choice(MOUNT_POINTS), generator.choice(RELATIVE_PATHS)
    files, action = model.files_by_mount.get(mount_point), generator.random()
    if files is None:
        alias = generator.choice([*model.files_by_mount, None])
        model.fs.mounts.mount(mount_point, model.fs.mounts[alias] if alias else vfs.Memory())
        model.files_by_mount[mount_point] = model.files_by_mount[alias] if alias else {}
    elif action < 0.1 and len(model.files_by_mount) > 1:
        model.fs.mounts.unmount(mount_point)
        del model.files_by_mount[mount_point]
    elif action < 0.3:
        model.fs.rm(f"{mount_point}/one", recursive=True, force=True)
        for each in RELATIVE_PATHS[1:]:
            files.pop(each, None)
    else:
        # Another filesystem can write to the backend without this one's knowledge.
        other_fs = vfs.FileSystem({mount_point: model.fs.mounts[mount_point]})
        writer = generator.choice([model.fs, other_fs])
        writer.mkdir(f"{mount_point}/{path}".removesuffix("/file"), recursive=True)
        writer.write_file(f"{mount_point}/{path}", data)
        files[path] = data


@pytest.mark.parametrize("seed", range(20))
def test_family_of_forks_matches_model(seed):
    generator = random.Random(seed)
    fs = vfs.FileSystem({"/a": vfs.Memory(), "/b": vfs.Filtered(vfs.Memory(), hide=["secret"])})
    models = [Model(fs, {"/a": {}, "/b": {}})]
    for step in range(400):
        model = generator.choice(models[-5:])
        if generator.random() < 0.35:
            models.append(Model(model.fs.fork(), copy.deepcopy(model.files_by_mount)))
        else:
            apply_random_step(generator, model, b"%d" % step)
        generator.choice(models).check_files(generator)


def test_fork_sees_restore_since_previous_fork():
    fs = vfs.FileSystem()
    checkpoint = fs.fork()
    fs.write_file("/file", "")
    assert fs.fork().exists("/file")
    fs.restore(checkpoint)
    assert not fs.fork().exists("/file")


def test_two_filesystems_fork_one_backend():
    backend = vfs.Memory()
    first, second = vfs.FileSystem({"/": backend}), vfs.FileSystem({"/": backend})
    old_forks = first.fork(), second.fork()
    second.write_file("/file", "")
    forks = *old_forks, first.fork(), second.fork()
    assert [fork.exists("/file") for fork in forks] == [False, False, True, True]


def test_write_through_open_handle_reaches_only_later_forks():
    fs = vfs.FileSystem()
    with fs.open("/file", "wb") as handle:
        earlier = fs.fork()
        handle.write(b"data")
        assert (earlier.read_file("/file"), fs.fork().read_file("/file")) == (b"", b"data")


def test_symlink_in_one_fork_does_not_redirect_another():
    fs = vfs.FileSystem()
    for name in "link", "target":
        fs.write_file(f"{fs.mkdir(name)}/file", name)
    fork = fs.fork()
    fork.rm("/link", recursive=True)
    fork.symlink("/target", "/link")
    contents = [each.read_file("/link/file") for each in (fork, fork, fs, fork, fs)]
    assert contents == [b"target", b"target", b"link", b"target", b"link"]


def test_threads_use_one_backend_for_each_mount_of_a_fork():
    mount_points = [f"/m{index}" for index in range(200)]
    fork = vfs.FileSystem({path: vfs.Memory() for path in mount_points}).fork()

    def append_everywhere():
        for path in mount_points:
            fork.append_file(f"{path}/log", b".")

    run_concurrently(*[append_everywhere] * 4)
    assert {fork.read_file(f"{path}/log") for path in mount_points} == {b"...."}


def test_snapshot_does_not_retain_deleted_content():
    tracemalloc.start()
    try:
        fs = vfs.FileSystem()
        fs.write_file("/large", bytes(10_000_000))
        fork = fs.fork()
        fs.unlink("/large")
        fork.unlink("/large")
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 1_000_000
    finally:
        tracemalloc.stop()


def test_diff_finds_changes_in_every_group_of_pages():
    fs = vfs.FileSystem()
    for index in range(9_000):
        fs.write_file(f"/{index}", b"")
    fork, paths = fs.fork(), ["/0", "/4094", "/4095", "/62", "/63", "/8999"]
    for path in paths:
        fork.write_file(path, b"changed")
    assert [change.path for change in vfs.diff(fork, since=fs)] == paths


def test_symlink_above_the_root_of_a_view_does_not_affect_its_fork():
    fs = vfs.FileSystem()
    fs.mkdir("/root")
    fs.write_file("/root/file", b"data")
    view = fs.within("/root").fork()
    fork = view.fork()
    outer_fs = vfs.FileSystem(view.mounts.reachable())
    outer_fs.rename("/root", "/moved")
    outer_fs.symlink("/moved", "/root")
    with pytest.raises(vfs.PathEscapesAuthorityError):
        view.read_file("file")
    assert fork.read_file("file") == b"data"


@pytest.mark.skipif(vfs.COMPILED, reason="compiled code cannot be traced")
def test_lookup_during_an_unmount_does_not_misdirect_a_fork(monkeypatch):
    # Some lookups need the lock that the traced call holds, and must not wait for it.
    monkeypatch.setattr("vfs._util.locks._TIMEOUT_SECONDS", 0)
    fs = vfs.FileSystem({"/": vfs.Memory(), "/data": vfs.Memory()})
    fs.mkdir("/data/directory")
    fork = fs.fork()

    def trace_line(frame, event, _):
        """Look up a path at each line of `frame`, as another thread could."""
        if frame.f_globals["__name__"] == "vfs.core.mounts":
            with suppress(vfs.BusyError):
                fs.exists(f"/data/directory/{frame.f_lineno}/file")
            visited_lines.add(frame.f_lineno)
        return trace_line

    visited_lines, previous_trace = set(), sys.gettrace()
    fs.exists("/data/directory")
    sys.settrace(trace_line)
    try:
        fs.mounts.unmount("/data")
    finally:
        sys.settrace(previous_trace)
    assert visited_lines
    for line_number in visited_lines:
        fork.mkdir(f"/data/directory/{line_number}")
        fork.write_file(f"/data/directory/{line_number}/file", b"")
