"""The five tools, their schemas, and Markdown templates."""

import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.docx import make_docx
from support.processes import run_concurrently
from support.workspaces import make_directory, open_resource_run
from support.xlsx import make_workbook, serialize_workbook

from vfs.documents import formats, markdown
from vfs.workspace import Knowledge, Rule, Template, ToolError, Workspace, artifacts
from vfs.workspace.text import SearchableText

RESOURCE_TOOL_NAMES = ["resource_list", "resource_search", "resource_read"]


def test_schemas_forbid_extra_properties_and_list_only_declared_aliases(temporary_directory):
    root = make_directory(temporary_directory, {"template.md": b""})
    policy, summary = Knowledge(root, name="A"), Template(root, name="B")
    schemas = Workspace(resources={"policy": policy, "summary": summary}).open().tools.schemas
    for schema in json.loads(json.dumps(schemas)):
        jsonschema.Draft202012Validator.check_schema(schema["inputSchema"])
        assert schema["inputSchema"]["additionalProperties"] is False
    assert {
        schema["name"]: schema["inputSchema"]["properties"]["resource"]["enum"]
        for schema in schemas
    } == {
        **{name: ["policy", "summary"] for name in RESOURCE_TOOL_NAMES},
        **{name: ["summary"] for name in ("template_inspect", "template_fill")},
    }
    knowledge_tools = Workspace(resources={"policy": policy}).open().tools
    assert (
        [schema["name"] for schema in knowledge_tools.schemas],
        Workspace().open().tools.schemas,
    ) == (RESOURCE_TOOL_NAMES, [])


@pytest.mark.parametrize(
    ("tool", "name", "valid_values", "invalid_values"),
    [
        ("resource_search", "query", ["a", "a" * 200], ["", "a" * 201, 1]),
        ("resource_read", "limit", [1, 12_000, 5.0], [0, 12_001, 1.5, True, "1"]),
        ("resource_read", "offset", [0, 10**30], [-1, None]),
        ("resource_read", "resource", ["it"], ["other", None]),
        (
            "template_fill",
            "filename",
            ["a" * 128],
            ["a" * 129, "", "../a", "a/b", "a\\b", "a\n", ".a"],
        ),
        ("template_fill", "data", [{"unused": 1}], [[], "text"]),
    ],
)
def test_arguments_are_accepted_at_their_limits_and_rejected_beyond(
    temporary_directory, tool, name, valid_values, invalid_values
):
    _, call_tool = open_resource_run(temporary_directory, Template, {"template.md": b"text"})
    required_arguments = {
        "resource_read": {"path": "template.md"},
        "template_fill": {"data": {}},
    }.get(tool, {})
    for value in valid_values:
        assert call_tool(tool, **required_arguments | {name: value})
    for value in invalid_values:
        with pytest.raises(ToolError, match=f"^invalid arguments: {name} must"):
            call_tool(tool, **required_arguments | {name: value})


def test_invalid_call_raises_a_descriptive_tool_error(temporary_directory):
    run, call_tool = open_resource_run(temporary_directory, Knowledge, {"a.md": b""})
    for invalid_call, message in [
        (
            lambda: call_tool("template_fill"),
            "unknown tool 'template_fill'; the tools are: resource_list",
        ),
        (lambda: call_tool("resource_list", extra=1), "extra"),
        (lambda: call_tool("resource_search"), "query"),
        (lambda: run.tools.call("resource_list", None), "must be object"),
        (lambda: call_tool("resource_read", path="../it/a.md"), "has no file '../it/a.md'"),
        (lambda: call_tool("resource_read", path="b.md"), "resource_list gives the paths"),
    ]:
        with pytest.raises(ToolError, match=message):
            invalid_call()


@pytest.mark.parametrize("limit", [{}, {"limit": 7}, {"limit": 12_000}], ids=str)
@pytest.mark.parametrize("size", [0, 12_000, 12_001, 30_000])
def test_paging_reassembles_the_text(temporary_directory, size, limit):
    text = ("é€😀 line\n" * size)[:size]
    encoded = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    _, call_tool = open_resource_run(temporary_directory, Knowledge, {"a.txt": encoded})
    pages = [call_tool("resource_read", path="a.txt", **limit)]
    while (offset := pages[-1]["nextOffset"]) is not None:
        pages.append(call_tool("resource_read", path="a.txt", offset=offset, **limit))
    assert "".join(page["text"] for page in pages) == text
    assert len(pages) == max(1, -(-size // limit.get("limit", 12_000)))


@pytest.mark.parametrize(
    ("query", "expected_matches"),
    [
        ("vat", ["VAT", "Vat"]),
        ("STRASSE", ["Straße", "strasse"]),
        ("istanbul", ["İstanbul"]),
        ("a.*", ["a.*"]),
        ("vat\r\nİ", ["VAT\nİ"]),
        ("absent", []),
    ],
)
def test_search_offsets_match_read_offsets(temporary_directory, query, expected_matches):
    text = "\ufeffİİ ßß ﬃ VAT\r\nİstanbul, Straße a.* strasse Vat"
    _, call_tool = open_resource_run(temporary_directory, Knowledge, {"a.md": text.encode()})
    matches = call_tool("resource_search", query=query)["matches"]
    for match, expected in zip(matches, expected_matches, strict=True):
        page = call_tool(
            "resource_read", path=match["path"], offset=match["offset"], limit=len(expected)
        )
        assert page["text"] == expected
        assert expected in match["excerpt"]


@given(st.text("sSßİiﬃf ", max_size=30), st.text("sSßİif", min_size=1, max_size=3))
def test_offsets_agree_with_folding_each_character(text, query):
    def fold_case(part):
        """Case-fold `part` as the search does."""
        return part.replace("İ", "i").casefold()

    spans = list(SearchableText(text).find_matches(query))
    assert bool(spans) == (fold_case(query) in fold_case(text))
    for (start, end), (next_start, _) in zip(spans, [*spans[1:], (len(text), 0)], strict=False):
        assert fold_case(query) in fold_case(text[start:end])
        assert fold_case(query) not in fold_case(text[start : end - 1])
        assert end <= next_start


@pytest.mark.parametrize("count", [10, 11])
def test_search_returns_at_most_ten_short_excerpts_across_files(temporary_directory, count):
    padding = b"-" * 5000
    tree = {"a.md": (padding + b"hit") * 6, "b/c.txt": (b"HIT" + padding) * (count - 6)}
    result = open_resource_run(temporary_directory, Knowledge, tree)[1](
        "resource_search", query="hit"
    )
    assert [match["path"] for match in result["matches"]] == ["a.md"] * 6 + ["b/c.txt"] * 4
    assert max(len(match["excerpt"]) for match in result["matches"]) < 300
    assert result.get("truncated", False) == (count == 11)


def test_unreadable_file_is_reported_with_path_and_reason(temporary_directory):
    tree = {"a.csv": b"ok\ncaf\xe9", "b.docx": b"no zip", "c.md": b"caf"}
    _, call_tool = open_resource_run(temporary_directory, Knowledge, tree)
    with pytest.raises(ToolError, match=r"^a\.csv: the file is not UTF-8 \(line 2\)"):
        call_tool("resource_read", path="a.csv")
    result = call_tool("resource_search", query="caf")
    assert [[entry["path"] for entry in result[key]] for key in result] == [
        ["c.md"],
        ["a.csv", "b.docx"],
    ]


def test_companion_file_is_read_as_text_or_stored_as_artifact(temporary_directory):
    logo = b"\x89PNG\r\n\x1a\n\0"
    run, call_tool = open_resource_run(
        temporary_directory, Rule, {"RULE.md": b"", "a.py": b"PNG", "img/logo.png": logo}
    )
    assert call_tool("resource_read", path="a.py") == {"text": "PNG", "nextOffset": None}
    assert [match["path"] for match in call_tool("resource_search", query="png")["matches"]] == [
        "a.py"
    ]
    result = call_tool("resource_read", path="img/logo.png")
    assert dict(run.artifacts) == {result["fileId"]: (result["name"], logo)}
    assert result["name"] == "logo.png"


def test_a_document_is_extracted_once_for_all_runs_of_a_definition(
    temporary_directory, monkeypatch
):
    extracted = []
    extract_text = formats.extract_text
    monkeypatch.setattr(
        formats,
        "extract_text",
        lambda *arguments: extracted.append(arguments[0]) or extract_text(*arguments),
    )
    tree = {"a.md": b"text", "b.pdf": b"corrupt"}
    base = Workspace(
        resources={"it": Knowledge(make_directory(temporary_directory, tree), name="It")}
    )
    runs = [workspace.open() for workspace in (base, base, base.with_filesystem())]
    search = {"resource": "it", "query": "text"}
    run_concurrently(*(lambda run=run: run.tools.call("resource_search", search) for run in runs))
    assert extracted == ["a.md", "b.pdf"]


def test_fill_creates_an_artifact_and_does_not_modify_the_template(temporary_directory):
    encoded = b"\xef\xbb\xbf{{supplier}} {{ customer.name }}\r\n{a} {{total}} {{paid}} {{supplier}}"
    run, call_tool = open_resource_run(temporary_directory, Template, {"Template.MD": encoded})
    assert call_tool("template_inspect") == {
        "placeholders": ["supplier", "customer.name", "total", "paid"]
    }
    data = {"supplier": "{{total}}", "customer": {"name": "A & B"}, "total": -12.5, "paid": False}
    for arguments, name in [({}, "it.md"), ({"filename": "a.exe"}, "a.exe.md")]:
        result = call_tool("template_fill", data=data, **arguments)
        filled = b"{{total}} A & B\n{a} -12.5 false {{total}}"
        assert run.artifacts[result["fileId"]] == (result["name"], filled) == (name, filled)
    assert "{{paid}}" in call_tool("resource_read", path="Template.MD")["text"]


@pytest.mark.parametrize(
    ("template", "data", "message"),
    [
        ("{{a}}", {}, "no value for 'a'"),
        ("{{a.b}}", {"a": {"b": None}}, "no value for 'a.b'"),
        ("{{a.c}}", {"a": "text"}, "no value for 'a.c'"),
        ("{{a}}", {"a": [1]}, "'a' must be a string"),
        ("{{a}}", {"a": "\ud800"}, "'a' cannot be written"),
        ("{% if a %}x{% endif %}", {"a": 1}, "unsupported tag '{% if a %}'"),
        ("{{a | upcase}}", {"a": 1}, "unsupported tag '{{a | upcase}}'"),
        ("{{#a}}", {"a": 1}, "unsupported tag '{{#a}}'"),
        ("{{open\n}}", {}, "unsupported tag '{{open'"),
        ("`{{a}}`", {"a": "x` <b>"}, "'a' would end the code"),
        ("```\n{{a}}\n```", {"a": "\n```\n<b>"}, "'a' would end the code"),
        ("{{a}}" * 70, {"a": "x" * 2**20}, "over 64 MiB"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_markdown_template_error_names_the_tag_or_value(
    temporary_directory, template, data, message
):
    run, call_tool = open_resource_run(
        temporary_directory, Template, {"template.md": template.encode()}
    )
    with pytest.raises(ToolError) as error_info:
        call_tool("template_fill", data=data)
    assert str(error_info.value).startswith("template.md: ")
    assert message in str(error_info.value)
    assert not run.artifacts


@given(
    st.lists(st.sampled_from([*"\\`*_[]()<>|~&#;!-+=.1a \n", "&amp;", "    ", "<b>"])).map("".join)
)
def test_values_are_never_parsed_as_markdown(value):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse(markdown.fill_template(b"{{a}}", {"a": value}).decode())
    assert {token.type for token in tokens} <= {"paragraph_open", "inline", "paragraph_close"}
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} <= {"text", "softbreak", "hardbreak"}
    assert "".join("".join(token.content for token in inline).split()) == "".join(value.split())


def test_plain_values_and_code_are_not_escaped():
    values = {"a": "order_no 1.5 -3 (R&D) #7", "b": "a*b"}
    filled = markdown.fill_template(b"{{a}} `{{b}}`\n~~~\n{{b}}\n~~~\n{{b}}", values)
    assert filled == b"order_no 1.5 -3 (R&D) #7 `a*b`\n~~~\na*b\n~~~\na\\*b"


def test_artifact_bytes_are_limited(temporary_directory, monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_ARTIFACT_BYTES", 8)
    run, call_tool = open_resource_run(temporary_directory, Template, {"template.md": b"four"})
    for _ in range(2):
        call_tool("template_fill", data={})
    with pytest.raises(ToolError, match="limit exceeded"):
        call_tool("template_fill", data={})
    assert len(run.artifacts) == 2


@pytest.mark.parametrize(
    ("query", "displayed"),
    [
        ("standard VAT", "standard \n  VAT"),
        ("standard\r\nVAT", "Standard\u00a0VAT"),
        ("supplier's", "supplier\u2019s"),
        ("\u201cnet\u201d", '"net"'),
        ("caf\u00e9s", "cafe\u0301s"),
        ("cafe\u0301", "caf\u00e9"),
        ("5 \u03bcg", "5\u202f\u00b5g"),
        ("h2o", "H₂O"),
        ("invoice", "in\u00advoice"),
        ("well-known", "well-\nknown"),
        ("1-2", "1\u20132"),
    ],
)
@pytest.mark.parametrize("prefix", ["", "ß e\u0301 ﬃ\u200b한  " * 500], ids=["short", "long"])
def test_search_matches_equivalent_text(temporary_directory, prefix, query, displayed):
    text = f"{prefix}({displayed})"
    _, call_tool = open_resource_run(temporary_directory, Knowledge, {"a.md": text.encode()})
    [match] = call_tool("resource_search", query=query)["matches"]
    assert (
        call_tool("resource_read", path="a.md", offset=match["offset"])["text"] == f"{displayed})"
    )


@pytest.mark.parametrize(("text", "query"), [("café", "cafe"), ("한", "하"), ("a", "\u00ad")])
def test_search_does_not_match_part_of_a_letter(text, query):
    assert not list(SearchableText(text).find_matches(query))


@pytest.mark.parametrize("row", ["| {{a}} | `{{b}}` |", "{{a}} | `{{b}}`"])
def test_multiline_value_stays_in_its_table_row(row):
    template = f"To | Code\n--- | ---\n{row}\n\n# {{{{a}}}}\n\n{{{{a}}}}".encode()
    filled = markdown.fill_template(template, {"a": "1 High St\r\nLeeds", "b": "x|y"}).decode()
    html = MarkdownIt("commonmark").enable("table").render(filled)
    assert (
        "<tbody>\n<tr>\n<td>1 High St<br>Leeds</td>\n<td><code>x|y</code></td>\n</tr>\n</tb" in html
    )
    assert html.endswith("<h1>1 High St<br>Leeds</h1>\n<p>1 High St\nLeeds</p>\n")


def test_knowledge_skips_system_files_and_keeps_companions(temporary_directory):
    skipped = ["Thumbs.db", "Desktop.ini", "~$policy.docx", "a.md~", "__MACOSX/a.md"]
    tree = dict.fromkeys(skipped, b"\0") | {"a.md": b"", "LICENSE": b"MIT", "logo.png": b"\x89\0"}
    _, call_tool = open_resource_run(temporary_directory, Knowledge, tree)
    assert call_tool("resource_list") == {"paths": ["LICENSE", "a.md", "logo.png"]}
    assert call_tool("resource_read", path="LICENSE")["text"] == "MIT"
    assert call_tool("resource_read", path="logo.png")["name"] == "logo.png"


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64)


@pytest.mark.parametrize("name", ["a.pdf", "a.docx", "a.csv", "a.png"])
def test_lfs_pointer_is_reported(temporary_directory, name):
    _, call_tool = open_resource_run(temporary_directory, Knowledge, {name: LFS_POINTER})
    with pytest.raises(ToolError, match=f"{name}: the file is a Git LFS pointer"):
        call_tool("resource_read", path=name)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("template.docx", make_docx("{{supplier}}"), r"double braces.*write \{supplier\}"),
        (
            "template.xlsx",
            serialize_workbook(make_workbook(A1="{{ supplier }}")),
            r"A1.*double braces.*write \{supplier\}",
        ),
        ("template.docx", LFS_POINTER, "Git LFS pointer"),
    ],
    ids=["docx", "xlsx", "lfs"],
)
def test_template_error_names_the_cause(temporary_directory, name, data, message):
    _, call_tool = open_resource_run(temporary_directory, Template, {name: data})
    with pytest.raises(ToolError, match=message):
        call_tool("template_inspect")
