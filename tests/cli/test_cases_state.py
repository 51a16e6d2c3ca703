"""Scenarios for the state file, the quota and secrets."""

import json
import os
import re
import resource
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.command_line import (
    WAIT_FOR_USER,
    RawMcpClient,
    run_cli,
    run_script,
    run_vfs,
    start_vfs,
)

import vfs
from vfs.testing import plant_on_host

pytestmark = pytest.mark.programs


@contextmanager
def start_mount(temporary_directory, state):
    """Yield a `vfs mount` process with the option `state`, and its workspace directory."""
    mount_point = plant_on_host(temporary_directory / "point", {})
    with start_vfs("mount", state, mount_point) as server:
        assert "mounted on" in server.stderr.readline()
        yield server, mount_point / "workspace"
        server.terminate()
        server.wait(60)


def append_and_sync(path, text):
    """Append `text` to the file `path` from another process, and call `fsync` on it."""
    command = ["dd", f"of={path}", "bs=1M", "oflag=append", "conv=notrunc,fsync", "status=none"]
    subprocess.run(command, input=text, check=True)


@pytest.mark.slow
def test_file_larger_than_an_sqlite_value_is_stored(checkout, temporary_directory, state):
    # No block is all zeros, so the state file must hold every byte.
    generate = "yes 0123456789 | head -c 1000000001"
    assert "kept 2 changes" in run_script(f"{generate} > large; echo > small", state).stderr
    state_path = temporary_directory / "state"
    assert state_path.stat().st_size > 10**9
    with start_vfs("cat", state, "large") as reader:
        command = ["bash", "-c", f"cmp - <({generate})"]
        assert subprocess.run(command, stdin=reader.stdout, timeout=120).returncode == 0
    assert run_vfs("cat", state, "small").stdout == "\n"
    state_path.unlink()


def test_full_state_disk_is_not_reported_as_kept(checkout, state):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000_000, 20_000_000))

    # Each file, also in the sandbox's /etc, is below the limit. Only their store exceeds it.
    script = "for name in a b c; do head -c 10000000 /dev/urandom > $name; done"
    result = run_vfs("run", state, "sh", "-c", script, exit_code=1, preexec_fn=limit_file_size)
    assert "kept" not in result.stderr
    assert "are lost" in result.stderr


def test_changes_are_saved_elsewhere_if_state_file_breaks(checkout, temporary_directory, state):
    script = f"echo work > new; {WAIT_FOR_USER}"
    with start_vfs("run", state, "sh", "-c", script) as process:
        assert process.stdout.readline() == "ready\n"
        (temporary_directory / "state").write_bytes(b"damaged" * 1000)
        stderr = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert "kept" not in stderr
    overlay = vfs.load(re.search(r"saved to (.*\.tar);", stderr)[1], lower=vfs.Host(checkout))
    assert vfs.FileSystem({"/": overlay}).read_file("new") == b"work\n"


def test_reaching_quota_names_limit_and_option(checkout):
    script = "df -k --output=size .; head -c 5000000 /dev/zero > large; rm large"
    result = run_script(script, "--max-bytes=4MiB")
    assert result.stdout.split()[-1] == "4096"
    assert "quota of 4194304 bytes (4 MiB); --max-bytes" in result.stderr


def test_discard_erases_content_from_state_file(checkout, temporary_directory, state):
    run_script("echo the-$((6 * 7))-token > token; head -c 50000000 /dev/urandom > large", state)
    run_vfs("discard", state)
    content = b"".join(path.read_bytes() for path in temporary_directory.glob("state*"))
    assert (len(content) < 100_000, b"the-42-token" in content) == (True, False)


def test_fsync_on_mount_survives_kill(checkout, temporary_directory, state):
    with start_mount(temporary_directory, state) as (server, workspace):
        append_and_sync(workspace / "new", b"synced\n")
        server.kill()
    assert run_cli("cat", state, "new").stdout == "synced\n"


def test_append_on_mount_stores_only_the_change(checkout, temporary_directory, state):
    with start_mount(temporary_directory, state) as (server, workspace):

        def read_written_bytes():
            return int(re.search(r"wchar: (\d+)", Path(f"/proc/{server.pid}/io").read_text())[1])

        append_and_sync(workspace / "log", os.urandom(20 << 20))
        initial_bytes = read_written_bytes()
        append_and_sync(workspace / "log", b"x" * 30)
        assert 0 < read_written_bytes() - initial_bytes < 1 << 20


def test_running_command_blocks_no_other(checkout, state):
    script = f"echo > by-program; {WAIT_FOR_USER}"
    with (
        start_vfs("run", state, "sh", "-c", script) as process,
        start_vfs("serve", state) as server,
    ):
        assert process.stdout.readline() == "ready\n"
        client = RawMcpClient(server)
        assert client.call_tool("read_text_file", path="main.c") == (False, "one\n")
        client.call_tool("write_file", path="by-tool", content="")
        assert run_vfs("commit", state).stdout == "added    /workspace/by-tool\n"
        assert process.poll() is None
        assert "kept 1 change" in process.communicate(timeout=60)[1]
    assert run_vfs("commit", state).stdout == "added    /workspace/by-program\n"


def test_file_moved_into_memory_mount_survives_restart(checkout, temporary_directory, state):
    overlay = {"kind": "overlay", "lower": {"kind": "host", "root": "checkout"}}
    mounts = [{"path": "/w", "backend": overlay}, {"path": "/m", "backend": {"kind": "memory"}}]
    manifest = temporary_directory / "manifest.json"
    manifest.write_text(json.dumps({"filesystem": {"mounts": mounts}}))
    with start_vfs("serve", state, "--manifest", manifest) as server:
        arguments = {"source": "/w/main.c", "destination": "/m/main.c"}
        assert not RawMcpClient(server).call_tool("move_file", **arguments)[0]
    assert run_vfs("cat", state, "/m/main.c").stdout == "one\n"


def test_ignored_env_file_is_hidden(checkout):
    (checkout / ".env").write_text("TOKEN=1\n")
    notice = "vfs: hidden as secrets: /workspace/.env; --allow-secrets shows them\n"
    result = run_vfs("run", "--", "cat", ".env", exit_code=1)
    assert (result.stdout, result.stderr.startswith(notice)) == ("", True)
    with start_vfs("serve", "--discard") as server:
        is_error, text = RawMcpClient(server).call_tool("read_text_file", path=".env")
        assert (is_error, "not found" in text, server.stderr.readline()) == (True, True, notice)
    assert run_vfs("run", "--allow-secrets", "cat", ".env").stdout == "TOKEN=1\n"
