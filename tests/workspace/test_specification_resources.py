"""One test for each statement that the specification makes about resources and their tools.

Other modules test two of them: test_saved_runs.py that a resumed run keeps its resources, and
test_agent_definitions.py that an agent can be validated from its directory.
"""

import re
from functools import partial
from pathlib import Path

import pytest
from support import docx, xlsx
from support.agents import (
    AGENT_PATH,
    AGENT_TREE,
    RESOURCES_PATH,
    assert_rejected,
    make_agent_tree,
    make_resource_module,
)
from support.environment import require_sandbox
from support.registry import execute_and_split
from support.repositories import commit_tree

from vfs.documents.formats import extract_text
from vfs.testing import contents
from vfs.workspace import ToolError, Workspace

SKILLED_AGENT = "base.withFilesystem({ cwd: null, skills: { audit } })"
BASE_PATH = "agents/lease/base.ts"
BOTH_MODES = pytest.mark.parametrize("expression", ["base", "base.withFilesystem()"])


def call_tool(run, tool, resource, **arguments):
    """Return the result of `tool` in `run`, for the alias `resource` and `arguments`."""
    return run.tools.call(tool, {"resource": resource, **arguments})


def make_pdf(content):
    """Return a PDF whose only page has the content stream `content`."""
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        (
            b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 200 200] /Contents 4 0 R /Resources"
            b" << /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >> >>"
        ),
        b"<< /Length %d >>\nstream\n%s\nendstream" % (len(content), content),
    ]
    data, table = b"%PDF-1.4\n", b"xref\n0 5\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    return data + table + b"trailer\n<< /Size 5 /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF" % len(data)


def make_office_file(suffix, *texts):
    """Return a DOCX or an XLSX file, by `suffix`, with `texts` as its paragraphs or first row."""
    if suffix == "docx":
        return docx.make_docx(*texts)
    cells = {f"{column}1": text for column, text in zip("ABC", texts, strict=False)}
    return xlsx.serialize_workbook(xlsx.make_workbook(**cells))


def fill_template(load_agent, suffix, template, **data):
    """Return the text of the file `template`, whose type is `suffix`, filled with `data`."""
    changes = {"shared/letter/template.md": None, f"shared/letter/template.{suffix}": template}
    run = load_agent("base", changes).open()
    return extract_text(
        *run.artifacts[call_tool(run, "template_fill", "letter", data=data)["fileId"]]
    )


def test_files_beside_a_declaration_are_captured_without_imports(load_agent):
    paths = call_tool(load_agent("base").open(), "resource_list", "law")["paths"]
    assert paths == ["deposits.md", "tables/notice.csv"]


def test_declaration_must_be_named_resource_ts(load_agent):
    changes = {"shared/law/other.ts": make_resource_module("createKnowledge")}
    for expression in (
        "createAgent({ resources: { it } }); import it from '../../shared/law/other.ts'",
        "createAgent({ resources: { it: createKnowledge({ name: 'It' }) } })",
    ):
        assert_rejected(load_agent, expression, "resources.it", "named resource.ts", changes)


def test_declaration_must_be_the_default_export(load_agent):
    path = "shared/law/resource.ts"
    changes = {path: AGENT_TREE[path].replace(b"default", b"const law =")}
    assert_rejected(load_agent, "base", "source", "export 'default'", changes, path)


def test_directory_names_and_aliases_are_free(load_agent):
    changes = {"x y/resource.ts": make_resource_module("createKnowledge"), "x y/a.md": b""}
    expression = "createAgent({ resources: { 'my-Alias': it } });"
    expression += "import it from '../../x y/resource.ts'"
    run = load_agent(expression, changes).open()
    assert call_tool(run, "resource_list", "my-Alias") == {"paths": ["a.md"]}


@pytest.mark.parametrize(
    ("options", "field"),
    [("", "name"), ("name: 'A', description: 1", "description"), ("name: 'A', file: 'a'", "file")],
)
def test_factory_takes_a_name_and_an_optional_description(load_agent, options, field):
    path = "shared/law/resource.ts"
    changes = {path: make_resource_module("createKnowledge", options)}
    assert_rejected(load_agent, "base", field, "must be|takes only", changes, path)


def test_knowledge_has_seven_formats(load_agent):
    files = {suffix: b'"surety"' for suffix in ("md", "txt", "csv", "json")}
    files |= {suffix: make_office_file(suffix, "surety") for suffix in ("docx", "xlsx")}
    files["pdf"] = make_pdf(b"BT /F 12 Tf 20 100 Td (surety) Tj ET")
    run = load_agent("base", {f"shared/law/a.{key}": files[key] for key in files}).open()
    matches = call_tool(run, "resource_search", "law", query="surety")["matches"]
    assert [match["path"] for match in matches] == sorted(f"a.{suffix}" for suffix in files)


def test_pdf_needs_a_text_layer(load_agent):
    scan = make_pdf(b"100 0 0 100 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI")
    run = load_agent("base", {"shared/law/scan.pdf": scan}).open()
    with pytest.raises(ToolError, match="OCR"):
        call_tool(run, "resource_read", "law", path="scan.pdf")


def test_knowledge_is_marked_as_data_and_not_instructions(load_agent):
    assert "Knowledge is reference data" in load_agent("base").open().prompt


@BOTH_MODES
def test_rule_is_in_the_prompt(load_agent, expression):
    assert "Address the tenant by name." in load_agent(expression).open().prompt


def test_rule_requires_its_file(load_agent):
    rule = r"RULE\.md is missing \(declared in shared/tone/resource\.ts\)"
    changes = {"shared/tone/RULE.md": None}
    assert_rejected(load_agent, "base", "resources.tone", rule, changes, BASE_PATH)


@pytest.mark.parametrize("alias", ["tone", "letter"])
def test_rule_and_template_expose_their_companions(load_agent, alias):
    run = load_agent("base", {f"shared/{alias}/help.txt": b"companion"}).open()
    assert "help.txt" in call_tool(run, "resource_list", alias)["paths"]
    assert call_tool(run, "resource_read", alias, path="help.txt")["text"] == "companion"


def test_template_file_selects_another_name(load_agent):
    module = make_resource_module("createTemplate", "name: 'It', file: 'own.md'")
    changes = {"shared/letter/resource.ts": module, "shared/letter/own.md": b"{{own}}"}
    run = load_agent("base", changes).open()
    assert call_tool(run, "template_inspect", "letter") == {"placeholders": ["own"]}


def test_template_file_must_be_in_the_resource_directory(load_agent):
    module = make_resource_module("createTemplate", "name: 'It', file: '../tone/RULE.md'")
    changes = {"shared/letter/resource.ts": module}
    assert_rejected(load_agent, "base", "resources.letter.file", "inside", changes, BASE_PATH)


@pytest.mark.parametrize(
    ("name", "content", "rule"),
    [("template.md", None, "missing"), ("template.xlsx", b"", "ambiguous")],
)
def test_missing_or_ambiguous_template_is_rejected(load_agent, name, content, rule):
    changes = {f"shared/letter/{name}": content}
    assert_rejected(load_agent, "base", "resources.letter", rule, changes, BASE_PATH)


def test_markdown_template_has_plain_and_nested_fields(load_agent):
    text = fill_template(load_agent, "md", b"{{a}} {{b.c}}", a="one", b={"c": "two"})
    assert text == "one two"


def test_liquid_control_tag_is_rejected(load_agent):
    with pytest.raises(ToolError, match="% if"):
        fill_template(load_agent, "md", b"{% if a %}b{% endif %}", a=True)


@pytest.mark.parametrize("suffix", ["docx", "xlsx"])
def test_office_scalar_has_single_braces(load_agent, suffix):
    assert "To Ada" in fill_template(
        load_agent, suffix, make_office_file(suffix, "To {a}"), a="Ada"
    )


def test_docx_loop_repeats_its_content(load_agent):
    template = docx.make_docx("{#rooms}{size};{/rooms}")
    text = fill_template(load_agent, "docx", template, rooms=[{"size": 9}, {"size": 12}])
    assert text.strip() == "9;12;"


def test_docx_conditional_keeps_or_removes_its_content(load_agent):
    template = docx.make_docx("{#a}kept{/a}{#b}removed{/b}")
    assert fill_template(load_agent, "docx", template, a=True, b=False).strip() == "kept"


def test_xlsx_table_has_a_row_for_each_item(load_agent):
    template = make_office_file("xlsx", "{table:rooms.name}", "{table:rooms.size}")
    rooms = [{"name": "hall", "size": 9}, {"name": "loft", "size": 12}]
    text = fill_template(load_agent, "xlsx", template, rooms=rooms)
    rows = [re.findall(r"hall|loft|\b9\b|12", line) for line in text.splitlines()]
    assert list(filter(None, rows)) == [["hall", "9"], ["loft", "12"]]


@pytest.mark.parametrize(("suffix", "tag"), [("docx", "{@a}"), ("xlsx", "{image:a}")])
def test_raw_xml_or_image_tag_is_rejected(load_agent, suffix, tag):
    with pytest.raises(ToolError, match=re.escape(tag)):
        fill_template(load_agent, suffix, make_office_file(suffix, tag), a="<w:p/>")


def test_filling_registers_a_named_artifact_and_keeps_the_template(load_agent):
    run = load_agent("base.withFilesystem()").open()
    data = {"tenant": {"name": "Ada"}, "rent": 90}
    result = call_tool(run, "template_fill", "letter", data=data, filename="ada.md")
    assert result.keys() == {"fileId", "name"}
    assert run.artifacts[result["fileId"]] == (result["name"], b"Dear Ada, the rent is 90.")
    assert result["name"] == "ada.md"
    template = run.fs.read_file(f"{RESOURCES_PATH}/letter/template.md")
    assert template == AGENT_TREE["shared/letter/template.md"]


def test_skill_requires_its_file(load_agent):
    changes = {"shared/audit/SKILL.md": None}
    assert_rejected(load_agent, SKILLED_AGENT, "skills.audit", "SKILL.md is missing", changes)


def test_skill_is_rejected_among_the_resources(load_agent):
    expression = "createAgent({ resources: { audit } })"
    assert_rejected(load_agent, expression, "resources.audit", "withFilesystem")


def test_prompt_lists_a_skill_without_its_instructions(load_agent):
    prompt = load_agent(SKILLED_AGENT).open().prompt
    assert f"{RESOURCES_PATH}/audit/SKILL.md" in prompt
    assert "Add up" not in prompt


@pytest.mark.programs
def test_skill_script_runs_only_when_it_is_invoked(load_agent):
    require_sandbox()
    run = load_agent(SKILLED_AGENT).open(commands=True)
    assert not any(path.endswith("total") for path in run.fs.readdir("/", recursive=True))
    assert execute_and_split(run, f"{RESOURCES_PATH}/audit/scripts/total.sh") == ["42"]
    assert run.fs.read_file("total") == b"42\n"


def test_filesystem_has_the_directory_of_each_resource_and_skill(load_agent):
    fs = load_agent(SKILLED_AGENT).open().fs
    assert contents(fs.at(RESOURCES_PATH)) == {
        path.removeprefix("shared/"): content
        for path, content in AGENT_TREE.items()
        if path.startswith("shared/") and not path.endswith("resource.ts")
    }


def test_search_is_literal_and_case_insensitive(load_agent):
    run = load_agent("base").open()
    assert [
        len(call_tool(run, "resource_search", "law", query=query)["matches"])
        for query in ("FIVE Weeks", "f.ve")
    ] == [1, 0]


def test_search_returns_ten_excerpts_with_paths_and_character_offsets(load_agent):
    run = load_agent("base", {"shared/law/a.txt": "éé pet ".encode() * 11}).open()
    matches = call_tool(run, "resource_search", "law", query="pet")["matches"]
    assert [(match["path"], match["offset"], "pet" in match["excerpt"]) for match in matches] == [
        ("a.txt", 3 + 7 * index, True) for index in range(10)
    ]


def test_read_returns_12000_characters_and_the_next_offset(load_agent):
    run = load_agent("base", {"shared/law/a.txt": ("é" * 12_000 + "end").encode()}).open()
    read_text = partial(call_tool, run, "resource_read", "law", path="a.txt")
    assert read_text() == {"text": "é" * 12_000, "nextOffset": 12_000}
    assert read_text(offset=12_000, limit=2) == {"text": "en", "nextOffset": 12_002}
    assert read_text(offset=12_002) == {"text": "d", "nextOffset": None}
    with pytest.raises(ToolError, match="limit"):
        read_text(limit=12_001)


def test_binary_companion_becomes_an_artifact(load_agent):
    run = load_agent("base", {"shared/tone/logo.png": b"\x89PNG\0"}).open()
    result = call_tool(run, "resource_read", "tone", path="logo.png")
    assert run.artifacts[result["fileId"]] == ("logo.png", b"\x89PNG\0")


def test_inspect_lists_the_placeholders(load_agent):
    result = call_tool(load_agent("base").open(), "template_inspect", "letter")
    assert result == {"placeholders": ["tenant.name", "rent"]}


@BOTH_MODES
def test_five_tools_accept_only_the_attached_aliases(load_agent, expression):
    run = load_agent(expression).open()
    assert {
        schema["name"]: schema["inputSchema"]["properties"]["resource"]["enum"]
        for schema in run.tools.schemas
    } == {
        **{f"resource_{verb}": ["law", "tone", "letter"] for verb in ("list", "search", "read")},
        **{f"template_{verb}": ["letter"] for verb in ("inspect", "fill")},
    }
    with pytest.raises(ToolError, match="resource"):
        call_tool(run, "resource_list", "audit")


def test_prompt_has_a_catalog_and_no_knowledge_text(load_agent):
    prompt = load_agent("base").open().prompt
    assert "- law (knowledge): Tenancy law - Deposits and notice." in prompt
    assert "five weeks" not in prompt


def test_definition_cannot_call_a_resource_tool(load_agent):
    expression = "base; resource_list({ resource: 'law' })"
    assert_rejected(load_agent, expression, "source", "resource_list is not defined")


def test_capture_excludes_hidden_dependency_manifest_and_key_files(load_agent):
    names = ".a .b/a.md node_modules/a.md resource.ts package.json bun.lock a.pem a.key"
    changes = {f"shared/tone/sub/{name}": b"" for name in names.split()}
    paths = call_tool(load_agent("base", changes).open(), "resource_list", "tone")["paths"]
    assert paths == ["RULE.md", "samples.txt"]


def test_capture_keeps_bytes_and_executable_bits(load_agent):
    fs = load_agent(SKILLED_AGENT, {"shared/audit/a": b"\xff\r\n"}).open().fs
    fs = fs.at(f"{RESOURCES_PATH}/audit")
    assert fs.read_file("a") == b"\xff\r\n"
    assert [fs.stat(path).mode for path in ("a", "scripts/total.sh")] == [0o100644, 0o100755]


def test_at_most_128_files_are_captured(load_agent):
    changes = {f"shared/letter/{index}.txt": b"" for index in range(123)}
    assert (
        len(contents(load_agent("base.withFilesystem()", changes).open().fs.at(RESOURCES_PATH)))
        == 128
    )
    changes["shared/letter/last.txt"] = b""
    assert_rejected(load_agent, "base", "resources.letter", "128 files", changes, BASE_PATH)


def test_at_most_2_mib_of_files_and_of_source(load_agent):
    changes = {"shared/law/a.txt": b" " * 2**21}
    assert_rejected(load_agent, "base", "resources.law", "2 MiB", changes, BASE_PATH)
    assert_rejected(
        load_agent, "base; import './a'", "import", "2 MiB", {"agents/lease/a.ts": b" " * 2**21}
    )


def test_each_resource_map_has_at_most_32_aliases(load_agent):
    def make_expression(resource_count, skill_count):
        """Return an agent with `resource_count` resources and `skill_count` skills."""
        resources = ", ".join(f"r{index}: letter" for index in range(resource_count))
        skills = ", ".join(f"s{index}: audit" for index in range(skill_count))
        return (
            f"createAgent({{resources: {{{resources}}}}}).withFilesystem({{skills: {{{skills}}}}})"
        )

    assert len(load_agent(make_expression(32, 32)).open().fs.readdir(RESOURCES_PATH)) == 64
    assert_rejected(load_agent, make_expression(33, 0), "resources", "at most 32")
    assert_rejected(load_agent, make_expression(0, 33), "skills", "at most 32")


def test_factories_do_not_read_the_host(load_agent):
    repo = load_agent("base").repo
    Path(repo, "shared/tone/RULE.md").write_text("Uncommitted")
    assert "Address the tenant" in Workspace.from_agent(repo, AGENT_PATH).open().prompt


def test_changed_resource_applies_only_to_a_new_definition(load_agent):
    first = load_agent("base")
    commit_tree(first.repo, make_agent_tree("base", {"shared/tone/RULE.md": b"Changed"}))
    second = Workspace.from_agent(first.repo, AGENT_PATH)
    assert ["Changed" in workspace.open().prompt for workspace in (first, second)] == [False, True]
