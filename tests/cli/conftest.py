"""Fixtures for the tests of the `vfs` command."""

from pathlib import Path

import pytest
from support.command_line import TREE
from support.environment import require_program, require_sandbox
from support.repositories import make_repository, run_git

from vfs.testing import plant_on_host


@pytest.fixture
def root(temporary_directory, monkeypatch):
    """Return a new host directory that contains `TREE`, and make it the working directory."""
    monkeypatch.chdir(plant_on_host(temporary_directory / "my project", TREE))
    return Path.cwd()


@pytest.fixture
def checkout(temporary_directory, monkeypatch):
    """Return a new Git checkout, make it the working directory, and require the sandbox."""
    require_sandbox()
    require_program("git")
    tree = {
        ".gitignore": b".env\n.venv/\n",
        "lines.txt": "".join(f"{number}\n" for number in range(1, 101)).encode(),
        "main.c": b"one\n",
    }
    monkeypatch.chdir(make_repository(temporary_directory / "checkout", tree))
    run_git(".", "config", "user.name", "Test")
    run_git(".", "config", "user.email", "test@example.invalid")
    return Path.cwd()


@pytest.fixture
def state(temporary_directory):
    """Return the option that selects a new state file outside the working directory."""
    return f"--state={temporary_directory / 'state'}"
