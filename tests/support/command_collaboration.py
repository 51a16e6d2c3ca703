"""The state machine of `support.collaboration`, with the guest under the `vfs` command.

Each run starts from the host's files. A line counts as retained if it is in the working tree, in a
commit under `refs/vfs`, or among the changes of an automatic state file.
"""

import json
import re
import subprocess

from click.testing import CliRunner

from support.collaboration import Collaboration, find_tags, read_tags
from support.command_line import VFS_COMMAND, WAIT_FOR_USER, run_cli
from support.environment import get_python_environment
from support.repositories import run_git
from vfs.cli.automatic_state import MAX_STATE_COUNT
from vfs.cli.main import main

COMMAND_STEP_WEIGHTS = {
    "user_edit": 6,
    "user_git_commit": 1,
    "run_edit": 3,
    "run_edit_beside_user": 3,
    "run_terminated": 2,
    "run_stash": 2,
    "commit_state": 3,
    "discard_state": 1,
}
CONFLICT_EXIT_CODE = 3
# Inserts the line $2 at the start of the file $1.
INSERT_LINE = 'mkdir -p "$(dirname "$1")"; { echo "$2"; cat "$1"; } >/tmp/new; cat /tmp/new >"$1"'


class CommandCollaboration(Collaboration):
    """Runs `command` as `vfs` in the repository, which must be the working directory."""

    def __init__(self, directory, seed, weights=COMMAND_STEP_WEIGHTS, command=VFS_COMMAND):
        super().__init__(directory, seed, weights)
        self.command = command
        run_git(self.root, "config", "user.name", "Test")
        run_git(self.root, "config", "user.email", "test@example.invalid")

    def read_retained_tags(self):
        tags = read_tags(self.root)
        tags |= find_tags(run_git(self.root, "log", "--glob=refs/vfs", "-m", "--patch"))
        for state_path in self.list_states():
            tags |= self.read_state_tags(state_path)
        return tags

    def list_states(self):
        """Return the paths of the automatic state files, starting with the latest."""
        return [row["path"] for row in json.loads(run_cli("runs", "--json").stdout)]

    def read_state_tags(self, state_path):
        """Return the tags of the lines that the state file `state_path` adds."""
        lines = run_cli("diff", "--state", state_path).stdout_bytes.splitlines()
        tags = find_tags(b"".join(line for line in lines if line.startswith(b"+")))
        for line in lines:
            # The patch has no hunks for a conflict whose base is unknown.
            if match := re.fullmatch(rb"Binary files .* and b/(.*) differ", line):
                content = run_cli("cat", "--state", state_path, match[1].decode()).stdout_bytes
                tags |= find_tags(content) - read_tags(self.root)
        return tags

    def run_script(self, script, arguments, should_commit, on_ready=None):
        """Run `script` with `arguments`, and call `on_ready` with the process when it waits."""
        for state_path in self.list_states()[MAX_STATE_COUNT - 1 :]:
            self.discard_state(None, state_path)
        options = ["--commit"] if should_commit else []
        with subprocess.Popen(
            [*self.command, "run", *options, "--", "sh", "-c", script, "sh", *arguments],
            env=get_python_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as process:
            if on_ready is not None:
                assert process.stdout.readline() == b"ready\n"
                on_ready(process)
            _, errors = process.communicate(timeout=120)
        assert b"Traceback" not in errors, errors.decode()
        self.outcome_counts[f"exit code {process.returncode}"] += 1

    def run_edit(self, path, on_ready=None, should_commit=None):
        script = INSERT_LINE if on_ready is None else f"{INSERT_LINE}; {WAIT_FOR_USER}"
        if should_commit is None:
            should_commit = self.random.random() < 0.5
        self.run_script(script, [path, self.make_lines("g").strip()], should_commit, on_ready)

    def run_edit_beside_user(self, path):
        self.run_edit(path, lambda _: self.user_edit(path), should_commit=True)

    def run_terminated(self, path):
        self.run_edit(path, subprocess.Popen.terminate)

    def run_stash(self, path):
        self.run_script("git stash -u", [], should_commit=True)

    def commit_state(self, path):
        for state_path in self.list_states()[:1]:
            result = CliRunner().invoke(main, ["commit", "--state", state_path])
            assert result.exit_code in (0, CONFLICT_EXIT_CODE), result.output
            self.outcome_counts["conflict" if result.exit_code else "commit"] += 1

    def discard_state(self, path, state_path=None):
        for each in [state_path] if state_path else self.list_states()[:1]:
            self.required_tags -= self.read_state_tags(each)
            run_cli("discard", "--state", each)
