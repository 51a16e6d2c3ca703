"""Capture and validation of each kind of resource."""

import os

import pytest
from support.workspaces import make_directory, open_resource_run, raises_definition_error

from vfs.testing import DIR, Symlink, contents
from vfs.workspace import Knowledge, Rule, Skill, Template, Workspace

SKIPPED_PATHS = """
    .env .hidden/a.md node_modules/a.md sub/eigenpal_modules/a.md __pycache__/a.md venv/a.md
    resource.ts package.json package-lock.json npm-shrinkwrap.json bun.lock bun.lockb yarn.lock
    pnpm-lock.yaml requirements.txt sub/Pipfile Pipfile.lock pyproject.toml poetry.lock uv.lock
    a.pem a.KEY a.p12 a.Pfx a.jks a.ppk id_rsa id_dsa id_ecdsa id_ed25519 credentials.json
    secrets.json secrets.yaml secrets.yml secrets.enc.yaml
""".split()  # noqa: SIM905


def define_workspace(temporary_directory, kind, tree, **options):
    """Return a definition that declares `tree` as the `kind` resource or skill "it"."""
    resource = {"it": kind(make_directory(temporary_directory, tree), name="It", **options)}
    if kind is Skill:
        return Workspace().with_filesystem(skills=resource)
    return Workspace(resources=resource)


def test_capture_preserves_bytes_and_executable_bits_and_skips_excluded_files(temporary_directory):
    captured = {"SKILL.md": b"\xef\xbb\xbfa\r\n", "my dir/é.bin": bytes(range(256)), "keys.md": b""}
    skipped = {**dict.fromkeys(SKIPPED_PATHS, b"secret"), ".link": Symlink("/"), "empty": DIR}
    root = make_directory(
        temporary_directory, captured | skipped, {"keys.md": 0o700, "SKILL.md": 0o600}
    )
    workspace = Workspace().with_filesystem(skills={"it": Skill(root, name="It")})
    (root / "SKILL.md").write_bytes(b"later")
    fs = workspace.open().fs.at(".eigenpal-resources/it")
    assert contents(fs) == captured
    assert [fs.stat(name).mode for name in ("keys.md", "SKILL.md")] == [0o100755, 0o100644]


@pytest.mark.parametrize("target", ["RULE.md", ".", "../box-2", "missing"])
def test_symlink_is_rejected(temporary_directory, canary, target):
    with raises_definition_error("resources.it", "sub/link is a symbolic link"):
        define_workspace(temporary_directory, Rule, {"RULE.md": b"", "sub/link": Symlink(target)})


def test_special_file_is_rejected(temporary_directory):
    os.mkfifo(temporary_directory / "pipe.txt")
    with raises_definition_error("resources.it", "pipe.txt is a special file"):
        Workspace(resources={"it": Knowledge(temporary_directory, name="It")})


@pytest.mark.parametrize("excess", [0, 1])
@pytest.mark.parametrize("limit", ["128 files", "2 MiB"])
def test_resources_and_skills_share_the_capture_limits(temporary_directory, limit, excess):
    tree = (
        {"a.txt": b"x" * (2**21 - 1)}
        if "MiB" in limit
        else {f"{index}.md": b"" for index in range(127)}
    )
    base = define_workspace(temporary_directory, Knowledge, tree)
    skill = make_directory(
        temporary_directory, {"SKILL.md": b"x", **dict.fromkeys(["more"] * excess, b"x")}
    )
    skills = {"skill": Skill(skill, name="Skill")}
    if excess:
        with raises_definition_error("skills.skill", limit):
            base.with_filesystem(skills=skills)
    else:
        assert base.with_filesystem(skills=skills).with_filesystem(skills=skills).open().fs


def test_empty_directories_count_towards_the_directory_limit(temporary_directory):
    with raises_definition_error("resources.it", "1024 directories"):
        define_workspace(
            temporary_directory,
            Rule,
            {"RULE.md": b"", **{f"d{index}": DIR for index in range(1025)}},
        )


def test_oversized_file_is_rejected_before_it_is_read(temporary_directory):
    root = make_directory(temporary_directory, {"a.txt": b""})
    os.truncate(root / "a.txt", 2**40)
    with raises_definition_error("resources.it", "2 MiB; a.txt"):
        Workspace(resources={"it": Knowledge(root, name="It")})


def test_resources_and_skills_each_have_32_aliases(temporary_directory):
    root = make_directory(temporary_directory, {"SKILL.md": b""})
    resources = {f"r{index}": Knowledge(root, name="It") for index in range(33)}
    with raises_definition_error("resources", "at most 32"):
        Workspace(resources=resources)
    del resources["r32"]
    base = Workspace(resources=resources)
    skills = {f"s{index}": Skill(root, name="It") for index in range(33)}
    with raises_definition_error("skills", "at most 32"):
        base.with_filesystem(skills=skills)
    del skills["s32"]
    assert len(base.with_filesystem(skills=skills).open().fs.readdir(".eigenpal-resources")) == 64
    base.with_filesystem(skills={"a" + "Z_-9" * 15 + "end": Skill(root, name="It")})
    with raises_definition_error("skills.r0", "already has this alias"):
        base.with_filesystem(skills={"r0": Skill(root, name="It")})


@pytest.mark.parametrize("alias", ["", "1a", "_a", "a b", "a.b", "a/b", "é", "a" * 65, 1])
def test_invalid_alias_is_rejected(temporary_directory, alias):
    with raises_definition_error(f"resources.{alias}", "an alias is a letter"):
        Workspace(resources={alias: Knowledge(temporary_directory, name="It")})


def test_skills_and_resources_are_not_interchangeable(temporary_directory):
    with raises_definition_error("resources.it", "with_filesystem"):
        Workspace(resources={"it": Skill(temporary_directory, name="It")})
    with raises_definition_error("skills.it", "must be a Skill"):
        Workspace().with_filesystem(skills={"it": Rule(temporary_directory, name="It")})
    with raises_definition_error("resources.it", "must be a Knowledge"):
        Workspace(resources={"it": str(temporary_directory)})


@pytest.mark.parametrize(
    ("kind", "names", "rule"),
    [
        (Knowledge, [".only hidden"], "at least one file"),
        (Knowledge, ["Thumbs.db", "desktop.ini"], "at least one file"),
        (Rule, ["sub/RULE.md"], "RULE.md is missing"),
        (Rule, ["RULE.md", "rule.md"], "ambiguous"),
        (Skill, ["README.md"], "SKILL.md is missing"),
        (Template, ["summary.md"], "template.md or template.docx or template.xlsx is missing"),
        (Template, ["template.md", "template.docx"], "ambiguous.*template.docx or template.md"),
    ],
)
def test_each_resource_kind_validates_its_files(temporary_directory, kind, names, rule):
    with raises_definition_error("skills.it" if kind is Skill else "resources.it", rule):
        define_workspace(temporary_directory, kind, dict.fromkeys(names, b""))


def test_knowledge_suffixes_match_case_insensitively(temporary_directory):
    names = [f"sub/a.{suffix}" for suffix in ("CSV", "Json", "docx", "md", "pdf", "txt", "xlsx")]
    _, call_tool = open_resource_run(temporary_directory, Knowledge, dict.fromkeys(names, b""))
    assert call_tool("resource_list") == {"paths": names}


def test_rule_text_is_independent_of_bom_line_endings_and_name_case(temporary_directory):
    trees = [{"RULE.md": b"One.\nTwo.\n"}, {"Rule.MD": b"\xef\xbb\xbfOne.\r\nTwo.\r\n\r\n"}]
    first, second = (
        define_workspace(temporary_directory, Rule, tree).open().prompt for tree in trees
    )
    assert first == second
    for data in ("One.".encode("utf-16"), "One.".encode("utf-16-le"), b"caf\xe9"):
        with raises_definition_error("resources.it", "RULE.md: the file is not UTF-8"):
            define_workspace(temporary_directory, Rule, {"RULE.md": data})


def test_template_file_must_be_inside_its_directory(temporary_directory):
    tree = {"template.md": b"{{no}}", "template.docx": b"", "sub/own.md": b"{{yes}}", "a.txt": b""}
    _, call_tool = open_resource_run(temporary_directory, Template, tree, file="./sub/own.md")
    assert call_tool("template_inspect") == {"placeholders": ["yes"]}
    rules_by_file = {
        "../own.md": "inside",
        "/sub/own.md": "inside",
        "a.txt": "must end",
        "b.md": "missing",
    }
    for file, rule in rules_by_file.items():
        with raises_definition_error("resources.it.file", rule):
            define_workspace(temporary_directory, Template, tree, file=file)


def test_resource_declaration_is_validated_and_frozen(temporary_directory):
    for field, options in [
        ("name", {"name": " "}),
        ("description", {"name": "A", "description": 1}),
    ]:
        with raises_definition_error(field, "must be str"):
            Rule("a", **options)
    with raises_definition_error("directory", "not empty"):
        Rule("", name="A")
    with raises_definition_error("resources.it", "not found"):
        Workspace(resources={"it": Rule(temporary_directory / "missing", name="A")})
    with pytest.raises(AttributeError):
        Rule("a", name="A").name = "B"
