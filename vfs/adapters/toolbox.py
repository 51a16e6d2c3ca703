"""Define tools for a model, and validate the arguments of each call against a JSON schema."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import lru_cache
from json import dumps, loads
from typing import Any

import attrs
lazy import fastjsonschema

from vfs.errors import escape_unprintable

JsonObject = dict[str, Any]


class ToolError(ValueError):
    """A tool call failed. The message is intended for the model."""


@attrs.frozen
class Tool:
    """The definition of a tool, whose `handler` takes the `parameters` as keyword arguments.

    `parameters` maps each name to its JSON schema. A parameter is required unless it has a default
    or is in `optional`. `extra_fields` holds additional MCP fields, such as `annotations`.
    """

    name: str
    description: str
    parameters: Mapping[str, JsonObject]
    handler: Callable[..., JsonObject]
    optional: tuple[str, ...] = ()
    extra_fields: JsonObject | None = None


class Toolbox:
    """A thread-safe collection of `tools` that are called by name."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._input_schemas = {
            name: dumps(make_object_schema(tool.parameters, tool.optional))
            for name, tool in self._tools.items()
        }

    @property
    def schemas(self) -> list[JsonObject]:
        """The `name`, `title`, `description`, `inputSchema` and other MCP fields of each tool."""
        return [
            {
                "name": name,
                "title": name.replace("_", " ").title(),
                "description": tool.description,
                "inputSchema": loads(self._input_schemas[name]),
                **deepcopy(tool.extra_fields or {}),
            }
            for name, tool in self._tools.items()
        ]

    def __or__(self, other: Toolbox) -> Toolbox:
        """Return a toolbox with these tools, followed by those of `other`."""
        return Toolbox([*self._tools.values(), *other._tools.values()])

    def call(self, name: str, arguments: Mapping[str, Any]) -> JsonObject:
        """Run the tool `name` with `arguments`, and return its result as a JSON object.

        Raise `ToolError` if `name` is unknown, `arguments` violates the schema or the tool fails.
        """
        if name not in self._tools:
            tool_names = ", ".join(self._tools) or "none"
            raise ToolError(f"unknown tool {name!r:.100}; the tools are: {tool_names}")
        validated_arguments = _compile_validator(self._input_schemas[name])(arguments)
        return self._tools[name].handler(**validated_arguments)


def make_object_schema(
    properties: Mapping[str, JsonObject], optional: tuple[str, ...] = ()
) -> JsonObject:
    """Return the JSON schema of an object that allows only `properties`.

    A property is required unless it has a default or its name is in `optional`.
    """
    return {
        "type": "object",
        "properties": dict(properties),
        "required": [
            name
            for name, schema in properties.items()
            if "default" not in schema and name not in optional
        ],
        "additionalProperties": False,
    }


@lru_cache(256)
def _compile_validator(schema_json: str) -> Callable[[object], JsonObject]:
    """Return a function that validates tool arguments against the schema in `schema_json`."""
    validate = fastjsonschema.compile(loads(schema_json))

    def validate_arguments(arguments: object) -> JsonObject:
        """Return a copy of `arguments` with defaults, or raise `ToolError` if it is invalid."""
        try:
            # The validator inserts the defaults in place, so it gets a copy.
            validated_arguments: JsonObject = validate(
                dict(arguments) if isinstance(arguments, Mapping) else arguments
            )
        except fastjsonschema.JsonSchemaValueException as error:
            message = error.message.removeprefix("data").lstrip(". ")
            raise ToolError(escape_unprintable(f"invalid arguments: {message:.500}")) from None
        return validated_arguments

    return validate_arguments
