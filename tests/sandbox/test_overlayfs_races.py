"""Test that the overlayfs driver loses no write and reveals no hidden file while programs run."""

import errno
import os
import re
import resource
import shutil
import subprocess
import tarfile

import pytest
from support.environment import require_sandbox
from support.sandbox import wait_until

import vfs
from vfs.sandbox.overlayfs import driver as overlayfs_driver
from vfs.sandbox.overlayfs import mount, upper, writer
from vfs.sandbox.supervisor import renames

pytestmark = pytest.mark.programs


@pytest.fixture
def host(tmp_path):
    """Return a host directory with a few files."""
    require_sandbox("overlayfs")
    root = tmp_path / "host"
    (root / "src").mkdir(parents=True)
    (root / "src/app.py").write_text("old\n")
    (root / "data").write_bytes(b"\0old\n")
    return root


def open_session(backend):
    """Return a session on `backend`, which is mounted at /w."""
    return vfs.sandbox.Session(vfs.FileSystem({"/w": backend}, cwd="/w"), driver="overlayfs")


def run_script(session, script):
    """Return the combined output of `script` in `session`."""
    return session.run(["sh", "-c", script], merge_stderr=True, timeout=30).stdout.decode()


def start_shell(session):
    """Start a shell in `session`. Return a function that runs a script in it, with no exchange."""
    process = session.start_process(["sh"])

    def run_in_shell(script):
        """Return the output of `script`."""
        process.write_input(f"{script}; echo END\n".encode())
        output = b""
        while not output.endswith(b"END\n"):
            chunk = process.read_output(30)
            assert chunk
            output += chunk
        return output.removesuffix(b"END\n").decode()

    return run_in_shell


def read_files(fs):
    """Return the content of each file below the working directory of `fs`, by path."""
    paths = fs.readdir(".", recursive=True)
    return {path: fs.read_file(path) for path in paths if fs.lstat(path).is_file()}


@pytest.mark.parametrize("change", ["replace", "remove", "rename"])
def test_write_through_descriptor_of_replaced_file_is_kept(host, change):
    with open_session(vfs.Overlay(vfs.Host(host))) as session:
        fs, run_in_shell = session.fs, start_shell(session)
        run_in_shell("exec 3>> src/app.py")
        session.sync_files()
        if change == "replace":
            fs.write_file("src/app.py", "python\n")
        elif change == "remove":
            fs.rm("src", recursive=True)
        else:
            fs.rename("src/app.py", "moved")
        session.sync_files()
        run_in_shell("echo one >&3")
        assert "that is /w/src/app.py.conflict-1" in run_script(session, ":")
        run_in_shell("echo two >&3")
    files = read_files(fs)
    assert files["src/app.py.conflict-1"] == b"old\none\ntwo\n"
    assert files.get("src/app.py") == (b"python\n" if change == "replace" else None)
    assert "src/app.py.conflict-2" not in files


@pytest.mark.parametrize("is_copied_up", [False, True])
@pytest.mark.parametrize(
    ("path", "content"),
    [("data", b"\0python\n"), ("src/app.py", b"python\n"), ("src/app.py", b"old\npython\n")],
    ids=["replace", "rewrite", "append"],
)
@pytest.mark.parametrize(
    ("owner", "step"),
    [(writer.TreeWriter, "_write_file"), (writer, "_write_all"), (upper.UpperIndex, "record_path")],
    ids=["before", "during", "after"],
)
def test_write_during_export_is_kept(host, monkeypatch, owner, step, path, content, is_copied_up):
    with open_session(vfs.Overlay(vfs.Host(host))) as session:
        run_script(session, f"touch {path}" if is_copied_up else ":")
        run_in_shell, original = start_shell(session), getattr(owner, step)

        def write_and_continue(*arguments):
            """Have the program append once. It waits if the driver has a lease on the file."""
            monkeypatch.setattr(owner, step, original)
            run_in_shell(f"echo program >> {path} & sleep 0.02")
            return original(*arguments)

        monkeypatch.setattr(owner, step, write_and_continue)
        session.fs.write_file(path, content)
        session.sync_files()
        run_in_shell("wait")
    lines = b"".join(read_files(session.fs).values())
    assert (b"program\n" in lines, b"python\n" in lines) == (True, True)


@pytest.mark.parametrize("script", ["echo program > src/new", "sed -i s/old/program/ src/app.py"])
def test_file_created_during_export_of_removal_is_kept(host, monkeypatch, script):
    with open_session(vfs.Overlay(vfs.Host(host))) as session:
        run_in_shell, write_paths = start_shell(session), writer.TreeWriter.write_paths

        def write_and_continue(*arguments):
            """Run `script` once, and then export."""
            monkeypatch.undo()
            run_in_shell(script)
            write_paths(*arguments)

        with session._runtime.driver._lock:
            monkeypatch.setattr(writer.TreeWriter, "write_paths", write_and_continue)
            session.fs.rm("src", recursive=True)
        session.sync_files()
    assert sorted(read_files(session.fs).values()) == [b"\0old\n", b"program\n"]


def test_replacing_one_hard_link_creates_no_copy(host):
    with open_session(vfs.Overlay(vfs.Host(host))) as session:
        run_script(session, "echo old > a; ln a b")
        session.fs.write_file("a", "python\n")
        assert run_script(session, "echo program >> b; cat a b") == "python\nold\nprogram\n"
        assert session.fs.readdir(".") == ["a", "b", "data", "src"]


@pytest.mark.parametrize("error_number", [None, errno.ENOSPC])
def test_directory_replacement_keeps_concurrent_entries(tmp_path, monkeypatch, error_number):
    directory = tmp_path / "parent/src"
    directory.mkdir(parents=True)
    (directory / "log").write_text("old")
    utime = os.utime

    def create_entries(*arguments, **options):
        """Write as a background process does, after the entries have been moved away."""
        monkeypatch.setattr(os, "utime", utime)
        for name in "log", "new":
            (directory / name).write_text(name)
        if error_number:
            raise OSError(error_number, "failed")

    monkeypatch.setattr(os, "utime", create_entries)
    parent_fd = os.open(directory.parent, os.O_RDONLY)
    try:
        if error_number:
            with pytest.raises(OSError, match="failed"):
                renames._replace_directory(parent_fd, "src")
        else:
            renames._replace_directory(parent_fd, "src")
    finally:
        os.close(parent_fd)
    files = {path.name: path.read_text() for path in directory.iterdir()}
    assert files == {"log": "log", "new": "new", "log.conflict-1": "old"}
    assert os.listdir(directory.parent) == ["src"]


def test_rejected_files_are_saved_at_close(host, state_home, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(mount, "_MAX_LOCK_COUNT", 0)
    overlay = vfs.Overlay(vfs.Host(host), upper=vfs.Memory(max_bytes=1 << 20))
    script = """
        echo work > .env; mkdir private; echo deep > private/file; ln -s file private/link
        echo edit > src/app.py; echo start > sparse; truncate -s 1T sparse; echo end >> sparse
        head -c 600K /dev/zero > a; ln a b; ln a c; chmod 0 .env
    """
    backend = vfs.Filtered(overlay, hide=["/.env", "/private"], read_only=["app.py"])
    with open_session(backend) as session:
        assert "not stored" in run_script(session, script)
    (archive_path,) = state_home.glob("*/rescued/*.tar")
    assert str(archive_path) in caplog.text
    assert archive_path.stat().st_size < 4 << 20
    subprocess.run(["tar", "-xf", archive_path, "-C", tmp_path], check=True)
    names = ".env", "private/link", "src/app.py"
    assert [(tmp_path / "w" / name).read_text() for name in names] == ["work\n", "deep\n", "edit\n"]
    with (tmp_path / "w/sparse").open("rb") as file:
        assert (file.read(7), file.seek(1 << 40), file.read()) == (b"start\n\0", 1 << 40, b"end\n")
    (tmp_path / "w/sparse").unlink()
    with tarfile.open(archive_path) as archive:
        saved_names = {name[2:] for name in archive.getnames() if re.fullmatch("w/[abc]", name)}
    assert saved_names == {"a", "b", "c"} - set(session.fs.readdir("."))
    assert session.fs.read_file("src/app.py") == b"old\n"


def test_nothing_is_saved_if_nothing_is_rejected_at_close(host, state_home):
    with open_session(vfs.Filtered(vfs.Overlay(vfs.Host(host)), hide=["/.env"])) as session:
        assert "not stored" in run_script(session, "echo work > .env")
        run_script(session, "mv .env settings")
    assert session.fs.read_file("settings") == b"work\n"
    assert not state_home.exists()


def test_early_import_reports_nothing_transient_and_keeps_moves(host, monkeypatch):
    monkeypatch.setattr(overlayfs_driver, "_POLL_INTERVAL_SECONDS", 0.001)
    monkeypatch.setattr(mount, "_MIN_EARLY_IMPORT_ENTRIES", 1)
    overlay = vfs.Overlay(vfs.Host(host))
    with open_session(vfs.Filtered(overlay, hide=["/.env"])) as session:
        run_in_shell = start_shell(session)
        run_in_shell("echo > .env; mkdir out; echo 1 > out/a; touch out/b")
        wait_until(lambda: session.fs.exists("out/b"))
        run_in_shell("rm .env; echo 2 >> out/a; mv src out; echo x >> out/src/app.py; sleep 0.05")
        assert run_script(session, ":") == ""
        assert not session.has_rejected_changes()
    assert session.fs.read_file("out/a") == b"1\n2\n"
    assert not vfs.commit(overlay, exclude=["out"])


@pytest.mark.parametrize(
    ("first_script", "second_script"),
    [
        ("echo 1 > t; ln t a", "echo 2 >> a; rm t"),
        ("mkdir d; echo 1 > d/t; ln d/t a", "echo 2 >> d/t; rm -r d"),
        ("exec 3> t; echo 1 >&3; ln t a; rm t", "echo 2 >&3"),
    ],
)
@pytest.mark.parametrize("is_early", [False, True])
def test_write_through_removed_hard_link(host, first_script, second_script, is_early):
    with open_session(vfs.Overlay(vfs.Host(host))) as session:
        run_in_shell = start_shell(session)
        if is_early:
            run_in_shell(f"{first_script}; touch $(seq {mount._MIN_EARLY_IMPORT_ENTRIES})")
            wait_until(lambda: session.fs.exists("a"))
        else:
            run_in_shell(first_script)
            for _ in range(mount._UNWATCHED_EXCHANGE_COUNT):
                session.sync_files()
        run_in_shell(second_script)
        if is_early or "rm" in second_script:
            session.sync_files()
            assert session.fs.read_file("a") == b"1\n2\n"
    assert session.fs.read_file("a") == b"1\n2\n"


def test_file_that_replaces_temporary_rename_target_is_no_conflict(host):
    script = "mkdir -p d/e; mv data d/e/x; mv d/e/x moved; rm -r d; echo new > d"
    with open_session(vfs.Overlay(vfs.Host(host))) as session:
        assert run_script(session, script) == ""
    assert sorted(session.fs.readdir(".")) == ["d", "moved", "src"]
    assert session.fs.read_file("d") == b"new\n"


def test_truncated_archive_is_removed(host, state_home, caplog):
    with open_session(vfs.Filtered(vfs.Overlay(vfs.Host(host)), hide=["/.env"])) as session:
        run_script(session, "head -c 20M /dev/zero > .env")
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10 << 20, limits[1]))
        try:
            session.close()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "could not be saved" in caplog.text
    assert not list(state_home.glob("*/rescued/*"))


@pytest.mark.parametrize("path", [".ENV", "src/Secret.txt", "src/SECRET.TXT", "NEW/KEY", "New/key"])
def test_hidden_path_that_appears_in_another_letter_case(host, path):
    patterns = ["/.env", "/src/secret.txt", "/new/key"]
    with open_session(vfs.Filtered(vfs.Overlay(vfs.Host(host)), hide=patterns)) as session:
        run_in_shell = start_shell(session)
        (host / path).parent.mkdir(exist_ok=True)
        (host / path).write_text("CANARY")
        assert run_in_shell(f"cat {path} 2>&-") == ""


@pytest.mark.parametrize("is_symlink", [False, True])
def test_hidden_path_whose_parent_was_no_directory(host, is_symlink):
    parent = host / "config"
    parent.symlink_to("src/app.py") if is_symlink else parent.write_text("old\n")
    overlay = vfs.Overlay(vfs.Host(host))
    with open_session(vfs.Filtered(overlay, hide=["/config/key"])) as session:
        assert run_script(session, "cat config") == "old\n"
        run_in_shell = start_shell(session)
        parent.unlink()
        parent.mkdir()
        for name in "key", "public":
            (parent / name).write_text(name)
        assert run_in_shell("cat config/key 2>&-") == ""
        assert run_script(session, "cat config/*") == "public"
        shutil.rmtree(parent)
        assert run_script(session, "ls") == "data\nsrc\n"
        parent.write_text("new\n")
        assert run_script(session, "cat config") == "new\n"
    assert not vfs.diff(overlay)


@pytest.mark.parametrize("path", ["src/.env", "src/new/.env"])
def test_hidden_path_that_is_added_while_its_directory_is_in_use(host, path):
    overlay = vfs.Overlay(vfs.Host(host))
    with open_session(overlay) as session:
        run_in_shell = start_shell(session)
        run_in_shell("cd src")
        session.fs.mounts.mount("/w", vfs.Filtered(overlay, hide=[f"/{path}"]))
        session.sync_files()
        (host / path).parent.mkdir(exist_ok=True)
        (host / path).write_text("CANARY")
        assert run_in_shell(f"cat /w/{path} 2>&-; ls -A") == "app.py\n"
        assert run_script(session, f"cat {path} 2>&-; find src -type f") == "src/app.py\n"
        session.fs.mounts.mount("/w", overlay)
        assert run_script(session, f"cat {path}") == "CANARY"
    assert not vfs.diff(overlay)


@pytest.mark.parametrize("directory", [".", "nested", "src/nested", "src/a/b/module"])
def test_head_of_each_repository_stays_where_the_command_found_it(host, directory):
    git = "git -c user.name=n -c user.email=e -c protocol.file.allow=always"
    add = "submodule -q add $PWD" if directory.endswith("module") else "clone -q ."
    script = f"git init -qb main; git add -A; {git} commit -qm one; "
    script += f"{git} {add} {directory}" * (directory != ".")
    subprocess.run(["sh", "-ec", script], cwd=host, check=True)
    with open_session(vfs.Overlay(vfs.Host(host))) as session:
        run_in_shell = start_shell(session)
        run_in_shell(f"cd {directory}; touch guest; git add guest")
        script = f"touch user; git add user; {git} commit -qm two"
        subprocess.run(["sh", "-ec", script], cwd=host / directory, check=True)
        session._runtime.driver._list_mounts()[0].kernel.drop_caches()  # as a host change does
        assert run_in_shell("git status -s -uno") == "A  guest\n"
        script = f"cd {directory}; git log --format=%s; git status -s"
        assert run_script(session, script) == "two\none\nA  guest\n"
