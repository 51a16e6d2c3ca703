"""Resolves a revision expression to a commit."""

import os
import re
from typing import Final, final

from vfs.backends.git.object_reader import OBJ_COMMIT, OBJ_TAG
from vfs.backends.git.objects import ObjectDatabase
from vfs.backends.git.refs import RefStore
from vfs.backends.git.stream import make_corruption_error
from vfs.core.permissions import MAX_TIME
from vfs.errors import QuotaExceededError

# The expansions of a short ref name, in Git's order of precedence.
_REF_RULES: Final = (
    *("{}", "refs/{}", "refs/tags/{}", "refs/heads/{}"),
    *("refs/remotes/{}", "refs/remotes/{}/HEAD"),
)
_SUFFIX_PATTERN: Final = r"\^\{(?:commit)?\}|([~^])([0-9]{0,9})"
_REVISION_PATTERN: Final = rf"([^~^]+)((?:{_SUFFIX_PATTERN})*)"
_NS_PER_SECOND: Final = 10**9


@final
class Commit:
    """The tree, parents and time parsed from `data`, the content of the commit `object_id`.

    Object IDs are binary.
    """

    def __init__(self, object_id: bytes, data: bytes) -> None:
        self.object_id: Final = object_id
        self.tree_id: Final = _require_first_id(_parse_header_ids(data, b"tree", len(object_id)))
        self.parent_ids: Final = _parse_header_ids(data, b"parent", len(object_id))
        self.time_ns: Final = _parse_commit_time(data)


def resolve_revision(refs: RefStore, database: ObjectDatabase, rev: str) -> Commit:
    """Return the commit in `database` that `rev` names, by a hash or by one of `refs`.

    Raise `ValueError` if `rev` is unknown, ambiguous or not a commit.
    """
    match = re.fullmatch(_REVISION_PATTERN, rev)
    object_id = None if match is None else _resolve_name(refs, database, match[1])
    if match is None or object_id is None:
        hint = ": the repository or its branch has no commits" if rev == "HEAD" else ""
        raise ValueError(f"unknown revision {rev!r}{hint}")
    commit = _peel_to_commit(database, object_id)
    if commit is None:
        raise ValueError(f"revision {rev!r} is not a commit")
    for operator, digits in re.findall(_SUFFIX_PATTERN, match[2]):
        operand = int(digits or "1") if operator else 0
        for _ in range(operand if operator == "~" else min(operand, 1)):
            commit = _read_parent(database, commit, 1 if operator == "~" else operand, rev)
    return commit


def _read_parent(database: ObjectDatabase, commit: Commit, parent_number: int, rev: str) -> Commit:
    """Read parent `parent_number` of `commit` from `database`. The first parent is number 1.

    Raise a `ValueError` that names `rev` if that parent does not exist.
    """
    parent_ids = commit.parent_ids
    # The commits of a shallow clone refer to parents that it does not contain.
    if parent_number > len(parent_ids) or not database.has_object(parent_ids[parent_number - 1]):
        raise ValueError(f"unknown revision {rev!r}: the history has no such parent")
    parent_id = parent_ids[parent_number - 1]
    return Commit(parent_id, database.read_content(parent_id, OBJ_COMMIT))


def _resolve_name(refs: RefStore, database: ObjectDatabase, name: str) -> bytes | None:
    """Return the ID of the object that `name` identifies, or None if there is none.

    `name` is tried as a full hash, then as a ref in `refs`, then as a short hash in `database`.
    """
    if not _is_full_hash(name, database.id_length):
        object_id = _resolve_ref(refs, "HEAD" if name == "@" else name)
        if object_id is not None or not re.fullmatch("[0-9a-fA-F]{4,}", name):
            return object_id
    candidates = list(database.find_ids_with_prefix(name.lower()))
    if len(candidates) > 1:
        candidates = [
            candidate for candidate in candidates if _peel_to_commit(database, candidate)
        ] or candidates[:1]
    if len(candidates) > 1:
        raise ValueError(f"revision {name!r} is ambiguous")
    return candidates[0] if candidates else None


def _resolve_ref(refs: RefStore, name: str) -> bytes | None:
    """Return the object ID that the short or full ref `name` has in `refs`, or None."""
    for rule in _REF_RULES:
        try:
            object_id = refs.resolve_ref(os.fsencode(rule.format(name)))
        except UnicodeEncodeError:
            return None
        if object_id is not None:
            return object_id
    return None


def _peel_to_commit(database: ObjectDatabase, object_id: bytes) -> Commit | None:
    """Follow tags from `object_id` in `database`, and return the commit, or None if not one."""
    visited: set[bytes] = set()
    while object_id not in visited:
        visited.add(object_id)
        try:
            object_type, data = database.read_object(object_id)
        except QuotaExceededError:  # A large blob may share a short hash with a commit.
            return None
        if object_type != OBJ_TAG:
            return Commit(object_id, data) if object_type == OBJ_COMMIT else None
        object_id = _require_first_id(_parse_header_ids(data, b"object", len(object_id)))
    raise make_corruption_error()


def _is_full_hash(value: str, id_length: int) -> bool:
    """Return whether `value` is the hexadecimal form of an object ID of `id_length` bytes."""
    return len(value) == 2 * id_length and re.fullmatch("[0-9a-fA-F]+", value) is not None


def _parse_header_values(data: bytes, key: bytes) -> list[str]:
    """Return the value of each `key` header in `data`, the content of a commit or tag."""
    lines = data.partition(b"\n\n")[0].split(b"\n")
    return [line[len(key) + 1 :].decode("latin-1") for line in lines if line.startswith(key + b" ")]


def _parse_header_ids(data: bytes, key: bytes, id_length: int) -> list[bytes]:
    """Return the valid object IDs, of `id_length` bytes, in the `key` headers of `data`."""
    values = _parse_header_values(data, key)
    return [bytes.fromhex(value) for value in values if _is_full_hash(value, id_length)]


def _require_first_id(object_ids: list[bytes]) -> bytes:
    """Return the first of `object_ids`, or report the object as corrupt if the list is empty."""
    if not object_ids:
        raise make_corruption_error()
    return object_ids[0]


def _parse_commit_time(data: bytes) -> int:
    """Return the committer time in `data` in nanoseconds. As in Git, an invalid date is 0."""
    match = re.search(r"> ([0-9]{1,19}) ", "".join(_parse_header_values(data, b"committer")))
    return 0 if match is None else min(int(match[1]) * _NS_PER_SECOND, MAX_TIME)
