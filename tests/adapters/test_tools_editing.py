"""Test the tools that modify files."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier, BrokenBarrierError, Thread
from types import SimpleNamespace

import pytest
from support.assertions import assert_unchanged, get_permissions
from support.tools import ToolClient, make_edits, make_tools

import vfs
from vfs.adapters.tools import ToolError, editing
from vfs.testing import DIR, Symlink, plant

BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize(
    ("before", "old_text", "new_text", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\nc\r\n"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\nz\ny", b"x\r\nz\r\ny\r\nc\r\n"),
        (b"a\r\nb\r\nc\r\n", "a\r\nb\r", "x\r\ny\r", b"x\r\ny\r\nc\r\n"),  # as `head` shows it
        (b"a\nb\r\nc\nd\r\n", "b\r\nc\n", "x\r\ny\n", b"a\nx\r\ny\nd\r\n"),
        (b"a\nb\r\nc\nd\r\n", "a\nb\nc\nd", "b\nc\nd", b"b\r\nc\nd\r\n"),
        (b"a\r\r\nb\rc", "c", "d\ne", b"a\r\r\nb\rd\r\ne"),
        (b"a", "a", "a\nb", b"a\nb"),
        (BOM + b"a\nb\n", "a", "x", BOM + b"x\nb\n"),
        (BOM + b"a\nb\n", "\ufeffa", "x", BOM + b"x\nb\n"),
        (BOM + b"a\nb\n", "a", "\ufeffx", BOM + b"x\nb\n"),
        (BOM + b"a\nb\n", " \ta", " \tx", BOM + b"x\nb\n"),
        (b"caf\xe9 = 1\n", "= 1", "= é", b"caf\xe9 = \xc3\xa9\n"),
        (b"  if a:\n    b\nc\n", "if a:\n b", "if x:\n y\n z", b"  if x:\n    y\n    z\nc\n"),
        (b"\ta\r\n\tb\r\nc", "a\nb\n", "a\n\tx\n\nb\n", b"\ta\r\n\t\tx\r\n\r\n\tb\r\nc"),
        (b"  a\n    b\n", "a\nb", "x\ny", b"  x\n    y\n"),
        (b"  a \nb\n", "    a\n", "", b"b\n"),
        (b"    a \n", "  a\n", "  a\nb\n", b"    a\n  b\n"),
    ],
)
def test_edit_preserves_content_outside_old_text(before, old_text, new_text, after):
    tools = make_tools({"f": before})
    tools("edit_file", path="f", edits=make_edits((old_text, new_text)))
    assert tools.fs.read_file("f") == after


@pytest.mark.parametrize(
    ("old_text", "expected_reason"),
    [
        ("", "is empty"),
        ("twice", "more than once, first at lines 2 and 3"),
        ("\ttwice", "more than once, first at lines 2 and 3"),
        ("aa", "more than once"),
        ("missing", "not found"),
        ("caf\ufffd", "not UTF-8"),
    ],
)
def test_failed_edit_reports_reason_and_applies_no_edit(old_text, expected_reason):
    tools = make_tools({"f": b"one\ntwice\n twice\naaa caf\xe9\n"})
    with assert_unchanged(tools.fs):
        message = tools.capture_error(
            "edit_file", path="f", edits=make_edits(("one", "1"), (old_text, "x"))
        )
    assert "edit 2 of 2" in message
    assert expected_reason in message


def test_dry_run_returns_same_diff_and_edit_preserves_mode(stack):
    tools = ToolClient(stack.make_filesystem({"run": b"a\n"}, {"run": 0o755}))
    with assert_unchanged(tools.fs):
        preview = tools("edit_file", path="run", edits=make_edits(("a", "b")), dryRun=True)
    assert "@@ -1,1 +1,1 @@\n-a\n+b\n" in preview
    assert tools("edit_file", path="run", edits=make_edits(("a", "b"))) == preview
    assert (tools.fs.read_file("run"), get_permissions(tools.fs, "run")) == (b"b\n", 0o755)


def test_concurrent_edits_are_both_applied():
    fs, read_barrier = make_tools({"f": b"a\nb\n"}).fs, Barrier(2)

    def write_after_barrier(*arguments):
        with suppress(BrokenBarrierError):
            read_barrier.wait(0.1)
        fs.write_file(*arguments)

    tools = ToolClient(
        SimpleNamespace(cwd=fs.cwd, stat=fs.stat, open=fs.open, write_file=write_after_barrier)
    )
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(
                lambda letter: tools(
                    "edit_file", path="f", edits=make_edits((letter, letter.upper()))
                ),
                "ab",
            )
        )
    assert fs.read_file("f") == b"A\nB\n"


def test_long_diff_is_truncated_but_edit_is_fully_applied():
    tools = make_tools({"f": b"a\n"})
    diff = tools("edit_file", path="f", edits=make_edits(("a\n", "line\n" * 50_000)))
    assert len(diff) < 101_000
    assert "no edit is omitted" in diff
    assert tools.fs.stat("f").size == 250_000


@pytest.mark.parametrize("existing_entry", [b"other", DIR, Symlink("missing")])
def test_move_never_overwrites_destination(existing_entry):
    tools = make_tools({"a": DIR if existing_entry == DIR else b"a", "b": existing_entry})
    with assert_unchanged(tools.fs):
        assert "already exists" in tools.capture_error("move_file", source="a", destination="b")


@pytest.mark.parametrize("event_number", range(1, 4))
@pytest.mark.parametrize("exclusive", [False, True])
def test_move_loses_no_successful_concurrent_write(event_number, exclusive):
    memory, events, successful_writes = plant(vfs.Memory(), {"a": b"moved"}), [], []
    other = vfs.FileSystem({"/": memory})

    def interleave_writer(event):
        events.append(event)
        if len(events) == event_number and other.exists("a"):
            with suppress(vfs.FilesystemError):
                other.write_file("b", "theirs", exclusive=exclusive)
                successful_writes.append(True)

    with suppress(ToolError):
        ToolClient(vfs.FileSystem({"/": memory}, on_event=interleave_writer))(
            "move_file", source="a", destination="b"
        )
    expected = {"a": b"moved", "b": b"theirs"} if successful_writes else {"b": b"moved"}
    assert {name: other.read_file(name) for name in other.readdir("/")} == expected


def test_move_does_not_rename_placeholder_of_concurrent_move():
    memory = plant(vfs.Memory(), {"a": b"moved"})
    other = ToolClient(vfs.FileSystem({"/": memory}))
    second_move = Thread(target=lambda: other("move_file", source="b", destination="c"))

    def interleave_writer(event):
        if event.operation == "write_file":
            second_move.start()
            second_move.join(0.2)

    ToolClient(vfs.FileSystem({"/": memory}, on_event=interleave_writer))(
        "move_file", source="a", destination="b"
    )
    second_move.join()
    assert (other.fs.readdir("/"), other.fs.read_file("c")) == (["c"], b"moved")


def test_cross_mount_move_copies_file_or_rolls_back_and_rejects_directory():
    tools = make_tools({"a": b"a", "d/f": b""}, {"a": 0o700})
    fs = tools.fs
    fs.mounts.mount("/immutable", vfs.ReadOnly(plant(vfs.Memory(), {"f": b"f"})))
    fs.mounts.mount("/small", vfs.Memory(max_bytes=0))
    before = fs.readdir("/", recursive=True)
    assert "move each file" in tools.capture_error("move_file", source="d", destination="/d")
    assert "read-only" in tools.capture_error("move_file", source="/immutable/f", destination="f")
    assert "limit" in tools.capture_error("move_file", source="a", destination="/small/a")
    assert fs.readdir("/", recursive=True) == before
    tools("move_file", source="a", destination="/b")
    assert (fs.exists("a"), fs.read_file("/b"), get_permissions(fs, "/b")) == (False, b"a", 0o700)


def test_delete_requires_recursive_and_does_not_follow_symlink():
    tools = make_tools({"d/f": b"", "link": Symlink("d")})
    tools("delete_path", path="link", recursive=True)
    assert "recursive=true" in tools.capture_error("delete_path", path="d")
    tools("delete_path", path="d", recursive=True)
    assert tools.fs.readdir(".") == []


def test_reindentation_is_limited_by_file_size():
    tools = make_tools({"f": b" " * 100_000 + b"x\n"})
    with (
        assert_unchanged(tools.fs),
        pytest.raises(ToolError, match="indenting newText would exceed"),
    ):
        tools("edit_file", path="f", edits=make_edits(("\tx", "\ta\n" * 100)))


def test_edit_timeout_leaves_file_unchanged(monkeypatch):
    tools = make_tools({"f": b"a"})
    monkeypatch.setattr(editing, "TIMEOUT_SECONDS", -1)
    with assert_unchanged(tools.fs):
        assert "pass fewer edits" in tools.capture_error(
            "edit_file", path="f", edits=make_edits(("a", "b"))
        )
