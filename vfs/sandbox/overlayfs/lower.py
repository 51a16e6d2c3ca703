"""The two kinds of lower layer: a host directory itself, or a mirror of a backend."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from vfs._util.gitignore.matcher import Matcher
from vfs._util.paths import dirname, include_ancestors, join
from vfs.backends.host.backend import Host
from vfs.backends.memory.backend import Memory
from vfs.core.backend import list_subtree
from vfs.core.types import ANCHOR_MOUNT, ANCHOR_ROOT
from vfs.errors import CapabilityUnavailableError
from vfs.sandbox.connection import Supervisor
from vfs.sandbox.overlayfs.eviction import evict_paths
from vfs.sandbox.overlayfs.host_lower import folds_case, survey_host
from vfs.sandbox.overlayfs.kernel import KernelOverlay
from vfs.sandbox.overlayfs.mask import find_hidden_paths
from vfs.sandbox.overlayfs.mirror import Mirror, diff_signatures, get_mirror, scan_signatures
from vfs.sandbox.overlayfs.source import SourceTree, get_stats_signature
from vfs.sandbox.overlayfs.stack import BackendStack
from vfs.sandbox.overlayfs.tree import Signature

# The clock that the kernel takes the times of files from.
CLOCK_REALTIME_COARSE = 5

# A `Memory` up to this size is written to the upper, which is faster than creating a mirror.
_MAX_UNMIRRORED_ENTRIES = 64
_MAX_UNMIRRORED_BYTES = 1 << 20


class Lower:
    """The lower layer of `kernel`, which is `mirror` or else empty, for `stack` at `location`.

    No hidden entry ever reaches it. If the bottom of `stack` is a `Host`, each refresh scans it.
    """

    def __init__(
        self,
        kernel: KernelOverlay,
        stack: BackendStack,
        location: SourceTree,
        mirror: Mirror | None,
    ) -> None:
        self.kernel = kernel
        # The whiteouts in the mask that hide no entry from programs.
        self.missing_paths: set[str] = set()
        self._stack = stack
        self._bottom = SourceTree(
            stack.filter_bottom(stack.bottom), location.prefix, location.subpath
        )
        self._mirror = mirror
        self._signatures = mirror.signatures if mirror else {}

    def replace_stack(self, stack: BackendStack) -> set[str]:
        """Serve `stack`, which has other outer filters. Return the paths that may differ."""
        bottom, self._stack = self._bottom, stack
        self._bottom = SourceTree(stack.filter_bottom(stack.bottom), bottom.prefix, bottom.subpath)
        return self._list_filter_changes()

    def find_hidden_paths(self) -> set[str]:
        """Return the paths that the mask must hide."""
        return set()

    def has_host_changes(self, open_paths: set[str]) -> bool:
        """Return whether the programs that use `open_paths` need a refresh before they end."""
        return False

    def refresh(self, open_paths: set[str]) -> set[str]:
        """Catch up with the host, also at `open_paths`. Return the paths to export for that."""
        if not isinstance(self._stack.bottom, Host):
            return set()
        old_signatures, self._signatures = self._signatures, scan_signatures(self._bottom)
        return diff_signatures(old_signatures, self._signatures)

    @contextmanager
    def exporting(self, paths: set[str], source: SourceTree) -> Iterator[None]:
        """Return a context for the export of `paths` from `source`, which may add to `paths`."""
        yield

    def _list_filter_changes(self) -> set[str]:
        """Return a superset of the paths that a change of the outer filters hides or reveals."""
        paths = list_subtree(self._stack.core.owner(), self._bottom.subpath)
        return self._bottom.select_paths(paths)


class HostLower(Lower):
    """The host directory at the bottom of `stack`, as the lower layer of `kernel` at `location`."""

    def __init__(self, kernel: KernelOverlay, stack: BackendStack, location: SourceTree) -> None:
        super().__init__(kernel, stack, location, None)
        self._host = SourceTree(stack.bottom.owner(), location.prefix, location.subpath)
        # The entries that `fs` takes from the host but the upper still has, because a program is
        # using them or their symlink target differs, with the host's signatures.
        self._shadows: dict[str, Signature | None] = {}
        self._refresh_time_ns = 0
        self._hidden_parents: set[str] = set()
        self._parse_filters()

    def has_host_changes(self, open_paths: set[str]) -> bool:
        """Return whether the host has changed the root, `open_paths` or a hidden path's parent."""
        stats = map(self._bottom.lstat, {"", *include_ancestors(open_paths), *self._hidden_parents})
        return any(
            each and self._refresh_time_ns <= each.ctime_ns <= time.time_ns() for each in stats
        )

    def find_hidden_paths(self) -> set[str]:
        """Return the paths that the mask must hide."""
        paths = find_hidden_paths(self._host, self._matchers, self._literal_paths)
        self.missing_paths = {
            path for path in paths if self._host.lstat(path) is None or self._bottom.lstat(path)
        }
        self._hidden_parents = set(map(dirname, paths))
        return paths

    def refresh(self, open_paths: set[str]) -> set[str]:
        """Drop the kernel's caches. Return the shadows and `open_paths` that the host changed."""
        is_first_refresh = self._refresh_time_ns == 0  # Then nothing has been looked up yet.
        self._refresh_time_ns = time.clock_gettime_ns(CLOCK_REALTIME_COARSE)
        if not is_first_refresh:
            self.kernel.drop_caches()
        paths = {path for path, old in self._shadows.items() if old != self._get_signature(path)}
        paths.update(filter(self._is_stale, include_ancestors(open_paths)))
        for path in list(paths):
            with suppress(OSError):
                paths.update(join(path, name) for name in self._bottom.list_names(path))
                paths.update(join(path, name) for name in self.kernel.merged.list_names(path))
        self.kernel.merged.restore_modes()
        self.kernel.index.tree.restore_modes()
        return paths

    @contextmanager
    def exporting(self, paths: set[str], source: SourceTree) -> Iterator[None]:
        """Evict those of `paths` that `source` takes from the host, and track those that stay."""
        for path in paths:
            self._shadows.pop(path, None)
        signatures = {
            path: self._get_signature(path)
            for path in include_ancestors(paths)
            if not self._stack.has_upper_entry(source.get_backend_path(path))
            and (self._host.lstat(path) is None or source.lstat(path))
        }
        index = self.kernel.index
        if paths - {""}:
            self.kernel.drop_caches()
        if signatures:
            evict_paths(set(signatures), self.kernel)
        yield
        for path, signature in signatures.items():
            if index.tree.lstat(path) is None:
                self._shadows.pop(path, None)
            else:
                self._shadows.setdefault(path, signature)

    def _is_stale(self, path: str) -> bool:
        """Return whether the kernel shows a lower entry at `path` that the host has replaced."""
        with suppress(OSError):
            stat, stats = self.kernel.merged.lstat(path), self._bottom.lstat(path)
            if stat is not None and self.kernel.index.tree.lstat(path) is None:
                return stats is None or (stat.st_size * stats.is_file(), stat.st_mtime_ns) != (
                    stats.size * stats.is_file(),
                    stats.mtime_ns,
                )
        return False

    def _get_signature(self, path: str) -> Signature | None:
        """Return the signature of the host's `path`, or None if it is missing or hidden."""
        stats = self._bottom.lstat(path)
        return None if stats is None else get_stats_signature(stats)

    def _parse_filters(self) -> None:
        """Compile the `hide` patterns. Raise if the mask cannot enforce them."""
        literal_paths = self._stack.list_literal_paths()
        if literal_paths is None or (literal_paths and folds_case(self._host)):
            raise CapabilityUnavailableError(
                "the hide patterns have changed in a way that needs a new session"
            )
        self._literal_paths = literal_paths
        self._matchers = [Matcher(patterns, []) for patterns in self._stack.hide_patterns]

    def _list_filter_changes(self) -> set[str]:
        """Return the paths in the overlays, since the mask covers those of the host."""
        self._parse_filters()
        return self._bottom.select_paths(self._stack.list_overlay_changes())


def mount_lower(
    stack: BackendStack,
    location: SourceTree,
    supervisor: Supervisor,
    exit_stack: ExitStack,
    name: str,
    parent_directory: str,
    owner_ids: tuple[int, int] | None,
) -> tuple[Lower, set[str]]:
    """Mount the overlay `name` for `stack` at `location`, with the fastest correct lower layer.

    Return that layer and the paths that differ from it. `supervisor`, `exit_stack` and `owner_ids`
    are those of `KernelOverlay`, and a mirror is created in `parent_directory`.
    """
    directory, bottom = f"{supervisor.directory}/{name}", stack.bottom
    paths = location.select_paths(stack.list_overlay_changes())
    if isinstance(bottom, Host):
        with suppress(OSError):  # the filesystem cannot be idmapped or be a lower layer
            host = SourceTree(bottom.owner(), location.prefix, location.subpath)
            symlinks = _find_translated_symlinks(stack, bottom, host)
            if symlinks is not None:
                layer = f"{bottom.directory}/{host.subpath}", *host.backend.identity(host.subpath)
                kernel = KernelOverlay(supervisor, exit_stack, directory, layer, owner_ids)
                return HostLower(kernel, stack, location), paths | symlinks
    mirror, mirror_layer = None, None
    usage = bottom.usage() if isinstance(bottom, Memory) else None
    if usage and usage.entries <= _MAX_UNMIRRORED_ENTRIES and usage.bytes <= _MAX_UNMIRRORED_BYTES:
        paths |= location.select_paths(list_subtree(bottom.owner(), location.subpath))
    else:
        mirror, mirror_paths = get_mirror(stack, location, parent_directory, owner_ids)
        stat = os.stat(mirror.directory)
        mirror_layer = mirror.directory, stat.st_dev, stat.st_ino
        paths |= mirror_paths
    kernel = KernelOverlay(supervisor, exit_stack, directory, mirror_layer, owner_ids)
    return Lower(kernel, stack, location, mirror), paths


def _find_translated_symlinks(
    stack: BackendStack, bottom: Host, host: SourceTree
) -> set[str] | None:
    """Return the symlinks whose targets name `bottom`, the end of `stack`, by its host path.

    `host` is the directory to serve. Return None if it cannot be the lower layer as it is.
    """
    literal_paths = stack.list_literal_paths()
    if literal_paths is None or (literal_paths and folds_case(host)):
        return None
    if host.lstat("") is None or stack.filter_bottom(bottom).lstat_or_none(host.subpath) is None:
        return None
    symlinks = survey_host(bottom, host.subpath, stack.quota is not None)
    if symlinks is None:
        return None
    return {
        path
        for path in symlinks
        if host.backend.readlink(host.get_backend_path(path)).anchor in (ANCHOR_MOUNT, ANCHOR_ROOT)
    }
