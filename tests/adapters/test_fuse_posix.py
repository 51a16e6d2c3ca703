"""Test the POSIX features that the FUSE server adds, on a plain mount and in a sandbox."""

import ctypes
import errno
import os
import subprocess

import pytest
from support.environment import require_program, require_sandbox
from support.stacks import Stack

import vfs
from vfs.adapters.fuse import inode_operations, mount
from vfs.adapters.fuse.inode_map import InodeMap
from vfs.adapters.fuse.protocol import ROOT_ID
from vfs.testing import plant

pytestmark = pytest.mark.programs

SCRIPTS = {
    "clock": """
        for i in $(seq 40); do
            echo 1 > src; touch stamp; test src -nt stamp && echo stamp is older
            touch stamp; echo 2 > src; test stamp -nt src && echo src is older
        done; echo done""",
    "hard-links": """
        mkdir d; echo 1 > a; ln a b; ln b d/c; echo 2 >> b; chmod 444 d/c; stat -c '%h %a' a b
        test a -ef d/c && cat a d/c; rm a; mv b e; stat -c %h e; echo 3 > f; ln f g; echo 4 > h
        mv h f; cat f g; exec 3> i; ln i j; rm i; echo 5 >&3; cat j; ln -s a k; ln -P k l
        mkdir out; tar c e d | tar x -C out; stat -c %h out/e; ln e g 2>/dev/null || echo exists""",
    "fifos": """
        mkdir d; mkfifo -m 600 d/p; echo 1 > d/p & cat d/p; wait; rmdir d 2>/dev/null || ls d
        mv d e; touch e/q; mv e/p e/q; chmod 640 e/q; touch -d @5 e/q; stat -c '%F %a %Y' e/*
        find . -type p; echo 2 > f; mv f e/q; cat e/q; mkfifo e/r; rm -r e; ls""",
    "unlinked": """
        exec 3> a; echo 1 >&3; rm a; cat /dev/fd/3; echo 22 > /dev/fd/3; echo 3 >> /dev/fd/3
        touch -d @7 /dev/fd/3; stat -L -c '%Y %h %s' /dev/fd/3; cat /dev/fd/3; echo 4 > a
        exec 4< a; echo 5 > b; mv b a; echo 6 >> /dev/fd/4; cat /dev/fd/4 a""",
    "sockets": """python3 -c 'if True:
        import os, socket, stat
        server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        server.bind("s"); server.listen(); client.connect("s"); client.send(b"1")
        print(server.accept()[0].recv(1), stat.S_ISSOCK(os.stat("s").st_mode)); os.unlink("s")'""",
}


@pytest.fixture(autouse=True)
def require_fuse():
    """Require the FUSE driver."""
    require_sandbox("fuse")


@pytest.fixture
def mount_point(temporary_directory):
    """Return an empty directory to mount on."""
    (temporary_directory / "mount").mkdir()
    return temporary_directory / "mount"


def run_on_host(directory, script):
    """Run the shell `script` in the host's `directory`, and return its stdout."""
    return subprocess.check_output(["sh", "-ec", script], cwd=directory, timeout=60)


def run_in_sandbox(fs, script):
    """Run the shell `script` on `fs` with the FUSE driver, and return its stdout."""
    result = vfs.sandbox.run(fs, ["sh", "-ec", script], driver="fuse", timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
@pytest.mark.parametrize("stack_name", ["overlay-host", "host-walk"])
@pytest.mark.parametrize("is_sandboxed", [True, False], ids=["sandbox", "mount"])
def test_script_matches_disk(temporary_directory, mount_point, stack_name, is_sandboxed, script):
    disk = temporary_directory / "disk"
    disk.mkdir()
    expected = run_on_host(disk, script)
    fs = Stack(stack_name, temporary_directory).make_filesystem({})
    if is_sandboxed:
        assert run_in_sandbox(fs, script) == expected
    else:
        with mount(fs, mount_point):
            assert run_on_host(mount_point / "project", script) == expected
    for path in disk.rglob("*"):
        if path.is_file() and not path.is_symlink():
            assert fs.read_file(path.relative_to(disk)) == path.read_bytes(), path


def test_local_git_clone_accepts_hard_links():
    require_program("git")
    fs = vfs.FileSystem({"/work": plant(vfs.Memory(), {"a/file": b"1\n"})}, cwd="/work/a")
    script = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm 1"
    assert run_in_sandbox(fs, f"{script}; git clone -q . ../b; cat ../b/file") == b"1\n"


def test_hard_link_never_overwrites_python_edit(mount_point):
    fs = vfs.FileSystem()
    with mount(fs, mount_point):
        run_on_host(mount_point, "echo 1 > a; ln a b; ln a c")
        fs.write_file("b", "python\n")
        assert run_on_host(mount_point, "echo 2 >> a; cat b c") == b"python\n1\n2\n"
        fs.write_file("a", "again\n")
        assert run_on_host(mount_point, "rm a; cat c") == b"1\n2\n"
    assert (fs.read_file("b"), fs.read_file("c")) == (b"python\n", b"1\n2\n")


def test_links_and_fifos_obey_quotas_and_filters(mount_point, monkeypatch):
    monkeypatch.setattr(inode_operations, "MAX_VIRTUAL_INODES", 1)
    memory = plant(vfs.Memory(max_bytes=10_000), {"large": bytes(6000), "locked": b"", "a": b""})
    filtered = vfs.Filtered(memory, hide=[".env"], read_only=["locked"])
    fs = vfs.FileSystem({"/": filtered, "/other": vfs.Memory(), "/fixed": vfs.ReadOnly(memory)})
    with mount(fs, mount_point):
        os.mkfifo(mount_point / "first")
        for function, names, expected in [
            (os.link, ["large", "copy"], errno.ENOSPC),
            (os.link, ["locked", "copy"], errno.EPERM),
            (os.link, ["a", ".env"], errno.EPERM),
            (os.link, ["a", "other/copy"], errno.EXDEV),
            (os.mkfifo, ["fixed/fifo"], errno.EROFS),
            (os.rename, ["first", "locked"], errno.EROFS),
            (os.mkfifo, ["second"], errno.ENOSPC),
        ]:
            with pytest.raises(OSError, match=os.strerror(expected)):
                function(*(mount_point / name for name in names))
        os.unlink(mount_point / "first")
        os.mkfifo(mount_point / "second")
    assert fs.readdir("/") == ["a", "fixed", "large", "locked", "other"]


def test_fifo_and_its_directory_outlive_kernel_eviction():
    inodes = InodeMap()
    directory = inodes.register_lookup(inodes[ROOT_ID], "d", vfs.Stats(0o40755))
    fifo = inodes.register_lookup(directory, "p", vfs.Stats(0o10644))
    fifo.is_virtual = True
    inodes.forget_lookups(fifo.node_id, 1)
    inodes.forget_lookups(directory.node_id, 1)
    assert inodes.find_inode("/d/p") is fifo


def test_outward_symlinks_resolve_inside_sandbox_only(temporary_directory, mount_point, canary):
    root = temporary_directory / "project"
    root.mkdir()
    targets = {
        "shell": "/bin/sh",
        "conf": "../shared/conf",
        "canary": str(canary.path),
        "sibling": f"{root}-2/a",
        "indirect": f"/{root}/a",
    }
    for name, target in targets.items():
        (root / name).symlink_to(target)
    shared = plant(vfs.Memory(), {"conf": b"shared\n"})
    fs = vfs.FileSystem({"/work": vfs.Overlay(vfs.Host(root)), "/shared": shared}, cwd="/work")
    script = "./shell -c 'readlink conf; cat conf'; test ! -e canary; ! readlink sibling indirect"
    assert run_in_sandbox(fs, script) == b"../shared/conf\nshared\n"
    with mount(fs, mount_point):
        for name in targets:
            with pytest.raises(PermissionError):
                os.readlink(mount_point / "work" / name)


def test_rename_noreplace_keeps_file_that_python_creates_meanwhile(stack, mount_point, monkeypatch):
    fs = stack.make_filesystem({"a": b"program"})
    prepare = inode_operations.InodeOperations._check_no_virtual_children

    def create_destination(*arguments):
        fs.write_file("b", "python")
        prepare(*arguments)

    monkeypatch.setattr(
        inode_operations.InodeOperations, "_check_no_virtual_children", create_destination
    )
    libc, root = ctypes.CDLL(None, use_errno=True), mount_point / "project"
    with mount(fs, mount_point):
        assert libc.renameat2(0, bytes(root / "a"), 0, bytes(root / "b"), 1) == -1
        assert ctypes.get_errno() == errno.EEXIST
    fs.rename("a", "c", exclusive=True)
    assert (fs.read_file("b"), fs.read_file("c")) == (b"python", b"program")
