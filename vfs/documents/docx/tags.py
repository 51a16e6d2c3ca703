"""Finding a template's tags, which Word may split across runs, and replacing each with a marker.

A marker is a processing instruction that contains the tag's index. It survives serialization, and
escaped text cannot be mistaken for one. A field's marker is inside a run; the others are between
runs.
"""

import re
from copy import deepcopy
from itertools import takewhile
from typing import Final

import attrs
from lxml import etree

from vfs.documents.docx.package import (
    PARAGRAPH,
    RUN,
    TEXT,
    Element,
    W,
    get_parent,
    iter_run_children,
    remove_element,
)
from vfs.documents.plain import DocumentError
from vfs.documents.values import reject_double_braces

MARKER_PATTERN: Final = re.compile(rb"<\?tag (\d+)\?>")

_BRACES_PATTERN: Final = re.compile(r"\{[^{}]*+\}?|\}")
_TAG_PATTERN: Final = re.compile(r"\{\s*+(?:([#^/]?)\s*+(\.|\w[\w-]*+(?:\.[\w-]++)*+)|/)\s*+\}")
_XML_SPACE: Final = "{http://www.w3.org/XML/1998/namespace}space"


@attrs.frozen
class DocxTag:
    """A template tag for the value `name`, and the `marker` that replaces it in the tree.

    `sigil` is "#", "^", "/", or "" for a field. `namespace_prefix`, such as "w:", is the prefix of
    Word's namespace at the tag's position.
    """

    sigil: str
    name: str
    namespace_prefix: str
    marker: Element

    def __str__(self) -> str:
        return f"{{{self.sigil}{self.name}}}"


def insert_markers(root: Element) -> list[DocxTag]:
    """Replace each template tag under `root` with a marker, and return the tags by marker index."""
    etree.strip_tags(root, etree.ProcessingInstruction, etree.Comment)
    tags: list[DocxTag] = []
    for paragraph in list(root.iter(PARAGRAPH)):
        text_nodes = [node for node in iter_run_children(paragraph) if node.tag == TEXT]
        text = "".join([node.text or "" for node in text_nodes])
        if "{" in text or "}" in text:
            reject_double_braces(text)
            _insert_paragraph_markers(text_nodes, text, tags)
    return tags


def is_marker(node: Element) -> bool:
    """Return whether `node` is the marker of a template tag."""
    tag: object = node.tag
    return tag is etree.ProcessingInstruction


def hoist_marker(marker: Element) -> None:
    """Move `marker` up one level by splitting its parent. Both halves keep the formatting."""
    first_half = get_parent(marker)
    following_nodes = list(marker.itersiblings())
    first_half.addnext(marker)
    if following_nodes:
        second_half = first_half.makeelement(first_half.tag, first_half.attrib)
        marker.addnext(second_half)
        second_half.extend([deepcopy(child) for child in takewhile(_is_formatting, first_half)])
        second_half.extend(following_nodes)
    if all(map(_is_formatting, first_half)):
        remove_element(first_half)


def _is_formatting(node: Element) -> bool:
    """Return whether `node` is a properties element, such as `w:rPr`."""
    return str(node.tag).endswith("Pr")


def _insert_paragraph_markers(text_nodes: list[Element], text: str, tags: list[DocxTag]) -> None:
    """Replace the tags in one paragraph's `text_nodes` with markers, and append them to `tags`.

    `text` is the concatenated text of those nodes. A marker goes into the run that has the tag's
    opening brace, so the value gets that run's formatting.
    """
    stack = list(_BRACES_PATTERN.finditer(text))[::-1]
    end = offset = 0
    loop_markers = []
    for node in text_nodes:
        start, end = end, end + len(node.text or "")
        if offset <= start and not (stack and stack[-1].start() < end):
            continue
        offset = max(offset, start)
        while stack and stack[-1].start() < end:
            match = stack.pop()
            _insert_text_before(node, text[offset : match.start()])
            tag = _parse_tag(match, node, len(tags))
            tags.append(tag)
            node.addprevious(tag.marker)
            if tag.sigil:
                loop_markers.append(tag.marker)
            offset = match.end()
        _insert_text_before(node, text[offset:end])
        _unbind_content_controls(node)
        run = get_parent(node)
        run.remove(node)
        if all(map(_is_formatting, run)):
            remove_element(run)
    for marker in reversed(loop_markers):  # In reverse, so that each node moves only once.
        if get_parent(marker).tag == RUN:
            hoist_marker(marker)


def _parse_tag(match: re.Match[str], node: Element, index: int) -> DocxTag:
    """Parse the tag in `match`, which starts in the text `node`, and give its marker `index`.

    Raise `DocumentError` if a brace is unmatched or the tag is unsupported.
    """
    source = match[0]
    if source == "}":
        excerpt = match.string[max(match.end() - 40, 0) : match.end()]
        raise DocumentError(f"the tag {excerpt!r} has no opening brace")
    if not source.endswith("}"):
        raise DocumentError(f"the tag {source[:40]!r} has no closing brace in its paragraph")
    tag_match = _TAG_PATTERN.fullmatch(source)
    if tag_match is None:
        supported_forms = "{name}, {#name}, {^name} or {/name}"
        raise DocumentError(f"unsupported tag {source[:100]!r}: write {supported_forms}")
    sigil, name = tag_match.groups() if tag_match[2] else ("/", "")
    prefix = f"{node.prefix}:" if node.prefix else ""
    return DocxTag(sigil, name, prefix, etree.ProcessingInstruction("tag", str(index)))


def _insert_text_before(sibling: Element, text: str) -> None:
    """Insert a text element with `text` before `sibling`, unless `text` is empty."""
    if text:
        node = sibling.makeelement(TEXT, {_XML_SPACE: "preserve"})
        node.text = text
        sibling.addprevious(node)


def _unbind_content_controls(node: Element) -> None:
    """Remove the data binding and the placeholder flag of each content control around `node`.

    Word would otherwise restore a bound control's stored value, and treat a placeholder as empty.
    """
    for control in node.iterancestors(f"{W}sdt"):
        for properties in control[:1]:
            etree.strip_elements(properties, "{*}dataBinding", f"{W}showingPlcHdr")
