"""Formatting one change as a git patch."""

import hashlib
import io
import zlib
from binascii import b2a_base85
from errno import EFBIG
from typing import Final

from vfs._util.line_diff import iter_hunks
from vfs._util.paths import encode_path
from vfs.changes.snapshot import EntrySnapshot
from vfs.constants import S_IXUSR
from vfs.errors import QuotaExceededError

_SYMLINK_MODE: Final = b"120000"
_CONTEXT_LINES: Final = 3
_MAX_HEADING_BYTES: Final = 80
# A line takes far more memory than a byte, so a file with more lines gets a binary patch.
_MAX_LINES: Final = 1 << 22
_MAX_BYTES: Final = 1 << 30  # both versions are read into memory, and a guest's file may be sparse
_BINARY_LINE_BYTES: Final = 52
# Each line of a binary patch starts with its decoded length: A to Z is 1 to 26, a to z 27 to 52.
_LENGTH_PREFIXES: Final = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_ESCAPES: Final = {
    # Every byte has an entry, since `translate` is slow on a missing key.
    **{byte: chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in range(256)},
    **{ord(raw): "\\" + name for raw, name in zip('\a\b\t\n\v\f\r"\\', 'abtnvfr"\\', strict=True)},
}


def format_file_patch(
    path: str, old: EntrySnapshot | None, new: EntrySnapshot | None, object_format: str
) -> bytes:
    """Return the patch from `old` to `new` at `path`, with IDs from the hash `object_format`.

    Only files and symlinks have one.
    """
    old_mode, old_content = _read_blob(old)
    new_mode, new_content = _read_blob(new)
    if old_mode and new_mode and (old_mode == _SYMLINK_MODE) != (new_mode == _SYMLINK_MODE):
        return _format_patch(path, old_mode, old_content, b"", b"", object_format) + _format_patch(
            path, b"", b"", new_mode, new_content, object_format
        )
    if old_mode == new_mode and old_content == new_content:
        return b""
    return _format_patch(path, old_mode, old_content, new_mode, new_content, object_format)


def format_unusable_patch(path: str) -> bytes:
    """Return a patch that names `path` as changed and has no content, which `git apply` rejects."""
    names = _quote_path("a/" + path), _quote_path("b/" + path)
    return b"diff --git %b %b\nindex 0000000..0000001\nBinary files %b and %b differ\n" % (
        names * 2
    )


def _read_blob(snapshot: EntrySnapshot | None) -> tuple[bytes, bytes]:
    """Return the git mode and the content of `snapshot`; both empty unless a file or a symlink."""
    if snapshot is not None and snapshot.stats.is_symlink():
        return _SYMLINK_MODE, snapshot.read_content()
    if snapshot is not None and snapshot.stats.is_file():
        if snapshot.stats.size > _MAX_BYTES:
            raise QuotaExceededError(
                snapshot.path,
                f"file size {snapshot.stats.size} exceeds the patch limit of {_MAX_BYTES} bytes",
                EFBIG,
            )
        return b"100755" if snapshot.stats.mode & S_IXUSR else b"100644", snapshot.read_content()
    return b"", b""


def _format_patch(
    path: str, old_mode: bytes, old: bytes, new_mode: bytes, new: bytes, object_format: str
) -> bytes:
    """Return the `diff --git` section for `path`, from the content `old` to the content `new`.

    `old_mode` and `new_mode` are git modes, and are empty for an entry that does not exist.
    `object_format` names the hash algorithm of the blob IDs.
    """
    old_name, new_name = _quote_path("a/" + path), _quote_path("b/" + path)
    output = [b"diff --git %b %b\n" % (old_name, new_name)]
    if not old_mode:
        output.append(b"new file mode %b\n" % new_mode)
    elif not new_mode:
        output.append(b"deleted file mode %b\n" % old_mode)
    elif old_mode != new_mode:
        output.append(b"old mode %b\nnew mode %b\n" % (old_mode, new_mode))
        if old == new:
            return b"".join(output)
    is_binary = _is_binary(old) or _is_binary(new)
    digit_count = None if is_binary else 7
    object_ids = (
        _compute_object_id(old_mode, old, object_format)[:digit_count]
        + b".."
        + _compute_object_id(new_mode, new, object_format)[:digit_count]
    )
    output.append(b"index %b%b\n" % (object_ids, b" " + old_mode if old_mode == new_mode else b""))
    if is_binary:
        output += [b"GIT binary patch\n", _format_literal_hunk(new), _format_literal_hunk(old)]
    elif old or new:
        terminator = b"\t\n" if " " in path else b"\n"
        output.append(b"--- " + (old_name + terminator if old_mode else b"/dev/null\n"))
        output.append(b"+++ " + (new_name + terminator if new_mode else b"/dev/null\n"))
        _add_hunks(output, io.BytesIO(old).readlines(), io.BytesIO(new).readlines())
    return b"".join(output)


def _quote_path(path: str) -> bytes:
    """Return `path` encoded, and C-quoted as git does if it has special bytes."""
    encoded = encode_path(path)
    escaped = encoded.decode("latin-1").translate(_ESCAPES).encode()
    return encoded if escaped == encoded else b'"%b"' % escaped


def _is_binary(data: bytes) -> bool:
    """Return whether `data` needs a binary patch: it has a NUL or over `_MAX_LINES` lines."""
    return b"\0" in data or (len(data) > _MAX_LINES and data.count(b"\n") > _MAX_LINES)


def _compute_object_id(mode: bytes, data: bytes, object_format: str) -> bytes:
    """Return the hexadecimal blob ID of `data` in `object_format`, or zeros if `mode` is empty."""
    digest = hashlib.new(object_format, b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest().encode() if mode else b"00" * digest.digest_size


def _add_hunks(output: list[bytes], old_lines: list[bytes], new_lines: list[bytes]) -> None:
    """Append to `output` the unified diff hunks that turn `old_lines` into `new_lines`."""
    heading, searched_index = b"", 0
    for hunk in iter_hunks(old_lines, new_lines, _CONTEXT_LINES):
        heading, searched_index = (
            _find_heading(old_lines, searched_index, hunk.old_start) or heading,
            hunk.old_start,
        )
        ranges = (
            _format_range(hunk.old_start, hunk.old_end),
            _format_range(hunk.new_start, hunk.new_end),
        )
        output.append(b"@@ -%b +%b @@%b\n" % (ranges[0], ranges[1], heading))
        output.append(hunk.body)


def _find_heading(lines: list[bytes], start: int, end: int) -> bytes:
    """Return git's hunk heading: the last of `lines[start:end]` that may begin a definition."""
    for index in range(end - 1, start - 1, -1):
        first_byte = lines[index][:1]
        if first_byte.isalpha() or first_byte in b"_$":
            return (
                b" " + lines[index][:_MAX_HEADING_BYTES].decode("utf-8", "ignore").encode().rstrip()
            )
    return b""


def _format_range(start: int, end: int) -> bytes:
    """Return the zero-based line range from `start` to `end` as a hunk header spells it."""
    if end - start == 1:
        return b"%d" % end
    return b"%d,%d" % (start + 1 if end > start else start, end - start)


def _format_literal_hunk(data: bytes) -> bytes:
    """Return the `literal` hunk of a binary patch: `data` deflated, in lines of base 85."""
    compressed = zlib.compress(data, zlib.Z_BEST_SPEED)
    lines = [b"literal %d" % len(data)]
    for start in range(0, len(compressed), _BINARY_LINE_BYTES):
        chunk = compressed[start : start + _BINARY_LINE_BYTES]
        lines.append(_LENGTH_PREFIXES[len(chunk) - 1 : len(chunk)] + b2a_base85(chunk, pad=True))
    return b"\n".join(lines) + b"\n\n"
