"""DOCX templates: `{supplier}`, `{#items}{name}{/items}` and `{^items}none{/items}`.

Each part is compiled once into XML fragments with tags between them, so filling only joins bytes.
"""

import re
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any, Final

import attrs

from vfs.documents import office
from vfs.documents.docx.loops import position_markers
from vfs.documents.docx.package import Story, parse_stories
from vfs.documents.docx.repair import repair_stories
from vfs.documents.docx.tags import MARKER_PATTERN, DocxTag, insert_markers
from vfs.documents.plain import DocumentError, normalize_newlines
from vfs.documents.values import MAX_FILLED_BYTES, format_value, make_too_large_error, resolve_value

MAX_STEPS: Final = 500_000

_INVALID_XML_PATTERN: Final = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@attrs.frozen
class _TemplateNode:
    """The `tag` of a field, or of a loop with the XML fragments and nodes of its `body`."""

    tag: DocxTag
    body: list[bytes | _TemplateNode]


def list_placeholders(data: bytes) -> list[str]:
    """Return the names of the fields, loops and conditions in the template `data`.

    The field `name` inside the loop `items` is listed as `items.name`.
    """
    stories = parse_stories(office.unpack_parts(data))
    names = (name for story in stories for name in _iter_names(_compile_story(story), ""))
    return list(dict.fromkeys(names))


def fill_template(data: bytes, values: Mapping[str, Any]) -> bytes:
    """Return the DOCX template `data` with its fields and loops filled from `values`."""
    parts = office.unpack_parts(data)
    stories = parse_stories(parts)
    renderer = _TemplateRenderer(values)
    for story, nodes in [(story, _compile_story(story)) for story in stories]:
        parts[story.part_name] = renderer.render_part(nodes)
    try:
        filled_stories = [
            attrs.evolve(story, root=office.parse_part(parts, story.part_name)) for story in stories
        ]
    except DocumentError:  # The parser limits the size of a single text node.
        raise DocumentError("a value is too long for a Word document") from None
    repair_stories(filled_stories)
    parts.update({story.part_name: office.serialize_part(story.root) for story in filled_stories})
    if sum(map(len, parts.values())) > MAX_FILLED_BYTES:
        raise make_too_large_error()
    return office.pack_parts(parts)


def _compile_story(story: Story) -> list[bytes | _TemplateNode]:
    """Return `story` as alternating XML fragments and template nodes. This modifies its tree."""
    try:
        tags = insert_markers(story.root)
        position_markers(story.root, tags)
    except DocumentError as error:
        raise DocumentError(f"in the {story.kind}, {error}") from None
    first_fragment, *segments = MARKER_PATTERN.split(office.serialize_part(story.root))
    stack: list[list[bytes | _TemplateNode]] = [[first_fragment]]
    for index, fragment in zip(segments[::2], segments[1::2], strict=True):
        node = _TemplateNode(tags[int(index)], [])
        if node.tag.sigil == "/":
            stack.pop()
        else:
            stack[-1].append(node)
            if node.tag.sigil:
                stack.append(node.body)
        stack[-1].append(fragment)
    return stack[0]


def _iter_names(nodes: list[bytes | _TemplateNode], scope: str) -> Iterator[str]:
    """Yield the qualified name of each tag in `nodes`, which are in the loop named `scope`."""
    for node in nodes:
        if isinstance(node, _TemplateNode):
            name = scope if node.tag.name == "." else f"{scope}.{node.tag.name}".lstrip(".")
            if name:
                yield name
            yield from _iter_names(node.body, name if node.tag.sigil == "#" else scope)


class _TemplateRenderer:
    """Renders the parts of one document with `values`. The parts share the size and step limits."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._scopes: list[Any] = [values]
        self._active_loops: list[tuple[str, int]] = []  # Name and item index, for error messages.
        self._output = bytearray()
        self._remaining_bytes = MAX_FILLED_BYTES
        self._step_count = 0

    def render_part(self, nodes: list[bytes | _TemplateNode]) -> bytes:
        """Return the filled XML of the part that was compiled to `nodes`."""
        self._remaining_bytes -= len(self._output)
        self._output.clear()
        try:
            self._render_nodes(nodes)
        except DocumentError as error:
            location = ".".join(f"{name}[{index}]" for name, index in self._active_loops)
            raise DocumentError(f"{error}, at {location}" if location else str(error)) from None
        return bytes(self._output)

    def _render_nodes(self, nodes: list[bytes | _TemplateNode]) -> None:
        """Append the filled XML of `nodes` to the output."""
        # Fragments and tags alternate, so this counts one step per iteration and one per tag.
        self._step_count += len(nodes) // 2 + 1
        if self._step_count > MAX_STEPS:
            raise DocumentError(f"filling takes over {MAX_STEPS:,} tags and loop iterations")
        for node in nodes:
            if isinstance(node, bytes):
                self._output += node
                if len(self._output) > self._remaining_bytes:
                    raise make_too_large_error()
            elif node.tag.sigil:
                self._render_loop(node, resolve_value(node.tag.name, self._scopes))
            else:
                self._output += _render_field(node.tag, resolve_value(node.tag.name, self._scopes))

    def _render_loop(self, node: _TemplateNode, value: Any) -> None:
        """Render the body of the loop or condition `node` as many times as `value` requires."""
        is_truthy = isinstance(value, Mapping) or bool(value)  # As in JavaScript, {} is truthy.
        if is_truthy != (node.tag.sigil == "#"):
            return
        if isinstance(value, Mapping):
            self._render_in_scope(value, node)
        elif is_truthy and isinstance(value, list | tuple):
            for index, item in enumerate(value):
                self._active_loops.append((node.tag.name, index))
                self._render_in_scope(item, node)
                self._active_loops.pop()
        else:
            self._render_nodes(node.body)

    def _render_in_scope(self, scope: Any, node: _TemplateNode) -> None:
        """Render the body of `node` once, with `scope` as the innermost scope."""
        self._scopes.append(scope)
        self._render_nodes(node.body)
        self._scopes.pop()


def _render_field(tag: DocxTag, value: Any) -> bytes:
    """Return the run content for `value` in the field `tag`: text, break and tab elements."""
    text = format_value(tag.name, value)
    if invalid := _INVALID_XML_PATTERN.search(text):
        code_point = f"U+{ord(invalid[0]):04X}"
        raise DocumentError(f"the value for {tag.name!r} contains {code_point}, which XML forbids")
    prefix = tag.namespace_prefix
    start, end = f'<{prefix}t xml:space="preserve">', f"</{prefix}t>"
    text = normalize_newlines(escape(text, quote=False))
    if (text.count("\n") + text.count("\t")) * len(start + end) > MAX_FILLED_BYTES:
        raise make_too_large_error()
    text = text.replace("\n", f"{end}<{prefix}br/>{start}")
    text = text.replace("\t", f"{end}<{prefix}tab/>{start}")
    return f"{start}{text}{end}".encode()
