"""Reading the characters of a PDFium text page, and their origins, in bulk.

This runs in a child of the fork server. To start quickly, it does not import `vfs`.
"""

import ctypes
import re
import sys
from array import array
from collections import deque
from collections.abc import Iterator
from itertools import batched, chain, compress, repeat, starmap
from typing import Any, Final

import pypdfium2_raw as pdfium

# The index of a character, and the x and y of its origin.
type _Origin = tuple[int, float, float]

_LINE_END_HYPHEN: Final = "\x02"  # PDFium's code for a hyphen at the end of a line.
_PLAIN_TEXT_PATTERN: Final = re.compile("[\r\n -\u058f\u2010-\u2027\u20a0-\u2bff]*")
_CONTROL_PATTERN: Final = re.compile("[\0-\x1f]")
_VISIBILITY_TABLE: Final = bytes(code not in b" \t\n\r" for code in range(256))

_BATCH_SIZE: Final = 512
_xs: Final = array("d", [0]) * _BATCH_SIZE
_ys: Final = array("d", [0]) * _BATCH_SIZE
_X_POINTERS, _Y_POINTERS = (
    [ctypes.byref(ctypes.c_double.from_buffer(values, 8 * index)) for index in range(_BATCH_SIZE)]
    for values in (_xs, _ys)
)


def bind_unchecked(function: Any, result_type: Any) -> Any:
    """Return the PDFium `function` with `result_type`, but without the conversion of arguments.

    A call takes a third as long. Each argument must be an `int` or a pointer, best from `byref`.
    """
    unchecked = ctypes.cast(function, ctypes.PYFUNCTYPE(result_type))
    unchecked.argtypes = None  # type: ignore[assignment]
    return unchecked


_get_origin: Final = bind_unchecked(pdfium.FPDFText_GetCharOrigin, None)


def read_characters(text_page: Any) -> str:
    """Return the characters of `text_page`, each at its index."""
    count = max(pdfium.FPDFText_CountChars(text_page), 0)
    buffer = (ctypes.c_ushort * (2 * count + 1))()
    # This call is much faster, but it omits or replaces some characters.
    if pdfium.FPDFText_GetText(text_page, 0, count, buffer) == count + 1:
        text = bytes(buffer)[: 2 * count].decode("utf-16-le", "replace")
        if _PLAIN_TEXT_PATTERN.fullmatch(text):
            return text
    codes = (pdfium.FPDFText_GetUnicode(text_page, index) for index in range(count))
    return "".join([chr(code) if code <= sys.maxunicode else "\0" for code in codes])


def replace_controls(characters: str) -> str:
    """Return `characters` with each control character replaced by one printable character."""
    text = characters.replace("\t", " ").replace("\n", " ").replace("\r", " ")
    return _CONTROL_PATTERN.sub("\ufffd", text.replace(_LINE_END_HYPHEN, "-"))


def iter_origins(text_page: Any, characters: str) -> Iterator[_Origin]:
    """Return the origin of each of `characters`, from `text_page`, that is not white space."""
    page_pointers = repeat(ctypes.byref(text_page.contents))

    def read_batch(indexes: tuple[int, ...]) -> Iterator[_Origin]:
        """Return the origins of the characters at `indexes`, which stay valid for one batch."""
        arguments = zip(page_pointers, indexes, _X_POINTERS, _Y_POINTERS, strict=False)
        deque(starmap(_get_origin, arguments), maxlen=0)  # This loop runs in C.
        return zip(indexes, _xs, _ys, strict=False)

    is_visible = characters.encode("ascii", "replace").translate(_VISIBILITY_TABLE)
    indexes = compress(range(len(characters)), is_visible)
    return chain.from_iterable(map(read_batch, batched(indexes, _BATCH_SIZE, strict=False)))
