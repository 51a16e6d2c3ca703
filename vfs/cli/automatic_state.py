"""The state files that `vfs run` creates when it has no `--state`."""

import os
import shlex
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any, Final

import attrs

from vfs._util.state_directory import get_state_directory
from vfs.cli.output import print_diagnostic
from vfs.cli.state_directory import create_entry_path, list_entries
from vfs.persistence.state_file import StateFile

MAX_STATE_COUNT: Final = 10

_SUBDIRECTORY: Final = "runs"
_SUFFIX: Final = ".state"
_SETTING_NAME: Final = "run"
# An empty file without a finished run may belong to a command that is still running.
_ABANDONED_AFTER_SECONDS: Final = 30 * 24 * 3600


@attrs.frozen
class AutomaticState:
    """The state file at `path`, whose `command` ended at `end_time` with `exit_code`.

    `exit_code` is None if no run has finished. `is_disposable` means that the file held only
    ignored files and imported commits.
    """

    path: str
    is_empty: bool
    end_time: float
    command: str = ""
    exit_code: int | None = None
    is_disposable: bool = False


def create_state_path(directory: str) -> str:
    """Return the path for a new automatic state file of the host `directory`."""
    return create_entry_path(_SUBDIRECTORY, _SUFFIX, directory)


def is_automatic_state(path: str) -> bool:
    """Return whether the state file `path` is an automatic one."""
    return os.path.dirname(os.path.realpath(path)) == f"{get_state_directory()}/{_SUBDIRECTORY}"


def list_states(directory: str | None) -> list[AutomaticState]:
    """Return the states of `directory`, as in `list_entries`, starting with the latest.

    One that was committed or discarded stays the latest, so that repeating either command does
    not reach an earlier run.
    """
    return [state for state in _read_states(directory) if not _is_unused(state)]


def record_run(
    state_file: StateFile, command: Sequence[str], exit_code: int, is_disposable: bool
) -> None:
    """Record in `state_file` that `command` has ended. See `AutomaticState` for the rest."""
    run = {"end_time": time.time(), "command": shlex.join(command), "exit_code": exit_code}
    state_file.set_setting(_SETTING_NAME, run | {"is_disposable": is_disposable})


def forget_run(state_file: StateFile) -> None:
    """Mark `state_file` as in use, so that `prune_states` does not delete it while it is empty."""
    state_file.set_setting(_SETTING_NAME, None)


def prune_states(directory: str, latest_path: str) -> None:
    """Delete the emptied states of `directory` and those beyond the limit, except `latest_path`."""
    candidates: list[AutomaticState] = []
    for state in _read_states(directory):
        is_recent = time.time() - state.end_time < _ABANDONED_AFTER_SECONDS
        if state.path == latest_path or (_is_unused(state) and is_recent):
            continue
        if state.is_empty:
            delete_state(state.path)
        else:
            candidates.append(state)
    candidates.sort(key=lambda state: state.is_disposable)
    for state in candidates[MAX_STATE_COUNT - 1 :]:
        delete_state(state.path)
        if not state.is_disposable:
            print_diagnostic(
                f"deleted the uncommitted changes of `{state.command}`, "
                f"since only {MAX_STATE_COUNT} runs are retained"
            )


def delete_state(path: str) -> None:
    """Delete the state file `path` and SQLite's auxiliary files."""
    for suffix in ("", "-journal", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            os.unlink(path + suffix)


def _is_unused(state: AutomaticState) -> bool:
    """Return whether no run has stored anything in `state` yet."""
    return state.is_empty and state.exit_code is None


def _read_states(directory: str | None) -> list[AutomaticState]:
    """Return every state file of `directory`, as in `list_entries`, starting with the latest."""
    states: list[AutomaticState] = []
    for path in list_entries(_SUBDIRECTORY, _SUFFIX, directory):
        try:
            fields: dict[str, Any] = {"end_time": os.path.getmtime(path)}
            with closing(StateFile(path)) as state_file:
                fields |= state_file.get_setting(_SETTING_NAME) or {}
                states.append(AutomaticState(path, state_file.is_empty(), **fields))
        except FileNotFoundError:
            pass  # Another command has just deleted it.
        except OSError as error:
            print_diagnostic(f"skipped an unreadable state file: {error}")
    return sorted(states, key=lambda state: state.end_time, reverse=True)
