"""Real programs in a workspace with its packages, and through `vfs run` and `vfs mount`."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support.environment import (
    REPOSITORY_ROOT,
    get_python_environment,
    require_program,
    require_sandbox,
    run_python,
)
from support.registry import execute_and_split
from support.repositories import make_repository
from support.workspaces import raises_definition_error

import vfs
from vfs.testing import host_contents, plant_on_host
from vfs.workspace import Skill, Workspace

pytestmark = pytest.mark.programs


@pytest.fixture(autouse=True)
def required_sandbox():
    """Require a working sandbox for every test in this module."""
    require_sandbox()


def test_packages_are_installed_at_exact_versions_and_excluded_from_diff(
    temporary_directory, registry
):
    require_program("npm")
    manifest = {"dependencies": {"listed": "^1"}, "scripts": {"preinstall": "exit 1"}}
    lock_entry = {"version": "1.0.0", "resolved": f"{registry.url}/not-there.tgz"}
    tree = {
        "app/requirements.txt": b"\xef\xbb\xbflisted<2  # a comment\r\n",
        "app/package.json": json.dumps(manifest).encode(),
        "app/package-lock.json": json.dumps(
            {"packages": {"node_modules/listed": lock_entry}}
        ).encode(),
        "app/.npmrc": f"registry={registry.url}/not-there\nignore-scripts=false".encode(),
        "app/local.py": b"",
        "skill/SKILL.md": b"",
        "skill/check.py": b"#!/usr/bin/env python3\n"
        b"import pinned, listed\nprint(pinned.VERSION, listed.VERSION)",
        "skill/check.mjs": b"import a from 'pinned'; import b from 'listed'; console.log(a, b)",
    }
    repo = make_repository(temporary_directory / "repo", tree, executable=["skill/check.py"])
    workspace = Workspace(repo, package_dir="app").with_filesystem(
        skills={"it": Skill("skill", name="It")},
        packages={"python": {"pinned": "1.0"}, "npm": {"pinned": "1.1.0"}},
    )
    skill = "/workspace/agent/.eigenpal-resources/it"
    with workspace.open(commands=True) as run:
        assert execute_and_split(run, f"{skill}/check.py") == ["1.0", "1.0"]
        assert execute_and_split(run, "node", f"{skill}/check.mjs") == ["1.1.0", "1.0.0"]
        assert execute_and_split(run, "node", "-p", "require('pinned')") == ["1.1.0"]
        assert not run.fs.exists("/workspace/node_modules/pinned/ran")
        execute_and_split(run, "python3", "-c", "import local; open('made', 'w')")
        assert [change.path for change in vfs.diff(run.overlay)] == ["app/made"]
        assert execute_and_split(run.fork(), f"{skill}/check.py") == ["1.0", "1.0"]
        run.fs.unlink("/workspace/python_modules/pinned.py")
    with workspace.open(commands=True) as run:
        assert execute_and_split(run, f"{skill}/check.py") == ["1.0", "1.0"]


def test_resumed_run_installs_from_the_definitions_manifests(temporary_directory):
    workspace = Workspace().with_filesystem()
    with workspace.open() as run:
        run.fs.write_file("requirements.txt", "-e .")  # Installation would reject this.
        vfs.save(run.overlay, temporary_directory / "saved")
    with workspace.open(commands=True, resume=temporary_directory / "saved") as run:
        assert execute_and_split(run, "cat", "requirements.txt") == ["-e", "."]


def test_three_attempts_example_runs():
    example = REPOSITORY_ROOT / "examples/three_attempts.py"
    stdout = run_python(f"import runpy; runpy.run_path({str(example)!r}, run_name='__main__')")
    assert [line for line in stdout.splitlines() if line.startswith(("try", "com", "res"))] == [
        "try     a * b: 2 failed",
        "try     a + b: 2 passed",
        "try     abs(a) + abs(b): 1 failed, 1 passed",
        "commit  calc.py",
        "resume  sum([a, b]): 2 passed",
    ]


@pytest.mark.parametrize(
    ("kind", "name", "version", "reason"),
    [
        ("python", "pinned", "3.0", "No matching distribution found for pinned==3.0"),
        ("python", "source", "1.0", "No matching distribution found for source==1.0"),
        ("npm", "pinned", "3.0.0", "No matching version found for pinned@3.0.0"),
    ],
)
def test_failed_installation_reports_the_installer_error(registry, kind, name, version, reason):
    require_program("npm")
    with raises_definition_error(f"packages.{kind}", reason):
        Workspace().with_filesystem(packages={kind: {name: version}}).open(commands=True)


def make_package_json(specifier, section="dependencies"):
    """Return seed files whose `package.json` lists "a" at `specifier` in `section`."""
    return {
        "package.json": json.dumps({"dependencies": {"pinned": "1"}, section: {"a": specifier}})
    }


def make_package_lock(package_path, **entry):
    """Return seed files whose `package-lock.json` has `entry` at `package_path`."""
    return make_package_json("1") | {
        "package-lock.json": json.dumps({"packages": {package_path: entry}})
    }


@pytest.mark.parametrize(
    "files",
    [
        *(
            {"requirements.txt": line}
            for line in ["-r /more.txt", "--index-url x", "-e .", "./a", "a @ file:///a", "a --pre"]
        ),
        *map(
            make_package_json,
            ["file:a", "../a", ".", "a/b", "a.tgz", "git+file:///a", "workspace:*", "npm:a@file:b"],
        ),
        make_package_json({"b": "a/b"}, "overrides"),
        {"requirements.txt": "a===/../../a"},
        make_package_lock("node_modules/a", name="file:a#", version="1.0.0"),
        make_package_lock("../a"),
        make_package_lock("node_modules/a", resolved="git+file:///a"),
        make_package_lock("node_modules/a", version="file:a"),
        make_package_lock("node_modules/a", dependencies={"b": "a/b"}),
    ],
    ids=lambda files: list(files.values())[-1][-50:],
)
def test_manifest_with_option_path_or_url_is_rejected(registry, files):
    with raises_definition_error(
        "packages.python" if "requirements.txt" in files else "packages.npm", "but no"
    ):
        Workspace().with_filesystem(files=files).open(commands=True)


def build_vfs_command(*arguments):
    """Return the argv that runs the `vfs` command with `arguments`."""
    return [sys.executable, "-P", "-m", "vfs", *map(str, arguments)]


def run_vfs(root, *arguments, **options):
    """Run the `vfs` command with `arguments` in the directory `root`, and capture its output."""
    options |= {"cwd": root, "env": get_python_environment(), "capture_output": True, "text": True}
    return subprocess.run(build_vfs_command(*arguments), timeout=120, **options)


def test_vfs_run_prints_changes_and_commits_only_on_request(temporary_directory, state_home):
    root = plant_on_host(temporary_directory / "box", {"a": b"one\n"})
    edit_arguments = ["--", "sh", "-c", "echo two >> a; cat a; exit $CODE"]
    result = run_vfs(root, "run", "--patch", *edit_arguments)
    assert (result.returncode, result.stdout[:8], "+two" in result.stdout) == (
        0,
        "one\ntwo\n",
        True,
    )
    assert f"kept 1 change in {state_home}/" in result.stderr
    assert "modified /workspace/a" in result.stderr
    result = run_vfs(
        root,
        "run",
        "--commit",
        "-e",
        "CODE=7",
        "--state",
        temporary_directory / "state",
        *edit_arguments,
    )
    assert (result.returncode, "nothing is committed" in result.stderr) == (7, True)
    assert host_contents(root) == {"a": b"one\n"}
    result = run_vfs(
        root,
        "run",
        "--commit",
        "--stdin",
        "--state",
        temporary_directory / "state",
        "tee",
        "-a",
        "a",
        input="three\n",
    )
    assert result.stdout == "three\n"
    assert "not committed, since an earlier command left them: /workspace/a;" in result.stderr
    assert host_contents(root) == {"a": b"one\n"}
    result = run_vfs(root, "commit", "--state", temporary_directory / "state")
    assert (result.stdout, result.stderr) == ("modified /workspace/a\n", "")
    assert host_contents(root) == {"a": b"one\ntwo\nthree\n"}
    assert run_vfs(root, "run", "--timeout", "0.1", "sleep", "60").returncode == 124


def test_vfs_run_finds_toolchain_programs_and_uses_shell_exit_codes(temporary_directory):
    root = plant_on_host(temporary_directory / "box", {"plain": b""})
    tools = plant_on_host(temporary_directory / "tools", {"bin/greet": b"#!/bin/sh\necho hello\n"})
    (tools / "bin/greet").chmod(0o755)
    assert run_vfs(root, "run", "--toolchain", "../tools", "greet").stdout == "hello\n"
    assert [run_vfs(root, "run", name).returncode for name in ("greet", "./plain")] == [127, 126]


def wait_until_stored(root, state, text):
    """Wait until the file `a` has `text` in the state file `state` of the directory `root`."""
    for _ in range(200):
        if text in run_vfs(root, "--state", state, "cat", "a").stdout:
            return
        time.sleep(0.3)
    pytest.fail("the change was never stored")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_vfs_mount_persists_changes_and_unmounts_on_signal(temporary_directory, signal_number):
    root, mount_point = (plant_on_host(temporary_directory / name, {}) for name in ("box", "point"))
    state = temporary_directory / "state"
    options = {"cwd": root, "env": get_python_environment(), "stderr": subprocess.PIPE}
    with subprocess.Popen(
        build_vfs_command("mount", "--state", state, mount_point), **options
    ) as server:
        try:
            assert b"mounted on" in server.stderr.readline()
            subprocess.run(
                ["sh", "-c", "echo kept by the state > workspace/a"], cwd=mount_point, check=True
            )
            if signal_number == signal.SIGKILL:
                wait_until_stored(root, state, "kept by")
        finally:
            server.send_signal(signal_number)
    assert run_vfs(root, "--state", state, "cat", "a").stdout == "kept by the state\n"
    assert (os.listdir(mount_point), os.listdir(root)) == ([], [])
