"""Plain-text notation for formatting that changes meaning: scripts, strike-through and symbols."""

# ruff: noqa: RUF001

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import Final, NamedTuple

# The characters of the font Symbol from code 0x20 and from 0xA0. U+FFFD stands for no character.
_SYMBOL_LOW: Final = (
    " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟ"
    "ΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_�αβχδεφγηιϕκλµνοπθρστυϖωξψζ{|}∼"
)
_SYMBOL_HIGH: Final = (
    "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…��↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑����������ð⟩∫"
)
_SYMBOL_FONTS: Final[dict[str, dict[int, str]]] = {
    "symbol": dict(enumerate(_SYMBOL_LOW, 0x20)) | dict(enumerate(_SYMBOL_HIGH, 0xA0)),
    "wingdings": dict(
        zip(
            b"JKLlnoqx\x9f\xa7\xa8\xd8\xdf\xe0\xe8\xfb\xfc\xfd\xfe",
            "☺😐☹●■☐☐☒•▪☐➢←→→✗✓☒☑",
            strict=True,
        )
    ),
    "wingdings2": dict(zip(b"OPQRST\xa3", "✗✓☒☑☒☒☐", strict=True)),
    "wingdings3": {},
    "webdings": dict(zip(b"acr", "✓☐✗", strict=True)),
    "zapfdingbats": dict(zip(b"345678lno", "✓✔✕✖✗✘●■☐", strict=True)),
    "mtextra": {},
}
# LibreOffice draws both Symbol and Wingdings with its font OpenSymbol, but keeps their codes.
_OPEN_SYMBOL: Final = _SYMBOL_FONTS["wingdings"] | {
    code: f"[{other} or {character}]"
    if (other := _SYMBOL_FONTS["wingdings"].get(code))
    else character
    for code, character in _SYMBOL_FONTS["symbol"].items()
    if not character.isascii()
}
_PRIVATE_USE_PATTERN: Final = re.compile("[\uf020-\uf0ff]")
_SYMBOL_CODE_PATTERN: Final = re.compile("[!-\xff\uf020-\uf0ff]")
_SCRIPT_CHARACTERS: Final = "0123456789+-−=()"
_SCRIPT_TABLES: Final = {
    "^": str.maketrans(_SCRIPT_CHARACTERS, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾"),
    "_": str.maketrans(_SCRIPT_CHARACTERS, "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎"),
}
# These mean the same on the baseline.
_PLAIN_SUPERSCRIPTS: Final = frozenset({"st", "nd", "rd", "th", "®", "™", "©", "°", "*", "†", "‡"})
_OPERAND_PATTERN: Final = re.compile(r"[\d.]+|[^\W\d]|\([^()]*\)")
_TRIMMED_LINE_PATTERN: Final = re.compile(r"\S(?:.*\S)?")


class TextStyle(NamedTuple):
    """The formatting of a span of text that changes its meaning.

    `script` is "^" for a superscript, "_" for a subscript or "". `is_struck` is strike-through.
    `symbol_font` is the name of the font if it has symbols in place of letters, or else "".
    """

    script: str = ""
    is_struck: bool = False
    symbol_font: str = ""


SCRIPTS_BY_ALIGNMENT: Final = {"superscript": "^", "subscript": "_"}
PLAIN_STYLE: Final = TextStyle()


def render_spans(spans: Iterable[tuple[TextStyle, str]]) -> str:
    """Concatenate the texts in `spans` with their styles marked, as in `~~19~~ 10⁶ x^(n+1)`."""
    output = []
    nonempty_spans = (
        (style, decode_symbols(text, style.symbol_font) if style.symbol_font else text)
        for style, text in spans
        if text
    )
    for is_struck, group in groupby(nonempty_spans, lambda span: span[0].is_struck):
        text = "".join(
            format_script(script, "".join([text for _, text in parts]))
            for script, parts in groupby(group, lambda span: span[0].script)
        )
        output.append(_TRIMMED_LINE_PATTERN.sub(r"~~\g<0>~~", text) if is_struck else text)
    return "".join(output)


def format_script(script: str, text: str) -> str:
    """Return `text` as a superscript if `script` is "^", or as a subscript if it is "_"."""

    def format_line(match: re.Match[str]) -> str:
        """Return the text in `match` in Unicode script characters, or else in parentheses."""
        if script == "^" and match[0] in _PLAIN_SUPERSCRIPTS:
            return match[0]
        if not match[0].strip(_SCRIPT_CHARACTERS):
            return match[0].translate(_SCRIPT_TABLES[script])
        return f"{script}({match[0]})"

    return _TRIMMED_LINE_PATTERN.sub(format_line, text) if script else text


def parenthesize_operand(text: str) -> str:
    """Return `text` in parentheses, unless it is empty or a single operand."""
    return text if not text or _OPERAND_PATTERN.fullmatch(text) else f"({text})"


def select_symbol_font(font: str) -> str:
    """Return the name `font` if it is a symbol font, or else ""."""
    return font if _normalize_font_name(font) in _SYMBOL_FONTS else ""


@lru_cache(maxsize=64)
def _normalize_font_name(font: str) -> str:
    """Return the key in `_SYMBOL_FONTS` for `font`, which is a family or a PostScript name."""
    return font.lower().replace(" ", "").removesuffix("-regular").removesuffix("mt")


def decode_symbols(text: str, font: str) -> str:
    """Return the characters that `text` displays in `font`, with a marker for each unknown one.

    A symbol font has its own glyphs for the codes up to 0xFF, which files also store from U+F000.
    """
    table = _SYMBOL_FONTS.get(_normalize_font_name(font)) if font else None
    if table is None and (text.isascii() or not _PRIVATE_USE_PATTERN.search(text)):
        return text
    fallback = _OPEN_SYMBOL if font == "OpenSymbol" else {}

    def decode_code(match: re.Match[str]) -> str:
        """Return the character for the code in `match`, or a marker."""
        code = ord(match[0]) & 0xFF
        character = " " if code == 0x20 else (table or fallback).get(code, "\ufffd")
        return (
            f"[Symbol 0x{code:02X} in {font[:40] or 'an unknown font'}]"
            if character == "\ufffd"
            else character
        )

    pattern = _PRIVATE_USE_PATTERN if table is None else _SYMBOL_CODE_PATTERN
    return pattern.sub(decode_code, text)
