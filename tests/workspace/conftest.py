"""Fixtures for agents in TypeScript and for installing packages."""

from itertools import count

import pytest
from support.agents import AGENT_PATH, make_agent_tree
from support.environment import require_program, require_sandbox
from support.registry import Registry, make_tarball, serve_directory
from support.repositories import make_repository

from vfs.testing import plant_on_host
from vfs.workspace import Workspace


@pytest.fixture
def load_agent(temporary_directory):
    """A function that commits `make_agent_tree(expression, changes)` and loads its agent."""
    indexes = count()

    def commit_and_load(expression, changes=None):
        """Return the agent that exports `expression`, in a new repository with `changes`."""
        tree = make_agent_tree(expression, changes)
        executable = [path for path in tree if path.endswith(".sh")]
        repo = make_repository(temporary_directory / f"agent{next(indexes)}", tree, executable)
        return Workspace.from_agent(repo, AGENT_PATH)

    return commit_and_load


@pytest.fixture
def registry(temporary_directory, monkeypatch):
    """A `Registry` with the packages "pinned" and "listed", which the installers are set to use."""
    require_sandbox()
    require_program("npm")
    root = plant_on_host(temporary_directory / "registry", {})
    with serve_directory(root) as server:
        registry = Registry(root, server)
        for name in ("pinned", "listed"):
            registry.publish_npm(name, ["1.0.0", "1.1.0", "2.0.0"])
            for version in ("1.0", "2.0"):
                registry.publish_wheel(name, version)
        (root / "source-1.0.tar.gz").write_bytes(make_tarball({"source-1.0/setup.py": "1 / 0"}))
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", server.url)
        monkeypatch.setenv("npm_config_registry", server.url)
        yield registry
