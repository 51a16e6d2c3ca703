"""The file tools on text as people save it, and on edits whose indentation differs from it."""

import pytest

import vfs
from vfs.adapters.tools import FileTools, ToolError

ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture
def fs():
    """Return an empty filesystem."""
    return vfs.FileSystem()


def call_tool(fs, name, **arguments):
    """Return the content that the tool `name` gives for `arguments` on `fs`."""
    return FileTools(fs).call(name, arguments)["content"]


def edit_text(fs, text, old_text, new_text):
    """Return `text` after `edit_file` has replaced `old_text` with `new_text`."""
    fs.write_file("/a", text)
    call_tool(fs, "edit_file", path="/a", edits=[{"oldText": old_text, "newText": new_text}])
    return fs.read_file("/a", "utf8")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_search_anchors_disregard_the_bom_and_line_endings(fs, encoding, newline):
    lines = ["\ufeffimport os", *["import os.path"] * 30_000, "import os", ""]
    fs.write_file("/a", newline.join(lines), encoding)
    found = call_tool(fs, "search_content", path="/", pattern="^import os$")
    assert found == "/a:1:import os\n/a:30002:import os"


def test_search_for_a_carriage_return_finds_it(fs):
    fs.write_file("/a", "one\ntwo\r\n")
    assert call_tool(fs, "search_content", path="/", pattern=r"\r$") == "/a:2:two"


@pytest.mark.parametrize("encoding", ENCODINGS[1:])
def test_wide_encodings_are_read_and_survive_an_edit(fs, encoding):
    fs.write_file("/a", "\ufeff5 µg\r\n😀\r\n", encoding)
    assert call_tool(fs, "read_text_file", path="/a") == "5 µg\r\n😀\r\n"
    assert call_tool(fs, "read_text_file", path="/a", tail=2) == "😀\n"
    assert "5 µg" in call_tool(fs, "read_multiple_files", paths=["/a"])
    diff = call_tool(fs, "edit_file", path="/a", edits=[{"oldText": "5", "newText": "6"}])
    assert "-5 µg\n+6 µg" in diff
    assert fs.read_file("/a", encoding) == "\ufeff6 µg\r\n😀\r\n"


@pytest.mark.parametrize(
    "content", [b"\xff\xfea", b"\xff\xfe" + b"a\0" * 2**22], ids=["odd", "large"]
)
def test_unreadable_utf16_is_named(fs, content):
    fs.write_file("/a", content)
    with pytest.raises(ToolError, match="UTF-16"):
        call_tool(fs, "read_text_file", path="/a")
    assert "UTF-16" in call_tool(fs, "search_content", path="/", pattern="a")


@pytest.mark.parametrize("file_level", ["\t", "  ", "    "])
@pytest.mark.parametrize("edit_level", ["\t", "  ", "    "])
def test_new_lines_get_the_files_indentation(fs, file_level, edit_level):
    text = "class A:\n>def f():\n>>g()\n".replace(">", file_level)
    old_text = ">def f():\n>>g()".replace(">", edit_level)
    new_text = ">def f():\n>>if x:\n>>>g()\ny = 1".replace(">", edit_level)
    expected = "class A:\n>def f():\n>>if x:\n>>>g()\ny = 1\n".replace(">", file_level)
    assert edit_text(fs, text, old_text, new_text) == expected


def test_deeper_line_after_one_matched_line_gets_tabs(fs):
    edited = edit_text(fs, "def f():\n\tg()\n", "    g()", "    if x:\n        g()")
    assert edited == "def f():\n\tif x:\n\t\tg()\n"


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("    g()", "    g()\n    h()"),
        ("    g()\n", "    g()\n    h()\n"),
        ("g()", "g()\nh()"),
        ("    g()", "    if y:\n        g()"),
    ],
)
def test_ambiguous_indentation_is_rejected(fs, old_text, new_text):
    text = "def f():\n    if x:\n        g()\n"
    with pytest.raises(ToolError, match="omits part of its line's indentation"):
        edit_text(fs, text, old_text, new_text)
    assert fs.read_file("/a", "utf8") == text


def test_later_lines_with_their_full_indentation_are_accepted(fs):
    edited = edit_text(fs, "def f():\n    g()\n", "g()", "g()\n    h()")
    assert edited == "def f():\n    g()\n    h()\n"


def test_each_tool_has_a_title_and_annotations(fs):
    schemas = {schema["name"]: schema for schema in FileTools(fs).schemas}
    assert schemas["read_text_file"]["title"] == "Read Text File"
    assert all(each["title"] and "readOnlyHint" in each["annotations"] for each in schemas.values())
