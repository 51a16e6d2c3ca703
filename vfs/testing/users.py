"""Switching to an unprivileged user, for whom the kernel enforces modes as this library does."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

NOBODY: Final = 65534


@contextmanager
def unprivileged() -> Iterator[None]:
    """Run a `with` block with umask 0o022 and, if the process is root, as the user `nobody`.

    Both settings apply to every thread. Import the modules that the block needs beforehand, because
    `nobody` may lack permission to read them.
    """
    is_root, previous_gid = os.geteuid() == 0, os.getegid()
    previous_umask = os.umask(0o022)
    try:
        if is_root:
            os.setegid(NOBODY)
            os.seteuid(NOBODY)
        yield
    finally:
        if is_root:
            os.seteuid(0)
            os.setegid(previous_gid)
        os.umask(previous_umask)
