"""Describe an agent's workspace once, pinned to a commit, and open isolated runs from it."""

from vfs.adapters.toolbox import ToolError
from vfs.workspace.artifacts import Artifact
from vfs.workspace.definition import Workspace
from vfs.workspace.errors import DefinitionError
from vfs.workspace.resources import Knowledge, Rule, Skill, Template
from vfs.workspace.run import Run

__all__ = [
    "Artifact",
    "DefinitionError",
    "Knowledge",
    "Rule",
    "Run",
    "Skill",
    "Template",
    "ToolError",
    "Workspace",
]
