"""`VfsWorkspaceBackend`, under pydantic-ai's conformance suite and in its agent loop."""

import asyncio
import os
from contextlib import ExitStack

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import Workspace, WorkspaceOutputLimitError, WorkspaceUnavailableError
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite
from support.agent_jobs import FIXED_SOURCE, SOURCE, TEST_COMMAND
from support.environment import require_sandbox

import vfs
from vfs.integrations.pydantic_ai import VfsWorkspaceBackend

pytestmark = pytest.mark.anyio


@pytest.mark.programs
class TestConformance(WorkspaceBackendSuite):
    @pytest.fixture
    def fs(self, temporary_directory):
        """Return a host overlay whose programs are not root, so that modes apply to them."""
        require_sandbox()
        if os.geteuid() == 0:
            os.chown(temporary_directory, 1000, 1000)
        return vfs.FileSystem({"/workspace": vfs.Overlay(vfs.Host(temporary_directory))})

    @pytest.fixture
    def fresh_backend(self, fs):
        """Yield a factory of backends on `fs`, and close them afterwards."""
        with ExitStack() as stack:
            yield lambda: stack.enter_context(VfsWorkspaceBackend(fs))

    @pytest.fixture
    def backend(self, fresh_backend):
        """Return a backend from `fresh_backend`."""
        return fresh_backend()

    @pytest.fixture
    def attach_backend(self, fs):
        """Return a function that attaches to a ref on `fs`."""
        return lambda ref: VfsWorkspaceBackend(fs, ref=ref)

    @pytest.fixture
    def destroy_environment(self):
        """Return a function that closes a backend."""
        return lambda backend: asyncio.to_thread(backend.close)


@pytest.mark.programs
async def test_agent_fixes_repository_and_runs_its_tests(job):
    require_sandbox()
    responses = [
        ToolCallPart("run_command", {"command": TEST_COMMAND}),
        ToolCallPart("read_file", {"path": "calc.py"}),
        ToolCallPart("write_file", {"path": "calc.py", "text": FIXED_SOURCE.decode()}),
        ToolCallPart("run_command", {"command": f"{TEST_COMMAND} 2>/tmp/log"}),
        ToolCallPart("read_file", {"path": "/tmp/log"}),
        TextPart("Fixed."),
    ]
    agent = Agent(FunctionModel(lambda messages, info: ModelResponse([responses.pop(0)])))

    @agent.tool
    async def read_file(context: RunContext, path: str) -> str:
        """Return the text of `path`."""
        return await context.workspace.read_text(path)

    @agent.tool
    async def write_file(context: RunContext, path: str, text: str) -> None:
        """Write `text` to `path`."""
        await context.workspace.write_text(path, text)

    @agent.tool
    async def run_command(context: RunContext, command: str) -> int:
        """Return the exit code of `command`."""
        return (await context.workspace.run(command, shell=True)).exit_code

    async with VfsWorkspaceBackend(job.fs) as backend:
        result = await agent.run("Fix the test.", workspace=backend)
    parts = [part for message in result.all_messages() for part in message.parts]
    *results, log = [part.content for part in parts if isinstance(part, ToolReturnPart)]
    assert results == [1, SOURCE.decode(), None, 0]
    assert log.endswith("OK\n")
    assert result.output == "Fixed."
    job.check_result()


@pytest.mark.programs
async def test_endless_output_raises_limit_error(job):
    require_sandbox()
    async with VfsWorkspaceBackend(job.fs) as backend:
        with pytest.raises(WorkspaceOutputLimitError) as raised:
            await backend.run(["yes"])
        assert raised.value.stdout.startswith("y\ny\n")
        assert (await backend.run(["./calc.py"])).exit_code == 126


async def test_file_operations_start_no_session_and_keep_modes(job, forbid_sessions):
    workspace = Workspace(VfsWorkspaceBackend(job.fs))
    job.fs.chmod("/workspace/calc.py", 0o755)
    await workspace.copy("calc.py", "/tmp/tree/calc.py")
    await workspace.move("/tmp/tree", "copy")
    assert [entry.path for entry in await workspace.list_dir("copy")] == ["/workspace/copy/calc.py"]
    assert job.fs.stat("/workspace/copy/calc.py").mode & 0o777 == 0o755
    assert await workspace.list_dir("/tmp") == []


async def test_realpath_follows_symlink_after_missing_component(job):
    job.fs.raw.symlink("calc.py", "/workspace/link")
    job.fs.raw.symlink("missing/../loop", "/workspace/loop")
    backend = VfsWorkspaceBackend(job.fs)
    assert await backend.realpath("/workspace/missing/../link") == "/workspace/calc.py"
    with pytest.raises(vfs.SymlinkLoopError):
        await backend.realpath("/workspace/loop")


async def test_ref_of_another_filesystem_is_unavailable(job):
    backend = VfsWorkspaceBackend(job.fs)
    await backend.working_dir()
    with pytest.raises(WorkspaceUnavailableError, match="another process or FileSystem"):
        await VfsWorkspaceBackend(vfs.FileSystem(), ref=backend.ref).working_dir()
