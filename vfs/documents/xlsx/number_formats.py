"""Displaying a number with an Excel format code such as `#,##0.00" kg";(0)`."""

import operator
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from itertools import takewhile
from typing import Final

type _Renderer = Callable[[Decimal], str]
type _Rounder = Callable[[Decimal], Decimal]

_TOKEN_PATTERN: Final = re.compile(r'"[^"]*+"?|[\\_*].|\[[^\]]*+\]?|general|e[+-]|.', re.I | re.S)
_CONDITION_PATTERN: Final = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?\d+\.?\d*)\]")
_COMPARISONS: Final = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_PLACEHOLDERS: Final = ("0", "#", "?")
# One character for each token that selects a pattern. Every other token has the shape "x".
_SHAPES: Final = {"general": "g", "e+": "e", "e-": "e"} | {key: key for key in "0123456789#?/"}
_OPERATORS: Final = frozenset({"%", "?", "/", "e+", "e-", "general"})
# The precision covers the largest double with the longest format code.
_CONTEXT: Final = Context(prec=1000, rounding=ROUND_HALF_UP)


def format_general(raw_value: str) -> str:
    """Round `raw_value` to the 15 digits that Excel shows, unless it is an unsigned integer."""
    return raw_value if raw_value.isdigit() else f"{float(raw_value):.15g}"


class NumberFormat:
    """The parsed Excel format `code`, which has up to three sections for numbers."""

    def __init__(self, code: str) -> None:
        sections: list[list[str]] = [[]]
        for token in _TOKEN_PATTERN.findall(code):
            if token == ";":
                sections.append([])
            else:
                sections[-1].append(token)
        sections = [tokens for tokens in sections[:3] if "@" not in tokens] or [["general"]]
        self._sections = [_Section(tokens) for tokens in sections]
        self._has_conditions = any(section.condition for section in self._sections)
        # For a common format, the values that it displays exactly have a much faster equivalent.
        self._exact_pattern: re.Pattern[str] | None = None
        tokens = sections[0]
        shape = "".join(token if token in ("0", "#", ",", ".") else "x" for token in tokens)
        match = re.fullmatch(r"(x*)(#,##)?0(?:\.(0{1,6}))?(x*)", shape)
        if match and not self._has_conditions and not {*map(str.lower, tokens)} & _OPERATORS:
            digit_count = len(match[3] or "")
            fraction = rf"(?:\.[0-9]{{1,{digit_count}}})?" if digit_count else ""
            self._exact_pattern = re.compile(rf"(?=.*[1-9])[0-9]{{1,9}}{fraction}")
            self._float_format = f"{',' * bool(match[2])}.{digit_count}f"
            self._prefix = re.sub(r"\s+", " ", _join_literals(tokens[: match.end(1)])).lstrip()
            self._suffix = re.sub(r"\s+", " ", _join_literals(tokens[match.start(4) :])).rstrip()

    def format_number(self, raw_value: str) -> str:
        """Return the stored number `raw_value` as displayed, and exactly if that differs."""
        if self._exact_pattern and self._exact_pattern.fullmatch(raw_value):
            return f"{self._prefix}{float(raw_value):{self._float_format}}{self._suffix}"
        value = Decimal(f"{float(raw_value):.15g}")
        if not value.is_finite():
            return format_general(raw_value)
        sections = self._sections
        if self._has_conditions:
            section = next((item for item in sections if item.accepts_value(value)), None)
            if section is None:
                return format_general(raw_value)
        elif value < 0:
            section = sections[min(1, len(sections) - 1)]
        else:
            section = sections[2 if not value and len(sections) > 2 else 0]
        text = section.render(abs(value))
        if not text:
            return f"{format_general(raw_value)} (hidden)"
        # A section for negative numbers has its own sign, unless it differs only in colour.
        if value < 0 and not section.has_sign and re.search("[1-9]", text):
            if self._has_conditions:
                is_negative_section = not any(map(section.accepts_value, (Decimal(0), -value)))
            else:
                is_negative_section = section is not sections[0]
            if not is_negative_section or section.literals == sections[0].literals:
                text = "-" + text
        if section.is_exact(abs(value)):
            return text
        return (
            f"{text} [exact: {float(value.scaleb(section.scale)):.15g}{'%' * bool(section.scale)}]"
        )


class _Section:
    """One section of a format code, which consists of `tokens`."""

    def __init__(self, tokens: list[str]) -> None:
        self.condition = next(filter(None, map(_CONDITION_PATTERN.fullmatch, tokens)), None)
        self._tokens = [token for token in tokens if token[0] != "[" or token[:2] == "[$"]
        self.literals = "".join(_get_literal(token) for token in self._tokens).strip("0#?,. ")
        prefix = takewhile(lambda token: token not in _PLACEHOLDERS, self._tokens)
        self.has_sign = _join_literals(list(prefix)).lstrip().startswith(("-", "\u2212"))
        self.scale = 2 * ("%" in self._tokens)
        self._render, self._round = self._compile_tokens(self._tokens)

    def accepts_value(self, value: Decimal) -> bool:
        """Return whether `value` meets this section's condition, if it has one."""
        condition = self.condition
        return condition is None or _COMPARISONS[condition[1]](value, Decimal(condition[2]))

    def render(self, value: Decimal) -> str:
        """Return the non-negative `value` as this section displays it, without padding."""
        return " ".join(self._render(value.scaleb(self.scale)).split())

    def is_exact(self, value: Decimal) -> bool:
        """Return whether this section displays every digit of the non-negative `value`."""
        value = value.scaleb(self.scale)
        return self._round(value) == value

    def _compile_tokens(self, tokens: list[str]) -> tuple[_Renderer, _Rounder]:
        """Return functions from a value to the text and to the value that `tokens` display."""
        shape = "".join(_SHAPES.get(token.lower(), "x") for token in tokens)
        if "g" in shape:
            index = shape.index("g")
            prefix, suffix = _join_literals(tokens[:index]), _join_literals(tokens[index + 1 :])
            return (lambda value: f"{prefix}{float(value):.15g}{suffix}"), Decimal
        if "e" in shape:
            scientific = _ScientificPattern(tokens, shape.index("e"))
            return scientific.render, scientific.round_value
        if match := re.search(r"[0#?]+x*/x*([1-9]\d*|[0#?]+)", shape):
            fraction = _FractionPattern(tokens[: match.start()], match[1], tokens[match.end() :])
            return fraction.render, fraction.round_value
        decimal = _DecimalPattern(tokens)
        return decimal.render, decimal.round_value


class _DecimalPattern:
    """The digit placeholders and literals in `tokens`, with an optional decimal point."""

    def __init__(self, tokens: list[str]) -> None:
        indexes = [index for index, token in enumerate(tokens) if token in _PLACEHOLDERS]
        point = tokens.index(".") if "." in tokens and indexes else len(tokens)
        self._is_grouped, self._scale = False, 0
        # Each list has a literal before, between and after the placeholders of its part.
        self._literals: tuple[list[str], list[str]] = ([""], [""])
        self._placeholders = ["", ""]
        for index, token in enumerate(tokens):
            part = int(index > point)
            if token in _PLACEHOLDERS:
                self._placeholders[part] += token
                self._literals[part].append("")
            elif token == "," and indexes and index > indexes[0]:
                if any(index < other < point for other in indexes):
                    self._is_grouped = True
                else:
                    self._scale -= 3
            elif index != point:
                self._literals[part][-1] += _get_literal(token)
        self.integer_width = len(self._placeholders[0])
        self._has_digits = bool(indexes)
        self._quantum = Decimal(1).scaleb(-len(self._placeholders[1]) - self._scale)
        self._min_integer_width = len(self._placeholders[0].lstrip("#?"))
        self._min_fraction_width = len(self._placeholders[1].rstrip("#?"))

    def round_value(self, value: Decimal) -> Decimal:
        """Return `value` rounded to the displayed digits."""
        return _CONTEXT.quantize(value, self._quantum) if self._has_digits else value

    def render(self, value: Decimal) -> str:
        """Return the non-negative `value` with its digits in the placeholders."""
        before, after = self._literals
        if not self._has_digits:
            return before[0]
        integer, _, fraction = (
            f"{self.round_value(value).scaleb(self._scale, _CONTEXT):f}".partition(".")
        )
        integer = integer.lstrip("0").zfill(self._min_integer_width)
        fraction = fraction.rstrip("0").ljust(self._min_fraction_width, "0")
        if self._is_grouped and len(integer) > 3:
            integer = f"{int('1' + integer):,}"[1:].lstrip(",")
        # The integer digits fill from the right, and the first placeholder takes the excess.
        text = ""
        for literal in before[:1:-1]:
            text, integer = integer[-1:] + literal + text, integer[:-1]
        text = before[0] + integer + "".join(before[1:2]) + text + "." * bool(fraction) + after[0]
        if not any(after[1:-1]):
            return text + fraction + (after[-1] if len(after) > 1 else "")
        return text + "".join(fraction[i : i + 1] + literal for i, literal in enumerate(after[1:]))


class _ScientificPattern:
    """The mantissa and the exponent in `tokens`, around the "E+" or "E-" at `index`."""

    def __init__(self, tokens: list[str], index: int) -> None:
        self._mantissa = _DecimalPattern(tokens[:index])
        self._marker = tokens[index]
        self._exponent = _DecimalPattern(tokens[index + 1 :])

    def round_value(self, value: Decimal) -> Decimal:
        """Return `value` rounded to the displayed digits."""
        power = self._get_power(value)
        return self._mantissa.round_value(value.scaleb(-power)).scaleb(power)

    def render(self, value: Decimal) -> str:
        """Return the non-negative `value` in scientific notation."""
        value = self.round_value(value)
        power = self._get_power(value)
        sign = "-" if power < 0 else self._marker[1].strip("-")
        digits = self._exponent.render(Decimal(abs(power)))
        return f"{self._mantissa.render(value.scaleb(-power))}{self._marker[0]}{sign}{digits}"

    def _get_power(self, value: Decimal) -> int:
        """Return the exponent for `value`, a multiple of the mantissa's integer width."""
        step = max(self._mantissa.integer_width, 1)
        return value.adjusted() // step * step if value else 0


class _FractionPattern:
    """The tokens `whole`, a fraction and the tokens `suffix`.

    `denominator` is a number, or a placeholder for each digit that it may have.
    """

    def __init__(self, whole: list[str], denominator: str, suffix: list[str]) -> None:
        self._whole = _DecimalPattern(whole)
        self._denominator = denominator
        self._suffix = _join_literals(suffix)

    def round_value(self, value: Decimal) -> Decimal:
        """Return the value of the fraction that is displayed for `value`, to 15 digits."""
        return Context(prec=15).divide(*self._get_ratio(value))

    def render(self, value: Decimal) -> str:
        """Return the non-negative `value` as a fraction."""
        numerator, denominator = self._get_ratio(value)
        if not self._whole.integer_width:
            return f"{self._whole.render(value)}{numerator}/{denominator}{self._suffix}"
        integer, numerator = divmod(numerator, denominator)
        text = self._whole.render(Decimal(integer))
        if numerator:
            return f"{text} {numerator}/{denominator}{self._suffix}"
        return (text if integer or "0" in text else text.rstrip() + "0") + self._suffix

    def _get_ratio(self, value: Decimal) -> tuple[int, int]:
        """Return the numerator and the denominator that are closest to `value`."""
        if self._denominator[0] in _PLACEHOLDERS:
            max_denominator = 10 ** len(self._denominator) - 1
            return Fraction(value).limit_denominator(max_denominator).as_integer_ratio()
        return int(value * int(self._denominator) + Decimal("0.5")), int(self._denominator)


def _get_literal(token: str) -> str:
    """Return the text that `token` displays: padding is a space, and `[$€-407]` is "€"."""
    if token[0] == '"':
        return token.strip('"')
    if token[0] == "[":
        return token[2:].rstrip("]").partition("-")[0] if token[:2] == "[$" else ""
    if len(token) == 2 and token[0] in "\\_*":
        return {"\\": token[1], "_": " ", "*": ""}[token[0]]
    return token


def _join_literals(tokens: list[str]) -> str:
    """Return the text that the literal `tokens` display."""
    return "".join(map(_get_literal, tokens))


def compile_text_format(code: str) -> Callable[[str], str] | None:
    """Return a function that adds the literals around "@" in the format `code` to a string.

    Return None if there are none.
    """
    tokens = _TOKEN_PATTERN.findall(code)
    while ";" in tokens:
        tokens = tokens[tokens.index(";") + 1 :]
    if "@" not in tokens:
        return None
    index = tokens.index("@")
    prefix = _join_literals(tokens[:index]).lstrip()
    suffix = _join_literals(tokens[index + 1 :]).rstrip()
    return (lambda text: prefix + text + suffix) if prefix or suffix else None
