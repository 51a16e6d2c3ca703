"""`Filtered` interprets patterns as git does, and no variant of a name bypasses them."""

import os
import re
import subprocess
import tracemalloc
from random import Random

import pytest
from support.stacks import make_filesystem

import vfs
from vfs._util.gitignore.matcher import Matcher
from vfs._util.gitignore.patterns import HIDDEN
from vfs.constants import W_OK
from vfs.testing import DIR, plant, plant_on_host


def is_visible(path, *patterns):
    """Return whether a file at `path` is visible with `patterns`. Lookup and listing must agree."""
    fs = make_filesystem(vfs.Filtered(plant(vfs.Memory(), {path: b""}), hide=patterns))
    assert fs.exists(path) == (path in fs.readdir(".", recursive=True))
    return fs.exists(path)


def test_patterns_agree_with_git(temporary_directory):
    names = ["a", "B", "ab", "a.b", "a\n", "\na", "a\\", "a ", "#a", "!a", "[a]", "\udcff", "-"]
    segments = [
        *["a", "A", "b", "*", "*", "**", "**", "***", "?", "a*", "*b", "*a*", "a?", "?a", "a**b"],
        *["*.B", "[ab]", "[!a]", "[^a]*", "[A-C]b", "[]-]", "[a-]", "[[:alpha:]]", "*[[:space:]]"],
        *["[[:punct:]]*", "a\\\\", "a\\ ", "\\#a", "\\!a", "#a", "\\[a]", "a[\\\\]", "\udcff"],
    ]
    directories = ["", "a/", "B/", "a\n/", "a/a/", "a/B/", "a/a/B/"]
    paths = [directory + name for directory in directories for name in names]
    tree = {path: DIR if f"{path}/" in directories else b"" for path in paths}
    inner, rng = plant(vfs.Memory(), tree), Random(1)

    def make_pattern():
        body = "/".join(rng.choices(segments, k=rng.choice([1, 1, 2, 3])))
        start, end = rng.choice(["", "", "/", "!", "!/"]), rng.choice(["", "", "/", "  "])
        return start + body + end

    cases = [[make_pattern() for _ in range(rng.randint(1, 6))] for _ in range(150)]
    cases += [["*", "!*/", "!*.b"], ["a/", "!a/b"], ["a/*", "!a/b"], ["a/**/"], ["a/**/b"]]
    for index, patterns in enumerate(cases):
        plant_on_host(temporary_directory / str(index), tree)
        (temporary_directory / f"{index}/.gitignore").write_bytes(os.fsencode("\n".join(patterns)))
    queried_paths = [f"{index}/{path}" for index in range(len(cases)) for path in paths]
    options = {"cwd": temporary_directory, "env": {"PATH": os.environ["PATH"]}, "check": True}
    subprocess.run(["git", "init", "-q"], **options)
    command = ["git", "-c", "core.ignoreCase=true", "check-ignore", "--stdin", "-z"]
    git_output = subprocess.check_output(
        command,
        input=os.fsencode("\0".join(queried_paths)),
        cwd=temporary_directory,
        env=options["env"],
    )
    ignored_paths = set(os.fsdecode(git_output).split("\0"))
    assert len(queried_paths) / 20 < len(ignored_paths) < len(queried_paths) / 2
    for index, patterns in enumerate(cases):
        expected = {path for path in paths if f"{index}/{path}" not in ignored_paths}
        hide_fs, read_only_fs = (
            make_filesystem(vfs.Filtered(inner, **{option_name: patterns}))
            for option_name in ("hide", "read_only")
        )
        assert set(hide_fs.readdir(".", recursive=True)) == expected, patterns
        assert set(filter(hide_fs.exists, paths)) == expected, patterns
        assert {path for path in paths if read_only_fs.access(path, W_OK)} == expected, patterns


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("ÉTÉ", "été"),
        ("caf\u00e9", "CAFE\u0301"),
        ("CAFE\u0301/*", "caf\u00e9/x"),
        (".ssh", ".ßh"),
        ("straße", "STRASSE"),
        ("*.key", "a.\u212aey"),
        ("ΟΔΟΣ", "οδοσ"),
        ("a?", "aß"),
        ("cafe*", "cafe\u0301"),
        ("[à-ü]", "É"),
        ("*.pem", "a\n/b\n.pem"),
        ("*.pem", "\udcff\\.PEM"),
    ],
)
def test_pattern_matches_every_case_and_unicode_variant(pattern, path):
    assert not is_visible(path, pattern)
    assert is_visible("other", pattern)


def test_patterns_accept_raw_gitignore_file_lines():
    lines = ["\ufeff.env\r\n", "\r\n", "", "  ", "# [note\n", "*.pem  \r", "a\\ \n", "!ok.pem\r\n"]
    paths = [".env", "x.pem", "a ", "a", "ok.pem", "# [note", ".env\n"]
    assert [path for path in paths if not is_visible(path, *lines)] == [".env", "x.pem", "a "]


@pytest.mark.parametrize("argument", ["hide", "read_only"])
def test_invalid_argument_error_names_the_parameter_or_pattern(argument):
    for value in (".env", b".env", None, [b".env"], [None]):
        with pytest.raises(TypeError, match=argument):
            vfs.Filtered(vfs.Memory(), **{argument: value})
    malformed = ["a\\", "[a", "[]", "[!]", "[z-a]", "[[:word:]]"]
    for pattern in [*malformed, "!", "/", "a//b", "./a", "../a", "a\nb", "a\0"]:
        with pytest.raises(ValueError, match=re.escape(repr(pattern))):
            vfs.Filtered(vfs.Memory(), **{argument: ["fine", pattern]})
    with pytest.raises(TypeError, match="Backend"):
        vfs.Filtered("directory")


def test_matching_does_not_take_exponential_time():
    # A backtracking matcher would not finish either of these.
    assert is_visible("a" * 255, "*a" * 30 + "*[b]")
    assert is_visible("a/" * 200 + "a", "**/a/" * 30 + "b")


def test_matcher_cache_is_bounded_and_stays_correct():
    matcher = Matcher([".env"], [])
    tracemalloc.start()
    try:
        for index in range(4000):
            assert matcher.match_path(f"{index:04000}/.env").file_flags == HIDDEN
        assert tracemalloc.get_traced_memory()[0] < 8 << 20
    finally:
        tracemalloc.stop()
