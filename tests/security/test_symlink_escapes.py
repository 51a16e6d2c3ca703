"""A guest cannot create a symlink that host programs or an unconfined view would follow outside."""

import os

import pytest
from support.assertions import assert_raises_unchanged
from support.stacks import make_filesystem

import vfs
from vfs.testing import Symlink, plant, plant_on_host


@pytest.mark.parametrize("target", ["../box-2/canary", "up/../box-2/canary"])
def test_copied_up_escaping_symlink_is_dangling_on_the_host(temporary_directory, canary, target):
    upper = plant_on_host(temporary_directory / "box", {"up": Symlink(".")})
    fs = make_filesystem(
        vfs.Overlay(plant(vfs.Memory(), {"link": Symlink(target)}), upper=vfs.Host(upper))
    )
    fs.rename("link", "moved")
    assert (upper / "moved").is_symlink()
    assert not (upper / "moved").exists()
    assert fs.raw.readlink("moved") == target
    with pytest.raises(vfs.PathEscapesAuthorityError):
        fs.read_file("moved")


def test_symlink_that_exits_and_reenters_the_root_cannot_move_to_a_parent(host):
    fs = host.make_filesystem({"file": b"", "dir/link": Symlink("../../box/file")})
    with assert_raises_unchanged(fs, vfs.PathEscapesAuthorityError):
        fs.rename("dir/link", "link")


def test_symlink_creation_fails_after_the_root_is_replaced(host, temporary_directory):
    fs = host.make_filesystem({"file": b""})
    os.rename(host.root, temporary_directory / "moved")
    host.root.mkdir()
    with assert_raises_unchanged(fs, vfs.UnsupportedError):
        fs.symlink("file", "link")


def test_view_cannot_create_a_symlink_that_escapes_through_another(stack):
    fs = stack.make_filesystem({"secret": b"", "job/here": Symlink(".")})
    with assert_raises_unchanged(fs, vfs.PathEscapesAuthorityError):
        fs.within("job").raw.symlink("here/../secret", "link")


@pytest.mark.parametrize(("old", "new"), [("a/b/link", "a/link"), ("a/b", "b")])
def test_view_rejects_a_rename_that_makes_a_symlink_escape(stack, old, new):
    fs = stack.make_filesystem({"secret": b"", "job/a/b/link": Symlink("../../secret")})
    with assert_raises_unchanged(fs, vfs.PathEscapesAuthorityError):
        fs.within("job").rename(old, new)
    fs.rename(f"job/{old}", f"job/{new}")


def test_view_does_not_create_missing_ancestors_of_its_root(stack):
    fs = stack.make_filesystem({"a/b/file": b""})
    view = fs.within("a/b")
    fs.rm("a", recursive=True)
    with assert_raises_unchanged(fs, vfs.FilesystemError):
        view.mkdir("new", recursive=True)
