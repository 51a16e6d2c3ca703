"""Test `vfs serve` with the official MCP client, and compare it with the reference server."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import anyio
import pytest
from mcp import Client, StdioServerParameters
from support.command_line import VFS_COMMAND, RawMcpClient
from support.environment import get_python_environment, require_program
from support.tools import make_edits

from vfs.testing import DIR, host_contents, plant_on_host


def run_client(command, calls):
    """Start the server `command`, and return its tools and the result of each of `calls`."""

    async def run_session():
        environment = get_python_environment() | {"TZ": "UTC"}
        server = StdioServerParameters(command=command[0], args=command[1:], env=environment)
        async with Client(server) as client:
            return (await client.list_tools()).tools, [
                await client.call_tool(*tool_call) for tool_call in calls
            ]

    return anyio.run(run_session)


@contextmanager
def start_server(command, cwd):
    """Run `command` in `cwd`, yield a `RawMcpClient` for it, and kill it on exit."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        command, cwd=cwd, env=get_python_environment(), text=True, **pipes
    ) as process:
        try:
            yield RawMcpClient(process)
        finally:
            process.kill()


@pytest.mark.programs
def test_official_client_receives_text_media_and_errors(temporary_directory):
    root = plant_on_host(temporary_directory / "box", {"a.png": b"PNG", "caf\udce9": b""})
    calls = [("list_directory", {"path": "/w"}), ("read_media_file", {"path": "/w/a.png"})]
    calls += [("read_file", {"path": "/w/b"}), ("commit", {})]
    tools, (listing, media, missing, unknown) = run_client(
        [*VFS_COMMAND, "serve", f"--mount=/w={root}:ro"], calls
    )
    assert tools[0].annotations.read_only_hint
    assert listing.structured_content == {"content": "[FILE] a.png\n[FILE] caf\\udce9"}
    assert (media.content[0].type, media.content[0].data) == ("image", "UE5H")
    assert (missing.is_error, unknown.is_error) == (True, True)
    assert missing.content[0].text.startswith("path not found: /w/b")


@pytest.mark.programs
def test_concurrent_commit_succeeds_and_kill_loses_no_acknowledged_write(temporary_directory):
    root, state = (
        plant_on_host(temporary_directory / "box", {}),
        f"--state={temporary_directory / 'state'}",
    )

    def run_commit():
        subprocess.run(
            [*VFS_COMMAND, "commit", state], cwd=root, env=get_python_environment(), check=True
        )
        return host_contents(root)

    with start_server([*VFS_COMMAND, "serve", state], root) as client:
        client.call_tool("write_file", path="0", content="early")
        assert (host_contents(root), run_commit()) == ({}, {"0": b"early"})
        assert client.call_tool("show_changes")[1].startswith("No changes")
        for name in "01234":
            assert not client.call_tool("write_file", path=name, content=name)[0]
        client.process.kill()
    assert run_commit() == {name: name.encode() for name in "01234"}


@pytest.mark.parametrize("exit_code", [0, -signal.SIGTERM], ids=["end of input", "SIGTERM"])
def test_discarded_changes_are_reported(temporary_directory, exit_code):
    with start_server([*VFS_COMMAND, "serve", "--discard"], temporary_directory) as client:
        client.call_tool("write_file", path="lost.txt", content="x")
        process = client.process
        process.terminate() if exit_code else process.stdin.close()
        assert process.wait(60) == exit_code
        assert process.stderr.read().count("added    /workspace/lost.txt") == 1
    assert host_contents(temporary_directory) == {}


AROUND_SERVER_SOURCE = """
import contextlib, vfs
from vfs.adapters.mcp import serve

fs = vfs.FileSystem()

@contextlib.contextmanager
def around():
    fs.append_file("log", "<")
    yield
    fs.append_file("log", ">")
    if fs.exists("bad"):
        fs.unlink("bad")
        raise OSError("/the/owners/path")

serve(fs, around=around)
"""


def test_call_runs_inside_around_and_fails_if_it_raises(temporary_directory):
    with start_server([sys.executable, "-c", AROUND_SERVER_SOURCE], temporary_directory) as client:
        is_error, text = client.call_tool("write_file", path="bad", content="")
        assert (is_error, "OSError" in text, "owners" in text) == (True, True, False)
        assert client.call_tool("read_file", path="missing")[0]
        assert client.call_tool("read_file", path="log") == (False, "<><><")


TREE = {
    "a.txt": b"one\ntwo\nthree\n",
    "B.md": "\ufeffé€\r\nb\r\n```\r\nend".encode(),
    "big.bin": b"\xff" * 1152,
    "empty": DIR,
    "nothing": b"",
    "src/.hidden.py": b"",
    "src/app.py": b"def f():\n    a = 1\n    b = 2\n",
    "src/lib/{x}.js": b"",
    "src/lib/long.txt": "".join(f"line {n}\n" for n in range(40)).encode(),
    "x.PNG": b"image",
    "y.mp3": b"audio",
}
GLOBS = [
    "*",
    "*.txt",
    "**/*.py",
    "src/**",
    "**/lib/*",
    "**/*.{py,js}",
    "[a-b]*",
    "[!a]?*.*",
    "none",
]
GLOBS += ["**/{x}.js", "**", "s**", "{src/**/*.txt,*.md}", r"a\.txt"]
DISTANT_EDITS = make_edits(
    ("line 1\n", ""), ("line 10\n", "x\ny\n"), ("line 20", "z"), ("39\n", "39")
)


def iter_tool_calls(root):
    """Yield the name and arguments of each call to compare, for `TREE` at `root`."""
    for path in ["a.txt", "B.md", "big.bin", "nothing", "empty", "missing"]:
        yield "read_file", {"path": path}
        for line_range in [{"head": 2}, {"head": 9}, {"tail": 1}, {"tail": 2}, {"tail": 9}]:
            yield "read_text_file", {"path": path, **line_range}
    yield "read_text_file", {"path": "a.txt", "head": 1, "tail": 1}
    for path in ["x.PNG", "y.mp3", "big.bin"]:
        yield "read_media_file", {"path": path}
    yield "read_multiple_files", {"paths": ["a.txt", f"{root}/B.md"]}
    for path in [root, f"{root}/empty", f"{root}/src", f"{root}/a.txt"]:
        for name in ["list_directory", "list_directory_with_sizes", "directory_tree"]:
            yield name, {"path": path}
        yield "get_file_info", {"path": path}
    yield "list_directory_with_sizes", {"path": root, "sortBy": "size"}
    for glob in [*GLOBS, "lib"]:
        yield "search_files", {"path": root, "pattern": glob}
        yield "search_files", {"path": root, "pattern": "**", "excludePatterns": [glob]}
        yield "directory_tree", {"path": root, "excludePatterns": [glob]}
    yield "list_allowed_directories", {}
    yield "write_file", {"path": "new.txt", "content": "é\r\n"}
    yield "write_file", {"path": "missing/new.txt", "content": ""}
    yield "edit_file", {"path": "B.md", "edits": make_edits(("b\n", "c\n")), "dryRun": True}
    yield "edit_file", {"path": "src/lib/long.txt", "edits": DISTANT_EDITS}
    yield "edit_file", {"path": "src/app.py", "edits": make_edits(("  a = 1\n  b = 2", "  c\n  d"))}
    for pairs in [[], [("missing", "")], [("one\ntwo\nthree\n", "")]]:
        yield "edit_file", {"path": "a.txt", "edits": make_edits(*pairs)}
    for path in ["p", "p", "p/q/r", "a.txt"]:
        yield "create_directory", {"path": path}
    for source, destination in [("a.txt", "B.md"), ("a.txt", "p/a"), ("src", "p/src"), ("no", "o")]:
        yield "move_file", {"source": source, "destination": destination}


@pytest.mark.programs
def test_results_match_reference_server(oracles, temporary_directory):
    root = temporary_directory / "box"
    calls = list(iter_tool_calls(str(root)))

    def run_server(*command):
        plant_on_host(root, TREE)
        tools, results = run_client(list(map(str, command)), calls)
        contents = host_contents(root)
        shutil.rmtree(root)
        outputs = [
            result.is_error or result.model_dump_json(include={"content", "structured_content"})
            for result in results
        ]
        outputs_without_dates = [
            re.sub(r"\w{3} \w{3} \d\d \d{4} [\d:]{8}", "", str(text)) for text in outputs
        ]
        return {tool.name: tool for tool in tools}, outputs_without_dates, contents

    reference_script = (
        oracles / "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
    )
    reference_tools, expected_outputs, expected_tree = run_server(
        require_program("node"), reference_script, root
    )
    source = "import sys, vfs, vfs.adapters.mcp as m; r = sys.argv[1]\n"
    source += "m.serve(vfs.FileSystem({r: vfs.Host(r)}, cwd=r))"
    actual_tools, actual_outputs, actual_tree = run_server(sys.executable, "-P", "-c", source, root)

    comparisons = zip(calls, actual_outputs, expected_outputs, strict=True)
    assert [
        (tool_call, actual, expected)
        for tool_call, actual, expected in comparisons
        if actual != expected
    ] == []
    assert actual_tree == expected_tree
    for name, tool in reference_tools.items():
        actual_schema, expected_schema = actual_tools[name].input_schema, tool.input_schema
        assert actual_schema["properties"].keys() >= expected_schema["properties"].keys()
        assert actual_schema["required"] == expected_schema.get("required", [])
        assert actual_tools[name].annotations == tool.annotations
