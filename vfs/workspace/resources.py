"""The kinds of resource that a definition can declare."""

import os
from collections.abc import Collection
from typing import ClassVar

import attrs

from vfs._util.paths import normalize_path
from vfs.documents.formats import TEMPLATE_SUFFIXES, get_suffix
from vfs.workspace.errors import DefinitionError, make_type_error


@attrs.frozen
class Resource:
    """The files in `directory`, which the prompt lists with `name` and `description`.

    `directory` is in the workspace's repository or, without one, on the host.
    """

    kind: ClassVar[str]

    directory: str | os.PathLike[str]
    name: str = attrs.field(kw_only=True)
    description: str | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        validate_path("directory", self.directory)
        if not isinstance(self.name, str) or not self.name.strip():
            raise DefinitionError("name", f"must be str and not blank, not {self.name!r:.200}")
        if not isinstance(self.description, str | None):
            raise make_type_error("description", "str or None", self.description)

    def find_main_path(self, field: str, paths: Collection[str]) -> str | None:
        """Return the main file among `paths`, such as `RULE.md`, or None if this kind has none.

        Raise `DefinitionError` for `field` if `paths` do not meet this kind's requirements.
        """
        return find_unique_path(field, paths, [f"{self.kind.upper()}.md"])


class Knowledge(Resource):
    """Reference files: Markdown, text, CSV, JSON, PDF, DOCX or XLSX, and any companion files."""

    kind = "knowledge"

    def find_main_path(self, field: str, paths: Collection[str]) -> None:
        if not paths:
            raise DefinitionError(field, "Knowledge requires at least one file")


class Rule(Resource):
    """Instructions in `RULE.md`, which the prompt includes, and any companion files."""

    kind = "rule"


class Skill(Resource):
    """`SKILL.md` with its scripts and assets, for a workspace that has a filesystem."""

    kind = "skill"


@attrs.frozen(kw_only=True)
class Template(Resource):
    """A document for the model to fill, at the path `file` within `directory`.

    If `file` is None, exactly one of `template.md`, `template.docx` and `template.xlsx` must exist.
    """

    kind = "template"

    file: str | None = None

    def find_main_path(self, field: str, paths: Collection[str]) -> str:
        if self.file is None:
            names = [f"template{suffix}" for suffix in TEMPLATE_SUFFIXES]
            return find_unique_path(field, paths, names)
        file_field = f"{field}.file"
        path = normalize_relative_path(file_field, self.file, "the resource's directory")
        if get_suffix(path) not in TEMPLATE_SUFFIXES:
            rule = f"{path!r:.200} must end in one of {', '.join(TEMPLATE_SUFFIXES)}"
            raise DefinitionError(file_field, rule)
        return path if path in paths else find_unique_path(file_field, paths, [path])


def find_unique_path(field: str, paths: Collection[str], names: list[str]) -> str:
    """Return the one path in `paths` that equals one of `names`, ignoring case.

    Raise `DefinitionError` for `field` if none or several match.
    """
    matches = [path for path in paths if path.lower() in map(str.lower, names)]
    if not matches:
        raise DefinitionError(field, f"{' or '.join(names)} is missing")
    if len(matches) > 1:
        raise DefinitionError(field, f"the file to use is ambiguous: {' or '.join(matches)}")
    return matches[0]


def validate_path(field: str, path: object) -> str:
    """Return `path` as a string, or raise `DefinitionError` for `field` if it is not a path."""
    path_string = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(path_string, str) or not path_string or "\0" in path_string:
        rule = f"must be a path that is not empty and has no NUL, not {path_string!r:.200}"
        raise DefinitionError(field, rule)
    return path_string


def normalize_relative_path(field: str, path: object, root_description: str) -> str:
    """Return the relative `path` normalized, which is "" for its root directory.

    If it is absolute or escapes the root, raise `DefinitionError` for `field`, with
    `root_description` as the root's name.
    """
    path_string = validate_path(field, path)
    normalized = None if path_string.startswith("/") else normalize_path(path_string)
    if normalized is None:
        rule = f"{path_string} must be a relative path inside {root_description}"
        raise DefinitionError(field, rule)
    return normalized
