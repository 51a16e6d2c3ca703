"""Small Word documents for the tests, written as XML."""

from html import escape

from vfs.documents import office

OPEN_XML = "http://schemas.openxmlformats.org"
NAMESPACES = {
    "w": f"{OPEN_XML}/wordprocessingml/2006/main",
    "r": f"{OPEN_XML}/officeDocument/2006/relationships",
    "mc": f"{OPEN_XML}/markup-compatibility/2006",
    "a": f"{OPEN_XML}/drawingml/2006/main",
    "wp": f"{OPEN_XML}/drawingml/2006/wordprocessingDrawing",
    "wps": "http://schemas.microsoft.com/office/word/2010/wordprocessingShape",
    "w14": "http://schemas.microsoft.com/office/word/2010/wordml",
    "m": f"{OPEN_XML}/officeDocument/2006/math",
    "v": "urn:schemas-microsoft-com:vml",
}
ROOT_ELEMENTS = {"header": "hdr", "footer": "ftr"}
BOLD = "<w:rPr><w:b/></w:rPr>"


def wrap_text(text, wrapper):
    """Return `text` unchanged if it is WordprocessingML, and otherwise `wrapper(text)`."""
    return text if text.startswith(("<w:", "<m:")) else wrapper(text)


def make_run(text, properties=""):
    """Return a run with `text` and the formatting XML `properties`."""
    return f'<w:r>{properties}<w:t xml:space="preserve">{escape(text, quote=False)}</w:t></w:r>'


def make_paragraph(*children):
    """Return a paragraph of `children`, with each plain string wrapped in a run."""
    return f"<w:p>{''.join(wrap_text(child, make_run) for child in children if child)}</w:p>"


def join_blocks(*children):
    """Concatenate `children`, with each plain string wrapped in a paragraph."""
    return "".join(wrap_text(child, make_paragraph) for child in children)


def make_table(*rows):
    """Return a table of `rows`, each of which is a list of cell contents."""
    grid = '<w:gridCol w:w="3000"/>' * len(rows[0])
    cells = ("".join(f"<w:tc>{join_blocks(cell)}</w:tc>" for cell in row) for row in rows)
    body = "".join(f"<w:tr>{row}</w:tr>" for row in cells)
    return f"<w:tbl><w:tblPr/><w:tblGrid>{grid}</w:tblGrid>{body}</w:tbl>"


def make_content_control(content, properties=""):
    """Return a content control around `content`, with the extra XML `properties`."""
    properties = f'<w:sdtPr><w:id w:val="7"/>{properties}</w:sdtPr>'
    return f"<w:sdt>{properties}<w:sdtContent>{content}</w:sdtContent></w:sdt>"


def make_text_box(*children):
    """Return a run with a text box of `children`, in both DrawingML and VML as Word writes it."""
    content = f"<w:txbxContent>{join_blocks(*children)}</w:txbxContent>"
    return (
        '<w:r><mc:AlternateContent><mc:Choice Requires="wps"><w:drawing><wp:inline>'
        '<wp:extent cx="2000000" cy="500000"/><wp:docPr id="1" name="Box"/><a:graphic>'
        f'<a:graphicData uri="{NAMESPACES["wps"]}"><wps:wsp><wps:cNvSpPr txBox="1"/><wps:spPr>'
        '<a:xfrm><a:off x="0" y="0"/><a:ext cx="2000000" cy="500000"/></a:xfrm>'
        '<a:prstGeom prst="rect"/><a:ln><a:solidFill><a:srgbClr val="000000"/></a:solidFill></a:ln>'
        f"</wps:spPr><wps:txbx>{content}</wps:txbx><wps:bodyPr/></wps:wsp></a:graphicData>"
        "</a:graphic></wp:inline></w:drawing></mc:Choice><mc:Fallback><w:pict><v:shape>"
        f"<v:textbox>{content}</v:textbox></v:shape></w:pict></mc:Fallback>"
        "</mc:AlternateContent></w:r>"
    )


def make_note(note_id, text, kind="footnote"):
    """Return the footnote or endnote `note_id` with `text`."""
    return f'<w:{kind} w:id="{note_id}">{make_paragraph(text)}</w:{kind}>'


def make_note_reference(note_id, kind="footnote"):
    """Return a run that refers to the footnote or endnote `note_id`."""
    return f'<w:r><w:{kind}Reference w:id="{note_id}"/></w:r>'


def make_bookmark(boundary):
    """Return the `boundary` of a bookmark, which is "Start" or "End"."""
    name = ' w:name="mark"' if boundary == "Start" else ""
    return f'<w:bookmark{boundary} w:id="0"{name}/>'


def make_docx(*body, main_part="document", **other_parts):
    """Return a DOCX of the blocks `body`, with `other_parts` by relationship type."""
    declarations = " ".join(f'xmlns:{prefix}="{name}"' for prefix, name in NAMESPACES.items())
    header_kinds = [kind for kind in other_parts if kind in ("header", "footer")]
    section = "".join(
        f'<w:{kind}Reference w:type="default" r:id="{kind}"/>' for kind in header_kinds
    )
    content = f"<w:body>{join_blocks(*body)}<w:sectPr>{section}</w:sectPr></w:body>"
    types = "".join(
        f'<Override PartName="/word/{name}.xml" ContentType="application/'
        f'vnd.openxmlformats-officedocument.wordprocessingml.{kind}+xml"/>'
        for name, kind in [(main_part, "document.main"), *((kind, kind) for kind in other_parts)]
    )
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{OPEN_XML}/package/2006/content-types"><Default '
        'Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f"{types}</Types>",
        "_rels/.rels": make_relationships({"officeDocument": f"word/{main_part}.xml"}),
        f"word/_rels/{main_part}.xml.rels": make_relationships(
            {kind: f"{kind}.xml" for kind in other_parts}
        ),
        f"word/{main_part}.xml": f"<w:document {declarations}>{content}</w:document>",
    }
    for kind, text in other_parts.items():
        root = ROOT_ELEMENTS.get(kind, kind)
        parts[f"word/{kind}.xml"] = f"<w:{root} {declarations}>{join_blocks(text)}</w:{root}>"
    return office.pack_parts({name: text.encode() for name, text in parts.items()})


def make_relationships(targets):
    """Return a relationships part for `targets`, which maps each type to a part name."""
    elements = "".join(
        f'<Relationship Id="{kind}" Type="{NAMESPACES["r"]}/{kind}" Target="{target}"/>'
        for kind, target in targets.items()
    )
    return (
        f'<Relationships xmlns="{OPEN_XML}/package/2006/relationships">{elements}</Relationships>'
    )


def replace_in_parts(data, old, new):
    """Return the DOCX `data` with the bytes `old` replaced by `new` in every part."""
    return office.pack_parts(
        {name: part.replace(old, new) for name, part in office.unpack_parts(data).items()}
    )


def query_xpath(data, xpath, part="document"):
    """Return the result of `xpath` on `part` of the DOCX `data`."""
    root = office.parse_part(office.unpack_parts(data), f"word/{part}.xml")
    return root.xpath(xpath, namespaces=NAMESPACES)
