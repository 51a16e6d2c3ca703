"""Checks that keep the targets of relative symlinks inside a directory.

The resolver never lets a guest follow a symlink out of its root. However, host programs follow the
symlinks on a `Host`, and the enclosing filesystem follows those in a `within` view, so a guest must
not be able to point one outside.
"""

from vfs._util.paths import dirname, is_within, join_checked, normalize_path
from vfs.constants import S_IFDIR, S_IFLNK, S_IFMT
from vfs.core.backend import Backend
from vfs.core.types import ANCHOR_DIRECTORY, ANCHOR_MOUNT, Link
from vfs.errors import PathEscapesAuthorityError


def is_target_beneath(target: str, depth: int) -> bool:
    """Return whether the symlink `target` provably ascends at most `depth` directories.

    The check is lexical, so it returns False if `..` follows any other component.
    """
    components = [name for name in target.split("/") if name not in ("", ".")]
    ascent_count = components.count("..")
    # After a component that is or later becomes a symlink, `..` could resolve to any directory.
    return ascent_count <= depth and components[:ascent_count].count("..") == ascent_count


def is_symlink_beneath_root(path: str, link: Link) -> bool:
    """Return whether a host program that follows `link`, stored at `path`, stays in the root."""
    if link.anchor == ANCHOR_DIRECTORY:
        return is_target_beneath(link.text, path.count("/"))
    return link.anchor == ANCHOR_MOUNT and is_target_beneath(link.text, 0)


def make_symlink_relative(path: str, link: Link) -> Link:
    """Return `link`, stored at `path`, as a relative symlink if it is anchored to its mount.

    A symlink with any other anchor is returned unchanged.
    """
    if link.anchor != ANCHOR_MOUNT:
        return link
    parent_components, target_components = path.split("/")[:-1], link.text.split("/")
    common_count = 0
    max_count = min(len(parent_components), len(target_components))
    while (
        common_count < max_count
        and parent_components[common_count] == target_components[common_count]
    ):
        common_count += 1
    target = "../" * (len(parent_components) - common_count) + "/".join(
        target_components[common_count:]
    ).lstrip("/")
    return Link((target if link.text.endswith("/") else target.rstrip("/")) or ".")


def check_rename_containment(backend: Backend, old: str, new: str, root: str, prefix: str) -> None:
    """Check that renaming `old` to `new` makes no relative symlink point outside `root`.

    `old`, `new` and `root` are paths in `backend`. `prefix` is the absolute path of the backend's
    root for the programs that follow the symlinks. Raise `PathEscapesAuthorityError` if a target
    that was inside `root` would be outside it.
    """
    if new.count("/") >= old.count("/"):
        return
    virtual_root = f"{prefix}/{root}".strip("/")
    stack = [(old, int(backend.existing(old).mode & S_IFMT))]
    while stack:
        path, file_type = stack.pop()
        if file_type == S_IFDIR:
            # An unreadable directory fails the rename, because it could contain such a symlink.
            file_types = backend.scandir(path).file_types
            stack.extend([(join_checked(path, name), file_types[name]) for name in file_types])
        elif file_type == S_IFLNK:
            link = backend.readlink(path)
            old_target = normalize_path(f"{prefix}/{dirname(path)}/{link.text}")
            new_target = normalize_path(
                f"{dirname(new + path[len(old) :])[len(root) :]}/{link.text}"
            )
            was_inside = old_target is not None and is_within(old_target, virtual_root)
            if link.anchor == ANCHOR_DIRECTORY and was_inside and new_target is None:
                raise PathEscapesAuthorityError()
