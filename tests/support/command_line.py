"""Run the `vfs` command: in this process, as a real process, or with an injected fault."""

import json
import subprocess
import sys
from contextlib import closing, contextmanager

from click.testing import CliRunner

import vfs
from support.environment import get_python_environment
from vfs.cli.main import main
from vfs.persistence.state_file import StateFile
from vfs.testing import Symlink, plant

CONTROL_CHARACTER_NAME = "\x1b[2J[red]\n"
TREE = {"a.txt": b"one\n", "dir/b": b"\xff\x1b[2J\n", "link": Symlink("dir"), "out": Symlink("..")}
VFS_COMMAND = [sys.executable, "-P", "-m", "vfs"]
# A script that prints a line, and then blocks on its output until the test reads the rest.
WAIT_FOR_USER = "echo ready; head -c 4000000 /dev/zero"


def run_cli(*arguments, exit_code=0):
    """Run `vfs` with `arguments` in this process, assert `exit_code`, and return the result."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def run_vfs(*arguments, exit_code=0, **options):
    """Run `vfs` with `arguments` and the `subprocess.run` `options`, and assert `exit_code`."""
    result = subprocess.run(
        [*VFS_COMMAND, *map(str, arguments)],
        env=get_python_environment(),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert result.returncode == exit_code, result.stdout + result.stderr
    return result


def run_script(script, *options, exit_code=0):
    """Run the shell `script` with `vfs run` and its `options`, and assert `exit_code`."""
    return run_vfs("run", *options, "--", "sh", "-c", script, exit_code=exit_code)


@contextmanager
def start_vfs(*arguments):
    """Yield a `vfs` process with `arguments` and three pipes, and kill it on exit."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [*VFS_COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, env=get_python_environment(), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def write_files(root, tree):
    """Write the files of `tree` in the existing host directory `root`, and return `root`."""
    for path, content in tree.items():
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_bytes(content)
    return root


def list_changes(*options):
    """Return the kind of each change that `vfs diff` with `options` includes, by path."""
    rows = json.loads(run_cli("diff", "--json", *options).stdout)["changes"]
    return {row["path"]: row["kind"] for row in rows}


@contextmanager
def open_state(path, overlays, directories=None):
    """Yield the state file at `path`, attached to `overlays` and their host `directories`."""
    with closing(StateFile(str(path))) as state:
        state.attach(overlays, directories or {}, False)
        yield state


def store_changes(state, root, tree, mount="/workspace", other_mounts=()):
    """Write `tree` to the overlay of `root` at `mount`, and save it in the file `state`."""
    overlays = {path: vfs.Overlay(vfs.Host(root)) for path in (mount, *other_mounts)}
    with open_state(state, overlays) as file, file.transaction():
        plant(overlays[mount], tree)


class RawMcpClient:
    """A minimal JSON-RPC client for `process`, so that a test controls how the server exits."""

    def __init__(self, process):
        self.process = process
        client_info = {"name": "test", "version": "1"}
        self.send_request(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client_info
        )
        self.send_message(method="notifications/initialized")

    def send_message(self, **message):
        """Write the JSON-RPC `message` to the server."""
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def send_request(self, method, **params):
        """Send a request for `method` with `params`, and return its result."""
        self.send_message(id=1, method=method, params=params)
        return json.loads(self.process.stdout.readline())["result"]

    def call_tool(self, name, **arguments):
        """Call the tool `name` with `arguments`, and return its error flag and text."""
        result = self.send_request("tools/call", name=name, arguments=arguments)
        return result.get("isError", False), result["content"][0]["text"]
