"""Test toolchains: host directories that are bind-mounted read-only into the sandbox."""

from contextlib import suppress

import pytest
from support.sandbox import force_driver, run_shell
from support.stacks import make_filesystem

import vfs
from vfs.sandbox import bubblewrap, run

pytestmark = pytest.mark.programs


@pytest.fixture
def fs(driver, monkeypatch):
    """Return an empty in-memory filesystem, on which commands run with each driver."""
    force_driver(monkeypatch, driver)
    return make_filesystem(vfs.Memory())


def test_toolchain_is_on_path_and_read_only(fs, toolchain):
    toolchain.chmod(0o777)
    script = 'hello; ls "$1/.."; touch "$1/a" || echo no; echo "$PATH"'
    toolchains = [toolchain, toolchain / "bin", "/usr"]
    lines = run_shell(fs, script, toolchain, toolchains=toolchains, env={"PATH": "/bin"}).split()
    assert lines == ["hello", "kit", "no", f"{toolchain}/bin:/usr/bin:/bin"]
    assert fs.readdir("/", recursive=True) == ["project"]
    with pytest.raises(FileNotFoundError, match="needs a toolchain"):
        run(fs, ["hello"])
    with pytest.raises(FileNotFoundError, match="missing"):
        run(fs, ["missing"], toolchains=toolchains)


def test_toolchain_does_not_hide_sibling_entries(fs, toolchain):
    fs.mounts.mount(str(toolchain.parent), vfs.Memory())
    run_shell(fs, 'hello > "$1/../out"', toolchain, toolchains=[toolchain])
    assert fs.read_file(toolchain.parent / "out") == b"hello\n"


@pytest.mark.parametrize("during_setup", [False, True])
def test_symlink_does_not_redirect_toolchain_bind_mount(
    fs, toolchain, temporary_directory, canary, monkeypatch, during_setup
):
    temporary_directory.chmod(0o755)
    canary.directory.chmod(0o777)
    fs.mkdir(toolchain.parent, recursive=True)
    build_bind_arguments = bubblewrap.build_bind_arguments

    def replace_with_symlink():
        fs.rmdir(toolchain.parent)
        # During setup, bubblewrap has the host's root at /oldroot.
        fs.raw.symlink(f"/oldroot{canary.directory}", toolchain.parent)

    if during_setup:
        monkeypatch.setattr(
            bubblewrap,
            "build_bind_arguments",
            lambda *arguments: replace_with_symlink() or build_bind_arguments(*arguments),
        )
    else:
        replace_with_symlink()
    with canary.assert_unchanged(), suppress(*[vfs.CapabilityUnavailableError] * during_setup):
        assert run_shell(fs, "hello", toolchains=[toolchain]) == "hello\n"
    assert not (canary.directory / "kit").exists()


def test_toolchain_path_that_guest_can_redirect_is_rejected(
    fs, toolchain, temporary_directory, canary
):
    host = vfs.Host(toolchain.parent)
    (temporary_directory / "own").symlink_to("private/../private/kit")
    (toolchain.parent / "out").symlink_to(canary.directory)
    (temporary_directory / "through").symlink_to(toolchain.parent / "out")
    for backend in (vfs.ReadOnly(host), vfs.Filtered(vfs.Overlay(host), hide=["beside"])):
        fs.mounts.mount("/project", backend)
        assert (
            run_shell(fs, "hello", toolchains=[toolchain, temporary_directory / "own"]) == "hello\n"
        )
        for path in (toolchain.parent / "out", temporary_directory / "through"):
            with pytest.raises(ValueError, match="through a symlink in a Host"):
                run(fs, ["true"], toolchains=[path])
    for backend in (vfs.Filtered(host), vfs.Overlay(vfs.Memory(), upper=host)):
        fs.mounts.mount("/project", backend)
        for path in (toolchain, temporary_directory / "own"):
            with pytest.raises(ValueError, match="that the guest can write"):
                run(fs, ["true"], toolchains=[path])


def test_invalid_toolchains_and_arguments_are_rejected(fs, toolchain):
    for options, error_type, message in [
        ({"toolchains": toolchain}, TypeError, "list of directories"),
        ({"toolchains": [toolchain / "missing"]}, FileNotFoundError, "missing"),
        ({"toolchains": [toolchain / "bin/hello"]}, NotADirectoryError, "hello"),
        ({"toolchains": ["/"]}, ValueError, "would hide"),
        ({"toolchains": ["/tmp"]}, ValueError, "would hide /tmp"),
        ({"toolchains": ["/proc/self"]}, ValueError, "reserved by the sandbox"),
        ({"input": "text"}, TypeError, "input must be bytes"),
        ({"env": {"A": 1}}, TypeError, "'A'"),
    ]:
        with pytest.raises(error_type, match=message):
            run(vfs.FileSystem({"/a": vfs.Memory()}, cwd="/a"), ["true"], **options)
