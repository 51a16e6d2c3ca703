"""Test that a commit skips what host tools execute, and nothing else."""

import os
import subprocess
from itertools import permutations

import pytest
from support.host_trees import add_host_entries
from support.repositories import make_repository, run_git

import vfs
from vfs.core.types import Link
from vfs.testing import Symlink, plant

HEAD = b"ref: refs/heads/main\n"


def make_overlay(lower, tree):
    """Return an overlay on `lower` in which the guest has written `tree`, with mode 0o755."""
    overlay = vfs.Overlay(lower)
    fs = vfs.FileSystem({"/": overlay})
    for path, content in tree.items():
        fs.mkdir("/" + os.path.dirname(path), recursive=True)
        if isinstance(content, Symlink):
            overlay.symlink(path, Link(content.text))
        else:
            fs.write_file(path, content)
            fs.chmod(path, 0o755)
    return overlay


def list_committed_files(lower, tree):
    """Return the paths in `tree` that a commit to `lower` includes; the rest must be protected."""
    changes = vfs.diff(make_overlay(lower, tree))
    assert {change.reason for change in changes.skipped} <= {"protected"}
    return [change.path for change in changes if not change.is_dir]


def make_fsmonitor_config(marker_path):
    """Return a Git configuration under which `git status` creates the file `marker_path`."""
    settings = f'bare = false\nworktree = .\nfsmonitor = "touch {marker_path}; false"\n'
    return f"[core]\nrepositoryformatversion = 0\n{settings}".encode()


def run_git_status(directory):
    """Run `git status` in `directory`, with an explicit environment and whether or not it fails."""
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", "status"], cwd=directory, env=environment, capture_output=True)


@pytest.mark.programs
@pytest.mark.parametrize("include_protected", [False, True])
@pytest.mark.parametrize("layout", ["plain", "commondir", "files", "symlinks"])
def test_embedded_git_directory_runs_nothing(temporary_directory, layout, include_protected):
    root = make_repository(temporary_directory / "repo", {"src/app.py": b""})
    marker_path = temporary_directory / "canary"
    config = make_fsmonitor_config(marker_path)
    store = {"store/objects/x": b"", "store/refs/x": b"", "store/config": config}
    tree = {"src/HEAD": HEAD, "src/config": config, "src/app.py": b"1"} | {
        "plain": {"src/objects/x": b"", "src/refs/x": b""},
        "commondir": store | {"src/commondir": b"../store\n"},
        "files": {"src/objects": b"", "src/refs": b""},
        "symlinks": store | {"src/objects": Symlink("../store"), "src/refs": Symlink("../store")},
    }[layout]
    if layout == "commondir":  # Git takes no `core.worktree` from a common directory.
        tree["store/config"] = config + b"[extensions]\nworktreeConfig = true\n"
        tree["src/config.worktree"] = config
    vfs.commit(make_overlay(vfs.Host(root), tree), include_protected=include_protected)
    run_git_status(root / "src")
    assert marker_path.exists() == include_protected
    assert (root / "src/app.py").read_bytes() == b"1"


@pytest.mark.programs
@pytest.mark.parametrize("include_protected", [False, True])
@pytest.mark.parametrize(
    ("hooks_path", "existing_tree", "written_path"),
    [
        (".husky", {}, ".husky/post-index-change"),
        ("{root}/a/../hooks/", {"a/x": b""}, "hooks/post-index-change"),
        ("{root}", {}, "post-index-change"),
        ("hooks", {"hooks": Symlink("a/b")}, "a/b/post-index-change"),
        (None, {".git/hooks": Symlink("../hooks")}, "hooks/post-index-change"),
        (None, {".git/hooks/post-index-change": Symlink("../../a"), "a": Symlink("b")}, "b"),
    ],
)
def test_hook_runs_nothing(
    temporary_directory, hooks_path, existing_tree, written_path, include_protected
):
    root = add_host_entries(make_repository(temporary_directory / "repo", {}), existing_tree)
    if hooks_path:
        run_git(root, "config", "core.hooksPath", hooks_path.format(root=root))
    marker_path = temporary_directory / "canary"
    tree = {written_path: f"#!/bin/sh\ntouch {marker_path}\n".encode(), "app.py": b""}
    vfs.commit(make_overlay(vfs.Host(root), tree), include_protected=include_protected)
    run_git(root, "add", "app.py")
    assert marker_path.exists() == include_protected


@pytest.mark.programs
def test_configured_locations_are_protected_through_symlinks(temporary_directory):
    root = make_repository(temporary_directory / "repo", {"sub/a": b""})
    tree = {".git/hooks/pre-commit": Symlink(f"{root}/sub/check.sh"), "link": Symlink("sub/first")}
    add_host_entries(root, tree | {"sub/first": b"[include]\npath = sub/second\n"})
    run_git(root, "config", "include.path", "../link")
    run_git(root, "config", "includeIf.onbranch:other.path", "../sub/third")
    run_git(root, "config", "core.hooksPath", "sub/tools/.husky/_")
    run_git(root, "config", "core.fsmonitor", "sub/watch")
    lower = vfs.Host(root / "sub")
    paths = ["a", "check.sh", "first", "second", "third", "watch", "tools/.husky/pre-commit"]
    assert list_committed_files(lower, dict.fromkeys([*paths, "tools/b"], b"#")) == ["a", "tools/b"]
    assert list_committed_files(lower, {"tools": Symlink("."), "x": Symlink("a")}) == ["x"]


@pytest.mark.programs
def test_nested_repository_has_its_own_hooks_directory(temporary_directory):
    run_git(make_repository(temporary_directory / "sub", {}), "config", "core.hooksPath", "hooks")
    tree = {"hooks/a": b"", "sub/hooks/pre-commit": b""}
    assert list_committed_files(vfs.Host(temporary_directory), tree) == ["hooks/a"]


@pytest.mark.parametrize("directory", ["", "a/b/"])
def test_git_directory_cannot_be_assembled_over_several_commits(directory):
    for paths in permutations(["HEAD", "objects/x", "refs/x"]):
        lower = vfs.Memory()
        for path in paths:
            vfs.commit(make_overlay(lower, {directory + path: HEAD}))
        assert [lower.lstat(directory + path) is None for path in paths] == [False, False, True]


def test_existing_git_directory_is_protected_with_its_symlink_targets():
    tree = {"r/HEAD": HEAD, "r/objects/x": b"", "r/refs/x": b"", "r/hooks": Symlink("../h")}
    changed_tree = dict.fromkeys(["r/config", "r/any", "h/update", "r2"], b"")
    assert list_committed_files(plant(vfs.Memory(), tree), changed_tree) == ["r2"]


@pytest.mark.parametrize(
    "path",
    [
        *[".bashrc", ".ZshRC", ".envrc", ".config/fish/conf.d/a.fish", ".gitconfig", ".mcp.json"],
        *[".vscode/tasks.json", ".VSCode/Settings.json", ".idea/a/b.xml", "a.code-workspace"],
        *[".claude/settings.local.json", ".claude/commands/a.md", ".v\u017fcode/tasks.json"],
        *[".g\u200cit/config", "GIT~1/config", ".git. /config", ".git::$INDEX_ALLOCATION/config"],
    ],
)
def test_name_is_protected_at_any_depth(path):
    assert list_committed_files(vfs.Memory(), {path: b"", f"a/b/{path}": b"", "c": b""}) == ["c"]


def test_ordinary_files_are_not_protected():
    paths = [
        ".gitignore",
        ".github/ci.yml",
        ".vscode/extensions.json",
        ".claude/notes.md",
        "idea/a",
    ]
    paths += ["tasks.json", "a.profile", "hooks/use.ts", "config", "objects/a", "refs/a", "head/a"]
    paths += ["docs/HEAD", "docs/refs/a", ".husky/pre-commit", ".config/app.toml", "...", "a~1"]
    assert list_committed_files(vfs.Memory(), dict.fromkeys(paths, HEAD)) == sorted(paths)


def test_guests_symlink_cannot_reach_a_protected_name():
    tree = {".vscode": Symlink("d"), "d/.claude": Symlink("."), "out": Symlink(".git/hooks")}
    assert list_committed_files(vfs.Memory(), tree | {"link": Symlink("d")}) == ["link"]


@pytest.mark.parametrize("directory_count", [0, 20])
def test_targets_of_users_symlinks_are_protected(directory_count):
    tree = {
        ".bashrc": Symlink("dotfiles/shell"),
        ".claude/commands/review.md": Symlink("../../docs/review.md"),
        "packages/app/.vscode": Symlink("../../shared"),
    }
    ordinary_paths = ["docs/a.md", "shared/a.json", *(f"{n}/a" for n in range(directory_count))]
    paths = ["dotfiles/shell", "docs/review.md", "shared/tasks.json", *ordinary_paths]
    committed_paths = list_committed_files(plant(vfs.Memory(), tree), dict.fromkeys(paths, b""))
    assert committed_paths == sorted(ordinary_paths)


def test_hidden_configuration_of_any_backend_counts():
    lower = plant(vfs.Memory(), {".git/config": b"[core]\nhooksPath = h\n[include]\npath = ../i\n"})
    tree = dict.fromkeys(["H/pre-commit", "i", "a"], b"")
    assert list_committed_files(vfs.Filtered(lower, hide=[".git"]), tree) == ["a"]
