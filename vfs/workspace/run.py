"""`Run`: one isolated instance of a workspace definition."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self, cast

import vfs
from vfs.adapters.toolbox import Toolbox
from vfs.workspace.artifacts import ArtifactStore
from vfs.workspace.captured_resource import CapturedResource
from vfs.workspace.tools import ResourceTools
lazy from vfs.workspace.installer import PACKAGE_ENVIRONMENT


class Run:
    """The `prompt`, `tools`, `artifacts` and files of one agent. `Workspace.open` creates it.

    The tools serve `captured_resources`. `overlay` is the mount of `fs` at `overlay_path`; both
    `fs` and `overlay` are None without a filesystem. `commands` enables `execute`.
    """

    def __init__(
        self,
        prompt: str,
        captured_resources: Mapping[str, CapturedResource],
        artifacts: ArtifactStore,
        fs: vfs.FileSystem | None = None,
        overlay_path: str = "",
        commands: bool = False,
    ) -> None:
        self.prompt = prompt
        self.artifacts = artifacts
        self.fs = fs
        self.overlay = None if fs is None else cast(vfs.Overlay, fs.mounts[overlay_path])
        self._captured_resources = captured_resources
        self._overlay_path = overlay_path
        self._can_execute = commands

    @cached_property
    def tools(self) -> Toolbox:
        """The tools that the prompt describes."""
        return ResourceTools(self._captured_resources, self.artifacts)

    def fork(self) -> Run:
        """Return an independent run that starts with this one's files, packages and artifacts."""
        fs = None if self.fs is None else self.fs.fork()
        return Run(
            self.prompt,
            self._captured_resources,
            self.artifacts.fork(),
            fs,
            self._overlay_path,
            self._can_execute,
        )

    def execute(
        self, argv: Sequence[str], *, env: Mapping[str, str] | None = None, **options: Any
    ) -> vfs.sandbox.Completed:
        """Run the program `argv` in a sandbox on `fs`, with the packages on its search paths.

        `env` adds or overrides environment variables, and `options` go to `vfs.sandbox.run`. Raise
        `CapabilityUnavailableError` unless the run was opened with `commands=True`.
        """
        if self.fs is None or not self._can_execute:
            raise vfs.CapabilityUnavailableError("this run was opened without commands=True")
        return vfs.sandbox.run(self.fs, argv, env={**PACKAGE_ENVIRONMENT, **(env or {})}, **options)

    def close(self) -> None:
        """Close the run's open files. Its overlay and its artifacts remain readable."""
        if self.fs is not None:
            self.fs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
