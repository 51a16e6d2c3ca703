"""Deciding which changes a diff or a commit skips, and why."""

from collections.abc import Iterable
from typing import Final, final

from vfs._util.gitignore.matcher import Matcher
from vfs._util.gitignore.patterns import validate_patterns
from vfs._util.paths import dirname, join
from vfs.backends.traversal import find_host_directory
from vfs.changes.change import SkipReason
from vfs.changes.change_set import EntryPair, select_paths_within
from vfs.changes.ignored import find_ignored_paths
from vfs.changes.protected import find_protected_paths
from vfs.changes.review import OverlayReview
from vfs.changes.snapshot import EntrySnapshot, is_directory
from vfs.core.backend import STAGING_PREFIX


@final
class SkipRules:
    """The options `exclude`, `include_git`, `include_protected` and `gitignore` of `diff`."""

    def __init__(
        self, exclude: Iterable[str], include_git: bool, include_protected: bool, gitignore: bool
    ) -> None:
        self._exclusions: Final = Matcher(validate_patterns(exclude, "exclude"), [])
        self._include_git: Final = include_git
        self._include_protected: Final = include_protected
        self._gitignore: Final = gitignore

    def mark_by_path(self, pairs: list[EntryPair]) -> None:
        """Give a reason to each of `pairs` that is under `.git` or matches `exclude`."""
        if not self._include_git:  # a hook that the guest wrote there would run on the host
            mark_skipped(pairs, {pair.path for pair in pairs if is_git_path(pair.path)}, "git")
        if self._exclusions.hide:
            excluded_paths = {pair.path for pair in pairs if self._is_excluded(pair)}
            mark_skipped(pairs, select_paths_within(pairs, excluded_paths), "excluded")

    def mark_reviews(self, reviews: list[OverlayReview]) -> None:
        """Give a reason to each selected change in `reviews` that must stay in its overlay."""
        for review in reviews:
            pairs = review.selected_pairs
            self.mark_by_path(pairs)
            if review.changes.seed_paths:
                mark_skipped(pairs, _find_seed_changes(review), "seed")
            if self._gitignore:
                candidates = _list_working_tree_pairs(pairs)
                mark_skipped(pairs, find_ignored_paths(review.target, candidates), "ignored")
            # The next commit would take such an entry for its own leftover, and remove it.
            mark_skipped(
                pairs, {pair.path for pair in pairs if _has_staging_name(pair)}, "protected"
            )
        if not self._include_protected:
            _mark_protected(reviews)
        for review in reviews:
            mark_dependents(review.selected_pairs)
        if _mark_move_sources(reviews):
            for review in reviews:
                mark_dependents(review.selected_pairs)

    def _is_excluded(self, pair: EntryPair) -> bool:
        """Return whether `exclude` matches the old or the new entry of `pair`."""
        match_state = self._exclusions.match_path(pair.path.lstrip("/"))
        sides = pair.old, pair.new
        return any([side and match_state.get_flags(side.stats.is_dir()) for side in sides])


def is_git_path(path: str) -> bool:
    """Return whether `path` has a `.git` component, in any letter case."""
    return "/.git/" in f"/{path.lower()}/"


def mark_skipped(pairs: list[EntryPair], paths: set[str], reason: SkipReason) -> None:
    """Give `reason` to those of `pairs` that are at `paths` and have none yet."""
    for pair in pairs if paths else []:
        if pair.reason is None and pair.path in paths:
            pair.reason = reason


def mark_dependents(pairs: list[EntryPair]) -> None:
    """Skip those of the sorted `pairs` that cannot be applied without a skipped one.

    These are the entries of a directory that is not created, and the removal of a directory in
    which an entry remains.
    """
    missing_directories: dict[str, SkipReason] = {}
    occupied_directories: dict[str, SkipReason] = {}
    for pair in pairs:
        if missing_directories and pair.reason is None:
            pair.reason = missing_directories.get(dirname(pair.path))
        reason = pair.reason
        if reason is not None:
            if is_directory(pair.new) and not is_directory(pair.old):
                missing_directories[pair.path] = reason
            directory = dirname(pair.path)
            while directory and directory not in occupied_directories:
                occupied_directories[directory] = reason
                directory = dirname(directory)
    for pair in pairs if occupied_directories else []:
        if pair.reason is None and not is_directory(pair.new):
            pair.reason = occupied_directories.get(pair.path)


def _list_working_tree_pairs(pairs: list[EntryPair]) -> list[EntryPair]:
    """Return those of `pairs` that are neither skipped nor under `.git`."""
    return [pair for pair in pairs if pair.reason is None and not is_git_path(pair.path)]


def _find_seed_changes(review: OverlayReview) -> set[str]:
    """Return the changed paths of `review` that are seeds, or files that were moved from seeds."""
    changes = review.changes
    return {
        pair.path
        for pair in review.selected_pairs
        if pair.path in changes.seed_paths
        or (not is_directory(pair.new) and changes.get_source(pair.path) in changes.seed_paths)
    }


def _has_staging_name(pair: EntryPair) -> bool:
    """Return whether `pair` creates an entry at or below a name that commits use for staging."""
    return pair.new is not None and f"/{STAGING_PREFIX}" in f"/{pair.path.lower()}"


def _list_shared_pairs(review: OverlayReview, reviews: list[OverlayReview]) -> list[EntryPair]:
    """Return the changes of the other `reviews` that go into the host directory of `review`."""
    root = find_host_directory(review.target)
    pairs: list[EntryPair] = []
    for other in reviews:
        other_root = None if other is review else find_host_directory(other.target)
        if root is not None and other_root is not None:
            for pair in _list_working_tree_pairs(other.selected_pairs):
                host_path = join(other_root, pair.path)
                if host_path.startswith(join(root, "")):
                    pairs.append(EntryPair(host_path[len(join(root, "")) :], pair.old, pair.new))
    return pairs


def _mark_protected(reviews: list[OverlayReview]) -> None:
    """Skip the changes of `reviews` to protected paths, judged before any of them is skipped."""
    protected_paths = [
        find_protected_paths(
            review.target,
            _list_working_tree_pairs(review.selected_pairs) + _list_shared_pairs(review, reviews),
        )
        for review in reviews
    ]
    for review, paths in zip(reviews, protected_paths, strict=True):
        mark_skipped(review.selected_pairs, paths, "protected")


def _mark_renamed_sources(review: OverlayReview, omitted_pairs: list[EntryPair]) -> None:
    """Skip the changes of `review` to the paths that `omitted_pairs` were renamed from."""
    included = {pair.path: pair for pair in review.list_included_pairs()}
    stack = omitted_pairs.copy()
    while stack:
        pair = stack.pop()
        source = included.get(review.changes.get_source(pair.path) or "")
        if source is None or source.reason is not None or is_directory(source.new):
            continue
        # An editor renames a file to its backup, such as `a.py.bak`, and then writes it again.
        is_backup = pair.path.startswith(source.path) and dirname(pair.path) == dirname(source.path)
        if source.new is None or not is_backup:
            source.reason = pair.reason or "excluded"
            stack.append(source)


def _mark_move_sources(reviews: list[OverlayReview]) -> bool:
    """Skip each deletion in `reviews` whose entry was moved to a path that is not committed.

    A rename has recorded its source. A move that copies, as between two mounts, is recognized by
    the content. Return whether any change may have been skipped.
    """
    deletions: list[EntryPair] = []
    included_pairs: list[EntryPair] = []
    omitted_pairs: list[EntryPair] = []
    for review in reviews:
        included = review.list_included_pairs()
        included_pairs += included
        deletions += [pair for pair in included if pair.new is None]
        if len(included) < len(review.pairs):
            included_paths = {pair.path for pair in included}
            omitted = [
                pair for pair in review.pairs if pair.new and pair.path not in included_paths
            ]
            _mark_renamed_sources(review, omitted)
            omitted_pairs += omitted
    if not deletions or not omitted_pairs:
        return len(omitted_pairs) > 0
    sizes = {pair.old.stats.size for pair in deletions if pair.old and pair.old.stats.is_file()}
    omitted_files = _index_new_files(omitted_pairs, sizes - {0})
    sizes = {pair.new.stats.size for pair in omitted_files.values() if pair.new}
    included_files = _index_new_files(included_pairs, sizes)
    for pair in deletions:
        if pair.reason is None and pair.old and _is_file_of_size(pair.old, sizes):
            fingerprint = pair.old.get_fingerprint()
            if fingerprint in omitted_files and fingerprint not in included_files:
                pair.reason = omitted_files[fingerprint].reason or "excluded"
    return True


def _index_new_files(pairs: list[EntryPair], sizes: set[int]) -> dict[str, EntryPair]:
    """Return those of `pairs` whose new entry is a file of one of `sizes`, by fingerprint."""
    return {
        pair.new.get_fingerprint(): pair
        for pair in pairs
        if pair.new and _is_file_of_size(pair.new, sizes)
    }


def _is_file_of_size(snapshot: EntrySnapshot, sizes: set[int]) -> bool:
    """Return whether `snapshot` is a regular file whose size is in `sizes`."""
    return snapshot.stats.is_file() and snapshot.stats.size in sizes
