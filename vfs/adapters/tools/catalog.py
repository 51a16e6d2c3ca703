"""Define `FileTools`: the name, description, schema and handler of each file tool."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from threading import Lock
from typing import Any, Final

import attrs

import vfs
from vfs.adapters.toolbox import JsonObject, Tool, Toolbox, ToolError, make_object_schema
from vfs.adapters.tools import changes, editing, listing, reading, search, writing
from vfs.adapters.tools.output import escape_surrogates, format_error


@attrs.frozen
class _FileToolSpec:
    """A file tool that is not yet bound to a filesystem.

    `handler` takes the filesystem, and the `parameters` as keyword arguments in snake case.
    """

    handler: Callable[..., str | list[JsonObject]]
    description: str
    parameters: dict[str, JsonObject]
    annotations: JsonObject


def _make_string_schema(description: str, max_length: int = 4095) -> JsonObject:
    """Return the schema, with `description`, of a string of up to `max_length` characters."""
    return {"type": "string", "maxLength": max_length, "description": description}


def _make_integer_schema(description: str, minimum: int = 0) -> JsonObject:
    """Return the schema, with `description`, of an integer from `minimum` to 2**53."""
    return {"type": "integer", "minimum": minimum, "maximum": 2**53, "description": description}


def _make_boolean_schema(description: str) -> JsonObject:
    """Return the schema, with `description`, of a boolean that defaults to false."""
    return {"type": "boolean", "default": False, "description": description}


def _make_exclude_parameter(description: str) -> JsonObject:
    """Return the `excludePatterns` parameter with `description`."""
    schema = {"type": "array", "items": _make_string_schema("A glob", 1000), "maxItems": 100}
    return {"excludePatterns": schema | {"default": [], "description": description}}


_OPTIONAL_PARAMETERS: Final = ("head", "tail", "line", "offset", "include")
_READ_ANNOTATIONS: Final = {"readOnlyHint": True}
_WRITE_ANNOTATIONS: Final = {
    "readOnlyHint": False,
    "idempotentHint": False,
    "destructiveHint": True,
}

_PATH_PARAMETER: Final = {
    "path": _make_string_schema("An absolute path, or one relative to the working directory")
}
_OFFSET_PARAMETER: Final = {
    "offset": _make_integer_schema("Lines of the result to skip, to go on after a cut")
}
_RANGE_PARAMETERS: Final = {
    "head": _make_integer_schema("Give only this many lines from the start"),
    "tail": _make_integer_schema(
        "Give only the last lines. The empty one after a final newline counts"
    ),
    "line": _make_integer_schema("Start at this line; the first is 1", 1),
    "offset": _make_integer_schema("Start at this byte, to go on after a cut"),
}
_EDIT_SCHEMA: Final = make_object_schema(
    {
        "oldText": {"type": "string", "description": "Text that occurs exactly once"},
        "newText": {"type": "string", "description": "What takes its place"},
    }
)

_TOOL_SPECS: Final = {
    "read_file": _FileToolSpec(
        reading.read_text_file,
        "The older name of read_text_file.",
        _PATH_PARAMETER | _RANGE_PARAMETERS,
        _READ_ANNOTATIONS,
    ),
    "read_text_file": _FileToolSpec(
        reading.read_text_file,
        "Read a file, or some of its lines, as UTF-8 text. A long one is cut, and a note in "
        "brackets says how to get the rest.",
        _PATH_PARAMETER | _RANGE_PARAMETERS,
        _READ_ANNOTATIONS,
    ),
    "read_media_file": _FileToolSpec(
        reading.read_media_file,
        "Read an image, a sound or another binary file of up to 8 MiB, as base64 with its type.",
        _PATH_PARAMETER,
        _READ_ANNOTATIONS,
    ),
    "read_multiple_files": _FileToolSpec(
        reading.read_multiple_files,
        "Read several text files in one call. One that fails does not stop the others.",
        {
            "paths": {
                "type": "array",
                "items": _PATH_PARAMETER["path"],
                "minItems": 1,
                "maxItems": 100,
            }
        },
        _READ_ANNOTATIONS,
    ),
    "write_file": _FileToolSpec(
        writing.write_file,
        "Create a text file, or replace all that one holds. Its directory must exist.",
        _PATH_PARAMETER | {"content": {"type": "string"}},
        _WRITE_ANNOTATIONS | {"idempotentHint": True},
    ),
    "edit_file": _FileToolSpec(
        editing.edit_file,
        "Replace passages of a text file, in order, and get a diff. If one edit fails, none is "
        "made. Without an exact match, whole lines match whatever their indentation. Line "
        "endings are kept.",
        _PATH_PARAMETER
        | {"edits": {"type": "array", "items": _EDIT_SCHEMA, "maxItems": 1000}}
        | {"dryRun": _make_boolean_schema("Show the diff and change nothing")},
        _WRITE_ANNOTATIONS,
    ),
    "create_directory": _FileToolSpec(
        writing.create_directory,
        "Create a directory and any missing parents. One that exists is no error.",
        _PATH_PARAMETER,
        _WRITE_ANNOTATIONS | {"idempotentHint": True, "destructiveHint": False},
    ),
    "list_directory": _FileToolSpec(
        listing.list_directory,
        "List a directory's entries, each marked [DIR] or [FILE].",
        _PATH_PARAMETER | _OFFSET_PARAMETER,
        _READ_ANNOTATIONS,
    ),
    "list_directory_with_sizes": _FileToolSpec(
        listing.list_directory_with_sizes,
        "List a directory's entries with the size of each file, and the totals.",
        _PATH_PARAMETER
        | {"sortBy": {"type": "string", "enum": ["name", "size"], "default": "name"}}
        | _OFFSET_PARAMETER,
        _READ_ANNOTATIONS,
    ),
    "directory_tree": _FileToolSpec(
        listing.get_directory_tree,
        "Get all that is below a directory as JSON: name, type and, for a directory, children.",
        _PATH_PARAMETER
        | _make_exclude_parameter("What to leave out. One without * applies at any depth")
        | _OFFSET_PARAMETER,
        _READ_ANNOTATIONS,
    ),
    "move_file": _FileToolSpec(
        writing.move_file,
        "Move or rename a file or a directory. Nothing is ever overwritten.",
        {
            "source": _PATH_PARAMETER["path"],
            "destination": _make_string_schema("The new path, which must not exist"),
        },
        _WRITE_ANNOTATIONS,
    ),
    "search_files": _FileToolSpec(
        search.search_files,
        "Find files and directories by a glob over their paths from the given directory: *.py "
        "matches only at the top, and **/*.py at any depth.",
        _PATH_PARAMETER
        | {"pattern": _make_string_schema("A glob with *, **, ?, [a-z] or {a,b}", 1000)}
        | _make_exclude_parameter("Paths to leave out, such as **/node_modules")
        | _OFFSET_PARAMETER,
        _READ_ANNOTATIONS,
    ),
    "get_file_info": _FileToolSpec(
        listing.get_file_info,
        "Get the size, times, kind and permissions of a file or a directory.",
        _PATH_PARAMETER,
        _READ_ANNOTATIONS,
    ),
    "list_allowed_directories": _FileToolSpec(
        listing.list_allowed_directories,
        "List the directories that these tools reach, with all that is below them.",
        _OFFSET_PARAMETER,
        _READ_ANNOTATIONS,
    ),
    "search_content": _FileToolSpec(
        search.search_content,
        "Find the lines that match a pattern, in a file or in the text files below a directory. "
        "Each result is path:line:text. It skips .git and gitignored directories below the path.",
        _PATH_PARAMETER
        | {
            "pattern": _make_string_schema(
                "A regular expression: no lookaround or backreferences", 1000
            ),
            "literal": _make_boolean_schema("Take the pattern as plain text"),
            "ignoreCase": _make_boolean_schema("Match in any letter case"),
            "include": _make_string_schema(
                "Search only files that match this glob, such as *.{c,h}", 1000
            ),
            "includeIgnored": _make_boolean_schema("Also search .git and gitignored directories"),
        }
        | _make_exclude_parameter("What to leave out. One without / applies at any depth")
        | _OFFSET_PARAMETER,
        _READ_ANNOTATIONS,
    ),
    "delete_path": _FileToolSpec(
        writing.delete_path,
        "Delete a file, a link or an empty directory.",
        _PATH_PARAMETER
        | {"recursive": _make_boolean_schema("Delete a directory with all that it holds")},
        _WRITE_ANNOTATIONS,
    ),
    "show_changes": _FileToolSpec(
        changes.show_changes,
        "List the changes that wait for the owner's review, with their diffs. Changes to a "
        "directory that is written directly are not tracked.",
        {
            "path": _make_string_schema("Show only what is at or below this path")
            | {"default": ""},
            "summary": _make_boolean_schema("Leave out the diffs"),
            "includeIgnored": _make_boolean_schema("Also show gitignored changes and .git"),
        }
        | _OFFSET_PARAMETER,
        _READ_ANNOTATIONS,
    ),
}


class FileTools(Toolbox):
    """The file tools for `fs`. They are thread-safe: calls that modify files are serialized."""

    def __init__(self, fs: vfs.FileSystem) -> None:
        self._fs = fs
        self._write_lock = Lock()
        super().__init__(self._create_tool(name, spec) for name, spec in _TOOL_SPECS.items())

    def _create_tool(self, name: str, spec: _FileToolSpec) -> Tool:
        """Return the `Tool` called `name` that runs `spec` on this filesystem."""
        blocks_schema = {"type": "array", "items": {"type": "object"}}
        returns_blocks = spec.handler is reading.read_media_file
        content_schema = blocks_schema if returns_blocks else {"type": "string"}
        extra_fields = {
            "outputSchema": make_object_schema({"content": content_schema}),
            "annotations": spec.annotations | {"openWorldHint": False},
        }
        handler = partial(self._call_handler, spec)
        return Tool(
            name, spec.description, spec.parameters, handler, _OPTIONAL_PARAMETERS, extra_fields
        )

    def _call_handler(self, spec: _FileToolSpec, /, **arguments: Any) -> JsonObject:
        """Call the handler of `spec` with `arguments`, converting its errors to `ToolError`."""
        snake_case_arguments = {
            # JSON Schema accepts 2.0 as an integer.
            re.sub("(?=[A-Z])", "_", name).lower(): int(value) if type(value) is float else value
            for name, value in arguments.items()
        }
        try:
            with nullcontext() if spec.annotations["readOnlyHint"] else self._write_lock:
                content = spec.handler(self._fs, **snake_case_arguments)
        except (vfs.FilesystemError, ToolError, UnicodeError) as error:
            raise ToolError(format_error(error)) from None
        return {"content": escape_surrogates(content) if isinstance(content, str) else content}
