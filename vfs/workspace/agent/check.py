"""Validating the agent definition in a host file, for `vfs check`."""

import os
from contextlib import ExitStack
from pathlib import Path

import vfs
from vfs.workspace.agent.builder import build_workspace
from vfs.workspace.definition import Workspace
from vfs.workspace.errors import DefinitionError
from vfs.workspace.source import make_checkout, pin_commit


def check_agent(file: str, commit: str | None) -> list[str]:
    """Validate the agent in `file` and its package manifests, and return its aliases.

    The files come from `commit` of the enclosing Git repository, or from its working tree if
    `commit` is None. Nothing is installed. Raise `DefinitionError` if the agent is invalid.
    """
    path = Path(file).parent.resolve() / Path(file).name
    root = next((parent for parent in path.parents if os.path.lexists(parent / ".git")), None)
    if root is None:
        raise DefinitionError("path", "the file must be in a Git repository", file)
    relative_path = str(path.relative_to(root))
    with ExitStack() as stack:
        if commit is None:
            checkout = make_checkout(str(root), stack.enter_context(vfs.Host(root)))
        else:
            checkout = pin_commit(root, commit)
        workspace = build_workspace(Workspace, checkout, relative_path)
        try:
            if workspace._layout is not None:
                workspace._layout.validate_manifests()
        except DefinitionError as error:
            raise DefinitionError(error.field, error.rule, relative_path) from None
    return list(workspace._resources_and_skills)
