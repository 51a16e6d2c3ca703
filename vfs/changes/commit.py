"""`commit`: one transaction that plans every mount, stages every file, and only then renames."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Final, final

from vfs._util.locks import ProcessLock
from vfs._util.paths import join
from vfs.backends.fsspec.session import StoreSession
from vfs.backends.host.backend import Host
from vfs.backends.host.staging import ExtendedAttributes, HostStaging
from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.changes import OverlayChanges
from vfs.backends.overlay.records import Baseline
from vfs.backends.traversal import unwrap_filters
from vfs.changes.change_set import (
    ChangeSet,
    EntryPair,
    UndoLog,
    cache_contents,
    get_pair_path,
)
from vfs.changes.executor import DirectExecutor, PlanExecutor
from vfs.changes.host_executor import HostExecutor, remove_leftovers
from vfs.changes.plan import Plan
from vfs.changes.recovery import grant_directory_access, hash_hard_link_baselines
from vfs.changes.review import OverlayReview, get_view_root, list_overlays, lock_overlays
from vfs.changes.skipping import SkipRules, mark_dependents, mark_skipped
from vfs.changes.snapshot import EntrySnapshot
from vfs.changes.store_executor import StoreExecutor, open_store_session, skip_empty_directories
from vfs.changes.symlink_escape import find_escaping_symlinks
from vfs.constants import S_IFDIR
from vfs.core.backend import Backend, validate_backend
from vfs.core.context import fspath_str, normalize_paths
from vfs.core.traversal import check_not_interrupted, iter_backends
from vfs.core.types import get_time_ns
from vfs.errors import ConflictError, FilesystemError, OutsideLinkError, raise_typed
from vfs.filesystem.filesystem import FileSystem

MAX_UNDO_BYTES: Final = 256 << 20
# Coarser than a nanosecond, since not every filesystem stores those.
_MTIME_STEP_NS: Final = 1000

# Without it, two forks that commit to one directory concurrently would both pass their checks.
# A forked child would also inherit half a commit, and locks that nobody releases.
_commit_lock: Final = ProcessLock()


def commit(
    overlay: Overlay | FileSystem,
    *,
    into: Backend | None = None,
    paths: Iterable[str | os.PathLike[str]] | None = None,
    exclude: Iterable[str] = (),
    force: bool = False,
    merge: bool = True,
    include_git: bool = False,
    include_protected: bool = False,
    gitignore: bool = False,
    allow_outside_links: bool = False,
    on_prepared: Callable[[ChangeSet], object] | None = None,
) -> ChangeSet:
    """Apply the changes of `overlay` to its lower, or to the backend `into`, and return them.

    For a `FileSystem` this commits all its overlays as one transaction, by absolute path. `paths`
    selects the changes at and below those paths. `exclude`, `include_git`, `include_protected` and
    `gitignore` are as for `diff`.

    Someone else's edits to a text file are kept if `merge` is true and they do not overlap the
    guest's. Any other change to the target raises `ConflictError`, unless `force`. A symlink that
    would point outside raises `PathEscapesAuthorityError`, unless `allow_outside_links`.
    `on_prepared` is called with the result just before the first entry changes.

    An exception rolls the commit back. After the process is killed, call it again to finish.
    """
    if not isinstance(overlay, Overlay | FileSystem):
        raise TypeError(f"overlay must be an Overlay or a FileSystem, not {type(overlay).__name__}")
    transaction = Transaction(SkipRules(exclude, include_git, include_protected, gitignore))
    transaction.force, transaction.merge = force, merge
    transaction.allow_outside_links, transaction.on_prepared = allow_outside_links, on_prepared
    overlays = list_overlays(overlay)
    transaction.requested_paths = _group_paths(overlay, overlays, paths)
    try:
        if into is not None:
            transaction.into = _validate_target(into, overlay)
        return transaction.commit_overlays(overlays)
    except OSError as error:
        raise_typed(error, "")


@final
class Transaction:
    """One commit that skips changes by `rules`. The attributes are the options of `commit`.

    `requested_paths` is keyed by prefix. With `keeps_unrestorable`, a file that does not fit in
    `max_retained_bytes` is neither replaced nor deleted. `restored_attributes` has the argument of
    `HostExecutor` for each prefix.
    """

    def __init__(self, rules: SkipRules) -> None:
        self._rules: Final = rules
        self.into: Backend | None = None
        self.requested_paths: dict[str, set[str]] = {}
        self.force = False
        self.merge = False
        self.allow_outside_links = False
        self.keeps_unrestorable = False
        self.max_retained_bytes = MAX_UNDO_BYTES
        self.restored_attributes: dict[str, dict[str, ExtendedAttributes]] = {}
        self.on_prepared: Callable[[ChangeSet], object] | None = None

    def commit_overlays(self, overlays: list[tuple[str, Overlay]]) -> ChangeSet:
        """Commit `overlays`, each of which comes with its prefix, and return the changes."""
        backends: list[Backend] = [overlay for _, overlay in overlays]
        check_not_interrupted(backends if self.into is None else [*backends, self.into])
        with _commit_lock, ExitStack() as locks:
            start_time_ns = get_time_ns()
            reviews = lock_overlays(overlays, locks)
            for review in reviews:
                review.target = self.into or review.target
            _lock_host_directories(reviews, locks)
            sessions = [open_store_session(review, locks) for review in reviews]
            with ExitStack() as granted_access:
                for review in reviews:
                    self._select_changes(review, granted_access)
                self._rules.mark_reviews(reviews)
                if self.keeps_unrestorable:
                    _skip_unrestorable_files(reviews, self.max_retained_bytes)
                for review, session in zip(reviews, sessions, strict=True):
                    if session is not None:
                        skip_empty_directories(review, session)
                plans = [self._plan_review(review) for review in reviews]
                self._check_plans(reviews, plans)
                executors = _create_executors(reviews, plans, sessions, self.restored_attributes)
                result = self._apply_plans(reviews, executors)
                _finish_plans(reviews, executors)
            for review, executor in zip(reviews, executors, strict=True):
                if _is_target_lower(review):
                    _update_baselines(review, executor, None)
                    _drop_committed_changes(review, executor)
                    review.changes.set_epoch(start_time_ns)
            return result

    def _select_changes(self, review: OverlayReview, granted_access: ExitStack) -> None:
        """Find the requested changes of `review`, with access until `granted_access` closes."""
        grant_directory_access(review.target, review.changes, granted_access)
        host = unwrap_filters(review.target)[1]
        if isinstance(host, Host):
            remove_leftovers(host, review.changes)
        review.compare_layers()
        review.select_paths(self.requested_paths.get(review.prefix, {""}))

    def _plan_review(self, review: OverlayReview) -> Plan:
        """Return the plan for the changes of `review` that are not skipped."""
        pairs = review.list_included_pairs()
        cache_contents(pairs)
        return Plan(review.changes, review.target, pairs, self.force, self.merge)

    def _check_plans(self, reviews: list[OverlayReview], plans: list[Plan]) -> None:
        """Raise if any of `plans`, which correspond to `reviews`, cannot be applied."""
        conflicting_paths: list[str] = []
        escaping_paths: list[str] = []
        for review, plan in zip(reviews, plans, strict=True):
            try:
                plan.check_allowed()
            except FilesystemError as error:
                raise_typed(error, review.prefix + error.path)
            conflicting_paths += [review.prefix + path for path in sorted(plan.conflicts)]
            if not self.allow_outside_links and not conflicting_paths:
                paths = find_escaping_symlinks(review.target, review.list_included_pairs())
                escaping_paths += [review.prefix + path for path in paths]
        if conflicting_paths:
            raise ConflictError.from_paths(conflicting_paths)
        if escaping_paths:
            raise OutsideLinkError.from_paths(escaping_paths)

    def _apply_plans(
        self, reviews: list[OverlayReview], executors: list[PlanExecutor]
    ) -> ChangeSet:
        """Stage and apply `executors`, which correspond to `reviews`, or roll all of them back."""
        mounts = list(zip(reviews, executors, strict=True))
        steps = [step for executor in executors for step in executor.plan.steps]
        _retain_old_contents(steps, self.max_retained_bytes)
        prefix = ""
        try:
            for review, executor in mounts:
                prefix = review.prefix
                hash_hard_link_baselines(executor.plan.steps, review.changes)
                executor.stage_steps()
            prefix = ""
            result = _build_change_set(mounts)
            if self.on_prepared is not None:
                self.on_prepared(result)
            # A target without staging is the most likely to fail, so it goes first.
            for is_staged in False, True:
                for review, executor in mounts:
                    if isinstance(executor, HostExecutor) == is_staged:
                        prefix = review.prefix
                        executor.apply_steps()
        except BaseException as error:
            for review, executor in reversed(mounts):
                with suppress(OSError):  # the guest may make more changes before the next run
                    _update_baselines(review, executor, executor.roll_back())
            if prefix and isinstance(error, ConflictError):
                raise ConflictError.from_paths([prefix + path for path in error.paths]) from None
            if prefix and isinstance(error, FilesystemError):
                raise_typed(error, prefix + error.path)
            raise
        return result


def _group_paths(
    source: Overlay | FileSystem,
    overlays: list[tuple[str, Overlay]],
    paths: Iterable[str | os.PathLike[str]] | None,
) -> dict[str, set[str]]:
    """Return the `paths` of `source` that lie in each of its `overlays`, by prefix."""
    if isinstance(source, Overlay) or isinstance(paths, str):
        return {"": {""} if paths is None else normalize_paths(paths)}
    # An overlay that is mounted twice is reviewed under its first prefix.
    first_prefixes = {OverlayChanges(each).state_id: prefix for prefix, each in reversed(overlays)}
    aliases = {prefix: first_prefixes[OverlayChanges(each).state_id] for prefix, each in overlays}
    groups: dict[str, set[str]] = {prefix: set() for prefix in aliases}
    if paths is None:
        for prefix in aliases:
            groups[aliases[prefix]].add(get_view_root(source, prefix))
    for path in paths or ():
        directory = join(os.path.normpath(join(source.cwd, fspath_str(path))), "")
        nested_prefixes = [prefix for prefix in aliases if prefix.startswith(directory)]
        for prefix in nested_prefixes:
            groups[aliases[prefix]].add(get_view_root(source, prefix))
        if nested_prefixes and not any([directory.startswith(prefix) for prefix in aliases]):
            continue
        mount_path, relative_path = source.mounts.resolve(path)
        if join(mount_path, "") in aliases:
            groups[aliases[join(mount_path, "")]].add(relative_path)
        elif not nested_prefixes:
            raise ValueError(f"{directory[:-1]!r} is not in an overlay, so it has no changes")
    return groups


def _validate_target(into: object, source: Overlay | FileSystem) -> Backend:
    """Return the privileged view of `into`. Raise unless it can take the changes of `source`."""
    if not isinstance(source, Overlay):
        raise TypeError("into requires a single Overlay, not a FileSystem")
    target = validate_backend(into, "into").owner()
    state_id = OverlayChanges(source).state_id
    for backend in iter_backends([target]):
        if isinstance(backend, Overlay) and OverlayChanges(backend).state_id == state_id:
            raise ValueError(f"cannot commit an overlay into itself: into is {into!r}")
    return target


def _is_target_lower(review: OverlayReview) -> bool:
    """Return whether the target of `review` is known to be the same directory as its lower."""
    if review.target is review.changes.lower:
        return True
    identity = review.target.identity("")
    return identity[0] != 0 and identity == review.changes.lower.identity("")


def _lock_host_directories(reviews: list[OverlayReview], locks: ExitStack) -> None:
    """Keep other processes from committing to the targets of `reviews` until `locks` closes."""
    hosts: dict[tuple[int, int], Host] = {}
    for review in reviews:
        host = unwrap_filters(review.target)[1]
        if isinstance(host, Host):
            hosts[host.identity("")] = host
    for identity in sorted(hosts):
        fd = HostStaging(hosts[identity]).lock_directory()
        if fd >= 0:
            locks.callback(os.close, fd)


def _retain_old_contents(pairs: list[EntryPair], max_bytes: int) -> None:
    """Cache the old files of `pairs` for an undo, smallest first, up to `max_bytes`."""
    remaining_bytes = max_bytes
    files = [pair.old for pair in pairs if pair.old and pair.old.stats.is_file()]
    for file in sorted(files, key=_get_size):
        remaining_bytes -= file.stats.size
        if remaining_bytes >= 0:
            file.cache_content()


def _get_size(snapshot: EntrySnapshot) -> int:
    """Return the size of `snapshot`, as a sort key."""
    return snapshot.stats.size


def _skip_unrestorable_files(reviews: list[OverlayReview], max_bytes: int) -> None:
    """Skip each change in `reviews` to a file that cannot be retained within `max_bytes`."""
    _retain_old_contents([pair for review in reviews for pair in review.selected_pairs], max_bytes)
    for review in reviews:
        pairs = review.selected_pairs
        paths = {pair.path for pair in pairs if pair.old and not pair.old.is_restorable()}
        mark_skipped(pairs, paths, "too_large")
        mark_dependents(pairs)


def _create_executors(
    reviews: list[OverlayReview],
    plans: list[Plan],
    sessions: list[StoreSession | None],
    restored_attributes: dict[str, dict[str, ExtendedAttributes]],
) -> list[PlanExecutor]:
    """Return an executor for each of `plans`, which correspond to `reviews` and `sessions`.

    Files get the current time, in the order of their mtimes in the uppers, so that a build tool
    sees what is out of date. `restored_attributes` is as for `Transaction`.
    """
    upper_mtimes = {step.new.stats.mtime_ns for plan in plans for step in plan.steps if step.new}
    time_ns = get_time_ns()
    mtimes = {
        mtime_ns: time_ns + rank * _MTIME_STEP_NS
        for rank, mtime_ns in enumerate(sorted(upper_mtimes))
    }
    executors: list[PlanExecutor] = []
    for review, plan, session in zip(reviews, plans, sessions, strict=True):
        host = unwrap_filters(review.target)[1]
        if isinstance(host, Host):
            attributes = restored_attributes.get(review.prefix)
            executors.append(HostExecutor(plan, mtimes, host, attributes))
        elif session is not None:
            executors.append(StoreExecutor(plan, mtimes, session))
        else:
            executors.append(DirectExecutor(plan, mtimes))
    return executors


def _finish_plans(reviews: list[OverlayReview], executors: list[PlanExecutor]) -> None:
    """Finish the applied `executors`, which correspond to `reviews`.

    This cannot be rolled back. After a failure or a signal it is tried once more, and the next
    commit does whatever is still left.
    """
    try:
        for executor in executors:
            executor.finish_steps()
    except BaseException:
        for review, executor in zip(reviews, executors, strict=True):
            with suppress(OSError):
                executor.finish_steps()
            with suppress(OSError):
                steps = executor.plan.steps
                paths = {step.path for step in steps if step.new and not step.new.stats.is_dir()}
                _update_baselines(review, executor, paths)
        raise


def _build_change_set(mounts: list[tuple[OverlayReview, PlanExecutor]]) -> ChangeSet:
    """Return the result of committing `mounts`, with what is needed to undo it."""
    pairs: list[EntryPair] = []
    skipped: list[EntryPair] = []
    merged: list[EntryPair] = []
    undo_logs: list[UndoLog] = []
    for review, executor in mounts:
        plan = executor.plan
        for pair in review.selected_pairs:
            pair = plan.mark_if_retained(pair)
            if pair.reason is not None:
                skipped.append(pair.with_prefix(review.prefix))
            elif (resolved_pair := plan.resolve_pair(pair)) is not None:
                pairs.append(resolved_pair.with_prefix(review.prefix))
                if pair.path in plan.merged_entries:
                    merged.append(pairs[-1])
        for step in plan.steps:
            if step.new is not None:
                step.new.get_fingerprint()  # while the upper still has the content
        directory_modes = {**executor.directories.original_modes, **plan.directory_modes}
        modes = {path: S_IFDIR | mode for path, mode in directory_modes.items()} | executor.modes
        sources = {step.path: plan.get_source(step) for step in plan.steps if step.new}
        undo_logs.append(UndoLog(review.prefix, review.target, plan.steps, modes, sources))
        undo_logs[-1].cache = review.changes.cache
    result = ChangeSet(
        sorted(pairs, key=get_pair_path),
        sorted(skipped, key=get_pair_path),
        sorted(merged, key=get_pair_path),
    )
    result._undo_logs = undo_logs
    result._targets = {review.prefix: review.target for review, _ in mounts}
    return result


def _update_baselines(
    review: OverlayReview, executor: PlanExecutor, applied_paths: set[str] | None
) -> None:
    """Make the guest's entries the baselines of `review`, wherever the lower now includes them.

    `applied_paths` limits this to a part of the plan of `executor`. The lower is not read again,
    since a user may have edited it already, and a merged file has lines the guest has not seen.
    """
    if not _is_target_lower(review):
        return
    pairs = review.list_included_pairs()
    if applied_paths is None:
        pairs += [EntryPair(path, new, new) for path, new in review.equal_entries.items()]
    baselines: dict[str, Baseline | None] = {}
    for pair in pairs:
        path, new = pair.path, pair.new
        if applied_paths is None or path in applied_paths:
            if new is None:
                baselines[path] = None
            elif not _has_unread_edits(review, executor.plan, pair):
                baselines[path] = new.to_baseline(executor.modes.get(path, new.stats.mode))
    review.changes.set_baselines(baselines)


def _has_unread_edits(review: OverlayReview, plan: Plan, pair: EntryPair) -> bool:
    """Return whether the guest's file in `pair` has edits that it copied up but never read.

    That happens if it appends to a file, or changes its mode, after an edit to the lower of
    `review`. `plan` tells whether merging left the guest's content as it was.
    """
    baseline = review.changes.get_baseline(pair.path)
    if baseline is None or not baseline.is_outdated() or pair.new is None:
        return False
    lower_entry = plan.merged_entries.get(pair.path) or pair.old
    content = pair.new.content
    if lower_entry is not None and lower_entry.content == content is not None:
        return True
    # The lower may have been edited again since the copy-up, so also look for its new lines.
    lower_content = None if pair.old is None else pair.old.content
    if content is None or lower_content is None or baseline.content is None:
        return False
    new_lines = set(lower_content.splitlines()) - set(baseline.content.splitlines())
    return not new_lines.isdisjoint(content.splitlines())


def _drop_committed_changes(review: OverlayReview, executor: PlanExecutor) -> None:
    """Drop what `executor` has applied from the overlay of `review`."""
    pairs = review.list_included_pairs()
    review.drop_changes({pair.path for pair in pairs})
    for pair in pairs:
        # An open file and the parent of a skipped change stay, and the umask may have applied.
        mode = executor.modes.get(pair.path)
        if pair.new and not pair.new.symlink and mode and mode != pair.new.stats.mode:
            review.changes.set_mode(pair.path, mode)
