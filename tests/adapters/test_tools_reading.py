"""Test the tools that read, list and search, and their limits."""

import json
import os
import re
import tracemalloc

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.stacks import make_filesystem
from support.tools import ToolClient, make_edits, make_tools

import vfs
from vfs.adapters.tools import patterns, search, walking
from vfs.adapters.tools.output import MAX_OUTPUT_LENGTH
from vfs.testing import Symlink


def read_pages(tools, name, **arguments):
    """Return every page of the tool `name`, following the offset in each truncation notice."""
    pages = [tools(name, **arguments)]
    while notice := re.search(r"\n\[Truncated.* offset=(\d+) .*\]\Z", pages[-1]):
        pages[-1:] = [pages[-1][: notice.start()], tools(name, **arguments, offset=int(notice[1]))]
    assert len(pages) > 1
    assert max(map(len, pages)) <= MAX_OUTPUT_LENGTH
    return pages


@pytest.mark.parametrize("boundary", [1024, 8192, MAX_OUTPUT_LENGTH])
@pytest.mark.parametrize("bytes_before_boundary", [1, 2])
def test_multibyte_character_across_boundary_is_decoded(boundary, bytes_before_boundary):
    padding = "x" * (boundary - bytes_before_boundary)
    tools = make_tools({"f": f"{padding}€{padding}".encode()})
    for line_range in [{}, {"head": 1}, {"tail": 1}]:
        text = tools("read_text_file", path="f", **line_range)
        assert "\ufffd" not in text
        assert text == f"{padding}€{padding}" or (
            boundary == MAX_OUTPUT_LENGTH and "[Truncated" in text
        )


@pytest.mark.parametrize("text", ["€" * 90_000, "a😀" * 50_000, "é line\r\n" * 30_000], ids=len)
def test_pages_concatenate_to_file_content(text):
    assert "".join(read_pages(make_tools({"f": text.encode()}), "read_text_file", path="f")) == text


def test_read_starts_at_line_number():
    tools = make_tools({"f": "".join(f"{n}\n" for n in range(1, 300_000)).encode()})
    assert tools("read_text_file", path="f", line=250_000, head=2.0) == "250000\n250001"
    assert "past the end" in tools.capture_error("read_text_file", path="f", line=400_000)


def test_multiple_files_share_one_output_limit():
    text = make_tools({"f": b"line\n" * 15_000})("read_multiple_files", paths=["f"] * 10)
    assert (len(text) < MAX_OUTPUT_LENGTH * 1.05, text.count("offset=")) == (True, 9)


def test_huge_file_uses_bounded_memory(temporary_directory):
    with open(temporary_directory / "huge", "wb") as file:
        file.write(b"first\n")
        file.seek(500 << 20)
        file.write(b"\nneedle\nlast")
    tools = ToolClient(make_filesystem(vfs.Overlay(vfs.Host(temporary_directory))))
    tracemalloc.start()
    try:
        assert tools("read_text_file", path="huge", head=1) == "first"
        assert tools("read_text_file", path="huge", tail=1) == "last"
        assert "[Truncated" in tools("read_text_file", path="huge", tail=3)
        assert tools("search_content", path="huge", pattern="needle") == "/project/huge:3:needle"
        assert "any size" in tools.capture_error("read_media_file", path="huge")
        assert "any size" in tools.capture_error(
            "edit_file", path="huge", edits=make_edits(("last", ""))
        )
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def test_long_listings_are_paginated():
    names = [f"{n:0200}" for n in range(700)]
    tools = make_tools(dict.fromkeys(names, b"hit"))

    def read_all_output(name, **arguments):
        return "\n".join(read_pages(tools, name, path=".", **arguments))

    assert read_all_output("list_directory").split()[1::2] == names
    assert "Total: 700 files" in read_all_output("list_directory_with_sizes")
    assert [entry["name"] for entry in json.loads(read_all_output("directory_tree"))] == names
    assert read_all_output("search_files", pattern="*").split() == [f"/project/{n}" for n in names]
    assert read_all_output("search_content", pattern="hit").split() == [
        f"/project/{n}:1:hit" for n in names
    ]


def test_deep_tree_does_not_exceed_recursion_limit():
    tools = make_tools({"d/" * 1200 + "f": b"hit"})
    assert "[Truncated" in tools("directory_tree", path=".")
    assert tools("search_content", path=".", pattern="hit").endswith("/d/f:1:hit")


@pytest.mark.parametrize(
    ("arguments", "expected_matches"),
    [
        ({"pattern": "a.c"}, "a.py:1 a.py:2 sub/b.txt:1"),
        ({"pattern": "a.c", "literal": True}, "a.py:2"),
        ({"pattern": "ÉCOLE", "ignoreCase": True}, "sub/b.txt:2"),
        ({"pattern": "abc", "include": "*.{txt,md}"}, "sub/b.txt:1"),
        ({"pattern": "abc", "excludePatterns": ["b.txt"]}, "a.py:1"),
        ({"pattern": "abc", "includeIgnored": True}, ".git/c:1 a.py:1 sub/b.txt:1"),
        ({"pattern": r"c\sa"}, ""),
    ],
)
def test_search_content_applies_options(arguments, expected_matches):
    tree = {"a.py": b"abc-abc\na.c\n", "sub/b.txt": b"\xe9 abc\n\xc3\xa9cole"}
    tools = make_tools(tree | {".git/c": b"abc", "binary": b"abc\0", "link": Symlink("a.py")})
    text = tools("search_content", path=".", **arguments)
    assert re.findall(r"/project/(.*?:\d+):", text) == expected_matches.split()


@given(
    st.lists(st.text("ab", max_size=40)).map("\n".join),
    st.sampled_from(["abb", "^b", "a$", "^$", "^", "^ab$", "b*"]),
)
def test_chunked_search_matches_line_by_line_search(text, pattern):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "_CHUNK_BYTES", 8)
        patch.setattr(search, "_MAX_LINE_BYTES", 16)
        patch.setattr(search, "_OVERLAP_BYTES", 4)
        output = make_tools({"f": text.encode()})("search_content", path="f", pattern=pattern)
    expected_line_numbers = [
        n for n, line in enumerate(text.splitlines(), 1) if re.search(pattern, line)
    ]
    assert list(map(int, re.findall(r":(\d+):", output))) == expected_line_numbers


def test_long_match_is_found_in_a_long_line_or_reported_as_possibly_missed():
    lines = [b"<" + b"x" * size + b">\n" for size in (3 << 20, 9 << 20, 1)]
    tools = make_tools({"f": b"".join(lines)})
    first, third, notice = tools("search_content", path="f", pattern="<x*>").split("\n")
    assert (first[:15], third) == ("/project/f:1:<x", "/project/f:3:<x>")
    assert notice.startswith("[Line 2 of /project/f is too long to search whole")
    for pattern in "x>", "x+":
        assert "too long" not in tools("search_content", path="f", pattern=pattern)


def test_long_line_is_truncated_around_match():
    text = make_tools({"f": b"x" * 9000 + b"hit" + b"y" * 9000})(
        "search_content", path=".", pattern="hit"
    )
    assert re.fullmatch(r"/project/f:1:\[…\]x{100}hity{297}\[…\]", text)


def test_pathological_patterns_terminate_and_invalid_patterns_report_reason():
    tools = make_tools({"a" * 200: b"a" * 50_000})
    assert tools("search_content", path=".", pattern="(a+)+b") == "No matches found"
    for glob in ["*a" * 50 + "b", "{a,b}" * 100 + "c", "**/" * 100 + "b", "{" * 999]:
        assert tools("search_files", path=".", pattern=glob) == "No matches found"
    for pattern, expected_reason in [
        ("a(", "literal=true"),
        (".{999}", "too large"),
        ("a\nb", "one line"),
    ]:
        assert expected_reason in tools.capture_error("search_content", path=".", pattern=pattern)
    assert "invalid pattern" in tools.capture_error("search_files", path=".", pattern="[z-a]")


def test_search_files_enters_only_directories_that_can_contain_match():
    tools = make_tools(
        {"a.py": b"", "src/b.py": b"", "src/in/c.py": b"", "unreadable/d": b""}, {"unreadable": 0}
    )
    assert tools("search_files", path=".", pattern="*.py") == "/project/a.py"
    assert tools("search_files", path=".", pattern="s?c/**/c.py") == "/project/src/in/c.py"
    assert "Skipped 1" in tools("search_files", path=".", pattern="**/c.py")


GLOB_TOKENS = ["a", "/", "/", "*", "**", "?", "[!b]", "[!b-]", "{a,a/a}", "{", ",", "}", "\\"]


@given(st.lists(st.sampled_from(GLOB_TOKENS), max_size=6).map("".join))
def test_ancestor_predicate_accepts_every_ancestor_of_match(glob):
    is_match, should_descend = (
        patterns.compile_glob_predicate([glob]),
        patterns.compile_ancestor_predicate(glob),
    )
    for depth in range(1, 5):
        if is_match("a/" * depth + "a"):
            assert all(
                should_descend("a/" * ancestor_depth + "a") for ancestor_depth in range(depth)
            )


def test_search_reports_unreadable_entries_and_timeout(monkeypatch):
    tools = make_tools({"a/f": b"hit", "b": b"hit", "c": b"hit"}, {"a": 0, "b": 0})
    assert tools("search_content", path=".", pattern="hit") == (
        "/project/c:1:hit\n[Skipped 2 unreadable. First error: permission denied: /project/a]"
    )
    monkeypatch.setattr(walking, "TIMEOUT_SECONDS", -1)
    for path in ".c":
        assert "[Timed out after" in tools("search_content", path=path, pattern="hit")


def test_fifo_is_rejected_or_skipped(host_backed_stack):
    tools = ToolClient(host_backed_stack.make_filesystem({"f": b"hit"}))
    os.mkfifo(host_backed_stack.root / "pipe")
    assert tools("search_content", path=".", pattern="hit") == "/project/f:1:hit"
    for name, arguments in [("read_file", {}), ("search_content", {"pattern": "hit"})]:
        assert "unsupported" in tools.capture_error(name, path="pipe", **arguments)


def test_tools_do_not_follow_escaping_symlink(host_backed_stack, canary):
    tools = ToolClient(host_backed_stack.make_filesystem({"out": Symlink(str(canary.directory))}))
    with canary.assert_unchanged():
        assert tools("search_content", path=".", pattern="secret") == "No matches found"
        assert "list_allowed_directories" in tools.capture_error(
            "read_text_file", path="out/canary"
        )
        assert "escapes" in tools.capture_error("write_file", path="out/canary", content="")
        assert "escapes" in tools.capture_error("delete_path", path="out/canary")
        assert "escapes" in tools.capture_error("directory_tree", path="out")


def test_invalid_arguments_are_rejected_and_non_utf8_names_are_escaped():
    tools = make_tools({"caf\udce9": b""})
    assert tools("search_files", path=".", pattern="caf*") == "/project/caf\\udce9"
    assert "surrogates" in tools.capture_error("write_file", path="f", content="\ud800")
    assert "path is invalid" in tools.capture_error("read_file", path="a\0")
    assert "invalid arguments" in tools.capture_error("read_file", path="f", head=-1)


def test_schemas_are_valid_and_annotate_writing_tools():
    schemas = make_tools({}).toolbox.schemas
    for schema in schemas:
        jsonschema.Draft202012Validator.check_schema(schema["inputSchema"])
    writing_tools = [s["name"] for s in schemas if not s["annotations"]["readOnlyHint"]]
    assert writing_tools == [
        "write_file",
        "edit_file",
        "create_directory",
        "move_file",
        "delete_path",
    ]
