"""Seed files stay out of the repository, and a resumed run keeps its resources."""

import io

import pytest
from support.agents import AGENT_PATH, RESOURCES_PATH, make_agent_tree
from support.repositories import commit_tree, run_git

import vfs
from vfs.changes.annotations import annotate_overlay
from vfs.testing import contents
from vfs.workspace import Workspace

SEEDED_AGENT = r"""base.withFilesystem({
  files: { 'seed.txt': 'seed', 'in/deep/seed.txt': 'nested', 'notes.txt': 'notes\n' },
})"""


def save_run(run):
    """Return a binary file with the saved overlay of `run`."""
    vfs.save(run.overlay, saved := io.BytesIO())
    return io.BytesIO(saved.getvalue())


@pytest.mark.parametrize("method", ["patch", "commit"])
@pytest.mark.parametrize(
    ("change_seeds", "skipped_paths"),
    [
        (lambda fs: fs.append_file("seed.txt", "!"), ["seed.txt"]),
        (lambda fs: fs.chmod("in", 0o700), ["in"]),
        (lambda fs: fs.unlink("in/deep/seed.txt"), ["in/deep/seed.txt"]),
        (lambda fs: fs.rename("seed.txt", "moved.txt"), ["moved.txt", "seed.txt"]),
        (lambda fs: fs.rm("in", recursive=True), ["in", "in/deep", "in/deep/seed.txt"]),
    ],
    ids=["edit", "chmod", "unlink", "rename", "remove directory"],
)
def test_changed_seed_is_skipped_and_other_changes_apply(
    load_agent, change_seeds, skipped_paths, method
):
    workspace = load_agent(SEEDED_AGENT)
    with workspace.open() as run:
        run.fs.append_file("notes.txt", "tracked\n")
        run.fs.write_file("in/result.txt", "new\n")
        change_seeds(run.fs)
    run = workspace.open(resume=save_run(run)).fork()
    changes = vfs.diff(run.overlay)
    assert [(change.path, change.reason) for change in changes.skipped] == [
        (f"agents/lease/{path}", "seed") for path in skipped_paths
    ]
    if method == "patch":
        run_git(workspace.repo, "apply", input=changes.patch())
    else:
        vfs.commit(run.overlay, into=vfs.Host(workspace.repo))
    expected = [" M agents/lease/notes.txt"]
    expected += ["?? agents/lease/in/result.txt"] * run.fs.exists("in/result.txt")
    assert run_git(workspace.repo, "status", "-s", "-uall").decode().splitlines() == expected


def test_resumed_run_keeps_its_resources_under_a_newer_commit(load_agent):
    def describe_run(run):
        """Return everything that `run` shows of its resources."""
        text = run.tools.call("resource_read", {"resource": "law", "path": "deposits.md"})
        mode = run.fs.stat(f"{RESOURCES_PATH}/audit/scripts/total.sh").mode
        return run.prompt, run.tools.schemas, text, mode, contents(run.fs.at(RESOURCES_PATH))

    large_file = {"shared/law/large.txt": b"x" * 2_000_000}
    first = load_agent("base.withFilesystem({ skills: { audit } })", large_file)
    original = first.open()
    changes = dict.fromkeys(["shared/law/deposits.md", "shared/tone/RULE.md"], b"Changed")
    commit_tree(first.repo, make_agent_tree("base.withFilesystem()", changes))
    second = Workspace.from_agent(first.repo, AGENT_PATH)
    resumed = second.open(resume=save_run(original.fork()))
    assert describe_run(resumed) == describe_run(original)
    assert describe_run(second.open(resume=save_run(resumed))) == describe_run(original)
    assert "Changed" in second.open().prompt


@pytest.mark.parametrize(
    "snapshot", ["{", "[]", '{"../a": {"kind": "rule", "options": {"name": "A"}, "files": {}}}']
)
def test_corrupt_snapshot_is_rejected(snapshot):
    workspace = Workspace().with_filesystem()
    run = workspace.open()
    annotate_overlay(run.overlay, frozenset(), snapshot)
    with pytest.raises(vfs.UnexpectedError, match="saved resources are corrupt"):
        workspace.open(resume=save_run(run))
