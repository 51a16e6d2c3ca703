"""The location of the user's state directory, which holds work that outlives a process."""

import os
import stat
from typing import Final

_APPLICATION_NAME: Final = "sandbox-vfs"


def get_state_directory() -> str:
    """Return the path of the state directory, which may not exist yet.

    An account without a writable home directory gets one in /var/tmp.
    """
    import platformdirs

    directory = os.path.realpath(platformdirs.user_state_dir(_APPLICATION_NAME))
    ancestor = directory
    while not os.path.exists(ancestor):
        ancestor = os.path.dirname(ancestor)
    if os.access(ancestor, os.W_OK | os.X_OK):
        return directory
    fallback = f"{os.path.realpath('/var/tmp')}/{_APPLICATION_NAME}-{os.geteuid()}"
    try:
        stats = os.lstat(fallback)
    except OSError:
        return fallback
    is_private = stats.st_uid == os.geteuid() and stats.st_mode == stat.S_IFDIR | 0o700
    return fallback if is_private else directory


def create_subdirectory(name: str) -> str:
    """Create the private directory `name` in the state directory, and return its path."""
    try:
        os.makedirs(get_state_directory(), 0o700, exist_ok=True)
        # Check again, since another user may have created the one in /var/tmp first.
        directory = os.path.join(get_state_directory(), name)
        os.makedirs(directory, 0o700, exist_ok=True)
    except OSError as error:
        raise OSError(f"cannot create the state directory: {error}; set XDG_STATE_HOME") from None
    return directory
