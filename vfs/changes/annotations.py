"""What a workspace records on a run's overlay, for `diff`, `commit` and `save`."""

from vfs.backends.overlay.backend import Overlay
from vfs.backends.overlay.changes import OverlayChanges


def annotate_overlay(overlay: Overlay, seed_paths: frozenset[str], attachment: str) -> None:
    """Set the `seed_paths` and the `attachment` of `overlay`, which its forks inherit.

    `seed_paths` are entries of the lower that the repository lacks, so their changes are skipped.
    `attachment` is ASCII text that `save` stores and `load` restores.
    """
    OverlayChanges(overlay).set_annotations(seed_paths, attachment)


def get_attachment(overlay: Overlay) -> str:
    """Return the attachment of `overlay`, or "" if it has none."""
    return OverlayChanges(overlay).get_attachment()
