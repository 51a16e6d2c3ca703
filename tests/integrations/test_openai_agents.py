"""`VfsSandboxClient`, in the runner of openai-agents and through its session interface."""

import io
import tarfile
from pathlib import Path

import pytest
from agents import RunConfig, Runner
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig, errors
from agents.sandbox.entries import File
from agents.sandbox.manifest import Environment
from agents.sandbox.snapshot import LocalSnapshotSpec
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall
from support.agent_jobs import SOURCE, TEST_COMMAND, cancel_when
from support.environment import require_sandbox

import vfs
from vfs.integrations.openai_agents import VfsSandboxClient

pytestmark = pytest.mark.anyio

PATCH = """*** Begin Patch
*** Update File: calc.py
@@
-    return left - right
+    return left + right
*** End Patch
"""


@pytest.mark.programs
async def test_agent_fixes_repository_and_runs_its_tests(job, toolchain, state_home):
    require_sandbox()
    calls = [
        function_call("exec_command", {"cmd": f"cat calc.py; {TEST_COMMAND}"}, call_id="1"),
        ResponseCustomToolCall(
            type="custom_tool_call", name="apply_patch", input=PATCH, call_id="2"
        ),
        function_call("exec_command", {"cmd": f"hello && {TEST_COMMAND}"}, call_id="3"),
        assistant_message("Fixed."),
    ]
    agent = SandboxAgent(name="coder", model=ScriptedModel([[call] for call in calls]))
    sandbox = SandboxRunConfig(client=VfsSandboxClient(job.fs, toolchains=[toolchain]))
    config = RunConfig(sandbox=sandbox, tracing_disabled=True)
    result = await Runner.run(agent, "Fix the test.", run_config=config)
    failure, edit, success = [
        item.output for item in result.new_items if item.type == "tool_call_output_item"
    ]
    assert "left - right" in failure
    assert "exited with code 1" in failure
    assert edit == "Updated calc.py"
    assert "exited with code 0" in success
    assert result.final_output == "Fixed."
    assert not [path for path in state_home.rglob("*") if path.is_file()]  # It has no snapshot.
    job.check_result()


@pytest.mark.programs
async def test_interactive_process_outlasts_a_call_and_shares_files(job):
    require_sandbox()
    manifest = Manifest(environment=Environment(value={"GREETING": "hello"}))
    async with await VfsSandboxClient(job.fs).create(manifest=manifest) as session:
        script = 'read name; echo "$GREETING $name" $(cat note); exit 3'
        update = await session.pty_exec_start(script, tty=True, yield_time_s=0)
        assert update.exit_code is None
        await session.write(Path("note"), io.BytesIO(b"again"))
        update = await session.pty_write_stdin(
            session_id=update.process_id, chars="agent\n", yield_time_s=30
        )
        assert (update.exit_code, update.process_id) == (3, None)
        assert update.output.endswith(b"hello agent again\r\n")


@pytest.mark.programs
async def test_cancellation_and_timeout_end_the_command(job):
    require_sandbox()
    async with await VfsSandboxClient(job.fs).create() as session:

        async def has_pid():
            """Return whether the command has written its process id."""
            return any(each.path.endswith("/pid") and each.size for each in await session.ls("."))

        for start in session.exec, session.pty_exec_start:
            await cancel_when(start("echo $$ >pid; exec sleep 600"), has_pid)
            assert (await session.exec("kill -0 $(cat pid) || rm pid")).stderr
        with pytest.raises(errors.ExecTimeoutError):
            await session.exec("sleep 600", timeout=0.1)
        assert (await session.exec("missing-program", shell=False)).exit_code == 127


@pytest.mark.programs
async def test_resume_keeps_work_and_does_not_apply_manifest_again(job):
    require_sandbox()
    client = VfsSandboxClient(job.fs)
    manifest = Manifest(entries={"task.md": File(content=b"open")})
    async with await client.create(manifest=manifest) as session:
        assert job.fs.read_file("/workspace/task.md") == b"open"
        await session.write(Path("task.md"), io.BytesIO(b"done"))
    await client.delete(session)
    state = client.deserialize_session_state(client.serialize_session_state(session.state))
    async with await client.resume(state) as session:
        assert (await session.read(Path("task.md"))).read() == b"done"


@pytest.mark.parametrize("root", ["/", "/workspace", "/srv/project"])
async def test_file_operations_start_no_session(root, forbid_sessions):
    fs = vfs.FileSystem({root: vfs.Memory()})
    async with await VfsSandboxClient(fs).create() as session:
        create = {"type": "create_file", "path": "a/old", "diff": "+one\n"}
        await session.apply_patch(create)
        with pytest.raises(errors.ApplyPatchDiffError, match="already exists"):
            await session.apply_patch(create)
        move = {"type": "update_file", "path": "a/old", "diff": "-one\n+two\n", "move_to": "a/b"}
        await session.apply_patch(move)
        await session.mv("a/b", "a/new")
        assert [(each.path, each.size) for each in await session.ls("a")] == [
            (str(Path(root, "a/new")), 3)
        ]
        assert await session.read_bounded(Path("a/new"), max_bytes=2) == b"tw"
        await session.apply_patch({"type": "delete_file", "path": "a/new"})
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await session.read(Path("a/new"))
    assert fs.readdir(root, recursive=True) == ["a"]


async def test_workspace_archive_round_trips_and_cannot_leave_the_root(job):
    job.fs.raw.symlink("calc.py", "/workspace/link")
    async with await VfsSandboxClient(job.fs).create() as session:
        archive = await session.persist_workspace()
    fs = vfs.FileSystem()
    async with await VfsSandboxClient(fs).create(manifest=Manifest(root="/copy")) as session:
        await session.hydrate_workspace(archive)
        assert fs.read_file("/copy/link") == SOURCE
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as escaping_archive:
            escaping_archive.addfile(tarfile.TarInfo("../outside"))
        with pytest.raises(errors.WorkspaceArchiveWriteError, match="escapes"):
            await session.hydrate_workspace(io.BytesIO(buffer.getvalue()))
    assert fs.readdir("/") == ["copy"]


async def test_unsupported_settings_are_rejected(job, temporary_directory):
    client = VfsSandboxClient(job.fs)
    with pytest.raises(ValueError, match=r"vfs\.save"):
        await client.create(snapshot=LocalSnapshotSpec(base_path=temporary_directory))
    async with await client.create() as session:
        with pytest.raises(ValueError, match="single account"):
            await session.exec("id", user="root")
