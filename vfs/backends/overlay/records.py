"""The records in which an overlay's metadata is stored, with their one encoder and validator.

A record is a JSON list that starts with its kind. The journal, saved archives and the state file
all hold these lists (see docs/reference/formats.md). The stored name of a whiteout is "mask".
"""

from enum import Enum
from typing import Final, NamedTuple, final

from mypy_extensions import mypyc_attr

from vfs._util.paths import decode_path, encode_path, find_unnormalized_component

CREATED: Final = -1
"""The `mode` of an `UndoRecord` for an entry that the copy-up created."""

MISSING_FINGERPRINT: Final = "missing"
"""The fingerprint of a path that did not exist when the guest tried to read it."""

_MAX_MODE: Final = 0o177777
_MAX_FINGERPRINT_LENGTH: Final = 128
_MAX_TIME_NS: Final = 2**63 - 1
_MAX_STEP_TIME_NS: Final = _MAX_TIME_NS * 10**9  # a host file can have any 64-bit `time_t`
# JSON takes up to six bytes for each byte, and an archive's extended header is limited to 1 MiB.
CONTENT_CHUNK_BYTES: Final = 64 << 10


class BaselineState(Enum):
    """What the guest has done with the entry that a baseline describes."""

    READ = 0
    """It has only read the entry."""
    COMMITTED = 1
    """A commit or a discard has dropped the entry, and the guest has not read it since."""
    OUTDATED = 2
    """It has changed the entry, but someone else had changed the lower's since it was read."""
    CHANGED = 3
    """It has changed the entry."""
    UNSEEN = 4
    """A program has changed the entry, and may not have seen someone else's recent change to it."""


@final
@mypyc_attr(acyclic=True)
class Baseline:
    """The version of a lower entry that the guest's work is based on, in `state`.

    `fingerprint` identifies its content, and `content` is that of a text file if it was retained.
    `mode` is the lower's `st_mode` when the guest changed the entry, and otherwise 0. In state
    `UNSEEN`, the program may have read any version that existed at or after `epoch_ns`.
    """

    def __init__(
        self,
        state: BaselineState,
        fingerprint: str,
        mode: int = 0,
        content: bytes | None = None,
        epoch_ns: int = 0,
    ) -> None:
        self.state: Final = state
        self.fingerprint: Final = fingerprint
        self.mode: Final = mode
        self.content: Final = content
        self.epoch_ns: Final = epoch_ns

    def is_changed(self) -> bool:
        """Return whether the guest has changed or deleted the entry."""
        return self.state is not BaselineState.READ and self.state is not BaselineState.COMMITTED

    def is_missing(self) -> bool:
        """Return whether the guest last saw no entry at the path."""
        return self.fingerprint == MISSING_FINGERPRINT

    def is_outdated(self) -> bool:
        """Return whether the lower had already changed when the guest changed the entry."""
        return self.state is BaselineState.OUTDATED

    def is_unseen(self) -> bool:
        """Return whether this is a version that the program which changed it may not have seen."""
        return self.state is BaselineState.UNSEEN

    def with_content(self, content: bytes | None) -> Baseline:
        """Return a copy of this baseline that retains `content`."""
        return Baseline(self.state, self.fingerprint, self.mode, content, self.epoch_ns)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Baseline)
            and self.state is other.state
            and self.fingerprint == other.fingerprint
            and self.mode == other.mode
            and self.content == other.content
            and self.epoch_ns == other.epoch_ns
        )

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"Baseline({self.state.name}, {self.fingerprint!r}, {self.mode:#o})"


class WhiteoutRecord(NamedTuple):
    """Hides the lower at and below `path`."""

    path: str


class WhiteoutListRecord(NamedTuple):
    """Replaces all earlier whiteouts with those at `paths`."""

    paths: list[str]


class BaselineRecord(NamedTuple):
    """Sets the baseline of `path`, or removes it if `baseline` is None."""

    path: str
    baseline: Baseline | None


class ContentRecord(NamedTuple):
    """Appends `chunk` to the content of the baseline of `path`."""

    path: str
    chunk: bytes


class SourceRecord(NamedTuple):
    """Sets the source of the upper entry `path`, or removes it if `source` is None."""

    path: str
    source: str | None


class EpochRecord(NamedTuple):
    """Sets the epoch to `time_ns`. It applies to the lower whose root has the inode `lower_ino`."""

    time_ns: int
    lower_ino: int


class UndoRecord(NamedTuple):
    """Undoes a step of a copy-up: restores the attributes of `path`, or removes it if `CREATED`."""

    path: str
    mode: int
    atime_ns: int
    mtime_ns: int


type Record = (
    WhiteoutRecord
    | WhiteoutListRecord
    | BaselineRecord
    | ContentRecord
    | SourceRecord
    | EpochRecord
    | UndoRecord
)


def list_baseline_records(path: str, baseline: Baseline | None) -> list[Record]:
    """Return the records that store the `baseline` of `path`, including its content."""
    records: list[Record] = [BaselineRecord(path, baseline)]
    content = None if baseline is None else baseline.content
    if content is not None:
        for offset in range(0, len(content) or 1, CONTENT_CHUNK_BYTES):
            records.append(ContentRecord(path, content[offset : offset + CONTENT_CHUNK_BYTES]))
    return records


def encode_record(record: Record) -> list[object]:
    """Return the JSON list that stores `record`. A baseline's content has records of its own."""
    if isinstance(record, WhiteoutRecord):
        return ["mask", record.path]
    if isinstance(record, WhiteoutListRecord):
        return ["masks", record.paths]
    if isinstance(record, UndoRecord):
        return ["step", record.path, record.mode, record.atime_ns, record.mtime_ns]
    if isinstance(record, ContentRecord):
        return ["content", record.path, decode_path(record.chunk)]
    if isinstance(record, EpochRecord):
        return ["epoch", "", record.time_ns, record.lower_ino]
    if isinstance(record, SourceRecord):
        source = record.source
        return ["source", record.path] if source is None else ["source", record.path, source]
    baseline = record.baseline
    if baseline is None:
        return ["baseline", record.path]
    # One field holds the mode, which has type bits, or else the state, which is less than any mode.
    code = baseline.mode or baseline.state.value
    fields: list[object] = ["baseline", record.path, code, baseline.fingerprint]
    if baseline.state is BaselineState.UNSEEN:
        fields += ["unseen", baseline.epoch_ns]
    elif baseline.state is BaselineState.OUTDATED and baseline.mode:
        fields.append("outdated")
    return fields


def decode_record(fields: object) -> Record:
    """Return the record that the JSON value `fields` stores. Raise `ValueError` if invalid."""
    match fields:
        case ["mask", str(path)]:
            return WhiteoutRecord(validate_record_path(path))
        case ["masks", list(paths)]:
            return WhiteoutListRecord([validate_record_path(each) for each in paths])
        case ["baseline", str(path)]:
            return BaselineRecord(validate_record_path(path), None)
        case ["baseline", str(path), int(code), str(fingerprint), *qualifier] if (
            0 <= code <= _MAX_MODE and len(fingerprint) <= _MAX_FINGERPRINT_LENGTH
        ):
            baseline = _decode_baseline(code, fingerprint, qualifier)
            return BaselineRecord(validate_record_path(path), baseline)
        case ["content", str(path), str(text)]:
            return ContentRecord(validate_record_path(path), encode_path(text))
        case ["source", str(path)]:
            return SourceRecord(validate_record_path(path), None)
        case ["source", str(path), str(source)]:
            return SourceRecord(validate_record_path(path), source and validate_record_path(source))
        case ["epoch", "", int(time_ns), int(lower_ino)] if 0 <= time_ns <= _MAX_TIME_NS:
            return EpochRecord(time_ns, lower_ino)
        case ["step", str(path), int(mode), int(atime_ns), int(mtime_ns)] if (
            CREATED <= mode <= _MAX_MODE and max(abs(atime_ns), abs(mtime_ns)) <= _MAX_STEP_TIME_NS
        ):
            if path or mode == CREATED:  # the root's attributes can be restored too
                validate_record_path(path)
            return UndoRecord(path, mode, atime_ns, mtime_ns)
        case _:
            raise ValueError(f"a record is malformed: {fields!r:.200}")


def _decode_baseline(code: int, fingerprint: str, qualifier: object) -> Baseline:
    """Return the baseline with the mode or state `code`, `fingerprint` and a list `qualifier`."""
    match qualifier:
        case [] if code < BaselineState.CHANGED.value:
            return Baseline(BaselineState(code), fingerprint)
        case []:
            return Baseline(BaselineState.CHANGED, fingerprint, code)
        case ["outdated"]:
            return Baseline(BaselineState.OUTDATED, fingerprint, code)
        case ["unseen", int(epoch_ns)] if 0 <= epoch_ns <= _MAX_TIME_NS:
            return Baseline(BaselineState.UNSEEN, fingerprint, code, None, epoch_ns)
        case _:
            raise ValueError(f"a baseline record is malformed: {qualifier!r:.200}")


def validate_record_path(path: object) -> str:
    """Return the stored `path`. Raise `ValueError` unless it is a normalized relative path."""
    if not isinstance(path, str) or find_unnormalized_component(path, 0) >= 0:
        raise ValueError(f"the path {path!r:.200} of a record is not normalized")
    return path
