"""`CommandTools` in a real sandbox, directly and through `vfs serve --commands`."""

from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from mcp import Client, StdioServerParameters
from support.command_line import VFS_COMMAND, RawMcpClient, list_changes, run_cli, start_vfs
from support.environment import get_python_environment, require_program, require_sandbox
from support.repositories import make_repository

import vfs
from vfs.adapters.tools import CommandTools, ToolError
from vfs.testing import host_contents, plant
from vfs.workspace import Workspace

pytestmark = pytest.mark.programs

PROJECT = {
    "calc.py": b"def add(a, b):\n    return a - b\n",
    "test_calc.py": b"from calc import add\nassert add(1, 2) == 3\nprint('passed')\n",
}
FETCH_SCRIPT = (
    "until python3 -c 'import urllib.request as r;"
    'print(r.urlopen("http://localhost:8000/calc.py").read().decode())\' 2>/dev/null;'
    "do sleep 0.05; done"
)


@pytest.fixture
def session():
    """Yield a session on an overlay at `/w`."""
    require_sandbox()
    overlay = vfs.Overlay(plant(vfs.Memory(), {"a": b"one\n", "old/b": b""}))
    with vfs.sandbox.Session(vfs.FileSystem({"/w": overlay}, cwd="/w")) as session:
        yield session


@pytest.fixture
def tools(session):
    """Return the command tools of `session`."""
    return CommandTools(session)


@pytest.fixture
def checkout(temporary_directory, monkeypatch):
    """Return a repository with `PROJECT`, and make it the working directory."""
    require_sandbox()
    require_program("git")
    root = make_repository(temporary_directory / "repo", PROJECT)
    monkeypatch.chdir(root)
    return root


def run_command(tools, command, **arguments):
    """Return the result of `run_command` in `tools` for `command` and the other `arguments`."""
    return tools.call("run_command", {"command": command, **arguments})


def read_until(tools, process_id, text):
    """Read the output of `process_id` from `tools` until it contains `text`, and return it."""
    output = ""
    for _ in range(100):
        output += tools.call("read_process_output", {"processId": process_id})["content"]
        if text in output:
            return output
    pytest.fail(f"{text!r} is not in {output!r}")


def test_result_has_the_output_exit_code_and_changed_paths(tools):
    script = (
        "echo out; echo error >&2; echo two >a; rm -r old; mkdir -p new/d; touch new/d/f; exit 3"
    )
    assert run_command(tools, script) == {
        "content": "out\nerror\n[Exit code 3]\n"
        "modified /w/a\nadded /w/new/ (2 entries)\ndeleted /w/old/ (1 entry)",
        "exitCode": 3,
        "changedPaths": ["/w/a", "/w/new", "/w/old"],
    }
    assert run_command(tools, "cat a")["changedPaths"] == []


def test_long_output_and_path_lists_are_bounded(tools):
    result = run_command(tools, "seq 1000000; touch $(seq 60)")
    assert result["content"].startswith("1\n2\n")
    assert "\n[Truncated: 6858896 bytes are omitted here.]\n" in result["content"]
    assert "\n1000000\n[Exit code 0]\n" in result["content"]
    assert result["content"].endswith("[Truncated: 10 more paths changed.]")
    assert len(result["changedPaths"]) == 50


def test_shell_state_carries_over_to_commands_and_processes(tools):
    run_command(tools, "cd old; export NAME=value")
    assert run_command(tools, "echo $PWD $NAME")["content"].startswith("/w/old value\n")
    started = tools.call("start_process", {"command": "echo $PWD $NAME; cat"})
    output = started["content"] + tools.call("kill_process", {"processId": 1})["content"]
    assert "/w/old value" in output


def test_timeout_keeps_the_output_and_the_changes(tools):
    result = run_command(tools, "echo started; touch made; sleep 600", timeout=2)
    assert result["content"].startswith("started\n[Timed out after 2 seconds")
    assert (result["exitCode"], result["changedPaths"]) == (None, ["/w/made"])


@pytest.mark.parametrize("pty", [False, True])
def test_background_process_takes_input_and_reports_its_exit(tools, session, pty):
    script = 'read line; echo "$line" >typed; echo "got $line"; exit 4'
    process_id = tools.call("start_process", {"command": script, "pty": pty})["processId"]
    written = tools.call("write_process_input", {"processId": process_id, "input": "text\n"})
    assert "got text" in written["content"] + read_until(tools, process_id, "exited with code 4")
    assert session.fs.read_file("typed") == b"text\n"
    with pytest.raises(ToolError, match="unknown processId 9; the processes are: 1"):
        tools.call("kill_process", {"processId": 9})


def test_cancellation_kills_a_command_that_blocks_no_other(tools):
    token = vfs.sandbox.CancellationToken()
    with ThreadPoolExecutor() as executor:
        arguments = {"command": "echo $$ >/tmp/pid; sleep 600"}
        future = executor.submit(tools.call, "run_command", arguments, cancellation=token)
        assert run_command(tools, "until [ -s /tmp/pid ]; do sleep 0.02; done")["exitCode"] == 0
        token.cancel()
        assert future.result()["content"] == "[Cancelled, and killed.]"
    assert run_command(tools, "kill -0 $(cat /tmp/pid)")["exitCode"] == 1


def test_workspace_run_has_the_tools_only_with_commands():
    require_sandbox()
    workspace = Workspace().with_filesystem(files={"a.txt": "seed"})
    assert workspace.open().tools.schemas == []
    with workspace.open(commands=True) as run:
        assert run_command(run.tools, "cp a.txt b.txt")["exitCode"] == 0
        assert run.fs.read_file("b.txt") == b"seed"


def test_official_client_finishes_a_coding_job(checkout):
    state, host_files = f"--state={checkout.parent / 'state'}", host_contents(checkout)

    async def run_job():
        arguments = [*VFS_COMMAND[1:], "serve", "--commands", f"--mount=/project={checkout}", state]
        server = StdioServerParameters(
            command=VFS_COMMAND[0], args=arguments, env=get_python_environment()
        )
        async with Client(server) as client:

            async def call_tool(name, **arguments):
                result = await client.call_tool(name, arguments)
                assert not result.is_error, result.content
                return result.structured_content

            assert all(
                tool.title and tool.annotations for tool in (await client.list_tools()).tools
            )
            assert "a - b" in (await call_tool("read_text_file", path="calc.py"))["content"]
            assert (await call_tool("run_command", command="python3 test_calc.py"))["exitCode"] == 1
            server = await call_tool("start_process", command="python3 -m http.server 8000")
            await call_tool("edit_file", path="calc.py", edits=[{"oldText": "-", "newText": "+"}])
            assert "a + b" in (await call_tool("run_command", command=FETCH_SCRIPT))["content"]
            result = await call_tool("run_command", command="python3 test_calc.py")
            assert result["content"] == "passed\n[Exit code 0]"
            assert (await call_tool("kill_process", processId=server["processId"]))["exitCode"]

            async with anyio.create_task_group() as group:
                script = "echo $$ >/tmp/pid; sleep 600"
                group.start_soon(client.call_tool, "run_command", {"command": script})
                await call_tool("run_command", command="until [ -s /tmp/pid ]; do sleep .02; done")
                await call_tool("list_directory", path=".")
                group.cancel_scope.cancel()
            script = "while kill -0 $(cat /tmp/pid); do sleep 0.02; done"
            assert (await call_tool("run_command", command=script, timeout=20))["exitCode"] == 0

    anyio.run(run_job)
    assert host_contents(checkout) == host_files
    assert list_changes(state) == {"/project/calc.py": "modified"}


def test_killed_server_loses_no_acknowledged_change(checkout):
    state = f"--state={checkout.parent / 'state'}"
    with start_vfs("serve", "--commands", state) as process:
        client = RawMcpClient(process)
        client.call_tool("run_command", command="echo one >first")
        run_cli("commit", state)
        (checkout / "first").write_text("edited by the user\n")
        _, output = client.call_tool("run_command", command="cat first; echo two >second")
        assert output.startswith("edited by the user\n")
        client.call_tool("write_file", path="third", content="three")
        process.kill()
    run_cli("commit", state)
    assert (checkout / "second").read_text() + (checkout / "third").read_text() == "two\nthree"


def test_secret_that_appears_while_serving_is_hidden_from_commands(checkout):
    with start_vfs("serve", "--commands", "--discard") as process:
        client = RawMcpClient(process)
        client.call_tool("run_command", command="true")
        (checkout / ".env").write_text("TOKEN=canary\n")
        _, output = client.call_tool("run_command", command="cat .env calc.py")
    assert "canary" not in output
    assert "def add" in output


def test_server_in_a_subdirectory_has_git(checkout, monkeypatch):
    (checkout / "sub").mkdir()
    monkeypatch.chdir(checkout / "sub")
    with start_vfs("serve", "--commands", "--discard") as process:
        client = RawMcpClient(process)
        client.call_tool("write_file", path="new", content="text")
        _, output = client.call_tool("run_command", command="git add new; git status --short")
        assert output == "A  new\n[Exit code 0]"
        assert client.call_tool("show_changes", summary=True) == (
            False,
            "added /repository/sub/new",
        )
        process.stdin.close()
        assert process.wait(60) == 0
