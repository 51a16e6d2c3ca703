"""Three-way text merge that gives the result of `git merge-file`, in near-linear time.

Where a side's diff exceeds the limits of `merge_diff`, all its changes count as one edit. That can
turn a merge that is clean in Git into a conflict, but never changes the content of a clean merge.
"""

import re
from io import BytesIO
from typing import Final, NamedTuple, final

from vfs._util.line_diff import Edit, compute_edits
from vfs._util.merge_diff import (
    DiffLimitError,
    StepBudget,
    compute_enclosing_edit,
    compute_merge_edits,
)

# Two conflicts become one if at most this many lines separate them, or no letter or digit does.
_MAX_JOINED_LINES: Final = 3
_ALPHANUMERIC: Final = re.compile(rb"[0-9A-Za-z]")

# The kinds of region.
_TAKE_GUEST: Final = 0
_TAKE_HOST: Final = 1
_CONFLICT: Final = 2


class MergeResult(NamedTuple):
    """The merged `content`, which has `conflict_count` conflicts between markers."""

    content: bytes
    conflict_count: int


def is_text(data: bytes) -> bool:
    """Return whether `data` can be merged, which requires that it has no NUL byte."""
    return b"\0" not in data


def merge_cleanly(base: bytes, guest: bytes, host: bytes) -> bytes | None:
    """Return the merge of `guest` and `host` against `base`, or None if they conflict.

    Content that is not text conflicts if both sides changed it differently.
    """
    if base in (guest, host):
        return host if guest == base else guest
    if not (is_text(base) and is_text(guest) and is_text(host)):
        return None
    result = merge_text(base, guest, host)
    return None if result.conflict_count else result.content


def merge_text(base: bytes, guest: bytes, host: bytes) -> MergeResult:
    """Merge the changes from `base` to `guest` with the changes from `base` to `host`.

    Edits that overlap or are adjacent conflict, unless both sides have the same lines there.
    Raise `ValueError` if an argument is not text.
    """
    for name, data in [("base", base), ("guest", guest), ("host", host)]:
        if not is_text(data):
            raise ValueError(f"{name} is not text: it contains a NUL byte")
    if host == base or host == guest:
        return MergeResult(guest, 0)
    if guest == base:
        return MergeResult(host, 0)
    base_lines = _split_lines(base)
    guest_lines = _split_lines(guest)
    host_lines = _split_lines(host)
    regions = _find_regions(_Side(base_lines, guest_lines), _Side(base_lines, host_lines))
    return _format_result(regions, base_lines, guest_lines, host_lines)


def _split_lines(data: bytes) -> list[bytes]:
    """Return the lines of `data` with their newlines. Only LF ends a line."""
    return BytesIO(data).readlines()


@final
class _Side:
    """A cursor over the edits from the base to the `lines` of one side.

    `offset` converts a base index after the consumed edits to an index in `lines`. `is_exact` is
    false if the diff exceeded its limits, so that there is only one enclosing edit.
    """

    def __init__(self, base: list[bytes], lines: list[bytes]) -> None:
        """Compute the edits from `base` to `lines`."""
        self.lines: Final = lines
        self.is_exact = True
        try:
            self.edits = compute_merge_edits(base, lines, StepBudget(len(base) + len(lines)))
        except DiffLimitError:
            self.edits = [compute_enclosing_edit(base, lines)]
            self.is_exact = False
        self.consumed_count = 0
        self.offset = 0
        self._base_length: Final = len(base)

    def get_next_start(self) -> int:
        """Return the next edit's base index, or an index beyond the base if there is none."""
        if self.consumed_count < len(self.edits):
            return self.edits[self.consumed_count][0]
        return self._base_length + 1

    def consume_edit(self) -> tuple[int, int]:
        """Advance past the next edit, and return the start and the end of its base range."""
        base_start, base_end, _, end = self.edits[self.consumed_count]
        self.consumed_count += 1
        self.offset = end - base_end
        return base_start, base_end


@final
class _Region:
    """A range of the guest's lines and the corresponding range of the host's lines."""

    def __init__(self, ranges: Edit, kind: int) -> None:
        """Store `ranges`, the guest's first, and `kind`, which says what the result has there."""
        self.guest_start: Final = ranges[0]
        self.guest_end = ranges[1]
        self.host_start: Final = ranges[2]
        self.host_end = ranges[3]
        self.kind: Final = kind


def _find_regions(guest: _Side, host: _Side) -> list[_Region]:
    """Consume the edits of `guest` and `host`, and return the regions that they form, in order.

    A region is a maximal chain of overlapping or adjacent edits. An edit that both sides made forms
    none: the guest's lines have it, and it does not separate two conflicts.
    """
    regions: list[_Region] = []
    budget = StepBudget(len(guest.lines) + len(host.lines))
    while guest.consumed_count < len(guest.edits) or host.consumed_count < len(host.edits):
        end = min(guest.get_next_start(), host.get_next_start())
        guest_start, host_start = end + guest.offset, end + host.offset
        guest_ranges: list[tuple[int, int]] = []
        host_ranges: list[tuple[int, int]] = []
        while min(guest.get_next_start(), host.get_next_start()) <= end:
            if guest.get_next_start() <= end:
                guest_ranges.append(guest.consume_edit())
                end = max(end, guest_ranges[-1][1])
            else:
                host_ranges.append(host.consume_edit())
                end = max(end, host_ranges[-1][1])
        guest_end, host_end = end + guest.offset, end + host.offset
        ranges = (guest_start, guest_end, host_start, host_end)
        if not guest_ranges or not host_ranges:
            regions.append(_Region(ranges, _TAKE_GUEST if guest_ranges else _TAKE_HOST))
            continue
        guest_lines, host_lines = (
            guest.lines[guest_start:guest_end],
            host.lines[host_start:host_end],
        )
        if guest_lines != host_lines:
            for x, x_end, y, y_end in _compute_differences(guest_lines, host_lines, budget):
                ranges = (guest_start + x, guest_start + x_end, host_start + y, host_start + y_end)
                _append_conflict(regions, ranges, guest.lines)
        elif not guest.is_exact or not host.is_exact:
            # Git may align the equal lines differently on each side, and then has another result.
            _append_conflict(regions, ranges, guest.lines)
        elif guest_ranges != host_ranges:
            regions.append(_Region(ranges, _TAKE_GUEST))
    return regions


def _compute_differences(guest: list[bytes], host: list[bytes], budget: StepBudget) -> list[Edit]:
    """Return the ranges in which `guest` and `host` differ: Git's, if `budget` allows it."""
    try:
        return compute_merge_edits(guest, host, budget)
    except DiffLimitError:
        return compute_edits(guest, host)


def _append_conflict(regions: list[_Region], ranges: Edit, guest: list[bytes]) -> None:
    """Append a conflict over `ranges` to `regions`, or extend the last one if it is near.

    `guest` is all the guest's lines.
    """
    if regions and regions[-1].kind == _CONFLICT:
        last = regions[-1]
        between = guest[last.guest_end : ranges[0]]
        if len(between) <= _MAX_JOINED_LINES or not _ALPHANUMERIC.search(b"".join(between)):
            last.guest_end, last.host_end = ranges[1], ranges[3]
            return
    regions.append(_Region(ranges, _CONFLICT))


def _format_result(
    regions: list[_Region], base: list[bytes], guest: list[bytes], host: list[bytes]
) -> MergeResult:
    """Return the lines of `guest` with `regions` applied from `host`.

    `base` only affects the newline of the markers.
    """
    output = BytesIO()
    index = conflict_count = 0
    for region in regions:
        if region.kind == _TAKE_GUEST:
            continue
        output.writelines(guest[index : region.guest_start])
        index = region.guest_end
        host_lines = host[region.host_start : region.host_end]
        if region.kind == _TAKE_HOST:
            output.writelines(host_lines)
            continue
        conflict_count += 1
        newline = _select_newline(region, base, guest, host)
        for marker, lines in [
            (b"<<<<<<< guest", guest[region.guest_start : region.guest_end]),
            (b"=======", host_lines),
        ]:
            output.write(marker + newline)
            output.writelines(lines)
            if lines and not lines[-1].endswith(b"\n"):
                output.write(newline)
        output.write(b">>>>>>> host" + newline)
    output.writelines(guest[index:])
    return MergeResult(output.getvalue(), conflict_count)


def _select_newline(
    region: _Region, base: list[bytes], guest: list[bytes], host: list[bytes]
) -> bytes:
    """Return the newline for the markers of `region`: CRLF if the sampled lines all have it.

    The samples are the first line of `base`, and the line before `region` (or else the first line)
    in `guest` and in `host`. A line without a newline does not count.
    """
    newline = b"\n"
    for lines, start in [(base, 0), (guest, region.guest_start), (host, region.host_start)]:
        line = lines[max(start - 1, 0)] if lines else b""
        if line.endswith(b"\r\n"):
            newline = b"\r\n"
        elif line.endswith(b"\n"):
            return b"\n"
    return newline
