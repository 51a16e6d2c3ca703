"""The entries of the user's state directory: automatic state files and undo records."""

import os
import time
from collections.abc import Iterable
from typing import Final

from vfs._util.hashing import hash_bytes
from vfs._util.state_directory import create_subdirectory, get_state_directory

_TAG_LENGTH: Final = 12


def create_entry_path(subdirectory: str, suffix: str, directory: str) -> str:
    """Return an unused path in `subdirectory` that ends with `suffix`.

    `list_entries` finds it by the host `directory` and by the working directory.
    """
    name = f"{time.time_ns()}-{compute_tag(directory)}-{compute_tag(os.getcwd())}{suffix}"
    return os.path.join(create_subdirectory(subdirectory), name)


def list_entries(subdirectory: str, suffix: str, directory: str | None) -> list[str]:
    """Return the paths in `subdirectory` that end with `suffix`, newest first.

    They belong to the host `directory`. If it is None, they belong to the working directory or
    were created by a command that ran there.
    """
    parent = os.path.join(get_state_directory(), subdirectory)
    names = os.listdir(parent) if os.path.isdir(parent) else []
    tag = f"-{compute_tag(directory)}-" if directory else f"-{compute_tag(os.getcwd())}"
    return [
        os.path.join(parent, name)
        for name in sorted(names, reverse=True)
        if name.endswith(suffix) and tag in name
    ]


def compute_tag(text: str) -> str:
    """Return a hash of `text` for use in a file name."""
    return hash_bytes(os.fsencode(text))[:_TAG_LENGTH]


def sync_directories(directories: Iterable[str]) -> None:
    """Flush the entries of each of `directories` to the disk."""
    for directory in directories:
        fd = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
