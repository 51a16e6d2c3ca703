"""The statements of the agentc:fs specification, as a TypeScript component observes them.

test_typescript.py tests the error categories, the absent exports and the confinement.
"""

import pytest

import vfs
from vfs.adapters.typescript import Component
from vfs.testing import plant_on_host

STATEMENTS = {
    "it is not the host's filesystem": ("return fs.readdir('/')", ["project"]),
    "a relative path starts at the working directory": ("return fs.readFile('b', 'utf8')", "host"),
    "an absolute path starts at the root": ("return fs.readFile('/project/b', 'utf8')", "host"),
    "only the forward slash separates": (
        r"fs.writeFileSync('a\\c', ''); return fs.readdir('.')",
        ["a\\c", "b"],
    ),
    "a failure can be caught": (
        "try { fs.statSync('a') } catch (error) { return error.message }",
        "agentc:fs: path not found: /project/a",
    ),
    "readlink is absolute": (
        "fs.mkdirSync('a'); fs.symlinkSync('b', 'a/link'); return fs.readlink('a/link')",
        "/project/b",
    ),
    "readdir is sorted": (
        "fs.mkdirSync('c'); fs.mkdirSync('a'); return fs.readdir('.')",
        ["a", "b", "c"],
    ),
    "rm removes a symlink itself": (
        "fs.symlinkSync('b', 'link'); await fs.rm('link'); return fs.readdir('.')",
        ["b"],
    ),
    "mkdir returns the path": ("return fs.mkdir('a')", "/project/a"),
    "mkdtemp returns the path": (
        "return await fs.mkdtemp('t-') === '/project/' + fs.readdirSync('.')[1]",
        True,
    ),
}


@pytest.mark.parametrize("statement", STATEMENTS)
def test_component_sees_the_mounts_of_its_manifest(temporary_directory, statement):
    root = plant_on_host(temporary_directory / "box", {"b": b"host"})
    mount = {"path": "/project", "backend": {"kind": "host", "root": str(root)}}
    fs = vfs.from_manifest({"filesystem": {"cwd": "/project", "mounts": [mount]}})
    body, expected = STATEMENTS[statement]
    source = f"import * as fs from 'agentc:fs'; export async function main() {{ {body} }}"
    with Component(source, fs) as component:
        assert component.call("main") == expected
