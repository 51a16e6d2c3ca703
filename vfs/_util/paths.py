"""Lexical operations on path strings. Nothing here accesses a filesystem.

A path is *normalized* if it consists of components joined by single slashes, contains no NUL, and
has no empty, `.` or `..` component.
"""

from errno import ENAMETOOLONG
from typing import Final

from mypy_extensions import i64

from vfs.errors import InvalidPathError

MAX_NAME_BYTES: Final = 255
MAX_PATH_BYTES: Final = 4095

_SLASH: Final = 47
_DOT: Final = 46


def encode_path(path: str) -> bytes:
    """Return `path` as UTF-8, in any locale. Surrogate escapes become the bytes they stand for."""
    return path.encode("utf-8", "surrogateescape")


def decode_path(data: bytes) -> str:
    """Return the path that `data` encodes. Bytes that are not UTF-8 become surrogate escapes."""
    return data.decode("utf-8", "surrogateescape")


def find_unnormalized_component(path: str, start: i64) -> i64:
    """Return the index of the first unnormalized component of `path[start:]`, or -1 if none is.

    A component is unnormalized if it is empty, `.` or `..`, or contains a NUL.
    """
    # A loop over bytes compiles to much faster code. Both encodings use one byte per character.
    data = path.encode() if path.isascii() else path.encode("ascii", "replace")
    end: i64 = len(data)
    index = start
    dot_count: i64 = 0
    while index < end:
        character: i64 = data[index]
        if character <= _SLASH:
            if character == _SLASH:
                if dot_count <= 2 and dot_count == index - start:
                    return start
                start = index + 1
                dot_count = 0
            elif character == _DOT:
                dot_count += 1
            elif character == 0:
                return start
        index += 1
    if dot_count <= 2 and dot_count == end - start:
        return start
    return -1


def find_basename_start(path: bytes) -> i64:
    """Return the index of the basename of `path`, or -1 if it is unnormalized or too long."""
    end: i64 = len(path)
    start = end
    while start > 0:
        character: i64 = path[start - 1]
        if character == _SLASH:
            break
        if character == 0:
            return -1
        start -= 1
    length = end - start
    if length <= 2 and (length == 0 or (path[start] == _DOT and path[end - 1] == _DOT)):
        return -1
    return start if length <= MAX_NAME_BYTES else -1


def is_short_ascii(path: str) -> bool:
    """Return whether `path` is ASCII and so short that it cannot exceed any length limit."""
    return len(path) <= MAX_NAME_BYTES and path.isascii()


def validate_path(path: str) -> str:
    """Validate `path`, and return it in the form that a directory listing would return.

    Raise `InvalidPathError` if it contains a NUL or a surrogate that escapes no byte, or if it or
    one of its components is too long.
    """
    if len(path) > MAX_PATH_BYTES:
        raise make_path_too_long_error(path)
    if "\0" in path:
        raise InvalidPathError(path, "path contains a NUL character")
    if is_short_ascii(path):
        return path
    try:
        encoded = encode_path(path)
    except UnicodeEncodeError:
        raise InvalidPathError(path, "path contains a lone surrogate") from None
    if len(encoded) > MAX_PATH_BYTES:
        raise make_path_too_long_error(path)
    if len(encoded) > MAX_NAME_BYTES and max(map(len, encoded.split(b"/"))) > MAX_NAME_BYTES:
        raise InvalidPathError(path, f"a component exceeds {MAX_NAME_BYTES} bytes", ENAMETOOLONG)
    # Surrogate escapes that form valid UTF-8 would otherwise give one host file two names.
    return decode_path(encoded)


def make_path_too_long_error(path: str) -> InvalidPathError:
    """Return the ENAMETOOLONG error for a `path` that exceeds `MAX_PATH_BYTES`."""
    return InvalidPathError(path, f"path exceeds {MAX_PATH_BYTES} bytes", ENAMETOOLONG)


def get_byte_length(path: str) -> int:
    """Return the length of `path` in bytes, as the kernel counts it."""
    return len(encode_path(path))


def join(directory: str, name: str) -> str:
    """Return the path of `name` in `directory`, which is absolute, relative or "" (the root)."""
    length: i64 = len(directory)
    if length == 0 or ord(directory[length - 1]) == _SLASH:
        return directory + name
    return f"{directory}/{name}"


def join_checked(directory: str, name: str) -> str:
    """Return `join(directory, name)`. Raise `InvalidPathError` if the result is too long.

    A traversal uses this to bound its depth in a tree that the guest created.
    """
    path = join(directory, name)
    if len(path) > MAX_PATH_BYTES:
        raise make_path_too_long_error(path)
    return path


def find_component_end(path: str, start: i64) -> i64:
    """Return the index just past the component of `path` that begins at index `start`."""
    length: i64 = len(path)
    while start < length and ord(path[start]) != _SLASH:
        start += 1
    return start


def dirname(path: str) -> str:
    """Return the part of `path` before its last slash, or "" if its parent is the root."""
    index = path.rfind("/")
    return path[:index] if index > 0 else ""


def include_ancestors(paths: set[str]) -> set[str]:
    """Return `paths` together with all their ancestors, excluding the root."""
    result: set[str] = set()
    for path in paths:
        while path and path not in result:
            result.add(path)
            path = dirname(path)
    return result


def basename(path: str) -> str:
    """Return the part of `path` after its last slash."""
    return path[path.rfind("/") + 1 :]


def make_conflict_path(path: str, number: int) -> str:
    """Return `path` with the suffix ".conflict-`number`", truncating its name to make it fit."""
    name, suffix = basename(path), f".conflict-{number}"
    while get_byte_length(name + suffix) > MAX_NAME_BYTES:
        name = name[:-1]
    return join(dirname(path), name + suffix)


def is_within(path: str, directory: str) -> bool:
    """Return whether the normalized `path` is `directory` or below it. "" contains every path."""
    length: i64 = len(directory)
    return length == 0 or (
        path.startswith(directory) and (len(path) == length or ord(path[length]) == _SLASH)
    )


def collapse_separators(path: str) -> str:
    """Return the absolute `path` without `.` components and redundant slashes.

    `..` components are kept, because their meaning depends on symlinks.
    """
    if find_unnormalized_component(path, 1) < 0:
        return path
    return "/" + "/".join([name for name in path.split("/") if name not in ("", ".")])


def normalize_path(path: str) -> str | None:
    """Return `path` as a normalized relative path, or None if `..` ascends above its start."""
    components: list[str] = []
    for name in path.split("/"):
        if name == "..":
            if not components:
                return None
            components.pop()
        elif name not in ("", "."):
            components.append(name)
    return "/".join(components)
