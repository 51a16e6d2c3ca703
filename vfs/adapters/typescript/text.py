"""Node's encodings, which accept input that Python's codecs reject.

The encoding names are the canonical ones from `js/arguments.js`.
"""

import binascii
import re

from vfs._util.paths import decode_path, encode_path

_HEX_PREFIX = re.compile(rb"[0-9a-fA-F]*")
_URL_SAFE_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_NOT_BASE64 = re.sub(rb"[\w+/-]", b"", bytes(range(256)))
_CLEAR_HIGH_BIT = bytes(range(128)) * 2


def encode_content(data: bytes, encoding: str) -> bytes:
    """Return the bytes to write for `data` in `encoding`.

    `data` is raw bytes if `encoding` is "buffer", and otherwise the UTF-8 form of a string.
    """
    if encoding in ("buffer", "utf8"):
        return data
    data = str(data, "utf-8").encode("latin-1")
    if encoding == "hex":
        hex_match = _HEX_PREFIX.match(data)
        return binascii.a2b_hex(data[: hex_match.end() & ~1] if hex_match else b"")
    if encoding == "base64":
        base64_digits = data.partition(b"=")[0].translate(_URL_SAFE_TO_STANDARD, _NOT_BASE64)
        return binascii.a2b_base64(
            (base64_digits[:-1] if len(base64_digits) % 4 == 1 else base64_digits) + b"=="
        )
    return data


def decode_content(data: bytes, encoding: str) -> bytes | str:
    """Return the file content `data` as a string in `encoding`, or unchanged for "buffer"."""
    if encoding == "buffer":
        return data
    if encoding == "utf8":
        return data.decode(errors="replace")
    if encoding == "hex":
        return data.hex()
    if encoding == "base64":
        return binascii.b2a_base64(data, newline=False).decode()
    return (data.translate(_CLEAR_HIGH_BIT) if encoding == "ascii" else data).decode("latin-1")


def decode_name(name: str, encoding: str) -> str:
    """Return the file name `name` as a string in `encoding`.

    For "buffer" the result is Latin-1, which the guest converts to bytes.
    """
    if encoding == "utf8":
        return name
    data = encode_path(name)
    return str(decode_content(data, "latin1" if encoding == "buffer" else encoding))


def normalize_escapes(path: str) -> str:
    """Return `path` with each surrogate-escaped sequence of valid UTF-8 decoded to characters."""
    if str.isascii(path):  # raises TypeError if `path` is not a str
        return path
    return decode_path(encode_path(path))
