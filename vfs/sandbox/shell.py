"""The working directory and exported variables that carry over between `run_shell` calls."""

import os
from collections.abc import Mapping
from string import ascii_letters
from threading import Lock

from vfs.sandbox.supervisor.launcher import SCRIPT_FD, STATE_FD

_MAX_STATE_BYTES = 4 * 2**20
# `execve` rejects a longer variable, and limits the total too. Neither may break later scripts.
_MAX_VARIABLE_BYTES, _MAX_ENVIRONMENT_BYTES = 2**17 - 1, 2**20
_SHELL_VARIABLES = frozenset({"_", "PWD", "SHLVL", "__vfs_code", "__vfs_name"})
# This lists the shell's variables without a fork, which would stall at the limit on processes.
_ALL_NAMES = " ".join(f'"${{!{prefix}@}}"' for prefix in ascii_letters + "_")

# Each call runs in a new shell, so that no script can break a later one. The shell reports its
# state when it ends, as a record of NUL-terminated fields: "?", the working directory, the
# variables and "!". A script may replace the EXIT trap, so `exit` and the last line report too.
# `exec` runs no trap, and a function in its place would undo its redirections, hence the alias.
# It becomes one line, so that the shell's messages have the script's own line numbers.
_WRAPPER = rf"""
LC_ALL=C IFS= read -r -d '' -u {SCRIPT_FD} __vfs_script;
exec {SCRIPT_FD}<&-;
__vfs_save() {{
  (( BASH_SUBSHELL == $1 )) || return 0;
  local - __vfs_name;
  set +eu;
  {{
    builtin printf '\0?\0%s\0' "$PWD";
    for __vfs_name in {_ALL_NAMES}; do
      [[ ${{!__vfs_name@a}} != *x* ]] || builtin printf '%s=%s\0' "$__vfs_name" "${{!__vfs_name}}";
    done;
    builtin printf '!\0';
  }} >&{STATE_FD};
  return 0;
}};
exit() {{
  {{ local __vfs_code=$?; __vfs_save 0; }} 2>/dev/null;
  builtin exit "${{@-$__vfs_code}}";
}};
trap '{{ __vfs_save 0; }} 2>/dev/null' EXIT;
shopt -s expand_aliases;
alias exec='exec $({{ __vfs_save 1; }} 2>/dev/null)';
until builtin cd -- "$1" 2>/dev/null || [[ $1 == / ]]; do
  echo "bash: cannot enter the working directory $1, so using its parent" >&2;
  set -- "${{1%/*}}" "$2";
  [[ $1 ]] || set -- / "$2";
done;
if [[ $2 ]]; then export OLDPWD="$2"; else unset OLDPWD; export OLDPWD; fi;
set --;
eval "$__vfs_script";
{{ __vfs_code=$?; set +x; __vfs_save 0; }} 2>/dev/null;
builtin exit "$__vfs_code"
""".replace("\n", " ")


class ShellState:
    """The shell's directory, initially `cwd`, and its changes to the session's environment."""

    def __init__(self, cwd: str) -> None:
        self.cwd = cwd
        self._variables: dict[str, str | None] = {}  # None marks a variable that was unset.
        self._lock = Lock()

    def apply_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return `environment` with the changes that earlier scripts have made."""
        with self._lock:
            merged = {**environment, **self._variables}
        return {name: value for name, value in merged.items() if value is not None}

    def update(self, report: StateReport, cwd: str, environment: Mapping[str, str]) -> None:
        """Keep what `report` shows to have changed in a shell that got `cwd` and `environment`.

        Concurrent scripts therefore do not undo each other's changes.
        """
        if (state := report.parse_last_record()) is None:
            return
        new_cwd, new_environment = state
        with self._lock:
            if new_cwd != cwd and new_cwd.startswith("/"):
                self.cwd = new_cwd
            for name in (environment.keys() | new_environment.keys()) - _SHELL_VARIABLES:
                is_reported = name.isascii() and name.isidentifier()
                if is_reported and environment.get(name) != new_environment.get(name):
                    self._variables[name] = new_environment.get(name)


class StateReport:
    """The end of what a shell has written to its state descriptor, which is untrusted."""

    def __init__(self) -> None:
        self._data = bytearray()

    def add_chunk(self, data: bytes) -> None:
        """Append `data`."""
        self._data += data
        del self._data[:-_MAX_STATE_BYTES]

    def parse_last_record(self) -> tuple[str, dict[str, str]] | None:
        """Return the directory and the variables of the last complete record, if there is one."""
        _, start, record = self._data.rpartition(b"\0!\0")[0].rpartition(b"\0?\0")
        if not start:
            return None
        cwd, *fields = bytes(record).split(b"\0")
        fields = [field for field in fields if len(field) <= _MAX_VARIABLE_BYTES]
        # Each variable also takes a pointer and a terminator.
        total_bytes = sum(len(field) + 9 for field in fields)
        if len(cwd) > _MAX_VARIABLE_BYTES or total_bytes > _MAX_ENVIRONMENT_BYTES:
            return None
        pairs = (os.fsdecode(field).partition("=") for field in fields)
        return os.fsdecode(cwd), {
            name: value for name, separator, value in pairs if name and separator
        }


def build_shell_argv(cwd: str, environment: Mapping[str, str]) -> list[str]:
    """Return the command that runs a script in `cwd`, for a shell that gets `environment`."""
    return ["/bin/bash", "--norc", "-c", _WRAPPER, "bash", cwd, environment.get("OLDPWD", "")]
