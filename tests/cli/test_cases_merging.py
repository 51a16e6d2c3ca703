"""Scenarios in which the user edits the directory while the guest has changes."""

import signal
import subprocess

import pytest
from support.command_line import (
    WAIT_FOR_USER,
    RawMcpClient,
    list_changes,
    run_script,
    run_vfs,
    start_vfs,
)

pytestmark = pytest.mark.programs


def replace_line(path, line_number, text):
    """Replace the line `line_number` of the file `path` with `text`."""
    lines = path.read_text().splitlines()
    lines[line_number - 1] = text
    path.write_text("\n".join(lines) + "\n")


def assert_both_edits(path):
    """Assert that `path` has the guest's line 1, the user's line 99, and all the other lines."""
    assert path.read_text().split() == ["guest", *map(str, range(2, 99)), "user", "100"]


def test_append_during_command_survives_its_edit(checkout):
    path = checkout / "large.txt"
    path.write_text("first\n" + "some text\n" * 35_000)
    script = f"ls -l > /dev/null; {WAIT_FOR_USER}; sed -i 1s/.*/guest/ large.txt"
    with start_vfs("run", "--commit", "sh", "-c", script) as process:
        assert process.stdout.readline() == "ready\n"
        with path.open("a") as file:
            file.write("user\n")
        process.communicate(timeout=60)
    first_line = {0: "guest\n", 3: "first\n"}[process.returncode]
    assert path.read_text() == first_line + "some text\n" * 35_000 + "user\n"


def test_patch_keeps_user_edit(checkout):
    run_script("sed -i 1s/.*/guest/ lines.txt")
    replace_line(checkout / "lines.txt", 99, "user")
    subprocess.run(["git", "apply"], input=run_vfs("diff").stdout, text=True, check=True)
    assert_both_edits(checkout / "lines.txt")


def test_commit_merges_user_edit(checkout):
    run_script("sed -i 1s/.*/guest/ lines.txt")
    replace_line(checkout / "lines.txt", 99, "user")
    assert run_vfs("commit").stdout == "modified /workspace/lines.txt (merged)\n"
    assert_both_edits(checkout / "lines.txt")


def test_second_read_refreshes_baseline(checkout, state):
    with start_vfs("serve", state) as server:
        client = RawMcpClient(server)
        client.call_tool("read_text_file", path="main.c")
        (checkout / "main.c").write_text("user\n")
        assert client.call_tool("read_text_file", path="main.c") == (False, "user\n")
        client.call_tool("write_file", path="main.c", content="user and guest\n")
    assert run_vfs("commit", state).stdout == "modified /workspace/main.c\n"
    assert (checkout / "main.c").read_text() == "user and guest\n"


def test_search_by_earlier_command_causes_no_conflict(checkout, state):
    run_script("grep -c 1 lines.txt", state)
    replace_line(checkout / "lines.txt", 99, "user")
    run_script("sed -i 1s/.*/guest/ lines.txt", state, "--commit")
    assert_both_edits(checkout / "lines.txt")


def test_overwrite_from_old_content_keeps_user_edit(checkout, state):
    run_script("cp lines.txt copy", state)
    replace_line(checkout / "lines.txt", 99, "user")
    run_script("sed 1s/.*/guest/ copy > lines.txt", state, "--commit")
    assert_both_edits(checkout / "lines.txt")


def test_conflict_in_run_commit_keeps_work(checkout):
    with start_vfs(
        "run", "--commit", "sh", "-c", f"echo guest > main.c; {WAIT_FOR_USER}"
    ) as process:
        assert process.stdout.readline() == "ready\n"
        (checkout / "main.c").write_text("user\n")
        assert "`vfs merge`" in process.communicate(timeout=60)[1]
        assert process.returncode == 3
    assert "-one\n+guest\n" in run_vfs("diff").stdout
    assert (checkout / "main.c").read_text() == "user\n"


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_signal_during_run_keeps_work(checkout, signal_number):
    with start_vfs("run", "--commit", "sh", "-c", "echo > new; echo ready; sleep 60") as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal_number)
        assert process.wait(60) == 128 + signal_number
    assert (list_changes(), (checkout / "new").exists()) == ({"/workspace/new": "added"}, False)
