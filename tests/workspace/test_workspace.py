"""A definition pins its commit, and each run has its own files."""

import io
import pickle

import pytest
from support.environment import REPOSITORY_ROOT, run_python
from support.repositories import commit_tree, make_repository, run_git
from support.workspaces import make_directory, raises_definition_error

import vfs
from vfs.testing import Symlink, contents
from vfs.workspace import DefinitionError, Knowledge, Rule, Skill, Template, Workspace

TREE = {
    "README.md": b"top",
    "agents/invoice/AGENT.md": b"\xef\xbb\xbfReview invoices.\r\nBe brief.\r\n",
    "agents/invoice/notes.txt": b"notes",
    "shortcut": Symlink("agents/invoice"),
    "up": Symlink(".."),
    "absolute": Symlink("/"),
    "policy/README.md": b"The rate is twenty.",
    "style/RULE.md": b"Use two decimals.",
    "checks/SKILL.md": b"Run the script.",
    "checks/scripts/check.py": b"print(1)",
}
RESOURCES_PATH = "/workspace/agent/.eigenpal-resources"
SKILLS = {"checks": Skill("checks", name="Checks")}


@pytest.fixture
def repo(temporary_directory):
    """A Git repository with one commit of `TREE`."""
    return make_repository(
        temporary_directory / "repo", TREE, executable=["checks/scripts/check.py"]
    )


@pytest.fixture
def base_workspace(repo):
    """A definition of `repo` with a knowledge resource and a rule, and no filesystem."""
    resources = {
        "policy": Knowledge("policy", name="Tax policy", description="VAT\nrates"),
        "style": Rule("./style/", name="Style"),
    }
    return Workspace(repo=repo, package_dir="agents/invoice", resources=resources)


@pytest.mark.parametrize(
    ("options", "cwd", "names"),
    [
        ({}, "/workspace/repo/agents/invoice", ["AGENT.md", "notes.txt", "seed"]),
        ({"cwd": "policy"}, "/workspace/repo/policy", ["README.md", "seed"]),
        ({"cwd": "shortcut"}, "/workspace/repo/agents/invoice", ["AGENT.md", "notes.txt", "seed"]),
        ({"cwd": "."}, "/workspace/repo", sorted({"seed", *(path.split("/")[0] for path in TREE)})),
        ({"cwd": None}, "/workspace/agent", [".eigenpal-resources", "seed"]),
    ],
    ids=["omitted", "a directory", "a symlink", "the root", "none"],
)
def test_cwd_sets_the_working_directory_without_restricting_access(
    base_workspace, options, cwd, names
):
    with base_workspace.with_filesystem(files={"seed/a.txt": "é"}, **options).open() as run:
        assert (run.fs.cwd, run.fs.readdir(".")) == (cwd, names)
        assert run.fs.read_file("seed/a.txt") == "é".encode()
        assert run.fs.exists("/workspace/repo/README.md") == (options != {"cwd": None})
        assert run.fs.read_file(f"{RESOURCES_PATH}/policy/README.md") == TREE["policy/README.md"]
        assert run.prompt.startswith("Review invoices.\nBe brief.\n\n")
        assert vfs.diff(run.overlay) == []


@pytest.mark.parametrize(
    ("cwd", "rule"),
    [
        ("", "empty"),
        ("missing", "not found"),
        ("README.md", "not a directory"),
        ("up", "escapes"),
        ("absolute", "escapes"),
        ("/agents", "relative"),
        ("agents/..", "segment"),
        ("agents/", "trailing slash"),
        ("my agents", "ASCII"),
        ("agénts", "ASCII"),
        (".git", "managed"),
        (7, "must be str or None, not int"),
    ],
)
def test_invalid_cwd_is_rejected(base_workspace, cwd, rule):
    with raises_definition_error("cwd", rule):
        base_workspace.with_filesystem(cwd=cwd)


@pytest.mark.parametrize(
    ("files", "rule"),
    [
        ({"agents/invoice/notes.txt": "other"}, "already exists"),
        ({"README.md/a": ""}, "not a directory"),
        ({"shortcut/a": ""}, "symbolic link"),
        ({"../a": ""}, "segment"),
        ({"node_modules/a": ""}, "managed"),
        ({".eigenpal-resources/policy/README.md": ""}, "managed directory .eigenpal"),
        ({"a": b"binary"}, "must be str"),
        ({"a": "\ud800"}, "surrogate"),
        ({f"{index}": "" for index in range(101)}, "at most 100"),
        ({"a": "x" * 262_144}, "at most 262144 bytes"),
        (["a"], "mapping"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_seed_is_rejected(base_workspace, files, rule):
    with raises_definition_error("files", rule):
        base_workspace.with_filesystem(cwd=".", files=files)


def test_seeds_at_the_limits_and_identical_files_are_accepted(base_workspace):
    for files in (
        {f"{index}": "" for index in range(100)},
        {"a": "x" * 262_143},
        {"notes.txt": "notes"},
    ):
        fs = base_workspace.with_filesystem(files=files).open().fs
        assert {name: fs.read_file(name, "utf8") for name in files} == files


def test_runs_are_isolated_from_each_other_and_from_the_repository(base_workspace, repo):
    workspace = base_workspace.with_filesystem(files={"seed.txt": "seed"})
    first, second = workspace.open(), workspace.open()
    for path in ("notes.txt", "seed.txt", "/tmp/scratch"):
        first.fs.write_file(path, b"changed")
    assert contents(second.fs) == contents(workspace.open().fs) != contents(first.fs)
    assert second.fs.readdir("/tmp") == []
    with pytest.raises(vfs.PermissionDeniedError):
        vfs.commit(first.overlay)
    assert not run_git(repo, "status", "--porcelain")
    vfs.commit(first.overlay, into=vfs.Host(repo), paths=["agents/invoice/notes.txt"])
    assert (repo / "agents/invoice/notes.txt").read_bytes() == b"changed"


def test_definition_stays_pinned_after_pickling(base_workspace, repo):
    pickled = pickle.dumps(
        base_workspace.with_filesystem(files={"seed.txt": "seed"}, skills=SKILLS)
    )
    edited = dict.fromkeys(["README.md", "policy/README.md", "checks/SKILL.md"], b"new")
    later_commit = commit_tree(repo, TREE | edited)
    (repo / "style/RULE.md").write_bytes(b"uncommitted")
    for workspace in (pickle.loads(pickled), base_workspace.with_filesystem(skills=SKILLS)):
        assert (workspace.repo, workspace.commit != later_commit) == (str(repo), True)
        with workspace.open() as run:
            assert run.fs.read_file("/workspace/repo/README.md") == b"top"
            assert run.fs.read_file(f"{RESOURCES_PATH}/checks/SKILL.md") == b"Run the script."
            result = run.tools.call("resource_search", {"resource": "policy", "query": "twenty"})
            assert len(result["matches"]) == 1
    new_workspace = Workspace(repo, resources={"style": Rule("style", name="Style")})
    assert (new_workspace.commit, "Use two decimals." in new_workspace.open().prompt) == (
        later_commit,
        True,
    )


def test_with_filesystem_replaces_settings_without_mutating_other_definitions(base_workspace):
    files = {"first.txt": ""}
    first = base_workspace.with_filesystem(cwd=None, files=files, skills=SKILLS)
    files["late.txt"] = ""
    packaged = first.with_filesystem(packages={"npm": {"a": "1.0.0"}})
    second = packaged.with_filesystem(files={"second.txt": ""})
    assert first.open().fs.readdir(".") == [".eigenpal-resources", "first.txt"]
    assert second.open().fs.readdir(".") == ["AGENT.md", "notes.txt", "second.txt"]
    assert second.open().fs.readdir(RESOURCES_PATH) == list(second.resources) == ["policy", "style"]
    assert (base_workspace.open().fs, base_workspace.open().overlay) == (None, None)
    with pytest.raises(AttributeError):
        base_workspace.commit = "main"


def test_resources_are_read_only_and_keep_their_executable_bits(base_workspace):
    fs = (
        base_workspace.with_filesystem(cwd=None, skills=SKILLS)
        .open()
        .fs.at(f"{RESOURCES_PATH}/checks")
    )
    assert [fs.stat(name).mode for name in ("SKILL.md", "scripts/check.py")] == [0o100644, 0o100755]
    with pytest.raises(vfs.PermissionDeniedError):
        fs.write_file("SKILL.md", b"")


def test_prompt_contains_rules_and_resource_list_but_no_knowledge(base_workspace):
    for workspace in (base_workspace, base_workspace.with_filesystem(skills=SKILLS)):
        prompt = workspace.open().prompt
        assert "## Rule: Style\n\nUse two decimals." in prompt
        assert "- policy (knowledge): Tax policy - VAT rates\n" in prompt
        assert (
            ("checks/SKILL.md" in prompt)
            == (RESOURCES_PATH in prompt)
            == (workspace is not base_workspace)
        )
        assert "twenty" not in prompt
        assert "Run the script" not in prompt


def test_instructions_override_the_agent_file(repo):
    assert Workspace(repo, package_dir="agents/invoice", instructions="Go.").open().prompt == "Go."
    assert Workspace(repo).open().prompt == ""


def test_without_a_repository_there_is_no_checkout(temporary_directory):
    base_workspace = Workspace(
        package_dir=make_directory(temporary_directory, {"agent.md": b"From the host."})
    )
    run = base_workspace.with_filesystem().open()
    assert (run.prompt, run.fs.cwd, run.fs.readdir(".")) == (
        "From the host.",
        "/workspace/agent",
        [],
    )
    with raises_definition_error("cwd", "requires repo"):
        base_workspace.with_filesystem(cwd=".")


def test_invalid_definition_error_names_its_field(repo, temporary_directory):
    cases = [
        ("repo", "repository", {"repo": make_directory(temporary_directory, {})}),
        ("commit", "nowhere", {"repo": repo, "commit": "nowhere"}),
        ("commit", "requires repo", {"commit": "main"}),
        ("package_dir", "not found", {"repo": repo, "package_dir": "missing"}),
        ("package_dir", "inside the repository", {"repo": repo, "package_dir": "../x"}),
        ("package_dir", "escapes", {"repo": repo, "package_dir": "up"}),
        (
            "package_dir",
            "not UTF-8",
            {"package_dir": make_directory(temporary_directory, {"AGENT.md": b"\xe9"})},
        ),
        ("instructions", "must be str or None, not bytes", {"instructions": b""}),
        ("resources", "mapping", {"resources": []}),
    ]
    for field, rule, options in cases:
        with raises_definition_error(field, rule):
            Workspace(**options)
    error = pickle.loads(pickle.dumps(DefinitionError("cwd", "no\x1b")))
    assert (error.field, str(error)) == ("cwd", "cwd: no\\x1b")


def test_packages_and_execute_require_commands(base_workspace):
    operations = [
        base_workspace.with_filesystem(packages={"python": {"openpyxl": "3.1.5"}}).open,
        lambda: base_workspace.with_filesystem(packages={"npm": {}}).open().execute(["true"]),
        lambda: base_workspace.open().execute(["true"]),
        lambda: base_workspace.open(commands=True),
    ]
    for operation in operations:
        with pytest.raises(vfs.CapabilityUnavailableError) as error_info:
            operation()
        assert error_info.value.code == "agent_capability_unavailable"


def test_closing_a_run_closes_its_files_and_keeps_its_changes(base_workspace):
    with base_workspace.with_filesystem().open() as run:
        handle = run.fs.open("new.txt", "w")
    assert handle.closed
    assert [change.path for change in vfs.diff(run.overlay)] == ["agents/invoice/new.txt"]


def test_the_example_runs_without_any_extra():
    example = REPOSITORY_ROOT / "examples/invoice_review/review.py"
    output = run_python(
        """
        import runpy, sys
        sys.modules.update(dict.fromkeys(["dulwich", "lxml", "openpyxl", "pypdfium2_raw"]))
        runpy.run_path(sys.argv[1])
        """,
        example,
    )
    assert "# Invoice from Example Paper Ltd\n\nAmount due: 300.00\n" in output
    assert output.endswith("Changed: checked.txt")


def test_forked_run_has_independent_files_and_artifacts(temporary_directory):
    note = Template(make_directory(temporary_directory, {"template.md": b"Hello"}), name="Note")
    fill_call = "template_fill", {"resource": "note", "data": {}}
    base_workspace = Workspace(resources={"note": note})
    assert base_workspace.open().fork().fs is None
    with base_workspace.with_filesystem().open() as run:
        run.fs.write_file("a", "")
        shared_id = run.tools.call(*fill_call)["fileId"]
        with run.fork() as forked_run:
            forked_run.fs.write_file("b", "")
            forked_id = forked_run.tools.call(*fill_call)["fileId"]
    assert (list(run.artifacts), list(forked_run.artifacts)) == (
        [shared_id],
        [shared_id, forked_id],
    )
    assert [
        [change.path for change in vfs.diff(each_run.overlay)] for each_run in (run, forked_run)
    ] == [["a"], ["a", "b"]]


def test_a_saved_run_is_resumed_from_a_pickled_definition(base_workspace, repo):
    workspace, saved = base_workspace.with_filesystem(files={"seed": ""}), io.BytesIO()
    with workspace.open() as run:
        run.fs.append_file("notes.txt", "!")
        run.fs.unlink("AGENT.md")
        vfs.save(run.overlay, saved)
    with pickle.loads(pickle.dumps(workspace)).open(resume=io.BytesIO(saved.getvalue())) as run:
        assert run.fs.readdir(".") == ["notes.txt", "seed"]
        assert len(vfs.commit(run.overlay, into=vfs.Host(repo))) == 2
    assert (repo / "agents/invoice/notes.txt").read_text() == "notes!"
    with pytest.raises(ValueError, match="with_filesystem"):
        base_workspace.open(resume=saved)


def test_resume_tolerates_a_renamed_cwd_but_raises_on_conflicting_files(base_workspace):
    saved = io.BytesIO()
    with base_workspace.with_filesystem(files={"seed": "one"}).open() as run:
        run.fs.append_file("seed", "!")
        run.fs.rename(run.fs.cwd, "../renamed")
        vfs.save(run.overlay, saved)
    with base_workspace.with_filesystem(files={"seed": "one"}).open(
        resume=io.BytesIO(saved.getvalue())
    ) as run:
        assert (run.fs.cwd, run.fs.read_file("renamed/seed")) == ("/workspace/repo/agents", b"one!")
    with pytest.raises(vfs.ConflictError, match="seed"):
        base_workspace.with_filesystem(files={"seed": "two"}).open(
            resume=io.BytesIO(saved.getvalue())
        )


def test_run_without_commands_does_not_import_package_or_sandbox_modules():
    source = """if True:
        import sys, vfs.workspace
        vfs.workspace.Workspace().with_filesystem().open()
        print({"packaging", "nodesemver", "vfs.sandbox"} & set(sys.modules))
    """
    assert run_python(source) == "set()"
