"""`VfsBackend` and `VfsSandbox`, under langchain-tests' suite and in a deep agent's loop."""

import asyncio
from functools import wraps

import pytest
from deepagents import FilesystemPermission, create_deep_agent
from deepagents.backends import CompositeBackend, FilesystemBackend, LocalShellBackend
from deepagents.backends.sandbox import BaseSandbox
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_tests.integration_tests.sandboxes import SandboxIntegrationTests
from support.agent_jobs import TEST_COMMAND, cancel_when
from support.environment import require_sandbox

import vfs
from vfs.integrations.deepagents import VfsBackend, VfsSandbox
from vfs.testing import Symlink, plant_on_host

pytestmark = pytest.mark.anyio

RELATIVE_GLOB = "the suite expects relative paths, and BackendProtocol.glob requires absolute ones"
DIRECTORY_GLOB = "the suite expects directories, and BackendProtocol.glob returns only files"
OVERWRITE = "the suite expects an error, and BackendProtocol.write overwrites the file"

OUTDATED_TESTS = {
    "test_write_existing_file_fails": OVERWRITE,
    "test_glob_with_directories": DIRECTORY_GLOB,
    "test_glob": RELATIVE_GLOB,
    "test_glob_basic_pattern": RELATIVE_GLOB,
    "test_glob_hidden_files_explicitly": RELATIVE_GLOB,
    "test_glob_with_character_class": RELATIVE_GLOB,
    "test_glob_with_question_mark": RELATIVE_GLOB,
}


def expect_failure(name, reason):
    """Return the suite's test `name`, marked to fail because of `reason`."""
    test = getattr(SandboxIntegrationTests, name)
    wrapper = wraps(test)(lambda *args, **kwargs: test(*args, **kwargs))
    return pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)(wrapper)


@pytest.mark.programs
class TestConformance(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        """Yield a sandbox with only /workspace mounted, and the `python` that the suite runs."""
        require_sandbox()
        script = {"bin/python": b'#!/bin/sh\nexec python3 "$@"\n'}
        toolchain = plant_on_host(
            tmp_path_factory.mktemp("python") / "kit", script, {"bin/python": 0o755}
        )
        fs = vfs.FileSystem({"/workspace": vfs.Overlay(vfs.Host(tmp_path_factory.mktemp("repo")))})
        with VfsSandbox(fs, toolchains=[toolchain]) as sandbox:
            yield sandbox
        assert not vfs.diff(fs)


# These contradict the protocol of deepagents. The tests below assert what it specifies.
for name, reason in OUTDATED_TESTS.items():
    setattr(TestConformance, name, expect_failure(name, reason))


class ReferenceSandbox(BaseSandbox):
    """deepagents' own file operations for sandboxes, over its local shell in `root`."""

    id = "reference"

    def __init__(self, root):
        self._shell = LocalShellBackend(root, virtual_mode=False, inherit_env=True)

    def execute(self, command, *, timeout=None):
        return self._shell.execute(command, timeout=timeout)

    def upload_files(self, files):
        return self._shell.upload_files(files)

    def download_files(self, paths):
        return self._shell.download_files(paths)


@pytest.mark.programs
@pytest.mark.parametrize("name", OUTDATED_TESTS)
def test_outdated_test_fails_alike_for_deepagents_own_sandbox(name, temporary_directory):
    require_sandbox()
    test, root = getattr(SandboxIntegrationTests, name), str(temporary_directory)
    results = []
    with VfsSandbox(vfs.FileSystem({root: vfs.Memory()})) as ours:
        for sandbox in ours, ReferenceSandbox(root):
            with pytest.raises(AssertionError) as failure:
                test(TestConformance(), sandbox, root)
            result = failure.traceback[-1].locals["result"]
            paths = sorted(match["path"] for match in getattr(result, "matches", []))
            results.append((failure.traceback[-1].lineno, result.error, paths))
    assert results[0] == results[1]


class ScriptedModel(GenericFakeChatModel):
    """A model that returns its `messages` in order."""

    def bind_tools(self, tools, **options):
        """Return the model, which ignores `tools` and `options`."""
        return self


async def run_agent(backend, *calls, **options):
    """Run a deep agent with `backend` and `options` that makes `calls`; return their results."""
    messages = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call{index}"}])
        for index, (name, arguments) in enumerate(calls)
    ]
    model = ScriptedModel(messages=iter([*messages, AIMessage("Fixed.")]))
    agent = create_deep_agent(model, backend=backend, **options)
    state = await agent.ainvoke({"messages": "Fix the test."})
    assert state["messages"][-1].content == "Fixed."
    return [message.text for message in state["messages"] if isinstance(message, ToolMessage)]


@pytest.mark.programs
async def test_agent_fixes_repository_and_offloads_outside_the_diff(job):
    require_sandbox()
    path = "/workspace/calc.py"
    async with VfsSandbox(job.fs) as sandbox:
        failure, matches, source, _, success, notice, line_count = await run_agent(
            sandbox,
            ("execute", {"command": TEST_COMMAND}),
            ("grep", {"pattern": "def add"}),
            ("read_file", {"file_path": path}),
            ("edit_file", {"file_path": path, "old_string": " - ", "new_string": " + "}),
            ("execute", {"command": TEST_COMMAND}),
            ("execute", {"command": "seq 100000"}),
            ("execute", {"command": "grep -c '^[0-9]' /large_tool_results/call5"}),
        )
    assert "FAILED" in failure
    assert matches == path
    assert "left - right" in source
    assert "\nOK\n" in success
    assert "/large_tool_results/call5" in notice
    assert line_count.startswith("100000\n")
    job.check_result()


async def test_agent_without_commands_starts_no_session(job, forbid_sessions):
    path = "/workspace/calc.py"
    listing, paths, error, _ = await run_agent(
        VfsBackend(job.fs),
        ("ls", {"path": "/workspace"}),
        ("glob", {"pattern": "c*.py"}),
        ("write_file", {"file_path": "/etc/passwd", "content": ""}),
        ("edit_file", {"file_path": path, "old_string": " - ", "new_string": " + "}),
    )
    assert "/workspace/.git/" in listing
    assert path in paths
    assert "permission denied: /etc" in error
    job.check_result()


async def test_deny_rule_applies_to_glob_results(job):
    """deepagents matches rules against the returned paths, so relative ones would bypass them."""
    rule = FilesystemPermission(["read"], ["/workspace/calc.py"], "deny")
    call = "glob", {"pattern": "*.py", "path": "/workspace"}
    (paths,) = await run_agent(VfsBackend(job.fs), call, permissions=[rule])
    assert ("'/workspace/" in paths, "/calc.py" in paths, "'calc.py" in paths) == (
        True,
        False,
        False,
    )


@pytest.mark.parametrize("prefix", ["", "/route"])
async def test_deny_rule_applies_through_symlinks(temporary_directory, prefix):
    tree = {
        "private/key": b"canary",
        "public": b"visible",
        "file": Symlink("private/key"),
        "directory": Symlink("private"),
        "dangling": Symlink("private/new"),
        "allowed": Symlink("public"),
    }
    root = plant_on_host(temporary_directory / "root", tree)
    (root / "absolute").symlink_to(root / "private/key")
    fs = vfs.FileSystem({"/workspace": vfs.Overlay(vfs.Host(root))})
    backend = VfsBackend(fs)
    if prefix:
        shell = LocalShellBackend(root_dir=temporary_directory, virtual_mode=True)
        backend = CompositeBackend(shell, {f"{prefix}/": backend})
    base = f"{prefix}/workspace"
    *errors, content = await run_agent(
        backend,
        ("read_file", {"file_path": f"{base}/file"}),
        ("read_file", {"file_path": f"{base}/absolute"}),
        ("read_file", {"file_path": f"{base}/directory/key"}),
        ("write_file", {"file_path": f"{base}/dangling", "content": ""}),
        ("write_file", {"file_path": f"{base}/directory/a/b", "content": ""}),
        ("read_file", {"file_path": f"{base}/allowed"}),
        permissions=[FilesystemPermission(["read", "write"], [f"{base}/private/**"], "deny")],
    )
    assert [error for error in errors if "permission denied" not in error] == []
    assert "visible" in content
    assert not vfs.diff(fs)


@pytest.mark.programs
async def test_commands_time_out_cancel_and_keep_both_ends_of_output(job):
    require_sandbox()
    async with VfsSandbox(job.fs) as sandbox:

        async def has_pid():
            """Return whether the command has written its process id."""
            return bool((await sandbox.adownload_files(["/tmp/pid"]))[0].content)

        await cancel_when(sandbox.aexecute("echo $$ >/tmp/pid; exec sleep 600"), has_pid)
        assert sandbox.execute("kill -0 $(cat /tmp/pid)").exit_code == 1
        late, long = await asyncio.gather(
            sandbox.aexecute("echo started; sleep 600", timeout=1), sandbox.aexecute("seq 400000")
        )
    assert (late.exit_code, late.output.split()[0]) == (124, "started")
    assert long.truncated
    assert long.output.startswith("1\n2\n")
    assert long.output.endswith("\n400000\n")


@pytest.mark.parametrize(
    "pattern",
    [
        "*",
        ".*",
        "*.py",
        "/*.py",
        "**/*.py",
        "src/**",
        "src/*.{py,txt}",
        "f[1-2].*",
        "f?.py",
        ".ci/*",
    ],
)
def test_glob_equals_filesystem_backend(pattern, temporary_directory):
    names = ["f1.py", "f10.py", ".env", ".ci/f2.py", "src/f3.txt", "src/.f.py", "src/deep/f2.py"]
    root = plant_on_host(temporary_directory / "tree", dict.fromkeys(names, b""))
    backends = VfsSandbox(vfs.FileSystem({"/": vfs.Host(root)})), FilesystemBackend(root)
    actual, expected = ([each["path"] for each in b.glob(pattern, "/").matches] for b in backends)
    assert sorted(actual) == expected != []


def test_write_replaces_existing_file(job):
    assert VfsSandbox(job.fs).write("/workspace/calc.py", "new").error is None
    assert job.fs.read_file("/workspace/calc.py") == b"new"


@pytest.mark.parametrize(
    "content",
    [
        b"one\r\ntwo\r\nend\r\n",
        b"one\r\ntwo\nend\r\n",
        b"\xef\xbb\xbfone\ntwo\n",
        b"one\ntwo\n\xe9\n",
        "one\r\ntwo\r\n".encode("utf-16"),
    ],
)
def test_edit_keeps_encoding_and_line_endings(content):
    fs = vfs.FileSystem()
    fs.write_file("/file", content)
    backend = VfsBackend(fs)
    assert backend.read("/file").file_data["content"].startswith("one\ntwo\n")
    assert backend.grep("two").matches == [{"path": "/file", "line": 2, "text": "two"}]
    assert backend.edit("/file", "one\ntwo", "one\ntwx").occurrences == 1
    expected = content.replace(b"two", b"twx").replace(b"w\0o", b"w\0x")
    assert fs.read_file("/file") == expected


def test_failed_edit_and_search_do_not_hide_a_host_edit(job):
    backend, path = VfsBackend(job.fs), "/workspace/calc.py"
    backend.read(path)
    (job.root / "calc.py").write_text("the user's version\n")
    assert "not found" in backend.edit(path, "left", "right").error
    assert backend.grep("version", path).matches
    backend.write(path, "the agent's version\n")
    with pytest.raises(vfs.ConflictError):
        vfs.commit(job.fs)


async def test_parallel_edits_of_one_file_are_all_kept(job):
    backend, path = VfsBackend(job.fs), "/workspace/numbers"
    backend.write(path, "".join(f"<{index}>" for index in range(50)))
    await asyncio.gather(*(backend.aedit(path, f"<{index}>", "x") for index in range(50)))
    assert job.fs.read_file(path) == b"x" * 50


def test_grep_reports_truncation_only_if_it_drops_a_match(job):
    backend = VfsBackend(job.fs)
    results = [backend.grep("LEFT", max_count=count, ignore_case=True) for count in (1, 2)]
    assert [(len(each.matches), each.truncated) for each in results] == [(1, True), (2, False)]
