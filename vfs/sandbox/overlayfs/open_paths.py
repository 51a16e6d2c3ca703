"""Find the entries that programs are using, which the kernel does not look up again."""

import os
from contextlib import suppress

from vfs.backends.host.reopen import get_proc_path


def list_open_paths(root_fd: int) -> set[str]:
    """Return the absolute paths that the processes in the sandbox with `root_fd` are using.

    These are their open files, working directories and executables. The result is only a hint.
    """
    paths: set[str] = set()
    proc_directory = f"{get_proc_path(root_fd)}/proc"
    for pid in filter(str.isdigit, os.listdir(proc_directory)):
        links = ["cwd", "exe"]
        with suppress(OSError):
            links += [f"fd/{fd}" for fd in os.listdir(f"{proc_directory}/{pid}/fd")]
        for link in links:
            with suppress(OSError):
                paths.add(os.readlink(f"{proc_directory}/{pid}/{link}"))
    return {path for path in paths if path.startswith("/")}
