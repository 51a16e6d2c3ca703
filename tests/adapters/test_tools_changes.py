"""Test what the tools show of an overlay's changes, and which of them record baselines."""

import re
from contextlib import suppress

import pytest
from support.stacks import make_filesystem
from support.tools import ToolClient, make_edits

import vfs
from vfs.adapters.tools import ToolError
from vfs.testing import Symlink, plant, plant_on_host


def make_overlay_filesystem(tree, modes=None):
    """Return an overlay whose lower contains `tree` with `modes`, and a filesystem for it."""
    overlay = vfs.Overlay(plant(vfs.Memory(), tree, modes))
    return overlay, make_filesystem(overlay)


def test_show_changes_prints_list_and_then_diffs(overlay):
    tools = ToolClient(overlay.make_filesystem({"a": b"1\n", "b": b"2\n", "run": b""}))
    assert tools("show_changes").startswith("No changes")
    tools("write_file", path="a", content="3\n")
    tools("delete_path", path="b")
    tools("create_directory", path="d")
    tools.fs.write_file("d/bin", b"\0")
    tools.fs.chmod("run", 0o755)
    summary = tools("show_changes", summary=True)
    assert summary.splitlines() == [
        "modified /project/a",
        "deleted /project/b",
        "added /project/d/",
        "added /project/d/bin",
        "modified /project/run (mode 100644 to 100755)",
    ]
    text = tools("show_changes")
    for expected in [summary, "@@ -1,1 +1,1 @@\n-1\n+3\n", "@@ -1,1 +0,0 @@\n-2\n", "it is binary"]:
        assert expected in text
    assert tools("show_changes", path="b", summary=True) == "deleted /project/b"


def test_hidden_entries_are_not_revealed():
    overlay, unfiltered_fs = make_overlay_filesystem(
        {".env": b"secret", "secret.pem": b"x", "keys/secret": b"x"}
    )
    unfiltered_fs.write_file(".env", "secret 2")
    unfiltered_fs.unlink("secret.pem")
    unfiltered_fs.rm("keys", recursive=True)
    unfiltered_fs.write_file("new-secret.PEM", "x")
    unfiltered_fs.write_file("plain", "")
    inner = vfs.Filtered(overlay, hide=["*.pem", "keys/"])
    tools = ToolClient(make_filesystem(vfs.Filtered(inner, hide=[".env"])))
    assert tools("show_changes") == "added /project/plain"
    assert tools("search_content", path=".", pattern=".") == "No matches found"


UNOBSERVED_CALLS = [
    ("search_content", {"path": ".", "pattern": "."}),
    ("search_content", {"path": "f", "pattern": "."}),
    ("show_changes", {}),
    ("edit_file", {"path": "f", "edits": make_edits(("last", "x")), "dryRun": True}),
    ("edit_file", {"path": "f", "edits": make_edits(("missing", "x"))}),
]


@pytest.mark.parametrize(("name", "arguments"), UNOBSERVED_CALLS)
@pytest.mark.parametrize("was_read", [False, True])
def test_call_neither_creates_nor_refreshes_a_baseline(name, arguments, was_read):
    overlay, fs = make_overlay_filesystem({"f": b"first\nlast\n"})
    tools, user_fs = ToolClient(fs), make_filesystem(overlay.lower)
    if was_read:
        tools("read_text_file", path="f")
    user_fs.write_file("f", "user\nlast\n")
    with suppress(ToolError):
        tools(name, **arguments)
    if not was_read:
        user_fs.write_file("f", "user again\nlast\n")
    tools("write_file", path="f", content="guest\nlast\n")
    assert [change.conflict for change in vfs.diff(overlay)] == [was_read]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("read_text_file", {"path": "f"}),
        ("read_media_file", {"path": "f"}),
        ("read_multiple_files", {"paths": ["f"]}),
        ("edit_file", {"path": "f", "edits": make_edits(("user", "edited"))}),
    ],
)
def test_reading_refreshes_the_baseline(name, arguments):
    overlay, fs = make_overlay_filesystem({"f": b"first\n"})
    tools = ToolClient(fs)
    tools("read_text_file", path="f")
    make_filesystem(overlay.lower).write_file("f", "user\n")
    tools(name, **arguments)
    tools("write_file", path="f", content="guest\n")
    assert [change.conflict for change in vfs.diff(overlay)] == [False]


def test_rejected_media_file_does_not_refresh_the_baseline():
    overlay, fs = make_overlay_filesystem({"f": b"first"})
    tools = ToolClient(fs)
    tools("read_media_file", path="f")
    make_filesystem(overlay.lower).write_file("f", bytes(9 << 20))
    assert "exceeds" in tools.capture_error("read_media_file", path="f")
    tools("write_file", path="f", content="guest")
    assert [change.conflict for change in vfs.diff(overlay)] == [True]


@pytest.mark.parametrize("path", ["f", ".bashrc"])
@pytest.mark.parametrize("user_line", [b"1\n", b"9\n"])
def test_show_changes_never_reverts_the_users_edit(path, user_line):
    content = b"".join(b"%d\n" % number for number in range(1, 10))
    overlay, fs = make_overlay_filesystem({path: content})
    tools = ToolClient(fs)
    tools("edit_file", path=path, edits=make_edits(("1", "guest")))
    make_filesystem(overlay.lower).write_file(path, content.replace(user_line, b"user\n"))
    text = tools("show_changes")
    assert re.findall(r"(?m)^[-+]\w+", text) == ["-1", "+guest"]
    assert ("(conflict" in text) == (user_line == b"1\n")
    assert ("(protected: not committed by default)" in text) == (path == ".bashrc")


def test_show_changes_counts_only_visible_skipped_changes():
    overlay, fs = make_overlay_filesystem({".gitignore": b".venv/\n", ".git/index": b""})
    fs.mkdir(".venv")
    for path in (".venv/a", ".venv/secret", ".git/index", ".git/secret", "app.py"):
        fs.write_file(path, "1\n")
    tools = ToolClient(make_filesystem(vfs.Filtered(overlay, hide=["secret"])))
    assert tools("show_changes", summary=True).splitlines() == [
        "added /project/app.py",
        (
            "[Skipped changes that are not committed by default: 1 under .git, 2 gitignored. "
            "Set includeIgnored=true to show them.]"
        ),
    ]
    assert ".venv" not in tools("show_changes")
    assert tools("show_changes", summary=True, includeIgnored=True).splitlines() == [
        "modified /project/.git/index (under .git: not committed by default)",
        "added /project/.venv/ (gitignored: not committed by default)",
        "added /project/.venv/a (gitignored: not committed by default)",
        "added /project/app.py",
    ]


def test_search_skips_git_and_ignored_directories_unless_asked():
    paths = [".git/a", "a.log", "secret/a", "src/.venv/lib/a"]
    tree = {".gitignore": b".venv/\n*.log\nsecret/\n", "link": Symlink("src")}
    overlay, _ = make_overlay_filesystem(tree | dict.fromkeys(paths, b"hit"))
    tools = ToolClient(make_filesystem(vfs.Filtered(overlay, hide=["secret/"])))
    assert tools("search_content", path="/", pattern="hit").splitlines() == [
        "/project/a.log:1:hit",
        (
            "[Skipped 2 .git or gitignored directories. "
            "Set includeIgnored=true, or give one as the path, to search it.]"
        ),
    ]
    assert "Skipped 1 " in tools("search_content", path="link", pattern="hit")
    assert tools("search_content", path="src/.venv", pattern="hit").endswith("/lib/a:1:hit")
    assert tools("search_content", path=".", pattern="hit", includeIgnored=True).count(":hit") == 3


def test_search_reveals_nothing_about_unreadable_file():
    _, fs = make_overlay_filesystem({"f": b"secret", "d/f": b"secret"}, {"f": 0, "d": 0o400})
    matching_result, nonmatching_result = (
        ToolClient(fs)("search_content", path=".", pattern=pattern)
        for pattern in ("secret", "wrong")
    )
    assert matching_result == nonmatching_result
    assert "Skipped 2" in matching_result


def test_content_of_hidden_or_unreadable_lower_file_is_not_revealed():
    lower = plant(vfs.Memory(), {".env": b"secret", "closed": b"secret"}, {"closed": 0})
    tools = ToolClient(make_filesystem(vfs.Overlay(vfs.Filtered(lower, hide=[".env"]))))
    tools("write_file", path=".env", content="mine")
    tools("delete_path", path="closed")
    text = tools("show_changes")
    assert ("+mine" in text, "unreadable" in text, "secret" in text) == (True, True, False)


def test_view_shows_only_changes_below_its_root():
    _, fs = make_overlay_filesystem({"in/a": b"", "in/covered/a": b"", "inside": b""})
    for path in ("in/a", "in/covered/a", "inside"):
        fs.unlink(path)
    for path in ("/project/in/covered", "/elsewhere"):
        fs.mounts.mount(path, vfs.Overlay(vfs.Memory()))
        fs.write_file(f"{path}/b", "")
    tools = ToolClient(fs.within("in"))
    assert tools("show_changes") == "deleted /project/in/a\nadded /project/in/covered/b"
    assert "escapes" in tools.capture_error("show_changes", path="..")
    assert tools("list_allowed_directories").split()[2:] == ["/project/in", "/project/in/covered"]


def test_symlink_target_is_not_revealed(temporary_directory, canary):
    root = temporary_directory / "box"
    plant_on_host(root, {"out": Symlink(str(canary.path))})
    tools = ToolClient(make_filesystem(vfs.Overlay(vfs.Host(root))))
    tools("move_file", source="out", destination="z")
    assert tools("show_changes") == "deleted /project/out (link)\nadded /project/z (link)"
