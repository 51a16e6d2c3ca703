"""A repository with an agent and its resources, declared in TypeScript."""

import pytest

from vfs.workspace import DefinitionError

AGENT_PATH = "agents/lease/agent.ts"
RESOURCES_PATH = "/workspace/agent/.eigenpal-resources"
IMPORTS = """
import { createAgent, createKnowledge } from '@eigenpal/automations';
import law from '../../shared/law/resource.ts';
import tone from '../../shared/tone/resource.ts';
import letter from '../../shared/letter/resource.ts';
import audit from '../../shared/audit/resource.ts';
import base from './base.ts';
"""


def make_resource_module(factory, options="name: 'It'"):
    """Return a `resource.ts` that calls `factory` with the TypeScript properties `options`."""
    return (
        f"import {{ {factory} }} from '@eigenpal/automations';\n"
        f"export default {factory}({{ {options} }});\n"
    ).encode()


AGENT_TREE = {
    "README.md": b"top",
    "agents/lease/AGENT.md": b"Read each lease.",
    "agents/lease/notes.txt": b"notes\n",
    "agents/lease/base.ts": IMPORTS.removesuffix("import base from './base.ts';\n").encode()
    + b"export default createAgent({ name: 'Leases', resources: { law, tone, letter } });",
    "shared/law/resource.ts": make_resource_module(
        "createKnowledge", "name: 'Tenancy law', description: 'Deposits and notice.'"
    ),
    "shared/law/deposits.md": b"A deposit is at most five weeks of rent.",
    "shared/law/tables/notice.csv": b"months,weeks\n6,4\n",
    "shared/tone/resource.ts": make_resource_module("createRule", "name: 'Tone'"),
    "shared/tone/RULE.md": b"Address the tenant by name.",
    "shared/tone/samples.txt": b"Dear Ada",
    "shared/letter/resource.ts": make_resource_module("createTemplate", "name: 'Letter'"),
    "shared/letter/template.md": b"Dear {{tenant.name}}, the rent is {{rent}}.",
    "shared/audit/resource.ts": make_resource_module("createSkill", "name: 'Audit'"),
    "shared/audit/SKILL.md": b"Add up the payments.",
    "shared/audit/scripts/total.sh": b"#!/bin/sh\necho 42 | tee total\n",
}


def make_agent_tree(expression, changes=None):
    """Return `AGENT_TREE` with an agent that exports `expression`, and with `changes` by path.

    A change is bytes, a symlink, or None to remove the file.
    """
    agent = {AGENT_PATH: f"{IMPORTS}export default {expression};".encode()}
    tree = AGENT_TREE | agent | (changes or {})
    return {path: content for path, content in tree.items() if content is not None}


def assert_rejected(load_agent, expression, field, rule, changes=None, file=AGENT_PATH):
    """Assert that `load_agent(expression, changes)` fails for `field` of `file` with `rule`."""
    with pytest.raises(DefinitionError, match=rule) as error_info:
        load_agent(expression, changes)
    assert (error_info.value.file, error_info.value.field) == (file, field)
    assert str(error_info.value).startswith(f"{file}: {field}: ")
