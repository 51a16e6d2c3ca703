"""Access to the parts of an XLSX package: its sheets, relationships, cells and strings."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Final

import attrs
from lxml import etree
from openpyxl.utils import column_index_from_string

from vfs.documents import values
from vfs.documents.office import pack_parts, parse_part, serialize_part, unpack_parts
from vfs.documents.plain import DocumentError

type Element = etree.Element

INVALID_XML_PATTERN: Final = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ESCAPE_SEQUENCE_PATTERN: Final = re.compile("_x(?![dD][89a-fA-F])([0-9a-fA-F]{4})_")
_NEEDS_ESCAPE_PATTERN: Final = re.compile(f"_(?=x[0-9a-fA-F]{{4}}_)|{INVALID_XML_PATTERN.pattern}")


@attrs.frozen
class Relationship:
    """A reference to `part`. `kind` is the last component of its type, such as "drawing"."""

    kind: str
    part: str


@attrs.frozen
class Sheet:
    """A sheet's `name`, the name of the `part` that stores it, and whether it is hidden."""

    name: str
    part: str
    is_hidden: bool


class OutputBudget:
    """The number of bytes that a filled workbook may still use."""

    def __init__(self) -> None:
        self._remaining_bytes = values.MAX_FILLED_BYTES

    def charge_bytes(self, size: int) -> None:
        """Subtract `size` bytes, and raise `DocumentError` if the budget is exceeded."""
        self._remaining_bytes -= size
        if self._remaining_bytes < 0:
            raise values.make_too_large_error()


class Workbook:
    """The XLSX file `data`, unpacked.

    `namespace` is the "{uri}" that qualifies its element names. It differs in Strict Open XML.
    """

    def __init__(self, data: bytes) -> None:
        self.parts = unpack_parts(data)
        self._roots: dict[str, Element] = {}
        main_parts = self.list_related_parts("", "officeDocument")
        self.main_part = next(iter(main_parts), self.parts.resolve_name("xl/workbook.xml"))
        self.root = self.get_root(self.main_part)
        if get_local_name(self.root) != "workbook":
            raise DocumentError("the file is not an Excel workbook")
        self.namespace = str(self.root.tag).removesuffix("workbook")
        self._cell_tag = self.namespace + "c"
        relationships = self.read_relationships(self.main_part)
        self.sheets = [
            Sheet(
                unescape_string(sheet.attrib["name"]),
                relationships[sheet.xpath("string(@*[local-name()='id'])")].part,
                sheet.get("state", "visible") != "visible",
            )
            for sheet in self.root.iterfind("{*}sheets/{*}sheet")
        ]
        if len({sheet.part for sheet in self.sheets}) < len(self.sheets):
            raise DocumentError("the file is corrupt: two sheets are stored in one part")
        self.shared_strings = [
            string
            for part in self.list_related_parts(self.main_part, "sharedStrings")[:1]
            for string in self.get_root(part).iterchildren("{*}si")
        ]

    def get_root(self, part: str) -> Element:
        """Return the root element of `part`, which is parsed on first use and then cached."""
        if part not in self._roots:
            self._roots[part] = parse_part(self.parts, part)
        return self._roots[part]

    def read_relationships(self, part: str) -> dict[str, Relationship]:
        """Return the relationships from `part` to other parts of the package, by id."""
        name = self.parts.get_relationships_name(part)
        if name not in self.parts:
            return {}
        relationships = {}
        for element in self.get_root(name).iterchildren("{*}Relationship"):
            if element.get("TargetMode") != "External":
                kind = element.attrib["Type"].rpartition("/")[2]
                target = self.parts.resolve_target(part, element.attrib["Target"])
                relationships[element.attrib["Id"]] = Relationship(kind, target)
        return relationships

    def list_related_parts(self, part: str, *kinds: str) -> list[str]:
        """Return the names of the existing parts that `part` refers to with one of `kinds`."""
        names = (
            relationship.part
            for relationship in self.read_relationships(part).values()
            if relationship.kind in kinds
        )
        return [name for name in dict.fromkeys(names) if name in self.parts]

    def iter_sheet_relationships(self) -> Iterator[tuple[Sheet, Relationship]]:
        """Yield each sheet with each of its relationships, and those of its drawings and charts.

        A part that several relationships refer to is yielded once.
        """
        seen_parts = set()
        for sheet in self.sheets:
            queue = list(self.read_relationships(sheet.part).values())
            for relationship in queue:
                if relationship.part in self.parts and relationship.part not in seen_parts:
                    seen_parts.add(relationship.part)
                    yield sheet, relationship
                    if relationship.kind in ("drawing", "chart"):
                        queue += self.read_relationships(relationship.part).values()

    def iter_rows(self, root: Element) -> Iterator[tuple[int, Element]]:
        """Yield the number and the element of each row of the sheet whose root is `root`."""
        return _enumerate_rows(root.iterfind(f"{self.namespace}sheetData/{self.namespace}row"))

    def stream_rows(self, sheet: Sheet) -> Iterator[tuple[int, Element]]:
        """Yield the number and the element of each row of `sheet`, and clear each row after use.

        This bounds memory: a parsed tree is ten times the size of its XML.
        """
        source = io.BytesIO(self.parts[sheet.part])
        events = etree.iterparse(source, tag=self.namespace + "row", resolve_entities=False)
        for row_number, row in _enumerate_rows(map(itemgetter(1), events)):
            yield row_number, row
            row.clear()
        if events.root is not None and events.root.getroottree().docinfo.doctype:
            raise DocumentError(f"the file is corrupt: {sheet.part} declares a document type")

    def list_hyperlinks(self, sheet: Sheet) -> list[Element]:
        """Return the relationship elements that contain the hyperlink targets of `sheet`."""
        part = self.parts.get_relationships_name(sheet.part)
        if part not in self.parts:
            return []
        elements = self.get_root(part).iterchildren("{*}Relationship")
        return [element for element in elements if element.get("Type", "").endswith("/hyperlink")]

    def iter_cells(self, row: Element) -> Iterator[tuple[int, Element]]:
        """Yield the 1-based column number and the element of each cell in `row`."""
        column = 0
        for cell in row[:]:  # A slice is faster than an iterator.
            if cell.tag == self._cell_tag:
                name = cell.get(b"r")
                column = column_index_from_string(name.rstrip("0123456789")) if name else column + 1
                yield column, cell

    def list_runs(self, string: Element) -> list[Element]:
        """Return the text elements of `string`, without its phonetic guides."""
        text_tag = self.namespace + "t"
        if len(string) == 1 and string[0].tag == text_tag:
            return [string[0]]
        return [*string.iterfind(text_tag), *string.iterfind(f"{self.namespace}r/{text_tag}")]

    def get_text(self, string: Element) -> str:
        """Return the unescaped text of the shared or inline `string`."""
        return "".join([unescape_string(run.text or "") for run in self.list_runs(string)])

    def serialize_package(self, rendered_parts: dict[str, bytes]) -> bytes:
        """Return the XLSX file with the modified trees, and `rendered_parts` replacing their parts.

        An unmodified part keeps its original bytes.
        """
        for part, root in self._roots.items():
            if part in self.parts and part not in rendered_parts:
                data = serialize_part(root)
                if data != serialize_part(parse_part(self.parts, part)):
                    self.parts[part] = data
        return pack_parts(self.parts | rendered_parts)


def _enumerate_rows(rows: Iterable[Element]) -> Iterator[tuple[int, Element]]:
    """Yield each of `rows` with its row number, which a file may leave implicit."""
    row_number = 0
    for row in rows:
        row_number = int(row.get(b"r") or row_number + 1)
        yield row_number, row


def get_local_name(element: Element) -> str:
    """Return the name of `element` without its namespace."""
    return str(element.tag).rpartition("}")[2]


def remove_element(element: Element) -> None:
    """Remove `element` from its parent, if it has one."""
    parent = element.getparent()
    if parent is not None:
        parent.remove(element)


def unescape_string(text: str) -> str:
    """Return the stored `text` with each escape sequence, such as `_x000D_`, decoded."""
    if "_x" not in text:
        return text
    return _ESCAPE_SEQUENCE_PATTERN.sub(lambda match: chr(int(match[1], 16)), text)


def escape_string(text: str) -> str:
    """Return `text` escaped for storage. This is the inverse of `unescape_string`."""
    return _NEEDS_ESCAPE_PATTERN.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


@contextmanager
def translate_corruption_errors() -> Iterator[None]:
    """Raise an error from an invalid number, index or attribute in the block as `DocumentError`."""
    try:
        yield
    except DocumentError:
        raise
    except (ValueError, LookupError, OverflowError, etree.XMLSyntaxError) as error:
        message = f"the file is corrupt: an entry is invalid or missing ({error!s:.100})"
        raise DocumentError(message) from None
