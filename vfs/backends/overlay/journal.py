"""The file in a persistent upper that holds the metadata and the undo log.

Each line is a record. A last line without its newline was truncated by a crash, and is ignored.
"""

from contextlib import closing
from errno import EIO
from typing import Final, final

from vfs._util.path_trie import build_path_set
from vfs.backends.overlay.metadata import Metadata
from vfs.backends.overlay.records import (
    Baseline,
    Record,
    UndoRecord,
    WhiteoutListRecord,
    WhiteoutRecord,
    decode_record,
    encode_record,
    list_baseline_records,
)
from vfs.constants import O_APPEND, O_CREAT, O_RDWR, S_IRWXU
from vfs.core.backend import Backend
from vfs.core.file import File, read_to_end
from vfs.core.permissions import PERMISSION_BITS, UNLIMITED
from vfs.core.types import Attributes
from vfs.errors import UnexpectedError, UnsupportedError

VERSION: Final = 2
_FORMAT_NAME: Final = "sandbox-vfs overlay"
_HEADER: Final = f'["{_FORMAT_NAME}", {VERSION}]\n'.encode()


class Journal:
    """The null journal, for an upper that is not persistent: every method does nothing."""

    def add_whiteout(self, path: str) -> None:
        """Store a whiteout at `path`. No copy-up may be in progress."""

    def remove_whiteout(self, path: str) -> None:
        """Remove the last record, which must be the whiteout at `path`."""

    def replace_whiteouts(self, paths: list[str]) -> None:
        """Atomically replace all whiteouts with those at `paths`."""

    def queue_baseline(self, path: str, baseline: Baseline | None) -> None:
        """Have the next `flush` store the `baseline` of `path`, or its removal if it is None."""

    def queue_record(self, record: Record) -> None:
        """Have the next `flush` store `record`."""

    def flush(self) -> None:
        """Store the queued records, unless `clear_undo_log` is still to truncate the file."""

    def try_flush(self) -> None:
        """As `flush`, for a call that must succeed on a full disk. The next `flush` retries."""
        try:
            self.flush()
        except OSError:
            pass

    def add_undo_record(self, record: UndoRecord) -> None:
        """Store `record` before the step that it undoes is taken."""

    def clear_undo_log(self) -> None:
        """Remove the undo records, once their copy-up is complete or rolled back."""

    def clear(self) -> None:
        """Remove every record."""

    def sync(self) -> None:
        """Wait until the stored records are on durable storage."""

    def close(self) -> None:
        """Close the file."""


NULL_JOURNAL: Final = Journal()


@final
class FileJournal(Journal):
    """The journal file `name` in the root of `upper`.

    `metadata` and `undo_log` are what the file held when it was opened.
    """

    def __init__(self, upper: Backend, name: str) -> None:
        self.metadata = Metadata()
        self.undo_log: Final[list[UndoRecord]] = []
        self._queued_lines: Final[list[bytes]] = []
        self._name: Final = name
        self._file: Final = _open_journal_file(upper, name, O_RDWR | O_CREAT | O_APPEND)
        self._undo_log_offset: int | None = None
        content = read_to_end(self._file, 0, self._file.stat().size, UNLIMITED)
        if len(content) < len(_HEADER) and _HEADER.startswith(content):
            self._file.append(_HEADER[len(content) :])
            content = _HEADER
        self._load_records(content)
        if not content.startswith(_HEADER):  # version 1, whose records are all still valid
            with closing(_open_journal_file(upper, name, O_RDWR)) as file:
                file.write(0, _HEADER)

    def add_whiteout(self, path: str) -> None:
        self.flush()
        self._file.append(_encode_line(WhiteoutRecord(path)))

    def remove_whiteout(self, path: str) -> None:
        self._file.truncate(self._file.stat().size - len(_encode_line(WhiteoutRecord(path))))

    def replace_whiteouts(self, paths: list[str]) -> None:
        self._file.append(_encode_line(WhiteoutListRecord(paths)))

    def queue_baseline(self, path: str, baseline: Baseline | None) -> None:
        for record in list_baseline_records(path, baseline):
            self.queue_record(record)

    def queue_record(self, record: Record) -> None:
        self._queued_lines.append(_encode_line(record))

    def flush(self) -> None:
        if self._queued_lines and self._undo_log_offset is None:
            self._file.append(b"".join(self._queued_lines))
            self._queued_lines.clear()

    def add_undo_record(self, record: UndoRecord) -> None:
        line = _encode_line(record)
        end_offset = self._file.append(line)
        if self._undo_log_offset is None:
            self._undo_log_offset = end_offset - len(line)

    def clear_undo_log(self) -> None:
        if self._undo_log_offset is not None:
            self._file.truncate(self._undo_log_offset)
            self._undo_log_offset = None

    def clear(self) -> None:
        self._file.truncate(len(_HEADER))
        self._queued_lines.clear()

    def sync(self) -> None:
        self._file.sync(True)

    def close(self) -> None:
        self._file.close()

    def _load_records(self, content: bytes) -> None:
        """Apply each complete line of the file's `content`, and truncate an incomplete last one."""
        import json

        lines = content.split(b"\n")[:-1]
        offset = 0
        for line_number, line in enumerate(lines or [b""], 1):
            try:
                fields = json.loads(line)
                if line_number == 1:
                    self._check_header(line, fields)
                else:
                    self._apply_record(decode_record(fields))
            except ValueError:
                reason = f"line {line_number} of the overlay's journal is corrupt"
                raise UnexpectedError(self._name, reason, EIO) from None
            if self.undo_log and self._undo_log_offset is None:
                self._undo_log_offset = offset
            offset += len(line) + 1
        if offset < len(content):
            self._file.truncate(offset)

    def _check_header(self, line: bytes, fields: object) -> None:
        """Raise unless the first `line`, with the JSON value `fields`, has a supported version."""
        match fields:
            case [str(format_name), int(version)] if format_name == _FORMAT_NAME:
                if not 1 <= version <= VERSION:
                    reason = (
                        f"the overlay's journal has version {version}, and {VERSION} is supported"
                    )
                    raise UnsupportedError(self._name, reason)
                if len(line) + 1 == len(_HEADER):  # it is overwritten and truncated by length
                    return
        raise ValueError("the header is malformed")

    def _apply_record(self, record: Record) -> None:
        """Update `metadata` or `undo_log` with a loaded `record`."""
        if isinstance(record, UndoRecord):
            self.undo_log.append(record)
        elif isinstance(record, WhiteoutListRecord):
            self.metadata.whiteouts = build_path_set(record.paths)
        elif isinstance(record, WhiteoutRecord) and self.undo_log:
            raise ValueError("a whiteout follows the undo log")
        else:
            self.metadata.apply_record(record)


def _open_journal_file(upper: Backend, name: str, flags: int) -> File:
    """Open the file `name` in the root of `upper` with `flags`, whatever the mode of that root."""
    mode = upper.existing("").mode & PERMISSION_BITS
    if mode & S_IRWXU != S_IRWXU:
        upper.setattr("", Attributes(mode | S_IRWXU), False)
    try:
        return upper.open(name, flags, 0o600)
    finally:
        if mode & S_IRWXU != S_IRWXU:
            upper.setattr("", Attributes(mode), False)


def _encode_line(record: Record) -> bytes:
    """Return the journal line that stores `record`."""
    import json  # Not at the top, since only a persistent upper needs it.

    return json.dumps(encode_record(record)).encode() + b"\n"
