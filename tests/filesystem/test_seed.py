"""Seed files: path validation, limits, and rollback on failure."""

import pytest
from support.assertions import assert_raises_unchanged, assert_unchanged, get_permissions
from support.stacks import make_filesystem

import vfs
from vfs.testing import DIR, Symlink, contents

MANAGED_DIRECTORIES = [
    ".git",
    ".eigenpal",
    ".eigenpal-resources",
    "node_modules",
    "eigenpal_modules",
]
LONGEST_PATH = "/".join(["a" * 170] * 3)
MAX_SEED_BYTES = 256 * 1024

VALID_PATHS = [
    "a",
    "invoice.txt",
    "AZaz09_.-/x",
    "-",
    "...",
    "..a/a..",
    ".hidden",
    ".gitignore",
    ".github/workflows/ci.yml",
    "a.git",
    "node_modules2/my_node_modules",
    ".eigenpal-other",
    pytest.param(LONGEST_PATH, id="512 characters"),
]
INVALID_PATHS = [
    "",
    "/",
    "/a",
    "a/",
    "a//b",
    ".",
    "./a",
    "a/./b",
    "a/.",
    "..",
    "../a",
    "a/../b",
    "a/..",
    "a b",
    " a",
    "a\n",
    "a\tb",
    "a\0b",
    "a\\b",
    "C:a",
    "~",
    "a*",
    "a+b",
    "caf\u00e9",
    "\u0661",
    "\uff41",
    "\u212a",
    "\udcff",
    pytest.param(LONGEST_PATH + "a", id="513 characters"),
    *(
        template.format(convert_case(name))
        for name in MANAGED_DIRECTORIES
        for convert_case in (str.lower, str.upper, str.title)
        for template in ("{}", "{}/a", "a/{}", "a/{}/b")
    ),
]


@pytest.mark.parametrize("path", VALID_PATHS)
def test_valid_path_is_accepted(path):
    vfs.check_seed_path(path)
    fs = vfs.FileSystem()
    vfs.seed(fs, {path: "text"})
    assert contents(fs) == {path: b"text"}


@pytest.mark.parametrize("path", INVALID_PATHS, ids=ascii)
def test_invalid_path_is_rejected(path):
    with pytest.raises(vfs.InvalidPathError, match=r"^path is invalid: "):
        vfs.check_seed_path(path)
    fs = make_filesystem(vfs.Memory())
    with assert_raises_unchanged(fs, vfs.InvalidPathError):
        vfs.seed(fs, {"0-first": "text", path: "text", "z-last": "text"})


@pytest.mark.parametrize(
    ("path", "expected_fragment"),
    [(LONGEST_PATH + "a", "512"), ("a b", "ASCII"), ("a/../b", ".."), ("a/.git/b", ".git")],
    ids=["length", "characters", "traversal", "managed"],
)
def test_error_message_names_the_violated_rule(path, expected_fragment):
    with pytest.raises(vfs.InvalidPathError) as caught:
        vfs.check_seed_path(path)
    assert expected_fragment in str(caught.value)


def test_seeds_are_written_as_utf8_under_the_working_directory_with_their_parents(stack):
    fs = stack.make_filesystem({"here/old": b"old"})
    vfs.seed(fs.at("here"), {"a/b/c.txt": "5 \u20ac\r\n", "a/d": "", "top": "top"})
    assert contents(fs) == {
        "here/old": b"old",
        "here/a/b/c.txt": b"5 \xe2\x82\xac\r\n",
        "here/a/d": b"",
        "here/top": b"top",
    }
    assert (get_permissions(fs, "here/a"), get_permissions(fs, "here/top")) == (0o755, 0o644)


def test_no_seeds_change_nothing(stack):
    fs = stack.make_filesystem({"file": b"text"})
    with assert_unchanged(fs):
        vfs.seed(fs, {})


def test_an_identical_file_is_accepted_and_not_rewritten(stack):
    fs = stack.make_filesystem({"same": b"text"}, {"same": 0o444})
    with assert_unchanged(fs):
        vfs.seed(fs, {"same": "text"})
    vfs.seed(fs, {"same": "text", "new": "new"})
    assert contents(fs) == {"same": b"text", "new": b"new"}


@pytest.mark.parametrize("existing", [b"TEXT", b"tex", b"text\n", b"", b"\xff\xfe\xfd\xfc"])
def test_a_different_file_fails_the_whole_set(stack, existing):
    fs = stack.make_filesystem({"middle": existing})
    with assert_raises_unchanged(fs, vfs.AlreadyExistsError):
        vfs.seed(fs, {"a/first": "1", "middle": "text", "z/last": "2"})


def test_seed_cannot_replace_a_directory_or_have_a_file_as_its_parent(stack):
    fs = stack.make_filesystem({"dir": DIR, "file": b""})
    with assert_raises_unchanged(fs, (vfs.AlreadyExistsError, vfs.IsDirectoryError)):
        vfs.seed(fs, {"a": "1", "dir": ""})
    with assert_raises_unchanged(fs, vfs.NotDirectoryError):
        vfs.seed(fs, {"a": "1", "file/below": ""})


@pytest.mark.parametrize(
    "paths", [["a", "a/b"], ["a/b", "a"], ["a", "a-b", "a.c", "a/b/c"], ["x/a/b/c", "x/a"]]
)
def test_nested_seed_paths_are_rejected(paths):
    fs = vfs.FileSystem()
    with assert_raises_unchanged(fs, vfs.InvalidPathError):
        vfs.seed(fs, dict.fromkeys(paths, ""))


def test_a_shared_prefix_is_not_nesting():
    fs = vfs.FileSystem()
    vfs.seed(fs, {"a": "", "ab/c": "", "a.d/e": ""})
    assert contents(fs) == {"a": b"", "ab/c": b"", "a.d/e": b""}


@pytest.mark.parametrize(
    "path", ["to_file", "to_dir", "to_dir/new", "to_dir/same", "dangling", "dangling/x", "dir/up/x"]
)
def test_symlink_in_any_component_is_rejected(stack, path):
    symlinks = {"to_file": "dir/same", "to_dir": "dir", "dangling": "missing", "dir/up": ".."}
    fs = stack.make_filesystem(
        {"dir/same": b"text", **{name: Symlink(target) for name, target in symlinks.items()}}
    )
    with assert_raises_unchanged(fs, vfs.InvalidPathError) as caught:
        vfs.seed(fs, {"a": "1", path: "text"})
    assert "link" in str(caught.value)


def test_seed_cannot_escape_through_a_symlink(stack, canary):
    fs = stack.make_filesystem({"out": Symlink("../box-2")})
    with canary.assert_unchanged(), assert_raises_unchanged(fs, vfs.InvalidPathError):
        vfs.seed(fs, {"out/new": "text"})


def test_at_most_100_entries():
    fs = vfs.FileSystem()
    with assert_raises_unchanged(fs, vfs.QuotaExceededError) as caught:
        vfs.seed(fs, {f"f{n}": "" for n in range(101)})
    assert "100" in str(caught.value)
    vfs.seed(fs, {f"d{n}/f": "" for n in range(100)})
    assert len(contents(fs)) == 100


@pytest.mark.parametrize(
    "files",
    [
        {"f": "x" * (MAX_SEED_BYTES - 1)},
        {"f": "\u20ac" * ((MAX_SEED_BYTES - 1) // 3)},
        {"f": "", LONGEST_PATH: "x" * (MAX_SEED_BYTES - 513)},
        {"f": "x" * (MAX_SEED_BYTES // 2 - 1), "g": "x" * (MAX_SEED_BYTES // 2 - 1)},
    ],
    ids=["content", "bytes not characters", "paths count", "summed over files"],
)
def test_at_most_256_kib_of_paths_and_content(files):
    fs = vfs.FileSystem()
    with assert_raises_unchanged(fs, vfs.QuotaExceededError):
        vfs.seed(fs, {**files, "f": files["f"] + "x"})
    vfs.seed(fs, files)
    assert sum(len(path) + len(data) for path, data in contents(fs).items()) == MAX_SEED_BYTES


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"b": b"bytes"}, TypeError),
        ({"b": None}, TypeError),
        ({b"b": "text"}, TypeError),
        ({"b": "\ud800"}, ValueError),
        ({"b/" + "n" * 256: ""}, vfs.InvalidPathError),
    ],
)
def test_content_must_be_text_and_names_must_fit(stack, files, error):
    fs = stack.make_filesystem()
    with assert_raises_unchanged(fs, error):
        vfs.seed(fs, {"a": "1", **files})


@pytest.mark.parametrize("limit", [{"max_bytes": 10}, {"max_entries": 5}], ids=str)
def test_exceeding_a_quota_rolls_back_every_seed(limit):
    memory = vfs.Memory(**limit)
    fs = make_filesystem(memory)
    vfs.seed(fs, {"kept": "1"})
    initial_usage = memory.usage()
    with pytest.raises(vfs.QuotaExceededError):
        vfs.seed(fs, {"kept": "1", "a/b/c": "12345", "d/e/f": "123456"})
    assert contents(fs) == {"kept": b"1"}
    assert (memory.usage().bytes, memory.usage().entries) == (
        initial_usage.bytes,
        initial_usage.entries,
    )


def test_unwritable_directory_rolls_back_every_seed(stack):
    fs = stack.make_filesystem({"locked": DIR}, {"locked": 0o555})
    with pytest.raises(vfs.PermissionDeniedError):
        vfs.seed(fs, {"a/b": "1", "locked/new": "2"})
    assert contents(fs) == {"locked": DIR}
