"""What all integrations share: imports, options and the scratch directories."""

import pytest
from support.environment import require_sandbox, run_python

import vfs
from vfs.integrations.deepagents import VfsBackend, VfsSandbox

FRAMEWORKS = {
    "deepagents": ("deepagents", "deepagents"),
    "monty": ("pydantic_monty", "pydantic-monty"),
    "openai_agents": ("agents", "openai-agents"),
    "pydantic_ai": ("pydantic_ai", "pydantic-ai"),
}


def test_import_loads_no_framework_and_missing_framework_names_its_extra():
    source = f"""
        import importlib, sys
        import vfs, vfs.integrations
        for module, (package, extra) in {FRAMEWORKS}.items():
            assert package not in sys.modules
            sys.modules[package] = None
            try:
                importlib.import_module("vfs.integrations." + module)
            except ModuleNotFoundError as error:
                print(error)
    """
    assert run_python(source).splitlines() == [
        f"{package} is missing: install sandbox-vfs[{extra}]"
        for package, extra in FRAMEWORKS.values()
    ]


def test_bad_arguments_are_rejected_before_the_first_command():
    with pytest.raises(TypeError, match="fs must be a FileSystem, not Memory"):
        VfsSandbox(vfs.Memory())
    with pytest.raises(TypeError, match="unknown option 'toolchain'"):
        VfsSandbox(vfs.FileSystem(), toolchain=[])


def test_scratch_files_stay_out_of_a_root_overlay_unless_it_has_the_directory():
    fs = vfs.FileSystem({"/": vfs.Overlay(vfs.Memory())})
    fs.mkdir("/tmp")
    backend = VfsBackend(fs)
    for directory in "tmp", "large_tool_results", "conversation_history":
        assert backend.write(f"/{directory}/file", "text").error is None
    assert fs.readdir("/", recursive=True) == ["tmp", "tmp/file"]


def test_events_limits_and_later_mounts_apply():
    events = []
    fs = vfs.FileSystem({"/a": vfs.Memory()}, max_read_bytes=4, on_event=events.append)
    backend = VfsBackend(fs)
    backend.write("/a/file", "12345")
    assert (events[-1].operation, events[-1].path) == ("write_file", "/a/file")
    assert "limit exceeded" in backend.read("/a/file").error
    fs.mounts.mount("/b", vfs.ReadOnly(fs.mounts["/a"]))
    fs.mounts.unmount("/a")
    assert "not found" in backend.read("/a/file").error
    assert "permission denied" in backend.write("/b/file", "").error


@pytest.mark.programs
def test_confined_view_stays_confined():
    require_sandbox()
    fs = vfs.FileSystem()
    vfs.seed(fs, {"job/task": "task", "secret": "secret"})
    with VfsSandbox(fs.within("/job")) as sandbox:
        assert sandbox.write("/large_tool_results/1", "result").error is None
        assert sandbox.read("/large_tool_results/1").file_data["content"] == "result"
        for path in "/secret", "/job/../secret", "/tmp/../secret":
            assert sandbox.read(path).file_data is None
        assert sandbox.execute("cat task /secret 2>/dev/null").output == "task"
    assert fs.readdir("/") == ["job", "secret"]


@pytest.mark.programs
def test_file_operations_stop_synchronizing_once_no_program_runs(job, monkeypatch):
    require_sandbox()
    with VfsSandbox(job.fs) as sandbox:
        sandbox.execute("echo text >/tmp/file")
        assert sandbox.read("/tmp/file").file_data["content"] == "text\n"
        monkeypatch.setattr("vfs.sandbox.Session.sync_files", lambda _: pytest.fail("synchronized"))
        assert sandbox.write("/tmp/file", "new").error is None
        assert sandbox.execute("cat /tmp/file").output == "new"
