"""Compile a model's regular expressions and globs with RE2, which matches in linear time."""

import re
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, Final

import re2

from vfs.adapters.toolbox import ToolError

# In the worst case, the matching time per byte grows with the size of the compiled program.
MAX_PROGRAM_SIZE: Final = 5_000
_GLOB_TOKEN: Final = re.compile(
    r"(?P<globstar>(?<![^/{,])\*\*(?:/|(?![^,}])))|\*+"
    r"|\[(?P<character_class>[!^]?+\]?+[^]]*)\]|\\?(?P<character>.)",
    re.DOTALL,
)
# After one of these tokens, a slash in the glob may not be the end of a path component.
_MULTI_COMPONENT_TOKEN: Final = re.compile(r"\*\*|[{[\\]")
_WILDCARD_REGEXES: Final = {"**/": "(?:.*/)?", "**": ".*", "?": "[^/]"}


def compile_line_pattern(pattern: str, literal: bool, ignore_case: bool) -> Any:
    """Compile `pattern` to an RE2 pattern for bytes whose matches never span lines.

    If `literal` is true, `pattern` is plain text. `ignore_case` makes it case-insensitive.
    """
    if "\n" in pattern:
        raise ToolError("pattern cannot contain a newline: it is matched one line at a time")
    hint = "use RE2 syntax, which has no lookaround or backreferences, or set literal=true"
    regex = re2.escape(pattern) if literal else pattern
    return _compile_regex(("(?mi)" if ignore_case else "(?m)") + regex, hint, never_nl=True)


def compile_glob_predicate(globs: Iterable[str]) -> Callable[[str], bool]:
    """Return a predicate that tests whether an entire relative path matches any of `globs`."""
    return _compile_path_predicate("|".join(map(_translate_glob, globs)))


def compile_ancestor_predicate(glob: str) -> Callable[[str], bool]:
    """Return a predicate that tests whether a descendant of a relative path could match `glob`."""
    *parents, last_component = glob.split("/")
    simple_parents = list(
        takewhile(lambda component: not _MULTI_COMPONENT_TOKEN.search(component), parents)
    )
    regex = "/.*" if len(simple_parents) < len(parents) or "**" in last_component else ""
    for component in reversed(simple_parents):
        regex = f"/{_translate_glob(component)}(?:{regex})?"
    return _compile_path_predicate(regex.removeprefix("/"))


def _compile_path_predicate(regex: str) -> Callable[[str], bool]:
    """Return a predicate that matches an entire path against `regex`; "" matches nothing."""
    if not regex:
        return lambda path: False
    pattern = _compile_regex(regex, "use fewer or simpler globs", dot_nl=True)
    return lambda path: pattern.fullmatch(path.encode("utf-8", "replace")) is not None


def _compile_regex(regex: str, hint: str, **flags: bool) -> Any:
    """Compile `regex` for bytes, with the RE2 options `flags`.

    Raise `ToolError` if it is too large, or with `hint` if its syntax is invalid.
    """
    options = re2.Options()
    for name, value in {"log_errors": False, "never_capture": True, **flags}.items():
        setattr(options, name, value)
    try:
        pattern = re2.compile(regex.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode("utf-8", "replace")
        raise ToolError(f"invalid pattern: {reason} ({hint})") from None
    if pattern.programsize > MAX_PROGRAM_SIZE:
        size = f"{pattern.programsize} instructions, limit {MAX_PROGRAM_SIZE}"
        raise ToolError(f"pattern is too large ({size}): shorten it or lower its repetition counts")
    return pattern


def _translate_glob(glob: str) -> str:
    """Return the RE2 regular expression that is equivalent to `glob`."""
    parts: list[str] = []
    # For each unclosed brace, the indices in `parts` of the brace and of its commas.
    brace_stack: list[list[int]] = []
    for token in _GLOB_TOKEN.finditer(glob):
        text, class_members = token[0], token["character_class"]
        if text == "{":
            brace_stack.append([len(parts)])
        elif text == "," and brace_stack:
            brace_stack[-1].append(len(parts))
        elif text == "}" and brace_stack and len(indices := brace_stack.pop()) > 1:
            for index in indices:
                parts[index] = "(?:" if index == indices[0] else "|"
            parts.append(")")
            continue
        if token["globstar"] or text == "?":
            parts.append(_WILDCARD_REGEXES[text])
        elif class_members:
            parts.append(_translate_character_class(class_members))
        else:
            parts.append(re2.escape(token["character"]) if token["character"] else "[^/]*")
    return "".join(parts)


def _translate_character_class(members: str) -> str:
    """Return the regex for the glob class `[members]`. A negated class never matches a slash."""
    if members[0] not in "!^":
        return f"[{members}]"
    # A trailing dash must stay last, because it would otherwise form a range.
    has_trailing_dash = members.endswith("-") and not members.endswith("\\-")
    return f"[^{members[1:-1]}/-]" if has_trailing_dash else f"[^{members[1:]}/]"
