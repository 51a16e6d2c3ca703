"""Extraction and parsing of the `filesystem` block of an `agent.acl` file.

Other blocks may contain syntax that the HCL parser rejects, such as a block inside an object. The
`filesystem` block is therefore extracted first, by matching braces.
"""

import re
from collections.abc import Iterator
from typing import Any, Final

from vfs.extras import import_extra
from vfs.manifest.schema import MAX_DEPTH

_CODE_TOKEN_PATTERN: Final = re.compile(
    r"""(?P<skip> \#.* | //.* | /\*(?s:.*?)(?:\*/|\Z)
        | <<-?(?P<end>[\w-]+)\n (?s:.*?) (?:^[ \t]*(?P=end)[ \t]*$|\Z) )
    | (?P<start> (?<![\w.-])filesystem \s*+=?\s*+ \{ )
    | (?P<misspelled> (?<![\w.-])(?i:file[_-]?systems?)(?![\w.-])(?=\s*+\S)
        | "(?i:filesystem)"(?=\s*+[=:{])
        | (?<![\w.-])mounts(?=\s*+[={]) )
    | [{}"]""",
    re.VERBOSE | re.MULTILINE,
)
_STRING_TOKEN_PATTERN: Final = re.compile(r'(?P<skip>\\.|\$\$\{|%%\{)|[$%]\{|"')


def parse_filesystem_block(text: str) -> dict[str, Any]:
    """Return a manifest that contains only the top-level `filesystem` block of the HCL `text`.

    Without such a block, the manifest has no mounts. Raise `ValueError` if the block is malformed
    or duplicated.
    """
    spans = list(_iter_block_spans(text))
    if len(spans) > 1:
        raise ValueError(f"line {_get_line_number(text, spans[1][0])}: duplicate filesystem block")
    if not spans:
        return {"filesystem": {}}
    start, end = spans[0]
    hcl2, lark = import_extra("hcl2", "hcl"), import_extra("lark", "hcl")
    options = hcl2.SerializationOptions(
        strip_string_quotes=True, explicit_blocks=False, with_comments=False
    )
    try:
        # The leading newlines preserve the line numbers in parser errors.
        source = "\n" * (_get_line_number(text, start) - 1) + text[start:end] + "\n"
        block = hcl2.loads(source, serialization_options=options)["filesystem"]
    except lark.UnexpectedInput as error:
        raise ValueError(f"line {error.line}, column {error.column}: invalid HCL syntax") from None
    except (lark.LarkError, RuntimeError) as error:
        raise ValueError(f"the filesystem block is invalid: {error}") from None
    block = block[0] if isinstance(block, list) else block
    _check_literal_values("filesystem", block)
    return {"filesystem": block}


def _iter_block_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets in `text` of each top-level `filesystem` block.

    Raise `ValueError` if braces or quotes are unbalanced, if a top-level header is a variant
    of `filesystem {`, or if there is no top-level block but a nested one mentions `mounts`.
    """
    open_tokens: list[re.Match[str]] = []
    nested_block, has_top_level_block, position = None, False, 0
    while True:
        in_string = bool(open_tokens) and open_tokens[-1][0] == '"'
        token = (_STRING_TOKEN_PATTERN if in_string else _CODE_TOKEN_PATTERN).search(text, position)
        if token is None:
            break
        position = token.end()
        if token["skip"]:
            continue
        if token.lastgroup == "misspelled":
            preceding = text[max(token.start() - 40, 0) : token.start()].rstrip(" \t")
            if not open_tokens and preceding[-1:] in ("", "\n", "}", "/"):
                raise ValueError(
                    f"line {_get_line_number(text, position)}: unexpected {token[0]}: write "
                    "`filesystem {` in lower case and without a label, with `mounts` inside it"
                )
            continue
        if token[0] != ('"' if in_string else "}"):
            open_tokens.append(token)
        elif not open_tokens:
            raise ValueError(f"line {_get_line_number(text, position)}: unmatched closing brace")
        elif (opening_token := open_tokens.pop()).lastgroup == "start" and not open_tokens:
            has_top_level_block = True
            yield opening_token.start(), position
        elif opening_token.lastgroup == "start" and len(open_tokens) < MAX_DEPTH:
            # Without the depth limit, searching every nested block would take quadratic time.
            nested_block = (
                opening_token if "mounts" in text[opening_token.end() : position] else nested_block
            )
    if open_tokens:
        line_number = _get_line_number(text, open_tokens[-1].start())
        raise ValueError(f"line {line_number}: {open_tokens[-1][0]} is never closed")
    if nested_block and not has_top_level_block:
        line_number = _get_line_number(text, nested_block.start())
        raise ValueError(f"line {line_number}: filesystem must be a top-level block")


def _get_line_number(text: str, position: int) -> int:
    """Return the one-based number of the line that contains the offset `position` of `text`."""
    return text.count("\n", 0, position) + 1


def _check_literal_values(location: str, value: object) -> None:
    """Raise `ValueError` if `value`, at `location`, contains an interpolation at any depth."""
    if isinstance(value, str) and re.search(r"[$%]\{", value):
        raise ValueError(f"{location}: variables and calls are not supported: {value}")
    if isinstance(value, dict):
        for key, item in value.items():
            _check_literal_values(f"{location}.{key}", item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _check_literal_values(f"{location}[{index}]", item)
