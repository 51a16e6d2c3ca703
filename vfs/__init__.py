"""A filesystem for untrusted code: a POSIX resolver over memory, host and overlay backends."""

import os as _os
import threading as _threading

from vfs import constants
from vfs.backends.cached import Cached
from vfs.backends.filtered.backend import Filtered
from vfs.backends.host.backend import Host
from vfs.backends.memory.backend import Memory
from vfs.backends.overlay.backend import Overlay
from vfs.backends.readonly import ReadOnly
from vfs.core import resolving_path as _resolving_path
from vfs.core.backend import Backend, Forks
from vfs.core.file import BytesFile, File
from vfs.core.stats import Dirent, Stats
from vfs.core.types import Attributes, Link, Listing, Usage
from vfs.errors import (
    AlreadyExistsError,
    BadDescriptorError,
    BusyError,
    CapabilityUnavailableError,
    ConflictError,
    CrossBackendRenameError,
    DirectoryNotEmptyError,
    FilesystemError,
    InvalidPathError,
    IsDirectoryError,
    LinkFound,
    ManifestError,
    NotDirectoryError,
    NotFoundError,
    PathEscapesAuthorityError,
    PermissionDeniedError,
    QuotaExceededError,
    SymlinkLoopError,
    UnexpectedError,
    UnsupportedError,
)
from vfs.filesystem.events import Event
from vfs.filesystem.filesystem import FileSystem
from vfs.filesystem.handle import FileHandle
from vfs.filesystem.mount_table import MountTable
from vfs.filesystem.seed import seed
from vfs.filesystem.seed_validation import check_seed_path
lazy from vfs import sandbox as sandbox
lazy from vfs.backends.fsspec.backend import Fsspec
lazy from vfs.backends.git.backend import Git
lazy from vfs.changes.change import Change
lazy from vfs.changes.change_set import ChangeSet
lazy from vfs.changes.commit import commit
lazy from vfs.changes.diff import diff
lazy from vfs.changes.git.command import GitError
lazy from vfs.changes.git.exporting import export_branch
lazy from vfs.changes.git.importing import ImportedRef, import_commits
lazy from vfs.changes.merge_lower import merge_lower
lazy from vfs.changes.undo import undo_commit
lazy from vfs.manifest.build import from_manifest
lazy from vfs.persistence.load import load
lazy from vfs.persistence.save import save

COMPILED = not _resolving_path.__file__.endswith(".py")
"""Whether the core was compiled when the package was built."""


def _finish_lazy_imports() -> None:
    """Import what a forked child may call, since it would wait forever for a thread's import."""
    if _threading.active_count() > 1:
        _ = commit, diff, save


if hasattr(_os, "register_at_fork"):
    _os.register_at_fork(before=_finish_lazy_imports)

__all__ = [
    "COMPILED",
    "AlreadyExistsError",
    "Attributes",
    "Backend",
    "BadDescriptorError",
    "BusyError",
    "BytesFile",
    "Cached",
    "CapabilityUnavailableError",
    "Change",
    "ChangeSet",
    "ConflictError",
    "CrossBackendRenameError",
    "DirectoryNotEmptyError",
    "Dirent",
    "Event",
    "File",
    "FileHandle",
    "FileSystem",
    "FilesystemError",
    "Filtered",
    "Forks",
    "Fsspec",
    "Git",
    "GitError",
    "Host",
    "ImportedRef",
    "InvalidPathError",
    "IsDirectoryError",
    "Link",
    "LinkFound",
    "Listing",
    "ManifestError",
    "Memory",
    "MountTable",
    "NotDirectoryError",
    "NotFoundError",
    "Overlay",
    "PathEscapesAuthorityError",
    "PermissionDeniedError",
    "QuotaExceededError",
    "ReadOnly",
    "Stats",
    "SymlinkLoopError",
    "UnexpectedError",
    "UnsupportedError",
    "Usage",
    "check_seed_path",
    "commit",
    "constants",
    "diff",
    "export_branch",
    "from_manifest",
    "import_commits",
    "load",
    "merge_lower",
    "save",
    "seed",
    "undo_commit",
]
