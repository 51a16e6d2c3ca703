"""Office Open XML packages: the ZIP archives of XML parts that DOCX and XLSX files are."""

import io
import posixpath
import zipfile
import zlib
from collections.abc import Iterator, Mapping, MutableMapping
from functools import cached_property
from typing import Final
from urllib.parse import unquote

from lxml import etree

from vfs.documents.plain import DocumentError

MAX_UNPACKED_BYTES: Final = 64 << 20
MAX_PARTS: Final = 2000

_ARCHIVE_ERRORS: Final = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
_OLE_SIGNATURE: Final = b"\xd0\xcf\x11\xe0"


class PartMap(MutableMapping[str, bytes]):
    """The parts of the package `archive` by name. Each is decompressed on first use.

    Reading a corrupt part raises `DocumentError`.
    """

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._parts: dict[str, bytes | zipfile.ZipInfo] = {
            member.filename.replace("\\", "/"): member
            for member in archive.infolist()
            if not member.is_dir()
        }

    def __getitem__(self, name: str) -> bytes:
        part = self._parts[name]
        if isinstance(part, zipfile.ZipInfo):
            part = self._parts[name] = _read_member(self._archive, part)
        return part

    def __setitem__(self, name: str, data: bytes) -> None:
        self._parts[name] = data

    def __delitem__(self, name: str) -> None:
        del self._parts[name]

    def __contains__(self, name: object) -> bool:
        return name in self._parts

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __or__(self, replacements: Mapping[str, bytes]) -> dict[str, bytes]:
        return {**self, **replacements}

    def resolve_name(self, name: str) -> str:
        """Return the archive's spelling of the part `name`, or `name` if there is no such part.

        Part names are equal regardless of letter case and percent-encoding.
        """
        return name if name in self else self._names.get(_normalize_name(name), name)

    def resolve_target(self, source_part: str, target: str) -> str:
        """Return the name of the part that `source_part` refers to by the URI `target`."""
        path = posixpath.join("/", posixpath.dirname(source_part), target.replace("\\", "/"))
        return self.resolve_name(posixpath.normpath(path).lstrip("/"))

    def get_relationships_name(self, part: str) -> str:
        """Return the name of the `.rels` part that lists the relationships of `part`."""
        directory, name = posixpath.split(part)
        return self.resolve_name(posixpath.join(directory, "_rels", f"{name}.rels"))

    @cached_property
    def relationships(self) -> dict[str, list[tuple[str, str, str]]]:
        """The cache of `find_related_parts`: each type, id and target, by source part."""
        return {}

    @cached_property
    def _names(self) -> dict[str, str]:
        """Each part's name by its normalized form."""
        return {_normalize_name(name): name for name in self}


def _normalize_name(name: str) -> str:
    """Return the part `name` in lower case and without percent-encoding."""
    return unquote(name).lower()


def unpack_parts(data: bytes) -> PartMap:
    """Return the parts of the package `data` by name, in archive order.

    Raise `DocumentError` if it is encrypted, corrupt, or over `MAX_PARTS` or `MAX_UNPACKED_BYTES`.
    """
    if data.startswith(_OLE_SIGNATURE):
        raise DocumentError(
            "the file has a password or is in the legacy binary format: "
            "save it as DOCX or XLSX without a password"
        )
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except _ARCHIVE_ERRORS as error:
        raise DocumentError(f"the file is corrupt: {error}") from None
    members = archive.infolist()
    if len(members) > MAX_PARTS:
        raise DocumentError(f"the file has over {MAX_PARTS} parts")
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise DocumentError(f"the file unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB")
    return PartMap(archive)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Return the content of `member` in `archive`, bounded by its declared size."""
    # zipfile stops decompressing at the declared size only for deflate, and only if given a size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DocumentError(f"the file is corrupt: {member.filename} is not deflated")
    try:
        with archive.open(member) as part:
            return part.read(member.file_size + 1)
    except _ARCHIVE_ERRORS as error:
        raise DocumentError(f"the file is corrupt: {error}") from None


def pack_parts(parts: Mapping[str, bytes]) -> bytes:
    """Return the package that contains `parts`. The output is deterministic."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in parts.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def parse_part(parts: Mapping[str, bytes], name: str) -> etree.Element:
    """Return the root element of the part `name` in `parts`, without resolving any entity.

    Raise `DocumentError` if the part is missing, is malformed or declares a document type.
    """
    if name not in parts:
        raise DocumentError(f"the file is corrupt: {name} is missing")
    try:
        root = etree.fromstring(parts[name], etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise DocumentError(f"the file is corrupt: {name}: {error}") from None
    if root.getroottree().docinfo.doctype:
        raise DocumentError(f"the file is corrupt: {name} declares a document type")
    return root


def serialize_part(root: etree.Element) -> bytes:
    """Return the bytes of the XML part whose root element is `root`."""
    return etree.tostring(root, xml_declaration=True, encoding="UTF-8", standalone=True)


def find_related_parts(parts: PartMap, source_part: str, kind: str) -> dict[str, str]:
    """Return the names of the `parts` that `source_part` refers to, by relationship id.

    `kind` is the last component of the relationship type. The `source_part` "" is the package.
    """
    if source_part not in parts.relationships:
        name = parts.get_relationships_name(source_part)
        nodes = parse_part(parts, name).iter("{*}Relationship") if name in parts else ()
        parts.relationships[source_part] = [
            (node.get("Type", ""), node.get("Id", ""), node.get("Target", ""))
            for node in nodes
            if node.get("TargetMode") != "External"
        ]
    suffix = f"/{kind}"
    return {
        relationship_id: parts.resolve_target(source_part, target)
        for type_uri, relationship_id, target in parts.relationships[source_part]
        if type_uri.endswith(suffix)
    }
