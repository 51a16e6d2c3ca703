"""The line diff for merges, which selects the same edits as `git merge-file`.

Two files usually have many diffs of about the same size, and the choice decides whether a merge is
clean and what it contains. `line_diff` is minimal on small inputs and always succeeds. This diff
follows Git's choice, which is not always minimal, and fails where it cannot reproduce that choice.

It excludes some lines from matching, matches the rest with the bidirectional search of Myers's
"An O(ND) Difference Algorithm and Its Variations", and slides ambiguous edits to a canonical index.
The tests compare the resulting merges with those of the installed Git.
"""

from typing import Final, final

from mypy_extensions import i64

from vfs._util.line_diff import Edit, count_items, find_changed_range, get_index_after_edit

# A budget has this many steps, plus `_STEPS_PER_LINE` for each line of the input.
_MIN_STEP_COUNT: Final = 1 << 23
_STEPS_PER_LINE: Final = 4
# After this many edits in each direction, a search splits its ranges at the furthest point.
_MAX_SEARCH_DEPTH: Final = 256
# With more candidate lines in both files together, Git ends a deep search by other rules.
_MAX_DEEP_SEARCH_LINES: Final = 65_532
# A line with this many matches is frequent in a file of any size.
_MAX_FREQUENCY_THRESHOLD: Final = 1024
# This many lines on each side of a frequent line decide whether it is a candidate.
_WINDOW_LINES: Final = 100


class DiffLimitError(Exception):
    """The diff exceeds its `StepBudget`, or the sizes at which it is the same as Git's."""


@final
class StepBudget:
    """Limits the work of one or more diffs to a linear function of their total `line_count`."""

    def __init__(self, line_count: int) -> None:
        """Allow the steps for inputs of `line_count` lines."""
        self._remaining_count: i64 = _MIN_STEP_COUNT + _STEPS_PER_LINE * line_count

    def consume_steps(self, step_count: i64) -> None:
        """Subtract `step_count`, and raise `DiffLimitError` if that exceeds the budget."""
        self._remaining_count -= step_count
        if self._remaining_count < 0:
            raise DiffLimitError("the diff exceeds its step budget")


def compute_merge_edits(old: list[bytes], new: list[bytes], budget: StepBudget) -> list[Edit]:
    """Return Git's edits from `old` to `new`, in order and separated by unchanged lines.

    Raise `DiffLimitError` if they cannot be determined within `budget`.
    """
    start, old_end, _, new_end = find_changed_range(old, new)
    line_ids: dict[bytes, int] = {}
    a = [line_ids.setdefault(line, len(line_ids)) for line in old]
    b = [line_ids.setdefault(line, len(line_ids)) for line in new]
    a_indexes = _select_candidates(a, start, old_end, count_items(b, len(line_ids)))
    b_indexes = _select_candidates(b, start, new_end, count_items(a, len(line_ids)))
    matches = _match_items([a[i] for i in a_indexes], [b[j] for j in b_indexes], budget)
    # Gap `n` is the changed lines, possibly none, that follow the first `n` unchanged lines.
    old_gaps, new_gaps = [0] * start, [0] * start
    x = y = start
    for i, j in enumerate(matches):
        if j >= 0:
            old_gaps.append(a_indexes[i] - x)
            new_gaps.append(b_indexes[j] - y)
            x, y = a_indexes[i] + 1, b_indexes[j] + 1
    old_gaps += [old_end - x] + [0] * (len(old) - old_end)
    new_gaps += [new_end - y] + [0] * (len(new) - new_end)
    _slide_gaps(a, old_gaps, new_gaps, budget)
    _slide_gaps(b, new_gaps, old_gaps, budget)
    edits: list[Edit] = []
    x = y = 0
    for index, old_length in enumerate(old_gaps):
        new_length = new_gaps[index]
        if old_length or new_length:
            edits.append((x, x + old_length, y, y + new_length))
        x += old_length + 1
        y += new_length + 1
    return edits


def compute_enclosing_edit(old: list[bytes], new: list[bytes]) -> Edit:
    """Return, in linear time, one edit that contains all of Git's edits from `old` to `new`.

    An edit can slide into the common prefix or suffix, but not past a line that has no duplicate.
    """
    start, old_end, _, new_end = find_changed_range(old, new)
    counts: dict[bytes, int] = {}
    for line in old + new:
        counts[line] = counts.get(line, 0) + 1
    while start > 0 and counts[old[start - 1]] > 2:
        start -= 1
    while old_end < len(old) and counts[old[old_end]] > 2:
        old_end += 1
        new_end += 1
    return start, old_end, start, new_end


def _select_candidates(
    items: list[int], start: i64, end: i64, match_counts: list[int]
) -> list[int]:
    """Return the indexes in `range(start, end)` of the `items` that the search may match.

    `match_counts[item]` is how often `item` occurs in the other file. An item with no match is
    excluded. So is a frequent one, such as a blank line, inside a block of mostly unmatched items.
    """
    # The square root of the length, rounded up to a power of two.
    threshold = min(1 << ((len(items).bit_length() + 1) // 2), _MAX_FREQUENCY_THRESHOLD)
    indexes: list[int] = []
    index = start
    while index < end:
        # A block is a maximal run of unmatched and frequent items. `totals[n]` is the number of
        # unmatched items among its first `n`.
        block_start = index
        totals = [0]
        while index < end and not 0 < match_counts[items[index]] < threshold:
            totals.append(totals[-1] + int(match_counts[items[index]] == 0))
            index += 1
        for offset in range(index - block_start):
            if totals[offset] == totals[offset + 1] and not _is_isolated(totals, offset):
                indexes.append(block_start + offset)
        if index < end:
            indexes.append(index)
        index += 1
    return indexes


def _is_isolated(totals: list[int], offset: int) -> bool:
    """Return whether unmatched items surround the frequent item at `offset` and dominate there.

    `totals` is the prefix sums of the unmatched items in its block.
    """
    start, end = max(offset - _WINDOW_LINES, 0), min(offset + 1 + _WINDOW_LINES, len(totals) - 1)
    unmatched_count = totals[end] - totals[start]
    frequent_count = end - start - unmatched_count
    return totals[start] < totals[offset] < totals[end] and unmatched_count > 3 * (
        frequent_count + 1
    )


def _match_items(a: list[int], b: list[int], budget: StepBudget) -> list[int]:
    """Return the index in `b` that is matched with each item of `a`, or -1, within `budget`."""
    matches = [-1] * len(a)
    pending: list[Edit] = [(0, len(a), 0, len(b))]
    while pending:
        x, x_end, y, y_end = pending.pop()
        while x < x_end and y < y_end and a[x] == b[y]:
            matches[x] = y
            x += 1
            y += 1
        while x < x_end and y < y_end and a[x_end - 1] == b[y_end - 1]:
            x_end -= 1
            y_end -= 1
            matches[x_end] = y_end
        if x < x_end and y < y_end:
            forward = _Search(a, b, x, y, x_end - x, y_end - y, 1)
            backward = _Search(a, b, x_end - 1, y_end - 1, x_end - x, y_end - y, -1)
            i, j = _find_split(forward, backward, budget)
            pending.append((x + i, x_end, y + j, y_end))
            pending.append((x, x + i, y, y + j))
    return matches


@final
class _Search:
    """One direction of Myers's search, over a range of `a` and a range of `b`.

    `row[n]` is the most items of `a` that `depth` edits consume when `n` of them are deletions, or
    -1 if that edit path leaves the ranges.
    """

    def __init__(
        self, a: list[int], b: list[int], x: i64, y: i64, a_length: i64, b_length: i64, step: i64
    ) -> None:
        """Search `a_length` items from `a[x]` and `b_length` items from `b[y]`, which differ.

        `step` is 1 to search forward and -1 to search backward.
        """
        self._a: Final = a
        self._b: Final = b
        self._x: Final = x
        self._y: Final = y
        self._step: Final = step
        self.a_length: Final = a_length
        self.b_length: Final = b_length
        self.total_length: Final = len(a) + len(b)
        self.depth: i64 = 0
        self.row = [0]

    def extend_paths(self, budget: StepBudget) -> None:
        """Extend each path by one edit and by the equal items that follow, within `budget`."""
        a, b, x, y, step = self._a, self._b, self._x, self._y, self._step
        a_length, b_length = self.a_length, self.b_length
        depth = self.depth + 1
        row = [-1] * (depth + 1)
        step_count = depth
        for n in range(depth + 1):
            i = get_index_after_edit(self.row, n)
            j = i + depth - 2 * n
            if 0 <= i <= a_length and j <= b_length:
                while i < a_length and j < b_length and a[x + step * i] == b[y + step * j]:
                    i += 1
                    j += 1
                    step_count += 1
                row[n] = i
                if step_count > _MAX_SEARCH_DEPTH:
                    budget.consume_steps(step_count)
                    step_count = 0
        budget.consume_steps(step_count)
        self.depth, self.row = depth, row

    def get_point(self, n: i64) -> tuple[int, int]:
        """Return the end of the path with `n` deletions, as offsets from the ranges' starts."""
        i: i64 = self.row[n]
        j = i + self.depth - 2 * n
        return (i, j) if self._step > 0 else (self.a_length - i, self.b_length - j)

    def find_furthest_point(self) -> tuple[int, int]:
        """Return the end of the longest path. On a tie, prefer the highest offset in `a`."""
        best_n: i64 = 0
        best_length: i64 = -1
        for n in range(self.depth + 1):
            length = 2 * self.row[n] + self.depth - 2 * n
            is_better = length >= best_length if self._step > 0 else length > best_length
            if self.row[n] >= 0 and is_better:
                best_n, best_length = n, length
        return self.get_point(best_n)


def _find_split(forward: _Search, backward: _Search, budget: StepBudget) -> tuple[int, int]:
    """Return the offsets at which the searches `forward` and `backward` meet, within `budget`.

    If they do not meet within `_MAX_SEARCH_DEPTH`, return the furthest point of either.
    """
    while backward.depth < _MAX_SEARCH_DEPTH:
        search = forward if forward.depth == backward.depth else backward
        search.extend_paths(budget)
        # A complete path has `deletion_count` deletions. If several meet, the one that has the
        # most deletions in its forward half is selected.
        doubled_count = forward.depth + backward.depth + forward.a_length - forward.b_length
        if doubled_count % 2 == 0:
            deletion_count = doubled_count // 2
            n = min(forward.depth, deletion_count)
            while n >= 0 and deletion_count - n <= backward.depth:
                i, j = forward.row[n], backward.row[deletion_count - n]
                if i >= 0 and j >= 0 and i + j >= forward.a_length:
                    return search.get_point(n if search is forward else deletion_count - n)
                n -= 1
    if forward.total_length > _MAX_DEEP_SEARCH_LINES:
        raise DiffLimitError(f"the search exceeds a depth of {_MAX_SEARCH_DEPTH} in a large file")
    first, second = forward.find_furthest_point(), backward.find_furthest_point()
    backward_length = forward.a_length + forward.b_length - second[0] - second[1]
    return first if first[0] + first[1] > backward_length else second


def _slide_gaps(
    items: list[int], gaps: list[int], other_gaps: list[int], budget: StepBudget
) -> None:
    """Move each run of changed `items` to its canonical index in `gaps`, within `budget`.

    A run can slide over an unchanged item that equals the item at its opposite end, and absorbs
    each run that it reaches. It stops at the last index where `other_gaps`, the other file's gaps,
    has a run too, which makes the two one replacement. Without one it stops at the last index.
    """
    index: i64 = 0
    start: i64 = 0
    while index < len(gaps):
        length: i64 = gaps[index]
        if length:
            gaps[index] = 0
            previous_length: i64 = 0
            paired_index: i64 = -1
            while length != previous_length:
                previous_length = length
                while start > 0 and items[start - 1] == items[start + length - 1]:
                    index -= 1
                    start -= 1 + gaps[index]
                    length += gaps[index]
                    gaps[index] = 0
                first_index = index
                paired_index = index if other_gaps[index] else -1
                while start + length < len(items) and items[start] == items[start + length]:
                    index += 1
                    start += 1
                    length += gaps[index]
                    gaps[index] = 0
                    if other_gaps[index]:
                        paired_index = index
                budget.consume_steps(index - first_index)
            if paired_index >= 0:
                start -= index - paired_index
                index = paired_index
            gaps[index] = length
        start += length + 1
        index += 1
