"""Matching one name against one component of a pattern, as git's wildmatch does."""

import re
from typing import Final, final
from unicodedata import normalize

_TOKEN: Final = re.compile(
    r"(?P<literal>(?:\\.|[^*?[\\])+)|\[(?P<set>(?>[!^]?)(?>\]?)(?>\[:\w*:\]|\\.|[^]\\])*)\]"
    r"|\[.*|.",  # An unclosed bracket takes the rest, which would otherwise be scanned repeatedly.
    re.DOTALL,
)
_MEMBER: Final = re.compile(r"\[:(\w*):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES: Final = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


def fold_case(name: str) -> str:
    """Return `name` case-folded and in NFC, as a case-insensitive filesystem compares it."""
    return name.lower() if name.isascii() else normalize("NFC", normalize("NFD", name).casefold())


@final
class Glob:
    """A `text` with `*`, `?`, `[…]` and backslashes that matches in any letter case.

    Raise `ValueError` if it is malformed.
    """

    def __init__(self, text: str) -> None:
        tokens = list(_TOKEN.finditer(text))
        self._prefix: Final = fold_case(_get_literal(tokens[0]))
        self._suffix: Final = fold_case(_get_literal(tokens[-1]))
        flags = re.DOTALL | re.IGNORECASE
        self._folded_regex: Final = re.compile(_translate_tokens(tokens, True, True), flags)
        self._unfolded_regex: Final = re.compile(_translate_tokens(tokens, False, True), flags)

    def matches(self, folded_name: str) -> bool:
        """Return whether `folded_name`, a result of `fold_case`, matches."""
        return (
            folded_name.endswith(self._suffix)
            and folded_name.startswith(self._prefix)
            and self._folded_regex.fullmatch(folded_name) is not None
        )

    def matches_unfolded(self, name: str) -> bool:
        """Return whether the original `name` matches: "ß" folds to two letters, unlike one `?`."""
        return self._unfolded_regex.fullmatch(name) is not None


@final
class GitGlob:
    """A `text` that matches as in git: by bytes, in any ASCII letter case if `ignores_case`.

    `text` and the names have one character for each byte. A malformed `text` matches nothing.
    """

    def __init__(self, text: str, ignores_case: bool) -> None:
        self._tokens: Final = list(_TOKEN.finditer(text))
        self._flags: Final = re.DOTALL | re.ASCII | (re.IGNORECASE if ignores_case else re.NOFLAG)
        self._prefix: Final = _get_literal(self._tokens[0]).lower()
        self._suffix: Final = _get_literal(self._tokens[-1]).lower()
        self._regex: re.Pattern[str] | None = None

    def matches(self, name: str, lowercase_name: str) -> bool:
        """Return whether `name` matches. `lowercase_name` is `name.lower()`."""
        if not (lowercase_name.endswith(self._suffix) and lowercase_name.startswith(self._prefix)):
            return False
        regex = self._regex
        if regex is None:  # most globs never get this far, and compiling is slow
            try:
                source = _translate_tokens(self._tokens, False, False)
            except ValueError:
                source = "(?!)"
            regex = self._regex = re.compile(source, self._flags)
        return regex.fullmatch(name) is not None


def split_components(pattern: str) -> list[str]:
    """Split `pattern` at each slash, escaped or not, that is outside a bracket expression."""
    components = [""]
    for token in _TOKEN.finditer(pattern):
        for part in re.findall(r"(?s)\\.|/|[^\\/]+", token[0]) if token["literal"] else [token[0]]:
            if part in ("/", "\\/"):
                components.append("")
            else:
                components[-1] += part
    return components


def _get_literal(token: re.Match[str]) -> str:
    """Return the unescaped text of `token`, or "" if it is not a literal."""
    return re.sub(r"(?s)\\(.)", r"\1", token["literal"] or "")


def _translate_tokens(tokens: list[re.Match[str]], folded: bool, is_strict: bool) -> str:
    """Return the regex for `tokens`, with `folded` literals or not. See `_translate_set`."""
    runs = [""]  # the regexes between the asterisks
    for token in tokens:
        if token["literal"]:
            runs[-1] += re.escape(fold_case(_get_literal(token)) if folded else _get_literal(token))
        elif token["set"]:
            runs[-1] += _translate_set(token["set"], is_strict)
        elif token[0] == "?":
            runs[-1] += "."
        elif token[0] == "*":
            runs.append("")
        else:
            raise ValueError("trailing backslash" if token[0] == "\\" else "unclosed [")
    # The first match of each run suffices, so atomic groups can prevent all backtracking.
    middle = "".join([f"(?>.*?{run})" for run in runs[1:-1]])
    last = f".*{runs[-1]}" if len(runs) > 1 else ""
    return runs[0] + middle + last


def _translate_set(text: str, is_strict: bool) -> str:
    """Return the regex for `[text]`. A reversed range is its first character unless `is_strict`."""
    is_negated = text[0] in "!^"
    members = ""
    for member in _MEMBER.finditer(text[1:] if is_negated else text):
        name, low, high = member[1], member[2], member[3] or member[2]
        if name in _CLASSES:
            members += _CLASSES[name]
        elif name is None and low <= high:
            members += f"{re.escape(low)}-{re.escape(high)}"
        elif name is None and not is_strict:
            members += re.escape(low)
        else:
            raise ValueError(f"{member[0]} is not a valid range or class")
    return f"[^{members}]" if is_negated else f"[{members}]"
