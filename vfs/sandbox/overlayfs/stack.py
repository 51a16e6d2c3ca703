"""Split the backend of a mount into the parts that the driver treats differently."""

import re
from collections.abc import Iterator

from vfs._util.gitignore.matcher import Matcher
from vfs._util.gitignore.patterns import trim_trailing_spaces
from vfs._util.paths import join
from vfs.backends.filtered.backend import Filtered
from vfs.backends.host.backend import Host
from vfs.backends.memory.backend import Memory
from vfs.backends.overlay.backend import Overlay
from vfs.backends.readonly import ReadOnly
from vfs.constants import S_IFDIR
from vfs.core.backend import Backend
from vfs.errors import CapabilityUnavailableError
from vfs.sandbox.overlayfs.source import SourceTree

_LITERAL_PATTERN = re.compile(r"(?:\\.|[^*?[\\])+")
_BOTTOM_MODULES = ("memory", "host", "git")


class BackendStack:
    """The parts of `backend`. Raise `CapabilityUnavailableError` if it needs a server.

    `bottom` is the `Memory`, `Host` or `Git` below all wrappers, and `core` the outermost backend
    that is neither `Filtered` nor `ReadOnly`. `quota` is the `Memory` that takes the writes.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.overlays: list[Overlay] = []
        self.filters: list[Filtered] = []
        self.lock_matchers: list[Matcher] = []
        is_read_only = False
        while isinstance(backend, Filtered | ReadOnly | Overlay) and _is_built_in(backend):
            if isinstance(backend, Overlay):
                if not (isinstance(backend.upper, Memory) and _is_built_in(backend.upper)):
                    raise CapabilityUnavailableError("the upper of an Overlay must be a Memory")
                self.overlays.append(backend)
                backend = backend.lower
                continue
            if isinstance(backend, Filtered):
                self.filters.append(backend)
                if backend.read_only and not self.overlays:
                    self.lock_matchers.append(Matcher([], backend.read_only))
            else:
                is_read_only |= not self.overlays
            backend = backend.inner
        if type(backend).__module__ not in [f"vfs.backends.{m}.backend" for m in _BOTTOM_MODULES]:
            raise CapabilityUnavailableError(f"a {type(backend).__name__} backend needs a server")
        self.bottom = backend
        self.core = self.overlays[0] if self.overlays else backend
        if isinstance(self.core, Host) and not is_read_only:
            raise CapabilityUnavailableError("a writable Host needs a server")
        target = self.core.upper if isinstance(self.core, Overlay) else self.core
        self.quota = target if isinstance(target, Memory) and not is_read_only else None
        self.hide_patterns = [part.hide for part in self.filters if part.hide]

    def filter_bottom(self, bottom: Backend) -> Backend:
        """Return the privileged view of `bottom` without what any filter of this stack hides."""
        for patterns in self.hide_patterns:
            bottom = Filtered(bottom, hide=patterns)
        return bottom.owner()

    def has_upper_entry(self, path: str) -> bool:
        """Return whether the upper of any overlay has an entry at `path`."""
        return any(overlay.upper.owner().lstat_or_none(path) for overlay in self.overlays)

    def list_overlay_changes(self) -> set[str]:
        """Return a superset of the paths at which the overlays differ from `bottom`."""
        return {
            path
            for overlay in self.overlays
            for path in overlay.differences(Overlay(overlay.lower))
        }

    def list_literal_paths(self) -> list[str] | None:
        """Return the paths that the `hide` patterns name, or None unless each names exactly one."""
        paths: list[str] = []
        for line in (line for patterns in self.hide_patterns for line in patterns):
            pattern = trim_trailing_spaces(line.removeprefix("\ufeff").rstrip("\r\n"))
            if not pattern or pattern.startswith(("#", "!")):
                continue
            pattern = pattern.removesuffix("/")
            if "/" not in pattern or not _LITERAL_PATTERN.fullmatch(pattern):
                return None
            paths.append(re.sub(r"\\(.)", r"\1", pattern.removeprefix("/")))
        return paths


def iter_matches(source: SourceTree, matcher: Matcher) -> Iterator[str]:
    """Yield the topmost paths in `source` that `matcher` marks. The root is ""."""
    root_state = matcher.match_path(source.subpath)
    if root_state.directory_flags:
        yield ""
        return
    stack = [("", root_state)]
    while stack:
        directory, state = stack.pop()
        if not state.segment_indexes:
            continue
        listing = source.scandir(directory)
        for name in listing.names:
            child_state = matcher.match_child(state, name)
            is_directory = listing.file_types.get(name) == S_IFDIR
            if child_state.get_flags(is_directory):
                yield join(directory, name)
            elif is_directory:
                stack.append((join(directory, name), child_state))


def _is_built_in(backend: Backend) -> bool:
    """Return whether `backend` is no instance of a subclass, which could override any call."""
    return type(backend).__module__.startswith("vfs.backends.")
