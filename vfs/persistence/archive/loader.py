"""Loading the members of an archive: its tree and, if `save` wrote it, its records."""

from typing import Any, Final, final

from mypy_extensions import i64

from vfs._util.path_trie import PathTrie
from vfs._util.paths import (
    MAX_PATH_BYTES,
    encode_path,
    find_unnormalized_component,
    normalize_path,
    validate_path,
)
from vfs.backends.memory.backend import Memory
from vfs.backends.memory.bulk import TreeBuilder
from vfs.backends.overlay.metadata import Metadata
from vfs.backends.overlay.records import (
    CONTENT_CHUNK_BYTES,
    BaselineRecord,
    ContentRecord,
    EpochRecord,
    SourceRecord,
    WhiteoutRecord,
    decode_record,
)
from vfs.core import types
from vfs.core.types import Link
from vfs.errors import PathEscapesAuthorityError, QuotaExceededError, UnsupportedError
from vfs.persistence.archive import layout
from vfs.persistence.archive.layout import make_corruption_error
from vfs.persistence.archive.reader import ArchiveMember, ArchiveReader
from vfs.persistence.archive.stream import ArchiveStream, Readable

# The bytes that each loaded entry, record and path character adds to the reader's header budget.
# JSON can take 12 bytes to encode one character.
_ENTRY_ALLOWANCE: Final = 4096
_RECORD_ALLOWANCE: Final = 256
_CHARACTER_ALLOWANCE: Final = 16
_BYTE_ALLOWANCE: Final = 7  # of baseline content, for which JSON takes up to six

_ANCHORS: Final = (
    types.ANCHOR_DIRECTORY,
    types.ANCHOR_MOUNT,
    types.ANCHOR_ROOT,
    types.ANCHOR_OUTSIDE,
)


@final
class ArchiveLoader:
    """Loads the archive `file` into the empty `memory`. A saved overlay requires `has_lower`.

    After `load_members`, `kind` is "memory", "overlay", or "" for an ordinary tar, and `metadata`
    and `attachment_chunks` have an overlay's metadata and attachment.
    """

    def __init__(self, file: Readable, memory: Memory, has_lower: bool) -> None:
        self.kind = ""
        self.builder: Final = TreeBuilder(memory)
        self.metadata: Final = Metadata()
        self.attachment_chunks: Final[list[str]] = []
        self._stream: Final = ArchiveStream(file)
        self._reader: Final = ArchiveReader(self._stream)
        self._has_lower: Final = has_lower
        self._max_entries: Final = self.builder.max_entries
        # Replaced content counts too, or an archive could repeat one file indefinitely.
        self._remaining_bytes: i64 = self.builder.max_bytes
        self._trie_node_counts = [0, 0, 0]
        self._is_first_member = True
        self._has_end_record = False

    def load_members(self) -> None:
        """Load every member. Raise if a saved archive does not end with its end record."""
        while (member := self._reader.read_member()) is not None:
            if self._has_end_record:
                raise make_corruption_error("a member was added after it was saved", member.name)
            self._add_member(member)
            self._is_first_member, self._stream.is_checksumming = False, bool(self.kind)
        if self.kind and not self._has_end_record:
            raise make_corruption_error("its last member is missing")

    def _add_member(self, member: ArchiveMember) -> None:
        """Apply the records in the comment of `member`, and add its entry to the tree."""
        symlink = None
        if member.kind == layout.TYPE_SYMLINK:
            symlink = _decode_symlink(member)
        elif member.comment:
            for record in layout.decode_comment(member.comment):
                self._apply_record(record)
        path = _normalize_member_name(member.name)
        # No checksum covers the last member, which only repeats the root.
        if not self._has_end_record and self._add_entry(path, member, symlink):
            character_count = len(path) + (
                0 if symlink is None else len(symlink.text) + len(member.target)
            )
            self._reader.increase_budget(_ENTRY_ALLOWANCE + _CHARACTER_ALLOWANCE * character_count)

    def _add_entry(self, path: str, member: ArchiveMember, symlink: Link | None) -> bool:
        """Add `member` at `path`, as `symlink` if that is given. Return whether `path` is new."""
        builder = self.builder
        if member.kind == layout.TYPE_FILE:
            self._remaining_bytes -= member.size
            if self._remaining_bytes < 0:
                raise QuotaExceededError(path, f"max_bytes is {builder.max_bytes}")
            is_new = builder.add_entry(path, self._stream.read_padded(member.size))
        elif member.kind == layout.TYPE_DIRECTORY or symlink is not None:
            is_new = builder.add_entry(path, symlink)
        elif member.kind == layout.TYPE_HARD_LINK:
            try:
                is_new = builder.add_copy(path, _normalize_member_name(member.target))
            except KeyError:
                raise make_corruption_error(
                    f"there is no earlier file for the hard link target {member.target!r:.200}",
                    path,
                ) from None
        else:
            raise UnsupportedError(
                path, "a member is not a file, a directory, a symlink or a hard link"
            )
        builder.set_attributes(
            member.mode, member.uid, member.gid, member.atime_ns, member.mtime_ns
        )
        return is_new

    def _apply_record(self, record: object) -> None:
        """Apply the JSON value `record`: a version, overlay metadata or the end record."""
        match record:
            case ["version", int(version), *_] if version > layout.VERSION:
                reason = f"the archive has version {version}, and {layout.VERSION} is supported"
                raise UnsupportedError("", reason)
            case ["version", 1 | 2, str(kind)] if self._is_first_member and kind in (
                "memory",
                "overlay",
            ):
                if kind == "overlay" and not self._has_lower:
                    raise ValueError("the archive holds an overlay's changes: pass its lower")
                self.kind = kind
            case ["mask" | "baseline" | "content" | "source" | "epoch", *_] if (
                self.kind == "overlay"
            ):
                self._add_metadata(record)
            case ["attachment", str(chunk)] if self.kind == "overlay":
                self.attachment_chunks.append(chunk)  # The reader's budget limits their size.
            case ["end", int(crc)] if self.kind:
                if crc != self._stream.get_marked_crc():
                    raise make_corruption_error(f"the end record has the wrong checksum {crc}")
                self._has_end_record = True
            case _:
                raise make_corruption_error("a record is malformed or out of order")

    def _add_metadata(self, fields: object) -> None:
        """Add the metadata record that the JSON list `fields` stores."""
        try:
            record = decode_record(fields)
            if isinstance(record, WhiteoutRecord):
                self._count_record(self.metadata.whiteouts, 0, record.path)
            elif isinstance(record, BaselineRecord) and record.baseline is not None:
                self._count_record(self.metadata.baselines, 1, record.path)
            elif isinstance(record, SourceRecord) and record.source is not None:
                self._count_record(self.metadata.sources, 2, record.path)
                self._reader.increase_budget(
                    _CHARACTER_ALLOWANCE * len(validate_path(record.source))
                )
            elif isinstance(record, ContentRecord):
                self._count_content(record)
            elif not isinstance(record, EpochRecord):
                raise ValueError(f"record {record!r:.200} is valid only in the journal")
            self.metadata.apply_record(record)
        except ValueError as error:
            raise make_corruption_error(str(error)) from None

    def _count_content(self, record: ContentRecord) -> None:
        """Add the allowance for `record`, whose baseline must end with a complete chunk so far."""
        baseline = self.metadata.baselines.get(record.path)
        content = None if baseline is None else baseline.content
        if content is not None and (len(content) % CONTENT_CHUNK_BYTES or not record.chunk):
            raise ValueError(f"the content of {record.path!r:.200} continues after its last chunk")
        allowance = _CHARACTER_ALLOWANCE * len(record.path) + _BYTE_ALLOWANCE * len(record.chunk)
        self._reader.increase_budget(_RECORD_ALLOWANCE + allowance)

    def _count_record(self, trie: PathTrie[Any], counter_index: int, path: str) -> None:
        """Count the nodes that `path` adds to `trie` against `max_entries`, at `counter_index`."""
        if len(path) > MAX_PATH_BYTES or trie.get(path) is not None:
            raise make_corruption_error("a record has a path that is repeated or too long", path)
        node = trie.find_node("")
        for component in path.split("/"):
            node = None if node is None else node.children.get(component)
            self._trie_node_counts[counter_index] += node is None
        if self._trie_node_counts[counter_index] > self._max_entries:
            raise QuotaExceededError(path, f"max_entries is {self._max_entries}")
        validate_path(path)
        self._reader.increase_budget(_RECORD_ALLOWANCE + _CHARACTER_ALLOWANCE * len(path))


def _normalize_member_name(name: str) -> str:
    """Return the member `name` as a normalized relative path. Reject `..` and a leading slash."""
    path = name.removeprefix("./").removesuffix("/")
    if name.startswith("/") or find_unnormalized_component(path, 0) >= 0:
        if name.startswith("/") or ".." in name.split("/"):
            raise PathEscapesAuthorityError(name)
        path = normalize_path(name) or ""
    return validate_path(path)


def _decode_symlink(member: ArchiveMember) -> Link:
    """Return the symlink of `member`, from its record if it has one.

    Without a record, an absolute target is a path on another machine, and is never followed.
    """
    target = member.target
    anchor: str = types.ANCHOR_OUTSIDE if target.startswith("/") else types.ANCHOR_DIRECTORY
    match layout.decode_comment(member.comment):
        case [["link", str(recorded_anchor), str(recorded_target)]] if recorded_anchor in _ANCHORS:
            anchor, target = recorded_anchor, recorded_target
        case [_, *_]:
            raise make_corruption_error("a symlink's record is malformed", member.name)
    if "\0" in target or len(target) > MAX_PATH_BYTES or not _is_valid_target(anchor, target):
        raise make_corruption_error("a symlink's target is malformed", member.name)
    return Link(target, anchor)


def _is_valid_target(anchor: str, target: str) -> bool:
    """Return whether the symlink `target` can be encoded and has the form that `anchor` needs."""
    try:
        encode_path(target)
    except UnicodeEncodeError:
        return False
    if anchor == types.ANCHOR_DIRECTORY:
        return target != "" and not target.startswith("/")
    return anchor != types.ANCHOR_ROOT or target.startswith("/")
