"""Correcting the baselines of files that a program created before the lower gained them too."""

from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.changes import OverlayChanges
from vfs.changes.git.repository import read_tracked_contents


def mark_as_created(overlay: Overlay, paths: list[str]) -> None:
    """Record that the guest added the files `paths` to `overlay`, so that a diff shows them whole.

    A file with a known base keeps it, since the program may have removed and rewritten that file.
    """
    changes = OverlayChanges(overlay)
    baselines = changes.snapshot_metadata().baselines
    epochs: dict[str, int] = {}
    for path in paths:
        baseline = baselines.get(path)
        if baseline is not None and baseline.is_unseen():
            epochs[path] = baseline.epoch_ns
    if epochs:
        tracked_contents = read_tracked_contents(changes.lower, epochs)
        with changes.lock() as locked_changes:
            locked_changes.set_baselines(
                {path: None for path in epochs if path not in tracked_contents}
            )
