"""Storage for the files that a run's tools produce."""

import os
from collections.abc import Iterator, Mapping
from threading import Lock
from typing import Final, NamedTuple

from vfs.adapters.toolbox import JsonObject, ToolError

MAX_ARTIFACT_BYTES: Final = 256 << 20
MAX_ARTIFACTS: Final = 10_000


class Artifact(NamedTuple):
    """A file for the platform to offer for download: its base `name` and its content, `data`."""

    name: str
    data: bytes


class ArtifactStore(Mapping[str, Artifact]):
    """The artifacts of one run by file id, in creation order."""

    def __init__(self) -> None:
        self._artifacts: dict[str, Artifact] = {}
        self._total_bytes = 0
        self._lock = Lock()

    def add_artifact(self, name: str, data: bytes) -> JsonObject:
        """Store `data` as the file `name`, and return the tool result that has its new file id.

        Raise `ToolError` if the store would exceed `MAX_ARTIFACTS` or `MAX_ARTIFACT_BYTES`.
        """
        file_id = f"file_{os.urandom(16).hex()}"
        with self._lock:
            if self._total_bytes + len(data) > MAX_ARTIFACT_BYTES or len(self) >= MAX_ARTIFACTS:
                limit = f"{MAX_ARTIFACTS} artifacts and {MAX_ARTIFACT_BYTES >> 20} MiB in total"
                raise ToolError(f"limit exceeded: a run stores at most {limit}")
            self._total_bytes += len(data)
            self._artifacts[file_id] = Artifact(name, data)
        return {"fileId": file_id, "name": name}

    def fork(self) -> ArtifactStore:
        """Return an independent store that starts with the same artifacts and file ids."""
        forked = ArtifactStore()
        with self._lock:
            forked._artifacts, forked._total_bytes = dict(self._artifacts), self._total_bytes
        return forked

    def __getitem__(self, file_id: str) -> Artifact:
        return self._artifacts[file_id]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._artifacts))

    def __len__(self) -> int:
        return len(self._artifacts)
