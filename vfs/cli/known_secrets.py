"""Remembering where secrets were found, since a guest's `.gitignore` could evade a later scan."""

import os
import zlib
from contextlib import suppress
lazy import json

import vfs
from vfs._util.state_directory import create_subdirectory, get_state_directory
from vfs.changes.secrets import find_secret_paths

_SUBDIRECTORY = "secrets"


def scan_secrets(backend: vfs.Backend, directory: str) -> list[str]:
    """Return the secrets of `backend`, which is the host `directory`, and record their paths."""
    # A cryptographic hash would load OpenSSL for every command.
    name = f"{zlib.crc32(os.fsencode(directory)):08x}-{os.path.basename(directory)[:32]}"
    record_path = os.path.join(get_state_directory(), _SUBDIRECTORY, name)
    known_paths: list[str] = []
    with suppress(OSError), open(record_path, "rb") as record_file:
        known_paths = json.load(record_file)
    paths = find_secret_paths(backend, known_paths)
    if paths != known_paths:
        with suppress(OSError):  # Without a state directory, nothing can be committed either.
            create_subdirectory(_SUBDIRECTORY)
            staging_path = f"{record_path}.{os.getpid()}"
            with open(staging_path, "w") as staging_file:
                json.dump(paths, staging_file)
            os.replace(staging_path, record_path)
    return paths
