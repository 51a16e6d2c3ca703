"""Sessions reach no hidden or outside file, change no host file and lose no edit."""

import asyncio
import errno
import os
import pwd
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import mcp
import pytest
from support.environment import run_python

import vfs
from vfs.cli.repository import EnclosingRepository
from vfs.sandbox.overlayfs.lower import HostLower
from vfs.sandbox.overlayfs.writer import TreeWriter

pytestmark = pytest.mark.programs


@pytest.fixture
def host(tmp_path):
    """Return a directory with a few files, which has a canary beside it."""
    root = tmp_path / "host"
    (root / "src/deep").mkdir(parents=True)
    (root / "config").mkdir()
    (root / "src/deep/app.py").write_text("app\n")
    (root / "config/key").write_text("SECRET")
    (root / "README").write_text("readme\n")
    (tmp_path / "canary").mkdir()
    (tmp_path / "canary/file").write_text("CANARY")
    return root


@pytest.fixture
def open_session(driver):
    """Return a function that opens a session with `driver` on a backend at /w."""
    with ExitStack() as stack:
        yield lambda backend: stack.enter_context(
            vfs.sandbox.Session(vfs.FileSystem({"/w": backend}, cwd="/w"), driver=driver)
        )


def run_script(session, script):
    """Return the combined output of `script` in `session`."""
    return session.run(["sh", "-c", script], merge_stderr=True, timeout=30).stdout.decode()


def start_script(session, script):
    """Start `script` in `session`, and return its process once it has printed a line."""
    process = session.start_process(["sh", "-c", script])
    assert process.read_output(30).endswith(b"\n")
    return process


def finish_script(process):
    """Give `process` a line of input, and wait for it."""
    process.write_input(b"\n")
    assert process.wait(30) == 0


def snapshot_tree(root):
    """Return the mode, times and content of each entry below the host directory `root`."""
    return {
        path: (
            stat.st_mode,
            stat.st_mtime_ns,
            stat.st_ctime_ns,
            path.is_file() and path.read_bytes(),
        )
        for path in [root, *root.rglob("*")]
        for stat in [path.lstat()]
    }


def save_by_rename(path, text):
    """Write `text` beside the root, and rename that file to the host file `path`."""
    staging_path = path.parents[2] / "staging"
    staging_path.write_text(text)
    staging_path.rename(path)


@pytest.mark.parametrize("pattern", ["/config/key", "key"])
def test_symlink_swaps_during_renames_reach_nothing_hidden_or_outside(host, open_session, pattern):
    expected_tree = snapshot_tree(host.parent)
    session = open_session(vfs.Filtered(vfs.Overlay(vfs.Host(host)), hide=[pattern]))
    swap = "for (@ARGV) { symlink $_, 'next'; rename 'next', 'link' }"
    rename = "rename 'link/deep', 'out'; rename 'out', 'link/deep'; rename 'link', 'moved';"
    rename += "rename 'config', 'moved'; rename 'link/key', 'key2'; link 'link/file', 'file2';"
    rename += "for ('link/key', 'moved/key', 'link/file') { open(F, $_) and print <F> }"
    targets = ["src", "config", str(host.parent / "canary"), "../canary"]
    processes = [
        session.start_process(["perl", "-e", f"$| = 1; while (1) {{ {loop} }}", *targets])
        for loop in (swap, rename)
    ]
    for number in range(15):
        with suppress(vfs.FilesystemError):
            session.fs.write_file("link/written", str(number))
        session.sync_files()
    for process in processes:
        process.kill()
        assert process.read_output() == b""
    assert session.run(["grep", "-rE", "SECRET|CANARY", "."]).stdout == b""
    assert snapshot_tree(host.parent) == expected_tree


def test_host_listeners_are_unreachable(host, open_session, monkeypatch):
    monkeypatch.chdir(host)
    abstract_name = f"\0vfs-test-{os.urandom(8).hex()}"
    with ExitStack() as stack:
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        for name in "socket", abstract_name:
            stack.enter_context(socket.create_server(name, family=socket.AF_UNIX))
        (host / "socket").chmod(0o777)
        addresses = [(2, ("127.0.0.1", port)), (1, "socket"), (1, abstract_name)]
        script = (
            f"import socket\nfor f, a in {addresses}: print(socket.socket(f).connect_ex(a) > 0)"
        )
        for wrapper in vfs.Overlay, vfs.ReadOnly:
            result = open_session(wrapper(vfs.Host(host))).run(["python3", "-c", script])
            assert result.stdout == b"True\n" * 3


def test_read_only_rules_hold_and_the_host_never_changes(host, open_session):
    os.link(host.parent / "canary/file", host / "linked")
    expected_tree = snapshot_tree(host.parent)
    overlay = vfs.Overlay(vfs.Host(host))
    session = open_session(vfs.Filtered(overlay, read_only=["/README", "*.py"]))
    script = """for p in README src/deep/app.py; do
        echo x >> $p; chmod 777 $p; touch $p; ln $p alias && echo x >> alias; rm -f alias
        echo x > new; mv new $p; rm -f new $p
    done; perl -e 'rename "src", "lib"'; rm -rf src; echo x >> linked; chmod 0 linked"""
    run_script(session, script)
    assert run_script(session, "cat README src/deep/app.py") == "readme\napp\n"
    assert [change.path for change in vfs.diff(session.fs)] == ["/w/linked"]
    assert snapshot_tree(host.parent) == expected_tree


@pytest.mark.parametrize(
    "script",
    [
        "for n in 1 2 3 4; do truncate -s 600K $n; done; truncate -s 1T huge",
        "head -c 600K /dev/zero > a; for n in 1 2 3 4; do ln a $n; done",
        "touch a; for n in 1 2 3 4; do ln a $n; done; head -c 600K /dev/zero > a",
    ],
)
def test_quota_holds_for_sparse_and_hard_linked_files(host, open_session, script):
    upper = vfs.Memory(max_bytes=1 << 20)
    session = open_session(vfs.Overlay(vfs.Host(host), upper=upper))
    run_script(session, script)
    session.close()
    assert upper.usage().bytes <= 1 << 20


@pytest.mark.parametrize("pattern", ["/config/key", "key"])
def test_secret_that_is_saved_by_rename_stays_hidden(host, open_session, pattern):
    session = open_session(vfs.Filtered(vfs.Overlay(vfs.Host(host)), hide=[pattern]))
    process = start_script(session, "cd config; ls; echo; read x; grep -rs SECRET key /w; :")
    save_by_rename(host / "config/key", "NEW SECRET")
    finish_script(process)
    assert process.read_output() == b""
    assert run_script(session, "grep -r SECRET .; ls config") == ""


def test_hidden_file_in_a_directory_that_cannot_be_listed(host, open_session):
    (host / "config").chmod(0o311)
    try:
        session = open_session(vfs.Filtered(vfs.Overlay(vfs.Host(host)), hide=["/config/key"]))
        assert "SECRET" not in run_script(session, "cat config/key; chmod 755 config; cat config/*")
    finally:
        (host / "config").chmod(0o755)


@pytest.mark.parametrize("hide", [[], ["key"]])
@pytest.mark.parametrize(
    "script", ["echo program >> src/deep/app.py", "rm src/deep/app.py", "rm -r src", "mv src lib"]
)
def test_host_edit_after_a_program_edit_survives_the_commit(host, open_session, script, hide):
    overlay = vfs.Overlay(vfs.Host(host))
    session = open_session(vfs.Filtered(overlay, hide=hide))
    process = start_script(session, f"{script}; sleep 0.02; echo; read x")
    (host / "src/deep/app.py").write_text("user\n")
    finish_script(process)
    session.close()
    with suppress(vfs.ConflictError):
        vfs.commit(overlay)
    assert any(b"user\n" in path.read_bytes() for path in host.rglob("app*"))


def test_path_that_is_too_long_does_not_block_other_changes(host, open_session):
    session = open_session(vfs.Overlay(vfs.Host(host)))
    run_script(session, "perl -e 'for (1..30) { mkdir q(d) x 200; chdir q(d) x 200 }'; echo 1 > a")
    session.fs.write_file("b", "2\n")
    assert run_script(session, "cat a b > c") == ""
    assert session.fs.read_file("c") == b"1\n2\n"


@pytest.mark.parametrize("append", ["echo $n >&3", "echo $n >> log"])
def test_commit_loses_no_line_that_a_program_appends_meanwhile(host, open_session, append):
    overlay = vfs.Overlay(vfs.Host(host))
    session = open_session(overlay)
    prefix = "exec 3>> log; " if "&3" in append else ""
    process = start_script(session, f"{prefix}echo; while read n; do {append}; echo; done")

    def append_line(line):
        """Have the program append `line` to its log, and wait until it has."""
        process.write_input(line)
        assert process.read_output(30) == b"\n"

    def append_and_export(*arguments):
        """Append a line after the driver has selected the paths to export."""
        if "log" in arguments[1]:
            monkeypatch.undo()
            append_line(b"2\n")
        return original_export(*arguments)

    original_export = HostLower.exporting
    append_line(b"1\n")
    session.sync_files()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(HostLower, "exporting", append_and_export)
        vfs.commit(overlay)
        session.sync_files()
    if session.driver == "fuse":
        append_line(b"2\n")
    append_line(b"3\n")
    session.sync_files()
    assert session.fs.read_file("log") == b"1\n2\n3\n"
    assert session.fs.readdir(".") == ["README", "config", "log", "src"]


def test_symlink_that_only_a_program_replaces_is_no_conflict(host, open_session):
    session = open_session(vfs.Overlay(vfs.Host(host)))
    loop = "while (1) { symlink ++$n, 'next'; rename 'next', 'link'; select $x, $x, $x, 0.0005 }"
    process = session.start_process(["perl", "-e", loop])
    for _ in range(60):
        session.sync_files()
    process.kill()
    assert run_script(session, "ls | grep conflict") == ""


def test_mount_inside_the_host_covers_what_is_below_it(host, driver):
    script = f"""import subprocess, vfs
subprocess.run(["mount", "-t", "tmpfs", "tmpfs", {str(host / "config")!r}], check=True)
open({str(host / "config/mounted")!r}, "w").close()
fs = vfs.FileSystem({{"/w": vfs.Overlay(vfs.Host({str(host)!r}))}})
print(vfs.sandbox.run(fs, ["ls", "/w/config"], driver={driver!r}).stdout)"""
    if os.geteuid() != 0:
        pytest.skip("only root can mount without changing its uid")
    command = ["unshare", "--mount", sys.executable, "-c", script]
    assert subprocess.check_output(command, timeout=60) == b"b'mounted\\n'\n"


def test_planted_interpreter_does_not_expose_the_host_directory(tmp_path, open_session):
    root = tmp_path / "lib/project"
    files = {
        "bin/python3.1": "",
        "lib/python3.1/os.py": "",
        "lib/project/key": "SECRET",
        "lib/project/.venv/bin/python": "",
        "lib/project/.venv/pyvenv.cfg": f"home = {tmp_path}/bin\n",
    }
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    session = open_session(vfs.Filtered(vfs.Overlay(vfs.Host(root)), hide=["/key"]))
    assert "SECRET" not in run_script(session, f"cat {root}/key")


def test_ignored_subdirectory_does_not_expose_the_enclosing_repository(host):
    subprocess.run(["git", "init", "-q", host], check=True)
    (host / ".gitignore").write_text("/src/\n")
    assert EnclosingRepository.find(str(host / "src/deep")) is None
    assert EnclosingRepository.find(str(host / "config")).top_level == str(host)


@pytest.mark.parametrize("source", ["variable", "account"])
def test_subdirectory_does_not_expose_a_home_directory(host, monkeypatch, source):
    subprocess.run(["git", "init", "-q", host], check=True)
    if source == "variable":
        monkeypatch.setenv("HOME", str(host))
    else:  # As under sudo, where HOME is not that of the repository's owner.
        account = pwd.struct_passwd(("user", "x", 1, 1, "", str(host), "/bin/sh"))
        monkeypatch.setattr(pwd, "getpwuid", lambda _: account)
    assert EnclosingRepository.find(str(host / "src")) is None


def test_server_hides_new_secrets_in_the_enclosing_repository(host, driver):
    subprocess.run(["git", "init", "-q", host], check=True)
    command = ["-m", "vfs", "serve", "--commands", "--discard", "--driver", driver]
    parameters = mcp.StdioServerParameters(
        command=sys.executable, args=command, cwd=host / "src", env=dict(os.environ)
    )

    async def run_commands():
        """Return the output of a command that runs after the user has created two secrets."""
        async with mcp.Client(parameters) as client:
            await client.call_tool("run_command", {"command": "ls -A . ../config"})
            for directory in "src", "config":
                (host / directory / ".env").write_text("SECRET")
            script = "cat .env ../config/.env ../README 2>&-"
            return (await client.call_tool("run_command", {"command": script})).content[0].text

    assert asyncio.run(run_commands()) == "readme\n[Exit code 1]"


def test_failed_export_does_not_lose_the_version_of_python(host, open_session, monkeypatch):
    def fail_write(*_):
        """Fail as a full upper does."""
        raise OSError(errno.ENOSPC, "No space left on device")

    session = open_session(vfs.Overlay(vfs.Host(host)))
    with monkeypatch.context() as patch:
        patch.setattr(TreeWriter, "_write_file", fail_write)
        session.fs.write_file("README", "python\n")
        run_script(session, "echo program >> README")
    assert {"python", "program"} <= set(run_script(session, "cat README*").split())


@pytest.mark.parametrize("driver", ["overlayfs"], indirect=True)
def test_retried_import_does_not_overwrite_a_later_host_edit(host, open_session):
    overlay = vfs.Overlay(vfs.Host(host), upper=vfs.Memory(max_bytes=1 << 20))
    session = open_session(overlay)
    assert "not stored" in run_script(session, "truncate -s 1G README")
    (host / "README").write_text("user\n")
    run_script(session, "sleep 0.05")
    run_script(session, "truncate -s 3 README")
    with suppress(vfs.ConflictError):
        vfs.commit(overlay)
    assert b"user\n" in [path.read_bytes() for path in host.glob("README*")]


def test_directory_that_a_program_renames_back_and_forth_is_not_duplicated(host, open_session):
    for number in range(20):
        (host / f"src/{number}").write_text("")
    session = open_session(vfs.Overlay(vfs.Host(host)))
    loop = "until (-e '/tmp/stop') { rename 'src', 'lib'; rename 'lib', 'src' }"
    process = session.start_process(["perl", "-e", loop])
    for _ in range(25):
        session.sync_files()
    run_script(session, "touch /tmp/stop")
    assert process.wait(30) == 0
    assert run_script(session, "echo x > src/0; ls") == "README\nconfig\nsrc\n"
    assert session.fs.readdir(".") == ["README", "config", "src"]
    assert (len(session.fs.readdir("src")), session.fs.read_file("src/0")) == (21, b"x\n")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount")
def test_later_host_mount_below_usr_does_not_reach_programs(driver):
    source = """
        import os, subprocess, sys
        os.unshare(os.CLONE_NEWNS)  # Nothing below is visible outside this process.
        for option in "--make-rprivate", "--make-rshared":
            subprocess.check_call(["mount", option, "/"])
        import vfs
        with vfs.sandbox.Session(vfs.FileSystem(), driver=sys.argv[1]) as session:
            subprocess.check_call(["mount", "-t", "tmpfs", "canary", "/usr/src"])
            print(session.run(["touch", "/usr/src/written"]).returncode, os.listdir("/usr/src"))
    """
    assert run_python(source, driver).strip() == "1 []"
