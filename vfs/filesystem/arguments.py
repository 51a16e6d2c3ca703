"""Validation and conversion of `FileSystem` arguments, done before any backend is accessed."""

import binascii
import codecs
from typing import Final

from mypy_extensions import i64

from vfs.constants import (
    O_APPEND,
    O_CREAT,
    O_EXCL,
    O_NOFOLLOW,
    O_RDONLY,
    O_RDWR,
    O_TRUNC,
    O_WRONLY,
    S_IFMT,
)
from vfs.core.permissions import (
    MAX_TIME,
    O_ACCMODE,
    PERMISSION_BITS,
    UNLIMITED,
    make_file_too_large_error,
    validate_integer,
)
from vfs.core.types import Attributes
from vfs.errors import UnknownEncodingError, raise_typed

_SUPPORTED_FLAGS: Final = O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND | O_NOFOLLOW
_FLAGS_BY_MODE: Final = {
    "r": O_RDONLY,
    "w": O_WRONLY | O_CREAT | O_TRUNC,
    "a": O_WRONLY | O_CREAT | O_APPEND,
    "x": O_WRONLY | O_CREAT | O_EXCL,
    "wx": O_WRONLY | O_CREAT | O_EXCL,
    "ax": O_WRONLY | O_CREAT | O_EXCL | O_APPEND,
}
_MAX_ID: Final = 2**32 - 2


def parse_open_flags(mode: object) -> i64:
    """Return the `O_*` flags for `mode`, or raise `ValueError` if it is invalid.

    `mode` is a mode string of the builtin `open`, `wx`, `ax`, or an integer of `O_*` flags.
    `O_EXCL` is dropped unless `O_CREAT` is set.
    """
    if isinstance(mode, int):
        if mode & ~_SUPPORTED_FLAGS or mode & O_ACCMODE == O_ACCMODE:
            raise ValueError(f"invalid open flags: {oct(mode)}")
        return mode if mode & O_CREAT else mode & ~O_EXCL
    if not isinstance(mode, str):
        raise TypeError(f"mode must be str or int, not {type(mode).__name__}")
    letters = mode.replace("+", "", 1).replace("b" if "b" in mode else "t", "", 1)
    flags = _FLAGS_BY_MODE.get("".join(sorted(letters)))
    if flags is None:
        raise ValueError(f"invalid mode: {mode!r}")
    return flags & ~O_ACCMODE | O_RDWR if "+" in mode else flags


def parse_permission_bits(mode: object) -> int:
    """Validate `mode` and return its permission bits, without any file type bits from `stat`."""
    return validate_integer(mode, "mode", 0, S_IFMT | PERMISSION_BITS) & PERMISSION_BITS


def parse_optional_permission_bits(mode: object) -> int | None:
    """Return the permission bits of `mode`, or None (the backend's default) if it is None."""
    return None if mode is None else parse_permission_bits(mode)


def make_owner_attributes(uid: object, gid: object) -> Attributes:
    """Return the `Attributes` that set `uid` and `gid`. An ID of -1 is left unchanged."""
    user_id, group_id = (
        validate_integer(uid, "uid", -1, _MAX_ID),
        validate_integer(gid, "gid", -1, _MAX_ID),
    )
    return Attributes(None, None if user_id < 0 else user_id, None if group_id < 0 else group_id)


def make_time_attributes(atime_ns: object, mtime_ns: object) -> Attributes:
    """Return the `Attributes` that set `atime_ns` and `mtime_ns`. None is left unchanged."""
    return Attributes(
        None,
        None,
        None,
        _validate_timestamp(atime_ns, "atime_ns"),
        _validate_timestamp(mtime_ns, "mtime_ns"),
    )


def _validate_timestamp(value: object, parameter_name: str) -> int | None:
    """Return `value` if it is None or a valid timestamp. Errors name `parameter_name`."""
    return None if value is None else validate_integer(value, parameter_name, -MAX_TIME, MAX_TIME)


def validate_file_size(value: object, parameter_name: str, path: str) -> int:
    """Return `value` if it is a valid length or offset for the file at `path`.

    Raise `QuotaExceededError` if it exceeds the maximum file size, and `TypeError` or `ValueError`
    naming `parameter_name` if it is not a non-negative integer.
    """
    if isinstance(value, int) and value > UNLIMITED:
        raise_typed(make_file_too_large_error("the size of any file", UNLIMITED), path)
    return validate_integer(value, parameter_name, 0, UNLIMITED)


def to_bytes(data: object) -> bytes:
    """Return the buffer `data` as `bytes`, copying it unless it is already exactly `bytes`."""
    if type(data) is bytes:
        return data
    return bytes(memoryview(data))  # type: ignore[arg-type]


def encode_content(data: object, encoding: str | None) -> bytes:
    """Return the bytes to write for `data`, a buffer or a string in `encoding` (default UTF-8).

    `encoding` is validated even if `data` is a buffer.
    """
    if not isinstance(data, str):
        if encoding is not None:
            normalize_encoding(encoding)
        return to_bytes(data)
    if encoding is None:
        return data.encode()
    codec_name = normalize_encoding(encoding)
    if codec_name == "hex":
        return bytes.fromhex(data)
    if codec_name == "base64":
        # Base64 is often line-wrapped. Any other invalid character, or truncated input, raises.
        return binascii.a2b_base64("".join(data.split()), strict_mode=True)
    return data.encode(codec_name)


def decode_content(data: bytes, codec_name: str, errors: str) -> str:
    """Decode `data` with `codec_name`, from `normalize_encoding`, and the handler `errors`."""
    if codec_name == "hex":
        return data.hex()
    if codec_name == "base64":
        return binascii.b2a_base64(data, newline=False).decode()
    return data.decode(codec_name, errors)


def validate_decoding(encoding: str, errors: str) -> str:
    """Validate `encoding` and the error handler `errors`, and return the canonical codec name.

    The handler is checked here because a codec looks it up only at the first invalid byte.
    """
    if errors != "strict":
        try:
            codecs.lookup_error(errors)
        except LookupError:
            raise UnknownEncodingError(f"unknown error handler: {errors!r}") from None
    return normalize_encoding(encoding)


def normalize_encoding(encoding: str | None) -> str:
    """Return the canonical name of `encoding`: "hex", "base64" or a text codec (default UTF-8).

    Raise `UnknownEncodingError` for any other encoding.
    """
    if encoding is None or encoding in ("utf8", "utf-8"):
        return "utf-8"
    if not isinstance(encoding, str):
        raise TypeError(f"encoding must be str, not {type(encoding).__name__}")
    try:
        codec_name = "latin-1" if encoding.lower() == "binary" else codecs.lookup(encoding).name
        if codec_name not in ("hex", "base64"):
            "".encode(codec_name)  # raises LookupError for a non-text codec, such as zlib
    except LookupError:
        raise UnknownEncodingError(f"unknown text encoding: {encoding!r}") from None
    return codec_name
