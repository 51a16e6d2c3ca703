"""A coding job in a real Git repository, which each framework's agent has to finish."""

import asyncio
import os

import vfs
from support.repositories import make_repository
from vfs.testing import host_contents

SOURCE = b"def add(left, right):\n    return left - right\n"
FIXED_SOURCE = SOURCE.replace(b"-", b"+")
TEST_COMMAND = "python3 -m unittest -q"
_TEST_SOURCE = b"""import unittest
from calc import add

class AddTest(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
"""


class AgentJob:
    """A repository in `directory` whose test fails. `fs` mounts only its overlay, at /workspace."""

    def __init__(self, directory):
        tree = {"calc.py": SOURCE, "test_calc.py": _TEST_SOURCE}
        self.root = make_repository(directory / "repo", tree)
        self.fs = vfs.FileSystem({"/workspace": vfs.Overlay(vfs.Host(self.root))})
        self._host_files = host_contents(self.root)
        self._checkpoint = self.fs.fork()

    def check_result(self):
        """Assert that the fix is the only change, and that only a commit brings it to the host."""
        assert host_contents(self.root) == self._host_files
        assert list(self.fs.mounts) == ["/workspace"]
        for changes in vfs.diff(self.fs), vfs.diff(self.fs, since=self._checkpoint):
            assert [(each.kind, each.path) for each in changes] == [
                ("modified", "/workspace/calc.py")
            ]
        vfs.commit(self.fs)
        assert host_contents(self.root) == self._host_files | {"calc.py": FIXED_SOURCE}


def disable_telemetry():
    """Switch off the tracing of every framework, for this process and its children."""
    os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    os.environ["OTEL_SDK_DISABLED"] = "true"
    for prefix in "LANGSMITH", "LANGCHAIN":
        os.environ[f"{prefix}_TRACING"] = os.environ[f"{prefix}_TRACING_V2"] = "false"


async def cancel_when(awaitable, is_started):
    """Run `awaitable` until the coroutine function `is_started` returns true, and cancel it."""
    task = asyncio.ensure_future(awaitable)
    async with asyncio.timeout(30):
        while not await is_started():
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
    assert task.cancelled()
