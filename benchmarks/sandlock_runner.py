"""Time one command in sandlock. This is a script, since sandlock has no wheel for Python 3.15.

The argument is the JSON of the directory, the command and its environment. The output is the JSON
of the seconds, the command's stdout, and the size of each file that it wrote.
"""

import json
import os
import sys
from time import perf_counter

try:
    from sandlock import BranchAction, Sandbox
except ImportError:
    sys.exit("set SANDLOCK_PYTHON to a Python 3.14 in which sandlock is installed")

directory, argv, environment = json.loads(sys.argv[1])
for command in ["true"], argv:  # The first run loads the library.
    start = perf_counter()
    result = Sandbox(
        fs_readable=["/"],
        fs_writable=[directory, os.devnull],
        workdir=directory,
        cwd=directory,
        clean_env=True,
        env=environment,
        on_exit=BranchAction.ABORT,
    ).run(command)
    seconds = perf_counter() - start
    if not result.success:
        sys.exit(f"the command failed: {result.error or os.fsdecode(result.stderr).strip()}")
entries = {change.path: change.after for change in result.changes}
sizes = {path: entry.size for path, entry in entries.items() if entry and entry.kind == "file"}
print(json.dumps([seconds, os.fsdecode(result.stdout), sizes]))
