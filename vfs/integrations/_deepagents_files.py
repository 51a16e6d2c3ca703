"""Reading, editing and searching with the semantics and the result types of deepagents."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from posixpath import basename, join

from deepagents.backends.protocol import (
    EditResult,
    FileData,
    FileInfo,
    GlobResult,
    GrepMatch,
    GrepResult,
    ReadResult,
)
from deepagents.backends.utils import (
    _get_backend_read_file_type,
    compile_grep_include_glob,
    perform_string_replacement,
    slice_read_response,
)

import vfs
from vfs.adapters.tools import editing
from vfs.adapters.tools.patterns import (
    compile_ancestor_predicate,
    compile_glob_predicate,
    compile_line_pattern,
)
from vfs.adapters.tools.search import DirectoryFilter, search_file
from vfs.adapters.tools.text_files import (
    WIDE_BOMS,
    convert_from_utf8,
    convert_to_utf8,
    find_wide_encoding,
)
from vfs.adapters.tools.walking import DirectoryWalker
from vfs.core.observation import unobserved_reads
from vfs.integrations._files import find_stats


def make_file_info(path: str, stats: vfs.Stats | None, directory_suffix: str = "") -> FileInfo:
    """Describe `path`, whose `stats` may be unknown. A directory ends in `directory_suffix`."""
    if stats is None:
        return {"path": path, "is_dir": False}
    modified_at = datetime.fromtimestamp(stats.mtime, UTC).isoformat()
    if stats.is_dir():
        path += directory_suffix
        return {"path": path, "is_dir": True, "size": 0, "modified_at": modified_at}
    return {"path": path, "is_dir": False, "size": stats.size, "modified_at": modified_at}


def read_file(
    fs: vfs.FileSystem, path: str, offset: int, limit: int, max_binary_bytes: int
) -> ReadResult:
    """Return `limit` lines of `path` from `offset`, or a media file of up to `max_binary_bytes`."""
    if _get_backend_read_file_type(path) != "text":
        if fs.stat(path).size > max_binary_bytes:
            reason = f"Binary file exceeds maximum preview size of {max_binary_bytes} bytes"
            return ReadResult(error=f"File '{path}': {reason}")
        content = b64encode(fs.read_file(path)).decode()
        return ReadResult(file_data=FileData(content=content, encoding="base64"))
    data, _ = _convert_to_utf8(fs.read_file(path))
    if b"\0" in data:
        return ReadResult(error=f"File '{path}' is binary, and its extension names no media type")
    text = data.decode(errors="replace").removeprefix("\ufeff")
    result = slice_read_response(FileData(content=text, encoding="utf-8"), offset, limit)
    # Callers join pages with newlines. A blank last line needs its own to be displayed.
    page = result.file_data
    if page and result.next_offset is not None and page["content"][-2:-1] not in ("", "\n"):
        page["content"] = page["content"].removesuffix("\n")
    return result


def edit_file(
    fs: vfs.FileSystem, path: str, old_text: str, new_text: str, replace_all: bool
) -> EditResult:
    """Replace `old_text` with `new_text` in `path`. It must be unique unless `replace_all`."""
    with unobserved_reads():  # A failed edit does not show the agent the file.
        stored_content = fs.read_file(path)
    data, encoding = _convert_to_utf8(stored_content)
    text = data.decode(errors="surrogateescape")
    if old_text not in text and 0 < text.count("\r\n") < text.count("\n"):
        # deepagents would convert every line ending of this file to LF.
        editing.edit_file(fs, path, [{"oldText": old_text, "newText": new_text}], False)
        return EditResult(path=path, occurrences=1)
    result = perform_string_replacement(text, old_text, new_text, True)
    if isinstance(result, str):
        return EditResult(error=result)
    text, occurrence_count = result
    if occurrence_count > 1 and not replace_all:
        reason = f"old_string appears multiple times ({occurrence_count}) in '{path}'"
        return EditResult(error=f"Error: {reason}. Add surrounding text, or set replace_all=True.")
    if fs.read_file(path) != stored_content:  # This read records the baseline.
        return EditResult(error=f"Error: '{path}' changed during the edit. Read it again.")
    data = text.encode(errors="surrogateescape")
    fs.write_file(path, convert_from_utf8(data, encoding) if encoding else data)
    return EditResult(path=path, occurrences=occurrence_count)


def find_files(fs: vfs.FileSystem, path: str, pattern: str) -> GlobResult:
    """Return the files below the directory `path` that match the glob `pattern`."""
    is_match = _compile_glob(pattern)
    should_descend = compile_ancestor_predicate(pattern.lstrip("/")) if "/" in pattern else bool
    walker = DirectoryWalker(fs, path, (), should_descend)
    matches = [
        make_file_info(file_path, stats)
        for file_path, relative_path, entry in walker
        if not entry.is_dir()
        and is_match(relative_path)
        and (stats := find_stats(fs, file_path)) is not None
        and stats.is_file()
    ]
    if walker.has_timed_out(path):
        return GlobResult(matches=matches, truncated=True, truncation_reason="budget")
    if walker.error_count:
        return GlobResult(matches=matches, truncated=True, truncation_reason="unreadable")
    return GlobResult(matches=matches)


def search_files(
    fs: vfs.FileSystem,
    path: str,
    pattern: str,
    glob: str | None,
    max_count: int | None,
    ignore_case: bool,
) -> GrepResult:
    """Return up to `max_count` lines that contain `pattern`, in the files that match `glob`.

    `path` is a file or a directory, in which `.git` and gitignored directories are skipped.
    `ignore_case` makes the comparison case-insensitive.
    """
    regex = compile_line_pattern(pattern, True, ignore_case)
    if not ignore_case:  # `re` also finds a literal in linear time, and its calls cost less.
        regex = re.compile(re.escape(pattern.encode()))
    is_included = _compile_glob(glob) if glob else bool
    walker = DirectoryWalker(fs, path, (), DirectoryFilter(fs, path).should_descend)

    def iter_matches() -> Iterator[GrepMatch]:
        """Yield the matches of each included file, and record the unreadable files."""
        if fs.stat(path).is_dir():
            paths = (each for each, name, entry in walker if entry.is_file() and is_included(name))
        else:
            paths = (each for each in [join(fs.cwd, path)] if is_included(basename(each)))
        for file_path in paths:
            try:
                for line in search_file(fs, file_path, regex, walker, skip_binary=True):
                    if not line.startswith(f"{file_path}:"):
                        raise vfs.UnsupportedError(file_path, line)
                    line_number, _, text = line[len(file_path) + 1 :].partition(":")
                    yield {"path": file_path, "line": int(line_number), "text": text}
            except vfs.FilesystemError as error:
                walker.record_error(error)

    with unobserved_reads():  # A few matching lines do not show the agent the file.
        matches = list(islice(iter_matches(), None if max_count is None else max_count + 1))
    is_truncated = walker.has_timed_out(path) or len(matches) > len(matches[:max_count])
    error = None
    if walker.error_count:
        error = f"Skipped {walker.error_count} unreadable. First error: {walker.first_error}"
    return GrepResult(error=error, matches=matches[:max_count], truncated=is_truncated)


@lru_cache(maxsize=64)
def _compile_glob(pattern: str) -> Callable[[str], bool]:
    """Return a predicate for the relative paths that the glob `pattern` of deepagents matches.

    RE2 decides in linear time. deepagents' matcher adds only its rule for leading dots.
    """
    is_visible_match = compile_grep_include_glob(pattern)
    is_match = compile_glob_predicate([pattern.lstrip("/") if "/" in pattern else f"**/{pattern}"])
    literal_suffix = re.split(r"[]*?}/\\]", pattern)[-1]  # It rejects most paths at little cost.
    return lambda path: (
        path.endswith(literal_suffix)
        and is_match(path)
        and ("/." not in f"/{path}" or is_visible_match(path))
    )


def _convert_to_utf8(data: bytes) -> tuple[bytes, str | None]:
    """Return `data` as UTF-8, and its UTF-16 or UTF-32 encoding if it had one."""
    if data.startswith(WIDE_BOMS) and (encoding := find_wide_encoding(data)):
        return convert_to_utf8(data, encoding), encoding
    return data, None
