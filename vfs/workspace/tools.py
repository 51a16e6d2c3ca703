"""The five tools through which a model lists, searches, reads and fills resources."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from posixpath import basename
from typing import Final

from vfs._util.paths import normalize_path
from vfs.adapters.toolbox import JsonObject, Tool, Toolbox, ToolError
from vfs.documents import formats
from vfs.documents.plain import DocumentError
from vfs.errors import escape_unprintable
from vfs.workspace.artifacts import ArtifactStore
from vfs.workspace.captured_resource import CapturedResource
from vfs.workspace.resources import Template

MAX_MATCHES: Final = 10
MAX_READ_LENGTH: Final = 12_000

_EXCERPT_CONTEXT_LENGTH: Final = 100


class ResourceTools(Toolbox):
    """The tools for `resources`, by alias. The files that they produce go into `artifacts`.

    A tool is omitted if it applies to none of the resources.
    """

    def __init__(self, resources: Mapping[str, CapturedResource], artifacts: ArtifactStore) -> None:
        self._resources = resources
        self._artifacts = artifacts
        template_aliases = [
            alias for alias in resources if isinstance(resources[alias].resource, Template)
        ]
        tools: list[Tool] = []
        if resources:
            tools += self._make_resource_tools(_make_alias_schema(list(resources)))
        if template_aliases:
            tools += self._make_template_tools(_make_alias_schema(template_aliases))
        super().__init__(tools)

    def _make_resource_tools(self, alias_schema: JsonObject) -> Iterator[Tool]:
        """Yield the list, search and read tools. `alias_schema` defines their `resource`."""
        yield Tool("resource_list", "List the files of a resource.", alias_schema, self._list_files)
        yield Tool(
            "resource_search",
            "Find literal text in a resource, in any letter case and across lines. Gives up to "
            f"{MAX_MATCHES} excerpts, each with the path and the offset of its match for "
            "resource_read.",
            {**alias_schema, "query": {"type": "string", "minLength": 1, "maxLength": 200}},
            self._search_files,
        )
        yield Tool(
            "resource_read",
            "Read a file's text from a character offset. To read on, pass nextOffset as the "
            "offset until it is null. A binary file becomes an artifact for download instead.",
            {
                **alias_schema,
                "path": {"type": "string", "description": "As resource_list gives it."},
                "offset": {"type": "integer", "minimum": 0, "default": 0},
                "limit": {
                    "type": "integer",
                    "minimum": 1,
                    "maximum": MAX_READ_LENGTH,
                    "default": MAX_READ_LENGTH,
                },
            },
            self._read_file,
        )

    def _make_template_tools(self, alias_schema: JsonObject) -> Iterator[Tool]:
        """Yield the inspect and fill tools. `alias_schema` defines their `resource`."""
        yield Tool(
            "template_inspect",
            "List the placeholders of a template.",
            alias_schema,
            self._inspect_template,
        )
        yield Tool(
            "template_fill",
            "Fill a template, and make the result an artifact for download.",
            {
                **alias_schema,
                "data": {
                    "type": "object",
                    "description": "A value for each placeholder. For 'a.b', give an object 'a' "
                    "or, if it is a loop or a table, a list of objects.",
                },
                "filename": {"type": "string", "minLength": 1, "maxLength": 128},
            },
            self._fill_template,
            optional=("filename",),
        )

    def _list_files(self, resource: str) -> JsonObject:
        """Return the paths of the files of the resource with the alias `resource`."""
        return {"paths": list(self._resources[resource].files)}

    def _search_files(self, resource: str, query: str) -> JsonObject:
        """Return up to `MAX_MATCHES` matches of `query` in `resource`, and its unreadable files."""
        captured = self._resources[resource]
        result: JsonObject = {"matches": []}
        for path in captured.files:
            try:
                text = captured.get_text(path)
            except DocumentError as error:
                result.setdefault("unreadable", []).append({"path": path, "error": str(error)})
                continue
            if text is None:
                continue
            for start, end in text.find_matches(query):
                if len(result["matches"]) == MAX_MATCHES:
                    return result | {"truncated": True}
                excerpt_start = max(0, start - _EXCERPT_CONTEXT_LENGTH)
                excerpt = text.content[excerpt_start : end + _EXCERPT_CONTEXT_LENGTH]
                result["matches"].append({"path": path, "offset": start, "excerpt": excerpt})
        return result

    def _read_file(self, resource: str, path: str, offset: int, limit: int) -> JsonObject:
        """Return up to `limit` characters from `offset` of the file `path` in `resource`.

        A binary file is stored as an artifact instead, and the result has its file id.
        """
        captured = self._resources[resource]
        normalized = None if path.startswith("/") else normalize_path(path)
        if normalized is None or normalized not in captured.files:
            raise ToolError(f"{resource} has no file {path!r:.300}; resource_list gives the paths")
        with _translate_document_errors(normalized):
            text = captured.get_text(normalized)
        if text is None:
            data = captured.files[normalized].data
            return self._artifacts.add_artifact(basename(normalized), data)
        start, end = int(offset), int(offset + limit)  # JSON Schema accepts 1.0 as an integer.
        return {
            "text": text.content[start:end],
            "nextOffset": end if end < len(text.content) else None,
        }

    def _inspect_template(self, resource: str) -> JsonObject:
        """Return the placeholders of the template with the alias `resource`."""
        captured = self._resources[resource]
        with _translate_document_errors(path := captured.main_path):
            return {"placeholders": formats.list_placeholders(path, captured.files[path].data)}

    def _fill_template(
        self, resource: str, data: JsonObject, filename: str | None = None
    ) -> JsonObject:
        """Fill the template `resource` with `data`, and store it as the artifact `filename`."""
        captured = self._resources[resource]
        name = _make_artifact_name(filename or resource, formats.get_suffix(captured.main_path))
        with _translate_document_errors(path := captured.main_path):
            filled = formats.fill_template(path, captured.files[path].data, data)
            return self._artifacts.add_artifact(name, filled)


def _make_alias_schema(aliases: list[str]) -> JsonObject:
    """Return the JSON Schema property `resource`, which accepts one of `aliases`."""
    return {"resource": {"type": "string", "enum": aliases}}


def _make_artifact_name(name: str, suffix: str) -> str:
    """Return `name`, with `suffix` appended unless it already has it.

    Raise `ToolError` if `name` is unsafe as the file name of a download.
    """
    if not name.isprintable() or name.startswith(".") or not set(name).isdisjoint('/\\:"'):
        rule = 'have no leading dot, no control character and none of / \\ : "'
        raise ToolError(f"invalid arguments: filename must {rule}")
    return name if formats.get_suffix(name) == suffix else name + suffix


@contextmanager
def _translate_document_errors(path: str) -> Iterator[None]:
    """Raise a `DocumentError` from the block as a `ToolError` that names the file `path`."""
    try:
        yield
    except DocumentError as error:
        raise ToolError(escape_unprintable(f"{path}: {error}")) from None
