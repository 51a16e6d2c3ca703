"""Path resolution: `.`, `..`, symlinks, mount crossing and confinement to the view's root.

Resolution is optimistic. It assumes that the path contains no symlink, selects the mount and calls
the backend. A backend that finds a symlink raises `LinkFound` and changes nothing. The resolver
then expands the symlink and selects the mount again, and the call is retried. `..` makes the
resolver query the backend in advance, because its meaning depends on the actual entries.
"""

from errno import EINVAL, EISDIR, ELOOP, ENOENT, ENOTDIR
from typing import Final, NoReturn, final

from mypy_extensions import i64, mypyc_attr

from vfs._util import paths
from vfs.constants import S_IXUSR
from vfs.core.backend import Backend
from vfs.core.context import ResolutionContext, fspath_str
from vfs.core.mount_cache import MountCacheEntry
from vfs.core.mounts import UNRESOLVED_MOUNT, Mount, MountPoint
from vfs.core.permissions import NO_OVERRIDE, check_directory
from vfs.core.stats import Stats
from vfs.core.types import ANCHOR_DIRECTORY, ANCHOR_OUTSIDE, ANCHOR_ROOT, Link
from vfs.errors import (
    FilesystemError,
    LinkFound,
    PathEscapesAuthorityError,
    make_os_error,
    raise_typed,
)

MAX_SYMLINKS: Final = 40

# Flags that say how the call treats the final component. A trailing slash requires a directory and
# follows a symlink, unless the call creates a file (CREATE) or acts on the entry itself (ENTRY).
LOOKUP_NO_FOLLOW: Final = 0
LOOKUP_FOLLOW: Final = 1
LOOKUP_CREATE: Final = 2
LOOKUP_ENTRY: Final = 4
# The path is already normalized and absolute, and bypasses the mount cache.
LOOKUP_NORMALIZED: Final = 8

# Replaces `..` in a symlink target that must stay in its mount. No real component contains a NUL.
_CONFINED_PARENT_MARKER: Final = "\0"


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class ResolvingPath:
    """The state of resolving `path` in `context`, with the `LOOKUP_*` bits `lookup_flags`.

    As resolved so far, the path refers to `name` in `directory` of `mount`. Both are "" for the
    mount's root. `point` is set if that entry is a mount point or an ancestor of one.
    `must_be_directory` records a trailing slash, and `final_dot_component` a final `.` or `..`.
    """

    def __init__(self, context: ResolutionContext, path: object, lookup_flags: i64) -> None:
        path_string = fspath_str(path)
        cache_entry = (
            None
            if lookup_flags & LOOKUP_NORMALIZED
            else context.mount_cache.get_entry(path_string, context.mounts.version)
        )
        mount = None if cache_entry is None else context.mounts.get_mount(cache_entry.mount_prefix)
        self.context: Final = context
        self.lookup_flags: Final = lookup_flags
        # On a cache hit, only the final component is parsed.
        self.mount: Mount = UNRESOLVED_MOUNT if mount is None else mount
        self.directory: str = "" if cache_entry is None else cache_entry.directory
        self.name: str = (
            "" if cache_entry is None else path_string[cache_entry.length : len(path_string)]
        )
        self.point: MountPoint | None = None
        self.must_be_directory = False
        self.final_dot_component = ""
        self._original_path: Final = path_string
        self._is_root = False
        self._is_incomplete = False
        self._symlink_count: i64 = 0
        if context.records_lookups:
            context.record_lookup(self)
        if cache_entry is None or mount is None:
            self._start_resolution(path_string)
        elif cache_entry.symlink_hint is not None:
            self._apply_symlink_hint(cache_entry)

    @property
    def backend(self) -> Backend:
        """The backend of the selected mount."""
        return self.mount.backend

    @property
    def path(self) -> str:
        """The path relative to the root of `backend`."""
        return paths.join(self.directory, self.name)

    @property
    def virtual_path(self) -> str:
        """The absolute virtual path as resolved so far, or "" for the root."""
        return f"{self.mount.prefix}/{self.path}" if self.name else self.mount.prefix

    def is_mount_point_or_root(self) -> bool:
        """Return whether this is a mount point, an ancestor of one, or the root of the view."""
        return self.point is not None or self._is_root

    def get_resolved_path(self) -> str | None:
        """Return the virtual path that reached the backend, or None if resolution is incomplete."""
        return (
            None
            if self._is_incomplete or self.mount is UNRESOLVED_MOUNT
            else self.virtual_path or "/"
        )

    def get_display_path(self) -> str:
        """Return the caller's path, made absolute, for use in error messages."""
        return paths.collapse_separators(self.context.make_absolute(self._original_path))

    def raise_error(self, error: OSError) -> NoReturn:
        """Raise `error` as a `FilesystemError` that names this path."""
        raise_typed(error, self.get_display_path())

    def handle_error(self, error: OSError) -> None:
        """Follow the symlink if `error` is a `LinkFound`, so that the caller can retry.

        Raise any other `error` as a `FilesystemError`. Raise ELOOP for a final symlink if
        `LOOKUP_FOLLOW` is not set.
        """
        if not isinstance(error, LinkFound):
            self.raise_error(error)
        symlink_path: str = error.args[0]
        if not self.lookup_flags & LOOKUP_FOLLOW and symlink_path == self.path:
            self.raise_error(make_os_error(ELOOP))
        if self._symlink_count == 0:
            self._cache_symlink_hint(symlink_path)
        self._resolve_unnormalized_path(self._expand_symlink(symlink_path))

    def stat_or_none(self) -> Stats | None:
        """Return the backend's `Stats` for the entry, or None if it does not exist.

        Afterwards, `virtual_path` contains no symlink that remains to be followed.
        """
        while True:
            try:
                stats = self.mount.backend.lstat_in(self.directory, self.name)
            except OSError as error:
                self.handle_error(error)
                continue
            if stats is None or not (stats.is_symlink() and self.lookup_flags & LOOKUP_FOLLOW):
                return stats
            self._resolve_unnormalized_path(self._expand_symlink(self.path))

    def stat(self) -> Stats:
        """Return the backend's `Stats` for the entry. Raise ENOENT if it does not exist."""
        stats = self.stat_or_none()
        if stats is None:
            self.raise_error(make_os_error(ENOENT))
        return stats

    def resolve_parent(self) -> None:
        """Resolve the parent of the final component. Raise unless it is a searchable directory."""
        while not self.final_dot_component and not self.is_mount_point_or_root():
            virtual_path = self.virtual_path
            directory = paths.dirname(virtual_path)
            expanded_path = self._check_directory_component(directory, S_IXUSR)
            if expanded_path is None:
                self._select_mount(virtual_path)
                return
            self._select_mount(
                self._resolve_dot_components(expanded_path + virtual_path[len(directory) :])
            )

    def count_symlink(self) -> None:
        """Count one symlink traversal or retry. Raise ELOOP if the count exceeds `MAX_SYMLINKS`.

        This bounds both symlink loops and the retries that races cause.
        """
        self._symlink_count += 1
        if self._symlink_count > MAX_SYMLINKS:
            self.raise_error(make_os_error(ELOOP))

    def resolve_symlink_target(self, link: Link) -> str:
        """Return the normalized absolute target of `link`, the symlink stored at this path."""
        path = paths.collapse_separators(self._make_target_path(self.virtual_path, link))
        probe = ResolvingPath(self.context, self.virtual_path, LOOKUP_ENTRY)
        try:
            probe._resolve_unnormalized_path(path)
        except PathEscapesAuthorityError:
            self._raise_escape_error()
        except FilesystemError:
            # A component before a `..` cannot be resolved, so normalize the target lexically.
            base = "" if link.anchor == ANCHOR_ROOT else self.mount.prefix
            relative_path = paths.normalize_path(
                path[len(base) :].replace(_CONFINED_PARENT_MARKER, "..")
            )
            if relative_path is None:
                self._raise_escape_error()
            probe._select_mount(f"{base}/{relative_path}".rstrip("/"))
        return probe.virtual_path or "/"

    def _start_resolution(self, path: str) -> None:
        """Resolve the caller's `path` to a mount, and cache the result for its siblings."""
        context = self.context
        if self.lookup_flags & LOOKUP_NORMALIZED:
            self._select_mount(path)
            return
        virtual_path = context.make_absolute(path)
        if (
            not paths.is_short_ascii(virtual_path)
            or paths.find_unnormalized_component(virtual_path, 1) >= 0
        ):
            virtual_path = paths.validate_path(virtual_path)
            if paths.find_unnormalized_component(virtual_path, 1) >= 0:
                self._resolve_unnormalized_path(virtual_path)
                return
        version = context.mounts.version
        point = self._select_mount(virtual_path)
        has_sibling_mounts = len(point.children) > 0 and (
            virtual_path.rfind("/") == len(point.prefix)
        )
        if (
            len(point.prefix) != len(self.mount.prefix)
            or self.mount is point.synthetic_mount
            or has_sibling_mounts
            or self.is_mount_point_or_root()
            or _is_long_path(virtual_path)
            or version != context.mounts.version  # A fork may still have the earlier version.
        ):
            return
        directory = path[: path.rfind("/") + 1]
        context.mount_cache.add_entry(
            MountCacheEntry(directory, self.mount.prefix, self.directory, version)
        )

    def _cache_symlink_hint(self, symlink_path: str) -> None:
        """Record the backend path `symlink_path` as the hint in this path's mount cache entry.

        Do nothing unless the symlink is the entry's directory or an ancestor of it, and is below
        the view's root. Forks share the hint, and one at the root would raise without a check.
        """
        cache_entry = self.context.mount_cache.get_entry(
            self._original_path, self.context.mounts.version
        )
        if (
            cache_entry is not None
            and cache_entry.mount_prefix == self.mount.prefix
            and paths.is_within(cache_entry.directory, symlink_path)
            and not paths.is_within(self.context.root, f"{self.mount.prefix}/{symlink_path}")
        ):
            cache_entry.symlink_hint = symlink_path

    def _apply_symlink_hint(self, cache_entry: MountCacheEntry) -> None:
        """Follow the symlink that `cache_entry` hints at, or clear the hint if it is stale."""
        symlink_path, cache_entry.symlink_hint = cache_entry.symlink_hint, None
        if symlink_path is None:  # another thread consumed the hint
            return
        path = self._expand_symlink(symlink_path)
        if path == self.virtual_path:  # the symlink no longer exists, so none was followed
            self._symlink_count = 0
            self._is_incomplete = False
        else:
            cache_entry.symlink_hint = symlink_path
            self._resolve_unnormalized_path(path)

    def _select_mount(self, virtual_path: str) -> MountPoint:
        """Set `mount`, `directory` and `name` for the normalized absolute `virtual_path`.

        Return the deepest mount tree node on that path. Raise `PathEscapesAuthorityError` if the
        path is outside the view's root.
        """
        context = self.context
        if not paths.is_within(virtual_path, context.root):
            self._raise_escape_error()
        point = context.mounts.find_longest_prefix(virtual_path)
        mount = context.mounts.find_enclosing_mount(point)
        if mount is None or not _has_directory(mount, point):
            mount = context.mounts.get_synthetic_mount(point)
        length: i64 = len(virtual_path)
        start: i64 = len(mount.prefix) + 1
        slash_index: i64 = virtual_path.rfind("/")
        self.mount = mount
        self.directory = virtual_path[start:slash_index] if slash_index > start else ""
        self.name = virtual_path[slash_index + 1 : length] if length > start else ""
        self.point = point if len(point.prefix) == length else None
        self._is_root = len(context.root) == length
        self._is_incomplete = False
        return point

    def _resolve_unnormalized_path(self, path: str) -> None:
        """Select the mount for the absolute `path`, which may have dots and redundant slashes."""
        while True:
            if path.endswith("/"):
                self.must_be_directory = True
                path = path.rstrip("/")
            path = self._resolve_dot_components(path)
            if (
                not self.must_be_directory
                or not path
                or self.final_dot_component
                or self.lookup_flags & LOOKUP_ENTRY
            ):
                self._select_mount(path)
                return
            if self.lookup_flags & LOOKUP_CREATE:
                self._select_mount(path)
                self.resolve_parent()
                self.raise_error(make_os_error(EISDIR))
            expanded_path = self._check_directory_component(path, 0)
            if expanded_path is None:
                self._is_incomplete = False
                return
            path = expanded_path

    def _resolve_dot_components(self, path: str) -> str:
        """Return the absolute `path` normalized, resolving each `..` in the actual directory."""
        while path and (start := paths.find_unnormalized_component(path, 1)) >= 0:
            end = path.find("/", start)
            head = path[: start - 1]
            name = path[start:] if end < 0 else path[start:end]
            tail = "" if end < 0 else path[end:]
            if tail and name in ("", "."):
                path = head + tail
                continue
            expanded_path = self._check_directory_component(head, S_IXUSR)
            if expanded_path is not None:
                path = expanded_path + path[start - 1 :]
                continue
            if name != ".":
                if head == self.context.root or (name == _CONFINED_PARENT_MARKER and not self.name):
                    self._raise_escape_error()
                head = paths.dirname(head)
            if not tail:
                self.final_dot_component = name
            path = head + tail
        return path

    def _check_directory_component(self, directory: str, bits: i64) -> str | None:
        """Check that `directory` is a directory with the owner permission `bits`.

        Return None on success, or the expanded path to try instead if a component is a symlink.
        """
        self._select_mount(directory)
        self._is_incomplete = True
        try:
            stats = self.mount.backend.lstat_in(self.directory, self.name)
            if stats is None:
                raise make_os_error(ENOENT)
            if not stats.is_symlink():
                check_directory(directory, stats.mode, bits, NO_OVERRIDE)
                return None
            symlink_path = self.path
        except LinkFound as signal:
            symlink_path = signal.args[0]
        except OSError as error:
            self.raise_error(error)
        return self._expand_symlink(symlink_path)

    def _expand_symlink(self, symlink_path: str) -> str:
        """Return `virtual_path` with the symlink at `symlink_path` replaced by its target.

        `symlink_path` is a backend path. Return `virtual_path` unchanged if that symlink no longer
        exists or is not one of its components.
        """
        self._is_incomplete = True
        self.count_symlink()
        virtual_path = self.virtual_path
        symlink_virtual_path = f"{self.mount.prefix}/{symlink_path}"
        if not paths.is_within(virtual_path, symlink_virtual_path):
            return virtual_path  # a call that raced with another found it below this path
        if paths.is_within(self.context.root, symlink_virtual_path):
            self._raise_escape_error()
        try:
            path = self._make_target_path(
                symlink_virtual_path, self.mount.backend.readlink(symlink_path)
            )
        except OSError as error:
            if not isinstance(error, LinkFound) and not _is_replaced_symlink_error(error):
                self.raise_error(error)
            return virtual_path
        path += virtual_path[len(symlink_virtual_path) :]
        if len(path) > paths.MAX_PATH_BYTES:
            self.raise_error(paths.make_path_too_long_error(path))
        return path

    def _make_target_path(self, symlink_virtual_path: str, link: Link) -> str:
        """Return the absolute, unnormalized target of `link`, stored at `symlink_virtual_path`."""
        if link.anchor == ANCHOR_OUTSIDE:
            self._raise_escape_error()
        try:
            path = paths.validate_path(link.text)
        except OSError as error:
            self.raise_error(error)
        if link.anchor == ANCHOR_ROOT:
            return path if path.startswith("/") else "/" + path
        base = (
            paths.dirname(symlink_virtual_path)
            if link.anchor == ANCHOR_DIRECTORY
            else self.mount.prefix
        )
        if ".." in path:
            path = "/".join(
                [_CONFINED_PARENT_MARKER if name == ".." else name for name in path.split("/")]
            )
        return f"{base}/{path}" if path else base

    def _raise_escape_error(self) -> NoReturn:
        """Raise `PathEscapesAuthorityError` for this path."""
        self.raise_error(PathEscapesAuthorityError())


def _is_long_path(virtual_path: str) -> bool:
    """Return whether a sibling of `virtual_path` might exceed the path length limit."""
    return len(virtual_path) > paths.MAX_NAME_BYTES


def _is_replaced_symlink_error(error: OSError) -> bool:
    """Return whether the `readlink` `error` means that the symlink was removed or replaced."""
    return error.errno in (ENOENT, ENOTDIR, EINVAL)


def _has_directory(mount: Mount, ancestor: MountPoint) -> bool:
    """Return whether `mount` has a directory at `ancestor`, which is at or above a mount point."""
    if len(ancestor.prefix) == len(mount.prefix):
        return True
    try:
        stats = mount.backend.lstat(ancestor.prefix[len(mount.prefix) + 1 :])
    except OSError as error:
        # For any other error, select this mount, so that the call itself reports the error.
        return not isinstance(error, LinkFound) and error.errno != ENOTDIR
    return stats is not None and stats.is_dir()
