"""Git applies and reverses `ChangeSet.patch()`, and writes the same patch for text files."""

import os
import random
import stat
import subprocess
from itertools import count
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.environment import require_program

import vfs
from vfs._util.line_diff import compute_edits


class Executable(NamedTuple):
    """The content of an executable file."""

    data: bytes


def make_numbered_lines(start, stop):
    """Return one numbered line for each integer in `range(start, stop)`."""
    return b"".join(b"line %d\n" % n for n in range(start, stop))


# In a tree, bytes are a file, an `Executable` is an executable one, and a str is a symlink target.
BINARY_CONTENT = random.Random(0).randbytes(3000) + b"\0"
PATCH_SYNTAX = (
    b"diff --git a/x b/x\n-- a/x\n++ b/x\n@@ -1 +1 @@\n\\ No newline at end of file\n-- \n"
)
NAMES = [
    *["a b", " a", "a ", "c b/c", "x b/x b/x", "a\tb", "a\t", 'a"b', '"a"', "a\\b", "a\nb", "a\r"],
    *["-a", "é 日本", "\udcff\udc80", "\a\b\v\f\x01\x7f", "dev/null", "a 2020-01-01 00:00:00"],
]
TEXT_CASES = {
    "added": ({}, {"d/e/f": b"1\n2\n"}),
    "deleted": ({"d/e/f": b"1\n2\n"}, {}),
    "edited": (
        {"f": make_numbered_lines(0, 20)},
        {"f": make_numbered_lines(0, 9) + b"x\n" + make_numbered_lines(10, 20)},
    ),
    "one hunk": (
        {"f": make_numbered_lines(0, 30)},
        {"f": make_numbered_lines(0, 9) + make_numbered_lines(10, 16) + b"x\n"},
    ),
    "two hunks": (
        {"f": make_numbered_lines(0, 30)},
        {"f": make_numbered_lines(0, 9) + make_numbered_lines(10, 17) + b"x\n"},
    ),
    "long heading": tuple({"f": ("x" + "é" * 50).encode() + b"\n" * n + b"1"} for n in (9, 10)),
    "many edits": (
        {"f": make_numbered_lines(0, 2000)},
        {"f": make_numbered_lines(0, 2000).replace(b"7\n", b"x7x\n")},
    ),
    "crlf": ({"f": b"1\r\n2\r\n3\r\n"}, {"f": b"1\r\nx\r\n3\n"}),
    "to crlf": ({"f": b"1\n2\n"}, {"f": b"1\r\n2\r\n"}),
    "lone cr": ({"f": b"1\r2\r3\x0c\x85\r"}, {"f": b"1\rx\r3\x0c\x85\r"}),
    "newline added": ({"f": b"1\n2"}, {"f": b"1\n2\n"}),
    "newline never": ({"f": b"1\n2"}, {"f": b"x\n2"}),
    "empty added and deleted": ({"f": b""}, {"g": b""}),
    "emptied": ({"f": b"1\n"}, {"f": b""}),
    "mode": (
        {"f": b"1\n", "g": Executable(BINARY_CONTENT)},
        {"f": Executable(b"1\n"), "g": BINARY_CONTENT},
    ),
    "mode and content": ({"f": b"1\n"}, {"f": Executable(b"2\n")}),
    "programs": (
        {"f": Executable(b"1"), "g": Executable(b"")},
        {"f": Executable(b"2"), "h": Executable(b"")},
    ),
    "symlink added and deleted": ({"l": "x"}, {"d/l": "../y"}),
    "symlink retargeted": ({"l": "x"}, {"l": "y\nz"}),
    "file to symlink": ({"f": b"x"}, {"f": "x"}),
    "symlink to file": ({"f": "x"}, {"f": Executable(b"")}),
    "file to directory": ({"f": b"1\n"}, {"f/g/h": b"1\n", "f.txt": b""}),
    "directory to file": ({"f/g/h": b"1\n"}, {"f": b"1\n"}),
    "symlink to directory": ({"f": "x"}, {"f/g": b"1\n"}),
    "directory to symlink": ({"f/g": b"1\n"}, {"f": "x"}),
    "patch syntax": (
        {"f": PATCH_SYNTAX, "g": PATCH_SYNTAX},
        {"f": PATCH_SYNTAX + b"GIT binary patch", "h": PATCH_SYNTAX},
    ),
    "names added": ({}, dict.fromkeys(NAMES, b"1\n")),
    "names edited": (dict.fromkeys(NAMES, b"1\n"), dict.fromkeys(NAMES, b"2\n")),
    "names of empty files": (dict.fromkeys(NAMES, b""), {}),
    "names with modes": (dict.fromkeys(NAMES, b""), dict.fromkeys(NAMES, Executable(b""))),
}
BINARY_CASES = {
    "binary added and deleted": ({"f": BINARY_CONTENT}, {"g": Executable(BINARY_CONTENT[::-1])}),
    "binary edited": ({"f": BINARY_CONTENT}, {"f": BINARY_CONTENT[1:]}),
    "binary and text": (
        {"f": BINARY_CONTENT, "g": b"1\n", "h": BINARY_CONTENT},
        {"f": b"1", "g": BINARY_CONTENT, "h": b""},
    ),
    "binary to symlink": ({"f": BINARY_CONTENT}, {"f": "x"}),
    "late nul": ({"f": make_numbered_lines(0, 2000)}, {"f": make_numbered_lines(0, 2000) + b"\0"}),
    "every length of line": ({}, {f"f{n}": BINARY_CONTENT[-n:] for n in range(1, 60)}),
    "names of binaries": (dict.fromkeys(NAMES, b"\0"), dict.fromkeys(NAMES, b"\0\0")),
}


def run_git(directory, *arguments, stdin=None):
    """Run git in `directory` without the user's configuration, and return its output."""
    environ = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": str(directory.parent),
    }
    command = [require_program("git"), *arguments]
    process = subprocess.run(command, cwd=directory, env=environ, input=stdin, capture_output=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def replace_tree(backend, tree):
    """Replace all of `backend` except `.git` with `tree`, and return `backend`."""
    fs = vfs.FileSystem({"/": backend})
    for name in fs.readdir("/"):
        if name != ".git":
            fs.rm(name, recursive=True)
    for path, value in tree.items():
        fs.mkdir(os.path.dirname("/" + path), recursive=True)
        if isinstance(value, str):
            fs.raw.symlink(value, path)
        elif isinstance(value, Executable):
            fs.write_file(path, value.data, permissions=0o755)
        else:
            fs.write_file(path, value)
    return backend


def read_host_tree(root):
    """Return the files and symlinks below the host directory `root`, except those in `.git`."""
    tree = {}
    for path in root.rglob("*"):
        name, mode = str(path.relative_to(root)), path.lstat().st_mode
        if stat.S_ISLNK(mode):
            tree[name] = os.readlink(path)
        elif stat.S_ISREG(mode) and not name.startswith(".git/"):
            tree[name] = Executable(path.read_bytes()) if mode & stat.S_IXUSR else path.read_bytes()
    return tree


def make_patch(old, new):
    """Return the patch from the tree `old` to the tree `new`."""
    return vfs.diff(replace_tree(vfs.Overlay(replace_tree(vfs.Memory(), old)), new)).patch()


def check_round_trip(root, old, new, is_repository):
    """Assert that git applies and reverses the patch from `old` to `new` in a new `root`."""
    root.mkdir()
    if is_repository:
        run_git(root, "init", "--template=")
    patch = vfs.diff(replace_tree(vfs.Overlay(replace_tree(vfs.Host(root), old)), new)).patch()
    assert bool(patch) == (old != new)
    if patch:
        run_git(root, "apply", stdin=patch)
        assert read_host_tree(root) == new
        run_git(root, "apply", "-R", stdin=patch)
        assert read_host_tree(root) == old


@pytest.mark.parametrize("is_repository", [False, True], ids=["plain", "repository"])
@pytest.mark.parametrize("case", TEXT_CASES | BINARY_CASES)
def test_git_applies_and_reverses_the_patch(temporary_directory, case, is_repository):
    check_round_trip(
        temporary_directory / "tree", *(TEXT_CASES | BINARY_CASES)[case], is_repository
    )


@pytest.mark.parametrize("case", TEXT_CASES)
def test_text_patch_equals_git_diff(temporary_directory, case):
    old, new = TEXT_CASES[case]
    run_git(temporary_directory, "init", "--template=")
    tree_ids = []
    for tree in (old, new):
        replace_tree(vfs.Host(temporary_directory), tree)
        run_git(temporary_directory, "add", "--all")
        tree_ids.append(run_git(temporary_directory, "write-tree").strip())
    assert make_patch(old, new) == run_git(temporary_directory, "diff", "--no-renames", *tree_ids)


FRAGMENTS = [
    b"a\n",
    b"b\n",
    b"\n",
    b"a\r\n",
    b"\r",
    b"c",
    b" ",
    b"\xff",
    PATCH_SYNTAX,
    make_numbered_lines(0, 8),
]
CONTENT = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map(b"".join) | st.binary(max_size=80)
TREES = st.dictionaries(
    st.sampled_from(["f", "g", "f/g", "f/g/h", "é \t\udcff"]),
    CONTENT | CONTENT.map(Executable) | st.sampled_from(["x", "y z"]),
).map(lambda tree: {p: v for p, v in tree.items() if not any(p.startswith(f"{q}/") for q in tree)})


def test_git_applies_and_reverses_generated_patches(temporary_directory):
    counter = count()

    @given(TREES, TREES, st.booleans())
    def check(old, new, is_repository):
        check_round_trip(temporary_directory / str(next(counter)), old, new, is_repository)

    check()


def test_changes_that_git_does_not_track_have_no_patch(temporary_directory):
    overlay = vfs.Overlay(replace_tree(vfs.Host(temporary_directory), {"f": b"1\n"}))
    os.mkfifo(temporary_directory / "fifo")
    fs = vfs.FileSystem({"/": overlay})
    fs.chmod("f", 0o611)
    fs.mkdir("d")
    fs.rm("fifo")
    changes = vfs.diff(overlay)
    assert [change.path for change in changes] == ["d", "f", "fifo"]
    assert changes.patch() == b""


def test_file_over_the_line_limit_gets_a_binary_patch():
    patch = make_patch({}, {"f": b"\n" * 5_000_000})
    assert b"GIT binary patch\nliteral 5000000\n" in patch


def count_changed_lines(old, new):
    """Assert that the edits turn `old` into `new`. Return how many lines they add and remove."""
    edits, result, old_index = compute_edits(old, new), [], 0
    for old_start, old_end, new_start, new_end in edits:
        assert old_index <= old_start <= old_end
        result += old[old_index:old_start]
        assert len(result) == new_start
        result += new[new_start:new_end]
        old_index = old_end
    assert result + old[old_index:] == new
    return sum(
        old_end - old_start + new_end - new_start
        for old_start, old_end, new_start, new_end in edits
    )


@settings(max_examples=4 * settings().max_examples)
@given(*[st.lists(st.sampled_from([b"a", b"b", b"c"]), max_size=25)] * 2)
def test_edit_script_is_minimal_for_small_inputs(old, new):
    lcs_lengths = [0] * (len(new) + 1)
    for line in old:
        previous_row = lcs_lengths.copy()
        for j, other in enumerate(new):
            lcs_lengths[j + 1] = (
                previous_row[j] + 1 if line == other else max(lcs_lengths[j], previous_row[j + 1])
            )
    assert count_changed_lines(old, new) == len(old) + len(new) - 2 * lcs_lengths[-1]


@given(st.integers(0), st.sampled_from([2, 20, 300, 5000]), *[st.integers(0, 400)] * 2)
def test_edits_produce_the_new_lines(seed, distinct_count, old_size, new_size):
    random_index = random.Random(seed).randrange
    count_changed_lines(
        *[[b"%d" % random_index(distinct_count) for _ in range(n)] for n in (old_size, new_size)]
    )


@pytest.mark.parametrize("distinct_count", [2, 50, 10**9])
def test_scattered_edits_to_a_long_file_give_a_small_diff(distinct_count):
    random_index = random.Random(0).randrange
    old = [b"%d" % random_index(distinct_count) for _ in range(50_000)]
    new = old.copy()
    for _ in range(200):
        del new[random_index(len(new))]
        new.insert(random_index(len(new)), old[random_index(len(old))])
    new[9000:9000] = [b"new"] * 500
    assert count_changed_lines(old, new) <= 1000
