"""Running the host's `git` program so that it starts no other program and contacts no remote."""

import os
from collections.abc import Mapping
from typing import IO, Final
lazy import subprocess

from vfs._util.paths import decode_path, encode_path
from vfs.errors import FilesystemError

_TIMEOUT_SECONDS: Final = 600
_MAX_MESSAGE_LENGTH: Final = 1000
_SETTINGS: Final = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=",  # before Git 2.36 "false" would be the name of a program
    "core.splitIndex=false",
    "safe.bareRepository=explicit",
    "gc.auto=0",
    "maintenance.auto=false",
)
_VARIABLES: Final = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}
# These describe the user and the installation. Any other `GIT_*` may select another repository.
_INHERITED_PREFIXES: Final = ("GIT_CONFIG_", "GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_EXEC_PATH")


class GitError(FilesystemError):
    """Git is missing or failed, or a repository cannot be used. `reason` names the cause."""

    _message_template = "{reason}"


def run_git(
    directory: str,
    *arguments: str,
    stdin: bytes | IO[bytes] = b"",
    variables: Mapping[str, str] | None = None,
    success_codes: tuple[int, ...] = (0,),
) -> bytes:
    """Run `git` with `arguments` in `directory`, and return its standard output.

    `stdin` is its input, and `variables` are added to its environment. Raise `GitError` if it
    cannot start, times out, or exits with a status that is not in `success_codes`.
    """
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(_INHERITED_PREFIXES)
    }
    options = [part for setting in _SETTINGS for part in ("-c", setting)]
    try:
        result = subprocess.run(
            ["git", "-C", directory, *options, *map(encode_path, arguments)],
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            capture_output=True,
            env=environment | _VARIABLES | dict(variables or {}),
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError("", f"cannot run the git program: {error}") from error
    if result.returncode not in success_codes:
        message = " ".join(result.stderr.decode(errors="replace").split())[:_MAX_MESSAGE_LENGTH]
        raise GitError("", f"git {arguments[0]} exited with status {result.returncode}: {message}")
    return result.stdout


def split_records(output: bytes, terminator: str = "\0") -> list[str]:
    """Return the records of `output`, each of which ends with `terminator`."""
    return decode_path(output).split(terminator)[:-1]


def join_records(records: list[str], terminator: str = "\0") -> bytes:
    """Return `records` as input for Git, with `terminator` after each."""
    return encode_path("".join(record + terminator for record in records))
