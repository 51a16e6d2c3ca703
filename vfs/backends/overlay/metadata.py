"""`Metadata`: what an overlay stores about its changes besides the entries of the upper."""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64

from vfs._util.path_trie import PathTrie
from vfs.backends.overlay.records import (
    Baseline,
    BaselineRecord,
    ContentRecord,
    EpochRecord,
    Record,
    SourceRecord,
    WhiteoutRecord,
    list_baseline_records,
)

MAX_BASELINE_FILE_BYTES: Final = 4 << 20
MAX_BASELINE_BYTES: Final = 128 << 20

_NO_EPOCH: Final = EpochRecord(0, 0)


@final
class Metadata:
    """The metadata of an overlay. With `parent` it is an independent copy, made in constant time.

    `whiteouts` and `baselines` are keyed by lower path, and `content_bytes` is the size of all
    retained baseline content. `missing_component_count` is the total depth of the paths whose
    baselines are missing entries.

    `sources` is keyed by upper path: the value is the lower path that the entry was moved from, or
    "" if the guest only set its mode explicitly. `epoch` is when the overlay was created or last
    committed, merged or discarded.
    """

    def __init__(self, parent: Metadata | None = None) -> None:
        self.whiteouts: PathTrie[bool] = PathTrie() if parent is None else parent.whiteouts.fork()
        self.baselines: PathTrie[Baseline] = (
            PathTrie() if parent is None else parent.baselines.fork()
        )
        self.sources: PathTrie[str] = PathTrie() if parent is None else parent.sources.fork()
        self.content_bytes: i64 = 0 if parent is None else parent.content_bytes
        self.missing_component_count: i64 = 0 if parent is None else parent.missing_component_count
        self.epoch: EpochRecord = _NO_EPOCH if parent is None else parent.epoch
        # The `content_version` of the lower's cache at which a read last set each baseline.
        self.read_versions: dict[str, int] = {}
        # The lower's directories that are known not to fold case. Forks share the set.
        self.case_sensitive_directories: Final[set[str]] = (
            set() if parent is None else parent.case_sensitive_directories
        )
        # The paths that have had a baseline, by folded path. Only `list_spellings` creates it.
        self._spellings: dict[str, set[str]] | None = None

    def assign(self, other: Metadata) -> None:
        """Replace everything with a copy of `other`.

        The epoch of `other` is kept only for the same host directory. In another checkout every
        file is newer than it, though no program can have read an earlier version there.
        """
        self.whiteouts = other.whiteouts.fork()
        self.baselines = other.baselines.fork()
        self.read_versions, self._spellings = {}, None
        self.sources = other.sources.fork()
        self.content_bytes = other.content_bytes
        self.missing_component_count = other.missing_component_count
        if other.epoch.lower_ino == self.epoch.lower_ino != 0:
            self.epoch = other.epoch

    def set_baseline(self, path: str, baseline: Baseline | None) -> None:
        """Set the `baseline` of `path`, or remove it if None."""
        existing = self.baselines.get(path)
        self.content_bytes += count_content_bytes(baseline) - count_content_bytes(existing)
        self.missing_component_count += count_missing_components(path, baseline)
        self.missing_component_count -= count_missing_components(path, existing)
        self.baselines.set(path, baseline)
        self.read_versions.pop(path, None)
        if self._spellings is not None and baseline is not None:
            _get_spelling_set(self._spellings, path).add(path)

    def list_spellings(self, path: str) -> list[str]:
        """Return a superset of the paths with a baseline that equal `path` after case folding."""
        if self._spellings is None:
            spellings: dict[str, set[str]] = {}
            for known_path in self.baselines.to_dict():
                _get_spelling_set(spellings, known_path).add(known_path)
            self._spellings = spellings
        return sorted(_get_spelling_set(self._spellings, path))

    def apply_record(self, record: Record) -> None:
        """Apply the stored `record`. Raise `ValueError` if it is out of order or past a limit."""
        if isinstance(record, WhiteoutRecord):
            self.whiteouts.set(record.path, True)
        elif isinstance(record, BaselineRecord):
            self.set_baseline(record.path, record.baseline)
        elif isinstance(record, ContentRecord):
            self._append_content(record.path, record.chunk)
        elif isinstance(record, SourceRecord):
            self.sources.set(record.path, record.source)
        elif isinstance(record, EpochRecord):
            self.epoch = record
        else:
            raise ValueError(f"record {record!r:.200} is valid only in the journal")

    def iter_records(self) -> Iterator[Record]:
        """Yield the records from which `apply_record` rebuilds this metadata."""
        if self.epoch.lower_ino:
            yield self.epoch
        for path in sorted(self.whiteouts.to_dict()):
            yield WhiteoutRecord(path)
        baselines, sources = self.baselines.to_dict(), self.sources.to_dict()
        for path in sorted(baselines):
            yield from list_baseline_records(path, baselines[path])
        for path in sorted(sources):
            yield SourceRecord(path, sources[path])

    def _append_content(self, path: str, chunk: bytes) -> None:
        """Append `chunk` to the content of the baseline of `path`."""
        baseline = self.baselines.get(path)
        if baseline is None:
            raise ValueError(f"the content of {path!r:.200} precedes its baseline")
        content = (baseline.content or b"") + chunk
        if (
            len(content) > MAX_BASELINE_FILE_BYTES
            or self.content_bytes + len(chunk) > MAX_BASELINE_BYTES
        ):
            raise ValueError(f"the baseline content of {path!r:.200} exceeds its limit")
        self.set_baseline(path, baseline.with_content(content))


def count_content_bytes(baseline: Baseline | None) -> i64:
    """Return the size of the content that `baseline` retains."""
    return 0 if baseline is None or baseline.content is None else len(baseline.content)


def count_missing_components(path: str, baseline: Baseline | None) -> i64:
    """Return the number of components of `path` if its `baseline` is a missing entry, or else 0."""
    return path.count("/") + 1 if baseline is not None and baseline.is_missing() else 0


def _get_spelling_set(spellings: dict[str, set[str]], path: str) -> set[str]:
    """Return the set in `spellings` for the folded form of `path`, creating it if needed."""
    from vfs._util.gitignore.globs import fold_case  # Most overlays never need this import.

    return spellings.setdefault(fold_case(path), set())
