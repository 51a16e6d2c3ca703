"""Applying a commit's plan to an `Fsspec` store, with concurrent requests where it allows them."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from errno import ESTALE
from functools import partial
from typing import Final, final

from vfs._util.paths import include_ancestors
from vfs.backends.fsspec.backend import Fsspec
from vfs.backends.fsspec.session import StoreSession
from vfs.backends.traversal import unwrap_filters
from vfs.changes.change_set import EntryPair
from vfs.changes.executor import DirectExecutor
from vfs.changes.plan import Plan
from vfs.changes.review import OverlayReview
from vfs.changes.skipping import mark_dependents, mark_skipped
from vfs.changes.snapshot import is_directory
from vfs.core.stats import Stats
from vfs.errors import ConflictError


@final
class StoreExecutor(DirectExecutor):
    """Applies `plan` through `session`. `mtimes` is as for `PlanExecutor`."""

    def __init__(self, plan: Plan, mtimes: dict[int, int], session: StoreSession) -> None:
        super().__init__(plan, mtimes)
        self._session: Final = session
        # The plan has checked the filters, which would serialize the calls.
        self.target = session.backend

    def stage_steps(self) -> None:
        self._session.suspend_cache()

    def apply_steps(self) -> None:
        session, steps = self._session, self.plan.steps
        session.begin_writes([step.path for step in steps], self.plan.force)
        for step in steps:
            if step.new and not step.old and (source := self.plan.get_source(step)):
                session.inherit_metadata(step.path, source)
        blocking_removals, writes, removals = self.order_steps()
        self._run_steps(blocking_removals, False, self._apply_or_conflict)
        self._run_steps(writes, True, self._apply_or_conflict)
        session.end_writes()
        self._run_steps(removals, False, self._apply_or_conflict)

    def revert_steps(self, steps: list[EntryPair]) -> None:
        if not steps:
            return
        with suppress(OSError):
            self._session.begin_writes([step.path for step in steps], False)
        files = [step for step in steps if not step.old and not is_directory(step.new)]
        paths = {step.path for step in files}
        self._run_steps(files, False, self.try_revert_step)
        super().revert_steps([step for step in steps if step.path not in paths])
        with suppress(OSError):
            self._session.end_writes()

    def check_unchanged(self, step: EntryPair, stats: Stats | None) -> None:
        super().check_unchanged(step, stats)
        # On S3 the mtime has whole seconds, and only the ctime depends on the ETag.
        if stats and step.old and not self.plan.force and stats.ctime_ns != step.old.stats.ctime_ns:
            raise ConflictError.from_paths([step.path])

    def _run_steps(
        self, steps: list[EntryPair], is_writing: bool, function: Callable[[EntryPair], None]
    ) -> None:
        """Call `function` for each of `steps`, concurrently for small files.

        The other steps keep their order. They run first if `is_writing`, and otherwise last.
        """
        serial_steps: list[EntryPair] = []
        calls: list[Callable[[], None]] = []
        for step in steps:
            size = 0 if step.new is None else step.new.stats.size
            has_directory = is_directory(step.old) or is_directory(step.new)
            if has_directory or size > self._session.max_concurrent_file_bytes:
                serial_steps.append(step)
            else:
                calls.append(partial(function, step))
        if not is_writing:
            self._session.run_calls(calls)
        for step in serial_steps:
            function(step)
        if is_writing:
            self._session.run_calls(calls)

    def _apply_or_conflict(self, step: EntryPair) -> None:
        """Apply `step`, or raise `ConflictError` if the store rejects it as outdated."""
        try:
            self.apply_step(step)
        except OSError as error:
            if error.errno == ESTALE:
                raise ConflictError.from_paths([step.path]) from None
            raise


def open_store_session(review: OverlayReview, stack: ExitStack) -> StoreSession | None:
    """Return a session until `stack` closes for the target of `review`, if that is a store."""
    backend = unwrap_filters(review.target)[1]
    if not isinstance(backend, Fsspec):
        return None
    return StoreSession(
        backend, [*review.changes.entries, *review.changes.list_deleted_paths()], stack
    )


def skip_empty_directories(review: OverlayReview, session: StoreSession) -> None:
    """Skip the new directories of `review` that have no file, unless `session` can store them."""
    pairs = review.list_included_pairs()
    occupied_paths = include_ancestors(
        {pair.path for pair in pairs if pair.new and not is_directory(pair.new)}
    )
    paths = {pair.path for pair in pairs if is_directory(pair.new) and not is_directory(pair.old)}
    if paths - occupied_paths and not session.can_store_empty_directories():
        mark_skipped(review.selected_pairs, paths - occupied_paths, "unsupported")
        mark_dependents(review.selected_pairs)
