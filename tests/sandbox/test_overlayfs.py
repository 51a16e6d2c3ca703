"""What the overlayfs driver must keep: hidden files, quotas, both sides' edits, moves and modes."""

import os
import subprocess
from contextlib import ExitStack

import pytest
from support.environment import require_sandbox

import vfs

pytestmark = pytest.mark.programs

RENAME = "perl -e 'rename($ARGV[0], $ARGV[1]) or die \"$!\\n\"'"


@pytest.fixture
def host(tmp_path):
    """Return a directory with a few files, which has a canary beside it."""
    root = tmp_path / "host"
    (root / "src/deep").mkdir(parents=True)
    (root / "src/app.py").write_text("one\ntwo\nthree\nfour\nfive\n")
    (root / "src/deep/key").write_text("SECRET")
    (root / "README").write_text("readme\n")
    (tmp_path / "canary").mkdir()
    (tmp_path / "canary/file").write_text("CANARY")
    return root


@pytest.fixture
def open_session():
    """Return a function that opens a session on a `FileSystem`, or on a backend at /w."""
    require_sandbox("overlayfs")
    with ExitStack() as stack:

        def open_session(source):
            """Return a session on `source`."""
            is_backend = isinstance(source, vfs.Backend)
            fs = vfs.FileSystem({"/w": source}, cwd="/w") if is_backend else source
            return stack.enter_context(vfs.sandbox.Session(fs, driver="overlayfs"))

        yield open_session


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


@pytest.mark.parametrize("pattern", ["/src/deep/key", "key"])
def test_hidden_file_stays_out_of_reach(host, open_session, pattern):
    (host / "src/deep/KEY").write_text("SECRET")
    overlay = vfs.Overlay(vfs.Host(host))
    session = open_session(vfs.Filtered(overlay, hide=[pattern]))
    for script in ":", f"{RENAME} src lib", "mv src/deep moved", "rm -rf src; mkdir -p src/deep":
        output = run_script(session, f"{script}; grep -r SECRET .; find . -iname key")
        assert "SECRET" not in output
        assert "/key\n" not in output.lower()
    vfs.commit(overlay)
    assert run_script(session, "grep -r SECRET .") == ""
    assert (host / "src/deep/key").read_text() == "SECRET"


def test_literal_patterns_keep_the_host_as_the_lower(host, open_session):
    session = open_session(vfs.Filtered(vfs.Overlay(vfs.Host(host)), hide=["/.env", "/new/.env"]))
    assert run_script(session, "stat -c %i README") == f"{(host / 'README').stat().st_ino}\n"
    process = start_script(session, "echo; read x; cat .env new/.env > seen 2>/dev/null; :")
    (host / "new").mkdir()
    for path in ".env", "new/.env":
        (host / path).write_text("SECRET")
    finish_script(process)
    assert session.fs.read_file("seen") == b""
    assert run_script(session, "ls -A new") == ""


def test_new_filter_takes_effect_and_other_mount_changes_raise(host, open_session):
    overlay = vfs.Overlay(vfs.Host(host))
    session = open_session(overlay)
    start_script(session, "cd src/deep; echo; read x")
    session.fs.mounts.mount("/w", vfs.Filtered(overlay, hide=["/src/deep/key"]))
    assert run_script(session, "ls src/deep; grep -r SECRET .") == ""
    assert not vfs.diff(overlay)
    session.fs.mounts.mount("/other", vfs.Memory())
    with pytest.raises(vfs.CapabilityUnavailableError, match="/other has changed"):
        session.run(["true"])


def test_read_only_paths_reject_writes_and_follow_the_host(host, open_session):
    overlay = vfs.Overlay(vfs.Host(host))
    session = open_session(vfs.Filtered(overlay, read_only=["README", "/src/deep"]))
    script = "exec 2>&-; (echo > README) || rm -f README || touch src/deep/new || cat README"
    assert run_script(session, script) == "readme\n"
    (host / "saved").write_text("edited\n")
    (host / "saved").rename(host / "README")
    assert run_script(session, script) == "edited\n"
    assert not vfs.diff(overlay)
    assert "/w/src/README: the change was not stored" in run_script(session, "echo > src/README")


def test_symlink_swaps_reach_nothing_outside(host, open_session):
    canary = host.parent / "canary"
    session = open_session(vfs.Overlay(vfs.Host(host)))
    swap = "mkdir 'd'; open(F, '>d/file'); close(F); rename 'd', 'e'; symlink $ARGV[0], 'd';"
    swap += "rename 'src', 'lib'; rename 'lib', 'src'; unlink 'd', 'e/file'; rmdir 'e'"
    process = session.start_process(["perl", "-e", f"while (1) {{ {swap} }}", str(canary)])
    for number in range(40):
        try:
            session.fs.write_file("d/file", str(number))
            assert session.fs.read_file("d/file") != b"CANARY"
        except vfs.FilesystemError:
            pass
        session.sync_files()
    process.kill()
    assert [(path.name, path.read_text()) for path in canary.iterdir()] == [("file", "CANARY")]
    assert "CANARY" not in run_script(session, "grep -r CANARY .")


def test_quota_holds_and_a_failed_import_loses_nothing(host, open_session):
    upper = vfs.Memory(max_bytes=1 << 20)
    session = open_session(vfs.Overlay(vfs.Host(host), upper=upper))
    assert run_script(session, "df --output=size -k . | tail -1").strip() == "1024"
    assert "No space left" in run_script(session, "head -c 2M /dev/zero > big; rm big")
    output = run_script(session, "echo data > sparse; truncate -s 1T sparse")
    assert "/w/sparse: the change was not stored" in output
    assert "max_bytes" in output
    assert run_script(session, "truncate -s 5 sparse") == ""
    assert session.fs.read_file("sparse") == b"data\n"
    assert "not stored" in run_script(session, "head -c 600K /dev/zero > a; ln a b")
    assert upper.usage().bytes <= 1 << 20


def test_hard_links_are_copies_and_special_files_are_not_stored(open_session):
    session = open_session(vfs.Memory())
    for _ in range(4):  # until inotify is used
        session.sync_files()
    run_script(session, "mkdir d; echo 1 > a; mkfifo pipe")
    run_script(session, "ln a d/b")
    assert run_script(session, "echo 2 >> a; test -p pipe && echo fifo") == "fifo\n"
    assert session.fs.readdir(".", recursive=True) == ["a", "d", "d/b"]
    assert session.fs.read_file("d/b") == b"1\n2\n"


def test_entries_without_permission_are_exchanged(open_session):
    session = open_session(vfs.Memory())
    assert run_script(session, "mkdir -p d/e; echo x > d/e/f; chmod 0 d/e/f d/e d") == ""
    owner = session.fs.mounts["/w"].owner()
    assert [owner.lstat(path).mode & 0o777 for path in ("d", "d/e", "d/e/f")] == [0, 0, 0]
    owner.write_file("d/e/f", b"y", 0, None)
    script = "for p in d d/e d/e/f; do stat -c %a $p; chmod 700 $p; done; cat d/e/f"
    assert run_script(session, script) == "0\n0\n0\ny"


def test_edits_of_both_sides_are_merged_or_both_kept(host, open_session):
    session = open_session(vfs.Overlay(vfs.Host(host)))
    fs = session.fs
    script = "sed -i s/one/ONE/ src/app.py; echo program > README; rm src/deep/key; echo; read x"
    process = start_script(session, script)
    with session._runtime.driver._lock:  # so that the three writes are one exchange
        fs.write_file("src/app.py", "one\ntwo\nthree\nfour\nFIVE\n")
        fs.write_file("README", "python\n")
        fs.write_file("src/deep/key", "kept\n")
    finish_script(process)
    output = run_script(session, "cat src/app.py README README.conflict-1 src/deep/key")
    assert output.startswith("ONE\ntwo\nthree\nfour\nFIVE\nprogram\npython\nkept\n")
    assert fs.read_file("README.conflict-1") == b"python\n"


def test_renamed_and_edited_file_is_one_move(host, open_session):
    overlay = vfs.Overlay(vfs.Host(host))
    run_script(open_session(overlay), f"mkdir out; {RENAME} src out/src; echo x >> out/src/app.py")
    assert not vfs.commit(overlay, exclude=["out"])
    assert (host / "src/app.py").exists()


def test_default_modes_follow_the_umask_of_the_commit(host, open_session):
    overlay = vfs.Overlay(vfs.Host(host))
    run_script(
        open_session(overlay), "umask 022; mkdir d; echo > d/plain; echo > own; chmod 600 own"
    )
    old_umask = os.umask(0o002)
    try:
        vfs.commit(overlay)
    finally:
        os.umask(old_umask)
    modes = [(host / path).stat().st_mode & 0o777 for path in ("d", "d/plain", "own")]
    assert modes == [0o775, 0o664, 0o600]


def test_program_files_are_never_older_than_earlier_python_files(open_session):
    session = open_session(vfs.Memory())
    for number in range(30):
        session.fs.write_file("source", str(number))
        run_script(session, "touch stamp")
        assert session.fs.stat("stamp").mtime_ns >= session.fs.stat("source").mtime_ns


@pytest.mark.parametrize("holder", [":", "cd new; exec 3< file 4< ../README"])
def test_commit_undo_discard_and_restore_show_in_the_session(host, open_session, holder):
    overlay = vfs.Overlay(vfs.Host(host))
    session = open_session(overlay)
    run_script(session, "mkdir new; echo 1 > new/file; echo 1 > README; rm src/app.py")
    start_script(session, f"{holder}; echo; read x")
    changes = vfs.commit(overlay)
    assert run_script(session, "cat new/file README; ls src") == "1\n1\ndeep\n"
    (host / "new/file").write_text("2\n")
    (host / "new/other").write_text("3\n")
    assert run_script(session, "cat new/*") == "2\n3\n"
    (host / "new/other").unlink()
    vfs.undo_commit(changes, force=True)
    assert (
        run_script(session, "ls . src; cat README")
        == ".:\nREADME\nsrc\n\nsrc:\napp.py\ndeep\nreadme\n"
    )
    checkpoint = session.fs.fork()
    for roll_back in overlay.discard, lambda: session.fs.restore(checkpoint):
        run_script(session, "echo x > README; rm -r src; touch extra")
        roll_back()
        assert run_script(session, "ls . src/deep; cat README") == (
            ".:\nREADME\nsrc\n\nsrc/deep:\nkey\nreadme\n"
        )
    assert not vfs.diff(overlay)


def test_commit_keeps_an_open_log_connected(host, open_session):
    overlay = vfs.Overlay(vfs.Host(host))
    session = open_session(overlay)
    process = start_script(session, "exec 3> log; echo 1 >&3; echo; read x; echo 2 >&3")
    session.sync_files()
    vfs.commit(overlay)
    session.sync_files()
    finish_script(process)
    assert session.fs.read_file("log") == b"1\n2\n"


def test_host_edit_by_rename_shows_while_a_program_has_the_file_open(host, open_session):
    session = open_session(vfs.Overlay(vfs.Host(host)))
    start_script(session, "exec 3< README; cd src/deep; echo; read x")
    (host / "src/deep").rename(host.parent / "moved")
    (host / "src/deep").mkdir()
    (host / "src/deep/new").write_text("new\n")
    (host / "saved").write_text("edited\n")
    (host / "saved").rename(host / "README")
    assert run_script(session, "cat README src/deep/*") == "edited\nnew\n"
    assert not vfs.diff(session.fs)


def test_python_write_wakes_a_watcher_without_a_command(host, open_session):
    session = open_session(vfs.Overlay(vfs.Host(host)))
    script = (
        "import ctypes, os\nlibc = ctypes.CDLL(None)\nfd = libc.inotify_init()\n"
        "libc.inotify_add_watch(fd, b'src/app.py', 8)\nos.write(1, b'ready')\n"
        "while os.read(fd, 4096): os.write(1, open('src/app.py', 'rb').read())"
    )
    process = session.start_process(["python3", "-c", script])
    assert process.read_output(30) == b"ready"
    session.fs.write_file("src/app.py", "first")
    assert process.read_output(30).startswith(b"first")


def test_nested_aliased_and_read_only_mounts(host, open_session):
    memory = vfs.Memory()
    mounts = {"/": vfs.Memory(), "/a/b/one": memory, "/two": memory, "/three": vfs.ReadOnly(memory)}
    mounts |= {"/host": vfs.ReadOnly(vfs.Host(host)), "/host/src/deep": vfs.Memory()}
    fs = vfs.FileSystem(mounts)
    script = (
        "echo 1 > /a/b/one/f; cat /two/f /three/f; echo 2 > /host/src/deep/g; ls /host/src/deep"
    )
    script += (
        f"; exec 2>&-; touch /three/x || touch /host/x || rm /bin || {RENAME} /a /z || echo no"
    )
    assert run_script(open_session(fs), script) == "1\n1\ng\nno\n"
    assert (fs.read_file("/two/f"), fs.read_file("/host/src/deep/g")) == (b"1\n", b"2\n")
    assert fs.readdir("/") == ["a", "host", "three", "two"]


def test_view_shows_only_its_directory(host, open_session):
    fs = vfs.FileSystem({"/w": vfs.Overlay(vfs.Host(host))})
    script = "ls /w; echo x > new; ln -s /w/src/new link; touch /w/x 2>&- || cat link"
    assert run_script(open_session(fs.within("/w/src")), script) == "src\nx\n"
    assert [change.path for change in vfs.diff(fs)] == ["/w/src/link", "/w/src/new"]


def test_absolute_host_symlink_leads_to_the_virtual_path(host, open_session):
    (host / "link").symlink_to(host / "README")
    session = open_session(vfs.Overlay(vfs.Host(host)))
    assert run_script(session, "readlink link; cat link") == "/w/README\nreadme\n"
    assert not vfs.diff(session.fs)


def test_forks_share_one_mirror(open_session):
    fs = vfs.FileSystem({"/w": vfs.Memory()}, cwd="/w")
    for number in range(100):
        fs.write_file(f"file{number}", "")
    outputs = []
    for content in "12":
        fork = fs.fork()
        fork.write_file("file0", content)
        outputs.append(run_script(open_session(fork), "cat file0; stat -c %i%z file1"))
    assert [output[0] for output in outputs] == ["1", "2"]
    assert outputs[0][1:] == outputs[1][1:]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change owners")
def test_files_of_mixed_owners_are_writable(host, open_session):
    subprocess.run(["chown", "-R", "1234:1234", host / "src"], check=True)
    session = open_session(vfs.Overlay(vfs.Host(host)))
    assert run_script(session, "echo x >> README; echo y > src/app.py") == ""
    assert session.fs.read_file("src/app.py") == b"y\n"


def test_branch_that_is_only_packed_stays_where_the_command_found_it(host, open_session):
    git = "git -c user.name=n -c user.email=e"
    script = f"git init -qb main; git add -A; {git} commit -qm one; git pack-refs --all"
    subprocess.run(script, shell=True, cwd=host, check=True)
    session = open_session(vfs.Overlay(vfs.Host(host)))
    wait = "echo; until [ -e done ]; do sleep 0.05; done; git log --format=%s > log"
    process = start_script(session, wait)
    script = f"{git} commit -q --allow-empty -m two; touch done"
    subprocess.run(script, shell=True, cwd=host, check=True)
    assert process.wait(30) == 0
    assert session.fs.read_file("log") == b"one\n"
    assert run_script(session, "git log --format=%s") == "two\none\n"


def test_rejected_files_do_not_raise_the_limit(host, open_session):
    overlay = vfs.Overlay(vfs.Host(host), upper=vfs.Memory(max_bytes=1 << 20))
    session = open_session(vfs.Filtered(overlay, hide=["/one", "/two"]))
    assert "/w/one: the change was not stored" in run_script(
        session, "head -c 800K /dev/zero > one"
    )
    assert "No space left" in run_script(session, "head -c 800K /dev/zero > two")


def test_hidden_file_that_appears_in_a_directory_in_use(host, open_session):
    overlay = vfs.Overlay(vfs.Host(host))
    session = open_session(overlay)
    start_script(session, "cd src; echo; read x")
    session.fs.mounts.mount("/w", vfs.Filtered(overlay, hide=["/src/.env"]))
    session.sync_files()
    (host / "src/.env").write_text("SECRET")
    assert run_script(session, "cat src/.env 2>&-; ls -A src") == "app.py\ndeep\n"
    assert not vfs.diff(overlay)
