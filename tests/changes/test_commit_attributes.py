"""The owners, modes, ACLs, extended attributes and times of committed entries."""

import errno
import os
import struct
import subprocess

import pytest
from support.environment import require_program

import vfs

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")

ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
NO_ID = 0xFFFFFFFF
# In the kernel's format: user::rwx, user:4321:rw-, group::---, mask::rw-, other::---
ACL = struct.pack(
    "<I" + "HHI" * 5, 2, 1, 7, NO_ID, 2, 6, 4321, 4, 0, NO_ID, 16, 6, NO_ID, 32, 0, NO_ID
)


def set_attribute(path, name, value):
    """Set an extended attribute of `path`, or skip the test if its filesystem has none."""
    try:
        os.setxattr(path, name, value)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        pytest.skip(f"this filesystem does not support {name}")


def get_mode(project, path):
    """Return the permission bits of `path` in the project's host directory."""
    return (project.root / path).lstat().st_mode & 0o7777


@requires_root
def test_replaced_file_keeps_its_owner_acl_and_extended_attributes(project):
    file = project.root / "file"
    os.chown(file, 1000, 1234)
    set_attribute(file, ACCESS_ACL, ACL)
    set_attribute(file, "user.note", b"kept")
    set_attribute(file, "security.capability", struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0))
    project.fs.write_file("file", b"guest")
    project.commit()
    assert (file.stat().st_uid, file.stat().st_gid, file.read_bytes()) == (1000, 1234, b"guest")
    attributes = {name: os.getxattr(file, name) for name in os.listxattr(file)}
    assert attributes == {ACCESS_ACL: ACL, "user.note": b"kept"}


@requires_root
def test_new_entries_take_the_owner_of_their_directory(project):
    os.chown(project.root / "dir", 1000, 1234)
    project.fs.write_file(project.fs.mkdir("dir/new") + "/file", b"")
    project.fs.symlink("dir/inner", "dir/link")
    project.commit()
    for path in "dir/new", "dir/new/file", "dir/link":
        stat = (project.root / path).lstat()
        assert (stat.st_uid, stat.st_gid) == (1000, 1234)


def test_new_entries_follow_the_umask_unless_the_guest_chose_a_mode(project):
    fs = project.fs
    fs.write_file(fs.mkdir("default") + "/file", b"")
    fs.write_file("created", b"", permissions=0o644)
    fs.write_file("before", b"")
    fs.chmod("before", 0o755)
    fs.rename("before", "chmodded")
    fs.rename("dir/inner", "moved")
    fs.write_file("file", b"guest")
    project.restart()
    os.umask(0o077)
    project.commit()
    expected = {"default": 0o700, "default/file": 0o600, "chmodded": 0o755}
    expected |= dict.fromkeys(["created", "moved", "file"], 0o644)
    assert {path: get_mode(project, path) for path in expected} == expected


def test_umask_leaves_no_change_behind_in_a_directory_that_stays(project):
    project.fs.mkdir("new")
    for name in "kept", "skipped":
        project.fs.write_file(f"new/{name}", name)
    os.umask(0o002)
    project.commit(exclude=["skipped"])
    assert [change.path for change in vfs.diff(project.overlay)] == ["new/skipped"]


def test_new_entries_inherit_the_default_acl_and_the_setgid_bit(project):
    set_attribute(project.root / "dir", DEFAULT_ACL, ACL)
    (project.root / "dir").chmod(0o2755)
    project.fs.write_file(project.fs.mkdir("dir/new") + "/file", b"")
    project.fs.write_file("dir/inner", b"guest")
    project.commit()
    assert (get_mode(project, "dir/new"), get_mode(project, "dir/new/file")) == (0o2760, 0o660)
    assert os.listxattr(project.root / "dir/new/file") == [ACCESS_ACL]
    assert os.listxattr(project.root / "dir/inner") == []


@pytest.mark.programs
@pytest.mark.parametrize(("order", "is_stale"), [("oc", True), ("co", False)])
def test_make_sees_the_order_in_which_the_guest_wrote(project, order, is_stale):
    (project.root / "Makefile").write_text("main.o: main.c\n\ttouch main.o\n")
    for time_ns, suffix in enumerate(order, 10**18):
        project.fs.write_file(f"main.{suffix}", suffix)
        project.fs.raw.set_times(f"main.{suffix}", time_ns, time_ns)
    project.commit()
    assert subprocess.run([require_program("make"), "-q"], cwd=project.root).returncode == is_stale


@requires_root
def test_moved_entries_keep_their_owner_and_acl_also_after_an_undo(project):
    for path in "dir", "dir/inner":
        os.chown(project.root / path, 1000, 1234)
        set_attribute(project.root / path, ACCESS_ACL, ACL)
    project.fs.rename("dir", "moved")
    changes = vfs.commit(project.overlay)
    for path in "moved", "moved/inner":
        assert (project.root / path).stat().st_gid == 1234
        assert os.getxattr(project.root / path, ACCESS_ACL) == ACL
    vfs.undo_commit(changes)
    for path in "dir", "dir/inner":
        assert ((project.root / path).stat().st_gid, get_mode(project, path)) == (1234, 0o760)
        assert os.getxattr(project.root / path, ACCESS_ACL) == ACL


def read_attributes(project, paths):
    """Return the mode and the extended attributes of each of `paths` in `project`."""
    return [
        (path.stat().st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)})
        for path in map(project.root.joinpath, paths)
    ]


@pytest.mark.parametrize("removal", ["delete", "change type", "move over"])
def test_undo_restores_acls_and_extended_attributes(project, removal):
    fs, paths = project.fs, ["file", "dir", "dir/inner"]
    set_attribute(project.root / "file", "user.note", b"\xff")
    set_attribute(project.root / "file", ACCESS_ACL, ACL)
    set_attribute(project.root / "dir", DEFAULT_ACL, ACL)
    expected = read_attributes(project, paths)
    if removal == "move over":
        fs.rename("dir/inner", "file")
    else:
        fs.unlink("file")
    fs.rm("dir", recursive=True)
    if removal == "change type":
        fs.mkdir("file")
        fs.write_file("dir", b"")
    changes = vfs.commit(project.overlay)
    committed = read_attributes(project, ["file"] if removal != "delete" else [])
    for _ in range(2):
        undone_changes = vfs.undo_commit(changes)
        assert read_attributes(project, paths) == expected
        changes = vfs.undo_commit(undone_changes)
        assert read_attributes(project, ["file"] if removal != "delete" else []) == committed
