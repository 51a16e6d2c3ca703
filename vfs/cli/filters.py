"""What a guest may not see or write: secrets, the command's own files, and the user's patterns."""

import os
import re
from collections.abc import Mapping, Sequence
from posixpath import join

import vfs
from vfs._util.state_directory import get_state_directory
from vfs.backends.traversal import find_host_directory, get_lowest_layer
from vfs.cli.output import format_paths, print_diagnostic
lazy from vfs.cli.known_secrets import scan_secrets


class GuestFilter:
    """Wraps the `backends` of a command, by mount path, in `Filtered` for its guest.

    `hide` and `read_only` are the user's patterns. Secrets are hidden unless `allow_secrets`. The
    filters are outside the overlays, so a commit still sees every change.
    """

    def __init__(
        self,
        backends: Mapping[str, vfs.Backend],
        hide: Sequence[str],
        read_only: Sequence[str],
        allow_secrets: bool,
        state_path: str | None,
    ) -> None:
        self._backends = dict(backends)
        self._hide = hide
        self._read_only = read_only
        self._allow_secrets = allow_secrets
        self._state_path = state_path
        self._secret_paths: dict[str, set[str]] = {}

    def apply_filters(self, fs: vfs.FileSystem, covered_path: str | None = None) -> None:
        """Scan for secrets, name the new ones on stderr, and update the mounts of `fs`.

        Secrets below `covered_path` are not named, since another mount will be there.
        """
        hidden_paths: list[str] = []
        for mount_path, backend in self._backends.items():
            lower = get_lowest_layer(backend)
            directory = find_host_directory(lower)
            is_scanned = directory is not None and not self._allow_secrets
            is_first_scan = mount_path not in self._secret_paths
            secret_paths = self._secret_paths.setdefault(mount_path, set())
            new_paths = (
                set(scan_secrets(lower, directory or "") if is_scanned else []) - secret_paths
            )
            if not new_paths and not is_first_scan:
                continue
            secret_paths |= new_paths
            hidden_paths += [join(mount_path, path) for path in sorted(new_paths)]
            # A later pattern wins, so a negated pattern of the user cannot reveal these.
            hide = [*self._hide, *map(escape_path, sorted(secret_paths))]
            hide += list_private_patterns(directory, self._state_path) if directory else []
            if hide or self._read_only:
                filtered = vfs.Filtered(backend, hide=hide, read_only=self._read_only)
                fs.mounts.unmount(mount_path)
                fs.mounts.mount(mount_path, filtered)
        if covered_path is not None:
            hidden_paths = [
                path for path in hidden_paths if not path.startswith(f"{covered_path}/")
            ]
        if hidden_paths:
            print_diagnostic(
                f"hidden as secrets: {format_paths(hidden_paths)}; --allow-secrets shows them"
            )


def list_private_patterns(directory: str, state_path: str | None) -> list[str]:
    """Return patterns for the state directory and the file `state_path`, if in `directory`.

    SQLite's journal, WAL and shared-memory files are included.
    """
    state_directory = get_state_directory()
    if os.path.commonpath([state_directory, directory]) == state_directory:
        return ["/*"]
    paths = [state_directory]
    if state_path is not None:
        suffixes = "", "-journal", "-wal", "-shm"
        paths += [os.path.realpath(state_path) + suffix for suffix in suffixes]
    relative_paths = [os.path.relpath(path, directory) for path in paths]
    return [escape_path(path) for path in relative_paths if path.split("/")[0] not in (".", "..")]


def escape_path(path: str) -> str:
    """Return a gitignore pattern for the relative `path`.

    A pattern cannot contain a line break, so it has a wildcard in that position.
    """
    escaped_path = re.sub(r"[\x20-\x2d:-@\[-^`{-~]", r"\\\g<0>", path)
    return "/" + re.sub(r"[\r\n]", "?", escaped_path)
