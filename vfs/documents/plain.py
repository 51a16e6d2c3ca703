"""Decoding of plain text files, and the error that all document formats raise."""


class DocumentError(ValueError):
    """A document cannot be read or filled. The caller adds the file name to the message."""


def decode_text(data: bytes) -> str:
    """Decode `data` as UTF-8, drop a byte order mark, and convert line endings to LF.

    Raise `DocumentError` if `data` is not UTF-8 or contains NUL.
    """
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        message = f"the file is not UTF-8 (line {line_number}): save it as UTF-8"
        raise DocumentError(message) from None
    if "\0" in text:
        raise DocumentError("the file is not UTF-8 text (it contains NUL bytes): save it as UTF-8")
    return normalize_newlines(text)


def normalize_newlines(text: str) -> str:
    """Return `text` with each CRLF and CR replaced by LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")
