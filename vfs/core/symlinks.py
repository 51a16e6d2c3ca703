"""Conversion between a symlink target as the guest sees it and the `Link` in a backend."""

from vfs._util import paths
from vfs.core.containment import is_target_beneath
from vfs.core.context import ResolutionContext, fspath_str
from vfs.core.operations import check_new_name
from vfs.core.resolving_path import LOOKUP_ENTRY, LOOKUP_FOLLOW, LOOKUP_NORMALIZED, ResolvingPath
from vfs.core.types import ANCHOR_DIRECTORY, ANCHOR_MOUNT, ANCHOR_OUTSIDE, ANCHOR_ROOT, Link
from vfs.errors import FilesystemError, NotFoundError, PathEscapesAuthorityError


def make_absolute_target(context: ResolutionContext, target: object) -> str:
    """Return `target` joined to the working directory of `context` and lexically normalized.

    Raise `PathEscapesAuthorityError` if it resolves outside the view.
    """
    absolute_target = paths.validate_path(context.make_absolute(target))
    normalized = paths.normalize_path(absolute_target)
    if normalized is None:
        raise PathEscapesAuthorityError(paths.collapse_separators(absolute_target))
    try:
        ResolvingPath(context, "/" + normalized, LOOKUP_FOLLOW).stat_or_none()
    except PathEscapesAuthorityError:
        raise  # host programs would follow the new symlink and then the escaping one
    except FilesystemError:
        pass  # a symlink may dangle or loop
    return "/" + normalized


def validate_raw_target(target: object) -> str:
    """Validate `target` and return it without normalization. Raise ENOENT if it is empty."""
    path = paths.validate_path(fspath_str(target))
    if not path:
        raise NotFoundError("")
    return path


def create_symlink(resolving_path: ResolvingPath, target: str) -> None:
    """Create a symlink at `resolving_path` to `target`, a relative or absolute virtual path."""
    resolving_path.resolve_parent()
    while True:
        check_new_name(resolving_path)
        link = _make_anchored_link(resolving_path, target)
        try:
            return resolving_path.backend.symlink(resolving_path.path, link)
        except OSError as error:
            resolving_path.handle_error(error)


def read_symlink(resolving_path: ResolvingPath) -> Link:
    """Return the `Link` that the backend stores at `resolving_path`."""
    while True:
        try:
            return resolving_path.backend.readlink(resolving_path.path)
        except OSError as error:
            resolving_path.handle_error(error)


def read_raw_target(resolving_path: ResolvingPath) -> str:
    """Return the unnormalized target of the symlink at `resolving_path`, as `readlink(2)` does.

    Raise `PathEscapesAuthorityError` instead of revealing an absolute host path.
    """
    link = read_symlink(resolving_path)
    if link.anchor == ANCHOR_OUTSIDE:
        resolving_path.raise_error(PathEscapesAuthorityError())
    if link.anchor == ANCHOR_DIRECTORY:
        return link.text
    resolving_path.resolve_symlink_target(link)  # raises if the target is outside the view
    if link.anchor == ANCHOR_ROOT:
        return link.text
    return (
        f"{resolving_path.mount.prefix}/{link.text}"
        if link.text
        else resolving_path.mount.prefix or "/"
    )


def get_visible_size(resolving_path: ResolvingPath) -> int:
    """Return the byte length of the resolved target of `resolving_path`, or 0 on an error."""
    try:
        return paths.get_byte_length(
            resolving_path.resolve_symlink_target(read_symlink(resolving_path))
        )
    except FilesystemError:
        return 0


def _make_anchored_link(resolving_path: ResolvingPath, target: str) -> Link:
    """Return the `Link` to store at `resolving_path` for `target`.

    An absolute target in the symlink's own mount is anchored to that mount, so that it stays valid
    wherever the backend is mounted. In a confined view, raise `PathEscapesAuthorityError` if
    `target` could resolve outside the root.
    """
    is_absolute = target.startswith("/")
    normalized = paths.normalize_path(
        target if is_absolute else f"{paths.dirname(resolving_path.virtual_path)}/{target}"
    )
    root = resolving_path.context.root
    depth = 0 if is_absolute else resolving_path.virtual_path[len(root) :].count("/") - 1
    if root and not (paths.is_within(f"/{normalized}", root) and is_target_beneath(target, depth)):
        resolving_path.raise_error(PathEscapesAuthorityError())
    if not is_absolute:
        return Link(target, ANCHOR_DIRECTORY)
    prefix = resolving_path.mount.prefix
    if (
        normalized is not None
        and ".." not in target.split("/")
        and paths.is_within(target, prefix)
        and ResolvingPath(
            resolving_path.context,
            normalized and "/" + normalized,
            LOOKUP_ENTRY | LOOKUP_NORMALIZED,
        ).mount
        is resolving_path.mount
    ):
        return Link(target[len(prefix) + 1 :], ANCHOR_MOUNT)
    return Link(target, ANCHOR_ROOT)
