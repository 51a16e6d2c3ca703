"""The cell styles of a workbook: number formats, dates and fonts."""

import re
from collections.abc import Callable
from datetime import datetime, time
from functools import cache, partial
from typing import Final

import attrs
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

from vfs.documents.notation import PLAIN_STYLE, SCRIPTS_BY_ALIGNMENT, TextStyle, select_symbol_font
from vfs.documents.plain import DocumentError
from vfs.documents.xlsx.number_formats import NumberFormat, compile_text_format, format_general
from vfs.documents.xlsx.workbook import Element, Workbook, get_local_name

# Quoted, escaped and padding characters, colours, conditions and locales.
_LITERAL_PATTERN: Final = re.compile(r'"[^"]*+"?|[\\_*].|\[(?![hms]+\])[^\]]*+\]?|general')
# Built-in East Asian and Thai dates and times, which openpyxl does not list.
_LOCALE_DATE_FORMATS: Final = dict.fromkeys(
    (*range(27, 37), *range(50, 59), *range(71, 82)), "yyyy"
)
# The currency sign of these built-in formats depends on the reader's locale, so it is omitted.
_LOCALE_CURRENCY_FORMATS: Final = {
    **dict.fromkeys((5, 6, 42), "#,##0;(#,##0)"),
    **dict.fromkeys((7, 8, 44), "#,##0.00;(#,##0.00)"),
}
_MAX_CODE_LENGTH: Final = 500  # About twice Excel's own limit.


@attrs.frozen
class CellFormat:
    """How a cell style displays a stored number and a string, and the `text_style` of its font."""

    format_number: Callable[[str], str] = format_general
    format_string: Callable[[str], str] | None = None
    text_style: TextStyle = PLAIN_STYLE


def read_cell_formats(workbook: Workbook) -> dict[str, CellFormat]:
    """Return the format of each cell style of `workbook`, by the cell's `s` attribute."""
    properties = workbook.root.find("{*}workbookPr")
    has_1904_epoch = properties is not None and properties.get("date1904") in ("1", "true")
    select_formatter = cache(
        partial(_select_formatter, MAC_EPOCH if has_1904_epoch else WINDOWS_EPOCH)
    )
    formats = {}
    for part in workbook.list_related_parts(workbook.main_part, "styles")[:1]:
        root = workbook.get_root(part)
        codes = {**_LOCALE_DATE_FORMATS, **BUILTIN_FORMATS, **_LOCALE_CURRENCY_FORMATS}
        for entry in root.iterfind("{*}numFmts/{*}numFmt"):
            code = entry.get("formatCode", "")
            if len(code) > _MAX_CODE_LENGTH:
                raise DocumentError(f"a number format has over {_MAX_CODE_LENGTH} characters")
            codes[int(entry.attrib["numFmtId"])] = code
        fonts = dict(enumerate(map(read_font_style, root.iterfind("{*}fonts/{*}font"))))
        for index, style in enumerate(root.iterfind("{*}cellXfs/{*}xf")):
            code = codes.get(int(style.get("numFmtId", 0))) or "General"
            formats[str(index)] = CellFormat(
                select_formatter(code),
                compile_text_format(code) if "@" in code else None,
                fonts.get(int(style.get("fontId", 0)), PLAIN_STYLE),
            )
    return formats


def read_font_style(font: Element) -> TextStyle:
    """Return the style of `font`, which is a `font` or an `rPr` element.

    A style without formatting is `PLAIN_STYLE` itself.
    """
    values = {get_local_name(child): child.get("val", "1") for child in font}
    style = TextStyle(
        SCRIPTS_BY_ALIGNMENT.get(values.get("vertAlign", ""), ""),
        values.get("strike", "0") not in ("0", "false"),
        select_symbol_font(values.get("name") or values.get("rFont", "")),
    )
    return PLAIN_STYLE if style == PLAIN_STYLE else style


def _select_formatter(epoch: datetime, format_code: str) -> Callable[[str], str]:
    """Return the formatter for the Excel `format_code`. Dates count days from `epoch`."""
    if format_code.lower() in ("general", "@"):
        return format_general
    symbols = _LITERAL_PATTERN.sub("", format_code.lower()).partition(";")[0]
    # A unit may be unquoted, as in `0.0 m`. Only fractions of a second have digits in a date.
    if not re.search("[0#?]", re.sub(r"(?<=[s\]])[.,]0+", "", symbols)):
        if "[" in symbols:
            return _format_duration
        if re.search("[dmyhs]", symbols):
            return partial(_format_date, epoch)
    return NumberFormat(format_code).format_number


def _format_duration(raw_value: str) -> str:
    """Format `raw_value`, a number of days, as hours:minutes:seconds."""
    minutes, seconds = divmod(round(abs(float(raw_value)) * 86_400), 60)
    return f"{'-' * raw_value.startswith('-')}{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _format_date(epoch: datetime, raw_value: str) -> str:
    """Format `raw_value`, in days since `epoch`, as ISO 8601, or as a number if out of range."""
    days = float(raw_value)
    if not (days >= 0 or epoch == MAC_EPOCH):
        return format_general(raw_value)
    try:
        timestamp: datetime | time = from_excel(days, epoch)
    except OverflowError:
        return format_general(raw_value)
    text = timestamp.isoformat(timespec="milliseconds")
    return text.removesuffix(".000").removesuffix("T00:00:00")
