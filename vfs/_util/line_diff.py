"""Line-based diff that runs in near-linear time on any input, including adversarial input.

A diff of up to `_MAX_EDIT_DISTANCE` lines is minimal (Myers's algorithm). A larger one is split at
the lines that are unique on both sides (patience diff), and each gap is matched by repeated Myers
searches of bounded depth.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64

# (old_start, old_end, new_start, new_end): new[new_start:new_end] replaces old[old_start:old_end].
type Edit = tuple[int, int, int, int]

# The maximum number of insertions and deletions in one search. The cost per line grows with it.
_MAX_EDIT_DISTANCE: Final = 64


def compute_edits(old: list[bytes], new: list[bytes]) -> list[Edit]:
    """Return the edits that turn `old` into `new`, in order and separated by unchanged lines."""
    start, old_end, _, new_end = find_changed_range(old, new)
    if start == old_end or start == new_end:
        return [(start, old_end, start, new_end)] if len(old) != len(new) else []
    line_ids: dict[bytes, int] = {}
    a = [line_ids.setdefault(line, len(line_ids)) for line in old[start:old_end]]
    b = [line_ids.setdefault(line, len(line_ids)) for line in new[start:new_end]]
    matcher = _MyersMatcher(a, b)
    if matcher.match_range(0, len(a), 0, len(b)) == (len(a), len(b)):
        matches = matcher.matches
    else:
        matches = _compute_patience_matches(a, b, len(line_ids))
    edits: list[Edit] = []
    x = y = 0
    for i, j in enumerate(matches + [len(b)]):
        if j >= 0:
            if i > x or j > y:
                edits.append((start + x, start + i, start + y, start + j))
            x, y = i + 1, j + 1
    return edits


def find_changed_range(old: list[bytes], new: list[bytes]) -> Edit:
    """Return the ranges of `old` and `new` between their common prefix and common suffix."""
    start, min_length = 0, min(len(old), len(new))
    while start < min_length and old[start] == new[start]:
        start += 1
    suffix_length = 0
    while start + suffix_length < min_length and old[-1 - suffix_length] == new[-1 - suffix_length]:
        suffix_length += 1
    return start, len(old) - suffix_length, start, len(new) - suffix_length


@final
class Hunk:
    """One hunk of a unified diff, which replaces a range of old lines with a range of new lines.

    The ranges are zero-based and half-open, and include the context. `body` is the lines below the
    `@@` header, each with its prefix and a newline, and with any "No newline" marker.
    """

    def __init__(
        self, old_start: int, old_end: int, new_start: int, new_end: int, body: bytes
    ) -> None:
        self.old_start: Final = old_start
        self.old_end: Final = old_end
        self.new_start: Final = new_start
        self.new_end: Final = new_end
        self.body: Final = body


def iter_hunks(old: list[bytes], new: list[bytes], context_lines: int) -> Iterator[Hunk]:
    """Yield the hunks that turn `old` into `new`, with up to `context_lines` around each edit.

    The lines include their newlines. Edits whose contexts overlap or are adjacent share a hunk.
    """
    group: list[Edit] = []
    for edit in compute_edits(old, new):
        if group and edit[0] - group[-1][1] > 2 * context_lines:
            yield _build_hunk(old, new, group, context_lines)
            group = []
        group.append(edit)
    if group:
        yield _build_hunk(old, new, group, context_lines)


def _build_hunk(old: list[bytes], new: list[bytes], group: list[Edit], context_lines: int) -> Hunk:
    """Return the hunk for `group`, consecutive edits of `old` into `new`, with `context_lines`."""
    leading_count = min(context_lines, group[0][0])
    trailing_count = min(context_lines, len(old) - group[-1][1])
    start, end = group[0][0] - leading_count, group[-1][1] + trailing_count
    chunks: list[bytes] = []
    index = start
    for old_start, old_end, new_start, new_end in group:
        _append_lines(chunks, b" ", old[index:old_start])
        _append_lines(chunks, b"-", old[old_start:old_end])
        _append_lines(chunks, b"+", new[new_start:new_end])
        index = old_end
    _append_lines(chunks, b" ", old[index:end])
    body = b"".join(chunks)
    return Hunk(start, end, group[0][2] - leading_count, group[-1][3] + trailing_count, body)


def _append_lines(chunks: list[bytes], prefix: bytes, lines: list[bytes]) -> None:
    """Append `lines` to `chunks`, each after `prefix`, and mark a missing final newline."""
    if lines:
        chunks.append(prefix + prefix.join(lines))
        if not lines[-1].endswith(b"\n"):
            chunks.append(b"\n\\ No newline at end of file\n")


@final
class _MyersMatcher:
    """Matches equal items of the sequences `a` and `b` with Myers's algorithm.

    `matches[i]` is the index in `b` that is matched with `a[i]`, or -1 if there is none.
    """

    def __init__(self, a: list[int], b: list[int]) -> None:
        self._a: Final = a
        self._b: Final = b
        self.matches: Final = [-1] * len(a)

    def match_range(self, x: i64, x_end: i64, y: i64, y_end: i64) -> tuple[int, int]:
        """Match `a[x:x_end]` with `b[y:y_end]`, stopping after `_MAX_EDIT_DISTANCE` edits.

        Return the indexes in `a` and `b` that the search reached.
        """
        a, b = self._a, self._b
        # `rows[d][n]` is the furthest index in `a` after `d` edits of which `n` are deletions, or
        # -1 if that edit path leaves the ranges.
        rows: list[list[int]] = []
        goal = x_end + y_end
        furthest: i64 = -1
        best_d: i64 = 0
        best_n: i64 = 0
        while len(rows) <= _MAX_EDIT_DISTANCE and furthest < goal:
            d: i64 = len(rows)
            row = [-1] * (d + 1)
            for n in range(d + 1):
                i = get_index_after_edit(rows[-1], n) if d else x
                j = i - x + y + d - 2 * n
                if 0 <= i <= x_end and j <= y_end:
                    while i < x_end and j < y_end and a[i] == b[j]:
                        i += 1
                        j += 1
                    row[n] = i
                    # On a tie, prefer the edit path whose remaining ranges are closest in length.
                    if i + j > furthest or (i + j == furthest and x_end - i >= y_end - j):
                        furthest, best_d, best_n = i + j, d, n
            rows.append(row)
        self._record_matches(rows[: best_d + 1], best_n, x, y)
        return rows[best_d][best_n], furthest - rows[best_d][best_n]

    def _record_matches(self, rows: list[list[int]], n: i64, x: i64, y: i64) -> None:
        """Backtrack from `rows[-1][n]` to the start (`x`, `y`), and record the path's matches.

        This empties `rows`.
        """
        while rows:
            end: i64 = rows.pop()[n]
            d: i64 = len(rows)
            start = get_index_after_edit(rows[-1], n) if d else x
            for i in range(start, end):
                self.matches[i] = i - x + y + d - 2 * n
            if d and (n == d or rows[-1][n] != start):
                n -= 1


def get_index_after_edit(row: list[int], n: i64) -> i64:
    """Return the furthest index in `a` that is one edit beyond `row`, with `n` deletions in all."""
    inserted: i64 = row[n] if n < len(row) else -1
    deleted: i64 = row[n - 1] if n > 0 else -1
    return inserted if deleted < 0 or inserted > deleted else deleted + 1


def _compute_patience_matches(a: list[int], b: list[int], distinct_count: int) -> list[int]:
    """Return the index in `b` that patience diff matches with each item of `a`, or -1.

    Items are in `range(distinct_count)`. Those that occur on only one side are excluded first.
    """
    a_counts, b_counts = count_items(a, distinct_count), count_items(b, distinct_count)
    a_indexes = [i for i, item in enumerate(a) if b_counts[item]]
    b_indexes = [j for j, item in enumerate(b) if a_counts[item]]
    left, right = [a[i] for i in a_indexes], [b[j] for j in b_indexes]
    right_index = [0] * distinct_count
    for j, item in enumerate(right):
        right_index[item] = j
    unique = [i for i, item in enumerate(left) if a_counts[item] == b_counts[item] == 1]
    anchors = _find_longest_increasing_subsequence([right_index[left[i]] for i in unique])
    matcher = _MyersMatcher(left, right)
    x = y = 0
    for i in [unique[n] for n in anchors] + [len(left)]:
        j = right_index[left[i]] if i < len(left) else len(right)
        while x < i and y < j:
            x, y = matcher.match_range(x, i, y, j)
        if i < len(left):
            matcher.matches[i] = j
        x, y = i + 1, j + 1
    matches = [-1] * len(a)
    for i, j in enumerate(matcher.matches):
        if j >= 0:
            matches[a_indexes[i]] = b_indexes[j]
    return matches


def count_items(items: list[int], distinct_count: int) -> list[int]:
    """Return how often each value in `range(distinct_count)` occurs in `items`."""
    counts = [0] * distinct_count
    for item in items:
        counts[item] += 1
    return counts


def _find_longest_increasing_subsequence(values: list[int]) -> list[int]:
    """Return the indexes of a longest increasing subsequence of `values`."""
    tails: list[int] = []
    lengths: list[int] = []
    for value in values:
        if not tails or value > tails[-1]:
            lengths.append(len(tails))
            tails.append(value)
        else:
            lengths.append(bisect_left(tails, value))
            tails[lengths[-1]] = value
    indexes: list[int] = []
    for index in range(len(values) - 1, -1, -1):
        if lengths[index] == len(tails) - len(indexes) - 1:
            indexes.append(index)
    return indexes[::-1]
