"""One test for each statement that the specification makes about an agent's filesystem.

Other modules test two of them: test_saved_runs.py that seeds are not committed, and
test_package_installation.py that `bun.lock` is reused.
"""

import json
import pickle
from pathlib import Path

import pytest
from support.agents import AGENT_TREE, RESOURCES_PATH, assert_rejected
from support.environment import run_python
from support.registry import execute_and_split
from support.repositories import commit_tree

from vfs.testing import Symlink, contents

PACKAGE_PATH = "/workspace/repo/agents/lease"


def with_options(**options):
    """Return the TypeScript that gives the base agent a filesystem with the JSON `options`."""
    return f"base.withFilesystem({json.dumps(options)})"


def test_filesystem_keeps_the_tools_and_resources(load_agent):
    normal, extended = (load_agent(expression) for expression in ("base", with_options()))
    assert extended.resources == normal.resources
    assert extended.open().tools.schemas == normal.open().tools.schemas


def test_adding_a_filesystem_leaves_the_base_agent_unchanged(load_agent):
    assert load_agent("(base.withFilesystem(), base)").open().fs is None


@pytest.mark.parametrize("argument", ["", "{}"])
def test_omitted_cwd_is_the_package_directory_of_the_pinned_commit(load_agent, argument):
    workspace = load_agent(f"base.withFilesystem({argument})")
    commit_tree(workspace.repo, {})
    fs = workspace.open().fs
    assert (fs.cwd, fs.read_file("notes.txt")) == (PACKAGE_PATH, b"notes\n")


def test_cwd_is_an_existing_directory_of_the_repository(load_agent):
    assert load_agent(with_options(cwd="shared/law")).open().fs.cwd == "/workspace/repo/shared/law"
    assert_rejected(load_agent, with_options(cwd="missing"), "cwd", "not found")


def test_dot_cwd_is_the_repository_root(load_agent):
    assert load_agent(with_options(cwd=".")).open().fs.read_file("README.md") == b"top"


def test_null_cwd_has_only_seeds_resources_and_skills(load_agent):
    expression = "base.withFilesystem({ cwd: null, files: { a: '' }, skills: { audit } })"
    fs = load_agent(expression).open().fs
    assert (fs.readdir("/workspace"), fs.readdir(".")) == (["agent"], [".eigenpal-resources", "a"])
    assert fs.readdir(RESOURCES_PATH) == ["audit", "law", "letter", "tone"]


def test_null_cwd_keeps_the_instructions_or_the_agent_file(load_agent):
    assert [
        load_agent(f"createAgent({options}).withFilesystem({{ cwd: null }})").open().prompt
        for options in ("{ instructions: 'Go.' }", "{}")
    ] == ["Go.", "Read each lease."]


def test_empty_cwd_is_rejected(load_agent):
    assert_rejected(load_agent, with_options(cwd=""), "cwd", "empty")


def test_cwd_must_stay_in_the_checkout_after_symlinks(load_agent):
    symlinks = {"inside": Symlink("agents/lease"), "outside": Symlink("..")}
    assert load_agent(with_options(cwd="inside"), symlinks).open().fs.cwd == PACKAGE_PATH
    assert_rejected(load_agent, with_options(cwd="outside"), "cwd", "escapes", symlinks)


def test_cwd_does_not_restrict_access(load_agent):
    assert load_agent(with_options()).open().fs.read_file("../../README.md") == b"top"


def test_seed_is_utf8_and_relative_to_cwd(load_agent):
    fs = load_agent(with_options(files={"a": "é😀"})).open().fs
    assert fs.read_file(f"{PACKAGE_PATH}/a") == "é😀".encode()


def test_missing_seed_directories_are_created(load_agent):
    assert load_agent(with_options(files={"a/b/c": ""})).open().fs.readdir("a/b") == ["c"]


def test_seed_may_equal_an_existing_file(load_agent):
    fs = load_agent(with_options(files={"notes.txt": "notes\n"})).open().fs
    assert fs.read_file("notes.txt") == b"notes\n"


def test_seed_that_differs_from_an_existing_file_is_rejected(load_agent):
    assert_rejected(load_agent, with_options(files={"notes.txt": ""}), "files", "already exists")


def test_skill_keeps_its_instructions_and_companions_under_its_alias(load_agent):
    fs = load_agent("base.withFilesystem({ skills: { sums: audit } })").open().fs
    assert contents(fs.at(f"{RESOURCES_PATH}/sums")) == {
        path: AGENT_TREE[f"shared/audit/{path}"] for path in ("SKILL.md", "scripts/total.sh")
    }


def test_path_may_have_ascii_letters_digits_and_four_punctuation_marks(load_agent):
    assert load_agent(with_options(files={"aZ0_.-/b": ""})).open().fs.exists("aZ0_.-/b")
    assert_rejected(load_agent, with_options(files={"a+b": ""}), "files", "ASCII")


@pytest.mark.parametrize(
    ("path", "rule"),
    [
        ("../a", "segment"),
        ("/a", "relative"),
        ("link/a", "symbolic link"),
        *((f"{name}/a", "managed") for name in (".git", ".eigenpal", "node_modules")),
        ("a/eigenpal_modules/a", "managed"),
    ],
)
def test_traversal_symlink_or_managed_directory_is_rejected(load_agent, path, rule):
    changes = {"agents/lease/link": Symlink(".")}
    assert_rejected(load_agent, with_options(files={path: ""}), "files", rule, changes)


@pytest.mark.parametrize("path", ["a b", "é"])
def test_space_or_unicode_in_a_path_is_rejected(load_agent, path):
    assert_rejected(load_agent, with_options(files={path: ""}), "files", "ASCII")
    assert_rejected(load_agent, with_options(cwd=path), "cwd", "ASCII", {f"{path}/a": b""})


def test_at_most_100_seeds(load_agent):
    files = {f"in/{index}": "" for index in range(100)}
    assert len(load_agent(with_options(files=files)).open().fs.readdir("in")) == 100
    assert_rejected(load_agent, with_options(files=files | {"a": ""}), "files", "at most 100")


def test_at_most_256_kib_of_seed_paths_and_content(load_agent):
    text = "x" * (2**18 - 1)
    assert load_agent(with_options(files={"a": text})).open().fs.stat("a").size == len(text)
    assert_rejected(load_agent, with_options(files={"ab": text}), "files", "262144 bytes")


def test_binary_content_comes_from_git(load_agent):
    fs = load_agent(with_options(), {"agents/lease/a.bin": bytes(range(256))}).open().fs
    assert fs.read_file("a.bin") == bytes(range(256))


@pytest.mark.programs
class TestInstallation:
    """Each test installs packages, and runs programs in the sandbox."""

    PYTHON_SCRIPT = "python3 -c 'import {0}; print({0}.VERSION)'"
    NODE_SCRIPT = "node -p 'require(`{0}`)'"

    def list_versions(self, workspace, python=(), npm=()):
        """Return the versions of the packages `python` and `npm` in one command of `workspace`."""
        scripts = [*map(self.PYTHON_SCRIPT.format, python), *map(self.NODE_SCRIPT.format, npm)]
        return execute_and_split(workspace.open(commands=True), "sh", "-ec", "\n".join(scripts))

    def test_python_pins_combine_with_requirements(self, load_agent, registry):
        changes = {"agents/lease/requirements.txt": b"listed<2"}
        workspace = load_agent(with_options(packages={"python": {"pinned": "1.0"}}), changes)
        assert self.list_versions(workspace, python=["pinned", "listed"]) == ["1.0", "1.0"]

    def test_npm_pins_combine_with_package_json(self, load_agent, registry):
        changes = {"agents/lease/package.json": b'{"dependencies": {"listed": "~>1.1"}}'}
        workspace = load_agent(with_options(packages={"npm": {"pinned": "1.0.0"}}), changes)
        assert self.list_versions(workspace, npm=["pinned", "listed"]) == ["1.0.0", "1.1.0"]

    def test_manifests_need_no_pins_and_both_languages_share_a_sandbox(self, load_agent, registry):
        changes = {
            "agents/lease/requirements.txt": b"listed",
            "agents/lease/package.json": b'{"dependencies": {"listed": "1"}}',
        }
        workspace = load_agent(with_options(), changes)
        assert self.list_versions(workspace, ["listed"], ["listed"]) == ["2.0", "1.1.0"]
        assert sorted(path.name for path in Path(workspace.repo).iterdir()) == [
            *(".git", "README.md", "agents", "shared")
        ]

    def test_transitive_dependencies_are_installed_but_not_pinned(self, load_agent, registry):
        registry.publish_npm("pinned", ["1.0.0"], dependencies={"listed": "^1.0.0"})
        workspace = load_agent(with_options(packages={"npm": {"pinned": "1.0.0"}}))
        assert self.list_versions(workspace, npm=["pinned", "listed"]) == ["1.0.0", "1.1.0"]


@pytest.mark.parametrize(
    ("ecosystem", "file_name", "content"),
    [
        ("python", "requirements.txt", b"a>1"),
        ("npm", "package.json", b'{"dependencies": {"a": "^v1.2.0"}}'),
    ],
)
def test_conflicting_versions_are_rejected(load_agent, ecosystem, file_name, content):
    expression = with_options(packages={ecosystem: {"a": "1.0.0"}})
    changes = {f"agents/lease/{file_name}": content}
    assert_rejected(load_agent, expression, f"packages.{ecosystem}.a", file_name, changes)


def test_at_most_32_packages_in_both_maps(load_agent):
    pins = {f"p{index}": "1.0.0" for index in range(16)}
    load_agent(with_options(packages={"python": pins, "npm": pins}))
    expression = with_options(packages={"python": pins, "npm": pins | {"a": "1.0.0"}})
    assert_rejected(load_agent, expression, "packages", "at most 32")


def test_python_version_has_two_to_four_numbers(load_agent):
    load_agent(with_options(packages={"python": {"a": "1.0", "b": "1.0.0.0"}}))
    for version in "1", "1.0.0.0.0", "1.0rc1":
        expression = with_options(packages={"python": {"a": version}})
        assert_rejected(load_agent, expression, "packages.python.a", "exact")


def test_npm_version_has_three_numbers_and_may_be_a_prerelease(load_agent):
    load_agent(with_options(packages={"npm": {"a": "1.0.0", "b": "1.0.0-rc.1"}}))
    expression = with_options(packages={"npm": {"a": "1.0"}})
    assert_rejected(load_agent, expression, "packages.npm.a", "exact")


@pytest.mark.parametrize(
    ("ecosystem", "version"),
    [
        ("npm", "^1.0.0"),
        ("npm", "https://example.invalid/a.tgz"),
        ("python", "1.0 --index-url https://example.invalid"),
        ("python", "1.0 --pre"),
    ],
)
def test_range_url_index_or_flag_is_rejected(load_agent, ecosystem, version):
    expression = with_options(packages={ecosystem: {"a": version}})
    assert_rejected(load_agent, expression, f"packages.{ecosystem}.a", "exact")


def test_there_is_no_language_option(load_agent):
    assert_rejected(load_agent, with_options(language="python"), "language", "takes only")


def test_definition_cannot_import_a_sandbox_package(load_agent):
    expression = with_options(packages={"npm": {"pinned": "1.0.0"}})
    expression += "; import pinned from 'pinned'; export const execute = () => pinned"
    assert_rejected(load_agent, expression, "import", "'pinned'")


@pytest.mark.parametrize("cwd", [".", "shared", None])
def test_resource_path_is_independent_of_cwd(load_agent, cwd):
    fs = load_agent(with_options(cwd=cwd)).open().fs
    assert fs.read_file(f"{RESOURCES_PATH}/tone/RULE.md") == AGENT_TREE["shared/tone/RULE.md"]


def test_resources_do_not_merge_into_or_overwrite_seeds(load_agent):
    fs = load_agent(with_options(cwd=None, files={"tone/RULE.md": "seed"})).open().fs
    assert contents(fs.at("tone")) == {"RULE.md": b"seed"}


def test_second_call_replaces_seeds_packages_and_skills_but_keeps_resources(load_agent):
    first = "{ files: { a: '' }, skills: { audit }, packages: { npm: { a: '1.0.0' } } }"
    fs = load_agent(f"base.withFilesystem({first}).withFilesystem({{ cwd: null }})").open().fs
    assert fs.readdir(".") == [".eigenpal-resources"]
    assert fs.readdir(RESOURCES_PATH) == ["law", "letter", "tone"]


def test_each_call_returns_a_new_definition(load_agent):
    expression = """(() => {
        const files = { a: '' }, first = base.withFilesystem({ cwd: null, files });
        files.b = '';
        first.withFilesystem({ files });
        return first;
    })()"""
    assert load_agent(expression).open().fs.readdir(".") == [".eigenpal-resources", "a"]


def test_without_a_sandbox_only_a_normal_agent_runs(load_agent):
    source = """
        import os, pickle, sys, vfs
        normal, extended = pickle.loads(bytes.fromhex(sys.argv[1]))
        os.environ["PATH"] = os.devnull
        print(normal.open().tools.call("resource_list", {"resource": "tone"})["paths"][0])
        try:
            extended.open(commands=True)
        except vfs.CapabilityUnavailableError as error:
            print(error.code)
    """
    pickled = pickle.dumps([load_agent("base"), load_agent(with_options())])
    assert run_python(source, pickled.hex()).split() == ["RULE.md", "agent_capability_unavailable"]
