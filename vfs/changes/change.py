"""`Change`. Not compiled: a subclass of a named tuple cannot be a native class."""

from typing import Any, Literal, NamedTuple

type SkipReason = Literal[
    "git", "protected", "ignored", "excluded", "seed", "too_large", "unsupported"
]


class _ChangeFields(NamedTuple):
    """The fields of `Change` that take part in comparison and unpacking."""

    kind: Literal["added", "modified", "deleted"]
    path: str
    is_dir: bool
    old_mode: int
    new_mode: int


class Change(_ChangeFields):
    """One entry that differs: a tuple of `kind`, `path`, `is_dir`, `old_mode` and `new_mode`.

    The modes include the type bits, and are 0 for a missing entry. `is_dir` is true if the entry is
    a directory or, if it was deleted, was one. Two more attributes are not part of the tuple:
    `conflict` is true if committing the change would raise `ConflictError`, and `reason` says why a
    skipped change was skipped.
    """

    conflict: bool = False
    reason: SkipReason | None = None

    def _asdict(self) -> dict[str, Any]:
        """Return the fields, `conflict` and `reason`, by name."""
        return {**super()._asdict(), "conflict": self.conflict, "reason": self.reason}
