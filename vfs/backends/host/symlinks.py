"""The encoding of symlink targets on the host, where host programs will follow them."""

import os
from typing import Final, final

from vfs._util.paths import is_within
from vfs.core.containment import is_symlink_beneath_root
from vfs.core.types import ANCHOR_DIRECTORY, ANCHOR_MOUNT, ANCHOR_OUTSIDE, ANCHOR_ROOT, Link
from vfs.errors import UnsupportedError

# A device has no children, so a symlink target with this prefix never resolves on the host.
_DANGLING_PREFIX: Final = "/dev/null/vfs-link/"


@final
class SymlinkCodec:
    """A converter between a `Link` and its host target, for the directory `root`.

    `root_stat` is the stat of `root` when it was opened, and is used to detect that it has moved.
    """

    def __init__(self, root: str, root_stat: os.stat_result) -> None:
        self.real_root: Final = os.path.realpath(root).rstrip("/")
        # `root` may contain a symlink, and existing absolute targets may use that unresolved path.
        absolute_root = os.path.abspath(root).rstrip("/")
        self._absolute_root: Final = (
            absolute_root if os.path.realpath(absolute_root) == self.real_root else self.real_root
        )
        self._root_stat: Final = root_stat

    def decode_target(self, target: str) -> Link:
        """Return the `Link` that the host symlink `target` represents."""
        if not target.startswith("/"):
            return Link(target, ANCHOR_DIRECTORY)
        anchor, _, anchored_target = target.removeprefix(_DANGLING_PREFIX).partition("/")
        if anchor in (ANCHOR_DIRECTORY, ANCHOR_MOUNT, ANCHOR_ROOT, ANCHOR_OUTSIDE):
            return Link(anchored_target, anchor)
        for root in (self.real_root, self._absolute_root):
            if is_within(target, root):
                return Link(target[len(root) + 1 :], ANCHOR_MOUNT)
        return Link(target, ANCHOR_OUTSIDE)

    def encode_target(self, path: str, link: Link) -> str:
        """Return the host target for a symlink `link` at `path`.

        A `link` that could resolve outside the root, which only a copy-up stores, gets a dangling
        target. Raise `UnsupportedError` if the target is absolute and the root has moved.
        """
        if not is_symlink_beneath_root(path, link):
            return f"{_DANGLING_PREFIX}{link.anchor}/{link.text}"
        if link.anchor == ANCHOR_DIRECTORY:
            return link.text
        root = self.real_root or "/"
        try:
            has_moved = not os.path.samestat(os.stat(root), self._root_stat)
        except OSError:
            has_moved = True
        if has_moved:
            raise UnsupportedError(
                "", "cannot create an absolute symlink because the Host root was moved or replaced"
            )
        return f"{self.real_root}/{link.text}" if link.text else root
