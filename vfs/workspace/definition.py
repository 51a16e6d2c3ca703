"""`Workspace`: an immutable definition that is validated and pinned on construction."""

import os
from collections.abc import Mapping
from copy import copy
from types import EllipsisType
from typing import Self

import vfs
from vfs.filesystem.seed_validation import validate_seeds
from vfs.workspace.artifacts import ArtifactStore
from vfs.workspace.capture import CaptureQuota
from vfs.workspace.captured_resource import capture_resources, decode_definition_file
from vfs.workspace.errors import DefinitionError, make_type_error
from vfs.workspace.layout import MountLayout, SavedOverlay
from vfs.workspace.packages import validate_packages
from vfs.workspace.prompt import build_prompt
from vfs.workspace.resources import Knowledge, Resource, Rule, Skill, Template, find_unique_path
from vfs.workspace.run import Run
from vfs.workspace.source import Checkout, open_directory, pin_commit, translate_filesystem_errors
lazy from vfs.workspace.agent.builder import build_workspace
lazy from vfs.workspace.conflicts import check_manifest_conflicts


class Workspace:
    """An agent's `instructions` and `resources`, pinned to `commit` of the Git repository `repo`.

    `package_dir` and the resources' directories are relative to the repository's root; without
    `repo` they are host directories. If `instructions` is None, the `AGENT.md` in `package_dir` is
    used. An invalid argument raises `DefinitionError`.
    """

    def __init__(
        self,
        repo: str | os.PathLike[str] | Checkout | None = None,
        commit: str = "HEAD",
        package_dir: str | os.PathLike[str] | None = None,
        *,
        resources: Mapping[str, Knowledge | Rule | Template] | None = None,
        instructions: str | None = None,
    ) -> None:
        if repo is None and commit != "HEAD":
            raise DefinitionError("commit", f"{commit!r:.200} requires repo, which is None")
        if not isinstance(instructions, str | None):
            raise make_type_error("instructions", "str or None", instructions)
        self._checkout = None if repo is None else pin_commit(repo, commit)
        self._package_path = "/"
        if repo is not None or package_dir is not None:
            directory = "." if package_dir is None else package_dir
            with open_directory("package_dir", self._checkout, directory) as package_fs:
                self._package_path = package_fs.cwd
                if instructions is None:
                    instructions = _read_agent_file(package_fs)
        self._instructions = instructions or ""
        self._resources = capture_resources(
            "resources", _default_to_empty(resources), self._checkout, {}
        )
        self._resources_and_skills = self._resources
        self._layout: MountLayout | None = None
        self._prompt = build_prompt(self._instructions, self._resources, has_filesystem=False)

    @classmethod
    def from_agent(
        cls, repo: str | os.PathLike[str], path: str | os.PathLike[str], *, commit: str = "HEAD"
    ) -> Self:
        """Return the definition that the TypeScript module `path` exports by default.

        `path` is relative to the root of the Git repository `repo`. The module and its imports are
        read from `commit`, and run without file or network access. An invalid definition raises
        `DefinitionError`, which names the file and the field.
        """
        return build_workspace(cls, pin_commit(repo, commit), path)

    @property
    def repo(self) -> str | None:
        """The absolute path of the repository, or None without one."""
        return None if self._checkout is None else self._checkout.repo

    @property
    def commit(self) -> str | None:
        """The hash of the pinned commit, or None without a repository."""
        return None if self._checkout is None else self._checkout.commit

    @property
    def resources(self) -> Mapping[str, Resource]:
        """The declared resources by alias, without the skills."""
        return frozendict({alias: captured.resource for alias, captured in self._resources.items()})

    def with_filesystem(
        self,
        *,
        cwd: str | EllipsisType | None = ...,
        files: Mapping[str, str] | None = None,
        skills: Mapping[str, Skill] | None = None,
        packages: Mapping[str, Mapping[str, str]] | None = None,
    ) -> Self:
        """Return a new definition whose runs have a filesystem, replacing any earlier settings.

        Runs start in the checkout's directory `cwd`, which defaults to `package_dir`; `cwd=None`
        omits the checkout. `files` maps paths in that directory to seed text, `skills` maps aliases
        to skills, and `packages` maps "python" and "npm" to exact versions by package name.
        """
        pins = validate_packages(_default_to_empty(packages))
        seeds = _validate_seed_files(_default_to_empty(files))
        checkout = None if cwd is None else self._checkout
        derived = copy(self)
        captured_resources = self._resources | capture_resources(
            "skills", _default_to_empty(skills), self._checkout, self._resources
        )
        derived._resources_and_skills = captured_resources
        derived._layout = MountLayout(
            checkout, self._resolve_cwd(cwd), seeds, pins, captured_resources
        )
        derived._prompt = build_prompt(self._instructions, captured_resources, has_filesystem=True)
        with translate_filesystem_errors("files"):
            fs = derived._layout.create_manifest_view()  # This also writes the seeds.
        if not pins.is_empty:
            check_manifest_conflicts(pins, fs)
        return derived

    def open(self, *, commands: bool = False, resume: SavedOverlay | None = None) -> Run:
        """Return a new run, which shares no mutable state with any other.

        If `commands` is true, the run can execute programs, and the first such run installs the
        packages. `resume` is a file from `vfs.save(run.overlay, file)`: the run then starts with
        the saved changes, and has the resources and skills that the saved run had.
        """
        layout, captured_resources = self._layout, self._resources_and_skills
        if resume is not None and layout is None:
            raise ValueError("resume requires a filesystem: use with_filesystem()")
        if commands and layout is None:
            raise vfs.CapabilityUnavailableError(
                "commands=True requires a filesystem: use with_filesystem()"
            )
        if commands:
            vfs.sandbox.check()
        elif layout is not None and not layout.packages.is_empty:
            raise vfs.CapabilityUnavailableError("packages require open(commands=True)")
        if layout is None:
            return Run(self._prompt, captured_resources, ArtifactStore())
        fs, run_resources = layout.create_filesystem(resume)
        prompt = self._prompt
        if run_resources is not captured_resources:
            prompt = build_prompt(self._instructions, run_resources, has_filesystem=True)
        if commands:
            layout.mount_packages(fs)
        return Run(prompt, run_resources, ArtifactStore(), fs, layout.overlay_path, commands)

    def __repr__(self) -> str:
        preposition = "with" if self._layout else "without"
        aliases = list(self._resources_and_skills)
        return f"<Workspace at {self.commit}, {preposition} a filesystem: {aliases}>"

    def _resolve_cwd(self, cwd: object) -> str:
        """Validate the argument `cwd`, and return its real path in the checkout, or "/" if none."""
        if cwd is None or (cwd is ... and self._checkout is None):
            return "/"
        if cwd is ...:
            return self._package_path
        if not isinstance(cwd, str):
            raise make_type_error("cwd", "str or None", cwd)
        if cwd != ".":
            with translate_filesystem_errors("cwd"):
                vfs.check_seed_path(cwd)
        if self._checkout is None:
            rule = f"{cwd!r:.200} names a directory of the checkout, so it requires repo"
            raise DefinitionError("cwd", rule)
        with open_directory("cwd", self._checkout, cwd) as fs:
            return fs.cwd


def _default_to_empty(argument: object) -> object:
    """Return `argument`, or an empty dict if it is None."""
    return {} if argument is None else argument


def _validate_seed_files(files: object) -> dict[str, str]:
    """Return a copy of the seed `files`, or raise `DefinitionError` if they are invalid."""
    if not isinstance(files, Mapping):
        raise make_type_error("files", "a mapping of path to text", files)
    try:
        return {path: data.decode() for path, data in validate_seeds(files).items()}
    except (vfs.FilesystemError, TypeError, UnicodeError) as error:
        raise DefinitionError("files", str(error)) from None


def _read_agent_file(package_fs: vfs.FileSystem) -> str:
    """Return the text of `AGENT.md` in the working directory of `package_fs`, or "" if missing.

    The name matches case-insensitively, and the exact spelling takes precedence.
    """
    field = "package_dir"
    names = [name for name in package_fs.readdir(".") if name.lower() == "agent.md"]
    if not names:
        return ""
    name = "AGENT.md" if "AGENT.md" in names else find_unique_path(field, names, ["AGENT.md"])
    CaptureQuota([]).charge_file(field, name, package_fs.stat(name).size)
    return decode_definition_file(field, name, package_fs.read_file(name))
