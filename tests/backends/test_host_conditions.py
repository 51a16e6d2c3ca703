"""`Host` in unusual environments: no /proc, a nested mount, and unusual files."""

import os

import pytest
from support.assertions import assert_raises_unchanged
from support.environment import run_python
from support.processes import mount_tmpfs, run_in_child
from support.stacks import make_filesystem

import vfs
from vfs.constants import O_RDONLY
from vfs.testing import DIR, Symlink, host_contents, plant, plant_on_host, unprivileged


@pytest.mark.parametrize("confinement", ["auto", "walk"])
def test_host_works_and_stays_confined_without_proc(temporary_directory, canary, confinement):
    root = plant_on_host(
        temporary_directory / "box", {"file": b"text", "out": Symlink(str(canary.path))}
    )
    os.mkfifo(root / "pipe")

    def run_scenario():
        mount_tmpfs("/proc")
        with vfs.Host(root, confinement=confinement) as host:
            fs = make_filesystem(host)
            fs.append_file("file", b"!")
            fs.chmod("file", 0o600)
            assert fs.readdir(".") == ["file", "out", "pipe"]
            with pytest.raises(vfs.UnsupportedError):
                fs.read_file("pipe")
            with pytest.raises(vfs.PathEscapesAuthorityError):
                fs.write_file("out", b"")
            overlay = vfs.Overlay(host)
            make_filesystem(overlay).append_file("file", b"?")
            vfs.commit(overlay)

    with canary.assert_unchanged():
        run_in_child(run_scenario)
    assert (root / "file").read_bytes() == b"text!?"


def test_filesystem_mounted_inside_the_root_is_a_separate_device(host):
    fs = host.make_filesystem({"file": b"", "disk": DIR})

    def run_scenario():
        mount_tmpfs(host.root / "disk")
        child_fs = make_filesystem(vfs.Host(host.root))
        child_fs.write_file("disk/file", b"")
        assert len({child_fs.stat(name).ino for name in (".", "file", "disk", "disk/file")}) == 4
        with assert_raises_unchanged(child_fs, vfs.CrossBackendRenameError):
            child_fs.rename("file", "disk/moved")

    run_in_child(run_scenario)
    assert fs.readdir("disk") == []


@pytest.mark.parametrize("path", ["../box-2/canary", "a/../..", "{canary}", "a\0"])
def test_backend_rejects_an_unnormalized_path(host, canary, path):
    backend = host.make_backend({"a": DIR})
    path = path.format(canary=canary.path)
    for call in (backend.lstat, backend.unlink, lambda path: backend.open(path, O_RDONLY, None)):
        with canary.assert_unchanged(), pytest.raises(vfs.PathEscapesAuthorityError):
            call(path)


def test_chmod_rejects_a_special_file(host):
    fs = host.make_filesystem()
    os.mkfifo(host.root / "pipe")
    with assert_raises_unchanged(fs, vfs.UnsupportedError):
        fs.chmod("pipe", 0o777)


def test_hard_link_is_not_modified_if_it_cannot_be_copied(temporary_directory, canary):
    root = plant_on_host(temporary_directory / "box", {})
    os.symlink("anywhere", canary.directory / "link")
    os.link(canary.directory / "link", root / "link", follow_symlinks=False)
    os.link(canary.path, root / "file")
    fs = make_filesystem(vfs.Host(root, max_file_bytes=2))
    with canary.assert_unchanged():
        with assert_raises_unchanged(fs, vfs.PermissionDeniedError):
            fs.raw.set_times("link", 1, 1, follow=False)
        with assert_raises_unchanged(fs, vfs.QuotaExceededError):
            fs.chmod("file", 0o600)
        with fs.open("file", "rb") as handle:
            fs.unlink("file")
            handle.chown(-1, -1)
            with pytest.raises(vfs.PermissionDeniedError):
                handle.chmod(0o600)


def test_breaking_a_hard_link_keeps_the_file_sparse(host):
    fs = host.make_filesystem({"sparse": b""})
    os.truncate(host.root / "sparse", 64 << 20)
    os.link(host.root / "sparse", host.temporary_directory / "hard_link")
    fs.append_file("sparse", b"end")
    assert (host.root / "sparse").stat().st_blocks < 4096
    assert fs.stat("sparse").size == (64 << 20) + 3


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs /proc")
def test_file_longer_than_its_st_size_is_read_fully_or_exceeds_max_read_bytes():
    proc_backend = vfs.ReadOnly(vfs.Host("/proc/self"))
    with open("/proc/self/cmdline", "rb") as host_file:
        assert make_filesystem(proc_backend).read_file("cmdline") == host_file.read()
    with pytest.raises(vfs.QuotaExceededError, match="max_read_bytes"):
        make_filesystem(proc_backend, max_read_bytes=2).read_file("cmdline")


def test_timestamp_beyond_64_bits_is_clamped(temporary_directory):
    def run_scenario():
        mount_tmpfs(temporary_directory)
        (temporary_directory / "file").touch()
        os.utime(temporary_directory / "file", (0, 2**40))
        return make_filesystem(vfs.Host(temporary_directory)).stat("file").mtime_ns

    assert run_in_child(run_scenario) == 2**63 - 1


@pytest.mark.parametrize("time_ns", [-(10**9) - 1, 0, 1_700_000_000_123_456_789, 2**33 * 10**9 - 1])
def test_both_confinement_mechanisms_return_the_same_stats(temporary_directory, time_ns):
    root = plant_on_host(
        temporary_directory / "box", {"file": b"text", "dir": DIR, "link": Symlink("file")}
    )
    os.mkfifo(root / "pipe")
    os.link(root / "file", root / "hard_link")
    os.utime(root / "file", ns=(time_ns, time_ns // 2))
    if os.geteuid() == 0:
        os.chown(root / "file", 2**32 - 2, 2**31)
    default_host, walk_host = vfs.Host(root), vfs.Host(root, confinement="walk")
    for name in ("", "file", "dir", "link", "pipe", "missing"):
        assert default_host.lstat(name) == walk_host.lstat(name)


def test_upper_with_an_unwritable_root_can_be_reopened(temporary_directory):
    upper = vfs.Host(plant_on_host(temporary_directory / "upper", {}))
    fs = make_filesystem(vfs.Overlay(vfs.Memory(), upper=upper))
    fs.write_file("file", b"text")
    fs.chmod(".", 0o500)
    fs = make_filesystem(vfs.Overlay(vfs.Memory(), upper=upper))
    assert (fs.stat(".").mode, fs.read_file("file")) == (0o40500, b"text")
    assert set(host_contents(temporary_directory / "upper")) == {"file", ".vfs-overlay"}


def test_handle_can_chmod_a_lower_file_in_an_unsearchable_directory(temporary_directory):
    temporary_directory.chmod(0o777)
    with unprivileged():
        upper = vfs.Host(plant_on_host(temporary_directory / "upper", {}))
        fs = make_filesystem(vfs.Overlay(plant(vfs.Memory(), {"dir/file": b""}), upper=upper))
        with fs.open("dir/file", "rb") as handle:
            fs.chmod("dir", 0)
            handle.chmod(0o600)
            assert (handle.stat().mode, fs.stat("dir").mode) == (0o100600, 0o40000)


def test_a_name_that_the_locale_cannot_encode_is_an_invalid_path(temporary_directory, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}.items():
        monkeypatch.setenv(name, value)
    source = r"""
        import sys, pytest, vfs
        fs = vfs.FileSystem({"/": vfs.Host(sys.argv[1])})
        fs.write_file("a", b"")
        for call in (
            fs.read_file,
            fs.mkdir,
            lambda name: fs.write_file(name, b""),
            lambda name: fs.rename("a", name),
            lambda name: fs.symlink(name, "link"),
        ):
            with pytest.raises(vfs.InvalidPathError, match="encoding ascii.*PYTHONUTF8=1"):
                call("caf\xe9.txt")
    """
    run_python(source, temporary_directory)
    assert os.listdir(temporary_directory) == ["a"]
