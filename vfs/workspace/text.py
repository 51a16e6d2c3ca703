"""Search that ignores case, white space, typography and Unicode normalization form.

It reports offsets in the original text.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import Final
from unicodedata import normalize

# A chunk never ends before a combining mark, so chunks fold independently.
_CHUNK_PATTERN: Final = re.compile(r".{1,1024}\W*+", re.DOTALL)
# Quotes, dashes, the fraction slash and invisible characters, by their ASCII equivalents.
_EQUIVALENTS: Final = {
    "'": "\u2018\u2019\u201a\u201b\u2039\u203a\u02bc\u2032",
    '"': "\u201c\u201d\u201e\u201f\u00ab\u00bb",
    "-": "\u2010\u2012\u2013\u2014\u2212",
    "/": "\u2044",
    "": "\u00ad\u200b\u200e\u200f\u2060\ufeff",
}
# A match must not end inside a decomposed letter: before an accent or inside a Hangul syllable.
_LETTER_END: Final = "(?![\u0300-\u036f\u1160-\u11ff\u3099\u309a])"


class SearchableText:
    """A file's text, `content`. The first search computes and caches its folded form."""

    def __init__(self, content: str) -> None:
        self.content = content

    def find_matches(self, query: str) -> Iterator[tuple[int, int]]:
        """Yield the start and end offset of each non-overlapping match of `query`, in order."""
        if not (folded_query := _fold_text(query)):
            return
        pattern = _compile_query(folded_query)
        position = previous_end = 0
        while match := pattern.search(self._folded_content, position):
            start = self._get_original_offset(match.start())
            if start < previous_end:  # This is the rest of a character that folds to several.
                position = match.start() + 1
                continue
            position, previous_end = match.end(), self._get_original_offset(match.end() - 1) + 1
            yield start, previous_end

    @cached_property
    def _index(self) -> tuple[str, list[int], list[int]]:
        """The folded text, and the offset of each chunk in it and in `content`."""
        chunks = _CHUNK_PATTERN.findall(self.content)
        folded_chunks = list(map(_fold_text, chunks))
        return (
            "".join(folded_chunks),
            list(accumulate(map(len, folded_chunks), initial=0)),
            list(accumulate(map(len, chunks), initial=0)),
        )

    @cached_property
    def _folded_content(self) -> str:
        """The folded form of `content`."""
        return self.content.lower() if self.content.isascii() else self._index[0]

    def _get_original_offset(self, folded_offset: int) -> int:
        """Return the offset in `content` of the character at `folded_offset` in the folded text."""
        if self.content.isascii():
            return folded_offset
        _, folded_starts, starts = self._index
        index = bisect_right(folded_starts, folded_offset) - 1
        start = starts[index]
        return start + bisect_right(
            range(start + 1, starts[index + 1]),
            folded_offset - folded_starts[index],
            key=lambda end: len(_fold_text(self.content[start:end])),
        )


def _compile_query(folded_query: str) -> re.Pattern[str]:
    """Return a pattern for `folded_query` in which white space matches any white space.

    A line may also end after a hyphen.
    """
    words = [re.escape(word) for word in re.split(r"\s+", folded_query)]
    source = r"\s++".join(re.sub(r"(?<=\\-)(?=.)", r"\\n?", word) for word in words)
    # With a leading repetition, a failing search would take quadratic time.
    return re.compile((source if words[0] else r"\s" + source[4:]) + _LETTER_END)


def _fold_text(text: str) -> str:
    """Return `text` decomposed, case-folded and with typographic characters replaced."""
    if text.isascii():
        return text.lower()
    # Unicode folds İ to "i" and a combining dot, which no query would contain.
    text = normalize("NFKD", text).casefold().replace("i\u0307", "i")
    for replacement, characters in _EQUIVALENTS.items():
        for character in characters:
            text = text.replace(character, replacement)
    return text
