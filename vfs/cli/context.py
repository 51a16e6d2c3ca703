"""Build the filesystem that a command uses from the options that all commands share."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, wraps
from typing import Any, Final
lazy import shlex

import click

import vfs
from vfs.backends.traversal import (
    find_host_directory,
    find_overlays,
    get_lowest_layer,
    unwrap_filters,
)
from vfs.cli.filters import GuestFilter
from vfs.cli.mounts import DEFAULT_MOUNT, MountConfig
from vfs.cli.output import print_diagnostic
from vfs.cli.quota import create_memory, parse_size
lazy from vfs.cli.automatic_state import forget_run, is_automatic_state
lazy from vfs.cli.repository import EnclosingRepository
lazy from vfs.persistence.state_file import StateFile

_MOUNTS_SETTING: Final = "mounts"
_HIDE_SETTING: Final = "hide"
_READ_ONLY_SETTING: Final = "read_only"
# The name under which a state file holds `git_overlay`.
GIT_MOUNT: Final = "/repository/.git"


class CommandContext:
    """The values of the shared options, and the filesystem and state file that they select.

    Without `--manifest` or `--mount`, the mounts are those that the state file records, or else an
    overlay of the current directory at `DEFAULT_MOUNT`.
    """

    def __init__(self) -> None:
        self.manifest_path: str | None = None
        self.mount_specs: list[str] = []
        self.state_path: str | None = None
        self.allow_moved = False
        self.hide_options: list[str] = []
        self.read_only_options: list[str] = []
        self.allow_secrets = False
        self.max_bytes: int | None = None
        # Whether `state_path` was chosen by the command instead of `--state`.
        self.is_state_implicit = False
        # Set by the commands that write to the host or run a guest. They do not follow a state
        # file of the default mount to another directory, which the user may have copied.
        self.requires_same_directory = False

    @property
    def has_mount_options(self) -> bool:
        """Whether `--manifest` or `--mount` was passed."""
        return bool(self.manifest_path or self.mount_specs)

    @cached_property
    def mount_config(self) -> MountConfig:
        """The mounts that the options or the state file select."""
        config = MountConfig.from_options(self.manifest_path, self.mount_specs)
        if self.has_mount_options or self.state_path is None:
            return config
        recorded = MountConfig.from_setting(self.state_file.get_setting(_MOUNTS_SETTING))
        if recorded is None:
            return config
        if recorded.is_default and (self.allow_moved or self.requires_same_directory):
            return config
        if recorded.is_approved(self.state_path) or is_automatic_state(self.state_path):
            return recorded
        if recorded.is_default:
            return config
        raise click.UsageError(
            f"{self.state_path} records mounts that you have not used with it here; "
            f"if you trust them, pass {shlex.join(recorded.format_options())}"
        )

    @cached_property
    def fs(self) -> vfs.FileSystem:
        """The filesystem. Access its files only while the state is loaded."""
        return self.mount_config.open_filesystem(self.state_path, self.max_bytes)

    @cached_property
    def hide_patterns(self) -> list[str]:
        """The patterns of `--hide`, after those that the state file records."""
        return self._merge_patterns(_HIDE_SETTING, self.hide_options)

    @cached_property
    def read_only_patterns(self) -> list[str]:
        """The patterns of `--read-only`, after those that the state file records."""
        return self._merge_patterns(_READ_ONLY_SETTING, self.read_only_options)

    @cached_property
    def guest_filter(self) -> GuestFilter:
        """The filters that a command applies to `fs` before it shows any file."""
        mounts, patterns = self.fs.mounts, (self.hide_patterns, self.read_only_patterns)
        return GuestFilter(mounts, *patterns, self.allow_secrets, self.state_path)

    @cached_property
    def guest_fs(self) -> vfs.FileSystem:
        """The filesystem with `guest_filter` applied."""
        self.guest_filter.apply_filters(self.fs)
        return self.fs

    @cached_property
    def overlays(self) -> dict[str, vfs.Overlay]:
        """The overlays that receive the guest's writes, by mount path."""
        return find_overlays(self.fs.mounts)

    @cached_property
    def memories(self) -> dict[str, vfs.Memory]:
        """The `Memory` that receives the writes to each mount that has one, by mount path."""
        backends = {path: unwrap_filters(backend)[1] for path, backend in self.fs.mounts.items()}
        backends |= {path: overlay.upper for path, overlay in self.overlays.items()}
        return {path: each for path, each in backends.items() if isinstance(each, vfs.Memory)}

    @cached_property
    def stored_backends(self) -> dict[str, vfs.Overlay | vfs.Memory]:
        """The backends whose content persists only in a state file, by mount path."""
        backends = {path: self.overlays.get(path, memory) for path, memory in self.memories.items()}
        return backends if self.git_overlay is None else backends | {GIT_MOUNT: self.git_overlay}

    @cached_property
    def enclosing_repository(self) -> EnclosingRepository | None:
        """The repository of the default mount, if its Git directory is outside that mount."""
        config = self.mount_config
        return EnclosingRepository.find(config.mounts[0][1]) if config.is_default else None

    @cached_property
    def git_overlay(self) -> vfs.Overlay | None:
        """The overlay of the Git directory of `enclosing_repository`. Only programs see it."""
        if self.enclosing_repository is None:
            return None
        host = vfs.Host(self.enclosing_repository.common_directory)
        return vfs.Overlay(host, upper=create_memory(self.max_bytes))

    @cached_property
    def host_directories(self) -> dict[str, str]:
        """The host directory below each overlay, or "" if there is none, by mount path."""
        return {
            path: find_host_directory(get_lowest_layer(overlay)) or ""
            for path, overlay in self.overlays.items()
        }

    @property
    def primary_directory(self) -> str:
        """The host directory that the automatic state files and the undo records belong to."""
        return next(filter(None, self.host_directories.values()), os.getcwd())

    @cached_property
    def state_file(self) -> StateFile:
        """The state file at `state_path`, which is closed when the command exits."""
        assert self.state_path is not None
        state_file = StateFile(self.state_path)
        click.get_current_context().call_on_close(state_file.close)
        return state_file

    def get_setting(self, name: str) -> Any:
        """Return the setting `name` of the state file, or None if either does not exist."""
        return None if self.state_path is None else self.state_file.get_setting(name)

    def set_setting(self, name: str, value: object) -> None:
        """Store `value` as the setting `name` of the state file, if there is one."""
        if self.state_path is not None:
            self.state_file.set_setting(name, value)

    def open_transaction(self) -> AbstractContextManager[None]:
        """Return a context manager that locks and loads the state file, and stores it on exit."""
        return nullcontext() if self.state_path is None else self._attached_state.transaction()

    @contextmanager
    def open_detached(self) -> Iterator[None]:
        """Load the state file, run the block without a lock, and store its changes on exit."""
        if self.state_path is None:
            yield
            return
        with self._attached_state.detached():
            yield
        for notice in self.state_file.notices:
            print_diagnostic(notice)

    def prepare_guest(self) -> vfs.FileSystem:
        """Return `guest_fs`, after checking the state file and marking it as in use."""
        fs = self.guest_fs
        with self.open_transaction():
            pass
        if self.state_path is not None and is_automatic_state(self.state_path):
            forget_run(self.state_file)
        return fs

    def format_command(self, arguments: str) -> str:
        """Return the quoted `vfs` command line that applies `arguments` to the same changes."""
        options: list[str] = []
        if self.state_path is not None and not self.is_state_implicit:
            options = ["--state", self.state_path]
        elif self.state_path is None and self.manifest_path:
            options = ["--manifest", self.manifest_path]
        name, *rest = arguments.split(" ", 1)
        return f"`{' '.join([shlex.join(['vfs', name, *options]), *rest])}`"

    @cached_property
    def _attached_state(self) -> StateFile:
        """`state_file`, attached to `stored_backends`, with the mounts and patterns recorded."""
        assert self.state_path is not None
        directories = {path: self.host_directories.get(path, "") for path in self.stored_backends}
        self.state_file.attach(self.stored_backends, directories, self.allow_moved)
        self.set_setting(_MOUNTS_SETTING, self.mount_config.to_setting())
        if not is_automatic_state(self.state_path):
            self.mount_config.approve(self.state_path)
        if self.hide_options or self.read_only_options:
            self._record_patterns()
        return self.state_file

    def _record_patterns(self) -> None:
        """Add the options' patterns to the state file. Raise `ValueError` if one is invalid."""
        vfs.Filtered(vfs.Memory(), hide=self.hide_options, read_only=self.read_only_options)
        options = {_HIDE_SETTING: self.hide_options, _READ_ONLY_SETTING: self.read_only_options}
        with self.state_file.transaction():  # Another command may be adding its own.
            for name, patterns in options.items():
                self.set_setting(name, self._merge_patterns(name, patterns) or None)

    def _merge_patterns(self, name: str, patterns: list[str]) -> list[str]:
        """Return the patterns of the setting `name`, and then `patterns`, which override them."""
        recorded = self.get_setting(name) or []
        if not isinstance(recorded, list) or not all(isinstance(each, str) for each in recorded):
            raise vfs.UnexpectedError(
                self.state_path or "", f"the state file's setting {name!r} is not a list of strings"
            )
        return [pattern for pattern in recorded if pattern not in patterns] + patterns


def pass_command_context(command: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options to `command`, and pass it a `CommandContext` as first argument.

    The options are accepted before or after the name of the subcommand.
    """

    @click.option(
        "--manifest", metavar="FILE", help="Read the mounts from a TOML, JSON or agent.acl file."
    )
    @click.option(
        "--mount",
        multiple=True,
        metavar="/PATH=DIR[:ro|:rw]",
        help=f"Mount a directory, under an overlay unless :ro or :rw is set. [{DEFAULT_MOUNT}=.]",
    )
    @click.option("--state", metavar="FILE", help="Keep the changes in this file.")
    @click.option(
        "--moved", is_flag=True, help="Use the state file although its directories have moved."
    )
    @click.option(
        "--hide", multiple=True, metavar="PATTERN", help="Hide what a gitignore pattern matches."
    )
    @click.option(
        "--read-only",
        multiple=True,
        metavar="PATTERN",
        help="Reject writes to what a gitignore pattern matches.",
    )
    @click.option(
        "--allow-secrets", is_flag=True, help="Show untracked .env files and private keys."
    )
    @click.option(
        "--max-bytes",
        metavar="SIZE",
        callback=parse_size,
        help="Limit each overlay's changes, such as to 8G.  [default: half of the memory]",
    )
    @wraps(command)
    def invoke_command(**options: Any) -> None:
        """Merge the shared `options` into the context, and call `command` with the others."""
        context = click.get_current_context().ensure_object(CommandContext)
        context.manifest_path = options.pop("manifest") or context.manifest_path
        context.mount_specs += options.pop("mount")
        context.state_path = options.pop("state") or context.state_path
        context.allow_moved |= options.pop("moved")
        context.hide_options += options.pop("hide")
        context.read_only_options += options.pop("read_only")
        context.allow_secrets |= options.pop("allow_secrets")
        if (max_bytes := options.pop("max_bytes")) is not None:
            context.max_bytes = max_bytes
        command(context, **options)

    return invoke_command


json_option: Final = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
