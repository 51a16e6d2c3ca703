"""A declared resource together with its captured files and their extracted text."""

import re
from collections.abc import Iterable, Mapping
from threading import Lock
from typing import Final

from vfs.documents import formats
from vfs.documents.plain import DocumentError, decode_text
from vfs.workspace.capture import CapturedFile, CaptureQuota, capture_files
from vfs.workspace.errors import DefinitionError, make_type_error
from vfs.workspace.resources import Resource, Rule, Skill
from vfs.workspace.source import Checkout, open_directory
from vfs.workspace.text import SearchableText

MAX_ALIASES: Final = 32

_ALIAS_PATTERN: Final = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


class CapturedResource:
    """The declaration `resource` and its `files` by path.

    `main_path` is the path of its `RULE.md`, `SKILL.md` or template file, or "" for knowledge.
    """

    def __init__(
        self, resource: Resource, files: Mapping[str, CapturedFile], main_path: str
    ) -> None:
        self.resource = resource
        self.files = files
        self.main_path = main_path
        self._text_cache: dict[str, SearchableText | DocumentError | None] = {}
        self._lock = Lock()

    def get_text(self, path: str) -> SearchableText | None:
        """Return the extracted text of the file `path`, or None if it is binary.

        Raise `DocumentError` if extraction fails. The result or error is cached for all runs.
        """
        with self._lock:
            if path not in self._text_cache:
                try:
                    content = formats.extract_text(path, self.files[path].data)
                    self._text_cache[path] = None if content is None else SearchableText(content)
                except DocumentError as error:
                    self._text_cache[path] = DocumentError(str(error))
        cached = self._text_cache[path]
        if isinstance(cached, DocumentError):
            raise DocumentError(str(cached))
        return cached

    def __reduce__(self) -> tuple[object, ...]:
        return CapturedResource, (self.resource, self.files, self.main_path)


def capture_resources(
    field: str,
    declarations: object,
    checkout: Checkout | None,
    existing: Mapping[str, CapturedResource],
) -> dict[str, CapturedResource]:
    """Validate `declarations`, a mapping of alias to resource, and capture each one's files.

    `field` is "resources" or "skills". Files come from `checkout`, or from the host if it is None.
    The resources in `existing` count towards the quota, and their aliases are unavailable.
    """
    if not isinstance(declarations, Mapping):
        raise make_type_error(field, "a mapping of alias to resource", declarations)
    if (alias_count := len(declarations)) > MAX_ALIASES:
        rule = f"must have at most {MAX_ALIASES} aliases, not {alias_count}"
        raise DefinitionError(field, rule)
    for alias, resource in declarations.items():
        _validate_declaration(field, alias, resource, existing)
    quota = CaptureQuota(file for captured in existing.values() for file in captured.files.values())
    return {
        alias: _capture_resource(f"{field}.{alias}", resource, checkout, quota)
        for alias, resource in declarations.items()
    }


def _validate_declaration(
    field: str, alias: object, resource: object, used_aliases: Iterable[str]
) -> None:
    """Check that `alias` is valid and not in `used_aliases`, and that `field` takes `resource`."""
    alias_field = f"{field}.{alias!s:.80}"
    if not isinstance(alias, str) or not _ALIAS_PATTERN.fullmatch(alias):
        rule = "an alias is a letter followed by up to 63 letters, digits, '_' or '-'"
        raise DefinitionError(alias_field, rule)
    if alias in used_aliases:
        raise DefinitionError(alias_field, "a resource already has this alias")
    if field == "skills" and not isinstance(resource, Skill):
        raise make_type_error(alias_field, "a Skill", resource)
    if field != "skills" and isinstance(resource, Skill):
        rule = "a Skill requires a filesystem: use with_filesystem(skills=...)"
        raise DefinitionError(alias_field, rule)
    if not isinstance(resource, Resource):
        raise make_type_error(alias_field, "a Knowledge, a Rule or a Template", resource)


def _capture_resource(
    field: str, resource: Resource, checkout: Checkout | None, quota: CaptureQuota
) -> CapturedResource:
    """Capture the files of `resource` from `checkout` within `quota`. Errors name `field`."""
    with open_directory(field, checkout, resource.directory) as fs:
        files = capture_files(field, fs, quota)
    main_path = resource.find_main_path(field, files) or ""
    if isinstance(resource, Rule | Skill):
        decode_definition_file(field, main_path, files[main_path].data)
    return CapturedResource(resource, files, main_path)


def decode_definition_file(field: str, path: str, data: bytes) -> str:
    """Decode `data`, the content of the text file `path`, and strip the surrounding whitespace.

    Raise `DefinitionError` for `field` if it is not UTF-8 text.
    """
    try:
        return decode_text(data).strip()
    except DocumentError as error:
        raise DefinitionError(field, f"{path}: {error}") from None
