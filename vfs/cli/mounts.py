"""Which directories a command mounts, and how a state file records that."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final, Self
lazy import json

import click

import vfs
from vfs._util.hashing import hash_bytes
from vfs._util.state_directory import create_subdirectory, get_state_directory
from vfs.cli.filters import list_private_patterns
from vfs.cli.quota import create_memory
lazy from vfs.manifest.build import Manifest

DEFAULT_MOUNT: Final = "/workspace"

_MOUNT_SPEC_PATTERN: Final = r"(?s)(/[^=]*)=(.+?)(?::(ro|rw))?"
_APPROVALS_DIRECTORY: Final = "mounts"


class MountConfig:
    """A `manifest_path`, or `mounts`: each a mount path, a host directory, and "ro", "rw" or "".

    `is_default` means that no option selected them.
    """

    # This is not an attrs class, because every command would wait for that import.

    def __init__(
        self, manifest_path: str | None, mounts: Sequence[Sequence[str]], is_default: bool
    ) -> None:
        self.manifest_path = manifest_path
        self.mounts = mounts
        self.is_default = is_default

    @classmethod
    def from_options(cls, manifest_path: str | None, mount_specs: Sequence[str]) -> Self:
        """Return the configuration for `manifest_path` and `mount_specs`, the options' values."""
        if manifest_path and mount_specs:
            raise click.UsageError("pass --manifest or --mount, not both")
        if not manifest_path and not mount_specs:
            return cls(None, [(DEFAULT_MOUNT, ".", "")], True)
        return cls(manifest_path, [_parse_mount_spec(spec) for spec in mount_specs], False)

    @classmethod
    def from_setting(cls, setting: Any) -> Self | None:
        """Return the configuration in `setting`, from `to_setting`, or None if it is malformed."""
        match setting:
            case {"manifest": str() | None as path, "mounts": [*mounts], "default": bool(default)}:
                if all(
                    isinstance(mount, list) and list(map(type, mount)) == [str] * 3
                    for mount in mounts
                ):
                    return cls(path, mounts, default)
        return None

    def to_setting(self) -> dict[str, Any]:
        """Return this configuration as JSON, with absolute host paths."""
        return {
            "manifest": self.manifest_path and os.path.abspath(self.manifest_path),
            "mounts": [[path, os.path.realpath(root), mode] for path, root, mode in self.mounts],
            "default": self.is_default,
        }

    def format_options(self) -> list[str]:
        """Return the command-line options that select this configuration."""
        if self.manifest_path:
            return [f"--manifest={self.manifest_path}"]
        return [f"--mount={path}={root}{mode and ':'}{mode}" for path, root, mode in self.mounts]

    def approve(self, state_path: str) -> None:
        """Record that the user has passed this configuration with the state file `state_path`."""
        with suppress(OSError):  # The user can pass the options again.
            path = f"{create_subdirectory(_APPROVALS_DIRECTORY)}/{self._get_tag(state_path)}"
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))

    def is_approved(self, state_path: str) -> bool:
        """Return whether this configuration may be mounted because `state_path` records it.

        A guest may have written that file in an earlier command. So unless the user has passed
        these options before, they must grant no more than the default mount does.
        """
        cwd = os.getcwd()
        if not self.manifest_path and all(
            mode != "rw" and os.path.commonpath([cwd, os.path.realpath(root)]) == cwd
            for _, root, mode in self.mounts
        ):
            return True
        tag = self._get_tag(state_path)
        return os.path.exists(f"{get_state_directory()}/{_APPROVALS_DIRECTORY}/{tag}")

    def open_filesystem(self, state_path: str | None, max_bytes: int | None) -> vfs.FileSystem:
        """Return a new filesystem whose hosts hide `state_path`, with the quota `max_bytes`."""
        create_host = partial(_create_host, state_path)
        create_overlay = partial(_create_overlay, max_bytes)
        if self.manifest_path:
            return Manifest(self.manifest_path, os.environ).open(
                host=create_host, overlay=create_overlay, memory=partial(create_memory, max_bytes)
            )
        mounts: dict[str, vfs.Backend] = {}
        for path, root, mode in self.mounts:
            host = create_host(root)
            mounts[path] = (
                host if mode == "rw" else vfs.ReadOnly(host) if mode else create_overlay(host)
            )
        return vfs.FileSystem(mounts, cwd=DEFAULT_MOUNT if self.is_default else "/")

    def _get_tag(self, state_path: str) -> str:
        """Return a hash of this configuration and of the directory that contains `state_path`."""
        directory = os.path.dirname(os.path.realpath(state_path))
        return hash_bytes(json.dumps([directory, self.to_setting()]).encode())


def _parse_mount_spec(mount_spec: str) -> tuple[str, str, str]:
    """Return the mount path, directory and access mode in `mount_spec`, a value of `--mount`."""
    match = re.fullmatch(_MOUNT_SPEC_PATTERN, mount_spec)
    if match is None:
        raise click.BadParameter(f"{mount_spec} is not /PATH=DIR[:ro|:rw]", param_hint="--mount")
    return match[1], os.path.expanduser(match[2]), match[3] or ""


def _create_host(state_path: str | None, root: str, **options: Any) -> vfs.Backend:
    """Return `Host(root, **options)` without the file `state_path` and the state directory."""
    host = vfs.Host(root, **options)
    patterns = list_private_patterns(host.directory, state_path)
    return vfs.Filtered(host, hide=patterns) if patterns else host


def _create_overlay(
    max_bytes: int | None, lower: vfs.Backend, upper: vfs.Backend | None = None
) -> vfs.Overlay:
    """Return an overlay of `lower` and `upper`, by default a `Memory` of at most `max_bytes`."""
    return vfs.Overlay(lower, upper=create_memory(max_bytes) if upper is None else upper)
