"""Finding the content that Git had for a file before a given time."""

import os
import re
from collections.abc import Iterable
from typing import Final

from vfs._util.paths import decode_path
from vfs.backends.overlay.metadata import MAX_BASELINE_FILE_BYTES
from vfs.changes.git import lfs
from vfs.changes.git.command import join_records, split_records
from vfs.changes.git.config import read_config
from vfs.changes.git.location import Repository

_SECOND_NS: Final = 10**9
_MAX_PATHSPECS: Final = 100
_MAX_REFLOG_ENTRIES: Final = 1000
_CONTENT_ATTRIBUTES: Final = "filter", "ident", "working-tree-encoding"
_EOL_ATTRIBUTES: Final = "text", "eol", "crlf"
# An entry of `git ls-files -z --stage --debug`.
_INDEX_ENTRY: Final = (
    r"(\d+) (\w+) (\d)\t([^\0]*)\0  ctime: (\d+):(\d+)\n(?:  .*\n)*?  size: (\d+).*\n"
)


def make_pathspecs(repository: Repository, paths: Iterable[str]) -> list[str]:
    """Return arguments that select at least `paths`, relative to the top of `repository`."""
    pathspecs = list(paths)
    # Git compares every entry with every pathspec, and the command line is limited.
    return ["--", *(pathspecs if len(pathspecs) <= _MAX_PATHSPECS else [repository.prefix or "."])]


def read_earlier_contents(repository: Repository, epochs: dict[str, int]) -> dict[str, bytes]:
    """Return the working-tree form of each path's blob from before its time in `epochs`.

    Paths are relative to the top of `repository`. A path is omitted if its blob is not certain.
    """
    blob_ids: dict[str, str] = {}
    sizes: dict[str, int] = {}
    output = repository.run(
        "ls-files", "-z", "--stage", "--debug", *make_pathspecs(repository, epochs)
    )
    for match in re.finditer(_INDEX_ENTRY, decode_path(output)):
        mode, blob_id, stage, path, seconds, nanoseconds, size = match.groups()
        # An entry that was not read from the working tree has no ctime, and a filesystem or a
        # build of Git without nanoseconds rounds it down.
        ctime_ns = int(seconds) * _SECOND_NS + (int(nanoseconds) or _SECOND_NS)
        is_file = mode.startswith("100") and stage == "0"
        if is_file and int(seconds) and ctime_ns < epochs.get(path, 0):
            blob_ids[path], sizes[path] = blob_id, int(size)
    remaining = {path: epoch_ns for path, epoch_ns in epochs.items() if path not in blob_ids}
    for epoch_ns in set(remaining.values()):
        paths = [path for path in remaining if remaining[path] == epoch_ns]
        blob_ids |= _find_committed_blobs(repository, paths, epoch_ns)
    return _convert_blobs(repository, _read_blobs(repository, blob_ids), sizes) if blob_ids else {}


def _find_committed_blobs(
    repository: Repository, paths: list[str], epoch_ns: int
) -> dict[str, str]:
    """Return the blob id that each of `paths` had in the `HEAD` of `repository` at `epoch_ns`."""
    trees: list[dict[str, str]] = []
    for commit in _list_possible_heads(repository, epoch_ns):
        output = repository.run("ls-tree", "-rz", commit, *make_pathspecs(repository, paths))
        entries = (record.split("\t", 1) for record in split_records(output))
        trees.append({path: info.split()[2] for info, path in entries if info.startswith("100")})
    return {
        path: trees[0][path]
        for path in paths
        if trees and path in trees[0] and all(tree.get(path) == trees[0][path] for tree in trees)
    }


def _list_possible_heads(repository: Repository, epoch_ns: int) -> set[str]:
    """Return each commit that may have been `HEAD` of `repository` at `epoch_ns`, if known."""
    log_paths = [
        f"{repository.git_directory}/{name}" for name in ("logs/HEAD", "reftable/tables.list")
    ]
    log_times = [os.stat(path).st_ctime_ns for path in log_paths if os.path.exists(path)]
    if not log_times or repository.resolve_revision("HEAD") is None:
        return set()
    options = "--no-show-signature", "--date=unix", "--format=%H %gd", f"-{_MAX_REFLOG_ENTRIES}"
    commits: set[str] = set()
    for index, line in enumerate(repository.read_lines("log", "-g", *options, "HEAD", "--")):
        commit, selector = line.split()
        seconds = int(selector.removeprefix("HEAD@{").removesuffix("}"))
        if max(log_times) < epoch_ns:
            return {commit}
        if seconds < epoch_ns // _SECOND_NS:
            # The log was written later than its newest entry says: GIT_COMMITTER_DATE does that.
            return commits | {commit} if index else set()
        if seconds == epoch_ns // _SECOND_NS:
            commits.add(commit)
    return set()


def _read_blobs(repository: Repository, blob_ids: dict[str, str]) -> dict[str, bytes]:
    """Return the content of each of `blob_ids` in `repository` within the size limit, by path."""
    request = join_records(list(blob_ids.values()), "\n")
    headers = map(str.split, repository.read_lines("cat-file", "--batch-check", stdin=request))
    sizes = {
        path: int(header[2])
        for path, header in zip(blob_ids, headers, strict=True)
        if header[1] == "blob" and int(header[2]) <= MAX_BASELINE_FILE_BYTES
    }
    request = join_records([blob_ids[path] for path in sizes], "\n")
    output = repository.run("cat-file", "--batch", stdin=request)
    blobs: dict[str, bytes] = {}
    offset = 0
    for path, size in sizes.items():
        start = output.index(b"\n", offset) + 1
        blobs[path] = output[start : start + size]
        offset = start + size + 1
    return blobs


def _convert_blobs(
    repository: Repository, blobs: dict[str, bytes], sizes: dict[str, int]
) -> dict[str, bytes]:
    """Return `blobs` with the line endings of their files in `repository`.

    `sizes` has the file sizes that the index recorded. A path that needs a filter is omitted,
    unless it is Git LFS and the repository has the object.
    """
    config = read_config(repository)
    has_autocrlf = config is not None and config.is_enabled("core.autocrlf", False)
    attributes = read_attributes(repository, list(blobs))
    contents: dict[str, bytes] = {}
    for path, blob in blobs.items():
        values = attributes[path]
        if values.get("filter") == "lfs":
            content = lfs.read_object(repository, blob, MAX_BASELINE_FILE_BYTES)
            if content is not None and sizes.get(path, 0) in (0, len(content)):
                contents[path] = content
        if needs_filter(values):
            continue
        forms = [blob]
        is_text = has_autocrlf or any(name in values for name in _EOL_ATTRIBUTES)
        if is_text and values.get("text") != "unset" and b"\r" not in blob and b"\n" in blob:
            forms.append(blob.replace(b"\n", b"\r\n"))
        if sizes.get(path):
            forms = [form for form in forms if len(form) == sizes[path]]
        elif len(forms) > 1:
            # Git accepts either ending in such a file, so only the file tells which it has.
            ending = repository.run("ls-files", "--eol", "--", path).split()[1:2]
            forms = forms[:1] if ending == [b"w/lf"] else forms[1:] if ending == [b"w/crlf"] else []
        if forms and len(forms[0]) <= MAX_BASELINE_FILE_BYTES:
            contents[path] = forms[0]
    return contents


def read_attributes(repository: Repository, paths: list[str]) -> dict[str, dict[str, str]]:
    """Return the conversion attributes that `repository` specifies for each of `paths`."""
    names = *_CONTENT_ATTRIBUTES, *_EOL_ATTRIBUTES
    output = repository.run("check-attr", "-z", "--stdin", *names, stdin=join_records(paths))
    records = split_records(output)
    attributes: dict[str, dict[str, str]] = {path: {} for path in paths}
    for path, name, value in zip(records[::3], records[1::3], records[2::3], strict=True):
        if value != "unspecified":
            attributes[path][name] = value
    return attributes


def needs_filter(attributes: dict[str, str]) -> bool:
    """Return whether `attributes` convert more of a file than its line endings."""
    return any(attributes.get(name, "unset") != "unset" for name in _CONTENT_ATTRIBUTES)
