"""The tools that search by path and by content."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from posixpath import basename, dirname, join
from typing import Any, Final

import vfs
from vfs.adapters.toolbox import ToolError
from vfs.adapters.tools.output import decode_content
from vfs.adapters.tools.patterns import (
    MAX_PROGRAM_SIZE,
    compile_ancestor_predicate,
    compile_glob_predicate,
    compile_line_pattern,
)
from vfs.adapters.tools.text_files import WIDE_BOMS, create_reader, normalize_newlines
from vfs.adapters.tools.walking import DirectoryWalker
from vfs.changes.ignore_index import IgnoreIndex
from vfs.core.observation import unobserved_reads

_CHUNK_BYTES: Final = 1 << 18
_MAX_LINE_BYTES: Final = 8 << 20  # A longer line is searched in overlapping pieces.
_OVERLAP_BYTES: Final = 1 << 12
_EXCERPT_BYTES: Final = 400


def search_files(
    fs: vfs.FileSystem, path: str, pattern: str, exclude_patterns: list[str], offset: int = 0
) -> str:
    """Return the paths below `path` that match the glob `pattern`, skipping `offset` lines.

    Entries that match `exclude_patterns` are omitted with their descendants.
    """
    is_match = compile_glob_predicate([pattern])
    walker = DirectoryWalker(fs, path, exclude_patterns, compile_ancestor_predicate(pattern))
    paths = (virtual_path for virtual_path, relative_path, _ in walker if is_match(relative_path))
    return walker.format_results(paths, offset)


def search_content(
    fs: vfs.FileSystem,
    path: str,
    pattern: str,
    literal: bool,
    ignore_case: bool,
    include_ignored: bool,
    exclude_patterns: list[str],
    include: str = "",
    offset: int = 0,
) -> str:
    """Return the lines that match `pattern` in the file `path`, or in the text files below it.

    `literal` treats `pattern` as plain text, and `ignore_case` makes it case-insensitive. In a
    directory, search the files that match the glob `include`, if any, and none of
    `exclude_patterns`. Skip `.git` and gitignored directories unless `include_ignored` is true.
    The first `offset` result lines are skipped.
    """
    regex = compile_line_pattern(pattern, literal, ignore_case)
    directory_filter = DirectoryFilter(fs, path)
    walker = DirectoryWalker(
        fs,
        path,
        _unanchor_globs(exclude_patterns),
        lambda relative_path: include_ignored or directory_filter.should_descend(relative_path),
    )
    is_included = compile_glob_predicate(_unanchor_globs([include]))

    def iter_matching_lines() -> Iterator[str]:
        """Yield the result lines of every included file, and record the unreadable files."""
        for file_path, relative_path, entry in walker:
            if entry.is_file() and (not include or is_included(relative_path)):
                try:
                    yield from search_file(fs, file_path, regex, walker, skip_binary=True)
                except vfs.FilesystemError as error:
                    walker.record_error(error)

    with unobserved_reads():  # A few matching lines do not show the guest the file.
        if fs.stat(path).is_dir():
            lines = iter_matching_lines()
        else:
            lines = search_file(fs, join(fs.cwd, path), regex, walker, skip_binary=False)
        return walker.format_results(lines, offset) + directory_filter.format_notice()


class DirectoryFilter:
    """Skips and counts the `.git` and gitignored directories below the directory `root` of `fs`."""

    def __init__(self, fs: vfs.FileSystem, root: str) -> None:
        self._fs = fs
        self._root = root
        self._backends = fs.mounts.reachable()
        self._indexes: dict[str, IgnoreIndex] = {}
        self._skipped_count = 0

    def should_descend(self, relative_path: str) -> bool:
        """Return whether to search the directory at `relative_path` from the root."""
        is_skipped = basename(relative_path) == ".git" or self._is_ignored(relative_path)
        self._skipped_count += is_skipped
        return not is_skipped

    def format_notice(self) -> str:
        """Return a line that counts the skipped directories, or "" if there are none."""
        if not self._skipped_count:
            return ""
        noun = "directory" if self._skipped_count == 1 else "directories"
        hint = "Set includeIgnored=true, or give one as the path, to search it"
        return f"\n[Skipped {self._skipped_count} .git or gitignored {noun}. {hint}.]"

    @cached_property
    def _real_root(self) -> str:
        """The absolute path of the root, without symlinks."""
        return self._fs.at(self._root).cwd

    def _is_ignored(self, relative_path: str) -> bool:
        """Return whether the directory at `relative_path` is gitignored and its parent is not.

        The search reaches an ignored parent only if the caller asked for it.
        """
        try:
            mount_path, path = self._fs.mounts.resolve(join(self._real_root, relative_path))
        except vfs.NotFoundError:  # It is an implied ancestor of a mount.
            return False
        if mount_path not in self._indexes:
            self._indexes[mount_path] = IgnoreIndex(self._backends[mount_path])
        index = self._indexes[mount_path]
        return index.is_ignored(path, True) and not index.is_ignored(dirname(path), True)


def _unanchor_globs(globs: Iterable[str]) -> list[str]:
    """Return `globs` with `**/` before each one without a slash, so it matches at any depth."""
    return [glob if "/" in glob else f"**/{glob}" for glob in globs]


def search_file(
    fs: vfs.FileSystem, path: str, regex: Any, walker: DirectoryWalker, *, skip_binary: bool
) -> Iterator[str]:
    """Yield "PATH:LINE:TEXT" for each line of the file `path` that matches `regex`.

    Stop when `walker` times out. If `skip_binary` is true, skip a file with a NUL in its first
    chunk. Whole chunks are searched, and line boundaries and numbers are computed only for matches.
    If a match may have been missed in an overlong line, yield a notice in brackets.
    """
    with fs.open(path, "rb") as file:
        pread: Callable[[int, int], bytes] = file.pread
        data = pread(_CHUNK_BYTES, 0)
        if data.startswith(WIDE_BOMS):
            try:
                pread = create_reader(file).pread
            except ToolError as error:
                yield f"[{path} was not searched: {error}]"
                return
            data = pread(_CHUNK_BYTES, 0)
        if skip_binary and b"\0" in data:
            return
        keeps_crlf = b"\\r" in regex.pattern or b"\r" in regex.pattern
        chunk_offset, search_start, line_number, last_reported_line = 0, 0, 1, 0
        chunk_bytes, split_line = _CHUNK_BYTES, 0
        while data and not walker.has_timed_out(path):
            is_last_chunk = len(data) < chunk_bytes
            complete_bytes = len(data) if is_last_chunk else data.rfind(b"\n") + 1
            if not complete_bytes and chunk_bytes < (max_bytes := _get_max_line_bytes(fs, regex)):
                chunk_bytes = min(4 * chunk_bytes, max_bytes)
                data = pread(chunk_bytes, chunk_offset)
                continue
            if complete_bytes:
                next_offset = chunk_offset + complete_bytes
                data = data[:complete_bytes]
                data = data if keeps_crlf else normalize_newlines(data)
            else:
                next_offset = chunk_offset + len(data) - 1 - _OVERLAP_BYTES
                split_line = line_number if line_number > last_reported_line else 0
            data = data if chunk_offset else data.removeprefix(BOM_UTF8)
            # Exclude one byte at each split in a long line, so `^` and `$` cannot match there.
            search_end = len(data) - (not complete_bytes or data.endswith(b"\n"))
            counted_bytes = 0
            while search_start <= search_end and (
                match := regex.search(data, search_start, search_end)
            ):
                match_start = match.start()
                line_number += data.count(b"\n", counted_bytes, match_start)
                counted_bytes = match_start
                search_start = data.find(b"\n", match_start) + 1 or len(data) + 1
                if line_number > last_reported_line:
                    excerpt = _format_excerpt(data, match_start, search_start - 1)
                    yield f"{path}:{line_number}:{excerpt}"
                last_reported_line = line_number
                split_line = 0 if split_line == line_number else split_line
            if complete_bytes and split_line:
                if _can_exceed_overlap(regex):
                    limit = f"a match of over {_OVERLAP_BYTES} bytes may be missed"
                    yield f"[Line {split_line} of {path} is too long to search whole: {limit}]"
                split_line = 0
            if is_last_chunk:
                return
            line_number += data.count(b"\n", counted_bytes)
            chunk_offset, search_start = next_offset, 0 if complete_bytes else 1
            data = pread(chunk_bytes, chunk_offset)


def _get_max_line_bytes(fs: vfs.FileSystem, regex: Any) -> int:
    """Return the length up to which a line in `fs` is searched whole with `regex`.

    A search cannot be interrupted, and its worst time grows with the text and the RE2 program.
    """
    program_size: int = getattr(regex, "programsize", 1)  # `re` is used only for a literal.
    return min(_MAX_LINE_BYTES, fs.max_read_bytes, _CHUNK_BYTES * MAX_PROGRAM_SIZE // program_size)


def _can_exceed_overlap(regex: Any) -> bool:
    """Return whether a match of `regex` can be longer than the overlap between pieces."""
    pattern = re.sub(rb"\\.", b"x", regex.pattern)
    return 4 * len(pattern) > _OVERLAP_BYTES or re.search(rb"[*+{]", pattern) is not None


def _format_excerpt(data: bytes, match_start: int, line_end: int) -> str:
    """Return the line of `data` that ends at `line_end`, truncated around `match_start` if long."""
    line_start = data.rfind(b"\n", 0, match_start) + 1
    start = max(line_start, min(match_start - _EXCERPT_BYTES // 4, line_end - _EXCERPT_BYTES))
    end = min(line_end, start + _EXCERPT_BYTES)
    text = decode_content(data[start:end]).removesuffix("\r")
    return "[…]" * (start > line_start) + text + "[…]" * (end < line_end)
