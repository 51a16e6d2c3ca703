"""Compare `agentc:fs` with Node's `fs`, and check its declarations with `tsc`."""

import json
import re
import shutil
import subprocess

import pytest
from support.environment import DATA_DIRECTORY, require_program
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.adapters.typescript import Component, declarations

pytestmark = pytest.mark.programs

SCRIPT_DIRECTORY = DATA_DIRECTORY / "typescript"
SCRIPT = (SCRIPT_DIRECTORY / "every_export.ts").read_text("utf-8")
# The differences in docs/reference/typescript.md, as step name: (agentc:fs result, Node result).
DIFFERENCES = {
    "mkdir result": (True, None),
    "mkdtemp result": (True, False),
    "relative symlink": ("Bbcd", "Error ENOENT"),
    "readlink result": (True, False),
    "rm of a non-empty directory": ("Error ENOTEMPTY", "SystemError ERR_FS_EISDIR"),
    "rm of an empty directory": (2, "SystemError ERR_FS_EISDIR"),
    "umask": (0o666, 0o644),
    "NUL": ("Error EINVAL", "TypeError ERR_INVALID_ARG_VALUE"),
    "open a directory": ("Error EISDIR", "number"),
    "copy onto itself": ("Error EINVAL", None),
    "utf16le": ("TypeError ERR_INVALID_ARG_VALUE", ""),
    "bigint": ("Error ENOTSUP", "bigint"),
    "name that is not UTF-8": ("n\udcff", "n\ufffd"),
}
# `agentc:fs` has the `recursive` option of `rmdir`, and Node rejects it. These steps run in both
# the promise form and the synchronous form.
RMDIR_DIFFERENCES = {
    "rmdir file": ("Error ENOTDIR", "TypeError ERR_INVALID_ARG_VALUE"),
    "rmdir recursive": ([None, ["file", "own", "é😀"]], "TypeError ERR_INVALID_ARG_VALUE"),
}


def run_tsc(oracles, directory, name, source, *options):
    """Write `source` to the file `name` in `directory`, and compile it with `options`."""
    (directory / "agentc-fs.d.ts").write_text(declarations(), "utf-8")
    (directory / name).write_text(source, "utf-8")
    command = [
        require_program("node"),
        oracles / "node_modules/.bin/tsc",
        "--strict",
        "--lib",
        "es2025",
    ]
    command += ["--target", "es2025", "--module", "preserve", *options, "agentc-fs.d.ts", name]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def compilation(oracles, tmp_path_factory):
    """Compile `SCRIPT`, and return the output directory and the completed `tsc` process."""
    directory = tmp_path_factory.mktemp("compiled")
    return directory, run_tsc(oracles, directory, "script.mts", SCRIPT)


@pytest.fixture(scope="module")
def node_results(compilation, tmp_path_factory):
    """Run the compiled script on Node's `fs`, and return the results by step name."""
    directory, working_directory = compilation[0], tmp_path_factory.mktemp("node")
    shutil.copy(SCRIPT_DIRECTORY / "node_fs.mjs", directory)
    script = (directory / "script.mjs").read_text("utf-8")
    node_import = 'import fs from "./node_fs.mjs";'
    script = script.replace('import * as fs from "agentc:fs";', node_import)
    script += "console.log(JSON.stringify(await main(process.cwd())));"
    (directory / "script.mjs").write_text(script, "utf-8")
    command = [require_program("node"), directory / "script.mjs"]
    return json.loads(
        subprocess.check_output(command, cwd=working_directory, umask=0o022, timeout=120)
    )


@pytest.mark.parametrize("backend_type", ["memory", "host"])
def test_every_export_matches_node_except_for_the_listed_differences(
    backend_type, node_results, temporary_directory
):
    fs = make_filesystem(vfs.Host(temporary_directory) if backend_type == "host" else vfs.Memory())
    with Component(SCRIPT, fs) as component:
        guest_results = component.call("main", MOUNT)
    assert list(guest_results) == list(node_results)
    differences = {
        step: (guest_results[step], node_results[step])
        for step in guest_results
        if guest_results[step] != node_results[step]
    }
    expected = {f"differs: {step}": pair for step, pair in DIFFERENCES.items()}
    for form in ("promise", "sync"):
        expected |= {f"{form} {step}": pair for step, pair in RMDIR_DIFFERENCES.items()}
    assert differences == expected
    # A mistake in the script would fail in the same way on both.
    assert not [
        step for step, result in guest_results.items() if str(result).endswith("Error undefined")
    ]


def test_script_type_checks_against_the_declarations(compilation):
    assert (compilation[1].returncode, compilation[1].stdout) == (0, "")


def test_the_declarations_list_exactly_the_members_that_exist(oracles, tmp_path):
    source = """
        import * as fs from "agentc:fs";
        function listMembers(value) {
          if (value === Object.prototype) return [];
          const own = Object.getOwnPropertyNames(value).filter((name) => name !== "constructor");
          return [...own, ...listMembers(Object.getPrototypeOf(value))];
        }
        export const main = async () => ({
          "typeof fs": Object.keys(fs),
          "typeof fs.constants": listMembers(fs.constants),
          "fs.FileHandle": listMembers(await fs.open("file", "w")),
          "fs.Stats": listMembers(fs.statSync("file")),
          "fs.Dirent": listMembers(fs.readdirSync(".", { withFileTypes: true })[0]),
        });
    """
    members_by_type = Component(source, vfs.FileSystem()).call("main")
    lines = ['import * as fs from "agentc:fs";']
    # An object literal may neither lack a key of its type nor have another.
    for type_name, names in members_by_type.items():
        literal = json.dumps(dict.fromkeys(names, 1))
        lines.append(f"({literal}) satisfies Record<keyof {type_name} & string, 1>;")
    lines.append("const mistyped: string = fs.readFileSync('file');")
    report = run_tsc(oracles, tmp_path, "members.mts", "\n".join(lines), "--noEmit").stdout
    assert re.findall(r"\((\d+),\d+\): error", report) == [str(len(lines))], report
