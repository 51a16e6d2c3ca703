"""Test programs under `vfs run` and `vfs shell`: repositories, environments, input, terminals."""

import os
import pty
import select
import subprocess
import sys
import termios
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.command_line import (
    VFS_COMMAND,
    list_changes,
    run_cli,
    run_script,
    run_vfs,
    start_vfs,
    write_files,
)
from support.environment import get_python_environment, require_sandbox
from support.repositories import run_git
from support.virtual_environments import create_environment

pytestmark = pytest.mark.programs


@pytest.fixture(params=["auto", "fuse"])
def driver(request):
    """Return the option for the default driver, and then for FUSE."""
    require_sandbox(request.param)
    return f"--driver={request.param}"


@pytest.fixture
def project(checkout):
    """Return `checkout` with a committed subdirectory, and a secret in each directory."""
    write_files(checkout, {"src/app.py": b"VALUE = 1\n", ".env": b"canary", "src/.env": b"canary"})
    run_git(".", "add", ".")
    run_git(".", "commit", "-qm", "Add src")
    return checkout


def read_git(*arguments):
    """Return the stripped output of Git with `arguments` in the working directory."""
    return subprocess.check_output(["git", *arguments], text=True).strip()


def enter_directory(project, monkeypatch, kind):
    """Change to the directory of `project` that `kind` names, and return the path of `app.py`."""
    directory = project
    if "worktree" in kind:
        directory = project.parent / "linked"
        run_git(".", "worktree", "add", "-q", str(directory))
        write_files(directory, {".env": b"canary"})
    elif kind == "submodule":
        run_git(project.parent, "init", "-q", "outer")
        options = "-c", "protocol.file.allow=always"
        run_git(project.parent / "outer", *options, "submodule", "-q", "add", str(project), "inner")
        directory = project.parent / "outer/inner"
    monkeypatch.chdir(directory / "src" if "subdirectory" in kind else directory)
    return os.path.relpath(directory / "src/app.py")


@pytest.mark.parametrize("kind", ["subdirectory", "worktree", "worktree subdirectory", "submodule"])
def test_git_works_and_commits_are_imported(project, driver, monkeypatch, kind):
    path = enter_directory(project, monkeypatch, kind)
    head = read_git("rev-parse", "HEAD")
    script = f"git status -s; ! grep -rs canary .. || exit; echo 2 > /workspace/{path}; "
    script += "git status -s; git commit -qam guest; git rev-parse HEAD~"
    assert run_script(script, driver).stdout == f" M {path}\n{head}\n"
    assert list_changes() == {f"/workspace/{path}": "modified"}
    assert "imported the guest's" in run_cli("commit").stderr
    ref = read_git("for-each-ref", "--format=%(refname)", "refs/vfs")
    assert read_git("diff", "--name-only", "HEAD", ref) == "src/app.py"
    assert (Path(path).read_text(), read_git("rev-parse", "HEAD")) == ("2\n", head)


@pytest.mark.parametrize("kind", ["subdirectory", "worktree"])
def test_guest_commit_does_not_revert_user_commit(project, state, monkeypatch, kind):
    path = enter_directory(project, monkeypatch, kind)
    run_script(f"echo 2 > {path}; git add -u", state)
    Path("user").write_text("user\n")
    run_git(".", "add", "user")
    run_git(".", "commit", "-qm", "user")
    script = "git commit -qm guest; git show --format= --name-only; git log -1 --format=%s HEAD~"
    assert run_script(script, state).stdout == "src/app.py\nuser\n"
    run_cli("discard", ".git", state)
    assert run_script("git log -1 --format=%s", state).stdout == "user\n"


def test_commit_without_changed_files_is_kept(project, monkeypatch):
    monkeypatch.chdir("src")
    assert "kept" not in run_script("git status; ! touch ../main.c").stderr
    assert "kept" in run_script("git commit -q --allow-empty -m guest").stderr
    assert "imported the guest's" in run_cli("commit").stderr


@pytest.mark.parametrize("reason", ["home", "hidden", "mount", "pointer"])
def test_enclosing_repository_is_not_shown(project, monkeypatch, reason):
    monkeypatch.chdir("src")
    if reason == "home":
        monkeypatch.setenv("HOME", str(project))
    elif reason == "pointer":
        Path(".git").write_text(f"gitdir: {project}/.git\n")
    options = {"hidden": ["--hide=.git"], "mount": ["--mount=/workspace=."]}.get(reason, [])
    run_script("test ! -e /repository && test ! -e ../main.c && ! git log", *options)


def test_own_virtual_environment_sees_edits_and_no_secrets(project, driver):
    version = create_environment(project, sys.executable)
    script = (
        f"echo VALUE = 2 > src/app.py; . .venv/bin/activate; python -V; show; cat {project}/.env"
    )
    assert run_script(script, driver, exit_code=1).stdout == f"{version}\n2\n"


def test_toolchain_brings_its_base_interpreter(checkout, temporary_directory, driver):
    version = create_environment(temporary_directory, sys.executable)
    toolchain = f"--toolchain={temporary_directory}/.venv"
    assert run_script("python3 -V", driver, toolchain).stdout == f"{version}\n"


def test_piped_input_reaches_program(checkout, driver):
    assert run_vfs("run", driver, "cat", input="x\n" * 200_000).stdout == "x\n" * 200_000


def test_input_is_streamed_and_idle_pipe_does_not_block_exit(checkout):
    with start_vfs("run", "sh", "-c", "read a; echo $a; read b; echo $b") as process:
        for line in "one\n", "two\n":
            print(line, end="", file=process.stdin, flush=True)
            assert process.stdout.readline() == line
        assert process.wait(30) == 0
    assert run_vfs("run", "--no-stdin", "cat", input="x").stdout == ""


def test_max_processes_limits_forks(checkout):
    script = "for i in $(seq 40); do sleep 30 & done"
    assert "fork" in run_script(script, "--max-processes=16", exit_code=2).stderr
    assert "not a size" in run_cli("run", "--max-memory=lots", "true", exit_code=2).stderr


@contextmanager
def start_on_terminal(*arguments):
    """Yield `vfs` with `arguments` as a process, and the master of its controlling terminal."""
    master_fd, terminal_fd = pty.openpty()
    termios.tcsetwinsize(master_fd, (30, 100))
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal_fd)
    command = ["setsid", "--ctty", *VFS_COMMAND, *arguments]
    with subprocess.Popen(command, env=get_python_environment(), **streams) as process:
        try:
            yield process, master_fd
        finally:
            process.kill()
            os.close(master_fd)
            os.close(terminal_fd)


def send_and_expect(fd, keys, expected):
    """Write `keys` to the terminal `fd`, and read until the output contains `expected`."""
    os.write(fd, keys)
    output = b""
    while expected not in output:
        assert select.select([fd], [], [], 30)[0], output
        output += os.read(fd, 4096)


def test_run_does_not_wait_for_terminal(checkout):
    with start_on_terminal("run", "cat") as (process, _):
        assert process.wait(30) == 0


def test_shell_has_raw_mode_resizing_and_interrupts(checkout, driver):
    with start_on_terminal("shell", driver) as (process, fd):
        send_and_expect(fd, b"", b"(vfs) /workspace $ ")
        assert not termios.tcgetattr(fd)[3] & (termios.ICANON | termios.ISIG)
        send_and_expect(fd, b"stty size\r", b"30 100")
        termios.tcsetwinsize(fd, (40, 120))
        send_and_expect(fd, b"until stty size | grep ^40; do sleep 0.05; done\r", b"40 120")
        send_and_expect(fd, b"sh -c 'echo $((6 * 7))!; exec sleep 600'\r", b"42!")
        send_and_expect(fd, b"\x03", b"$ ")
        send_and_expect(fd, b"echo $? > status; exit 3\r", b"added    /workspace/status")
        assert process.wait(30) == 3
        assert termios.tcgetattr(fd)[3] & termios.ICANON
    run_cli("commit")
    assert (checkout / "status").read_text() == "130\n"


def test_shell_keeps_work_when_terminated(checkout):
    with start_on_terminal("shell") as (process, fd):
        send_and_expect(fd, b"echo > new; echo $((6 * 7))!\r", b"42!")
        process.terminate()
        assert process.wait(30) == 143
        assert termios.tcgetattr(fd)[3] & termios.ICANON
    assert list_changes() == {"/workspace/new": "added"}


def test_shell_reads_script_from_pipe(checkout):
    assert "added    /workspace/new" in run_vfs("shell", input="echo > new\n").stderr
