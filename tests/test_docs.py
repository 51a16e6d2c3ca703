"""The code blocks in the README and the docs run, and their relative links resolve.

The blocks of a page run in order, in one directory:

- A block whose first line is a comment with only a file name is saved under that name.
- Other `python` blocks share one namespace.
- An `sh` block runs in Bash. Each line must succeed, or fail if it ends with `# fails`.
- A `text` block must occur in the output of the block before it.
- A `json` block configures an MCP server, which must start and read the example repository.
"""

import asyncio
import io
import json
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from support.environment import REPOSITORY_ROOT, get_python_environment, require_sandbox
from support.repositories import make_repository

from vfs.testing import host_contents, plant_on_host

README = REPOSITORY_ROOT / "README.md"
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGES = [README, REPOSITORY_ROOT / "CONTRIBUTING.md", *sorted(DOCS_DIRECTORY.rglob("*.md"))]
INTRODUCTORY_PAGES = [README, DOCS_DIRECTORY / "concepts.md", *DOCS_DIRECTORY.glob("guides/*.md")]
# The Makefile runs this suite, so a test only checks that these targets exist.
MAKE_COMMAND = re.compile(r"^make \w+", re.MULTILINE)


def get_page_name(page):
    """Return the path of `page` relative to the repository."""
    return str(page.relative_to(REPOSITORY_ROOT))


def extract_blocks(page):
    """Return the language and the source of each code block in the Markdown file `page`."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text("utf-8"), re.DOTALL | re.M)


def list_anchors(page):
    """Return the URL fragments of the headings in the Markdown file `page`."""
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def list_links(page):
    """Return the target file and the URL fragment of each relative link in `page`."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def run_shell_block(source):
    """Run `source` in Bash, change to its final working directory, and return its output."""
    source = re.sub(r"^(.*?) +# fails$", r"if \1; then exit 1; fi", source, flags=re.MULTILINE)
    result = subprocess.run(
        ["bash", "-ec", f'exec 3>&2 2>&1\n{source}\necho -n "$PWD" >&3'],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, source + result.stdout
    os.chdir(result.stderr)
    return result.stdout


async def check_server_configuration(source):
    """Check that the MCP server that the JSON `source` configures serves the directory `repo`."""
    from mcp import Client, StdioServerParameters

    (server,) = json.loads(source.replace("/home/me", os.getcwd()))["mcpServers"].values()
    async with Client(StdioServerParameters(**server)) as client:
        result = await client.call_tool("read_text_file", {"path": "/workspace/README.md"})
    assert result.content[0].text == "# Demo\n"


@pytest.fixture
def installed_commands(temporary_directory, monkeypatch):
    """Make `vfs`, `python` and `pytest` in subprocesses use the package that is being tested."""
    commands = {"vfs": "-P -m vfs", "python": "", "pytest": "-m pytest"}
    scripts = {
        name: f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n'.encode()
        for name, arguments in commands.items()
    }
    directory = plant_on_host(temporary_directory / "bin", scripts, dict.fromkeys(scripts, 0o755))
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", get_python_environment()["PYTHONPATH"])
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def make_page_parameter(page):
    """Return `page` as a test parameter, which is marked if the page starts other programs."""
    starts_programs = re.search(r"```(sh|json)|sandbox\.|subprocess", page.read_text("utf-8"))
    marks = [pytest.mark.programs] if starts_programs else []
    return pytest.param(page, id=get_page_name(page), marks=marks)


@pytest.mark.usefixtures("installed_commands")
@pytest.mark.parametrize("page", list(map(make_page_parameter, filter(extract_blocks, PAGES))))
def test_code_blocks_run_in_order(page, temporary_directory, monkeypatch):
    blocks = extract_blocks(page)
    code = "".join(source for _, source in blocks)
    if "vfs.adapters.fuse" in code:
        require_sandbox("fuse")
    elif re.search(r"vfs\.sandbox|vfs run|--commands", code):
        require_sandbox()
    if "mcp" in code:
        # The MCP client passes few variables, and its server must import the same `vfs`.
        names = ["PATH", "PYTHONPATH", "XDG_STATE_HOME"]
        monkeypatch.setattr("mcp.client.stdio.DEFAULT_INHERITED_ENV_VARS", names)

    directory = plant_on_host(temporary_directory / "reader", {})
    if page not in INTRODUCTORY_PAGES:
        plant_on_host(directory / "repo", {"README.md": b"# Demo\n", "src/app.py": b"print(1)\n"})
    if page.name == "workspaces.md":
        example_files = host_contents(REPOSITORY_ROOT / "examples/invoice_review")
        make_repository(directory / "project", example_files)
    monkeypatch.chdir(directory)

    namespace = {"__name__": "example"}
    output = ""
    for language, source in blocks:
        if file_comment := re.match(r"(?:#|//) ([\w/-]+\.\w+)\n", source):
            path = Path(file_comment[1])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source, "utf-8")
        elif language == "python":
            with redirect_stdout(io.StringIO()) as stdout:
                exec(compile(source, page.name, "exec"), namespace)
            output = stdout.getvalue()
        elif language == "sh" and MAKE_COMMAND.match(source):
            makefile = (REPOSITORY_ROOT / "Makefile").read_text()
            for command in MAKE_COMMAND.findall(source):
                assert f"\n{command.removeprefix('make ')}:" in makefile
        elif language == "sh":
            output = run_shell_block(source)
        elif language == "json":
            asyncio.run(check_server_configuration(source))
        else:
            assert language == "text"
            assert source.strip() in output


@pytest.mark.programs
@pytest.mark.usefixtures("installed_commands")
def test_readme_loop_changes_directory_only_between_commit_and_undo(
    temporary_directory, monkeypatch
):
    require_sandbox()
    (source,) = [source for _, source in extract_blocks(README) if "vfs run" in source]
    setup, run, diff, commit, undo = source.splitlines()
    monkeypatch.chdir(temporary_directory)
    run_shell_block(setup)

    assert re.search(r"modified +/workspace/notes.txt", run_shell_block(run))
    assert "-A colour\n+A color\n" in run_shell_block(diff)
    assert host_contents(Path.cwd()) == {"notes.txt": b"A colour\n"}
    run_shell_block(commit)
    assert host_contents(Path.cwd()) == {"notes.txt": b"A color\n"}
    run_shell_block(undo)
    assert host_contents(Path.cwd()) == {"notes.txt": b"A colour\n"}

    run_shell_block(run.replace(" -- ", " --commit -- "))
    assert host_contents(Path.cwd()) == {"notes.txt": b"A color\n"}
    run_shell_block(undo)
    assert host_contents(Path.cwd()) == {"notes.txt": b"A colour\n"}


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY_ROOT / "CHANGELOG.md"], ids=get_page_name)
def test_relative_links_resolve_to_existing_file_and_heading(page):
    for target, anchor in list_links(page):
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_index_links_to_every_page():
    index = DOCS_DIRECTORY / "index.md"
    linked_pages = {target for target, _ in list_links(index)}
    assert {
        page.resolve() for page in DOCS_DIRECTORY.rglob("*.md") if page != index
    } <= linked_pages


def test_readme_concepts_and_guides_have_at_most_6000_words():
    assert sum(len(page.read_text("utf-8").split()) for page in INTRODUCTORY_PAGES) <= 6000
