"""Operations on many entries of the upper: scanning them, and dropping some or all.

Callers hold the lock of the `OverlayState`.
"""

from errno import ENOTDIR

from vfs._util.path_trie import PathTrie, build_path_set
from vfs._util.paths import dirname, include_ancestors, join_checked
from vfs.backends.overlay.metadata import Metadata
from vfs.backends.overlay.state import OverlayState, map_lower_inode
from vfs.constants import S_IFDIR, S_IRUSR, S_IRWXU
from vfs.core.stats import Stats
from vfs.core.types import Attributes, get_time_ns
from vfs.errors import NotFoundError, make_os_error, raise_typed


def scan_upper(state: OverlayState) -> dict[str, Stats]:
    """Return the `Stats` of each upper entry of `state` by path, parents first.

    In a persistent upper, entries without owner permission get it until `commit_copy_up` restores
    their modes.
    """
    entries: dict[str, Stats] = {}
    stack = [""]
    while stack:
        path = stack.pop()
        stats = entries[path] = state.upper.existing(path)
        required_bits = S_IRWXU if stats.is_dir() else S_IRUSR
        if state.has_persistent_upper and stats.mode & required_bits != required_bits:
            state.grant_owner_access(path, stats)
        if stats.is_dir():
            children = [join_checked(path, name) for name in state.upper.scandir(path).names]
            stack += [child for child in reversed(children) if child != state.journal_name]
    return entries


def discard_all_changes(state: OverlayState) -> None:
    """Drop every upper entry and all the metadata of `state`."""
    upper = state.upper
    state.roll_back()
    state.journal.clear()
    state.metadata.assign(Metadata())
    state.origins = PathTrie()
    state.set_epoch(get_time_ns())
    try:
        if state.has_persistent_upper:
            scan_upper(state)
        listing = upper.scandir("").exclude_names({state.journal_name or ""})
        for name in listing.names:
            if listing.file_types.get(name) == S_IFDIR:
                upper.remove_tree(name)
            else:
                upper.unlink(name)
    finally:
        state.commit_copy_up()
    upper.setattr("", Attributes(state.root_mode), False)
    state.journal.try_flush()


def discard_paths(state: OverlayState, entries: dict[str, Stats], paths: set[str]) -> None:
    """Drop the changes of `state` at and below `paths`, and restore their deleted ancestors.

    A file that was moved to one of them is restored at its source too. `entries` is the result of
    `scan_upper`. Raise before any change if a path exists in neither layer, or if a file of the
    guest has replaced one of its ancestors.
    """
    metadata = state.metadata
    paths = paths | {
        source
        for root in paths
        for path, source in metadata.sources.to_dict(root).items()
        if source and source not in entries and path in entries and not entries[path].is_dir()
    }
    ancestors = include_ancestors({dirname(path) for path in paths})
    selection = build_path_set(paths)
    for path in sorted(paths):
        baseline = metadata.baselines.get(path)
        is_known = path in entries or (baseline is not None and not baseline.is_missing())
        if not is_known and state.lower.lstat_or_none(path) is None:
            raise NotFoundError(path)
    ancestors = {path for path in ancestors if not selection.has_prefix_of(path)}
    for path in sorted(ancestors & entries.keys()):
        if not entries[path].is_dir():
            raise_typed(make_os_error(ENOTDIR), path)
    whiteouts: list[str] = []
    for root in metadata.whiteouts.to_dict():
        if root in ancestors:  # the siblings of what is restored stay deleted
            whiteouts += [
                path
                for path, baseline in metadata.baselines.to_dict(root).items()
                if baseline.is_changed() and dirname(path) in ancestors and path not in ancestors
            ]
        else:
            whiteouts.append(root)
    retain_changes(
        state,
        entries,
        {path for path in entries if not selection.has_prefix_of(path)},
        [path for path in whiteouts if not selection.has_prefix_of(path)],
    )
    for root in paths:
        for path in metadata.baselines.to_dict(root):
            if state.lower.lstat_or_none(path) is None:
                state.baselines.set_baseline(path, None)
            else:
                state.baselines.mark_unchanged(path)
    for path in ancestors - entries.keys():
        state.baselines.set_baseline(path, None)
    state.journal.flush()


def retain_changes(
    state: OverlayState, entries: dict[str, Stats], retained_paths: set[str], whiteouts: list[str]
) -> None:
    """Remove the upper `entries` of `state` except `retained_paths`, and keep only `whiteouts`."""
    # Whiteouts go first: under one, dropping a copy would look like the guest deleting it.
    state.commit_copy_up()
    state.replace_whiteouts(whiteouts)
    dropped_paths = [path for path in entries if path and path not in retained_paths]
    ancestors = include_ancestors({dirname(path) for path in dropped_paths})
    for path, stats in entries.items():
        if dropped_paths and (not path or path in ancestors):
            state.grant_owner_access(path, stats)
    for path in reversed(dropped_paths):
        if entries[path].is_dir():
            state.upper.rmdir(path)
        else:
            state.upper.unlink(path)
        state.forget_entry(path)
    state.commit_copy_up()
    for path in retained_paths:
        # The lower may reuse the inode number of a file that it no longer has.
        origin = state.origins.get(path)
        lower_stats = None if origin is None else state.lower.lstat_or_none(path)
        if origin is not None and (
            lower_stats is None or map_lower_inode(path, lower_stats) != origin
        ):
            state.origins.set(path, None)
