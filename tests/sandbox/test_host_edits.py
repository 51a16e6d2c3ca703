"""Test that FUSE gives a program one whole version of a file that the user changes meanwhile."""

import os
import threading

import pytest
from support.environment import require_sandbox
from support.sandbox import run_shell
from support.stacks import Stack

import vfs
from vfs.adapters.fuse import page_cache
from vfs.sandbox import fuse_driver, run

pytestmark = pytest.mark.programs

OLD = b"".join(b"line %d\n" % number for number in range(35_000))


def append_line(path):
    """Append a line to the host file `path`."""
    with path.open("ab") as file:
        file.write(b"user\n")


def rewrite_keeping_times(path):
    """Overwrite the host file `path` in place, keeping its size and its mtime."""
    stats = path.stat()
    with path.open("r+b") as file:
        file.write(OLD.upper())
    os.utime(path, ns=(stats.st_atime_ns, stats.st_mtime_ns))


def save_by_rename(path):
    """Replace the host file `path` with a longer one."""
    path.with_name("temporary").write_bytes(b"header\n" + OLD)
    path.with_name("temporary").rename(path)


EDITS = {
    "append": append_line,
    "truncate": lambda path: os.truncate(path, 100_001),
    "rewrite": lambda path: path.write_bytes(b"header\n" + OLD),
    "rewrite-keeping-times": rewrite_keeping_times,
    "rename": save_by_rename,
}


@pytest.fixture(autouse=True)
def disable_polling(monkeypatch):
    """Require FUSE, and leave it to each `open` to detect an edit, as between two polls."""
    require_sandbox("fuse")
    monkeypatch.setattr(fuse_driver, "POLL_INTERVAL_SECONDS", 600)


@pytest.fixture
def stack(request, mount_parent_directory, temporary_directory):
    """Return the stack that the test's parameter names, by default an overlay on the host."""
    return Stack(getattr(request, "param", "overlay-host"), temporary_directory)


def run_with_edit(stack, edit, before, after):
    """Run the script `before`, `edit` the host's file `a`, and run `after`, all in one command.

    Return the filesystem, the exit code and the stdout of the command.
    """
    fs = stack.make_filesystem({"a": OLD, "barrier/entry": b""})
    chunks = []

    def handle_output(stream_name, data):
        if stream_name == "stdout":
            chunks.append(data)
        elif data.startswith(b"edit"):
            edit(stack.root / "a")
            (stack.root / "barrier/entry").unlink()

    # The kernel never answers `rmdir` from its cache.
    script = f"{before}; echo edit >&2; until rmdir barrier 2>/dev/null; do :; done; {after}"
    result = run(fs, ["sh", "-ec", script], driver="fuse", on_output=handle_output, timeout=30)
    return fs, result.returncode, b"".join(chunks)


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("before", ["ls -l", "head -c 9 a", "cat a", "exec 3<a"])
def test_open_after_edit_reads_whole_new_version(stack, edit, before):
    after = "stat -c %s - <a; cp a copy; cat a"
    fs, exit_code, stdout = run_with_edit(stack, edit, f"{{ {before}; }} >/dev/null", after)
    expected = (stack.root / "a").read_bytes()
    assert (exit_code, stdout) == (0, b"%d\n" % len(expected) + expected)
    assert fs.read_file("copy") == expected


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_file_opened_before_edit_keeps_one_version(stack, edit):
    after = "cat a >new; stat -c %s - <&3 >size; cat <&3"
    fs, exit_code, stdout = run_with_edit(stack, edit, "exec 3<a; head -c 9 <&3", after)
    assert (exit_code, fs.read_file("new")) == (0, (stack.root / "a").read_bytes())
    assert stdout in (OLD, OLD + b"user\n")
    assert int(fs.read_file("size")) == len(stdout)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [(append_line, OLD + b"user\n"), (os.utime, OLD), (save_by_rename, OLD)],
    ids=["append", "touch", "rename"],
)
def test_file_without_snapshot_survives_compatible_edit(stack, monkeypatch, edit, expected):
    monkeypatch.setattr(page_cache, "MAX_SNAPSHOT_FILE_BYTES", 0)
    assert run_with_edit(stack, edit, "exec 3<a; head -c 9 <&3", "cat <&3")[1:] == (0, expected)


@pytest.mark.parametrize("name", ["truncate", "rewrite", "rewrite-keeping-times"])
def test_overwritten_file_without_snapshot_fails_to_read(stack, monkeypatch, name):
    monkeypatch.setattr(page_cache, "MAX_SNAPSHOT_FILE_BYTES", 0)
    _, exit_code, stdout = run_with_edit(stack, EDITS[name], "exec 3<a; head -c 9 <&3", "cat <&3")
    assert exit_code == 1
    assert OLD.startswith(stdout)


@pytest.mark.parametrize("stack", ["overlay-host", "host-walk"], indirect=True)
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_append_after_edit_extends_new_version(stack, edit):
    versions = []

    def edit_and_record(path):
        edit(path)
        versions.append(path.read_bytes())

    after = "echo guest >>a; cat a"
    fs, exit_code, stdout = run_with_edit(stack, edit_and_record, "cat a >/dev/null", after)
    assert exit_code == 0
    assert stdout == fs.read_file("a") == versions[0] + b"guest\n"


@pytest.mark.parametrize("stack", ["host-walk"], indirect=True)
def test_append_through_open_descriptor_follows_users_append(stack):
    before, after = "exec 3>>a; cat a >/dev/null", "echo guest >&3; cat a"
    assert run_with_edit(stack, append_line, before, after)[1:] == (0, OLD + b"user\nguest\n")


def test_copy_up_by_chmod_does_not_keep_stale_pages(stack):
    result = run_with_edit(stack, rewrite_keeping_times, "cat a >/dev/null", "chmod +x a; cat a")
    assert result[1:] == (0, OLD.upper())


def test_removed_file_can_be_created_again(stack):
    assert run_with_edit(stack, os.unlink, "test -f a", "echo new >a; cat a")[1:] == (0, b"new\n")


def test_sed_keeps_line_appended_after_listing(stack):
    fs, exit_code, _ = run_with_edit(stack, append_line, "ls -l", "sed -i 1d a")
    assert (exit_code, fs.read_file("a")) == (0, OLD.removeprefix(b"line 0\n") + b"user\n")


def test_lock_survives_programs_own_changes(stack):
    script = (
        "exec 3<a; flock 3; touch a; chmod 600 a; mv a b; echo >>b; flock -n b true || echo held"
    )
    assert run_shell(stack.make_filesystem({"a": OLD}), script, driver="fuse") == "held\n"


@pytest.mark.parametrize("poll_interval", [600, 0.001])
def test_parallel_readers_see_whole_versions_of_continuously_saved_file(
    stack, monkeypatch, poll_interval
):
    monkeypatch.setattr(fuse_driver, "POLL_INTERVAL_SECONDS", poll_interval)
    fs = stack.make_filesystem({"a": b"0" * 100_000})
    is_finished = threading.Event()

    def save_versions():
        number = 0
        while not is_finished.wait(0.0005):
            number = (number + 1) % 10
            (stack.root / "temporary").write_bytes(b"%d" % number * (100_000 + number))
            (stack.root / "temporary").rename(stack.root / "a")

    script = """if True:
        from concurrent.futures import ThreadPoolExecutor
        def check_version(_):
            with open("a", "rb") as file:
                data = file.read()
            assert data == data[:1] * (100_000 + int(data[:1])), len(data)
        list(ThreadPoolExecutor(3).map(check_version, range(400)))
    """
    user = threading.Thread(target=save_versions)
    user.start()
    try:
        result = run(fs, ["python3", "-c", script], driver="fuse")
    finally:
        is_finished.set()
        user.join()
    assert (result.returncode, result.stderr.decode()) == (0, "")


def test_program_reads_record_no_baselines_but_listener_reads_do(stack):
    def read_other_file(event):
        if (event.operation, event.path) == ("open", "/project/a"):
            fs.read_file("b")

    fs = stack.make_filesystem({"a": b"old", "b": b"old"}, on_event=read_other_file)
    run_shell(fs, "cat a", driver="fuse")
    for name in "ab":
        (stack.root / name).write_bytes(b"user")
        fs.write_file(name, "guest")
    assert {change.path: change.conflict for change in vfs.diff(fs)} == {
        "/project/a": False,
        "/project/b": True,
    }
