"""Reads a repository's refs, from loose and packed files or from reftables."""

import os
import re
from typing import Final, final

from vfs.backends.git.reftable import SYMREF_PREFIX, ReftableStack, make_corrupt_refs_error
from vfs.extras import import_extra

_MAX_SYMREF_DEPTH: Final = 5  # As in Git.
_MAX_LOOSE_REF_BYTES: Final = 8192
_PER_WORKTREE_PATTERN: Final = rb"[A-Z_-]+|refs/(?:bisect|worktree|rewritten)/.+"
_OTHER_WORKTREE_PATTERN: Final = rb"(?:main-worktree|(worktrees/[^/]+))/(.+)"
# Git stores these as files in every ref format.
_PSEUDOREFS: Final = (b"FETCH_HEAD", b"MERGE_HEAD")


@final
class RefStore:
    """The refs of the worktree with `git_directory`, which shares those in `common_directory`.

    They are in reftables if `is_reftable`. Object IDs have `id_length` bytes.
    """

    def __init__(
        self, git_directory: str, common_directory: str, is_reftable: bool, id_length: int
    ) -> None:
        self._git_directory: Final = git_directory
        self._common_directory: Final = common_directory
        self._is_reftable: Final = is_reftable
        self._id_length: Final = id_length
        self._stacks: Final[dict[str, ReftableStack]] = {}
        self._dulwich_refs: Final = import_extra("dulwich.refs", "git")
        self._packed_refs: Final = self._dulwich_refs.DiskRefsContainer(common_directory)

    def resolve_ref(self, name: bytes) -> bytes | None:
        """Return the binary object ID of the full ref `name`, or None if it does not resolve."""
        for _ in range(_MAX_SYMREF_DEPTH):
            if not self._dulwich_refs.check_ref_format(b"refs/" + name):
                return None
            value = self._read_ref(name)
            if not value.startswith(b"ref:"):
                # A file that does not match, such as `config`, is not a ref.
                match = re.match(rb"([0-9a-fA-F]{%d})(?:\s|\Z)" % (2 * self._id_length), value)
                return None if match is None else bytes.fromhex(match[1].decode())
            name = value[4:].strip()
        return None

    def _read_ref(self, name: bytes) -> bytes:
        """Return the ref `name` as a loose ref file spells it, or b"" if it does not exist."""
        directory, name = self._locate_ref(name)
        if self._is_reftable and name not in _PSEUDOREFS:
            if directory not in self._stacks:
                self._stacks[directory] = ReftableStack(f"{directory}/reftable", self._id_length)
            return self._stacks[directory].read_ref(name)
        path = f"{directory}/{os.fsdecode(name)}"
        try:
            # With `core.preferSymlinkRefs`, a symbolic ref is a symlink.
            if os.path.islink(path) and (target := os.readlink(path)).startswith("refs/"):
                return SYMREF_PREFIX + os.fsencode(target)
            with open(path, "rb") as file:
                return file.read(_MAX_LOOSE_REF_BYTES)
        except PermissionError:
            raise  # The packed value may be outdated.
        except OSError:
            if os.path.isfile(path):
                raise
        return self._read_packed_ref(name) if directory == self._common_directory else b""

    def _locate_ref(self, name: bytes) -> tuple[str, bytes]:
        """Return the Git directory that stores the ref `name`, and the ref's name there."""
        match = re.fullmatch(_OTHER_WORKTREE_PATTERN, name)
        if match is not None and re.fullmatch(_PER_WORKTREE_PATTERN, match[2]):
            suffix = "/" + os.fsdecode(match[1]) if match[1] else ""
            return self._common_directory + suffix, match[2]
        is_per_worktree = re.fullmatch(_PER_WORKTREE_PATTERN, name) is not None
        return self._git_directory if is_per_worktree else self._common_directory, name

    def _read_packed_ref(self, name: bytes) -> bytes:
        """Return the hexadecimal ID that `packed-refs` has for `name`, or b"" if it has none."""
        format_error_type = import_extra("dulwich.errors", "git").FileFormatException
        try:
            return bytes(self._packed_refs.get_packed_refs().get(name, b""))
        except format_error_type:
            raise make_corrupt_refs_error() from None
