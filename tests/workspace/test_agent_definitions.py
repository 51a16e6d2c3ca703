"""`Workspace.from_agent` and `vfs check`: modules, errors and the isolation of the code."""

import json
import pickle

import pytest
from support.agents import (
    AGENT_PATH,
    IMPORTS,
    assert_rejected,
    make_agent_tree,
    make_resource_module,
)
from support.command_line import run_cli
from support.repositories import commit_tree, make_repository

from vfs.adapters.typescript import Component
from vfs.testing import Symlink, contents
from vfs.workspace import DefinitionError, Knowledge, Rule, Skill, Template, Workspace

BASE_PATH = "agents/lease/base.ts"


@pytest.mark.parametrize(
    ("expression", "options"),
    [
        ("base", None),
        ("base.withFilesystem()", {}),
        ("base.withFilesystem({ cwd: undefined, files: undefined })", {}),
        ("base.withFilesystem({ cwd: '.' })", {"cwd": "."}),
        (
            "base.withFilesystem({ cwd: null, files: { 'in/a.txt': 'é' }, skills: { audit } })",
            {
                "cwd": None,
                "files": {"in/a.txt": "é"},
                "skills": {"audit": Skill("shared/audit", name="Audit")},
            },
        ),
    ],
)
def test_run_equals_that_of_the_python_definition(load_agent, expression, options):
    loaded = pickle.loads(pickle.dumps(load_agent(expression)))
    resources = {
        "law": Knowledge("shared/law", name="Tenancy law", description="Deposits and notice."),
        "tone": Rule("shared/tone", name="Tone"),
        "letter": Template("shared/letter", name="Letter"),
    }
    expected = Workspace(loaded.repo, package_dir="agents/lease", resources=resources)
    expected = expected if options is None else expected.with_filesystem(**options)
    assert (loaded.commit, loaded.resources) == (expected.commit, resources)
    actual_state, expected_state = (
        (run.prompt, run.tools.schemas, run.fs and (run.fs.cwd, contents(run.fs.at("/"))))
        for run in (loaded.open(), expected.open())
    )
    assert actual_state == expected_state


def test_schemas_tools_and_evaluators_are_accepted_and_not_run(load_agent):
    changes = {
        "agents/lease/schema.ts": b"import * as z from 'zod/v4'; export { z };",
        "agents/lease/tool.ts": b"""
            import { createTool } from '@eigenpal/automations';
            import { z } from './schema.ts';
            export const row = z.strictObject({ rent: z.number().min(0).describe('Weekly') });
            export type Row = z.infer<typeof row>;
            export const tool = createTool({
              inputSchema: z.object({ ...row.shape, kind: z.enum([...row.keyof().options]) }),
              execute: async (input: Row) => { for (;;); },
            });""",
        AGENT_PATH: b"""
            import { createAgent, maxTurns, llmJudge } from '@eigenpal/automations';
            import './schema.ts';
            import { row, tool, type Row } from './tool.ts';
            export default createAgent({
              name: 'Leases', model: 'any', instructions: 'Go.', outputSchema: row,
              tools: { tool }, guards: [maxTurns(3)],
            }).withFilesystem({ cwd: null })
              .defineEvaluator('judge', llmJudge({ prompt: '?' }))
              .defineEvalPass(() => { throw new Error() });""",
    }
    with load_agent("", changes).open() as run:
        assert (run.prompt, run.fs.cwd, run.tools.schemas) == ("Go.", "/workspace/agent", [])


@pytest.mark.parametrize(
    ("specifier", "path", "content"),
    [
        ("'./text'", "text.ts", b"\xef\xbb\xbfexport default <string>'Go.';\r\n"),
        ("'./text.js'", "text.ts", b"export default 'Go.' as const"),
        ("'./start.js'", "start.js", b"export default await 'Go.'"),
        ("'./café'", "café/index.ts", b"export default 'Go.'"),
        ("'./text.json' with { type: 'json' }", "text.json", b'"Go."'),
        ("'./text.md' with { type: 'text' }", "text.md", b"Go."),
        ("'./link.ts'", "link.ts", Symlink("../../shared/text.ts")),
    ],
)
def test_relative_import_is_resolved_in_the_commit(load_agent, specifier, path, content):
    changes = {
        f"agents/lease/{path}": content,
        "shared/text.ts": b"export { default } from './other.ts'",
        "shared/other.ts": b"export default 'Go.'",
    }
    expression = f"createAgent({{ instructions }}); import instructions from {specifier}"
    assert load_agent(expression, changes).open().prompt == "Go."


def test_resource_is_the_directory_of_the_module_that_first_exports_it(load_agent):
    changes = {
        "shared/factory.ts": b"import { createKnowledge } from '@eigenpal/automations';"
        b"export const declare = (name: string) => createKnowledge({ name });",
        "shared/law/resource.ts": b"import { declare } from '../factory.ts';"
        b"export default declare('Law') // no newline",
        "shared/again/resource.ts": b"export { default } from '../law/resource.ts';",
    }
    expression = "createAgent({ resources: { again } });"
    expression += "import again from '../../shared/again/resource'"
    assert load_agent(expression, changes).resources == {
        "again": Knowledge("shared/law", name="Law")
    }


def test_commit_selects_the_version_and_the_working_tree_is_not_read(load_agent):
    first = load_agent("createAgent({ instructions: 'First' })")
    commit_tree(first.repo, make_agent_tree("createAgent({ instructions: 'Second' })"))
    with open(f"{first.repo}/{AGENT_PATH}", "w") as file:
        file.write("invalid source")
    assert [
        Workspace.from_agent(first.repo, AGENT_PATH, commit=commit).open().prompt
        for commit in ("HEAD~", "HEAD")
    ] == ["First", "Second"]
    for path, rule in ("agent.ts", "not found"), ("../a.ts", "inside"), ("agents", "directory"):
        with pytest.raises(DefinitionError, match=f"path: .*{rule}"):
            Workspace.from_agent(first.repo, path)


@pytest.mark.parametrize(
    ("expression", "field", "rule"),
    [
        ("{ name: 'Leases' }", "default", "must be an agent"),
        ("law", "default", "must be an agent"),
        ("createAgent()", "createAgent", "must be an object, not undefined"),
        ("createAgent({ instructions: 1 })", "instructions", "must be str"),
        ("createAgent({ instructions: () => '' })", "instructions", "not function"),
        ("createAgent({ resources: [law] })", "resources", "not Array"),
        ("createAgent({ resources: { law: undefined } })", "resources.law", "resource.ts"),
        ("createAgent({ resources: { 'a b': law } })", "resources.a b", "an alias is"),
        ("createAgent({ skills: { audit } })", "skills", "option of withFilesystem"),
        ("base.withFilesystem({ skills: { it: law } })", "skills.it", "must be a Skill"),
        ("base.withFilesystem({ files: { a: undefined } })", "files.a", "not undefined"),
        ("base.withFilesystem({ files: { a: new Uint8Array() } })", "files.a", "not Uint8Array"),
        ("base.withFilesystem({ files: new Map() })", "files", "not Map"),
        (
            "createAgent({ instructions: z.string() }); import z from 'zod'",
            "instructions",
            "helper",
        ),
        (
            "createAgent({ instructions: `${z.string()}` }); import z from 'zod'",
            "source",
            "no text",
        ),
        ("base.withFiles()", "source", "TypeError"),
        ("base; const = 1", "source", "."),
        ("base; import './missing.ts'", "import", "no file agents/lease/missing.ts"),
        ("base; import '../../../canary.ts'", "import", "outside the repository"),
        ("base; import '/README.md'", "import", "only"),
        ("base; import 'node:fs'", "import", "only"),
        ("base; import 'agentc:fs'", "import", "only"),
        ("base; await import('./bridge.js')", "import", "no file"),
        ("base; await fetch('/')", "source", "fetch is not defined"),
        ("base; process.env", "source", "process is not defined"),
        ("base; await new Promise(() => {})", "source", "never settle"),
        ("base; (function recurse() { recurse() })()", "source", "stack"),
        ("base; new ArrayBuffer(2 ** 30)", "source", "max_memory"),
        ("base; Object.prototype.toJSON = () => ['returned', 1]", "source", "malformed"),
    ],
)
def test_error_names_the_file_and_the_field(load_agent, expression, field, rule):
    assert_rejected(load_agent, expression, field, rule)


@pytest.mark.parametrize(
    ("content", "field", "rule"),
    [
        (IMPORTS + "export default createAgent({ instructions: 1 })", "instructions", "must be"),
        (IMPORTS + "export default createAgent({}).withFilesystem({ cwd: '' })", "cwd", "empty"),
        (IMPORTS + "export default createAgent({}).withFilesystem({ cd: '' })", "cd", "only"),
        ("export default null.name", "source", "TypeError"),
        ("export default {", "source", "."),
        ("export const agent = 1", "source", "export 'default'"),
        ("import './missing'", "import", "no file"),
    ],
    ids=lambda value: value[-20:],
)
def test_error_names_the_imported_module_that_has_it(load_agent, content, field, rule):
    assert_rejected(load_agent, "base", field, rule, {BASE_PATH: content.encode()}, BASE_PATH)


def test_import_cannot_follow_a_symlink_out_of_the_commit(load_agent, canary):
    changes = {"agents/lease/link.md": Symlink(str(canary.path))}
    assert_rejected(load_agent, "base; import './link.md'", "import", "escapes", changes)


def test_endless_definition_exceeds_the_timeout(load_agent, monkeypatch):
    monkeypatch.setitem(Component.__init__.__kwdefaults__, "timeout", 1.0)
    assert_rejected(load_agent, "base; for (;;);", "source", "timeout")


def test_check_validates_the_working_tree_or_a_commit(temporary_directory, monkeypatch):
    tree = make_agent_tree("base.withFilesystem({ skills: { audit } })")
    package = make_repository(temporary_directory / "repo", tree) / "agents/lease"
    monkeypatch.chdir(package)
    expected = "agent.ts: a valid agent with law, tone, letter, audit\n"
    assert run_cli("check", "agent.ts").stdout == expected
    assert json.loads(run_cli("check", "--json", "base.ts").stdout) == {
        "kind": "agent",
        "aliases": ["law", "tone", "letter"],
    }
    (package / "requirements.txt").write_text("requests=2.0")
    assert "requirements.txt, line 1: '='" in run_cli("check", "agent.ts", exit_code=1).stderr
    (package / "../../shared/tone/resource.ts").write_bytes(make_resource_module("createRule", ""))
    assert "shared/tone/resource.ts: name: " in run_cli("check", "agent.ts", exit_code=1).stderr
    assert run_cli("check", "--commit", "HEAD", "agent.ts").stdout == expected
